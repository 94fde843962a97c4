/* Keeps a write at the server without a reply, so that a test knows that it is in flight. */
#ifndef PACKHASH_NET_HELD_WRITES_H
#define PACKHASH_NET_HELD_WRITES_H

#include "support/fixture.h"

static inline void hold_writes() {
    server_run(&server, "CLIENT PAUSE 600000 WRITE");
}

static inline void await_held_write() {
    RUN_UNTIL(server_info(&server, "blocked_clients") > 0);
}

static inline void release_writes() {
    server_run(&server, "CLIENT UNPAUSE");
}

/* Sets key to "held" in a store that has its metadata, and returns once the server has the command.
 */
static inline packhash_request send_held_write(packhash_store *store, const char *key,
                                               struct reply *reply) {
    hold_writes();
    packhash_request request =
        packhash_set(store, packhash_str(key), packhash_str("held"), save_result, reply);
    ck_assert_int_gt(request, 0);
    await_held_write();
    return request;
}

static inline void assert_write_failed(const struct reply *reply, packhash_status status,
                                       bool maybe_applied) {
    ck_assert_int_eq(reply->calls, 1);
    assert_status(reply->status, status);
    ck_assert_int_eq(reply->results->maybe_applied, maybe_applied);
}

#endif
