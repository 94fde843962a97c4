/* Pins format 1: fixed bytes are put in a real server, and compared with what we write. */
#include "core/cases.h"
#include "store/format_fixture.h"
#include "store/stored_bytes.h"
#include "support/main.h"

static const struct stored_key *const alice = &stored_keys[0];

static void put(const struct stored_key *entry, packhash_bytes stored) {
    put_field(entry->bucket, entry->field, stored);
}

static packhash_bytes fetch(const struct stored_key *entry) {
    return fetch_field(entry->bucket, entry->field);
}

static packhash_store *open_fixture() {
    server_run(&server, "HSET ph:layout layout %s %s %b %s %b", COMPACT_METADATA,
               NEW_CODEBOOK_FIELD, new_codebook.data, new_codebook.size, OLD_CODEBOOK_FIELD,
               old_codebook, sizeof old_codebook);
    return OPEN(client, .ns = "ph");
}

static void assert_gets(packhash_store *store, packhash_bytes key, packhash_bytes value, int row) {
    packhash_result result = AWAIT(packhash_get, store, key);
    ck_assert_msg(result.found && is_same_bytes(result.value, value), "row %d: %s", row,
                  result.message);
}

static void assert_stored_metadata(const char *ns, const char *expected) {
    ck_assert_pstr_eq(server_text(&server, "HGET %s:layout layout", ns), expected);
    ck_assert_int_eq(server_integer(&server, "HLEN %s:layout", ns), 1);
    ck_assert_int_eq(server_integer(&server, "PTTL %s:layout", ns), -1);
}

START_TEST(metadata_is_written_as_specified) {
    must_set(OPEN(client, .ns = "a"), "key", "value");
    assert_stored_metadata("a", "v1 classic buckets=1024 max_entries=512");
    must_set(OPEN(client, .ns = "b", .layout = PACKHASH_LAYOUT_COMPACT, .expected_keys = 1e6),
             "key", "value");
    assert_stored_metadata("b", "v2 compact buckets=32768 max_ttl_ms=0");
    must_set(OPEN(client, .ns = "c", .max_ttl_ms = 3600000), "alice", "value");
    assert_stored_metadata("c", "v2 compact buckets=1024 max_ttl_ms=3600000");
    ck_assert_int_gt(server_integer(&server, "PTTL c:{689}10.689"), 0);
}
END_TEST

START_TEST(a_classic_entry_is_stored_as_it_is) {
    const struct stored_key entry = {LITERAL(UUID), "users:1342", LITERAL(UUID)};
    server_run(&server, "HSET users:layout layout %s", "v1 classic buckets=2605 max_entries=512");
    put(&entry, BYTES(PAST UUID_DIGITS));
    packhash_store *store = OPEN(client, .ns = "users");
    assert_gets(store, entry.key, BYTES(PAST UUID_DIGITS), 0);
    must_set(store, UUID, UUID_DIGITS);
    ck_assert(is_same_bytes(fetch(&entry), BYTES(UUID_DIGITS)));
}
END_TEST

/* Each key's value is the name of its bucket. */
START_TEST(every_form_of_field_is_read) {
    packhash_store *store = open_fixture();
    for (int i = 0; i < COUNT_OF(stored_keys); i++) {
        put(&stored_keys[i], packhash_str(stored_keys[i].bucket));
        assert_gets(store, stored_keys[i].key, packhash_str(stored_keys[i].bucket), i);
    }
    const struct scanned_entries *scanned = scan_whole_store(store);
    ck_assert_int_eq(scanned->count, COUNT_OF(stored_keys));
    for (int i = 0; i < COUNT_OF(stored_keys); i++)
        ck_assert_str_eq(find_scanned_entry(scanned, stored_keys[i].key).value.data,
                         stored_keys[i].bucket);
}
END_TEST

START_TEST(every_form_of_field_is_written) {
    packhash_store *store = open_fixture();
    for (int i = 0; i < COUNT_OF(stored_keys); i++) {
        assert_status(AWAIT(packhash_set, store, stored_keys[i].key, BYTES("v")).status,
                      PACKHASH_OK);
        ck_assert(is_same_bytes(fetch(&stored_keys[i]), BYTES("v")));
    }
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1 + COUNT_OF(stored_keys));
}
END_TEST

START_TEST(every_form_of_value_is_read) {
    packhash_store *store = open_fixture();
    for (int i = 0; i < COUNT_OF(stored_values); i++) {
        put(alice, stored_values[i].stored);
        assert_gets(store, alice->key, stored_values[i].value, i);
    }
}
END_TEST

START_TEST(every_fixed_form_of_value_is_written) {
    packhash_store *store = open_fixture();
    for (int i = 0; i < COUNT_OF(stored_values); i++) {
        const struct stored_value *row = &stored_values[i];
        assert_status(AWAIT(packhash_set, store, alice->key, row->value).status, PACKHASH_OK);
        ck_assert_msg(!row->written || is_same_bytes(fetch(alice), row->stored), "row %d", i);
    }
    /* The block itself depends on zstd's version. */
    must_set(store, "alice", SESSION);
    ck_assert_mem_eq(fetch(alice).data, SESSION_STORED, 3);
}
END_TEST

START_TEST(an_expiry_header_is_read_by_the_client_and_by_scripts) {
    packhash_store *store = open_fixture();
    put(alice, BYTES(FUTURE "41"));
    assert_about_now(FUTURE_MS - AWAIT(packhash_ttl, store, alice->key).number);
    ck_assert_int_eq(AWAIT(packhash_increment, store, alice->key, 1, 0).number, 42);
    ck_assert(is_same_bytes(fetch(alice), BYTES(FUTURE "42")));

    put(alice, BYTES(PAST "41"));
    must_get(store, "alice", nullptr);
    ck_assert_int_eq(AWAIT(packhash_increment, store, alice->key, 1, 0).number, 1);
    ck_assert(is_same_bytes(fetch(alice), BYTES("1")));
}
END_TEST

START_TEST(an_expiry_header_is_written_in_front_of_the_body) {
    packhash_store *store = open_fixture();
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = 86400000;
    assert_status(AWAIT(packhash_set_with, store, alice->key, BYTES("shipped"), &options).status,
                  PACKHASH_OK);
    packhash_bytes stored = fetch(alice);
    const uint8_t *bytes = stored.data;
    ck_assert_uint_eq(stored.size, 11);
    ck_assert_mem_eq(bytes + 7, "\xF7\x40\xD2\x00", 4);
    assert_about_now(read_expiry_header(stored) - options.ttl_ms);
}
END_TEST

START_TEST(a_table_is_written_to_the_metadata_under_its_name) {
    const packhash_bytes samples[] = {LITERAL("delivered"), LITERAL("shipped"), LITERAL("shipped"),
                                      LITERAL("delivered"), LITERAL("shipped")};
    const struct stored_key entry = {.bucket = "ph:layout", .field = LITERAL("codebook:6016")};
    packhash_codebook *codebook = packhash_train_codebook(samples, COUNT_OF(samples), nullptr);
    packhash_store *store = OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT);
    assert_status(AWAIT(packhash_add_codebook, store, codebook).status, PACKHASH_OK);
    packhash_codebook_free(codebook);
    ck_assert(is_same_bytes(fetch(&entry), BYTES("\0\0\0\1\0\2\0\7shipped\0\x09"
                                                 "delivered")));
}
END_TEST

START_TEST(a_codebook_under_the_wrong_name_gives_an_error_and_no_data) {
    packhash_store *store = open_fixture();
    server_run(&server, "HSET ph:layout codebook:0000 %b", new_codebook.data, new_codebook.size);
    put(alice, BYTES("\xF7\x00\x00\x01"));
    packhash_result result = AWAIT(packhash_get, store, alice->key);
    assert_status(result.status, PACKHASH_CORRUPT);
    assert_mentions(result.message, "codebook");
}
END_TEST

SUITE(format) {
    TCase *tests = add_server_case(suite, "format");
    tcase_add_test(tests, metadata_is_written_as_specified);
    tcase_add_test(tests, a_classic_entry_is_stored_as_it_is);
    tcase_add_test(tests, every_form_of_field_is_read);
    tcase_add_test(tests, every_form_of_field_is_written);
    tcase_add_test(tests, every_form_of_value_is_read);
    tcase_add_test(tests, every_fixed_form_of_value_is_written);
    tcase_add_test(tests, an_expiry_header_is_read_by_the_client_and_by_scripts);
    tcase_add_test(tests, an_expiry_header_is_written_in_front_of_the_body);
    tcase_add_test(tests, a_table_is_written_to_the_metadata_under_its_name);
    tcase_add_test(tests, a_codebook_under_the_wrong_name_gives_an_error_and_no_data);
}
