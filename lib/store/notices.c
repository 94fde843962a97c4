/* Notices, which report what costs memory without being an error, and the sampling behind them. */
#include "store/store.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    NOTICE_INTERVAL_MS = 10000,
    MESSAGE_SIZE = 400,
    INITIAL_SAMPLE_INTERVAL = 16,
    MAX_SAMPLE_INTERVAL = 256,
};

#define COMPRESS_FLAG_REMEDY "a new namespace with PACKHASH_OPEN_COMPRESS (--compress)"

static void format_message(char out[MESSAGE_SIZE], const packhash_store *store,
                           const packhash_notice *notice) {
    size_t size = (size_t)snprintf(out, MESSAGE_SIZE, "namespace \"%.64s\": ", store->options.ns);
    char *rest = out + size;
    size_t capacity = MESSAGE_SIZE - size;
    bool is_compact = layout_is_compact(&store->layout);
    bool is_assumed = !store->ns->server.has_limits;
    const char *value_limit_source = !is_assumed                             ? "the server's"
                                     : store->options.max_listpack_value > 0 ? "the stated"
                                                                             : "the assumed";
    switch (notice->kind) {
    case PACKHASH_NOTICE_OVERSIZE:
        (void)snprintf(rest, capacity,
                       "a key or value of %" PRId64
                       " bytes is over %s hash-max-listpack-value of %" PRId64
                       ", %s; shorten it, %s the limit, or use %s",
                       notice->observed, value_limit_source, notice->limit,
                       store->options.flags & PACKHASH_OPEN_REFUSE_OVERSIZE ? "and was refused"
                       : is_assumed ? "which would promote its bucket to a hashtable"
                                    : "which promotes its bucket to a hashtable",
                       is_assumed && store->options.max_listpack_value <= 0 ? "state" : "raise",
                       store->layout.format != FORMAT_1 ? "a codebook"
                       : is_compact ? "a new compact store, which splits long values"
                                    : COMPRESS_FLAG_REMEDY);
        break;
    case PACKHASH_NOTICE_ENTRY_LIMIT:
        (void)snprintf(rest, capacity,
                       "buckets are sized for up to %" PRId64 " entries, but the server's "
                       "hash-max-listpack-entries is %" PRId64
                       ", so those that fill past it become hashtables; raise that limit",
                       notice->observed, notice->limit);
        break;
    case PACKHASH_NOTICE_OUTGROWN:
        (void)snprintf(
            rest, capacity,
            "a bucket holds %" PRId64 " entries where the %slimit is %" PRId64
            ", so the store has outgrown its %" PRId64 " buckets; %s",
            notice->observed,
            is_assumed && notice->limit == packhash__store_get_max_entries(store) ? "assumed " : "",
            notice->limit, store->layout.bucket_count,
            is_compact ? "grow it to a larger expected_keys"
                       : "migrate it to " COMPRESS_FLAG_REMEDY
                         ", which grows by itself, or to one with a larger expected_keys");
        break;
    case PACKHASH_NOTICE_EXPIRY_UNPACKED:
        (void)snprintf(rest, capacity,
                       "this server promotes a bucket to a hashtable to hold a field's TTL; "
                       "a compact store keeps its buckets packed, so use " COMPRESS_FLAG_REMEDY);
        break;
    case PACKHASH_NOTICE_NOT_RECLAIMING:
        (void)snprintf(
            rest, capacity,
            "%s are hidden but not freed; let this user run EVAL, EVALSHA, TIME, HSCAN and HDEL",
            store->ns->has_expiry ? "expired entries" : "the old fragments of overwritten values");
        break;
    case PACKHASH_NOTICE_NOT_MAINTAINED:
        (void)snprintf(rest, capacity, "%s", store->ns->maintenance.error.message);
        break;
    case PACKHASH_NOTICE_NOT_CACHING:
        (void)snprintf(rest, capacity, "reads bypass the local cache: %s",
                       store->ns->local_cache.error.message);
        break;
    }
}

static void deliver_notice(struct task *task) {
    const struct pending_notice *pending = CONTAINER_OF(task, struct pending_notice, task);
    const packhash_store *store = pending->store;
    char message[MESSAGE_SIZE];
    const packhash_notice notice = {(packhash_notice_kind)(pending - store->notices), message,
                                    pending->observed, pending->limit};
    format_message(message, store, &notice);
    store->options.on_notice(&notice, store->options.notice_arg);
}

void packhash__notify(packhash_store *store, packhash_notice_kind kind, int64_t observed,
                      int64_t limit) {
    struct pending_notice *notice = &store->notices[kind];
    if (!store->options.on_notice || store->is_closed)
        return;
    int64_t now_ms = clock_now_ms();
    if (now_ms < notice->suppressed_until_ms)
        return;
    notice->suppressed_until_ms = now_ms + NOTICE_INTERVAL_MS;
    notice->observed = observed;
    notice->limit = limit;
    packhash__task_post(&store->client->scheduler, &notice->task);
}

void packhash__notices_init(packhash_store *store) {
    for (int kind = 0; kind < NOTICE_KIND_COUNT; kind++) {
        task_init(&store->notices[kind].task, deliver_notice);
        store->notices[kind].store = store;
    }
}

void packhash__notices_stop(packhash_store *store) {
    for (int kind = 0; kind < NOTICE_KIND_COUNT; kind++)
        task_cancel(&store->notices[kind].task);
}

/* ---- The load factor ---- */

bool packhash__load_factor_is_sample_due(packhash_store *store, uint32_t entry_count) {
    struct load_factor_monitor *monitor = &store->load_factor;
    monitor->countdown -= entry_count;
    if (monitor->countdown > 0)
        return false;
    monitor->countdown = monitor->interval > 0 ? monitor->interval : INITIAL_SAMPLE_INTERVAL;
    return true;
}

void packhash__load_factor_add_sample(packhash_store *store, int64_t length) {
    const struct layout *layout = &store->layout;
    packhash__maintenance_add_sample(store, length);
    if (length < 0)
        return;
    int64_t limit = packhash__store_get_max_entries(store);
    struct fragment_state *fragments = &store->ns->fragments;
    fragments->overfull_streak =
        length > limit ? MIN(fragments->overfull_streak + 1, (unsigned)MAX_OVERFULL_STREAK) : 0;
    /* expected_keys counts entries, and the length counts their fragments too. */
    if (!fragments->has_fragments)
        limit = MIN(limit, layout_get_outgrown_length(layout));
    store->counters.fullest_bucket = MAX(store->counters.fullest_bucket, length);
    /* On a server that packs nothing, more buckets would not help. */
    if (length > limit && limit > 0) {
        store->counters.outgrown++;
        if (!store_grows_automatically(store))
            packhash__notify(store, PACKHASH_NOTICE_OUTGROWN, length, limit);
    }
    /* Samples become more frequent as the store's free capacity runs out. */
    int64_t free_capacity =
        MIN(limit - length, INT32_MAX) * MIN(layout->bucket_count, MAX_SAMPLE_INTERVAL);
    struct load_factor_monitor *monitor = &store->load_factor;
    monitor->interval =
        length > limit ? MAX_SAMPLE_INTERVAL : MIN(1 + free_capacity / 4, MAX_SAMPLE_INTERVAL);
    monitor->countdown = MIN(monitor->countdown, monitor->interval);
}

void packhash__check_entry_limit(packhash_store *store) {
    const struct server_info *server = &store->ns->server;
    /* The layout of an empty namespace is only a proposal until a write is waiting. */
    if (!store->ns->exists || store->load_factor.has_checked_entry_limit)
        return;
    store->load_factor.has_checked_entry_limit = true;
    int64_t needed = layout_get_planned_length(&store->layout);
    bool is_too_low = server->has_limits && server->max_entries < needed;
    if (is_too_low && !store->load_factor.has_reported_entry_limit)
        packhash__notify(store, PACKHASH_NOTICE_ENTRY_LIMIT, needed, server->max_entries);
    store->load_factor.has_reported_entry_limit = is_too_low;
}
