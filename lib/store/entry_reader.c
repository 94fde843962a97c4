#include "store/entry_reader.h"

#include "util/error.h"

/* The same head in this many failed attempts is damage, and not a concurrent write. */
enum { MAX_ATTEMPTS_PER_HEAD = 3 };

struct incomplete_entry {
    struct bucket_entry *entry; /* null once it is complete */
    unsigned attempt_count;
    packhash_bytes parts[1 + MAX_FRAGMENTS]; /* the head and the fragments, as last read */
};

/* The entries, and then the incomplete ones, follow it in its first block. */
struct entry_reader {
    struct arena arena;
    struct command_group commands;
    struct entry_reader_args args;
    struct bucket_entry *entries;
    struct incomplete_entry *incomplete;
    size_t incomplete_count;
    packhash_error error;
};

static unsigned get_missing_count(enum storage_format format, const struct bucket_entry *entry) {
    return packhash__get_fragment_count(format, entry->stored);
}

/* position is the incomplete entry's index, and in its low byte the part's. */
static void on_part(struct command_group *commands, uint64_t position,
                    const struct command_result *result) {
    struct entry_reader *reader = CONTAINER_OF(commands, struct entry_reader, commands);
    packhash_bytes *part = &reader->incomplete[position >> 8].parts[position & UINT8_MAX];
    if (!result->reply)
        packhash__set_error(&reader->error, result->status, "%s", result->message);
    else if (!reply_is_value(result->reply))
        packhash__set_status(&reader->error, PACKHASH_PROTOCOL_ERROR);
    else if (reply_is_string(result->reply))
        commands->out_of_memory |=
            !arena_copy(&reader->arena, part, reply_get_bytes(result->reply));
}

static void read_parts(struct entry_reader *reader, size_t index) {
    struct incomplete_entry *incomplete = &reader->incomplete[index];
    const struct bucket_entry *entry = incomplete->entry;
    struct fragment_field fragment_field = packhash__fragment_field_derive(entry->field);
    memset(incomplete->parts, 0, sizeof incomplete->parts);
    for (unsigned i = 0; i <= get_missing_count(reader->args.format, entry); i++) {
        struct resp_writer *resp = packhash__begin_bucket_command(
            &reader->commands, reader->args.ns, "HGET", reader->args.bucket);
        resp_write_bytes(resp, i == 0 ? entry->field : fragment_field_select(&fragment_field, i));
        packhash__command_group_send(&reader->commands, reader->args.command_flags, on_part,
                                     (uint64_t)index << 8 | i);
    }
}

/* Returns false if the entry is to be read again. */
static bool join_parts(struct entry_reader *reader, struct incomplete_entry *incomplete) {
    struct bucket_entry *entry = incomplete->entry;
    packhash_bytes head = incomplete->parts[0];
    incomplete->attempt_count =
        bytes_equal(head, entry->stored) ? incomplete->attempt_count + 1 : 0;
    entry->stored = head;
    entry->fragment_count = get_missing_count(reader->args.format, entry);
    if (entry->fragment_count == 0)
        return true;
    struct buffer *whole = get_fragment_buffer(reader->args.ns);
    packhash_status status = packhash__join_fragments(whole, head, incomplete->parts + 1);
    if (status == PACKHASH_CORRUPT)
        return incomplete->attempt_count == MAX_ATTEMPTS_PER_HEAD;
    reader->commands.out_of_memory |=
        status != PACKHASH_OK ||
        !arena_copy(&reader->arena, &entry->stored, (packhash_bytes){whole->data, whole->size});
    return true;
}

static void report_entries(struct entry_reader *reader) {
    if (reader->commands.out_of_memory)
        packhash__set_status(&reader->error, PACKHASH_NO_MEMORY);
    size_t count = 0;
    for (size_t i = 0; i < reader->args.count; i++)
        if (reader->entries[i].stored.data)
            reader->entries[count++] = reader->entries[i];
    const packhash_error error = reader->error;
    const struct command_result result = {.status = error.status, .message = error.message};
    reader->args.callback(reader->args.arg, reader->entries, count,
                          error.status == PACKHASH_OK ? nullptr : &result);
}

static void on_round_complete(struct task *task) {
    struct entry_reader *reader = CONTAINER_OF(task, struct entry_reader, commands.on_complete);
    for (size_t i = 0; i < reader->incomplete_count; i++) {
        struct incomplete_entry *incomplete = &reader->incomplete[i];
        if (!incomplete->entry || reader->error.status != PACKHASH_OK ||
            reader->commands.out_of_memory || join_parts(reader, incomplete))
            incomplete->entry = nullptr;
        else
            read_parts(reader, i);
    }
    if (!command_group_is_busy(&reader->commands))
        report_entries(reader);
}

static bool copy_entries(struct entry_reader *reader) {
    for (size_t i = 0; i < reader->args.count; i++) {
        const struct bucket_entry *source = &reader->args.entries[i];
        struct bucket_entry *entry = &reader->entries[i];
        entry->fragment_count = source->fragment_count;
        if (!arena_copy(&reader->arena, &entry->field, source->field) ||
            !arena_copy(&reader->arena, &entry->stored, source->stored))
            return false;
        if (get_missing_count(reader->args.format, entry) > 0)
            reader->incomplete[reader->incomplete_count++] =
                (struct incomplete_entry){.entry = entry};
    }
    return true;
}

struct entry_reader *packhash__entry_reader_start(const struct entry_reader_args *args) {
    size_t incomplete_count = 0;
    for (size_t i = 0; i < args->count; i++)
        incomplete_count += get_missing_count(args->format, &args->entries[i]) > 0;
    struct arena *arena = packhash__arena_new(sizeof(struct entry_reader) +
                                              args->count * sizeof(struct bucket_entry) +
                                              incomplete_count * sizeof(struct incomplete_entry));
    if (!arena)
        return nullptr;
    struct entry_reader *reader = CONTAINER_OF(arena, struct entry_reader, arena);
    *reader = (struct entry_reader){.arena = *arena, .args = *args};
    reader->entries = (struct bucket_entry *)(reader + 1);
    reader->incomplete = (struct incomplete_entry *)(reader->entries + args->count);
    packhash__command_group_init(&reader->commands, &namespace_get_router(args->ns)->sink,
                                 PRIORITY_NORMAL, on_round_complete);
    if (!copy_entries(reader)) {
        packhash__entry_reader_free(reader);
        return nullptr;
    }
    for (size_t i = 0; i < incomplete_count; i++)
        read_parts(reader, i);
    return reader;
}

void packhash__entry_reader_free(struct entry_reader *reader) {
    if (!reader)
        return;
    packhash__command_group_cancel(&reader->commands);
    packhash__arena_free_blocks(&reader->arena.first, SIZE_MAX);
}
