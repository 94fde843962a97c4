/* Measures how full a compact store is, from buckets that are chosen at random. */
#ifndef PACKHASH_ADMIN_FILL_SURVEY_H
#define PACKHASH_ADMIN_FILL_SURVEY_H

#include "admin/admin_job.h"

enum { SURVEYED_BUCKET_COUNT = 31 };

/* A member of the job's struct. */
struct fill_survey {
    uint32_t lengths[SURVEYED_BUCKET_COUNT];
    size_t count;
    uint32_t bucket_count; /* the store's, when the survey began */
};

/* Sends the commands, and sets the context of the job's command group. */
void packhash__survey_start(struct fill_survey *survey, struct admin_job *job);

/* For the next resume. Returns the median length of a bucket of the survey's count, which a few
 * full ones cannot raise, and sets the namespace's field_count. */
uint32_t packhash__survey_finish(struct fill_survey *survey, const struct admin_job *job);

#endif
