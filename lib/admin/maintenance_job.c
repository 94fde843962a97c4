#include "admin/maintenance_job.h"

#include "store/scripts.h"
#include "util/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEASE_DURATION_MS = 3000,
    RENEWAL_INTERVAL_MS = 500,
    /* Short for growth, since the store fills again as soon as the holder has finished. */
    GROWTH_POLL_INTERVAL_MS = 200,
    COMPRESSION_POLL_INTERVAL_MS = 1000,
};

#define LOST_LEASE_MESSAGE "another client has taken over the maintenance"

/* ---- The lease ---- */

static struct resp_writer *begin_lease_script(struct maintenance_job *maintenance,
                                              struct command_group *commands,
                                              const struct script *script) {
    struct resp_writer *resp = packhash__command_group_begin_script(commands, script, 1);
    packhash__write_metadata_name(resp, job_get_namespace(&maintenance->job));
    resp_write_text(resp, packhash__get_lease_field(maintenance->kind));
    resp_write_text(resp, maintenance->lease_token);
    return resp;
}

static void send_hold_script(struct maintenance_job *maintenance, struct command_group *commands,
                             command_cb callback) {
    struct resp_writer *resp =
        begin_lease_script(maintenance, commands, &packhash__script_hold_lease);
    packhash__resp_write_unsigned(resp, LEASE_DURATION_MS);
    packhash__resp_write_unsigned(resp, maintenance->lease_state == LEASE_HELD);
    packhash__command_group_send(commands, 0, callback, 0);
}

static bool has_lease(const struct command_result *result) {
    return reply_is_integer(result->reply) && result->reply->integer == 1;
}

static void start_renewal_timer(struct maintenance_job *maintenance) {
    packhash__timer_start(maintenance->renewal_commands.sink->scheduler,
                          &maintenance->renewal_timer, clock_now_ms() + RENEWAL_INTERVAL_MS);
}

/* After an error, the next renewal shows whether the lease has survived. */
static void on_renewed(struct command_group *commands, uint64_t,
                       const struct command_result *result) {
    struct maintenance_job *maintenance =
        CONTAINER_OF(commands, struct maintenance_job, renewal_commands);
    if (result->reply && !has_lease(result))
        packhash__admin_job_fail(&maintenance->job, PACKHASH_CHANGED, LOST_LEASE_MESSAGE);
}

static void on_renewal_complete(struct task *task) {
    start_renewal_timer(CONTAINER_OF(task, struct maintenance_job, renewal_commands.on_complete));
}

static void renew_lease(struct task *task) {
    struct maintenance_job *maintenance =
        CONTAINER_OF(task, struct maintenance_job, renewal_timer.task);
    send_hold_script(maintenance, &maintenance->renewal_commands, on_renewed);
}

static void stop_renewal(struct maintenance_job *maintenance) {
    task_cancel(&maintenance->renewal_timer.task);
    packhash__command_group_cancel(&maintenance->renewal_commands);
}

static void on_acquired(struct command_group *commands, uint64_t,
                        const struct command_result *result) {
    struct maintenance_job *maintenance = get_maintenance_job(get_group_job(commands));
    if (!result->reply) {
        packhash__whole_store_request_set_error(&maintenance->job.base, result);
    } else if (has_lease(result)) {
        maintenance->lease_state = LEASE_HELD;
        start_renewal_timer(maintenance);
    } else {
        maintenance->lease_state = LEASE_REFUSED;
    }
}

bool packhash__acquire_lease(struct maintenance_job *maintenance) {
    struct admin_job *job = &maintenance->job;
    if (maintenance->lease_state == LEASE_HELD)
        return true;
    if (maintenance->lease_state == LEASE_NONE) {
        send_hold_script(maintenance, &job->base.commands, on_acquired);
    } else if (job_is_background(job)) {
        maintenance->is_due = true;
        maintenance->delay_ms = maintenance->kind == MAINTENANCE_GROWTH
                                    ? GROWTH_POLL_INTERVAL_MS
                                    : COMPRESSION_POLL_INTERVAL_MS;
        packhash__admin_job_succeed(job);
    } else {
        maintenance->lease_state = LEASE_NONE;
        packhash__admin_job_set_phase(job, "waiting", 0);
        packhash__admin_job_require_metadata(job);
        packhash__admin_job_sleep(job, GROWTH_POLL_INTERVAL_MS);
    }
    return false;
}

struct resp_writer *packhash__begin_lease_release(struct maintenance_job *maintenance) {
    stop_renewal(maintenance);
    return begin_lease_script(maintenance, &maintenance->job.base.commands,
                              &packhash__script_release_lease);
}

static void on_released(struct command_group *commands, uint64_t,
                        const struct command_result *result) {
    struct admin_job *job = get_group_job(commands);
    if (!result->reply)
        packhash__whole_store_request_set_error(&job->base, result);
    else if (!has_lease(result))
        packhash__set_error(&job->base.error, PACKHASH_CHANGED, LOST_LEASE_MESSAGE);
    else
        packhash__admin_job_refresh_metadata(job);
}

void packhash__send_lease_release(struct maintenance_job *maintenance) {
    packhash__command_group_send(&maintenance->job.base.commands, COMMAND_WRITES, on_released, 0);
}

/* ---- Starting and ending ---- */

void packhash__maintenance_job_report(struct admin_job *job, const packhash_result *result) {
    struct maintenance_job *maintenance = get_maintenance_job(job);
    stop_renewal(maintenance);
    if (job_is_background(job))
        packhash__maintenance_finish(job_get_namespace(job), maintenance->kind, result,
                                     maintenance->is_due, maintenance->delay_ms);
    else
        maintenance->callback(result, job_get_arg(job));
}

static const struct admin_job_ops *get_job_ops(enum maintenance_kind kind) {
    return kind == MAINTENANCE_GROWTH ? &packhash__growth_job_ops : &packhash__compression_job_ops;
}

static struct maintenance_job *init_job(struct admin_job *job, enum maintenance_kind kind) {
    struct maintenance_job *maintenance = get_maintenance_job(job);
    maintenance->kind = kind;
    uint64_t token;
    arc4random_buf(&token, sizeof token);
    (void)snprintf(maintenance->lease_token, sizeof maintenance->lease_token, "%016" PRIx64, token);
    packhash__command_group_init(&maintenance->renewal_commands, job->base.commands.sink,
                                 PRIORITY_CONTROL, on_renewal_complete);
    task_init(&maintenance->renewal_timer.task, renew_lease);
    return maintenance;
}

struct request *packhash__submit_background_job(packhash_store *store, enum maintenance_kind kind) {
    struct admin_job *job;
    if (packhash__admin_job_submit_background(&job, store, get_job_ops(kind)) < 0)
        return nullptr;
    struct maintenance_job *maintenance = init_job(job, kind);
    char *token = store->ns->maintenance.schedules[kind].lease_token;
    if (*token == '\0')
        memcpy(token, maintenance->lease_token, LEASE_TOKEN_SIZE);
    memcpy(maintenance->lease_token, token, LEASE_TOKEN_SIZE);
    return &job->base.request;
}

packhash_request packhash__submit_maintenance(struct admin_job *parent, enum maintenance_kind kind,
                                              packhash_cb callback) {
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit_child(
        &job, job_get_store(parent), &parent->base.request, get_job_ops(kind), nullptr, parent);
    if (id > 0)
        init_job(job, kind)->callback = callback;
    return id;
}
