/* compare_and_set, compare_and_del and get_and_expire. */
#include "loader/loader_fixture.h"

enum { LAYOUT_END = COMPACT + 1 };

static packhash_store *open_layout(int layout) {
    return layout == CLASSIC ? OPEN(client, .layout = PACKHASH_LAYOUT_CLASSIC)
                             : open_on_own_client();
}

static packhash_result compare_and_set(packhash_store *store, const char *key, const char *expected,
                                       const char *value) {
    return AWAIT(packhash_compare_and_set, store, packhash_str(key), packhash_str(expected),
                 packhash_str(value), nullptr);
}

static packhash_result compare_and_del(packhash_store *store, const char *key,
                                       const char *expected) {
    return AWAIT(packhash_compare_and_del, store, packhash_str(key), packhash_str(expected));
}

static void assert_compare_failed(packhash_result result, const char *current) {
    assert_status(result.status, PACKHASH_COMPARE_FAILED);
    ck_assert(!result.maybe_applied);
    ck_assert_pstr_eq(result.found ? (const char *)result.value.data : nullptr, current);
}

static int64_t get_ttl_ms(packhash_store *store, const char *key) {
    return AWAIT(packhash_ttl, store, packhash_str(key)).number;
}

START_TEST(a_comparison_acts_only_on_the_expected_value) {
    packhash_store *store = open_layout(_i);
    const char *const keys[] = {"key", "", make_repeated_bytes('k', 200).data};
    const char *const values[] = {"",
                                  "41",
                                  "f47ac10b-58cc-4372-a567-0e02b2c3d479",
                                  "\xF5\x01",
                                  "\xF6\x01\x02\x03\x04\x05\x06\x07",
                                  "\xFB\x02 not a head",
                                  make_repeated_bytes('v', 700).data,
                                  make_repeated_bytes('w', 100).data,
                                  make_repeated_bytes('x', 5000).data,
                                  "last"};
    for (size_t k = 0; k < sizeof keys / sizeof *keys; k++) {
        assert_compare_failed(compare_and_set(store, keys[k], "", "new"), nullptr);
        assert_compare_failed(compare_and_del(store, keys[k], ""), nullptr);
        must_set(store, keys[k], values[0]);
        for (size_t i = 1; i < sizeof values / sizeof *values; i++) {
            assert_compare_failed(compare_and_set(store, keys[k], values[i], "new"), values[i - 1]);
            assert_compare_failed(compare_and_del(store, keys[k], values[i]), values[i - 1]);
            assert_status(compare_and_set(store, keys[k], values[i - 1], values[i]).status,
                          PACKHASH_OK);
            must_get(store, keys[k], values[i]);
        }
        ck_assert(compare_and_del(store, keys[k], "last").found);
        ck_assert_int_eq(count_fields(store, keys[k]), 0);
    }
    ck_assert_uint_eq(get_counters(store).failures, 0);
}
END_TEST

START_TEST(ttls_are_replaced_where_the_layout_has_them) {
    packhash_store *store = open_layout(_i);
    const packhash_bytes key = packhash_str("key");
    const packhash_bytes value = make_repeated_bytes('v', 60);
    must_set(store, "key", "old");
    packhash_result result = AWAIT(packhash_compare_and_set, store, key, packhash_str("old"), value,
                                   TTL_OPTIONS(.ttl_ms = HOUR_MS));
    if (_i == CLASSIC && !server_has_field_expiry(&server)) {
        assert_status(result.status, PACKHASH_UNSUPPORTED);
        assert_status(AWAIT(packhash_get_and_expire, store, key, 1).status, PACKHASH_UNSUPPORTED);
        must_get(store, "key", "old");
        return;
    }
    ck_assert_int_gt(get_ttl_ms(store, "key"), HOUR_MS / 2);
    assert_status(compare_and_set(store, "key", value.data, value.data).status, PACKHASH_OK);
    ck_assert_int_eq(get_ttl_ms(store, "key"), PACKHASH_NO_EXPIRY);
    for (int hours = 2; hours <= 3; hours++) {
        result = AWAIT(packhash_get_and_expire, store, key, hours * HOUR_MS);
        ck_assert(result.found && is_same_bytes(result.value, value));
        ck_assert_int_gt(get_ttl_ms(store, "key"), (hours - 1) * HOUR_MS);
    }
    result = AWAIT(packhash_compare_and_set, store, key, value, value,
                   TTL_OPTIONS(.ttl_ms = 1000, .flags = PACKHASH_SET_EXPIRY_TIME));
    assert_status(result.status, PACKHASH_OK);
    assert_compare_failed(compare_and_set(store, "key", value.data, "new"), nullptr);
    result = AWAIT(packhash_get_and_expire, store, key, HOUR_MS);
    ck_assert(result.status == PACKHASH_OK && !result.found);
    must_get(store, "key", nullptr);
}
END_TEST

START_TEST(equality_does_not_depend_on_the_codebook) {
    packhash_store *store = open_on_own_client();
    packhash_store *unaware[] = {suspend_refresh(open_on_own_client()),
                                 suspend_refresh(open_on_own_client())};
    const char *long_key = make_repeated_bytes('k', 100).data;
    must_set(store, "plain", "delivered");
    add_codebook_of(store, "delivered");
    must_set(store, "coded", "delivered");
    must_set(store, long_key, "delivered");
    assert_status(compare_and_set(store, "plain", "delivered", "new").status, PACKHASH_OK);
    assert_status(compare_and_del(unaware[0], long_key, "delivered").status, PACKHASH_OK);
    packhash_result result = AWAIT(packhash_get_and_expire, unaware[1], packhash_str("coded"), 1);
    ck_assert_str_eq(result.value.data, "delivered");
    must_get(store, "plain", "new");
    must_get(store, long_key, nullptr);
}
END_TEST

START_TEST(calls_on_one_key_keep_their_order) {
    enum { STEP_COUNT = 50 };
    packhash_store *store = open_layout(_i);
    const packhash_bytes key = packhash_str("key");
    struct reply replies[STEP_COUNT] = {};
    for (int i = 0; i < STEP_COUNT; i++) {
        packhash_set(store, key, packhash_str("a"), nullptr, nullptr);
        packhash_set(store, key, packhash_str("b"), nullptr, nullptr);
        packhash_compare_and_set(store, key, packhash_str(i % 2 ? "b" : "a"), packhash_str("c"),
                                 nullptr, save_result, &replies[i]);
    }
    must_get(store, "key", "c");
    for (int i = 0; i < STEP_COUNT; i++) {
        RUN_UNTIL(replies[i].calls > 0);
        assert_status(replies[i].status, i % 2 ? PACKHASH_OK : PACKHASH_COMPARE_FAILED);
    }
}
END_TEST

START_TEST(a_lock_that_expired_is_not_released_by_its_former_holder) {
    packhash_store *store = open_on_own_client();
    const packhash_bytes lock = packhash_str("lock");
    ck_assert(!AWAIT(packhash_set_with, store, lock, packhash_str("first"),
                     TTL_OPTIONS(.ttl_ms = 1, .flags = PACKHASH_SET_IF_ABSENT))
                   .found);
    while (AWAIT(packhash_set_with, store, lock, packhash_str("second"),
                 TTL_OPTIONS(.ttl_ms = HOUR_MS, .flags = PACKHASH_SET_IF_ABSENT))
               .found)
        continue;
    assert_compare_failed(compare_and_del(store, "lock", "first"), "second");
    assert_status(compare_and_del(store, "lock", "second").status, PACKHASH_OK);
}
END_TEST

START_TEST(a_cache_renews_the_bucket_and_limits_the_ttl) {
    packhash_store *store = OPEN(client, .max_ttl_ms = HOUR_MS);
    const packhash_bytes key = packhash_str("key");
    must_set(store, "key", "old");
    server_run(&server, "PERSIST %s", get_bucket_name(store, key));
    assert_status(compare_and_set(store, "key", "old", "new").status, PACKHASH_OK);
    ck_assert_int_gt(get_ttl_ms(store, "key"), 0);
    ck_assert_int_gt(server_integer(&server, "PTTL %s", get_bucket_name(store, key)), 0);
    assert_status(packhash_get_and_expire(store, key, HOUR_MS + 1, nullptr, nullptr),
                  PACKHASH_INVALID);
}
END_TEST

START_TEST(bad_input_and_damage_are_reported) {
    packhash_store *store = open_on_own_client();
    const packhash_bytes key = packhash_str("key");
    assert_status(packhash_compare_and_del(store, key, packhash_str(nullptr), nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_contains(packhash_get_last_error(store)->message, "expected");
    assert_status(packhash_compare_and_set(store, key, key, key,
                                           TTL_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT), nullptr,
                                           nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_get_and_expire(store, key, 0, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_compare_and_del(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY), key, key,
                                           nullptr, nullptr),
                  PACKHASH_READ_ONLY);
    must_set(store, "key", "old");
    assert_status(compare_and_set(OPEN(client, .flags = PACKHASH_OPEN_REFUSE_OVERSIZE), "key",
                                  "old", make_repeated_bytes('x', 5000).data)
                      .status,
                  PACKHASH_OVERSIZE);
    must_get(store, "key", "old");
    server_run(&server, "HSET %s key %s", get_bucket_name(store, key), "\xFB\x02....start");
    assert_status(compare_and_set(store, "key", "old", "new").status, PACKHASH_CORRUPT);
    assert_status(AWAIT(packhash_get_and_expire, store, key, 1).status, PACKHASH_CORRUPT);
}
END_TEST

SUITE(compare) {
    TCase *tests = add_server_case(suite, "compare");
    tcase_add_loop_test(tests, a_comparison_acts_only_on_the_expected_value, CLASSIC, LAYOUT_END);
    tcase_add_loop_test(tests, ttls_are_replaced_where_the_layout_has_them, CLASSIC, LAYOUT_END);
    tcase_add_loop_test(tests, calls_on_one_key_keep_their_order, CLASSIC, LAYOUT_END);
    tcase_add_test(tests, equality_does_not_depend_on_the_codebook);
    tcase_add_test(tests, a_lock_that_expired_is_not_released_by_its_former_holder);
    tcase_add_test(tests, a_cache_renews_the_bucket_and_limits_the_ttl);
    tcase_add_test(tests, bad_input_and_damage_are_reported);
    tests = use_format_1(add_server_case(suite, "compare in format 1"));
    tcase_add_loop_test(tests, a_comparison_acts_only_on_the_expected_value, COMPACT, LAYOUT_END);
    tcase_add_loop_test(tests, ttls_are_replaced_where_the_layout_has_them, COMPACT, LAYOUT_END);
}
