/* A store that the previous release wrote stays readable, and stays in format 1. Each test's _i is
 * an enum release_state. */
#include "admin/jobs.h"
#include "store/previous_release_fixture.h"
#include "store/stored_bytes.h"

enum { ENTRY_COUNT = COUNT_OF(release_entries), FIRST_BUCKET_COUNT = 1024 };

#define FOR_EACH_ENTRY(entry)                                                                      \
    for (const struct release_entry *(entry) = release_entries;                                    \
         (entry) < release_entries + ENTRY_COUNT; (entry)++)

#define assert_entry(entry, condition)                                                             \
    ck_assert_msg(condition, "entry %td: %s", (entry) - release_entries, #condition)

static void restore_fixture(enum release_state state) {
    write_metadata("ph", release_metadata[state]);
    for (int i = 0; i < COUNT_OF(release_codebooks); i++)
        put_field("ph:layout", packhash_str(release_codebooks[i].field),
                  release_codebooks[i].stored);
    for (int i = 0; state == AFTER_GROW && i < FIRST_BUCKET_COUNT; i++)
        server_run(&server, "SET ph:{%d}10.%d %s", i, i, RELEASE_MARKER);
    FOR_EACH_ENTRY(entry) {
        put_field(entry->buckets[state], entry->field, entry->stored);
    }
}

static packhash_store *open_fixture(enum release_state state) {
    restore_fixture(state);
    return wait_until_ready(OPEN(client, .ns = "ph"));
}

static bool has_value(packhash_result result, const struct release_entry *entry) {
    return result.status == PACKHASH_OK && is_same_bytes(result.value, entry->value);
}

static void assert_reads_every_entry(packhash_store *store) {
    packhash_bytes keys[ENTRY_COUNT];
    packhash_entry entries[ENTRY_COUNT];
    const struct scanned_entries *scanned = scan_whole_store(store);
    ck_assert_int_eq(scanned->count, ENTRY_COUNT);
    FOR_EACH_ENTRY(entry) {
        packhash_result result = AWAIT(packhash_get, store, entry->key);
        assert_entry(entry, result.found && has_value(result, entry));
        result = find_scanned_entry(scanned, entry->key);
        assert_entry(entry, has_value(result, entry));
        assert_entry(entry, result.number == (entry->expires ? FUTURE_MS : PACKHASH_NO_EXPIRY));
        keys[entry - release_entries] = entry->key;
        entries[entry - release_entries] = (packhash_entry){entry->key, entry->value};
    }
    assert_found_all(AWAIT_BATCH(packhash_get_many, store, keys, ENTRY_COUNT), entries,
                     ENTRY_COUNT);
    ck_assert_int_eq(count_entries(store), ENTRY_COUNT);
    packhash_check_report report = run_check(store);
    ck_assert_int_eq(report.entries, ENTRY_COUNT);
    ck_assert_int_eq(report.misplaced + report.corrupt + report.expired, 0);
}

static packhash_bytes skip_bytes(packhash_bytes bytes, size_t size) {
    return (packhash_bytes){(const char *)bytes.data + size, bytes.size - size};
}

static packhash_bytes get_body(const struct release_entry *entry, packhash_bytes stored) {
    return skip_bytes(stored, entry->expires ? sizeof FUTURE - 1 : 0);
}

static bool names_codebook(packhash_bytes body) {
    const uint8_t *bytes = body.data;
    return body.size > 3 && (bytes[0] == 0xF7 || bytes[0] == 0xF8);
}

/* Each entry has the field and the bucket that the release gave it, and there is no other field.
 * Its body is the release's too, unless the newest codebook gives it another form of format 1. */
static void assert_only_format_1(enum release_state state) {
    ck_assert_pstr_eq(read_metadata("ph"), release_metadata[state]);
    FOR_EACH_ENTRY(entry) {
        packhash_bytes stored = fetch_field(entry->buckets[state], entry->field);
        assert_entry(entry, !entry->expires || read_expiry_header(stored) == FUTURE_MS);
        packhash_bytes body = get_body(entry, stored);
        bool was_coded = names_codebook(get_body(entry, entry->stored));
        assert_entry(entry, is_same_bytes(stored, entry->stored) || names_codebook(body) ||
                                (was_coded && is_same_bytes(body, entry->value)));
    }
    ck_assert_int_eq(server_integer(&server, "EVAL %s 0",
                                    "local count = 0 "
                                    "for _, name in ipairs(redis.call('KEYS', 'ph:{*')) do "
                                    "local reply = redis.pcall('HLEN', name) "
                                    "count = count + (type(reply) == 'number' and reply or 0) end "
                                    "return count"),
                     ENTRY_COUNT);
    for (int i = 0; state == AFTER_GROW && i < FIRST_BUCKET_COUNT; i++)
        ck_assert_pstr_eq(server_text(&server, "GET ph:{%d}10.%d", i, i), RELEASE_MARKER);
}

static void assert_intact(packhash_store *store, enum release_state state) {
    assert_only_format_1(state);
    assert_reads_every_entry(store);
}

START_TEST(the_store_is_read_whole) {
    assert_intact(open_fixture(_i), _i);
}
END_TEST

START_TEST(the_store_is_read_whole_without_its_layout_field_and_a_write_restores_format_1) {
    restore_fixture(_i);
    server_run(&server, "HDEL ph:layout layout");
    packhash_store *store = OPEN(client, .ns = "ph", .flags = PACKHASH_OPEN_COMPRESS);
    assert_reads_every_entry(store);
    must_set(store, "alice", "en-US");
    ck_assert_mem_eq(read_metadata("ph"), "v1 compact ", 11);
    assert_reads_every_entry(store);
}
END_TEST

START_TEST(without_any_metadata_only_values_that_name_a_codebook_are_lost) {
    restore_fixture(_i);
    server_run(&server, "DEL ph:layout");
    packhash_store *store = OPEN(client, .ns = "ph");
    const struct scanned_entries *scanned = scan_whole_store(store);
    ck_assert_int_eq(scanned->count, ENTRY_COUNT);
    FOR_EACH_ENTRY(entry) {
        const packhash_result results[] = {AWAIT(packhash_get, store, entry->key),
                                           find_scanned_entry(scanned, entry->key)};
        for (int i = 0; i < COUNT_OF(results); i++)
            assert_entry(entry, names_codebook(get_body(entry, entry->stored))
                                    ? results[i].status == PACKHASH_CORRUPT
                                    : has_value(results[i], entry));
    }
}
END_TEST

static void set_entry(packhash_store *store, const struct release_entry *entry, uint64_t flags) {
    const packhash_set_options options = {sizeof options, entry->expires ? FUTURE_MS : 0,
                                          flags | PACKHASH_SET_EXPIRY_TIME, nullptr};
    assert_status(AWAIT(packhash_set_with, store, entry->key, entry->value, &options).status,
                  PACKHASH_OK);
}

START_TEST(rewritten_entries_stay_in_format_1) {
    packhash_store *store = open_fixture(_i);
    FOR_EACH_ENTRY(entry) {
        set_entry(store, entry, 0);
    }
    assert_intact(store, _i);
    FOR_EACH_ENTRY(entry) {
        assert_entry(entry, AWAIT(packhash_del, store, entry->key).found);
        set_entry(store, entry, PACKHASH_SET_IF_ABSENT);
    }
    assert_intact(store, _i);
    FOR_EACH_ENTRY(entry) {
        if (!entry->expires) {
            assert_entry(entry, AWAIT(packhash_expire, store, entry->key, HOUR_MS).found);
            assert_entry(entry, AWAIT(packhash_persist, store, entry->key).found);
        }
        packhash_status status = AWAIT(packhash_increment, store, entry->key, 0, 0).status;
        assert_entry(
            entry,
            status == (strstr(entry->key.data, "counter") ? PACKHASH_OK : PACKHASH_NOT_A_COUNTER));
    }
    assert_intact(store, _i);
}
END_TEST

START_TEST(a_batch_writes_format_1_into_empty_buckets) {
    packhash_store *store = open_fixture(_i);
    assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    packhash_entry entries[ENTRY_COUNT];
    int64_t times_ms[ENTRY_COUNT];
    for (int i = 0; i < ENTRY_COUNT; i++) {
        entries[i] = (packhash_entry){release_entries[i].key, release_entries[i].value};
        times_ms[i] = release_entries[i].expires ? FUTURE_MS : 0;
    }
    const packhash_set_options options = {sizeof options, 0, PACKHASH_SET_EXPIRY_TIME, times_ms};
    assert_status(AWAIT_BATCH(packhash_set_many_with, store, entries, ENTRY_COUNT, &options).status,
                  PACKHASH_OK);
    assert_intact(store, _i);
}
END_TEST

/* One in each entry's bucket, so that their removal shows that every such bucket was visited. */
static void put_expired_entries(enum release_state state) {
    for (int i = 0; i < ENTRY_COUNT; i++)
        server_run(&server, "HSET %s expired:%d %b", release_entries[i].buckets[state], i, PAST,
                   sizeof PAST - 1);
}

START_TEST(a_sweep_removes_only_expired_entries) {
    packhash_store *store = open_fixture(_i);
    put_expired_entries(_i);
    struct sample sample = make_numbered_sample(512);
    const packhash_set_options options = {sizeof options, HOUR_MS, 0, nullptr};
    while (get_counters(store).reclaimed < ENTRY_COUNT)
        assert_status(
            AWAIT_BATCH(packhash_set_many_with, store, sample.entries, sample.count, &options)
                .status,
            PACKHASH_OK);
    assert_status(AWAIT_BATCH(packhash_del_many, store, sample.keys, sample.count).status,
                  PACKHASH_OK);
    assert_intact(store, _i);
}
END_TEST

START_TEST(a_repack_keeps_format_1) {
    packhash_store *store = open_fixture(_i);
    FOR_EACH_ENTRY(entry) {
        put_field(entry->buckets[_i], BYTES("promoting"), BYTES(TEXT_50 TEXT_50));
        server_run(&server, "HDEL %s promoting", entry->buckets[_i]);
    }
    packhash_repack_report report = MUST(repack, store, nullptr);
    ck_assert_int_gt(report.repacked, 0);
    ck_assert_int_gt(report.recoded, 0);
    assert_intact(store, _i);
}
END_TEST

START_TEST(a_grow_gives_what_the_release_gave) {
    packhash_store *store = open_fixture(BEFORE_GROW);
    ck_assert_int_eq(MUST(grow, store, 90000, nullptr).moved, ENTRY_COUNT);
    assert_intact(store, AFTER_GROW);
}
END_TEST

static void assert_migrates(enum release_state state, uint32_t flags, const char *metadata) {
    packhash_store *source = open_fixture(state);
    packhash_store *destination =
        OPEN(client, .ns = "new", .layout = PACKHASH_LAYOUT_COMPACT, .flags = flags);
    packhash_migrate_report report = MUST(migrate, source, destination, nullptr);
    ck_assert_int_eq(report.verified, ENTRY_COUNT);
    ck_assert_int_eq(report.oversize, 0);
    ck_assert_pstr_eq(read_metadata("new"), metadata);
    assert_reads_every_entry(destination);
    ck_assert_int_eq(run_check(destination).promoted_buckets, 0);
    ck_assert_int_eq(
        AWAIT(packhash_increment, destination, BYTES(LONG_KEY "#counter"), -1, 0).number,
        INT64_MAX - 1);
    assert_intact(source, state);
}

START_TEST(migrate_gives_an_equal_store_of_format_2) {
    assert_migrates(_i, 0, "v2 compact buckets=1024 max_ttl_ms=0");
}
END_TEST

START_TEST(migrate_gives_an_equal_store_of_format_2_with_compress) {
    assert_migrates(_i, PACKHASH_OPEN_COMPRESS, "v2 compact buckets=1024 max_ttl_ms=0 compress");
}
END_TEST

SUITE(previous_release) {
    TCase *tests = add_server_case(suite, "previous_release");
    const TTest *in_each_state[] = {
        the_store_is_read_whole,
        the_store_is_read_whole_without_its_layout_field_and_a_write_restores_format_1,
        without_any_metadata_only_values_that_name_a_codebook_are_lost,
        rewritten_entries_stay_in_format_1,
        a_batch_writes_format_1_into_empty_buckets,
        a_sweep_removes_only_expired_entries,
        a_repack_keeps_format_1,
        migrate_gives_an_equal_store_of_format_2,
        migrate_gives_an_equal_store_of_format_2_with_compress};
    for (int i = 0; i < COUNT_OF(in_each_state); i++)
        tcase_add_loop_test(tests, in_each_state[i], BEFORE_GROW, RELEASE_STATE_COUNT);
    tcase_add_test(tests, a_grow_gives_what_the_release_gave);
}
