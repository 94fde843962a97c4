#include "admin/transfer/write_detector.h"

#include "util/bytes.h"

#include <stdlib.h>
#include <xxhash.h>

/* The server counts the commands inside a script too. */
static const char read_commands[] =
    "dbsize eval evalsha exists get hexists hget hgetall hkeys hlen "
    "hmget hpexpiretime hscan info mget object|encoding pexpiretime "
    "ping pttl replconf scan time type";
/* The job's own writes, none of which can change its source. */
static const char hash_writes[] = "hdel hset hsetnx";
static const char string_writes[] = "mset msetnx set";

static bool contains_word(const char *words, packhash_bytes word) {
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (bytes_equal((packhash_bytes){words, size}, word))
            return true;
    }
    return false;
}

struct server_activity packhash__parse_server_activity(const char *info, bool is_source_store) {
    const packhash_bytes command_prefix = packhash_str("cmdstat_");
    struct server_activity activity = {};
    for (size_t size; *info; info += size + (info[size] == '\n')) {
        size = strcspn(info, "\n");
        const packhash_bytes line = {info, size};
        packhash_bytes name = bytes_before(line, ':');
        if (contains_word("evicted_keys expired_keys", name))
            activity.digest += XXH3_64bits(info, size);
        else if (contains_word("total_connections_received", name) && name.size < size)
            activity.connection_count = strtoll(info + name.size + 1, nullptr, 10);
        if (!bytes_start_with(name, command_prefix))
            continue;
        name = bytes_after(name, command_prefix.size);
        size_t count_offset = bytes_before(line, '=').size + 1;
        if (contains_word("scan hscan", name) && count_offset < size)
            activity.scan_count += strtoll(info + count_offset, nullptr, 10);
        if (!contains_word(read_commands, name) &&
            !contains_word(is_source_store ? string_writes : hash_writes, name))
            activity.digest += XXH3_64bits(info, size);
    }
    return activity;
}
