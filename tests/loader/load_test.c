/* get_or_load within one process. Two clients stand for two processes. */
#include "loader/loader_fixture.h"

#include <math.h>
#include <pthread.h>

static struct backend backend, other_backend;

static struct reply *start_load(packhash_store *store, const char *key) {
    int call_count = backend.call_count;
    struct reply *reply = start_get_or_load(store, key, LOAD_OPTIONS(&backend));
    RUN_UNTIL(backend.call_count > call_count);
    return reply;
}

static struct reply *start_remote_waiter(packhash_store *store, const char *key) {
    struct reply *reply = start_get_or_load(store, key, LOAD_OPTIONS(&other_backend));
    wait_until_lease_is_awaited(store, key);
    return reply;
}

START_TEST(one_load_answers_every_caller_and_is_stored) {
    packhash_store *store = open_on_own_client();
    packhash_store *other = open_on_own_client();
    const char *key = _i == 0 ? "key" : make_repeated_bytes('k', 100).data;
    const char *value = _i == 0 ? "" : make_repeated_bytes('v', 500).data;
    struct reply *first = start_load(store, key);
    struct reply *remote = start_remote_waiter(other, key);
    struct reply *local = start_get_or_load(store, key, LOAD_OPTIONS(&backend));
    complete_load(backend.loads[0], value);
    ck_assert_int_eq(first->calls, 0);
    assert_answer(first, value);
    must_get(other, key, value);
    assert_answer(local, value);
    assert_answer(remote, value);
    assert_answer(start_get_or_load(store, key, LOAD_OPTIONS(&backend)), value);
    ck_assert_int_eq(backend.call_count + other_backend.call_count, 1);
    ck_assert_int_eq(GET_METRIC(store, "loads_total"), 1);
}
END_TEST

START_TEST(a_hit_writes_nothing) {
    packhash_store *store = open_on_own_client();
    must_set(store, "key", "value");
    must_get(suspend_refresh(store), "key", "value");
    server_run(&server, "CONFIG RESETSTAT");
    assert_answer(start_get_or_load(store, "key", LOAD_OPTIONS(&backend)), "value");
    ck_assert_int_eq(backend.call_count, 0);
    ck_assert_int_ge(server_info(&server, "cmdstat_hget"), 1);
    ck_assert_int_eq(server_info(&server, "cmdstat_hset"), 0);
}
END_TEST

START_TEST(values_and_absences_are_served_by_the_local_cache) {
    packhash_store *other = open_on_own_client();
    packhash_store *store = OPEN(connect_with_long_timeout(), .local_cache_bytes = 1 << 20);
    const char *value = _i == 0 ? "value" : nullptr;
    const packhash_load_options *options =
        LOAD_OPTIONS(&backend, .ttl_ms = HOUR_MS, .missing_ttl_ms = HOUR_MS);
    struct reply *reply = start_get_or_load(store, "key", options);
    RUN_UNTIL(backend.call_count == 1);
    complete_load(backend.loads[0], value);
    assert_answer(reply, value);
    long long hit_count = GET_METRIC(store, "local_cache_hits_total");
    while (GET_METRIC(store, "local_cache_hits_total") < hit_count + 3)
        assert_answer(start_get_or_load(store, "key", options), value);
    ck_assert_int_eq(backend.call_count, 1);
    ck_assert_int_eq(GET_METRIC(store, "absence_hits_total") >= 3, value == nullptr);

    assert_status(AWAIT(packhash_del, other, packhash_str("key")).status, PACKHASH_OK);
    backend.value = "new";
    while (strcmp(AWAIT(packhash_get_or_load, store, packhash_str("key"), options).value.data,
                  "new") != 0)
        continue;
    assert_status(
        AWAIT(packhash_compare_and_del, store, packhash_str("key"), packhash_str("new")).status,
        PACKHASH_OK);
    must_get(store, "key", nullptr);
}
END_TEST

enum { SET, SET_IF_ABSENT, INCREMENT, DEL, DEL_MANY, CLEAR, WRITE_COUNT };

START_TEST(a_write_during_a_load_wins) {
    packhash_store *store = open_on_own_client();
    packhash_store *other = open_on_own_client();
    const packhash_bytes key = packhash_str("key");
    struct reply *reply = start_load(store, "key");
    if (_i == SET)
        must_set(other, "key", "7");
    else if (_i == SET_IF_ABSENT)
        ck_assert(!AWAIT(packhash_set_with, other, key, packhash_str("7"),
                         TTL_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT))
                       .found);
    else if (_i == INCREMENT)
        ck_assert_int_eq(AWAIT(packhash_increment, other, key, 7, 0).number, 7);
    else if (_i == DEL)
        ck_assert(!AWAIT(packhash_del, other, key).found);
    else if (_i == DEL_MANY)
        ck_assert(!AWAIT_BATCH(packhash_del_many, other, &key, 1).results->found);
    else
        assert_status(AWAIT(packhash_clear, other).status, PACKHASH_OK);
    complete_load(backend.loads[0], "stale");
    assert_answer(reply, "stale");
    must_get(store, "key", _i < DEL ? "7" : nullptr);
    RUN_UNTIL(GET_METRIC(store, "loads_not_stored_total") == 1);
}
END_TEST

START_TEST(a_caller_after_a_del_does_not_get_the_earlier_load) {
    packhash_store *store = open_on_own_client();
    struct reply *before = start_load(store, "key");
    packhash_del(store, packhash_str("key"), nullptr, nullptr);
    struct reply *after = start_load(store, "key");
    complete_load(backend.loads[0], "stale");
    assert_answer(before, "stale");
    complete_load(backend.loads[1], "fresh");
    assert_answer(after, "fresh");
    must_get(store, "key", "fresh");
}
END_TEST

START_TEST(an_absence_is_remembered_until_its_ttl_or_a_write) {
    packhash_store *store = open_on_own_client();
    const packhash_load_options *options = LOAD_OPTIONS(&backend, .missing_ttl_ms = HOUR_MS);
    struct reply *reply = start_get_or_load(store, "key", options);
    RUN_UNTIL(backend.call_count == 1);
    complete_load(backend.loads[0], nullptr);
    assert_answer(reply, nullptr);
    packhash_store *other = open_on_own_client();
    assert_answer(start_get_or_load(other, "key", options), nullptr);
    ck_assert_int_eq(GET_METRIC(other, "absence_hits_total"), 1);
    ck_assert(!AWAIT(packhash_del, store, packhash_str("key")).found);

    reply = start_get_or_load(store, "key", LOAD_OPTIONS(&backend, .missing_ttl_ms = 1));
    RUN_UNTIL(backend.call_count == 2);
    complete_load(backend.loads[1], nullptr);
    assert_answer(reply, nullptr);
    backend.value = "created";
    while (!AWAIT(packhash_get_or_load, store, packhash_str("key"), options).found)
        continue;
    ck_assert_int_eq(backend.call_count, 3);
}
END_TEST

START_TEST(a_failure_or_an_absence_reaches_the_waiters_and_is_not_cached) {
    packhash_store *store = open_on_own_client();
    packhash_store *other = open_on_own_client();
    struct reply *replies[2] = {start_load(store, "key")};
    replies[1] = start_remote_waiter(other, "key");
    if (_i == 0)
        packhash_fail_load(backend.loads[0], "the database is down");
    else
        complete_load(backend.loads[0], nullptr);
    for (int i = 0; i < 2; i++) {
        if (_i == 0)
            ck_assert_str_eq(await_failure(replies[i], PACKHASH_LOAD_FAILED).message,
                             "the database is down");
        else
            assert_answer(replies[i], nullptr);
    }
    ck_assert_int_eq(GET_METRIC(store, "load_failures_total"), _i == 0);
    other_backend.value = "value";
    assert_answer(start_get_or_load(other, "key", LOAD_OPTIONS(&other_backend)), "value");
}
END_TEST

START_TEST(a_failure_that_nobody_else_awaits_leaves_nothing) {
    packhash_store *store = open_on_own_client();
    struct reply *reply = start_load(store, "key");
    packhash_fail_load(backend.loads[0], nullptr);
    ck_assert_str_eq(await_failure(reply, PACKHASH_LOAD_FAILED).message, "the loader failed");
    RUN_UNTIL(count_fields(store, "key") == 0);
}
END_TEST

START_TEST(a_stalled_load_is_taken_over_and_cannot_overwrite) {
    packhash_store *store = open_on_own_client();
    struct reply *stalled = start_get_or_load(store, "key", LOAD_OPTIONS(&backend, .lease_ms = 30));
    RUN_UNTIL(backend.call_count == 1);
    other_backend.value = "second";
    packhash_store *successor = _i == 0 ? store : open_on_own_client();
    assert_answer(start_get_or_load(successor, "key", LOAD_OPTIONS(&other_backend)), "second");
    complete_load(backend.loads[0], "first");
    RUN_UNTIL(stalled->calls > 0 && GET_METRIC(store, "loads_not_stored_total") == 1);
    must_get(store, "key", "second");
}
END_TEST

START_TEST(a_lone_load_that_outlasts_its_lease_is_not_repeated) {
    packhash_store *store = open_on_own_client();
    struct reply *reply = start_get_or_load(store, "key", LOAD_OPTIONS(&backend, .lease_ms = 5));
    RUN_UNTIL(backend.call_count == 1);
    run_for(30);
    complete_load(backend.loads[0], "value");
    assert_answer(reply, "value");
    ck_assert_int_eq(backend.call_count, 1);
}
END_TEST

START_TEST(a_cancelled_caller_leaves_the_load_to_the_others) {
    packhash_store *store = open_on_own_client();
    struct reply cancelled = {};
    packhash_request request = packhash_get_or_load(
        store, packhash_str("key"), LOAD_OPTIONS(&backend), save_result, &cancelled);
    RUN_UNTIL(backend.call_count == 1);
    struct reply *second = _i == 0 ? start_remote_waiter(store, "key") : nullptr;
    assert_status(packhash_cancel(store, request), PACKHASH_OK);
    assert_status(cancelled.status, PACKHASH_CANCELLED);
    complete_load(backend.loads[0], "value");
    if (second)
        assert_answer(second, "value");
    while (!AWAIT(packhash_has, store, packhash_str("key")).found)
        continue;
    ck_assert_int_eq(cancelled.calls + other_backend.call_count, 1);
}
END_TEST

START_TEST(a_waiter_times_out_by_its_own_deadline) {
    packhash_store *store = open_on_own_client();
    struct reply *first = start_load(store, "key");
    packhash_store *other = OPEN(CONNECT(server.url, .timeout_ms = 100), .ns = "ph");
    await_failure(start_get_or_load(other, "key", LOAD_OPTIONS(&other_backend)), PACKHASH_TIMEOUT);
    for (int i = 0; i < other_backend.call_count; i++)
        complete_load(other_backend.loads[i], nullptr);
    complete_load(backend.loads[0], "value");
    assert_answer(first, "value");
}
END_TEST

static void *complete_on_thread(void *load) {
    complete_load(load, "value");
    return nullptr;
}

enum { THREAD_COUNT = 64 };
static pthread_t threads[THREAD_COUNT];
static int thread_count;

static void start_thread(packhash_load *load, packhash_bytes, void *) {
    ck_assert_int_eq(pthread_create(&threads[thread_count++], nullptr, complete_on_thread, load),
                     0);
}

START_TEST(loads_finish_on_other_threads_also_while_the_store_closes) {
    packhash_store *store =
        packhash_open(connect_with_long_timeout(),
                      &(packhash_options){.struct_size = sizeof(packhash_options),
                                          .layout = PACKHASH_LAYOUT_COMPACT},
                      nullptr);
    struct sample sample = make_numbered_sample(THREAD_COUNT);
    packhash_load_options options = packhash_default_load_options();
    options.loader = start_thread;
    struct reply *replies[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        replies[i] = start_get_or_load(store, sample.keys[i].data, &options);
    for (int i = 0; i < THREAD_COUNT && _i == 0; i++)
        assert_answer(replies[i], "value");
    RUN_UNTIL(thread_count > 0);
    packhash_close(store);
    for (int i = 0; i < THREAD_COUNT; i++)
        ck_assert_int_eq(replies[i]->calls, 1);
    for (int i = 0; i < thread_count; i++)
        pthread_join(threads[i], nullptr);
}
END_TEST

static void free_client_in_loader(packhash_load *load, packhash_bytes key, void *arg) {
    packhash_client_free(client);
    client = nullptr;
    record_load(load, key, arg);
}

START_TEST(a_load_may_outlive_its_client) {
    packhash_load_options *options = LOAD_OPTIONS(&backend, .lease_ms = HOUR_MS);
    options->loader = free_client_in_loader;
    await_failure(start_get_or_load(OPEN(client, .max_ttl_ms = HOUR_MS), "key", options),
                  PACKHASH_CANCELLED);
    complete_on_thread(backend.loads[0]);
}
END_TEST

START_TEST(a_shutdown_lets_a_pending_call_load_and_store) {
    packhash_store *other = open_on_own_client();
    backend.value = "value";
    struct reply *reply =
        start_get_or_load(OPEN(client, .ns = "ph"), "key", LOAD_OPTIONS(&backend));
    struct reply shutdown = {};
    assert_status(packhash_shutdown(client, HOUR_MS, save_result, &shutdown), PACKHASH_OK);
    RUN_UNTIL(shutdown.calls > 0);
    assert_answer(reply, "value");
    must_get(other, "key", "value");
}
END_TEST

/* The local cache answers the read in the loop iteration in which the deadline passes. */
START_TEST(a_miss_starts_no_load_after_the_deadline_of_a_shutdown) {
    must_set(open_on_own_client(), "other", "value");
    packhash_store *store = OPEN(client, .ns = "ph", .local_cache_bytes = 1 << 20);
    while (get_counters(store).local_cache_hits == 0)
        must_get(store, "key", nullptr);
    backend.value = "value";
    struct reply *reply = start_get_or_load(store, "key", LOAD_OPTIONS(&backend));
    struct reply shutdown = {};
    assert_status(packhash_shutdown(client, 0, save_result, &shutdown), PACKHASH_OK);
    await_failure(reply, PACKHASH_CANCELLED);
    ck_assert_int_eq(await_failure(&shutdown, PACKHASH_TIMEOUT).number, 1);
    ck_assert_int_eq(backend.call_count, 0);
}
END_TEST

START_TEST(jitter_shortens_each_ttl_by_at_most_its_fraction) {
    packhash_store *store = OPEN(client, .max_ttl_ms = 1000 * HOUR_MS);
    struct sample sample = make_numbered_sample(MAX_LOADS);
    backend.value = "value";
    bool has_short_ttl = false;
    for (int i = 0; i < MAX_LOADS; i++) {
        assert_answer(start_get_or_load(store, sample.keys[i].data,
                                        LOAD_OPTIONS(&backend, .ttl_jitter = 0.5)),
                      "value");
        int64_t ttl_ms = AWAIT(packhash_ttl, store, sample.keys[i]).number;
        ck_assert(ttl_ms > 499 * HOUR_MS && ttl_ms <= 1000 * HOUR_MS);
        has_short_ttl |= ttl_ms < 950 * HOUR_MS;
    }
    ck_assert(has_short_ttl);
}
END_TEST

START_TEST(bad_options_are_refused_by_name) {
    packhash_store *store = OPEN(client, .max_ttl_ms = HOUR_MS);
    const packhash_bytes key = packhash_str("key");
    const struct {
        const packhash_load_options *options;
        const char *name;
    } cases[] = {{nullptr, "loader"},
                 {LOAD_OPTIONS(&backend, .ttl_ms = HOUR_MS + 1), ".ttl_ms"},
                 {LOAD_OPTIONS(&backend, .missing_ttl_ms = -1), "missing_ttl_ms"},
                 {LOAD_OPTIONS(&backend, .refresh_ahead_ms = -1), "refresh_ahead_ms"},
                 {LOAD_OPTIONS(&backend, .lease_ms = INT64_MAX), "lease_ms"},
                 {LOAD_OPTIONS(&backend, .ttl_jitter = NAN), "ttl_jitter"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_status(packhash_get_or_load(store, key, cases[i].options, nullptr, nullptr),
                      PACKHASH_INVALID);
        assert_contains(packhash_get_last_error(store)->message, cases[i].name);
    }
    assert_status(packhash_get_or_load(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY), key,
                                       LOAD_OPTIONS(&backend), nullptr, nullptr),
                  PACKHASH_READ_ONLY);
    packhash_store *classic = OPEN(client, .ns = "classic", .layout = PACKHASH_LAYOUT_CLASSIC);
    await_failure(start_get_or_load(classic, "key", LOAD_OPTIONS(&backend)), PACKHASH_UNSUPPORTED);
    assert_status(packhash_get_or_load(classic, key, LOAD_OPTIONS(&backend), nullptr, nullptr),
                  PACKHASH_UNSUPPORTED);
    ck_assert_int_eq(backend.call_count, 0);
}
END_TEST

SUITE(load) {
    TCase *tests = add_server_case(suite, "load");
    TCase *format_1 = tag_as_slow(use_format_1(add_server_case(suite, "load in format 1")));
    add_loop_on_both_formats(tests, format_1, one_load_answers_every_caller_and_is_stored, 0, 2);
    add_loop_on_both_formats(tests, format_1, a_write_during_a_load_wins, 0, WRITE_COUNT);
    add_on_both_formats(tests, format_1, an_absence_is_remembered_until_its_ttl_or_a_write);
    tcase_add_loop_test(tests, values_and_absences_are_served_by_the_local_cache, 0, 2);
    tcase_add_test(tests, a_hit_writes_nothing);
    tcase_add_test(tests, a_caller_after_a_del_does_not_get_the_earlier_load);
    tcase_add_loop_test(tests, a_failure_or_an_absence_reaches_the_waiters_and_is_not_cached, 0, 2);
    tcase_add_test(tests, a_failure_that_nobody_else_awaits_leaves_nothing);
    tcase_add_loop_test(tests, a_stalled_load_is_taken_over_and_cannot_overwrite, 0, 2);
    tcase_add_test(tests, a_lone_load_that_outlasts_its_lease_is_not_repeated);
    tcase_add_loop_test(tests, a_cancelled_caller_leaves_the_load_to_the_others, 0, 2);
    tcase_add_test(tests, a_waiter_times_out_by_its_own_deadline);
    tcase_add_loop_test(tests, loads_finish_on_other_threads_also_while_the_store_closes, 0, 2);
    tcase_add_test(tests, a_load_may_outlive_its_client);
    tcase_add_test(tests, a_shutdown_lets_a_pending_call_load_and_store);
    tcase_add_test(tests, a_miss_starts_no_load_after_the_deadline_of_a_shutdown);
    tcase_add_test(tests, jitter_shortens_each_ttl_by_at_most_its_fraction);
    tcase_add_test(tests, bad_options_are_refused_by_name);
}
