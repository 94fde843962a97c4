/* The slots that each primary reports in CLUSTER NODES. A node's SCAN covers only the keys that
 * stay on it, so a scan of a cluster is complete only if the snapshots before and after it are
 * equal. */
#ifndef PACKHASH_NET_CLUSTER_TOPOLOGY_SNAPSHOT_H
#define PACKHASH_NET_CLUSTER_TOPOLOGY_SNAPSHOT_H

#include "net/router.h"

struct topology_snapshot {
    size_t shard_count;
    uint16_t slots[MAX_SHARDS];  /* one of each shard, for a command without a key */
    uint16_t shards[MAX_SHARDS]; /* to which each of those led */

    uint64_t digest;   /* of the nodes' names, epochs and slots */
    int64_t unclaimed; /* slots; not 0 if the router's map lacks a primary */
    bool migrating;
};

/* Lists the router's shards. One server has nothing to add. */
void packhash__topology_snapshot_begin(struct topology_snapshot *snapshot,
                                       const struct router *router);

/* Adds one shard's reply to CLUSTER NODES. Returns false if it has the wrong shape. */
bool packhash__topology_snapshot_add(struct topology_snapshot *snapshot, const redisReply *nodes);

/* Whether the router still sends that shard's commands where it did. */
bool packhash__topology_snapshot_still_reaches(const struct topology_snapshot *snapshot,
                                               const struct router *router, size_t shard);

#endif
