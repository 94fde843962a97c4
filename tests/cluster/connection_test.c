/* The connections of a cluster or a Sentinel group: forks, abandoned writes, and refused writes. */
#include "cluster/shards.h"
#include "store/client.h"
#include "support/scripted.h"
#include "support/sentinels.h"
#include "util/error.h"

#include <unistd.h>

enum { KEY_COUNT = 30 };

static void assert_fork_is_safe(const char *url) {
    packhash_store *store = OPEN(CONNECT_MONITORED(url, .timeout_ms = LONG_TIMEOUT_MS), .ns = "ph");
    for (int i = 0; i < KEY_COUNT; i++)
        must_set(store, format_text("key%d", i), format_text("value%d", i));
    int context_count = notices.contexts;
    pid_t pid = fork_child();
    for (int i = 0; i < 10 * KEY_COUNT; i++) {
        int index = (pid == 0 ? i : 7 * i + 1) % KEY_COUNT;
        must_get(store, format_text("key%d", index), format_text("value%d", index));
    }
    if (pid == 0) {
        ck_assert_int_gt(notices.contexts, context_count);
        exit_child();
    }
    wait_for_child(pid);
    must_get(store, "key0", "value0");
    ck_assert_int_eq(notices.contexts, context_count);
}

START_TEST(a_forked_child_reconnects_to_each_node) {
    assert_fork_is_safe(cluster.url);
}
END_TEST

START_TEST(a_forked_child_reconnects_through_the_sentinels) {
    static struct test_sentinels group;
    sentinels_start(&group);
    assert_fork_is_safe(group.url);
    sentinels_stop(&group);
}
END_TEST

/* Keeps each connection open on its server after the client closes it, as a partition would. */
static packhash_status duplicate_socket(redisAsyncContext *context, void *) {
    return dup(context->c.fd) >= 0 ? PACKHASH_OK : PACKHASH_NO_MEMORY;
}

START_TEST(a_write_on_an_abandoned_connection_to_a_node_never_runs) {
    packhash_store *store =
        create_on(CONNECT(cluster.url, .timeout_ms = 200, .on_state = record_state,
                          .on_context = duplicate_socket),
                  PACKHASH_LAYOUT_CLASSIC);
    const char *key = find_key_on_node(store, 1);
    RUN_UNTIL(notices.ups > 0);
    int up_count = notices.ups;
    server_run(&cluster.nodes[1], "CLIENT PAUSE 600000 WRITE");
    ck_assert(AWAIT(packhash_set, store, packhash_str(key), packhash_str("late")).maybe_applied);
    RUN_UNTIL(notices.ups > up_count);
    server_run(&cluster.nodes[1], "CLIENT UNPAUSE");
    must_get(OPEN(client, .ns = "ph"), key, nullptr);
}
END_TEST

START_TEST(writes_wait_while_a_cluster_that_is_down_serves_reads) {
    cluster_start(&cluster, 1, false,
                  (const char *const[]){"--cluster-allow-reads-when-down", "yes", nullptr});
    struct test_server *node = cluster.nodes;
    packhash_store *store =
        create_on(CONNECT(node->url, .timeout_ms = LONG_TIMEOUT_MS), PACKHASH_LAYOUT_CLASSIC);
    must_set(store, "a", "1");
    server_run(node, "CONFIG SET cluster-require-full-coverage yes");
    server_run(node, "CLUSTER DELSLOTS 0");
    WAIT_UNTIL(server_reply_contains(node, "CLUSTER INFO", "cluster_state:fail"));
    server_run(node, "CONFIG RESETSTAT");
    static struct reply reply;
    packhash_request request =
        _i ? packhash_increment(store, packhash_str("n"), 1, 0, save_result, &reply)
           : packhash_set(store, packhash_str("n"), packhash_str("1"), save_result, &reply);
    while (reply.calls == 0 && server_info(node, "total_error_replies") < 4)
        must_get(store, "a", "1");
    ck_assert_msg(reply.calls == 0, "%s", reply.results->message);
    server_run(node, "CLUSTER ADDSLOTS 0");
    assert_status(await_reply(request, &reply)->status, PACKHASH_OK);
    must_get(store, "n", "1");
}
END_TEST

static void store_result(struct command_group *group, uint64_t,
                         const struct command_result *result) {
    *(struct command_result *)group->context = *result;
}

static void ignore_completion(struct task *) {
}

START_TEST(a_command_that_follows_an_ask_gets_the_time_of_its_target) {
    struct slot_move move = begin_slot_move("key");
    struct command_result result = {.status = PACKHASH_TIMEOUT};
    struct command_group group;
    packhash__command_group_init(&group, &client->router.sink, PRIORITY_NORMAL, ignore_completion);
    group.context = &result;
    resp_write_key(packhash__command_group_begin(&group, "GET"), packhash_str("key"),
                   (packhash_bytes){});
    packhash__command_group_send(&group, _i ? COMMAND_TIME_FOR_COMMAND : COMMAND_TIME_FOR_REPLY,
                                 store_result, 0);
    RUN_UNTIL(!command_group_is_busy(&group));
    packhash__command_group_cancel(&group);
    assert_status(result.status, PACKHASH_OK);
    ck_assert_int_gt(result.server_time_ms, 0);
    ck_assert_int_eq(server_info(&cluster.nodes[move.to], "cmdstat_time"), 1);
    ck_assert_int_eq(cluster_info(&cluster, "errorstat_MOVED"), 0);
    slot_move_finish(move);
}
END_TEST

static int split_count;
static packhash_error read_error;

static packhash_status serialize_read(struct command *, struct resp_writer *writer) {
    /* Valkey 9.2 does not apply the limit to the reply to a GET. */
    resp_write_text(writer, "GETRANGE");
    resp_write_text(writer, "large");
    resp_write_text(writer, "0");
    resp_write_text(writer, "-1");
    return PACKHASH_OK;
}

static void on_read_done(struct command *, const struct command_result *result) {
    packhash__set_error(&read_error, result->status, "%s", result->message);
}

static bool decline_split(struct command *) {
    split_count++;
    return false;
}

START_TEST(a_read_that_its_owner_does_not_split_is_routed_again_and_names_the_limit) {
    static const struct command_ops ops = {serialize_read, on_read_done, decline_split};
    cluster_start(&cluster, 1, false, nullptr);
    server_run(cluster.nodes, "SETRANGE large 2000000 x");
    server_run(cluster.nodes, "CONFIG SET client-output-buffer-limit %s", "normal 1mb 0 0");
    packhash_client *subject = CONNECT(cluster.url, .timeout_ms = LONG_TIMEOUT_MS);
    struct command command;
    command_init(&command, &ops, PRIORITY_NORMAL);
    packhash__router_push(&subject->router, &command);
    RUN_UNTIL(*read_error.message);
    assert_contains(read_error.message, "client-output-buffer-limit");
    ck_assert_int_eq(split_count, 1);
    ck_assert_int_eq(subject->router.disconnect_count, 3);
}
END_TEST

SUITE(connection) {
    tcase_add_test(add_dedicated_case(suite, "output limit"),
                   a_read_that_its_owner_does_not_split_is_routed_again_and_names_the_limit);
    TCase *shared = add_shared_case(suite, "connection");
    tcase_add_test(shared, a_forked_child_reconnects_to_each_node);
    tcase_add_test(shared, a_write_on_an_abandoned_connection_to_a_node_never_runs);
    tcase_add_loop_test(shared, a_command_that_follows_an_ask_gets_the_time_of_its_target, 0, 2);
    tcase_add_loop_test(add_dedicated_case(suite, "cluster down"),
                        writes_wait_while_a_cluster_that_is_down_serves_reads, 0, 2);
    tcase_add_test(tag_as_slow(add_loop_case(suite, "sentinel fork")),
                   a_forked_child_reconnects_through_the_sentinels);
}
