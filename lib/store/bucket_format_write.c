/* The parts of set, increment and del that both layouts use. */
#include "store/bucket_format.h"
#include "store/scripts.h"
#include "store/set_if_absent.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    /* What the compact layout can add to a value: an expiry header and an escape. */
    MAX_VALUE_OVERHEAD = EXPIRY_HEADER_SIZE + 1,
    /* RESTORE costs a batch one more round trip, and a bucket one more command. */
    MIN_BATCH_KEYS_FOR_RESTORE = 4096,
    MIN_BUCKET_KEYS_FOR_RESTORE = 16,
    /* HGET and HGETDEL return a whole value, and scripts/removed_value.lua one byte more. */
    MAX_SHORT_VALUE_SIZE = 256,
    /* How many dels must have removed a short value: at first or after a lost connection, and
     * after a long value. */
    MIN_SHORT_REMOVAL_COUNT = 16,
    LONG_VALUE_REMOVAL_COUNT = 32768,
};

void packhash__op_begin_command(const struct bucket_op *op, struct resp_writer *resp,
                                const char *name) {
    resp_write_text(resp, name);
    packhash__write_bucket_name(resp, op_get_namespace(op), op->bucket);
}

void packhash__op_begin_script(const struct bucket_op *op, struct resp_writer *resp,
                               const struct script *script) {
    packhash__resp_write_script(resp, script, 1);
    packhash__write_bucket_name(resp, op_get_namespace(op), op->bucket);
}

void packhash__op_write_field(const struct bucket_op *op, uint32_t position,
                              struct resp_writer *resp) {
    struct encoded_bytes field;
    op->format->encode_key(op_get_format(op), &field, op_get_key(op, position));
    resp_write_encoded(resp, &field);
}

void packhash__op_write_fields(const struct bucket_op *op, struct resp_writer *resp) {
    for (uint32_t i = 0; i < op->key_count; i++)
        packhash__op_write_field(op, i, resp);
}

bool packhash__reply_is_integers(const redisReply *reply, size_t count) {
    if (!reply_is_array(reply, count))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!reply_is_integer(reply->element[i]))
            return false;
    return true;
}

static void record_stored_size(struct namespace *ns, size_t size) {
    if (size > MAX_SHORT_VALUE_SIZE)
        ns->short_removal_count = -LONG_VALUE_REMOVAL_COUNT;
}

/* ---- Entries that are oversize, or have too long a TTL ---- */

bool packhash__check_entry_size(struct bucket_op *op, struct op_key *key, size_t size) {
    const packhash_store *store = op->request->store;
    key->is_oversize = size > (uint64_t)store_get_max_value(store);
    key->rejection =
        key->is_oversize && store_refuses_oversize(store) ? PACKHASH_OVERSIZE : PACKHASH_OK;
    if (key->is_oversize)
        op->oversize_size = MAX(op->oversize_size, (uint32_t)size);
    return key->rejection == PACKHASH_OK;
}

static void reject_entry(struct request *request, packhash_result *result, packhash_status status) {
    const packhash_store *store = request->store;
    char message[192];
    if (status == PACKHASH_NO_MEMORY) {
        packhash__result_fail(request, result, status, nullptr);
        return;
    }
    if (status == PACKHASH_OVERSIZE)
        (void)snprintf(
            message, sizeof message,
            "the key or value takes more than %shash-max-listpack-value, %" PRId64 " bytes",
            store->ns->server.has_limits || store->options.max_listpack_value > 0 ? ""
                                                                                  : "the assumed ",
            store_get_max_value(store));
    else
        (void)snprintf(message, sizeof message,
                       "the TTL is longer than the cache's max_ttl_ms of %" PRId64 "%s",
                       store->layout.max_ttl_ms,
                       store->ns->metadata.is_provisional
                           ? ", which is inferred since the metadata is lost; state max_ttl_ms"
                           : "");
    packhash__result_fail(request, result, status, message);
}

void packhash__apply_entry_checks(struct bucket_op *op) {
    struct request *request = op->request;
    record_stored_size(request->store->ns, op->oversize_size);
    if (op->oversize_size > 0)
        packhash__notify(request->store, PACKHASH_NOTICE_OVERSIZE, op->oversize_size,
                         store_get_max_value(request->store));
    for (uint32_t i = 0; i < op->key_count; i++) {
        const struct op_key *key = &op->keys[i];
        op_get_result(op, i)->oversize = key->is_oversize;
        request->counters->oversize += key->is_oversize;
        if (key->rejection != PACKHASH_OK)
            reject_entry(request, op_get_result(op, i), key->rejection);
    }
}

bool packhash__may_be_rejected(const struct request *request, size_t index) {
    const packhash_store *store = request->store;
    size_t size = MAX(request_get_key(request, index).size, request_get_value_size(request, index));
    if (store->layout.max_ttl_ms > 0 &&
        request_get_ttl_ms(request, index) > store->layout.max_ttl_ms)
        return true;
    return store_refuses_oversize(store) &&
           (int64_t)size + MAX_VALUE_OVERHEAD > store_get_max_value(store);
}

/* ---- set ---- */

packhash_status packhash__write_entries(struct bucket_op *op, struct resp_writer *resp,
                                        entry_encoder encode_entry, bool with_ttls) {
    packhash_status status = PACKHASH_INVALID;
    op->field_count = 0;
    for (struct op_key *key = op->keys; key < op->keys + op->key_count; key++) {
        struct encoded_entry entry;
        if (!encode_entry(op, key, &entry))
            continue;
        status = PACKHASH_OK;
        do {
            resp_write_encoded(resp, &entry.field);
            resp_write_encoded(resp, &entry.value);
            op->field_count++;
        } while (entry_next_fragment(&entry));
        if (with_ttls)
            packhash__resp_write_integer(resp, request_get_ttl_ms(op->request, key->index));
    }
    return status;
}

enum command_kind packhash__choose_native_set(const struct bucket_op *op) {
    struct namespace *ns = op_get_namespace(op);
    if (!op->covers_bucket || op->request->count < MIN_BATCH_KEYS_FOR_RESTORE ||
        op->key_count < MIN_BUCKET_KEYS_FOR_RESTORE || !ns->server.supports_restore ||
        !bucket_is_available(ns, op->bucket))
        return COMMAND_KIND_NATIVE;
    if (!ns->listpack_dump)
        ns->listpack_dump = packhash__listpack_dump_new();
    return ns->listpack_dump ? COMMAND_KIND_WHOLE_BUCKET : COMMAND_KIND_NATIVE;
}

/* data is null if a listpack cannot hold every entry, or when out of memory. */
static packhash_bytes build_dump(struct bucket_op *op, entry_encoder encode_entry) {
    struct listpack_dump *dump = op_get_namespace(op)->listpack_dump;
    packhash__listpack_dump_begin(dump);
    for (struct op_key *key = op->keys; key < op->keys + op->key_count; key++) {
        struct encoded_entry entry;
        if (!encode_entry(op, key, &entry) || key->is_oversize)
            return (packhash_bytes){nullptr, 0};
        do {
            if (!packhash__listpack_dump_add(dump, &entry.field, &entry.value))
                return (packhash_bytes){nullptr, 0};
        } while (entry_next_fragment(&entry));
    }
    return packhash__listpack_dump_finish(dump);
}

packhash_status packhash__serialize_native_set(struct bucket_op *op, struct resp_writer *resp,
                                               entry_encoder encode_entry) {
    packhash_bytes dump = {nullptr, 0};
    if (op->command_kind == COMMAND_KIND_WHOLE_BUCKET)
        dump = build_dump(op, encode_entry);
    if (!dump.data) {
        op->command_kind = COMMAND_KIND_NATIVE;
        packhash__op_begin_command(op, resp, "HSET");
        return packhash__write_entries(op, resp, encode_entry, false);
    }
    packhash__op_begin_command(op, resp, "RESTORE");
    resp_write_text(resp, "0");
    resp_write_bytes(resp, dump);
    return PACKHASH_OK;
}

static bool is_valid_set_reply(const struct bucket_op *op, const redisReply *reply) {
    if (op->command_kind == COMMAND_KIND_HGET)
        return reply_is_string(reply);
    if (op->command_kind == COMMAND_KIND_WHOLE_BUCKET)
        return reply->type == REDIS_REPLY_STATUS;
    if (op->command_kind != COMMAND_KIND_SCRIPT)
        return reply_is_integer(reply);
    size_t element_count = 1;
    for (uint32_t i = 0; i < op->key_count && op->request->parameters.if_absent; i++)
        element_count += op->keys[i].rejection == PACKHASH_OK;
    return packhash__reply_is_integers(reply, element_count);
}

/* An upper bound. HSET tells how many fields were new. */
static uint32_t count_overwrites(const struct bucket_op *op, const redisReply *reply) {
    if (op->command_kind == COMMAND_KIND_WHOLE_BUCKET || op->request->parameters.if_absent)
        return 0;
    int64_t new_count = op->command_kind == COMMAND_KIND_NATIVE ? reply->integer : 0;
    return new_count < 0 || new_count >= op->field_count
               ? 0
               : MIN(op->key_count, op->field_count - (uint32_t)new_count);
}

enum parse_status packhash__parse_set(struct bucket_op *op, const struct command_result *result) {
    struct request *request = op->request;
    const redisReply *reply = result->reply;
    if (!is_valid_set_reply(op, reply))
        return PARSE_MALFORMED;
    if (op->command_kind == COMMAND_KIND_SCRIPT && reply->element[0]->integer != 0)
        packhash__notify(request->store, PACKHASH_NOTICE_EXPIRY_UNPACKED, 0, 0);
    for (uint32_t i = 0, next_element = 1; i < op->key_count; i++) {
        if (op->keys[i].rejection != PACKHASH_OK)
            continue;
        bool existed = false;
        if (request->parameters.if_absent) {
            existed = op->command_kind == COMMAND_KIND_SCRIPT
                          ? reply->element[next_element++]->integer != 0
                          : op->command_kind == COMMAND_KIND_HGET || reply->integer == 0;
            packhash__record_set_if_absent(op_get_namespace(op), existed);
        }
        result_set_written(request, op_get_result(op, i), existed, !existed);
        op_get_result(op, i)->value = request_get_value(request, op->keys[i].index);
    }
    if (op_get_format(op) != FORMAT_1)
        packhash__sweeper_add_overwrites(op_get_namespace(op), op->bucket,
                                         count_overwrites(op, reply));
    return PARSE_DONE;
}

/* ---- increment ---- */

enum parse_status packhash__parse_increment(struct bucket_op *op,
                                            const struct command_result *result) {
    const redisReply *reply = result->reply;
    int64_t sum;
    if (!reply_is_array(reply, 3) || !reply_is_integer(reply->element[0]) ||
        !reply_is_string(reply->element[1]) || !reply_is_integer(reply->element[2]) ||
        !packhash__parse_integer(reply_get_bytes(reply->element[1]), &sum))
        return PARSE_MALFORMED;
    if (reply->element[2]->integer != 0)
        packhash__notify(op->request->store, PACKHASH_NOTICE_EXPIRY_UNPACKED, 0, 0);
    result_set_written(op->request, op_get_result(op, 0), reply->element[0]->integer != 0, true);
    op_get_result(op, 0)->number = sum;
    return PARSE_DONE;
}

/* ---- del ---- */

/* Many large replies at once can exceed the server's output buffer limit, and a del cannot be sent
 * again after that disconnect. */
bool packhash__may_return_removed_values(const struct namespace *ns) {
    return ns->short_removal_count >= MIN_SHORT_REMOVAL_COUNT &&
           ns->value_sizes.recent_size <= MAX_SHORT_VALUE_SIZE;
}

packhash_status packhash__serialize_del(struct bucket_op *op, struct resp_writer *resp) {
    if (op->command_kind == COMMAND_KIND_HGETDEL &&
        !packhash__may_return_removed_values(op_get_namespace(op)))
        op->command_kind = COMMAND_KIND_SCRIPT;
    if (op->command_kind == COMMAND_KIND_SCRIPT) {
        packhash__op_begin_script(op, resp, &packhash__script_remove);
    } else if (op->command_kind == COMMAND_KIND_NATIVE) {
        packhash__op_begin_command(op, resp, "HDEL");
    } else {
        op->command.reply_size = (uint32_t)MIN(
            op->key_count * packhash__get_expected_value_size(op_get_namespace(op)), UINT32_MAX);
        packhash__op_begin_command(op, resp, "HGETDEL");
        resp_write_text(resp, "FIELDS");
        packhash__resp_write_unsigned(resp, op->key_count);
    }
    packhash__op_write_fields(op, resp);
    return PACKHASH_OK;
}

bool packhash__serialize_del_member(struct bucket_op *op, struct resp_writer *resp) {
    packhash__op_write_fields(op, resp);
    return true;
}

enum parse_status packhash__parse_del(struct bucket_op *op, const struct command_result *result) {
    const redisReply *reply = result->reply;
    if (op->command_kind == COMMAND_KIND_NATIVE) {
        if (!reply_is_integer(reply))
            return PARSE_MALFORMED;
        result_set_written(op->request, op_get_result(op, 0), reply->integer > 0,
                           reply->integer > 0);
        return PARSE_DONE;
    }
    const redisReply *const *values =
        packhash__reply_get_values(&result->reply, op->key_count,
                                   op->key_count == 1 && op->command_kind == COMMAND_KIND_SCRIPT);
    if (!values)
        return PARSE_MALFORMED;
    struct namespace *ns = op_get_namespace(op);
    enum storage_format format = op_get_format(op);
    size_t total_size = 0;
    uint32_t removed_count = 0;
    for (uint32_t i = 0; i < op->key_count; i++) {
        struct stored_entry entry;
        packhash_bytes stored = reply_get_bytes(values[i]);
        /* An entry whose expiry cannot be judged was there, and is gone all the same. */
        bool found = reply_is_string(values[i]) &&
                     op->format->inspect_value(&ns->codec, format, false, stored,
                                               result->server_time_ms, &entry) != ENTRY_EXPIRED;
        total_size += stored.size;
        ns->short_removal_count +=
            reply_is_string(values[i]) && ns->short_removal_count < MIN_SHORT_REMOVAL_COUNT;
        record_stored_size(ns, stored.size);
        removed_count += reply_is_string(values[i]);
        op->keys[i].fragment_count = (uint8_t)packhash__get_fragment_count(format, stored);
        op->has_left_fragments |= op->keys[i].fragment_count > 0;
        result_set_written(op->request, op_get_result(op, i), found, found);
    }
    if (format != FORMAT_1)
        packhash__sweeper_add_overwrites(ns, op->bucket, removed_count);
    ns->fragments.has_fragments |= op->has_left_fragments;
    if (op->command_kind == COMMAND_KIND_HGETDEL)
        packhash__record_value_sizes(ns, total_size, op->key_count);
    return PARSE_DONE;
}
