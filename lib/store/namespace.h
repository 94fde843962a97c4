/* A namespace: what one client knows of one store, shared by all its handles on that name. It holds
 * the metadata, the codec and the server's properties, and keeps the order of requests. */
#ifndef PACKHASH_STORE_NAMESPACE_H
#define PACKHASH_STORE_NAMESPACE_H

#include "core/entry_codec.h"
#include "core/fragment_policy.h"
#include "core/listpack_dump.h"
#include "store/client.h"
#include "store/field_index.h"
#include "store/local_cache_hooks.h"
#include "store/maintenance.h"
#include "store/metadata.h"
#include "store/op_batch.h"
#include "store/sweeper.h"
#include "store/write_hold.h"

struct op_key;

/* The keys that have operations pending: see key_queue.c. */
struct key_table {
    struct op_key **slots;
    unsigned shift;
    size_t key_count;
    /* Operations that cannot conflict are kept in this list, which is cheaper, and enter the table
     * when one starts that might. */
    struct list unindexed_ops;
    size_t write_count;
    struct op_key *initial_slots[16];
};

/* A running estimate of the size of the values, which bounds the replies in flight. */
struct value_size_estimate {
    uint64_t total_size, count;
    uint64_t recent_size;
};

/* What a client has learnt of the store's long values, and its working memory for them. */
struct fragment_state {
    struct fragment_policy policy;
    struct bucket_sample sample;
    bool has_fragments; /* some were written or seen */
    unsigned
        overfull_streak;    /* consecutive samples of a bucket with too many fields to be packed */
    unsigned read_quantile; /* of the fragment counts that reads find: see bucket_format_read.c */
    struct buffer buffer;
};

struct namespace {
    packhash_client *client;
    struct list node;         /* in the client's namespaces */
    struct list stores;       /* the open handles */
    unsigned reference_count; /* one for each handle, open or closing */
    size_t request_count;

    packhash_bytes name;
    uint32_t name_hash;
    uint16_t name_crc, metadata_slot;
    bool has_hash_tag; /* which puts every key in one slot */

    bool exists;          /* otherwise it is empty, and each handle has its own proposed layout */
    bool has_expiry;      /* an entry with an expiry header was written or seen */
    struct layout layout; /* if it exists */
    struct metadata metadata;
    struct server_info server;
    struct value_codec codec;
    struct listpack_dump *listpack_dump; /* allocated on first use */
    struct field_index field_index;
    struct fragment_state fragments;
    struct sweeper sweeper;
    struct maintenance maintenance;
    struct write_hold write_hold;
    struct local_cache_state local_cache;
    struct op_batcher batcher;
    int short_removal_count; /* see packhash__may_return_removed_values */
    int presence_rate;       /* see set_if_absent.c */
    struct value_size_estimate value_sizes;
    unsigned whole_read_streak; /* consecutive buckets that a read needed most of */
    uint32_t max_hscan_count;   /* not 0 once the server has disconnected over a larger reply */
    /* The server's time as an admin job last read it. The expiry times that the job then gives a
     * cache's entries must not be refused by a node whose clock is behind. */
    int64_t job_time_ms;

    struct list queue;     /* requests that are not admitted yet, in submission order */
    struct list admitted;  /* unfinished requests, in admission order */
    struct list batches;   /* those that have keys left to dispatch, in admission order */
    struct list barriers;  /* SCOPE_STORE requests that wait for earlier writes */
    struct list grow_jobs; /* for a drop to end */
    struct request *exclusive_request; /* no other is admitted until it ends or is enqueued */
    uint64_t last_sequence;
    size_t batch_count;
    int64_t bulk_progress_ms; /* when a batch or a clear last made progress */
    struct timer dispatch_timer;

    struct key_table keys;
    struct list ready_ops; /* that have just become first on all their keys */
    struct task start_ready_ops;

    char name_storage[];
};

/* Returns the client's namespace of that name, which is created if needed; null when out of memory.
 */
struct namespace *packhash__namespace_acquire(packhash_client *client, packhash_bytes name);
void packhash__namespace_release(struct namespace *ns);
/* Cancels its own commands and timers, once it has no requests and will get none. */
void packhash__namespace_stop(struct namespace *ns);

/* For the client: a connection was lost, or a cluster's node was connected. */
void packhash__namespace_on_connection_change(struct namespace *ns, bool is_lost);
/* For the client's maintenance timer: refreshes the metadata, sweeps, and starts what is due. */
void packhash__namespace_maintain(struct namespace *ns, int64_t now_ms);

/* Empty, for splitting or joining one value. */
static inline struct buffer *get_fragment_buffer(struct namespace *ns) {
    buffer_trim(&ns->fragments.buffer);
    ns->fragments.buffer.size = 0;
    return &ns->fragments.buffer;
}

/* ---- The queue ---- */

/* Adds a request to the queue. Its dispatch function runs once it is admitted. */
void packhash__namespace_enqueue(struct request *request);
/* The same, but dispatches it at once if it need not wait. */
void packhash__namespace_dispatch_or_enqueue(struct request *request);
/* Enqueues it again, to be admitted after the next refresh of the metadata. */
void packhash__namespace_enqueue_after_refresh(struct request *request);
/* For a running request: from now on it waits for no other request, and none waits for it. */
void packhash__namespace_end_ordering(struct request *request);
/* Dispatches a blocked request again. */
void packhash__namespace_unblock(struct request *request);
/* Takes it out of every list of the namespace. */
void packhash__namespace_remove(struct request *request);

/* Continues dispatching: at the end of this frame, or after the loop has polled. */
void packhash__namespace_wake(struct namespace *ns);
void packhash__namespace_yield(struct namespace *ns);

/* The progress of whatever a request that is not running waits for. */
int64_t packhash__namespace_get_wait_progress_ms(const struct request *request);

/* ---- Redis keys ---- */

static inline struct router *namespace_get_router(const struct namespace *ns) {
    return &ns->client->router;
}

void packhash__write_bucket_name(struct resp_writer *resp, const struct namespace *ns,
                                 bucket_id bucket);
void packhash__write_metadata_name(struct resp_writer *resp, const struct namespace *ns);

/* 0 outside a cluster. */
uint16_t packhash__get_bucket_slot(const struct namespace *ns, bucket_id bucket);

static inline bool bucket_is_available(const struct namespace *ns, bucket_id bucket) {
    return packhash__router_is_available(namespace_get_router(ns),
                                         packhash__get_bucket_slot(ns, bucket));
}

/* These start a command of the group, up to and including its key. */
struct resp_writer *packhash__begin_bucket_command(struct command_group *commands,
                                                   const struct namespace *ns, const char *name,
                                                   bucket_id bucket);
struct resp_writer *packhash__begin_bucket_script(struct command_group *commands,
                                                  const struct namespace *ns,
                                                  const struct script *script, bucket_id bucket);
struct resp_writer *packhash__begin_metadata_command(struct command_group *commands,
                                                     const struct namespace *ns, const char *name);

/* Builds a whole HSCAN, which the caller sends. */
void packhash__begin_hscan(struct command_group *commands, const struct namespace *ns,
                           bucket_id bucket, uint64_t cursor, uint32_t count);

/* Sends a GET of the bucket's name, with the bucket as the callback's user_data. */
void packhash__read_marker(struct command_group *commands, const struct namespace *ns,
                           bucket_id bucket, command_cb callback);

/* The bucket count in the reply to that GET, or 0 if it is no redirect marker. */
static inline uint32_t parse_marker_result(bucket_id bucket, const struct command_result *result) {
    return result->reply ? packhash__marker_parse(bucket, reply_get_bytes(result->reply), nullptr)
                         : 0;
}

#endif
