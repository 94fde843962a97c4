/* A store's options, and the notices that it gives. Pure: needs no hiredis. */
#ifndef PACKHASH_OPTIONS_H
#define PACKHASH_OPTIONS_H

#include <packhash/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PACKHASH_LAYOUT_DEFAULT, /* whatever the namespace holds; classic when it is new */
    PACKHASH_LAYOUT_CLASSIC, /* shared byte for byte with the npm package redis-packhash */
    PACKHASH_LAYOUT_COMPACT  /* small buckets, binary keys, codebooks, expiry on any server */
} packhash_layout;

/* packhash_options.flags */
enum {
    PACKHASH_OPEN_READ_ONLY = 1,       /* refuse writes, and never write the metadata */
    PACKHASH_OPEN_REFUSE_OVERSIZE = 2, /* fail an entry that would promote its bucket */
    /* A new store is compact, and trains its own codebooks. It records that, so later handles need
     * no flag. */
    PACKHASH_OPEN_COMPRESS = 4,
    PACKHASH_OPEN_FIXED_SIZE = 8, /* this handle never grows the store unasked */
    /* Fail with PACKHASH_LAYOUT_MISMATCH instead of creating a classic store, if a key of any type
     * has the name of one of its buckets. */
    PACKHASH_OPEN_REFUSE_FOREIGN_KEYS = 16
};

/* Each of these means that the store works, but takes more memory or time than it should. */
typedef enum {
    PACKHASH_NOTICE_OVERSIZE,        /* an entry is too long for its bucket to stay a listpack */
    PACKHASH_NOTICE_ENTRY_LIMIT,     /* buckets are sized for more entries than the server packs */
    PACKHASH_NOTICE_OUTGROWN,        /* the store is too full, and this handle does not grow it */
    PACKHASH_NOTICE_EXPIRY_UNPACKED, /* a field TTL has promoted a classic bucket */
    PACKHASH_NOTICE_NOT_RECLAIMING,  /* the server refuses the script that frees expired entries */
    PACKHASH_NOTICE_NOT_MAINTAINED,  /* the store cannot grow or train by itself */
    PACKHASH_NOTICE_NOT_CACHING      /* the local cache cannot be used, so reads go to the server */
} packhash_notice_kind;

/* Borrowed until the callback returns. Fields may be appended. */
typedef struct {
    packhash_notice_kind kind;
    const char *message; /* the cause and the remedy, ready to log; never holds a key or value */
    int64_t observed;    /* bytes for OVERSIZE, entries for ENTRY_LIMIT and OUTGROWN */
    int64_t limit;       /* what observed should not exceed */
} packhash_notice;

typedef void (*packhash_notice_cb)(const packhash_notice *notice, void *arg);

#define PACKHASH_MAX_NAMESPACE_SIZE 1024
#define PACKHASH_MAX_TTL_MS (INT64_C(1) << 42) /* 139 years */

/* Start from packhash_default_options(). In every options struct zero means "omitted" (so a
 * one-bucket store is expected_keys = 1), and fields are only ever appended. */
typedef struct {
    size_t struct_size;
    const char *ns;       /* the prefix of every Redis key of the store; "ph" */
    double expected_keys; /* as stored; 1,024 buckets when the namespace is new */
    packhash_layout layout;
    uint32_t flags;
    int64_t max_listpack_entries; /* sizes classic buckets; as stored, else 512 */
    int64_t max_ttl_ms;           /* makes a new store a compact cache; as stored */
    int64_t max_listpack_value;   /* the server's value limit, if CONFIG is refused; 64 */
    packhash_notice_cb on_notice; /* each kind at most once in ten seconds */
    void *notice_arg;
    /* The memory limit of a cache of buckets in this process, which the server invalidates. 0 for
     * none; otherwise at least 4,096. */
    size_t local_cache_bytes;
    int64_t
        local_cache_ttl_ms; /* the longest that a bucket is served without a fresh read; 10,000 */
} packhash_options;

static inline packhash_options packhash_default_options(void) {
    packhash_options options = {
        sizeof(packhash_options), NULL, 0, PACKHASH_LAYOUT_DEFAULT, 0, 0, 0, 0, NULL, NULL, 0, 0};
    return options;
}

/* Validates a store's options, as packhash_open does. Returns PACKHASH_INVALID with a message that
 * names the option. options and error may be NULL. */
packhash_status packhash_check_options(const packhash_options *options, packhash_error *error);

#ifdef __cplusplus
}
#endif
#endif
