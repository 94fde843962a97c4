/* Stores behind a real twemproxy with two shards, and the detection of a proxy. */
#include "admin/jobs.h"
#include "net/proxy.h"
#include "support/scripted.h"
#include "support/twemproxy.h"
#include "support/workload.h"

#include <time.h>

enum { KEY_COUNT = 300 };

static struct test_twemproxy proxy;

static void start_proxy() {
    twemproxy_start(&proxy, nullptr);
}

static void stop_proxy() {
    twemproxy_stop(&proxy);
}

static packhash_store *open_behind_proxy(packhash_layout layout) {
    return OPEN(CONNECT_MONITORED(proxy.front.url), .layout = layout,
                .expected_keys = KEY_COUNT * 10);
}

/* The proxy never closed the connection once it was open, and its detection went unreported. */
static void assert_one_connection() {
    ck_assert_int_eq(notices.ups, 1);
    ck_assert_int_eq(notices.downs, 0);
}

static struct test_server *find_shard(const char *name) {
    return &proxy.shards[server_integer(&proxy.shards[1], "EXISTS %s", name)];
}

START_TEST(key_operations_batches_and_scans_work) {
    packhash_store *store = open_behind_proxy(_i);
    const packhash_bytes key = packhash_str("key");
    must_get(store, "key", nullptr);
    must_set(store, "key", "41");
    ck_assert(AWAIT(packhash_has, store, key).found);
    ck_assert_int_eq(AWAIT(packhash_increment, store, key, 1, 0).number, 42);
    ck_assert(AWAIT(packhash_del, store, key).found);
    ck_assert(!AWAIT(packhash_del, store, key).found);
    const char *long_value = make_repeated_bytes('v', 1000).data;
    must_set(store, "key", long_value);
    must_get(store, "key", long_value);

    struct sample sample = make_numbered_sample(KEY_COUNT);
    must_set_many(store, sample.entries, KEY_COUNT);
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++)
        ck_assert_int_gt(server_integer(&proxy.shards[i], "DBSIZE"), 1);
    must_get_many(store, sample, KEY_COUNT);
    assert_found_all(AWAIT_BATCH(packhash_mget, store, sample.keys, 10), sample.entries, 10);
    ck_assert_uint_eq(count_found(AWAIT_BATCH(packhash_del_many, store, sample.keys, 100)), 100);
    ck_assert_int_eq(count_entries(store), KEY_COUNT - 100 + 1);
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    ck_assert_int_eq(count_entries(store), 0);
    assert_one_connection();
}
END_TEST

START_TEST(each_keys_history_holds) {
    START_WORKLOAD(.url = proxy.front.url, .store = {.layout = _i}, .clients = 2,
                   .must_succeed = true, .long_ttls = _i == COMPACT);
    workload_run(500);
    workload_finish();
}
END_TEST

START_TEST(expiry_works_wherever_the_servers_have_it) {
    packhash_store *store = open_behind_proxy(_i);
    bool can_expire = _i == COMPACT || server_has_field_expiry(proxy.shards);
    must_set(store, "lasting", "1");
    ck_assert_int_eq(get_expiry_time(store, "lasting"), PACKHASH_NO_EXPIRY);
    assert_status(set_expiring(store, "key", "1", HOUR_MS),
                  can_expire ? PACKHASH_OK : PACKHASH_UNSUPPORTED);
    if (can_expire) {
        ck_assert_int_gt(AWAIT(packhash_ttl, store, packhash_str("key")).number, HOUR_MS / 2);
        ck_assert_int_gt(get_expiry_time(store, "key"), time(nullptr) * INT64_C(1000));
        must_get(store, "key", "1");
        ck_assert(AWAIT(packhash_expire, store, packhash_str("key"), 1).found);
        RUN_UNTIL(!AWAIT(packhash_get, store, packhash_str("key")).found);
        assert_status(awaited_reply.status, PACKHASH_OK);
    }
    assert_one_connection();
}
END_TEST

/* twemproxy would test all the names of one EXISTS on the first one's shard. */
START_TEST(buckets_without_metadata_are_found_on_any_shard) {
    packhash_store *store = OPEN(CONNECT(proxy.front.url), .expected_keys = 3000);
    struct sample sample = make_numbered_sample(KEY_COUNT);
    must_set_many(store, sample.entries, KEY_COUNT);
    server_run(find_shard("ph:layout"), "DEL ph:layout");
    server_run(&proxy.shards[_i], "FLUSHALL");
    ck_assert_int_gt(server_integer(&proxy.shards[1 - _i], "DBSIZE"), 0);
    packhash_store *compact = OPEN(CONNECT(proxy.front.url), .layout = COMPACT);
    assert_status(AWAIT(packhash_ready, compact).status, PACKHASH_LAYOUT_MISMATCH);
}
END_TEST

START_TEST(check_repack_and_migrate_work) {
    packhash_client *proxied = CONNECT_MONITORED(proxy.front.url);
    packhash_store *store = OPEN(proxied, .expected_keys = 3000);
    struct sample sample = make_numbered_sample(KEY_COUNT);
    must_set_many(store, sample.entries, KEY_COUNT);
    must_set(store, "key-0", make_oversize_value());
    must_set(store, "key-0", "value-0");
    ck_assert_int_eq(run_check(store).promoted_buckets, 1);
    MUST(repack, store, nullptr);
    ck_assert_int_eq(run_check(store).promoted_buckets, 0);
    packhash_store *copy = OPEN(proxied, .ns = "copy", .layout = COMPACT);
    add_codebook_of(copy, "value-0");
    MUST(migrate, store, copy, nullptr);
    must_get_many(copy, sample, KEY_COUNT);
    assert_one_connection();
}
END_TEST

START_TEST(import_and_grow_say_why_they_cannot_work) {
    packhash_store *store = open_behind_proxy(COMPACT);
    must_set(store, "key", "1");
    const struct job_state *job_state = RUN(import, store, packhash_str("*"), nullptr);
    assert_status(job_state->status, PACKHASH_UNSUPPORTED);
    assert_contains(job_state->message, "forwards only commands on keys, and not SCAN");
    job_state = RUN(grow, store, 1e6, JOB_OPTIONS(.flags = PACKHASH_JOB_TRUST_POLICY));
    assert_status(job_state->status, PACKHASH_UNSUPPORTED);
    assert_contains(job_state->message, "different shards");
    must_get(store, "key", "1");
    assert_one_connection();
}
END_TEST

/* A grow that was made directly on the servers can leave a script for several keys to a client. */
START_TEST(a_script_with_several_keys_is_not_forwarded) {
    struct resp_writer writer = {};
    struct proxy translator = {};
    packhash_error error;
    packhash__resp_begin(&writer);
    packhash__resp_write_script(&writer, &(struct script){.source = "return 1"}, 2);
    resp_write_key(&writer, packhash_str("{tag}"), packhash_str("a"));
    resp_write_key(&writer, packhash_str("{tag}"), packhash_str("b"));
    packhash_bytes text = packhash__resp_finish(&writer);
    assert_status(packhash__proxy_translate(&translator, &writer, &text, &error),
                  PACKHASH_UNSUPPORTED);
    assert_contains(error.message, "2 keys");
    buffer_free(&writer.buffer);
}
END_TEST

static packhash_store *create_store_with_metadata_on(const struct test_server *shard) {
    packhash_client *proxied = CONNECT_MONITORED(proxy.front.url);
    for (int i = 0;; i++) {
        char ns[16];
        char metadata_name[32];
        (void)snprintf(ns, sizeof ns, "ph%d", i);
        (void)snprintf(metadata_name, sizeof metadata_name, "%s:layout", ns);
        packhash_store *store = OPEN(proxied, .ns = ns, .layout = COMPACT);
        must_set(store, "key", "1");
        if (find_shard(metadata_name) == shard)
            return store;
    }
}

/* In one of the two runs, that shard is also the source of the time. */
START_TEST(a_dead_shard_fails_only_its_own_keys) {
    int live_index = _i;
    packhash_store *store = create_store_with_metadata_on(&proxy.shards[live_index]);
    const char *keys[TWEMPROXY_SHARD_COUNT] = {};
    const packhash_bytes *candidates = make_numbered_sample(KEY_COUNT).keys;
    for (; !keys[0] || !keys[1]; candidates++) {
        assert_status(set_expiring(store, candidates->data, "1", HOUR_MS), PACKHASH_OK);
        keys[find_shard(get_bucket_name(store, *candidates)) - proxy.shards] = candidates->data;
    }
    struct test_server *dead_shard = &proxy.shards[1 - live_index];
    server_kill(dead_shard);

    packhash_bytes lost_key = packhash_str(keys[1 - live_index]);
    packhash_result result = AWAIT(packhash_set, store, lost_key, lost_key);
    assert_status(result.status, PACKHASH_DISCONNECTED);
    assert_contains(result.message, "the proxy's server for this key");
    ck_assert(result.maybe_applied);
    assert_status(AWAIT(packhash_get, store, lost_key).status, PACKHASH_DISCONNECTED);
    assert_status(set_expiring(store, keys[live_index], "2", HOUR_MS), PACKHASH_OK);
    must_get(store, keys[live_index], "2");

    server_launch(dead_shard);
    must_set(store, lost_key.data, "3");
    assert_one_connection();
}
END_TEST

START_TEST(a_store_that_is_opened_while_every_shard_is_down_works_once_they_are_back) {
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++)
        server_kill(&proxy.shards[i]);
    packhash_store *store = open_behind_proxy(_i);
    assert_contains(must_refuse(store, PACKHASH_DISCONNECTED), "the proxy's server for this key");
    for (int i = 0; i < TWEMPROXY_SHARD_COUNT; i++)
        server_launch(&proxy.shards[i]);
    must_set(store, "key", "1");
    must_get(store, "key", "1");
}
END_TEST

START_TEST(a_restarted_proxy_is_detected_again_and_a_server_in_its_place_is_too) {
    packhash_store *store = open_behind_proxy(CLASSIC);
    must_set(store, "key", "1");
    server_kill(&proxy.front);
    twemproxy_launch(&proxy);
    must_get(store, "key", "1");

    server_kill(&proxy.front);
    server_prepare(&server, nullptr);
    server.port = proxy.front.port;
    server_launch(&server);
    must_get(store, "key", nullptr);
    ck_assert_int_gt(count_calls("hello"), 0);
    ck_assert(!get_counters(store).limits_assumed);
}
END_TEST

/* ---- The handshake ---- */

static packhash_result get_behind_proxy(const char *credentials, const char *ending,
                                        const char *name) {
    char url[96];
    (void)snprintf(url, sizeof url, "redis://%s@127.0.0.1:%d%s", credentials, proxy.front.port,
                   ending);
    return AWAIT(packhash_get, OPEN(CONNECT(url, .name = name), .ns = "ph"), packhash_str("key"));
}

START_TEST(a_password_works_and_the_rest_of_the_handshake_is_explained) {
    static const struct {
        const char *credentials, *ending, *name;
        packhash_status status;
        const char *message;
    } rows[] = {
        {"secret", "", nullptr, PACKHASH_OK, ""},
        {"default:secret", "/0", nullptr, PACKHASH_OK, ""},
        {"", "", nullptr, PACKHASH_AUTH_FAILED, "requires a password"},
        {":other", "", nullptr, PACKHASH_AUTH_FAILED, "invalid password"},
        {"alice:secret", "", nullptr, PACKHASH_AUTH_FAILED, "a password but no user"},
        {"secret", "/1", nullptr, PACKHASH_UNSUPPORTED, "not SELECT"},
        {"secret", "", "me", PACKHASH_UNSUPPORTED, "CLIENT SETNAME failed: the server is a proxy"},
    };
    twemproxy_start(&proxy, "secret");
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        packhash_result result =
            get_behind_proxy(rows[i].credentials, rows[i].ending, rows[i].name);
        assert_contains(result.message, rows[i].message);
        assert_status(result.status, rows[i].status);
    }
    stop_proxy();
}
END_TEST

/* As a load balancer does while its server is down. */
START_TEST(a_server_whose_first_connections_are_closed_is_not_taken_for_a_proxy) {
    RULE(.command = "", .cut = CUT_BEFORE_RUNNING, .times = _i);
    packhash_store *store = open_populated_store(CONNECT_MONITORED(scripted.url), CLASSIC);
    ck_assert(!get_counters(store).limits_assumed);
    ck_assert_int_eq(notices.downs, _i - 1);
}
END_TEST

START_TEST(a_server_that_rejects_the_probe_is_not_taken_for_a_proxy) {
    RULE(.command = "HELLO", .cut = CUT_BEFORE_RUNNING);
    RULE(.command = "PING", .answer = "-ERR max number of clients reached\r\n",
         .cut = CUT_AFTER_REPLY);
    packhash_store *store = open_populated_store(CONNECT_MONITORED(scripted.url), CLASSIC);
    assert_contains(notices.reason.message, "max number of clients");
    ck_assert(!get_counters(store).limits_assumed);
}
END_TEST

/* ---- Endpoints that may be sharded, and answer every command ---- */

START_TEST(import_reads_one_key_with_each_command) {
    enum { STRING_COUNT = 20 };
    bool refuses_hello = _i;
    for (int i = 0; i < STRING_COUNT; i++)
        server_run(&server, "SET key-%d value-%d", i, i);
    if (refuses_hello)
        RULE(.command = "HELLO", .answer = "-ERR unknown command\r\n", .times = ALWAYS);
    else
        RULE(.command = "MGET",
             .answer = "-CROSSSLOT Keys in request don't hash to the same slot\r\n");
    create_store("ph", CLASSIC);
    packhash_store *store = wait_until_ready(OPEN(CONNECT(scripted.url), .ns = "ph"));
    server_run(&server, "CONFIG RESETSTAT");
    ck_assert_int_eq(MUST(import, store, packhash_str("key-*"), nullptr).imported, STRING_COUNT);
    ck_assert_int_ge(count_calls("mget"), STRING_COUNT);
    must_get_many(store, make_numbered_sample(STRING_COUNT), STRING_COUNT);
}
END_TEST

SUITE(proxy) {
    TCase *test_case = add_loop_case(suite, "twemproxy");
    tcase_add_checked_fixture(test_case, start_proxy, stop_proxy);
    add_on_both_layouts(test_case, key_operations_batches_and_scans_work);
    add_on_both_layouts(test_case, each_keys_history_holds);
    add_on_both_layouts(test_case, expiry_works_wherever_the_servers_have_it);
    tcase_add_loop_test(test_case, buckets_without_metadata_are_found_on_any_shard, 0, 2);
    tcase_add_test(test_case, check_repack_and_migrate_work);
    tcase_add_test(test_case, import_and_grow_say_why_they_cannot_work);
    tcase_add_loop_test(test_case, a_dead_shard_fails_only_its_own_keys, 0, 2);
    add_on_both_layouts(test_case,
                        a_store_that_is_opened_while_every_shard_is_down_works_once_they_are_back);
    tcase_add_test(test_case, a_restarted_proxy_is_detected_again_and_a_server_in_its_place_is_too);

    test_case = add_loop_case(suite, "proxy handshake");
    tcase_add_test(test_case, a_password_works_and_the_rest_of_the_handshake_is_explained);
    tcase_add_test(test_case, a_script_with_several_keys_is_not_forwarded);

    test_case = add_scripted_case(suite, "not a proxy");
    tcase_add_loop_test(test_case,
                        a_server_whose_first_connections_are_closed_is_not_taken_for_a_proxy, 1, 4);
    tcase_add_test(test_case, a_server_that_rejects_the_probe_is_not_taken_for_a_proxy);
    tcase_add_loop_test(test_case, import_reads_one_key_with_each_command, 0, 2);
}
