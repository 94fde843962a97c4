/* Runs each scenario again and again, failing each of the library's allocations in turn. */
#include "support/fixture.h"
#include "support/heap.h"
#include "support/main.h"
#include "support/sentinels.h"
#include "support/stub_resolver.h"

#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- One run ---- */

enum { KEYS = 16, SAMPLES = 400, TEXT_SIZE = 64 };

static const char *url = server.unix_url;
static packhash_layout layout;
static size_t local_cache_bytes;
static packhash_codebook *codebook;
static packhash_bytes samples[SAMPLES], keys[KEYS];
static packhash_entry entries[KEYS];

static long failing_allocation;

static struct {
    packhash_client *client;
    packhash_store *store;
    int accepted, callbacks, failures;

    /* Of the last request. */
    packhash_status status;
    bool maybe_applied;
    size_t found;
    int64_t number;
} run;

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            heap_disarm();                                                                         \
            ck_abort_msg("failing allocation %ld: %s (last status %s)", failing_allocation,        \
                         #condition, packhash_status_name(run.status));                            \
        }                                                                                          \
    } while (0)

/* Key i is the letter 'a' + i, and any value that it has is sample i. */
static void on_results(packhash_status status, const packhash_result *results, size_t count,
                       void *) {
    run.callbacks++;
    run.status = status;
    run.found = 0;
    for (size_t i = 0; i < count; i++) {
        const packhash_result *result = &results[i];
        run.found += result->found;
        run.number = result->number;
        run.maybe_applied |= result->maybe_applied;
        EXPECT(result->message && (result->status == PACKHASH_OK || status != PACKHASH_OK));
        if (result->value.size > 0)
            EXPECT(strcmp(result->value.data,
                          samples[*(const char *)result->key.data - 'a'].data) == 0);
    }
}

static void on_result(const packhash_result *result, void *arg) {
    on_results(result->status, result, 1, arg);
}

static void on_page(const packhash_page *page, void *arg) {
    on_results(page->status, page->entries, page->count, arg);
}

/* The injected allocation failure permits one failed call. With no memory for a reply, hiredis
 * closes its connection, and with it any write in flight. */
static bool is_injected_failure(packhash_status status) {
    run.status = status;
    EXPECT(status == PACKHASH_NO_MEMORY || (status == PACKHASH_DISCONNECTED && run.maybe_applied));
    EXPECT(heap_has_failed() && ++run.failures == 1);
    return true;
}

static bool should_retry(packhash_request request) {
    if (request < 0)
        return is_injected_failure((packhash_status)request);
    EXPECT(run.callbacks == run.accepted++);
    while (run.callbacks < run.accepted)
        test_loop_run_once(loop);
    return run.status != PACKHASH_OK && is_injected_failure(run.status);
}

/* Repeats the call until it succeeds. maybe_applied then says whether a failed try may have run. */
#define CALL(callback, call, ...)                                                                  \
    for (run.maybe_applied = false; should_retry(call(__VA_ARGS__, callback, nullptr));)           \
    continue

static void open_handle() {
    packhash_options options = packhash_default_options();
    options.layout = layout;
    options.local_cache_bytes = local_cache_bytes;
    options.expected_keys = layout == PACKHASH_LAYOUT_DEFAULT ? 0 : 1;
    packhash_error error;
    packhash_close(run.store);
    while (!(run.store = packhash_open(run.client, &options, &error)))
        is_injected_failure(error.status);
}

static void connect_and_open() {
    packhash_client_options options = packhash_default_client_options();
    options.min_backoff_ms = 1;
    options.name = "allocation-test";
    packhash_error error;
    while (!(run.client = packhash_connect(loop, url, &options, &error)))
        is_injected_failure(error.status);
    open_handle();
}

/* Runs the scenario until it gets through without reaching the failing allocation. */
static void fail_each_allocation(void (*scenario)(), long at_least) {
    failing_allocation = 0;
    do {
        memset(&run, 0, sizeof run);
        heap_fail_at(++failing_allocation);
        scenario();
        packhash_close(run.store);
        packhash_client_free(run.client);
        heap_disarm();
        EXPECT(run.callbacks == run.accepted && test_loop_is_empty(loop));
    } while (heap_has_failed());
    ck_assert_int_gt(failing_allocation, at_least);
}

/* ---- Scenarios ---- */

static void start_from_metadata_only() {
    server_run(&server, "EVAL %s 0",
               "for _, name in ipairs(redis.call('KEYS', 'ph:*')) do redis.call('DEL', name) end "
               "redis.call('COPY', 'record', 'ph:layout')");
    connect_and_open();
}

static void run_single_key_calls() {
    const packhash_bytes counter = packhash_str("z");
    CALL(on_result, packhash_set, run.store, keys[0], samples[0]);
    CALL(on_result, packhash_get, run.store, keys[0]);
    EXPECT(run.found == 1);
    CALL(on_result, packhash_has, run.store, keys[1]);
    EXPECT(run.found == 0);
    CALL(on_result, packhash_increment, run.store, counter, 5, 0);
    EXPECT(run.number == 5 || (run.maybe_applied && run.number == 10));
    if (layout == PACKHASH_LAYOUT_COMPACT) {
        CALL(on_result, packhash_expire, run.store, counter, 3600000);
        CALL(on_result, packhash_ttl, run.store, counter);
        EXPECT(run.number > 0);
    }
    CALL(on_result, packhash_del, run.store, counter);
    EXPECT(run.found == 1 || run.maybe_applied);
}

static void run_multi_key_calls(size_t count) {
    CALL(on_results, packhash_mset, run.store, entries, 2);
    CALL(on_results, packhash_mget, run.store, keys, 3);
    EXPECT(run.found == 2);
    CALL(on_results, packhash_set_many, run.store, entries, count);
    CALL(on_results, packhash_get_many, run.store, keys, count);
    EXPECT(run.found == count);
    CALL(on_results, packhash_del_many, run.store, keys, 2);
    EXPECT(run.found == 2 || run.maybe_applied);
}

static void load_sample(packhash_load *load, packhash_bytes key, void *) {
    packhash_complete_load(load, &samples[*(const char *)key.data - 'a']);
}

/* A failed try may leave its lease, which is therefore short. */
static void loading_scenario() {
    packhash_load_options options = packhash_default_load_options();
    options.loader = load_sample;
    options.ttl_ms = options.refresh_ahead_ms = 3600000;
    options.lease_ms = 20;
    start_from_metadata_only();
    for (int i = 0; i < 2; i++) {
        CALL(on_result, packhash_get_or_load, run.store, keys[0], &options);
        EXPECT(run.found == 1);
    }
    CALL(on_result, packhash_set, run.store, keys[1], samples[1]);
    CALL(on_result, packhash_compare_and_set, run.store, keys[1], samples[1], samples[1], nullptr);
    CALL(on_result, packhash_get_and_expire, run.store, keys[1], 3600000);
    EXPECT(run.found == 1);
}

static void classic_scenario() {
    start_from_metadata_only();
    run_single_key_calls();
    for (packhash_status status;
         (status = packhash_set_credentials(run.client, "default", "any")) != PACKHASH_OK;)
        is_injected_failure(status);
    run_multi_key_calls(KEYS);
    server_run(&server, "CLIENT KILL TYPE normal");
    CALL(on_page, packhash_scan, run.store, nullptr, 0);
    EXPECT(run.found == KEYS - 2);
    CALL(on_result, packhash_clear, run.store);
    CALL(on_result, packhash_count, run.store);
    EXPECT(run.number == 0);
}

static void compact_scenario() {
    start_from_metadata_only();
    CALL(on_result, packhash_add_codebook, run.store, codebook);
    run_single_key_calls();
    run_multi_key_calls(3);
    open_handle();
    CALL(on_result, packhash_get, run.store, keys[2]);
    EXPECT(run.found == 1);
}

static uint64_t get_cache_hit_count() {
    packhash_counters counters = packhash_default_counters();
    packhash_stats(run.store, &counters);
    return counters.local_cache_hits;
}

/* The first round fetches the bucket, and the second one field of it. A failure may delay tracking.
 */
static void local_cache_scenario() {
    start_from_metadata_only();
    for (int round = 0; round < 2; round++) {
        CALL(on_result, packhash_set, run.store, keys[0], samples[0]);
        uint64_t hit_count = get_cache_hit_count();
        do {
            CALL(on_result, packhash_get, run.store, keys[0]);
            EXPECT(run.found == 1);
        } while (get_cache_hit_count() == hit_count && !heap_has_failed());
    }
}

static void on_increment(const packhash_result *result, void *) {
    run.callbacks++;
    run.status = result->status;
    EXPECT(result->status == PACKHASH_OK ? result->number == 1 && !result->found
                                         : heap_has_failed());
}

/* The last increments share a batch, whose failure fails them all. */
static void pipelining_scenario() {
    static const char letters[] = "abcdefghijklmnopqr";
    start_from_metadata_only();
    CALL(on_result, packhash_ready, run.store);
    for (const char *letter = letters; *letter; letter++)
        run.accepted += packhash_increment(run.store, (packhash_bytes){letter, 1}, 1, 0,
                                           on_increment, nullptr) > 0;
    while (run.callbacks < run.accepted)
        test_loop_run_once(loop);
}

/* Buckets with no metadata, and enough fields that the layout probe ends after its first round. */
enum { PROBED_BUCKETS = 8, PROBED_KEYS = 160 };

static void layout_probe_scenario() {
    connect_and_open();
    CALL(on_result, packhash_ready, run.store);
    EXPECT(run.found == 1 && run.number == PROBED_BUCKETS);
}

static struct test_cluster cluster;
static struct test_sentinels sentinels;

static void write_and_read() {
    CALL(on_result, packhash_set, run.store, keys[0], samples[0]);
    CALL(on_results, packhash_mget, run.store, keys, 2);
    EXPECT(run.found == 1);
}

static void connecting_scenario() {
    connect_and_open();
    write_and_read();
}

static void borrowing_scenario() {
    redisAsyncContext *context = redisAsyncConnectUnix(server.socket_path);
    test_loop_attach(loop, context);
    packhash_error error;
    while (!(run.client = packhash_borrow(loop, context, nullptr, &error)))
        is_injected_failure(error.status);
    open_handle();
    write_and_read();
    packhash_detach(run.client);
    redisAsyncFree(context);
}

/* One repeated value needs only a table, so no run has to train a dictionary. */
static void training_scenario() {
    for (int i = 1; i < SAMPLES; i++)
        samples[i] = samples[0];
    packhash_error error;
    while (!(codebook = packhash_train_codebook(samples, SAMPLES, &error)))
        is_injected_failure(error.status);
    packhash_codebook_free(codebook);
}

static void planning_scenario() {
    packhash_entry rows[KEYS];
    for (int i = 0; i < KEYS; i++)
        rows[i] = (packhash_entry){keys[i], samples[0]};
    packhash_plan_options options = packhash_default_plan_options();
    options.samples = rows;
    options.sample_count = KEYS;
    packhash_plan plan = packhash_default_plan();
    packhash_error error;
    while (packhash_make_plan(&options, &plan, &error) != PACKHASH_OK)
        is_injected_failure(error.status);
    EXPECT(plan.ways[PACKHASH_PLAN_CODEBOOK].available);
}

/* ---- Tests ---- */

static void make_inputs() {
    [[gnu::nonstring]] static const char letters[KEYS] = "abcdefghijklmnop";
    for (int i = 0; i < SAMPLES; i++) {
        char *text = test_alloc(TEXT_SIZE);
        (void)snprintf(text, TEXT_SIZE, "{\"order\":%d,\"state\":\"shipped\",\"paid\":true}",
                       i * 7);
        samples[i] = packhash_str(text);
    }
    for (int i = 0; i < KEYS; i++) {
        keys[i] = (packhash_bytes){&letters[i], 1};
        entries[i] = (packhash_entry){keys[i], samples[i]};
    }
}

static void drop_fixture_client() {
    packhash_client_free(client);
    client = nullptr;
}

/* For start_from_metadata_only. */
static void save_metadata_of_new_store(packhash_layout store_layout) {
    layout = store_layout;
    must_set(OPEN(client, .layout = layout, .expected_keys = 1), "key", "value");
    server_run(&server, "COPY ph:layout record");
    drop_fixture_client();
}

START_TEST(every_call_survives_any_one_failed_allocation) {
    save_metadata_of_new_store((packhash_layout)_i);
    bool compact = layout == PACKHASH_LAYOUT_COMPACT;
    codebook = compact ? packhash_train_codebook(samples, SAMPLES, nullptr) : nullptr;
    fail_each_allocation(compact ? compact_scenario : classic_scenario, 40);
    packhash_codebook_free(codebook);
}
END_TEST

START_TEST(loading_survives_any_one_failed_allocation) {
    save_metadata_of_new_store(PACKHASH_LAYOUT_COMPACT);
    fail_each_allocation(loading_scenario, 25);
}
END_TEST

START_TEST(the_local_cache_survives_any_one_failed_allocation) {
    save_metadata_of_new_store(PACKHASH_LAYOUT_COMPACT);
    local_cache_bytes = 1 << 20;
    fail_each_allocation(local_cache_scenario, 25);
}
END_TEST

START_TEST(pipelined_writes_survive_any_one_failed_allocation) {
    save_metadata_of_new_store(PACKHASH_LAYOUT_COMPACT);
    fail_each_allocation(pipelining_scenario, 50);
}
END_TEST

START_TEST(a_layout_probe_survives_any_one_failed_allocation) {
    layout = PACKHASH_LAYOUT_DEFAULT;
    drop_fixture_client();
    for (int i = 0; i < PROBED_KEYS; i++)
        server_run(&server, "HSET ph:%u %s 1", packhash_fnv1a(samples[i]) % PROBED_BUCKETS,
                   samples[i].data);
    fail_each_allocation(layout_probe_scenario, 20);
}
END_TEST

START_TEST(following_a_redirect_survives_any_one_failed_allocation) {
    cluster_start(&cluster, 2, false, nullptr);
    url = cluster.url;
    layout = PACKHASH_LAYOUT_CLASSIC;
    server_run(&cluster.nodes[cluster_get_key_owner(&cluster, "ph:layout")],
               "HSET ph:layout layout %s", "v1 classic buckets=1 max_entries=512");
    slot_move_begin(&cluster, cluster_get_slot(&cluster, "ph:0"),
                    !cluster_get_key_owner(&cluster, "ph:0"));
    fail_each_allocation(connecting_scenario, 30);
    ck_assert_int_gt(cluster_info(&cluster, "errorstat_ASK"), 0);
    cluster_stop(&cluster);
}
END_TEST

START_TEST(asking_a_sentinel_survives_any_one_failed_allocation) {
    sentinels_start(&sentinels);
    url = sentinels.url;
    layout = PACKHASH_LAYOUT_CLASSIC;
    server_run(sentinels.servers, "HSET ph:layout layout %s",
               "v1 classic buckets=1 max_entries=512");
    fail_each_allocation(connecting_scenario, 20);
    sentinels_stop(&sentinels);
}
END_TEST

START_TEST(training_survives_any_one_failed_allocation) {
    drop_fixture_client();
    fail_each_allocation(training_scenario, 2);
}
END_TEST

START_TEST(planning_survives_any_one_failed_allocation) {
    drop_fixture_client();
    fail_each_allocation(planning_scenario, 10);
}
END_TEST

static void start_with_a_small_store() {
    layout = PACKHASH_LAYOUT_CLASSIC;
    must_set(OPEN(client, .expected_keys = 1), "key", "value");
    drop_fixture_client();
}

START_TEST(resolving_a_name_survives_any_one_failed_allocation) {
    start_with_a_small_store();
    stub_resolver.addresses = "127.0.0.1";
    url = format_stub_url("redis", server.port);
    fail_each_allocation(connecting_scenario, 15);
}
END_TEST

START_TEST(borrowing_a_context_survives_any_one_failed_allocation) {
    start_with_a_small_store();
    fail_each_allocation(borrowing_scenario, 10);
}
END_TEST

/* The first allocation is the adapter's, and the rest are those of libevent's events. */
START_TEST(the_libevent_adapter_gives_nothing_when_an_event_cannot_be_made) {
    event_set_mem_functions(malloc, realloc, free);
    heap_fail_at(2);
    ck_assert_ptr_null(loop.ops->timer_new(loop.native, nullptr, nullptr));
    for (long allocation = 2; allocation <= 3; allocation++) {
        heap_fail_at(allocation);
        ck_assert_ptr_null(loop.ops->watch_new(loop.native, server.admin->fd, nullptr, nullptr));
    }
}
END_TEST

SUITE(allocation) {
    TCase *test_case = add_server_case(suite, "allocation");
    tcase_add_checked_fixture(test_case, make_inputs, nullptr);
    tcase_add_loop_test(test_case, every_call_survives_any_one_failed_allocation,
                        PACKHASH_LAYOUT_CLASSIC, PACKHASH_LAYOUT_COMPACT + 1);
    tcase_add_test(test_case, loading_survives_any_one_failed_allocation);
    tcase_add_test(test_case, the_local_cache_survives_any_one_failed_allocation);
    tcase_add_test(test_case, pipelined_writes_survive_any_one_failed_allocation);
    tcase_add_test(test_case, a_layout_probe_survives_any_one_failed_allocation);
    tcase_add_test(test_case, training_survives_any_one_failed_allocation);
    tcase_add_test(test_case, planning_survives_any_one_failed_allocation);
    tcase_add_test(test_case, resolving_a_name_survives_any_one_failed_allocation);
    tcase_add_test(test_case, borrowing_a_context_survives_any_one_failed_allocation);
    tcase_add_test(test_case, the_libevent_adapter_gives_nothing_when_an_event_cannot_be_made);
    TCase *routed = add_loop_case(suite, "routed");
    tcase_set_tags(routed, "slow");
    tcase_add_checked_fixture(routed, make_inputs, nullptr);
    tcase_add_test(routed, following_a_redirect_survives_any_one_failed_allocation);
    tcase_add_test(routed, asking_a_sentinel_survives_any_one_failed_allocation);
}
