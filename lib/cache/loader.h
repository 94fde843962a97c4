/* packhash_get_or_load. Its request starts as a plain get. On a miss, loader.c makes it a waiter of
 * its key's flight; loader_flight.c acquires the lease, or polls another's; and loader_load.c runs
 * the loader and stores what that gives. docs/format.md has the protocol. */
#ifndef PACKHASH_CACHE_LOADER_H
#define PACKHASH_CACHE_LOADER_H

#include "store/atomic_update.h"

#include <packhash/loader.h>

/* The scratch of a packhash_get_or_load. */
struct waiter {
    struct load_read read; /* first: see store.h */
    packhash_load_options options;
    /* After a miss. */
    struct request *request;
    struct flight *flight; /* null once it has left that */
    struct list node;
    uint64_t sequence; /* from 1, in the order of joining the flight */
    bool has_started_load;
};

/* Everything that one handle has pending for one key. A result answers the waiters up to some
 * sequence: those that had missed before it was known to be current. */
struct flight {
    packhash_bytes key; /* first, for the index */
    struct loader *loader;
    struct list node;
    struct list waiters, loads;
    struct timer timer;
    uint64_t last_sequence;

    struct request *acquisition;   /* pending OPERATION_ACQUIRE_LEASE, or null */
    uint64_t acquisition_sequence; /* the last that joined before that was submitted */
    uint64_t checked_sequence;     /* the last that an acquisition or a load was started for */
    uint64_t awaited_token;        /* of the lease last seen, which those up to this wait for: */
    uint64_t awaited_sequence;
    int64_t polling_since_ms; /* not 0 while that lease is another handle's */
    int64_t next_check_ms;
    bool skips_lease; /* the server has failed a waiter's read or an acquisition */

    /* A refresh has a flight of its own, on the key of its lease. Until that expires, it keeps
     * further hits from asking for the lease. */
    bool is_refresh;
    packhash_load *unstarted_refresh;
    char key_storage[];
};

enum load_state : uint8_t {
    LOAD_UNSTARTED,
    LOAD_RUNNING, /* the user has it, or it is in the completion queue */
    LOAD_STORING,
};

struct packhash_load {
    /* For the thread that completes it. */
    struct completion_queue *queue;
    packhash_load *next_completed;
    packhash_error error;
    packhash_bytes value; /* allocated; data is null for no such key */

    /* For the loop's thread. */
    struct loader *loader;
    struct list node, flight_node;
    struct flight *flight; /* null for a refresh, and once its waiters are answered */
    enum load_state state;
    packhash_load_options options;
    uint64_t token; /* of its lease on key; 0 for none */
    uint64_t covered_sequence;
    int64_t lease_end_ms;
    struct request *write; /* pending, or null */
    struct timer timer;

    packhash_bytes key;
    packhash_bytes refreshed_value;
    int64_t refreshed_expiry_ms; /* 0 unless it is a refresh */
    char storage[];
};

/* A handle's, from its first miss. */
struct loader {
    packhash_store *store;
    void *flight_indexes[2]; /* for tsearch, by is_refresh */
    struct list flights, loads;
    /* Not sorted, since there may be far more than the scheduler's list suits. */
    struct list timers;
    struct timer earliest_timer;
    struct completion_queue *queue;
    void *watch;
};

/* ---- loader.c ---- */

/* As packhash__timer_start. With 0, it runs at the end of this frame. */
void packhash__loader_start_timer(struct loader *loader, struct timer *timer, int64_t due_ms);

/* Submits a request of the loader's own, and returns it; or null, with the status in refusal. */
struct request *packhash__loader_submit(struct loader *loader, struct request_parameters parameters,
                                        struct update update, packhash_entry entry,
                                        packhash_bytes expected, packhash_status *refusal);

/* Whether the server is known to be unable to answer for that key. */
bool packhash__loader_is_server_down(const packhash_store *store, packhash_bytes key);

/* ---- loader_flight.c ---- */

/* Reopens a request that has missed. Returns false when out of memory. */
bool packhash__flight_add_waiter(struct loader *loader, struct request *request, bool skips_lease);
/* For a hit near expiry. */
void packhash__flight_start_refresh(struct loader *loader, const struct request *request);
/* Answers the load's waiters with its outcome, and detaches it from its flight. */
void packhash__flight_finish_load(packhash_load *load);
/* Leaves its waiters pending, and its loads to the caller. */
void packhash__flight_free(struct flight *flight);

/* ---- loader_load.c ---- */

bool packhash__loads_init(struct loader *loader);
/* A running load is freed when it is completed. */
void packhash__loads_destroy(struct loader *loader);

/* Null when out of memory. */
packhash_load *packhash__load_new(struct loader *loader, const packhash_load_options *options,
                                  packhash_bytes key, packhash_bytes refreshed_value);
/* Calls the user, who may close the store. */
void packhash__load_start(packhash_load *load);
/* For one that is not running. Does nothing with null. */
void packhash__load_free(packhash_load *load);
void packhash__release_lease(struct loader *loader, packhash_bytes key, uint64_t token);

#endif
