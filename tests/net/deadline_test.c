/* Deadlines, on connections of our own and on borrowed contexts. */
#include "support/main.h"
#include "support/scripted.h"

#include <stdio.h>

enum { TIMEOUT_MS = 60, OWN = 0, BORROWED = 1 };

static redisAsyncContext *context;
static packhash_client *borrower;

static packhash_store *open_with_short_timeout(int kind) {
    if (kind == OWN)
        return open_populated_store(CONNECT_MONITORED(scripted.url, .timeout_ms = TIMEOUT_MS),
                                    PACKHASH_LAYOUT_CLASSIC);
    context = redisAsyncConnect("127.0.0.1", scripted.port);
    test_loop_attach(loop, context);
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = TIMEOUT_MS;
    borrower = packhash_borrow(loop, context, &options, nullptr);
    return open_populated_store(borrower, PACKHASH_LAYOUT_CLASSIC);
}

static void free_borrowed() {
    packhash_client_free(borrower);
    if (context)
        redisAsyncFree(context);
}

/* For a read that only a busy machine can make late. */
static const char *get_with_retries(packhash_store *store, const char *key) {
    while (AWAIT(packhash_get, store, packhash_str(key)).status == PACKHASH_TIMEOUT)
        continue;
    assert_status(awaited_reply.status, PACKHASH_OK);
    return awaited_reply.results->value.data;
}

/* Returns the result of a request that timed out after its command was sent. */
static packhash_result time_out_in_flight(packhash_store *store, bool writes) {
    RULE(.hold = true);
    packhash_result result;
    do
        result = writes ? AWAIT(packhash_del, store, packhash_str("a"))
                        : AWAIT(packhash_get, store, packhash_str("a"));
    while (scripted.data_commands == 0);
    assert_status(result.status, PACKHASH_TIMEOUT);
    return result;
}

START_TEST(a_request_fails_at_its_deadline_and_not_before) {
    packhash_store *store = open_with_short_timeout(_i);
    int64_t start_ms = get_monotonic_ms();
    packhash_result result = time_out_in_flight(store, false);
    ck_assert_int_ge(get_monotonic_ms() - start_ms, TIMEOUT_MS);
    ck_assert(!result.maybe_applied);
    assert_contains(result.message, "timeout_ms=60");
}
END_TEST

START_TEST(a_write_that_times_out_in_flight_may_have_been_applied) {
    ck_assert(time_out_in_flight(open_with_short_timeout(_i), true).maybe_applied);
}
END_TEST

START_TEST(steady_traffic_does_not_hide_a_silent_server) {
    packhash_store *store = open_with_short_timeout(_i);
    RULE(.hold = true, .times = ALWAYS);
    static struct reply oldest;
    packhash_get(store, packhash_str("a"), save_result, &oldest);
    while (oldest.calls == 0 || (_i == OWN && notices.ups < 2)) {
        packhash_get(store, packhash_str("b"), nullptr, nullptr);
        run_for(1);
    }
    assert_status(oldest.status, PACKHASH_TIMEOUT);
    if (_i == OWN)
        assert_contains(notices.reason.message, "sent nothing");
    ck_assert_int_eq(scripted.connections, _i == OWN ? 2 : 1);
}
END_TEST

START_TEST(a_late_reply_is_dropped_and_the_connection_kept) {
    packhash_store *store = open_with_short_timeout(_i);
    time_out_in_flight(store, false);
    scripted_release();
    ck_assert_str_eq(get_with_retries(store, "b"), "2");
    ck_assert_str_eq(get_with_retries(store, "a"), "1");
    ck_assert_int_eq(scripted.connections, 1);
}
END_TEST

static int64_t submitted_ms, answered_ms;

static void record_time(const packhash_result *result, void *) {
    assert_status(result->status, PACKHASH_TIMEOUT);
    answered_ms = get_monotonic_ms();
}

START_TEST(a_younger_request_outlives_the_one_that_is_overdue) {
    packhash_store *store = open_with_short_timeout(_i);
    RULE(.hold = true, .times = ALWAYS);
    packhash_get(store, packhash_str("a"), nullptr, nullptr);
    run_for(TIMEOUT_MS / 2);
    submitted_ms = get_monotonic_ms();
    packhash_get(store, packhash_str("b"), record_time, nullptr);
    RUN_UNTIL(answered_ms > 0);
    ck_assert_int_ge(answered_ms - submitted_ms, TIMEOUT_MS);
}
END_TEST

START_TEST(an_unsent_write_times_out_with_the_cause_and_never_lands) {
    packhash_store *store = open_with_short_timeout(OWN);
    RULE(.command = "", .cut = CUT_BEFORE_RUNNING, .times = ALWAYS);
    scripted_send_unsolicited("-ERR going away\r\n");
    RUN_UNTIL(notices.downs > 1);
    packhash_result result = AWAIT(packhash_set, store, packhash_str("a"), packhash_str("late"));
    assert_status(result.status, PACKHASH_TIMEOUT);
    ck_assert(!result.maybe_applied);
    assert_contains(result.message, "connection lost");
    scripted_reset();
    ck_assert_str_eq(get_with_retries(store, "a"), "1");
}
END_TEST

START_TEST(the_connect_timeout_does_not_outlast_the_handshake) {
    packhash_store *store = open_populated_store(
        CONNECT_MONITORED(scripted.url, .connect_timeout_ms = 30), PACKHASH_LAYOUT_CLASSIC);
    int downs = notices.downs;
    run_for(50);
    RULE(.delay_ms = 50);
    must_get(store, "a", "1");
    ck_assert_int_eq(notices.downs, downs);
}
END_TEST

START_TEST(an_idle_connection_is_not_taken_for_a_silent_one) {
    packhash_store *store = open_with_short_timeout(OWN);
    run_for(3 * (int64_t)TIMEOUT_MS);
    ck_assert_str_eq(get_with_retries(store, "a"), "1");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_short_request_timeout_does_not_cut_a_slow_handshake) {
    RULE(.command = "HELLO", .delay_ms = 60);
    CONNECT_MONITORED(scripted.url, .timeout_ms = 1, .connect_timeout_ms = 60000);
    RUN_UNTIL(notices.ups + notices.downs > 0);
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

/* ---- Batches ---- */

enum { KEYS = 40, REPLY_GAP_MS = 3 };

typedef packhash_request (*batch_call)(packhash_store *, const packhash_entry *, size_t,
                                       packhash_batch_cb, void *);
static const batch_call batch_calls[] = {packhash_set_many, packhash_mset};

/* Returns false if the machine stalled for so long that a timeout would prove nothing. */
static bool write_batch(batch_call call, packhash_store *store, struct reply *reply) {
    char keys[KEYS][16];
    packhash_entry entries[KEYS];
    for (int i = 0; i < KEYS; i++) {
        (void)snprintf(keys[i], sizeof keys[i], "key%d", i);
        entries[i] = (packhash_entry){packhash_str(keys[i]), packhash_str("value")};
    }
    *reply = (struct reply){};
    int64_t before_ms = get_monotonic_ms();
    ck_assert_int_gt(call(store, entries, KEYS, save_batch, reply), 0);
    int64_t stalled_ms = 0;
    while (reply->calls == 0) {
        run_loop_once();
        int64_t turn_ms = get_monotonic_ms() - before_ms;
        before_ms += turn_ms;
        stalled_ms += turn_ms > TIMEOUT_MS / 10 ? turn_ms : 0;
    }
    return stalled_ms < TIMEOUT_MS / 4;
}

START_TEST(a_batch_that_makes_progress_outlasts_the_timeout) {
    packhash_store *store = open_with_short_timeout(OWN);
    RULE(.delay_ms = REPLY_GAP_MS, .times = ALWAYS);
    struct reply reply;
    while (!write_batch(batch_calls[_i], store, &reply) && reply.status == PACKHASH_TIMEOUT)
        get_with_retries(store, "a");
    assert_status(reply.status, PACKHASH_OK);
}
END_TEST

START_TEST(a_batch_that_stalls_times_out_and_keeps_its_results) {
    packhash_store *store = open_with_short_timeout(OWN);
    struct reply reply;
    int written;
    bool smooth;
    do {
        scripted_reset();
        scripted_release();
        get_with_retries(store, "a");
        RULE(.command = "HSET ", .skip = 5, .hold = true);
        smooth = write_batch(batch_calls[_i], store, &reply);
        written = 0;
        for (int i = 0; i < KEYS; i++)
            written += reply.results[i].status == PACKHASH_OK;
    } while (!smooth && written < 5);
    assert_status(reply.status, PACKHASH_TIMEOUT);
    ck_assert_int_eq(written, 5);
    for (int i = 0; i < KEYS; i++)
        if (reply.results[i].maybe_applied != (reply.results[i].status == PACKHASH_TIMEOUT) &&
            smooth)
            ck_abort_msg("entry %d has the wrong maybe_applied", i);
}
END_TEST

SUITE(deadline) {
    TCase *test_case = add_scripted_case(suite, "deadline");
    tcase_add_checked_fixture(test_case, nullptr, free_borrowed);
    tcase_add_loop_test(test_case, a_request_fails_at_its_deadline_and_not_before, 0, 2);
    tcase_add_loop_test(test_case, a_write_that_times_out_in_flight_may_have_been_applied, 0, 2);
    tcase_add_loop_test(test_case, steady_traffic_does_not_hide_a_silent_server, 0, 2);
    tcase_add_loop_test(test_case, a_late_reply_is_dropped_and_the_connection_kept, 0, 2);
    tcase_add_loop_test(test_case, a_younger_request_outlives_the_one_that_is_overdue, 0, 2);
    tcase_add_test(test_case, an_unsent_write_times_out_with_the_cause_and_never_lands);
    tcase_add_test(test_case, the_connect_timeout_does_not_outlast_the_handshake);
    tcase_add_test(test_case, an_idle_connection_is_not_taken_for_a_silent_one);
    tcase_add_test(test_case, a_short_request_timeout_does_not_cut_a_slow_handshake);
    tcase_add_loop_test(test_case, a_batch_that_makes_progress_outlasts_the_timeout, 0, 2);
    tcase_add_loop_test(test_case, a_batch_that_stalls_times_out_and_keeps_its_results, 0, 2);
}
