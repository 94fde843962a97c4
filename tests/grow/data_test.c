/* Every kind of request and job, during a grow and after it. A test's _i is its enum stage. */
#include "grow/grow_fixture.h"

static constexpr int64_t DAY_MS = 24 * HOUR_MS;

static packhash_result assert_ok(packhash_result result) {
    ck_assert_msg(result.status == PACKHASH_OK, "%s", result.message);
    return result;
}

static void check_expiry(packhash_store *store, const packhash_bytes *keys, int64_t expiry_time) {
    ck_assert_int_eq(get_expiry_time(store, keys[0].data), expiry_time);
    ck_assert_int_gt(assert_ok(AWAIT(packhash_ttl, store, keys[0])).number, 0);
    ck_assert(assert_ok(AWAIT(packhash_persist, store, keys[0])).found);
    ck_assert_int_eq(assert_ok(AWAIT(packhash_ttl, store, keys[0])).number, PACKHASH_NO_EXPIRY);
    ck_assert(!assert_ok(AWAIT(packhash_has, store, keys[1])).found);
    ck_assert(!assert_ok(AWAIT(packhash_expire, store, keys[1], HOUR_MS)).found);
    ck_assert(!assert_ok(AWAIT(packhash_del, store, keys[1])).found);
}

static packhash_status set_expired(packhash_store *store, struct sample sample) {
    packhash_set_options options = packhash_default_set_options();
    options.flags = PACKHASH_SET_EXPIRY_TIME;
    options.ttl_ms = 1;
    return AWAIT_BATCH(packhash_set_many_with, store, sample.entries, sample.count, &options)
        .status;
}

START_TEST(expiry_counters_and_codebooks_are_carried_over) {
    struct sample sample = make_colliding_sample(5, 1);
    const packhash_bytes *keys = sample.keys;
    packhash_store *store = create_small_store(make_numbered_sample(0));
    add_codebook_of(store, "an old favourite");
    assert_status(set_expiring(store, keys[0].data, "lasting", HOUR_MS), PACKHASH_OK);
    assert_status(set_expired(store, (struct sample){nullptr, sample.entries + 1, 1}), PACKHASH_OK);
    assert_ok(AWAIT(packhash_increment, store, keys[2], INT64_MAX - 1, HOUR_MS));
    must_set(store, keys[3].data, "an old favourite");
    int64_t expiry_time = get_expiry_time(store, keys[0].data);

    reach_stage(store, _i);
    check_expiry(store, keys, expiry_time);
    ck_assert_int_eq(assert_ok(AWAIT(packhash_increment, store, keys[2], 1, 0)).number, INT64_MAX);
    ck_assert_int_gt(assert_ok(AWAIT(packhash_ttl, store, keys[2])).number, 0);
    must_get(store, keys[3].data, "an old favourite");
    packhash_store *other = open_without_refresh(connect_with_long_timeout());
    add_codebook_of(other, "a new favourite");
    must_set(other, keys[4].data, "a new favourite");
    must_get(store, keys[4].data, "a new favourite");
    ck_assert_int_eq(get_counters(store).codebooks, 2);
}
END_TEST

START_TEST(a_cache_keeps_each_buckets_ttl_and_its_markers_have_none) {
    packhash_store *store = create_small_cache(make_colliding_sample(60, 1), DAY_MS);
    server_run(&server, "PEXPIRE %s %lld", format_bucket_name(SMALL, 0), (long long)HOUR_MS);
    grow_halfway_to(MEDIUM);
    for (uint32_t child = 0; child < MEDIUM; child += SMALL) {
        long long remaining_ms =
            server_integer(&server, "PTTL %s", format_bucket_name(MEDIUM, child));
        ck_assert(remaining_ms > 0 && remaining_ms <= HOUR_MS);
    }
    must_set(store, find_key_in_bucket(MEDIUM, 0).data, "renews its own bucket");
    ck_assert_int_gt(server_integer(&server, "PTTL %s", format_bucket_name(MEDIUM, 0)), HOUR_MS);
    ck_assert_int_le(server_integer(&server, "PTTL %s", format_bucket_name(MEDIUM, SMALL)),
                     HOUR_MS);
    ck_assert_int_eq(server_integer(&server, "PTTL %s", format_bucket_name(SMALL, 0)), -1);
    ck_assert_int_eq(server_integer(&server, "EXISTS %s", format_bucket_name(MEDIUM, 1)), 0);
}
END_TEST

START_TEST(writes_reclaim_expired_entries_from_moved_buckets) {
    struct sample expired = make_colliding_sample(200, SMALL / 4);
    struct sample lasting = make_numbered_sample(2000);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    assert_status(set_expired(store, expired), PACKHASH_OK);
    reach_stage(store, HALFWAY_SEEN);
    ck_assert_uint_lt(get_counters(store).reclaimed, expired.count);
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = HOUR_MS;
    while (get_counters(store).reclaimed < expired.count)
        assert_status(
            AWAIT_BATCH(packhash_set_many_with, store, lasting.entries, lasting.count, &options)
                .status,
            PACKHASH_OK);
    ck_assert_int_eq(run_check(store).expired, 0);
}
END_TEST

/* Each key comes twice, and a bucket's keys are more than one command holds. */
START_TEST(batches_treat_duplicates_as_one_after_another) {
    const size_t keys = 600;
    struct sample sample = make_colliding_sample(keys, 2);
    struct sample twice = make_numbered_sample(2 * keys);
    for (size_t i = 0; i < keys; i++) {
        twice.keys[i] = twice.keys[keys + i] = twice.entries[i].key = sample.keys[i];
        twice.entries[i].value = packhash_str("replaced");
        twice.entries[keys + i] = sample.entries[i];
    }
    packhash_store *store = create_small_store(make_numbered_sample(0));
    reach_stage(store, _i);
    packhash_set_options options = packhash_default_set_options();
    options.flags = PACKHASH_SET_IF_ABSENT;
    ck_assert_uint_eq(
        count_found(AWAIT_BATCH(packhash_set_many_with, store, twice.entries, 2 * keys, &options)),
        keys);
    assert_found_all(AWAIT_BATCH(packhash_mget, store, sample.keys, 8), twice.entries, 8);
    must_set_many(store, twice.entries, 2 * keys);
    assert_holds(store, sample);
    struct reply removed = AWAIT_BATCH(packhash_del_many, store, twice.keys, 2 * keys);
    for (size_t i = 0; i < 2 * keys; i++)
        if (removed.results[i].status != PACKHASH_OK || removed.results[i].found != (i < keys))
            ck_abort_msg("removal %zu is wrong", i);
    ck_assert_uint_eq(count_found(AWAIT_BATCH(packhash_get_many, store, sample.keys, keys)), 0);
}
END_TEST

START_TEST(a_load_that_restores_buckets_follows_markers_and_is_moved_later) {
    struct sample sample = make_numbered_sample(20000);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    reach_stage(store, HALFWAY_UNSEEN);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_eq(count_calls("restore") > 0, supports_bucket_restore());
    ck_assert(is_marker(SMALL, 0));
    ck_assert_int_gt(grow_to(LARGE).moved, 0);
    assert_holds(expire_metadata(store), sample);
}
END_TEST

/* A bucket may be empty when it is measured, and a marker when its RESTORE arrives. */
START_TEST(a_load_and_a_grow_can_race) {
    struct sample sample = make_numbered_sample(40000);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    struct job_state *job_state =
        start_grow(open_without_refresh(connect_with_long_timeout()), MEDIUM, nullptr);
    RUN_UNTIL(is_marker(SMALL, 0));
    must_set_many(store, sample.entries, sample.count);
    assert_succeeded(await_end(job_state));
    assert_holds(store, sample);
}
END_TEST

START_TEST(clear_removes_every_entry_and_no_marker) {
    struct sample sample = make_numbered_sample(2000);
    packhash_store *store = create_small_store(sample);
    reach_stage(store, _i);
    struct reply earlier = {};
    struct reply cleared = {};
    packhash_set(store, find_key_in_bucket(SMALL, 0), packhash_str("goes too"), save_result,
                 &earlier);
    packhash_clear(store, save_result, &cleared);
    must_set_many(store, sample.entries, 5);
    assert_status(earlier.status, PACKHASH_OK);
    assert_status(cleared.status, PACKHASH_OK);
    ck_assert(earlier.calls == 1 && cleared.calls == 1 && is_marker(SMALL, 0));
    sample.count = 5;
    assert_holds(store, sample);
}
END_TEST

START_TEST(drop_leaves_no_bucket_and_no_marker) {
    packhash_store *store = create_small_store(make_numbered_sample(2000));
    reach_stage(store, _i);
    packhash_drop_report report = MUST(drop, store, nullptr);
    ck_assert(report.entries == 2000 && report.spared == 0);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_drop_ends_its_own_clients_grow_and_leaves_nothing) {
    packhash_store *store = create_small_store(make_numbered_sample(2000));
    struct job_state *job_state =
        start_grow(open_without_refresh(client), MEDIUM, JOB_OPTIONS(.entries_per_second = 500));
    RUN_UNTIL(is_marker(SMALL, 30));
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, 2000);
    assert_status(await_end(job_state)->status, PACKHASH_CHANGED);
    assert_contains(job_state->message, "dropped");
    ck_assert(!assert_ok(AWAIT(packhash_ready, store)).found);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(repack_reaches_moved_and_unmoved_buckets) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    const char *moved = find_key_in_bucket(LARGE, 0).data;
    const char *unmoved = find_key_in_bucket(LARGE, LARGE - 1).data;
    reach_stage(store, _i);
    const char *long_value = make_oversize_value();
    must_set(store, moved, long_value);
    must_set(store, unmoved, long_value);
    must_set(store, moved, "short");
    add_codebook_of(store, long_value);
    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert(report.recoded == 1 && report.repacked == 2 && report.still_promoted == 0);
    must_get(store, moved, "short");
    must_get(store, unmoved, long_value);
}
END_TEST

START_TEST(migrate_copies_from_and_into_a_growing_store) {
    struct sample sample = make_numbered_sample(1500);
    packhash_store *store = create_small_store(sample);
    reach_stage(store, _i);
    create_store("copy", CLASSIC);
    packhash_store *copy = OPEN(client, .ns = "copy");
    ck_assert_int_eq(MUST(migrate, store, copy, nullptr).verified, sample.count);
    assert_ok(AWAIT(packhash_del, copy, sample.keys[--sample.count]));
    packhash_migrate_report back =
        MUST(migrate, copy, store, JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE));
    ck_assert_int_eq(back.discarded, 1);
    ck_assert(is_marker(SMALL, 0));
    assert_holds(store, sample);
}
END_TEST

START_TEST(import_takes_no_marker_for_a_key) {
    struct sample sample = make_numbered_sample(50);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    for (size_t i = 0; i < sample.count; i++)
        server_run(&server, "SET %s %s", sample.keys[i].data, sample.entries[i].value.data);
    reach_stage(store, _i);
    packhash_import_report report = MUST(import, store, packhash_str("*"), nullptr);
    ck_assert(report.imported == 50 && report.not_strings == 0);
    assert_holds(store, sample);
}
END_TEST

enum concurrent_job { COUNT, CLEAR, REPACK, CHECK, MIGRATE, CONCURRENT_JOB_COUNT };

static int64_t run_and_count_entries(enum concurrent_job concurrent_job, packhash_store *store) {
    create_store("copy", CLASSIC);
    if (concurrent_job == CHECK)
        return run_check(store).entries;
    if (concurrent_job == MIGRATE)
        return MUST(migrate, store, OPEN(client, .ns = "copy"), nullptr).verified;
    if (concurrent_job == REPACK)
        assert_succeeded(RUN(repack, store, nullptr));
    else if (concurrent_job == CLEAR)
        assert_ok(AWAIT(packhash_clear, store));
    return count_entries(store);
}

/* Again and again, from the first bucket's move to the second commit. */
START_TEST(a_job_is_exact_while_buckets_move_under_it) {
    struct sample sample = make_numbered_sample(3000);
    packhash_store *store = create_small_store(sample);
    packhash_store *grower = open_without_refresh(connect_with_long_timeout());
    for (uint32_t buckets = MEDIUM; buckets <= 2 * MEDIUM; buckets *= 2) {
        must_set_many(store, sample.entries, sample.count);
        struct job_state *job_state = start_grow(grower, buckets, nullptr);
        RUN_UNTIL(is_marker(buckets / 2, 0));
        do
            ck_assert_int_eq(run_and_count_entries(_i, store), _i == CLEAR ? 0 : sample.count);
        while (job_state->calls == 0);
        assert_succeeded(job_state);
    }
}
END_TEST

/* A job reads the metadata first, so what its handle knew makes no difference to it. */
static void add_staged_tests(TCase *test_case, enum stage stage) {
    enum { REQUEST_TESTS = 3 };
    const TTest *const tests[] = {expiry_counters_and_codebooks_are_carried_over,
                                  batches_treat_duplicates_as_one_after_another,
                                  clear_removes_every_entry_and_no_marker,
                                  drop_leaves_no_bucket_and_no_marker,
                                  repack_reaches_moved_and_unmoved_buckets,
                                  migrate_copies_from_and_into_a_growing_store,
                                  import_takes_no_marker_for_a_key};
    for (size_t i = 0; i < (is_seen(stage) ? REQUEST_TESTS : sizeof tests / sizeof(const TTest *));
         i++)
        tcase_add_loop_test(test_case, tests[i], stage, stage + 1);
}

START_TEST(a_grow_in_two_steps_takes_the_smaller_first) {
    struct job_state *job_state = create_job_state_with_action("moving", cancel_job);
    job_state->store = create_small_store(make_numbered_sample(1));
    RUN_WITH(job_state, grow, job_state->store, 100e6, ACTION_OPTIONS);
    assert_contains(read_metadata("ph"), " growing_to=4096");
}
END_TEST

SUITE(data) {
    TCase *quick = add_server_case(suite, "data");
    add_staged_tests(quick, HALFWAY_UNSEEN);
    add_staged_tests(use_format_1(add_server_case(suite, "data on format 1")), HALFWAY_UNSEEN);
    tcase_add_test(quick, a_cache_keeps_each_buckets_ttl_and_its_markers_have_none);
    tcase_add_test(quick, a_load_that_restores_buckets_follows_markers_and_is_moved_later);
    tcase_add_test(quick, a_grow_in_two_steps_takes_the_smaller_first);
    tcase_add_test(quick, a_drop_ends_its_own_clients_grow_and_leaves_nothing);
    TCase *slow = tag_as_slow(add_server_case(suite, "more data"));
    for (enum stage stage = HALFWAY_SEEN; stage < STAGE_COUNT; stage++)
        add_staged_tests(slow, stage);
    tcase_add_test(slow, writes_reclaim_expired_entries_from_moved_buckets);
    tcase_add_test(slow, a_load_and_a_grow_can_race);
    tcase_add_loop_test(slow, a_job_is_exact_while_buckets_move_under_it, 0, CONCURRENT_JOB_COUNT);
}
