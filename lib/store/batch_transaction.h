/* The form of an op_batch that is a transaction of native commands, which cost the server less than
 * the same commands in a script.
 *
 *   BATCH_INCREMENT_TRANSACTION  HGET and HINCRBY; or HLEN, HINCRBY and HLEN
 *   BATCH_DEL_TRANSACTION        HGET and HDEL
 *   BATCH_SET_TRANSACTION        scripts/prepare_buckets.lua once, and then HSET */
#ifndef PACKHASH_STORE_BATCH_TRANSACTION_H
#define PACKHASH_STORE_BATCH_TRANSACTION_H

#include "store/bucket_op.h"

/* The members of a batch, and what serialize_member has written for them. */
struct serialized_members {
    struct bucket_op *const *ops;
    uint32_t count;
    struct buffer *arguments;
    uint32_t offsets[MAX_BATCH_MEMBERS + 1]; /* in arguments: each member's start, and the end */
    uint8_t argument_counts[MAX_BATCH_MEMBERS];
};

/* Describes the last transmission. */
struct batch_transaction {
    enum batch_kind kind;
    uint8_t leading_count; /* commands before the first member's */
    uint8_t commands_per_member;
};

/* members has at least one. Returns false when out of memory. */
bool packhash__batch_transaction_write(struct batch_transaction *transaction, enum batch_kind kind,
                                       const struct serialized_members *members,
                                       struct resp_writer *resp);

static inline bool batch_transaction_is_valid_reply(const struct batch_transaction *transaction,
                                                    const redisReply *reply,
                                                    uint32_t member_count) {
    return reply_is_array(reply, transaction->leading_count +
                                     member_count * transaction->commands_per_member);
}

/* Translates the replies of the member op to an element as in scripts/batch.lua, which may be built
 * in storage. result has a valid reply. */
const redisReply *
packhash__batch_transaction_get_element(const struct batch_transaction *transaction,
                                        const struct command_result *result,
                                        const struct bucket_op *op, redisReply *storage);

/* The number of members that a script would have served at less cost, although they ran. */
uint32_t packhash__batch_transaction_count_slow_members(const struct batch_transaction *transaction,
                                                        const redisReply *reply);

#endif
