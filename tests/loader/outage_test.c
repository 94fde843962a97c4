/* get_or_load while the server is down, stalled or full. */
#include "loader/loader_fixture.h"
#include "support/scripted.h"

static struct backend backend;

START_TEST(callers_share_a_load_while_the_server_is_down) {
    /* Down from the start, after the store was used, or after the reads were sent. */
    if (_i == 0)
        server_kill(&server);
    packhash_store *store =
        _i == 0 ? OPEN(connect_with_long_timeout(), .max_ttl_ms = HOUR_MS) : open_on_own_client();
    if (_i == 1)
        server_kill(&server);
    else if (_i == 2)
        server_pause(&server);
    struct reply *first = start_get_or_load(store, "key", LOAD_OPTIONS(&backend));
    if (_i == 2) {
        run_for(2);
        server_kill(&server);
    }
    RUN_UNTIL(backend.call_count == 1);
    struct reply *second = start_get_or_load(store, "key", LOAD_OPTIONS(&backend));
    run_for(5);
    complete_load(backend.loads[0], "value");
    assert_answer(first, "value");
    assert_answer(second, "value");
    ck_assert_int_eq(GET_METRIC(store, "loads_without_lease_total"), 1);
    ck_assert_uint_eq(get_counters(store).failures, 0);

    server_launch(&server);
    must_get(store, "key", nullptr);
}
END_TEST

START_TEST(a_value_reaches_its_caller_if_the_server_fails_during_the_load) {
    packhash_store *store = open_on_own_client();
    struct reply *reply = start_get_or_load(store, "key", LOAD_OPTIONS(&backend));
    RUN_UNTIL(backend.call_count == 1);
    if (_i == 0)
        server_kill(&server);
    else
        server_pause(&server);
    complete_load(backend.loads[0], "value");
    assert_answer(reply, "value");
}
END_TEST

START_TEST(a_server_that_does_not_answer_is_bypassed) {
    open_on_own_client();
    packhash_store *store = OPEN(CONNECT(scripted.url, .timeout_ms = 2000), .ns = "ph");
    while (AWAIT(packhash_ready, store).status != PACKHASH_OK)
        continue;
    RULE(.command = _i == 0 ? "HGET ph:{" : "EVAL", .hold = true, .times = ALWAYS);
    backend.value = "value";
    assert_answer(start_get_or_load(store, "key", LOAD_OPTIONS(&backend)), "value");
    ck_assert_int_eq(GET_METRIC(store, "loads_without_lease_total"), 1);
}
END_TEST

START_TEST(a_full_server_does_not_stop_loads) {
    packhash_store *store = open_on_own_client();
    server_run(&server, "CONFIG SET maxmemory 1");
    backend.value = "value";
    assert_answer(start_get_or_load(store, "key", LOAD_OPTIONS(&backend)), "value");
    must_get(store, "key", nullptr);
}
END_TEST

START_TEST(a_value_that_the_store_refuses_is_delivered_and_its_lease_released) {
    open_on_own_client();
    packhash_store *store = OPEN(client, .flags = PACKHASH_OPEN_REFUSE_OVERSIZE);
    backend.value = make_repeated_bytes('v', 5000).data;
    assert_answer(start_get_or_load(store, "key", LOAD_OPTIONS(&backend, .lease_ms = HOUR_MS)),
                  backend.value);
    RUN_UNTIL(count_fields(store, "key") == 0);
}
END_TEST

START_TEST(wrong_credentials_and_missing_permissions_are_errors) {
    open_on_own_client();
    packhash_client *restricted = connect_with_acl("+@all -eval -evalsha");
    await_failure(start_get_or_load(OPEN(restricted, .ns = "ph"), "key", LOAD_OPTIONS(&backend)),
                  PACKHASH_NO_PERMISSION);
    packhash_client *refused = CONNECT(server.url, .user = "operator", .password = "wrong");
    await_failure(start_get_or_load(OPEN(refused, .ns = "ph"), "key", LOAD_OPTIONS(&backend)),
                  PACKHASH_AUTH_FAILED);
    ck_assert_int_eq(backend.call_count, 0);
}
END_TEST

static bool is_loaded_without_lease(packhash_store *store, const char *key) {
    long long load_count = GET_METRIC(store, "loads_without_lease_total");
    assert_answer(start_get_or_load(store, key, LOAD_OPTIONS(&backend)), "value");
    return GET_METRIC(store, "loads_without_lease_total") == load_count + 1;
}

START_TEST(a_cluster_loads_without_a_lease_only_for_the_shard_that_is_down) {
    packhash_store *store = OPEN(connect_with_long_timeout(), .layout = PACKHASH_LAYOUT_COMPACT);
    struct sample sample = make_numbered_sample(MAX_LOADS);
    must_set(store, "first", "value");
    int down = (cluster_get_key_owner(&cluster, "ph:layout") + 1) % cluster.primaries;
    int down_count = 0;
    bool is_down[MAX_LOADS] = {};
    for (size_t i = 0; i < sample.count; i++) {
        is_down[i] =
            cluster_get_key_owner(&cluster, get_bucket_name(store, sample.keys[i])) == down;
        down_count += is_down[i];
    }
    ck_assert_int_eq(count_entries(store), 1);
    server_kill(&cluster.nodes[down]);
    RUN_UNTIL(GET_SAMPLE(store, "connected_clients") == 0);
    backend.value = "value";
    for (size_t i = 0; i < sample.count; i++) {
        backend.call_count = 0;
        if (is_down[i]) {
            ck_assert(is_loaded_without_lease(store, sample.keys[i].data));
            continue;
        }
        /* A live node that is silent for 250 ms counts as down until the next health check.
         * MAX_LOADS limits the attempts. */
        while (is_loaded_without_lease(store, sample.keys[i].data))
            run_for(100);
    }
    ck_assert_int_gt(down_count, 0);
}
END_TEST

SUITE(outage) {
    TCase *tests = add_server_case(suite, "outages");
    tcase_add_loop_test(tests, callers_share_a_load_while_the_server_is_down, 0, 3);
    tcase_add_loop_test(tests, a_value_reaches_its_caller_if_the_server_fails_during_the_load, 0,
                        2);
    tcase_add_test(tests, a_full_server_does_not_stop_loads);
    tcase_add_test(tests, a_value_that_the_store_refuses_is_delivered_and_its_lease_released);
    tcase_add_test(tests, wrong_credentials_and_missing_permissions_are_errors);
    tcase_add_loop_test(tag_as_slow(add_scripted_case(suite, "stalls")),
                        a_server_that_does_not_answer_is_bypassed, 0, 2);
    tcase_add_test(tag_as_slow(add_cluster_case(suite, "a shard")),
                   a_cluster_loads_without_a_lease_only_for_the_shard_that_is_down);
}
