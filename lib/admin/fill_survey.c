#include "admin/fill_survey.h"

#include "util/statistics.h"

#include <stdlib.h>

/* In the mean, a bucket counts for at most this many times the median. */
enum { MAX_LENGTH_RATIO = 4 };

static void on_length(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result);

static void read_length(struct command_group *commands, bucket_id bucket) {
    packhash__begin_bucket_command(commands, job_get_namespace(get_group_job(commands)), "HLEN",
                                   bucket);
    packhash__command_group_send(commands, 0, on_length, bucket);
}

/* A bucket that is being split is measured by one child. A marker that the layout does not explain
 * is of a grow whose metadata was lost, and counts as full so that the next grow finishes that. */
static void on_length(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct fill_survey *survey = commands->context;
    struct admin_job *job = get_group_job(commands);
    uint32_t count = bucket_get_count(bucket);
    uint32_t next_count = layout_get_next_count(&job_get_store(job)->layout, count);
    if (result_is_wrong_type(result) && next_count != 0) {
        read_length(commands, make_compact_bucket(
                                  next_count, bucket_get_index(bucket) +
                                                  count * arc4random_uniform(next_count / count)));
    } else if (result_is_wrong_type(result)) {
        survey->lengths[survey->count++] = packhash__get_growth_threshold(job_get_store(job)) + 1;
    } else if (result->reply && reply_is_integer(result->reply)) {
        int64_t length =
            MIN(result->reply->integer, INT32_MAX) * (count / job->base.layout.bucket_count);
        survey->lengths[survey->count++] = (uint32_t)MAX(MIN(length, INT32_MAX), 0);
    } else {
        packhash__whole_store_request_set_error(&job->base, result);
    }
}

void packhash__survey_start(struct fill_survey *survey, struct admin_job *job) {
    uint32_t bucket_count = (uint32_t)job->base.layout.bucket_count;
    job->base.commands.context = survey;
    survey->count = 0;
    survey->bucket_count = bucket_count;
    for (int i = 0; i < SURVEYED_BUCKET_COUNT; i++)
        read_length(&job->base.commands,
                    make_compact_bucket(bucket_count, arc4random_uniform(bucket_count)));
}

uint32_t packhash__survey_finish(struct fill_survey *survey, const struct admin_job *job) {
    uint32_t median = packhash__find_median(survey->lengths, SURVEYED_BUCKET_COUNT);
    int64_t total_length = 0;
    for (int i = 0; i < SURVEYED_BUCKET_COUNT; i++)
        total_length += MIN(survey->lengths[i], MAX_LENGTH_RATIO * ((int64_t)median + 1));
    job_get_namespace(job)->maintenance.field_count =
        (int64_t)((double)total_length * survey->bucket_count / (double)SURVEYED_BUCKET_COUNT);
    return median;
}
