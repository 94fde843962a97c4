/* The TLS options and the checks of certificates, against a real server. */
#include "support/certificates.h"
#include "support/main.h"
#include "support/scripted.h"
#include "support/stub_resolver.h"

#include <stdio.h>

#define REFUSAL(url, ...)                                                                          \
    get_connect_error(url, &(packhash_client_options){                                             \
                               .struct_size = sizeof(packhash_client_options), __VA_ARGS__})

static packhash_error get_connect_error(const char *url, const packhash_client_options *options) {
    packhash_error error;
    ck_assert_ptr_null(packhash_connect(loop, url, options, &error));
    return error;
}

START_TEST(tls_options_with_a_plain_url_are_refused) {
    packhash_error error =
        REFUSAL(format_stub_url("redis", reserve_free_port()), .tls_ca_file = "ca.pem");
    assert_status(error.status, PACKHASH_INVALID);
    assert_contains(error.message, "rediss://");
}
END_TEST

#ifndef WITH_TLS

START_TEST(a_build_without_tls_says_so) {
    packhash_error error =
        get_connect_error(format_stub_url("rediss", reserve_free_port()), nullptr);
    assert_status(error.status, PACKHASH_UNSUPPORTED);
    assert_contains(error.message, "--without-tls");
}
END_TEST

static void add_tests_of_this_build(Suite *suite) {
    tcase_add_test(add_loop_case(suite, "without tls"), a_build_without_tls_says_so);
}

#else

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

static int tls_port;

static void start_tls_server() {
    static char port[16];
    tls_port = reserve_free_port();
    (void)snprintf(port, sizeof port, "%d", tls_port);
    server_start(&server, (const char *[]){TLS_SERVER_ARGUMENTS(port), nullptr});
    /* From Redis 7.2, the TLS port is opened after the socket that server_start waits for. */
    server_run(&server, "PING");
    stub_resolver.addresses = "127.0.0.1";
}

static const char *format_tls_url() {
    return format_stub_url("rediss", tls_port);
}

static packhash_store *expect_service(packhash_client *secure) {
    packhash_store *store = OPEN(secure, .ns = "ph");
    must_set(store, "a", "1");
    must_get(store, "a", "1");
    return store;
}

static void expect_failure(packhash_client *refused, const char *words) {
    packhash_result result = AWAIT(packhash_get, OPEN(refused, .ns = "ph"), packhash_str("a"));
    assert_contains(result.message, words);
    assert_status(result.status, PACKHASH_TLS_FAILED);
    ck_assert_int_eq(server_info(&server, "cmdstat_auth"), 0);
    ck_assert_int_eq(server_info(&server, "cmdstat_hello"), 0);
}

START_TEST(a_trusted_server_is_used_also_after_a_restart) {
    packhash_store *store = expect_service(
        CONNECT_MONITORED(format_stub_url("valkeys", tls_port),
                          .tls_ca_file = get_certificate_path("ca.pem"), .timeout_ms = 60000));
    int has_no_delay;
    getsockopt(notices.fd, IPPROTO_TCP, TCP_NODELAY, &has_no_delay, &(socklen_t){sizeof(int)});
    ck_assert(has_no_delay);
    ck_assert_int_eq(notices.downs, 0);
    server_kill(&server);
    RUN_UNTIL(notices.downs > 0);
    assert_status(notices.reason.status, PACKHASH_DISCONNECTED);
    server_launch(&server);
    must_set(store, "a", "2");
}
END_TEST

START_TEST(a_server_that_dies_in_the_tls_handshake_is_an_outage) {
    server_pause(&server);
    packhash_client *secure =
        CONNECT_MONITORED(format_tls_url(), .tls_ca_file = get_certificate_path("ca.pem"),
                          .connect_timeout_ms = 60000);
    struct reply reply = {};
    packhash_request request = packhash_ready(OPEN(secure, .ns = "ph"), save_result, &reply);
    RUN_UNTIL(notices.contexts > 0);
    server_kill(&server);
    RUN_UNTIL(notices.downs > 0);
    server_launch(&server);
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
}
END_TEST

START_TEST(an_address_is_checked_against_the_certificate) {
    char url[64];
    (void)snprintf(url, sizeof url, "rediss://127.0.0.1:%d", tls_port);
    expect_failure(CONNECT_MONITORED(url, .tls_ca_file = get_certificate_path("ca.pem"),
                                     .tls_server_name = "127.0.0.2"),
                   "IP address mismatch");
    expect_service(CONNECT_MONITORED(url, .tls_ca_file = get_certificate_path("ca.pem")));
}
END_TEST

START_TEST(a_wrong_name_is_refused_before_the_password_is_sent) {
    expect_failure(
        CONNECT_MONITORED(format_tls_url(), .tls_ca_file = get_certificate_path("ca.pem"),
                          .password = "secret", .tls_server_name = "other.packhash.test"),
        "name mismatch");
}
END_TEST

START_TEST(an_unknown_authority_is_refused) {
    expect_failure(
        CONNECT_MONITORED(format_tls_url(),
                          .tls_ca_file = _i ? get_certificate_path("stranger.pem") : nullptr,
                          .password = "secret"),
        "the certificate of " STUB_HOST " was refused");
}
END_TEST

START_TEST(no_verify_accepts_any_certificate) {
    expect_service(CONNECT_MONITORED(format_tls_url(), .flags = PACKHASH_TLS_NO_VERIFY,
                                     .tls_ca_file = get_certificate_path("stranger.pem"),
                                     .tls_server_name = "other.test"));
}
END_TEST

START_TEST(a_server_that_requires_a_client_certificate_gets_it) {
    server_run(&server, "CONFIG SET tls-auth-clients yes");
    const char *ca = get_certificate_path("ca.pem");
    expect_failure(CONNECT_MONITORED(format_tls_url(), .tls_ca_file = ca), "certificate required");
    expect_failure(CONNECT_MONITORED(format_tls_url(), .tls_ca_file = ca,
                                     .tls_cert_file = get_certificate_path("stranger.both")),
                   "unknown ca");
    expect_service(CONNECT_MONITORED(format_tls_url(), .tls_ca_file = ca,
                                     .tls_cert_file = get_certificate_path("client.both")));
    expect_service(CONNECT_MONITORED(format_tls_url(), .tls_ca_file = ca,
                                     .tls_cert_file = get_certificate_path("client.pem"),
                                     .tls_key_file = get_certificate_path("client.key")));
}
END_TEST

static void expect_bad_option(packhash_error error, const char *words) {
    assert_status(error.status, PACKHASH_TLS_FAILED);
    assert_contains(error.message, words);
}

START_TEST(an_unusable_file_fails_the_connect_call_and_is_named) {
    const char *url = format_tls_url();
    expect_bad_option(REFUSAL(url, .tls_ca_file = get_certificate_path("none")),
                      "tls_ca_file cannot be used: No such file");
    expect_bad_option(REFUSAL(url, .tls_ca_file = get_certificate_path("ca.key")), "tls_ca_file");
    expect_bad_option(REFUSAL(url, .tls_cert_file = get_certificate_path("none")), "tls_cert_file");
    expect_bad_option(REFUSAL(url, .tls_cert_file = get_certificate_path("client.pem")),
                      "tls_key_file");
    expect_bad_option(REFUSAL(url, .tls_cert_file = get_certificate_path("client.pem"),
                              .tls_key_file = get_certificate_path("ca.key")),
                      "tls_key_file");
    expect_bad_option(REFUSAL(url, .tls_server_name = ""), "tls_server_name");
}
END_TEST

START_TEST(the_wrong_scheme_for_a_port_is_named) {
    CONNECT_MONITORED(_i ? format_stub_url("redis", tls_port)
                         : format_stub_url("rediss", server.port),
                      .connect_timeout_ms = 50);
    RUN_UNTIL(strstr(notices.reason.message, _i ? "needs rediss://" : "needs redis://"));
    ck_assert_int_eq(notices.ups, 0);
}
END_TEST

static void add_tests_of_this_build(Suite *suite) {
    TCase *test_case = add_loop_case(suite, "tls");
    tcase_add_unchecked_fixture(test_case, certificates_create, certificates_remove);
    tcase_add_checked_fixture(test_case, start_tls_server, nullptr);
    tcase_add_test(test_case, a_trusted_server_is_used_also_after_a_restart);
    tcase_add_test(test_case, a_server_that_dies_in_the_tls_handshake_is_an_outage);
    tcase_add_test(test_case, an_address_is_checked_against_the_certificate);
    tcase_add_test(test_case, a_wrong_name_is_refused_before_the_password_is_sent);
    tcase_add_loop_test(test_case, an_unknown_authority_is_refused, 0, 2);
    tcase_add_test(test_case, no_verify_accepts_any_certificate);
    tcase_add_test(test_case, a_server_that_requires_a_client_certificate_gets_it);
    tcase_add_test(test_case, an_unusable_file_fails_the_connect_call_and_is_named);
    tcase_add_loop_test(test_case, the_wrong_scheme_for_a_port_is_named, 0, 2);
}

#endif

SUITE(tls) {
    tcase_add_test(add_loop_case(suite, "tls options"), tls_options_with_a_plain_url_are_refused);
    add_tests_of_this_build(suite);
}
