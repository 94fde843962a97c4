/* What a check says of a store that grows, and of one on a cluster. */
#include "grow/grow_fixture.h"

static int64_t count_markers() {
    int64_t markers = 0;
    for (uint32_t number = 0; number < SMALL; number++)
        markers += is_marker(SMALL, number);
    return markers;
}

START_TEST(check_shows_how_far_a_grow_has_come) {
    packhash_store *store = create_small_store(make_numbered_sample(2000));
    grow_halfway_to(MEDIUM);
    packhash_check_report report = run_check(store);
    ck_assert(report.buckets == SMALL && report.growing_to == MEDIUM);
    ck_assert(report.entries == 2000 && report.problems == 0);
    packhash_finding finding = get_only_finding(report, PACKHASH_FINDING_GROWING);
    ck_assert_int_eq(finding.observed, count_markers());
    ck_assert_int_eq(finding.limit, SMALL);

    grow_to(MEDIUM);
    report = run_check(store);
    ck_assert(report.buckets == MEDIUM && report.growing_to == 0);
    ck_assert(report.entries == 2000 && report.finding_count == 0);
    ck_assert_int_eq(report.used_buckets, server_integer(&server, "DBSIZE") - SMALL - 1);
}
END_TEST

START_TEST(check_counts_the_markers_memory_and_warns_of_a_policy_that_evicts_them) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    ck_assert_uint_eq(run_check(store).finding_count, 0);
    server_run(&server, "CONFIG SET maxmemory-policy noeviction");
    grow_to(MEDIUM);
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    packhash_check_report report = run_check(store);
    packhash_finding finding = get_only_finding(report, PACKHASH_FINDING_EVICTION);
    ck_assert(finding.problem);
    assert_contains(finding.cause, "markers");
    ck_assert_int_gt(report.bytes, (int64_t)SMALL * 32);
}
END_TEST

START_TEST(the_command_shows_a_grow) {
    create_small_store(make_numbered_sample(100));
    grow_halfway_to(MEDIUM);
    const char *text = PACKHASH(0, "check", "ph");
    assert_contains(text, "growing   to 2,048 buckets");
    assert_contains(text, "remedy: let it finish");
    const char *json = PACKHASH(0, "check", "ph", "--json");
    assert_contains(json, "\"growing_to\": 2048");
    assert_contains(json, "\"kind\": \"growing\"");
    assert_contains(json, "\"nodes\": []");
}
END_TEST

/* ---- On a cluster ---- */

static const char *get_node_name(const struct test_server *node) {
    return node->url + strlen("redis://");
}

static packhash_node_share get_node_share(packhash_check_report report,
                                          const struct test_server *node) {
    ck_assert_uint_eq(report.node_count, cluster.primaries);
    size_t i = 0;
    while (i + 1 < report.node_count && strcmp(report.nodes[i].node, get_node_name(node)) != 0)
        i++;
    ck_assert_str_eq(report.nodes[i].node, get_node_name(node));
    return report.nodes[i];
}

static void assert_share_is_what_node_holds(packhash_check_report report,
                                            struct test_server *node) {
    int64_t buckets = 0;
    int64_t entries = 0;
    redisReply *names = server_command(node, "KEYS ph:{*");
    for (size_t i = 0; i < names->elements; i++) {
        redisReply *length = server_command(node, "HLEN %s", names->element[i]->str);
        buckets += length->integer > 0;
        entries += length->integer;
        freeReplyObject(length);
    }
    freeReplyObject(names);
    packhash_node_share share = get_node_share(report, node);
    ck_assert(share.buckets == buckets && share.entries == entries && share.bytes > entries);
}

START_TEST(check_gives_each_nodes_share_during_a_grow) {
    packhash_store *store = create_small_store(make_numbered_sample(1500));
    grow_halfway_to(MEDIUM);
    packhash_check_report report = run_check(store);
    get_only_finding(report, PACKHASH_FINDING_GROWING);
    const char *text = PACKHASH(0, "check", "ph");
    const char *json = PACKHASH(0, "check", "ph", "--json");
    for (struct test_server *node = cluster.nodes; node < cluster.nodes + cluster.count; node++) {
        assert_share_is_what_node_holds(report, node);
        char entries[32];
        (void)snprintf(entries, sizeof entries, " %lld",
                       (long long)get_node_share(report, node).entries);
        assert_contains(text, get_node_name(node));
        assert_contains(strstr(text, get_node_name(node)), entries);
        assert_contains(json, get_node_name(node));
        assert_contains(strstr(json, get_node_name(node)), entries);
    }
}
END_TEST

START_TEST(check_says_that_a_tag_pins_a_store_to_one_node) {
    struct test_server *owner = get_key_owner("{app}");
    server_run(owner, "HSET {app}:layout layout %s", get_default_metadata(CLASSIC));
    packhash_store *store = OPEN(client, .ns = "{app}");
    must_set_many(store, make_numbered_sample(200).entries, 200);
    packhash_check_report report = run_check(store);
    ck_assert(!get_only_finding(report, PACKHASH_FINDING_PINNED).problem);
    for (struct test_server *node = cluster.nodes; node < cluster.nodes + cluster.count; node++)
        ck_assert_int_eq(get_node_share(report, node).entries, node == owner ? 200 : 0);
    const char *text = PACKHASH(0, "check", "{app}");
    assert_contains(text, "100.0%");
    assert_contains(text, "remedy: migrate to a namespace without braces");
    assert_contains(PACKHASH(0, "check", "{app}", "--json"), "\"kind\": \"pinned\"");
}
END_TEST

START_TEST(check_counts_the_entries_of_a_split_that_a_failover_undid) {
    const char *key = find_key_in_bucket(SMALL, 7).data, *bucket = format_bucket_name(SMALL, 7);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    grow_to(MEDIUM);
    ck_assert_uint_eq(run_check(store).finding_count, 0);
    /* A replica lacks a suffix of its primary's writes. */
    struct test_server *owner = get_key_owner(bucket);
    for (uint32_t index = 7; index < SMALL; index++)
        if (get_key_owner(format_bucket_name(SMALL, index)) == owner)
            server_run(owner, "DEL %s", format_bucket_name(SMALL, index));
    server_run(owner, "HSET %s %s old", bucket, key);
    packhash_check_report report = run_check(OPEN(connect_with_long_timeout(), .ns = "ph"));
    ck_assert_uint_eq(report.finding_count, 0);
    ck_assert_int_eq(report.entries, 1);
    ck_assert(is_marker(SMALL, 7));
    must_get(open_without_refresh(client), key, "old");
}
END_TEST

SUITE(checks) {
    TCase *quick = add_server_case(suite, "checks");
    tcase_add_test(quick, check_shows_how_far_a_grow_has_come);
    TCase *slow = tag_as_slow(add_server_case(suite, "more checks"));
    tcase_add_test(slow, check_counts_the_markers_memory_and_warns_of_a_policy_that_evicts_them);
    tcase_add_test(slow, the_command_shows_a_grow);
    slow = tag_as_slow(add_cluster_case(suite, "checks on a cluster"));
    tcase_add_test(slow, check_gives_each_nodes_share_during_a_grow);
    tcase_add_test(slow, check_counts_the_entries_of_a_split_that_a_failover_undid);
    tcase_add_test(slow, check_says_that_a_tag_pins_a_store_to_one_node);
}
