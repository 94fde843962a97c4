/* The data sets of the benchmarks and the demo. */
#ifndef PACKHASH_BENCH_DATA_H
#define PACKHASH_BENCH_DATA_H

#include <packhash/packhash.h>

/* Its bytes lie in the order of its entries, so that no contender pays for reading them. */
struct data {
    size_t count;
    packhash_entry *entries;
    packhash_bytes *keys;
    char *text;
};

/* One data set, as it is written and as it is read, with a codebook trained on other entries. */
struct workload {
    struct data written, shuffled;
    packhash_codebook *codebook; /* null if none would help */
};

/* name is that of a generator in data.c, or of real data, which may have fewer entries than count.
 */
struct workload workload_new(const char *name, size_t count);
/* The same with no codebook, so that it can hold all of the real data. */
struct workload workload_without_samples(const char *name, size_t count);
/* UUIDs with values of that size, which nothing shortens. */
struct workload workload_of_size(size_t value_size, size_t count);
void workload_free(struct workload *workload);

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Run number slice_index of count entries, or of all if there are fewer. After the last run comes
 * the first again. It borrows from data. */
struct data data_slice(const struct data *data, size_t count, size_t slice_index);
/* The same, read once, so that the first of several contenders does not pay for fetching it. */
struct data data_cached_slice(const struct data *data, size_t count, size_t slice_index);

#endif
