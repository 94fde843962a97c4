/* Maintenance that grows a store for as long as a survey finds it too full. */
#include "admin/grow_job.h"
#include "admin/maintenance_job.h"
#include "admin/repack.h"

/* With this factor, all of a store's markers take under a byte for each entry. */
enum { GROWTH_FACTOR = 4 };

enum growth_state {
    GROWTH_SURVEYING,
    GROWTH_DECIDING,
    GROWTH_ACQUIRING_LEASE,
    GROWTH_FINISHING,
};

struct growth_job {
    struct maintenance_job maintenance;
    enum growth_state state;
    uint32_t final_count;        /* 0 if the store needs no grow */
    uint64_t survey_write_count; /* the namespace's, when the survey was sent */
    bool has_whole_values;       /* that were not split because their buckets were too full */
};

static uint32_t double_until_below(uint32_t count, double field_count, double max_length) {
    while (count < UINT32_C(1) << COMPACT_MAX_EXPONENT && field_count > max_length * count)
        count *= 2;
    return count;
}

/* length is that of a bucket among the survey's count. Returns 0 if the store needs no grow. */
static uint32_t choose_final_count(const struct maintenance_job *maintenance, uint32_t length) {
    const packhash_store *store = job_get_store(&maintenance->job);
    const struct layout *layout = &maintenance->job.base.layout;
    double threshold = packhash__get_growth_threshold(store);
    uint32_t count = (uint32_t)layout->bucket_count;
    double field_count = (double)length * maintenance->survey.bucket_count;
    uint32_t final_count = count;
    if (layout->target_bucket_count != 0) {
        /* Without a lease it is an operator's grow, which may be paced on purpose. */
        if (maintenance->lease_state != LEASE_HELD && !has_unfinished_work(maintenance) &&
            job_is_background(&maintenance->job) && field_count <= 1.5 * threshold * count)
            return 0;
        final_count = layout->target_bucket_count;
    } else if (field_count > threshold * count) {
        final_count =
            (uint32_t)MIN((uint64_t)GROWTH_FACTOR * count, UINT64_C(1) << COMPACT_MAX_EXPONENT);
    }
    final_count = double_until_below(final_count, field_count, threshold);
    double batch_key_count = (double)store->ns->maintenance.batch_key_count;
    if (batch_key_count > threshold * final_count)
        final_count = double_until_below(final_count, batch_key_count,
                                         MIN(threshold, get_max_fill(layout->format)));
    return final_count > count ? final_count : 0;
}

static void on_grown(const packhash_grow_report *report, void *job) {
    job_get_namespace(job)->maintenance.grow_count +=
        report->status == PACKHASH_OK && report->buckets > report->from_buckets;
    packhash__admin_job_end_child(job, CHILD_AWAITED, report->status, report->message);
}

static void decide_growth(struct growth_job *growth) {
    struct maintenance_job *maintenance = &growth->maintenance;
    struct admin_job *job = &maintenance->job;
    uint32_t length = packhash__survey_finish(&maintenance->survey, job);
    growth->final_count = choose_final_count(maintenance, length);
    growth->has_whole_values |= growth->final_count != 0 &&
                                length > packhash__store_get_max_entries(job_get_store(job)) &&
                                job_get_namespace(job)->fragments.has_fragments;
    /* Under full load, the round trips before the first move would let every bucket gain dozens. */
    struct namespace *ns = job_get_namespace(job);
    uint32_t count = (uint32_t)job->base.layout.bucket_count;
    if (growth->final_count != 0 && job_is_background(job) && !has_unfinished_work(maintenance) &&
        ns->maintenance.write_count - growth->survey_write_count > count / 4)
        packhash__write_hold_start(ns, make_compact_bucket(count, 0),
                                   make_compact_bucket(count, count));
    if (growth->final_count != 0 || maintenance->lease_state == LEASE_HELD ||
        has_unfinished_work(maintenance))
        growth->state = GROWTH_ACQUIRING_LEASE;
    else
        packhash__admin_job_succeed(job);
}

static void start_next_step(struct growth_job *growth) {
    struct admin_job *job = &growth->maintenance.job;
    growth->state = GROWTH_SURVEYING;
    if (growth->final_count != 0) {
        packhash__admin_job_add_child(job, CHILD_AWAITED,
                                      packhash__submit_grow(job, growth->final_count, on_grown));
    } else if (growth->has_whole_values &&
               job_get_namespace(job)->maintenance.batch_key_count == 0) {
        growth->has_whole_values = false;
        packhash__start_repack(job, nullptr);
    } else {
        packhash__begin_lease_release(&growth->maintenance);
        packhash__send_lease_release(&growth->maintenance);
        growth->state = GROWTH_FINISHING;
    }
}

static void resume(struct admin_job *job) {
    struct growth_job *growth = CONTAINER_OF(job, struct growth_job, maintenance.job);
    switch (growth->state) {
    case GROWTH_SURVEYING:
        packhash__survey_start(&growth->maintenance.survey, job);
        growth->survey_write_count = job_get_namespace(job)->maintenance.write_count;
        growth->state = GROWTH_DECIDING;
        break;
    case GROWTH_DECIDING:
        decide_growth(growth);
        break;
    case GROWTH_ACQUIRING_LEASE:
        if (packhash__acquire_lease(&growth->maintenance))
            start_next_step(growth);
        break;
    case GROWTH_FINISHING:
        packhash__admin_job_succeed(job);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    if (job_is_background(job))
        packhash__write_hold_end(job_get_namespace(job));
    packhash__maintenance_job_report(job, result);
}

const struct admin_job_ops packhash__growth_job_ops = {
    .size = sizeof(struct growth_job), .writes = true, .resume = resume, .report = report};
