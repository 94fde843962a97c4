/* Follows docs/moving.md while an application writes without pause. */
#include "grow/grow_fixture.h"
#include "support/main.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

enum { KEY_COUNT = 900, HOT_KEY_COUNT = 4, MAX_WORD_COUNT = 16, TEXT_SIZE = 64 };
/* The TTLs are multiples of this, which is far more than a test takes. */
static constexpr int64_t TTL_UNIT_MS = HOUR_MS;

/* What the application has written. A version of 0 is an absent key. */
static struct expected_key {
    unsigned version;
    int64_t ttl_ms;
    struct test_server *owner; /* of its top-level name */
} keys[KEY_COUNT];

/* It writes the sides in order. A null store stands for the top-level keys. */
static struct {
    packhash_store *sides[2];
    int side_count;
    unsigned version;
    unsigned short random_state[3];
} application;

enum write { WRITE_SET, WRITE_DEL, WRITE_EXPIRE, WRITE_KIND_COUNT };

struct text {
    char data[TEXT_SIZE];
};

static struct text format_key(int index) {
    struct text text;
    (void)snprintf(text.data, sizeof text.data, "%d", index);
    return text;
}

static struct text format_value(unsigned version) {
    struct text text;
    (void)snprintf(text.data, sizeof text.data, "{\"role\":\"member\",\"version\":%u}", version);
    return text;
}

/* ---- The application ---- */

static void write_top_level(int index, enum write write) {
    const struct expected_key *key = &keys[index];
    const struct text value = format_value(key->version);
    if (write == WRITE_DEL)
        server_run(key->owner, "DEL session:%d", index);
    else if (write == WRITE_EXPIRE)
        server_run(key->owner, "PEXPIRE session:%d %lld", index, (long long)key->ttl_ms);
    else if (key->ttl_ms > 0)
        server_run(key->owner, "SET session:%d %s PX %lld", index, value.data,
                   (long long)key->ttl_ms);
    else
        server_run(key->owner, "SET session:%d %s", index, value.data);
}

static void write_store(packhash_store *store, int index, enum write write) {
    const struct text key = format_key(index);
    const struct text value = format_value(keys[index].version);
    if (write == WRITE_DEL)
        assert_status(AWAIT(packhash_del, store, packhash_str(key.data)).status, PACKHASH_OK);
    else if (write == WRITE_EXPIRE)
        assert_status(
            AWAIT(packhash_expire, store, packhash_str(key.data), keys[index].ttl_ms).status,
            PACKHASH_OK);
    else
        assert_status(set_with_ttl(store, key.data, value.data, keys[index].ttl_ms).status,
                      PACKHASH_OK);
}

static bool uses_ttls;

static void write_key(int index, enum write write) {
    struct expected_key *key = &keys[index];
    if (write == WRITE_EXPIRE && !uses_ttls)
        write = WRITE_SET;
    if (write != WRITE_EXPIRE)
        key->version = write == WRITE_SET ? ++application.version : 0;
    key->ttl_ms =
        uses_ttls ? (nrand48(application.random_state) % 3 + (write == WRITE_EXPIRE)) * TTL_UNIT_MS
                  : 0;
    for (int i = 0; i < application.side_count; i++) {
        if (application.sides[i])
            write_store(application.sides[i], index, write);
        else
            write_top_level(index, write);
    }
}

static void write_random_key() {
    long number = nrand48(application.random_state);
    write_key((int)(number / 8 % (number % 8 == 0 ? HOT_KEY_COUNT : KEY_COUNT)),
              (enum write)(nrand48(application.random_state) % WRITE_KIND_COUNT));
}

static void write_one_side(packhash_store *side) {
    application.sides[0] = side;
    application.side_count = 1;
}

static void write_both_sides(packhash_store *first, packhash_store *second) {
    application.sides[0] = first;
    application.sides[1] = second;
    application.side_count = 2;
}

static void start_application(packhash_store *side) {
    write_one_side(side);
    for (int i = 0; i < KEY_COUNT; i++) {
        char name[TEXT_SIZE];
        (void)snprintf(name, sizeof name, "session:%d", i);
        keys[i].owner = side ? nullptr : get_key_owner(name);
        write_key(i, WRITE_SET);
    }
}

/* ---- Checking a side against what was written ---- */

static void assert_key_state(int index, const char *value, int64_t ttl_ms) {
    const struct expected_key *key = &keys[index];
    const struct text expected = format_value(key->version);
    if (key->version == 0 ? value != nullptr : !value || strcmp(value, expected.data) != 0)
        ck_abort_msg("key %d is %s, and not version %u", index, value ? value : "absent",
                     key->version);
    if (value && (ttl_ms + TTL_UNIT_MS / 2) / TTL_UNIT_MS != key->ttl_ms / TTL_UNIT_MS)
        ck_abort_msg("key %d has a TTL of %lld ms, and not %lld", index, (long long)ttl_ms,
                     (long long)key->ttl_ms);
}

static void assert_store_is_current(packhash_store *store) {
    for (int i = 0; i < KEY_COUNT; i++) {
        const struct text key = format_key(i);
        packhash_result result = AWAIT(packhash_get, store, packhash_str(key.data));
        assert_key_state(i, result.found ? result.value.data : nullptr,
                         result.found ? AWAIT(packhash_ttl, store, packhash_str(key.data)).number
                                      : 0);
    }
}

static void assert_top_level_is_current() {
    for (int i = 0; i < KEY_COUNT; i++) {
        long long ttl_ms = server_integer(keys[i].owner, "PTTL session:%d", i);
        assert_key_state(i, server_text(keys[i].owner, "GET session:%d", i), ttl_ms);
    }
}

/* ---- The page's commands ---- */

static const char *read_document() {
    enum { MAX_PAGE_SIZE = 32768 };
    char path[sizeof __FILE__ + TEXT_SIZE];
    int directory_size = (int)(strlen(__FILE__) - strlen("tests/moving/procedure_test.c"));
    (void)snprintf(path, sizeof path, "%.*sdocs/moving.md", directory_size, __FILE__);
    char *page = test_alloc(MAX_PAGE_SIZE);
    FILE *file = fopen(path, "re");
    if (!file || fread(page, 1, MAX_PAGE_SIZE - 1, file) == 0 || fclose(file) != 0)
        die("cannot read %s", path);
    return page;
}

/* Starts the page's first line that begins with start, and adds option, which may be null. */
static pid_t start_step(const char *start, const char *option) {
    char *line = strstr(read_document(), start);
    ck_assert_msg(line && line[-1] == '\n', "the page has no line that starts with %s", start);
    const char *words[MAX_WORD_COUNT] = {};
    size_t count = 0;
    (void)strtok(strtok(line, "\n"), " ");
    while ((words[count] = strtok(nullptr, " '")))
        count++;
    words[count] = option;
    return start_packhash(words);
}

static bool has_exited(pid_t pid) {
    siginfo_t info = {};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

static const char *run_step(const char *start, const char *option) {
    pid_t pid = start_step(start, option);
    do
        write_random_key();
    while (!has_exited(pid));
    return finish_packhash(pid, 0);
}

/* A busy machine can suspend the application between its two writes. */
#define LONG_LAG "--max-lag=600"

static bool has_metadata_field(const char *metadata_name, const char *field) {
    return server_integer(get_key_owner(metadata_name), "HEXISTS %s %s", metadata_name, field) != 0;
}

static bool has_import_started() {
    return has_metadata_field("sessions:layout", "imported_from");
}

static bool has_migration_started() {
    return has_metadata_field("sessions2:layout", "migrating_from");
}

/* The application does not send MGET. */
static bool has_export_started() {
    return server_info(keys[0].owner, "cmdstat_mget") > 0;
}

/* Kills a slow run soon after it has begun to write, and then runs the job to its end. */
static void run_step_with_restart(const char *start, bool (*has_started)()) {
    pid_t pid = start_step(start, "--pace=20");
    while (!has_started() && !has_exited(pid))
        write_random_key();
    for (int i = 0; i < 500; i++)
        write_random_key();
    int status;
    kill(pid, SIGKILL);
    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    ck_assert(WIFSIGNALED(status));
    run_step(start, LONG_LAG);
}

START_TEST(an_application_moves_in_and_back_out) {
    uses_ttls = true;
    start_application(nullptr);
    assert_contains(run_step("packhash plan", nullptr), "compact+codebook");

    packhash_store *store = OPEN(client, .ns = "sessions", .flags = PACKHASH_OPEN_COMPRESS);
    write_both_sides(nullptr, store);
    run_step_with_restart("packhash import", has_import_started);
    assert_store_is_current(store);
    assert_contains(run_step("packhash verify sessions --match", LONG_LAG), "found 0 differences");

    write_one_side(store);
    for (int i = 0; i < KEY_COUNT; i++) {
        /* Some old keys stay, and become outdated. */
        if (i % 10 != 0)
            server_run(keys[i].owner, "UNLINK session:%d", i);
        write_random_key();
    }

    write_both_sides(store, nullptr);
    server_run(keys[0].owner, "CONFIG RESETSTAT");
    run_step_with_restart("packhash export", has_export_started);
    assert_contains(run_step("packhash verify sessions --match", LONG_LAG), "found 0 differences");
    assert_top_level_is_current();
    assert_store_is_current(store);

    write_one_side(nullptr);
    run_step("packhash drop", nullptr);
    assert_top_level_is_current();
    ck_assert_int_eq(server_integer(get_key_owner("sessions:layout"), "EXISTS sessions:layout"), 0);
}
END_TEST

START_TEST(an_application_moves_to_format_2) {
    uses_ttls = _i == COMPACT;
    server_run(get_key_owner("sessions:layout"), "HSET sessions:layout layout %s",
               _i == COMPACT ? "v1 compact buckets=1024 max_ttl_ms=0"
                             : "v1 classic buckets=16 max_entries=512");
    packhash_store *old = OPEN(client, .ns = "sessions");
    start_application(old);
    packhash_store *new = OPEN(client, .ns = "sessions2", .flags = PACKHASH_OPEN_COMPRESS);
    write_both_sides(old, new);
    run_step_with_restart("packhash migrate", has_migration_started);
    assert_contains(run_step("packhash verify sessions sessions2", LONG_LAG),
                    "found 0 differences");
    assert_store_is_current(new);
    ck_assert_uint_eq(get_counters(new).format_version, 2);
}
END_TEST

SUITE(procedure) {
    TCase *single = add_server_case(suite, "procedure on one server");
    tcase_add_test(single, an_application_moves_in_and_back_out);
    tcase_add_loop_test(tag_as_slow(add_server_case(suite, "migration on one server")),
                        an_application_moves_to_format_2, CLASSIC, CLASSIC + 1);
    TCase *sharded = tag_as_slow(add_cluster_case(suite, "procedure on a cluster"));
    tcase_add_test(sharded, an_application_moves_in_and_back_out);
    tcase_add_loop_test(sharded, an_application_moves_to_format_2, COMPACT, COMPACT + 1);
}
