/* The callback contract: when callbacks run, what they may do, and what cancels them. */
#include "net/held_writes.h"
#include "support/main.h"

#include <stdio.h>

#define KEY packhash_str("key")

static packhash_store *open_with_key() {
    packhash_store *store = OPEN(client, .expected_keys = 1);
    must_set(store, "key", "value");
    return store;
}

static uint64_t count_pending(const packhash_store *store) {
    packhash_counters counters = packhash_default_counters();
    packhash_stats(store, &counters);
    return counters.pending;
}

/* ---- Every action, from inside every kind of callback ---- */

enum call_site {
    REPLY,
    BATCH,
    PAGE,
    NOTICE,
    STATE,
    DRAIN,
    CONTEXT,
    TIMEOUT,
    CANCEL,
    SHUTDOWN,
    PLACES
};
enum action { SUBMITS, CANCELS, CLOSES, FREES, CLOSES_AND_FREES, SHUTS_DOWN, ACTIONS };

/* background_chain outlasts whatever the action waits for. */
enum { BACKGROUND_CHAIN_LENGTH = 16 };

static struct scenario {
    enum call_site call_site;
    enum action action;
    packhash_client *client;
    packhash_store *store;
    packhash_request bystander_id;
    struct reply background_chain, follower;
    bool acted, follower_accepted;
} scenario;

static void act_by_submitting() {
    bool refused = scenario.call_site == SHUTDOWN ||
                   (scenario.call_site == CANCEL && scenario.action == SUBMITS);
    packhash_request request =
        scenario.action == SUBMITS
            ? packhash_get(scenario.store, KEY, save_result, &scenario.follower)
            : packhash_shutdown(scenario.client, 60000, save_result, &scenario.follower);
    assert_status(request > 0 ? PACKHASH_OK : request, refused ? PACKHASH_CLOSED : PACKHASH_OK);
    ck_assert_int_eq(scenario.follower.calls, 0);
    scenario.follower_accepted = !refused;
}

static void act_by_cancelling() {
    bool pending = scenario.call_site != SHUTDOWN;
    ck_assert_int_eq(scenario.background_chain.calls, !pending);
    if (scenario.action == CANCELS)
        assert_status(packhash_cancel(scenario.store, scenario.bystander_id),
                      pending ? PACKHASH_OK : PACKHASH_NOT_PENDING);
    if (scenario.action == CLOSES || scenario.action == CLOSES_AND_FREES) {
        packhash_close(scenario.store);
        scenario.store = nullptr;
    }
    if (scenario.action == FREES || scenario.action == CLOSES_AND_FREES) {
        packhash_client_free(scenario.client);
        scenario.client = nullptr;
    }
    ck_assert_int_eq(scenario.background_chain.calls, 1);
    assert_status(scenario.background_chain.status, pending ? PACKHASH_CANCELLED : PACKHASH_OK);
}

static void reach_call_site(enum call_site call_site) {
    ck_assert_msg(scenario.client, "a callback ran after the client was freed");
    if (call_site != scenario.call_site || scenario.acted)
        return;
    scenario.acted = true;
    if (scenario.action == SUBMITS || scenario.action == SHUTS_DOWN)
        act_by_submitting();
    else
        act_by_cancelling();
}

/* Each reads what it was given after the action, which must have left it valid. */
static void on_result(const packhash_result *result, void *) {
    reach_call_site(scenario.call_site);
    assert_status(result->status, scenario.call_site == TIMEOUT  ? PACKHASH_TIMEOUT
                                  : scenario.call_site == CANCEL ? PACKHASH_CANCELLED
                                                                 : PACKHASH_OK);
    ck_assert_str_eq(result->key.data, scenario.call_site == SHUTDOWN ? "" : "key");
    ck_assert_str_eq(result->value.data, scenario.call_site == REPLY ? "value" : "");
    ck_assert_int_eq(*result->message != '\0', result->status != PACKHASH_OK);
}

static void on_batch(packhash_status status, const packhash_result *results, size_t count, void *) {
    reach_call_site(BATCH);
    assert_status(status, PACKHASH_OK);
    ck_assert_str_eq(results[count - 1].value.data, "value");
}

static void on_page(const packhash_page *page, void *) {
    reach_call_site(PAGE);
    ck_assert_uint_eq(page->count, 1);
    ck_assert_str_eq(page->entries->value.data, "value");
}

static void on_notice(const packhash_notice *notice, void *) {
    reach_call_site(NOTICE);
    ck_assert_ptr_nonnull(strstr(notice->message, "hash-max-listpack-value"));
}

static void on_state(packhash_state state, const packhash_error *reason, void *) {
    reach_call_site(STATE);
    ck_assert_int_eq(reason->status == PACKHASH_OK, state == PACKHASH_STATE_CONNECTED);
}

static void on_drain(void *) {
    reach_call_site(DRAIN);
}

static packhash_status on_context(redisAsyncContext *context, void *) {
    reach_call_site(CONTEXT);
    ck_assert_int_eq(context->c.err, 0);
    return PACKHASH_OK;
}

static void set_scene(enum call_site call_site, enum action action) {
    scenario = (struct scenario){.call_site = call_site, .action = action};
    char nowhere[128];
    (void)snprintf(nowhere, sizeof nowhere, "unix://%s/absent", server.directory);
    packhash_client_options client_options = packhash_default_client_options();
    client_options.timeout_ms = call_site == TIMEOUT ? 1 : 0;
    client_options.max_queued_requests = call_site == DRAIN ? 2 : 0;
    client_options.on_state = on_state;
    client_options.on_drain = on_drain;
    client_options.on_context = on_context;
    scenario.client = packhash_connect(loop, call_site == TIMEOUT ? nowhere : server.url,
                                       &client_options, nullptr);
    packhash_options options = packhash_default_options();
    options.flags = PACKHASH_OPEN_REFUSE_OVERSIZE;
    options.on_notice = on_notice;
    scenario.store = packhash_open(scenario.client, &options, nullptr);
}

static packhash_request submit_trigger() {
    static const char oversize[100];
    const packhash_bytes keys[] = {KEY, KEY};
    switch (scenario.call_site) {
    case REPLY:
    case TIMEOUT:
    case CANCEL:
        return packhash_get(scenario.store, KEY, on_result, nullptr);
    case BATCH:
        return packhash_get_many(scenario.store, keys, 2, on_batch, nullptr);
    case PAGE:
        return packhash_scan(scenario.store, nullptr, 0, on_page, nullptr);
    case NOTICE:
        return packhash_set(scenario.store, KEY, (packhash_bytes){oversize, sizeof oversize},
                            nullptr, nullptr);
    default:
        return packhash_get(scenario.store, KEY, nullptr, nullptr);
    }
}

static void run_scenario() {
    packhash_bytes keys[BACKGROUND_CHAIN_LENGTH];
    for (int i = 0; i < BACKGROUND_CHAIN_LENGTH; i++)
        keys[i] = KEY;
    packhash_request trigger = submit_trigger();
    scenario.bystander_id = packhash_mget(scenario.store, keys, BACKGROUND_CHAIN_LENGTH, save_batch,
                                          &scenario.background_chain);
    ck_assert(trigger > 0 && scenario.bystander_id > trigger && !scenario.acted);
    if (scenario.call_site == DRAIN)
        assert_status(packhash_get(scenario.store, KEY, nullptr, nullptr), PACKHASH_QUEUE_FULL);
    if (scenario.call_site == CANCEL)
        assert_status(packhash_cancel(scenario.store, trigger), PACKHASH_OK);
    if (scenario.call_site == SHUTDOWN)
        assert_status(packhash_shutdown(scenario.client, 60000, on_result, nullptr), PACKHASH_OK);
    RUN_UNTIL(scenario.acted && scenario.background_chain.calls > 0 &&
              scenario.follower.calls >= scenario.follower_accepted);
    run_loop_once();
}

static void check_scene() {
    packhash_status undisturbed = scenario.call_site == TIMEOUT ? PACKHASH_TIMEOUT : PACKHASH_OK;
    if (scenario.action == SUBMITS || scenario.action == SHUTS_DOWN)
        assert_status(scenario.background_chain.status, undisturbed);
    if (scenario.follower_accepted)
        assert_status(scenario.follower.status,
                      scenario.action == SUBMITS ? undisturbed : PACKHASH_OK);
    packhash_close(scenario.store);
    packhash_client_free(scenario.client);
    ck_assert_int_eq(scenario.background_chain.calls, 1);
    ck_assert_int_eq(scenario.follower.calls, scenario.follower_accepted);
}

START_TEST(any_callback_may_submit_cancel_close_free_or_shut_down) {
    open_with_key();
    for (enum call_site call_site = REPLY; call_site < PLACES; call_site++) {
        set_scene(call_site, (enum action)_i);
        run_scenario();
        check_scene();
    }
}
END_TEST

/* ---- Submitting ---- */

START_TEST(refused_means_no_callback_and_accepted_means_one_on_a_later_loop_iteration) {
    packhash_store *store = open_with_key();
    struct reply refused = {};
    assert_status(packhash_get(store, packhash_str(nullptr), save_result, &refused),
                  PACKHASH_INVALID);
    assert_status(packhash_get(nullptr, KEY, save_result, &refused), PACKHASH_INVALID);
    assert_status(packhash_mget(store, nullptr, 1, save_batch, &refused), PACKHASH_INVALID);
    assert_status(
        packhash_del(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY), KEY, save_result, &refused),
        PACKHASH_READ_ONLY);

    /* These need no server, so they are the likeliest to be answered too soon. */
    assert_status(AWAIT_BATCH(packhash_mget, store, nullptr, 0).status, PACKHASH_OK);
    assert_status(AWAIT_BATCH(packhash_set_many, store, nullptr, 0).status, PACKHASH_OK);
    assert_status(AWAIT(packhash_ready, store).status, PACKHASH_OK);
    ck_assert_int_eq(refused.calls, 0);
    ck_assert_uint_eq(count_pending(store), 0);
}
END_TEST

START_TEST(inputs_are_copied_and_a_callback_is_optional) {
    packhash_store *store = open_with_key();
    char text[] = "a";
    packhash_entry entry = {{text, 1}, {text, 1}};
    packhash_set(store, entry.key, entry.value, nullptr, nullptr);
    *text = 'b';
    packhash_mset(store, &entry, 1, nullptr, nullptr);
    *text = 'c';
    packhash_set_many(store, &entry, 1, nullptr, nullptr);
    packhash_scan(store, nullptr, 0, nullptr, nullptr);
    *text = 'x';
    entry = (packhash_entry){};
    must_get(store, "a", "a");
    must_get(store, "b", "b");
    must_get(store, "c", "c");
    must_get(store, "x", nullptr);
}
END_TEST

/* A handle's first write is the one that also measures its bucket. */
START_TEST(a_later_write_does_not_overtake_the_first_item_of_a_chain) {
    open_with_key();
    packhash_store *store = OPEN(client, .expected_keys = 1);
    struct reply chain = {};
    packhash_mset(store, &(packhash_entry){KEY, packhash_str("earlier")}, 1, save_batch, &chain);
    must_set(store, "key", "later");
    RUN_UNTIL(chain.calls > 0);
    must_get(store, "key", "later");
}
END_TEST

static struct {
    packhash_store *store;
    int left;
    uintptr_t deepest;
} retries;

static void retry(const packhash_result *result, void *arg) {
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    if (frame < retries.deepest)
        retries.deepest = frame;
    if (result->status == PACKHASH_OK && --retries.left > 0)
        packhash_ready(retries.store, retry, arg);
}

START_TEST(endless_resubmitting_neither_grows_the_stack_nor_starves_the_loop) {
    enum { RETRIES = 10000 };
    retries.store = open_with_key();
    retries.left = RETRIES;
    retries.deepest = UINTPTR_MAX;
    packhash_ready(retries.store, retry, nullptr);
    int turns = 0;
    for (; retries.left > 0; turns++)
        run_loop_once();
    ck_assert_int_gt(turns, RETRIES / 100);
    ck_assert_uint_lt((uintptr_t)__builtin_frame_address(0) - retries.deepest, 100000);
}
END_TEST

/* ---- Cancelling ---- */

START_TEST(a_cancelled_write_says_whether_it_was_sent) {
    packhash_store *store = open_with_key();
    struct reply queued = {};
    packhash_request request = packhash_del(store, KEY, save_result, &queued);
    assert_status(packhash_cancel(store, request), PACKHASH_OK);
    assert_write_failed(&queued, PACKHASH_CANCELLED, false);

    struct reply sent = {};
    assert_status(packhash_cancel(store, send_held_write(store, "other", &sent)), PACKHASH_OK);
    release_writes();
    must_get(store, "key", "value");
    must_get(store, "other", "held");
    assert_write_failed(&sent, PACKHASH_CANCELLED, true);
}
END_TEST

START_TEST(a_cancelled_chain_skips_its_later_items_and_a_batch_does_not) {
    packhash_store *store = open_with_key();
    const packhash_entry entries[] = {{packhash_str("a"), KEY}, {packhash_str("b"), KEY}};
    bool chained = _i == 0;
    struct reply reply = {};
    hold_writes();
    packhash_request request =
        (chained ? packhash_mset : packhash_set_many)(store, entries, 2, save_batch, &reply);
    await_held_write();
    assert_status(packhash_cancel(store, request), PACKHASH_OK);
    release_writes();
    must_get(store, "b", chained ? nullptr : "key");
    assert_write_failed(&reply, PACKHASH_CANCELLED, true);
    assert_status(reply.results[1].status, chained ? PACKHASH_SKIPPED : PACKHASH_CANCELLED);
    ck_assert_int_eq(reply.results[1].maybe_applied, !chained);
}
END_TEST

static struct {
    packhash_store *store;
    packhash_request request;
    packhash_status cancel_status;
} target;

static void cancel_target(const packhash_result *result, void *reply) {
    target.cancel_status = packhash_cancel(target.store, target.request);
    save_result(result, reply);
}

START_TEST(only_a_pending_request_of_the_same_store_can_be_cancelled) {
    target.store = open_with_key();
    struct reply reply = {};
    target.request = packhash_get(target.store, KEY, cancel_target, &reply);
    assert_status(packhash_cancel(OPEN(client, .expected_keys = 1), target.request),
                  PACKHASH_NOT_PENDING);
    assert_status(packhash_cancel(nullptr, target.request), PACKHASH_INVALID);
    const packhash_request invalid_ids[] = {0, PACKHASH_QUEUE_FULL, target.request + 256,
                                            INT64_MIN};
    for (size_t i = 0; i < sizeof invalid_ids / sizeof *invalid_ids; i++)
        assert_status(packhash_cancel(target.store, invalid_ids[i]), PACKHASH_NOT_PENDING);

    assert_status(await_reply(target.request, &reply)->status, PACKHASH_OK);
    assert_status(target.cancel_status, PACKHASH_NOT_PENDING);
    ck_assert_int_gt(packhash_get(target.store, KEY, nullptr, nullptr), target.request);
    assert_status(packhash_cancel(target.store, target.request), PACKHASH_NOT_PENDING);
    ck_assert_int_eq(reply.calls, 1);
}
END_TEST

/* One lost connection fails both writes before either callback runs. */
START_TEST(a_request_that_has_its_result_but_not_its_callback_can_be_cancelled) {
    target.store = open_with_key();
    struct reply first = {};
    struct reply second = {};
    hold_writes();
    packhash_del(target.store, KEY, cancel_target, &first);
    target.request = packhash_del(target.store, packhash_str("other"), save_result, &second);
    await_held_write();
    run_loop_once();
    server_run(&server, "CLIENT KILL TYPE normal");
    RUN_UNTIL(first.calls > 0);
    assert_status(target.cancel_status, PACKHASH_OK);
    assert_write_failed(&first, PACKHASH_DISCONNECTED, true);
    assert_write_failed(&second, PACKHASH_CANCELLED, true);
}
END_TEST

/* ---- Closing and freeing ---- */

static struct reply *sibling_reply;

static void cancel_during_close(const packhash_result *result, void *reply) {
    assert_status(packhash_get(target.store, KEY, save_result, reply), PACKHASH_CLOSED);
    cancel_target(result, reply);
}

START_TEST(a_close_or_free_refuses_submissions_and_allows_a_cancel) {
    packhash_store *other_store = open_with_key();
    bool frees = _i == 1;
    struct reply replies[3] = {};
    target.store = packhash_open(client, nullptr, nullptr);
    packhash_get(target.store, KEY, cancel_during_close, &replies[0]);
    target.request = packhash_get(target.store, KEY, save_result, &replies[1]);
    packhash_get(other_store, KEY, save_result, &replies[2]);
    if (frees) {
        packhash_client_free(client);
        client = nullptr;
    }
    packhash_close(target.store);
    assert_status(target.cancel_status, PACKHASH_OK);
    for (int i = 0; i < 2; i++)
        assert_write_failed(&replies[i], PACKHASH_CANCELLED, false);
    ck_assert_int_eq(replies[2].calls, frees);
    RUN_UNTIL(replies[2].calls > 0);
    assert_status(replies[2].status, frees ? PACKHASH_CANCELLED : PACKHASH_OK);
}
END_TEST

static void close_target_and_free_client(const packhash_result *result, void *reply) {
    save_result(result, reply);
    packhash_close(target.store);
    assert_write_failed(&sibling_reply[0], PACKHASH_CANCELLED, false);
    packhash_client_free(client);
    client = nullptr;
    assert_write_failed(&sibling_reply[1], PACKHASH_CANCELLED, false);
}

/* The fixture checks that nothing is left on the loop. */
START_TEST(a_close_and_a_free_work_inside_a_cancelled_callback) {
    packhash_store *third_store = open_with_key();
    packhash_store *outer_store = packhash_open(client, nullptr, nullptr);
    target.store = packhash_open(client, nullptr, nullptr);
    struct reply reply = {};
    sibling_reply = test_alloc(2 * sizeof *sibling_reply);
    packhash_request request = packhash_get(outer_store, KEY, close_target_and_free_client, &reply);
    packhash_get(target.store, KEY, save_result, &sibling_reply[0]);
    packhash_get(third_store, KEY, save_result, &sibling_reply[1]);
    if (_i == 1)
        packhash_client_free(client);
    if (_i == 2)
        assert_status(packhash_cancel(outer_store, request), PACKHASH_OK);
    packhash_close(outer_store);
    assert_write_failed(&reply, PACKHASH_CANCELLED, false);
    ck_assert_ptr_null(client);
}
END_TEST

START_TEST(a_store_that_outlives_its_client_refuses_everything) {
    packhash_store *store = open_with_key();
    struct reply reply = {};
    packhash_request request = send_held_write(store, "key", &reply);
    packhash_client_free(client);
    client = nullptr;
    ck_assert(test_loop_is_empty(loop));

    const packhash_bytes key = KEY;
    assert_status(packhash_get(store, key, save_result, &reply), PACKHASH_CLOSED);
    assert_status(packhash_mget(store, &key, 1, save_batch, &reply), PACKHASH_CLOSED);
    assert_status(packhash_del_many(store, &key, 1, save_batch, &reply), PACKHASH_CLOSED);
    assert_status(packhash_ready(store, save_result, &reply), PACKHASH_CLOSED);
    assert_status(packhash_clear(store, save_result, &reply), PACKHASH_CLOSED);
    assert_status(packhash_scan(store, nullptr, 0, nullptr, nullptr), PACKHASH_CLOSED);
    assert_status(packhash_cancel(store, request), PACKHASH_NOT_PENDING);
    ck_assert_uint_eq(count_pending(store), 0);
    assert_write_failed(&reply, PACKHASH_CANCELLED, true);
}
END_TEST

SUITE(callback) {
    TCase *test_case = add_server_case(suite, "callback");
    tcase_add_loop_test(test_case, any_callback_may_submit_cancel_close_free_or_shut_down, 0,
                        ACTIONS);
    tcase_add_test(test_case,
                   refused_means_no_callback_and_accepted_means_one_on_a_later_loop_iteration);
    tcase_add_test(test_case, inputs_are_copied_and_a_callback_is_optional);
    tcase_add_test(test_case, a_later_write_does_not_overtake_the_first_item_of_a_chain);
    tcase_add_test(test_case, endless_resubmitting_neither_grows_the_stack_nor_starves_the_loop);
    tcase_add_test(test_case, a_cancelled_write_says_whether_it_was_sent);
    tcase_add_loop_test(test_case, a_cancelled_chain_skips_its_later_items_and_a_batch_does_not, 0,
                        2);
    tcase_add_test(test_case, only_a_pending_request_of_the_same_store_can_be_cancelled);
    tcase_add_test(test_case, a_request_that_has_its_result_but_not_its_callback_can_be_cancelled);
    tcase_add_loop_test(test_case, a_close_or_free_refuses_submissions_and_allows_a_cancel, 0, 2);
    tcase_add_loop_test(test_case, a_close_and_a_free_work_inside_a_cancelled_callback, 0, 3);
    tcase_add_test(test_case, a_store_that_outlives_its_client_refuses_everything);
}
