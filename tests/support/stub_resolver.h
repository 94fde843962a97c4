/* Replaces getaddrinfo in the test program, to answer for one made-up name without any DNS. */
#ifndef PACKHASH_SUPPORT_STUB_RESOLVER_H
#define PACKHASH_SUPPORT_STUB_RESOLVER_H

#include <stdatomic.h>

#define STUB_HOST "store.packhash.test"

extern struct stub_resolver {
    /* Numeric loopback addresses with spaces between. With null the name does not exist. */
    const char *_Atomic addresses;
    atomic_bool blocked; /* lookups wait until it is false */
    atomic_int begun, finished;
} stub_resolver;

/* A URL for the name. It is valid until the next call. */
const char *format_stub_url(const char *scheme, int port);

#endif
