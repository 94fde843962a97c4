/* Outages: reconnection, and what may be sent again afterwards. */
#include "support/main.h"
#include "support/scripted.h"

#include <sys/socket.h>

static packhash_store *store;

static void open_through_proxy() {
    store = open_populated_store(CONNECT_MONITORED(scripted.url), PACKHASH_LAYOUT_CLASSIC);
}

static packhash_request set(const char *key, const char *value, struct reply *reply) {
    return packhash_set(store, packhash_str(key), packhash_str(value), save_result, reply);
}

static packhash_request get(const char *key, struct reply *reply) {
    return packhash_get(store, packhash_str(key), save_result, reply);
}

static packhash_request increment(const char *key, struct reply *reply) {
    return packhash_increment(store, packhash_str(key), 1, 0, save_result, reply);
}

static const packhash_result *expect(const struct reply *reply, packhash_status status) {
    RUN_UNTIL(reply->calls > 0);
    assert_status(reply->status, status);
    return reply->results;
}

static struct reply first, second, third;

/* ---- Real servers ---- */

START_TEST(work_waits_for_a_server_that_starts_later_and_restarts) {
    server_prepare(&server, nullptr);
    store =
        OPEN(CONNECT_MONITORED(_i ? server.unix_url : server.url, .timeout_ms = 60000), .ns = "ph");
    for (int life = 1; life <= 3; life++) {
        int downs = notices.downs;
        RUN_UNTIL(notices.downs >= downs + 2);
        assert_status(notices.reason.status, PACKHASH_DISCONNECTED);
        assert_contains(notices.reason.message, _i ? server.socket_path : "Connection refused");
        first = (struct reply){};
        set("a", "1", &first);
        server_launch(&server);
        expect(&first, PACKHASH_OK);
        must_get(store, "a", "1");
        ck_assert_int_eq(notices.ups, life);
        server_kill(&server);
    }
}
END_TEST

START_TEST(attempts_back_off_by_doubling) {
    server_prepare(&server, nullptr);
    int64_t start_ms = get_monotonic_ms();
    CONNECT_MONITORED_WITH(server.unix_url, .min_backoff_ms = 4, .max_backoff_ms = 64);
    RUN_UNTIL(notices.downs == 6);
    /* Jitter takes up to half off each pause. */
    ck_assert_int_ge(get_monotonic_ms() - start_ms, (4 + 8 + 16 + 32 + 64) / 2);
}
END_TEST

START_TEST(the_backoff_stops_at_its_maximum) {
    server_prepare(&server, nullptr);
    CONNECT_MONITORED_WITH(server.unix_url, .min_backoff_ms = 1, .max_backoff_ms = 2);
    /* Doubling on would take years. */
    RUN_UNTIL(notices.downs >= 40);
    ck_assert_int_eq(notices.ups, 0);
}
END_TEST

/* ---- Cut connections ---- */

START_TEST(an_interrupted_read_is_resent) {
    for (enum cut cut = CUT_BEFORE_RUNNING; cut <= CUT_IN_REPLY; cut++) {
        scripted_reset();
        RULE(.cut = cut, .reset = _i);
        must_get(store, "a", "1");
        ck_assert_int_eq(scripted.data_commands, 2);
        must_get(store, "b", "2");
    }
    ck_assert_int_eq(notices.downs, 3);
    ck_assert_int_eq(notices.ups, 4);
    assert_contains(notices.reason.message, _i ? "reset" : "closed");
}
END_TEST

START_TEST(an_interrupted_increment_is_not_resent) {
    static const char *const counts[] = {
        [CUT_BEFORE_RUNNING] = "1", [CUT_BEFORE_REPLY] = "2", [CUT_IN_REPLY] = "3"};
    for (enum cut cut = CUT_BEFORE_RUNNING; cut <= CUT_IN_REPLY; cut++) {
        RULE(.command = "EVAL", .cut = cut, .reset = _i);
        packhash_result result = AWAIT(packhash_increment, store, packhash_str("a"), 1, 0);
        assert_status(result.status, PACKHASH_DISCONNECTED);
        ck_assert(result.maybe_applied);
        must_get(store, "a", counts[cut]);
    }
}
END_TEST

START_TEST(a_reply_just_before_the_cut_counts) {
    RULE(.command = "EVAL", .cut = CUT_AFTER_REPLY);
    increment("a", &first);
    ck_assert_int_eq(expect(&first, PACKHASH_OK)->number, 2);
    RUN_UNTIL(notices.downs == 1);
    increment("a", &second);
    ck_assert_int_eq(expect(&second, PACKHASH_OK)->number, 3);
}
END_TEST

START_TEST(a_write_waits_for_an_interrupted_read_of_its_key) {
    RULE(.hold = true);
    get("a", &first);
    get("b", &second);
    set("a", "new", &third);
    RUN_UNTIL(scripted.data_commands == 2);
    shutdown(notices.fd, SHUT_RDWR);
    ck_assert_str_eq(expect(&first, PACKHASH_OK)->value.data, "1");
    ck_assert_str_eq(expect(&second, PACKHASH_OK)->value.data, "2");
    expect(&third, PACKHASH_OK);
    must_get(store, "a", "new");
}
END_TEST

START_TEST(a_resent_read_stays_ahead_of_a_write_that_was_never_sent) {
    RULE(.cut = CUT_BEFORE_REPLY);
    RULE(.command = "HELLO", .hold = true);
    get("a", &first);
    RUN_UNTIL(strstr(scripted.log, "HELLO"));
    set("a", "new", &second);
    scripted_release();
    ck_assert_str_eq(expect(&first, PACKHASH_OK)->value.data, "1");
    expect(&second, PACKHASH_OK);
}
END_TEST

/* ---- Refusals ---- */

static const char *const refusals[] = {LOADING_REPLY, BUSY_REPLY, NOSCRIPT_REPLY, READONLY_REPLY};
enum { REFUSALS = sizeof refusals / sizeof *refusals };

static packhash_status get_expected_status(const char *refusal) {
    return strcmp(refusal, READONLY_REPLY) == 0 ? PACKHASH_READ_ONLY : PACKHASH_SERVER_ERROR;
}

START_TEST(refused_commands_are_resent_in_order) {
    RULE(.command = "EVAL", .answer = refusals[_i], .times = 6);
    increment("a", &first);
    increment("a", &second);
    increment("a", &third);
    ck_assert_int_eq(expect(&first, PACKHASH_OK)->number, 2);
    ck_assert_int_eq(expect(&second, PACKHASH_OK)->number, 3);
    ck_assert_int_eq(expect(&third, PACKHASH_OK)->number, 4);
    ck_assert_int_eq(notices.downs,
                     get_expected_status(refusals[_i]) == PACKHASH_READ_ONLY ? 6 : 0);
}
END_TEST

START_TEST(a_refused_write_is_not_overtaken_on_its_key) {
    RULE(.command = "HSET ", .answer = refusals[_i], .times = 2);
    set("a", "older", &first);
    set("b", "other", &second);
    set("a", "newer", &third);
    expect(&first, PACKHASH_OK);
    expect(&second, PACKHASH_OK);
    expect(&third, PACKHASH_OK);
    must_get(store, "a", "newer");
    must_get(store, "b", "other");
}
END_TEST

START_TEST(a_script_runs_after_the_refused_write_before_it) {
    must_set(store, "a", "text");
    RULE(.command = "HSET ", .answer = LOADING_REPLY);
    set("a", "5", &first);
    increment("a", &second);
    expect(&first, PACKHASH_OK);
    ck_assert_int_eq(expect(&second, PACKHASH_OK)->number, 6);
}
END_TEST

START_TEST(a_write_behind_an_interrupted_one_is_still_sent) {
    RULE(.command = "HSET ", .answer = BUSY_REPLY);
    RULE(.command = "HSET ", .cut = CUT_BEFORE_REPLY);
    set("a", "older", &first);
    set("a", "newer", &second);
    ck_assert(expect(&first, PACKHASH_DISCONNECTED)->maybe_applied);
    expect(&second, PACKHASH_OK);
    must_get(store, "a", "newer");
}
END_TEST

START_TEST(a_write_submitted_during_a_refusal_waits_behind_the_refused_one) {
    RULE(.command = "HSET ", .answer = LOADING_REPLY);
    RULE(.command = "HDEL", .hold = true);
    RULE(.command = "HGETDEL", .hold = true);
    RULE(.command = "EVAL", .hold = true);
    set("a", "older", &first);
    packhash_has(store, packhash_str("b"), save_result, &second);
    packhash_del(store, packhash_str("c"), nullptr, nullptr);
    expect(&second, PACKHASH_OK);
    set("a", "newer", &third);
    run_for(10);
    ck_assert_ptr_null(strstr(scripted.log, "newer"));
    scripted_release();
    expect(&first, PACKHASH_OK);
    expect(&third, PACKHASH_OK);
    must_get(store, "a", "newer");
}
END_TEST

START_TEST(scripts_that_the_server_has_forgotten_are_sent_again) {
    increment("a", &first);
    expect(&first, PACKHASH_OK);
    server_run(&server, "SCRIPT FLUSH");
    increment("a", &second);
    struct reply read = {};
    get("a", &read);
    increment("b", &third);
    ck_assert_int_eq(expect(&second, PACKHASH_OK)->number, 3);
    ck_assert_str_eq(expect(&read, PACKHASH_OK)->value.data, "3");
    ck_assert_int_eq(expect(&third, PACKHASH_OK)->number, 3);
    assert_contains(server_text(&server, "INFO errorstats"), "NOSCRIPT:count=2");
}
END_TEST

START_TEST(a_refusal_that_lasts_ends_in_a_timeout_that_names_it) {
    store = open_populated_store(CONNECT(scripted.url, .timeout_ms = 80), PACKHASH_LAYOUT_CLASSIC);
    RULE(.answer = _i ? READONLY_REPLY : LOADING_REPLY, .times = ALWAYS);
    int64_t start_ms = get_monotonic_ms();
    /* A deadline that falls while the command is in flight again correctly reports maybe_applied.
     */
    packhash_result result;
    do
        result = AWAIT(packhash_del, store, packhash_str("a"));
    while (result.maybe_applied || scripted.data_commands == 0);
    assert_status(result.status, PACKHASH_TIMEOUT);
    assert_contains(result.message, _i ? "READONLY" : "LOADING");
    ck_assert_int_le(scripted.data_commands, 2 + (get_monotonic_ms() - start_ms) / 4);
}
END_TEST

SUITE(reconnect) {
    TCase *real = add_loop_case(suite, "outage");
    tcase_add_loop_test(real, work_waits_for_a_server_that_starts_later_and_restarts, 0, 2);
    tcase_add_test(real, attempts_back_off_by_doubling);
    tcase_add_test(real, the_backoff_stops_at_its_maximum);

    TCase *resend = add_scripted_case(suite, "resend");
    tcase_add_checked_fixture(resend, open_through_proxy, nullptr);
    tcase_add_loop_test(resend, an_interrupted_read_is_resent, 0, 2);
    tcase_add_loop_test(resend, an_interrupted_increment_is_not_resent, 0, 2);
    tcase_add_test(resend, a_reply_just_before_the_cut_counts);
    tcase_add_test(resend, a_write_waits_for_an_interrupted_read_of_its_key);
    tcase_add_test(resend, a_resent_read_stays_ahead_of_a_write_that_was_never_sent);
    tcase_add_loop_test(resend, refused_commands_are_resent_in_order, 0, REFUSALS);
    tcase_add_loop_test(resend, a_refused_write_is_not_overtaken_on_its_key, 0, REFUSALS);
    tcase_add_test(resend, a_script_runs_after_the_refused_write_before_it);
    tcase_add_test(resend, a_write_behind_an_interrupted_one_is_still_sent);
    tcase_add_test(resend, a_write_submitted_during_a_refusal_waits_behind_the_refused_one);
    tcase_add_test(resend, scripts_that_the_server_has_forgotten_are_sent_again);
    tcase_add_loop_test(resend, a_refusal_that_lasts_ends_in_a_timeout_that_names_it, 0, 2);
}
