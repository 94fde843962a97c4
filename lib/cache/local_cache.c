/* The local cache's lifetime, and what keeps it current. */
#include "cache/local_cache.h"

#include "store/bucket_format.h"
#include "util/error.h"

static struct table_entry *get_entry(struct list *node) {
    return CONTAINER_OF(node, struct table_entry, node);
}

/* ---- Invalidation ---- */

void packhash__local_cache_remove_bucket(struct local_cache *cache, struct table_entry *entry) {
    packhash__table_record_invalidation(&cache->table, entry->index);
    packhash__table_free_entry(&cache->table, entry);
}

/* A classic copy cannot be partial, since the reply to a read lacks the field's TTL. */
static void invalidate_entry(struct local_cache *cache, struct table_entry *entry) {
    struct local_cache_state *state = &cache->ns->local_cache;
    if (entry->is_fill) {
        packhash__fill_invalidate(entry);
    } else if (layout_is_compact(&cache->layout)) {
        bool was_complete = !get_cached_bucket(entry)->is_partial;
        unsigned read_count =
            packhash__cached_bucket_forget(get_cached_bucket(entry), ++cache->last_version);
        state->invalidation_count += was_complete || read_count > 0;
        packhash__table_record_change(&cache->table, entry->index, read_count);
    } else {
        state->invalidation_count++;
        packhash__local_cache_remove_bucket(cache, entry);
    }
}

void packhash__local_cache_clear(struct namespace *ns) {
    struct local_cache *cache = ns->local_cache.cache;
    if (!cache)
        return;
    packhash__decoded_log_clear(&cache->decoded_log);
    LIST_EACH (node, &cache->table.buckets) {
        ns->local_cache.invalidation_count++;
        packhash__local_cache_remove_bucket(cache, get_entry(node));
    }
    LIST_EACH (node, &cache->table.fills) {
        packhash__fill_invalidate(get_entry(node));
        packhash__table_unlink(&cache->table, get_entry(node));
    }
}

/* Every bucket's name ends with its index. Other keys have the prefix too, such as the buckets of
 * another count and those of a namespace that starts with this one's name. */
static struct table_entry *find_entry_by_name(const struct local_cache *cache,
                                              packhash_bytes name) {
    const char *text = name.data;
    uint32_t index = 0;
    uint32_t scale = 1;
    for (size_t i = name.size; i > 0 && text[i - 1] >= '0' && text[i - 1] <= '9'; i--, scale *= 10)
        index += scale * (uint32_t)(text[i - 1] - '0');
    struct table_entry *entry = table_find(&cache->table, index);
    if (!entry || name.size < cache->ns->name.size)
        return nullptr;
    char suffix[BUCKET_SUFFIX_SIZE];
    const char *end =
        packhash__bucket_format_suffix(layout_get_bucket(&cache->layout, index), suffix);
    return bytes_equal(bytes_after(name, cache->ns->name.size),
                       (packhash_bytes){suffix, (size_t)(end - suffix)})
               ? entry
               : nullptr;
}

static void on_invalidation(void *owner, const packhash_bytes *key) {
    struct local_cache *cache = owner;
    struct table_entry *entry = key ? find_entry_by_name(cache, *key) : nullptr;
    if (entry)
        invalidate_entry(cache, entry);
    else if (!key)
        packhash__local_cache_clear(cache->ns);
}

void packhash__local_cache_adopt_layout(struct local_cache *cache, const struct layout *layout) {
    if (layouts_have_same_buckets(&cache->layout, layout))
        return;
    packhash__local_cache_clear(cache->ns);
    cache->layout = *layout;
}

/* By the keys' hashes, since the operation may have followed a marker to another bucket. */
void packhash__local_cache_invalidate_keys(const struct bucket_op *op) {
    struct local_cache *cache = op_get_namespace(op)->local_cache.cache;
    packhash__local_cache_adopt_layout(cache, &op->request->store->layout);
    for (uint32_t i = 0; i < op->key_count; i++) {
        struct table_entry *entry = table_find(
            &cache->table, get_bucket_index(op->keys[i].hash, cache->layout.bucket_count));
        if (entry)
            invalidate_entry(cache, entry);
    }
}

/* ---- Tracking ---- */

static void notify_not_caching(struct namespace *ns, const char *reason) {
    if (strcmp(ns->local_cache.error.message, reason) != 0)
        packhash__set_error(&ns->local_cache.error, PACKHASH_UNSUPPORTED, "%s", reason);
    EACH_STORE (store, ns) {
        if (store->options.local_cache_bytes > 0)
            packhash__notify(store, PACKHASH_NOTICE_NOT_CACHING, 0, 0);
    }
}

/* Null if nothing rules the cache out in advance. */
static const char *get_unsupported_reason(const struct namespace *ns) {
    const struct router *router = namespace_get_router(ns);
    if (!router->endpoint)
        return "CLIENT TRACKING needs a second connection, which a client with a borrowed context "
               "cannot open; use packhash_connect";
    if (router_has_proxy(router))
        return "the server is a proxy, which does not forward CLIENT TRACKING";
    if (ns->server.refuses_whole_bucket_reads)
        return "the server refuses to read a whole bucket; let this user run HLEN, OBJECT ENCODING "
               "and HGETALL";
    if (ns->server.refuses_hpttl)
        return "the server refuses to read the TTLs of a classic bucket; let this user run HPTTL";
    return nullptr;
}

/* Returns null when out of memory. */
static struct tracker *get_tracker(struct local_cache *cache, uint16_t shard) {
    if (shard >= cache->tracker_count) {
        struct tracker **trackers =
            realloc((void *)cache->trackers, (shard + 1U) * sizeof(struct tracker *));
        if (!trackers)
            return nullptr;
        cache->trackers = trackers;
        while (cache->tracker_count <= shard)
            trackers[cache->tracker_count++] = nullptr;
    }
    if (!cache->trackers[shard])
        cache->trackers[shard] = packhash__tracker_acquire(namespace_get_router(cache->ns), shard,
                                                           cache->ns->name, on_invalidation, cache);
    return cache->trackers[shard];
}

const struct tracker *packhash__local_cache_poll_tracker(struct local_cache *cache, uint16_t slot,
                                                         int64_t now_us) {
    const char *reason = get_unsupported_reason(cache->ns);
    struct tracker *tracker =
        reason
            ? nullptr
            : get_tracker(cache, packhash__router_get_shard(namespace_get_router(cache->ns), slot));
    if (tracker && packhash__tracker_poll(tracker, now_us))
        return tracker;
    if (tracker && tracker->error.status != PACKHASH_OK)
        reason = tracker->error.message;
    if (reason)
        notify_not_caching(cache->ns, reason);
    return nullptr;
}

/* ---- Lifetime ---- */

void packhash__local_cache_free(struct namespace *ns) {
    struct local_cache *cache = ns->local_cache.cache;
    if (!cache)
        return;
    ns->local_cache.cache = nullptr;
    task_cancel(&cache->look_up_task);
    for (size_t i = 0; i < cache->tracker_count; i++)
        packhash__tracker_release(cache->trackers[i]);
    LIST_EACH (node, &cache->table.buckets)
        packhash__table_free_entry(&cache->table, get_entry(node));
    LIST_EACH (node, &cache->table.fills)
        packhash__fill_cancel(get_entry(node), &cache->queued_ops);
    packhash__local_cache_resume_ops(&cache->queued_ops);
    packhash__decoded_log_destroy(&cache->decoded_log);
    packhash__table_destroy(&cache->table);
    free((void *)cache->trackers);
    free(cache);
}

bool packhash__local_cache_configure(struct namespace *ns) {
    size_t max_size = 0;
    EACH_STORE (store, ns)
        max_size = MAX(max_size, store->options.local_cache_bytes);
    if (ns->local_cache.cache && ns->local_cache.cache->table.max_size == max_size)
        return true;
    packhash__local_cache_free(ns);
    if (max_size == 0 || ns->client->is_stopped)
        return true;
    struct local_cache *cache = calloc(1, sizeof *cache);
    if (!cache || !packhash__table_init(&cache->table, max_size, get_heap_size(sizeof *cache),
                                        &ns->local_cache.eviction_count)) {
        free(cache);
        return false;
    }
    cache->ns = ns;
    cache->hit_balance = MAX_HIT_BALANCE;
    list_init(&cache->queued_ops);
    task_init(&cache->look_up_task, packhash__local_cache_look_up_ops);
    ns->local_cache.cache = cache;
    return true;
}

void packhash__local_cache_prepare(struct namespace *ns) {
    if (packhash__local_cache_configure(ns) && ns->local_cache.cache)
        packhash__local_cache_poll_tracker(ns->local_cache.cache, ns->metadata_slot,
                                           packhash__clock_now_us());
}

void packhash__local_cache_get_counters(const struct namespace *ns, packhash_counters *counters) {
    const struct local_cache_state *state = &ns->local_cache;
    counters->local_cache_evictions = state->eviction_count;
    counters->local_cache_invalidations = state->invalidation_count;
    counters->local_cache_size = state->cache ? state->cache->table.size : 0;
}
