/* Codebooks in a store that is serving. */
#include "support/caching.h"
#include "support/main.h"

enum { SAMPLES = 200, UNSEEN = 1000000 };

static void make_order_value(char value[DATA_VALUE_SIZE], size_t number) {
    (void)snprintf(value, DATA_VALUE_SIZE, "{\"status\":\"shipped\",\"carrier\":\"post %zu\"}",
                   number % 30);
}

/* The samples are not the values that tests write. */
static void add_codebook(packhash_store *store, value_generator *make_value) {
    add_codebook_for(store, make_data(UNSEEN, SAMPLES, make_value));
}

static packhash_codebook *train_on_orders() {
    return packhash_train_codebook(make_data(0, SAMPLES, make_order_value).values, SAMPLES,
                                   nullptr);
}

static long long count_stored_codebooks() {
    return server_integer(&server, "HLEN ph:layout") - 1;
}

static bool is_stored_shorter(packhash_store *store, packhash_entry entry) {
    return server_integer(&server, "HSTRLEN %s %s", get_bucket_for_key(store, entry.key.data),
                          entry.key.data) < (long long)entry.value.size;
}

static packhash_store *open_with_orders(struct data orders) {
    packhash_store *store = open_compact();
    add_codebook(store, make_order_value);
    load(store, orders, 0);
    ck_assert(is_stored_shorter(store, orders.entries[0]));
    return store;
}

START_TEST(long_json_fits_one_field_only_with_a_codebook) {
    packhash_store *store = open_compact();
    struct data sessions = make_data(0, 2000, make_session_value);
    ck_assert_uint_ge(sessions.values[1].size, 100);
    /* Format 1 promotes the bucket, and format 2 writes a head and a fragment. */
    ck_assert_int_eq(MUST(packhash_set, store, sessions.keys[0], sessions.values[0]).oversize,
                     uses_format_1);
    ck_assert_int_eq(count_unpacked_buckets(), uses_format_1);
    ck_assert_int_eq(count_stored_entries(), uses_format_1 ? 1 : 2);
    MUST(packhash_clear, store);

    add_codebook(store, make_session_value);
    load(store, sessions, LONG_TTL_MS);
    ck_assert_int_eq(count_unpacked_buckets(), 0);
    ck_assert_int_eq(count_stored_entries(), sessions.count);
    ck_assert_uint_eq(get_counters(store).oversize, uses_format_1);
    ck_assert_uint_eq(read_back(open_on_new_client("ph"), sessions), sessions.count);
}
END_TEST

START_TEST(serving_readers_find_a_new_codebook_through_every_call) {
    enum { GET, MGET, GET_MANY, SCAN, READERS };
    packhash_store *writer = open_compact();
    struct data orders = make_data(0, 60, make_order_value);
    load(writer, orders, 0);
    packhash_store *readers[READERS];
    for (int i = 0; i < READERS; i++) {
        readers[i] = open_on_new_client("ph");
        must_get(readers[i], "key:0", orders.values[0].data);
    }

    add_codebook(writer, make_order_value);
    load(writer, make_data(20, 20, make_order_value), 0);
    ck_assert(is_stored_shorter(writer, orders.entries[20]));
    must_get(readers[GET], "key:20", orders.values[20].data);
    ck_assert_uint_eq(
        count_hits(AWAIT_BATCH(packhash_mget, readers[MGET], orders.keys, orders.count), orders),
        orders.count);
    ck_assert_uint_eq(read_back(readers[GET_MANY], orders), orders.count);
    ck_assert_uint_eq(count_hits(scan_in_order(readers[SCAN], 0, orders), orders), orders.count);
}
END_TEST

START_TEST(a_write_submitted_behind_the_addition_uses_the_codebook) {
    packhash_store *store = open_compact();
    struct data orders = make_data(0, 2, make_order_value);
    packhash_codebook *codebook = train_on_orders();
    packhash_set(store, orders.keys[0], orders.values[0], nullptr, nullptr);
    packhash_add_codebook(store, codebook, nullptr, nullptr);
    packhash_codebook_free(codebook);
    MUST(packhash_set, store, orders.keys[1], orders.values[1]);
    ck_assert(is_stored_shorter(store, orders.entries[1]));
    ck_assert_uint_eq(read_back(store, orders), 2);
}
END_TEST

START_TEST(values_of_several_codebooks_live_side_by_side) {
    struct data orders = make_data(0, 50, make_order_value);
    struct data sessions = make_data(50, 50, make_session_value);
    packhash_store *store = open_with_orders(orders);
    add_codebook(store, make_session_value);
    load(store, sessions, 0);
    ck_assert(is_stored_shorter(store, sessions.entries[0]));

    packhash_store *reader = open_on_new_client("ph");
    ck_assert_uint_eq(read_back(reader, orders) + read_back(reader, sessions), 100);
    ck_assert_int_eq(get_counters(reader).codebooks, 2);

    add_codebook(store, make_order_value);
    load(store, orders, 0);
    ck_assert_msg(is_stored_shorter(store, orders.entries[0]), "the last one added is in use");
}
END_TEST

START_TEST(a_codebook_added_twice_or_by_two_at_once_is_stored_once) {
    packhash_store *store = open_compact();
    must_set(store, "key", "value");
    packhash_store *other = open_on_new_client("ph");
    MUST(packhash_ready, other);
    packhash_codebook *codebook = train_on_orders();
    struct reply racing = {};
    packhash_add_codebook(other, codebook, save_result, &racing);
    MUST(packhash_add_codebook, store, codebook);
    RUN_UNTIL(racing.calls > 0);
    assert_status(racing.status, PACKHASH_OK);
    MUST(packhash_add_codebook, store, codebook);
    packhash_codebook_free(codebook);
    ck_assert_int_eq(count_stored_codebooks(), 1);
}
END_TEST

static void assert_all_corrupt(struct reply reply) {
    ck_assert_uint_gt(reply.count, 0);
    for (size_t i = 0; i < reply.count; i++) {
        assert_status(reply.results[i].status, PACKHASH_CORRUPT);
        ck_assert_uint_eq(reply.results[i].value.size, 0);
        ck_assert_ptr_nonnull(strstr(reply.results[i].message, "codebook"));
    }
}

static void make_other_order_value(char value[DATA_VALUE_SIZE], size_t number) {
    make_order_value(value, number + 30);
    value[2] = 'S';
}

START_TEST(a_lost_codebook_is_an_error_even_once_it_has_a_successor) {
    struct data orders = make_data(0, 10, make_order_value);
    open_with_orders(orders);
    packhash_client_free(client);
    client = nullptr;
    server_run(&server, "DEL ph:layout");

    packhash_store *store = open_on_new_client("ph");
    assert_all_corrupt(AWAIT_BATCH(packhash_get_many, store, orders.keys, orders.count));
    add_codebook(store, make_other_order_value);
    assert_all_corrupt(AWAIT_BATCH(packhash_get_many, store, orders.keys, orders.count));
    assert_all_corrupt(AWAIT_BATCH(packhash_mget, store, orders.keys, 1));
    assert_all_corrupt(scan_in_order(store, 0, orders));
}
END_TEST

START_TEST(a_client_restores_its_codebooks_into_deleted_metadata) {
    struct data orders = make_data(0, 10, make_order_value);
    packhash_store *store = open_with_orders(orders);
    server_run(&server, "DEL ph:layout");
    /* A new connection reads the metadata at once, where an old one would within a second. */
    server_run(&server, "CLIENT KILL TYPE normal");
    while (count_stored_codebooks() < 1)
        ck_assert_uint_eq(read_back(store, orders), orders.count);
    ck_assert_uint_eq(read_back(open_on_new_client("ph"), orders), orders.count);
}
END_TEST

START_TEST(a_coded_value_survives_changes_of_its_ttl) {
    struct data orders = make_data(0, 1, make_order_value);
    packhash_store *store = open_with_orders(orders);
    ck_assert(MUST(packhash_expire, store, orders.keys[0], LONG_TTL_MS).found);
    ck_assert_uint_eq(read_back(store, orders), 1);
    assert_status(AWAIT(packhash_increment, store, orders.keys[0], 1, 0).status,
                  PACKHASH_NOT_A_COUNTER);
    ck_assert(MUST(packhash_persist, store, orders.keys[0]).found);
    ck_assert_uint_eq(read_back(store, orders), 1);
}
END_TEST

START_TEST(a_classic_or_read_only_store_refuses_a_codebook_and_writes_nothing) {
    packhash_codebook *codebook = train_on_orders();
    packhash_store *classic = OPEN(client, .ns = "classic");
    assert_status(AWAIT(packhash_add_codebook, classic, codebook).status, PACKHASH_UNSUPPORTED);
    packhash_store *read_only =
        OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT, .flags = PACKHASH_OPEN_READ_ONLY);
    assert_status(packhash_add_codebook(read_only, codebook, nullptr, nullptr), PACKHASH_READ_ONLY);
    assert_status(packhash_add_codebook(classic, nullptr, nullptr, nullptr), PACKHASH_INVALID);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);

    must_set(classic, "key", "value");
    assert_status(AWAIT(packhash_add_codebook, classic, codebook).status, PACKHASH_UNSUPPORTED);
    ck_assert_int_eq(server_integer(&server, "HLEN classic:layout"), 1);
    packhash_codebook_free(codebook);
}
END_TEST

START_TEST(the_257th_codebook_is_refused) {
    packhash_store *store = open_compact();
    packhash_codebook *codebooks[] = {
        train_on_orders(),
        packhash_train_codebook(make_data(0, SAMPLES, make_other_order_value).values, SAMPLES,
                                nullptr)};
    for (int i = 0; i < 256; i++)
        MUST(packhash_add_codebook, store, codebooks[i % 2]);
    assert_status(AWAIT(packhash_add_codebook, store, codebooks[0]).status, PACKHASH_UNSUPPORTED);
    ck_assert_int_eq(count_stored_codebooks(), 256);
    packhash_codebook_free(codebooks[0]);
    packhash_codebook_free(codebooks[1]);
}
END_TEST

SUITE(codebook) {
    TCase *test_case = add_server_case(suite, "codebook");
    TCase *format_1 = use_format_1(add_server_case(suite, "codebook on format 1"));
    add_on_both_formats(test_case, format_1, long_json_fits_one_field_only_with_a_codebook);
    add_on_both_formats(test_case, format_1,
                        serving_readers_find_a_new_codebook_through_every_call);
    add_on_both_formats(test_case, format_1,
                        a_write_submitted_behind_the_addition_uses_the_codebook);
    add_on_both_formats(test_case, format_1, values_of_several_codebooks_live_side_by_side);
    add_on_both_formats(test_case, format_1,
                        a_codebook_added_twice_or_by_two_at_once_is_stored_once);
    add_on_both_formats(test_case, format_1,
                        a_lost_codebook_is_an_error_even_once_it_has_a_successor);
    add_on_both_formats(test_case, format_1, a_client_restores_its_codebooks_into_deleted_metadata);
    add_on_both_formats(test_case, format_1, a_coded_value_survives_changes_of_its_ttl);
    tcase_add_test(test_case, a_classic_or_read_only_store_refuses_a_codebook_and_writes_nothing);

    TCase *slow = add_server_case(suite, "codebook_limit");
    tcase_set_tags(slow, "slow");
    tcase_add_test(slow, the_257th_codebook_is_refused);
}
