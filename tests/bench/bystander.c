#include "bench/bystander.h"

#include "bench/statistics.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { TICKS_PER_SECOND = 1000 };

struct bystander {
    struct trial *trial;
    int timer; /* a timerfd, since a loop's own timers may be coarser than a tick */
    double start, calls_per_tick;
    size_t ticks, sent, answered;
    FILE *latencies_ms; /* an array of doubles */
};

struct call {
    struct bystander *bystander;
    const packhash_bytes *expected; /* null for a set */
    double due;
};

static void on_answer(const packhash_result *result, void *arg) {
    struct call *call = arg;
    const packhash_bytes *expected = call->expected;
    if (result->status != PACKHASH_OK)
        die("the other client: %s", result->message);
    if (expected && (!result->found || result->value.size != expected->size ||
                     memcmp(result->value.data, expected->data, expected->size) != 0))
        die("the other client: a wrong value for %s", (const char *)result->key.data);
    double latency_ms = (get_clock_seconds(CLOCK_MONOTONIC) - call->due) * 1000;
    (void)fwrite(&latency_ms, sizeof latency_ms, 1, call->bystander->latencies_ms);
    call->bystander->answered++;
    free(call);
}

static void make_call(struct bystander *bystander) {
    const struct data *data = &bystander->trial->workload->shuffled;
    const packhash_entry *entry = &data->entries[bystander->sent % data->count];
    bool reads = bystander->sent++ % 2 == 0;
    struct call *call = malloc(sizeof *call);
    if (!call)
        die("out of memory");
    *call = (struct call){bystander, reads ? &entry->value : nullptr,
                          bystander->start + (double)bystander->ticks / TICKS_PER_SECOND};
    packhash_store *store = bystander->trial->store;
    packhash_request request = reads
                                   ? packhash_get(store, entry->key, on_answer, call)
                                   : packhash_set(store, entry->key, entry->value, on_answer, call);
    if (request < 0)
        die("the other client: %s", packhash_strerror(request));
}

static void on_tick(unsigned, void *arg) {
    struct bystander *bystander = arg;
    uint64_t due;
    if (read(bystander->timer, &due, sizeof due) != sizeof due)
        return;
    for (; due > 0; due--) {
        bystander->ticks++;
        while ((double)bystander->sent < (double)bystander->ticks * bystander->calls_per_tick)
            make_call(bystander);
    }
}

static void make_calls(struct bystander *bystander, const atomic_bool *until) {
    packhash_loop loop = bystander->trial->loop;
    const struct timespec tick = {.tv_nsec = 1000000000 / TICKS_PER_SECOND};
    bystander->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    void *watch = loop.ops->watch_new(loop.native, bystander->timer, on_tick, bystander);
    bystander->start = get_clock_seconds(CLOCK_MONOTONIC);
    if (timerfd_settime(bystander->timer, 0, &(struct itimerspec){tick, tick}, nullptr) != 0 ||
        !watch || !loop.ops->watch_set(watch, PACKHASH_READABLE))
        die("cannot start a timer");
    while (bystander->sent == 0 || (until ? !*until : bystander->ticks < TICKS_PER_SECOND))
        test_loop_run_once(loop);
    loop.ops->watch_free(watch);
    close(bystander->timer);
    while (bystander->answered < bystander->sent)
        test_loop_run_once(loop);
}

struct latencies measure_background_latency(struct trial *trial, double calls_per_second,
                                            const atomic_bool *until) {
    char *samples;
    size_t size;
    struct bystander bystander = {.trial = trial,
                                  .calls_per_tick = calls_per_second / TICKS_PER_SECOND,
                                  .latencies_ms = open_memstream(&samples, &size)};
    if (bystander.latencies_ms)
        make_calls(&bystander, until);
    if (!bystander.latencies_ms || fclose(bystander.latencies_ms) != 0)
        die("out of memory");
    double *values = (double *)(void *)samples;
    struct latencies latencies = {percentile(values, size / sizeof *values, 50),
                                  percentile(values, size / sizeof *values, 99)};
    free(samples);
    return latencies;
}
