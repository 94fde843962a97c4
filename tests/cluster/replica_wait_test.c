/* A job succeeds only if the primaries that remain, and their replicas, have its writes. */
#include "admin/jobs.h"
#include "cluster/shards.h"
#include "support/sentinels.h"

enum { ENTRY_COUNT = 200, SHORT_TIMEOUT_MS = 1000 };

enum writer { WRITER_LOAD, WRITER_MIGRATE, WRITER_IMPORT, WRITER_DROP, WRITER_COUNT };

static struct test_server replica;
static struct test_sentinels group;

static packhash_store *open_small_store(packhash_client *on, const char *ns) {
    return OPEN(on, .ns = ns, .expected_keys = ENTRY_COUNT);
}

static void write_entries(packhash_store *store) {
    must_set_many(store, make_numbered_sample(ENTRY_COUNT).entries, ENTRY_COUNT);
}

static void assert_confirmed(packhash_store *store) {
    packhash_result result = AWAIT(packhash_wait_for_replicas, store);
    ck_assert_msg(result.status == PACKHASH_OK, "%s", result.message);
}

static void assert_unconfirmed(packhash_store *store, packhash_status expected) {
    packhash_result result = AWAIT(packhash_wait_for_replicas, store);
    assert_status(result.status, expected);
    assert_contains(result.message, "the job can be run again");
}

static void prepare_sources(packhash_client *on, struct test_server *primary) {
    write_entries(open_small_store(on, "source"));
    server_run(primary, "MSET plain-1 a plain-2 b");
}

static void store_result_in_job_state(const packhash_result *result, void *job_state) {
    save_drop(&(packhash_drop_report){.status = result->status, .message = result->message},
              job_state);
}

static struct job_state *start_writer(packhash_client *on, enum writer writer) {
    struct job_state *job_state = create_job_state();
    packhash_store *source = open_small_store(on, "source");
    packhash_store *destination = open_small_store(on, "destination");
    if (writer == WRITER_LOAD) {
        write_entries(destination);
        job_state->request =
            packhash_wait_for_replicas(destination, store_result_in_job_state, job_state);
    } else if (writer == WRITER_MIGRATE) {
        job_state->request =
            packhash_migrate(source, destination, nullptr, save_migrate, job_state);
    } else if (writer == WRITER_IMPORT) {
        job_state->request =
            packhash_import(destination, packhash_str("plain*"), nullptr, save_import, job_state);
    } else {
        job_state->request = packhash_drop(source, nullptr, save_drop, job_state);
    }
    ck_assert_int_gt(job_state->request, 0);
    return job_state;
}

static struct job_state *wait_for_writer(struct job_state *job_state) {
    RUN_UNTIL(job_state->calls > 0);
    return job_state;
}

static void wait_until_online(struct test_server *primary) {
    WAIT_UNTIL(server_reply_contains(primary, "INFO replication", "state=online"));
}

/* ---- One primary ---- */

static void start_replica() {
    server_run(&server, "CONFIG SET repl-diskless-sync no");
    server_start(&replica, nullptr);
    server_run(&replica, "REPLICAOF 127.0.0.1 %d", server.port);
    await_replication(&server, &replica);
    wait_until_online(&server);
}

static void disconnect_clients() {
    server_run(&server, "CLIENT KILL TYPE normal");
}

/* The read returns once the client has noticed the disconnect. */
static void wait_for_reconnect(packhash_store *store) {
    must_get(store, "absent", nullptr);
}

START_TEST(a_server_without_replicas_needs_no_wait_command) {
    packhash_store *store = open_small_store(client, "ph");
    write_entries(store);
    server_run(&server, "CONFIG RESETSTAT");
    assert_confirmed(store);
    ck_assert_int_eq(server_info(&server, "cmdstat_info"), 2);
    ck_assert_int_eq(server_info(&server, "cmdstat_wait"), 0);
}
END_TEST

START_TEST(a_job_waits_for_a_paused_replica) {
    start_replica();
    prepare_sources(client, &server);
    server_pause(&replica);
    struct job_state *job_state =
        start_writer(CONNECT(server.url, .timeout_ms = LONG_TIMEOUT_MS), _i);
    RUN_UNTIL(job_state->calls > 0 || server_info(&server, "cmdstat_wait") >= 2);
    ck_assert_int_eq(job_state->calls, 0);
    server_resume(&replica);
    assert_succeeded(wait_for_writer(job_state));
    ck_assert_int_eq(server_integer(&replica, "HLEN destination:0"),
                     server_integer(&server, "HLEN destination:0"));
    ck_assert_int_eq(server_integer(&replica, "HLEN source:0"),
                     _i == WRITER_DROP ? 0 : ENTRY_COUNT);
    server_stop(&replica);
}
END_TEST

START_TEST(writes_of_an_earlier_connection_are_awaited) {
    start_replica();
    packhash_client *writer = CONNECT(server.url, .timeout_ms = LONG_TIMEOUT_MS);
    packhash_store *store = open_small_store(writer, "ph");
    assert_confirmed(store);
    server_pause(&replica);
    write_entries(store);
    disconnect_clients();
    wait_for_reconnect(store);
    set_request_timeout(writer, SHORT_TIMEOUT_MS);
    assert_unconfirmed(store, PACKHASH_TIMEOUT);
    set_request_timeout(writer, LONG_TIMEOUT_MS);
    server_resume(&replica);
    assert_confirmed(store);
    ck_assert_int_eq(server_integer(&replica, "HLEN ph:0"), ENTRY_COUNT);
    server_stop(&replica);
}
END_TEST

START_TEST(a_restart_between_two_batches_fails_every_later_call) {
    packhash_store *store = open_small_store(client, "ph");
    if (_i)
        assert_confirmed(store);
    write_entries(store);
    server_kill(&server);
    server_launch(&server);
    wait_for_reconnect(store);
    must_set(store, "later", "value");
    assert_unconfirmed(store, PACKHASH_CHANGED);
    assert_unconfirmed(store, PACKHASH_CHANGED);
}
END_TEST

START_TEST(a_restart_after_a_successful_call_does_not_fail_the_next) {
    packhash_store *store = open_small_store(client, "ph");
    write_entries(store);
    assert_confirmed(store);
    server_kill(&server);
    server_launch(&server);
    wait_for_reconnect(store);
    write_entries(store);
    assert_confirmed(store);
}
END_TEST

START_TEST(a_demoted_primary_is_detected_without_a_disconnect) {
    packhash_store *store =
        open_small_store(_i ? connect_with_acl("+@all -info -wait") : client, "ph");
    write_entries(store);
    server_run(&server, "REPLICAOF 127.0.0.1 %d", reserve_free_port());
    assert_unconfirmed(store, PACKHASH_CHANGED);
}
END_TEST

START_TEST(a_reverted_demotion_is_detected) {
    packhash_store *store = open_small_store(client, "ph");
    assert_confirmed(store);
    write_entries(store);
    server_run(&server, "REPLICAOF 127.0.0.1 %d", reserve_free_port());
    server_run(&server, "REPLICAOF NO ONE");
    assert_unconfirmed(store, PACKHASH_CHANGED);
}
END_TEST

START_TEST(without_info_only_an_uninterrupted_connection_is_confirmed) {
    packhash_store *store = open_small_store(connect_with_acl("+@all -info -wait"), "ph");
    write_entries(store);
    assert_confirmed(store);
    write_entries(store);
    disconnect_clients();
    wait_for_reconnect(store);
    assert_unconfirmed(store, PACKHASH_CHANGED);
}
END_TEST

START_TEST(an_unreachable_server_fails_with_the_same_advice) {
    packhash_store *store = open_small_store(client, "ph");
    write_entries(store);
    server_kill(&server);
    set_request_timeout(client, SHORT_TIMEOUT_MS);
    packhash_result result = AWAIT(packhash_wait_for_replicas, store);
    ck_assert_int_ne(result.status, PACKHASH_OK);
    assert_contains(result.message, "the job can be run again");
}
END_TEST

/* ---- Sentinel ---- */

static void start_group() {
    sentinels_start(&group);
    wait_until_online(group.servers);
}

static void stop_group() {
    sentinels_stop(&group);
}

/* The client uses the last sentinel, and sentinels_fail_over makes the first one the leader. */
static packhash_client *connect_to_last_sentinel(bool is_restricted) {
    struct test_server *sentinel = &group.sentinels[SENTINEL_COUNT - 1];
    server_run(sentinel, "ACL SETUSER job on >secret %s",
               is_restricted ? "+sentinel|get-master-addr-by-name" : "+@all");
    for (int i = 0; i < 2; i++)
        server_run(&group.servers[i], is_restricted
                                          ? "ACL SETUSER job on >secret ~* +@all -info -wait"
                                          : "ACL SETUSER job on >secret ~* +@all");
    return CONNECT(format_text("redis+sentinel://127.0.0.1:%d/" SENTINEL_SERVICE, sentinel->port),
                   .user = "job", .password = "secret", .sentinel_user = "job",
                   .sentinel_password = "secret", .timeout_ms = LONG_TIMEOUT_MS);
}

START_TEST(a_healthy_sentinel_group_is_confirmed_without_polling) {
    packhash_store *store = open_small_store(connect_to_last_sentinel(false), "ph");
    write_entries(store);
    server_run(group.servers, "CONFIG RESETSTAT");
    assert_confirmed(store);
    ck_assert_int_eq(server_integer(&group.servers[1], "HLEN ph:0"), ENTRY_COUNT);
    /* Waiting for an announcement takes 30 rounds of two each. */
    ck_assert_int_lt(server_info(group.servers, "cmdstat_info"), 30);
}
END_TEST

START_TEST(the_documented_sentinel_permissions_are_enough) {
    packhash_store *store = open_small_store(connect_to_last_sentinel(true), "ph");
    write_entries(store);
    assert_confirmed(store);
}
END_TEST

START_TEST(a_job_fails_on_a_primary_that_sentinel_is_replacing) {
    packhash_client *job_client = connect_to_last_sentinel(_i >= WRITER_COUNT);
    struct test_server *sentinel = &group.sentinels[SENTINEL_COUNT - 1];
    prepare_sources(job_client, group.servers);
    await_replication(&group.servers[0], &group.servers[1]);
    /* The pause keeps the announcement from the client until the job has written. */
    server_pause(sentinel);
    sentinels_fail_over(&group);
    WAIT_UNTIL(is_primary(&group.servers[1]));
    enum writer writer = _i % WRITER_COUNT;
    struct job_state *job_state = start_writer(job_client, writer);
    RUN_UNTIL(writer == WRITER_DROP ? server_integer(group.servers, "EXISTS source:0") == 0
                                    : server_integer(group.servers, "EXISTS destination:0") == 1);
    server_resume(sentinel);
    assert_status(wait_for_writer(job_state)->status, PACKHASH_CHANGED);
    assert_succeeded(wait_for_writer(start_writer(connect_to_last_sentinel(false), writer)));
    ck_assert_int_eq(server_integer(&group.servers[1], "EXISTS source:0 destination:0"),
                     writer == WRITER_DROP ? 0 : 2);
}
END_TEST

/* ---- Cluster ---- */

static packhash_store *start_cluster_with_replicas() {
    cluster_start(&cluster, 2, true, nullptr);
    wait_until_online(&cluster.nodes[0]);
    wait_until_online(&cluster.nodes[1]);
    return create_on(CONNECT(cluster.url, .timeout_ms = LONG_TIMEOUT_MS), PACKHASH_LAYOUT_COMPACT);
}

START_TEST(the_replica_of_every_shard_is_awaited) {
    packhash_store *store = start_cluster_with_replicas();
    int shard = 1 - cluster_get_key_owner(&cluster, "ph:layout");
    struct test_server *primary = &cluster.nodes[shard];
    server_pause(primary + 2);
    write_entries(store);
    struct reply reply = {};
    packhash_wait_for_replicas(store, save_result, &reply);
    RUN_UNTIL(reply.calls > 0 || server_info(primary, "cmdstat_wait") >= 2);
    ck_assert_int_eq(reply.calls, 0);
    server_resume(primary + 2);
    RUN_UNTIL(reply.calls > 0);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_int_eq(server_integer(primary + 2, "DBSIZE"), server_integer(primary, "DBSIZE"));
}
END_TEST

START_TEST(a_takeover_that_loses_writes_is_detected) {
    packhash_store *store = start_cluster_with_replicas();
    struct test_server *promoted = &cluster.nodes[2];
    server_run(promoted, "CONFIG SET masterauth wrong");
    server_run(promoted, "CLIENT KILL TYPE master");
    write_entries(store);
    struct reply reply = {};
    if (_i) {
        server_run(cluster.nodes, "CONFIG RESETSTAT");
        packhash_wait_for_replicas(store, save_result, &reply);
        RUN_UNTIL(reply.calls > 0 ||
                  server_reply_contains(cluster.nodes, "INFO commandstats", "_cluster"));
    }
    server_run(promoted, "CLUSTER FAILOVER TAKEOVER");
    WAIT_UNTIL(!is_primary(cluster.nodes));
    if (!_i)
        packhash_wait_for_replicas(store, save_result, &reply);
    RUN_UNTIL(reply.calls > 0);
    assert_status(reply.status, PACKHASH_CHANGED);
}
END_TEST

START_TEST(resharding_does_not_fail_the_wait) {
    packhash_store *store = start_cluster_with_replicas();
    assert_confirmed(store);
    write_entries(store);
    slot_move_finish(begin_slot_move(get_bucket_of(store, packhash_str("key-1"))));
    write_entries(store);
    assert_confirmed(store);
}
END_TEST

static void fail_over_first_shard(struct job_state *) {
    cluster_fail_over(&cluster, 2);
    WAIT_UNTIL(is_primary(&cluster.nodes[2]) && !is_primary(cluster.nodes));
}

START_TEST(migrate_succeeds_across_a_planned_failover) {
    packhash_store *source = start_cluster_with_replicas();
    write_entries(source);
    packhash_client *job_client = CONNECT(cluster.url, .timeout_ms = LONG_TIMEOUT_MS);
    write_default_metadata("destination", PACKHASH_LAYOUT_COMPACT);
    struct job_state *job_state = create_job_state_with_action("copying", fail_over_first_shard);
    RUN_WITH(job_state, migrate, OPEN(job_client, .ns = "ph"),
             OPEN(job_client, .ns = "destination"), ACTION_OPTIONS);
    ck_assert_int_eq(assert_succeeded(job_state)->migrate.verified, ENTRY_COUNT);
}
END_TEST

SUITE(replica_wait) {
    TCase *single = add_server_case(suite, "one primary");
    tcase_add_test(single, a_server_without_replicas_needs_no_wait_command);
    tcase_add_loop_test(single, a_job_waits_for_a_paused_replica, 0, WRITER_COUNT);
    tcase_add_test(single, writes_of_an_earlier_connection_are_awaited);
    tcase_add_loop_test(single, a_restart_between_two_batches_fails_every_later_call, 0, 2);
    tcase_add_test(single, a_restart_after_a_successful_call_does_not_fail_the_next);
    tcase_add_loop_test(single, a_demoted_primary_is_detected_without_a_disconnect, 0, 2);
    tcase_add_test(single, a_reverted_demotion_is_detected);
    tcase_add_test(single, without_info_only_an_uninterrupted_connection_is_confirmed);
    tcase_add_test(single, an_unreachable_server_fails_with_the_same_advice);

    TCase *sentinel = add_loop_case(suite, "wait under sentinel");
    tcase_add_checked_fixture(sentinel, start_group, stop_group);
    tcase_add_test(sentinel, a_healthy_sentinel_group_is_confirmed_without_polling);
    tcase_add_loop_test(sentinel, a_job_fails_on_a_primary_that_sentinel_is_replacing, 0, 1);
    TCase *more = tag_as_slow(add_loop_case(suite, "more waits under sentinel"));
    tcase_add_checked_fixture(more, start_group, stop_group);
    tcase_add_test(more, the_documented_sentinel_permissions_are_enough);
    tcase_add_loop_test(more, a_job_fails_on_a_primary_that_sentinel_is_replacing, 1,
                        WRITER_COUNT + 1);

    TCase *sharded = tag_as_slow(add_dedicated_case(suite, "wait in a cluster"));
    tcase_add_test(sharded, the_replica_of_every_shard_is_awaited);
    tcase_add_loop_test(sharded, a_takeover_that_loses_writes_is_detected, 0, 2);
    tcase_add_test(sharded, resharding_does_not_fail_the_wait);
    tcase_add_test(sharded, migrate_succeeds_across_a_planned_failover);
}
