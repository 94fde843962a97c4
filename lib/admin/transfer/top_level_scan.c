/* Scanning top-level keys: each step asks for the next names, and reads those of the step before.
 * A cluster is scanned a shard at a time, between two topology snapshots that must be equal. */
#include "admin/transfer/side.h"
#include "util/error.h"

enum {
    NAMES_PER_SCAN = 2000,
    /* Values may be of any size, so the number read at once starts low and follows those seen. */
    INITIAL_WINDOW = 4,
    MAX_WINDOW = 4096,
    TARGET_WINDOW_BYTES = 1 << 20,
    MAX_RESTARTS = 3,
    /* For the slot map to be refreshed, if it is outdated. */
    MAX_SNAPSHOT_ATTEMPTS = 20,
    SNAPSHOT_RETRY_DELAY_MS = 100,
};

static void set_changed_error(const struct top_level_side *side, const char *cause) {
    packhash__set_error(&side->base.job->base.error, PACKHASH_CHANGED,
                        "%s, so keys may have been missed; run the %s again", cause,
                        side->job_name);
}

static void set_topology_error(const struct top_level_side *side) {
    set_changed_error(side, "the cluster's slots were moving or failing over");
}

static void send_to_shard(const struct top_level_side *side, size_t shard_index,
                          command_cb callback) {
    packhash__command_group_send_to_slot(&side->base.job->base.commands,
                                         side->scan.snapshot.slots[shard_index], 0, callback,
                                         shard_index);
}

/* ---- Names ---- */

static void finish_shard(struct top_level_scan *scan, double visited_share) {
    scan->estimated_match_count += (int64_t)((double)scan->shard_match_count / visited_share);
    scan->is_partial |= visited_share < 1;
    scan->shard_index++;
    scan->cursor = 0;
    scan->shard_match_count = scan->shard_visited_count = 0;
}

/* Another server, or the same one after a restart, would skip keys when given the cursor. */
static void advance_cursor(struct top_level_side *side, uint64_t next_cursor) {
    struct top_level_scan *scan = &side->scan;
    const struct router *router = side_get_router(&side->base);
    bool must_restart = scan->cursor != 0 && scan->disconnect_count != router->disconnect_count;
    int64_t shard_size = scan->shard_sizes[scan->shard_index];
    scan->disconnect_count = router->disconnect_count;
    scan->cursor = must_restart ? 0 : next_cursor;
    if (!packhash__topology_snapshot_still_reaches(&scan->snapshot, router, scan->shard_index))
        set_topology_error(side);
    else if (must_restart && ++scan->restart_count > MAX_RESTARTS)
        set_changed_error(side, "the connection was lost repeatedly");
    else if (must_restart)
        scan->shard_match_count = scan->shard_visited_count = 0;
    else if (next_cursor == 0)
        finish_shard(scan, 1);
    else if (side->max_match_count > 0 && scan->shard_visited_count < shard_size &&
             scan->shard_match_count * (int64_t)scan->snapshot.shard_count >= side->max_match_count)
        finish_shard(scan, (double)scan->shard_visited_count / (double)shard_size);
}

static void add_name(struct top_level_side *side, packhash_bytes name) {
    const struct scan_options *options = &side->base.scan_options;
    packhash_bytes prefix = side->base.scope->prefix;
    bool has_prefix = bytes_start_with(name, prefix);
    packhash_bytes key = has_prefix ? bytes_after(name, prefix.size) : name;
    if (options->accepts_key && !options->accepts_key(side->base.job, key))
        return;
    struct record *record = packhash__record_list_add(&side->next_names, key);
    if (!record)
        side->base.job->base.commands.out_of_memory = true;
    else
        record->lacks_prefix = !has_prefix;
}

static void on_names(struct command_group *commands, uint64_t,
                     const struct command_result *result) {
    struct top_level_side *side = commands->context;
    const redisReply *reply = result->reply;
    uint64_t next_cursor;
    if (!reply || !reply_is_array(reply, 2) || !reply_is_string(reply->element[0]) ||
        !packhash__parse_unsigned(reply_get_bytes(reply->element[0]), &next_cursor) ||
        !packhash__reply_is_strings(reply->element[1], 1)) {
        packhash__whole_store_request_set_error(get_group_request(commands), result);
        return;
    }
    const redisReply *names = reply->element[1];
    for (size_t i = 0; i < names->elements; i++)
        add_name(side, reply_get_bytes(names->element[i]));
    /* COUNT is of the keys that the server visits, whether they match or not. */
    packhash_progress *progress = &side->base.job->progress;
    progress->done += NAMES_PER_SCAN;
    if (progress->total > 0)
        progress->done = MIN(progress->done, progress->total);
    side->scan.shard_visited_count += NAMES_PER_SCAN;
    side->scan.shard_match_count += (int64_t)names->elements;
    advance_cursor(side, next_cursor);
}

static void request_names(struct top_level_side *side) {
    struct resp_writer *resp = begin_top_level_command(side, "SCAN");
    packhash__resp_write_unsigned(resp, side->scan.cursor);
    resp_write_text(resp, "MATCH");
    resp_write_bytes(resp, side->base.scope->pattern);
    resp_write_text(resp, "COUNT");
    packhash__resp_write_unsigned(resp, NAMES_PER_SCAN);
    send_to_shard(side, side->scan.shard_index, on_names);
}

static void resize_window(struct top_level_side *side) {
    size_t *window = &side->scan.window;
    if (side->read_size > TARGET_WINDOW_BYTES)
        *window = 1 + *window * TARGET_WINDOW_BYTES / 2 / side->read_size;
    else if (side->read_size < TARGET_WINDOW_BYTES / 2 && *window <= MAX_WINDOW / 2)
        *window *= 2;
}

/* Returns false if no name is left. */
static bool read_page(struct top_level_side *side, struct record_list *page) {
    struct top_level_scan *scan = &side->scan;
    struct record_list *names = &side->names;
    if (scan->next_name_index == names->count) {
        record_list_swap(names, &side->next_names);
        record_list_clear(&side->next_names);
        scan->next_name_index = 0;
    }
    bool has_shards_left = scan->shard_index < scan->snapshot.shard_count;
    if (has_shards_left && side->next_names.count == 0)
        request_names(side);
    if (names->count == 0)
        return has_shards_left;
    bool needs_values = side->base.scan_options.needs_values;
    resize_window(side);
    while (scan->next_name_index < names->count && (page->count < scan->window || !needs_values)) {
        const struct record *name = &names->records[scan->next_name_index++];
        struct record *record = packhash__record_list_add(page, record_get_key(names, name));
        if (!record)
            break;
        record->lacks_prefix = name->lacks_prefix;
        if (!needs_values && !name->lacks_prefix)
            record->state = RECORD_PRESENT;
    }
    if (needs_values)
        side->base.ops->read(&side->base, page);
    return true;
}

/* ---- Topology snapshots ---- */

static void on_nodes(struct command_group *commands, uint64_t,
                     const struct command_result *result) {
    struct top_level_scan *scan = &((struct top_level_side *)commands->context)->scan;
    int64_t unclaimed_count = scan->snapshot.unclaimed;
    if (!result->reply || !packhash__topology_snapshot_add(&scan->snapshot, result->reply))
        packhash__whole_store_request_set_error(get_group_request(commands), result);
    scan->has_former_primary |= scan->snapshot.unclaimed == unclaimed_count;
}

static void take_snapshot(struct top_level_side *side) {
    const struct router *router = side_get_router(&side->base);
    side->scan.has_former_primary = false;
    packhash__topology_snapshot_begin(&side->scan.snapshot, router);
    for (size_t i = 0; router->cluster && i < side->scan.snapshot.shard_count; i++) {
        resp_write_text(begin_top_level_command(side, "CLUSTER"), "NODES");
        send_to_shard(side, i, on_nodes);
    }
}

/* After a failover, a MOVED corrects one slot of the router's map, and a refresh the others. */
static bool is_slot_map_current(const struct top_level_side *side) {
    const struct topology_snapshot *snapshot = &side->scan.snapshot;
    for (size_t i = 0; i < snapshot->shard_count; i++)
        if (!packhash__topology_snapshot_still_reaches(snapshot, side_get_router(&side->base), i))
            return false;
    return snapshot->unclaimed == 0 && !side->scan.has_former_primary;
}

/* DBSIZE is optional. */
static void on_shard_size(struct command_group *commands, uint64_t shard_index,
                          const struct command_result *result) {
    struct top_level_side *side = commands->context;
    if (!result->reply || !reply_is_integer(result->reply))
        return;
    side->scan.shard_sizes[shard_index] = result->reply->integer;
    side->base.job->progress.total += result->reply->integer;
}

static void check_first_snapshot(struct top_level_side *side) {
    struct top_level_scan *scan = &side->scan;
    scan->first_digest = scan->snapshot.digest;
    if (scan->snapshot.migrating) {
        set_topology_error(side);
    } else if (is_slot_map_current(side)) {
        for (size_t i = 0; i < scan->snapshot.shard_count; i++) {
            begin_top_level_command(side, "DBSIZE");
            send_to_shard(side, i, on_shard_size);
        }
        scan->state = KEY_SCAN_READ;
    } else if (++scan->snapshot_count == MAX_SNAPSHOT_ATTEMPTS) {
        set_changed_error(side, "some of the cluster's slots had no primary");
    } else {
        packhash__router_refresh(side_get_router(&side->base));
        packhash__admin_job_sleep(side->base.job, SNAPSHOT_RETRY_DELAY_MS);
        scan->state = KEY_SCAN_START;
    }
}

/* ---- The scan ---- */

void packhash__top_level_start_scan(struct side *base) {
    struct top_level_side *side = get_top_level_side(base);
    side->scan = (struct top_level_scan){.window = INITIAL_WINDOW};
    record_list_clear(&side->names);
    record_list_clear(&side->next_names);
}

bool packhash__top_level_scan(struct side *base, struct record_list *page) {
    struct top_level_side *side = get_top_level_side(base);
    struct top_level_scan *scan = &side->scan;
    record_list_clear(page);
    switch (scan->state) {
    case KEY_SCAN_START:
        take_snapshot(side);
        scan->state = KEY_SCAN_CHECK_FIRST_SNAPSHOT;
        break;
    case KEY_SCAN_CHECK_FIRST_SNAPSHOT:
        check_first_snapshot(side);
        break;
    case KEY_SCAN_READ:
        if (read_page(side, page))
            break;
        take_snapshot(side);
        scan->state = KEY_SCAN_CHECK_LAST_SNAPSHOT;
        break;
    case KEY_SCAN_CHECK_LAST_SNAPSHOT:
        if (!scan->snapshot.migrating && scan->snapshot.digest == scan->first_digest)
            return false;
        set_topology_error(side);
        break;
    }
    return true;
}
