/* What the tests of expiry, codebooks and scans share: bulk data, and inspection of what is stored.
 */
#ifndef PACKHASH_SUPPORT_CACHING_H
#define PACKHASH_SUPPORT_CACHING_H

#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An entry with the first outlives any test. One with the second is dead after await_expiry. */
static constexpr int64_t LONG_TTL_MS = 36000000;
static constexpr int64_t SHORT_TTL_MS = 1;

#define SET_OPTIONS(...)                                                                           \
    (&(packhash_set_options){.struct_size = sizeof(packhash_set_options), __VA_ARGS__})

/* The result of a call that must succeed. */
#define MUST(...) assert_succeeded(AWAIT(__VA_ARGS__), __LINE__)
#define MUST_ALL(...) assert_all_succeeded(AWAIT_BATCH(__VA_ARGS__), __LINE__)

static inline struct reply assert_all_succeeded(struct reply reply, int line) {
    ck_assert_msg(reply.status == PACKHASH_OK, "line %d: %s", line,
                  packhash_strerror(reply.status));
    return reply;
}

static inline packhash_result assert_succeeded(packhash_result result, int line) {
    ck_assert_msg(result.status == PACKHASH_OK, "line %d: %s", line, result.message);
    return result;
}

/* An on_notice whose argument is an array of counts, by kind. */
enum { NOTICE_KINDS = 16 };
static inline void count_notice(const packhash_notice *notice, void *counts) {
    ((int *)counts)[notice->kind]++;
}

/* ---- Stores ---- */

/* If uses_format_1 is true, creates namespace "ph" unless it exists. */
static inline void prepare_format(int64_t max_ttl_ms) {
    if (uses_format_1)
        server_run(&server, "HSETNX ph:layout layout %s%lld",
                   make_compact_metadata("buckets=1024 max_ttl_ms="), (long long)max_ttl_ms);
}

static inline packhash_store *open_compact() {
    prepare_format(0);
    return OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT);
}

/* A handle on another connection, with no set-up. */
static inline packhash_store *open_on_new_client(const char *ns) {
    return OPEN(connect_client(server.url, nullptr), .ns = ns);
}

/* Runs its body for a compact store and then, if with_classic, for a classic one. */
#define FOR_STORES(store, with_classic)                                                            \
    for (packhash_store *compact = open_compact(), *(store) = compact; (store);                    \
         (store) = (store) == compact && (with_classic) ? OPEN(client, .ns = "classic") : nullptr)
#define FOR_BOTH_LAYOUTS(store) FOR_STORES(store, true)
#define FOR_LAYOUTS_WITH_EXPIRY(store) FOR_STORES(store, server_has_field_expiry(&server))

/* ---- Time ---- */

static inline long long server_time_ms() {
    return server_integer(&server, "EVAL %s 0",
                          "local time = redis.call('TIME') "
                          "return time[1] * 1000 + math.floor(time[2] / 1000)");
}

static inline void await_expiry() {
    long long end_ms = server_time_ms() + SHORT_TTL_MS + 1;
    RUN_UNTIL(server_time_ms() > end_ms);
}

static inline void must_set_with_ttl(packhash_store *store, const char *key, const char *value,
                                     int64_t ttl_ms) {
    assert_succeeded(set_with_ttl(store, key, value, ttl_ms), __LINE__);
}

static inline void set_expired(packhash_store *store, const char *key, const char *value) {
    must_set_with_ttl(store, key, value, SHORT_TTL_MS);
    await_expiry();
}

/* Allows for more time than any test may take, either way, as each handle carries its own clock. */
static inline bool is_remaining_ttl_near(int64_t remaining_ms, int64_t ttl_ms) {
    const int64_t slack_ms = 600000;
    if (ttl_ms == PACKHASH_NO_EXPIRY)
        return remaining_ms == PACKHASH_NO_EXPIRY;
    return remaining_ms > ttl_ms - slack_ms && remaining_ms < ttl_ms + slack_ms;
}

#define assert_ttl(store, key, ttl_ms)                                                             \
    check_remaining_ttl(MUST(packhash_ttl, store, packhash_str(key)), ttl_ms, __LINE__)

static inline void check_remaining_ttl(packhash_result left, int64_t ttl_ms, int line) {
    bool fits = left.found && is_remaining_ttl_near(left.number, ttl_ms);
    ck_assert_msg(fits, "line %d: %lld ms are left", line, (long long)left.number);
}

/* ---- What the server holds ---- */

static inline const char *get_bucket_for_key(const packhash_store *store, const char *key) {
    return get_bucket_name(store, packhash_str(key));
}

/* The sum, over every bucket on the server, of a Lua expression in bucket. */
static inline long long sum_over_buckets(const char *expression) {
    return server_integer(&server, "EVAL %s%s%s 0",
                          "local sum = 0 for _, bucket in ipairs(redis.call('KEYS', '*[0-9]')) do "
                          "sum = sum + (",
                          expression, ") end return sum");
}

static inline long long count_stored_entries() {
    return sum_over_buckets("redis.call('HLEN', bucket)");
}

static inline long long count_unpacked_buckets() {
    return sum_over_buckets("redis.call('OBJECT', 'ENCODING', bucket) == 'hashtable' and 1 or 0");
}

/* ---- Bulk data ---- */

struct data {
    size_t count;
    packhash_entry *entries;
    packhash_bytes *keys, *values;
};

enum { DATA_KEY_SIZE = 32, DATA_VALUE_SIZE = 128 };

typedef void value_generator(char value[DATA_VALUE_SIZE], size_t number);

static inline void make_plain_value(char value[DATA_VALUE_SIZE], size_t number) {
    (void)snprintf(value, DATA_VALUE_SIZE, "value of %zu", number);
}

/* Twice the size that a listpack takes, but for a codebook. */
static inline void make_session_value(char value[DATA_VALUE_SIZE], size_t number) {
    unsigned random = (unsigned)number * 2654435761U;
    (void)snprintf(value, DATA_VALUE_SIZE,
                   "{\"user_id\":%u,\"role\":\"%s\",\"created_at\":%u,\"locale\":\"en-US\","
                   "\"theme\":\"dark\",\"verified\":true}",
                   random % 10000000, random % 3 ? "member" : "editor", 1700000000 + random / 400);
}

static inline struct data allocate_data(size_t count) {
    return (struct data){count, test_alloc(count * sizeof(packhash_entry)),
                         test_alloc(count * sizeof(packhash_bytes)),
                         test_alloc(count * sizeof(packhash_bytes))};
}

static inline void put_entry(struct data data, size_t i, packhash_bytes key, packhash_bytes value) {
    data.entries[i] = (packhash_entry){key, value};
    data.keys[i] = key;
    data.values[i] = value;
}

/* Keys are "key:N", from N = first on. */
static inline struct data make_data(size_t first, size_t count, value_generator *make_value) {
    struct data data = allocate_data(count);
    char *key = test_alloc(count * (DATA_KEY_SIZE + DATA_VALUE_SIZE));
    for (size_t i = 0; i < count; i++, key += DATA_KEY_SIZE + DATA_VALUE_SIZE) {
        (void)snprintf(key, DATA_KEY_SIZE, "key:%zu", first + i);
        make_value(key + DATA_KEY_SIZE, first + i);
        put_entry(data, i, packhash_str(key), packhash_str(key + DATA_KEY_SIZE));
    }
    return data;
}

static inline void load(packhash_store *store, struct data data, int64_t ttl_ms) {
    MUST_ALL(packhash_set_many_with, store, data.entries, data.count,
             SET_OPTIONS(.ttl_ms = ttl_ms));
}

/* Fails the test on an error or a wrong value. Returns how many were found. */
static inline size_t count_hits(struct reply reply, struct data data) {
    size_t hits = 0;
    for (size_t i = 0; i < data.count; i++) {
        const packhash_result *result = &reply.results[i];
        if (result->status != PACKHASH_OK ||
            (result->found && !is_same_bytes(result->value, data.values[i])))
            ck_abort_msg("entry %zu is wrong: %s", i, result->message);
        hits += result->found;
    }
    return hits;
}

static inline size_t read_back(packhash_store *store, struct data data) {
    return count_hits(AWAIT_BATCH(packhash_get_many, store, data.keys, data.count), data);
}

static inline void add_codebook_for(packhash_store *store, struct data samples) {
    packhash_codebook *codebook = packhash_train_codebook(samples.values, samples.count, nullptr);
    MUST(packhash_add_codebook, store, codebook);
    packhash_codebook_free(codebook);
}

/* ---- Pages ---- */

struct saved_page {
    struct reply reply;
    bool done;
    packhash_cursor next;
};

static inline void save_page(const packhash_page *page, void *arg) {
    struct saved_page *saved = arg;
    save_batch(page->status, page->entries, page->count, &saved->reply);
    saved->done = page->done;
    saved->next = page->next;
}

static inline struct saved_page read_page(packhash_store *store, const packhash_cursor *cursor,
                                          unsigned flags) {
    struct saved_page page = {};
    await_reply(packhash_scan(store, cursor, flags, save_page, &page), &page.reply);
    return page;
}

/* Every entry of a scan, which must hold no more than max_count. */
static inline struct reply scan_all(packhash_store *store, unsigned flags, size_t max_count) {
    struct reply all = {.results = test_alloc(max_count * sizeof(packhash_result))};
    for (struct saved_page page = {}; !page.done; all.count += page.reply.count) {
        page = read_page(store, &page.next, flags);
        assert_status(page.reply.status, PACKHASH_OK);
        ck_assert_uint_le(all.count + page.reply.count, max_count);
        memcpy(all.results + all.count, page.reply.results,
               page.reply.count * sizeof(packhash_result));
    }
    return all;
}

static inline size_t parse_key_number(packhash_bytes key) {
    return strtoul((const char *)key.data + strlen("key:"), nullptr, 10);
}

/* A scan over data from make_data, in its order, as get_many would give it. */
static inline struct reply scan_in_order(packhash_store *store, unsigned flags, struct data data) {
    struct reply all = scan_all(store, flags, data.count);
    struct reply sorted = {.results = test_alloc(data.count * sizeof(packhash_result)),
                           .count = data.count};
    for (size_t i = 0; i < all.count; i++) {
        size_t index = parse_key_number(all.results[i].key) - parse_key_number(data.keys[0]);
        if (index >= data.count || sorted.results[index].found ||
            !is_same_bytes(all.results[i].key, data.keys[index]))
            ck_abort_msg("%s is foreign, or came twice", (const char *)all.results[i].key.data);
        sorted.results[index] = all.results[i];
    }
    return sorted;
}

#endif
