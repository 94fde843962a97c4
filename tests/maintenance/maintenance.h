/* What the tests of maintenance share. The store is in namespace "ph". */
#ifndef PACKHASH_TESTS_MAINTENANCE_MAINTENANCE_H
#define PACKHASH_TESTS_MAINTENANCE_MAINTENANCE_H

#include "grow/grow_fixture.h"

/* With that hash-max-listpack-entries, so many entries make the smallest store grow once. */
enum { LOW_ENTRY_LIMIT = 32, OVERFULL_ENTRY_COUNT = 24000, GROWN_BUCKET_COUNT = 4096 };

static inline void run_on_each_server(const char *command) {
    if (cluster.count > 0)
        cluster_run(&cluster, command);
    else
        server_run(&server, command);
}

static inline void lower_entry_limit() {
    run_on_each_server("CONFIG SET hash-max-ziplist-entries 32");
}

static inline struct test_server *get_metadata_owner() {
    return get_key_owner("ph:layout");
}

static inline long long count_metadata_fields(const char *prefix) {
    return server_integer(get_metadata_owner(), "EVAL %s 1 ph:layout %s",
                          "local count = 0 for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do "
                          "if field:find(ARGV[1], 1, true) == 1 then count = count + 1 end end "
                          "return count",
                          prefix);
}

/* As if their holders had died some seconds ago. */
static inline void expire_leases() {
    server_run(get_metadata_owner(), "EVAL %s 1 ph:layout",
               "for _, field in ipairs({'lease:growth', 'lease:compression'}) do "
               "if redis.call('HEXISTS', KEYS[1], field) == 1 then "
               "redis.call('HSET', KEYS[1], field, 'dead 1') end end");
}

/* As if the last check of the compression had been long ago. */
static inline void age_compression_record() {
    server_run(get_metadata_owner(), "EVAL %s 1 ph:layout",
               "local record = redis.call('HGET', KEYS[1], 'compression') if record then "
               "redis.call('HSET', KEYS[1], 'compression', (record:gsub('%d+', '1', 1))) end");
}

/* Entries whose values have nothing in common with those of make_session_sample. */
static inline struct sample make_log_sample(size_t count) {
    enum { TEXT_CAPACITY = 96 };
    struct sample sample = make_numbered_sample(count);
    char *text = test_alloc(count * TEXT_CAPACITY);
    for (size_t i = 0; i < count; i++, text += TEXT_CAPACITY) {
        (void)snprintf(text, TEXT_CAPACITY,
                       "GET /CATALOG/ITEM/%zu/THUMBNAIL.PNG HTTP/1.1 200 OK VIA EDGE-FRANKFURT-%zu",
                       i * 7919 % 100003, i % 7);
        sample.entries[i].value = packhash_str(text);
    }
    return sample;
}

/* In batches too small to make the store grow beforehand. */
static inline void write_in_batches(packhash_store *store, struct sample sample) {
    enum { BATCH_SIZE = 1000 };
    for (size_t first = 0; first < sample.count; first += BATCH_SIZE)
        must_set_many(store, sample.entries + first,
                      sample.count - first < BATCH_SIZE ? sample.count - first : BATCH_SIZE);
}

static inline void must_maintain(packhash_store *store) {
    packhash_result result = AWAIT(packhash_maintain, store, nullptr);
    ck_assert_msg(result.status == PACKHASH_OK, "%s", result.message);
}

/* For a condition that a client reaches only after pauses, which this skips. */
#define MAINTAIN_UNTIL(store, condition)                                                           \
    for (; !(condition); run_loop_once())                                                          \
    skip_maintenance_delay(store)

/* Starts all zero, and is the argument of record_notice. */
struct notice_log {
    int counts[PACKHASH_NOTICE_NOT_MAINTAINED + 1];
    char last_message[512];
};

static inline void record_notice(const packhash_notice *notice, void *arg) {
    struct notice_log *log = arg;
    log->counts[notice->kind]++;
    (void)snprintf(log->last_message, sizeof log->last_message, "%s", notice->message);
}

/* Takes effect in setpriority, which is a training thread's first call. */
extern struct training_control {
    /* With its lowered priority, the thread gets less than a tenth of a busy processor. */
    _Atomic bool keeps_priority;
    _Atomic bool is_blocked;
    _Atomic int thread_id; /* of the last thread that started, or 0 */
} training_control;

#endif
