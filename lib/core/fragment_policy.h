/* Whether a writer splits long values. Fragments add a fifth to a value, and a hashtable adds a
 * fixed amount to each entry of its bucket. So where the entries are long on average, whole values
 * in promoted buckets take less memory. Fragments in a promoted bucket take the most, so the choice
 * is made for the whole store, early, and changes only if the data does. */
#ifndef PACKHASH_CORE_FRAGMENT_POLICY_H
#define PACKHASH_CORE_FRAGMENT_POLICY_H

#include <stddef.h>
#include <stdint.h>

/* Starts all zero. */
struct fragment_policy {
    int64_t total_saving; /* of packed buckets over promoted ones, for the recent entries */
    int64_t entry_count;
    bool prefers_whole_values;
};

/* The entries that sweeps have lately seen. A client that writes only the long ones among a store's
 * entries would otherwise promote the buckets of all the rest. Starts all zero. */
struct bucket_sample {
    uint64_t bucket_count, entry_count, total_size;
    bool needs_fragments; /* so that its buckets stay packed, which clearly saves memory */
};

/* Fewer buckets tell nothing, and leave needs_fragments as it is. */
enum { MIN_SAMPLED_BUCKETS = 8 };

/* total_size is that of the bucket's fields and values, without the fields of fragments. */
void packhash__bucket_sample_add(struct bucket_sample *sample, uint64_t entry_count,
                                 uint64_t total_size, size_t fragment_size);

/* What a listpack saves on an entry that fits one field, which varies little with its size. */
enum { SHORT_ENTRY_SAVING = 56 };

void packhash__fragment_policy_add_long(struct fragment_policy *policy, size_t field_size,
                                        size_t stored_size, size_t fragment_size);

/* Records an entry with a field and a stored value of those sizes. fragment_size is the server's
 * hash-max-listpack-value. */
static inline void fragment_policy_add(struct fragment_policy *policy, size_t field_size,
                                       size_t stored_size, size_t fragment_size) {
    policy->entry_count++;
    if (stored_size <= fragment_size)
        policy->total_saving += SHORT_ENTRY_SAVING;
    else
        packhash__fragment_policy_add_long(policy, field_size, stored_size, fragment_size);
}

#endif
