/* What a check counts in each bucket, the findings that follow, and the histogram of lengths. */
#ifndef PACKHASH_ADMIN_BUCKET_STATS_H
#define PACKHASH_ADMIN_BUCKET_STATS_H

#include "admin/findings.h"

/* Of the chunks of one bucket that have been read. */
struct bucket_stats {
    bucket_id bucket;
    bool is_complete, is_foreign, is_promoted, is_template;
    int64_t record_count; /* of loads, before their deadlines; they are among the expired */
    int64_t entry_count, expired_count, misplaced_count, corrupt_count, expiring_count;
    int64_t field_count, used_fragment_count;
    int64_t max_field_size, max_value_size;
};

/* A first chunk resets stats. Returns false if a value names a codebook that the namespace lacks;
 * it counts as corrupt. */
bool packhash__bucket_stats_add_chunk(struct bucket_stats *stats, const struct admin_job *job,
                                      const struct bucket_chunk *chunk);

bool packhash__bucket_stats_exceed_limits(const struct bucket_stats *stats,
                                          const packhash_store *store);

/* Whether a writer chose to promote the bucket, in a format that could have split its values. */
bool packhash__bucket_stats_have_whole_values(const struct bucket_stats *stats,
                                              const packhash_store *store);

/* For a complete bucket. */
void packhash__bucket_stats_add_findings(const struct bucket_stats *stats, bool field_ttls_promote,
                                         struct findings *findings);

/* ---- The histogram of bucket lengths ---- */

enum { EXACT_LENGTH_COUNT = 1000, LINEAR_RANGE_COUNT = 16, EXPONENTIAL_RANGE_COUNT = 48 };

/* Starts all zero. */
struct histogram {
    int64_t exact_counts[EXACT_LENGTH_COUNT];
    int64_t exponential_counts[EXPONENTIAL_RANGE_COUNT]; /* from EXACT_LENGTH_COUNT up */
    packhash_fill_range ranges[LINEAR_RANGE_COUNT + EXPONENTIAL_RANGE_COUNT];
};

void packhash__histogram_add(struct histogram *histogram, int64_t length);
void packhash__histogram_publish(struct histogram *histogram, packhash_check_report *report);

#endif
