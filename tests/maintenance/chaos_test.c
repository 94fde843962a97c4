/* The seeded workload, with every key's history checked, on clients that grow and compress their
 * store among faults. */
#include "maintenance/maintenance.h"
#include "support/workload.h"

#include <stdlib.h>

enum {
    CLIENT_COUNT = 3,
    FILLER_BATCH_SIZE = 100,
    SHORT_TIMEOUT_MS = 100,
    FAULTS_PER_STAGE = 6,
    TURNS_PER_FAULT = 40,
};

static struct {
    bool evicts;
    packhash_store *filler; /* which does no growing of its own */
} chaos;

static struct test_server *choose_server() {
    return cluster.count > 0 ? &cluster.nodes[workload_random_below((size_t)cluster.count)]
                             : &server;
}

/* A bucket or a marker of one of the workload's keys, in any count that the store can have. */
static void evict_bucket() {
    char key[16];
    (void)snprintf(key, sizeof key, "key %u",
                   workload_random_below(8) * 4 + workload_random_below(2));
    const char *name = get_bucket_name(chaos.filler, packhash_str(key));
    uint32_t count = SMALL << 2 * workload_random_below(2);
    name =
        format_bucket_name(count, (uint32_t)strtoul(strrchr(name, '.') + 1, nullptr, 10) % count);
    server_run(get_key_owner(name), "DEL %s", name);
}

static void replace_clients(int64_t timeout_ms) {
    workload_disconnect();
    /* What the old clients sent must not run after what the new ones send. */
    run_on_each_server("CLIENT KILL TYPE normal");
    workload_set_timeout(timeout_ms);
    workload_connect();
    expire_leases();
}

static void inject_fault(unsigned fault_index) {
    switch (fault_index % 5) {
    case 0:
        server_run(choose_server(), "CLIENT KILL TYPE normal");
        break;
    case 1:
        server_run(choose_server(), "SCRIPT FLUSH");
        break;
    case 2:
        replace_clients(SHORT_TIMEOUT_MS);
        server_run(choose_server(), "CLIENT PAUSE %d WRITE", 2 * SHORT_TIMEOUT_MS);
        workload_run(100);
        replace_clients(0);
        break;
    case 3:
        replace_clients(0);
        break;
    default:
        expire_leases();
    }
}

static void run_turn() {
    workload_run_once();
    if (chaos.evicts && workload_random_below(4) == 0)
        evict_bucket();
    for (unsigned i = 0; i < CLIENT_COUNT; i++)
        skip_maintenance_delay(workload_get_store(i));
}

static void fill_among_faults(struct sample sample) {
    for (size_t first = 0; first < sample.count; first += FILLER_BATCH_SIZE) {
        while (
            AWAIT_BATCH(packhash_set_many, chaos.filler, sample.entries + first, FILLER_BATCH_SIZE)
                .status != PACKHASH_OK)
            continue;
        run_turn();
    }
    for (unsigned i = 0; i < FAULTS_PER_STAGE; i++) {
        for (unsigned turns = workload_random_below(TURNS_PER_FAULT); turns > 0; turns--)
            run_turn();
        inject_fault(workload_random_below(5));
    }
}

START_TEST(every_history_is_possible_through_a_grow_and_a_change_of_codebook) {
    chaos.evicts = _i % 2;
    training_control.keeps_priority = true;
    bool changes_shape = _i >= 2;
    lower_entry_limit();
    if (chaos.evicts)
        run_on_each_server("CONFIG SET maxmemory-policy allkeys-lru");
    START_WORKLOAD(.url = get_target_url(), .seed = _i, .store = {.flags = PACKHASH_OPEN_COMPRESS},
                   .client = {.min_backoff_ms = 1, .max_backoff_ms = 2}, .clients = CLIENT_COUNT,
                   .long_ttls = true, .long_entries = true, .allows_eviction = chaos.evicts,
                   .cancel_and_reopen = !chaos.evicts);
    chaos.filler = OPEN(CONNECT(get_target_url(), .min_backoff_ms = 1, .timeout_ms = HOUR_MS),
                        .flags = PACKHASH_OPEN_FIXED_SIZE);
    struct sample sample = make_session_sample(OVERFULL_ENTRY_COUNT);
    fill_among_faults(sample);
    while (!strstr(server_text(get_metadata_owner(), "HGET ph:layout layout"), "outgrown") ||
           count_metadata_fields("compression") == 0)
        run_turn();
    if (changes_shape) {
        fill_among_faults(sample = make_log_sample(OVERFULL_ENTRY_COUNT));
        for (age_compression_record(); count_metadata_fields("retired:") == 0;)
            run_turn();
    }
    workload_run(200);
    workload_drain();
    replace_clients(0);
    size_t key_count = workload_finish();
    packhash_store *reader = OPEN(connect_with_long_timeout(), .flags = PACKHASH_OPEN_READ_ONLY);
    packhash_check_report report = run_check(reader);
    ck_assert(report.corrupt == 0 && report.misplaced == 0);
    if (!chaos.evicts) {
        ck_assert_int_eq(report.entries, key_count + sample.count);
        must_get_many(reader, sample, sample.count);
    }
}
END_TEST

SUITE(chaos) {
    tcase_add_loop_test(add_server_case(suite, "chaos"),
                        every_history_is_possible_through_a_grow_and_a_change_of_codebook, 1, 2);
    tcase_add_loop_test(tag_as_slow(add_server_case(suite, "more chaos")),
                        every_history_is_possible_through_a_grow_and_a_change_of_codebook, 2, 3);
    tcase_add_loop_test(tag_as_slow(add_cluster_case(suite, "chaos on a cluster")),
                        every_history_is_possible_through_a_grow_and_a_change_of_codebook, 3, 4);
}
