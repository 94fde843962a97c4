/* The callback contract, for every job. */
#include "admin/any_job.h"
#include "support/scripted.h"

#include <signal.h>

enum ending { CANCEL, CLOSE, FREE, CLOSE_OTHER };

/* What docs/permissions.md lists, beside the commands of every store. */
static const char *const commands[JOB_COUNT] = {
    [CHECK] = "+hscan",
    [REPACK] =
        "+hscan +eval +evalsha +object +hlen +hstrlen +hexists +hdel +hset +pttl +dump +restore",
    [SAMPLE] = "+hscan",
    [MIGRATE] = "+hscan +hset +hdel +hlen +hrandfield +unlink +eval +evalsha",
    [IMPORT] = "+scan +eval +evalsha +type +mget +pttl +hexists +hset +hmget",
    [EXPORT] = "+hscan +hmget +scan +mget +type +pttl +set +mset +msetnx +unlink",
    [VERIFY] = "+hscan +hmget +scan +mget +type +pttl",
    [DROP] = "+hlen +hrandfield +unlink +eval +evalsha",
    [GROW] = "+info +get +eval +evalsha +hset +hgetall +set +unlink +pttl"};

struct run {
    struct job_state job_state;
    packhash_client *client;
    enum job job;
    enum ending ending;
};

static void prepare_server(packhash_layout layout) {
    promote_bucket(create_filled_store("old", layout, 40), "key-1");
    create_filled_store("new", CLASSIC, 3);
    create_filled_store("small", COMPACT, 40);
    server_run(&server, "MSET plain-1 a plain-2 b");
}

static void start(struct run *run, packhash_progress_cb on_progress) {
    struct job_state *job_state = &run->job_state;
    packhash_options options = packhash_default_options();
    options.ns = run->job == GROW ? "small" : "old";
    job_state->store = packhash_open(run->client, &options, nullptr);
    options.ns = "new";
    job_state->other = packhash_open(run->client, &options, nullptr);
    job_state->request = submit_job(
        run->job,
        JOB_OPTIONS(.on_progress = on_progress, .flags = PACKHASH_JOB_OVERWRITE, .max_lag_ms = 1),
        job_state);
    ck_assert_int_gt(job_state->request, 0);
}

static void end_job(struct job_state *job_state) {
    struct run *run = (struct run *)job_state;
    if (run->ending == CANCEL) {
        cancel_job(job_state);
    } else if (run->ending == FREE) {
        packhash_client_free(run->client);
        run->client = nullptr;
    } else {
        packhash_store **store = run->ending == CLOSE ? &job_state->store : &job_state->other;
        packhash_close(*store);
        *store = nullptr;
    }
    ck_assert_int_eq(job_state->calls, 1);
    assert_status(job_state->status, PACKHASH_CANCELLED);
}

static void finish(struct run *run) {
    packhash_close(run->job_state.store);
    packhash_close(run->job_state.other);
    packhash_client_free(run->client);
    ck_assert_int_eq(run->job_state.calls, 1);
}

static struct run create_run(enum job job, int ending, const packhash_client_options *options) {
    create_store("old", CLASSIC);
    create_store("small", COMPACT);
    return (struct run){
        .client = packhash_connect(loop, server.url, options, nullptr),
        .job = job,
        .ending = (enum ending)(ending % (job == MIGRATE ? CLOSE_OTHER + 1 : CLOSE_OTHER))};
}

/* A drop that sets its flag waits for hundreds of iterations, so only some of those are tried. One
 * that may not set it does not wait, and is ended after each. */
enum { DROP_WITHOUT_FLAG = JOB_COUNT, MAX_TURNS_BEFORE_DROP_WAIT = 40 };

START_TEST(a_job_can_be_ended_after_any_loop_iteration) {
    prepare_server(CLASSIC);
    server_run(&server, "ACL SETUSER flagless on >secret ~* +@all -hset -hsetnx");
    packhash_client_options options = packhash_default_client_options();
    if (_i == DROP_WITHOUT_FLAG) {
        options.user = "flagless";
        options.password = "secret";
    }
    for (int turns = 0, finished = 0; !finished;
         turns += _i == DROP && turns > MAX_TURNS_BEFORE_DROP_WAIT ? turns : 1) {
        struct run run = create_run(_i == DROP_WITHOUT_FLAG ? DROP : _i, turns, &options);
        start(&run, nullptr);
        for (int i = 0; i < turns && run.job_state.calls == 0; i++)
            run_loop_once();
        finished = run.job_state.calls;
        if (finished)
            assert_succeeded(&run.job_state);
        else
            end_job(&run.job_state);
        run_loop_once();
        finish(&run);
    }
}
END_TEST

START_TEST(a_progress_callback_may_end_the_job) {
    static const struct {
        enum job job;
        const char *name;
    } phases[] = {{CHECK, "checking"},     {REPACK, "repacking"}, {SAMPLE, "sampling"},
                  {MIGRATE, "inspecting"}, {MIGRATE, "copying"},  {MIGRATE, "verifying"},
                  {MIGRATE, "rereading"},  {IMPORT, "importing"}, {IMPORT, "verifying"},
                  {EXPORT, "copying"},     {VERIFY, "rereading"}, {DROP, "removing"},
                  {GROW, "moving"},        {GROW, "verifying"}};
    prepare_server(CLASSIC);
    for (size_t i = 0; i < sizeof phases / sizeof *phases; i++) {
        struct run run = create_run(phases[i].job, _i, nullptr);
        run.job_state.phase = phases[i].name;
        run.job_state.action = end_job;
        start(&run, run_action_in_phase);
        RUN_UNTIL(run.job_state.calls > 0);
        assert_status(run.job_state.status, PACKHASH_CANCELLED);
        finish(&run);
    }
}
END_TEST

START_TEST(a_job_finishes_through_a_shutdown_and_a_tiny_queue) {
    prepare_server(COMPACT);
    for (enum job job = 0; job < JOB_COUNT; job++) {
        packhash_client_options options = packhash_default_client_options();
        options.max_queued_requests = options.max_queued_bytes = 1;
        struct run run = {.client = packhash_connect(loop, server.url, &options, nullptr),
                          .job = job};
        start(&run, nullptr);
        struct reply shutdown = {};
        packhash_shutdown(run.client, HOUR_MS, save_result, &shutdown);
        RUN_UNTIL(shutdown.calls > 0);
        assert_succeeded(&run.job_state);
        finish(&run);
    }
}
END_TEST

static void stop_server(const packhash_progress *, void *) {
    kill(server.pid, SIGSTOP);
}

START_TEST(a_job_times_out_on_a_server_that_stops) {
    prepare_server(CLASSIC);
    for (enum job job = 0; job < JOB_COUNT; job++) {
        packhash_client_options options = packhash_default_client_options();
        options.timeout_ms = 50;
        struct run run = {.client = packhash_connect(loop, server.url, &options, nullptr),
                          .job = job};
        start(&run, stop_server);
        RUN_UNTIL(run.job_state.calls > 0);
        kill(server.pid, SIGCONT);
        ck_assert(run.job_state.status == PACKHASH_TIMEOUT ||
                  run.job_state.status == PACKHASH_DISCONNECTED);
        finish(&run);
    }
}
END_TEST

START_TEST(the_documented_commands_are_enough) {
    prepare_server(_i);
    bool has_field_expiry = server_has_field_expiry(&server);
    for (enum job job = 0; job < JOB_COUNT; job++) {
        char rules[256];
        (void)snprintf(rules, sizeof rules, "+hget +hkeys +time %s %s", commands[job],
                       has_field_expiry &&
                               (job == MIGRATE || job == SAMPLE || job == EXPORT || job == VERIFY)
                           ? "+hpexpiretime"
                           : "");
        struct run run = {.client = connect_with_acl(rules), .job = job};
        start(&run, nullptr);
        RUN_UNTIL(run.job_state.calls > 0);
        assert_succeeded(&run.job_state);
        run.client = nullptr;
        finish(&run);
    }
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    packhash_store *store = OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY);
    assert_status(packhash_check(nullptr, nullptr, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_check(store, JOB_OPTIONS(.flags = 4), nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_sample(store, JOB_OPTIONS(.max_samples = 1000001), nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_check(store, JOB_OPTIONS(.max_lag_ms = -1), nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_repack(store, nullptr, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_drop(store, nullptr, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_import(store, packhash_str("*"), nullptr, nullptr, nullptr),
                  PACKHASH_READ_ONLY);
}
END_TEST

#define ERROR_REPLY "-ERR out of order\r\n"
#define FULL_REPLY "-OOM command not allowed\r\n"
#define ODD_REPLY "+UNEXPECTED\r\n"

static const struct {
    enum job job;
    packhash_layout layout;
    const char *command, *answer;
    packhash_status status;
} bad_answers[] = {
    {CHECK, CLASSIC, "OBJECT", FULL_REPLY, PACKHASH_SERVER_FULL},
    {CHECK, COMPACT, "GET", ERROR_REPLY, PACKHASH_SERVER_ERROR},
    {CHECK, COMPACT, "TIME", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {REPACK, CLASSIC, "EVAL", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {REPACK, COMPACT, "TIME", ERROR_REPLY, PACKHASH_SERVER_ERROR},
    {SAMPLE, CLASSIC, "HSCAN", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {SAMPLE, CLASSIC, "HPEXPIRETIME", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {EXPORT, CLASSIC, "MSET", FULL_REPLY, PACKHASH_SERVER_FULL},
    {VERIFY, CLASSIC, "MGET", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {MIGRATE, CLASSIC, "HDEL new:layout", ERROR_REPLY, PACKHASH_SERVER_ERROR},
    {IMPORT, CLASSIC, "SCAN", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {IMPORT, CLASSIC, "MGET", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {DROP, CLASSIC, "HSCAN", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
    {DROP, CLASSIC, "UNLINK old:layout", ERROR_REPLY, PACKHASH_SERVER_ERROR},
    {DROP, COMPACT, "GET", ERROR_REPLY, PACKHASH_SERVER_ERROR},
    {GROW, CLASSIC, "INFO", FULL_REPLY, PACKHASH_SERVER_FULL},
    {GROW, CLASSIC, "HKEYS small:{", ODD_REPLY, PACKHASH_PROTOCOL_ERROR},
};

static packhash_status run_through_proxy(enum job job) {
    struct run run = {.client = packhash_connect(loop, scripted.url, nullptr, nullptr), .job = job};
    start(&run, nullptr);
    RUN_UNTIL(run.job_state.calls > 0);
    finish(&run);
    return run.job_state.status;
}

START_TEST(a_bad_reply_fails_a_job_and_the_next_run_finishes_it) {
    prepare_server(bad_answers[_i].layout);
    if (bad_answers[_i].layout == COMPACT) {
        /* These take the server's time, and a GET, to make sense of. */
        packhash_store *store = OPEN(client, .ns = "old");
        assert_status(set_expiring(store, "brief", "value", HOUR_MS), PACKHASH_OK);
        replace_bucket_with_string(store, packhash_str("foreign"));
    }
    RULE(.command = bad_answers[_i].command, .answer = bad_answers[_i].answer, .times = ALWAYS);
    assert_status(run_through_proxy(bad_answers[_i].job), bad_answers[_i].status);
    scripted_reset();
    assert_status(run_through_proxy(bad_answers[_i].job), PACKHASH_OK);
}
END_TEST

SUITE(job_contract) {
    TCase *test_case = add_server_case(suite, "job contract");
    TCase *format_1 = use_format_1(add_server_case(suite, "job contract on format 1"));
    tcase_add_loop_test(test_case, a_job_can_be_ended_after_any_loop_iteration, 0,
                        DROP_WITHOUT_FLAG + 1);
    tcase_add_loop_test(test_case, a_progress_callback_may_end_the_job, 0, CLOSE_OTHER + 1);
    tcase_add_test(test_case, a_job_finishes_through_a_shutdown_and_a_tiny_queue);
    tcase_add_test(test_case, a_job_times_out_on_a_server_that_stops);
    add_on_layouts_and_formats(test_case, format_1, the_documented_commands_are_enough);
    tcase_add_test(test_case, bad_arguments_are_refused);
    tcase_add_loop_test(add_scripted_case(suite, "bad answers"),
                        a_bad_reply_fails_a_job_and_the_next_run_finishes_it, 0,
                        sizeof bad_answers / sizeof *bad_answers);
}
