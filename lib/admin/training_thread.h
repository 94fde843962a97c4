/* Runs packhash__evaluate_codebook off the loop, on its own copy of the inputs. */
#ifndef PACKHASH_ADMIN_TRAINING_THREAD_H
#define PACKHASH_ADMIN_TRAINING_THREAD_H

#include "core/codebook_evaluation.h"

#include <stdatomic.h>
#include <sys/types.h>

struct training_thread {
    atomic_int reference_count;
    pid_t pid; /* of the process that has the thread */
    /* The owner may read the rest once it is set. */
    atomic_bool is_done;
    bool has_succeeded;
    struct codebook_evaluation evaluation;
    packhash_entry samples[]; /* their bytes and the codebook's follow */
};

/* input.samples is ignored. Returns null, with errno set, if it cannot start. */
struct training_thread *packhash__training_start(const packhash_entry *samples,
                                                 struct codebook_evaluation input);
/* Does not wait for the thread. training may be null. */
void packhash__training_release(struct training_thread *training);

#endif
