/* Checks, before a write in format 2 reports success, that it was not based on outdated metadata.
 * docs/format.md gives both protocols.
 *
 * A write that finds no marker at a sealed count goes to the old bucket, while the key's child
 * keeps its former value. So the key is removed from both. A write that is late may name a codebook
 * that is being removed, which the next refresh then keeps. */
#include "store/bucket_format.h"
#include "store/bucket_split.h"
#include "store/scripts.h"

static uint32_t get_later_counts(const struct bucket_op *op) {
    return layout_get_later_counts(&op->request->store->layout, bucket_get_count(op->bucket));
}

/* A grow's last pass starts so long after its seal that a newer reading would have shown that. */
static bool may_have_missed_seal(const struct bucket_op *op) {
    const struct namespace *ns = op_get_namespace(op);
    return op->written_ms - ns->metadata.read_ms > WRITE_METADATA_MAX_AGE_MS &&
           !packhash__metadata_is_shard_down(ns);
}

void packhash__guard_start(struct bucket_op *op) {
    const struct namespace *ns = op_get_namespace(op);
    op->is_guarded = true;
    op->written_ms = clock_now_ms();
    bool is_late =
        op->codebook && op->written_ms - op->codebook->usage.active_ms > CODEBOOK_GRACE_MS;
    if (is_late)
        codebook_add_unconfirmed_write(op->codebook);
    if (is_late && !packhash__metadata_is_shard_down(ns))
        packhash__op_await_metadata(op, metadata_get_next_generation(&ns->metadata));
    else
        packhash__guard_resume(op);
}

void packhash__guard_resume(struct bucket_op *op) {
    const struct layout *layout = &op->request->store->layout;
    if (may_have_missed_seal(op))
        packhash__op_await_metadata(op, op_get_namespace(op)->metadata.finished_generation + 1);
    else if (!layout_may_lose_markers(layout, bucket_get_count(op->bucket)) ||
             op->invalidated_counts == get_later_counts(op))
        packhash__op_finish_write(op);
    else
        packhash__op_send(op, op->invalidated_counts == 0 ? OP_CHECKING_MARKER : OP_INVALIDATING);
}

void packhash__guard_serialize(struct bucket_op *op, struct resp_writer *resp) {
    const struct namespace *ns = op_get_namespace(op);
    /* Every user may run HGET, and on a marker it fails as any command would. */
    if (op->state == OP_CHECKING_MARKER) {
        packhash__op_begin_command(op, resp, "HGET");
        resp_write_text(resp, "");
        return;
    }
    op->invalidated_counts = get_later_counts(op);
    packhash__resp_write_script(resp, &packhash__script_invalidate,
                                1 + op->key_count *
                                        (size_t)__builtin_popcount(op->invalidated_counts));
    packhash__write_bucket_name(resp, ns, op->bucket);
    for (uint32_t i = 0; i < op->key_count; i++)
        packhash__write_descendant_names(resp, ns, op->bucket, op->invalidated_counts,
                                         op->keys[i].hash);
    packhash__op_write_fields(op, resp);
}

void packhash__guard_revoke_results(const struct bucket_op *op) {
    for (uint32_t i = 0; i < op->key_count; i++) {
        packhash_result *result = op_get_result(op, i);
        if (result->status == PACKHASH_OK) {
            result->message = nullptr;
            result->maybe_applied = true;
        }
    }
}

void packhash__guard_on_reply(struct bucket_op *op, const struct command_result *result) {
    /* A marker that is there now was written after the write, by a move that took it along. */
    if (op->state == OP_CHECKING_MARKER && result_is_wrong_type(result)) {
        packhash__op_finish_write(op);
    } else if (!result->reply) {
        struct command_result error = *result;
        error.maybe_applied = true;
        packhash__guard_revoke_results(op);
        packhash__op_fail(op, &error);
        packhash__op_complete(op);
    } else if (op->state == OP_CHECKING_MARKER) {
        packhash__op_send(op, OP_INVALIDATING);
    } else if (result->reply->integer != 0 &&
               !packhash__metadata_is_shard_down(op_get_namespace(op))) {
        packhash__op_await_metadata(op,
                                    metadata_get_next_generation(&op_get_namespace(op)->metadata));
    } else {
        op->written_ms = clock_now_ms();
        packhash__guard_resume(op);
    }
}
