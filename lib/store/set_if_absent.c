#include "store/set_if_absent.h"

enum {
    /* A namespace's presence_rate is a moving average, in units of 1 / RATE_SCALE. */
    RATE_SCALE = 4096,
    RATE_SMOOTHING = 32,
    /* A native command saves about a quarter of the script's time, and a wrong one adds three. */
    MAX_MISPREDICTION_RATE = RATE_SCALE / 5,
    /* HGET transfers the value, which the script does not. */
    MAX_VALUE_SIZE_FOR_HGET = 512,
};

void packhash__record_set_if_absent(struct namespace *ns, bool existed) {
    ns->presence_rate += ((existed ? RATE_SCALE : 0) - ns->presence_rate) / RATE_SMOOTHING;
}

/* Only encoding the value tells for certain. */
static bool may_fit_field(const struct bucket_op *op) {
    int64_t compression_ratio = op_get_namespace(op)->codec.active ? 2 : 1;
    return (int64_t)request_get_value_size(op->request, op->keys->index) / compression_ratio <=
           store_get_max_value(op->request->store);
}

static bool expects_short_value(const struct bucket_op *op) {
    return request_get_value_size(op->request, op->keys->index) <= MAX_VALUE_SIZE_FOR_HGET &&
           op_get_namespace(op)->value_sizes.recent_size <= MAX_VALUE_SIZE_FOR_HGET;
}

enum command_kind packhash__choose_set_if_absent(struct bucket_op *op, bool is_plain_write) {
    const struct namespace *ns = op_get_namespace(op);
    if (op->key_count > 1 || op->time_use != TIME_UNUSED)
        return COMMAND_KIND_SCRIPT;
    bool allows_hsetnx = is_plain_write && !ns->server.refuses_hsetnx && may_fit_field(op);
    if (!op->format->has_expiry_headers)
        return allows_hsetnx ? COMMAND_KIND_HSETNX : COMMAND_KIND_SCRIPT;
    if (ns->keys.write_count < MIN_PENDING_WRITES_FOR_FAST_PATH)
        return COMMAND_KIND_SCRIPT;
    if (allows_hsetnx && ns->presence_rate <= MAX_MISPREDICTION_RATE)
        return COMMAND_KIND_HSETNX;
    if (ns->presence_rate < RATE_SCALE - MAX_MISPREDICTION_RATE || !expects_short_value(op))
        return COMMAND_KIND_SCRIPT;
    if (ns->has_expiry)
        op->time_use = TIME_FOR_REPLY;
    return COMMAND_KIND_HGET;
}

static void switch_to_script(struct bucket_op *op) {
    op->command_kind = COMMAND_KIND_SCRIPT;
    op->time_use = TIME_UNUSED;
}

bool packhash__serialize_set_if_absent(struct bucket_op *op, struct resp_writer *resp,
                                       entry_encoder encode_entry) {
    bool is_read = op->command_kind == COMMAND_KIND_HGET;
    struct encoded_entry entry;
    /* Redis 6.2 promotes the bucket for a long value even if HSETNX does not write it. */
    if (!encode_entry(op, op->keys, &entry) ||
        (!is_read &&
         (op->keys->is_oversize ||
          encoded_get_size(&entry.value) > (uint64_t)store_get_max_value(op->request->store)))) {
        switch_to_script(op);
        return false;
    }
    packhash__op_begin_command(op, resp, is_read ? "HGET" : "HSETNX");
    resp_write_encoded(resp, &entry.field);
    if (is_read)
        op->command.reply_size =
            (uint32_t)MIN(packhash__get_expected_value_size(op_get_namespace(op)), UINT32_MAX);
    else
        resp_write_encoded(resp, &entry.value);
    return true;
}

static bool is_live_entry(const struct bucket_op *op, const struct command_result *result) {
    struct namespace *ns = op_get_namespace(op);
    if (!reply_is_string(result->reply))
        return false;
    struct stored_entry entry;
    packhash__record_value_sizes(ns, result->reply->len, 1);
    enum entry_state state =
        op->format->inspect_value(&ns->codec, op_get_format(op), false,
                                  reply_get_bytes(result->reply), result->server_time_ms, &entry);
    ns->has_expiry |= state == ENTRY_NEEDS_TIME;
    return state == ENTRY_LIVE;
}

static bool is_settled(const struct bucket_op *op, const struct command_result *result) {
    struct namespace *ns = op_get_namespace(op);
    if (op->command_kind == COMMAND_KIND_HGET)
        return result->reply ? is_live_entry(op, result) : !result_is_denied(result);
    ns->server.refuses_hsetnx |= result_is_denied(result);
    /* A full server refuses HSETNX even for an entry that exists. */
    if (!result->reply)
        return !result_is_denied(result) && result->status != PACKHASH_SERVER_FULL;
    if (!op->format->has_expiry_headers || !reply_is_integer(result->reply) ||
        result->reply->integer != 0)
        return true;
    /* Also for an entry that turns out to have expired, since HSETNX cannot replace those. */
    packhash__record_set_if_absent(ns, true);
    return false;
}

bool packhash__falls_back_to_script(struct bucket_op *op, const struct command_result *result) {
    if (is_settled(op, result))
        return false;
    switch_to_script(op);
    return true;
}
