#include "store/batch_transaction.h"

#include "store/bucket_format.h"
#include "store/scripts.h"

enum { COMMANDS_WITH_LENGTHS = 3 };
static_assert(COMMANDS_WITH_LENGTHS * MAX_BATCH_MEMBERS <= MAX_QUEUED_COMMANDS);

/* ---- The commands ---- */

static packhash_bytes get_arguments(const struct serialized_members *members, uint32_t index) {
    return (packhash_bytes){members->arguments->data + members->offsets[index],
                            members->offsets[index + 1] - members->offsets[index]};
}

/* Each member's first argument is its field. */
static packhash_bytes get_field(const struct serialized_members *members, uint32_t index) {
    return resp_parse_argument(get_arguments(members, index).data);
}

/* argument_count is that of the arguments after the bucket's name. */
static void queue_command(struct resp_writer *resp, const char *name, const struct bucket_op *op,
                          size_t argument_count) {
    packhash__resp_queue_command(resp, 2 + argument_count);
    packhash__op_begin_command(op, resp, name);
}

static void queue_with_field(struct resp_writer *resp, const char *name,
                             const struct serialized_members *members, uint32_t index) {
    queue_command(resp, name, members->ops[index], 1);
    resp_write_bytes(resp, get_field(members, index));
}

static void queue_with_arguments(struct resp_writer *resp, const char *name,
                                 const struct serialized_members *members, uint32_t index) {
    queue_command(resp, name, members->ops[index], members->argument_counts[index]);
    resp_write_serialized(resp, get_arguments(members, index), members->argument_counts[index]);
}

/* HINCRBY does not tell a new counter from one that was 0. HLEN does so without a scan of the
 * bucket, which pays for a third command in a classic store; but it counts expired fields.
 * Otherwise HGET is used, since every user may run it. */
static bool uses_lengths(const struct bucket_op *op) {
    return !op->format->has_expiry_headers &&
           op_get_namespace(op)->server.delete_method == DELETE_BY_HDEL;
}

static void queue_increments(struct batch_transaction *transaction,
                             const struct serialized_members *members, struct resp_writer *resp) {
    bool with_lengths = uses_lengths(members->ops[0]);
    transaction->commands_per_member = with_lengths ? COMMANDS_WITH_LENGTHS : 2;
    for (uint32_t i = 0; i < members->count; i++) {
        if (with_lengths)
            queue_command(resp, "HLEN", members->ops[i], 0);
        else
            queue_with_field(resp, "HGET", members, i);
        queue_with_arguments(resp, "HINCRBY", members, i);
        if (with_lengths)
            queue_command(resp, "HLEN", members->ops[i], 0);
    }
}

static void queue_dels(struct batch_transaction *transaction,
                       const struct serialized_members *members, struct resp_writer *resp) {
    transaction->commands_per_member = 2;
    for (uint32_t i = 0; i < members->count; i++) {
        queue_with_arguments(resp, "HGET", members, i);
        queue_with_arguments(resp, "HDEL", members, i);
    }
}

/* Appends the fields to members->arguments as one string, which costs Lua less than one for each.
 * data is null when out of memory. */
static packhash_bytes join_fields(const struct serialized_members *members) {
    struct buffer *buffer = members->arguments;
    size_t start = buffer->size;
    /* No field takes more space than its argument, so the buffer does not move after this. */
    if (!buffer_reserve(buffer, start))
        return (packhash_bytes){nullptr, 0};
    for (uint32_t i = 0; i < members->count; i++) {
        packhash_bytes field = get_field(members, i);
        const uint8_t size[] = {(uint8_t)(field.size >> 8), (uint8_t)field.size};
        buffer_append(buffer, (packhash_bytes){size, sizeof size});
        buffer_append(buffer, field);
    }
    return (packhash_bytes){buffer->data + start, buffer->size - start};
}

static bool queue_sets(struct batch_transaction *transaction,
                       const struct serialized_members *members, struct resp_writer *resp) {
    transaction->leading_count = transaction->commands_per_member = 1;
    packhash_bytes fields = join_fields(members);
    /* Not EVALSHA: NOSCRIPT would not stop the rest of the transaction. */
    packhash__resp_queue_command(resp, 5 + members->count);
    resp_write_text(resp, "EVAL");
    resp_write_text(resp, packhash__script_prepare_buckets.source);
    packhash__resp_write_unsigned(resp, members->count);
    for (uint32_t i = 0; i < members->count; i++)
        packhash__write_bucket_name(resp, op_get_namespace(members->ops[i]),
                                    members->ops[i]->bucket);
    packhash__resp_write_integer(resp, members->ops[0]->request->store->layout.max_ttl_ms);
    resp_write_bytes(resp, fields);
    for (uint32_t i = 0; i < members->count; i++)
        queue_with_arguments(resp, "HSET", members, i);
    return fields.data != nullptr;
}

bool packhash__batch_transaction_write(struct batch_transaction *transaction, enum batch_kind kind,
                                       const struct serialized_members *members,
                                       struct resp_writer *resp) {
    *transaction = (struct batch_transaction){.kind = kind};
    resp_write_text(resp, "MULTI");
    if (kind == BATCH_SET_TRANSACTION)
        return queue_sets(transaction, members, resp);
    if (kind == BATCH_DEL_TRANSACTION)
        queue_dels(transaction, members, resp);
    else
        queue_increments(transaction, members, resp);
    return true;
}

/* ---- The replies ---- */

static const redisReply nil_reply = {.type = REDIS_REPLY_NIL};
static const redisReply zero_reply = {.type = REDIS_REPLY_INTEGER};
/* An element that every operation's parse function rejects. */
static const redisReply malformed_reply = {.type = REDIS_REPLY_STATUS};

static bool is_error(const redisReply *reply) {
    return reply->type == REDIS_REPLY_ERROR;
}

/* The element of a member that has written, but lacks the reply *failure for its result. */
static const redisReply *wrap_failure(redisReply **failure, redisReply *storage) {
    if (!is_error(*failure))
        return &malformed_reply;
    *storage = (redisReply){.type = REDIS_REPLY_ARRAY, .elements = 1, .element = failure};
    return storage;
}

static const redisReply *translate_increment(redisReply **replies, bool with_lengths, int64_t delta,
                                             redisReply *storage) {
    const redisReply *sum = replies[1];
    if (sum->integer != delta)
        return sum;
    if (!(with_lengths ? reply_is_integer(replies[0]) : reply_is_value(replies[0])))
        return wrap_failure(&replies[0], storage);
    if (!with_lengths)
        return reply_is_string(replies[0]) ? sum : &nil_reply;
    if (!reply_is_integer(replies[2]))
        return wrap_failure(&replies[2], storage);
    return replies[2]->integer <= replies[0]->integer ? sum : &nil_reply;
}

static const redisReply *translate_del(const struct bucket_op *op, redisReply **replies,
                                       bool is_atomic, redisReply *storage) {
    const redisReply *value = replies[0];
    if (replies[1]->integer == 0)
        return &nil_reply;
    if (!reply_is_value(value))
        return wrap_failure(&replies[0], storage);
    packhash__record_value_sizes(op_get_namespace(op), value->len, 1);
    /* In a transaction, HDEL has counted a field that had expired. */
    if (reply_is_string(value) || is_atomic)
        return value;
    /* Another client wrote the entry between the two commands. */
    *storage = (redisReply){.type = REDIS_REPLY_STRING, .str = (char *)""};
    return storage;
}

const redisReply *
packhash__batch_transaction_get_element(const struct batch_transaction *transaction,
                                        const struct command_result *result,
                                        const struct bucket_op *op, redisReply *storage) {
    redisReply **all_replies = result->reply->element;
    redisReply **replies = all_replies + transaction->leading_count +
                           (size_t)op->batch_index * transaction->commands_per_member;
    const redisReply *write_reply = replies[transaction->commands_per_member > 1];
    if (!reply_is_integer(write_reply))
        return is_error(write_reply) ? write_reply : &malformed_reply;
    if (transaction->kind == BATCH_SET_TRANSACTION)
        return reply_is_integer(all_replies[0]) ? &zero_reply : wrap_failure(all_replies, storage);
    if (transaction->kind == BATCH_DEL_TRANSACTION)
        return translate_del(op, replies, !result->is_multi_refused, storage);
    return translate_increment(replies, transaction->commands_per_member == COMMANDS_WITH_LENGTHS,
                               op->request->parameters.delta, storage);
}

uint32_t packhash__batch_transaction_count_slow_members(const struct batch_transaction *transaction,
                                                        const redisReply *reply) {
    return transaction->kind == BATCH_SET_TRANSACTION ? (uint32_t)reply->element[0]->integer : 0;
}
