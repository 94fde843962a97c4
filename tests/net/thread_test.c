/* Calls from threads other than the loop's. Only the main thread asserts. */
#include "support/main.h"
#include "support/scripted.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

static packhash_store *store;
static struct reply reply;
static packhash_request request;
static atomic_bool is_done;

static void open_subject() {
    store = open_populated_store(client, PACKHASH_LAYOUT_CLASSIC);
}

static pthread_t start_thread(void *(*run)(void *)) {
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, nullptr, run, nullptr), 0);
    return thread;
}

static void *submit_write(void *) {
    reply = (struct reply){};
    request = packhash_set(store, packhash_str("a"), packhash_str("new"), save_result, &reply);
    return nullptr;
}

static void *submit_and_wait(void *) {
    submit_write(nullptr);
    RUN_UNTIL(request < 0 || reply.calls > 0);
    return nullptr;
}

/* ---- A loop that runs on another thread, and sleeps in its poll unless it is busy ---- */

static struct {
    pthread_t thread;
    int fd;
    void *watch;
    bool is_busy;
    atomic_int iteration_count;
} runner;

static void on_runner_event(unsigned, void *) {
    eventfd_t count;
    eventfd_read(runner.fd, &count);
}

static void *run_loop(void *) {
    for (; !is_done; runner.iteration_count++) {
        if (runner.is_busy)
            packhash_get(store, packhash_str("a"), nullptr, nullptr);
        test_loop_run_once(loop);
    }
    return nullptr;
}

static void start_runner(bool is_busy) {
    is_done = false;
    runner.iteration_count = 0;
    runner.is_busy = is_busy;
    runner.fd = eventfd(1, EFD_NONBLOCK);
    runner.watch = loop.ops->watch_new(loop.native, runner.fd, on_runner_event, nullptr);
    loop.ops->watch_set(runner.watch, PACKHASH_READABLE);
    runner.thread = start_thread(run_loop);
    WAIT_UNTIL(runner.iteration_count > 0);
}

static void stop_runner() {
    is_done = true;
    eventfd_write(runner.fd, 1);
    pthread_join(runner.thread, nullptr);
    loop.ops->watch_free(runner.watch);
    close(runner.fd);
}

START_TEST(calls_are_refused_while_another_thread_runs_the_loop) {
    packhash_client *fresh = CONNECT(server.url, .timeout_ms = 60000);
    store = OPEN(fresh, .ns = "ph");
    for (int round = 0; round < 2; round++) {
        start_runner(_i);
        submit_write(nullptr);
        assert_status(request, PACKHASH_WRONG_THREAD);
        assert_status(packhash_cancel(store, 1), PACKHASH_WRONG_THREAD);
        assert_status(packhash_shutdown(fresh, 0, nullptr, nullptr), PACKHASH_WRONG_THREAD);
        packhash_error error;
        ck_assert_ptr_null(packhash_open(fresh, nullptr, &error));
        assert_status(error.status, PACKHASH_WRONG_THREAD);
        stop_runner();
        assert_status(packhash_cancel(store, INT64_MAX), PACKHASH_NOT_PENDING);
    }
    must_get(store, "a", "1");
}
END_TEST

START_TEST(a_borrowing_client_refuses_another_thread_before_its_first_request) {
    redisAsyncContext *context = redisAsyncConnect("127.0.0.1", server.port);
    test_loop_attach(loop, context);
    packhash_client *borrower = packhash_borrow(loop, context, nullptr, nullptr);
    store = OPEN(borrower, .ns = "ph");
    start_runner(false);
    submit_write(nullptr);
    stop_runner();
    assert_status(request, PACKHASH_WRONG_THREAD);
    packhash_client_free(borrower);
    redisAsyncFree(context);
}
END_TEST

static void submit_from_thread(const packhash_result *, void *) {
    pthread_join(start_thread(submit_write), nullptr);
}

START_TEST(a_call_is_refused_while_the_loops_thread_is_blocked_in_a_callback) {
    packhash_get(store, packhash_str("a"), submit_from_thread, nullptr);
    RUN_UNTIL(request != 0);
    assert_status(request, PACKHASH_WRONG_THREAD);
}
END_TEST

/* ---- A loop that moves between threads ---- */

START_TEST(a_stopped_loop_can_be_used_by_each_thread_in_turn) {
    pthread_join(start_thread(submit_and_wait), nullptr);
    ck_assert(request > 0 && reply.status == PACKHASH_OK);
    must_get(store, "a", "new");
    pthread_join(start_thread(submit_write), nullptr);
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
}
END_TEST

static void on_timer(void *) {
    submit_write(nullptr);
}

static void *submit_from_timer(void *) {
    void *timer = loop.ops->timer_new(loop.native, on_timer, nullptr);
    loop.ops->timer_start(timer, 0);
    RUN_UNTIL(request < 0 || reply.calls > 0);
    loop.ops->timer_free(timer);
    return nullptr;
}

START_TEST(the_loops_new_thread_may_submit_from_its_own_callback) {
    pthread_join(start_thread(submit_from_timer), nullptr);
    ck_assert(request > 0 && reply.status == PACKHASH_OK);
}
END_TEST

SUITE(thread) {
    TCase *test_case = add_server_case(suite, "thread");
    tcase_add_checked_fixture(test_case, open_subject, nullptr);
    tcase_add_loop_test(test_case, calls_are_refused_while_another_thread_runs_the_loop, 0, 2);
    tcase_add_test(test_case, a_borrowing_client_refuses_another_thread_before_its_first_request);
    tcase_add_test(test_case, a_call_is_refused_while_the_loops_thread_is_blocked_in_a_callback);
    tcase_add_test(test_case, a_stopped_loop_can_be_used_by_each_thread_in_turn);
    tcase_add_test(test_case, the_loops_new_thread_may_submit_from_its_own_callback);
}
