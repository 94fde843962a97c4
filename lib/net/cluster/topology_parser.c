#include "net/cluster/topology_parser.h"

#include "core/hash_slot.h"
#include "util/bytes.h"

static bool set_address(struct address *address, packhash_bytes host, int64_t port,
                        const struct address *from) {
    if (host.size == 0)
        host = packhash_str(from->port != 0 ? from->host : "localhost");
    return packhash__address_set(address, host, port);
}

static packhash_bytes make_range(const char *start, const char *end) {
    return (packhash_bytes){start, (size_t)(end - start)};
}

bool packhash__redirect_parse(struct redirect *redirect, const char *text,
                              const struct address *from) {
    redirect->temporary = strncmp(text, "ASK ", 4) == 0;
    if (!redirect->temporary && strncmp(text, "MOVED ", 6) != 0)
        return false;
    const char *slot_text = strchr(text, ' ') + 1;
    const char *space = strchr(slot_text, ' ');
    /* An IPv6 address comes without brackets. */
    const char *colon = space ? strrchr(space, ':') : nullptr;
    uint64_t slot;
    int64_t port;
    if (!colon || !packhash__parse_unsigned(make_range(slot_text, space), &slot) ||
        slot >= SLOT_COUNT || !packhash__parse_integer(packhash_str(colon + 1), &port))
        return false;
    redirect->slot = (uint16_t)slot;
    return set_address(&redirect->to, make_range(space + 1, colon), port, from);
}

static bool is_slot(const redisReply *reply) {
    return reply_is_integer(reply) && reply->integer >= 0 && reply->integer < SLOT_COUNT;
}

bool packhash__slot_range_parse(struct slot_range *range, const redisReply *entry) {
    if (entry->type != REDIS_REPLY_ARRAY || entry->elements < 3 || !is_slot(entry->element[0]) ||
        !is_slot(entry->element[1]))
        return false;
    *range = (struct slot_range){(uint16_t)entry->element[0]->integer,
                                 (uint16_t)entry->element[1]->integer, entry->element + 2,
                                 entry->elements - 2};
    return range->first <= range->last;
}

bool packhash__is_slot_map(const redisReply *reply) {
    if (reply->type != REDIS_REPLY_ARRAY)
        return false;
    bool seen[SLOT_COUNT] = {false};
    for (size_t i = 0; i < reply->elements; i++) {
        struct slot_range range;
        if (!packhash__slot_range_parse(&range, reply->element[i]))
            return false;
        for (unsigned slot = range.first; slot <= range.last; slot++) {
            if (seen[slot])
                return false;
            seen[slot] = true;
        }
    }
    return true;
}

bool packhash__node_parse(struct address *address, const redisReply *node,
                          const struct address *from) {
    return node->type == REDIS_REPLY_ARRAY && node->elements >= 2 &&
           reply_is_value(node->element[0]) && reply_is_integer(node->element[1]) &&
           set_address(address, reply_get_bytes(node->element[0]), node->element[1]->integer, from);
}
