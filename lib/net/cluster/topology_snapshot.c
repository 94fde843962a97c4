#include "net/cluster/topology_snapshot.h"

#include "core/hash_slot.h"

#include <stdlib.h>
#include <xxhash.h>

/* Of a line of CLUSTER NODES. Slots and their ranges fill the rest. */
enum { FIELD_ID = 0, FIELD_EPOCH = 6, FIELD_FIRST_SLOTS = 8 };

void packhash__topology_snapshot_begin(struct topology_snapshot *snapshot,
                                       const struct router *router) {
    *snapshot = (struct topology_snapshot){.unclaimed = router->cluster ? SLOT_COUNT : 0};
    snapshot->shard_count = packhash__router_get_shard_slots(router, snapshot->slots);
    for (size_t i = 0; i < snapshot->shard_count; i++)
        snapshot->shards[i] = packhash__router_get_shard(router, snapshot->slots[i]);
}

/* "7", "7-9", or in brackets a slot that is on its way in or out. */
static void add_slots(struct topology_snapshot *snapshot, const char *field) {
    char *end;
    uint16_t first = (uint16_t)strtoul(field, &end, 10);
    uint16_t last = *end == '-' ? (uint16_t)strtoul(end + 1, nullptr, 10) : first;
    if (*field == '[')
        snapshot->migrating = true;
    else
        snapshot->unclaimed -= last - first + 1;
}

bool packhash__topology_snapshot_add(struct topology_snapshot *snapshot, const redisReply *nodes) {
    const char *field = reply_is_string(nodes) ? strstr(nodes->str, " myself,") : nullptr;
    if (!field)
        return false;
    while (field > nodes->str && field[-1] != '\n')
        field--;
    uint64_t digest = 0;
    size_t size;
    for (unsigned i = 0; (size = strcspn(field, " \r\n")) > 0; i++) {
        if (i == FIELD_ID || i == FIELD_EPOCH || i >= FIELD_FIRST_SLOTS)
            digest = XXH3_64bits_withSeed(field, size, digest);
        if (i >= FIELD_FIRST_SLOTS)
            add_slots(snapshot, field);
        field += size + (field[size] == ' ');
    }
    snapshot->digest += digest;
    return true;
}

bool packhash__topology_snapshot_still_reaches(const struct topology_snapshot *snapshot,
                                               const struct router *router, size_t shard) {
    return packhash__router_get_shard(router, snapshot->slots[shard]) == snapshot->shards[shard];
}
