#include "admin/jobs.h"
#include "support/scripted.h"

/* Returns the first finding of that kind, or one that is all zero. */
static packhash_finding get_finding(packhash_check_report report, packhash_finding_kind kind) {
    for (size_t i = 0; i < report.finding_count; i++)
        if (report.findings[i].kind == kind)
            return report.findings[i];
    return (packhash_finding){};
}

START_TEST(a_healthy_store_has_numbers_and_no_findings) {
    packhash_check_report report = run_check(create_filled_store("ph", _i, 2000));
    ck_assert(report.found);
    ck_assert_int_eq(report.entries, 2000);
    ck_assert_uint_eq(report.finding_count, 0);
    ck_assert_int_eq(report.used_buckets, server_integer(&server, "DBSIZE") - 1);
    ck_assert_double_gt(report.bytes_per_entry, 15);
    ck_assert_double_lt(report.bytes_per_entry, 100);
    int64_t buckets = 0;
    for (size_t i = 0; i < report.fill_count; i++)
        buckets += report.fill[i].buckets;
    ck_assert_int_eq(buckets, report.buckets);
    ck_assert_int_le(report.fill[report.fill_count - 1].least, report.fullest_bucket);
    ck_assert_int_ge(report.fill[report.fill_count - 1].most, report.fullest_bucket);
}
END_TEST

START_TEST(an_empty_namespace_is_not_found_and_stays_empty) {
    packhash_store *store = OPEN(client, .ns = "none");
    ck_assert(!run_check(store).found);
    ck_assert(!MUST(repack, store, nullptr).found);
    ck_assert(!MUST(sample, store, nullptr).found);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(each_promoted_bucket_has_its_cause) {
    packhash_store *store = create_filled_store("ph", _i, 50);
    must_set(store, "key-1", make_repeated_bytes('v', 70).data);
    packhash_finding finding = get_only_finding(run_check(store), PACKHASH_FINDING_LONG_VALUE);
    ck_assert_str_eq(finding.bucket, get_bucket_name(store, packhash_str("key-1")));
    ck_assert(finding.observed == 70 && finding.limit == 64);
    must_set(store, "key-1", "short");
    get_only_finding(run_check(store), PACKHASH_FINDING_REPACKABLE);
    assert_succeeded(RUN(repack, store, nullptr));
    must_set(store, make_repeated_bytes('k', 80).data, "short");
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_LONG_KEY).observed, 80);
}
END_TEST

START_TEST(format_2_has_a_finding_only_for_a_value_too_long_for_fragments) {
    packhash_store *store = create_filled_store("ph", COMPACT, 50);
    must_set(store, "key-2", make_repeated_bytes('v', 70).data);
    must_set(store, make_repeated_bytes('k', 80).data, "short");
    ck_assert_uint_eq(run_check(store).finding_count, 0);

    must_set(store, "key-1", make_repeated_bytes('v', MAX_FRAGMENTED_VALUE_SIZE + 1).data);
    packhash_check_report report = run_check(store);
    ck_assert_int_eq(report.promoted_buckets, 1);
    packhash_finding finding = get_only_finding(report, PACKHASH_FINDING_WHOLE_VALUES);
    ck_assert(!finding.problem && finding.observed == 1);
    must_set(store, "key-1", "short");
    ck_assert_str_eq(get_only_finding(run_check(store), PACKHASH_FINDING_REPACKABLE).bucket,
                     get_bucket_name(store, packhash_str("key-1")));
    assert_succeeded(RUN(repack, store, nullptr));
    ck_assert_uint_eq(run_check(store).finding_count, 0);
}
END_TEST

START_TEST(a_huge_bucket_is_counted_across_pages) {
    packhash_store *store = OPEN(client, .expected_keys = 1);
    must_set_many(store, make_numbered_sample(5000).entries, 5000);
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_TOO_MANY_ENTRIES).observed,
                     5000);
    packhash_check_report report = run_check(store);
    ck_assert(report.fill_count == 1 && report.fill->least == 4000 && report.fill->buckets == 1);
}
END_TEST

START_TEST(a_low_server_limit_is_distinguished_from_too_many_entries) {
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 128");
    packhash_store *store = OPEN(client, .expected_keys = 300);
    must_set_many(store, make_numbered_sample(300).entries, 300);
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_SERVER_LIMIT).limit, 128);
}
END_TEST

START_TEST(misplaced_entries_foreign_keys_and_bucket_ttls_are_found) {
    packhash_store *store = create_filled_store("ph", _i, 0);
    const char *bucket = get_bucket_name(store, packhash_str("a"));
    server_run(&server, "HSET %s b value", bucket);
    ck_assert_str_eq(get_only_finding(run_check(store), PACKHASH_FINDING_MISPLACED).bucket, bucket);
    replace_bucket_with_string(store, packhash_str("a"));
    get_only_finding(run_check(store), PACKHASH_FINDING_FOREIGN_KEY);
    server_run(&server, "DEL %s", bucket);
    must_set(store, "a", "value");
    server_run(&server, "EXPIRE %s 1000", bucket);
    get_only_finding(run_check(store), PACKHASH_FINDING_BUCKET_TTL);
}
END_TEST

START_TEST(expired_and_corrupt_entries_are_counted_separately) {
    packhash_store *store = create_filled_store("ph", COMPACT, 10);
    const char *bucket = get_bucket_name(store, packhash_str("a"));
    server_run(&server, "HSET %s a %b", bucket, "\xF6\0\0\0\0\0\1old", (size_t)10);
    ck_assert(!get_only_finding(run_check(store), PACKHASH_FINDING_EXPIRED).problem);
    ck_assert_int_eq(run_check(store).entries, 10);
    server_run(&server, "HSET %s a %s", bucket, "\xF7\1\1\1");
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_CORRUPT).observed, 1);
}
END_TEST

START_TEST(field_ttls_are_reported_only_where_they_promote) {
    packhash_store *store = create_filled_store("ph", CLASSIC, 50);
    set_expiring(store, "key-1", "value", HOUR_MS);
    if (is_packed(get_bucket_name(store, packhash_str("key-1"))))
        ck_assert_uint_eq(run_check(store).finding_count, 0);
    else
        get_only_finding(run_check(store), PACKHASH_FINDING_FIELD_EXPIRY);
}
END_TEST

START_TEST(eviction_is_a_risk_only_with_a_memory_limit) {
    packhash_store *store = create_filled_store("ph", _i, 5);
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    ck_assert_uint_eq(run_check(store).finding_count, 0);
    server_run(&server, "CONFIG SET maxmemory 1gb");
    ck_assert(get_only_finding(run_check(store), PACKHASH_FINDING_EVICTION).problem);
}
END_TEST

START_TEST(a_cache_needs_a_policy_that_evicts_only_its_buckets) {
    packhash_store *cache = OPEN(client, .max_ttl_ms = HOUR_MS);
    must_set(cache, "key", "value");
    server_run(&server, "CONFIG SET maxmemory 1gb");
    assert_contains(get_only_finding(run_check(cache), PACKHASH_FINDING_EVICTION).cause,
                    "noeviction");
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    ck_assert(!get_only_finding(run_check(cache), PACKHASH_FINDING_EVICTION).problem);
    add_codebook_of(cache, "a frequent value");
    ck_assert(get_only_finding(run_check(cache), PACKHASH_FINDING_EVICTION).problem);
    server_run(&server, "CONFIG SET maxmemory-policy volatile-lru");
    ck_assert_uint_eq(run_check(cache).finding_count, 0);
}
END_TEST

START_TEST(entries_that_a_volatile_policy_cannot_evict_are_counted) {
    packhash_store *store = create_filled_store("ph", _i, 50);
    server_run(&server, "CONFIG SET maxmemory-policy volatile-lru");
    server_run(&server, "CONFIG SET maxmemory 1gb");
    ck_assert_uint_eq(run_check(store).finding_count, 0);
    if (_i == CLASSIC && !server_has_field_expiry(&server))
        return;
    assert_status(set_expiring(store, "key-1", "value", HOUR_MS), PACKHASH_OK);
    assert_status(set_expiring(store, "key-2", "value", HOUR_MS), PACKHASH_OK);
    packhash_finding finding = get_finding(run_check(store), PACKHASH_FINDING_EVICTION);
    ck_assert_int_eq(finding.observed, 2);
    assert_contains(finding.cause, "volatile-*");
    server_run(&server, "CONFIG SET maxmemory 0");
    ck_assert_ptr_null(get_finding(run_check(store), PACKHASH_FINDING_EVICTION).name);
}
END_TEST

START_TEST(an_outgrown_store_is_reported_while_its_buckets_are_packed) {
    enum { CLASSIC_ENTRY_COUNT = 5000, COMPACT_ENTRY_COUNT = 100000 };
    size_t entry_count = _i == COMPACT ? COMPACT_ENTRY_COUNT : CLASSIC_ENTRY_COUNT;
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 1024");
    create_filled_store("ph", _i, entry_count / 2);
    packhash_store *store = OPEN(client, .flags = PACKHASH_OPEN_FIXED_SIZE);
    ck_assert_uint_eq(run_check(store).finding_count, 0);
    must_set_many(store, make_numbered_sample(entry_count).entries, entry_count);
    packhash_finding finding = get_only_finding(run_check(store), PACKHASH_FINDING_OUTGROWN);
    ck_assert(finding.problem && !finding.bucket);
    ck_assert_int_eq(finding.observed, entry_count);
}
END_TEST

START_TEST(repack_is_advised_for_a_bucket_with_field_ttls_only_where_it_helps) {
    packhash_store *store = create_filled_store("ph", CLASSIC, 50);
    set_expiring(store, "key-1", "value", HOUR_MS);
    promote_bucket(store, "key-1");
    packhash_check_report report = run_check(store);
    bool is_repacked = MUST(repack, store, nullptr).repacked == 1;
    get_only_finding(report,
                     is_repacked ? PACKHASH_FINDING_REPACKABLE : PACKHASH_FINDING_FIELD_EXPIRY);
}
END_TEST

/* Returns false if the server has no template encodings. */
static bool set_min_template_entries(int entry_count) {
    redisReply *reply =
        server_command(&server, "CONFIG SET hash-min-template-entries %d", entry_count);
    bool is_set = reply->type != REDIS_REPLY_ERROR;
    freeReplyObject(reply);
    return is_set;
}

START_TEST(a_template_encoding_is_reported_and_repacked) {
    enum { ENTRY_COUNT = 300 };
    packhash_store *store = OPEN(client, .expected_keys = 1);
    must_set_many(store, make_numbered_sample(ENTRY_COUNT).entries, ENTRY_COUNT);
    if (_i)
        promote_bucket(store, "key-1");
    if (!set_min_template_entries(10)) {
        ck_assert_ptr_null(get_finding(run_check(store), PACKHASH_FINDING_TEMPLATE).name);
        return;
    }
    must_set(store, "key-1", "value");
    ck_assert_str_eq(server_text(&server, "OBJECT ENCODING ph:0"),
                     _i ? "template-array" : "template-listpack");
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_TEMPLATE).observed,
                     ENTRY_COUNT);
    ck_assert_int_eq(MUST(repack, store, nullptr).still_promoted, 1);

    set_min_template_entries(0);
    server_run(&server, "PEXPIRE ph:0 %lld", (long long)HOUR_MS);
    assert_status(RUN(repack, OPEN(connect_with_acl("+@all -hset"), .ns = "ph"), nullptr)->status,
                  PACKHASH_NO_PERMISSION);
    ck_assert_int_eq(MUST(repack, store, nullptr).repacked, 1);
    ck_assert_str_eq(server_text(&server, "OBJECT ENCODING ph:0"), "listpack");
    ck_assert_int_gt(server_integer(&server, "PTTL ph:0"), 0);
    ck_assert_int_eq(count_entries(store), ENTRY_COUNT);
    must_get(store, "key-2", "value-2");
}
END_TEST

START_TEST(refused_commands_are_reported_as_unchecked) {
    must_set(create_filled_store("ph", _i, 5), "long",
             make_repeated_bytes('v', get_max_packed_size(_i) + 1).data);
    packhash_check_report report = run_check(
        OPEN(connect_with_acl("+hget +hkeys +hscan +time"), .flags = PACKHASH_OPEN_READ_ONLY));
    ck_assert(report.bytes == -1 && report.limits_assumed && report.promoted_buckets == 1);
    /* The totals are in order of kind. WHOLE_VALUES is no problem, and follows UNCHECKED. */
    bool has_whole_values = splits_long_values(_i);
    ck_assert_int_eq(report.problems, !has_whole_values);
    ck_assert_uint_eq(report.total_count, 2);
    ck_assert_int_eq(report.totals[has_whole_values].kind, has_whole_values
                                                               ? PACKHASH_FINDING_WHOLE_VALUES
                                                               : PACKHASH_FINDING_LONG_VALUE);
    ck_assert_int_eq(report.totals[!has_whole_values].kind, PACKHASH_FINDING_UNCHECKED);
    ck_assert_int_eq(report.totals[!has_whole_values].count, 5);
}
END_TEST

START_TEST(findings_beyond_the_list_limit_are_still_counted) {
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 0");
    packhash_check_report report = run_check(create_filled_store("ph", COMPACT, 8000));
    ck_assert_uint_eq(report.finding_count, PACKHASH_MAX_LISTED_FINDINGS);
    ck_assert_int_gt(report.problems, PACKHASH_MAX_LISTED_FINDINGS);
    ck_assert_int_eq(report.totals->count, report.used_buckets);
}
END_TEST

static void assert_assumed_limit(packhash_store *store, packhash_finding_kind kind,
                                 const char *text, bool is_expected) {
    const char *cause = get_finding(run_check(store), kind).cause;
    ck_assert_ptr_nonnull(cause);
    ck_assert_msg((strstr(cause, text) != nullptr) == is_expected, "cause: %s", cause);
}

/* The bits of _i: the options state the entry limit; they state the value limit; CONFIG is allowed.
 */
START_TEST(a_cause_says_when_its_limit_is_assumed) {
    static const char entries_text[] = "hash-max-listpack-entries is assumed to be 512";
    static const char value_text[] = "hash-max-listpack-value is assumed to be 64";
    bool assumes_entries = !(_i & (1 | 4));
    bool assumes_value = !(_i & (2 | 4));
    packhash_store *store =
        OPEN(_i & 4 ? client : connect_with_acl("+@all -config"), .expected_keys = 1,
             .max_listpack_entries = _i & 1 ? 512 : 0, .max_listpack_value = _i & 2 ? 64 : 0);
    must_set(store, "key", "value");
    promote_bucket(store, "key");
    assert_assumed_limit(store, PACKHASH_FINDING_REPACKABLE, entries_text, assumes_entries);
    assert_assumed_limit(store, PACKHASH_FINDING_REPACKABLE, value_text, assumes_value);
    must_set(store, make_repeated_bytes('k', 80).data, make_repeated_bytes('v', 70).data);
    must_set_many(store, make_numbered_sample(600).entries, 600);
    assert_assumed_limit(store, PACKHASH_FINDING_LONG_KEY, value_text, assumes_value);
    assert_assumed_limit(store, PACKHASH_FINDING_LONG_VALUE, value_text, assumes_value);
    assert_assumed_limit(store, PACKHASH_FINDING_TOO_MANY_ENTRIES, entries_text, assumes_entries);
}
END_TEST

START_TEST(each_entry_is_counted_once_if_the_server_restarts_inside_a_hashtable_bucket) {
    enum { ENTRY_COUNT = 5000 };
    must_set_many(OPEN(client, .expected_keys = 1), make_numbered_sample(ENTRY_COUNT).entries,
                  ENTRY_COUNT);
    server_run(&server, "SAVE");
    packhash_store *store =
        wait_until_ready(OPEN(CONNECT_MONITORED(scripted.url, .timeout_ms = 100000), .ns = "ph"));
    RULE(.command = "HSCAN", .skip = 1, .cut = CUT_BEFORE_RUNNING);
    struct job_state *job_state = create_job_state();
    packhash_check(store, nullptr, save_check_deep_copy, job_state);
    RUN_UNTIL(notices.downs > 0);
    server_kill(&server);
    server_launch(&server);
    RUN_UNTIL(job_state->calls > 0);

    packhash_check_report report = assert_succeeded(job_state)->check;
    ck_assert_int_gt(count_calls("hscan"), 1);
    ck_assert_int_eq(report.entries, ENTRY_COUNT);
    ck_assert(report.used_buckets == 1 && report.promoted_buckets == 1);
    ck_assert_int_eq(get_only_finding(report, PACKHASH_FINDING_TOO_MANY_ENTRIES).observed,
                     ENTRY_COUNT);
}
END_TEST

SUITE(check) {
    TCase *test_case = add_server_case(suite, "check");
    TCase *format_1 = use_format_1(add_server_case(suite, "check on format 1"));
    add_on_layouts_and_formats(test_case, format_1, a_healthy_store_has_numbers_and_no_findings);
    tcase_add_test(test_case, an_empty_namespace_is_not_found_and_stays_empty);
    tcase_add_loop_test(test_case, each_promoted_bucket_has_its_cause, CLASSIC, CLASSIC + 1);
    tcase_add_loop_test(format_1, each_promoted_bucket_has_its_cause, COMPACT, COMPACT + 1);
    tcase_add_test(test_case, format_2_has_a_finding_only_for_a_value_too_long_for_fragments);
    tcase_add_test(test_case, a_huge_bucket_is_counted_across_pages);
    tcase_add_test(test_case, a_low_server_limit_is_distinguished_from_too_many_entries);
    add_on_layouts_and_formats(test_case, format_1,
                               misplaced_entries_foreign_keys_and_bucket_ttls_are_found);
    add_on_both_formats(test_case, format_1, expired_and_corrupt_entries_are_counted_separately);
    tcase_add_test(test_case, field_ttls_are_reported_only_where_they_promote);
    add_on_both_layouts(test_case, eviction_is_a_risk_only_with_a_memory_limit);
    tcase_add_test(test_case, a_cache_needs_a_policy_that_evicts_only_its_buckets);
    add_on_layouts_and_formats(test_case, format_1,
                               entries_that_a_volatile_policy_cannot_evict_are_counted);
    add_on_both_layouts(test_case, an_outgrown_store_is_reported_while_its_buckets_are_packed);
    tcase_add_test(test_case, repack_is_advised_for_a_bucket_with_field_ttls_only_where_it_helps);
    tcase_add_loop_test(test_case, a_template_encoding_is_reported_and_repacked, 0, 2);
    add_on_layouts_and_formats(test_case, format_1, refused_commands_are_reported_as_unchecked);
    tcase_add_test(test_case, findings_beyond_the_list_limit_are_still_counted);
    tcase_add_loop_test(test_case, a_cause_says_when_its_limit_is_assumed, 0, 5);
    tcase_add_test(add_scripted_case(suite, "check with faults"),
                   each_entry_is_counted_once_if_the_server_restarts_inside_a_hashtable_bucket);
}
