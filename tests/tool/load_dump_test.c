/* load and dump: file variants, streams, and binary data. */
#include "tool/command_runner.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOM "\xEF\xBB\xBF"
#define HEADER "key,value,expires_at_ms\n"
#define IN_2100 "4102444800123"

static const char *const layouts[] = {"classic", "compact"};

static const struct {
    const char *path, *text, *options[4];
} equivalent_files[] = {
    {"a.csv", "007,x\nb2,\"y,z\"\n", {}},
    {"a.csv", BOM "Key,VALUE\r\n\r\n007,x\r\n  \r\n,\r\n\"b2\",\"y,z\"", {}},
    {"a.csv", BOM "\"007\",x\rb2,\"y,z\"\r", {}},
    {"a.csv", "value,key,\nx,007,\n\"y,z\",b2,\n", {}},
    {"a.TSV", BOM "KEY\tValue\r\n\r\n007\tx\r\n\t\r\nb2\ty,z", {}},
    {"a.txt", "007\tx\nb2\ty,z\n", {"--format", "tsv"}},
    {"a.tsv", "\"007\"\tx\nb2\t\"y,z\"\n", {"--separator", "tab"}},
    {"a.csv", "key;value\n007;x\nb2;y,z\n", {"--separator", ";"}},
    {"a.csv", "id,state\n007,x\nb2,\"y,z\"\n", {"--header"}},
    {"a.csv", "n,State,id\n1,x,007\n2,\"y,z\",b2\n", {"--key-column=id", "--value-column=state"}},
    {"a.csv", "1,x,007\n2,\"y,z\",b2\n", {"--key-column=3", "--value-column=2"}},
    {"a.csv", "5\" disks\n\nkey,value\n007,x\nb2,\"y,z\"\n", {"--skip-lines", "1"}},
    {"a.csv", "key, value\n007, x\nb2 , \"y,z\"\n", {"--trim"}},
    {"a.csv", HEADER "007,old,\nb2,\"y,z\",\ngone,g,946684800000\n007,x,\n", {}}};

START_TEST(equivalent_files_load_the_same_entries) {
    write_text(equivalent_files[_i].path, equivalent_files[_i].text);
    assert_success("load", "ns", equivalent_files[_i].path, equivalent_files[_i].options[0],
                   equivalent_files[_i].options[1]);
    ck_assert_str_eq(get_sorted_dump("ns"), "007,x,\nb2,\"y,z\",\n");
}
END_TEST

static const struct {
    const char *path, *text, *line, *cause;
} invalid_files[] = {
    {"a.csv", "key;value\na1;x\n", "line 1:", "--separator ';'"},
    {"a.csv", "a1;1,5\nb2;2,5\n", "line 1:", "--separator ';'"},
    {"a.csv", "\"a1\";\"x\"\n", "line 1:", "--separator ';'"},
    {"a.csv", "a1\tx\n", "line 1:", "--format tsv"},
    {"a.csv", "Orders\nkey,value\na1,x\n", "line 1:", "--skip-lines 1"},
    {"a.csv", "All orders,\na1,x\n", "line 1:", "title"},
    {"a.csv", "Exported,2027\n\nkey,value\na1,x\n", "line 3:", "--skip-lines 2"},
    {"a.csv", "order_id,status\na1,x\n", "line 1:", "--header"},
    {"a.csv", "key, value\na1, x\n", "line 1:", "--trim"},
    {"a.csv", "key,value\na1,x\nkey,value\n", "line 3:", "header comes again"},
    {"a.csv", "a1,\"x\r\ny\"\r\n\r\nb2,y,z\r\n", "line 4:", "3 columns"},
    {"a.csv", BOM "a1,x\n" BOM "b2,y\n", "line 2:", "byte-order mark"},
    {"a.tsv", BOM "key\tvalue\na1\tx\n" BOM "key\tvalue\n", "line 3:", "byte-order mark"},
    {"a.tsv", "\na1\tx\rb2\ty\r", "line 2:", "carriage return"},
    {"a.csv", "a1,x\nb2\n", "line 2:", "1 column"},
    {"a.csv", "a1,x,y\n", "line 1:", "would be lost"},
    {"a.csv", "a1,x\nb2,\"y\nc3,z\n", "line 2:", "never closed"},
    {"a.csv", "a1,x\nb2,\"y\nc3,\"z\"\n", "line 2:", "left open"},
    {"a.csv", "a1,x\nb2,{\"a\":1}\n", "line 2:", "unquoted field holds a quote"},
    {"a.csv", HEADER "a1,x,\nb2,y,4.1E+12\n", "line 3:", "not a Unix time"},
    {"a.csv", HEADER "a1,x,99999999999999999999\n", "line 2:", "not a Unix time"},
    {"a.csv", HEADER "a1,x,4102444800\n", "line 2:", "seconds"},
    {"a.csv", HEADER "a1,x,3600\n", "line 2:", "a duration"},
    {"a.csv", "\xFF\xFEk", "line 1:", "UTF-16"},
    {"a.tsv", "a1\tx\n\nb2 y\n", "line 3:", "no tab"},
    {"a.tsv", "a1\tx\rb2\ty\r", "line 1:", "carriage return"},
    {"a.tsv", "key\tvalue\tnote\na1\tx\ty\n", "line 1:", "--separator tab"}};

START_TEST(an_invalid_file_reports_its_line_and_cause_and_writes_nothing) {
    write_text(invalid_files[_i].path, invalid_files[_i].text);
    assert_error("load", "ns", invalid_files[_i].path);
    assert_stderr_contains(invalid_files[_i].line);
    assert_stderr_contains(invalid_files[_i].cause);
    assert_server_empty();
}
END_TEST

START_TEST(a_column_is_not_both_the_expiry_and_the_value) {
    assert_exit(2, "a1," IN_2100 "\n", "load", "ns", "-", "--expiry-column", "2");
    assert_stderr_contains("and also the value");
    assert_server_empty();
}
END_TEST

START_TEST(skip_lines_rejects_cr_line_endings) {
    write_text("a.csv", "Orders\rkey,value\ra1,x\r");
    assert_error("load", "ns", "a.csv", "--skip-lines", "1");
    assert_stderr_contains("line 1: a carriage return");
    write_text("a.tsv", "Orders\r\na1\tx\rb2\ty\r");
    assert_error("load", "ns", "a.tsv", "--skip-lines", "1");
    assert_stderr_contains("line 2: a carriage return");
    assert_server_empty();
}
END_TEST

START_TEST(an_embedded_bom_is_data_with_no_header) {
    assert_exit(0, "a1,x\n" BOM "b2,y\n", "load", "ns", "-", "--no-header");
    assert_success("get", "ns", BOM "b2");
    ck_assert_str_eq(last_result.out, "y\n");
}
END_TEST

START_TEST(an_error_after_many_batches_still_writes_nothing) {
    write_orders("orders.tsv", 40000);
    FILE *file = fopen("orders.tsv", "a");
    ck_assert(file && fputs("no tab\n", file) >= 0 && fclose(file) == 0);
    assert_error("load", "ns", "orders.tsv");
    assert_stderr_contains("line 40001:");
    assert_server_empty();
}
END_TEST

/* 40,000 rows exceed one batch for so few buckets, so they are partitioned into files. */
START_TEST(a_partitioned_load_keeps_every_row_and_the_last_value) {
    write_orders("orders.tsv", 40000);
    FILE *file = fopen("orders.tsv", "a");
    ck_assert(file && fputs("k1\told\n\tno key\nk1\t\n", file) >= 0 && fclose(file) == 0);
    assert_success("load", "partitioned", "orders.tsv", "--expected-keys", "10000");
    assert_success("load", "plain", "orders.tsv");
    const char *plain = get_sorted_dump("plain");
    ck_assert(strcmp(get_sorted_dump("partitioned"), plain) == 0);
    setenv("TMPDIR", "absent", 1);
    assert_error("load", "partitioned", "orders.tsv");
    assert_stderr_contains("set TMPDIR");
}
END_TEST

START_TEST(a_suspicious_row_is_loaded_literally_with_a_warning) {
    assert_exit(0, "colour,red\n", "load", "a", "-");
    assert_stderr_contains("give --header");
    assert_exit(0, "a1, x\n", "load", "b", "-");
    assert_stderr_contains("give --trim");
    ck_assert_str_eq(get_sorted_dump("b"), "a1,\" x\",\n");
    assert_exit(0, "a1\t\"x\"\"\ty\"\n", "load", "c", "-", "--format", "tsv");
    assert_stderr_contains("give --separator tab");
    assert_success("get", "c", "a1");
    ck_assert_str_eq(last_result.out, "\"x\"\"\ty\"\n");
}
END_TEST

#define BYTES(text) {text, sizeof(text) - 1}
static const struct {
    const char *data;
    size_t size;
} special_values[] = {BYTES(""),         BYTES("key"),  BYTES("value"), BYTES(BOM "x"),
                      BYTES(" lead"),    BYTES("end "), BYTES("a\0b"),  BYTES("\r"),
                      BYTES("\n"),       BYTES("\r\n"), BYTES("\""),    BYTES("a,\"\""),
                      BYTES("\xFF\xFE"), BYTES("007"),  BYTES("\t;")};

static void assert_same_bucket(const char *ns) {
    for (int i = 0; i < COUNT_OF(special_values); i++) {
        redisReply *reply = server_command(&server, "HGET %s:0 %b", ns, special_values[i].data,
                                           special_values[i].size);
        int value_index = (i + (i > 0)) % COUNT_OF(special_values);
        ck_assert_int_eq(reply->type, REDIS_REPLY_STRING);
        ck_assert_uint_eq(reply->len, special_values[value_index].size);
        ck_assert_mem_eq(reply->str, special_values[value_index].data, reply->len);
        freeReplyObject(reply);
    }
    ck_assert_int_eq(server_integer(&server, "HLEN %s:0", ns), COUNT_OF(special_values));
}

static void copy_by_dump(const char *from, const char *to, const char *layout) {
    assert_success("dump", from);
    write_file("dump.csv", last_result.out, last_result.out_size);
    assert_success("load", to, "dump.csv", "--layout", layout, "--expected-keys", "1");
}

START_TEST(a_dump_loads_back_for_any_bytes) {
    assert_success("set", "first", "key", "v", "--expected-keys", "1");
    for (int i = 0; i < COUNT_OF(special_values); i++) {
        int value_index = (i + (i > 0)) % COUNT_OF(special_values);
        server_run(&server, "HSET first:0 %b %b", special_values[i].data, special_values[i].size,
                   special_values[value_index].data, special_values[value_index].size);
    }
    copy_by_dump("first", "second", layouts[_i]);
    copy_by_dump("second", "third", "classic");
    assert_same_bucket("third");
}
END_TEST

START_TEST(expiry_times_are_kept_to_the_millisecond) {
    write_text("a.csv", HEADER "a,x,\nb,y," IN_2100 "\nc,z,946684800000\n");
    if (_i == 0 && !server_has_field_expiry(&server)) {
        assert_error("load", "ns", "a.csv", "--layout", "classic");
        assert_stderr_contains("line 3:");
        assert_server_empty();
        assert_success("load", "ns", "a.csv");
    } else {
        assert_success("load", "ns", "a.csv", "--layout", layouts[_i]);
    }
    assert_stderr_contains("1 row that had already expired");
    ck_assert_str_eq(get_sorted_dump("ns"), "a,x,\nb,y," IN_2100 "\n");
}
END_TEST

START_TEST(an_expiry_beyond_a_caches_limit_writes_nothing) {
    write_text("a.csv", HEADER "a,x,\nb,y," IN_2100 "\n");
    assert_error("load", "ns", "a.csv", "--max-ttl", "60");
    assert_stderr_contains("line 3:");
    assert_server_empty();
}
END_TEST

START_TEST(a_new_store_is_sized_from_its_input_and_the_servers_limit) {
    assert_exit(0, "a1,x\n", "load", "small", "-");
    assert_stderr_contains("classic store of 1,024 buckets");
    write_orders("orders.tsv", 12000);
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 8");
    assert_success("load", "large", "orders.tsv");
    assert_stderr_contains("classic store of 2,000 buckets");
}
END_TEST

START_TEST(a_fifo_is_read_like_stdin) {
    ck_assert_int_eq(mkfifo("fifo.tsv", 0600), 0);
    struct child child = start_command("out", ARGUMENTS("load", "ns", "fifo.tsv"));
    write_text("fifo.tsv", "a1\tx\ty\n");
    ck_assert_int_eq(finish_command(child), 0);
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,\"x\ty\",\n");
}
END_TEST

/* Returns once the two rows written to its stdin have reached the server. */
static struct child start_stream() {
    struct child child = start_command("out", ARGUMENTS("load", "ns", "-", "--expected-keys", "1"));
    write_stdin(child, "a1,x\nb2,y\n");
    while (server_integer(&server, "HLEN ns:0") < 2)
        usleep(1000);
    return child;
}

START_TEST(invalid_stdin_reports_the_written_row_count) {
    struct child child = start_stream();
    write_stdin(child, "c3\n");
    ck_assert_int_eq(finish_command(child), 2);
    assert_stderr_contains("stdin, line 3:");
    assert_stderr_contains("2 rows were written: those up to line 2");
    assert_exit(2, "a1,x\nb2\n", "load", "other", "-");
    assert_stderr_contains("0 rows were written");
}
END_TEST

START_TEST(an_interrupt_reports_the_written_row_count) {
    struct child child = start_stream();
    write_stdin(child, "c3,cut sh");
    kill(child.pid, SIGINT);
    ck_assert_int_eq(finish_command(child), 2);
    assert_stderr_contains("interrupted");
    assert_stderr_contains("2 rows were written");
    ck_assert_int_eq(server_integer(&server, "HLEN ns:0"), 2);
}
END_TEST

START_TEST(a_full_server_fails_the_load) {
    assert_success("set", "ns", "k", "v", "--layout", "compact");
    server_run(&server, "CONFIG SET maxmemory 1");
    write_text("a.csv", "a1,x\n");
    assert_error("load", "ns", "a.csv");
    assert_stderr_contains("maxmemory");
    assert_stderr_contains("0 rows were written");
}
END_TEST

START_TEST(a_dump_that_lacks_an_entry_is_an_error) {
    assert_exit(0, "a1,x\nb2,y\n", "load", "ns", "-", "--layout", "compact");
    assert_success("bucket", "ns", "a1");
    server_run(&server, "HSET %b a1 \xF6", last_result.out, last_result.out_size - 1);
    assert_error("dump", "ns");
    assert_stderr_contains("\"a1\"");
    ck_assert_str_eq(last_result.out, HEADER "b2,y,\n");
}
END_TEST

SUITE(load_dump) {
    TCase *tests = add_case(suite, "load and dump");
    tcase_add_loop_test(tests, equivalent_files_load_the_same_entries, 0,
                        COUNT_OF(equivalent_files));
    tcase_add_loop_test(tests, an_invalid_file_reports_its_line_and_cause_and_writes_nothing, 0,
                        COUNT_OF(invalid_files));
    tcase_add_test(tests, a_column_is_not_both_the_expiry_and_the_value);
    tcase_add_test(tests, skip_lines_rejects_cr_line_endings);
    tcase_add_test(tests, an_embedded_bom_is_data_with_no_header);
    tcase_add_test(tests, an_error_after_many_batches_still_writes_nothing);
    tcase_add_test(tests, a_partitioned_load_keeps_every_row_and_the_last_value);
    tcase_add_test(tests, a_suspicious_row_is_loaded_literally_with_a_warning);
    tcase_add_loop_test(tests, a_dump_loads_back_for_any_bytes, 0, COUNT_OF(layouts));
    tcase_add_loop_test(tests, expiry_times_are_kept_to_the_millisecond, 0, COUNT_OF(layouts));
    tcase_add_test(tests, an_expiry_beyond_a_caches_limit_writes_nothing);
    tcase_add_test(tests, a_new_store_is_sized_from_its_input_and_the_servers_limit);
    tcase_add_test(tests, a_fifo_is_read_like_stdin);
    tcase_add_test(tests, invalid_stdin_reports_the_written_row_count);
    tcase_add_test(tests, an_interrupt_reports_the_written_row_count);
    tcase_add_test(tests, a_full_server_fails_the_load);
    tcase_add_test(tests, a_dump_that_lacks_an_entry_is_an_error);
}
