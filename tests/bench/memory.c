/* The sections that measure the server's memory, and what the client takes of its own process. */
#include "bench/sections.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

void bench_memory(struct bench *bench) {
    enum { TOP, CLASSIC, COMPACT, CODEBOOK, COUNT };
    static const struct contender contenders[COUNT] = {
        {"top-level keys", .phases = {top_level_mset, top_level_mget}},
        {"classic", .phases = {packed_set_many, packed_get_many},
         .layout = PACKHASH_LAYOUT_CLASSIC},
        {"compact", .phases = {packed_set_many, packed_get_many},
         .layout = PACKHASH_LAYOUT_COMPACT},
        {"compact with a codebook", .phases = {packed_set_many, packed_get_many},
         .layout = PACKHASH_LAYOUT_COMPACT, .codebook = true}};
    static const struct {
        const char *data;
        int contender;
        double saving, packed_percent;
    } cases[] = {{"orders", CODEBOOK, 2.5, 0}, {"sessions", CODEBOOK, 3, 99},
                 {"locales", COMPACT, 1.6, 0}, {"integers", COMPACT, 1 / 1.25, 0},
                 {"files", CODEBOOK, 0, 0},    {"characters", CODEBOOK, 0, 0}};
    struct bench once = *bench;
    once.rounds = 1;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        once.data = cases[i].data;
        struct workload workload = workload_new(once.data, once.keys);
        struct figures got[COUNT];
        compare(&once, &workload, contenders, COUNT, got);
        const struct figures *ours = &got[cases[i].contender];
        char what[80];
        (void)snprintf(what, sizeof what, "memory: classic / %s",
                       contenders[cases[i].contender].label);
        expect_at_least(what, got[CLASSIC].bytes_per_key / ours->bytes_per_key, cases[i].saving);
        if (cases[i].packed_percent > 0)
            expect_at_least("buckets packed, %", 100 * ours->packed_share, cases[i].packed_percent);
        putchar('\n');
        workload_free(&workload);
    }
}

/* ---- The client ---- */

static double heap_kib() {
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd) / 1024;
}

static void measure_loop_iterations(struct bench *bench, const struct workload *workload,
                                    const struct contender *contender) {
    struct trial trial;
    struct figures figures;
    trial_begin(&trial, contender, workload, &bench->server);
    trial.times_turns = true;
    for (int phase = 0; phase < PHASES; phase++)
        trial_run(&trial, (enum phase)phase, &figures);
    expect_at_most(contender->label, trial.max_iteration_ms, 5);
    trial_end(&trial);
}

void bench_client(struct bench *bench) {
    static const struct contender batches[] = {
        {"classic batches: the loop's longest turn, ms",
         .phases = {packed_set_many, packed_get_many, packed_del_many},
         .layout = PACKHASH_LAYOUT_CLASSIC},
        {"compact batches with a codebook: the loop's longest turn, ms",
         .phases = {packed_set_many, packed_get_many, packed_del_many},
         .layout = PACKHASH_LAYOUT_COMPACT, .codebook = true}};
    static const struct contender singles = {"set, get", .phases = {packed_set, packed_get},
                                             .layout = PACKHASH_LAYOUT_COMPACT};
    struct workload workload = workload_new(bench->data, bench->keys);
    measure_loop_iterations(bench, &workload, &batches[0]);
    measure_loop_iterations(bench, &workload, &batches[1]);

    struct trial trial;
    struct figures figures;
    trial_begin(&trial, &singles, &workload, &bench->server);
    trial_run(&trial, WRITE, &figures);
    double before = heap_kib();
    for (int pass = 0; pass < 10; pass++)
        trial_run(&trial, pass % 2 ? WRITE : READ, &figures);
    char what[80];
    (void)snprintf(what, sizeof what, "heap growth over %zu single operations, KiB",
                   10 * workload.written.count);
    expect_at_most(what, heap_kib() - before, 64);
    trial_end(&trial);
    workload_free(&workload);
}

/* ---- A cache that is written for ever ---- */

enum { STEADY_TTL_MS = 2000, STEADY_PASSES = 12, SETTLING_PASSES = 4, SLICES = 200 };

/* Every key becomes a new one of the same form. */
static void renew_keys(const struct data *data, int pass) {
    for (size_t i = 0; i < data->count; i++)
        *(char *)data->keys[i].data = "0123456789abcdef"[pass];
}

/* Writes the workload at an even pace, so that it takes one TTL. */
static void write_for_one_ttl(struct trial *trial, const struct workload *workload) {
    const struct data *all = &workload->written;
    struct workload slice = *workload;
    struct figures figures;
    trial->workload = &slice;
    double start = get_clock_seconds(CLOCK_MONOTONIC);
    for (size_t i = 0; i < SLICES; i++) {
        size_t first = all->count * i / SLICES;
        slice.written = (struct data){.count = all->count * (i + 1) / SLICES - first,
                                      .entries = all->entries + first};
        trial_run(trial, WRITE, &figures);
        double early = start + STEADY_TTL_MS / 1000.0 * (double)(i + 1) / SLICES -
                       get_clock_seconds(CLOCK_MONOTONIC);
        if (early > 0)
            nanosleep(&(struct timespec){.tv_nsec = (long)(early * 1e9)}, nullptr);
    }
    trial->workload = workload;
}

/* A quarter of the keys, so that the pace can be kept and the whole workload is always live. */
void bench_steady(struct bench *bench) {
    struct contender cache = {"cache", .phases = {packed_set}, .layout = PACKHASH_LAYOUT_COMPACT,
                              .codebook = true, .ttl_ms = 3600000};
    struct workload workload = workload_new("orders", (bench->keys + 3) / 4);
    double needed =
        run_trial(&cache, &workload, &bench->server).bytes_per_key * (double)workload.written.count;
    cache.ttl_ms = STEADY_TTL_MS;
    struct trial trial;
    trial_begin(&trial, &cache, &workload, &bench->server);
    printf("  %zu new keys in each TTL of %d ms; memory / what that many need, after each:\n ",
           workload.written.count, STEADY_TTL_MS);
    double highest = 0;
    for (int pass = 0; pass < STEADY_PASSES; pass++) {
        renew_keys(&workload.written, pass);
        write_for_one_ttl(&trial, &workload);
        double ratio = (double)trial_memory(&trial) / needed;
        printf(" %.2f", ratio);
        if (pass >= SETTLING_PASSES && ratio > highest)
            highest = ratio;
    }
    putchar('\n');
    expect_at_most("memory once level / what the live entries need", highest, 1.5);
    trial_end(&trial);
    workload_free(&workload);
}
