/* packhash_grow. docs/format.md gives the protocol.
 *
 * The job writes the target count to the metadata, and then passes over the old buckets until a
 * whole pass that follows a wait for the replicas finds only markers. That order detects a failover
 * that has lost markers. It then commits the new bucket count. Where markers can be evicted, it
 * seals the old count after the first pass, and waits until every client knows: see
 * store/write_guard.c. */
#include "admin/grow_job.h"

#include "admin/bucket_splitter.h"
#include "admin/replica_wait.h"
#include "core/options.h"
#include "store/bucket_format.h"
#include "store/scripts.h"
#include "util/error.h"

#include <inttypes.h>

/* For the difference between the clocks' rates. */
enum { SEAL_WAIT_MS = WRITE_METADATA_MAX_AGE_MS + 20 };

enum { SAMPLED_MARKER_COUNT = 32 };

enum grow_state {
    GROW_VALIDATING,
    GROW_PLANNING, /* the metadata determines the next state */
    GROW_WRITING_TARGET_COUNT,
    GROW_SPLITTING,
    GROW_WAITING_FOR_CLIENTS,
    GROW_REPLICATING,
    GROW_REFRESHING_METADATA,
};

struct grow_job {
    struct admin_job job;
    enum grow_state state;
    struct list node; /* in the namespace's grow_jobs */
    packhash_grow_cb callback;
    packhash_grow_report report;
    double expected_keys;
    uint32_t final_count; /* one grow multiplies the count by at most MAX_CHILDREN */
    bool is_replicated;   /* the replicas had all markers when this pass began */
    bool evicts_markers;
    int64_t seal_known_ms; /* from when every client knows of the seal, or confirms its writes */
    unsigned sealed_pass_count;
    uint64_t disconnect_count; /* the router's, before the last wait for the replicas */
    struct bucket_splitter splitter;
    struct replica_wait replica_wait;
};

static struct grow_job *get_grow_job(struct admin_job *job) {
    return CONTAINER_OF(job, struct grow_job, job);
}

/* ---- Validation ---- */

static void on_memory_info(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    struct admin_job *job = get_group_job(commands);
    const char *info = result->reply && result->reply->str ? result->reply->str : "";
    bool is_unknown =
        !strstr(info, INFO_POLICY) && !(job->options.flags & PACKHASH_JOB_TRUST_POLICY);
    if (!result->reply && !result_is_denied(result))
        packhash__whole_store_request_set_error(&job->base, result);
    else if (job->base.layout.format != FORMAT_1)
        get_grow_job(job)->evicts_markers |= is_unknown || info_evicts_any_key(info);
    else if (info_evicts_any_key(info))
        packhash__set_error(
            &job->base.error, PACKHASH_UNSUPPORTED,
            "maxmemory-policy is allkeys-*, which could evict the markers that a grow "
            "leaves in a store of format 1, and lose writes; set it to noeviction or volatile-*, "
            "or migrate");
    else if (is_unknown)
        packhash__set_error(
            &job->base.error, PACKHASH_NO_PERMISSION,
            "INFO does not give maxmemory-policy, and format 1 cannot grow under allkeys-*; "
            "allow INFO, or skip this check with PACKHASH_JOB_TRUST_POLICY (--trust-policy)");
}

static packhash_status validate_store(const struct grow_job *grow, packhash_error *error) {
    const packhash_store *store = job_get_store(&grow->job);
    if (!store->ns->exists)
        return packhash__set_error(
            error, PACKHASH_INVALID,
            "namespace \"%.64s\" holds no store to grow; its first write creates "
            "one of the size that expected_keys asks for",
            store->options.ns);
    if (!get_bucket_format(&store->layout)->has_markers)
        return packhash__set_error(
            error, PACKHASH_UNSUPPORTED,
            "namespace \"%.64s\" holds a classic store, whose bucket count is "
            "fixed; migrate it to a larger or a compact one",
            store->options.ns);
    if (router_has_proxy(namespace_get_router(store->ns)))
        return packhash__set_error(
            error, PACKHASH_UNSUPPORTED,
            "the server is a proxy, which may keep a bucket and its children "
            "on different shards; migrate to a larger store instead");
    /* A store of format 2 may have grown past that count by itself. */
    if (grow->final_count < (store->layout.format == FORMAT_1
                                 ? store->layout.bucket_count
                                 : layout_get_initial_count(&store->layout)))
        return packhash__set_error(
            error, PACKHASH_INVALID,
            "the store has %" PRId64 " buckets, and that many keys need only "
            "%" PRIu32 "; a store cannot shrink, so migrate to a smaller one",
            store->layout.bucket_count, grow->final_count);
    return PACKHASH_OK;
}

static void validate_grow(struct grow_job *grow) {
    struct admin_job *job = &grow->job;
    const struct layout *layout = &job->base.layout;
    grow->report.found = job_get_namespace(job)->exists;
    if (grow->final_count == 0)
        grow->final_count =
            (uint32_t)packhash__compute_compact_bucket_count(layout->format, grow->expected_keys);
    if (validate_store(grow, &job->base.error) != PACKHASH_OK)
        return;
    grow->report.from_buckets = grow->report.buckets = layout->bucket_count;
    grow->state = GROW_PLANNING;
    if (grow->final_count <= layout->bucket_count && layout->target_bucket_count == 0)
        return;
    packhash__admin_job_require_metadata(job);
    packhash__admin_job_query_shards(job, "memory", on_memory_info);
}

/* ---- The metadata ---- */

/* Whichever client's write wins, the next refresh determines the state. So a resend is harmless. */
static void replace_layout(struct grow_job *grow, const struct layout *layout) {
    struct admin_job *job = &grow->job;
    packhash__metadata_replace_layout(job_get_namespace(job), &job->base.layout, layout,
                                      &job->base.commands, 0,
                                      packhash__whole_store_request_on_reply);
    grow->state = GROW_REFRESHING_METADATA;
}

static void write_target_count(struct grow_job *grow) {
    struct layout layout = grow->job.base.layout;
    grow->state = GROW_PLANNING;
    if (layout.bucket_count == grow->splitter.source_count && layout.target_bucket_count == 0) {
        layout.target_bucket_count = grow->splitter.target_count;
        replace_layout(grow, &layout);
    }
}

static void commit_bucket_count(struct grow_job *grow) {
    struct layout layout = grow->job.base.layout;
    layout.previous_counts_mask |= grow->splitter.source_count;
    layout.bucket_count = grow->splitter.target_count;
    layout.target_bucket_count = 0;
    layout.is_sealed = false;
    replace_layout(grow, &layout);
}

static void seal_bucket_count(struct grow_job *grow) {
    struct layout layout = grow->job.base.layout;
    layout.is_evictable = layout.is_sealed = true;
    replace_layout(grow, &layout);
}

/* If the metadata was lost and recreated, a marker has the count of an earlier grow. */
static void on_first_bucket(struct command_group *commands, uint64_t bucket,
                            const struct command_result *result) {
    uint32_t marker_count = parse_marker_result(bucket, result);
    if (marker_count != 0)
        get_grow_job(get_group_job(commands))->splitter.target_count = marker_count;
    else if (!result->reply && !result_is_wrong_type(result))
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

static void start_pass(struct grow_job *grow, const char *phase) {
    packhash__splitter_start(&grow->splitter, &grow->job, phase);
    grow->state = GROW_SPLITTING;
}

/* Of two steps the smaller comes first, since each leaves a marker for each bucket that it splits.
 */
static uint32_t choose_next_count(uint32_t count, uint32_t final_count) {
    return final_count / count > MAX_CHILDREN ? final_count / MAX_CHILDREN : final_count;
}

static void plan_grow(struct grow_job *grow) {
    struct admin_job *job = &grow->job;
    struct bucket_splitter *splitter = &grow->splitter;
    uint32_t count = (uint32_t)job->base.layout.bucket_count;
    grow->report.buckets = splitter->source_count = count;
    splitter->target_count = job->base.layout.target_bucket_count;
    grow->sealed_pass_count = 0;
    grow->seal_known_ms = 0;
    if (job->base.layout.is_sealed) {
        grow->seal_known_ms = clock_now_ms() + SEAL_WAIT_MS;
        grow->state = GROW_WAITING_FOR_CLIENTS;
    } else if (splitter->target_count != 0) {
        grow->is_replicated = false;
        start_pass(grow, "moving");
    } else if (count >= grow->final_count) {
        packhash__admin_job_succeed(job);
    } else {
        splitter->target_count = choose_next_count(count, grow->final_count);
        /* Bucket 0 moves first, but its marker may have been evicted. */
        for (uint32_t index = 0; index < (grow->evicts_markers ? SAMPLED_MARKER_COUNT : 1); index++)
            packhash__read_marker(&job->base.commands, job_get_namespace(job),
                                  make_compact_bucket(count, index), on_first_bucket);
        grow->state = GROW_WRITING_TARGET_COUNT;
    }
}

/* ---- Splitting and replicating ---- */

static void on_marker_rewritten(struct command_group *commands, uint64_t,
                                const struct command_result *result) {
    /* The marker is lost, so the next pass cannot be the last. */
    if (result->reply ? !reply_is_string(result->reply) : result_is_wrong_type(result))
        get_grow_job(get_group_job(commands))->is_replicated = false;
    else if (!result->reply)
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

/* Where INFO is refused, WAIT needs a write on its own connection: another client may have written
 * every marker. The first buckets have every hash tag that the store uses. */
static void rewrite_shard_markers(struct grow_job *grow) {
    struct command_group *commands = &grow->job.base.commands;
    const struct namespace *ns = job_get_namespace(&grow->job);
    bool is_rewritten[MAX_SHARDS] = {};
    for (uint32_t index = 0; index < 1 << COMPACT_MIN_EXPONENT; index++) {
        bucket_id bucket = make_compact_bucket(grow->splitter.source_count, index);
        uint16_t shard = packhash__router_get_shard(namespace_get_router(ns),
                                                    packhash__get_bucket_slot(ns, bucket));
        if (is_rewritten[shard])
            continue;
        is_rewritten[shard] = true;
        packhash__begin_bucket_script(commands, ns, &packhash__script_rewrite_marker, bucket);
        packhash__command_group_send(commands, 0, on_marker_rewritten, 0);
    }
}

static uint64_t get_disconnect_count(const struct grow_job *grow) {
    return namespace_get_router(job_get_namespace(&grow->job))->disconnect_count;
}

/* A replica that is promoted without the markers would hold entries under the old names. */
static void start_replication(struct grow_job *grow) {
    grow->is_replicated = true;
    grow->disconnect_count = get_disconnect_count(grow);
    rewrite_shard_markers(grow);
    packhash__replica_wait_start(&grow->replica_wait, job_get_store(&grow->job),
                                 REPLICA_WAIT_REPLICATE);
    grow->state = GROW_REPLICATING;
}

/* A server that keeps evicting markers may never give a pass that finds them all. */
static bool is_last_pass(const struct grow_job *grow) {
    return (grow->is_replicated && !grow->splitter.found_unsplit_bucket) ||
           (grow->sealed_pass_count > 1 && grow->disconnect_count == get_disconnect_count(grow));
}

static void resume_pass(struct grow_job *grow) {
    struct admin_job *job = &grow->job;
    const struct layout *layout = &job->base.layout;
    struct bucket_splitter *splitter = &grow->splitter;
    if (layout->bucket_count != splitter->source_count ||
        layout->target_bucket_count != splitter->target_count ||
        layout->is_sealed != (grow->seal_known_ms != 0)) {
        grow->state = GROW_PLANNING;
        return;
    }
    if (!packhash__splitter_resume(splitter, job))
        return;
    grow->sealed_pass_count += layout->is_sealed;
    if (grow->evicts_markers && !layout->is_sealed)
        seal_bucket_count(grow);
    else if (is_last_pass(grow))
        commit_bucket_count(grow);
    else
        start_replication(grow);
}

static void wait_for_clients(struct grow_job *grow) {
    int64_t remaining_ms = grow->seal_known_ms - clock_now_ms();
    if (remaining_ms > 0)
        packhash__admin_job_sleep(&grow->job, remaining_ms);
    else
        start_replication(grow);
}

/* ---- The job ---- */

static void resume_grow(struct admin_job *job) {
    struct grow_job *grow = get_grow_job(job);
    switch (grow->state) {
    case GROW_VALIDATING:
        validate_grow(grow);
        break;
    case GROW_PLANNING:
        plan_grow(grow);
        break;
    case GROW_WRITING_TARGET_COUNT:
        write_target_count(grow);
        break;
    case GROW_SPLITTING:
        resume_pass(grow);
        break;
    case GROW_WAITING_FOR_CLIENTS:
        wait_for_clients(grow);
        break;
    case GROW_REPLICATING:
        if (packhash__replica_wait_resume(&grow->replica_wait, job))
            start_pass(grow, "verifying");
        break;
    case GROW_REFRESHING_METADATA:
        packhash__admin_job_refresh_metadata(job);
        grow->state = GROW_PLANNING;
        break;
    }
}

static void report_grow(struct admin_job *job, const packhash_result *result) {
    struct grow_job *grow = get_grow_job(job);
    list_remove(&grow->node);
    packhash__splitter_destroy(&grow->splitter, job);
    grow->report.status = result->status;
    grow->report.message = result->message;
    grow->report.moved = grow->splitter.moved_entry_count;
    if (grow->callback)
        grow->callback(&grow->report, job_get_arg(job));
}

void packhash__grow_jobs_end(struct namespace *ns) {
    LIST_EACH (node, &ns->grow_jobs)
        packhash__admin_job_fail(&CONTAINER_OF(node, struct grow_job, node)->job, PACKHASH_CHANGED,
                                 "the store is being dropped");
}

static packhash_request submit_grow(struct grow_job **created, packhash_store *store,
                                    struct request *parent, const packhash_job_options *options,
                                    packhash_grow_cb callback, void *arg) {
    static const struct admin_job_ops ops = {.size = sizeof(struct grow_job),
                                             .writes = true,
                                             .resume = resume_grow,
                                             .report = report_grow};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit_child(&job, store, parent, &ops, options, arg);
    if (id < 0)
        return id;
    struct grow_job *grow = *created = get_grow_job(job);
    grow->callback = callback;
    list_init(&grow->node);
    list_move_before(&store->ns->grow_jobs, &grow->node);
    return id;
}

packhash_request packhash__submit_grow(struct admin_job *parent, uint32_t bucket_count,
                                       packhash_grow_cb callback) {
    struct grow_job *grow = nullptr;
    packhash_request id =
        submit_grow(&grow, job_get_store(parent), &parent->base.request, nullptr, callback, parent);
    if (grow)
        grow->final_count = bucket_count;
    return id;
}

packhash_request packhash_grow(packhash_store *store, double expected_keys,
                               const packhash_job_options *options, packhash_grow_cb callback,
                               void *arg) {
    if (!(expected_keys > 0) || packhash__compute_compact_bucket_count(FORMAT_1, expected_keys) < 0)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "expected_keys is %g, but must be above 0 and within the capacity "
                                "of a compact store",
                                expected_keys);
    struct grow_job *grow = nullptr;
    packhash_request id = submit_grow(&grow, store, nullptr, options, callback, arg);
    if (grow)
        grow->expected_keys = expected_keys;
    return id;
}
