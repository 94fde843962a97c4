/* migrate: copies a store into another size or layout, and verifies the copy. */
#include "cmd_maintain.h"
#include "cmd_train.h"
#include "commands.h"
#include "store_log.h"
#include "store_sample.h"
#include "transfer_options.h"

#include <string.h>

struct migration {
    struct request_result request_result;
    packhash_migrate_report report;
};

static void on_migrated(const packhash_migrate_report *report, void *arg) {
    struct migration *migration = arg;
    set_result(&migration->request_result, report->status, report->message);
    migration->report = *report;
}

/* Omitted options default to the source's values. */
static void configure_destination(struct session *session, const struct store *source,
                                  struct store *destination, struct sizing_hints sizing_hints) {
    struct request_result count = {};
    if (!session->arguments->expected_keys)
        wait_or_exit(session, source->handle, packhash_count(source->handle, on_result, &count),
                     &count);
    sizing_hints.keys = count.number;
    sizing_hints.max_ttl_ms = source->stats.max_ttl_ms;
    configure_new_store(session, destination, sizing_hints);
}

/* Returns the codebook for the destination, or null. It is trained first, since a new store is
 * sized for the entries as it compresses them. */
static packhash_codebook *prepare_destination(struct session *session, const struct store *source,
                                              struct store *destination) {
    const struct arguments *arguments = session->arguments;
    bool is_source_compact = source->stats.layout == PACKHASH_LAYOUT_COMPACT;
    struct store_sample sample = {};
    packhash_codebook *codebook = nullptr;
    if (needs_codebook(session, destination)) {
        sample = sample_store(session, source, 0);
        codebook = train_on_entries(sample.entries, sample.count);
    } else if (!destination->exists && !arguments->expected_keys &&
               will_be_compact(destination, is_source_compact)) {
        sample = sample_store(session, source, SIZING_SAMPLE_COUNT);
    }
    if (!destination->exists)
        configure_destination(session, source, destination,
                              (struct sizing_hints){.compact = is_source_compact,
                                                    .samples = sample.entries,
                                                    .sample_count = sample.count,
                                                    .codebook = codebook});
    free(sample.entries);
    return codebook;
}

static void log_count(int64_t count, const char *description) {
    if (count > 0)
        log_message("%s %s", format_count(count, "entry", "entries").text, description);
}

/* Migrating an empty source writes no entry, but may create the destination. */
static bool was_written(struct session *session, const packhash_migrate_report *report,
                        const struct store *destination) {
    packhash_store *handle = destination->handle;
    struct request_result ready;
    return report->copied > 0 ||
           (report->status == PACKHASH_OK &&
            wait_for_request(session, handle, packhash_ready(handle, on_result, &ready), &ready) &&
            ready.found);
}

static void log_details(struct session *session, const packhash_migrate_report *report,
                        const struct store *destination) {
    if (was_written(session, report, destination))
        log_store_creation(destination);
    log_oversize_warning(destination, report->oversize);
    log_count(report->discarded, "replaced in the destination, or removed from it");
    log_count(report->shortened, "will expire sooner, at the cache's limit");
    log_count(report->unreadable, "could not be read; run check for details");
}

enum exit_status run_migrate(struct session *session, const struct arguments *arguments) {
    if (strcmp(arguments->operands[0], arguments->operands[1]) == 0)
        exit_with_error("migrate copies into another namespace, so the two must differ");
    struct store source = open_with_stored_options(session, ACCESS_READ);
    struct store destination = open_destination(session, ACCESS_CREATE);
    if (arguments->compress)
        require_compact(&destination, "--compress");
    packhash_codebook *codebook = prepare_destination(session, &source, &destination);
    defer_oversize_notice(&destination);

    packhash_job_options options = make_transfer_options(session);
    options.codebook = codebook;
    struct migration migration = {};
    bool verified = wait_for_request(
        session, source.handle,
        packhash_migrate(source.handle, destination.handle, &options, on_migrated, &migration),
        &migration.request_result);
    packhash_codebook_free(codebook);

    const packhash_migrate_report *report = &migration.report;
    log_details(session, report, &destination);
    if (migration.request_result.status == PACKHASH_NOT_EMPTY)
        exit_with_error("%s; or give --overwrite to replace them",
                        migration.request_result.message);
    if (!verified)
        exit_with_error("%s; %s copied, but %s is not a verified copy; migrate can be repeated",
                        migration.request_result.message,
                        format_count(report->copied, "entry was", "entries were").text,
                        format_quoted(destination.options.ns).text);
    if (destination.exists || arguments->expected_keys)
        finish_maintenance(session, &destination);
    log_message("copied %s to %s, and verified %s; %s is unchanged",
                format_count(report->copied, "entry", "entries").text,
                format_quoted(destination.options.ns).text, format_integer(report->verified).text,
                format_quoted(source.options.ns).text);
    return STATUS_OK;
}
