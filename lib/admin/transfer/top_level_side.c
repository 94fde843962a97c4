/* Reading and writing top-level strings. A value and its expiry time are read by two commands, so a
 * concurrent write can come between them; the comparison that follows every write finds that. */
#include "admin/transfer/key_names.h"
#include "admin/transfer/side.h"
#include "util/error.h"

enum { KEYS_PER_COMMAND = 256, BYTES_PER_COMMAND = 256 << 10 };

static bool is_sharded(const struct top_level_side *side) {
    return side->has_crossslot_error || router_may_be_sharded(side_get_router(&side->base));
}

static void write_name(struct resp_writer *resp, const struct top_level_side *side,
                       const struct record_list *list, const struct record *record) {
    resp_write_key(resp, record->lacks_prefix ? (packhash_bytes){} : side->base.scope->prefix,
                   record_get_key(list, record));
}

static packhash_bytes get_name(const struct top_level_side *side, const struct record_list *list,
                               const struct record *record) {
    return scope_get_record_name(side->base.scope, list, record);
}

static void send_command(const struct top_level_side *side, unsigned flags, command_cb callback,
                         uint64_t user_data) {
    packhash__command_group_send(&side->base.job->base.commands, flags, callback, user_data);
}

static void set_error(struct command_group *commands, const struct command_result *result) {
    packhash__whole_store_request_set_error(get_group_request(commands), result);
}

/* ---- Reading ---- */

static void send_query(struct top_level_side *side, const char *name, size_t index, unsigned flags,
                       command_cb callback) {
    const struct record_list *list = side->base.list;
    write_name(begin_top_level_command(side, name), side, list, &list->records[index]);
    send_command(side, flags, callback, index);
}

/* time_ms is a Unix time; or -1 for no expiry, or -2 if the key is gone. */
static void set_expiry(const struct top_level_side *side, size_t index, int64_t time_ms) {
    struct record *record = &side->base.list->records[index];
    record->expires_at_ms = MAX(time_ms, INT64_C(0));
    if (time_ms < -1)
        record->state = RECORD_ABSENT;
}

static void on_ttl(struct command_group *commands, uint64_t index,
                   const struct command_result *result) {
    if (!result->reply || !reply_is_integer(result->reply)) {
        set_error(commands, result);
        return;
    }
    int64_t ttl_ms = MIN(result->reply->integer, INT64_MAX / 2);
    if (ttl_ms < 0 || result->server_time_ms > 0)
        set_expiry(commands->context, index, ttl_ms < 0 ? ttl_ms : result->server_time_ms + ttl_ms);
    else if (result->server_time_ms == 0)
        send_query(commands->context, "PTTL", index, COMMAND_TIME_FOR_REPLY, on_ttl);
    else
        packhash__set_error(&get_group_request(commands)->error,
                            (packhash_status)result->server_time_ms, "%s", result->time_error);
}

static void on_expiry_time(struct command_group *commands, uint64_t index,
                           const struct command_result *result) {
    struct top_level_side *side = commands->context;
    if (result->reply && reply_is_integer(result->reply)) {
        set_expiry(side, index, result->reply->integer);
    } else if (result_is_denied(result)) {
        /* Redis 6.2 has no PEXPIRETIME. */
        side->lacks_pexpiretime = true;
        send_query(side, "PTTL", index, COMMAND_TIME_FOR_REPLY, on_ttl);
    } else {
        set_error(commands, result);
    }
}

static void read_expiry(struct top_level_side *side, size_t index) {
    if (side->lacks_pexpiretime)
        send_query(side, "PTTL", index, COMMAND_TIME_FOR_REPLY, on_ttl);
    else
        send_query(side, "PEXPIRETIME", index, 0, on_expiry_time);
}

static bool has_expiring_keys(const char *keyspace) {
    static const char label[] = ",expires=";
    for (const char *next = keyspace; (next = strstr(next, label)); next++)
        if (next[sizeof label - 1] != '0')
            return true;
    return !strstr(keyspace, label);
}

/* While no key of the server has a TTL, this one command replaces a PEXPIRETIME for each key. */
static void on_keyspace(struct command_group *commands, uint64_t,
                        const struct command_result *result) {
    struct top_level_side *side = commands->context;
    if (result->reply && result->reply->str && !has_expiring_keys(result->reply->str))
        return;
    side->may_have_expiry = true;
    for (size_t i = 0; i < side->base.list->count; i++)
        if (side->base.list->records[i].state == RECORD_PRESENT)
            read_expiry(side, i);
}

static void on_type(struct command_group *commands, uint64_t index,
                    const struct command_result *result) {
    const struct top_level_side *side = commands->context;
    struct record *record = &side->base.list->records[index];
    if (!result->reply || !result->reply->str) {
        set_error(commands, result);
        return;
    }
    /* A string was created after the MGET. */
    const char *type = result->reply->str;
    if (strcmp(type, "none") == 0 || strcmp(type, "string") == 0)
        return;
    bool is_reserved = strcmp(type, "hash") == 0 &&
                       packhash__is_hash_of_store(job_get_store(side->base.job),
                                                  get_name(side, side->base.list, record));
    record->state = is_reserved ? RECORD_RESERVED : RECORD_OTHER_TYPE;
}

static void accept_value(struct top_level_side *side, size_t index, const redisReply *value) {
    struct record_list *list = side->base.list;
    struct record *record = &list->records[index];
    if (!reply_is_string(value)) {
        send_query(side, "TYPE", index, 0, on_type);
    } else if (value->len < MARKER_SIZE &&
               packhash__is_marker(get_name(side, list, record), reply_get_bytes(value))) {
        record->state = RECORD_RESERVED;
    } else if (record->lacks_prefix) {
        side->read_size += value->len;
        record->state = RECORD_NO_PREFIX;
    } else {
        side->read_size += value->len;
        packhash__record_set_value(list, record, reply_get_bytes(value));
        if (side->may_have_expiry)
            read_expiry(side, index);
    }
}

static void request_values(struct top_level_side *side, size_t first_index, size_t count);

/* range is the first record's index and, in its low half, their count. */
static void on_values(struct command_group *commands, uint64_t range,
                      const struct command_result *result) {
    struct top_level_side *side = commands->context;
    size_t first_index = range >> 32;
    size_t count = (uint32_t)range;
    /* Some hosted servers are sharded, although their reply to HELLO does not say so. */
    if (count > 1 && !result->reply && strstr(result->message, "CROSSSLOT")) {
        side->has_crossslot_error = side->may_have_expiry = true;
        for (size_t i = 0; i < count; i++)
            request_values(side, first_index + i, 1);
        return;
    }
    const redisReply *const *values =
        result->reply ? packhash__reply_get_values(&result->reply, count, false) : nullptr;
    if (!values)
        set_error(commands, result);
    for (size_t i = 0; values && i < count; i++)
        accept_value(side, first_index + i, values[i]);
}

static void request_values(struct top_level_side *side, size_t first_index, size_t count) {
    const struct record_list *list = side->base.list;
    struct resp_writer *resp = begin_top_level_command(side, "MGET");
    for (size_t i = first_index; i < first_index + count; i++)
        write_name(resp, side, list, &list->records[i]);
    send_command(side, 0, on_values, (uint64_t)first_index << 32 | count);
}

static void read_records(struct side *base, struct record_list *list) {
    struct top_level_side *side = get_top_level_side(base);
    base->list = list;
    side->read_size = 0;
    side->may_have_expiry |= is_sharded(side);
    size_t max_count = is_sharded(side) ? 1 : KEYS_PER_COMMAND;
    for (size_t start = 0; start < list->count; start += max_count)
        request_values(side, start, MIN(max_count, list->count - start));
    if (!side->may_have_expiry) {
        resp_write_text(begin_top_level_command(side, "INFO"), "keyspace");
        send_command(side, 0, on_keyspace, 0);
    }
}

/* ---- Writing ---- */

static void on_written(struct command_group *commands, uint64_t count,
                       const struct command_result *result) {
    struct top_level_side *side = commands->context;
    const redisReply *reply = result->reply;
    /* The comparison that follows finds those keys missing. */
    if (!reply && count > 1 && strstr(result->message, "CROSSSLOT"))
        side->has_crossslot_error = true;
    else if (!reply)
        set_error(commands, result);
    else if (reply->type == REDIS_REPLY_STATUS || (reply_is_integer(reply) && reply->integer != 0))
        side->base.written_count += (int64_t)count;
}

static void write_expiring_record(struct top_level_side *side, const struct record_list *list,
                                  const struct record *record, bool if_absent) {
    struct resp_writer *resp = begin_top_level_command(side, "SET");
    write_name(resp, side, list, record);
    resp_write_bytes(resp, record_get_value(list, record));
    resp_write_text(resp, "PXAT");
    packhash__resp_write_integer(resp, record->expires_at_ms);
    if (if_absent)
        resp_write_text(resp, "NX");
    send_command(side, COMMAND_WRITES, on_written, 1);
}

/* A string at such a name would make the store unusable. */
static bool has_reserved_name(const struct top_level_side *side, const struct record_list *list,
                              const struct record *record) {
    return packhash__is_name_of_store(job_get_store(side->base.job), get_name(side, list, record));
}

/* With if_absent, one key that exists keeps the others of its command from being written. */
static void write_records(struct side *base, const struct record_list *list, bool if_absent) {
    struct top_level_side *side = get_top_level_side(base);
    size_t max_count = is_sharded(side) ? 1 : KEYS_PER_COMMAND;
    struct resp_writer *resp = nullptr;
    size_t count = 0;
    for (const struct record *record = list->records; record < list->records + list->count;
         record++) {
        if (count > 0 && (count == max_count || resp->buffer.size > BYTES_PER_COMMAND ||
                          record->expires_at_ms > 0)) {
            send_command(side, COMMAND_WRITES, on_written, count);
            count = 0;
        }
        if (has_reserved_name(side, list, record)) {
            packhash__record_list_add(&base->refused, record_get_key(list, record));
        } else if (record->expires_at_ms > 0) {
            write_expiring_record(side, list, record, if_absent);
        } else {
            if (count++ == 0)
                resp = begin_top_level_command(side, if_absent ? "MSETNX" : "MSET");
            write_name(resp, side, list, record);
            resp_write_bytes(resp, record_get_value(list, record));
        }
    }
    if (count > 0)
        send_command(side, COMMAND_WRITES, on_written, count);
}

static void remove_records(struct side *base, const struct record_list *list) {
    struct top_level_side *side = get_top_level_side(base);
    for (size_t i = 0; i < list->count; i++) {
        write_name(begin_top_level_command(side, "UNLINK"), side, list, &list->records[i]);
        send_command(side, COMMAND_WRITES, packhash__whole_store_request_on_reply, 0);
    }
}

static void destroy_side(struct side *side) {
    packhash__record_list_free(&get_top_level_side(side)->names);
    packhash__record_list_free(&get_top_level_side(side)->next_names);
    packhash__record_list_free(&side->refused);
}

void packhash__top_level_side_init(struct top_level_side *side, struct admin_job *job,
                                   struct key_scope *scope, const char *job_name) {
    static const struct side_ops ops = {packhash__top_level_start_scan,
                                        packhash__top_level_scan,
                                        read_records,
                                        write_records,
                                        remove_records,
                                        destroy_side};
    side->base = (struct side){.ops = &ops, .job = job, .scope = scope};
    side->job_name = job_name;
}
