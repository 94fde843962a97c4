/* What lib/store tells the local cache, which lib/cache implements. */
#ifndef PACKHASH_STORE_LOCAL_CACHE_HOOKS_H
#define PACKHASH_STORE_LOCAL_CACHE_HOOKS_H

#include "store/request.h"

struct layout;
struct local_cache;
struct namespace;

/* A namespace's part. Starts all zero. */
struct local_cache_state {
    struct local_cache *cache; /* null unless an open handle has local_cache_bytes */
    uint64_t eviction_count, invalidation_count;
    struct list read_groups;       /* in submission order */
    struct read_group *open_group; /* the last of them, while it takes calls */
    struct timer delivery;         /* of their callbacks */
    packhash_error error;          /* for PACKHASH_NOTICE_NOT_CACHING */
};

/* Creates, resizes or frees the cache to suit the open handles. Returns false when out of memory.
 */
bool packhash__local_cache_configure(struct namespace *ns);
/* For the end of a refresh of the metadata: starts tracking before the first read. */
void packhash__local_cache_prepare(struct namespace *ns);
void packhash__local_cache_free(struct namespace *ns);
void packhash__local_cache_clear(struct namespace *ns);
void packhash__local_cache_get_counters(const struct namespace *ns, packhash_counters *counters);

/* These three need a cache. */

/* As packhash__layout_hash_key, but without SHA-256 for a long key that was recently read. */
uint32_t packhash__local_cache_hash_key(const struct local_cache *cache,
                                        const struct layout *layout, packhash_bytes key);
/* For an operation that holds its keys. Returns true if the cache has taken it over: it is then
 * completed, or passed to packhash__op_execute again. Neither happens inside this call. */
bool packhash__local_cache_read(struct bucket_op *op);
/* For a write that releases its keys, whatever its outcome. */
void packhash__local_cache_invalidate_keys(const struct bucket_op *op);

/* ---- cache/read_group.c ---- */

void packhash__read_groups_init(struct namespace *ns);
/* For a get, a has or a ttl on a handle with local_cache_bytes. Returns the call's id, the status
 * of a refusal, or 0 if the call needs a request of its own. */
packhash_request packhash__read_group_add(packhash_store *store, enum operation operation,
                                          packhash_bytes key, packhash_cb callback, void *arg);
/* Precedes the creation of a user's request. */
void packhash__read_group_look_up(struct namespace *ns);
/* Makes the open_group, if there is one, take no more calls. */
void packhash__read_group_finish(struct namespace *ns);
/* For a forked child: makes every call pending again, for the caller to fail. */
void packhash__read_groups_discard_results(struct namespace *ns);
/* Returns false if no group has that call pending. */
bool packhash__read_group_cancel(const packhash_store *store, packhash_request id);

#endif
