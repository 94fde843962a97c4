/* Sends commands to one hiredis context within a window, matches them with their replies, and
 * resends those that are safe to resend. Its queues persist across contexts. */
#ifndef PACKHASH_NET_PIPELINE_H
#define PACKHASH_NET_PIPELINE_H

#include "net/command.h"
#include "net/proxy.h"
#include "net/scheduler.h"

#include <hiredis/async.h>

/* hiredis's output buffer costs quadratic time once it outgrows the socket's. */
enum { WINDOW_COMMANDS = 2048, WINDOW_BYTES = 512 * 1024 };

struct pipeline;

/* What the handshake has found at the other end. */
enum server_kind : uint8_t {
    SERVER_UNIDENTIFIED, /* it refuses HELLO, or the context is borrowed */
    SERVER_IDENTIFIED,   /* by its reply to HELLO */
    SERVER_PROXY,        /* it closes the connection on HELLO; see proxy.h */
};

enum inflight_kind : uint8_t { INFLIGHT_COMMAND, INFLIGHT_ASKING, INFLIGHT_TIME };

/* A command that has been sent. */
struct inflight_entry {
    struct command *command; /* null once cancelled, and for the pipeline's own commands */
    uint64_t script;         /* the writer's sent_script */
    uint32_t size;
    uint32_t reply_size, push_index; /* the command's */
    enum priority priority;
    enum inflight_kind kind;
    bool writes;
    uint8_t queued_count; /* the writer's */
};

static_assert(MAX_QUEUED_COMMANDS <= UINT8_MAX);

/* The replies before EXEC's, while the oldest command in flight is a transaction. */
struct transaction_replies {
    uint16_t received_count, retained_count;
    bool is_multi_refused;
    /* The first error; or with is_multi_refused, every reply after MULTI's. */
    redisReply *retained[MAX_QUEUED_COMMANDS];
};

/* The latest progress of the commands of one priority. */
struct queue_progress {
    uint32_t push_index;      /* of the command that made it */
    uint32_t next_push_index; /* the pipeline's, at that time */
    int64_t time_ms;          /* 0 for none; -1 until the next tick, which saves a clock read */
};

/* Callbacks from the pipeline of a cluster's node. */
struct routing_ops {
    /* It no longer holds this routed command. */
    void (*on_released)(struct pipeline *pipeline, const struct command *command);
    /* The command, which has been released, was refused on account of its slot. */
    void (*on_refused)(struct pipeline *pipeline, struct command *command,
                       enum retry_action retry_action, const char *text);
};

struct pipeline {
    struct command_sink sink;
    struct context_ref *context_ref; /* null without a context */
    struct resp_writer writer;
    struct task flush;

    /* The owner may set these three. */
    const unsigned *pause_count; /* while above 0, PRIORITY_NORMAL commands are not sent */
    const struct routing_ops *routing_ops;
    /* An open context has ended, and its commands in flight have failed or been requeued. */
    void (*on_disconnect)(struct pipeline *pipeline);

    /* Requests a new connection, for the reason in last_error. Null if the context is borrowed. */
    void (*reconnect)(void *owner);
    void *owner;

    struct list queues[PRIORITY_COUNT];
    uint32_t connection_id;
    bool open; /* the handshake is over */
    enum server_kind server_kind;

    /* After a refusal nothing is sent until every pending reply has arrived and the pause has
     * ended. */
    struct list retry_queue;
    enum retry_action retry_action;
    struct timer pause;
    int64_t pause_ms;
    packhash_error last_error; /* why commands are waiting, if its status is not OK */

    /* Writes that were refused while reads are served. The oldest is resent at each expiry of the
     * timer, and all of them once the server accepts one. */
    struct list deferred_writes;
    struct timer write_retry;
    int64_t write_retry_ms;

    struct list awaiting_time; /* each command's inflight_index is that of its TIME */
    bool flush_has_time;       /* this flush has sent a TIME, at time_index */
    uint16_t time_index;
    int64_t server_time_ms; /* the last reply to TIME, as in struct command_result */
    packhash_error time_error;

    /* The window shrinks when the server closes the connection on reads. It doubles after
     * growth_delay windows of replies, and repeated disconnects raise that delay. */
    uint32_t command_window, growth_delay, replies_since_growth;
    bool window_shrank; /* at the last disconnect */
    bool is_exclusive;  /* the command in flight must stay the only one */
    bool has_replied;   /* on this connection */

    struct queue_progress progress[PRIORITY_COUNT];
    uint32_t next_push_index;
    uint32_t activity_count; /* wraps; rises with each reply, and with the oldest command's bytes */
    int64_t sent_size;       /* total bytes given to hiredis */
    struct {
        int64_t delivered_size; /* of sent_size */
        uint64_t reader_state;
        uint32_t reply_count;
    } last_sample;

    struct proxy proxy;
    struct transaction_replies transaction_replies;

    struct timer watchdog;
    int64_t read_timeout_ms; /* the longest that the oldest command may make no progress */
    unsigned silent_ticks;

    uint32_t send_count, reply_count; /* they wrap, and index inflight */
    uint32_t commands_in_flight;      /* without TIME and ASKING */
    size_t bytes_in_flight, reply_bytes_in_flight;
    struct inflight_entry inflight[WINDOW_COMMANDS];
};

void packhash__pipeline_init(struct pipeline *pipeline, struct scheduler *scheduler,
                             int64_t read_timeout_ms);
/* It must have no context and no commands. */
void packhash__pipeline_destroy(struct pipeline *pipeline);

/* Sends only the handshake until pipeline_open. Returns false when out of memory. */
bool packhash__pipeline_connect(struct pipeline *pipeline, redisAsyncContext *context);
void packhash__pipeline_open(struct pipeline *pipeline);
/* Detaches the context, if there is one, without modifying it. */
void packhash__pipeline_disconnect(struct pipeline *pipeline, const packhash_error *reason);

/* Handles one reply. Returns false if no command is pending. */
bool packhash__pipeline_receive(struct pipeline *pipeline, const redisReply *reply);

void packhash__pipeline_push(struct pipeline *pipeline, struct command *command);
void packhash__pipeline_push_front(struct pipeline *pipeline, struct command *command);
/* Schedules a flush, after pause_count has dropped to 0. */
void packhash__pipeline_wake(struct pipeline *pipeline);

/* Moves the unsent commands, except the handshake's, to commands. filter, if not null, selects
 * which. */
void packhash__pipeline_dequeue_unsent(struct pipeline *pipeline,
                                       bool (*filter)(struct pipeline *, const struct command *),
                                       struct list *commands);

/* Records the progress of partly transferred commands and replies. The watchdog calls it too. */
void packhash__pipeline_sample_progress(struct pipeline *pipeline);

static inline bool pipeline_is_deferring_writes(const struct pipeline *pipeline) {
    return task_is_pending(&pipeline->write_retry.task);
}

/* Whether a write, or else a read, awaits its reply. Cancelled commands count. */
bool packhash__pipeline_has_inflight(const struct pipeline *pipeline, bool writes);

bool packhash__pipeline_is_idle(const struct pipeline *pipeline);

#endif
