#ifndef PACKHASH_ADMIN_SAMPLE_H
#define PACKHASH_ADMIN_SAMPLE_H

#include "admin/admin_job.h"

/* packhash_sample as a child of the job, of at most max_total_size bytes. */
packhash_request packhash__submit_sample(struct admin_job *parent, size_t max_total_size,
                                         packhash_sample_cb callback);

#endif
