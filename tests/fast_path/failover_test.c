/* Transactions in flight during a Sentinel failover. The sentinel knows the fixture's server by the
 * proxy's port, so that a transaction can run and be replicated while its reply is held. */
#include "fast_path/counters.h"
#include "support/cluster.h"
#include "support/metadata_age.h"
#include "support/scripted.h"

#define SERVICE "service"

static struct test_server replica, sentinel;

static void start_replica() {
    server_run(&server, "CONFIG SET repl-diskless-sync no");
    server_start(&replica, nullptr);
    server_run(&replica, "REPLICAOF 127.0.0.1 %d", server.port);
    await_replication(&server, &replica);
}

static void start_sentinel() {
    server_prepare(&sentinel, (const char *const[]){"--sentinel", nullptr});
    FILE *file = server_create_config(&sentinel, "sentinel.conf");
    (void)fprintf(file,
                  "sentinel monitor " SERVICE " 127.0.0.1 %d 1\n"
                  /* So that the promotion does not close the replica's admin connection. */
                  "sentinel rename-command " SERVICE " CLIENT EXISTS\n"
                  "sentinel known-replica " SERVICE " 127.0.0.1 %d\n",
                  scripted.port, replica.port);
    (void)fclose(file);
    server_launch(&sentinel);
}

/* The sentinel refuses or aborts a failover while it lacks recent replies from the replica. */
static void promote_replica() {
    while (!is_primary(&replica)) {
        freeReplyObject(server_command(&sentinel, "SENTINEL FAILOVER " SERVICE));
        run_for(10);
    }
}

/* On a connection of its own, since a held reply delays the later TIME of a cache's transaction. */
static packhash_store *open_through_sentinel(const char *ns, enum store_kind kind) {
    char url[64];
    (void)snprintf(url, sizeof url, "redis+sentinel://127.0.0.1:%d/" SERVICE, sentinel.port);
    return open_store_of_kind(CONNECT(url, .timeout_ms = 100000), ns, kind);
}

/* That each call has completed once, and from first_member_index as DISCONNECTED. */
static void assert_members_disconnected(struct burst burst, size_t first_member_index) {
    for (size_t i = 0; i < burst.count; i++) {
        const packhash_result *result = burst.replies[i].results;
        bool is_lost = result->status == PACKHASH_DISCONNECTED && result->maybe_applied;
        if (burst.replies[i].calls != 1 ||
            !(is_lost || (i < first_member_index && result->status == PACKHASH_OK)))
            ck_abort_msg("call %zu completed %d times, with message \"%s\"", i,
                         burst.replies[i].calls, result->message);
    }
}

START_TEST(a_replicated_transaction_is_not_repeated_on_the_new_primary) {
    REQUIRE_TRANSACTIONS();
    enum { COUNTERS, DELS, CACHE, STORE_COUNT };
    static const struct {
        const char *ns;
        enum store_kind kind;
        struct call call;
        size_t call_count, first_member_index;
    } cases[STORE_COUNT] = {
        {"counters", FORMAT_2_STORE, {INCREMENT, .delta = 1}, BURST_SIZE, UNBATCHED_COUNT},
        {"dels", FORMAT_2_STORE, {.verb = DEL}, BURST_SIZE, UNBATCHED_COUNT},
        {"cache", CACHE_STORE, {SET, TTL_MS, .value_size = 5}, SET_BURST_SIZE, SCRIPTED_SET_COUNT}};
    deny_hgetdel();
    start_replica();
    start_sentinel();
    sample = make_numbered_sample(SET_BURST_SIZE);
    packhash_store *stores[STORE_COUNT];
    for (int i = 0; i < STORE_COUNT; i++) {
        stores[i] = open_through_sentinel(cases[i].ns, cases[i].kind);
        /* Loads the scripts, since a NOSCRIPT reply could be held too. */
        await_burst(submit_burst(stores[i], sample.keys, SCRIPTED_SET_COUNT, cases[i].call));
        if (i != COUNTERS)
            must_set_many(stores[i], sample.entries, sample.count);
    }

    server_run(&server, "CONFIG RESETSTAT");
    RULE(.command = "EXEC", .hold = true, .times = ALWAYS);
    struct burst sent[STORE_COUNT], queued[STORE_COUNT];
    for (int i = 0; i < STORE_COUNT; i++)
        sent[i] = submit_burst(suspend_refresh(stores[i]), sample.keys, cases[i].call_count,
                               cases[i].call);
    RUN_UNTIL(count_calls("exec") == 2 * BATCH_COUNT + 1);
    await_replication(&server, &replica);
    for (int i = 0; i < STORE_COUNT; i++)
        queued[i] = submit_burst(stores[i], sample.keys + cases[i].first_member_index,
                                 cases[i].call_count - cases[i].first_member_index, cases[i].call);
    promote_replica();

    for (int i = 0; i < STORE_COUNT; i++)
        await_burst(queued[i]);
    for (size_t i = 0; i < queued[COUNTERS].count; i++)
        if (queued[COUNTERS].replies[i].results->number != 3)
            ck_abort_msg("the third increment of counter %zu returned %lld", i,
                         (long long)queued[COUNTERS].replies[i].results->number);
    ck_assert_uint_eq(count_found_in_burst(queued[DELS]), 0);
    for (int i = 0; i < STORE_COUNT; i++) {
        assert_members_disconnected(await_burst(sent[i]), cases[i].first_member_index);
        ck_assert_uint_eq(count_status(queued[i], PACKHASH_OK), queued[i].count);
    }
    must_get(stores[CACHE], sample.keys[SET_BURST_SIZE - 1].data, "nnnnn");
    ck_assert_int_eq(count_buckets_without_ttl(&replica, "cache"), 0);
    server_stop(&sentinel);
    server_stop(&replica);
}
END_TEST

SUITE(failover) {
    tcase_add_test(add_scripted_case(suite, "failover"),
                   a_replicated_transaction_is_not_repeated_on_the_new_primary);
}
