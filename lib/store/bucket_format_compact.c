/* The compact layout: encoded keys and values, with the expiry time in a header on the value.
 *
 * Only the server's clock is used. A script reads it itself. A native write takes it from a TIME
 * that was sent after the write was submitted, and a read from a TIME that runs just before it. */
#include "store/atomic_update.h"
#include "store/scripts.h"
#include "store/set_if_absent.h"

#include <inttypes.h>
#include <stdio.h>

/* With fewer keys pending, a script is quicker than waiting a round trip for TIME. With more, the
 * round trip is shared, and the server's time matters. */
enum { MIN_PENDING_KEYS_FOR_NATIVE_TTL = 32 };
/* The same for a cache's transaction, which saves less, since it replaces a shared script call. */
enum { MIN_PENDING_WRITES_FOR_SET_TRANSACTION = 256 };
/* On Redis 7.0, a shorter PEXPIRE can remove the bucket at once, and HSET then creates it anew. */
enum { MIN_BUCKET_TTL_MS_FOR_SET_TRANSACTION = 1000 };

/* ---- Entries ---- */

static enum entry_state inspect_value(const struct value_codec *codec, enum storage_format format,
                                      bool has_long_key, packhash_bytes stored, int64_t time_ms,
                                      struct stored_entry *entry) {
    *entry = (struct stored_entry){stored, 0};
    if (is_plain_value(stored) && !has_long_key)
        return ENTRY_LIVE;
    entry->expires_at_ms = packhash__expiry_decode(&entry->body);
    if (entry->expires_at_ms < 0)
        return ENTRY_CORRUPT;
    if (entry->expires_at_ms > 0 && time_ms <= 0)
        return ENTRY_NEEDS_TIME;
    if (entry->expires_at_ms > 0 && entry->expires_at_ms <= time_ms)
        return ENTRY_EXPIRED;
    return packhash__body_needs_codebook(codec, format, has_long_key, entry->body)
               ? ENTRY_NEEDS_CODEBOOK
               : ENTRY_LIVE;
}

static int64_t get_max_ttl_ms(const struct bucket_op *op) {
    return op->request->store->layout.max_ttl_ms;
}

/* An omitted TTL is the cache's max_ttl_ms. */
int64_t packhash__get_effective_ttl_ms(const struct bucket_op *op, const struct op_key *key) {
    int64_t ttl_ms = request_get_ttl_ms(op->request, key->index);
    return ttl_ms > 0 ? ttl_ms : get_max_ttl_ms(op);
}

/* Returns false. */
static bool reject_key(struct bucket_op *op, struct op_key *key, packhash_status status) {
    key->rejection = status;
    op->has_rejections = true;
    return false;
}

/* A request that was submitted before the metadata was read has yet to meet the cache's limit. */
bool packhash__check_ttl(struct bucket_op *op, struct op_key *key) {
    int64_t ttl_ms = request_get_ttl_ms(op->request, key->index);
    if (op->request->parameters.ttls_are_times)
        ttl_ms -= MAX(op->command.server_time_ms, op_get_namespace(op)->job_time_ms);
    return get_max_ttl_ms(op) == 0 || ttl_ms <= get_max_ttl_ms(op) ||
           reject_key(op, key, PACKHASH_INVALID);
}

/* Not once the write has succeeded: a server that is full of expired entries would then refuse
 * every write indefinitely. Returns how many entries get a TTL. */
uint32_t packhash__start_sweeps(const struct bucket_op *op) {
    uint32_t expiring_count = 0;
    int64_t min_ttl_ms = INT64_MAX;
    for (uint32_t i = 0; i < op->key_count; i++) {
        int64_t ttl_ms = packhash__get_effective_ttl_ms(op, &op->keys[i]);
        expiring_count += ttl_ms > 0;
        if (ttl_ms > 0)
            min_ttl_ms = MIN(min_ttl_ms, ttl_ms);
    }
    if (expiring_count > 0)
        packhash__sweeper_add_writes(op_get_namespace(op), expiring_count,
                                     op->request->parameters.ttls_are_times ? 1 : min_ttl_ms);
    return expiring_count;
}

void packhash__begin_compact_script(const struct bucket_op *op, struct resp_writer *resp,
                                    const struct script *script) {
    packhash__op_begin_script(op, resp, script);
    packhash__resp_write_integer(resp, get_max_ttl_ms(op));
}

/* A script that writes only some of its entries takes each as one argument, and splits it. That of
 * a batch has one entry for each member. */
static bool is_split_by_script(const struct bucket_op *op) {
    return (op->request->parameters.if_absent && !op->batch) ||
           op->request->parameters.operation != OPERATION_SET;
}

/* added_size is that of an expiry header that a script adds. Returns whether the entry may be sent.
 */
bool packhash__encode_and_split(struct bucket_op *op, struct op_key *key,
                                struct encoded_entry *entry, packhash_bytes value,
                                int64_t expires_at_ms, size_t added_size) {
    struct namespace *ns = op_get_namespace(op);
    const packhash_entry input = {request_get_key(op->request, key->index), value};
    if (!packhash__entry_encode(&ns->codec, op_get_format(op), entry, input, expires_at_ms))
        return reject_key(op, key, PACKHASH_NO_MEMORY);
    op->codebook = op_get_format(op) == FORMAT_2_COMPRESS ? ns->codec.active : nullptr;
    size_t field_size = encoded_get_size(&entry->field);
    size_t size = encoded_get_size(&entry->value) + added_size;
    fragment_policy_add(&ns->fragments.policy, field_size, size,
                        (size_t)store_get_max_value(op->request->store));
    if (size > op->fragment_size && packhash__count_fragments(size, op->fragment_size) > 0) {
        ns->fragments.has_fragments = true;
        size = op->fragment_size;
        if (!is_split_by_script(op) &&
            !packhash__split_entry(entry, size, added_size, get_fragment_buffer(ns)))
            return reject_key(op, key, PACKHASH_NO_MEMORY);
    }
    return packhash__check_entry_size(op, key, MAX(field_size, size));
}

/* ---- set ---- */

static void prepare_set(struct bucket_op *op) {
    const struct request_parameters *parameters = &op->request->parameters;
    bool is_cache = get_max_ttl_ms(op) > 0;
    bool needs_script = is_cache || parameters->if_absent;
    bool has_ttl = packhash__start_sweeps(op) > 0;
    bool needs_time = has_ttl && (is_cache || !parameters->ttls_are_times);
    if (op_get_namespace(op)->fragments.policy.prefers_whole_values)
        packhash__sweeper_add_long_writes(op_get_namespace(op), op->key_count);
    bool script_can_add_header = op->key_count == 1 && !parameters->ttls_are_times;
    if (needs_time && script_can_add_header && !op->covers_bucket &&
        op_get_namespace(op)->keys.key_count < MIN_PENDING_KEYS_FOR_NATIVE_TTL)
        needs_script = true;
    if (needs_time && !(needs_script && script_can_add_header))
        op->time_use = TIME_FOR_COMMAND;
    if (parameters->if_absent)
        op->command_kind = packhash__choose_set_if_absent(op, !has_ttl);
    else
        op->command_kind = needs_script ? COMMAND_KIND_SCRIPT : packhash__choose_native_set(op);
    if (needs_script)
        op->batch_kind = parameters->if_absent ? BATCH_COMPACT_SET_IF_ABSENT : BATCH_COMPACT_SET;
    if (get_max_ttl_ms(op) >= MIN_BUCKET_TTL_MS_FOR_SET_TRANSACTION && !parameters->if_absent &&
        op_get_namespace(op)->keys.write_count >= MIN_PENDING_WRITES_FOR_SET_TRANSACTION)
        op->transaction_kind = BATCH_SET_TRANSACTION;
}

/* Whether op->command.server_time_ms is valid while the operation is serialized. */
static bool uses_server_time(const struct bucket_op *op) {
    return op->time_use == TIME_FOR_COMMAND || op_is_in_transaction(op);
}

/* The TTL from which the script builds the expiry header; 0 if the value has its header. */
static int64_t get_script_ttl_ms(const struct bucket_op *op) {
    return uses_server_time(op) || op->request->parameters.ttls_are_times
               ? 0
               : packhash__get_effective_ttl_ms(op, op->keys);
}

static int64_t get_expiry_time_ms(const struct bucket_op *op, const struct op_key *key) {
    int64_t ttl_ms = request_get_ttl_ms(op->request, key->index);
    if (op->request->parameters.ttls_are_times && ttl_ms > 0)
        return ttl_ms;
    ttl_ms = uses_server_time(op) ? packhash__get_effective_ttl_ms(op, key) : 0;
    return ttl_ms > 0 ? op->command.server_time_ms + ttl_ms : 0;
}

static bool encode_entry(struct bucket_op *op, struct op_key *key, struct encoded_entry *entry) {
    bool gets_header =
        (op->command_kind == COMMAND_KIND_SCRIPT || op->command_kind == COMMAND_KIND_HGET) &&
        get_script_ttl_ms(op) > 0;
    return packhash__check_ttl(op, key) &&
           packhash__encode_and_split(op, key, entry, request_get_value(op->request, key->index),
                                      get_expiry_time_ms(op, key),
                                      gets_header ? EXPIRY_HEADER_SIZE : 0);
}

static packhash_status serialize_set(struct bucket_op *op, struct resp_writer *resp) {
    op->fragment_size = store_get_fragment_size(op->request->store);
    if (is_native_set_if_absent(op) && packhash__serialize_set_if_absent(op, resp, encode_entry))
        return PACKHASH_OK;
    if (op->command_kind != COMMAND_KIND_SCRIPT)
        return packhash__serialize_native_set(op, resp, encode_entry);
    packhash__begin_compact_script(op, resp, &packhash__script_compact_set);
    packhash__resp_write_integer(
        resp, op->request->parameters.if_absent ? MAX(op->fragment_size, 1U) : 0);
    packhash__resp_write_integer(resp, get_script_ttl_ms(op));
    return packhash__write_entries(op, resp, encode_entry, false);
}

static bool serialize_set_member(struct bucket_op *op, struct resp_writer *resp) {
    op->fragment_size = store_get_fragment_size(op->request->store);
    /* The store may have ceased to be a cache since transaction_kind was chosen. */
    if ((op_is_in_transaction(op) && get_max_ttl_ms(op) == 0) ||
        packhash__write_entries(op, resp, encode_entry, false) != PACKHASH_OK)
        return false;
    if (!op_is_in_transaction(op))
        packhash__resp_write_integer(resp, get_script_ttl_ms(op));
    return true;
}

/* ---- del ---- */

static bool deletes_singly(const struct namespace *) {
    return false;
}

/* A delete cannot be repeated with the time, so it has it in advance. */
static void prepare_del(struct bucket_op *op) {
    const struct server_info *server = &op_get_namespace(op)->server;
    bool returns_values = packhash__may_return_removed_values(op_get_namespace(op));
    op->command_kind = server->delete_method == DELETE_BY_HGETDEL && returns_values
                           ? COMMAND_KIND_HGETDEL
                           : COMMAND_KIND_SCRIPT;
    op->batch_kind = BATCH_DEL;
    op->transaction_kind = returns_values ? BATCH_DEL_TRANSACTION : BATCH_NONE;
    if (!server->refuses_time)
        op->time_use = TIME_FOR_REPLY;
}

/* ---- increment and expire ---- */

static void prepare_update(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
    packhash__start_sweeps(op);
    if (op->request->parameters.operation == OPERATION_EXPIRE) {
        op->batch_kind = BATCH_COMPACT_EXPIRE;
    } else if (packhash__get_effective_ttl_ms(op, op->keys) > 0) {
        op->batch_kind = BATCH_COMPACT_INCREMENT;
    } else {
        op->batch_kind =
            op_get_namespace(op)->has_expiry ? BATCH_COMPACT_INCREMENT : BATCH_INCREMENT;
        /* HINCRBY fails on an expiry header, and the script then takes over. */
        op->transaction_kind = BATCH_INCREMENT_TRANSACTION;
    }
}

/* A long key's counter is stored behind the key. Returns whether it may be sent. */
static bool encode_keyed_counter(struct bucket_op *op, struct encoded_entry *entry) {
    char delta[DECIMAL_MAX_SIZE + 1];
    (void)snprintf(delta, sizeof delta, "%" PRId64, op->request->parameters.delta);
    return packhash__encode_and_split(
        op, op->keys, entry, packhash_str(delta), 0,
        packhash__get_effective_ttl_ms(op, op->keys) > 0 ? EXPIRY_HEADER_SIZE : 0);
}

static packhash_status serialize_increment(struct bucket_op *op, struct resp_writer *resp) {
    struct encoded_entry entry;
    op->fragment_size = store_get_fragment_size(op->request->store);
    bool is_long =
        packhash__key_encode(op_get_format(op), &entry.field, op_get_key(op, 0)) == FIELD_DIGEST;
    if (!packhash__check_ttl(op, op->keys) ||
        !(is_long ? encode_keyed_counter(op, &entry)
                  : packhash__check_entry_size(op, op->keys, encoded_get_size(&entry.field))))
        return op->keys->rejection;
    packhash__begin_compact_script(op, resp, &packhash__script_compact_increment);
    resp_write_encoded(resp, &entry.field);
    packhash__resp_write_integer(resp, op->request->parameters.delta);
    packhash__resp_write_integer(resp, packhash__get_effective_ttl_ms(op, op->keys));
    if (is_long) {
        resp_write_encoded(resp, &entry.value);
        packhash__resp_write_integer(resp, op->fragment_size);
    }
    return PACKHASH_OK;
}

static bool serialize_increment_member(struct bucket_op *op, struct resp_writer *resp) {
    struct encoded_bytes field;
    int64_t ttl_ms = packhash__get_effective_ttl_ms(op, op->keys);
    bool takes_ttl = op->batch_kind == BATCH_COMPACT_INCREMENT && !op_is_in_transaction(op);
    /* The store may have become a cache since batch_kind was chosen. */
    if ((!takes_ttl && ttl_ms > 0) ||
        packhash__key_encode(op_get_format(op), &field, op_get_key(op, 0)) == FIELD_DIGEST ||
        !packhash__check_ttl(op, op->keys) ||
        !packhash__check_entry_size(op, op->keys, encoded_get_size(&field)))
        return false;
    resp_write_encoded(resp, &field);
    packhash__resp_write_integer(resp, op->request->parameters.delta);
    if (takes_ttl)
        packhash__resp_write_integer(resp, ttl_ms);
    return true;
}

static bool serialize_expire_member(struct bucket_op *op, struct resp_writer *resp) {
    if (!packhash__check_ttl(op, op->keys))
        return false;
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, packhash__get_effective_ttl_ms(op, op->keys));
    return true;
}

static bool serialize_get_and_expire_member(struct bucket_op *op, struct resp_writer *resp) {
    return !request_get_update(op->request)->undecoded_value.data &&
           serialize_expire_member(op, resp);
}

static packhash_status serialize_expire(struct bucket_op *op, struct resp_writer *resp) {
    const packhash_store *store = op->request->store;
    if (!packhash__check_ttl(op, op->keys))
        return op->keys->rejection;
    packhash__begin_compact_script(op, resp, &packhash__script_compact_expire);
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, packhash__get_effective_ttl_ms(op, op->keys));
    packhash__resp_write_integer(resp, store_get_possible_fragment_size(store));
    if (store_refuses_oversize(store))
        packhash__resp_write_integer(resp, store_get_max_value(store));
    return PACKHASH_OK;
}

static enum parse_status parse_expire(struct bucket_op *op, const struct command_result *result) {
    if (!packhash__reply_is_integers(result->reply, 2))
        return PARSE_MALFORMED;
    bool found = result->reply->element[0]->integer != 0;
    /* Only the script knows the value's size with its new header. */
    bool is_written =
        packhash__check_entry_size(op, op->keys, (size_t)result->reply->element[1]->integer);
    packhash__apply_entry_checks(op);
    if (is_written)
        result_set_written(op->request, op_get_result(op, 0), found, found);
    return PARSE_DONE;
}

const struct bucket_format packhash__compact_format = {
    .operations =
        {
            [OPERATION_GET] = {packhash__prepare_get, packhash__serialize_get, packhash__parse_get},
            [OPERATION_HAS] = {packhash__prepare_get, packhash__serialize_get, packhash__parse_get},
            [OPERATION_TTL] = {packhash__prepare_get, packhash__serialize_get, packhash__parse_get},
            [OPERATION_SET] = {prepare_set, serialize_set, packhash__parse_set},
            [OPERATION_INCREMENT] = {prepare_update, serialize_increment,
                                     packhash__parse_increment},
            [OPERATION_DEL] = {prepare_del, packhash__serialize_del, packhash__parse_del},
            [OPERATION_EXPIRE] = {prepare_update, serialize_expire, parse_expire},
            [OPERATION_COMPARE_AND_SWAP] = {packhash__prepare_compact_update,
                                            packhash__serialize_compact_swap, packhash__parse_swap},
            [OPERATION_GET_AND_EXPIRE] = {packhash__prepare_compact_update,
                                          packhash__serialize_compact_get_and_expire,
                                          packhash__parse_get_and_expire},
            [OPERATION_ACQUIRE_LEASE] = {packhash__prepare_compact_update,
                                         packhash__serialize_acquire_lease,
                                         packhash__parse_acquire_lease},
        },
    .encode_key = packhash__key_encode,
    .decode_entry = packhash__entry_decode,
    .inspect_value = inspect_value,
    .serialize_member = {[OPERATION_SET] = serialize_set_member,
                         [OPERATION_INCREMENT] = serialize_increment_member,
                         [OPERATION_DEL] = packhash__serialize_del_member,
                         [OPERATION_EXPIRE] = serialize_expire_member,
                         [OPERATION_COMPARE_AND_SWAP] = packhash__serialize_swap_member,
                         [OPERATION_GET_AND_EXPIRE] = serialize_get_and_expire_member},
    .decode_value = packhash__value_decode,
    .deletes_singly = deletes_singly,
    .has_markers = true,
    .has_expiry_headers = true,
};
