/* What a check finds, and the text of each finding's cause and remedy. */
#ifndef PACKHASH_ADMIN_FINDINGS_H
#define PACKHASH_ADMIN_FINDINGS_H

#include "admin/admin_job.h"

enum { FINDING_KIND_COUNT = PACKHASH_FINDING_WHOLE_VALUES + 1 };

/* For a compact store, twice the highest average bucket length that it is sized for. */
static inline int64_t get_design_length(const struct layout *layout) {
    return layout_is_compact(layout) ? (int64_t)(2 * get_max_fill(layout->format))
                                     : layout->max_entries;
}

static inline bool info_has_memory_limit(const char *info) {
    return !strstr(info, "\nmaxmemory:0\r");
}

/* Starts all zero but for the job, whose arena holds the texts. */
struct findings {
    struct admin_job *job;
    bool out_of_memory;
    int64_t problems;
    int64_t counts[FINDING_KIND_COUNT];
    packhash_finding_total totals[FINDING_KIND_COUNT];
    packhash_finding listed[FINDING_KIND_COUNT * PACKHASH_MAX_LISTED_FINDINGS];
};

void packhash__findings_add_for_bucket(struct findings *findings, packhash_finding_kind kind,
                                       bucket_id bucket, int64_t observed, int64_t limit);
/* A finding on the whole store that is no problem. Does nothing unless count is positive. */
void packhash__findings_add_count(struct findings *findings, packhash_finding_kind kind,
                                  int64_t count);
/* moved_count of the bucket_count old buckets have been split. */
void packhash__findings_add_growing(struct findings *findings, int64_t moved_count,
                                    int64_t bucket_count);
/* Adds a finding if the report's entry and bucket counts show that the store is outgrown. */
void packhash__findings_add_outgrown(struct findings *findings,
                                     const packhash_check_report *report);
/* entry_count is the number of entries with a TTL that a volatile-* policy cannot evict. */
void packhash__findings_add_unevictable(struct findings *findings, int64_t entry_count);
void packhash__findings_add_pinned(struct findings *findings);
/* consequence says what is not known without the command. */
void packhash__findings_add_unchecked(struct findings *findings, const char *command,
                                      const char *consequence);
/* Checks the eviction policy in the text of INFO, unless another shard's has a finding. */
void packhash__findings_add_eviction_risk(struct findings *findings, const char *info);

/* The text lasts as long as the job. When out of memory it is empty, and out_of_memory is set. */
[[gnu::format(printf, 2, 3)]] const char *packhash__findings_format(struct findings *findings,
                                                                    const char *format, ...);

/* Points the report at the findings, to which none may be added afterwards. */
void packhash__findings_publish(struct findings *findings, packhash_check_report *report);

#endif
