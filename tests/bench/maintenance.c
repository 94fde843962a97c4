/* A store that is opened with PACKHASH_OPEN_COMPRESS alone, beside one that was sized and trained
 * beforehand. */
#include "bench/bystander.h"
#include "bench/sections.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WITH_ONLY_FLAG IN_COMPACT, .has_only_flag = true

/* Longer than any pause between the jobs of a store that is still changing. */
static constexpr double QUIET_SECONDS = 6.5;
static constexpr double MAX_MEMORY_RATIO = 1.15;

static packhash_counters get_counters(const struct trial *trial) {
    packhash_counters counters = packhash_default_counters();
    packhash_stats(trial->store, &counters);
    if (counters.maintenance_failures > 0)
        die("%s: the maintenance has failed", trial->contender->label);
    return counters;
}

/* Returns the seconds from now until the last job ended. */
static double wait_for_maintenance(const struct trial *trial) {
    double start = get_clock_seconds(CLOCK_MONOTONIC);
    double busy_until = start;
    for (double now = start; now < busy_until + QUIET_SECONDS;) {
        test_loop_run_once(trial->loop);
        now = get_clock_seconds(CLOCK_MONOTONIC);
        if (get_counters(trial).maintenance_jobs > 0)
            busy_until = now;
    }
    return busy_until - start;
}

/* Prints what the maintenance did, verifies every value, and returns the bytes for each key. */
static double measure_settled_store(struct trial *trial, const struct data *data, double *seconds) {
    *seconds = wait_for_maintenance(trial);
    packhash_counters counters = get_counters(trial);
    printf("  %zu buckets after %zu grows; %zu codebooks added, %zu removed; %zu entries recoded; "
           "idle %.1f s after the last write\n",
           (size_t)counters.buckets, (size_t)counters.grows, (size_t)counters.codebooks_added,
           (size_t)counters.codebooks_removed, (size_t)counters.recoded, *seconds);
    double bytes_per_key = trial_bytes_per_key(trial);
    trial_drive(trial, packed_get_many, data);
    return bytes_per_key;
}

/* The loads alternate, and only the last one of the unprepared store is left to settle. */
static void compare_loads(struct bench *bench, const char *name, const struct workload *workload,
                          struct contender prepared, double max_bytes_per_key) {
    struct contender unprepared = prepared;
    unprepared.codebook = false;
    unprepared.has_only_flag = true;
    double ratios[MAX_ROUNDS];
    double prepared_size = 0;
    struct trial trial = {.contender = &prepared};
    printf("\n  %zu %s, %s; thousands a second, prepared and not:", workload->written.count, name,
           prepared.label);
    for (int round = 0; round < bench->rounds; round++) {
        if (round > 0)
            trial_end(&trial);
        trial_begin(&trial, &prepared, workload, &bench->server);
        double prepared_rate = trial_time(&trial, prepared.phases[WRITE], &workload->written).rate;
        prepared_size = trial_bytes_per_key(&trial);
        trial_end(&trial);
        trial_begin(&trial, &unprepared, workload, &bench->server);
        double rate = trial_time(&trial, prepared.phases[WRITE], &workload->written).rate;
        printf(" %.0f, %.0f;", prepared_rate / 1000, rate / 1000);
        ratios[round] = rate / prepared_rate;
    }
    putchar('\n');
    double seconds;
    double size = measure_settled_store(&trial, &workload->written, &seconds);
    trial_end(&trial);
    expect_at_least("load: rate / prepared", percentile(ratios, (size_t)bench->rounds, 50), 0.6);
    expect_at_most("bytes for each key", size, max_bytes_per_key);
    expect_at_most("memory / prepared", size / prepared_size, MAX_MEMORY_RATIO);
    expect_at_most("seconds until then", seconds, max_bytes_per_key > 0 ? 30 : 0);
}

static void measure_loads(struct bench *bench) {
    struct workload workload = workload_new(bench->data, bench->keys);
    double target = strcmp(bench->data, "orders") == 0 && bench->keys == 1000000 ? 34 : 0;
    static const char *const policies[] = {"allkeys-lru", "noeviction"};
    for (size_t i = 0; i < sizeof policies / sizeof *policies; i++) {
        server_run(&bench->server, "CONFIG SET maxmemory-policy %s", policies[i]);
        printf("\n  Under %s\n", policies[i]);
        compare_loads(bench, bench->data, &workload,
                      (struct contender){"set", .phases = {packed_set}, WITH_CODEBOOK}, target);
        compare_loads(bench, bench->data, &workload,
                      (struct contender){"set_many of 100", .phases = {packed_set_many},
                                         WITH_CODEBOOK, .batch = TOP_LEVEL_BATCH},
                      target);
    }
    workload_free(&workload);
}

static void measure_real_data(struct bench *bench) {
    for (const struct data_set *set = data_sets; set < data_sets + DATA_SET_COUNT; set++) {
        if (!set->is_real)
            continue;
        struct workload workload = workload_new(set->name, bench->keys);
        compare_loads(bench, set->name, &workload,
                      (struct contender){"set", .phases = {packed_set}, WITH_CODEBOOK}, 0);
        workload_free(&workload);
    }
}

/* The store starts too full, and with a codebook for other data. The client that is measured then
 * grows it, trains a codebook, recodes every entry and removes the first codebook. */
static void measure_latency(struct bench *bench) {
    struct workload workload = workload_new(bench->data, bench->keys);
    struct workload other = workload_new("sessions", (size_t)TOP_LEVEL_BATCH * 10);
    const struct workload mismatched = {workload.written, workload.shuffled, other.codebook};
    const struct contender too_small = {"too small", WITH_CODEBOOK,
                                        .expected_keys = (double)bench->keys / 2.5};
    struct trial first;
    trial_begin(&first, &too_small, &mismatched, &bench->server);
    trial_drive(&first, packed_set_many, &workload.written);
    struct data slice = data_cached_slice(&workload.shuffled, 100000, 0);
    double rate = trial_time(&first, packed_get, &slice).rate / 10;
    double initial_p99_ms = measure_background_latency(&first, rate, nullptr).p99_ms;

    static const struct contender unprepared = {"only the flag", WITH_ONLY_FLAG};
    first.contender = &unprepared;
    struct trial trial;
    trial_join(&trial, &first);
    trial_end(&first);
    printf("\n  p99 in ms at %.0f thousand calls a second: %.2f before, then in each second",
           rate / 1000, initial_p99_ms);
    double max_p99_ms = 0;
    while (get_counters(&trial).codebooks_removed == 0) {
        double p99_ms = measure_background_latency(&trial, rate, nullptr).p99_ms;
        printf(" %.1f", p99_ms);
        max_p99_ms = fmax(max_p99_ms, p99_ms);
    }
    printf("\n  %zu grows, %zu entries recoded\n", (size_t)get_counters(&trial).grows,
           (size_t)get_counters(&trial).recoded);
    expect_at_most("the rise in p99 in the worst second, ms", max_p99_ms - initial_p99_ms, 5);
    trial_end(&trial);
    workload_free(&other);
    workload_free(&workload);
}

/* Every order is overwritten with a session. */
static void measure_drift(struct bench *bench) {
    struct workload orders = workload_new("orders", bench->keys);
    struct workload sessions = workload_new("sessions", bench->keys);
    for (size_t i = 0; i < bench->keys; i++)
        sessions.written.entries[i].key = sessions.written.keys[i] = orders.written.keys[i];
    static const struct contender prepared = {"prepared", WITH_CODEBOOK};
    static const struct contender unprepared = {"only the flag", WITH_ONLY_FLAG};
    struct trial trial;
    trial_begin(&trial, &prepared, &sessions, &bench->server);
    trial_drive(&trial, packed_set, &sessions.written);
    double prepared_size = trial_bytes_per_key(&trial);
    trial_end(&trial);

    printf("\n  %zu orders, and then sessions under the same keys\n", bench->keys);
    double seconds;
    trial_begin(&trial, &unprepared, &orders, &bench->server);
    trial_drive(&trial, packed_set, &orders.written);
    measure_settled_store(&trial, &orders.written, &seconds);
    trial_drive(&trial, packed_set, &sessions.written);
    /* After a check that found no change, the next comes later. */
    while (get_counters(&trial).codebooks_added < 2)
        test_loop_run_once(trial.loop);
    double size = measure_settled_store(&trial, &sessions.written, &seconds);
    expect_at_most("bytes for each key", size, 0);
    expect_at_most("memory / prepared for the sessions", size / prepared_size, MAX_MEMORY_RATIO);
    trial_end(&trial);
    workload_free(&sessions);
    workload_free(&orders);
}

void bench_maintenance(struct bench *bench) {
    static const struct {
        const char *name;
        void (*measure)(struct bench *bench);
    } parts[] = {{"loads", measure_loads},
                 {"real", measure_real_data},
                 {"latency", measure_latency},
                 {"drift", measure_drift}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (!bench->parts || strstr(bench->parts, parts[i].name))
            parts[i].measure(bench);
}
