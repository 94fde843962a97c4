/* A burst is enough single calls, submitted together, for the store to use its fast paths. */
#ifndef PACKHASH_TESTS_FAST_PATH_BURST_H
#define PACKHASH_TESTS_FAST_PATH_BURST_H

#include "store/layouts.h"
#include "store/store.h"

#include <packhash/expiry.h>

/* The first UNBATCHED_COUNT calls of a burst find too few writes pending to share a script call. */
enum { UNBATCHED_COUNT = 15, BURST_SIZE = 200 };
/* A cache's set joins a transaction only if that many writes are pending before it. */
enum { SCRIPTED_SET_COUNT = 255 };
enum {
    BATCH_COUNT = (BURST_SIZE - UNBATCHED_COUNT + MAX_BATCH_MEMBERS - 1) / MAX_BATCH_MEMBERS,
    SET_BURST_SIZE = SCRIPTED_SET_COUNT + MAX_BATCH_MEMBERS,
};
enum { TTL_MS = 500000, CACHE_MAX_TTL_MS = 900000 };

enum store_kind { CLASSIC_STORE, FORMAT_1_STORE, FORMAT_2_STORE, CACHE_STORE, STORE_KIND_COUNT };

static inline packhash_store *open_store_of_kind(packhash_client *on, const char *ns,
                                                 enum store_kind kind) {
    static const char *const metadata[STORE_KIND_COUNT] = {
        "v1 classic buckets=1024 max_entries=512", "v1 compact buckets=1024 max_ttl_ms=0",
        "v2 compact buckets=1024 max_ttl_ms=0", "v2 compact buckets=1024 max_ttl_ms=900000"};
    write_metadata(ns, metadata[kind]);
    packhash_store *store = wait_until_ready(OPEN(on, .ns = ns));
    /* As after dels of short values, so that the first burst of dels takes the fastest path. */
    store->ns->short_removal_count = INT16_MAX;
    return store;
}

enum verb { DEL, SET, SET_IF_ABSENT, INCREMENT, EXPIRE, PERSIST, GET_AND_EXPIRE, COMPARE_AND_SET };

struct call {
    enum verb verb;
    int64_t ttl_ms, delta;
    size_t value_size;
    const char *expected;
};

static inline packhash_request submit_call(packhash_store *store, packhash_bytes key,
                                           struct call call, packhash_cb callback, void *arg) {
    const packhash_set_options options = {sizeof options, call.ttl_ms,
                                          call.verb == SET_IF_ABSENT ? PACKHASH_SET_IF_ABSENT : 0,
                                          nullptr};
    switch (call.verb) {
    case DEL:
        return packhash_del(store, key, callback, arg);
    case INCREMENT:
        return packhash_increment(store, key, call.delta, call.ttl_ms, callback, arg);
    case EXPIRE:
        return packhash_expire(store, key, call.ttl_ms, callback, arg);
    case PERSIST:
        return packhash_persist(store, key, callback, arg);
    case GET_AND_EXPIRE:
        return packhash_get_and_expire(store, key, call.ttl_ms, callback, arg);
    case COMPARE_AND_SET:
        return packhash_compare_and_set(store, key, packhash_str(call.expected),
                                        make_repeated_bytes('n', call.value_size), &options,
                                        callback, arg);
    default:
        return packhash_set_with(store, key, make_repeated_bytes('n', call.value_size), &options,
                                 callback, arg);
    }
}

struct burst {
    size_t count;
    packhash_request *requests;
    struct reply *replies;
};

static inline struct burst submit_burst(packhash_store *store, const packhash_bytes *keys,
                                        size_t count, struct call call) {
    struct burst burst = {count, test_alloc(count * sizeof *burst.requests),
                          test_alloc(count * sizeof *burst.replies)};
    for (size_t i = 0; i < count; i++)
        if ((burst.requests[i] =
                 submit_call(store, keys[i], call, save_result, &burst.replies[i])) < 0)
            ck_abort_msg("call %zu was refused", i);
    return burst;
}

static inline struct burst await_burst(struct burst burst) {
    for (size_t i = 0; i < burst.count; i++)
        RUN_UNTIL(burst.replies[i].calls > 0);
    return burst;
}

static inline struct burst run_burst(packhash_store *store, struct sample sample,
                                     struct call call) {
    return await_burst(submit_burst(store, sample.keys, sample.count, call));
}

static inline size_t count_status(struct burst burst, packhash_status status) {
    size_t count = 0;
    for (size_t i = 0; i < burst.count; i++)
        count += burst.replies[i].calls == 1 && burst.replies[i].results->status == status;
    return count;
}

static inline size_t count_found_in_burst(struct burst burst) {
    ck_assert_uint_eq(count_status(burst, PACKHASH_OK), burst.count);
    size_t count = 0;
    for (size_t i = 0; i < burst.count; i++)
        count += burst.replies[i].results->found;
    return count;
}

static inline long long count_script_calls() {
    return count_calls("eval") + count_calls("evalsha");
}

static inline long long count_buckets_without_ttl(struct test_server *on, const char *ns) {
    return server_integer(on, "EVAL %s 0 %s:*[0-9]",
                          "local count = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do "
                          "if redis.call('PTTL', key) == -1 then count = count + 1 end end "
                          "return count",
                          ns);
}

/* The library detects them with a script that Redis 6.2 cannot run. */
static inline bool supports_transactions() {
    return supports_bucket_restore();
}

/* Ends the test on a server that gets no transactions. */
#define REQUIRE_TRANSACTIONS()                                                                     \
    if (!supports_transactions())                                                                  \
    return

/* A server that lacks the command rejects the rule. */
static inline void deny_hgetdel() {
    freeReplyObject(server_command(&server, "ACL SETUSER default -hgetdel"));
}

/* For connections that have yet to open a store. */
static inline void deny_transactions() {
    server_run(&server, "ACL SETUSER default -multi");
}

#endif
