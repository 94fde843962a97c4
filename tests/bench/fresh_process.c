/* Reads a whole store from a new process, which pays for the page faults of all memory that it
 * writes. */
#include "bench/sections.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough for a virtual machine to return the previous process's memory to its host. */
enum { IDLE_SECONDS = 5 };

/* speed is in shared memory. */
static void time_read_in_child(const struct trial *loaded, struct speed *speed) {
    (void)fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
        struct trial trial;
        sleep(IDLE_SECONDS);
        trial_join(&trial, loaded);
        *speed = trial_time_without_prefault(&trial, trial.contender->phases[READ],
                                             &trial.workload->shuffled);
        _exit(EXIT_SUCCESS);
    }
    int status;
    if (pid < 0 || waitpid(pid, &status, 0) < 0 || status != 0)
        die("the process for %s failed", loaded->contender->label);
}

void bench_fresh_process(struct bench *bench) {
    enum { MGET, GET_MANY, COUNT };
    static const struct contender contenders[COUNT] = {
        {"top-level MGET", .phases = {top_level_mset, top_level_mget}, .in_flight = DEEP_WINDOW},
        {"get_many with a codebook", .phases = {packed_set_many, packed_get_many}, WITH_CODEBOOK}};
    struct speed(*speeds)[MAX_ROUNDS] = mmap(
        nullptr, COUNT * sizeof *speeds, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (speeds == MAP_FAILED)
        die("out of memory");
    struct workload workload = workload_new(bench->data, bench->keys);
    struct trial trials[COUNT];
    /* trial_begin flushes the server, so the store is opened last, and both are loaded after that.
     */
    for (int i = 0; i < COUNT; i++)
        trial_begin(&trials[i], &contenders[i], &workload, &bench->server);
    for (int i = 0; i < COUNT; i++) {
        trial_drive(&trials[i], contenders[i].phases[WRITE], &workload.written);
        trial_end(&trials[i]);
    }
    /* A reader fetches the stored codebook, and adds none. */
    packhash_codebook_free(workload.codebook);
    workload.codebook = nullptr;
    for (int round = 0; round < bench->rounds; round++)
        for (int i = 0; i < COUNT; i++)
            time_read_in_child(&trials[i], &speeds[i][round]);

    struct speed medians[COUNT];
    printf("\n%s\n\n| %zu %s | Read |\n|---|--:|\n", SPEED_LEGEND, workload.written.count,
           bench->data);
    for (int i = 0; i < COUNT; i++) {
        medians[i] = median_speed(speeds[i], bench->rounds);
        printf("| %s |", contenders[i].label);
        print_speed(medians[i], false);
        putchar('\n');
    }
    putchar('\n');
    expect_at_least("get_many in a new process: rate / MGET",
                    medians[GET_MANY].rate / medians[MGET].rate, 2);
    expect_at_least("the same by CPU time of client and server: MGET / get_many",
                    (medians[MGET].client_us + medians[MGET].server_us) /
                        (medians[GET_MANY].client_us + medians[GET_MANY].server_us),
                    0);
    munmap(speeds, COUNT * sizeof *speeds);
    workload_free(&workload);
}
