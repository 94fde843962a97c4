/* packhash_identify_server: the version and the allocator, from INFO and MEMORY MALLOC-STATS. */
#include "admin/admin_job.h"

#include <packhash/plan.h>

#include <stdio.h>
#include <stdlib.h>

enum { MAX_VALUE_SIZE = 32 };

struct identify_job {
    struct admin_job job;
    enum { IDENTIFY_QUERY, IDENTIFY_FINISH } state;
    packhash_server_cb callback;
    char server[sizeof "valkey-" + MAX_VALUE_SIZE];
    char allocator[MAX_VALUE_SIZE + 1];
    int64_t allocator_quantum;
};

static struct identify_job *get_identify(struct admin_job *job) {
    return CONTAINER_OF(job, struct identify_job, job);
}

/* Sets out to prefix and the rest of the line that has label. Returns false if there is none. */
static bool copy_value(char *out, size_t capacity, const char *prefix, const char *text,
                       const char *label) {
    const char *line = strstr(text, label);
    if (!line)
        return false;
    const char *value = line + strlen(label);
    (void)snprintf(out, capacity, "%s%.*s", prefix,
                   (int)MIN(strcspn(value, "\r\n"), (size_t)MAX_VALUE_SIZE), value);
    return true;
}

/* Valkey also reports the version of Redis that it is compatible with. */
static void on_info(struct command_group *commands, uint64_t, const struct command_result *result) {
    struct identify_job *identify = get_identify(get_group_job(commands));
    if (!result->reply || !result->reply->str) {
        packhash__whole_store_request_set_error(&identify->job.base, result);
        return;
    }
    const char *info = result->reply->str;
    if (!copy_value(identify->server, sizeof identify->server, "valkey-", info,
                    "\nvalkey_version:"))
        copy_value(identify->server, sizeof identify->server, "redis-", info, "\nredis_version:");
    copy_value(identify->allocator, sizeof identify->allocator, "", info, "\nmem_allocator:");
}

/* The command is optional, so any failure leaves the quantum unknown. */
static void on_allocator_stats(struct command_group *commands, uint64_t,
                               const struct command_result *result) {
    char quantum[MAX_VALUE_SIZE + 1];
    if (result->reply && result->reply->str &&
        copy_value(quantum, sizeof quantum, "", result->reply->str, "\nQuantum size: "))
        get_identify(get_group_job(commands))->allocator_quantum = strtoll(quantum, nullptr, 10);
}

static void resume(struct admin_job *job) {
    struct identify_job *identify = get_identify(job);
    struct command_group *commands = &job->base.commands;
    switch (identify->state) {
    case IDENTIFY_QUERY:
        identify->state = IDENTIFY_FINISH;
        packhash__admin_job_query_info(job, 0, "default", on_info, 0);
        resp_write_text(packhash__command_group_begin(commands, "MEMORY"), "MALLOC-STATS");
        packhash__command_group_send_to_slot(commands, 0, 0, on_allocator_stats, 0);
        break;
    case IDENTIFY_FINISH:
        if (*identify->server)
            packhash__admin_job_succeed(job);
        else
            packhash__admin_job_fail(job, PACKHASH_UNSUPPORTED,
                                     "INFO has neither redis_version nor valkey_version");
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    const struct identify_job *identify = get_identify(job);
    if (identify->callback)
        identify->callback(&(packhash_server_report){result->status, result->message,
                                                     identify->server, identify->allocator,
                                                     identify->allocator_quantum},
                           job_get_arg(job));
}

packhash_request packhash_identify_server(packhash_store *store, packhash_server_cb callback,
                                          void *arg) {
    static const struct admin_job_ops ops = {
        .size = sizeof(struct identify_job), .resume = resume, .report = report};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &ops, nullptr, arg);
    if (id > 0)
        get_identify(job)->callback = callback;
    return id;
}
