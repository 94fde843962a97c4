/* Nodes that die, hang and swap roles. */
#include "cluster/shards.h"
#include "store/store.h"
#include "support/caching.h"
#include "support/workload.h"

enum { DETECTION_MS = 300, SHORT_TIMEOUT_MS = 1000, CALLS = 500 };

/* ---- With replicas ---- */

/* With this seed, every bucket shares the slot of the metadata. */
enum { PINNED = 0 };

static void start_work(int seed) {
    cluster_start(&cluster, PRIMARIES, true, nullptr);
    START_WORKLOAD(.url = cluster.url, .seed = seed,
                   .store = {.ns = seed == PINNED ? "{ph:layout}" : "ph",
                             .layout = get_layout_at(seed)},
                   .clients = 2, .must_succeed = true);
    workload_run(CALLS);
}

/* The shard that holds the metadata for some seeds, and another for the rest. */
static int choose_failed_node(int seed) {
    return (cluster_get_key_owner(&cluster, "ph:layout") + seed / 2) % PRIMARIES;
}

/* Stops it when its replica has everything, so that the failover loses no acknowledged write. */
static void pause_primary(int failed_node) {
    workload_drain();
    await_replication(&cluster.nodes[failed_node], &cluster.nodes[PRIMARIES + failed_node]);
    cluster_allow_only_failover_to(&cluster, PRIMARIES + failed_node);
    cluster_detect_failures(&cluster, DETECTION_MS);
    server_pause(&cluster.nodes[failed_node]);
    workload_expect_success(false);
}

static void work_until_promoted(int replica) {
    WORK_UNTIL(is_primary(&cluster.nodes[replica]));
    workload_read_all();
}

START_TEST(a_planned_failover_fails_no_operation) {
    start_work(_i);
    workload_drain();
    /* Redis 6.2.6 holds the paused writes for ten seconds more, so the client abandons them. */
    workload_expect_success(
        !server_reply_contains(cluster.nodes, "INFO server", "redis_version:6.2."));
    for (int replica = PRIMARIES; replica < cluster.count; replica++) {
        cluster_fail_over(&cluster, replica);
        WORK_UNTIL(is_primary(&cluster.nodes[replica]));
        workload_run(CALLS);
    }
    ck_assert_uint_gt(workload_finish(), 0);
}
END_TEST

START_TEST(service_resumes_on_the_replica_of_a_killed_primary) {
    start_work(_i);
    int failed_node = choose_failed_node(_i);
    pause_primary(failed_node);
    for (int i = 0; i < 20; i++)
        workload_run_once();
    server_kill(&cluster.nodes[failed_node]);
    work_until_promoted(PRIMARIES + failed_node);
    cluster_detect_failures(&cluster, LONG_TIMEOUT_MS);
    workload_expect_success(true);
    server_launch(&cluster.nodes[failed_node]);
    workload_run(CALLS);
    ck_assert_uint_gt(workload_finish(), 0);
}
END_TEST

/* No deadline passes here, so only the cluster can make the client disconnect from the node. */
START_TEST(service_resumes_on_the_replica_of_a_primary_that_hangs) {
    start_work(_i);
    int failed_node = choose_failed_node(_i);
    pause_primary(failed_node);
    work_until_promoted(PRIMARIES + failed_node);
    workload_expect_success(true);
    workload_run(CALLS);
    ck_assert_uint_gt(workload_finish(), 0);
}
END_TEST

/* ---- Without replicas ---- */

static packhash_store *start_and_create(packhash_layout layout) {
    cluster_start(&cluster, PRIMARIES, false, nullptr);
    return create_on(CONNECT(cluster.url, .timeout_ms = LONG_TIMEOUT_MS), layout);
}

static void assert_only_its_keys_failed(packhash_store *store, struct reply reply, int dead) {
    ck_assert(reply.status != PACKHASH_OK);
    for (size_t i = 0; i < reply.count; i++) {
        const packhash_result *result = &reply.results[i];
        ck_assert_msg((result->status != PACKHASH_OK) ==
                          (get_owner_node(store, result->key) == dead),
                      "%s: %s", (const char *)result->key.data, result->message);
    }
}

/* These reads follow the earlier requests on their keys. */
static void wait_for_live_keys(packhash_store *store, struct data data, int dead) {
    for (size_t i = 0; i < data.count; i++)
        if (get_owner_node(store, data.keys[i]) != dead)
            must_get(store, data.keys[i].data, data.values[i].data);
}

START_TEST(a_dead_shard_fails_only_its_own_keys) {
    packhash_store *store = start_and_create(get_layout_at(_i));
    int dead = choose_failed_node(_i);
    const char *lost = find_key_on_node(store, dead),
               *available_key = find_key_on_node(store, (dead + 1) % PRIMARIES);
    struct data data = make_data(0, 200, make_plain_value);
    /* The metadata's shard is killed, and then hangs; and then another is killed. */
    if (_i == 1)
        server_pause(&cluster.nodes[dead]);
    else
        server_kill(&cluster.nodes[dead]);
    run_for(10);

    struct reply single = {}, written = {}, read = {};
    packhash_get(store, packhash_str(lost), save_result, &single);
    packhash_set_many(store, data.entries, data.count, save_batch, &written);
    packhash_get_many(store, data.keys, data.count, save_batch, &read);
    must_set(store, available_key, "at once");
    wait_for_live_keys(store, data, dead);
    RUN_UNTIL(store->client->router.last_error->status != PACKHASH_OK);
    set_request_timeout(store->client, SHORT_TIMEOUT_MS);
    RUN_UNTIL(single.calls && written.calls && read.calls);
    set_request_timeout(store->client, LONG_TIMEOUT_MS);
    assert_status(single.status, PACKHASH_TIMEOUT);
    assert_contains(single.results->message, format_text("%d", cluster.nodes[dead].port));
    assert_only_its_keys_failed(store, written, dead);
    for (size_t i = 0; _i != 1 && i < written.count; i++)
        ck_assert(!written.results[i].maybe_applied);
    assert_only_its_keys_failed(store, read, dead);

    run_for(METADATA_MAX_AGE_MS - SHORT_TIMEOUT_MS + 100);
    must_get(store, available_key, "at once");
    must_set(store, available_key, "later");
    must_get(OPEN(store->client, .ns = "ph"), available_key, "later");
}
END_TEST

/* The drop may have ended, and a store with another layout have replaced the known one. */
START_TEST(a_client_that_saw_a_drop_uses_no_bucket_while_the_metadata_is_unreadable) {
    packhash_store *store = start_and_create(PACKHASH_LAYOUT_COMPACT);
    int dead = cluster_get_key_owner(&cluster, "ph:layout"), live = (dead + 1) % PRIMARIES;
    const char *key = find_key_on_node(store, live);
    server_run(&cluster.nodes[dead], "EVAL %s 1 ph:layout",
               "redis.call('HSET', KEYS[1], 'dropping', redis.call('TIME')[1] .. '000')");
    RUN_UNTIL(store->ns->metadata.is_being_dropped);
    server_kill(&cluster.nodes[dead]);
    RUN_UNTIL(packhash__metadata_is_shard_down(store->ns));

    set_request_timeout(store->client, SHORT_TIMEOUT_MS);
    packhash_result result = AWAIT(packhash_set, store, packhash_str(key), packhash_str("value"));
    assert_status(result.status, PACKHASH_TIMEOUT);
    ck_assert(!result.maybe_applied);
    assert_contains(result.message, format_text("%d", cluster.nodes[dead].port));
    ck_assert_int_eq(server_integer(&cluster.nodes[live], "DBSIZE"), 0);

    set_request_timeout(store->client, LONG_TIMEOUT_MS);
    server_launch(&cluster.nodes[dead]);
    must_set(store, key, "value");
}
END_TEST

START_TEST(a_batch_on_a_dead_shard_times_out_while_other_batches_succeed) {
    packhash_store *store = start_and_create(get_layout_at(_i));
    int dead = choose_failed_node(2);
    packhash_bytes lost_key = packhash_str(find_key_on_node(store, dead));
    packhash_bytes live_key = packhash_str(find_key_on_node(store, (dead + 1) % PRIMARIES));
    server_kill(&cluster.nodes[dead]);
    struct reply reply = {};
    packhash_get_many(store, &lost_key, 1, save_batch, &reply);
    MUST_ALL(packhash_get_many, store, &live_key, 1);
    set_request_timeout(store->client, SHORT_TIMEOUT_MS);
    while (reply.calls == 0) {
        AWAIT_WITH(save_batch, packhash_get_many, store, &live_key, 1);
        run_for(5);
    }
    assert_status(reply.status, PACKHASH_TIMEOUT);
    ck_assert_uint_gt(get_counters(store).misses, 0);
}
END_TEST

static struct {
    packhash_state state;
    packhash_error reason;
    int times[3];
} heard;

static void record_state(packhash_state state, const packhash_error *reason, void *) {
    heard.state = state;
    heard.reason = *reason;
    heard.times[state]++;
}

START_TEST(the_state_tells_some_dead_shards_from_all) {
    cluster_start(&cluster, PRIMARIES, false, nullptr);
    server_kill(&cluster.nodes[2]);
    CONNECT(cluster.url, .on_state = record_state, .max_backoff_ms = 50);
    RUN_UNTIL(heard.state == PACKHASH_STATE_DEGRADED);
    ck_assert_int_eq(heard.times[PACKHASH_STATE_DISCONNECTED], 0);
    assert_status(heard.reason.status, PACKHASH_DISCONNECTED);
    assert_contains(heard.reason.message, format_text("%d", cluster.nodes[2].port));

    server_kill(&cluster.nodes[0]);
    server_kill(&cluster.nodes[1]);
    RUN_UNTIL(heard.state == PACKHASH_STATE_DISCONNECTED);
    server_launch(&cluster.nodes[1]);
    RUN_UNTIL(heard.state == PACKHASH_STATE_DEGRADED);
    ck_assert_int_eq(heard.times[PACKHASH_STATE_CONNECTED], 0);
    server_launch(&cluster.nodes[0]);
    server_launch(&cluster.nodes[2]);
    RUN_UNTIL(heard.state == PACKHASH_STATE_CONNECTED);
    assert_status(heard.reason.status, PACKHASH_OK);
}
END_TEST

START_TEST(a_batch_larger_than_any_window_gets_past_a_shard_that_hangs) {
    packhash_store *store = start_and_create(get_layout_at(_i));
    int hung = choose_failed_node(2), live = choose_failed_node(4);
    const char *available_key = find_key_on_node(store, live);
    struct data data = make_data(0, 20000, make_plain_value);
    server_pause(&cluster.nodes[hung]);
    struct reply written = {};
    packhash_set_many(store, data.entries, data.count, save_batch, &written);
    for (size_t i = 0; i < data.count; i++)
        packhash_get(store, data.keys[i], nullptr, nullptr);
    must_set(store, available_key, "value");
    ck_assert_int_eq(written.calls, 0);
    server_resume(&cluster.nodes[hung]);
    RUN_UNTIL(written.calls);
    assert_status(written.status, PACKHASH_OK);
    ck_assert_uint_eq(read_back(store, data), data.count);
}
END_TEST

/* ---- Callbacks ---- */

static struct {
    packhash_client *client;
    packhash_store *store;
    int accepted, answered, failures, successes;
} calls;

static void count_answer(const packhash_result *result, void *arg);

static void submit_write(packhash_bytes key) {
    calls.accepted += packhash_set(calls.store, key, key, count_answer, nullptr) > 0;
}

static void (*on_failure)(const packhash_result *result);

static void count_answer(const packhash_result *result, void *) {
    calls.answered++;
    calls.successes += result->status == PACKHASH_OK;
    if (result->status != PACKHASH_OK && result->status != PACKHASH_CANCELLED) {
        calls.failures++;
        on_failure(result);
    }
}

static void retry(const packhash_result *result) {
    submit_write(result->key);
}

static void close_store(const packhash_result *) {
    packhash_close(calls.store);
    calls.store = nullptr;
}

static void free_client(const packhash_result *result) {
    packhash_client_free(calls.client);
    calls.client = nullptr;
    close_store(result);
}

/* One node dies with writes in flight, while the others' writes are being redirected. */
START_TEST(the_callback_of_a_lost_write_may_retry_close_or_free) {
    static void (*const reactions[])(const packhash_result *) = {retry, close_store, free_client};
    on_failure = reactions[_i];
    cluster_start(&cluster, PRIMARIES, false, nullptr);
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = LONG_TIMEOUT_MS;
    calls.client = packhash_connect(loop, cluster.url, &options, nullptr);
    calls.store = packhash_open(calls.client, nullptr, nullptr);
    struct data data = make_data(0, 60, make_plain_value);
    load(calls.store, data, 0);
    struct test_server *failed_node = &cluster.nodes[choose_failed_node(2)];
    for (size_t i = 0; i < data.count; i += 2)
        slot_move_finish(begin_slot_move(get_bucket_of(calls.store, data.keys[i])));
    server_run(failed_node, "CLIENT PAUSE %d WRITE", LONG_TIMEOUT_MS);
    for (size_t i = 0; i < data.count; i++)
        submit_write(data.keys[i]);
    RUN_UNTIL(server_info(failed_node, "blocked_clients") > 0);
    server_run(failed_node, "CLIENT KILL TYPE normal");
    server_run(failed_node, "CLIENT UNPAUSE");
    RUN_UNTIL(calls.answered == calls.accepted);
    ck_assert_int_gt(calls.failures, 0);
    ck_assert(on_failure != retry || calls.successes == (int)data.count);
    free_client(nullptr);
}
END_TEST

SUITE(failover) {
    TCase *quick = add_dedicated_case(suite, "failover");
    tcase_add_loop_test(quick, service_resumes_on_the_replica_of_a_killed_primary, PINNED,
                        PINNED + 1);
    tcase_add_loop_test(quick, the_callback_of_a_lost_write_may_retry_close_or_free, 2, 3);
    tcase_add_test(quick, the_state_tells_some_dead_shards_from_all);
    TCase *more = tag_as_slow(add_dedicated_case(suite, "more failover"));
    tcase_add_loop_test(more, the_callback_of_a_lost_write_may_retry_close_or_free, 0, 2);
    tcase_add_loop_test(more, a_planned_failover_fails_no_operation, 1, 2);
    tcase_add_loop_test(more, service_resumes_on_the_replica_of_a_killed_primary, 3, 4);
    tcase_add_loop_test(more, service_resumes_on_the_replica_of_a_primary_that_hangs, PINNED,
                        PINNED + 1);
    tcase_add_test(more, a_batch_on_a_dead_shard_times_out_while_other_batches_succeed);
    tcase_add_loop_test(more, a_dead_shard_fails_only_its_own_keys, 0, 3);
    tcase_add_test(more, a_client_that_saw_a_drop_uses_no_bucket_while_the_metadata_is_unreadable);
    tcase_add_loop_test(more, a_batch_larger_than_any_window_gets_past_a_shard_that_hangs, 1, 2);
}
