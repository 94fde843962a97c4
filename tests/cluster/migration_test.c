/* Slots that move while they are in use. */
#include "cluster/shards.h"
#include "support/caching.h"
#include "support/workload.h"

enum { WRITES = 600, WORKLOAD_KEYS = 32 };

/* ---- One slot, stopped halfway ---- */

static struct slot_move move_halfway(const char *name) {
    struct slot_move move = begin_slot_move(name);
    slot_move_key(move, name);
    return move;
}

/* Numbered writes: each set to one key is read back, and each increment of another is counted. */
static struct numbered_write {
    struct reply set, get, increment;
} *submit_numbered(packhash_store *store, struct numbered_write *writes, int first, int end) {
    for (int i = first; i < end; i++) {
        packhash_set(store, packhash_str("key"), packhash_str(format_text("%d", i)), save_result,
                     &writes[i].set);
        packhash_get(store, packhash_str("key"), save_result, &writes[i].get);
        packhash_increment(store, packhash_str("key"), 1, 0, save_result, &writes[i].increment);
    }
    return writes;
}

static void assert_in_order(const struct numbered_write *writes, int end) {
    for (int i = 0; i < end; i++) {
        RUN_UNTIL(writes[i].set.calls && writes[i].get.calls && writes[i].increment.calls);
        const packhash_result *got = writes[i].get.results, *sum = writes[i].increment.results;
        if (writes[i].set.status != PACKHASH_OK || !got->found || sum->number != i + 1 ||
            strtol(got->value.data, nullptr, 10) != i)
            ck_abort_msg("write %d: %s; read %s %s; summed %lld %s", i,
                         writes[i].set.results->message, (const char *)got->value.data,
                         got->message, (long long)sum->number, sum->message);
    }
}

START_TEST(numbered_writes_keep_their_order_at_each_step_of_a_migration) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    const char *bucket = get_bucket_of(store, packhash_str("key"));
    struct numbered_write *writes = test_alloc(sizeof *writes * 4 * WRITES);
    struct slot_move move = {};
    for (int step = 0; step < 4; step++) {
        submit_numbered(store, writes, step * WRITES, (step + 1) * WRITES);
        RUN_UNTIL(writes[(size_t)step * WRITES].set.calls);
        if (step == 0)
            move = begin_slot_move(bucket);
        else if (step == 1)
            slot_move_key(move, bucket);
        else if (step == 2)
            slot_move_finish(move);
    }
    assert_in_order(writes, 4 * WRITES);
    must_get(store, "key", format_text("%d", 4 * WRITES));
    ck_assert_int_gt(cluster_info(&cluster, "errorstat_ASK"), 0);
}
END_TEST

START_TEST(a_script_follows_an_ask_to_a_node_that_has_forgotten_it) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    struct numbered_write *writes = test_alloc(sizeof *writes * 20);
    struct slot_move move = move_halfway(get_bucket_of(store, packhash_str("key")));
    assert_in_order(submit_numbered(store, writes, 0, 10), 10);
    server_run(&cluster.nodes[move.to], "SCRIPT FLUSH");
    ck_assert_int_eq(MUST(packhash_increment, store, packhash_str("key"), 5, 0).number, 15);
    ck_assert_int_gt(cluster_info(&cluster, "errorstat_NOSCRIPT"), 0);
    slot_move_finish(move);
    must_get(store, "key", "15");
}
END_TEST

START_TEST(a_bucket_emptied_on_the_source_is_recreated_on_the_target) {
    packhash_store *store = create_on(client, get_layout_at(_i));
    const char *bucket = get_bucket_of(store, packhash_str("key"));
    must_set(store, "key", "old");
    struct slot_move move = begin_slot_move(bucket);
    struct reply removed = {};
    packhash_del(store, packhash_str("key"), save_result, &removed);
    assert_in_order(submit_numbered(store, test_alloc(sizeof(struct numbered_write) * 10), 0, 10),
                    10);
    ck_assert(removed.results->found);
    ck_assert_int_eq(
        server_integer(&cluster.nodes[move.from], "CLUSTER COUNTKEYSINSLOT %d", move.slot), 0);
    slot_move_finish(move);
    must_get(store, "key", "10");
}
END_TEST

START_TEST(batches_and_scans_reach_both_halves_of_a_slot) {
    packhash_store *store = OPEN(client, .ns = "{one}", .expected_keys = 5000);
    struct data data = make_data(0, 2000, make_plain_value);
    load(store, (struct data){1000, .entries = data.entries}, 0);
    struct slot_move move = begin_slot_move("{one}");
    for (size_t i = 0; i < 8; i++)
        slot_move_key(move, get_bucket_of(store, data.keys[i]));
    load(store, data, 0);
    ck_assert_uint_eq(read_back(store, data), data.count);
    ck_assert_uint_eq(count_hits(scan_in_order(store, 0, data), data), data.count);
    MUST_ALL(packhash_del_many, store, data.keys, 500);
    ck_assert_int_eq(MUST(packhash_count, store).number, 1500);
    MUST(packhash_clear, store);
    slot_move_finish(move);
    ck_assert_uint_eq(read_back(store, data), 0);
}
END_TEST

START_TEST(a_store_opens_while_its_metadata_migrates) {
    struct slot_move move = begin_slot_move("ph:layout");
    packhash_store *store = OPEN(client, .layout = get_layout_at(_i));
    must_set(store, "key", "value");
    must_get(OPEN(connect_client(cluster.url, nullptr), .ns = "ph"), "key", "value");
    slot_move_finish(move);
    ck_assert_int_eq(server_integer(&cluster.nodes[move.to], "EXISTS ph:layout"), 1);
}
END_TEST

/* After any loss the metadata is read again, and other commands wait for that. */
START_TEST(the_metadata_is_read_past_the_redirected_commands_of_its_slot) {
    write_default_metadata("{one}", PACKHASH_LAYOUT_CLASSIC);
    packhash_store *store = OPEN(client, .ns = "{one}");
    must_set(store, "key", "value");
    struct slot_move move = move_halfway(get_bucket_of(store, packhash_str("key")));
    struct numbered_write *writes =
        submit_numbered(store, test_alloc(sizeof *writes * WRITES), 0, WRITES);
    RUN_UNTIL(writes->set.calls);
    server_run(&cluster.nodes[(move.to + 1) % PRIMARIES], "CLIENT KILL TYPE normal");
    assert_in_order(writes, WRITES);
    slot_move_finish(move);
}
END_TEST

/* ---- The workload ---- */

static struct {
    packhash_store *store;
    const char *name; /* of the key whose slot is moving, if any is */
    struct slot_move move;
    bool key_moved;
    int finished;
} mover;

static void advance_migration() {
    if (!mover.name) {
        unsigned key = workload_random_below(WORKLOAD_KEYS + 2);
        mover.name = key < WORKLOAD_KEYS
                         ? get_bucket_of(mover.store, packhash_str(format_text("key %u", key)))
                         : "ph:layout";
        mover.move = begin_slot_move(mover.name);
        mover.key_moved = false;
    } else if (!mover.key_moved) {
        slot_move_key(mover.move, mover.name);
        mover.key_moved = true;
    } else {
        slot_move_finish(mover.move);
        mover.name = nullptr;
        mover.finished++;
    }
}

static void run_workload_during_slot_moves(int seed, int moves) {
    packhash_layout layout = get_layout_at(seed);
    bool compact = layout == PACKHASH_LAYOUT_COMPACT;
    packhash_options options = {.layout = layout, .expected_keys = seed % 4 == 0 ? 2000 : 0};
    mover.store = OPEN(client, .layout = layout, .expected_keys = options.expected_keys);
    START_WORKLOAD(.url = cluster.url, .seed = seed, .store = options, .clients = 2,
                   .keys = WORKLOAD_KEYS, .must_succeed = true, .long_ttls = compact,
                   .codebook = compact, .cancel_and_reopen = seed % 8 >= 4,
                   .inject_fault = advance_migration);
    WORK_UNTIL(mover.finished >= moves);
    workload_finish();
    if (mover.name)
        slot_move_finish(mover.move);
    ck_assert(cluster_info(&cluster, "errorstat_ASK") > 0 &&
              cluster_info(&cluster, "errorstat_MOVED") > 0);
}

START_TEST(no_operation_fails_while_the_busy_slots_move_step_by_step) {
    run_workload_during_slot_moves(_i, 30);
}
END_TEST

static void reshard_under_work(int from, int to, int slots) {
    cluster_reshard(&cluster, from, to, slots);
    WORK_UNTIL(!cluster_is_resharding(&cluster));
}

static void work_through_reshard(packhash_options store, int seed, unsigned keys, int slots) {
    cluster_start(&cluster, PRIMARIES, true, nullptr);
    bool compact = store.layout == PACKHASH_LAYOUT_COMPACT;
    START_WORKLOAD(.url = cluster.nodes[PRIMARIES].url, .seed = seed, .store = store, .clients = 2,
                   .keys = keys, .must_succeed = true, .long_ttls = compact, .codebook = compact);
    workload_run(keys);
    cluster_run(&cluster, "CONFIG RESETSTAT");
    reshard_under_work(0, 1, slots);
    reshard_under_work(1, 2, slots);
    ck_assert_uint_gt(workload_finish(), 0);
    ck_assert_int_gt(cluster_info(&cluster, "cmdstat_migrate"), 0);
    ck_assert_int_gt(cluster_info(&cluster, "errorstat_MOVED"), 0);
}

START_TEST(no_operation_fails_while_redis_cli_moves_a_whole_store) {
    /* This tag is in slot 0. */
    work_through_reshard((packhash_options){.ns = "{06S}"}, _i, 600, 2);
}
END_TEST

START_TEST(no_operation_fails_through_a_reshard) {
    work_through_reshard((packhash_options){.layout = get_layout_at(_i)}, _i, 1000, 250);
}
END_TEST

SUITE(migration) {
    TCase *tests = add_shared_case(suite, "migration");
    tcase_add_loop_test(tests, numbered_writes_keep_their_order_at_each_step_of_a_migration, 0, 2);
    tcase_add_loop_test(tests, a_script_follows_an_ask_to_a_node_that_has_forgotten_it, 0, 2);
    tcase_add_loop_test(tests, a_bucket_emptied_on_the_source_is_recreated_on_the_target, 0, 2);
    tcase_add_test(tests, batches_and_scans_reach_both_halves_of_a_slot);
    tcase_add_test(tests, the_metadata_is_read_past_the_redirected_commands_of_its_slot);
    tcase_add_loop_test(tests, a_store_opens_while_its_metadata_migrates, 0, 2);
    tcase_add_loop_test(tests, no_operation_fails_while_the_busy_slots_move_step_by_step, 3, 4);
    tcase_add_loop_test(tag_as_slow(add_shared_case(suite, "more migration")),
                        no_operation_fails_while_the_busy_slots_move_step_by_step, 4, 9);
    TCase *reshard = tag_as_slow(add_dedicated_case(suite, "reshard"));
    tcase_add_test(reshard, no_operation_fails_while_redis_cli_moves_a_whole_store);
    tcase_add_loop_test(reshard, no_operation_fails_through_a_reshard, 0, 2);
}
