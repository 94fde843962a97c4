/* Writes to a compact store fund the budget for the removal of its expired entries. */
#include "support/caching.h"
#include "support/main.h"

/* One sweep of each of the 1,024 buckets of a nearly empty store takes about 4,096 writes. */
enum { ROUND_SIZE = 512, MOST_ROUNDS = 40 };

/* Puts entries that expired long ago straight into a bucket. */
static void insert_expired_entries(const char *bucket, int count) {
    server_run(&server, "EVAL %s 1 %s %d",
               "for i = 1, ARGV[1] do "
               "redis.call('HSET', KEYS[1], 'dead:' .. i, '\\246\\0\\0\\0\\0\\0\\1value') end",
               bucket, count);
}

/* Sweeps follow their writes down the connection, so one more reply brings theirs. */
static void await_sweeps(packhash_store *store) {
    MUST(packhash_has, store, packhash_str("key"));
}

static void write_until_reclaimed(packhash_store *store, uint64_t count) {
    struct data data = make_data(0, ROUND_SIZE, make_plain_value);
    for (int round = 0; round < MOST_ROUNDS && get_counters(store).reclaimed < count; round++)
        AWAIT_WITH(save_batch, packhash_set_many_with, store, data.entries, data.count,
                   SET_OPTIONS(.ttl_ms = LONG_TTL_MS));
    while (get_counters(store).reclaimed > 0 && get_counters(store).reclaimed < count)
        await_sweeps(store);
    ck_assert_uint_eq(get_counters(store).reclaimed, count);
}

START_TEST(writes_remove_expired_entries_and_no_others) {
    packhash_store *store = open_compact();
    struct data lasting = make_data(10000, 500, make_plain_value);
    struct data expiring = make_data(20000, 500, make_plain_value);
    load(store, lasting, 0);
    load(store, expiring, LONG_TTL_MS);
    server_run(&server, "HSET %s damaged %b", get_bucket_for_key(store, "damaged"),
               "\xf6\0\0\0\0\0\0", (size_t)7);
    load(store, make_data(30000, 1000, make_plain_value), SHORT_TTL_MS);
    await_expiry();
    write_until_reclaimed(store, 1000);
    ck_assert_int_eq(count_stored_entries(), 1001 + ROUND_SIZE);
    ck_assert_uint_eq(read_back(store, lasting) + read_back(store, expiring), 1000);
}
END_TEST

START_TEST(a_promoted_bucket_is_swept_to_its_end) {
    packhash_store *store = open_compact();
    must_set(store, "key", "value");
    insert_expired_entries(get_bucket_for_key(store, "key"), 3000);
    ck_assert_int_eq(count_unpacked_buckets(), 1);
    write_until_reclaimed(store, 3000);
    must_get(store, "key", "value");
}
END_TEST

START_TEST(writes_that_a_full_server_refuses_still_free_its_memory) {
    packhash_store *store = open_compact();
    must_set(store, "key", "value");
    insert_expired_entries(get_bucket_for_key(store, "key"), 100);
    server_run(&server, "CONFIG SET maxmemory 1");
    write_until_reclaimed(store, 100);
    ck_assert_uint_eq(get_counters(store).writes, 1);
}
END_TEST

START_TEST(reads_and_writes_without_a_ttl_sweep_nothing) {
    packhash_store *store = open_compact();
    MUST(packhash_ready, store);
    suspend_maintenance(store);
    server_run(&server, "CONFIG RESETSTAT");
    struct data data = make_data(0, 1000, make_plain_value);
    load(store, data, 0);
    read_back(store, data);
    ck_assert_int_eq(server_info(&server, "cmdstat_hscan"), 0);
    must_set_with_ttl(store, "key", "value", LONG_TTL_MS);
    await_sweeps(store);
    ck_assert_msg(server_info(&server, "cmdstat_hscan") == 1, "a handle's first TTL sweeps");
}
END_TEST

START_TEST(a_user_who_may_not_sweep_is_notified_and_still_sees_no_expired_entry) {
    int *notices = test_alloc(sizeof(int[NOTICE_KINDS]));
    packhash_store *store = OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT,
                                 .on_notice = count_notice, .notice_arg = notices);
    must_set(store, "key", "value");
    server_run(&server, "ACL SETUSER default -hscan");
    set_expired(store, "key", "value");
    must_get(store, "key", nullptr);
    await_sweeps(store);
    ck_assert_int_eq(notices[PACKHASH_NOTICE_NOT_RECLAIMING], 1);
}
END_TEST

/* The live entries are a fixed set, so that the machine's speed plays no part. */
START_TEST(under_endless_writes_the_store_stays_within_half_again_of_what_is_live) {
    enum { BATCH = 2048, LIVE_BATCHES = 16, LIVE = BATCH * LIVE_BATCHES };
    packhash_store *store = open_compact();
    load(store, make_data(0, LIVE, make_plain_value), LONG_TTL_MS);
    long long max_stored = 0;
    for (size_t round = 0; round < (size_t)4 * LIVE_BATCHES; round++) {
        load(store, make_data(LIVE + round * BATCH, BATCH, make_plain_value), SHORT_TTL_MS);
        await_expiry();
        await_sweeps(store);
        long long stored = count_stored_entries();
        if (round >= (size_t)2 * LIVE_BATCHES && stored > max_stored)
            max_stored = stored;
    }
    ck_assert_int_le(max_stored, LIVE * 3 / 2);
    ck_assert_int_eq(MUST(packhash_count, store).number, LIVE);
}
END_TEST

SUITE(expiry_sweeper) {
    TCase *test_case = add_server_case(suite, "reclaim");
    TCase *format_1 = use_format_1(add_server_case(suite, "reclaim on format 1"));
    add_on_both_formats(test_case, format_1, writes_remove_expired_entries_and_no_others);
    add_on_both_formats(test_case, format_1, a_promoted_bucket_is_swept_to_its_end);
    add_on_both_formats(test_case, format_1,
                        writes_that_a_full_server_refuses_still_free_its_memory);
    add_on_both_formats(test_case, format_1, reads_and_writes_without_a_ttl_sweep_nothing);
    tcase_add_test(test_case, a_user_who_may_not_sweep_is_notified_and_still_sees_no_expired_entry);

    TCase *slow = add_server_case(suite, "reclaim_level");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, under_endless_writes_the_store_stays_within_half_again_of_what_is_live);
}
