/* The packhash command beside redis-cli --pipe, each as a process of its own. */
#include "bench/sections.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KEYS_FACTOR = 3, MOST_WORDS = 5, PATH_SIZE = 96 };
enum input { NONE, TSV, SETS, HSETS, INPUTS };
enum {
    SET,
    HSET,
    PLAN,
    PLAN_FILE,
    CLASSIC,
    CLASSIC_DUMP,
    CLASSIC_CHECK,
    CLASSIC_REPACK,
    TO_COMPACT,
    CLASSIC_DROP,
    COMPACT,
    DUMP,
    CHECK,
    TO_CLASSIC,
    TRAIN,
    REPACK,
    DROP,
    CODED,
    CODED_DUMP,
    SET_ONE,
    GET_ONE,
    BUCKET,
    DEL_ONE,
    OVERFILLED,
    RUNS
};

#define LOAD(option) TSV, .words = {"load", BENCH_NAMESPACE, "-", "--format=tsv", option}

/* A run with an input starts on an empty server; the others work on what that left. */
static const struct run {
    const char *label;
    enum input input;
    bool instant;                  /* its work does not depend on the orders */
    const char *words[MOST_WORDS]; /* the command's; none for redis-cli */
    double sized_for;              /* --expected-keys, as a multiple of the orders */
} runs[RUNS] = {{"redis-cli --pipe with SET", SETS, .words = {}},
                {"redis-cli --pipe with HSET", HSETS, .words = {}},
                {"plan, from sizes", .words = {"plan", "--key-size=36", "--value-size=36"},
                 .sized_for = 1, .instant = true},
                {"plan, from the file", TSV, .words = {"plan", "-", "--format=tsv"}},
                {"load, classic", LOAD("--layout=classic")},
                {"dump, classic", .words = {"dump", BENCH_NAMESPACE}},
                {"check, classic", .words = {"check", BENCH_NAMESPACE}},
                {"repack, classic", .words = {"repack", BENCH_NAMESPACE}},
                {"migrate, classic to compact",
                 .words = {"migrate", BENCH_NAMESPACE, "new", "--layout=compact"}},
                {"drop, classic", .words = {"drop", BENCH_NAMESPACE, "--yes"}},
                {"load, compact", LOAD("--layout=compact")},
                {"dump, compact", .words = {"dump", BENCH_NAMESPACE}},
                {"check, compact", .words = {"check", BENCH_NAMESPACE}},
                {"migrate, compact to classic",
                 .words = {"migrate", BENCH_NAMESPACE, "new", "--layout=classic"}},
                {"train", .words = {"train", BENCH_NAMESPACE}, .instant = true},
                {"repack, applying that codebook", .words = {"repack", BENCH_NAMESPACE}},
                {"drop, compact", .words = {"drop", BENCH_NAMESPACE, "--yes"}},
                {"load --compress", LOAD("--compress")},
                {"dump, compressed", .words = {"dump", BENCH_NAMESPACE}},
                {"set", .words = {"set", BENCH_NAMESPACE, "key", "value"}, .instant = true},
                {"get", .words = {"get", BENCH_NAMESPACE, "key"}, .instant = true},
                {"bucket", .words = {"bucket", BENCH_NAMESPACE, "key"}, .instant = true},
                {"del", .words = {"del", BENCH_NAMESPACE, "key"}, .instant = true},
                {"load --compress, sized for an eighth", LOAD("--compress"), .sized_for = 0.125}};

enum {
    MOVING_PLAN = SET + 1,
    IMPORT,
    VERIFY,
    REPEATED_IMPORT,
    CODED_IMPORT,
    CROWDED_EXPORT,
    MOVING_SET,
    OVERWRITING_IMPORT,
    MOVING_LOAD,
    EXPORT,
    MOVING_RUNS
};

/* The orders' keys are UUIDs. */
#define ORDERS "--match=*-*-*-*-*"

static const struct run moving_runs[MOVING_RUNS] = {
    {"redis-cli --pipe with SET", SETS, .words = {}},
    {"plan --match", .words = {"plan", ORDERS}, .instant = true},
    {"import", .words = {"import", BENCH_NAMESPACE, ORDERS}},
    {"verify", .words = {"verify", BENCH_NAMESPACE, ORDERS}},
    {"import, repeated", .words = {"import", BENCH_NAMESPACE, ORDERS}},
    {"import --compress", .words = {"import", "new", ORDERS, "--compress"}},
    {"export, beside as many other keys", .words = {"export", BENCH_NAMESPACE, "--prefix=old:"}},
    {"redis-cli --pipe with SET, again", SETS, .words = {}},
    {"import --overwrite", .words = {"import", BENCH_NAMESPACE, ORDERS, "--overwrite"}},
    {"load, compact", LOAD("--layout=compact")},
    {"export", .words = {"export", BENCH_NAMESPACE, "--prefix=old:"}}};

struct path {
    char text[PATH_SIZE];
};

static struct path get_path(const struct bench *bench, enum input input) {
    struct path path;
    (void)snprintf(path.text, sizeof path.text, "%s/input%d", bench->server.directory, input);
    return path;
}

static void print_entry(FILE *out, enum input input, const packhash_entry *entry, int64_t buckets) {
    const char *key = entry->key.data;
    const char *value = entry->value.data;
    char bucket[PATH_SIZE];
    if (input == TSV) {
        (void)fprintf(out, "%s\t%s\n", key, value);
        return;
    }
    if (input == SETS) {
        (void)fputs("*3\r\n$3\r\nSET\r\n", out);
    } else {
        int64_t size = packhash_bucket_key(BENCH_NAMESPACE, buckets, entry->key, bucket, PATH_SIZE);
        (void)fprintf(out, "*4\r\n$4\r\nHSET\r\n$%d\r\n%s\r\n", (int)size, bucket);
    }
    (void)fprintf(out, "$%zu\r\n%s\r\n$%zu\r\n%s\r\n", entry->key.size, key, entry->value.size,
                  value);
}

/* In a child, since a process's peak memory starts from that of its parent. */
static void write_inputs(const struct bench *bench, size_t count) {
    struct workload workload = workload_new("orders", count);
    int64_t buckets = packhash_compute_buckets((double)count, 512);
    for (enum input input = TSV; input < INPUTS; input++) {
        FILE *out = fopen(get_path(bench, input).text, "w");
        for (size_t i = 0; out && i < count; i++)
            print_entry(out, input, &workload.written.entries[i], buckets);
        if (!out || ferror(out) || fclose(out) != 0)
            die("cannot write the input files");
    }
    _exit(0);
}

static void exec_command(const struct bench *bench, const struct run *run) {
    char port[16];
    (void)snprintf(port, sizeof port, "%d", bench->server.port);
    int input = open(run->input ? get_path(bench, run->input).text : "/dev/null", O_RDONLY);
    int output = open("/dev/null", O_WRONLY);
    if (input < 0 || output < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0)
        die("cannot redirect %s", run->label);
    const char *words[3 + MOST_WORDS + 2] = {"packhash", "-u", bench->server.url};
    size_t count = 3;
    for (size_t i = 0; i < MOST_WORDS && run->words[i]; i++)
        words[count++] = run->words[i];
    char size[48];
    (void)snprintf(size, sizeof size, "--expected-keys=%.0f",
                   ceil((double)bench->keys * KEYS_FACTOR * run->sized_for));
    words[count] = run->sized_for > 0 ? size : nullptr;
    if (run->words[0])
        execv(PACKHASH_COMMAND, (char *const *)words);
    else
        execlp("redis-cli", "redis-cli", "-h", "127.0.0.1", "-p", port, "--pipe", nullptr);
    _exit(127);
}

static struct rusage wait_for(pid_t pid, const char *label) {
    int status = -1;
    struct rusage usage;
    if (pid < 0 || wait4(pid, &status, 0, &usage) != pid || status != 0)
        die("%s failed, with status %d", label, WEXITSTATUS(status));
    return usage;
}

struct cost {
    double seconds, client_seconds, server_seconds, peak_mb;
};

static struct cost measure(struct bench *bench, const struct run *run) {
    if (run->input)
        server_run(&bench->server, "FLUSHALL SYNC");
    double server_start = server_seconds(&bench->server, 1);
    double start = get_clock_seconds(CLOCK_MONOTONIC);
    pid_t pid = fork();
    if (pid == 0)
        exec_command(bench, run);
    struct rusage usage = wait_for(pid, run->label);
    return (struct cost){get_clock_seconds(CLOCK_MONOTONIC) - start,
                         (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                             (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6,
                         server_seconds(&bench->server, 1) - server_start,
                         (double)usage.ru_maxrss * 1024 / 1e6};
}

static int compare_by_time(const void *a, const void *b) {
    double difference = ((const struct cost *)a)->seconds - ((const struct cost *)b)->seconds;
    return (difference > 0) - (difference < 0);
}

static void expect_rate(const struct run *table, const double *seconds, int run, int baseline,
                        double target) {
    char what[96];
    (void)snprintf(what, sizeof what, "%s: rate / %s", table[run].label, table[baseline].label);
    expect_at_least(what, seconds[baseline] / seconds[run], target);
}

static void print_cost(const struct run *run, const struct cost *cost, double pipe_seconds) {
    printf("| %s | %.*f | ", run->label, cost->seconds < 1 ? 3 : 1, cost->seconds);
    if (!run->instant)
        printf("%.2fx ", pipe_seconds / cost->seconds);
    printf("| %.2f | %.2f | %.0f |\n", cost->client_seconds, cost->server_seconds, cost->peak_mb);
}

/* The table starts with the pipe with SET. Sets each run's median time. */
static void measure_runs(struct bench *bench, const struct run *table, int run_count, size_t count,
                         double *seconds) {
    pid_t pid = fork();
    if (pid == 0)
        write_inputs(bench, count);
    wait_for(pid, "writing the input files");

    struct cost costs[RUNS][MAX_ROUNDS];
    double peak_mb = 0;
    for (int round = 0; round < bench->rounds; round++) {
        for (int run = 0; run < run_count; run++) {
            costs[run][round] = measure(bench, &table[run]);
            if (table[run].words[0] && costs[run][round].peak_mb > peak_mb)
                peak_mb = costs[run][round].peak_mb;
        }
    }
    for (enum input input = TSV; input < INPUTS; input++)
        unlink(get_path(bench, input).text);

    printf("\n| %zu orders | Seconds | Against the pipe with SET | Its CPU, s | The server's, s | "
           "Peak MB |\n|---|--:|--:|--:|--:|--:|\n",
           count);
    for (int run = 0; run < run_count; run++) {
        qsort(costs[run], (size_t)bench->rounds, sizeof **costs, compare_by_time);
        const struct cost *median = &costs[run][bench->rounds / 2];
        seconds[run] = median->seconds;
        print_cost(&table[run], median, seconds[SET]);
    }
    putchar('\n');
    expect_at_most("the command's peak memory, MB", peak_mb, 512);
}

void bench_command(struct bench *bench) {
    double seconds[RUNS];
    measure_runs(bench, runs, RUNS, KEYS_FACTOR * bench->keys, seconds);
    expect_rate(runs, seconds, COMPACT, SET, 2);
    expect_rate(runs, seconds, CODED, SET, 0);
    expect_rate(runs, seconds, CLASSIC, HSET, 2);
    expect_rate(runs, seconds, DUMP, SET, 2);
    expect_rate(runs, seconds, CLASSIC_DUMP, SET, 2);
    expect_rate(runs, seconds, TO_COMPACT, SET, 0.5);
    expect_rate(runs, seconds, TO_CLASSIC, SET, 0.5);
}

void bench_moving(struct bench *bench) {
    double seconds[MOVING_RUNS];
    measure_runs(bench, moving_runs, MOVING_RUNS, bench->keys, seconds);
    expect_rate(moving_runs, seconds, IMPORT, SET, 0.6);
    expect_rate(moving_runs, seconds, OVERWRITING_IMPORT, SET, 0.6);
    expect_rate(moving_runs, seconds, CODED_IMPORT, SET, 0);
    expect_rate(moving_runs, seconds, VERIFY, SET, 0.7);
    expect_rate(moving_runs, seconds, EXPORT, SET, 0.7);
}
