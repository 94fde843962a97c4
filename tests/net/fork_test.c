/* A client on both sides of a fork. No child reinitializes its loop: the adapter does. */
#include "net/held_writes.h"
#include "support/main.h"
#include "support/scripted.h"
#include "support/stub_resolver.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONG_TIMEOUT_MS = 60000, READ_COUNT = 200 };

static packhash_store *store;

/* Replaces the fixture's client with one that reports its state. */
static void open_subject() {
    packhash_client_free(client);
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = LONG_TIMEOUT_MS;
    options.on_state = record_state;
    options.on_context = record_context;
    client = packhash_connect(loop, server.url, &options, nullptr);
    store = open_populated_store(client, PACKHASH_LAYOUT_CLASSIC);
}

static void read_repeatedly(const char *key, const char *expected) {
    for (int i = 0; i < READ_COUNT; i++)
        must_get(store, key, expected);
}

static void assert_parent_is_undisturbed() {
    must_get(store, "a", "1");
    ck_assert_int_eq(notices.downs, 0);
    struct linger linger = {};
    socklen_t size = sizeof linger;
    ck_assert_int_eq(getsockopt(notices.fd, SOL_SOCKET, SO_LINGER, &linger, &size), 0);
    ck_assert_int_eq(linger.l_onoff, 0);
}

START_TEST(a_child_reconnects_and_each_process_reads_its_own_values) {
    open_subject();
    pid_t pid = fork_child();
    if (pid == 0) {
        read_repeatedly("b", "2");
        ck_assert_int_eq(notices.ups, 2);
        assert_contains(notices.reason.message, "fork");
        exit_child();
    }
    read_repeatedly("a", "1");
    wait_for_child(pid);
    assert_parent_is_undisturbed();
}
END_TEST

START_TEST(freeing_the_client_in_a_child_leaves_the_parent_connected) {
    open_subject();
    pid_t pid = fork_child();
    if (pid == 0) {
        packhash_close(store);
        packhash_client_free(client);
        exit_child();
    }
    wait_for_child(pid);
    assert_parent_is_undisturbed();
}
END_TEST

START_TEST(inherited_writes_run_once_and_the_child_does_not_kill_the_parents_connection) {
    open_subject();
    static struct reply sent, queued;
    hold_writes();
    packhash_increment(store, packhash_str("n"), 1, 0, save_result, &sent);
    await_held_write();
    packhash_increment(store, packhash_str("n"), 10, 0, save_result, &queued);
    pid_t pid = fork_child();
    if (pid == 0) {
        must_get(store, "b", "2");
        assert_write_failed(&sent, PACKHASH_DISCONNECTED, true);
        assert_write_failed(&queued, PACKHASH_DISCONNECTED, true);
        assert_contains(queued.results->message, "fork");
        exit_child();
    }
    /* Until the child has completed a handshake, after which it exits or blocks in a script. */
    int status = -1;
    RUN_UNTIL(server_info(&server, "blocked_clients") > 1 || waitpid(pid, &status, WNOHANG) == pid);
    release_writes();
    if (status != 0)
        wait_for_child(pid);
    RUN_UNTIL(sent.calls > 0 && queued.calls > 0);
    assert_status(sent.status, PACKHASH_OK);
    must_get(store, "n", "11");
    assert_parent_is_undisturbed();
}
END_TEST

static pid_t callback_pid = -1;

static void submit_and_fork(const packhash_result *, void *reply) {
    packhash_increment(store, packhash_str("n"), 1, 0, save_result, reply);
    callback_pid = fork_child();
}

START_TEST(a_child_that_is_forked_in_a_callback_sends_nothing_on_the_inherited_socket) {
    open_subject();
    static struct reply write, next_read;
    packhash_get(store, packhash_str("a"), submit_and_fork, &write);
    packhash_get(store, packhash_str("b"), save_result, &next_read);
    RUN_UNTIL(write.calls > 0 && next_read.calls > 0);
    if (callback_pid == 0) {
        assert_write_failed(&write, PACKHASH_DISCONNECTED, true);
        must_get(store, "b", "2");
        exit_child();
    }
    wait_for_child(callback_pid);
    must_get(store, "n", "1");
    assert_parent_is_undisturbed();
}
END_TEST

START_TEST(a_child_repeats_a_name_lookup_that_was_running) {
    open_subject();
    stub_resolver.addresses = "127.0.0.1";
    stub_resolver.blocked = true;
    packhash_client *resolving =
        CONNECT(format_stub_url("redis", server.port), .timeout_ms = LONG_TIMEOUT_MS,
                .connect_timeout_ms = LONG_TIMEOUT_MS);
    store = OPEN(resolving, .ns = "ph");
    RUN_UNTIL(stub_resolver.begun > 0);
    pid_t pid = fork_child();
    stub_resolver.blocked = false;
    if (pid == 0) {
        must_get(store, "b", "2");
        exit_child();
    }
    wait_for_child(pid);
    must_get(store, "a", "1");
}
END_TEST

static redisAsyncContext *connect_context() {
    redisAsyncContext *context = redisAsyncConnect("127.0.0.1", server.port);
    test_loop_attach(loop, context);
    return context;
}

START_TEST(a_child_is_detached_from_a_borrowed_context_until_it_attaches_its_own) {
    redisAsyncContext *context = connect_context();
    packhash_client *borrower = packhash_borrow(loop, context, nullptr, nullptr);
    store = open_populated_store(borrower, PACKHASH_LAYOUT_CLASSIC);
    pid_t pid = fork_child();
    if (pid == 0) {
        static struct reply reply;
        packhash_request request = packhash_get(store, packhash_str("b"), save_result, &reply);
        run_for(20);
        ck_assert_int_eq(reply.calls, 0);
        redisAsyncFree(context);
        assert_status(packhash_attach(borrower, connect_context()), PACKHASH_OK);
        ck_assert_str_eq(await_reply(request, &reply)->results->value.data, "2");
        exit_child();
    }
    wait_for_child(pid);
    must_get(store, "a", "1");
    packhash_client_free(borrower);
    redisAsyncFree(context);
}
END_TEST

static void abort_if_called(void *) {
    abort();
}

START_TEST(a_loop_table_that_ends_before_after_fork_is_accepted) {
    static packhash_loop_ops ops;
    ops = *loop.ops;
    ops.struct_size = offsetof(packhash_loop_ops, after_fork);
    ops.after_fork = abort_if_called;
    packhash_client *older =
        packhash_connect((packhash_loop){&ops, loop.native}, server.url, nullptr, nullptr);
    store = open_populated_store(older, PACKHASH_LAYOUT_CLASSIC);
    pid_t pid = fork_child();
    if (pid == 0) {
        loop.ops->after_fork(loop.native);
        must_get(store, "b", "2");
        exit_child();
    }
    wait_for_child(pid);
    must_get(store, "a", "1");
    packhash_client_free(older);
}
END_TEST

SUITE(fork) {
    TCase *test_case = add_server_case(suite, "fork");
    tcase_add_test(test_case, a_child_reconnects_and_each_process_reads_its_own_values);
    tcase_add_test(test_case, freeing_the_client_in_a_child_leaves_the_parent_connected);
    tcase_add_test(test_case,
                   inherited_writes_run_once_and_the_child_does_not_kill_the_parents_connection);
    tcase_add_test(test_case,
                   a_child_that_is_forked_in_a_callback_sends_nothing_on_the_inherited_socket);
    tcase_add_test(test_case, a_child_repeats_a_name_lookup_that_was_running);
    tcase_add_test(test_case,
                   a_child_is_detached_from_a_borrowed_context_until_it_attaches_its_own);
    tcase_add_test(test_case, a_loop_table_that_ends_before_after_fork_is_accepted);
}
