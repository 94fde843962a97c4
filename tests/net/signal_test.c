/* A broken socket neither kills the process nor changes how it handles SIGPIPE. */
#include "support/main.h"
#include "support/scripted.h"

#include <signal.h>

static volatile sig_atomic_t caught;

static void count_signal(int) {
    caught++;
}

static void mask_sigpipe(int how) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    pthread_sigmask(how, &set, nullptr);
}

static bool is_sigpipe_blocked() {
    sigset_t set;
    pthread_sigmask(SIG_BLOCK, nullptr, &set);
    return sigismember(&set, SIGPIPE);
}

static void write_to_broken_socket(const char *url) {
    write_to_dead_server(open_populated_store(CONNECT_MONITORED(url), PACKHASH_LAYOUT_CLASSIC));
    assert_contains(notices.reason.message, "Broken pipe");
}

START_TEST(a_write_to_a_dead_server_leaves_the_default_disposition_harmless) {
    (void)signal(SIGPIPE, SIG_DFL);
    mask_sigpipe(SIG_UNBLOCK);
    write_to_broken_socket(_i ? server.unix_url : server.url);
    ck_assert(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    ck_assert(!is_sigpipe_blocked());
}
END_TEST

/* With _i, the program has a signal of its own waiting, which must not be swallowed with ours. */
START_TEST(a_program_that_blocks_sigpipe_gets_only_its_own) {
    (void)signal(SIGPIPE, count_signal);
    mask_sigpipe(SIG_BLOCK);
    if (_i)
        (void)raise(SIGPIPE);
    write_to_broken_socket(server.url);
    ck_assert(is_sigpipe_blocked());
    mask_sigpipe(SIG_UNBLOCK);
    ck_assert_int_eq(caught, _i);
}
END_TEST

SUITE(signal) {
    TCase *test_case = add_server_case(suite, "signal");
    tcase_add_loop_test(test_case, a_write_to_a_dead_server_leaves_the_default_disposition_harmless,
                        0, 2);
    tcase_add_loop_test(test_case, a_program_that_blocks_sigpipe_gets_only_its_own, 0, 2);
}
