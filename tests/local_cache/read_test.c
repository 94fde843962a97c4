/* What the local cache answers, and what it keeps. */
#include "local_cache/cache_fixture.h"

START_TEST(get_has_and_get_many_are_answered_without_the_server) {
    if (uses_format_1)
        write_metadata("ph", get_default_metadata(COMPACT));
    packhash_store *store = OPEN_CACHED(client, .layout = _i, .expected_keys = 2000);
    struct sample sample = make_numbered_sample(2000);
    must_set_many(store, sample.entries, sample.count);
    REPEAT_UNTIL_HITS(store, sample.count, must_get_many(store, sample, sample.count))
    await_hit(store, "absent", nullptr);
    REPEAT_UNTIL_HITS(store, 1, ck_assert(AWAIT(packhash_has, store, sample.keys[0]).found))
    REPEAT_UNTIL_HITS(
        store, 500,
        assert_found_all(AWAIT_BATCH(packhash_mget, store, sample.keys, 500), sample.entries, 500))
    /* Only a hit can complete while the server is stopped. */
    for (struct reply reply = {}; reply.calls == 0;) {
        await_hit(store, sample.keys[0].data, sample.entries[0].value.data);
        server_pause(&server);
        packhash_request request = packhash_get(store, sample.keys[0], save_result, &reply);
        run_for(1);
        if (packhash_cancel(store, request) == PACKHASH_OK)
            reply.calls = 0;
        server_resume(&server);
    }
}
END_TEST

START_TEST(long_keys_fragments_and_codebook_values_are_decoded) {
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    add_codebook_of(store, "a common value");
    const char *long_key = make_repeated_bytes('k', 200).data;
    const char *long_value = make_repeated_bytes('v', 1000).data;
    const char *const entries[][2] = {
        {long_key, "short"}, {"short", long_value}, {"coded", "a common value"}, {"", ""}};
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        must_set(store, entries[i][0], entries[i][1]);
        await_hit(store, entries[i][0], entries[i][1]);
    }
}
END_TEST

START_TEST(a_value_that_names_a_new_codebook_is_read_after_a_refresh) {
    packhash_store *writer = OPEN(connect_with_long_timeout(), .layout = COMPACT);
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    must_set(writer, "key", "plain");
    await_hit(store, "key", "plain");
    suspend_refresh(store);
    add_codebook_of(writer, "a common value");
    must_set(writer, "key", "a common value");
    await_invalidations(store);
    await_hit(store, "key", "a common value");
}
END_TEST

START_TEST(an_entry_is_not_served_after_it_expires) {
    if (_i == CLASSIC && !server_has_field_expiry(&server))
        return;
    /* So that the server removes an expired field, and reports that, only much later. */
    server_run(&server, "CONFIG SET hz 1");
    packhash_store *writer = OPEN(connect_with_long_timeout(), .layout = _i);
    assert_status(set_with_ttl(writer, "lasting", "value", HOUR_MS).status, PACKHASH_OK);
    packhash_store *store = OPEN_CACHED(client, .flags = PACKHASH_OPEN_READ_ONLY);
    if (!is_packed(get_bucket_name(writer, packhash_str("lasting"))))
        return;
    REPEAT_UNTIL_HITS(store, 1, {
        int64_t ttl_ms = AWAIT(packhash_ttl, store, packhash_str("lasting")).number;
        ck_assert(ttl_ms > HOUR_MS / 2 && ttl_ms <= HOUR_MS);
    })
    int64_t ttl_ms = 50;
    REPEAT_UNTIL_HITS(store, 1, {
        assert_status(set_with_ttl(writer, "key", "value", ttl_ms *= 2).status, PACKHASH_OK);
        await_invalidations(store);
        for (int i = 0; i < 3; i++)
            (void)AWAIT(packhash_get, store, packhash_str("key"));
    })
    run_for(ttl_ms + 2);
    must_get(store, "key", nullptr);
    ck_assert(!AWAIT(packhash_has, store, packhash_str("key")).found);
    ck_assert(!AWAIT(packhash_ttl, store, packhash_str("key")).found);
}
END_TEST

START_TEST(ttl_on_a_classic_store_has_the_result_that_it_has_without_the_cache) {
    packhash_store *store = OPEN_CACHED(client, .layout = CLASSIC);
    must_set(store, "key", "value");
    await_hit(store, "key", "value");
    packhash_result expected = AWAIT(packhash_ttl, OPEN(client, .ns = "ph"), packhash_str("key"));
    packhash_result result = AWAIT(packhash_ttl, store, packhash_str("key"));
    assert_status(result.status, expected.status);
    ck_assert_int_eq(result.number, expected.number);
}
END_TEST

START_TEST(swapdb_is_noticed_after_local_cache_ttl_ms) {
    enum { TTL_MS = 100 };
    packhash_store *store =
        OPEN(client, .local_cache_bytes = CACHE_BYTES, .local_cache_ttl_ms = TTL_MS);
    must_set(store, "key", "value");
    await_hit(store, "key", "value");
    server_run(&server, "SWAPDB 0 1");
    run_for(TTL_MS + 2);
    must_get(store, "key", nullptr);
}
END_TEST

START_TEST(a_promoted_bucket_is_never_fetched) {
    packhash_store *store = OPEN_CACHED(client, .expected_keys = 1);
    must_set(store, "key", "value");
    await_hit(store, "key", "value");
    must_set(store, "long", make_oversize_value());
    suspend_refresh(store);
    packhash_counters before = get_counters(store);
    long long fetch_count = count_calls("hgetall");
    for (int i = 0; i < 20; i++)
        must_get(store, "key", "value");
    ck_assert_int_eq(count_calls("hgetall"), fetch_count);
    ck_assert_uint_eq(get_counters(store).local_cache_hits, before.local_cache_hits);
    ck_assert_uint_eq(get_counters(store).local_cache_misses, before.local_cache_misses + 20);
}
END_TEST

START_TEST(memory_stays_within_the_limit) {
    enum { LIMIT = 16384 };
    packhash_store *store =
        OPEN(client, .layout = COMPACT, .local_cache_bytes = LIMIT, .local_cache_ttl_ms = HOUR_MS);
    struct sample sample = make_numbered_sample(5000);
    must_set_many(store, sample.entries, sample.count);
    await_hit(store, sample.keys[0].data, sample.entries[0].value.data);
    for (size_t i = 1; get_counters(store).local_cache_evictions < 100; i++) {
        const packhash_entry *entry = &sample.entries[i % sample.count];
        must_get(store, entry->key.data, entry->value.data);
        must_get(store, entry->key.data, entry->value.data);
        must_get(store, sample.keys[0].data, sample.entries[0].value.data);
        ck_assert_uint_le(get_counters(store).local_cache_size, LIMIT);
    }
    ck_assert_uint_gt(get_counters(store).local_cache_size, LIMIT * 3 / 4);
    must_get_many(store, sample, sample.count);
    ck_assert_uint_le(get_counters(store).local_cache_size, LIMIT);
}
END_TEST

START_TEST(uniform_reads_replace_few_buckets_of_a_full_cache) {
    enum { LIMIT = 96 * 1024, MIN_HITS_PER_EVICTION = 40, HIT_COUNT = 20000 };
    struct sample sample = make_numbered_sample(5000);
    create_small_store(sample);
    packhash_store *store = OPEN(client, .local_cache_bytes = LIMIT, .local_cache_ttl_ms = HOUR_MS);
    while (get_counters(store).local_cache_hits < HIT_COUNT)
        must_get_many(store, sample, sample.count);
    packhash_counters counters = get_counters(store);
    ck_assert_uint_gt(counters.local_cache_evictions, 0);
    ck_assert_uint_lt(counters.local_cache_evictions, HIT_COUNT / MIN_HITS_PER_EVICTION);
}
END_TEST

START_TEST(handles_share_one_cache_which_ends_with_the_last_that_uses_it) {
    packhash_store *plain = OPEN(client, .ns = "ph");
    packhash_options options = packhash_default_options();
    options.local_cache_bytes = CACHE_BYTES;
    packhash_store *store = packhash_open(client, &options, nullptr);
    must_set(plain, "key", "value");
    await_hit(store, "key", "value");
    must_get(plain, "key", "value");
    packhash_counters counters = get_counters(plain);
    ck_assert(counters.local_cache_hits == 0 && counters.local_cache_misses == 0);
    ck_assert_uint_gt(counters.local_cache_size, 0);
    packhash_close(store);
    ck_assert_uint_eq(get_counters(plain).local_cache_size, 0);
    RUN_UNTIL(server_info(&server, "tracking_clients") == 0);
}
END_TEST

static void close_store(const packhash_result *, void *store) {
    packhash_close(store);
}

START_TEST(a_hit_follows_the_callback_contract) {
    packhash_options options = packhash_default_options();
    options.local_cache_bytes = CACHE_BYTES;
    packhash_store *store = packhash_open(client, &options, nullptr);
    const packhash_bytes key = packhash_str("key");
    must_set(store, "key", "old");
    await_hit(store, "key", "old");
    struct reply cancelled = {}, closed = {};
    packhash_request request = packhash_get(store, key, save_result, &cancelled);
    ck_assert_int_eq(cancelled.calls, 0);
    assert_status(packhash_cancel(store, request), PACKHASH_OK);
    assert_status(cancelled.status, PACKHASH_CANCELLED);
    packhash_get(store, key, close_store, store);
    await_reply(packhash_get_many(store, &key, 1, save_batch, &closed), &closed);
    run_loop_once();
    ck_assert(cancelled.calls == 1 && closed.calls == 1);
}
END_TEST

START_TEST(invalid_options_are_refused_by_name) {
    packhash_options options = packhash_default_options();
    packhash_error error;
    options.local_cache_bytes = 64;
    assert_status(packhash_check_options(&options, &error), PACKHASH_INVALID);
    assert_contains(error.message, "local_cache_bytes");
    options.local_cache_bytes = SIZE_MAX;
    assert_status(packhash_check_options(&options, &error), PACKHASH_OK);
    options.local_cache_ttl_ms = -1;
    assert_status(packhash_check_options(&options, &error), PACKHASH_INVALID);
    assert_contains(error.message, "local_cache_ttl_ms");
}
END_TEST

SUITE(reads) {
    TCase *reads = add_server_case(suite, "reads");
    add_loop_on_both_formats(reads, use_format_1(add_server_case(suite, "format 1")),
                             get_has_and_get_many_are_answered_without_the_server, COMPACT,
                             COMPACT + 1);
    tcase_add_loop_test(reads, get_has_and_get_many_are_answered_without_the_server, CLASSIC,
                        CLASSIC + 1);
    tcase_add_test(reads, long_keys_fragments_and_codebook_values_are_decoded);
    tcase_add_test(reads, a_value_that_names_a_new_codebook_is_read_after_a_refresh);
    tcase_add_loop_test(reads, an_entry_is_not_served_after_it_expires, CLASSIC, COMPACT + 1);
    tcase_add_test(reads, ttl_on_a_classic_store_has_the_result_that_it_has_without_the_cache);
    tcase_add_test(reads, swapdb_is_noticed_after_local_cache_ttl_ms);
    tcase_add_test(reads, a_promoted_bucket_is_never_fetched);
    tcase_add_test(reads, memory_stays_within_the_limit);
    tcase_add_test(reads, uniform_reads_replace_few_buckets_of_a_full_cache);
    tcase_add_test(reads, handles_share_one_cache_which_ends_with_the_last_that_uses_it);
    tcase_add_test(reads, a_hit_follows_the_callback_contract);
    tcase_add_test(add_loop_case(suite, "options"), invalid_options_are_refused_by_name);
}
