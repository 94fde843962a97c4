/* Lets operations on different buckets share one script call, whose fixed cost is several times
 * that of the commands in it. A member that the shared script does not complete has changed
 * nothing, and is sent again with its own script. scripts/batch.lua has the protocol.
 *
 * Some operations try a batch of another form first, a transaction (batch_transaction.h). A member
 * that this does not complete has changed nothing either, and moves on to a shared script call. */
#ifndef PACKHASH_STORE_OP_BATCH_H
#define PACKHASH_STORE_OP_BATCH_H

#include "net/command.h"

struct bucket_op;
struct op_batch;

/* With fewer writes pending, the round trip matters more than the server's time, so no write risks
 * a second command. */
enum { MIN_PENDING_WRITES_FOR_FAST_PATH = 16 };

enum { MAX_BATCH_MEMBERS = 64 };

/* Operations of one kind can share a call. */
enum batch_kind : uint8_t {
    BATCH_NONE,
    BATCH_DEL,
    BATCH_INCREMENT, /* without a TTL */
    BATCH_COMPACT_SET,
    BATCH_COMPACT_SET_IF_ABSENT,
    BATCH_COMPACT_INCREMENT,
    BATCH_COMPACT_EXPIRE,
    BATCH_COMPACT_GET_AND_EXPIRE,
    BATCH_COMPACT_SWAP,
    BATCH_CLASSIC_SET,
    BATCH_CLASSIC_SET_IF_ABSENT,
    BATCH_CLASSIC_INCREMENT,
    BATCH_INCREMENT_TRANSACTION, /* the first of the transactions */
    BATCH_DEL_TRANSACTION,
    BATCH_SET_TRANSACTION, /* in a cache */
    BATCH_KIND_COUNT
};

/* A namespace's. Starts all zero. */
struct op_batcher {
    struct op_batch *open_batches[BATCH_KIND_COUNT]; /* queued, and not full */
    /* Operations left that skip this kind, after a batch that did not suit most of its members. */
    uint16_t bypass_counts[BATCH_KIND_COUNT];
    struct resp_writer arguments; /* of the members of the call that is being serialized */
};

/* For an operation in OP_EXECUTING with a batch_kind. Returns false if it is to be sent singly.
 * Otherwise its command's done runs as if that had been sent, or it is sent singly later. */
bool packhash__op_batch_add(struct bucket_op *op);

/* Takes a member out of its batch. Returns true if it may have run. */
bool packhash__op_batch_remove(struct bucket_op *op);

/* The command that the operation waits for: that of its batch, of a fill, or its own. */
const struct command *packhash__op_get_command(const struct bucket_op *op);

#endif
