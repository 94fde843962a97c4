/* The command line, the connection, and single entries. */
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char *const layouts[] = {"classic", "compact"};

static const struct {
    const char *arguments[7], *cause;
} invalid_command_lines[] = {
    {{nullptr}, "a command is needed"},
    {{"fetch"}, "no command \"fetch\""},
    {{"get", "ns"}, "usage: packhash get NS KEY"},
    {{"set", "ns", "k", "two", "words"}, "usage: packhash set"},
    {{"set", "ns", "k", "-5"}, "put -- before"},
    {{"set", "ns", "k", "v", "--ttl", "0"}, "--ttl takes"},
    {{"set", "ns", "k", "v", "--ttl"}, "--ttl needs a value"},
    {{"get", "ns", "k", "--json"}, "get does not take --json"},
    {{"get", "", "k"}, "must not be empty"},
    {{"load", "ns", "-", "--expected-keys", "many"}, "--expected-keys takes"},
    {{"load", "ns", "-", "--layout", "tiny"}, "classic or compact"},
    {{"load", "ns", "-", "--layout", "classic", "--compress"}, "needs the compact"},
    {{"load", "ns", "absent.csv"}, "No such file"},
    {{"load", "ns", "."}, "Is a directory"},
    {{"import", "ns"}, "needs --match"},
    {{"migrate", "ns", "ns"}, "must differ"},
    {{"plan", "--keys", "5"}, "plan needs"}};

START_TEST(an_invalid_command_line_is_an_error_that_names_its_cause) {
    ck_assert_int_eq(run_command("", invalid_command_lines[_i].arguments), 2);
    assert_stderr_contains(invalid_command_lines[_i].cause);
    ck_assert_str_eq(last_result.out, "");
    assert_server_empty();
}
END_TEST

START_TEST(help_goes_to_stdout_and_narrows_to_a_command) {
    assert_success("--help");
    assert_stdout_contains("migrate NS NEW_NS");
    assert_success("load", "--help");
    assert_stdout_contains("--separator");
    ck_assert_ptr_null(strstr(last_result.out, "--match"));
}
END_TEST

static const char *const store_commands[][5] = {
    {"dump", "typo"},  {"check", "typo"},          {"repack", "typo"},
    {"train", "typo"}, {"migrate", "typo", "new"}, {"drop", "typo", "--yes"}};

START_TEST(a_namespace_without_a_store_is_an_error) {
    ck_assert_int_eq(run_command("", store_commands[_i]), 2);
    assert_stderr_contains("\"typo\" holds no store");
    ck_assert_str_eq(last_result.out, "");
    assert_server_empty();
}
END_TEST

START_TEST(single_keys_need_no_store_and_only_set_creates_one) {
    assert_problem("get", "users", "key");
    assert_stderr_contains("holds no store");
    assert_problem("del", "users", "key");
    assert_success("bucket", "users", "f47ac10b-58cc-4372-a567-0e02b2c3d479");
    ck_assert_str_eq(last_result.out, "users:320\n");
    assert_server_empty();
    assert_success("set", "users", "key", "value");
    assert_stderr_contains("a classic store of 1,024 buckets");
}
END_TEST

START_TEST(an_entry_is_set_read_found_and_removed) {
    assert_success("set", "ns", "first", "1", "--layout", layouts[_i], "--expected-keys", "1M");
    assert_stderr_contains("created");
    assert_success("set", "ns", "--", "-k", "%s 007");
    ck_assert_str_eq(last_result.err, "");
    assert_success("get", "ns", "--", "-k");
    ck_assert_str_eq(last_result.out, "%s 007\n");
    assert_success("bucket", "ns", "--", "-k");
    ck_assert_int_eq(server_integer(&server, "HLEN %b", last_result.out, last_result.out_size - 1),
                     1);
    assert_success("del", "ns", "--", "-k");
    assert_problem("del", "ns", "--", "-k");
    assert_problem("get", "ns", "--", "-k");
    ck_assert_str_eq(last_result.out, "");
    assert_error("get", "ns", "first", "--layout", layouts[!_i]);
}
END_TEST

START_TEST(a_ttl_is_in_seconds) {
    assert_success("set", "ns", "k", "v", "--ttl", "100000", "--expected-keys", "10");
    double remaining_seconds =
        strtod(get_sorted_dump("ns") + strlen("k,v,"), nullptr) / 1000 - (double)time(nullptr);
    ck_assert_double_eq_tol(remaining_seconds, 100000, 1000);
}
END_TEST

START_TEST(notices_reach_stderr) {
    char value[100] = "";
    memset(value, 'x', sizeof value - 1);
    assert_success("set", "ns", "k", value, "--layout", "classic");
    assert_stderr_contains("warning");
    write_orders("orders.tsv", 20000);
    assert_success("load", "small", "orders.tsv", "--expected-keys", "1");
    assert_stderr_contains("outgrown");
    assert_stderr_contains("PACKHASH_OPEN_COMPRESS (--compress)");
}
END_TEST

START_TEST(a_key_cannot_control_the_terminal) {
    assert_success("set", "ns", "k", "v", "--layout", "classic");
    assert_problem("get", "ns", "\033[2J\r%n");
    assert_stderr_contains("\"\\x1b[2J\\x0d%n\"");
}
END_TEST

START_TEST(a_server_that_is_down_is_named_without_the_password) {
    char url[128];
    (void)snprintf(url, sizeof url, "unix://:hunter2@%s/absent", server.directory);
    const char *const *lines[] = {ARGUMENTS("-u", url, "get", "ns", "k", "--timeout", "1000"),
                                  ARGUMENTS(url), ARGUMENTS("--pass=hunter2"),
                                  ARGUMENTS("-ahunter2")};
    for (int i = COUNT_OF(lines) - 1; i >= 0; i--) {
        ck_assert_int_eq(run_command("", lines[i]), 2);
        ck_assert_ptr_null(strstr(last_result.err, "hunter2"));
    }
    assert_stderr_contains("/absent: No such file");
}
END_TEST

START_TEST(the_sentinels_password_is_not_shown) {
    char url[128];
    (void)snprintf(url, sizeof url, "redis+sentinel://127.0.0.1:%d/main?sentinel_password=hunter2",
                   server.port);
    assert_error("-u", url, "get", "ns", "k");
    assert_stderr_contains("/main?");
    ck_assert_ptr_null(strstr(last_result.err, "hunter2"));
}
END_TEST

START_TEST(the_password_may_come_from_the_environment) {
    char url[128];
    server_run(&server, "ACL SETUSER clerk on >hunter2 ~* +@all");
    (void)snprintf(url, sizeof url, "redis://clerk:hunter2@127.0.0.1:%d", server.port);
    setenv("PACKHASH_PASSWORD", "mistaken", 1);
    assert_success("-u", url, "set", "ns", "k", "v", "--layout", "classic");
    server_run(&server, "CONFIG SET requirepass hunter2");
    assert_error("get", "ns", "k");
    ck_assert_ptr_null(strstr(last_result.err, "mistaken"));
    setenv("PACKHASH_PASSWORD", "hunter2", 1);
    assert_success("get", "ns", "k");
    server_run(&server, "CONFIG SET requirepass %s", "");
}
END_TEST

START_TEST(a_failed_write_to_stdout_is_an_error) {
    assert_success("set", "ns", "k", "v", "--layout", "classic");
    const char *const *lines[] = {ARGUMENTS("get", "ns", "k"), ARGUMENTS("dump", "ns"),
                                  ARGUMENTS("check", "ns"), ARGUMENTS("--help")};
    ck_assert_int_eq(finish_command(start_command("/dev/full", lines[_i])), 2);
    assert_stderr_contains("No space left");
}
END_TEST

SUITE(options) {
    TCase *tests = add_case(suite, "options");
    tcase_add_loop_test(tests, an_invalid_command_line_is_an_error_that_names_its_cause, 0,
                        COUNT_OF(invalid_command_lines));
    tcase_add_test(tests, help_goes_to_stdout_and_narrows_to_a_command);
    tcase_add_test(tests, single_keys_need_no_store_and_only_set_creates_one);
    tcase_add_loop_test(tests, a_namespace_without_a_store_is_an_error, 0,
                        COUNT_OF(store_commands));
    tcase_add_loop_test(tests, an_entry_is_set_read_found_and_removed, 0, COUNT_OF(layouts));
    tcase_add_test(tests, a_ttl_is_in_seconds);
    tcase_add_test(tests, notices_reach_stderr);
    tcase_add_test(tests, a_key_cannot_control_the_terminal);
    tcase_add_test(tests, a_server_that_is_down_is_named_without_the_password);
    tcase_add_loop_test(tests, a_failed_write_to_stdout_is_an_error, 0, 4);
    tcase_add_test(tests, the_sentinels_password_is_not_shown);
    tcase_add_test(tests, the_password_may_come_from_the_environment);
}
