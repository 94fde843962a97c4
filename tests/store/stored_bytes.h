/* For the tests that pin the storage format: raw fields in the server, and a scan of a whole store.
 */
#ifndef PACKHASH_TESTS_STORE_STORED_BYTES_H
#define PACKHASH_TESTS_STORE_STORED_BYTES_H

#include "support/fixture.h"

#include <stdlib.h>

static inline void put_field(const char *hash, packhash_bytes field, packhash_bytes stored) {
    server_run(&server, "HSET %s %b %b", hash, field.data, field.size, stored.data, stored.size);
}

/* Lasts until the test ends. */
static inline packhash_bytes fetch_field(const char *hash, packhash_bytes field) {
    redisReply *reply = server_command(&server, "HGET %s %b", hash, field.data, field.size);
    ck_assert_msg(reply->type == REDIS_REPLY_STRING, "%s lacks the field", hash);
    packhash_bytes stored = {memcpy(test_alloc(reply->len), reply->str, reply->len), reply->len};
    freeReplyObject(reply);
    return stored;
}

/* The tolerance is longer than any test may run. */
static inline void assert_about_now(int64_t time_ms) {
    redisReply *reply = server_command(&server, "TIME");
    int64_t now_ms = strtoll(reply->element[0]->str, nullptr, 10) * 1000;
    freeReplyObject(reply);
    ck_assert_int_lt(llabs(time_ms - now_ms), 600000);
}

/* The time in the expiry header that stored must start with. */
static inline int64_t read_expiry_header(packhash_bytes stored) {
    const uint8_t *bytes = stored.data;
    ck_assert(stored.size >= 7 && bytes[0] == 0xF6);
    int64_t expires_at_ms = 0;
    for (int i = 1; i < 7; i++)
        expires_at_ms = expires_at_ms << 8 | bytes[i];
    return expires_at_ms;
}

enum { MAX_SCANNED_ENTRIES = 128 };

struct scanned_entries {
    packhash_result entries[MAX_SCANNED_ENTRIES]; /* each number is an expiry time */
    int count;
    packhash_page page;
    bool has_page;
};

static inline void append_page(const packhash_page *page, void *arg) {
    struct scanned_entries *scanned = arg;
    ck_assert_uint_le((size_t)scanned->count + page->count, MAX_SCANNED_ENTRIES);
    struct reply copy = {};
    save_batch(page->status, page->entries, page->count, &copy);
    for (size_t i = 0; i < page->count; i++)
        scanned->entries[scanned->count++] = copy.results[i];
    scanned->page = *page;
    scanned->has_page = true;
}

/* Lasts until the test ends. */
static inline const struct scanned_entries *scan_whole_store(packhash_store *store) {
    struct scanned_entries *scanned = test_alloc(sizeof *scanned);
    while (!scanned->page.done) {
        scanned->has_page = false;
        ck_assert_int_gt(packhash_scan(store, &scanned->page.next, PACKHASH_SCAN_EXPIRY_TIME,
                                       append_page, scanned),
                         0);
        RUN_UNTIL(scanned->has_page);
        assert_status(scanned->page.status, PACKHASH_OK);
    }
    return scanned;
}

/* The scanned entry with that key, which must exist. */
static inline packhash_result find_scanned_entry(const struct scanned_entries *scanned,
                                                 packhash_bytes key) {
    int index = 0;
    while (index < scanned->count && !is_same_bytes(scanned->entries[index].key, key))
        index++;
    ck_assert_msg(index < scanned->count, "the scan lacks a key of %zu bytes", key.size);
    return scanned->entries[index];
}

#endif
