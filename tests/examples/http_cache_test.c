/* The HTTP cache, through curl. */
#include "examples/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CURL_CANNOT_CONNECT = 7 };

static const char http_cache[] = EXAMPLES_DIR "/http_cache";
static struct process cache, curl, waiting;
static long cache_port;

static long start_listener(struct process *process, const char *const *words) {
    start_process(process, words);
    const char *line = await_line(process, "listening on http://127.0.0.1:");
    return strtol(strchr(line, '.') + strlen(".0.0.1:"), nullptr, 10);
}

static void start_cache(const char *queued_requests, const char *timeout_ms) {
    cache_port = start_listener(&cache, WORDS(http_cache, "-n", "1", "-p", "0", "-q",
                                              queued_requests, "-t", timeout_ms, server.url));
}

static void start_usual_cache() {
    start_cache("100", LONG_TIMEOUT_MS_TEXT);
    await_line(&cache, "Redis is up");
}

/* A clean exit is also the sanitizers' pass result for the whole test. */
static void stop_cache() {
    if (cache.pid == 0)
        return;
    kill(cache.pid, SIGTERM);
    expect_exit(&cache, 0);
}

/* data is null, the body, or @ and a file's name. */
static void begin_request(struct process *process, const char *method, const char *target,
                          const char *data) {
    char url[512];
    (void)snprintf(url, sizeof url, "http://127.0.0.1:%ld%s", cache_port, target);
    start_process(process, WORDS("curl", "--disable", "--silent", "--include", "--noproxy", "*",
                                 "--request", method, url, data ? "--data-binary" : nullptr, data));
}

static long finish_request(struct process *process) {
    expect_exit(process, 0);
    return strtol(process->output + strlen("HTTP/1.1 "), nullptr, 10);
}

static long request(const char *method, const char *target, const char *data) {
    begin_request(&curl, method, target, data);
    return finish_request(&curl);
}

static void expect_body(const struct process *process, const char *body, size_t size) {
    const char *start = strstr(process->output, "\r\n\r\n");
    ck_assert_ptr_nonnull(start);
    start += strlen("\r\n\r\n");
    ck_assert_uint_eq(process->size - (size_t)(start - process->output), size);
    ck_assert(memcmp(start, body, size) == 0);
}

static void expect_value(const char *target, const char *value) {
    ck_assert_int_eq(request("GET", target, nullptr), 200);
    expect_body(&curl, value, strlen(value));
}

static void await_metric(const char *line) {
    while (request("GET", "/metrics", nullptr) != 200 || !strstr(curl.output, line))
        usleep(POLL_US);
}

static void freeze_server() {
    kill(server.pid, SIGSTOP);
    waitpid(server.pid, nullptr, WUNTRACED);
}

/* Leaves the request waiting inside the cache, on a frozen server that holds /cache/key. */
static void hold_request(const char *method, const char *data) {
    ck_assert_int_eq(request("PUT", "/cache/key", "value"), 204);
    freeze_server();
    begin_request(&waiting, method, "/cache/key", data);
    await_metric("packhash_queued_requests 1\n");
}

static void expect_held_value() {
    kill(server.pid, SIGCONT);
    ck_assert_int_eq(finish_request(&waiting), 200);
    expect_body(&waiting, "value", strlen("value"));
}

static char binary[MAX_BODY_SIZE + 1];

static long put_binary(const char *target, size_t size) {
    for (size_t i = 0; i < size; i++)
        binary[i] = (char)(i * 7 + i / 256);
    char data[128];
    (void)snprintf(data, sizeof data, "@%s/body", server.directory);
    FILE *file = fopen(data + 1, "wb");
    if (!file || fwrite(binary, 1, size, file) != size || fclose(file) != 0)
        die("cannot write %s", data + 1);
    return request("PUT", target, data);
}

START_TEST(put_get_and_delete_act_on_one_key) {
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 404);
    ck_assert_int_eq(request("PUT", "/cache/key", "first"), 204);
    ck_assert_int_eq(request("PUT", "/cache/key", "second"), 204);
    expect_value("/cache/key", "second");
    ck_assert_int_eq(request("DELETE", "/cache/key", nullptr), 204);
    ck_assert_int_eq(request("DELETE", "/cache/key", nullptr), 404);
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 404);
}
END_TEST

START_TEST(keys_and_bodies_are_any_bytes) {
    ck_assert_int_eq(put_binary("/cache/a%00%ff", MAX_BODY_SIZE), 204);
    await_line(&cache, "hash-max-listpack-value");
    ck_assert_int_eq(request("PUT", "/cache/a", ""), 204);
    ck_assert_int_eq(request("GET", "/cache/%61%00%FF", nullptr), 200);
    expect_body(&curl, binary, MAX_BODY_SIZE);
    expect_value("/cache/a", "");
}
END_TEST

START_TEST(an_entry_lasts_for_its_ttl) {
    ck_assert_int_eq(request("PUT", "/cache/long?ttl_ms=86400000", "value"), 204);
    ck_assert_int_eq(request("PUT", "/cache/short?ttl_ms=20", "value"), 204);
    long code;
    while ((code = request("GET", "/cache/short", nullptr)) == 200)
        usleep(POLL_US);
    ck_assert_int_eq(code, 404);
    expect_value("/cache/long", "value");
}
END_TEST

START_TEST(bad_input_is_explained_and_stores_nothing) {
    static const struct {
        const char *method, *target;
        long code;
        const char *text;
    } cases[] = {
        {"PUT", "/cache/", 400, "empty"},
        {"PUT", "/cache/a%2", 400, "escape"},
        {"PUT", "/cache/a?ttl_ms=0", 400, "ttl_ms must"},
        {"PUT", "/cache/a?ttl_ms=-1", 400, "ttl_ms must"},
        {"PUT", "/cache/a?ttl_ms=5s", 400, "ttl_ms must"},
        {"PUT", "/cache/a?ttl_ms=86400001", 400, "ttl_ms must"},
        {"PUT", "/cache/a?ttl=5", 400, "only parameter"},
        {"GET", "/cache/a?ttl_ms=5", 400, "only parameter"},
        {"PUT", "/a", 404, "/cache/KEY"},
        {"PATCH", "/cache/a", 405, "Allow: GET, PUT, DELETE\r\n"},
        {"PUT", "/metrics", 405, "Allow: GET\r\n"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        ck_assert_int_eq(request(cases[i].method, cases[i].target, "value"), cases[i].code);
        expect_text(curl.output, cases[i].text);
    }
    char target[300];
    (void)snprintf(target, sizeof target, "/cache/%0251d", 0);
    ck_assert_int_eq(request("PUT", target, "value"), 414);
    ck_assert_int_eq(put_binary("/cache/a", MAX_BODY_SIZE + 1), 413);
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0);
}
END_TEST

START_TEST(a_disconnect_cancels_the_request) {
    hold_request("GET", nullptr);
    kill(waiting.pid, SIGKILL);
    finish_process(&waiting);
    await_metric("packhash_queued_requests 0\n");
    expect_text(curl.output, "status=\"CANCELLED\"} 1\n");
    kill(server.pid, SIGCONT);
    expect_value("/cache/key", "value");
}
END_TEST

START_TEST(an_outage_is_503_until_redis_returns) {
    ck_assert_int_eq(request("PUT", "/cache/key", "before"), 204);
    server_kill(&server);
    await_line(&cache, "Redis is down");
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 503);
    expect_text(curl.output, "Retry-After: 1\r\n");
    server_launch(&server);
    await_line(&cache, "Redis is up");
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 404);
    ck_assert_int_eq(request("PUT", "/cache/key", "after"), 204);
    expect_value("/cache/key", "after");
}
END_TEST

START_TEST(an_interrupted_put_says_that_it_may_have_been_applied) {
    ck_assert_int_eq(request("PUT", "/cache/key", "value"), 204);
    server_run(&server, "CLIENT PAUSE " LONG_TIMEOUT_MS_TEXT " WRITE");
    begin_request(&waiting, "PUT", "/cache/key", "other");
    while (server_info(&server, "blocked_clients") == 0)
        usleep(POLL_US);
    server_kill(&server);
    ck_assert_int_eq(finish_request(&waiting), 503);
    expect_text(waiting.output, "Maybe-Applied: true\r\n");
}
END_TEST

START_TEST(sigterm_lets_replies_in_progress_go_out) {
    hold_request("GET", nullptr);
    kill(cache.pid, SIGTERM);
    await_line(&cache, "draining");
    begin_request(&curl, "GET", "/cache/key", nullptr);
    expect_exit(&curl, CURL_CANNOT_CONNECT);
    expect_held_value();
    expect_text(waiting.output, "Connection: close\r\n");
    expect_exit(&cache, 0);
}
END_TEST

START_TEST(a_second_signal_cuts_the_drain_short) {
    hold_request("PUT", "other");
    kill(cache.pid, SIGTERM);
    await_line(&cache, "draining");
    kill(cache.pid, SIGINT);
    expect_exit(&cache, 1);
    expect_text(cache.output, "unanswered: 1\n");
    ck_assert_int_ne(finish_process(&waiting), 0);
}
END_TEST

START_TEST(a_full_queue_is_503_until_it_has_capacity) {
    start_cache("1", LONG_TIMEOUT_MS_TEXT);
    await_metric("packhash_queued_requests 0\n");
    hold_request("GET", nullptr);
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 503);
    expect_text(curl.output, "queue is full");
    expect_held_value();
    expect_value("/cache/key", "value");
}
END_TEST

START_TEST(a_silent_server_is_503) {
    freeze_server();
    start_cache("100", "20");
    ck_assert_int_eq(request("GET", "/cache/key", nullptr), 503);
}
END_TEST

START_TEST(a_namespace_with_another_layout_is_logged_and_500) {
    server_run(&server, "HSET http:300 a value");
    start_usual_cache();
    await_line(&cache, "classic");
    ck_assert_int_eq(request("GET", "/cache/a", nullptr), 500);
}
END_TEST

START_TEST(bad_arguments_stop_the_cache_at_once) {
    expect_run(WORDS(http_cache, "-p", "65536", server.url), 2, "usage");
    expect_run(WORDS(http_cache, "-p", "0", "nonsense"), 1, "must start with redis://");
    expect_run(WORDS(http_cache, "-p", strrchr(server.url, ':') + 1, server.url), 1,
               "cannot listen");
}
END_TEST

/* ---- The HTTP cache in front of an origin, which is another one on a server of its own ---- */

static struct test_server origin_server;
static struct process origin;

static void start_cache_with_origin() {
    server_start(&origin_server, nullptr);
    cache_port = start_listener(&origin, WORDS(http_cache, "-n", "1", "-p", "0", "-t",
                                               LONG_TIMEOUT_MS_TEXT, origin_server.url));
    ck_assert_int_eq(request("PUT", "/cache/a%20key", "value"), 204);
    char url[64];
    (void)snprintf(url, sizeof url, "http://127.0.0.1:%ld/cache/", cache_port);
    cache_port = start_listener(&cache, WORDS(http_cache, "-o", url, "-n", "4", "-p", "0", "-t",
                                              LONG_TIMEOUT_MS_TEXT, server.url));
    await_metric("packhash_connected_clients 4\n");
    await_metric("packhash_queued_requests 0\n");
}

static void stop_origin() {
    if (origin.pid != 0) {
        kill(origin.pid, SIGTERM);
        expect_exit(&origin, 0);
    }
    server_stop(&origin_server);
}

START_TEST(concurrent_misses_on_all_threads_make_one_fetch) {
    static struct process clients[8];
    server_pause(&origin_server);
    for (int i = 0; i < COUNT(clients); i++)
        begin_request(&clients[i], "GET", "/cache/a%20key", nullptr);
    await_metric("packhash_queued_requests 8\n");
    server_resume(&origin_server);
    for (int i = 0; i < COUNT(clients); i++) {
        ck_assert_int_eq(finish_request(&clients[i]), 200);
        expect_body(&clients[i], "value", strlen("value"));
    }
    ck_assert_int_eq(request("GET", "/metrics", nullptr), 200);
    expect_text(curl.output, "packhash_loads_total{namespace=\"http\"} 1\n");
}
END_TEST

START_TEST(values_and_absences_are_cached_and_failures_are_502) {
    expect_value("/cache/a%20key", "value");
    ck_assert_int_eq(request("GET", "/cache/absent", nullptr), 404);
    kill(origin.pid, SIGTERM);
    expect_exit(&origin, 0);
    expect_value("/cache/a%20key", "value");
    ck_assert_int_eq(request("GET", "/cache/absent", nullptr), 404);
    ck_assert_int_eq(request("DELETE", "/cache/a%20key", nullptr), 204);
    ck_assert_int_eq(request("GET", "/cache/a%20key", nullptr), 502);
}
END_TEST

START_TEST(the_origin_serves_while_redis_is_down) {
    server_kill(&server);
    expect_value("/cache/a%20key", "value");
}
END_TEST

static TCase *add_case(Suite *suite, const char *name, SFun start_more) {
    TCase *tests = add_example_case(suite, name);
    tcase_add_checked_fixture(tests, start_more, stop_cache);
    return tests;
}

SUITE(http_cache) {
    TCase *tests = add_case(suite, "http cache", start_usual_cache);
    tcase_add_test(tests, put_get_and_delete_act_on_one_key);
    tcase_add_test(tests, keys_and_bodies_are_any_bytes);
    tcase_add_test(tests, an_entry_lasts_for_its_ttl);
    tcase_add_test(tests, bad_input_is_explained_and_stores_nothing);
    tcase_add_test(tests, a_disconnect_cancels_the_request);
    tcase_add_test(tests, an_outage_is_503_until_redis_returns);
    tcase_add_test(tests, an_interrupted_put_says_that_it_may_have_been_applied);
    tcase_add_test(tests, sigterm_lets_replies_in_progress_go_out);
    tcase_add_test(tests, a_second_signal_cuts_the_drain_short);

    tests = add_case(suite, "http cache with an origin", start_cache_with_origin);
    tcase_add_checked_fixture(tests, nullptr, stop_origin);
    tcase_add_test(tests, concurrent_misses_on_all_threads_make_one_fetch);
    tcase_add_test(tests, values_and_absences_are_cached_and_failures_are_502);
    tcase_add_test(tests, the_origin_serves_while_redis_is_down);

    tests = add_case(suite, "http cache set-up", nullptr);
    tcase_add_test(tests, a_full_queue_is_503_until_it_has_capacity);
    tcase_add_test(tests, a_silent_server_is_503);
    tcase_add_test(tests, a_namespace_with_another_layout_is_logged_and_500);
    tcase_add_test(tests, bad_arguments_stop_the_cache_at_once);
}
