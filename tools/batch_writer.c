#include "batch_writer.h"

enum {
    /* Batching is efficient when one command writes several keys of a bucket. */
    KEYS_PER_BUCKET = 512,
    MIN_BATCH_ENTRIES = 16 * 1024,
    /* Three batches must fit in 512 MB: the buffered one, the one in flight, and the one that the
       library is still freeing. */
    MAX_BATCH_ENTRIES = 1024 * 1024,
    MAX_BATCH_BYTES = 72 << 20,
};

void batch_writer_init(struct batch_writer *writer, const struct input *input,
                       const struct store *store, int64_t expected_row_count) {
    size_t max_entries = (size_t)store->stats.buckets * KEYS_PER_BUCKET;
    max_entries = max_entries < MIN_BATCH_ENTRIES   ? MIN_BATCH_ENTRIES
                  : max_entries > MAX_BATCH_ENTRIES ? MAX_BATCH_ENTRIES
                                                    : max_entries;
    *writer = (struct batch_writer){
        .input = input,
        .store = store->handle,
        .entries = check_allocation(calloc(max_entries, sizeof(packhash_entry))),
        .expiry_times_ms = check_allocation(calloc(max_entries, sizeof(int64_t))),
        .max_entries = max_entries,
        .expected_row_count = expected_row_count};
}

/* Counts acknowledged writes, since the reader is up to two batches ahead. */
void batch_writer_show_progress(const struct batch_writer *writer) {
    packhash_counters counters = packhash_default_counters();
    packhash_stats(writer->store, &counters);
    show_progress("loading", (int64_t)counters.writes, (int64_t)counters.writes,
                  writer->expected_row_count);
}

/* An interrupt lets the batch finish, so that the rows written are exactly those up to a line. */
static void wait_for_batch(struct batch_writer *writer) {
    for (bool is_logged = false; writer->in_flight; session_wait(writer->input->session)) {
        if (!is_logged && is_interrupted()) {
            log_message("stopping after the rows that are in flight");
            is_logged = true;
        }
        batch_writer_show_progress(writer);
    }
}

static void record_failure(struct batch_writer *writer, packhash_status status,
                           const char *message) {
    if (!writer->failure.done)
        set_result(&writer->failure, status, message);
}

static void on_written(packhash_status, const packhash_result *results, size_t count, void *arg) {
    struct batch_writer *writer = arg;
    writer->in_flight = false;
    for (const packhash_result *result = results; result < results + count; result++) {
        if (result->status == PACKHASH_OK) {
            writer->written_count++;
            writer->oversize_count += result->oversize;
        } else {
            writer->maybe_applied_count += result->maybe_applied;
            record_failure(writer, result->status, result->message);
        }
    }
}

static void submit_batch(struct batch_writer *writer) {
    const char *text = writer->text.data;
    for (packhash_entry *entry = writer->entries; entry < writer->entries + writer->count;
         entry++) {
        entry->key.data = text;
        entry->value.data = text + entry->key.size;
        text += entry->key.size + entry->value.size;
    }
    packhash_set_options options = packhash_default_set_options();
    options.flags = PACKHASH_SET_EXPIRY_TIME;
    options.entry_ttls_ms = writer->expiry_times_ms;
    packhash_request request = packhash_set_many_with(writer->store, writer->entries, writer->count,
                                                      &options, on_written, writer);
    if (request < 0) {
        record_failure(writer, (packhash_status)request, packhash_strerror(request));
        return;
    }
    writer->in_flight = true;
    writer->last_sent_line = writer->last_buffered_line;
}

void batch_writer_flush(struct batch_writer *writer) {
    if (writer->count == 0)
        return;
    wait_for_batch(writer);
    if (is_interrupted())
        record_failure(writer, PACKHASH_CANCELLED, "");
    if (!writer->failure.done)
        submit_batch(writer);
    writer->count = writer->text.size = 0;
}

void batch_writer_add(struct batch_writer *writer, const struct row *row) {
    buffer_append(&writer->text, row->entry.key.data, row->entry.key.size);
    buffer_append(&writer->text, row->entry.value.data, row->entry.value.size);
    writer->entries[writer->count] = row->entry;
    writer->expiry_times_ms[writer->count++] = row->expires_at_ms;
    writer->last_buffered_line = row->line;

    if (writer->count == writer->max_entries || writer->text.size >= MAX_BATCH_BYTES)
        batch_writer_flush(writer);
}

void batch_writer_finish(struct batch_writer *writer) {
    wait_for_batch(writer);
    free(writer->text.data);
    free(writer->entries);
    free(writer->expiry_times_ms);
}
