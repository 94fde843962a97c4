/* The primaries to which a sequence of writes was sent. packhash_wait_for_replicas compares them
 * with the current ones, to detect a failover or a restart that no write has observed. */
#ifndef PACKHASH_STORE_UNCONFIRMED_WRITES_H
#define PACKHASH_STORE_UNCONFIRMED_WRITES_H

#include "net/router.h"

/* The router's connections to the primaries, at one time. */
struct primary_set {
    uint64_t disconnect_count;
    uint64_t shard_bits[MAX_SHARDS / 64];
};

/* Starts all zero. */
struct unconfirmed_writes {
    uint64_t count;
    struct primary_set primaries; /* at the first write; until then, when server_digest was read */
    uint64_t server_digest;       /* identifies those server processes; 0 if unknown */
};

struct primary_set packhash__get_primary_set(const struct router *router);

static inline bool primary_sets_equal(const struct primary_set *a, const struct primary_set *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

/* Returns true if every shard of earlier is in later, and no connection was lost in between. */
bool packhash__primary_set_continues(const struct primary_set *earlier,
                                     const struct primary_set *later);

void packhash__record_first_write(struct unconfirmed_writes *writes, const struct router *router);

/* Call it before each write is sent, once the router is connected. */
static inline void record_unconfirmed_write(struct unconfirmed_writes *writes,
                                            const struct router *router) {
    if (writes->count++ == 0)
        packhash__record_first_write(writes, router);
}

#endif
