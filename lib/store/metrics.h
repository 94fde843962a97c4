/* What packhash_format_metrics reads. Only the loop's thread writes these, so an update is a plain
 * load and store; they are atomic so that any thread may read them. */
#ifndef PACKHASH_STORE_METRICS_H
#define PACKHASH_STORE_METRICS_H

#include <packhash/store.h>

#include <stdatomic.h>

struct request;

typedef _Atomic uint64_t metric;

enum {
#define STATUS_INDEX(name, value, text) STATUS_INDEX_##name,
    PACKHASH_STATUS_MAP(STATUS_INDEX)
#undef STATUS_INDEX
        STATUS_COUNT,
    /* Bucket i is for latencies up to 2^i microseconds, and the last for all above 8.4 seconds. */
    LATENCY_BUCKET_COUNT = 25,
    COUNTER_WORD_COUNT = sizeof(packhash_counters) / sizeof(uint64_t),
};

struct store_metrics {
    metric counters[COUNTER_WORD_COUNT]; /* a copy of packhash_stats's result */
    metric pending;
    metric results[STATUS_COUNT]; /* by the negated status; nothing counts PACKHASH_OK */
    metric latency_counts[LATENCY_BUCKET_COUNT], latency_sum_us;
    metric loads, load_failures, refreshes, loads_without_lease, loads_not_stored, absence_hits;
};

struct client_metrics {
    metric is_connected, disconnects, reconnects;
    metric queued_requests, queued_bytes;
};

static inline uint64_t metric_get(const metric *source) {
    return atomic_load_explicit(source, memory_order_relaxed);
}

static inline void metric_set(metric *target, uint64_t value) {
    atomic_store_explicit(target, value, memory_order_relaxed);
}

static inline void metric_add(metric *target, uint64_t addend) {
    metric_set(target, metric_get(target) + addend);
}

/* Updates store_metrics.counters. */
void packhash__metrics_publish(packhash_store *store);

/* Counts a failure or a refusal. */
void packhash__metrics_record_status(packhash_store *store, packhash_status status);

/* For a user's request that has left the table, before its callback. */
void packhash__metrics_record_request(const struct request *request);
/* The same for one of the calls that share a request. */
void packhash__metrics_record_shared_call(const struct request *request, packhash_status status);

#endif
