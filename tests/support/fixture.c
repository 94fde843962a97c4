#include "support/fixture.h"

#include "store/store.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEST_TIMEOUT_SECONDS = 120, TICK_MS = 2, DAY_MS = 86400000 };

packhash_loop loop;
struct test_server server;
packhash_client *client;
struct reply awaited_reply;
bool uses_format_1;

/* Something to release after the test, latest first. */
static struct leftover {
    struct leftover *next;
    packhash_store *store;
    packhash_client *client;
    max_align_t memory[];
} *leftovers;

void *test_alloc(size_t size) {
    struct leftover *leftover = calloc(1, sizeof *leftover + size);
    if (!leftover)
        die("out of memory");
    leftover->next = leftovers;
    leftovers = leftover;
    return leftover->memory;
}

packhash_bytes make_repeated_bytes(char letter, size_t size) {
    return (packhash_bytes){memset(test_alloc(size + 1), letter, size), size};
}

static void set_up_loop() {
    loop = test_loop_new();
}

static void set_up_server() {
    set_up_loop();
    server_start(&server, nullptr);
    client = packhash_connect(loop, server.url, nullptr, nullptr);
    ck_assert_ptr_nonnull(client);
}

static void tear_down() {
    for (const struct leftover *leftover = leftovers; leftover; leftover = leftover->next) {
        packhash_close(leftover->store);
        packhash_client_free(leftover->client);
    }
    packhash_client_free(client);
    client = nullptr;
    while (leftovers) {
        struct leftover *next = leftovers->next;
        free(leftovers);
        leftovers = next;
    }
    server_stop(&server);
    ck_assert_msg(test_loop_is_empty(loop), "something was left on the loop");
    test_loop_free(loop);
}

static TCase *add_case(Suite *suite, const char *name, SFun set_up) {
    TCase *test_case = tcase_create(name);
    tcase_add_checked_fixture(test_case, set_up, tear_down);
    tcase_set_timeout(test_case, TEST_TIMEOUT_SECONDS);
    suite_add_tcase(suite, test_case);
    return test_case;
}

TCase *add_loop_case(Suite *suite, const char *name) {
    return add_case(suite, name, set_up_loop);
}

TCase *add_server_case(Suite *suite, const char *name) {
    return add_case(suite, name, set_up_server);
}

static void set_up_format_1() {
    uses_format_1 = true;
}

static void tear_down_format_1() {
    uses_format_1 = false;
    ck_assert_pstr_eq(server_text(&server, "EVAL %s 0",
                                  "for _, key in ipairs(redis.call('KEYS', '*:layout')) do "
                                  "local metadata = redis.call('HGET', key, 'layout') "
                                  "if metadata and metadata:find('^v2') then return key end end"),
                      nullptr);
}

TCase *use_format_1(TCase *test_case) {
    tcase_add_checked_fixture(test_case, set_up_format_1, tear_down_format_1);
    return test_case;
}

const char *make_compact_metadata(const char *parameters) {
    enum { METADATA_SIZE = 128 };
    char *metadata = test_alloc(METADATA_SIZE);
    (void)snprintf(metadata, METADATA_SIZE, "v%d compact %s", uses_format_1 ? 1 : 2, parameters);
    return metadata;
}

static void set_flag(void *flag) {
    *(bool *)flag = true;
}

static void run_with_timer(int64_t delay_ms, bool until_it_fires) {
    bool fired = false;
    void *timer = loop.ops->timer_new(loop.native, set_flag, &fired);
    loop.ops->timer_start(timer, delay_ms);
    do
        test_loop_run_once(loop);
    while (until_it_fires && !fired);
    loop.ops->timer_free(timer);
}

void run_loop_once() {
    run_with_timer(TICK_MS, false);
}

void run_for(int64_t duration_ms) {
    run_loop_once(); /* so that the loop's cached time is current */
    run_with_timer(duration_ms, true);
}

void close_opened_store(packhash_store *store) {
    for (struct leftover *leftover = leftovers; leftover; leftover = leftover->next)
        if (leftover->store == store)
            leftover->store = nullptr;
    packhash_close(store);
}

packhash_store *open_store(packhash_client *on, const packhash_options *options) {
    packhash_error error;
    test_alloc(0);
    leftovers->store = packhash_open(on, options, &error);
    ck_assert_msg(leftovers->store, "packhash_open: %s", error.message);
    return leftovers->store;
}

packhash_client *connect_client(const char *url, const packhash_client_options *options) {
    packhash_error error;
    test_alloc(0);
    leftovers->client = packhash_connect(loop, url, options, &error);
    ck_assert_msg(leftovers->client, "packhash_connect: %s", error.message);
    return leftovers->client;
}

void set_request_timeout(packhash_client *on, int64_t timeout_ms) {
    on->options.timeout_ms = timeout_ms;
    packhash__scheduler_enter(&on->scheduler);
    if (task_is_pending(&on->requests.deadline_timer.task))
        packhash__timer_start(&on->scheduler, &on->requests.deadline_timer, clock_now_ms());
    if (task_is_pending(&on->requests.extension_timer.task))
        packhash__timer_start(&on->scheduler, &on->requests.extension_timer, clock_now_ms());
    packhash__scheduler_leave(&on->scheduler);
}

void suspend_maintenance(const packhash_store *store) {
    packhash_client *owner = store->client;
    ck_assert(task_is_pending(&owner->maintenance_timer.task));
    packhash__scheduler_enter(&owner->scheduler);
    packhash__timer_start(&owner->scheduler, &owner->maintenance_timer, clock_now_ms() + DAY_MS);
    packhash__scheduler_leave(&owner->scheduler);
    RUN_UNTIL(!command_group_is_busy(&store->ns->sweeper.commands));
}

pid_t fork_child() {
    pid_t pid = fork();
    if (pid < 0)
        die("cannot fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

/* Without the exit handlers and the teardown, which would stop the parent's servers. */
void exit_child() {
    _exit(EXIT_SUCCESS);
}

void wait_for_child(pid_t pid) {
    int status = -1;
    RUN_UNTIL(waitpid(pid, &status, WNOHANG) != 0);
    ck_assert_msg(status == 0, "the child failed (wait status %d)", status);
}

static const char *copy_to(char **cursor, const void *data, size_t size) {
    char *copy = memcpy(*cursor, data, size);
    *cursor += size + 1;
    return copy;
}

void save_batch(packhash_status status, const packhash_result *results, size_t count, void *arg) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        if (!results[i].message || ((const char *)results[i].value.data)[results[i].value.size])
            ck_abort_msg("result %zu has no message, or no NUL after its value", i);
        size += results[i].key.size + results[i].value.size + strlen(results[i].message) + 3;
    }
    packhash_result *copies = test_alloc(count * sizeof *copies + size);
    char *cursor = (char *)(copies + count);
    for (size_t i = 0; i < count; i++) {
        copies[i] = results[i];
        copies[i].key.data = copy_to(&cursor, results[i].key.data, results[i].key.size);
        copies[i].value.data = copy_to(&cursor, results[i].value.data, results[i].value.size);
        copies[i].message = copy_to(&cursor, results[i].message, strlen(results[i].message));
    }
    struct reply *reply = arg;
    *reply = (struct reply){reply->calls + 1, status, copies, count};
}

void save_result(const packhash_result *result, void *reply) {
    save_batch(result->status, result, 1, reply);
}

struct reply *await_reply(packhash_request request, struct reply *reply) {
    ck_assert_msg(request > 0, "refused: %s", packhash_strerror(request));
    ck_assert_msg(reply->calls == 0, "the callback ran inside the submitting call");
    RUN_UNTIL(reply->calls > 0);
    return reply;
}

bool is_same_bytes(packhash_bytes a, packhash_bytes b) {
    return a.size == b.size && (a.size == 0 || (b.data && memcmp(a.data, b.data, a.size) == 0));
}

packhash_counters get_counters(const packhash_store *store) {
    packhash_counters counters = packhash_default_counters();
    assert_status(packhash_stats(store, &counters), PACKHASH_OK);
    return counters;
}

const char *get_bucket_name(const packhash_store *store, packhash_bytes key) {
    enum { NAME_SIZE = 64 };
    char *name = test_alloc(NAME_SIZE);
    ck_assert_int_gt(packhash_bucket_key_for(store, key, name, NAME_SIZE), 0);
    return name;
}

packhash_result set_with_ttl(packhash_store *store, const char *key, const char *value,
                             int64_t ttl_ms) {
    packhash_set_options options = packhash_default_set_options();
    options.ttl_ms = ttl_ms;
    return AWAIT(packhash_set_with, store, packhash_str(key), packhash_str(value), &options);
}

void must_set(packhash_store *store, const char *key, const char *value) {
    packhash_result result = AWAIT(packhash_set, store, packhash_str(key), packhash_str(value));
    ck_assert_msg(result.status == PACKHASH_OK, "set %s: %s", key, result.message);
}

void must_get(packhash_store *store, const char *key, const char *expected) {
    packhash_result result = AWAIT(packhash_get, store, packhash_str(key));
    ck_assert_msg(result.status == PACKHASH_OK, "get %s: %s", key, result.message);
    ck_assert_pstr_eq(result.found ? (const char *)result.value.data : nullptr, expected);
}
