/* Eight clients raise the versions of a few values with compare-and-set, while the store is
 * repacked and grown, and a primary fails over. */
#include "loader/loader_fixture.h"

enum { RACER_COUNT = 8, KEY_COUNT = 3, VALUE_SIZE = 256, DETECTION_MS = 200 };

/* The third is long, and in format 2 every value is in fragments until a codebook shortens it. */
static const char *const keys[KEY_COUNT] = {
    "first", "second",
    "https://example.org/a/key/that/is/too/long/for/a/field/and/so/travels/in/its/value"};

static struct version_history {
    long last_acknowledged, acknowledged_count, uncertain_count;
} histories[KEY_COUNT];

struct racer {
    packhash_store *store;
    int key_index;
    long version;
};

static bool is_stopping;
static int running_count;
static long update_count, conflict_count;

static packhash_bytes format_value(char text[VALUE_SIZE], long version) {
    (void)snprintf(text, VALUE_SIZE,
                   "%ld {\"role\":\"member\",\"plan\":\"business\",\"created_at\":1767225600,"
                   "\"locale\":\"en-GB\"}",
                   version);
    return packhash_str(text);
}

static void on_swap(const packhash_result *result, void *arg);

static void submit_swap(struct racer *racer) {
    char expected[VALUE_SIZE];
    char value[VALUE_SIZE];
    ck_assert_int_gt(packhash_compare_and_set(racer->store, packhash_str(keys[racer->key_index]),
                                              format_value(expected, racer->version),
                                              format_value(value, racer->version + 1), nullptr,
                                              on_swap, racer),
                     0);
}

static void on_swap(const packhash_result *result, void *arg) {
    struct racer *racer = arg;
    struct version_history *history = &histories[racer->key_index];
    if (result->status == PACKHASH_OK) {
        history->acknowledged_count++;
        update_count++;
        if (++racer->version > history->last_acknowledged)
            history->last_acknowledged = racer->version;
    } else if (result->status == PACKHASH_COMPARE_FAILED) {
        long version = strtol(result->value.data, nullptr, 10);
        if (!result->found || version <= racer->version)
            ck_abort_msg("version %ld follows version %ld", version, racer->version);
        racer->version = version;
        conflict_count++;
    } else if (result->status == PACKHASH_DISCONNECTED) {
        history->uncertain_count += result->maybe_applied;
    } else {
        ck_abort_msg("%s", result->message);
    }
    if (is_stopping)
        running_count--;
    else
        submit_swap(racer);
}

static void wait_for_updates() {
    long target_count = update_count + 30;
    RUN_UNTIL(update_count >= target_count);
}

static void start_cluster_with_replicas() {
    cluster_start(&cluster, 3, true, nullptr);
    client = packhash_connect(loop, cluster.url, nullptr, nullptr);
}

static void stop_cluster() {
    cluster_stop(&cluster);
}

/* The loop does not run meanwhile, so the replica has every write that has been sent. Any loss is
 * then the library's, and not that of replication. */
static void kill_primary(packhash_store *store) {
    int primary = cluster_get_key_owner(&cluster, get_bucket_name(store, packhash_str(keys[0])));
    struct test_server *replica = &cluster.nodes[cluster.primaries + primary];
    cluster_allow_only_failover_to(&cluster, cluster.primaries + primary);
    cluster_detect_failures(&cluster, DETECTION_MS);
    server_run(&cluster.nodes[primary], "CLIENT KILL TYPE normal");
    await_replication(&cluster.nodes[primary], replica);
    server_kill(&cluster.nodes[primary]);
    RUN_UNTIL(is_primary(replica));
    cluster_detect_failures(&cluster, 60000);
    long target_count = histories[0].acknowledged_count + 10;
    RUN_UNTIL(histories[0].acknowledged_count >= target_count);
}

START_TEST(racing_clients_lose_no_acknowledged_update) {
    char text[VALUE_SIZE];
    packhash_store *store = OPEN(connect_with_long_timeout(), .layout = PACKHASH_LAYOUT_COMPACT);
    for (int i = 0; i < KEY_COUNT; i++)
        must_set(store, keys[i], format_value(text, 0).data);
    struct racer racers[RACER_COUNT];
    for (; running_count < RACER_COUNT; running_count++) {
        racers[running_count] = (struct racer){OPEN(connect_with_long_timeout(), .ns = "ph"),
                                               running_count % KEY_COUNT, 0};
        submit_swap(&racers[running_count]);
    }
    wait_for_updates();

    enum { SAMPLE_COUNT = 300 };
    packhash_bytes samples[SAMPLE_COUNT];
    for (long i = 0; i < SAMPLE_COUNT; i++)
        samples[i] = format_value(test_alloc(VALUE_SIZE), i);
    packhash_codebook *codebook = packhash_train_codebook(samples, SAMPLE_COUNT, nullptr);
    assert_status(AWAIT(packhash_add_codebook, store, codebook).status, PACKHASH_OK);
    packhash_codebook_free(codebook);
    MUST(repack, store, nullptr);
    wait_for_updates();
    MUST(grow, store, 32.0 * MEDIUM, nullptr);
    wait_for_updates();
    if (cluster.count > 0)
        kill_primary(store);
    MUST(repack, store, nullptr);
    is_stopping = true;
    RUN_UNTIL(running_count == 0);

    ck_assert_int_gt(conflict_count, 0);
    for (int i = 0; i < KEY_COUNT; i++) {
        long version =
            strtol(AWAIT(packhash_get, store, packhash_str(keys[i])).value.data, nullptr, 10);
        ck_assert_int_ge(version, histories[i].last_acknowledged);
        ck_assert_int_ge(version, histories[i].acknowledged_count);
        ck_assert_int_le(version, histories[i].acknowledged_count + histories[i].uncertain_count);
    }
}
END_TEST

SUITE(compare_race) {
    tcase_add_test(add_server_case(suite, "one server"),
                   racing_clients_lose_no_acknowledged_update);
    TCase *tests = tag_as_slow(add_loop_case(suite, "a failover"));
    tcase_add_checked_fixture(tests, start_cluster_with_replicas, stop_cluster);
    tcase_add_test(tests, racing_clients_lose_no_acknowledged_update);
}
