/* Batches and native commands under faults. */
#include "fast_path/counters.h"
#include "support/metadata_age.h"
#include "support/scripted.h"
#include "support/workload.h"

#include <packhash/admin.h>

#include <stdlib.h>

/* How the proxy's log line of the command that runs a batch starts. */
static char batch_call[64] = "EXEC";

static packhash_store *open_proxied_counters(packhash_client *on) {
    packhash_store *store = open_counters(on, FORMAT_2_STORE);
    scripted_reset();
    run_burst(store, sample, (struct call){INCREMENT, .delta = 0});
    if (!strstr(scripted.log, "\nEXEC\n")) {
        enum { PREFIX_SIZE = sizeof "EVALSHA " + 40 };
        const char *line = scripted.log;
        while ((line = strstr(line + 1, "EVALSHA ")) && strtol(line + PREFIX_SIZE, nullptr, 10) < 2)
            ;
        ck_assert_ptr_nonnull(line);
        (void)snprintf(batch_call, sizeof batch_call, "%.*s", PREFIX_SIZE, line);
    }
    scripted_reset();
    return store;
}

/* ---- The connection ---- */

START_TEST(a_disconnect_fails_the_members_as_maybe_applied_and_resends_none) {
    packhash_store *store = open_proxied_counters(CONNECT_MONITORED(scripted.url));
    RULE(.command = batch_call, .cut = _i);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_gt(count_status(burst, PACKHASH_DISCONNECTED), 1);
    ck_assert_int_eq(count_applied(burst) > count_status(burst, PACKHASH_OK),
                     _i != CUT_BEFORE_RUNNING);
}
END_TEST

START_TEST(a_refused_batch_runs_once) {
    static const char *const refusals[] = {
        NOSCRIPT_REPLY,
        LOADING_REPLY,
        BUSY_REPLY,
        "-NOREPLICAS Not enough good replicas\r\n",
        "-CROSSSLOT Keys in request don't hash to the same slot\r\n",
        "-NOPERM No permissions to access a key\r\n"};
    packhash_store *store = open_proxied_counters(CONNECT_MONITORED(scripted.url));
    RULE(.command = batch_call, .answer = refusals[_i]);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_found_in_burst(burst), BURST_SIZE);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE);

    scripted_reset();
    count_found_in_burst(run_burst(store, sample, add_one));
    ck_assert_int_eq(scripted.data_commands >= BURST_SIZE, _i >= 4);
}
END_TEST

START_TEST(an_unexpected_reply_fails_the_members_as_maybe_applied) {
    static const char *const replies[] = {":1\r\n", "*1\r\n:1\r\n", "-ERR script failed\r\n"};
    packhash_store *store = open_proxied_counters(CONNECT_MONITORED(scripted.url));
    RULE(.command = batch_call, .answer = replies[_i]);
    struct burst burst = run_burst(store, sample, add_one);
    size_t failed_count =
        count_status(burst, _i < 2 ? PACKHASH_PROTOCOL_ERROR : PACKHASH_SERVER_ERROR);
    ck_assert_uint_gt(failed_count, 1);
    for (size_t i = 0; i < BURST_SIZE; i++)
        ck_assert_int_eq(burst.replies[i].results->maybe_applied,
                         burst.replies[i].results->status != PACKHASH_OK);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE - failed_count);
}
END_TEST

/* ---- Cancellation ---- */

static struct burst submit_and_hold_replies(packhash_store *store) {
    server_run(&server, "CONFIG RESETSTAT");
    RULE(.command = "EVALSHA", .hold = true);
    struct burst burst = submit_burst(store, sample.keys, sample.count, add_one);
    RUN_UNTIL(count_calls("hincrby") == BURST_SIZE);
    return burst;
}

START_TEST(a_cancelled_member_is_maybe_applied_only_once_sent) {
    bool is_sent = _i;
    packhash_store *store = open_proxied_counters(CONNECT_MONITORED(scripted.url));
    struct burst burst = is_sent ? submit_and_hold_replies(store)
                                 : submit_burst(store, sample.keys, sample.count, add_one);
    /* All of the first batch, and every third member of the others. */
    size_t cancelled_count = 0;
    for (size_t i = UNBATCHED_COUNT; i < BURST_SIZE; i++) {
        if (i >= UNBATCHED_COUNT + MAX_BATCH_MEMBERS && i % 3 != 0)
            continue;
        packhash_cancel(store, burst.requests[i]);
        cancelled_count++;
        ck_assert_int_eq(burst.replies[i].results->maybe_applied, is_sent);
    }
    scripted_release();
    ck_assert_uint_eq(count_status(await_burst(burst), PACKHASH_OK), BURST_SIZE - cancelled_count);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE - (is_sent ? 0 : cancelled_count));
}
END_TEST

START_TEST(closing_the_store_cancels_its_batches) {
    bool is_sent = _i;
    packhash_client *proxied = CONNECT_MONITORED(scripted.url);
    packhash_store *store = open_proxied_counters(proxied);
    struct burst burst = is_sent ? submit_and_hold_replies(store)
                                 : submit_burst(store, sample.keys, sample.count, add_one);
    close_opened_store(store);
    ck_assert_uint_eq(count_status(burst, PACKHASH_CANCELLED), BURST_SIZE);
    scripted_release();
    wait_until_ready(OPEN(proxied));
    ck_assert_uint_eq(count_applied(burst), is_sent ? BURST_SIZE : 0);
}
END_TEST

START_TEST(members_time_out_as_maybe_applied) {
    open_counters(client, FORMAT_2_STORE);
    packhash_store *store = OPEN(CONNECT_MONITORED(scripted.url, .timeout_ms = 200));
    while (AWAIT(packhash_ready, store).status != PACKHASH_OK)
        ;
    RULE(.command = "EVAL", .hold = true);
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_OK), 0);
    count_applied(burst);
}
END_TEST

/* The increments that queue behind the first share one operation, which is a member of a batch. */
START_TEST(a_combined_increment_in_a_sent_batch_is_not_sent_again) {
    enum { QUEUED_COUNT = 3, HOT_KEY_COUNT = UNBATCHED_COUNT + 5 };
    packhash_store *store = open_proxied_counters(CONNECT_MONITORED(scripted.url));
    /* A refresh would wait behind the held reply, and the calls behind the refresh. */
    suspend_refresh(wait_until_ready(store));
    struct burst first = submit_burst(store, sample.keys, HOT_KEY_COUNT, add_one);
    struct burst queued[QUEUED_COUNT];
    for (int i = 0; i < QUEUED_COUNT; i++)
        queued[i] = submit_burst(store, sample.keys, HOT_KEY_COUNT, add_one);
    server_run(&server, "CONFIG RESETSTAT");
    RULE(.command = batch_call, .skip = 1, .hold = true);
    await_burst(first);
    RUN_UNTIL(count_calls("hincrby") == 2LL * HOT_KEY_COUNT);
    for (size_t i = 0; i < HOT_KEY_COUNT; i++)
        packhash_cancel(store, queued[0].requests[i]);
    scripted_release();
    await_burst(queued[QUEUED_COUNT - 1]);
    struct reply counters = read_counters();
    for (size_t i = 0; i < HOT_KEY_COUNT; i++)
        ck_assert_str_eq(counters.results[i].value.data, "5");
}
END_TEST

/* ---- The server ---- */

START_TEST(a_flushed_script_is_sent_again) {
    packhash_store *store = open_counters(client, _i);
    server_run(&server, "SCRIPT FLUSH");
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE);
}
END_TEST

START_TEST(a_full_server_refuses_every_member_that_would_write) {
    packhash_store *store = open_counters(client, _i);
    server_run(&server, "CONFIG SET maxmemory 1");
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_SERVER_FULL), BURST_SIZE);
    ck_assert_uint_eq(count_applied(burst), 0);
    burst = run_burst(store, sample, (struct call){SET_IF_ABSENT, .value_size = 5});
    ck_assert_uint_eq(count_found_in_burst(burst), BURST_SIZE);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, (struct call){.verb = DEL})),
                      BURST_SIZE);
}
END_TEST

START_TEST(a_key_of_another_type_fails_only_its_own_member) {
    static const struct call calls[] = {{INCREMENT, .delta = 1},
                                        {SET_IF_ABSENT, .value_size = 5},
                                        {SET, .value_size = 5},
                                        {.verb = DEL}};
    packhash_store *store = open_counters(client, _i);
    replace_bucket_with_string(store, sample.keys[BURST_SIZE / 2]);
    for (size_t call = 0; call < sizeof calls / sizeof *calls; call++) {
        struct burst burst = run_burst(store, sample, calls[call]);
        for (size_t i = 0; i < BURST_SIZE; i++) {
            const packhash_result *result = burst.replies[i].results;
            bool is_string = server_integer(&server, "EVAL %s 1 %s",
                                            "return redis.call('TYPE', KEYS[1]).ok == 'string' "
                                            "and 1 or 0",
                                            get_bucket_name(store, sample.keys[i]));
            if (result->maybe_applied || (result->status != PACKHASH_OK) != is_string)
                ck_abort_msg("call %zu on key %zu: \"%s\"", call, i, result->message);
        }
        assert_contains(burst.replies[BURST_SIZE / 2].results->message, "WRONGTYPE");
    }
}
END_TEST

START_TEST(a_user_without_the_optional_commands_gets_the_same_results) {
    packhash_store *store = open_counters(client, _i);
    server_run(&server, "ACL SETUSER default -hsetnx -hlen");
    if (_i != CACHE_STORE)
        server_run(&server, "ACL SETUSER default -time");
    ck_assert_uint_eq(count_applied(run_burst(store, sample, add_one)), BURST_SIZE);
    const struct call set_if_absent = {SET_IF_ABSENT, .value_size = 5};
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, (struct call){.verb = DEL})),
                      BURST_SIZE);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, set_if_absent)), 0);
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, set_if_absent)), BURST_SIZE);
}
END_TEST

START_TEST(a_member_whose_bucket_cannot_be_renewed_is_maybe_applied) {
    packhash_store *store = open_counters(client, CACHE_STORE);
    server_run(&server, "ACL SETUSER default -pexpire");
    struct burst burst = run_burst(store, sample, add_one);
    ck_assert_uint_eq(count_status(burst, PACKHASH_NO_PERMISSION), BURST_SIZE);
    ck_assert_uint_eq(count_applied(burst), BURST_SIZE);
}
END_TEST

START_TEST(members_that_a_replica_refuses_run_once_it_is_promoted) {
    packhash_store *store = open_counters(CONNECT_MONITORED(server.url), _i);
    struct test_server primary;
    server_start(&primary, nullptr);
    server_run(&primary, "ACL SETUSER default -psync -sync");
    server_run(&server, "REPLICAOF 127.0.0.1 %d", primary.port);
    struct burst burst = submit_burst(store, sample.keys, sample.count, add_one);
    RUN_UNTIL(notices.downs > 0);
    server_run(&server, "REPLICAOF NO ONE");
    ck_assert_uint_eq(count_applied(await_burst(burst)), BURST_SIZE);
    server_stop(&primary);
}
END_TEST

static void record_grow(const packhash_grow_report *report, void *is_done) {
    assert_status(report->status, PACKHASH_OK);
    *(bool *)is_done = true;
}

START_TEST(no_increment_is_lost_or_repeated_during_a_grow) {
    packhash_store *store = open_counters(client, _i);
    bool is_done = false;
    ck_assert_int_gt(
        packhash_grow(OPEN(CONNECT(server.url)), 80000, nullptr, record_grow, &is_done), 0);
    for (int64_t sum = 2, last_sum = INT64_MAX; sum <= last_sum; sum++) {
        struct burst burst = run_burst(store, sample, add_one);
        ck_assert_uint_eq(count_found_in_burst(burst), BURST_SIZE);
        for (size_t i = 0; i < BURST_SIZE; i++)
            if (burst.replies[i].results->number != sum)
                ck_abort_msg("counter %zu is not %lld", i, (long long)sum);
        if (is_done && last_sum == INT64_MAX)
            last_sum = sum + 1;
    }
}
END_TEST

static void inject_fault() {
    server_run(&server, workload_random_below(4) ? "SCRIPT FLUSH" : "CLIENT KILL TYPE normal");
}

START_TEST(every_history_on_many_keys_is_possible) {
    server_start(&server, nullptr);
    START_WORKLOAD(.url = server.unix_url, .seed = _i,
                   .store = {.layout = _i == 0 ? CLASSIC : COMPACT,
                             .max_ttl_ms = _i == 3 ? PACKHASH_MAX_TTL_MS : 0},
                   .client = {.min_backoff_ms = 1, .max_backoff_ms = 2}, .keys = 512,
                   .long_ttls = _i >= 2, .long_entries = _i >= 2, .cancel_and_reopen = true,
                   .inject_fault = inject_fault);
    workload_run_until_successes(4000, 400);
    workload_finish();
}
END_TEST

SUITE(faults) {
    TCase *scripts = add_scripted_case(suite, "connection");
    tcase_add_checked_fixture(scripts, deny_transactions, nullptr);
    tcase_add_loop_test(scripts, a_refused_batch_runs_once, 0, 6);
    tcase_add_loop_test(scripts, an_unexpected_reply_fails_the_members_as_maybe_applied, 0, 3);
    TCase *const forms[] = {scripts, add_scripted_case(suite, "connection with transactions")};
    for (size_t i = 0; i < sizeof forms / sizeof(TCase *); i++) {
        tcase_add_loop_test(forms[i],
                            a_disconnect_fails_the_members_as_maybe_applied_and_resends_none,
                            CUT_BEFORE_RUNNING, CUT_IN_REPLY + 1);
        tcase_add_loop_test(forms[i], a_cancelled_member_is_maybe_applied_only_once_sent, 0, 2);
        tcase_add_loop_test(forms[i], closing_the_store_cancels_its_batches, 0, 2);
        tcase_add_test(forms[i], members_time_out_as_maybe_applied);
        tcase_add_test(forms[i], a_combined_increment_in_a_sent_batch_is_not_sent_again);
    }

    TCase *direct = add_server_case(suite, "server");
    TCase *direct_scripts = add_server_case(suite, "server without transactions");
    tcase_add_checked_fixture(direct_scripts, deny_transactions, nullptr);
    const TTest *const on_each_kind[] = {a_flushed_script_is_sent_again,
                                         a_full_server_refuses_every_member_that_would_write,
                                         a_key_of_another_type_fails_only_its_own_member,
                                         a_user_without_the_optional_commands_gets_the_same_results,
                                         members_that_a_replica_refuses_run_once_it_is_promoted};
    for (size_t i = 0; i < sizeof on_each_kind / sizeof(TTest *); i++) {
        tcase_add_loop_test(direct, on_each_kind[i], 0, STORE_KIND_COUNT);
        tcase_add_loop_test(direct_scripts, on_each_kind[i], FORMAT_2_STORE, FORMAT_2_STORE + 1);
    }
    tcase_add_test(direct, a_member_whose_bucket_cannot_be_renewed_is_maybe_applied);
    tcase_add_loop_test(direct, no_increment_is_lost_or_repeated_during_a_grow, FORMAT_2_STORE,
                        CACHE_STORE);

    TCase *grow = add_server_case(suite, "more grows");
    tcase_set_tags(grow, "slow");
    tcase_add_loop_test(grow, no_increment_is_lost_or_repeated_during_a_grow, FORMAT_1_STORE,
                        FORMAT_2_STORE);
    tcase_add_loop_test(grow, no_increment_is_lost_or_repeated_during_a_grow, CACHE_STORE,
                        STORE_KIND_COUNT);
    TCase *histories = add_loop_case(suite, "histories");
    tcase_set_tags(histories, "slow");
    tcase_add_loop_test(histories, every_history_on_many_keys_is_possible, 0, 4);
}
