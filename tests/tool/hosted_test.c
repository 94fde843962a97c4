/* The command against servers as they are hosted: with a password, over TLS and behind a proxy. */
#include "support/certificates.h"
#include "support/twemproxy.h"
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>

START_TEST(the_version_says_whether_there_is_tls) {
    assert_success("--version");
    assert_stdout_contains("packhash " PACKAGE_VERSION "\nhiredis ");
#ifdef WITH_TLS
    assert_stdout_contains("TLS with OpenSSL ");
#else
    assert_stdout_contains("no TLS");
#endif
}
END_TEST

START_TEST(a_missing_password_names_its_variable_and_one_without_a_colon_works) {
    struct test_server locked;
    server_start(&locked, ARGUMENTS("--requirepass", "hunter2"));
    assert_error("-u", locked.url, "get", "ns", "k");
    assert_stderr_contains("requires a password");
    assert_stderr_contains("or set PACKHASH_PASSWORD\n");
    char url[96];
    (void)snprintf(url, sizeof url, "redis+sentinel://127.0.0.1:%d/main", locked.port);
    assert_error("-u", url, "get", "ns", "k");
    assert_stderr_contains("or set PACKHASH_SENTINEL_PASSWORD\n");
    (void)snprintf(url, sizeof url, "valkey://hunter2@127.0.0.1:%d", locked.port);
    assert_success("-u", url, "set", "ns", "k", "v", "--layout", "classic");
    setenv("PACKHASH_PASSWORD", "hunter2", 1);
    for (int has_colon = 0; has_colon < 2; has_colon++) {
        (void)snprintf(url, sizeof url, "redis://default%.*s@127.0.0.1:%d", has_colon, ":",
                       locked.port);
        assert_success("-u", url, "get", "ns", "k");
    }
    server_stop(&locked);
}
END_TEST

static void load_and_dump(const char *url, const char *const *tls_arguments) {
    setenv("PACKHASH_URL", url, 1);
    write_text("rows.tsv", "a\t1\nb\t2\n");
    assert_success("load", "ns", "rows.tsv", tls_arguments[0], tls_arguments[1]);
    assert_success("dump", "ns", tls_arguments[0], tls_arguments[1]);
    assert_stdout_contains("a,1");
    assert_stdout_contains("b,2");
}

START_TEST(a_file_is_loaded_and_dumped_through_a_proxy) {
    struct test_twemproxy proxy;
    twemproxy_start(&proxy, nullptr);
    load_and_dump(proxy.front.url, ARGUMENTS(nullptr));
    ck_assert_str_eq(last_result.err, "");
    twemproxy_stop(&proxy);
}
END_TEST

#ifdef WITH_TLS
START_TEST(a_file_is_loaded_and_dumped_over_tls) {
    struct test_server secure;
    certificates_create();
    server_start(&secure, nullptr);
    server_switch_to_tls(&secure, false);
    load_and_dump(secure.url, ARGUMENTS("--tls-ca", get_certificate_path("ca.pem")));
    server_stop(&secure);
    certificates_remove();
}
END_TEST
#endif

SUITE(hosted) {
    TCase *tests = add_case(suite, "hosted");
    tcase_add_test(tests, the_version_says_whether_there_is_tls);
    tcase_add_test(tests, a_missing_password_names_its_variable_and_one_without_a_colon_works);
    tcase_add_test(tests, a_file_is_loaded_and_dumped_through_a_proxy);
#ifdef WITH_TLS
    tcase_add_test(tests, a_file_is_loaded_and_dumped_over_tls);
#endif
}
