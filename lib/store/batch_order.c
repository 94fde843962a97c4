#include "store/batch_order.h"

#include "util/statistics.h"

#include <stdlib.h>

enum { SAMPLED_BIN_COUNT = 15 };

static uint32_t get_bin(const struct batch_order *order, uint32_t hash) {
    uint32_t index = get_bucket_index(hash, order->layout.bucket_count);
    return index < order->bin_count ? index : index % order->bin_count;
}

void packhash__order_sort(struct batch_order *order, const struct request *request,
                          const struct layout *layout) {
    uint32_t count = (uint32_t)request->count;
    order->layout = *layout;
    order->keys = request_get_scratch(request);
    uint32_t *hashes = (uint32_t *)(order->keys + count);
    order->bin_ends = hashes + count;
    order->bin_count = (uint32_t)MIN(layout->bucket_count, (int64_t)count);
    memset(order->bin_ends, 0, order->bin_count * sizeof *order->bin_ends);
    for (uint32_t i = 0; i < count; i++) {
        hashes[i] = packhash__layout_hash_key(layout, request_get_key(request, i));
        order->bin_ends[get_bin(order, hashes[i])]++;
    }
    for (uint32_t bin = 0, start = 0; bin < order->bin_count; bin++) {
        uint32_t size = order->bin_ends[bin];
        order->bin_ends[bin] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++)
        order->keys[order->bin_ends[get_bin(order, hashes[i])]++] =
            (struct sorted_key){i, hashes[i]};
}

bool packhash__order_contains(const struct batch_order *order, const struct request *request,
                              packhash_bytes key, uint32_t hash) {
    uint32_t bin = get_bin(order, hash);
    for (uint32_t i = bin > 0 ? order->bin_ends[bin - 1] : 0; i < order->bin_ends[bin]; i++)
        if (order->keys[i].hash == hash &&
            bytes_equal(request_get_key(request, order->keys[i].index), key))
            return true;
    return false;
}

uint32_t packhash__order_estimate_bin_size(const struct batch_order *order) {
    /* The sort has no more use for this array. */
    uint32_t *hashes = (uint32_t *)(order->keys + order->bin_ends[order->bin_count - 1]);
    uint32_t sizes[SAMPLED_BIN_COUNT];
    for (size_t i = 0; i < SAMPLED_BIN_COUNT; i++) {
        uint32_t bin = arc4random_uniform(order->bin_count);
        size_t count = 0;
        for (uint32_t k = bin > 0 ? order->bin_ends[bin - 1] : 0; k < order->bin_ends[bin]; k++)
            hashes[count++] = order->keys[k].hash;
        sizes[i] = count > 0 ? (uint32_t)packhash__count_distinct(hashes, count) : 0;
    }
    return packhash__find_median(sizes, SAMPLED_BIN_COUNT);
}
