/* A store: the keys of one namespace. packhash_request gives the rules of every call. */
#ifndef PACKHASH_STORE_H
#define PACKHASH_STORE_H

#include <packhash/client.h>
#include <packhash/options.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opaque. packhash_open makes one, and packhash_close frees it. */
typedef struct packhash_store packhash_store;

/* The server's own limit. A longer key or value is refused as PACKHASH_OVERSIZE. */
#define PACKHASH_MAX_ENTRY_SIZE ((size_t)512 * 1024 * 1024 - 16)
/* A larger batch is refused as PACKHASH_INVALID. */
#define PACKHASH_MAX_BATCH_COUNT ((size_t)1 << 30)

/* Opens a store, which packhash_close frees. Validates the options at once, and checks them against
 * the namespace in the background. Requests wait for that check, and fail with
 * PACKHASH_LAYOUT_MISMATCH if it does. Returns NULL on a bad argument. options and error may be
 * NULL. */
packhash_store *packhash_open(packhash_client *client, const packhash_options *options,
                              packhash_error *error);

/* Reports the layout check's result. number is the bucket count, and found says whether the
 * namespace holds a store yet. */
packhash_request packhash_ready(packhash_store *store, packhash_cb callback, void *arg);

/* Names the bucket that holds key: writes its Redis key, and returns as packhash_bucket_key does.
 * Until the layout check has passed, it is the one that the options give a new store. After a
 * failed check, returns that status. */
int64_t packhash_bucket_key_for(const packhash_store *store, packhash_bytes key, char *out,
                                size_t size);

/* Frees a store. Its pending callbacks run first, as PACKHASH_CANCELLED. It may be called from
 * any callback, a cancelled one too. Does nothing with NULL. */
void packhash_close(packhash_store *store);

/* Cancels a pending request. Its callback runs as PACKHASH_CANCELLED before this returns; the store
 * refuses submissions meanwhile. A write that was already sent has maybe_applied. Returns
 * PACKHASH_NOT_PENDING once the callback has started, or if the id is not this store's. */
packhash_status packhash_cancel(packhash_store *store, packhash_request request);

/* packhash_set_options.flags */
enum { PACKHASH_SET_IF_ABSENT = 1 /* found is then true if the key existed, and was left alone */ };
/* Each TTL but 0 is a Unix time in milliseconds, by the server's clock, so that a copy keeps its
 * expiry exactly. A time that has passed leaves the key absent. */
enum { PACKHASH_SET_EXPIRY_TIME = 2 };
#define PACKHASH_MAX_EXPIRY_TIME_MS (INT64_C(1) << 43) /* in the year 2248 */

typedef struct packhash_set_options {
    size_t struct_size;
    int64_t ttl_ms; /* none; in a cache, max_ttl_ms. See <packhash/expiry.h> */
    uint64_t flags;
    const int64_t *entry_ttls_ms; /* one for each entry, in place of ttl_ms */
} packhash_set_options;

static inline packhash_set_options packhash_default_set_options(void) {
    packhash_set_options options = {sizeof(packhash_set_options), 0, 0, NULL};
    return options;
}

/* Writes a key's value, and replaces its TTL. Keys and values are any bytes, up to
 * PACKHASH_MAX_ENTRY_SIZE. A read-only store refuses writes as PACKHASH_READ_ONLY. options may be
 * NULL. */
packhash_request packhash_set(packhash_store *store, packhash_bytes key, packhash_bytes value,
                              packhash_cb callback, void *arg);
packhash_request packhash_set_with(packhash_store *store, packhash_bytes key, packhash_bytes value,
                                   const packhash_set_options *options, packhash_cb callback,
                                   void *arg);

/* Reads a key's value. A missing or expired key is PACKHASH_OK, with found == false. */
packhash_request packhash_get(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg);

/* Asks whether a key exists. found is the answer. */
packhash_request packhash_has(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg);

/* Removes a key. found says whether it existed. */
packhash_request packhash_del(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg);

/* Replaces or removes a key if its value equals expected. Each is atomic, and acts only on a live
 * key. Otherwise the status is PACKHASH_COMPARE_FAILED, and found and value give the current state.
 * As with a set, the TTL is replaced. options may be NULL, and may not have PACKHASH_SET_IF_ABSENT.
 */
packhash_request packhash_compare_and_set(packhash_store *store, packhash_bytes key,
                                          packhash_bytes expected, packhash_bytes value,
                                          const packhash_set_options *options, packhash_cb callback,
                                          void *arg);
packhash_request packhash_compare_and_del(packhash_store *store, packhash_bytes key,
                                          packhash_bytes expected, packhash_cb callback, void *arg);

/* Sets or gets several keys, one after another. The chain has one command in flight, in input
 * order. Entries after the first failure are PACKHASH_SKIPPED. count may be 0. */
packhash_request packhash_mset(packhash_store *store, const packhash_entry *entries, size_t count,
                               packhash_batch_cb callback, void *arg);
packhash_request packhash_mget(packhash_store *store, const packhash_bytes *keys, size_t count,
                               packhash_batch_cb callback, void *arg);

/* Sets, gets or removes many keys in one batch. It is pipelined and grouped by bucket, and not
 * atomic: each result has its own status. Duplicate keys act as they would one after another, so
 * the last value wins and only the first del finds its key. A later single call waits for the
 * batch only if that has its key. count is from 0 to PACKHASH_MAX_BATCH_COUNT. */
packhash_request packhash_set_many(packhash_store *store, const packhash_entry *entries,
                                   size_t count, packhash_batch_cb callback, void *arg);
packhash_request packhash_set_many_with(packhash_store *store, const packhash_entry *entries,
                                        size_t count, const packhash_set_options *options,
                                        packhash_batch_cb callback, void *arg);
packhash_request packhash_get_many(packhash_store *store, const packhash_bytes *keys, size_t count,
                                   packhash_batch_cb callback, void *arg);
packhash_request packhash_del_many(packhash_store *store, const packhash_bytes *keys, size_t count,
                                   packhash_batch_cb callback, void *arg);

/* What one store handle has done and learnt since it was opened. Fields may be appended. */
typedef struct {
    size_t struct_size;
    uint64_t hits, misses;  /* keys read */
    uint64_t writes;        /* keys set, removed or changed */
    uint64_t failures;      /* keys whose result was an error */
    uint64_t oversize;      /* oversize entries, written or refused */
    uint64_t outgrown;      /* samples that found a bucket too full */
    uint64_t reclaimed;     /* expired entries that the client removed from the namespace */
    uint64_t pending;       /* requests whose callback has not started */
    int64_t fullest_bucket; /* the most entries that a sample found */
    int64_t buckets;        /* 0 until the layout check has passed */
    int64_t max_ttl_ms;
    int64_t codebooks;
    int64_t server_max_entries, server_max_value; /* the server's listpack limits */
    packhash_layout layout;                       /* DEFAULT until the layout check has passed */
    uint32_t limits_assumed;                      /* 1 until CONFIG has given those limits */
    /* The storage format: 2, or 1 for a classic store and for a compact one that an earlier release
     * created. 0 until the layout check has passed. */
    uint32_t format_version;
    uint32_t created_for_compression; /* 1 if it was created with PACKHASH_OPEN_COMPRESS */
    /* The maintenance that this handle's client has done on the store. */
    uint64_t grows;
    uint64_t codebooks_added, codebooks_removed;
    uint64_t recoded;              /* entries that were written again with a newer codebook */
    uint64_t maintenance_failures; /* attempts that ended in an error, and are repeated */
    uint64_t maintenance_jobs;     /* that are running now */
    /* Keys that this handle has read from the local cache, and from the server in its place. */
    uint64_t local_cache_hits, local_cache_misses;
    /* The client's handles on a namespace share one local cache, and these three. */
    uint64_t local_cache_evictions;     /* buckets that were removed to stay within the limit */
    uint64_t local_cache_invalidations; /* buckets that were removed since they may have changed */
    uint64_t local_cache_size;          /* bytes in use, with the bookkeeping */
} packhash_counters;

static inline packhash_counters packhash_default_counters(void) {
    packhash_counters counters = {
        sizeof(packhash_counters), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        PACKHASH_LAYOUT_DEFAULT,   0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
    return counters;
}

/* Reports what a store handle has done. Fills counters, which comes from
 * packhash_default_counters(), and asks the server nothing. Returns PACKHASH_INVALID if either
 * argument is NULL. */
packhash_status packhash_stats(const packhash_store *store, packhash_counters *counters);

/* Explains the last refusal on the store's client, as packhash_client_get_last_error does. */
const packhash_error *packhash_get_last_error(const packhash_store *store);

#ifdef __cplusplus
}
#endif
#endif
