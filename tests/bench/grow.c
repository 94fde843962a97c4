/* A compact store grows eightfold while another client uses it. The grow job has a thread of its
 * own, on the same processor as that client. */
#include "bench/bystander.h"
#include "bench/sections.h"

#include <packhash/admin.h>

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

enum { KEYS_FACTOR = 3, GROWTH = 8, KEYS_OF_THE_SMALLEST_STORE = 1024 * 32 };
/* The paced grow takes this part of the entries, in buckets that are just as full. */
enum { PACED_SHARE = 4 };
enum { GROWN, CREATED };

struct mover {
    struct trial trial;
    double expected_keys;
    double pace;
    int64_t from_buckets, buckets;
    double rate;
    atomic_bool done;
};

struct growth {
    double rate, p99_rise_ms;
};

static struct workload get_workload_part(const struct workload *workload, size_t share) {
    struct data part = data_slice(&workload->written, (workload->written.count - 1) / share + 1, 0);
    return (struct workload){part, part, workload->codebook};
}

static double get_size_before_grow(const struct workload *workload) {
    return fmax((double)workload->written.count / GROWTH, KEYS_OF_THE_SMALLEST_STORE);
}

static void on_grown(const packhash_grow_report *report, void *arg) {
    struct mover *mover = arg;
    if (report->status != PACKHASH_OK)
        die("grow: %s", report->message);
    if (report->moved != (int64_t)mover->trial.data->count)
        die("grow moved %zu entries", (size_t)report->moved);
    mover->from_buckets = report->from_buckets;
    mover->buckets = report->buckets;
    mover->trial.answered = mover->trial.data->count;
}

/* The trial is the grow thread state's first member. */
static void start_growing(struct trial *trial) {
    struct mover *mover = (struct mover *)trial;
    packhash_job_options options = packhash_default_job_options();
    options.entries_per_second = mover->pace;
    packhash_request request =
        packhash_grow(trial->store, mover->expected_keys, &options, on_grown, mover);
    if (request < 0)
        die("grow: %s", packhash_strerror(request));
}

static void *move(void *arg) {
    struct mover *mover = arg;
    mover->rate = trial_time(&mover->trial, start_growing, &mover->trial.workload->written).rate;
    mover->done = true;
    return nullptr;
}

/* Fills the trial's store, grows it, and prints a row. pace may be 0. */
static struct growth grow(struct trial *trial, double pace) {
    const struct workload *workload = trial->workload;
    trial_drive(trial, packed_set_many, &workload->written);
    struct data some = data_cached_slice(&workload->shuffled, 100000, 0);
    double rate = trial_time(trial, packed_get, &some).rate / 10;
    struct latencies before = measure_background_latency(trial, rate, nullptr);

    struct mover mover = {.expected_keys = GROWTH * get_size_before_grow(workload), .pace = pace};
    trial_join(&mover.trial, trial);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, move, &mover) != 0)
        die("cannot start the mover");
    struct latencies during = measure_background_latency(trial, rate, &mover.done);
    pthread_join(thread, nullptr);
    trial_end(&mover.trial);

    printf("| %s | %zu | %zu to %zu | %.0f | %.0f | %.2f, %.2f | %.2f, %.2f |\n",
           pace > 0 ? "Paced at half that" : "Unpaced", workload->written.count,
           (size_t)mover.from_buckets, (size_t)mover.buckets, mover.rate / 1000, rate / 1000,
           before.p50_ms, before.p99_ms, during.p50_ms, during.p99_ms);
    return (struct growth){mover.rate, during.p99_ms - before.p99_ms};
}

static struct growth grow_with_rate_limit(struct test_server *server,
                                          const struct workload *workload, double pace) {
    struct workload part = get_workload_part(workload, PACED_SHARE);
    const struct contender small = {"paced", WITH_CODEBOOK,
                                    .expected_keys = get_size_before_grow(&part)};
    struct trial trial;
    trial_begin(&trial, &small, &part, server);
    struct growth growth = grow(&trial, pace);
    trial_end(&trial);
    return growth;
}

static double rate_by_hand(struct test_server *server, const struct workload *workload) {
    static const struct contender by_hand = {"HSET by hand", .phases = {hand_hset}};
    return run_trial(&by_hand, workload, server).rate[WRITE];
}

static double compare_rates(struct trial pair[2], const char *label, driver drive, int rounds) {
    struct speed speeds[2];
    time_interleaved(pair, 2, drive, rounds, speeds);
    printf("| %s |", label);
    print_speed(speeds[GROWN], false);
    print_speed(speeds[CREATED], false);
    putchar('\n');
    return speeds[GROWN].rate / speeds[CREATED].rate;
}

static void compare_with_new(struct bench *bench, const struct trial *grown,
                             struct test_server *spare) {
    const struct workload *workload = grown->workload;
    const struct contender large = {"created", WITH_CODEBOOK,
                                    .expected_keys = GROWTH * get_size_before_grow(workload)};
    struct trial pair[2];
    trial_join(&pair[GROWN], grown);
    trial_begin(&pair[CREATED], &large, workload, spare);
    trial_drive(&pair[CREATED], packed_set_many, &workload->written);
    double bytes[] = {trial_bytes_per_key(&pair[GROWN]), trial_bytes_per_key(&pair[CREATED])};
    printf("\n" SPEED_LEGEND "\n\n| Afterwards | Grown | Created at that size |\n|---|--:|--:|\n"
           "| Bytes for each key | %.1f | %.1f |\n",
           bytes[GROWN], bytes[CREATED]);
    double get = compare_rates(pair, "`get`", packed_get, bench->rounds);
    double set = compare_rates(pair, "`set`", packed_set, bench->rounds);
    putchar('\n');
    expect_at_most("memory: grown / created at that size", bytes[GROWN] / bytes[CREATED], 1.1);
    expect_at_least("get: rate / created at that size", get, 0.9);
    expect_at_least("set: rate / created at that size", set, 0.9);
    trial_end(&pair[GROWN]);
    trial_end(&pair[CREATED]);
}

void bench_grow(struct bench *bench) {
    struct workload workload = workload_new(bench->data, KEYS_FACTOR * bench->keys);
    struct test_server spare;
    server_start(&spare, nullptr);
    give_each_a_processor(&spare);
    double by_hand = rate_by_hand(&spare, &workload);

    puts("\n| Grow | Entries | Buckets | Thousands moved a second | The other client's calls, "
         "thousands a "
         "second | Its p50 and p99 before, ms | During |\n|---|--:|--:|--:|--:|--:|--:|");
    const struct contender small = {"grown", WITH_CODEBOOK,
                                    .expected_keys = get_size_before_grow(&workload)};
    struct trial trial;
    trial_begin(&trial, &small, &workload, &bench->server);
    struct growth unpaced = grow(&trial, 0);
    struct growth paced = grow_with_rate_limit(&spare, &workload, unpaced.rate / 2);
    printf("\nHSET by hand sets %.0f thousand a second.\n", by_hand / 1000);

    compare_with_new(bench, &trial, &spare);
    expect_at_least("entries moved: rate / HSET by hand", unpaced.rate / by_hand, 1);
    expect_at_most("the rise in the other client's p99, ms", unpaced.p99_rise_ms, 5);
    expect_at_most("the same with a pace", paced.p99_rise_ms, 5);
    trial_end(&trial);
    server_stop(&spare);
    workload_free(&workload);
}
