/* The sections that compare rates. */
#include "bench/sections.h"

#include <stdio.h>

#define BY_HAND                                                                                    \
    {                                                                                              \
        "HSET, HGET by hand", .phases = { hand_hset, hand_hget }                                   \
    }
#define BY_MSET(then, ...)                                                                         \
    {"top-level MSET, MGET" then, .phases = {top_level_mset, top_level_mget, __VA_ARGS__},         \
     .in_flight = DEEP_WINDOW}
#define SINGLES .phases = {packed_set, packed_get}
#define AND_OVERWRITE .phases = {packed_set_many, packed_get_many, packed_set_many}
#define BATCHES .phases = {packed_set_many, packed_get_many}

enum { CHAIN_SHARE = 20 };

static void compare_on(struct bench *bench, size_t keys, const struct contender *contenders,
                       size_t count, struct figures *figures) {
    struct workload workload = workload_new(bench->data, keys);
    compare(bench, &workload, contenders, count, figures);
    workload_free(&workload);
}

static void expect_rates(const char *write, const char *read, const char *against,
                         const struct figures *ours, const struct figures *theirs, double target) {
    for (int phase = WRITE; phase <= READ; phase++) {
        char what[100];
        (void)snprintf(what, sizeof what, "%s%s", phase == WRITE ? write : read, against);
        expect_at_least(what, ours->rate[phase] / theirs->rate[phase], target);
    }
}

void bench_classic(struct bench *bench) {
    enum { HAND, OWN, BORROWED, BATCH, OVERWRITE, COUNT };
    static const struct contender contenders[COUNT] = {
        BY_HAND,
        {"set, get", SINGLES, IN_CLASSIC},
        {"set, get on a borrowed context", SINGLES, IN_CLASSIC, .borrowed = true},
        {"set_many, get_many, then del_many",
         .phases = {packed_set_many, packed_get_many, packed_del_many}, IN_CLASSIC},
        {"set_many, get_many, then set_many again", AND_OVERWRITE, IN_CLASSIC}};
    struct figures got[COUNT];
    compare_on(bench, bench->keys, contenders, COUNT, got);
    expect_at_most("set: client CPU / by hand", got[OWN].cpu_us[WRITE] / got[HAND].cpu_us[WRITE],
                   0.5);
    expect_at_most("get: client CPU / by hand", got[OWN].cpu_us[READ] / got[HAND].cpu_us[READ],
                   0.5);
    expect_at_most("set, borrowed: client CPU / by hand",
                   got[BORROWED].cpu_us[WRITE] / got[HAND].cpu_us[WRITE], 0);
    expect_at_most("get, borrowed: client CPU / by hand",
                   got[BORROWED].cpu_us[READ] / got[HAND].cpu_us[READ], 0);
    expect_rates("set", "get", ": rate / by hand", &got[OWN], &got[HAND], 1);
    expect_rates("set_many", "get_many", ": rate / by hand", &got[BATCH], &got[HAND], 2);
    expect_at_least("set_many over existing keys: rate / by hand",
                    got[OVERWRITE].rate[AFTERWARDS] / got[HAND].rate[WRITE], 0);
}

void bench_chains(struct bench *bench) {
    enum { HAND, OWN, BORROWED, COUNT };
    static const struct contender contenders[COUNT] = {
        {"HSET, HGET by hand, one at a time", .phases = {hand_hset, hand_hget}, .in_flight = 1},
        {"mset, mget", .phases = {packed_mset, packed_mget}, IN_CLASSIC},
        {"mset, mget on a borrowed context", .phases = {packed_mset, packed_mget}, IN_CLASSIC,
         .borrowed = true}};
    struct figures got[COUNT];
    compare_on(bench, (bench->keys + CHAIN_SHARE - 1) / CHAIN_SHARE, contenders, COUNT, got);
    expect_rates("mset", "mget", ": rate / by hand", &got[OWN], &got[HAND], 1);
    expect_rates("mset", "mget", ", borrowed: rate / by hand", &got[BORROWED], &got[HAND], 0);
}

void bench_compact(struct bench *bench) {
    enum { HAND, TOP, CLASSIC, PLAIN, CODED, MSET, CLASSIC_BATCH, PLAIN_BATCH, CODED_BATCH, COUNT };
    static const struct contender contenders[COUNT] = {
        BY_HAND,
        {"top-level SET, GET", .phases = {top_level_set, top_level_get}},
        {"classic: set, get", SINGLES, IN_CLASSIC},
        {"set, get", SINGLES, IN_COMPACT},
        {"set, get with a codebook", SINGLES, WITH_CODEBOOK},
        BY_MSET(", then MSET again", top_level_mset),
        {"classic: set_many, get_many", BATCHES, IN_CLASSIC},
        {"set_many, get_many", BATCHES, IN_COMPACT},
        {"the same with a codebook, then set_many again", AND_OVERWRITE, WITH_CODEBOOK}};
    struct figures got[COUNT];
    compare_on(bench, bench->keys, contenders, COUNT, got);
    draw_chart(bench, (struct headline[BARS]){[BAR_TOP_LEVEL] = {got[TOP], got[MSET]},
                                              [BAR_BY_HAND] = {got[HAND], got[HAND]},
                                              [BAR_CLASSIC] = {got[CLASSIC], got[CLASSIC_BATCH]},
                                              [BAR_COMPACT] = {got[PLAIN], got[PLAIN_BATCH]},
                                              [BAR_CODEBOOK] = {got[CODED], got[CODED_BATCH]}});
    expect_rates("set", "get", ": rate / classic by hand", &got[PLAIN], &got[HAND], 2);
    expect_rates("set", "get", ", codebook: rate / classic by hand", &got[CODED], &got[HAND], 2);
    expect_rates("set", "get", ", codebook: rate / top-level SET or GET", &got[CODED], &got[TOP],
                 0);
    expect_rates("set_many", "get_many", ": rate / MSET or MGET", &got[PLAIN_BATCH], &got[MSET], 2);
    expect_rates("set_many", "get_many", ", codebook: rate / MSET or MGET", &got[CODED_BATCH],
                 &got[MSET], 2);
}

/* Grouping needs more keys in a batch than the store has buckets. */
void bench_batches(struct bench *bench) {
    static const struct contender contenders[] = {
        BY_HAND,
        {"classic, batches of 100", BATCHES, IN_CLASSIC, .batch = 100},
        {"classic, batches of 10,000", BATCHES, IN_CLASSIC, .batch = 10000},
        {"compact, batches of 100", BATCHES, WITH_CODEBOOK, .batch = 100},
        {"compact, batches of 10,000", BATCHES, WITH_CODEBOOK, .batch = 10000}};
    enum { COUNT = sizeof contenders / sizeof *contenders };
    struct figures got[COUNT];
    compare_on(bench, bench->keys, contenders, COUNT, got);
}

void bench_expiry(struct bench *bench) {
    enum { HAND, TOP, LASTING, EXPIRING, SCAN, CLASSIC_SCAN, COUNT };
    static const struct contender contenders[COUNT] = {
        {"HSET, HGET by hand, then HDEL", .phases = {hand_hset, hand_hget, hand_hdel}},
        {"top-level SET EX, GET", .phases = {top_level_set, top_level_get}, FOR_AN_HOUR},
        {"codebook: set, get, then scan", .phases = {packed_set, packed_get, packed_scan},
         WITH_CODEBOOK},
        {"codebook: set with a TTL, get, then del", .phases = {packed_set, packed_get, packed_del},
         WITH_CODEBOOK, FOR_AN_HOUR},
        BY_MSET(", then SCAN and MGET", top_level_scan),
        {"classic: set_many, get_many, then scan",
         .phases = {packed_set_many, packed_get_many, packed_scan}, IN_CLASSIC}};
    struct figures got[COUNT];
    compare_on(bench, bench->keys, contenders, COUNT, got);
    const struct figures *ours = &got[EXPIRING];
    expect_at_least("memory: top-level with EX / compact with a TTL",
                    got[TOP].bytes_per_key / ours->bytes_per_key, 4);
    expect_at_least("get with a TTL: rate / without", ours->rate[READ] / got[LASTING].rate[READ],
                    0.9);
    expect_at_least("set with a TTL: rate / HSET by hand",
                    ours->rate[WRITE] / got[HAND].rate[WRITE], 1);
    expect_at_least("del: rate / HDEL by hand", ours->rate[AFTERWARDS] / got[HAND].rate[AFTERWARDS],
                    1);
    double scan_rate = got[SCAN].rate[AFTERWARDS];
    expect_at_least("scan, compact: rate / SCAN and MGET",
                    got[LASTING].rate[AFTERWARDS] / scan_rate, 3);
    expect_at_least("scan, classic: rate / SCAN and MGET",
                    got[CLASSIC_SCAN].rate[AFTERWARDS] / scan_rate, 3);
}
