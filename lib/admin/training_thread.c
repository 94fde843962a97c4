#include "admin/training_thread.h"

#include "util/bytes.h"
#include "util/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { NICENESS_INCREMENT = 10 };

void packhash__training_release(struct training_thread *training) {
    if (!training)
        return;
    /* After the decrement, the other thread may free it. */
    bool is_inherited = training->pid != getpid();
    if (atomic_fetch_sub(&training->reference_count, 1) > 1 && !is_inherited)
        return;
    if (atomic_load(&training->is_done))
        packhash_codebook_free(training->evaluation.codebook);
    free(training);
}

static void *run_training(void *arg) {
    struct training_thread *training = arg;
    /* Where it shares a processor with the loop, the loop goes first. */
    (void)setpriority(PRIO_PROCESS, (id_t)gettid(),
                      getpriority(PRIO_PROCESS, 0) + NICENESS_INCREMENT);
    training->has_succeeded = packhash__evaluate_codebook(&training->evaluation);
    atomic_store(&training->is_done, true);
    packhash__training_release(training);
    return nullptr;
}

struct training_thread *packhash__training_start(const packhash_entry *samples,
                                                 struct codebook_evaluation input) {
    /* Each copy ends in a NUL. */
    size_t size = sizeof(struct training_thread) + input.current.size + 1;
    for (size_t i = 0; i < input.sample_count; i++)
        size += sizeof *samples + samples[i].key.size + samples[i].value.size + 2;
    struct training_thread *training = calloc(1, size);
    if (!training)
        return nullptr;
    char *cursor = (char *)(training->samples + input.sample_count);
    for (size_t i = 0; i < input.sample_count; i++) {
        training->samples[i].key = bytes_copy(&cursor, samples[i].key);
        training->samples[i].value = bytes_copy(&cursor, samples[i].value);
    }
    input.samples = training->samples;
    input.current = bytes_copy(&cursor, input.current);
    training->evaluation = input;
    training->pid = getpid();
    atomic_init(&training->reference_count, 2);
    atomic_init(&training->is_done, false);
    int error = packhash__start_thread(run_training, training);
    if (error == 0)
        return training;
    free(training);
    errno = error;
    return nullptr;
}
