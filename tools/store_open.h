/* Opens the stores that a command names, and configures those that it creates. */
#ifndef PACKHASH_TOOLS_STORE_OPEN_H
#define PACKHASH_TOOLS_STORE_OPEN_H

#include "session.h"

enum {
    MIN_BUCKET_COUNT = 1024,
    /* Enough to choose a bucket count, which is a power of two. */
    SIZING_SAMPLE_COUNT = 4096,
};

enum access {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_CREATE /* if the store does not exist, the command calls configure_new_store and then
                   * writes
                   */
};

/* The session closes the handle. */
struct store {
    packhash_store *handle;
    struct store_slot *slot;
    packhash_options options;
    packhash_counters stats; /* its layout, its bucket count and the server's limits */
    bool exists;
};

/* What the command knows of the data for a new store. The command line overrides it. */
struct sizing_hints {
    int64_t keys, expiring_keys;
    bool compact;
    int64_t max_ttl_ms;
    const packhash_entry *samples; /* without any, each entry is taken to fit one field */
    size_t sample_count;
    const packhash_codebook *codebook; /* the one that the store will have, or null */
};

/* Opens the first operand's store, which need not exist, with the command line's options. Exits if
 * one of those would have no effect. */
struct store open_store(struct session *session, enum access access);
/* Like open_store, but exits unless the store exists. */
struct store open_existing_store(struct session *session, enum access access);
/* Like open_existing_store, but without the command line's options, which describe a target. */
struct store open_with_stored_options(struct session *session, enum access access);
/* Like open_store, for the second operand. */
struct store open_destination(struct session *session, enum access access);

/* A read-only handle on no store in particular, with the server's limits. It is usable if result's
 * status is OK. */
struct store open_for_server_queries(struct session *session, struct request_result *result);

/* The layout of a store that does not exist yet. The command line overrides prefers_compact. */
bool will_be_compact(const struct store *store, bool prefers_compact);
/* Reopens a store that does not exist yet, with the options that its first write will store. */
void configure_new_store(struct session *session, struct store *store,
                         struct sizing_hints sizing_hints);

/* Exits if the store exists and is classic. feature names what needs the compact layout. */
void require_compact(const struct store *store, const char *feature);

#endif
