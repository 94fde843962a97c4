/* Seeded random work on one store, with each key's history checked against a model: singles,
 * chains and batches, from the top of the fixture's loop and from inside callbacks.
 * PACKHASH_FIRST_SEED picks other seeds. A seed fixes the choices, but not the server's timing.
 *
 * A key passes from one client to another only while nothing is pending on it, so its history has
 * one order, and each client must see what the others were told had been written. */
#ifndef PACKHASH_SUPPORT_WORKLOAD_H
#define PACKHASH_SUPPORT_WORKLOAD_H

#include "support/fixture.h"

enum { WORKLOAD_MAX_CLIENTS = 4 };

struct workload_options {
    const char *url;
    uint64_t seed;
    packhash_options store;         /* struct_size may be left out */
    packhash_client_options client; /* likewise. timeout_ms is an hour, so no write lands late */
    unsigned clients;               /* 1. Each has two handles on the store */
    unsigned keys;                  /* 32. They are "key 0" and on, and must start absent */

    bool must_succeed;      /* any failed operation fails the test */
    bool long_ttls;         /* some writes set or change a TTL that outlasts the test */
    bool codebook;          /* adds one at the start, and half the keys hold values that it packs */
    bool long_entries;      /* half the keys hold text. Some of it is long, and so are some keys */
    bool allows_eviction;   /* any call may find its key absent */
    bool cancel_and_reopen; /* cancels requests, and closes and reopens handles */
    bool mostly_reads;
    /* For clients with a local cache. Each drain ends with it, and only then may a key pass to
     * another client. */
    void (*await_invalidations)();
    /* Called at random intervals, also from inside callbacks, but never during a close. */
    void (*inject_fault)();
};

/* Counts of keys, but for calls and pending. */
extern struct workload_counters {
    size_t calls, pending, successes, failures, maybe_applied_count;
} workload;

/* START_WORKLOAD(.url = server.url, .clients = 2). Returns once the store has its metadata. */
#define START_WORKLOAD(...) workload_start((struct workload_options){__VA_ARGS__})
void workload_start(struct workload_options options);

/* Submits a burst of calls, and runs one loop iteration. Callbacks go on submitting for a while. */
void workload_run_once();
#define WORK_UNTIL(condition)                                                                      \
    while (!(condition))                                                                           \
    workload_run_once()
/* Works until that many more calls have been accepted. */
void workload_run(size_t calls);
/* The same, and until that many more keys have succeeded. Under faults, the share that succeeds
 * depends on timing, so a fixed number of calls may leave little history to check. */
void workload_run_until_successes(size_t calls, size_t success_count);
/* Submits nothing until all have been answered. */
void workload_drain();
/* Drains, and reads every key through every client. That must succeed. */
void workload_read_all();
/* Changes must_succeed for the calls submitted from now on. */
void workload_expect_success(bool must_succeed);

/* Frees the clients with whatever is pending, and makes new ones. */
void workload_disconnect();
void workload_connect();
/* For the clients that are made from now on; 0 for an hour. */
void workload_set_timeout(int64_t timeout_ms);
/* One of a client's handles. */
packhash_store *workload_get_store(unsigned client_index);

/* A number below sides, from the workload's seed. */
unsigned workload_random_below(size_t sides);

/* Reads all, frees the clients, and checks each history. Returns how many of
 * the keys exist. */
size_t workload_finish();

#endif
