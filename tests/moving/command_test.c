/* The exit statuses and refusals of import, export, verify and plan --match. */
#include "grow/grow_fixture.h"
#include "support/main.h"

#include <stdlib.h>

#define USERS "--match=u:*", "--strip-prefix=u:"

static void add_users(int count, int ttl_seconds) {
    server_run(&server, "EVAL %s 0 %d %d",
               "for i = 1, ARGV[1] do redis.call('SET', 'u:' .. i, "
               "'{\"role\":\"member\",\"plan\":\"business\",\"team\":' .. i % 7 .. '}') "
               "if ARGV[2] ~= '0' then redis.call('EXPIRE', 'u:' .. i, ARGV[2]) end end",
               count, ttl_seconds);
}

START_TEST(each_outcome_has_its_exit_status) {
    add_users(3, 0);
    assert_contains(PACKHASH(2, "verify", "users", USERS), "holds no store");
    assert_contains(PACKHASH(2, "import", "u", USERS), "would delete the store");
    ck_assert_int_eq(server_integer(&server, "DBSIZE"), 3);
    PACKHASH(0, "import", "users", USERS);
    assert_contains(PACKHASH(2, "verify", "users"), "needs --match");
    assert_contains(PACKHASH(2, "verify", "users", "typo"), "holds no store");
    server_run(&server, "DEL u:2");
    assert_contains(PACKHASH(1, "verify", "users", USERS, "--max-lag=0.01"), "extra \"u:2\"\n");
    assert_contains(PACKHASH(2, "import", "users", USERS, "--max-lag=0.01"), "left \"u:2\"");
    server_run(&server, "SET u:1 other");
    assert_contains(PACKHASH(2, "export", "users", "--prefix=u:", "--max-lag=0.01"),
                    "left \"u:1\"");
    ck_assert_int_eq(server_integer(&server, "EXISTS u:2"), 1);
    server_run(&server, "SET u:own value");
    assert_contains(PACKHASH(2, "export", "users", "--prune"), "needs a --prefix");
    PACKHASH(0, "export", "users", "--prefix=u:", "--overwrite", "--prune");
    PACKHASH(0, "verify", "users", USERS);
    PACKHASH(1, "export", "users", "--match=other:*");
}
END_TEST

START_TEST(verify_prints_each_whole_key_on_one_line) {
    add_users(1, 0);
    PACKHASH(0, "import", "users", USERS);
    server_run(&server, "SET u:%s%s 1", make_repeated_bytes('k', 300).data, "\n\"\\\xff");
    assert_contains(PACKHASH(1, "verify", "users", USERS, "--max-lag=0.01"),
                    "kkk\\x0a\\\"\\\\\\xff\"\n");
}
END_TEST

START_TEST(compress_stores_each_entry_compressed_at_once) {
    add_users(3000, 0);
    PACKHASH(0, "import", "plain", USERS);
    ck_assert_ptr_null(strstr(PACKHASH(0, "import", "small", USERS, "--compress"), "recoded"));
    PACKHASH(0, "import", "small", USERS, "--compress");
    packhash_check_report report = run_check(OPEN(client, .ns = "small"));
    ck_assert(report.created_for_compression && report.codebooks == 1 && report.entries == 3000);
    ck_assert_int_lt(report.bytes, run_check(OPEN(client, .ns = "plain")).bytes * 2 / 3);
    assert_contains(PACKHASH(2, "import", "new", USERS, "--compress", "--layout=classic"),
                    "compact");
}
END_TEST

START_TEST(keys_that_the_server_could_evict_stay_evictable) {
    server_run(&server, "CONFIG SET maxmemory 1gb");
    server_run(&server, "CONFIG SET maxmemory-policy volatile-lru");
    add_users(3, 1000);
    server_run(&server, "SET u:long value EX 9000");
    assert_contains(PACKHASH(0, "import", "cache", USERS), "--max-ttl 18,000");
    packhash_store *cache = wait_until_ready(OPEN(client, .ns = "cache"));
    ck_assert_int_gt(server_integer(&server, "TTL %s", get_bucket_name(cache, packhash_str("1"))),
                     0);
    ck_assert_int_gt(AWAIT(packhash_ttl, cache, packhash_str("long")).number, 8000000);

    server_run(&server, "SET u:permanent value");
    assert_contains(PACKHASH(2, "import", "mixed", USERS), "--unevictable");
    ck_assert_int_eq(server_integer(&server, "EXISTS mixed:layout"), 0);
    PACKHASH(0, "import", "mixed", USERS, "--unevictable");
    ck_assert_int_eq(
        AWAIT(packhash_ttl, OPEN(client, .ns = "mixed"), packhash_str("permanent")).number,
        PACKHASH_NO_EXPIRY);
}
END_TEST

static double get_number_after(const char *text, const char *section, const char *label) {
    const char *position = strstr(text, section);
    position = position ? strstr(position, label) : nullptr;
    if (!position)
        die("no %s in %s", label, text);
    return strtod(position + strlen(label), nullptr);
}

START_TEST(plan_needs_only_read_commands) {
    add_users(3, 1000);
    /* Redis 6.2 has no PEXPIRETIME, and needs TIME in its place. */
    redisReply *reply = server_command(&server, "PEXPIRETIME u:1");
    server_run(&server, "ACL SETUSER default -@all +@read +acl %s",
               reply->type == REDIS_REPLY_ERROR ? "+time" : "-time");
    freeReplyObject(reply);
    assert_contains(PACKHASH(0, "plan", USERS), "compact");
    server_run(&server, "ACL SETUSER default +@all");
}
END_TEST

START_TEST(plan_estimates_the_matching_keys_from_a_sample) {
    enum { USER_COUNT = 40000 };
    add_users(USER_COUNT, 0);
    server_run(&server, "EVAL %s 0", "for i = 1, 20000 do redis.call('SET', 'other:' .. i, i) end");
    long long change_count = server_info(&server, "rdb_changes_since_last_save");
    const char *plan = PACKHASH(0, "plan", USERS, "--json");
    assert_contains(plan, "matches about");
    ck_assert_double_eq_tol(get_number_after(plan, "{", "\"keys\": "), USER_COUNT,
                            USER_COUNT / 10.0);
    ck_assert_double_gt(get_number_after(plan, "\"compact+codebook\"", "\"saving\": "), 0.5);
    ck_assert_int_eq(server_info(&server, "rdb_changes_since_last_save"), change_count);
    PACKHASH(1, "plan", "--match=nobody:*");
    PACKHASH(2, "plan", USERS, "--key-size=5");
}
END_TEST

SUITE(moving_commands) {
    TCase *tests = add_server_case(suite, "moving commands");
    tcase_add_test(tests, each_outcome_has_its_exit_status);
    tcase_add_test(tests, verify_prints_each_whole_key_on_one_line);
    tcase_add_test(tests, compress_stores_each_entry_compressed_at_once);
    tcase_add_test(tests, keys_that_the_server_could_evict_stay_evictable);
    tcase_add_test(tests, plan_needs_only_read_commands);
    tcase_add_test(tests, plan_estimates_the_matching_keys_from_a_sample);
}
