/* get_or_load's hits against get, the atomic updates against the two calls that each replaces, and
 * what the metrics cost. */
#include "bench/sections.h"
#include "store/store.h"

#include <stdio.h>
#include <time.h>

enum { MAX_KEYS = 100000, TTL_MS = 3600000, METRICS_REPEAT_COUNT = 2000000 };

/* A call's argument points to its entry's ticket. */
static struct trial *get_trial(void *ticket) {
    return *(struct trial **)ticket;
}

static size_t get_index(void *ticket) {
    return (size_t)((struct trial **)ticket - get_trial(ticket)->tickets);
}

static packhash_entry get_entry(void *ticket) {
    return get_trial(ticket)->data->entries[get_index(ticket)];
}

static void require_accepted(packhash_request request) {
    if (request < 0)
        die("%s", packhash_strerror(request));
}

static void require_value(const packhash_result *result, void *ticket) {
    if (result->status != PACKHASH_OK || !bytes_equal(result->value, get_entry(ticket).value))
        die("a wrong value for %s: %s", (const char *)result->key.data, result->message);
}

static void on_last_result(const packhash_result *result, void *ticket) {
    struct trial *trial = get_trial(ticket);
    if (result->status != PACKHASH_OK)
        die("%s", result->message);
    trial->answered++;
    trial->drive(trial);
}

static void on_last_value(const packhash_result *result, void *ticket) {
    require_value(result, ticket);
    on_last_result(result, ticket);
}

/* ---- The contenders ---- */

static const packhash_set_options set_options = {sizeof set_options, .ttl_ms = TTL_MS};

static void reject_load(packhash_load *, packhash_bytes key, void *) {
    die("a miss for %s", (const char *)key.data);
}

static packhash_request submit_get(packhash_store *store, packhash_entry entry, void *ticket) {
    return packhash_get(store, entry.key, on_last_value, ticket);
}

static packhash_request submit_get_or_load(packhash_store *store, packhash_entry entry,
                                           void *ticket) {
    static const packhash_load_options options = {sizeof options, reject_load, .ttl_ms = TTL_MS,
                                                  .refresh_ahead_ms = 1000};
    return packhash_get_or_load(store, entry.key, &options, on_last_value, ticket);
}

/* The expire does not wait for the get's callback. */
static packhash_request submit_get_then_expire(packhash_store *store, packhash_entry entry,
                                               void *ticket) {
    require_accepted(packhash_get(store, entry.key, require_value, ticket));
    return packhash_expire(store, entry.key, TTL_MS, on_last_result, ticket);
}

static packhash_request submit_get_and_expire(packhash_store *store, packhash_entry entry,
                                              void *ticket) {
    return packhash_get_and_expire(store, entry.key, TTL_MS, on_last_value, ticket);
}

static void set_after_get(const packhash_result *result, void *ticket) {
    require_value(result, ticket);
    require_accepted(packhash_set_with(get_trial(ticket)->store, result->key, result->value,
                                       &set_options, on_last_value, ticket));
}

static packhash_request submit_get_then_set(packhash_store *store, packhash_entry entry,
                                            void *ticket) {
    return packhash_get(store, entry.key, set_after_get, ticket);
}

static packhash_request submit_compare_and_set(packhash_store *store, packhash_entry entry,
                                               void *ticket) {
    return packhash_compare_and_set(store, entry.key, entry.value, entry.value, &set_options,
                                    on_last_value, ticket);
}

/* Each odd row is compared with the one before it. */
static const struct call {
    const char *label;
    packhash_request (*submit)(packhash_store *store, packhash_entry entry, void *ticket);
    double target;
} calls[] = {{"get", submit_get, 0},
             {"get_or_load", submit_get_or_load, 0.95},
             {"get, expire", submit_get_then_expire, 0},
             {"get_and_expire", submit_get_and_expire, 1},
             {"get, set", submit_get_then_set, 0},
             {"compare_and_set", submit_compare_and_set, 1}};

enum { CALL_COUNT = sizeof calls / sizeof *calls };

static const struct call *current_call;

static void submit_calls(struct trial *trial) {
    while (trial_has_capacity(trial)) {
        size_t index = trial->sent++;
        trial->tickets[index] = trial;
        require_accepted(current_call->submit(trial->store, trial->data->entries[index],
                                              &trial->tickets[index]));
    }
}

/* ---- Measuring ---- */

/* The metrics cannot be turned off, so their work for one request is timed alone. Deliveries come
 * in runs of 64 here, which is fewer than one read from the socket gives. */
static double measure_metrics_us(packhash_store *store) {
    struct request request = {.store = store, .counters = &store->counters};
    struct request next = request;
    list_init(&next.table_node);
    double start = get_clock_seconds(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < METRICS_REPEAT_COUNT; i++) {
        if (i % 64 == 0)
            list_move_before(&store->client->requests.finished, &next.table_node);
        else if (i % 64 == 63)
            list_remove(&next.table_node);
        packhash__metrics_record_request(&request);
    }
    list_remove(&next.table_node);
    return (get_clock_seconds(CLOCK_THREAD_CPUTIME_ID) - start) * 1e6 / METRICS_REPEAT_COUNT;
}

static void reopen_as_cache(struct trial *trial) {
    packhash_options options = trial->store->options;
    options.ns = BENCH_NAMESPACE;
    options.max_ttl_ms = trial->contender->ttl_ms;
    packhash_close(trial->store);
    packhash_error error;
    if (!(trial->store = packhash_open(trial->client, &options, &error)))
        die("%s", error.message);
}

static void compare_calls(struct bench *bench, const struct workload *workload,
                          const struct contender *contender, const struct data *data) {
    struct trial trial;
    trial_begin(&trial, contender, workload, &bench->server);
    if (contender->ttl_ms > 0)
        reopen_as_cache(&trial);
    trial.contender = &(struct contender){"load", IN_COMPACT, .ttl_ms = TTL_MS};
    trial_drive(&trial, packed_set, &workload->written);
    trial.contender = contender;
    double rates[CALL_COUNT][MAX_ROUNDS];
    double client_us[CALL_COUNT][MAX_ROUNDS];
    double server_us[CALL_COUNT][MAX_ROUNDS];
    size_t round_count = (size_t)bench->rounds;
    for (size_t round = 0; round < round_count; round++) {
        for (size_t i = 0; i < CALL_COUNT; i++) {
            current_call = &calls[i];
            struct speed speed = trial_time(&trial, submit_calls, data);
            rates[i][round] = speed.rate;
            client_us[i][round] = speed.client_us;
            server_us[i][round] = speed.server_us;
        }
    }
    printf("  %-28s %10s %10s %10s\n", contender->label, "keys/s", "client us", "server us");
    for (size_t i = 0; i < CALL_COUNT; i++)
        printf("  %-28s %9.1fk %10.2f %10.2f\n", calls[i].label,
               percentile(rates[i], round_count, 50) / 1000,
               percentile(client_us[i], round_count, 50),
               percentile(server_us[i], round_count, 50));
    for (size_t i = 1; i < CALL_COUNT; i += 2) {
        char label[80];
        (void)snprintf(label, sizeof label, "%s / %s", calls[i].label, calls[i - 1].label);
        expect_at_least(label,
                        percentile(rates[i], round_count, 50) /
                            percentile(rates[i - 1], round_count, 50),
                        calls[i].target);
    }
    if (contender->in_flight == 0)
        expect_at_most(
            "metrics: percent of a get's client CPU",
            100 * measure_metrics_us(trial.store) / percentile(client_us[0], round_count, 50), 3);
    putchar('\n');
    trial_end(&trial);
}

void bench_loader(struct bench *bench) {
    struct workload workload = workload_new(bench->data, MIN(bench->keys, (size_t)MAX_KEYS));
    struct data few = workload.shuffled;
    few.count = MAX(few.count / 20, 1);
    compare_calls(bench, &workload, &(struct contender){"1,024 in flight", IN_COMPACT},
                  &workload.shuffled);
    compare_calls(bench, &workload,
                  &(struct contender){"the same in a cache", IN_COMPACT, .ttl_ms = TTL_MS},
                  &workload.shuffled);
    compare_calls(bench, &workload,
                  &(struct contender){"one in flight", IN_COMPACT, .in_flight = 1}, &few);
    workload_free(&workload);
}
