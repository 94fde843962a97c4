/* The callback contract, for reads that share a request. */
#include "local_cache/cache_fixture.h"

#include <packhash/metrics.h>

/* Two full groups, and part of a third. */
enum { CALL_COUNT = 70 };

static packhash_store *store;
static struct reply replies[CALL_COUNT];
static packhash_request requests[CALL_COUNT];

#define KEY packhash_str("key")

static void open_with_cached_key(packhash_client *on) {
    store = OPEN_CACHED(on, .layout = COMPACT);
    must_set(store, "key", "0");
    await_invalidations(store);
    await_hit(store, "key", "0");
}

static void submit_gets(packhash_cb callback) {
    for (int i = 0; i < CALL_COUNT; i++) {
        requests[i] = packhash_get(store, KEY, callback, &replies[i]);
        ck_assert_int_gt(requests[i], i > 0 ? requests[i - 1] : 0);
    }
    ck_assert(!list_is_empty(&store->ns->local_cache.read_groups));
}

static void assert_value(const struct reply *reply, const char *expected) {
    ck_assert_int_eq(reply->calls, 1);
    assert_status(reply->status, PACKHASH_OK);
    ck_assert_pstr_eq(reply->results->found ? reply->results->value.data : nullptr, expected);
}

enum write_kind { SET, OTHER_HANDLE, BATCH, INCREMENT, CLEAR, WRITE_KIND_COUNT };

START_TEST(a_read_sees_the_write_before_it_and_not_the_one_after) {
    open_with_cached_key(client);
    packhash_store *other = wait_until_ready(OPEN_CACHED(client, .ns = "ph"));
    const packhash_entry entry = {KEY, packhash_str("1")};
    for (int i = 0; i < CALL_COUNT; i++) {
        packhash_get(i % 9 == 8 ? other : store, KEY, save_result, &replies[i]);
        if (i != CALL_COUNT / 2)
            continue;
        if (_i == SET || _i == OTHER_HANDLE)
            packhash_set(_i == SET ? store : other, KEY, entry.value, nullptr, nullptr);
        else if (_i == BATCH)
            packhash_set_many(store, &entry, 1, nullptr, nullptr);
        else if (_i == INCREMENT)
            packhash_increment(store, KEY, 1, 0, nullptr, nullptr);
        else
            packhash_clear(store, nullptr, nullptr);
    }
    RUN_UNTIL(get_counters(store).pending + get_counters(other).pending == 0);
    for (int i = 0; i < CALL_COUNT; i++)
        assert_value(&replies[i], i <= CALL_COUNT / 2 ? "0" : _i == CLEAR ? nullptr : "1");
}
END_TEST

START_TEST(get_has_and_ttl_keep_their_own_results) {
    open_with_cached_key(client);
    for (int i = 0; i + 2 < CALL_COUNT; i += 3) {
        packhash_get(store, KEY, save_result, &replies[i]);
        packhash_has(store, KEY, save_result, &replies[i + 1]);
        packhash_ttl(store, KEY, save_result, &replies[i + 2]);
    }
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 0; i + 2 < CALL_COUNT; i += 3) {
        assert_value(&replies[i], "0");
        assert_value(&replies[i + 1], "");
        ck_assert_int_eq(replies[i].results->number, 0);
        ck_assert_int_eq(replies[i + 2].results->number, PACKHASH_NO_EXPIRY);
    }
}
END_TEST

/* Behind a write, the reads of the full groups have become requests of their own. */
START_TEST(each_call_is_cancelled_by_its_own_id) {
    open_with_cached_key(client);
    packhash_store *other = OPEN_CACHED(client, .ns = "other");
    if (_i)
        packhash_set(store, KEY, packhash_str("0"), nullptr, nullptr);
    submit_gets(save_result);
    for (int i = CALL_COUNT - 1; i >= 0; i -= 3) {
        assert_status(packhash_cancel(other, requests[i]), PACKHASH_NOT_PENDING);
        assert_status(packhash_cancel(store, requests[i]), PACKHASH_OK);
        assert_status(replies[i].status, PACKHASH_CANCELLED);
        ck_assert(is_same_bytes(replies[i].results->key, KEY) && !replies[i].results->found);
        assert_status(packhash_cancel(store, requests[i]), PACKHASH_NOT_PENDING);
    }
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 0; i < CALL_COUNT; i++) {
        ck_assert_int_eq(replies[i].calls, 1);
        if (i % 3 != 0)
            assert_value(&replies[i], "0");
        assert_status(packhash_cancel(store, requests[i]), PACKHASH_NOT_PENDING);
    }
    ck_assert_uint_eq(get_counters(store).failures, (CALL_COUNT + 2) / 3);
    ck_assert_uint_eq(client->requests.count + client->requests.size, 0);
}
END_TEST

START_TEST(cancelled_calls_keep_no_group) {
    open_with_cached_key(client);
    size_t request_count = client->requests.total_count;
    for (int i = 0; i < 1000; i++)
        assert_status(packhash_cancel(store, packhash_get(store, KEY, nullptr, nullptr)),
                      PACKHASH_OK);
    ck_assert_uint_le(client->requests.total_count, request_count + 1);
}
END_TEST

enum { CLOSING_INDEX = 5 };
static bool frees_client;

static void close_from_callback(const packhash_result *result, void *reply) {
    if (reply == &replies[CLOSING_INDEX]) {
        if (frees_client) {
            packhash_client_free(client);
            client = nullptr;
        }
        close_opened_store(store);
        for (int i = 0; i < CALL_COUNT; i++)
            ck_assert_int_eq(replies[i].calls, i != CLOSING_INDEX);
    }
    /* Afterwards, since the result must still be valid. */
    save_result(result, reply);
}

START_TEST(a_callback_may_close_the_store_or_free_the_client) {
    bool is_cancelled = _i / 2;
    frees_client = _i % 2;
    open_with_cached_key(client);
    submit_gets(close_from_callback);
    if (is_cancelled)
        assert_status(packhash_cancel(store, requests[CLOSING_INDEX]), PACKHASH_OK);
    RUN_UNTIL(replies[CLOSING_INDEX].calls > 0);
    run_loop_once();
    for (int i = 0; i < CALL_COUNT; i++) {
        ck_assert_int_eq(replies[i].calls, 1);
        if (is_cancelled || i > CLOSING_INDEX)
            assert_status(replies[i].status, PACKHASH_CANCELLED);
        else
            assert_value(&replies[i], "0");
    }
}
END_TEST

static void count_drain(void *count) {
    ++*(int *)count;
}

START_TEST(the_calls_count_towards_the_queue_limit_and_the_metrics) {
    int drain_count = 0;
    open_with_cached_key(CONNECT(server.url, .timeout_ms = HOUR_MS, .on_drain = count_drain,
                                 .max_queued_requests = CALL_COUNT, .arg = &drain_count));
    uint64_t hit_count = get_counters(store).hits;
    submit_gets(save_result);
    ck_assert_uint_eq(get_counters(store).pending, CALL_COUNT);
    assert_status(packhash_get(store, KEY, nullptr, nullptr), PACKHASH_QUEUE_FULL);
    RUN_UNTIL(drain_count > 0 && get_counters(store).pending == 0);
    ck_assert_uint_eq(get_counters(store).hits, hit_count + CALL_COUNT);

    char text[32768];
    char expected[64];
    ck_assert_int_lt(packhash_format_metrics(&store, 1, text, sizeof text), sizeof text);
    /* The set is a request too. */
    (void)snprintf(expected, sizeof expected, "le=\"+Inf\"} %d\n", (int)hit_count + CALL_COUNT + 1);
    assert_contains(text, expected);
}
END_TEST

START_TEST(a_shutdown_counts_exactly_the_calls_that_it_cancels) {
    open_with_cached_key(client);
    if (_i) {
        server_pause(&server);
        packhash_del(store, KEY, nullptr, nullptr);
    }
    submit_gets(save_result);
    struct reply shutdown = {};
    assert_status(packhash_shutdown(client, 0, save_result, &shutdown), PACKHASH_OK);
    assert_status(packhash_get(store, KEY, nullptr, nullptr), PACKHASH_CLOSED);
    RUN_UNTIL(shutdown.calls > 0);
    int64_t cancelled_count = _i;
    for (int i = 0; i < CALL_COUNT; i++) {
        ck_assert_int_eq(replies[i].calls, 1);
        cancelled_count += replies[i].status == PACKHASH_CANCELLED;
    }
    ck_assert_int_eq(shutdown.results->number, cancelled_count);
    if (_i) {
        ck_assert_int_eq(cancelled_count, CALL_COUNT + 1);
        server_resume(&server);
    }
}
END_TEST

START_TEST(a_forked_child_fails_the_calls_of_its_parent) {
    open_with_cached_key(client);
    submit_gets(save_result);
    pid_t pid = fork_child();
    if (pid == 0) {
        must_get(store, "key", "0");
        RUN_UNTIL(get_counters(store).pending == 0);
        for (int i = 0; i < CALL_COUNT; i++)
            assert_status(replies[i].status, PACKHASH_DISCONNECTED);
        exit_child();
    }
    wait_for_child(pid);
    RUN_UNTIL(get_counters(store).pending == 0);
    assert_value(&replies[CALL_COUNT - 1], "0");
}
END_TEST

static pid_t child_pid;

static void fork_in_first_callback(const packhash_result *result, void *reply) {
    save_result(result, reply);
    if (reply == replies)
        child_pid = fork_child();
}

START_TEST(a_child_that_is_forked_in_a_callback_fails_the_later_calls) {
    open_with_cached_key(client);
    submit_gets(fork_in_first_callback);
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 1; i < CALL_COUNT; i++) {
        ck_assert_int_eq(replies[i].calls, 1);
        assert_status(replies[i].status, child_pid == 0 ? PACKHASH_DISCONNECTED : PACKHASH_OK);
    }
    if (child_pid == 0)
        exit_child();
    wait_for_child(child_pid);
}
END_TEST

static void repeat_get(const packhash_result *result, void *write) {
    assert_status(result->status, PACKHASH_OK);
    if (((const struct reply *)write)->calls == 0)
        packhash_get(store, KEY, repeat_get, write);
}

START_TEST(an_endless_sequence_of_hits_lets_other_requests_finish) {
    open_with_cached_key(client);
    struct reply write = {};
    for (int i = 0; i < (_i ? 2000 : 1); i++)
        packhash_get(store, KEY, repeat_get, &write);
    await_reply(packhash_set(store, packhash_str("other"), KEY, save_result, &write), &write);
    assert_status(write.status, PACKHASH_OK);
    RUN_UNTIL(get_counters(store).pending == 0);
}
END_TEST

SUITE(read_group) {
    TCase *test_case = add_server_case(suite, "read group");
    tcase_add_loop_test(test_case, a_read_sees_the_write_before_it_and_not_the_one_after, 0,
                        WRITE_KIND_COUNT);
    tcase_add_test(test_case, get_has_and_ttl_keep_their_own_results);
    tcase_add_loop_test(test_case, each_call_is_cancelled_by_its_own_id, 0, 2);
    tcase_add_test(test_case, cancelled_calls_keep_no_group);
    tcase_add_loop_test(test_case, a_callback_may_close_the_store_or_free_the_client, 0, 4);
    tcase_add_test(test_case, the_calls_count_towards_the_queue_limit_and_the_metrics);
    tcase_add_loop_test(test_case, a_shutdown_counts_exactly_the_calls_that_it_cancels, 0, 2);
    tcase_add_test(test_case, a_forked_child_fails_the_calls_of_its_parent);
    tcase_add_test(test_case, a_child_that_is_forked_in_a_callback_fails_the_later_calls);
    tcase_add_loop_test(test_case, an_endless_sequence_of_hits_lets_other_requests_finish, 0, 2);
}
