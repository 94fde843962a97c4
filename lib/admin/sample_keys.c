/* packhash_sample_keys: the first top-level strings that SCAN returns from each shard. A server
 * orders its keys by a hash, so those are a random sample. */
#include "admin/transfer/side.h"

#include <time.h>

enum { DEFAULT_SAMPLE_COUNT = 20000, MAX_TOTAL_SIZE = 16 << 20 };

struct key_sample_job {
    struct admin_job base;
    enum { KEY_SAMPLE_START, KEY_SAMPLE_SCAN, KEY_SAMPLE_FINISH } state;
    packhash_key_sample_cb callback;
    packhash_key_sample_report report;
    struct key_scope scope;
    struct top_level_side side;
    struct record_list page, samples;
    bool has_page_values;
    int64_t read_count,
        string_count; /* the names whose type is known, and the strings among them */
    int64_t expiring_count, latest_expiry_ms, now_ms;
    packhash_entry *entries;
};

static struct key_sample_job *get_key_sample(struct admin_job *job) {
    return CONTAINER_OF(job, struct key_sample_job, base);
}

/* INFO is optional. */
static void on_memory_info(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    packhash_key_sample_report *report = &get_key_sample(get_group_job(commands))->report;
    const char *info = result->reply ? result->reply->str : nullptr;
    if (!info || !strstr(info, INFO_POLICY))
        return;
    report->is_policy_known = true;
    if (strstr(info, INFO_POLICY "volatile-")) {
        report->has_volatile_policy = true;
        report->has_memory_limit |= !strstr(info, "\nmaxmemory:0\r");
    }
}

/* TIME is optional, since only the estimate longest_ttl_ms depends on it. */
static void on_time(struct command_group *commands, uint64_t, const struct command_result *result) {
    struct key_sample_job *sample = get_key_sample(get_group_job(commands));
    if (result_is_denied(result))
        sample->now_ms = (int64_t)time(nullptr) * 1000;
    else if (!result->reply || !packhash__reply_parse_time(result->reply, &sample->now_ms))
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

static bool is_sample_full(const struct key_sample_job *sample) {
    return sample->samples.count >= sample->base.options.max_samples ||
           sample->samples.bytes.size >= MAX_TOTAL_SIZE;
}

static void accept_page(struct key_sample_job *sample) {
    for (size_t i = 0; sample->has_page_values && i < sample->page.count; i++) {
        const struct record *record = &sample->page.records[i];
        sample->read_count++;
        sample->report.without_prefix += record->state == RECORD_NO_PREFIX;
        if (record->state != RECORD_PRESENT)
            continue;
        sample->string_count++;
        sample->expiring_count += record->expires_at_ms > 0;
        sample->latest_expiry_ms = MAX(sample->latest_expiry_ms, record->expires_at_ms);
        if (!is_sample_full(sample))
            packhash__record_list_add_copy(&sample->samples, &sample->page, record);
    }
    sample->base.progress.entries = sample->string_count;
}

static void scan_page(struct key_sample_job *sample) {
    struct admin_job *job = &sample->base;
    struct side *side = &sample->side.base;
    accept_page(sample);
    /* The remaining names are only counted. */
    if (is_sample_full(sample) && sample->side.max_match_count > 0) {
        side->scan_options.needs_values = false;
        sample->side.max_match_count = 1;
    }
    sample->has_page_values = side->scan_options.needs_values;
    if (side->ops->scan(side, &sample->page))
        return;
    if (sample->expiring_count > 0) {
        packhash__command_group_begin(&job->base.commands, "TIME");
        packhash__command_group_send_to_slot(&job->base.commands,
                                             job_get_namespace(job)->metadata_slot, 0, on_time, 0);
    }
    sample->state = KEY_SAMPLE_FINISH;
}

static void finish_sample(struct key_sample_job *sample) {
    const struct record_list *samples = &sample->samples;
    packhash_key_sample_report *report = &sample->report;
    sample->entries = malloc(samples->count * sizeof *sample->entries + 1);
    if (!sample->entries) {
        packhash__admin_job_fail(&sample->base, PACKHASH_NO_MEMORY, nullptr);
        return;
    }
    for (size_t i = 0; i < samples->count; i++)
        sample->entries[i] = (packhash_entry){record_get_key(samples, &samples->records[i]),
                                              record_get_value(samples, &samples->records[i])};
    report->entries = sample->entries;
    report->count = samples->count;
    int64_t match_count = sample->side.scan.estimated_match_count;
    report->is_exact = !sample->side.scan.is_partial && sample->read_count >= match_count;
    double scale = report->is_exact || sample->read_count == 0
                       ? 1
                       : (double)match_count / (double)sample->read_count;
    report->keys = (int64_t)(scale * (double)sample->string_count);
    report->expiring_keys = (int64_t)(scale * (double)sample->expiring_count);
    if (sample->expiring_count > 0)
        report->longest_ttl_ms = MAX(sample->latest_expiry_ms - sample->now_ms, INT64_C(1));
    packhash__admin_job_succeed(&sample->base);
}

static void start_sample(struct key_sample_job *sample) {
    struct admin_job *job = &sample->base;
    if (job->options.max_samples == 0)
        job->options.max_samples = DEFAULT_SAMPLE_COUNT;
    if (!(job->options.flags & PACKHASH_JOB_READ_ALL))
        sample->side.max_match_count = (int64_t)job->options.max_samples;
    sample->side.base.scan_options.needs_values = true;
    sample->side.base.ops->start_scan(&sample->side.base);
    packhash__admin_job_set_phase(job, "sampling", 0);
    packhash__admin_job_query_shards(job, "memory", on_memory_info);
    sample->state = KEY_SAMPLE_SCAN;
}

static void resume_sample(struct admin_job *job) {
    struct key_sample_job *sample = get_key_sample(job);
    if (sample->page.bytes.failed || sample->samples.bytes.failed ||
        side_is_out_of_memory(&sample->side.base))
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
    else if (sample->state == KEY_SAMPLE_START)
        start_sample(sample);
    else if (sample->state == KEY_SAMPLE_SCAN)
        scan_page(sample);
    else
        finish_sample(sample);
}

static void report_sample(struct admin_job *job, const packhash_result *result) {
    struct key_sample_job *sample = get_key_sample(job);
    sample->report.status = result->status;
    sample->report.message = result->message;
    if (sample->callback)
        sample->callback(&sample->report, job_get_arg(job));
    sample->side.base.ops->destroy(&sample->side.base);
    packhash__record_list_free(&sample->page);
    packhash__record_list_free(&sample->samples);
    buffer_free(&sample->scope.name);
    free(sample->entries);
}

packhash_request packhash_sample_keys(packhash_store *store, packhash_bytes pattern,
                                      const packhash_job_options *options,
                                      packhash_key_sample_cb callback, void *arg) {
    static const struct admin_job_ops ops = {sizeof(struct key_sample_job), false, resume_sample,
                                             report_sample};
    if (!pattern.data || pattern.size == 0)
        return packhash__refuse(store, PACKHASH_INVALID, "pattern is empty or has NULL data");
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &ops, options, arg);
    if (id < 0)
        return id;
    struct key_sample_job *sample = get_key_sample(job);
    struct arena *arena = &job->base.request.arena;
    sample->callback = callback;
    packhash__top_level_side_init(&sample->side, job, &sample->scope, "sample");
    if (!arena_copy(arena, &sample->scope.pattern, pattern) ||
        !arena_copy(arena, &sample->scope.prefix, job->options.strip_prefix))
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
    return id;
}
