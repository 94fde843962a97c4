/* The features of docs/permissions.md, each as a user with exactly its commands, and with one less.
 */
#include "store/layouts.h"

#include <packhash/codebook.h>
#include <packhash/expiry.h>
#include <packhash/scan.h>

#define ONE_BUCKET "v1 classic buckets=1 max_entries=512"
/* Arguments of make_compact_metadata. */
#define COMPACT_STORE "buckets=1024 max_ttl_ms=0"
#define COMPACT_CACHE "buckets=1024 max_ttl_ms=600000"

/* Enough keys that some share a compact bucket. */
enum { SAMPLE_KEYS = 200, MOST_COMMANDS = 10, TTL_MS = 500000 };

static struct sample sample;
static packhash_codebook *codebook;
static packhash_status first_failure;

static void record_status(packhash_status status) {
    if (first_failure == PACKHASH_OK)
        first_failure = status;
}

/* ---- The features ---- */

static void read_keys(packhash_store *store) {
    record_status(AWAIT(packhash_get, store, sample.keys[0]).status);
    record_status(AWAIT(packhash_has, store, sample.keys[0]).status);
    record_status(AWAIT_BATCH(packhash_mget, store, sample.keys, 2).status);
}

static void set_keys(packhash_store *store) {
    record_status(AWAIT(packhash_set, store, sample.keys[0], sample.entries[0].value).status);
    record_status(AWAIT_BATCH(packhash_mset, store, sample.entries, 2).status);
    record_status(AWAIT_BATCH(packhash_set_many, store, sample.entries, sample.count).status);
}

static void delete_key(packhash_store *store) {
    record_status(AWAIT(packhash_del, store, sample.keys[0]).status);
}

static void get_many(packhash_store *store) {
    record_status(AWAIT_BATCH(packhash_get_many, store, sample.keys, 2).status);
    record_status(AWAIT_BATCH(packhash_get_many, store, sample.keys, sample.count).status);
}

static void delete_many(packhash_store *store) {
    record_status(AWAIT_BATCH(packhash_del_many, store, sample.keys, sample.count).status);
}

static void set_with(packhash_store *store, int64_t ttl_ms, uint64_t flags) {
    const packhash_set_options options = {sizeof options, ttl_ms, flags, nullptr};
    record_status(
        AWAIT(packhash_set_with, store, packhash_str("new"), sample.keys[0], &options).status);
}

static void set_if_absent(packhash_store *store) {
    set_with(store, 0, PACKHASH_SET_IF_ABSENT);
}

static void expire_keys(packhash_store *store) {
    set_with(store, TTL_MS, 0);
    record_status(AWAIT(packhash_expire, store, sample.keys[0], TTL_MS).status);
    record_status(AWAIT(packhash_ttl, store, sample.keys[0]).status);
    record_status(AWAIT(packhash_persist, store, sample.keys[0]).status);
}

static void increment(packhash_store *store) {
    record_status(AWAIT(packhash_increment, store, packhash_str("counter"), 1, 0).status);
}

static void add_codebook(packhash_store *store) {
    record_status(AWAIT(packhash_add_codebook, store, codebook).status);
}

static void save_page(const packhash_page *page, void *reply) {
    save_batch(page->status, nullptr, 0, reply);
}

static void iterate(packhash_store *store) {
    record_status(AWAIT_WITH(save_page, packhash_scan, store, nullptr, 0)->status);
    record_status(AWAIT(packhash_count, store).status);
}

static void clear(packhash_store *store) {
    server_run(&server, "HSET ph:{0}10.0 something removable");
    record_status(AWAIT(packhash_clear, store).status);
}

static const struct feature {
    void (*use)(packhash_store *store);
    const char *metadata; /* null for an empty namespace */
    const char *commands[MOST_COMMANDS];
} features[] = {
    {set_keys, nullptr, {"hget", "exists", "hscan", "hsetnx", "hset"}},
    {read_keys, ONE_BUCKET, {"hget", "hexists"}},
    {set_keys, ONE_BUCKET, {"hget", "hset"}},
    {delete_key, ONE_BUCKET, {"hget", "hdel"}},
    {get_many, ONE_BUCKET, {"hget", "hmget"}},
    {delete_many, ONE_BUCKET, {"hget", "hdel"}},
    {set_if_absent, ONE_BUCKET, {"hget", "eval", "evalsha", "hexists", "hset"}},
    {increment, ONE_BUCKET, {"hget", "eval", "evalsha", "hset", "hincrby"}},
    {expire_keys, ONE_BUCKET, {"hget", "eval", "evalsha", "hset", "hpexpire", "hpttl", "hpersist"}},
    {iterate, ONE_BUCKET, {"hget", "hscan"}},
    {clear, ONE_BUCKET, {"hget", "hlen", "unlink"}},
    {read_keys, COMPACT_STORE, {"hget", "hkeys"}},
    {set_keys, COMPACT_STORE, {"hget", "hkeys", "hset"}},
    {delete_key, COMPACT_STORE, {"hget", "hkeys", "eval", "evalsha", "hdel"}},
    {delete_many, COMPACT_STORE, {"hget", "hkeys", "eval", "evalsha", "hmget", "hdel"}},
    {set_if_absent, COMPACT_STORE, {"hget", "hkeys", "eval", "evalsha", "hset"}},
    {increment, COMPACT_STORE, {"hget", "hkeys", "eval", "evalsha", "hset", "hincrby"}},
    {expire_keys, COMPACT_STORE, {"hget", "hkeys", "eval", "evalsha", "time", "hset"}},
    {set_keys, COMPACT_CACHE, {"hget", "hkeys", "eval", "evalsha", "time", "hset", "pexpire"}},
    {add_codebook, COMPACT_STORE, {"hget", "hkeys", "hsetnx"}},
    {iterate, COMPACT_STORE, {"hget", "hkeys", "hscan"}},
    {clear, COMPACT_STORE, {"hget", "hkeys", "hlen", "eval", "evalsha", "unlink"}},
};

/* ---- Running them ---- */

static void make_user(const char *const *commands, const char *withheld) {
    server_run(&server, "ACL SETUSER app reset on >secret ~ph:*");
    for (; *commands; commands++)
        if (*commands != withheld)
            server_run(&server, "ACL SETUSER app +%s", *commands);
}

static bool is_compact_metadata(const char *metadata) {
    return metadata && strcmp(metadata, ONE_BUCKET) != 0;
}

static void fill_namespace(const char *metadata) {
    server_run(&server, "FLUSHALL");
    if (!metadata) {
        /* So that the layout probe finds a name to look into. */
        server_run(&server, "SET ph:2000 string");
        return;
    }
    write_metadata("ph",
                   is_compact_metadata(metadata) ? make_compact_metadata(metadata) : metadata);
    packhash_store *store = packhash_open(client, nullptr, nullptr);
    must_set_many(store, sample.entries, sample.count);
    packhash_close(store);
}

static packhash_status run_as_user(const struct feature *feature, const char *withheld) {
    fill_namespace(feature->metadata);
    make_user(feature->commands, withheld);
    packhash_client_options options = packhash_default_client_options();
    options.user = "app";
    options.password = "secret";
    packhash_client *user = packhash_connect(loop, server.url, &options, nullptr);
    packhash_store *store = packhash_open(user, nullptr, nullptr);
    first_failure = PACKHASH_OK;
    /* A script is called by its digest only once it has run. */
    for (int round = 0; round < 3 && first_failure == PACKHASH_OK; round++)
        feature->use(store);
    packhash_close(store);
    packhash_client_free(user);
    return first_failure;
}

static void set_up() {
    start_server_without_config();
    sample = make_numbered_sample(SAMPLE_KEYS);
}

static bool is_available(const struct feature *feature) {
    return is_compact_metadata(feature->metadata) ||
           (!uses_format_1 && (feature->use != expire_keys || server_has_field_expiry(&server)));
}

START_TEST(each_feature_needs_exactly_its_documented_commands) {
    packhash_bytes values[200];
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = sample.entries[i % 4].value;
    codebook = packhash_train_codebook(values, sizeof values / sizeof *values, nullptr);
    ck_assert_ptr_nonnull(codebook);

    for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
        const struct feature *feature = &features[i];
        if (!is_available(feature))
            continue;
        packhash_status status = run_as_user(feature, nullptr);
        ck_assert_msg(status == PACKHASH_OK, "feature %zu: %s", i, packhash_status_name(status));
        for (const char *const *withheld = feature->commands; *withheld; withheld++) {
            status = run_as_user(feature, *withheld);
            ck_assert_msg(status == PACKHASH_NO_PERMISSION, "feature %zu without %s: %s", i,
                          *withheld, packhash_status_name(status));
        }
    }
    packhash_codebook_free(codebook);
}
END_TEST

START_TEST(get_many_reads_a_bucket_whole_only_with_all_three_optional_commands) {
    const struct feature whole = {
        get_many, ONE_BUCKET, {"hget", "hmget", "hlen", "object", "hgetall"}};
    for (size_t i = 2; whole.commands[i]; i++)
        assert_status(run_as_user(&whole, whole.commands[i]), PACKHASH_OK);
    ck_assert_int_eq(count_calls("hgetall"), 0);
    assert_status(run_as_user(&whole, nullptr), PACKHASH_OK);
    ck_assert_int_gt(count_calls("hgetall"), 0);
}
END_TEST

START_TEST(a_denial_is_explained_and_ends_when_the_permission_is_granted) {
    make_user((const char *[]){"hget", "exists", "hset", nullptr}, nullptr);
    packhash_client *user = CONNECT(server.url, .user = "app", .password = "secret");
    assert_contains(must_refuse(OPEN(user, .ns = "other"), PACKHASH_NO_PERMISSION), "other:layout");

    packhash_store *store = OPEN(user, .ns = "ph");
    packhash_result result = AWAIT(packhash_set, store, sample.keys[0], sample.keys[0]);
    assert_status(result.status, PACKHASH_NO_PERMISSION);
    assert_contains(result.message, "hsetnx");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
    must_get(store, "key", nullptr);
    server_run(&server, "ACL SETUSER app +hsetnx");
    must_set(store, "key", "value");
}
END_TEST

START_TEST(the_handshake_needs_only_what_the_options_ask_for) {
    static const char *const commands[] = {"hget", "select", "client|setname", nullptr};
    char url[80];
    (void)snprintf(url, sizeof url, "%s/1", server.url);
    server_run(&server, "SELECT 1");
    write_metadata("ph", ONE_BUCKET);
    make_user(commands, commands[_i]);
    packhash_client *user = CONNECT(url, .user = "app", .password = "secret", .name = "orders");
    assert_status(AWAIT(packhash_ready, OPEN(user, .ns = "ph")).status,
                  commands[_i] ? PACKHASH_NO_PERMISSION : PACKHASH_OK);
}
END_TEST

SUITE(permission) {
    TCase *test_case = add_loop_case(suite, "permission");
    tcase_add_checked_fixture(test_case, set_up, nullptr);
    tcase_add_test(test_case, each_feature_needs_exactly_its_documented_commands);
    tcase_add_test(test_case, get_many_reads_a_bucket_whole_only_with_all_three_optional_commands);
    tcase_add_test(test_case, a_denial_is_explained_and_ends_when_the_permission_is_granted);
    tcase_add_loop_test(test_case, the_handshake_needs_only_what_the_options_ask_for, 1, 4);

    TCase *format_1 = use_format_1(add_loop_case(suite, "permission on format 1"));
    tcase_add_checked_fixture(format_1, set_up, nullptr);
    tcase_add_test(format_1, each_feature_needs_exactly_its_documented_commands);
}
