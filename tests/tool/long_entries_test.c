/* The commands on long keys and long values, and the size and the format of the stores they create.
 */
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>

#define KEY_PREFIX "https://downloads.example.org/releases/pool/main/a-directory-with-a-long-name/"

enum { ROW_COUNT = 3000, MAX_VALUE_SIZE = 6000 };

static const char *const compact_options[] = {"--layout=compact", "--compress"};

/* Text that a codebook shortens to a few bytes, or random letters. Valid until the next call. */
static const char *make_value(int index, int size, bool is_random) {
    static const char phrase[] = "the-quick-brown-fox-jumps-over-the-lazy-dog/";
    static char value[MAX_VALUE_SIZE + 1];
    unsigned short seed[3] = {1, (unsigned short)index, (unsigned short)(index >> 16)};
    int offset = sprintf(value, "n%d:", index);
    for (; offset < size; offset++)
        value[offset] = is_random ? (char)('A' + nrand48(seed) / 256 % 26)
                                  : phrase[offset % (COUNT_OF(phrase) - 1)];
    value[size] = '\0';
    return value;
}

/* In rows.csv. Keys have a fixed width, so the rows are in the order of get_sorted_dump. */
static void write_rows(int row_count, const char *key_prefix, int value_size, bool is_random) {
    FILE *file = fopen("rows.csv", "w");
    for (int i = 0; file && i < row_count; i++)
        (void)fprintf(file, "%s%06d,%s\n", key_prefix, i, make_value(i, value_size, is_random));
    ck_assert(file && fclose(file) == 0);
}

/* Compares with what write_rows writes for KEY_PREFIX and ROW_COUNT. */
static void assert_dump_has_rows(const char *ns, int value_size) {
    const char *dump = get_sorted_dump(ns);
    for (int i = 0; i < ROW_COUNT; i++) {
        char row[MAX_VALUE_SIZE + 128];
        size_t size = (size_t)snprintf(row, sizeof row, KEY_PREFIX "%06d,%s,\n", i,
                                       make_value(i, value_size, false));
        ck_assert_msg(strncmp(dump, row, size) == 0, "row %d is %.300s", i, dump);
        dump += size;
    }
    ck_assert_str_eq(dump, "");
}

/* Leaves the report in last_result. */
static void assert_packed_in_format_2(const char *ns, bool is_for_compression) {
    assert_success("check", ns, "--json");
    ck_assert_double_eq(get_json_number("", "promoted_buckets"), 0);
    ck_assert_double_eq(get_json_number("", "format_version"), 2);
    assert_stdout_contains(is_for_compression ? "\"created_for_compression\": true"
                                              : "\"created_for_compression\": false");
}

static int get_bucket_count(const char *ns) {
    assert_success("check", ns, "--json");
    return (int)get_json_number("", "buckets");
}

START_TEST(long_entries_load_packed_and_come_back_exactly) {
    write_rows(ROW_COUNT, KEY_PREFIX, 90, false);
    assert_success("load", "ns", "rows.csv", compact_options[_i]);
    assert_stderr_lacks("warning");
    assert_packed_in_format_2("ns", _i);
    assert_dump_has_rows("ns", 90);
    assert_success("check", "ns");
    assert_stdout_contains(_i ? "\nformat    2, created for compression\n" : "\nformat    2\n");
}
END_TEST

START_TEST(set_get_and_del_take_a_long_key_and_a_long_value) {
    static const char key[] = KEY_PREFIX "file";
    const char *value = make_value(1, 700, true);
    assert_success("set", "ns", key, value, _i ? "--ttl=1000" : "--layout=compact");
    assert_stderr_lacks("warning");
    assert_packed_in_format_2("ns", false);
    assert_success("get", "ns", key);
    ck_assert_uint_eq(last_result.out_size, strlen(value) + 1);
    ck_assert_mem_eq(last_result.out, value, strlen(value));
    assert_success("del", "ns", key);
    assert_problem("get", "ns", key);
}
END_TEST

START_TEST(train_and_repack_shrink_long_entries) {
    write_rows(ROW_COUNT, KEY_PREFIX, 90, false);
    assert_success("load", "ns", "rows.csv", "--layout=compact");
    assert_packed_in_format_2("ns", false);
    double plain_size = get_json_number("", "bytes");
    assert_success("train", "ns");
    assert_success("repack", "ns");
    assert_packed_in_format_2("ns", false);
    ck_assert_double_lt(get_json_number("", "bytes"), 0.5 * plain_size);
    assert_dump_has_rows("ns", 90);
}
END_TEST

START_TEST(a_format_1_store_is_advised_to_migrate_and_migrate_packs_it) {
    create_format_1_store("old");
    write_rows(ROW_COUNT, KEY_PREFIX, 90, false);
    assert_success("load", "old", "rows.csv");
    assert_stderr_contains("3,000 entries are too long to stay packed");
    assert_stderr_contains("migrate --compress");
    assert_problem("check", "old");
    assert_stdout_contains("\nformat    1\n");
    assert_stdout_contains("packhash migrate");
    assert_success("migrate", "old", "new", _i ? "--compress" : nullptr);
    assert_stderr_lacks("warning");
    assert_packed_in_format_2("new", _i);
    assert_dump_has_rows("new", 90);
    assert_problem("check", "old", "--json");
    ck_assert_double_eq(get_json_number("", "format_version"), 1);
}
END_TEST

START_TEST(import_packs_long_entries) {
    for (int i = 0; i < ROW_COUNT; i++) {
        char key[128];
        (void)snprintf(key, sizeof key, "old:" KEY_PREFIX "%06d", i);
        server_run(&server, "SET %s %s", key, make_value(i, 90, false));
    }
    assert_success("import", "ns", "--match=old:*", "--strip-prefix=old:");
    assert_stderr_lacks("warning");
    assert_packed_in_format_2("ns", false);
    assert_dump_has_rows("ns", 90);
}
END_TEST

/* ---- Sizing. 20,000 values of 150 bytes take 60,000 fields, which is 2,048 buckets. ---- */

START_TEST(a_new_store_is_sized_for_its_fields_as_plan_predicts) {
    write_rows(20000, "k", 150, false);
    assert_success("load", "ns", "rows.csv", "--layout=compact");
    ck_assert_int_eq(get_bucket_count("ns"), 2048);
    assert_success("plan", "rows.csv", "--json");
    ck_assert_double_eq(get_json_number("\"compact\"", "buckets"), 2048);
    int compressed_count = (int)get_json_number("\"compact+codebook\"", "buckets");
    ck_assert_int_eq(compressed_count, 1024);
    assert_success("load", "compressed", "rows.csv", "--compress");
    ck_assert_int_eq(get_bucket_count("compressed"), compressed_count);
    assert_success("load", "stated", "rows.csv", "--layout=compact", "--expected-keys=20000");
    ck_assert_int_eq(get_bucket_count("stated"), 1024);
}
END_TEST

START_TEST(migrate_sizes_its_destination_for_the_fields) {
    write_rows(20000, "k", 150, false);
    create_format_1_store("old");
    assert_success("load", "old", "rows.csv");
    assert_success("migrate", "old", "new", compact_options[_i]);
    ck_assert_int_eq(get_bucket_count("new"), _i ? 1024 : 2048);
}
END_TEST

START_TEST(import_sizes_a_new_store_for_its_fields) {
    server_run(&server, "EVAL %s 0",
               "for i = 1, 36000 do redis.call('SET', 'old' .. i, string.rep('x', 150)) end");
    assert_success("import", "ns", "--match=old*");
    assert_stderr_contains("a compact store of 4,096 buckets");
}
END_TEST

/* 60,000 fields need 1,024 buckets in a store for compression, and 2,048 in any other. */
START_TEST(expected_keys_gives_the_bucket_count_of_the_stores_own_format) {
    write_rows(100, "k", 20, false);
    assert_success("load", "ns", "rows.csv", compact_options[_i], "--expected-keys=60000");
    ck_assert_int_eq(get_bucket_count("ns"), _i ? 1024 : 2048);
    assert_success("load", "ns", "rows.csv", "--expected-keys=60000");
    assert_success("grow", "ns", "--expected-keys=120000");
    ck_assert_int_eq(get_bucket_count("ns"), _i ? 2048 : 4096);
    assert_success("get", "ns", "k000001", "--expected-keys=120000");
    assert_success("get", "ns", "k000001", "--expected-keys=60000");
    assert_error("get", "ns", "k000001", "--expected-keys=240000");
}
END_TEST

START_TEST(compress_marks_a_new_store_even_if_no_codebook_helps) {
    assert_exit(0, "k1,1\n", "load", "ns", "-", "--compress");
    assert_packed_in_format_2("ns", true);
}
END_TEST

/* Their fragments would have needed 2,048 buckets or more. */
START_TEST(values_that_stay_whole_are_explained_without_a_warning) {
    write_rows(5000, "k", 1500, true);
    assert_success("load", "ns", "rows.csv", compact_options[_i]);
    assert_stderr_contains("long values whole");
    assert_stderr_contains(_i ? "even after --compress" : "with --compress may shorten");
    assert_stderr_lacks("warning");
    ck_assert_int_eq(get_bucket_count("ns"), 1024);
}
END_TEST

SUITE(long_entries) {
    TCase *tests = add_case(suite, "long entries");
    tcase_add_loop_test(tests, long_entries_load_packed_and_come_back_exactly, 0, 2);
    tcase_add_loop_test(tests, set_get_and_del_take_a_long_key_and_a_long_value, 0, 2);
    tcase_add_test(tests, train_and_repack_shrink_long_entries);
    tcase_add_loop_test(tests, a_format_1_store_is_advised_to_migrate_and_migrate_packs_it, 0, 2);
    tcase_add_test(tests, import_packs_long_entries);
    tcase_add_test(tests, a_new_store_is_sized_for_its_fields_as_plan_predicts);
    tcase_add_loop_test(tests, migrate_sizes_its_destination_for_the_fields, 0, 2);
    tcase_add_test(tests, import_sizes_a_new_store_for_its_fields);
    tcase_add_loop_test(tests, expected_keys_gives_the_bucket_count_of_the_stores_own_format, 0, 2);
    tcase_add_test(tests, compress_marks_a_new_store_even_if_no_codebook_helps);
    tcase_add_loop_test(tests, values_that_stay_whole_are_explained_without_a_warning, 0, 2);
}
