/* A real twemproxy (Debian's nutcracker, from PATH or /usr/sbin) in front of two servers. It
 * ignores hash tags, as it does by default. Any failure ends the process. */
#ifndef PACKHASH_SUPPORT_TWEMPROXY_H
#define PACKHASH_SUPPORT_TWEMPROXY_H

#include "support/server.h"

enum { TWEMPROXY_SHARD_COUNT = 2 };

struct test_twemproxy {
    struct test_server front; /* only its pid, port, url and directory are used */
    struct test_server shards[TWEMPROXY_SHARD_COUNT];
};

/* password is that of the proxy and of its servers, or null. */
void twemproxy_start(struct test_twemproxy *proxy, const char *password);
/* Starts the proxy again, after server_kill on front. */
void twemproxy_launch(struct test_twemproxy *proxy);
void twemproxy_stop(struct test_twemproxy *proxy);

#endif
