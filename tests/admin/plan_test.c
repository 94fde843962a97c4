#include "admin/jobs.h"

#include <math.h>

#define PLAN_OPTIONS(...)                                                                          \
    (&(packhash_plan_options){.struct_size = sizeof(packhash_plan_options), __VA_ARGS__})
#define PLAN(...) make_plan(PLAN_OPTIONS(__VA_ARGS__))

static packhash_plan make_plan(const packhash_plan_options *options) {
    packhash_plan plan = packhash_default_plan();
    packhash_error error;
    ck_assert_msg(packhash_make_plan(options, &plan, &error) == PACKHASH_OK, "%s", error.message);
    return plan;
}

START_TEST(three_million_orders_take_7813_packed_buckets) {
    packhash_plan plan = PLAN(.keys = 3e6, .key_size = 36, .value_size = 36);
    const packhash_estimate *classic = &plan.ways[PACKHASH_PLAN_CLASSIC];
    ck_assert(classic->buckets == 7813 && classic->promoted_buckets == 0);
    ck_assert_double_eq_tol(classic->bytes_per_key, 82, 4);
    ck_assert_double_eq_tol(plan.ways[PACKHASH_PLAN_TOP_LEVEL].bytes_per_key, 155, 4);
    ck_assert(!plan.ways[PACKHASH_PLAN_CODEBOOK].available);
    ck_assert_int_ne(plan.recommended, PACKHASH_PLAN_TOP_LEVEL);
}
END_TEST

START_TEST(none_pays_for_large_values_or_a_few_keys) {
    packhash_plan plan = PLAN(.keys = 1e6, .key_size = 20, .value_size = 2000);
    ck_assert_int_eq(plan.recommended, PACKHASH_PLAN_TOP_LEVEL);
    ck_assert_int_eq(plan.ways[PACKHASH_PLAN_COMPACT].promoted_buckets, 32768);
    assert_contains(plan.advice, "No layout pays");
    ck_assert_int_eq(PLAN(.keys = 1, .key_size = 8).recommended, PACKHASH_PLAN_TOP_LEVEL);
}
END_TEST

START_TEST(limits_sizing_and_ttls_decide_what_stays_packed) {
    const int compact = PACKHASH_PLAN_COMPACT;
    ck_assert_int_eq(
        PLAN(.keys = 1e6, .key_size = 9, .value_size = 60).ways[compact].promoted_buckets, 0);
    /* With its expiry header the value takes two fields, and so twice the buckets. */
    packhash_plan plan = PLAN(.keys = 1e6, .key_size = 9, .value_size = 60, .expiring = 1);
    ck_assert_int_eq(plan.ways[compact].promoted_buckets, 0);
    ck_assert_int_eq(plan.ways[compact].buckets, 65536);
    ck_assert(!plan.ways[PACKHASH_PLAN_CLASSIC].available);
    /* Under a limit of 32, no value is split. */
    plan =
        PLAN(.keys = 1e6, .key_size = 9, .value_size = 28, .expiring = 1, .max_listpack_value = 31);
    ck_assert_int_eq(plan.ways[compact].promoted_buckets, 32768);
    plan = PLAN(.keys = 1e6, .key_size = 9, .value_size = 99, .max_listpack_value = 99);
    ck_assert_int_eq(plan.ways[compact].promoted_buckets, 0);
    plan = PLAN(.keys = 4e10, .key_size = 9, .expected_keys = 1, .min_buckets = 7);
    ck_assert_int_eq(plan.ways[PACKHASH_PLAN_CLASSIC].promoted_buckets, 7);
    ck_assert_double_eq_tol(plan.ways[PACKHASH_PLAN_CLASSIC].bytes_per_key, 68, 8);
}
END_TEST

static double estimate_fields(const packhash_plan_options *options, uint32_t open_flags) {
    double field_count;
    assert_status(packhash_estimate_fields(options, open_flags, nullptr, &field_count, nullptr),
                  PACKHASH_OK);
    return field_count;
}

START_TEST(fields_count_fragments_unless_values_stay_whole) {
    static const struct {
        size_t key_size, value_size;
        uint32_t open_flags;
        double fields_per_entry;
    } cases[] = {
        {9, 64, 0, 1},   {9, 65, 0, 2},   {9, 150, 0, 3}, {9, 2000, 0, 1},
        {9, 9000, 0, 1}, {100, 10, 0, 2}, {50, 50, 0, 1}, {50, 50, PACKHASH_OPEN_COMPRESS, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ck_assert_double_eq(estimate_fields(PLAN_OPTIONS(.keys = 1e6, .key_size = cases[i].key_size,
                                                         .value_size = cases[i].value_size),
                                            cases[i].open_flags),
                            1e6 * cases[i].fields_per_entry);
    assert_status(packhash_estimate_fields(PLAN_OPTIONS(.keys = 1, .key_size = 1), 0, nullptr,
                                           nullptr, nullptr),
                  PACKHASH_INVALID);
}
END_TEST

START_TEST(a_stated_expected_keys_is_not_scaled_by_fragments) {
    packhash_plan plan = PLAN(.keys = 1e6, .key_size = 9, .value_size = 99, .expected_keys = 1e6);
    ck_assert_int_eq(plan.ways[PACKHASH_PLAN_COMPACT].buckets, 32768);
    /* About 30 entries of 2 fields exceed a limit of 60 in half of the buckets. */
    plan = PLAN(.keys = 1e6, .key_size = 9, .value_size = 99, .expected_keys = 1e6,
                .max_listpack_entries = 60);
    ck_assert_double_eq_tol((double)plan.ways[PACKHASH_PLAN_COMPACT].promoted_buckets, 16384, 2000);
}
END_TEST

START_TEST(the_bucket_count_depends_on_the_compress_flag) {
    ck_assert_int_eq(packhash_compute_compact_buckets(2e6, 0), 65536);
    ck_assert_int_eq(packhash_compute_compact_buckets(2e6, PACKHASH_OPEN_COMPRESS), 32768);
    ck_assert_int_eq(packhash_compute_compact_buckets(1e15, 0), PACKHASH_INVALID);
}
END_TEST

START_TEST(a_server_gets_its_own_model_or_the_nearest) {
    static const struct {
        const char *name, *model;
        bool is_substitute;
        int allocator_quantum;
    } cases[] = {
        {nullptr, "redis-7.0", false, 16},        {"redis-7.4.7", "redis-7.4", false, 8},
        {"Redis-8", "redis-8.0", false, 8},       {"redis-8.10", "redis-8.10", false, 8},
        {"redis-5.0", "redis-6.2", true, 8},      {"redis-255.255.255", "redis-8.12", true, 8},
        {"valkey-9.1.0", "valkey-9.1", false, 8}, {"valkey-12.0", "valkey-9.2", true, 8}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        packhash_plan plan = PLAN(.keys = 1e6, .key_size = 9, .server = cases[i].name);
        ck_assert_str_eq(plan.server, cases[i].model);
        ck_assert(plan.server_is_substitute == cases[i].is_substitute);
        ck_assert_int_eq(plan.allocator_quantum, cases[i].allocator_quantum);
    }
}
END_TEST

static double estimate_top_level_key(const char *server_name, int allocator_quantum) {
    return PLAN(.keys = 3e6, .key_size = 36, .value_size = 36, .server = server_name,
                .allocator_quantum = allocator_quantum)
        .ways[PACKHASH_PLAN_TOP_LEVEL]
        .bytes_per_key;
}

START_TEST(top_level_keys_take_less_on_later_servers_and_with_a_smaller_quantum) {
    ck_assert_double_eq_tol(
        estimate_top_level_key("redis-7.0", 16) - estimate_top_level_key("redis-7.0", 8), 24, 0.01);
    ck_assert_double_lt(estimate_top_level_key("valkey-9.1", 8),
                        estimate_top_level_key("redis-7.4", 8));
    ck_assert_double_lt(estimate_top_level_key("redis-8.8", 8),
                        estimate_top_level_key("redis-7.4", 8));
}
END_TEST

START_TEST(bad_options_are_named) {
    const struct {
        const packhash_plan_options *options;
        const char *name;
    } cases[] = {
        {nullptr, "keys"},
        {PLAN_OPTIONS(.keys = NAN, .key_size = 1), "keys"},
        {PLAN_OPTIONS(.keys = 1), "key_size"},
        {PLAN_OPTIONS(.sample_count = 1), "samples"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .expiring = 2), "expiring"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .expected_keys = -1), "expected_keys"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .expected_keys = 1e11), "expected_keys"},
        {PLAN_OPTIONS(.keys = 1, .key_size = SIZE_MAX), "512 MiB"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .min_buckets = -1), "min_buckets"},
        {PLAN_OPTIONS(.samples = &(packhash_entry){.key = {nullptr, 1}}, .sample_count = 1),
         "NULL key"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .server = "redis"), "server must"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .server = "redis-8x"), "server must"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .server = "red-8.8"), "server must"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .allocator_quantum = 4), "allocator_quantum"},
        {&(packhash_plan_options){}, "struct_size"},
        {PLAN_OPTIONS(.keys = 1, .key_size = 1, .ns = ""), "ns"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        packhash_plan plan = packhash_default_plan();
        packhash_error error;
        assert_status(packhash_make_plan(cases[i].options, &plan, &error), PACKHASH_INVALID);
        assert_contains(error.message, cases[i].name);
    }
    assert_status(packhash_make_plan(PLAN_OPTIONS(.keys = 1, .key_size = 1), nullptr, nullptr),
                  PACKHASH_INVALID);
}
END_TEST

START_TEST(a_plan_with_a_smaller_struct_size_is_filled_only_that_far) {
    const packhash_plan_options *options = PLAN_OPTIONS(.keys = 1e6, .key_size = 9);
    const packhash_plan expected = make_plan(options);
    packhash_plan plan = {.struct_size = offsetof(packhash_plan, advice), .advice = "unchanged"};
    assert_status(packhash_make_plan(options, &plan, nullptr), PACKHASH_OK);
    ck_assert_uint_eq(plan.struct_size, offsetof(packhash_plan, advice));
    ck_assert_int_eq(plan.recommended, expected.recommended);
    ck_assert_int_eq(plan.ways[PACKHASH_PLAN_COMPACT].bytes,
                     expected.ways[PACKHASH_PLAN_COMPACT].bytes);
    ck_assert_str_eq(plan.advice, "unchanged");

    packhash_error error;
    plan.struct_size = 0;
    assert_status(packhash_make_plan(options, &plan, &error), PACKHASH_INVALID);
    assert_contains(error.message, "struct_size");
}
END_TEST

/* ---- Against a server ---- */

enum { ENTRY_COUNT = 30000, SAMPLE_COUNT = 1500 };

/* Values of every width that a listpack has for an integer. */
static struct sample make_counters(size_t count) {
    enum { VALUE_CAPACITY = 24 };
    struct sample sample = make_numbered_sample(count);
    char *text = test_alloc(count * VALUE_CAPACITY);
    for (size_t i = 0; i < count; i++, text += VALUE_CAPACITY) {
        (void)snprintf(text, VALUE_CAPACITY, "%lld", 1LL << i % 41);
        sample.entries[i].value = packhash_str(text);
    }
    return sample;
}

/* Keys of about 90 bytes, and values of up to max_value_size. */
static struct sample make_long_entries(size_t count, size_t max_value_size) {
    struct sample sample = make_numbered_sample(count);
    for (size_t i = 0; i < count; i++) {
        char *key = test_alloc(128);
        (void)snprintf(
            key, 128,
            "https://downloads.example.org/releases/pool/main/package-%zu/archive_%zu_amd64.deb",
            i * 7919 % 1009, i);
        size_t size = 1 + i * 7919 % 997 * max_value_size / 997;
        char *value = test_alloc(size + 1);
        for (size_t offset = 0; offset < size; offset++)
            value[offset] = "ghijklmnopqrstuvwxyz-_/"[(i + offset) % 23];
        sample.entries[i] = (packhash_entry){packhash_str(key), packhash_str(value)};
    }
    return sample;
}

static void load_top_level_keys(struct sample data, bool expires) {
    for (size_t i = 0; i < ENTRY_COUNT; i++)
        redisAppendCommand(server.admin, expires ? "SET %s %s EX 3600" : "SET %s %s",
                           data.entries[i].key.data, data.entries[i].value.data);
    for (size_t i = 0; i < ENTRY_COUNT; i++) {
        void *reply;
        ck_assert(redisGetReply(server.admin, &reply) == REDIS_OK);
        freeReplyObject(reply);
    }
}

/* Sizes the store as the plan does, and returns its bucket count. */
static int64_t load_store(struct sample data, const packhash_plan_options *options,
                          packhash_plan_way way) {
    uint32_t flags = way == PACKHASH_PLAN_CODEBOOK ? PACKHASH_OPEN_COMPRESS : 0;
    packhash_codebook *codebook =
        flags ? packhash_train_codebook_on_entries(options->samples, SAMPLE_COUNT, nullptr)
              : nullptr;
    double expected_keys = ENTRY_COUNT;
    if (way != PACKHASH_PLAN_CLASSIC)
        assert_status(packhash_estimate_fields(options, flags, codebook, &expected_keys, nullptr),
                      PACKHASH_OK);
    packhash_store *store = OPEN(client, .expected_keys = expected_keys, .flags = flags,
                                 .layout = way == PACKHASH_PLAN_CLASSIC ? CLASSIC : COMPACT);
    if (flags)
        assert_status(AWAIT(packhash_add_codebook, store, codebook).status, PACKHASH_OK);
    packhash_codebook_free(codebook);
    must_set_many(store, data.entries, ENTRY_COUNT);
    return AWAIT(packhash_ready, store).number;
}

/* What a flush frees, with no client's buffers to come and go meanwhile. */
static double measure_memory() {
    packhash_client_free(client);
    client = nullptr;
    RUN_UNTIL(server_info(&server, "connected_clients") == 1);
    /* Valkey's keyspace grows shortly before ENTRY_COUNT, and keeps both tables until it is idle.
     */
    WAIT_UNTIL(server_info(&server, "mem_overhead_db_hashtable_rehashing") == 0);
    server_run(&server, "SELECT 1");
    server_run(&server, "FLUSHDB SYNC");
    server_run(&server, "SELECT 0");
    long long before = server_info(&server, "used_memory");
    server_run(&server, "FLUSHDB SYNC");
    return (double)(before - server_info(&server, "used_memory"));
}

struct identification {
    bool is_done;
    packhash_server_report report;
};

static void save_server_report(const packhash_server_report *report, void *arg) {
    struct identification *identification = arg;
    *identification = (struct identification){true, *report};
    identification->report.server = duplicate_string(report->server);
    identification->report.allocator = duplicate_string(report->allocator);
}

static packhash_server_report identify_server() {
    packhash_store *store = OPEN(client, .flags = PACKHASH_OPEN_READ_ONLY);
    struct identification identification = {};
    ck_assert_int_gt(packhash_identify_server(store, save_server_report, &identification), 0);
    RUN_UNTIL(identification.is_done);
    return identification.report;
}

START_TEST(the_server_is_identified_by_its_own_product_and_version) {
    packhash_server_report report = identify_server();
    assert_status(report.status, PACKHASH_OK);
    bool is_valkey = server_reply_contains(&server, "INFO", "valkey_version:");
    const char *product = is_valkey ? "valkey" : "redis";
    ck_assert_mem_eq(report.server, product, strlen(product));
    char line[96];
    (void)snprintf(line, sizeof line, "\n%s_version:%s\r", product, strchr(report.server, '-') + 1);
    ck_assert(server_reply_contains(&server, "INFO", line));
    (void)snprintf(line, sizeof line, "\nmem_allocator:%s\r", report.allocator);
    ck_assert(server_reply_contains(&server, "INFO", line));
    ck_assert((report.allocator_quantum > 0) == (strstr(report.allocator, "jemalloc") != nullptr));
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(identification_needs_info_but_not_memory) {
    server_run(&server, "ACL SETUSER default -memory");
    packhash_server_report without_memory = identify_server();
    server_run(&server, "ACL SETUSER default -info");
    packhash_server_report without_info = identify_server();
    server_run(&server, "ACL SETUSER default +@all");
    assert_status(without_memory.status, PACKHASH_OK);
    ck_assert_int_eq(without_memory.allocator_quantum, 0);
    assert_status(without_info.status, PACKHASH_NO_PERMISSION);
}
END_TEST

/* The plan is for the server that the test runs on. expires is only for top-level keys. */
static packhash_plan assert_estimate_is_near_with(struct sample data, packhash_plan_way way,
                                                  bool expires) {
    packhash_entry *samples = test_alloc(SAMPLE_COUNT * sizeof *samples);
    for (size_t i = 0; i < SAMPLE_COUNT; i++)
        samples[i] = data.entries[i * (ENTRY_COUNT / SAMPLE_COUNT)];
    packhash_server_report report = identify_server();
    assert_status(report.status, PACKHASH_OK);
    const packhash_plan_options *options =
        PLAN_OPTIONS(.keys = ENTRY_COUNT, .samples = samples, .sample_count = SAMPLE_COUNT,
                     .expiring = expires, .server = report.server,
                     .allocator_quantum = report.allocator_quantum);
    packhash_plan plan = make_plan(options);
    if (way == PACKHASH_PLAN_TOP_LEVEL)
        load_top_level_keys(data, expires);
    else
        ck_assert_int_eq(load_store(data, options, way), plan.ways[way].buckets);
    ck_assert_double_eq_tol((double)plan.ways[way].bytes / measure_memory(), 1, 0.1);
    return plan;
}

static packhash_plan assert_estimate_is_near(struct sample data, packhash_plan_way way) {
    return assert_estimate_is_near_with(data, way, false);
}

START_TEST(the_estimate_is_near_what_json_takes_and_advises_a_codebook) {
    packhash_plan plan = assert_estimate_is_near(make_session_sample(ENTRY_COUNT), _i);
    ck_assert_int_eq(plan.recommended, PACKHASH_PLAN_CODEBOOK);
}
END_TEST

START_TEST(the_estimate_is_near_what_short_texts_take) {
    assert_estimate_is_near(make_numbered_sample(ENTRY_COUNT), _i);
}
END_TEST

START_TEST(the_estimate_is_near_what_integers_take) {
    assert_estimate_is_near(make_counters(ENTRY_COUNT), _i);
}
END_TEST

START_TEST(the_estimate_is_near_what_long_keys_and_split_values_take) {
    packhash_plan plan = assert_estimate_is_near(make_long_entries(ENTRY_COUNT, 60), _i);
    ck_assert_int_eq(plan.ways[PACKHASH_PLAN_COMPACT].promoted_buckets, 0);
}
END_TEST

START_TEST(the_estimate_is_near_what_whole_values_take) {
    packhash_plan plan = assert_estimate_is_near(make_long_entries(ENTRY_COUNT, 1500), _i);
    const packhash_estimate *compact = &plan.ways[PACKHASH_PLAN_COMPACT];
    ck_assert_int_eq(compact->promoted_buckets, compact->buckets);
    assert_contains(compact->note, "stored whole");
}
END_TEST

START_TEST(the_estimate_is_near_what_expiring_top_level_keys_take) {
    assert_estimate_is_near_with(_i ? make_session_sample(ENTRY_COUNT) : make_counters(ENTRY_COUNT),
                                 PACKHASH_PLAN_TOP_LEVEL, true);
}
END_TEST

SUITE(plan) {
    TCase *pure = add_loop_case(suite, "plan");
    tcase_add_test(pure, three_million_orders_take_7813_packed_buckets);
    tcase_add_test(pure, none_pays_for_large_values_or_a_few_keys);
    tcase_add_test(pure, limits_sizing_and_ttls_decide_what_stays_packed);
    tcase_add_test(pure, fields_count_fragments_unless_values_stay_whole);
    tcase_add_test(pure, a_stated_expected_keys_is_not_scaled_by_fragments);
    tcase_add_test(pure, the_bucket_count_depends_on_the_compress_flag);
    tcase_add_test(pure, a_server_gets_its_own_model_or_the_nearest);
    tcase_add_test(pure, top_level_keys_take_less_on_later_servers_and_with_a_smaller_quantum);
    tcase_add_test(pure, bad_options_are_named);
    tcase_add_test(pure, a_plan_with_a_smaller_struct_size_is_filled_only_that_far);
    TCase *identified = add_server_case(suite, "server identification");
    tcase_add_test(identified, the_server_is_identified_by_its_own_product_and_version);
    tcase_add_test(identified, identification_needs_info_but_not_memory);
    TCase *measured = add_server_case(suite, "measured plan");
    tcase_set_tags(measured, "slow");
    tcase_add_loop_test(measured, the_estimate_is_near_what_json_takes_and_advises_a_codebook, 0,
                        PACKHASH_PLAN_WAYS);
    tcase_add_loop_test(measured, the_estimate_is_near_what_short_texts_take, 0,
                        PACKHASH_PLAN_CODEBOOK);
    tcase_add_loop_test(measured, the_estimate_is_near_what_integers_take, 0,
                        PACKHASH_PLAN_CODEBOOK);
    tcase_add_loop_test(measured, the_estimate_is_near_what_long_keys_and_split_values_take, 0,
                        PACKHASH_PLAN_WAYS);
    tcase_add_loop_test(measured, the_estimate_is_near_what_whole_values_take, 0,
                        PACKHASH_PLAN_CODEBOOK);
    tcase_add_loop_test(measured, the_estimate_is_near_what_expiring_top_level_keys_take, 0, 2);
}
