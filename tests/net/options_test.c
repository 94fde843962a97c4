/* What packhash_connect refuses at once, and that it says why. */
#include "support/fixture.h"
#include "support/main.h"

#define OPTIONS(...)                                                                               \
    (&(packhash_client_options){.struct_size = sizeof(packhash_client_options), __VA_ARGS__})

static void must_refuse(packhash_loop on, const char *url, const packhash_client_options *options,
                        const char *cause) {
    packhash_error error;
    ck_assert_ptr_null(packhash_connect(on, url, options, &error));
    assert_status(error.status, PACKHASH_INVALID);
    assert_contains(error.message, cause);
}

START_TEST(a_bad_client_option_is_named) {
    const struct {
        const packhash_client_options *options;
        const char *name;
    } cases[] = {{&(packhash_client_options){}, "struct_size"},
                 {OPTIONS(.timeout_ms = -1), "timeout_ms"},
                 {OPTIONS(.connect_timeout_ms = INT64_MAX), "connect_timeout_ms"},
                 {OPTIONS(.min_backoff_ms = -1), "min_backoff_ms"},
                 {OPTIONS(.max_backoff_ms = -1), "max_backoff_ms"},
                 {OPTIONS(.flags = UINT64_C(1) << 63), "flags"},
                 {OPTIONS(.name = "two words"), "name"},
                 {OPTIONS(.tls_key_file = "key.pem"), "tls_cert_file"},
                 {OPTIONS(.sentinel_password = "secret"), "sentinel_"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        must_refuse(loop, server.url, cases[i].options, cases[i].name);
}
END_TEST

START_TEST(a_missing_url_or_an_incomplete_loop_is_refused) {
    must_refuse(loop, nullptr, nullptr, "URL");
    must_refuse((packhash_loop){}, server.url, nullptr, "loop");
    packhash_loop_ops ops = *loop.ops;
    ops.watch_set = nullptr;
    must_refuse((packhash_loop){&ops, loop.native}, server.url, nullptr, "loop");
}
END_TEST

SUITE(client_options) {
    TCase *test_case = add_server_case(suite, "client options");
    tcase_add_test(test_case, a_bad_client_option_is_named);
    tcase_add_test(test_case, a_missing_url_or_an_incomplete_loop_is_refused);
}
