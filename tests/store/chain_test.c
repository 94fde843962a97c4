/* mset and mget. */
#include "store/layouts.h"

#include <sys/resource.h>

START_TEST(a_chain_writes_in_order_with_one_write_in_flight) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(40);
    sample.entries[0].key = sample.keys[39];
    struct reply written = {};
    server_run(&server, "CONFIG RESETSTAT");
    packhash_mset(store, sample.entries, sample.count, save_batch, &written);
    for (; written.calls == 0; run_loop_once())
        ck_assert_int_le(count_calls("hset"), (long long)get_counters(store).writes + 1);
    assert_status(written.status, PACKHASH_OK);
    ck_assert_int_eq(count_calls("hset"), 40);

    assert_found_all(AWAIT_BATCH(packhash_mget, store, sample.keys + 1, 39), sample.entries + 1,
                     39);
    struct reply past_a_miss = AWAIT_BATCH(packhash_mget, store, sample.keys, 2);
    assert_status(past_a_miss.status, PACKHASH_OK);
    ck_assert(!past_a_miss.results[0].found && past_a_miss.results[1].found);
}
END_TEST

static void assert_stopped_at(struct reply reply, struct sample sample, size_t failure) {
    assert_status(reply.status, PACKHASH_SERVER_ERROR);
    ck_assert_uint_eq(reply.count, sample.count);
    for (size_t i = 0; i < reply.count; i++) {
        packhash_status otherwise = i < failure ? PACKHASH_OK : PACKHASH_SKIPPED;
        assert_status(reply.results[i].status, i == failure ? PACKHASH_SERVER_ERROR : otherwise);
        ck_assert(is_same_bytes(reply.results[i].key, sample.keys[i]));
        ck_assert(!reply.results[i].maybe_applied);
    }
}

START_TEST(a_chain_stops_at_its_first_failure) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(5);
    replace_bucket_with_string(store, sample.keys[2]);
    assert_stopped_at(AWAIT_BATCH(packhash_mset, store, sample.entries, 5), sample, 2);
    assert_stopped_at(AWAIT_BATCH(packhash_mget, store, sample.keys, 5), sample, 2);
    ck_assert_uint_eq(get_counters(store).failures, 2);
    must_get(store, "key-1", "value-1");
    must_get(store, "key-3", nullptr);
}
END_TEST

START_TEST(a_later_call_does_not_overtake_the_first_item) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(2);
    packhash_mset(store, sample.entries, 2, nullptr, nullptr);
    must_set(store, "key-0", "later");
    RUN_UNTIL(get_counters(store).pending == 0);
    must_get(store, "key-0", "later");
}
END_TEST

START_TEST(empty_chains_and_batches_succeed_and_write_nothing) {
    packhash_store *store = OPEN(client, .layout = _i);
    struct reply replies[5] = {};
    await_reply(packhash_mset(store, nullptr, 0, save_batch, replies), replies);
    await_reply(packhash_mget(store, nullptr, 0, save_batch, replies + 1), replies + 1);
    await_reply(packhash_set_many(store, nullptr, 0, save_batch, replies + 2), replies + 2);
    await_reply(packhash_get_many(store, nullptr, 0, save_batch, replies + 3), replies + 3);
    await_reply(packhash_del_many(store, nullptr, 0, save_batch, replies + 4), replies + 4);
    for (int i = 0; i < 5; i++)
        ck_assert(replies[i].calls == 1 && replies[i].status == PACKHASH_OK && !replies[i].count);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

static void save_status(packhash_status status, const packhash_result *, size_t count,
                        void *reply) {
    *(struct reply *)reply = (struct reply){.calls = 1, .status = status, .count = count};
}

/* Even a return address for each item would overflow this stack eight times over. */
START_TEST(a_chain_of_a_million_does_not_grow_the_stack) {
    enum { LINKS = 1000000, STACK_BYTES = 1 << 20 };
    write_metadata("ph", get_default_metadata(CLASSIC));
    packhash_store *store = OPEN(CONNECT(server.unix_url, .timeout_ms = 60000), .ns = "ph");
    must_set(store, "", "value");
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_STACK, &before), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_STACK, &(struct rlimit){STACK_BYTES, before.rlim_max}), 0);

    struct reply reply = {};
    const packhash_bytes *empty_keys = test_alloc(LINKS * sizeof *empty_keys);
    ck_assert_int_gt(packhash_mget(store, empty_keys, LINKS, save_status, &reply), 0);
    while (reply.calls == 0)
        test_loop_run_once(loop);
    ck_assert_int_eq(setrlimit(RLIMIT_STACK, &before), 0);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_uint_eq(get_counters(store).hits, LINKS);
}
END_TEST

SUITE(chain) {
    TCase *test_case = add_server_case(suite, "chain");
    TCase *format_1 = use_format_1(add_server_case(suite, "chain on format 1"));
    add_on_layouts_and_formats(test_case, format_1,
                               a_chain_writes_in_order_with_one_write_in_flight);
    add_on_layouts_and_formats(test_case, format_1, a_chain_stops_at_its_first_failure);
    add_on_layouts_and_formats(test_case, format_1, a_later_call_does_not_overtake_the_first_item);
    add_on_both_layouts(test_case, empty_chains_and_batches_succeed_and_write_nothing);

    TCase *slow = add_server_case(suite, "long chain");
    tcase_set_tags(slow, "slow");
    tcase_set_timeout(slow, 600);
    tcase_add_test(slow, a_chain_of_a_million_does_not_grow_the_stack);
}
