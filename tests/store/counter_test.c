/* packhash_increment. */
#include "support/caching.h"
#include "support/main.h"

static packhash_result increment_counter(packhash_store *store, int64_t delta, int64_t ttl_ms) {
    return AWAIT(packhash_increment, store, packhash_str("counter"), delta, ttl_ms);
}

static int64_t increment_and_get(packhash_store *store, int64_t delta, int64_t ttl_ms) {
    return assert_succeeded(increment_counter(store, delta, ttl_ms), __LINE__).number;
}

/* Each kind of counter: without a TTL on both layouts, and with one wherever that works. */
static void for_each_kind(void (*check)(packhash_store *store, int64_t ttl_ms)) {
    FOR_BOTH_LAYOUTS(store) {
        check(store, 0);
        MUST(packhash_del, store, packhash_str("counter"));
    }
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        check(store, LONG_TTL_MS);
        assert_ttl(store, "counter", LONG_TTL_MS);
    }
}

static void check_counting(packhash_store *store, int64_t ttl_ms) {
    packhash_result first = increment_counter(store, 5, ttl_ms);
    ck_assert(!first.found && first.number == 5);
    packhash_result second = increment_counter(store, -12, ttl_ms);
    ck_assert(second.found && second.number == -7);
    must_get(store, "counter", "-7");
    must_set_with_ttl(store, "counter", "40", ttl_ms);
    ck_assert_int_eq(increment_and_get(store, 0, 0), 40);
}

START_TEST(a_counter_starts_from_zero_and_is_decimal_text) {
    for_each_kind(check_counting);
}
END_TEST

static void check_range(packhash_store *store, int64_t ttl_ms) {
    const int64_t odd = (INT64_C(1) << 53) + 1;
    ck_assert_int_eq(increment_and_get(store, odd, ttl_ms), odd);
    ck_assert_int_eq(increment_and_get(store, 2, 0), odd + 2);
    ck_assert_int_eq(increment_and_get(store, INT64_MAX - odd - 2, 0), INT64_MAX);
    assert_status(increment_counter(store, 1, 0).status, PACKHASH_NOT_A_COUNTER);
    ck_assert_int_eq(increment_and_get(store, INT64_MIN, 0), -1);
    ck_assert_int_eq(increment_and_get(store, -INT64_MAX, 0), INT64_MIN);
    assert_status(increment_counter(store, -1, 0).status, PACKHASH_NOT_A_COUNTER);
    must_get(store, "counter", "-9223372036854775808");
}

START_TEST(sums_are_exact_over_64_bits_and_an_overflow_changes_nothing) {
    for_each_kind(check_range);
}
END_TEST

static void check_other_values(packhash_store *store, int64_t ttl_ms) {
    static const char *const values[] = {
        "",           "text", "1.5", "007",      "-0",
        "+1",         " 1",   "1e3", "00000001", "9223372036854775808",
        "\xf6zzzzzz1"};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        must_set_with_ttl(store, "counter", values[i], ttl_ms);
        packhash_result result = increment_counter(store, 1, 0);
        assert_status(result.status, PACKHASH_NOT_A_COUNTER);
        ck_assert(!result.maybe_applied);
        must_get(store, "counter", values[i]);
    }
}

START_TEST(a_value_that_is_no_integer_is_left_as_it_is) {
    for_each_kind(check_other_values);
}
END_TEST

START_TEST(only_a_new_counter_takes_the_ttl) {
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        increment_and_get(store, 1, LONG_TTL_MS);
        increment_and_get(store, 1, 2 * LONG_TTL_MS);
        assert_ttl(store, "counter", LONG_TTL_MS);
        must_set(store, "counter", "0");
        increment_and_get(store, 1, LONG_TTL_MS);
        assert_ttl(store, "counter", PACKHASH_NO_EXPIRY);
    }
}
END_TEST

START_TEST(an_expired_counter_starts_again) {
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        set_expired(store, "counter", "100");
        packhash_result result = increment_counter(store, 1, LONG_TTL_MS);
        ck_assert(!result.found && result.number == 1);
        assert_ttl(store, "counter", LONG_TTL_MS);
        set_expired(store, "counter", "text");
        ck_assert_int_eq(increment_and_get(store, 2, 0), 2);
        assert_ttl(store, "counter", PACKHASH_NO_EXPIRY);
    }
}
END_TEST

enum { INCREMENTS = 600 };

struct sum_counts {
    int calls, created, distinct;
    bool seen[INCREMENTS + 1];
};

static void count_sum(const packhash_result *result, void *arg) {
    struct sum_counts *sum_counts = arg;
    sum_counts->calls++;
    sum_counts->created += !result->found;
    if (result->number >= 1 && result->number <= INCREMENTS && !sum_counts->seen[result->number]) {
        sum_counts->seen[result->number] = true;
        sum_counts->distinct++;
    }
}

static void check_race(packhash_store *store, int64_t ttl_ms) {
    must_set(store, "record", "written");
    const char *ns = get_counters(store).layout == PACKHASH_LAYOUT_COMPACT ? "ph" : "classic";
    packhash_store *handles[] = {store, open_on_new_client(ns), open_on_new_client(ns)};
    MUST(packhash_ready, handles[1]);
    MUST(packhash_ready, handles[2]);
    struct sum_counts sum_counts = {};
    for (int i = 0; i < INCREMENTS; i++) {
        packhash_increment(handles[i % 3], packhash_str("counter"), 1, ttl_ms, count_sum,
                           &sum_counts);
        if (i % 60 == 59)
            run_loop_once();
    }
    RUN_UNTIL(sum_counts.calls == INCREMENTS);
    ck_assert_int_eq(sum_counts.distinct, INCREMENTS);
    ck_assert_int_eq(sum_counts.created, 1);
}

START_TEST(racing_clients_each_get_a_sum_of_their_own) {
    for_each_kind(check_race);
}
END_TEST

START_TEST(a_counter_keeps_its_value_and_ttl_when_the_sum_is_forbidden) {
    packhash_store *store = open_compact();
    increment_and_get(store, 7, LONG_TTL_MS);
    server_run(&server, "ACL SETUSER default -hincrby");
    assert_status(increment_counter(store, 1, 0).status, PACKHASH_NO_PERMISSION);
    must_get(store, "counter", "7");
    assert_ttl(store, "counter", LONG_TTL_MS);
}
END_TEST

SUITE(counter) {
    TCase *test_case = add_server_case(suite, "counter");
    TCase *format_1 = use_format_1(add_server_case(suite, "counter on format 1"));
    add_on_both_formats(test_case, format_1, a_counter_starts_from_zero_and_is_decimal_text);
    add_on_both_formats(test_case, format_1,
                        sums_are_exact_over_64_bits_and_an_overflow_changes_nothing);
    add_on_both_formats(test_case, format_1, a_value_that_is_no_integer_is_left_as_it_is);
    add_on_both_formats(test_case, format_1, only_a_new_counter_takes_the_ttl);
    add_on_both_formats(test_case, format_1, an_expired_counter_starts_again);
    add_on_both_formats(test_case, format_1, racing_clients_each_get_a_sum_of_their_own);
    add_on_both_formats(test_case, format_1,
                        a_counter_keeps_its_value_and_ttl_when_the_sum_is_forbidden);
}
