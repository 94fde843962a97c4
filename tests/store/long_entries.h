/* Long keys and values, and inspection of the fragments in which they are stored. */
#ifndef PACKHASH_TESTS_STORE_LONG_ENTRIES_H
#define PACKHASH_TESTS_STORE_LONG_ENTRIES_H

#include "store/layouts.h"

#include <stdlib.h>

/* With the default limit of 64 bytes, the longest value that a head and 63 fragments hold. */
enum { MAX_SPLIT_VALUE_SIZE = 64 * 64 - 6 };

/* Text that has no packed form, and that differs in every fragment for another seed. */
static inline packhash_bytes make_random_text(unsigned seed, size_t size) {
    char *text = test_alloc(size + 1);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)('g' + rand_r(&seed) % 20);
    return (packhash_bytes){text, size};
}

static inline packhash_bytes make_url(size_t number) {
    enum { CAPACITY = 128 };
    char *text = test_alloc(CAPACITY);
    (void)snprintf(
        text, CAPACITY,
        "https://mirror.example.org/pool/main/lib%zu/library-%zu-runtime_%zu.%zu_amd64.deb",
        number % 26, number, number % 7, number * 31 % 100);
    return packhash_str(text);
}

/* In turn: a short entry, a long key, a short entry, a long value; and both long in every eighth.
 */
static inline struct sample make_mixed_sample(size_t count) {
    struct sample sample = make_numbered_sample(count);
    for (size_t i = 0; i < count; i++) {
        if (i % 4 == 1 || i % 8 == 7)
            sample.keys[i] = sample.entries[i].key = make_url(i);
        if (i % 4 == 3)
            sample.entries[i].value = make_random_text((unsigned)i, 65 + i % 200);
    }
    return sample;
}

/* The sum, over the buckets of every namespace, of a Lua expression in bucket. */
static inline long long sum_over_hashes(const char *expression) {
    return server_integer(&server, "EVAL %s%s%s 0",
                          "local function count_fragments(bucket) local count = 0 "
                          "for _, field in ipairs(redis.call('HKEYS', bucket)) do "
                          "if #field == 9 and field:byte(1) >= 128 and field:byte(1) < 192 then "
                          "count = count + 1 end "
                          "end return count end "
                          "local sum = 0 for _, bucket in ipairs(redis.call('KEYS', '*[0-9]')) do "
                          "if redis.call('TYPE', bucket).ok == 'hash' then sum = sum + (",
                          expression, ") end end return sum");
}

static inline long long count_stored_fragments() {
    return sum_over_hashes("count_fragments(bucket)");
}

static inline long long count_promoted_buckets() {
    return sum_over_hashes("redis.call('OBJECT', 'ENCODING', bucket) == 'hashtable' and 1 or 0");
}

/* Runs Lua statements in bucket and field, for the bucket's fragments of that index. */
static inline void edit_fragments(const char *bucket, int index, const char *statements) {
    server_run(&server, "EVAL %s%s%s 1 %s %d",
               "local bucket = KEYS[1] for _, field in ipairs(redis.call('HKEYS', bucket)) do "
               "if #field == 9 and field:byte(1) == 128 + ARGV[1] then ",
               statements, " end end", bucket, index);
}

static inline void must_set_bytes(packhash_store *store, packhash_bytes key, packhash_bytes value) {
    packhash_result result = AWAIT(packhash_set, store, key, value);
    ck_assert_msg(result.status == PACKHASH_OK, "set: %s", result.message);
}

static inline void must_get_bytes(packhash_store *store, packhash_bytes key,
                                  packhash_bytes expected) {
    packhash_result result = AWAIT(packhash_get, store, key);
    ck_assert_msg(result.found && is_same_bytes(result.value, expected),
                  "a value of %zu bytes came back as %zu: %s", expected.size, result.value.size,
                  result.message);
}

/* Keys that are all in the first one's bucket. */
static inline struct sample make_colliding_sample(const packhash_store *store, size_t count) {
    struct sample sample = make_numbered_sample(count);
    char bucket[64];
    char candidate_bucket[sizeof bucket];
    char key[32];
    packhash_bucket_key_for(store, sample.keys[0], bucket, sizeof bucket);
    for (size_t i = 1, number = 0; i < count; number++) {
        (void)snprintf(key, sizeof key, "k%zu", number);
        packhash_bucket_key_for(store, packhash_str(key), candidate_bucket, sizeof bucket);
        if (strcmp(bucket, candidate_bucket) == 0) {
            sample.keys[i] = sample.entries[i].key =
                packhash_str(memcpy(test_alloc(sizeof key), key, sizeof key));
            i++;
        }
    }
    return sample;
}

#endif
