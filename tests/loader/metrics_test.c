#include "loader/loader_fixture.h"
#include "support/scripted.h"

#include <pthread.h>
#include <stdatomic.h>

#define GET_FAILURES(store, status)                                                                \
    GET_SAMPLE(store, "failures_total{namespace=\"ph\",status=\"" status "\"}")

START_TEST(results_and_refusals_are_counted_by_status) {
    packhash_store *store = open_on_own_client();
    const packhash_bytes key = packhash_str("key");
    must_set(store, "key", "text");
    must_get(store, "key", "text");
    must_get(store, "other", nullptr);
    assert_status(AWAIT(packhash_increment, store, key, 1, 0).status, PACKHASH_NOT_A_COUNTER);
    assert_status(AWAIT(packhash_compare_and_del, store, key, key).status, PACKHASH_COMPARE_FAILED);
    packhash_expire(store, key, -1, nullptr, nullptr);
    packhash_request request = packhash_get(store, key, nullptr, nullptr);
    ck_assert_int_eq(GET_METRIC(store, "pending_requests"), 1);
    ck_assert_int_eq(GET_SAMPLE(store, "queued_requests"), 1);
    ck_assert_int_gt(GET_SAMPLE(store, "queued_bytes"), 0);
    packhash_cancel(store, request);
    ck_assert_int_eq(GET_SAMPLE(store, "queued_bytes"), 0);
    ck_assert_int_eq(GET_METRIC(store, "hits_total"), 1);
    ck_assert_int_eq(GET_METRIC(store, "misses_total"), 1);
    ck_assert_int_eq(GET_METRIC(store, "writes_total"), 1);
    ck_assert_int_eq(GET_METRIC(store, "compare_failures_total"), 1);
    ck_assert_int_eq(GET_METRIC(store, "buckets"), 1024);
    ck_assert_int_eq(GET_FAILURES(store, "NOT_A_COUNTER"), 1);
    ck_assert_int_eq(GET_FAILURES(store, "INVALID"), 1);
    ck_assert_int_eq(GET_FAILURES(store, "CANCELLED"), 1);
    ck_assert_int_eq(GET_FAILURES(store, "TIMEOUT"), 0);
    ck_assert_int_eq(GET_METRIC(store, "request_duration_seconds_count"), 7);
}
END_TEST

START_TEST(retries_reconnects_and_latency_follow_the_connection) {
    packhash_store *store = open_populated_store(
        CONNECT_MONITORED(scripted.url, .timeout_ms = HOUR_MS), PACKHASH_LAYOUT_CLASSIC);
    long long retry_count = GET_SAMPLE(store, "retries_total");
    RULE(.answer = LOADING_REPLY);
    must_get(store, "a", "1");
    ck_assert_int_eq(GET_SAMPLE(store, "retries_total"), retry_count + 1);
    ck_assert_int_eq(GET_SAMPLE(store, "reconnects_total"), 0);
    RULE(.cut = CUT_BEFORE_REPLY);
    must_get(store, "a", "1");
    ck_assert_int_ge(GET_SAMPLE(store, "retries_total"), retry_count + 2);
    ck_assert_int_eq(GET_SAMPLE(store, "disconnects_total"), 1);
    ck_assert_int_eq(GET_SAMPLE(store, "reconnects_total"), 1);
    ck_assert_int_eq(GET_SAMPLE(store, "connected_clients"), 1);

    const char *fast = "request_duration_seconds_bucket{namespace=\"ph\",le=\"0.016384\"}";
    const char *all = "request_duration_seconds_bucket{namespace=\"ph\",le=\"+Inf\"}";
    long long fast_count = GET_SAMPLE(store, fast);
    long long total_count = GET_SAMPLE(store, all);
    RULE(.delay_ms = 40);
    must_get(store, "a", "1");
    ck_assert_int_eq(GET_SAMPLE(store, fast), fast_count);
    ck_assert_int_eq(GET_SAMPLE(store, all), total_count + 1);
}
END_TEST

START_TEST(handles_on_one_namespace_are_combined_and_names_are_escaped) {
    packhash_store *const stores[] = {open_on_own_client(),
                                      OPEN(client, .ns = "a\"b\\c\nd\xC3\xA9\xFF"),
                                      OPEN(client, .ns = "ph")};
    for (int i = 0; i < 3; i++)
        must_set(stores[i], "key", "value");
    const char *text = format_metrics(stores, 3);
    ck_assert_int_eq(find_sample(text, "writes_total{namespace=\"ph\"}"), 2);
    ck_assert_int_eq(find_sample(text, "buckets{namespace=\"ph\"}"), 1024);
    ck_assert_int_eq(
        find_sample(text, "writes_total{namespace=\"a\\\"b\\\\c\\nd\xC3\xA9\\\\xff\"}"), 1);
    ck_assert_int_eq(find_sample(text, "connected_clients"), 2);
    const char *sample = "packhash_writes_total{namespace=\"ph\"}";
    ck_assert_ptr_null(strstr(strstr(text, sample) + 1, sample));

    char start[8];
    ck_assert_int_eq(packhash_format_metrics(stores, 3, start, sizeof start), strlen(text));
    ck_assert_str_eq(start, "# HELP ");
    ck_assert_int_eq(packhash_format_metrics(stores, 3, nullptr, 0), strlen(text));
    assert_status(packhash_format_metrics(nullptr, 1, nullptr, 0), PACKHASH_INVALID);
    assert_status(packhash_format_metrics(stores, 1, nullptr, 1), PACKHASH_INVALID);
}
END_TEST

enum { READ_COUNT = 300 };
static atomic_bool has_decreased;

static void *scrape_until_all_reads(void *store) {
    static char text[METRICS_SIZE];
    const char *name = "packhash_misses_total{namespace=\"ph\"} ";
    for (long long miss_count = 0; miss_count < READ_COUNT;) {
        packhash_format_metrics((packhash_store *[]){store}, 1, text, sizeof text);
        long long next_count = strtoll(strstr(text, name) + strlen(name), nullptr, 10);
        has_decreased = has_decreased || next_count < miss_count;
        miss_count = next_count;
    }
    return nullptr;
}

START_TEST(another_thread_may_read_them_while_the_loop_runs) {
    packhash_store *store = open_on_own_client();
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, nullptr, scrape_until_all_reads, store), 0);
    for (int i = 0; i < READ_COUNT; i++)
        must_get(store, "key", nullptr);
    pthread_join(thread, nullptr);
    ck_assert(!has_decreased);
}
END_TEST

SUITE(metrics) {
    TCase *tests = add_server_case(suite, "metrics");
    tcase_add_test(tests, results_and_refusals_are_counted_by_status);
    tcase_add_test(tests, handles_on_one_namespace_are_combined_and_names_are_escaped);
    tcase_add_test(tests, another_thread_may_read_them_while_the_loop_runs);
    tcase_add_test(add_scripted_case(suite, "faults"),
                   retries_reconnects_and_latency_follow_the_connection);
}
