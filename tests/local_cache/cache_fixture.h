/* What the tests of the local cache share. A busy machine can turn any hit into a miss, so they
 * wait for a hit, and never assert that one given read is one. */
#ifndef PACKHASH_TESTS_LOCAL_CACHE_CACHE_FIXTURE_H
#define PACKHASH_TESTS_LOCAL_CACHE_CACHE_FIXTURE_H

#include "grow/grow_fixture.h"
#include "net/tracker.h"
#include "store/store.h"

enum { CACHE_BYTES = 1 << 20 };

/* Its buckets outlast the test, so only an invalidation makes it read one again. */
#define OPEN_CACHED(on, ...)                                                                       \
    OPEN(on, .local_cache_bytes = CACHE_BYTES, .local_cache_ttl_ms = HOUR_MS, __VA_ARGS__)

/* Repeats the statement until the cache has answered that many keys of one repetition. */
#define REPEAT_UNTIL_HITS(store, key_count, statement)                                             \
    for (uint64_t hit_count = 0; hit_count < (key_count);) {                                       \
        uint64_t previous_count = get_counters(store).local_cache_hits;                            \
        statement;                                                                                 \
        hit_count = get_counters(store).local_cache_hits - previous_count;                         \
    }

static inline void await_hit(packhash_store *store, const char *key, const char *expected) {
    REPEAT_UNTIL_HITS(store, 1, must_get(store, key, expected))
}

/* Returns once the store's client has handled the invalidations of all earlier writes. */
static inline void await_invalidations(const packhash_store *store) {
    int64_t start_us = packhash__clock_now_us();
    LIST_EACH (node, &store->client->router.trackers) {
        struct tracker *tracker = CONTAINER_OF(node, struct tracker, node);
        while (tracker->state == TRACKER_ACTIVE && tracker->confirmed_us <= start_us) {
            packhash__tracker_send_ping(tracker);
            run_loop_once();
        }
    }
}

/* A write by writer replaces the value that store has cached. */
static inline void assert_invalidates(packhash_store *store, packhash_store *writer) {
    must_set(writer, "key", "old");
    await_invalidations(store);
    await_hit(store, "key", "old");
    must_set(writer, "key", "new");
    await_invalidations(store);
    await_hit(store, "key", "new");
}

#endif
