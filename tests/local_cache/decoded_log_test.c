/* Values that the local cache keeps decoded. */
#include "cache/local_cache.h"
#include "local_cache/cache_fixture.h"

#include <stdlib.h>

/* ---- The ring alone ---- */

enum { RING_KEY_COUNT = 500, MAX_VALUE_SIZE = 600 };

START_TEST(a_record_is_found_whole_and_current_or_not_at_all) {
    uint64_t eviction_count = 0;
    struct bucket_table table;
    struct decoded_log log = {};
    ck_assert(packhash__table_init(&table, CACHE_BYTES / 4, 0, &eviction_count));
    static char values[RING_KEY_COUNT][MAX_VALUE_SIZE];
    static size_t sizes[RING_KEY_COUNT];
    static bool is_added[RING_KEY_COUNT];
    unsigned seed = _i;
    size_t found_count = 0;
    for (int step = 0; step < 50000; step++) {
        uint32_t index = rand_r(&seed) % (rand_r(&seed) % 2 ? 20 : RING_KEY_COUNT);
        const packhash_bytes key = {&index, sizeof index};
        const packhash_bytes field = {"a long key's field", index % 18};
        /* The second run has keys that share a digest. */
        uint64_t digest = compute_key_digest((packhash_bytes){&index, _i ? 1 : sizeof index});
        packhash_bytes value = {values[index], sizes[index]};
        const struct decoded_record *record = packhash__decoded_log_find(&log, digest, key);
        if (record && !(is_added[index] && is_same_bytes(decoded_record_get_value(record), value) &&
                        is_same_bytes(decoded_record_get_stored(record), key) &&
                        is_same_bytes(decoded_record_get_field(record), field)))
            ck_abort_msg("step %d: key %u has a wrong record", step, index);
        found_count += record != nullptr;
        if (step % 4096 == 0) {
            packhash__decoded_log_clear(&log);
            memset(is_added, 0, sizeof is_added);
        }
        eviction_count += step % 10000 == 9999;
        packhash__decoded_log_adjust(&log, &table);
        if (table.size > table.max_size)
            ck_abort_msg("step %d: the table has %zu bytes", step, table.size);
        if (rand_r(&seed) % 2)
            continue;
        value.size = sizes[index] = rand_r(&seed) % MAX_VALUE_SIZE;
        memset(values[index], step, value.size);
        is_added[index] = packhash__decoded_log_add(&log, digest, (packhash_entry){key, value},
                                                    (packhash_entry){field, key});
    }
    ck_assert_uint_gt(found_count, 20000);
    /* So small a cache has no memory to spare for even the smallest ring. */
    for (int i = 0; i < 8; i++, eviction_count++)
        packhash__decoded_log_adjust(&log, &table);
    ck_assert_uint_eq(log.capacity, 0);
    packhash__decoded_log_destroy(&log);
    packhash__table_destroy(&table);
}
END_TEST

/* ---- In a store ---- */

static const struct decoded_log *get_log(const packhash_store *store) {
    return &store->ns->local_cache.cache->decoded_log;
}

static void await_decoded_hit(packhash_store *store, const char *key, const char *expected) {
    const packhash_bytes bytes = packhash_str(key);
    do
        await_hit(store, key, expected);
    while (!packhash__decoded_log_find(get_log(store), compute_key_digest(bytes), bytes));
    await_hit(store, key, expected);
}

static const char *make_text(char letter, size_t size) {
    return make_repeated_bytes(letter, size).data;
}

START_TEST(a_decoded_value_is_not_served_after_a_change) {
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    packhash_store *writer = _i % 2 ? store : OPEN(connect_with_long_timeout(), .layout = COMPACT);
    const char *key = make_text('k', _i / 2 ? 200 : 3);
    for (int round = 0; round < 3; round++) {
        /* Only its last fragment differs from the one before. */
        char *value = (char *)make_text('v', 300);
        value[299] = (char)('a' + round);
        must_set(writer, key, value);
        await_invalidations(store);
        await_decoded_hit(store, key, value);
        ck_assert(AWAIT(packhash_has, store, packhash_str(key)).found);
    }
    ck_assert(AWAIT(packhash_del, writer, packhash_str(key)).found);
    await_invalidations(store);
    await_hit(store, key, nullptr);
}
END_TEST

START_TEST(a_decoded_value_follows_its_ttl) {
    packhash_store *store =
        OPEN_CACHED(client, .layout = COMPACT, .flags = PACKHASH_OPEN_READ_ONLY);
    packhash_store *writer = OPEN(connect_with_long_timeout(), .layout = COMPACT);
    const char *value = make_text('v', 300);
    const packhash_bytes key = packhash_str("key");
    assert_status(set_with_ttl(writer, "key", value, HOUR_MS).status, PACKHASH_OK);
    await_decoded_hit(store, "key", value);
    ck_assert_int_gt(AWAIT(packhash_ttl, store, key).number, HOUR_MS / 2);
    ck_assert(AWAIT(packhash_persist, writer, key).found);
    await_invalidations(store);
    await_decoded_hit(store, "key", value);
    ck_assert_int_eq(AWAIT(packhash_ttl, store, key).number, PACKHASH_NO_EXPIRY);
    int64_t ttl_ms = 50;
    REPEAT_UNTIL_HITS(store, 2, {
        assert_status(set_with_ttl(writer, "key", value, ttl_ms *= 2).status, PACKHASH_OK);
        await_invalidations(store);
        for (int i = 0; i < 20; i++)
            (void)AWAIT(packhash_get, store, key);
    })
    run_for(ttl_ms + 2);
    must_get(store, "key", nullptr);
}
END_TEST

START_TEST(decoded_values_give_their_memory_back_to_buckets) {
    enum { ENTRY_COUNT = 6000, HOT_COUNT = 300 };
    packhash_store *store = OPEN_CACHED(client, .layout = COMPACT);
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    const packhash_bytes value = make_repeated_bytes('v', 200);
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        sample.entries[i].value = value;
    must_set_many(store, sample.entries, HOT_COUNT);
    while (get_log(store)->capacity < CACHE_BYTES / 8)
        must_get_many(store, sample, HOT_COUNT);
    must_set_many(store, sample.entries, ENTRY_COUNT);
    while (get_log(store)->capacity > CACHE_BYTES / 32 ||
           get_counters(store).local_cache_evictions == 0) {
        must_get_many(store, sample, ENTRY_COUNT);
        ck_assert_uint_le(get_counters(store).local_cache_size, CACHE_BYTES);
    }
}
END_TEST

SUITE(decoded_log) {
    tcase_add_loop_test(add_loop_case(suite, "ring"),
                        a_record_is_found_whole_and_current_or_not_at_all, 0, 2);
    TCase *test_case = add_server_case(suite, "decoded values");
    tcase_add_loop_test(test_case, a_decoded_value_is_not_served_after_a_change, 0, 4);
    tcase_add_test(test_case, a_decoded_value_follows_its_ttl);
    tcase_add_test(test_case, decoded_values_give_their_memory_back_to_buckets);
}
