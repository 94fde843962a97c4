/* The classic layout: keys and values as they are, and the server's field expiry for TTLs. */
#include "store/atomic_update.h"
#include "store/scripts.h"
#include "store/set_if_absent.h"

#include <packhash/expiry.h>

/* ---- Entries ---- */

static enum field_kind encode_key(enum storage_format, struct encoded_bytes *field,
                                  packhash_bytes key) {
    encoded_set_verbatim(field, key);
    return FIELD_KEY;
}

static enum decoding decode_value(struct value_codec *, enum storage_format, enum scratch_index,
                                  packhash_bytes *value, packhash_bytes body) {
    *value = body;
    return DECODED_IN_PLACE;
}

/* NOLINTBEGIN(readability-non-const-parameter): the table's signature */
static enum decoding decode_entry(struct value_codec *, enum storage_format,
                                  packhash_entry *decoded, packhash_bytes field,
                                  packhash_bytes body, char[MAX_HEX_DIGITS]) {
    *decoded = (packhash_entry){field, body};
    return DECODED_IN_PLACE;
}
/* NOLINTEND(readability-non-const-parameter) */

static enum entry_state inspect_value(const struct value_codec *, enum storage_format, bool,
                                      packhash_bytes stored, int64_t, struct stored_entry *entry) {
    *entry = (struct stored_entry){stored, 0};
    return ENTRY_LIVE;
}

static bool encode_entry(struct bucket_op *op, struct op_key *key, struct encoded_entry *entry) {
    encoded_set_verbatim(&entry->field, request_get_key(op->request, key->index));
    encoded_set_verbatim(&entry->value, request_get_value(op->request, key->index));
    entry->remainder.size = 0;
    return packhash__check_entry_size(op, key,
                                      MAX(entry->field.payload.size, entry->value.payload.size));
}

/* ---- has and ttl ---- */

static void prepare_native(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_NATIVE;
}

static packhash_status serialize_has(struct bucket_op *op, struct resp_writer *resp) {
    packhash__op_begin_command(op, resp, "HEXISTS");
    packhash__op_write_fields(op, resp);
    return PACKHASH_OK;
}

static enum parse_status parse_has(struct bucket_op *op, const struct command_result *result) {
    if (!reply_is_integer(result->reply))
        return PARSE_MALFORMED;
    result_set_read(op->request, op_get_result(op, 0), result->reply->integer > 0);
    return PARSE_DONE;
}

static packhash_status serialize_ttl(struct bucket_op *op, struct resp_writer *resp) {
    packhash__op_begin_command(op, resp, "HPTTL");
    resp_write_text(resp, "FIELDS");
    resp_write_text(resp, "1");
    packhash__op_write_fields(op, resp);
    return PACKHASH_OK;
}

static enum parse_status parse_ttl(struct bucket_op *op, const struct command_result *result) {
    if (!packhash__reply_is_integers(result->reply, 1))
        return PARSE_MALFORMED;
    int64_t ttl_ms = result->reply->element[0]->integer;
    bool found = ttl_ms >= PACKHASH_NO_EXPIRY;
    result_set_read(op->request, op_get_result(op, 0), found);
    op_get_result(op, 0)->number = found ? ttl_ms : 0;
    return PARSE_DONE;
}

/* ---- set ---- */

static bool has_ttl(const struct bucket_op *op) {
    if (!op->request->entry_ttls_ms)
        return op->request->parameters.ttl_ms > 0;
    for (uint32_t i = 0; i < op->key_count; i++)
        if (request_get_ttl_ms(op->request, op->keys[i].index) > 0)
            return true;
    return false;
}

static void prepare_set(struct bucket_op *op) {
    const struct request_parameters *parameters = &op->request->parameters;
    bool needs_expiry = has_ttl(op);
    if (parameters->if_absent)
        op->command_kind = packhash__choose_set_if_absent(op, !needs_expiry);
    else
        op->command_kind = needs_expiry ? COMMAND_KIND_SCRIPT : packhash__choose_native_set(op);
    if (needs_expiry && !parameters->ttls_are_times)
        op->batch_kind = parameters->if_absent ? BATCH_CLASSIC_SET_IF_ABSENT : BATCH_CLASSIC_SET;
}

static bool serialize_set_member(struct bucket_op *op, struct resp_writer *resp) {
    return packhash__write_entries(op, resp, encode_entry, true) == PACKHASH_OK;
}

static packhash_status serialize_set(struct bucket_op *op, struct resp_writer *resp) {
    if (is_native_set_if_absent(op) && packhash__serialize_set_if_absent(op, resp, encode_entry))
        return PACKHASH_OK;
    if (op->command_kind != COMMAND_KIND_SCRIPT)
        return packhash__serialize_native_set(op, resp, encode_entry);
    const struct request_parameters *parameters = &op->request->parameters;
    packhash__op_begin_script(op, resp, &packhash__script_classic_set);
    packhash__resp_write_integer(resp, has_ttl(op) ? 1 + parameters->ttls_are_times : 0);
    packhash__resp_write_integer(resp, parameters->if_absent);
    return packhash__write_entries(op, resp, encode_entry, true);
}

/* ---- del ---- */

/* HDEL tells only how many fields it removed. One for each key still beats the script, which scans
 * the bucket twice for each. */
static bool deletes_singly(const struct namespace *ns) {
    return ns->server.delete_method == DELETE_BY_HDEL;
}

static void prepare_del(struct bucket_op *op) {
    const struct namespace *ns = op_get_namespace(op);
    op->batch_kind = BATCH_DEL;
    bool returns_values = packhash__may_return_removed_values(ns);
    op->transaction_kind = returns_values ? BATCH_DEL_TRANSACTION : BATCH_NONE;
    if (ns->server.delete_method == DELETE_BY_HGETDEL && returns_values)
        op->command_kind = COMMAND_KIND_HGETDEL;
    else if (op->key_count > 1 || !deletes_singly(ns))
        op->command_kind = COMMAND_KIND_SCRIPT;
}

/* ---- increment and expire ---- */

static void prepare_script(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
}

static void prepare_increment(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
    op->batch_kind = op->request->parameters.ttl_ms > 0 ? BATCH_CLASSIC_INCREMENT : BATCH_INCREMENT;
    if (op->batch_kind == BATCH_INCREMENT)
        op->transaction_kind = BATCH_INCREMENT_TRANSACTION;
}

static bool serialize_increment_member(struct bucket_op *op, struct resp_writer *resp) {
    if (!packhash__check_entry_size(op, op->keys, op_get_key(op, 0).size))
        return false;
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, op->request->parameters.delta);
    if (op->batch_kind == BATCH_CLASSIC_INCREMENT)
        packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    return true;
}

static packhash_status serialize_increment(struct bucket_op *op, struct resp_writer *resp) {
    if (!packhash__check_entry_size(op, op->keys, op_get_key(op, 0).size))
        return PACKHASH_OVERSIZE;
    packhash__op_begin_script(op, resp, &packhash__script_classic_increment);
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, op->request->parameters.delta);
    packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    return PACKHASH_OK;
}

static packhash_status serialize_expire(struct bucket_op *op, struct resp_writer *resp) {
    packhash__op_begin_script(op, resp, &packhash__script_classic_expire);
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    return PACKHASH_OK;
}

static enum parse_status parse_expire(struct bucket_op *op, const struct command_result *result) {
    if (!packhash__reply_is_integers(result->reply, 2))
        return PARSE_MALFORMED;
    if (result->reply->element[1]->integer != 0)
        packhash__notify(op->request->store, PACKHASH_NOTICE_EXPIRY_UNPACKED, 0, 0);
    bool found = result->reply->element[0]->integer != 0;
    result_set_written(op->request, op_get_result(op, 0), found, found);
    return PARSE_DONE;
}

/* For a packhash_get_or_load that missed before the store's layout was known. */
static packhash_status refuse_lease(struct bucket_op *, struct resp_writer *) {
    return PACKHASH_UNSUPPORTED;
}

const struct bucket_format packhash__classic_format = {
    .operations =
        {
            [OPERATION_GET] = {packhash__prepare_get, packhash__serialize_get, packhash__parse_get},
            [OPERATION_HAS] = {prepare_native, serialize_has, parse_has},
            [OPERATION_TTL] = {prepare_native, serialize_ttl, parse_ttl},
            [OPERATION_SET] = {prepare_set, serialize_set, packhash__parse_set},
            [OPERATION_INCREMENT] = {prepare_increment, serialize_increment,
                                     packhash__parse_increment},
            [OPERATION_DEL] = {prepare_del, packhash__serialize_del, packhash__parse_del},
            [OPERATION_EXPIRE] = {prepare_script, serialize_expire, parse_expire},
            [OPERATION_COMPARE_AND_SWAP] = {packhash__prepare_classic_update,
                                            packhash__serialize_classic_swap, packhash__parse_swap},
            [OPERATION_GET_AND_EXPIRE] = {packhash__prepare_classic_update,
                                          packhash__serialize_classic_get_and_expire,
                                          packhash__parse_get_and_expire},
            [OPERATION_ACQUIRE_LEASE] = {packhash__prepare_classic_update, refuse_lease, nullptr},
        },
    .encode_key = encode_key,
    .decode_entry = decode_entry,
    .inspect_value = inspect_value,
    .serialize_member = {[OPERATION_SET] = serialize_set_member,
                         [OPERATION_INCREMENT] = serialize_increment_member,
                         [OPERATION_DEL] = packhash__serialize_del_member},
    .decode_value = decode_value,
    .deletes_singly = deletes_singly,
    .shares_key_names = true,
};
