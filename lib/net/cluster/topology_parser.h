/* Parses redirects and replies to CLUSTER SLOTS. */
#ifndef PACKHASH_NET_CLUSTER_TOPOLOGY_PARSER_H
#define PACKHASH_NET_CLUSTER_TOPOLOGY_PARSER_H

#include "net/reply.h"
#include "net/url.h"

struct redirect {
    bool temporary; /* ASK, and not MOVED */
    uint16_t slot;
    struct address to;
};

/* from is the sender, whose host replaces an omitted one. Returns false if text is not a redirect,
 * or has no usable address. */
bool packhash__redirect_parse(struct redirect *redirect, const char *text,
                              const struct address *from);

/* One entry of the reply to CLUSTER SLOTS. */
struct slot_range {
    uint16_t first, last;
    redisReply *const *nodes; /* the primary, and then its replicas */
    size_t node_count;        /* at least 1 */
};

bool packhash__slot_range_parse(struct slot_range *range, const redisReply *entry);

/* Whether the reply is a list of ranges, of which none overlaps another. */
bool packhash__is_slot_map(const redisReply *reply);

/* Reads one of a range's nodes. Returns false if it names nothing to connect to. */
bool packhash__node_parse(struct address *address, const redisReply *node,
                          const struct address *from);

#endif
