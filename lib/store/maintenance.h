/* Decides when a namespace starts its maintenance jobs, which grow the store and keep it
 * compressed. Writes make a job due, and so does a lease that another client has left in the
 * metadata. */
#ifndef PACKHASH_STORE_MAINTENANCE_H
#define PACKHASH_STORE_MAINTENANCE_H

#include "net/reply.h"
#include "store/request.h"

struct namespace;

enum maintenance_kind { MAINTENANCE_GROWTH, MAINTENANCE_COMPRESSION, MAINTENANCE_KIND_COUNT };

/* No client checks the compression of a store sooner than this after any other has. */
enum { MIN_COMPRESSION_INTERVAL_MS = 5000 };

enum { LEASE_TOKEN_SIZE = 17 };

struct maintenance_schedule {
    struct request *job; /* null unless one is running in the background */
    bool is_due;
    bool is_unfinished;                 /* the metadata has its lease, or a sealed grow */
    char lease_token[LEASE_TOKEN_SIZE]; /* the same for each job, so that a retry keeps the lease */
    int64_t start_ms, next_start_ms;
    uint64_t start_write_count; /* the namespace's, when the last job started */
    unsigned failure_count;     /* consecutive */
};

/* Starts all zero. */
struct maintenance {
    struct maintenance_schedule schedules[MAINTENANCE_KIND_COUNT];
    unsigned foreground_count; /* calls of packhash_maintain */

    uint64_t write_count; /* entries */
    uint64_t tick_write_count;
    int64_t last_write_ms;   /* to the next tick of the timer */
    int64_t field_count;     /* in the store, by the last survey */
    int64_t batch_key_count; /* not 0 while a batch of that many keys waits for a grow */

    packhash_error error; /* that the last notice gave */
    uint64_t grow_count, added_codebook_count, removed_codebook_count, recoded_count, failure_count;
};

/* The median length of its buckets above which a store grows. */
uint32_t packhash__get_growth_threshold(const packhash_store *store);

const char *packhash__get_lease_field(enum maintenance_kind kind);
/* fields is the reply to an HKEYS of the metadata. */
void packhash__maintenance_find_leases(struct namespace *ns, const redisReply *fields);

void packhash__maintenance_add_writes(packhash_store *store, uint32_t entry_count);
/* length is that of a bucket that was just written, or negative if HLEN is refused. */
void packhash__maintenance_add_sample(packhash_store *store, int64_t length);
/* The user has added a codebook. */
void packhash__maintenance_on_codebook_added(struct namespace *ns);
/* For each tick of the client's maintenance timer. */
void packhash__maintenance_run_idle(struct namespace *ns, int64_t now_ms);

/* Starts a grow for a batch of that many distinct keys, unless it must not. Batches then wait while
 * batch_key_count is not 0. */
void packhash__maintenance_grow_for_batch(packhash_store *store, int64_t key_count);

/* Gives PACKHASH_NOTICE_NOT_MAINTAINED, unless the last one had that status. */
void packhash__maintenance_notify_failure(struct namespace *ns, enum maintenance_kind kind,
                                          packhash_status status, const char *cause);

/* For the end of a background job. With is_due, another follows after delay_ms. Otherwise none
 * starts sooner. */
void packhash__maintenance_finish(struct namespace *ns, enum maintenance_kind kind,
                                  const packhash_result *result, bool is_due, int64_t delay_ms);
/* Ends each background job that no remaining handle would start. */
void packhash__maintenance_on_store_closed(struct namespace *ns);
/* Ends the background jobs at once. Their leases expire. */
void packhash__maintenance_stop(struct namespace *ns);

void packhash__maintenance_get_counters(const struct namespace *ns, packhash_counters *counters);

/* admin/maintenance_job.c defines it. Returns null if the job is refused. */
struct request *packhash__submit_background_job(packhash_store *store, enum maintenance_kind kind);

#endif
