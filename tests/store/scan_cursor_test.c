/* A cursor inside a hashtable bucket, when the connection or the server process changes. */
#include "store/layouts.h"
#include "support/caching.h"

enum { ENTRY_COUNT = 3000 };

static struct data data;
static unsigned seen_counts[ENTRY_COUNT];

/* One classic bucket, saved so that a restart keeps it. */
static void load_promoted_bucket() {
    data = make_data(0, ENTRY_COUNT, make_plain_value);
    write_metadata("ph", "v1 classic buckets=1 max_entries=512");
    load(open_on_new_client("ph"), data, 0);
    server_run(&server, "SAVE");
}

static void restart_server() {
    server_kill(&server);
    server_launch(&server);
}

static struct saved_page read_and_count_page(packhash_store *store, const packhash_cursor *cursor) {
    struct saved_page page = read_page(store, cursor, 0);
    assert_status(page.reply.status, PACKHASH_OK);
    for (size_t i = 0; i < page.reply.count; i++)
        seen_counts[parse_key_number(page.reply.results[i].key)]++;
    return page;
}

START_TEST(a_scan_loses_no_entry_when_the_server_restarts_inside_a_bucket) {
    packhash_store *store = OPEN(client, .ns = "ph");
    struct saved_page page = {};
    for (int page_count = 0; !page.done; page_count++) {
        if (page_count == 4)
            restart_server();
        page = read_and_count_page(store, &page.next);
    }
    unsigned duplicate_count = 0;
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        ck_assert_uint_gt(seen_counts[i], 0);
        duplicate_count += seen_counts[i] - 1;
    }
    ck_assert_uint_gt(duplicate_count, 0);
}
END_TEST

START_TEST(a_scan_with_a_new_connection_for_each_page_repeats_nothing) {
    for (struct saved_page page = {}; !page.done;)
        page = read_and_count_page(open_on_new_client("ph"), &page.next);
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        ck_assert_uint_eq(seen_counts[i], 1);
}
END_TEST

START_TEST(a_count_is_exact_when_the_server_restarts_inside_a_bucket) {
    packhash_store *store = OPEN(client, .ns = "ph");
    struct reply reply = {};
    packhash_count(store, save_result, &reply);
    RUN_UNTIL(count_calls("hscan") >= 3);
    ck_assert_int_eq(reply.calls, 0);
    restart_server();
    RUN_UNTIL(reply.calls > 0);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_int_eq(reply.results->number, ENTRY_COUNT);
}
END_TEST

SUITE(scan_cursor) {
    TCase *test_case = add_server_case(suite, "scan_cursor");
    tcase_add_checked_fixture(test_case, load_promoted_bucket, nullptr);
    tcase_add_test(test_case, a_scan_loses_no_entry_when_the_server_restarts_inside_a_bucket);
    tcase_add_test(test_case, a_scan_with_a_new_connection_for_each_page_repeats_nothing);
    tcase_add_test(test_case, a_count_is_exact_when_the_server_restarts_inside_a_bucket);
}
