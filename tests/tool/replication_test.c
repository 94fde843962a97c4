/* A command that writes in bulk succeeds only if its writes survive a failover. */
#include "support/sentinels.h"
#include "tool/command_runner.h"

#include <stdlib.h>

static const char *const writing_commands[][6] = {{"load", "new", "orders.tsv", "--timeout=1"},
                                                  {"load", "ns", "-", "--timeout=1"},
                                                  {"train", "ns", "--timeout=1"},
                                                  {"repack", "ns", "--timeout=1"},
                                                  {"migrate", "ns", "new", "--timeout=1"}};

START_TEST(a_command_fails_unless_the_replica_acknowledges_its_writes) {
    struct test_server replica;
    server_run(&server, "CONFIG SET repl-diskless-sync no");
    server_start(&replica, nullptr);
    server_run(&replica, "REPLICAOF 127.0.0.1 %d", server.port);
    WAIT_UNTIL(server_reply_contains(&server, "INFO replication", "state=online"));
    write_orders("orders.tsv", 1000);
    assert_success("load", "ns", "orders.tsv", "--layout=compact");
    ck_assert_int_eq(server_integer(&replica, "DBSIZE"), server_integer(&server, "DBSIZE"));
    assert_success("train", "ns");

    server_pause(&replica);
    run_command("k1,v\n", writing_commands[_i]);
    server_resume(&replica);
    server_stop(&replica);
    ck_assert_msg(last_result.status == 2, "%s", last_result.err);
    assert_stderr_contains("a replica does not acknowledge");
    ck_assert_ptr_null(strstr(last_result.err, "loaded"));
}
END_TEST

/* Until a promotion is announced, the old primary still accepts writes. */
START_TEST(a_load_fails_if_its_primary_is_demoted_before_it_ends) {
    struct test_sentinels group;
    sentinels_start(&group);
    setenv("PACKHASH_URL", group.url, 1);
    struct test_server *primary = &group.servers[0];
    struct child child = start_command("out", ARGUMENTS("load", "ns", "-", "--expected-keys=1"));
    write_stdin(child, "a1,x\n");
    WAIT_UNTIL(server_integer(primary, "HLEN ns:0") == 1);
    server_run(&group.servers[1], "REPLICAOF NO ONE");
    write_stdin(child, "b2,y\n");
    WAIT_UNTIL(server_integer(primary, "HLEN ns:0") == 2);
    server_run(primary, "REPLICAOF 127.0.0.1 %d", group.servers[1].port);
    ck_assert_int_eq(finish_command(child), 2);
    ck_assert_ptr_null(strstr(last_result.err, "loaded"));
    assert_stderr_contains("can be run again");
    sentinels_stop(&group);
}
END_TEST

START_TEST(a_load_survives_a_reconnect_to_the_same_server) {
    struct child child = start_command("out", ARGUMENTS("load", "ns", "-", "--expected-keys=1"));
    write_stdin(child, "a1,x\n");
    WAIT_UNTIL(server_integer(&server, "HLEN ns:0") == 1);
    server_run(&server, "CLIENT KILL TYPE normal");
    write_stdin(child, "b2,y\n");
    ck_assert_msg(finish_command(child) == 0, "%s", last_result.err);
    ck_assert_str_eq(get_sorted_dump("ns"), "a1,x,\nb2,y,\n");
}
END_TEST

SUITE(replication) {
    TCase *tests = add_case(suite, "replication");
    tcase_add_loop_test(tests, a_command_fails_unless_the_replica_acknowledges_its_writes, 0,
                        COUNT_OF(writing_commands));
    tcase_add_test(tests, a_load_fails_if_its_primary_is_demoted_before_it_ends);
    tcase_add_test(tests, a_load_survives_a_reconnect_to_the_same_server);
}
