/* Recovery from a grow that the server has lost, through a failover or a flush. */
#include "grow/grow_fixture.h"

#define GROWN_METADATA "buckets=2048 max_ttl_ms=0 outgrown=1024"

enum { ENTRY_COUNT = 3000, SINGLE_READ_COUNT = 32, SEND_DELAY_MS = 20 };

/* How much of the grow the replica receives. */
enum replicated_part { NO_MARKERS, HALF_OF_MARKERS, REPLICATED_PART_COUNT };

static void assert_no_miss(struct reply reply, struct sample sample) {
    ck_assert_uint_eq(reply.count, sample.count);
    for (size_t i = 0; i < sample.count; i++) {
        const packhash_result *result = &reply.results[i];
        if (result->status == PACKHASH_OK &&
            !(result->found && is_same_bytes(result->value, sample.entries[i].value)))
            ck_abort_msg("%s is missing or wrong", (const char *)sample.keys[i].data);
    }
}

static packhash_store *open_read_only() {
    return OPEN(connect_with_long_timeout(), .ns = "ph", .flags = PACKHASH_OPEN_READ_ONLY);
}

/* ---- One server ---- */

/* A replica holds a prefix of its primary's writes, and so does a snapshot. */
static void save_replica_state(enum replicated_part part) {
    if (part == HALF_OF_MARKERS)
        grow_halfway_to(MEDIUM);
    server_run(&server, "SAVE");
}

/* To a client, this is the promotion of a replica with the saved state at the primary's address. */
static void promote_saved_state() {
    server_kill(&server);
    server_launch(&server);
    WAIT_UNTIL(server_reply_contains(&server, "INFO persistence", "\nloading:0"));
}

START_TEST(reads_never_miss_after_a_failover_that_loses_a_grow) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *writer = create_small_store(sample);
    save_replica_state(_i % REPLICATED_PART_COUNT);
    grow_to(MEDIUM);
    bool is_read_only = _i >= REPLICATED_PART_COUNT;
    packhash_store *store =
        wait_until_ready(is_read_only ? open_read_only() : expire_metadata(writer));
    ck_assert_int_eq(get_counters(store).buckets, MEDIUM);
    promote_saved_state();
    /* These are addressed to the new buckets before the client detects the lost connection. */
    struct reply singles[SINGLE_READ_COUNT] = {};
    suspend_refresh(store);
    for (size_t i = 0; i < SINGLE_READ_COUNT; i++)
        packhash_get(store, sample.keys[i], save_result, &singles[i]);
    assert_no_miss(AWAIT_BATCH(packhash_get_many, store, sample.keys, sample.count), sample);
    for (size_t i = 0; i < SINGLE_READ_COUNT; i++) {
        RUN_UNTIL(singles[i].calls > 0);
        assert_no_miss(singles[i], (struct sample){sample.keys + i, sample.entries + i, 1});
    }
    assert_holds(store, sample);
    assert_holds(open_without_refresh(connect_with_long_timeout()), sample);
}
END_TEST

enum cursor_origin { BEFORE_GROW, DURING_GROW, AFTER_GROW };

/* The child buckets are hashtables, so the first page ends inside one. */
START_TEST(a_scan_inside_a_split_bucket_loses_no_entry_in_a_failover) {
    enum cursor_origin origin = _i / REPLICATED_PART_COUNT;
    struct sample sample = make_colliding_sample(1400, 1);
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 16");
    packhash_store *store = create_small_store(sample);
    if (_i % REPLICATED_PART_COUNT == HALF_OF_MARKERS)
        write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0 growing_to=2048");
    server_run(&server, "SAVE");
    struct scan_state scan = start_scan(sample);
    if (origin == BEFORE_GROW)
        read_page(&scan, store);
    if (origin == DURING_GROW)
        grow_halfway_to(MEDIUM);
    else
        grow_to(MEDIUM);
    expire_metadata(store);
    for (size_t entry_count = scan.entries; scan.entries == entry_count;)
        read_page(&scan, store);
    ck_assert_int_eq(scan.page.buckets_done, 0);
    promote_saved_state();
    wait_until_ready(expire_metadata(OPEN(client, .ns = "ph")));
    finish_scan(&scan, store, 3);
}
END_TEST

/* The page's commands name the new buckets, and are resent to the next server. */
START_TEST(a_page_that_is_pending_during_a_failover_loses_no_entry) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *store = create_small_store(sample);
    write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0 growing_to=2048");
    server_run(&server, "SAVE");
    struct scan_state scan = start_scan(sample);
    read_page(&scan, store);
    grow_to(MEDIUM);
    wait_until_ready(expire_metadata(store));
    server_pause(&server);
    request_page(&scan, suspend_refresh(store));
    run_for(SEND_DELAY_MS);
    promote_saved_state();
    RUN_UNTIL(scan.has_page);
    finish_scan(&scan, store, 1);
}
END_TEST

static void save_page_status(const packhash_page *page, void *arg) {
    struct reply *reply = arg;
    reply->status = page->status;
    reply->calls++;
}

START_TEST(a_scan_that_began_with_a_count_that_a_failover_undoes_fails_as_changed) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *store = create_small_store(sample);
    save_replica_state(HALF_OF_MARKERS);
    grow_to(MEDIUM);
    struct scan_state scan = start_scan(sample);
    read_page(&scan, expire_metadata(store));
    promote_saved_state();
    struct reply reply = {};
    await_reply(packhash_scan(suspend_refresh(store), &scan.page.next, 0, save_page_status, &reply),
                &reply);
    assert_status(reply.status, PACKHASH_CHANGED);
    scan = start_scan(sample);
    finish_scan(&scan, store, 1);
}
END_TEST

/* ---- A flush ---- */

START_TEST(the_newest_bucket_count_wins_after_a_flush) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *stale_store = create_small_store(make_numbered_sample(0));
    struct isolated_client current = start_isolated_client();
    struct job_state *job_state = start_grow(current.store, MEDIUM, nullptr);
    for (int grow_count = 0; grow_count <= _i; grow_count++) {
        if (grow_count > 0)
            job_state = start_grow(current.store, LARGE, nullptr);
        while (job_state->calls == 0)
            run_isolated_loop(&current);
        assert_succeeded(job_state);
    }
    if (cluster.count > 0)
        cluster_run(&cluster, "FLUSHALL");
    else
        server_run(&server, "FLUSHALL");
    must_set_many(expire_metadata(stale_store), sample.entries, sample.count / 2);
    assert_metadata("buckets=1024 max_ttl_ms=0");

    struct reply written = {};
    packhash_set_many(expire_metadata(current.store), sample.entries + sample.count / 2,
                      sample.count / 2, save_batch, &written);
    while (written.calls == 0)
        run_isolated_loop(&current);
    assert_status(written.status, PACKHASH_OK);
    if (_i == 0)
        assert_metadata(GROWN_METADATA);
    else
        assert_metadata("buckets=8192 max_ttl_ms=0 outgrown=3072");
    assert_holds(suspend_refresh(stale_store), sample);
    assert_holds(open_without_refresh(connect_with_long_timeout()), sample);
    free_isolated_client(&current);
}
END_TEST

START_TEST(a_write_to_an_old_bucket_after_a_flush_stays_readable) {
    struct sample sample = make_numbered_sample(100);
    packhash_store *stale_store = create_small_store(make_numbered_sample(0));
    grow_to(MEDIUM);
    packhash_store *current_store = open_without_refresh(connect_with_long_timeout());
    server_run(&server, "FLUSHALL");
    if (_i)
        must_set(expire_metadata(current_store), "key-0", "replaced");
    must_set_many(stale_store, sample.entries, sample.count);
    must_set(expire_metadata(current_store), "key-1", "value-1");
    assert_metadata(GROWN_METADATA);
    assert_holds(current_store, sample);
    assert_holds(expire_metadata(stale_store), sample);
}
END_TEST

/* Returns a handle that has just learned the new bucket count. */
static packhash_store *flush_after_grow(packhash_store *store, bool is_opened_after_grow) {
    if (is_opened_after_grow) {
        grow_to(MEDIUM);
        store = wait_until_ready(OPEN(connect_with_long_timeout(), .ns = "ph"));
    } else {
        assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)));
    }
    if (cluster.count > 0)
        cluster_run(&cluster, "FLUSHALL");
    else
        server_run(&server, "FLUSHALL");
    return store;
}

static void set_on_isolated_client(const struct isolated_client *isolated, const char *key,
                                   const char *value) {
    struct reply reply = {};
    packhash_set(isolated->store, packhash_str(key), packhash_str(value), save_result, &reply);
    while (reply.calls == 0)
        run_isolated_loop(isolated);
    assert_status(reply.status, PACKHASH_OK);
}

enum first_operation { FIRST_GET, FIRST_GET_MANY, FIRST_DEL, FIRST_INCREMENT, FIRST_COUNT };

START_TEST(a_client_that_has_just_learned_of_a_grow_sees_a_stale_clients_write_after_a_flush) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    struct isolated_client stale = start_isolated_client();
    set_on_isolated_client(&stale, "key", "flushed");
    store = flush_after_grow(store, _i > FIRST_COUNT);
    set_on_isolated_client(&stale, "key", "41");
    assert_metadata("buckets=1024 max_ttl_ms=0");

    packhash_bytes key = packhash_str("key");
    enum first_operation operation = _i % (FIRST_COUNT + 1);
    if (operation == FIRST_GET)
        must_get(store, "key", "41");
    else if (operation == FIRST_GET_MANY)
        ck_assert_uint_eq(count_found(AWAIT_BATCH(packhash_get_many, store, &key, 1)), 1);
    else if (operation == FIRST_DEL)
        ck_assert(AWAIT(packhash_del, store, key).found);
    else if (operation == FIRST_INCREMENT)
        ck_assert_int_eq(AWAIT(packhash_increment, store, key, 1, 0).number, 42);
    else
        ck_assert_int_eq(count_entries(store), 1);
    must_get(expire_metadata(store), "key",
             operation == FIRST_DEL         ? nullptr
             : operation == FIRST_INCREMENT ? "42"
                                            : "41");
    assert_metadata(GROWN_METADATA);
    free_isolated_client(&stale);
}
END_TEST

/* The state in which a third client has restored the metadata, and not yet the markers. */
START_TEST(a_write_to_an_old_bucket_is_read_while_another_client_recovers) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    const char *old_bucket = duplicate_string(get_bucket_name(store, packhash_str("key")));
    assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)));
    const char *metadata = duplicate_string(read_metadata("ph"));
    server_run(&server, "FLUSHALL");
    write_metadata("ph", metadata);
    server_run(&server, "HSET %s key value", old_bucket);
    must_get(store, "key", "value");
}
END_TEST

START_TEST(reads_stop_refreshing_the_metadata_once_every_client_knows_of_the_grow) {
    enum { READ_COUNT = 20 };
    packhash_store *store = create_small_store(make_numbered_sample(0));
    assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)));
    for (long long refresh_count = READ_COUNT; refresh_count >= READ_COUNT / 2;) {
        long long earlier_count = count_calls("hkeys");
        for (int i = 0; i < READ_COUNT; i++)
            must_get(store, "key", nullptr);
        refresh_count = count_calls("hkeys") - earlier_count;
    }
}
END_TEST

/* The names of the first count have lost their markers, and those of the second have not. */
START_TEST(entries_are_merged_through_children_that_are_markers) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *stale_store = create_small_store(make_numbered_sample(0));
    grow_to(MEDIUM);
    if (_i)
        grow_halfway_to(LARGE);
    else
        grow_to(LARGE);
    must_set(open_without_refresh(connect_with_long_timeout()), "key-0", "value-0");
    for (uint32_t index = 0; index < SMALL; index++)
        server_run(&server, "DEL %s", format_bucket_name(SMALL, index));
    must_set_many(stale_store, sample.entries, sample.count);
    must_set(stale_store, "key-0", "conflicting");
    assert_holds(open_without_refresh(connect_with_long_timeout()), sample);
    assert_holds(stale_store, sample);
}
END_TEST

START_TEST(a_recovery_fails_at_a_marker_that_the_metadata_does_not_name) {
    packhash_store *stale_store = create_small_store(make_numbered_sample(0));
    must_set(stale_store, "key", "value");
    for (uint32_t index = 0; index < MEDIUM; index++)
        server_run(&server, "SET %s %s", format_bucket_name(MEDIUM, index), "grown to 8192 v2");
    write_metadata("ph", "v2 compact " GROWN_METADATA);
    packhash_store *store = OPEN(connect_with_long_timeout(), .ns = "ph");
    assert_status(AWAIT(packhash_get, store, packhash_str("key")).status, PACKHASH_CHANGED);
    write_metadata("ph", "v2 compact buckets=8192 max_ttl_ms=0 outgrown=3072");
    must_get(store, "key", "value");
}
END_TEST

/* ---- A cluster ---- */

/* The replica keeps its data, and cannot reconnect. */
static void disconnect_replica(struct test_server *primary, struct test_server *replica) {
    await_replication(primary, replica);
    server_run(replica, "CONFIG SET masterauth wrong");
    server_run(replica, "CONFIG SET masteruser nobody");
    server_run(primary, "CLIENT KILL TYPE replica");
}

static void promote_replica(struct test_server *primary, struct test_server *replica) {
    server_kill(primary);
    server_run(replica, "CLUSTER FAILOVER TAKEOVER");
    WAIT_UNTIL(is_primary(replica) &&
               server_reply_contains(replica, "CLUSTER INFO", "cluster_state:ok"));
}

START_TEST(reads_never_miss_after_a_shard_loses_a_grow) {
    enum { SHARD_COUNT = 2 };
    cluster_start(&cluster, SHARD_COUNT, true, nullptr);
    client = packhash_connect(loop, cluster.url, nullptr, nullptr);
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    packhash_store *store = create_small_store(sample);
    int metadata_shard = cluster_get_key_owner(&cluster, "ph:layout");
    bool loses_metadata = _i >= REPLICATED_PART_COUNT;
    struct test_server *primary =
        &cluster.nodes[loses_metadata ? metadata_shard : 1 - metadata_shard];
    if (_i % REPLICATED_PART_COUNT == HALF_OF_MARKERS)
        grow_halfway_to(MEDIUM);
    disconnect_replica(primary, primary + SHARD_COUNT);
    grow_to(MEDIUM);
    wait_until_ready(expire_metadata(store));
    promote_replica(primary, primary + SHARD_COUNT);

    struct reply pending = {};
    packhash_get_many(suspend_refresh(store), sample.keys, sample.count, save_batch, &pending);
    packhash_store *read_only = open_read_only();
    assert_no_miss(AWAIT_BATCH(packhash_get_many, read_only, sample.keys, sample.count), sample);
    RUN_UNTIL(pending.calls > 0);
    assert_no_miss(pending, sample);
    assert_holds(store, sample);
    assert_holds(expire_metadata(read_only), sample);
    cluster_stop(&cluster);
}
END_TEST

/* ---- Handles that may not write ---- */

START_TEST(a_read_only_handle_fails_until_another_has_moved_the_entries) {
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    create_small_store(sample);
    write_metadata("ph", "v2 compact " GROWN_METADATA);
    packhash_store *read_only =
        _i ? OPEN(connect_with_acl("+@all -@write"), .ns = "ph") : open_read_only();
    packhash_result result = AWAIT(packhash_get, read_only, sample.keys[0]);
    assert_status(result.status, _i ? PACKHASH_NO_PERMISSION : PACKHASH_READ_ONLY);
    assert_contains(result.message, "entries that a grow did not move");
    assert_holds(open_without_refresh(connect_with_long_timeout()), sample);
    assert_holds(read_only, sample);
}
END_TEST

SUITE(recovery) {
    TCase *quick = add_server_case(suite, "recovery");
    tcase_add_loop_test(quick, reads_never_miss_after_a_failover_that_loses_a_grow, 0,
                        2 * REPLICATED_PART_COUNT);
    tcase_add_loop_test(quick, a_scan_inside_a_split_bucket_loses_no_entry_in_a_failover, 0,
                        AFTER_GROW * REPLICATED_PART_COUNT + HALF_OF_MARKERS);
    tcase_add_test(quick, a_page_that_is_pending_during_a_failover_loses_no_entry);
    tcase_add_test(quick, a_scan_that_began_with_a_count_that_a_failover_undoes_fails_as_changed);
    tcase_add_loop_test(quick, the_newest_bucket_count_wins_after_a_flush, 0, 2);
    tcase_add_loop_test(quick, a_write_to_an_old_bucket_after_a_flush_stays_readable, 0, 2);
    tcase_add_loop_test(quick, a_read_only_handle_fails_until_another_has_moved_the_entries, 0, 2);
    tcase_add_loop_test(
        quick, a_client_that_has_just_learned_of_a_grow_sees_a_stale_clients_write_after_a_flush, 0,
        2 * (FIRST_COUNT + 1));
    tcase_add_test(quick, a_write_to_an_old_bucket_is_read_while_another_client_recovers);
    tcase_add_loop_test(quick, entries_are_merged_through_children_that_are_markers, 0, 2);
    tcase_add_test(quick, a_recovery_fails_at_a_marker_that_the_metadata_does_not_name);
    tcase_add_test(tag_as_slow(add_server_case(suite, "recovery over time")),
                   reads_stop_refreshing_the_metadata_once_every_client_knows_of_the_grow);
    TCase *on_cluster = tag_as_slow(add_cluster_case(suite, "flush on a cluster"));
    tcase_add_test(on_cluster, the_newest_bucket_count_wins_after_a_flush);
    tcase_add_test(
        on_cluster,
        a_client_that_has_just_learned_of_a_grow_sees_a_stale_clients_write_after_a_flush);
    tcase_add_loop_test(tag_as_slow(add_loop_case(suite, "recovery on a cluster")),
                        reads_never_miss_after_a_shard_loses_a_grow, 0, 2 * REPLICATED_PART_COUNT);
}
