/* The parts of get, has and ttl that both layouts use. */
#include "core/load_record.h"
#include "store/bucket_format.h"

#include <packhash/expiry.h>

enum {
    MIN_FIELDS_FOR_WHOLE_READ = 16,
    /* Until this many values were seen, each is taken to be large. */
    MIN_VALUE_SIZE_SAMPLES = 16,
    UNKNOWN_VALUE_SIZE = 64 * 1024,
    VALUE_SIZE_HISTORY = 8192,
    RECENT_VALUE_COUNT = 16,
    MAX_STEP_SIZE = 128 * 1024,
    QUANTILE_UNIT = 128,
};

/* ---- The expected size of a reply ---- */

/* The long-run mean allows for rare large values, and the recent one for a sudden change. */
size_t packhash__get_expected_value_size(const struct namespace *ns) {
    const struct value_size_estimate *estimate = &ns->value_sizes;
    if (estimate->count < MIN_VALUE_SIZE_SAMPLES)
        return MAX((size_t)UNKNOWN_VALUE_SIZE, estimate->recent_size);
    return MAX(estimate->total_size / estimate->count, estimate->recent_size);
}

void packhash__record_value_sizes(struct namespace *ns, size_t total_size, size_t count) {
    struct value_size_estimate *estimate = &ns->value_sizes;
    if (estimate->count >= VALUE_SIZE_HISTORY) {
        estimate->total_size /= 2;
        estimate->count /= 2;
    }
    estimate->total_size += total_size;
    estimate->count += count;
    estimate->recent_size =
        count >= RECENT_VALUE_COUNT
            ? total_size / count
            : (estimate->recent_size * (RECENT_VALUE_COUNT - count) + total_size) /
                  RECENT_VALUE_COUNT;
}

/* ---- The expected number of fragments ---- */

unsigned packhash__get_expected_fragment_count(const struct namespace *ns) {
    return ns->fragments.read_quantile / QUANTILE_UNIT;
}

/* Converges on the count that is enough for 4 reads in 5: a second command costs about as much as
 * asking for five absent fields. */
static void record_fragment_count(struct namespace *ns, unsigned count) {
    unsigned *quantile = &ns->fragments.read_quantile;
    if (count > packhash__get_expected_fragment_count(ns))
        *quantile += 4;
    else if (*quantile > 0)
        --*quantile;
}

/* ---- Commands ---- */

static int64_t count_expected_fields(const struct bucket_op *op) {
    return (int64_t)op->key_count *
           (1 + packhash__get_expected_fragment_count(op_get_namespace(op)));
}

/* HMGET scans a listpack once for each field, and HGETALL once in all. Sending a field costs about
 * as much as scanning past 32, and finding one has the fixed cost of 20 more. */
bool packhash__record_bucket_length(const struct bucket_op *op, int64_t length) {
    struct namespace *ns = op_get_namespace(op);
    int64_t field_count = count_expected_fields(op);
    bool is_cheaper = length >= 0 &&
                      length <= packhash__store_get_max_entries(op->request->store) &&
                      field_count * 8 >= length && field_count * (length + 20) >= length * 32;
    ns->whole_read_streak = is_cheaper ? MIN(ns->whole_read_streak + 1, 1000U) : 0;
    return is_cheaper;
}

void packhash__prepare_get(struct bucket_op *op) {
    const struct namespace *ns = op_get_namespace(op);
    if (op->key_count > 1 && count_expected_fields(op) >= MIN_FIELDS_FOR_WHOLE_READ &&
        !ns->server.refuses_whole_bucket_reads && bucket_is_available(ns, op->bucket))
        op->command_kind = COMMAND_KIND_WHOLE_BUCKET;
    if (op->format->has_expiry_headers && ns->has_expiry)
        op->time_use = TIME_FOR_REPLY;
}

static bool is_hget(const struct bucket_op *op) {
    return op->key_count == 1 && op->keys->fragment_count == 0;
}

/* Marks the keys that the command asks for, and returns how many. A half of a split operation may
 * have no pending key, and then asks for its last. */
static uint32_t choose_keys(struct bucket_op *op) {
    const struct namespace *ns = op_get_namespace(op);
    size_t max_count = !op->reads_in_steps ? MAX_OP_KEYS
                       : op->has_reply
                           ? 1 + MAX_STEP_SIZE / (1 + packhash__get_expected_value_size(ns))
                           : RECENT_VALUE_COUNT;
    unsigned expected_count =
        op_get_format(op) == FORMAT_1 ? 0 : packhash__get_expected_fragment_count(ns);
    uint32_t count = 0;
    for (uint32_t i = 0; i < op->key_count; i++) {
        struct op_key *key = &op->keys[i];
        key->is_requested =
            count < max_count && (!op->has_reply || result_is_pending(op_get_result(op, i)) ||
                                  (count == 0 && i == op->key_count - 1));
        if (key->fragment_count == 0)
            key->fragment_count = (uint8_t)expected_count;
        count += key->is_requested;
    }
    if (op->key_count == 1 && ns->server.refuses_hmget)
        op->keys->fragment_count = 0;
    return count;
}

static void write_fields(struct bucket_op *op, struct op_key *key, struct resp_writer *resp) {
    struct encoded_bytes field;
    key->is_long = op->format->encode_key(op_get_format(op), &field,
                                          request_get_key(op->request, key->index)) == FIELD_DIGEST;
    resp_write_encoded(resp, &field);
    op->field_count += 1U + key->fragment_count;
    if (key->fragment_count == 0)
        return;
    struct fragment_field fragment_field = packhash__fragment_field_derive_encoded(&field);
    for (unsigned i = 1; i <= key->fragment_count; i++)
        resp_write_bytes(resp, fragment_field_select(&fragment_field, i));
}

packhash_status packhash__serialize_get(struct bucket_op *op, struct resp_writer *resp) {
    if (op->command_kind == COMMAND_KIND_WHOLE_BUCKET) {
        packhash__op_begin_command(op, resp, "HGETALL");
        return PACKHASH_OK;
    }
    op->command.reply_size = (uint32_t)MIN(
        choose_keys(op) * packhash__get_expected_value_size(op_get_namespace(op)), UINT32_MAX);
    op->field_count = 0;
    op->has_used_reader = false;
    packhash__op_begin_command(op, resp, is_hget(op) ? "HGET" : "HMGET");
    for (struct op_key *key = op->keys; key < op->keys + op->key_count; key++)
        if (key->is_requested)
            write_fields(op, key, resp);
    return PACKHASH_OK;
}

/* ---- One entry of a reply ---- */

packhash_status packhash__keep_decoded_value(struct request *request, enum decoding decoding,
                                             packhash_bytes value, bool borrows_reply,
                                             packhash_bytes *kept) {
    if (!is_decoded(decoding))
        return PACKHASH_CORRUPT;
    if (decoding == DECODED_IN_CODEBOOK || (decoding == DECODED_IN_PLACE && borrows_reply)) {
        *kept = value;
        return PACKHASH_OK;
    }
    return arena_copy(&request->arena, kept, value) ? PACKHASH_OK : PACKHASH_NO_MEMORY;
}

struct read_context {
    const struct bucket_op *op;
    struct namespace *ns;
    enum storage_format format;
    const struct command_result *command_result;
    enum parse_status status;
    struct resp_writer *removal; /* null until an entry is to be removed */
    size_t total_size, value_count;

    /* The current key. */
    struct op_key *key;
    packhash_result *result;
    bool borrows_reply;
};

static void require_status(struct read_context *context, enum parse_status status) {
    if (status > context->status)
        context->status = status;
}

static void fail_entry(const struct read_context *context, packhash_status status,
                       const char *message) {
    packhash__result_fail(context->op->request, context->result, status, message);
}

/* As the server does with its own keys. Otherwise an entry that was read as expired would come back
 * if the server's clock stepped backwards. unreadable is empty for an entry that has expired. */
static void answer_and_remove_absent_entry(struct read_context *context,
                                           packhash_bytes unreadable) {
    const struct bucket_op *op = context->op;
    result_set_read(op->request, context->result, false);
    if (!context->removal)
        context->removal = packhash__sweeper_begin_removal(context->ns, op->bucket);
    if (!context->removal)
        return;
    struct encoded_bytes field;
    op->format->encode_key(context->format, &field, context->result->key);
    resp_write_encoded(context->removal, &field);
    resp_write_bytes(context->removal, unreadable);
}

/* A digest does not prove whose value it is, so the stored key must be the requested one. */
enum decoding packhash__decode_body(const struct bucket_op *op, packhash_bytes key, bool is_long,
                                    packhash_bytes body, packhash_bytes *value) {
    struct value_codec *codec = &op_get_namespace(op)->codec;
    if (!is_long)
        return op->format->decode_value(codec, op_get_format(op), SCRATCH_VALUE, value, body);
    packhash_entry entry = {};
    enum decoding decoding = packhash__keyed_body_decode(codec, op_get_format(op), &entry, body);
    *value = entry.value;
    return !is_decoded(decoding) || bytes_equal(entry.key, key) ? decoding : DECODING_FAILED;
}

static enum decoding decode_body(const struct read_context *context, packhash_bytes body,
                                 packhash_bytes *value) {
    return packhash__decode_body(context->op, context->result->key, context->key->is_long, body,
                                 value);
}

bool packhash__answer_load_record(const struct request *request, packhash_result *result,
                                  packhash_bytes stored, int64_t time_ms) {
    enum record_kind kind = get_current_record_kind(stored, time_ms);
    if (kind == RECORD_NONE)
        return false;
    if (request->parameters.loads_on_miss)
        *(struct load_read *)request_get_scratch(request) =
            (struct load_read){.is_known_absent = kind == RECORD_ABSENCE};
    result_set_read(request, result, false);
    return true;
}

static void set_present_result(const struct request *request, packhash_result *result,
                               int64_t expires_at_ms, int64_t time_ms) {
    if (request->parameters.operation == OPERATION_TTL)
        result->number = expires_at_ms == 0 ? PACKHASH_NO_EXPIRY : expires_at_ms - time_ms;
    else if (request->parameters.ttls_are_times)
        result->number = expires_at_ms;
    if (request->parameters.loads_on_miss && expires_at_ms > 0)
        *(struct load_read *)request_get_scratch(request) =
            (struct load_read){.expires_at_ms = expires_at_ms, .ttl_ms = expires_at_ms - time_ms};
    result_set_read(request, result, true);
}

static void answer_present_entry(const struct read_context *context,
                                 const struct stored_entry *entry) {
    set_present_result(context->op->request, context->result, entry->expires_at_ms,
                       context->command_result->server_time_ms);
}

void packhash__answer_decoded_entry(const struct bucket_op *op, uint32_t position,
                                    packhash_bytes value, int64_t expires_at_ms, int64_t time_ms) {
    struct request *request = op->request;
    packhash_result *result = op_get_result(op, position);
    if (request->parameters.operation == OPERATION_GET &&
        !arena_copy(&request->arena, &result->value, value))
        packhash__result_fail(request, result, PACKHASH_NO_MEMORY, nullptr);
    else
        set_present_result(request, result, expires_at_ms, time_ms);
}

static void answer_live_entry(const struct read_context *context,
                              const struct stored_entry *entry) {
    struct request *request = context->op->request;
    packhash_bytes value = {};
    packhash_status status = PACKHASH_OK;
    if (request->parameters.operation == OPERATION_GET) {
        enum decoding decoding = decode_body(context, entry->body, &value);
        status = packhash__keep_decoded_value(request, decoding, value, context->borrows_reply,
                                              &context->result->value);
    } else if (context->key->is_long && !is_decoded(decode_body(context, entry->body, &value))) {
        status = PACKHASH_CORRUPT;
    }
    if (status == PACKHASH_OK)
        answer_present_entry(context, entry);
    else
        fail_entry(context, status, nullptr);
}

void packhash__answer_live_entry(const struct bucket_op *op, uint32_t position,
                                 const struct stored_entry *entry, int64_t time_ms) {
    const struct command_result command_result = {.server_time_ms = time_ms};
    answer_live_entry(&(struct read_context){.op = op,
                                             .ns = op_get_namespace(op),
                                             .format = op_get_format(op),
                                             .command_result = &command_result,
                                             .key = &op->keys[position],
                                             .result = op_get_result(op, position)},
                      entry);
}

static void answer_unknown_codebook(struct read_context *context, packhash_bytes stored,
                                    const struct stored_entry *entry) {
    const struct request *request = context->op->request;
    const struct layout *layout = &request->store->layout;
    bool needs_value = request->parameters.operation == OPERATION_GET;
    if (!context->op->has_refreshed_metadata && (needs_value || may_evict_codebooks(layout)))
        require_status(context, PARSE_NEEDS_CODEBOOK);
    else if (evicts_codebooks(request->store->ns, layout))
        answer_and_remove_absent_entry(context, stored);
    else if (needs_value)
        fail_entry(context, PACKHASH_CORRUPT, LOST_CODEBOOK_MESSAGE);
    else
        answer_present_entry(context, entry);
}

static void answer_stored_value(struct read_context *context, packhash_bytes stored) {
    int64_t time_ms = context->command_result->server_time_ms;
    struct stored_entry entry;
    context->total_size += stored.size;
    switch (context->op->format->inspect_value(&context->ns->codec, context->format,
                                               context->key->is_long, stored, time_ms, &entry)) {
    case ENTRY_LIVE:
        answer_live_entry(context, &entry);
        break;
    case ENTRY_EXPIRED:
        if (!packhash__answer_load_record(context->op->request, context->result, stored, time_ms))
            answer_and_remove_absent_entry(context, (packhash_bytes){nullptr, 0});
        break;
    case ENTRY_CORRUPT:
        fail_entry(context, PACKHASH_CORRUPT, nullptr);
        break;
    case ENTRY_NEEDS_TIME:
        if (time_ms < 0)
            fail_entry(context, (packhash_status)time_ms, context->command_result->time_error);
        else
            require_status(context, PARSE_NEEDS_TIME);
        break;
    case ENTRY_NEEDS_CODEBOOK:
        answer_unknown_codebook(context, stored, &entry);
        break;
    }
}

static void answer_fragments(struct read_context *context, packhash_bytes head,
                             const packhash_bytes *fragments) {
    struct buffer *whole = get_fragment_buffer(context->ns);
    packhash_status status = packhash__join_fragments(whole, head, fragments);
    context->borrows_reply = false;
    if (status == PACKHASH_OK)
        answer_stored_value(context, (packhash_bytes){whole->data, whole->size});
    else
        fail_entry(context, status,
                   status == PACKHASH_CORRUPT ? DAMAGED_FRAGMENTS_MESSAGE : nullptr);
}

/* Answers the key at position from its field's value, which may be null. If that is a live head,
 * returns the number of fragments that the caller must find. */
static unsigned answer_first_field(struct read_context *context, uint32_t position,
                                   const redisReply *value) {
    const struct bucket_op *op = context->op;
    context->key = &op->keys[position];
    context->result = op_get_result(op, position);
    /* A request of one key finishes in this frame, while the reply exists. */
    context->borrows_reply = op->request->count == 1;
    if (!result_is_pending(context->result))
        return 0;
    context->value_count++;
    bool is_present = value && reply_is_string(value);
    packhash_bytes stored = is_present ? reply_get_bytes(value) : (packhash_bytes){nullptr, 0};
    unsigned fragment_count = packhash__get_fragment_count(context->format, stored);
    if (!op->has_reply)
        record_fragment_count(context->ns, fragment_count);
    struct stored_entry entry;
    if (fragment_count > 0 &&
        op->format->inspect_value(&context->ns->codec, context->format, context->key->is_long,
                                  stored, context->command_result->server_time_ms,
                                  &entry) == ENTRY_LIVE) {
        context->ns->fragments.has_fragments = true;
        return fragment_count;
    }
    if (is_present)
        answer_stored_value(context, stored);
    else
        result_set_read(op->request, context->result, false);
    return 0;
}

/* ---- Replies ---- */

static void answer_from_whole_bucket(struct read_context *context, uint32_t position) {
    const struct bucket_op *op = context->op;
    const struct field_index *index = &context->ns->field_index;
    struct encoded_bytes field;
    op->keys[position].is_long =
        op->format->encode_key(context->format, &field, op_get_key(op, position)) == FIELD_DIGEST;
    const redisReply *value = packhash__field_index_find(index, &field);
    unsigned fragment_count = answer_first_field(context, position, value);
    if (fragment_count == 0)
        return;
    packhash_bytes fragments[MAX_FRAGMENTS];
    packhash__field_index_find_fragments(index, packhash__fragment_field_derive_encoded(&field),
                                         fragment_count, fragments);
    answer_fragments(context, reply_get_bytes(value), fragments);
}

/* values has the key's field, and then the fragments that were asked for. */
static void answer_from_fields(struct read_context *context, uint32_t position,
                               const redisReply *const *values) {
    const struct bucket_op *op = context->op;
    struct op_key *key = &op->keys[position];
    unsigned fragment_count = answer_first_field(context, position, values[0]);
    if (fragment_count == 0)
        return;
    if (fragment_count <= key->fragment_count) {
        packhash_bytes fragments[MAX_FRAGMENTS];
        for (unsigned i = 0; i < fragment_count; i++)
            fragments[i] = reply_get_bytes(values[1 + i]);
        answer_fragments(context, reply_get_bytes(values[0]), fragments);
    } else if (op->has_used_reader) {
        fail_entry(context, PACKHASH_CORRUPT, DAMAGED_FRAGMENTS_MESSAGE);
    } else if (op->key_count == 1 && context->ns->server.refuses_hmget && is_hget(op)) {
        require_status(context, PARSE_NEEDS_READER);
    } else {
        /* With the head again, so that all parts are of one write. */
        key->fragment_count = (uint8_t)fragment_count;
        context->value_count--;
        require_status(context, PARSE_INCOMPLETE);
    }
}

/* Each key of a large batch misses the cache and the TLB, for its result and then for its bytes.
 * Loading them all first overlaps those misses. A processor may drop that many prefetches. */
static void preload_keys(const struct bucket_op *op) {
    for (uint32_t i = 0; i < op->key_count; i++) {
        packhash_bytes key = op_get_key(op, i);
        const volatile char *bytes = key.data;
        (void)bytes[0];
        (void)bytes[key.size];
    }
}

static enum parse_status parse_whole_bucket(struct read_context *context) {
    const struct bucket_op *op = context->op;
    const redisReply *pairs = context->command_result->reply;
    if (!packhash__reply_is_strings(pairs, 2))
        return PARSE_MALFORMED;
    if (!packhash__field_index_build(&context->ns->field_index, pairs)) {
        packhash__op_fail(op, &(struct command_result){.status = PACKHASH_NO_MEMORY});
        return PARSE_DONE;
    }
    packhash__record_bucket_length(op, (int64_t)pairs->elements / 2);
    preload_keys(op);
    for (uint32_t i = 0; i < op->key_count; i++)
        answer_from_whole_bucket(context, i);
    return context->status;
}

static enum parse_status parse_fields(struct read_context *context) {
    const struct bucket_op *op = context->op;
    const redisReply *const *values =
        packhash__reply_get_values(&context->command_result->reply, op->field_count, is_hget(op));
    if (!values)
        return PARSE_MALFORMED;
    for (uint32_t i = 0; i < op->key_count; i++) {
        size_t field_count = op->keys[i].is_requested ? 1U + op->keys[i].fragment_count : 0;
        if (field_count > 0)
            answer_from_fields(context, i, values);
        else if (result_is_pending(op_get_result(op, i)))
            require_status(context, PARSE_INCOMPLETE);
        values += field_count;
    }
    return context->status;
}

enum parse_status packhash__parse_get(struct bucket_op *op, const struct command_result *result) {
    struct read_context context = {.op = op,
                                   .ns = op_get_namespace(op),
                                   .format = op_get_format(op),
                                   .command_result = result};
    enum parse_status status = op->command_kind == COMMAND_KIND_WHOLE_BUCKET
                                   ? parse_whole_bucket(&context)
                                   : parse_fields(&context);
    op->has_reply = true;
    packhash__record_value_sizes(context.ns, context.total_size, context.value_count);
    if (context.removal)
        packhash__sweeper_send_removal(context.ns);
    return status;
}
