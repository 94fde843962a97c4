/* Pipelined requests: the keys are sorted by bucket, and each bucket's keys become one operation.
 * A window limits the operations in flight. */
#include "store/batch.h"

#include "store/batch_order.h"
#include "store/bucket_format.h"

#include <stdlib.h>

enum {
    MAX_OP_SIZE = 128 * 1024,
    /* Work is counted in units: one for each key, and one for each BYTES_PER_UNIT that it and its
     * value take. */
    BYTES_PER_UNIT = 128,
    UNITS_PER_ITERATION = 1024,
    /* The window is what may be in flight to one shard. */
    MAX_WINDOW = 8192,
    MIN_WINDOW = 256,
    /* The size of values is known only from replies, so a read starts with this window. A batch of
     * few keys does not, nor a medium one among others: there the added round trips would dominate.
     */
    INITIAL_READ_WINDOW = 48,
    MAX_SMALL_BATCH_KEYS = 128,
    MAX_MEDIUM_BATCH_KEYS = 1024,
    /* While the client has single calls, the window shrinks if it delays them by more than this. */
    MAX_QUEUE_DELAY_MS = 4,
    SINGLE_CALL_MEMORY_MS = 1000,
    SHARD_GROUP_COUNT = 64, /* more shards than this share their windows */
    PREFETCH_DISTANCE = 16,
};

struct batch {
    struct request request;
    struct list node; /* in the namespace's batches, while it has keys left to dispatch */
    struct list ops;
    struct list blocked_requests; /* single calls on its keys */

    struct batch_order order;
    bool has_checked_capacity;
    size_t next_position;
    bool is_inside_bucket; /* that key continues the last operation's bucket */

    size_t window;
    int64_t min_latency_ms;
    unsigned shard_count;
    size_t total_units, units_by_shard[SHARD_GROUP_COUNT];
};

/* After the operation's own keys come the duplicates. Each has, as its hash, the position of the
 * key that is sent for it. */
struct batch_op {
    struct bucket_op op;
    struct list node;
    uint32_t total_count;
    unsigned shard_group;
    size_t units;
    int64_t start_ms;
    struct op_key keys[];
};

static struct batch *get_batch(const struct request *request) {
    return CONTAINER_OF(request, struct batch, request);
}

static struct batch_op *get_batch_op(struct list *node) {
    return CONTAINER_OF(node, struct batch_op, node);
}

/* ---- Waiting ---- */

bool packhash__wait_for_batch(struct request *request, packhash_bytes key, uint32_t hash) {
    LIST_EACH (node, &request->store->ns->batches) {
        struct batch *batch = CONTAINER_OF(node, struct batch, node);
        if (batch->request.sequence > request->sequence)
            break;
        if (packhash__order_contains(&batch->order, &batch->request, key, hash)) {
            request->state = REQUEST_BLOCKED;
            list_move_before(&batch->blocked_requests, &request->wait_node);
            return true;
        }
    }
    return false;
}

/* A batch fills each bucket at once, so one that would overfill them all has the store grown first.
 * Returns true while it waits for that. */
static bool await_capacity(struct batch *batch) {
    packhash_store *store = batch->request.store;
    uint32_t threshold = packhash__get_growth_threshold(store);
    if (!batch->has_checked_capacity && batch->request.parameters.needs_metadata_write &&
        batch->request.count > (uint64_t)threshold * (uint64_t)store->layout.bucket_count &&
        store_grows_automatically(store)) {
        int64_t key_count =
            (int64_t)packhash__order_estimate_bin_size(&batch->order) * batch->order.bin_count;
        if (key_count > threshold * store->layout.bucket_count)
            packhash__maintenance_grow_for_batch(store,
                                                 MIN(key_count, (int64_t)batch->request.count));
    }
    batch->has_checked_capacity = true;
    return store->ns->maintenance.batch_key_count != 0;
}

/* ---- A hash set of one operation's keys, small enough for the stack ---- */

struct key_set {
    unsigned shift;
    uint16_t slots[4 * MAX_OP_KEYS]; /* a key's position in the operation + 1 */
};

static void key_set_init(struct key_set *set, uint32_t key_count) {
    set->shift = (unsigned)__builtin_clz(key_count) - 1;
    memset(set->slots, 0, sizeof *set->slots << (32 - set->shift));
}

/* The slot that holds that key, or else the empty one where it belongs. hashes is by position. */
static uint16_t *key_set_find(struct key_set *set, const struct request *request,
                              const struct op_key *keys, const uint32_t *hashes, uint32_t hash,
                              packhash_bytes key) {
    uint32_t index = hash * UINT32_C(2654435761) >> set->shift;
    for (; set->slots[index] != 0; index = (index + 1) & (UINT32_MAX >> set->shift)) {
        unsigned position = set->slots[index] - 1U;
        if (hashes[position] == hash &&
            bytes_equal(request_get_key(request, keys[position].index), key))
            break;
    }
    return &set->slots[index];
}

/* ---- Cutting an operation ---- */

static bool continues_bucket(const struct batch *batch, size_t position) {
    int64_t bucket_count = batch->order.layout.bucket_count;
    return position < batch->request.count &&
           get_bucket_index(batch->order.keys[position].hash, bucket_count) ==
               get_bucket_index(batch->order.keys[position - 1].hash, bucket_count);
}

/* Returns how many keys the next operation takes, and adds up their size. */
static uint32_t count_next_keys(const struct batch *batch, size_t *size) {
    const struct request *request = &batch->request;
    struct namespace *ns = request->store->ns;
    bool deletes_singly = request->parameters.operation == OPERATION_DEL &&
                          get_bucket_format(&batch->order.layout)->deletes_singly(ns);
    size_t reply_size = request->parameters.writes ? 0 : packhash__get_expected_value_size(ns);
    size_t position = batch->next_position;
    size_t end = position + (deletes_singly ? 1 : MAX_OP_KEYS);
    size_t values_size = 0;
    do {
        if (position + PREFETCH_DISTANCE < request->count) {
            uint32_t later_index = batch->order.keys[position + PREFETCH_DISTANCE].index;
            __builtin_prefetch(&request->results[later_index]);
            if (request->value_sizes)
                __builtin_prefetch(&request->value_sizes[later_index]);
        }
        uint32_t index = batch->order.keys[position++].index;
        size_t value_size = request_get_value_size(request, index);
        values_size += value_size;
        *size += request_get_key(request, index).size + value_size + reply_size;
    } while (position < end && *size < MAX_OP_SIZE && continues_bucket(batch, position));
    if (request->parameters.operation == OPERATION_SET)
        packhash__record_value_sizes(ns, values_size, position - batch->next_position);
    return (uint32_t)(position - batch->next_position);
}

/* A field twice in one HSET can promote the bucket. Returns how many keys are left to send. An
 * entry that may be rejected cannot share the result of its duplicate, so the operation ends
 * between the two. */
static uint32_t copy_unique_keys(const struct batch *batch, struct batch_op *batch_op) {
    const struct request *request = &batch->request;
    bool is_set = request->parameters.operation == OPERATION_SET;
    bool last_wins = is_set && !request->parameters.if_absent;
    struct op_key *keys = batch_op->keys;
    struct sorted_key duplicates[MAX_OP_KEYS];
    uint32_t hashes[MAX_OP_KEYS];
    struct key_set set;
    key_set_init(&set, batch_op->total_count);
    uint32_t count = 0;
    for (uint32_t i = 0; i < batch_op->total_count; i++) {
        struct sorted_key key = batch->order.keys[batch->next_position + i];
        uint16_t *slot = key_set_find(&set, request, keys, hashes, key.hash,
                                      request_get_key(request, key.index));
        if (*slot == 0) {
            hashes[count] = key.hash;
            keys[count++] = (struct op_key){.index = key.index, .hash = key.hash};
            *slot = (uint16_t)count;
            continue;
        }
        struct op_key *sent = &keys[*slot - 1];
        /* NOLINTBEGIN(clang-analyzer-core.CallAndMessage): a slot names only a key already copied
         */
        if (is_set && (packhash__may_be_rejected(request, key.index) ||
                       packhash__may_be_rejected(request, sent->index))) {
            batch_op->total_count = i;
            break;
        }
        /* NOLINTEND(clang-analyzer-core.CallAndMessage) */
        duplicates[i - count] =
            (struct sorted_key){last_wins ? sent->index : key.index, *slot - 1U};
        if (last_wins)
            sent->index = key.index;
    }
    for (uint32_t i = count; i < batch_op->total_count; i++)
        keys[i] = (struct op_key){.index = duplicates[i - count].index,
                                  .hash = duplicates[i - count].hash};
    return count;
}

/* Returns its units, or 0 when out of memory. */
static size_t start_next_op(struct batch *batch, int64_t now_ms) {
    size_t size = 0;
    uint32_t total_count = count_next_keys(batch, &size);
    struct batch_op *batch_op = malloc(sizeof *batch_op + total_count * sizeof(struct op_key));
    if (!batch_op)
        return 0;
    batch_op->total_count = total_count;
    uint32_t key_count = copy_unique_keys(batch, batch_op);
    struct bucket_op *op = &batch_op->op;
    packhash__op_init(op, &batch->request, &batch->order.layout, batch_op->keys, key_count);

    batch->next_position += batch_op->total_count;
    bool continues = continues_bucket(batch, batch->next_position);
    /* Only where each bucket has a bin to itself are its keys all together. */
    op->covers_bucket = batch->order.bin_count == batch->order.layout.bucket_count &&
                        !batch->is_inside_bucket && !continues;
    batch->is_inside_bucket = continues;
    op->reads_in_steps = batch->window == INITIAL_READ_WINDOW;

    const struct namespace *ns = batch->request.store->ns;
    batch_op->shard_group = packhash__router_get_shard(namespace_get_router(ns),
                                                       packhash__get_bucket_slot(ns, op->bucket)) %
                            SHARD_GROUP_COUNT;
    batch_op->units = total_count + size / BYTES_PER_UNIT;
    batch_op->start_ms = now_ms;
    batch->units_by_shard[batch_op->shard_group] += batch_op->units;
    batch->total_units += batch_op->units;
    list_init(&batch_op->node);
    list_move_before(&batch->ops, &batch_op->node);
    packhash__op_start(op);
    return batch_op->units;
}

/* ---- Dispatching ---- */

/* Buckets come in order, so while any shard's window has capacity, operations for the others are
 * queued too. That way a shard that is slow or down delays only its own keys. */
static bool has_window_capacity(const struct batch *batch) {
    if (batch->total_units < batch->window * batch->shard_count)
        return true;
    unsigned full_count = 0;
    for (unsigned i = 0; i < SHARD_GROUP_COUNT; i++)
        full_count += batch->units_by_shard[i] >= batch->window;
    return full_count < batch->shard_count;
}

static void leave_batch_queue(struct batch *batch) {
    if (list_is_empty(&batch->node))
        return;
    list_remove(&batch->node);
    while (!list_is_empty(&batch->blocked_requests))
        packhash__namespace_unblock(
            CONTAINER_OF(batch->blocked_requests.next, struct request, wait_node));
    packhash__namespace_wake(batch->request.store->ns);
}

/* Returns whether the batch has no keys left. Otherwise the namespace is woken later. */
static bool dispatch_ops(struct batch *batch, size_t *remaining_units, int64_t now_ms) {
    struct request *request = &batch->request;
    while (batch->next_position < request->count) {
        if (!has_window_capacity(batch))
            return false;
        if (*remaining_units == 0) {
            packhash__namespace_yield(request->store->ns);
            return false;
        }
        size_t units = start_next_op(batch, now_ms);
        if (units == 0) {
            packhash__request_fail(request, PACKHASH_NO_MEMORY, nullptr);
            return true;
        }
        *remaining_units -= MIN(units, *remaining_units);
    }
    leave_batch_queue(batch);
    return true;
}

void packhash__dispatch_batches(struct namespace *ns) {
    size_t remaining_units = UNITS_PER_ITERATION;
    while (!list_is_empty(&ns->batches)) {
        struct batch *batch = CONTAINER_OF(ns->batches.next, struct batch, node);
        struct request *request = &batch->request;
        int64_t now_ms = clock_now_ms();
        if (request->state == REQUEST_BLOCKED) {
            if (await_capacity(batch))
                return;
            if (!layouts_have_same_buckets(&request->store->layout, &batch->order.layout))
                packhash__order_sort(&batch->order, &batch->request, &request->store->layout);
            request->state = REQUEST_RUNNING;
            if (ns->bulk_progress_ms > request->progress_ms)
                packhash__request_renew(request, now_ms);
        }
        enum admission admission = packhash__metadata_admit(request, now_ms);
        if (admission == ADMISSION_WAIT ||
            (admission == ADMISSION_GRANTED && !dispatch_ops(batch, &remaining_units, now_ms)))
            return;
    }
}

static void dispatch(struct request *request) {
    struct batch *batch = get_batch(request);
    struct namespace *ns = request->store->ns;
    const struct layout *layout = &request->store->layout;
    if (request->count == 0) {
        packhash__request_finish(request);
        return;
    }
    if (!layouts_have_same_buckets(layout, &batch->order.layout))
        packhash__order_sort(&batch->order, &batch->request, layout);
    batch->shard_count = ns->has_hash_tag
                             ? 1
                             : MIN(packhash__router_get_shard_count(namespace_get_router(ns)),
                                   (unsigned)SHARD_GROUP_COUNT);
    size_t max_keys_at_once = ns->batch_count > 1 ? MAX_MEDIUM_BATCH_KEYS : MAX_SMALL_BATCH_KEYS;
    batch->window = request->parameters.writes || request->count <= max_keys_at_once
                        ? MAX_WINDOW
                        : INITIAL_READ_WINDOW;
    request->state = REQUEST_BLOCKED;
    bool is_first = list_is_empty(&ns->batches);
    list_move_before(&ns->batches, &batch->node);
    if (is_first)
        packhash__dispatch_batches(ns);
}

/* ---- Completion ---- */

static void answer_duplicate(struct request *request, packhash_result *result,
                             const packhash_result *sent) {
    bool if_absent = request->parameters.if_absent;
    result->maybe_applied = sent->maybe_applied;
    if (sent->status != PACKHASH_OK) {
        packhash__result_fail(request, result, sent->status, sent->message);
    } else if (request->parameters.operation == OPERATION_GET) {
        result->value = sent->value;
        result->number = sent->number;
        result_set_read(request, result, sent->found);
    } else if (request->parameters.operation == OPERATION_SET) {
        result->value = request_get_value(request, (size_t)(result - request->results));
        result_set_written(request, result, if_absent, !if_absent);
    } else {
        result_set_written(request, result, false, false);
    }
}

/* Single calls wait behind the window on the connection, so beside them it is kept short in time.
 */
static void resize_window(struct batch *batch, const struct batch_op *batch_op, int64_t now_ms) {
    const struct request_table *table = &batch->request.store->client->requests;
    int64_t latency_ms = now_ms - batch_op->start_ms;
    batch->min_latency_ms = MIN(batch->min_latency_ms, latency_ms);
    if (table->last_single_call_ms < batch->request.progress_ms - SINGLE_CALL_MEMORY_MS ||
        table->last_single_call_id < batch->request.id)
        batch->window += 3 * batch_op->units;
    else if (latency_ms <= batch->min_latency_ms + MAX_QUEUE_DELAY_MS)
        batch->window += 1 + batch_op->units / 8;
    else if (batch->window > MIN_WINDOW)
        batch->window -= MIN(batch_op->units, batch->window - MIN_WINDOW);
    batch->window = MIN(batch->window, (size_t)MAX_WINDOW);
}

static void on_op_complete(struct request *request, struct bucket_op *op) {
    struct batch *batch = get_batch(request);
    struct batch_op *batch_op = CONTAINER_OF(op, struct batch_op, op);
    struct namespace *ns = request->store->ns;
    for (uint32_t i = op->key_count; i < batch_op->total_count; i++)
        answer_duplicate(request, op_get_result(op, i), op_get_result(op, op->keys[i].hash));
    batch->units_by_shard[batch_op->shard_group] -= batch_op->units;
    batch->total_units -= batch_op->units;
    ns->bulk_progress_ms = clock_now_ms();
    packhash__request_renew(request, ns->bulk_progress_ms);
    resize_window(batch, batch_op, ns->bulk_progress_ms);
    list_remove(&batch_op->node);
    free(batch_op);
    if (batch->next_position < request->count)
        packhash__namespace_yield(ns);
    else if (list_is_empty(&batch->ops))
        packhash__request_finish(request);
}

static void stop(struct request *request) {
    struct batch *batch = get_batch(request);
    LIST_EACH (node, &batch->ops) {
        struct batch_op *batch_op = get_batch_op(node);
        struct bucket_op *op = &batch_op->op;
        packhash__op_cancel(op);
        for (uint32_t i = op->key_count; i < batch_op->total_count; i++)
            op_get_result(op, i)->maybe_applied =
                op_get_result(op, op->keys[i].hash)->maybe_applied ||
                (op_writes(op) && !result_is_pending(op_get_result(op, op->keys[i].hash)));
        free(batch_op);
    }
    list_init(&batch->ops);
    leave_batch_queue(batch);
}

static int64_t get_progress_ms(const struct request *request) {
    int64_t progress_ms = 0;
    LIST_EACH (node, &get_batch(request)->ops) {
        int64_t op_progress_ms = packhash__op_get_progress_ms(&get_batch_op(node)->op, true);
        progress_ms = MAX(progress_ms, op_progress_ms);
    }
    return progress_ms;
}

static void report(struct request *request) {
    request->store->ns->batch_count--;
    packhash__request_run_callback(request);
}

packhash_request packhash__submit_batch(packhash_store *store, struct request_args *args) {
    static const struct request_ops ops = {.dispatch = dispatch,
                                           .stop = stop,
                                           .get_progress_ms = get_progress_ms,
                                           .on_op_complete = on_op_complete,
                                           .report = report};
    args->ops = &ops;
    args->size = sizeof(struct batch);
    args->scratch_size = args->count * SCRATCH_SIZE_PER_KEY;
    struct request *request;
    packhash_request id = packhash__request_create(&request, store, args);
    if (id < 0)
        return id;
    struct batch *batch = get_batch(request);
    list_init(&batch->node);
    list_init(&batch->ops);
    list_init(&batch->blocked_requests);
    batch->min_latency_ms = INT64_MAX;
    store->ns->batch_count++;
    /* Now, so that a later single call can tell at once whether the batch has its key. */
    if (request->count > 0)
        packhash__order_sort(&batch->order, &batch->request, &store->layout);
    packhash__namespace_enqueue(request);
    return id;
}
