/* What a real cluster says too seldom to be waited for. The scripted server emulates its single
 * node. */
#include "cluster/shards.h"
#include "core/hash_slot.h"
#include "support/scripted.h"

enum { MOST_REDIRECTS = 50, REFRESH_INTERVAL_MS = 200 };

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define LOOPBACK "$9\r\n127.0.0.1\r\n"

static packhash_client *proxied;

static const char *format_slot_map(const char *host) {
    return format_text("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n%s:%d\r\n", host, scripted.port);
}

static void emulate_node(const char *host) {
    RULE(.command = "HELLO", .times = ALWAYS, .answer = "*2\r\n$4\r\nmode\r\n$7\r\ncluster\r\n");
    RULE(.command = "ASKING", .times = ALWAYS, .answer = "+OK\r\n");
    RULE(.command = "CLUSTER SLOTS", .times = ALWAYS, .answer = format_slot_map(host));
}

/* One bucket, ph:0, in which a is 1. */
static packhash_store *open_through_proxy() {
    server_run(&server, "HSET ph:layout layout %s", "v1 classic buckets=1 max_entries=512");
    server_run(&server, "HSET ph:0 a 1");
    proxied = CONNECT(scripted.url, .timeout_ms = LONG_TIMEOUT_MS);
    return OPEN(proxied, .ns = "ph");
}

static packhash_store *open_on_node() {
    emulate_node(LOOPBACK);
    packhash_store *store = open_through_proxy();
    must_get(store, "a", "1");
    scripted_reset();
    emulate_node(LOOPBACK);
    return store;
}

static const char *redirect(const char *kind, const char *host) {
    return format_text("-%s %d %s:%d\r\n", kind, packhash__get_hash_slot(packhash_str("ph:0")),
                       host, scripted.port);
}

static int count_logged(const char *command) {
    int count = 0;
    for (const char *place = scripted.log; (place = strstr(place, command)); place++)
        count++;
    return count;
}

static packhash_result increment(packhash_store *store) {
    return AWAIT(packhash_increment, store, packhash_str("a"), 1, 0);
}

/* ---- Redirects ---- */

START_TEST(a_loop_of_redirects_ends_and_the_map_is_not_asked_for_each_time) {
    packhash_store *store = open_on_node();
    RULE(.command = "EVAL", .answer = redirect("MOVED", "127.0.0.1"), .times = ALWAYS);
    int64_t start_ms = get_monotonic_ms();
    packhash_result result = increment(store);
    assert_status(result.status, PACKHASH_SERVER_ERROR);
    assert_contains(result.message, "too many");
    ck_assert(!result.maybe_applied && count_logged("EVAL") == 1 + MOST_REDIRECTS);
    ck_assert_int_gt(count_logged("CLUSTER SLOTS"), 0);
    ck_assert_int_le(count_logged("CLUSTER SLOTS"),
                     2 + (get_monotonic_ms() - start_ms) / REFRESH_INTERVAL_MS);
}
END_TEST

START_TEST(a_redirect_without_a_host_stays_on_the_same_one) {
    packhash_store *store = open_on_node();
    int connections = scripted.connections;
    RULE(.command = "EVAL", .answer = redirect(_i ? "ASK" : "MOVED", ""));
    ck_assert_int_eq(increment(store).number, 2);
    ck_assert(scripted.connections == connections && count_logged("ASKING") == _i);
}
END_TEST

START_TEST(an_ask_is_for_one_command_alone) {
    packhash_store *store = open_on_node();
    int connections = scripted.connections;
    RULE(.command = "EVAL", .answer = redirect("ASK", "localhost"));
    ck_assert_int_eq(increment(store).number, 2);
    ck_assert_int_eq(increment(store).number, 3);
    ck_assert(scripted.connections == connections + 1 && count_logged("ASKING") == 1);
}
END_TEST

START_TEST(a_redirect_to_nowhere_fails_only_its_own_command) {
    packhash_store *store = open_on_node();
    const char *const answers[] = {redirect("MOVED", "?"),
                                   redirect("ASK", "?"),
                                   "-MOVED\r\n",
                                   "-MOVED 1\r\n",
                                   "-MOVED 16384 127.0.0.1:1\r\n",
                                   "-ASK 1 127.0.0.1:0\r\n",
                                   "-MOVED 1 127.0.0.1:65536\r\n",
                                   format_text("-MOVED 1 :%d\r\n", scripted.port)};
    for (int i = 0; i < COUNT_OF(answers); i++) {
        RULE(.command = "EVAL", .answer = answers[i]);
        packhash_result result = increment(store);
        assert_status(result.status, PACKHASH_SERVER_ERROR);
        assert_contains(result.message, "redirect");
        must_get(store, "a", "1");
    }
}
END_TEST

/* A planned failover pauses the old primary's writes, and it receives the outcome after others. */
START_TEST(a_silent_primary_that_is_replaced_gets_a_grace_period_to_redirect_its_writes) {
    packhash_store *store = open_on_node();
    RULE(.command = "EVAL", .answer = redirect("MOVED", "localhost"), .hold = true);
    struct reply reply = {};
    packhash_increment(store, packhash_str("a"), 1, 0, save_result, &reply);
    RUN_UNTIL(count_logged("CLUSTER SLOTS") >= 4);
    int connections = scripted.connections;
    scripted_reset();
    emulate_node("$9\r\nlocalhost\r\n");
    RUN_UNTIL(scripted.connections > connections);
    scripted_release();
    RUN_UNTIL(reply.calls);
    assert_status(reply.status, PACKHASH_OK);
    ck_assert_int_eq(reply.results->number, 2);
}
END_TEST

/* ---- Other refusals ---- */

static const char *const refusals[] = {"-TRYAGAIN Slot is being trimmed\r\n",
                                       "-CLUSTERDOWN Hash slot not served\r\n",
                                       "-CLUSTERDOWN The cluster is down\r\n"};

enum { BURST = 3 };

static struct reply *submit_increment_burst(packhash_store *store) {
    struct reply *replies = test_alloc(BURST * sizeof *replies);
    for (int i = 0; i < BURST; i++)
        packhash_increment(store, packhash_str("a"), 1, 0, save_result, &replies[i]);
    for (int i = 0; i < BURST; i++)
        RUN_UNTIL(replies[i].calls);
    return replies;
}

START_TEST(refused_commands_are_resent_in_order) {
    packhash_store *store = open_on_node();
    RULE(.command = "EVAL", .answer = refusals[_i], .times = 2 * BURST);
    const struct reply *replies = submit_increment_burst(store);
    for (int i = 0; i < BURST; i++)
        ck_assert_int_eq(replies[i].results->number, 2 + i);
}
END_TEST

START_TEST(a_refused_command_is_not_overtaken_on_its_key) {
    packhash_store *store = open_on_node();
    RULE(.command = "EVAL", .answer = _i < COUNT_OF(refusals) ? refusals[_i] : redirect("ASK", ""));
    const struct reply *replies = submit_increment_burst(store);
    for (int i = 0; i < BURST; i++)
        ck_assert_int_eq(replies[i].results->number, 2 + i);
    must_get(store, "a", "4");
}
END_TEST

START_TEST(a_client_can_be_shut_down_while_a_command_waits_to_be_resent) {
    packhash_store *store = open_on_node();
    RULE(.command = "EVAL", .answer = refusals[_i], .times = ALWAYS);
    struct reply reply = {};
    packhash_increment(store, packhash_str("a"), 1, 0, save_result, &reply);
    RUN_UNTIL(count_logged("EVAL") >= 2);
    packhash_shutdown(proxied, 0, nullptr, nullptr);
    RUN_UNTIL(reply.calls);
    assert_status(reply.status, PACKHASH_CANCELLED);
    ck_assert_pstr_eq(server_text(&server, "HGET ph:0 a"), "1");
}
END_TEST

/* ---- Maps ---- */

START_TEST(a_map_without_a_host_means_the_node_that_sent_it) {
    emulate_node(_i ? "$-1\r\n" : "$0\r\n\r\n");
    must_get(open_through_proxy(), "a", "1");
}
END_TEST

START_TEST(requests_wait_for_a_map_that_can_be_used) {
    const char *const maps[] = {"*0\r\n", format_slot_map("$1\r\n?\r\n"), LOADING_REPLY};
    RULE(.command = "CLUSTER SLOTS", .answer = maps[_i]);
    emulate_node(LOOPBACK);
    must_get(open_through_proxy(), "a", "1");
    /* The unusable seed, the next one, and the primary. */
    ck_assert_int_eq(scripted.connections, 3);
}
END_TEST

START_TEST(a_map_of_the_wrong_shape_is_an_error) {
    static const char *const maps[] = {":1\r\n", "*1\r\n*2\r\n:0\r\n:1\r\n",
                                       "*1\r\n*3\r\n:0\r\n:16384\r\n*0\r\n",
                                       "*1\r\n*3\r\n:9\r\n:1\r\n*0\r\n"};
    RULE(.command = "CLUSTER SLOTS", .answer = maps[_i], .times = ALWAYS);
    emulate_node(LOOPBACK);
    assert_status(AWAIT(packhash_ready, open_through_proxy()).status, PACKHASH_PROTOCOL_ERROR);
}
END_TEST

SUITE(refusal) {
    TCase *tests = add_scripted_case(suite, "refusal");
    TCase *more = tag_as_slow(add_scripted_case(suite, "more refusal"));
    tcase_add_test(more, a_loop_of_redirects_ends_and_the_map_is_not_asked_for_each_time);
    tcase_add_test(more,
                   a_silent_primary_that_is_replaced_gets_a_grace_period_to_redirect_its_writes);
    tcase_add_loop_test(tests, a_redirect_without_a_host_stays_on_the_same_one, 0, 2);
    tcase_add_test(tests, an_ask_is_for_one_command_alone);
    tcase_add_test(tests, a_redirect_to_nowhere_fails_only_its_own_command);
    tcase_add_loop_test(tests, refused_commands_are_resent_in_order, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, a_refused_command_is_not_overtaken_on_its_key, 0,
                        COUNT_OF(refusals) + 1);
    tcase_add_loop_test(tests, a_client_can_be_shut_down_while_a_command_waits_to_be_resent, 1,
                        COUNT_OF(refusals));
    tcase_add_loop_test(tests, a_map_without_a_host_means_the_node_that_sent_it, 0, 2);
    tcase_add_loop_test(tests, requests_wait_for_a_map_that_can_be_used, 0, 3);
    tcase_add_loop_test(tests, a_map_of_the_wrong_shape_is_an_error, 0, 4);
}
