/* load: the first pass validates, counts and samples the input, and the second writes it. */
#include "clock.h"
#include "cmd_maintain.h"
#include "cmd_train.h"
#include "commands.h"
#include "input_stats.h"
#include "partitioner.h"
#include "store_log.h"

#include <inttypes.h>

struct load {
    struct session *session;
    struct input input;
    struct store store;
    struct batch_writer writer;
    struct partitioner partitioner;
    int64_t now_ms;
    int64_t expected_row_count, expired_count;
    bool supports_field_expiry;
};

/* Sets error and returns false if the store cannot hold an entry that expires at time_ms. */
static bool check_expiry(struct load *load, int64_t time_ms, int64_t line,
                         struct input_error *error) {
    const struct store *store = &load->store;
    int64_t max_ttl_ms = store->stats.max_ttl_ms;
    if (max_ttl_ms > 0 && time_ms > load->now_ms + max_ttl_ms &&
        time_ms > get_unix_time_ms() + max_ttl_ms)
        return set_error(error, line, "the expiry is beyond this cache's limit of %g seconds",
                         (double)max_ttl_ms / 1000);
    if (load->supports_field_expiry || store->stats.layout == PACKHASH_LAYOUT_COMPACT)
        return true;
    /* Probes for field expiry with a random key. */
    unsigned char key[32];
    arc4random_buf(key, sizeof key);
    struct request_result request_result;
    load->supports_field_expiry =
        wait_for_request(load->session, store->handle,
                         packhash_expire(store->handle, (packhash_bytes){key, sizeof key},
                                         PACKHASH_MAX_TTL_MS, on_result, &request_result),
                         &request_result);
    return load->supports_field_expiry ||
           set_error(error, line, "the row cannot be given its expiry: %s", request_result.message);
}

/* ---- The first pass ---- */

/* The codebook comes first, since the store is sized for the entries as it compresses them. */
static bool prepare_store(struct load *load, const struct input_stats *input_stats) {
    packhash_codebook *codebook =
        load->session->arguments->compress && input_stats->row_count > 0
            ? train_on_entries(input_stats->samples, input_stats->sample_count)
            : nullptr;
    if (!load->store.exists)
        configure_new_store(load->session, &load->store,
                            (struct sizing_hints){.keys = input_stats->row_count,
                                                  .expiring_keys = input_stats->expiring_count,
                                                  .compact = input_stats->expiring_count > 0,
                                                  .samples = input_stats->samples,
                                                  .sample_count = input_stats->sample_count,
                                                  .codebook = codebook});
    struct input_error error = {};
    if (input_stats->expiring_count > 0 && !check_expiry(load, input_stats->latest_expiry_ms,
                                                         input_stats->latest_expiry_line, &error)) {
        log_input_error(&load->input, &error);
        packhash_codebook_free(codebook);
        return false;
    }
    input_rewind(&load->input);
    load->expected_row_count = input_stats->row_count;
    confirm_writes(load->session, load->store.handle);
    if (codebook)
        install_codebook(load->session, &load->store, codebook);
    return true;
}

/* Whether a new store will be compact may depend on the expiry times of the input. */
static size_t choose_sample_count(const struct load *load) {
    const struct arguments *arguments = load->session->arguments;
    if (arguments->compress)
        return TRAINING_SAMPLE_COUNT;
    bool sizes_store = !load->store.exists && !arguments->expected_keys;
    return sizes_store && will_be_compact(&load->store, true) ? SIZING_SAMPLE_COUNT : 0;
}

/* A stream skips this pass, unless the store's size or codebook depends on the whole input. */
static bool run_first_pass(struct load *load) {
    const struct arguments *arguments = load->session->arguments;
    if (load->input.is_stream && !arguments->compress &&
        (load->store.exists || arguments->expected_keys > 0)) {
        if (!load->store.exists)
            configure_new_store(load->session, &load->store, (struct sizing_hints){});
        confirm_writes(load->session, load->store.handle);
        return true;
    }
    if (load->input.is_stream)
        input_enable_spool(&load->input);
    struct input_stats input_stats;
    bool ready = collect_input_stats(&input_stats, &load->input, choose_sample_count(load)) &&
                 prepare_store(load, &input_stats);
    input_stats_free(&input_stats);
    return ready;
}

/* ---- The second pass ---- */

static void on_row(const struct row *row, struct input_error *error, void *arg) {
    struct load *load = arg;
    if (row->expires_at_ms > 0 && row->expires_at_ms <= load->now_ms) {
        load->expired_count++;
    } else if (row->expires_at_ms == 0 ||
               check_expiry(load, row->expires_at_ms, row->line, error)) {
        partitioner_add(&load->partitioner, row, error);
    }
}

static void on_chunk_end(bool idle, struct input_error *error, void *arg) {
    struct load *load = arg;
    if (idle)
        batch_writer_flush(&load->writer);
    if (load->writer.failure.done)
        set_error(error, 0, "%s", load->writer.failure.message);
    load->now_ms = get_unix_time_ms();
    if (load->partitioner.count > 0)
        show_progress("partitioning", load->partitioner.row_count, load->partitioner.row_count,
                      load->expected_row_count);
    else
        batch_writer_show_progress(&load->writer);
}

static void log_partial_load(const struct batch_writer *writer) {
    struct short_string written = format_count(writer->written_count, "row was", "rows were");
    packhash_status status = writer->failure.status;
    if (writer->maybe_applied_count > 0)
        log_message("%s written, and %s more may have been; loading again is safe", written.text,
                    format_integer(writer->maybe_applied_count).text);
    else if (writer->last_sent_line > 0 && (status == PACKHASH_OK || status == PACKHASH_CANCELLED))
        log_message("%s written: those up to line %" PRId64, written.text, writer->last_sent_line);
    else
        log_message("%s written", written.text);
}

static bool write_rows(struct load *load) {
    struct batch_writer *writer = &load->writer;
    struct input_error error;
    defer_oversize_notice(&load->store);
    batch_writer_init(writer, &load->input, &load->store, load->expected_row_count);
    partitioner_init(&load->partitioner, writer, load->store.stats.buckets);
    read_rows(&load->input, &(struct row_handlers){on_row, on_chunk_end, load, true}, &error);
    partitioner_finish(&load->partitioner, &error);
    bool is_read_complete = !*error.cause;
    if (is_read_complete)
        batch_writer_flush(writer);
    batch_writer_finish(writer);

    if (writer->written_count > 0)
        log_store_creation(&load->store);
    log_oversize_warning(&load->store, writer->oversize_count);
    if (load->expired_count > 0)
        log_message("left out %s already expired",
                    format_count(load->expired_count, "row that had", "rows that had").text);
    if (!is_read_complete && strcmp(error.cause, writer->failure.message) != 0)
        log_input_error(&load->input, &error);
    if (writer->failure.done)
        log_message("%s", writer->failure.message);
    if (!is_read_complete || writer->failure.done) {
        log_partial_load(writer);
        return false;
    }
    confirm_writes(load->session, load->store.handle);
    log_message("loaded %s into %s%s", format_count(writer->written_count, "row", "rows").text,
                format_quoted(load->store.options.ns).text,
                writer->written_count == 0 && !load->store.exists ? ", so no store was created"
                                                                  : "");
    return true;
}

enum exit_status run_load(struct session *session, const struct arguments *arguments) {
    (void)resolve_syntax(&arguments->dialect, arguments->operands[1]);
    struct load load = {.session = session, .now_ms = get_unix_time_ms()};
    load.input = input_open(session, arguments->operands[1]);
    load.store = open_store(session, ACCESS_CREATE);
    if (arguments->compress)
        require_compact(&load.store, "--compress");
    bool prepared = run_first_pass(&load);
    if (!prepared)
        log_message("%s", load.input.is_stream ? "0 rows were written" : "nothing was written");
    bool loaded = prepared && write_rows(&load);
    input_close(&load.input);
    /* A new store that was sized and trained on the whole input needs none. */
    bool is_prepared = !load.store.exists && !arguments->expected_keys;
    if (loaded && !is_prepared)
        finish_maintenance(session, &load.store);
    return loaded ? STATUS_OK : STATUS_ERROR;
}
