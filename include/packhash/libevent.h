/* libpackhash on libevent. Link with pkg-config's packhash-libevent. */
#ifndef PACKHASH_LIBEVENT_H
#define PACKHASH_LIBEVENT_H

#include <packhash/packhash.h>

#ifdef __cplusplus
extern "C" {
#endif

struct event_base;

/* Runs a client on libevent. Returns the loop argument of packhash_connect and packhash_borrow.
 * base must outlive the client. */
packhash_loop packhash_libevent(struct event_base *base);

#ifdef __cplusplus
}
#endif
#endif
