#include "store_log.h"

#include "output.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The least hash-max-listpack-value at which format 2 splits values. See docs/format.md. */
enum { MIN_FRAGMENT_SIZE = 32 };

void log_assumed_limits(const struct store_slot *slot) {
    static bool is_logged;
    packhash_counters stats = packhash_default_counters();
    packhash_stats(slot->handle, &stats);
    if (!stats.limits_assumed || is_logged)
        return;
    is_logged = true;
    if (!slot->arguments->max_entries)
        log_message("hash-max-listpack-entries is assumed to be %" PRId64
                    ", since CONFIG GET is unavailable; --max-entries states it",
                    stats.server_max_entries);
    if (!slot->arguments->max_value)
        log_message("hash-max-listpack-value is assumed to be %" PRId64
                    ", since CONFIG GET is unavailable; --max-value states it",
                    stats.server_max_value);
}

/* The library repeats a notice every ten seconds, but the command logs each kind once. */
static void on_notice(const packhash_notice *notice, void *arg) {
    struct store_slot *slot = arg;
    if (slot->muted_notices >> notice->kind & 1)
        return;
    slot->muted_notices |= 1U << notice->kind;
    if (notice->kind == PACKHASH_NOTICE_ENTRY_LIMIT && !slot->logs_entry_limit) {
        (void)snprintf(slot->deferred_notice, sizeof slot->deferred_notice, "%s", notice->message);
        return;
    }
    log_message("warning: %s", notice->message);
    if (notice->kind == PACKHASH_NOTICE_OVERSIZE || notice->kind == PACKHASH_NOTICE_OUTGROWN)
        log_assumed_limits(slot);
}

void attach_notice_log(struct store_slot *slot, const struct arguments *arguments,
                       packhash_options *options) {
    *slot = (struct store_slot){.arguments = arguments};
    options->on_notice = on_notice;
    options->notice_arg = slot;
}

void enable_entry_limit_notice(struct store_slot *slot) {
    slot->logs_entry_limit = true;
    if (*slot->deferred_notice)
        log_message("warning: %s", slot->deferred_notice);
}

static void log_javascript_options(const struct store *store) {
    const packhash_options *options = &store->options;
    /* Without expected_keys, the largest count that gives this many buckets. */
    int64_t keys_per_bucket = options->max_listpack_entries * 3 / 4;
    int64_t expected_keys =
        options->expected_keys > 0
            ? (int64_t)options->expected_keys
            : store->stats.buckets * (keys_per_bucket > 0 ? keys_per_bucket : 1);
    json_t *ns = check_allocation(make_json_string(options->ns));
    char *literal = check_allocation(json_dumps(ns, JSON_ENCODE_ANY | JSON_ENSURE_ASCII));
    /* A URL in the wrong position may hold a password. */
    log_message("redis-packhash options for this store: { namespace: %s, expectedKeys: %" PRId64
                ", maxListpackEntries: %" PRId64 " }",
                strstr(options->ns, "://") ? format_quoted(options->ns).text : literal,
                expected_keys, options->max_listpack_entries);
    free(literal);
    json_decref(ns);
}

void log_store_creation(const struct store *store) {
    if (store->exists)
        return;
    log_message("created %s: a %s %s of %s", format_quoted(store->options.ns).text,
                get_layout_name(store->stats.layout),
                store->stats.max_ttl_ms > 0 ? "cache" : "store",
                format_count(store->stats.buckets, "bucket", "buckets").text);
    if (store->stats.layout == PACKHASH_LAYOUT_CLASSIC) {
        log_javascript_options(store);
        log_assumed_limits(store->slot);
    }
}

/* In such a store, an entry is oversize only if fragments would not suit its value. */
static bool splits_long_values(const struct store *store) {
    return store->stats.format_version > 1 && store->stats.server_max_value >= MIN_FRAGMENT_SIZE;
}

void defer_oversize_notice(const struct store *store) {
    if (splits_long_values(store))
        store->slot->muted_notices |= 1U << PACKHASH_NOTICE_OVERSIZE;
}

static void log_whole_values(const struct store *store, int64_t entry_count) {
    packhash_counters stats = packhash_default_counters();
    packhash_stats(store->handle, &stats);
    log_message("stored %s whole, in buckets that are hashtables, as suits values that take "
                "kilobytes, or hundreds of bytes on average%s",
                format_count(entry_count, "long value", "long values").text,
                store->slot->arguments->compress ? ", even after --compress"
                : stats.codebooks > 0
                    ? ", even with the store's codebook"
                    : "; load or migrate with --compress may shorten them enough to stay packed");
}

void log_oversize_warning(const struct store *store, int64_t entry_count) {
    if (entry_count == 0)
        return;
    bool is_assumed = store->stats.limits_assumed && !store->slot->arguments->max_value;
    if (splits_long_values(store))
        log_whole_values(store, entry_count);
    else
        log_message("warning: %s too long to stay packed%s; check shows the cost and the remedy%s",
                    format_count(entry_count, "entry is", "entries are").text,
                    is_assumed ? " under the assumed limit" : "",
                    store->stats.format_version == 1
                        ? ", and migrate --compress makes a copy that packs long keys and values"
                        : "");
    log_assumed_limits(store->slot);
}
