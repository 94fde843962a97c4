#include "admin/jobs.h"
#include "support/scripted.h"

#include <stdlib.h>

static char skipped[PACKHASH_SKIP_OVERSIZE + 1][32];

static void record_skip(packhash_bytes key, packhash_skip_reason reason, void *) {
    (void)snprintf(skipped[reason], sizeof *skipped, "%.*s", (int)key.size, (const char *)key.data);
}

static void add_strings(int count) {
    server_run(&server, "EVAL %s 0 %d",
               "for i = 0, ARGV[1] - 1 do redis.call('SET', 'user:key-' .. i, 'value-' .. i) end",
               count);
}

START_TEST(strings_are_copied_and_a_second_run_changes_nothing) {
    add_strings(2500);
    server_run(&server, "SET unmatched value");
    packhash_store *store = create_filled_store("ph", _i, 0);
    const packhash_job_options *options = JOB_OPTIONS(.strip_prefix = packhash_str("user:"));
    ck_assert_int_eq(MUST(import, store, packhash_str("user:*"), options).imported, 2500);
    must_get_many(store, make_numbered_sample(2500), 2500);
    ck_assert_int_eq(count_entries(store), 2500);
    ck_assert_str_eq(server_text(&server, "GET user:key-7"), "value-7");
    packhash_import_report again = MUST(import, store, packhash_str("user:*"), options);
    ck_assert(again.imported == 0 && again.unchanged >= 2500 && again.collisions == 0);
}
END_TEST

START_TEST(a_ttl_is_copied_or_the_import_fails) {
    const long long expires_at = 4102444800123;
    server_run(&server, "SET session value PXAT %lld", expires_at);
    packhash_store *store = create_filled_store("ph", _i, 0);
    bool can_expire = set_expiring(store, "probe", "value", HOUR_MS) == PACKHASH_OK;
    assert_status(RUN(import, store, packhash_str("sess*"), nullptr)->status,
                  can_expire ? PACKHASH_OK : PACKHASH_UNSUPPORTED);
    must_get(store, "session", can_expire ? "value" : nullptr);
    /* Redis 6.2 can give only the time left, and reads its clock twice for the sum. */
    if (can_expire)
        ck_assert_int_le(llabs(get_expiry_time(store, "session") - expires_at),
                         count_calls("pexpiretime") ? 0 : 1000);
}
END_TEST

START_TEST(each_skipped_key_is_reported_but_not_the_stores_own) {
    create_filled_store("ph", _i, 50);
    packhash_store *store = OPEN(client, .flags = PACKHASH_OPEN_REFUSE_OVERSIZE);
    server_run(&server, "MSET u:key-1 other u:key-2 value-2 u:new 1 bare 1 u:big %s",
               make_repeated_bytes('b', get_max_packed_size(_i) + 1).data);
    server_run(&server, "HSET ph:99999 field value");
    packhash_job_options *options =
        JOB_OPTIONS(.strip_prefix = packhash_str("u:"), .on_skip = record_skip, .max_lag_ms = 10);
    packhash_import_report report = MUST(import, store, packhash_str("*"), options);
    ck_assert(report.imported == 1 && report.unchanged == 1 && report.not_strings == 1);
    ck_assert(report.without_prefix == 1 && report.collisions == 1 && report.refused_oversize == 1);
    ck_assert_str_eq(skipped[PACKHASH_SKIP_NOT_A_STRING], "ph:99999");
    ck_assert_str_eq(skipped[PACKHASH_SKIP_NO_PREFIX], "bare");
    ck_assert_str_eq(skipped[PACKHASH_SKIP_COLLISION], "u:key-1");
    ck_assert_str_eq(skipped[PACKHASH_SKIP_OVERSIZE], "u:big");
    must_get(store, "key-1", "value-1");

    options->flags = PACKHASH_JOB_OVERWRITE;
    ck_assert_int_eq(MUST(import, store, packhash_str("*"), options).collisions, 0);
    must_get(store, "key-1", "other");
}
END_TEST

START_TEST(no_match_creates_no_store_and_a_cache_shortens_ttls) {
    packhash_store *cache = OPEN(client, .max_ttl_ms = HOUR_MS);
    ck_assert_int_eq(MUST(import, cache, packhash_str("*"), nullptr).imported, 0);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
    assert_status(packhash_import(cache, packhash_str(""), nullptr, nullptr, nullptr),
                  PACKHASH_INVALID);
    add_strings(3);
    server_run(&server, "SET brief value EX 1000");
    packhash_import_report report = MUST(import, cache, packhash_str("*"), nullptr);
    ck_assert(report.imported == 4 && report.shortened == 3);
}
END_TEST

static void cancel_on_skip(packhash_bytes key, packhash_skip_reason, void *job_state) {
    cancel_job(job_state);
    ck_assert_mem_eq(key.data, "key-", 4);
}

START_TEST(a_skip_callback_may_cancel) {
    struct job_state *job_state = create_job_state();
    job_state->store = create_filled_store("ph", CLASSIC, 5);
    server_run(&server, _i ? "MSET key-1 other key-2 other" : "SADD key-1 member");
    RUN_WITH(job_state, import, job_state->store, packhash_str("key*"),
             JOB_OPTIONS(.on_skip = cancel_on_skip, .max_lag_ms = 10));
    assert_status(job_state->status, PACKHASH_CANCELLED);
}
END_TEST

START_TEST(a_late_time_reply_loses_no_live_entry_and_revives_no_expired_one) {
    packhash_store *cache = OPEN(CONNECT(scripted.url, .name = "proxied"), .max_ttl_ms = HOUR_MS);
    server_run(&server, "SET user:live value PX %lld", (long long)HOUR_MS);
    server_run(&server, "SET user:permanent value");
    server_run(&server, "SET user:brief value PX 300");
    RULE(.command = "TIME", .delay_ms = 400);
    packhash_import_report report = MUST(import, cache, packhash_str("user:*"), nullptr);
    ck_assert_int_ge(report.shortened, 1);
    must_get(cache, "user:live", "value");
    must_get(cache, "user:permanent", "value");
    must_get(cache, "user:brief", nullptr);
}
END_TEST

SUITE(import) {
    TCase *test_case = add_server_case(suite, "import");
    TCase *format_1 = use_format_1(add_server_case(suite, "import on format 1"));
    add_on_layouts_and_formats(test_case, format_1,
                               strings_are_copied_and_a_second_run_changes_nothing);
    add_on_layouts_and_formats(test_case, format_1, a_ttl_is_copied_or_the_import_fails);
    add_on_layouts_and_formats(test_case, format_1,
                               each_skipped_key_is_reported_but_not_the_stores_own);
    tcase_add_test(test_case, no_match_creates_no_store_and_a_cache_shortens_ttls);
    tcase_add_loop_test(test_case, a_skip_callback_may_cancel, 0, 2);
    tcase_add_test(add_scripted_case(suite, "import with delays"),
                   a_late_time_reply_loses_no_live_entry_and_revives_no_expired_one);
}
