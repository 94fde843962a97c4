#include "core/cases.h"
#include "core/key_codec.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

static size_t get_field_size(enum storage_format format, packhash_bytes key) {
    struct encoded_bytes field;
    packhash__key_encode(format, &field, key);
    return encoded_get_size(&field);
}

START_TEST(the_spellings_of_one_uuid_are_different_keys) {
    static const packhash_bytes keys[] = {LITERAL(UUID),
                                          LITERAL(UUID_UPPER),
                                          LITERAL(UUID_MIXED),
                                          LITERAL(UUID_DIGITS),
                                          LITERAL(UUID_DIGITS_UPPER),
                                          LITERAL(UUID_BYTES),
                                          LITERAL("\xFB" UUID_BYTES),
                                          LITERAL("\xFC" UUID_BYTES),
                                          LITERAL("\xFE" UUID_BYTES)};
    for (int i = 0; i < COUNT_OF(keys); i++)
        ck_assert_msg(key_round_trips(keys[i]), "key %d", i);
}
END_TEST

START_TEST(digests_of_8_to_128_digits_are_halved) {
    char digits[MAX_HEX_DIGITS + 2];
    memset(digits, 'a', sizeof digits);
    for (size_t size = 0; size <= sizeof digits; size++) {
        bool halved = size >= 8 && size <= 128 && size % 2 == 0;
        ck_assert_uint_eq(get_field_size(FORMAT_1, (packhash_bytes){digits, size}),
                          halved ? 1 + size / 2 : size);
        /* 128 digits would take 65 bytes, which is a long key. */
        if (halved && size < 128) {
            ck_assert_uint_eq(get_field_size(FORMAT_2, (packhash_bytes){digits, size}),
                              1 + size / 2);
            ck_assert_uint_eq(get_field_size(FORMAT_2_COMPRESS, (packhash_bytes){digits, size}),
                              1 + size / 2);
        }
    }
}
END_TEST

START_TEST(only_integers_that_a_listpack_packs_stay_text) {
    ck_assert_uint_eq(get_field_size(_i, BYTES("123456789012345678")), 18);
    ck_assert_uint_eq(get_field_size(_i, BYTES("-9223372036854775808")), 20);
    ck_assert_uint_eq(get_field_size(_i, BYTES("012345678901234567")), 10);
    ck_assert_uint_eq(get_field_size(_i, BYTES("12345678901234567890")), 11);
}
END_TEST

START_TEST(fields_that_no_key_gives_are_refused) {
    static const packhash_bytes fields[] = {
        LITERAL("\xFB"),                 /* an escape of nothing */
        LITERAL("\xFBplain"),            /* a needless one */
        LITERAL("\xFB" UUID_DIGITS),     /* likewise */
        LITERAL("\xFC" UUID_BYTES),      /* a needless tag */
        LITERAL("\xFD" UUID_BYTES "!"),  /* too long */
        {"\xFD" UUID_BYTES, 16},         /* too short */
        LITERAL("\xFE\xAB\xCD\xEF"),     /* likewise */
        LITERAL("\xFE\x12\x34\x56\x78"), /* an integer */
        LITERAL("\xFF\x00\x34\x56\x78"), /* upper case with no letter */
        LITERAL(UUID),                   /* not packed */
        LITERAL(UUID_DIGITS),            /* likewise */
    };
    char text[MAX_HEX_DIGITS];
    packhash_bytes key;
    for (int i = 0; i < COUNT_OF(fields); i++)
        ck_assert_msg(packhash__key_decode(_i, &key, fields[i], text) == FIELD_DAMAGED, "field %d",
                      i);
}
END_TEST

START_TEST(format_2_refuses_runs_and_digests_that_no_key_gives) {
    static const packhash_bytes fields[] = {
        LITERAL("\xF9"),
        LITERAL("\xF9no run"),
        LITERAL("\xF9\xFC" UUID_BYTES),                   /* the whole key has a packed form */
        LITERAL("\xF9x\xFC\xF4\x7A"),                     /* a truncated UUID */
        LITERAL("\xF9x\xFE"),                             /* no length */
        LITERAL("\xF9x\xFE\0"),                           /* a length of 0 */
        LITERAL("\xF9x\xFE\xFF" UUID_BYTES),              /* a length past the end */
        LITERAL("\xF9x\xFE\x05\xAB\xAB\xAB\xAB\xAB"),     /* 10 digits */
        LITERAL("\xF9x\xFE\x06\x12\x34\x56\x78\x90\x12"), /* an integer */
        LITERAL("\xF9x\xFE\x10" UUID_BYTES "ab"),         /* the run ends early */
        LITERAL("\xF9" UUID ":\xFC" UUID_BYTES),          /* one run is not packed */
        LITERAL("user:" UUID),                            /* likewise */
        LITERAL("\xFA"
                "123456789"), /* a digest of 9 bytes */
        LITERAL("\xFA"
                "12345678901"),
        LITERAL(UUID_MIXED UUID_MIXED), /* a long key */
    };
    char text[MAX_HEX_DIGITS];
    packhash_bytes key;
    for (int i = 0; i < COUNT_OF(fields); i++) {
        packhash_bytes field = copy_bytes(fields[i]);
        ck_assert_msg(packhash__key_decode(_i, &key, field, text) == FIELD_DAMAGED, "field %d", i);
        free_bytes(field);
    }
}
END_TEST

START_TEST(digests_and_fragment_fields_are_plain_keys_in_format_1) {
    char text[MAX_HEX_DIGITS];
    packhash_bytes key;
    ck_assert_int_eq(packhash__key_decode(_i, &key, BYTES("\xFAzzzzzzzzzz"), text),
                     _i == FORMAT_1 ? FIELD_KEY : FIELD_DIGEST);
    for (int tag = 0x7F; tag <= 0xC0; tag++) {
        const uint8_t field[9] = {(uint8_t)tag};
        bool is_fragment = _i != FORMAT_1 && tag >= 0x80 && tag <= 0xBF;
        ck_assert_int_eq(packhash__key_decode(_i, &key, (packhash_bytes){field, 9}, text),
                         is_fragment ? FIELD_FRAGMENT : FIELD_KEY);
    }
}
END_TEST

START_TEST(a_key_is_long_above_64_field_bytes_or_with_compress_36_unpacked_bytes) {
    static const struct {
        packhash_bytes prefix;
        size_t max_padding[FORMAT_COUNT]; /* that leaves the key short */
    } rows[] = {
        {LITERAL(""), {SIZE_MAX, 64, 36}},
        {LITERAL("\xFA"), {SIZE_MAX, 62, 35}},
        {LITERAL(UUID), {SIZE_MAX, 46, 36}},
        {LITERAL(UUID UUID UUID), {SIZE_MAX, 12, 12}},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        char text[256];
        memset(text, 'z', sizeof text);
        bytes_put(text, rows[i].prefix);
        for (size_t padding = 0; padding < 100; padding++) {
            packhash_bytes key = {text, rows[i].prefix.size + padding};
            ck_assert_msg(packhash__key_is_long(_i, key) == (padding > rows[i].max_padding[_i]) &&
                              key_round_trips(key),
                          "row %d, padding %zu", i, padding);
        }
    }
}
END_TEST

START_TEST(a_run_of_12_digits_is_packed_at_any_offset) {
    for (size_t offset = 0; offset <= 20; offset++) {
        char text[32];
        memset(text, 'z', sizeof text);
        memset(text + offset, 'a', 11);
        ck_assert_uint_eq(get_field_size(FORMAT_2, (packhash_bytes){text, 32}), 32);
        text[offset + 11] = 'a';
        ck_assert_uint_eq(get_field_size(FORMAT_2, (packhash_bytes){text, 32}), 1 + 20 + 8);
    }
}
END_TEST

START_TEST(each_format_adds_its_offset_to_the_hash) {
    ck_assert_uint_eq(packhash__key_hash(_i, BYTES("alice")), 0x1A0116B0U + (unsigned)_i);
}
END_TEST

static bool is_one_to_one_at(packhash_bytes bytes) {
    return key_round_trips(bytes) && check_field_decoding(bytes);
}

START_TEST(any_byte_anywhere_in_a_uuid_survives) {
    static const packhash_bytes starts[] = {LITERAL(UUID),
                                            LITERAL(UUID_DIGITS_UPPER),
                                            LITERAL(UUID_BYTES),
                                            LITERAL("\xFC" UUID_BYTES),
                                            LITERAL("u:" UUID),
                                            LITERAL("\xF9u:\xFC" UUID_BYTES),
                                            LITERAL("\xF9u:\xFE\x10" UUID_BYTES)};
    for (int i = 0; i < COUNT_OF(starts); i++) {
        for (size_t change = 0; change < starts[i].size * 256; change++) {
            char text[SAMPLE_CAPACITY];
            bytes_put(text, starts[i]);
            text[change / 256] = (char)change;
            if (!is_one_to_one_at((packhash_bytes){text, starts[i].size}))
                ck_abort_msg("start %d, change %zu", i, change);
        }
    }
}
END_TEST

START_TEST(keys_and_fields_are_one_to_one) {
    ck_assert(is_one_to_one_at((packhash_bytes){nullptr, 0}));
    for (int round = 0; round < 100000; round++) {
        char text[SAMPLE_CAPACITY];
        if (!is_one_to_one_at(
                (packhash_bytes){text, round % 2 ? make_awkward(text) : make_composite_key(text)}))
            ck_abort_msg("round %d", round);
    }
}
END_TEST

SUITE(key_codec) {
    TCase *tests = add_pure_case(suite, "key_codec");
    tcase_add_test(tests, the_spellings_of_one_uuid_are_different_keys);
    tcase_add_test(tests, digests_of_8_to_128_digits_are_halved);
    add_in_all_formats(tests, only_integers_that_a_listpack_packs_stay_text);
    add_in_all_formats(tests, fields_that_no_key_gives_are_refused);
    tcase_add_loop_test(tests, format_2_refuses_runs_and_digests_that_no_key_gives, FORMAT_2,
                        FORMAT_COUNT);
    add_in_all_formats(tests, digests_and_fragment_fields_are_plain_keys_in_format_1);
    add_in_all_formats(tests,
                       a_key_is_long_above_64_field_bytes_or_with_compress_36_unpacked_bytes);
    tcase_add_test(tests, a_run_of_12_digits_is_packed_at_any_offset);
    add_in_all_formats(tests, each_format_adds_its_offset_to_the_hash);
    tcase_add_test(tests, any_byte_anywhere_in_a_uuid_survives);
    tcase_add_test(tests, keys_and_fields_are_one_to_one);
}
