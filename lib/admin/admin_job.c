#include "admin/admin_job.h"

#include "util/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_SAMPLE_COUNT = 1000000 };

static struct admin_job *get_job(const struct request *request) {
    return CONTAINER_OF(request, struct admin_job, base.request);
}

/* ---- Resuming ---- */

static void wake(struct admin_job *job) {
    struct command_group *commands = &job->base.commands;
    if (list_is_empty(&commands->pending))
        packhash__task_post(commands->sink->scheduler, &commands->on_complete);
}

static bool is_waiting(const struct admin_job *job) {
    return job->child_counts[CHILD_AWAITED] > 0 || task_is_pending(&job->sleep_timer.task);
}

static void on_commands_done(struct task *task) {
    struct admin_job *job = CONTAINER_OF(task, struct admin_job, base.commands.on_complete);
    if (packhash__whole_store_request_fail_on_error(&job->base) ||
        task_is_pending(&job->resume_task))
        return;
    packhash__request_renew(&job->base.request, clock_now_ms());
    if (!is_waiting(job) && job->base.request.state == REQUEST_RUNNING)
        packhash__namespace_enqueue(&job->base.request);
}

static void end_sleep(struct task *task) {
    wake(CONTAINER_OF(task, struct admin_job, sleep_timer.task));
}

void packhash__admin_job_sleep(struct admin_job *job, int64_t duration_ms) {
    packhash__timer_start(&job_get_store(job)->client->scheduler, &job->sleep_timer,
                          clock_now_ms() + MIN(duration_ms, PROGRESS_INTERVAL_MS));
}

void packhash__admin_job_refresh_metadata(struct admin_job *job) {
    job->base.request.metadata_generation =
        metadata_get_next_generation(&job_get_namespace(job)->metadata);
    job->base.request.needs_refresh = true;
}

void packhash__admin_job_require_metadata(struct admin_job *job) {
    job_get_store(job)->pending_writer_count += !job->base.request.parameters.needs_metadata_write;
    job->base.request.parameters.needs_metadata_write = true;
    job->base.request.metadata_generation =
        metadata_get_next_generation(&job_get_namespace(job)->metadata);
}

/* resume may call the user, which must not happen while the namespace dispatches its queue. */
static void dispatch(struct request *request) {
    packhash__namespace_end_ordering(request);
    packhash__task_post(&request->store->client->scheduler, &get_job(request)->resume_task);
}

static void resume(struct task *task) {
    struct admin_job *job = CONTAINER_OF(task, struct admin_job, resume_task);
    if (!packhash__admin_job_notify_progress(job))
        return;
    const struct namespace *ns = job_get_namespace(job);
    if (job_is_background(job) &&
        (!ns->exists || ns->metadata.is_being_dropped || ns->metadata.own_drop_count > 0)) {
        packhash__admin_job_fail(job, PACKHASH_CHANGED, "the store is being dropped");
        return;
    }
    job->base.layout = job_get_store(job)->layout;
    /* Beforehand, since the job may be freed by the time that resume returns. */
    wake(job);
    job->ops->resume(job);
}

static int64_t get_progress_ms(const struct request *request) {
    return task_is_pending(&get_job(request)->sleep_timer.task)
               ? clock_now_ms()
               : packhash__whole_store_request_get_progress_ms(request);
}

/* ---- Submission and completion ---- */

static void stop(struct request *request) {
    task_cancel(&get_job(request)->resume_task);
    task_cancel(&get_job(request)->sleep_timer.task);
    packhash__whole_store_request_stop(request);
}

static void report(struct request *request) {
    struct admin_job *job = get_job(request);
    if (job->is_freed)
        *job->is_freed = true;
    job->ops->report(job, request->results);
}

static packhash_status resolve_options(packhash_job_options *options,
                                       const packhash_job_options *given, packhash_store *store) {
    packhash_error error;
    if (packhash__copy_options(options, sizeof *options, given, &error) != PACKHASH_OK)
        return packhash__refuse(store, PACKHASH_INVALID, "options: %s", error.message);
    if (options->flags & ~(uint64_t)(PACKHASH_JOB_OVERWRITE | PACKHASH_JOB_TRUST_POLICY |
                                     PACKHASH_JOB_PRUNE | PACKHASH_JOB_READ_ALL))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.flags is %#" PRIx64 ", which holds an unknown flag",
                                options->flags);
    if (!bytes_valid(options->strip_prefix))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.strip_prefix has NULL data and a size that is not 0");
    if (!bytes_valid(options->match))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.match has NULL data and a size that is not 0");
    if (options->max_lag_ms < 0 || options->max_lag_ms > MAX_WAIT_MS)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.max_lag_ms is %" PRId64
                                ", outside the range from 0 to %" PRId64,
                                options->max_lag_ms, MAX_WAIT_MS);
    if (options->max_samples > MAX_SAMPLE_COUNT)
        return packhash__refuse(store, PACKHASH_INVALID, "options.max_samples is above %d",
                                MAX_SAMPLE_COUNT);
    if (!(options->entries_per_second == 0 || options->entries_per_second >= 1))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.entries_per_second must be 0, or at least 1");
    return PACKHASH_OK;
}

static packhash_request submit_job(struct admin_job **created, packhash_store *store,
                                   struct request_parameters parameters,
                                   const struct admin_job_ops *ops,
                                   const packhash_job_options *options) {
    static const struct request_ops request_ops = {
        .dispatch = dispatch, .stop = stop, .get_progress_ms = get_progress_ms, .report = report};
    packhash_job_options resolved;
    if (resolve_options(&resolved, options, store) != PACKHASH_OK)
        return PACKHASH_INVALID;
    parameters.scope = SCOPE_STORE;
    parameters.writes = ops->writes;
    struct request_args args = {.parameters = parameters, .ops = &request_ops, .size = ops->size};
    struct whole_store_request *base;
    packhash_request id =
        packhash__whole_store_request_submit(&base, store, &args, on_commands_done);
    if (id < 0)
        return id;
    struct admin_job *job = *created = get_job(&base->request);
    job->ops = ops;
    job->options = resolved;
    task_init(&job->resume_task, resume);
    task_init(&job->sleep_timer.task, end_sleep);
    /* A job starts from the metadata as it is now, with its newest codebook. */
    base->request.needs_refresh = true;
    return id;
}

packhash_request packhash__admin_job_submit(struct admin_job **created, packhash_store *store,
                                            const struct admin_job_ops *ops,
                                            const packhash_job_options *options, void *arg) {
    return submit_job(created, store, (struct request_parameters){.arg = arg}, ops, options);
}

packhash_request packhash__admin_job_submit_child(struct admin_job **created, packhash_store *store,
                                                  struct request *parent,
                                                  const struct admin_job_ops *ops,
                                                  const packhash_job_options *options, void *arg) {
    return submit_job(created, store, (struct request_parameters){.parent = parent, .arg = arg},
                      ops, options);
}

packhash_request packhash__admin_job_submit_background(struct admin_job **created,
                                                       packhash_store *store,
                                                       const struct admin_job_ops *ops) {
    return submit_job(created, store, (struct request_parameters){.is_background = true}, ops,
                      nullptr);
}

void packhash__admin_job_succeed(struct admin_job *job) {
    task_cancel(&job->resume_task);
    task_cancel(&job->sleep_timer.task);
    packhash__whole_store_request_succeed(&job->base);
}

void packhash__admin_job_fail(struct admin_job *job, packhash_status status, const char *message) {
    packhash__request_fail(&job->base.request, status, message);
}

/* ---- The user's callbacks ---- */

void packhash__admin_job_set_phase(struct admin_job *job, const char *phase, int64_t total) {
    job->progress = (packhash_progress){.phase = phase, .total = total};
    job->progress_due_ms = 0;
}

void packhash__admin_job_copy_child_progress(struct admin_job *job) {
    for (const struct request *child = job->base.request.first_child;
         child && child->ops == job->base.request.ops; child = child->first_child)
        if (get_job(child)->progress.phase)
            job->progress = get_job(child)->progress;
}

static bool is_alive_after_callback(struct admin_job *job, bool is_freed) {
    if (is_freed)
        return false;
    job->is_freed = nullptr;
    return !job_is_finished(job);
}

bool packhash__admin_job_notify_progress(struct admin_job *job) {
    if (!job->options.on_progress || !job->progress.phase || clock_now_ms() < job->progress_due_ms)
        return true;
    job->progress_due_ms = clock_now_ms() + PROGRESS_INTERVAL_MS;
    const packhash_progress progress = job->progress;
    bool is_freed = false;
    /* cppcheck-suppress autoVariables ; is_alive_after_callback resets it */
    job->is_freed = &is_freed;
    job->options.on_progress(&progress, job_get_arg(job));
    return is_alive_after_callback(job, is_freed);
}

/* Exactly one of reason and difference is not null. */
static bool notify_key(struct admin_job *job, packhash_bytes key,
                       const packhash_skip_reason *reason, const packhash_difference *difference) {
    /* A copy, since cancelling in the callback frees the original. */
    char *copy = malloc(key.size + 1);
    if (!copy) {
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
        return false;
    }
    char *cursor = copy;
    bool is_freed = false;
    /* cppcheck-suppress autoVariables ; is_alive_after_callback resets it */
    job->is_freed = &is_freed;
    if (reason)
        job->options.on_skip(bytes_copy(&cursor, key), *reason, job_get_arg(job));
    else
        job->options.on_difference(bytes_copy(&cursor, key), *difference, job_get_arg(job));
    free(copy);
    return is_alive_after_callback(job, is_freed);
}

bool packhash__admin_job_notify_skip(struct admin_job *job, packhash_bytes key,
                                     packhash_skip_reason reason) {
    return !job->options.on_skip || notify_key(job, key, &reason, nullptr);
}

bool packhash__admin_job_notify_difference(struct admin_job *job, packhash_bytes key,
                                           packhash_difference difference) {
    return !job->options.on_difference || notify_key(job, key, nullptr, &difference);
}

/* ---- Commands ---- */

static void on_time(struct command_group *commands, uint64_t, const struct command_result *result) {
    struct admin_job *job = get_group_job(commands);
    if (result->reply &&
        packhash__reply_parse_time(result->reply, &job_get_namespace(job)->job_time_ms))
        return;
    packhash_status status = result->reply ? PACKHASH_PROTOCOL_ERROR : result->status;
    packhash__set_error(&job->base.error, status, "expiry needs the server's TIME: %s",
                        result->reply ? packhash_strerror(status) : result->message);
}

void packhash__admin_job_read_time(struct admin_job *job) {
    packhash__command_group_begin(&job->base.commands, "TIME");
    packhash__command_group_send_to_slot(&job->base.commands, job_get_namespace(job)->metadata_slot,
                                         0, on_time, 0);
}

void packhash__admin_job_query_info(struct admin_job *job, uint16_t slot, const char *section,
                                    command_cb callback, uint64_t user_data) {
    resp_write_text(packhash__command_group_begin(&job->base.commands, "INFO"), section);
    packhash__command_group_send_to_slot(&job->base.commands, slot, 0, callback, user_data);
}

void packhash__admin_job_query_shards(struct admin_job *job, const char *section,
                                      command_cb callback) {
    uint16_t slots[MAX_SHARDS];
    size_t shard_count =
        packhash__router_get_shard_slots(namespace_get_router(job_get_namespace(job)), slots);
    for (size_t i = 0; i < shard_count; i++)
        packhash__admin_job_query_info(job, slots[i], section, callback, 0);
}

/* ---- Child requests ---- */

void packhash__admin_job_add_child(struct admin_job *job, enum child_kind kind,
                                   packhash_request id) {
    job->child_counts[kind] += id > 0;
    if (id < 0)
        packhash__admin_job_fail(job, (packhash_status)id,
                                 job_get_store(job)->client->last_refusal.message);
}

bool packhash__admin_job_end_child(struct admin_job *job, enum child_kind kind,
                                   packhash_status status, const char *message) {
    job->child_counts[kind]--;
    if (status != PACKHASH_OK)
        packhash__admin_job_fail(job, status, message);
    if (job_is_finished(job))
        return false;
    wake(job);
    return true;
}

void packhash__admin_job_on_child_result(const packhash_result *result, void *job) {
    packhash__admin_job_end_child(job, CHILD_AWAITED, result->status, result->message);
}

/* ---- Scanning ---- */

static void visit_chunk(void *arg, const struct bucket_chunk *chunk) {
    struct admin_job *job = arg;
    if (job_is_finished(job))
        return;
    job->progress.entries += (int64_t)chunk->entry_count;
    job->visitor(job, chunk);
}

void packhash__admin_job_start_scan(struct admin_job *job, const char *phase, packhash_store *store,
                                    bucket_visitor visitor,
                                    void (*on_page)(struct admin_job *, const packhash_page *)) {
    job->visitor = visitor;
    job->iterator = (struct scan_iterator){
        .scan = {.store = store, .visitor = visitor ? visit_chunk : nullptr}, .on_page = on_page};
    packhash__admin_job_set_phase(job, phase, layout_get_addressable_count(&store->layout));
}

static void handle_page(const packhash_page *page, void *arg) {
    struct admin_job *job = arg;
    if (!packhash__admin_job_end_child(job, CHILD_AWAITED, page->status, page->message))
        return;
    job->iterator.scan.cursor = page->next;
    job->iterator.is_done = page->done;
    job->progress.done = page->buckets_done;
    job->progress.total = page->buckets;
    job->progress.entries += (int64_t)page->count;
    if (job->iterator.on_page)
        job->iterator.on_page(job, page);
}

bool packhash__admin_job_scan_next_page(struct admin_job *job) {
    if (job->iterator.is_done)
        return false;
    packhash__admin_job_add_child(
        job, CHILD_AWAITED,
        packhash__scan_strict(&job->iterator.scan, &job->base.request, handle_page, job));
    return true;
}
