#include "store/codebook_search.h"

#include "store/bucket_format.h"
#include "store/scan_chunk.h"

enum { BUCKETS_PER_ROUND = 256, HSCAN_COUNT = 64 };

static struct namespace *get_namespace(struct command_group *commands) {
    return CONTAINER_OF(commands, struct namespace, metadata.codebook_search.commands);
}

static void finish_search(struct namespace *ns, bool may_be_needed) {
    packhash__codebook_search_stop(ns);
    ns->metadata.codebook_search.may_be_needed = may_be_needed;
    packhash__task_post(&ns->client->scheduler, &ns->metadata.codebook_search.on_complete);
}

static bool is_unlisted(const struct namespace *ns, int32_t id) {
    return id >= 0 && packhash__metadata_lacks_codebook(ns, (uint16_t)id);
}

/* A head whose fragments are in another reply may name any. */
static bool names_unlisted_codebook(const struct namespace *ns, const redisReply *pairs) {
    enum storage_format format = ns->layout.format;
    struct chunk_parser parser = {};
    struct bucket_chunk chunk = {};
    bool is_named = packhash__chunk_parse(&parser, format, pairs, &chunk) != PACKHASH_OK;
    for (size_t i = 0; !is_named && i < chunk.entry_count; i++) {
        packhash_bytes body = chunk.entries[i].stored;
        packhash__expiry_decode(&body);
        struct codebook_ids ids = packhash__body_get_codebook_ids(
            format, packhash__field_is_digest(format, chunk.entries[i].field), body);
        is_named = is_unlisted(ns, ids.key) || is_unlisted(ns, ids.value);
    }
    packhash__chunk_parser_free(&parser);
    return is_named;
}

static void scan_bucket(struct namespace *ns, bucket_id bucket, uint64_t cursor);

static void on_scanned(struct command_group *commands, uint64_t bucket,
                       const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    if (result_is_wrong_type(result) &&
        layout_get_next_count(&ns->layout, bucket_get_count(bucket)) != 0)
        return;
    uint64_t cursor = 0;
    const redisReply *pairs =
        result->reply ? packhash__reply_parse_scan(result->reply, &cursor) : nullptr;
    if (!pairs || names_unlisted_codebook(ns, pairs))
        finish_search(ns, true);
    else if (cursor != 0)
        scan_bucket(ns, bucket, cursor);
}

/* A lost connection restarts the refresh, and so no cursor reaches another server. */
static void scan_bucket(struct namespace *ns, bucket_id bucket, uint64_t cursor) {
    struct command_group *commands = &ns->metadata.codebook_search.commands;
    packhash__begin_hscan(commands, ns, bucket, cursor, HSCAN_COUNT);
    commands->reply_size =
        (uint32_t)MIN(HSCAN_COUNT * packhash__get_expected_value_size(ns), UINT32_MAX);
    packhash__command_group_send(commands, 0, on_scanned, bucket);
}

/* In ascending order of the counts, which is the direction in which a grow moves entries. */
static void send_round(struct task *task) {
    struct namespace *ns =
        CONTAINER_OF(task, struct namespace, metadata.codebook_search.commands.on_complete);
    struct codebook_search *search = &ns->metadata.codebook_search;
    search->progress_ms = clock_now_ms();
    if (search->remaining_counts == 0 || search->commands.out_of_memory) {
        finish_search(ns, search->commands.out_of_memory);
        return;
    }
    uint32_t count = get_lowest_count(search->remaining_counts);
    for (int i = 0; i < BUCKETS_PER_ROUND; i++)
        scan_bucket(ns, make_compact_bucket(count, search->next_index++), 0);
    if (search->next_index == count) {
        search->remaining_counts -= count;
        search->next_index = 0;
    }
}

void packhash__codebook_search_start(struct namespace *ns) {
    struct codebook_search *search = &ns->metadata.codebook_search;
    search->remaining_counts = layout_get_counts_mask(&ns->layout);
    search->next_index = 0;
    packhash__metadata_suspend_codebooks(ns);
    packhash__task_post(&ns->client->scheduler, &search->commands.on_complete);
}

void packhash__codebook_search_stop(struct namespace *ns) {
    struct codebook_search *search = &ns->metadata.codebook_search;
    packhash__command_group_cancel(&search->commands);
    task_cancel(&search->on_complete);
    packhash__metadata_resume_codebooks(ns);
}

void packhash__codebook_search_init(struct namespace *ns, void (*on_complete)(struct task *)) {
    struct codebook_search *search = &ns->metadata.codebook_search;
    packhash__command_group_init(&search->commands, &namespace_get_router(ns)->sink,
                                 PRIORITY_CONTROL, send_round);
    task_init(&search->on_complete, on_complete);
}
