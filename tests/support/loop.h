/* The event loop under test. Each program links one of the loop_*.c files, since libevent and libev
 * cannot share a process. */
#ifndef PACKHASH_SUPPORT_LOOP_H
#define PACKHASH_SUPPORT_LOOP_H

#include <packhash/packhash.h>

#include <hiredis/async.h>

extern const char test_loop_name[];

packhash_loop test_loop_new();
void test_loop_free(packhash_loop loop);

/* Runs one iteration, waiting for an event if there is none. */
void test_loop_run_once(packhash_loop loop);

/* Whether no timer and no descriptor is left on it. */
bool test_loop_is_empty(packhash_loop loop);

/* Puts a context on the loop with hiredis's own adapter, as the owner of a borrowed one does. */
void test_loop_attach(packhash_loop loop, redisAsyncContext *context);

#endif
