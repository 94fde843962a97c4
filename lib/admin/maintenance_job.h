/* What the two maintenance jobs share. Each runs in the background, or as a child of
 * packhash_maintain, and holds a lease in the metadata while it works. */
#ifndef PACKHASH_ADMIN_MAINTENANCE_JOB_H
#define PACKHASH_ADMIN_MAINTENANCE_JOB_H

#include "admin/fill_survey.h"

enum lease_state { LEASE_NONE, LEASE_REFUSED, LEASE_HELD };

struct maintenance_job {
    struct admin_job job;
    enum maintenance_kind kind;
    packhash_cb callback; /* unless it runs in the background */
    struct fill_survey survey;

    enum lease_state lease_state;
    char lease_token[LEASE_TOKEN_SIZE];
    struct command_group renewal_commands;
    struct timer renewal_timer;

    /* For packhash__maintenance_finish. */
    bool is_due;
    int64_t delay_ms;
};

extern const struct admin_job_ops packhash__growth_job_ops, packhash__compression_job_ops;

static inline struct maintenance_job *get_maintenance_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct maintenance_job, job);
}

/* Whether the metadata shows that some client has begun this job's work and not finished it. */
static inline bool has_unfinished_work(const struct maintenance_job *maintenance) {
    return job_get_namespace(&maintenance->job)
        ->maintenance.schedules[maintenance->kind]
        .is_unfinished;
}

/* Returns true once the job holds its lease, which is then renewed. Otherwise resume must return,
 * and call it again later. While another holds it, a background job ends and is tried again. */
bool packhash__acquire_lease(struct maintenance_job *maintenance);

/* Starts release_lease.lua. The caller may add arguments, and sends it. The job fails if it has
 * lost the lease. */
struct resp_writer *packhash__begin_lease_release(struct maintenance_job *maintenance);
void packhash__send_lease_release(struct maintenance_job *maintenance);

/* Submits it as a child of the job, which is the callback's argument. */
packhash_request packhash__submit_maintenance(struct admin_job *parent, enum maintenance_kind kind,
                                              packhash_cb callback);

/* For admin_job_ops. */
void packhash__maintenance_job_report(struct admin_job *job, const packhash_result *result);

#endif
