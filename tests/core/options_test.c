/* Option checks and statuses, through the public API of libpackhash-core alone. */
#include "core/cases.h"
#include "core/literals.h"
#include "support/main.h"

#include <packhash/core.h>

#include <math.h>
#include <string.h>

#define OPTIONS(...) {.struct_size = sizeof(packhash_options), __VA_ARGS__}

static void assert_refused(const packhash_options *options, const char *name) {
    packhash_error error;
    ck_assert_int_eq(packhash_check_options(options, nullptr), PACKHASH_INVALID);
    ck_assert_int_eq(packhash_check_options(options, &error), PACKHASH_INVALID);
    ck_assert_int_eq(error.status, PACKHASH_INVALID);
    assert_mentions(error.message, name);
}

static void assert_accepted(const packhash_options *options) {
    packhash_error error = {PACKHASH_TIMEOUT, "stale"};
    ck_assert_msg(packhash_check_options(options, &error) == PACKHASH_OK, "%s", error.message);
    ck_assert_int_eq(error.status, PACKHASH_OK);
    ck_assert_str_eq(error.message, "");
}

START_TEST(every_option_may_be_omitted) {
    packhash_options options = packhash_default_options();
    assert_accepted(&options);
    assert_accepted(nullptr);
}
END_TEST

START_TEST(options_at_their_limits_are_accepted) {
    static const packhash_options good[] = {
        OPTIONS(.expected_keys = 0.5),
        OPTIONS(.expected_keys = 1e18),
        OPTIONS(.expected_keys = 4.8e10, .layout = PACKHASH_LAYOUT_COMPACT),
        OPTIONS(.max_listpack_entries = 1),
        OPTIONS(.max_listpack_entries = INT64_MAX, .max_listpack_value = INT64_MAX),
        OPTIONS(.ns = "{tagged}"),
        OPTIONS(.flags = PACKHASH_OPEN_COMPRESS),
        OPTIONS(.max_ttl_ms = PACKHASH_MAX_TTL_MS),
        OPTIONS(.flags = PACKHASH_OPEN_READ_ONLY | PACKHASH_OPEN_REFUSE_OVERSIZE),
    };
    for (int i = 0; i < COUNT_OF(good); i++)
        assert_accepted(&good[i]);
}
END_TEST

START_TEST(a_bad_option_is_named) {
    static const struct {
        packhash_options options;
        const char *name;
    } bad[] = {
        {OPTIONS(.expected_keys = NAN), "expected_keys"},
        {OPTIONS(.expected_keys = INFINITY), "expected_keys"},
        {OPTIONS(.expected_keys = -0.5), "expected_keys"},
        {OPTIONS(.expected_keys = 1e300), "expected_keys"},
        {OPTIONS(.expected_keys = 1e19, .max_listpack_entries = 1), "expected_keys"},
        {OPTIONS(.expected_keys = 4.9e10, .layout = PACKHASH_LAYOUT_COMPACT), "expected_keys"},
        {OPTIONS(.expected_keys = -1, .layout = PACKHASH_LAYOUT_COMPACT), "expected_keys"},
        {OPTIONS(.ns = ""), "ns (the namespace)"},
        {OPTIONS(.ns = "a{", .layout = PACKHASH_LAYOUT_COMPACT), "ns (the namespace)"},
        {OPTIONS(.ns = "a}", .max_ttl_ms = 1), "ns (the namespace)"},
        {OPTIONS(.max_listpack_entries = -1), "max_listpack_entries"},
        {OPTIONS(.max_listpack_value = -1), "max_listpack_value"},
        /* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): as a caller might */
        {OPTIONS(.layout = (packhash_layout)3), "layout"},
        {OPTIONS(.layout = (packhash_layout)-1), "layout"},
        /* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */
        {OPTIONS(.flags = 1U << 30), "flags"},
        {OPTIONS(.flags = PACKHASH_OPEN_COMPRESS, .layout = PACKHASH_LAYOUT_CLASSIC),
         "PACKHASH_OPEN_COMPRESS"},
        {OPTIONS(.max_ttl_ms = -1), "max_ttl_ms"},
        {OPTIONS(.max_ttl_ms = PACKHASH_MAX_TTL_MS + 1), "max_ttl_ms"},
        {OPTIONS(.max_ttl_ms = 1, .layout = PACKHASH_LAYOUT_CLASSIC), "max_ttl_ms"},
    };
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_refused(&bad[i].options, bad[i].name);
}
END_TEST

START_TEST(a_namespace_has_a_maximum_size) {
    char ns[PACKHASH_MAX_NAMESPACE_SIZE + 2] = {};
    packhash_options options = OPTIONS(.ns = ns);
    memset(ns, 'n', PACKHASH_MAX_NAMESPACE_SIZE);
    assert_accepted(&options);
    ns[PACKHASH_MAX_NAMESPACE_SIZE] = 'n';
    assert_refused(&options, "ns (the namespace)");
}
END_TEST

START_TEST(a_size_that_no_release_has_is_refused) {
    const size_t sizes[] = {0, 1, offsetof(packhash_options, ns) + 1, 1 << 20, SIZE_MAX};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_refused(&(packhash_options){.struct_size = sizes[i], .ns = "a"}, "struct_size");
}
END_TEST

START_TEST(an_older_struct_is_read_only_to_its_end) {
    packhash_options options = {.struct_size = offsetof(packhash_options, max_ttl_ms),
                                .max_ttl_ms = -1};
    assert_accepted(&options);
    options.max_listpack_entries = -1;
    assert_refused(&options, "max_listpack_entries");
}
END_TEST

START_TEST(a_newer_struct_is_accepted_until_it_sets_an_unknown_option) {
    struct {
        packhash_options known;
        int64_t unknown;
    } newer = {.known.struct_size = sizeof newer};
    assert_accepted(&newer.known);
    newer.unknown = INT64_MIN;
    assert_refused(&newer.known, "too old");
}
END_TEST

START_TEST(every_status_has_its_name_and_text) {
#define CHECK_STATUS(name, value, text)                                                            \
    ck_assert_str_eq(packhash_status_name(value), #name);                                          \
    ck_assert_str_eq(packhash_strerror(value), text);
    PACKHASH_STATUS_MAP(CHECK_STATUS)
}
END_TEST

START_TEST(a_request_id_is_a_success_and_any_other_number_is_unknown) {
    ck_assert_str_eq(packhash_status_name(INT64_MAX), "OK");
    ck_assert_str_eq(packhash_strerror(1), "success");
    ck_assert_str_eq(packhash_status_name(INT64_MIN), "UNKNOWN");
    ck_assert_str_eq(packhash_strerror(-1000), "unknown status");
}
END_TEST

SUITE(options) {
    TCase *tests = add_pure_case(suite, "options");
    tcase_add_test(tests, every_option_may_be_omitted);
    tcase_add_test(tests, options_at_their_limits_are_accepted);
    tcase_add_test(tests, a_bad_option_is_named);
    tcase_add_test(tests, a_namespace_has_a_maximum_size);
    tcase_add_test(tests, a_size_that_no_release_has_is_refused);
    tcase_add_test(tests, an_older_struct_is_read_only_to_its_end);
    tcase_add_test(tests, a_newer_struct_is_accepted_until_it_sets_an_unknown_option);
    tcase_add_test(tests, every_status_has_its_name_and_text);
    tcase_add_test(tests, a_request_id_is_a_success_and_any_other_number_is_unknown);
}
