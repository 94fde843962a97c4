/* Checking a store's options. */
#ifndef PACKHASH_CORE_OPTIONS_H
#define PACKHASH_CORE_OPTIONS_H

#include "core/storage_format.h"

#include <packhash/options.h>

enum { COMPACT_MIN_EXPONENT = 10, COMPACT_MAX_EXPONENT = 30 };

/* Copies and checks options, and fills in ns and the layout that the others imply. The numbers
 * that were omitted stay 0, since the namespace may supply them. */
packhash_status packhash__resolve_options(packhash_options *resolved, const packhash_options *given,
                                          packhash_error *error);

/* Of a compact store. */
static inline enum storage_format get_new_store_format(const packhash_options *options) {
    return options->flags & PACKHASH_OPEN_COMPRESS ? FORMAT_2_COMPRESS : FORMAT_2;
}

/* The highest mean number of fields in a bucket that a compact store is sized for. From
 * 32 * sqrt(2), doubling leaves 23, so a bucket holds 32 on the geometric average. Compressed
 * entries are smaller, so more of them must share the cost of their bucket's key. */
static inline double get_max_fill(enum storage_format format) {
    return format == FORMAT_2_COMPRESS ? 64 : 45.25;
}

/* The least power of two that keeps within that fill, or PACKHASH_INVALID. */
int64_t packhash__compute_compact_bucket_count(enum storage_format format, double field_count);

#endif
