/* A real Redis Cluster on loopback, for tests and benchmarks. Any failure ends the process. */
#ifndef PACKHASH_SUPPORT_CLUSTER_H
#define PACKHASH_SUPPORT_CLUSTER_H

#include "support/server.h"

enum { CLUSTER_MAX_NODES = 12, CLUSTER_SLOTS = 16384, NODE_ID_SIZE = 41 };

/* The primaries come first, and share the slots evenly and in order. With replicas, node
 * primaries + i starts as the replica of node i. nodes[i].url is a URL with one seed. */
struct test_cluster {
    int primaries, count;
    struct test_server nodes[CLUSTER_MAX_NODES];
    char ids[CLUSTER_MAX_NODES][NODE_ID_SIZE];
    char url[16 + 16 * CLUSTER_MAX_NODES]; /* every node is a seed */
    pid_t resharder;
};

/* Returns once every node serves and knows the others. A dead shard does not stop the rest, and
 * no node is marked as failed until cluster_detect_failures. arguments may be null. */
void cluster_start(struct test_cluster *cluster, int primaries, bool with_replicas,
                   const char *const *arguments);
void cluster_stop(struct test_cluster *cluster);

/* server_prepare, with the options of a cluster node. arguments may be null. */
void cluster_prepare_node(struct test_server *node, const char *const *arguments);

/* Runs a command without arguments to format on each node that is up. */
void cluster_run(struct test_cluster *cluster, const char *command);
/* The sum of server_info over the nodes that are up. */
long long cluster_info(struct test_cluster *cluster, const char *name);

/* ---- Slots. These ask the first node that is up, which must not be paused. ---- */

int cluster_get_slot(struct test_cluster *cluster, const char *key);
/* The index of the node. */
int cluster_get_slot_owner(struct test_cluster *cluster, int slot);
int cluster_get_key_owner(struct test_cluster *cluster, const char *key);

/* The steps of a slot's migration. Between the first and the last, from answers ASK for a key that
 * it lacks. */
struct slot_move {
    struct test_cluster *cluster;
    int slot, from, to;
};

enum { NEXT_PRIMARY = -1 };

/* No node may be paused. to is a node's index, or NEXT_PRIMARY for the one after the owner. */
struct slot_move slot_move_begin(struct test_cluster *cluster, int slot, int to);
void slot_move_key(struct slot_move move, const char *key);
/* Moves the keys that are left, and returns once every node has the new owner. */
void slot_move_finish(struct slot_move move);

/* Starts redis-cli --cluster reshard, which takes the lowest slots of from. */
void cluster_reshard(struct test_cluster *cluster, int from, int to, int slots);
/* Whether that still runs. Dies if it failed. */
bool cluster_is_resharding(struct test_cluster *cluster);

/* ---- Failures. server_kill, server_launch, server_pause and server_resume work on nodes. ---- */

/* From now on, a node that is silent for timeout_ms is failed over. */
void cluster_detect_failures(struct test_cluster *cluster, int timeout_ms);

/* So that a busy machine does not cause the failover of other shards too. */
void cluster_allow_only_failover_to(struct test_cluster *cluster, int replica);
/* Starts a planned failover, which loses no write. is_primary tells when it is over. */
void cluster_fail_over(struct test_cluster *cluster, int replica);

/* ---- Shared with sentinels.h ---- */

bool is_primary(struct test_server *server);
/* Waits until the replica has all that its primary has been given. */
void await_replication(struct test_server *primary, struct test_server *replica);

#endif
