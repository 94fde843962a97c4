#include "support/loop.h"

#include <hiredis/adapters/libev.h>
#include <packhash/libev.h>

const char test_loop_name[] = "libev";

packhash_loop test_loop_new() {
    return packhash_libev(ev_loop_new(EVFLAG_AUTO));
}

void test_loop_free(packhash_loop loop) {
    ev_loop_destroy(loop.native);
}

void test_loop_run_once(packhash_loop loop) {
    ev_run(loop.native, EVRUN_ONCE);
}

bool test_loop_is_empty(packhash_loop loop) {
    return !ev_run(loop.native, EVRUN_NOWAIT);
}

void test_loop_attach(packhash_loop loop, redisAsyncContext *context) {
    redisLibevAttach(loop.native, context);
}
