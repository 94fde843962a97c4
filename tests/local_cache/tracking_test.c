/* The invalidation connection: where it is impossible, and with credentials, TLS and a cluster. */
#include "local_cache/cache_fixture.h"
#include "support/certificates.h"
#include "support/scripted.h"
#include "support/twemproxy.h"

#define TRACKING_RULES "&__redis__:invalidate"

static char notice_message[512];

static void save_notice(const packhash_notice *notice, void *) {
    if (notice->kind == PACKHASH_NOTICE_NOT_CACHING)
        (void)snprintf(notice_message, sizeof notice_message, "%s", notice->message);
}

static void assert_bypasses_cache(packhash_client *on, const char *reason) {
    packhash_store *store = OPEN_CACHED(on, .on_notice = save_notice);
    must_set(store, "key", "value");
    while (!*notice_message)
        must_get(store, "key", "value");
    assert_contains(notice_message, reason);
    for (int i = 0; i < 5; i++)
        must_get(store, "key", "value");
    ck_assert_uint_eq(get_counters(store).local_cache_hits, 0);
}

static const struct {
    const char *rules, *reason;
} denials[] = {{"+@all " TRACKING_RULES " -client", "CLIENT TRACKING"},
               {"+@all resetchannels", "SUBSCRIBE __redis__:invalidate"},
               {"+@all " TRACKING_RULES " -ping", "PING"},
               {"+@all " TRACKING_RULES " -object", "OBJECT ENCODING"}};

START_TEST(a_missing_permission_gives_a_notice) {
    char rules[128];
    (void)snprintf(rules, sizeof rules, "resetchannels %s", denials[_i].rules);
    assert_bypasses_cache(connect_with_acl(rules), denials[_i].reason);
}
END_TEST

START_TEST(the_documented_permissions_are_enough) {
    packhash_client *restricted = connect_with_acl(
        "resetchannels " TRACKING_RULES " +hget +hset +hsetnx +hmget +hlen +hscan +hkeys +exists "
        "+client|id +client|tracking +subscribe +ping +object|encoding +hgetall");
    if (server_has_field_expiry(&server) &&
        strstr(server_text(&server, "INFO server"), "valkey_version:"))
        server_run(&server, "ACL SETUSER operator +hpttl");
    packhash_store *writer = OPEN(client, .ns = "ph");
    must_set(writer, "key", "first");
    assert_invalidates(OPEN_CACHED(restricted, .ns = "ph"), writer);
}
END_TEST

START_TEST(a_server_without_tracking_gives_a_notice) {
    RULE(.command = "CLIENT TRACKING", .times = ALWAYS,
         .answer = "-ERR unknown subcommand 'TRACKING'\r\n");
    assert_bypasses_cache(CONNECT(scripted.url, .timeout_ms = HOUR_MS), "unknown subcommand");
}
END_TEST

/* As Valkey 9.2 answers, without and with extended-redis-compatibility. */
static packhash_client *connect_with_hidden_field_ttls(bool claims_redis) {
    RULE(.command = "HELLO", .times = ALWAYS,
         .answer = claims_redis
                       ? "*4\r\n$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nversion\r\n$5\r\n7.2.4\r\n"
                       : "*4\r\n$6\r\nserver\r\n$6\r\nvalkey\r\n$7\r\nversion\r\n$6\r\n9.10.0\r\n");
    RULE(.command = "OBJECT ENCODING", .times = ALWAYS, .answer = "$8\r\nlistpack\r\n");
    return CONNECT(scripted.url, .timeout_ms = HOUR_MS);
}

START_TEST(field_ttls_are_cached_where_the_encoding_does_not_show_them) {
    if (!server_has_field_expiry(&server))
        return;
    assert_status(set_with_ttl(OPEN(client, .ns = "ph"), "key", "value", HOUR_MS).status,
                  PACKHASH_OK);
    packhash_store *store = OPEN_CACHED(connect_with_hidden_field_ttls(_i), .ns = "ph");
    REPEAT_UNTIL_HITS(store, 1,
                      ck_assert_int_gt(AWAIT(packhash_ttl, store, packhash_str("key")).number, 0))
}
END_TEST

START_TEST(a_refused_hpttl_gives_a_notice_where_every_bucket_needs_it) {
    RULE(.command = "HPTTL", .times = ALWAYS, .answer = "-NOPERM no permission to run 'hpttl'\r\n");
    assert_bypasses_cache(connect_with_hidden_field_ttls(false), "HPTTL");
}
END_TEST

START_TEST(a_server_with_no_free_connection_gives_a_notice_until_it_has_one) {
    wait_until_ready(OPEN(client, .ns = "other"));
    server_run(&server, "CONFIG SET maxclients 2");
    assert_bypasses_cache(client, "the connection for invalidations failed");
    server_run(&server, "CONFIG SET maxclients 100");
    await_hit(OPEN_CACHED(client, .ns = "ph"), "key", "value");
}
END_TEST

START_TEST(a_borrowed_context_gives_a_notice) {
    redisAsyncContext *context = redisAsyncConnectUnix(server.socket_path);
    test_loop_attach(loop, context);
    packhash_client *borrower = packhash_borrow(loop, context, nullptr, nullptr);
    assert_bypasses_cache(borrower, "borrowed context");
    packhash_client_free(borrower);
    redisAsyncFree(context);
}
END_TEST

START_TEST(a_proxy_gives_a_notice) {
    struct test_twemproxy proxy;
    twemproxy_start(&proxy, nullptr);
    assert_bypasses_cache(CONNECT(proxy.front.url, .timeout_ms = HOUR_MS), "proxy");
    twemproxy_stop(&proxy);
}
END_TEST

START_TEST(new_credentials_reach_the_invalidation_connection) {
    packhash_client *rotated = connect_with_acl("+@all allchannels");
    packhash_store *writer = OPEN(client, .ns = "ph");
    packhash_store *store = OPEN_CACHED(rotated, .ns = "ph");
    assert_invalidates(store, writer);
    const char *user = _i ? "successor" : "operator";
    server_run(&server, "ACL SETUSER %s on resetpass >rotated ~* +@all allchannels", user);
    assert_status(packhash_set_credentials(rotated, user, "rotated"), PACKHASH_OK);
    assert_invalidates(store, writer);
    ck_assert_int_ge(count_calls("subscribe"), 2);
    RUN_UNTIL(server_info(&server, "tracking_clients") == 1);
    assert_contains(server_text(&server, "CLIENT LIST TYPE pubsub"), user);
}
END_TEST

#ifdef WITH_TLS
START_TEST(invalidations_arrive_over_tls) {
    certificates_create();
    server_start(&server, nullptr);
    server_switch_to_tls(&server, false);
    const char *authority = get_certificate_path("ca.pem");
    assert_invalidates(OPEN_CACHED(CONNECT(server.url, .tls_ca_file = authority), .ns = "ph"),
                       OPEN(CONNECT(server.url, .tls_ca_file = authority), .ns = "ph"));
    certificates_remove();
}
END_TEST
#endif

static void free_client(const packhash_notice *, void *) {
    packhash_client_free(client);
    client = nullptr;
}

START_TEST(the_notice_may_free_the_client) {
    server_run(&server, "ACL SETUSER default -subscribe");
    packhash_store *store = OPEN_CACHED(client, .on_notice = free_client);
    for (; client; run_loop_once())
        packhash_get(store, packhash_str("key"), nullptr, nullptr);
    RUN_UNTIL(server_info(&server, "connected_clients") == 1);
}
END_TEST

/* The new owner gets the slot without its keys, so the former one sends no invalidation. */
START_TEST(a_slot_that_moves_without_an_invalidation_is_read_from_its_new_owner) {
    packhash_store *writer = OPEN(connect_with_long_timeout(), .layout = COMPACT);
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    assert_invalidates(store, writer);
    const char *name = get_bucket_name(store, packhash_str("key"));
    int slot = cluster_get_slot(&cluster, name);
    int owner = (cluster_get_slot_owner(&cluster, slot) + 1) % cluster.count;
    server_run(&cluster.nodes[owner], "CLUSTER SETSLOT %d IMPORTING %s", slot,
               cluster.ids[cluster_get_slot_owner(&cluster, slot)]);
    server_run(&cluster.nodes[owner], "CLUSTER SETSLOT %d NODE %s", slot, cluster.ids[owner]);
    while (AWAIT(packhash_get, store, packhash_str("key")).found)
        run_for(20);
    assert_invalidates(store, writer);
}
END_TEST

START_TEST(a_key_that_is_created_during_a_slot_migration_is_seen) {
    packhash_store *writer = OPEN(connect_with_long_timeout(), .layout = COMPACT);
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    assert_invalidates(store, writer);
    ck_assert(AWAIT(packhash_del, writer, packhash_str("key")).found);
    await_invalidations(store);
    for (int i = 0; i < 5; i++)
        must_get(store, "key", nullptr);
    struct slot_move move = slot_move_begin(
        &cluster, cluster_get_slot(&cluster, get_bucket_name(store, packhash_str("key"))),
        NEXT_PRIMARY);
    must_set(writer, "key", "moved");
    for (int i = 0; i < 5; i++)
        must_get(store, "key", "moved");
    slot_move_finish(move);
    await_hit(store, "key", "moved");
}
END_TEST

SUITE(tracking) {
    TCase *direct = add_server_case(suite, "one server");
    tcase_add_loop_test(direct, a_missing_permission_gives_a_notice, 0,
                        sizeof denials / sizeof *denials);
    tcase_add_test(direct, the_documented_permissions_are_enough);
    tcase_add_test(direct, a_server_with_no_free_connection_gives_a_notice_until_it_has_one);
    tcase_add_test(direct, a_borrowed_context_gives_a_notice);
    tcase_add_loop_test(direct, new_credentials_reach_the_invalidation_connection, 0, 2);
    tcase_add_test(direct, the_notice_may_free_the_client);
    TCase *scripted_case = add_scripted_case(suite, "scripted");
    tcase_add_test(scripted_case, a_server_without_tracking_gives_a_notice);
    tcase_add_loop_test(scripted_case, field_ttls_are_cached_where_the_encoding_does_not_show_them,
                        0, 2);
    tcase_add_test(scripted_case, a_refused_hpttl_gives_a_notice_where_every_bucket_needs_it);
    TCase *hosted = add_loop_case(suite, "hosted");
    tcase_add_test(hosted, a_proxy_gives_a_notice);
#ifdef WITH_TLS
    tcase_add_test(hosted, invalidations_arrive_over_tls);
#endif
    tcase_add_test(add_cluster_case(suite, "cluster"),
                   a_key_that_is_created_during_a_slot_migration_is_seen);
    tcase_add_test(tag_as_slow(add_cluster_case(suite, "moved slot")),
                   a_slot_that_moves_without_an_invalidation_is_read_from_its_new_owner);
}
