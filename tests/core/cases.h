/* Check helpers for tests that need no loop and no server. */
#ifndef PACKHASH_TESTS_CORE_CASES_H
#define PACKHASH_TESTS_CORE_CASES_H

#include <check.h>
#include <string.h>

#define assert_mentions(message, part)                                                             \
    ck_assert_msg(strstr(message, part), "\"%s\" does not mention \"%s\"", message, part)

/* The test's _i is then its enum storage_format. */
#define add_in_all_formats(test_case, test)                                                        \
    tcase_add_loop_test(test_case, test, FORMAT_1, FORMAT_COUNT)

/* Check's own four seconds are too few under a sanitizer on a busy machine. */
static inline TCase *add_pure_case(Suite *suite, const char *name) {
    TCase *test_case = tcase_create(name);
    tcase_set_timeout(test_case, 120);
    suite_add_tcase(suite, test_case);
    return test_case;
}

#endif
