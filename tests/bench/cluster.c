/* A store on a cluster beside the same on one server. With one primary, routing is all that
 * differs. Three share one processor, so they show what more connections cost the client, and not
 * how far a cluster scales. */
#include "support/cluster.h"
#include "bench/sections.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { PRIMARIES = 3 };
enum { ALONE, ROUTED, SPREAD, COLUMNS };

/* The client's time on each, against that on one server. */
struct costs {
    double on[COLUMNS];
};

static long long count_entries_on(struct test_server *node) {
    redisReply *keys = server_command(node, "KEYS *");
    long long entries = 0;
    for (size_t i = 0; i < keys->elements; i++)
        if (strcmp(keys->element[i]->str, BENCH_NAMESPACE ":layout") != 0)
            entries += server_integer(node, "HLEN %s", keys->element[i]->str);
    freeReplyObject(keys);
    return entries;
}

/* Returns how far the worst primary is from an even share, in percent. */
static double print_balance(const struct trial *trial) {
    size_t count = trial->workload->written.count;
    long long total = 0;
    double worst = 0;
    printf("| Entries on each primary | %zu | %zu |", count, count);
    for (int i = 0; i < PRIMARIES; i++) {
        long long entries = count_entries_on(&trial->server[i]);
        printf("%s %lld", i > 0 ? "," : "", entries);
        total += entries;
        worst = fmax(worst, fabs((double)entries * PRIMARIES / (double)count - 1));
    }
    puts(" | |");
    if (total != (long long)count)
        die("the primaries hold %lld entries", total);
    return 100 * worst;
}

static struct costs print_row(const char *label, const struct speed *speeds) {
    struct costs costs;
    printf("| %s |", label);
    for (int i = 0; i < COLUMNS; i++) {
        print_speed(speeds[i], false);
        costs.on[i] = speeds[i].client_us / speeds[ALONE].client_us;
    }
    printf(" %.2fx, %.2fx |\n", costs.on[ROUTED], costs.on[SPREAD]);
    return costs;
}

static void time_whole(struct trial *trials, const char *label, driver drive,
                       const struct data *data) {
    struct speed speeds[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        speeds[i] = trial_time(&trials[i], drive, data);
    print_row(label, speeds);
}

static struct costs time_slices(struct trial *trials, const char *label, driver drive, int rounds) {
    struct speed speeds[COLUMNS];
    time_interleaved(trials, COLUMNS, drive, rounds, speeds);
    return print_row(label, speeds);
}

static void measure(struct bench *bench, struct test_cluster *clusters,
                    const struct workload *workload, struct contender contender) {
    struct trial trials[COLUMNS];
    trial_begin(&trials[ALONE], &contender, workload, &bench->server);
    for (int i = ROUTED; i < COLUMNS; i++)
        trial_begin_on(&trials[i], &contender, workload, clusters[i].nodes, clusters[i].count);
    printf("\n| %s | One server | One primary | Three primaries | Client's time |\n"
           "|---|--:|--:|--:|--:|\n",
           contender.label);
    time_whole(trials, "`set_many`, all keys in one call", packed_set_many, &workload->written);
    time_whole(trials, "`get_many`, all keys in one call", packed_get_many, &workload->shuffled);
    time_whole(trials, "`scan`", packed_scan, &workload->shuffled);
    struct costs set = time_slices(trials, "`set`", packed_set, bench->rounds);
    struct costs get = time_slices(trials, "`get`", packed_get, bench->rounds);
    contender.batch = 10000;
    time_slices(trials, "`set_many` of 10,000", packed_set_many, bench->rounds);
    time_slices(trials, "`get_many` of 10,000", packed_get_many, bench->rounds);
    printf("| Bytes for each key |");
    for (int i = 0; i < COLUMNS; i++)
        printf(" %.1f |", trial_bytes_per_key(&trials[i]));
    puts(" |");
    double unevenness_percent = print_balance(&trials[SPREAD]);
    putchar('\n');
    expect_at_most("set: client CPU on one primary / on one server", set.on[ROUTED], 1.15);
    expect_at_most("get: client CPU on one primary / on one server", get.on[ROUTED], 1.15);
    expect_at_most("set: client CPU on three primaries / on one server", set.on[SPREAD], 1.15);
    expect_at_most("get: client CPU on three primaries / on one server", get.on[SPREAD], 1.15);
    expect_at_most("the furthest primary from an even share, %", unevenness_percent, 5);
    for (int i = 0; i < COLUMNS; i++)
        trial_end(&trials[i]);
}

void bench_cluster(struct bench *bench) {
    struct test_cluster clusters[COLUMNS];
    for (int i = ROUTED; i < COLUMNS; i++) {
        cluster_start(&clusters[i], i == SPREAD ? PRIMARIES : 1, false, nullptr);
        for (int node = 0; node < clusters[i].count; node++)
            give_each_a_processor(&clusters[i].nodes[node]);
    }
    struct workload workload = workload_new(bench->data, bench->keys);
    puts(SPEED_LEGEND);
    measure(bench, clusters, &workload, (struct contender){"Classic", IN_CLASSIC});
    measure(bench, clusters, &workload,
            (struct contender){"Compact, with a codebook", WITH_CODEBOOK});
    workload_free(&workload);
    for (int i = ROUTED; i < COLUMNS; i++)
        cluster_stop(&clusters[i]);
}
