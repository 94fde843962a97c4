/* The classic layout's bucket math; the public part is in <packhash/core.h>. */
#ifndef PACKHASH_CORE_CLASSIC_HASH_H
#define PACKHASH_CORE_CLASSIC_HASH_H

#include "util/bytes.h"

#include <packhash/core.h>

enum { DEFAULT_BUCKETS = 1024, DEFAULT_MAX_ENTRIES = 512, DEFAULT_MAX_VALUE = 64 };

/* Capacity for what follows the namespace in a bucket's name, in either layout. */
enum { BUCKET_SUFFIX_SIZE = 32 };

static inline uint32_t get_bucket_index(uint32_t hash, int64_t buckets) {
    /* Every compact count is a power of two, which needs no division. */
    if ((buckets & (buckets - 1)) == 0)
        return hash & (uint32_t)(buckets - 1);
    return buckets > UINT32_MAX ? hash : hash % (uint32_t)buckets;
}

static inline char *classic_suffix(char *out, uint32_t bucket) {
    *out++ = ':';
    return decimal_put(out, bucket);
}

/* Returns the sequence's length, or 0 if it is not the shortest form of a scalar value. */
size_t packhash__decode_utf8(const uint8_t *text, size_t size, uint32_t *point);

/* Writes ns and the suffix for a caller, as snprintf does. */
int64_t packhash__print_bucket_name(const char *ns, const char *suffix, const char *suffix_end,
                                    char *out, size_t size);

/* Infers the bucket count of a namespace without metadata from its fields. Starts all zero. */
struct bucket_count_estimator {
    uint64_t field_count;
    uint32_t gcd;       /* the gcd of hash - bucket, which the true count divides */
    uint32_t max_index; /* bucket number */
    bool inconsistent;  /* some field fits no count */
};

void packhash__estimator_add(struct bucket_count_estimator *estimator, uint32_t bucket,
                             packhash_bytes field);

/* The count, if the fields are enough to tell; else 0. */
int64_t packhash__estimator_get_count(const struct bucket_count_estimator *estimator);

/* Whether that count puts every field where it is, and the fields point to no other. */
bool packhash__estimator_fits(const struct bucket_count_estimator *estimator, int64_t buckets);

#endif
