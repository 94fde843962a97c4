/* The growth of a server's used_memory for entries of given sizes, on 64 bits with jemalloc. */
#ifndef PACKHASH_ADMIN_MEMORY_MODEL_H
#define PACKHASH_ADMIN_MEMORY_MODEL_H

#include "admin/server_model.h"
#include "admin/stored_sizes.h"

struct store_shape {
    double key_count, bucket_count;
    size_t bucket_name_size, codebook_size;
    int64_t max_entries, max_value; /* the server's listpack limits */
};

struct store_estimate {
    double bytes, promoted_buckets;
    bool has_oversize_entries;
};

double packhash__estimate_top_level_memory(const struct server_model *server,
                                           const struct stored_sizes *sizes, size_t prefix_size,
                                           double key_count);

struct store_estimate packhash__estimate_store_memory(const struct server_model *server,
                                                      const struct stored_sizes *sizes,
                                                      const struct store_shape *shape);

#endif
