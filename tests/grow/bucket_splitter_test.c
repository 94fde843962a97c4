/* What a grow writes, and what it does when the server or the store is not as it should be. */
#include "grow/grow_fixture.h"
#include "support/scripted.h"

/* ---- The stored form. Other versions of the library read it, so these texts never change. ---- */

struct pinned_form {
    const char *metadata, *medium_marker, *large_marker;
    const char *small_bucket, *medium_bucket, *large_bucket; /* of the key "alpha" */
};

static struct pinned_form get_pinned_form() {
    if (uses_format_1)
        return (struct pinned_form){
            .metadata = "v1 compact buckets=2048 max_ttl_ms=0 outgrown=1024 growing_to=8192",
            .medium_marker = "grown to 2048",
            .large_marker = "grown to 8192",
            .small_bucket = "ph:{858}10.858",
            .medium_bucket = "ph:{858}11.858",
            .large_bucket = "ph:{858}13.2906"};
    return (struct pinned_form){
        .metadata = "v2 compact buckets=2048 max_ttl_ms=0 outgrown=1024 growing_to=8192",
        .medium_marker = "grown to 2048 v2",
        .large_marker = "grown to 8192 v2",
        .small_bucket = "ph:{859}10.859",
        .medium_bucket = "ph:{859}11.859",
        .large_bucket = "ph:{859}13.2907"};
}

START_TEST(a_grow_writes_the_pinned_form) {
    struct pinned_form form = get_pinned_form();
    packhash_store *store = create_small_store(make_numbered_sample(0));
    must_set(store, "alpha", "one");
    assert_metadata("buckets=1024 max_ttl_ms=0");
    grow_halfway_to(MEDIUM);
    assert_metadata("buckets=1024 max_ttl_ms=0 growing_to=2048");
    packhash_grow_report report = grow_to(MEDIUM);
    ck_assert(report.found && report.from_buckets == SMALL);
    assert_metadata("buckets=2048 max_ttl_ms=0 outgrown=1024");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1 + SMALL + 1);
    grow_halfway_to(LARGE);
    ck_assert_str_eq(read_metadata("ph"), form.metadata);
    ck_assert_str_eq(server_text(&server, "GET %s", form.small_bucket), form.medium_marker);
    ck_assert_str_eq(server_text(&server, "GET ph:{0}11.1024"), form.large_marker);
}
END_TEST

START_TEST(the_pinned_form_is_read) {
    packhash_store *stale_store = create_small_store(make_numbered_sample(0));
    struct pinned_form form = get_pinned_form();
    write_metadata("ph", form.metadata);
    server_run(&server, "SET %s %s", form.small_bucket, form.medium_marker);
    server_run(&server, "SET %s %s", form.medium_bucket, form.large_marker);
    server_run(&server, "HSET %s alpha one", form.large_bucket);
    must_get(stale_store, "alpha", "one");
    must_get(open_without_refresh(client), "alpha", "one");
}
END_TEST

/* ---- Moving ---- */

START_TEST(promoted_buckets_come_out_packed) {
    struct sample sample = make_colliding_sample(700, 1);
    packhash_store *store = create_small_store(sample);
    ck_assert(!is_packed(format_bucket_name(SMALL, 0)));
    ck_assert_int_eq(grow_to(MEDIUM).moved, sample.count);
    ck_assert(is_packed(format_bucket_name(MEDIUM, 0)) &&
              is_packed(format_bucket_name(MEDIUM, SMALL)));
    assert_holds(expire_metadata(store), sample);
}
END_TEST

START_TEST(a_bucket_that_changes_between_listing_and_moving_is_moved_as_it_then_is) {
    struct sample sample = make_colliding_sample(10, 1);
    packhash_store *store = create_small_store((struct sample){nullptr, sample.entries + 1, 9});
    const char *deleted_key = find_key_in_bucket(SMALL, 0).data;
    must_set(store, deleted_key, "removed meanwhile");
    must_set(store, sample.keys[1].data, "replaced meanwhile");
    RULE(.command = "HKEYS ph:{0}10.0", .hold = true);
    struct job_state *job_state = start_grow(
        open_without_refresh(CONNECT(scripted.url, .timeout_ms = HOUR_MS)), MEDIUM, nullptr);
    RUN_UNTIL(strstr(scripted.log, "HKEYS ph:{0}10.0"));
    ck_assert(AWAIT(packhash_del, store, packhash_str(deleted_key)).found);
    must_set_many(store, sample.entries, 2);
    scripted_release();
    RUN_UNTIL(is_marker(SMALL, 0));
    cancel_job(job_state);
    assert_holds(store, sample);
}
END_TEST

/* The script fails after it has filled the first child, where it would set that one's TTL. */
START_TEST(what_a_failed_copy_left_does_not_come_back) {
    struct sample sample = make_colliding_sample(20, 1);
    packhash_store *store = create_small_cache(sample, HOUR_MS);
    struct job_state *job_state = await_end(
        start_grow(open_without_refresh(connect_with_acl("+@all -pexpire")), MEDIUM, nullptr));
    assert_status(job_state->status, PACKHASH_NO_PERMISSION);
    ck_assert(!is_marker(SMALL, 0));
    ck_assert_int_gt(server_integer(&server, "HLEN %s", format_bucket_name(MEDIUM, 0)), 1);
    assert_holds(expire_metadata(store), sample);
    assert_status(AWAIT_BATCH(packhash_del_many, store, sample.keys + 1, 19).status, PACKHASH_OK);
    grow_to(MEDIUM);
    sample.count = 1;
    assert_holds(expire_metadata(store), sample);
}
END_TEST

START_TEST(a_full_server_stops_a_grow_and_loses_nothing) {
    struct sample sample = make_numbered_sample(1000);
    packhash_store *store = create_small_store(sample);
    for (int halfway = 0; halfway <= 1; halfway++) {
        server_run(&server, "CONFIG SET maxmemory 1");
        long long keys = server_integer(&server, "DBSIZE");
        assert_status(await_end(start_grow(store, MEDIUM, nullptr))->status, PACKHASH_SERVER_FULL);
        ck_assert_int_eq(server_integer(&server, "DBSIZE"), keys);
        assert_holds(store, sample);
        server_run(&server, "CONFIG SET maxmemory 0");
        if (!halfway)
            grow_halfway_to(MEDIUM);
    }
    grow_to(MEDIUM);
    assert_holds(expire_metadata(store), sample);
}
END_TEST

START_TEST(a_grow_survives_lost_connections_and_scripts) {
    struct sample sample = make_numbered_sample(2000);
    create_small_store(sample);
    struct job_state *job_state =
        start_grow(open_without_refresh(CONNECT(server.url, .min_backoff_ms = 1)), MEDIUM, nullptr);
    for (uint32_t bucket = 0; bucket < SMALL; bucket += 200) {
        RUN_UNTIL(is_marker(SMALL, bucket) || job_state->calls > 0);
        server_run(&server, bucket % 400 ? "SCRIPT FLUSH" : "CLIENT KILL TYPE normal");
    }
    assert_succeeded(await_end(job_state));
    assert_holds(open_without_refresh(connect_with_long_timeout()), sample);
}
END_TEST

START_TEST(a_grow_to_another_count_first_finishes_the_one_under_way) {
    struct sample sample = make_numbered_sample(500);
    packhash_store *store = create_small_store(sample);
    grow_halfway_to(MEDIUM);
    struct job_state *larger =
        start_grow(open_without_refresh(connect_with_long_timeout()), 2 * MEDIUM, nullptr);
    struct job_state *smaller = start_grow(store, SMALL, nullptr);
    ck_assert_int_ge(assert_succeeded(await_end(smaller))->grow.buckets, MEDIUM);
    assert_succeeded(await_end(larger));
    assert_metadata("buckets=4096 max_ttl_ms=0 outgrown=3072");
    assert_holds(expire_metadata(store), sample);
}
END_TEST

/* All of it would take millions of markers. The smaller of two steps comes first. */
START_TEST(a_step_of_a_grow_gives_each_bucket_at_most_1024_children) {
    struct sample sample = make_colliding_sample(300, 1);
    packhash_store *store = create_small_store(sample);
    struct job_state *job_state = start_grow(open_without_refresh(connect_with_long_timeout()),
                                             SMALL * (_i ? MEDIUM : SMALL), nullptr);
    RUN_UNTIL(is_marker(SMALL, 1));
    cancel_job(job_state);
    assert_metadata(_i ? "buckets=1024 max_ttl_ms=0 growing_to=2048"
                       : "buckets=1024 max_ttl_ms=0 growing_to=1048576");
    assert_holds(store, sample);
}
END_TEST

/* The rate limit counts a round after it has moved, and the last may be as large as ROUND. */
START_TEST(a_grow_keeps_to_entries_per_second) {
    enum { ENTRIES = 3000, ROUND = 500, PER_SECOND = 5000 };
    packhash_store *store = create_small_store(make_numbered_sample(ENTRIES));
    int64_t start_ms = get_monotonic_ms();
    struct job_state *job_state =
        start_grow(store, MEDIUM, JOB_OPTIONS(.entries_per_second = PER_SECOND));
    RUN_UNTIL(job_state->calls > 0 || is_marker(SMALL, SMALL - 1));
    ck_assert_int_ge(get_monotonic_ms() - start_ms, (ENTRIES - ROUND) * 1000 / PER_SECOND);
    ck_assert_int_eq(assert_succeeded(await_end(job_state))->grow.moved, ENTRIES);
}
END_TEST

/* ---- Replicas ---- */

static void start_replica(struct test_server *replica) {
    char port[16];
    (void)snprintf(port, sizeof port, "%d", server.port);
    server_run(&server, "CONFIG SET repl-diskless-sync no");
    server_start(replica, ARGUMENTS("--replicaof", "127.0.0.1", port));
    await_replication(&server, replica);
    WAIT_UNTIL(server_reply_contains(&server, "INFO replication", "state=online"));
}

START_TEST(a_grow_ends_only_when_the_replica_has_the_markers) {
    struct test_server replica;
    start_replica(&replica);
    packhash_store *store = create_small_store(make_numbered_sample(100));
    server_pause(&replica);
    struct job_state *job_state =
        start_grow(open_without_refresh(connect_with_long_timeout()), MEDIUM, nullptr);
    RUN_UNTIL(job_state->calls > 0 || (is_marker(SMALL, SMALL - 1) && count_calls("wait") >= 3));
    assert_metadata("buckets=1024 max_ttl_ms=0 growing_to=2048");
    must_get(store, "key-1", "value-1");
    server_resume(&replica);
    assert_succeeded(await_end(job_state));
    ck_assert_pstr_eq(server_text(&replica, "GET %s", format_bucket_name(SMALL, SMALL - 1)),
                      "grown to 2048 v2");
    server_stop(&replica);
}
END_TEST

START_TEST(a_replica_that_stays_silent_times_the_grow_out) {
    struct test_server replica;
    start_replica(&replica);
    create_small_store(make_numbered_sample(0));
    server_pause(&replica);
    struct job_state *job_state = await_end(
        start_grow(open_without_refresh(CONNECT(server.url, .timeout_ms = 2000)), MEDIUM, nullptr));
    assert_status(job_state->status, PACKHASH_TIMEOUT);
    assert_contains(job_state->message, "can be run again: a replica does not acknowledge");
    assert_metadata("buckets=1024 max_ttl_ms=0 growing_to=2048");
    server_stop(&replica);
}
END_TEST

/* ---- Lost metadata ---- */

START_TEST(a_grow_restores_metadata_that_is_lost_meanwhile) {
    struct sample sample = make_numbered_sample(500);
    packhash_store *store = create_small_store(sample);
    struct job_state *job_state = start_grow(store, MEDIUM, nullptr);
    RUN_UNTIL(is_marker(SMALL, 100));
    server_run(&server, "DEL ph:layout");
    assert_succeeded(await_end(job_state));
    assert_metadata("buckets=2048 max_ttl_ms=0 outgrown=1024");
    assert_holds(store, sample);
}
END_TEST

/* In format 1 a new client takes the first count, and follows the markers from there. A later grow
 * must repeat the forgotten ones, though it would have taken other steps. */
START_TEST(a_store_whose_metadata_is_lost_serves_and_can_be_grown_again) {
    struct sample sample = make_numbered_sample(500);
    reach_stage(create_small_store(sample), _i);
    server_run(&server, "DEL ph:layout");
    packhash_store *store = open_without_refresh(connect_with_long_timeout());
    must_set_many(store, sample.entries, 10);
    static const char *const format_2_texts[STAGE_COUNT] = {
        [HALFWAY_UNSEEN] = "buckets=1024 max_ttl_ms=0 growing_to=8192",
        [GROWN_UNSEEN] = "buckets=2048 max_ttl_ms=0 outgrown=1024",
        [HALFWAY_AGAIN_UNSEEN] = "buckets=2048 max_ttl_ms=0 outgrown=1024 growing_to=8192"};
    assert_metadata(uses_format_1 ? "buckets=1024 max_ttl_ms=0" : format_2_texts[_i]);
    assert_holds(store, sample);
    if (uses_format_1 || _i != GROWN_UNSEEN)
        assert_contains(get_only_finding(run_check(store), PACKHASH_FINDING_GROWING).remedy,
                        "grow again");
    ck_assert_int_eq(
        assert_succeeded(await_end(start_grow(store, 2 * MEDIUM, nullptr)))->grow.buckets,
        _i == GROWN_UNSEEN ? 2 * MEDIUM : LARGE);
    assert_holds(store, sample);
    ck_assert_uint_eq(run_check(store).finding_count, 0);
}
END_TEST

/* ---- Foreign keys ---- */

static void write_foreign_key(uint32_t bucket, bool is_string) {
    server_run(&server, is_string ? "SET %s foreign" : "RPUSH %s foreign",
               format_bucket_name(SMALL, bucket));
}

START_TEST(a_foreign_key_stops_a_grow_and_the_remedy_keeps_what_was_written_meanwhile) {
    uint32_t bucket = _i ? 0 : 40;
    const char *key = find_key_in_bucket(SMALL, bucket).data;
    packhash_store *store = create_small_store(make_numbered_sample(0));
    write_foreign_key(bucket, _i);
    packhash_result refused = AWAIT(packhash_set, store, packhash_str(key), packhash_str("lost"));
    assert_contains(refused.message, "WRONGTYPE");
    ck_assert(!refused.maybe_applied);

    struct job_state *job_state = await_end(start_grow(store, MEDIUM, nullptr));
    assert_status(job_state->status, PACKHASH_CORRUPT);
    assert_contains(job_state->message, format_bucket_name(SMALL, bucket));
    assert_contains(job_state->message, "SET it to \"grown to 2048 v2\"");
    must_set(store, key, "kept");
    packhash_finding finding = run_check(store).findings[0];
    ck_assert_pstr_eq(finding.bucket, format_bucket_name(SMALL, bucket));
    assert_contains(finding.remedy, "SET it to \"grown to 2048 v2\"");

    server_run(&server, "SET %s %s", format_bucket_name(SMALL, bucket), "grown to 2048 v2");
    grow_to(MEDIUM);
    must_get(expire_metadata(store), key, "kept");
}
END_TEST

SUITE(bucket_splitter) {
    TCase *quick = add_scripted_case(suite, "bucket splitter");
    TCase *format_1 = use_format_1(add_server_case(suite, "bucket splitter on format 1"));
    add_on_both_formats(quick, format_1, a_grow_writes_the_pinned_form);
    add_on_both_formats(quick, format_1, the_pinned_form_is_read);
    add_on_both_formats(quick, format_1, promoted_buckets_come_out_packed);
    tcase_add_test(quick, a_bucket_that_changes_between_listing_and_moving_is_moved_as_it_then_is);
    tcase_add_test(quick, what_a_failed_copy_left_does_not_come_back);
    tcase_add_test(quick, a_full_server_stops_a_grow_and_loses_nothing);
    tcase_add_test(quick, a_grow_survives_lost_connections_and_scripts);
    tcase_add_loop_test(quick, a_step_of_a_grow_gives_each_bucket_at_most_1024_children, 0, 2);
    tcase_add_test(quick, a_grow_ends_only_when_the_replica_has_the_markers);
    tcase_add_test(quick, a_grow_restores_metadata_that_is_lost_meanwhile);
    tcase_add_loop_test(
        quick, a_foreign_key_stops_a_grow_and_the_remedy_keeps_what_was_written_meanwhile, 0, 2);
    tcase_add_loop_test(format_1, a_store_whose_metadata_is_lost_serves_and_can_be_grown_again,
                        HALFWAY_UNSEEN, HALFWAY_UNSEEN + 1);
    TCase *slow = tag_as_slow(add_server_case(suite, "more bucket splitter"));
    tcase_add_test(slow, a_grow_to_another_count_first_finishes_the_one_under_way);
    tcase_add_test(slow, a_grow_keeps_to_entries_per_second);
    tcase_add_test(slow, a_replica_that_stays_silent_times_the_grow_out);
    for (enum stage stage = HALFWAY_UNSEEN; stage < STAGE_COUNT; stage += 2)
        tcase_add_loop_test(slow, a_store_whose_metadata_is_lost_serves_and_can_be_grown_again,
                            stage, stage + 1);
}
