/* Whether packing pays: the memory that some data would take, stored in each way. It needs no
 * server, loop or client. The models are of 64-bit Redis and Valkey with jemalloc. */
#ifndef PACKHASH_PLAN_H
#define PACKHASH_PLAN_H

#include <packhash/codebook.h>
#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PACKHASH_PLAN_TOP_LEVEL, /* one Redis string for each key, without this library */
    PACKHASH_PLAN_CLASSIC,
    PACKHASH_PLAN_COMPACT,
    PACKHASH_PLAN_CODEBOOK, /* PACKHASH_OPEN_COMPRESS, and a codebook trained on the samples */
    PACKHASH_PLAN_WAYS
} packhash_plan_way;

/* Start from packhash_default_plan_options(). Give keys, and either samples or the two sizes. */
typedef struct packhash_plan_options {
    size_t struct_size;
    double keys; /* how many there will be; sample_count */
    /* Sizes stand for text that no layout can shorten. Samples show what UUIDs, digests, integers
     * and a codebook save. They should be a fair draw; some tens of thousands are enough. */
    size_t key_size, value_size;
    const packhash_entry *samples;
    size_t sample_count;
    double expiring;              /* the share of keys that have a TTL, from 0 to 1 */
    const char *ns;               /* "ph" */
    double expected_keys;         /* the store's option; keys, or if compact, their fields */
    int64_t min_buckets;          /* for a classic store; 1 */
    int64_t max_listpack_entries; /* the server's limits; 512 */
    int64_t max_listpack_value;   /* 64 */
    /* The server to model: "redis-" or "valkey-", and a version such as 8, 8.8 or 8.8.1. An unknown
     * version gets the nearest model. Default: "redis-7.0". */
    const char *server;
    /* The step between jemalloc's smallest size classes: 8 in the copy that the servers bundle, and
     * 16 in a system's own. Default: 16 for Redis 7.0, as Debian builds it; otherwise 8. */
    int64_t allocator_quantum;
    size_t prefix_size; /* that each top-level key has before the store's key */
} packhash_plan_options;

static inline packhash_plan_options packhash_default_plan_options(void) {
    packhash_plan_options options = {
        sizeof(packhash_plan_options), 0, 0, 0, NULL, 0, 0, NULL, 0, 0, 0, 0, NULL, 0, 0};
    return options;
}

/* The size never changes. */
typedef struct {
    const char *name;         /* static: "top-level", "classic", "compact" or "compact+codebook" */
    bool available;           /* if not, the numbers are 0 and the note says why */
    const char *note;         /* static, and never NULL: a condition or a caveat, or "" */
    int64_t buckets;          /* 0 for top-level keys */
    int64_t promoted_buckets; /* how many are expected not to stay listpacks */
    int64_t bytes;            /* the growth of used_memory */
    double bytes_per_key;
    double saving; /* the share of the top-level keys' memory that it saves; may be negative */
} packhash_estimate;

/* Start from packhash_default_plan(). Fields may be appended. */
typedef struct {
    size_t struct_size;
    packhash_estimate ways[PACKHASH_PLAN_WAYS]; /* indexed by packhash_plan_way */
    packhash_plan_way recommended;              /* TOP_LEVEL when no layout pays */
    char advice[512];                           /* the recommendation and its reason, to print */
    char server[32];                            /* the version that was modelled: "redis-8.8" */
    int64_t allocator_quantum;                  /* the one that was modelled */
    bool server_is_substitute; /* options.server has no model, and server is the nearest one */
} packhash_plan;

static inline packhash_plan packhash_default_plan(void) {
    packhash_plan plan = {sizeof(packhash_plan),
                          {{NULL, false, NULL, 0, 0, 0, 0, 0}},
                          PACKHASH_PLAN_TOP_LEVEL,
                          {0},
                          {0},
                          0,
                          false};
    return plan;
}

/* Estimates the memory that some data would take in each layout. Fills plan. With samples it trains
 * a codebook, and so blocks for up to a few seconds. Returns PACKHASH_INVALID, with a message that
 * names the option, or PACKHASH_NO_MEMORY. error may be NULL.
 */
packhash_status packhash_make_plan(const packhash_plan_options *options, packhash_plan *plan,
                                   packhash_error *error);

/* Estimates the hash fields that some data would take in a new compact store. That number is the
 * best expected_keys, since a long value takes a field for each of its fragments. It is
 * options->keys if every entry is short, or if the store would keep its values whole. open_flags
 * are the store's packhash_options.flags, and codebook is the one that it will have, or NULL.
 * Returns as packhash_make_plan does. */
packhash_status packhash_estimate_fields(const packhash_plan_options *options, uint32_t open_flags,
                                         const packhash_codebook *codebook, double *field_count,
                                         packhash_error *error);

/* Returns the bucket count of a compact store that is created for expected_keys, or grown to it.
 * open_flags are the packhash_options.flags that the store was created with. Returns
 * PACKHASH_INVALID if expected_keys is beyond the layout's limit. */
int64_t packhash_compute_compact_buckets(double expected_keys, uint32_t open_flags);

/* Borrowed until the callback returns. Fields may be appended. */
typedef struct {
    packhash_status status; /* an error if INFO is refused */
    const char *message;
    const char *server;        /* as packhash_plan_options takes it: "valkey-9.1.0" */
    const char *allocator;     /* INFO's mem_allocator: "jemalloc-5.3.0", "libc", or "" if absent */
    int64_t allocator_quantum; /* 0 unless MEMORY MALLOC-STATS gives it */
} packhash_server_report;

typedef void (*packhash_server_cb)(const packhash_server_report *report, void *arg);

/* Asks a store's server for the version and the allocator that a plan should model. In a cluster it
 * asks one primary. The store need not exist, and nothing is written. It is a job, as in
 * <packhash/admin.h>. */
packhash_request packhash_identify_server(packhash_store *store, packhash_server_cb callback,
                                          void *arg);

#ifdef __cplusplus
}
#endif
#endif
