/* Every command of the tool, on a cluster. */
#include "support/cluster.h"
#include "tool/command_runner.h"

#include <stdlib.h>

enum { ROWS = 2000, PRIMARIES = 3 };

static struct test_cluster cluster;

static void start_cluster() {
    cluster_start(&cluster, PRIMARIES, false, nullptr);
}

static void stop_cluster() {
    cluster_stop(&cluster);
}

static void set_up_cluster_test() {
    cluster_run(&cluster, "FLUSHALL SYNC");
    setenv("PACKHASH_URL", cluster.url, 1);
}

static const char *const layouts[] = {"classic", "compact"};

START_TEST(single_keys_are_set_read_and_removed) {
    assert_success("set", "ph", "key", "value");
    assert_success("get", "ph", "key", "-u", cluster.nodes[2].url);
    ck_assert_str_eq(last_result.out, "value\n");
    assert_success("bucket", "ph", "key");
    const char *bucket = strtok(last_result.out, "\n");
    ck_assert_int_eq(
        server_integer(&cluster.nodes[cluster_get_key_owner(&cluster, bucket)], "HLEN %s", bucket),
        1);
    assert_success("del", "ph", "key");
    assert_problem("get", "ph", "key");
}
END_TEST

START_TEST(a_store_is_loaded_checked_copied_repacked_and_dropped) {
    write_orders("orders.tsv", ROWS);
    assert_success("plan", "orders.tsv", "-u", cluster.url);
    assert_stderr_lacks("assumed");
    assert_success("load", "old", "orders.tsv", "--layout", layouts[_i]);
    assert_success("migrate", "old", "new", "--layout", "compact");
    assert_success("train", "new");
    assert_success("grow", "new", "--expected-keys", "60000");
    assert_success("repack", "new");
    assert_success("repack", "old");
    assert_success("check", _i ? "new" : "old", "--json");
    ck_assert(get_json_number("", "entries") == ROWS && get_json_number("", "bytes") > 0);
    const char *old = get_sorted_dump("old"), *new = get_sorted_dump("new");
    ck_assert(strlen(old) > ROWS && strcmp(old, new) == 0);
    assert_success("drop", "old", "--yes");
    assert_success("drop", "new", "--yes");
    for (int node = 0; node < PRIMARIES; node++)
        ck_assert_int_eq(server_integer(&cluster.nodes[node], "DBSIZE"), 0);
}
END_TEST

START_TEST(strings_are_imported_from_every_node) {
    static const char *const names[] = {"user:a", "user:b", "user:c", "user:d", "user:e", "user:f"};
    for (int i = 0; i < COUNT_OF(names); i++)
        server_run(&cluster.nodes[cluster_get_key_owner(&cluster, names[i])], "SET %s %d", names[i],
                   i);
    assert_success("import", "ph", "--match", "user:*", "--strip-prefix", "user:");
    ck_assert_str_eq(get_sorted_dump("ph"), "a,0,\nb,1,\nc,2,\nd,3,\ne,4,\nf,5,\n");
}
END_TEST

START_TEST(other_shards_are_served_while_one_is_down) {
    struct test_cluster private_cluster;
    cluster_start(&private_cluster, PRIMARIES, false, nullptr);
    setenv("PACKHASH_URL", private_cluster.url, 1);
    assert_success("set", "{here}", "key", "value");
    server_kill(&private_cluster
                     .nodes[(cluster_get_key_owner(&private_cluster, "{here}") + 1) % PRIMARIES]);
    assert_success("get", "{here}", "key");
    ck_assert_str_eq(last_result.out, "value\n");
    cluster_stop(&private_cluster);
}
END_TEST

SUITE(cluster) {
    TCase *tests = add_case(suite, "cluster");
    tcase_add_unchecked_fixture(tests, start_cluster, stop_cluster);
    tcase_add_checked_fixture(tests, set_up_cluster_test, nullptr);
    tcase_add_test(tests, single_keys_are_set_read_and_removed);
    tcase_add_loop_test(tests, a_store_is_loaded_checked_copied_repacked_and_dropped, 0,
                        COUNT_OF(layouts));
    tcase_add_test(tests, strings_are_imported_from_every_node);
    tcase_add_test(tests, other_shards_are_served_while_one_is_down);
}
