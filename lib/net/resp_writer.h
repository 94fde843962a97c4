/* Serializes one command or transaction in RESP, at a quarter of the cost of hiredis's formatter.
 */
#ifndef PACKHASH_NET_RESP_WRITER_H
#define PACKHASH_NET_RESP_WRITER_H

#include "util/buffer.h"

enum { MAX_SCRIPT_COUNT = 64, MAX_QUEUED_COMMANDS = 192 };

struct script {
    const char *source;
    const char *sha1;
    unsigned number; /* below MAX_SCRIPT_COUNT, and its own */
};

/* Reused for command after command. Running out of memory is reported once, by resp_finish. */
struct resp_writer {
    struct buffer buffer;
    size_t argument_count;
    uint16_t queued_count;    /* commands between MULTI and EXEC; 0 if this is no transaction */
    uint64_t known_scripts;   /* those that this connection's server has run */
    uint64_t sent_script;     /* the one that this command calls */
    size_t script_key_count;  /* of that call */
    size_t key_end, key_size; /* where this command's key lies in data; 0 if it has none */
};

enum { RESP_HEADER_SIZE = 1 + DECIMAL_MAX_SIZE + 2 };

void packhash__resp_begin(struct resp_writer *writer);
/* The command, followed by the NUL that hiredis relies on; data is null if memory ran out. */
packhash_bytes packhash__resp_finish(struct resp_writer *writer);

void packhash__resp_write_integer(struct resp_writer *writer, int64_t number);
void packhash__resp_write_unsigned(struct resp_writer *writer, uint64_t number);
/* Starts a call of script. Its keys are the next arguments. */
void packhash__resp_write_script(struct resp_writer *writer, const struct script *script,
                                 size_t keys);

/* After the command MULTI, starts a command of that many arguments, its name included. resp_finish
 * adds the EXEC. Only an owned context takes a transaction. */
void packhash__resp_queue_command(struct resp_writer *writer, size_t argument_count);

/* Writes one argument: the concatenation of prefix and suffix. */
static inline void resp_write_joined(struct resp_writer *writer, packhash_bytes prefix,
                                     packhash_bytes suffix) {
    size_t size = prefix.size + suffix.size;
    if (!buffer_reserve(&writer->buffer, RESP_HEADER_SIZE + size + 3))
        return;
    char *out = writer->buffer.data + writer->buffer.size;
    *out++ = '$';
    out = decimal_put(out, size);
    *out++ = '\r';
    *out++ = '\n';
    out = bytes_put(bytes_put(out, prefix), suffix);
    *out++ = '\r';
    *out++ = '\n';
    writer->buffer.size = (size_t)(out - writer->buffer.data);
    writer->argument_count++;
}

/* Writes the argument that determines the command's slot. */
static inline void resp_write_key(struct resp_writer *writer, packhash_bytes prefix,
                                  packhash_bytes suffix) {
    resp_write_joined(writer, prefix, suffix);
    writer->key_end = writer->buffer.size - 2;
    writer->key_size = prefix.size + suffix.size;
}

static inline packhash_bytes resp_get_key(const struct resp_writer *writer) {
    return (packhash_bytes){writer->buffer.data + writer->key_end - writer->key_size,
                            writer->key_size};
}

/* The content of the argument that a writer has serialized at text. */
static inline packhash_bytes resp_parse_argument(const char *text) {
    size_t size = 0;
    for (text++; *text != '\r'; text++)
        size = size * 10 + (size_t)(*text - '0');
    return (packhash_bytes){text + 2, size};
}

/* Appends argument_count arguments that another writer has serialized. */
static inline void resp_write_serialized(struct resp_writer *writer, packhash_bytes text,
                                         size_t argument_count) {
    if (buffer_reserve(&writer->buffer, text.size + 1))
        buffer_append(&writer->buffer, text);
    writer->argument_count += argument_count;
}

static inline void resp_write_bytes(struct resp_writer *writer, packhash_bytes argument) {
    resp_write_joined(writer, argument, (packhash_bytes){nullptr, 0});
}

static inline void resp_write_text(struct resp_writer *writer, const char *argument) {
    resp_write_bytes(writer, (packhash_bytes){argument, strlen(argument)});
}

#endif
