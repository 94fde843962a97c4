/* Namespaces with no metadata: the JavaScript library's buckets, and keys that only look like them.
 */
#include "store/layouts.h"

enum { KEYS_PER_BUCKET = 384 };

static struct sample write_as_javascript(int64_t buckets, size_t count) {
    struct sample sample = make_numbered_sample(count);
    for (size_t i = 0; i < count; i++)
        server_run(&server, "HSET ph:%lld %s %s",
                   (long long)(packhash_fnv1a(sample.keys[i]) % buckets),
                   (const char *)sample.keys[i].data, (const char *)sample.entries[i].value.data);
    return sample;
}

static packhash_store *open_with_buckets(int buckets) {
    return OPEN(client, .expected_keys = (double)buckets * KEYS_PER_BUCKET);
}

START_TEST(three_keys_in_2605_buckets_are_noticed) {
    struct sample sample = write_as_javascript(2605, 3);
    assert_contains(must_refuse(OPEN(client, .ns = "ph"), PACKHASH_LAYOUT_MISMATCH),
                    "expected_keys");
    must_refuse(open_with_buckets(1), PACKHASH_LAYOUT_MISMATCH);
    must_refuse(OPEN(client, .layout = COMPACT), PACKHASH_LAYOUT_MISMATCH);

    packhash_store *store = open_with_buckets(2605);
    must_get_many(store, sample, 3);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 3);
    must_set(store, "key", "value");
    must_get_many(OPEN(client, .ns = "ph"), sample, 3);
}
END_TEST

START_TEST(a_divisor_or_a_multiple_of_the_count_is_refused) {
    struct sample sample = write_as_javascript(30, 200);
    const char *message = must_refuse(open_with_buckets(15), PACKHASH_LAYOUT_MISMATCH);
    assert_contains(message, "holds 30 ");
    assert_contains(message, "gives 15;");
    assert_contains(must_refuse(open_with_buckets(60), PACKHASH_LAYOUT_MISMATCH), "gives 60;");
    must_get_many(open_with_buckets(30), sample, sample.count);
    ck_assert_ptr_null(read_metadata("ph"));
}
END_TEST

static const struct {
    int buckets;
    size_t keys;
} inferable[] = {{1, 32}, {27, 600}, {2605, 32}, {260417, 400}, {1024, 3}};

START_TEST(an_omitted_count_is_inferred_and_recorded_by_the_first_write) {
    struct sample sample = write_as_javascript(inferable[_i].buckets, inferable[_i].keys);
    packhash_store *store = OPEN(client, .ns = "ph");
    must_get_many(store, sample, sample.count);
    ck_assert_int_eq(get_counters(store).buckets, inferable[_i].buckets);
    ck_assert_ptr_null(read_metadata("ph"));
    must_set(store, "key", "value");
    ck_assert_ptr_nonnull(read_metadata("ph"));
    must_get(open_with_buckets(inferable[_i].buckets), "key", "value");
}
END_TEST

START_TEST(too_few_fields_are_insufficient_to_infer_the_count) {
    write_as_javascript(27, 31);
    must_refuse(OPEN(client, .ns = "ph"), PACKHASH_LAYOUT_MISMATCH);
    must_get(open_with_buckets(27), "key-30", "value-30");
}
END_TEST

START_TEST(data_that_arrives_after_a_miss_is_found) {
    packhash_store *store = OPEN(client, .ns = "ph");
    must_get(store, "key-0", nullptr);
    struct sample sample = write_as_javascript(27, 100);
    must_get_many(store, sample, sample.count);
}
END_TEST

START_TEST(unrelated_hashes_named_like_buckets_are_left_unchanged) {
    for (int id = 1; id <= 20; id++)
        server_run(&server, "HSET ph:%d name Ada email ada@example.com", id);
    packhash_store *store = OPEN(client, .layout = _i);
    must_refuse(store, PACKHASH_LAYOUT_MISMATCH);
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_LAYOUT_MISMATCH);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 20);
}
END_TEST

START_TEST(strings_named_like_buckets_are_not_taken_for_a_store) {
    unsigned taken = packhash_fnv1a(packhash_str("key")) % 1024;
    server_run(&server, "SET ph:%u plain", taken);
    packhash_store *store = OPEN(client, .layout = _i);
    ck_assert(!AWAIT(packhash_ready, store).found);
    must_set(store, "other", "value");
    if (_i == CLASSIC)
        assert_contains(must_refuse(store, PACKHASH_SERVER_ERROR), "WRONGTYPE");
    else
        must_set(store, "key", "value");
    ck_assert_pstr_eq(server_text(&server, "GET ph:%u", taken), "plain");
}
END_TEST

SUITE(foreign_data) {
    TCase *test_case = add_server_case(suite, "foreign data");
    tcase_add_test(test_case, three_keys_in_2605_buckets_are_noticed);
    tcase_add_test(test_case, a_divisor_or_a_multiple_of_the_count_is_refused);
    tcase_add_loop_test(test_case, an_omitted_count_is_inferred_and_recorded_by_the_first_write, 0,
                        sizeof inferable / sizeof *inferable);
    tcase_add_test(test_case, too_few_fields_are_insufficient_to_infer_the_count);
    tcase_add_test(test_case, data_that_arrives_after_a_miss_is_found);
    add_on_both_layouts(test_case, unrelated_hashes_named_like_buckets_are_left_unchanged);
    add_on_both_layouts(test_case, strings_named_like_buckets_are_not_taken_for_a_store);
}
