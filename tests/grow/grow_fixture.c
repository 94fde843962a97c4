#include "grow/grow_fixture.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <xxhash.h>

enum { NAME_SIZE = 48, PATH_SIZE = 128, MAX_ARGUMENTS = 16, MAX_OUTPUT_SIZE = 1 << 16 };

/* ---- The server or cluster ---- */

struct test_cluster cluster;

static void start_cluster() {
    cluster_start(&cluster, 3, false, nullptr);
    client = packhash_connect(loop, cluster.url, nullptr, nullptr);
}

static void stop_cluster() {
    cluster_stop(&cluster);
}

TCase *add_cluster_case(Suite *suite, const char *name) {
    TCase *test_case = add_loop_case(suite, name);
    tcase_add_checked_fixture(test_case, start_cluster, stop_cluster);
    return test_case;
}

TCase *tag_as_slow(TCase *test_case) {
    tcase_set_tags(test_case, "slow");
    return test_case;
}

const char *get_target_url() {
    return cluster.count > 0 ? cluster.url : server.url;
}

struct test_server *get_key_owner(const char *key) {
    return cluster.count > 0 ? &cluster.nodes[cluster_get_key_owner(&cluster, key)] : &server;
}

/* ---- Stores ---- */

/* For a short key. packhash_bucket_key_for would need a store that already has count buckets. */
static uint32_t get_key_bucket_index(packhash_bytes key, uint32_t count) {
    uint32_t format_offset = uses_format_1 ? 0 : 1;
    return ((uint32_t)XXH3_64bits(key.data, key.size) + format_offset) % count;
}

/* Counts in place, since printing the thousand keys that each find takes would be slow. */
static void increment_key(char *key) {
    char *digit = key + strlen(key) - 1;
    for (; *digit == '9'; digit--)
        *digit = '0';
    ++*digit;
}

struct sample make_colliding_sample(size_t count, uint32_t buckets) {
    struct sample sample = make_numbered_sample(count);
    char key[] = "key-10000000";
    for (size_t i = 0; i < count; increment_key(key)) {
        if (get_key_bucket_index(packhash_str(key), SMALL) < buckets) {
            sample.keys[i] = sample.entries[i].key = packhash_str(duplicate_string(key));
            i++;
        }
    }
    return sample;
}

packhash_bytes find_key_in_bucket(uint32_t count, uint32_t bucket) {
    char key[] = "own-10000000";
    while (get_key_bucket_index(packhash_str(key), count) != bucket)
        increment_key(key);
    return packhash_str(duplicate_string(key));
}

packhash_store *open_without_refresh(packhash_client *on) {
    return suspend_refresh(wait_until_ready(OPEN(on, .ns = "ph")));
}

packhash_client *connect_with_long_timeout() {
    return CONNECT(get_target_url(), .timeout_ms = HOUR_MS);
}

packhash_store *create_small_cache(struct sample sample, int64_t max_ttl_ms) {
    server_run(get_key_owner("ph:layout"), "HSET ph:layout layout %s%lld",
               make_compact_metadata("buckets=1024 max_ttl_ms="), (long long)max_ttl_ms);
    packhash_store *store = open_without_refresh(client);
    must_set_many(store, sample.entries, sample.count);
    return store;
}

packhash_store *create_small_store(struct sample sample) {
    return create_small_cache(sample, 0);
}

const char *format_bucket_name(uint32_t count, uint32_t number) {
    char *name = test_alloc(NAME_SIZE);
    (void)snprintf(name, NAME_SIZE, "ph:{%u}%d.%u", number % SMALL, __builtin_ctz(count), number);
    return name;
}

static bool holds_string(struct test_server *owner, const char *name) {
    return strcmp(server_text(owner, "TYPE %s", name), "string") == 0;
}

bool is_marker(uint32_t count, uint32_t number) {
    const char *name = format_bucket_name(count, number);
    return holds_string(get_key_owner(name), name);
}

void assert_holds(packhash_store *store, struct sample sample) {
    must_get_many(store, sample, sample.count);
    ck_assert_int_eq(count_entries(store), sample.count);
}

/* ---- Grows ---- */

struct job_state *start_grow(packhash_store *store, uint32_t buckets,
                             const packhash_job_options *options) {
    struct job_state *job_state = create_job_state();
    job_state->store = store;
    job_state->request = packhash_grow(store, 32.0 * buckets, options, save_grow, job_state);
    ck_assert_int_gt(job_state->request, 0);
    return job_state;
}

struct job_state *await_end(struct job_state *job_state) {
    RUN_UNTIL(job_state->calls > 0);
    return job_state;
}

packhash_grow_report grow_to(uint32_t buckets) {
    packhash_store *store = open_without_refresh(connect_with_long_timeout());
    packhash_grow_report report =
        assert_succeeded(await_end(start_grow(store, buckets, nullptr)))->grow;
    /* The end of a refresh would undo the suspension. */
    RUN_UNTIL(!is_refreshing(store));
    suspend_refresh(store);
    ck_assert_int_eq(report.buckets, buckets);
    return report;
}

void grow_halfway_to(uint32_t buckets) {
    packhash_client *grower = connect_with_long_timeout();
    packhash_store *store = open_without_refresh(grower);
    uint32_t from = (uint32_t)get_counters(store).buckets;
    const char *middle = format_bucket_name(from, from / 2);
    struct test_server *owner = get_key_owner(middle);
    struct job_state *job_state = start_grow(store, buckets, nullptr);
    RUN_UNTIL(job_state->calls > 0 || holds_string(owner, middle));
    cancel_job(job_state);
    /* These follow, on every node, the moves that had been sent. */
    assert_status(AWAIT_BATCH(packhash_get_many, store, make_numbered_sample(32).keys, 32).status,
                  PACKHASH_OK);
    /* An idle client would sweep the store. */
    packhash_shutdown(grower, 0, nullptr, nullptr);
    ck_assert(is_marker(from, from / 4) && !is_marker(from, from - 1));
}

void reach_stage(packhash_store *store, enum stage stage) {
    if (stage >= GROWN_UNSEEN)
        grow_to(MEDIUM);
    if (stage != GROWN_UNSEEN && stage != GROWN_SEEN)
        grow_halfway_to(LARGE);
    if (is_seen(stage))
        wait_until_ready(expire_metadata(store));
    suspend_refresh(store);
}

/* ---- Isolated clients ---- */

struct isolated_client start_isolated_client() {
    struct isolated_client isolated = {.loop = test_loop_new()};
    packhash_client_options options = packhash_default_client_options();
    options.timeout_ms = options.connect_timeout_ms = HOUR_MS;
    isolated.client = packhash_connect(isolated.loop, get_target_url(), &options, nullptr);
    isolated.store = packhash_open(isolated.client, nullptr, nullptr);
    ck_assert_ptr_nonnull(isolated.store);
    return isolated;
}

void run_isolated_loop(const struct isolated_client *isolated) {
    packhash_loop own = loop;
    loop = isolated->loop;
    run_loop_once();
    loop = own;
}

void free_isolated_client(struct isolated_client *isolated) {
    packhash_client_free(isolated->client);
    packhash_close(isolated->store);
    ck_assert(test_loop_is_empty(isolated->loop));
    test_loop_free(isolated->loop);
}

/* ---- Scans ---- */

struct scan_state start_scan(struct sample sample) {
    return (struct scan_state){.sample = sample,
                               .times_seen = test_alloc(sample.count * sizeof(int))};
}

static void record_page(const packhash_page *page, void *arg) {
    struct scan_state *scan = arg;
    if (page->status != PACKHASH_OK || page->buckets_done < scan->page.buckets_done)
        ck_abort_msg("the page failed, or went backwards: %s", page->message);
    for (const packhash_result *entry = page->entries; entry < page->entries + page->count;
         entry++) {
        const char *dash = strchr(entry->value.data, '-');
        size_t i = dash ? strtoul(dash + 1, nullptr, 10) : SIZE_MAX;
        if (i >= scan->sample.count || !is_same_bytes(entry->key, scan->sample.keys[i]))
            ck_abort_msg("the page has an unexpected key: %s", (const char *)entry->key.data);
        scan->times_seen[i]++;
    }
    scan->entries += page->count;
    scan->page = *page;
    scan->has_page = true;
}

void request_page(struct scan_state *scan, packhash_store *store) {
    scan->has_page = false;
    if (packhash_scan(store, &scan->page.next, 0, record_page, scan) < 0)
        ck_abort_msg("the scan was refused");
}

void read_page(struct scan_state *scan, packhash_store *store) {
    request_page(scan, store);
    RUN_UNTIL(scan->has_page);
}

void finish_scan(struct scan_state *scan, packhash_store *store, int max_times) {
    while (!scan->page.done)
        read_page(scan, store);
    ck_assert_int_eq(scan->page.buckets_done, scan->page.buckets);
    for (size_t i = 0; i < scan->sample.count; i++)
        if (scan->times_seen[i] < 1 || scan->times_seen[i] > max_times)
            ck_abort_msg("entry %zu came %d times", i, scan->times_seen[i]);
}

/* ---- The command ---- */

static const char *get_output_path() {
    static char path[PATH_SIZE];
    (void)snprintf(path, sizeof path, "%s/output",
                   cluster.count > 0 ? cluster.nodes->directory : server.directory);
    return path;
}

pid_t start_packhash(const char *const *arguments) {
    const char *line[MAX_ARGUMENTS] = {"sh", "-c", "exec \"$0\" \"$@\" 2>&1", PACKHASH_COMMAND};
    for (size_t i = 4; *arguments && i < MAX_ARGUMENTS - 1; i++)
        line[i] = *arguments++;
    setenv("PACKHASH_URL", get_target_url(), 1);
    return spawn(line, get_output_path());
}

const char *finish_packhash(pid_t pid, int status) {
    int end;
    ck_assert_int_eq(waitpid(pid, &end, 0), pid);
    char *output = test_alloc(MAX_OUTPUT_SIZE);
    FILE *file = fopen(get_output_path(), "re");
    if (!file || fread(output, 1, MAX_OUTPUT_SIZE - 1, file) == 0 || fclose(file) != 0)
        die("the command printed nothing");
    ck_assert_msg(WIFEXITED(end) && WEXITSTATUS(end) == status && !strstr(output, "Sanitizer"),
                  "wait status %d: %.1500s", end, output);
    return output;
}
