/* Whole entries, through encode, split, join and decode. */
#include "core/cases.h"
#include "core/entry_properties.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

enum { TEXT_CAPACITY = 2 * MAX_COMPRESSED_VALUE };

static const size_t fragment_sizes[] = {MIN_FRAGMENT_SIZE, 33, 64, 100, 512};
static struct value_codec plain, trained;
static struct stored_entry stored;
static char noise[TEXT_CAPACITY], sessions[TEXT_CAPACITY + SAMPLE_CAPACITY];

static void set_up_samples() {
    const struct codebook *book = add_trained_on(&trained, 1, make_either, 600);
    ck_assert(book && book->count > 0 && book->dictionary.size > 0);
    /* No value that starts in it needs an escape. */
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (char)(1 + random_below(0x7F));
    for (size_t size = 0; size < TEXT_CAPACITY;)
        size += make_session(sessions + size);
}

static void free_codecs() {
    packhash__codec_free(&trained);
    packhash__codec_free(&plain);
}

static void free_stored() {
    free_stored_entry(&stored);
}

static struct entry_case make_case(packhash_bytes key, packhash_bytes value) {
    return (struct entry_case){&plain, FORMAT_2, {key, value}, 0, 64};
}

/* Valid until the next call. */
static struct entry_case make_random_case(enum storage_format format) {
    static const sample_maker makers[] = {make_awkward, make_composite_key, make_url, make_either};
    static char key[SAMPLE_CAPACITY];
    static char value[SAMPLE_CAPACITY];
    struct entry_case entry_case = {.format = format};
    entry_case.codec = random_below(2) ? &trained : &plain;
    entry_case.expires_at_ms = random_below(2) ? 1 + random_below(UINT32_MAX) : 0;
    entry_case.fragment_size = fragment_sizes[random_below(COUNT_OF(fragment_sizes))];
    entry_case.entry.key = (packhash_bytes){key, makers[random_below(COUNT_OF(makers))](key)};
    entry_case.entry.value = (packhash_bytes){value, makers[random_below(COUNT_OF(makers))](value)};
    if (random_below(3) == 0) {
        entry_case.entry.value.data = (random_below(2) ? noise : sessions) + random_below(1000);
        entry_case.entry.value.size = random_below(2500);
    }
    return entry_case;
}

START_TEST(any_entry_round_trips) {
    for (int round = 0; round < 10000; round++) {
        struct entry_case entry_case = make_random_case(_i);
        if (!entry_round_trips(&entry_case))
            ck_abort_msg("round %d", round);
    }
}
END_TEST

START_TEST(a_value_is_split_from_one_byte_over_the_limit_up_to_63_fragments) {
    struct entry_case entry_case = make_case(BYTES("key"), (packhash_bytes){noise, 0});
    size_t fragment_size = entry_case.fragment_size = fragment_sizes[_i / 2];
    entry_case.expires_at_ms = _i % 2;
    for (size_t full_count = 1; full_count <= MAX_FRAGMENTS + 2; full_count++) {
        for (size_t shortfall = 0; shortfall <= 8; shortfall++) {
            size_t stored_size = full_count * fragment_size + 1 - shortfall;
            entry_case.entry.value.size = stored_size - (_i % 2 ? EXPIRY_HEADER_SIZE : 0);
            /* The head's header takes 6 bytes. */
            size_t expected = shortfall > 6 ? full_count - 1 : full_count;
            if (stored_size <= fragment_size || expected > MAX_FRAGMENTS)
                expected = 0;
            if (write_entry(&stored, &entry_case) != expected || !entry_round_trips(&entry_case))
                ck_abort_msg("stored_size %zu", stored_size);
        }
    }
}
END_TEST

START_TEST(no_value_is_split_under_a_limit_of_32) {
    for (size_t fragment_size = 0; fragment_size < 32; fragment_size++)
        ck_assert_uint_eq(packhash__count_fragments(100, fragment_size), 0);
    ck_assert_uint_eq(packhash__count_fragments(100, 32), 3);
}
END_TEST

START_TEST(a_long_key_round_trips_at_the_size_boundaries_of_its_forms) {
    static const size_t boundaries[] = {2, 0xDF, MAX_COMPRESSED_VALUE - sizeof LONG_KEY,
                                        MAX_COMPRESSED_VALUE};
    for (int i = 0; i < COUNT_OF(boundaries); i++) {
        for (size_t size = boundaries[i] - 2; size <= boundaries[i] + 2; size++) {
            packhash_bytes text = {_i % 2 ? sessions : noise, size};
            struct entry_case cases[] = {make_case(BYTES(LONG_KEY), text),
                                         make_case(text, BYTES(LONG_KEY))};
            for (int j = 0; j < COUNT_OF(cases); j++) {
                cases[j].codec = _i / 2 ? &trained : &plain;
                ck_assert_msg(entry_round_trips(&cases[j]), "size %zu, case %d", size, j);
            }
        }
    }
}
END_TEST

START_TEST(a_long_key_keeps_an_integer_uncompressed_at_four_bits_a_character) {
    const packhash_bytes integers[] = {LITERAL("9223372036854775807"),
                                       LITERAL("-9223372036854775808"), LITERAL("0")};
    for (int i = 0; i < COUNT_OF(integers); i++) {
        for (size_t size = i == 1 ? 2 : 1; size <= integers[i].size; size++) {
            struct entry_case entry_case = make_case((packhash_bytes){sessions, 100},
                                                     (packhash_bytes){integers[i].data, size});
            entry_case.codec = &trained;
            entry_case.fragment_size = 512;
            write_entry(&stored, &entry_case);
            const uint8_t *body = stored.parts[0].data;
            ck_assert_uint_eq(body[0], 0xE0 + size);
            ck_assert_uint_eq(body[1 + (size + 1) / 2], 0xF8);
            ck_assert_int_eq(read_entry(&stored, &entry_case), READ_EXPECTED_ENTRY);
        }
    }
}
END_TEST

START_TEST(a_nul_in_a_long_key_or_its_value_does_not_move_the_boundary) {
    for (size_t offset = 0; offset < 200; offset++) {
        char text[200];
        memcpy(text, sessions, sizeof text);
        text[offset] = '\0';
        struct entry_case entry_case =
            make_case((packhash_bytes){text, 100}, (packhash_bytes){text + 100, 100});
        entry_case.codec = &trained;
        ck_assert_msg(entry_round_trips(&entry_case), "offset %zu", offset);
    }
}
END_TEST

START_TEST(malformed_bodies_of_a_long_key_are_refused) {
    static const packhash_bytes bodies[] = {
        LITERAL(""),
        LITERAL("\x01v"),              /* no key */
        LITERAL("\x01v" LONG_KEY "x"), /* another key */
        LITERAL("\xDFv" LONG_KEY),     /* a size past the end */
        LITERAL("\xF9\0\0\0"),         /* a truncated size */
        LITERAL("\xF9\xFF\xFF\xFF\xFFv" LONG_KEY),
        LITERAL("\xE0" LONG_KEY), /* an integer of no characters */
        LITERAL("\xF5\x11\x11\x11\x11\x11\x11\x11\x11\x11\x11\x10" LONG_KEY), /* of 21 */
        LITERAL("\xE1\xA0" LONG_KEY),                                         /* "-" */
        LITERAL("\xE2\x01" LONG_KEY),                                         /* "01" */
        LITERAL("\xE2\x1B" LONG_KEY),                                         /* no digit */
        LITERAL("\x02\xF5v" LONG_KEY),             /* a damaged inner body */
        LITERAL("\x08\xF6\1\2\3\4\5\6v" LONG_KEY), /* an inner expiry header */
    };
    const struct entry_case entry_case = make_case(BYTES(LONG_KEY), BYTES("v"));
    write_entry(&stored, &entry_case);
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        free_bytes(stored.parts[0]);
        stored.parts[0] = copy_bytes(bodies[i]);
        ck_assert_msg(read_entry(&stored, &entry_case) == READ_ERROR, "body %d", i);
    }
}
END_TEST

START_TEST(a_changed_or_truncated_body_of_a_long_key_is_refused_or_bounded) {
    for (int round = 0; round < 5000; round++) {
        struct entry_case entry_case = make_random_case(FORMAT_2_COMPRESS);
        entry_case.entry.key = BYTES(LONG_KEY);
        entry_case.expires_at_ms = 0;
        entry_case.fragment_size = 0;
        write_entry(&stored, &entry_case);
        packhash_bytes body = stored.parts[0];
        uint32_t index = random_below(round % 2 ? 4 : (uint32_t)body.size);
        ((char *)body.data)[index] = (char)random_below(256);
        body = copy_bytes((packhash_bytes){body.data, round % 3 ? body.size : index});
        if (!check_keyed_body_decoding(&trained, body) || !check_keyed_body_decoding(&plain, body))
            ck_abort_msg("round %d", round);
        free_bytes(body);
    }
}
END_TEST

START_TEST(a_long_key_reports_the_codebook_that_its_key_or_value_needs) {
    const packhash_entry entries[] = {{{sessions, 100}, {sessions + 100, 100}},
                                      {{sessions, 100}, LITERAL("41")},
                                      {{noise, 70}, trained.active->values[0]}};
    const struct entry_case entry_case = {&trained, FORMAT_2, entries[_i], 0, 0};
    write_entry(&stored, &entry_case);
    packhash_entry decoded;
    ck_assert(!packhash__body_needs_codebook(&trained, FORMAT_2, true, stored.parts[0]));
    ck_assert(packhash__body_needs_codebook(&plain, FORMAT_2, true, stored.parts[0]));
    ck_assert_int_eq(packhash__keyed_body_decode(&plain, FORMAT_2, &decoded, stored.parts[0]),
                     DECODING_NEEDS_CODEBOOK);
}
END_TEST

START_TEST(damaged_fragments_give_an_error) {
    int split_count = 0;
    for (int round = 0; round < 4000; round++) {
        struct entry_case entry_case = make_random_case(round % 2 ? FORMAT_2 : FORMAT_2_COMPRESS);
        split_count += write_entry(&stored, &entry_case) > 0;
        if (!check_damage_is_detected(&entry_case, _i, random_below(UINT32_MAX)))
            ck_abort_msg("round %d", round);
    }
    ck_assert_int_gt(split_count, 1000);
}
END_TEST

START_TEST(unused_fragments_are_ignored_and_a_wrong_count_gives_an_error) {
    struct entry_case entry_case = make_case(BYTES("key"), (packhash_bytes){noise, 4000});
    for (; entry_case.entry.value.size > 50; entry_case.entry.value.size -= 50) {
        unsigned count = write_entry(&stored, &entry_case);
        ck_assert_int_eq(read_entry(&stored, &entry_case), READ_EXPECTED_ENTRY);
        for (unsigned wrong_count = 0; wrong_count <= UINT8_MAX; wrong_count++) {
            ((uint8_t *)stored.parts[0].data)[1] = (uint8_t)wrong_count;
            if (wrong_count != count && read_entry(&stored, &entry_case) != READ_ERROR)
                ck_abort_msg("count %u in place of %u", wrong_count, count);
        }
    }
    ck_assert_uint_eq(write_entry(&stored, &entry_case), 0);
    ck_assert_int_eq(read_entry(&stored, &entry_case), READ_EXPECTED_ENTRY);
}
END_TEST

START_TEST(a_part_of_another_write_gives_an_error) {
    const struct entry_case older = make_case(BYTES("key"), (packhash_bytes){noise, 500});
    const struct entry_case newer = make_case(BYTES("key"), (packhash_bytes){noise + 1, 500});
    struct stored_entry other = {};
    unsigned count = write_entry(&other, &older);
    ck_assert_uint_eq(count, 7);
    for (unsigned i = 0; i <= count; i++) {
        write_entry(&stored, &newer);
        free_bytes(stored.parts[i]);
        stored.parts[i] = copy_bytes(other.parts[i]);
        ck_assert_int_eq(read_entry(&stored, &newer), READ_ERROR);
    }
    free_stored_entry(&other);
}
END_TEST

SUITE(entry_codec) {
    TCase *tests = add_pure_case(suite, "entry_codec");
    tcase_add_unchecked_fixture(tests, set_up_samples, free_codecs);
    tcase_add_checked_fixture(tests, nullptr, free_stored);
    add_in_all_formats(tests, any_entry_round_trips);
    tcase_add_loop_test(tests, a_value_is_split_from_one_byte_over_the_limit_up_to_63_fragments, 0,
                        2 * COUNT_OF(fragment_sizes));
    tcase_add_test(tests, no_value_is_split_under_a_limit_of_32);
    tcase_add_loop_test(tests, a_long_key_round_trips_at_the_size_boundaries_of_its_forms, 0, 4);
    tcase_add_test(tests, a_long_key_keeps_an_integer_uncompressed_at_four_bits_a_character);
    tcase_add_test(tests, a_nul_in_a_long_key_or_its_value_does_not_move_the_boundary);
    tcase_add_test(tests, malformed_bodies_of_a_long_key_are_refused);
    tcase_add_test(tests, a_changed_or_truncated_body_of_a_long_key_is_refused_or_bounded);
    tcase_add_loop_test(tests, a_long_key_reports_the_codebook_that_its_key_or_value_needs, 0, 3);
    tcase_add_loop_test(tests, damaged_fragments_give_an_error, 0, DAMAGE_KIND_COUNT);
    tcase_add_test(tests, unused_fragments_are_ignored_and_a_wrong_count_gives_an_error);
    tcase_add_test(tests, a_part_of_another_write_gives_an_error);
}
