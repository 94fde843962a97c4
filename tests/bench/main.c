/* The benchmark's command line and its report. */
#include "bench/sections.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct section {
    const char *name;
    void (*run)(struct bench *bench);
} sections[] = {{"classic", bench_classic},
                {"chains", bench_chains},
                {"compact", bench_compact},
                {"batches", bench_batches},
                {"fresh", bench_fresh_process},
                {"expiry", bench_expiry},
                {"memory", bench_memory},
                {"client", bench_client},
                {"steady", bench_steady},
                {"operations", bench_operations},
                {"cluster", bench_cluster},
                {"failover", bench_failover},
                {"grow", bench_grow},
                {"command", bench_command},
                {"moving", bench_moving},
                {"loaded", bench_loaded},
                {"long", bench_long},
                {"overwrites", bench_overwrites},
                {"maintenance", bench_maintenance},
                {"local", bench_local},
                {"loader", bench_loader},
                {"tls", bench_tls}};

enum { SECTIONS = sizeof sections / sizeof *sections };

/* Replaces a figure of the first round with the median of that figure over the rounds. */
static void take_median(struct figures *rounds, int count, double *figure) {
    double values[MAX_ROUNDS];
    for (int round = 0; round < count; round++)
        memcpy(&values[round], (char *)figure + (size_t)round * sizeof *rounds, sizeof *figure);
    *figure = percentile(values, (size_t)count, 50);
}

static void print_row(const char *label, const struct figures *figures) {
    printf("  %-46s", label);
    for (int phase = 0; phase < PHASES; phase++) {
        if (figures->rate[phase] > 0)
            printf(" %7.1fk %6.2f", figures->rate[phase] / 1000, figures->cpu_us[phase]);
        else
            printf(" %15s", "");
    }
    printf(" %7.1f %5.1f%%\n", figures->bytes_per_key, 100 * figures->packed_share);
}

void compare(struct bench *bench, const struct workload *workload,
             const struct contender *contenders, size_t count, struct figures *figures) {
    struct figures(*results)[MAX_ROUNDS] = calloc(count, sizeof *results);
    if (!results)
        die("out of memory");
    char title[64];
    (void)snprintf(title, sizeof title, "%zu %s", workload->written.count, bench->data);
    printf("  %-46s  write/s CPU us   read/s CPU us   then/s CPU us   B/key packed\n", title);
    for (int round = 0; round < bench->rounds; round++)
        for (size_t i = 0; i < count; i++)
            results[i][round] = run_trial(&contenders[i], workload, &bench->server);
    for (size_t i = 0; i < count; i++) {
        for (int phase = 0; phase < PHASES; phase++) {
            take_median(results[i], bench->rounds, &results[i]->rate[phase]);
            take_median(results[i], bench->rounds, &results[i]->cpu_us[phase]);
        }
        take_median(results[i], bench->rounds, &results[i]->bytes_per_key);
        figures[i] = results[i][0];
        print_row(contenders[i].label, &figures[i]);
    }
    putchar('\n');
    free(results);
}

static void expect(const char *what, double figure, const char *relation, double target, bool met) {
    printf("  %-74s %6.2f", what, figure);
    if (target > 0)
        printf("  target %s %-5g %s", relation, target, met ? "met" : "MISSED");
    putchar('\n');
}

void expect_at_least(const char *what, double figure, double target) {
    expect(what, figure, ">=", target, figure >= target);
}

void expect_at_most(const char *what, double figure, double target) {
    expect(what, figure, "<=", target, figure <= target);
}

static void usage() {
    die("usage: bench [--keys N] [--rounds 1..15] [--data NAME] [--parts PART,...] [--chart FILE]\n"
        "             [SECTION...]\n"
        "data:     orders profiles mixed sessions locales integers pages blobs; and real: depends\n"
        "          descriptions maintainers urls checksums records paths files characters\n"
        "sections: classic chains compact batches fresh expiry memory client steady operations\n"
        "          cluster failover grow command loaded long overwrites maintenance local loader\n"
        "          tls\n"
        "parts of operations: calls latency batches walks values; or brief, a few rows of those\n"
        "parts of maintenance: loads real latency drift\n"
        "The compact section draws the chart.");
}

static long parse_number_argument(long maximum) {
    char *end;
    long number = strtol(optarg, &end, 10);
    if (*end || number < 1 || number > maximum)
        usage();
    return number;
}

static void read_options(struct bench *bench, int argc, char **argv) {
    static const struct option options[] = {
        {"keys", required_argument, nullptr, 'k'},  {"rounds", required_argument, nullptr, 'r'},
        {"data", required_argument, nullptr, 'd'},  {"parts", required_argument, nullptr, 'p'},
        {"chart", required_argument, nullptr, 'c'}, {}};
    for (int option; (option = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
        if (option == 'k')
            bench->keys = (size_t)parse_number_argument(1000000000);
        else if (option == 'r')
            bench->rounds = (int)parse_number_argument(MAX_ROUNDS);
        else if (option == 'd')
            bench->data = optarg;
        else if (option == 'p')
            bench->parts = optarg;
        else if (option == 'c')
            bench->chart_path = optarg;
        else
            usage();
    }
}

static const struct section *find_section(const char *name) {
    for (size_t i = 0; i < SECTIONS; i++)
        if (strcmp(sections[i].name, name) == 0)
            return &sections[i];
    usage();
    return nullptr;
}

static void read_versions(struct bench *bench) {
    redisReply *hello = server_command(&bench->server, "HELLO 2");
    (void)snprintf(bench->versions, sizeof bench->versions, "%s %s, hiredis %d.%d, %s",
                   hello->element[1]->str, hello->element[3]->str, HIREDIS_MAJOR, HIREDIS_MINOR,
                   test_loop_name);
    freeReplyObject(hello);
}

int main(int argc, char **argv) {
    struct bench bench = {
        .data = "orders", .keys = 1000000, .rounds = 3, .chart_path = "benchmarks.svg"};
    read_options(&bench, argc, argv);
    for (int i = optind; i < argc; i++)
        find_section(argv[i]);
    (void)setvbuf(stdout, nullptr, _IOLBF, 0);
    server_start(&bench.server, nullptr);
    give_each_a_processor(&bench.server);
    read_versions(&bench);
    puts(bench.versions);
    int chosen = argc - optind;
    for (int i = 0; i < (chosen > 0 ? chosen : SECTIONS); i++) {
        const struct section *section = chosen > 0 ? find_section(argv[optind + i]) : &sections[i];
        printf("\n== %s ==\n", section->name);
        section->run(&bench);
    }
    server_stop(&bench.server);
    return 0;
}
