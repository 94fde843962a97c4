/* set, get, has and del, one key at a time. */
#include "store/layouts.h"

#define BYTES(literal) {literal, sizeof(literal) - 1}

/* Many are alike to a codec, to printf or to a listpack, and must stay apart. */
static const packhash_bytes edge_cases[] = {
    BYTES(""),
    BYTES(" "),
    BYTES("a b%s"),
    BYTES("\0"),
    BYTES("a\0b"),
    BYTES("a\r\nb"),
    BYTES("$-1\r\n"),
    BYTES("0"),
    BYTES("-0"),
    BYTES("7"),
    BYTES("007"),
    BYTES("+7"),
    BYTES("9223372036854775807"),
    BYTES("9223372036854775808"),
    BYTES("-9223372036854775808"),
    BYTES("f47ac10b-58cc-4372-a567-0e02b2c3d479"),
    BYTES("F47AC10B-58CC-4372-A567-0E02B2C3D479"),
    BYTES("F47ac10b-58cc-4372-a567-0e02b2c3d479"),
    BYTES("f47ac10b58cc4372a5670e02b2c3d479"),
    BYTES("\xc3\xa9"),
    BYTES("\xe9"),
    BYTES("\xf0\x9f\x98\x80"),
    BYTES("\xf6\0\0\0\0\0\1expired"),
};

static void check_life_cycle(packhash_store *store, packhash_bytes key, packhash_bytes value) {
    ck_assert(!AWAIT(packhash_has, store, key).found);
    assert_status(AWAIT(packhash_set, store, key, value).status, PACKHASH_OK);
    ck_assert(AWAIT(packhash_has, store, key).found);
    assert_found_all(*AWAIT_WITH(save_result, packhash_get, store, key),
                     &(packhash_entry){key, value}, 1);
}

START_TEST(edge_case_keys_and_values_round_trip) {
    packhash_store *store = open_existing_store(_i, 0);
    size_t count = sizeof edge_cases / sizeof *edge_cases;
    for (size_t i = 0; i < count; i++)
        check_life_cycle(store, edge_cases[i], edge_cases[count - 1 - i]);
    for (size_t i = 0; i < count; i++)
        ck_assert(AWAIT(packhash_del, store, edge_cases[i]).found);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(any_byte_may_begin_a_key_or_a_value) {
    enum { COUNT = 3 * 256 };
    static const size_t sizes[] = {1, 7, 17};
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        packhash_bytes bytes = sample.keys[i] =
            make_repeated_bytes((char)(i % 256), sizes[i / 256]);
        sample.entries[i] = (packhash_entry){bytes, bytes};
        packhash_set(store, bytes, bytes, nullptr, nullptr);
    }
    must_get_many(store, sample, COUNT);
}
END_TEST

START_TEST(an_empty_value_is_not_a_missing_one) {
    packhash_store *store = open_existing_store(_i, 0);
    const packhash_bytes null = {nullptr, 0};
    must_get(store, "", nullptr);
    check_life_cycle(store, null, null);
    must_get(store, "", "");
    ck_assert(AWAIT(packhash_del, store, null).found);
    packhash_result again = AWAIT(packhash_del, store, null);
    assert_status(again.status, PACKHASH_OK);
    ck_assert(!again.found);
    must_get(store, "", nullptr);

    packhash_counters counters = get_counters(store);
    ck_assert_uint_eq(counters.hits, 3);
    ck_assert_uint_eq(counters.misses, 3);
    ck_assert_uint_eq(counters.writes, 2);
    ck_assert_uint_eq(counters.failures + counters.pending, 0);
}
END_TEST

START_TEST(inputs_may_be_reused_as_soon_as_a_call_returns) {
    write_metadata("ph", get_default_metadata(_i));
    char ns[] = "ph";
    packhash_store *store = OPEN(client, .ns = ns);
    char key[] = "a";
    char value[] = "1";
    packhash_entry entry = {packhash_str(key), packhash_str(value)};
    struct reply read = {};
    packhash_set(store, entry.key, entry.value, nullptr, nullptr);
    packhash_get(store, entry.key, save_result, &read);
    key[0]++, value[0]++;
    packhash_set_many(store, &entry, 1, nullptr, nullptr);
    key[0]++, value[0]++;
    packhash_mset(store, &entry, 1, nullptr, nullptr);
    ns[0] = key[0] = value[0] = 'x';
    entry.key = entry.value = packhash_str(nullptr);

    RUN_UNTIL(get_counters(store).pending == 0);
    assert_found_all(read, &(packhash_entry){packhash_str("a"), packhash_str("1")}, 1);
    packhash_store *other = OPEN(client, .ns = "ph");
    must_get(other, "b", "2");
    must_get(other, "c", "3");
}
END_TEST

START_TEST(a_bad_request_fails_alone) {
    packhash_store *store = open_existing_store(_i, 0);
    packhash_bytes key = packhash_str("key");
    const packhash_bytes huge = {"", PACKHASH_MAX_ENTRY_SIZE + 1};
    assert_status(packhash_get(nullptr, key, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_has(store, packhash_str(nullptr), nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_set(store, key, packhash_str(nullptr), nullptr, nullptr),
                  PACKHASH_INVALID);
    assert_status(packhash_set(store, key, huge, nullptr, nullptr), PACKHASH_OVERSIZE);
    assert_status(packhash_del_many(store, nullptr, 1, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_get_many(store, &key, PACKHASH_MAX_BATCH_COUNT + 1, nullptr, nullptr),
                  PACKHASH_INVALID);
    packhash_set_options options = packhash_default_set_options();
    options.flags = UINT64_C(1) << 63;
    assert_status(packhash_set_with(store, key, key, &options, nullptr, nullptr), PACKHASH_INVALID);
    assert_status(packhash_bucket_key_for(nullptr, key, nullptr, 0), PACKHASH_INVALID);
    assert_status(packhash_stats(store, nullptr), PACKHASH_INVALID);
    ck_assert_ptr_null(packhash_open(client, &(packhash_options){}, nullptr));

    replace_bucket_with_string(store, key);
    assert_contains(must_refuse(store, PACKHASH_SERVER_ERROR), "WRONGTYPE");
    assert_status(AWAIT(packhash_count, store).status, PACKHASH_SERVER_ERROR);
    assert_status(AWAIT(packhash_has, store, key).status, PACKHASH_SERVER_ERROR);
    assert_status(AWAIT(packhash_del, store, key).status, PACKHASH_SERVER_ERROR);
    ck_assert_uint_eq(get_counters(store).failures, 5);
    check_life_cycle(store, packhash_str("other"), key);
}
END_TEST

START_TEST(classic_entries_land_where_the_javascript_library_puts_them) {
    static const struct {
        const char *ns;
        double expected_keys;
        const char *key, *bucket;
    } examples[] = {
        {"users", 0, "f47ac10b-58cc-4372-a567-0e02b2c3d479", "users:320"},
        {"users", 1e6, "f47ac10b-58cc-4372-a567-0e02b2c3d479", "users:1342"},
        {"users", 1e6, "user:f47ac10b-58cc-4372-a567-0e02b2c3d479", "users:635"},
        {"orders", 3e6, "3d5e1a77-0c94-4f2b-8e61-7a9b0d4c2f18", "orders:3690"},
        {nullptr, 0, "id-\xf0\x9f\x98\x80-\xe6\x9d\xb1\xe4\xba\xac-\xc3\xa9", "ph:858"},
    };
    const char *value = "{\"status\":\"shipped\",\"carrier\":\"ups\"}";
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
        server_run(&server, "FLUSHALL");
        const char *key = examples[i].key;
        packhash_store *store =
            OPEN(client, .ns = examples[i].ns, .expected_keys = examples[i].expected_keys);
        must_set(store, key, value);
        ck_assert_str_eq(get_bucket_name(store, packhash_str(key)), examples[i].bucket);
        ck_assert_pstr_eq(server_text(&server, "HGET %s %s", examples[i].bucket, key), value);
        ck_assert_int_eq(server_integer(&server, "DBSIZE"), 2);
        /* Its next refresh would restore the metadata that the flush removes. */
        close_opened_store(store);
    }
}
END_TEST

SUITE(operation) {
    TCase *test_case = add_server_case(suite, "operation");
    TCase *format_1 = use_format_1(add_server_case(suite, "operation on format 1"));
    add_on_layouts_and_formats(test_case, format_1, edge_case_keys_and_values_round_trip);
    add_on_layouts_and_formats(test_case, format_1, any_byte_may_begin_a_key_or_a_value);
    add_on_layouts_and_formats(test_case, format_1, an_empty_value_is_not_a_missing_one);
    add_on_layouts_and_formats(test_case, format_1, inputs_may_be_reused_as_soon_as_a_call_returns);
    add_on_layouts_and_formats(test_case, format_1, a_bad_request_fails_alone);
    tcase_add_test(test_case, classic_entries_land_where_the_javascript_library_puts_them);
}
