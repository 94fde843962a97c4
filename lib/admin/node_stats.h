/* How a checked store is distributed over a cluster's primaries. */
#ifndef PACKHASH_ADMIN_NODE_STATS_H
#define PACKHASH_ADMIN_NODE_STATS_H

#include "admin/findings.h"

/* Starts all zero. */
struct node_stats {
    packhash_node_share *shares; /* by shard, until they are published; null outside a cluster */
};

/* Returns false when out of memory. */
bool packhash__node_stats_init(struct node_stats *stats, struct findings *findings);

/* The share of the node that holds the bucket; null outside a cluster. */
packhash_node_share *packhash__node_stats_get_share(const struct node_stats *stats,
                                                    struct findings *findings, bucket_id bucket);

/* Points the report at the shares, sorted by node name. */
void packhash__node_stats_publish(const struct node_stats *stats, packhash_check_report *report);

#endif
