#include "cluster/shards.h"
#include "support/sentinels.h"
#include "support/workload.h"

enum { DETECTION_MS = 200, CALLS = 500 };

static struct test_sentinels group;
static packhash_error last_reason;

static void start_group() {
    sentinels_start(&group);
}

static void stop_group() {
    sentinels_stop(&group);
}

static void record_reason(packhash_state state, const packhash_error *reason, void *) {
    ck_assert_msg(!strstr(reason->message, "secret"), "%s", reason->message);
    if (state == PACKHASH_STATE_DISCONNECTED)
        last_reason = *reason;
}

#define WATCH(url, ...)                                                                            \
    CONNECT(url, .on_state = record_reason, .timeout_ms = LONG_TIMEOUT_MS, __VA_ARGS__)

static const char *format_url(const char *password, const char *hosts, const char *rest) {
    return format_text("redis+sentinel://:%s@%s/%s", password, hosts, rest);
}

#define SERVICE_AND_PASSWORD SENTINEL_SERVICE "?sentinel_password=" SENTINEL_PASSWORD

static void assert_reaches_primary(packhash_client *on, int database) {
    must_set(OPEN(on, .expected_keys = 1), "key", "value");
    server_run(group.servers, "SELECT %d", database);
    ck_assert_pstr_eq(server_text(group.servers, "HGET ph:0 key"), "value");
    server_run(group.servers, "DEL ph:0");
}

/* ---- Finding the primary ---- */

START_TEST(the_sentinels_and_the_primary_each_get_their_own_password) {
    assert_reaches_primary(WATCH(group.url, .name = "named"), 0);
    assert_reaches_primary(
        WATCH(format_url(PRIMARY_PASSWORD, group.hosts,
                         SENTINEL_SERVICE "/3?sentinel_password=" SENTINEL_PASSWORD),
              .name = "named"),
        3);
}
END_TEST

START_TEST(options_may_carry_the_credentials) {
    for (int i = 0; i < SENTINEL_COUNT; i++)
        server_run(&group.sentinels[i],
                   "ACL SETUSER finder on >finder-secret +sentinel|get-master-addr-by-name");
    assert_reaches_primary(WATCH(format_text("redis+sentinel://%s/" SENTINEL_SERVICE, group.hosts),
                                 .password = PRIMARY_PASSWORD, .sentinel_user = "finder",
                                 .sentinel_password = "finder-secret"),
                           0);
}
END_TEST

START_TEST(a_sentinel_that_is_down_is_skipped) {
    const char *hosts = format_text("127.0.0.1:%d,%s", reserve_free_port(), group.hosts);
    assert_reaches_primary(
        WATCH(format_url(PRIMARY_PASSWORD, hosts, SERVICE_AND_PASSWORD), .name = nullptr), 0);
}
END_TEST

START_TEST(a_sentinel_that_hangs_is_skipped) {
    server_pause(group.sentinels);
    assert_reaches_primary(WATCH(group.url, .connect_timeout_ms = 200), 0);
    server_resume(group.sentinels);
}
END_TEST

START_TEST(a_wrong_password_fails_at_once_and_is_not_repeated) {
    const char *url = _i ? format_url("wrong-secret", group.hosts, SERVICE_AND_PASSWORD)
                         : format_url(PRIMARY_PASSWORD, group.hosts,
                                      SENTINEL_SERVICE "?sentinel_password=wrong-secret");
    packhash_result result = AWAIT(packhash_ready, OPEN(WATCH(url, .name = nullptr), .ns = "ph"));
    assert_status(result.status, PACKHASH_AUTH_FAILED);
    ck_assert_ptr_null(strstr(result.message, "secret"));
    ck_assert_int_eq(strcasestr(result.message, "sentinel") != nullptr, !_i);
}
END_TEST

START_TEST(an_unknown_service_is_reported) {
    WATCH(format_url(PRIMARY_PASSWORD, group.hosts,
                     "unheard-of?sentinel_password=" SENTINEL_PASSWORD),
          .name = nullptr);
    RUN_UNTIL(last_reason.status != PACKHASH_OK);
    assert_contains(last_reason.message, "knows no primary");
}
END_TEST

START_TEST(a_replica_that_a_sentinel_calls_the_primary_is_not_used) {
    struct test_server *replica = &group.servers[1];
    server_run(group.sentinels, "SENTINEL MONITOR outdated 127.0.0.1 %d 3", replica->port);
    server_run(group.sentinels + 1, "SENTINEL MONITOR outdated 127.0.0.1 %d 3",
               group.servers->port);
    server_run(replica, "CONFIG RESETSTAT");
    assert_reaches_primary(WATCH(format_url(PRIMARY_PASSWORD, group.hosts,
                                            "outdated?sentinel_password=" SENTINEL_PASSWORD),
                                 .name = nullptr),
                           0);
    ck_assert_int_eq(server_info(replica, "cmdstat_hget"), 0);
}
END_TEST

/* ---- Failovers ---- */

enum failure { FORCED, KILLED, HUNG };

/* Sentinel loses what the old primary takes after the replica's last byte, so the workload is
 * drained first. */
START_TEST(the_client_follows_a_failover) {
    struct test_server *old = &group.servers[0], *promoted = &group.servers[1];
    START_WORKLOAD(.url = group.url, .seed = _i, .store = {.layout = get_layout_at(_i)},
                   .clients = 2, .must_succeed = true);
    workload_run(CALLS);
    workload_drain();
    await_replication(old, promoted);
    workload_expect_success(false);
    if (_i == FORCED) {
        sentinels_fail_over(&group);
        RUN_UNTIL(server_info(promoted, "cmdstat_hello") >= 2);
    } else {
        sentinels_detect_failures(&group, DETECTION_MS);
        if (_i == KILLED)
            server_kill(old);
        else
            server_pause(old);
        WORK_UNTIL(server_info(promoted, "cmdstat_hget") > 0);
        sentinels_detect_failures(&group, LONG_TIMEOUT_MS);
    }
    workload_read_all();
    workload_expect_success(true);
    workload_run(CALLS);
    ck_assert_uint_gt(workload_finish(), 0);
    ck_assert(is_primary(promoted) && server_info(promoted, "cmdstat_hget") > 0);
}
END_TEST

SUITE(sentinel) {
    TCase *finding = add_loop_case(suite, "finding");
    tcase_add_unchecked_fixture(finding, start_group, stop_group);
    tcase_add_test(finding, the_sentinels_and_the_primary_each_get_their_own_password);
    tcase_add_test(finding, options_may_carry_the_credentials);
    tcase_add_test(finding, a_sentinel_that_is_down_is_skipped);
    tcase_add_loop_test(finding, a_wrong_password_fails_at_once_and_is_not_repeated, 0, 2);
    tcase_add_test(finding, an_unknown_service_is_reported);
    tcase_add_test(finding, a_sentinel_that_hangs_is_skipped);

    TCase *forced = add_loop_case(suite, "forced");
    tcase_add_checked_fixture(forced, start_group, stop_group);
    tcase_add_loop_test(forced, the_client_follows_a_failover, FORCED, FORCED + 1);
    TCase *more = tag_as_slow(add_loop_case(suite, "more sentinel"));
    tcase_add_checked_fixture(more, start_group, stop_group);
    tcase_add_loop_test(more, the_client_follows_a_failover, KILLED, HUNG + 1);
    tcase_add_test(more, a_replica_that_a_sentinel_calls_the_primary_is_not_used);
}
