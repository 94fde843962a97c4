/* Maintenance that keeps a store compressed: it samples the entries, adds a codebook if one pays,
 * applies the newest to every entry, and removes the others. docs/format.md gives the protocol. */
#include "admin/maintenance_job.h"
#include "admin/repack.h"
#include "admin/replica_wait.h"
#include "admin/sample.h"
#include "admin/training_thread.h"
#include "core/metadata_codec.h"
#include "util/error.h"

#include <errno.h>

enum {
    /* A smaller store cannot repay a codebook. */
    MIN_FIELD_COUNT = 256,
    MAX_SAMPLE_SIZE = 4 << 20,
    TRAINING_POLL_INTERVAL_MS = 5,
    /* After a check that found nothing to do. */
    IDLE_INTERVAL_MS = 10000,
    /* A codebook may be removed after a pass that began this long after the newest was added. */
    REMOVAL_DELAY_MS = CODEBOOK_GRACE_MS + 500,
    MAX_REMOVAL_PASSES = 3,
};

enum compression_state {
    COMPRESSION_READING_RECORD,
    COMPRESSION_DECIDING,
    COMPRESSION_ACQUIRING_LEASE,
    COMPRESSION_TRAINING,
    COMPRESSION_RECODING,
    COMPRESSION_AWAITING_WRITERS,
    COMPRESSION_IDENTIFYING_PRIMARIES,
    COMPRESSION_VERIFYING,
    COMPRESSION_REPLICATING,
    COMPRESSION_FINISHING,
};

struct compression_job {
    struct maintenance_job maintenance;
    enum compression_state state;
    struct compression_record record;
    int64_t server_time_ms; /* when the record was read */
    int64_t start_time_ms;  /* the server's, when it was first read */
    struct training_thread *training;

    int64_t pass_start_ms;
    unsigned pass_count;
    int64_t outdated_count;
    size_t removed_count;
    struct replica_wait replica_wait;
};

static struct compression_job *get_compression_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct compression_job, maintenance.job);
}

static int64_t get_generation(const struct namespace *ns) {
    return ns->codec.active ? ns->codec.active->generation : 0;
}

static bool is_outdated(const struct namespace *ns, const struct codebook *codebook) {
    return ns->codec.active && codebook != ns->codec.active && !codebook->usage.is_retired;
}

static bool has_outdated_codebooks(const struct namespace *ns) {
    return ns->codec.active && packhash__metadata_count_codebooks(ns) > 1;
}

/* ---- Whether to check at all ---- */

static void on_record(struct command_group *commands, uint64_t,
                      const struct command_result *result) {
    struct compression_job *compression = get_compression_job(get_group_job(commands));
    if (!result->reply) {
        packhash__whole_store_request_set_error(get_group_request(commands), result);
        return;
    }
    compression->record = packhash__compression_record_parse(reply_get_bytes(result->reply));
    compression->server_time_ms = MAX(result->server_time_ms, 0);
    if (compression->start_time_ms == 0)
        compression->start_time_ms = compression->server_time_ms;
}

static void read_record(struct compression_job *compression) {
    struct admin_job *job = &compression->maintenance.job;
    resp_write_text(
        packhash__begin_metadata_command(&job->base.commands, job_get_namespace(job), "HGET"),
        METADATA_COMPRESSION_FIELD);
    packhash__command_group_send(&job->base.commands, COMMAND_TIME_FOR_REPLY, on_record, 0);
    packhash__survey_start(&compression->maintenance.survey, job);
    compression->state = COMPRESSION_DECIDING;
}

/* Whether another holder of the lease has run a whole check since this job began. */
static bool was_checked_since_start(const struct compression_job *compression) {
    return compression->record.checked_ms > compression->start_time_ms &&
           compression->record.checked_ms <= compression->server_time_ms;
}

/* Returns false if the store is too small, or another client's check makes this one needless. */
static bool needs_check(struct compression_job *compression) {
    struct maintenance_job *maintenance = &compression->maintenance;
    const struct namespace *ns = job_get_namespace(&maintenance->job);
    if (was_checked_since_start(compression))
        return false;
    if (has_unfinished_work(maintenance) ||
        compression->record.recoded_generation != get_generation(ns))
        return true;
    if (ns->maintenance.field_count < MIN_FIELD_COUNT && !has_outdated_codebooks(ns))
        return false;
    int64_t age_ms = compression->server_time_ms - compression->record.checked_ms;
    if (!job_is_background(&maintenance->job) || compression->record.checked_ms == 0 || age_ms < 0)
        return true;
    if (age_ms < clock_now_ms() - ns->maintenance.last_write_ms && !has_outdated_codebooks(ns))
        return false;
    maintenance->is_due = age_ms < MIN_COMPRESSION_INTERVAL_MS;
    maintenance->delay_ms = MAX(MIN_COMPRESSION_INTERVAL_MS - age_ms, 0);
    return !maintenance->is_due;
}

/* ---- Training ---- */

static void on_sampled(const packhash_sample_report *report, void *arg) {
    struct admin_job *job = arg;
    if (!packhash__admin_job_end_child(job, CHILD_AWAITED, report->status, report->message))
        return;
    struct compression_job *compression = get_compression_job(job);
    const struct namespace *ns = job_get_namespace(job);
    compression->training = packhash__training_start(
        report->entries,
        (struct codebook_evaluation){
            .sample_count = report->count,
            .entry_count = MAX(ns->maintenance.field_count, (int64_t)report->count),
            .current = ns->codec.active ? ns->codec.active->stored : packhash_str(""),
            .profile = compression->record.profile});
    if (!compression->training)
        packhash__set_error(&job->base.error, PACKHASH_NO_MEMORY,
                            "cannot start a thread to train on: %s", strerror(errno));
    packhash__admin_job_set_phase(job, "training", 0);
}

/* Each holder may change the record and the codebooks. The lease is not fair, and clients whose
 * data keeps changing hold it almost without a gap, so the record is read after a refusal too. */
static void await_lease(struct compression_job *compression) {
    struct maintenance_job *maintenance = &compression->maintenance;
    if (maintenance->lease_state != LEASE_NONE)
        compression->state = COMPRESSION_READING_RECORD;
    if (packhash__acquire_lease(maintenance))
        packhash__admin_job_refresh_metadata(&maintenance->job);
}

static void decide_check(struct compression_job *compression) {
    struct maintenance_job *maintenance = &compression->maintenance;
    struct admin_job *job = &maintenance->job;
    packhash__survey_finish(&maintenance->survey, job);
    if (maintenance->lease_state == LEASE_HELD) {
        compression->record.checked_ms = compression->server_time_ms;
        maintenance->delay_ms = IDLE_INTERVAL_MS;
        packhash__admin_job_add_child(job, CHILD_AWAITED,
                                      packhash__submit_sample(job, MAX_SAMPLE_SIZE, on_sampled));
        compression->state = COMPRESSION_TRAINING;
    } else if (needs_check(compression)) {
        compression->state = COMPRESSION_ACQUIRING_LEASE;
    } else {
        packhash__admin_job_succeed(job);
    }
}

static void on_codebook_added(const packhash_result *result, void *job) {
    job_get_namespace(job)->maintenance.added_codebook_count += result->status == PACKHASH_OK;
    packhash__admin_job_on_child_result(result, job);
}

static void await_training(struct compression_job *compression) {
    struct admin_job *job = &compression->maintenance.job;
    const struct training_thread *training = compression->training;
    if (!atomic_load(&training->is_done)) {
        packhash__admin_job_sleep(job, TRAINING_POLL_INTERVAL_MS);
        return;
    }
    const struct codebook_evaluation *evaluation = &training->evaluation;
    /* Unless the data is as it was, it may still be changing. */
    if (memcmp(&evaluation->profile, &compression->record.profile, sizeof evaluation->profile) !=
            0 ||
        evaluation->profile.entry_count == 0)
        compression->maintenance.delay_ms = 0;
    compression->record.profile = evaluation->profile;
    compression->state = COMPRESSION_RECODING;
    if (!training->has_succeeded)
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
    /* With the most codebooks, this job makes room for the next one's. */
    else if (evaluation->codebook && job_get_namespace(job)->codec.count == MAX_CODEBOOKS)
        compression->record.profile = (struct data_profile){};
    else if (evaluation->codebook)
        packhash__admin_job_add_child(
            job, CHILD_AWAITED,
            packhash__add_codebook(job_get_store(job), evaluation->codebook, &job->base.request,
                                   on_codebook_added, job));
    packhash__training_release(compression->training);
    compression->training = nullptr;
}

/* ---- Recoding, and removing the older codebooks ---- */

/* Returns true if it sleeps, since the newest codebook is not yet that old. */
static bool await_codebook_age(struct admin_job *job, int64_t age_ms) {
    int64_t remaining_ms =
        job_get_namespace(job)->metadata.codebook_added_ms + age_ms - clock_now_ms();
    if (remaining_ms > 0) {
        packhash__admin_job_set_phase(job, "waiting", 0);
        packhash__admin_job_sleep(job, remaining_ms);
    }
    return remaining_ms > 0;
}

static void release_lease(struct compression_job *compression, bool removes_codebooks) {
    const struct namespace *ns = job_get_namespace(&compression->maintenance.job);
    char text[METADATA_TEXT_SIZE];
    packhash__compression_record_format(&compression->record, text);
    struct resp_writer *resp = packhash__begin_lease_release(&compression->maintenance);
    resp_write_text(resp, text);
    for (size_t i = 0; removes_codebooks && i < ns->codec.count; i++) {
        if (is_outdated(ns, ns->codec.codebooks[i])) {
            packhash__metadata_format_codebook_field(ns->codec.codebooks[i]->id, text);
            resp_write_text(resp, text);
            compression->removed_count++;
        }
    }
    packhash__send_lease_release(&compression->maintenance);
    compression->state = COMPRESSION_FINISHING;
}

static void start_recoding(struct compression_job *compression) {
    struct admin_job *job = &compression->maintenance.job;
    const struct namespace *ns = job_get_namespace(job);
    if (compression->record.recoded_generation != get_generation(ns) && ns->codec.active) {
        /* By then every writer uses it. */
        if (await_codebook_age(job, WRITE_METADATA_MAX_AGE_MS))
            return;
        packhash__start_repack(job, nullptr);
    }
    compression->record.recoded_generation = get_generation(ns);
    compression->state = COMPRESSION_AWAITING_WRITERS;
}

static void await_writers(struct compression_job *compression) {
    struct admin_job *job = &compression->maintenance.job;
    if (!has_outdated_codebooks(job_get_namespace(job)) ||
        compression->pass_count == MAX_REMOVAL_PASSES) {
        release_lease(compression, false);
    } else if (!await_codebook_age(job, REMOVAL_DELAY_MS)) {
        packhash__replica_wait_start(&compression->replica_wait, job_get_store(job),
                                     REPLICA_WAIT_REPLICATE);
        compression->state = COMPRESSION_IDENTIFYING_PRIMARIES;
    }
}

/* Returns true once every replica that could be promoted has the writes so far. One that lacks them
 * still needs the older codebooks, and then the job ends without removing them. */
static bool await_replicas(struct compression_job *compression) {
    if (!packhash__replica_wait_resume(&compression->replica_wait, &compression->maintenance.job))
        return false;
    if (replica_wait_has_all_replicas(&compression->replica_wait))
        return true;
    struct admin_job *job = &compression->maintenance.job;
    if (compression->replica_wait.info_refused && job_is_background(job))
        packhash__maintenance_notify_failure(job_get_namespace(job), MAINTENANCE_COMPRESSION,
                                             PACKHASH_NO_PERMISSION,
                                             "older codebooks stay, since INFO is refused and "
                                             "must show that no replica needs them");
    release_lease(compression, false);
    return false;
}

static void start_removal_pass(struct compression_job *compression) {
    compression->pass_start_ms = clock_now_ms();
    compression->pass_count++;
    packhash__start_repack(&compression->maintenance.job, &compression->outdated_count);
    compression->state = COMPRESSION_VERIFYING;
}

/* Only a pass that has found no entry with an older codebook proves that there is none. */
static bool has_proved_codebooks_unused(const struct compression_job *compression) {
    const struct namespace *ns = job_get_namespace(&compression->maintenance.job);
    return compression->outdated_count == 0 &&
           compression->pass_start_ms >= ns->metadata.codebook_added_ms + REMOVAL_DELAY_MS;
}

/* ---- The job ---- */

static void resume(struct admin_job *job) {
    struct compression_job *compression = get_compression_job(job);
    switch (compression->state) {
    case COMPRESSION_ACQUIRING_LEASE:
        await_lease(compression);
        break;
    case COMPRESSION_READING_RECORD:
        read_record(compression);
        break;
    case COMPRESSION_DECIDING:
        decide_check(compression);
        break;
    case COMPRESSION_TRAINING:
        await_training(compression);
        break;
    case COMPRESSION_RECODING:
        start_recoding(compression);
        break;
    case COMPRESSION_AWAITING_WRITERS:
        await_writers(compression);
        break;
    case COMPRESSION_IDENTIFYING_PRIMARIES:
        if (await_replicas(compression))
            start_removal_pass(compression);
        break;
    case COMPRESSION_VERIFYING:
        packhash__replica_wait_start(&compression->replica_wait, job_get_store(job),
                                     REPLICA_WAIT_CONFIRM);
        compression->state = has_proved_codebooks_unused(compression)
                                 ? COMPRESSION_REPLICATING
                                 : COMPRESSION_AWAITING_WRITERS;
        break;
    case COMPRESSION_REPLICATING:
        if (await_replicas(compression))
            release_lease(compression, has_proved_codebooks_unused(compression));
        break;
    case COMPRESSION_FINISHING:
        job_get_namespace(job)->maintenance.removed_codebook_count += compression->removed_count;
        packhash__admin_job_succeed(job);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    packhash__training_release(get_compression_job(job)->training);
    packhash__maintenance_job_report(job, result);
}

const struct admin_job_ops packhash__compression_job_ops = {
    .size = sizeof(struct compression_job), .writes = true, .resume = resume, .report = report};
