/* What most tests start from: a loop, a real server and a client; and calls that wait for results.
 */
#ifndef PACKHASH_SUPPORT_FIXTURE_H
#define PACKHASH_SUPPORT_FIXTURE_H

#include "support/loop.h"
#include "support/server.h"

#include <check.h>
#include <string.h>

extern packhash_loop loop;
extern struct test_server server;
extern packhash_client *client; /* a test that frees it sets it to null */

/* Each adds a test case to the suite. Afterwards the loop must be empty. */
TCase *add_loop_case(Suite *suite, const char *name);   /* just the loop */
TCase *add_server_case(Suite *suite, const char *name); /* all three */

/* No option creates a compact store of format 1, so the tests' helpers write its metadata while
 * uses_format_1 is true. use_format_1 sets it for each test of test_case, and fails a test that
 * leaves a store of format 2 on the fixture's server. It returns test_case. */
extern bool uses_format_1;
TCase *use_format_1(TCase *test_case);

#define add_loop_on_both_formats(test_case, format_1_case, test, start, end)                       \
    (tcase_add_loop_test(test_case, test, start, end),                                             \
     tcase_add_loop_test(format_1_case, test, start, end))
#define add_on_both_formats(test_case, format_1_case, test)                                        \
    add_loop_on_both_formats(test_case, format_1_case, test, 0, 1)

/* parameters is, for example, "buckets=1024 max_ttl_ms=0". The version follows uses_format_1. */
const char *make_compact_metadata(const char *parameters);

/* With hash-max-listpack-value at 64: the largest stored value that fits one field, and the largest
 * that format 2 splits into fragments. */
enum { MAX_FIELD_VALUE_SIZE = 64, MAX_FRAGMENTED_VALUE_SIZE = 4090 };

static inline bool splits_long_values(packhash_layout layout) {
    return layout == PACKHASH_LAYOUT_COMPACT && !uses_format_1;
}

/* The largest stored value that leaves its bucket packed. */
static inline size_t get_max_packed_size(packhash_layout layout) {
    return splits_long_values(layout) ? MAX_FRAGMENTED_VALUE_SIZE : MAX_FIELD_VALUE_SIZE;
}

/* Runs one loop iteration, for at most a few milliseconds if nothing happens. */
void run_loop_once();
void run_for(int64_t duration_ms);
/* Check's own timeout ends a wait that never does. */
#define RUN_UNTIL(condition)                                                                       \
    while (!(condition))                                                                           \
    run_loop_once()

/* Opens a store that the fixture closes: OPEN(client, .ns = "a", .expected_keys = 1). */
#define OPEN(on, ...)                                                                              \
    open_store(on, &(packhash_options){.struct_size = sizeof(packhash_options), __VA_ARGS__})
packhash_store *open_store(packhash_client *on, const packhash_options *options);
/* Closes such a store early. */
void close_opened_store(packhash_store *store);

/* A client that the fixture frees: CONNECT(server.url, .timeout_ms = 100). */
#define CONNECT(url, ...)                                                                          \
    connect_client(url, &(packhash_client_options){.struct_size = sizeof(packhash_client_options), \
                                                   __VA_ARGS__})
packhash_client *connect_client(const char *url, const packhash_client_options *options);

/* Changes timeout_ms, also for pending requests, so that only the requests that must time out have
 * a short one. The timeout for a silent connection keeps its initial value. */
void set_request_timeout(packhash_client *on, int64_t timeout_ms);

/* Stops the periodic work of the store's client until it reconnects, and waits for its pending
 * sweeps. Otherwise an idle client sends sweep scripts after 250 ms. The client must be connected.
 */
void suspend_maintenance(const packhash_store *store);

/* As fork. The child dies with the test, and must end with exit_child. */
pid_t fork_child();
[[noreturn]] void exit_child();
/* Runs the loop until the child exits, and asserts that it succeeded. */
void wait_for_child(pid_t pid);

/* Zeroed memory that the fixture frees. */
void *test_alloc(size_t size);

/* A NUL follows the size bytes. */
packhash_bytes make_repeated_bytes(char letter, size_t size);

/* A deep copy of what a callback was given. Starts all zero, and is the callback's argument. */
struct reply {
    int calls;
    packhash_status status;
    packhash_result *results;
    size_t count;
};

void save_result(const packhash_result *result, void *reply);
void save_batch(packhash_status status, const packhash_result *results, size_t count, void *arg);

/* Checks that the request was accepted and has not been answered yet, and waits for its callback.
 */
struct reply *await_reply(packhash_request request, struct reply *reply);

/* AWAIT(packhash_get, store, key) is the result; AWAIT_BATCH(packhash_mget, ...) is the reply. */
extern struct reply awaited_reply;
#define AWAIT(call, ...) (*AWAIT_WITH(save_result, call, __VA_ARGS__)->results)
#define AWAIT_BATCH(call, ...) (*AWAIT_WITH(save_batch, call, __VA_ARGS__))
#define AWAIT_WITH(callback, call, ...)                                                            \
    (awaited_reply = (struct reply){},                                                             \
     await_reply(call(__VA_ARGS__, callback, &awaited_reply), &awaited_reply))

#define assert_status(actual, expected)                                                            \
    ck_assert_str_eq(packhash_status_name(actual), packhash_status_name(expected))

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)

bool is_same_bytes(packhash_bytes a, packhash_bytes b);
packhash_counters get_counters(const packhash_store *store);
const char *get_bucket_name(const packhash_store *store, packhash_bytes key);
packhash_result set_with_ttl(packhash_store *store, const char *key, const char *value,
                             int64_t ttl_ms);

/* These fail the test on any error. expected is null for a miss. */
void must_set(packhash_store *store, const char *key, const char *value);
void must_get(packhash_store *store, const char *key, const char *expected);

#endif
