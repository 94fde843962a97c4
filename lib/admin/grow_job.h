/* What other jobs need of packhash_grow. */
#ifndef PACKHASH_ADMIN_GROW_JOB_H
#define PACKHASH_ADMIN_GROW_JOB_H

#include "admin/admin_job.h"

/* Fails the grows of a store that is being dropped, which would write markers and metadata again.
 */
void packhash__grow_jobs_end(struct namespace *ns);

/* packhash_grow to that bucket count, as a child of the job. */
packhash_request packhash__submit_grow(struct admin_job *parent, uint32_t bucket_count,
                                       packhash_grow_cb callback);

#endif
