/* Polls a sentinel for the primary's address, and keeps a connection to that address. */
#ifndef PACKHASH_NET_SENTINEL_H
#define PACKHASH_NET_SENTINEL_H

#include "net/connection.h"

struct sentinel {
    const struct url *url;
    struct connection *primary; /* not started until a sentinel has replied */
    struct command_group commands;
    struct timer poll;
    struct address primary_address; /* the last reply, unless error is set */
    packhash_error error;
    size_t sentinel_index;        /* the sentinel in use */
    size_t rejection_count;       /* in a row */
    int64_t unreachable_since_ms; /* since when primary_address has been unreachable; else 0 */
    struct connection connection;
    struct pipeline pipeline;
};

/* Until a sentinel has replied, their errors go to primary->on_state. Returns null when out of
 * memory. */
struct sentinel *packhash__sentinel_start(const struct url *url, struct connection *primary);
void packhash__sentinel_stop(struct sentinel *sentinel, const packhash_error *reason);
void packhash__sentinel_free(struct sentinel *sentinel);

/* What the sentinel in use reports in SENTINEL MASTER. */
struct sentinel_status {
    uint16_t replica_count;    /* including those that are down */
    bool is_replacing_primary; /* only a sentinel that takes part in the election knows this */
};

/* Sends SENTINEL MASTER and SENTINEL GET-MASTER-ADDR-BY-NAME to the sentinel in use, as members of
 * commands. Returns false, and sends nothing, if no sentinel is connected. */
bool packhash__sentinel_query_primary(struct sentinel *sentinel, struct command_group *commands,
                                      command_cb on_status, command_cb on_address);

/* These two take the replies to those commands, and return false for a null or malformed one. */
bool packhash__sentinel_parse_status(const struct sentinel *sentinel, const redisReply *reply,
                                     struct sentinel_status *status);
/* Returns true if reply is the address that the client uses. */
bool packhash__sentinel_confirms_primary(const struct sentinel *sentinel, const redisReply *reply);

#endif
