/* The metrics as Prometheus text. It reads only atomics, and what is constant once a store is open.
 */
#include "core/classic_hash.h"
#include "store/store.h"

#include <packhash/metrics.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* Who owns a figure. Each owner's is taken once, however many of the handles lead to it. */
enum metric_scope : uint8_t { PER_STORE, PER_NAMESPACE, PER_CLIENT };

enum metric_type : uint8_t {
    COUNTER,
    GAUGE,
    SHARED_GAUGE /* the handles' highest, not their sum */
};

#define IN_COUNTERS(field)                                                                         \
    (offsetof(packhash_store, metrics.counters) + offsetof(packhash_counters, field))
#define IN_STORE(field) offsetof(packhash_store, metrics.field)
#define IN_CLIENT(field) offsetof(packhash_client, field)

static const struct metric_row {
    const char *name;
    enum metric_type type;
    enum metric_scope scope;
    size_t offset; /* in the client for PER_CLIENT, and otherwise in the store */
    const char *help;
} rows[] = {
    {"hits_total", COUNTER, PER_STORE, IN_COUNTERS(hits), "Keys read and found."},
    {"misses_total", COUNTER, PER_STORE, IN_COUNTERS(misses), "Keys read and not found."},
    {"writes_total", COUNTER, PER_STORE, IN_COUNTERS(writes), "Keys set, removed or changed."},
    {"oversize_total", COUNTER, PER_STORE, IN_COUNTERS(oversize),
     "Entries too long to stay packed."},
    {"compare_failures_total", COUNTER, PER_STORE, IN_STORE(results[-PACKHASH_COMPARE_FAILED]),
     "Comparisons that found another value or none."},
    {"pending_requests", GAUGE, PER_STORE, IN_STORE(pending),
     "Requests whose callback has not started."},
    {"loads_total", COUNTER, PER_STORE, IN_STORE(loads), "Calls of a loader."},
    {"load_failures_total", COUNTER, PER_STORE, IN_STORE(load_failures), "Loads that failed."},
    {"refreshes_total", COUNTER, PER_STORE, IN_STORE(refreshes),
     "Loads started by a hit near expiry."},
    {"loads_without_lease_total", COUNTER, PER_STORE, IN_STORE(loads_without_lease),
     "Loads started while the server could not grant a lease."},
    {"loads_not_stored_total", COUNTER, PER_STORE, IN_STORE(loads_not_stored),
     "Loaded values that were superseded, or that the server refused."},
    {"absence_hits_total", COUNTER, PER_STORE, IN_STORE(absence_hits),
     "Requests answered by a remembered absence."},
    {"local_cache_hits_total", COUNTER, PER_STORE, IN_COUNTERS(local_cache_hits),
     "Keys read from the local cache."},
    {"local_cache_misses_total", COUNTER, PER_STORE, IN_COUNTERS(local_cache_misses),
     "Keys that the local cache left to the server."},
    {"local_cache_evictions_total", COUNTER, PER_NAMESPACE, IN_COUNTERS(local_cache_evictions),
     "Buckets removed from the local cache to stay within its limit."},
    {"local_cache_invalidations_total", COUNTER, PER_NAMESPACE,
     IN_COUNTERS(local_cache_invalidations),
     "Times that a bucket in the local cache may have changed."},
    {"local_cache_bytes", GAUGE, PER_NAMESPACE, IN_COUNTERS(local_cache_size),
     "Memory that the local cache uses."},
    {"reclaimed_total", COUNTER, PER_STORE, IN_COUNTERS(reclaimed), "Expired entries removed."},
    {"buckets", SHARED_GAUGE, PER_STORE, IN_COUNTERS(buckets), "The store's bucket count."},
    {"codebooks", SHARED_GAUGE, PER_STORE, IN_COUNTERS(codebooks), "The store's codebook count."},
    {"grows_total", COUNTER, PER_NAMESPACE, IN_COUNTERS(grows), "Automatic grows finished."},
    {"recoded_total", COUNTER, PER_NAMESPACE, IN_COUNTERS(recoded),
     "Entries written again with a newer codebook."},
    {"maintenance_failures_total", COUNTER, PER_NAMESPACE, IN_COUNTERS(maintenance_failures),
     "Maintenance attempts that failed."},
    {"connected_clients", GAUGE, PER_CLIENT, IN_CLIENT(metrics.is_connected),
     "Clients that are connected to every primary."},
    {"disconnects_total", COUNTER, PER_CLIENT, IN_CLIENT(metrics.disconnects),
     "Times that a client ceased to be connected."},
    {"reconnects_total", COUNTER, PER_CLIENT, IN_CLIENT(metrics.reconnects),
     "Times that a client was connected again."},
    {"retries_total", COUNTER, PER_CLIENT, IN_CLIENT(scheduler.retry_count),
     "Commands sent again after a refusal, a redirect or a lost connection."},
    {"queued_requests", GAUGE, PER_CLIENT, IN_CLIENT(metrics.queued_requests),
     "Requests that count against max_queued_requests."},
    {"queued_bytes", GAUGE, PER_CLIENT, IN_CLIENT(metrics.queued_bytes),
     "Bytes that count against max_queued_bytes."},
};

struct exposition {
    packhash_store *const *stores;
    size_t store_count;
    char *out;
    size_t capacity, length;
};

[[gnu::format(printf, 2, 3)]] static void append_text(struct exposition *text, const char *format,
                                                      ...) {
    bool fits = text->length < text->capacity;
    va_list arguments;
    va_start(arguments, format);
    text->length += (size_t)vsnprintf(fits ? text->out + text->length : nullptr,
                                      fits ? text->capacity - text->length : 0, format, arguments);
    va_end(arguments);
}

static void append_family(struct exposition *text, const char *name, const char *type,
                          const char *help) {
    append_text(text, "# HELP packhash_%s %s\n# TYPE packhash_%s %s\n", name, help, name, type);
}

/* Writes up to the end of the namespace label. Prometheus refuses a label that is not UTF-8. */
static void begin_sample(struct exposition *text, const char *name, size_t store_index) {
    append_text(text, "packhash_%s{namespace=\"", name);
    for (packhash_bytes rest = text->stores[store_index]->ns->name; rest.size > 0;) {
        const char *start = rest.data;
        uint32_t code_point;
        size_t size = packhash__decode_utf8(rest.data, rest.size, &code_point);
        if (size == 0)
            append_text(text, "\\\\x%02x", (uint8_t)*start);
        else if (*start == '\n' || *start == '"' || *start == '\\')
            append_text(text, "\\%c", *start == '\n' ? 'n' : *start);
        else
            append_text(text, "%.*s", (int)size, start);
        rest = bytes_after(rest, MAX(size, 1));
    }
    append_text(text, "\"");
}

/* ---- Combining the handles ---- */

static bool have_same_name(const struct exposition *text, size_t a, size_t b) {
    return bytes_equal(text->stores[a]->ns->name, text->stores[b]->ns->name);
}

static bool is_first_of_name(const struct exposition *text, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (have_same_name(text, i, index))
            return false;
    return true;
}

static const void *get_owner(const packhash_store *store, enum metric_scope scope) {
    if (scope == PER_CLIENT)
        return store->client;
    return scope == PER_NAMESPACE ? (const void *)store->ns : store;
}

static bool is_first_of_owner(const struct exposition *text, size_t index,
                              enum metric_scope scope) {
    for (size_t i = 0; i < index; i++)
        if (get_owner(text->stores[i], scope) == get_owner(text->stores[index], scope))
            return false;
    return true;
}

/* Over the handles that have the name of the one at first_index; for PER_CLIENT, over all. */
static uint64_t combine_values(const struct exposition *text, size_t first_index,
                               const struct metric_row *row) {
    uint64_t combined = 0;
    for (size_t i = first_index; i < text->store_count; i++) {
        if ((row->scope != PER_CLIENT && !have_same_name(text, i, first_index)) ||
            !is_first_of_owner(text, i, row->scope))
            continue;
        const char *base =
            get_owner(text->stores[i], row->scope == PER_CLIENT ? PER_CLIENT : PER_STORE);
        uint64_t value = metric_get((const void *)(base + row->offset));
        combined = row->type == SHARED_GAUGE ? MAX(combined, value) : combined + value;
    }
    return combined;
}

static uint64_t sum_elements(const struct exposition *text, size_t first_index, size_t array_offset,
                             size_t element_index) {
    const struct metric_row row = {.offset = array_offset + element_index * sizeof(metric)};
    return combine_values(text, first_index, &row);
}

/* ---- Families ---- */

static void append_row(struct exposition *text, const struct metric_row *row) {
    append_family(text, row->name, row->type == COUNTER ? "counter" : "gauge", row->help);
    if (row->scope == PER_CLIENT) {
        append_text(text, "packhash_%s %" PRIu64 "\n", row->name, combine_values(text, 0, row));
        return;
    }
    for (size_t i = 0; i < text->store_count; i++) {
        if (!is_first_of_name(text, i))
            continue;
        begin_sample(text, row->name, i);
        append_text(text, "} %" PRIu64 "\n", combine_values(text, i, row));
    }
}

static void append_failures(struct exposition *text, size_t store_index) {
    for (int status = -1; status > -STATUS_COUNT; status--) {
        if (status == PACKHASH_SKIPPED || status == PACKHASH_COMPARE_FAILED ||
            status == PACKHASH_NOT_PENDING || status == PACKHASH_WRONG_THREAD)
            continue;
        begin_sample(text, "failures_total", store_index);
        append_text(text, ",status=\"%s\"} %" PRIu64 "\n", packhash_status_name(status),
                    sum_elements(text, store_index, IN_STORE(results), (size_t)-status));
    }
}

/* Not with %f, which follows the locale. */
static void append_seconds(struct exposition *text, uint64_t duration_us) {
    append_text(text, "%" PRIu64 ".%06" PRIu64, duration_us / 1000000, duration_us % 1000000);
}

static void append_latencies(struct exposition *text, size_t store_index) {
    uint64_t request_count = 0;
    for (size_t i = 0; i < LATENCY_BUCKET_COUNT; i++) {
        request_count += sum_elements(text, store_index, IN_STORE(latency_counts), i);
        begin_sample(text, "request_duration_seconds_bucket", store_index);
        append_text(text, ",le=\"");
        if (i == LATENCY_BUCKET_COUNT - 1)
            append_text(text, "+Inf");
        else
            append_seconds(text, UINT64_C(1) << i);
        append_text(text, "\"} %" PRIu64 "\n", request_count);
    }
    begin_sample(text, "request_duration_seconds_sum", store_index);
    append_text(text, "} ");
    append_seconds(text, sum_elements(text, store_index, IN_STORE(latency_sum_us), 0));
    append_text(text, "\n");
    begin_sample(text, "request_duration_seconds_count", store_index);
    append_text(text, "} %" PRIu64 "\n", request_count);
}

static void append_for_each_name(struct exposition *text,
                                 void (*append)(struct exposition *, size_t store_index)) {
    for (size_t i = 0; i < text->store_count; i++)
        if (is_first_of_name(text, i))
            append(text, i);
}

int64_t packhash_format_metrics(packhash_store *const *stores, size_t count, char *out,
                                size_t size) {
    if ((!stores && count > 0) || (!out && size > 0))
        return PACKHASH_INVALID;
    for (size_t i = 0; i < count; i++)
        if (!stores[i])
            return PACKHASH_INVALID;
    struct exposition text = {stores, count, out, size, 0};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        append_row(&text, &rows[i]);
    append_family(&text, "failures_total", "counter",
                  "Keys whose result was an error, and calls that were refused.");
    append_for_each_name(&text, append_failures);
    append_family(&text, "request_duration_seconds", "histogram",
                  "Time from a request's submission to its callback.");
    append_for_each_name(&text, append_latencies);
    return (int64_t)text.length;
}
