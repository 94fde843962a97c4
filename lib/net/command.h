/* One command for the server. Its owner keeps the memory and serializes it on demand, so a queued
 * command costs no copy and a resend needs no special case.
 *
 * A command that the server refuses is resent, so a later one may run first. An owner that needs
 * an order sends the second command when the first is done.
 *
 * A command may be a transaction (see resp_writer.h). Its reply is then the array from EXEC, which
 * is valid only until done returns. An error reply means that nothing ran: it is the cause for
 * which the server discarded the transaction, and is retried like any other. */
#ifndef PACKHASH_NET_COMMAND_H
#define PACKHASH_NET_COMMAND_H

#include "net/reply.h"
#include "net/resp_writer.h"
#include "net/scheduler.h"
#include "util/list.h"

/* A pipeline sends a command only if none with a lower value is queued. */
enum priority : uint8_t { PRIORITY_HANDSHAKE, PRIORITY_CONTROL, PRIORITY_NORMAL, PRIORITY_COUNT };

/* Valid until done returns. reply is valid until the end of the scheduler's frame. */
struct command_result {
    packhash_status status;
    const redisReply *reply; /* set exactly when the status is OK */
    const char *message;
    /* With a time_use: Unix time; 0 if TIME was refused temporarily (TIME_FOR_REPLY only); or a
     * negative status, which time_error explains. */
    int64_t server_time_ms;
    const char *time_error;
    uint32_t connection_id; /* with a reply: random, from 1 to INT32_MAX */
    bool maybe_applied;
    bool pooled; /* packhash__reply_retain may be called on reply */
    /* A transaction's commands ran one by one, and reply is an array of their replies. */
    bool is_multi_refused;
};

static inline bool result_is_wrong_type(const struct command_result *result) {
    return !result->reply && packhash__error_is(result->message, "WRONGTYPE");
}

static inline struct command_result make_wrong_type_result() {
    return (struct command_result){.status = PACKHASH_SERVER_ERROR,
                                   .message =
                                       "WRONGTYPE a key that is not a hash has the bucket's name"};
}

/* Whether the server lacks the command, or refuses it to this user. */
static inline bool result_is_denied(const struct command_result *result) {
    return result->status == PACKHASH_NO_PERMISSION || result->status == PACKHASH_UNSUPPORTED;
}

struct command;

struct command_ops {
    /* Anything but PACKHASH_OK ends the command with that status. */
    packhash_status (*serialize)(struct command *command, struct resp_writer *writer);
    /* Runs once, unless the command is cancelled, and never inside the call that pushed it. */
    void (*done)(struct command *command, const struct command_result *result);
    /* Optional. Runs instead of the resend of a read whose disconnect_count is 2 or more, after the
     * pipeline has released it. Returns true if the owner has taken the command over, in which case
     * done does not run. */
    bool (*split)(struct command *command);
};

enum time_use : uint8_t {
    TIME_UNUSED,
    /* The result carries the reply to a TIME that was sent ahead of the command. */
    TIME_FOR_REPLY,
    /* serialize reads server_time_ms, which is the reply to a TIME that was sent after the push.
     * Other commands may be sent first. */
    TIME_FOR_COMMAND,
};

struct command {
    struct list node;
    const struct command_ops *ops;
    struct pipeline *pipeline; /* that holds it, queued or sent; else null */
    uint16_t slot;             /* of its Redis key; it matters only in a cluster */
    bool writes;               /* so that running it twice, or late, would be wrong */
    uint16_t inflight_index;   /* while sent */
    enum priority priority;
    enum time_use time_use;
    uint32_t reply_size; /* expected, in bytes; serialize may set it */
    int64_t server_time_ms;
    bool sent;
    bool has_server_time;    /* from the current connection, and not yet used for a send */
    bool has_requested_time; /* a TIME has been sent for it, with TIME_FOR_COMMAND */
    bool no_retry;           /* fail instead of waiting or reconnecting */
    bool connection_bound; /* it relies on an earlier reply, and fails if that connection is lost */

    /* Since the owner last pushed it. */
    bool was_retried;              /* refused or interrupted */
    uint8_t disconnect_count;      /* times that the server closed the connection on this read */
    uint8_t solo_disconnect_count; /* the latest consecutive ones, with nothing else in flight */
    uint32_t push_index;           /* wraps; orders the commands of one pipeline */
    int64_t progress_ms;

    /* In a cluster. */
    bool routed;
    uint8_t redirect_count;
    uint16_t ask_target; /* not 0 if it follows an ASK, and so needs an ASKING */
    uint32_t sequence;
};

/* A destination for commands: a pipeline or the router. */
struct command_sink {
    struct scheduler *scheduler;
    void (*push)(struct command_sink *sink, struct command *command);
};

static inline struct command *command_at(struct list *node) {
    return CONTAINER_OF(node, struct command, node);
}

/* For commands that no pipeline holds. */
void packhash__command_fail(struct command *command, packhash_status status, const char *message);
void packhash__commands_fail(struct list *commands, packhash_status status, const char *message);

static inline void command_init(struct command *command, const struct command_ops *ops,
                                enum priority priority) {
    *command = (struct command){.ops = ops, .priority = priority};
    list_init(&command->node);
}

static inline void command_reset_history(struct command *command) {
    command->was_retried = false;
    command->disconnect_count = command->solo_disconnect_count = 0;
    command->progress_ms = 0;
}

/* Returns the last monotonic time at which command was partly sent or its reply was partly
 * received, or 0. With includes_queue, a command that a pipeline holds and has never retried also
 * gets the progress of those ahead of it. The time is rounded up to the watchdog's next tick. */
int64_t packhash__command_get_progress_ms(const struct command *command, bool includes_queue);

/* Cancels a command in any state, without calling done. Returns true for a write that may have run.
 */
bool packhash__command_cancel(struct command *command);

/* ---- A group of internal commands, which is awaited and cancelled as one ---- */

struct command_group;

/* user_data is the value that was passed to packhash__command_group_send. */
typedef void (*command_cb)(struct command_group *group, uint64_t user_data,
                           const struct command_result *result);

struct command_group {
    struct command_sink *sink;
    struct list pending;
    struct resp_writer writer;
    const struct script *script; /* of the command being built */
    size_t script_keys;
    enum priority priority;
    uint32_t reply_size;     /* expected, of the command being built; 0 after begin */
    struct task on_complete; /* posted when the last pending command is done */
    void *context;           /* for callbacks that several kinds of owner share */
    bool out_of_memory;      /* some command could not be built since the last cancel */
};

void packhash__command_group_init(struct command_group *group, struct command_sink *sink,
                                  enum priority priority, void (*on_complete)(struct task *));

/* Starts a command. The caller writes its arguments, and calls packhash__command_group_send. */
struct resp_writer *packhash__command_group_begin(struct command_group *group, const char *name);
/* The same for a script, whose keys are the next arguments. */
struct resp_writer *packhash__command_group_begin_script(struct command_group *group,
                                                         const struct script *script,
                                                         size_t key_count);

/* These set the fields of the same names in struct command. */
enum command_flag {
    COMMAND_WRITES = 1,
    COMMAND_NO_RETRY = 2,
    COMMAND_CONNECTION_BOUND = 4,
    COMMAND_TIME_FOR_REPLY = 8,
    COMMAND_TIME_FOR_COMMAND = 16,
};

/* callback may be null. In a cluster, a command without a key goes to the owner of slot. */
void packhash__command_group_send_to_slot(struct command_group *group, uint16_t slot,
                                          unsigned flags, command_cb callback, uint64_t user_data);
void packhash__command_group_send(struct command_group *group, unsigned flags, command_cb callback,
                                  uint64_t user_data);

/* Cancels the pending commands and frees all memory. Returns true if one is a write that may have
 * run. */
bool packhash__command_group_cancel(struct command_group *group);

/* The latest packhash__command_get_progress_ms of the pending commands. */
int64_t packhash__command_group_get_progress_ms(const struct command_group *group,
                                                bool includes_queue);

static inline bool command_group_is_busy(const struct command_group *group) {
    return !list_is_empty(&group->pending) || task_is_pending(&group->on_complete);
}

#endif
