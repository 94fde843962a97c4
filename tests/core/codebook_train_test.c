/* Sizes are measured on values that training never saw. */
#include "core/cases.h"
#include "core/entry_codec.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

#include <packhash/codebook.h>

#include <stdio.h>
#include <stdlib.h>

static struct value_codec codec;
static packhash_bytes *samples;

static void free_training() {
    packhash__codec_free(&codec);
    codec = (struct value_codec){};
    free(samples);
    samples = nullptr;
}

static const struct codebook *must_train(size_t count) {
    const struct codebook *book = add_trained(&codec, 1, samples, count);
    ck_assert_ptr_nonnull(book);
    return book;
}

static size_t get_stored_size(enum storage_format format, packhash_bytes value) {
    struct encoded_bytes stored;
    packhash__value_encode(&codec, format, &stored, value, 0);
    return encoded_get_size(&stored);
}

static double get_mean_stored_size(enum storage_format format, sample_maker make) {
    size_t total = 0;
    for (int i = 0; i < 1000; i++) {
        char text[SAMPLE_CAPACITY];
        total += get_stored_size(format, (packhash_bytes){text, make(text)});
    }
    return (double)total / 1000;
}

static void assert_refused(const packhash_bytes *given, size_t count, const char *cause) {
    packhash_error error;
    ck_assert_ptr_null(packhash_train_codebook(given, count, &error));
    ck_assert_int_eq(error.status, PACKHASH_INVALID);
    assert_mentions(error.message, cause);
}

START_TEST(thirty_distinct_values_take_three_or_four_bytes_and_no_dictionary) {
    const struct codebook *book = add_trained_on(&codec, 1, make_shipment, 1000);
    ck_assert_uint_eq(book->count, 30);
    ck_assert_uint_eq(book->dictionary.size, 0);
    ck_assert_double_eq(get_mean_stored_size(FORMAT_1, make_shipment), 4);
    ck_assert_double_eq(get_mean_stored_size(FORMAT_2, make_shipment), 3);
}
END_TEST

START_TEST(sessions_shrink_to_a_third) {
    ck_assert_uint_eq(add_trained_on(&codec, 1, make_session, 1000)->count, 0);
    ck_assert_double_lt(get_mean_stored_size(FORMAT_1, make_session), 33);
}
END_TEST

START_TEST(twenty_samples_are_enough_to_stay_in_a_listpack) {
    ck_assert_ptr_nonnull(add_trained_on(&codec, 1, make_session, 20));
    ck_assert_double_lt(get_mean_stored_size(FORMAT_1, make_session), 56);
}
END_TEST

static size_t make_in_cycle(char out[SAMPLE_CAPACITY]) {
    static unsigned made;
    return made++ % 8 == 0 ? make_session(out) : make_shipment(out);
}

START_TEST(an_input_that_cycles_is_sampled_whole) {
    ck_assert_ptr_nonnull(add_trained_on(&codec, 1, make_in_cycle, 4000));
    ck_assert_double_eq(get_mean_stored_size(FORMAT_1, make_shipment), 4);
    ck_assert_double_lt(get_mean_stored_size(FORMAT_1, make_session), 33);
}
END_TEST

static size_t make_label(char out[SAMPLE_CAPACITY]) {
    static unsigned made;
    return (size_t)snprintf(out, SAMPLE_CAPACITY, "label %u", made++ / 2);
}

START_TEST(a_full_table_keeps_the_most_frequent_in_front) {
    samples = make_samples(make_label, 10000);
    samples[0] = samples[9999];
    const struct codebook *book = must_train(10000);
    ck_assert_uint_eq(book->count, CODEBOOK_MAX_VALUES);
    ck_assert_int_eq(packhash__codebook_find(book, samples[9999]), 0);
    ck_assert_uint_eq(get_stored_size(FORMAT_1, book->values[255]), 4);
    ck_assert_uint_eq(get_stored_size(FORMAT_1, book->values[256]), 5);
    ck_assert_uint_eq(get_stored_size(FORMAT_2, book->values[63]), 3);
    ck_assert_uint_eq(get_stored_size(FORMAT_2, book->values[64]), 4);
    ck_assert_uint_eq(get_stored_size(FORMAT_2, book->values[256]), 5);
    for (size_t i = 0; i < 300; i++)
        ck_assert(value_round_trips(&codec, book->values[i], 0));
}
END_TEST

/* With keys that training never saw. */
static double get_mean_url_entry_size(sample_maker make_value) {
    size_t total = 0;
    for (int i = 0; i < 1000; i++) {
        char key[SAMPLE_CAPACITY];
        char value[SAMPLE_CAPACITY];
        packhash_entry entry = {{key, make_url(key)}, {value, make_value(value)}};
        struct encoded_entry encoded;
        if (!packhash__entry_encode(&codec, FORMAT_2_COMPRESS, &encoded, entry, 0))
            ck_abort_msg("out of memory");
        total += encoded_get_size(&encoded.value);
    }
    return (double)total / 1000;
}

START_TEST(training_on_entries_compresses_urls_better_than_training_on_values) {
    enum { COUNT = 1000 };
    const sample_maker make_value = _i == 0 ? make_session : make_shipment;
    samples = make_samples(make_value, COUNT);
    must_train(COUNT);
    double size_by_values = get_mean_url_entry_size(make_value);

    static packhash_entry entries[COUNT];
    packhash_bytes *urls = make_samples(make_url, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        entries[i] = (packhash_entry){urls[i], samples[i]};
    ck_assert_ptr_nonnull(
        add_codebook(&codec, 2, packhash_train_codebook_on_entries(entries, COUNT, nullptr)));
    free(urls);
    double size_by_entries = get_mean_url_entry_size(make_value);
    ck_assert_double_lt(size_by_entries, size_by_values * 0.6);
    ck_assert_double_lt(size_by_entries, 64);
}
END_TEST

START_TEST(the_same_samples_give_the_same_codebook) {
    samples = make_samples(make_either, 300);
    must_train(300);
    must_train(300);
    ck_assert_uint_eq(codec.count, 1);
}
END_TEST

static size_t make_integer(char out[SAMPLE_CAPACITY]) {
    return (size_t)snprintf(out, SAMPLE_CAPACITY, "%u", 1000000 + random_below(10));
}

START_TEST(values_that_no_codebook_would_shorten_are_refused) {
    const sample_maker makers[] = {make_noise, make_digest, make_integer};
    samples = make_samples(makers[_i], 300);
    assert_refused(samples, 300, "300 samples");
}
END_TEST

START_TEST(too_few_or_missing_samples_are_refused) {
    samples = make_samples(make_session, 3);
    assert_refused(nullptr, 0, "too few");
    assert_refused(samples, 1, "too few");
    assert_refused(samples, 3, "too few");
    assert_refused(nullptr, 1, "sample 0 is NULL");
    samples[2] = packhash_str(nullptr);
    assert_refused(samples, 3, "sample 2 is NULL");
}
END_TEST

START_TEST(the_end_of_a_large_sorted_input_is_sampled) {
    enum { SHIPMENTS = 120000, SESSIONS = 2000 };
    samples = make_samples(make_shipment, SHIPMENTS + SESSIONS);
    packhash_bytes *sessions = make_samples(make_session, SESSIONS);
    memcpy(samples + SHIPMENTS, sessions, SESSIONS * sizeof *sessions);
    must_train(SHIPMENTS + SESSIONS);
    free(sessions);
    ck_assert_double_eq(get_mean_stored_size(FORMAT_1, make_shipment), 4);
    ck_assert_double_lt(get_mean_stored_size(FORMAT_1, make_session), 33);
}
END_TEST

START_TEST(huge_samples_give_a_codebook_of_bounded_size) {
    enum { COUNT = 400 };
    static char text[MAX_COMPRESSED_VALUE + COUNT + SAMPLE_CAPACITY];
    for (size_t size = 0; size < MAX_COMPRESSED_VALUE + COUNT;)
        size += make_session(text + size);
    samples = make_samples(make_noise, COUNT);
    /* Each many times, in sizes on both sides of what a table holds and what is compressed. */
    for (size_t i = 0; i < COUNT; i++)
        samples[i] = (packhash_bytes){text + i % 60, MAX_COMPRESSED_VALUE - 1 + i % 3};
    const struct codebook *book = must_train(COUNT);
    ck_assert_uint_gt(book->count, 0);
    ck_assert_uint_le(book->stored.size, 400000);
    ck_assert_uint_lt(get_stored_size(FORMAT_1, samples[1]), samples[1].size / 3);
}
END_TEST

SUITE(codebook_train) {
    TCase *tests = add_pure_case(suite, "train");
    tcase_add_checked_fixture(tests, nullptr, free_training);
    tcase_add_test(tests, thirty_distinct_values_take_three_or_four_bytes_and_no_dictionary);
    tcase_add_test(tests, sessions_shrink_to_a_third);
    tcase_add_test(tests, twenty_samples_are_enough_to_stay_in_a_listpack);
    tcase_add_test(tests, an_input_that_cycles_is_sampled_whole);
    tcase_add_test(tests, a_full_table_keeps_the_most_frequent_in_front);
    tcase_add_loop_test(tests, training_on_entries_compresses_urls_better_than_training_on_values,
                        0, 2);
    tcase_add_test(tests, the_same_samples_give_the_same_codebook);
    tcase_add_loop_test(tests, values_that_no_codebook_would_shorten_are_refused, 0, 3);
    tcase_add_test(tests, too_few_or_missing_samples_are_refused);

    TCase *large = add_pure_case(suite, "large");
    tcase_set_tags(large, "slow");
    tcase_add_checked_fixture(large, nullptr, free_training);
    tcase_add_test(large, the_end_of_a_large_sorted_input_is_sampled);
    tcase_add_test(large, huge_samples_give_a_codebook_of_bounded_size);
}
