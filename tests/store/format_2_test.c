/* Pins format 2: fixed bytes are put in a real server, and compared with what the client and the
 * scripts write. */
#include "admin/jobs.h"
#include "store/format_2_fixture.h"
#include "store/stored_bytes.h"

#include <errno.h>

/* Each test's _i is an index of format_2_stores. */
#define FOR_EACH_ROW(row, required_flags)                                                          \
    for (const struct format_2_row *(row) = format_2_rows;                                         \
         (row) < format_2_rows + COUNT_OF(format_2_rows); (row)++)                                 \
        if (((row)->flags & ((required_flags) | ROW_COMPRESS)) == ((required_flags) | (unsigned)_i))

#define assert_row(row, condition)                                                                 \
    ck_assert_msg(condition, "row %td: %s", (row) - format_2_rows, #condition)

static packhash_store *open_writer(const char *metadata) {
    write_metadata("ph", metadata);
    put_field("ph:layout", BYTES(TABLE_CODEBOOK_FIELD), table_codebook);
    return OPEN(client, .ns = "ph");
}

static packhash_store *open_with_all_codebooks(const char *metadata) {
    put_field("ph:layout", BYTES(NEW_CODEBOOK_FIELD), new_codebook);
    put_field("ph:layout", BYTES(OLD_CODEBOOK_FIELD),
              (packhash_bytes){old_codebook, sizeof old_codebook});
    return open_writer(metadata);
}

static int count_fields(const struct format_2_row *row) {
    int count = 0;
    while (count < MAX_ROW_FIELDS && row->fields[count].field.data)
        count++;
    return count;
}

static void put_row(const struct format_2_row *row, const char *bucket) {
    for (int i = 0; i < count_fields(row); i++)
        put_field(bucket, row->fields[i].field, row->fields[i].stored);
}

/* Compares the bucket with the row, and deletes it. If ttl_ms is not 0, the expiry time is that
 * long from now, and not FUTURE_MS. */
static void assert_written_and_delete(const struct format_2_row *row, int64_t ttl_ms) {
    assert_row(row, server_integer(&server, "HLEN %s", row->bucket) == count_fields(row));
    for (int i = 0; i < count_fields(row); i++) {
        packhash_bytes stored = fetch_field(row->bucket, row->fields[i].field);
        if (i == 0 && ttl_ms != 0) {
            assert_about_now(read_expiry_header(stored) - ttl_ms);
            memcpy((void *)stored.data, FUTURE, sizeof FUTURE - 1);
        }
        assert_row(row, is_same_bytes(stored, row->fields[i].stored));
    }
    server_run(&server, "DEL %s", row->bucket);
}

static int64_t get_row_ttl(const struct format_2_row *row) {
    return row->flags & ROW_EXPIRES ? HOUR_MS : 0;
}

static bool parse_counter(packhash_bytes value, int64_t *counter) {
    char *end;
    errno = 0;
    *counter = strtoll(value.data, &end, 10);
    return value.size > 0 && *end == '\0' && errno == 0;
}

START_TEST(every_row_is_read) {
    packhash_store *store = open_with_all_codebooks(format_2_stores[_i].metadata);
    FOR_EACH_ROW(row, 0) {
        put_row(row, row->bucket);
        packhash_result result = AWAIT(packhash_get, store, row->key);
        assert_row(row, result.found && is_same_bytes(result.value, row->value));
        result = AWAIT(packhash_ttl, store, row->key);
        if (row->flags & ROW_EXPIRES)
            assert_about_now(FUTURE_MS - result.number);
        else
            assert_row(row, result.number == PACKHASH_NO_EXPIRY);
        server_run(&server, "DEL %s", row->bucket);
    }
}
END_TEST

/* Rows with one key need a scan each, so the store has only 1,024 buckets. */
START_TEST(every_row_is_scanned) {
    packhash_store *store = open_with_all_codebooks(format_2_stores[_i].cache_metadata);
    wait_until_ready(store);
    FOR_EACH_ROW(row, 0) {
        const char *bucket = get_bucket_name(store, row->key);
        put_row(row, bucket);
        const struct scanned_entries *scanned = scan_whole_store(store);
        assert_row(row, scanned->count == 1);
        packhash_result entry = find_scanned_entry(scanned, row->key);
        assert_row(row, entry.status == PACKHASH_OK && is_same_bytes(entry.value, row->value));
        assert_row(row,
                   entry.number == (row->flags & ROW_EXPIRES ? FUTURE_MS : PACKHASH_NO_EXPIRY));
        server_run(&server, "DEL %s", bucket);
    }
}
END_TEST

START_TEST(every_row_keeps_its_value_when_a_script_changes_its_expiry) {
    packhash_store *store = open_with_all_codebooks(format_2_stores[_i].metadata);
    FOR_EACH_ROW(row, 0) {
        put_row(row, row->bucket);
        assert_row(row, AWAIT(packhash_persist, store, row->key).found);
        assert_row(row, AWAIT(packhash_expire, store, row->key, HOUR_MS).found);
        assert_about_now(read_expiry_header(fetch_field(row->bucket, row->fields[0].field)) -
                         HOUR_MS);
        packhash_result result = AWAIT(packhash_get, store, row->key);
        assert_row(row, result.found && is_same_bytes(result.value, row->value));
        server_run(&server, "DEL %s", row->bucket);
    }
}
END_TEST

static void set_row(packhash_store *store, const struct format_2_row *row, int64_t ttl_ms,
                    uint64_t flags) {
    const packhash_set_options options = {sizeof options, ttl_ms, flags, nullptr};
    packhash_result result = AWAIT(packhash_set_with, store, row->key, row->value, &options);
    assert_row(row, result.status == PACKHASH_OK && !result.oversize);
}

START_TEST(set_and_set_if_absent_write_every_fixed_row) {
    packhash_store *store = open_writer(format_2_stores[_i].metadata);
    FOR_EACH_ROW(row, ROW_WRITTEN) {
        for (uint64_t flags = 0; flags <= PACKHASH_SET_IF_ABSENT; flags++) {
            set_row(store, row, row->flags & ROW_EXPIRES ? FUTURE_MS : 0,
                    flags | PACKHASH_SET_EXPIRY_TIME);
            assert_written_and_delete(row, 0);
            set_row(store, row, get_row_ttl(row), flags);
            assert_written_and_delete(row, get_row_ttl(row));
        }
    }
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(a_cache_writes_every_fixed_row_that_expires) {
    packhash_store *store = wait_until_ready(open_writer(format_2_stores[_i].cache_metadata));
    FOR_EACH_ROW(row, ROW_WRITTEN | ROW_EXPIRES) {
        const char *bucket = get_bucket_name(store, row->key);
        set_row(store, row, 0, 0);
        assert_row(row, server_integer(&server, "PTTL %s", bucket) > 0);
        /* The rows name buckets of a larger store. */
        server_run(&server, "RENAME %s %s", bucket, row->bucket);
        assert_written_and_delete(row, HOUR_MS);
    }
}
END_TEST

START_TEST(expire_writes_every_fixed_row_that_expires) {
    packhash_store *store = open_writer(format_2_stores[_i].metadata);
    FOR_EACH_ROW(row, ROW_WRITTEN | ROW_EXPIRES) {
        set_row(store, row, 0, 0);
        assert_row(row, AWAIT(packhash_expire, store, row->key, HOUR_MS).found);
        assert_written_and_delete(row, HOUR_MS);
    }
}
END_TEST

START_TEST(increment_writes_every_fixed_row_of_a_counter) {
    packhash_store *store = open_writer(format_2_stores[_i].metadata);
    int counter_count = 0;
    FOR_EACH_ROW(row, ROW_WRITTEN) {
        int64_t counter;
        if (!parse_counter(row->value, &counter))
            continue;
        counter_count++;
        int64_t ttl_ms = get_row_ttl(row);
        assert_row(row,
                   AWAIT(packhash_increment, store, row->key, counter, ttl_ms).number == counter);
        assert_written_and_delete(row, ttl_ms);
        /* The client encodes a new counter, and the script the sum. */
        assert_row(row, AWAIT(packhash_increment, store, row->key, -1, ttl_ms).number == -1);
        assert_row(row,
                   AWAIT(packhash_increment, store, row->key, counter + 1, 0).number == counter);
        assert_written_and_delete(row, ttl_ms);
    }
    ck_assert_int_ge(counter_count, 2);
}
END_TEST

/* The block itself depends on zstd's version. */
START_TEST(a_long_key_is_compressed_together_with_its_value) {
    packhash_store *store = open_with_all_codebooks(format_2_stores[_i].metadata);
    must_set(store, SESSION SESSION, SESSION);
    redisReply *reply =
        server_command(&server, "HVALS %s", get_bucket_name(store, BYTES(SESSION SESSION)));
    ck_assert_uint_eq(reply->elements, 1);
    ck_assert_mem_eq(reply->element[0]->str, SESSION_STORED, 3);
    freeReplyObject(reply);
}
END_TEST

START_TEST(metadata_and_markers_are_written_as_specified) {
    const struct format_2_store *expected = &format_2_stores[_i];
    packhash_store *store =
        OPEN(client, .max_ttl_ms = HOUR_MS, .flags = _i ? PACKHASH_OPEN_COMPRESS : 0);
    must_set(store, "alice", "v");
    ck_assert_pstr_eq(read_metadata("ph"), expected->cache_metadata);
    ck_assert_int_eq(MUST(grow, store, 90000, nullptr).buckets, 2048);
    ck_assert_pstr_eq(read_metadata("ph"), expected->grown_metadata);
    ck_assert_pstr_eq(server_text(&server, "GET %s", expected->marker_name), expected->marker);
    ck_assert_int_eq(server_integer(&server, "HEXISTS %s alice", expected->child_name), 1);
}
END_TEST

START_TEST(a_marker_is_followed_during_a_grow_and_with_stale_metadata) {
    const struct format_2_store *fixture = &format_2_stores[_i];
    server_run(&server, "SET %s %s", fixture->marker_name, fixture->marker);
    put_field(fixture->child_name, BYTES("alice"), BYTES(FUTURE "v"));
    const char *texts[] = {fixture->growing_metadata, fixture->cache_metadata};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        write_metadata("ph", texts[i]);
        must_get(OPEN(connect_client(server.url, nullptr), .flags = PACKHASH_OPEN_READ_ONLY),
                 "alice", "v");
    }
}
END_TEST

SUITE(format_2) {
    TCase *tests = add_server_case(suite, "format_2");
    const TTest *all[] = {every_row_is_read,
                          every_row_is_scanned,
                          every_row_keeps_its_value_when_a_script_changes_its_expiry,
                          set_and_set_if_absent_write_every_fixed_row,
                          a_cache_writes_every_fixed_row_that_expires,
                          expire_writes_every_fixed_row_that_expires,
                          increment_writes_every_fixed_row_of_a_counter,
                          a_long_key_is_compressed_together_with_its_value,
                          metadata_and_markers_are_written_as_specified,
                          a_marker_is_followed_during_a_grow_and_with_stale_metadata};
    for (int i = 0; i < COUNT_OF(all); i++)
        tcase_add_loop_test(tests, all[i], 0, COUNT_OF(format_2_stores));
}
