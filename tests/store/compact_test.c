/* The compact layout, from the public calls down to a real server. */
#include "support/caching.h"
#include "support/main.h"

#define LITERAL(text) {text, sizeof(text) - 1}
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static void assert_scan_gives(packhash_store *store, struct data data) {
    struct reply all = scan_all(store, 0, data.count);
    for (size_t i = 0; i < data.count; i++) {
        size_t matches = 0;
        for (size_t j = 0; j < all.count; j++)
            matches += is_same_bytes(all.results[j].key, data.keys[i]) &&
                       is_same_bytes(all.results[j].value, data.values[i]);
        if (matches != 1)
            ck_abort_msg("entry %zu came %zu times", i, matches);
    }
}

static void assert_round_trip(packhash_store *store, struct data data, int64_t ttl_ms) {
    load(store, data, ttl_ms);
    ck_assert_uint_eq(read_back(store, data), data.count);
    assert_scan_gives(store, data);
}

static struct data make_data_with_keys(const packhash_bytes *keys, size_t count) {
    struct data data = make_data(0, count, make_plain_value);
    for (size_t i = 0; i < count; i++)
        put_entry(data, i, keys[i], data.values[i]);
    return data;
}

START_TEST(five_spellings_of_a_uuid_are_five_keys) {
    static const packhash_bytes keys[] = {
        LITERAL("f47ac10b-58cc-4372-a567-0e02b2c3d479"),
        LITERAL("F47AC10B-58CC-4372-A567-0E02B2C3D479"),
        LITERAL("f47ac10b-58CC-4372-a567-0e02b2c3d479"),
        LITERAL("f47ac10b58cc4372a5670e02b2c3d479"),
        LITERAL("\xf4\x7a\xc1\x0b\x58\xcc\x43\x72\xa5\x67\x0e\x02\xb2\xc3\xd4\x79"),
    };
    packhash_store *store = open_compact();
    struct data data = make_data_with_keys(keys, COUNT_OF(keys));
    assert_round_trip(store, data, 0);
    for (size_t i = 0; i < data.count; i++) {
        ck_assert(MUST(packhash_del, store, keys[i]).found);
        ck_assert_uint_eq(read_back(store, data), data.count - i - 1);
    }
}
END_TEST

START_TEST(keys_that_look_like_numbers_or_tags_round_trip) {
    static const packhash_bytes keys[] = {
        LITERAL(""),
        LITERAL("\0"),
        LITERAL("7"),
        LITERAL("007"),
        LITERAL("0"),
        LITERAL("-0"),
        LITERAL("12345678"),
        LITERAL("01234567"),
        LITERAL("deadbeef"),
        LITERAL("DEADBEEF"),
        LITERAL("\xfb"),
        LITERAL("\xfb\xfb"),
        LITERAL("\xfe\xde\xad\xbe\xef"),
        LITERAL("9223372036854775808"),
        LITERAL("a b\r\n%s"),
    };
    assert_round_trip(open_compact(), make_data_with_keys(keys, COUNT_OF(keys)), 0);
}
END_TEST

/* Alone, and followed by enough bytes to pass for any header. */
static struct data make_values_with_every_first_byte() {
    enum { LONGER = 12 };
    struct data data = make_data(0, 2 * 256 + 1, make_plain_value);
    unsigned char *value = test_alloc(data.count * LONGER);
    for (size_t i = 0; i < data.count; i++, value += LONGER) {
        value[0] = (unsigned char)i;
        put_entry(data, i, data.keys[i],
                  (packhash_bytes){value, i < 256   ? 1
                                          : i < 512 ? LONGER
                                                    : 0});
    }
    return data;
}

START_TEST(values_with_every_first_byte_round_trip) {
    packhash_store *store = open_compact();
    assert_round_trip(store, make_values_with_every_first_byte(), 0);
    assert_round_trip(store, make_values_with_every_first_byte(), LONG_TTL_MS);
}
END_TEST

START_TEST(scripts_take_no_first_byte_for_a_header) {
    packhash_store *store = open_compact();
    struct data data = make_values_with_every_first_byte();
    load(store, data, 0);
    for (size_t i = 0; i < data.count; i++) {
        packhash_expire(store, data.keys[i], LONG_TTL_MS, nullptr, nullptr);
        packhash_persist(store, data.keys[i], nullptr, nullptr);
    }
    ck_assert_uint_eq(read_back(store, data), data.count);
    ck_assert_uint_eq(get_counters(store).writes, 3 * data.count);
    MUST_ALL(packhash_del_many, store, data.keys, data.count);
    ck_assert_uint_eq(get_counters(store).writes, 4 * data.count);
}
END_TEST

START_TEST(a_uuid_takes_16_bytes_and_an_integer_stays_one) {
    packhash_store *store = open_compact();
    const char *key = "f47ac10b-58cc-4372-a567-0e02b2c3d479";
    must_set(store, key, "42");
    ck_assert_pstr_eq(
        server_text(&server, "HGET %s %s", get_bucket_for_key(store, key),
                    "\xf4\x7a\xc1\x0b\x58\xcc\x43\x72\xa5\x67\x0e\x02\xb2\xc3\xd4\x79"),
        "42");
}
END_TEST

static const packhash_bytes damaged_values[] = {
    LITERAL("\xf5"),                        /* an escape of nothing */
    LITERAL("\xf5plain"),                   /* an escape of what needs none */
    LITERAL("\xf6\x01\x02"),                /* a short expiry header */
    LITERAL("\xf6\0\0\0\0\0\0value"),       /* no expiry time */
    LITERAL("\xf6\x7f\0\0\0\0\0\xf6value"), /* a second header */
    LITERAL("\xf7\x12"),                    /* half a codebook's name */
    LITERAL("\xf8\x12\x34"),                /* a name and no block */
    LITERAL("\xf9value"),                   /* a tag of no version */
};

START_TEST(damaged_values_are_corrupt_until_they_are_replaced) {
    packhash_store *store = open_compact();
    const packhash_bytes keys[] = {packhash_str("sound"), packhash_str("damaged")};
    must_set(store, "sound", "value");
    for (size_t i = 0; i < COUNT_OF(damaged_values); i++) {
        server_run(&server, "HSET %s damaged %b", get_bucket_for_key(store, "damaged"),
                   damaged_values[i].data, damaged_values[i].size);
        ck_assert(MUST(packhash_set_with, store, keys[1], packhash_str("other"),
                       SET_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT))
                      .found);
        struct reply both = AWAIT_BATCH(packhash_get_many, store, keys, 2);
        ck_assert_str_eq(both.results[0].value.data, "value");
        assert_status(both.results[1].status, PACKHASH_CORRUPT);
        ck_assert_uint_eq(both.results[1].value.size, 0);
        ck_assert(MUST(packhash_del, store, keys[1]).found);
    }
    must_set(store, "damaged", "mended");
    must_get(store, "damaged", "mended");
}
END_TEST

START_TEST(a_scan_reports_damaged_entries_and_goes_on) {
    packhash_store *store = open_compact();
    must_set(store, "sound", "value");
    const char *bucket = get_bucket_for_key(store, "sound");
    for (size_t i = 0; i < COUNT_OF(damaged_values); i++)
        server_run(&server, "HSET %s damaged:%d %b", bucket, (int)i, damaged_values[i].data,
                   damaged_values[i].size);
    server_run(&server, "HSET %s %s value", bucket, "\xfcno uuid");
    size_t count = COUNT_OF(damaged_values) + 2;
    struct reply all = scan_all(store, 0, count);
    ck_assert_uint_eq(all.count, count);
    for (size_t i = 0; i < count; i++) {
        bool sound = is_same_bytes(all.results[i].key, packhash_str("sound"));
        assert_status(all.results[i].status, sound ? PACKHASH_OK : PACKHASH_CORRUPT);
        ck_assert_str_eq(all.results[i].value.data, sound ? "value" : "");
    }
}
END_TEST

SUITE(compact) {
    TCase *test_case = add_server_case(suite, "compact");
    TCase *format_1 = use_format_1(add_server_case(suite, "compact on format 1"));
    add_on_both_formats(test_case, format_1, five_spellings_of_a_uuid_are_five_keys);
    add_on_both_formats(test_case, format_1, keys_that_look_like_numbers_or_tags_round_trip);
    add_on_both_formats(test_case, format_1, values_with_every_first_byte_round_trip);
    add_on_both_formats(test_case, format_1, scripts_take_no_first_byte_for_a_header);
    add_on_both_formats(test_case, format_1, a_uuid_takes_16_bytes_and_an_integer_stays_one);
    add_on_both_formats(test_case, format_1, damaged_values_are_corrupt_until_they_are_replaced);
    add_on_both_formats(test_case, format_1, a_scan_reports_damaged_entries_and_goes_on);
}
