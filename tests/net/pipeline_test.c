/* The pipeline's server time, reply window, progress and deferred writes, at the level of commands.
 * Each test runs on a connection of our own and on a borrowed context. */
#include "store/client.h"
#include "support/main.h"
#include "support/scripted.h"

#include <signal.h>
#include <stdio.h>

enum { OWN = 0, BORROWED = 1, MIB = 1 << 20, LONG_TIMEOUT_MS = 60000, SHORT_TIMEOUT_MS = 200 };

#define TIME_REPLY(seconds) "*2\r\n$4\r\n" #seconds "\r\n$4\r\n7999\r\n"

struct test_command {
    struct command command;
    const char *name, *key;
    packhash_bytes value;
    int done_count, split_count;
    bool accepts_split;
    int64_t serialized_time_ms;
    struct command_result result;
    char message[256], time_error[256];
};

static packhash_client *subject;
static redisAsyncContext *context;
static int port;

static packhash_status serialize(struct command *command, struct resp_writer *writer) {
    struct test_command *test = CONTAINER_OF(command, struct test_command, command);
    test->serialized_time_ms = command->server_time_ms;
    resp_write_text(writer, test->name);
    resp_write_text(writer, test->key);
    resp_write_text(writer, "field");
    if (test->value.data)
        resp_write_bytes(writer, test->value);
    return PACKHASH_OK;
}

static void on_done(struct command *command, const struct command_result *result) {
    struct test_command *test = CONTAINER_OF(command, struct test_command, command);
    test->done_count++;
    test->result = *result;
    (void)snprintf(test->message, sizeof test->message, "%s", result->message);
    if (result->server_time_ms < 0)
        (void)snprintf(test->time_error, sizeof test->time_error, "%s", result->time_error);
}

static bool on_split(struct command *command) {
    struct test_command *test = CONTAINER_OF(command, struct test_command, command);
    ck_assert_ptr_null(command->pipeline);
    test->split_count++;
    return test->accepts_split;
}

static struct test_command *push(const char *key, packhash_bytes value, enum time_use time_use) {
    static const struct command_ops ops = {serialize, on_done, on_split};
    struct test_command *test = test_alloc(sizeof *test);
    *test = (struct test_command){.name = value.data ? "HSET" : "HGET", .key = key, .value = value};
    command_init(&test->command, &ops, PRIORITY_NORMAL);
    test->command.writes = value.data != nullptr;
    test->command.time_use = time_use;
    packhash__router_push(&subject->router, &test->command);
    return test;
}

static struct test_command *push_read(const char *key, enum time_use time_use) {
    return push(key, (packhash_bytes){}, time_use);
}

static struct test_command *push_write(const char *key, enum time_use time_use) {
    return push(key, packhash_str("1"), time_use);
}

static packhash_bytes make_value(size_t size) {
    return (packhash_bytes){memset(test_alloc(size), 'v', size), size};
}

static void on_disconnect(const redisAsyncContext *, int) {
    packhash_detach(subject);
    context = nullptr;
}

static void connect_context() {
    context = redisAsyncConnect("127.0.0.1", port);
    test_loop_attach(loop, context);
    redisAsyncSetDisconnectCallback(context, on_disconnect);
}

static bool is_borrowing;

/* One loop iteration, after the reconnect that a borrowed context's owner would do. */
static void run_once() {
    if (is_borrowing && !context) {
        connect_context();
        assert_status(packhash_attach(subject, context), PACKHASH_OK);
    }
    run_loop_once();
}

static struct test_command *expect(struct test_command *test, packhash_status status) {
    while (test->done_count == 0)
        run_once();
    ck_assert_msg(test->result.status == status, "%s: %s",
                  packhash_status_name(test->result.status), test->message);
    ck_assert_int_eq(test->done_count, 1);
    return test;
}

static void connect_subject(int kind, int server_port, int64_t timeout_ms) {
    port = server_port;
    is_borrowing = kind == BORROWED;
    if (is_borrowing) {
        (void)signal(SIGPIPE, SIG_IGN);
        connect_context();
        packhash_client_options options = packhash_default_client_options();
        options.timeout_ms = timeout_ms;
        subject = packhash_borrow(loop, context, &options, nullptr);
    } else {
        subject = CONNECT_MONITORED(port == server.port ? server.url : scripted.url,
                                    .timeout_ms = timeout_ms);
    }
    expect(push_read("absent", TIME_UNUSED), PACKHASH_OK);
    scripted_reset();
}

static void free_borrowed() {
    if (context)
        redisAsyncFree(context);
    if (is_borrowing)
        packhash_client_free(subject);
}

/* ---- Server time ---- */

START_TEST(the_reads_of_one_flush_share_one_time) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "TIME", .answer = TIME_REPLY(1000));
    RULE(.command = "TIME", .answer = TIME_REPLY(2000), .hold = true);
    push_read("a", TIME_UNUSED);
    struct test_command *first = push_read("b", TIME_FOR_REPLY);
    struct test_command *second = push_read("c", TIME_FOR_REPLY);
    RUN_UNTIL(scripted.data_commands == 3);
    struct test_command *third = push_read("d", TIME_FOR_REPLY);
    RUN_UNTIL(scripted.data_commands == 4);
    scripted_release();
    ck_assert_int_eq(expect(first, PACKHASH_OK)->result.server_time_ms, 1000007);
    ck_assert_int_eq(expect(second, PACKHASH_OK)->result.server_time_ms, 1000007);
    ck_assert_int_eq(expect(third, PACKHASH_OK)->result.server_time_ms, 2000007);
    ck_assert_str_eq(scripted.log,
                     "HGET a field\nTIME\nHGET b field\nHGET c field\nTIME\nHGET d field\n");
}
END_TEST

START_TEST(a_resent_command_gets_a_new_time) {
    connect_subject(_i % 2, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "TIME", .answer = TIME_REPLY(1000));
    RULE(.command = "TIME", .answer = TIME_REPLY(2000));
    if (_i / 2 % 2)
        RULE(.cut = CUT_BEFORE_REPLY);
    else
        RULE(.answer = BUSY_REPLY);
    struct test_command *read = push_read("a", _i / 4 ? TIME_FOR_COMMAND : TIME_FOR_REPLY);
    ck_assert_int_eq(expect(read, PACKHASH_OK)->result.server_time_ms, 2000007);
}
END_TEST

START_TEST(a_command_that_needs_the_time_waits_for_its_own_and_others_pass_it) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "TIME", .answer = TIME_REPLY(1000), .hold = true);
    RULE(.command = "TIME", .answer = TIME_REPLY(2000));
    struct test_command *first = push_write("a", TIME_FOR_COMMAND);
    struct test_command *cancelled = push_write("b", TIME_FOR_COMMAND);
    push_read("c", TIME_UNUSED);
    RUN_UNTIL(scripted.data_commands == 1);
    ck_assert(!packhash__command_cancel(&cancelled->command));
    struct test_command *second = push_write("d", TIME_FOR_COMMAND);
    RUN_UNTIL(strcmp(scripted.log, "TIME\nHGET c field\nTIME\n") == 0);
    scripted_release();
    ck_assert_int_eq(expect(first, PACKHASH_OK)->serialized_time_ms, 1000007);
    ck_assert_int_eq(expect(second, PACKHASH_OK)->serialized_time_ms, 2000007);
    ck_assert_int_eq(scripted.data_commands, 3);
}
END_TEST

START_TEST(a_temporary_refusal_of_time_delays_only_commands_that_need_it) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "TIME", .answer = BUSY_REPLY, .times = 2);
    RULE(.command = "TIME", .cut = CUT_BEFORE_REPLY);
    RULE(.command = "TIME", .answer = TIME_REPLY(1000));
    struct test_command *write = push_write("a", TIME_FOR_COMMAND);
    struct test_command *read = push_read("b", TIME_FOR_REPLY);
    ck_assert_int_eq(expect(read, PACKHASH_OK)->result.server_time_ms, 0);
    ck_assert_int_eq(expect(write, PACKHASH_OK)->serialized_time_ms, 1000007);
}
END_TEST

START_TEST(a_failure_of_time_is_reported_with_its_cause) {
    connect_subject(_i % 2, scripted.port, LONG_TIMEOUT_MS);
    packhash_status status = _i / 2 ? PACKHASH_PROTOCOL_ERROR : PACKHASH_NO_PERMISSION;
    RULE(.command = "TIME", .answer = _i / 2 ? ":1\r\n" : "-NOPERM no time\r\n");
    struct test_command *write = push_write("a", TIME_FOR_COMMAND);
    struct test_command *read = push_read("b", TIME_FOR_REPLY);
    assert_contains(expect(write, status)->message, "expiry needs the server's TIME: ");
    ck_assert_int_eq(expect(read, PACKHASH_OK)->result.server_time_ms, status);
    ck_assert_str_eq(read->time_error, write->message);
    ck_assert_int_eq(scripted.data_commands, 1);
}
END_TEST

static void store_time(struct command_group *group, uint64_t, const struct command_result *result) {
    *(int64_t *)group->context = result->server_time_ms;
}

static void ignore_completion(struct task *) {
}

START_TEST(a_command_group_passes_its_time_use_on) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "TIME", .answer = TIME_REPLY(1000));
    int64_t time_ms = 0;
    struct command_group group;
    packhash__command_group_init(&group, &subject->router.sink, PRIORITY_CONTROL,
                                 ignore_completion);
    group.context = &time_ms;
    packhash__command_group_begin(&group, "PING");
    packhash__command_group_send(&group, COMMAND_TIME_FOR_REPLY, store_time, 0);
    RUN_UNTIL(!command_group_is_busy(&group));
    packhash__command_group_cancel(&group);
    ck_assert_int_eq(time_ms, 1000007);
}
END_TEST

/* ---- Reply bytes, and the server's limits ---- */

static void read_concurrently(const char *key, int count, uint32_t reply_size) {
    struct test_command **reads = test_alloc((size_t)count * sizeof(struct test_command *));
    for (int i = 0; i < count; i++) {
        reads[i] = push_read(key, TIME_UNUSED);
        reads[i]->command.reply_size = reply_size;
    }
    for (int i = 0; i < count; i++)
        expect(reads[i], PACKHASH_OK);
}

START_TEST(expected_reply_bytes_limit_the_commands_in_flight) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    read_concurrently("a", 3, 100 * MIB);
    ck_assert_int_eq(scripted.max_in_flight, 1);
    read_concurrently("a", 20, MIB);
    ck_assert_int_eq(scripted.max_in_flight, 4);
}
END_TEST

START_TEST(the_window_grows_back_after_a_disconnect) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.cut = CUT_BEFORE_REPLY);
    read_concurrently("a", 300, 0);
    scripted_reset();
    read_concurrently("a", 100, 0);
    ck_assert_int_eq(scripted.max_in_flight, 100);
}
END_TEST

static void limit_output_buffer(size_t value_size) {
    server_run(&server, "HSET large field %b", make_value(value_size).data, value_size);
    server_run(&server, "CONFIG SET client-output-buffer-limit %s", "normal 1mb 0 0");
}

START_TEST(reads_that_together_exceed_the_output_buffer_limit_succeed) {
    limit_output_buffer(MIB / 4);
    connect_subject(_i, server.port, LONG_TIMEOUT_MS);
    read_concurrently("large", 200, 0);
    ck_assert_uint_gt(subject->router.disconnect_count, 0);
    ck_assert_uint_le(subject->router.disconnect_count, 8);
}
END_TEST

START_TEST(a_read_that_alone_exceeds_the_output_buffer_limit_fails_and_names_it) {
    limit_output_buffer(2 * (size_t)MIB);
    connect_subject(_i, server.port, LONG_TIMEOUT_MS);
    struct test_command *before = push_read("a", TIME_UNUSED);
    struct test_command *large = push_read("large", TIME_FOR_REPLY);
    struct test_command *after = push_read("b", TIME_UNUSED);
    assert_contains(expect(large, PACKHASH_DISCONNECTED)->message, "client-output-buffer-limit");
    ck_assert_int_gt(large->split_count, 0);
    expect(before, PACKHASH_OK);
    expect(after, PACKHASH_OK);
}
END_TEST

START_TEST(a_read_that_is_interrupted_twice_is_offered_to_its_owner) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.cut = CUT_BEFORE_REPLY, .times = 2);
    struct test_command *read = push_read("a", TIME_UNUSED);
    read->accepts_split = true;
    while (read->split_count == 0)
        run_once();
    ck_assert_int_eq(read->command.disconnect_count, 2);
    expect(push_read("b", TIME_UNUSED), PACKHASH_OK);
    ck_assert_int_eq(read->done_count, 0);
    ck_assert_int_eq(scripted.data_commands, 3);
}
END_TEST

START_TEST(a_read_outlasts_connections_on_which_the_server_answers_nothing) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "", .cut = CUT_BEFORE_RUNNING, .times = 8);
    expect(push_read("a", TIME_UNUSED), PACKHASH_OK);
}
END_TEST

START_TEST(a_write_that_exceeds_an_input_limit_names_it_and_fails_alone) {
    const char *limit = _i / 2 ? "proto-max-bulk-len" : "client-query-buffer-limit";
    server_run(&server, "CONFIG SET %s 1mb", limit);
    connect_subject(_i % 2, server.port, LONG_TIMEOUT_MS);
    struct test_command *large = push("large", make_value(2 * (size_t)MIB), TIME_UNUSED);
    struct test_command *after = push_write("a", TIME_UNUSED);
    expect(after, PACKHASH_OK);
    ck_assert_int_lt(large->result.status, 0);
    assert_contains(large->message, limit);
    ck_assert_int_eq(server_integer(&server, "EXISTS large"), 0);
}
END_TEST

/* ---- Progress ---- */

static int64_t get_progress_ms(const struct test_command *test, bool includes_queue) {
    return packhash__command_get_progress_ms(&test->command, includes_queue);
}

START_TEST(a_slow_transfer_is_progress_and_keeps_its_connection) {
    bool writes = _i / 2;
    packhash_bytes value = make_value(2 * (size_t)MIB);
    server_run(&server, "HSET large field %b", value.data, value.size);
    connect_subject(_i % 2, scripted.port, SHORT_TIMEOUT_MS);
    scripted_throttle(writes ? 3000 : 0, writes ? 0 : 3000);
    int64_t start_ms = get_monotonic_ms();
    struct test_command *large = push("large", writes ? value : (packhash_bytes){}, TIME_UNUSED);
    struct test_command *behind = push_read("a", TIME_UNUSED);
    RUN_UNTIL(get_progress_ms(large, false) > start_ms + 2L * SHORT_TIMEOUT_MS ||
              large->done_count);
    ck_assert_int_eq(large->done_count, 0);
    ck_assert_int_eq(get_progress_ms(behind, false), 0);
    ck_assert_int_eq(get_progress_ms(behind, true), get_progress_ms(large, false));
    expect(large, PACKHASH_OK);
    expect(behind, PACKHASH_OK);
    ck_assert_int_eq(scripted.connections, 1);
}
END_TEST

START_TEST(commands_that_a_stopped_server_buffers_are_not_progress) {
    connect_subject(_i, server.port, SHORT_TIMEOUT_MS / 4);
    server_pause(&server);
    struct test_command *oldest = push_write("a", TIME_UNUSED);
    for (int i = 0; _i == OWN ? oldest->done_count == 0 : i < 100; i++) {
        struct test_command *later = push_read("b", TIME_UNUSED);
        run_for(1);
        ck_assert_int_eq(get_progress_ms(oldest, true), 0);
        ck_assert_int_eq(get_progress_ms(later, true), 0);
        packhash__command_cancel(&later->command);
    }
    packhash__command_cancel(&oldest->command);
    server_resume(&server);
}
END_TEST

START_TEST(replies_ahead_are_progress_except_for_a_refused_command) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    RULE(.command = "HSET", .answer = "-NOREPLICAS wait\r\n");
    RULE(.command = "HGET b", .hold = true);
    struct test_command *refused = push_write("c", TIME_UNUSED);
    struct test_command *ahead = push_read("a", TIME_UNUSED);
    struct test_command *behind = push_read("b", TIME_UNUSED);
    int64_t start_ms = get_monotonic_ms();
    expect(ahead, PACKHASH_OK);
    ck_assert_int_ge(get_progress_ms(behind, true), start_ms);
    ck_assert_int_eq(get_progress_ms(behind, false), 0);
    ck_assert_int_eq(get_progress_ms(refused, true), 0);
    scripted_release();
    expect(refused, PACKHASH_OK);
}
END_TEST

START_TEST(control_commands_that_pass_a_paused_command_are_not_its_progress) {
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    packhash__router_pause(&subject->router);
    struct test_command *paused = push_read("a", TIME_UNUSED);
    struct test_command *control = push_read("b", TIME_UNUSED);
    packhash__command_cancel(&control->command);
    control->command.priority = PRIORITY_CONTROL;
    packhash__router_push(&subject->router, &control->command);
    expect(control, PACKHASH_OK);
    ck_assert_int_eq(get_progress_ms(paused, true), 0);
    packhash__router_resume(&subject->router);
    expect(paused, PACKHASH_OK);
}
END_TEST

/* ---- Deferred writes ---- */

START_TEST(writes_wait_for_replicas_while_reads_are_served) {
    enum { WRITE_COUNT = 50 };
    connect_subject(_i, scripted.port, LONG_TIMEOUT_MS);
    server_run(&server, "CONFIG SET min-replicas-to-write 1");
    struct test_command *writes[WRITE_COUNT];
    for (int i = 0; i < WRITE_COUNT; i++)
        writes[i] = push_write("a", TIME_UNUSED);
    long long refusal_count;
    do {
        expect(push_read("b", TIME_UNUSED), PACKHASH_OK);
        refusal_count = server_info(&server, "errorstat_NOREPLICAS");
    } while (refusal_count < WRITE_COUNT + 3);
    ck_assert_int_lt(refusal_count, 2L * WRITE_COUNT);
    assert_contains(subject->router.last_error->message, "NOREPLICAS");
    server_run(&server, "CONFIG SET min-replicas-to-write 0");
    for (int i = 0; i < WRITE_COUNT; i++)
        expect(writes[i], PACKHASH_OK);
}
END_TEST

SUITE(pipeline) {
    TCase *test_case = add_scripted_case(suite, "pipeline");
    tcase_add_checked_fixture(test_case, nullptr, free_borrowed);
    /* hiredis's libuv adapter can stop polling at a TCP reset without reporting it. */
    int kind_count = strcmp(test_loop_name, "libuv") == 0 ? 1 : 2;
#define ADD_TEST(test, variant_count)                                                              \
    for (int variant = 0; variant < (variant_count); variant++)                                    \
    tcase_add_loop_test(test_case, test, 2 * variant, 2 * variant + kind_count)
    ADD_TEST(the_reads_of_one_flush_share_one_time, 1);
    ADD_TEST(a_resent_command_gets_a_new_time, 4);
    ADD_TEST(a_command_that_needs_the_time_waits_for_its_own_and_others_pass_it, 1);
    ADD_TEST(a_temporary_refusal_of_time_delays_only_commands_that_need_it, 1);
    ADD_TEST(a_failure_of_time_is_reported_with_its_cause, 2);
    ADD_TEST(a_command_group_passes_its_time_use_on, 1);
    ADD_TEST(expected_reply_bytes_limit_the_commands_in_flight, 1);
    ADD_TEST(the_window_grows_back_after_a_disconnect, 1);
    ADD_TEST(reads_that_together_exceed_the_output_buffer_limit_succeed, 1);
    ADD_TEST(a_read_that_alone_exceeds_the_output_buffer_limit_fails_and_names_it, 1);
    ADD_TEST(a_read_that_is_interrupted_twice_is_offered_to_its_owner, 1);
    ADD_TEST(a_read_outlasts_connections_on_which_the_server_answers_nothing, 1);
    ADD_TEST(a_write_that_exceeds_an_input_limit_names_it_and_fails_alone, 2);
    ADD_TEST(a_slow_transfer_is_progress_and_keeps_its_connection, 2);
    ADD_TEST(commands_that_a_stopped_server_buffers_are_not_progress, 1);
    ADD_TEST(replies_ahead_are_progress_except_for_a_refused_command, 1);
    ADD_TEST(control_commands_that_pass_a_paused_command_are_not_its_progress, 1);
    ADD_TEST(writes_wait_for_replicas_while_reads_are_served, 1);
}
