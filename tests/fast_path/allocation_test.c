/* Fails each allocation of a transaction of dels or of a cache's sets in turn.
 * tests/net/allocation_test.c has the increments. */
#include "fast_path/burst.h"
#include "support/heap.h"

enum { MEMBER_COUNT = 8 };

static long failing_allocation;
static struct sample sample;

/* Not a struct reply, since save_result allocates. */
static struct call_outcome {
    int callback_count;
    packhash_status status;
    bool found, maybe_applied;
} outcomes[MEMBER_COUNT];
static size_t pending_count;

static void record_outcome(const packhash_result *result, void *arg) {
    struct call_outcome *outcome = arg;
    *outcome = (struct call_outcome){outcome->callback_count + 1, result->status, result->found,
                                     result->maybe_applied};
    pending_count--;
}

/* A call that is refused counts as one that has failed. */
static void run_with_failing_allocation(packhash_store *store, enum verb verb) {
    /* In place of the pending writes that a transaction needs, and of their many allocations. */
    store->ns->keys.write_count += SCRIPTED_SET_COUNT;
    heap_fail_at(failing_allocation);
    for (size_t i = 0; i < sample.count; i++) {
        outcomes[i] = (struct call_outcome){};
        pending_count++;
        packhash_request request =
            verb == DEL ? packhash_del(store, sample.keys[i], record_outcome, &outcomes[i])
                        : packhash_set(store, sample.keys[i], sample.entries[i].value,
                                       record_outcome, &outcomes[i]);
        if (request < 0)
            record_outcome(&(packhash_result){.status = (packhash_status)request}, &outcomes[i]);
    }
    while (pending_count > 0)
        test_loop_run_once(loop);
    heap_disarm();
    store->ns->keys.write_count -= SCRIPTED_SET_COUNT;
}

/* With no memory for a reply, hiredis closes its connection, and with it any write in flight. */
static bool is_valid_outcome(const struct call_outcome *outcome, enum verb verb, bool is_applied) {
    if (outcome->status == PACKHASH_OK)
        return is_applied && (verb != DEL || outcome->found);
    return heap_has_failed() && (outcome->maybe_applied || !is_applied) &&
           (outcome->status == PACKHASH_NO_MEMORY || outcome->status == PACKHASH_DISCONNECTED);
}

/* It reads through store, which must still work. */
static void check_outcomes(packhash_store *store, enum verb verb) {
    struct reply stored = AWAIT_BATCH(packhash_get_many, store, sample.keys, sample.count);
    assert_status(stored.status, PACKHASH_OK);
    for (size_t i = 0; i < sample.count; i++) {
        const packhash_result *entry = &stored.results[i];
        bool is_applied = entry->found == (verb == SET);
        if (outcomes[i].callback_count != 1 || !is_valid_outcome(&outcomes[i], verb, is_applied) ||
            (entry->found && !is_same_bytes(entry->value, sample.entries[i].value)))
            ck_abort_msg("failing allocation %ld, call %zu: %s, maybe_applied=%d, is_applied=%d",
                         failing_allocation, i, packhash_status_name(outcomes[i].status),
                         outcomes[i].maybe_applied, is_applied);
    }
}

START_TEST(a_transaction_survives_any_one_failed_allocation) {
    enum verb verb = _i;
    deny_hgetdel();
    sample = make_numbered_sample(MEMBER_COUNT);
    /* Long keys, so that the transaction's buffers must grow. */
    for (size_t i = 0; i < sample.count; i++)
        sample.keys[i] = sample.entries[i].key = make_repeated_bytes((char)('a' + i), 60);
    packhash_client_options options = packhash_default_client_options();
    options.min_backoff_ms = 1;
    do {
        failing_allocation++;
        server_run(&server, "FLUSHALL");
        /* A new client, since the buffers of the last one have grown. */
        packhash_client_free(client);
        client = packhash_connect(loop, server.unix_url, &options, nullptr);
        packhash_store *store =
            open_store_of_kind(client, "ph", verb == SET ? CACHE_STORE : FORMAT_2_STORE);
        if (verb == DEL)
            must_set_many(store, sample.entries, sample.count);
        server_run(&server, "CONFIG RESETSTAT");
        run_with_failing_allocation(store, verb);
        check_outcomes(store, verb);
        /* The server answers an incompletely serialized command with ERR. */
        ck_assert_int_eq(server_info(&server, "errorstat_ERR"), 0);
        if (verb == SET)
            ck_assert_int_eq(count_buckets_without_ttl(&server, "ph"), 0);
        close_opened_store(store);
    } while (heap_has_failed());
    ck_assert_int_eq(count_calls("exec") > 0, supports_transactions());
    ck_assert_int_gt(failing_allocation, MEMBER_COUNT);
}
END_TEST

SUITE(transaction_allocation) {
    tcase_add_loop_test(add_server_case(suite, "transactions"),
                        a_transaction_survives_any_one_failed_allocation, DEL, SET + 1);
}
