/* When a store grows by itself, and when it does not. */
#include "maintenance/maintenance.h"

static packhash_store *open_compact_on(packhash_client *on, uint32_t flags) {
    return OPEN(on, .layout = COMPACT, .flags = flags);
}

static void wait_until_grown(packhash_store *store) {
    RUN_UNTIL(get_counters(store).buckets > SMALL && get_counters(store).maintenance_jobs == 0);
}

static void count_write(const packhash_result *result, void *count) {
    if (result->status != PACKHASH_OK)
        ck_abort_msg("%s", result->message);
    ++*(size_t *)count;
}

/* All are queued before the loop runs, which is as fast as a client can write. */
START_TEST(buckets_stay_packed_while_a_client_writes_at_full_speed) {
    server_run(&server, "CONFIG SET maxmemory-policy %s", _i ? "allkeys-lru" : "noeviction");
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 160");
    struct sample sample = make_numbered_sample(180000);
    struct notice_log log = {};
    packhash_store *store = OPEN(connect_with_long_timeout(), .layout = COMPACT,
                                 .on_notice = record_notice, .notice_arg = &log);
    size_t written_count = 0;
    for (size_t i = 0; i < sample.count; i++)
        packhash_set(store, sample.keys[i], sample.entries[i].value, count_write, &written_count);
    RUN_UNTIL(written_count == sample.count);
    ck_assert_int_le(get_counters(store).fullest_bucket, 160);
    wait_until_grown(store);
    ck_assert_str_eq(log.last_message, "");
    assert_metadata(_i ? "buckets=4096 max_ttl_ms=0 evictable outgrown=1024"
                       : "buckets=4096 max_ttl_ms=0 outgrown=1024");
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_grow_is_counted_and_shown_by_check) {
    lower_entry_limit();
    struct sample sample = make_numbered_sample(OVERFULL_ENTRY_COUNT);
    packhash_store *store = open_compact_on(client, 0);
    write_in_batches(store, sample);
    wait_until_grown(store);
    ck_assert_uint_eq(get_counters(store).grows, 1);
    packhash_check_report report = run_check(store);
    ck_assert(report.buckets == GROWN_BUCKET_COUNT && report.initial_buckets == SMALL);
    ck_assert(report.grows == 1 && !report.is_being_maintained && report.promoted_buckets == 0);
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_large_batch_has_the_store_grown_first) {
    lower_entry_limit();
    struct sample sample = make_numbered_sample(50000);
    packhash_store *store = open_compact_on(client, 0);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_eq(get_counters(store).buckets, GROWN_BUCKET_COUNT);
    ck_assert_int_le(get_counters(store).fullest_bucket, LOW_ENTRY_LIMIT);
    assert_holds(store, sample);
}
END_TEST

START_TEST(chosen_keys_do_not_make_it_grow) {
    enum { REPEAT_COUNT = 40 };
    lower_entry_limit();
    packhash_store *store = open_compact_on(client, 0);
    write_in_batches(store, make_colliding_sample(OVERFULL_ENTRY_COUNT, 64));
    struct sample few = make_numbered_sample(3000);
    packhash_entry *repeated = test_alloc(few.count * REPEAT_COUNT * sizeof *repeated);
    for (size_t i = 0; i < few.count * REPEAT_COUNT; i++)
        repeated[i] = few.entries[i % few.count];
    must_set_many(store, repeated, few.count * REPEAT_COUNT);
    ck_assert_int_gt(get_counters(store).outgrown, 0);
    must_maintain(store);
    assert_metadata("buckets=1024 max_ttl_ms=0");
}
END_TEST

START_TEST(a_fixed_size_handle_and_format_1_give_a_notice_instead) {
    lower_entry_limit();
    create_store("ph", COMPACT);
    struct notice_log log = {};
    packhash_store *store = OPEN(client, .flags = uses_format_1 ? 0 : PACKHASH_OPEN_FIXED_SIZE,
                                 .on_notice = record_notice, .notice_arg = &log);
    write_in_batches(store, make_numbered_sample(40000));
    must_maintain(store);
    assert_metadata("buckets=1024 max_ttl_ms=0");
    ck_assert_int_gt(log.counts[PACKHASH_NOTICE_OUTGROWN], 0);
}
END_TEST

/* Returns a handle on a store that is too full, which no client has tried to grow yet. */
static packhash_store *create_overfull_store(packhash_client *on, struct notice_log *log) {
    lower_entry_limit();
    struct sample sample = make_numbered_sample(OVERFULL_ENTRY_COUNT);
    must_set_many(open_compact_on(client, PACKHASH_OPEN_FIXED_SIZE), sample.entries, sample.count);
    return wait_until_ready(
        OPEN(on, .on_notice = log ? record_notice : nullptr, .notice_arg = log));
}

static void write_until_job_starts(packhash_store *store) {
    struct sample sample = make_numbered_sample(OVERFULL_ENTRY_COUNT);
    for (size_t i = 0;
         get_counters(store).maintenance_jobs + get_counters(store).maintenance_failures == 0; i++)
        must_set_many(store, &sample.entries[i % sample.count], 1);
}

START_TEST(one_of_many_clients_does_the_work) {
    enum { CLIENT_COUNT = 8 };
    packhash_store *stores[CLIENT_COUNT] = {create_overfull_store(client, nullptr)};
    struct sample sample = make_numbered_sample(64);
    for (int i = 1; i < CLIENT_COUNT; i++)
        stores[i] = wait_until_ready(open_compact_on(connect_with_long_timeout(), 0));
    for (int i = 0; i < CLIENT_COUNT; i++)
        packhash_mset(stores[i], sample.entries, sample.count, nullptr, nullptr);
    uint64_t grow_count = 0;
    for (int i = 0; i < CLIENT_COUNT; i++) {
        wait_until_grown(stores[i]);
        grow_count += get_counters(stores[i]).grows;
    }
    ck_assert_uint_eq(grow_count, 1);
    ck_assert_int_lt(count_calls("hgetall"), SMALL + SMALL / 2);
}
END_TEST

START_TEST(an_idle_client_finishes_the_grow_of_one_that_died) {
    packhash_client *dying = packhash_connect(loop, server.url, nullptr, nullptr);
    write_until_job_starts(create_overfull_store(dying, nullptr));
    RUN_UNTIL(is_marker(SMALL, SMALL / 4));
    packhash_client_free(dying);
    ck_assert(run_check(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY)).is_being_maintained);
    expire_leases();
    packhash_store *store = open_compact_on(connect_with_long_timeout(), 0);
    wait_until_grown(store);
    ck_assert_int_eq(count_metadata_fields("lease:"), 0);
    assert_holds(store, make_numbered_sample(OVERFULL_ENTRY_COUNT));
}
END_TEST

START_TEST(a_sealed_grow_that_has_lost_its_lease_is_finished) {
    struct sample sample = make_numbered_sample(100);
    create_small_store(sample);
    grow_to(MEDIUM);
    write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0 evictable growing_to=2048 sealed");
    packhash_store *store = open_compact_on(connect_with_long_timeout(), 0);
    wait_until_grown(store);
    assert_metadata("buckets=2048 max_ttl_ms=0 evictable outgrown=1024");
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_lease_that_ends_in_the_far_future_is_taken_over) {
    packhash_store *store = create_overfull_store(client, nullptr);
    server_run(&server, "HSET ph:layout lease:growth %s", "abc 99999999999999");
    wait_until_grown(store);
    ck_assert_int_eq(count_metadata_fields("lease:"), 0);
}
END_TEST

START_TEST(maintenance_is_no_pending_request_and_delays_no_shutdown) {
    packhash_client *other = CONNECT(server.url, .max_queued_requests = 1);
    packhash_store *store = create_overfull_store(other, nullptr);
    write_until_job_starts(store);
    RUN_UNTIL(is_marker(SMALL, 0));
    ck_assert_uint_eq(get_counters(store).pending, 0);
    must_set(store, "key", "value");
    struct reply reply = {};
    assert_status(packhash_shutdown(other, HOUR_MS, save_result, &reply), PACKHASH_OK);
    RUN_UNTIL(reply.calls > 0);
    ck_assert(reply.status == PACKHASH_OK && reply.results->number == 0);
    assert_contains(read_metadata("ph"), "growing_to");
}
END_TEST

START_TEST(a_replica_is_waited_for_without_the_wait_command) {
    struct test_server replica;
    server_run(&server, "CONFIG SET repl-diskless-sync no");
    server_start(&replica, nullptr);
    server_run(&replica, "REPLICAOF 127.0.0.1 %d", server.port);
    await_replication(&server, &replica);
    packhash_store *store = create_overfull_store(connect_with_long_timeout(), nullptr);
    server_pause(&replica);
    write_until_job_starts(store);
    RUN_UNTIL(is_marker(SMALL, SMALL - 1));
    run_for(100);
    assert_contains(read_metadata("ph"), "growing_to");
    server_resume(&replica);
    wait_until_grown(store);
    ck_assert_int_eq(count_calls("wait"), 0);
    server_stop(&replica);
}
END_TEST

START_TEST(an_operators_paced_grow_is_left_alone) {
    /* The threshold is 17 entries a bucket, and above 25 maintenance would finish the grow. */
    struct sample sample = make_numbered_sample((size_t)20 * SMALL);
    lower_entry_limit();
    must_set_many(open_compact_on(client, PACKHASH_OPEN_FIXED_SIZE), sample.entries, sample.count);
    write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0 growing_to=2048");
    packhash_store *store = wait_until_ready(open_compact_on(connect_with_long_timeout(), 0));
    write_until_job_starts(store);
    RUN_UNTIL(get_counters(store).maintenance_jobs == 0);
    ck_assert(!is_marker(SMALL, 0));
}
END_TEST

START_TEST(a_refusal_gives_one_notice_and_the_store_keeps_serving) {
    static const char *const rules[] = {"+@all -eval -evalsha", "+@all -hgetall", "+@all -hlen"};
    struct notice_log log = {};
    packhash_store *store = create_overfull_store(connect_with_acl(rules[_i]), &log);
    struct sample sample = make_numbered_sample(OVERFULL_ENTRY_COUNT);
    write_in_batches(store, sample);
    MAINTAIN_UNTIL(store, get_counters(store).maintenance_failures >= 3);
    ck_assert_int_eq(log.counts[PACKHASH_NOTICE_NOT_MAINTAINED], 1);
    ck_assert_int_eq(log.counts[PACKHASH_NOTICE_OUTGROWN], 0);
    assert_contains(log.last_message, "cannot grow by itself");
    assert_holds(store, sample);
    server_run(&server, "ACL SETUSER operator +@all");
    MAINTAIN_UNTIL(store, get_counters(store).grows == 1);
}
END_TEST

START_TEST(a_full_server_gives_a_notice_and_the_grow_follows_later) {
    struct notice_log log = {};
    packhash_store *store = create_overfull_store(client, &log);
    server_run(&server, "HSET ph:layout lease:growth 0");
    server_run(&server, "CONFIG SET maxmemory 1");
    RUN_UNTIL(log.counts[PACKHASH_NOTICE_NOT_MAINTAINED] > 0);
    assert_contains(log.last_message, "maxmemory");
    must_get(store, "key-1", "value-1");
    server_run(&server, "CONFIG SET maxmemory 0");
    MAINTAIN_UNTIL(store, get_counters(store).grows == 1);
}
END_TEST

START_TEST(a_drop_by_another_client_leaves_no_key) {
    packhash_store *store = create_overfull_store(connect_with_long_timeout(), nullptr);
    write_until_job_starts(store);
    RUN_UNTIL(is_marker(SMALL, 0));
    MUST(drop, OPEN(client, .ns = "ph"), nullptr);
    RUN_UNTIL(get_counters(store).maintenance_jobs == 0);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

SUITE(growth) {
    TCase *quick = add_server_case(suite, "growth");
    tcase_add_test(quick, a_grow_is_counted_and_shown_by_check);
    tcase_add_test(quick, a_large_batch_has_the_store_grown_first);
    tcase_add_test(quick, chosen_keys_do_not_make_it_grow);
    add_on_both_formats(quick, use_format_1(add_server_case(suite, "growth in format 1")),
                        a_fixed_size_handle_and_format_1_give_a_notice_instead);
    tcase_add_test(quick, one_of_many_clients_does_the_work);
    tcase_add_test(quick, an_idle_client_finishes_the_grow_of_one_that_died);
    tcase_add_test(quick, a_sealed_grow_that_has_lost_its_lease_is_finished);
    tcase_add_test(quick, maintenance_is_no_pending_request_and_delays_no_shutdown);
    tcase_add_test(quick, an_operators_paced_grow_is_left_alone);
    TCase *slow = tag_as_slow(add_server_case(suite, "more growth"));
    tcase_add_loop_test(slow, buckets_stay_packed_while_a_client_writes_at_full_speed, 0, 2);
    tcase_add_test(slow, a_lease_that_ends_in_the_far_future_is_taken_over);
    tcase_add_test(slow, a_replica_is_waited_for_without_the_wait_command);
    tcase_add_loop_test(slow, a_refusal_gives_one_notice_and_the_store_keeps_serving, 0, 3);
    tcase_add_test(slow, a_full_server_gives_a_notice_and_the_grow_follows_later);
    tcase_add_test(slow, a_drop_by_another_client_leaves_no_key);
}
