/* Each key's order on one client, whose requests are sent with different bucket counts. */
#include "grow/grow_fixture.h"

#include <stdlib.h>

/* The earlier write is sent with the old metadata, and the later one after a refresh. */
static void assert_later_write_wins(packhash_store *earlier, struct sample sample) {
    ck_assert_int_eq(get_counters(earlier).buckets, SMALL);
    struct reply first = {};
    packhash_set(earlier, sample.keys[0], packhash_str("earlier"), save_result, &first);
    packhash_store *later = OPEN(client, .ns = "ph");
    must_set(later, sample.keys[0].data, "later");
    RUN_UNTIL(first.calls > 0);
    assert_status(first.status, PACKHASH_OK);
    must_get(later, sample.keys[0].data, "later");
}

START_TEST(a_write_with_the_new_count_does_not_overtake_one_with_the_old) {
    struct sample sample = make_colliding_sample(1, 1);
    packhash_store *stale_store = create_small_store(sample);
    grow_to(MEDIUM);
    assert_later_write_wins(stale_store, sample);
    ck_assert_int_eq(get_counters(stale_store).buckets, MEDIUM);
}
END_TEST

START_TEST(a_write_with_the_target_count_does_not_overtake_one_that_reads_the_marker) {
    struct sample sample = make_colliding_sample(1, 1);
    packhash_store *stale_store = create_small_store(sample);
    grow_halfway_to(MEDIUM);
    assert_later_write_wins(stale_store, sample);
}
END_TEST

/* Every key comes twice, and half of the store is sent before the client learns the new count. */
START_TEST(a_batch_keeps_its_order_when_the_bucket_count_changes) {
    const size_t keys = 20000;
    struct sample sample = make_numbered_sample(keys);
    packhash_entry *entries = test_alloc(2 * keys * sizeof *entries);
    for (size_t i = 0; i < keys; i++) {
        entries[i] = (packhash_entry){sample.keys[i], packhash_str("replaced")};
        entries[keys + i] = sample.entries[i];
    }
    packhash_store *store = create_small_store(make_numbered_sample(0));
    grow_to(MEDIUM);
    struct reply written = {};
    packhash_set_many(store, entries, 2 * keys, save_batch, &written);
    RUN_UNTIL(get_counters(store).writes > 0);
    expire_metadata(store);
    RUN_UNTIL(get_counters(store).buckets == MEDIUM);
    ck_assert_int_eq(written.calls, 0);
    assert_holds(store, sample);
    assert_status(written.status, PACKHASH_OK);
}
END_TEST

/* ---- Seeded requests on a few large buckets, each of which has one right answer ---- */

enum { KEYS = 96, HANDLES = 3, MAX_PENDING = 24, MAX_BATCH_SIZE = 48, TEXT_SIZE = 16 };
enum operation { GET, SET, DEL, INCREMENT, OPERATION_COUNT };

struct request {
    enum operation operation;
    long before[MAX_BATCH_SIZE];
};

static struct {
    unsigned short random[3];
    struct sample sample;
    packhash_store *handles[HANDLES];
    long values[KEYS], last_value; /* 0 for an absent key */
    int pending;
} model;

static size_t get_random(size_t limit) {
    return (size_t)nrand48(model.random) % limit;
}

static bool is_expected_result(enum operation operation, long before,
                               const packhash_result *result) {
    if (result->status != PACKHASH_OK || (operation != SET && result->found != (before != 0)))
        return false;
    return operation == GET ? strtol(result->value.data, nullptr, 10) == before
                            : operation != INCREMENT || result->number == before + 1;
}

static void verify_batch(packhash_status status, const packhash_result *results, size_t count,
                         void *arg) {
    const struct request *request = arg;
    for (size_t i = 0; i < count; i++)
        if (!is_expected_result(request->operation, request->before[i], &results[i]))
            ck_abort_msg("verb %d on %s, which held %ld: %s, found %d, \"%s\"", request->operation,
                         (const char *)results[i].key.data, request->before[i],
                         packhash_status_name(status), results[i].found,
                         (const char *)results[i].value.data);
    model.pending--;
}

static void verify_result(const packhash_result *result, void *request) {
    verify_batch(result->status, result, 1, request);
}

static void submit_any() {
    struct request *request = test_alloc(sizeof *request);
    enum operation operation = request->operation = (enum operation)get_random(OPERATION_COUNT);
    size_t count = operation == INCREMENT || get_random(2) ? 1 : 1 + get_random(MAX_BATCH_SIZE);
    packhash_bytes keys[MAX_BATCH_SIZE];
    packhash_entry entries[MAX_BATCH_SIZE];
    char texts[MAX_BATCH_SIZE][TEXT_SIZE];
    for (size_t i = 0; i < count; i++) {
        size_t key = get_random(KEYS);
        long *value = &model.values[key];
        request->before[i] = *value;
        *value = operation == SET   ? model.last_value += 1000
                 : operation == DEL ? 0
                                    : *value + (operation != GET);
        (void)snprintf(texts[i], TEXT_SIZE, "%ld", *value);
        keys[i] = model.sample.keys[key];
        entries[i] = (packhash_entry){keys[i], packhash_str(texts[i])};
    }
    packhash_store *store = model.handles[get_random(HANDLES)];
    if (operation == INCREMENT)
        packhash_increment(store, keys[0], 1, 0, verify_result, request);
    else if (operation == SET)
        packhash_set_many(store, entries, count, verify_batch, request);
    else
        (operation == GET ? packhash_get_many : packhash_del_many)(store, keys, count, verify_batch,
                                                                   request);
    model.pending++;
}

/* The client refreshes its metadata about once in refresh_interval iterations. */
static void run_iteration(size_t refresh_interval) {
    for (size_t burst = get_random(8); burst > 0 && model.pending < MAX_PENDING; burst--)
        submit_any();
    if (get_random(refresh_interval) == 0)
        make_refresh_due(model.handles[0]);
    else
        suspend_refresh(model.handles[0]);
    run_loop_once();
}

START_TEST(requests_take_effect_as_submitted_over_two_grows) {
    const size_t refresh_interval = _i % 3 == 2 ? SIZE_MAX : _i % 3 == 1 ? 150 : 10;
    model.random[1] = (unsigned short)_i;
    model.sample = make_colliding_sample(KEYS, _i % 2 ? 2 : 12);
    create_small_store(make_numbered_sample(0));
    for (size_t i = 0; i < HANDLES; i++)
        model.handles[i] = open_without_refresh(client);
    packhash_store *grower =
        open_without_refresh(_i % 4 < 2 ? client : connect_with_long_timeout());
    for (uint32_t buckets = MEDIUM; buckets <= LARGE; buckets *= 4) {
        struct job_state *job_state = start_grow(grower, buckets, nullptr);
        while (job_state->calls == 0)
            run_iteration(refresh_interval);
        assert_succeeded(job_state);
    }
    for (int turns = 0; turns < 50; turns++)
        run_iteration(refresh_interval);
    RUN_UNTIL(model.pending == 0);
    int64_t existing = 0;
    for (size_t i = 0; i < KEYS; i++)
        existing += model.values[i] != 0;
    ck_assert_int_eq(count_entries(grower), existing);
}
END_TEST

SUITE(order) {
    TCase *quick = add_server_case(suite, "order");
    tcase_add_test(quick, a_write_with_the_new_count_does_not_overtake_one_with_the_old);
    tcase_add_test(quick,
                   a_write_with_the_target_count_does_not_overtake_one_that_reads_the_marker);
    tcase_add_test(quick, a_batch_keeps_its_order_when_the_bucket_count_changes);
    tcase_add_loop_test(quick, requests_take_effect_as_submitted_over_two_grows, 2, 3);
    tcase_add_loop_test(tag_as_slow(add_server_case(suite, "more order")),
                        requests_take_effect_as_submitted_over_two_grows, 3, 6);
    tcase_add_test(tag_as_slow(add_cluster_case(suite, "order on a cluster")),
                   requests_take_effect_as_submitted_over_two_grows);
}
