/* Writes rows in large batches, and buffers the next batch while one is in flight. */
#ifndef PACKHASH_TOOLS_BATCH_WRITER_H
#define PACKHASH_TOOLS_BATCH_WRITER_H

#include "buffer.h"
#include "csv_columns.h"
#include "input.h"
#include "store_open.h"

struct batch_writer {
    const struct input *input;
    packhash_store *store;

    /* The buffered batch. The data pointers of entries are set when it is submitted. */
    struct buffer text;
    packhash_entry *entries;
    int64_t *expiry_times_ms;
    size_t count, max_entries;
    int64_t last_buffered_line;

    bool in_flight;
    int64_t last_sent_line;     /* the input line of the last submitted row */
    int64_t expected_row_count; /* 0 if unknown */
    int64_t written_count, oversize_count;
    int64_t maybe_applied_count;   /* failed, but may have reached the server */
    struct request_result failure; /* the first error; no batch is submitted after it */
};

void batch_writer_init(struct batch_writer *writer, const struct input *input,
                       const struct store *store, int64_t expected_row_count);
void batch_writer_add(struct batch_writer *writer, const struct row *row);
void batch_writer_show_progress(const struct batch_writer *writer);
/* Submits the buffered rows, once the previous batch has completed. */
void batch_writer_flush(struct batch_writer *writer);
/* Waits for the batch in flight, discards buffered rows, and frees the buffers. */
void batch_writer_finish(struct batch_writer *writer);

#endif
