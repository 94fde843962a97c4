/* set_many, get_many and del_many. */
#include "store/layouts.h"

/* Keys that share a bucket of store, which must be ready. */
static struct sample make_colliding_sample(const packhash_store *store, size_t count) {
    const char *bucket = get_bucket_name(store, packhash_str("key"));
    struct sample sample = make_numbered_sample(count);
    uint32_t *numbers = test_alloc(count * sizeof *numbers);
    for (uint32_t found = 0, next = 0; found < count; next++) {
        numbers[found] = next;
        packhash_bytes key = {&numbers[found], sizeof next};
        char name[32];
        if (packhash_bucket_key_for(store, key, name, sizeof name) <= 0)
            ck_abort_msg("packhash_bucket_key_for failed for key %u", next);
        if (strcmp(name, bucket) != 0)
            continue;
        sample.keys[found] = sample.entries[found].key = key;
        found++;
    }
    return sample;
}

START_TEST(duplicates_act_one_after_another_and_leave_the_bucket_packed) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(1300);
    for (size_t i = 0; i < sample.count; i++)
        sample.keys[i] = sample.entries[i].key = packhash_str("key");
    must_set_many(store, sample.entries, sample.count);
    ck_assert(is_packed(get_bucket_name(store, sample.keys[0])));
    ck_assert_int_eq(count_calls("hset"), 1 + 3);

    for (size_t i = 0; i < sample.count; i++)
        sample.entries[i].value = packhash_str("value-1299");
    must_get_many(store, sample, sample.count);

    struct reply removed = AWAIT_BATCH(packhash_del_many, store, sample.keys, sample.count);
    assert_status(removed.status, PACKHASH_OK);
    ck_assert(removed.results[0].found);
    ck_assert_uint_eq(count_found(removed), 1);
}
END_TEST

START_TEST(a_refused_duplicate_does_not_decide_for_its_other_occurrence) {
    packhash_store *store = open_existing_store(_i, PACKHASH_OPEN_REFUSE_OVERSIZE);
    packhash_bytes key = packhash_str("key");
    packhash_bytes oversize = make_repeated_bytes('x', get_max_packed_size(_i) + 1);
    const packhash_entry entries[] = {
        {key, oversize}, {key, packhash_str("fits")}, {key, oversize}};
    packhash_set_options options = packhash_default_set_options();
    for (; options.flags <= PACKHASH_SET_IF_ABSENT; options.flags++) {
        struct reply reply = AWAIT_BATCH(packhash_set_many_with, store, entries, 3, &options);
        assert_status(reply.results[0].status, PACKHASH_OVERSIZE);
        assert_status(reply.results[1].status, PACKHASH_OK);
        assert_status(reply.results[2].status, PACKHASH_OVERSIZE);
        must_get(store, "key", "fits");
        ck_assert(AWAIT(packhash_del, store, key).found);
    }
}
END_TEST

START_TEST(a_duplicate_whose_ttl_is_too_long_fails_alone) {
    write_metadata("ph", make_compact_metadata("buckets=1024 max_ttl_ms=600000"));
    packhash_store *store = OPEN(client, .ns = "ph");
    struct sample sample = make_numbered_sample(2);
    sample.entries[1].key = sample.keys[0];
    packhash_set_options options = packhash_default_set_options();
    options.entry_ttls_ms = (const int64_t[]){600000, 600001};
    struct reply reply = AWAIT_BATCH(packhash_set_many_with, store, sample.entries, 2, &options);
    assert_status(reply.results[0].status, PACKHASH_OK);
    assert_status(reply.results[1].status, PACKHASH_INVALID);
    must_get(store, "key-0", "value-0");
}
END_TEST

START_TEST(a_batch_larger_than_the_store_takes_one_write_for_each_bucket) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(10000);
    server_run(&server, "CONFIG RESETSTAT");
    must_set_many(store, sample.entries, sample.count);
    long long buckets = server_integer(&server, "DBSIZE") - 1;
    ck_assert_int_eq(count_calls("hset") + count_calls("restore"), buckets);
    must_get_many(store, sample, sample.count);
    ck_assert_int_le(count_calls("hmget") + count_calls("hgetall"), buckets);
    ck_assert_int_gt(count_calls("hmget"), buckets / 2);

    struct reply removed = AWAIT_BATCH(packhash_del_many, store, sample.keys, sample.count);
    ck_assert_uint_eq(count_found(removed), sample.count);
    bool singly = _i == CLASSIC && !server_has_field_expiry(&server);
    ck_assert_int_eq(count_calls("hdel") + count_calls("hgetdel"),
                     singly ? (long long)sample.count : buckets);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 1);
}
END_TEST

START_TEST(a_bucket_is_fetched_whole_if_mostly_requested_and_not_outgrown) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_colliding_sample(store, 513);
    must_set_many(store, sample.entries, 400);
    must_get_many(store, sample, 20);
    ck_assert_int_eq(count_calls("hgetall"), 0);

    struct reply reply = AWAIT_BATCH(packhash_get_many, store, sample.keys + 100, 350);
    ck_assert_int_eq(count_calls("hgetall"), 1);
    ck_assert_uint_eq(count_found(reply), 300);
    reply.count = 300;
    assert_found_all(reply, sample.entries + 100, 300);

    server_run(&server, "CONFIG RESETSTAT");
    must_set_many(store, sample.entries, 513);
    ck_assert_int_eq(count_calls("hset"), 2);
    must_get_many(store, sample, 513);
    ck_assert_int_eq(count_calls("hgetall"), 0);
    /* The first HMGET of a promoted bucket measures a few values, and the second reads the rest. */
    ck_assert_int_eq(count_calls("hmget"), 2);
}
END_TEST

START_TEST(a_field_that_is_no_key_does_not_fail_a_bucket_fetched_whole) {
    packhash_store *store = open_existing_store(COMPACT, 0);
    struct sample sample = make_colliding_sample(store, 100);
    must_set_many(store, sample.entries, sample.count);
    server_run(&server, "HSET %s %s value", get_bucket_name(store, sample.keys[0]), "\xFF");
    must_get_many(store, sample, sample.count);
    ck_assert_int_eq(count_calls("hgetall"), 1);
}
END_TEST

START_TEST(megabyte_values_go_in_commands_of_their_own) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_colliding_sample(store, 4);
    for (size_t i = 0; i < sample.count; i++)
        sample.entries[i].value = make_repeated_bytes((char)('a' + i), 1 << 20);
    must_set_many(store, sample.entries, sample.count);
    ck_assert_int_eq(count_calls("hset"), 1 + 4);
    must_get_many(store, sample, sample.count);
    ck_assert_uint_eq(count_found(AWAIT_BATCH(packhash_del_many, store, sample.keys, 4)), 4);
}
END_TEST

START_TEST(a_failing_bucket_fails_only_its_own_keys) {
    packhash_store *store = open_existing_store(_i, 0);
    struct sample sample = make_numbered_sample(4);
    sample.entries[3].key = sample.keys[3] = sample.keys[1];
    replace_bucket_with_string(store, sample.keys[1]);
    struct reply replies[3];
    replies[0] = AWAIT_BATCH(packhash_set_many, store, sample.entries, 4);
    replies[1] = AWAIT_BATCH(packhash_get_many, store, sample.keys, 4);
    replies[2] = AWAIT_BATCH(packhash_del_many, store, sample.keys, 4);
    for (int i = 0; i < 3; i++) {
        assert_status(replies[i].status, PACKHASH_SERVER_ERROR);
        for (int k = 0; k < 4; k++)
            assert_status(replies[i].results[k].status,
                          k % 2 ? PACKHASH_SERVER_ERROR : PACKHASH_OK);
        assert_contains(replies[i].results[3].message, "WRONGTYPE");
        ck_assert_uint_eq(count_found(replies[i]), i == 0 ? 0 : 2);
    }
}
END_TEST

/* ---- Against a model: all requests are submitted at once, so each shows the order they took ----
 */

enum { MODEL_KEYS = 600, COLLIDING_KEYS = 100, MODEL_REQUESTS = 150 };
enum verb { VERB_SET, VERB_GET, VERB_DEL };

struct model {
    struct sample pool;
    packhash_bytes values[MODEL_KEYS]; /* data is null for a key that is absent */
    uint64_t seed;
    size_t wrong;
};

struct prediction {
    struct model *model;
    enum verb verb;
    packhash_bytes before[];
};

static size_t random_below(struct model *model, size_t bound) {
    model->seed = model->seed * UINT64_C(6364136223846793005) + 1;
    return (size_t)(model->seed >> 33) % bound;
}

static void check_batch(packhash_status status, const packhash_result *results, size_t count,
                        void *arg) {
    const struct prediction *prediction = arg;
    prediction->model->wrong += status != PACKHASH_OK;
    for (size_t i = 0; i < count && prediction->verb != VERB_SET; i++)
        prediction->model->wrong += results[i].found != (prediction->before[i].data != nullptr) ||
                                    (prediction->verb == VERB_GET &&
                                     !is_same_bytes(results[i].value, prediction->before[i]));
}

static void check_single(const packhash_result *result, void *prediction) {
    check_batch(result->status, result, 1, prediction);
}

static packhash_request submit(packhash_store *store, struct sample input,
                               struct prediction *prediction) {
    bool single = input.count == 1;
    if (prediction->verb == VERB_SET)
        return single
                   ? packhash_set(store, *input.keys, input.entries->value, check_single,
                                  prediction)
                   : packhash_set_many(store, input.entries, input.count, check_batch, prediction);
    bool reads = prediction->verb == VERB_GET;
    if (single)
        return (reads ? packhash_get : packhash_del)(store, *input.keys, check_single, prediction);
    return (reads ? packhash_get_many : packhash_del_many)(store, input.keys, input.count,
                                                           check_batch, prediction);
}

static void submit_at_random(struct model *model, packhash_store *store, struct sample input) {
    static const size_t counts[] = {1, 1, 1, 2, 30, 90, 200, 1500};
    input.count = counts[random_below(model, sizeof counts / sizeof *counts)];
    size_t range = random_below(model, 2) ? MODEL_KEYS : COLLIDING_KEYS;
    struct prediction *prediction =
        test_alloc(sizeof *prediction + input.count * sizeof *prediction->before);
    *prediction = (struct prediction){model, (enum verb)random_below(model, 3)};
    for (size_t i = 0; i < input.count; i++) {
        size_t key = random_below(model, range);
        input.keys[i] = input.entries[i].key = model->pool.keys[key];
        input.entries[i].value = model->pool.entries[random_below(model, MODEL_KEYS)].value;
        prediction->before[i] = model->values[key];
        if (prediction->verb != VERB_GET)
            model->values[key] = prediction->verb == VERB_SET ? input.entries[i].value
                                                              : (packhash_bytes){nullptr, 0};
    }
    ck_assert_int_gt(submit(store, input, prediction), 0);
}

START_TEST(calls_and_batches_on_two_handles_take_effect_in_the_order_submitted) {
    write_metadata("ph", get_default_metadata(_i));
    packhash_client *long_timeout_client = CONNECT(server.url, .timeout_ms = 100000);
    packhash_store *stores[] = {OPEN(long_timeout_client, .ns = "ph"),
                                OPEN(long_timeout_client, .layout = _i)};
    struct model model = {.pool = make_numbered_sample(MODEL_KEYS), .seed = 20260101};
    memcpy(model.pool.keys,
           make_colliding_sample(wait_until_ready(OPEN(client, .ns = "ph")), COLLIDING_KEYS).keys,
           COLLIDING_KEYS * sizeof *model.pool.keys);
    struct sample input = make_numbered_sample(1500);
    for (int i = 0; i < MODEL_REQUESTS; i++) {
        submit_at_random(&model, stores[random_below(&model, 2)], input);
        if (random_below(&model, 4) == 0)
            run_loop_once();
    }
    RUN_UNTIL(get_counters(stores[0]).pending + get_counters(stores[1]).pending == 0);
    ck_assert_uint_eq(model.wrong, 0);
    ck_assert_int_gt(count_calls("hgetall"), 0);
}
END_TEST

SUITE(batch) {
    TCase *test_case = add_server_case(suite, "batch");
    TCase *format_1 = use_format_1(add_server_case(suite, "batch on format 1"));
    add_on_layouts_and_formats(test_case, format_1,
                               duplicates_act_one_after_another_and_leave_the_bucket_packed);
    add_on_layouts_and_formats(test_case, format_1,
                               a_refused_duplicate_does_not_decide_for_its_other_occurrence);
    add_on_both_formats(test_case, format_1, a_duplicate_whose_ttl_is_too_long_fails_alone);
    add_on_layouts_and_formats(test_case, format_1,
                               a_batch_larger_than_the_store_takes_one_write_for_each_bucket);
    add_on_layouts_and_formats(test_case, format_1,
                               a_bucket_is_fetched_whole_if_mostly_requested_and_not_outgrown);
    add_on_both_formats(test_case, format_1,
                        a_field_that_is_no_key_does_not_fail_a_bucket_fetched_whole);
    add_on_layouts_and_formats(test_case, format_1, megabyte_values_go_in_commands_of_their_own);
    add_on_layouts_and_formats(test_case, format_1, a_failing_bucket_fails_only_its_own_keys);
    add_on_layouts_and_formats(test_case, format_1,
                               calls_and_batches_on_two_handles_take_effect_in_the_order_submitted);
}
