/* Large batches create empty buckets with RESTORE, where the server can say that it is allowed. */
#include "store/layouts.h"
#include "support/main.h"
#include "support/scripted.h"

#include <stdlib.h>

enum { ENTRIES = 6000 };

static packhash_store *open_small(packhash_client *on) {
    return OPEN(on, .ns = "ph", .expected_keys = 2 * ENTRIES);
}

/* All but those that hold too long an entry. */
static long long count_restorable_buckets(int excluded_count) {
    return supports_bucket_restore() ? packhash_compute_buckets(2 * ENTRIES, 512) - excluded_count
                                     : 0;
}

START_TEST(only_empty_buckets_are_restored_and_they_hold_any_bytes) {
    packhash_store *store = open_small(client);
    struct sample sample = make_numbered_sample(ENTRIES);
    const size_t sizes[] = {0, 63, 64, 65};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        sample.entries[i].value = make_repeated_bytes('\0', sizes[i]);
    sample.entries[10].value = packhash_str("007");
    sample.entries[11].value = packhash_str("-12");
    struct reply reply = AWAIT_BATCH(packhash_set_many, store, sample.entries, ENTRIES);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert(!reply.results[2].oversize && reply.results[3].oversize);
    ck_assert_int_eq(count_calls("restore"), count_restorable_buckets(1));
    must_get_many(store, sample, ENTRIES);
    ck_assert(is_packed(get_bucket_name(store, sample.keys[1])));
    ck_assert(!is_packed(get_bucket_name(store, sample.keys[3])));

    must_set(store, "other", "kept");
    must_set_many(store, sample.entries, ENTRIES);
    ck_assert_int_eq(count_calls("restore"), count_restorable_buckets(1));
    must_get(store, "other", "kept");
}
END_TEST

static char *compute_dump_digest() {
    return strdup(
        server_text(&server, "EVAL %s 0 %d",
                    "local all = '' for i = 0, ARGV[1] - 1 do "
                    "all = redis.sha1hex(all .. redis.call('DUMP', 'ph:' .. i)) end return all",
                    (int)packhash_compute_buckets(2 * ENTRIES, 512)));
}

START_TEST(a_restored_bucket_has_the_very_bytes_that_hset_gives) {
    server_run(&server, "CONFIG SET hash-max-ziplist-value 5000");
    /* Valkey 9.2 has no such settings. */
    freeReplyObject(server_command(&server, "CONFIG SET sanitize-dump-payload yes"));
    freeReplyObject(server_command(&server, "ACL SETUSER default sanitize-payload"));
    struct sample sample = make_numbered_sample(ENTRIES);
    size_t count = 0;
    for (size_t size = 0; size < 300; size++)
        sample.entries[count++].value = make_repeated_bytes('x', size);
    sample.entries[count++].value = make_repeated_bytes('x', 4095);
    sample.entries[count++].value = make_repeated_bytes('x', 4096);
    /* Each side of every power of two, and so of every width of integer. */
    char numbers[64][4][24];
    for (int bit = 0; bit < 64; bit++) {
        for (int i = 0; i < 4; i++) {
            (void)snprintf(numbers[bit][i], sizeof numbers[bit][i], "%s%llu", i < 2 ? "" : "-",
                           (1ULL << bit) + (i == 3) - (i == 0));
            sample.entries[count++].value = packhash_str(numbers[bit][i]);
        }
    }
    must_set_many(open_small(client), sample.entries, ENTRIES);
    ck_assert_int_eq(count_calls("restore"), count_restorable_buckets(1));
    char *seeded = compute_dump_digest();

    server_run(&server, "FLUSHALL");
    server_run(&server, "ACL SETUSER default -restore");
    must_set_many(open_small(CONNECT(server.url, .timeout_ms = 60000)), sample.entries, ENTRIES);
    char *written = compute_dump_digest();
    ck_assert_str_eq(seeded, written);
    free(seeded);
    free(written);
}
END_TEST

/* The proxy says that every bucket is empty, as it may have been just before. */
START_TEST(a_bucket_that_appears_meanwhile_keeps_its_entries_and_the_order_of_writes) {
    packhash_store *store = open_small(CONNECT(scripted.url, .timeout_ms = 60000));
    struct sample sample = make_numbered_sample(ENTRIES);
    must_set(store, "other", "kept");
    sample.entries[0].key = packhash_str("other");
    const char *bucket = get_bucket_name(store, packhash_str("other"));
    server_run(&server, "HSET %s bystander kept", bucket);
    RULE(.command = "HLEN", .answer = ":0\r\n", .times = ALWAYS);

    struct reply reply = {};
    ck_assert_int_gt(packhash_set_many(store, sample.entries, ENTRIES, save_batch, &reply), 0);
    must_set(store, "other", "later");
    RUN_UNTIL(reply.calls > 0);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_int_eq(count_calls("restore"), count_restorable_buckets(0));
    ck_assert_pstr_eq(server_text(&server, "HGET %s bystander", bucket), "kept");
    sample.entries[0].value = packhash_str("later");
    sample.keys[0] = sample.entries[0].key;
    must_get_many(store, sample, ENTRIES);
}
END_TEST

START_TEST(a_server_that_refuses_the_payload_gets_plain_writes) {
    packhash_store *store = open_small(CONNECT(scripted.url, .timeout_ms = 60000));
    struct sample sample = make_numbered_sample(ENTRIES);
    RULE(.command = "RESTORE", .answer = "-ERR Bad data format\r\n", .times = ALWAYS);
    must_set_many(store, sample.entries, ENTRIES);
    must_get_many(store, sample, ENTRIES);
}
END_TEST

START_TEST(a_user_without_restore_is_never_refused_it) {
    server_run(&server, "ACL SETUSER default -restore");
    packhash_store *store = open_small(client);
    struct sample sample = make_numbered_sample(ENTRIES);
    must_set_many(store, sample.entries, ENTRIES);
    must_get_many(store, sample, ENTRIES);
    ck_assert_ptr_null(strstr(server_text(&server, "INFO errorstats"), "NOPERM"));
}
END_TEST

SUITE(restore) {
    TCase *test_case = add_scripted_case(suite, "restore");
    tcase_add_test(test_case, only_empty_buckets_are_restored_and_they_hold_any_bytes);
    tcase_add_test(test_case, a_restored_bucket_has_the_very_bytes_that_hset_gives);
    tcase_add_test(test_case,
                   a_bucket_that_appears_meanwhile_keeps_its_entries_and_the_order_of_writes);
    tcase_add_test(test_case, a_server_that_refuses_the_payload_gets_plain_writes);
    tcase_add_test(test_case, a_user_without_restore_is_never_refused_it);
}
