/* The seeded workload, with every key's history checked, while growers come and go. */
#include "grow/grow_fixture.h"
#include "support/workload.h"

#include <signal.h>
#include <sys/wait.h>

enum {
    GROWER_COUNT = 3,
    KILL_COUNT = 4,
    MAX_UNINTERRUPTED_TURNS = 60,
    CALLS_AROUND = 200,
    QUICK_RUNS = 1,
    SLOW_RUNS = 5
};

struct grower {
    struct isolated_client isolated;
    struct job_state *job_state;
    unsigned paused_turns, interruption_count;
    int uninterrupted_turns;
};

static struct {
    struct grower growers[GROWER_COUNT];
    uint32_t target;
    int remaining_kills; /* in this grow */
} pool;

static void start_grower(struct grower *grower) {
    grower->isolated = start_isolated_client();
    grower->job_state = start_grow(grower->isolated.store, pool.target, nullptr);
    grower->uninterrupted_turns = (int)workload_random_below(MAX_UNINTERRUPTED_TURNS);
}

/* A grower is paused and killed by turns. A pause outlasts a grow now and then, so it may wake in
 * the next, or after it. */
static void run_grower(struct grower *grower) {
    if (grower->paused_turns > 0) {
        grower->paused_turns--;
    } else if (grower->uninterrupted_turns > 0 || pool.remaining_kills == 0) {
        grower->uninterrupted_turns--;
        run_isolated_loop(&grower->isolated);
    } else if (grower->interruption_count++ % 2 == 0) {
        grower->paused_turns = workload_random_below(workload_random_below(3) == 0 ? 400 : 20);
        grower->uninterrupted_turns = (int)workload_random_below(MAX_UNINTERRUPTED_TURNS);
    } else {
        free_isolated_client(&grower->isolated);
        start_grower(grower);
        pool.remaining_kills--;
    }
}

/* One that wakes after the next grow is told, rightly, that the store is larger than it asks. */
static bool has_reached_target(struct grower *grower) {
    const struct job_state *job_state = grower->job_state;
    if (job_state->calls == 0)
        return false;
    if (job_state->status != PACKHASH_INVALID &&
        assert_succeeded(grower->job_state)->grow.buckets >= pool.target)
        return true;
    free_isolated_client(&grower->isolated);
    start_grower(grower);
    return false;
}

/* New clients know of a grow at once, where the old would take a second. */
static void replace_clients() {
    workload_drain();
    workload_disconnect();
    workload_connect();
}

static void work_until_grown_to(uint32_t buckets) {
    pool.target = buckets;
    pool.remaining_kills = KILL_COUNT;
    for (bool is_grown = false; !is_grown;) {
        workload_run_once();
        if (workload_random_below(150) == 0)
            replace_clients();
        for (struct grower *grower = pool.growers; grower < pool.growers + GROWER_COUNT; grower++) {
            if (!grower->job_state)
                start_grower(grower);
            run_grower(grower);
            is_grown |= has_reached_target(grower);
        }
    }
}

/* Few keys make for long histories, and many for batches that a marker splits. A
 * chain that is cancelled skips its other requests, so clients with cancel_and_reopen cannot demand
 * success. */
static void start_clients(int seed) {
    bool cancel_and_reopen = seed % 5 == 4;
    create_small_store(make_numbered_sample(0));
    START_WORKLOAD(.url = get_target_url(), .seed = seed, .clients = 3,
                   .keys = seed % 2 ? 3000 : 48, .must_succeed = !cancel_and_reopen,
                   .long_ttls = true, .codebook = seed % 4 == 1,
                   .cancel_and_reopen = cancel_and_reopen);
    workload_run(CALLS_AROUND);
}

static void finish_and_verify() {
    for (struct grower *grower = pool.growers; grower < pool.growers + GROWER_COUNT; grower++) {
        while (grower->job_state->calls == 0)
            run_isolated_loop(&grower->isolated);
        free_isolated_client(&grower->isolated);
    }
    workload_run(CALLS_AROUND);
    ck_assert_int_eq(workload_finish(), count_entries(open_without_refresh(client)));
    assert_metadata("buckets=4096 max_ttl_ms=0 outgrown=3072");
}

START_TEST(no_operation_fails_and_every_history_is_possible_over_two_grows) {
    start_clients(_i);
    work_until_grown_to(MEDIUM);
    work_until_grown_to(2 * MEDIUM);
    finish_and_verify();
}
END_TEST

START_TEST(a_reshard_meanwhile_changes_nothing) {
    enum { SLOTS = 400 };
    start_clients(_i);
    cluster_reshard(&cluster, 0, 1, SLOTS);
    WORK_UNTIL(cluster_get_slot_owner(&cluster, 0) == 1);
    work_until_grown_to(MEDIUM);
    WORK_UNTIL(!cluster_is_resharding(&cluster));
    cluster_reshard(&cluster, 2, 0, SLOTS);
    work_until_grown_to(2 * MEDIUM);
    WORK_UNTIL(!cluster_is_resharding(&cluster));
    finish_and_verify();
}
END_TEST

/* The rate limit keeps the command from finishing first. */
static void stop_and_kill_command(uint32_t from, const char *expected_keys, uint32_t bucket) {
    pid_t pid =
        start_packhash(ARGUMENTS("grow", "ph", "--expected-keys", expected_keys, "--pace", "2000"));
    WORK_UNTIL(is_marker(from, bucket));
    kill(pid, SIGSTOP);
    workload_run(CALLS_AROUND);
    kill(pid, SIGCONT);
    workload_run(workload_random_below(CALLS_AROUND));
    kill(pid, SIGKILL);
    ck_assert_int_eq(waitpid(pid, nullptr, 0), pid);
    ck_assert(!is_marker(from, from - 1));
}

START_TEST(the_command_can_be_killed_and_run_again) {
    struct sample filler = make_numbered_sample(40000);
    start_clients(_i);
    packhash_store *store = open_without_refresh(client);
    must_set_many(store, filler.entries, filler.count);
    for (uint32_t from = SMALL; from <= MEDIUM; from *= 2) {
        const char *expected_keys = from == SMALL ? "60000" : "120000";
        for (uint32_t bucket = 0; bucket < 60; bucket += 30)
            stop_and_kill_command(from, expected_keys, bucket + workload_random_below(30));
        pid_t pid = start_packhash(ARGUMENTS("grow", "ph", "--expected-keys", expected_keys));
        WORK_UNTIL(!strstr(read_metadata("ph"), "growing_to"));
        assert_contains(finish_packhash(pid, 0),
                        from == SMALL ? "from 1,024 to 2,048" : "from 2,048 to 4,096");
    }
    ck_assert_int_eq(workload_finish() + filler.count, count_entries(store));
    must_get_many(store, filler, filler.count);
}
END_TEST

SUITE(history) {
    tcase_add_loop_test(add_server_case(suite, "history"),
                        no_operation_fails_and_every_history_is_possible_over_two_grows, 0,
                        QUICK_RUNS);
    TCase *slow = tag_as_slow(add_server_case(suite, "more history"));
    tcase_add_loop_test(slow, no_operation_fails_and_every_history_is_possible_over_two_grows,
                        QUICK_RUNS, QUICK_RUNS + SLOW_RUNS);
    tcase_add_test(slow, the_command_can_be_killed_and_run_again);
    slow = tag_as_slow(add_cluster_case(suite, "history on a cluster"));
    tcase_add_test(slow, no_operation_fails_and_every_history_is_possible_over_two_grows);
    tcase_add_loop_test(slow, a_reshard_meanwhile_changes_nothing, 1, 2);
}
