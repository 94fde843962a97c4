/* Fails the library's allocations in turn, in requests that markers split and in jobs. */
#include "admin/any_job.h"
#include "grow/grow_fixture.h"
#include "support/heap.h"

/* Returns whether the allocation failed. With no memory for a reply, hiredis drops its connection.
 */
static bool run_until_complete(packhash_request request, struct job_state *job_state) {
    while (request > 0 && job_state->calls == 0)
        test_loop_run_once(loop);
    bool failed = heap_disarm();
    if (request < 0)
        job_state->status = (packhash_status)request;
    ck_assert_msg(job_state->status == PACKHASH_OK ||
                      (failed && (job_state->status == PACKHASH_NO_MEMORY ||
                                  job_state->status == PACKHASH_DISCONNECTED)),
                  "%s: %s", packhash_status_name(job_state->status), job_state->message);
    return failed;
}

enum { KEYS = 24 };

static packhash_result written[KEYS];

static void on_written(packhash_status status, const packhash_result *results, size_t count,
                       void *arg) {
    struct job_state *job_state = arg;
    job_state->calls++;
    job_state->status = status;
    memcpy(written, results, count * sizeof *results);
}

START_TEST(each_key_of_a_batch_is_written_or_says_that_it_may_not_be) {
    struct sample sample = make_colliding_sample(KEYS, 1);
    packhash_store *store = create_small_store(make_numbered_sample(0));
    reach_stage(store, HALFWAY_AGAIN_UNSEEN);
    /* So that a new connection does not learn of the newer bucket count. */
    write_metadata("ph", get_default_metadata(COMPACT));
    packhash_store *other = open_without_refresh(client);
    int failures = 0;
    for (long allocation = 1, failed = 1; failed; allocation++) {
        assert_status(AWAIT_BATCH(packhash_del_many, other, sample.keys, KEYS).status, PACKHASH_OK);
        struct job_state *job_state = create_job_state();
        memset(written, 0, sizeof written);
        heap_fail_at(allocation);
        failed = run_until_complete(
            packhash_set_many(store, sample.entries, KEYS, on_written, job_state), job_state);
        failures += job_state->status != PACKHASH_OK;
        struct reply read = AWAIT_BATCH(packhash_get_many, other, sample.keys, KEYS);
        for (size_t i = 0; i < KEYS; i++)
            ck_assert(written[i].maybe_applied ||
                      read.results[i].found ==
                          (job_state->calls && written[i].status == PACKHASH_OK));
        ck_assert_uint_eq(get_counters(store).pending, 0);
    }
    ck_assert_int_gt(failures, LARGE / SMALL);
}
END_TEST

static void count_found_entries(packhash_status status, const packhash_result *results,
                                size_t count, void *arg) {
    struct job_state *job_state = arg;
    job_state->calls++;
    job_state->status = status;
    for (size_t i = 0; i < count; i++)
        job_state->check.entries += results[i].found && results[i].value.size > 0;
}

/* Large enough to be sorted by bucket, to create buckets whole, and to fetch them whole. */
START_TEST(a_large_batch_fails_cleanly_and_can_be_run_again) {
    struct sample sample = make_numbered_sample(6000);
    packhash_store *store = create_filled_store("ph", _i, 0);
    for (bool failed = true; failed;) {
        assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
        struct job_state *job_state = create_job_state();
        heap_fail_on_new_path();
        failed = run_until_complete(
            packhash_set_many(store, sample.entries, sample.count, count_found_entries, job_state),
            job_state);
        if (job_state->status == PACKHASH_OK)
            must_get_many(store, sample, sample.count);
    }
    for (bool failed = true; failed;) {
        struct job_state *job_state = create_job_state();
        heap_fail_on_new_path();
        failed = run_until_complete(
            packhash_get_many(store, sample.keys, sample.count, count_found_entries, job_state),
            job_state);
        if (job_state->status == PACKHASH_OK)
            ck_assert_int_eq(job_state->check.entries, sample.count);
    }
}
END_TEST

static void ignore_skip(packhash_bytes, packhash_skip_reason, void *) {
}

/* Gives each job something to find, to repair or to skip. */
static packhash_store *create_store_for_job(enum job job, struct sample sample) {
    packhash_store *store = create_small_store(job == IMPORT ? make_numbered_sample(0) : sample);
    for (size_t i = 0; job == IMPORT && i < sample.count; i++)
        server_run(&server, "SET plain%s %s", sample.keys[i].data, sample.entries[i].value.data);
    if (job == IMPORT)
        server_run(&server, "SADD plain-set member");
    if (job == CHECK || job == REPACK)
        promote_bucket(store, sample.keys[0].data);
    if (job == DROP)
        grow_halfway_to(MEDIUM);
    return store;
}

START_TEST(a_job_fails_cleanly_and_can_be_run_again) {
    struct sample sample = make_colliding_sample(100, 16);
    packhash_store *store = create_store_for_job(_i, sample);
    packhash_store *copy = create_filled_store("copy", COMPACT, 0);
    packhash_codebook *codebook = train_codebook_of("a frequent value");
    const packhash_job_options *options =
        JOB_OPTIONS(.flags = PACKHASH_JOB_OVERWRITE, .codebook = codebook,
                    .strip_prefix = packhash_str("plain"), .on_skip = ignore_skip, .max_lag_ms = 1);
    int failures = 0;
    for (bool failed = true; failed; failures += failed) {
        struct job_state *job_state = create_job_state();
        *job_state = (struct job_state){.store = store, .other = copy};
        heap_fail_on_new_path();
        failed = run_until_complete(submit_job(_i, options, job_state), job_state);
        if (_i == CHECK && job_state->status == PACKHASH_OK)
            ck_assert(job_state->check.entries == 100 && job_state->check.problems == 1);
        if (_i == SAMPLE && job_state->status == PACKHASH_OK)
            ck_assert_uint_eq(job_state->sample.count, sample.count);
    }
    packhash_codebook_free(codebook);
    ck_assert_int_ge(failures, 5);
    if (_i == DROP)
        ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
    else
        assert_holds(_i == MIGRATE ? copy : store, sample);
    if (_i == GROW)
        assert_metadata("buckets=2048 max_ttl_ms=0 outgrown=1024");
}
END_TEST

static void start_server_and_client() {
    server_start(&server, nullptr);
    packhash_client_options options = packhash_default_client_options();
    options.min_backoff_ms = options.max_backoff_ms = 1;
    client = packhash_connect(loop, server.unix_url, &options, nullptr);
}

SUITE(grow_allocations) {
    TCase *test_case = add_loop_case(suite, "grow allocations");
    tcase_add_checked_fixture(test_case, start_server_and_client, nullptr);
    tcase_add_test(test_case, each_key_of_a_batch_is_written_or_says_that_it_may_not_be);
    add_on_both_layouts(test_case, a_large_batch_fails_cleanly_and_can_be_run_again);
    tcase_add_loop_test(test_case, a_job_fails_cleanly_and_can_be_run_again, 0, JOB_COUNT);
}
