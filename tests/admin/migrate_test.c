#include "admin/jobs.h"
#include "store/store.h"
#include "support/scripted.h"

static const char *get_in_progress_flag() {
    return server_text(&server, "HGET new:layout migrating_from");
}

static const char *compute_source_checksum() {
    return duplicate_string(
        server_text(&server, "EVAL %s 0",
                    "local keys, all = redis.call('KEYS', 'old:*'), {} table.sort(keys) "
                    "for i, key in ipairs(keys) do "
                    "all[i] = key .. table.concat(redis.call('HGETALL', key)) end "
                    "return redis.sha1hex(table.concat(all))"));
}

START_TEST(entries_and_expiry_times_go_between_any_layouts) {
    packhash_store *source = create_filled_store("old", _i / 2 ? COMPACT : CLASSIC, 1000);
    packhash_store *destination = OPEN(client, .ns = "new", .layout = _i % 2 ? COMPACT : CLASSIC);
    packhash_bytes odd = {"\xF6\0\xFF", 3};
    assert_status(AWAIT(packhash_set, source, odd, odd).status, PACKHASH_OK);
    bool can_expire =
        set_expiring(create_filled_store("probe", CLASSIC, 0), "k", "v", HOUR_MS) == PACKHASH_OK;
    if (can_expire || _i == 3)
        assert_status(set_expiring(source, "key-1", "value-1", HOUR_MS), PACKHASH_OK);
    const char *before = compute_source_checksum();

    packhash_migrate_report report = MUST(
        migrate, OPEN(client, .ns = "old", .flags = PACKHASH_OPEN_READ_ONLY), destination, nullptr);
    ck_assert(report.copied == 1001 && report.verified == 1001 && report.shortened == 0);
    must_get_many(destination, make_numbered_sample(1000), 1000);
    ck_assert(is_same_bytes(AWAIT(packhash_get, destination, odd).value, odd));
    ck_assert_int_eq(get_expiry_time(destination, "key-1"), get_expiry_time(source, "key-1"));
    ck_assert_str_eq(compute_source_checksum(), before);
    ck_assert_ptr_null(get_in_progress_flag());
}
END_TEST

START_TEST(impossible_pairs_are_refused) {
    packhash_store *source = create_filled_store("old", CLASSIC, 1);
    packhash_store *elsewhere = OPEN(CONNECT(server.url, .name = "other"), .ns = "new");
    packhash_store *read_only = OPEN(client, .ns = "new", .flags = PACKHASH_OPEN_READ_ONLY);
    assert_status(packhash_migrate(source, OPEN(client, .ns = "old"), nullptr, nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_migrate(source, elsewhere, nullptr, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_migrate(source, nullptr, nullptr, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_migrate(source, read_only, nullptr, nullptr, nullptr),
                  PACKHASH_READ_ONLY);
    assert_status(
        RUN(migrate, read_only, source, JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE))->status,
        PACKHASH_INVALID);
    ck_assert_int_eq(count_entries(source), 1);
}
END_TEST

static void migrate_from_callback(const packhash_result *, void *arg) {
    struct job_state *job_state = arg;
    job_state->request =
        packhash_migrate(job_state->store, job_state->other, nullptr, nullptr, nullptr);
}

START_TEST(a_destination_that_is_closing_is_refused) {
    struct job_state job_state = {.store = create_filled_store("old", CLASSIC, 1),
                                  .other = packhash_open(client, nullptr, nullptr)};
    packhash_ready(job_state.other, migrate_from_callback, &job_state);
    packhash_close(job_state.other);
    assert_status(job_state.request, PACKHASH_CLOSED);
}
END_TEST

START_TEST(a_destination_with_other_entries_is_repaired_only_when_asked) {
    packhash_store *source = create_filled_store("old", CLASSIC, 100);
    packhash_store *destination = create_filled_store("new", _i, 0);
    assert_succeeded(RUN(migrate, source, destination, nullptr));
    packhash_migrate_report again = MUST(migrate, source, destination, nullptr);
    ck_assert(again.copied == 0 && again.verified == 100);

    must_set(destination, "key-1", "newer");
    const packhash_job_options *options = JOB_OPTIONS(.max_lag_ms = 10);
    assert_status(RUN(migrate, source, destination, options)->status, PACKHASH_NOT_EMPTY);
    server_run(&server, "HSET new:layout migrating_from another");
    assert_status(RUN(migrate, source, destination, options)->status, PACKHASH_NOT_EMPTY);
    must_get(destination, "key-1", "newer");
    ck_assert_int_eq(
        MUST(migrate, source, destination, JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE)).discarded,
        1);
    must_get(destination, "key-1", "value-1");
}
END_TEST

START_TEST(a_killed_run_is_repeated_without_the_keys_deleted_since) {
    struct job_state *job_state = create_job_state_with_action("verifying", cancel_job);
    job_state->store = create_filled_store("old", COMPACT, 100);
    packhash_store *destination = create_filled_store("new", _i, 0);
    assert_status(
        RUN_WITH(job_state, migrate, job_state->store, destination, ACTION_OPTIONS)->status,
        PACKHASH_CANCELLED);
    ck_assert_pstr_eq(get_in_progress_flag(), "old");
    ck_assert(AWAIT(packhash_del, job_state->store, packhash_str("key-1")).found);
    ck_assert_int_eq(MUST(migrate, job_state->store, destination, nullptr).verified, 99);
    must_get(destination, "key-1", nullptr);
}
END_TEST

static void modify_store(struct job_state *job_state) {
    packhash_bytes key = packhash_str("key-1");
    switch (job_state->migrate.copied) {
    case 0:
        packhash_set(job_state->store, key, packhash_str("value-2"), nullptr, nullptr);
        break;
    case 1:
        packhash_del(job_state->store, key, nullptr, nullptr);
        break;
    case 2:
        packhash_expire(job_state->store, key, HOUR_MS, nullptr, nullptr);
        break;
    default:
        packhash_set(job_state->store, packhash_str("another"), packhash_str(""), nullptr, nullptr);
    }
}

START_TEST(a_change_to_either_store_before_the_verification_is_repaired) {
    packhash_store *source = create_filled_store("old", COMPACT, 20);
    packhash_store *destination = create_filled_store("new", COMPACT, 0);
    struct job_state *job_state = create_job_state_with_action("verifying", modify_store);
    job_state->store = _i == 4 ? destination : source;
    job_state->migrate.copied = _i; /* which change to make */
    assert_succeeded(RUN_WITH(job_state, migrate, source, destination, ACTION_OPTIONS));
    static const char *const values[] = {"value-2", nullptr, "value-1", "value-1", "value-1"};
    must_get(destination, "key-1", values[_i]);
    must_get(destination, "another", _i == 3 ? "" : nullptr);
    if (_i == 2)
        ck_assert_int_eq(get_expiry_time(destination, "key-1"), get_expiry_time(source, "key-1"));
    ck_assert_int_eq(job_state->migrate.verified, count_entries(source));
}
END_TEST

static void wait_for_expiry(struct job_state *) {
    while (server_integer(&server, "EXISTS timer"))
        continue;
}

START_TEST(expiry_during_the_run_is_no_change) {
    packhash_store *source = create_filled_store("old", COMPACT, 20);
    packhash_store *destination = create_filled_store("new", COMPACT, 0);
    assert_status(set_expiring(source, "brief", "value", 400), PACKHASH_OK);
    server_run(&server, "SET timer running PX 450");
    struct job_state *job_state = create_job_state_with_action("verifying", wait_for_expiry);
    ck_assert_int_eq(
        assert_succeeded(RUN_WITH(job_state, migrate, source, destination, ACTION_OPTIONS))
            ->migrate.verified,
        20);
}
END_TEST

START_TEST(a_cache_shortens_ttls_and_a_codebook_is_used) {
    packhash_store *source = create_filled_store("old", COMPACT, 10);
    const char *value = make_repeated_bytes('v', MAX_FRAGMENTED_VALUE_SIZE + 1).data;
    set_expiring(source, "brief", value, HOUR_MS / 2);
    set_expiring(source, "long", "value", 2 * HOUR_MS);
    packhash_store *cache = OPEN(client, .ns = "new", .max_ttl_ms = HOUR_MS);
    packhash_codebook *codebook = train_codebook_of(value);
    struct job_state *job_state = create_job_state();
    packhash_request request =
        packhash_migrate(source, cache, JOB_OPTIONS(.codebook = codebook), save_migrate, job_state);
    packhash_codebook_free(codebook);
    packhash_migrate_report report = assert_succeeded(await_job(job_state, request))->migrate;
    ck_assert(report.shortened == 11 && report.oversize == 0);
    ck_assert_int_eq(get_expiry_time(cache, "brief"), get_expiry_time(source, "brief"));
    ck_assert_int_le(AWAIT(packhash_ttl, cache, packhash_str("long")).number, HOUR_MS);
}
END_TEST

START_TEST(unreadable_entries_and_failed_writes_are_no_success) {
    packhash_store *source = create_filled_store("old", _i, 10);
    packhash_store *destination = create_filled_store("new", _i, 0);
    server_run(&server, "HSET %s b stray", get_bucket_name(source, packhash_str("a")));
    struct job_state *job_state = RUN(migrate, source, destination, nullptr);
    assert_status(job_state->status, PACKHASH_CORRUPT);
    ck_assert(job_state->migrate.copied == 10 && job_state->migrate.unreadable == 1);

    replace_bucket_with_string(destination, packhash_str("key-1"));
    assert_contains(RUN(migrate, source, destination, nullptr)->message, "WRONGTYPE");
    ck_assert_str_eq(
        server_text(&server, "GET %s", get_bucket_name(destination, packhash_str("key-1"))),
        "string");
}
END_TEST

START_TEST(a_destination_that_cannot_be_read_or_take_the_codebook_is_refused) {
    packhash_store *source = create_filled_store("old", COMPACT, 10);
    packhash_store *destination = create_filled_store("new", CLASSIC, 0);
    packhash_codebook *codebook = train_codebook_of("a frequent value");
    assert_status(RUN(migrate, source, destination, JOB_OPTIONS(.codebook = codebook))->status,
                  PACKHASH_UNSUPPORTED);
    packhash_codebook_free(codebook);
    server_run(&server, "HSET %s b stray", get_bucket_name(destination, packhash_str("a")));
    assert_status(RUN(migrate, source, destination, nullptr)->status, PACKHASH_NOT_EMPTY);
    ck_assert_int_eq(count_entries(destination), 1);
    ck_assert_ptr_null(get_in_progress_flag());

    packhash_store *compact = create_filled_store("compact", COMPACT, 0);
    server_run(&server, "HSET %s b stray", get_bucket_name(compact, packhash_str("a")));
    MUST(migrate, source, compact, JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE));
    ck_assert_int_eq(count_entries(compact), 10);
}
END_TEST

START_TEST(a_store_of_several_batches_is_copied_whole) {
    enum { COUNT = 900 };
    struct sample sample = make_numbered_sample(COUNT);
    packhash_bytes value = make_repeated_bytes('v', 60000);
    for (size_t i = 0; i < COUNT; i++)
        sample.entries[i].value = value;
    packhash_store *source = create_filled_store("old", COMPACT, 0);
    must_set_many(source, sample.entries, COUNT);
    packhash_migrate_report report =
        MUST(migrate, source, create_filled_store("new", CLASSIC, 0), nullptr);
    ck_assert(report.copied == COUNT && report.verified == COUNT && report.oversize == COUNT);
}
END_TEST

START_TEST(a_cache_accepts_expiry_times_from_a_node_whose_clock_is_ahead) {
    must_set(create_filled_store("old", COMPACT, 0), "key-1", "value");
    packhash_client *proxied = CONNECT(scripted.url, .name = "proxied");
    packhash_store *cache = OPEN(proxied, .ns = "new", .max_ttl_ms = HOUR_MS);
    char reply[64];
    (void)snprintf(reply, sizeof reply, "*2\r\n$10\r\n%lld\r\n$1\r\n0\r\n",
                   server_integer(&server, "EVAL %s 0", "return redis.call('TIME')[1] + 60"));
    RULE(.command = "TIME", .answer = reply, .times = ALWAYS);
    struct job_state *job_state = create_job_state();
    packhash_migrate(OPEN(proxied, .ns = "old"), cache, nullptr, save_migrate, job_state);
    /* The job has chosen the expiry times, and the write gets the true time. */
    RUN_UNTIL(cache->ns->job_time_ms != 0);
    scripted_reset();
    RUN_UNTIL(job_state->calls > 0);
    ck_assert_int_eq(assert_succeeded(job_state)->migrate.verified, 1);
    ck_assert_int_gt(AWAIT(packhash_ttl, OPEN(client, .ns = "new"), packhash_str("key-1")).number,
                     HOUR_MS);
}
END_TEST

/* ---- A restart inside a hashtable bucket, after which the server orders its fields anew ---- */

enum { LARGE_BUCKET_COUNT = 5000 };

static void record_phase(const packhash_progress *progress, void *job_state) {
    ((struct job_state *)job_state)->phase = progress->phase;
}

static struct job_state *start_migrating_large_bucket() {
    struct job_state *job_state = create_job_state();
    write_metadata("old", "v1 classic buckets=1 max_entries=512");
    job_state->store = OPEN(client, .ns = "old");
    must_set_many(job_state->store, make_numbered_sample(LARGE_BUCKET_COUNT).entries,
                  LARGE_BUCKET_COUNT);
    job_state->other = create_filled_store("new", CLASSIC, 0);
    ck_assert_int_gt(packhash_migrate(job_state->store, job_state->other,
                                      JOB_OPTIONS(.on_progress = record_phase), save_migrate,
                                      job_state),
                     0);
    return job_state;
}

/* Does nothing once the job has finished. */
static void restart_server_in_phase(const struct job_state *job_state, const char *phase) {
    RUN_UNTIL(job_state->calls > 0 || (job_state->phase && strcmp(job_state->phase, phase) == 0));
    long long target_count = count_calls("hscan") + 5;
    RUN_UNTIL(job_state->calls > 0 || count_calls("hscan") >= target_count);
    if (job_state->calls > 0)
        return;
    server_run(&server, "SAVE");
    server_kill(&server);
    server_launch(&server);
}

START_TEST(a_restart_during_the_copy_loses_no_entry) {
    struct job_state *job_state = start_migrating_large_bucket();
    restart_server_in_phase(job_state, "copying");
    ck_assert_str_eq(job_state->phase, "copying");
    RUN_UNTIL(job_state->calls > 0);
    ck_assert_int_ge(assert_succeeded(job_state)->migrate.copied, LARGE_BUCKET_COUNT);
    ck_assert_int_eq(job_state->migrate.verified, LARGE_BUCKET_COUNT);
    must_get_many(job_state->other, make_numbered_sample(LARGE_BUCKET_COUNT), LARGE_BUCKET_COUNT);
}
END_TEST

/* The restart may have lost verified entries, so the job fails, but not by blaming the source. */
START_TEST(a_restart_during_the_last_pass_is_not_reported_as_a_changed_source) {
    struct job_state *job_state = start_migrating_large_bucket();
    restart_server_in_phase(job_state, "rereading");
    RUN_UNTIL(job_state->calls > 0);
    assert_status(job_state->status, PACKHASH_CHANGED);
    assert_contains(job_state->message, "not confirmed");
    ck_assert_int_eq(MUST(migrate, job_state->store, job_state->other, nullptr).verified,
                     LARGE_BUCKET_COUNT);
}
END_TEST

SUITE(migrate) {
    TCase *test_case = add_server_case(suite, "migrate");
    TCase *format_1 = use_format_1(add_server_case(suite, "migrate on format 1"));
    tcase_add_loop_test(test_case, entries_and_expiry_times_go_between_any_layouts, 0, 4);
    tcase_add_test(test_case, impossible_pairs_are_refused);
    tcase_add_test(test_case, a_destination_that_is_closing_is_refused);
    add_on_layouts_and_formats(test_case, format_1,
                               a_destination_with_other_entries_is_repaired_only_when_asked);
    add_on_layouts_and_formats(test_case, format_1,
                               a_killed_run_is_repeated_without_the_keys_deleted_since);
    tcase_add_loop_test(test_case, a_change_to_either_store_before_the_verification_is_repaired, 0,
                        5);
    tcase_add_test(test_case, expiry_during_the_run_is_no_change);
    tcase_add_test(test_case, a_cache_shortens_ttls_and_a_codebook_is_used);
    add_on_layouts_and_formats(test_case, format_1,
                               unreadable_entries_and_failed_writes_are_no_success);
    tcase_add_test(test_case, a_destination_that_cannot_be_read_or_take_the_codebook_is_refused);
    tcase_add_test(add_scripted_case(suite, "migration with clock skew"),
                   a_cache_accepts_expiry_times_from_a_node_whose_clock_is_ahead);
    TCase *restarts = add_server_case(suite, "migration through a restart");
    tcase_add_test(restarts, a_restart_during_the_copy_loses_no_entry);
    tcase_add_test(restarts, a_restart_during_the_last_pass_is_not_reported_as_a_changed_source);
    TCase *slow = add_server_case(suite, "large migration");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, a_store_of_several_batches_is_copied_whole);
}
