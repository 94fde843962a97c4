/* A namespace's local cache, which its handles share. docs/local-cache.md has the guarantees.
 *
 * A read reaches it once its keys have no write pending, and so after this client's earlier writes
 * to them, each of which has invalidated its buckets on releasing its keys. */
#ifndef PACKHASH_CACHE_LOCAL_CACHE_H
#define PACKHASH_CACHE_LOCAL_CACHE_H

#include "cache/cached_bucket.h"
#include "net/tracker.h"

enum { MAX_HIT_BALANCE = 256, MAX_GROUP_KEY_COUNT = 32 };

struct local_cache {
    struct namespace *ns;
    struct layout layout; /* that the table's indexes refer to */
    struct bucket_table table;
    struct decoded_log decoded_log;
    uint64_t last_version;
    size_t field_fills_size;
    struct tracker **trackers; /* by shard; null until one is needed */
    size_t tracker_count;
    int64_t next_topology_refresh_us;
    struct list queued_ops; /* that have not been looked up yet */
    struct task look_up_task;
    int hit_balance; /* recent hits less misses; while it is positive, reads form groups */
};

static inline struct cached_bucket *get_cached_bucket(struct table_entry *entry) {
    return CONTAINER_OF(entry, struct cached_bucket, entry);
}

void packhash__local_cache_remove_bucket(struct local_cache *cache, struct table_entry *entry);
/* Empties the cache if its buckets are of another layout. */
void packhash__local_cache_adopt_layout(struct local_cache *cache, const struct layout *layout);
/* Returns the tracker of the slot's shard if it is reporting changes, and otherwise null. */
const struct tracker *packhash__local_cache_poll_tracker(struct local_cache *cache, uint16_t slot,
                                                         int64_t now_us);

/* ---- cache_lookup.c ---- */

void packhash__local_cache_look_up_ops(struct task *task);

/* For up to MAX_GROUP_KEY_COUNT keys of any buckets, which the operation need not hold. It answers
 * those that hit and that have no write pending, and leaves the other results pending. */
void packhash__local_cache_answer_hits(struct local_cache *cache, const struct bucket_op *op,
                                       int64_t now_us);

/* Completes each operation, or sends it to the server if some of its results are pending. */
void packhash__local_cache_resume_ops(struct list *ops);

/* ---- bucket_fill.c: fetching a bucket or one field, for all the reads that miss it meanwhile ----
 */

/* These return null if there is no memory for the fill. */
struct table_entry *packhash__fill_start(struct local_cache *cache, bucket_id bucket,
                                         const struct tracker *tracker);
/* For an operation on one key, which missed a partial copy of that version. */
struct table_entry *packhash__fill_start_field(struct local_cache *cache,
                                               const struct bucket_op *op, packhash_bytes field,
                                               uint64_t version, const struct tracker *tracker);
/* Returns a fill of the field that such an operation may wait for, or null. */
struct table_entry *packhash__fill_find_field(struct local_cache *cache, const struct bucket_op *op,
                                              packhash_bytes field, uint64_t version);
void packhash__fill_add_waiter(struct table_entry *entry, struct bucket_op *op);
/* The bucket has changed, perhaps after the server read it. */
void packhash__fill_invalidate(struct table_entry *entry);
/* Frees it, and moves its waiters to ops. */
void packhash__fill_cancel(struct table_entry *entry, struct list *ops);

#endif
