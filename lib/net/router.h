/* Owns a client's connections, and routes each command to one of them: to a server, a borrowed
 * context, the primary that Sentinel names, or a cluster's node. */
#ifndef PACKHASH_NET_ROUTER_H
#define PACKHASH_NET_ROUTER_H

#include "net/pipeline.h"

#include <packhash/client.h>

struct connection;
struct router;

struct router_ops {
    /* For a cluster, this is the state of all its primaries together. */
    void (*on_state)(struct router *router, packhash_state state, const packhash_error *reason);
    /* With is_lost, an open connection has ended, and its commands in flight have failed or been
     * requeued; or the user has changed. Otherwise a connection to a cluster's node has opened. */
    void (*on_connection_change)(struct router *router, bool is_lost);
    /* A connection attempt failed in a way that waiting will probably not fix, such as a wrong
     * password. The owner fails its waiting requests. */
    void (*on_rejection)(struct router *router, const packhash_error *error);
};

struct router {
    struct command_sink sink;
    const struct router_ops *ops;
    struct endpoint *endpoint; /* null unless packhash__router_connect was called */
    struct sentinel *sentinel; /* null unless the URL names sentinels */
    struct cluster *cluster;   /* null unless the server is a node of one */
    unsigned pause_count;      /* while above 0, no pipeline sends PRIORITY_NORMAL commands */
    /* Counts the open connections that were lost. A server process never changes without that. */
    uint64_t disconnect_count;
    const packhash_error *last_error; /* why commands are waiting, if its status is not OK */
    bool is_stopped;
    bool is_fully_connected, has_reported_auth_error; /* at the last on_state */
    struct task fork_handler;                         /* for a borrowed context */
    struct list trackers;                             /* see tracker.h */
    struct pipeline primary_pipeline;                 /* in a cluster, only for CLUSTER SLOTS */
};

/* router starts all zero. */
void packhash__router_init(struct router *router, struct scheduler *scheduler,
                           const struct router_ops *ops, int64_t read_timeout_ms);
/* Starts connecting in the background. It copies url_text and the strings of options, and redirects
 * options->name to its copy. options must outlive the router. */
packhash_status packhash__router_connect(struct router *router, const char *url_text,
                                         packhash_client_options *options, packhash_error *error);
/* As packhash_set_credentials. */
packhash_status packhash__router_set_credentials(struct router *router, const char *user,
                                                 const char *password, packhash_error *error);
/* As packhash_attach and packhash_detach. */
packhash_status packhash__router_attach(struct router *router, redisAsyncContext *context,
                                        packhash_error *error);
void packhash__router_detach(struct router *router);
/* Closes every connection, without calling ops. */
void packhash__router_stop(struct router *router);
void packhash__router_destroy(struct router *router);

/* A command without a key goes to the owner of its slot. */
void packhash__router_push(struct router *router, struct command *command);

void packhash__router_pause(struct router *router);
void packhash__router_resume(struct router *router);

/* ---- Shards: a cluster's primaries, or the one server ---- */

enum { MAX_SHARDS = 1024, SHARD_NAME_SIZE = 272 };

/* Whether the server is a proxy, which refuses every script with several keys. */
static inline bool router_has_proxy(const struct router *router) {
    return router->primary_pipeline.server_kind == SERVER_PROXY;
}

/* Whether the keys of one script must share a slot. A server that has not identified itself may be
 * a proxy with shards of its own. */
static inline bool router_may_be_sharded(const struct router *router) {
    return router->cluster || router->primary_pipeline.server_kind != SERVER_IDENTIFIED;
}

/* A number below MAX_SHARDS for the slot's owner. */
uint16_t packhash__router_get_shard(const struct router *router, uint16_t slot);

unsigned packhash__router_get_shard_count(const struct router *router);

/* Gives one slot of each shard, by which a command without a key can be sent there. Returns how
 * many. */
size_t packhash__router_get_shard_slots(const struct router *router, uint16_t slots[MAX_SHARDS]);

/* Schedules a refresh of a cluster's slot map. */
void packhash__router_refresh(struct router *router);

/* Returns false if the cluster shard of slot is disconnected or stalled. */
bool packhash__router_is_available(const struct router *router, uint16_t slot);

/* Null while the shard is disconnected, and for a borrowed context. */
const struct connection *packhash__router_get_open_connection(const struct router *router,
                                                              uint16_t shard);

/* "host:port" of a cluster's shard, or "" if it has no node. */
void packhash__router_get_shard_name(const struct router *router, uint16_t shard,
                                     char name[SHARD_NAME_SIZE]);

#endif
