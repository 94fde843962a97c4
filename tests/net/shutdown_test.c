/* packhash_shutdown: draining within a deadline. */
#include "net/held_writes.h"
#include "support/main.h"

#include <signal.h>

#define KEY packhash_str("key")

START_TEST(pending_work_finishes_and_new_work_is_refused) {
    packhash_store *store = OPEN(client, .expected_keys = 1);
    const packhash_entry entries[] = {{KEY, KEY}, {packhash_str("last"), KEY}};
    struct reply chain = {};
    struct reply done = {};
    packhash_mset(store, entries, 2, save_batch, &chain);
    assert_status(packhash_shutdown(client, INT64_MAX, save_result, &done), PACKHASH_OK);

    packhash_error error;
    assert_status(packhash_get(store, KEY, save_result, &done), PACKHASH_CLOSED);
    assert_status(packhash_shutdown(client, 0, save_result, &done), PACKHASH_CLOSED);
    ck_assert_ptr_null(packhash_open(client, nullptr, &error));
    assert_status(error.status, PACKHASH_CLOSED);

    assert_status(await_reply(1, &done)->status, PACKHASH_OK);
    ck_assert_int_eq(chain.calls, 1);
    assert_status(chain.status, PACKHASH_OK);
    ck_assert_pstr_eq(server_text(&server, "HGET ph:0 last"), "key");
    ck_assert(test_loop_is_empty(loop));
    RUN_UNTIL(server_info(&server, "connected_clients") == 1);
}
END_TEST

START_TEST(the_deadline_cancels_what_a_frozen_server_leaves) {
    packhash_store *store = OPEN(client, .expected_keys = 1);
    must_set(store, "key", "value");
    struct reply write = {};
    struct reply read = {};
    send_held_write(store, "key", &write);
    kill(server.pid, SIGSTOP);
    packhash_get(store, KEY, save_result, &read);

    struct reply done = {};
    assert_status(packhash_shutdown(client, 10, save_result, &done), PACKHASH_OK);
    assert_status(await_reply(1, &done)->status, PACKHASH_TIMEOUT);
    ck_assert_int_eq(done.results->number, 2);
    assert_write_failed(&write, PACKHASH_CANCELLED, true);
    assert_write_failed(&read, PACKHASH_CANCELLED, false);
    ck_assert(test_loop_is_empty(loop));
}
END_TEST

START_TEST(an_idle_client_shuts_down_on_a_later_loop_iteration) {
    struct reply done = {};
    assert_status(packhash_shutdown(nullptr, 0, save_result, &done), PACKHASH_INVALID);
    assert_status(packhash_shutdown(client, -1, save_result, &done), PACKHASH_INVALID);
    assert_status(packhash_shutdown(client, 0, save_result, &done), PACKHASH_OK);
    assert_status(await_reply(1, &done)->status, PACKHASH_OK);
    packhash_client_free(client);
    client = nullptr;
    ck_assert_int_eq(done.calls, 1);
}
END_TEST

START_TEST(closing_the_last_store_ends_a_shutdown_and_freeing_the_client_cancels_it) {
    bool frees = _i == 1;
    kill(server.pid, SIGSTOP);
    packhash_store *store = packhash_open(client, nullptr, nullptr);
    struct reply write = {};
    struct reply done = {};
    packhash_del(store, KEY, save_result, &write);
    assert_status(packhash_shutdown(client, INT64_MAX, save_result, &done), PACKHASH_OK);
    run_loop_once();
    if (frees) {
        packhash_client_free(client);
        client = nullptr;
    }
    packhash_close(store);
    assert_write_failed(&write, PACKHASH_CANCELLED, false);
    ck_assert_int_eq(done.calls, frees);
    RUN_UNTIL(done.calls > 0);
    assert_status(done.status, frees ? PACKHASH_CANCELLED : PACKHASH_OK);
}
END_TEST

SUITE(shutdown) {
    TCase *test_case = add_server_case(suite, "shutdown");
    tcase_add_test(test_case, pending_work_finishes_and_new_work_is_refused);
    tcase_add_test(test_case, the_deadline_cancels_what_a_frozen_server_leaves);
    tcase_add_test(test_case, an_idle_client_shuts_down_on_a_later_loop_iteration);
    tcase_add_loop_test(
        test_case, closing_the_last_store_ends_a_shutdown_and_freeing_the_client_cancels_it, 0, 2);
}
