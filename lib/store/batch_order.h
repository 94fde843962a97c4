/* A batch's keys in bucket order, by a counting sort. With more buckets than keys, buckets share
 * bins, so that time and memory follow the batch and not the store. */
#ifndef PACKHASH_STORE_BATCH_ORDER_H
#define PACKHASH_STORE_BATCH_ORDER_H

#include "core/layout.h"
#include "store/request.h"

struct sorted_key {
    uint32_t index, hash;
};

/* Its arrays are in the request's scratch. */
struct batch_order {
    struct layout layout;
    struct sorted_key *keys;
    uint32_t *bin_ends;
    uint32_t bin_count;
};

enum { SCRATCH_SIZE_PER_KEY = sizeof(struct sorted_key) + 2 * sizeof(uint32_t) };

/* Keeps the order of the keys within each bin. */
void packhash__order_sort(struct batch_order *order, const struct request *request,
                          const struct layout *layout);

bool packhash__order_contains(const struct batch_order *order, const struct request *request,
                              packhash_bytes key, uint32_t hash);

/* The distinct keys in the median of some random bins, so that chosen keys cannot inflate it. */
uint32_t packhash__order_estimate_bin_size(const struct batch_order *order);

#endif
