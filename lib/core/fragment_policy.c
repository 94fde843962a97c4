#include "core/fragment_policy.h"

#include "core/allocation_size.h"
#include "core/fragments.h"

/* Sizes in bytes, on Redis 7.0. */
enum {
    /* A listpack's framing of a field and a value, and their share of the bucket's own key. */
    PACKED_PAIR_OVERHEAD = 7,
    /* A hashtable's entry, and its share of the slots and of the bucket's own key. */
    HASHTABLE_PAIR_OVERHEAD = 50,
    /* The rounding of a listpack's allocation adds one part in this many. */
    LISTPACK_SLACK_RATIO = 11,
    /* What a writer assumes to lose by a promotion, before it has seen the store's other entries.
     */
    PROMOTION_COST = 1800,
    SWITCH_MARGIN = 24,
};

enum { MIN_ENTRIES_FOR_MARGIN = 1024, HISTORY_LENGTH = 32768, MAX_SAMPLED_BUCKETS = 64 };

static int64_t estimate_saving(size_t field_size, size_t stored_size, size_t fragment_size) {
    size_t fragment_count = packhash__count_fragments(stored_size, fragment_size);
    /* It promotes its bucket in either case, which doubles the cost of the fragments there. */
    if (fragment_count == 0)
        return -PROMOTION_COST;
    size_t packed_size = field_size + stored_size + PACKED_PAIR_OVERHEAD +
                         fragment_count * (FRAGMENT_FIELD_SIZE + PACKED_PAIR_OVERHEAD);
    size_t promoted_size = HASHTABLE_PAIR_OVERHEAD + get_string_allocation_size(field_size) +
                           get_string_allocation_size(stored_size);
    return (int64_t)promoted_size - (int64_t)(packed_size + packed_size / LISTPACK_SLACK_RATIO);
}

void packhash__fragment_policy_add_long(struct fragment_policy *policy, size_t field_size,
                                        size_t stored_size, size_t fragment_size) {
    while (policy->entry_count > HISTORY_LENGTH) {
        policy->entry_count /= 2;
        policy->total_saving /= 2;
    }
    policy->total_saving += estimate_saving(field_size, stored_size, fragment_size);
    int64_t margin = policy->entry_count < MIN_ENTRIES_FOR_MARGIN && !policy->prefers_whole_values
                         ? PROMOTION_COST
                         : policy->entry_count * SWITCH_MARGIN;
    policy->prefers_whole_values =
        policy->total_saving < (policy->prefers_whole_values ? margin : -margin);
}

void packhash__bucket_sample_add(struct bucket_sample *sample, uint64_t entry_count,
                                 uint64_t total_size, size_t fragment_size) {
    if (sample->bucket_count == MAX_SAMPLED_BUCKETS) {
        sample->bucket_count /= 2;
        sample->entry_count /= 2;
        sample->total_size /= 2;
    }
    sample->entry_count += entry_count;
    sample->total_size += total_size;
    if (++sample->bucket_count < MIN_SAMPLED_BUCKETS)
        return;
    size_t mean_size = sample->total_size / (sample->entry_count + 1);
    sample->needs_fragments = sample->entry_count > sample->bucket_count &&
                              (mean_size <= fragment_size ||
                               estimate_saving(0, mean_size, fragment_size) > SWITCH_MARGIN);
}
