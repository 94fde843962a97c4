#include "util/sigpipe.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

static sigset_t make_sigpipe_set() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

void packhash__sigpipe_block(struct sigpipe_state *sigpipe) {
    sigset_t set = make_sigpipe_set();
    sigset_t other;
    pthread_sigmask(SIG_BLOCK, &set, &other);
    sigpipe->was_blocked = sigismember(&other, SIGPIPE);
    sigpipe->was_pending =
        sigpipe->was_blocked && sigpending(&other) == 0 && sigismember(&other, SIGPIPE);
}

void packhash__sigpipe_restore(const struct sigpipe_state *sigpipe, bool write_failed) {
    sigset_t set = make_sigpipe_set();
    const struct timespec no_wait = {0, 0};
    if (write_failed && !sigpipe->was_pending)
        while (sigtimedwait(&set, nullptr, &no_wait) < 0 && errno == EINTR)
            continue;
    if (!sigpipe->was_blocked)
        pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}
