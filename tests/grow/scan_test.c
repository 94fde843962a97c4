/* Iterations that span grows. */
#include "grow/grow_fixture.h"

/* In a listpack no entry comes twice. The scan ends on the handle that began it, which may not
 * know of the grows, or on a new one. */
START_TEST(a_scan_that_spans_grows_returns_each_entry_once) {
    packhash_store *store = create_small_store(make_numbered_sample(3000));
    struct scan_state first = start_scan(make_numbered_sample(3000));
    while (first.page.buckets_done < SMALL / 8)
        read_page(&first, store);
    struct scan_state second = first;
    second.times_seen = duplicate_bytes(first.times_seen, 3000 * sizeof(int));
    reach_stage(store, _i);
    finish_scan(&first, store, 1);
    finish_scan(&second, open_without_refresh(connect_with_long_timeout()), 1);
    ck_assert_int_eq(second.page.buckets, SMALL);
}
END_TEST

START_TEST(a_scan_in_child_buckets_continues_when_they_are_split) {
    struct sample sample = make_colliding_sample(400, 8);
    packhash_store *store = create_small_store(sample);
    struct scan_state scan = start_scan(sample);
    grow_to(MEDIUM);
    while (scan.entries == 0)
        read_page(&scan, store);
    grow_to(2 * MEDIUM);
    finish_scan(&scan, _i ? open_without_refresh(client) : store, 1);
}
END_TEST

START_TEST(a_scan_inside_a_hashtable_misses_nothing_when_it_is_split) {
    struct sample sample = make_colliding_sample(1400, 1);
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 16");
    packhash_store *store = create_small_store(sample);
    struct scan_state scan = start_scan(sample);
    read_page(&scan, store);
    ck_assert(scan.entries > 0 && scan.entries < sample.count);
    grow_halfway_to(MEDIUM);
    for (size_t before = scan.entries; scan.entries == before;)
        read_page(&scan, store);
    ck_assert_int_eq(scan.page.buckets_done, 0);
    grow_to(2 * MEDIUM);
    finish_scan(&scan, _i ? open_without_refresh(client) : store, 3);
}
END_TEST

START_TEST(a_count_discards_its_partial_total_of_a_hashtable_that_is_split) {
    struct sample sample = make_colliding_sample(1200, 1);
    create_small_store(sample);
    struct isolated_client counter = start_isolated_client();
    struct reply count = {};
    packhash_count(counter.store, save_result, &count);
    while (count_calls("hscan") <= 4)
        run_isolated_loop(&counter);
    ck_assert_int_eq(count.calls, 0);
    grow_to(MEDIUM);
    if (_i)
        expire_metadata(counter.store);
    while (count.calls == 0)
        run_isolated_loop(&counter);
    ck_assert_int_eq(count.results->number, sample.count);
    free_isolated_client(&counter);
}
END_TEST

START_TEST(a_handle_that_has_not_seen_the_grow_takes_a_cursor_from_one_that_has) {
    struct sample sample = make_numbered_sample(1000);
    packhash_store *stale_store = create_small_store(sample);
    grow_to(MEDIUM);
    struct scan_state scan = start_scan(sample);
    read_page(&scan, open_without_refresh(connect_with_long_timeout()));
    finish_scan(&scan, stale_store, 1);
    ck_assert_int_eq(scan.page.buckets, MEDIUM);
}
END_TEST

START_TEST(scans_during_two_grows_return_each_entry_once) {
    struct sample sample = make_numbered_sample(4000);
    packhash_store *handles[] = {create_small_store(sample),
                                 open_without_refresh(connect_with_long_timeout())};
    packhash_store *grower = open_without_refresh(connect_with_long_timeout());
    struct scan_state scan = start_scan(sample);
    for (uint32_t buckets = MEDIUM; buckets <= 2 * MEDIUM; buckets *= 2) {
        struct job_state *job_state = start_grow(grower, buckets, nullptr);
        for (unsigned pages = 0; job_state->calls == 0; pages++) {
            make_refresh_due(handles[1]);
            read_page(&scan, handles[pages % 2]);
            if (scan.page.done) {
                finish_scan(&scan, *handles, 1);
                scan = start_scan(sample);
            }
        }
        assert_succeeded(job_state);
    }
    finish_scan(&scan, handles[1], 1);
}
END_TEST

SUITE(scans) {
    TCase *quick = add_server_case(suite, "scans");
    tcase_add_loop_test(quick, a_scan_that_spans_grows_returns_each_entry_once, HALFWAY_UNSEEN,
                        HALFWAY_UNSEEN + 1);
    tcase_add_loop_test(quick, a_scan_inside_a_hashtable_misses_nothing_when_it_is_split, 1, 2);
    tcase_add_test(quick, a_handle_that_has_not_seen_the_grow_takes_a_cursor_from_one_that_has);
    TCase *slow = tag_as_slow(add_server_case(suite, "more scans"));
    tcase_add_loop_test(slow, a_scan_that_spans_grows_returns_each_entry_once, HALFWAY_SEEN,
                        STAGE_COUNT);
    tcase_add_loop_test(slow, a_scan_in_child_buckets_continues_when_they_are_split, 0, 2);
    tcase_add_test(slow, a_scan_inside_a_hashtable_misses_nothing_when_it_is_split);
    tcase_add_loop_test(slow, a_count_discards_its_partial_total_of_a_hashtable_that_is_split, 0,
                        2);
    tcase_add_test(slow, scans_during_two_grows_return_each_entry_once);
    slow = tag_as_slow(add_cluster_case(suite, "scans on a cluster"));
    tcase_add_loop_test(slow, a_scan_that_spans_grows_returns_each_entry_once, HALFWAY_AGAIN_UNSEEN,
                        HALFWAY_AGAIN_UNSEEN + 1);
    tcase_add_test(slow, scans_during_two_grows_return_each_entry_once);
}
