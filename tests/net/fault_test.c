/* Replies that are odd in form or in timing, and what is in flight meanwhile. */
#include "support/main.h"
#include "support/metadata_age.h"
#include "support/scripted.h"

#include <stdio.h>

static packhash_store *store;

static void open_layout(int compact) {
    store = open_populated_store(CONNECT_MONITORED(scripted.url),
                                 compact ? PACKHASH_LAYOUT_COMPACT : PACKHASH_LAYOUT_CLASSIC);
}

START_TEST(replies_that_come_a_byte_at_a_time_are_put_together) {
    RULE(.command = "HELLO", .split = true);
    store = open_populated_store(
        CONNECT_MONITORED(scripted.url, .timeout_ms = 60000, .connect_timeout_ms = 60000),
        _i ? PACKHASH_LAYOUT_COMPACT : PACKHASH_LAYOUT_CLASSIC);
    RULE(.command = "", .split = true, .times = ALWAYS);
    must_set(store, "c", "line\r\n$5\r\nbreak");
    const packhash_bytes keys[] = {packhash_str("a"), packhash_str("none"), packhash_str("c")};
    struct reply reply = AWAIT_BATCH(packhash_get_many, store, keys, 3);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_str_eq(reply.results[0].value.data, "1");
    ck_assert(!reply.results[1].found);
    ck_assert_str_eq(reply.results[2].value.data, "line\r\n$5\r\nbreak");
    ck_assert_int_eq(AWAIT(packhash_increment, store, keys[0], 41, 0).number, 42);
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(a_value_larger_than_the_socket_buffers_goes_both_ways) {
    enum { SIZE = 2 << 20 };
    char *value = memset(test_alloc(SIZE), 'v', SIZE);
    store = OPEN(CONNECT_MONITORED(server.unix_url, .timeout_ms = 60000), .ns = "ph");
    assert_status(
        AWAIT(packhash_set, store, packhash_str("a"), (packhash_bytes){value, SIZE}).status,
        PACKHASH_OK);
    packhash_result result = AWAIT(packhash_get, store, packhash_str("a"));
    ck_assert(result.value.size == SIZE && memcmp(result.value.data, value, SIZE) == 0);
}
END_TEST

/* ---- Bytes that answer nothing ---- */

START_TEST(bytes_that_are_no_reply_cost_the_connection_and_not_the_read) {
    open_layout(false);
    RULE(.answer = "?what\r\n");
    must_get(store, "a", "1");
    assert_contains(notices.reason.message, "Protocol error");
}
END_TEST

START_TEST(a_surplus_reply_is_given_to_no_request) {
    open_layout(false);
    suspend_refresh(store);
    RULE(.answer = "$1\r\n1\r\n$5\r\nextra\r\n");
    must_get(store, "a", "1");
    must_get(store, "b", "2");
    assert_contains(notices.reason.message, "no pending command");
}
END_TEST

START_TEST(a_reply_on_an_idle_connection_ends_it_with_the_reason) {
    open_layout(false);
    scripted_send_unsolicited(_i ? "-ERR shutting down\r\n" : "+OK\r\n");
    RUN_UNTIL(notices.downs > 0);
    assert_contains(notices.reason.message, _i ? "ERR shutting down" : "no pending command");
    must_get(store, "b", "2");
}
END_TEST

/* ---- Wrong types ---- */

enum call {
    GET,
    HAS,
    TTL,
    MGET,
    GET_MANY,
    COUNT,
    SCAN,
    SET, /* the first that writes */
    SET_IF_ABSENT,
    DEL,
    EXPIRE,
    PERSIST,
    INCREMENT,
    MSET,
    SET_MANY,
    DEL_MANY,
    CLEAR,
    CALLS
};

static void save_page(const packhash_page *page, void *reply) {
    save_batch(page->status, nullptr, 0, reply);
}

static packhash_request submit(enum call call, struct reply *reply) {
    const packhash_bytes key = packhash_str("a");
    const packhash_entry entry = {key, packhash_str("1")};
    const packhash_set_options if_absent = {sizeof if_absent, .flags = PACKHASH_SET_IF_ABSENT};
    switch (call) {
    case GET:
        return packhash_get(store, key, save_result, reply);
    case HAS:
        return packhash_has(store, key, save_result, reply);
    case TTL:
        return packhash_ttl(store, key, save_result, reply);
    case MGET:
        return packhash_mget(store, &key, 1, save_batch, reply);
    case GET_MANY:
        return packhash_get_many(store, &key, 1, save_batch, reply);
    case COUNT:
        return packhash_count(store, save_result, reply);
    case SCAN:
        return packhash_scan(store, nullptr, 0, save_page, reply);
    case SET:
        return packhash_set(store, key, entry.value, save_result, reply);
    case SET_IF_ABSENT:
        return packhash_set_with(store, key, entry.value, &if_absent, save_result, reply);
    case DEL:
        return packhash_del(store, key, save_result, reply);
    case EXPIRE:
        return packhash_expire(store, key, 60000, save_result, reply);
    case PERSIST:
        return packhash_persist(store, key, save_result, reply);
    case INCREMENT:
        return packhash_increment(store, key, 1, 0, save_result, reply);
    case MSET:
        return packhash_mset(store, &entry, 1, save_batch, reply);
    case SET_MANY:
        return packhash_set_many(store, &entry, 1, save_batch, reply);
    case DEL_MANY:
        return packhash_del_many(store, &key, 1, save_batch, reply);
    default:
        return packhash_clear(store, save_result, reply);
    }
}

/* No command of ours is answered with any of these. */
static const char *const wrong_type_replies[] = {
    "+OK\r\n", "*1\r\n*0\r\n", "*2\r\n*0\r\n$1\r\n1\r\n", "*3\r\n*0\r\n$1\r\n1\r\n+OK\r\n"};

START_TEST(a_reply_of_the_wrong_type_fails_its_request_alone) {
    open_layout(_i);
    char wrong[1024] = "";
    for (enum call call = 0; call < CALLS; call++) {
        for (size_t i = 0; i < sizeof wrong_type_replies / sizeof *wrong_type_replies; i++) {
            scripted_reset();
            RULE(.answer = wrong_type_replies[i], .times = ALWAYS);
            struct reply reply = {};
            await_reply(submit(call, &reply), &reply);
            /* A clear reads its buckets before it removes any. */
            bool wrote = call >= SET && call != CLEAR;
            size_t used = strlen(wrong);
            if (reply.status != PACKHASH_PROTOCOL_ERROR ||
                (reply.count > 0 && reply.results->maybe_applied != wrote))
                (void)snprintf(wrong + used, sizeof wrong - used, " call %d, reply %zu: %s;", call,
                               i, packhash_status_name(reply.status));
        }
    }
    ck_assert_msg(!*wrong, "%s", wrong);
    /* What a failed clear had already sent must still meet the rule, and not the server. */
    assert_status(AWAIT(packhash_has, store, packhash_str("a")).status, PACKHASH_PROTOCOL_ERROR);
    scripted_reset();
    must_get(store, "b", "2");
    ck_assert_int_eq(notices.downs, 0);
}
END_TEST

START_TEST(metadata_of_the_wrong_type_fails_the_layout_check) {
    RULE(.command = "HGET ph:layout", .answer = ":1\r\n", .times = ALWAYS);
    store = OPEN(CONNECT_MONITORED(scripted.url), .ns = "ph");
    assert_status(AWAIT(packhash_get, store, packhash_str("a")).status, PACKHASH_PROTOCOL_ERROR);
}
END_TEST

/* ---- Chains ---- */

START_TEST(chains_have_one_command_in_flight_and_batches_many) {
    enum { KEYS = 100 };
    char texts[KEYS][16];
    packhash_bytes keys[KEYS];
    packhash_entry entries[KEYS];
    for (int i = 0; i < KEYS; i++) {
        (void)snprintf(texts[i], sizeof texts[i], "key%d", i);
        keys[i] = packhash_str(texts[i]);
        entries[i] = (packhash_entry){keys[i], keys[i]};
    }
    open_layout(_i);
    assert_status(AWAIT_BATCH(packhash_mset, store, entries, KEYS).status, PACKHASH_OK);
    assert_status(AWAIT_BATCH(packhash_mget, store, keys, KEYS).status, PACKHASH_OK);
    ck_assert_int_ge(scripted.data_commands, 2L * KEYS);
    ck_assert_int_eq(scripted.max_in_flight, 1);
    assert_status(AWAIT_BATCH(packhash_get_many, store, keys, KEYS).status, PACKHASH_OK);
    ck_assert_int_gt(scripted.max_in_flight, 1);
}
END_TEST

START_TEST(metadata_that_never_stays_fails_the_write_and_stores_nothing) {
    RULE(.command = "HSETNX ph:layout", .answer = ":1\r\n", .times = ALWAYS);
    store = OPEN(CONNECT_MONITORED(scripted.url), .layout = PACKHASH_LAYOUT_COMPACT);
    packhash_result result = AWAIT(packhash_set, store, packhash_str("a"), packhash_str("1"));
    assert_status(result.status, PACKHASH_SERVER_FULL);
    assert_contains(result.message, "vanished");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
    scripted_reset();
    must_set(store, "a", "1");
}
END_TEST

SUITE(fault) {
    TCase *test_case = add_scripted_case(suite, "fault");
    tcase_add_loop_test(test_case, replies_that_come_a_byte_at_a_time_are_put_together, 0, 2);
    tcase_add_test(test_case, a_value_larger_than_the_socket_buffers_goes_both_ways);
    tcase_add_test(test_case, bytes_that_are_no_reply_cost_the_connection_and_not_the_read);
    tcase_add_test(test_case, a_surplus_reply_is_given_to_no_request);
    tcase_add_loop_test(test_case, a_reply_on_an_idle_connection_ends_it_with_the_reason, 0, 2);
    tcase_add_loop_test(test_case, a_reply_of_the_wrong_type_fails_its_request_alone, 0, 2);
    tcase_add_test(test_case, metadata_of_the_wrong_type_fails_the_layout_check);
    tcase_add_test(test_case, metadata_that_never_stays_fails_the_write_and_stores_nothing);
    tcase_add_loop_test(test_case, chains_have_one_command_in_flight_and_batches_many, 0, 2);
}
