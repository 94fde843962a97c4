/* Holds back a client's writes to the buckets that its own maintenance is moving. A move lists a
 * bucket's fields first, and starts again if the bucket gains one in between, which under this
 * client's own full load it always would. */
#ifndef PACKHASH_STORE_WRITE_HOLD_H
#define PACKHASH_STORE_WRITE_HOLD_H

#include "core/bucket_id.h"
#include "net/scheduler.h"

struct bucket_op;
struct namespace;

struct write_hold {
    bucket_id first_bucket, end_bucket;
    struct list ops;
    struct timer timer; /* so that a slow shard delays no write to another for long */
};

static inline bool write_hold_covers(const struct write_hold *hold, bucket_id bucket) {
    return bucket < hold->end_bucket && bucket >= hold->first_bucket;
}

void packhash__write_hold_init(struct namespace *ns);
/* From first_bucket to just before end_bucket, in place of any earlier range. */
void packhash__write_hold_start(struct namespace *ns, bucket_id first_bucket, bucket_id end_bucket);
/* Sends the operations that it holds. */
void packhash__write_hold_end(struct namespace *ns);
void packhash__write_hold_add(struct bucket_op *op);

#endif
