#include "net/command.h"

#include "core/hash_slot.h"

#include <stdlib.h>

void packhash__command_fail(struct command *command, packhash_status status, const char *message) {
    list_remove(&command->node);
    command->ops->done(command, &(struct command_result){.status = status, .message = message});
}

void packhash__commands_fail(struct list *commands, packhash_status status, const char *message) {
    while (!list_is_empty(commands))
        packhash__command_fail(command_at(commands->next), status, message);
}

struct raw_command {
    struct command command;
    struct list node;
    struct command_group *group;
    command_cb callback;
    uint64_t user_data;
    const struct script *script;
    size_t script_keys, argument_count, size;
    size_t key_end, key_size; /* as in the group's writer */
    char text[];
};

static packhash_status serialize(struct command *command, struct resp_writer *writer) {
    const struct raw_command *raw = CONTAINER_OF(command, struct raw_command, command);
    if (raw->script)
        packhash__resp_write_script(writer, raw->script, raw->script_keys);
    if (raw->key_end != 0) {
        writer->key_end = writer->buffer.size + raw->key_end - RESP_HEADER_SIZE;
        writer->key_size = raw->key_size;
    }
    resp_write_serialized(writer, (packhash_bytes){raw->text, raw->size}, raw->argument_count);
    return PACKHASH_OK;
}

static void post_if_complete(struct command_group *group) {
    if (list_is_empty(&group->pending))
        packhash__task_post(group->sink->scheduler, &group->on_complete);
}

static void done(struct command *command, const struct command_result *result) {
    struct raw_command *raw = CONTAINER_OF(command, struct raw_command, command);
    struct command_group *group = raw->group;
    list_remove(&raw->node);
    /* Before the callback, which may send more commands or cancel the group, and so cancel this
     * task. */
    post_if_complete(group);
    if (raw->callback)
        raw->callback(group, raw->user_data, result);
    free(raw);
}

static const struct command_ops raw_command_ops = {.serialize = serialize, .done = done};

void packhash__command_group_init(struct command_group *group, struct command_sink *sink,
                                  enum priority priority, void (*on_complete)(struct task *)) {
    *group = (struct command_group){.sink = sink, .priority = priority};
    list_init(&group->pending);
    task_init(&group->on_complete, on_complete);
}

struct resp_writer *packhash__command_group_begin_script(struct command_group *group,
                                                         const struct script *script,
                                                         size_t key_count) {
    group->script = script;
    group->script_keys = key_count;
    group->reply_size = 0;
    packhash__resp_begin(&group->writer);
    return &group->writer;
}

struct resp_writer *packhash__command_group_begin(struct command_group *group, const char *name) {
    resp_write_text(packhash__command_group_begin_script(group, nullptr, 0), name);
    return &group->writer;
}

void packhash__command_group_send_to_slot(struct command_group *group, uint16_t slot,
                                          unsigned flags, command_cb callback, uint64_t user_data) {
    const struct resp_writer *writer = &group->writer;
    size_t size = writer->buffer.size - RESP_HEADER_SIZE;
    struct raw_command *raw = writer->buffer.failed ? nullptr : malloc(sizeof *raw + size);
    if (!raw) {
        group->out_of_memory = true;
        post_if_complete(group);
        return;
    }
    *raw = (struct raw_command){{},
                                {},
                                group,
                                callback,
                                user_data,
                                group->script,
                                group->script_keys,
                                writer->argument_count,
                                size,
                                writer->key_end,
                                writer->key_size};
    memcpy(raw->text, writer->buffer.data + RESP_HEADER_SIZE, size);
    command_init(&raw->command, &raw_command_ops, group->priority);
    raw->command.reply_size = group->reply_size;
    raw->command.writes = flags & COMMAND_WRITES;
    raw->command.no_retry = flags & COMMAND_NO_RETRY;
    raw->command.connection_bound = flags & COMMAND_CONNECTION_BOUND;
    if (flags & (COMMAND_TIME_FOR_REPLY | COMMAND_TIME_FOR_COMMAND))
        raw->command.time_use = flags & COMMAND_TIME_FOR_REPLY ? TIME_FOR_REPLY : TIME_FOR_COMMAND;
    raw->command.slot = slot;
    if (writer->key_end != 0)
        raw->command.slot = packhash__get_hash_slot(resp_get_key(writer));
    list_init(&raw->node);
    list_move_before(&group->pending, &raw->node);
    task_cancel(&group->on_complete);
    group->sink->push(group->sink, &raw->command);
}

void packhash__command_group_send(struct command_group *group, unsigned flags, command_cb callback,
                                  uint64_t user_data) {
    packhash__command_group_send_to_slot(group, 0, flags, callback, user_data);
}

bool packhash__command_group_cancel(struct command_group *group) {
    bool maybe_applied = false;
    LIST_EACH (node, &group->pending) {
        struct raw_command *raw = CONTAINER_OF(node, struct raw_command, node);
        maybe_applied |= packhash__command_cancel(&raw->command);
        free(raw);
    }
    list_init(&group->pending);
    task_cancel(&group->on_complete);
    buffer_free(&group->writer.buffer);
    group->out_of_memory = false;
    return maybe_applied;
}

int64_t packhash__command_group_get_progress_ms(const struct command_group *group,
                                                bool includes_queue) {
    int64_t latest_ms = 0;
    LIST_EACH (node, &group->pending) {
        int64_t progress_ms = packhash__command_get_progress_ms(
            &CONTAINER_OF(node, struct raw_command, node)->command, includes_queue);
        if (progress_ms > latest_ms)
            latest_ms = progress_ms;
    }
    return latest_ms;
}
