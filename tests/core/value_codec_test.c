#include "core/cases.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

static constexpr int64_t LATEST_TIME = (INT64_C(1) << 48) - 1;

static struct value_codec plain, trained, trained_once;

static void train() {
    const struct codebook *book = add_trained_on(&trained_once, 1, make_either, 600);
    ck_assert(book && book->count > 0 && book->dictionary.size > 0);
}

static void free_training() {
    packhash__codec_free(&trained_once);
}

static void load_trained() {
    ck_assert_int_eq(packhash__codec_add(&trained, trained_once.active->stored), PACKHASH_OK);
}

static void free_trained() {
    packhash__codec_free(&trained);
    trained = (struct value_codec){};
}

/* The caller's copy, which outlives the codec's next use. */
static packhash_bytes store(enum storage_format format, packhash_bytes value,
                            char out[SAMPLE_CAPACITY]) {
    struct encoded_bytes stored;
    packhash__value_encode(&trained, format, &stored, value, 0);
    bytes_put(bytes_put(out, encoded_get_prefix(&stored)), stored.payload);
    return (packhash_bytes){out, encoded_get_size(&stored)};
}

static packhash_bytes store_new(enum storage_format format, sample_maker make,
                                char out[SAMPLE_CAPACITY]) {
    char text[SAMPLE_CAPACITY];
    return store(format, (packhash_bytes){text, make(text)}, out);
}

static enum decoding decode(struct value_codec *codec, enum storage_format format,
                            packhash_bytes body) {
    packhash_bytes value;
    return packhash__value_decode(codec, format, SCRATCH_VALUE, &value, body);
}

START_TEST(any_value_round_trips) {
    static const sample_maker makers[] = {make_awkward, make_either, make_awkward, make_session};
    static const int64_t times[] = {0, 1, LATEST_TIME};
    ck_assert(value_round_trips(&trained, (packhash_bytes){nullptr, 0}, 0));
    for (int round = 0; round < 40000; round++) {
        char text[SAMPLE_CAPACITY];
        packhash_bytes value = {text, makers[round % COUNT_OF(makers)](text)};
        int64_t time = times[round % COUNT_OF(times)];
        if (!value_round_trips(&plain, value, time) || !value_round_trips(&trained, value, time))
            ck_abort_msg("round %d", round);
    }
}
END_TEST

START_TEST(a_value_that_looks_like_a_stored_one_round_trips) {
    char stored[SAMPLE_CAPACITY];
    ck_assert(value_round_trips(&trained, store_new(_i, make_shipment, stored), 0));
    ck_assert(value_round_trips(&trained, store_new(_i, make_session, stored), 0));
    ck_assert(value_round_trips(&trained, store_new(_i, make_digest, stored), 0));
}
END_TEST

START_TEST(values_are_compressed_up_to_64_kib) {
    static char text[MAX_COMPRESSED_VALUE + 1 + SAMPLE_CAPACITY];
    for (size_t size = 0; size <= MAX_COMPRESSED_VALUE;)
        size += make_session(text + size);
    struct encoded_bytes stored;
    for (size_t size = MAX_COMPRESSED_VALUE; size > 100; size = size * 7 / 8) {
        ck_assert(value_round_trips(&trained, (packhash_bytes){text, size}, 0));
        packhash__value_encode(&trained, _i, &stored, (packhash_bytes){text, size}, 0);
        ck_assert_uint_lt(encoded_get_size(&stored), size / 2);
    }
    packhash_bytes longer = {text, MAX_COMPRESSED_VALUE + 1};
    packhash__value_encode(&trained, _i, &stored, longer, 0);
    ck_assert(encoded_equals(&stored, longer));
}
END_TEST

START_TEST(a_run_of_one_byte_round_trips) {
    static char run[MAX_COMPRESSED_VALUE];
    memset(run, 0xF8, sizeof run);
    for (size_t size = 1; size <= sizeof run; size *= 2)
        ck_assert(value_round_trips(&trained, (packhash_bytes){run, size}, 0));
}
END_TEST

START_TEST(digits_take_the_shorter_of_their_forms) {
    char stored[SAMPLE_CAPACITY];
    char zeros[MAX_HEX_DIGITS];
    memset(zeros, '0', sizeof zeros);
    ck_assert_uint_eq(store_new(_i, make_digest, stored).size, 33);
    ck_assert_uint_lt(store(_i, (packhash_bytes){zeros, sizeof zeros}, stored).size, 20);
}
END_TEST

START_TEST(an_integer_stays_text_even_if_a_table_holds_it) {
    char stored[SAMPLE_CAPACITY];
    packhash_bytes book = BYTES("\0\0\0\2\0\1\0\x0A"
                                "1234567890");
    ck_assert_int_eq(packhash__codec_add(&trained, book), PACKHASH_OK);
    ck_assert(bytes_equal(store(_i, BYTES("1234567890"), stored), BYTES("1234567890")));
}
END_TEST

START_TEST(a_lost_codebook_is_asked_for_and_never_replaced) {
    char stored[SAMPLE_CAPACITY];
    struct value_codec successor = {};
    ck_assert_ptr_nonnull(add_trained_on(&successor, 1, make_either, 100));
    ck_assert_int_eq(decode(&successor, _i, store_new(_i, make_session, stored)),
                     DECODING_NEEDS_CODEBOOK);
    ck_assert_int_eq(decode(&successor, _i, store_new(_i, make_shipment, stored)),
                     DECODING_NEEDS_CODEBOOK);
    ck_assert_int_eq(decode(&plain, _i, store_new(_i, make_session, stored)),
                     DECODING_NEEDS_CODEBOOK);
    packhash__codec_free(&successor);
}
END_TEST

START_TEST(a_new_codebook_takes_over_and_old_values_stay_readable) {
    char text[SAMPLE_CAPACITY];
    char before[SAMPLE_CAPACITY];
    char after[SAMPLE_CAPACITY] = {};
    packhash_bytes session = {text, make_session(text)};
    packhash_bytes old = store(_i, session, before);
    const struct codebook *book = add_trained_on(&trained, 2, make_session, 200);
    store(_i, session, after);
    ck_assert_uint_eq(bytes_read_number(after + 1, 2), book->id);
    ck_assert(value_round_trips(&trained, session, 0));
    packhash_bytes value;
    ck_assert_int_eq(packhash__value_decode(&trained, _i, SCRATCH_VALUE, &value, old),
                     DECODED_IN_SCRATCH);
    ck_assert(bytes_equal(value, session));
}
END_TEST

START_TEST(damaged_headers_are_refused) {
    static const packhash_bytes bodies[] = {LITERAL("\xF5"),
                                            LITERAL("\xF5plain"),
                                            LITERAL("\xF6\1\2\3\4\5\6twice"),
                                            LITERAL("\xF7\0\0"),
                                            LITERAL("\xF8\0"),
                                            LITERAL("\xF9later"),
                                            LITERAL("\xFAlater"),
                                            LITERAL("\xFBlater"),
                                            LITERAL("\xFCshort"),
                                            LITERAL("\xFE\xAB\xCD\xEF")};
    for (int i = 0; i < COUNT_OF(bodies); i++)
        ck_assert_msg(decode(&trained, _i, bodies[i]) == DECODING_FAILED, "body %d", i);
    ck_assert_int_eq(packhash__expiry_decode(&BYTES("\xF6\1\2\3\4\5")), PACKHASH_CORRUPT);
    ck_assert_int_eq(packhash__expiry_decode(&BYTES("\xF6\0\0\0\0\0\0never")), PACKHASH_CORRUPT);
}
END_TEST

static enum decoding decode_coded(enum storage_format format, char tag, packhash_bytes rest) {
    static char body[3 + 2 * MAX_COMPRESSED_VALUE];
    body[0] = tag;
    bytes_write_number(body + 1, 2, trained.active->id);
    bytes_put(body + 3, rest);
    return decode(&trained, format, (packhash_bytes){body, 3 + rest.size});
}

START_TEST(an_index_must_be_in_the_table_and_in_its_shortest_form) {
    uint8_t last = (uint8_t)(trained.active->count - 1);
    ck_assert_int_eq(decode_coded(_i, '\xF7', (packhash_bytes){&last, 1}), DECODED_IN_CODEBOOK);
    last++;
    ck_assert_int_eq(decode_coded(_i, '\xF7', (packhash_bytes){&last, 1}), DECODING_FAILED);
    ck_assert_int_eq(decode_coded(_i, '\xF7', BYTES("\0\1")), DECODING_FAILED);
    ck_assert_int_eq(decode_coded(_i, '\xF7', BYTES("\0\0\1")), DECODING_FAILED);
}
END_TEST

START_TEST(three_bytes_name_a_table_entry_only_in_format_2) {
    char body[3] = {'\x80'};
    bytes_write_number(body + 1, 2, trained.active->id);
    const packhash_bytes reference = {body, sizeof body};
    bool is_reference = _i != FORMAT_1;
    char stored[SAMPLE_CAPACITY];
    ck_assert(bytes_equal(store(_i, trained.active->values[0], stored), reference) == is_reference);
    ck_assert_uint_eq(store(_i, reference, stored).size, is_reference ? 4 : 3);
    ck_assert_int_eq(decode(&trained, _i, reference),
                     is_reference ? DECODED_IN_CODEBOOK : DECODED_IN_PLACE);
    ck_assert_int_eq(decode(&plain, _i, reference),
                     is_reference ? DECODING_NEEDS_CODEBOOK : DECODED_IN_PLACE);
    body[0] = (char)(0x80 + trained.active->count);
    ck_assert_int_eq(decode(&trained, _i, reference),
                     is_reference ? DECODING_FAILED : DECODED_IN_PLACE);
}
END_TEST

START_TEST(a_block_cannot_take_or_give_more_than_64_kib) {
    /* Literals that repeat one byte 65,536 times or 65,537, and no sequences. */
    ck_assert_int_eq(decode_coded(_i, '\xF8', BYTES("\x0D\x00\x10x\0")), DECODED_IN_SCRATCH);
    ck_assert_int_eq(decode_coded(_i, '\xF8', BYTES("\x1D\x00\x10x\0")), DECODING_FAILED);
    static const char huge[2 * MAX_COMPRESSED_VALUE];
    ck_assert_int_eq(decode_coded(_i, '\xF8', (packhash_bytes){huge, sizeof huge}),
                     DECODING_FAILED);
}
END_TEST

START_TEST(a_block_needs_a_codebook_with_a_dictionary) {
    ck_assert_int_eq(packhash__codec_add(&trained, BYTES("\0\0\0\2\0\0")), PACKHASH_OK);
    ck_assert_int_eq(decode_coded(_i, '\xF8', BYTES("\x0D\x00\x10x\0")), DECODING_FAILED);
}
END_TEST

START_TEST(damaged_bytes_are_refused_or_bounded_and_leave_the_codec_usable) {
    char stored[SAMPLE_CAPACITY];
    for (int round = 0; round < 7000; round++) {
        uint32_t size =
            (uint32_t)store_new(_i, round % 4 ? make_session : make_shipment, stored).size;
        uint32_t index = random_below(size);
        stored[index] = (char)random_below(256);
        packhash_bytes damaged = {stored, round % 3 ? size : index + 1};
        if (!check_value_decoding(&trained, damaged) ||
            !check_value_decoding(&plain, (packhash_bytes){stored, make_awkward(stored)}))
            ck_abort_msg("round %d", round);
    }
    ck_assert(value_round_trips(&trained, (packhash_bytes){stored, make_session(stored)}, 0));
}
END_TEST

SUITE(value_codec) {
    TCase *tests = add_pure_case(suite, "value_codec");
    tcase_add_unchecked_fixture(tests, train, free_training);
    tcase_add_checked_fixture(tests, load_trained, free_trained);
    tcase_add_test(tests, any_value_round_trips);
    add_in_all_formats(tests, a_value_that_looks_like_a_stored_one_round_trips);
    add_in_all_formats(tests, values_are_compressed_up_to_64_kib);
    tcase_add_test(tests, a_run_of_one_byte_round_trips);
    add_in_all_formats(tests, digits_take_the_shorter_of_their_forms);
    add_in_all_formats(tests, an_integer_stays_text_even_if_a_table_holds_it);
    add_in_all_formats(tests, a_lost_codebook_is_asked_for_and_never_replaced);
    add_in_all_formats(tests, a_new_codebook_takes_over_and_old_values_stay_readable);
    add_in_all_formats(tests, damaged_headers_are_refused);
    add_in_all_formats(tests, an_index_must_be_in_the_table_and_in_its_shortest_form);
    add_in_all_formats(tests, three_bytes_name_a_table_entry_only_in_format_2);
    add_in_all_formats(tests, a_block_cannot_take_or_give_more_than_64_kib);
    add_in_all_formats(tests, a_block_needs_a_codebook_with_a_dictionary);
    add_in_all_formats(tests, damaged_bytes_are_refused_or_bounded_and_leave_the_codec_usable);
}
