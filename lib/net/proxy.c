#include "net/proxy.h"

#include "util/error.h"

#include <stdio.h>

/* Runs its arguments as a command, on the shard of its one key. */
static const char forwarding_script[] = "return redis.pcall(unpack(ARGV))";

/* The commands on keys, strings and hashes that twemproxy 0.5 forwards, and its own PING. It splits
 * DEL, MGET and UNLINK by shard. */
static const char *const forwarded_names[] = {
    "HGET",  "HSET", "HMGET",  "HDEL",       "HEXISTS", "HGETALL", "HINCRBY",
    "HKEYS", "HLEN", "HSCAN",  "HRANDFIELD", "HSETNX",  "HSTRLEN", "DEL",
    "DUMP",  "GET",  "MGET",   "PERSIST",    "PEXPIRE", "PTTL",    "RESTORE",
    "SET",   "TYPE", "UNLINK", "PING"};

void packhash__proxy_destroy(struct proxy *proxy) {
    buffer_free(&proxy->writer.buffer);
}

/* ---- Commands ---- */

static packhash_bytes get_name(const struct resp_writer *command) {
    return resp_parse_argument(command->buffer.data + RESP_HEADER_SIZE);
}

static bool is_named(const struct resp_writer *command, const char *name) {
    return bytes_equal(get_name(command), packhash_str(name));
}

static bool is_forwarded(const struct resp_writer *command) {
    if (command->sent_script != 0)
        return command->script_key_count == 1;
    packhash_bytes name = get_name(command);
    for (size_t i = 0; i < sizeof forwarded_names / sizeof *forwarded_names; i++)
        if (bytes_equal(name, packhash_str(forwarded_names[i])))
            return true;
    return command->argument_count == 2 &&
           (is_named(command, "AUTH") || is_named(command, "EXISTS"));
}

/* Ends the command in proxy->writer with the arguments of command, with or without its name. */
static packhash_status append_arguments(struct proxy *proxy, const struct resp_writer *command,
                                        bool with_name, packhash_bytes *text,
                                        packhash_error *error) {
    packhash_bytes name = get_name(command);
    const char *start = with_name ? command->buffer.data + RESP_HEADER_SIZE
                                  : (const char *)name.data + name.size + 2;
    resp_write_serialized(
        &proxy->writer,
        (packhash_bytes){start, (size_t)(command->buffer.data + command->buffer.size - start)},
        command->argument_count - !with_name);
    *text = packhash__resp_finish(&proxy->writer);
    return text->data ? PACKHASH_OK : packhash__set_status(error, PACKHASH_NO_MEMORY);
}

static packhash_status set_unsupported(const struct resp_writer *command, packhash_error *error) {
    /* twemproxy ignores hash tags unless it is configured otherwise, which it does not tell. */
    if (command->sent_script != 0)
        return packhash__set_error(error, PACKHASH_UNSUPPORTED,
                                   "the server is a proxy, which may keep the %zu keys of this "
                                   "script on different shards",
                                   command->script_key_count);
    if (is_named(command, "AUTH"))
        return packhash__set_error(error, PACKHASH_UNSUPPORTED,
                                   "the server is a proxy, which takes a password but no user");
    packhash_bytes name = get_name(command);
    return packhash__set_error(error, PACKHASH_UNSUPPORTED,
                               "the server is a proxy, which forwards only commands on keys, and "
                               "not %.*s",
                               (int)name.size, (const char *)name.data);
}

packhash_status packhash__proxy_translate(struct proxy *proxy, const struct resp_writer *command,
                                          packhash_bytes *text, packhash_error *error) {
    if (is_forwarded(command))
        return PACKHASH_OK;
    if (is_named(command, "TIME")) {
        *text = packhash__proxy_get_time_command(proxy);
        return PACKHASH_OK;
    }
    if (command->sent_script != 0 || command->key_end == 0)
        return set_unsupported(command, error);

    struct resp_writer *writer = &proxy->writer;
    packhash__resp_begin(writer);
    /* twemproxy sends all the keys of an EXISTS to the first one's shard. It splits TOUCH, which
     * returns the same count. */
    if (is_named(command, "EXISTS")) {
        resp_write_text(writer, "TOUCH");
        return append_arguments(proxy, command, false, text, error);
    }
    resp_write_text(writer, "EVAL");
    resp_write_text(writer, forwarding_script);
    resp_write_text(writer, "1");
    resp_write_bytes(writer, resp_get_key(command));
    return append_arguments(proxy, command, true, text, error);
}

/* The key is never accessed. Its index comes first, since the end of a key has little effect on
 * twemproxy's default hash. */
packhash_bytes packhash__proxy_get_time_command(struct proxy *proxy) {
    int size = snprintf(proxy->time_command, sizeof proxy->time_command,
                        "*4\r\n$4\r\nEVAL\r\n$26\r\nreturn redis.pcall('TIME')\r\n$1\r\n1\r\n"
                        "$16\r\n%02x:packhash-time\r\n",
                        proxy->time_key_index);
    return (packhash_bytes){proxy->time_command, (size_t)size};
}

/* ---- Errors ---- */

/* twemproxy replies with the text of an errno, or "unknown" at the end of the stream. It uses
 * EINVAL after it has closed its connection on an OOM, BUSY or LOADING error. */
bool packhash__proxy_is_shard_error(const char *text) {
    static const char *const texts[] = {
        "ERR Connection refused",     "ERR Connection reset by peer",
        "ERR Connection timed out",   "ERR Broken pipe",
        "ERR Host is down",           "ERR No route to host",
        "ERR Network is unreachable", "ERR No such file or directory",
        "ERR Invalid argument",       "ERR unknown"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (strcmp(text, texts[i]) == 0)
            return true;
    return false;
}

/* The words around these differ between servers and versions. */
bool packhash__proxy_is_unknown_command(const char *text) {
    return strstr(text, "Unknown ") && strstr(text, " command called from ");
}
