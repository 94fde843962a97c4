/* What becomes of a pipeline's commands when its connection ends. */
#include "net/hiredis_io.h"
#include "net/pipeline_internal.h"
#include "util/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MAX_GROWTH_DELAY = 512,
    /* The minimum of proto-max-bulk-len and client-query-buffer-limit. It exceeds WINDOW_BYTES, so
     * no command is ever in flight behind one of this size. */
    LARGE_COMMAND_SIZE = 1 << 20,
};

static void shrink_window(struct pipeline *pipeline) {
    uint32_t window = pipeline->commands_in_flight < 4 ? 1 : pipeline->commands_in_flight / 4;
    pipeline->window_shrank = window < pipeline->command_window;
    pipeline->command_window = window;
    pipeline->replies_since_growth = 0;
    uint32_t delay = pipeline->growth_delay > 0 ? pipeline->growth_delay * 8 : 1;
    pipeline->growth_delay = delay < MAX_GROWTH_DELAY ? delay : MAX_GROWTH_DELAY;
}

/* Who closed a connection, and what was in flight. */
enum disconnect_cause {
    CLOSED_LOCALLY,
    CLOSED_BY_SERVER,
    CLOSED_ON_SOLO_COMMAND, /* by a server that had answered other commands */
};

static void fail_interrupted(const struct pipeline *pipeline, struct command *command,
                             uint32_t size, enum disconnect_cause cause) {
    packhash_error error = pipeline->last_error;
    if (cause != CLOSED_LOCALLY && size >= LARGE_COMMAND_SIZE)
        packhash__set_error(&error, PACKHASH_DISCONNECTED,
                            "a command of %" PRIu32 " bytes may exceed the server's "
                            "proto-max-bulk-len or client-query-buffer-limit: %s",
                            size, pipeline->last_error.message);
    else if (command->solo_disconnect_count >= MAX_SOLO_DISCONNECTS)
        packhash__set_error(&error, PACKHASH_DISCONNECTED,
                            "the server closed the connection %d times on this read, whose reply "
                            "may exceed its client-output-buffer-limit: %s",
                            MAX_SOLO_DISCONNECTS, pipeline->last_error.message);
    finish_command(command, (struct command_result){.status = PACKHASH_DISCONNECTED,
                                                    .message = error.message,
                                                    .maybe_applied = command->writes});
}

static void retry_interrupted(struct pipeline *pipeline, struct command *command,
                              enum disconnect_cause cause) {
    if (cause != CLOSED_LOCALLY && command->disconnect_count >= SPLIT_DISCONNECTS &&
        command->ops->split && !command->connection_bound) {
        release_command(command);
        if (command->ops->split(command))
            return;
        if (command->routed) {
            pipeline->sink.scheduler->retry_count++;
            pipeline->routing_ops->on_refused(pipeline, command, RETRY_RESEND,
                                              pipeline->last_error.message);
            return;
        }
        command->pipeline = pipeline;
    }
    hold_for_retry(&pipeline->retry_queue, command);
}

static void handle_interrupted(struct pipeline *pipeline, enum disconnect_cause cause) {
    const struct inflight_entry *entry = get_oldest_entry(pipeline);
    bool writes = entry->writes;
    struct command *command = pop_inflight(pipeline);
    if (!command)
        return;
    command->was_retried = true;
    if (!writes && cause != CLOSED_LOCALLY) {
        if (command->disconnect_count < UINT8_MAX)
            command->disconnect_count++;
        command->solo_disconnect_count =
            cause == CLOSED_ON_SOLO_COMMAND ? (uint8_t)(command->solo_disconnect_count + 1) : 0;
    }
    if (writes || command->no_retry || command->solo_disconnect_count >= MAX_SOLO_DISCONNECTS)
        fail_interrupted(pipeline, command, entry->size, cause);
    else
        retry_interrupted(pipeline, command, cause);
}

bool packhash__pipeline_has_inflight(const struct pipeline *pipeline, bool writes) {
    for (uint32_t i = pipeline->reply_count; i != pipeline->send_count; i++) {
        const struct inflight_entry *entry = &pipeline->inflight[i % WINDOW_COMMANDS];
        if (entry->kind == INFLIGHT_COMMAND && entry->writes == writes)
            return true;
    }
    return false;
}

static enum disconnect_cause get_disconnect_cause(const struct pipeline *pipeline) {
    /* Without a pending callback, a borrowed context may have been freed already. */
    if (!pipeline->open || get_inflight_count(pipeline) == 0 ||
        !packhash__hiredis_is_closed_by_peer(&pipeline->context_ref->context->c))
        return CLOSED_LOCALLY;
    return pipeline->commands_in_flight == 1 && pipeline->has_replied ? CLOSED_ON_SOLO_COMMAND
                                                                      : CLOSED_BY_SERVER;
}

/* The next connection may lead to a server with another clock. */
static void discard_server_time(struct pipeline *pipeline) {
    requeue_commands(pipeline, &pipeline->awaiting_time);
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        LIST_EACH (node, &pipeline->queues[priority])
            command_at(node)->has_server_time = false;
}

static bool is_connection_bound(struct pipeline *, const struct command *command) {
    return command->connection_bound || command->no_retry;
}

static void fail_connection_bound(struct pipeline *pipeline) {
    struct list bound;
    list_init(&bound);
    packhash__pipeline_dequeue_unsent(pipeline, is_connection_bound, &bound);
    packhash__commands_fail(&bound, PACKHASH_DISCONNECTED, pipeline->last_error.message);
}

void packhash__pipeline_disconnect(struct pipeline *pipeline, const packhash_error *reason) {
    struct context_ref *context_ref = pipeline->context_ref;
    pipeline->last_error = *reason;
    if (!context_ref)
        return;
    bool was_open = pipeline->open;
    enum disconnect_cause cause = get_disconnect_cause(pipeline);
    pipeline->window_shrank = false;
    if (cause != CLOSED_LOCALLY && packhash__pipeline_has_inflight(pipeline, false))
        shrink_window(pipeline);
    pipeline->context_ref = nullptr;
    pipeline->open = false;
    context_ref->pipeline = nullptr;
    if (context_ref->pending_replies == 0)
        free(context_ref);

    packhash__transaction_replies_clear(&pipeline->transaction_replies);
    while (get_inflight_count(pipeline) > 0)
        handle_interrupted(pipeline, cause);
    discard_server_time(pipeline);
    requeue_refused(pipeline);
    resume_writes(pipeline);
    if (was_open)
        fail_connection_bound(pipeline);
    task_cancel(&pipeline->flush);
    task_cancel(&pipeline->watchdog.task);
    if (was_open && pipeline->on_disconnect)
        pipeline->on_disconnect(pipeline);
}
