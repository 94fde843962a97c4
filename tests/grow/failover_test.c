/* A failover to a replica that lacks a marker, at the moments at which that does most harm. The
 * proxy stops the client there, and the test takes the move back. */
#include "grow/grow_fixture.h"
#include "support/scripted.h"

/* It is still in its full sync. */
#define ONE_REPLICA_REPLY "$43\r\n\nconnected_slaves:1\nslave0:,state=send_bulk\r\n"

static struct sample sample;

/* All of the sample lies in the first bucket. */
static packhash_store *start_store() {
    sample = make_colliding_sample(10, 1);
    create_small_store(sample);
    return open_without_refresh(CONNECT(scripted.url, .timeout_ms = HOUR_MS));
}

static void lose_first_move_after(const char *command) {
    RUN_UNTIL(strstr(scripted.log, command));
    server_run(&server, "DEL %s %s %s", format_bucket_name(SMALL, 0), format_bucket_name(MEDIUM, 0),
               format_bucket_name(MEDIUM, SMALL));
    for (size_t i = 0; i < sample.count; i++)
        server_run(&server, "HSET %s %s %s", format_bucket_name(SMALL, 0), sample.keys[i].data,
                   sample.entries[i].value.data);
}

/* ---- Clients ---- */

START_TEST(a_redirected_read_does_not_miss_on_a_server_without_the_marker) {
    packhash_store *store = start_store();
    /* Until it knows the size of the values, a client reads few keys with each command. */
    for (int i = 0; i < 64; i++)
        must_get_many(store, sample, sample.count);
    grow_halfway_to(MEDIUM);
    const char *command = _i ? "HMGET ph:{0}11." : "HGET ph:{0}11.";
    RULE(.command = command, .cut = CUT_BEFORE_RUNNING);
    struct reply read = {};
    packhash_get_many(store, sample.keys, _i ? sample.count : 1, save_batch, &read);
    lose_first_move_after(command);
    RUN_UNTIL(read.calls > 0);
    for (size_t i = 0; i < read.count; i++)
        assert_status(read.results[i].status, PACKHASH_DISCONNECTED);
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_redirected_write_is_not_hidden_on_a_server_without_the_marker) {
    packhash_store *store = start_store();
    grow_halfway_to(MEDIUM);
    RULE(.command = "HSET ph:{0}11.", .answer = READONLY_REPLY);
    struct reply written = {};
    packhash_set(store, sample.keys[0], packhash_str("new"), save_result, &written);
    lose_first_move_after("HSET ph:{0}11.");
    RUN_UNTIL(written.calls > 0);
    assert_status(written.status, PACKHASH_DISCONNECTED);
    ck_assert(!written.results->maybe_applied);
    assert_holds(store, sample);
}
END_TEST

START_TEST(a_read_is_resent_to_a_bucket_of_the_committed_count) {
    packhash_store *store = start_store();
    grow_to(MEDIUM);
    wait_until_ready(expire_metadata(store));
    RULE(.command = "HGET ph:{0}11.", .cut = CUT_BEFORE_RUNNING);
    must_get(store, sample.keys[0].data, sample.entries[0].value.data);
}
END_TEST

/* ---- The grow job ---- */

static void finish_grow(struct job_state *job_state) {
    scripted_release();
    assert_succeeded(await_end(job_state));
    assert_holds(open_without_refresh(client), sample);
}

START_TEST(a_marker_that_is_a_bucket_again_is_no_foreign_key) {
    packhash_store *store = start_store();
    grow_halfway_to(MEDIUM);
    RULE(.command = "HKEYS ph:{0}10.0", .hold = true);
    struct job_state *job_state = start_grow(store, MEDIUM, nullptr);
    lose_first_move_after("HKEYS ph:{0}10.0");
    finish_grow(job_state);
}
END_TEST

/* A forced failover in a cluster closes no connection. */
START_TEST(a_marker_that_is_lost_just_before_the_wait_for_replicas_is_made_again) {
    packhash_store *store = start_store();
    struct job_state *job_state = start_grow(store, MEDIUM, nullptr);
    /* The log would be full by then. */
    while (!strstr(scripted.log, "INFO replication")) {
        scripted_reset();
        RULE(.command = "INFO replication", .answer = _i ? ONE_REPLICA_REPLY : nullptr,
             .hold = true);
        run_loop_once();
    }
    lose_first_move_after("INFO replication");
    finish_grow(job_state);
}
END_TEST

START_TEST(a_primary_that_is_demoted_during_the_wait_does_not_end_the_grow) {
    packhash_store *store = start_store();
    RULE(.command = "INFO replication", .answer = ONE_REPLICA_REPLY);
    RULE(.command = "WAIT", .answer = "-UNBLOCKED force unblock, instance state changed\r\n");
    finish_grow(start_grow(store, MEDIUM, nullptr));
}
END_TEST

START_TEST(a_replica_that_is_still_syncing_is_waited_for) {
    packhash_store *store = start_store();
    RULE(.command = "INFO replication", .answer = ONE_REPLICA_REPLY);
    finish_grow(start_grow(store, MEDIUM, nullptr));
    ck_assert_int_eq(count_calls("wait"), 1);
}
END_TEST

SUITE(failover) {
    TCase *tests = add_scripted_case(suite, "failover");
    tcase_add_loop_test(tests, a_redirected_read_does_not_miss_on_a_server_without_the_marker, 0,
                        2);
    tcase_add_test(tests, a_redirected_write_is_not_hidden_on_a_server_without_the_marker);
    tcase_add_test(tests, a_read_is_resent_to_a_bucket_of_the_committed_count);
    tcase_add_test(tests, a_marker_that_is_a_bucket_again_is_no_foreign_key);
    tcase_add_loop_test(
        tests, a_marker_that_is_lost_just_before_the_wait_for_replicas_is_made_again, 0, 2);
    tcase_add_test(tests, a_primary_that_is_demoted_during_the_wait_does_not_end_the_grow);
    tcase_add_test(tests, a_replica_that_is_still_syncing_is_waited_for);
}
