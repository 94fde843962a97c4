/* Reading and writing over TLS, against a real server. */
#include "store/layouts.h"
#include "support/certificates.h"
#include "support/scripted.h"

#ifdef WITH_TLS

#include <openssl/bio.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { SOCKET_BUFFER_SIZE = 65536 };

/* The kernel doubles these sizes. Below twice loopback's segment size, TCP waits for its timers. */
static packhash_status shrink_socket_buffers(redisAsyncContext *context, void *arg) {
    setsockopt(context->c.fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    setsockopt(context->c.fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    return record_context(context, arg);
}

static packhash_store *open_over_tls() {
    server_start(&server, nullptr);
    server_switch_to_tls(&server, false);
    packhash_store *store =
        OPEN(CONNECT(server.url, .tls_ca_file = get_certificate_path("ca.pem"), .timeout_ms = 60000,
                     .on_state = record_state, .on_context = shrink_socket_buffers),
             .ns = "ph");
    must_set(store, "a", "1");
    return store;
}

static bool is_socket_full() {
    struct pollfd socket = {.fd = notices.fd, .events = POLLOUT};
    return poll(&socket, 1, 0) == 0;
}

/* One value, or so many that a write is resumed after more commands have been queued. */
START_TEST(far_more_than_the_socket_buffer_passes_in_both_directions) {
    enum { TOTAL_SIZE = 32 * SOCKET_BUFFER_SIZE };
    size_t count = _i ? 512 : 1;
    size_t value_size = TOTAL_SIZE / count;
    packhash_store *store = open_over_tls();
    char *values = test_alloc(TOTAL_SIZE);
    arc4random_buf(values, TOTAL_SIZE);
    struct sample sample = make_numbered_sample(count);
    server_pause(&server);
    for (size_t i = 0; i < count; i++) {
        sample.entries[i].value = (packhash_bytes){values + i * value_size, value_size};
        packhash_set(store, sample.keys[i], sample.entries[i].value, nullptr, nullptr);
    }
    RUN_UNTIL(is_socket_full());
    server_resume(&server);
    must_get_many(store, sample, count);
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_forked_child_leaves_the_parents_session_intact) {
    packhash_store *store = open_over_tls();
    pid_t child = fork_child();
    if (child == 0) {
        must_set(store, "a", "child");
        exit_child();
    }
    wait_for_child(child);
    must_get(store, "a", "child");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(openssl_errors_that_the_program_leaves_behind_do_not_end_the_connection) {
    enum { SIZE = 8 << 20 };
    packhash_store *store = open_over_tls();
    /* OpenSSL consults the queue when a write would block, so the server must stop reading. */
    kill(server.pid, SIGSTOP);
    setsockopt(notices.fd, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    ck_assert_ptr_null(BIO_new_file(get_certificate_path("none"), "r"));
    packhash_set(store, packhash_str("big"), (packhash_bytes){test_alloc(SIZE), SIZE}, nullptr,
                 nullptr);
    RUN_UNTIL(notices.downs > 0 || is_socket_full());
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_write_to_a_dead_tls_server_raises_no_sigpipe) {
    (void)signal(SIGPIPE, SIG_DFL);
    write_to_dead_server(open_over_tls());
    assert_contains(notices.reason.message, "Broken pipe");
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    ck_assert(!sigismember(&mask, SIGPIPE));
}
END_TEST

SUITE(tls_io) {
    TCase *test_case = add_loop_case(suite, "tls io");
    tcase_add_unchecked_fixture(test_case, certificates_create, certificates_remove);
    tcase_add_loop_test(test_case, far_more_than_the_socket_buffer_passes_in_both_directions, 0, 2);
    tcase_add_test(test_case, a_forked_child_leaves_the_parents_session_intact);
    tcase_add_test(test_case,
                   openssl_errors_that_the_program_leaves_behind_do_not_end_the_connection);
    tcase_add_test(test_case, a_write_to_a_dead_tls_server_raises_no_sigpipe);
}

#endif
