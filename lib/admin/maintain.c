/* packhash_maintain: the two maintenance jobs in turn, as children. */
#include "admin/maintenance_job.h"

struct maintain_job {
    struct admin_job job;
    enum { MAINTAIN_COMPRESSING, MAINTAIN_GROWING, MAINTAIN_FINISHING } state;
    packhash_cb callback;
};

static struct maintain_job *get_maintain_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct maintain_job, job);
}

static void on_child_done(const packhash_result *result, void *arg) {
    struct admin_job *job = arg;
    task_cancel(&job->sleep_timer.task);
    packhash__admin_job_end_child(job, CHILD_BACKGROUND, result->status, result->message);
}

static void start_child(struct admin_job *job, enum maintenance_kind kind) {
    if (job_get_namespace(job)->exists && store_has_maintenance(job_get_store(job), kind))
        packhash__admin_job_add_child(job, CHILD_BACKGROUND,
                                      packhash__submit_maintenance(job, kind, on_child_done));
}

/* Compression comes first, since it changes how many fields the entries take. */
static void resume(struct admin_job *job) {
    struct maintain_job *maintain = get_maintain_job(job);
    if (job->child_counts[CHILD_BACKGROUND] > 0) {
        packhash__admin_job_copy_child_progress(job);
        packhash__admin_job_sleep(job, PROGRESS_INTERVAL_MS);
        return;
    }
    switch (maintain->state++) {
    case MAINTAIN_COMPRESSING:
        start_child(job, MAINTENANCE_COMPRESSION);
        break;
    case MAINTAIN_GROWING:
        start_child(job, MAINTENANCE_GROWTH);
        break;
    case MAINTAIN_FINISHING:
        job->base.request.results->found = job_get_namespace(job)->exists;
        job->base.request.results->number = job->base.layout.bucket_count;
        packhash__admin_job_succeed(job);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    job_get_namespace(job)->maintenance.foreground_count--;
    if (get_maintain_job(job)->callback)
        get_maintain_job(job)->callback(result, job_get_arg(job));
}

packhash_request packhash_maintain(packhash_store *store, const packhash_job_options *options,
                                   packhash_cb callback, void *arg) {
    static const struct admin_job_ops ops = {
        .size = sizeof(struct maintain_job), .writes = true, .resume = resume, .report = report};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &ops, options, arg);
    if (id > 0) {
        get_maintain_job(job)->callback = callback;
        store->ns->maintenance.foreground_count++;
    }
    return id;
}
