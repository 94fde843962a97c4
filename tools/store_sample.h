/* A random sample of a store's entries or of top-level keys, to train a codebook on or to size a
 * store by. */
#ifndef PACKHASH_TOOLS_STORE_SAMPLE_H
#define PACKHASH_TOOLS_STORE_SAMPLE_H

#include "store_open.h"

#include <stdlib.h>

struct store_sample {
    packhash_entry *entries; /* one allocation with their bytes, which the caller frees */
    size_t count;
};

/* A max_count of 0 gives as many as training needs. Exits on failure. */
struct store_sample sample_store(struct session *session, const struct store *store,
                                 size_t max_count);

struct key_sample {
    struct store_sample sample;
    packhash_key_sample_report report; /* without its entries */
};

/* The same for the top-level strings that --match selects. flags are those of the job. */
struct key_sample sample_keys(struct session *session, const struct store *store, size_t max_count,
                              uint64_t flags);

#endif
