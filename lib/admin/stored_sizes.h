/* The sizes of a plan's samples, as a layout would store them. */
#ifndef PACKHASH_ADMIN_STORED_SIZES_H
#define PACKHASH_ADMIN_STORED_SIZES_H

#include "core/storage_format.h"

#include <packhash/plan.h>

/* A stored key, field or value. The server keeps a decimal integer in a shorter form. */
struct string_size {
    size_t size;
    bool is_integer;
    int64_t integer;
};

struct entry_size {
    struct string_size field, value; /* the value before it is split into fragments */
    bool expires;
    double weight; /* the share of all keys that it stands for */
};

struct stored_sizes {
    struct entry_size *entries; /* the caller frees it, also after a failure */
    size_t count;
    size_t fragment_size; /* 0 if no value is split */
    bool prefers_whole_values;
};

/* Both take resolved options, and fail only when out of memory. codebook may be null. */
packhash_status packhash__stored_sizes_measure_unencoded(struct stored_sizes *sizes,
                                                         const packhash_plan_options *options);
packhash_status packhash__stored_sizes_measure_compact(struct stored_sizes *sizes,
                                                       const packhash_plan_options *options,
                                                       enum storage_format format,
                                                       const packhash_codebook *codebook);

/* The mean number of hash fields that an entry takes, with its fragments. */
double packhash__stored_sizes_get_mean_fields(const struct stored_sizes *sizes);

#endif
