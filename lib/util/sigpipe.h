/* hiredis and OpenSSL write without MSG_NOSIGNAL. Blocking SIGPIPE on this thread around their
 * calls keeps the process alive, and leaves the signal's disposition alone. */
#ifndef PACKHASH_UTIL_SIGPIPE_H
#define PACKHASH_UTIL_SIGPIPE_H

struct sigpipe_state {
    bool was_blocked, was_pending;
};

void packhash__sigpipe_block(struct sigpipe_state *sigpipe);

/* write_failed says that a signal of our own making may be waiting, and must be swallowed. */
void packhash__sigpipe_restore(const struct sigpipe_state *sigpipe, bool write_failed);

#endif
