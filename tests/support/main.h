/* A test file registers its suite with SUITE(name) { ...add cases to suite... }, and main runs
 * those that the program links. Check's CK_RUN_SUITE and CK_RUN_CASE pick among them. */
#ifndef PACKHASH_SUPPORT_MAIN_H
#define PACKHASH_SUPPORT_MAIN_H

#include <check.h>

void register_suite(const char *name, void (*fill)(Suite *suite));

#define SUITE(name)                                                                                \
    static void fill_suite(Suite *suite);                                                          \
    [[gnu::constructor]] static void register_this_suite() {                                       \
        register_suite(#name, fill_suite);                                                         \
    }                                                                                              \
    static void fill_suite(Suite *suite)

#endif
