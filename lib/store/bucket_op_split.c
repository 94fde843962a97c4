/* Divides a bucket operation among child operations: for smaller replies, or to follow a grow. */
#include "store/bucket_op.h"

#include <stdlib.h>

struct child_op {
    struct bucket_op op;
    struct op_key keys[];
};

/* ---- Splitting among child operations ---- */

void packhash__op_free_child(struct bucket_op *child) {
    list_remove(&child->children);
    free(CONTAINER_OF(child, struct child_op, op));
}

static bool add_child(struct list *children, const struct bucket_op *op, const struct op_key *keys,
                      uint32_t key_count, bucket_id bucket) {
    struct child_op *child = malloc(sizeof *child + key_count * sizeof *keys);
    if (!child)
        return false;
    child->op = (struct bucket_op){.request = op->request,
                                   .format = op->format,
                                   .keys = memcpy(child->keys, keys, key_count * sizeof *keys),
                                   .key_count = key_count,
                                   .bucket = bucket,
                                   .command_kind = op->command_kind,
                                   .time_use = op->time_use,
                                   .reads_in_steps = op->reads_in_steps,
                                   .has_reply = op->has_reply,
                                   .parent = op->parent ? op->parent : (struct bucket_op *)op};
    command_init(&child->op.command, op->command.ops, PRIORITY_NORMAL);
    child->op.command.connection_bound = op->command.connection_bound;
    list_init(&child->op.children);
    list_move_before(children, &child->op.children);
    /* cppcheck-suppress memleak ; the list holds it */
    return true;
}

/* Sends the children in place of the operation; or frees them, if one could not be allocated. */
static bool replace_with_children(struct bucket_op *op, struct list *children, bool is_complete) {
    LIST_EACH (node, children) {
        if (is_complete)
            packhash__op_send_without_whole_bucket(op_get_child(node));
        else
            packhash__op_free_child(op_get_child(node));
    }
    if (!is_complete)
        return false;
    op->state = OP_SPLIT;
    list_splice_before(&op->children, children);
    if (op->parent)
        packhash__op_free_child(op);
    return true;
}

bool packhash__op_split_in_half(struct command *command) {
    struct bucket_op *op = CONTAINER_OF(command, struct bucket_op, command);
    if (op->state != OP_EXECUTING || op->key_count == 1)
        return false;
    uint32_t half = op->key_count / 2;
    struct list children;
    list_init(&children);
    return replace_with_children(
        op, &children,
        add_child(&children, op, op->keys, half, op->bucket) &&
            add_child(&children, op, op->keys + half, op->key_count - half, op->bucket));
}

/* ---- Following a grow's redirect marker ---- */

static int compare_child_buckets(const void *a, const void *b, void *bucket_count) {
    uint32_t left = ((const struct op_key *)a)->hash % *(uint32_t *)bucket_count;
    uint32_t right = ((const struct op_key *)b)->hash % *(uint32_t *)bucket_count;
    return (left > right) - (left < right);
}

static bool split_by_child_bucket(struct bucket_op *op, uint32_t bucket_count) {
    struct op_key keys[MAX_OP_KEYS];
    memcpy(keys, op->keys, op->key_count * sizeof *keys);
    qsort_r(keys, op->key_count, sizeof *keys, compare_child_buckets, &bucket_count);
    struct list children;
    list_init(&children);
    bool is_complete = true;
    for (uint32_t first = 0, end = 1; is_complete && end <= op->key_count; end++) {
        if (end < op->key_count &&
            compare_child_buckets(&keys[first], &keys[end], &bucket_count) == 0)
            continue;
        is_complete = add_child(&children, op, keys + first, end - first,
                                make_compact_bucket(bucket_count, keys[first].hash % bucket_count));
        first = end;
    }
    return replace_with_children(op, &children, is_complete);
}

bool packhash__op_redirect(struct bucket_op *op, uint32_t bucket_count) {
    /* Until the metadata has the new count, a replica that takes over may lack the marker. There
     * the child bucket would miss a key that its parent still holds, and hide a write. */
    op->command.connection_bound = bucket_count > op->request->store->layout.bucket_count;
    if (op->key_count > 1)
        return split_by_child_bucket(op, bucket_count);
    op->bucket = make_compact_bucket(bucket_count, op->keys->hash % bucket_count);
    packhash__op_send_without_whole_bucket(op);
    return true;
}
