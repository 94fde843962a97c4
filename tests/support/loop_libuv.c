#include "support/loop.h"

#include <hiredis/adapters/libuv.h>
#include <packhash/libuv.h>
#include <stdlib.h>

const char test_loop_name[] = "libuv";

packhash_loop test_loop_new() {
    uv_loop_t *loop = malloc(sizeof *loop);
    if (!loop || uv_loop_init(loop) != 0)
        abort();
    return packhash_libuv(loop);
}

void test_loop_free(packhash_loop loop) {
    uv_run(loop.native, UV_RUN_NOWAIT);
    if (uv_loop_close(loop.native) != 0)
        abort();
    free(loop.native);
}

void test_loop_run_once(packhash_loop loop) {
    uv_run(loop.native, UV_RUN_ONCE);
}

bool test_loop_is_empty(packhash_loop loop) {
    return uv_run(loop.native, UV_RUN_NOWAIT) == 0;
}

void test_loop_attach(packhash_loop loop, redisAsyncContext *context) {
    redisLibuvAttach(context, loop.native);
}
