#include "store/op_batch.h"

#include "store/batch_transaction.h"
#include "store/bucket_format.h"
#include "store/scripts.h"

#include <stdlib.h>

enum {
    /* With MAX_BATCH_MEMBERS, these bound how long a call blocks the server, and how far it can
     * write past maxmemory: the server checks that only until a script's first write, and only
     * before a transaction. */
    MAX_MEMBER_SIZE = 4096,
    MAX_BATCH_SIZE = 32 * 1024,
    SCRIPT_BYPASS_OP_COUNT = 4096,
    /* Longer, since a failed transaction wastes a larger part of the script's cost. */
    TRANSACTION_BYPASS_OP_COUNT = 32768,
};

/* It exists while it has a member, so it never outlives its namespace. */
struct op_batch {
    struct command command;
    struct namespace *ns;
    enum batch_kind kind;
    bool is_completing; /* its result is being passed to the members */
    struct batch_transaction transaction;
    uint32_t slot_count, member_count;
    size_t input_size;
    struct bucket_op *members[MAX_BATCH_MEMBERS]; /* null where one was removed */
};

static const struct script *const scripts[BATCH_KIND_COUNT] = {
    [BATCH_DEL] = &packhash__script_remove_batch,
    [BATCH_INCREMENT] = &packhash__script_increment_batch,
    [BATCH_COMPACT_SET] = &packhash__script_compact_set_batch,
    [BATCH_COMPACT_SET_IF_ABSENT] = &packhash__script_compact_set_batch,
    [BATCH_COMPACT_INCREMENT] = &packhash__script_compact_increment_batch,
    [BATCH_COMPACT_EXPIRE] = &packhash__script_compact_expire_batch,
    [BATCH_COMPACT_GET_AND_EXPIRE] = &packhash__script_compact_get_and_expire_batch,
    [BATCH_COMPACT_SWAP] = &packhash__script_compact_swap_batch,
    [BATCH_CLASSIC_SET] = &packhash__script_classic_set_batch,
    [BATCH_CLASSIC_SET_IF_ABSENT] = &packhash__script_classic_set_batch,
    [BATCH_CLASSIC_INCREMENT] = &packhash__script_classic_increment_batch,
};

static bool is_transaction(enum batch_kind kind) {
    return kind >= BATCH_INCREMENT_TRANSACTION;
}

static bool is_allowed(const struct namespace *ns, enum batch_kind kind) {
    const struct server_info *server = &ns->server;
    if (router_may_be_sharded(namespace_get_router(ns)) || server->refuses_script_batches)
        return false;
    return !is_transaction(kind) ||
           (server->supports_transactions && !(server->refused_transaction_kinds & 1U << kind));
}

static void start_bypass(const struct op_batch *batch) {
    batch->ns->batcher.bypass_counts[batch->kind] =
        is_transaction(batch->kind) ? TRANSACTION_BYPASS_OP_COUNT : SCRIPT_BYPASS_OP_COUNT;
}

static void close_batch(const struct op_batch *batch) {
    struct op_batch **open_batch = &batch->ns->batcher.open_batches[batch->kind];
    if (*open_batch == batch)
        *open_batch = nullptr;
}

static void detach_member(struct bucket_op *op) {
    op->batch->members[op->batch_index] = nullptr;
    op->batch->member_count--;
    op->batch = nullptr;
}

/* For a member that has not run. That of a transaction may join a script call, and that of a script
 * call is sent singly. */
static void fall_back(struct bucket_op *op) {
    if (!op_is_in_transaction(op))
        op->batch_kind = BATCH_NONE;
    op->transaction_kind = BATCH_NONE;
    detach_member(op);
    packhash__op_send(op, OP_EXECUTING);
}

/* ---- The command ---- */

/* The arguments that all members of a call have in common. */
struct shared_arguments {
    int64_t bucket_ttl_ms, option;
};

static struct shared_arguments get_shared_arguments(const struct bucket_op *op) {
    const struct request *request = op->request;
    int64_t option = request->parameters.if_absent;
    if (op->batch_kind == BATCH_INCREMENT || op->transaction_kind == BATCH_INCREMENT_TRANSACTION)
        option = !op->format->has_expiry_headers;
    else if (op->batch_kind == BATCH_COMPACT_EXPIRE ||
             op->batch_kind == BATCH_COMPACT_GET_AND_EXPIRE)
        option = store_get_max_value(request->store);
    return (struct shared_arguments){request->store->layout.max_ttl_ms, option};
}

/* Returns the number of arguments; or 0, having written none, if op must fall back. */
static uint8_t write_member(struct bucket_op *op, struct shared_arguments shared,
                            struct resp_writer *arguments) {
    const struct shared_arguments own = get_shared_arguments(op);
    size_t first_index = arguments->argument_count;
    if (own.bucket_ttl_ms != shared.bucket_ttl_ms || own.option != shared.option ||
        !packhash__op_check_bucket(op) ||
        !op->format->serialize_member[op->request->parameters.operation](op, arguments))
        return 0;
    static_assert(2 * (1 + MAX_FRAGMENTS) + 1 <= UINT8_MAX);
    return (uint8_t)(arguments->argument_count - first_index);
}

/* The conditions under which the members joined may have changed while the command was queued. */
static bool is_still_usable(const struct op_batch *batch) {
    const struct namespace *ns = batch->ns;
    return batch->member_count > 1 && is_allowed(ns, batch->kind) &&
           !(is_transaction(batch->kind) && ns->batcher.bypass_counts[batch->kind] > 0) &&
           (batch->kind != BATCH_DEL_TRANSACTION || packhash__may_return_removed_values(ns));
}

/* Leaves the members without gaps, in the order of the reply. */
static struct shared_arguments write_members(struct op_batch *batch,
                                             struct serialized_members *members) {
    struct resp_writer *arguments = &batch->ns->batcher.arguments;
    packhash__resp_begin(arguments);
    members->ops = batch->members;
    members->arguments = &arguments->buffer;
    members->offsets[0] = (uint32_t)arguments->buffer.size;
    bool is_usable = is_still_usable(batch);
    struct shared_arguments shared = {};
    uint32_t count = 0;
    for (uint32_t i = 0; i < batch->slot_count; i++) {
        struct bucket_op *op = batch->members[i];
        if (!op)
            continue;
        if (count == 0)
            shared = get_shared_arguments(op);
        op->command.server_time_ms = batch->command.server_time_ms;
        members->argument_counts[count] = is_usable ? write_member(op, shared, arguments) : 0;
        if (members->argument_counts[count] == 0) {
            fall_back(op);
            continue;
        }
        op->batch_index = (uint8_t)count;
        batch->members[count++] = op;
        members->offsets[count] = (uint32_t)arguments->buffer.size;
    }
    batch->slot_count = members->count = count;
    return shared;
}

static void write_script_call(const struct op_batch *batch,
                              const struct serialized_members *members,
                              struct shared_arguments shared, struct resp_writer *resp) {
    const struct resp_writer *arguments = &batch->ns->batcher.arguments;
    packhash__resp_write_script(resp, scripts[batch->kind], members->count);
    for (uint32_t i = 0; i < members->count; i++)
        packhash__write_bucket_name(resp, batch->ns, members->ops[i]->bucket);
    packhash__resp_write_integer(resp, shared.bucket_ttl_ms);
    resp_write_bytes(resp, (packhash_bytes){members->argument_counts, members->count});
    packhash__resp_write_integer(resp, shared.option);
    resp_write_serialized(resp,
                          (packhash_bytes){arguments->buffer.data + RESP_HEADER_SIZE,
                                           arguments->buffer.size - RESP_HEADER_SIZE},
                          arguments->argument_count);
}

/* Runs for each transmission. */
static packhash_status serialize(struct command *command, struct resp_writer *resp) {
    struct op_batch *batch = CONTAINER_OF(command, struct op_batch, command);
    close_batch(batch);
    struct serialized_members members;
    const struct shared_arguments shared = write_members(batch, &members);
    if (members.count == 0)
        return PACKHASH_CHANGED;
    if (members.arguments->failed)
        return PACKHASH_NO_MEMORY;
    if (batch->kind == BATCH_DEL_TRANSACTION)
        command->reply_size =
            (uint32_t)MIN(members.count * packhash__get_expected_value_size(batch->ns), UINT32_MAX);
    if (!is_transaction(batch->kind))
        write_script_call(batch, &members, shared, resp);
    else if (!packhash__batch_transaction_write(&batch->transaction, batch->kind, &members, resp))
        return PACKHASH_NO_MEMORY;
    return PACKHASH_OK;
}

/* ---- The reply ---- */

static void complete_member(struct bucket_op *op, const struct command_result *result) {
    detach_member(op);
    op->command.ops->done(&op->command, result);
}

/* Completes op with the reply that its own script would have given, so that one function parses
 * both. An element of an unexpected type yields a reply that this function rejects. */
static void complete_with_element(struct bucket_op *op, struct command_result result,
                                  const redisReply *element, bool is_promoted) {
    const struct request_parameters *parameters = &op->request->parameters;
    bool is_nil = element->type == REDIS_REPLY_NIL;
    redisReply found = {.type = REDIS_REPLY_INTEGER, .integer = !is_nil};
    redisReply promoted = {.type = REDIS_REPLY_INTEGER, .integer = is_promoted};
    redisReply value = *element;
    redisReply *elements[] = {&found, &value, &promoted};
    redisReply array = {.type = REDIS_REPLY_ARRAY, .elements = 2, .element = elements};
    redisReply length = {.type = REDIS_REPLY_INTEGER, .integer = (long long)element->len};
    char text[DECIMAL_MAX_SIZE + 1];
    if (parameters->operation == OPERATION_SET) {
        elements[0] = &promoted;
        array.elements = parameters->if_absent || !reply_is_integer(element) ? 2 : 1;
    } else if (parameters->operation == OPERATION_EXPIRE && is_nil) {
        elements[1] = &found;
    } else if (parameters->operation == OPERATION_GET_AND_EXPIRE) {
        elements[1] = &length;
        elements[2] = &value;
        array.elements = 3;
    } else if (parameters->operation == OPERATION_INCREMENT) {
        array.elements = 3;
        if (is_nil || reply_is_integer(element)) {
            int64_t sum = is_nil ? parameters->delta : element->integer;
            text[0] = '-';
            const char *end =
                decimal_put(text + (sum < 0), sum < 0 ? 0 - (uint64_t)sum : (uint64_t)sum);
            value =
                (redisReply){.type = REDIS_REPLY_STRING, .str = text, .len = (size_t)(end - text)};
        }
    }
    bool is_scalar = parameters->operation == OPERATION_DEL ||
                     parameters->operation == OPERATION_COMPARE_AND_SWAP;
    result.reply = is_scalar ? element : &array;
    result.pooled = false;
    complete_member(op, &result);
}

static void complete_with_error(struct bucket_op *op, const redisReply *error, bool maybe_applied) {
    enum retry_action retry_action;
    packhash_status status = packhash__classify_error(error->str, &retry_action);
    complete_member(op, &(struct command_result){.status = status,
                                                 .message = error->str,
                                                 .maybe_applied = maybe_applied});
}

/* Returns false if the member has not run, and is still in the batch. */
static bool answer_member(struct bucket_op *op, const struct command_result *result,
                          const redisReply *element, bool is_promoted) {
    bool is_error = element->type == REDIS_REPLY_ERROR;
    /* Any other error is left for the pipeline to meet, which may wait or reconnect. */
    if (reply_is_array(element, 0) || (is_error && !packhash__error_is(element->str, "WRONGTYPE")))
        return false;
    if (is_error)
        complete_with_error(op, element, false);
    else if (reply_is_array(element, 1) && element->element[0]->type == REDIS_REPLY_ERROR)
        complete_with_error(op, element->element[0], true);
    else
        complete_with_element(op, *result, element, is_promoted);
    return true;
}

static bool answer_script_member(struct bucket_op *op, const struct command_result *result) {
    const redisReply *reply = result->reply;
    uint32_t count = op->batch->slot_count;
    bool is_promoted = reply->elements > count && reply->element[count]->integer != 0;
    return reply->elements > 0 &&
           answer_member(op, result, reply->element[op->batch_index], is_promoted);
}

static bool answer_transaction_member(struct bucket_op *op, const struct command_result *result) {
    redisReply storage;
    return answer_member(
        op, result,
        packhash__batch_transaction_get_element(&op->batch->transaction, result, op, &storage),
        false);
}

/* Completing one member may remove others. */
static void answer_members(struct op_batch *batch, const struct command_result *result) {
    bool in_transaction = is_transaction(batch->kind);
    uint32_t slow_count =
        in_transaction
            ? packhash__batch_transaction_count_slow_members(&batch->transaction, result->reply)
            : 0;
    for (uint32_t i = 0; i < batch->slot_count; i++) {
        struct bucket_op *op = batch->members[i];
        if (!op || (in_transaction ? answer_transaction_member : answer_script_member)(op, result))
            continue;
        fall_back(op);
        slow_count++;
    }
    if (slow_count > batch->slot_count / 2)
        start_bypass(batch);
}

/* Records what the error says of the server. Returns true if the members are to fall back. */
static bool handle_script_error(const struct op_batch *batch, struct command_result *error) {
    /* A denial precedes the script, and may be due to the number of keys or to one of them. */
    bool is_denied = result_is_denied(error);
    batch->ns->server.refuses_script_batches |= is_denied;
    error->maybe_applied |= error->status == PACKHASH_SERVER_ERROR;
    return is_denied;
}

/* Returns true if the members are to fall back. A script may succeed where a transaction is
 * discarded: a full server queues no command, not even HDEL. */
static bool handle_transaction_error(const struct op_batch *batch,
                                     const struct command_result *error) {
    if (error->maybe_applied)
        return false;
    if (result_is_denied(error))
        batch->ns->server.refused_transaction_kinds |= 1U << batch->kind;
    else if (error->status == PACKHASH_SERVER_FULL || error->status == PACKHASH_SERVER_ERROR)
        start_bypass(batch);
    else
        return false;
    return true;
}

static void fail_members(const struct op_batch *batch, struct command_result error) {
    bool falls_back = is_transaction(batch->kind) ? handle_transaction_error(batch, &error)
                                                  : handle_script_error(batch, &error);
    for (uint32_t i = 0; i < batch->slot_count; i++) {
        if (batch->members[i] && falls_back)
            fall_back(batch->members[i]);
        else if (batch->members[i])
            complete_member(batch->members[i], &error);
    }
}

static bool is_valid_reply(const struct op_batch *batch, const redisReply *reply) {
    if (is_transaction(batch->kind))
        return batch_transaction_is_valid_reply(&batch->transaction, reply, batch->slot_count);
    return reply_is_array(reply, 0) || reply_is_array(reply, batch->slot_count) ||
           reply_is_array(reply, batch->slot_count + 1);
}

static void on_done(struct command *command, const struct command_result *result) {
    struct op_batch *batch = CONTAINER_OF(command, struct op_batch, command);
    close_batch(batch);
    batch->is_completing = true;
    batch->ns->server.supports_transactions &= !result->is_multi_refused;
    if (!result->reply)
        fail_members(batch, *result);
    else if (is_valid_reply(batch, result->reply))
        answer_members(batch, result);
    else
        fail_members(batch, (struct command_result){.status = PACKHASH_PROTOCOL_ERROR,
                                                    .message = "",
                                                    .maybe_applied = true});
    free(batch);
}

/* ---- Membership ---- */

/* The command is queued at once, and takes members until it is serialized or its TIME is sent. Null
 * if out of memory. */
static struct op_batch *open_batch(struct namespace *ns, enum batch_kind kind) {
    static const struct command_ops ops = {.serialize = serialize, .done = on_done};
    struct op_batch *batch = malloc(sizeof *batch);
    if (!batch)
        return nullptr;
    *batch = (struct op_batch){.ns = ns, .kind = kind};
    command_init(&batch->command, &ops, PRIORITY_NORMAL);
    batch->command.writes = true;
    if (kind == BATCH_SET_TRANSACTION)
        batch->command.time_use = TIME_FOR_COMMAND;
    ns->batcher.open_batches[kind] = batch;
    packhash__router_push(namespace_get_router(ns), &batch->command);
    return batch;
}

/* Returns the batch that the next operation of that kind joins, or null if there is none. */
static struct op_batch *choose_batch(struct namespace *ns, enum batch_kind kind) {
    if (kind == BATCH_NONE || !is_allowed(ns, kind))
        return nullptr;
    if (ns->batcher.bypass_counts[kind] > 0) {
        ns->batcher.bypass_counts[kind]--;
        return nullptr;
    }
    struct op_batch *batch = ns->batcher.open_batches[kind];
    /* A TTL must not start before its call was submitted. */
    return batch && !batch->command.has_requested_time ? batch : open_batch(ns, kind);
}

bool packhash__op_batch_add(struct bucket_op *op) {
    struct namespace *ns = op_get_namespace(op);
    size_t input_size =
        op_get_key(op, 0).size + request_get_value_size(op->request, op->keys->index);
    if (ns->keys.write_count < MIN_PENDING_WRITES_FOR_FAST_PATH || op->key_count > 1 ||
        op->command_kind != COMMAND_KIND_SCRIPT || op->time_use == TIME_FOR_COMMAND ||
        op->command.connection_bound || input_size > MAX_MEMBER_SIZE)
        return false;
    struct op_batch *batch = choose_batch(ns, op->transaction_kind);
    if (!batch) {
        op->transaction_kind = BATCH_NONE;
        batch = choose_batch(ns, op->batch_kind);
    }
    if (!batch)
        return false;
    if (op->time_use == TIME_FOR_REPLY)
        batch->command.time_use = TIME_FOR_REPLY;
    op->batch = batch;
    op->batch_index = (uint8_t)batch->slot_count;
    batch->members[batch->slot_count++] = op;
    batch->member_count++;
    batch->input_size += input_size;
    if (batch->slot_count == MAX_BATCH_MEMBERS || batch->input_size >= MAX_BATCH_SIZE)
        close_batch(batch);
    return true;
}

bool packhash__op_batch_remove(struct bucket_op *op) {
    struct op_batch *batch = op->batch;
    bool maybe_applied = batch->command.sent || batch->is_completing;
    detach_member(op);
    if (batch->member_count == 0 && !batch->is_completing) {
        close_batch(batch);
        packhash__command_cancel(&batch->command);
        free(batch);
    }
    return maybe_applied;
}

const struct command *packhash__op_get_command(const struct bucket_op *op) {
    return op->batch ? &op->batch->command : op->fill_command ? op->fill_command : &op->command;
}
