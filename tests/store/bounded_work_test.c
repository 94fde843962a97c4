/* Limits on what a read makes the server buffer, and on what an empty namespace costs. */
#include "store/layouts.h"
#include "support/caching.h"
#include "support/scripted.h"

static struct data make_large_data(size_t first, size_t count, size_t value_size) {
    struct data data = make_data(first, count, make_plain_value);
    packhash_bytes value = make_repeated_bytes('v', value_size);
    for (size_t i = 0; i < count; i++)
        put_entry(data, i, data.keys[i], value);
    return data;
}

START_TEST(get_many_fetches_no_long_value_that_was_not_requested) {
    packhash_store *store = OPEN(client, .layout = _i, .expected_keys = 1);
    struct data data = make_data(0, _i == COMPACT ? 40000 : 300, make_plain_value);
    load(store, data, 0);
    load(store, make_large_data(data.count, 40, 500000), 0);
    long long initial_size = server_info(&server, "total_net_output_bytes");
    ck_assert_uint_eq(read_back(open_on_new_client("ph"), data), data.count);
    ck_assert_int_lt(server_info(&server, "total_net_output_bytes") - initial_size,
                     400000 + 50 * (long long)data.count);
}
END_TEST

START_TEST(get_many_of_large_values_evicts_nothing) {
    struct data data = make_large_data(0, 600, 100000);
    load(open_existing_store(_i, 0), data, 0);
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    server_run(&server, "CONFIG SET maxmemory %lld",
               server_info(&server, "used_memory") + (16 << 20));
    packhash_store *store = open_on_new_client("ph");
    /* After these misses the client expects small replies. */
    ck_assert_uint_eq(read_back(store, make_data(data.count, 1000, make_plain_value)), 0);
    ck_assert_uint_eq(read_back(store, data), data.count);
    ck_assert_int_eq(server_info(&server, "evicted_keys"), 0);
}
END_TEST

START_TEST(reads_become_smaller_until_they_fit_the_output_buffer_limit) {
    packhash_store *store =
        OPEN(CONNECT(server.url, .timeout_ms = 100000, .min_backoff_ms = 1, .max_backoff_ms = 4),
             .expected_keys = 1);
    struct data data = make_large_data(0, 40, 40000);
    load(store, data, 0);
    server_run(&server, "CONFIG SET client-output-buffer-limit %s", "normal 300000 0 0");
    ck_assert_uint_eq(_i == 0 ? read_back(store, data) : (size_t)MUST(packhash_count, store).number,
                      data.count);

    struct data too_large = make_large_data(data.count, 1, 1000000);
    load(store, too_large, 0);
    assert_contains(AWAIT(packhash_get, store, too_large.keys[0]).message,
                    "client-output-buffer-limit");
}
END_TEST

START_TEST(a_value_that_takes_several_timeouts_to_transfer_does_not_time_out) {
    enum { SHORT_TIMEOUT_MS = 400, LONG_TIMEOUT_MS = 100000 };
    packhash_client *proxied = CONNECT(scripted.url, .timeout_ms = SHORT_TIMEOUT_MS);
    set_request_timeout(proxied, LONG_TIMEOUT_MS);
    packhash_store *store = open_populated_store(proxied, _i);
    struct data data = make_large_data(0, 1, 1000000);
    load(store, data, 0);
    scripted_throttle(0, 800);
    struct reply read = {};
    do
        packhash_get(store, data.keys[0], save_result, &read);
    while (!await_requests_with_timeout(store, SHORT_TIMEOUT_MS));
    ck_assert(is_same_bytes(read.results->value, data.values[0]));
}
END_TEST

START_TEST(an_empty_namespace_is_cheap_to_open_and_to_keep_reading) {
    packhash_store *store = OPEN(client, .layout = _i);
    must_get(store, "key", nullptr);
    long long initial_count = server_info(&server, "keyspace_misses");
    ck_assert_int_lt(initial_count, 6000);
    int64_t start_ms = get_monotonic_ms();
    for (int i = 0; i < 200; i++)
        must_get(store, "key", nullptr);
    /* For each read the metadata and the bucket; and a recheck of 272 names each second. */
    ck_assert_int_lt(server_info(&server, "keyspace_misses") - initial_count,
                     600 + 272 * (3 + (get_monotonic_ms() - start_ms) / 1000));
}
END_TEST

START_TEST(the_entry_limit_is_not_taken_from_another_setting_with_its_suffix) {
#define PAIR(name_size, name, value) "$" #name_size "\r\n" name "\r\n$3\r\n" value "\r\n"
    RULE(.command = "CONFIG", .answer = "*8\r\n" PAIR(25, "hash-max-template-entries", "000")
                                  PAIR(25, "hash-max-listpack-entries", "300")
                                      PAIR(23, "hash-max-listpack-value", "100")
                                          PAIR(25, "hash-max-template-entries", "000"));
    packhash_store *store =
        wait_until_ready(OPEN(connect_client(scripted.url, nullptr), .ns = "ph"));
    ck_assert_int_eq(get_counters(store).server_max_entries, 300);
    ck_assert_int_eq(get_counters(store).server_max_value, 100);
}
END_TEST

SUITE(bounded_work) {
    TCase *quick = add_scripted_case(suite, "bounded_work");
    add_on_both_layouts(quick, an_empty_namespace_is_cheap_to_open_and_to_keep_reading);
    tcase_add_test(quick, the_entry_limit_is_not_taken_from_another_setting_with_its_suffix);

    TCase *large = add_scripted_case(suite, "large_replies");
    tcase_set_tags(large, "slow");
    add_on_both_layouts(large, get_many_fetches_no_long_value_that_was_not_requested);
    add_on_both_layouts(large, get_many_of_large_values_evicts_nothing);
    tcase_add_loop_test(large, reads_become_smaller_until_they_fit_the_output_buffer_limit, 0, 2);
    add_on_both_layouts(large, a_value_that_takes_several_timeouts_to_transfer_does_not_time_out);
}
