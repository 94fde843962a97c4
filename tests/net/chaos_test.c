/* The seeded workload, under random faults of one server. */
#include "support/history.h"
#include "support/main.h"
#include "support/workload.h"

enum { QUICK_RUNS = 4, SLOW_RUNS = 30, CRASHES = 2 };
enum { CALLS_PER_LAUNCH = 1000, SUCCESSES_PER_LAUNCH = 200 };

/* A server that is loading may refuse. */
static void try_command(const char *command) {
    freeReplyObject(server_command(&server, command));
}

static void inject_fault() {
    unsigned fault_choice = workload_random_below(17);
    if (fault_choice >= 10) {
        try_command("CLIENT KILL TYPE normal");
    } else if (fault_choice >= 2) {
        try_command("SCRIPT FLUSH");
    } else {
        workload_disconnect();
        /* What the old clients sent must not run after what the new ones send. */
        try_command("CLIENT KILL TYPE normal");
        workload_connect();
    }
}

START_TEST(every_request_completes_once_and_every_history_is_possible) {
    bool compact = _i % 2, elaborate = _i % 4 >= 2;
    /* So that kill -9 loses nothing that was acknowledged. */
    server_start(&server,
                 (const char *const[]){"--appendonly", "yes", "--appendfsync", "always", nullptr});
    START_WORKLOAD(.url = server.unix_url, .seed = _i,
                   .store = {.layout = compact ? PACKHASH_LAYOUT_COMPACT : PACKHASH_LAYOUT_CLASSIC,
                             .expected_keys = 500},
                   .client = {.min_backoff_ms = 1, .max_backoff_ms = 2}, .clients = 1 + elaborate,
                   .long_ttls = compact && elaborate, .codebook = compact && elaborate,
                   .cancel_and_reopen = true, .inject_fault = inject_fault);
    for (int crash = 0; crash < CRASHES; crash++) {
        workload_run_until_successes(CALLS_PER_LAUNCH, SUCCESSES_PER_LAUNCH);
        server_kill(&server);
        server_launch(&server);
    }
    workload_run_until_successes(CALLS_PER_LAUNCH, SUCCESSES_PER_LAUNCH);
    WORK_UNTIL(workload.maybe_applied_count > 0);
    workload_finish();
}
END_TEST

START_TEST(the_model_lets_a_maybe_applied_increment_count_once_at_most) {
    struct event read = {.verb = VERB_GET, .found = _i > 0, .seen = _i};
    struct event increment = {&read, VERB_INCREMENT, .status = PACKHASH_DISCONNECTED,
                              .maybe_applied = true};
    ck_assert_ptr_eq(history_find_inconsistent_event(&increment, false), _i <= 1 ? nullptr : &read);
    increment.maybe_applied = false;
    ck_assert_ptr_eq(history_find_inconsistent_event(&increment, false), _i == 0 ? nullptr : &read);
}
END_TEST

START_TEST(with_eviction_the_model_allows_a_miss_and_no_replaced_value) {
    struct event read = {.verb = VERB_GET, .found = _i > 0, .seen = _i};
    struct event second_set = {&read, VERB_SET, .written = 2};
    struct event first_set = {&second_set, VERB_SET, .written = 1};
    ck_assert_ptr_eq(history_find_inconsistent_event(&first_set, true), _i == 1 ? &read : nullptr);
}
END_TEST

SUITE(chaos) {
    TCase *quick = add_loop_case(suite, "chaos");
    tcase_add_loop_test(quick, the_model_lets_a_maybe_applied_increment_count_once_at_most, 0, 3);
    tcase_add_loop_test(quick, with_eviction_the_model_allows_a_miss_and_no_replaced_value, 0, 3);
    tcase_add_loop_test(quick, every_request_completes_once_and_every_history_is_possible, 0,
                        QUICK_RUNS);
    TCase *slow = add_loop_case(suite, "more chaos");
    tcase_set_tags(slow, "slow");
    tcase_add_loop_test(slow, every_request_completes_once_and_every_history_is_possible,
                        QUICK_RUNS, QUICK_RUNS + SLOW_RUNS);
}
