/* libpackhash on libev. Link with pkg-config's packhash-libev. */
#ifndef PACKHASH_LIBEV_H
#define PACKHASH_LIBEV_H

#include <packhash/packhash.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ev_loop;

/* Runs a client on libev. Returns the loop argument of packhash_connect and packhash_borrow. loop
 * must outlive the client. */
packhash_loop packhash_libev(struct ev_loop *loop);

#ifdef __cplusplus
}
#endif
#endif
