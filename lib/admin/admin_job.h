/* An admin job: a state and one resume function. Each call of resume sends commands or submits
 * child requests, and the next follows when those are done and the metadata is current. */
#ifndef PACKHASH_ADMIN_ADMIN_JOB_H
#define PACKHASH_ADMIN_ADMIN_JOB_H

#include "store/scan.h"
#include "store/whole_store_request.h"

#include <packhash/admin.h>

enum { PROGRESS_INTERVAL_MS = 100 };

struct admin_job;

struct admin_job_ops {
    size_t size; /* of the struct that starts with the admin_job; the rest is zeroed */
    bool writes;
    /* Switches on the job's own state enum. It is called until the job succeeds or fails. */
    void (*resume)(struct admin_job *job);
    /* Calls the user, and frees what the job holds. Its child requests have ended. */
    void (*report)(struct admin_job *job, const packhash_result *result);
};

enum child_kind {
    CHILD_AWAITED,    /* resume waits for it */
    CHILD_BACKGROUND, /* resume does not */
    CHILD_KIND_COUNT
};

/* One pass over a store. scan.visitor is given the job. */
struct scan_iterator {
    struct strict_scan scan;
    void (*on_page)(struct admin_job *job, const packhash_page *page); /* may be null */
    bool is_done;
};

struct admin_job {
    struct whole_store_request base;
    const struct admin_job_ops *ops;
    packhash_job_options options; /* the job copies what these point to */
    struct task resume_task;
    struct timer sleep_timer;
    unsigned child_counts[CHILD_KIND_COUNT];
    struct scan_iterator iterator;
    bucket_visitor visitor;
    packhash_progress progress;
    int64_t progress_due_ms;
    bool *is_freed; /* while a callback of the user's runs */
};

packhash_request packhash__admin_job_submit(struct admin_job **created, packhash_store *store,
                                            const struct admin_job_ops *ops,
                                            const packhash_job_options *options, void *arg);
/* The same, as a child request. parent may be null. */
packhash_request packhash__admin_job_submit_child(struct admin_job **created, packhash_store *store,
                                                  struct request *parent,
                                                  const struct admin_job_ops *ops,
                                                  const packhash_job_options *options, void *arg);
/* The same, as maintenance that no call has asked for. */
packhash_request packhash__admin_job_submit_background(struct admin_job **created,
                                                       packhash_store *store,
                                                       const struct admin_job_ops *ops);

static inline struct admin_job *get_group_job(struct command_group *commands) {
    return CONTAINER_OF(commands, struct admin_job, base.commands);
}

static inline packhash_store *job_get_store(const struct admin_job *job) {
    return job->base.request.store;
}

static inline struct namespace *job_get_namespace(const struct admin_job *job) {
    return job->base.request.store->ns;
}

static inline void *job_get_arg(const struct admin_job *job) {
    return job->base.request.parameters.arg;
}

static inline bool job_is_background(const struct admin_job *job) {
    return job->base.request.parameters.is_background;
}

static inline bool job_is_finished(const struct admin_job *job) {
    return request_is_finished(&job->base.request);
}

void packhash__admin_job_succeed(struct admin_job *job);
/* Does nothing to a finished job. message may be null. */
void packhash__admin_job_fail(struct admin_job *job, packhash_status status, const char *message);

/* Each of these delays the next resume: by duration_ms, but at most 100 ms; until the metadata has
 * been read again; or, like every later one, until the metadata is stored completely. */
void packhash__admin_job_sleep(struct admin_job *job, int64_t duration_ms);
void packhash__admin_job_refresh_metadata(struct admin_job *job);
void packhash__admin_job_require_metadata(struct admin_job *job);

/* ---- The user's callbacks. These return false if the job is finished, and perhaps freed. ---- */

void packhash__admin_job_set_phase(struct admin_job *job, const char *phase, int64_t total);
/* Takes the phase and the progress of its innermost child job that has any. */
void packhash__admin_job_copy_child_progress(struct admin_job *job);
bool packhash__admin_job_notify_progress(struct admin_job *job);
bool packhash__admin_job_notify_skip(struct admin_job *job, packhash_bytes key,
                                     packhash_skip_reason reason);
bool packhash__admin_job_notify_difference(struct admin_job *job, packhash_bytes key,
                                           packhash_difference difference);

/* ---- Commands ---- */

/* Sets the namespace's job_time_ms. */
void packhash__admin_job_read_time(struct admin_job *job);

/* Asks one shard, or each, for a section of INFO. */
void packhash__admin_job_query_info(struct admin_job *job, uint16_t slot, const char *section,
                                    command_cb callback, uint64_t user_data);
void packhash__admin_job_query_shards(struct admin_job *job, const char *section,
                                      command_cb callback);

/* ---- Child requests, whose parameters.parent is &job->base.request ---- */

/* id is what the submission returned. A refusal fails the job. */
void packhash__admin_job_add_child(struct admin_job *job, enum child_kind kind,
                                   packhash_request id);
/* For a child's callback. Returns whether the job continues. */
bool packhash__admin_job_end_child(struct admin_job *job, enum child_kind kind,
                                   packhash_status status, const char *message);
/* The callback of an awaited child whose result matters only if it is an error. */
void packhash__admin_job_on_child_result(const packhash_result *result, void *job);

/* ---- Scanning. visitor and on_page may be null. ---- */

void packhash__admin_job_start_scan(struct admin_job *job, const char *phase, packhash_store *store,
                                    bucket_visitor visitor,
                                    void (*on_page)(struct admin_job *, const packhash_page *));
/* Requests the next page. Returns false if there is none. */
bool packhash__admin_job_scan_next_page(struct admin_job *job);

#endif
