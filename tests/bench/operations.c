/* Every operation on each layout, beside the same work on top-level keys. Each column has a server
 * of its own, which is filled once, so that the columns can take turns at every row. */
#include "bench/sections.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TOP_LEVEL, CLASSIC, COMPACT, CODEBOOK, CACHE, COLUMNS };
enum { MAX_ROWS = 24 };
/* What one cell handles in one round. */
enum { PIPELINED_KEYS = 10000, ROUND_TRIPS = 500, VALUE_BYTES = 32 << 20 };
enum { CACHE_MAX_TTL_MS = 2 * 3600000 };

static const struct contender columns[COLUMNS] = {
    {.label = "Top-level keys"},
    {"Classic", IN_CLASSIC},
    {"Compact", IN_COMPACT},
    {"With a codebook", WITH_CODEBOOK},
    {"Cache", IN_COMPACT, .max_ttl_ms = CACHE_MAX_TTL_MS}};

struct row {
    driver top_level, packed; /* null ends the rows */
    struct contender how;     /* without a label, it only prepares for the next row */
    bool missing_keys;        /* on keys that were never written */
    bool needs_expiry;
    bool needs_expire_nx; /* for top-level keys */
};

#define SET top_level_set, packed_set
#define SET_IF_ABSENT top_level_set_if_absent, packed_set_if_absent
#define GET top_level_get, packed_get
#define HAS top_level_exists, packed_has
#define DEL top_level_del, packed_del
#define INCREMENT top_level_increment, packed_increment
#define SET_MANY top_level_mset, packed_set_many
#define GET_MANY top_level_mget, packed_get_many
#define DEL_MANY top_level_del_many, packed_del_many
#define RATE_LIMIT .needs_expiry = true, .needs_expire_nx = true
#define MISSES(name, ...) {name ", missing", .missing = true, __VA_ARGS__}, .missing_keys = true

/* Each list but scans leaves the store as it found it. */
static const struct row calls[MAX_ROWS] = {
    {GET, .how = {.label = "`get`"}},
    {GET, MISSES("`get`", )},
    {HAS, .how = {.label = "`has`"}},
    {HAS, MISSES("`has`", )},
    {SET, .how = {.label = "`set`, replacing"}},
    {top_level_hot_key, packed_hot_key, .how = {.label = "`set` and `get` in turn, one hot key"}},
    {DEL, .how = {.label = "`del`"}},
    {SET, .how = {.label = "`set`, new"}},
    {DEL, MISSES("`del`", )},
    {SET, {"`set` with a TTL", FOR_AN_HOUR}, .needs_expiry = true},
    {top_level_ttl, packed_ttl, {.label = "`ttl`"}, .needs_expiry = true},
    {top_level_expire, packed_expire, {"`expire`", FOR_AN_HOUR}, .needs_expiry = true},
    {top_level_persist, packed_persist, {.label = "`persist`"}, .needs_expiry = true},
    {SET_IF_ABSENT, .how = {.label = "`set` if absent, present"}},
    {DEL_MANY, .how = {}},
    {INCREMENT, .how = {"`increment`, new", .missing = true}},
    {INCREMENT, .how = {.label = "`increment`"}},
    {DEL_MANY, .how = {}},
    {INCREMENT, {"`increment` with a TTL, new", FOR_AN_HOUR, .missing = true}, RATE_LIMIT},
    {INCREMENT, {"`increment` with a TTL", FOR_AN_HOUR}, RATE_LIMIT},
    {DEL_MANY, .how = {}, RATE_LIMIT},
    {SET_IF_ABSENT, .how = {"`set` if absent, new", .missing = true}}};

#define HUNDRED .batch = 100, .in_flight = DEEP_WINDOW
#define TEN_THOUSAND .batch = 10000, .in_flight = DEEP_WINDOW

static const struct row batches[MAX_ROWS] = {
    {GET_MANY, .how = {"`get_many` of 1", .batch = 1}},
    {GET_MANY, MISSES("`get_many` of 1", .batch = 1)},
    {DEL_MANY, .how = {"`del_many` of 1", .batch = 1}},
    {SET_MANY, .how = {"`set_many` of 1, new", .batch = 1}},
    {GET_MANY, .how = {"`get_many` of 100", HUNDRED}},
    {GET_MANY, MISSES("`get_many` of 100", HUNDRED)},
    {DEL_MANY, .how = {"`del_many` of 100", HUNDRED}},
    {SET_MANY, .how = {"`set_many` of 100, new", HUNDRED}},
    {GET_MANY, .how = {"`get_many` of 10,000", TEN_THOUSAND}},
    {GET_MANY, MISSES("`get_many` of 10,000", TEN_THOUSAND)},
    {DEL_MANY, .how = {"`del_many` of 10,000", TEN_THOUSAND}},
    {SET_MANY, .how = {"`set_many` of 10,000, new", TEN_THOUSAND}},
    {top_level_set, packed_mset, .how = {"`mset` of 100", .batch = 100, .in_flight = 1}},
    {top_level_get, packed_mget, .how = {"`mget` of 100", .batch = 100, .in_flight = 1}}};

static const struct row brief[MAX_ROWS] = {{GET, .how = {.label = "`get`"}},
                                           {SET, .how = {.label = "`set`"}},
                                           {GET_MANY, .how = {"`get_many` of 100", .batch = 100}},
                                           {SET_MANY, .how = {"`set_many` of 100", .batch = 100}}};

static const struct row fill = {SET_MANY, .how = {"`set_many`", .in_flight = DEEP_WINDOW}};
static const struct row scans[MAX_ROWS] = {
    {GET_MANY, .how = {"`get_many`", .in_flight = DEEP_WINDOW}},
    {top_level_scan, packed_scan, .how = {.label = "`scan`"}},
    {top_level_count, packed_count, .how = {.label = "`count`"}},
    {top_level_clear, packed_clear, .how = {.label = "`clear`"}}};

struct table {
    const struct bench *bench;
    int columns;
    struct test_server servers[COLUMNS];
    struct trial trials[COLUMNS];
    struct workload stored, missing_keys;
    bool classic_expires, has_expire_nx;
    struct speed filling[COLUMNS];
};

/* ---- Cells ---- */

/* Makes the column's trial act as the row says. Returns null if it cannot. */
static driver select_contender(struct table *table, int column, const struct row *row) {
    table->trials[column].contender = &row->how;
    if ((column == CLASSIC && row->needs_expiry && !table->classic_expires) ||
        (column == TOP_LEVEL && row->needs_expire_nx && !table->has_expire_nx))
        return nullptr;
    return column == TOP_LEVEL ? row->top_level : row->packed;
}

static struct speed time_cell(struct table *table, int column, const struct row *row,
                              const struct data *data) {
    driver drive = select_contender(table, column, row);
    return drive ? trial_time(&table->trials[column], drive, data) : (struct speed){};
}

static void time_round_trips(struct table *table, int column, const struct row *row,
                             const struct data *data, double *times_us) {
    driver drive = select_contender(table, column, row);
    for (size_t i = 0; drive && i < data->count; i++) {
        struct data one = data_slice(data, 1, i);
        double start = get_clock_seconds(CLOCK_MONOTONIC);
        trial_drive(&table->trials[column], drive, &one);
        times_us[i] = (get_clock_seconds(CLOCK_MONOTONIC) - start) * 1e6;
    }
}

static struct data keys_for(const struct table *table, const struct row *row, size_t count,
                            int round) {
    const struct workload *workload = row->missing_keys ? &table->missing_keys : &table->stored;
    return data_cached_slice(&workload->shuffled, count, (size_t)round);
}

/* ---- Printing ---- */

static void print_heading(const struct table *table, const char *title) {
    printf("\n| %s |", title);
    for (int column = 0; column < table->columns; column++)
        printf(" %s |", columns[column].label);
    printf("\n|---|");
    for (int column = 0; column < table->columns; column++)
        printf("--:|");
    putchar('\n');
}

static void print_speeds(const struct table *table, const char *label, const struct speed *speeds) {
    double best = 0;
    for (int column = 0; column < table->columns; column++)
        best = speeds[column].rate > best ? speeds[column].rate : best;
    printf("| %s |", label);
    for (int column = 0; column < table->columns; column++)
        print_speed(speeds[column], speeds[column].rate == best);
    putchar('\n');
}

/* ---- The parts ---- */

/* Each round goes through all the rows, on other keys than the last. */
static void measure_speeds(struct table *table, const struct row *rows) {
    int rounds = table->bench->rounds;
    struct speed speeds[MAX_ROWS][COLUMNS][MAX_ROUNDS];
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; rows[i].packed; i++) {
            size_t count = rows[i].how.in_flight == 1 ? ROUND_TRIPS : PIPELINED_KEYS;
            struct data data = keys_for(table, &rows[i], count, round);
            for (int column = 0; column < table->columns; column++)
                speeds[i][column][round] = time_cell(table, column, &rows[i], &data);
        }
    }
    for (int i = 0; rows[i].packed; i++) {
        struct speed medians[COLUMNS];
        for (int column = 0; column < table->columns; column++)
            medians[column] = median_speed(speeds[i][column], rounds);
        if (rows[i].how.label)
            print_speeds(table, rows[i].how.label, medians);
    }
}

static void print_latencies(const char *label, double (*times_us)[MAX_ROUNDS * ROUND_TRIPS],
                            size_t count) {
    printf("| %s |", label);
    for (int column = 0; column < COLUMNS; column++) {
        if (times_us[column][0] > 0)
            printf(" %.0f, %.0f", percentile(times_us[column], count, 50),
                   percentile(times_us[column], count, 99));
        printf(" |");
    }
    putchar('\n');
}

static void measure_latencies(struct table *table, const struct row *rows) {
    double (*times_us)[COLUMNS][MAX_ROUNDS * ROUND_TRIPS] = calloc(MAX_ROWS, sizeof *times_us);
    if (!times_us)
        die("out of memory");
    size_t count = min_size(ROUND_TRIPS, (table->bench->keys + 9) / 10);
    int rounds = table->bench->rounds;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; rows[i].packed; i++) {
            struct data data = keys_for(table, &rows[i], count, round);
            for (int column = 0; column < COLUMNS; column++) {
                if (rows[i].how.label)
                    time_round_trips(table, column, &rows[i], &data,
                                     times_us[i][column] + (size_t)round * count);
                else
                    time_cell(table, column, &rows[i], &data);
            }
        }
    }
    print_heading(table, "One in flight: p50 and p99, µs");
    for (int i = 0; rows[i].packed; i++)
        if (rows[i].how.label)
            print_latencies(rows[i].how.label, times_us[i], (size_t)rounds * count);
    free(times_us);
}

static void run_brief(struct table *table) {
    print_heading(table, table->bench->versions);
    measure_speeds(table, brief);
    measure_latencies(table, (const struct row[]){brief[0], brief[1], {}});
}

static void run_calls(struct table *table) {
    print_heading(table, "1,024 calls in flight");
    measure_speeds(table, calls);
}

static void run_latency(struct table *table) {
    measure_latencies(table, calls);
}

static void run_batches(struct table *table) {
    print_heading(table, "Batches and chains");
    measure_speeds(table, batches);
}

static void run_scans(struct table *table) {
    print_heading(table, "The whole store in one call, one round");
    print_speeds(table, fill.how.label, table->filling);
    for (const struct row *row = scans; row->packed; row++) {
        struct speed speeds[COLUMNS];
        for (int column = 0; column < table->columns; column++)
            speeds[column] = time_cell(table, column, row, &table->stored.shuffled);
        print_speeds(table, row->how.label, speeds);
    }
}

/* ---- The stores ---- */

static void fill_stores(struct table *table, struct workload workload) {
    table->stored = workload;
    for (int column = 0; column < table->columns; column++) {
        trial_begin(&table->trials[column], &columns[column], &table->stored,
                    &table->servers[column]);
        table->filling[column] = time_cell(table, column, &fill, &table->stored.written);
    }
}

static void close_stores(struct table *table) {
    for (int column = 0; column < table->columns; column++)
        trial_end(&table->trials[column]);
    workload_free(&table->stored);
}

static void print_memory(const struct table *table) {
    print_heading(table, "Memory");
    printf("| Bytes for each key |");
    for (int column = 0; column < COLUMNS; column++)
        printf(" %.1f |", trial_bytes_per_key(&table->trials[column]));
    putchar('\n');
}

/* A careful user keeps hiredis's output buffer short, since each write moves what is left of it. */
static void measure_value_size(struct table *table, const char *name, size_t size) {
    enum { BYTES_IN_FLIGHT = 2 << 20, BYTES_FOR_EACH_KEY = 4096, LABEL_SIZE = 48 };
    size_t bytes = min_size(VALUE_BYTES, table->bench->keys * BYTES_FOR_EACH_KEY);
    size_t count = min_size(min_size(PIPELINED_KEYS, table->bench->keys), bytes / (size + 1) + 1);
    size_t window = BYTES_IN_FLIGHT / (size + 1) + 1;
    struct row rows[] = {
        {SET, .how = {"set", .in_flight = min_size(window, IN_FLIGHT)}},
        {GET, .how = {"get", .in_flight = min_size(window, IN_FLIGHT)}},
        {SET_MANY, .how = {"set_many", .in_flight = min_size(window, DEEP_WINDOW)}},
        {GET_MANY, .how = {"get_many", .in_flight = min_size(window, DEEP_WINDOW)}},
        {}};
    char labels[sizeof rows / sizeof *rows][LABEL_SIZE];
    for (int i = 0; rows[i].packed; i++) {
        (void)snprintf(labels[i], LABEL_SIZE, "`%s`, %s", rows[i].how.label, name);
        rows[i].how.label = labels[i];
        rows[i].how.batch = min_size(window, TOP_LEVEL_BATCH);
    }
    fill_stores(table, workload_of_size(size, count));
    measure_speeds(table, rows);
    close_stores(table);
}

static void run_values(struct table *table) {
    table->columns = CODEBOOK;
    print_heading(table, "By the size of the values");
    measure_value_size(table, "empty", 0);
    measure_value_size(table, "1 KiB", 1 << 10);
    measure_value_size(table, "64 KiB", 1 << 16);
    measure_value_size(table, "1 MiB", 1 << 20);
}

/* ---- Choosing the parts ---- */

enum part { BRIEF, CALLS, LATENCY, BATCHES, SCANS, VALUES, PARTS };

static const struct {
    const char *name;
    void (*run)(struct table *table);
} parts[PARTS] = {{"brief", run_brief},     {"calls", run_calls}, {"latency", run_latency},
                  {"batches", run_batches}, {"walks", run_scans}, {"values", run_values}};

/* Returns a bit for each part. */
static unsigned parse_parts(const char *list) {
    unsigned chosen = list ? 0 : (1U << PARTS) - 1 - (1U << BRIEF);
    for (size_t size; list; list = list[size] ? list + size + 1 : nullptr) {
        size = strcspn(list, ",");
        enum part part = 0;
        while (strlen(parts[part].name) != size || memcmp(parts[part].name, list, size) != 0)
            if (++part == PARTS)
                die("operations has no part called \"%.*s\"", (int)size, list);
        chosen |= 1U << part;
    }
    return chosen;
}

static void run_on_orders(struct table *table, unsigned chosen) {
    size_t keys = table->bench->keys;
    table->classic_expires = server_has_field_expiry(&table->servers[CLASSIC]);
    redisReply *reply = server_command(&table->servers[TOP_LEVEL], "PEXPIRE absent 1 NX");
    table->has_expire_nx = reply->type != REDIS_REPLY_ERROR;
    freeReplyObject(reply);
    table->missing_keys = workload_new("orders", min_size(keys, PIPELINED_KEYS));
    fill_stores(table, workload_new("orders", keys));
    printf("The stores hold %zu orders.\n", keys);
    print_memory(table);
    for (enum part part = 0; part < VALUES; part++)
        if (chosen & 1U << part)
            parts[part].run(table);
    close_stores(table);
    workload_free(&table->missing_keys);
}

void bench_operations(struct bench *bench) {
    unsigned chosen = parse_parts(bench->parts);
    struct table table = {.bench = bench, .columns = COLUMNS};
    for (int column = 0; column < COLUMNS; column++) {
        server_start(&table.servers[column], nullptr);
        give_each_a_processor(&table.servers[column]);
    }
    puts(SPEED_LEGEND);
    if (chosen != 1U << VALUES)
        run_on_orders(&table, chosen);
    if (chosen & 1U << VALUES)
        run_values(&table);
    for (int column = 0; column < COLUMNS; column++)
        server_stop(&table.servers[column]);
}
