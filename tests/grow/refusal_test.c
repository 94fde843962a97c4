/* What a grow refuses, each time with the remedy and nothing written; and what it must be allowed.
 */
#include "grow/grow_fixture.h"

#include <math.h>

#define TRUST_POLICY_OPTIONS JOB_OPTIONS(.flags = PACKHASH_JOB_TRUST_POLICY)

static void assert_refused(packhash_store *store, const packhash_job_options *options,
                           packhash_status status, const char *remedy) {
    long long changes = server_info(&server, "rdb_changes_since_last_save");
    struct job_state *job_state = await_end(start_grow(store, MEDIUM, options));
    assert_status(job_state->status, status);
    assert_contains(job_state->message, remedy);
    ck_assert_int_eq(server_info(&server, "rdb_changes_since_last_save"), changes);
}

START_TEST(a_store_that_cannot_grow_so_is_refused) {
    assert_refused(OPEN(client, .ns = "none", .layout = COMPACT), nullptr, PACKHASH_INVALID,
                   "holds no store to grow; its first write creates");
    assert_refused(create_filled_store("old", CLASSIC, 3), nullptr, PACKHASH_UNSUPPORTED,
                   "classic store, whose bucket count is fixed; migrate");
    write_metadata("ph", "v2 compact buckets=4096 max_ttl_ms=0");
    assert_refused(open_without_refresh(client), nullptr, PACKHASH_INVALID,
                   "cannot shrink, so migrate");
}
END_TEST

START_TEST(a_store_of_that_count_is_left_as_it_is) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    server_run(&server, "CONFIG SET maxmemory-policy allkeys-lru");
    packhash_grow_report report =
        assert_succeeded(await_end(start_grow(store, SMALL, nullptr)))->grow;
    ck_assert(report.from_buckets == SMALL && report.buckets == SMALL && report.moved == 0);
    assert_metadata("buckets=1024 max_ttl_ms=0");
}
END_TEST

START_TEST(a_policy_that_evicts_markers_is_refused_even_with_trust_policy) {
    packhash_store *store = create_small_store(make_numbered_sample(3));
    for (const char *const *policy = ARGUMENTS("allkeys-lru", "allkeys-lfu", "allkeys-random");
         *policy; policy++) {
        server_run(&server, "CONFIG SET maxmemory-policy %s", *policy);
        assert_refused(store, nullptr, PACKHASH_UNSUPPORTED, "set it to noeviction or volatile-*");
        assert_refused(store, TRUST_POLICY_OPTIONS, PACKHASH_UNSUPPORTED, "allkeys-*");
    }
    server_run(&server, "CONFIG SET maxmemory-policy volatile-lru");
    ck_assert_int_eq(grow_to(MEDIUM).moved, 3);
}
END_TEST

START_TEST(a_policy_that_cannot_be_read_needs_trust_policy) {
    create_small_store(make_numbered_sample(3));
    packhash_store *store = open_without_refresh(connect_with_acl("+@all -info"));
    assert_refused(store, nullptr, PACKHASH_NO_PERMISSION, "PACKHASH_JOB_TRUST_POLICY");
    ck_assert_int_eq(
        assert_succeeded(await_end(start_grow(store, MEDIUM, TRUST_POLICY_OPTIONS)))->grow.moved,
        3);
    /* It could not count the replicas either. */
    ck_assert_int_eq(count_calls("wait"), 1);
}
END_TEST

START_TEST(bad_arguments_are_refused) {
    packhash_store *store = create_small_store(make_numbered_sample(0));
    const double sizes[] = {0, -1, NAN, INFINITY, 1e12};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        assert_status(packhash_grow(store, sizes[i], nullptr, nullptr, nullptr), PACKHASH_INVALID);
    const double rates[] = {0.5, -1, NAN};
    for (size_t i = 0; i < sizeof rates / sizeof *rates; i++)
        assert_status(packhash_grow(store, 1e5, JOB_OPTIONS(.entries_per_second = rates[i]),
                                    nullptr, nullptr),
                      PACKHASH_INVALID);
    assert_status(packhash_grow(nullptr, 1e5, nullptr, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_grow(OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY), 1e5, nullptr,
                                nullptr, nullptr),
                  PACKHASH_READ_ONLY);
}
END_TEST

START_TEST(a_client_that_may_not_read_markers_learns_of_a_grow_from_the_metadata) {
    enum { WRITE, SCAN, CLEAR };
    struct sample sample = make_colliding_sample(4, 1);
    create_small_store(_i == WRITE ? make_numbered_sample(0) : sample);
    packhash_store *store = open_without_refresh(connect_with_acl("+@all -get"));
    grow_halfway_to(MEDIUM);
    if (_i == WRITE)
        must_set_many(store, sample.entries, sample.count);
    if (_i == CLEAR)
        assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    ck_assert_int_eq(count_entries(store), _i == CLEAR ? 0 : sample.count);
}
END_TEST

START_TEST(a_count_that_the_store_has_grown_past_is_no_error) {
    packhash_store *store = create_small_store(make_numbered_sample(3));
    grow_to(LARGE);
    ck_assert_int_eq(assert_succeeded(await_end(start_grow(store, MEDIUM, nullptr)))->grow.buckets,
                     LARGE);
}
END_TEST

START_TEST(the_command_gives_the_remedies_and_accepts_trust_policy) {
    create_filled_store("old", CLASSIC, 3);
    create_small_store(make_numbered_sample(3));
    assert_contains(PACKHASH(2, "grow", "ph"), "needs --expected-keys");
    assert_contains(PACKHASH(2, "grow", "ph", "--expected-keys", "1000000000000"), "more than");
    assert_contains(PACKHASH(2, "grow", "old", "--expected-keys", "60000"), "migrate");
    assert_contains(PACKHASH(0, "grow", "ph", "--expected-keys", "5"), "1,024 buckets already");
    server_run(&server, "ACL SETUSER default -info");
    assert_contains(PACKHASH(2, "grow", "ph", "--expected-keys", "60000"), "--trust-policy");
    assert_contains(PACKHASH(0, "grow", "ph", "--expected-keys", "60000", "--trust-policy"),
                    "grew from 1,024 to 2,048 buckets, and moved 3 entries");
}
END_TEST

SUITE(refusals) {
    TCase *quick = add_server_case(suite, "refusals");
    tcase_add_test(quick, a_store_that_cannot_grow_so_is_refused);
    tcase_add_test(quick, a_store_of_that_count_is_left_as_it_is);
    tcase_add_test(quick, bad_arguments_are_refused);
    tcase_add_loop_test(
        quick, a_client_that_may_not_read_markers_learns_of_a_grow_from_the_metadata, 0, 3);
    tcase_add_test(quick, a_count_that_the_store_has_grown_past_is_no_error);
    TCase *format_1 = use_format_1(add_server_case(suite, "refusals in format 1"));
    tcase_add_test(format_1, a_policy_that_evicts_markers_is_refused_even_with_trust_policy);
    tcase_add_test(format_1, a_policy_that_cannot_be_read_needs_trust_policy);
    tcase_add_test(tag_as_slow(use_format_1(add_server_case(suite, "the command's refusals"))),
                   the_command_gives_the_remedies_and_accepts_trust_policy);
}
