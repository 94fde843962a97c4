/* A connection on which one primary names every key with a given prefix that changes: CLIENT
 * TRACKING in broadcast mode, redirected to the connection itself, which then subscribes. That
 * needs only RESP2, and leaves the shard's data connection as it is.
 *
 * NOLOOP is not used: a key that this client and another have both changed would go unreported. */
#ifndef PACKHASH_NET_TRACKER_H
#define PACKHASH_NET_TRACKER_H

#include "net/connection.h"
#include "net/router.h"

/* key is null if any key may have changed, which includes the loss of tracking. It runs inside
 * packhash__tracker_poll too. */
typedef void (*invalidation_cb)(void *owner, const packhash_bytes *key);

enum tracker_state : uint8_t {
    TRACKER_STOPPED,
    TRACKER_CONNECTING,
    TRACKER_SUBSCRIBED, /* from here on, replies bypass the pipeline */
    TRACKER_ACTIVE,     /* it has answered a PING */
    TRACKER_REFUSED,    /* it is stopped at the next tick */
};

/* Freed only with the router, since a callback may release it while its socket is being read. */
struct tracker {
    struct list node; /* in the router's trackers */
    struct router *router;
    invalidation_cb on_invalidation;
    void *owner; /* null while it is free for reuse */
    packhash_bytes prefix;
    uint16_t shard;

    enum tracker_state state;
    /* The shard's data connection. The next one may lead to another server. */
    uint32_t data_connection_id;
    unsigned credentials_generation;
    int64_t confirmed_us; /* every change before this time has been reported */
    int64_t ping_sent_us; /* 0 unless a PING awaits its reply */
    int64_t polled_us, retry_us;
    uint64_t reply_count;
    packhash_error error; /* why the last attempt failed, if its status is not OK */

    struct timer tick;
    struct command_group commands;
    struct connection connection;
    struct pipeline pipeline;
};

/* For a router that owns its connections. It tracks the keys that start with prefix and a colon,
 * and borrows prefix. Returns null when out of memory. */
struct tracker *packhash__tracker_acquire(struct router *router, uint16_t shard,
                                          packhash_bytes prefix, invalidation_cb on_invalidation,
                                          void *owner);
/* Disconnects, without calling on_invalidation. tracker may be null. */
void packhash__tracker_release(struct tracker *tracker);
void packhash__trackers_free(struct router *router);

/* Connects if needed, and handles the invalidations that the loop has not read yet. Returns true if
 * the shard's changes are being reported. It runs no task. */
bool packhash__tracker_poll(struct tracker *tracker, int64_t now_us);

/* Its reply advances confirmed_us. Does nothing unless it is subscribed with no PING pending. */
void packhash__tracker_send_ping(struct tracker *tracker);

#endif
