/* For tests of what every whole-store job has in common. */
#ifndef PACKHASH_TESTS_ADMIN_ANY_JOB_H
#define PACKHASH_TESTS_ADMIN_ANY_JOB_H

#include "admin/jobs.h"

enum job { CHECK, REPACK, SAMPLE, MIGRATE, IMPORT, EXPORT, VERIFY, DROP, GROW, JOB_COUNT };

/* On the job_state's store. A migration goes to its other store, an import and a verification take
 * the keys "plain*", an export writes "out:*", and a grow doubles the smallest compact store. */
static inline packhash_request submit_job(enum job job, const packhash_job_options *options,
                                          struct job_state *job_state) {
    packhash_store *store = job_state->store;
    switch (job) {
    case CHECK:
        return packhash_check(store, options, save_check, job_state);
    case REPACK:
        return packhash_repack(store, options, save_repack, job_state);
    case SAMPLE:
        return packhash_sample(store, options, save_sample, job_state);
    case MIGRATE:
        return packhash_migrate(store, job_state->other, options, save_migrate, job_state);
    case IMPORT:
        return packhash_import(store, packhash_str("plain*"), options, save_import, job_state);
    case EXPORT:
        return packhash_export(store, packhash_str("out:"), options, save_export, job_state);
    case VERIFY:
        return packhash_verify_keys(store, packhash_str("plain*"), options, save_verify, job_state);
    case DROP:
        return packhash_drop(store, options, save_drop, job_state);
    default:
        return packhash_grow(store, 60000, options, save_grow, job_state);
    }
}

#endif
