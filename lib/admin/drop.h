/* Emptying a store, as part of another job. */
#ifndef PACKHASH_ADMIN_DROP_H
#define PACKHASH_ADMIN_DROP_H

#include "store/request.h"

#include <packhash/admin.h>

/* packhash_drop as a child request, but the metadata and the redirect markers stay. */
packhash_request packhash__empty_store(packhash_store *store, struct request *parent,
                                       const packhash_job_options *options,
                                       packhash_drop_cb callback, void *arg);

#endif
