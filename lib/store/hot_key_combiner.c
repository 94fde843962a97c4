/* Lets the single calls that have queued on one key share a command, so that a hot key does not
 * take a round trip for each. All take effect when that command runs.
 *
 * After a set, the result of every further set, del and read is known, and only the last write is
 * sent. Increments are sent as one sum. After a del or a set-if-absent, repeating it has no effect.
 */
#include "store/bucket_format.h"

#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>

enum { MAX_COMBINED_OPS = 1024 };

/* The shared command. The operations that it serves hold the key, and are its op's children. */
struct combined_request {
    struct request request;
    struct bucket_op op;
    struct op_key key;
};

static struct bucket_op *get_member(struct list *node) {
    return CONTAINER_OF(node, struct bucket_op, children);
}

static void detach_member(struct bucket_op *op) {
    list_remove(&op->children);
    op->parent = nullptr;
}

/* ---- Completion ---- */

static void answer_counter_read(struct bucket_op *op, int64_t sum) {
    char text[DECIMAL_MAX_SIZE + 1];
    (void)snprintf(text, sizeof text, "%" PRId64, sum);
    packhash_result *result = op_get_result(op, 0);
    if (op->request->parameters.operation == OPERATION_GET &&
        !arena_copy(&op->request->arena, &result->value, packhash_str(text)))
        packhash__result_fail(op->request, result, PACKHASH_NO_MEMORY, nullptr);
    else
        result_set_read(op->request, result, true);
}

static void answer_increment_member(struct bucket_op *op, const packhash_result *shared) {
    packhash_result *result = op_get_result(op, 0);
    int64_t sum = shared->number - op->combined.later_deltas;
    if (!op_writes(op)) {
        answer_counter_read(op, sum);
        return;
    }
    result->oversize = shared->oversize;
    result->number = sum;
    result_set_written(op->request, result, shared->found || !op->is_first_member, true);
}

static void answer_member(struct bucket_op *op, const struct request *shared) {
    struct request *request = op->request;
    packhash_result *result = op_get_result(op, 0);
    bool if_absent = request->parameters.if_absent;
    bool found = op->is_first_member ? shared->results->found : op->combined.found;
    if (shared->parameters.operation == OPERATION_INCREMENT) {
        answer_increment_member(op, shared->results);
    } else if (request->parameters.operation == OPERATION_SET) {
        result->oversize = shared->results->oversize &&
                           request_get_value_size(request, 0) == request_get_value_size(shared, 0);
        result->value = request_get_value(request, 0);
        result_set_written(request, result, if_absent && found, !(if_absent && found));
    } else if (request->parameters.operation == OPERATION_DEL) {
        result_set_written(request, result, found, found);
    } else {
        if (found && request->parameters.operation == OPERATION_GET)
            result->value = op->combined.value;
        result_set_read(request, result, found);
    }
    request->counters->oversize += result->oversize;
}

static void on_shared_op_complete(struct request *shared, struct bucket_op *shared_op) {
    const packhash_result *result = shared->results;
    /* The error may not apply to every member: a sum can overflow where its first terms do not. */
    bool retries_singly = !result->maybe_applied;
    while (!list_is_empty(&shared_op->children)) {
        struct bucket_op *op = get_member(shared_op->children.next);
        detach_member(op);
        /* A read that is sent again must not see the write of a later member. */
        bool is_repeatable_read = !op_writes(op) && !op->precedes_write;
        if (result->status != PACKHASH_OK && (retries_singly || is_repeatable_read)) {
            op->is_uncombinable = retries_singly;
            packhash__requeue_op(op);
            continue;
        }
        if (result->status == PACKHASH_OK)
            answer_member(op, shared);
        else
            packhash__op_fail(op, &(struct command_result){.status = result->status,
                                                           .message = result->message,
                                                           .maybe_applied = op_writes(op)});
        packhash__op_complete(op);
    }
    packhash__request_free(shared);
}

bool packhash__uncombine_op(struct bucket_op *op) {
    struct bucket_op *shared_op = op->parent;
    bool was_sent = packhash__op_get_command(shared_op)->sent || shared_op->has_written;
    detach_member(op);
    if (was_sent && !list_is_empty(&shared_op->children))
        return true;
    /* An unsent command must not carry the cancelled write, so the others are combined anew. */
    while (!list_is_empty(&shared_op->children)) {
        struct bucket_op *member = get_member(shared_op->children.next);
        detach_member(member);
        packhash__requeue_op(member);
    }
    packhash__op_cancel(shared_op);
    packhash__request_free(shared_op->request);
    return was_sent;
}

/* ---- Choosing the members ---- */

static bool is_combinable(const struct bucket_op *op) {
    const struct request *request = op->request;
    return request->count == 1 && request->parameters.scope == SCOPE_KEY && !op->is_uncombinable &&
           request->parameters.operation < OPERATION_EXPIRE &&
           request->parameters.operation != OPERATION_TTL && !request->parameters.ttls_are_times &&
           !(op_writes(op) && packhash__may_be_rejected(request, 0));
}

/* The members so far, and what they leave. */
struct combination {
    const struct bucket_op *first;
    const struct request *write; /* whose command is sent */
    size_t member_count;
    int64_t delta_sum;
    bool is_present;
};

/* Deltas of one sign keep every partial sum between the counter's old value and its new one. */
static bool add_increment(struct combination *combination, const struct bucket_op *op) {
    const struct request_parameters *parameters = &op->request->parameters;
    const struct request_parameters *first = &combination->first->request->parameters;
    int64_t sum;
    if (parameters->operation != OPERATION_INCREMENT || parameters->ttl_ms != first->ttl_ms ||
        (parameters->delta < 0) != (first->delta < 0) ||
        ckd_add(&sum, combination->delta_sum, parameters->delta))
        return false;
    combination->delta_sum = sum;
    return true;
}

/* A get has a copy of the value, since the set before it may be cancelled. */
static bool add_read(const struct combination *combination, struct bucket_op *op) {
    op->combined.found = combination->is_present;
    if (!combination->is_present || op->request->parameters.operation == OPERATION_HAS)
        return true;
    return !combination->first->request->parameters.if_absent &&
           arena_copy(&op->request->arena, &op->combined.value,
                      request_get_value(combination->write, 0));
}

static bool add_write(struct combination *combination, struct bucket_op *op) {
    const struct request_parameters *parameters = &op->request->parameters;
    const struct request *first = combination->first->request;
    /* The server may lack field expiry, which only sending a TTL shows. */
    if (parameters->operation == OPERATION_INCREMENT ||
        (parameters->operation == OPERATION_SET && !op->format->has_expiry_headers &&
         (request_get_ttl_ms(op->request, 0) > 0) != (request_get_ttl_ms(first, 0) > 0)))
        return false;
    op->combined.found = combination->is_present;
    if (first->parameters.operation == OPERATION_DEL || first->parameters.if_absent)
        return parameters->operation == first->parameters.operation &&
               parameters->if_absent == first->parameters.if_absent;
    if (!parameters->if_absent || !combination->is_present)
        combination->write = op->request;
    combination->is_present = parameters->operation == OPERATION_SET;
    return true;
}

/* Returns false if the operation cannot be a member. */
static bool add_member(struct combination *combination, struct bucket_op *op) {
    const struct bucket_op *first = combination->first;
    if (combination->member_count == MAX_COMBINED_OPS || op->state != OP_BLOCKED ||
        !is_combinable(op) || op->request->store != first->request->store ||
        !bytes_equal(op_get_key(op, 0), op_get_key(first, 0)))
        return false;
    if (first->request->parameters.operation == OPERATION_INCREMENT)
        return !op_writes(op) || add_increment(combination, op);
    return op_writes(op) ? add_write(combination, op) : add_read(combination, op);
}

static struct combined_request *create_shared_request(const struct combination *combination) {
    const struct request *last_write = combination->write;
    static const struct request_ops ops = {.on_op_complete = on_shared_op_complete};
    const packhash_entry entry = {request_get_key(last_write, 0), request_get_value(last_write, 0)};
    struct request_args args = {.parameters = last_write->parameters,
                                .ops = &ops,
                                .size = sizeof(struct combined_request),
                                .entries = &entry,
                                .count = 1};
    args.parameters.delta = combination->delta_sum;
    args.parameters.if_absent = combination->first->request->parameters.if_absent;
    args.parameters.ttl_ms = request_get_ttl_ms(last_write, 0);
    struct request *request = packhash__request_allocate(last_write->store, &args);
    return request ? CONTAINER_OF(request, struct combined_request, request) : nullptr;
}

static void attach_members(struct combined_request *shared, struct bucket_op *first,
                           const struct combination *combination) {
    int64_t later_deltas = shared->request.parameters.delta;
    struct op_key *key = first->keys;
    bool has_later_write = true;
    for (size_t i = 0; i < combination->member_count; i++, key = get_next_in_queue(key)) {
        struct bucket_op *op = key->op;
        op->state = OP_COMBINED;
        op->parent = &shared->op;
        op->is_first_member = i == 0;
        has_later_write &= op->request != combination->write;
        list_move_before(&shared->op.children, &op->children);
        if (shared->request.parameters.operation == OPERATION_INCREMENT) {
            later_deltas -= op->request->parameters.delta;
            op->combined.later_deltas = later_deltas;
            has_later_write = later_deltas != 0;
        }
        op->precedes_write = has_later_write;
    }
}

bool packhash__combine_ops(struct bucket_op *first) {
    const struct request *request = first->request;
    if (!op_writes(first) || !is_combinable(first))
        return false;
    struct combination combination = {first, request, 1, request->parameters.delta,
                                      request->parameters.operation != OPERATION_DEL};
    for (const struct op_key *key = get_next_in_queue(first->keys);
         key && add_member(&combination, key->op); key = get_next_in_queue(key))
        combination.member_count++;
    struct combined_request *shared =
        combination.member_count > 1 ? create_shared_request(&combination) : nullptr;
    if (!shared)
        return false;
    shared->key.hash = first->keys->hash;
    packhash__op_init(&shared->op, &shared->request, &request->store->layout, &shared->key, 1);
    attach_members(shared, first, &combination);
    packhash__op_execute(&shared->op);
    return true;
}
