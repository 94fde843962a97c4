/* Answers reads from the local cache, and chooses what a miss waits for. */
#include "cache/local_cache.h"
#include "store/bucket_format.h"

enum {
    /* A slot can move without an invalidation, and hits get no redirect. */
    TOPOLOGY_REFRESH_INTERVAL_US = 1000 * 1000,
    MAX_KEYS_PER_TASK = 2048,
    KEYS_PER_PREFETCH = 16,
};

static struct bucket_op *get_op(struct list *node) {
    return CONTAINER_OF(node, struct bucket_op, command.node);
}

static void resume_op(struct bucket_op *op) {
    list_remove(&op->command.node);
    for (uint32_t i = 0; i < op->key_count; i++) {
        if (result_is_pending(op_get_result(op, i))) {
            packhash__op_execute(op);
            return;
        }
    }
    packhash__op_complete(op);
}

void packhash__local_cache_resume_ops(struct list *ops) {
    while (!list_is_empty(ops))
        resume_op(get_op(ops->next));
}

static bool is_cacheable_operation(const struct bucket_op *op) {
    enum operation operation = op->request->parameters.operation;
    /* Where the server has no field expiry, ttl on a classic store fails with the cache too. */
    return operation == OPERATION_GET || operation == OPERATION_HAS ||
           (operation == OPERATION_TTL &&
            (op->format->has_expiry_headers ||
             op_get_namespace(op)->server.delete_method != DELETE_BY_HDEL));
}

static bool may_use_cache(const struct bucket_op *op) {
    const struct request *request = op->request;
    return request->store->options.local_cache_bytes > 0 && op->state != OP_IN_LOCAL_CACHE &&
           is_cacheable_operation(op) && !op_writes(op) && is_user_call(&request->parameters);
}

static bool is_outdated(const struct cached_bucket *bucket, const struct bucket_op *op,
                        int64_t now_us) {
    bool lacks_time = bucket->server_time_ms == 0 && op->format->has_expiry_headers &&
                      op_get_namespace(op)->has_expiry &&
                      !op_get_namespace(op)->server.refuses_time;
    return lacks_time || cached_bucket_is_too_old(bucket, op, now_us);
}

/* Returns the bucket's copy or its fill, if the operation may use that. */
static inline struct table_entry *find_valid_entry(struct local_cache *cache,
                                                   const struct bucket_op *op, bucket_id bucket,
                                                   const struct tracker *tracker, int64_t now_us) {
    struct table_entry *entry = table_find(&cache->table, bucket_get_index(bucket));
    if (!entry)
        return nullptr;
    if (entry->is_fill) {
        if (entry->shard == tracker->shard)
            return entry;
        packhash__table_unlink(&cache->table, entry);
    } else if (entry->shard == tracker->shard &&
               !is_outdated(get_cached_bucket(entry), op, now_us)) {
        return entry;
    } else {
        packhash__local_cache_remove_bucket(cache, entry);
    }
    return nullptr;
}

static void record_hits(struct local_cache *cache, struct table_entry *entry,
                        const struct bucket_op *op, uint32_t hit_count, int64_t now_us) {
    op->request->counters->local_cache_hits += hit_count;
    cache->hit_balance = MIN(cache->hit_balance + (int)hit_count, MAX_HIT_BALANCE);
    entry->is_visited = true;
    table_add_credit(&cache->table, (int64_t)hit_count * HIT_CREDIT);
    if (now_us >= cache->next_topology_refresh_us) {
        cache->next_topology_refresh_us = now_us + TOPOLOGY_REFRESH_INTERVAL_US;
        packhash__router_refresh(namespace_get_router(cache->ns));
    }
}

/* Returns null if the cache may not serve the operation's bucket now. */
static const struct tracker *get_active_tracker(struct local_cache *cache,
                                                const struct bucket_op *op, int64_t now_us) {
    const struct layout *layout = &op->request->store->layout;
    packhash__local_cache_adopt_layout(cache, layout);
    /* The store may have grown since the operation's bucket was chosen. */
    return cache->ns->exists && op->bucket == layout_get_bucket(layout, op->keys->hash)
               ? packhash__local_cache_poll_tracker(
                     cache, packhash__get_bucket_slot(cache->ns, op->bucket), now_us)
               : nullptr;
}

/* A shorter key is encoded in less time than a search of the log takes. */
static const struct decoded_record *find_long_key(const struct local_cache *cache,
                                                  packhash_bytes key) {
    return key.size > MAX_UNCOMPRESSED_KEY_SIZE
               ? packhash__decoded_log_find(&cache->decoded_log, compute_key_digest(key), key)
               : nullptr;
}

static uint32_t get_key_hash(const struct layout *layout, packhash_bytes key,
                             const struct decoded_record *decoded) {
    return decoded ? decoded->hash : packhash__layout_hash_key(layout, key);
}

uint32_t packhash__local_cache_hash_key(const struct local_cache *cache,
                                        const struct layout *layout, packhash_bytes key) {
    return get_key_hash(
        layout, key,
        layouts_have_same_buckets(&cache->layout, layout) ? find_long_key(cache, key) : nullptr);
}

/* What is computed about a key before its lookup. */
struct prepared_key {
    uint64_t digest;
    const struct decoded_record *decoded; /* may be null; valid until the first key is answered */
    struct cached_field field;
    uint32_t bucket_index;
    bool has_field;
};

/* In these functions, each loop starts the memory reads that the next one needs. */
static void hash_keys(const struct local_cache *cache, const struct bucket_op *op,
                      struct prepared_key *keys) {
    const struct decoded_log *log = &cache->decoded_log;
    for (uint32_t i = 0; i < op->key_count; i++) {
        keys[i].digest = compute_key_digest(op_get_key(op, i));
        if (log->capacity > 0)
            packhash__decoded_log_prefetch_slots(log, keys[i].digest);
    }
    for (uint32_t i = 0; log->capacity > 0 && i < op->key_count; i++)
        packhash__decoded_log_prefetch_record(log, keys[i].digest);
    for (uint32_t i = 0; i < op->key_count; i++) {
        packhash_bytes key = op_get_key(op, i);
        keys[i].decoded = packhash__decoded_log_find(log, keys[i].digest, key);
        op->keys[i].hash = get_key_hash(&cache->layout, key, keys[i].decoded);
        keys[i].bucket_index = get_bucket_index(op->keys[i].hash, cache->layout.bucket_count);
        table_prefetch_slot(&cache->table, keys[i].bucket_index);
    }
}

static void prefetch_entries(const struct local_cache *cache, const struct bucket_op *op,
                             struct prepared_key *keys) {
    for (uint32_t i = 0; i < op->key_count; i++) {
        table_prefetch_entry(&cache->table, keys[i].bucket_index);
        keys[i].has_field = !keys[i].decoded;
        if (keys[i].has_field)
            packhash__cached_field_init(&keys[i].field, op, i, nullptr);
    }
    for (uint32_t i = 0; i < op->key_count; i++) {
        struct table_entry *entry = table_find(&cache->table, keys[i].bucket_index);
        if (!entry || entry->is_fill ||
            (keys[i].decoded && get_cached_bucket(entry)->version == keys[i].decoded->version))
            continue;
        if (!keys[i].has_field)
            packhash__cached_field_init(&keys[i].field, op, i, keys[i].decoded);
        keys[i].has_field = true;
        packhash__cached_bucket_prefetch(get_cached_bucket(entry), &keys[i].field);
    }
}

void packhash__local_cache_answer_hits(struct local_cache *cache, const struct bucket_op *op,
                                       int64_t now_us) {
    if (!cache->ns->exists || !is_cacheable_operation(op))
        return;
    packhash__local_cache_adopt_layout(cache, &op->request->store->layout);
    packhash__decoded_log_adjust(&cache->decoded_log, &cache->table);
    struct prepared_key keys[MAX_GROUP_KEY_COUNT];
    hash_keys(cache, op, keys);
    prefetch_entries(cache, op, keys);
    bool is_cluster = namespace_get_router(cache->ns)->cluster != nullptr;
    const struct tracker *tracker = nullptr;
    for (uint32_t i = 0; i < op->key_count; i++) {
        bucket_id bucket = layout_get_bucket(&cache->layout, op->keys[i].hash);
        if (i == 0 || is_cluster)
            tracker = packhash__local_cache_poll_tracker(
                cache, packhash__get_bucket_slot(cache->ns, bucket), now_us);
        struct table_entry *entry =
            tracker ? find_valid_entry(cache, op, bucket, tracker, now_us) : nullptr;
        if (entry && !entry->is_fill &&
            !packhash__key_has_pending_write(cache->ns, op->keys[i].hash) &&
            packhash__cached_bucket_answer_key(
                get_cached_bucket(entry), &cache->decoded_log, op, i, keys[i].digest,
                keys[i].has_field ? &keys[i].field : nullptr, now_us))
            record_hits(cache, entry, op, 1, now_us);
    }
}

/* Returns the fill that the operation is to wait for, or null. partial may be null. */
static struct table_entry *get_fill_for_misses(struct local_cache *cache,
                                               const struct bucket_op *op, uint32_t miss_count,
                                               struct cached_bucket *partial,
                                               const struct tracker *tracker) {
    struct cached_field field;
    field.bytes.data = nullptr;
    uint64_t version = partial ? partial->version : 0;
    if (partial && op->key_count == 1 && packhash__get_expected_fragment_count(cache->ns) == 0)
        packhash__cached_field_init(&field, op, 0, find_long_key(cache, op_get_key(op, 0)));
    struct table_entry *fill =
        field.bytes.data ? packhash__fill_find_field(cache, op, field.bytes, version) : nullptr;
    if (fill)
        return fill;
    if (!packhash__table_record_misses(&cache->table, bucket_get_index(op->bucket), miss_count))
        return field.bytes.data
                   ? packhash__fill_start_field(cache, op, field.bytes, version, tracker)
                   : nullptr;
    if (partial)
        packhash__table_free_entry(&cache->table, &partial->entry);
    return packhash__fill_start(cache, op->bucket, tracker);
}

static void look_up_op(struct local_cache *cache, struct bucket_op *op, int64_t now_us) {
    const struct tracker *tracker = get_active_tracker(cache, op, now_us);
    struct table_entry *entry =
        tracker ? find_valid_entry(cache, op, op->bucket, tracker, now_us) : nullptr;
    struct cached_bucket *copy = entry && !entry->is_fill ? get_cached_bucket(entry) : nullptr;
    uint32_t hit_count =
        copy ? packhash__cached_bucket_answer(copy, &cache->decoded_log, op, now_us) : 0;
    uint32_t miss_count = op->key_count - hit_count;
    if (copy)
        record_hits(cache, entry, op, hit_count, now_us);
    op->request->counters->local_cache_misses += miss_count;
    cache->hit_balance = MAX(cache->hit_balance - (int)miss_count, -MAX_HIT_BALANCE);
    if (tracker && miss_count > 0 && (!entry || (copy && copy->is_partial)))
        entry = get_fill_for_misses(cache, op, miss_count, copy, tracker);
    if (entry && entry->is_fill)
        packhash__fill_add_waiter(entry, op);
    else
        resume_op(op);
}

/* Most of a hit's time is spent on the processor's cache misses. Several reads are looked up
 * together, so that theirs overlap. */
void packhash__local_cache_look_up_ops(struct task *task) {
    struct local_cache *cache = CONTAINER_OF(task, struct local_cache, look_up_task);
    struct list *ops = &cache->queued_ops;
    packhash__decoded_log_adjust(&cache->decoded_log, &cache->table);
    for (size_t key_count = 0; key_count < MAX_KEYS_PER_TASK && !list_is_empty(ops);) {
        struct list prefetched;
        list_init(&prefetched);
        for (size_t end = key_count + KEYS_PER_PREFETCH; key_count < end && !list_is_empty(ops);) {
            const struct bucket_op *op = get_op(ops->next);
            table_prefetch_entry(&cache->table, bucket_get_index(op->bucket));
            key_count += op->key_count;
            list_move_before(&prefetched, ops->next);
        }
        int64_t now_us = packhash__clock_now_us();
        while (!list_is_empty(&prefetched))
            look_up_op(cache, get_op(prefetched.next), now_us);
    }
    if (!list_is_empty(ops))
        packhash__task_post(&cache->ns->client->scheduler, task);
}

bool packhash__local_cache_read(struct bucket_op *op) {
    if (!may_use_cache(op))
        return false;
    struct local_cache *cache = op_get_namespace(op)->local_cache.cache;
    table_prefetch_slot(&cache->table, bucket_get_index(op->bucket));
    op->state = OP_IN_LOCAL_CACHE;
    list_move_before(&cache->queued_ops, &op->command.node);
    if (!task_is_pending(&cache->look_up_task))
        packhash__task_post(&cache->ns->client->scheduler, &cache->look_up_task);
    return true;
}
