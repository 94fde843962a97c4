/* Clients on a context that stays its owner's. */
#include "net/held_writes.h"
#include "support/main.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

#define KEY packhash_str("key")

/* An application that follows the rules for lending its context. */
static struct owner {
    redisAsyncContext *context;
    packhash_client *borrower;
    int replies, ups, downs;
} owner;

static void on_disconnect(const redisAsyncContext *context, int) {
    ck_assert_ptr_eq(context->data, &owner);
    packhash_detach(owner.borrower);
    owner.context = nullptr;
}

static void on_connect(const redisAsyncContext *context, int status) {
    if (status != REDIS_OK)
        on_disconnect(context, status);
}

static redisAsyncContext *track_context(redisAsyncContext *context) {
    ck_assert_int_eq(context->c.err, 0);
    context->data = &owner;
    test_loop_attach(loop, context);
    redisAsyncSetConnectCallback(context, on_connect);
    redisAsyncSetDisconnectCallback(context, on_disconnect);
    return owner.context = context;
}

static redisAsyncContext *connect_context() {
    return track_context(redisAsyncConnectUnix(server.socket_path));
}

static void free_context() {
    packhash_detach(owner.borrower);
    if (owner.context)
        redisAsyncFree(owner.context);
    owner.context = nullptr;
}

static void count_state(packhash_state state, const packhash_error *, void *) {
    ++*(state == PACKHASH_STATE_CONNECTED ? &owner.ups : &owner.downs);
}

static void borrow(redisAsyncContext *context, int64_t timeout_ms) {
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = timeout_ms;
    options.on_state = count_state;
    packhash_error error;
    owner.borrower = packhash_borrow(loop, context, &options, &error);
    ck_assert_msg(owner.borrower, "%s", error.message);
}

static packhash_store *borrow_with_key() {
    borrow(connect_context(), 0);
    packhash_store *store = OPEN(owner.borrower, .expected_keys = 1);
    must_set(store, "key", "value");
    return store;
}

static void free_borrower() {
    packhash_client_free(owner.borrower);
    owner.borrower = nullptr;
}

static void tear_down_owner() {
    free_borrower();
    free_context();
    owner = (struct owner){};
}

/* The owner's own command, whose reply shows whether it was paired with the right callback. */
static void on_count(redisAsyncContext *, void *reply, void *) {
    ck_assert(reply && ((redisReply *)reply)->integer == ++owner.replies);
}

static void send_own_command() {
    ck_assert_int_eq(redisAsyncCommand(owner.context, on_count, nullptr, "INCR own"), REDIS_OK);
}

static void await_own_command() {
    int before = owner.replies;
    send_own_command();
    RUN_UNTIL(owner.replies > before);
}

START_TEST(the_owners_commands_interleave_with_ours) {
    enum { ROUNDS = 50 };
    packhash_store *store = borrow_with_key();
    struct reply sums[ROUNDS] = {};
    for (int i = 0; i < ROUNDS; i++) {
        packhash_increment(store, packhash_str("sum"), 100, 0, save_result, &sums[i]);
        send_own_command();
        if (i % 3 == 0)
            run_loop_once();
    }
    RUN_UNTIL(owner.replies == ROUNDS && sums[ROUNDS - 1].calls > 0);
    for (int64_t i = 0; i < ROUNDS; i++)
        ck_assert_int_eq(sums[i].results->number, 100 * (i + 1));
    ck_assert(owner.context->data == &owner && owner.context->onConnect == on_connect &&
              owner.context->onDisconnect == on_disconnect);
}
END_TEST

START_TEST(the_context_outlives_a_client_that_it_has_pending_replies_for) {
    struct reply write = {};
    struct reply done = {};
    send_held_write(borrow_with_key(), "key", &write);
    if (_i == 1) {
        packhash_shutdown(owner.borrower, 0, save_result, &done);
        assert_status(await_reply(1, &done)->status, PACKHASH_TIMEOUT);
        assert_status(packhash_attach(owner.borrower, owner.context), PACKHASH_CLOSED);
    }
    free_borrower();
    release_writes();
    await_own_command();
    assert_write_failed(&write, PACKHASH_CANCELLED, true);
}
END_TEST

enum ending { DETACHED, FREED, FREED_WITHOUT_DETACHING, HUNG_UP_ON, ENDINGS };

static void end_context(enum ending ending) {
    if (ending == DETACHED)
        packhash_detach(owner.borrower);
    else if (ending == FREED)
        free_context();
    else if (ending == FREED_WITHOUT_DETACHING)
        redisAsyncFree(owner.context);
    else
        shutdown(owner.context->c.fd, SHUT_RD);
}

START_TEST(when_the_context_goes_a_sent_write_fails_and_a_read_waits_for_the_next) {
    packhash_store *store = borrow_with_key();
    struct reply write = {};
    struct reply read = {};
    send_held_write(store, "other", &write);
    packhash_get(store, KEY, save_result, &read);
    run_loop_once();
    end_context((enum ending)_i);
    ck_assert_int_eq(write.calls + owner.downs, 0);
    RUN_UNTIL(write.calls > 0 && owner.downs > 0);
    ck_assert_int_eq(read.calls, 0);

    release_writes();
    assert_status(
        packhash_attach(owner.borrower, owner.context ? owner.context : connect_context()),
        PACKHASH_OK);
    ck_assert_str_eq(await_reply(1, &read)->results->value.data, "value");
    assert_write_failed(&write, PACKHASH_DISCONNECTED, true);
    ck_assert_int_eq(owner.ups, 2);
    ck_assert_int_eq(owner.downs, 1);
}
END_TEST

START_TEST(a_graceful_disconnect_finishes_what_was_sent_and_keeps_the_rest) {
    packhash_store *store = borrow_with_key();
    struct reply sent = {};
    struct reply unsent = {};
    send_held_write(store, "key", &sent);
    redisAsyncDisconnect(owner.context);
    packhash_del(store, KEY, save_result, &unsent);
    release_writes();
    RUN_UNTIL(!owner.context);
    ck_assert_int_eq(sent.calls, 1);
    assert_status(sent.status, PACKHASH_OK);
    assert_status(packhash_attach(owner.borrower, connect_context()), PACKHASH_OK);
    ck_assert(await_reply(1, &unsent)->results->found);
}
END_TEST

static void free_all(const packhash_result *result, void *reply) {
    free_borrower();
    free_context();
    save_result(result, reply);
}

START_TEST(our_callback_may_free_the_client_and_the_context) {
    packhash_store *store = borrow_with_key();
    struct reply behind = {};
    struct reply first = {};
    packhash_request request = packhash_get(store, KEY, free_all, &first);
    packhash_get(store, KEY, save_result, &behind);
    ck_assert_str_eq(await_reply(request, &first)->results->value.data, "value");
    assert_write_failed(&behind, PACKHASH_CANCELLED, false);
}
END_TEST

/* A port that is bound refuses connections, and no other process can take it. */
static int bind_unresponsive_port(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(fd >= 0 && bind(fd, (struct sockaddr *)&address, size) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    *port = ntohs(address.sin_port);
    return fd;
}

START_TEST(requests_on_a_refused_connection_time_out_unsent) {
    int port;
    int fd = bind_unresponsive_port(&port);
    borrow(track_context(redisAsyncConnect("127.0.0.1", port)), 20);
    assert_write_failed(AWAIT_WITH(save_result, packhash_del, OPEN(owner.borrower, .ns = "a"), KEY),
                        PACKHASH_TIMEOUT, false);
    /* hiredis 0.14's own libuv adapter never learns of the refusal. */
    if (HIREDIS_MAJOR > 0 || strcmp(test_loop_name, "libuv") != 0)
        RUN_UNTIL(!owner.context && owner.downs == 1);
    close(fd);
}
END_TEST

static void assert_unusable(redisAsyncContext *context, const char *reason) {
    packhash_error error;
    ck_assert_ptr_null(packhash_borrow(loop, context, nullptr, &error));
    assert_status(error.status, PACKHASH_INVALID);
    ck_assert_msg(strstr(error.message, reason), "%s", error.message);
    assert_status(packhash_attach(owner.borrower, context), PACKHASH_INVALID);
}

START_TEST(an_unusable_context_is_refused_with_the_reason) {
    borrow(connect_context(), 0);
    assert_status(packhash_attach(owner.borrower, owner.context), PACKHASH_INVALID);
    assert_status(packhash_attach(client, owner.context), PACKHASH_INVALID);
    assert_status(packhash_attach(nullptr, owner.context), PACKHASH_INVALID);
    packhash_detach(owner.borrower);
    assert_unusable(nullptr, "NULL");

    char absent[128];
    (void)snprintf(absent, sizeof absent, "%s/absent", server.directory);
    redisAsyncContext *context = redisAsyncConnectUnix(absent);
    assert_unusable(context, "No such file");
    redisAsyncFree(context);
    context = redisAsyncConnectUnix(server.socket_path);
    assert_unusable(context, "event loop");
    redisAsyncFree(context);

    redisAsyncCommand(owner.context, nullptr, nullptr, "SUBSCRIBE news");
    assert_unusable(owner.context, "subscribed");
    free_context();
    redisAsyncCommand(connect_context(), nullptr, nullptr, "PING");
    redisAsyncDisconnect(owner.context);
    assert_unusable(owner.context, "closing");
}
END_TEST

#ifdef REDIS_OPT_NOAUTOFREEREPLIES
static void free_reply(redisAsyncContext *, void *reply, void *) {
    ck_assert_int_eq(((redisReply *)reply)->type, REDIS_REPLY_MAP);
    freeReplyObject(reply);
}

/* Enough keys that a classic bucket is fetched whole, which RESP3 sends as a map. */
static void exercise_store(packhash_store *store) {
    enum { KEYS = 40 };
    char letters[KEYS];
    packhash_bytes keys[KEYS];
    packhash_entry entries[KEYS];
    for (int i = 0; i < KEYS; i++) {
        letters[i] = (char)('A' + i);
        keys[i] = (packhash_bytes){&letters[i], 1};
        entries[i] = (packhash_entry){keys[i], keys[i]};
    }
    assert_status(AWAIT_BATCH(packhash_set_many, store, entries, KEYS).status, PACKHASH_OK);
    ck_assert_str_eq(AWAIT_BATCH(packhash_get_many, store, keys, KEYS).results[1].value.data, "B");
    ck_assert_int_eq(AWAIT(packhash_count, store).number, KEYS);
    ck_assert_int_eq(AWAIT(packhash_increment, store, KEY, 7, 0).number, 7);
    ck_assert(AWAIT(packhash_del, store, keys[0]).found);
    struct reply removed = AWAIT_BATCH(packhash_del_many, store, keys, KEYS);
    ck_assert(removed.status == PACKHASH_OK && !removed.results[0].found &&
              removed.results[1].found);
    must_get(store, "B", nullptr);
    packhash_counters counters = packhash_default_counters();
    packhash_stats(store, &counters);
    ck_assert(!counters.limits_assumed);
}

START_TEST(the_owner_may_speak_resp3_and_free_its_own_replies) {
    redisOptions options = {.options = REDIS_OPT_NOAUTOFREEREPLIES};
    REDIS_OPTIONS_SET_UNIX(&options, server.socket_path);
    redisAsyncCommand(track_context(redisAsyncConnectWithOptions(&options)), free_reply, nullptr,
                      "HELLO 3");
    borrow(owner.context, 0);
    packhash_store *store = OPEN(owner.borrower, .layout = (packhash_layout)_i, .expected_keys = 1);
    exercise_store(store);

    /* The leak check finds a reply that comes after a detach and is not freed. */
    struct reply write = {};
    send_held_write(store, "key", &write);
    packhash_detach(owner.borrower);
    release_writes();
    packhash_attach(owner.borrower, owner.context);
    must_get(store, "key", "held");
}
END_TEST
#endif

SUITE(borrow) {
    TCase *test_case = add_server_case(suite, "borrow");
    tcase_add_checked_fixture(test_case, nullptr, tear_down_owner);
    tcase_add_test(test_case, the_owners_commands_interleave_with_ours);
    tcase_add_loop_test(test_case, the_context_outlives_a_client_that_it_has_pending_replies_for, 0,
                        2);
    tcase_add_loop_test(test_case,
                        when_the_context_goes_a_sent_write_fails_and_a_read_waits_for_the_next, 0,
                        ENDINGS);
    tcase_add_test(test_case, a_graceful_disconnect_finishes_what_was_sent_and_keeps_the_rest);
    tcase_add_test(test_case, our_callback_may_free_the_client_and_the_context);
    tcase_add_test(test_case, requests_on_a_refused_connection_time_out_unsent);
    tcase_add_test(test_case, an_unusable_context_is_refused_with_the_reason);
#ifdef REDIS_OPT_NOAUTOFREEREPLIES
    tcase_add_loop_test(test_case, the_owner_may_speak_resp3_and_free_its_own_replies,
                        PACKHASH_LAYOUT_CLASSIC, PACKHASH_LAYOUT_COMPACT + 1);
#endif
}
