#include "store/grow_recovery.h"

#include "store/bucket_split.h"
#include "store/store.h"
#include "util/error.h"

enum { BUCKETS_PER_ROUND = 128 };

/* ---- Moving what the former names hold ---- */

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, metadata.recovery.commands);
}

static uint16_t get_shard(const struct namespace *ns, bucket_id bucket) {
    return packhash__router_get_shard(namespace_get_router(ns),
                                      packhash__get_bucket_slot(ns, bucket));
}

static void set_recovery_error(struct namespace *ns, packhash_status status, const char *cause) {
    if (ns->metadata.recovery.error.status == PACKHASH_OK)
        packhash__set_error(
            &ns->metadata.recovery.error, status,
            "namespace \"%.32s\" has entries that a grow did not move, as after the "
            "promotion of a lagging replica; a handle that may grow the store "
            "moves them, but this one failed: %s",
            ns->name_storage, cause);
}

static void on_moved(struct command_group *commands, uint64_t,
                     const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    struct grow_recovery *recovery = &ns->metadata.recovery;
    if (result_is_wrong_type(result)) {
        /* The bucket has become a marker. */
        recovery->must_repeat_round = true;
    } else if (!result->reply) {
        set_recovery_error(ns, result->status, result->message);
    } else if (result->reply->integer == MERGE_ONLY_MARKERS) {
        set_recovery_error(ns, PACKHASH_CHANGED, "a marker leads beyond the known bucket counts");
    } else {
        recovery->must_repeat_round |= result->reply->integer == SPLIT_UNLISTED_FIELD;
    }
}

/* Without a marker in an empty bucket's name no entry is lost, but the next check fails again. */
static void on_marker_written(struct command_group *commands, uint64_t bucket,
                              const struct command_result *result) {
    if (result->reply)
        on_moved(commands, bucket, result);
    else if (!result_is_wrong_type(result))
        get_namespace(commands)->metadata.recovery.can_write = false;
}

static void on_fields(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    const redisReply *fields = result->reply;
    if (result_is_wrong_type(result))
        return;
    if (!fields || !packhash__reply_is_strings(fields, 1))
        set_recovery_error(ns, fields ? PACKHASH_PROTOCOL_ERROR : result->status, result->message);
    else if (fields->elements > 0 && !namespace_has_writable_store(ns))
        set_recovery_error(ns, PACKHASH_READ_ONLY, "it is read-only");
    else if (fields->elements > 0 || ns->metadata.recovery.can_write)
        packhash__merge_bucket(commands, ns, bucket, fields,
                               fields->elements > 0 ? on_moved : on_marker_written);
}

/* In ascending order, so that the last marker shows that all the others are in place. */
static void send_round(struct namespace *ns) {
    struct grow_recovery *recovery = &ns->metadata.recovery;
    if (!recovery->must_repeat_round)
        recovery->round_start = recovery->round_end;
    recovery->must_repeat_round = false;
    if (recovery->round_start == get_lowest_count(recovery->remaining_counts)) {
        recovery->remaining_counts -= recovery->round_start;
        recovery->round_start = 0;
    }
    uint32_t count = get_lowest_count(recovery->remaining_counts);
    recovery->round_end = MIN(recovery->round_start + BUCKETS_PER_ROUND, count);
    for (uint32_t index = recovery->round_start; index < recovery->round_end; index++) {
        bucket_id bucket = make_compact_bucket(count, index);
        uint16_t shard = get_shard(ns, bucket);
        if (recovery->affected_shards[shard / 64] >> shard % 64 & 1) {
            packhash__begin_bucket_command(&recovery->commands, ns, "HKEYS", bucket);
            packhash__command_group_send(&recovery->commands, 0, on_fields, bucket);
        }
    }
}

static void on_round_complete(struct task *task) {
    struct namespace *ns =
        CONTAINER_OF(task, struct namespace, metadata.recovery.commands.on_complete);
    struct grow_recovery *recovery = &ns->metadata.recovery;
    if (recovery->commands.out_of_memory)
        packhash__set_status(&recovery->error, PACKHASH_NO_MEMORY);
    if (recovery->is_moving && recovery->error.status == PACKHASH_OK) {
        recovery->progress_ms = clock_now_ms();
        while (recovery->remaining_counts != 0 && !command_group_is_busy(&recovery->commands))
            send_round(ns);
        recovery->is_moving = recovery->remaining_counts != 0;
        if (!recovery->is_moving && recovery->redoes_grow)
            packhash__metadata_replace_layout(ns, &recovery->stored_layout, &ns->layout,
                                              &recovery->commands, COMMAND_NO_RETRY, nullptr);
        if (command_group_is_busy(&recovery->commands))
            return;
    }
    recovery->is_check_due = recovery->error.status != PACKHASH_OK;
    packhash__command_group_cancel(&recovery->commands);
    packhash__task_post(&ns->client->scheduler, &recovery->on_complete);
}

static void begin_recovery(struct namespace *ns, bool redoes_grow) {
    struct grow_recovery *recovery = &ns->metadata.recovery;
    recovery->is_moving = recovery->redoes_grow = redoes_grow;
    recovery->error.status = PACKHASH_OK;
    recovery->can_write = namespace_has_writable_store(ns);
    recovery->must_repeat_round = false;
    recovery->remaining_counts = ns->layout.previous_counts_mask;
    recovery->round_start = recovery->round_end = 0;
    memset(recovery->affected_shards, redoes_grow ? 0xFF : 0, sizeof recovery->affected_shards);
    packhash__task_post(&ns->client->scheduler, &recovery->commands.on_complete);
}

void packhash__recovery_redo_grow(struct namespace *ns, const struct layout *stored_layout) {
    ns->metadata.recovery.stored_layout = *stored_layout;
    begin_recovery(ns, true);
}

/* ---- Checking the markers ---- */

/* Where markers can be evicted, only a bucket in a marker's place shows that a grow was lost. */
static bool lacks_marker(const struct namespace *ns, bucket_id bucket,
                         const struct command_result *result) {
    return parse_marker_result(bucket, result) == 0 && !result_is_denied(result) &&
           !(ns->layout.is_evictable && result->reply);
}

static void on_last_marker(struct command_group *commands, uint64_t bucket,
                           const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    if (!lacks_marker(ns, bucket, result))
        return;
    uint16_t shard = get_shard(ns, bucket);
    ns->metadata.recovery.affected_shards[shard / 64] |= UINT64_C(1) << shard % 64;
    ns->metadata.recovery.is_moving = true;
}

/* The last 1,024 buckets have every hash tag. */
size_t packhash__get_last_buckets(const struct namespace *ns, uint32_t count,
                                  uint32_t indexes[MAX_SHARDS]) {
    bool is_listed[MAX_SHARDS] = {};
    size_t shard_count = 0;
    for (uint32_t index = count; index-- > count - (1U << COMPACT_MIN_EXPONENT);) {
        uint16_t shard = get_shard(ns, make_compact_bucket(count, index));
        if (!is_listed[shard])
            indexes[shard_count++] = index;
        is_listed[shard] = true;
    }
    return shard_count;
}

/* A shard that is down is checked when it is connected. */
static void read_last_markers(struct namespace *ns, uint32_t count) {
    uint32_t indexes[MAX_SHARDS];
    size_t shard_count = packhash__get_last_buckets(ns, count, indexes);
    for (size_t i = 0; i < shard_count; i++) {
        bucket_id bucket = make_compact_bucket(count, indexes[i]);
        if (bucket_is_available(ns, bucket))
            packhash__read_marker(&ns->metadata.recovery.commands, ns, bucket, on_last_marker);
    }
}

bool packhash__recovery_check_markers(struct namespace *ns) {
    uint32_t counts = ns->layout.previous_counts_mask;
    if (!ns->metadata.recovery.is_check_due || counts == 0)
        return false;
    begin_recovery(ns, false);
    for (; counts != 0; counts -= get_lowest_count(counts))
        read_last_markers(ns, get_lowest_count(counts));
    return true;
}

static void on_final_marker(struct command_group *commands, uint64_t bucket,
                            const struct command_result *result) {
    struct namespace *ns = CONTAINER_OF(commands, struct namespace, metadata.fetch.commands);
    ns->metadata.recovery.is_check_due |= lacks_marker(ns, bucket, result);
}

void packhash__recovery_read_final_marker(struct namespace *ns) {
    uint32_t count = get_highest_count(ns->layout.previous_counts_mask);
    bucket_id bucket = make_compact_bucket(count, count - 1);
    if (!bucket_is_available(ns, bucket))
        return;
    packhash__begin_bucket_command(&ns->metadata.fetch.commands, ns, "GET", bucket);
    packhash__command_group_send(&ns->metadata.fetch.commands, COMMAND_NO_RETRY, on_final_marker,
                                 bucket);
}

void packhash__recovery_init(struct namespace *ns, void (*on_complete)(struct task *)) {
    packhash__command_group_init(&ns->metadata.recovery.commands, &namespace_get_router(ns)->sink,
                                 PRIORITY_CONTROL, on_round_complete);
    task_init(&ns->metadata.recovery.on_complete, on_complete);
}

void packhash__recovery_stop(struct namespace *ns) {
    packhash__command_group_cancel(&ns->metadata.recovery.commands);
    task_cancel(&ns->metadata.recovery.on_complete);
}
