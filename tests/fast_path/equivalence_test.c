/* A call in a burst gives the same result, and stores the same entry, as that call alone. */
#include "fast_path/burst.h"

#include <stdlib.h>
#include <unistd.h>

/* ---- Every call on every kind of entry ---- */

enum { EXPIRED = 1, LONG_KEY_SIZE = 100 };

/* The calls of a burst that precede those on the entries. */
static size_t padding_count = UNBATCHED_COUNT + 2;

static const struct {
    const char *value; /* null for no entry */
    int64_t ttl_ms;
    bool has_long_key;
} entries[] = {
#define TWENTY "abcdefghijklmnopqrst"
    {},
    {.has_long_key = true},
    {.value = "7", .has_long_key = true},
    {.value = ""},
    {.value = "text"},
    {.value = TWENTY TWENTY TWENTY},
    {.value = TWENTY TWENTY TWENTY TWENTY TWENTY TWENTY TWENTY},
    {.value = "0"},
    {.value = "-1"},
    {.value = "007"},
    {.value = "-0"},
    {.value = "1e3"},
    {.value = "2147483647"},
    {.value = "999999999999999"},
    {.value = "9007199254740993"},
    {.value = "9223372036854775807"},
    {.value = "text", .ttl_ms = TTL_MS / 2},
    {.value = "0", .ttl_ms = TTL_MS / 2},
    {.value = "-2147483647", .ttl_ms = TTL_MS / 2},
    {.value = "9007199254740993", .ttl_ms = TTL_MS / 2},
    {.value = "5", .ttl_ms = EXPIRED},
    {.value = TWENTY TWENTY TWENTY TWENTY TWENTY, .ttl_ms = EXPIRED}};

enum { ENTRY_COUNT = sizeof entries / sizeof *entries };

static size_t get_key_count() {
    return padding_count + ENTRY_COUNT;
}

static const struct call calls[] = {{.verb = DEL},
                                    {SET, .value_size = 5},
                                    {SET, TTL_MS, .value_size = 60},
                                    {SET, TTL_MS, .value_size = 300},
                                    {SET_IF_ABSENT, .value_size = 5},
                                    {SET_IF_ABSENT, .value_size = 300},
                                    {SET_IF_ABSENT, TTL_MS, .value_size = 60},
                                    {INCREMENT, .delta = 1},
                                    {INCREMENT, .delta = 0},
                                    {INCREMENT, .delta = INT64_MIN},
                                    {INCREMENT, TTL_MS, .delta = -5},
                                    {EXPIRE, .ttl_ms = TTL_MS},
                                    {.verb = PERSIST},
                                    {GET_AND_EXPIRE, .ttl_ms = TTL_MS},
                                    {COMPARE_AND_SET, .value_size = 5, .expected = "text"},
                                    {COMPARE_AND_SET, TTL_MS, .value_size = 5, .expected = "5"},
                                    {COMPARE_AND_SET, TTL_MS, .value_size = 60, .expected = "0"},
                                    {COMPARE_AND_SET, TTL_MS, .value_size = 5, .expected = "7"}};

static packhash_bytes *make_keys() {
    packhash_bytes *keys = make_numbered_sample(get_key_count()).keys;
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        if (entries[i].has_long_key)
            keys[padding_count + i] = make_repeated_bytes('k', LONG_KEY_SIZE + i);
    return keys;
}

static void write_entries(packhash_store *store, const packhash_bytes *keys, bool with_ttls) {
    packhash_entry written[ENTRY_COUNT];
    int64_t ttls_ms[ENTRY_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        written[count] = (packhash_entry){keys[padding_count + i],
                                          packhash_str(entries[i].value ? entries[i].value : "")};
        ttls_ms[count] = entries[i].ttl_ms;
        count += entries[i].value && (with_ttls || entries[i].ttl_ms == 0);
    }
    const packhash_set_options options = {sizeof options, 0, 0, ttls_ms};
    assert_status(AWAIT_BATCH(packhash_set_many_with, store, written, count, &options).status,
                  PACKHASH_OK);
}

static void assert_same_result(packhash_result actual, packhash_result expected,
                               int64_t number_tolerance, size_t call_index) {
    if (actual.status != expected.status || actual.found != expected.found ||
        actual.maybe_applied != expected.maybe_applied || actual.oversize != expected.oversize ||
        (actual.number != expected.number &&
         (number_tolerance == 0 || llabs(actual.number - expected.number) > number_tolerance)) ||
        !is_same_bytes(actual.value, expected.value))
        ck_abort_msg("call %zu on %.12s: \"%s\", found %d, number %lld; expected \"%s\", %d, %lld",
                     call_index, (const char *)actual.key.data, actual.message, actual.found,
                     (long long)actual.number, expected.message, expected.found,
                     (long long)expected.number);
}

static void assert_same_entry(packhash_store *actual, packhash_store *expected, packhash_bytes key,
                              bool splits_values, size_t call_index) {
    packhash_result value = AWAIT(packhash_get, actual, key);
    assert_same_result(value, AWAIT(packhash_get, expected, key), 0, call_index);
    packhash_result ttl = AWAIT(packhash_ttl, actual, key);
    assert_same_result(ttl, AWAIT(packhash_ttl, expected, key), TTL_MS / 4, call_index);
    if (!value.found)
        return;
    long long bucket_ttl_ms = server_integer(&server, "PTTL %s", get_bucket_name(actual, key));
    ck_assert_int_eq(bucket_ttl_ms > 0,
                     server_integer(&server, "PTTL %s", get_bucket_name(expected, key)) > 0);
    if (splits_values && !is_packed(get_bucket_name(actual, key)))
        ck_abort_msg("call %zu promoted a bucket", call_index);
}

/* Makes the store predict that one in absent_period keys of a set-if-absent is absent. */
static void train_prediction(packhash_store *store, size_t absent_period) {
    struct sample sample = make_numbered_sample(get_key_count() + BURST_SIZE / 2);
    sample = (struct sample){sample.keys + get_key_count(), sample.entries + get_key_count(),
                             BURST_SIZE / 2};
    must_set_many(store, sample.entries, sample.count);
    for (size_t i = 0; i < sample.count; i += absent_period)
        assert_status(AWAIT(packhash_del, store, sample.keys[i]).status, PACKHASH_OK);
    for (size_t i = 0; i < sample.count; i++)
        assert_status(AWAIT(submit_call, store, sample.keys[i],
                            ((struct call){SET_IF_ABSENT, .value_size = 1}))
                          .status,
                      PACKHASH_OK);
}

static void compare_call(enum store_kind kind, size_t call_index, size_t absent_period) {
    const packhash_bytes *keys = make_keys();
    bool with_ttls = kind != CLASSIC_STORE || server_has_field_expiry(&server);
    server_run(&server, "FLUSHALL");
    packhash_store *single = open_store_of_kind(client, "single", kind);
    packhash_store *reader = open_store_of_kind(client, "burst", kind);
    /* This client has not seen the entries' expiry headers. */
    packhash_store *store = open_store_of_kind(CONNECT(server.unix_url), "burst", kind);
    if (absent_period > 0)
        train_prediction(store, absent_period);
    write_entries(single, keys, with_ttls);
    write_entries(reader, keys, with_ttls);
    usleep(3000 * EXPIRED);

    /* Many long values would make this store keep its values whole, unlike the other. */
    struct call padding_call = calls[call_index];
    if (padding_count > SCRIPTED_SET_COUNT)
        padding_call.value_size = 1;
    size_t first = padding_count - 1;
    struct burst padding = submit_burst(store, keys, first, padding_call);
    struct burst burst =
        await_burst(submit_burst(store, keys + first, get_key_count() - first, calls[call_index]));
    await_burst(padding);
    for (size_t i = first; i < get_key_count(); i++) {
        assert_same_result(*burst.replies[i - first].results,
                           AWAIT(submit_call, single, keys[i], calls[call_index]), 0, call_index);
        assert_same_entry(reader, single, keys[i], kind >= FORMAT_2_STORE, call_index);
    }
    close_opened_store(store);
    close_opened_store(reader);
    close_opened_store(single);
}

START_TEST(a_call_in_a_burst_equals_a_single_call) {
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        compare_call(_i, i, 0);
        if (calls[i].verb == SET_IF_ABSENT && _i != CLASSIC_STORE) {
            compare_call(_i, i, 2);
            compare_call(_i, i, BURST_SIZE);
        }
    }
}
END_TEST

START_TEST(a_call_in_a_burst_equals_a_single_call_without_transactions) {
    deny_transactions();
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        if (calls[i].verb == DEL || (calls[i].verb == INCREMENT && calls[i].ttl_ms == 0))
            compare_call(_i, i, 0);
}
END_TEST

START_TEST(a_set_in_a_long_burst_on_a_cache_equals_a_single_call) {
    padding_count = SCRIPTED_SET_COUNT + 2;
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        if (calls[i].verb != SET)
            continue;
        server_run(&server, "CONFIG RESETSTAT");
        compare_call(CACHE_STORE, i, 0);
        ck_assert_int_eq(count_calls("exec"), supports_transactions());
    }
}
END_TEST

/* ---- The commands that a burst takes ---- */

START_TEST(a_burst_takes_few_script_calls) {
    static const struct call sequence[] = {
        {INCREMENT, .delta = 1},
        {INCREMENT, .delta = 1},
        {.verb = DEL},
        {SET_IF_ABSENT, .value_size = 5},
        {.verb = DEL},
        {INCREMENT, TTL_MS, .delta = 1},
        {INCREMENT, TTL_MS, .delta = 1},
        {SET, TTL_MS, .value_size = 5},
        {EXPIRE, .ttl_ms = TTL_MS},
        {GET_AND_EXPIRE, .ttl_ms = TTL_MS},
        {COMPARE_AND_SET, TTL_MS, .value_size = 3, .expected = "nnnnn"}};
    packhash_store *store = open_store_of_kind(client, "ph", _i);
    struct sample sample = make_numbered_sample(BURST_SIZE);
    for (size_t i = 0; i < sizeof sequence / sizeof *sequence; i++) {
        if (_i == CLASSIC_STORE && sequence[i].ttl_ms > 0 &&
            (sequence[i].verb == EXPIRE || !server_has_field_expiry(&server)))
            break;
        server_run(&server, "CONFIG RESETSTAT");
        count_found_in_burst(run_burst(store, sample, sequence[i]));
        /* Each sweep is a script call with one HSCAN. */
        ck_assert_int_lt(count_script_calls() - count_calls("hscan"), BURST_SIZE / 4);
    }
}
END_TEST

START_TEST(set_if_absent_takes_the_native_command_that_settles_the_recent_outcomes) {
    const struct call call = {SET_IF_ABSENT, .value_size = 5};
    packhash_store *store = open_store_of_kind(client, "ph", FORMAT_2_STORE);
    struct sample sample = make_numbered_sample(BURST_SIZE);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, call)), 0);
    ck_assert_int_eq(count_calls("hsetnx"), BURST_SIZE - UNBATCHED_COUNT);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, call)), BURST_SIZE);

    server_run(&server, "CONFIG RESETSTAT");
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, call)), BURST_SIZE);
    ck_assert_int_eq(count_calls("hsetnx"), 0);
    ck_assert_int_eq(count_script_calls() - count_calls("hscan"), UNBATCHED_COUNT);
}
END_TEST

START_TEST(one_of_two_clients_creates_each_key) {
    const struct call call = {_i % 2 ? INCREMENT : SET_IF_ABSENT, .value_size = 5};
    struct sample sample = make_numbered_sample(BURST_SIZE);
    packhash_store *stores[] = {open_store_of_kind(client, "ph", _i / 2),
                                open_store_of_kind(CONNECT(server.url), "ph", _i / 2)};
    struct burst first = submit_burst(stores[0], sample.keys, sample.count, call);
    struct burst second = run_burst(stores[1], sample, call);
    ck_assert_uint_eq(count_found_in_burst(await_burst(first)) + count_found_in_burst(second),
                      BURST_SIZE);
}
END_TEST

START_TEST(members_keep_their_own_ttls_and_deltas) {
    packhash_store *store = open_store_of_kind(client, "ph", CACHE_STORE);
    struct sample sample = make_numbered_sample(BURST_SIZE);
    struct reply replies[BURST_SIZE] = {};
    for (int i = 0; i < BURST_SIZE; i++)
        packhash_increment(store, sample.keys[i], i, i % 2 ? TTL_MS : 0, save_result, &replies[i]);
    await_burst((struct burst){BURST_SIZE, nullptr, replies});
    for (int i = 0; i < BURST_SIZE; i++) {
        ck_assert_int_eq(replies[i].results->number, i);
        ck_assert_int_eq(AWAIT(packhash_ttl, store, sample.keys[i]).number > TTL_MS, i % 2 == 0);
    }
}
END_TEST

SUITE(equivalence) {
    TCase *test_case = add_server_case(suite, "equivalence");
    tcase_add_loop_test(test_case, a_call_in_a_burst_equals_a_single_call, 0, STORE_KIND_COUNT);
    tcase_add_loop_test(test_case, a_call_in_a_burst_equals_a_single_call_without_transactions, 0,
                        CACHE_STORE);
    tcase_add_test(test_case, a_set_in_a_long_burst_on_a_cache_equals_a_single_call);
    tcase_add_loop_test(test_case, a_burst_takes_few_script_calls, 0, STORE_KIND_COUNT);
    tcase_add_test(test_case,
                   set_if_absent_takes_the_native_command_that_settles_the_recent_outcomes);
    tcase_add_loop_test(test_case, one_of_two_clients_creates_each_key, 0, 2 * STORE_KIND_COUNT);
    tcase_add_test(test_case, members_keep_their_own_ttls_and_deltas);
}
