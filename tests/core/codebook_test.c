/* Loading stored codebooks, and keeping a store's set of them. */
#include "core/cases.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

static struct value_codec codec;

static void free_codec() {
    packhash__codec_free(&codec);
    codec = (struct value_codec){};
}

static packhash_status add_empty(uint32_t generation) {
    char stored[CODEBOOK_GENERATION_SIZE + CODEBOOK_NUMBER_SIZE] = {};
    bytes_write_number(stored, CODEBOOK_GENERATION_SIZE, generation);
    return packhash__codec_add(&codec, (packhash_bytes){stored, sizeof stored});
}

START_TEST(a_table_is_copied_and_searched_by_whole_value) {
    char stored[] = "\0\0\1\2\0\2\0\5alpha\0\3b\0c";
    ck_assert_int_eq(packhash__codec_add(&codec, BYTES(stored)), PACKHASH_OK);
    memset(stored, 0, sizeof stored);
    const struct codebook *book = codec.active;
    ck_assert_uint_eq(book->generation, 258);
    ck_assert_uint_eq(book->dictionary.size, 0);
    ck_assert_str_eq(book->values[0].data, "alpha");
    ck_assert_int_eq(packhash__codebook_find(book, BYTES("alpha")), 0);
    ck_assert_int_eq(packhash__codebook_find(book, BYTES("b\0c")), 1);
    ck_assert_int_eq(packhash__codebook_find(book, BYTES("b")), -1);
    ck_assert_int_eq(packhash__codebook_find(book, BYTES("alphabet")), -1);
}
END_TEST

START_TEST(a_damaged_codebook_is_corrupt) {
    static const packhash_bytes damaged[] = {
        {nullptr, 0},
        LITERAL("\0\0\0\1\0"),           /* in the count */
        LITERAL("\0\0\0\1\0\1\0"),       /* in a length */
        LITERAL("\0\0\0\1\0\1\0\5four"), /* in a value */
        LITERAL("\0\0\0\1\0\0\x37\xA4\x30\xEC and no entropy tables"),
    };
    for (int i = 0; i < COUNT_OF(damaged); i++)
        ck_assert_msg(packhash__codec_add(&codec, damaged[i]) == PACKHASH_CORRUPT, "book %d", i);
    ck_assert_uint_eq(codec.count, 0);
}
END_TEST

START_TEST(a_codebook_has_at_most_4096_values_and_a_mebibyte) {
    static char stored[CODEBOOK_MAX_SIZE + 1];
    const packhash_bytes largest = {stored, CODEBOOK_MAX_SIZE};
    bytes_write_number(stored + CODEBOOK_GENERATION_SIZE, CODEBOOK_NUMBER_SIZE, 4097);
    ck_assert_int_eq(packhash__codec_add(&codec, largest), PACKHASH_CORRUPT);
    bytes_write_number(stored + CODEBOOK_GENERATION_SIZE, CODEBOOK_NUMBER_SIZE, 4096);
    ck_assert_int_eq(packhash__codec_add(&codec, (packhash_bytes){stored, sizeof stored}),
                     PACKHASH_CORRUPT);
    ck_assert_int_eq(packhash__codec_add(&codec, largest), PACKHASH_OK);
}
END_TEST

START_TEST(a_changed_or_cut_codebook_is_refused_or_lossless) {
    packhash_bytes real = add_trained_on(&codec, 1, make_either, 600)->stored;
    static char stored[CODEBOOK_MAX_SIZE];
    /* The table, and the dictionary's entropy tables. */
    uint32_t structure = (uint32_t)(real.size - codec.active->dictionary.size) + 150;
    for (int round = 0; round < 600; round++) {
        char text[SAMPLE_CAPACITY];
        bytes_put(stored, real);
        uint32_t place = round % 2 ? random_below(structure) : structure - random_below(150);
        stored[place] = (char)random_below(256);
        if (!check_codebook_loading((packhash_bytes){stored, round % 5 ? real.size : place},
                                    (packhash_bytes){text, make_session(text)}))
            ck_abort_msg("round %d", round);
    }
}
END_TEST

START_TEST(the_highest_generation_is_written_with_in_any_order_of_loading) {
    const uint32_t generations[] = {2, UINT32_MAX, 3, UINT32_MAX};
    for (int i = 0; i < COUNT_OF(generations); i++)
        ck_assert_int_eq(add_empty(generations[i]), PACKHASH_OK);
    ck_assert_uint_eq(codec.active->generation, UINT32_MAX);
    ck_assert_uint_eq(codec.count, 3);
}
END_TEST

START_TEST(the_higher_name_wins_within_a_generation) {
    const packhash_bytes same_generation_codebooks[] = {LITERAL("\0\0\0\1\0\1\0\1x"),
                                                        LITERAL("\0\0\0\1\0\1\0\1y")};
    ck_assert_int_eq(packhash__codec_add(&codec, same_generation_codebooks[_i]), PACKHASH_OK);
    ck_assert_int_eq(packhash__codec_add(&codec, same_generation_codebooks[1 - _i]), PACKHASH_OK);
    ck_assert_uint_gt(codec.active->id, codec.codebooks[codec.codebooks[0] == codec.active]->id);
}
END_TEST

START_TEST(a_codec_holds_256_codebooks) {
    uint32_t generation = 1;
    while (add_empty(generation) == PACKHASH_OK)
        generation++;
    ck_assert_uint_eq(codec.count, 256);
    ck_assert_int_eq(add_empty(generation), PACKHASH_UNSUPPORTED);
    ck_assert_int_eq(add_empty(1), PACKHASH_OK);
}
END_TEST

SUITE(codebook) {
    TCase *tests = add_pure_case(suite, "codebook");
    tcase_add_checked_fixture(tests, nullptr, free_codec);
    tcase_add_test(tests, a_table_is_copied_and_searched_by_whole_value);
    tcase_add_test(tests, a_damaged_codebook_is_corrupt);
    tcase_add_test(tests, a_codebook_has_at_most_4096_values_and_a_mebibyte);
    tcase_add_test(tests, a_changed_or_cut_codebook_is_refused_or_lossless);
    tcase_add_test(tests, the_highest_generation_is_written_with_in_any_order_of_loading);
    tcase_add_loop_test(tests, the_higher_name_wins_within_a_generation, 0, 2);
    tcase_add_test(tests, a_codec_holds_256_codebooks);
}
