/* Counters for the tests of faults. An increment shows each time that it ran. */
#ifndef PACKHASH_TESTS_FAST_PATH_COUNTERS_H
#define PACKHASH_TESTS_FAST_PATH_COUNTERS_H

#include "fast_path/burst.h"

#include <stdlib.h>

static const struct call add_one = {INCREMENT, .delta = 1};
static struct sample sample;

/* A store whose counters are 1, and whose scripts the server knows. */
static inline packhash_store *open_counters(packhash_client *on, enum store_kind kind) {
    sample = make_numbered_sample(BURST_SIZE);
    packhash_store *store = open_store_of_kind(on, "ph", kind);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, add_one)), 0);
    return store;
}

/* Reads through the fixture's direct client. */
static inline struct reply read_counters() {
    struct reply reply = AWAIT_BATCH(packhash_get_many, OPEN(client), sample.keys, sample.count);
    assert_status(reply.status, PACKHASH_OK);
    return reply;
}

/* That each call of the burst ran as often as its result says. Returns how many ran. */
static inline size_t count_applied(struct burst burst) {
    struct reply counters = read_counters();
    size_t applied_count = 0;
    for (size_t i = 0; i < burst.count; i++) {
        const packhash_result *result = burst.replies[i].results;
        int run_count = (int)strtol(counters.results[i].value.data, nullptr, 10) - 1;
        if (burst.replies[i].calls != 1 || (run_count != (result->status == PACKHASH_OK) &&
                                            !(run_count == 1 && result->maybe_applied)))
            ck_abort_msg("call %zu ran %d times, with result \"%s\"", i, run_count,
                         result->message);
        applied_count += (size_t)run_count;
    }
    return applied_count;
}

#endif
