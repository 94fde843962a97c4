/* Serializes a pipeline's queued commands, and passes them to its context. */
#include "net/hiredis_io.h"
#include "net/pipeline_internal.h"
#include "util/error.h"

/* The server then works on these while the rest of a flush is encoded. */
enum { COMMANDS_PER_WRITE = 128 };

static bool append_to_context(const struct pipeline *pipeline, packhash_bytes text) {
    struct context_ref *context_ref = pipeline->context_ref;
    if (owns_context(pipeline))
        return packhash__hiredis_append(context_ref->context, text);
    bool is_accepted = redisAsyncFormattedCommand(context_ref->context, packhash__pipeline_on_reply,
                                                  context_ref, text.data, text.size) == REDIS_OK;
    context_ref->pending_replies += is_accepted;
    return is_accepted;
}

static bool send_text(struct pipeline *pipeline, packhash_bytes text, struct inflight_entry entry) {
    if (!append_to_context(pipeline, text))
        return false;
    entry.size = (uint32_t)text.size;
    pipeline->inflight[pipeline->send_count++ % WINDOW_COMMANDS] = entry;
    pipeline->commands_in_flight += entry.kind == INFLIGHT_COMMAND;
    pipeline->bytes_in_flight += entry.size;
    pipeline->reply_bytes_in_flight += entry.reply_size;
    pipeline->sent_size += entry.size;
    return true;
}

static bool send_time_once(struct pipeline *pipeline) {
    if (!pipeline->flush_has_time) {
        packhash_bytes text = pipeline->server_kind == SERVER_PROXY
                                  ? packhash__proxy_get_time_command(&pipeline->proxy)
                                  : packhash_str("*1\r\n$4\r\nTIME\r\n");
        pipeline->time_index = (uint16_t)(pipeline->send_count % WINDOW_COMMANDS);
        pipeline->flush_has_time =
            send_text(pipeline, text, (struct inflight_entry){.kind = INFLIGHT_TIME});
    }
    return pipeline->flush_has_time;
}

/* Fails the command, and returns false, if the proxy would close the connection on it. */
static bool translate_for_proxy(struct pipeline *pipeline, struct command *command,
                                packhash_bytes *text) {
    packhash_error error;
    if (packhash__proxy_translate(&pipeline->proxy, &pipeline->writer, text, &error) == PACKHASH_OK)
        return true;
    fail_command(command, error.status, error.message);
    return false;
}

/* Returns false if the context takes no more. */
static bool send_command(struct pipeline *pipeline, struct command *command) {
    pipeline->is_exclusive = command->disconnect_count >= EXCLUSIVE_DISCONNECTS;
    /* A borrowed context has no handshake to show that the server answers other commands. */
    if (pipeline->is_exclusive && !pipeline->has_replied)
        return send_text(pipeline, packhash_str("*1\r\n$4\r\nPING\r\n"), (struct inflight_entry){});
    if (command->time_use == TIME_FOR_COMMAND && !command->has_server_time) {
        if (!send_time_once(pipeline))
            return false;
        command->inflight_index = pipeline->time_index;
        command->has_requested_time = true;
        list_move_before(&pipeline->awaiting_time, &command->node);
        return true;
    }

    struct resp_writer *writer = &pipeline->writer;
    packhash__resp_begin(writer);
    packhash_status status = command->ops->serialize(command, writer);
    packhash_bytes text = {nullptr, 0};
    if (status == PACKHASH_OK && !(text = packhash__resp_finish(writer)).data)
        status = PACKHASH_NO_MEMORY;
    if (status != PACKHASH_OK) {
        fail_command(command, status, packhash_strerror(status));
        return true;
    }
    if (pipeline->server_kind == SERVER_PROXY && !translate_for_proxy(pipeline, command, &text))
        return true;

    /* TIME goes first, since ASKING covers only the next command. */
    if (command->time_use == TIME_FOR_REPLY && !send_time_once(pipeline))
        return false;
    if (command->ask_target && !send_text(pipeline, packhash_str("*1\r\n$6\r\nASKING\r\n"),
                                          (struct inflight_entry){.kind = INFLIGHT_ASKING}))
        return false;
    command->inflight_index = (uint16_t)(pipeline->send_count % WINDOW_COMMANDS);
    if (!send_text(pipeline, text,
                   (struct inflight_entry){.command = command,
                                           .writes = command->writes,
                                           .reply_size = command->reply_size,
                                           .push_index = command->push_index,
                                           .script = writer->sent_script,
                                           .queued_count = (uint8_t)writer->queued_count,
                                           .priority = command->priority}))
        return false;
    list_remove(&command->node);
    command->sent = true;
    return pipeline->context_ref->context->c.err == 0;
}

void packhash__pipeline_flush(struct task *task) {
    struct pipeline *pipeline = CONTAINER_OF(task, struct pipeline, flush);
    bool is_usable = true;
    pipeline->flush_has_time = false;
    unsigned command_count = 0;
    for (struct command *command; is_usable && (command = get_next_command(pipeline));) {
        if (++command_count % COMMANDS_PER_WRITE == 0 && owns_context(pipeline))
            packhash__hiredis_write_early(pipeline->context_ref->context);
        is_usable = send_command(pipeline, command);
    }
    buffer_trim(&pipeline->writer.buffer);
    if (!is_usable && owns_context(pipeline)) {
        packhash__set_error(&pipeline->last_error, PACKHASH_DISCONNECTED,
                            "hiredis refused a command: %s",
                            pipeline->context_ref->context->c.errstr);
        pipeline->reconnect(pipeline->owner);
    } else if (pipeline->open && get_inflight_count(pipeline) > 0 &&
               !task_is_pending(&pipeline->watchdog.task)) {
        /* A handshake has its own, usually longer, timeout. */
        packhash__pipeline_start_watchdog(pipeline);
    }
}
