/* The whole-store jobs on long keys and long values. */
#include "admin/jobs.h"
#include "store/long_entries.h"

#include <packhash/codebook.h>

enum { ENTRY_COUNT = 4000 };

static struct sample sample;

static packhash_store *create_mixed_store() {
    sample = make_mixed_sample(ENTRY_COUNT);
    packhash_store *store = open_existing_store(COMPACT, 0);
    must_set_many(store, sample.entries, sample.count);
    return store;
}

static void assert_intact(packhash_store *store) {
    must_get_many(store, sample, sample.count);
    packhash_check_report report = run_check(store);
    ck_assert_int_eq(report.entries, sample.count);
    ck_assert_int_eq(report.promoted_buckets, 0);
    ck_assert_uint_eq(report.finding_count, 0);
}

START_TEST(a_grow_moves_fragments_with_their_heads) {
    packhash_store *store = create_mixed_store();
    long long fragment_count = count_stored_fragments();
    assert_intact(store);
    ck_assert_int_eq(MUST(grow, store, 150000, nullptr).moved, sample.count);
    assert_intact(store);
    ck_assert_int_eq(count_stored_fragments(), fragment_count);
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, sample.count);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

/* As on a replica that missed the grow, and was then sent a write and a delete for the child. */
START_TEST(recovery_of_a_lost_grow_replaces_unused_fragments) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    packhash_bytes key = make_url(1);
    packhash_bytes value = make_random_text(1, 200);
    must_set_bytes(store, key, value);
    const char *parent = get_bucket_name(store, key);
    server_run(&server, "COPY %s saved", parent);
    MUST(grow, store, 90000, nullptr);
    must_set_bytes(store, key, make_random_text(2, 300));
    server_run(&server, "EVAL %s 2 %s %s",
               "for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do "
               "if #field ~= 9 then redis.call('HDEL', KEYS[1], field) end end "
               "redis.call('DEL', 'ph:{1023}10.1023') redis.call('RENAME', 'saved', KEYS[2])",
               get_bucket_name(store, key), parent);
    must_get_bytes(OPEN(connect_client(server.url, nullptr), .ns = "ph"), key, value);
}
END_TEST

START_TEST(repack_compresses_long_keys_with_a_codebook_from_a_sample) {
    packhash_store *store = create_mixed_store();
    long long fragment_count = count_stored_fragments();
    packhash_codebook *codebook =
        packhash_train_codebook_on_entries(sample.entries, sample.count, nullptr);
    assert_status(AWAIT(packhash_add_codebook, store, codebook).status, PACKHASH_OK);
    packhash_codebook_free(codebook);
    ck_assert_int_ge(MUST(repack, store, nullptr).recoded, ENTRY_COUNT * 3 / 8);
    ck_assert_int_lt(count_stored_fragments(), fragment_count / 2);
    assert_intact(store);
    ck_assert_int_eq(MUST(repack, store, nullptr).recoded, 0);
}
END_TEST

static void count_long_keys(const packhash_sample_report *report, void *count) {
    assert_status(report->status, PACKHASH_OK);
    for (size_t i = 0; i < report->count; i++) {
        ck_assert(is_same_bytes(report->entries[i].value, report->values[i]));
        *(int *)count += strncmp(report->entries[i].key.data, "https://", 8) == 0;
    }
}

START_TEST(a_sample_has_the_long_keys) {
    int count = 0;
    ck_assert_int_gt(packhash_sample(create_mixed_store(), nullptr, count_long_keys, &count), 0);
    RUN_UNTIL(count > 0);
    ck_assert_int_eq(count, ENTRY_COUNT * 3 / 8);
}
END_TEST

START_TEST(check_reports_unused_fragments_and_repack_removes_them) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    must_set_bytes(store, packhash_str("key"), make_random_text(1, 300));
    packhash_store *reader = OPEN(connect_with_acl("+@all -eval -evalsha"), .ns = "ph");
    must_set(reader, "key", "short");
    packhash_check_report report = run_check(reader);
    ck_assert_int_eq(get_only_finding(report, PACKHASH_FINDING_UNUSED_FRAGMENTS).observed, 4);
    ck_assert_int_eq(report.problems, 0);
    MUST(repack, store, nullptr);
    ck_assert_int_eq(count_stored_fragments(), 0);
    must_get(store, "key", "short");
}
END_TEST

START_TEST(check_counts_a_damaged_entry_and_repack_leaves_it) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    must_set_bytes(store, make_url(1), make_random_text(1, 300));
    edit_fragments(get_bucket_name(store, make_url(1)), 1, "redis.call('HDEL', bucket, field)");
    long long fragment_count = count_stored_fragments();
    ck_assert_int_eq(MUST(repack, store, nullptr).recoded, 0);
    ck_assert_int_eq(count_stored_fragments(), fragment_count);
    ck_assert_int_eq(get_only_finding(run_check(store), PACKHASH_FINDING_CORRUPT).observed, 1);
}
END_TEST

START_TEST(repack_splits_a_value_that_was_written_whole) {
    packhash_store *store = create_mixed_store();
    server_run(&server, "HSET %s %s %s", get_bucket_name(store, sample.keys[3]),
               sample.keys[3].data, sample.entries[3].value.data);
    server_run(&server, "HSET %s %s %s", get_bucket_name(store, sample.keys[0]),
               sample.keys[0].data, (sample.entries[0].value = make_random_text(1, 100)).data);
    packhash_check_report report = run_check(store);
    ck_assert_int_eq(report.promoted_buckets, 2);
    ck_assert_int_eq(report.problems, 0);
    ck_assert_int_eq(report.findings[report.finding_count - 1].kind, PACKHASH_FINDING_WHOLE_VALUES);
    ck_assert_int_eq(MUST(repack, store, nullptr).repacked, 2);
    assert_intact(store);
}
END_TEST

/* Overwrites the sample's values in a range of indexes, all with one size. */
static void replace_values(size_t first_index, size_t end_index, size_t size) {
    for (size_t i = first_index; i < end_index; i++)
        sample.entries[i].value = make_random_text((unsigned)i, size);
}

START_TEST(repack_splits_again_after_the_limit_is_lowered) {
    server_run(&server, "CONFIG SET hash-max-ziplist-value 128");
    packhash_store *store = open_existing_store(COMPACT, 0);
    sample = make_numbered_sample(100);
    replace_values(0, sample.count, 150);
    must_set_many(store, sample.entries, sample.count);
    server_run(&server, "CONFIG SET hash-max-ziplist-value 100");
    store = OPEN(connect_client(server.url, nullptr), .ns = "ph");
    ck_assert_uint_eq(run_check(store).promoted_buckets, 0);
    ck_assert_int_eq(MUST(repack, store, nullptr).recoded, sample.count);
    MUST(grow, store, 150000, nullptr);
    assert_intact(store);
}
END_TEST

START_TEST(repack_joins_the_values_of_a_bucket_with_too_many_fields) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    sample = make_colliding_sample(store, 1000);
    replace_values(0, sample.count, 150);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_eq(count_stored_fragments(), 2 * sample.count);
    MUST(repack, store, nullptr);
    /* The chunks that are read before the fields exceed the limit stay split. */
    ck_assert_int_lt(count_stored_fragments(), 512);
    must_get_many(store, sample, sample.count);
}
END_TEST

START_TEST(a_writer_of_only_long_values_leaves_short_entries_packed) {
    enum { LONG_COUNT = 600 };
    sample = make_numbered_sample(20000);
    must_set_many(open_existing_store(COMPACT, 0), sample.entries, sample.count);
    packhash_store *writer = OPEN(connect_client(server.url, nullptr), .ns = "ph");
    replace_values(0, LONG_COUNT, 400);
    for (size_t i = 0; i < LONG_COUNT; i++)
        must_set_bytes(writer, sample.keys[i], sample.entries[i].value);
    assert_intact(writer);
}
END_TEST

START_TEST(a_new_writer_keeps_values_whole_where_all_are_long) {
    enum { FIRST_COUNT = 8000 };
    sample = make_numbered_sample(FIRST_COUNT + 600);
    replace_values(0, sample.count, 400);
    must_set_many(OPEN(client, .ns = "ph", .layout = COMPACT), sample.entries, FIRST_COUNT);
    packhash_store *writer = OPEN(connect_client(server.url, nullptr), .ns = "ph");
    for (size_t i = FIRST_COUNT; i < sample.count; i++)
        must_set_bytes(writer, sample.keys[i], sample.entries[i].value);
    ck_assert_int_lt(count_stored_fragments(), 600);
}
END_TEST

START_TEST(expire_keeps_a_bucket_packed_after_huge_values_elsewhere) {
    packhash_store *store = OPEN(client, .ns = "ph", .layout = COMPACT);
    packhash_bytes key = packhash_str("key");
    must_set_bytes(store, key, make_random_text(1, 100));
    for (unsigned i = 0; i < 4; i++)
        must_set_bytes(store, packhash_str("huge"), make_random_text(i, 5000));
    ck_assert(AWAIT(packhash_expire, store, key, 60000).found);
    ck_assert_int_eq(count_promoted_buckets(), 1);
    must_get_bytes(store, key, make_random_text(1, 100));
}
END_TEST

START_TEST(migrate_packs_the_long_entries_of_an_older_store) {
    sample = make_mixed_sample(ENTRY_COUNT);
    write_metadata("old",
                   _i ? "v1 compact buckets=1024 max_ttl_ms=0" : get_default_metadata(CLASSIC));
    packhash_store *source = OPEN(client, .ns = "old");
    must_set_many(source, sample.entries, sample.count);
    ck_assert_int_eq(count_stored_fragments(), 0);
    ck_assert_int_gt(run_check(source).promoted_buckets, 500);
    packhash_store *destination = OPEN(client, .ns = "new", .layout = COMPACT);
    MUST(migrate, source, destination, nullptr);
    assert_intact(destination);
}
END_TEST

SUITE(long_entry_jobs) {
    TCase *tests = add_server_case(suite, "jobs on long entries");
    tcase_add_test(tests, a_grow_moves_fragments_with_their_heads);
    tcase_add_test(tests, recovery_of_a_lost_grow_replaces_unused_fragments);
    tcase_add_test(tests, repack_compresses_long_keys_with_a_codebook_from_a_sample);
    tcase_add_test(tests, a_sample_has_the_long_keys);
    tcase_add_test(tests, check_reports_unused_fragments_and_repack_removes_them);
    tcase_add_test(tests, check_counts_a_damaged_entry_and_repack_leaves_it);
    tcase_add_test(tests, repack_splits_a_value_that_was_written_whole);
    tcase_add_test(tests, repack_splits_again_after_the_limit_is_lowered);
    tcase_add_test(tests, repack_joins_the_values_of_a_bucket_with_too_many_fields);
    tcase_add_test(tests, a_writer_of_only_long_values_leaves_short_entries_packed);
    tcase_add_test(tests, a_new_writer_keeps_values_whole_where_all_are_long);
    tcase_add_test(tests, expire_keeps_a_bucket_packed_after_huge_values_elsewhere);
    tcase_add_loop_test(tests, migrate_packs_the_long_entries_of_an_older_store, 0, 2);
}
