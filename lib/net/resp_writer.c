#include "net/resp_writer.h"

void packhash__resp_begin(struct resp_writer *writer) {
    /* argument_count is sent first but known last, so space is reserved for it. */
    writer->buffer.size = RESP_HEADER_SIZE;
    writer->argument_count = writer->queued_count = 0;
    writer->buffer.failed = false;
    writer->sent_script = 0;
    writer->key_end = 0;
}

/* Returns the end. */
static char *put_array_header(char *out, size_t count) {
    *out++ = '*';
    out = decimal_put(out, count);
    *out++ = '\r';
    *out++ = '\n';
    return out;
}

void packhash__resp_queue_command(struct resp_writer *writer, size_t argument_count) {
    struct buffer *buffer = &writer->buffer;
    writer->queued_count++;
    if (buffer_reserve(buffer, RESP_HEADER_SIZE))
        buffer->size =
            (size_t)(put_array_header(buffer->data + buffer->size, argument_count) - buffer->data);
}

packhash_bytes packhash__resp_finish(struct resp_writer *writer) {
    if (writer->queued_count > 0) {
        resp_write_serialized(writer, packhash_str("*1\r\n$4\r\nEXEC\r\n"), 0);
        writer->argument_count = 1; /* of MULTI */
    }
    if (writer->buffer.failed)
        return (packhash_bytes){nullptr, 0};
    char *start =
        writer->buffer.data + RESP_HEADER_SIZE - (1 + decimal_size(writer->argument_count) + 2);
    put_array_header(start, writer->argument_count);
    writer->buffer.data[writer->buffer.size] = '\0';
    return (packhash_bytes){start, (size_t)(writer->buffer.data + writer->buffer.size - start)};
}

static void write_number(struct resp_writer *writer, bool negative, uint64_t magnitude) {
    char digits[DECIMAL_MAX_SIZE];
    const char *end = decimal_put(digits, magnitude);
    resp_write_joined(writer, (packhash_bytes){"-", negative},
                      (packhash_bytes){digits, (size_t)(end - digits)});
}

void packhash__resp_write_integer(struct resp_writer *writer, int64_t number) {
    write_number(writer, number < 0, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
}

void packhash__resp_write_unsigned(struct resp_writer *writer, uint64_t number) {
    write_number(writer, false, number);
}

void packhash__resp_write_script(struct resp_writer *writer, const struct script *script,
                                 size_t keys) {
    uint64_t bit = UINT64_C(1) << script->number;
    bool known = writer->known_scripts & bit;
    resp_write_text(writer, known ? "EVALSHA" : "EVAL");
    resp_write_text(writer, known ? script->sha1 : script->source);
    packhash__resp_write_unsigned(writer, keys);
    writer->sent_script = bit;
    writer->script_key_count = keys;
}
