/* Gets a connected socket: resolves the host, and tries each of its addresses in turn. */
#ifndef PACKHASH_NET_CONNECTOR_H
#define PACKHASH_NET_CONNECTOR_H

#include "net/scheduler.h"
#include "net/url.h"

#include <hiredis/async.h>
#include <netdb.h>

struct connector {
    struct scheduler *scheduler;
    const struct address *address;
    int64_t timeout_ms;
    struct task *done; /* posted with either context or error set */

    redisAsyncContext *context; /* the owner takes it, and sets this to null */
    packhash_error error;

    struct dns_query *query;
    const struct addrinfo *next_address;
    bool is_resolving;
    void *watch;
    struct timer timeout;
};

void packhash__connector_init(struct connector *connector, struct scheduler *scheduler,
                              const struct address *address, int64_t timeout_ms, struct task *done);
void packhash__connector_start(struct connector *connector);
void packhash__connector_stop(struct connector *connector);

#endif
