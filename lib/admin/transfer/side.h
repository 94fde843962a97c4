/* One side of a transfer: a store, or the top-level strings that match a pattern. Each operation
 * sends commands or submits child requests of the job, and is complete at the job's next resume.
 * The list that it was given must not change until then. */
#ifndef PACKHASH_ADMIN_TRANSFER_SIDE_H
#define PACKHASH_ADMIN_TRANSFER_SIDE_H

#include "admin/admin_job.h"
#include "admin/transfer/record_list.h"
#include "net/cluster/topology_snapshot.h"

/* A key's top-level name is prefix and then the key. It is in scope if pattern matches that. */
struct key_scope {
    packhash_bytes pattern; /* empty if both sides are stores */
    packhash_bytes prefix;
    struct buffer name;
};

/* The result is valid until the next call. */
static inline packhash_bytes scope_get_name(struct key_scope *scope, packhash_bytes key) {
    if (scope->prefix.size == 0)
        return key;
    scope->name.size = 0;
    if (!buffer_append(&scope->name, scope->prefix) || !buffer_append(&scope->name, key))
        return key;
    return (packhash_bytes){scope->name.data, scope->name.size};
}

static inline packhash_bytes scope_get_record_name(struct key_scope *scope,
                                                   const struct record_list *list,
                                                   const struct record *record) {
    packhash_bytes key = record_get_key(list, record);
    return record->lacks_prefix ? key : scope_get_name(scope, key);
}

struct scan_options {
    bool
        needs_values; /* otherwise any top-level key is present, with no value and no expiry time */
    /* May be null. The keys for which it returns false are left out. */
    bool (*accepts_key)(struct admin_job *job, packhash_bytes key);
};

struct side;

struct side_ops {
    void (*start_scan)(struct side *side);
    /* Replaces page with the next keys in scope, perhaps none. Returns false after the last. */
    bool (*scan)(struct side *side, struct record_list *page);
    /* Gives each record of a list of absent ones its current state. */
    void (*read)(struct side *side, struct record_list *list);
    /* These two copy what they need of the list. */
    void (*write)(struct side *side, const struct record_list *list, bool if_absent);
    void (*remove)(struct side *side, const struct record_list *list);
    void (*destroy)(struct side *side);
};

struct side {
    const struct side_ops *ops;
    struct admin_job *job;
    struct key_scope *scope;
    packhash_store *store; /* null for top-level keys */
    struct scan_options scan_options;
    struct record_list *list; /* that is being filled */

    int64_t written_count, oversize_count, shortened_count;
    struct record_list refused; /* keys that were too long to be written */
};

/* ---- store_side.c ---- */

struct store_side {
    struct side base;
    struct strict_scan scan;
    bool is_scan_done;
    /* An import works without HPEXPIRETIME and HSCAN, and any job without HMGET. */
    bool has_optional_reads, refuses_scan, refuses_batches;
    bool *is_shortened; /* for each entry of the write in progress */
};

void packhash__store_side_init(struct store_side *side, struct admin_job *job,
                               struct key_scope *scope, packhash_store *store);

/* The latest expiry time that the store accepts at time_ms. */
static inline int64_t get_max_expiry_time_ms(const packhash_store *store, int64_t time_ms) {
    return store->layout.max_ttl_ms > 0 ? time_ms + store->layout.max_ttl_ms
                                        : PACKHASH_MAX_EXPIRY_TIME_MS;
}

/* The expiry time that an entry gets in the store, given the result of the function above. */
static inline int64_t limit_expiry_time(const packhash_store *store, int64_t expires_at_ms,
                                        int64_t max_time_ms) {
    bool is_unlimited = expires_at_ms == 0 && store->layout.max_ttl_ms > 0;
    return is_unlimited ? max_time_ms : MIN(expires_at_ms, max_time_ms);
}

/* ---- top_level_side.c and top_level_scan.c ---- */

struct top_level_scan {
    enum {
        KEY_SCAN_START,
        KEY_SCAN_CHECK_FIRST_SNAPSHOT,
        KEY_SCAN_READ,
        KEY_SCAN_CHECK_LAST_SNAPSHOT
    } state;
    struct topology_snapshot snapshot;
    bool has_former_primary; /* the snapshot lists a node that serves no slot */
    uint64_t first_digest;
    unsigned snapshot_count, restart_count;

    size_t shard_index; /* in the snapshot: the one being scanned */
    uint64_t cursor;
    uint64_t disconnect_count;       /* the router's, when the cursor was returned */
    int64_t shard_sizes[MAX_SHARDS]; /* 0 if DBSIZE is refused */
    int64_t shard_visited_count;     /* about how many keys of this shard the server has visited */
    int64_t shard_match_count;
    int64_t estimated_match_count; /* of the finished shards */
    bool is_partial;               /* max_match_count has cut a shard short */

    size_t next_name_index, window;
};

/* A job has at most one, which is the context of its command group. */
struct top_level_side {
    struct side base;
    const char *job_name;    /* for error messages */
    int64_t max_match_count; /* if not 0, a scan may stop after this many names */
    struct top_level_scan scan;
    struct record_list names, next_names;
    size_t read_size; /* of the values of the last read */

    bool has_crossslot_error;
    bool may_have_expiry;
    bool lacks_pexpiretime;
};

void packhash__top_level_side_init(struct top_level_side *side, struct admin_job *job,
                                   struct key_scope *scope, const char *job_name);

void packhash__top_level_start_scan(struct side *base);
bool packhash__top_level_scan(struct side *base, struct record_list *page);

static inline struct top_level_side *get_top_level_side(struct side *side) {
    return CONTAINER_OF(side, struct top_level_side, base);
}

static inline struct resp_writer *begin_top_level_command(struct top_level_side *side,
                                                          const char *name) {
    side->base.job->base.commands.context = side;
    return packhash__command_group_begin(&side->base.job->base.commands, name);
}

static inline struct router *side_get_router(const struct side *side) {
    return namespace_get_router(job_get_namespace(side->job));
}

/* Whether an allocation for the side's own lists has failed. */
static inline bool side_is_out_of_memory(const struct side *side) {
    return side->scope->name.failed || side->refused.bytes.failed;
}

#endif
