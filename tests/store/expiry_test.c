/* TTLs and set-if-absent, on each layout that has them on the server under test. */
#include "support/caching.h"
#include "support/main.h"

#define KEY packhash_str("key")

static packhash_result set_if_absent(packhash_store *store, const char *value, int64_t ttl_ms) {
    return MUST(packhash_set_with, store, KEY, packhash_str(value),
                SET_OPTIONS(.ttl_ms = ttl_ms, .flags = PACKHASH_SET_IF_ABSENT));
}

START_TEST(a_ttl_can_be_set_read_changed_and_removed) {
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        must_set_with_ttl(store, "key", "value", LONG_TTL_MS);
        assert_ttl(store, "key", LONG_TTL_MS);
        ck_assert(MUST(packhash_expire, store, KEY, PACKHASH_MAX_TTL_MS).found);
        assert_ttl(store, "key", PACKHASH_MAX_TTL_MS);
        for (int again = 0; again < 2; again++) {
            ck_assert(MUST(packhash_persist, store, KEY).found);
            assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
        }
        must_get(store, "key", "value");
        ck_assert(MUST(packhash_expire, store, KEY, SHORT_TTL_MS).found);
        await_expiry();
        must_get(store, "key", nullptr);
    }
}
END_TEST

START_TEST(every_plain_set_clears_the_ttl) {
    const packhash_entry entry = {KEY, packhash_str("new")};
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        must_set_with_ttl(store, "key", "old", LONG_TTL_MS);
        must_set(store, "key", "new");
        assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
        must_set_with_ttl(store, "key", "old", LONG_TTL_MS);
        MUST_ALL(packhash_mset, store, &entry, 1);
        assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
        must_set_with_ttl(store, "key", "old", LONG_TTL_MS);
        MUST_ALL(packhash_set_many, store, &entry, 1);
        assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
    }
}
END_TEST

START_TEST(every_call_takes_an_expired_entry_for_absent) {
    const packhash_bytes keys[] = {KEY, KEY};
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        set_expired(store, "key", "value");
        must_get(store, "key", nullptr);
        ck_assert(!MUST(packhash_has, store, KEY).found);
        ck_assert(!MUST(packhash_ttl, store, KEY).found);
        ck_assert(!MUST_ALL(packhash_mget, store, keys, 2).results->found);
        ck_assert(!MUST(packhash_persist, store, KEY).found);
        ck_assert(!MUST(packhash_expire, store, KEY, LONG_TTL_MS).found);
        must_get(store, "key", nullptr);

        set_expired(store, "key", "value");
        ck_assert(!MUST(packhash_del, store, KEY).found);
        set_expired(store, "key", "value");
        ck_assert(!set_if_absent(store, "new", 0).found);
        must_get(store, "key", "new");
        assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
    }
}
END_TEST

START_TEST(del_takes_an_entry_that_another_client_let_expire_for_absent) {
    packhash_store *writer =
        OPEN(client, .ns = "shared",
             .layout = server_has_field_expiry(&server) ? PACKHASH_LAYOUT_CLASSIC
                                                        : PACKHASH_LAYOUT_COMPACT);
    must_set(writer, "live", "value");
    packhash_store *other = open_on_new_client("shared");
    ck_assert(MUST(packhash_del, other, packhash_str("live")).found);
    set_expired(writer, "key", "value");
    ck_assert(!MUST(packhash_del, other, KEY).found);
}
END_TEST

START_TEST(a_batch_gives_each_entry_its_own_ttl) {
    enum { COUNT = 900 };
    static const int64_t kinds[] = {0, SHORT_TTL_MS, LONG_TTL_MS};
    struct data data = make_data(0, COUNT, make_plain_value);
    int64_t ttls_ms[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ttls_ms[i] = kinds[i % 3];
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        MUST_ALL(packhash_set_many_with, store, data.entries, COUNT,
                 SET_OPTIONS(.ttl_ms = SHORT_TTL_MS, .entry_ttls_ms = ttls_ms));
        await_expiry();
        ck_assert_uint_eq(read_back(store, data), COUNT - COUNT / 3);
        assert_ttl(store, "key:0", PACKHASH_NO_EXPIRY);
        assert_ttl(store, "key:2", LONG_TTL_MS);
        struct reply removed = AWAIT_BATCH(packhash_del_many, store, data.keys, COUNT);
        for (size_t i = 0; i < COUNT; i++)
            if (removed.results[i].found != (ttls_ms[i] != SHORT_TTL_MS))
                ck_abort_msg("del of entry %zu", i);
    }
}
END_TEST

START_TEST(of_duplicate_keys_the_last_wins_with_its_ttl_or_the_first_if_absent) {
    const packhash_entry entries[] = {
        {KEY, packhash_str("first")}, {KEY, packhash_str("second")}, {KEY, packhash_str("third")}};
    const int64_t ttls_ms[] = {LONG_TTL_MS, SHORT_TTL_MS, 2 * LONG_TTL_MS};
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        struct reply reply =
            AWAIT_BATCH(packhash_set_many_with, store, entries, 3,
                        SET_OPTIONS(.entry_ttls_ms = ttls_ms, .flags = PACKHASH_SET_IF_ABSENT));
        ck_assert(!reply.results[0].found && reply.results[1].found && reply.results[2].found);
        must_get(store, "key", "first");
        assert_ttl(store, "key", LONG_TTL_MS);

        MUST_ALL(packhash_set_many_with, store, entries, 3, SET_OPTIONS(.entry_ttls_ms = ttls_ms));
        must_get(store, "key", "third");
        assert_ttl(store, "key", 2 * LONG_TTL_MS);
    }
}
END_TEST

START_TEST(set_if_absent_leaves_a_value_its_ttl_and_its_listpack_alone) {
    const char *oversize =
        make_repeated_bytes('v', get_max_packed_size(PACKHASH_LAYOUT_COMPACT) + 1).data;
    FOR_BOTH_LAYOUTS(store) {
        ck_assert(!set_if_absent(store, "first", 0).found);
        packhash_result second = set_if_absent(store, oversize, 0);
        ck_assert(second.found && !second.oversize);
        must_get(store, "key", "first");
    }
    ck_assert_int_eq(count_unpacked_buckets(), 0);
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        ck_assert(set_if_absent(store, "second", LONG_TTL_MS).found);
        assert_ttl(store, "key", PACKHASH_NO_EXPIRY);
    }
}
END_TEST

START_TEST(of_clients_that_race_to_set_absent_keys_one_wins_each) {
    struct data data = make_data(0, 1500, make_plain_value);
    packhash_store *mine = open_compact();
    load(mine, make_data(0, 500, make_plain_value), SHORT_TTL_MS);
    await_expiry();
    const packhash_set_options *options = SET_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT);
    packhash_store *theirs = open_on_new_client("ph");
    MUST(packhash_ready, theirs);
    struct reply other = {};
    packhash_set_many_with(theirs, data.entries, data.count, options, save_batch, &other);
    struct reply own = AWAIT_BATCH(packhash_set_many_with, mine, data.entries, data.count, options);
    RUN_UNTIL(other.calls > 0);
    size_t decided = 0;
    for (size_t i = 0; i < data.count; i++)
        decided += own.results[i].found != other.results[i].found;
    ck_assert_uint_eq(decided, data.count);
}
END_TEST

START_TEST(a_ttl_out_of_range_is_refused) {
    packhash_store *store = open_compact();
    const int64_t ttls_ms[] = {-1, PACKHASH_MAX_TTL_MS + 1, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < sizeof ttls_ms / sizeof *ttls_ms; i++) {
        assert_status(
            packhash_set_with(store, KEY, KEY, SET_OPTIONS(.ttl_ms = ttls_ms[i]), nullptr, nullptr),
            PACKHASH_INVALID);
        assert_status(packhash_set_with(store, KEY, KEY, SET_OPTIONS(.entry_ttls_ms = &ttls_ms[i]),
                                        nullptr, nullptr),
                      PACKHASH_INVALID);
        assert_status(packhash_expire(store, KEY, ttls_ms[i], nullptr, nullptr), PACKHASH_INVALID);
        assert_status(packhash_increment(store, KEY, 1, ttls_ms[i], nullptr, nullptr),
                      PACKHASH_INVALID);
    }
    assert_status(packhash_expire(store, KEY, 0, nullptr, nullptr), PACKHASH_INVALID);
}
END_TEST

/* ---- Listpacks ---- */

START_TEST(compact_buckets_stay_packed_through_every_use_of_a_ttl) {
    packhash_store *store = open_compact();
    load(store, make_data(0, 2000, make_plain_value), LONG_TTL_MS);
    MUST(packhash_expire, store, packhash_str("key:1"), 2 * LONG_TTL_MS);
    MUST(packhash_increment, store, packhash_str("counter"), INT64_MIN, LONG_TTL_MS);
    set_if_absent(store, "value", LONG_TTL_MS);
    ck_assert_int_eq(count_stored_entries(), 2002);
    ck_assert_int_eq(count_unpacked_buckets(), 0);
}
END_TEST

START_TEST(a_ttl_that_would_make_a_value_oversize_is_flagged_or_refused) {
    const char *value = make_repeated_bytes('v', get_max_packed_size(PACKHASH_LAYOUT_COMPACT)).data;
    prepare_format(0);
    packhash_store *strict =
        OPEN(client, .layout = PACKHASH_LAYOUT_COMPACT, .flags = PACKHASH_OPEN_REFUSE_OVERSIZE);
    must_set_with_ttl(strict, "key", value + 7, LONG_TTL_MS);
    assert_status(set_with_ttl(strict, "key", value + 6, LONG_TTL_MS).status, PACKHASH_OVERSIZE);
    must_set(strict, "key", value);
    assert_status(AWAIT(packhash_expire, strict, KEY, LONG_TTL_MS).status, PACKHASH_OVERSIZE);
    assert_ttl(strict, "key", PACKHASH_NO_EXPIRY);
    ck_assert_int_eq(count_unpacked_buckets(), 0);

    packhash_store *lenient = open_compact();
    ck_assert(MUST(packhash_expire, lenient, KEY, LONG_TTL_MS).oversize);
    must_get(lenient, "key", value);
    ck_assert(MUST(packhash_del, lenient, KEY).found);
    set_expired(lenient, "key", value);
    ck_assert(!MUST(packhash_del, lenient, KEY).found);
}
END_TEST

/* ---- Classic stores ---- */

enum { BY_SET, BY_EXPIRE, BY_INCREMENT, WAYS };

static packhash_result apply_ttl(packhash_store *store, int way) {
    if (way == BY_SET)
        return set_with_ttl(store, "key", "new", LONG_TTL_MS);
    if (way == BY_EXPIRE)
        return AWAIT(packhash_expire, store, KEY, LONG_TTL_MS);
    return AWAIT(packhash_increment, store, packhash_str("counter"), 1, LONG_TTL_MS);
}

static void assert_no_ttl_is_given(packhash_store *store, packhash_status status) {
    must_set(store, "key", "old");
    for (int way = 0; way < WAYS; way++) {
        packhash_result result = apply_ttl(store, way);
        assert_status(result.status, status);
        ck_assert(!result.maybe_applied);
    }
    must_get(store, "key", "old");
    must_get(store, "counter", nullptr);
}

START_TEST(a_classic_value_is_not_written_where_its_ttl_cannot_be) {
    if (server_has_field_expiry(&server)) {
        server_run(&server, "ACL SETUSER default -hpexpire");
        assert_no_ttl_is_given(OPEN(client, .ns = "classic"), PACKHASH_NO_PERMISSION);
    } else {
        packhash_store *store = OPEN(client, .ns = "classic");
        assert_no_ttl_is_given(store, PACKHASH_UNSUPPORTED);
        assert_status(AWAIT(packhash_ttl, store, KEY).status, PACKHASH_UNSUPPORTED);
        assert_status(AWAIT(packhash_persist, store, KEY).status, PACKHASH_UNSUPPORTED);
    }
}
END_TEST

START_TEST(a_notice_comes_exactly_when_a_ttl_unpacks_a_classic_bucket) {
    int *notices = test_alloc(sizeof(int[NOTICE_KINDS]));
    for (int way = 0; way < WAYS; way++) {
        packhash_store *store =
            OPEN(client, .expected_keys = 1, .on_notice = count_notice, .notice_arg = notices);
        MUST(packhash_clear, store);
        must_set(store, "key", "old");
        notices[PACKHASH_NOTICE_EXPIRY_UNPACKED] = 0;
        apply_ttl(store, way);
        MUST(packhash_has, store, KEY);
        ck_assert_int_eq(notices[PACKHASH_NOTICE_EXPIRY_UNPACKED], count_unpacked_buckets());
    }

    packhash_store *store = OPEN(client, .on_notice = count_notice, .notice_arg = notices);
    load(store, make_data(0, 1, make_session_value), 0);
    notices[PACKHASH_NOTICE_EXPIRY_UNPACKED] = 0;
    apply_ttl(store, BY_SET);
    MUST(packhash_has, store, KEY);
    ck_assert_msg(notices[PACKHASH_NOTICE_EXPIRY_UNPACKED] == 0, "it was unpacked before");
}
END_TEST

/* ---- Scripts ---- */

enum { BY_IF_ABSENT = WAYS, BY_PLAIN_INCREMENT, BY_DEL_MANY, SCRIPTS };

static packhash_status run_script(packhash_store *store, int script) {
    const packhash_bytes keys[] = {packhash_str("gone"), packhash_str("gone too")};
    if (script == BY_IF_ABSENT)
        return AWAIT(packhash_set_with, store, keys[0], KEY,
                     SET_OPTIONS(.flags = PACKHASH_SET_IF_ABSENT))
            .status;
    if (script == BY_PLAIN_INCREMENT)
        return AWAIT(packhash_increment, store, KEY, 1, 0).status;
    if (script == BY_DEL_MANY)
        return AWAIT_BATCH(packhash_del_many, store, keys, 2).status;
    return apply_ttl(store, script).status;
}

START_TEST(scripts_are_sent_again_after_a_script_flush) {
    FOR_LAYOUTS_WITH_EXPIRY(store) {
        for (int script = 0; script < SCRIPTS; script++) {
            for (int round = 0; round < 2; round++) {
                must_set(store, "key", "1");
                server_run(&server, "SCRIPT FLUSH");
                assert_status(run_script(store, script), PACKHASH_OK);
            }
        }
    }
}
END_TEST

static const struct {
    const char *command;
    packhash_status status;
} refusals[] = {
    {"CONFIG SET maxmemory 1", PACKHASH_SERVER_FULL},
    {"ACL SETUSER default -@write", PACKHASH_NO_PERMISSION},
    {"ACL SETUSER default -@scripting -hset -hsetnx", PACKHASH_NO_PERMISSION},
};

START_TEST(an_error_inside_a_script_keeps_its_status_and_changes_nothing) {
    packhash_store *stores[] = {open_compact(), OPEN(client, .ns = "classic")};
    int first_scripts[] = {BY_SET, server_has_field_expiry(&server) ? BY_INCREMENT : BY_IF_ABSENT};
    must_set(stores[0], "key", "1");
    must_set(stores[1], "key", "1");
    server_run(&server, refusals[_i].command);
    for (int i = 0; i < 2; i++) {
        for (int script = first_scripts[i]; script < BY_DEL_MANY; script++)
            assert_status(run_script(stores[i], script), refusals[_i].status);
        must_get(stores[i], "key", "1");
    }
}
END_TEST

START_TEST(a_script_refused_by_a_replica_runs_once_that_is_promoted) {
    struct test_server primary;
    server_start(&primary, nullptr);
    server_run(&primary, "ACL SETUSER default -psync -sync");
    FOR_BOTH_LAYOUTS(store) {
        must_set(store, "key", "1");
        server_run(&server, "REPLICAOF 127.0.0.1 %d", primary.port);
        long long connections = server_info(&server, "total_connections_received");
        struct reply reply = {};
        packhash_increment(store, KEY, 1, 0, save_result, &reply);
        RUN_UNTIL(reply.calls > 0 ||
                  server_info(&server, "total_connections_received") > connections);
        server_run(&server, "REPLICAOF NO ONE");
        RUN_UNTIL(reply.calls > 0);
        ck_assert_int_eq(assert_succeeded(*reply.results, __LINE__).number, 2);
    }
    server_stop(&primary);
}
END_TEST

START_TEST(without_the_servers_time_only_expiry_fails) {
    must_set_with_ttl(open_compact(), "expiring", "value", LONG_TTL_MS);
    server_run(&server, "ACL SETUSER default -time");
    packhash_store *store = open_compact();
    must_set(store, "key", "value");
    must_get(store, "key", "value");
    assert_status(apply_ttl(store, BY_SET).status, PACKHASH_NO_PERMISSION);
    assert_status(AWAIT(packhash_get, store, packhash_str("expiring")).status,
                  PACKHASH_NO_PERMISSION);
    assert_status(AWAIT(packhash_count, store).status, PACKHASH_NO_PERMISSION);
}
END_TEST

SUITE(expiry) {
    TCase *test_case = add_server_case(suite, "expiry");
    TCase *format_1 = use_format_1(add_server_case(suite, "expiry on format 1"));
    add_on_both_formats(test_case, format_1, a_ttl_can_be_set_read_changed_and_removed);
    add_on_both_formats(test_case, format_1, every_plain_set_clears_the_ttl);
    add_on_both_formats(test_case, format_1, every_call_takes_an_expired_entry_for_absent);
    tcase_add_test(test_case, del_takes_an_entry_that_another_client_let_expire_for_absent);
    add_on_both_formats(test_case, format_1, a_batch_gives_each_entry_its_own_ttl);
    add_on_both_formats(test_case, format_1,
                        of_duplicate_keys_the_last_wins_with_its_ttl_or_the_first_if_absent);
    add_on_both_formats(test_case, format_1,
                        set_if_absent_leaves_a_value_its_ttl_and_its_listpack_alone);
    add_on_both_formats(test_case, format_1, of_clients_that_race_to_set_absent_keys_one_wins_each);
    tcase_add_test(test_case, a_ttl_out_of_range_is_refused);
    add_on_both_formats(test_case, format_1,
                        compact_buckets_stay_packed_through_every_use_of_a_ttl);
    add_on_both_formats(test_case, format_1,
                        a_ttl_that_would_make_a_value_oversize_is_flagged_or_refused);
    tcase_add_test(test_case, a_classic_value_is_not_written_where_its_ttl_cannot_be);
    tcase_add_test(test_case, a_notice_comes_exactly_when_a_ttl_unpacks_a_classic_bucket);
    add_on_both_formats(test_case, format_1, scripts_are_sent_again_after_a_script_flush);
    tcase_add_loop_test(test_case, an_error_inside_a_script_keeps_its_status_and_changes_nothing, 0,
                        sizeof refusals / sizeof *refusals);
    tcase_add_test(test_case, a_script_refused_by_a_replica_runs_once_that_is_promoted);
    tcase_add_test(test_case, without_the_servers_time_only_expiry_fails);
}
