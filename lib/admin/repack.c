/* packhash_repack. The client reads and re-encodes the entries; a script makes each change only if
 * it still applies, and decides expiry by the server's clock. A second script rebuilds the bucket.
 */
#include "admin/repack.h"

#include "store/bucket_format.h"
#include "store/scripts.h"

/* Bounds the time of one script, whatever hash-max-listpack-entries is. */
enum { MAX_REBUILD_ENTRIES = 8192 };
enum { WRITES_PER_PAUSE = 256 };

struct repack_job {
    struct admin_job job;
    enum { REPACK_START, REPACK_SCAN, REPACK_PAUSE } state;
    packhash_repack_cb callback;
    packhash_repack_report report;
    int64_t outdated_count, *outdated_count_output;
    int64_t page_start_us;
    uint64_t page_write_count;                    /* the namespace's, at that time */
    struct codebook *page_codebook;               /* the oldest that this page's scripts may name */
    bool bucket_has_fields, bucket_has_fragments; /* in any chunk so far */
    struct fragment_policy policy;
    int64_t split_field_count; /* that the bucket's chunks so far take with long values split */
    bool was_overfull;         /* that count was over the limit for the previous bucket */
};

static struct repack_job *get_repack(struct admin_job *job) {
    return CONTAINER_OF(job, struct repack_job, job);
}

/* Adds the two integers of a script's reply to the counters. Returns false if it has none. */
static bool add_counts(struct command_group *commands, const struct command_result *result,
                       int64_t *first_count, int64_t *second_count) {
    /* A grow has split the bucket, which packs its entries too. */
    if (result_is_wrong_type(result))
        return false;
    if (!result->reply || !packhash__reply_is_integers(result->reply, 2)) {
        packhash__whole_store_request_set_error(get_group_request(commands), result);
        return false;
    }
    *first_count += result->reply->element[0]->integer;
    *second_count += result->reply->element[1]->integer;
    return true;
}

static void on_bucket_rebuilt(struct command_group *commands, uint64_t,
                              const struct command_result *result) {
    packhash_repack_report *report = &get_repack(get_group_job(commands))->report;
    add_counts(commands, result, &report->repacked, &report->still_promoted);
}

/* A flag above the bits of a bucket_id, in the user_data of the script that precedes a rebuild. */
static constexpr uint64_t HAS_FRAGMENTS = UINT64_C(1) << 63;

static void rebuild_bucket(struct admin_job *job, uint64_t bucket_and_flag) {
    const packhash_store *store = job_get_store(job);
    int64_t max_entries = packhash__store_get_max_entries(store);
    struct resp_writer *resp = packhash__begin_bucket_script(&job->base.commands, store->ns,
                                                             &packhash__script_repack_bucket,
                                                             bucket_and_flag & ~HAS_FRAGMENTS);
    packhash__resp_write_integer(resp, MIN(max_entries, MAX_REBUILD_ENTRIES));
    packhash__resp_write_integer(resp, store_get_max_value(store));
    packhash__resp_write_unsigned(resp, (bucket_and_flag & HAS_FRAGMENTS) != 0);
    packhash__command_group_send(&job->base.commands, COMMAND_WRITES, on_bucket_rebuilt, 0);
}

static void on_chunk_shrunk(struct command_group *commands, uint64_t,
                            const struct command_result *result) {
    packhash_repack_report *report = &get_repack(get_group_job(commands))->report;
    codebook_add_unconfirmed_write(get_repack(get_group_job(commands))->page_codebook);
    add_counts(commands, result, &report->reclaimed, &report->recoded);
}

/* Earlier chunks of the bucket were in earlier pages, so their scripts have finished too. */
static void on_last_chunk_shrunk(struct command_group *commands, uint64_t bucket_and_flag,
                                 const struct command_result *result) {
    on_chunk_shrunk(commands, 0, result);
    if (result->reply && get_group_request(commands)->error.status == PACKHASH_OK)
        rebuild_bucket(get_group_job(commands), bucket_and_flag);
}

enum codebook_use { USES_NO_CODEBOOK, USES_ACTIVE_CODEBOOK, USES_OUTDATED_CODEBOOK };

static enum codebook_use get_codebook_use(const struct admin_job *job,
                                          const struct bucket_entry *entry,
                                          const struct stored_entry *stored) {
    enum storage_format format = job->base.layout.format;
    const struct codebook *active = job_get_namespace(job)->codec.active;
    struct codebook_ids ids = packhash__body_get_codebook_ids(
        format, packhash__field_is_digest(format, entry->field), stored->body);
    if (ids.key < 0 && ids.value < 0)
        return USES_NO_CODEBOOK;
    return active && (ids.key < 0 || ids.key == active->id) &&
                   (ids.value < 0 || ids.value == active->id)
               ? USES_ACTIVE_CODEBOOK
               : USES_OUTDATED_CODEBOOK;
}

/* Returns whether the entry is to take the form that the active codebook gives, and sets recoded to
 * it. A store that removes its older codebooks takes that form even if it is no shorter. */
static bool recode_entry(struct admin_job *job, const struct bucket_entry *entry,
                         const struct stored_entry *stored, struct encoded_entry *recoded) {
    struct namespace *ns = job_get_namespace(job);
    enum storage_format format = job->base.layout.format;
    enum codebook_use use =
        ns->codec.count > 0 ? get_codebook_use(job, entry, stored) : USES_ACTIVE_CODEBOOK;
    char text[MAX_HEX_DIGITS];
    packhash_entry decoded;
    if (use == USES_ACTIVE_CODEBOOK ||
        !is_decoded(
            packhash__entry_decode(&ns->codec, format, &decoded, entry->field, stored->body, text)))
        return false;
    get_repack(job)->outdated_count += use == USES_OUTDATED_CODEBOOK;
    return ns->codec.active &&
           packhash__entry_encode(&ns->codec, format, recoded, decoded, stored->expires_at_ms) &&
           (encoded_get_size(&recoded->value) < entry->stored.size ||
            (use == USES_OUTDATED_CODEBOOK && format == FORMAT_2_COMPRESS));
}

/* The fields that the chunk's live entries take when they are split; -1 if one is too long for it.
 */
static int64_t count_split_fields(struct admin_job *job, const struct bucket_chunk *chunk,
                                  size_t fragment_size, bool recodes) {
    int64_t field_count = 0;
    for (size_t i = 0; i < chunk->entry_count; i++) {
        const struct bucket_entry *entry = &chunk->entries[i];
        struct stored_entry stored;
        struct encoded_entry recoded;
        if (inspect_scanned_entry(job_get_namespace(job), &job->base.layout, entry->field,
                                  entry->stored, chunk->server_time_ms, &stored) != ENTRY_LIVE)
            continue;
        size_t size = recodes && entry->stored.size > fragment_size &&
                              recode_entry(job, entry, &stored, &recoded)
                          ? encoded_get_size(&recoded.value)
                          : entry->stored.size;
        unsigned fragment_count = packhash__count_fragments(size, fragment_size);
        if (size > fragment_size && fragment_count == 0)
            return -1;
        field_count += 1 + fragment_count;
    }
    return field_count;
}

/* 0 for whole values, which take less memory in a bucket that stays a hashtable in any case. */
static size_t choose_fragment_size(struct admin_job *job, const struct bucket_chunk *chunk) {
    struct repack_job *repack = get_repack(job);
    const packhash_store *store = job_get_store(job);
    size_t fragment_size = store_get_possible_fragment_size(store);
    if (fragment_size == 0 || store_refuses_oversize(store))
        return fragment_size;
    if (repack->policy.prefers_whole_values)
        return 0;
    int64_t max_entries = packhash__store_get_max_entries(store);
    if (chunk->is_first)
        repack->split_field_count = 0;
    int64_t field_count = count_split_fields(job, chunk, fragment_size, false);
    if (field_count < 0 || repack->split_field_count + field_count > max_entries)
        field_count = count_split_fields(job, chunk, fragment_size, true);
    if (field_count < 0)
        return 0;
    repack->split_field_count += field_count;
    bool is_overfull = repack->split_field_count > max_entries;
    if (chunk->is_last)
        repack->was_overfull = is_overfull;
    return is_overfull || repack->was_overfull ? 0 : fragment_size;
}

/* Returns whether a live entry is to be written again, as replacement: for a shorter form, or to
 * split it by fragment_size. */
static bool choose_replacement(struct admin_job *job, const struct bucket_chunk *chunk,
                               const struct bucket_entry *entry, const struct stored_entry *stored,
                               size_t fragment_size, struct encoded_entry *replacement) {
    bool is_recoded = recode_entry(job, entry, stored, replacement);
    if (!is_recoded)
        encoded_set_verbatim(&replacement->value, entry->stored);
    size_t size = encoded_get_size(&replacement->value);
    fragment_policy_add(&get_repack(job)->policy, entry->field.size, size,
                        (size_t)store_get_max_value(job_get_store(job)));
    bool is_damaged = packhash__get_fragment_count(job->base.layout.format, entry->stored) > 0;
    bool needs_other_split =
        packhash__count_fragments(size, fragment_size) != entry->fragment_count ||
        (entry->fragment_count > 0 && chunk->max_head_size > fragment_size);
    return is_recoded || (!is_damaged && needs_other_split);
}

/* Sends the script for the chunk's expired and replaceable entries. Returns false if it has none.
 */
static bool shrink_entries(struct admin_job *job, const struct bucket_chunk *chunk,
                           uint64_t bucket_and_flag) {
    const struct bucket_format *format = get_bucket_format(&job->base.layout);
    struct namespace *ns = job_get_namespace(job);
    size_t fragment_size = choose_fragment_size(job, chunk);
    struct resp_writer *resp = nullptr;
    for (size_t i = 0; format->has_expiry_headers && i < chunk->entry_count; i++) {
        const struct bucket_entry *entry = &chunk->entries[i];
        packhash_bytes expected = entry->stored;
        struct stored_entry stored;
        struct encoded_entry replacement;
        enum entry_state state = inspect_scanned_entry(
            ns, &job->base.layout, entry->field, entry->stored, chunk->server_time_ms, &stored);
        if (state == ENTRY_EXPIRED) {
            expected.size = 0;
            encoded_set_verbatim(&replacement.value, expected);
        } else if (state != ENTRY_LIVE ||
                   !choose_replacement(job, chunk, entry, &stored, fragment_size, &replacement)) {
            continue;
        }
        if (!resp) {
            resp = packhash__begin_bucket_script(&job->base.commands, ns,
                                                 &packhash__script_repack_entries, chunk->bucket);
            packhash__resp_write_unsigned(resp, fragment_size);
        }
        resp_write_bytes(resp, entry->field);
        resp_write_bytes(resp, expected);
        resp_write_encoded(resp, &replacement.value);
    }
    if (resp)
        packhash__command_group_send(&job->base.commands, COMMAND_WRITES,
                                     chunk->is_last ? on_last_chunk_shrunk : on_chunk_shrunk,
                                     bucket_and_flag);
    return resp != nullptr;
}

static void visit_chunk(void *job, const struct bucket_chunk *chunk) {
    struct repack_job *repack = get_repack(job);
    if (chunk->is_first)
        repack->bucket_has_fields = repack->bucket_has_fragments = false;
    repack->bucket_has_fields |= chunk->field_count > 0;
    repack->bucket_has_fragments |= chunk->field_count > chunk->entry_count;
    uint64_t bucket_and_flag = chunk->bucket | (repack->bucket_has_fragments ? HAS_FRAGMENTS : 0);
    if (!chunk->is_foreign && !shrink_entries(job, chunk, bucket_and_flag) && chunk->is_last &&
        repack->bucket_has_fields)
        rebuild_bucket(job, bucket_and_flag);
}

/* Maintenance leaves the server and the loop free for as long as it has used them, and for longer
 * while its client writes at full speed. */
static void pause_after_page(struct repack_job *repack) {
    uint64_t write_count =
        job_get_namespace(&repack->job)->maintenance.write_count - repack->page_write_count;
    int64_t duration_us = packhash__clock_now_us() - repack->page_start_us;
    packhash__admin_job_sleep(&repack->job,
                              duration_us * (int64_t)(1 + write_count / WRITES_PER_PAUSE) / 1000);
}

static void resume(struct admin_job *job) {
    struct repack_job *repack = get_repack(job);
    const struct namespace *ns = job_get_namespace(job);
    switch (repack->state) {
    case REPACK_START:
        repack->report.found = ns->exists;
        /* No value may name a codebook that the metadata has lost. */
        if (ns->exists && ns->codec.count > 0)
            packhash__admin_job_require_metadata(job);
        packhash__admin_job_start_scan(job, "repacking", job_get_store(job), visit_chunk, nullptr);
        repack->state = REPACK_SCAN;
        break;
    case REPACK_PAUSE:
        pause_after_page(repack);
        repack->state = REPACK_SCAN;
        break;
    case REPACK_SCAN:
        repack->page_start_us = packhash__clock_now_us();
        repack->page_write_count = ns->maintenance.write_count;
        repack->page_codebook = ns->codec.active;
        if (job_is_background(job) && ns->maintenance.foreground_count == 0)
            repack->state = REPACK_PAUSE;
        if (!packhash__admin_job_scan_next_page(job))
            packhash__admin_job_succeed(job);
        break;
    }
}

static void report(struct admin_job *job, const packhash_result *result) {
    struct repack_job *repack = get_repack(job);
    repack->report.status = result->status;
    repack->report.message = result->message;
    if (repack->outdated_count_output)
        *repack->outdated_count_output = repack->outdated_count;
    if (repack->callback)
        repack->callback(&repack->report, job_get_arg(job));
}

static const struct admin_job_ops repack_ops = {
    .size = sizeof(struct repack_job), .writes = true, .resume = resume, .report = report};

static void on_child_repacked(const packhash_repack_report *result, void *parent) {
    job_get_namespace(parent)->maintenance.recoded_count += (uint64_t)result->recoded;
    packhash__admin_job_end_child(parent, CHILD_AWAITED, result->status, result->message);
}

void packhash__start_repack(struct admin_job *parent, int64_t *outdated_count) {
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit_child(
        &job, job_get_store(parent), &parent->base.request, &repack_ops, nullptr, parent);
    packhash__admin_job_add_child(parent, CHILD_AWAITED, id);
    if (id > 0) {
        get_repack(job)->callback = on_child_repacked;
        get_repack(job)->outdated_count_output = outdated_count;
    }
}

packhash_request packhash_repack(packhash_store *store, const packhash_job_options *options,
                                 packhash_repack_cb callback, void *arg) {
    struct admin_job *job;
    packhash_request id = packhash__admin_job_submit(&job, store, &repack_ops, options, arg);
    if (id > 0)
        get_repack(job)->callback = callback;
    return id;
}
