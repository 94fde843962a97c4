/* The seeded workload with the local cache on. A client must see its own writes at once, and those
 * of the others once their invalidations have arrived. */
#include "local_cache/cache_fixture.h"
#include "maintenance/maintenance.h"
#include "support/sentinels.h"
#include "support/workload.h"

enum { CLIENT_COUNT = 2, KEY_COUNT = 32, CALLS_PER_ROUND = 100, FILLER_BATCH_SIZE = 1000 };

static void await_all_invalidations() {
    for (unsigned i = 0; i < CLIENT_COUNT; i++)
        await_invalidations(workload_get_store(i));
}

static void start_cached_workload(struct workload_options options) {
    options.store.local_cache_bytes = CACHE_BYTES;
    options.store.local_cache_ttl_ms = HOUR_MS;
    options.client.min_backoff_ms = 1;
    options.client.max_backoff_ms = 8;
    options.clients = CLIENT_COUNT;
    options.keys = KEY_COUNT;
    options.mostly_reads = true;
    options.await_invalidations = await_all_invalidations;
    workload_start(options);
}

#define START_CACHED_WORKLOAD(...) start_cached_workload((struct workload_options){__VA_ARGS__})

static void run_round() {
    workload_run(CALLS_PER_ROUND);
    workload_drain();
}

/* So that each fault finds buckets in the caches, and each recovery is seen to fill them again. */
static void run_until_each_client_hits() {
    for (unsigned i = 0; i < CLIENT_COUNT; i++)
        REPEAT_UNTIL_HITS(workload_get_store(i), 1, run_round())
}

static void kill_connections() {
    if (workload_random_below(4) == 0)
        server_run(&server, "CLIENT KILL TYPE %s", workload_random_below(2) ? "normal" : "pubsub");
}

START_TEST(histories_hold_through_disconnects_cancellations_and_reopens) {
    bool is_compact = _i % 2;
    /* Valkey promotes a bucket that has one. */
    bool packs_field_ttls = server_has_field_expiry(&server) &&
                            !server_reply_contains(&server, "INFO server", "valkey_version");
    START_CACHED_WORKLOAD(.url = server.url, .seed = _i,
                          .store = {.layout = is_compact ? COMPACT : CLASSIC,
                                    .expected_keys = 2000},
                          .long_ttls = is_compact || packs_field_ttls, .codebook = is_compact,
                          .long_entries = is_compact, .cancel_and_reopen = true,
                          .inject_fault = kill_connections);
    for (int i = 0; i < 30; i++)
        run_round();
    while (get_counters(workload_get_store(0)).local_cache_hits == 0)
        run_round();
    workload_finish();
}
END_TEST

START_TEST(no_value_outlives_a_flush) {
    START_CACHED_WORKLOAD(.url = server.url, .seed = _i, .store = {.layout = _i},
                          .allows_eviction = true);
    for (int i = 0; i < 3; i++) {
        run_until_each_client_hits();
        workload_read_all();
        server_run(&server, "FLUSHALL");
        await_all_invalidations();
        for (unsigned k = 0; k < KEY_COUNT; k++) {
            char key[16];
            (void)snprintf(key, sizeof key, "key %u", k);
            must_get(workload_get_store(k % CLIENT_COUNT), key, nullptr);
        }
    }
    workload_finish();
}
END_TEST

START_TEST(histories_hold_through_a_grow_by_another_client) {
    START_CACHED_WORKLOAD(.url = server.url, .store = {.layout = COMPACT}, .long_entries = true,
                          .must_succeed = true);
    run_until_each_client_hits();
    const struct job_state *job = start_grow(OPEN(client, .ns = "ph"), MEDIUM, nullptr);
    while (job->calls == 0)
        run_round();
    assert_status(job->status, PACKHASH_OK);
    run_round();
    for (unsigned i = 0; i < CLIENT_COUNT; i++)
        expire_metadata(workload_get_store(i));
    run_until_each_client_hits();
    workload_finish();
}
END_TEST

/* A bucket of the first count, which is a marker once the store has grown. */
static void evict_first_bucket_of_key() {
    char key[16];
    (void)snprintf(key, sizeof key, "key %u", workload_random_below(KEY_COUNT));
    const char *index = strrchr(get_bucket_name(workload_get_store(0), packhash_str(key)), '.') + 1;
    server_run(&server, "DEL %s", format_bucket_name(SMALL, strtoul(index, nullptr, 10) % SMALL));
}

START_TEST(histories_hold_while_buckets_and_markers_are_evicted_during_a_grow) {
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    START_CACHED_WORKLOAD(.url = server.url, .store = {.layout = COMPACT}, .long_entries = true,
                          .allows_eviction = true);
    run_until_each_client_hits();
    const struct job_state *job = start_grow(OPEN(client, .ns = "ph"), MEDIUM, nullptr);
    while (job->calls == 0) {
        evict_first_bucket_of_key();
        run_round();
    }
    assert_status(job->status, PACKHASH_OK);
    run_until_each_client_hits();
    workload_finish();
}
END_TEST

static void fill_during_workload(packhash_store *filler, struct sample sample) {
    for (size_t first = 0; first < sample.count; first += FILLER_BATCH_SIZE) {
        must_set_many(filler, sample.entries + first, FILLER_BATCH_SIZE);
        run_round();
    }
}

START_TEST(histories_hold_through_automatic_growth_and_evicted_markers) {
    lower_entry_limit();
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    START_CACHED_WORKLOAD(.url = server.url, .store = {.layout = COMPACT}, .long_ttls = true,
                          .long_entries = true, .allows_eviction = true);
    run_until_each_client_hits();
    packhash_store *filler = workload_get_store(0);
    fill_during_workload(filler, make_numbered_sample(OVERFULL_ENTRY_COUNT));
    for (; get_counters(filler).buckets == SMALL; run_round()) {
        skip_maintenance_delay(filler);
        run_for(2);
    }
    for (int i = 0; i < 40; i++) {
        evict_first_bucket_of_key();
        run_round();
    }
    run_until_each_client_hits();
    workload_finish();
}
END_TEST

/* Without the wait before an older codebook is removed. A job of the clients' own may compete.
 * Meanwhile reader must find the first read_count entries of sample. */
static void maintain_codebooks(packhash_store *store, packhash_store *reader, struct sample sample,
                               size_t read_count) {
    struct reply reply;
    do {
        reply = (struct reply){};
        ck_assert_int_gt(packhash_maintain(store, nullptr, save_result, &reply), 0);
        for (size_t index = 0; reply.calls == 0; index = (index + 1) % read_count) {
            must_get(reader, sample.keys[index].data, sample.entries[index].value.data);
            for (unsigned i = 0; i < CLIENT_COUNT; i++)
                expire_codebook_grace(workload_get_store(i));
        }
    } while (reply.status == PACKHASH_CHANGED);
    ck_assert_msg(reply.status == PACKHASH_OK, "%s", reply.results->message);
}

START_TEST(cached_values_stay_readable_when_maintenance_replaces_their_codebook) {
    enum { ENTRY_COUNT = 3000, RECODED_COUNT = 10 };
    START_CACHED_WORKLOAD(.url = server.url, .store = {.flags = PACKHASH_OPEN_COMPRESS},
                          .long_entries = true, .must_succeed = true);
    packhash_store *writer = workload_get_store(0), *reader = workload_get_store(1);
    struct sample sessions = make_session_sample(ENTRY_COUNT), logs = make_log_sample(ENTRY_COUNT);
    fill_during_workload(writer, sessions);
    maintain_codebooks(writer, reader, sessions, RECODED_COUNT);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 1);
    run_until_each_client_hits();
    must_set_many(writer, logs.entries + RECODED_COUNT, ENTRY_COUNT - RECODED_COUNT);
    REPEAT_UNTIL_HITS(reader, RECODED_COUNT, must_get_many(reader, sessions, RECODED_COUNT))
    maintain_codebooks(writer, reader, sessions, RECODED_COUNT);
    ck_assert_int_gt(count_metadata_fields("retired:"), 0);
    wait_until_ready(expire_metadata(reader));
    REPEAT_UNTIL_HITS(reader, RECODED_COUNT, must_get_many(reader, sessions, RECODED_COUNT))
    run_until_each_client_hits();
    workload_finish();
}
END_TEST

START_TEST(histories_hold_through_resharding) {
    START_CACHED_WORKLOAD(.url = cluster.url, .seed = _i, .store = {.layout = _i},
                          .must_succeed = true);
    for (unsigned i = 0; i < 6; i++) {
        run_until_each_client_hits();
        char key[16];
        (void)snprintf(key, sizeof key, "key %u", i);
        const char *name = get_bucket_name(workload_get_store(0), packhash_str(key));
        struct slot_move move =
            slot_move_begin(&cluster, cluster_get_slot(&cluster, name), NEXT_PRIMARY);
        run_round();
        workload_run(CALLS_PER_ROUND);
        slot_move_finish(move);
    }
    run_until_each_client_hits();
    workload_finish();
}
END_TEST

START_TEST(histories_hold_through_a_cluster_failover) {
    enum { PRIMARY_COUNT = 3 };
    cluster_start(&cluster, PRIMARY_COUNT, true, nullptr);
    START_CACHED_WORKLOAD(.url = cluster.url, .store = {.layout = COMPACT});
    run_until_each_client_hits();
    cluster_fail_over(&cluster, PRIMARY_COUNT);
    WORK_UNTIL(is_primary(&cluster.nodes[PRIMARY_COUNT]));
    /* The former primary reports the new one's writes once they have been replicated. */
    server_kill(&cluster.nodes[0]);
    for (int i = 0; i < 10; i++)
        run_until_each_client_hits();
    workload_finish();
    cluster_stop(&cluster);
}
END_TEST

START_TEST(histories_hold_through_a_sentinel_failover) {
    struct test_sentinels group;
    sentinels_start(&group);
    START_CACHED_WORKLOAD(.url = group.url, .store = {.layout = COMPACT});
    run_until_each_client_hits();
    await_replication(&group.servers[0], &group.servers[1]);
    sentinels_detect_failures(&group, 200);
    server_kill(&group.servers[0]);
    WORK_UNTIL(server_info(&group.servers[1], "cmdstat_hget") > 0);
    sentinels_detect_failures(&group, HOUR_MS);
    for (int i = 0; i < 10; i++)
        run_until_each_client_hits();
    workload_finish();
    sentinels_stop(&group);
}
END_TEST

SUITE(history) {
    TCase *single = add_server_case(suite, "one server");
    tcase_add_loop_test(single, histories_hold_through_disconnects_cancellations_and_reopens, 0, 2);
    tcase_add_loop_test(single, no_value_outlives_a_flush, CLASSIC, COMPACT + 1);
    tcase_add_test(single, histories_hold_through_a_grow_by_another_client);
    TCase *maintenance = tag_as_slow(add_server_case(suite, "maintenance"));
    tcase_add_test(maintenance, histories_hold_while_buckets_and_markers_are_evicted_during_a_grow);
    tcase_add_test(maintenance, histories_hold_through_automatic_growth_and_evicted_markers);
    tcase_add_test(maintenance,
                   cached_values_stay_readable_when_maintenance_replaces_their_codebook);
    tcase_add_loop_test(tag_as_slow(add_cluster_case(suite, "resharding")),
                        histories_hold_through_resharding, CLASSIC, COMPACT + 1);
    TCase *failover = tag_as_slow(add_loop_case(suite, "failover"));
    tcase_add_test(failover, histories_hold_through_a_cluster_failover);
    tcase_add_test(failover, histories_hold_through_a_sentinel_failover);
}
