/* Native commands for a set-if-absent of one key. Each settles one outcome exactly, and leaves the
 * other to the script:
 *
 * - HSETNX, that the entry was absent. In a compact store, a field that exists may have expired.
 * - HGET, that a live entry exists.
 *
 * A compact store takes the command that the recent outcomes predict. */
#ifndef PACKHASH_STORE_SET_IF_ABSENT_H
#define PACKHASH_STORE_SET_IF_ABSENT_H

#include "store/bucket_format.h"

/* COMMAND_KIND_HSETNX, COMMAND_KIND_HGET or COMMAND_KIND_SCRIPT. is_plain_write is whether the
 * write takes one HSET, with no TTL. */
enum command_kind packhash__choose_set_if_absent(struct bucket_op *op, bool is_plain_write);

void packhash__record_set_if_absent(struct namespace *ns, bool existed);

/* For the first two kinds. Returns false, having written nothing and changed the kind to
 * COMMAND_KIND_SCRIPT, if the entry is rejected or does not fit a packed field. */
bool packhash__serialize_set_if_absent(struct bucket_op *op, struct resp_writer *resp,
                                       entry_encoder encode_entry);

static inline bool is_native_set_if_absent(const struct bucket_op *op) {
    return op->command_kind == COMMAND_KIND_HSETNX || op->command_kind == COMMAND_KIND_HGET;
}

/* Whether the command has changed nothing and settled nothing. The kind is then
 * COMMAND_KIND_SCRIPT. */
bool packhash__falls_back_to_script(struct bucket_op *op, const struct command_result *result);

#endif
