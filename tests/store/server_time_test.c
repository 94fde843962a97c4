/* Expiry is exact, whatever the delay of a command or a reply, and when the server's clock steps.
 */
#include "store/layouts.h"
#include "support/caching.h"
#include "support/scripted.h"

#define KEY packhash_str("key")

static packhash_store *open_through_proxy() {
    return open_populated_store(CONNECT(scripted.url, .timeout_ms = 100000), COMPACT);
}

static void wait_for_server_time(long long time_ms) {
    RUN_UNTIL(server_time_ms() > time_ms);
}

/* Renews the TTL until a read has run while the entry was live. Returns when that TTL ends. */
static long long hold_read_of_live_entry(packhash_store *store, struct reply *reply) {
    for (int64_t ttl_ms = 50;; ttl_ms *= 2) {
        long long start_ms = server_time_ms();
        must_set_with_ttl(store, "key", "value", ttl_ms);
        long long end_ms = server_time_ms() + ttl_ms;
        scripted_reset();
        RULE(.hold = true);
        *reply = (struct reply){};
        long long hit_count = server_info(&server, "keyspace_hits");
        packhash_get(store, KEY, save_result, reply);
        RUN_UNTIL(scripted.data_commands > 0 && server_info(&server, "keyspace_hits") > hit_count);
        if (server_time_ms() < start_ms + ttl_ms)
            return end_ms;
        scripted_release();
        RUN_UNTIL(reply->calls > 0);
    }
}

START_TEST(a_read_whose_reply_is_late_is_evaluated_at_the_time_when_it_ran) {
    struct reply reply;
    wait_for_server_time(hold_read_of_live_entry(open_through_proxy(), &reply));
    scripted_release();
    RUN_UNTIL(reply.calls > 0);
    ck_assert(reply.results->found);
}
END_TEST

START_TEST(a_write_that_arrives_late_does_not_revive_an_expired_entry) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    packhash_store *reader =
        OPEN(connect_client(server.url, nullptr), .flags = PACKHASH_OPEN_READ_ONLY);
    must_set_with_ttl(store, "key", "41", 100);
    server_run(&server, "CLIENT PAUSE 600000 WRITE");
    struct reply reply = {};
    if (_i == 0)
        packhash_expire(store, KEY, LONG_TTL_MS, save_result, &reply);
    else
        packhash_increment(store, KEY, 1, LONG_TTL_MS, save_result, &reply);
    run_for(110);
    server_run(&server, "CLIENT UNPAUSE");
    RUN_UNTIL(reply.calls > 0);
    ck_assert(reply.status == PACKHASH_OK && !reply.results->found);
    must_get(reader, "key", _i == 0 ? nullptr : "1");
}
END_TEST

START_TEST(a_late_reply_to_time_shortens_no_later_ttl) {
    RULE(.command = "TIME", .delay_ms = 300);
    packhash_store *store = OPEN(CONNECT(scripted.url, .timeout_ms = 100000), .layout = COMPACT);
    struct data data = make_data(0, 100, make_plain_value);
    load(store, data, LONG_TTL_MS);
    long long start_ms = server_time_ms();
    load(store, data, LONG_TTL_MS);
    struct reply entries = scan_all(store, PACKHASH_SCAN_EXPIRY_TIME, data.count);
    ck_assert_uint_eq(entries.count, data.count);
    for (size_t i = 0; i < entries.count; i++)
        ck_assert_int_ge(entries.results[i].number, start_ms + LONG_TTL_MS);
}
END_TEST

/* One reply to TIME is from a clock that is far ahead, and then the clock is right again. */
START_TEST(a_step_of_the_clock_deletes_no_live_entry_and_affects_no_later_call) {
    packhash_store *store = open_through_proxy();
    must_set_with_ttl(store, "key", "value", LONG_TTL_MS);
    RULE(.command = "TIME", .answer = "*2\r\n$10\r\n4000000000\r\n$1\r\n0\r\n");
    must_get(store, "key", nullptr);
    must_get(store, "key", "value");
    assert_ttl(store, "key", LONG_TTL_MS);
}
END_TEST

START_TEST(a_read_removes_the_expired_entry_that_it_finds) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    set_expired(store, "key", "value");
    must_get(store, "key", nullptr);
    must_get(store, "other", nullptr);
    ck_assert_int_eq(count_stored_entries(), 0);
}
END_TEST

START_TEST(expired_entries_are_freed_by_an_idle_handle) {
    packhash_store *writer = open_existing_store(COMPACT, 0);
    struct data live = make_data(0, 1000, make_plain_value);
    load(writer, live, LONG_TTL_MS);
    load(writer, make_data(live.count, 10000, make_plain_value), 300);
    if (_i == 1) {
        packhash_client_free(client);
        client = nullptr;
    }
    packhash_store *store = _i == 1 ? open_on_new_client("ph") : writer;
    while (count_stored_entries() > (long long)live.count)
        run_for(100);
    ck_assert_uint_eq(read_back(store, live), live.count);
}
END_TEST

START_TEST(classic_expire_does_not_revive_a_field_that_is_not_yet_purged) {
    if (!server_has_field_expiry(&server))
        return;
    packhash_store *store = open_existing_store(CLASSIC, 0);
    /* The server purges in the background, and so for only some of the keys before they are read.
     */
    struct data data = make_data(0, 50, make_plain_value);
    for (size_t i = 0; i < data.count; i++) {
        set_expired(store, data.keys[i].data, "value");
        ck_assert(!MUST(packhash_expire, store, data.keys[i], LONG_TTL_MS).found);
    }
    ck_assert_uint_eq(read_back(store, data), 0);
}
END_TEST

SUITE(server_time) {
    TCase *test_case = add_scripted_case(suite, "server_time");
    tcase_add_test(test_case, a_read_whose_reply_is_late_is_evaluated_at_the_time_when_it_ran);
    tcase_add_loop_test(test_case, a_write_that_arrives_late_does_not_revive_an_expired_entry, 0,
                        2);
    tcase_add_test(test_case, a_late_reply_to_time_shortens_no_later_ttl);
    tcase_add_test(test_case, a_step_of_the_clock_deletes_no_live_entry_and_affects_no_later_call);
    tcase_add_test(test_case, a_read_removes_the_expired_entry_that_it_finds);
    tcase_add_test(test_case, classic_expire_does_not_revive_a_field_that_is_not_yet_purged);

    TCase *idle = add_server_case(suite, "idle_sweep");
    tcase_set_tags(idle, "slow");
    tcase_add_loop_test(idle, expired_entries_are_freed_by_an_idle_handle, 0, 2);
}
