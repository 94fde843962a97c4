/* The local cache, against GET and SET on top-level keys. */
#include "bench/sections.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LARGE_CACHE = 64 << 20, SMALL_CACHE = 1 << 20, PROCESS_COUNT = 4 };
enum { TOP_LEVEL, CACHED, CONTENDER_COUNT };

static const struct contender contenders[CONTENDER_COUNT] = {
    {.label = "top-level keys"},
    {"compact, local cache", WITH_CODEBOOK, .local_cache_bytes = LARGE_CACHE}};

static const struct contender uncached = {"compact", WITH_CODEBOOK};

/* What the drivers below share. */
static struct {
    struct trial *trial;
    unsigned write_percent;
} mix;

static void *allocate(size_t count, size_t size) {
    if (count == 0)
        die("cannot allocate 0 elements of %zu bytes; the workload is empty", size);
    void *memory = calloc(count, size);
    if (!memory)
        die("out of memory");
    return memory;
}

static packhash_counters get_counters(const struct trial *trial) {
    packhash_counters counters = packhash_default_counters();
    packhash_stats(trial->store, &counters);
    return counters;
}

/* ---- Sequences of calls ---- */

/* Ranks below key_count, from a Zipf distribution with an exponent of 0.99. */
static uint32_t *draw_zipf_ranks(size_t key_count, size_t count, unsigned short seed) {
    double *cumulative = allocate(key_count, sizeof *cumulative);
    double total = 0;
    for (size_t rank = 0; rank < key_count; rank++)
        cumulative[rank] = total += pow((double)rank + 1, -0.99);
    uint32_t *ranks = allocate(count, sizeof *ranks);
    unsigned short state[3] = {1, 2, seed};
    for (size_t i = 0; i < count; i++) {
        double point = erand48(state) * total;
        size_t low = 0;
        for (size_t high = key_count - 1; low < high;) {
            size_t middle = (low + high) / 2;
            if (cumulative[middle] < point)
                low = middle + 1;
            else
                high = middle;
        }
        ranks[i] = (uint32_t)low;
    }
    free(cumulative);
    return ranks;
}

static packhash_bytes append_bytes(char **cursor, packhash_bytes bytes) {
    const packhash_bytes copy = {memcpy(*cursor, bytes.data, bytes.size), bytes.size};
    *cursor += bytes.size + 1;
    return copy;
}

/* One entry for each call. The caller frees its entries and its text. */
static struct data make_zipf_calls(const struct data *data, size_t count, unsigned short seed) {
    uint32_t *ranks = draw_zipf_ranks(data->count, count, seed);
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += data->entries[ranks[i]].key.size + data->entries[ranks[i]].value.size + 2;
    struct data calls = {count, allocate(count, sizeof *calls.entries), nullptr, allocate(size, 1)};
    char *cursor = calls.text;
    for (size_t i = 0; i < count; i++) {
        calls.entries[i].key = append_bytes(&cursor, data->entries[ranks[i]].key);
        calls.entries[i].value = append_bytes(&cursor, data->entries[ranks[i]].value);
    }
    free(ranks);
    return calls;
}

/* ---- Drivers. A write stores the value that the key has, so every read can be checked. ---- */

static bool is_write(size_t call_index) {
    return (call_index * UINT64_C(0x9E3779B97F4A7C15) >> 32) % 100 < mix.write_percent;
}

static void on_call_done(const void *entry, const void *value, size_t size) {
    struct trial *trial = mix.trial;
    size_t index = (size_t)((const packhash_entry *)entry - trial->data->entries);
    if (is_write(index))
        trial->answered++;
    else
        trial_check_value(trial, index, value, size);
    trial->drive(trial);
}

static void on_reply(redisAsyncContext *context, void *reply, void *entry) {
    const redisReply *answer = reply;
    if (!answer || answer->type == REDIS_REPLY_ERROR)
        die("hiredis: %s", answer ? answer->str : context->c.errstr);
    on_call_done(entry, answer->str, answer->len);
}

static void check_status(const packhash_result *result) {
    if (result->status != PACKHASH_OK)
        die("%s", result->message);
}

static void check_request(packhash_request request) {
    if (request < 0)
        die("%s", packhash_strerror(request));
}

static void on_result(const packhash_result *result, void *entry) {
    check_status(result);
    on_call_done(entry, result->found ? result->value.data : nullptr, result->value.size);
}

static void drive_mix(struct trial *trial) {
    mix.trial = trial;
    while (trial_has_capacity(trial)) {
        packhash_entry *entry = &trial->data->entries[trial->sent];
        packhash_bytes key = entry->key;
        bool writes = is_write(trial->sent++);
        if (trial->store)
            check_request(writes ? packhash_set(trial->store, key, entry->value, on_result, entry)
                                 : packhash_get(trial->store, key, on_result, entry));
        else if (writes)
            redisAsyncCommand(trial->context, on_reply, entry, "SET %b %b", key.data, key.size,
                              entry->value.data, entry->value.size);
        else
            redisAsyncCommand(trial->context, on_reply, entry, "GET %b", key.data, key.size);
    }
}

/* ---- One process ---- */

static void join_as(struct trial *trial, const struct trial *loaded,
                    const struct contender *contender) {
    struct trial first = *loaded;
    first.contender = contender;
    trial_join(trial, &first);
}

/* The contenders take turns, so that a slow period affects both. loaded has a trial for each.
 * Returns the ratio of their rates. */
static double measure_mix(const struct bench *bench, const struct trial *loaded,
                          const struct data *warm_up, const struct data *calls) {
    struct trial trials[CONTENDER_COUNT];
    for (int i = 0; i < CONTENDER_COUNT; i++)
        join_as(&trials[i], &loaded[i], &contenders[i]);
    trial_drive(&trials[CACHED], drive_mix, warm_up);
    packhash_counters before = get_counters(&trials[CACHED]);
    struct speed speeds[CONTENDER_COUNT][MAX_ROUNDS];
    for (int round = 0; round < bench->rounds; round++)
        for (int i = 0; i < CONTENDER_COUNT; i++)
            speeds[i][round] = trial_time(&trials[i], drive_mix, calls);
    packhash_counters after = get_counters(&trials[CACHED]);
    double hits = (double)(after.local_cache_hits - before.local_cache_hits);
    double misses = (double)(after.local_cache_misses - before.local_cache_misses);
    struct speed medians[CONTENDER_COUNT];
    for (int i = 0; i < CONTENDER_COUNT; i++) {
        medians[i] = median_speed(speeds[i], bench->rounds);
        printf("  %-22s %2u%% writes %9.1fk %10.2f %10.2f", contenders[i].label, mix.write_percent,
               medians[i].rate / 1000, medians[i].client_us, medians[i].server_us);
        if (i == CACHED)
            printf(" %7.1f%% %8.1f", 100 * hits / (hits + misses),
                   (double)after.local_cache_size / (1 << 20));
        putchar('\n');
        trial_end(&trials[i]);
    }
    return medians[CACHED].rate / medians[TOP_LEVEL].rate;
}

static struct {
    double *latencies_us;
    double start;
} probe;

static void drive_one_get(struct trial *trial);

static void on_probe_result(const packhash_result *result, void *arg) {
    struct trial *trial = arg;
    probe.latencies_us[trial->answered] = (get_clock_seconds(CLOCK_MONOTONIC) - probe.start) * 1e6;
    trial_check_value(trial, trial->answered, result->found ? result->value.data : nullptr,
                      result->value.size);
    drive_one_get(trial);
}

static void drive_one_get(struct trial *trial) {
    if (trial->sent == trial->data->count)
        return;
    probe.start = get_clock_seconds(CLOCK_MONOTONIC);
    check_request(packhash_get(trial->store, trial->data->entries[trial->sent++].key,
                               on_probe_result, trial));
}

/* With the whole store in the cache. Returns the median latency of a hit. */
static double measure_full_cache(struct bench *bench, const struct trial *loaded) {
    enum { MAX_PROBE_COUNT = 200000, MAX_PASS_COUNT = 1000 };
    const struct data *data = &loaded->workload->shuffled;
    long long memory_before = trial_memory(loaded);
    struct trial trial;
    join_as(&trial, loaded, &contenders[CACHED]);
    uint64_t miss_count = UINT64_MAX;
    for (int pass = 0; pass < MAX_PASS_COUNT && (pass < 3 || data->count < MAX_PROBE_COUNT) &&
                       miss_count != get_counters(&trial).local_cache_misses;
         pass++) {
        miss_count = get_counters(&trial).local_cache_misses;
        trial_drive(&trial, packed_get_many, data);
    }
    struct data calls = data_slice(data, MAX_PROBE_COUNT, 0);
    probe.latencies_us = allocate(calls.count, sizeof *probe.latencies_us);
    trial_drive(&trial, drive_one_get, &calls);
    double median_us = percentile(probe.latencies_us, calls.count, 50);
    printf("\n  The whole store takes %.1f MB of the process. One get in flight: p50 %.2f us, p99 "
           "%.2f us.\n",
           (double)get_counters(&trial).local_cache_size / (1 << 20), median_us,
           percentile(probe.latencies_us, calls.count, 99));
    long long memory_after = trial_memory(loaded);
    long long tracked_key_count = server_info(&bench->server, "tracking_total_keys");
    const char *buffers =
        strstr(server_text(&bench->server, "CLIENT LIST TYPE pubsub"), "tot-mem=");
    printf("  The server tracks %lld keys. Its memory changes by %lld bytes, and the connection "
           "takes %lld.\n",
           tracked_key_count, memory_after - memory_before,
           buffers ? strtoll(buffers + strlen("tot-mem="), nullptr, 10) : 0);
    free(probe.latencies_us);
    trial_end(&trial);
    return median_us;
}

/* ---- Several processes ---- */

enum {
    STALE_KEY_COUNT = 10000,
    VERSION_HISTORY = 256,
    STALE_WINDOW = 16,
    MAX_STALE_COUNT = 1 << 20
};

static struct shared_state {
    atomic_uint ready_count;
    double start[PROCESS_COUNT], end[PROCESS_COUNT];
    /* Each key has one writer, and its value is a version number. */
    atomic_uint acknowledged_versions[STALE_KEY_COUNT];
    double acknowledged_at[STALE_KEY_COUNT][VERSION_HISTORY];
    atomic_size_t read_count, stale_count;
    double stale_ages_ms[MAX_STALE_COUNT];
} *shared;

static unsigned process_index;

static void await_other_processes(struct trial *trial) {
    shared->ready_count++;
    while (shared->ready_count < PROCESS_COUNT)
        usleep(200);
    shared->start[process_index] = get_clock_seconds(CLOCK_MONOTONIC);
    mix.trial = trial;
}

/* Each has a client of its own. Returns the seconds from the first start to the last end. */
static double run_processes(const struct trial *loaded, const struct contender *contender,
                            void (*work)(struct trial *trial, const struct data *calls),
                            const struct data *calls) {
    shared->ready_count = 0;
    (void)fflush(stdout);
    pid_t pids[PROCESS_COUNT];
    for (process_index = 0; process_index < PROCESS_COUNT; process_index++) {
        if ((pids[process_index] = fork()) < 0)
            die("cannot fork");
        if (pids[process_index] > 0)
            continue;
        struct trial trial;
        join_as(&trial, loaded, contender);
        work(&trial, calls);
        shared->end[process_index] = get_clock_seconds(CLOCK_MONOTONIC);
        _exit(EXIT_SUCCESS);
    }
    double start = INFINITY;
    double end = 0;
    for (int i = 0; i < PROCESS_COUNT; i++) {
        int status;
        if (waitpid(pids[i], &status, 0) < 0 || status != 0)
            die("client process %d failed", i);
        start = fmin(start, shared->start[i]);
        end = fmax(end, shared->end[i]);
    }
    return end - start;
}

static void run_share_of_calls(struct trial *trial, const struct data *calls) {
    struct data share = {.count = calls->count / PROCESS_COUNT};
    share.entries = calls->entries + (process_index + 1) % PROCESS_COUNT * share.count;
    if (trial->contender->local_cache_bytes > 0)
        trial_drive(trial, drive_mix, &share);
    share.entries = calls->entries + process_index * share.count;
    await_other_processes(trial);
    trial_drive(trial, drive_mix, &share);
}

/* As measure_mix. */
static double measure_processes(const struct bench *bench, const struct trial *loaded,
                                const struct data *calls) {
    double rates[CONTENDER_COUNT][MAX_ROUNDS];
    for (int round = 0; round < bench->rounds; round++)
        for (int i = 0; i < CONTENDER_COUNT; i++)
            rates[i][round] = (double)calls->count /
                              run_processes(&loaded[i], &contenders[i], run_share_of_calls, calls);
    double medians[CONTENDER_COUNT];
    for (int i = 0; i < CONTENDER_COUNT; i++) {
        medians[i] = percentile(rates[i], (size_t)bench->rounds, 50);
        printf("  %-22s %2u%% writes %9.1fk in %d processes\n", contenders[i].label,
               mix.write_percent, medians[i] / 1000, PROCESS_COUNT);
    }
    return medians[CACHED] / medians[TOP_LEVEL];
}

/* ---- Stale reads: those that miss a write which was acknowledged before their submission ---- */

static struct versioned_call {
    uint32_t rank, version;
    double submitted_at;
} *versioned_calls;

static void on_version_written(const packhash_result *result, void *arg) {
    const struct versioned_call *call = arg;
    check_status(result);
    shared->acknowledged_at[call->rank][call->version % VERSION_HISTORY] =
        get_clock_seconds(CLOCK_MONOTONIC);
    if (call->version > shared->acknowledged_versions[call->rank])
        shared->acknowledged_versions[call->rank] = call->version;
    mix.trial->answered++;
    mix.trial->drive(mix.trial);
}

static void on_version_read(const packhash_result *result, void *arg) {
    const struct versioned_call *call = arg;
    check_status(result);
    unsigned long version = strtoul(result->value.data, nullptr, 10);
    shared->read_count++;
    if (version < call->version) {
        double replaced_at = shared->acknowledged_at[call->rank][(version + 1) % VERSION_HISTORY];
        shared->stale_ages_ms[shared->stale_count++ % MAX_STALE_COUNT] =
            (call->submitted_at - replaced_at) * 1000;
    }
    mix.trial->answered++;
    mix.trial->drive(mix.trial);
}

static void drive_versioned_calls(struct trial *trial) {
    static uint32_t written_versions[STALE_KEY_COUNT];
    while (trial->sent < trial->data->count && trial->sent - trial->answered < STALE_WINDOW) {
        struct versioned_call *call = &versioned_calls[trial->sent];
        char key[32];
        char value[16];
        (void)snprintf(key, sizeof key, "versioned:%u", call->rank);
        if (is_write(trial->sent++) && call->rank % PROCESS_COUNT == process_index) {
            call->version = ++written_versions[call->rank];
            (void)snprintf(value, sizeof value, "%u", call->version);
            check_request(packhash_set(trial->store, packhash_str(key), packhash_str(value),
                                       on_version_written, call));
        } else {
            call->version = shared->acknowledged_versions[call->rank];
            call->submitted_at = get_clock_seconds(CLOCK_MONOTONIC);
            check_request(packhash_get(trial->store, packhash_str(key), on_version_read, call));
        }
    }
}

static void run_versioned_calls(struct trial *trial, const struct data *calls) {
    const struct data share = {.count = calls->count / PROCESS_COUNT};
    uint32_t *ranks = draw_zipf_ranks(STALE_KEY_COUNT, share.count, (unsigned short)process_index);
    versioned_calls = allocate(share.count, sizeof *versioned_calls);
    for (size_t i = 0; i < share.count; i++)
        versioned_calls[i].rank = ranks[i];
    free(ranks);
    await_other_processes(trial);
    trial_drive(trial, drive_versioned_calls, &share);
}

static void measure_stale_reads(const struct trial *loaded, const struct data *calls) {
    /* A process writes only its own keys, which leaves 1% of all calls. */
    mix.write_percent = PROCESS_COUNT;
    run_processes(loaded, &contenders[CACHED], run_versioned_calls, calls);
    size_t count = min_size(shared->stale_count, MAX_STALE_COUNT);
    printf("  %d processes, Zipf 0.99 on %d keys, 1%% writes, %d in flight: %.4f%% of reads are "
           "stale",
           PROCESS_COUNT, STALE_KEY_COUNT, STALE_WINDOW,
           100 * (double)shared->stale_count / (double)shared->read_count);
    if (count > 0)
        printf(", by p50 %.3f ms and p99 %.3f ms", percentile(shared->stale_ages_ms, count, 50),
               percentile(shared->stale_ages_ms, count, 99));
    puts(".\n");
}

/* ---- The section ---- */

/* In turns, so that a slow period affects both. Returns the ratio of their rates. */
static double measure_small_cache(const struct bench *bench, const struct trial *loaded) {
    static const struct contender small = {"1 MB", WITH_CODEBOOK, .local_cache_bytes = SMALL_CACHE};
    struct trial trials[2];
    join_as(&trials[0], loaded, &uncached);
    join_as(&trials[1], loaded, &small);
    trial_drive(&trials[1], packed_get, &loaded->workload->shuffled);
    struct speed speeds[2];
    time_interleaved(trials, 2, packed_get, bench->rounds, speeds);
    for (int i = 0; i < 2; i++) {
        printf("  %-33s %9.1fk %10.2f %10.2f\n",
               i == 0 ? "uniform reads, no cache" : "uniform reads, cache of 1 MB",
               speeds[i].rate / 1000, speeds[i].client_us, speeds[i].server_us);
        trial_end(&trials[i]);
    }
    return speeds[1].rate / speeds[0].rate;
}

void bench_local(struct bench *bench) {
    struct workload workload = workload_new(bench->data, bench->keys);
    size_t key_count = workload.shuffled.count;
    struct data warm_up = make_zipf_calls(&workload.shuffled, key_count, 1);
    struct data calls = make_zipf_calls(&workload.shuffled, key_count, 2);
    shared =
        mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        die("out of memory");
    printf("  %-33s %10s %10s %10s %8s %8s\n", "Zipf 0.99", "calls/s", "client us", "server us",
           "hits", "MB");

    struct test_server top_level_server;
    server_start(&top_level_server, nullptr);
    give_each_a_processor(&top_level_server);
    struct trial loaded[CONTENDER_COUNT];
    trial_begin(&loaded[TOP_LEVEL], &contenders[TOP_LEVEL], &workload, &top_level_server);
    trial_drive(&loaded[TOP_LEVEL], top_level_set, &workload.written);
    trial_begin(&loaded[CACHED], &uncached, &workload, &bench->server);
    trial_drive(&loaded[CACHED], packed_set_many, &workload.written);

    enum { NO_WRITES, FEW_WRITES, MANY_WRITES, MIX_COUNT };
    static const unsigned write_percents[MIX_COUNT] = {0, 1, 5};
    double ratios[MIX_COUNT];
    double process_ratios[MIX_COUNT];
    for (int i = 0; i < MIX_COUNT; i++) {
        mix.write_percent = write_percents[i];
        ratios[i] = measure_mix(bench, loaded, &warm_up, &calls);
        process_ratios[i] = i == NO_WRITES ? 0 : measure_processes(bench, loaded, &calls);
    }
    double small_cache_ratio = measure_small_cache(bench, &loaded[CACHED]);
    double hit_us = measure_full_cache(bench, &loaded[CACHED]);
    measure_stale_reads(&loaded[CACHED], &calls);
    for (int i = 0; i < CONTENDER_COUNT; i++)
        trial_end(&loaded[i]);
    server_stop(&top_level_server);

    expect_at_least("Zipf 0.99, no writes: rate / top-level keys", ratios[NO_WRITES], 0);
    expect_at_least("Zipf 0.99, 1% writes: rate / top-level keys", ratios[FEW_WRITES], 3);
    expect_at_least("Zipf 0.99, 5% writes: rate / top-level keys", ratios[MANY_WRITES], 2);
    expect_at_least("uniform reads: rate with a cache of 1 MB / without", small_cache_ratio, 0.9);
    expect_at_most("one get in flight, on a hit: p50 in us", hit_us, 2);
    expect_at_least("four processes, 1% writes: rate / top-level keys", process_ratios[FEW_WRITES],
                    0);
    expect_at_least("four processes, 5% writes: rate / top-level keys", process_ratios[MANY_WRITES],
                    0);

    munmap(shared, sizeof *shared);
    free(warm_up.entries);
    free(warm_up.text);
    free(calls.entries);
    free(calls.text);
    workload_free(&workload);
}
