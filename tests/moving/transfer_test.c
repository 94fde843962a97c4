/* What import, export and verify do with each kind of difference, and with each race. */
#include "admin/transfer/key_names.h"
#include "grow/grow_fixture.h"
#include "support/main.h"
#include "support/scripted.h"

enum { SHORT_LAG_MS = 20, DIFFERENCE_KIND_COUNT = PACKHASH_DIFFERENCE_UNSETTLED + 1 };

#define PREFIX packhash_str("u:")
#define PATTERN packhash_str("u:*")
#define OPTIONS(...)                                                                               \
    JOB_OPTIONS(.strip_prefix = PREFIX, .on_difference = record_difference, __VA_ARGS__)
#define QUICK_OPTIONS(...) OPTIONS(.max_lag_ms = SHORT_LAG_MS, __VA_ARGS__)

static char named_keys[DIFFERENCE_KIND_COUNT][32];

static void record_difference(packhash_bytes key, packhash_difference difference, void *) {
    (void)snprintf(named_keys[difference], sizeof *named_keys, "%.*s", (int)key.size,
                   (const char *)key.data);
}

static packhash_verify_report verify_keys(packhash_store *store) {
    struct job_state *job_state = create_job_state();
    return assert_succeeded(
               await_job(job_state, packhash_verify_keys(store, PATTERN, QUICK_OPTIONS(),
                                                         save_verify, job_state)))
        ->verify;
}

static packhash_store *import_five_keys() {
    server_run(&server, "MSET u:a 1 u:b 2 u:c 3 u:d 4 u:e 5");
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    ck_assert_int_eq(MUST(import, store, PATTERN, QUICK_OPTIONS()).imported, 5);
    return store;
}

/* One difference of each kind, made at the top level. */
static void change_top_level_keys() {
    server_run(&server, "MSET u:a changed u:new 6");
    server_run(&server, "DEL u:b");
    server_run(&server, "EXPIRE u:c 1000");
}

START_TEST(verify_names_each_difference_and_a_repeated_import_repairs_it) {
    packhash_store *store = import_five_keys();
    ck_assert_int_eq(verify_keys(store).differences, 0);
    change_top_level_keys();
    long long change_count = server_info(&server, "rdb_changes_since_last_save");
    packhash_verify_report report = verify_keys(store);
    ck_assert_int_eq(server_info(&server, "rdb_changes_since_last_save"), change_count);
    ck_assert(report.entries == 5 && report.differences == 4 && report.unsettled == 0);
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_MISSING], "u:new");
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_EXTRA], "u:b");
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_VALUE], "u:a");
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_EXPIRY], "u:c");

    /* Redis 6.2 gives expiry times that are late by any delay, so the default lag applies. */
    packhash_import_report repair =
        MUST(import, store, PATTERN, OPTIONS(.flags = PACKHASH_JOB_OVERWRITE | PACKHASH_JOB_PRUNE));
    ck_assert(repair.unchanged == 2 && repair.removed == 1 && repair.extra == 0);
    must_get(store, "a", "changed");
    must_get(store, "b", nullptr);
    must_get(store, "new", "6");
    ck_assert_int_gt(AWAIT(packhash_ttl, store, packhash_str("c")).number, 0);
}
END_TEST

START_TEST(without_overwrite_an_import_reports_what_it_did_not_write) {
    packhash_store *store = import_five_keys();
    server_run(&server, "SET u:a changed");
    server_run(&server, "DEL u:b");
    for (int run = 0; run < 2; run++) {
        packhash_import_report report = MUST(import, store, PATTERN, QUICK_OPTIONS());
        ck_assert(report.collisions == 1 && report.extra == 1 && report.was_copy);
    }
    must_get(store, "a", "1");
    must_get(store, "b", "2");
}
END_TEST

START_TEST(overwrite_keeps_the_entries_of_an_earlier_batch) {
    packhash_store *store = import_five_keys();
    server_run(&server, "DEL u:a u:b u:c u:d");
    packhash_job_options *options = QUICK_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE);
    packhash_import_report report = MUST(import, store, PATTERN, options);
    ck_assert(report.removed == 0 && report.extra == 4 && report.was_copy);
    server_run(&server, "HDEL ph:layout imported_from");
    for (int run = 0; run < 2; run++)
        ck_assert(!MUST(import, store, PATTERN, options).was_copy);
    ck_assert_int_eq(count_entries(store), 5);
}
END_TEST

START_TEST(only_overwrite_changes_the_ttl_of_an_entry_that_the_job_did_not_write) {
    packhash_store *store = import_five_keys();
    server_run(&server, "EXPIRE u:a 1000");
    ck_assert_int_eq(MUST(import, store, PATTERN, QUICK_OPTIONS()).collisions, 1);
    ck_assert_int_eq(MUST(export, store, PREFIX, QUICK_OPTIONS()).collisions, 1);
    ck_assert_int_eq(AWAIT(packhash_ttl, store, packhash_str("a")).number, PACKHASH_NO_EXPIRY);
    ck_assert_int_gt(server_integer(&server, "TTL u:a"), 0);

    packhash_store *source = create_filled_store("old", COMPACT, 1);
    assert_status(set_expiring(source, "key-0", "value-0", HOUR_MS), PACKHASH_OK);
    packhash_store *destination = create_filled_store("new", COMPACT, 1);
    assert_status(RUN(migrate, source, destination, QUICK_OPTIONS())->status, PACKHASH_NOT_EMPTY);
}
END_TEST

START_TEST(a_store_with_entries_of_its_own_loses_them_only_to_prune) {
    packhash_store *store = import_five_keys();
    server_run(&server, "MSET v:x 1 v:y 2");
    packhash_job_options *options =
        JOB_OPTIONS(.strip_prefix = packhash_str("v:"), .max_lag_ms = SHORT_LAG_MS,
                    .flags = PACKHASH_JOB_OVERWRITE);
    for (int run = 0; run < 2; run++) {
        packhash_import_report report = MUST(import, store, packhash_str("v:*"), options);
        ck_assert(report.extra == 5 && report.removed == 0 && !report.was_copy);
    }
    ck_assert_int_eq(
        MUST(import, store, PATTERN, QUICK_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE)).extra, 2);
    options->flags = PACKHASH_JOB_PRUNE;
    ck_assert_int_eq(MUST(import, store, packhash_str("v:*"), options).removed, 5);
    /* The old keys are gone. */
    server_run(&server, "DEL v:x v:y");
    ck_assert_int_eq(MUST(import, store, packhash_str("v:*"), options).removed, 0);
    ck_assert_int_eq(count_entries(store), 2);
}
END_TEST

/* The job has read the old values when these writes of both sides finish. */
START_TEST(a_stale_write_of_the_job_is_taken_back) {
    server_run(&server, "MSET u:a old u:b old u:c old");
    packhash_store *direct = create_filled_store("ph", COMPACT, 0);
    packhash_store *store = wait_until_ready(OPEN(CONNECT(scripted.url, .timeout_ms = HOUR_MS)));
    RULE(.command = "MGET", .hold = true);
    struct job_state *job_state = create_job_state();
    packhash_import(store, PATTERN, QUICK_OPTIONS(.flags = _i ? PACKHASH_JOB_OVERWRITE : 0),
                    save_import, job_state);
    RUN_UNTIL(count_calls("mget") > 0);
    server_run(&server, "SET u:a new");
    must_set(direct, "a", "new");
    server_run(&server, "DEL u:b");
    assert_status(AWAIT(packhash_del, direct, packhash_str("b")).status, PACKHASH_OK);
    must_set(direct, "own", "value");
    scripted_release();
    RUN_UNTIL(job_state->calls > 0);
    packhash_import_report report = assert_succeeded(job_state)->import;
    ck_assert(report.removed == 1 && report.replaced == _i && report.extra == 1);
    must_get(direct, "a", "new");
    must_get(direct, "b", nullptr);
    must_get(direct, "own", "value");
}
END_TEST

START_TEST(an_import_into_a_new_store_keeps_a_concurrent_write) {
    server_run(&server, "MSET u:a old u:b old");
    packhash_store *store =
        OPEN(CONNECT(scripted.url, .timeout_ms = HOUR_MS), .layout = PACKHASH_LAYOUT_COMPACT);
    RULE(.command = "MGET", .hold = true);
    struct job_state *job_state = create_job_state();
    packhash_import(store, PATTERN, QUICK_OPTIONS(), save_import, job_state);
    RUN_UNTIL(count_calls("mget") > 0);
    packhash_store *direct = OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT);
    must_set(direct, "a", "new");
    scripted_release();
    RUN_UNTIL(job_state->calls > 0);
    ck_assert_int_eq(assert_succeeded(job_state)->import.collisions, 1);
    must_get(direct, "a", "new");
    must_get(direct, "b", "old");
}
END_TEST

static void make_copy_stale(struct job_state *job_state) {
    server_run(&server, "SET u:a changed");
    server_run(&server, "DEL u:b");
    cancel_job(job_state);
}

START_TEST(a_restarted_import_keeps_what_only_the_store_was_given) {
    server_run(&server, "MSET u:a 1 u:b 2 u:c 3");
    struct job_state *job_state = create_job_state_with_action("verifying", make_copy_stale);
    packhash_store *store = job_state->store = create_filled_store("ph", _i, 0);
    RUN_WITH(job_state, import, store, PATTERN, OPTIONS(.on_progress = run_action_in_phase));
    must_set(store, "c", "newer");
    must_set(store, "own", "value");
    packhash_import_report report = MUST(import, store, PATTERN, QUICK_OPTIONS());
    ck_assert(report.collisions == 2 && report.extra == 2 && report.was_copy);
    must_get(store, "c", "newer");
    must_get(store, "own", "value");

    MUST(import, store, PATTERN, OPTIONS(.flags = PACKHASH_JOB_OVERWRITE | PACKHASH_JOB_PRUNE));
    must_get(store, "a", "changed");
    must_get(store, "b", nullptr);
}
END_TEST

START_TEST(a_restarted_export_keeps_what_only_the_top_level_was_given) {
    struct job_state *job_state = create_job_state_with_action("verifying", cancel_job);
    packhash_store *store = job_state->store = create_filled_store("ph", COMPACT, 2);
    RUN_WITH(job_state, export, store, PREFIX, OPTIONS(.on_progress = run_action_in_phase));
    server_run(&server, "MSET u:key-0 newer u:own value");
    packhash_export_report report = MUST(export, store, PREFIX, QUICK_OPTIONS());
    ck_assert(report.collisions == 1 && report.extra == 1);
    ck_assert_str_eq(server_text(&server, "GET u:key-0"), "newer");
    ck_assert_str_eq(server_text(&server, "GET u:own"), "value");
}
END_TEST

static void evict_entry(struct job_state *job_state) {
    server_run(&server, "DEL %s", get_bucket_name(job_state->store, packhash_str("a")));
}

START_TEST(an_entry_that_is_lost_after_the_copy_is_written_again) {
    server_run(&server, "MSET u:a 1 u:b 2");
    struct job_state *job_state = create_job_state_with_action("verifying", evict_entry);
    job_state->store = create_filled_store("ph", COMPACT, 0);
    assert_succeeded(RUN_WITH(job_state, import, job_state->store, PATTERN,
                              OPTIONS(.on_progress = run_action_in_phase)));
    must_get(job_state->store, "a", "1");
}
END_TEST

/* The job cannot read the key twice without a loop iteration, and so a write, in between. */
START_TEST(a_key_that_is_written_on_one_side_only_is_named) {
    server_run(&server, "MSET u:hot 0 u:cold 1");
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    struct job_state *job_state = create_job_state();
    packhash_import(store, PATTERN, QUICK_OPTIONS(), save_import, job_state);
    while (job_state->calls == 0) {
        server_run(&server, "INCR u:hot");
        run_loop_once();
    }
    assert_status(job_state->status, PACKHASH_CHANGED);
    ck_assert_int_eq(job_state->import.unsettled, 1);
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_UNSETTLED], "u:hot");
    ck_assert_int_eq(
        MUST(import, store, PATTERN, OPTIONS(.flags = PACKHASH_JOB_OVERWRITE)).replaced, 1);
}
END_TEST

/* With _i, each write begins before the one before it ends, so the sides are never equal. */
START_TEST(a_write_in_progress_is_no_difference) {
    packhash_store *store = import_five_keys();
    server_run(&server, "SET u:a second");
    server_run(&server, "CONFIG RESETSTAT");
    struct job_state *job_state = create_job_state();
    packhash_verify_keys(store, PATTERN, OPTIONS(.max_lag_ms = HOUR_MS), save_verify, job_state);
    RUN_UNTIL(count_calls("mget") >= 4);
    ck_assert_int_eq(job_state->calls, 0);
    char value[32] = "second";
    for (int version = 0; _i && job_state->calls == 0; version++) {
        server_run(&server, "SET u:a %d", version);
        must_set(store, "a", value);
        (void)snprintf(value, sizeof value, "%d", version);
        long long read_count = count_calls("mget");
        RUN_UNTIL(job_state->calls > 0 || count_calls("mget") > read_count);
    }
    must_set(store, "a", value);
    RUN_UNTIL(job_state->calls > 0);
    packhash_verify_report report = assert_succeeded(job_state)->verify;
    ck_assert(report.differences == 0 && report.unsettled == 0);
}
END_TEST

static void write_behind_the_copy(const packhash_progress *progress, void *arg) {
    struct job_state *job_state = arg;
    job_state->phase = progress->phase;
    if (job_state->other && progress->entries > 0) {
        server_run(&server, "EVAL %s 0",
                   "for i = 0, 19999, 10 do redis.call('SET', 'u:key-' .. i, 'new') end");
        job_state->other = nullptr;
    }
}

/* With _i, the source is written once the copy has read some of it. The pace makes sure that there
 * is such a moment. */
START_TEST(a_large_copy_is_verified_unless_nothing_else_has_written) {
    enum { KEY_COUNT = 20000 };
    packhash_store *store = create_filled_store("ph", COMPACT, KEY_COUNT);
    ck_assert_int_eq(MUST(export, store, PREFIX, OPTIONS()).exported, KEY_COUNT);
    ck_assert_int_eq(server_integer(&server, "EXISTS u:key-0 u:key-19999"), 2);
    struct job_state *job_state = create_job_state();
    packhash_store *copy = create_filled_store("copy", CLASSIC, 0);
    job_state->other = _i ? copy : nullptr;
    assert_succeeded(RUN_WITH(
        job_state, import, copy, PATTERN,
        OPTIONS(.on_progress = write_behind_the_copy, .entries_per_second = _i * 5 * KEY_COUNT)));
    ck_assert_int_eq(strcmp(job_state->phase, "importing") != 0, _i);
    ck_assert_int_eq(verify_keys(copy).differences, 0);
}
END_TEST

START_TEST(two_stores_are_compared) {
    packhash_store *source = create_filled_store("old", CLASSIC, 50);
    packhash_store *destination = create_filled_store("new", COMPACT, 49);
    must_set(destination, "key-1", "other");
    must_set(destination, "own", "value");
    assert_status(set_expiring(destination, "key-2", "value-2", HOUR_MS), PACKHASH_OK);
    struct job_state *job_state = create_job_state();
    await_job(job_state,
              packhash_verify_stores(source, destination, QUICK_OPTIONS(), save_verify, job_state));
    packhash_verify_report report = assert_succeeded(job_state)->verify;
    ck_assert(report.missing == 1 && report.extra == 1 && report.different_values == 1);
    ck_assert(report.different_expiry == 1 && report.entries == 50);
    ck_assert_str_eq(named_keys[PACKHASH_DIFFERENCE_MISSING], "key-49");
}
END_TEST

START_TEST(an_export_keeps_bytes_and_ttls_and_replaces_only_strings_when_asked) {
    packhash_store *store = create_filled_store("ph", COMPACT, 600);
    const packhash_bytes binary = {"\xF6\0 *\r\n", 6};
    assert_status(AWAIT(packhash_set, store, binary, binary).status, PACKHASH_OK);
    assert_status(set_expiring(store, "key-3", "value-3", HOUR_MS), PACKHASH_OK);
    server_run(&server, "MSET u[1]key-1 other u[1]own 1 u1unrelated 1");
    server_run(&server, "SADD u[1]key-2 member");
    const packhash_bytes prefix = packhash_str("u[1]");
    packhash_export_report report = MUST(export, store, prefix, QUICK_OPTIONS());
    ck_assert(report.exported >= 599 && report.collisions == 2 && report.extra == 1);
    ck_assert_str_eq(server_text(&server, "GET u[1]key-1"), "other");
    ck_assert_mem_eq(server_text(&server, "GET u[1]%b", binary.data, binary.size), "\xF6", 2);
    ck_assert_int_eq(server_integer(&server, "STRLEN u[1]%b", binary.data, binary.size), 6);
    ck_assert_int_gt(server_integer(&server, "PTTL u[1]key-3"), HOUR_MS / 2);

    assert_status(AWAIT(packhash_persist, store, packhash_str("key-3")).status, PACKHASH_OK);
    report = MUST(export, store, prefix, QUICK_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE));
    ck_assert(report.replaced == 2 && report.extra == 1 && report.collisions == 1);
    ck_assert_int_eq(server_integer(&server, "EXISTS u[1]own"), 1);
    ck_assert_int_eq(
        MUST(export, store, prefix, QUICK_OPTIONS(.flags = PACKHASH_JOB_PRUNE)).removed, 1);
    ck_assert_str_eq(server_text(&server, "GET u[1]key-1"), "value-1");
    ck_assert_int_eq(server_integer(&server, "PTTL u[1]key-3"), -1);
    ck_assert_int_eq(server_integer(&server, "SCARD u[1]key-2"), 1);
    ck_assert_int_eq(server_integer(&server, "EXISTS u1unrelated"), 1);
}
END_TEST

START_TEST(an_export_without_a_prefix_spares_other_keys_and_its_own_store) {
    packhash_store *store = create_filled_store("ph", CLASSIC, 1);
    must_set(store, "ph:layout", "value");
    for (int bucket = 0; bucket < 8; bucket++) {
        char name[] = {'p', 'h', ':', (char)('0' + bucket), '\0'};
        if (!server_integer(&server, "EXISTS %s", name) && count_entries(store) == 2)
            must_set(store, name, "value");
    }
    server_run(&server, "SET unrelated 1");
    packhash_export_report report =
        MUST(export, store, packhash_str(""),
             QUICK_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE | PACKHASH_JOB_PRUNE));
    ck_assert(report.exported == 1 && report.collisions == 2 && report.removed + report.extra == 0);
    ck_assert_int_eq(server_integer(&server, "EXISTS unrelated key-0"), 2);
    ck_assert_int_eq(run_check(store).problems, 0);
}
END_TEST

START_TEST(the_keys_of_another_store_are_not_imported) {
    server_run(&server, "HSET u:x:layout layout %s",
               "v2 compact buckets=4096 max_ttl_ms=0 outgrown=1024");
    server_run(&server, "HSET u:x:{5}12.1029 field value");
    server_run(&server, "SET u:x:{5}10.5 %s", "grown to 4096 v2");
    server_run(&server, "MSET u:x:{6}10.6 data u:text %s", "grown to 4096 v2");
    packhash_store *store = create_filled_store("ph", COMPACT, 0);
    packhash_import_report report = MUST(import, store, PATTERN, OPTIONS());
    ck_assert(report.imported == 2 && report.not_strings == 0);
    must_get(store, "x:{5}10.5", nullptr);
    ck_assert_int_eq(verify_keys(store).differences, 0);
}
END_TEST

START_TEST(a_job_does_not_read_through_the_local_cache) {
    packhash_store *store = import_five_keys();
    packhash_store *cached =
        OPEN(CONNECT(server.url), .local_cache_bytes = 1 << 20, .local_cache_ttl_ms = HOUR_MS);
    for (int i = 0; i < 10; i++)
        must_get(cached, "a", "1");
    server_run(&server, "CONFIG RESETSTAT");
    ck_assert_int_eq(MUST(import, cached, PATTERN, OPTIONS()).unchanged, count_entries(store));
    ck_assert_int_ge(count_calls("hget"), 5);
    ck_assert_uint_eq(get_counters(cached).hits, 10);
}
END_TEST

START_TEST(a_migration_is_repaired_without_hmget) {
    create_filled_store("old", CLASSIC, 100);
    packhash_store *destination = create_filled_store("new", COMPACT, 120);
    packhash_client *restricted = connect_with_acl("+@all -hmget -hgetall");
    MUST(migrate, OPEN(restricted, .ns = "old"), OPEN(restricted, .ns = "new"),
         JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE));
    ck_assert_int_eq(count_entries(destination), 100);
}
END_TEST

START_TEST(a_paced_job_takes_its_time) {
    packhash_store *store = create_filled_store("ph", COMPACT, 200);
    int64_t start_ms = get_monotonic_ms();
    ck_assert_int_eq(MUST(export, store, PREFIX, OPTIONS(.entries_per_second = 1000)).exported,
                     200);
    ck_assert_int_ge(get_monotonic_ms() - start_ms, 250);
}
END_TEST

START_TEST(patterns_match_as_on_the_server) {
    static const char *const names[] = {"a",  "ab",  "abc", "aab", "a*", "a]",
                                        "a-", "a\\", "b",   "^",   "a[b"};
    static const char *const patterns[] = {"*",      "a",      "a*",      "*b",    "*a*b", "?",
                                           "a?c",    "a[b-c]", "a[c-a]*", "a[^b]", "[^a]", "a\\*",
                                           "a[\\]]", "a[]",    "a[b",     "a\\",   "**c",  "a[*-]",
                                           "a\\[b",  "[a^]",   "*?*?*?"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        server_run(&server, "SET %s 1", names[i]);
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        redisReply *reply = server_command(&server, "KEYS %s", patterns[i]);
        size_t match_count = 0;
        for (size_t k = 0; k < sizeof names / sizeof *names; k++)
            match_count +=
                packhash__pattern_matches(packhash_str(patterns[i]), packhash_str(names[k]));
        ck_assert_msg(match_count == reply->elements, "%s matches %zu names", patterns[i],
                      match_count);
        for (size_t k = 0; k < reply->elements; k++)
            ck_assert(packhash__pattern_matches(packhash_str(patterns[i]),
                                                packhash_str(reply->element[k]->str)));
        freeReplyObject(reply);
    }
    ck_assert(packhash_pattern_matches_namespace(packhash_str("user:[0-9]*"), "user"));
    ck_assert(packhash_pattern_matches_namespace(packhash_str("user*"), "users"));
    ck_assert(!packhash_pattern_matches_namespace(packhash_str("user:*"), "users"));
}
END_TEST

SUITE(transfer) {
    TCase *tests = add_server_case(suite, "transfer");
    tcase_add_test(tests, verify_names_each_difference_and_a_repeated_import_repairs_it);
    tcase_add_test(tests, without_overwrite_an_import_reports_what_it_did_not_write);
    tcase_add_test(tests, overwrite_keeps_the_entries_of_an_earlier_batch);
    tcase_add_test(tests, only_overwrite_changes_the_ttl_of_an_entry_that_the_job_did_not_write);
    tcase_add_test(tests, a_store_with_entries_of_its_own_loses_them_only_to_prune);
    add_on_both_layouts(tests, a_restarted_import_keeps_what_only_the_store_was_given);
    tcase_add_test(tests, a_restarted_export_keeps_what_only_the_top_level_was_given);
    tcase_add_test(tests, an_entry_that_is_lost_after_the_copy_is_written_again);
    tcase_add_test(tests, a_key_that_is_written_on_one_side_only_is_named);
    tcase_add_loop_test(tests, a_write_in_progress_is_no_difference, 0, 2);
    tcase_add_test(tests, two_stores_are_compared);
    tcase_add_test(tests, an_export_keeps_bytes_and_ttls_and_replaces_only_strings_when_asked);
    tcase_add_test(tests, an_export_without_a_prefix_spares_other_keys_and_its_own_store);
    tcase_add_test(tests, the_keys_of_another_store_are_not_imported);
    tcase_add_test(tests, a_job_does_not_read_through_the_local_cache);
    tcase_add_test(tests, a_migration_is_repaired_without_hmget);
    tcase_add_test(tests, a_paced_job_takes_its_time);
    tcase_add_test(tests, patterns_match_as_on_the_server);
    tcase_add_loop_test(tag_as_slow(add_server_case(suite, "large transfer")),
                        a_large_copy_is_verified_unless_nothing_else_has_written, 0, 2);
    TCase *races = add_scripted_case(suite, "transfer races");
    tcase_add_loop_test(races, a_stale_write_of_the_job_is_taken_back, 0, 2);
    tcase_add_test(races, an_import_into_a_new_store_keeps_a_concurrent_write);
}
