/* A backend whose loads the test completes, and readers of the metrics. */
#ifndef PACKHASH_TESTS_LOADER_LOADER_FIXTURE_H
#define PACKHASH_TESTS_LOADER_LOADER_FIXTURE_H

#include "grow/grow_fixture.h"
#include "support/main.h"

#include <stdlib.h>

enum { MAX_LOADS = 16, METRICS_SIZE = 1 << 16 };

struct backend {
    int call_count;
    packhash_load *loads[MAX_LOADS];
    const char *value; /* if not null, each load completes at once with it */
};

static inline void complete_load(packhash_load *load, const char *value) {
    const packhash_bytes bytes = packhash_str(value);
    packhash_complete_load(load, value ? &bytes : nullptr);
}

static inline void record_load(packhash_load *load, packhash_bytes, void *arg) {
    struct backend *backend = arg;
    ck_assert_int_lt(backend->call_count, MAX_LOADS);
    backend->loads[backend->call_count++] = load;
    if (backend->value)
        complete_load(load, backend->value);
}

#define LOAD_OPTIONS(backend, ...)                                                                 \
    (&(packhash_load_options){.struct_size = sizeof(packhash_load_options),                        \
                              .loader = record_load,                                               \
                              .loader_arg = backend,                                               \
                              __VA_ARGS__})

#define TTL_OPTIONS(...)                                                                           \
    (&(packhash_set_options){.struct_size = sizeof(packhash_set_options), __VA_ARGS__})

/* An existing compact store, on a client of its own whose requests and leases do not time out. */
static inline packhash_store *open_on_own_client() {
    server_run(&server, "HSETNX ph:layout layout %s",
               make_compact_metadata("buckets=1024 max_ttl_ms=0"));
    return wait_until_ready(OPEN(connect_with_long_timeout(), .ns = "ph"));
}

static inline struct reply *start_get_or_load(packhash_store *store, const char *key,
                                              const packhash_load_options *options) {
    struct reply *reply = test_alloc(sizeof *reply);
    ck_assert_int_gt(packhash_get_or_load(store, packhash_str(key), options, save_result, reply),
                     0);
    return reply;
}

/* expected is null for no such key. */
static inline void assert_answer(const struct reply *reply, const char *expected) {
    RUN_UNTIL(reply->calls > 0);
    ck_assert_int_eq(reply->calls, 1);
    ck_assert_msg(reply->status == PACKHASH_OK, "%s", reply->results->message);
    ck_assert_pstr_eq(reply->results->found ? (const char *)reply->results->value.data : nullptr,
                      expected);
}

static inline packhash_result await_failure(const struct reply *reply, packhash_status expected) {
    RUN_UNTIL(reply->calls > 0);
    assert_status(reply->status, expected);
    return *reply->results;
}

/* Runs the loop until the key's lease has been seen by a second caller. */
static inline void wait_until_lease_is_awaited(const packhash_store *store, const char *key) {
    const char *bucket = get_bucket_name(store, packhash_str(key));
    RUN_UNTIL(server_integer(&server, "EVAL %s 1 %s",
                             "for _, value in ipairs(redis.call('HVALS', KEYS[1])) do "
                             "if value:sub(8, 9) == '\\245\\2' then return 1 end end return 0",
                             bucket) == 1);
}

static inline long long count_fields(const packhash_store *store, const char *key) {
    return server_integer(&server, "HLEN %s", get_bucket_name(store, packhash_str(key)));
}

/* sample is a line's name and labels, without "packhash_". */
static inline long long find_sample(const char *text, const char *sample) {
    char start[256];
    (void)snprintf(start, sizeof start, "\npackhash_%s ", sample);
    const char *line = strstr(text, start);
    ck_assert_msg(line, "no sample %s", sample);
    return strtoll(line + strlen(start), nullptr, 10);
}

/* Valid until the next call. */
static inline const char *format_metrics(packhash_store *const *stores, size_t count) {
    static char text[METRICS_SIZE];
    ck_assert_int_lt(packhash_format_metrics(stores, count, text, sizeof text), sizeof text);
    return text;
}

#define GET_SAMPLE(store, sample) find_sample(format_metrics(&(store), 1), sample)
#define GET_METRIC(store, name) GET_SAMPLE(store, name "{namespace=\"ph\"}")

#endif
