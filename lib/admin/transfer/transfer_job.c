/* The order of a transfer: inspect the target, copy, and verify. */
#include "admin/drop.h"
#include "admin/transfer/transfer.h"
#include "util/error.h"

#include <inttypes.h>

/* A smaller copy is always verified, since that takes a few milliseconds. */
enum { MIN_UNVERIFIED_KEY_COUNT = 20000 };

static packhash_error *get_error(struct transfer *transfer) {
    return &transfer->base.base.error;
}

static bool is_target_cache(const struct transfer *transfer) {
    return transfer->target->store && transfer->target->store->layout.max_ttl_ms > 0;
}

static void start_replica_wait(struct transfer *transfer, enum replica_wait_mode mode,
                               enum transfer_state next_state) {
    const packhash_store *store = transfer->target->store;
    packhash__replica_wait_start(&transfer->replica_wait, store ? store : transfer->source->store,
                                 mode);
    transfer->waits_for_replicas = true;
    transfer->state = next_state;
}

static void refresh_target(struct transfer *transfer, bool creates) {
    struct admin_job *job = &transfer->base;
    if (transfer->target->store)
        packhash__admin_job_add_child(
            job, CHILD_AWAITED,
            packhash__refresh_metadata(transfer->target->store, creates, &job->base.request,
                                       packhash__admin_job_on_child_result, job));
}

/* Returns false, and sets the error, if the namespace holds no store. */
static bool require_store(struct transfer *transfer, const packhash_store *store) {
    if (!store->ns->exists)
        packhash__set_error(get_error(transfer), PACKHASH_INVALID,
                            "namespace \"%.64s\" holds no store for the %s",
                            store->ns->name_storage, get_job_name(transfer->kind));
    return store->ns->exists;
}

/* ---- Inspecting the target ---- */

static void start_transfer(struct transfer *transfer) {
    const packhash_store *store = job_get_store(&transfer->base);
    transfer->found = store->ns->exists;
    if (transfer->kind != TRANSFER_IMPORT && !require_store(transfer, store))
        return;
    packhash__history_read(transfer);
    if (transfer->base.base.request.second_store)
        refresh_target(transfer, false);
    transfer->state = TRANSFER_START_INSPECTION;
}

/* An application may have written only the target since an earlier run, and its entries cannot be
 * told from stale copies. A migration owns its destination until it has succeeded. */
static void choose_permissions(struct transfer *transfer) {
    uint64_t flags = transfer->base.options.flags;
    transfer->may_replace = (flags & PACKHASH_JOB_OVERWRITE) ||
                            (transfer->kind == TRANSFER_MIGRATE && transfer->has_earlier_run);
    transfer->may_remove = transfer->kind == TRANSFER_MIGRATE
                               ? transfer->may_replace
                               : (flags & PACKHASH_JOB_PRUNE) && !transfer->ignores_extras;
}

static void start_inspection(struct transfer *transfer) {
    const packhash_store *store = transfer->target->store;
    if (store)
        transfer->max_expiry_time_ms =
            get_max_expiry_time_ms(store, job_get_namespace(&transfer->base)->job_time_ms);
    if (transfer->kind == TRANSFER_VERIFY) {
        if (!store || require_store(transfer, store))
            transfer->state = TRANSFER_START_VERIFICATION;
        return;
    }
    if (transfer->codebook && store && !layout_is_compact(&store->layout)) {
        packhash__set_error(get_error(transfer), PACKHASH_UNSUPPORTED,
                            "codebooks need the compact layout, and the destination is classic");
        return;
    }
    choose_permissions(transfer);
    transfer->is_target_empty = true;
    bool finds_conflicts =
        !(transfer->may_replace && transfer->may_remove) && !transfer->ignores_extras;
    transfer->state = TRANSFER_INSPECT;
    packhash__pass_start(transfer,
                         (struct pass_plan){"inspecting", transfer->target,
                                            finds_conflicts ? PASS_COMPARE : PASS_PROBE, 0});
}

/* Returns false, and sets the error, if a migration has found other entries in its destination. */
static bool check_destination(struct transfer *transfer) {
    const int64_t *differences = transfer->counts.differences;
    if (transfer->kind != TRANSFER_MIGRATE || transfer->may_replace ||
        differences[PACKHASH_DIFFERENCE_EXTRA] + differences[PACKHASH_DIFFERENCE_VALUE] +
                differences[PACKHASH_DIFFERENCE_EXPIRY] + transfer->pass.unreadable_count ==
            0)
        return true;
    packhash__set_error(get_error(transfer), PACKHASH_NOT_EMPTY,
                        "namespace \"%.64s\" holds other entries than the source; drop it, or "
                        "choose another",
                        transfer->target->store->ns->name_storage);
    return false;
}

/* ---- Copying ---- */

/* INFO is optional. */
static void on_activity(struct command_group *commands, uint64_t index,
                        const struct command_result *result) {
    struct transfer *transfer = get_transfer(get_group_job(commands));
    if (!result->reply || !result->reply->str)
        return;
    transfer->activities[index] =
        packhash__parse_server_activity(result->reply->str, transfer->source->store != nullptr);
    transfer->activities[index].disconnect_count =
        side_get_router(transfer->source)->disconnect_count;
}

/* A migration's own writes cannot be told from those to its source. */
static void query_activity(struct transfer *transfer, size_t index) {
    if (transfer->kind != TRANSFER_MIGRATE && transfer->is_target_empty &&
        !router_may_be_sharded(side_get_router(transfer->source)))
        packhash__admin_job_query_info(&transfer->base, 0, "all", on_activity, index);
}

static bool needs_verification(const struct transfer *transfer) {
    return transfer->counts.source_keys < MIN_UNVERIFIED_KEY_COUNT ||
           transfer->target->written_count != transfer->counts.source_keys ||
           transfer->counts.source_unreadable > 0 ||
           !is_source_unchanged(transfer->activities[0], transfer->activities[1]);
}

static void start_copy(struct transfer *transfer) {
    if (!check_destination(transfer))
        return;
    transfer->is_target_empty &= !transfer->stores->refuses_scan;
    bool is_migration = transfer->kind == TRANSFER_MIGRATE;
    if (is_migration)
        transfer->may_replace = transfer->may_remove = true;
    /* An import creates nothing until it has found a key. */
    transfer->state = transfer->kind == TRANSFER_IMPORT ? TRANSFER_COPY : TRANSFER_CREATE_TARGET;
    if (transfer->kind == TRANSFER_IMPORT)
        query_activity(transfer, 0);
    packhash__pass_start(
        transfer, (struct pass_plan){transfer->kind == TRANSFER_IMPORT ? "importing" : "copying",
                                     transfer->source, PASS_COPY, is_migration ? 0 : 1});
}

static void prepare_target(struct transfer *transfer) {
    struct admin_job *job = &transfer->base;
    packhash__history_write(transfer, false);
    if (transfer->kind == TRANSFER_EXPORT)
        query_activity(transfer, 0);
    if (transfer->codebook && transfer->target->store && !transfer->is_target_prepared)
        packhash__admin_job_add_child(
            job, CHILD_AWAITED,
            packhash__add_codebook(transfer->target->store, transfer->codebook, &job->base.request,
                                   packhash__admin_job_on_child_result, job));
    transfer->is_target_prepared = true;
    transfer->state = TRANSFER_COPY;
}

static void resume_copy(struct transfer *transfer) {
    if (!transfer->is_target_prepared && packhash__pass_has_pending_entry(&transfer->pass)) {
        transfer->state = TRANSFER_CREATE_TARGET;
        return;
    }
    if (!packhash__pass_resume(transfer))
        return;
    transfer->counts.source_keys = transfer->pass.key_count;
    transfer->counts.source_unreadable = transfer->pass.unreadable_count;
    query_activity(transfer, 1);
    /* A pattern that matches nothing is more likely a mistake, or the keys have been removed after
     * an earlier run, than a request to empty the store. */
    if (transfer->kind == TRANSFER_IMPORT && transfer->counts.source_keys == 0)
        transfer->state = TRANSFER_FINISH;
    else /* Verification shows what the primaries hold, so an earlier failover is harmless. */
        start_replica_wait(transfer, REPLICA_WAIT_IDENTIFY, TRANSFER_START_VERIFICATION);
}

/* ---- Verifying ---- */

static void add_pass(struct transfer *transfer, struct pass_plan plan) {
    transfer->verification[transfer->verification_count++] = plan;
}

static void clear_digests(const struct transfer *transfer) {
    memset(transfer->digests, 0, DIGEST_COUNT * sizeof *transfer->digests);
}

static void start_verification(struct transfer *transfer) {
    struct side *source = transfer->source;
    struct side *target = transfer->target;
    transfer->verification_count = transfer->verification_index = 0;
    if (has_entry_digests(transfer)) {
        clear_digests(transfer);
        add_pass(transfer, (struct pass_plan){"verifying", target, PASS_DIGEST, -1});
        add_pass(transfer, (struct pass_plan){"rereading", source, PASS_DIGEST, 1});
        add_pass(transfer, (struct pass_plan){"settling", target, PASS_COMPARE, 0});
        add_pass(transfer, (struct pass_plan){"settling", source, PASS_COMPARE, 0});
    } else {
        struct side *top_level = &transfer->top_level.base;
        /* Otherwise the copy has seen every top-level key. */
        if (top_level == target && !transfer->is_target_empty) {
            clear_digests(transfer);
            add_pass(transfer, (struct pass_plan){"listing", top_level, PASS_DIGEST, 1});
        }
        add_pass(transfer,
                 (struct pass_plan){"verifying", &transfer->stores->base, PASS_COMPARE, -1});
        add_pass(transfer, (struct pass_plan){"settling", top_level, PASS_COMPARE, 0});
    }
    transfer->state = TRANSFER_VERIFY_SIDES;
    transfer->counts.verified = 0;
    packhash__pass_start(transfer, transfer->verification[0]);
}

static bool have_digests_cancelled(const struct transfer *transfer) {
    for (size_t i = 0; i < DIGEST_COUNT; i++)
        if (transfer->digests[i] != 0)
            return false;
    return true;
}

static void on_emptied(const packhash_drop_report *report, void *job) {
    get_transfer(job)->counts.removed += report->entries;
    packhash__admin_job_end_child(job, CHILD_AWAITED, report->status, report->message);
}

/* An entry that is in the wrong bucket, or whose key is damaged, cannot be removed by its key. In a
 * classic bucket, such a field may be an application's own. */
static bool must_empty_target(const struct transfer *transfer) {
    return transfer->kind == TRANSFER_MIGRATE && transfer->counts.target_unreadable > 0 &&
           layout_is_compact(&transfer->target->store->layout) && !transfer->has_emptied_target;
}

static void empty_target(struct transfer *transfer) {
    struct admin_job *job = &transfer->base;
    packhash__admin_job_add_child(job, CHILD_AWAITED,
                                  packhash__empty_store(transfer->target->store, &job->base.request,
                                                        nullptr, on_emptied, job));
    transfer->has_emptied_target = transfer->is_target_empty = true;
    transfer->target->written_count = transfer->counts.unchanged = 0;
    transfer->state = TRANSFER_START_COPY;
}

static void finish_verification(struct transfer *transfer) {
    const struct transfer_counts *counts = &transfer->counts;
    int64_t unsettled_count = counts->differences[PACKHASH_DIFFERENCE_UNSETTLED];
    if (transfer->kind == TRANSFER_VERIFY)
        transfer->state = TRANSFER_FINISH;
    else if (must_empty_target(transfer))
        empty_target(transfer);
    else if (unsettled_count > 0)
        packhash__set_error(get_error(transfer), PACKHASH_CHANGED,
                            "%" PRId64 " of the keys still differed after each repair: they are "
                            "written on one side only, or the server evicts them",
                            unsettled_count);
    else if (counts->source_unreadable > 0)
        packhash__set_error(get_error(transfer), PACKHASH_CORRUPT,
                            "%" PRId64 " entries of the source are corrupt or in the wrong bucket, "
                            "and were not copied; a check of the source says where",
                            counts->source_unreadable);
    else
        start_replica_wait(transfer, REPLICA_WAIT_CONFIRM, TRANSFER_MARK_FINISHED);
}

static void resume_verification(struct transfer *transfer) {
    if (!packhash__pass_resume(transfer))
        return;
    const struct pass *pass = &transfer->pass;
    struct transfer_counts *counts = &transfer->counts;
    if (pass->plan.digest_sign < 0)
        counts->verified += pass->key_count;
    if (pass->plan.digest_sign != 0)
        *(pass->plan.side == transfer->source ? &counts->source_unreadable
                                              : &counts->target_unreadable) =
            pass->unreadable_count;
    size_t index = ++transfer->verification_index;
    if (index == transfer->verification_count ||
        (transfer->verification[index].digest_sign == 0 && have_digests_cancelled(transfer)))
        finish_verification(transfer);
    else
        packhash__pass_start(transfer, transfer->verification[index]);
}

/* ---- The job ---- */

/* Returns false if the job is finished, and perhaps freed. */
static bool report_refused_keys(struct transfer *transfer) {
    struct record_list *refused = &transfer->target->refused;
    if (refused->count > 0 && transfer->kind == TRANSFER_MIGRATE) {
        packhash__set_error(get_error(transfer), PACKHASH_OVERSIZE,
                            "an entry is too long for the destination, which was opened with "
                            "PACKHASH_OPEN_REFUSE_OVERSIZE");
        return false;
    }
    for (size_t i = 0; i < refused->count; i++) {
        packhash_bytes key = record_get_key(refused, &refused->records[i]);
        if (!(transfer->kind == TRANSFER_IMPORT
                  ? packhash__report_skip(transfer, key, PACKHASH_SKIP_OVERSIZE)
                  : packhash__report_difference(transfer, key, PACKHASH_DIFFERENCE_VALUE)))
            return false;
    }
    record_list_clear(refused);
    return true;
}

/* Returns whether the state may be resumed now. */
static bool prepare_step(struct transfer *transfer) {
    struct admin_job *job = &transfer->base;
    if (packhash__pass_is_out_of_memory(&transfer->pass) ||
        packhash__reconciler_is_out_of_memory(&transfer->reconciler) ||
        side_is_out_of_memory(transfer->target)) {
        packhash__set_status(get_error(transfer), PACKHASH_NO_MEMORY);
        return false;
    }
    if (transfer->waits_for_replicas &&
        !packhash__replica_wait_resume(&transfer->replica_wait, job))
        return false;
    transfer->waits_for_replicas = false;
    int64_t delay_us = transfer->due_us - packhash__clock_now_us();
    if (delay_us > 0) {
        packhash__admin_job_sleep(job, 1 + delay_us / 1000);
        return false;
    }
    /* After the records were read, so that an expiry time within max_ttl_ms is kept exactly. */
    transfer->has_server_time = is_target_cache(transfer) && !transfer->has_server_time;
    if (transfer->has_server_time) {
        packhash__admin_job_read_time(job);
        return false;
    }
    return report_refused_keys(transfer);
}

void packhash__transfer_resume(struct admin_job *job) {
    struct transfer *transfer = get_transfer(job);
    if (!prepare_step(transfer))
        return;
    switch (transfer->state) {
    case TRANSFER_START:
        start_transfer(transfer);
        break;
    case TRANSFER_START_INSPECTION:
        start_inspection(transfer);
        break;
    case TRANSFER_INSPECT:
        if (check_destination(transfer) && packhash__pass_resume(transfer))
            transfer->state = TRANSFER_START_COPY;
        break;
    case TRANSFER_START_COPY:
        start_copy(transfer);
        break;
    case TRANSFER_CREATE_TARGET:
        refresh_target(transfer, true);
        transfer->state = TRANSFER_MARK_UNFINISHED;
        break;
    case TRANSFER_MARK_UNFINISHED:
        prepare_target(transfer);
        break;
    case TRANSFER_COPY:
        resume_copy(transfer);
        break;
    case TRANSFER_START_VERIFICATION:
        if (needs_verification(transfer))
            start_verification(transfer);
        else
            start_replica_wait(transfer, REPLICA_WAIT_CONFIRM, TRANSFER_MARK_FINISHED);
        break;
    case TRANSFER_VERIFY_SIDES:
        resume_verification(transfer);
        break;
    case TRANSFER_MARK_FINISHED:
        /* Only after the copy is replicated: in a cluster, one shard could lose entries while
         * another keeps this write, and the next run could then not repair the target. */
        packhash__history_write(transfer, true);
        start_replica_wait(transfer, REPLICA_WAIT_CONFIRM, TRANSFER_FINISH);
        break;
    case TRANSFER_FINISH:
        packhash__admin_job_succeed(job);
        break;
    }
}
