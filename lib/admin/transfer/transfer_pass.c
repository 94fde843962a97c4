/* One scan of one side. A step requests the next page, and meanwhile reads or writes the records of
 * earlier ones on the other side. */
#include "admin/transfer/transfer.h"

#include <math.h>

enum {
    MAX_PARTITIONED_SIZE = 160 << 20,
    /* A paced job works in steps of this length. */
    PACED_STEP_MS = 50,
};

static struct side *get_other_side(const struct transfer *transfer) {
    return transfer->pass.plan.side == transfer->source ? transfer->target : transfer->source;
}

/* ---- Digests ---- */

static uint64_t *get_digest(const struct transfer *transfer, uint64_t key_hash) {
    return &transfer->digests[key_hash % DIGEST_COUNT];
}

static bool has_digest_mismatch(struct admin_job *job, packhash_bytes key) {
    return *get_digest(get_transfer(job), hash_bytes(key)) != 0;
}

/* Where a pass compares the values, the digests need only find missing keys. Expiry times are
 * rounded up to a multiple of max_lag_ms, so that most of those that count as equal have the same
 * hash. */
static void add_to_digest(const struct transfer *transfer, const struct record *record) {
    const struct pass *pass = &transfer->pass;
    uint64_t key_hash = hash_bytes(record_get_key(&pass->page, record));
    uint64_t hash = key_hash;
    if (has_entry_digests(transfer)) {
        int64_t max_lag_ms = transfer->base.options.max_lag_ms;
        int64_t time_ms = limit_expiry_time(transfer->target->store, record->expires_at_ms,
                                            transfer->max_expiry_time_ms);
        const uint64_t parts[] = {key_hash, hash_bytes(record_get_value(&pass->page, record)),
                                  (uint64_t)((time_ms + max_lag_ms - 1) / max_lag_ms)};
        hash = XXH3_64bits(parts, sizeof parts);
    }
    *get_digest(transfer, key_hash) += (uint64_t)pass->plan.digest_sign * hash;
}

/* ---- Partitions ---- */

static void add_to_partition(struct transfer *transfer, const struct record *record) {
    struct pass *pass = &transfer->pass;
    const struct layout *layout = &transfer->target->store->layout;
    uint32_t hash = packhash__layout_hash_key(layout, record_get_key(&pass->page, record));
    struct record_list *partition =
        &pass->partitions[(int64_t)get_bucket_index(hash, layout->bucket_count) * PARTITION_COUNT /
                          layout_get_addressable_count(layout)];
    pass->partitioned_size -= record_list_get_size(partition);
    packhash__record_list_add_copy(partition, &pass->page, record);
    pass->partitioned_size += record_list_get_size(partition);
    transfer_check_allocation(transfer, !partition->bytes.failed);
}

/* Taking the largest makes the mean batch twice the mean partition. */
static void take_largest_partition(struct pass *pass) {
    struct record_list *largest = pass->partitions;
    for (struct record_list *next = largest; next < pass->partitions + PARTITION_COUNT; next++)
        if (record_list_get_size(next) > record_list_get_size(largest))
            largest = next;
    pass->partitioned_size -= record_list_get_size(largest);
    packhash__record_list_free(&pass->batch);
    record_list_swap(&pass->batch, largest);
}

/* ---- Steps ---- */

/* A paced copy writes each step's records at once, so that its writes are as even as its reads. */
static bool uses_partitions(const struct transfer *transfer) {
    return transfer->pass.plan.action == PASS_COPY && transfer->target->store &&
           transfer->base.options.entries_per_second == 0;
}

/* Returns false if the job is finished, and perhaps freed. */
static bool skip_record(struct transfer *transfer, const struct record *record) {
    packhash_skip_reason reason =
        record->state == RECORD_OTHER_TYPE ? PACKHASH_SKIP_NOT_A_STRING : PACKHASH_SKIP_NO_PREFIX;
    transfer->counts.skipped[reason]++;
    return packhash__admin_job_notify_skip(
        &transfer->base, scope_get_record_name(&transfer->scope, &transfer->pass.page, record),
        reason);
}

/* Returns as the function above. */
static bool accept_record(struct transfer *transfer, const struct record *record) {
    struct pass *pass = &transfer->pass;
    enum pass_action action = pass->plan.action;
    if (pass->plan.side == transfer->target && record->state != RECORD_ABSENT)
        transfer->is_target_empty &= transfer->state != TRANSFER_INSPECT;
    pass->unreadable_count += record->state == RECORD_UNREADABLE;
    if (action == PASS_COPY &&
        (record->state == RECORD_OTHER_TYPE || record->state == RECORD_NO_PREFIX))
        return skip_record(transfer, record);
    if (record->state != RECORD_PRESENT)
        return true;
    pass->key_count++;
    if (pass->plan.digest_sign != 0)
        add_to_digest(transfer, record);
    if (uses_partitions(transfer))
        add_to_partition(transfer, record);
    else if (action == PASS_COPY || action == PASS_COMPARE)
        packhash__record_list_add_copy(&pass->batch, &pass->page, record);
    return true;
}

/* Returns as the function above. Unused time does not allow a later burst. */
static bool accept_page(struct transfer *transfer) {
    struct pass *pass = &transfer->pass;
    double rate = transfer->base.options.entries_per_second;
    size_t count = pass->page.count - pass->page_index;
    if (rate > 0) {
        count = (size_t)fmin((double)count, ceil(rate * (double)PACED_STEP_MS / 1000));
        transfer->due_us =
            MAX(transfer->due_us, packhash__clock_now_us() - (int64_t)PACED_STEP_MS * 1000) +
            (int64_t)((double)count * 1e6 / rate);
    }
    transfer->base.progress.entries += (int64_t)count;
    while (count-- > 0)
        if (!accept_record(transfer, &pass->page.records[pass->page_index++]))
            return false;
    return true;
}

static void compare_batch(struct transfer *transfer) {
    struct pass *pass = &transfer->pass;
    bool scans_source = pass->plan.side == transfer->source;
    bool is_copy = pass->plan.action == PASS_COPY;
    record_list_clear(&pass->missing);
    for (size_t i = 0; i < pass->batch.count; i++) {
        const struct record *record = &pass->batch.records[i];
        const struct record *counterpart = &pass->counterparts.records[i];
        struct observation scanned = packhash__observe_record(&pass->batch, record);
        struct observation other = packhash__observe_record(&pass->counterparts, counterpart);
        int difference = packhash__find_difference(transfer, scans_source ? scanned : other,
                                                   scans_source ? other : scanned);
        if (difference == NO_DIFFERENCE)
            transfer->counts.unchanged += is_copy;
        else if (difference == PACKHASH_DIFFERENCE_MISSING && is_copy)
            packhash__record_list_add_copy(&pass->missing, &pass->batch, record);
        else
            packhash__reconciler_add(transfer, record_get_key(&pass->batch, record),
                                     MAX(record->value_size, counterpart->value_size));
    }
    record_list_clear(&pass->batch);
    packhash__transfer_write(transfer, &pass->missing, !transfer->may_replace);
}

static void send_batch(struct transfer *transfer) {
    struct pass *pass = &transfer->pass;
    if (pass->plan.action == PASS_COPY && transfer->is_target_empty) {
        packhash__transfer_write(transfer, &pass->batch, !transfer->may_replace);
        record_list_clear(&pass->batch);
        return;
    }
    struct side *other = get_other_side(transfer);
    packhash__record_list_copy_keys(&pass->counterparts, &pass->batch);
    other->ops->read(other, &pass->counterparts);
}

static bool has_pending_records(const struct pass *pass) {
    return pass->is_scanning || pass->page_index < pass->page.count || pass->partitioned_size > 0;
}

bool packhash__pass_resume(struct transfer *transfer) {
    struct pass *pass = &transfer->pass;
    if (pass->batch.count > 0) {
        compare_batch(transfer);
        /* A side has one write in progress at a time, and a read must follow it. */
        if (pass->missing.count > 0)
            return false;
    }
    if (transfer->reconciler.state != RECONCILER_IDLE || !has_pending_records(pass) ||
        packhash__reconciler_is_full(&transfer->reconciler))
        return packhash__reconciler_resume(transfer) && !has_pending_records(pass);
    if (!accept_page(transfer))
        return false;
    if (pass->plan.action == PASS_PROBE && !transfer->is_target_empty)
        return true;
    if (pass->is_scanning && pass->page_index == pass->page.count) {
        pass->page_index = 0;
        pass->is_scanning = pass->plan.side->ops->scan(pass->plan.side, &pass->page);
    }
    if (pass->partitioned_size > (pass->is_scanning ? MAX_PARTITIONED_SIZE : 0))
        take_largest_partition(pass);
    if (pass->batch.count > 0)
        send_batch(transfer);
    return false;
}

void packhash__pass_start(struct transfer *transfer, struct pass_plan plan) {
    struct pass *pass = &transfer->pass;
    packhash__pass_destroy(pass);
    *pass = (struct pass){.plan = plan, .is_scanning = true};
    bool is_filtered =
        plan.digest_sign == 0 && transfer->state != TRANSFER_INSPECT && plan.action == PASS_COMPARE;
    plan.side->scan_options = (struct scan_options){
        .needs_values = plan.action != PASS_DIGEST || has_entry_digests(transfer),
        .accepts_key = is_filtered ? has_digest_mismatch : nullptr};
    plan.side->ops->start_scan(plan.side);
    packhash__admin_job_set_phase(&transfer->base, plan.phase, 0);
}

bool packhash__pass_has_pending_entry(const struct pass *pass) {
    for (size_t i = pass->page_index; i < pass->page.count; i++)
        if (pass->page.records[i].state == RECORD_PRESENT)
            return true;
    return false;
}

bool packhash__pass_is_out_of_memory(const struct pass *pass) {
    return pass->page.bytes.failed || pass->batch.bytes.failed || pass->counterparts.bytes.failed ||
           pass->missing.bytes.failed;
}

void packhash__pass_destroy(struct pass *pass) {
    for (size_t i = 0; i < PARTITION_COUNT; i++)
        packhash__record_list_free(&pass->partitions[i]);
    packhash__record_list_free(&pass->page);
    packhash__record_list_free(&pass->batch);
    packhash__record_list_free(&pass->counterparts);
    packhash__record_list_free(&pass->missing);
}
