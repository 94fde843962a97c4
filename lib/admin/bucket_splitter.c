#include "admin/bucket_splitter.h"

#include "store/bucket_split.h"
#include "util/error.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* The work for one shard in a round, in entries: about half a millisecond of its time. */
    ROUND_COST = 400,
    /* The cost of a script apart from its entries, and of reading a marker. */
    SCRIPT_COST = 16,
    MARKER_COST = 2,
    BACK_OFF_MS = 10,
    /* A round moves this many more entries for each that the client has written since the last, so
     * the last buckets are about an eighth longer than the first. */
    COST_PER_WRITE = 8,
    MAX_ADDED_COST = 32768,
    LENGTH_SAMPLE_COUNT = 16,
};

static struct bucket_splitter *get_splitter(const struct command_group *commands) {
    return commands->context;
}

static const struct namespace *get_namespace(struct command_group *commands) {
    return job_get_namespace(get_group_job(commands));
}

static bool has_marker(const struct bucket_splitter *splitter, uint32_t index) {
    return splitter->marker_bits[index / 64] >> index % 64 & 1;
}

static bool is_deferred(const struct bucket_splitter *splitter, uint32_t index) {
    for (size_t i = 0; i < splitter->deferred_count && splitter->deferred_indexes[i] >= index; i++)
        if (splitter->deferred_indexes[i] == index)
            return true;
    return false;
}

static void record_marker(struct command_group *commands, bucket_id bucket) {
    struct bucket_splitter *splitter = get_splitter(commands);
    uint32_t index = bucket_get_index(bucket);
    splitter->marker_bits[index / 64] |= UINT64_C(1) << index % 64;
    splitter->remaining_count--;
    splitter->progress_ms = clock_now_ms();
    get_group_job(commands)->progress.done = splitter->source_count - splitter->remaining_count;
}

/* ---- Errors ---- */

/* Fails the job, unless a retry may succeed. */
static void handle_error(struct command_group *commands, const struct command_result *result) {
    enum retry_action retry_action = RETRY_NONE;
    packhash__classify_error(result->message, &retry_action);
    /* UNSUPPORTED is a redirect that this client cannot follow. */
    if (result->status == PACKHASH_DISCONNECTED ||
        (retry_action != RETRY_NONE && result->status != PACKHASH_UNSUPPORTED))
        packhash__set_error(&get_splitter(commands)->retryable_error, PACKHASH_TIMEOUT, "%s",
                            result->message);
    else
        packhash__whole_store_request_set_error(get_group_request(commands), result);
}

static void fail_on_foreign_key(struct command_group *commands, bucket_id bucket) {
    char suffix[BUCKET_SUFFIX_SIZE];
    char marker[MARKER_SIZE];
    *packhash__bucket_format_suffix(bucket, suffix) = '\0';
    packhash__marker_format(get_splitter(commands)->target_count,
                            get_namespace(commands)->layout.format, marker);
    /* Deleting it would be wrong: clients have treated it as a marker, and written to the children.
     */
    packhash__set_error(&get_group_request(commands)->error, PACKHASH_CORRUPT,
                        "the key %.64s%s is neither a bucket nor this grow's marker; save what it "
                        "holds, SET it to \"%s\", and grow again",
                        get_namespace(commands)->name_storage, suffix, marker);
}

/* After a retryable error, sleeps, or fails a job that has made no progress for timeout_ms. Returns
 * whether there was such an error. */
static bool back_off_after_error(struct bucket_splitter *splitter, struct admin_job *job) {
    if (splitter->retryable_error.status == PACKHASH_OK)
        return false;
    splitter->retryable_error.status = PACKHASH_OK;
    if (clock_now_ms() - splitter->progress_ms <= job_get_store(job)->client->options.timeout_ms)
        packhash__admin_job_sleep(job, BACK_OFF_MS);
    else
        packhash__set_error(&job->base.error, PACKHASH_TIMEOUT,
                            "the grow made no progress within timeout_ms, and can be run again: %s",
                            splitter->retryable_error.message);
    return true;
}

/* ---- One bucket ---- */

static void list_fields(struct command_group *commands, bucket_id bucket, command_cb callback) {
    packhash__begin_bucket_command(commands, get_namespace(commands), "HKEYS", bucket);
    packhash__command_group_send(commands, 0, callback, bucket);
}

/* A failover can turn a marker back into a bucket, which a later round splits. */
static void on_type_rechecked(struct command_group *commands, uint64_t bucket,
                              const struct command_result *result) {
    if (result_is_wrong_type(result))
        fail_on_foreign_key(commands, bucket);
    else if (!result->reply)
        handle_error(commands, result);
}

static void on_marker(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    if (parse_marker_result(bucket, result) == get_splitter(commands)->target_count)
        record_marker(commands, bucket);
    else if (result_is_wrong_type(result))
        list_fields(commands, bucket, on_type_rechecked);
    else if (!result->reply)
        handle_error(commands, result);
    else if (result->reply->type != REDIS_REPLY_NIL)
        fail_on_foreign_key(commands, bucket);
}

static void on_split(struct command_group *commands, uint64_t bucket,
                     const struct command_result *result) {
    struct bucket_splitter *splitter = get_splitter(commands);
    const redisReply *reply = result->reply;
    if (result_is_wrong_type(result)) {
        packhash__read_marker(commands, get_namespace(commands), bucket, on_marker);
    } else if (!reply || !reply_is_integer(reply)) {
        handle_error(commands, result);
    } else if (reply->integer == SPLIT_UNLISTED_FIELD) {
        packhash__set_error(&splitter->retryable_error, PACKHASH_TIMEOUT,
                            "a bucket gains keys faster than it can be listed and moved");
    } else {
        splitter->moved_entry_count += reply->integer;
        get_group_job(commands)->progress.entries += reply->integer;
        record_marker(commands, bucket);
    }
}

static void record_length(struct bucket_splitter *splitter, size_t length) {
    splitter->listed_bucket_count++;
    uint64_t weight = MIN(splitter->listed_bucket_count, (uint64_t)LENGTH_SAMPLE_COUNT);
    splitter->length += ((double)length - splitter->length) / (double)weight;
    if (splitter->listed_bucket_count <= LENGTH_SAMPLE_COUNT)
        splitter->initial_length = splitter->length;
}

static void on_fields(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct bucket_splitter *splitter = get_splitter(commands);
    const redisReply *fields = result->reply;
    if (result_is_wrong_type(result)) {
        packhash__read_marker(commands, get_namespace(commands), bucket, on_marker);
    } else if (!fields || !packhash__reply_is_strings(fields, 1)) {
        handle_error(commands, result);
    } else {
        splitter->found_unsplit_bucket = true;
        record_length(splitter, fields->elements);
        splitter->round_has_bucket = true;
        packhash__split_bucket(commands, get_namespace(commands), bucket, splitter->target_count,
                               fields, on_split);
    }
}

/* ---- Rounds ---- */

/* Returns whether the job sleeps. Unused time does not allow a later burst. */
static bool apply_rate_limit(struct bucket_splitter *splitter, struct admin_job *job) {
    double rate = job->options.entries_per_second;
    if (rate <= 0)
        return false;
    int64_t now_us = packhash__clock_now_us();
    int64_t entry_count = splitter->moved_entry_count - splitter->accounted_entry_count;
    splitter->accounted_entry_count = splitter->moved_entry_count;
    splitter->due_us += (int64_t)((double)entry_count * 1e6 / rate);
    splitter->due_us = MAX(splitter->due_us, now_us - SLICE_US);
    if (splitter->due_us < now_us + 1000)
        return false;
    splitter->progress_ms = splitter->due_us / 1000;
    packhash__admin_job_sleep(job, (splitter->due_us - now_us) / 1000);
    return true;
}

/* Keeps the pass ahead of the writes. Those of other clients show as longer buckets. */
static uint64_t compute_added_cost(const struct bucket_splitter *splitter,
                                   const struct admin_job *job) {
    uint64_t write_count =
        job_get_namespace(job)->maintenance.write_count - splitter->round_write_count;
    double growth = fmax(1, (splitter->length + 1) / (splitter->initial_length + 1));
    return job->options.entries_per_second > 0
               ? 0
               : (uint64_t)fmin((double)(COST_PER_WRITE * write_count) * growth * growth,
                                (double)MAX_ADDED_COST);
}

static uint64_t compute_split_cost(const struct bucket_splitter *splitter, uint64_t length) {
    return length + SCRIPT_COST + splitter->target_count / splitter->source_count;
}

/* After a round of markers it only doubles, since the next buckets may be full. */
static uint32_t compute_round_size(const struct bucket_splitter *splitter,
                                   const struct admin_job *job) {
    uint64_t budget = (uint64_t)ROUND_COST * packhash__router_get_shard_count(
                                                 namespace_get_router(job_get_namespace(job))) +
                      compute_added_cost(splitter, job);
    uint64_t size = splitter->round_has_bucket
                        ? budget / compute_split_cost(splitter, (uint64_t)splitter->length)
                        : MIN(budget / MARKER_COST, 2 * (uint64_t)splitter->round_size);
    /* Bucket 0 is split before all others, so that it shows whether any has been. */
    return size == 0 || !has_marker(splitter, 0) ? 1 : (uint32_t)size;
}

static void send_round(struct bucket_splitter *splitter, struct admin_job *job) {
    struct namespace *ns = job_get_namespace(job);
    uint32_t size = compute_round_size(splitter, job);
    bucket_id first_bucket = make_compact_bucket(splitter->source_count, splitter->next_index);
    splitter->round_write_count = ns->maintenance.write_count;
    job->base.commands.context = splitter;
    splitter->round_size = 0;
    splitter->round_has_bucket = false;
    while (splitter->round_size < size && splitter->next_index < splitter->source_count) {
        uint32_t index = splitter->next_index++;
        if (!has_marker(splitter, index) && !is_deferred(splitter, index)) {
            list_fields(&job->base.commands, make_compact_bucket(splitter->source_count, index),
                        on_fields);
            splitter->round_size++;
        }
    }
    /* Only these commands go ahead of the queued writes, and so end a round within a round trip. */
    if (job_is_background(job))
        packhash__write_hold_start(
            ns, first_bucket, make_compact_bucket(splitter->source_count, splitter->next_index));
}

bool packhash__splitter_resume(struct bucket_splitter *splitter, struct admin_job *job) {
    if (job_is_background(job))
        packhash__write_hold_end(job_get_namespace(job));
    if (splitter->remaining_count == 0)
        return true;
    if (splitter->remaining_count == splitter->deferred_count)
        splitter->deferred_count = 0;
    /* It backs off only when the index wraps, so that one bucket does not slow the others. */
    if (splitter->next_index == splitter->source_count || !has_marker(splitter, 0)) {
        splitter->next_index = 0;
        if (back_off_after_error(splitter, job))
            return false;
    }
    if (!apply_rate_limit(splitter, job))
        send_round(splitter, job);
    return false;
}

void packhash__splitter_start(struct bucket_splitter *splitter, struct admin_job *job,
                              const char *phase) {
    free(splitter->marker_bits);
    splitter->marker_bits = calloc(splitter->source_count / 64, sizeof *splitter->marker_bits);
    job->base.commands.out_of_memory |= !splitter->marker_bits;
    splitter->remaining_count = splitter->source_count;
    splitter->next_index = 0;
    splitter->deferred_count = packhash__get_last_buckets(
        job_get_namespace(job), splitter->source_count, splitter->deferred_indexes);
    /* Bucket 0 is always first. */
    splitter->deferred_count -= splitter->deferred_indexes[splitter->deferred_count - 1] == 0;
    splitter->found_unsplit_bucket = false;
    splitter->listed_bucket_count = 0;
    splitter->progress_ms = clock_now_ms();
    splitter->retryable_error.status = PACKHASH_OK;
    packhash__admin_job_set_phase(job, phase, splitter->source_count);
}

void packhash__splitter_destroy(struct bucket_splitter *splitter, struct admin_job *job) {
    if (job_is_background(job))
        packhash__write_hold_end(job_get_namespace(job));
    free(splitter->marker_bits);
}
