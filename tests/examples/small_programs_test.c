/* The examples that store one value and exit. */
#include "examples/process.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *const smallest[] = {
    EXAMPLES_DIR "/libevent",
#ifdef WITH_LIBEV
    EXAMPLES_DIR "/libev",
#endif
#ifdef WITH_LIBUV
    EXAMPLES_DIR "/libuv",
#endif
};
static const char borrowed[] = EXAMPLES_DIR "/borrowed";

START_TEST(the_smallest_program_prints_what_it_stored) {
    expect_run(WORDS(smallest[_i], server.url), 0, "shipped\n");
    ck_assert_int_eq(server_integer(&server, "EXISTS %s:layout", _i == 0 ? "orders" : "ph"), 1);
}
END_TEST

START_TEST(the_smallest_program_reports_a_bad_url) {
    expect_run(WORDS(smallest[_i], "nonsense"), 1, "must start with redis://");
}
END_TEST

START_TEST(the_smallest_program_reports_a_failed_request) {
    server_run(&server, "CONFIG SET requirepass secret");
    expect_run(WORDS(smallest[_i], server.url), 1, "NOAUTH");
}
END_TEST

static void expect_borrowed(int code, const char *text) {
    expect_run(WORDS(borrowed, "127.0.0.1", strrchr(server.url, ':') + 1), code, text);
}

START_TEST(a_borrowed_context_carries_both_kinds_of_command) {
    long long connections = server_info(&server, "total_connections_received");
    expect_borrowed(0, "order-1042: stored\norders-shipped: 1\n");
    ck_assert_int_eq(server_info(&server, "total_connections_received"), connections + 1);
}
END_TEST

START_TEST(a_borrowed_context_may_fail_to_connect) {
    server_kill(&server);
    expect_borrowed(1, "refused");
}
END_TEST

START_TEST(a_borrowed_context_may_be_lost_with_a_write_in_flight) {
    server_run(&server, "CLIENT PAUSE " LONG_TIMEOUT_MS_TEXT " WRITE");
    start_process(&program, WORDS(borrowed, "127.0.0.1", strrchr(server.url, ':') + 1));
    while (server_info(&server, "blocked_clients") == 0)
        usleep(POLL_US);
    server_kill(&server);
    expect_exit(&program, 1);
    ck_assert_ptr_null(strstr(program.output, "stored"));
}
END_TEST

SUITE(small_programs) {
    TCase *tests = add_example_case(suite, "small programs");
    tcase_add_loop_test(tests, the_smallest_program_prints_what_it_stored, 0, COUNT(smallest));
    tcase_add_loop_test(tests, the_smallest_program_reports_a_bad_url, 0, COUNT(smallest));
    tcase_add_loop_test(tests, the_smallest_program_reports_a_failed_request, 0, COUNT(smallest));
    tcase_add_test(tests, a_borrowed_context_carries_both_kinds_of_command);
    tcase_add_test(tests, a_borrowed_context_may_fail_to_connect);
    tcase_add_test(tests, a_borrowed_context_may_be_lost_with_a_write_in_flight);
}
