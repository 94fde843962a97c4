#include "core/cases.h"
#include "core/fragment_policy.h"
#include "core/samples.h"
#include "support/main.h"

enum { FIELD_SIZE = 16, SHORT_SIZE = 20, FRAGMENT_SIZE = 64 };

/* Adds entries of which long_per_1000 have long_size. Returns how often the choice changed. */
static int add_entries(struct fragment_policy *policy, int entry_count, uint32_t long_per_1000,
                       size_t long_size) {
    int switch_count = 0;
    for (int i = 0; i < entry_count; i++) {
        bool previous = policy->prefers_whole_values;
        fragment_policy_add(policy, FIELD_SIZE,
                            random_below(1000) < long_per_1000 ? long_size : SHORT_SIZE,
                            FRAGMENT_SIZE);
        switch_count += policy->prefers_whole_values != previous;
    }
    return switch_count;
}

START_TEST(mostly_short_data_is_split_from_its_first_entry) {
    static const size_t long_sizes[] = {65, 230, 1000, 3000};
    struct fragment_policy policy = {};
    fragment_policy_add(&policy, FIELD_SIZE, long_sizes[_i], FRAGMENT_SIZE);
    ck_assert_int_eq(add_entries(&policy, 200000, 20, long_sizes[_i]), 0);
    ck_assert(!policy.prefers_whole_values);
}
END_TEST

START_TEST(values_just_over_the_limit_are_always_split) {
    struct fragment_policy policy = {};
    ck_assert_int_eq(add_entries(&policy, 100000, 1000, 100), 0);
}
END_TEST

START_TEST(all_long_data_is_written_whole_after_a_few_entries) {
    static const size_t long_sizes[] = {1000, 3000, 10000};
    struct fragment_policy policy = {};
    ck_assert_int_eq(add_entries(&policy, 20, 1000, long_sizes[_i]), 1);
    ck_assert_int_eq(add_entries(&policy, 100000, 1000, long_sizes[_i]), 0);
    ck_assert(policy.prefers_whole_values);
}
END_TEST

START_TEST(the_choice_does_not_oscillate_near_break_even) {
    int whole_count = 0;
    for (uint32_t long_per_1000 = 50; long_per_1000 < 350; long_per_1000 += 5) {
        struct fragment_policy policy = {};
        ck_assert_int_le(add_entries(&policy, 2000, long_per_1000, 1000), 3);
        ck_assert_int_le(add_entries(&policy, 100000, long_per_1000, 1000), 1);
        whole_count += policy.prefers_whole_values;
    }
    /* The 60 ratios lie on both sides of break-even. */
    ck_assert_int_gt(whole_count, 5);
    ck_assert_int_lt(whole_count, 55);
}
END_TEST

START_TEST(the_choice_follows_a_lasting_change_of_the_data) {
    struct fragment_policy policy = {};
    ck_assert_int_eq(add_entries(&policy, 1000000, 20, 1000), 0);
    ck_assert_int_eq(add_entries(&policy, 100, 1000, 1000), 0);
    ck_assert_int_eq(add_entries(&policy, 100000, 1000, 1000), 1);
    ck_assert_int_eq(add_entries(&policy, 200000, 20, 1000), 1);
    ck_assert(!policy.prefers_whole_values);
}
END_TEST

SUITE(fragment_policy) {
    TCase *tests = add_pure_case(suite, "fragment_policy");
    tcase_add_loop_test(tests, mostly_short_data_is_split_from_its_first_entry, 0, 4);
    tcase_add_test(tests, values_just_over_the_limit_are_always_split);
    tcase_add_loop_test(tests, all_long_data_is_written_whole_after_a_few_entries, 0, 3);
    tcase_add_test(tests, the_choice_does_not_oscillate_near_break_even);
    tcase_add_test(tests, the_choice_follows_a_lasting_change_of_the_data);
}
