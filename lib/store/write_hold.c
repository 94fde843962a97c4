#include "store/write_hold.h"

#include "store/bucket_op.h"

enum { MAX_HOLD_MS = 100 };

void packhash__write_hold_end(struct namespace *ns) {
    struct write_hold *hold = &ns->write_hold;
    hold->end_bucket = 0;
    task_cancel(&hold->timer.task);
    LIST_EACH (node, &hold->ops) {
        list_remove(node);
        packhash__op_send_without_whole_bucket(CONTAINER_OF(node, struct bucket_op, command.node));
    }
}

void packhash__write_hold_start(struct namespace *ns, bucket_id first_bucket,
                                bucket_id end_bucket) {
    struct write_hold *hold = &ns->write_hold;
    packhash__write_hold_end(ns);
    hold->first_bucket = first_bucket;
    hold->end_bucket = end_bucket;
    packhash__timer_start(&ns->client->scheduler, &hold->timer,
                          clock_now_ms() + MIN(MAX_HOLD_MS, ns->client->options.timeout_ms / 4));
}

void packhash__write_hold_add(struct bucket_op *op) {
    op->state = OP_HELD;
    list_move_before(&op_get_namespace(op)->write_hold.ops, &op->command.node);
}

static void on_timeout(struct task *task) {
    packhash__write_hold_end(CONTAINER_OF(task, struct namespace, write_hold.timer.task));
}

void packhash__write_hold_init(struct namespace *ns) {
    list_init(&ns->write_hold.ops);
    task_init(&ns->write_hold.timer.task, on_timeout);
}
