/* packhash_check. For each page of a scan: count its buckets' entries, query the server about those
 * buckets, and add them to the report. */
#include "admin/bucket_stats.h"
#include "admin/node_stats.h"
#include "core/metadata_codec.h"
#include "store/bucket_format.h"
#include "util/buffer.h"

#include <stdlib.h>

enum { MEMORY_SAMPLE_COUNT = 512 };

/* If the server refuses one, the check continues and reports that. */
enum optional_command {
    OPTIONAL_ENCODING,
    OPTIONAL_MEMORY,
    OPTIONAL_PTTL,
    OPTIONAL_INFO,
    OPTIONAL_HPTTL,
    OPTIONAL_COUNT
};

enum check_state { CHECK_START, CHECK_READ_PAGE, CHECK_QUERY_BUCKETS, CHECK_ADD_PAGE };

struct check_job {
    struct admin_job job;
    enum check_state state;
    packhash_check_cb callback;
    packhash_check_report report;
    struct findings *findings;
    struct histogram histogram;
    struct node_stats node_stats;
    int64_t unsplit_count; /* buckets of the store's own count that hold no marker */
    bool is_refused[OPTIONAL_COUNT];
    bool field_ttls_promote;
    bool evicts_only_volatile_keys; /* and the store is not a cache, so its buckets have no TTL */
    bool lacks_field_expiry;
    int64_t expiring_count; /* live entries with a TTL, where either flag above needs them */
    int64_t unused_fragment_count, whole_value_bucket_count;

    /* The current page. It is read again if it needs a codebook that the namespace lacks. */
    struct scan_iterator page_start;
    int64_t page_start_entry_count;
    bool lacks_codebook, has_refreshed_metadata;
    struct bucket_stats *buckets;
    size_t bucket_count, bucket_capacity;
    struct bucket_stats previous_bucket; /* the last one of an earlier page */
};

static struct check_job *get_check(struct admin_job *job) {
    return CONTAINER_OF(job, struct check_job, job);
}

static struct check_job *get_group_check(struct command_group *commands) {
    return get_check(get_group_job(commands));
}

/* ---- Replies. For a command on a bucket, user_data is its index in the page. ---- */

/* Returns null after a refusal or an error. */
static const redisReply *get_reply(struct check_job *check, enum optional_command command,
                                   const struct command_result *result) {
    if (result_is_denied(result) || result->status == PACKHASH_SERVER_ERROR)
        check->is_refused[command] = true;
    else if (!result->reply)
        packhash__whole_store_request_set_error(&check->job.base, result);
    return result->reply;
}

static void on_field_ttls(struct command_group *commands, uint64_t index,
                          const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    /* A server that lacks the command has no field TTLs. */
    if (result->status == PACKHASH_UNSUPPORTED) {
        check->lacks_field_expiry = true;
        return;
    }
    const redisReply *ttls = get_reply(check, OPTIONAL_HPTTL, result);
    for (size_t i = 0; ttls && ttls->type == REDIS_REPLY_ARRAY && i < ttls->elements; i++)
        check->buckets[index].expiring_count += ttls->element[i]->integer > 0;
}

static void on_encoding(struct command_group *commands, uint64_t index,
                        const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    const redisReply *reply = get_reply(check, OPTIONAL_ENCODING, result);
    if (!reply)
        return;
    struct bucket_stats *stats = &check->buckets[index];
    const char *encoding = reply_is_string(reply) ? reply->str : "";
    stats->is_template = strncmp(encoding, "template-", strlen("template-")) == 0;
    stats->is_promoted = stats->is_template || strcmp(encoding, "hashtable") == 0;
}

static int64_t parse_memory_usage(struct check_job *check, const struct command_result *result) {
    const redisReply *reply = get_reply(check, OPTIONAL_MEMORY, result);
    return reply && reply_is_integer(reply) ? reply->integer : 0;
}

static void on_bucket_memory(struct command_group *commands, uint64_t index,
                             const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    int64_t bytes = parse_memory_usage(check, result);
    check->report.bytes += bytes;
    packhash_node_share *share = packhash__node_stats_get_share(&check->node_stats, check->findings,
                                                                check->buckets[index].bucket);
    if (share)
        share->bytes += bytes;
}

/* key_count is the number of keys that have about this one's size. */
static void on_overhead(struct command_group *commands, uint64_t key_count,
                        const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    check->report.bytes += (int64_t)key_count * parse_memory_usage(check, result);
}

static void on_bucket_ttl(struct command_group *commands, uint64_t index,
                          const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    const redisReply *reply = get_reply(check, OPTIONAL_PTTL, result);
    if (reply && reply_is_integer(reply) && reply->integer >= 0)
        packhash__findings_add_for_bucket(check->findings, PACKHASH_FINDING_BUCKET_TTL,
                                          check->buckets[index].bucket, reply->integer, 0);
}

/* Valkey before 9.2 converts a hash to a hashtable for its first field TTL. The version decides,
 * since a test would need a write. */
static bool promotes_for_field_ttls(const char *info) {
    static const char label[] = "\nvalkey_version:";
    const char *line = strstr(info, label);
    return line && strverscmp(line + strlen(label), "9.2") < 0;
}

static void on_info(struct command_group *commands, uint64_t, const struct command_result *result) {
    struct check_job *check = get_group_check(commands);
    const redisReply *reply = get_reply(check, OPTIONAL_INFO, result);
    if (!reply || !reply->str)
        return;
    packhash__findings_add_eviction_risk(check->findings, reply->str);
    const struct layout *layout = &check->job.base.layout;
    check->field_ttls_promote |=
        !get_bucket_format(layout)->has_expiry_headers && promotes_for_field_ttls(reply->str);
    check->evicts_only_volatile_keys |= layout->max_ttl_ms == 0 &&
                                        info_has_memory_limit(reply->str) &&
                                        strstr(reply->str, INFO_POLICY "volatile-");
}

/* ---- Commands ---- */

static struct resp_writer *begin_subcommand(struct command_group *commands, const char *name,
                                            const char *subcommand) {
    struct resp_writer *resp = packhash__command_group_begin(commands, name);
    resp_write_text(resp, subcommand);
    return resp;
}

/* The metadata, and the markers of past grows, of which those of one count are about equal. */
static void query_overhead(struct admin_job *job) {
    struct command_group *commands = &job->base.commands;
    const struct namespace *ns = job_get_namespace(job);
    packhash__write_metadata_name(begin_subcommand(commands, "MEMORY", "USAGE"), ns);
    packhash__command_group_send(commands, 0, on_overhead, 1);
    for (uint32_t counts = job->base.layout.previous_counts_mask; counts != 0;
         counts -= get_lowest_count(counts)) {
        uint32_t count = get_lowest_count(counts);
        packhash__write_bucket_name(begin_subcommand(commands, "MEMORY", "USAGE"), ns,
                                    make_compact_bucket(count, count - 1));
        packhash__command_group_send(commands, 0, on_overhead, count);
    }
}

static void query_field_ttls(struct check_job *check, const struct bucket_chunk *chunk,
                             size_t index) {
    struct admin_job *job = &check->job;
    if (!(check->field_ttls_promote || check->evicts_only_volatile_keys) ||
        check->lacks_field_expiry || check->is_refused[OPTIONAL_HPTTL] ||
        get_bucket_format(&job->base.layout)->has_expiry_headers)
        return;
    struct resp_writer *resp = packhash__begin_bucket_command(
        &job->base.commands, job_get_namespace(job), "HPTTL", chunk->bucket);
    resp_write_text(resp, "FIELDS");
    packhash__resp_write_unsigned(resp, chunk->entry_count);
    for (size_t i = 0; i < chunk->entry_count; i++)
        resp_write_bytes(resp, chunk->entries[i].field);
    packhash__command_group_send(&job->base.commands, 0, on_field_ttls, index);
}

static void query_bucket(struct check_job *check, size_t index) {
    struct command_group *commands = &check->job.base.commands;
    const packhash_store *store = job_get_store(&check->job);
    struct bucket_stats *stats = &check->buckets[index];
    stats->is_promoted = packhash__bucket_stats_exceed_limits(stats, store);
    if (!check->is_refused[OPTIONAL_ENCODING]) {
        packhash__write_bucket_name(begin_subcommand(commands, "OBJECT", "ENCODING"), store->ns,
                                    stats->bucket);
        packhash__command_group_send(commands, 0, on_encoding, index);
    }
    if (!check->is_refused[OPTIONAL_MEMORY]) {
        struct resp_writer *resp = begin_subcommand(commands, "MEMORY", "USAGE");
        packhash__write_bucket_name(resp, store->ns, stats->bucket);
        resp_write_text(resp, "SAMPLES");
        packhash__resp_write_unsigned(resp, MEMORY_SAMPLE_COUNT);
        packhash__command_group_send(commands, 0, on_bucket_memory, index);
    }
    if (!check->is_refused[OPTIONAL_PTTL] && check->job.base.layout.max_ttl_ms == 0) {
        packhash__begin_bucket_command(commands, store->ns, "PTTL", stats->bucket);
        packhash__command_group_send(commands, 0, on_bucket_ttl, index);
    }
}

/* ---- The report ---- */

/* Only a page's first chunk can continue a bucket, and only its last can leave one incomplete. */
static void visit_chunk(void *job, const struct bucket_chunk *chunk) {
    struct check_job *check = get_check(job);
    struct bucket_stats *buckets = array_reserve(check->buckets, &check->bucket_capacity,
                                                 check->bucket_count + 1, sizeof *buckets);
    if (!buckets) {
        check->job.base.commands.out_of_memory = true;
        return;
    }
    check->buckets = buckets;
    size_t index = check->bucket_count++;
    buckets[index] = check->previous_bucket;
    check->lacks_codebook |= !packhash__bucket_stats_add_chunk(&buckets[index], job, chunk);
    if (chunk->entry_count > 0)
        query_field_ttls(check, chunk, index);
}

static void add_bucket(struct check_job *check, const struct bucket_stats *stats) {
    packhash_check_report *report = &check->report;
    int64_t live_count = stats->entry_count - stats->expired_count;
    report->used_buckets += stats->entry_count > 0;
    report->promoted_buckets += stats->is_promoted;
    report->entries += live_count;
    report->expired += stats->expired_count - stats->record_count;
    report->misplaced += stats->misplaced_count;
    report->corrupt += stats->corrupt_count;
    report->fullest_bucket = MAX(report->fullest_bucket, stats->entry_count);
    check->expiring_count += stats->expiring_count;
    check->unused_fragment_count +=
        MAX(stats->field_count - stats->entry_count - stats->used_fragment_count, 0);
    check->whole_value_bucket_count +=
        stats->is_promoted &&
        packhash__bucket_stats_have_whole_values(stats, job_get_store(&check->job));
    check->unsplit_count += bucket_get_count(stats->bucket) == report->buckets;
    packhash_node_share *share =
        packhash__node_stats_get_share(&check->node_stats, check->findings, stats->bucket);
    if (share) {
        share->buckets += stats->entry_count > 0;
        share->entries += live_count;
    }
    packhash__histogram_add(&check->histogram, stats->entry_count);
    packhash__bucket_stats_add_findings(stats, check->field_ttls_promote, check->findings);
}

static void finish_check(struct check_job *check) {
    static const struct {
        const char *name, *consequence;
    } commands[OPTIONAL_COUNT] = {
        [OPTIONAL_ENCODING] = {"OBJECT ENCODING",
                               "only buckets that break a limit now count as promoted"},
        [OPTIONAL_MEMORY] = {"MEMORY USAGE", "the store's size is not known"},
        [OPTIONAL_PTTL] = {"PTTL", "a TTL on a whole bucket is not reported"},
        [OPTIONAL_INFO] = {"INFO", "its eviction policy is not known"},
        [OPTIONAL_HPTTL] = {"HPTTL",
                            "field TTLs that promote a bucket, or that the eviction policy "
                            "ignores, are not reported"}};
    struct findings *findings = check->findings;
    const packhash_store *store = job_get_store(&check->job);
    if (packhash__router_get_shard_count(namespace_get_router(store->ns)) > 1 &&
        store->ns->has_hash_tag)
        packhash__findings_add_pinned(findings);
    /* Metadata that was lost and written again has no growing_to, although markers exist. */
    int64_t split_count = check->report.buckets - check->unsplit_count;
    if (get_bucket_format(&store->layout)->has_markers &&
        (check->report.growing_to != 0 || split_count > 0))
        packhash__findings_add_growing(findings, split_count, check->report.buckets);
    packhash__findings_add_outgrown(findings, &check->report);
    if (check->evicts_only_volatile_keys && check->expiring_count > 0)
        packhash__findings_add_unevictable(findings, check->expiring_count);
    packhash__findings_add_count(findings, PACKHASH_FINDING_EXPIRED, check->report.expired);
    packhash__findings_add_count(findings, PACKHASH_FINDING_UNUSED_FRAGMENTS,
                                 check->unused_fragment_count);
    packhash__findings_add_count(findings, PACKHASH_FINDING_WHOLE_VALUES,
                                 check->whole_value_bucket_count);
    for (int i = 0; i < OPTIONAL_COUNT; i++)
        if (check->is_refused[i])
            packhash__findings_add_unchecked(findings, commands[i].name, commands[i].consequence);
    if (check->report.limits_assumed)
        packhash__findings_add_unchecked(findings, "CONFIG GET",
                                         store->options.max_listpack_entries > 0 &&
                                                 store->options.max_listpack_value > 0
                                             ? "the stated listpack limits are not verified"
                                             : "its listpack limits are assumed");
    if (findings->out_of_memory)
        packhash__admin_job_fail(&check->job, PACKHASH_NO_MEMORY, nullptr);
    else
        packhash__admin_job_succeed(&check->job);
}

/* ---- States ---- */

static void start_check(struct check_job *check) {
    struct admin_job *job = &check->job;
    packhash_store *store = job_get_store(job);
    if (!store->ns->exists) {
        packhash__admin_job_succeed(job);
        return;
    }
    check->report = (packhash_check_report){
        .found = true,
        .layout = store->layout.kind,
        .buckets = store->layout.bucket_count,
        .server_max_entries = packhash__store_get_max_entries(store),
        .server_max_value = store_get_max_value(store),
        .limits_assumed = !store->ns->server.has_limits,
        .growing_to = store->layout.target_bucket_count,
        .format_version = get_format_version(store->layout.format),
        .created_for_compression = store->layout.format == FORMAT_2_COMPRESS,
        .initial_buckets = layout_get_initial_count(&store->layout),
        .grows = __builtin_popcount(store->layout.previous_counts_mask),
        .codebooks = packhash__metadata_count_codebooks(store->ns),
        .codebook_generation = store->ns->codec.active ? store->ns->codec.active->generation : 0};
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        check->report.is_being_maintained |= store->ns->maintenance.schedules[kind].is_unfinished;
    job->base.commands.out_of_memory |=
        !packhash__node_stats_init(&check->node_stats, check->findings);
    packhash__admin_job_query_shards(job, "default", on_info);
    query_overhead(job);
    packhash__admin_job_start_scan(job, "checking", store, visit_chunk, nullptr);
    check->state = CHECK_READ_PAGE;
}

static void read_page(struct check_job *check) {
    check->bucket_count = 0;
    check->lacks_codebook = false;
    check->page_start = check->job.iterator;
    check->page_start_entry_count = check->job.progress.entries;
    check->state = CHECK_QUERY_BUCKETS;
    if (!packhash__admin_job_scan_next_page(&check->job))
        finish_check(check);
}

static void query_buckets(struct check_job *check) {
    /* The codebook may have been added since the metadata was read. */
    if (check->lacks_codebook && !check->has_refreshed_metadata) {
        check->has_refreshed_metadata = true;
        check->job.iterator = check->page_start;
        check->job.progress.entries = check->page_start_entry_count;
        packhash__admin_job_refresh_metadata(&check->job);
        check->state = CHECK_READ_PAGE;
        return;
    }
    for (size_t i = 0; i < check->bucket_count; i++)
        if (check->buckets[i].is_complete && check->buckets[i].field_count > 0)
            query_bucket(check, i);
    check->state = CHECK_ADD_PAGE;
}

static void add_page(struct check_job *check) {
    for (size_t i = 0; i < check->bucket_count; i++) {
        check->previous_bucket = check->buckets[i];
        if (check->buckets[i].is_complete)
            add_bucket(check, &check->buckets[i]);
    }
    check->has_refreshed_metadata = false;
}

static void resume(struct admin_job *job) {
    struct check_job *check = get_check(job);
    switch (check->state) {
    case CHECK_START:
        start_check(check);
        break;
    case CHECK_ADD_PAGE:
        add_page(check);
        [[fallthrough]];
    case CHECK_READ_PAGE:
        read_page(check);
        break;
    case CHECK_QUERY_BUCKETS:
        query_buckets(check);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    struct check_job *check = get_check(job);
    packhash_check_report *totals = &check->report;
    totals->status = result->status;
    totals->message = result->message;
    if (check->is_refused[OPTIONAL_MEMORY])
        totals->bytes = -1;
    else if (totals->entries > 0)
        totals->bytes_per_entry = (double)totals->bytes / (double)totals->entries;
    packhash__histogram_publish(&check->histogram, totals);
    packhash__node_stats_publish(&check->node_stats, totals);
    if (check->findings)
        packhash__findings_publish(check->findings, totals);
    if (check->callback)
        check->callback(totals, job_get_arg(job));
    free(check->findings);
    free(check->buckets);
    free(check->node_stats.shares);
}

packhash_request packhash_check(packhash_store *store, const packhash_job_options *options,
                                packhash_check_cb callback, void *arg) {
    static const struct admin_job_ops ops = {
        .size = sizeof(struct check_job), .resume = resume, .report = report};
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &ops, options, arg);
    if (id < 0)
        return id;
    struct check_job *check = get_check(job);
    check->callback = callback;
    check->findings = calloc(1, sizeof *check->findings);
    if (check->findings)
        check->findings->job = job;
    else
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
    return id;
}
