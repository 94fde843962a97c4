/* A pipeline's queues, and its handling of replies. */
#include "net/hiredis_io.h"
#include "net/pipeline_internal.h"
#include "util/error.h"

#include <stdlib.h>

enum {
    INITIAL_PAUSE_MS = 5,
    MAX_PAUSE_MS = 200,
};

/* ---- Resending ---- */

static int64_t get_next_pause_ms(int64_t pause_ms) {
    return pause_ms * 2 > MAX_PAUSE_MS ? MAX_PAUSE_MS
           : pause_ms > 0              ? pause_ms * 2
                                       : INITIAL_PAUSE_MS;
}

static void end_pause(struct task *task) {
    struct pipeline *pipeline = CONTAINER_OF(task, struct pipeline, pause.task);
    if (pipeline->retry_action == RETRY_RECONNECT) {
        pipeline->reconnect(pipeline->owner);
        return;
    }
    requeue_refused(pipeline);
    schedule_flush(pipeline);
}

static void begin_pause(struct pipeline *pipeline) {
    int64_t pause_ms = pipeline->retry_action == RETRY_WAIT ? pipeline->pause_ms : 0;
    packhash__timer_start(pipeline->sink.scheduler, &pipeline->pause, clock_now_ms() + pause_ms);
    pipeline->pause_ms = get_next_pause_ms(pause_ms);
}

static void start_write_retry_timer(struct pipeline *pipeline) {
    pipeline->write_retry_ms = get_next_pause_ms(pipeline->write_retry_ms);
    packhash__timer_start(pipeline->sink.scheduler, &pipeline->write_retry,
                          clock_now_ms() + pipeline->write_retry_ms);
}

static void defer_write(struct pipeline *pipeline, struct command *command) {
    struct list *writes = &pipeline->deferred_writes;
    bool is_oldest = !list_is_empty(writes) &&
                     is_before(command->push_index, command_at(writes->next)->push_index);
    hold_for_retry(is_oldest ? writes->next : writes, command);
    if (!pipeline_is_deferring_writes(pipeline))
        start_write_retry_timer(pipeline);
}

static void retry_oldest_write(struct task *task) {
    struct pipeline *pipeline = CONTAINER_OF(task, struct pipeline, write_retry.task);
    if (list_is_empty(&pipeline->deferred_writes))
        return;
    move_to_queue_front(pipeline, pipeline->deferred_writes.next);
    start_write_retry_timer(pipeline);
    schedule_flush(pipeline);
}

static void grow_window(struct pipeline *pipeline) {
    uint32_t window = pipeline->command_window;
    if (pipeline->growth_delay == 0 ||
        ++pipeline->replies_since_growth < window * pipeline->growth_delay)
        return;
    pipeline->replies_since_growth = 0;
    pipeline->command_window = window < WINDOW_COMMANDS / 2 ? window * 2 : WINDOW_COMMANDS;
    if (window == WINDOW_COMMANDS)
        pipeline->growth_delay /= 2;
}

/* ---- Replies ---- */

static void fail_without_routing(struct command *command, const char *text) {
    packhash_error error;
    packhash__set_error(&error, PACKHASH_UNSUPPORTED,
                        "the server is a node of a Redis Cluster, %s: %s",
                        owns_context(command->pipeline)
                            ? "but its reply to HELLO does not say so"
                            : "which a borrowed context cannot serve; use packhash_connect",
                        text);
    fail_command(command, error.status, error.message);
}

/* Replies arrive in order, so the last reply to TIME is that of the command's flush. */
static void finish_with_time(const struct pipeline *pipeline, struct command *command,
                             struct command_result result) {
    if (command->time_use != TIME_UNUSED) {
        result.server_time_ms = command->time_use == TIME_FOR_COMMAND ? command->server_time_ms
                                                                      : pipeline->server_time_ms;
        result.time_error = result.server_time_ms < 0 ? pipeline->time_error.message : "";
    }
    finish_command(command, result);
}

/* The server closes the connection after this error, so nothing more may be sent on it. */
static void handle_bulk_length_error(struct pipeline *pipeline, struct command *command,
                                     const char *text) {
    packhash__set_error(&pipeline->last_error, PACKHASH_DISCONNECTED,
                        "an argument exceeds the server's proto-max-bulk-len: %s", text);
    pipeline->retry_action = owns_context(pipeline) ? RETRY_RECONNECT : RETRY_WAIT;
    pipeline->pause_ms = MAX_PAUSE_MS;
    if (command)
        fail_command(command, PACKHASH_OVERSIZE, pipeline->last_error.message);
}

/* The proxy may have forwarded the command before it lost its server. */
static void fail_on_shard_error(struct command *command, const char *text) {
    packhash_error error;
    packhash__set_error(&error, PACKHASH_DISCONNECTED,
                        "the proxy's server for this key is down, busy or out of memory: %s", text);
    finish_command(command, (struct command_result){.status = error.status,
                                                    .message = error.message,
                                                    .maybe_applied = command->writes});
}

static bool is_shard_error(const struct pipeline *pipeline, const char *text) {
    return pipeline->server_kind == SERVER_PROXY && packhash__proxy_is_shard_error(text);
}

static void handle_error(struct pipeline *pipeline, struct command *command, const char *text,
                         packhash_status status, enum retry_action retry_action) {
    if (retry_action == RETRY_RESEND)
        pipeline->writer.known_scripts = 0;
    if (packhash__error_is(text, "ERR Protocol error: invalid bulk length")) {
        handle_bulk_length_error(pipeline, command, text);
        return;
    }
    if (!command)
        return;
    if (is_shard_error(pipeline, text)) {
        fail_on_shard_error(command, text);
        return;
    }
    if (pipeline->server_kind == SERVER_PROXY && packhash__proxy_is_unknown_command(text))
        status = PACKHASH_UNSUPPORTED;
    if (retry_action >= RETRY_REDIRECT && command->routed) {
        release_command(command);
        command->was_retried = true;
        pipeline->sink.scheduler->retry_count++;
        pipeline->routing_ops->on_refused(pipeline, command, retry_action, text);
        return;
    }
    if (retry_action >= RETRY_REDIRECT || packhash__error_is(text, "CROSSSLOT")) {
        fail_without_routing(command, text);
        return;
    }
    if (retry_action == RETRY_NONE || (command->no_retry && retry_action != RETRY_RESEND) ||
        (retry_action == RETRY_RECONNECT && !owns_context(pipeline))) {
        finish_with_time(pipeline, command,
                         (struct command_result){.status = status, .message = text});
        return;
    }
    packhash__set_error(&pipeline->last_error, status, "%s", text);
    if (retry_action == RETRY_WAIT_WRITES) {
        defer_write(pipeline, command);
        return;
    }
    if (pipeline->retry_action == RETRY_NONE || retry_action == RETRY_RECONNECT)
        pipeline->retry_action = retry_action;
    hold_for_retry(&pipeline->retry_queue, command);
}

static void handle_command_reply(struct pipeline *pipeline, const redisReply *reply) {
    const struct inflight_entry *entry = get_oldest_entry(pipeline);
    enum retry_action retry_action = RETRY_NONE;
    packhash_status status = reply->type == REDIS_REPLY_ERROR
                                 ? packhash__classify_error(reply->str, &retry_action)
                                 : PACKHASH_OK;
    /* Any error but a refusal may come from a command that ran, such as a script. */
    if (retry_action == RETRY_NONE) {
        record_queue_progress(pipeline, entry);
        if (entry->priority == PRIORITY_NORMAL)
            grow_window(pipeline);
    }
    if (pipeline_is_deferring_writes(pipeline) && retry_action != RETRY_WAIT_WRITES &&
        entry->command && entry->command->was_retried)
        resume_writes(pipeline);
    struct command *command = pop_inflight(pipeline);
    if (status != PACKHASH_OK) {
        handle_error(pipeline, command, reply->str, status, retry_action);
        return;
    }
    /* Only now: had the command been refused, the server would not have seen the source. */
    pipeline->writer.known_scripts |= entry->script;
    if (!command)
        return;
    if (pipeline->retry_action == RETRY_NONE && command->priority == PRIORITY_NORMAL &&
        !pipeline_is_deferring_writes(pipeline)) {
        pipeline->last_error.status = PACKHASH_OK;
        pipeline->pause_ms = INITIAL_PAUSE_MS;
    }
    finish_with_time(pipeline, command,
                     (struct command_result){
                         .reply = reply,
                         .message = "",
                         .connection_id = pipeline->connection_id,
                         .pooled = owns_context(pipeline) && entry->queued_count == 0,
                         .is_multi_refused = pipeline->transaction_replies.is_multi_refused});
}

static void handle_exec_reply(struct pipeline *pipeline, const redisReply *reply) {
    redisReply reduced;
    if (packhash__transaction_replies_reduce(&pipeline->transaction_replies, reply, &reduced)) {
        handle_command_reply(pipeline, &reduced);
        packhash__transaction_replies_clear(&pipeline->transaction_replies);
        return;
    }
    packhash__set_error(&pipeline->last_error, PACKHASH_DISCONNECTED,
                        "unexpected reply of type %d to EXEC: %s", reply->type,
                        reply->str ? reply->str : "no text");
    pipeline->reconnect(pipeline->owner);
}

static void store_server_time(struct pipeline *pipeline, const redisReply *reply) {
    if (packhash__reply_parse_time(reply, &pipeline->server_time_ms))
        return;
    enum retry_action retry_action = RETRY_NONE;
    bool is_error = reply->type == REDIS_REPLY_ERROR;
    packhash_status status =
        is_error ? packhash__classify_error(reply->str, &retry_action) : PACKHASH_PROTOCOL_ERROR;
    if (is_error && is_shard_error(pipeline, reply->str)) {
        pipeline->proxy.time_key_index++;
        retry_action = RETRY_WAIT;
    }
    packhash__set_error(&pipeline->time_error, status, "expiry needs the server's TIME: %s",
                        is_error ? reply->str : packhash_strerror(status));
    pipeline->server_time_ms = retry_action == RETRY_NONE ? status : 0;
}

static void handle_time_reply(struct pipeline *pipeline, const redisReply *reply) {
    uint32_t index = pipeline->reply_count % WINDOW_COMMANDS;
    pop_inflight(pipeline);
    store_server_time(pipeline, reply);
    const packhash_error *error = &pipeline->time_error;
    struct list ready;
    list_init(&ready);
    while (!list_is_empty(&pipeline->awaiting_time)) {
        struct command *command = command_at(pipeline->awaiting_time.next);
        if (command->inflight_index != index)
            break;
        if (pipeline->server_time_ms > 0) {
            command->server_time_ms = pipeline->server_time_ms;
            command->has_server_time = true;
            list_move_before(&ready, &command->node);
        } else if (pipeline->server_time_ms < 0 || command->no_retry) {
            finish_command(command, (struct command_result){.status = error->status,
                                                            .message = error->message,
                                                            .server_time_ms = error->status,
                                                            .time_error = error->message});
        } else {
            pipeline->last_error = *error;
            if (pipeline->retry_action == RETRY_NONE)
                pipeline->retry_action = RETRY_WAIT;
            hold_for_retry(&pipeline->retry_queue, command);
        }
    }
    requeue_commands(pipeline, &ready);
}

static void handle_reply(struct pipeline *pipeline, const redisReply *reply) {
    pipeline->silent_ticks = 0;
    pipeline->has_replied = true;
    switch (get_oldest_entry(pipeline)->kind) {
    case INFLIGHT_COMMAND:
        if (get_oldest_entry(pipeline)->queued_count > 0)
            handle_exec_reply(pipeline, reply);
        else
            handle_command_reply(pipeline, reply);
        break;
    case INFLIGHT_TIME:
        handle_time_reply(pipeline, reply);
        break;
    case INFLIGHT_ASKING:
        pop_inflight(pipeline);
        break;
    }
    if (pipeline->retry_action != RETRY_NONE && get_inflight_count(pipeline) == 0)
        begin_pause(pipeline);
    schedule_flush(pipeline);
}

bool packhash__pipeline_receive(struct pipeline *pipeline, const redisReply *reply) {
    if (get_inflight_count(pipeline) == 0)
        return false;
    uint8_t queued_count = get_oldest_entry(pipeline)->queued_count;
    if (queued_count > 0 && pipeline->transaction_replies.received_count <= queued_count) {
        pipeline->silent_ticks = 0;
        packhash__transaction_replies_add(&pipeline->transaction_replies, reply);
        return true;
    }
    struct scheduler *scheduler = pipeline->sink.scheduler;
    packhash__scheduler_enter(scheduler);
    handle_reply(pipeline, reply);
    packhash__scheduler_leave(scheduler);
    return true;
}

void packhash__pipeline_on_reply(redisAsyncContext *context, void *reply, void *arg) {
    struct context_ref *context_ref = arg;
    if (context_ref->pipeline)
        scheduler_check_fork(context_ref->pipeline->sink.scheduler);
    struct pipeline *pipeline = context_ref->pipeline;
    context_ref->pending_replies--;
    if (!pipeline) {
        if (context_ref->pending_replies == 0)
            free(context_ref);
    } else if (!reply) {
        packhash_error reason;
        packhash__set_error(&reason, PACKHASH_DISCONNECTED, "connection lost: %s",
                            context->c.err ? context->c.errstr : "its owner closed it");
        packhash__pipeline_disconnect(pipeline, &reason);
    } else {
        packhash__pipeline_receive(pipeline, reply);
    }
    packhash__hiredis_release_borrowed_reply(context, reply);
}

/* ---- Queueing ---- */

static void enqueue_command(struct pipeline *pipeline, struct command *command,
                            struct list *before) {
    command->pipeline = pipeline;
    command->push_index = pipeline->next_push_index++;
    list_move_before(before, &command->node);
    schedule_flush(pipeline);
}

void packhash__pipeline_push(struct pipeline *pipeline, struct command *command) {
    enqueue_command(pipeline, command, &pipeline->queues[command->priority]);
}

void packhash__pipeline_push_front(struct pipeline *pipeline, struct command *command) {
    enqueue_command(pipeline, command, pipeline->queues[command->priority].next);
}

static void push_from_sink(struct command_sink *sink, struct command *command) {
    command_reset_history(command);
    packhash__pipeline_push(CONTAINER_OF(sink, struct pipeline, sink), command);
}

void packhash__pipeline_wake(struct pipeline *pipeline) {
    schedule_flush(pipeline);
}

bool packhash__command_cancel(struct command *command) {
    bool sent = command->sent;
    if (sent)
        command->pipeline->inflight[command->inflight_index].command = nullptr;
    release_command(command);
    return sent && command->writes;
}

void packhash__pipeline_dequeue_unsent(struct pipeline *pipeline,
                                       bool (*filter)(struct pipeline *, const struct command *),
                                       struct list *commands) {
    struct list *const lists[] = {&pipeline->deferred_writes, &pipeline->retry_queue,
                                  &pipeline->awaiting_time, &pipeline->queues[PRIORITY_CONTROL],
                                  &pipeline->queues[PRIORITY_NORMAL]};
    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++) {
        LIST_EACH (node, lists[i]) {
            if (!filter || filter(pipeline, command_at(node))) {
                release_command(command_at(node));
                list_move_before(commands, node);
            }
        }
    }
}

bool packhash__pipeline_is_idle(const struct pipeline *pipeline) {
    return (get_inflight_count(pipeline) == 0 || !pipeline->open) &&
           list_is_empty(&pipeline->retry_queue) && list_is_empty(&pipeline->deferred_writes) &&
           list_is_empty(&pipeline->queues[PRIORITY_CONTROL]) &&
           list_is_empty(&pipeline->queues[PRIORITY_NORMAL]);
}

/* ---- Lifetime ---- */

void packhash__pipeline_init(struct pipeline *pipeline, struct scheduler *scheduler,
                             int64_t read_timeout_ms) {
    static const unsigned never_paused = 0;
    memset(pipeline, 0, offsetof(struct pipeline, inflight));
    pipeline->sink = (struct command_sink){scheduler, push_from_sink};
    pipeline->pause_count = &never_paused;
    pipeline->read_timeout_ms = read_timeout_ms;
    pipeline->pause_ms = INITIAL_PAUSE_MS;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        list_init(&pipeline->queues[priority]);
    pipeline->command_window = WINDOW_COMMANDS;
    list_init(&pipeline->retry_queue);
    list_init(&pipeline->deferred_writes);
    list_init(&pipeline->awaiting_time);
    task_init(&pipeline->write_retry.task, retry_oldest_write);
    task_init(&pipeline->flush, packhash__pipeline_flush);
    task_init(&pipeline->pause.task, end_pause);
    task_init(&pipeline->watchdog.task, packhash__pipeline_on_watchdog_tick);
    packhash__set_error(&pipeline->last_error, PACKHASH_DISCONNECTED, "not connected yet");
}

void packhash__pipeline_destroy(struct pipeline *pipeline) {
    buffer_free(&pipeline->writer.buffer);
    packhash__proxy_destroy(&pipeline->proxy);
}

bool packhash__pipeline_connect(struct pipeline *pipeline, redisAsyncContext *context) {
    pipeline->context_ref = malloc(sizeof *pipeline->context_ref);
    if (!pipeline->context_ref)
        return false;
    *pipeline->context_ref = (struct context_ref){pipeline, context, 0};
    pipeline->writer.known_scripts = 0;
    pipeline->silent_ticks = 0;
    pipeline->has_replied = false;
    pipeline->connection_id = 1 + arc4random_uniform(INT32_MAX);
    pipeline->last_sample.delivered_size = pipeline->sent_size;
    pipeline->last_sample.reader_state = 0;
    schedule_flush(pipeline);
    return true;
}

void packhash__pipeline_open(struct pipeline *pipeline) {
    pipeline->open = true;
    if (pipeline->last_error.status != PACKHASH_READ_ONLY)
        pipeline->last_error.status = PACKHASH_OK;
    schedule_flush(pipeline);
}
