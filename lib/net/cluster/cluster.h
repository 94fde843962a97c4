/* A cluster's primaries, each with a connection and a pipeline; redirects; and the slot map's
 * refresh. */
#ifndef PACKHASH_NET_CLUSTER_CLUSTER_H
#define PACKHASH_NET_CLUSTER_CLUSTER_H

#include "net/cluster/slot_queue.h"
#include "net/connection.h"

/* Freed only with the cluster, since a node can be removed while its reply is being read. It may
 * then be reused for another address. */
struct node {
    struct cluster *cluster;
    uint16_t number;
    unsigned slot_count;     /* that it owns */
    unsigned stalled_ticks;  /* consecutive, with a pending reply and no progress */
    unsigned unused_ticks;   /* since it last owned a slot, or a redirect named it */
    bool had_inflight;       /* at the last tick */
    uint32_t activity_count; /* its pipeline's, at the last tick */
    packhash_error error;    /* of its last connection or attempt; OK while it is open or new */
    struct connection connection;
    struct pipeline pipeline;
};

enum { MAX_KNOWN_REPLICAS = 16 };

struct topology_refresh {
    struct cluster *cluster;
    struct command_group commands;
    const struct connection *queried; /* null unless a query is in flight */
    uint16_t next_node_index;         /* 0 for the seed connection */
    bool is_requested;
    bool seed_failed; /* the last query went to the seed, and returned no map */
    int64_t queried_ms;
    struct timer timer; /* the next query, or the timeout of the current one */
    packhash_error error;

    /* Further seeds, for when no primary and no seed of the URL is reachable. */
    struct address replicas[MAX_KNOWN_REPLICAS];
    size_t replica_count;
};

struct cluster_ops {
    /* A node's connection has opened, or an open one has ended. */
    void (*on_connection_change)(void *owner, bool is_lost);
    void (*on_state)(void *owner, packhash_state state, const packhash_error *reason);
};

struct cluster {
    const struct cluster_ops *ops;
    void *owner;
    struct connection *seed_connection; /* of the router's primary_pipeline */
    struct topology_refresh refresh;
    packhash_state state; /* the last reported */
    packhash_error last_error;
    struct timer tick;

    struct node *nodes[MAX_NODES + 1];
    uint16_t node_count; /* including removed ones */
    struct slot_queue slot_queue;
};

/* Takes over the commands that are queued for seed_connection, whose settings the nodes copy.
 * Returns null when out of memory. */
struct cluster *packhash__cluster_start(struct connection *seed_connection,
                                        const struct cluster_ops *ops, void *owner);
void packhash__cluster_stop(struct cluster *cluster, const packhash_error *reason);
void packhash__cluster_free(struct cluster *cluster);

void packhash__cluster_push(struct cluster *cluster, struct command *command);
void packhash__cluster_wake(struct cluster *cluster);

/* Returns the number of the node at address, connecting to it if it is new; or NO_NODE, and sets
 * last_error. */
uint16_t packhash__cluster_find_or_add_node(struct cluster *cluster, const struct address *address);
void packhash__cluster_assign_slot(struct cluster *cluster, uint16_t slot, uint16_t owner);
void packhash__cluster_on_slot_map_applied(struct cluster *cluster);

/* ---- topology_refresh.c ---- */

/* Initializes the cluster's refresh, and schedules its first query. */
void packhash__cluster_start_refresh(struct cluster *cluster);
/* Schedules a CLUSTER SLOTS query. */
void packhash__cluster_request_refresh(struct topology_refresh *refresh);

static inline bool node_is_available(const struct node *node) {
    return node->pipeline.open && node->pipeline.retry_action == RETRY_NONE &&
           node->stalled_ticks == 0;
}

#endif
