/* Leases and remembered absences, as the rest of the library meets them. */
#include "loader/loader_fixture.h"

static struct backend backend;

/* Leaves one entry, a lease on "leased" and the absence of "absent". */
static struct reply *write_records(packhash_store *store) {
    must_set_many(store, make_numbered_sample(1).entries, 1);
    const packhash_load_options *options = LOAD_OPTIONS(&backend, .missing_ttl_ms = HOUR_MS);
    struct reply *reply = start_get_or_load(store, "absent", options);
    RUN_UNTIL(backend.call_count == 1);
    complete_load(backend.loads[0], nullptr);
    assert_answer(reply, nullptr);
    reply = start_get_or_load(store, "leased", options);
    RUN_UNTIL(backend.call_count == 2);
    return reply;
}

static void assert_records_are_intact(packhash_store *store, const struct reply *leased) {
    assert_answer(start_get_or_load(store, "absent", LOAD_OPTIONS(&backend)), nullptr);
    complete_load(backend.loads[1], "loaded");
    assert_answer(leased, "loaded");
    must_get(store, "leased", "loaded");
}

START_TEST(records_are_invisible_and_survive_reads_and_jobs) {
    packhash_store *store = open_on_own_client();
    struct reply *leased = write_records(store);
    packhash_store *other = open_on_own_client();
    const packhash_bytes keys[] = {packhash_str("leased"), packhash_str("absent")};
    for (int i = 0; i < 2; i++) {
        must_get(other, keys[i].data, nullptr);
        ck_assert(!AWAIT(packhash_has, other, keys[i]).found);
        ck_assert(!AWAIT(packhash_ttl, other, keys[i]).found);
        ck_assert(!AWAIT(packhash_expire, other, keys[i], HOUR_MS).found);
        ck_assert(!AWAIT(packhash_get_and_expire, other, keys[i], HOUR_MS).found);
        ck_assert(!AWAIT(packhash_compare_and_del, other, keys[i], packhash_str("")).found);
        ck_assert(!AWAIT_BATCH(packhash_get_many, other, keys, 2).results[i].found);
    }
    ck_assert_int_eq(count_entries(other), 1);
    struct sample live = make_numbered_sample(1);
    struct scan_state scan = start_scan(live);
    finish_scan(&scan, other, 1);
    packhash_check_report report = run_check(other);
    ck_assert(report.entries == 1 && report.expired == 0 && report.corrupt == 0);
    MUST(repack, other, nullptr);
    packhash_client *migrating = connect_with_long_timeout();
    packhash_store *copy = OPEN(migrating, .ns = "copy", .layout = PACKHASH_LAYOUT_CLASSIC);
    MUST(migrate, OPEN(migrating, .ns = "ph"), copy, nullptr);
    ck_assert_int_eq(count_entries(copy), 1);
    MUST(grow, other, 32.0 * MEDIUM, nullptr);
    assert_records_are_intact(store, leased);
}
END_TEST

/* That is how release 0.1.0, which shares stores of format 1, sees one. */
START_TEST(a_record_starts_with_an_expiry_header_that_has_passed) {
    packhash_store *store = open_on_own_client();
    struct reply *leased = write_records(store);
    const char *const keys[] = {"leased", "absent"};
    for (int i = 0; i < 2; i++) {
        redisReply *stored = server_command(&server, "HGET %s %s",
                                            get_bucket_name(store, packhash_str(keys[i])), keys[i]);
        ck_assert_uint_eq(stored->len, i == 0 ? 23 : 15);
        ck_assert_mem_eq(stored->str, "\xF6\0\0\0\0\0\x01\xF5", 8);
        ck_assert_int_eq(stored->str[8], i == 0 ? 1 : 3);
        freeReplyObject(stored);
    }
    assert_records_are_intact(store, leased);
}
END_TEST

START_TEST(sweeps_remove_only_the_records_that_have_passed) {
    packhash_store *store = open_on_own_client();
    struct reply *leased = write_records(store);
    const packhash_bytes passed = {"\xF6\0\0\0\0\0\x01\xF5\x03\0\0\0\0\0\x02", 15};
    const char *const keys[] = {"leased", "absent"};
    for (int i = 0; i < 2; i++)
        server_run(&server, "HSET %s passed %b", get_bucket_name(store, packhash_str(keys[i])),
                   passed.data, passed.size);
    /* Writes with a TTL pay for sweeps. */
    struct sample sample = make_numbered_sample(1000);
    while (
        server_integer(&server, "HEXISTS %s passed",
                       get_bucket_name(store, packhash_str(keys[0]))) ||
        server_integer(&server, "HEXISTS %s passed", get_bucket_name(store, packhash_str(keys[1]))))
        assert_status(AWAIT_BATCH(packhash_set_many_with, store, sample.entries, sample.count,
                                  TTL_OPTIONS(.ttl_ms = 1))
                          .status,
                      PACKHASH_OK);
    assert_records_are_intact(store, leased);
}
END_TEST

START_TEST(an_entry_whose_codebook_was_evicted_is_loaded_again) {
    packhash_store *store = OPEN(connect_with_long_timeout(), .max_ttl_ms = HOUR_MS);
    const packhash_bytes key = packhash_str("key");
    must_set(store, "key", "value");
    server_run(&server, "HSET %s key %s", get_bucket_name(store, key), "\xF7\x12\x34\x01");
    packhash_result result = AWAIT(packhash_compare_and_del, store, key, packhash_str("value"));
    ck_assert(result.status == PACKHASH_COMPARE_FAILED && !result.found);
    backend.value = "loaded";
    assert_answer(start_get_or_load(store, "key", LOAD_OPTIONS(&backend)), "loaded");
    must_get(store, "key", "loaded");
}
END_TEST

SUITE(record) {
    TCase *tests = add_server_case(suite, "records");
    TCase *format_1 = use_format_1(add_server_case(suite, "records in format 1"));
    add_on_both_formats(tests, format_1, records_are_invisible_and_survive_reads_and_jobs);
    tcase_add_test(format_1, a_record_starts_with_an_expiry_header_that_has_passed);
    tcase_add_test(tests, an_entry_whose_codebook_was_evicted_is_loaded_again);
    tcase_add_test(tests, sweeps_remove_only_the_records_that_have_passed);
}
