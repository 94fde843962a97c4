#include "store/atomic_update.h"

#include "store/scripts.h"

static const packhash_bytes no_bytes = {"", 0};

static packhash_bytes get_expected_value(const struct update *update) {
    return (packhash_bytes){update + 1, update->expected_size};
}

static bool writes_value(const struct update *update) {
    return !update->deletes && update->record_kind == RECORD_NONE;
}

/* ---- Commands ---- */

void packhash__prepare_compact_update(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
    if (request_get_update(op->request)->deletes)
        return;
    packhash__start_sweeps(op);
    const struct request_parameters *parameters = &op->request->parameters;
    if (parameters->operation == OPERATION_GET_AND_EXPIRE)
        op->batch_kind = BATCH_COMPACT_GET_AND_EXPIRE;
    else if (parameters->operation == OPERATION_COMPARE_AND_SWAP && !parameters->is_internal &&
             !parameters->ttls_are_times)
        op->batch_kind = BATCH_COMPACT_SWAP;
    if (parameters->ttls_are_times && op->request->store->layout.max_ttl_ms > 0)
        op->time_use = TIME_FOR_COMMAND;
}

void packhash__prepare_classic_update(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
}

/* Writes '' for 0. */
static void write_token(struct resp_writer *resp, uint64_t token) {
    uint8_t bytes[RECORD_TOKEN_SIZE];
    bytes_write_number(bytes, sizeof bytes, token);
    resp_write_bytes(resp, (packhash_bytes){bytes, token != 0 ? sizeof bytes : 0});
}

/* The first command guesses that the entry has the encoding that this client would give it. */
static bool write_expected_body(struct bucket_op *op, struct resp_writer *resp) {
    const struct update *update = request_get_update(op->request);
    struct encoded_entry entry;
    if (update->token != 0 || update->equal_body.data)
        encoded_set_verbatim(&entry.value, update->equal_body);
    else if (!packhash__entry_encode(
                 &op_get_namespace(op)->codec, op_get_format(op), &entry,
                 (packhash_entry){op_get_key(op, 0), get_expected_value(update)}, 0))
        return false;
    resp_write_encoded(resp, &entry.value);
    return true;
}

static packhash_status write_replacement(struct bucket_op *op, struct resp_writer *resp) {
    const struct request *request = op->request;
    const struct update *update = request_get_update(request);
    packhash_bytes value = request_get_value(request, 0);
    int64_t ttl_ms = packhash__get_effective_ttl_ms(op, op->keys);
    op->fragment_size = store_get_fragment_size(request->store);
    struct encoded_entry entry;
    encoded_set_verbatim(&entry.value, value);
    if (writes_value(update) && !(packhash__check_ttl(op, op->keys) &&
                                  packhash__encode_and_split(op, op->keys, &entry, value, 0,
                                                             ttl_ms > 0 ? EXPIRY_HEADER_SIZE : 0)))
        return op->keys->rejection;
    packhash__resp_write_integer(resp, update->deletes ? -1 : update->record_kind);
    packhash__resp_write_integer(resp, ttl_ms);
    packhash__resp_write_integer(resp, request->parameters.ttls_are_times &&
                                           request->parameters.ttl_ms > 0);
    resp_write_encoded(resp, &entry.value);
    packhash__resp_write_integer(resp, writes_value(update) ? op->fragment_size : 0);
    return PACKHASH_OK;
}

packhash_status packhash__serialize_compact_swap(struct bucket_op *op, struct resp_writer *resp) {
    const struct update *update = request_get_update(op->request);
    packhash__begin_compact_script(op, resp, &packhash__script_compact_compare_and_swap);
    packhash__op_write_fields(op, resp);
    write_token(resp, update->token);
    if (!write_expected_body(op, resp))
        return PACKHASH_NO_MEMORY;
    packhash__resp_write_integer(resp, update->expected_expiry_ms);
    return write_replacement(op, resp);
}

/* Only for a new value that needs no fragments. */
bool packhash__serialize_swap_member(struct bucket_op *op, struct resp_writer *resp) {
    const packhash_store *store = op->request->store;
    int64_t ttl_ms = packhash__get_effective_ttl_ms(op, op->keys);
    size_t header_size = ttl_ms > 0 ? EXPIRY_HEADER_SIZE : 0;
    struct encoded_entry entry;
    op->fragment_size = store_get_fragment_size(store);
    if (!packhash__check_ttl(op, op->keys) ||
        !packhash__encode_and_split(op, op->keys, &entry, request_get_value(op->request, 0), 0,
                                    header_size) ||
        encoded_get_size(&entry.value) + header_size > (uint64_t)store_get_max_value(store))
        return false;
    resp_write_encoded(resp, &entry.field);
    resp_write_encoded(resp, &entry.value);
    resp->buffer.failed |= !write_expected_body(op, resp);
    packhash__resp_write_integer(resp, ttl_ms);
    return true;
}

packhash_status packhash__serialize_classic_swap(struct bucket_op *op, struct resp_writer *resp) {
    const struct request *request = op->request;
    const struct update *update = request_get_update(request);
    packhash_bytes value = request_get_value(request, 0);
    /* The store of a load has been created anew, as a classic one. */
    if (request->parameters.is_internal)
        return PACKHASH_UNSUPPORTED;
    if (!update->deletes &&
        !packhash__check_entry_size(op, op->keys, MAX(op_get_key(op, 0).size, value.size)))
        return PACKHASH_OVERSIZE;
    packhash__op_begin_script(op, resp, &packhash__script_classic_compare_and_swap);
    packhash__op_write_fields(op, resp);
    resp_write_bytes(resp, get_expected_value(update));
    if (!update->deletes) {
        resp_write_bytes(resp, value);
        packhash__resp_write_integer(resp, request->parameters.ttl_ms);
        packhash__resp_write_integer(resp, request->parameters.ttls_are_times);
    }
    return PACKHASH_OK;
}

packhash_status packhash__serialize_compact_get_and_expire(struct bucket_op *op,
                                                           struct resp_writer *resp) {
    const packhash_store *store = op->request->store;
    /* A second script would act on a later state than the one that is reported. */
    if (request_get_update(op->request)->undecoded_value.data) {
        packhash__op_begin_command(op, resp, "HGET");
        resp_write_text(resp, "");
        return PACKHASH_OK;
    }
    if (!packhash__check_ttl(op, op->keys))
        return op->keys->rejection;
    packhash__begin_compact_script(op, resp, &packhash__script_compact_get_and_expire);
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    packhash__resp_write_integer(resp, store_get_possible_fragment_size(store));
    if (store_refuses_oversize(store))
        packhash__resp_write_integer(resp, store_get_max_value(store));
    return PACKHASH_OK;
}

packhash_status packhash__serialize_classic_get_and_expire(struct bucket_op *op,
                                                           struct resp_writer *resp) {
    packhash__op_begin_script(op, resp, &packhash__script_classic_get_and_expire);
    packhash__op_write_fields(op, resp);
    packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    return PACKHASH_OK;
}

packhash_status packhash__serialize_acquire_lease(struct bucket_op *op, struct resp_writer *resp) {
    const struct update *update = request_get_update(op->request);
    struct encoded_bytes field;
    op->format->encode_key(op_get_format(op), &field, op_get_key(op, 0));
    /* The value will be refused too, and the lease alone would promote the bucket. */
    if (store_refuses_oversize(op->request->store) &&
        encoded_get_size(&field) > (uint64_t)store_get_max_value(op->request->store))
        return PACKHASH_OVERSIZE;
    packhash__begin_compact_script(op, resp, &packhash__script_compact_acquire_lease);
    resp_write_encoded(resp, &field);
    write_token(resp, update->token);
    packhash__resp_write_integer(resp, op->request->parameters.ttl_ms);
    write_token(resp, update->awaited_token);
    packhash__resp_write_integer(resp, update->owns_awaited_token);
    resp_write_bytes(resp, update->unreadable_value.data ? update->unreadable_value : no_bytes);
    return PACKHASH_OK;
}

/* ---- Replies ---- */

/* Every script here returns two integers and a value. */
struct update_reply {
    int64_t code, number;
    packhash_bytes stored; /* data is null for nil */
};

static bool parse_reply(const redisReply *reply, struct update_reply *parsed) {
    if (!reply_is_array(reply, 3) || !reply_is_integer(reply->element[0]) ||
        !reply_is_integer(reply->element[1]) || !reply_is_value(reply->element[2]))
        return false;
    *parsed = (struct update_reply){reply->element[0]->integer, reply->element[1]->integer, {}};
    if (reply_is_string(reply->element[2]))
        parsed->stored = reply_get_bytes(reply->element[2]);
    return true;
}

static enum parse_status fail_update(const struct bucket_op *op, packhash_status status,
                                     const char *message) {
    packhash__result_fail(op->request, op_get_result(op, 0), status, message);
    return PARSE_DONE;
}

/* Keeps bytes of the reply for the next command, and returns next_status. */
static enum parse_status keep_for_resend(const struct bucket_op *op, packhash_bytes *kept,
                                         packhash_bytes bytes, enum parse_status next_status) {
    return arena_copy(&op->request->arena, kept, bytes)
               ? next_status
               : fail_update(op, PACKHASH_NO_MEMORY, nullptr);
}

enum value_state {
    VALUE_DECODED, /* it is the result's value */
    VALUE_FAILED,  /* the result has the error */
    VALUE_NEEDS_CODEBOOK,
    VALUE_EVICTED, /* see evicts_codebooks */
};

/* stored is the whole value of an entry that the script found live. Takes its header off. */
static enum value_state decode_stored_value(const struct bucket_op *op, packhash_bytes *stored) {
    packhash_result *result = op_get_result(op, 0);
    struct encoded_bytes field;
    bool is_long = op->format->encode_key(op_get_format(op), &field, result->key) == FIELD_DIGEST;
    packhash_bytes value = {};
    enum decoding decoding = op->format->has_expiry_headers && packhash__expiry_decode(stored) < 0
                                 ? DECODING_FAILED
                                 : packhash__decode_body(op, result->key, is_long, *stored, &value);
    bool lacks_codebook = decoding == DECODING_NEEDS_CODEBOOK;
    if (lacks_codebook && !op->has_refreshed_metadata)
        return VALUE_NEEDS_CODEBOOK;
    if (lacks_codebook && evicts_codebooks(op_get_namespace(op), &op->request->store->layout))
        return VALUE_EVICTED;
    packhash_status status =
        packhash__keep_decoded_value(op->request, decoding, value, false, &result->value);
    if (status == PACKHASH_OK)
        return VALUE_DECODED;
    fail_update(op, status, lacks_codebook ? LOST_CODEBOOK_MESSAGE : nullptr);
    return VALUE_FAILED;
}

/* That is an answer, and not one of the store's failures. */
static enum parse_status answer_compare_failed(const struct bucket_op *op, bool found) {
    packhash_result *result = op_get_result(op, 0);
    result->status = PACKHASH_COMPARE_FAILED;
    result->found = found;
    result->oversize = false;
    result->message = found ? "the key's value differs from expected" : "the key does not exist";
    op->request->first_failure_index = 0;
    return PARSE_DONE;
}

static enum parse_status compare_decoded_value(struct bucket_op *op, packhash_bytes stored) {
    struct update *update = request_get_update(op->request);
    packhash_result *result = op_get_result(op, 0);
    enum value_state state = decode_stored_value(op, &stored);
    if (state == VALUE_NEEDS_CODEBOOK)
        return PARSE_NEEDS_CODEBOOK;
    if (state == VALUE_FAILED)
        return PARSE_DONE;
    if (state == VALUE_EVICTED || !bytes_equal(result->value, get_expected_value(update)))
        return answer_compare_failed(op, state == VALUE_DECODED);
    if (update->equal_body.data && bytes_equal(update->equal_body, stored))
        return PARSE_MALFORMED;
    result->value = no_bytes;
    op->has_refreshed_metadata = false;
    return keep_for_resend(op, &update->equal_body, stored, PARSE_INCOMPLETE);
}

enum parse_status packhash__parse_swap(struct bucket_op *op, const struct command_result *result) {
    /* A table costs a script more than an integer does. */
    struct update_reply reply = {.code = 1};
    bool is_plain_success = reply_is_integer(result->reply) && result->reply->integer == 1;
    if (!is_plain_success && !parse_reply(result->reply, &reply))
        return PARSE_MALFORMED;
    if (reply.code == 0)
        return reply.stored.data ? compare_decoded_value(op, reply.stored)
                                 : answer_compare_failed(op, false);
    if (reply.number != 0)
        packhash__notify(op->request->store, PACKHASH_NOTICE_EXPIRY_UNPACKED, 0, 0);
    result_set_written(op->request, op_get_result(op, 0), true, true);
    op_get_result(op, 0)->value = request_get_value(op->request, 0);
    return PARSE_DONE;
}

static enum parse_status answer_expired_value(struct bucket_op *op, packhash_bytes stored) {
    packhash_result *result = op_get_result(op, 0);
    packhash_bytes body = stored;
    enum value_state state = stored.data ? decode_stored_value(op, &body) : VALUE_EVICTED;
    if (state == VALUE_NEEDS_CODEBOOK)
        return keep_for_resend(op, &request_get_update(op->request)->undecoded_value, stored,
                               PARSE_NEEDS_CODEBOOK);
    if (state == VALUE_FAILED) {
        result->maybe_applied = true;
        return PARSE_DONE;
    }
    result_set_read(op->request, result, state == VALUE_DECODED);
    result_set_written(op->request, result, result->found, result->found);
    return PARSE_DONE;
}

enum parse_status packhash__parse_get_and_expire(struct bucket_op *op,
                                                 const struct command_result *result) {
    packhash_bytes undecoded_value = request_get_update(op->request)->undecoded_value;
    if (undecoded_value.data)
        return answer_expired_value(op, undecoded_value);
    struct update_reply reply;
    if (!parse_reply(result->reply, &reply))
        return PARSE_MALFORMED;
    if (op->format->has_expiry_headers) {
        bool is_written = packhash__check_entry_size(op, op->keys, (size_t)reply.number);
        packhash__apply_entry_checks(op);
        if (!is_written)
            return PARSE_DONE;
    } else if (reply.number != 0) {
        packhash__notify(op->request->store, PACKHASH_NOTICE_EXPIRY_UNPACKED, 0, 0);
    }
    return answer_expired_value(op, reply.stored);
}

static enum parse_status answer_present_value(struct bucket_op *op, packhash_bytes stored) {
    packhash_bytes body = stored;
    enum value_state state = decode_stored_value(op, &body);
    if (state == VALUE_EVICTED) {
        op->has_refreshed_metadata = false;
        return keep_for_resend(op, &request_get_update(op->request)->unreadable_value, stored,
                               PARSE_INCOMPLETE);
    }
    if (state == VALUE_DECODED)
        result_set_read(op->request, op_get_result(op, 0), true);
    return state == VALUE_NEEDS_CODEBOOK ? PARSE_NEEDS_CODEBOOK : PARSE_DONE;
}

/* For a record, number is its TTL and value is what follows its token. */
enum parse_status packhash__parse_acquire_lease(struct bucket_op *op,
                                                const struct command_result *result) {
    struct update_reply reply;
    if (!parse_reply(result->reply, &reply) || !reply.stored.data || reply.code < 0 ||
        reply.code > RECORD_FAILURE)
        return PARSE_MALFORMED;
    if (reply.code == RECORD_NONE)
        return answer_present_value(op, reply.stored);
    struct update *update = request_get_update(op->request);
    packhash_result *answer = op_get_result(op, 0);
    size_t token_size = MIN(reply.stored.size, (size_t)RECORD_TOKEN_SIZE);
    if (!arena_copy(&op->request->arena, &answer->value, bytes_after(reply.stored, token_size)))
        return fail_update(op, PACKHASH_NO_MEMORY, nullptr);
    update->record_kind = (enum record_kind)reply.code;
    update->token = bytes_read_number(reply.stored.data, token_size);
    answer->number = reply.number;
    result_set_read(op->request, answer, false);
    return PARSE_DONE;
}
