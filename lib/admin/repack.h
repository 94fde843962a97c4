#ifndef PACKHASH_ADMIN_REPACK_H
#define PACKHASH_ADMIN_REPACK_H

#include "admin/admin_job.h"

/* packhash_repack as an awaited child of the job, which counts it as maintenance. outdated_count,
 * if not null, gets the number of entries that it saw to name a codebook other than the newest. */
void packhash__start_repack(struct admin_job *parent, int64_t *outdated_count);

#endif
