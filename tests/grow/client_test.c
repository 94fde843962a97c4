/* Clients that a grow finds idle, paused or connecting, and requests that end during a redirect. */
#include "grow/grow_fixture.h"
#include "support/scripted.h"

START_TEST(an_idle_client_works_after_each_grow) {
    struct sample sample = make_numbered_sample(300);
    packhash_store *after_one = create_small_store(sample);
    packhash_store *after_two = open_without_refresh(connect_with_long_timeout());
    packhash_store *stale_store = open_without_refresh(connect_with_long_timeout());
    grow_to(MEDIUM);
    assert_holds(expire_metadata(after_one), sample);
    ck_assert_int_eq(get_counters(after_one).buckets, MEDIUM);
    grow_to(2UL * MEDIUM);
    assert_holds(expire_metadata(after_two), sample);
    ck_assert_int_eq(get_counters(after_two).buckets, 2L * MEDIUM);
    must_set(stale_store, "late", "write");
    must_get(after_one, "late", "write");
    must_get(after_two, "late", "write");
}
END_TEST

enum { CLIENT_COUNT = 14 };

struct paused_client {
    struct isolated_client isolated;
    const char *counter;
    struct reply replies[3];
};

static void submit_and_pause(struct paused_client *paused_client, struct sample own, int turns) {
    paused_client->isolated = start_isolated_client();
    paused_client->counter = own.keys[0].data;
    packhash_store *store = paused_client->isolated.store;
    packhash_set_many(store, own.entries, own.count, save_batch, &paused_client->replies[0]);
    packhash_del(store, own.keys[0], save_result, &paused_client->replies[1]);
    packhash_increment(store, own.keys[0], 7, 0, save_result, &paused_client->replies[2]);
    for (; turns > 0 && paused_client->replies[2].calls == 0; turns--)
        run_isolated_loop(&paused_client->isolated);
}

/* Each stops one loop iteration later than the last: before it connects, in its handshake, as it
 * reads the metadata, and with commands queued or sent. */
START_TEST(a_client_that_is_paused_at_any_point_resumes_after_the_grows) {
    enum { KEYS_PER_CLIENT = 40 };
    struct sample sample = make_colliding_sample((size_t)CLIENT_COUNT * KEYS_PER_CLIENT, 8);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    struct paused_client paused_clients[CLIENT_COUNT] = {};
    for (size_t i = 0; i < CLIENT_COUNT; i++)
        submit_and_pause(&paused_clients[i],
                         (struct sample){sample.keys + i * KEYS_PER_CLIENT,
                                         sample.entries + i * KEYS_PER_CLIENT, KEYS_PER_CLIENT},
                         (int)i);
    for (int grows = 0; grows < _i; grows++)
        grow_to(MEDIUM << grows);
    for (size_t i = 0; i < CLIENT_COUNT; i++) {
        for (struct reply *reply = paused_clients[i].replies; reply < paused_clients[i].replies + 3;
             reply++) {
            while (reply->calls == 0)
                run_isolated_loop(&paused_clients[i].isolated);
            assert_status(reply->status, PACKHASH_OK);
        }
        ck_assert(paused_clients[i].replies[1].results->found);
        sample.entries[i * KEYS_PER_CLIENT].value = packhash_str("7");
        free_isolated_client(&paused_clients[i].isolated);
    }
    assert_holds(store, sample);
}
END_TEST

/* With two markers to read in turn, so that child operations are split again. */
START_TEST(a_request_can_be_cancelled_at_any_redirect) {
    struct sample sample = make_colliding_sample(40, 1);
    packhash_store *stale_store = create_small_store(sample);
    reach_stage(stale_store, HALFWAY_AGAIN_UNSEEN);
    packhash_store *current_store = open_without_refresh(connect_with_long_timeout());
    for (int turns = 0, finished = 0; !finished; turns++) {
        struct reply batch = {};
        struct reply single = {};
        packhash_request requests[] = {
            packhash_set_many(stale_store, sample.entries, sample.count, save_batch, &batch),
            packhash_get(stale_store, sample.keys[0], save_result, &single)};
        for (int i = 0; i < turns && batch.calls == 0; i++)
            run_loop_once();
        finished = batch.calls;
        packhash_cancel(stale_store, requests[turns % 2]);
        packhash_cancel(stale_store, requests[1 - turns % 2]);
        ck_assert(batch.calls == 1 && single.calls == 1);
        assert_status(batch.status, finished ? PACKHASH_OK : PACKHASH_CANCELLED);
        /* It would wait for ever for an operation that is still counted, or read markers
         * needlessly.
         */
        must_get_many(current_store, sample, sample.count);
        long long markers_read = count_calls("get");
        must_get_many(current_store, sample, sample.count);
        ck_assert_int_eq(count_calls("get"), markers_read);
    }
}
END_TEST

enum termination { CLOSE, FREE, TIME_OUT, CUT, TERMINATION_COUNT };

/* The second grow's marker is never read: the reply to that is held, or the connection is cut. */
START_TEST(a_write_that_ends_while_it_reads_a_marker_says_that_it_did_not_run) {
    struct sample sample = make_colliding_sample(40, 1);
    packhash_store *direct = create_small_store(sample);
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = _i == TIME_OUT ? 1500 : HOUR_MS;
    packhash_client *proxied = packhash_connect(loop, scripted.url, &options, nullptr);
    packhash_store *store =
        suspend_refresh(wait_until_ready(packhash_open(proxied, nullptr, nullptr)));
    reach_stage(direct, HALFWAY_AGAIN_UNSEEN);
    scripted_reset();
    RULE(.command = "GET ph:{0}11.", .hold = _i != CUT, .cut = _i == CUT ? CUT_BEFORE_REPLY : 0);
    struct reply reply = {};
    packhash_del_many(store, sample.keys, sample.count, save_batch, &reply);
    RUN_UNTIL(strstr(scripted.log, "GET ph:{0}11.1024") || reply.calls > 0);
    if (_i == CLOSE)
        packhash_close(store);
    else if (_i == FREE)
        packhash_client_free(proxied);
    RUN_UNTIL(reply.calls > 0);
    for (size_t i = 0; i < sample.count; i++)
        ck_assert(reply.results[i].status != PACKHASH_OK && !reply.results[i].maybe_applied);
    assert_holds(direct, sample);
    packhash_close(_i == CLOSE ? nullptr : store);
    packhash_client_free(_i == FREE ? nullptr : proxied);
}
END_TEST

/* The first bucket, and one child operation of the second, name an unknown codebook and wait for
 * the metadata. That is read while the other child, which has one more marker to follow, is in
 * flight. */
START_TEST(a_batch_waits_for_all_child_ops_though_one_waits_for_a_codebook) {
    const packhash_bytes keys[] = {find_key_in_bucket(MEDIUM, SMALL + 300),
                                   find_key_in_bucket(MEDIUM, SMALL + 301),
                                   find_key_in_bucket(MEDIUM, 301)};
    packhash_store *writer = create_small_store(make_numbered_sample(0));
    packhash_store *reader = open_without_refresh(CONNECT(scripted.url, .timeout_ms = HOUR_MS));
    add_codebook_of(writer, "a frequent value");
    for (size_t i = 0; i < 3; i++)
        must_set(writer, keys[i].data, i < 2 ? "a frequent value" : "a rare one");
    reach_stage(writer, HALFWAY_AGAIN_UNSEEN);
    /* A changed bucket count would make the batch wait for its child operations anyway. */
    server_run(&server, "DEL ph:layout");
    write_metadata("ph", get_default_metadata(COMPACT));

    RULE(.command = "HGET ph:{301}13.", .delay_ms = 20);
    struct reply reply = AWAIT_BATCH(packhash_get_many, reader, keys, 3);
    assert_status(reply.results[0].status, PACKHASH_CORRUPT);
    assert_status(reply.results[1].status, PACKHASH_CORRUPT);
    ck_assert_str_eq(reply.results[2].value.data, "a rare one");
}
END_TEST

START_TEST(a_client_that_saw_a_drop_uses_the_new_store_at_once) {
    create_small_store(make_numbered_sample(1));
    grow_to(MEDIUM);
    server_run(&server, "EVAL %s 1 ph:layout",
               "redis.call('HSET', KEYS[1], 'dropping', redis.call('TIME')[1] .. '000')");
    packhash_store *late = open_without_refresh(connect_with_long_timeout());
    server_run(&server, "FLUSHALL");
    write_metadata("ph", get_default_metadata(COMPACT));
    packhash_store *other = open_without_refresh(connect_with_long_timeout());
    must_set(other, "key", "first");
    if (_i == 1) {
        must_get(late, "key", "first");
    } else if (_i == 2) {
        ck_assert_int_eq(AWAIT(packhash_count, late).number, 1);
    } else if (_i == 3) {
        assert_status(AWAIT(packhash_clear, late).status, PACKHASH_OK);
        must_get(other, "key", nullptr);
    }
    must_set(late, "key", "second");
    must_get(other, "key", "second");
}
END_TEST

SUITE(clients) {
    TCase *quick = add_scripted_case(suite, "clients");
    tcase_add_test(quick, an_idle_client_works_after_each_grow);
    tcase_add_loop_test(quick, a_client_that_is_paused_at_any_point_resumes_after_the_grows, 2, 3);
    tcase_add_loop_test(quick, a_client_that_saw_a_drop_uses_the_new_store_at_once, 0, 4);
    tcase_add_test(quick, a_request_can_be_cancelled_at_any_redirect);
    tcase_add_test(quick, a_batch_waits_for_all_child_ops_though_one_waits_for_a_codebook);
    TCase *slow = tag_as_slow(add_scripted_case(suite, "more clients"));
    tcase_add_loop_test(slow, a_client_that_is_paused_at_any_point_resumes_after_the_grows, 1, 2);
    tcase_add_loop_test(slow, a_write_that_ends_while_it_reads_a_marker_says_that_it_did_not_run, 0,
                        TERMINATION_COUNT);
}
