/* get_or_load across real processes. */
#include "loader/loader_fixture.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESS_COUNT = 4, REQUEST_COUNT = 200, SHORT_LEASE_MS = 100 };

static struct shared_state {
    atomic_int call_count, missed_process_count;
    atomic_bool may_complete;
} *shared;

static packhash_load *own_load;
static int answer_count;

static void count_load(packhash_load *load, packhash_bytes, void *) {
    own_load = load;
    shared->call_count++;
}

static void count_answer(const packhash_result *result, void *) {
    if (result->status != PACKHASH_OK || strcmp(result->value.data, "value") != 0)
        die("wrong result: %s", result->message);
    answer_count++;
}

static pid_t start_process(packhash_store *store, int64_t lease_ms, int request_count) {
    pid_t pid = fork_child();
    if (pid != 0)
        return pid;
    packhash_load_options options = packhash_default_load_options();
    options.loader = count_load;
    options.lease_ms = lease_ms;
    for (int i = 0; i < request_count; i++)
        packhash_get_or_load(store, packhash_str("key"), &options, count_answer, nullptr);
    RUN_UNTIL(get_counters(store).misses == (uint64_t)request_count);
    shared->missed_process_count++;
    while (answer_count < request_count) {
        if (own_load && shared->may_complete) {
            complete_load(own_load, "value");
            own_load = nullptr;
        }
        run_loop_once();
    }
    exit_child();
}

static packhash_store *prepare_processes() {
    shared =
        mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(shared, MAP_FAILED);
    return open_on_own_client();
}

START_TEST(four_processes_with_200_requests_each_make_one_backend_call) {
    packhash_store *store = prepare_processes();
    pid_t pids[PROCESS_COUNT];
    for (int i = 0; i < PROCESS_COUNT; i++)
        pids[i] = start_process(store, HOUR_MS, REQUEST_COUNT);
    RUN_UNTIL(shared->missed_process_count == PROCESS_COUNT && shared->call_count > 0);
    shared->may_complete = true;
    for (int i = 0; i < PROCESS_COUNT; i++)
        wait_for_child(pids[i]);
    ck_assert_int_eq(shared->call_count, 1);
}
END_TEST

/* Only the first has a short lease, so that a slow machine cannot cause a third call. */
START_TEST(they_make_two_if_the_first_loader_is_killed) {
    packhash_store *store = prepare_processes();
    pid_t pids[PROCESS_COUNT] = {start_process(store, SHORT_LEASE_MS, 1)};
    RUN_UNTIL(shared->call_count == 1);
    for (int i = 1; i < PROCESS_COUNT; i++)
        pids[i] = start_process(store, HOUR_MS, REQUEST_COUNT);
    RUN_UNTIL(shared->missed_process_count == PROCESS_COUNT);
    kill(pids[0], SIGKILL);
    waitpid(pids[0], nullptr, 0);
    shared->may_complete = true;
    for (int i = 1; i < PROCESS_COUNT; i++)
        wait_for_child(pids[i]);
    ck_assert_int_eq(shared->call_count, 2);
    must_get(store, "key", "value");
}
END_TEST

START_TEST(a_load_that_is_pending_at_a_fork_belongs_to_the_parent) {
    static struct backend backend;
    packhash_store *store = open_on_own_client();
    struct reply *reply = start_get_or_load(store, "key", LOAD_OPTIONS(&backend));
    RUN_UNTIL(backend.call_count == 1);
    pid_t pid = fork_child();
    if (pid == 0) {
        complete_load(backend.loads[0], "the child's");
        backend.value = "other";
        assert_answer(start_get_or_load(store, "other", LOAD_OPTIONS(&backend)), "other");
        await_failure(reply, PACKHASH_DISCONNECTED);
        exit_child();
    }
    wait_for_child(pid);
    must_get(store, "key", nullptr);
    complete_load(backend.loads[0], "value");
    assert_answer(reply, "value");
}
END_TEST

SUITE(process) {
    TCase *tests = add_server_case(suite, "processes");
    tcase_add_test(tests, four_processes_with_200_requests_each_make_one_backend_call);
    tcase_add_test(tests, they_make_two_if_the_first_loader_is_killed);
    tcase_add_test(tests, a_load_that_is_pending_at_a_fork_belongs_to_the_parent);
}
