/* What only a cluster can do to a grow. */
#include "grow/grow_fixture.h"

static struct slot_move begin_moving_slot_of(const char *key) {
    int slot = cluster_get_slot(&cluster, key);
    return slot_move_begin(&cluster, slot, NEXT_PRIMARY);
}

static void rewrite_and_read(packhash_store *store, struct sample sample) {
    assert_status(AWAIT_BATCH(packhash_del_many, store, sample.keys, sample.count / 2).status,
                  PACKHASH_OK);
    must_set_many(store, sample.entries, sample.count);
    must_get_many(store, sample, sample.count);
}

/* The first slot has its marker and one child on the new node, and the other child on the old. The
 * second has a bucket that cannot be moved until its slot has. */
START_TEST(a_grow_waits_for_a_half_migrated_slot_and_its_clients_do_not) {
    struct sample sample = make_colliding_sample(30, 1);
    packhash_store *store = create_small_store(sample);
    const char *late = find_key_in_bucket(SMALL, 900).data;
    must_set(store, late, "before");
    grow_halfway_to(MEDIUM);
    struct slot_move moved = begin_moving_slot_of(format_bucket_name(SMALL, 0));
    slot_move_key(moved, format_bucket_name(SMALL, 0));
    slot_move_key(moved, format_bucket_name(MEDIUM, SMALL));
    struct slot_move unmoved = begin_moving_slot_of(format_bucket_name(SMALL, 900));

    packhash_store *grower_store = open_without_refresh(connect_with_long_timeout());
    struct job_state *job_state = start_grow(grower_store, MEDIUM, nullptr);
    RUN_UNTIL(job_state->calls > 0 || is_marker(SMALL, 950));
    rewrite_and_read(store, sample);
    rewrite_and_read(grower_store, sample);
    must_set(grower_store, late, "on the old node");
    slot_move_key(unmoved, format_bucket_name(SMALL, 900));
    must_get(store, late, "on the old node");
    must_set(store, late, "on the new node");
    ck_assert_int_eq(count_entries(store), sample.count + 1);
    ck_assert_int_eq(job_state->calls, 0);
    /* Its marker would tell the recovery check that its shard has no unsplit bucket. */
    ck_assert(!is_marker(SMALL, SMALL - 1));

    slot_move_finish(unmoved);
    assert_succeeded(await_end(job_state));
    must_get_many(store, sample, sample.count);
    slot_move_finish(moved);
    must_get(expire_metadata(store), late, "on the new node");
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, sample.count + 1);
    for (int i = 0; i < cluster.count; i++)
        ck_assert_int_eq(server_integer(&cluster.nodes[i], "DBSIZE"), 0);
}
END_TEST

START_TEST(any_one_nodes_policy_refuses_a_grow) {
    uses_format_1 = true;
    packhash_store *store = create_small_store(make_numbered_sample(0));
    for (int i = 0; i < cluster.count; i++) {
        server_run(&cluster.nodes[i], "CONFIG SET maxmemory-policy allkeys-lru");
        assert_status(await_end(start_grow(store, MEDIUM, nullptr))->status, PACKHASH_UNSUPPORTED);
        server_run(&cluster.nodes[i], "CONFIG SET maxmemory-policy noeviction");
    }
    assert_metadata("buckets=1024 max_ttl_ms=0");
}
END_TEST

START_TEST(a_grow_waits_for_the_replica_of_a_shard_without_the_metadata) {
    cluster_start(&cluster, 2, true, nullptr);
    client = packhash_connect(loop, cluster.url, nullptr, nullptr);
    struct sample sample = make_numbered_sample(500);
    packhash_store *store = create_small_store(sample);
    int shard = 1 - cluster_get_key_owner(&cluster, "ph:layout");
    struct test_server *primary = &cluster.nodes[shard];
    WAIT_UNTIL(server_reply_contains(primary, "INFO replication", "state=online"));
    server_pause(primary + 2);
    struct job_state *job_state =
        start_grow(open_without_refresh(connect_with_long_timeout()), MEDIUM, nullptr);
    RUN_UNTIL(job_state->calls > 0 || server_info(primary, "cmdstat_wait") >= 3);
    assert_metadata("buckets=1024 max_ttl_ms=0 growing_to=2048");
    server_resume(primary + 2);
    assert_succeeded(await_end(job_state));
    assert_holds(expire_metadata(store), sample);
    cluster_stop(&cluster);
}
END_TEST

SUITE(cluster) {
    tcase_add_test(add_cluster_case(suite, "cluster"),
                   a_grow_waits_for_a_half_migrated_slot_and_its_clients_do_not);
    tcase_add_test(tag_as_slow(add_cluster_case(suite, "more cluster")),
                   any_one_nodes_policy_refuses_a_grow);
    tcase_add_test(tag_as_slow(add_loop_case(suite, "cluster with replicas")),
                   a_grow_waits_for_the_replica_of_a_shard_without_the_metadata);
}
