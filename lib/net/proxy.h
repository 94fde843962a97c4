/* Adapts commands to a proxy such as twemproxy, which shards by a command's first key and closes
 * the connection on any command that it does not know. handshake.c detects one. */
#ifndef PACKHASH_NET_PROXY_H
#define PACKHASH_NET_PROXY_H

#include "net/resp_writer.h"

/* Starts all zero. */
struct proxy {
    struct resp_writer writer;
    uint8_t time_key_index; /* selects the shard that TIME goes to */
    char time_command[96];
};

void packhash__proxy_destroy(struct proxy *proxy);

/* text is the finished content of command. Replaces it, if necessary, with an equivalent that the
 * proxy forwards, which is valid until the next call. Sets error if there is none. */
packhash_status packhash__proxy_translate(struct proxy *proxy, const struct resp_writer *command,
                                          packhash_bytes *text, packhash_error *error);

/* Returns the equivalent of TIME. */
packhash_bytes packhash__proxy_get_time_command(struct proxy *proxy);

/* Whether the error is the proxy's own, for a command whose reply it did not get from its server.
 */
bool packhash__proxy_is_shard_error(const char *text);

/* Whether the error is that of a script that called a command which the server lacks. */
bool packhash__proxy_is_unknown_command(const char *text);

#endif
