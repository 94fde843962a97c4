/* The sections on data with long keys and long values, most of it real. */
#include "bench/sections.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

const struct data_set data_sets[DATA_SET_COUNT] = {
    {"depends", true, 75},    {"urls", true, 58},     {"descriptions", true, 0},
    {"maintainers", true, 0}, {"checksums", true, 0}, {"records", true, 0},
    {"paths", true, 0},       {"files", true, 0},     {"characters", true, 0},
    {"profiles", false, 47},  {"mixed", false, 34},   {"orders", false, 28}};

/* ---- Memory after packhash load ---- */

static void print_csv_field(FILE *out, const char *text, char terminator) {
    bool is_quoted = strpbrk(text, "\",");
    if (is_quoted)
        (void)fputc('"', out);
    for (; *text; text++)
        (void)fprintf(out, *text == '"' ? "\"%c" : "%c", *text);
    (void)fprintf(out, is_quoted ? "\"%c" : "%c", terminator);
}

static void write_csv(const char *path, const struct data *data) {
    FILE *out = fopen(path, "w");
    if (!out)
        die("cannot write %s", path);
    (void)fputs("key,value\n", out);
    for (size_t i = 0; i < data->count; i++) {
        print_csv_field(out, data->entries[i].key.data, ',');
        print_csv_field(out, data->entries[i].value.data, '\n');
    }
    if (ferror(out) || fclose(out) != 0)
        die("cannot write %s", path);
}

/* Returns the bytes for each key. With a null option, the keys are top-level. */
static double measure_load(struct bench *bench, const struct workload *workload, const char *path,
                           const char *option) {
    static const struct contender top_level = {"top-level keys", .phases = {top_level_mset}};
    struct trial trial;
    trial_begin(&trial, &top_level, workload, &bench->server);
    int status = 0;
    if (option)
        waitpid(spawn((const char *[]){PACKHASH_COMMAND, "-u", bench->server.url, "load",
                                       BENCH_NAMESPACE, path, option, nullptr},
                      nullptr),
                &status, 0);
    else
        trial_drive(&trial, top_level_mset, &workload->written);
    if (status != 0)
        die("packhash load %s failed, with status %d", option, WEXITSTATUS(status));
    /* Reading completes the rehashing of the keyspace, which holds two tables meanwhile. */
    if (!option)
        trial_drive(&trial, top_level_mget, &workload->written);
    double bytes_per_key = trial_bytes_per_key(&trial);
    trial_end(&trial);
    return bytes_per_key;
}

void bench_loaded(struct bench *bench) {
    char path[sizeof bench->server.directory + 16];
    (void)snprintf(path, sizeof path, "%s/input.csv", bench->server.directory);
    double log_sum = 0;
    double real_count = 0;
    for (const struct data_set *set = data_sets; set < data_sets + DATA_SET_COUNT; set++) {
        struct workload workload = workload_without_samples(set->name, bench->keys);
        write_csv(path, &workload.written);
        double top_level = measure_load(bench, &workload, path, nullptr);
        double compact = measure_load(bench, &workload, path, "--layout=compact");
        double compressed = measure_load(bench, &workload, path, "--compress");
        printf("  %zu %s: top-level keys %.1f, compact %.1f bytes for each key\n",
               workload.written.count, set->name, top_level, compact);
        expect_at_most("bytes for each key after load --compress", compressed,
                       set->max_bytes_per_key);
        expect_at_least("memory: top-level keys / load --compress", top_level / compressed, 2);
        expect_at_least("memory: top-level keys / compact", top_level / compact, 1);
        log_sum += set->is_real ? log(top_level / compressed) : 0;
        real_count += set->is_real;
        workload_free(&workload);
    }
    expect_at_least("top-level keys / load --compress, geometric mean of the real data",
                    exp(log_sum / real_count), 3);
}

/* ---- Single calls ---- */

void bench_long(struct bench *bench) {
    enum { TOP, COMPACT, CODEBOOK, COUNT };
    static const struct contender contenders[COUNT] = {
        {"top-level SET, GET, SET again", .phases = {top_level_set, top_level_get, top_level_set}},
        {"compact", .phases = {packed_set, packed_get, packed_set}, IN_COMPACT},
        {"compact with a codebook", .phases = {packed_set, packed_get, packed_set}, WITH_CODEBOOK}};
    static const char *const phase_names[PHASES] = {"set", "get", "set again"};
    struct bench on_set = *bench;
    for (const struct data_set *set = data_sets; set < data_sets + DATA_SET_COUNT; set++) {
        on_set.data = set->name;
        struct workload workload = workload_new(set->name, bench->keys);
        struct figures figures[COUNT];
        compare(&on_set, &workload, contenders, COUNT, figures);
        for (int phase = 0; phase < PHASES; phase++) {
            char what[80];
            (void)snprintf(what, sizeof what, "%s with a codebook: rate / top-level keys",
                           phase_names[phase]);
            expect_at_least(what, figures[CODEBOOK].rate[phase] / figures[TOP].rate[phase], 0.5);
        }
        putchar('\n');
        workload_free(&workload);
    }
}

/* ---- Long values that are overwritten by short ones, and back ---- */

enum { OVERWRITE_PASS_COUNT = 12 };

/* Each key gets the next one's value, so a fresh load would take the same memory. */
static void rotate_values(const struct data *data) {
    packhash_bytes first = data->entries[0].value;
    for (size_t i = 0; i < data->count; i++)
        data->entries[i].value = i + 1 < data->count ? data->entries[i + 1].value : first;
}

static void measure_overwrites(struct bench *bench, const char *name,
                               const struct contender *contender) {
    struct workload workload = workload_new(name, (bench->keys + 3) / 4);
    struct trial trial;
    struct figures figures;
    trial_begin(&trial, contender, &workload, &bench->server);
    trial_run(&trial, WRITE, &figures);
    double fresh_size = (double)trial_memory(&trial);
    double highest_ratio = 0;
    printf("  %zu %s, %s; memory / a fresh load's, after each pass:\n ", workload.written.count,
           name, contender->label);
    for (int pass = 0; pass < OVERWRITE_PASS_COUNT; pass++) {
        rotate_values(&workload.written);
        trial_run(&trial, WRITE, &figures);
        double ratio = (double)trial_memory(&trial) / fresh_size;
        highest_ratio = fmax(highest_ratio, ratio);
        printf(" %.2f", ratio);
    }
    printf("; at last %.0fk writes a second\n", figures.rate[WRITE] / 1000);
    expect_at_most("the highest of those", highest_ratio, 1.25);
    trial_end(&trial);
    workload_free(&workload);
}

void bench_overwrites(struct bench *bench) {
    static const struct contender contenders[] = {
        {"set", .phases = {packed_set}, IN_COMPACT},
        {"set with a codebook", .phases = {packed_set}, WITH_CODEBOOK},
        {"set_many with a codebook", .phases = {packed_set_many}, WITH_CODEBOOK}};
    for (size_t i = 0; i < sizeof contenders / sizeof *contenders; i++) {
        measure_overwrites(bench, "mixed", &contenders[i]);
        measure_overwrites(bench, "depends", &contenders[i]);
    }
}
