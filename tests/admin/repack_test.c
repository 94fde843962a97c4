#include "admin/jobs.h"
#include "store/client.h"
#include "support/scripted.h"

#define LONG_VALUE "a value that is too long for a listpack until a codebook stands in for it"

START_TEST(a_bucket_is_repacked_with_its_entries_and_ttls) {
    packhash_store *store = create_filled_store("ph", _i, 200);
    bool has_expiry = set_expiring(store, "key-1", "value-1", HOUR_MS) == PACKHASH_OK;
    int64_t expires_at = get_expiry_time(store, "key-1");
    ck_assert_int_eq(expires_at > 0, has_expiry);
    bool can_be_packed = is_packed(get_bucket_name(store, packhash_str("key-1")));
    const char *bucket = promote_bucket(store, "key-1");
    server_run(&server, "PEXPIRE %s 7200000", bucket);

    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert_int_eq(report.repacked, can_be_packed);
    ck_assert_int_eq(report.still_promoted, !can_be_packed);
    ck_assert_int_eq(is_packed(bucket), can_be_packed);
    must_get_many(store, make_numbered_sample(200), 200);
    ck_assert_int_eq(get_expiry_time(store, "key-1"), expires_at);
    ck_assert_int_gt(server_integer(&server, "PTTL %s", bucket), HOUR_MS);
    ck_assert_int_le(server_integer(&server, "PTTL %s", bucket), 2 * HOUR_MS);
}
END_TEST

START_TEST(a_bucket_that_cannot_fit_is_never_rebuilt) {
    packhash_store *store = create_filled_store("ph", CLASSIC, 6000);
    must_set(create_filled_store("long", CLASSIC, 0), "key", LONG_VALUE);
    ck_assert_int_eq(MUST(repack, store, nullptr).still_promoted, 8);
    ck_assert_int_eq(count_calls("hkeys"), 0);
    ck_assert_int_eq(MUST(repack, OPEN(client, .ns = "long"), nullptr).still_promoted, 1);
    ck_assert_int_eq(count_calls("dump"), 0);
}
END_TEST

START_TEST(another_handles_codebook_is_applied_and_expired_entries_are_removed_on_a_full_server) {
    packhash_store *store = create_filled_store("ph", COMPACT, 20);
    const char *long_value = make_oversize_value();
    assert_status(set_expiring(store, "long", long_value, HOUR_MS), PACKHASH_OK);
    int64_t expires_at = get_expiry_time(store, "long");
    server_run(&server, "HSET %s old %b", get_bucket_name(store, packhash_str("old")),
               "\xF6\0\0\0\0\0\1old", (size_t)10);
    add_codebook_of(OPEN(client, .ns = "ph"), long_value);
    server_run(&server, "CONFIG SET maxmemory %d", _i);

    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert(report.recoded == 1 && report.repacked == 1 && report.still_promoted == 0);
    ck_assert_int_eq(report.reclaimed + (int64_t)get_counters(store).reclaimed, 1);
    must_get(store, "long", long_value);
    ck_assert_int_eq(get_expiry_time(store, "long"), expires_at);
    ck_assert_int_eq(MUST(repack, store, nullptr).recoded, 0);
}
END_TEST

START_TEST(a_recoded_value_leaves_no_fragment_on_a_full_server) {
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    must_set(store, "long", LONG_VALUE);
    const char *bucket = get_bucket_name(store, packhash_str("long"));
    ck_assert_int_eq(server_integer(&server, "HLEN %s", bucket), 2);
    add_codebook_of(store, LONG_VALUE);
    server_run(&server, "CONFIG SET maxmemory %d", _i);

    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert(report.recoded == 1 && report.repacked == 0 && report.still_promoted == 0);
    ck_assert_int_eq(server_integer(&server, "HLEN %s", bucket), 1);
    must_get(store, "long", LONG_VALUE);
}
END_TEST

START_TEST(a_refused_restore_loses_nothing) {
    packhash_store *store = create_filled_store("ph", _i, 50);
    promote_bucket(store, "key-1");
    assert_status(
        RUN(repack, OPEN(connect_with_acl("+@all -restore"), .ns = "ph"), nullptr)->status,
        PACKHASH_NO_PERMISSION);
    must_get_many(store, make_numbered_sample(50), 50);
}
END_TEST

START_TEST(a_value_that_cannot_be_decoded_is_left_as_it_is) {
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    add_codebook_of(store, LONG_VALUE);
    const char *bucket = get_bucket_name(store, packhash_str("a"));
    server_run(&server, "HSET %s a %s b %s", bucket, "\xF7\1\1\1", "\xF9 of a later version");
    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert(report.recoded == 0 && report.reclaimed == 0);
    ck_assert_str_eq(server_text(&server, "HGET %s a", bucket), "\xF7\1\1\1");
    ck_assert_str_eq(server_text(&server, "HGET %s b", bucket), "\xF9 of a later version");
}
END_TEST

START_TEST(a_write_between_reading_and_recoding_wins) {
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    char key[16];
    int number = 0;
    do
        (void)snprintf(key, sizeof key, "key-%d", number++);
    while (strcmp(get_bucket_name(store, packhash_str(key)), "ph:{0}10.0") != 0);
    if (_i == 0)
        must_set(store, key, LONG_VALUE);
    else
        server_run(&server, "HSET ph:{0}10.0 %s %b", key, "\xF6\0\0\0\0\0\1old", (size_t)10);
    add_codebook_of(store, LONG_VALUE);

    /* Scripts wait while the server is paused for writes, and run in the order of their clients. */
    server_run(&server, "CLIENT PAUSE 100000 WRITE");
    packhash_store *writer =
        wait_until_ready(OPEN(CONNECT(server.url, .timeout_ms = 100000), .ns = "ph"));
    packhash_set(writer, packhash_str(key), packhash_str("newer"), nullptr, nullptr);
    RUN_UNTIL(server_info(&server, "blocked_clients") == 1);
    struct job_state *job_state = create_job_state();
    packhash_repack(store, nullptr, save_repack, job_state);
    RUN_UNTIL(server_info(&server, "blocked_clients") == 2);
    server_run(&server, "CLIENT UNPAUSE");
    RUN_UNTIL(job_state->calls > 0);
    ck_assert_int_eq(assert_succeeded(job_state)->repack.recoded + job_state->repack.reclaimed, 0);
    must_get(store, key, "newer");
}
END_TEST

START_TEST(a_bucket_is_rebuilt_only_after_its_entries_are_recoded) {
    packhash_store *writer = create_filled_store("ph", COMPACT, 0);
    const char *long_value = make_oversize_value();
    must_set(writer, "long", long_value);
    add_codebook_of(writer, long_value);
    packhash_store *store = wait_until_ready(OPEN(CONNECT(scripted.url), .ns = "ph"));
    RULE(.command = "EVAL", .answer = LOADING_REPLY);
    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert(report.recoded == 1 && report.repacked == 1 && report.still_promoted == 0);
    must_get(store, "long", long_value);
}
END_TEST

START_TEST(repack_on_a_replica_ends_with_an_error) {
    const char *bucket = promote_bucket(create_filled_store("ph", _i, 50), "key-1");
    /* It keeps its data, since nothing listens on its primary's port. */
    server_run(&server, "REPLICAOF 127.0.0.1 %d", reserve_free_port());
    packhash_client *job_client = CONNECT(server.url, .timeout_ms = HOUR_MS);
    packhash_store *store = wait_until_ready(OPEN(job_client, .ns = "ph"));
    struct job_state *job_state = create_job_state();
    ck_assert_int_gt(packhash_repack(store, nullptr, save_repack, job_state), 0);
    RUN_UNTIL(job_state->calls > 0 || job_client->router.last_error->status != PACKHASH_OK);
    set_request_timeout(job_client, 500);
    RUN_UNTIL(job_state->calls > 0);
    assert_status(job_state->status, PACKHASH_TIMEOUT);
    assert_contains(job_state->message, "READONLY");
    ck_assert(!is_packed(bucket));
}
END_TEST

static void check_sample_values(const packhash_sample_report *report, void *arg) {
    save_sample(report, arg);
    for (size_t i = 0; i < report->count; i++)
        if (strncmp(report->values[i].data, "value-", 6) != 0)
            ck_abort_msg("sample %zu is not a value", i);
}

START_TEST(a_sample_stops_at_its_size_and_omits_huge_values) {
    packhash_store *store = create_filled_store("ph", _i, 500);
    must_set(store, "huge", make_repeated_bytes('h', 70000).data);
    ck_assert_uint_eq(MUST(sample, store, JOB_OPTIONS(.max_samples = 123)).count, 123);
    struct job_state *job_state = create_job_state();
    await_job(job_state, packhash_sample(store, nullptr, check_sample_values, job_state));
    ck_assert_uint_eq(assert_succeeded(job_state)->sample.count, 500);
}
END_TEST

SUITE(repack) {
    TCase *test_case = add_server_case(suite, "repack");
    TCase *format_1 = use_format_1(add_server_case(suite, "repack on format 1"));
    add_on_layouts_and_formats(test_case, format_1, a_bucket_is_repacked_with_its_entries_and_ttls);
    tcase_add_test(test_case, a_bucket_that_cannot_fit_is_never_rebuilt);
    add_loop_on_both_formats(
        test_case, format_1,
        another_handles_codebook_is_applied_and_expired_entries_are_removed_on_a_full_server, 0, 2);
    tcase_add_loop_test(test_case, a_recoded_value_leaves_no_fragment_on_a_full_server, 0, 2);
    add_on_both_layouts(test_case, a_refused_restore_loses_nothing);
    add_on_both_formats(test_case, format_1, a_value_that_cannot_be_decoded_is_left_as_it_is);
    add_loop_on_both_formats(test_case, format_1, a_write_between_reading_and_recoding_wins, 0, 2);
    add_on_layouts_and_formats(test_case, format_1,
                               a_sample_stops_at_its_size_and_omits_huge_values);
    add_on_both_layouts(test_case, repack_on_a_replica_ends_with_an_error);
    tcase_add_test(add_scripted_case(suite, "repack with faults"),
                   a_bucket_is_rebuilt_only_after_its_entries_are_recoded);
}
