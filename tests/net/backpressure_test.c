/* The limits on pending requests, and on_drain. */
#include "support/fixture.h"
#include "support/main.h"

#include <malloc.h>
#include <signal.h>

#define KEY packhash_str("key")

static const char filler[1 << 16];
static int drains, answers;
static packhash_store *store;

static void count_drain(void *) {
    drains++;
}

static void count_answer(const packhash_result *, void *) {
    answers++;
}

static void open_limited(size_t requests, size_t bytes, int64_t timeout_ms) {
    drains = answers = 0;
    store = OPEN(CONNECT(server.url, .max_queued_requests = requests, .max_queued_bytes = bytes,
                         .timeout_ms = timeout_ms, .on_drain = count_drain),
                 .expected_keys = 1);
}

static packhash_request set_of_size(size_t size) {
    return packhash_set(store, KEY, (packhash_bytes){filler, size}, count_answer, nullptr);
}

/* Returns how many were accepted. */
static int flood(size_t value_size) {
    int accepted = 0;
    packhash_request request;
    while ((request = set_of_size(value_size)) > 0)
        accepted++;
    assert_status(request, PACKHASH_QUEUE_FULL);
    return accepted;
}

START_TEST(the_count_limit_refuses_the_excess_and_one_drain_follows) {
    open_limited(10, 0, 0);
    for (int round = 1; round <= 2; round++) {
        ck_assert_int_eq(flood(1), 10);
        ck_assert_int_eq(flood(1), 0);
        ck_assert_int_eq(drains, round - 1);
        RUN_UNTIL(answers == 10 * round);
        must_get(store, "absent", nullptr);
        ck_assert_int_eq(drains, round);
    }
}
END_TEST

START_TEST(the_byte_limit_refuses_the_excess_but_an_empty_queue_admits_anything) {
    open_limited(0, 35000, 0);
    ck_assert_int_eq(flood(10000), 3);
    ck_assert_int_gt(set_of_size(1), 0);
    RUN_UNTIL(answers == 4 && drains == 1);

    ck_assert_int_eq(flood(sizeof filler), 1);
    ck_assert_int_eq(flood(1), 0);
    RUN_UNTIL(drains == 2);
    ck_assert_int_eq(answers, 5);
}
END_TEST

START_TEST(a_drain_follows_when_a_cancel_frees_capacity) {
    kill(server.pid, SIGSTOP);
    open_limited(1, 0, 3600000);
    packhash_request request = set_of_size(1);
    ck_assert_int_eq(flood(1), 0);
    assert_status(packhash_cancel(store, request), PACKHASH_OK);
    ck_assert_int_eq(drains, 0);
    RUN_UNTIL(drains == 1);
}
END_TEST

enum { STEADY_ANSWERS = 200 };

static void get_again(const packhash_result *result, void *arg) {
    if (result->status == PACKHASH_OK && ++answers < STEADY_ANSWERS)
        packhash_get(store, KEY, get_again, arg);
}

START_TEST(neither_steady_traffic_nor_a_huge_refusal_holds_back_a_drain) {
    open_limited(10, sizeof filler, 0);
    for (int i = 0; i < 8; i++)
        packhash_get(store, KEY, get_again, nullptr);
    if (_i == 1)
        ck_assert_int_eq(flood(sizeof filler), 0);
    ck_assert_int_eq(flood(1), 2);
    int answers_before_drain = 0;
    while (drains == 0) {
        answers_before_drain = answers;
        run_loop_once();
    }
    ck_assert_int_lt(answers_before_drain, STEADY_ANSWERS / 2);
}
END_TEST

/* ---- Memory ---- */

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's name */
[[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

static size_t heap_size() {
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* The slack is for the window of commands that hiredis holds, in a buffer that doubles. */
enum { LIMIT = 16 << 20, SLACK = 3 << 19 };
static size_t peak;

static void record_peak() {
    size_t size = heap_size();
    if (size > peak)
        peak = size;
}

START_TEST(flooding_a_frozen_server_keeps_the_heap_within_the_limit) {
    size_t value_size = _i == 0 ? 1 : 4000;
    open_limited(0, LIMIT, 3600000);
    must_set(store, "key", "value");
    kill(server.pid, SIGSTOP);
    size_t before = peak = heap_size();
    int accepted = 0;
    for (int round = 0; round < 10; round++) {
        accepted += flood(value_size);
        run_loop_once();
        record_peak();
    }
    ck_assert_uint_gt(peak - before, LIMIT / 2);
    ck_assert_uint_lt(peak - before, LIMIT + SLACK);
    ck_assert_int_eq(drains + answers, 0);

    kill(server.pid, SIGCONT);
    RUN_UNTIL(answers == accepted && drains == 1);
    ck_assert_uint_lt(heap_size(), before + SLACK);
}
END_TEST

static void record_peak_periodically(const packhash_result *, void *) {
    if (answers++ % 1000 == 0)
        record_peak();
}

START_TEST(a_full_queue_that_fails_all_at_once_stays_within_the_limit) {
    bool times_out = _i == 0;
    kill(server.pid, SIGSTOP);
    answers = 0;
    packhash_client *short_timeout_client =
        CONNECT(server.url, .max_queued_bytes = LIMIT, .timeout_ms = 1);
    packhash_store *expiring_store = packhash_open(short_timeout_client, nullptr, nullptr);
    size_t before = peak = heap_size();
    int accepted = 0;
    while (packhash_get(expiring_store, KEY, record_peak_periodically, nullptr) > 0)
        accepted++;
    size_t full = heap_size();
    RUN_UNTIL(!times_out || answers == accepted);
    packhash_close(expiring_store);
    ck_assert_int_eq(answers, accepted);
    ck_assert_uint_gt(full - before, LIMIT / 2);
    ck_assert_uint_lt(peak, full + LIMIT / 64);
}
END_TEST

START_TEST(a_large_batch_gives_its_memory_back_over_loop_iterations_or_when_its_store_closes) {
    enum { ENTRIES = LIMIT / sizeof filler };
    packhash_entry entries[ENTRIES];
    for (size_t i = 0; i < ENTRIES; i++)
        entries[i] = (packhash_entry){KEY, {filler, sizeof filler}};
    store = packhash_open(client, nullptr, nullptr);
    size_t before = heap_size();
    assert_status(
        packhash_cancel(store, packhash_set_many(store, entries, ENTRIES, nullptr, nullptr)),
        PACKHASH_OK);
    ck_assert_uint_gt(heap_size(), before + LIMIT);
    RUN_UNTIL(_i == 0 || heap_size() < before + SLACK);
    packhash_close(store);
    ck_assert_uint_lt(heap_size(), before + SLACK);
}
END_TEST

SUITE(backpressure) {
    TCase *test_case = add_server_case(suite, "backpressure");
    tcase_add_test(test_case, the_count_limit_refuses_the_excess_and_one_drain_follows);
    tcase_add_test(test_case, the_byte_limit_refuses_the_excess_but_an_empty_queue_admits_anything);
    tcase_add_test(test_case, a_drain_follows_when_a_cancel_frees_capacity);
    tcase_add_loop_test(test_case, neither_steady_traffic_nor_a_huge_refusal_holds_back_a_drain, 0,
                        2);
    tcase_add_loop_test(test_case, flooding_a_frozen_server_keeps_the_heap_within_the_limit, 0, 2);
    tcase_add_loop_test(test_case, a_full_queue_that_fails_all_at_once_stays_within_the_limit, 0,
                        2);
    tcase_add_loop_test(
        test_case,
        a_large_batch_gives_its_memory_back_over_loop_iterations_or_when_its_store_closes, 0, 2);
}
