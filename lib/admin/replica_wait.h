/* Confirms, as part of a job, that its writes are on the primaries that remain, and on their
 * connected replicas. docs/operating.md states the guarantee. */
#ifndef PACKHASH_ADMIN_REPLICA_WAIT_H
#define PACKHASH_ADMIN_REPLICA_WAIT_H

#include "admin/admin_job.h"
#include "store/unconfirmed_writes.h"

#define UNCONFIRMED_PREFIX "the writes are not confirmed, and the job can be run again: "

/* Returns true if the server denies the command, lacks it or answers it with an error. */
static inline bool result_is_refusal(const struct command_result *result) {
    return result_is_denied(result) || result->status == PACKHASH_SERVER_ERROR;
}

enum replica_wait_mode {
    REPLICA_WAIT_IDENTIFY,  /* only record the primaries, before writing or reading back */
    REPLICA_WAIT_CONFIRM,   /* PACKHASH_CHANGED if a recorded primary was replaced */
    REPLICA_WAIT_REPLICATE, /* follow a failover; the job verifies its data afterwards */
};

enum replica_wait_state {
    REPLICA_WAIT_SENDING,
    REPLICA_WAIT_EVALUATING,
    REPLICA_WAIT_FAILED, /* the job's error was set here */
};

struct shard_replication {
    int64_t target_offset; /* the primary's replication offset after the writes */
    bool has_target_offset;
    uint16_t lagging_count;      /* connected replicas below target_offset */
    uint16_t acknowledged_count; /* the other connected replicas */
    uint16_t expected_count;     /* replicas that Sentinel or the cluster could promote */
};

/* The results of one round of queries. */
struct replication_round {
    struct primary_set primaries; /* when it was sent */
    int64_t sent_ms;
    uint64_t server_digest;
    uint64_t lagging_offset_sum;
    bool lacks_run_id;
    bool found_demoted_primary;
    bool lacks_expected_count;
    const char *retry_reason; /* static; null if nothing prevents success */
};

/* A member of the job's struct. Starts all zero. */
struct replica_wait {
    struct unconfirmed_writes writes;
    const packhash_store *store;
    enum replica_wait_mode mode;
    enum replica_wait_state state;

    bool info_refused;    /* in an earlier round */
    unsigned round_count; /* since the primaries last changed */
    int64_t progress_ms;
    int64_t replicated_since_ms; /* since when no replica has lagged; 0 while one does */
    uint64_t previous_offset_sum;
    struct replication_round round;
    struct shard_replication shards[MAX_SHARDS];
};

/* Prepares a wait on the primaries of store. REPLICA_WAIT_CONFIRM compares them with those that the
 * last completed wait on this struct recorded. No mode needs a command that the ACL must allow. */
void packhash__replica_wait_start(struct replica_wait *wait, const packhash_store *store,
                                  enum replica_wait_mode mode);

/* Returns true when the wait is done. Otherwise it has sent commands, started a sleep or set the
 * job's error, and the job's resume function must return in the same state. It sets the context of
 * the job's command group. */
bool packhash__replica_wait_resume(struct replica_wait *wait, struct admin_job *job);

/* After a wait: whether every replica that could be promoted has acknowledged the writes. */
static inline bool replica_wait_has_all_replicas(const struct replica_wait *wait) {
    return wait->replicated_since_ms == 0;
}

#endif
