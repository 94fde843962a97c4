/* Losing <ns>:layout, to a flush, an eviction or a restart, loses nothing else. */
#include "store/layouts.h"
#include "support/caching.h"
#include "support/scripted.h"

enum { ENTRY_COUNT = 2000 };

static packhash_store *open_with_codebook(struct data data, int64_t max_ttl_ms) {
    packhash_store *store = OPEN(client, .layout = COMPACT, .max_ttl_ms = max_ttl_ms);
    add_codebook_for(store, data);
    load(store, data, 0);
    return store;
}

START_TEST(an_idle_handle_restores_the_metadata_and_its_codebook) {
    struct data data = make_data(0, ENTRY_COUNT, make_session_value);
    open_with_codebook(data, 0);
    server_run(&server, "DEL ph:layout");
    if (_i == 1) {
        server_run(&server, "SAVE");
        server_kill(&server);
        server_launch(&server);
    }
    RUN_UNTIL(server_integer(&server, "HLEN ph:layout") == 2);
    ck_assert_uint_eq(read_back(open_on_new_client("ph"), data), data.count);
}
END_TEST

START_TEST(a_write_acknowledged_after_a_flush_is_readable_once_its_handle_is_closed) {
    struct data data = make_data(0, ENTRY_COUNT, make_session_value);
    packhash_store *store = packhash_open(
        client, &(packhash_options){sizeof(packhash_options), .layout = COMPACT}, nullptr);
    add_codebook_for(store, data);
    /* More than are confirmed at any rate. */
    for (int i = 0; i < 300; i++)
        must_set(store, "earlier", "flushed");
    server_run(&server, "FLUSHALL");
    data.count = _i == 0 ? 1 : data.count;
    load(store, data, 0);
    packhash_close(store);
    ck_assert_uint_eq(read_back(open_on_new_client("ph"), data), data.count);
}
END_TEST

static const packhash_options options_without_codebook[] = {
    {.layout = CLASSIC},
    {.layout = COMPACT},
    {.layout = CLASSIC, .expected_keys = 1e6},
    {.layout = CLASSIC, .expected_keys = 1e9},
    {.layout = COMPACT, .expected_keys = 1e8},
    {.layout = COMPACT, .max_ttl_ms = LONG_TTL_MS},
};

START_TEST(the_last_write_of_a_busy_client_after_a_flush_is_readable_once_it_has_exited) {
    packhash_options options = options_without_codebook[_i];
    options.struct_size = sizeof options;
    packhash_store *store = open_store(client, &options);
    /* A flush need not fall between two periodic confirmations, so it is repeated. */
    for (int i = 0; i < 5; i++) {
        for (int j = 0; j < 100; j++)
            must_set(store, "earlier", "flushed");
        server_run(&server, "FLUSHALL");
        must_set_with_ttl(store, "key", "value", options.max_ttl_ms / 2);
        if (!read_metadata("ph"))
            break;
    }
    packhash_counters expected = get_counters(store);
    packhash_client_free(client);
    client = nullptr;

    packhash_store *reader = open_on_new_client("ph");
    must_get(reader, "key", "value");
    ck_assert_int_eq(get_counters(reader).layout, expected.layout);
    ck_assert_int_eq(get_counters(reader).buckets, expected.buckets);
    ck_assert_int_eq(get_counters(reader).max_ttl_ms, expected.max_ttl_ms);
}
END_TEST

START_TEST(a_write_shares_its_round_trip_with_its_confirmation) {
    packhash_store *store =
        OPEN(CONNECT(scripted.url, .timeout_ms = 60000), .layout = _i, .expected_keys = 1e6);
    for (int i = 0; i < 100; i++)
        must_set(store, "key", "earlier");
    scripted_reset();
    RULE(.command = "HGET ph:layout", .hold = true);
    struct reply reply = {};
    packhash_set(store, packhash_str("key"), packhash_str("value"), save_result, &reply);
    RUN_UNTIL(scripted.data_commands > 0);
    assert_contains(scripted.log, "HGET ph:layout");
    ck_assert_int_eq(reply.calls, 0);
    scripted_release();
    RUN_UNTIL(reply.calls > 0);
    assert_status(reply.status, PACKHASH_OK);
}
END_TEST

struct pipelined_writer {
    packhash_store *store;
    int callback_count;
};

enum { PIPELINE_DEPTH = 8, PIPELINED_WRITE_COUNT = 1000 };

/* The flush precedes the last two writes, which are submitted while others are pending. */
static void submit_next_write(const packhash_result *result, void *arg) {
    struct pipelined_writer *writer = arg;
    assert_status(result->status, PACKHASH_OK);
    int index = writer->callback_count++ + PIPELINE_DEPTH;
    if (index == PIPELINED_WRITE_COUNT - 2)
        server_run(&server, "FLUSHALL");
    char key[DATA_KEY_SIZE];
    (void)snprintf(key, sizeof key, "key:%d", index);
    if (index < PIPELINED_WRITE_COUNT)
        packhash_set(writer->store, packhash_str(key), packhash_str("value"), submit_next_write,
                     writer);
}

START_TEST(pipelined_writes_after_a_flush_are_readable_once_none_is_pending) {
    struct pipelined_writer writer = {.store =
                                          OPEN(client, .layout = COMPACT, .expected_keys = 1e8)};
    struct data data = make_data(0, PIPELINE_DEPTH, make_plain_value);
    for (size_t i = 0; i < data.count; i++)
        packhash_set(writer.store, data.keys[i], data.values[i], submit_next_write, &writer);
    RUN_UNTIL(writer.callback_count == PIPELINED_WRITE_COUNT);
    packhash_client_free(client);
    client = nullptr;
    must_get(open_on_new_client("ph"), "key:999", "value");
}
END_TEST

START_TEST(a_cache_that_lost_its_metadata_stays_a_cache) {
    packhash_client *first_client = packhash_connect(loop, server.url, nullptr, nullptr);
    struct data data = make_data(0, ENTRY_COUNT, make_plain_value);
    load(OPEN(first_client, .layout = COMPACT, .max_ttl_ms = LONG_TTL_MS), data, 0);
    packhash_client_free(first_client);
    server_run(&server, "DEL ph:layout");

    packhash_store *unconfigured = open_on_new_client("ph");
    must_set(unconfigured, "key", "value");
    assert_ttl(unconfigured, "key", LONG_TTL_MS);
    ck_assert_int_gt(server_integer(&server, "PTTL %s", get_bucket_for_key(unconfigured, "key")),
                     0);

    must_set(OPEN(client, .layout = COMPACT, .max_ttl_ms = LONG_TTL_MS), "key", "newer");
    assert_contains(read_metadata("ph"), "max_ttl_ms=36000000");
    must_get(unconfigured, "key", "newer");
}
END_TEST

START_TEST(an_entry_whose_codebook_is_lost_is_a_miss_only_in_a_cache) {
    bool is_cache = _i == 1;
    struct data data = make_data(0, ENTRY_COUNT, make_session_value);
    packhash_store *first = open_with_codebook(data, is_cache ? LONG_TTL_MS : 0);
    must_set(first, "plain", "1");
    packhash_client_free(client);
    client = nullptr;
    server_run(&server, "DEL ph:layout");

    packhash_store *store = OPEN(connect_client(server.url, nullptr), .layout = COMPACT,
                                 .max_ttl_ms = is_cache ? LONG_TTL_MS : 0);
    must_get(store, "plain", "1");
    packhash_result result = AWAIT(packhash_get, store, data.keys[0]);
    assert_status(result.status, is_cache ? PACKHASH_OK : PACKHASH_CORRUPT);
    if (!is_cache)
        return;
    ck_assert(!result.found);
    ck_assert(!MUST(packhash_has, store, data.keys[1]).found);
    ck_assert_int_eq(MUST(packhash_count, store).number, 1);
    ck_assert_uint_eq(scan_all(store, 0, 1).count, 1);
    ck_assert_uint_eq(read_back(store, data), 0);
}
END_TEST

SUITE(metadata_loss) {
    TCase *test_case = add_server_case(suite, "metadata_loss");
    tcase_add_loop_test(test_case, an_idle_handle_restores_the_metadata_and_its_codebook, 0, 2);
    tcase_add_loop_test(
        test_case, a_write_acknowledged_after_a_flush_is_readable_once_its_handle_is_closed, 0, 2);
    tcase_add_loop_test(
        test_case, the_last_write_of_a_busy_client_after_a_flush_is_readable_once_it_has_exited, 0,
        sizeof options_without_codebook / sizeof *options_without_codebook);
    tcase_add_test(test_case, pipelined_writes_after_a_flush_are_readable_once_none_is_pending);
    tcase_add_test(test_case, a_cache_that_lost_its_metadata_stays_a_cache);
    tcase_add_loop_test(test_case, an_entry_whose_codebook_is_lost_is_a_miss_only_in_a_cache, 0, 2);
    add_on_both_layouts(add_scripted_case(suite, "confirmation"),
                        a_write_shares_its_round_trip_with_its_confirmation);
}
