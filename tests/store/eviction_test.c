/* Cache stores: max_ttl_ms, and a server at maxmemory. */
#include "support/caching.h"
#include "support/main.h"

#define KEY packhash_str("key")

static packhash_store *open_cache() {
    prepare_format(LONG_TTL_MS);
    return OPEN(client, .max_ttl_ms = LONG_TTL_MS);
}

START_TEST(a_cache_gives_its_max_ttl_where_none_is_asked_for) {
    packhash_store *cache = open_cache();
    must_set(cache, "key", "value");
    assert_ttl(cache, "key", LONG_TTL_MS);
    must_set_with_ttl(cache, "key", "value", LONG_TTL_MS / 2);
    assert_ttl(cache, "key", LONG_TTL_MS / 2);
    MUST(packhash_persist, cache, KEY);
    assert_ttl(cache, "key", LONG_TTL_MS);
    MUST(packhash_increment, cache, packhash_str("counter"), 1, 0);
    assert_ttl(cache, "counter", LONG_TTL_MS);

    packhash_store *other = open_on_new_client("ph");
    must_set(other, "other", "value");
    assert_ttl(other, "other", LONG_TTL_MS);
    ck_assert_int_eq(get_counters(other).max_ttl_ms, LONG_TTL_MS);
}
END_TEST

START_TEST(a_cache_refuses_a_longer_ttl_even_before_it_has_read_the_metadata) {
    const int64_t too_long_ms = LONG_TTL_MS + 1;
    packhash_store *cache = open_cache();
    must_set_with_ttl(cache, "key", "1", LONG_TTL_MS);
    assert_status(packhash_expire(cache, KEY, too_long_ms, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(AWAIT(packhash_expire, open_compact(), KEY, too_long_ms).status,
                  PACKHASH_INVALID);
    assert_status(AWAIT(packhash_increment, open_compact(), KEY, 1, too_long_ms).status,
                  PACKHASH_INVALID);
    assert_status(set_with_ttl(open_compact(), "key", "2", too_long_ms).status, PACKHASH_INVALID);
    must_get(cache, "key", "1");

    enum { COUNT = 400 };
    struct data data = make_data(0, COUNT, make_plain_value);
    int64_t ttls_ms[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ttls_ms[i] = i % 2 ? too_long_ms : 0;
    assert_status(AWAIT_BATCH(packhash_set_many_with, open_compact(), data.entries, COUNT,
                              SET_OPTIONS(.entry_ttls_ms = ttls_ms))
                      .status,
                  PACKHASH_INVALID);
    ck_assert_uint_eq(read_back(cache, data), COUNT / 2);
}
END_TEST

START_TEST(a_handle_with_another_max_ttl_is_a_mismatch) {
    must_set(open_cache(), "key", "value");
    assert_status(AWAIT(packhash_get, OPEN(client, .max_ttl_ms = 1000), KEY).status,
                  PACKHASH_LAYOUT_MISMATCH);
}
END_TEST

static void assert_renewed(const char *bucket) {
    ck_assert(is_remaining_ttl_near(server_integer(&server, "PTTL %s", bucket), LONG_TTL_MS));
    server_run(&server, "PERSIST %s", bucket);
}

START_TEST(every_write_gives_its_bucket_the_max_ttl) {
    packhash_store *cache = open_cache();
    const char *bucket = get_bucket_for_key(cache, "key");
    MUST(packhash_increment, cache, KEY, 1, LONG_TTL_MS / 2);
    assert_renewed(bucket);
    MUST(packhash_increment, cache, KEY, 1, 0);
    assert_renewed(bucket);
    MUST(packhash_expire, cache, KEY, LONG_TTL_MS / 2);
    assert_renewed(bucket);
    must_set_with_ttl(cache, "key", "value", LONG_TTL_MS / 2);
    assert_renewed(bucket);
    MUST(packhash_del, cache, KEY);
    MUST(packhash_set_with, cache, KEY, KEY, SET_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT));
    assert_renewed(bucket);
    ck_assert_int_eq(server_integer(&server, "PTTL ph:layout"), -1);

    packhash_store *plain = OPEN(client, .ns = "plain", .layout = PACKHASH_LAYOUT_COMPACT);
    MUST(packhash_increment, plain, KEY, 1, LONG_TTL_MS);
    ck_assert_int_eq(server_integer(&server, "PTTL %s", get_bucket_for_key(plain, "key")), -1);
}
END_TEST

START_TEST(an_idle_cache_leaves_only_its_metadata) {
    load(OPEN(client, .max_ttl_ms = SHORT_TTL_MS), make_data(0, 100, make_plain_value), 0);
    await_expiry();
    ck_assert_int_eq(count_stored_entries(), 0);
    ck_assert_int_eq(server_integer(&server, "EXISTS ph:layout"), 1);
}
END_TEST

START_TEST(evicted_metadata_does_not_lose_the_store) {
    packhash_store *cache = open_cache();
    struct data data = make_data(0, 100, make_plain_value);
    load(cache, data, 0);
    server_run(&server, "DEL ph:layout");
    packhash_store *reader = open_on_new_client("ph");
    ck_assert_uint_eq(read_back(reader, data), data.count);
    ck_assert_int_eq(MUST(packhash_count, reader).number, data.count);

    must_set(OPEN(connect_client(server.url, nullptr), .max_ttl_ms = LONG_TTL_MS), "key", "value");
    must_get(cache, "key", "value");
    packhash_store *later = open_on_new_client("ph");
    ck_assert_uint_eq(read_back(later, data), data.count);
    ck_assert_int_eq(get_counters(later).max_ttl_ms, LONG_TTL_MS);
}
END_TEST

/* ---- At maxmemory ---- */

enum { ROUND_SIZE = 250, ROUNDS = 60, HEADROOM_BYTES = 500000 };

static void make_wide_value(char value[DATA_VALUE_SIZE], size_t number) {
    (void)snprintf(value, DATA_VALUE_SIZE, "value %050zu", number);
}

/* Writes twice the free capacity. Returns how many entries the server took. */
static size_t fill_past_maxmemory(packhash_store *cache, struct data data, const char *policy) {
    must_set(cache, "key", "value");
    MUST(packhash_del, cache, KEY);
    server_run(&server, "CONFIG SET maxmemory-policy %s", policy);
    server_run(&server, "CONFIG SET maxmemory %lld",
               server_info(&server, "used_memory") + HEADROOM_BYTES);
    size_t written = 0;
    for (size_t first = 0; first < data.count; first += ROUND_SIZE) {
        struct reply reply =
            AWAIT_BATCH(packhash_set_many, cache, data.entries + first, ROUND_SIZE);
        for (size_t i = 0; i < ROUND_SIZE; i++) {
            const packhash_result *result = &reply.results[i];
            if (result->status == PACKHASH_OK)
                written++;
            else if (result->status != PACKHASH_SERVER_FULL || result->maybe_applied)
                ck_abort_msg("%s", result->message);
        }
    }
    /* Or the buffers of the reads that follow would evict more. */
    server_run(&server, "CONFIG SET maxmemory 0");
    return written;
}

static const char *const evicting_policies[] = {"allkeys-lru", "volatile-lru"};

START_TEST(evicted_buckets_read_as_misses_and_the_rest_are_right) {
    packhash_store *cache = open_cache();
    struct data data = make_data(0, (size_t)ROUNDS * ROUND_SIZE, make_wide_value);
    ck_assert_uint_eq(fill_past_maxmemory(cache, data, evicting_policies[_i]), data.count);
    size_t hits = read_back(cache, data);
    ck_assert_uint_gt(hits, 0);
    ck_assert_uint_lt(hits, data.count);
    ck_assert_int_eq(count_stored_entries(), hits);
    ck_assert_uint_eq(count_hits(scan_in_order(open_on_new_client("ph"), 0, data), data), hits);
    ck_assert_int_eq(sum_over_buckets("redis.call('PTTL', bucket) < 0 and 1 or 0"), 0);
}
END_TEST

START_TEST(without_eviction_writes_fail_as_full_and_nothing_is_lost) {
    packhash_store *cache = open_cache();
    struct data data = make_data(0, (size_t)ROUNDS * ROUND_SIZE, make_wide_value);
    size_t written = fill_past_maxmemory(cache, data, "noeviction");
    ck_assert_uint_gt(written, 0);
    ck_assert_uint_lt(written, data.count);
    ck_assert_uint_eq(read_back(cache, data), written);

    server_run(&server, "CONFIG SET maxmemory 1");
    ck_assert(MUST(packhash_del, cache, data.keys[0]).found);
    MUST(packhash_clear, cache);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

SUITE(eviction) {
    TCase *test_case = add_server_case(suite, "eviction");
    TCase *format_1 = use_format_1(add_server_case(suite, "eviction on format 1"));
    add_on_both_formats(test_case, format_1, a_cache_gives_its_max_ttl_where_none_is_asked_for);
    add_on_both_formats(test_case, format_1,
                        a_cache_refuses_a_longer_ttl_even_before_it_has_read_the_metadata);
    tcase_add_test(test_case, a_handle_with_another_max_ttl_is_a_mismatch);
    tcase_add_test(test_case, every_write_gives_its_bucket_the_max_ttl);
    tcase_add_test(test_case, an_idle_cache_leaves_only_its_metadata);
    tcase_add_test(test_case, evicted_metadata_does_not_lose_the_store);

    TCase *slow = add_server_case(suite, "maxmemory");
    tcase_set_tags(slow, "slow");
    tcase_add_loop_test(slow, evicted_buckets_read_as_misses_and_the_rest_are_right, 0, 2);
    tcase_add_test(slow, without_eviction_writes_fail_as_full_and_nothing_is_lost);
}
