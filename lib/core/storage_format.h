/* How a compact store encodes its entries. It is fixed when the store is created. */
#ifndef PACKHASH_CORE_STORAGE_FORMAT_H
#define PACKHASH_CORE_STORAGE_FORMAT_H

#include <stdint.h>

/* The value is added to each key's hash, so it must not change. */
enum storage_format : uint8_t {
    FORMAT_1,          /* also that of every classic store */
    FORMAT_2,          /* long keys and long values keep their buckets packed */
    FORMAT_2_COMPRESS, /* the same, and shorter keys count as long so that they are compressed */
    FORMAT_COUNT
};

/* The number that the metadata and the reports give. */
static inline uint32_t get_format_version(enum storage_format format) {
    return format == FORMAT_1 ? 1 : 2;
}

#endif
