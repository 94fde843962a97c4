#include "core/cases.h"
#include "core/metadata_codec.h"
#include "core/properties.h"
#include "core/samples.h"
#include "support/main.h"

static const struct {
    const char *text;
    struct layout layout;
} metadata_texts[] = {
    {"v1 classic buckets=2605 max_entries=512",
     {PACKHASH_LAYOUT_CLASSIC, FORMAT_1, 2605, 512, 0, 0, 0, false, false}},
    {"v1 classic buckets=1 max_entries=1",
     {PACKHASH_LAYOUT_CLASSIC, FORMAT_1, 1, 1, 0, 0, 0, false, false}},
    {"v1 classic buckets=9223372036854775807 max_entries=9223372036854775807",
     {PACKHASH_LAYOUT_CLASSIC, FORMAT_1, INT64_MAX, INT64_MAX, 0, 0, 0, false, false}},
    {"v1 compact buckets=1024 max_ttl_ms=0",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_1, 1024, 0, 0, 0, 0, false, false}},
    {"v1 compact buckets=1073741824 max_ttl_ms=4398046511104",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_1, 1 << 30, 0, PACKHASH_MAX_TTL_MS, 0, 0, false, false}},
    {"v1 compact buckets=1024 max_ttl_ms=0 growing_to=2048",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_1, 1024, 0, 0, 0, 2048, false, false}},
    {"v1 compact buckets=536870912 max_ttl_ms=4398046511104 outgrown=536869888 "
     "growing_to=1073741824",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_1, 1 << 29, 0, PACKHASH_MAX_TTL_MS, (1 << 29) - 1024, 1 << 30,
      false, false}},
    {"v2 compact buckets=1024 max_ttl_ms=0",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2, 1024, 0, 0, 0, 0, false, false}},
    {"v2 compact buckets=2048 max_ttl_ms=5 outgrown=1024",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2, 2048, 0, 5, 1024, 0, false, false}},
    {"v2 compact buckets=1024 max_ttl_ms=0 compress",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2_COMPRESS, 1024, 0, 0, 0, 0, false, false}},
    {"v2 compact buckets=536870912 max_ttl_ms=4398046511104 compress outgrown=536869888 "
     "growing_to=1073741824",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2_COMPRESS, 1 << 29, 0, PACKHASH_MAX_TTL_MS, (1 << 29) - 1024,
      1 << 30, false, false}},
    {"v2 compact buckets=2048 max_ttl_ms=0 evictable outgrown=1024",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2, 2048, 0, 0, 1024, 0, true, false}},
    {"v2 compact buckets=536870912 max_ttl_ms=4398046511104 compress evictable outgrown=536869888 "
     "growing_to=1073741824 sealed",
     {PACKHASH_LAYOUT_COMPACT, FORMAT_2_COMPRESS, 1 << 29, 0, PACKHASH_MAX_TTL_MS, (1 << 29) - 1024,
      1 << 30, true, true}},
};

START_TEST(a_layout_has_one_text) {
    for (int i = 0; i < COUNT_OF(metadata_texts); i++) {
        char text[METADATA_TEXT_SIZE];
        packhash__metadata_format(&metadata_texts[i].layout, text);
        ck_assert_str_eq(text, metadata_texts[i].text);
        struct layout layout;
        ck_assert_int_eq(packhash__metadata_parse(&layout, packhash_str(text), nullptr),
                         PACKHASH_OK);
        ck_assert(packhash__layout_is_same_store(&layout, &metadata_texts[i].layout));
        packhash__metadata_format(&layout, text);
        ck_assert_str_eq(text, metadata_texts[i].text);
    }
}
END_TEST

START_TEST(a_newer_version_is_refused_by_name) {
    struct layout layout;
    packhash_error error;
    ck_assert_int_eq(packhash__metadata_parse(&layout, BYTES("v12 anything\0at all"), &error),
                     PACKHASH_UNSUPPORTED);
    assert_mentions(error.message, "version 12");
    ck_assert_int_eq(packhash__metadata_parse(&layout, BYTES("v3"), nullptr), PACKHASH_UNSUPPORTED);
}
END_TEST

START_TEST(damaged_metadata_is_corrupt_and_changes_nothing) {
    static const packhash_bytes damaged[] = {
        {nullptr, 0},
        LITERAL("v1"),
        LITERAL("v2"),
        LITERAL("v2 classic buckets=1 max_entries=1"),
        LITERAL("v1 compact buckets=1024 max_ttl_ms=0 compress"),
        LITERAL("v2 compact buckets=1024 compress max_ttl_ms=0"),
        LITERAL("v2 compact buckets=1024 max_ttl_ms=0 compressed"),
        LITERAL("v2 compact buckets=1024 max_ttl_ms=0 compress compress"),
        LITERAL("v2 compact buckets=2048 max_ttl_ms=0 outgrown=1024 compress"),
        LITERAL("v1 compact buckets=1024 max_ttl_ms=0 evictable"),
        LITERAL("v2 compact buckets=1024 max_ttl_ms=0 evictable sealed"),
        LITERAL("v2 compact buckets=1024 max_ttl_ms=0 growing_to=2048 sealed"),
        LITERAL("v0 classic buckets=1 max_entries=1"),
        LITERAL("v01 classic buckets=1 max_entries=1"),
        LITERAL("v1 classic buckets=0 max_entries=1"),
        LITERAL("v1 classic buckets=-1 max_entries=1"),
        LITERAL("v1 classic buckets=9223372036854775808 max_entries=1"),
        LITERAL("v1 classic buckets=1 max_entries=0"),
        LITERAL("v1 classic buckets=1 max_entries="),
        LITERAL("v1 classic buckets=1 max_entries=1\0"),
        LITERAL("v1 classic buckets=1 max_entries=1 more=1"),
        LITERAL("v1 classic buckets=1024 max_ttl_ms=0"),
        LITERAL("v1 compact buckets=512 max_ttl_ms=0"),
        LITERAL("v1 compact buckets=1025 max_ttl_ms=0"),
        LITERAL("v1 compact buckets=2147483648 max_ttl_ms=0"),
        LITERAL("v1 compact buckets=1024 max_ttl_ms=-1"),
        LITERAL("v1 compact buckets=1024 max_ttl_ms=4398046511105"),
        LITERAL("v1 classic buckets=1024 max_entries=1 growing_to=2048"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 outgrown=0"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 outgrown=512"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 outgrown=2048"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 growing_to=2048"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 growing_to=6144"),
        LITERAL("v1 compact buckets=1024 max_ttl_ms=0 growing_to=2097152"),
        LITERAL("v1 compact buckets=2048 max_ttl_ms=0 growing_to=4096 outgrown=1024"),
    };
    for (int i = 0; i < COUNT_OF(damaged); i++) {
        struct layout layout = {.bucket_count = 7};
        ck_assert_msg(packhash__metadata_parse(&layout, damaged[i], nullptr) == PACKHASH_CORRUPT,
                      "record %d", i);
        ck_assert_int_eq(layout.bucket_count, 7);
    }
}
END_TEST

START_TEST(a_changed_or_cut_metadata_is_refused_or_means_what_it_says) {
    for (int round = 0; round < 50000; round++) {
        char text[METADATA_TEXT_SIZE];
        packhash__metadata_format(&metadata_texts[round % COUNT_OF(metadata_texts)].layout, text);
        uint32_t size = (uint32_t)strlen(text);
        uint32_t index = random_below(size);
        text[index] = "0129 -+=v"[random_below(10)];
        if (!check_metadata_parsing((packhash_bytes){text, round % 4 ? size : index + 1}))
            ck_abort_msg("%s", text);
    }
}
END_TEST

START_TEST(every_codebook_name_has_its_field) {
    char field[METADATA_FIELD_SIZE];
    for (unsigned name = 0; name <= UINT16_MAX; name++) {
        uint16_t parsed;
        packhash__metadata_format_codebook_field((uint16_t)name, field);
        if (!packhash__metadata_parse_codebook_field(packhash_str(field), &parsed) ||
            parsed != name)
            ck_abort_msg("%s", field);
    }
    packhash__metadata_format_codebook_field(0x00AB, field);
    ck_assert_str_eq(field, "codebook:00ab");
}
END_TEST

START_TEST(other_fields_name_no_codebook) {
    const char *fields[] = {"", "layout", "codebook:abc", "codebook:abcde", "codebook:abcg"};
    uint16_t name;
    for (int i = 0; i < COUNT_OF(fields); i++)
        ck_assert(!packhash__metadata_parse_codebook_field(packhash_str(fields[i]), &name));
}
END_TEST

START_TEST(a_compression_record_has_one_text_and_any_other_reads_as_none) {
    static const char expected[] =
        "checked=1799000000000 recoded=3 entries=5 encoded=27000 joint=9";
    char text[METADATA_TEXT_SIZE];
    struct compression_record record = packhash__compression_record_parse(packhash_str(expected));
    ck_assert(record.recoded_generation == 3 && record.profile.encoded_size == 27000);
    packhash__compression_record_format(&record, text);
    ck_assert_str_eq(text, expected);
    record = packhash__compression_record_parse(BYTES("checked=1 recoded=3 entries=-5"));
    ck_assert(record.checked_ms == 0 && record.recoded_generation == 0);
}
END_TEST

SUITE(metadata_codec) {
    TCase *tests = add_pure_case(suite, "record");
    tcase_add_test(tests, a_layout_has_one_text);
    tcase_add_test(tests, a_newer_version_is_refused_by_name);
    tcase_add_test(tests, damaged_metadata_is_corrupt_and_changes_nothing);
    tcase_add_test(tests, a_changed_or_cut_metadata_is_refused_or_means_what_it_says);
    tcase_add_test(tests, every_codebook_name_has_its_field);
    tcase_add_test(tests, other_fields_name_no_codebook);
    tcase_add_test(tests, a_compression_record_has_one_text_and_any_other_reads_as_none);
}
