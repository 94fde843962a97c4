/* load and plan: backslash escapes, trailing tabs, titles, and the advice for each. */
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BOM "\xEF\xBB\xBF"

enum { MAX_ADVISED_ARGUMENTS = 8 };

/* Runs load again, with the options that follow prefix in the last error message. */
static void load_with_advice(const char *path, const char *text, const char *prefix) {
    assert_stderr_contains(prefix);
    char advice[256];
    (void)snprintf(advice, sizeof advice, "%s", strstr(strstr(last_result.err, prefix), "--"));
    const char *arguments[3 + MAX_ADVISED_ARGUMENTS + 1] = {"load", "ns", path};
    int count = 3;
    char *clause_end = strstr(advice, "; ");
    if (clause_end)
        *clause_end = '\0';
    for (char *word = strtok(advice, " \n'"); word && count < 3 + MAX_ADVISED_ARGUMENTS;
         word = strtok(nullptr, " \n'")) {
        const char *previous = arguments[count - 1];
        bool takes_value = strstr(previous, "--") && !strstr("--header --trim --pairs", previous);
        if (!strstr(word, "--") && !takes_value)
            break;
        arguments[count++] = word;
    }
    ck_assert_msg(run_command(text, arguments) == 0, "%s", last_result.err);
}

static void assert_load_refused(const char *path, const char *text) {
    if (strcmp(path, "-") != 0)
        write_text(path, text);
    assert_exit(2, text, "load", "ns", path);
    assert_server_empty();
}

/* ---- Escapes ---- */

#define BYTES(text) text, sizeof(text) - 1

/* In each, the key k has the expected value, and is the only key whose value is not null. */
static const struct {
    const char *path, *text, *style, *expected;
    size_t expected_size;
} escaped_files[] = {
    {"a.tsv", "k\tC:\\\\temp\\n\\t\\r\\b\\f\\v\n", "psql", BYTES("C:\\temp\n\t\r\b\f\v")},
    {"a.tsv", "k\t\\101\\7\\0601\\x41\\xAz\\18\r\n", "psql", BYTES("A\a01A\nz\0018")},
    {"a.tsv", "null\t\\N\nk\t\\\\N\n\\.\n", "psql", BYTES("\\N")},
    {"a.tsv", "k\tNULL\nnull\t\\N", "psql", BYTES("NULL")},
    {"a.tsv", "\\153\t\"x\"\n", "psql", BYTES("\"x\"")},
    {"a.csv", "k,1\\,5\n", "psql", BYTES("1,5")},
    {"-", "k,1\\n5\n", "psql", BYTES("1\n5")},
    {"a.tsv", "key\tvalue\nk\t\\012\\t\\n\\\\\r\n", "mysql-batch", BYTES("\00012\t\n\\\r")},
    {"a.tsv", "k\tx\nnull\tNULL\n", "mysql-batch", BYTES("x")},
    {"a.tsv", "k\tone\\\ntwo\\\tthree\\0\nnull\t\\N\n", "mysql-outfile",
     BYTES("one\ntwo\tthree\0")},
    {"a.tsv", "k\tNULL\nnull\t\\N\n", "mysql-outfile", BYTES("NULL")},
    {"a.csv", "\"k\",\"{\\\"a\\\":1,\\\n}\"\r\n\"null\",\\N\r\n", "mysql-outfile",
     BYTES("{\"a\":1,\n}")},
    {"-", "k,x\nnull,\\N\n", "mysql-outfile", BYTES("x")},
    {"a.csv", "\"k\",\"Zo\\xc3\\xab\\a\\x00\"\n", "redis-cli", BYTES("Zo\xC3\xAB\a\0")},
    {"a.csv", "\"k\",\"{\\\"n\\\":1}\"\n", "redis-cli", BYTES("{\"n\":1}")},
    {"a.csv", "\"k\",\"5\\\"\"\n", "redis-cli", BYTES("5\"")},
    {"a.csv", "\"k\",\"\\\",\\\"\"\n", "redis-cli", BYTES("\",\"")},
    {"a.csv", "\"k\",\"5\\\",x\"\n", "redis-cli", BYTES("5\",x")},
    {"-", "\"k\",\"NULL\"\n\"null\",NULL\n", "redis-cli", BYTES("NULL")},
    {"a.csv", "key,value\nk,\"a,\\n\"\nnull,NULL\n", "redis-cli", BYTES("a,\n")},
    {"a.csv", "key,value\nk,\"a,\\n\"\nnull,\\N\n", "mysql-outfile", BYTES("a,\n")},
    {"a.tsv", "k\t\"a\\\"b\"\n", "redis-cli", BYTES("a\"b")}};

START_TEST(escapes_stop_the_load_and_the_advised_option_decodes_them) {
    assert_load_refused(escaped_files[_i].path, escaped_files[_i].text);
    assert_stderr_contains("--escapes none");
    char option[32];
    (void)snprintf(option, sizeof option, "--escapes %s", escaped_files[_i].style);
    load_with_advice(escaped_files[_i].path, escaped_files[_i].text, option);
    assert_stderr_contains("loaded 1 row ");
    if (strstr(escaped_files[_i].text, "null"))
        assert_stderr_contains("left out 1 row whose value is NULL");
    assert_success("get", "ns", "k");
    ck_assert_uint_eq(last_result.out_size - 1, escaped_files[_i].expected_size);
    ck_assert_mem_eq(last_result.out, escaped_files[_i].expected, last_result.out_size - 1);
}
END_TEST

START_TEST(escapes_none_loads_backslashes_literally) {
    assert_load_refused("a.tsv", "a1\tx\nb2\tC:\\temp\nc3\tNULL\n");
    assert_stderr_contains("line 2:");
    load_with_advice("a.tsv", "", "--escapes none");
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,x,\nb2,C:\\temp,\nc3,NULL,\n");
}
END_TEST

static const struct {
    const char *path, *text, *expected;
} literal_files[] = {
    {"a.tsv", "k\tC:\\temp\nb2\tC:\\Users\n", "C:\\temp\n"},
    {"a.tsv", "k\t{\"a\":\"\\\"x\\\"\\n\"}\n", "{\"a\":\"\\\"x\\\"\\n\"}\n"},
    {"a.csv", "k,\"{\"\"a\"\":\"\"x\\ny\"\"}\"\n", "{\"a\":\"x\\ny\"}\n"},
    {"a.csv", "k,NULL\n", "NULL\n"},
    {"a.csv", "\"k\",\"NULL\"\n", "NULL\n"},
    {"a.csv", "a1,plain\nk,\"\\r, \\n\"\n", "\\r, \\n\n"},
    {"a.csv", "k,\"\\r, \\n\"\r\n\r\na1,plain\r\n", "\\r, \\n\n"},
    {"a.csv", "k,C:\\temp\\new\n\"a,1\",x\n", "C:\\temp\\new\n"},
    {"a.csv", "a1,\"one\ntwo\"\nk,C:\\temp\n", "C:\\temp\n"},
    {"a.csv", "\"a1\",\"5\"\"\"\n\"k\",\"C:\\temp\"\n", "C:\\temp\n"},
    {"a.csv", "k,system-systemd\\x2dcryptsetup.slice\n", "system-systemd\\x2dcryptsetup.slice\n"}};

START_TEST(a_file_that_no_exporter_can_have_written_loads_literally) {
    write_text(literal_files[_i].path, literal_files[_i].text);
    assert_success("load", "ns", literal_files[_i].path);
    assert_success("get", "ns", "k");
    ck_assert_str_eq(last_result.out, literal_files[_i].expected);
}
END_TEST

/* Each has quoted and unquoted fields, as an exporter could have written them. */
static const struct {
    const char *text, *option;
} partly_quoted_files[] = {{"1,\"a,\\n\"\n2,\"b\"\n", "--escapes mysql-outfile"},
                           {"a1,\"a,\\n\"\nb2,\"b\"\n", "--escapes redis-cli"},
                           {"\"a1\",\"a,\\n\"\n\"b2\",-12\n", "--escapes redis-cli"},
                           {"a1,\"quotation\"\nb2,one\\ttwo\n", "--escapes mysql-outfile"}};

START_TEST(quoting_that_an_exporter_can_have_written_leaves_a_file_ambiguous) {
    assert_load_refused("a.csv", partly_quoted_files[_i].text);
    assert_stderr_contains(partly_quoted_files[_i].option);
    assert_stderr_contains("--escapes none");
}
END_TEST

/* The rows are 19 bytes long, so reads of any power of two end at every offset of a row. If the
 * parser took one of their fields for unquoted, it would load the file without the last row. */
START_TEST(the_quoting_of_a_field_is_known_across_reads) {
    FILE *file = fopen("a.csv", "w");
    ck_assert_ptr_nonnull(file);
    for (int i = 0; i < 140000; i++)
        (void)fprintf(file, "\"k%06d\",\"a,\\nb\"\r\n", i);
    ck_assert(fflush(file) == 0);
    assert_error("load", "ns", "a.csv");
    assert_stderr_contains("--escapes redis-cli (for quoted strings) or --escapes mysql-outfile");
    ck_assert(fputs("\"last\",plain\r\n", file) >= 0 && fclose(file) == 0);
    assert_success("load", "ns", "a.csv");
    assert_success("get", "ns", "k000007");
    ck_assert_str_eq(last_result.out, "a,\\nb\n");
}
END_TEST

START_TEST(a_dump_with_backslashes_loads_back_without_options) {
    static const char *const values[] = {"\\N", "NULL", "a\\nb", "\\\\", "\\x41", "end\\", "\\\""};
    for (int i = 0; i < COUNT_OF(values); i++)
        assert_success("set", "source", values[i], values[i]);
    assert_success("dump", "source");
    char *dump = strdup(last_result.out);
    assert_exit(0, dump, "load", "copy", "-", _i ? "--expected-keys=10" : nullptr);
    free(dump);
    const char *expected = get_sorted_dump("source");
    ck_assert_str_eq(get_sorted_dump("copy"), expected);
}
END_TEST

static const struct {
    const char *text, *style, *cause;
} malformed_files[] = {{"a1\tx\nb2\tC:\\Users\n", "psql", "line 2: \"\\U\" is not a sequence"},
                       {"a1\tx\\", "psql", "line 1: \"\\\" is not a sequence"},
                       {"a1\t\\777\n", "psql", "is not a sequence"},
                       {"a1\t\\Nx\n", "psql", "text follows \\N"},
                       {"a1\tx\n\\.\nb2\ty\n", "psql", "line 3: text follows the end-of-data"},
                       {"a1\tx\rb2\ty\r", "psql", "carriage return"},
                       {"a1\tx\ty\n", "psql", "would be lost"},
                       {"a1\tx\\\ny\n\\N\tz\n", "mysql-outfile", "line 3: the key is NULL"},
                       {"a1\tx\r\nb2\ty\n", "mysql-batch", "line 2: the line ends in LF"},
                       {"\"a1\",\"\\xZZ\"\n", "redis-cli", "is not a sequence"},
                       {"\"a1\",\"x\n", "redis-cli", "never closed"},
                       {"\"a1\",\"x\"y\n", "redis-cli", "text follows a closing quote"},
                       {"ERROR,\"WRONGTYPE\"\n", "redis-cli", "error reply"}};

START_TEST(malformed_escaped_input_names_its_cause_and_writes_nothing) {
    assert_exit(2, malformed_files[_i].text, "load", "ns", "-", "--escapes",
                malformed_files[_i].style);
    assert_stderr_contains(malformed_files[_i].cause);
    assert_server_empty();
}
END_TEST

START_TEST(escaped_input_has_columns_and_a_null_expiry_is_none) {
    assert_exit(0, "n\tid\tstate\tend\n1\ta1\tx\t\\N\n2\tb2\ty\t4102444800123\n", "load", "ns", "-",
                "--escapes=psql", "--key-column=id", "--value-column=state", "--expiry-column=end");
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,x,\nb2,y,4102444800123\n");
}
END_TEST

START_TEST(the_output_of_hgetall_loads_as_pairs) {
    static const char one_line[] = "\"id\",\"x\",\"key\",\"value\",\"c3\",\"\"\n";
    static const char numbered[] =
        " 1) \"id\"\n 2) \"x\"\n 3) \"key\"\n 4) \"value\"\n 9) \"c3\"\n10) \"\"\n";
    assert_exit(2, one_line, "load", "ns", "-", "--no-header");
    load_with_advice("-", _i ? numbered : one_line, "HGETALL, give");
    ck_assert_str_eq(get_sorted_dump("ns"), "c3,\"\",\nid,x,\nkey,value,\n");
    assert_exit(2, "\"a\",\"b\",\"c\"\n", "load", "ns", "-", "--escapes=redis-cli", "--pairs");
    assert_stderr_contains("the last key has no value");
}
END_TEST

/* The rows are 17 bytes long, so reads of any power of two end at every offset of a row. */
START_TEST(an_escape_may_span_two_reads) {
    enum { ROW_COUNT = 140000 };
    FILE *file = fopen("a.tsv", "w");
    for (int i = 0; file && i < ROW_COUNT; i++)
        (void)fprintf(file, "%06d\t\\101\\x42\r\n", i);
    ck_assert(file && fclose(file) == 0);
    assert_success("load", "ns", "a.tsv", "--escapes", "psql");
    assert_success("dump", "ns");
    int count = 0;
    for (const char *line = strtok(last_result.out, "\n"); line; line = strtok(nullptr, "\n"))
        count += strcmp(line + 6, ",AB,") == 0;
    ck_assert_int_eq(count, ROW_COUNT);
}
END_TEST

START_TEST(a_stream_stops_before_its_first_ambiguous_row) {
    struct child child =
        start_command("out", ARGUMENTS("load", "ns", "-", "--format=tsv", "--expected-keys=1"));
    write_stdin(child, "a1\tx\n");
    WAIT_UNTIL(server_integer(&server, "HLEN ns:0") == 1);
    write_stdin(child, "b2\tone\\ntwo\nc3\tz\n");
    ck_assert_int_eq(finish_command(child), 2);
    assert_stderr_contains("line 2:");
    assert_stderr_contains("--escapes psql");
    assert_stderr_contains("1 row was written: those up to line 1");
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,x,\n");
}
END_TEST

START_TEST(plan_reads_escapes_as_load_does) {
    write_text("a.tsv", "a1\tone\\\ntwo\nb2\t\\N\nc3\tz\n");
    assert_error("plan", "a.tsv");
    assert_stderr_contains("--escapes mysql-outfile");
    assert_success("plan", "a.tsv", "--escapes", "mysql-outfile", "--json");
    ck_assert_double_eq(get_json_number("", "keys"), 2);
}
END_TEST

/* ---- Trailing tabs, titles and sep= ---- */

#define CLEAN_DUMP "a1,x,\nb2,\"y z\",\n"

/* advice is null if the file loads without options. */
static const struct {
    const char *path, *text, *advice;
} decorated_files[] = {
    {"a.tsv", "key\tvalue\t\na1\tx\t\nb2\ty z\t\n", nullptr},
    {"a.tsv", "key\tvalue\t\t\r\na1\tx\r\n\t\t\t\r\nb2\ty z\t\t\r\n", nullptr},
    {"a.tsv", "a1\tx\t\nb2\ty z\t\n", "--trailing-tabs drop"},
    {"a.tsv", "key\tvalue\na1\tx\nb2\ty z\t\t\n", "--trailing-tabs drop"},
    {"a.tsv", "id\tstate\t\na1\tx\t\nb2\ty z\t\n", "give --header"},
    {"a.tsv", "key\tvalue\t\na1\tx\tnote\nb2\ty z\t\n", "or --separator"},
    {"a.tsv", "key\tvalue\tnote\na1\tx\tn\nb2\ty z\t\n", "columns; give"},
    {"a.tsv", "\"key\"\t\"value\"\n\"a1\"\t\"x\"\n\"b2\"\t\"y z\"\n", "columns; give"},
    {"a.tsv", "key \t value\na1 \t x\nb2\t y z\t\n", "give --trim"},
    {"a.csv", "id, state\na1, x\nb2, y z\n", "columns; give"},
    {"a.csv", "sep=,\nkey,value\na1,x\nb2,y z\n", nullptr},
    {"a.csv", BOM "sep=;\r\nkey;value\r\na1;x\r\nb2;y z\r\n", nullptr},
    {"a.csv", "\"sep=|\"\na1|x\nb2|y z\n", nullptr},
    {"a.tsv", "sep=\t\nkey\tvalue\na1\tx\nb2\ty z\n", nullptr},
    {"-", "SEP=\t\na1\tx\nb2\ty z\n", nullptr},
    {"a.csv", "sep=;\nid;state\na1;x\nb2;y z\n", "give --header"},
    {"a.csv", "sep=;\nOrders\nkey;value\na1;x\nb2;y z\n", "title, give"},
    {"a.csv", "Orders\nsep=;\nkey;value\na1;x\nb2;y z\n", "title, give"},
    {"a.csv", "Orders\nMarch 2027\n\nkey,value\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "Orders,\nid,state\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "Orders,\nvalue,key\nx,a1\ny z,b2\n", "title, give"},
    {"a.csv", "Exported,2027\n\nid,state\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "Orders\nExported,2027\nid,state\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "Orders, March 3, 2027\nkey,value\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "5\" disks\nkey,value\na1,x\nb2,y z\n", "title, give"},
    {"a.csv", "Orders\nkey;value\na1;x\nb2;y z\n", "title, give"},
    {"a.csv", "Orders, all\nkey;value\na1;x\nb2;y z\n", "title, give"},
    {"a.csv", "All orders;\n;\nkey;value\na1;x\nb2;y z\n", "title, give"},
    {"a.csv", "Orders\nMarch\na1,x\nb2,y z\n", "title, give"},
    {"-", "Orders\nkey\tvalue\na1\tx\nb2\ty z\n", "title, give"},
    {"a.tsv", "Orders, all\nkey\tvalue\na1\tx\nb2\ty z\n", "title, give"},
    {"a.tsv", "Orders\t\t\nkey\tvalue\t\na1\tx\t\nb2\ty z\t\n", "title, give"}};

START_TEST(a_decorated_file_loads_like_the_clean_one_or_gets_advice_that_works) {
    const char *path = decorated_files[_i].path;
    const char *text = decorated_files[_i].text;
    if (decorated_files[_i].advice) {
        assert_load_refused(path, text);
        load_with_advice(path, text, decorated_files[_i].advice);
    } else {
        write_text(path, text);
        assert_exit(0, text, "load", "ns", path);
    }
    ck_assert_str_eq(get_sorted_dump("ns"), CLEAN_DUMP);
}
END_TEST

START_TEST(trailing_tabs_are_data_on_request) {
    assert_load_refused("a.tsv", "a1\tx\t\t\n");
    load_with_advice("a.tsv", "", "--trailing-tabs keep");
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,\"x\t\t\",\n");
}
END_TEST

START_TEST(a_title_is_not_taken_for_the_header_that_an_option_announces) {
    static const char *const options[] = {"--header", "--key-column=id"};
    static const char text[] = "Orders,\nid,state\na1,x\nb2,y z\n";
    assert_exit(2, text, "load", "ns", "-", options[_i]);
    assert_stderr_contains("give --skip-lines 1\n");
    assert_exit(0, text, "load", "ns", "-", options[_i], "--skip-lines=1");
    ck_assert_str_eq(get_sorted_dump("ns"), CLEAN_DUMP);
}
END_TEST

START_TEST(a_bad_row_is_not_called_a_title) {
    assert_exit(2, "a1,x\nb2\nc3,z\nd4,w\n", "load", "ns", "-");
    ck_assert_ptr_null(strstr(last_result.err, "--skip-lines"));
    assert_exit(2, "a1;x\nb2;y\n", "load", "ns", "-");
    ck_assert_ptr_null(strstr(last_result.err, "--skip-lines"));
    assert_exit(0, "setting name,meaning\napi_key,secret\n", "load", "ns", "-", "--header");
}
END_TEST

START_TEST(a_sep_line_that_contradicts_an_option_is_an_error) {
    static const char text[] = "sep=;\na1|x\nb2|y z\n";
    assert_exit(2, text, "load", "ns", "-", "--separator=|");
    assert_stderr_contains("give --skip-lines 1");
    assert_exit(0, text, "load", "ns", "-", "--separator=|", "--skip-lines=1");
    ck_assert_str_eq(get_sorted_dump("ns"), CLEAN_DUMP);
}
END_TEST

SUITE(dialect) {
    TCase *tests = add_case(suite, "dialect");
    tcase_add_loop_test(tests, escapes_stop_the_load_and_the_advised_option_decodes_them, 0,
                        COUNT_OF(escaped_files));
    tcase_add_test(tests, escapes_none_loads_backslashes_literally);
    tcase_add_loop_test(tests, a_file_that_no_exporter_can_have_written_loads_literally, 0,
                        COUNT_OF(literal_files));
    tcase_add_loop_test(tests, quoting_that_an_exporter_can_have_written_leaves_a_file_ambiguous, 0,
                        COUNT_OF(partly_quoted_files));
    tcase_add_test(tests, the_quoting_of_a_field_is_known_across_reads);
    tcase_add_loop_test(tests, a_dump_with_backslashes_loads_back_without_options, 0, 2);
    tcase_add_loop_test(tests, malformed_escaped_input_names_its_cause_and_writes_nothing, 0,
                        COUNT_OF(malformed_files));
    tcase_add_test(tests, escaped_input_has_columns_and_a_null_expiry_is_none);
    tcase_add_loop_test(tests, the_output_of_hgetall_loads_as_pairs, 0, 2);
    tcase_add_test(tests, an_escape_may_span_two_reads);
    tcase_add_test(tests, a_stream_stops_before_its_first_ambiguous_row);
    tcase_add_test(tests, plan_reads_escapes_as_load_does);
    tcase_add_loop_test(tests, a_decorated_file_loads_like_the_clean_one_or_gets_advice_that_works,
                        0, COUNT_OF(decorated_files));
    tcase_add_test(tests, trailing_tabs_are_data_on_request);
    tcase_add_loop_test(tests, a_title_is_not_taken_for_the_header_that_an_option_announces, 0, 2);
    tcase_add_test(tests, a_bad_row_is_not_called_a_title);
    tcase_add_test(tests, a_sep_line_that_contradicts_an_option_is_an_error);
}
