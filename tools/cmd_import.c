/* import: copies top-level string keys into a store. */
#include "cmd_maintain.h"
#include "cmd_train.h"
#include "commands.h"
#include "store_log.h"
#include "store_sample.h"
#include "transfer_options.h"

#include <sys/param.h>

enum { MAX_LOGGED_KEYS = 10, HOUR_MS = 3600000 };

struct import {
    struct request_result request_result;
    packhash_import_report report;
    int64_t skipped_counts[PACKHASH_SKIP_OVERSIZE + 1];
};

static void on_skip(packhash_bytes key, packhash_skip_reason reason, void *arg) {
    static const char *const reasons[] = {
        [PACKHASH_SKIP_NOT_A_STRING] = "it is not a string",
        [PACKHASH_SKIP_NO_PREFIX] = "it does not start with the prefix",
        [PACKHASH_SKIP_COLLISION] = "the store has another value or TTL for it",
        [PACKHASH_SKIP_OVERSIZE] = "it is too long"};
    struct import *import = arg;
    if (import->skipped_counts[reason]++ < MAX_LOGGED_KEYS)
        log_message("skipped %s: %s", format_quoted_bytes(key).text, reasons[reason]);
}

static void on_imported(const packhash_import_report *report, void *arg) {
    struct import *import = arg;
    set_result(&import->request_result, report->status, report->message);
    import->report = *report;
}

static void log_report(const packhash_import_report *report, const struct store *store) {
    if (report->imported > 0)
        log_store_creation(store);
    log_oversize_warning(store, report->oversize);
    log_key_count(report->unchanged, "already had the same value in the store");
    log_key_count(report->shortened, "will expire sooner, at the cache's limit");
    log_key_count(report->not_strings, "skipped for not being strings");
    log_key_count(report->without_prefix, "skipped for lacking the prefix");
    log_key_count(report->refused_oversize, "skipped for being too long");
    log_key_count(report->collisions,
                  "skipped for having other values or TTLs in the store; see --overwrite");
    log_key_count(report->replaced, "had another value or TTL in the store, which was replaced");
    log_key_count(report->removed, "removed from the store, for having no top-level key");
    log_key_count(report->extra, "left that only the store has; --prune removes them");
    if (report->is_partly_verified)
        log_message(
            "warning: HSCAN or HPEXPIRETIME is refused, so a key that was deleted or given a "
            "TTL during the import may differ in the store");
    log_message("imported %s into %s; the top-level keys are still there",
                format_count(report->imported, "key", "keys").text,
                format_quoted(store->options.ns).text);
}

/* ---- Preparing the store ---- */

/* The longest TTL that the application gives is longer than any that is left. */
static int64_t choose_max_ttl_ms(int64_t longest_ttl_ms) {
    int64_t hour_count = (2 * MIN(longest_ttl_ms, PACKHASH_MAX_TTL_MS) + HOUR_MS - 1) / HOUR_MS;
    return MIN(hour_count * HOUR_MS, PACKHASH_MAX_TTL_MS);
}

/* A volatile-* policy evicts only keys that have a TTL, and only a cache's buckets have one.
 * Returns the max_ttl_ms that a new store needs, or 0. */
static int64_t keep_evictable(struct session *session, const struct store *store,
                              packhash_key_sample_report keys) {
    if (keys.expiring_keys == 0 || store->stats.max_ttl_ms > 0 || session->arguments->unevictable)
        return 0;
    if (!keys.is_policy_known)
        log_message("warning: INFO does not give maxmemory-policy; if that is volatile-*, only the "
                    "entries of a cache (--max-ttl) can be evicted");
    if (!keys.has_volatile_policy)
        return 0;
    bool can_be_cache = !store->exists && will_be_compact(store, true);
    if (can_be_cache && keys.expiring_keys == keys.keys && !keys.is_exact) {
        struct key_sample all_keys = sample_keys(session, store, 1, PACKHASH_JOB_READ_ALL);
        free(all_keys.sample.entries);
        keys = all_keys.report;
    }
    if (can_be_cache && keys.expiring_keys == keys.keys) {
        int64_t max_ttl_ms = choose_max_ttl_ms(keys.longest_ttl_ms);
        log_message("the store is a cache with --max-ttl %s, so that the volatile-* policy can "
                    "evict its entries",
                    format_integer(max_ttl_ms / 1000).text);
        return max_ttl_ms;
    }
    log_message("%sthe volatile-* policy can evict the keys that have a TTL, but not the entries "
                "of a store that is no cache%s",
                keys.has_memory_limit ? "" : "warning: ",
                can_be_cache ? "; and in a cache, the keys that have no TTL would expire" : "");
    if (keys.has_memory_limit)
        exit_with_error("nothing was imported; import %sinto a new compact store with --max-ttl "
                        "SECONDS, or give --unevictable",
                        can_be_cache ? "those with a TTL " : "");
    return 0;
}

/* Returns the codebook for the store, or null. It is trained first, since a new store is sized for
 * the entries as it compresses them. */
static packhash_codebook *prepare_store(struct session *session, struct store *store) {
    bool trains = needs_codebook(session, store);
    struct key_sample keys = sample_keys(session, store, trains ? 0 : SIZING_SAMPLE_COUNT, 0);
    /* Static, so that it is still reachable after exit_with_error. */
    static struct store_sample sample;
    sample = keys.sample;
    int64_t max_ttl_ms = keep_evictable(session, store, keys.report);
    packhash_codebook *codebook =
        trains && sample.count > 0 ? train_on_entries(sample.entries, sample.count) : nullptr;
    /* Any key may have a TTL, which only the compact layout supports on every server. */
    if (!store->exists)
        configure_new_store(session, store,
                            (struct sizing_hints){.keys = keys.report.keys,
                                                  .expiring_keys = keys.report.expiring_keys,
                                                  .compact = true,
                                                  .max_ttl_ms = max_ttl_ms,
                                                  .samples = sample.entries,
                                                  .sample_count = sample.count,
                                                  .codebook = codebook});
    free(sample.entries);
    return codebook;
}

enum exit_status run_import(struct session *session, const struct arguments *arguments) {
    packhash_bytes pattern = require_pattern(arguments);
    if (packhash_pattern_matches_namespace(pattern, arguments->operands[0]))
        exit_with_error("--match %s also matches the keys of a store named %s, so removing the old "
                        "keys by that pattern would delete the store; choose another namespace, or "
                        "a narrower pattern",
                        format_quoted(arguments->match).text,
                        format_quoted(arguments->operands[0]).text);
    struct store store = open_store(session, ACCESS_CREATE);
    if (arguments->compress)
        require_compact(&store, "--compress");
    packhash_codebook *codebook = prepare_store(session, &store);
    defer_oversize_notice(&store);

    packhash_job_options options = make_transfer_options(session);
    options.on_skip = on_skip;
    options.codebook = codebook;
    struct import import = {};
    packhash_request request =
        packhash_import(store.handle, pattern, &options, on_imported, &import);
    packhash_codebook_free(codebook);
    bool finished = wait_for_request(session, store.handle, request, &import.request_result);
    const packhash_import_report *report = &import.report;
    int64_t failure_count = report->without_prefix + report->collisions + report->refused_oversize;
    if (finished && report->matched + report->not_strings + failure_count == 0) {
        log_message("no key matches %s", format_quoted(arguments->match).text);
        return STATUS_PROBLEM;
    }
    log_report(report, &store);
    if (!finished)
        exit_with_error("%s; the import is incomplete, and can be repeated",
                        import.request_result.message);
    finish_maintenance(session, &store);
    return failure_count > 0 || (report->was_copy && report->extra > 0) ? STATUS_ERROR : STATUS_OK;
}
