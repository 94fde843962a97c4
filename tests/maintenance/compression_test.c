/* When a store trains, applies and removes codebooks by itself. */
#include "maintenance/maintenance.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ENTRY_COUNT = 3000 };

struct training_control training_control;

/* Replaces the C library's. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int setpriority(__priority_which_t which, id_t who, int priority) {
    training_control.thread_id = gettid();
    while (training_control.is_blocked)
        usleep(1000);
    return training_control.keeps_priority ? 0
                                           : (int)syscall(SYS_setpriority, which, who, priority);
}

static packhash_store *open_compressed(packhash_client *on) {
    return wait_until_ready(OPEN(on, .flags = PACKHASH_OPEN_COMPRESS));
}

static double measure_entry_size() {
    return run_check(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY)).bytes_per_entry;
}

/* Ends with one codebook, without the wait before an older one is removed. */
static void maintain_without_grace(packhash_store *store) {
    struct reply reply = {};
    for (packhash_maintain(store, nullptr, save_result, &reply); reply.calls == 0; run_loop_once())
        expire_codebook_grace(store);
    ck_assert_msg(reply.status == PACKHASH_OK, "%s", reply.results->message);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 1);
}

static packhash_store *create_trained_store(struct sample sample) {
    packhash_store *store = open_compressed(client);
    write_in_batches(store, sample);
    maintain_without_grace(store);
    return store;
}

START_TEST(a_later_handle_without_the_flag_trains_and_recodes) {
    packhash_client *creator = connect_with_long_timeout();
    must_set(open_compressed(creator), "key-0", "first");
    packhash_shutdown(creator, 0, nullptr, nullptr);
    struct sample sample = make_session_sample(ENTRY_COUNT);
    packhash_store *store = OPEN(client, .ns = "ph");
    must_set_many(store, sample.entries, sample.count);
    MAINTAIN_UNTIL(store,
                   get_counters(store).recoded > 0 && get_counters(store).maintenance_jobs == 0);
    packhash_counters counters = get_counters(store);
    ck_assert(counters.codebooks == 1 && counters.codebooks_added == 1);
    ck_assert_uint_eq(counters.recoded, ENTRY_COUNT);
    ck_assert_uint_eq(counters.writes, ENTRY_COUNT);
    packhash_check_report report = run_check(store);
    ck_assert(report.codebooks == 1 && report.codebook_generation == 1 && report.problems == 0);
    assert_holds(OPEN(connect_with_long_timeout(), .flags = PACKHASH_OPEN_READ_ONLY), sample);
}
END_TEST

START_TEST(a_store_that_was_created_without_the_flag_gets_no_codebook) {
    create_store("ph", COMPACT);
    packhash_store *store = open_compressed(client);
    write_in_batches(store, make_session_sample(10000));
    must_maintain(store);
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 1);
}
END_TEST

/* The trainer gives a table for the repeated value, which saves too little. */
START_TEST(no_codebook_is_added_without_a_real_gain) {
    enum { VALUE_SIZE = 48 };
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    unsigned seed = 1;
    for (size_t i = 0; i < sample.count; i++) {
        char *value = test_alloc(VALUE_SIZE);
        for (size_t k = 0; k < VALUE_SIZE; k++)
            value[k] = (char)rand_r(&seed);
        sample.entries[i].value =
            i % 100 == 0 ? packhash_str("repeated") : (packhash_bytes){value, VALUE_SIZE};
    }
    packhash_store *store = open_compressed(client);
    write_in_batches(store, sample);
    must_maintain(store);
    ck_assert_int_eq(count_metadata_fields("compression"), 1);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 0);
}
END_TEST

START_TEST(data_of_the_same_shape_keeps_its_codebook) {
    struct sample sample = make_session_sample(ENTRY_COUNT);
    packhash_store *store = create_trained_store(sample);
    write_in_batches(store, sample);
    must_maintain(store);
    ck_assert_uint_eq(get_counters(store).codebooks_added, 1);
}
END_TEST

START_TEST(after_a_change_of_shape_the_old_codebook_is_replaced_and_stays_removed) {
    struct sample logs = make_log_sample(ENTRY_COUNT);
    packhash_store *store = create_trained_store(make_session_sample(ENTRY_COUNT));
    packhash_store *other = wait_until_ready(OPEN(connect_with_long_timeout(), .ns = "ph"));
    /* The last entries keep their values, and so are recoded. */
    must_set_many(store, logs.entries, logs.count - 10);
    double size_before = measure_entry_size();
    maintain_without_grace(store);
    ck_assert_double_lt(measure_entry_size(), size_before - 20);
    ck_assert_uint_eq(get_counters(store).codebooks_removed, 1);
    wait_until_ready(expire_metadata(other));
    must_set(other, "key-0", logs.entries->value.data);
    ck_assert_int_eq(get_counters(other).codebooks, 1);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 1);
    packhash_check_report report = run_check(OPEN(connect_with_long_timeout(), .ns = "ph"));
    ck_assert(report.entries == ENTRY_COUNT && report.corrupt == 0);
    ck_assert_int_eq(report.codebook_generation, 2);
}
END_TEST

START_TEST(a_store_does_not_run_out_of_codebooks) {
    enum { ROUND_COUNT = 3, CODEBOOKS_PER_ROUND = 90, KEPT_RETIRED_COUNT = 8 };
    packhash_store *store = open_compressed(client);
    char value[32];
    for (int i = 1; i <= ROUND_COUNT * CODEBOOKS_PER_ROUND; i++) {
        (void)snprintf(value, sizeof value, "value number %d", i);
        add_codebook_of(store, value);
        if (i % 10 == 1)
            must_set(store, value, value);
        if (i % CODEBOOKS_PER_ROUND == 0) {
            maintain_without_grace(store);
            /* Until the client's timer has freed its own copies. */
            run_for(300);
        }
    }
    ck_assert_int_eq(count_metadata_fields("retired:"), CODEBOOKS_PER_ROUND + KEPT_RETIRED_COUNT);
    must_get(OPEN(connect_with_long_timeout(), .ns = "ph"), "value number 1", "value number 1");
}
END_TEST

/* The writer's loop stands still while the codebook that it knows is replaced and removed. */
START_TEST(a_late_write_brings_its_codebook_back) {
    bool is_cancelled = _i;
    struct sample sessions = make_session_sample(ENTRY_COUNT);
    packhash_store *store = create_trained_store(sessions);
    struct isolated_client writer = start_isolated_client();
    struct reply first = {}, written = {};
    /* A first write sends scripts in full. After a pause, Valkey 9.1 does not resume a command that
     * it had read only in part. */
    packhash_set(writer.store, sessions.keys[0], sessions.entries->value, save_result, &first);
    while (first.calls == 0)
        run_isolated_loop(&writer);
    write_in_batches(store, make_log_sample(ENTRY_COUNT));
    maintain_without_grace(store);

    const char *bucket = get_bucket_name(store, packhash_str("late"));
    expire_codebook_grace(suspend_refresh(writer.store));
    server_run(&server, "CLIENT PAUSE 60000 WRITE");
    packhash_request request = packhash_set(writer.store, packhash_str("late"),
                                            sessions.entries->value, save_result, &written);
    while (server_info(&server, "blocked_clients") == 0)
        run_isolated_loop(&writer);
    if (is_cancelled)
        packhash_cancel(writer.store, request);
    server_run(&server, "CLIENT UNPAUSE");
    WAIT_UNTIL(server_integer(&server, "HEXISTS %s late", bucket));
    expire_metadata(writer.store);
    while (is_cancelled ? count_metadata_fields("codebook:") < 2 : written.calls == 0)
        run_isolated_loop(&writer);
    ck_assert_int_eq(count_metadata_fields("lease:compression"), 1);
    free_isolated_client(&writer);
    must_get(OPEN(connect_with_long_timeout(), .flags = PACKHASH_OPEN_READ_ONLY), "late",
             sessions.entries->value.data);
}
END_TEST

START_TEST(a_job_that_has_lost_its_lease_removes_nothing) {
    packhash_store *store = open_compressed(client);
    add_codebook_of(store, "first value");
    add_codebook_of(store, "second value");
    struct reply reply = {};
    packhash_maintain(store, nullptr, save_result, &reply);
    RUN_UNTIL(count_metadata_fields("lease:") > 0);
    server_run(&server, "HSET ph:layout lease:compression 0");
    for (; reply.calls == 0; run_loop_once())
        expire_codebook_grace(store);
    assert_status(reply.status, PACKHASH_CHANGED);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 2);
}
END_TEST

/* As another client does, whose last finished check began age_ms ago. On a stalled machine that
 * lease may expire, and a job that has taken it over then keeps it. */
static void hold_lease_for(int64_t duration_ms, int age_ms) {
    server_run(&server, "EVAL %s 1 ph:layout %d",
               "local lease = redis.call('HGET', KEYS[1], 'lease:compression') "
               "if lease and not lease:find('^abc ') then return end "
               "local time = redis.call('TIME') "
               "local now_ms = time[1] * 1000 + math.floor(time[2] / 1000) "
               "redis.call('HSET', KEYS[1], 'lease:compression', 'abc ' .. now_ms + 2900, "
               "'compression', 'checked=' .. now_ms - ARGV[1] .. "
               "' recoded=0 entries=0 encoded=0 joint=0')",
               age_ms);
    run_for(duration_ms);
}

START_TEST(maintain_ends_once_another_client_has_run_a_later_check) {
    server_run(&server, "HSET ph:layout layout %s",
               make_compact_metadata("buckets=1024 max_ttl_ms=0 compress"));
    hold_lease_for(0, HOUR_MS);
    packhash_store *store = wait_until_ready(OPEN(connect_with_long_timeout(), .ns = "ph"));
    struct reply reply = {};
    ck_assert_int_gt(packhash_maintain(store, nullptr, save_result, &reply), 0);
    hold_lease_for(300, HOUR_MS);
    const char *lease = server_text(&server, "HGET ph:layout lease:compression");
    ck_assert(reply.calls == 0 || !lease || !strstr(lease, "abc "));
    while (reply.calls == 0)
        hold_lease_for(10, 0);
    assert_status(reply.status, PACKHASH_OK);
}
END_TEST

START_TEST(a_store_can_be_closed_while_it_trains) {
    training_control.thread_id = 0;
    training_control.is_blocked = true;
    packhash_options options = packhash_default_options();
    options.flags = PACKHASH_OPEN_COMPRESS;
    packhash_store *store = packhash_open(client, &options, nullptr);
    struct sample sample = make_session_sample(ENTRY_COUNT);
    must_set_many(store, sample.entries, sample.count);
    RUN_UNTIL(training_control.thread_id != 0);
    char thread_path[32];
    (void)snprintf(thread_path, sizeof thread_path, "/proc/self/task/%d",
                   training_control.thread_id);
    packhash_close(store);
    ck_assert_int_eq(access(thread_path, F_OK), 0);
    training_control.is_blocked = false;
    RUN_UNTIL(access(thread_path, F_OK) != 0);
    ck_assert_int_eq(count_metadata_fields("codebook:"), 0);
    expire_leases();
    store = OPEN(client, .ns = "ph");
    RUN_UNTIL(get_counters(store).recoded == ENTRY_COUNT);
}
END_TEST

START_TEST(a_user_without_scripts_gets_one_notice) {
    struct notice_log log = {};
    packhash_store *store =
        OPEN(connect_with_acl("+@all -eval -evalsha"), .flags = PACKHASH_OPEN_COMPRESS,
             .on_notice = record_notice, .notice_arg = &log);
    struct sample sample = make_numbered_sample(ENTRY_COUNT);
    write_in_batches(store, sample);
    MAINTAIN_UNTIL(store, get_counters(store).maintenance_failures == 2);
    ck_assert_int_eq(log.counts[PACKHASH_NOTICE_NOT_MAINTAINED], 1);
    assert_contains(log.last_message, "cannot compress itself");
    assert_contains(log.last_message, "eval");
    assert_holds(store, sample);
}
END_TEST

START_TEST(entries_whose_codebook_was_evicted_are_misses) {
    bool evicts = _i;
    server_run(&server, "CONFIG SET maxmemory-policy %s", evicts ? "allkeys-lru" : "noeviction");
    struct sample sample = make_session_sample(ENTRY_COUNT);
    packhash_client *creator = connect_with_long_timeout();
    packhash_store *store = open_compressed(creator);
    write_in_batches(store, sample);
    maintain_without_grace(store);
    packhash_shutdown(creator, 0, nullptr, nullptr);
    server_run(&server, "DEL ph:layout");
    store = open_compressed(client);
    ck_assert_int_eq(AWAIT(packhash_has, store, sample.keys[0]).found, !evicts);
    packhash_result result = AWAIT(packhash_get, store, sample.keys[1]);
    assert_status(result.status, evicts ? PACKHASH_OK : PACKHASH_CORRUPT);
    ck_assert(!result.found || !evicts);
    ck_assert_int_eq(AWAIT(packhash_count, store).number, evicts ? 0 : ENTRY_COUNT);
}
END_TEST

SUITE(compression) {
    TCase *quick = add_server_case(suite, "compression");
    tcase_add_test(quick, a_later_handle_without_the_flag_trains_and_recodes);
    tcase_add_test(quick, a_store_that_was_created_without_the_flag_gets_no_codebook);
    tcase_add_test(quick, no_codebook_is_added_without_a_real_gain);
    tcase_add_test(quick, data_of_the_same_shape_keeps_its_codebook);
    tcase_add_test(quick, after_a_change_of_shape_the_old_codebook_is_replaced_and_stays_removed);
    tcase_add_loop_test(quick, a_late_write_brings_its_codebook_back, 0, 2);
    tcase_add_test(quick, a_job_that_has_lost_its_lease_removes_nothing);
    tcase_add_loop_test(quick, entries_whose_codebook_was_evicted_are_misses, 0, 2);
    tcase_add_test(quick, maintain_ends_once_another_client_has_run_a_later_check);
    tcase_add_test(quick, a_store_can_be_closed_while_it_trains);
    tcase_add_test(quick, a_user_without_scripts_gets_one_notice);
    tcase_add_test(tag_as_slow(add_server_case(suite, "more compression")),
                   a_store_does_not_run_out_of_codebooks);
}
