/* Drop: removes the buckets, the redirect markers, and then the metadata.
 *
 * An open handle on another client restores lost metadata and markers. So the drop flag is set
 * first, and the removal starts once each handle's next refresh has seen it. Such a handle stops
 * using codebooks, and forgets the store when the flag is gone. */
#include "admin/drop.h"

#include "admin/grow_job.h"
#include "admin/replica_wait.h"
#include "store/bucket_deleter.h"
#include "store/drop_flag.h"

enum {
    FLAG_RENEWAL_INTERVAL_MS = 1000,
    /* A running handle has refreshed after the first. After the second, a paused one has to. */
    HANDLE_WAIT_MS = METADATA_REFRESH_INTERVAL_MS * 3 / 2,
    CODEBOOK_WAIT_MS = METADATA_MAX_AGE_MS + 100,
};

enum drop_state {
    DROP_START,
    DROP_IDENTIFY_PRIMARIES,
    DROP_SET_FLAG,
    DROP_WAIT_FOR_HANDLES,
    DROP_REMOVE_BUCKETS,
    DROP_CHECK_FLAG,
    DROP_WAIT_FOR_REPLICAS,
};

struct drop_job {
    struct admin_job base;
    enum drop_state state;
    packhash_drop_cb callback;
    packhash_drop_report report;
    bool keeps_metadata;
    bool is_counted; /* in the metadata's own_drop_count */
    int pass_count;
    int64_t pass_started_ms;
    int64_t clock_offset_ms; /* from the monotonic clock to the flag's time */
    int64_t flag_sent_ms;    /* 0 if the drop uses no flag */
    int64_t flag_set_ms;     /* since when it has been set without a gap; 0 if it is not set */
    int64_t flag_renewed_ms, renewal_due_ms;
    struct bucket_deleter deleter;
    struct replica_wait replica_wait;
};

static struct drop_job *get_drop_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct drop_job, base);
}

/* ---- The drop flag ---- */

static void on_time(struct command_group *commands, uint64_t, const struct command_result *result) {
    get_drop_job(get_group_job(commands))->clock_offset_ms =
        packhash__get_drop_flag_time_ms(result) - clock_now_ms();
}

static void read_flag_clock(struct drop_job *drop) {
    struct command_group *commands = &drop->base.base.commands;
    packhash__begin_drop_flag_command(commands, job_get_namespace(&drop->base), "HGET");
    packhash__command_group_send(commands, COMMAND_TIME_FOR_REPLY, on_time, 0);
}

static void on_flag_written(struct command_group *commands, uint64_t is_renewal,
                            const struct command_result *result) {
    struct drop_job *drop = get_drop_job(get_group_job(commands));
    int64_t now_ms = clock_now_ms();
    drop->renewal_due_ms = now_ms + FLAG_RENEWAL_INTERVAL_MS;
    if (result->reply && reply_is_integer(result->reply)) {
        if (result->reply->integer != 0 || drop->flag_set_ms == 0 ||
            now_ms - drop->flag_renewed_ms > DROP_FLAG_LIFETIME_MS)
            drop->flag_set_ms = now_ms;
        drop->flag_renewed_ms = drop->flag_sent_ms;
    } else if (!is_renewal && !result_is_denied(result) && result->status != PACKHASH_SERVER_FULL) {
        packhash__whole_store_request_set_error(&drop->base.base, result);
    }
}

/* With both commands, since the user may be allowed only one of them. */
static void write_flag(struct drop_job *drop, bool is_renewal) {
    static const char *const names[] = {"HSETNX", "HSET"};
    struct command_group *commands = &drop->base.base.commands;
    drop->flag_sent_ms = clock_now_ms();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        packhash__resp_write_unsigned(
            packhash__begin_drop_flag_command(commands, job_get_namespace(&drop->base), names[i]),
            (uint64_t)(drop->flag_sent_ms + drop->clock_offset_ms));
        packhash__command_group_send(commands, COMMAND_WRITES | (is_renewal ? COMMAND_NO_RETRY : 0),
                                     on_flag_written, is_renewal);
    }
}

/* Without metadata, a classic store's <ns>:layout may be an application's own hash. */
static bool needs_flag(const struct namespace *ns) {
    return ns->exists && (ns->metadata.was_stored || layout_is_compact(&ns->layout));
}

/* After a failure or a cancellation, so that handles protect the metadata again at once. */
static void clear_flag(const packhash_store *store) {
    store->ns->metadata.is_being_dropped = false;
    packhash__metadata_resume_codebooks(store->ns);
    if (!store->is_closed && !store->client->is_closing &&
        !store->client->scheduler.is_handling_fork) {
        /* If a pending refresh reported the flag, the next would conclude that the store was
         * dropped. */
        packhash__metadata_restart_pending_refresh(store->ns);
        packhash__drop_flag_remove(store->ns);
    }
}

/* ---- The metadata ---- */

static void forget_store(struct admin_job *job) {
    packhash__metadata_forget(job_get_namespace(job));
    packhash__admin_job_succeed(job);
}

/* At once, before the next reply can show a refresh that the metadata is missing. */
static void on_metadata_unlinked(struct command_group *commands, uint64_t,
                                 const struct command_result *result) {
    if (result->reply)
        forget_store(get_group_job(commands));
    else
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

static void remove_metadata(struct drop_job *drop) {
    struct admin_job *job = &drop->base;
    const struct namespace *ns = job_get_namespace(job);
    if (!ns->metadata.was_stored && drop->flag_set_ms == 0) {
        forget_store(job);
        return;
    }
    packhash__begin_metadata_command(&job->base.commands, ns, "UNLINK");
    packhash__command_group_send(&job->base.commands, COMMAND_WRITES, on_metadata_unlinked, 0);
}

/* ---- The job ---- */

static void start_pass(struct drop_job *drop) {
    struct admin_job *job = &drop->base;
    const struct bucket_deleter earlier = drop->deleter;
    packhash__deleter_init(&drop->deleter, &job->base, !drop->keeps_metadata);
    drop->deleter.bucket_count = earlier.bucket_count;
    drop->deleter.entry_count = earlier.entry_count;
    drop->pass_count++;
    drop->pass_started_ms = clock_now_ms();
    packhash__admin_job_set_phase(job, "removing", drop->deleter.end_index);
    drop->state = DROP_REMOVE_BUCKETS;
}

static void wait_for_handles(struct drop_job *drop) {
    int64_t wait_ms =
        job_get_namespace(&drop->base)->codec.count > 0 ? CODEBOOK_WAIT_MS : HANDLE_WAIT_MS;
    int64_t remaining_ms = drop->flag_set_ms + wait_ms - clock_now_ms();
    if (drop->flag_set_ms != 0 && remaining_ms > 0)
        packhash__admin_job_sleep(&drop->base, remaining_ms);
    else
        start_pass(drop);
}

static void remove_buckets(struct drop_job *drop) {
    struct admin_job *job = &drop->base;
    bool has_sent_round = packhash__deleter_send_round(&drop->deleter, &job->base);
    job->progress.done = drop->deleter.next_index;
    job->progress.total = drop->deleter.end_index;
    job->progress.entries = drop->deleter.entry_count;
    if (has_sent_round)
        return;
    if (drop->keeps_metadata) {
        packhash__admin_job_succeed(job);
        return;
    }
    if (drop->flag_sent_ms != 0)
        write_flag(drop, false);
    drop->state = DROP_CHECK_FLAG;
}

/* The server may have been too full for the flag, or the flag may have been removed since. */
static void check_flag(struct drop_job *drop) {
    if (drop->flag_set_ms >= drop->pass_started_ms && drop->pass_count == 1) {
        drop->state = DROP_WAIT_FOR_HANDLES;
        return;
    }
    packhash__replica_wait_start(&drop->replica_wait, job_get_store(&drop->base),
                                 REPLICA_WAIT_CONFIRM);
    drop->state = DROP_WAIT_FOR_REPLICAS;
}

static void start_drop(struct drop_job *drop) {
    const packhash_store *store = job_get_store(&drop->base);
    drop->report.found = store->ns->exists;
    if (!drop->report.found) {
        packhash__admin_job_succeed(&drop->base);
    } else if (drop->keeps_metadata) {
        start_pass(drop);
    } else {
        drop->is_counted = true;
        store->ns->metadata.own_drop_count++;
        packhash__replica_wait_start(&drop->replica_wait, store, REPLICA_WAIT_IDENTIFY);
        drop->state = DROP_IDENTIFY_PRIMARIES;
    }
}

static void resume_drop(struct admin_job *job) {
    struct drop_job *drop = get_drop_job(job);
    if (!drop->keeps_metadata && drop->state >= DROP_WAIT_FOR_HANDLES)
        packhash__grow_jobs_end(job_get_namespace(job));
    if (drop->flag_sent_ms != 0 && clock_now_ms() >= drop->renewal_due_ms) {
        write_flag(drop, true);
        return;
    }
    switch (drop->state) {
    case DROP_START:
        start_drop(drop);
        break;
    case DROP_IDENTIFY_PRIMARIES:
        if (packhash__replica_wait_resume(&drop->replica_wait, job)) {
            read_flag_clock(drop);
            drop->state = DROP_SET_FLAG;
        }
        break;
    case DROP_SET_FLAG:
        if (needs_flag(job_get_namespace(job)))
            write_flag(drop, false);
        drop->state = DROP_WAIT_FOR_HANDLES;
        break;
    case DROP_WAIT_FOR_HANDLES:
        wait_for_handles(drop);
        break;
    case DROP_REMOVE_BUCKETS:
        remove_buckets(drop);
        break;
    case DROP_CHECK_FLAG:
        check_flag(drop);
        break;
    case DROP_WAIT_FOR_REPLICAS:
        /* The metadata is removed last, so that a run after a failure still finds the store. */
        if (packhash__replica_wait_resume(&drop->replica_wait, job))
            remove_metadata(drop);
        break;
    }
}

static void report_drop(struct admin_job *job, const packhash_result *result) {
    struct drop_job *drop = get_drop_job(job);
    job_get_namespace(job)->metadata.own_drop_count -= drop->is_counted;
    if (result->status != PACKHASH_OK && drop->flag_sent_ms != 0)
        clear_flag(job_get_store(job));
    drop->report.status = result->status;
    drop->report.message = result->message;
    drop->report.buckets = drop->deleter.bucket_count;
    drop->report.entries = drop->deleter.entry_count;
    drop->report.spared = drop->deleter.foreign_key_count;
    if (drop->callback)
        drop->callback(&drop->report, job_get_arg(job));
}

static packhash_request submit_drop(packhash_store *store, struct request *parent,
                                    bool keeps_metadata, const packhash_job_options *options,
                                    packhash_drop_cb callback, void *arg) {
    static const struct admin_job_ops ops = {sizeof(struct drop_job), true, resume_drop,
                                             report_drop};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit_child(&job, store, parent, &ops, options, arg);
    if (id > 0) {
        get_drop_job(job)->callback = callback;
        get_drop_job(job)->keeps_metadata = keeps_metadata;
    }
    return id;
}

packhash_request packhash_drop(packhash_store *store, const packhash_job_options *options,
                               packhash_drop_cb callback, void *arg) {
    return submit_drop(store, nullptr, false, options, callback, arg);
}

packhash_request packhash__empty_store(packhash_store *store, struct request *parent,
                                       const packhash_job_options *options,
                                       packhash_drop_cb callback, void *arg) {
    return submit_drop(store, parent, true, options, callback, arg);
}
