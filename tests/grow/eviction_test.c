/* Grows under a policy that can evict markers. A DEL stands in for each eviction. */
#include "grow/grow_fixture.h"
#include "support/scripted.h"

#define KEY "key"

static const char *old_bucket;

/* Returns a handle that has written the key, and will learn nothing by itself. */
static packhash_store *create_evictable_store() {
    const char *const policies[] = {"allkeys-lru", "allkeys-lfu", "allkeys-random"};
    for (int i = 0; i < (cluster.count > 0 ? cluster.count : 1); i++)
        server_run(cluster.count > 0 ? &cluster.nodes[i] : &server,
                   "CONFIG SET maxmemory-policy %s", policies[i]);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    must_set(store, KEY, "1");
    old_bucket = get_bucket_name(store, packhash_str(KEY));
    return suspend_refresh(store);
}

static void evict_marker() {
    ck_assert_int_eq(server_integer(get_key_owner(old_bucket), "DEL %s", old_bucket), 1);
}

enum write_kind { WRITE_SET, WRITE_DEL, WRITE_INCREMENT, WRITE_BATCH, WRITE_KIND_COUNT };

static void submit_write(packhash_store *store, enum write_kind kind, struct reply *reply) {
    const packhash_entry entries[] = {{packhash_str(KEY), packhash_str("2")},
                                      {packhash_str("other"), packhash_str("2")}};
    if (kind == WRITE_SET)
        packhash_set(store, entries->key, entries->value, save_result, reply);
    else if (kind == WRITE_DEL)
        packhash_del(store, entries->key, save_result, reply);
    else if (kind == WRITE_INCREMENT)
        packhash_increment(store, entries->key, 5, 0, save_result, reply);
    else
        packhash_set_many(store, entries, 2, save_batch, reply);
}

/* The write is admitted with the former count, and the metadata is old by its reply. */
static struct reply write_late(packhash_store *store, enum write_kind kind) {
    struct reply reply = {};
    submit_write(store, kind, &reply);
    expire_metadata_for_replies(store);
    RUN_UNTIL(reply.calls > 0);
    return reply;
}

START_TEST(a_late_write_past_an_evicted_marker_leaves_no_stale_value) {
    packhash_store *late = create_evictable_store();
    grow_to(MEDIUM);
    grow_to(LARGE);
    assert_metadata("buckets=8192 max_ttl_ms=0 evictable outgrown=3072");
    packhash_store *reader = open_without_refresh(connect_with_long_timeout());
    must_get(reader, KEY, "1");
    evict_marker();
    assert_status(write_late(late, _i).status, PACKHASH_OK);
    must_get(reader, KEY, nullptr);
    must_set(late, KEY, "3");
    must_get(reader, KEY, "3");
}
END_TEST

START_TEST(a_late_write_that_finds_its_marker_is_kept) {
    packhash_store *late = create_evictable_store();
    grow_to(MEDIUM);
    assert_status(write_late(late, WRITE_SET).status, PACKHASH_OK);
    must_get(open_without_refresh(connect_with_long_timeout()), KEY, "2");
}
END_TEST

START_TEST(a_write_before_the_seal_is_moved_again) {
    packhash_store *store = create_evictable_store();
    grow_to(MEDIUM);
    write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0 growing_to=2048");
    evict_marker();
    must_set(store, KEY, "2");
    grow_to(MEDIUM);
    must_get(open_without_refresh(connect_with_long_timeout()), KEY, "2");
}
END_TEST

START_TEST(a_write_that_may_not_remove_the_former_value_fails) {
    create_evictable_store();
    packhash_store *late = open_without_refresh(connect_with_acl("+@all -eval -evalsha"));
    grow_to(MEDIUM);
    evict_marker();
    struct reply reply = write_late(late, WRITE_SET);
    assert_status(reply.status, PACKHASH_NO_PERMISSION);
    ck_assert(reply.results->maybe_applied);
}
END_TEST

START_TEST(evicted_markers_are_not_written_again_by_a_new_client) {
    create_evictable_store();
    grow_to(MEDIUM);
    server_run(&server, "DEL %s", format_bucket_name(SMALL, SMALL - 1));
    must_get(OPEN(connect_with_long_timeout(), .ns = "ph"), KEY, "1");
    ck_assert(!is_marker(SMALL, SMALL - 1));
}
END_TEST

START_TEST(a_policy_that_cannot_be_read_is_taken_to_evict) {
    create_small_store(make_numbered_sample(3));
    packhash_store *store = open_without_refresh(connect_with_acl("+@all -info"));
    ck_assert_int_eq(assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)))->grow.moved,
                     3);
    assert_metadata("buckets=2048 max_ttl_ms=0 evictable outgrown=1024");
}
END_TEST

/* As the policy does, since no client reads the markers once a grow has finished. */
static void evict_metadata_and_most_markers() {
    server_run(&server, "EVAL %s 0",
               "for i, key in ipairs(redis.call('KEYS', '*')) do if i % 8 ~= 0 and "
               "redis.call('TYPE', key).ok == 'string' then redis.call('DEL', key) end end");
    server_run(&server, "DEL ph:layout %s", old_bucket);
}

START_TEST(a_new_client_finds_the_bucket_count_after_the_metadata_is_evicted) {
    struct sample sample = make_numbered_sample(2000);
    must_set_many(create_evictable_store(), sample.entries, sample.count);
    grow_to(MEDIUM);
    grow_to(LARGE);
    packhash_store *reader = open_without_refresh(connect_with_long_timeout());
    evict_metadata_and_most_markers();
    packhash_store *writer = OPEN(connect_with_long_timeout(), .ns = "ph");
    must_set(writer, KEY, "2");
    assert_metadata("buckets=8192 max_ttl_ms=0 evictable outgrown=3072");
    must_get(reader, KEY, "2");
    ck_assert(AWAIT(packhash_del, writer, packhash_str(KEY)).found);
    assert_holds(writer, sample);
}
END_TEST

/* In the sparse store, the last buckets are empty and so do not show that the grow is unfinished.
 */
START_TEST(a_new_client_finds_all_entries_of_an_unfinished_grow_without_metadata) {
    struct sample sample =
        _i ? make_colliding_sample(500, SMALL - 256) : make_numbered_sample(2000);
    create_small_store(sample);
    grow_halfway_to(LARGE);
    server_run(&server, "DEL ph:layout");
    packhash_store *store = OPEN(connect_with_long_timeout(), .ns = "ph");
    must_set_many(store, sample.entries, 1);
    assert_metadata(_i ? "buckets=8192 max_ttl_ms=0 outgrown=1024"
                       : "buckets=1024 max_ttl_ms=0 growing_to=8192");
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_grow_takes_its_count_from_a_marker_that_was_not_evicted) {
    create_evictable_store();
    grow_to(LARGE);
    write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0");
    server_run(&server, "DEL %s", format_bucket_name(SMALL, 0));
    packhash_store *store = open_without_refresh(connect_with_long_timeout());
    ck_assert_int_eq(assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)))->grow.buckets,
                     LARGE);
}
END_TEST

START_TEST(a_scan_passes_a_marker_that_is_evicted_just_before_it_is_read) {
    struct sample sample = make_colliding_sample(20, 2);
    create_small_store(sample);
    grow_halfway_to(MEDIUM);
    if (_i)
        write_metadata("ph", "v2 compact buckets=1024 max_ttl_ms=0");
    packhash_store *store = open_without_refresh(CONNECT(scripted.url, .timeout_ms = HOUR_MS));
    RULE(.command = "GET ph:{0}10.0", .answer = "$-1\r\n");
    packhash_result result = AWAIT(packhash_count, store);
    assert_status(result.status, PACKHASH_OK);
    ck_assert_int_eq(result.number, sample.count);
}
END_TEST

SUITE(eviction) {
    TCase *test_case = add_server_case(suite, "eviction");
    tcase_add_loop_test(test_case, a_late_write_past_an_evicted_marker_leaves_no_stale_value, 0,
                        WRITE_KIND_COUNT);
    tcase_add_test(test_case, a_late_write_that_finds_its_marker_is_kept);
    tcase_add_test(test_case, a_write_before_the_seal_is_moved_again);
    tcase_add_test(test_case, a_write_that_may_not_remove_the_former_value_fails);
    tcase_add_test(test_case, evicted_markers_are_not_written_again_by_a_new_client);
    tcase_add_test(test_case, a_policy_that_cannot_be_read_is_taken_to_evict);
    tcase_add_test(test_case, a_new_client_finds_the_bucket_count_after_the_metadata_is_evicted);
    tcase_add_loop_test(
        test_case, a_new_client_finds_all_entries_of_an_unfinished_grow_without_metadata, 0, 2);
    tcase_add_test(test_case, a_grow_takes_its_count_from_a_marker_that_was_not_evicted);
    tcase_add_loop_test(add_scripted_case(suite, "eviction during a scan"),
                        a_scan_passes_a_marker_that_is_evicted_just_before_it_is_read, 0, 2);
    tcase_add_test(tag_as_slow(add_cluster_case(suite, "eviction on a cluster")),
                   a_late_write_past_an_evicted_marker_leaves_no_stale_value);
}
