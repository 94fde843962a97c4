/* Host names: looked up off the loop, afresh for each connection, with every address tried. */
#include "support/main.h"
#include "support/scripted.h"
#include "support/stub_resolver.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

START_TEST(every_address_is_tried) {
    stub_resolver.addresses = "127.0.0.3 127.0.0.2 127.0.0.1";
    CONNECT_MONITORED(format_stub_url("redis", server.port));
    RUN_UNTIL(notices.ups + notices.downs > 0);
    ck_assert_int_eq(notices.downs, 0);
    ck_assert_int_eq(stub_resolver.begun, 1);
}
END_TEST

START_TEST(an_unknown_name_is_reported_and_looked_up_again) {
    CONNECT_MONITORED(format_stub_url("redis", server.port));
    RUN_UNTIL(notices.downs > 0);
    assert_status(notices.reason.status, PACKHASH_DISCONNECTED);
    assert_contains(notices.reason.message, "cannot resolve " STUB_HOST);
    stub_resolver.addresses = "127.0.0.1";
    RUN_UNTIL(notices.ups > 0);
}
END_TEST

START_TEST(a_blocked_lookup_stops_neither_the_loop_nor_the_deadlines) {
    stub_resolver.addresses = "127.0.0.1";
    stub_resolver.blocked = true;
    packhash_store *store = OPEN(CONNECT_MONITORED(format_stub_url("redis", server.port),
                                                   .connect_timeout_ms = 10, .timeout_ms = 10),
                                 .ns = "ph");
    RUN_UNTIL(notices.downs >= 3 && stub_resolver.begun > 0);
    packhash_result result = AWAIT(packhash_get, store, packhash_str("a"));
    assert_status(result.status, PACKHASH_TIMEOUT);
    assert_contains(result.message, "cannot resolve " STUB_HOST);
    ck_assert_msg(stub_resolver.begun == 1, "threads piled up behind the blocked one");
    stub_resolver.blocked = false;
    RUN_UNTIL(notices.ups > 0);
}
END_TEST

static void limit_descriptors(bool is_exhausted) {
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = is_exhausted ? 0 : limit.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

/* No thread can start with a stack that is larger than the address space. */
static void limit_threads(bool is_exhausted) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, is_exhausted ? SIZE_MAX / 2 : 1 << 20);
    ck_assert_int_eq(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
}

START_TEST(a_lookup_that_cannot_start_is_reported_and_tried_again) {
    void (*limit)(bool is_exhausted) = _i ? limit_threads : limit_descriptors;
    stub_resolver.addresses = "127.0.0.1";
    must_set(OPEN(client, .expected_keys = 1), "connected", "already");
    limit(true);
    CONNECT_MONITORED(format_stub_url("redis", server.port));
    RUN_UNTIL(notices.downs > 0);
    limit(false);
    ck_assert_int_eq(stub_resolver.begun, 0);
    assert_contains(notices.reason.message, strerror(_i ? EAGAIN : EMFILE));
    RUN_UNTIL(notices.ups > 0);
}
END_TEST

/* How many descriptors a program that we started would inherit. */
static int count_inheritable() {
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

START_TEST(freeing_the_client_does_not_wait_for_a_lookup) {
    stub_resolver.addresses = "127.0.0.1";
    stub_resolver.blocked = true;
    run_loop_once();
    int inheritable = count_inheritable();
    packhash_client *client_to_free =
        packhash_connect(loop, format_stub_url("redis", reserve_free_port()), nullptr, nullptr);
    RUN_UNTIL(stub_resolver.begun > 0);
    ck_assert_int_eq(count_inheritable(), inheritable);
    packhash_client_free(client_to_free);
    ck_assert(test_loop_is_empty(loop));
    ck_assert_int_eq(stub_resolver.finished, 0);
    stub_resolver.blocked = false;
    RUN_UNTIL(stub_resolver.finished > 0);
}
END_TEST

START_TEST(a_demoted_primary_is_left_for_the_one_that_the_name_now_gives) {
    static struct test_server successor;
    server_prepare(&successor, (const char *[]){"--bind", "127.0.0.2", nullptr});
    successor.port = server.port;
    server_launch(&successor);
    stub_resolver.addresses = "127.0.0.1";
    packhash_store *store =
        OPEN(CONNECT_MONITORED(format_stub_url("redis", server.port)), .ns = "ph");
    must_set(store, "a", "old");

    server_run(&server, "REPLICAOF 127.0.0.2 %d", successor.port);
    struct reply reply = {};
    packhash_request request =
        _i ? packhash_increment(store, packhash_str("b"), 1, 0, save_result, &reply)
           : packhash_set(store, packhash_str("b"), packhash_str("1"), save_result, &reply);
    RUN_UNTIL(notices.downs > 0 || reply.calls > 0);
    assert_contains(notices.reason.message, "READONLY");
    stub_resolver.addresses = "127.0.0.2";
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
    must_get(OPEN(CONNECT(successor.unix_url, .name = "check"), .ns = "ph"), "b", "1");
    server_stop(&successor);
}
END_TEST

SUITE(resolve) {
    TCase *test_case = add_server_case(suite, "resolve");
    tcase_add_test(test_case, every_address_is_tried);
    tcase_add_test(test_case, an_unknown_name_is_reported_and_looked_up_again);
    tcase_add_test(test_case, a_blocked_lookup_stops_neither_the_loop_nor_the_deadlines);
    tcase_add_loop_test(test_case, a_lookup_that_cannot_start_is_reported_and_tried_again, 0, 2);
    tcase_add_loop_test(test_case, a_demoted_primary_is_left_for_the_one_that_the_name_now_gives, 0,
                        2);
    tcase_add_test(add_loop_case(suite, "abandoned lookup"),
                   freeing_the_client_does_not_wait_for_a_lookup);
}
