/* What costs memory without being an error: oversize entries, low limits and outgrown buckets. */
#include "store/layouts.h"

static struct notices {
    int times;
    int64_t observed, limit;
    char message[512];
} notices[PACKHASH_NOTICE_NOT_RECLAIMING + 1];

static void record_notice(const packhash_notice *notice, void *all) {
    struct notices *kind = (struct notices *)all + notice->kind;
    *kind = (struct notices){kind->times + 1, notice->observed, notice->limit, ""};
    (void)snprintf(kind->message, sizeof kind->message, "%s", notice->message);
}

static packhash_store *open_with_notices(const char *metadata, packhash_options options) {
    memset(notices, 0, sizeof notices);
    write_metadata("ph", metadata);
    options.struct_size = sizeof options;
    options.on_notice = record_notice;
    options.notice_arg = notices;
    return wait_until_ready(open_store(client, &options));
}

static packhash_store *open_default_with_notices(packhash_layout layout, uint32_t flags) {
    return open_with_notices(get_default_metadata(layout), (packhash_options){.flags = flags});
}

static void assert_notified_once(packhash_notice_kind kind, int64_t observed, int64_t limit) {
    ck_assert_int_eq(notices[kind].times, 1);
    ck_assert_int_eq(notices[kind].observed, observed);
    ck_assert_int_eq(notices[kind].limit, limit);
    assert_contains(notices[kind].message, "namespace \"ph\"");
}

static void assert_sizes_fit(packhash_store *store, size_t key_size, size_t value_size) {
    packhash_bytes key = make_repeated_bytes('k', key_size);
    packhash_result result = AWAIT(packhash_set, store, key, make_repeated_bytes('v', value_size));
    assert_status(result.status, PACKHASH_OK);
    ck_assert(!result.oversize && is_packed(get_bucket_name(store, key)));
}

static void assert_entry_fits(packhash_store *store, size_t size) {
    assert_sizes_fit(store, size, size);
}

/* For an entry with an oversize key. Format 2 stores a header, the key and the value together. */
static int64_t get_observed_size(packhash_entry entry, packhash_layout layout) {
    enum { KEY_HEADER_SIZE = 1 };
    return (int64_t)(entry.key.size +
                     (splits_long_values(layout) ? KEY_HEADER_SIZE + entry.value.size : 0));
}

static packhash_bytes make_oversize_bytes(char letter, packhash_layout layout) {
    return make_repeated_bytes(letter, get_max_packed_size(layout) + 1);
}

static packhash_store *open_with_largest_packed_entries(packhash_layout layout, uint32_t flags) {
    packhash_store *store = open_default_with_notices(layout, flags);
    assert_entry_fits(store, MAX_FIELD_VALUE_SIZE);
    assert_sizes_fit(store, MAX_FIELD_VALUE_SIZE, get_max_packed_size(layout));
    ck_assert_int_eq(notices[PACKHASH_NOTICE_OVERSIZE].times, 0);
    return store;
}

START_TEST(an_oversize_entry_is_written_and_flagged) {
    packhash_store *store = open_with_largest_packed_entries(_i, 0);
    const packhash_entry entries[] = {{make_oversize_bytes('k', _i), packhash_str("short")},
                                      {packhash_str("short"), make_oversize_bytes('v', _i)}};
    for (int i = 0; i < 2; i++) {
        ck_assert(AWAIT(packhash_set, store, entries[i].key, entries[i].value).oversize);
        ck_assert(!is_packed(get_bucket_name(store, entries[i].key)));
        must_get(store, entries[i].key.data, entries[i].value.data);
        assert_notified_once(PACKHASH_NOTICE_OVERSIZE, get_observed_size(entries[0], _i), 64);
    }
    struct reply reply = AWAIT_BATCH(packhash_set_many, store, entries, 2);
    ck_assert(reply.results[0].oversize && reply.results[1].oversize);
    ck_assert_uint_eq(get_counters(store).oversize, 4);
    ck_assert_ptr_null(strstr(notices[PACKHASH_NOTICE_OVERSIZE].message, "kkk"));
}
END_TEST

START_TEST(an_oversize_entry_is_refused_by_option) {
    packhash_store *store = open_with_largest_packed_entries(_i, PACKHASH_OPEN_REFUSE_OVERSIZE);
    struct sample sample = make_numbered_sample(3);
    sample.entries[0].key = make_oversize_bytes('k', _i);
    sample.entries[1].value = make_oversize_bytes('v', _i);
    for (int i = 0; i < 2; i++)
        assert_status(
            AWAIT(packhash_set, store, sample.entries[i].key, sample.entries[i].value).status,
            PACKHASH_OVERSIZE);
    assert_status(AWAIT_BATCH(packhash_mset, store, sample.entries, 3).results[2].status,
                  PACKHASH_SKIPPED);
    struct reply reply = AWAIT_BATCH(packhash_set_many, store, sample.entries, 3);
    assert_status(reply.results[1].status, PACKHASH_OVERSIZE);
    assert_status(reply.results[2].status, PACKHASH_OK);
    ck_assert(!reply.results[1].maybe_applied);

    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 3);
    ck_assert_uint_eq(get_counters(store).oversize, 5);
    assert_notified_once(PACKHASH_NOTICE_OVERSIZE, get_observed_size(sample.entries[0], _i), 64);
    assert_contains(notices[PACKHASH_NOTICE_OVERSIZE].message, "refused");
}
END_TEST

START_TEST(the_servers_own_limits_are_read_and_a_low_one_reported) {
    static const int limits[] = {512, 128, 0};
    int needed = _i == CLASSIC ? 512 : 96;
    server_run(&server, "CONFIG SET hash-max-ziplist-value 100");
    assert_entry_fits(
        open_with_notices(get_default_metadata(_i), (packhash_options){.max_listpack_value = 10}),
        100);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        server_run(&server, "CONFIG SET hash-max-ziplist-entries %d", limits[i]);
        packhash_store *store = open_default_with_notices(_i, 0);
        must_set(store, "key", "value");
        packhash_counters counters = get_counters(store);
        ck_assert_int_eq(counters.server_max_entries, limits[i]);
        ck_assert_int_eq(counters.server_max_value, 100);
        ck_assert_int_eq(counters.buckets, 1024);
        ck_assert(!counters.limits_assumed);
        if (limits[i] < needed)
            assert_notified_once(PACKHASH_NOTICE_ENTRY_LIMIT, needed, limits[i]);
        else
            ck_assert_int_eq(notices[PACKHASH_NOTICE_ENTRY_LIMIT].times, 0);
        ck_assert_int_eq(notices[PACKHASH_NOTICE_OUTGROWN].times, 0);
    }
}
END_TEST

static int count_unpacked_buckets(int buckets) {
    int unpacked = 0;
    for (int i = 0; i < buckets; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "ph:%d", i);
        unpacked += !is_packed(name);
    }
    return unpacked;
}

static void assert_outgrown(const packhash_store *store, int64_t limit) {
    int64_t observed = notices[PACKHASH_NOTICE_OUTGROWN].observed;
    assert_notified_once(PACKHASH_NOTICE_OUTGROWN, observed, limit);
    ck_assert_int_gt(observed, limit);
    ck_assert_int_ge(get_counters(store).fullest_bucket, observed);
    ck_assert_uint_gt(get_counters(store).outgrown, 0);
}

START_TEST(a_classic_store_is_reported_once_its_buckets_unpack) {
    enum { BUCKETS = 11, PLANNED = BUCKETS * 384 };
    static const size_t loads[] = {PLANNED, PLANNED * 13 / 10, (size_t)PLANNED * 4};
    packhash_store *store =
        open_with_notices("v1 classic buckets=11 max_entries=512", (packhash_options){});
    struct sample sample = make_numbered_sample(loads[2]);
    for (size_t i = 0, loaded = 0; i < 3; loaded = loads[i++]) {
        must_set_many(store, sample.entries + loaded, loads[i] - loaded);
        ck_assert_int_eq(notices[PACKHASH_NOTICE_OUTGROWN].times,
                         count_unpacked_buckets(BUCKETS) > 0);
        if (i == 0)
            ck_assert_int_eq(count_unpacked_buckets(BUCKETS), 0);
    }
    assert_outgrown(store, 512);
}
END_TEST

START_TEST(single_and_chained_writes_notice_a_full_bucket_too) {
    packhash_store *store =
        open_with_notices("v1 classic buckets=1 max_entries=100", (packhash_options){});
    struct sample sample = make_numbered_sample(120);
    bool chained = _i;
    if (chained)
        ck_assert_int_eq(AWAIT_BATCH(packhash_mset, store, sample.entries, sample.count).status,
                         PACKHASH_OK);
    for (size_t i = 0; !chained && i < sample.count; i++)
        must_set(store, sample.keys[i].data, "value");
    assert_outgrown(store, 100);
}
END_TEST

START_TEST(a_compact_store_is_reported_at_four_times_its_plan) {
    enum { PLANNED = 1024 * 32 };
    packhash_store *store = open_default_with_notices(COMPACT, PACKHASH_OPEN_FIXED_SIZE);
    struct sample sample = make_numbered_sample((size_t)PLANNED * 4);
    must_set_many(store, sample.entries, PLANNED * 13 / 10);
    ck_assert_int_eq(notices[PACKHASH_NOTICE_OUTGROWN].times, 0);
    must_set_many(store, sample.entries, sample.count);
    assert_outgrown(store, 128);
    ck_assert(is_packed(get_bucket_name(store, sample.keys[0])));
}
END_TEST

START_TEST(without_config_the_limits_are_assumed_or_given) {
    start_server_without_config();
    packhash_store *store = open_default_with_notices(_i, 0);
    assert_entry_fits(store, 64);
    packhash_counters counters = get_counters(store);
    ck_assert(counters.limits_assumed);
    ck_assert_int_eq(counters.server_max_entries, 512);
    ck_assert_int_eq(counters.server_max_value, 64);

    store =
        open_with_notices(get_default_metadata(_i), (packhash_options){.max_listpack_value = 20});
    ck_assert(
        AWAIT(packhash_set, store, packhash_str("key"), make_repeated_bytes('v', 21)).oversize);
    assert_notified_once(PACKHASH_NOTICE_OVERSIZE, 21, 20);
    ck_assert_int_eq(notices[PACKHASH_NOTICE_ENTRY_LIMIT].times, 0);
}
END_TEST

START_TEST(without_config_the_entry_limit_is_the_one_that_the_store_was_sized_for) {
    start_server_without_config();
    packhash_store *store =
        open_with_notices("v1 classic buckets=1 max_entries=1000", (packhash_options){});
    must_set_many(store, make_numbered_sample(750).entries, 750);
    ck_assert_int_eq(notices[PACKHASH_NOTICE_OUTGROWN].times, 0);
    ck_assert_int_eq(get_counters(store).server_max_entries, 1000);
}
END_TEST

SUITE(notice) {
    TCase *test_case = add_server_case(suite, "notice");
    TCase *format_1 = use_format_1(add_server_case(suite, "notice on format 1"));
    add_on_layouts_and_formats(test_case, format_1, an_oversize_entry_is_written_and_flagged);
    add_on_layouts_and_formats(test_case, format_1, an_oversize_entry_is_refused_by_option);
    add_on_layouts_and_formats(test_case, format_1,
                               the_servers_own_limits_are_read_and_a_low_one_reported);
    tcase_add_test(test_case, a_classic_store_is_reported_once_its_buckets_unpack);
    tcase_add_loop_test(test_case, single_and_chained_writes_notice_a_full_bucket_too, 0, 2);

    TCase *managed = add_loop_case(suite, "notice without CONFIG");
    add_on_both_layouts(managed, without_config_the_limits_are_assumed_or_given);
    tcase_add_test(managed, without_config_the_entry_limit_is_the_one_that_the_store_was_sized_for);

    TCase *slow = add_server_case(suite, "notice under load");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, a_compact_store_is_reported_at_four_times_its_plan);
}
