/* A request: an id, a deadline, a state, inputs and results. Each accepted request gets exactly one
 * callback. docs/architecture.md has the states and the deadline rules. */
#ifndef PACKHASH_STORE_REQUEST_H
#define PACKHASH_STORE_REQUEST_H

#include "net/scheduler.h"
#include "util/arena.h"

#include <packhash/store.h>

#include <sys/param.h>

struct request;
struct bucket_op;

enum request_state : uint8_t {
    REQUEST_QUEUED,     /* in its namespace's queue, waiting for metadata or for earlier requests */
    REQUEST_BLOCKED,    /* admitted, and waiting for an earlier batch or write */
    REQUEST_RUNNING,    /* it has commands or child requests */
    REQUEST_CONFIRMING, /* it has its results, and waits to learn that the metadata still exists */
    REQUEST_FINISHED,   /* its callback is scheduled */
    REQUEST_CANCELLED,  /* the same, and its results say PACKHASH_CANCELLED */
};

/* How a request is ordered against the others of its namespace. */
enum request_scope : uint8_t {
    SCOPE_KEY,       /* one key at a time: single calls and chains */
    SCOPE_BATCH,     /* many keys at once */
    SCOPE_NONE,      /* it needs only the metadata */
    SCOPE_STORE,     /* it starts after all earlier writes have finished */
    SCOPE_EXCLUSIVE, /* it starts after all earlier requests, and later ones wait for its end */
};

enum operation : uint8_t {
    OPERATION_NONE, /* the request is not about given keys */
    OPERATION_GET,
    OPERATION_HAS,
    OPERATION_TTL,
    OPERATION_SET, /* the first that writes */
    OPERATION_INCREMENT,
    OPERATION_DEL,
    OPERATION_EXPIRE,
    OPERATION_COMPARE_AND_SWAP, /* the first of atomic_update.h */
    OPERATION_GET_AND_EXPIRE,
    OPERATION_ACQUIRE_LEASE,
    OPERATION_COUNT
};

struct request_ops {
    /* Starts the work of an admitted request, or its next part. */
    void (*dispatch)(struct request *request);
    /* Cancels all commands, and sets maybe_applied for the writes that were sent. */
    void (*stop)(struct request *request);
    /* The last time at which its commands made progress. Called only at the deadline. */
    int64_t (*get_progress_ms)(const struct request *request);
    /* For requests on keys: the operation has all its results. */
    void (*on_op_complete)(struct request *request, struct bucket_op *op);
    /* Calls the user. Null to use the callback in the parameters. */
    void (*report)(struct request *request);
    /* For a request that several calls share: runs their callbacks while it is still in the table.
     * Returns false if it must outlive a callback that is running further up the stack. */
    bool (*report_calls)(struct request *request);
};

/* The part of a call's arguments that is the same for all its keys. */
struct request_parameters {
    enum operation operation;
    enum request_scope scope;
    bool writes;
    bool needs_metadata_write; /* it may add data, so the metadata must be stored first */
    bool if_absent;
    bool ttls_are_times; /* a get then gives the time in its expiry header, or 0, as number */
    /* Maintenance, and its children. It is ordered with no other request, and goes ahead of them.
     */
    bool is_background;
    /* Work for requests that were accepted earlier, so a shutdown does not refuse it. */
    bool is_internal;
    bool loads_on_miss;          /* a get, which packhash__loader_resume continues */
    bool fails_when_unreachable; /* it does not wait for a server that refuses connections */
    int64_t ttl_ms;
    int64_t delta;
    struct request *parent;
    packhash_cb callback;
    packhash_batch_cb batch_callback;
    void *arg;
};

/* Any other bypasses the queue's limits and the store's counters. */
static inline bool is_user_call(const struct request_parameters *parameters) {
    return !parameters->parent && !parameters->is_background && !parameters->is_internal;
}

struct request_args {
    struct request_parameters parameters;
    const struct request_ops *ops;
    size_t size;                         /* of the struct that starts with the request */
    size_t scratch_size;                 /* see request_get_scratch */
    const packhash_bytes *scratch_parts; /* null, or two that are copied to its start */

    /* keys or entries; or neither, for one result with no input. */
    const packhash_bytes *keys;
    const packhash_entry *entries;
    const int64_t *entry_ttls_ms;
    size_t count;

    /* For a call that leaves a shared request: it was accepted earlier, with that id. */
    const struct request *shared_request;
    packhash_request id;
};

struct request {
    struct arena arena;
    const struct request_ops *ops;
    packhash_store *store;
    packhash_counters *counters;
    struct request_parameters parameters;
    enum request_state state;
    bool needs_refresh;      /* it is admitted only once metadata_generation has been read */
    bool needs_confirmation; /* it finishes only then */
    bool is_extended;        /* progress has moved its deadline at least once */
    packhash_status status;  /* with which it was failed or cancelled as a whole */

    /* The client's request table. */
    packhash_request id;
    struct request *next_by_id;
    struct list table_node;
    struct task delivery;
    int64_t progress_ms; /* its deadline is timeout_ms later */
    int64_t submitted_us;
    size_t accounted_size;
    struct request *first_child, *next_sibling;
    packhash_store *second_store; /* closing it cancels the request too; may be null */

    /* The namespace. */
    struct list wait_node;     /* in the list that it waits in */
    struct list admitted_node; /* in the namespace's admitted requests */
    uint64_t sequence;         /* of its admission */
    uint64_t metadata_generation;

    size_t count;
    /* Each result's key is a copy, followed by a NUL, and for a set by the value and a NUL. */
    const uint32_t *value_sizes;  /* null if there are only keys */
    const int64_t *entry_ttls_ms; /* null if all entries have parameters.ttl_ms */
    packhash_result *results;     /* a result is pending while its message is null */
    size_t first_failure_index;
    const char *last_message;
};

/* Validates and copies the arguments, and accepts the request. The rest of args->size is zeroed.
 * Returns its id, or the status of a refusal. The caller then enqueues it. */
packhash_request packhash__request_create(struct request **created, packhash_store *store,
                                          const struct request_args *args);

/* A request that no table holds, with no deadline and no callback. Null when out of memory. */
struct request *packhash__request_allocate(packhash_store *store, const struct request_args *args);
/* Adds such a request to the table, whatever the limits. */
void packhash__request_accept(struct request *request);
void packhash__request_free(struct request *request);

/* Records why a call is refused, for packhash_get_last_error. Returns status. store may be null. */
[[gnu::format(printf, 3, 4)]] packhash_status
packhash__refuse(packhash_store *store, packhash_status status, const char *format, ...);

/* Schedules the callback of a request that has all its results. */
void packhash__request_finish(struct request *request);
/* Stops it, gives its pending results that status, and schedules its callback. Does nothing to a
 * finished request. message may be null. */
void packhash__request_fail(struct request *request, packhash_status status, const char *message);

/* For a finished request of one key, in place of its callback: it runs again, with those ops. */
void packhash__request_reopen(struct request *request, const struct request_ops *ops);

/* Calls the callback in the parameters. */
void packhash__request_run_callback(struct request *request);

/* Copies the message; null for the status's own text. */
void packhash__result_fail(struct request *request, packhash_result *result, packhash_status status,
                           const char *message);

static inline bool request_is_finished(const struct request *request) {
    return request->state >= REQUEST_FINISHED;
}

static inline bool result_is_pending(const packhash_result *result) {
    return result->message == nullptr;
}

static inline packhash_bytes request_get_key(const struct request *request, size_t index) {
    return request->results[index].key;
}

static inline size_t request_get_value_size(const struct request *request, size_t index) {
    return request->value_sizes ? request->value_sizes[index] : 0;
}

static inline packhash_bytes request_get_value(const struct request *request, size_t index) {
    packhash_bytes key = request_get_key(request, index);
    return (packhash_bytes){(const char *)key.data + key.size + 1,
                            request_get_value_size(request, index)};
}

static inline int64_t request_get_ttl_ms(const struct request *request, size_t index) {
    return request->entry_ttls_ms ? request->entry_ttls_ms[index] : request->parameters.ttl_ms;
}

/* args->scratch_size bytes, aligned for any integer. */
static inline void *request_get_scratch(const struct request *request) {
    return request->results + request->count;
}

/* ---- The request table: a client's accepted requests, their limits and their deadlines ---- */

struct request_table {
    struct scheduler *scheduler;
    const packhash_client_options *options;
    const packhash_error *const *last_error; /* explains a timeout */

    struct list running;  /* sorted by deadline, since all have the same timeout */
    struct list extended; /* those whose deadline follows from progress in the past; not sorted */
    struct list finished, cancelled;
    struct timer deadline_timer, extension_timer;

    struct request **by_id;
    size_t id_mask;
    packhash_request last_id;
    packhash_request last_single_call_id;
    int64_t last_single_call_ms;

    size_t total_count;               /* child requests too */
    size_t count, size, batches_size; /* what the limits apply to */
    size_t refused_size;              /* the smallest refusal; not 0 while on_drain is owed */
    bool refused_batch;               /* whether that was a batch */
    size_t drain_countdown; /* deliveries until on_drain no longer waits for a half-empty queue */
    struct task drain;
    struct task *on_empty;

    int64_t delivery_us; /* see metrics.c */
    unsigned clock_reuse_count;
};

bool packhash__request_table_init(struct request_table *table, struct scheduler *scheduler,
                                  const packhash_client_options *options,
                                  const packhash_error *const *last_error);
void packhash__request_table_destroy(struct request_table *table);

/* Whether the limits allow another request of that size. */
bool packhash__request_table_is_within_limits(const struct request_table *table, size_t size,
                                              bool is_batch);
/* The same. If not, on_drain follows. */
bool packhash__request_table_has_capacity(struct request_table *table, size_t size, bool is_batch);
void packhash__request_table_add(struct request_table *table, struct request *request);
void packhash__request_table_remove(struct request_table *table, struct request *request);

/* These count a user's call as pending, and towards the limits. */
void packhash__request_table_add_call(packhash_store *store, size_t size);
void packhash__request_table_remove_call(packhash_store *store, size_t size);

/* Null unless it is pending. */
struct request *packhash__request_table_find(const struct request_table *table,
                                             packhash_request id);

/* Whether a request with that id or a lower one remains. It visits every request. */
bool packhash__request_table_has_request_up_to(const struct request_table *table,
                                               packhash_request id);

/* Restarts the timeout. */
void packhash__request_renew(struct request *request, int64_t now_ms);

/* Fails the unfinished requests of a store, or with null of all stores. Returns how many were
 * the user's. */
size_t packhash__request_table_fail(struct request_table *table, const packhash_store *store,
                                    packhash_status status, const char *message);

/* Fails the unfinished requests that have fails_when_unreachable. */
void packhash__request_table_fail_unreachable(struct request_table *table,
                                              const packhash_error *reason);

/* These run the callbacks before they return, so the caller holds a reference to the client. */
void packhash__request_cancel(struct request *request);
bool packhash__request_table_cancel(struct request_table *table, const packhash_store *store,
                                    packhash_request id);
void packhash__request_table_cancel_all(struct request_table *table, const packhash_store *store);

/* The two halves of a cancellation. */
void packhash__request_mark_cancelled(struct request *request);
void packhash__request_deliver(struct request *request);

#endif
