/* Finds the buckets of a namespace that has no metadata, by testing their names. redis-packhash
 * writes no metadata, and ours can be evicted. SCAN is no use: the server may hold 100M keys. */
#ifndef PACKHASH_STORE_LAYOUT_PROBE_H
#define PACKHASH_STORE_LAYOUT_PROBE_H

#include "core/layout.h"
#include "net/command.h"

struct namespace;

enum { PROBE_MAX_HITS = 64 };

enum probe_state : uint8_t {
    PROBE_IDLE,
    PROBE_RECHECKING, /* a few names of a namespace that was empty */
    PROBE_SCREENING,  /* the names that any but a nearly empty store uses */
    PROBE_SEARCHING,  /* all likely names, to identify the layout */
    PROBE_SAMPLING,   /* compact buckets, for their format and their TTLs */
};

/* What a probe found. */
struct probe_findings {
    packhash_error error;
    struct bucket_count_estimator estimator; /* of classic buckets */
    unsigned sampled_bucket_count;
    int64_t first_hash_index, first_other_type_index; /* of classic names; -1 for none */
    uint32_t counts_mask;        /* the compact counts that have a key, or that a marker names */
    uint32_t bucket_counts_mask; /* those with a sampled key that is a bucket */
    bucket_id largest_compact;   /* the first name of the last group that has a key; or 0 */
    bucket_id first_absent, last_marker; /* among the sampled compact names; or 0 */
    unsigned format_votes[FORMAT_COUNT]; /* the sampled fields and markers that fit each */
    int64_t max_bucket_ttl_ms;
    bool has_persistent_data; /* a compact bucket or entry that never expires */
    bool has_expiring_entry;
};

struct layout_probe {
    struct command_group commands;
    struct list node; /* in the client's active or waiting probes */
    struct task on_complete;
    enum probe_state state;
    struct probe_findings findings;

    uint32_t position;       /* the next name's index */
    uint32_t searched_count; /* the compact bucket count being searched; 0 for classic */
    bool has_screening_hit;
    uint32_t hits[PROBE_MAX_HITS]; /* the first index of each classic group that has a key */
    unsigned hit_count;
    uint32_t sample_offset, sample_size; /* within the last of the hits */

    bool has_findings;
    int64_t finished_ms, searched_ms;
    unsigned recheck_count;
};

void packhash__probe_init(struct namespace *ns, void (*on_complete)(struct task *));

/* Returns false if the last findings are recent enough. Otherwise on_complete follows. */
bool packhash__probe_start(struct namespace *ns);
void packhash__probe_stop(struct namespace *ns);
/* Makes the next start probe afresh. */
void packhash__probe_reset(struct namespace *ns);

/* The layout that the findings and the options agree on. */
packhash_status packhash__probe_get_layout(const struct namespace *ns,
                                           const packhash_options *options, struct layout *layout,
                                           packhash_error *error);

static inline bool probe_has_found_buckets(const struct layout_probe *probe) {
    return probe->findings.estimator.field_count > 0 || probe->findings.counts_mask != 0;
}

static inline bool probe_may_have_found_cache(const struct layout_probe *probe) {
    return probe->findings.has_expiring_entry && !probe->findings.has_persistent_data;
}

#endif
