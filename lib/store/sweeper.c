#include "store/sweeper.h"

#include "store/scripts.h"
#include "store/store.h"

#include <math.h>

static constexpr double SMOOTHING = 16.0;
/* The share of a bucket that unused fragments may take, on average. */
static constexpr double MAX_UNUSED_SHARE = 0.10;
static constexpr double OVERWRITE_FEEDBACK_GAIN = 0.08;
/* A fragment takes about this many times the memory of an entry's own field and value. */
static constexpr double FRAGMENT_WEIGHT = 3;
/* A sweep that reads huge values delays the next by one overwrite for each this many bytes. */
static constexpr double BYTES_PER_OVERWRITE = 1024;

enum {
    BUCKETS_PER_ROUND = 16,
    BUCKETS_PER_SAMPLE = 4,
    TICKS_PER_SAMPLE_WITHOUT_EXPIRY = 8,
    /* A pass runs at full speed while at least one in this many entries has expired. */
    FAST_PASS_RATIO = 10,
    FAST_ROUND_INTERVAL_MS = 1,
    /* After a pass, the next one waits this many times its duration. */
    PASS_PAUSE_FACTOR = 4,
    MAX_PASS_PAUSE_MS = 60000,
    DENIAL_PAUSE_MS = 60000,
    INITIAL_OVERWRITES_PER_SWEEP = 16,
    MAX_OVERWRITES_PER_SWEEP = 256,
    MAX_OVERWRITES_PER_SWEEP_WITHOUT_FRAGMENTS = 4096,
    MAX_PACKED_BUCKET_SIZE = 65536,
    LONG_WRITES_PER_SWEEP = 1024,
};

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, sweeper.commands);
}

static void record_ttl(struct sweeper *sweeper, int64_t ttl_ms) {
    if (ttl_ms > 0 && (sweeper->min_ttl_ms == 0 || ttl_ms < sweeper->min_ttl_ms))
        sweeper->min_ttl_ms = ttl_ms;
}

/* ---- One bucket ---- */

static void sweep_bucket(struct namespace *ns, bucket_id bucket, uint64_t cursor);

/* Another child on each pass. Children are smaller, which makes the sweeps more frequent. */
static void sweep_child(struct namespace *ns, bucket_id parent) {
    uint32_t count = layout_get_next_count(&ns->layout, bucket_get_count(parent));
    uint32_t pass = ns->sweeper.next_bucket_index & (0 - bucket_get_count(parent));
    if (count != 0)
        sweep_bucket(ns, make_compact_bucket(count, (pass | bucket_get_index(parent)) % count), 0);
}

static void handle_denial(struct namespace *ns) {
    ns->sweeper.disabled_until_ms = clock_now_ms() + DENIAL_PAUSE_MS;
    ns->fragments.sample = (struct bucket_sample){};
    EACH_STORE (store, ns) {
        if ((ns->has_expiry || ns->fragments.has_fragments) && store_is_writable(store))
            packhash__notify(store, PACKHASH_NOTICE_NOT_RECLAIMING, 0, 0);
    }
}

static void count_removed(struct namespace *ns, int64_t removed_count) {
    EACH_STORE (store, ns) {
        if (store_is_writable(store))
            store->counters.reclaimed += (uint64_t)removed_count;
    }
}

/* Sweeps follow overwrites at random, so what they find is what a bucket holds on average. */
static void record_fragments(struct namespace *ns, int64_t unused_count, int64_t used_count,
                             int64_t entry_count) {
    struct sweeper *sweeper = &ns->sweeper;
    ns->fragments.has_fragments |= unused_count + used_count > 0;
    if (!ns->fragments.has_fragments) {
        sweeper->overwrites_per_sweep =
            fmin(2 * sweeper->overwrites_per_sweep, MAX_OVERWRITES_PER_SWEEP_WITHOUT_FRAGMENTS);
        return;
    }
    double unused_share = (double)unused_count / ((double)(unused_count + used_count) +
                                                  (double)(1 + entry_count) / FRAGMENT_WEIGHT);
    double factor = exp(OVERWRITE_FEEDBACK_GAIN * (1 - unused_share / MAX_UNUSED_SHARE));
    sweeper->overwrites_per_sweep =
        fmax(1, fmin(sweeper->overwrites_per_sweep * factor, MAX_OVERWRITES_PER_SWEEP));
}

static void record_size(struct namespace *ns, int64_t entry_count, int64_t total_size) {
    const packhash_store *store = packhash__find_writable_store(ns);
    if (store)
        packhash__bucket_sample_add(&ns->fragments.sample, (uint64_t)entry_count,
                                    (uint64_t)total_size, (size_t)store_get_max_value(store));
    if (total_size > MAX_PACKED_BUCKET_SIZE)
        ns->sweeper.overwrite_budget -= (double)total_size / BYTES_PER_OVERWRITE;
}

static void on_swept(struct command_group *commands, uint64_t bucket,
                     const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    struct sweeper *sweeper = &ns->sweeper;
    const redisReply *reply = result->reply;
    uint64_t cursor;
    if (result_is_denied(result))
        handle_denial(ns);
    if (result_is_wrong_type(result))
        sweep_child(ns, bucket);
    if (!reply || !reply_is_array(reply, 7) || !reply_is_string(reply->element[3]) ||
        !packhash__parse_unsigned(reply_get_bytes(reply->element[3]), &cursor))
        return;
    int64_t removed_count = reply->element[0]->integer;
    int64_t kept_count = reply->element[1]->integer;
    int64_t unused_count = reply->element[4]->integer;
    count_removed(ns, removed_count);
    record_fragments(ns, unused_count, reply->element[5]->integer, kept_count);
    record_size(ns, removed_count + kept_count, reply->element[6]->integer);
    ns->has_expiry |= removed_count > 0 || reply->element[2]->integer > 0;
    /* Where one bucket has something to remove, others have. */
    record_ttl(sweeper, removed_count + unused_count > 0 && sweeper->remaining_bucket_count == 0
                            ? 1
                            : reply->element[2]->integer);
    sweeper->round_removed += removed_count + unused_count;
    sweeper->round_kept += kept_count;
    sweeper->mean_removed += ((double)removed_count - sweeper->mean_removed) / SMOOTHING;
    sweeper->mean_kept += ((double)kept_count - sweeper->mean_kept) / SMOOTHING;
    if (cursor != 0) {
        sweeper->budget -= sweeper->has_recent_writes ? sweeper->mean_kept / 2 : 0;
        sweep_bucket(ns, bucket, cursor);
    }
}

static void sweep_bucket(struct namespace *ns, bucket_id bucket, uint64_t cursor) {
    if (!bucket_is_compact(bucket) || !bucket_is_available(ns, bucket))
        return;
    struct command_group *commands = &ns->sweeper.commands;
    struct resp_writer *resp =
        packhash__begin_bucket_script(commands, ns, &packhash__script_compact_sweep, bucket);
    packhash__resp_write_unsigned(resp, cursor);
    packhash__resp_write_unsigned(resp, ns->layout.format != FORMAT_1);
    packhash__command_group_send(commands, COMMAND_NO_RETRY, on_swept, bucket);
}

static void sweep_next_bucket(struct namespace *ns) {
    if (ns->exists)
        sweep_bucket(ns, layout_get_bucket(&ns->layout, ns->sweeper.next_bucket_index++), 0);
}

/* ---- In proportion to writes ---- */

/* In a steady cache a sweep finds as many expired entries as there were writes since the last one.
 * One for each half bucket of writes thus leaves a quarter more than what is live, on average.
 * While sweeps find almost nothing, a quarter as many are enough. While they find nothing among
 * many entries, they only have to detect that entries have begun to expire. */
static double get_writes_per_sweep(const struct sweeper *sweeper) {
    double write_count = fmax(1, sweeper->mean_kept / 2);
    if (sweeper->mean_kept >= 8 && sweeper->mean_removed * 256 < write_count)
        return 32 * write_count;
    return sweeper->mean_removed * 8 < write_count ? 4 * write_count : write_count;
}

void packhash__sweeper_add_writes(struct namespace *ns, uint32_t entry_count, int64_t ttl_ms) {
    struct sweeper *sweeper = &ns->sweeper;
    ns->has_expiry = sweeper->has_recent_writes = true;
    record_ttl(sweeper, ttl_ms);
    double cost = get_writes_per_sweep(sweeper);
    sweeper->budget += entry_count;
    while (sweeper->budget >= cost) {
        sweeper->budget -= cost;
        sweep_next_bucket(ns);
    }
}

static bool can_sweep(const struct namespace *ns) {
    return ns->exists && layout_is_compact(&ns->layout) && packhash__find_writable_store(ns) &&
           (ns->sweeper.disabled_until_ms == 0 || clock_now_ms() >= ns->sweeper.disabled_until_ms);
}

void packhash__sweeper_add_overwrites(struct namespace *ns, bucket_id bucket,
                                      uint32_t entry_count) {
    struct sweeper *sweeper = &ns->sweeper;
    sweeper->overwrite_budget += entry_count;
    if (sweeper->overwrite_budget < sweeper->overwrites_per_sweep)
        return;
    sweeper->overwrite_budget = 0;
    if (can_sweep(ns))
        sweep_bucket(ns, bucket, 0);
}

void packhash__sweeper_add_long_writes(struct namespace *ns, uint32_t entry_count) {
    struct sweeper *sweeper = &ns->sweeper;
    const struct bucket_sample *sample = &ns->fragments.sample;
    sweeper->long_write_count += entry_count;
    bool is_due = sample->bucket_count < MIN_SAMPLED_BUCKETS ||
                  sweeper->long_write_count >= LONG_WRITES_PER_SWEEP;
    if (!sample->needs_fragments || !is_due || ns->layout.format == FORMAT_1 ||
        command_group_is_busy(&sweeper->commands) || !can_sweep(ns))
        return;
    sweeper->long_write_count = 0;
    for (int i = 0; i < MIN_SAMPLED_BUCKETS; i++)
        sweep_next_bucket(ns);
}

/* ---- Found by a read ---- */

static void on_removed(struct command_group *commands, uint64_t,
                       const struct command_result *result) {
    if (result_is_denied(result))
        handle_denial(get_namespace(commands));
    else if (result->reply && reply_is_integer(result->reply))
        count_removed(get_namespace(commands), result->reply->integer);
}

struct resp_writer *packhash__sweeper_begin_removal(struct namespace *ns, bucket_id bucket) {
    if (!can_sweep(ns))
        return nullptr;
    if (ns->sweeper.remaining_bucket_count == 0)
        record_ttl(&ns->sweeper, 1);
    return packhash__begin_bucket_script(&ns->sweeper.commands, ns,
                                         &packhash__script_compact_remove_expired, bucket);
}

void packhash__sweeper_send_removal(struct namespace *ns) {
    packhash__command_group_send(&ns->sweeper.commands, COMMAND_NO_RETRY, on_removed, 0);
}

/* ---- Driven by the timer ---- */

static void send_round(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, sweeper.round_timer.task);
    struct sweeper *sweeper = &ns->sweeper;
    if (!can_sweep(ns))
        return;
    sweeper->round_kept = sweeper->round_removed = 0;
    for (int i = 0; i < BUCKETS_PER_ROUND; i++)
        sweep_next_bucket(ns);
    sweeper->remaining_bucket_count = MAX(sweeper->remaining_bucket_count - BUCKETS_PER_ROUND, 0);
    if (sweeper->remaining_bucket_count > 0)
        return;
    int64_t now_ms = clock_now_ms();
    sweeper->next_pass_ms =
        now_ms + MIN(PASS_PAUSE_FACTOR * (now_ms - sweeper->pass_start_ms), MAX_PASS_PAUSE_MS);
}

static void on_commands_complete(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, sweeper.commands.on_complete);
    struct sweeper *sweeper = &ns->sweeper;
    if (sweeper->remaining_bucket_count > 0 && !sweeper->has_recent_writes &&
        sweeper->round_removed * FAST_PASS_RATIO >= sweeper->round_kept &&
        !task_is_pending(&sweeper->round_timer.task))
        packhash__timer_start(&ns->client->scheduler, &sweeper->round_timer,
                              clock_now_ms() + FAST_ROUND_INTERVAL_MS);
}

static bool is_idle(const struct namespace *ns) {
    return ns->metadata.is_current && !ns->sweeper.has_recent_writes &&
           !command_group_is_busy(&ns->sweeper.commands) &&
           !task_is_pending(&ns->sweeper.round_timer.task);
}

void packhash__sweeper_run_idle(struct namespace *ns, int64_t now_ms) {
    struct sweeper *sweeper = &ns->sweeper;
    if (sweeper->min_ttl_ms > 0 &&
        (sweeper->pass_due_ms == 0 || now_ms + sweeper->min_ttl_ms < sweeper->pass_due_ms))
        sweeper->pass_due_ms = now_ms + sweeper->min_ttl_ms;
    sweeper->min_ttl_ms = 0;
    if (is_idle(ns)) {
        if (sweeper->remaining_bucket_count == 0 && sweeper->pass_due_ms != 0 &&
            now_ms >= MAX(sweeper->pass_due_ms, sweeper->next_pass_ms)) {
            sweeper->remaining_bucket_count = ns->layout.bucket_count;
            sweeper->pass_start_ms = now_ms;
            sweeper->pass_due_ms = 0;
        }
        if (sweeper->remaining_bucket_count > 0)
            send_round(&sweeper->round_timer.task);
    }
    sweeper->has_recent_writes = false;
}

void packhash__sweeper_sample(struct namespace *ns) {
    if (!is_idle(ns) || !can_sweep(ns) ||
        (!ns->has_expiry && ns->sweeper.sample_count++ % TICKS_PER_SAMPLE_WITHOUT_EXPIRY != 0))
        return;
    for (int i = 0; i < BUCKETS_PER_SAMPLE; i++)
        sweep_next_bucket(ns);
}

void packhash__sweeper_init(struct namespace *ns) {
    struct sweeper *sweeper = &ns->sweeper;
    /* Each client starts at another bucket, and its first write sweeps, so that short-lived
     * programs together reach every bucket too. */
    sweeper->next_bucket_index = (uint32_t)packhash__clock_now_us() * UINT32_C(2654435761);
    sweeper->mean_kept = 8;
    sweeper->mean_removed = 4;
    sweeper->overwrites_per_sweep = INITIAL_OVERWRITES_PER_SWEEP;
    sweeper->overwrite_budget = INITIAL_OVERWRITES_PER_SWEEP - 1;
    /* Until the buckets are sampled, or the namespace is found to be empty. */
    ns->fragments.sample.needs_fragments = true;
    sweeper->budget = get_writes_per_sweep(sweeper) - 1;
    packhash__command_group_init(&sweeper->commands, &namespace_get_router(ns)->sink,
                                 PRIORITY_NORMAL, on_commands_complete);
    task_init(&sweeper->round_timer.task, send_round);
}

void packhash__sweeper_stop(struct namespace *ns) {
    packhash__command_group_cancel(&ns->sweeper.commands);
    task_cancel(&ns->sweeper.round_timer.task);
}
