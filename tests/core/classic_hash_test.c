/* The bucket math, through the public API of libpackhash-core alone. */
#include "core/cases.h"
#include "core/literals.h"
#include "support/main.h"

#include <packhash/core.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

static const int64_t vector_counts[] = {1024, 2605, 7813};

/* What the npm package redis-packhash 0.2.1 computes: the hash, and the bucket at each count. */
static const struct {
    packhash_bytes key;
    uint32_t hash;
    int buckets[COUNT_OF(vector_counts)];
} vectors[] = {
    {LITERAL(""), 2166136261U, {453, 611, 5450}},
    {LITERAL("a"), 3826002220U, {300, 2250, 7372}},
    {LITERAL("foobar"), 3214735720U, {360, 1605, 6553}},
    {LITERAL("0"), 890022063U, {175, 368, 4168}},
    {LITERAL("007"), 3804968462U, {526, 1262, 6210}},
    {LITERAL("-0"), 332204184U, {152, 1559, 3237}},
    {LITERAL("f47ac10b-58cc-4372-a567-0e02b2c3d479"), 1533351232U, {320, 1342, 3104}},
    {LITERAL("user:f47ac10b-58cc-4372-a567-0e02b2c3d479"), 3714016865U, {609, 635, 5746}},
    {LITERAL("F47AC10B-58CC-4372-A567-0E02B2C3D479"), 1426007328U, {288, 1673, 2007}},
    {LITERAL("3d5e1a77-0c94-4f2b-8e61-7a9b0d4c2f18"), 87204583U, {743, 2208, 3690}},
    {LITERAL("a b%s"), 1728004210U, {114, 905, 3000}},
    {LITERAL("a\x00"
             "b"),
     284404690U,
     {978, 1210, 3677}},
    {LITERAL("a\x0D\x0A"
             "b"),
     3288753115U,
     {987, 530, 3586}},
    {LITERAL("\x7F"), 4195109838U, {974, 2208, 5431}},
    {LITERAL("\xC2\x80"), 2232128415U, {927, 300, 1193}},
    {LITERAL("\xC3\xA9"), 1812687940U, {68, 1295, 1623}},
    {LITERAL("e\xCC\x81"), 2484688179U, {307, 104, 5732}},
    {LITERAL("\xC3\xBF"), 2047574606U, {590, 321, 6070}},
    {LITERAL("\xC4\x80"), 84593183U, {543, 1018, 1832}},
    {LITERAL("Stra\xC3\x9F"
             "e"),
     98148515U,
     {163, 2535, 1609}},
    {LITERAL("\xD0\xBA\xD0\xBB\xD1\x8E\xD1\x87"), 866290361U, {697, 216, 547}},
    {LITERAL("\xDF\xBF"), 2047265102U, {334, 812, 1273}},
    {LITERAL("\xE0\xA0\x80"), 83871007U, {287, 427, 6265}},
    {LITERAL("\xE6\x9D\xB1\xE4\xBA\xAC"), 103227088U, {720, 1358, 1732}},
    {LITERAL("\xED\x9F\xBF"), 2039011662U, {334, 12, 6174}},
    {LITERAL("\xEE\x80\x80"), 81394975U, {287, 1750, 6954}},
    {LITERAL("\xEF\xBB\xBFid"), 2959957139U, {147, 2444, 2089}},
    {LITERAL("\xEF\xBF\xBF"), 2041487694U, {334, 1294, 5485}},
    {LITERAL("\xF0\x90\x80\x80"), 908155853U, {973, 753, 3985}},
    {LITERAL("\xF0\x9F\x98\x80"), 3409036472U, {184, 617, 5808}},
    {LITERAL("id-\xF0\x9F\x98\x80-\xE6\x9D\xB1\xE4\xBA\xAC-\xC3\xA9"),
     2352714586U,
     {858, 1021, 1522}},
    {LITERAL("\xF4\x8F\xBF\xBF"), 4180159651U, {163, 2116, 1513}},
    {LITERAL("xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"),
     3022722951U,
     {903, 781, 6072}},
};

static void assert_bucket(const char *ns, int64_t buckets, packhash_bytes key,
                          const char *expected) {
    char name[64];
    ck_assert_int_eq(packhash_bucket_key(ns, buckets, key, name, sizeof name), strlen(expected));
    ck_assert_str_eq(name, expected);
}

START_TEST(keys_land_where_the_javascript_library_puts_them) {
    for (int i = 0; i < COUNT_OF(vectors); i++) {
        ck_assert_uint_eq(packhash_fnv1a(vectors[i].key), vectors[i].hash);
        for (int j = 0; j < COUNT_OF(vector_counts); j++) {
            char expected[16];
            (void)snprintf(expected, sizeof expected, "ph:%d", vectors[i].buckets[j]);
            assert_bucket("ph", vector_counts[j], vectors[i].key, expected);
        }
    }
}
END_TEST

START_TEST(the_javascript_librarys_documented_names_hold) {
    assert_bucket("users", 1024, BYTES(UUID), "users:320");
    assert_bucket("users", packhash_compute_buckets(1e6, 512), BYTES("user:" UUID), "users:635");
    assert_bucket("users", packhash_compute_buckets(1e6, 512), BYTES(UUID), "users:1342");
    assert_bucket("orders", packhash_compute_buckets(3e6, 512),
                  BYTES("3d5e1a77-0c94-4f2b-8e61-7a9b0d4c2f18"), "orders:3690");
}
END_TEST

START_TEST(the_javascript_librarys_documented_counts_hold) {
    ck_assert_int_eq(packhash_compute_buckets(10000, 512), 27);
    ck_assert_int_eq(packhash_compute_buckets(100000, 512), 261);
    ck_assert_int_eq(packhash_compute_buckets(1000000, 512), 2605);
    ck_assert_int_eq(packhash_compute_buckets(1000100, 512), 2605);
    ck_assert_int_eq(packhash_compute_buckets(1200000, 512), 3125);
    ck_assert_int_eq(packhash_compute_buckets(3000000, 512), 7813);
}
END_TEST

START_TEST(counts_round_up_from_three_quarters_of_the_limit) {
    ck_assert_int_eq(packhash_compute_buckets(384, 512), 1);
    ck_assert_int_eq(packhash_compute_buckets(384.5, 512), 2);
    ck_assert_int_eq(packhash_compute_buckets(1000, 128), 11);
    ck_assert_int_eq(packhash_compute_buckets(15, 10), 3);
}
END_TEST

START_TEST(neither_a_count_nor_a_buckets_share_is_zero) {
    ck_assert_int_eq(packhash_compute_buckets(0, 512), 1);
    ck_assert_int_eq(packhash_compute_buckets(-0.0, 512), 1);
    ck_assert_int_eq(packhash_compute_buckets(1, INT64_MAX), 1);
    ck_assert_int_eq(packhash_compute_buckets(10, 1), 10);
}
END_TEST

START_TEST(bad_sizes_give_no_count) {
    const double bad[] = {NAN, INFINITY, -INFINITY, -1, -1e-300, 1e300, 0x1p63};
    for (int i = 0; i < COUNT_OF(bad); i++)
        ck_assert_int_eq(packhash_compute_buckets(bad[i], 1), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_compute_buckets(0x1p63 - 1024, 1), INT64_MAX - 1023);
    ck_assert_int_eq(packhash_compute_buckets(1, 0), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_compute_buckets(1, -1), PACKHASH_INVALID);
}
END_TEST

static uint32_t fnv1a_of_bytes(packhash_bytes key) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < key.size; i++)
        hash = (hash ^ ((const uint8_t *)key.data)[i]) * 16777619U;
    return hash;
}

START_TEST(invalid_utf8_is_hashed_as_bytes) {
    static const packhash_bytes keys[] = {
        LITERAL("\x80"),                 /* a lone continuation */
        LITERAL("\xBF\x80"),             /* two */
        LITERAL("\xC3("),                /* none */
        {"\xE6\x9D\xB1", 2},             /* cut short */
        LITERAL("\xC0\x80"),             /* overlong */
        LITERAL("\xC1\xBF"),             /* likewise */
        LITERAL("\xE0\x9F\xBF"),         /* likewise */
        LITERAL("\xF0\x8F\xBF\xBF"),     /* likewise */
        LITERAL("\xED\xA0\x80"),         /* the first surrogate */
        LITERAL("\xED\xBF\xBF"),         /* the last */
        LITERAL("\xF4\x90\x80\x80"),     /* past U+10FFFF */
        LITERAL("\xF8\x90\x80\x80"),     /* no such lead byte */
        LITERAL("\xC3\xA9\xC3\xA9\xFF"), /* valid until its last byte */
    };
    for (int i = 0; i < COUNT_OF(keys); i++)
        ck_assert_msg(packhash_fnv1a(keys[i]) == fnv1a_of_bytes(keys[i]), "key %d", i);
}
END_TEST

START_TEST(the_empty_key_may_be_null) {
    assert_bucket("ph", 1024, (packhash_bytes){nullptr, 0}, "ph:453");
}
END_TEST

START_TEST(a_count_past_32_bits_leaves_the_hash_whole) {
    assert_bucket("ph", 1, BYTES("a"), "ph:0");
    assert_bucket("ph", INT64_C(1) << 32, BYTES("a"), "ph:3826002220");
    assert_bucket("ph", (INT64_C(1) << 32) + 7, BYTES("a"), "ph:3826002220");
}
END_TEST

START_TEST(a_namespace_is_not_a_format) {
    assert_bucket("%s%n", 1024, BYTES("a"), "%s%n:300");
}
END_TEST

START_TEST(a_name_is_cut_as_by_snprintf) {
    ck_assert_int_eq(packhash_bucket_key("users", 1024, BYTES(UUID), nullptr, 0), 9);
    for (size_t size = 0; size <= 10; size++) {
        char name[] = "###########";
        char expected[] = "###########";
        (void)snprintf(expected, size, "%s", "users:320");
        ck_assert_int_eq(packhash_bucket_key("users", 1024, BYTES(UUID), name, size), 9);
        ck_assert_mem_eq(name, expected, sizeof name);
    }
}
END_TEST

START_TEST(bad_arguments_give_no_name) {
    char name[16] = "untouched";
    ck_assert_int_eq(packhash_bucket_key(nullptr, 1, BYTES("a"), name, 16), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_bucket_key("", 1, BYTES("a"), name, 16), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_bucket_key("ph", 0, BYTES("a"), name, 16), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_bucket_key("ph", -1, BYTES("a"), name, 16), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_bucket_key("ph", 1, packhash_str(nullptr), name, 16),
                     PACKHASH_INVALID);
    ck_assert_int_eq(packhash_bucket_key("ph", 1, BYTES("a"), nullptr, 16), PACKHASH_INVALID);
    ck_assert_str_eq(name, "untouched");
}
END_TEST

SUITE(classic_hash) {
    TCase *tests = add_pure_case(suite, "classic");
    tcase_add_test(tests, keys_land_where_the_javascript_library_puts_them);
    tcase_add_test(tests, the_javascript_librarys_documented_names_hold);
    tcase_add_test(tests, the_javascript_librarys_documented_counts_hold);
    tcase_add_test(tests, counts_round_up_from_three_quarters_of_the_limit);
    tcase_add_test(tests, neither_a_count_nor_a_buckets_share_is_zero);
    tcase_add_test(tests, bad_sizes_give_no_count);
    tcase_add_test(tests, invalid_utf8_is_hashed_as_bytes);
    tcase_add_test(tests, the_empty_key_may_be_null);
    tcase_add_test(tests, a_count_past_32_bits_leaves_the_hash_whole);
    tcase_add_test(tests, a_namespace_is_not_a_format);
    tcase_add_test(tests, a_name_is_cut_as_by_snprintf);
    tcase_add_test(tests, bad_arguments_give_no_name);
}
