/* What happens on a new connection before any work, and the statuses of a server that refuses. */
#include "support/main.h"
#include "support/scripted.h"

#include <fcntl.h>
#include <stdio.h>

#define PASSWORD "s3cr3t-w0rd"

static const char *format_url(const char *credentials, int port, const char *ending) {
    static char url[128];
    (void)snprintf(url, sizeof url, "redis://%s@127.0.0.1:%d%s", credentials, port, ending);
    return url;
}

static void add_user(const char *keys) {
    server_run(&server, "ACL SETUSER alice on >" PASSWORD " %s +@all", keys);
}

/* The request and the state callback must agree. */
static void expect_refusal(packhash_client *refused, packhash_status status, const char *words) {
    packhash_result result =
        AWAIT(packhash_set, OPEN(refused, .ns = "ph"), packhash_str("a"), packhash_str("1"));
    RUN_UNTIL(notices.downs > 0);
    assert_status(result.status, status);
    assert_status(notices.reason.status, status);
    assert_contains(result.message, words);
    assert_contains(notices.reason.message, words);
    ck_assert_msg(!strstr(result.message, "s3c"), "%s", result.message);
    ck_assert_msg(!strstr(notices.reason.message, "s3c"), "%s", notices.reason.message);
    ck_assert(!result.maybe_applied);
    ck_assert_int_eq(notices.ups, 0);
}

START_TEST(no_work_is_sent_until_each_handshake_has_succeeded) {
    static const char greeting[] =
        "AUTH alice " PASSWORD "\nSELECT 3\nCLIENT SETNAME me\nHELLO 2\n";
    add_user("~*");
    packhash_store *store =
        OPEN(CONNECT_MONITORED(format_url("alice:" PASSWORD, scripted.port, "/3"), .name = "me",
                               .connect_timeout_ms = 60000),
             .ns = "ph");
    for (int connection = 0; connection < 2; connection++) {
        scripted_reset();
        RULE(.command = "HELLO", .hold = true);
        RULE(.command = "EXISTS", .answer = ":0\r\n", .times = ALWAYS);
        struct reply reply = {};
        packhash_request request =
            packhash_set(store, packhash_str("a"), packhash_str("1"), save_result, &reply);
        RUN_UNTIL(strstr(scripted.log, "HELLO"));
        run_for(5);
        ck_assert_str_eq(scripted.log, greeting);
        scripted_release();
        assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
        assert_contains(server_text(&server, "CLIENT LIST"), "name=me");
        assert_contains(server_text(&server, "CLIENT LIST"), "user=alice");
        scripted_send_unsolicited("-ERR going away\r\n");
        RUN_UNTIL(notices.downs > connection);
    }
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
    assert_contains(server_text(&server, "INFO keyspace"), "db3:keys=2");
}
END_TEST

START_TEST(the_options_replace_the_credentials_of_the_url) {
    add_user("~*");
    CONNECT_MONITORED(format_url("bob:wrong", server.port, ""), .user = "alice",
                      .password = PASSWORD);
    RUN_UNTIL(notices.ups + notices.downs > 0);
    assert_contains(server_text(&server, "CLIENT LIST"), "user=alice");
}
END_TEST

START_TEST(a_unix_url_carries_a_password_and_a_database) {
    server_run(&server, "CONFIG SET requirepass %s", "p@ss/%");
    char url[160];
    (void)snprintf(url, sizeof url, "unix://:p%%40ss%%2F%%25@%s?db=2", server.socket_path);
    must_set(OPEN(CONNECT_MONITORED(url), .ns = "ph"), "a", "1");
    assert_contains(server_text(&server, "INFO keyspace"), "db2:keys=2");
}
END_TEST

START_TEST(a_wrong_password_is_distinct_and_a_corrected_one_is_picked_up) {
    server_run(&server, "CONFIG SET requirepass other");
    packhash_client *refused = CONNECT_MONITORED(server.url, .password = PASSWORD);
    expect_refusal(refused, PACKHASH_AUTH_FAILED, "WRONGPASS");
    server_run(&server, "CONFIG SET requirepass " PASSWORD);
    RUN_UNTIL(notices.ups > 0);
    must_set(OPEN(refused, .ns = "ph"), "a", "1");
}
END_TEST

START_TEST(a_missing_password_is_an_authentication_failure) {
    server_run(&server, "CONFIG SET requirepass other");
    add_user("~*");
    static const char *const credentials[] = {"", "", "alice:"};
    expect_refusal(CONNECT_MONITORED(format_url(credentials[_i], server.port, _i == 1 ? "/1" : "")),
                   PACKHASH_AUTH_FAILED, "none was given");
    assert_contains(notices.reason.message, "set the option password");
}
END_TEST

START_TEST(without_a_colon_the_url_holds_a_password_unless_the_option_does) {
    add_user("~*");
    server_run(&server, "CONFIG SET requirepass other");
    must_set(OPEN(CONNECT(format_url("other", server.port, "")), .ns = "ph"), "a", "1");
    must_get(OPEN(CONNECT(format_url(PASSWORD, server.port, ""), .user = "alice"), .ns = "ph"), "a",
             "1");
    must_get(OPEN(CONNECT(format_url("alice", server.port, ""), .password = PASSWORD), .ns = "ph"),
             "a", "1");
    expect_refusal(CONNECT_MONITORED(format_url(PASSWORD, server.port, ""),
                                     .password = _i ? "other" : nullptr),
                   PACKHASH_AUTH_FAILED, _i ? "sent as the user" : "sent as the password");
}
END_TEST

START_TEST(work_does_not_run_as_the_default_user_after_a_failed_login) {
    expect_refusal(CONNECT_MONITORED(format_url("nobody:" PASSWORD, server.port, "")),
                   PACKHASH_AUTH_FAILED, "WRONGPASS");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(work_does_not_land_in_database_zero_after_a_failed_select) {
    expect_refusal(CONNECT_MONITORED(format_url("", server.port, "/99")), PACKHASH_SERVER_ERROR,
                   "SELECT failed");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_server_without_auth_does_not_get_the_password_into_a_message) {
    server_start(&server, (const char *[]){"--rename-command", "AUTH", "", nullptr});
    expect_refusal(CONNECT_MONITORED(server.url, .password = PASSWORD), PACKHASH_AUTH_FAILED,
                   "unknown command");
}
END_TEST

START_TEST(a_password_that_is_echoed_without_quotes_stays_out_of_messages) {
    RULE(.command = "AUTH", .answer = "-ERR bad token " PASSWORD "\r\n", .times = ALWAYS);
    expect_refusal(CONNECT_MONITORED(scripted.url, .password = PASSWORD), PACKHASH_AUTH_FAILED,
                   "bad token");
}
END_TEST

START_TEST(a_bad_url_is_not_quoted) {
    packhash_error error;
    ck_assert_ptr_null(packhash_connect(loop, "redis://alice:" PASSWORD, nullptr, &error));
    assert_status(error.status, PACKHASH_INVALID);
    ck_assert_ptr_null(strstr(error.message, "s3c"));
}
END_TEST

START_TEST(a_missing_permission_and_a_full_server_are_distinct) {
    add_user("~ph:layout");
    packhash_store *limited = open_populated_store(
        CONNECT_MONITORED(format_url("alice:" PASSWORD, server.port, "")), PACKHASH_LAYOUT_COMPACT);
    packhash_store *store = OPEN(client, .ns = "ph");
    const packhash_bytes key = packhash_str("a");
    assert_status(AWAIT(packhash_get, limited, key).status, PACKHASH_NO_PERMISSION);
    assert_status(AWAIT(packhash_increment, limited, key, 1, 0).status, PACKHASH_NO_PERMISSION);
    server_run(&server, "CONFIG SET maxmemory 1");
    packhash_result result = AWAIT(packhash_set, store, key, key);
    assert_status(result.status, PACKHASH_SERVER_FULL);
    ck_assert(!result.maybe_applied);
    assert_status(AWAIT(packhash_increment, store, key, 1, 0).status, PACKHASH_SERVER_FULL);
    must_get(store, "a", "1");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

static const struct {
    struct rule rule;
    const char *reason;
} transient_errors[] = {
    {{.command = "AUTH", .answer = LOADING_REPLY}, "LOADING"},
    {{.command = "SELECT", .answer = BUSY_REPLY}, "BUSY"},
    {{.command = "AUTH",
      .answer = "-ERR max number of clients reached\r\n",
      .cut = CUT_AFTER_REPLY},
     "max number of clients"},
    /* The first such close could be a proxy's, and is not reported. */
    {{.command = "SELECT", .cut = CUT_IN_REPLY, .times = 2}, "in the handshake"},
    {{.command = "AUTH", .answer = "HTTP/1.1 400 Bad Request\r\n"}, "Protocol error"},
};

START_TEST(a_transient_error_in_the_handshake_is_retried) {
    add_user("~*");
    packhash_store *store =
        OPEN(CONNECT_MONITORED(format_url("alice:" PASSWORD, scripted.port, "/1")), .ns = "ph");
    for (size_t i = 0; i < sizeof transient_errors / sizeof *transient_errors; i++) {
        RULE(.command = "EXISTS", .answer = ":0\r\n", .times = ALWAYS);
        scripted_add_rule(transient_errors[i].rule);
        int downs = notices.downs;
        must_set(store, "a", "1");
        ck_assert_int_eq(notices.downs, downs + 1);
        assert_status(notices.reason.status, PACKHASH_DISCONNECTED);
        assert_contains(notices.reason.message, transient_errors[i].reason);
        scripted_send_unsolicited("-ERR going away\r\n");
        RUN_UNTIL(notices.downs > downs + 1);
    }
}
END_TEST

START_TEST(a_silent_handshake_is_abandoned) {
    RULE(.command = "HELLO", .hold = true, .times = ALWAYS);
    CONNECT_MONITORED(scripted.url, .connect_timeout_ms = 20);
    RUN_UNTIL(strstr(notices.reason.message, "did not answer the handshake"));
    ck_assert_int_eq(notices.ups, 0);
    scripted_reset();
    RUN_UNTIL(notices.ups > 0);
}
END_TEST

START_TEST(a_server_that_does_not_know_hello_is_accepted) {
    RULE(.command = "HELLO", .answer = "-ERR unknown command 'HELLO'\r\n");
    must_get(open_populated_store(CONNECT_MONITORED(scripted.url), PACKHASH_LAYOUT_CLASSIC), "a",
             "1");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_restart_with_a_slow_load_is_retried) {
    server_start(&server, (const char *[]){"--requirepass", PASSWORD, "--rdbcompression", "no",
                                           "--key-load-delay", "15000", nullptr});
    packhash_store *store =
        OPEN(CONNECT_MONITORED(format_url(":" PASSWORD, server.port, "/5"), .timeout_ms = 60000),
             .ns = "ph");
    must_set(store, "a", "1");
    server_run(&server, "AUTH " PASSWORD);
    /* A server that is loading answers its clients after every 2 MiB. */
    for (int i = 0; i < 3; i++)
        server_run(&server, "SETRANGE filler%d %d x", i, 2 << 20);
    server_run(&server, "SAVE");
    server_kill(&server);
    RUN_UNTIL(notices.downs > 0);
    server_launch(&server);
    ck_assert_int_eq(AWAIT(packhash_increment, store, packhash_str("a"), 1, 0).number, 2);
}
END_TEST

/* ---- on_context ---- */

static packhash_status refuse_twice(redisAsyncContext *context, void *arg) {
    ck_assert_str_eq(scripted.log, "");
    record_context(context, arg);
    return notices.contexts <= 2 ? PACKHASH_UNSUPPORTED : PACKHASH_OK;
}

START_TEST(on_context_sees_each_context_first_and_may_refuse_it) {
    CONNECT(scripted.url, .on_state = record_state, .on_context = refuse_twice,
            .min_backoff_ms = 1);
    RUN_UNTIL(notices.ups > 0);
    ck_assert_int_eq(notices.contexts, 3);
    ck_assert_int_eq(notices.downs, 2);
    assert_contains(notices.reason.message, "on_context");
}
END_TEST

static packhash_status free_client(redisAsyncContext *context, void *client_to_free) {
    packhash_client_free(*(packhash_client **)client_to_free);
    return record_context(context, nullptr);
}

START_TEST(on_context_may_free_the_client) {
    packhash_client *client_to_free;
    const packhash_client_options options = {sizeof options, .on_state = record_state,
                                             .on_context = free_client, .arg = &client_to_free};
    client_to_free = packhash_connect(loop, scripted.url, &options, nullptr);
    RUN_UNTIL(notices.contexts > 0);
    run_for(5);
    ck_assert_int_eq(notices.ups + notices.downs, 0);
    ck_assert_str_eq(scripted.log, "");
}
END_TEST

START_TEST(sockets_are_closed_on_exec) {
    CONNECT_MONITORED(_i ? server.unix_url : server.url);
    RUN_UNTIL(notices.ups > 0);
    ck_assert_int_eq(fcntl(notices.fd, F_GETFD), FD_CLOEXEC);
}
END_TEST

START_TEST(a_plain_server_is_not_taken_for_a_sentinel) {
    char url[64];
    (void)snprintf(url, sizeof url, "redis+sentinel://127.0.0.1:%d/service", server.port);
    CONNECT_MONITORED(url);
    RUN_UNTIL(notices.downs > 0);
    assert_contains(notices.reason.message, "not a sentinel");
}
END_TEST

SUITE(handshake) {
    TCase *own_server = add_loop_case(suite, "handshake with its own server");
    tcase_add_test(own_server, a_server_without_auth_does_not_get_the_password_into_a_message);
    tcase_add_test(own_server, a_bad_url_is_not_quoted);
    tcase_add_test(own_server, a_restart_with_a_slow_load_is_retried);

    TCase *test_case = add_scripted_case(suite, "handshake");
    tcase_add_test(test_case, no_work_is_sent_until_each_handshake_has_succeeded);
    tcase_add_test(test_case, a_plain_server_is_not_taken_for_a_sentinel);
    tcase_add_test(test_case, the_options_replace_the_credentials_of_the_url);
    tcase_add_test(test_case, a_unix_url_carries_a_password_and_a_database);
    tcase_add_test(test_case, a_wrong_password_is_distinct_and_a_corrected_one_is_picked_up);
    tcase_add_loop_test(test_case, a_missing_password_is_an_authentication_failure, 0, 3);
    tcase_add_loop_test(test_case, without_a_colon_the_url_holds_a_password_unless_the_option_does,
                        0, 2);
    tcase_add_test(test_case, work_does_not_run_as_the_default_user_after_a_failed_login);
    tcase_add_test(test_case, work_does_not_land_in_database_zero_after_a_failed_select);
    tcase_add_test(test_case, a_password_that_is_echoed_without_quotes_stays_out_of_messages);
    tcase_add_test(test_case, a_missing_permission_and_a_full_server_are_distinct);
    tcase_add_test(test_case, a_transient_error_in_the_handshake_is_retried);
    tcase_add_test(test_case, a_silent_handshake_is_abandoned);
    tcase_add_test(test_case, a_server_that_does_not_know_hello_is_accepted);
    tcase_add_test(test_case, on_context_sees_each_context_first_and_may_refuse_it);
    tcase_add_test(test_case, on_context_may_free_the_client);
    tcase_add_loop_test(test_case, sockets_are_closed_on_exec, 0, 2);
}
