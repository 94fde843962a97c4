/* What the files that implement pipeline.h share. */
#ifndef PACKHASH_NET_PIPELINE_INTERNAL_H
#define PACKHASH_NET_PIPELINE_INTERNAL_H

#include "net/pipeline.h"

enum {
    /* By a read's disconnect_count: it is offered to split, and then it is sent alone. */
    SPLIT_DISCONNECTS = 2,
    EXCLUSIVE_DISCONNECTS = 3,
    MAX_SOLO_DISCONNECTS = 3,
    PROGRESS_UNSTAMPED = -1,
    /* For each command of the window, which makes 4 MiB for a full one. */
    WINDOW_REPLY_BYTES_PER_COMMAND = (4 << 20) / WINDOW_COMMANDS,
};

/* The callback argument on a borrowed context. hiredis cannot cancel a callback, so this outlives a
 * detach, and is freed with the last pending reply. */
struct context_ref {
    struct pipeline *pipeline;
    redisAsyncContext *context;
    size_t pending_replies;
};

/* hiredis's callback on a borrowed context. */
void packhash__pipeline_on_reply(redisAsyncContext *context, void *reply, void *arg);

void packhash__pipeline_flush(struct task *task);
void packhash__pipeline_start_watchdog(struct pipeline *pipeline);
void packhash__pipeline_on_watchdog_tick(struct task *task);

/* Takes the reply to MULTI or to a queued command. */
void packhash__transaction_replies_add(struct transaction_replies *replies,
                                       const redisReply *reply);
/* Sets reduced to the transaction's reply, which borrows from replies and exec_reply. Returns false
 * if the connection may still be inside MULTI. */
bool packhash__transaction_replies_reduce(struct transaction_replies *replies,
                                          const redisReply *exec_reply, redisReply *reduced);
void packhash__transaction_replies_clear(struct transaction_replies *replies);

static inline uint32_t get_inflight_count(const struct pipeline *pipeline) {
    return pipeline->send_count - pipeline->reply_count;
}

static inline bool owns_context(const struct pipeline *pipeline) {
    return pipeline->reconnect != nullptr;
}

static inline void release_command(struct command *command) {
    struct pipeline *pipeline = command->pipeline;
    list_remove(&command->node);
    command->pipeline = nullptr;
    command->sent = command->has_server_time = false;
    if (pipeline && command->routed)
        pipeline->routing_ops->on_released(pipeline, command);
}

static inline void finish_command(struct command *command, struct command_result result) {
    release_command(command);
    command->ops->done(command, &result);
}

static inline void fail_command(struct command *command, packhash_status status,
                                const char *message) {
    finish_command(command, (struct command_result){.status = status, .message = message});
}

static inline bool fits_window(const struct pipeline *pipeline, const struct command *command) {
    return pipeline->commands_in_flight == 0 || !pipeline->open ||
           (pipeline->commands_in_flight < pipeline->command_window &&
            pipeline->reply_bytes_in_flight <
                (size_t)pipeline->command_window * WINDOW_REPLY_BYTES_PER_COMMAND &&
            !pipeline->is_exclusive && command->disconnect_count < EXCLUSIVE_DISCONNECTS);
}

/* Returns null if nothing may be sent now. */
static inline struct command *get_next_command(const struct pipeline *pipeline) {
    /* A command may need entries for a TIME and an ASKING too. */
    if (!pipeline->context_ref || pipeline->retry_action != RETRY_NONE ||
        get_inflight_count(pipeline) >= WINDOW_COMMANDS - 2 ||
        pipeline->bytes_in_flight >= WINDOW_BYTES)
        return nullptr;
    int last = !pipeline->open              ? PRIORITY_HANDSHAKE
               : *pipeline->pause_count > 0 ? PRIORITY_CONTROL
                                            : PRIORITY_NORMAL;
    for (int priority = 0; priority <= last; priority++) {
        if (!list_is_empty(&pipeline->queues[priority])) {
            struct command *command = command_at(pipeline->queues[priority].next);
            return fits_window(pipeline, command) ? command : nullptr;
        }
    }
    return nullptr;
}

static inline void schedule_flush(struct pipeline *pipeline) {
    if (!task_is_pending(&pipeline->flush) && get_next_command(pipeline))
        packhash__task_post(pipeline->sink.scheduler, &pipeline->flush);
}

static inline bool is_before(uint32_t index, uint32_t other) {
    return (int32_t)(index - other) < 0;
}

/* Moves command before position, in a list of those that wait for a resend. */
static inline void hold_for_retry(struct list *position, struct command *command) {
    command->sent = command->has_server_time = false;
    command->was_retried = true;
    command->pipeline->sink.scheduler->retry_count++;
    list_move_before(position, &command->node);
}

static inline void move_to_queue_front(struct pipeline *pipeline, struct list *node) {
    list_move_before(pipeline->queues[command_at(node)->priority].next, node);
}

static inline void requeue_commands(struct pipeline *pipeline, struct list *commands) {
    while (!list_is_empty(commands))
        move_to_queue_front(pipeline, commands->previous);
}

static inline void requeue_refused(struct pipeline *pipeline) {
    requeue_commands(pipeline, &pipeline->retry_queue);
    pipeline->retry_action = RETRY_NONE;
    task_cancel(&pipeline->pause.task);
}

static inline void resume_writes(struct pipeline *pipeline) {
    requeue_commands(pipeline, &pipeline->deferred_writes);
    task_cancel(&pipeline->write_retry.task);
    pipeline->write_retry_ms = 0;
}

static inline void record_queue_progress(struct pipeline *pipeline,
                                         const struct inflight_entry *entry) {
    pipeline->progress[entry->priority] =
        (struct queue_progress){entry->push_index, pipeline->next_push_index, PROGRESS_UNSTAMPED};
}

static inline const struct inflight_entry *get_oldest_entry(const struct pipeline *pipeline) {
    return &pipeline->inflight[pipeline->reply_count % WINDOW_COMMANDS];
}

static inline struct command *pop_inflight(struct pipeline *pipeline) {
    const struct inflight_entry *entry = get_oldest_entry(pipeline);
    pipeline->reply_count++;
    pipeline->activity_count++;
    pipeline->commands_in_flight -= entry->kind == INFLIGHT_COMMAND;
    pipeline->bytes_in_flight -= entry->size;
    pipeline->reply_bytes_in_flight -= entry->reply_size;
    return entry->command;
}

#endif
