/* plan, check, repack, train, migrate, import and drop. */
#include "tool/command_runner.h"

#include <stdio.h>
#include <stdlib.h>

#define LONG_VALUE "a value that is well over the sixty-four bytes that a listpack will hold"

static const struct layout_option {
    const char *name, *option;
} layout_options[] = {{"\"classic\"", "--layout=classic"},
                      {"\"compact\"", "--layout=compact"},
                      {"\"compact+codebook\"", "--compress"}};

static void load_orders(const char *ns, int count, const char *option) {
    write_orders("orders.tsv", count);
    assert_success("load", ns, "orders.tsv", option);
}

static double get_memory_usage(const char *ns) {
    assert_success("check", ns, "--json");
    return get_json_number("", "bytes");
}

/* Measures the memory that FLUSHALL frees, which excludes the server's caches and clients. */
static void assert_plan_accuracy_and_flush(const struct layout_option *layout_option) {
    double buckets = (double)server_integer(&server, "DBSIZE") - 1;
    assert_success("plan", "orders.tsv", "--json", "-u", server.url);
    ck_assert_double_eq(get_json_number(layout_option->name, "buckets"), buckets);
    long long loaded = server_info(&server, "used_memory");
    server_run(&server, "FLUSHALL SYNC");
    double freed = (double)(loaded - server_info(&server, "used_memory"));
    ck_assert_double_eq_tol(get_json_number(layout_option->name, "bytes") / freed, 1, 0.1);
}

START_TEST(plan_is_within_a_tenth_of_a_load) {
    load_orders("ph", 50000, layout_options[_i].option);
    assert_plan_accuracy_and_flush(&layout_options[_i]);
}
END_TEST

START_TEST(plan_needs_no_server_and_reports_when_no_layout_saves_memory) {
    setenv("PACKHASH_URL", "not a URL", 1);
    assert_success("plan", "--keys", "3M", "--key-size", "36", "--value-size", "36");
    assert_stdout_contains("7,813");
    assert_success("plan", "--keys", "1e6", "--key-size", "36", "--value-size", "2000", "--json");
    assert_stdout_contains("\"pays\": false");
}
END_TEST

#define PLAN_BY_SIZES "plan", "--keys=3M", "--key-size=36", "--value-size=36"

START_TEST(plan_names_the_server_that_it_models) {
    assert_success(PLAN_BY_SIZES);
    assert_stdout_contains("model is of redis-7.0");
    assert_stderr_contains("--server");
    assert_success(PLAN_BY_SIZES, "--server=redis-8.8", "--quantum=16", "--json");
    assert_stdout_contains("\"server\": \"redis-8.8\"");
    ck_assert_double_eq(get_json_number("", "allocator_quantum"), 16);
    assert_stderr_lacks("nearest");
    assert_success(PLAN_BY_SIZES, "--server=valkey-40.1");
    assert_stdout_contains("model is of valkey-9.2");
    assert_stderr_contains("no model of \"valkey-40.1\", so the nearest");
    assert_error(PLAN_BY_SIZES, "--server=memcached");
    assert_stderr_contains("redis-VERSION or valkey-VERSION");
}
END_TEST

START_TEST(plan_reads_the_limits_of_a_server_and_writes_nothing) {
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 128");
    assert_success(PLAN_BY_SIZES, "--json", "-u", server.url);
    ck_assert_double_eq(get_json_number("\"classic\"", "buckets"), 31250);
    assert_stderr_lacks("assumed");
    assert_server_empty();
}
END_TEST

START_TEST(plan_needs_its_server_only_if_the_url_follows_the_command) {
    char url[64];
    (void)snprintf(url, sizeof url, "redis://127.0.0.1:%d", reserve_free_port());
    assert_error(PLAN_BY_SIZES, "-u", url);
    assert_stderr_contains("--server");
    assert_success("-u", url, PLAN_BY_SIZES);
    assert_stderr_contains("cannot use");
    assert_stdout_contains("model is of redis-7.0");
}
END_TEST

/* Of the compact stores, only one of format 1 is promoted by a value of this length. */
START_TEST(check_finds_a_promoted_bucket_and_repack_packs_it) {
    if (_i == 1)
        create_format_1_store("ns");
    load_orders("ns", 5000, layout_options[_i].option);
    assert_success("check", "ns");
    assert_stdout_contains("5,000");
    assert_stdout_contains("no problems");
    assert_success("set", "ns", "long", LONG_VALUE);
    assert_problem("check", "ns");
    assert_stdout_contains("long_value");
    assert_stdout_contains("remedy");
    assert_problem("check", "ns", "--json");
    ck_assert_double_eq(get_json_number("", "promoted_buckets"), 1);
    assert_success("del", "ns", "long");
    assert_success("repack", "ns");
    assert_stderr_contains("repacked 1 bucket");
    assert_success("check", "ns");
}
END_TEST

START_TEST(check_prints_findings_about_the_whole_store) {
    write_orders("orders.tsv", 1500);
    assert_success("load", "ns", "orders.tsv", "--expected-keys=500");
    assert_problem("check", "ns");
    assert_stdout_contains("\noutgrown: 1\n");
    assert_problem("check", "ns", "--json");
    assert_stdout_contains("\"kind\": \"outgrown\"");

    assert_success("set", "expiring", "k", "v", "--ttl=1000");
    server_run(&server, "CONFIG SET maxmemory 1gb");
    server_run(&server, "CONFIG SET maxmemory-policy volatile-lru");
    run_command("", ARGUMENTS("check", "expiring"));
    server_run(&server, "CONFIG SET maxmemory-policy noeviction");
    assert_stdout_contains("volatile-");
    assert_stdout_contains("remedy: ");
}
END_TEST

START_TEST(train_and_repack_shrink_a_compact_store) {
    load_orders("ns", 5000, "--layout=compact");
    const char *before = get_sorted_dump("ns");
    double plain = get_memory_usage("ns");
    assert_success("train", "ns");
    assert_success("repack", "ns");
    ck_assert_double_lt(get_memory_usage("ns"), 0.8 * plain);
    ck_assert(strcmp(get_sorted_dump("ns"), before) == 0);
    assert_success("set", "old", "k", "v", "--layout", "classic");
    assert_error("train", "old");
    assert_stderr_contains("is classic");
}
END_TEST

START_TEST(migrate_copies_verifies_and_can_be_repeated) {
    load_orders("old", 5000, layout_options[!_i].option);
    for (int run = 0; run < 2; run++) {
        assert_success("migrate", "old", "new", layout_options[_i].option);
        assert_stderr_contains("verified 5,000");
    }
    const char *source = get_sorted_dump("old");
    ck_assert(strcmp(get_sorted_dump("new"), source) == 0);
}
END_TEST

START_TEST(migrate_keeps_other_data_without_overwrite) {
    assert_exit(0, "key,value,expires_at_ms\na,x,4102444800123\n", "load", "old", "-");
    assert_success("set", "new", "existing", "v", "--layout", "compact");
    assert_error("migrate", "old", "new", "--max-lag=0.01");
    assert_stderr_contains("--overwrite");
    assert_success("get", "new", "existing");
    assert_success("migrate", "old", "new", "--overwrite");
    ck_assert_str_eq(get_sorted_dump("new"), "a,x,4102444800123\n");
}
END_TEST

START_TEST(import_copies_strings_with_their_ttls_and_leaves_them) {
    server_run(&server, "MSET user:a x user:b y other z");
    server_run(&server, "PEXPIREAT user:b 4102444800000");
    server_run(&server, "SADD user:set member");
    assert_success("import", "ns", "--match", "user:*", "--strip-prefix", "user:");
    assert_stderr_contains("\"user:set\"");
    const char *dump = get_sorted_dump("ns");
    assert_contains(dump, "a,x,\nb,y,");
    ck_assert_double_eq_tol(strtod(dump + strlen("a,x,\nb,y,"), nullptr), 4102444800000, 60000);
    ck_assert_int_eq(server_integer(&server, "EXISTS user:a user:b"), 2);

    server_run(&server, "SET user:a changed");
    assert_error("import", "ns", "--match", "user:*", "--strip-prefix", "user:", "--max-lag=0.01");
    assert_stderr_contains("--overwrite");
    assert_problem("import", "ns", "--match", "nobody:*");
}
END_TEST

START_TEST(drop_removes_one_store_and_only_with_yes) {
    load_orders("n*", 100, layout_options[_i].option);
    long long keys = server_integer(&server, "DBSIZE");
    load_orders("ns", 100, layout_options[_i].option);
    assert_error("drop", "n*");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 2 * keys);
    assert_success("drop", "n*", "--yes");
    assert_stderr_contains("100 entries");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), keys);
    assert_success("check", "ns");
}
END_TEST

START_TEST(three_million_orders_make_7813_listpacks) {
    static const char count_packed[] = "local packed = 0 for i = 0, 7812 do "
                                       "if redis.call('OBJECT', 'ENCODING', 'ph:' .. i) ~= "
                                       "'hashtable' then packed = packed + 1 end "
                                       "end return packed";
    write_orders("orders.tsv", 3000000);
    assert_success("load", "ph", "orders.tsv");
    assert_success("check", "ph", "--json");
    ck_assert_double_eq(get_json_number("", "entries"), 3000000);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 7813 + 1);
    ck_assert_int_eq(server_integer(&server, "EVAL %s 0", count_packed), 7813);
    assert_success("bucket", "ph", "3d5e1a77-0c94-4f2b-8e61-7a9b0d4c2f18");
    ck_assert_str_eq(last_result.out, "ph:3690\n");
    assert_plan_accuracy_and_flush(&layout_options[0]);
}
END_TEST

START_TEST(import_grows_a_store_that_is_too_small) {
    server_run(&server, "EVAL %s 0", "for i = 1, 100000 do redis.call('SET', 'old' .. i, i) end");
    assert_success("import", "ns", "--match", "old*", "--expected-keys=1000");
    assert_stderr_contains("grew the store to 4,096 buckets");
    assert_success("check", "ns", "--json");
    ck_assert_double_eq(get_json_number("", "entries"), 100000);
    ck_assert_double_eq(get_json_number("", "grows"), 1);
    ck_assert_double_eq(get_json_number("", "initial_buckets"), 1024);
}
END_TEST

START_TEST(a_streamed_load_grows_the_store_and_can_be_repeated) {
    enum { ROW_COUNT = 30000 };
    static char rows[ROW_COUNT * 16];
    for (int i = 0, size = 0; i < ROW_COUNT; i++)
        size += snprintf(rows + size, sizeof rows - (size_t)size, "k%d,%d\n", i, i);
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 40");
    assert_exit(0, rows, "load", "ns", "-", "--layout=compact", "--expected-keys=10");
    assert_stderr_contains("grew the store to 2,048 buckets");
    assert_exit(0, rows, "load", "ns", "-", "--layout=compact", "--expected-keys=10");
    assert_success("check", "ns");
    assert_stdout_contains("grown     1 time, from 1,024 buckets");
}
END_TEST

START_TEST(maintain_compresses_a_store_once_and_refuses_format_1) {
    assert_exit(0, "first,1\n", "load", "ns", "-", "--compress");
    write_orders("orders.tsv", 3000);
    server_run(&server, "ACL SETUSER default -eval -evalsha");
    assert_success("load", "ns", "orders.tsv");
    assert_stderr_contains("packhash maintain tries again");
    server_run(&server, "ACL SETUSER default +@all");
    assert_success("maintain", "ns");
    assert_stderr_contains("added 1 codebook, recoded 3,000 entries");
    assert_success("maintain", "ns");
    assert_stderr_contains("needs no maintenance");
    assert_success("check", "ns", "--json");
    ck_assert_double_eq(get_json_number("", "codebooks"), 1);
    assert_success("set", "old", "key", "value");
    assert_error("maintain", "old");
    assert_stderr_contains("migrate --compress");
}
END_TEST

SUITE(admin_commands) {
    TCase *tests = add_case(suite, "admin commands");
    tcase_add_loop_test(tests, plan_is_within_a_tenth_of_a_load, 0, COUNT_OF(layout_options));
    tcase_add_test(tests, plan_needs_no_server_and_reports_when_no_layout_saves_memory);
    tcase_add_test(tests, plan_names_the_server_that_it_models);
    tcase_add_test(tests, plan_reads_the_limits_of_a_server_and_writes_nothing);
    tcase_add_test(tests, plan_needs_its_server_only_if_the_url_follows_the_command);
    tcase_add_loop_test(tests, check_finds_a_promoted_bucket_and_repack_packs_it, 0, 2);
    tcase_add_test(tests, check_prints_findings_about_the_whole_store);
    tcase_add_test(tests, train_and_repack_shrink_a_compact_store);
    tcase_add_loop_test(tests, migrate_copies_verifies_and_can_be_repeated, 0,
                        COUNT_OF(layout_options));
    tcase_add_test(tests, migrate_keeps_other_data_without_overwrite);
    tcase_add_test(tests, import_copies_strings_with_their_ttls_and_leaves_them);
    tcase_add_loop_test(tests, drop_removes_one_store_and_only_with_yes, 0, 2);

    TCase *slow = add_case(suite, "worked example");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, three_million_orders_make_7813_listpacks);
    tcase_add_test(tests, import_grows_a_store_that_is_too_small);
    tcase_add_test(tests, a_streamed_load_grows_the_store_and_can_be_repeated);
    tcase_add_test(tests, maintain_compresses_a_store_once_and_refuses_format_1);
}
