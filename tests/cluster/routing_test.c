/* A cluster without migrations or failovers. */
#include "cluster/shards.h"
#include "support/caching.h"

enum { KEYS = 3000 };

START_TEST(commands_go_straight_to_the_node_that_owns_their_bucket) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    cluster_run(&cluster, "CONFIG RESETSTAT");
    struct data data = make_data(0, KEYS, make_plain_value);
    load(store, data, 0);
    ck_assert_uint_eq(read_back(store, data), KEYS);
    ck_assert_uint_eq(count_hits(AWAIT_BATCH(packhash_mget, store, data.keys, 50),
                                 (struct data){50, .values = data.values}),
                      50);
    for (int node = 0; node < PRIMARIES; node++) {
        const char *key = find_key_on_node(store, node);
        ck_assert_int_eq(MUST(packhash_increment, store, packhash_str(key), 7, 0).number, 7);
        must_get(store, key, "7");
        ck_assert(MUST(packhash_del, store, packhash_str(key)).found);
        ck_assert_int_gt(server_integer(&cluster.nodes[node], "DBSIZE"), 250);
    }
    MUST_ALL(packhash_del_many, store, data.keys, KEYS);
    ck_assert_uint_eq(read_back(store, data), 0);
    ck_assert_int_eq(cluster_info(&cluster, "errorstat_MOVED"), 0);
    ck_assert_int_eq(cluster_info(&cluster, "errorstat_NOSCRIPT"), 0);
}
END_TEST

START_TEST(a_scan_covers_every_node) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    struct data data = make_data(0, KEYS, make_plain_value);
    load(store, data, 0);
    ck_assert_uint_eq(count_hits(scan_in_order(store, PACKHASH_SCAN_TTL, data), data), KEYS);
    ck_assert_int_eq(MUST(packhash_count, store).number, KEYS);
    MUST(packhash_clear, store);
    long long names = 0;
    for (int node = 0; node < PRIMARIES; node++)
        names += server_integer(&cluster.nodes[node], "DBSIZE");
    ck_assert_int_eq(names, 1);
}
END_TEST

START_TEST(entries_expire_on_every_node) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    if (set_with_ttl(store, "probe", "value", LONG_TTL_MS).status == PACKHASH_UNSUPPORTED) {
        ck_assert_int_eq(get_layout_at(_i), PACKHASH_LAYOUT_CLASSIC);
        return;
    }
    struct data lasting = make_data(0, 300, make_plain_value),
                brief = make_data(300, 300, make_plain_value);
    load(store, lasting, LONG_TTL_MS);
    load(store, brief, SHORT_TTL_MS);
    RUN_UNTIL(read_back(store, brief) == 0);
    ck_assert_uint_eq(read_back(store, lasting), lasting.count);
    assert_ttl(store, "key:7", LONG_TTL_MS);
    ck_assert(MUST(packhash_persist, store, packhash_str("key:7")).found);
    assert_ttl(store, "key:7", PACKHASH_NO_EXPIRY);
}
END_TEST

START_TEST(a_cache_gives_each_bucket_its_ttl) {
    packhash_store *cache = OPEN(client, .max_ttl_ms = LONG_TTL_MS);
    struct data data = make_data(0, 30, make_plain_value);
    load(cache, data, 0);
    for (size_t i = 0; i < data.count; i++)
        ck_assert_int_gt(server_integer(&cluster.nodes[get_owner_node(cache, data.keys[i])],
                                        "PTTL %s", get_bucket_of(cache, data.keys[i])),
                         0);
}
END_TEST

START_TEST(a_client_with_another_seed_finds_the_layout_and_the_codebook) {
    packhash_store *store = create_on(client, PACKHASH_LAYOUT_COMPACT);
    struct data data = make_data(0, 1000, make_session_value);
    add_codebook_for(store, data);
    load(store, data, 0);
    ck_assert_uint_eq(get_counters(store).oversize, 0);
    /* Without the codebook, the field would hold a head of exactly MAX_FIELD_VALUE_SIZE bytes. */
    const char *bucket = get_bucket_name(store, data.keys[0]);
    ck_assert_int_lt(server_integer(&cluster.nodes[cluster_get_key_owner(&cluster, bucket)],
                                    "HSTRLEN %s %s", bucket, data.keys[0].data),
                     MAX_FIELD_VALUE_SIZE);
    for (int node = 1; node < PRIMARIES; node++)
        ck_assert_uint_eq(
            read_back(OPEN(connect_client(cluster.nodes[node].url, nullptr), .ns = "ph"), data),
            data.count);
}
END_TEST

START_TEST(buckets_without_metadata_are_found_on_any_node) {
    struct data data = make_data(0, 200, make_plain_value);
    load(OPEN(client, .expected_keys = 20000), data, 0);
    server_run(&cluster.nodes[cluster_get_key_owner(&cluster, "ph:layout")], "DEL ph:layout");
    ck_assert_uint_eq(read_back(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY), data), data.count);
}
END_TEST

START_TEST(a_namespace_is_hashed_as_the_server_hashes_it) {
    static const char *const namespaces[] = {"{tag}", "a{b}c", "{}{x}",
                                             "open{", "}{",    "caf\xc3\xa9"};
    struct data data = make_data(0, 50, make_plain_value);
    for (size_t i = 0; i < sizeof namespaces / sizeof *namespaces; i++) {
        write_default_metadata(namespaces[i], PACKHASH_LAYOUT_CLASSIC);
        packhash_store *store = OPEN(client, .ns = namespaces[i]);
        MUST(packhash_ready, store);
        cluster_run(&cluster, "CONFIG RESETSTAT");
        load(store, data, 0);
        ck_assert_uint_eq(read_back(store, data), data.count);
        ck_assert_int_eq(cluster_info(&cluster, "errorstat_MOVED"), 0);
    }
}
END_TEST

START_TEST(a_seed_that_is_down_is_skipped) {
    const char *url = format_text("redis://127.0.0.1:%d,127.0.0.1:%d", reserve_free_port(),
                                  cluster.nodes[1].port);
    packhash_store *store = create_on(connect_client(url, nullptr), PACKHASH_LAYOUT_CLASSIC);
    for (int node = 0; node < PRIMARIES; node++)
        must_set(store, find_key_on_node(store, node), "value");
}
END_TEST

/* What redis-cli --cluster del-node leaves running. */
static void start_removed_node() {
    cluster_prepare_node(&server, nullptr);
    server_launch(&server);
}

START_TEST(a_seed_that_has_left_the_cluster_is_skipped) {
    start_removed_node();
    const char *url = format_text("%s,127.0.0.1:%d", server.url, cluster.nodes->port);
    create_on(connect_client(url, nullptr), PACKHASH_LAYOUT_CLASSIC);
}
END_TEST

static void save_reason(packhash_state state, const packhash_error *reason, void *saved_reason) {
    ck_assert_int_eq(state, PACKHASH_STATE_DISCONNECTED);
    *(packhash_error *)saved_reason = *reason;
}

START_TEST(a_seed_without_slots_is_reported_as_a_failed_attempt) {
    start_removed_node();
    packhash_error *reason = test_alloc(sizeof *reason);
    CONNECT(server.url, .on_state = save_reason, .arg = reason);
    RUN_UNTIL(reason->status != PACKHASH_OK);
    assert_status(reason->status, PACKHASH_DISCONNECTED);
    assert_contains(reason->message, "knows of no slots");
}
END_TEST

START_TEST(a_seed_may_be_a_name_or_a_socket) {
    const char *url =
        _i ? cluster.nodes->unix_url : format_text("redis://localhost:%d", cluster.nodes->port);
    packhash_store *store = create_on(connect_client(url, nullptr), PACKHASH_LAYOUT_CLASSIC);
    for (int node = 0; node < PRIMARIES; node++)
        must_set(store, find_key_on_node(store, node), "value");
}
END_TEST

static packhash_result get_first_failure(packhash_client *on) {
    packhash_store *store = OPEN(on, .expected_keys = 5000);
    packhash_result result = AWAIT(packhash_set, store, packhash_str("key"), packhash_str("value"));
    ck_assert(result.status != PACKHASH_OK && !result.maybe_applied);
    return result;
}

START_TEST(several_seeds_must_be_a_cluster) {
    server_start(&server, nullptr);
    packhash_result result = get_first_failure(CONNECT(
        format_text("%s,localhost:%d", server.url, server.port), .timeout_ms = LONG_TIMEOUT_MS));
    assert_contains(result.message, "luster");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_cluster_has_no_second_database) {
    assert_contains(
        get_first_failure(CONNECT(format_text("%s/1", cluster.url), .timeout_ms = LONG_TIMEOUT_MS))
            .message,
        "SELECT failed");
}
END_TEST

START_TEST(a_borrowed_context_on_a_node_gets_a_clear_error) {
    redisAsyncContext *context = redisAsyncConnect("127.0.0.1", cluster.nodes[_i].port);
    test_loop_attach(loop, context);
    packhash_client *borrower = packhash_borrow(loop, context, nullptr, nullptr);
    packhash_result result = get_first_failure(borrower);
    assert_status(result.status, PACKHASH_UNSUPPORTED);
    assert_contains(result.message, "packhash_connect");
    packhash_client_free(borrower);
    redisAsyncFree(context);
}
END_TEST

static packhash_client *connect_as(const char *rules, const char *password) {
    cluster_run(&cluster, format_text("ACL SETUSER app reset on >hunter2 ~ph:* %s", rules));
    return CONNECT(format_text("redis://app:%s@%s", password, cluster.url + strlen("redis://")),
                   .name = "named", .timeout_ms = LONG_TIMEOUT_MS);
}

START_TEST(each_node_gets_the_credentials_and_the_name) {
    packhash_store *store =
        create_on(connect_as("+hget +hset +hdel +cluster|slots +client|setname", "hunter2"),
                  PACKHASH_LAYOUT_CLASSIC);
    for (int node = 0; node < PRIMARIES; node++) {
        must_set(store, find_key_on_node(store, node), "value");
        const char *line = strstr(server_text(&cluster.nodes[node], "CLIENT LIST"), "name=named");
        ck_assert_ptr_nonnull(line);
        ck_assert_mem_eq(strstr(line, "user="), "user=app", strlen("user=app"));
    }
}
END_TEST

START_TEST(a_wrong_password_fails_at_once_and_is_not_repeated) {
    packhash_result result = get_first_failure(connect_as("+@all", "hunter3"));
    assert_status(result.status, PACKHASH_AUTH_FAILED);
    ck_assert_ptr_null(strstr(result.message, "hunter"));
}
END_TEST

START_TEST(a_user_who_may_not_read_the_slots_gets_a_permission_error) {
    packhash_result result = get_first_failure(connect_as("+@all -cluster", "hunter2"));
    assert_status(result.status, PACKHASH_NO_PERMISSION);
    assert_contains(result.message, "cluster");
}
END_TEST

SUITE(routing) {
    TCase *tests = add_shared_case(suite, "routing");
    tcase_add_loop_test(tests, commands_go_straight_to_the_node_that_owns_their_bucket, 0, 2);
    tcase_add_loop_test(tests, a_scan_covers_every_node, 0, 2);
    tcase_add_loop_test(tests, entries_expire_on_every_node, 0, 2);
    tcase_add_test(tests, a_cache_gives_each_bucket_its_ttl);
    tcase_add_test(tests, a_client_with_another_seed_finds_the_layout_and_the_codebook);
    tcase_add_test(tests, buckets_without_metadata_are_found_on_any_node);
    tcase_add_test(tests, a_namespace_is_hashed_as_the_server_hashes_it);
    tcase_add_test(tests, a_seed_that_is_down_is_skipped);
    tcase_add_test(tests, a_seed_that_has_left_the_cluster_is_skipped);
    tcase_add_test(tests, a_seed_without_slots_is_reported_as_a_failed_attempt);
    tcase_add_loop_test(tests, a_seed_may_be_a_name_or_a_socket, 0, 2);
    tcase_add_test(tests, several_seeds_must_be_a_cluster);
    tcase_add_test(tests, a_cluster_has_no_second_database);
    tcase_add_loop_test(tests, a_borrowed_context_on_a_node_gets_a_clear_error, 0, PRIMARIES);
    tcase_add_test(tests, each_node_gets_the_credentials_and_the_name);
    tcase_add_test(tests, a_wrong_password_fails_at_once_and_is_not_repeated);
    tcase_add_test(tests, a_user_who_may_not_read_the_slots_gets_a_permission_error);
}
