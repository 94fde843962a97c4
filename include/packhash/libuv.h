/* libpackhash on libuv. Link with pkg-config's packhash-libuv. */
#ifndef PACKHASH_LIBUV_H
#define PACKHASH_LIBUV_H

#include <packhash/packhash.h>

#ifdef __cplusplus
extern "C" {
#endif

struct uv_loop_s;

/* Runs a client on libuv. Returns the loop argument of packhash_connect and packhash_borrow. loop
 * must outlive the client, and run once more after it is freed, since libuv closes handles on its
 * next turn. */
packhash_loop packhash_libuv(struct uv_loop_s *loop);

#ifdef __cplusplus
}
#endif
#endif
