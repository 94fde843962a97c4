/* Removes a store's buckets, a round at a time. Their names are computed and never matched, so no
 * other namespace is affected. */
#ifndef PACKHASH_STORE_BUCKET_DELETER_H
#define PACKHASH_STORE_BUCKET_DELETER_H

#include "store/whole_store_request.h"

struct bucket_deleter {
    bool removes_markers;
    uint32_t remaining_counts; /* compact: a mask; the lowest is being deleted */
    int64_t next_index, end_index;

    int64_t bucket_count, entry_count; /* removed */
    int64_t foreign_key_count;         /* keys with a bucket's name that hold other data */
};

/* request has its layout. */
void packhash__deleter_init(struct bucket_deleter *deleter, struct whole_store_request *request,
                            bool removes_markers);

/* Sends the next round as commands of request. Returns false if nothing is left. */
bool packhash__deleter_send_round(struct bucket_deleter *deleter,
                                  struct whole_store_request *request);

#endif
