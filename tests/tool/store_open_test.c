/* Creating a store, the server's limits, and options that would have no effect. */
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>

#define VALUE_OF_80_BYTES                                                                          \
    "0123456789abcdefghij0123456789abcdefghij0123456789abcdefghij0123456789abcdefghij"

/* Each creates the classic store ns, with the key k1. */
static const char *const creating_commands[][7] = {
    {"set", "ns", "k1", "v"},
    {"load", "ns", "rows.csv"},
    {"load", "ns", "-"},
    {"import", "ns", "--match=old:*", "--strip-prefix=old:", "--layout=classic"},
    {"migrate", "source", "ns", "--layout=classic"}};

static void prepare_inputs() {
    write_text("rows.csv", "k1,v\n");
    server_run(&server, "SET old:k1 v");
    assert_success("set", "source", "k1", "v", "--layout=compact");
}

static int run_creating_command(int index, const char *option) {
    const char *arguments[COUNT_OF(*creating_commands)] = {};
    int count = 0;
    for (; creating_commands[index][count]; count++)
        arguments[count] = creating_commands[index][count];
    arguments[count] = option;
    return run_command("k1,v\n", arguments);
}

static long long get_logged_number(const char *label) {
    assert_stderr_contains(label);
    return strtoll(strstr(last_result.err, label) + strlen(label), nullptr, 10);
}

/* Follows redis-packhash: FNV-1a modulo ceil(expectedKeys / floor(maxListpackEntries * 0.75)). */
static void assert_javascript_finds(const char *key) {
    assert_stderr_contains("{ namespace: \"ns\", ");
    long long keys_per_bucket = get_logged_number("maxListpackEntries: ") * 3 / 4;
    long long bucket_count =
        (get_logged_number("expectedKeys: ") + keys_per_bucket - 1) / keys_per_bucket;
    uint32_t hash = 0x811C9DC5;
    for (const char *byte = key; *byte; byte++)
        hash = (hash ^ (unsigned char)*byte) * 0x01000193;
    ck_assert_int_eq(server_integer(&server, "HEXISTS ns:%lld %s", hash % bucket_count, key), 1);
}

START_TEST(creating_a_classic_store_prints_matching_javascript_options_and_no_warning) {
    prepare_inputs();
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 128");
    const char *option = _i % 2 ? "--expected-keys=100000" : nullptr;
    ck_assert_int_eq(run_creating_command(_i / 2, option), 0);
    assert_javascript_finds("k1");
    assert_stderr_lacks("warning");
    assert_stderr_lacks("assumed");
    ck_assert_int_eq(run_creating_command(_i / 2, option), 0);
    assert_stderr_lacks("expectedKeys");
    assert_stderr_lacks("warning");
}
END_TEST

START_TEST(javascript_options_match_a_store_that_is_sized_from_its_input) {
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 16");
    FILE *file = fopen("rows.csv", "w");
    for (int i = 0; file && i < 15000; i++)
        (void)fprintf(file, "k%d,v\n", i);
    ck_assert(file && fclose(file) == 0);
    assert_success("load", "ns", "rows.csv");
    assert_stderr_contains("1,250 buckets");
    assert_javascript_finds("k1");
    assert_success("set", "compact", "k", "v", "--layout=compact");
    assert_stderr_lacks("expectedKeys");
}
END_TEST

START_TEST(the_entry_limit_warning_is_only_for_a_store_that_is_sized_above_it) {
    assert_success("set", "ns", "k", "v");
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 128");
    assert_success("set", "ns", "k", "v");
    assert_stderr_contains("hash-max-listpack-entries is 128");
    assert_problem("get", "absent", "k");
    assert_stderr_lacks("warning");
    assert_success("bucket", "absent", "k");
    assert_stderr_lacks("warning");
}
END_TEST

static const struct {
    const char *command, *key, *option;
} foreign_keys[] = {{"SET %s text", "ns:0", nullptr},
                    {"HSET %s name Ada", "ns:7", nullptr},
                    {"RPUSH %s item", "ns:1023", nullptr},
                    {"SADD %s member", "ns:2604", "--expected-keys=1M"}};

START_TEST(a_classic_store_is_not_created_over_a_key_with_a_buckets_name) {
    prepare_inputs();
    int key_index = _i % COUNT_OF(foreign_keys);
    const char *key = foreign_keys[key_index].key;
    server_run(&server, foreign_keys[key_index].command, key);
    long long key_count = server_integer(&server, "DBSIZE");
    ck_assert_int_eq(
        run_creating_command(_i / COUNT_OF(foreign_keys), foreign_keys[key_index].option), 2);
    assert_stderr_contains(key);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), key_count);
}
END_TEST

START_TEST(a_key_that_has_no_buckets_name_does_not_prevent_a_store) {
    server_run(&server, "MSET classic:1024 text classic:name text compact:7 text");
    assert_success("set", "classic", "k", "v");
    assert_exit(0, "key,value,expires_at_ms\nk,v,4102444800123\n", "load", "compact", "-");
    assert_stderr_contains("a compact store");
}
END_TEST

static void deny_config_command() {
    server_run(&server, "ACL SETUSER limited on >secret ~* +@all -config");
    char url[128];
    (void)snprintf(url, sizeof url, "redis://limited:secret@127.0.0.1:%d", server.port);
    setenv("PACKHASH_URL", url, 1);
}

START_TEST(an_assumed_entry_limit_is_called_assumed_and_can_be_stated) {
    prepare_inputs();
    deny_config_command();
    ck_assert_int_eq(run_creating_command(_i, nullptr), 0);
    assert_stderr_contains("entries is assumed to be 512");
    assert_success("drop", "ns", "--yes");
    ck_assert_int_eq(run_creating_command(_i, "--max-entries=128"), 0);
    assert_stderr_contains("maxListpackEntries: 128");
    assert_stderr_lacks("entries is assumed");
}
END_TEST

START_TEST(a_stated_value_limit_replaces_the_assumed_one) {
    server_run(&server, "CONFIG SET hash-max-ziplist-value 100");
    deny_config_command();
    static const char row[] = "k1," VALUE_OF_80_BYTES "\n";
    assert_exit(0, row, "load", "ns", "-");
    assert_stderr_contains("too long to stay packed under the assumed limit");
    assert_stderr_contains("--max-value");
    assert_exit(0, row, "load", "ns", "-", "--max-value=100");
    assert_stderr_lacks("warning");
    assert_success("set", "ns", "k2", VALUE_OF_80_BYTES, "--max-value=100");
    assert_stderr_lacks("warning");
    assert_success("migrate", "ns", "copy", "--max-value=100");
    assert_stderr_lacks("warning");
    assert_success("check", "ns");
    assert_stdout_contains("512 entries and 64 bytes (assumed)");
    assert_success("check", "ns", "--max-value=100", "--max-entries=512");
    assert_stdout_contains("512 entries and 100 bytes (stated)");
}
END_TEST

START_TEST(repack_uses_a_stated_limit) {
    assert_success("set", "ns", "k", VALUE_OF_80_BYTES);
    server_run(&server, "CONFIG SET hash-max-ziplist-value 100");
    deny_config_command();
    assert_success("repack", "ns");
    assert_stderr_contains("value is assumed to be 64");
    assert_stderr_contains("repacked 0 buckets");
    assert_success("repack", "ns", "--max-value=100");
    assert_stderr_contains("repacked 1 bucket");
}
END_TEST

START_TEST(import_does_not_warn_about_a_store_that_needs_no_growth) {
    server_run(&server, "SET old:k v");
    deny_config_command();
    assert_success("import", "ns", "--match=old:*");
    assert_stderr_lacks("warning");
}
END_TEST

START_TEST(a_javascript_store_opens_with_its_two_sizing_options) {
    assert_success("set", "ns", "k1", "v", "--expected-keys=100000", "--max-entries=128");
    assert_javascript_finds("k1");
    server_run(&server, "DEL ns:layout");
    assert_success("get", "ns", "k1", "--expected-keys=100000", "--max-entries=128");
    ck_assert_str_eq(last_result.out, "v\n");
}
END_TEST

/* The stores classic and compact exist, and the server reports its limits. */
static const struct {
    const char *arguments[7], *cause;
} ignored_options[] = {
    {{"plan", "rows.csv", "--layout=compact"}, "plan does not take --layout"},
    {{"plan", "rows.csv", "--url=unix:///", "--server=redis-8.8"}, "plan does not take --url"},
    {{"plan", "rows.csv", "--timeout=1"}, "plan does not take --timeout"},
    {{"plan", "--keys=9", "--key-size=9", "--value-size=9", "--header"}, "only with a FILE"},
    {{"grow", "compact", "--expected-keys=1M", "--layout=classic"}, "does not take --layout"},
    {{"grow", "compact", "--expected-keys=1M", "--max-ttl=5"}, "does not take --max-ttl"},
    {{"get", "compact", "k", "--expected-keys=1M"}, "would have no effect"},
    {{"set", "compact", "k", "w", "--expected-keys=1M"}, "would have no effect"},
    {{"load", "compact", "rows.csv", "--expected-keys=1M"}, "would have no effect"},
    {{"import", "compact", "--match=old:*", "--expected-keys=1M"}, "would have no effect"},
    {{"migrate", "classic", "compact", "--overwrite", "--expected-keys=1M"}, "no effect"},
    {{"drop", "compact", "--yes", "--expected-keys=1M"}, "would have no effect"},
    {{"load", "classic", "rows.csv", "--expected-keys=1M"}, "expected_keys"},
    {{"load", "compact", "rows.csv", "--max-ttl=5"}, "max_ttl_ms"},
    {{"check", "classic", "--max-value=100"}, "reports hash-max-listpack-value 64"},
    {{"load", "new", "rows.csv", "--max-entries=100"}, "reports hash-max-listpack-entries 512"},
    {{"import", "new", "--match=old:*", "--expected-keys=9", "--max-entries=100"}, "no effect"},
    {{"get", "classic", "k", "--max-value=64"}, "get does not take --max-value"},
    {{"dump", "classic", "--max-entries=512"}, "only with --expected-keys"},
    {{"set", "compact", "k", "w", "--ttl=5", "--ttl=6"}, "--ttl is given twice"},
    {{"get", "classic", "k", "--tls-name=name"}, "rediss://"},
    {{"load", "new", "rows.csv", "--format=tsv", "--separator=;"}, "omit it or --format tsv"},
    {{"load", "new", "rows.csv", "--format=tsv", "--key-column=1"}, "--separator tab"},
    {{"load", "new", "rows.csv", "--trailing-tabs=drop"}, "only to TSV"},
    {{"load", "new", "rows.csv", "--pairs"}, "needs --escapes redis-cli"},
    {{"load", "new", "rows.csv", "--escapes=mysql"}, "mysql-batch, mysql-outfile or redis-cli"}};

START_TEST(an_option_that_would_have_no_effect_is_an_error) {
    write_text("rows.csv", "k,w\n");
    assert_success("set", "classic", "k", "v");
    assert_success("set", "compact", "k", "v", "--layout=compact");
    long long key_count = server_integer(&server, "DBSIZE");
    ck_assert_int_eq(run_command("", ignored_options[_i].arguments), 2);
    assert_stderr_contains(ignored_options[_i].cause);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), key_count);
    ck_assert_str_eq(get_sorted_dump("compact"), "k,v,\n");
}
END_TEST

START_TEST(a_load_can_be_repeated_with_the_options_that_created_its_store) {
    for (int run = 0; run < 2; run++)
        assert_exit(0, "k1,v\n", "load", "ns", "-", "--layout=compact", "--expected-keys=1M",
                    "--max-entries=512", "--max-value=64");
}
END_TEST

SUITE(store_open) {
    TCase *tests = add_case(suite, "store open");
    tcase_add_loop_test(tests,
                        creating_a_classic_store_prints_matching_javascript_options_and_no_warning,
                        0, 2 * COUNT_OF(creating_commands));
    tcase_add_test(tests, javascript_options_match_a_store_that_is_sized_from_its_input);
    tcase_add_test(tests, the_entry_limit_warning_is_only_for_a_store_that_is_sized_above_it);
    tcase_add_loop_test(tests, an_assumed_entry_limit_is_called_assumed_and_can_be_stated, 0,
                        COUNT_OF(creating_commands));
    tcase_add_test(tests, a_stated_value_limit_replaces_the_assumed_one);
    tcase_add_loop_test(tests, a_classic_store_is_not_created_over_a_key_with_a_buckets_name, 0,
                        COUNT_OF(creating_commands) * COUNT_OF(foreign_keys));
    tcase_add_test(tests, a_key_that_has_no_buckets_name_does_not_prevent_a_store);
    tcase_add_test(tests, repack_uses_a_stated_limit);
    tcase_add_test(tests, import_does_not_warn_about_a_store_that_needs_no_growth);
    tcase_add_test(tests, a_javascript_store_opens_with_its_two_sizing_options);
    tcase_add_loop_test(tests, an_option_that_would_have_no_effect_is_an_error, 0,
                        COUNT_OF(ignored_options));
    tcase_add_test(tests, a_load_can_be_repeated_with_the_options_that_created_its_store);
}
