/* Writes whose script is refused a command that follows the write. */
#include "fast_path/counters.h"
#include "support/metadata_age.h"

/* The shared script leaves a value in fragments to the member's own script, which removes the
 * fragments with HDEL after its write. */
START_TEST(compare_and_set_succeeds_although_the_former_fragments_cannot_be_removed) {
    const packhash_bytes long_value = make_repeated_bytes('v', 200);
    packhash_store *store = open_store_of_kind(client, "ph", FORMAT_2_STORE);
    sample = make_numbered_sample(BURST_SIZE);
    for (size_t i = 0; i < BURST_SIZE; i++)
        sample.entries[i].value = long_value;
    must_set_many(store, sample.entries, sample.count);
    server_run(&server, "ACL SETUSER default -hdel");
    const struct call call = {COMPARE_AND_SET, .value_size = _i ? 100 : 5,
                              .expected = long_value.data};
    ck_assert_uint_eq(count_found_in_burst(run_burst(store, sample, call)), BURST_SIZE);
    const packhash_bytes new_value = make_repeated_bytes('n', call.value_size);
    for (size_t i = 0; i < BURST_SIZE; i++)
        sample.entries[i].value = new_value;
    must_get_many(store, sample, sample.count);
}
END_TEST

/* Lua rounds a sum of 2^53 or more, so a script reads it back with HGET. */
START_TEST(a_large_increment_without_hget_reports_whether_it_has_written) {
    const int64_t delta = INT64_C(1) << 53;
    bool is_multi_denied = _i;
    if (is_multi_denied)
        deny_transactions();
    packhash_store *store = open_counters(CONNECT(server.url), CLASSIC_STORE);
    /* The metadata stays readable. */
    server_run(&server, "ACL SETUSER default -hget +hget|ph:layout");
    struct burst burst =
        run_burst(suspend_refresh(store), sample, (struct call){INCREMENT, .delta = delta});
    server_run(&server, "ACL SETUSER default +hget");

    /* With field expiry, a member runs HGET before its write, in place of HLEN. */
    bool members_write = !server_has_field_expiry(&server);
    bool members_succeed = members_write && supports_transactions() && !is_multi_denied;
    struct reply counters = read_counters();
    for (size_t i = 0; i < BURST_SIZE; i++) {
        const packhash_result *result = burst.replies[i].results;
        bool is_member = i >= UNBATCHED_COUNT;
        bool has_written = strtoll(counters.results[i].value.data, nullptr, 10) == 1 + delta;
        bool is_reported = is_member && members_succeed
                               ? result->status == PACKHASH_OK && result->number == 1 + delta
                               : result->status == PACKHASH_NO_PERMISSION &&
                                     (result->maybe_applied || !has_written);
        if (!is_reported || has_written != (is_member && members_write))
            ck_abort_msg("call %zu: has_written=%d, maybe_applied=%d, message \"%s\"", i,
                         has_written, result->maybe_applied, result->message);
    }
}
END_TEST

SUITE(permissions) {
    TCase *test_case = add_server_case(suite, "permissions");
    tcase_add_loop_test(
        test_case, compare_and_set_succeeds_although_the_former_fragments_cannot_be_removed, 0, 2);
    tcase_add_loop_test(test_case, a_large_increment_without_hget_reports_whether_it_has_written, 0,
                        2);
}
