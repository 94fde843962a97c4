/* Each key's order, among single calls and batches; and the independence of other keys. */
#include "store/layouts.h"
#include "support/caching.h"
#include "support/scripted.h"

#define KEY packhash_str("key")

enum { CALL_COUNT = 300, BATCH_COUNT = 100000, SHORT_TIMEOUT_MS = 400, LONG_TIMEOUT_MS = 100000 };

START_TEST(queued_sets_and_gets_of_one_key_share_commands_and_keep_their_order) {
    packhash_store *store = open_existing_store(_i, 0);
    struct data data = make_data(0, CALL_COUNT, make_plain_value);
    struct reply *writes = test_alloc(CALL_COUNT * sizeof *writes);
    struct reply *reads = test_alloc(CALL_COUNT * sizeof *reads);
    server_run(&server, "CONFIG RESETSTAT");
    for (size_t i = 0; i < CALL_COUNT; i++) {
        packhash_set(store, KEY, data.values[i], save_result, &writes[i]);
        packhash_get(store, KEY, save_result, &reads[i]);
    }
    RUN_UNTIL(get_counters(store).pending == 0);
    for (size_t i = 0; i < CALL_COUNT; i++) {
        assert_status(writes[i].status, PACKHASH_OK);
        ck_assert(is_same_bytes(reads[i].results->value, data.values[i]));
    }
    must_get(store, "key", data.values[CALL_COUNT - 1].data);
    ck_assert_uint_eq(get_counters(store).writes, CALL_COUNT);
    ck_assert_int_le(count_calls("hset"), 2);
}
END_TEST

/* The first set runs alone, and the calls behind it share the command whose reply is lost. */
START_TEST(a_read_that_shares_a_lost_command_does_not_see_a_later_write) {
    bool increments = _i;
    packhash_store *store = open_populated_store(CONNECT_MONITORED(scripted.url), COMPACT);
    RULE(.command = increments ? "EVAL" : "HSET", .skip = !increments, .cut = CUT_BEFORE_REPLY);
    struct reply writes[2] = {};
    struct reply reads[2] = {};
    packhash_set(store, KEY, packhash_str("0"), nullptr, nullptr);
    for (int i = 0; i < 2; i++) {
        if (increments)
            packhash_increment(store, KEY, 1, 0, save_result, &writes[i]);
        else
            packhash_set(store, KEY, packhash_str(i == 0 ? "1" : "2"), save_result, &writes[i]);
        packhash_get(store, KEY, save_result, &reads[i]);
    }
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 0; i < 2; i++) {
        assert_status(writes[i].status, PACKHASH_DISCONNECTED);
        ck_assert(writes[i].results->maybe_applied && !reads[i].results->maybe_applied);
    }
    assert_status(reads[0].status, PACKHASH_DISCONNECTED);
    assert_status(reads[1].status, PACKHASH_OK);
    ck_assert_str_eq(reads[1].results->value.data, "2");
}
END_TEST

START_TEST(queued_increments_of_one_key_each_get_their_own_sum) {
    packhash_store *store = open_existing_store(_i, 0);
    struct reply *replies = test_alloc(CALL_COUNT * sizeof *replies);
    struct reply *reads = test_alloc(CALL_COUNT * sizeof *reads);
    for (int i = 0; i < CALL_COUNT; i++) {
        packhash_increment(store, KEY, i % 100 < 70 ? i : -i, 0, save_result, &replies[i]);
        packhash_get(store, KEY, save_result, &reads[i]);
    }
    RUN_UNTIL(get_counters(store).pending == 0);
    int64_t expected_sum = 0;
    for (int i = 0; i < CALL_COUNT; i++) {
        expected_sum += i % 100 < 70 ? i : -i;
        ck_assert_int_eq(replies[i].results->number, expected_sum);
        ck_assert_int_eq(replies[i].results->found, i > 0);
        ck_assert_int_eq(strtoll(reads[i].results->value.data, nullptr, 10), expected_sum);
    }
    ck_assert_int_lt(count_calls("hincrby"), CALL_COUNT / 10);
}
END_TEST

START_TEST(queued_sets_dels_and_conditional_sets_have_the_results_of_their_order) {
    packhash_store *store = open_existing_store(_i, 0);
    struct data data = make_data(0, CALL_COUNT, make_plain_value);
    struct reply *replies = test_alloc(CALL_COUNT * sizeof *replies);
    enum { SET, SET_IF_ABSENT, DEL, GET, HAS, KIND_COUNT } kinds[CALL_COUNT];
    for (unsigned seed = 0; seed < 40; seed++) {
        memset(replies, 0, CALL_COUNT * sizeof *replies);
        MUST(packhash_del, store, KEY);
        unsigned state = seed;
        for (size_t i = 0; i < CALL_COUNT; i++) {
            kinds[i] = (unsigned)rand_r(&state) % KIND_COUNT;
            if (kinds[i] <= SET_IF_ABSENT)
                packhash_set_with(
                    store, KEY, data.values[i],
                    SET_OPTIONS(.flags = kinds[i] == SET ? 0 : PACKHASH_SET_IF_ABSENT), save_result,
                    &replies[i]);
            else
                (kinds[i] == DEL   ? packhash_del
                 : kinds[i] == GET ? packhash_get
                                   : packhash_has)(store, KEY, save_result, &replies[i]);
        }
        RUN_UNTIL(get_counters(store).pending == 0);
        const char *expected = nullptr;
        for (size_t i = 0; i < CALL_COUNT; i++) {
            const packhash_result *result = replies[i].results;
            if (result->status != PACKHASH_OK || result->found != (expected && kinds[i] != SET) ||
                (kinds[i] == GET && expected && strcmp(result->value.data, expected) != 0))
                ck_abort_msg("seed %u: call %zu has a wrong result", seed, i);
            if (kinds[i] == SET || (kinds[i] == SET_IF_ABSENT && !expected))
                expected = data.values[i].data;
            else if (kinds[i] == DEL)
                expected = nullptr;
        }
        must_get(store, "key", expected);
    }
    ck_assert_int_lt(server_info(&server, "total_commands_processed"), 40 * CALL_COUNT / 4);
}
END_TEST

/* Its timeout for a silent connection follows SHORT_TIMEOUT_MS. */
static packhash_store *open_proxied_store(packhash_layout layout) {
    packhash_client *proxied = CONNECT(scripted.url, .timeout_ms = SHORT_TIMEOUT_MS);
    set_request_timeout(proxied, LONG_TIMEOUT_MS);
    return open_populated_store(proxied, layout);
}

/* These cannot share a command, and together take several timeouts. */
START_TEST(calls_that_wait_for_their_key_do_not_time_out_while_it_makes_progress) {
    packhash_store *store = open_proxied_store(COMPACT);
    RULE(.delay_ms = 4, .times = ALWAYS);
    struct reply read = {};
    do {
        MUST(packhash_del, store, KEY);
        for (int i = 0; i < CALL_COUNT / 2; i++) {
            packhash_increment(store, KEY, 1, 0, nullptr, nullptr);
            packhash_persist(store, KEY, nullptr, nullptr);
        }
        packhash_get(store, KEY, save_result, &read);
    } while (!await_requests_with_timeout(store, SHORT_TIMEOUT_MS));
    ck_assert_str_eq(read.results->value.data, "150");
}
END_TEST

START_TEST(a_clear_and_the_calls_behind_it_do_not_time_out_while_a_read_makes_progress) {
    packhash_store *store = open_proxied_store(CLASSIC);
    scripted_throttle(0, 800);
    do {
        MUST(packhash_set, store, KEY, make_repeated_bytes('v', 1000000));
        packhash_get(store, KEY, nullptr, nullptr);
        packhash_clear(store, nullptr, nullptr);
        packhash_set(store, packhash_str("later"), packhash_str("kept"), nullptr, nullptr);
    } while (!await_requests_with_timeout(store, SHORT_TIMEOUT_MS));
    ck_assert_int_eq(MUST(packhash_count, store).number, 1);
}
END_TEST

START_TEST(only_the_queued_increments_that_overflow_fail) {
    packhash_store *store = open_existing_store(_i, 0);
    struct reply replies[5] = {};
    packhash_increment(store, KEY, INT64_MAX - 2, 0, save_result, &replies[0]);
    for (int i = 1; i < 5; i++)
        packhash_increment(store, KEY, 1, 0, save_result, &replies[i]);
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 0; i < 5; i++)
        assert_status(replies[i].status, i < 3 ? PACKHASH_OK : PACKHASH_NOT_A_COUNTER);
    must_get(store, "key", "9223372036854775807");
}
END_TEST

START_TEST(a_cancelled_write_that_was_queued_on_its_key_is_never_applied) {
    packhash_store *store = open_existing_store(_i, 0);
    struct reply cancelled = {};
    packhash_set(store, KEY, packhash_str("first"), nullptr, nullptr);
    packhash_set(store, KEY, packhash_str("second"), nullptr, nullptr);
    packhash_cancel(store,
                    packhash_set(store, KEY, packhash_str("third"), save_result, &cancelled));
    ck_assert(!cancelled.results->maybe_applied);
    must_get(store, "key", "second");
}
END_TEST

START_TEST(single_calls_on_other_keys_do_not_wait_for_a_batch_beyond_the_byte_limit) {
    packhash_client *limited = CONNECT(server.url, .max_queued_bytes = 1 << 20);
    packhash_store *store =
        wait_until_ready(OPEN(limited, .layout = _i, .expected_keys = BATCH_COUNT));
    packhash_store *other_store = wait_until_ready(OPEN(limited, .ns = "other"));
    must_set(store, "unrelated", "1");
    must_set(other_store, "unrelated", "2");
    struct data data = make_data(0, BATCH_COUNT, make_plain_value);
    struct reply batch = {};
    ck_assert_int_gt(packhash_set_many(store, data.entries, data.count, save_batch, &batch), 0);
    must_get(store, "unrelated", "1");
    must_set(store, "unrelated", "3");
    must_get(other_store, "unrelated", "2");
    ck_assert_uint_lt(get_counters(store).writes, BATCH_COUNT / 2);
    RUN_UNTIL(batch.calls > 0);
    assert_status(batch.status, PACKHASH_OK);
}
END_TEST

START_TEST(single_calls_on_the_keys_of_a_batch_keep_their_order) {
    packhash_store *store = open_existing_store(_i, 0);
    struct data data = make_data(0, BATCH_COUNT, make_plain_value);
    struct reply *earlier = test_alloc(CALL_COUNT * sizeof *earlier);
    struct reply *later = test_alloc(CALL_COUNT * sizeof *later);
    for (size_t i = 0; i < CALL_COUNT; i++)
        packhash_get(store, data.keys[i], save_result, &earlier[i]);
    packhash_set_many(store, data.entries, data.count, nullptr, nullptr);
    for (size_t i = 0; i < CALL_COUNT; i++) {
        packhash_get(store, data.keys[i], save_result, &later[i]);
        packhash_del(store, data.keys[i], nullptr, nullptr);
    }
    ck_assert_int_eq(MUST(packhash_count, store).number, BATCH_COUNT - CALL_COUNT);
    for (size_t i = 0; i < CALL_COUNT; i++) {
        ck_assert(earlier[i].status == PACKHASH_OK && !earlier[i].results->found);
        ck_assert(is_same_bytes(later[i].results->value, data.values[i]));
    }
}
END_TEST

/* The throttle makes the batch last several timeouts. */
START_TEST(a_call_that_waits_for_a_batch_does_not_time_out) {
    packhash_store *store = open_proxied_store(_i);
    struct data data = make_data(0, 30000, make_plain_value);
    scripted_throttle(600, 0);
    struct reply batch = {};
    struct reply *reads = test_alloc(CALL_COUNT * sizeof *reads);
    do {
        packhash_set_many(store, data.entries, data.count, save_batch, &batch);
        for (size_t i = 0; i < CALL_COUNT; i++)
            packhash_get(store, data.keys[i], save_result, &reads[i]);
    } while (!await_requests_with_timeout(store, SHORT_TIMEOUT_MS));
    assert_status(batch.status, PACKHASH_OK);
    for (size_t i = 0; i < CALL_COUNT; i++)
        ck_assert(is_same_bytes(reads[i].results->value, data.values[i]));
}
END_TEST

SUITE(ordering) {
    TCase *direct = add_server_case(suite, "ordering");
    TCase *format_1 = use_format_1(add_server_case(suite, "ordering on format 1"));
    add_on_layouts_and_formats(direct, format_1,
                               queued_sets_and_gets_of_one_key_share_commands_and_keep_their_order);
    add_on_layouts_and_formats(direct, format_1,
                               queued_increments_of_one_key_each_get_their_own_sum);
    add_on_layouts_and_formats(
        direct, format_1, queued_sets_dels_and_conditional_sets_have_the_results_of_their_order);
    add_on_layouts_and_formats(direct, format_1, only_the_queued_increments_that_overflow_fail);
    add_on_layouts_and_formats(direct, format_1,
                               a_cancelled_write_that_was_queued_on_its_key_is_never_applied);
    add_on_both_layouts(direct,
                        single_calls_on_other_keys_do_not_wait_for_a_batch_beyond_the_byte_limit);
    add_on_both_layouts(direct, single_calls_on_the_keys_of_a_batch_keep_their_order);
    tcase_add_loop_test(add_scripted_case(suite, "ordering with faults"),
                        a_read_that_shares_a_lost_command_does_not_see_a_later_write, 0, 2);

    TCase *throttled = add_scripted_case(suite, "ordering_throttled");
    tcase_set_tags(throttled, "slow");
    tcase_add_test(throttled,
                   calls_that_wait_for_their_key_do_not_time_out_while_it_makes_progress);
    tcase_add_test(throttled,
                   a_clear_and_the_calls_behind_it_do_not_time_out_while_a_read_makes_progress);
    add_on_both_layouts(throttled, a_call_that_waits_for_a_batch_does_not_time_out);
}
