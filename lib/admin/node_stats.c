#include "admin/node_stats.h"

#include <stdlib.h>

static packhash_node_share *get_slot_share(const struct node_stats *stats,
                                           struct findings *findings, uint16_t slot) {
    const struct router *router = namespace_get_router(job_get_namespace(findings->job));
    uint16_t shard = packhash__router_get_shard(router, slot);
    packhash_node_share *share = &stats->shares[shard];
    if (!share->node) {
        char name[SHARD_NAME_SIZE];
        packhash__router_get_shard_name(router, shard, name);
        share->node = packhash__findings_format(findings, "%s", name);
    }
    return share;
}

/* A primary that holds nothing is listed too. */
bool packhash__node_stats_init(struct node_stats *stats, struct findings *findings) {
    const struct router *router = namespace_get_router(job_get_namespace(findings->job));
    if (!router->cluster)
        return true;
    stats->shares = calloc(MAX_SHARDS, sizeof *stats->shares);
    uint16_t slots[MAX_SHARDS];
    for (size_t i = packhash__router_get_shard_slots(router, slots); stats->shares && i > 0; i--)
        get_slot_share(stats, findings, slots[i - 1]);
    return stats->shares != nullptr;
}

packhash_node_share *packhash__node_stats_get_share(const struct node_stats *stats,
                                                    struct findings *findings, bucket_id bucket) {
    return stats->shares
               ? get_slot_share(stats, findings,
                                packhash__get_bucket_slot(job_get_namespace(findings->job), bucket))
               : nullptr;
}

static int compare_node_names(const void *a, const void *b) {
    return strverscmp(((const packhash_node_share *)a)->node,
                      ((const packhash_node_share *)b)->node);
}

void packhash__node_stats_publish(const struct node_stats *stats, packhash_check_report *report) {
    if (!stats->shares)
        return;
    for (size_t i = 0; i < MAX_SHARDS; i++) {
        if (report->bytes < 0)
            stats->shares[i].bytes = -1;
        if (stats->shares[i].node)
            stats->shares[report->node_count++] = stats->shares[i];
    }
    qsort(stats->shares, report->node_count, sizeof *stats->shares, compare_node_names);
    report->nodes = stats->shares;
}
