/* A store handle: options, counters, and a reference to its namespace. */
#ifndef PACKHASH_STORE_STORE_H
#define PACKHASH_STORE_STORE_H

#include "store/namespace.h"
#include "store/unconfirmed_writes.h"

enum { NOTICE_KIND_COUNT = PACKHASH_NOTICE_NOT_CACHING + 1 };

struct pending_notice {
    struct task task;
    packhash_store *store;
    int64_t suppressed_until_ms;
    int64_t observed, limit;
};

/* Decides when a write also measures its bucket. Starts all zero. */
struct load_factor_monitor {
    int64_t countdown; /* entries to write before the next sample */
    int64_t interval;
    bool has_checked_entry_limit; /* on this connection */
    bool has_reported_entry_limit;
};

struct packhash_store {
    packhash_client *client;
    struct namespace *ns;
    struct list node;            /* in the namespace's stores, until it is closed */
    unsigned reference_count;    /* the user's, and one for each request */
    unsigned refusal_count;      /* not 0 while packhash_cancel runs, and once closed */
    size_t pending_writer_count; /* requests with needs_metadata_write */
    bool is_closed;
    bool is_internal; /* a background job's, so that the job outlives the handle that started it */

    packhash_options options;
    packhash_counters counters;
    struct store_metrics metrics;
    struct loader *loader; /* null until packhash_get_or_load needs it */

    /* The options, checked against the namespace at each refresh of the metadata. */
    uint64_t first_generation; /* of the first refresh since it was opened */
    bool is_validated;         /* that refresh has finished */
    packhash_error error;
    struct layout layout; /* the namespace's; or the one that the options give a new store */

    struct unconfirmed_writes unconfirmed_writes;
    struct load_factor_monitor load_factor;
    struct pending_notice notices[NOTICE_KIND_COUNT];
    struct arena_block *blocks_to_free;
    struct timer free_timer;
};

#define EACH_STORE(store, ns)                                                                      \
    for (packhash_store * (store) = CONTAINER_OF((ns)->stores.next, packhash_store, node);         \
         &(store)->node != &(ns)->stores;                                                          \
         (store) = CONTAINER_OF((store)->node.next, packhash_store, node))

static inline bool store_is_usable(const packhash_store *store) {
    return store->is_validated && store->error.status == PACKHASH_OK;
}

static inline bool store_is_writable(const packhash_store *store) {
    return store_is_usable(store) && !(store->options.flags & PACKHASH_OPEN_READ_ONLY);
}

static inline bool store_grows_automatically(const packhash_store *store) {
    return store->layout.format != FORMAT_1 &&
           !(store->options.flags & (PACKHASH_OPEN_READ_ONLY | PACKHASH_OPEN_FIXED_SIZE));
}

static inline bool store_has_maintenance(const packhash_store *store, enum maintenance_kind kind) {
    return store_is_writable(store) &&
           (kind == MAINTENANCE_GROWTH ? store_grows_automatically(store)
                                       : store->layout.format == FORMAT_2_COMPRESS);
}

/* By their options alone, and so also before they are validated. */
static inline bool namespace_has_writable_store(const struct namespace *ns) {
    EACH_STORE (store, ns) {
        if (!(store->options.flags & PACKHASH_OPEN_READ_ONLY))
            return true;
    }
    return false;
}

/* Any open handle of the namespace that may write; null if none. */
packhash_store *packhash__find_writable_store(const struct namespace *ns);

/* An internal handle with the options of one that is usable. Null when out of memory. */
packhash_store *packhash__open_internal_store(const packhash_store *original);
void packhash__store_release(packhash_store *store);
/* Frees a large arena over several loop iterations. */
void packhash__store_free_later(packhash_store *store, struct arena *arena);

/* The server's listpack limits; where CONFIG is refused, those that this handle assumes. */
int64_t packhash__store_get_max_entries(const packhash_store *store);

static inline int64_t store_get_max_value(const packhash_store *store) {
    if (store->ns->server.has_limits)
        return store->ns->server.max_value;
    int64_t stated = store->options.max_listpack_value;
    return stated > 0 ? stated : DEFAULT_MAX_VALUE;
}

static inline bool store_refuses_oversize(const packhash_store *store) {
    return store->options.flags & PACKHASH_OPEN_REFUSE_OVERSIZE;
}

/* After this many, the store is taken to be outgrown, and fragments would only add to hashtables.
 */
enum { MAX_OVERFULL_STREAK = 8 };

/* The size of a fragment; 0 if the format or the server's limit allows none. */
static inline uint32_t store_get_possible_fragment_size(const packhash_store *store) {
    int64_t max_value = store_get_max_value(store);
    return store->layout.format != FORMAT_1 && max_value >= MIN_FRAGMENT_SIZE
               ? (uint32_t)MIN(max_value, INT32_MAX)
               : 0;
}

/* The size of the fragments into which this handle now splits long values; 0 if it does not. */
static inline uint32_t store_get_fragment_size(const packhash_store *store) {
    const struct fragment_state *fragments = &store->ns->fragments;
    bool saves_memory =
        (!fragments->policy.prefers_whole_values || fragments->sample.needs_fragments) &&
        fragments->overfull_streak < MAX_OVERFULL_STREAK;
    return saves_memory || store_refuses_oversize(store) ? store_get_possible_fragment_size(store)
                                                         : 0;
}

/* ---- Requests that other requests use as children. parent may be null. ---- */

/* args has the operation, the scope, the inputs and the callback. */
packhash_request packhash__submit_key_request(packhash_store *store, struct request_args *args);

/* packhash_ready after a refresh of the metadata. With creates, the metadata is stored too. */
packhash_request packhash__refresh_metadata(packhash_store *store, bool creates,
                                            struct request *parent, packhash_cb callback,
                                            void *arg);

packhash_request packhash__add_codebook(packhash_store *store,
                                        const struct packhash_codebook *codebook,
                                        struct request *parent, packhash_cb callback, void *arg);

/* ---- cache/loader.c ---- */

/* The start of the scratch of a get that has loads_on_miss: what the read found beside a value. */
struct load_read {
    int64_t expires_at_ms, ttl_ms; /* 0 for none */
    bool is_known_absent;
};

/* For that get, before its callback. Returns true if it has been reopened to wait for a load. */
bool packhash__loader_resume(struct request *request);
/* Abandons the handle's loads. The caller fails or cancels the requests that wait for them. */
void packhash__loader_stop(packhash_store *store);

/* ---- notices.c ---- */

void packhash__notices_init(packhash_store *store);
void packhash__notices_stop(packhash_store *store);

/* The notice comes before the callback of any request that finishes later. */
void packhash__notify(packhash_store *store, packhash_notice_kind kind, int64_t observed,
                      int64_t limit);

/* Whether a write of entry_count entries should measure its bucket. */
bool packhash__load_factor_is_sample_due(packhash_store *store, uint32_t entry_count);
/* length is negative if it could not be read. */
void packhash__load_factor_add_sample(packhash_store *store, int64_t length);
/* Notifies if the buckets are sized for more entries than the server packs. */
void packhash__check_entry_limit(packhash_store *store);

#endif
