#include "support/loop.h"

#include <hiredis/adapters/libevent.h>
#include <packhash/libevent.h>

const char test_loop_name[] = "libevent";

packhash_loop test_loop_new() {
    return packhash_libevent(event_base_new());
}

void test_loop_free(packhash_loop loop) {
    event_base_free(loop.native);
}

void test_loop_run_once(packhash_loop loop) {
    event_base_loop(loop.native, EVLOOP_ONCE);
}

bool test_loop_is_empty(packhash_loop loop) {
    return event_base_loop(loop.native, EVLOOP_NONBLOCK) == 1;
}

void test_loop_attach(packhash_loop loop, redisAsyncContext *context) {
    redisLibeventAttach(context, loop.native);
}
