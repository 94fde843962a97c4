/* Fills of one field of a changed bucket: their progress and their memory. */
#include "cache/local_cache.h"
#include "local_cache/cache_fixture.h"
#include "support/scripted.h"

#define BUCKET_READ "HGET ph:{"

/* Returns a store whose cache has a partial copy of each of the first bucket_count buckets. */
static packhash_store *open_with_partial_copies(uint32_t bucket_count, size_t cache_size) {
    struct sample sample = make_numbered_sample(bucket_count);
    for (uint32_t i = 0; i < bucket_count; i++)
        sample.keys[i] = sample.entries[i].key = find_key_in_bucket(SMALL, i);
    packhash_store *writer = create_small_store(sample);
    packhash_store *store = OPEN(CONNECT(scripted.url, .timeout_ms = HOUR_MS),
                                 .local_cache_bytes = cache_size, .local_cache_ttl_ms = HOUR_MS);
    REPEAT_UNTIL_HITS(store, sample.count, must_get_many(store, sample, sample.count))
    must_set_many(writer, sample.entries, sample.count);
    await_invalidations(store);
    scripted_reset();
    return suspend_refresh(store);
}

/* It calls get_progress_ms as the deadline check does, since a real deadline depends on load. */
START_TEST(a_read_has_the_progress_of_the_fill_that_it_waits_for) {
    packhash_store *store = open_with_partial_copies(1, CACHE_BYTES);
    RULE(.command = BUCKET_READ, .answer = "$60\r\nthe start of a value", .hold = true);
    packhash_request id = packhash_get(store, find_key_in_bucket(SMALL, 0), nullptr, nullptr);
    RUN_UNTIL(strstr(scripted.log, BUCKET_READ));

    int64_t release_ms = clock_now_ms();
    scripted_release();
    struct pipeline *pipeline = &store->client->router.primary_pipeline;
    do {
        run_loop_once();
        packhash__pipeline_sample_progress(pipeline);
    } while (pipeline->last_sample.reader_state == 0);
    const struct request *request = packhash__request_table_find(&store->client->requests, id);
    ck_assert_int_ge(request->ops->get_progress_ms(request), release_ms);
}
END_TEST

/* A fill for each read would take more than CACHE_SIZE. */
START_TEST(field_fills_take_a_sixteenth_of_the_cache_and_evict_no_bucket) {
    enum { BUCKET_COUNT = 64, READ_COUNT = 6 * BUCKET_COUNT, CACHE_SIZE = 48 * 1024 };
    enum { MAX_FILL_SIZE = 512 };
    struct sample absent = make_colliding_sample(READ_COUNT, BUCKET_COUNT);
    packhash_store *store = open_with_partial_copies(BUCKET_COUNT, CACHE_SIZE);
    const struct local_cache *cache = store->ns->local_cache.cache;
    uint64_t miss_count = get_counters(store).local_cache_misses;
    RULE(.command = BUCKET_READ, .hold = true);
    struct reply *replies = test_alloc(READ_COUNT * sizeof *replies);
    for (size_t i = 0; i < READ_COUNT; i++)
        packhash_get(store, absent.keys[i], save_result, &replies[i]);
    RUN_UNTIL(get_counters(store).local_cache_misses == miss_count + READ_COUNT);
    ck_assert_uint_eq(get_counters(store).local_cache_evictions, 0);
    ck_assert_uint_le(cache->field_fills_size, CACHE_SIZE / 16 + MAX_FILL_SIZE);

    scripted_reset();
    scripted_release();
    RUN_UNTIL(get_counters(store).pending == 0);
    for (size_t i = 0; i < READ_COUNT; i++)
        if (replies[i].calls != 1 || replies[i].status != PACKHASH_OK || replies[i].results->found)
            ck_abort_msg("read %zu did not report an absent key once", i);
    ck_assert_uint_eq(cache->field_fills_size, 0);
}
END_TEST

SUITE(field_fills) {
    TCase *test_case = add_scripted_case(suite, "field fills");
    tcase_add_test(test_case, a_read_has_the_progress_of_the_fill_that_it_waits_for);
    tcase_add_test(test_case, field_fills_take_a_sixteenth_of_the_cache_and_evict_no_bucket);
}
