/* maintain: does at once what a store's open handles do in the background. */
#include "cmd_maintain.h"

#include "commands.h"

static bool maintain_store(struct session *session, const struct store *store,
                           struct request_result *result) {
    packhash_job_options options = make_job_options(session);
    return wait_for_request(session, store->handle,
                            packhash_maintain(store->handle, &options, on_result, result), result);
}

/* Returns whether anything was done. */
static bool log_maintenance(const struct store *store) {
    packhash_counters stats = packhash_default_counters();
    packhash_stats(store->handle, &stats);
    if (stats.grows > 0)
        log_message("grew the store to %s buckets, to fit", format_integer(stats.buckets).text);
    if (stats.codebooks_added + stats.codebooks_removed + stats.recoded > 0)
        log_message("added %s, recoded %s and removed %s",
                    format_count((int64_t)stats.codebooks_added, "codebook", "codebooks").text,
                    format_count((int64_t)stats.recoded, "entry", "entries").text,
                    format_count((int64_t)stats.codebooks_removed, "codebook", "codebooks").text);
    return stats.grows + stats.codebooks_added + stats.codebooks_removed + stats.recoded > 0;
}

void finish_maintenance(struct session *session, const struct store *store) {
    struct request_result result;
    if (store->stats.format_version < 2)
        return;
    store->slot->muted_notices |= 1U << PACKHASH_NOTICE_NOT_MAINTAINED;
    if (!maintain_store(session, store, &result))
        log_message("warning: the store may be too small for its entries, or not compressed: %s; "
                    "packhash maintain tries again",
                    result.message);
    log_maintenance(store);
}

enum exit_status run_maintain(struct session *session, const struct arguments *) {
    struct store store = open_existing_store(session, ACCESS_WRITE);
    if (store.stats.format_version < 2)
        exit_with_error(
            "%s has format 1, which has no maintenance; migrate --compress makes a copy "
            "that has",
            format_quoted(store.options.ns).text);
    struct request_result result;
    bool has_succeeded = maintain_store(session, &store, &result);
    if (!log_maintenance(&store) && has_succeeded)
        log_message("the store needs no maintenance");
    if (!has_succeeded)
        exit_with_error("%s", result.message);
    return STATUS_OK;
}
