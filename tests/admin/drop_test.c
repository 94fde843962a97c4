#include "admin/jobs.h"
#include "support/scripted.h"

START_TEST(stores_with_similar_names_are_untouched) {
    static const char *const names[] = {"a", "a:1", "a*", "a:layout"};
    packhash_store *stores[4];
    for (int i = 0; i < 4; i++)
        stores[i] = create_filled_store(names[i], _i, 50);
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(MUST(drop, stores[(i + 2) % 4], nullptr).entries, 50);
        for (int later = i + 1; later < 4; later++)
            ck_assert_int_eq(count_entries(stores[(later + 2) % 4]), 50);
    }
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(keys_that_only_have_a_buckets_name_are_preserved) {
    write_metadata("user", get_default_metadata(CLASSIC));
    packhash_store *store = OPEN(client, .ns = "user");
    must_set(store, "key", "value");
    server_run(&server, "SET user:1 plain");
    server_run(&server, "HSET user:2 name Ann mail a@example.org age 40 city Oslo");
    server_run(&server, "HSET user:1024 name Bob");
    packhash_drop_report report = MUST(drop, store, nullptr);
    ck_assert(report.found && report.buckets == 1 && report.spared == 2);
    ck_assert_int_eq(server_integer(&server, "EXISTS user:1 user:2 user:1024"), 3);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 3);
}
END_TEST

START_TEST(a_namespace_with_no_store_loses_nothing) {
    server_run(&server, "SET ph:1 plain");
    server_run(&server, "HSET ph:layout theme dark");
    ck_assert(!MUST(drop, OPEN(client, .ns = "ph"), nullptr).found);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 2);
}
END_TEST

START_TEST(a_store_with_no_metadata_is_dropped_too) {
    create_filled_store("ph", CLASSIC, 200);
    server_run(&server, "DEL ph:layout");
    ck_assert_int_eq(MUST(drop, OPEN(client, .ns = "ph"), nullptr).entries, 200);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(no_handle_of_the_client_restores_the_metadata) {
    packhash_store *store = create_filled_store("ph", COMPACT, 50);
    add_codebook_of(store, "a frequent value");
    packhash_store *other = wait_until_ready(OPEN(client, .layout = COMPACT));
    assert_succeeded(RUN(drop, store, nullptr));
    server_run(&server, "CLIENT KILL TYPE normal");
    must_get(other, "key-1", nullptr);
    ck_assert(!AWAIT(packhash_ready, store).found);
    must_get(store, "key-1", nullptr);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);

    must_set(other, "key", "a frequent value");
    must_get(store, "key", "a frequent value");
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 1);
}
END_TEST

/* Returns the bucket's name. */
static const char *add_foreign_fields(const packhash_store *store, const char *key, int count) {
    const char *bucket = duplicate_string(get_bucket_name(store, packhash_str(key)));
    for (int i = 0, added_count = 0; added_count < count; i++) {
        char field[32];
        (void)snprintf(field, sizeof field, "foreign-%d", i);
        if (strcmp(get_bucket_name(store, packhash_str(field)), bucket) != 0)
            added_count += (int)server_integer(&server, "HSET %s %s value", bucket, field);
    }
    return bucket;
}

/* _i selects drop or clear, and whether the hashes need several HSCAN replies. */
START_TEST(only_the_stores_own_fields_are_removed_from_a_foreign_hash) {
    int foreign_count = _i / 2 ? 600 : 3;
    packhash_store *store = create_filled_store("ph", CLASSIC, 100);
    const char *mixed_hash = add_foreign_fields(store, "key-1", foreign_count);
    server_run(&server, "DEL %s", get_bucket_name(store, packhash_str("key-2")));
    const char *foreign_hash = add_foreign_fields(store, "key-2", foreign_count);
    ck_assert_str_ne(mixed_hash, foreign_hash);
    if (_i % 2)
        assert_status(AWAIT(packhash_clear, store).status, PACKHASH_OK);
    else
        ck_assert_int_eq(MUST(drop, store, nullptr).spared, 2);
    ck_assert_int_eq(server_integer(&server, "HEXISTS %s key-1", mixed_hash), 0);
    ck_assert_int_eq(server_integer(&server, "HLEN %s", mixed_hash), foreign_count);
    ck_assert_int_eq(server_integer(&server, "HLEN %s", foreign_hash), foreign_count);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 2 + _i % 2);
}
END_TEST

/* ---- Codebooks, and handles on other clients ---- */

#define FREQUENT_VALUE "a frequent value"

/* Longer than a handle's interval between refreshes of the metadata, and than it relies on one. */
enum { REFRESH_WAIT_MS = 1500, MAX_METADATA_AGE_MS = 2100 };

static packhash_store *create_store_with_codebook() {
    packhash_store *store = create_filled_store("ph", COMPACT, 50);
    add_codebook_of(store, FREQUENT_VALUE);
    must_set(store, "key", FREQUENT_VALUE);
    return store;
}

static packhash_store *open_on_other_client() {
    packhash_store *store = OPEN(CONNECT(server.url, .name = "other"), .layout = COMPACT);
    must_get(store, "key", FREQUENT_VALUE);
    return store;
}

static bool has_drop_flag() {
    return server_integer(&server, "HEXISTS ph:layout dropping");
}

START_TEST(an_idle_handle_on_another_client_restores_nothing) {
    packhash_store *store = create_store_with_codebook();
    packhash_store *other = open_on_other_client();
    assert_succeeded(RUN(drop, store, nullptr));
    run_for(REFRESH_WAIT_MS);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
    must_set(other, "key", FREQUENT_VALUE);
    must_get(store, "key", FREQUENT_VALUE);
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 1);
}
END_TEST

START_TEST(a_busy_handle_on_another_client_restores_no_codebook) {
    packhash_store *store = create_store_with_codebook();
    packhash_store *other = open_on_other_client();
    struct job_state *job_state = create_job_state();
    ck_assert_int_gt(packhash_drop(store, nullptr, save_drop, job_state), 0);
    while (job_state->calls == 0)
        must_set(other, "key", FREQUENT_VALUE);
    assert_succeeded(job_state);
    for (int64_t end_ms = get_monotonic_ms() + REFRESH_WAIT_MS; get_monotonic_ms() < end_ms;)
        must_set(other, "key", FREQUENT_VALUE);
    ck_assert_ptr_nonnull(read_metadata("ph"));
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 1);
    must_get(store, "key", FREQUENT_VALUE);
    must_get(store, "key-1", nullptr);
}
END_TEST

START_TEST(an_idle_handle_restores_nothing_of_a_store_without_codebooks) {
    packhash_store *store = create_filled_store("ph", _i, 50);
    must_set(store, "key", FREQUENT_VALUE);
    must_get(OPEN(CONNECT(server.url, .name = "other"), .ns = "ph"), "key", FREQUENT_VALUE);
    assert_succeeded(RUN(drop, store, nullptr));
    run_for(REFRESH_WAIT_MS);
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 0);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(no_write_during_a_drop_reads_as_corrupt_afterwards) {
    enum { KEY_COUNT = 2000 };
    packhash_store *store = create_store_with_codebook();
    packhash_store *other = open_on_other_client();
    struct sample sample = make_numbered_sample(KEY_COUNT);
    struct job_state *job_state = create_job_state();
    ck_assert_int_gt(packhash_drop(store, nullptr, save_drop, job_state), 0);
    for (size_t i = 0; job_state->calls == 0; i++)
        must_set(other, sample.keys[i % KEY_COUNT].data, FREQUENT_VALUE);
    assert_succeeded(job_state);
    assert_status(AWAIT_BATCH(packhash_get_many, store, sample.keys, KEY_COUNT).status,
                  PACKHASH_OK);
}
END_TEST

/* A handle on a loop of its own, which is paused unless the test runs that loop. */
struct paused_handle {
    packhash_loop loop;
    packhash_client *client;
    packhash_store *store;
};

/* Returns the result of a set of that key, or of a get if value is null. */
static packhash_result resume_for_request(const struct paused_handle *handle, const char *key,
                                          const char *value) {
    packhash_loop own_loop = loop;
    loop = handle->loop;
    packhash_result result =
        value ? AWAIT(packhash_set, handle->store, packhash_str(key), packhash_str(value))
              : AWAIT(packhash_get, handle->store, packhash_str(key));
    loop = own_loop;
    assert_status(result.status, PACKHASH_OK);
    return result;
}

static struct paused_handle open_paused_handle() {
    struct paused_handle handle = {.loop = test_loop_new()};
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = HOUR_MS;
    handle.client = packhash_connect(handle.loop, server.url, &options, nullptr);
    handle.store = packhash_open(handle.client, nullptr, nullptr);
    ck_assert(resume_for_request(&handle, "key", nullptr).found);
    return handle;
}

static void close_paused_handle(const struct paused_handle *handle) {
    packhash_client_free(handle->client);
    packhash_close(handle->store);
    test_loop_free(handle->loop);
}

enum event_after_drop { NO_EVENT, CONNECTION_LOST, STORE_CREATED_ANEW, EVENT_COUNT };

START_TEST(a_handle_that_was_paused_throughout_a_drop_restores_no_codebook) {
    packhash_store *store = create_store_with_codebook();
    struct paused_handle paused = open_paused_handle();
    assert_succeeded(RUN(drop, store, nullptr));
    if (_i == CONNECTION_LOST)
        server_run(&server, "CLIENT KILL TYPE normal");
    if (_i == STORE_CREATED_ANEW)
        must_set(OPEN(client, .layout = COMPACT), "other", FREQUENT_VALUE);
    ck_assert(!resume_for_request(&paused, "key", nullptr).found);
    resume_for_request(&paused, "new", FREQUENT_VALUE);
    close_paused_handle(&paused);
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 1);
    must_get(OPEN(CONNECT(server.url, .name = "reader"), .ns = "ph"), "new", FREQUENT_VALUE);
}
END_TEST

/* One entry names the codebook. With _i, another handle has stored the layout alone. */
START_TEST(a_paused_handle_restores_a_lost_codebook_that_an_entry_needs) {
    create_store_with_codebook();
    struct paused_handle paused = open_paused_handle();
    packhash_client_free(client);
    client = nullptr;
    server_run(&server, "DEL ph:layout");
    if (_i)
        must_set(OPEN(CONNECT(server.url, .name = "other"), .ns = "ph"), "other", "value");
    run_for(MAX_METADATA_AGE_MS);
    resume_for_request(&paused, "new", FREQUENT_VALUE);
    close_paused_handle(&paused);
    ck_assert_int_eq(server_integer(&server, "HLEN ph:layout"), 2);
    must_get(open_on_other_client(), "new", FREQUENT_VALUE);
}
END_TEST

static void cancel_with_flag_set(struct job_state *job_state) {
    ck_assert(has_drop_flag());
    cancel_job(job_state);
}

START_TEST(a_cancelled_drop_leaves_a_usable_store_and_can_be_repeated) {
    struct job_state *job_state = create_job_state_with_action("removing", cancel_with_flag_set);
    packhash_store *store = job_state->store = create_store_with_codebook();
    assert_status(RUN_WITH(job_state, drop, store, ACTION_OPTIONS)->status, PACKHASH_CANCELLED);
    RUN_UNTIL(!has_drop_flag());
    server_run(&server, "DEL ph:layout");
    RUN_UNTIL(server_integer(&server, "HLEN ph:layout") == 2);
    open_on_other_client();
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, 51);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_store_with_the_flag_of_a_killed_drop_is_usable_and_can_be_dropped) {
    packhash_store *store = create_store_with_codebook();
    server_run(&server, "HSET ph:layout dropping 1");
    must_set(open_on_other_client(), "new", FREQUENT_VALUE);
    must_get(store, "new", FREQUENT_VALUE);
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, 52);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

static long long read_flag_time_ms() {
    return server_integer(&server, "EVAL %s 0",
                          "return tonumber(redis.call('HGET', 'ph:layout', 'dropping')) or 0");
}

START_TEST(the_flag_of_a_killed_drop_expires) {
    enum { FLAG_LIFETIME_MS = 10000 };
    create_filled_store("ph", _i, 50);
    packhash_client *killed_client = packhash_connect(loop, server.url, nullptr, nullptr);
    packhash_drop(OPEN(killed_client, .ns = "ph"), nullptr, nullptr, nullptr);
    RUN_UNTIL(has_drop_flag());
    packhash_client_free(killed_client);
    run_for(REFRESH_WAIT_MS);
    server_run(&server, "HINCRBY ph:layout dropping %d", -FLAG_LIFETIME_MS);
    RUN_UNTIL(!has_drop_flag());
    must_get(OPEN(client, .ns = "ph"), "key-1", "value-1");
    server_run(&server, "DEL ph:layout");
    RUN_UNTIL(read_metadata("ph"));
}
END_TEST

static void remove_flag_once(struct job_state *) {
    static bool is_removed;
    if (!is_removed)
        server_run(&server, "HDEL ph:layout dropping");
    is_removed = true;
}

START_TEST(a_drop_renews_its_flag_and_removes_what_was_written_without_it) {
    struct job_state *job_state = create_job_state_with_action("removing", remove_flag_once);
    packhash_store *store = job_state->store = create_filled_store("ph", COMPACT, 50);
    const char *bucket = duplicate_string(get_bucket_name(store, packhash_str("key-1")));
    ck_assert_int_gt(packhash_drop(store, ACTION_OPTIONS, save_drop, job_state), 0);
    RUN_UNTIL(has_drop_flag());
    long long first_time_ms = read_flag_time_ms();
    RUN_UNTIL(read_flag_time_ms() != first_time_ms);
    ck_assert_int_gt(read_flag_time_ms(), first_time_ms);
    RUN_UNTIL(server_integer(&server, "DBSIZE") == 1);
    server_run(&server, "HSET %s key-1 value", bucket);
    RUN_UNTIL(job_state->calls > 0);
    assert_succeeded(job_state);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_codebook_is_refused_during_a_drop) {
    packhash_store *store = create_filled_store("ph", COMPACT, 50);
    packhash_drop(store, nullptr, nullptr, nullptr);
    RUN_UNTIL(has_drop_flag());
    packhash_codebook *codebook = train_codebook_of(FREQUENT_VALUE);
    packhash_store *other = OPEN(CONNECT(server.url, .name = "other"), .layout = COMPACT);
    assert_status(AWAIT(packhash_add_codebook, other, codebook).status, PACKHASH_CHANGED);
    packhash_codebook_free(codebook);
}
END_TEST

START_TEST(a_drop_succeeds_where_the_flag_is_refused) {
    create_store_with_codebook();
    packhash_store *store =
        OPEN(connect_with_acl(_i ? "+@all" : "+@all -hsetnx -hset -time"), .ns = "ph");
    packhash_client_free(client);
    client = nullptr;
    if (_i)
        server_run(&server, "CONFIG SET maxmemory 1");
    ck_assert_int_eq(MUST(drop, store, nullptr).entries, 51);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

SUITE(drop) {
    TCase *test_case = add_server_case(suite, "drop");
    tcase_add_test(test_case, keys_that_only_have_a_buckets_name_are_preserved);
    tcase_add_test(test_case, a_namespace_with_no_store_loses_nothing);
    tcase_add_test(test_case, a_store_with_no_metadata_is_dropped_too);
    tcase_add_test(test_case, no_handle_of_the_client_restores_the_metadata);
    tcase_add_loop_test(test_case, only_the_stores_own_fields_are_removed_from_a_foreign_hash, 0,
                        4);
    tcase_add_loop_test(test_case, a_drop_succeeds_where_the_flag_is_refused, 0, 2);
    TCase *slow = add_server_case(suite, "drop with other clients");
    tcase_set_tags(slow, "slow");
    TCase *format_1 = use_format_1(add_server_case(suite, "drop on format 1"));
    tcase_set_tags(format_1, "slow");
    add_on_layouts_and_formats(slow, format_1, stores_with_similar_names_are_untouched);
    tcase_add_test(slow, an_idle_handle_on_another_client_restores_nothing);
    tcase_add_test(slow, a_busy_handle_on_another_client_restores_no_codebook);
    add_on_both_layouts(slow, an_idle_handle_restores_nothing_of_a_store_without_codebooks);
    tcase_add_test(slow, no_write_during_a_drop_reads_as_corrupt_afterwards);
    tcase_add_loop_test(slow, a_handle_that_was_paused_throughout_a_drop_restores_no_codebook, 0,
                        EVENT_COUNT);
    tcase_add_loop_test(slow, a_paused_handle_restores_a_lost_codebook_that_an_entry_needs, 0, 2);
    add_on_both_layouts(slow, the_flag_of_a_killed_drop_expires);
    tcase_add_test(slow, a_drop_renews_its_flag_and_removes_what_was_written_without_it);
    tcase_add_test(slow, a_codebook_is_refused_during_a_drop);
    tcase_add_test(slow, a_cancelled_drop_leaves_a_usable_store_and_can_be_repeated);
    tcase_add_test(slow, a_store_with_the_flag_of_a_killed_drop_is_usable_and_can_be_dropped);
}
