/* packhash_get_last_error names the argument of a call that is refused. */
#include "store/layouts.h"
#include "support/caching.h"

#include <packhash/admin.h>

#define KEY packhash_str("key")

static void assert_refused(const packhash_store *store, int64_t returned, const char *argument) {
    assert_status(returned, PACKHASH_INVALID);
    assert_status(packhash_get_last_error(store)->status, PACKHASH_INVALID);
    assert_contains(packhash_get_last_error(store)->message, argument);
    ck_assert_ptr_eq(packhash_get_last_error(store), packhash_client_get_last_error(client));
}

START_TEST(an_invalid_call_names_its_argument) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    const packhash_bytes null_bytes = {nullptr, 3};
    const packhash_entry entries[] = {{KEY, KEY}, {KEY, null_bytes}};
    const int64_t ttls_ms[] = {-7};
    assert_refused(store, packhash_get(store, null_bytes, nullptr, nullptr), "key at index 0");
    assert_refused(store, packhash_set_many(store, entries, 2, nullptr, nullptr),
                   "value at index 1");
    assert_refused(store, packhash_get_many(store, nullptr, 2, nullptr, nullptr), "keys is NULL");
    assert_refused(store,
                   packhash_mset(store, entries, PACKHASH_MAX_BATCH_COUNT + 1, nullptr, nullptr),
                   "count");
    assert_refused(store, packhash_expire(store, KEY, 0, nullptr, nullptr), "ttl_ms is 0");
    assert_refused(store,
                   packhash_set_many_with(store, entries, 1, SET_OPTIONS(.entry_ttls_ms = ttls_ms),
                                          nullptr, nullptr),
                   "is -7");
    assert_refused(store,
                   packhash_set_with(store, KEY, KEY, SET_OPTIONS(.flags = 64), nullptr, nullptr),
                   "options.flags");
    assert_refused(store, packhash_scan(store, nullptr, 64, nullptr, nullptr), "flags is 0x40");
    assert_refused(store, packhash_add_codebook(store, nullptr, nullptr, nullptr), "codebook");
    assert_refused(store, packhash_stats(store, nullptr), "counters");
    assert_refused(store, packhash_shutdown(client, -1, nullptr, nullptr), "deadline_ms");
    assert_refused(store, packhash_attach(client, nullptr), "its own connection");
    packhash_job_options options = packhash_default_job_options();
    options.entries_per_second = 0.5;
    assert_refused(store, packhash_check(store, &options, nullptr, nullptr), "entries_per_second");
    assert_contains(packhash_get_last_error(nullptr)->message, "store is NULL");
    assert_contains(packhash_client_get_last_error(nullptr)->message, "client is NULL");
}
END_TEST

SUITE(refusal) {
    tcase_add_test(add_server_case(suite, "refusal"), an_invalid_call_names_its_argument);
}
