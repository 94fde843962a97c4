/* One operation on some keys of one bucket. Single calls, chains and batches differ only in how
 * they divide their keys into bucket operations, and when they start each.
 *
 * An operation holds its keys from its start to its completion, so it may take several commands,
 * and any of them may be refused and resent, without a later operation on those keys overtaking it.
 */
#ifndef PACKHASH_STORE_BUCKET_OP_H
#define PACKHASH_STORE_BUCKET_OP_H

#include "store/store.h"

/* Keeps a command short, and under Lua's limit on arguments. */
enum { MAX_OP_KEYS = 512 };

enum op_state : uint8_t {
    OP_IDLE,
    OP_BLOCKED,            /* behind an earlier operation on one of its keys */
    OP_READY,              /* no longer; it starts at the end of this frame */
    OP_COMBINED,           /* its parent's command serves it too */
    OP_IN_LOCAL_CACHE,     /* to be looked up, or waiting for a copy of its bucket */
    OP_READING_LENGTH,     /* HLEN, to decide whether to read or create the bucket whole */
    OP_READING_ENCODING,   /* OBJECT ENCODING, since only a packed bucket is read whole */
    OP_HELD,               /* see write_hold.h */
    OP_EXECUTING,          /* the operation's own command */
    OP_READING_FRAGMENTS,  /* with an entry_reader, where HMGET is refused */
    OP_REMOVING_FRAGMENTS, /* after a del has removed a head */
    OP_READING_MARKER,     /* GET, to learn where a grow has moved the bucket */
    OP_SPLIT,              /* its keys are divided among its children */
    OP_AWAITING_METADATA,  /* for a codebook that a value names, or for write_guard.c */
    OP_CHECKING_MARKER,    /* after a write: see write_guard.c */
    OP_INVALIDATING,
    OP_SAMPLING, /* HLEN after a write, for the load factor */
};

enum command_kind : uint8_t {
    COMMAND_KIND_NATIVE,
    COMMAND_KIND_SCRIPT,
    COMMAND_KIND_HGETDEL,
    COMMAND_KIND_HSETNX, /* these two: see set_if_absent.h */
    COMMAND_KIND_HGET,
    COMMAND_KIND_WHOLE_BUCKET, /* HGETALL or RESTORE; NATIVE replaces it where it does not apply
                                */
};

/* One key of an operation, and its position in that key's queue. */
struct op_key {
    uint32_t index; /* of the request's input and result */
    uint32_t hash;
    struct bucket_op *op;
    struct list queue_node;    /* a ring of the operations on this key, in submission order */
    struct op_key *next_first; /* in the key table's slot, while it is first in its queue */
    bool is_first, is_granted;

    /* For a read: whether the last command asked for it, and for how many fragments. For a del: how
     * many its head named. */
    bool is_requested, is_long;
    uint8_t fragment_count;

    /* What serializing found. It takes effect when the operation completes. */
    bool is_oversize;
    packhash_status rejection; /* not OK if the key was left out of the command */
};

struct bucket_op {
    struct command command; /* its node is also used while the operation is ready or waiting */
    struct request *request;
    const struct bucket_format *format;
    struct op_key *keys; /* no key twice */
    uint32_t key_count;
    uint32_t blocked_key_count;
    bucket_id bucket;

    enum op_state state;
    enum command_kind command_kind;
    enum time_use time_use;
    enum batch_kind batch_kind; /* of the calls that its script may share */
    /* Of the transactions that it tries first. BATCH_NONE in a member of a shared script call. */
    enum batch_kind transaction_kind;
    uint8_t batch_index;
    bool covers_bucket; /* its request has no other operation on this bucket */
    bool holds_keys;
    bool is_unindexed; /* see struct key_table */
    bool has_refreshed_metadata;
    bool is_uncombinable;
    bool is_first_member; /* of the combined operations */
    bool precedes_write;  /* a later member's write is part of the shared command */
    bool has_rejections;
    /* Its values may be far larger than expected, so a read measures a few before the rest. */
    bool reads_in_steps;
    bool has_reply;
    bool has_used_reader;
    bool has_written; /* its own command has succeeded */
    bool is_guarded;  /* and write_guard.c has yet to confirm its results */
    bool has_left_fragments;
    bool is_withdrawn; /* serializing found that its command must not be sent now */
    uint32_t invalidated_counts;
    uint32_t field_count;   /* in the last command */
    uint32_t fragment_size; /* that the last command splits long values by; 0 for none */
    uint32_t oversize_size; /* of its longest oversize entry; 0 if it has none */

    struct codebook *codebook; /* that its last command may name, if maintenance can remove that */
    int64_t written_ms;        /* when the reply to its write arrived */
    uint64_t awaited_generation;

    struct op_batch *batch;             /* whose command is sent in place of its own; or null */
    const struct command *fill_command; /* that it waits for in the local cache; or null */
    struct entry_reader *reader;
    struct bucket_op *parent; /* that it was split from, or is combined into */
    struct list children;     /* in a child, its node in the parent's list */
    union {
        struct {
            packhash_bytes value; /* that the set before it writes */
            bool found;           /* whether the operations before it leave the key present */
        };
        int64_t later_deltas;
    } combined;
};

static inline struct namespace *op_get_namespace(const struct bucket_op *op) {
    return op->request->store->ns;
}

static inline enum storage_format op_get_format(const struct bucket_op *op) {
    return op->request->store->layout.format;
}

static inline packhash_result *op_get_result(const struct bucket_op *op, uint32_t position) {
    return &op->request->results[op->keys[position].index];
}

static inline packhash_bytes op_get_key(const struct bucket_op *op, uint32_t position) {
    return request_get_key(op->request, op->keys[position].index);
}

static inline bool op_is_in_transaction(const struct bucket_op *op) {
    return op->batch && op->transaction_kind != BATCH_NONE;
}

static inline bool op_writes(const struct bucket_op *op) {
    return op->request->parameters.writes;
}

/* The keys have their index and hash, and are all in one bucket of the layout. */
void packhash__op_init(struct bucket_op *op, struct request *request, const struct layout *layout,
                       struct op_key *keys, uint32_t key_count);

/* Runs it after the earlier operations on its keys. The request's on_op_complete follows, and never
 * from inside this call. */
void packhash__op_start(struct bucket_op *op);
/* Runs it at once. */
void packhash__op_execute(struct bucket_op *op);
/* For an operation that has all its results. */
void packhash__op_complete(struct bucket_op *op);

/* Stops it in any state, and sets maybe_applied for the writes that were sent. */
void packhash__op_cancel(struct bucket_op *op);

/* Gives the pending results that error. */
void packhash__op_fail(const struct bucket_op *op, const struct command_result *error);

/* With includes_queue, commands ahead of it on its connection count too. */
int64_t packhash__op_get_progress_ms(const struct bucket_op *op, bool includes_queue);

/* For the end of a refresh: resends the operations that waited for it. */
void packhash__resume_waiting_ops(struct namespace *ns);

void packhash__op_send(struct bucket_op *op, enum op_state state);
/* Precedes serializing the operation's own command. Returns false if that must not be sent now. */
bool packhash__op_check_bucket(struct bucket_op *op);
/* It continues after the refresh of that generation. */
void packhash__op_await_metadata(struct bucket_op *op, uint64_t generation);
/* For a write whose results are final. */
void packhash__op_finish_write(struct bucket_op *op);
/* Sends the operation's own command, in a form that names its keys. */
void packhash__op_send_without_whole_bucket(struct bucket_op *op);

/* ---- bucket_op_split.c ---- */

static inline struct bucket_op *op_get_child(struct list *node) {
    return CONTAINER_OF(node, struct bucket_op, children);
}

void packhash__op_free_child(struct bucket_op *child);

/* For command_ops: the server has closed the connection twice over this read, perhaps for the size
 * of its reply. */
bool packhash__op_split_in_half(struct command *command);

/* Sends the operation to its keys' buckets among bucket_count. Returns false when out of memory. */
bool packhash__op_redirect(struct bucket_op *op, uint32_t bucket_count);

/* ---- write_guard.c ---- */

/* For a write in format 2 that has its results. It leads to packhash__op_finish_write, or fails the
 * operation. */
void packhash__guard_start(struct bucket_op *op);
/* After OP_AWAITING_METADATA. */
void packhash__guard_resume(struct bucket_op *op);
/* In OP_CHECKING_MARKER and OP_INVALIDATING. */
void packhash__guard_serialize(struct bucket_op *op, struct resp_writer *resp);
void packhash__guard_on_reply(struct bucket_op *op, const struct command_result *result);
/* Makes its successful results pending again, with maybe_applied. */
void packhash__guard_revoke_results(const struct bucket_op *op);

/* ---- key_queue.c ---- */

void packhash__key_queues_init(struct namespace *ns);
void packhash__key_queues_destroy(struct namespace *ns);

/* Appends the operation to the queue of each of its keys. Returns whether it may run at once;
 * otherwise it is executed when it may. */
bool packhash__acquire_keys(struct bucket_op *op);
/* has_completed is false for a cancellation, which is no progress for those behind it. */
void packhash__release_keys(struct bucket_op *op, bool has_completed);

/* Whether a read of a key with that hash would have to wait. */
bool packhash__key_has_pending_write(struct namespace *ns, uint32_t hash);

/* Puts a combined operation back among those that wait for their key. */
void packhash__requeue_op(struct bucket_op *op);

/* The operation that a blocked one waits for. */
const struct bucket_op *packhash__find_blocking_op(const struct bucket_op *op);

/* The next in the key's queue, or null. */
static inline struct op_key *get_next_in_queue(const struct op_key *key) {
    struct op_key *next = CONTAINER_OF(key->queue_node.next, struct op_key, queue_node);
    return next->is_first ? nullptr : next;
}

/* ---- hot_key_combiner.c ---- */

/* For a ready operation. Returns true if one command now serves it and others that follow it. */
bool packhash__combine_ops(struct bucket_op *first);
/* Takes a combined operation out of that command. Returns whether the command was sent. */
bool packhash__uncombine_op(struct bucket_op *op);

#endif
