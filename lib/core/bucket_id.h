/* Which bucket: its number, and in the compact layout the count that it is one of, since a
 * store that grows has buckets of two counts at once. */
#ifndef PACKHASH_CORE_BUCKET_ID_H
#define PACKHASH_CORE_BUCKET_ID_H

#include "core/classic_hash.h"
#include "core/options.h"

/* The number in the low half, and the count's exponent, or 0 if classic, in the next five bits. It
 * fits a command's user_data. */
typedef uint64_t bucket_id;

static inline bucket_id make_compact_bucket(uint32_t count, uint32_t number) {
    return (uint64_t)__builtin_ctz(count) << 32 | number;
}

static inline bool bucket_is_compact(bucket_id bucket) {
    return bucket > UINT32_MAX;
}

static inline uint32_t bucket_get_index(bucket_id bucket) {
    return (uint32_t)bucket;
}

/* A compact bucket's hash tag, which its children share. */
static inline uint32_t bucket_get_tag(bucket_id bucket) {
    return bucket_get_index(bucket) % (1 << COMPACT_MIN_EXPONENT);
}

/* Of a compact bucket. */
static inline uint32_t bucket_get_count(bucket_id bucket) {
    return UINT32_C(1) << (bucket >> 32);
}

/* Writes what follows the namespace in the bucket's name, and returns its end. */
char *packhash__bucket_format_suffix(bucket_id bucket, char out[BUCKET_SUFFIX_SIZE]);

/* The string that a grow leaves at a bucket's name. It gives the count of the bucket's children,
 * and the format, for a store that has lost its metadata and has few entries. */
enum { MARKER_SIZE = 32, MAX_CHILDREN = 1024 };

void packhash__marker_format(uint32_t count, enum storage_format format, char out[MARKER_SIZE]);

/* Returns that count, or 0 if the text is no marker for this bucket. format may be null. */
uint32_t packhash__marker_parse(bucket_id bucket, packhash_bytes text, enum storage_format *format);

/* Whether a compact store can have that count; and whether one grow can lead to it. */
bool packhash__is_compact_count(int64_t count);
bool packhash__is_next_count(int64_t count, int64_t next);

#endif
