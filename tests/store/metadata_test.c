/* The metadata in <ns>:layout, and its validation by every store. */
#include "store/layouts.h"

static packhash_layout get_other_layout(packhash_layout layout) {
    return layout == CLASSIC ? COMPACT : CLASSIC;
}

static packhash_client *connect_another_client() {
    return CONNECT(server.url, .min_backoff_ms = 1);
}

/* A new connection has the metadata read again at once. Returns a read's result on it. */
static packhash_result reconnect(packhash_store *store) {
    server_run(&server, "CLIENT KILL TYPE normal");
    return AWAIT(packhash_get, store, packhash_str("key"));
}

START_TEST(another_bucket_count_fails_every_call_and_names_both) {
    must_set(OPEN(client, .expected_keys = 1e6), "key", "value");
    ck_assert_str_eq(read_metadata("ph"), "v1 classic buckets=2605 max_entries=512");
    must_get(OPEN(client, .expected_keys = 1000100), "key", "value");

    packhash_store *store = OPEN(client, .expected_keys = 1.2e6);
    const char *message = must_refuse(store, PACKHASH_LAYOUT_MISMATCH);
    assert_contains(message, "2605");
    assert_contains(message, "3125");
    packhash_bytes key = packhash_str("key");
    const packhash_status mismatch = PACKHASH_LAYOUT_MISMATCH;
    assert_status(AWAIT(packhash_ready, store).status, mismatch);
    assert_status(AWAIT(packhash_has, store, key).status, mismatch);
    assert_status(AWAIT(packhash_del, store, key).status, mismatch);
    assert_status(AWAIT(packhash_clear, store).status, mismatch);
    assert_status(AWAIT_BATCH(packhash_mget, store, &key, 1).status, mismatch);
    assert_status(AWAIT_BATCH(packhash_del_many, store, &key, 1).status, mismatch);
    assert_status(packhash_bucket_key_for(store, key, nullptr, 0), mismatch);
    ck_assert_int_eq(get_counters(store).buckets, 0);
    must_refuse(OPEN(client, .expected_keys = 1e6, .max_listpack_entries = 128), mismatch);
    must_get(OPEN(client, .ns = "ph"), "key", "value");
}
END_TEST

START_TEST(omitted_options_take_the_stored_values_and_another_layout_is_refused) {
    packhash_store *first =
        OPEN(client, .layout = _i, .expected_keys = 1e5, .max_listpack_entries = 128);
    must_set(first, "key", "value");
    packhash_store *bare = OPEN(client, .ns = "ph");
    must_get(bare, "key", "value");
    ck_assert_int_eq(get_counters(bare).layout, _i);
    ck_assert_int_eq(get_counters(bare).buckets, _i == CLASSIC ? 1042 : 4096);
    /* In the compact layout expected_keys only sizes a new store. */
    must_get(OPEN(client, .expected_keys = _i == CLASSIC ? 1e5 : 1e7), "key", "value");

    const char *message =
        must_refuse(OPEN(client, .layout = get_other_layout(_i)), PACKHASH_LAYOUT_MISMATCH);
    assert_contains(message, "classic");
    assert_contains(message, "compact");
    must_refuse(OPEN(client, .max_ttl_ms = 1000), PACKHASH_LAYOUT_MISMATCH);
    must_get(first, "key", "value");
}
END_TEST

/* Both have seen an empty namespace, and write before either reads the other's metadata. */
static void race_first_writes(packhash_store *stores[2], struct reply replies[2]) {
    struct sample sample = make_numbered_sample(2);
    wait_until_ready(stores[0]);
    wait_until_ready(stores[1]);
    for (int i = 0; i < 2; i++)
        packhash_set(stores[i], sample.keys[i], sample.entries[i].value, save_result, &replies[i]);
    RUN_UNTIL(replies[0].calls && replies[1].calls);
}

START_TEST(of_two_racing_creators_that_disagree_one_is_refused) {
    packhash_store *stores[] = {OPEN(client, .layout = CLASSIC, .expected_keys = 1e4),
                                OPEN(connect_another_client(), .layout = _i, .expected_keys = 1e5)};
    struct reply replies[2] = {};
    race_first_writes(stores, replies);
    int winner = replies[0].status == PACKHASH_OK ? 0 : 1;
    assert_status(replies[winner].status, PACKHASH_OK);
    assert_status(replies[!winner].status, PACKHASH_LAYOUT_MISMATCH);
    ck_assert_int_eq(AWAIT(packhash_count, stores[winner]).number, 1);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 2);
}
END_TEST

START_TEST(racing_creators_that_can_agree_adopt_the_winner) {
    packhash_store *stores[] = {OPEN(client, .layout = COMPACT, .expected_keys = 1e5),
                                OPEN(connect_another_client(), .layout = COMPACT)};
    struct reply replies[2] = {};
    race_first_writes(stores, replies);
    must_get(stores[0], "key-1", "value-1");
    must_get(stores[1], "key-0", "value-0");
}
END_TEST

START_TEST(readers_of_an_empty_namespace_write_nothing_and_refresh_again) {
    packhash_store *reader = OPEN(client, .ns = "ph");
    packhash_store *mismatched_store = OPEN(client, .layout = CLASSIC, .expected_keys = 1);
    ck_assert(!AWAIT(packhash_ready, reader).found);
    must_get(mismatched_store, "key", nullptr);
    ck_assert(!AWAIT(packhash_del, reader, packhash_str("key")).found);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);

    must_set(OPEN(connect_another_client(), .layout = _i, .expected_keys = 1e5), "key", "value");
    must_get(reader, "key", "value");
    ck_assert(AWAIT(packhash_ready, reader).found);
    must_refuse(mismatched_store, PACKHASH_LAYOUT_MISMATCH);
}
END_TEST

START_TEST(a_read_only_store_refuses_writes_and_leaves_lost_metadata_lost) {
    packhash_store *store = open_existing_store(_i, PACKHASH_OPEN_READ_ONLY);
    packhash_entry entry = {packhash_str("key"), packhash_str("value")};
    assert_status(packhash_set(store, entry.key, entry.value, nullptr, nullptr),
                  PACKHASH_READ_ONLY);
    assert_status(packhash_del(store, entry.key, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_mset(store, &entry, 1, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_set_many(store, &entry, 1, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_del_many(store, &entry.key, 1, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_clear(store, nullptr, nullptr), PACKHASH_READ_ONLY);
    server_run(&server, "FLUSHALL");
    assert_status(reconnect(store).status, PACKHASH_OK);
    must_get(store, "key", nullptr);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(the_metadata_is_restored_after_a_restart) {
    packhash_store *store = open_existing_store(_i, 0);
    server_kill(&server);
    server_launch(&server);
    must_get(store, "key", nullptr);
    must_set(store, "key", "value");
    ck_assert_pstr_eq(read_metadata("ph"), get_default_metadata(_i));
}
END_TEST

START_TEST(a_store_in_use_restores_metadata_that_was_flushed_or_deleted) {
    write_metadata("reader", get_default_metadata(CLASSIC));
    write_metadata("writer", get_default_metadata(COMPACT));
    packhash_store *reader = wait_until_ready(OPEN(client, .ns = "reader"));
    packhash_store *writer = wait_until_ready(OPEN(client, .ns = "writer"));
    server_run(&server, "FLUSHALL");
    write_metadata("ph", get_default_metadata(CLASSIC));
    packhash_store *third = wait_until_ready(OPEN(client, .ns = "ph"));
    server_run(&server, "DEL ph:layout");
    while (server_integer(&server, "EXISTS reader:layout writer:layout ph:layout") < 3) {
        must_get(reader, "key", nullptr);
        must_set(writer, "key", "value");
        must_set(third, "key", "value");
        run_for(20);
    }
    ck_assert_str_eq(read_metadata("reader"), get_default_metadata(CLASSIC));
    ck_assert_str_eq(read_metadata("writer"), get_default_metadata(COMPACT));
    ck_assert_str_eq(read_metadata("ph"), get_default_metadata(CLASSIC));
}
END_TEST

START_TEST(a_write_after_a_pause_waits_for_the_metadata) {
    write_metadata("ph", get_default_metadata(CLASSIC));
    packhash_store *store = wait_until_ready(OPEN(client, .layout = CLASSIC));
    write_metadata("ph", get_default_metadata(COMPACT));
    run_for(2100);
    assert_status(AWAIT(packhash_set, store, packhash_str("key"), packhash_str("")).status,
                  PACKHASH_LAYOUT_MISMATCH);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(a_namespace_recreated_fails_what_was_pending_and_is_then_followed) {
    packhash_store *store = open_existing_store(_i, 0);
    write_metadata("ph", get_default_metadata(get_other_layout(_i)));
    assert_status(reconnect(store).status, PACKHASH_LAYOUT_MISMATCH);
    must_set(store, "key", "value");
    must_get(OPEN(client, .layout = get_other_layout(_i)), "key", "value");
}
END_TEST

START_TEST(metadata_that_cannot_be_used_is_refused_and_left_unchanged) {
    static const char *const damaged[] = {"",
                                          "v1",
                                          "v0 classic buckets=1024 max_entries=512",
                                          "v2 compact buckets=1025 max_ttl_ms=0",
                                          "v1 classic buckets=0 max_entries=512",
                                          "v1 classic buckets=1024 max_entries=512 more",
                                          "v1 compact buckets=1025 max_ttl_ms=0"};
    packhash_store *store = OPEN(client, .ns = "ph");
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++) {
        write_metadata("ph", damaged[i]);
        assert_contains(must_refuse(store, PACKHASH_CORRUPT), "ph:layout");
        ck_assert_str_eq(read_metadata("ph"), damaged[i]);
    }
    write_metadata("ph", "v7 unheard-of");
    assert_contains(must_refuse(store, PACKHASH_UNSUPPORTED), "version 7");
    server_run(&server, "SET ph:layout string");
    assert_contains(must_refuse(store, PACKHASH_SERVER_ERROR), "ph:layout");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);

    server_run(&server, "DEL ph:layout");
    write_metadata("ph", get_default_metadata(COMPACT));
    must_set(store, "key", "value");
}
END_TEST

START_TEST(compact_buckets_are_found_without_their_metadata) {
    const char *metadata = make_compact_metadata("buckets=4096 max_ttl_ms=0");
    write_metadata("ph", metadata);
    struct sample sample = make_numbered_sample(50);
    packhash_client *creator = packhash_connect(loop, server.url, nullptr, nullptr);
    must_set_many(OPEN(creator, .ns = "ph"), sample.entries, sample.count);
    packhash_client_free(creator);
    server_run(&server, "DEL ph:layout");

    must_refuse(OPEN(client, .layout = CLASSIC), PACKHASH_LAYOUT_MISMATCH);
    must_get_many(OPEN(client, .layout = COMPACT), sample, sample.count);
    packhash_store *bare = OPEN(client, .ns = "ph");
    must_get_many(bare, sample, sample.count);
    ck_assert_ptr_null(read_metadata("ph"));
    must_set(bare, "key", "value");
    ck_assert_pstr_eq(read_metadata("ph"), metadata);
}
END_TEST

START_TEST(a_store_neither_scans_nor_configures_nor_leaves_its_namespace) {
    server_run(&server, "ACL SETUSER watched on >secret ~ph:* +@all -scan -keys -randomkey "
                        "-config +config|get");
    packhash_store *store =
        OPEN(CONNECT(server.url, .user = "watched", .password = "secret"), .layout = _i);
    must_set(store, "key", "value");
    ck_assert_int_eq(AWAIT(packhash_count, store).number, 1);
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    redisReply *denials = server_command(&server, "ACL LOG");
    ck_assert(denials->type == REDIS_REPLY_ARRAY && denials->elements == 0);
    freeReplyObject(denials);
}
END_TEST

SUITE(metadata) {
    TCase *test_case = add_server_case(suite, "metadata");
    tcase_add_test(test_case, another_bucket_count_fails_every_call_and_names_both);
    add_on_both_layouts(test_case,
                        omitted_options_take_the_stored_values_and_another_layout_is_refused);
    add_on_both_layouts(test_case, of_two_racing_creators_that_disagree_one_is_refused);
    tcase_add_test(test_case, racing_creators_that_can_agree_adopt_the_winner);
    add_on_both_layouts(test_case, readers_of_an_empty_namespace_write_nothing_and_refresh_again);
    add_on_both_layouts(test_case, a_read_only_store_refuses_writes_and_leaves_lost_metadata_lost);
    add_on_both_layouts(test_case, the_metadata_is_restored_after_a_restart);
    add_on_both_layouts(test_case,
                        a_namespace_recreated_fails_what_was_pending_and_is_then_followed);
    tcase_add_test(test_case, metadata_that_cannot_be_used_is_refused_and_left_unchanged);
    tcase_add_test(test_case, compact_buckets_are_found_without_their_metadata);
    add_on_both_layouts(test_case, a_store_neither_scans_nor_configures_nor_leaves_its_namespace);

    TCase *format_1 = use_format_1(add_server_case(suite, "metadata on format 1"));
    tcase_add_loop_test(format_1, the_metadata_is_restored_after_a_restart, COMPACT, COMPACT + 1);
    tcase_add_test(format_1, compact_buckets_are_found_without_their_metadata);

    TCase *slow = add_server_case(suite, "metadata over time");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, a_store_in_use_restores_metadata_that_was_flushed_or_deleted);
    tcase_add_test(slow, a_write_after_a_pause_waits_for_the_metadata);
}
