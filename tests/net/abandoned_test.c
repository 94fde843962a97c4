/* CLIENT KILL for a connection that was abandoned with a write in flight. */
#include "net/held_writes.h"
#include "support/main.h"
#include "support/scripted.h"

#include <stdio.h>
#include <unistd.h>

static packhash_store *store;

static void open_through_proxy() {
    store = open_populated_store(CONNECT_MONITORED(scripted.url), PACKHASH_LAYOUT_CLASSIC);
}

static void interrupt_write() {
    RULE(.command = "HSET ", .cut = CUT_BEFORE_RUNNING);
    ck_assert(AWAIT(packhash_set, store, packhash_str("a"), packhash_str("older")).maybe_applied);
}

static int count_logged(const char *command) {
    int count = 0;
    for (const char *match = scripted.log; (match = strstr(match, command)); match++)
        count++;
    return count;
}

enum { TCP, UNIX_SOCKET, TCP_WITHOUT_CLIENT_INFO, VARIANT_COUNT };

/* A duplicate descriptor keeps the connection open on the server, as a partition would. */
START_TEST(a_write_on_an_abandoned_connection_never_runs) {
    server_run(&server, "ACL SETUSER alice on >secret ~* +@all -client +client|kill %s",
               _i == TCP_WITHOUT_CLIENT_INFO ? "+ping" : "+client|info");
    store = open_populated_store(CONNECT_MONITORED(_i == UNIX_SOCKET ? server.unix_url : server.url,
                                                   .timeout_ms = 150, .user = "alice",
                                                   .password = "secret"),
                                 PACKHASH_LAYOUT_CLASSIC);
    int duplicate_fd = dup(notices.fd);
    int up_count = notices.ups;
    static struct reply reply;
    send_held_write(store, "a", &reply);
    RUN_UNTIL(notices.ups > up_count);
    release_writes();
    assert_write_failed(&reply, PACKHASH_TIMEOUT, true);
    must_get(OPEN(client, .ns = "ph"), "a", "1");
    close(duplicate_fd);
}
END_TEST

START_TEST(the_kill_names_the_servers_view_of_the_connection_and_precedes_new_writes) {
    RULE(.command = "HELLO", .answer = "*2\r\n$2\r\nid\r\n:77\r\n");
    RULE(.command = "CLIENT INFO", .answer = "$25\r\nid=77 addr=127.0.0.9:5 x=\r\n");
    open_through_proxy();
    RULE(.command = "CLIENT KILL", .hold = true);
    interrupt_write();
    static struct reply reply;
    packhash_request request =
        packhash_set(store, packhash_str("a"), packhash_str("newer"), save_result, &reply);
    RUN_UNTIL(count_logged("CLIENT KILL") > 0);
    run_for(10);
    assert_contains(scripted.log, "CLIENT KILL ID 77 ADDR 127.0.0.9:5\n");
    ck_assert_int_eq(count_logged("newer"), 0);
    scripted_release();
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
}
END_TEST

START_TEST(the_kill_is_repeated_until_the_server_answers_it) {
    open_through_proxy();
    RULE(.command = "HELLO", .cut = CUT_BEFORE_RUNNING);
    RULE(.command = "INFO", .answer = BUSY_REPLY);
    RULE(.command = "CLIENT KILL", .cut = CUT_BEFORE_RUNNING);
    RULE(.command = "CLIENT KILL", .answer = BUSY_REPLY);
    interrupt_write();
    must_set(store, "a", "newer");
    char line[96];
    const char *first = strstr(scripted.log, "CLIENT KILL");
    (void)snprintf(line, sizeof line, "%.*s", (int)strcspn(first, "\n"), first);
    ck_assert_int_eq(count_logged(line), 3);

    scripted_reset();
    RULE(.cut = CUT_BEFORE_REPLY);
    must_get(store, "a", "newer");
    ck_assert_int_eq(count_logged("CLIENT KILL"), 0);
}
END_TEST

START_TEST(a_user_without_the_permission_still_reconnects) {
    open_through_proxy();
    RULE(.command = "CLIENT", .answer = "-NOPERM no\r\n", .times = ALWAYS);
    interrupt_write();
    must_set(store, "a", "newer");
    ck_assert_int_eq(count_logged("CLIENT KILL"), 1);
}
END_TEST

/* The proxy reaches the server by its Unix socket, whose clients all have one address. */
START_TEST(an_id_from_before_a_restart_is_not_killed) {
    open_through_proxy();
    RULE(.command = "INFO server", .answer = "$12\r\nrun_id:other\r\n");
    interrupt_write();
    must_set(store, "a", "newer");
    ck_assert_int_eq(count_logged("CLIENT KILL"), 0);
}
END_TEST

START_TEST(a_proxy_that_closes_on_client_commands_is_usable) {
    RULE(.command = "CLIENT", .cut = CUT_BEFORE_RUNNING, .times = ALWAYS);
    open_through_proxy();
    RULE(.command = "CLIENT", .cut = CUT_BEFORE_RUNNING, .times = ALWAYS);
    interrupt_write();
    must_set(store, "a", "newer");
}
END_TEST

SUITE(abandoned) {
    TCase *test_case = add_scripted_case(suite, "abandoned");
    tcase_add_loop_test(test_case, a_write_on_an_abandoned_connection_never_runs, 0, VARIANT_COUNT);
    tcase_add_test(test_case,
                   the_kill_names_the_servers_view_of_the_connection_and_precedes_new_writes);
    tcase_add_test(test_case, the_kill_is_repeated_until_the_server_answers_it);
    tcase_add_test(test_case, a_user_without_the_permission_still_reconnects);
    tcase_add_test(test_case, an_id_from_before_a_restart_is_not_killed);
    tcase_add_test(test_case, a_proxy_that_closes_on_client_commands_is_usable);
}
