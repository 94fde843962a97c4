#include "admin/transfer/fingerprint_set.h"

#include "util/buffer.h"

enum { BIN_BITS = 14, BIN_COUNT = 1 << BIN_BITS };

static struct fingerprint_bin *get_bin(const struct fingerprint_set *set, uint64_t hash) {
    return &set->bins[hash >> (64 - BIN_BITS)];
}

bool packhash__fingerprint_set_add(struct fingerprint_set *set, uint64_t hash) {
    if (!set->bins && !(set->bins = calloc(BIN_COUNT, sizeof *set->bins)))
        return false;
    struct fingerprint_bin *bin = get_bin(set, hash);
    uint32_t *items = array_reserve(bin->items, &bin->capacity, bin->count, sizeof *items);
    if (!items)
        return false;
    bin->items = items;
    items[bin->count++] = (uint32_t)hash;
    return true;
}

bool packhash__fingerprint_set_contains(const struct fingerprint_set *set, uint64_t hash) {
    if (!set->bins)
        return false;
    const struct fingerprint_bin *bin = get_bin(set, hash);
    for (size_t i = 0; i < bin->count; i++)
        if (bin->items[i] == (uint32_t)hash)
            return true;
    return false;
}

void packhash__fingerprint_set_free(struct fingerprint_set *set) {
    for (size_t i = 0; set->bins && i < BIN_COUNT; i++)
        free(set->bins[i].items);
    free(set->bins);
    set->bins = nullptr;
}
