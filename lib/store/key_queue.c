/* Each key's order. The operations on a key form a queue, of which only the first write, or the
 * first reads, may run. Keys are told apart by their hash alone: a collision only adds a wait. An
 * operation joins all its queues at once, so no two can wait for each other. */
#include "store/bucket_op.h"

#include <stdlib.h>

enum { INITIAL_SHIFT = 28, SHRINK_SHIFT = 15 };

static size_t get_slot_count(const struct key_table *table) {
    return (size_t)1 << (32 - table->shift);
}

/* The keys of one bucket share their hash's remainder, so the slot comes from a product's high
 * bits.
 */
static struct op_key **get_slot(const struct key_table *table, uint32_t hash) {
    return &table->slots[hash * UINT32_C(2654435761) >> table->shift];
}

static struct op_key **find_link(const struct key_table *table, uint32_t hash) {
    struct op_key **link = get_slot(table, hash);
    while (*link && (*link)->hash != hash)
        link = &(*link)->next_first;
    return link;
}

static void free_slots(struct key_table *table, struct op_key **slots) {
    if (slots != table->initial_slots)
        free(slots);
}

static void reset_table(struct key_table *table) {
    *table = (struct key_table){.slots = table->initial_slots, .shift = INITIAL_SHIFT};
    list_init(&table->unindexed_ops);
}

/* When out of memory, the chains get longer instead. */
static void grow_table(struct key_table *table) {
    size_t slot_count = get_slot_count(table);
    struct op_key **old_slots = table->slots;
    struct op_key **slots = calloc(4 * slot_count, sizeof(struct op_key *));
    if (!slots)
        return;
    table->slots = slots;
    table->shift -= 2;
    for (size_t i = 0; i < slot_count; i++) {
        for (struct op_key *key = old_slots[i], *next; key; key = next) {
            next = key->next_first;
            key->next_first = *get_slot(table, key->hash);
            *get_slot(table, key->hash) = key;
        }
    }
    free_slots(table, old_slots);
}

/* ---- Acquiring ---- */

static const struct op_key *get_last_in_queue(const struct op_key *first) {
    return CONTAINER_OF(first->queue_node.previous, struct op_key, queue_node);
}

static bool is_running_read(const struct op_key *key) {
    return key->is_granted && !op_writes(key->op) && key->op->state != OP_COMBINED;
}

static void append_key(struct key_table *table, struct bucket_op *op, struct op_key *key) {
    struct op_key **link = find_link(table, key->hash);
    struct op_key *first = *link;
    key->op = op;
    key->is_first = key->is_granted = !first;
    list_init(&key->queue_node);
    if (!first) {
        key->next_first = nullptr;
        *link = key;
        table->key_count++;
        return;
    }
    const struct op_key *last = get_last_in_queue(first);
    key->is_granted = last->op == op || (!op_writes(op) && is_running_read(last));
    /* Two keys of this operation with one hash take one position in the queue. */
    if (last->op != op)
        list_move_before(&first->queue_node, &key->queue_node);
    op->blocked_key_count += !key->is_granted;
}

static void append_keys(struct key_table *table, struct bucket_op *op) {
    if (table->key_count > get_slot_count(table) / 4 && table->shift > 2)
        grow_table(table);
    op->is_unindexed = false;
    for (uint32_t i = 0; i < op->key_count; i++)
        append_key(table, op, &op->keys[i]);
}

static void index_ops(struct key_table *table) {
    while (!list_is_empty(&table->unindexed_ops)) {
        struct op_key *key = CONTAINER_OF(table->unindexed_ops.next, struct op_key, queue_node);
        list_remove(&key->queue_node);
        append_keys(table, key->op);
    }
}

/* Reads do not conflict with reads, nor do one batch's operations on whole buckets with each other.
 */
static bool may_conflict(const struct key_table *table, const struct bucket_op *op) {
    if (table->write_count == 0)
        return false;
    if (!op->covers_bucket || table->key_count > 0)
        return true;
    return !list_is_empty(&table->unindexed_ops) &&
           CONTAINER_OF(table->unindexed_ops.next, struct op_key, queue_node)->op->request !=
               op->request;
}

bool packhash__acquire_keys(struct bucket_op *op) {
    struct key_table *table = &op_get_namespace(op)->keys;
    table->write_count += op_writes(op);
    if (!may_conflict(table, op)) {
        op->is_unindexed = true;
        op->keys->op = op;
        list_init(&op->keys->queue_node);
        list_move_before(&table->unindexed_ops, &op->keys->queue_node);
    } else {
        index_ops(table);
        append_keys(table, op);
    }
    op->holds_keys = true;
    op->state = OP_BLOCKED;
    return op->blocked_key_count == 0;
}

bool packhash__key_has_pending_write(struct namespace *ns, uint32_t hash) {
    if (ns->keys.write_count == 0)
        return false;
    index_ops(&ns->keys);
    const struct op_key *first = *find_link(&ns->keys, hash);
    return first && !is_running_read(get_last_in_queue(first));
}

/* ---- Releasing ---- */

static void make_ready(struct bucket_op *op) {
    struct namespace *ns = op_get_namespace(op);
    op->state = OP_READY;
    list_move_before(&ns->ready_ops, &op->command.node);
    packhash__task_post(&ns->client->scheduler, &ns->start_ready_ops);
}

/* has_completed is whether a completion, and not a cancellation, allows this. */
static void grant_key(struct op_key *key, bool has_completed) {
    struct request *request = key->op->request;
    key->is_granted = true;
    if (--key->op->blocked_key_count > 0 || key->op->state != OP_BLOCKED)
        return;
    /* Waiting for operations that complete is no part of the timeout. */
    if (has_completed)
        packhash__request_renew(request, clock_now_ms());
    make_ready(key->op);
}

static void grant_queue(struct op_key *first, bool has_completed) {
    if (first->is_granted)
        return;
    grant_key(first, has_completed);
    if (op_writes(first->op) || first->op->state == OP_COMBINED)
        return;
    for (struct op_key *key = get_next_in_queue(first); key && !op_writes(key->op);
         key = get_next_in_queue(key))
        if (!key->is_granted)
            grant_key(key, has_completed);
}

static void remove_key(struct key_table *table, struct op_key *key, bool has_completed) {
    if (!key->is_first) {
        list_remove(&key->queue_node);
        return;
    }
    struct op_key **link = find_link(table, key->hash);
    struct op_key *next = get_next_in_queue(key);
    if (!next) {
        *link = key->next_first;
        table->key_count--;
        return;
    }
    list_remove(&key->queue_node);
    next->is_first = true;
    next->next_first = key->next_first;
    *link = next;
    grant_queue(next, has_completed);
}

void packhash__release_keys(struct bucket_op *op, bool has_completed) {
    struct key_table *table = &op_get_namespace(op)->keys;
    /* Also for a write that serves others, which hold the keys for it. */
    if (op_get_namespace(op)->local_cache.cache && op_writes(op))
        packhash__local_cache_invalidate_keys(op);
    if (!op->holds_keys)
        return;
    op->holds_keys = false;
    table->write_count -= op_writes(op);
    if (op->is_unindexed) {
        list_remove(&op->keys->queue_node);
        return;
    }
    for (uint32_t i = 0; i < op->key_count; i++)
        remove_key(table, &op->keys[i], has_completed);
    if (table->key_count == 0 && table->shift < SHRINK_SHIFT &&
        list_is_empty(&table->unindexed_ops)) {
        free_slots(table, table->slots);
        reset_table(table);
    }
}

void packhash__requeue_op(struct bucket_op *op) {
    op->state = OP_BLOCKED;
    if (op->blocked_key_count == 0)
        make_ready(op);
}

const struct bucket_op *packhash__find_blocking_op(const struct bucket_op *op) {
    const struct op_key *key = op->keys;
    while (key->is_granted)
        key++;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a blocked key is in the table */
    return (*find_link(&op_get_namespace(op)->keys, key->hash))->op;
}

/* A task, so that cancelling a whole queue starts none of it. */
static void start_ready_ops(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, start_ready_ops);
    while (!list_is_empty(&ns->ready_ops)) {
        struct bucket_op *op = CONTAINER_OF(ns->ready_ops.next, struct bucket_op, command.node);
        list_remove(&op->command.node);
        if (!packhash__combine_ops(op))
            packhash__op_execute(op);
    }
}

void packhash__key_queues_init(struct namespace *ns) {
    reset_table(&ns->keys);
    list_init(&ns->ready_ops);
    task_init(&ns->start_ready_ops, start_ready_ops);
}

void packhash__key_queues_destroy(struct namespace *ns) {
    task_cancel(&ns->start_ready_ops);
    free_slots(&ns->keys, ns->keys.slots);
}
