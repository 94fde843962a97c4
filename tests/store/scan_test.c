/* packhash_scan, packhash_count and packhash_clear. */
#include "support/caching.h"
#include "support/main.h"

static int64_t count_entries(packhash_store *store) {
    return MUST(packhash_count, store).number;
}

START_TEST(a_scan_gives_every_entry_once_and_clear_leaves_the_metadata) {
    struct data data = make_data(0, 3000, make_plain_value);
    FOR_BOTH_LAYOUTS(store) {
        load(store, data, 0);
        ck_assert_uint_eq(count_hits(scan_in_order(store, 0, data), data), data.count);
        ck_assert_int_eq(count_entries(store), data.count);
        ck_assert(!MUST(packhash_clear, store).maybe_applied);
        ck_assert_int_eq(count_stored_entries(), 0);
    }
    ck_assert_int_eq(server_integer(&server, "EXISTS ph:layout classic:layout"), 2);
}
END_TEST

START_TEST(an_empty_namespace_is_one_empty_page_and_stays_empty) {
    packhash_store *store = open_compact();
    struct saved_page page = read_page(store, nullptr, 0);
    ck_assert(page.done && page.reply.count == 0);
    ck_assert_int_eq(count_entries(store), 0);
    MUST(packhash_clear, store);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_cursor_resumes_on_another_handle) {
    struct data data = make_data(0, 2000, make_plain_value);
    packhash_store *handles[] = {open_compact(), open_on_new_client("ph")};
    load(handles[0], data, 0);
    bool *seen = test_alloc(data.count);
    size_t count = 0;
    size_t pages = 0;
    struct saved_page page = {};
    while (!page.done) {
        page = read_page(handles[pages++ % 2], &page.next, 0);
        assert_status(page.reply.status, PACKHASH_OK);
        for (size_t i = 0; i < page.reply.count; i++, count++)
            seen[parse_key_number(page.reply.results[i].key)] = true;
    }
    ck_assert_uint_gt(pages, 2);
    ck_assert_uint_eq(count, data.count);
    ck_assert_ptr_null(memchr(seen, false, data.count));

    page = read_page(handles[0], &page.next, 0);
    ck_assert_msg(page.done && page.reply.count == 0, "the last cursor stays at the end");
}
END_TEST

static void assert_foreign(packhash_store *store, packhash_cursor cursor) {
    struct saved_page page = read_page(store, &cursor, 0);
    assert_status(page.reply.status, PACKHASH_INVALID);
    ck_assert(!page.done && page.reply.count == 0);
    ck_assert_mem_eq(&page.next, &cursor, sizeof cursor);
}

START_TEST(a_cursor_of_another_store_or_of_none_is_invalid) {
    packhash_store *store = open_compact();
    packhash_store *twin = OPEN(client, .ns = "twin", .layout = PACKHASH_LAYOUT_COMPACT);
    must_set(store, "key", "value");
    must_set(twin, "key", "value");
    packhash_cursor cursor = read_page(store, nullptr, 0).next;
    assert_foreign(twin, cursor);
    assert_foreign(store, (packhash_cursor){{0, 1, 2, 3}});
    cursor.opaque[0] = UINT64_MAX;
    assert_foreign(store, cursor);
    assert_status(packhash_scan(store, nullptr, 4, nullptr, nullptr), PACKHASH_INVALID);
}
END_TEST

START_TEST(a_scan_skips_expired_entries_and_can_give_ttls) {
    struct data data = make_data(0, 300, make_plain_value);
    FOR_BOTH_LAYOUTS(store) {
        load(store, data, 0);
        bool expires = get_counters(store).layout == PACKHASH_LAYOUT_COMPACT ||
                       server_has_field_expiry(&server);
        if (expires) {
            load(store, make_data(100, 100, make_plain_value), LONG_TTL_MS);
            load(store, make_data(200, 100, make_plain_value), SHORT_TTL_MS);
            await_expiry();
        }
        size_t live = expires ? 200 : 300;
        struct reply all = scan_in_order(store, PACKHASH_SCAN_TTL, data);
        ck_assert_uint_eq(count_hits(all, data), live);
        for (size_t i = 0; i < live; i++)
            if (!is_remaining_ttl_near(all.results[i].number,
                                       expires && i >= 100 ? LONG_TTL_MS : PACKHASH_NO_EXPIRY))
                ck_abort_msg("entry %zu has %lld ms left", i, (long long)all.results[i].number);
        ck_assert_uint_eq(count_hits(scan_in_order(store, 0, data), data), live);
        ck_assert_int_eq(count_entries(store), live);
    }
}
END_TEST

/* ---- The size of a page ---- */

struct extent {
    size_t pages, entries, most_entries, most_bytes;
    packhash_cursor next;
    bool done;
};

static void measure_page(const packhash_page *page, void *arg) {
    struct extent *extent = arg;
    assert_status(page->status, PACKHASH_OK);
    size_t bytes = 0;
    for (size_t i = 0; i < page->count; i++)
        bytes += page->entries[i].value.size;
    extent->pages++;
    extent->entries += page->count;
    extent->most_entries = page->count > extent->most_entries ? page->count : extent->most_entries;
    extent->most_bytes = bytes > extent->most_bytes ? bytes : extent->most_bytes;
    extent->next = page->next;
    extent->done = page->done;
}

static struct extent measure_scan(packhash_store *store) {
    struct extent extent = {};
    while (!extent.done) {
        size_t pages = extent.pages;
        ck_assert_int_gt(packhash_scan(store, &extent.next, 0, measure_page, &extent), 0);
        RUN_UNTIL(extent.pages > pages);
    }
    return extent;
}

START_TEST(a_promoted_bucket_comes_in_bounded_pages) {
    packhash_store *store = OPEN(client, .expected_keys = 1);
    struct data data = make_data(0, 5000, make_plain_value);
    load(store, data, 0);
    ck_assert_int_eq(count_unpacked_buckets(), 1);
    ck_assert_uint_lt(measure_scan(store).most_entries, 1000);
    ck_assert_uint_eq(count_hits(scan_in_order(store, PACKHASH_SCAN_TTL, data), data), data.count);
    ck_assert_int_eq(count_entries(store), data.count);
}
END_TEST

START_TEST(large_values_come_in_bounded_pages) {
    enum { COUNT = 200, VALUE_SIZE = 50000, MOST_BYTES = 4 << 20 };
    struct data data = make_data(0, COUNT, make_plain_value);
    const packhash_bytes large = {test_alloc(VALUE_SIZE), VALUE_SIZE};
    for (size_t i = 0; i < COUNT; i++)
        put_entry(data, i, data.keys[i], large);
    packhash_store *stores[] = {open_compact(), OPEN(client, .ns = "one", .expected_keys = 1)};
    for (int i = 0; i < 2; i++) {
        load(stores[i], data, 0);
        struct extent extent = measure_scan(stores[i]);
        ck_assert_uint_eq(extent.entries, COUNT);
        ck_assert_uint_lt(extent.most_bytes, MOST_BYTES);
    }
}
END_TEST

START_TEST(a_sparse_store_takes_few_pages) {
    packhash_store *store =
        OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT, .expected_keys = 250000);
    load(store, make_data(0, 3, make_plain_value), 0);
    ck_assert_int_eq(get_counters(store).buckets, 8192);
    struct extent extent = measure_scan(store);
    ck_assert_uint_eq(extent.entries, 3);
    ck_assert_uint_lt(extent.pages, 20);
    MUST(packhash_clear, store);
    ck_assert_int_eq(count_stored_entries(), 0);
}
END_TEST

/* ---- Neighbours, order and failure ---- */

static const packhash_layout layouts[] = {PACKHASH_LAYOUT_CLASSIC, PACKHASH_LAYOUT_COMPACT};

START_TEST(namespaces_that_look_alike_do_not_touch_each_other) {
    enum { STORES = 3 };
    const char *const names[STORES] = {"a*", "a", "a:1"};
    packhash_store *stores[STORES];
    struct data data[STORES];
    server_run(&server, "MSET a mine a:x mine a:99999 mine");
    for (size_t i = 0; i < STORES; i++) {
        stores[i] = OPEN(client, .ns = names[i], .layout = layouts[_i], .expected_keys = 1000);
        data[i] = make_data(100 * i, 100, make_plain_value);
        load(stores[i], data[i], 0);
    }
    for (size_t i = 0; i < STORES; i++) {
        ck_assert_uint_eq(count_hits(scan_in_order(stores[i], 0, data[i]), data[i]), 100);
        MUST(packhash_clear, stores[i]);
        for (size_t j = 0; j < STORES; j++)
            ck_assert_uint_eq(read_back(stores[j], data[j]), j > i ? 100 : 0);
    }
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 3 + STORES);
}
END_TEST

START_TEST(scans_follow_earlier_writes_and_clear_preserves_later_ones) {
    struct data before = make_data(0, 1500, make_plain_value);
    struct data after = make_data(1500, 500, make_plain_value);
    packhash_store *store =
        OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT, .expected_keys = 125000);
    packhash_set_many(store, before.entries, before.count, nullptr, nullptr);
    ck_assert_int_eq(count_entries(store), before.count);

    packhash_set_many(store, before.entries, before.count, nullptr, nullptr);
    packhash_clear(store, nullptr, nullptr);
    for (size_t i = 0; i < after.count; i++)
        packhash_set(store, after.keys[i], after.values[i], nullptr, nullptr);
    ck_assert_uint_eq(read_back(store, after), after.count);
    ck_assert_int_eq(count_stored_entries(), after.count);
}
END_TEST

START_TEST(a_failed_page_gives_back_its_cursor_and_can_be_read_again) {
    packhash_store *store = open_compact();
    load(store, make_data(0, 2000, make_plain_value), 0);
    packhash_cursor cursor = read_page(store, nullptr, 0).next;
    server_run(&server, "ACL SETUSER default -hscan -unlink");
    struct saved_page page = read_page(store, &cursor, 0);
    assert_status(page.reply.status, PACKHASH_NO_PERMISSION);
    ck_assert(!page.done && page.reply.count == 0);
    ck_assert_mem_eq(&page.next, &cursor, sizeof cursor);
    assert_status(AWAIT(packhash_count, store).status, PACKHASH_NO_PERMISSION);
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_NO_PERMISSION);

    server_run(&server, "ACL SETUSER default +hscan");
    ck_assert_uint_gt(read_page(store, &cursor, 0).reply.count, 0);
}
END_TEST

START_TEST(a_cancelled_scan_calls_back_once_and_frees_the_store_for_others) {
    packhash_store *store =
        OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT, .expected_keys = 100000000);
    must_set(store, "key", "value");
    /* The first of four million buckets, so that the clear has something to remove at once. */
    server_run(&server, "HSET ph:{0}22.0 field value");
    struct saved_page page = {};
    packhash_cancel(store, packhash_scan(store, nullptr, 0, save_page, &page));
    struct reply counted = {};
    struct reply cleared = {};
    packhash_request counting = packhash_count(store, save_result, &counted);
    packhash_request clearing = packhash_clear(store, save_result, &cleared);
    RUN_UNTIL(server_info(&server, "cmdstat_unlink") > 0);
    packhash_cancel(store, counting);
    packhash_cancel(store, clearing);
    must_set(store, "key", "again");
    must_get(store, "key", "again");

    const struct reply *replies[] = {&page.reply, &counted, &cleared};
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(replies[i]->calls, 1);
        assert_status(replies[i]->status, PACKHASH_CANCELLED);
    }
    ck_assert(cleared.results->maybe_applied && !counted.results->maybe_applied);
}
END_TEST

START_TEST(clear_preserves_a_plain_key_that_has_the_name_of_a_bucket) {
    packhash_store *store = OPEN(client, .ns = "ph");
    must_set(store, "key", "value");
    server_run(&server, "SET ph:7 mine");
    MUST(packhash_clear, store);
    must_get(store, "key", nullptr);
    ck_assert_pstr_eq(server_text(&server, "GET ph:7"), "mine");
}
END_TEST

SUITE(scan) {
    TCase *test_case = add_server_case(suite, "scan");
    TCase *format_1 = use_format_1(add_server_case(suite, "scan on format 1"));
    add_on_both_formats(test_case, format_1,
                        clear_preserves_a_plain_key_that_has_the_name_of_a_bucket);
    add_on_both_formats(test_case, format_1,
                        a_scan_gives_every_entry_once_and_clear_leaves_the_metadata);
    tcase_add_test(test_case, an_empty_namespace_is_one_empty_page_and_stays_empty);
    add_on_both_formats(test_case, format_1, a_cursor_resumes_on_another_handle);
    tcase_add_test(test_case, a_cursor_of_another_store_or_of_none_is_invalid);
    add_on_both_formats(test_case, format_1, a_scan_skips_expired_entries_and_can_give_ttls);
    tcase_add_test(test_case, a_promoted_bucket_comes_in_bounded_pages);
    tcase_add_test(test_case, a_sparse_store_takes_few_pages);
    tcase_add_loop_test(test_case, namespaces_that_look_alike_do_not_touch_each_other, 0, 2);
    tcase_add_test(test_case, scans_follow_earlier_writes_and_clear_preserves_later_ones);
    add_on_both_formats(test_case, format_1,
                        a_failed_page_gives_back_its_cursor_and_can_be_read_again);
    tcase_add_test(test_case, a_cancelled_scan_calls_back_once_and_frees_the_store_for_others);

    TCase *slow = add_server_case(suite, "scan_large");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, large_values_come_in_bounded_pages);
}
