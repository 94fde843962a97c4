#include "core/topology_properties.h"

#include "core/hash_slot.h"

#include <stdlib.h>
#include <string.h>

static const struct address origin = {"origin", 1};

static bool is_dialable(const struct address *address) {
    return *address->host && !strpbrk(address->host, "/? \r\n") && address->port > 0 &&
           address->port <= MAX_PORT;
}

bool check_redirect_parsing(packhash_bytes text) {
    char *copy = strndup(text.data, text.size);
    struct redirect redirect;
    bool holds =
        !packhash__redirect_parse(&redirect, copy, &origin) ||
        (is_dialable(&redirect.to) && redirect.temporary == (*copy == 'A') &&
         redirect.slot == strtol(strchr(copy, ' '), nullptr, 10) && redirect.slot < SLOT_COUNT);
    free(copy);
    return holds;
}

/* hiredis allocates whatever an array's header asks for. */
static bool has_huge_array(packhash_bytes text) {
    const char *bytes = text.data;
    size_t digits = 0;
    bool in_header = false;
    for (size_t i = 0; i < text.size && digits < 5; i++) {
        in_header = bytes[i] == '*' || (in_header && bytes[i] != '\r');
        digits = in_header ? digits + 1 : 0;
    }
    return digits == 5;
}

redisReply *parse_reply(packhash_bytes text) {
    void *reply = nullptr;
    redisReader *reader = redisReaderCreate();
    if (!has_huge_array(text) && redisReaderFeed(reader, text.data, text.size) == REDIS_OK)
        redisReaderGetReply(reader, &reply);
    redisReaderFree(reader);
    return reply;
}

bool check_slot_map_parsing(packhash_bytes text) {
    redisReply *reply = parse_reply(text);
    bool holds = true;
    size_t slots = 0;
    size_t ranges = reply && packhash__is_slot_map(reply) ? reply->elements : 0;
    for (size_t i = 0; holds && i < ranges; i++) {
        struct slot_range range = {};
        holds = packhash__slot_range_parse(&range, reply->element[i]) && range.node_count > 0 &&
                range.last < SLOT_COUNT;
        slots += range.last + 1U - range.first;
        for (size_t j = 0; holds && j < range.node_count; j++) {
            struct address address;
            holds =
                !packhash__node_parse(&address, range.nodes[j], &origin) || is_dialable(&address);
        }
    }
    freeReplyObject(reply);
    return holds && slots <= SLOT_COUNT;
}
