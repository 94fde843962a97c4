/* packhash_set_credentials. */
#include "net/connection.h"
#include "store/client.h"
#include "store/layouts.h"
#include "support/scripted.h"

static packhash_state last_state;

static void record_last_state(packhash_state state, const packhash_error *reason, void *arg) {
    last_state = state;
    record_state(state, reason, arg);
}

static void set_token(const char *token) {
    server_run(&server, "ACL SETUSER app on resetpass >%s ~* +@all", token);
}

static packhash_client *connect_as_app(const char *url) {
    set_token("token1");
    return CONNECT(url, .user = "app", .password = "token1", .on_state = record_last_state,
                   .min_backoff_ms = 1, .max_backoff_ms = 8, .connect_timeout_ms = 60000);
}

static void must_set_credentials(packhash_client *rotated, const char *user, const char *password) {
    assert_status(packhash_set_credentials(rotated, user, password), PACKHASH_OK);
}

START_TEST(an_open_connection_is_authenticated_again_and_no_request_fails) {
    enum { ROUND_COUNT = 20 };
    packhash_client *rotated = connect_as_app(server.url);
    packhash_store *store = open_populated_store(rotated, CLASSIC);
    struct reply replies[ROUND_COUNT] = {};
    for (int i = 0; i < ROUND_COUNT; i++) {
        char token[32];
        (void)snprintf(token, sizeof token, "token-%d", i);
        server_run(&server, "ACL SETUSER app >%s", token);
        packhash_increment(store, packhash_str("n"), 1, 0, save_result, &replies[i]);
        must_set_credentials(rotated, "app", token);
        memset(token, 0, sizeof token);
        run_loop_once();
    }
    RUN_UNTIL(replies[ROUND_COUNT - 1].calls > 0);
    for (int i = 0; i < ROUND_COUNT; i++)
        ck_assert_int_eq(replies[i].results->number, i + 1);
    must_get(store, "n", "20");
    ck_assert_int_eq(count_calls("auth"), 1 + ROUND_COUNT);
    ck_assert(notices.ups == 1 && notices.downs == 0);
}
END_TEST

START_TEST(a_later_connection_uses_the_new_credentials) {
    packhash_client *rotated = connect_as_app(server.url);
    packhash_store *store = open_populated_store(rotated, CLASSIC);
    set_token("token2");
    server_run(&server, "CLIENT KILL USER app");
    if (_i)
        RUN_UNTIL(notices.reason.status == PACKHASH_AUTH_FAILED);
    must_set_credentials(rotated, "app", "token2");
    must_get(store, "a", "1");
    ck_assert_int_eq(last_state, PACKHASH_STATE_CONNECTED);
}
END_TEST

START_TEST(new_credentials_cut_short_the_backoff_after_a_refusal) {
    set_token("token2");
    packhash_client *rotated =
        CONNECT_MONITORED_WITH(server.url, .user = "app", .password = "token1", .min_backoff_ms = 1,
                               .max_backoff_ms = 3600000);
    RUN_UNTIL(notices.downs > 0);
    /* As after many refusals. */
    struct connection *connection = rotated->router.primary_pipeline.owner;
    RUN_UNTIL(task_is_pending(&connection->retry.task));
    packhash__timer_start(&rotated->scheduler, &connection->retry, clock_now_ms() + 3600000);
    must_set_credentials(rotated, "app", "token2");
    must_get(OPEN(rotated, .ns = "ph"), "a", nullptr);
}
END_TEST

START_TEST(a_handshake_in_progress_ends_with_the_new_credentials) {
    bool is_first_token_refused = _i;
    RULE(.command = "AUTH", .hold = true,
         .answer = is_first_token_refused ? "-WRONGPASS token1 has expired\r\n" : nullptr);
    packhash_client *rotated = connect_as_app(scripted.url);
    struct reply reply = {};
    packhash_request request = packhash_set(OPEN(rotated, .ns = "ph"), packhash_str("a"),
                                            packhash_str("1"), save_result, &reply);
    RUN_UNTIL(strstr(scripted.log, "HELLO"));
    set_token("token2");
    must_set_credentials(rotated, "app", "token2");
    scripted_release();
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
    const char *auth = strstr(scripted.log, "AUTH app token2");
    ck_assert(auth && auth < strstr(scripted.log, "ph:"));
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_refusal_is_reported_and_retried_while_the_connection_serves) {
    packhash_client *rotated = connect_as_app(server.url);
    packhash_store *store = open_populated_store(rotated, CLASSIC);
    must_set_credentials(rotated, "app", "token2");
    RUN_UNTIL(last_state == PACKHASH_STATE_DEGRADED);
    assert_status(notices.reason.status, PACKHASH_AUTH_FAILED);
    assert_contains(notices.reason.message, "WRONGPASS");
    RUN_UNTIL(server_info(&server, "cmdstat_auth") > 3);
    must_set(store, "a", "3");
    ck_assert_int_eq(notices.downs, 1);
    set_token("token2");
    RUN_UNTIL(last_state == PACKHASH_STATE_CONNECTED);
    ck_assert_int_eq(notices.downs, 1);
}
END_TEST

START_TEST(a_password_that_the_server_echoes_stays_out_of_messages) {
    packhash_client *rotated = connect_as_app(scripted.url);
    open_populated_store(rotated, CLASSIC);
    RULE(.command = "AUTH app token2", .answer = "-ERR bad token2\r\n", .times = ALWAYS);
    RULE(.command = "AUTH app token3", .answer = "-ERR bad token3\r\n", .times = ALWAYS);
    must_set_credentials(rotated, "app", "token2");
    must_set_credentials(rotated, "app", "token3");
    RUN_UNTIL(notices.downs > 0);
    ck_assert_str_eq(notices.reason.message, "AUTH failed: ERR bad ");
}
END_TEST

/* The former user may delete with commands that this one lacks. */
START_TEST(another_user_takes_effect_with_its_own_permissions) {
    packhash_client *rotated = connect_as_app(server.url);
    packhash_store *store = open_populated_store(rotated, CLASSIC);
    server_run(&server, "ACL SETUSER clerk on >other ~ph:* +hget +hexists +hdel");
    must_set_credentials(rotated, "clerk", "other");
    packhash_result result = AWAIT(packhash_del, store, packhash_str("a"));
    ck_assert_msg(result.found, "%s", result.message);
    assert_status(AWAIT(packhash_set, store, result.key, result.key).status,
                  PACKHASH_NO_PERMISSION);

    server_run(&server, "CONFIG SET requirepass third");
    must_set_credentials(rotated, nullptr, "third");
    must_set(store, "a", "1");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

static void rotate_on_refusal(packhash_state, const packhash_error *reason, void *rotated) {
    if (reason->status == PACKHASH_AUTH_FAILED)
        must_set_credentials(*(packhash_client **)rotated, nullptr, "secret");
    notices.ups += reason->status == PACKHASH_OK;
}

START_TEST(on_state_may_supply_a_missing_password) {
    static packhash_client *rotated;
    server_run(&server, "CONFIG SET requirepass secret");
    rotated =
        CONNECT(server.url, .on_state = rotate_on_refusal, .arg = &rotated, .min_backoff_ms = 1);
    RUN_UNTIL(notices.ups > 0);
    must_set(OPEN(rotated, .ns = "ph"), "a", "1");
}
END_TEST

static void assert_refused(packhash_client *refusing, const char *password, packhash_status status,
                           const char *message) {
    assert_status(packhash_set_credentials(refusing, nullptr, password), status);
    assert_contains(packhash_client_get_last_error(refusing)->message, message);
}

START_TEST(a_bad_call_is_refused_and_changes_nothing) {
    packhash_store *store = open_populated_store(client, CLASSIC);
    assert_refused(nullptr, "secret", PACKHASH_INVALID, "client is NULL");
    assert_refused(client, nullptr, PACKHASH_INVALID, "password is NULL");
    assert_refused(client, "", PACKHASH_INVALID, "password is empty");
    must_get(store, "a", "1");
    ck_assert_int_eq(count_calls("auth"), 0);

    redisAsyncContext *context = redisAsyncConnectUnix(server.socket_path);
    test_loop_attach(loop, context);
    packhash_client *borrowing = packhash_borrow(loop, context, nullptr, nullptr);
    assert_refused(borrowing, "secret", PACKHASH_INVALID, "borrows its context");
    packhash_client_free(borrowing);
    redisAsyncFree(context);

    struct reply reply = {};
    packhash_shutdown(client, 0, save_result, &reply);
    RUN_UNTIL(reply.calls > 0);
    assert_refused(client, "secret", PACKHASH_CLOSED, "closed");
}
END_TEST

SUITE(credentials) {
    TCase *test_case = add_scripted_case(suite, "credentials");
    tcase_add_test(test_case, an_open_connection_is_authenticated_again_and_no_request_fails);
    tcase_add_loop_test(test_case, a_later_connection_uses_the_new_credentials, 0, 2);
    tcase_add_test(test_case, new_credentials_cut_short_the_backoff_after_a_refusal);
    tcase_add_loop_test(test_case, a_handshake_in_progress_ends_with_the_new_credentials, 0, 2);
    tcase_add_test(test_case, a_refusal_is_reported_and_retried_while_the_connection_serves);
    tcase_add_test(test_case, a_password_that_the_server_echoes_stays_out_of_messages);
    tcase_add_test(test_case, another_user_takes_effect_with_its_own_permissions);
    tcase_add_test(test_case, on_state_may_supply_a_missing_password);
    tcase_add_test(test_case, a_bad_call_is_refused_and_changes_nothing);
}
