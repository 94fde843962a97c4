/* New layouts, their agreement with options, and what data with no metadata says about its count.
 */
#include "core/cases.h"
#include "core/layout.h"
#include "core/options.h"
#include "core/samples.h"
#include "support/main.h"

#define OPTIONS(...) (&(packhash_options){.ns = "shop", __VA_ARGS__})

static const struct layout classic = {
    PACKHASH_LAYOUT_CLASSIC, FORMAT_1, 2605, 512, 0, 0, 0, false, false};
static const struct layout cache = {
    PACKHASH_LAYOUT_COMPACT, FORMAT_1, 32768, 0, 60000, 0, 0, false, false};

static packhash_error error;

static void assert_mismatch(packhash_status status, const char *one, const char *other) {
    ck_assert_int_eq(status, PACKHASH_LAYOUT_MISMATCH);
    assert_mentions(error.message, "\"shop\"");
    assert_mentions(error.message, one);
    assert_mentions(error.message, other);
}

START_TEST(a_new_store_is_classic_with_1024_buckets_unless_told) {
    struct layout layout = packhash__layout_from_options(OPTIONS());
    ck_assert_int_eq(layout.kind, PACKHASH_LAYOUT_CLASSIC);
    ck_assert_int_eq(layout.bucket_count, 1024);
    ck_assert_int_eq(layout.max_entries, 512);
    ck_assert_int_eq(
        packhash__layout_from_options(OPTIONS(.max_listpack_entries = 128)).bucket_count, 1024);
    layout =
        packhash__layout_from_options(OPTIONS(.expected_keys = 960, .max_listpack_entries = 128));
    ck_assert_int_eq(layout.bucket_count, 10);
}
END_TEST

START_TEST(omitted_options_resolve_to_ph_and_a_max_ttl_to_compact) {
    packhash_options given = packhash_default_options();
    packhash_options resolved;
    given.max_ttl_ms = 60000;
    given.expected_keys = 1e6;
    ck_assert_int_eq(packhash__resolve_options(&resolved, &given, nullptr), PACKHASH_OK);
    ck_assert_str_eq(resolved.ns, "ph");
    struct layout layout = packhash__layout_from_options(&resolved);
    ck_assert_int_eq(layout.kind, cache.kind);
    ck_assert_int_eq(layout.bucket_count, cache.bucket_count);
    ck_assert_int_eq(layout.max_ttl_ms, cache.max_ttl_ms);
}
END_TEST

START_TEST(a_compact_store_doubles_at_45_entries_to_a_bucket) {
    ck_assert_int_eq(packhash__compute_compact_bucket_count(FORMAT_2, 0), 1024);
    ck_assert_int_eq(packhash__compute_compact_bucket_count(FORMAT_2, 46336), 1024);
    ck_assert_int_eq(packhash__compute_compact_bucket_count(FORMAT_2, 46337), 2048);
    ck_assert_int_eq(packhash__compute_compact_bucket_count(FORMAT_2, 45.25 * 0x1p30), 1 << 30);
    ck_assert_int_eq(packhash__compute_compact_bucket_count(FORMAT_2, 45.25 * 0x1p30 + 1),
                     PACKHASH_INVALID);
}
END_TEST

START_TEST(a_new_compact_store_has_format_2_and_with_compress_64_entries_to_a_bucket) {
    ck_assert_int_eq(packhash__layout_from_options(OPTIONS()).format, FORMAT_1);
    packhash_options options = {.layout = PACKHASH_LAYOUT_COMPACT, .expected_keys = 65536};
    ck_assert_int_eq(packhash__layout_from_options(&options).format, FORMAT_2);
    ck_assert_int_eq(packhash__layout_from_options(&options).bucket_count, 2048);
    options.flags = PACKHASH_OPEN_COMPRESS;
    ck_assert_int_eq(packhash__layout_from_options(&options).format, FORMAT_2_COMPRESS);
    ck_assert_int_eq(packhash__layout_from_options(&options).bucket_count, 1024);
    options.expected_keys++;
    ck_assert_int_eq(packhash__layout_from_options(&options).bucket_count, 2048);
}
END_TEST

START_TEST(stores_of_different_formats_are_different_stores) {
    struct layout other = cache;
    other.format = _i;
    ck_assert(packhash__layout_is_same_store(&cache, &other) == (_i == cache.format));
}
END_TEST

START_TEST(the_longest_compact_name_fits) {
    char suffix[BUCKET_SUFFIX_SIZE];
    struct layout largest = {.kind = PACKHASH_LAYOUT_COMPACT, .bucket_count = 1 << 30};
    *packhash__bucket_format_suffix(layout_get_bucket(&largest, (1 << 30) - 1), suffix) = '\0';
    ck_assert_str_eq(suffix, ":{1023}30.1073741823");
}
END_TEST

START_TEST(a_grown_store_is_the_same_store_and_a_recreated_one_is_not) {
    const struct layout small = {.kind = PACKHASH_LAYOUT_COMPACT, .bucket_count = 1024};
    struct layout growing = small;
    growing.target_bucket_count = 4096;
    struct layout large = {.kind = PACKHASH_LAYOUT_COMPACT, .bucket_count = 4096};
    ck_assert(!packhash__layout_is_same_store(&small, &large));
    large.previous_counts_mask = 1024;
    ck_assert(packhash__layout_is_same_store(&small, &large));
    ck_assert(packhash__layout_is_same_store(&large, &growing));
    ck_assert(!packhash__layout_is_same_store(&large, &small));
    ck_assert_uint_eq(layout_get_next_count(&growing, 1024), 4096);
    ck_assert_uint_eq(layout_get_next_count(&large, 1024), 4096);
    ck_assert_uint_eq(layout_get_next_count(&large, 2048), 0);
    ck_assert_uint_eq(layout_get_next_count(&large, 4096), 0);
}
END_TEST

START_TEST(a_marker_names_a_count_that_its_bucket_can_grow_to) {
    const bucket_id bucket = make_compact_bucket(2048, 7);
    char text[MARKER_SIZE];
    const char *expected[] = {"grown to 8192", "grown to 8192 v2", "grown to 8192 v2 compress"};
    packhash__marker_format(8192, _i, text);
    ck_assert_str_eq(text, expected[_i]);
    enum storage_format format = FORMAT_COUNT;
    ck_assert_uint_eq(packhash__marker_parse(bucket, packhash_str(text), &format), 8192);
    ck_assert_int_eq(format, _i);
    ck_assert_uint_eq(packhash__marker_parse(7, packhash_str(text), nullptr), 0);
    const char *others[] = {"",
                            "8192",
                            "grown to ",
                            "grown to 2048",
                            "grown to 8193",
                            "grown to 08192",
                            "grown to 8192 ",
                            "grown to 8192 v1",
                            "grown to 8192 v3",
                            "grown to 8192 compress",
                            "grown to 8192 v2 compress ",
                            "grown to 4194304"};
    for (int i = 0; i < COUNT_OF(others); i++)
        ck_assert_uint_eq(packhash__marker_parse(bucket, packhash_str(others[i]), nullptr), 0);
    packhash__marker_format(1 << 30, _i, text);
    ck_assert_uint_lt(strlen(text), sizeof text);
}
END_TEST

static packhash_status validate_options(const struct layout *stored,
                                        const packhash_options *options) {
    return packhash__layout_validate_options(stored, options, &error);
}

START_TEST(omitted_options_take_the_stored_values) {
    const struct layout small = {PACKHASH_LAYOUT_CLASSIC, FORMAT_1, 10, 128, 0, 0, 0, false, false};
    ck_assert_int_eq(validate_options(&classic, OPTIONS()), PACKHASH_OK);
    ck_assert_int_eq(validate_options(&cache, OPTIONS()), PACKHASH_OK);
    ck_assert_int_eq(validate_options(&small, OPTIONS(.expected_keys = 960)), PACKHASH_OK);
}
END_TEST

START_TEST(only_the_resolved_classic_count_must_agree) {
    ck_assert_int_eq(validate_options(&classic, OPTIONS(.expected_keys = 1000100)), PACKHASH_OK);
    ck_assert_int_eq(
        validate_options(&classic, OPTIONS(.expected_keys = 250000, .max_listpack_entries = 128)),
        PACKHASH_OK);
    assert_mismatch(validate_options(&classic, OPTIONS(.expected_keys = 1200000)), "2605", "3125");
    assert_mismatch(
        validate_options(&classic, OPTIONS(.expected_keys = 1e6, .max_listpack_entries = 128)),
        "2605", "10417");
}
END_TEST

START_TEST(expected_keys_does_not_bind_a_compact_store) {
    ck_assert_int_eq(validate_options(&cache, OPTIONS(.expected_keys = 5)), PACKHASH_OK);
}
END_TEST

START_TEST(another_kind_or_max_ttl_is_a_mismatch) {
    assert_mismatch(validate_options(&classic, OPTIONS(.layout = PACKHASH_LAYOUT_COMPACT)),
                    "holds a classic", "for compact");
    assert_mismatch(validate_options(&cache, OPTIONS(.layout = PACKHASH_LAYOUT_CLASSIC)),
                    "holds a compact", "for classic");
    assert_mismatch(validate_options(&cache, OPTIONS(.max_ttl_ms = 1234)), "60000", "1234");
    ck_assert_int_eq(validate_options(&cache, OPTIONS(.max_ttl_ms = 60000)), PACKHASH_OK);
}
END_TEST

static struct bucket_count_estimator make_estimator(int fields, int64_t buckets) {
    struct bucket_count_estimator estimator = {};
    for (int i = 0; i < fields; i++) {
        char text[SAMPLE_CAPACITY];
        packhash_bytes field = {text, make_digest(text)};
        packhash__estimator_add(&estimator, get_bucket_index(packhash_fnv1a(field), buckets),
                                field);
    }
    return estimator;
}

static struct layout deduced;

static packhash_status infer_bucket_count(struct bucket_count_estimator estimator,
                                          const packhash_options *options) {
    return packhash__layout_from_estimator(&deduced, &estimator, options, &error);
}

START_TEST(thirty_two_fields_give_the_count) {
    for (int64_t buckets = 1; buckets < 2000000; buckets += 1 + buckets / 50)
        if (infer_bucket_count(make_estimator(32, buckets), OPTIONS()) != PACKHASH_OK ||
            deduced.bucket_count != buckets)
            ck_abort_msg("%lld buckets", (long long)buckets);
}
END_TEST

START_TEST(fewer_fields_give_1024_or_nothing) {
    ck_assert_int_eq(infer_bucket_count(make_estimator(3, 1024), OPTIONS()), PACKHASH_OK);
    ck_assert_int_eq(deduced.bucket_count, 1024);
    assert_mismatch(infer_bucket_count(make_estimator(31, 2605), OPTIONS()), "1024",
                    "expected_keys");
}
END_TEST

START_TEST(a_stated_count_must_fit_even_three_fields) {
    for (int round = 0; round < 1000; round++) {
        struct bucket_count_estimator estimator = make_estimator(3, 2605);
        if (infer_bucket_count(estimator, OPTIONS(.expected_keys = 1e6)) != PACKHASH_OK ||
            infer_bucket_count(estimator, OPTIONS(.expected_keys = 1.2e6)) !=
                PACKHASH_LAYOUT_MISMATCH)
            ck_abort_msg("round %d", round);
    }
}
END_TEST

START_TEST(neither_a_divisor_nor_a_multiple_of_the_count_fits) {
    struct bucket_count_estimator estimator = make_estimator(32, 1000);
    assert_mismatch(infer_bucket_count(estimator, OPTIONS(.expected_keys = 500 * 384)),
                    "holds 1000", "500");
    assert_mismatch(infer_bucket_count(estimator, OPTIONS(.expected_keys = 2000 * 384)),
                    "holds 1000", "2000");
    ck_assert_int_eq(infer_bucket_count(make_estimator(8, 1000), OPTIONS(.expected_keys = 1)),
                     PACKHASH_LAYOUT_MISMATCH);
}
END_TEST

START_TEST(one_misplaced_field_invalidates_every_count) {
    const uint32_t places[] = {301, UINT32_MAX};
    for (int i = 0; i < COUNT_OF(places); i++) {
        struct bucket_count_estimator estimator = make_estimator(100, 1024);
        packhash__estimator_add(&estimator, places[i], BYTES("a"));
        ck_assert_int_eq(packhash__estimator_get_count(&estimator), 0);
        assert_mismatch(infer_bucket_count(estimator, OPTIONS()), "does not fit", "1024");
    }
}
END_TEST

START_TEST(classic_data_is_never_taken_for_compact) {
    assert_mismatch(
        infer_bucket_count(make_estimator(3, 1024), OPTIONS(.layout = PACKHASH_LAYOUT_COMPACT)),
        "classic", "compact");
}
END_TEST

SUITE(layout) {
    TCase *tests = add_pure_case(suite, "layout");
    tcase_add_test(tests, a_new_store_is_classic_with_1024_buckets_unless_told);
    tcase_add_test(tests, omitted_options_resolve_to_ph_and_a_max_ttl_to_compact);
    tcase_add_test(tests, a_compact_store_doubles_at_45_entries_to_a_bucket);
    tcase_add_test(tests,
                   a_new_compact_store_has_format_2_and_with_compress_64_entries_to_a_bucket);
    add_in_all_formats(tests, stores_of_different_formats_are_different_stores);
    tcase_add_test(tests, the_longest_compact_name_fits);
    tcase_add_test(tests, a_grown_store_is_the_same_store_and_a_recreated_one_is_not);
    add_in_all_formats(tests, a_marker_names_a_count_that_its_bucket_can_grow_to);
    tcase_add_test(tests, omitted_options_take_the_stored_values);
    tcase_add_test(tests, only_the_resolved_classic_count_must_agree);
    tcase_add_test(tests, expected_keys_does_not_bind_a_compact_store);
    tcase_add_test(tests, another_kind_or_max_ttl_is_a_mismatch);
    tcase_add_test(tests, thirty_two_fields_give_the_count);
    tcase_add_test(tests, fewer_fields_give_1024_or_nothing);
    tcase_add_test(tests, a_stated_count_must_fit_even_three_fields);
    tcase_add_test(tests, neither_a_divisor_nor_a_multiple_of_the_count_fits);
    tcase_add_test(tests, one_misplaced_field_invalidates_every_count);
    tcase_add_test(tests, classic_data_is_never_taken_for_compact);
}
