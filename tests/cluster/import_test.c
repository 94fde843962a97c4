#include "admin/jobs.h"
#include "cluster/shards.h"

enum { STRINGS = 300 };

#define USERS packhash_str("user:*"), JOB_OPTIONS(.strip_prefix = packhash_str("user:"))

static void add_strings() {
    for (int i = 0; i < STRINGS; i++) {
        const char *name = format_text("user:key-%d", i);
        server_run(&cluster.nodes[cluster_get_key_owner(&cluster, name)], "SET %s value-%d PX %lld",
                   name, i, (long long)HOUR_MS);
    }
}

static packhash_store *create_store_and_strings() {
    add_strings();
    return create_on(client, COMPACT);
}

static void assert_needs_rerun(const struct job_state *job_state) {
    assert_status(job_state->status, PACKHASH_CHANGED);
    assert_contains(job_state->message, "run the import again");
}

static void assert_imports_all(packhash_store *store) {
    assert_succeeded(RUN(import, store, USERS));
    must_get_many(store, make_numbered_sample(STRINGS), STRINGS);
}

START_TEST(strings_come_from_every_node_with_their_ttls) {
    packhash_store *store = create_store_and_strings();
    server_run(&cluster.nodes[cluster_get_key_owner(&cluster, "user:set")], "SADD user:set member");
    packhash_import_report report = MUST(import, store, USERS);
    ck_assert(report.imported == STRINGS && report.not_strings == 1);
    must_get_many(store, make_numbered_sample(STRINGS), STRINGS);
    ck_assert_int_gt(AWAIT(packhash_ttl, store, packhash_str("key-7")).number, 0);
    ck_assert_int_eq(cluster_info(&cluster, "errorstat_MOVED"), 0);
}
END_TEST

START_TEST(a_migration_that_is_under_way_stops_the_import) {
    packhash_store *store = create_store_and_strings();
    struct slot_move move = begin_slot_move("user:key-7");
    assert_needs_rerun(RUN(import, store, USERS));
    slot_move_finish(move);
    assert_imports_all(store);
}
END_TEST

static struct slot_move concurrent_move;
static bool finishes_move;

/* The first skip comes from the first node, to which a key of the last one then moves. */
static void move_behind_the_scan(packhash_bytes, packhash_skip_reason, void *) {
    const char *name = nullptr;
    for (int i = 0; !name || cluster_get_key_owner(&cluster, name) != PRIMARIES - 1; i++)
        name = format_text("user:key-%d", i);
    concurrent_move = slot_move_begin(&cluster, cluster_get_slot(&cluster, name), 0);
    slot_move_key(concurrent_move, name);
    if (finishes_move)
        slot_move_finish(concurrent_move);
}

START_TEST(a_key_that_moves_behind_the_scan_is_not_missed_silently) {
    finishes_move = _i;
    packhash_store *store = create_store_and_strings();
    const char *in_slot_0 = "user:{06S}";
    server_run(cluster.nodes, "SADD %s member", in_slot_0);
    assert_needs_rerun(
        RUN(import, store, packhash_str("user:*"),
            JOB_OPTIONS(.strip_prefix = packhash_str("user:"), .on_skip = move_behind_the_scan)));
    ck_assert_int_lt(count_entries(store), STRINGS);
    if (!finishes_move)
        slot_move_finish(concurrent_move);
    assert_imports_all(store);
}
END_TEST

START_TEST(a_primary_unknown_to_the_client_is_scanned_too) {
    cluster_start(&cluster, PRIMARIES, true, nullptr);
    packhash_store *store = create_on(connect_client(cluster.url, nullptr), COMPACT);
    int replica = PRIMARIES + (cluster_get_key_owner(&cluster, "ph:layout") + 1) % PRIMARIES;
    add_strings();
    cluster_fail_over(&cluster, replica);
    WAIT_UNTIL(is_primary(&cluster.nodes[replica]) &&
               !is_primary(&cluster.nodes[replica - PRIMARIES]));
    assert_imports_all(store);
}
END_TEST

static void restart_server(packhash_bytes, packhash_skip_reason, void *job_state) {
    if (((struct job_state *)job_state)->phase)
        return;
    ((struct job_state *)job_state)->phase = "restarted";
    server_run(&server, "SAVE");
    server_kill(&server);
    server_launch(&server);
}

/* A server orders its keys anew each time that it starts. No write is in flight at the first skip.
 */
START_TEST(a_scan_starts_over_on_a_server_that_has_restarted) {
    enum { COUNT = 6000 };
    server_run(&server, "EVAL %s 0 %d",
               "for i = 0, ARGV[1] - 1 do redis.call('SET', 'user:key-' .. i, 'value-' .. i) "
               "if i % 20 == 0 then redis.call('SADD', 'user:set-' .. i, 'member') end end",
               COUNT);
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    assert_succeeded(
        RUN(import, store, packhash_str("user:*"),
            JOB_OPTIONS(.strip_prefix = packhash_str("user:"), .on_skip = restart_server)));
    must_get_many(store, make_numbered_sample(COUNT), COUNT);
}
END_TEST

SUITE(import) {
    TCase *tests = add_shared_case(suite, "import");
    tcase_add_test(tests, strings_come_from_every_node_with_their_ttls);
    tcase_add_test(tests, a_migration_that_is_under_way_stops_the_import);
    tcase_add_loop_test(tests, a_key_that_moves_behind_the_scan_is_not_missed_silently, 0, 2);
    tcase_add_test(tag_as_slow(add_dedicated_case(suite, "import after a failover")),
                   a_primary_unknown_to_the_client_is_scanned_too);
    tcase_add_test(add_server_case(suite, "import through a restart"),
                   a_scan_starts_over_on_a_server_that_has_restarted);
}
