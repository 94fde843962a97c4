/* A client that gets and sets at a steady rate, whether or not it is answered, as a service does.
 */
#ifndef PACKHASH_BENCH_BYSTANDER_H
#define PACKHASH_BENCH_BYSTANDER_H

#include "bench/trial.h"

#include <stdatomic.h>

/* From when each call was due, so a stall counts against every call that it delays. */
struct latencies {
    double p50_ms, p99_ms;
};

/* Uses the trial's store, which holds its workload, until the flag is set; or, if that is null, for
 * a second. Dies on a wrong value. */
struct latencies measure_background_latency(struct trial *trial, double calls_per_second,
                                            const atomic_bool *until);

#endif
