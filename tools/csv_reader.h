/* Reads the rows of a CSV or TSV input, with the command line's dialect. */
#ifndef PACKHASH_TOOLS_CSV_READER_H
#define PACKHASH_TOOLS_CSV_READER_H

#include "input.h"
#include "row_parser.h"

struct row_handlers {
    row_callback on_row;
    /* Runs after each chunk, and periodically while a stream is idle. */
    void (*on_chunk_end)(bool idle, struct input_error *error, void *arg);
    void *arg;
    bool writes_rows; /* on_row cannot be undone, so an ambiguous row must not reach it */
};

/* Reads to the end of the input. Returns false after an error. */
bool read_rows(struct input *input, const struct row_handlers *handlers, struct input_error *error);

void log_input_error(const struct input *input, const struct input_error *error);

#endif
