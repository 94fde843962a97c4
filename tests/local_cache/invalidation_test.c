/* Invalidations that are early, late or lost. Every key is in one bucket. */
#include "local_cache/cache_fixture.h"
#include "support/scripted.h"

#include <stdlib.h>
#include <unistd.h>

static packhash_store *store;

static void open_with_cached_key(const char *url) {
    store =
        OPEN_CACHED(CONNECT(url, .timeout_ms = HOUR_MS, .min_backoff_ms = 1), .expected_keys = 1);
    must_set(store, "key", "old");
    await_invalidations(store);
    await_hit(store, "key", "old");
}

static void write_behind_client(const char *key, const char *value) {
    server_run(&server, "HSET ph:0 %s %s", key, value);
}

START_TEST(a_write_by_another_client_is_seen) {
    assert_invalidates(store = OPEN_CACHED(client, .layout = _i),
                       OPEN(connect_with_long_timeout(), .layout = _i));
    ck_assert_uint_gt(get_counters(store).local_cache_invalidations, 0);
}
END_TEST

START_TEST(a_write_to_another_key_with_the_prefix_invalidates_nothing) {
    open_with_cached_key(server.url);
    uint64_t invalidation_count = get_counters(store).local_cache_invalidations;
    server_run(&server, "MSET ph:other:0 1 ph:00 1 ph: 1 ph:4294967296 1");
    await_invalidations(store);
    ck_assert_uint_eq(get_counters(store).local_cache_invalidations, invalidation_count);
}
END_TEST

START_TEST(an_invalidation_is_seen_although_the_loop_has_not_run) {
    open_with_cached_key(server.unix_url);
    write_behind_client("key", "new");
    /* By this reply, the server has written the invalidation to the Unix socket. */
    server_run(&server, "PING");
    usleep(1000);
    must_get(store, "key", "new");
}
END_TEST

/* ---- Partial copies, of a compact bucket with few readers ---- */

static packhash_store *writer;
static struct sample neighbors;

static const char *get_neighbor(size_t index) {
    return neighbors.keys[index].data;
}

static void open_with_cached_neighbors(const char *url) {
    neighbors = make_colliding_sample(3, 1);
    writer = create_small_store(neighbors);
    store = OPEN_CACHED(CONNECT(url, .timeout_ms = HOUR_MS), .layout = COMPACT);
    await_hit(store, get_neighbor(1), "value-1");
}

START_TEST(a_changed_bucket_is_validated_key_by_key) {
    static const char *const values[] = {"value-X", "a longer value", "", "value-Y"};
    open_with_cached_neighbors(server.url);
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        for (size_t changed = 0; changed < neighbors.count; changed++) {
            must_set(writer, get_neighbor(changed), values[i]);
            neighbors.entries[changed].value = packhash_str(values[i]);
            await_invalidations(store);
            for (size_t k = 0; k < neighbors.count; k++)
                await_hit(store, get_neighbor(k), neighbors.entries[k].value.data);
        }
    }
    /* Without partial copies, each of the twelve changes takes one. */
    ck_assert_int_lt(count_calls("hgetall"), 6);
    ck_assert(AWAIT(packhash_del, writer, neighbors.keys[0]).found);
    await_invalidations(store);
    await_hit(store, get_neighbor(0), nullptr);
}
END_TEST

START_TEST(a_reply_that_an_invalidation_overtakes_validates_nothing) {
    open_with_cached_neighbors(scripted.url);
    must_set(writer, get_neighbor(1), "first");
    await_invalidations(store);
    scripted_reset();
    RULE(.command = "HGET ph:{0}10.0", .hold = true);
    struct reply reply = {};
    packhash_get(store, neighbors.keys[1], save_result, &reply);
    RUN_UNTIL(strstr(scripted.log, "HGET ph:{0}10.0"));
    run_for(20);
    must_set(writer, get_neighbor(1), "later");
    await_invalidations(store);
    scripted_release();
    RUN_UNTIL(reply.calls > 0);
    await_hit(store, get_neighbor(1), "later");
}
END_TEST

START_TEST(reads_of_one_field_share_a_command_until_the_next_change) {
    enum { READ_COUNT = 5 };
    open_with_cached_neighbors(scripted.url);
    must_set(writer, get_neighbor(1), "first");
    await_invalidations(store);
    scripted_reset();
    RULE(.command = "HGET ph:{0}10.0", .hold = true);
    long long read_count = count_calls("hget");
    struct reply before[READ_COUNT] = {}, after = {};
    packhash_request first = packhash_get(store, neighbors.keys[1], save_result, &before[0]);
    RUN_UNTIL(strstr(scripted.log, "HGET ph:{0}10.0") && count_calls("hget") > read_count);
    uint64_t miss_count = get_counters(store).local_cache_misses;
    for (int i = 1; i < READ_COUNT; i++)
        packhash_get(store, neighbors.keys[1], save_result, &before[i]);
    RUN_UNTIL(get_counters(store).local_cache_misses == miss_count + READ_COUNT - 1);
    assert_status(packhash_cancel(store, first), PACKHASH_OK);
    run_for(5);
    ck_assert_ptr_null(strstr(strstr(scripted.log, "HGET ph:{0}10.0") + 1, "HGET ph:{0}10.0"));

    must_set(writer, get_neighbor(1), "later");
    await_invalidations(store);
    packhash_get(store, neighbors.keys[1], save_result, &after);
    RUN_UNTIL(get_counters(store).local_cache_misses == miss_count + READ_COUNT);
    scripted_release();
    RUN_UNTIL(get_counters(store).pending == 0);
    for (int i = 1; i < READ_COUNT; i++)
        ck_assert(before[i].results->found);
    ck_assert_str_eq(after.results->value.data, "later");
}
END_TEST

START_TEST(a_reply_may_arrive_after_the_cache_was_resized) {
    open_with_cached_neighbors(scripted.url);
    must_set(writer, get_neighbor(1), "first");
    await_invalidations(store);
    scripted_reset();
    RULE(.command = "HGET ph:{0}10.0", .hold = true);
    struct reply reply = {};
    packhash_get(store, neighbors.keys[1], save_result, &reply);
    RUN_UNTIL(strstr(scripted.log, "HGET ph:{0}10.0"));
    OPEN(store->client, .local_cache_bytes = (size_t)2 * CACHE_BYTES);
    scripted_release();
    RUN_UNTIL(reply.calls > 0);
    ck_assert_str_eq(reply.results->value.data, "first");
    await_hit(store, get_neighbor(1), "first");
}
END_TEST

/* ---- Fills ---- */

/* Returns once a get waits for a fill whose reply the proxy holds. */
static void hold_fill(struct reply *reply) {
    scripted_reset();
    RULE(.command = "HGETALL ph:0", .hold = true);
    write_behind_client("other", "value");
    await_invalidations(store);
    do {
        *reply = (struct reply){};
        packhash_get(store, packhash_str("key"), save_result, reply);
        RUN_UNTIL(reply->calls > 0 || strstr(scripted.log, "HGETALL ph:0"));
    } while (reply->calls > 0);
}

START_TEST(an_invalidation_that_overtakes_a_fill_voids_it) {
    open_with_cached_key(scripted.url);
    /* On a server without HPTTL, the first fill ends on learning that. */
    const char *const values[] = {"new", "newer"};
    for (int i = 0; i < 2; i++) {
        struct reply before, after = {};
        hold_fill(&before);
        write_behind_client("key", values[i]);
        await_invalidations(store);
        if (_i == 1)
            packhash_get(store, packhash_str("key"), save_result, &after);
        scripted_release();
        RUN_UNTIL(before.calls > 0 && after.calls == _i);
        assert_status(before.status, PACKHASH_OK);
        if (_i == 1)
            ck_assert_str_eq(after.results->value.data, values[i]);
        await_hit(store, "key", values[i]);
    }
}
END_TEST

START_TEST(reads_share_a_pending_fill_even_if_the_first_is_cancelled) {
    enum { READ_COUNT = 50 };
    open_with_cached_key(scripted.url);
    struct reply first, replies[READ_COUNT] = {};
    hold_fill(&first);
    packhash_request first_request = store->client->requests.last_single_call_id;
    for (int i = 0; i < READ_COUNT; i++)
        packhash_get(store, packhash_str("key"), save_result, &replies[i]);
    assert_status(packhash_cancel(store, first_request), PACKHASH_OK);
    scripted_release();
    for (int i = 0; i < READ_COUNT; i++) {
        RUN_UNTIL(replies[i].calls > 0);
        ck_assert_str_eq(replies[i].results->value.data, "old");
    }
    ck_assert_ptr_null(strstr(strstr(scripted.log, "HGETALL ph:0") + 1, "HGETALL ph:0"));
}
END_TEST

START_TEST(the_waiters_of_a_fill_that_cannot_finish_go_to_the_server) {
    open_with_cached_key(scripted.url);
    struct reply reply;
    hold_fill(&reply);
    if (_i == 0) {
        OPEN(store->client, .local_cache_bytes = (size_t)2 * CACHE_BYTES);
        scripted_release();
    } else {
        packhash__connection_fail_and_reconnect(
            store->client->router.primary_pipeline.owner,
            (packhash_error){PACKHASH_DISCONNECTED, "closed by the test"});
    }
    RUN_UNTIL(reply.calls > 0);
    ck_assert_str_eq(reply.results->value.data, "old");
    await_hit(store, "key", "old");
}
END_TEST

enum own_write { SET, OTHER_HANDLE, PIPELINED, BATCH, INCREMENT, DEL, CLEAR, OWN_WRITE_COUNT };

START_TEST(a_client_reads_its_own_write_before_the_invalidation_arrives) {
    packhash_store *other = nullptr;
    const packhash_entry entry = {packhash_str("key"), packhash_str("1")};
    open_with_cached_key(scripted.url);
    if (_i == OTHER_HANDLE)
        other = wait_until_ready(OPEN(store->client, .expected_keys = 1));
    if (_i == INCREMENT) {
        must_set(store, "key", "0");
        await_invalidations(store);
        await_hit(store, "key", "0");
    }
    RULE(.command = SUBSCRIBER_INPUT, .hold = true);
    if (_i == SET || _i == OTHER_HANDLE)
        must_set(other ? other : store, "key", "1");
    else if (_i == PIPELINED)
        packhash_set(store, entry.key, entry.value, nullptr, nullptr);
    else if (_i == BATCH)
        packhash_set_many(store, &entry, 1, nullptr, nullptr);
    else if (_i == INCREMENT)
        packhash_increment(store, entry.key, 1, 0, nullptr, nullptr);
    else if (_i == DEL)
        packhash_del(store, entry.key, nullptr, nullptr);
    else
        packhash_clear(store, nullptr, nullptr);
    for (int i = 0; i < 3; i++)
        must_get(store, "key", _i >= DEL ? nullptr : "1");
}
END_TEST

/* NOLOOP would hide the other client's write, or end the tracking of the bucket. */
START_TEST(an_own_write_does_not_hide_the_write_of_another_client) {
    open_with_cached_key(server.url);
    server_run(&server, "CLIENT PAUSE 20 WRITE");
    struct reply reply = {};
    packhash_set(store, packhash_str("own"), packhash_str("value"), save_result, &reply);
    run_loop_once();
    write_behind_client("key", "new");
    RUN_UNTIL(reply.calls > 0);
    await_invalidations(store);
    await_hit(store, "key", "new");
    write_behind_client("key", "newer");
    await_invalidations(store);
    await_hit(store, "key", "newer");
}
END_TEST

START_TEST(a_flush_empties_the_cache) {
    open_with_cached_key(server.url);
    server_run(&server, _i ? "FLUSHALL" : "FLUSHDB");
    await_invalidations(store);
    await_hit(store, "key", nullptr);
}
END_TEST

START_TEST(losing_either_connection_empties_the_cache_and_tracking_resumes) {
    open_with_cached_key(server.url);
    uint64_t invalidation_count = get_counters(store).local_cache_invalidations;
    server_run(&server, _i ? "CLIENT KILL TYPE pubsub" : "CLIENT KILL TYPE normal");
    RUN_UNTIL(get_counters(store).local_cache_invalidations > invalidation_count);
    assert_invalidates(store, OPEN(connect_with_long_timeout(), .ns = "ph"));
}
END_TEST

START_TEST(a_silent_invalidation_connection_ends_the_hits) {
    open_with_cached_key(scripted.url);
    RULE(.command = SUBSCRIBER_INPUT, .hold = true);
    write_behind_client("key", "new");
    while (strcmp(AWAIT(packhash_get, store, packhash_str("key")).value.data, "old") == 0)
        run_for(20);
    scripted_release();
    await_hit(store, "key", "new");
}
END_TEST

static long long get_first_subscriber_id() {
    return strtoll(server_text(&server, "CLIENT LIST TYPE pubsub") + strlen("id="), nullptr, 10);
}

START_TEST(a_forked_child_tracks_on_a_connection_of_its_own) {
    open_with_cached_key(server.url);
    long long connection_id = get_first_subscriber_id();
    pid_t pid = fork_child();
    if (pid == 0) {
        write_behind_client("key", "child");
        await_hit(store, "key", "child");
        write_behind_client("key", "last");
        await_invalidations(store);
        await_hit(store, "key", "last");
        exit_child();
    }
    wait_for_child(pid);
    await_invalidations(store);
    await_hit(store, "key", "last");
    ck_assert_int_eq(get_first_subscriber_id(), connection_id);
}
END_TEST

SUITE(invalidation) {
    TCase *direct = add_server_case(suite, "direct");
    tcase_add_loop_test(direct, a_write_by_another_client_is_seen, CLASSIC, COMPACT + 1);
    tcase_add_test(direct, a_write_to_another_key_with_the_prefix_invalidates_nothing);
    tcase_add_test(direct, an_invalidation_is_seen_although_the_loop_has_not_run);
    tcase_add_test(direct, an_own_write_does_not_hide_the_write_of_another_client);
    tcase_add_loop_test(direct, a_flush_empties_the_cache, 0, 2);
    tcase_add_loop_test(direct, losing_either_connection_empties_the_cache_and_tracking_resumes, 0,
                        2);
    tcase_add_test(direct, a_forked_child_tracks_on_a_connection_of_its_own);
    tcase_add_test(direct, a_changed_bucket_is_validated_key_by_key);
    TCase *delayed = add_scripted_case(suite, "delayed");
    tcase_add_test(delayed, a_reply_that_an_invalidation_overtakes_validates_nothing);
    tcase_add_test(delayed, reads_of_one_field_share_a_command_until_the_next_change);
    tcase_add_test(delayed, a_reply_may_arrive_after_the_cache_was_resized);
    tcase_add_loop_test(delayed, an_invalidation_that_overtakes_a_fill_voids_it, 0, 2);
    tcase_add_test(delayed, reads_share_a_pending_fill_even_if_the_first_is_cancelled);
    tcase_add_loop_test(delayed, the_waiters_of_a_fill_that_cannot_finish_go_to_the_server, 0, 2);
    tcase_add_loop_test(delayed, a_client_reads_its_own_write_before_the_invalidation_arrives, 0,
                        OWN_WRITE_COUNT);
    tcase_add_test(tag_as_slow(add_scripted_case(suite, "silent")),
                   a_silent_invalidation_connection_ends_the_hits);
}
