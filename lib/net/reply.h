/* Reading the server's replies, in RESP2 or, on a borrowed context, RESP3. */
#ifndef PACKHASH_NET_REPLY_H
#define PACKHASH_NET_REPLY_H

#include <packhash/status.h>

#include <hiredis/hiredis.h>

/* What to do about a command that the server refused before running it. */
enum retry_action {
    RETRY_NONE,
    RETRY_WAIT,        /* the server is loading or busy */
    RETRY_WAIT_WRITES, /* it refuses writes for now, and still serves reads */
    RETRY_RESEND,      /* its script cache was flushed */
    RETRY_RECONNECT,   /* it has become a replica */
    /* Those of a cluster, which concern one slot and not the whole connection. */
    RETRY_REDIRECT,
    RETRY_SLOT,
};

/* Whether the error starts with that word, also where Redis 6.2 has wrapped a script's. */
bool packhash__error_is(const char *text, const char *word);

packhash_status packhash__classify_error(const char *text, enum retry_action *retry_action);

static inline packhash_bytes reply_get_bytes(const redisReply *reply) {
    return (packhash_bytes){reply->str, reply->len};
}

static inline bool reply_is_string(const redisReply *reply) {
    return reply->type == REDIS_REPLY_STRING;
}

static inline bool reply_is_value(const redisReply *reply) {
    return reply_is_string(reply) || reply->type == REDIS_REPLY_NIL;
}

static inline bool reply_is_integer(const redisReply *reply) {
    return reply->type == REDIS_REPLY_INTEGER;
}

static inline bool reply_is_array(const redisReply *reply, size_t elements) {
    return reply->type == REDIS_REPLY_ARRAY && reply->elements == elements;
}

/* An array or map that holds strings and nothing else, in groups of that size. */
bool packhash__reply_is_strings(const redisReply *reply, size_t group);

/* The strings or nils of an array of that many, or if bare the reply itself; else null. */
const redisReply *const *packhash__reply_get_values(const redisReply *const *reply, size_t count,
                                                    bool bare);

/* Returns the string after name in an array or map of pairs; empty if none. reply may be null. */
packhash_bytes packhash__reply_get_field(const redisReply *reply, const char *name);

/* The fields and values of an HSCAN reply, or null if it is not one. */
const redisReply *packhash__reply_parse_scan(const redisReply *reply, uint64_t *cursor);

/* Parses a reply to TIME as Unix time. Returns false if it has the wrong shape or range. */
bool packhash__reply_parse_time(const redisReply *reply, int64_t *time_ms);

#endif
