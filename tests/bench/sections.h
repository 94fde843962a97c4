/* The parts of the benchmark. Each prints a table, and its ratios beside their targets. */
#ifndef PACKHASH_BENCH_SECTIONS_H
#define PACKHASH_BENCH_SECTIONS_H

#include "bench/statistics.h"

/* The contenders of the chart. */
enum { BAR_TOP_LEVEL, BAR_BY_HAND, BAR_CLASSIC, BAR_COMPACT, BAR_CODEBOOK, BARS };

struct headline {
    struct figures singly, in_batches;
};

struct bench {
    struct test_server server;
    const char *data;
    size_t keys;
    int rounds;
    const char *parts; /* of a section that has parts, with commas between; null for all */
    const char *chart_path;
    char versions[96];
};

enum { DATA_SET_COUNT = 12 };

extern const struct data_set {
    const char *name;
    bool is_real;
    double max_bytes_per_key; /* after load --compress; 0 for no target */
} data_sets[DATA_SET_COUNT];

/* Runs the contenders in turn, round after round, so that a slow period affects all of them. Prints
 * a row for each, and leaves its medians in figures. */
void compare(struct bench *bench, const struct workload *workload,
             const struct contender *contenders, size_t count, struct figures *figures);

/* With a target of 0, the figure is only shown. */
void expect_at_least(const char *what, double figure, double target);
void expect_at_most(const char *what, double figure, double target);

/* Writes an SVG. The figures are from one comparison, or their ratios would mean nothing. */
void draw_chart(const struct bench *bench, const struct headline headlines[BARS]);

void bench_classic(struct bench *bench);
void bench_chains(struct bench *bench);
void bench_compact(struct bench *bench);
void bench_batches(struct bench *bench);
void bench_fresh_process(struct bench *bench);
void bench_expiry(struct bench *bench);
void bench_memory(struct bench *bench);
void bench_loaded(struct bench *bench);
void bench_loader(struct bench *bench);
void bench_long(struct bench *bench);
void bench_overwrites(struct bench *bench);
void bench_client(struct bench *bench);
void bench_steady(struct bench *bench);
void bench_operations(struct bench *bench);
void bench_cluster(struct bench *bench);
void bench_failover(struct bench *bench);
void bench_maintenance(struct bench *bench);
void bench_grow(struct bench *bench);
void bench_command(struct bench *bench);
void bench_moving(struct bench *bench);
void bench_local(struct bench *bench);
void bench_tls(struct bench *bench);

#endif
