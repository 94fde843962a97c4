/* A hit near expiry starts one background load. */
#include "loader/loader_fixture.h"

static struct backend backend;

static void assert_hit(packhash_store *store, const char *expected) {
    assert_answer(start_get_or_load(store, "key",
                                    LOAD_OPTIONS(&backend, .ttl_ms = 10 * HOUR_MS,
                                                 .refresh_ahead_ms = 2 * HOUR_MS)),
                  expected);
}

static packhash_store *start_refresh() {
    packhash_store *store = open_on_own_client();
    assert_status(set_with_ttl(store, "key", "1", HOUR_MS).status, PACKHASH_OK);
    assert_hit(store, "1");
    RUN_UNTIL(backend.call_count == 1);
    return store;
}

static void wait_until_value_is(packhash_store *store, const char *expected) {
    while (strcmp(AWAIT(packhash_get, store, packhash_str("key")).value.data, expected) != 0)
        continue;
}

START_TEST(hits_near_expiry_share_one_refresh_and_do_not_wait) {
    packhash_store *store = start_refresh();
    packhash_store *other = open_on_own_client();
    for (int i = 0; i < 20; i++)
        assert_hit(i % 2 ? store : other, "1");
    ck_assert_int_eq(count_entries(other), 1);
    complete_load(backend.loads[0], "fresh");
    wait_until_value_is(other, "fresh");
    for (int i = 0; i < 20; i++)
        assert_hit(other, "fresh");
    ck_assert_int_gt(AWAIT(packhash_ttl, store, packhash_str("key")).number, 9 * HOUR_MS);
    ck_assert_int_eq(backend.call_count, 1);
    ck_assert_int_eq(GET_METRIC(store, "refreshes_total"), 1);
}
END_TEST

enum { SET_SAME_VALUE, INCREMENT, DEL, WRITE_COUNT };

START_TEST(a_write_during_a_refresh_wins) {
    packhash_store *store = start_refresh();
    if (_i == SET_SAME_VALUE)
        set_with_ttl(store, "key", "1", 3 * HOUR_MS);
    else if (_i == INCREMENT)
        ck_assert(AWAIT(packhash_increment, store, packhash_str("key"), 1, 0).found);
    else
        ck_assert(AWAIT(packhash_del, store, packhash_str("key")).found);
    complete_load(backend.loads[0], "stale");
    RUN_UNTIL(GET_METRIC(store, "loads_not_stored_total") == 1);
    must_get(store, "key", (const char *[]){"1", "2", nullptr}[_i]);
}
END_TEST

START_TEST(a_failed_refresh_keeps_the_value_and_is_repeated_after_the_lease) {
    packhash_store *store = open_on_own_client();
    set_with_ttl(store, "key", "old", HOUR_MS);
    for (int i = 0; i < 2; i++) {
        while (backend.call_count == i)
            assert_answer(start_get_or_load(
                              store, "key",
                              LOAD_OPTIONS(&backend, .refresh_ahead_ms = HOUR_MS, .lease_ms = 30)),
                          "old");
        packhash_fail_load(backend.loads[i], "the database is down");
    }
    RUN_UNTIL(GET_METRIC(store, "load_failures_total") == 2);
    must_get(store, "key", "old");
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    for (int i = 2; i < backend.call_count; i++)
        packhash_fail_load(backend.loads[i], nullptr);
}
END_TEST

START_TEST(a_refresh_that_finds_no_such_key_removes_the_entry) {
    packhash_store *store = start_refresh();
    complete_load(backend.loads[0], nullptr);
    while (AWAIT(packhash_has, store, packhash_str("key")).found)
        continue;
    ck_assert_int_eq(count_entries(store), 0);
}
END_TEST

SUITE(refresh) {
    TCase *tests = add_server_case(suite, "refresh");
    TCase *format_1 = use_format_1(add_server_case(suite, "refresh in format 1"));
    add_on_both_formats(tests, format_1, hits_near_expiry_share_one_refresh_and_do_not_wait);
    tcase_add_loop_test(tests, a_write_during_a_refresh_wins, 0, WRITE_COUNT);
    tcase_add_test(tests, a_failed_refresh_keeps_the_value_and_is_repeated_after_the_lease);
    tcase_add_test(tests, a_refresh_that_finds_no_such_key_removes_the_entry);
}
