/* One pass of a grow over the buckets of the old count. It splits each that is not yet a redirect
 * marker, in short rounds so that the server's other clients are not delayed. */
#ifndef PACKHASH_ADMIN_BUCKET_SPLITTER_H
#define PACKHASH_ADMIN_BUCKET_SPLITTER_H

#include "admin/admin_job.h"

/* A member of the job's struct. Starts all zero. */
struct bucket_splitter {
    uint32_t source_count, target_count;
    int64_t moved_entry_count; /* in all passes */

    uint64_t *marker_bits;    /* a bit for each bucket in which this pass has seen a marker */
    uint32_t remaining_count; /* buckets without that bit */
    uint32_t next_index;
    /* Each shard's last bucket, until all the others have markers: see packhash__get_last_buckets.
     */
    uint32_t deferred_indexes[MAX_SHARDS];
    size_t deferred_count;
    bool found_unsplit_bucket; /* in this pass */

    uint32_t round_size;           /* buckets in the last round */
    bool round_has_bucket;         /* and not only markers */
    uint64_t round_write_count;    /* the namespace's, when the last round began */
    uint64_t listed_bucket_count;  /* in this pass */
    double initial_length, length; /* of the first buckets, and of the latest, on average */
    int64_t due_us;                /* when entries_per_second allows the next round */
    int64_t accounted_entry_count; /* the part of moved_entry_count that due_us includes */

    int64_t progress_ms;
    packhash_error retryable_error; /* since the last back-off; otherwise its status is OK */
};

/* Starts a pass with the splitter's source_count and target_count, as that phase of the job. */
void packhash__splitter_start(struct bucket_splitter *splitter, struct admin_job *job,
                              const char *phase);

/* Returns true once the pass has seen a marker in every bucket. Otherwise it has sent commands,
 * started a sleep or set the job's error. It sets the context of the job's command group. */
bool packhash__splitter_resume(struct bucket_splitter *splitter, struct admin_job *job);

void packhash__splitter_destroy(struct bucket_splitter *splitter, struct admin_job *job);

#endif
