/* Long keys and long values in a compact store of format 2. */
#include "store/long_entries.h"
#include "support/caching.h"
#include "support/scripted.h"

#define KEY packhash_str("key")

/* ---- Staying packed ---- */

/* The flag makes it split however long the values are on average. */
START_TEST(values_of_every_size_stay_packed_up_to_63_fragments) {
    packhash_store *store = open_existing_store(COMPACT, PACKHASH_OPEN_REFUSE_OVERSIZE);
    for (size_t size = 60; size <= MAX_SPLIT_VALUE_SIZE; size += size < 200 ? 1 : 389) {
        packhash_bytes value = make_random_text((unsigned)size, size);
        must_set_bytes(store, KEY, value);
        must_get_bytes(store, KEY, value);
    }
    ck_assert_int_eq(count_stored_fragments(), 63);
    ck_assert_int_eq(count_promoted_buckets(), 0);
    packhash_bytes too_long = make_random_text(1, MAX_SPLIT_VALUE_SIZE + 1);
    assert_status(AWAIT(packhash_set, store, KEY, too_long).status, PACKHASH_OVERSIZE);
}
END_TEST

START_TEST(only_a_value_that_is_written_whole_is_oversize) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    ck_assert(!MUST(packhash_set, store, make_url(1), make_random_text(1, 300)).oversize);
    ck_assert_int_eq(count_promoted_buckets(), 0);
    packhash_bytes key = make_random_text(2, 70000);
    packhash_bytes value = make_random_text(3, 100000);
    ck_assert(MUST(packhash_set, store, key, value).oversize);
    must_get_bytes(store, key, value);
    ck_assert_int_eq(count_promoted_buckets(), 1);
}
END_TEST

START_TEST(fragments_follow_the_limit_of_the_server) {
    server_run(&server, "CONFIG SET hash-max-ziplist-value 200");
    packhash_bytes value = make_random_text(1, 500);
    must_set_bytes(open_compact(), KEY, value);
    ck_assert_int_eq(count_stored_fragments(), 2);
    ck_assert_int_eq(count_promoted_buckets(), 0);

    server_run(&server, "CONFIG SET hash-max-ziplist-value 64");
    must_get_bytes(open_on_new_client("ph"), KEY, value);
}
END_TEST

START_TEST(a_large_batch_creates_packed_buckets_with_fragments) {
    struct sample sample = make_mixed_sample(20000);
    packhash_store *store = open_existing_store(COMPACT, 0);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_eq(count_calls("restore") > 0, supports_bucket_restore());
    ck_assert_int_eq(count_promoted_buckets(), 0);
    must_get_many(store, sample, sample.count);
    ck_assert_int_gt(count_calls("hgetall"), 0);
    must_get_many(open_on_new_client("ph"), sample, 3000);
    ck_assert_int_eq(MUST(packhash_count, store).number, sample.count);
    MUST(packhash_clear, store);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(values_that_are_all_long_are_written_whole) {
    struct sample sample = make_numbered_sample(3000);
    for (size_t i = 0; i < sample.count; i++)
        sample.entries[i].value = make_random_text((unsigned)i, 700);
    packhash_store *store = OPEN(client, .ns = "ph", .layout = COMPACT);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_lt(count_stored_fragments(), 500);
    must_get_many(store, sample, sample.count);
}
END_TEST

START_TEST(values_are_written_whole_once_the_buckets_are_too_full_to_be_packed) {
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 2");
    packhash_store *store = open_existing_store(COMPACT, 0);
    struct sample sample = make_numbered_sample(20000);
    must_set_many(store, sample.entries, sample.count);
    ck_assert(MUST(packhash_set, store, KEY, make_random_text(1, 100)).oversize);
    ck_assert_int_eq(count_stored_fragments(), 0);
}
END_TEST

/* With fragments of 32 bytes, one command has more arguments than a Lua call can take. */
START_TEST(a_cache_writes_thousands_of_fragments_with_one_script) {
    server_run(&server, "CONFIG SET hash-max-ziplist-value 32");
    packhash_store *store = wait_until_ready(
        OPEN(client, .max_ttl_ms = LONG_TTL_MS, .flags = PACKHASH_OPEN_REFUSE_OVERSIZE));
    struct sample sample = make_colliding_sample(store, 100);
    for (size_t i = 0; i < sample.count; i++)
        sample.entries[i].value = make_random_text((unsigned)i, 2000);
    must_set_many(store, sample.entries, sample.count);
    must_get_many(store, sample, sample.count);
}
END_TEST

/* ---- Reads ---- */

START_TEST(reads_learn_to_ask_for_the_fragments_at_once) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    packhash_bytes value = make_random_text(1, 150);
    must_set_bytes(store, KEY, value);
    for (int i = 0; i < 100; i++)
        must_get_bytes(store, KEY, value);
    long long hmget_count = count_calls("hmget");
    long long hget_count = count_calls("hget");
    for (int i = 0; i < 100; i++)
        must_get_bytes(store, KEY, value);
    ck_assert_int_le(count_calls("hmget") - hmget_count + count_calls("hget") - hget_count, 130);
}
END_TEST

/* The user of the second run may not run HMGET. */
static packhash_store *open_reader(const char *url, bool may_run_hmget) {
    server_run(&server, "ACL SETUSER reader on >secret ~ph:* +hget +hkeys +time %s",
               may_run_hmget ? "+hmget" : "-hmget");
    return wait_until_ready(OPEN(CONNECT(url, .user = "reader", .password = "secret"),
                                 .flags = PACKHASH_OPEN_READ_ONLY));
}

START_TEST(an_overwrite_between_the_commands_of_a_read_gives_one_whole_value) {
    packhash_store *writer = open_existing_store(COMPACT, 0);
    packhash_store *reader = open_reader(scripted.url, _i);
    static const size_t sizes[] = {200, 200, 500, 100, 10};
    for (unsigned i = 0; i + 1 < sizeof sizes / sizeof *sizes; i++) {
        packhash_bytes value = make_random_text(i + 1, sizes[i + 1]);
        must_set_bytes(writer, KEY, make_random_text(i, sizes[i]));
        scripted_reset();
        RULE(.hold = true);
        struct reply reply = {};
        packhash_get(reader, KEY, save_result, &reply);
        RUN_UNTIL(scripted.data_commands == 1);
        must_set_bytes(writer, KEY, value);
        scripted_release();
        RUN_UNTIL(reply.calls == 1);
        assert_status(reply.results->status, PACKHASH_OK);
        ck_assert(is_same_bytes(reply.results->value, value));
    }
}
END_TEST

START_TEST(a_delete_between_the_commands_of_a_read_gives_a_miss) {
    packhash_store *writer = open_existing_store(COMPACT, 0);
    packhash_store *reader = open_reader(scripted.url, _i);
    must_set_bytes(writer, KEY, make_random_text(1, 200));
    scripted_reset();
    RULE(.hold = true);
    struct reply reply = {};
    packhash_get(reader, KEY, save_result, &reply);
    RUN_UNTIL(scripted.data_commands == 1);
    ck_assert(MUST(packhash_del, writer, KEY).found);
    scripted_release();
    RUN_UNTIL(reply.calls == 1);
    assert_status(reply.results->status, PACKHASH_OK);
    ck_assert(!reply.results->found);
}
END_TEST

START_TEST(a_read_of_fragments_can_be_cancelled) {
    packhash_store *writer = open_existing_store(COMPACT, 0);
    packhash_store *reader = open_reader(scripted.url, false);
    packhash_bytes value = make_random_text(1, 200);
    must_set_bytes(writer, KEY, value);
    must_get_bytes(reader, KEY, value);
    scripted_reset();
    RULE(.skip = 1, .hold = true);
    struct reply reply = {};
    packhash_request request = packhash_get(reader, KEY, save_result, &reply);
    RUN_UNTIL(scripted.data_commands > 1);
    assert_status(packhash_cancel(reader, request), PACKHASH_OK);
    assert_status(reply.results->status, PACKHASH_CANCELLED);
    scripted_release();
    must_get_bytes(reader, KEY, value);
}
END_TEST

START_TEST(a_damaged_or_missing_fragment_is_an_error_until_the_key_is_set) {
    static const char *const edits[] = {
        "redis.call('HDEL', bucket, field)",
        "redis.call('HSET', bucket, field, '!' .. redis.call('HGET', bucket, field):sub(2))",
        "redis.call('HSET', bucket, field, '')"};
    packhash_store *store = open_existing_store(COMPACT, 0);
    packhash_store *reader = open_reader(server.url, _i);
    packhash_bytes value = make_random_text(1, 200);
    for (size_t i = 0; i < sizeof edits / sizeof *edits; i++) {
        must_set_bytes(store, KEY, value);
        must_get_bytes(reader, KEY, value);
        edit_fragments(get_bucket_name(store, KEY), 2, edits[i]);
        MUST(packhash_expire, store, KEY, LONG_TTL_MS);
        packhash_result result = AWAIT(packhash_get, reader, KEY);
        assert_status(result.status, PACKHASH_CORRUPT);
        assert_contains(result.message, "fragment");
        struct reply page = scan_all(store, 0, 1);
        ck_assert_uint_eq(page.count, 1);
        assert_status(page.results->status, PACKHASH_CORRUPT);
    }
}
END_TEST

START_TEST(another_keys_entry_under_a_long_keys_field_is_an_error) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    packhash_bytes keys[] = {make_random_text(1, 5000), make_random_text(2, 5000)};
    must_set_bytes(store, keys[0], packhash_str("first"));
    must_set_bytes(store, keys[1], packhash_str("second"));
    server_run(&server, "EVAL %s 2 %s %s",
               "redis.call('HSET', KEYS[1], redis.call('HKEYS', KEYS[1])[1], "
               "redis.call('HVALS', KEYS[2])[1])",
               get_bucket_name(store, keys[0]), get_bucket_name(store, keys[1]));
    assert_status(AWAIT(packhash_get, store, keys[0]).status, PACKHASH_CORRUPT);
    assert_status(AWAIT(packhash_has, store, keys[0]).status, PACKHASH_CORRUPT);
    struct reply all = scan_all(store, 0, 2);
    ck_assert_int_eq(all.results[0].status + all.results[1].status, PACKHASH_CORRUPT);
}
END_TEST

/* HSCAN returns a hashtable's fields in any order, and a few at a time. */
START_TEST(a_scan_joins_the_fragments_of_a_promoted_bucket) {
    packhash_store *store = open_existing_store(COMPACT, PACKHASH_OPEN_REFUSE_OVERSIZE);
    struct sample sample = make_colliding_sample(store, 300);
    for (size_t i = 0; i < sample.count; i++)
        sample.entries[i].value = make_random_text((unsigned)i, 30 + i);
    MUST_ALL(packhash_set_many_with, store, sample.entries, sample.count,
             SET_OPTIONS(.ttl_ms = LONG_TTL_MS));
    ck_assert_int_eq(count_promoted_buckets(), 1);
    server_run(&server, "ACL SETUSER scanner on >secret ~ph:* +hget +hkeys +hscan +time");
    packhash_store *scanner = OPEN(CONNECT(server.url, .user = "scanner", .password = "secret"),
                                   .flags = PACKHASH_OPEN_READ_ONLY);
    struct reply all = scan_all(scanner, 0, sample.count);
    ck_assert_uint_eq(all.count, sample.count);
    for (size_t i = 0; i < all.count; i++) {
        const packhash_entry *entry = &sample.entries[all.results[i].value.size - 30];
        ck_assert(is_same_bytes(all.results[i].key, entry->key));
        ck_assert(is_same_bytes(all.results[i].value, entry->value));
    }
    ck_assert_int_eq(MUST(packhash_count, scanner).number, sample.count);
    must_get_many(store, sample, sample.count);
}
END_TEST

START_TEST(a_batch_measures_a_promoted_bucket_before_it_reads_the_rest) {
    enum { VALUE_SIZE = 100000, COUNT = 200 };
    packhash_store *writer = open_existing_store(COMPACT, 0);
    packhash_store *reader = open_on_new_client("ph");
    struct sample sample = make_colliding_sample(writer, COUNT);
    must_set_many(writer, sample.entries, COUNT);
    must_get_many(reader, sample, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        sample.entries[i].value = make_repeated_bytes('v', VALUE_SIZE);
    must_set_many(writer, sample.entries, COUNT);
    server_run(&server, "CONFIG SET client-output-buffer-limit %s", "normal 4mb 0 0");
    long long connection_count = server_info(&server, "total_connections_received");
    must_get_many(reader, sample, COUNT);
    ck_assert_int_eq(server_info(&server, "total_connections_received"), connection_count);
}
END_TEST

/* ---- Freeing fragments ---- */

START_TEST(del_removes_the_fragments_at_once) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    struct sample sample = make_colliding_sample(store, 3);
    for (size_t i = 0; i < sample.count; i++)
        must_set_bytes(store, sample.keys[i], make_random_text((unsigned)i, 300));
    must_set_bytes(store, sample.keys[0], make_random_text(4, 100));
    ck_assert(MUST(packhash_del, store, sample.keys[0]).found);
    ck_assert_int_eq(count_stored_fragments(), 8);
    ck_assert_uint_eq(count_found(MUST_ALL(packhash_del_many, store, sample.keys, 3)), 2);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(an_expired_entry_takes_its_fragments_with_it) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    MUST(packhash_set_with, store, make_url(1), make_random_text(1, 300),
         SET_OPTIONS(.ttl_ms = SHORT_TTL_MS));
    await_expiry();
    /* Either a read removes it, or the timer's sweep does. */
    if (_i)
        ck_assert(!MUST(packhash_get, store, make_url(1)).found);
    RUN_UNTIL(get_counters(store).reclaimed == 1);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

static void on_overwritten(const packhash_result *result, void *pending_count) {
    assert_status(result->status, PACKHASH_OK);
    --*(int *)pending_count;
}

static long long measure_buckets() {
    return sum_over_hashes("redis.call('MEMORY', 'USAGE', bucket)");
}

/* A quarter of the entries are long at any time, with 3 fragments each. */
START_TEST(unused_fragments_level_off_under_endless_overwrites) {
    enum { COUNT = 4000, ROUND_COUNT = 8, MAX_PENDING = 32 };
    packhash_store *store = open_existing_store(COMPACT, 0);
    struct sample sample = make_numbered_sample(COUNT);
    packhash_bytes long_value = make_random_text(1, 230);
    int pending_count = 0;
    long long fresh_size = 0;
    for (size_t round = 0; round < ROUND_COUNT; round++) {
        for (size_t i = 0; i < COUNT; i++) {
            packhash_set(store, sample.keys[i], (i + round) % 4 ? KEY : long_value, on_overwritten,
                         &pending_count);
            pending_count++;
            RUN_UNTIL(pending_count < MAX_PENDING);
        }
        RUN_UNTIL(pending_count == 0);
        if (round == 0)
            fresh_size = measure_buckets();
    }
    ck_assert_int_ge(count_stored_fragments(), COUNT - COUNT / 4);
    ck_assert_int_le(measure_buckets(), fresh_size * 5 / 4);
}
END_TEST

START_TEST(a_batch_of_short_values_frees_the_fragments_that_it_replaces) {
    struct sample sample = make_mixed_sample(20000);
    packhash_store *store = open_existing_store(COMPACT, 0);
    must_set_many(store, sample.entries, sample.count);
    for (size_t i = 3; i < sample.count; i += 4)
        sample.entries[i].value = KEY;
    must_set_many(store, sample.entries, sample.count);
    /* Each long key needs one. */
    RUN_UNTIL(count_stored_fragments() <= 20000 * 3 / 8 * 5 / 4);
    must_get_many(store, sample, sample.count);
}
END_TEST

START_TEST(a_user_who_may_not_sweep_gets_a_notice) {
    int notice_counts[NOTICE_KINDS] = {};
    write_metadata("ph", get_default_metadata(COMPACT));
    server_run(&server, "ACL SETUSER writer on >secret ~ph:* +hget +hkeys +hset");
    packhash_store *store = OPEN(CONNECT(server.url, .user = "writer", .password = "secret"),
                                 .on_notice = count_notice, .notice_arg = notice_counts);
    for (unsigned i = 0; notice_counts[PACKHASH_NOTICE_NOT_RECLAIMING] == 0; i++) {
        ck_assert_uint_lt(i, 100);
        must_set_bytes(store, KEY, make_random_text(i, i % 2 ? 10 : 100));
    }
}
END_TEST

/* ---- Lost metadata ---- */

START_TEST(one_entry_identifies_the_format_when_the_metadata_is_lost) {
    static const char *const texts[] = {"v1 compact buckets=1024 max_ttl_ms=0",
                                        "v2 compact buckets=1024 max_ttl_ms=0",
                                        "v2 compact buckets=1024 max_ttl_ms=0 compress"};
    packhash_bytes key = _i < 3 ? KEY : make_url(1);
    packhash_bytes value = make_random_text(1, 100);
    write_metadata("ph", texts[_i % 3]);
    packhash_store *writer = packhash_open(client, nullptr, nullptr);
    must_set_bytes(writer, key, value);
    packhash_close(writer);
    server_run(&server, "DEL ph:layout");

    packhash_store *store = OPEN(client, .flags = _i % 2 ? PACKHASH_OPEN_COMPRESS : 0);
    must_get_bytes(store, key, value);
    must_set(store, "other", "value");
    ck_assert_str_eq(read_metadata("ph"), texts[_i % 3]);
}
END_TEST

START_TEST(a_marker_identifies_the_format_when_the_metadata_is_lost) {
    server_run(&server, "SET ph:{0}10.0 %s", "grown to 65536 v2 compress");
    must_set(open_compact(), "key", "value");
    assert_contains(read_metadata("ph"), " compress");
}
END_TEST

START_TEST(a_cache_removes_a_long_entry_whose_codebook_is_lost) {
    struct sample sample = make_mixed_sample(2000);
    packhash_codebook *codebook =
        packhash_train_codebook_on_entries(sample.entries, sample.count, nullptr);
    packhash_options options = packhash_default_options();
    options.max_ttl_ms = LONG_TTL_MS;
    packhash_store *writer = packhash_open(client, &options, nullptr);
    MUST(packhash_add_codebook, writer, codebook);
    packhash_codebook_free(codebook);
    must_set_bytes(writer, make_url(1), make_random_text(1, 300));
    must_set_bytes(writer, make_url(2), packhash_str("12"));
    packhash_close(writer);
    ck_assert_int_gt(count_stored_fragments(), 0);
    server_run(&server, "DEL ph:layout");

    packhash_store *store = OPEN(client, .max_ttl_ms = LONG_TTL_MS);
    ck_assert_int_eq(MUST(packhash_count, store).number, 0);
    ck_assert(!MUST(packhash_get, store, make_url(1)).found);
    ck_assert(!MUST(packhash_has, store, make_url(2)).found);
    RUN_UNTIL(sum_over_hashes("1") == 0);
}
END_TEST

SUITE(long_entry) {
    TCase *tests = add_server_case(suite, "long entries");
    tcase_add_test(tests, values_of_every_size_stay_packed_up_to_63_fragments);
    tcase_add_test(tests, only_a_value_that_is_written_whole_is_oversize);
    tcase_add_test(tests, fragments_follow_the_limit_of_the_server);
    tcase_add_test(tests, a_large_batch_creates_packed_buckets_with_fragments);
    tcase_add_test(tests, values_that_are_all_long_are_written_whole);
    tcase_add_test(tests, values_are_written_whole_once_the_buckets_are_too_full_to_be_packed);
    tcase_add_test(tests, a_cache_writes_thousands_of_fragments_with_one_script);
    tcase_add_test(tests, reads_learn_to_ask_for_the_fragments_at_once);
    tcase_add_loop_test(tests, a_damaged_or_missing_fragment_is_an_error_until_the_key_is_set, 0,
                        2);
    tcase_add_test(tests, another_keys_entry_under_a_long_keys_field_is_an_error);
    tcase_add_test(tests, a_scan_joins_the_fragments_of_a_promoted_bucket);
    tcase_add_test(tests, a_batch_measures_a_promoted_bucket_before_it_reads_the_rest);
    tcase_add_test(tests, del_removes_the_fragments_at_once);
    tcase_add_loop_test(tests, an_expired_entry_takes_its_fragments_with_it, 0, 2);
    tcase_add_test(tests, unused_fragments_level_off_under_endless_overwrites);
    tcase_add_test(tests, a_batch_of_short_values_frees_the_fragments_that_it_replaces);
    tcase_add_test(tests, a_user_who_may_not_sweep_gets_a_notice);
    tcase_add_loop_test(tests, one_entry_identifies_the_format_when_the_metadata_is_lost, 0, 6);
    tcase_add_test(tests, a_marker_identifies_the_format_when_the_metadata_is_lost);
    tcase_add_test(tests, a_cache_removes_a_long_entry_whose_codebook_is_lost);

    tests = add_scripted_case(suite, "long entries and races");
    tcase_add_loop_test(tests, an_overwrite_between_the_commands_of_a_read_gives_one_whole_value, 0,
                        2);
    tcase_add_loop_test(tests, a_delete_between_the_commands_of_a_read_gives_a_miss, 0, 2);
    tcase_add_test(tests, a_read_of_fragments_can_be_cancelled);
}
