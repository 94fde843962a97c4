/* What only a batch in the form of a transaction can meet. fault_test.c has the faults of both
 * forms. */
#include "fast_path/counters.h"
#include "support/metadata_age.h"
#include "support/scripted.h"

#define NOPERM_REPLY "-NOPERM this user has no permissions to run the command\r\n"

static const struct call del = {.verb = DEL};
static const struct call set = {SET, TTL_MS, .value_size = 5};

static void reset_statistics() {
    server_run(&server, "CONFIG RESETSTAT");
}

/* That the connection answers a read with its value, and not with QUEUED. */
static void assert_outside_multi(packhash_store *store) {
    must_get(store, "absent", nullptr);
}

/* ---- Which batches are transactions ---- */

START_TEST(increments_without_a_ttl_take_transactions) {
    packhash_store *store = open_counters(client, _i);
    if (_i != CLASSIC_STORE)
        assert_status(set_with_ttl(store, "expiring", "1", TTL_MS).status, PACKHASH_OK);
    reset_statistics();
    ck_assert_uint_eq(count_applied(run_burst(store, sample, add_one)), BURST_SIZE);
    bool uses_transactions = supports_transactions() && _i != CACHE_STORE;
    ck_assert_int_eq(count_calls("exec"), uses_transactions ? BATCH_COUNT : 0);
    if (uses_transactions)
        ck_assert_int_eq(count_calls("hincrby"), BURST_SIZE);
}
END_TEST

START_TEST(dels_take_transactions_unless_the_values_are_long) {
    bool has_long_values = _i;
    deny_hgetdel();
    packhash_store *store = open_store_of_kind(client, "ph", FORMAT_1_STORE);
    sample = make_numbered_sample(BURST_SIZE);
    for (size_t i = 0; i < BURST_SIZE && has_long_values; i++)
        sample.entries[i].value = make_repeated_bytes('v', 1000);
    must_set_many(store, sample.entries, sample.count);
    must_get_many(store, sample, sample.count);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, del)), BURST_SIZE);
    ck_assert_int_eq(count_calls("exec"),
                     supports_transactions() && !has_long_values ? BATCH_COUNT : 0);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, del)), 0);
}
END_TEST

/* Returns how many bytes the server sends for a burst of dels. */
static long long measure_del_replies(packhash_store *store) {
    long long sent_size = server_info(&server, "total_net_output_bytes");
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, del)), BURST_SIZE);
    return server_info(&server, "total_net_output_bytes") - sent_size;
}

START_TEST(a_client_that_has_read_no_value_does_not_fetch_the_long_ones_that_it_removes) {
    enum { VALUE_SIZE = 10000 };
    packhash_store *writer = open_store_of_kind(client, "ph", FORMAT_2_STORE);
    packhash_store *store = _i ? writer : OPEN(CONNECT(server.url), .ns = "ph");
    sample = make_numbered_sample(BURST_SIZE);
    for (size_t i = 0; i < BURST_SIZE; i++)
        sample.entries[i].value = make_repeated_bytes('v', VALUE_SIZE);
    for (int round = 0; round < 2; round++) {
        must_set_many(writer, sample.entries, sample.count);
        ck_assert_int_lt(measure_del_replies(store), BURST_SIZE * VALUE_SIZE / 10);
    }
}
END_TEST

START_TEST(dels_of_short_values_lead_to_commands_that_return_them) {
    REQUIRE_TRANSACTIONS();
    open_counters(client, FORMAT_2_STORE);
    packhash_store *store = wait_until_ready(OPEN(CONNECT(server.url), .ns = "ph"));
    reset_statistics();
    /* Calls that wait for the metadata start in slices, between which replies can arrive. */
    run_burst(suspend_refresh(store), sample, del);
    ck_assert_int_eq(count_calls("exec") + count_calls("hgetdel"), 0);
    run_burst(store, sample, del);
    ck_assert_int_gt(count_calls("exec") + count_calls("hgetdel"), 0);
}
END_TEST

START_TEST(dels_of_absent_keys_do_not_lead_to_commands_that_return_values) {
    open_store_of_kind(client, "ph", FORMAT_2_STORE);
    packhash_store *store = wait_until_ready(OPEN(CONNECT(server.url), .ns = "ph"));
    sample = make_numbered_sample(BURST_SIZE);
    reset_statistics();
    for (int round = 0; round < 2; round++)
        ck_assert_uint_eq(count_status(run_burst(store, sample, del), PACKHASH_OK), BURST_SIZE);
    ck_assert_int_eq(count_calls("exec") + count_calls("hgetdel"), 0);
}
END_TEST

START_TEST(counters_with_expiry_headers_move_to_the_shared_script) {
    REQUIRE_TRANSACTIONS();
    sample = make_numbered_sample(BURST_SIZE);
    packhash_store *store = open_store_of_kind(client, "ph", FORMAT_2_STORE);
    run_burst(store, sample, (struct call){INCREMENT, TTL_MS, .delta = 1});
    reset_statistics();
    ck_assert_uint_eq(count_applied(run_burst(store, sample, add_one)), BURST_SIZE);
    ck_assert_int_lt(count_script_calls() - count_calls("hscan"), BURST_SIZE / 2);
    ck_assert_int_eq(count_calls("exec"), BATCH_COUNT);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, add_one)), BURST_SIZE);
    ck_assert_int_eq(count_calls("exec"), BATCH_COUNT);
}
END_TEST

/* ---- Permissions ---- */

START_TEST(a_user_without_multi_or_exec_sends_neither) {
    server_run(&server, "ACL SETUSER default %s", _i ? "-multi" : "-exec");
    packhash_store *store = open_counters(CONNECT(scripted.url), FORMAT_2_STORE);
    ck_assert_uint_eq(count_applied(run_burst(store, sample, add_one)), BURST_SIZE);
    ck_assert_ptr_null(strstr(scripted.log, "\nMULTI\n"));
}
END_TEST

START_TEST(a_server_without_exec_gets_no_multi) {
    server_start(&server, (const char *const[]){"--rename-command", "EXEC", "", nullptr});
    packhash_store *store = open_counters(CONNECT(server.url), FORMAT_2_STORE);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, add_one)), BURST_SIZE);
    ck_assert_int_eq(count_calls("multi"), 0);
}
END_TEST

/* Half of the counters hold 0 and half are new, so that each result needs both of its replies. */
START_TEST(a_permission_that_is_revoked_later_changes_no_result) {
    REQUIRE_TRANSACTIONS();
    static const char *const rules[] = {"-multi", "-exec", "-@transaction", "-hlen"};
    packhash_store *store =
        open_counters(CONNECT(scripted.url), _i % 2 ? FORMAT_2_STORE : CLASSIC_STORE);
    run_burst(store, sample, (struct call){INCREMENT, .delta = -1});
    assert_status(AWAIT_BATCH(packhash_del_many, store, sample.keys, BURST_SIZE / 2).status,
                  PACKHASH_OK);
    server_run(&server, "ACL SETUSER default %s", rules[_i / 2]);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_OK), BURST_SIZE);
    for (size_t i = 0; i < BURST_SIZE; i++)
        if (burst.replies[i].results->found != (i >= BURST_SIZE / 2))
            ck_abort_msg("call %zu has the wrong value of found", i);

    scripted_reset();
    ck_assert_uint_eq(count_applied(run_burst(store, sample, add_one)), BURST_SIZE);
    bool is_unaffected = _i / 2 == 3 && server_has_field_expiry(&server);
    ck_assert_int_eq(strstr(scripted.log, "\nMULTI\n") != nullptr, is_unaffected);
    ck_assert_int_eq(scripted.connections, 1);
}
END_TEST

/* The proxy's answers stand for another client's writes between a member's two commands. */
START_TEST(without_multi_the_reply_to_the_write_decides_found) {
    REQUIRE_TRANSACTIONS();
    deny_hgetdel();
    packhash_store *store = open_counters(CONNECT(scripted.url), FORMAT_2_STORE);
    RULE(.command = "MULTI", .answer = NOPERM_REPLY, .times = ALWAYS);
    RULE(.command = "HGET ph:{", .answer = "$-1\r\n", .times = ALWAYS);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, _i ? del : add_one)),
                      BURST_SIZE);
    assert_contains(scripted.log, "\nMULTI\n");
}
END_TEST

START_TEST(without_multi_a_member_that_lacks_a_reply_for_found_is_maybe_applied) {
    REQUIRE_TRANSACTIONS();
    packhash_store *store = open_counters(CONNECT(scripted.url), FORMAT_2_STORE);
    run_burst(store, sample, (struct call){INCREMENT, .delta = -1});
    RULE(.command = "MULTI", .answer = NOPERM_REPLY);
    RULE(.command = "HGET ph:{", .answer = NOPERM_REPLY);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_OK), BURST_SIZE - 1);
    assert_status(burst.replies[UNBATCHED_COUNT].results->status, PACKHASH_NO_PERMISSION);
    ck_assert(burst.replies[UNBATCHED_COUNT].results->maybe_applied);
    ck_assert_str_eq(read_counters().results[UNBATCHED_COUNT].value.data, "1");
}
END_TEST

/* ---- Refusals ---- */

START_TEST(a_discarded_transaction_runs_once) {
    REQUIRE_TRANSACTIONS();
#define DISCARDED "-EXECABORT Transaction discarded because of"
    static const struct {
        const char *queue_reply, *exec_reply;
        bool is_resent, reconnects;
    } cases[] = {
        {LOADING_REPLY, DISCARDED " previous errors.\r\n", .is_resent = true},
        {BUSY_REPLY, DISCARDED ": BUSY running a script\r\n", .is_resent = true},
        {"+QUEUED\r\n", DISCARDED ": BUSY running a script\r\n", .is_resent = true},
        {READONLY_REPLY, DISCARDED " previous errors.\r\n", .is_resent = true, .reconnects = true},
        {"-MISCONF cannot persist\r\n", .exec_reply = DISCARDED " previous errors.\r\n"},
        {"+QUEUED\r\n", .exec_reply = "-CROSSSLOT Keys don't hash to the same slot\r\n"}};
    packhash_store *store = open_counters(CONNECT_MONITORED(scripted.url), FORMAT_2_STORE);
    reset_statistics();
    RULE(.command = "MULTI", .answer = "+OK\r\n");
    RULE(.command = "HGET ph:{", .answer = "+QUEUED\r\n", .times = MAX_BATCH_MEMBERS);
    RULE(.command = "HINCRBY", .answer = cases[_i].queue_reply, .times = MAX_BATCH_MEMBERS);
    RULE(.command = "EXEC", .answer = cases[_i].exec_reply);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_found_in_burst(burst), BURST_SIZE);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE);
    ck_assert_int_eq(count_calls("exec"), BATCH_COUNT - !cases[_i].is_resent);
    ck_assert_int_eq(scripted.connections, 1 + cases[_i].reconnects);
}
END_TEST

START_TEST(transactions_wait_until_the_server_has_its_replicas) {
    REQUIRE_TRANSACTIONS();
    packhash_store *store = open_counters(client, FORMAT_2_STORE);
    server_run(&server, "CONFIG SET min-replicas-to-write 1");
    struct burst burst = submit_burst(store, sample.keys, sample.count, add_one);
    RUN_UNTIL(server_info(&server, "errorstat_EXECABORT") >= BATCH_COUNT);
    assert_outside_multi(store);
    server_run(&server, "CONFIG SET min-replicas-to-write 0");
    ck_assert_uint_eq(count_applied(await_burst(burst)), BURST_SIZE);
}
END_TEST

/* The proxy does not forward the EXEC, so the server's connection stays inside MULTI. */
START_TEST(an_unexpected_reply_to_exec_ends_the_connection) {
    REQUIRE_TRANSACTIONS();
    static const char *const replies[] = {"-ERR unknown command 'EXEC'\r\n", "+QUEUED\r\n"};
    packhash_store *store = open_counters(CONNECT_MONITORED(scripted.url), FORMAT_2_STORE);
    RULE(.command = "EXEC", .skip = BATCH_COUNT - 1, .answer = replies[_i]);
    struct burst burst = run_burst(store, sample, add_one);
    const packhash_result *result = burst.replies[BURST_SIZE - 1].results;
    assert_status(result->status, PACKHASH_DISCONNECTED);
    assert_contains(result->message, "EXEC");
    ck_assert_uint_eq(count_applied(burst), count_status(burst, PACKHASH_OK));
    assert_outside_multi(store);
}
END_TEST

START_TEST(a_reply_to_exec_of_another_length_fails_the_members_as_maybe_applied) {
    REQUIRE_TRANSACTIONS();
    packhash_store *store = open_counters(CONNECT(scripted.url), FORMAT_2_STORE);
    RULE(.command = "HINCRBY", .answer = "+QUEUED\r\n");
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_PROTOCOL_ERROR), MAX_BATCH_MEMBERS);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE - 1);
}
END_TEST

START_TEST(a_disconnect_among_the_queued_commands_applies_no_member) {
    REQUIRE_TRANSACTIONS();
    packhash_store *store = open_counters(CONNECT_MONITORED(scripted.url), FORMAT_2_STORE);
    RULE(.command = "HINCRBY", .answer = BUSY_REPLY);
    RULE(.command = "HINCRBY", .skip = 10, .cut = CUT_AFTER_REPLY);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_DISCONNECTED), BURST_SIZE - UNBATCHED_COUNT);
    ck_assert_uint_eq(count_applied(burst), UNBATCHED_COUNT);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, add_one)), BURST_SIZE);
}
END_TEST

/* As when a reply exceeds client-output-buffer-limit. More dels are queued than can be in flight.
 */
START_TEST(dels_move_to_scripts_after_a_command_that_returns_values_loses_its_reply) {
    enum { DEL_COUNT = 8192, VALUE_SIZE = 300 };
    REQUIRE_TRANSACTIONS();
    if (_i)
        deny_hgetdel();
    packhash_store *store = open_store_of_kind(
        CONNECT(scripted.url, .timeout_ms = 100000, .min_backoff_ms = 1), "ph", FORMAT_1_STORE);
    sample = make_numbered_sample(DEL_COUNT);
    for (size_t i = 0; i < DEL_COUNT; i++)
        sample.entries[i].value = make_repeated_bytes('v', VALUE_SIZE);
    must_set_many(OPEN(client), sample.entries, sample.count);
    RULE(.command = "EXEC", .cut = CUT_BEFORE_REPLY, .times = ALWAYS);
    RULE(.command = "HGETDEL", .cut = CUT_BEFORE_REPLY, .times = ALWAYS);
    struct burst burst = run_burst(suspend_refresh(store), sample, del);
    ck_assert_uint_gt(count_status(burst, PACKHASH_DISCONNECTED), 0);
    assert_status(burst.replies[DEL_COUNT - 1].status, PACKHASH_OK);
}
END_TEST

/* ---- A cache's sets ---- */

/* The last MAX_BATCH_MEMBERS keys of the sample, which make the transaction of a burst, each have a
 * bucket that no other key has. */
static packhash_store *open_cache(packhash_client *on) {
    write_metadata("ph", "v2 compact buckets=1048576 max_ttl_ms=900000");
    sample = make_numbered_sample(SET_BURST_SIZE);
    return wait_until_ready(OPEN(on));
}

static const char *get_member_bucket(const packhash_store *store, size_t index) {
    return get_bucket_name(store, sample.keys[SCRIPTED_SET_COUNT + index]);
}

static void assert_renewed(const packhash_store *store, size_t first_index) {
    for (size_t i = first_index; i < MAX_BATCH_MEMBERS; i++) {
        const char *bucket = get_member_bucket(store, i);
        if (server_integer(&server, "PTTL %s", bucket) <= TTL_MS ||
            server_integer(&server, "HLEN %s", bucket) != 1)
            ck_abort_msg("bucket %s lacks its TTL, or does not have one field", bucket);
    }
}

START_TEST(a_transaction_gives_each_bucket_its_ttl) {
    packhash_store *store = open_cache(CONNECT(server.url));
    must_set_many(OPEN(client), sample.entries, sample.count);
    reset_statistics();
    for (size_t i = 0; i < MAX_BATCH_MEMBERS; i++) {
        if (i % 8 == 3 || i % 8 == 6)
            server_run(&server, i % 2 ? "DEL %s" : "PERSIST %s", get_member_bucket(store, i));
        else
            server_run(&server, "PEXPIRE %s %d", get_member_bucket(store, i), TTL_MS / 2);
    }
    server_run(&server, "SCRIPT FLUSH");
    for (int round = 1; round <= 2; round++) {
        ck_assert_uint_eq(count_status(run_burst(store, sample, set), PACKHASH_OK), SET_BURST_SIZE);
        ck_assert_int_eq(count_calls("exec"), supports_transactions() ? round : 0);
        assert_renewed(store, 0);
    }
}
END_TEST

START_TEST(sets_that_create_most_of_their_buckets_move_to_the_shared_script) {
    packhash_store *store = open_cache(client);
    for (int round = 0; round < 2; round++) {
        ck_assert_uint_eq(count_status(run_burst(store, sample, set), PACKHASH_OK), SET_BURST_SIZE);
        ck_assert_int_eq(count_calls("exec"), supports_transactions());
        assert_renewed(store, 0);
    }
}
END_TEST

START_TEST(a_cache_with_max_ttl_ms_below_1000_takes_no_transaction) {
    static const int max_ttls_ms[] = {1, 999, 1000};
    server_run(&server, "HSET ph:layout layout %s%d",
               "v2 compact buckets=1024 max_ttl_ms=", max_ttls_ms[_i]);
    sample = make_numbered_sample(SET_BURST_SIZE);
    struct burst burst =
        run_burst(wait_until_ready(OPEN(client)), sample, (struct call){SET, .value_size = 5});
    ck_assert_uint_eq(count_status(burst, PACKHASH_OK), SET_BURST_SIZE);
    ck_assert_int_eq(count_buckets_without_ttl(&server, "ph"), 0);
    ck_assert_int_eq(count_calls("exec") > 0, supports_transactions() && max_ttls_ms[_i] >= 1000);
}
END_TEST

START_TEST(a_transaction_follows_a_marker_and_gives_it_no_ttl) {
    packhash_store *store = open_cache(client);
    server_run(&server, "SET %s %s", get_member_bucket(store, 0), "grown to 2097152 v2");
    ck_assert_uint_eq(count_status(run_burst(store, sample, set), PACKHASH_OK), SET_BURST_SIZE);
    ck_assert_int_eq(count_calls("exec"), supports_transactions());
    ck_assert_int_eq(server_integer(&server, "PTTL %s", get_member_bucket(store, 0)), -1);
    must_get(store, sample.keys[SCRIPTED_SET_COUNT].data, "nnnnn");
    assert_renewed(store, 1);
}
END_TEST

START_TEST(a_lost_connection_leaves_no_bucket_without_a_ttl) {
    REQUIRE_TRANSACTIONS();
    bool is_multi_refused = _i;
    packhash_store *store = open_cache(CONNECT_MONITORED(scripted.url));
    if (is_multi_refused)
        RULE(.command = "MULTI", .answer = NOPERM_REPLY);
    RULE(.command = "HSET ph:{", .skip = 10, .cut = CUT_BEFORE_REPLY);
    ck_assert_uint_eq(count_status(run_burst(store, sample, set), PACKHASH_DISCONNECTED),
                      MAX_BATCH_MEMBERS);
    if (is_multi_refused)
        assert_renewed(store, 0);
    else
        ck_assert_int_eq(server_integer(&server, "EXISTS %s", get_member_bucket(store, 0)), 0);
    must_get(store, sample.keys[SET_BURST_SIZE - 1].data, nullptr);
}
END_TEST

START_TEST(a_set_in_a_transaction_fails_as_a_single_one_does) {
    static const struct {
        const char *command;
        packhash_status status;
    } cases[] = {{"ACL SETUSER default -pexpire", PACKHASH_NO_PERMISSION},
                 {"ACL SETUSER default -time", PACKHASH_NO_PERMISSION},
                 {"ACL SETUSER default -hset", PACKHASH_NO_PERMISSION},
                 {"CONFIG SET maxmemory 1", PACKHASH_SERVER_FULL}};
    packhash_store *store = open_cache(client);
    server_run(&server, cases[_i].command);
    struct burst burst = run_burst(store, sample, set);
    ck_assert_uint_eq(count_status(burst, cases[_i].status), SET_BURST_SIZE);
    ck_assert_int_eq(burst.replies[SET_BURST_SIZE - 1].results->maybe_applied,
                     burst.replies[0].results->maybe_applied);
}
END_TEST

/* The first transaction waits for the reply to its TIME while the other sets are submitted. */
START_TEST(a_set_does_not_use_a_time_from_before_its_call) {
    REQUIRE_TRANSACTIONS();
    enum { LATE_COUNT = MAX_BATCH_MEMBERS / 2, EARLY_COUNT = SET_BURST_SIZE - LATE_COUNT };
    packhash_store *store = open_cache(CONNECT(scripted.url));
    scripted_reset();
    RULE(.hold = true);
    struct burst early = submit_burst(store, sample.keys, EARLY_COUNT, set);
    RUN_UNTIL(strstr(scripted.log, "\nTIME\n"));
    struct burst late = submit_burst(store, sample.keys + EARLY_COUNT, LATE_COUNT, set);
    scripted_release();
    ck_assert_uint_eq(count_status(await_burst(early), PACKHASH_OK), EARLY_COUNT);
    ck_assert_uint_eq(count_status(await_burst(late), PACKHASH_OK), LATE_COUNT);
    ck_assert_int_eq(count_calls("exec"), 2);
}
END_TEST

SUITE(transactions) {
    TCase *direct = add_server_case(suite, "server");
    tcase_add_loop_test(direct, increments_without_a_ttl_take_transactions, 0, STORE_KIND_COUNT);
    tcase_add_loop_test(direct, dels_take_transactions_unless_the_values_are_long, 0, 2);
    tcase_add_loop_test(
        direct, a_client_that_has_read_no_value_does_not_fetch_the_long_ones_that_it_removes, 0, 2);
    tcase_add_test(direct, dels_of_short_values_lead_to_commands_that_return_them);
    tcase_add_test(direct, dels_of_absent_keys_do_not_lead_to_commands_that_return_values);
    tcase_add_test(direct, counters_with_expiry_headers_move_to_the_shared_script);
    tcase_add_test(direct, transactions_wait_until_the_server_has_its_replicas);
    tcase_add_test(direct, a_transaction_gives_each_bucket_its_ttl);
    tcase_add_test(direct, sets_that_create_most_of_their_buckets_move_to_the_shared_script);
    tcase_add_loop_test(direct, a_cache_with_max_ttl_ms_below_1000_takes_no_transaction, 0, 3);
    tcase_add_test(direct, a_transaction_follows_a_marker_and_gives_it_no_ttl);
    tcase_add_loop_test(direct, a_set_in_a_transaction_fails_as_a_single_one_does, 0, 4);
    tcase_add_test(add_loop_case(suite, "renamed"), a_server_without_exec_gets_no_multi);

    TCase *proxy = add_scripted_case(suite, "connection");
    tcase_add_loop_test(proxy, a_user_without_multi_or_exec_sends_neither, 0, 2);
    tcase_add_loop_test(proxy, a_permission_that_is_revoked_later_changes_no_result, 0, 7);
    tcase_add_loop_test(proxy, without_multi_the_reply_to_the_write_decides_found, 0, 2);
    tcase_add_test(proxy, without_multi_a_member_that_lacks_a_reply_for_found_is_maybe_applied);
    tcase_add_loop_test(proxy, a_discarded_transaction_runs_once, 0, 6);
    tcase_add_loop_test(proxy, an_unexpected_reply_to_exec_ends_the_connection, 0, 2);
    tcase_add_test(proxy, a_reply_to_exec_of_another_length_fails_the_members_as_maybe_applied);
    tcase_add_test(proxy, a_disconnect_among_the_queued_commands_applies_no_member);
    tcase_add_loop_test(
        proxy, dels_move_to_scripts_after_a_command_that_returns_values_loses_its_reply, 0, 2);
    tcase_add_loop_test(proxy, a_lost_connection_leaves_no_bucket_without_a_ttl, 0, 2);
    tcase_add_test(proxy, a_set_does_not_use_a_time_from_before_its_call);
}
