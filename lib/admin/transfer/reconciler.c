/* Decides about the keys that a pass found to differ. An attempt reads both sides in rounds, at
 * doubling intervals, and drops each key whose difference was a write in progress. It then repairs
 * or reports the others. A repaired key stays for the next attempt. */
#include "admin/transfer/transfer.h"
#include "util/error.h"

enum {
    MAX_KEY_COUNT = 128 << 10,
    MAX_VALUES_SIZE = 24 << 20,
    HISTORY_LENGTH = 4,
    MAX_ATTEMPTS = 5,
    /* A needless repair is harmless, so the first is made early. Each later one waits four times as
     * long, up to max_lag_ms. */
    FIRST_REPAIR_DELAY_MS = 16,
    /* For a write that was in progress during a repair to arrive. */
    RECHECK_DELAY_MS = 50,
};

/* One side's distinct states in this attempt, the latest first. */
struct side_history {
    struct observation states[HISTORY_LENGTH];
    unsigned count;
};

struct key_history {
    struct side_history source, target;
};

/* ---- Comparing ---- */

struct observation packhash__observe_record(const struct record_list *list,
                                            const struct record *record) {
    if (record->state != RECORD_PRESENT)
        return (struct observation){.state = record->state};
    return (struct observation){hash_bytes(record_get_value(list, record)), record->expires_at_ms,
                                RECORD_PRESENT};
}

/* An application that gives both sides the same TTL does so at different times. */
static bool expiry_times_match(const struct transfer *transfer, int64_t a_ms, int64_t b_ms) {
    return a_ms == EXPIRY_UNKNOWN || b_ms == EXPIRY_UNKNOWN ||
           ((a_ms == 0) == (b_ms == 0) && llabs(a_ms - b_ms) <= transfer->base.options.max_lag_ms);
}

static bool is_shortened_by_target(const struct transfer *transfer, int64_t source_ms,
                                   int64_t target_ms) {
    const packhash_store *store = transfer->target->store;
    return store && target_ms != 0 && (source_ms == 0 || target_ms < source_ms) &&
           limit_expiry_time(store, source_ms, transfer->max_expiry_time_ms) != source_ms;
}

int packhash__find_difference(const struct transfer *transfer, struct observation source,
                              struct observation target) {
    if (source.state == RECORD_UNREADABLE)
        return NO_DIFFERENCE;
    if (source.state != RECORD_PRESENT)
        return target.state == RECORD_PRESENT || target.state == RECORD_UNREADABLE
                   ? PACKHASH_DIFFERENCE_EXTRA
                   : NO_DIFFERENCE;
    if (target.state == RECORD_ABSENT)
        return PACKHASH_DIFFERENCE_MISSING;
    if (target.state != RECORD_PRESENT || source.value_hash != target.value_hash)
        return PACKHASH_DIFFERENCE_VALUE;
    return expiry_times_match(transfer, source.expires_at_ms, target.expires_at_ms) ||
                   is_shortened_by_target(transfer, source.expires_at_ms, target.expires_at_ms)
               ? NO_DIFFERENCE
               : PACKHASH_DIFFERENCE_EXPIRY;
}

/* ---- Histories ---- */

static void add_observation(const struct transfer *transfer, struct side_history *history,
                            struct observation current) {
    const struct observation *latest = history->states;
    if (history->count > 0 && latest->state == current.state &&
        latest->value_hash == current.value_hash &&
        expiry_times_match(transfer, latest->expires_at_ms, current.expires_at_ms))
        return;
    memmove(history->states + 1, history->states, (HISTORY_LENGTH - 1) * sizeof *history->states);
    history->states[0] = current;
    history->count = MIN(history->count + 1, (unsigned)HISTORY_LENGTH);
}

/* A key that is written without pause may never be equal at one time. It is enough that the target
 * has changed to a state that the source had. verify does not know which side is written first. */
static bool has_settled(const struct transfer *transfer, const struct key_history *history) {
    const struct side_history *source = &history->source;
    const struct side_history *target = &history->target;
    for (unsigned i = 0; i < (target->count > 1 ? source->count : 1); i++)
        if (packhash__find_difference(transfer, source->states[i], target->states[0]) ==
            NO_DIFFERENCE)
            return true;
    for (unsigned i = 1;
         transfer->kind == TRANSFER_VERIFY && source->count > 1 && i < target->count; i++)
        if (packhash__find_difference(transfer, source->states[0], target->states[i]) ==
            NO_DIFFERENCE)
            return true;
    return false;
}

static packhash_difference get_difference(const struct transfer *transfer,
                                          const struct key_history *history) {
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the key has not settled */
    return (packhash_difference)packhash__find_difference(transfer, history->source.states[0],
                                                          history->target.states[0]);
}

/* ---- What the job may change ---- */

static uint64_t hash_entry(packhash_bytes key, uint64_t value_hash) {
    return XXH3_64bits_withSeed(key.data, key.size, value_hash);
}

void packhash__transfer_write(struct transfer *transfer, const struct record_list *list,
                              bool if_absent) {
    for (size_t i = 0; !(transfer->may_replace && transfer->may_remove) && i < list->count; i++) {
        const struct record *record = &list->records[i];
        uint64_t hash =
            hash_entry(record_get_key(list, record), hash_bytes(record_get_value(list, record)));
        transfer_check_allocation(transfer,
                                  packhash__fingerprint_set_add(&transfer->written_entries, hash));
    }
    if (list->count > 0)
        transfer->target->ops->write(transfer->target, list, if_absent);
}

static bool may_repair(const struct transfer *transfer, packhash_bytes key,
                       const struct key_history *history) {
    const struct observation *target = history->target.states;
    packhash_difference difference = get_difference(transfer, history);
    if (transfer->kind == TRANSFER_VERIFY || target->state == RECORD_OTHER_TYPE ||
        target->state == RECORD_RESERVED)
        return false;
    return difference == PACKHASH_DIFFERENCE_MISSING ||
           (difference == PACKHASH_DIFFERENCE_EXTRA ? transfer->may_remove
                                                    : transfer->may_replace) ||
           packhash__fingerprint_set_contains(&transfer->written_entries,
                                              hash_entry(key, target->value_hash));
}

/* ---- Reporting ---- */

static bool mark_reported(struct transfer *transfer, packhash_bytes key) {
    bool is_added = packhash__fingerprint_set_add(&transfer->reported_keys, hash_bytes(key));
    transfer_check_allocation(transfer, is_added);
    return is_added;
}

static bool is_reported(const struct transfer *transfer, packhash_bytes key) {
    return packhash__fingerprint_set_contains(&transfer->reported_keys, hash_bytes(key));
}

bool packhash__report_skip(struct transfer *transfer, packhash_bytes key,
                           packhash_skip_reason reason) {
    transfer->counts.skipped[reason]++;
    return mark_reported(transfer, key) &&
           packhash__admin_job_notify_skip(&transfer->base, scope_get_name(&transfer->scope, key),
                                           reason);
}

bool packhash__report_difference(struct transfer *transfer, packhash_bytes key,
                                 packhash_difference difference) {
    transfer->counts.differences[difference]++;
    if (transfer->kind == TRANSFER_IMPORT &&
        (difference == PACKHASH_DIFFERENCE_VALUE || difference == PACKHASH_DIFFERENCE_EXPIRY))
        return packhash__report_skip(transfer, key, PACKHASH_SKIP_COLLISION);
    return mark_reported(transfer, key) &&
           packhash__admin_job_notify_difference(&transfer->base,
                                                 scope_get_name(&transfer->scope, key), difference);
}

/* ---- Rounds ---- */

void packhash__reconciler_add(struct transfer *transfer, packhash_bytes key, size_t value_size) {
    if (is_reported(transfer, key))
        return;
    packhash__record_list_add(&transfer->reconciler.source_records, key);
    transfer->reconciler.value_size += key.size + value_size;
}

bool packhash__reconciler_is_full(const struct reconciler *reconciler) {
    return reconciler->source_records.count >= MAX_KEY_COUNT ||
           reconciler->value_size >= MAX_VALUES_SIZE;
}

static void keep_key(struct reconciler *reconciler, size_t index, size_t *kept_count) {
    reconciler->source_records.records[*kept_count] = reconciler->source_records.records[index];
    reconciler->histories[(*kept_count)++] = reconciler->histories[index];
}

static void start_round(struct transfer *transfer) {
    struct reconciler *reconciler = &transfer->reconciler;
    packhash__record_list_copy_keys(&reconciler->target_records, &reconciler->source_records);
    packhash__record_list_copy_keys(&reconciler->source_records, &reconciler->target_records);
    reconciler->round_start_ms = clock_now_ms();
    transfer->source->ops->read(transfer->source, &reconciler->source_records);
    transfer->target->ops->read(transfer->target, &reconciler->target_records);
    reconciler->state = RECONCILER_EVALUATE;
}

/* Drops the keys that need no decision. Returns whether the job may repair all that are left. An
 * inspection writes nothing, and leaves what it could repair to the later passes. */
static bool evaluate_round(struct transfer *transfer) {
    struct reconciler *reconciler = &transfer->reconciler;
    struct record_list *sources = &reconciler->source_records;
    const struct record_list *targets = &reconciler->target_records;
    bool may_repair_all = true;
    size_t kept_count = 0;
    for (size_t i = 0; i < sources->count; i++) {
        struct key_history *history = &reconciler->histories[i];
        packhash_bytes key = record_get_key(sources, &sources->records[i]);
        if (reconciler->round_count == 0)
            history->source.count = history->target.count = 0;
        add_observation(transfer, &history->source,
                        packhash__observe_record(sources, &sources->records[i]));
        add_observation(transfer, &history->target,
                        packhash__observe_record(targets, &targets->records[i]));
        if (has_settled(transfer, history) ||
            (reconciler->round_count == 0 && is_reported(transfer, key)))
            continue;
        bool is_repairable = may_repair(transfer, key, history);
        bool is_ignored = transfer->ignores_extras &&
                          get_difference(transfer, history) == PACKHASH_DIFFERENCE_EXTRA;
        if (is_repairable ? transfer->state == TRANSFER_INSPECT : is_ignored)
            continue;
        may_repair_all &= is_repairable;
        keep_key(reconciler, i, &kept_count);
    }
    sources->count = kept_count;
    return may_repair_all;
}

static void add_repair(struct transfer *transfer, const struct record *source,
                       packhash_difference difference) {
    struct reconciler *reconciler = &transfer->reconciler;
    struct transfer_counts *counts = &transfer->counts;
    bool is_extra = difference == PACKHASH_DIFFERENCE_EXTRA;
    packhash__record_list_add_copy(is_extra ? &reconciler->removals : &reconciler->writes,
                                   &reconciler->source_records, source);
    counts->removed += is_extra;
    counts->replaced += !is_extra && difference != PACKHASH_DIFFERENCE_MISSING;
    counts->verified += (difference == PACKHASH_DIFFERENCE_MISSING) - is_extra;
}

/* Returns false if the job is finished, and perhaps freed. */
static bool finish_attempt(struct transfer *transfer) {
    struct reconciler *reconciler = &transfer->reconciler;
    struct record_list *sources = &reconciler->source_records;
    bool is_last = ++reconciler->attempt_count == MAX_ATTEMPTS;
    size_t kept_count = 0;
    record_list_clear(&reconciler->writes);
    record_list_clear(&reconciler->removals);
    for (size_t i = 0; i < sources->count; i++) {
        const struct key_history *history = &reconciler->histories[i];
        packhash_bytes key = record_get_key(sources, &sources->records[i]);
        packhash_difference difference = get_difference(transfer, history);
        bool is_repairable = may_repair(transfer, key, history);
        if (!is_repairable && (history->source.count == 1 || history->target.count == 1)) {
            if (!packhash__report_difference(transfer, key, difference))
                return false;
        } else if (!is_last) {
            if (is_repairable)
                add_repair(transfer, &sources->records[i], difference);
            keep_key(reconciler, i, &kept_count);
        } else if (transfer->state != TRANSFER_INSPECT &&
                   !packhash__report_difference(transfer, key, PACKHASH_DIFFERENCE_UNSETTLED)) {
            return false;
        }
    }
    sources->count = kept_count;
    packhash__transfer_write(transfer, &reconciler->writes, false);
    if (reconciler->removals.count > 0)
        transfer->target->ops->remove(transfer->target, &reconciler->removals);
    return true;
}

static void finish_round(struct transfer *transfer) {
    struct reconciler *reconciler = &transfer->reconciler;
    int64_t max_lag_ms = transfer->base.options.max_lag_ms;
    int64_t duration_ms =
        evaluate_round(transfer)
            ? MIN(max_lag_ms, (int64_t)FIRST_REPAIR_DELAY_MS << 2 * reconciler->attempt_count)
            : max_lag_ms;
    /* From the end of the first round to the start of this one, so that a slow round cannot stand
     * for the time that a write needs. */
    int64_t now_ms = clock_now_ms();
    if (reconciler->round_count++ == 0)
        reconciler->attempt_start_ms = now_ms;
    int64_t elapsed_ms = now_ms - reconciler->attempt_start_ms;
    int64_t delay_ms = MIN(MAX(elapsed_ms, INT64_C(1)), duration_ms - elapsed_ms);
    reconciler->state = RECONCILER_READ;
    if (reconciler->source_records.count == 0)
        return;
    if (reconciler->round_start_ms - reconciler->attempt_start_ms >= duration_ms) {
        if (!finish_attempt(transfer))
            return;
        reconciler->round_count = 0;
        delay_ms = MIN(max_lag_ms, (int64_t)RECHECK_DELAY_MS);
    }
    transfer->due_us = packhash__clock_now_us() + 1000 * delay_ms;
}

bool packhash__reconciler_resume(struct transfer *transfer) {
    struct reconciler *reconciler = &transfer->reconciler;
    if (reconciler->source_records.count == 0) {
        packhash__reconciler_destroy(reconciler);
        return true;
    }
    switch (reconciler->state) {
    case RECONCILER_IDLE:
        reconciler->histories =
            malloc(reconciler->source_records.count * sizeof *reconciler->histories);
        transfer_check_allocation(transfer, reconciler->histories != nullptr);
        reconciler->state = RECONCILER_READ;
        break;
    case RECONCILER_READ:
        start_round(transfer);
        break;
    case RECONCILER_EVALUATE:
        finish_round(transfer);
        break;
    }
    return false;
}

bool packhash__reconciler_is_out_of_memory(const struct reconciler *reconciler) {
    return reconciler->source_records.bytes.failed || reconciler->target_records.bytes.failed ||
           reconciler->writes.bytes.failed || reconciler->removals.bytes.failed;
}

void packhash__reconciler_destroy(struct reconciler *reconciler) {
    packhash__record_list_free(&reconciler->source_records);
    packhash__record_list_free(&reconciler->target_records);
    packhash__record_list_free(&reconciler->writes);
    packhash__record_list_free(&reconciler->removals);
    free(reconciler->histories);
    *reconciler = (struct reconciler){};
}
