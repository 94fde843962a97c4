#include "store/unconfirmed_writes.h"

struct primary_set packhash__get_primary_set(const struct router *router) {
    struct primary_set set = {.disconnect_count = router->disconnect_count};
    uint16_t slots[MAX_SHARDS];
    size_t shard_count = packhash__router_get_shard_slots(router, slots);
    for (size_t i = 0; i < shard_count; i++) {
        uint16_t shard = packhash__router_get_shard(router, slots[i]);
        set.shard_bits[shard / 64] |= UINT64_C(1) << shard % 64;
    }
    return set;
}

bool packhash__primary_set_continues(const struct primary_set *earlier,
                                     const struct primary_set *later) {
    for (size_t i = 0; i < MAX_SHARDS / 64; i++)
        if (earlier->shard_bits[i] & ~later->shard_bits[i])
            return false;
    return earlier->disconnect_count == later->disconnect_count;
}

void packhash__record_first_write(struct unconfirmed_writes *writes, const struct router *router) {
    const struct primary_set primaries = packhash__get_primary_set(router);
    if (!primary_sets_equal(&writes->primaries, &primaries))
        writes->server_digest = 0;
    writes->primaries = primaries;
}
