/* For tests that run on both layouts, and inspect the server to see what a store did. */
#ifndef PACKHASH_TESTS_STORE_LAYOUTS_H
#define PACKHASH_TESTS_STORE_LAYOUTS_H

#include "support/fixture.h"
#include "support/main.h"

#include <stdio.h>
#include <string.h>

#define CLASSIC PACKHASH_LAYOUT_CLASSIC
#define COMPACT PACKHASH_LAYOUT_COMPACT

/* The test's _i is then its layout. */
#define add_on_both_layouts(test_case, test)                                                       \
    tcase_add_loop_test(test_case, test, CLASSIC, COMPACT + 1)

/* The same, and a third run on a compact store of format 1. */
#define add_on_layouts_and_formats(test_case, format_1_case, test)                                 \
    (add_on_both_layouts(test_case, test),                                                         \
     tcase_add_loop_test(format_1_case, test, COMPACT, COMPACT + 1))

/* The metadata of a store whose expected_keys was omitted. */
static inline const char *get_default_metadata(packhash_layout layout) {
    return layout == COMPACT ? make_compact_metadata("buckets=1024 max_ttl_ms=0")
                             : "v1 classic buckets=1024 max_entries=512";
}

static inline void write_metadata(const char *ns, const char *text) {
    server_run(&server, "HSET %s:layout layout %s", ns, text);
}

static inline const char *read_metadata(const char *ns) {
    return server_text(&server, "HGET %s:layout layout", ns);
}

static inline packhash_store *wait_until_ready(packhash_store *store) {
    packhash_result result = AWAIT(packhash_ready, store);
    ck_assert_msg(result.status == PACKHASH_OK, "ready: %s", result.message);
    return store;
}

/* Namespace "ph", with 1,024 buckets. The existing metadata avoids the layout probe. */
static inline packhash_store *open_existing_store(packhash_layout layout, uint32_t flags) {
    write_metadata("ph", get_default_metadata(layout));
    return wait_until_ready(OPEN(client, .flags = flags));
}

static inline long long count_calls(const char *command) {
    char name[32];
    (void)snprintf(name, sizeof name, "cmdstat_%s", command);
    return server_info(&server, name);
}

static inline bool supports_bucket_restore() {
    return server_integer(&server, "EVAL %s 0", "return redis.acl_check_cmd and 1 or 0");
}

static inline bool is_packed(const char *bucket) {
    return strcmp(server_text(&server, "OBJECT ENCODING %s", bucket), "hashtable") != 0;
}

/* Makes every command on the key's bucket fail. */
static inline void replace_bucket_with_string(const packhash_store *store, packhash_bytes key) {
    server_run(&server, "SET %s string", get_bucket_name(store, key));
}

struct sample {
    packhash_bytes *keys;
    packhash_entry *entries;
    size_t count;
};

/* "key-0" is "value-0", and so on. */
static inline struct sample make_numbered_sample(size_t count) {
    enum { TEXT_CAPACITY = 32 };
    struct sample sample = {test_alloc(count * sizeof *sample.keys),
                            test_alloc(count * sizeof *sample.entries), count};
    char *text = test_alloc(count * 2 * TEXT_CAPACITY);
    for (size_t i = 0; i < count; i++, text += (size_t)2 * TEXT_CAPACITY) {
        sample.keys[i] =
            (packhash_bytes){text, (size_t)snprintf(text, TEXT_CAPACITY, "key-%zu", i)};
        packhash_bytes value = {
            text + TEXT_CAPACITY,
            (size_t)snprintf(text + TEXT_CAPACITY, TEXT_CAPACITY, "value-%zu", i)};
        sample.entries[i] = (packhash_entry){sample.keys[i], value};
    }
    return sample;
}

static inline void must_set_many(packhash_store *store, const packhash_entry *entries,
                                 size_t count) {
    assert_status(AWAIT_BATCH(packhash_set_many, store, entries, count).status, PACKHASH_OK);
}

/* That a read found each entry, in their order. */
static inline void assert_found_all(struct reply reply, const packhash_entry *entries,
                                    size_t count) {
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_uint_eq(reply.count, count);
    for (size_t i = 0; i < count; i++)
        if (!reply.results[i].found || !is_same_bytes(reply.results[i].key, entries[i].key) ||
            !is_same_bytes(reply.results[i].value, entries[i].value))
            ck_abort_msg("result %zu is not its entry", i);
}

static inline void must_get_many(packhash_store *store, struct sample sample, size_t count) {
    assert_found_all(AWAIT_BATCH(packhash_get_many, store, sample.keys, count), sample.entries,
                     count);
}

static inline size_t count_found(struct reply reply) {
    size_t found = 0;
    for (size_t i = 0; i < reply.count; i++)
        found += reply.results[i].found;
    return found;
}

/* That a read and a write both fail so. Returns the message. */
static inline const char *must_refuse(packhash_store *store, packhash_status status) {
    packhash_bytes key = packhash_str("key");
    assert_status(AWAIT(packhash_get, store, key).status, status);
    packhash_result result = AWAIT(packhash_set, store, key, packhash_str("refused"));
    assert_status(result.status, status);
    ck_assert(!result.maybe_applied);
    return result.message;
}

/* For a loop case: the fixture's server and client, as a managed service would offer them. */
static inline void start_server_without_config() {
    server_start(&server, (const char *[]){"--rename-command", "CONFIG", "", nullptr});
    client = packhash_connect(loop, server.url, nullptr, nullptr);
}

#endif
