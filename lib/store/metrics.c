#include "store/metrics.h"

#include "store/store.h"

/* Callbacks that run in a row share a reading of the clock, which costs more than all the rest. */
enum { DELIVERIES_PER_CLOCK_READ = 16 };

void packhash__metrics_publish(packhash_store *store) {
    union {
        packhash_counters counters;
        uint64_t words[COUNTER_WORD_COUNT];
    } copy;
    copy.counters.struct_size = sizeof copy.counters;
    packhash_stats(store, &copy.counters);
    for (size_t i = 0; i < COUNTER_WORD_COUNT; i++)
        metric_set(&store->metrics.counters[i], copy.words[i]);
}

static void record_latency(struct request_table *table, const struct request *request) {
    if (table->clock_reuse_count == 0 || request->state == REQUEST_CANCELLED) {
        table->delivery_us = packhash__clock_now_us();
        table->clock_reuse_count = DELIVERIES_PER_CLOCK_READ;
    }
    table->clock_reuse_count--;
    uint64_t latency_us = (uint64_t)MAX(table->delivery_us - request->submitted_us, 0);
    unsigned index = latency_us > 1 ? 64U - (unsigned)__builtin_clzll(latency_us - 1) : 0;
    struct store_metrics *metrics = &request->store->metrics;
    metric_add(&metrics->latency_counts[MIN(index, LATENCY_BUCKET_COUNT - 1U)], 1);
    metric_add(&metrics->latency_sum_us, latency_us);
}

void packhash__metrics_record_status(packhash_store *store, packhash_status status) {
    if (status < 0 && -status < STATUS_COUNT)
        metric_add(&store->metrics.results[-status], 1);
}

void packhash__metrics_record_shared_call(const struct request *request, packhash_status status) {
    record_latency(&request->store->client->requests, request);
    packhash__metrics_record_status(request->store, status);
}

void packhash__metrics_record_request(const struct request *request) {
    packhash_store *store = request->store;
    struct request_table *table = &store->client->requests;
    record_latency(table, request);
    for (size_t i = request->first_failure_index; i < request->count; i++)
        packhash__metrics_record_status(store, request->results[i].status);
    if (list_is_empty(&table->finished) ||
        CONTAINER_OF(table->finished.next, struct request, table_node)->counters !=
            request->counters)
        packhash__metrics_publish(store);
}
