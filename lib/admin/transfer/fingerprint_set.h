/* A set of hashes that keeps 46 bits of each, in about 6 bytes. */
#ifndef PACKHASH_ADMIN_TRANSFER_FINGERPRINT_SET_H
#define PACKHASH_ADMIN_TRANSFER_FINGERPRINT_SET_H

#include <stddef.h>
#include <stdint.h>

/* Starts all zero. */
struct fingerprint_set {
    struct fingerprint_bin {
        uint32_t *items;
        size_t count, capacity;
    } *bins;
};

/* Returns false when out of memory. */
bool packhash__fingerprint_set_add(struct fingerprint_set *set, uint64_t hash);
bool packhash__fingerprint_set_contains(const struct fingerprint_set *set, uint64_t hash);
void packhash__fingerprint_set_free(struct fingerprint_set *set);

#endif
