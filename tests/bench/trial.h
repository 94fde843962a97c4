/* One contender writing a workload to an empty server, reading it back, and checking every value.
 */
#ifndef PACKHASH_BENCH_TRIAL_H
#define PACKHASH_BENCH_TRIAL_H

#include "bench/data.h"
#include "support/loop.h"
#include "support/server.h"

#define BENCH_NAMESPACE "orders"

/* For a contender's initialiser. */
#define IN_CLASSIC .layout = PACKHASH_LAYOUT_CLASSIC
#define IN_COMPACT .layout = PACKHASH_LAYOUT_COMPACT
#define WITH_CODEBOOK IN_COMPACT, .codebook = true
#define FOR_AN_HOUR .ttl_ms = 3600000

enum phase { WRITE, READ, AFTERWARDS, PHASES };
enum { IN_FLIGHT = 1024, TOP_LEVEL_BATCH = 100 };
/* The window for batches, where a hundred keys go in each command. */
enum { DEEP_WINDOW = 8192 };

struct trial;

/* Submits what comes next, from trial->sent on. Callbacks add to trial->answered, and call it
 * again. */
typedef void (*driver)(struct trial *trial);

struct contender {
    const char *label;
    driver phases[PHASES];
    packhash_layout layout; /* DEFAULT for hand-written hiredis */
    bool codebook, borrowed;
    bool has_only_flag; /* PACKHASH_OPEN_COMPRESS. Any other store is sized, and does not grow */
    size_t in_flight;   /* keys; IN_FLIGHT */
    size_t batch;       /* keys in a call; all of them */
    int64_t ttl_ms;
    int64_t max_ttl_ms;   /* of the store, if it is a cache */
    double expected_keys; /* those of the workload */
    size_t local_cache_bytes;
    bool missing; /* none of the keys is there beforehand */
};

struct trial {
    const struct contender *contender;
    const struct workload *workload;
    struct test_server *server; /* the first of the nodes */
    int nodes;
    packhash_loop loop;
    redisAsyncContext *context;
    packhash_client *client;
    packhash_store *store;
    int64_t classic_buckets;
    long long empty_memory;

    driver drive;
    const struct data *data;
    size_t sent, answered;
    /* A cluster answers out of order. So a call's argument points to its entry's place here. */
    struct trial **tickets;
    size_t ticket_count;
    bool times_turns;
    double max_iteration_ms, excluded_ms; /* of processor time; the latter is the caller's own */
};

struct figures {
    double rate[PHASES];   /* keys per second */
    double cpu_us[PHASES]; /* the client's, per key */
    size_t keys;
    double bytes_per_key;
    double packed_share; /* of the Redis keys */
    char encoding[16];   /* of one of them */
};

struct speed {
    double rate;                 /* keys per second */
    double client_us, server_us; /* of processor time, per key */
};

double get_clock_seconds(clockid_t clock);
double server_seconds(const struct test_server *nodes, int count);

/* This process gets one processor, and all the servers share another. */
void give_each_a_processor(const struct test_server *server);

void trial_begin(struct trial *trial, const struct contender *contender,
                 const struct workload *workload, struct test_server *server);
void trial_begin_on(struct trial *trial, const struct contender *contender,
                    const struct workload *workload, struct test_server *nodes, int count);
/* Another client of the first one's store, on a loop of its own. */
void trial_join(struct trial *trial, const struct trial *first);
/* Returns once every entry of data is answered. */
void trial_drive(struct trial *trial, driver drive, const struct data *data);
struct speed trial_time(struct trial *trial, driver drive, const struct data *data);
struct speed trial_time_without_prefault(struct trial *trial, driver drive,
                                         const struct data *data);
void trial_run(struct trial *trial, enum phase phase, struct figures *figures);
/* What the server's data takes now, without its clients' buffers. */
long long trial_memory(const struct trial *trial);
double trial_bytes_per_key(const struct trial *trial);
void trial_end(struct trial *trial);

/* All of that. */
struct figures run_trial(const struct contender *contender, const struct workload *workload,
                         struct test_server *server);

static inline bool trial_has_capacity(const struct trial *trial) {
    size_t window = trial->contender->in_flight ? trial->contender->in_flight : IN_FLIGHT;
    return trial->sent < trial->data->count && trial->sent - trial->answered < window;
}

/* Dies unless those are the bytes of that entry; then counts it as answered. */
void trial_check_value(struct trial *trial, size_t index, const void *data, size_t size);
/* The same, for whether it was there. */
void trial_check_presence(struct trial *trial, size_t index, bool found);

/* The hot-key drivers use only the first entry: they set it on every second call, and get it on the
 * others. */
static inline bool is_hot_key_write(size_t call_index) {
    return call_index % 2 == 0;
}

/* by_hand.c: what a careful user writes on hiredis. */
void hand_hset(struct trial *trial);
void hand_hget(struct trial *trial);
void hand_hdel(struct trial *trial);
void top_level_set(struct trial *trial);
void top_level_set_if_absent(struct trial *trial);
void top_level_get(struct trial *trial);
void top_level_exists(struct trial *trial);
void top_level_del(struct trial *trial);
void top_level_ttl(struct trial *trial);
void top_level_expire(struct trial *trial);
void top_level_persist(struct trial *trial);
void top_level_increment(struct trial *trial);
void top_level_hot_key(struct trial *trial);
void top_level_mset(struct trial *trial);
void top_level_mget(struct trial *trial);
void top_level_del_many(struct trial *trial);
void top_level_scan(struct trial *trial);
void top_level_count(struct trial *trial);
void top_level_clear(struct trial *trial);

/* packed.c: the same through libpackhash. */
void packed_set(struct trial *trial);
void packed_set_if_absent(struct trial *trial);
void packed_get(struct trial *trial);
void packed_has(struct trial *trial);
void packed_del(struct trial *trial);
void packed_ttl(struct trial *trial);
void packed_expire(struct trial *trial);
void packed_persist(struct trial *trial);
void packed_increment(struct trial *trial);
void packed_hot_key(struct trial *trial);
void packed_mset(struct trial *trial);
void packed_mget(struct trial *trial);
void packed_set_many(struct trial *trial);
void packed_get_many(struct trial *trial);
void packed_del_many(struct trial *trial);
void packed_scan(struct trial *trial);
void packed_count(struct trial *trial);
void packed_clear(struct trial *trial);

#endif
