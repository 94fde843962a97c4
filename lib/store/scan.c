/* Scanning and counting. A page is one HSCAN on each of a range of buckets, all in flight at once.
 */
#include "store/scan.h"

#include "store/bucket_format.h"
#include "store/scan_cursor.h"
#include "store/scan_page.h"
#include "util/error.h"

#include <stdlib.h>

enum { MAX_ATTEMPTS_PER_BUCKET = 32 };

struct scan_request {
    struct whole_store_request base;
    packhash_page_cb callback;
    struct strict_scan *strict; /* null for the public calls */
    packhash_cursor initial_cursor;
    packhash_cursor start;     /* of this attempt at a page */
    struct scan_cursor cursor; /* after the replies that the page has accepted */

    unsigned attempt_count;
    bool needs_metadata, has_refreshed_metadata;
    bool is_marker_verified;
    uint64_t disconnect_count; /* the router's, when the attempt began */

    uint32_t requested_count, finished_count; /* of the page's buckets */
    uint32_t child_count;                     /* of the marker that ended the page */
    bool has_advanced, is_full;
    size_t seen_count;
    struct reorder_buffer early_results;
    struct scan_page page;

    /* The reply that is being handled. While reader completes its entries, the page has ended. */
    struct chunk_parser parser;
    struct bucket_chunk chunk;
    uint64_t next_hscan_cursor, fingerprint;
    struct entry_reader *reader;

    /* For a count: the totals when the bucket began, and when its top-level ancestor did. */
    struct scan_totals {
        int64_t current, at_bucket, at_root;
    } totals, start_totals;
};

static struct scan_request *get_scan(const struct request *request) {
    return CONTAINER_OF(request, struct scan_request, base.request);
}

static struct scan_request *get_group_scan(struct command_group *commands) {
    return get_scan(&get_group_request(commands)->request);
}

static struct namespace *get_namespace(const struct scan_request *scan) {
    return scan->base.request.store->ns;
}

static size_t get_page_entry_count(const struct scan_request *scan) {
    return scan->base.request.parameters.is_background ? BACKGROUND_PAGE_ENTRIES : PAGE_ENTRIES;
}

static bool is_at_end(const struct scan_cursor *cursor, const struct layout *layout) {
    return packhash__cursor_get_done(cursor, layout) == packhash__cursor_get_total(cursor, layout);
}

/* A bucket's first reply has enough fields for a fingerprint. */
static uint32_t get_hscan_count(const struct namespace *ns, const struct scan_cursor *cursor) {
    uint32_t count = MAX(cursor->hscan_count, cursor->hscan_cursor == 0 ? INITIAL_HSCAN_COUNT : 1U);
    return ns->max_hscan_count > 0 ? MIN(count, ns->max_hscan_count) : count;
}

static void send_hscan(struct scan_request *scan, const struct scan_cursor *cursor,
                       command_cb callback, uint64_t user_data) {
    const struct namespace *ns = get_namespace(scan);
    packhash__begin_hscan(&scan->base.commands, ns, packhash__cursor_get_bucket(cursor),
                          cursor->hscan_cursor, get_hscan_count(ns, cursor));
    bool needs_time = ns->has_expiry && get_bucket_format(&scan->base.layout)->has_expiry_headers;
    packhash__command_group_send(&scan->base.commands, needs_time ? COMMAND_TIME_FOR_REPLY : 0,
                                 callback, user_data);
}

/* ---- Starting a bucket again ---- */

/* For when the entries that were seen of the current bucket will be seen again. */
static void discard_partial_bucket(struct scan_request *scan) {
    scan->totals.current = scan->totals.at_bucket;
    scan->cursor.hscan_cursor = 0;
}

/* Any error is left for the next attempt to meet. */
static void on_fingerprint(struct command_group *commands, uint64_t,
                           const struct command_result *result) {
    struct scan_request *scan = get_group_scan(commands);
    uint64_t hscan_cursor = 0;
    const redisReply *pairs =
        result->reply ? packhash__reply_parse_scan(result->reply, &hscan_cursor) : nullptr;
    if (pairs && hscan_cursor != 0 && scan->cursor.fingerprint != 0 &&
        packhash__compute_fingerprint(pairs) == scan->cursor.fingerprint)
        scan->cursor.connection_id = result->connection_id;
    else
        discard_partial_bucket(scan);
}

/* The reply to an HGET, which every user may run, and which fails on a marker. */
static void on_parent_marker(struct command_group *commands, uint64_t,
                             const struct command_result *result) {
    struct scan_request *scan = get_group_scan(commands);
    if (result_is_wrong_type(result)) {
        scan->is_marker_verified = true;
    } else if (!result->reply) {
        packhash__whole_store_request_set_error(&scan->base, result);
    } else if (scan->strict) {
        packhash__set_error(&scan->base.error, PACKHASH_CHANGED,
                            "a failover undid part of a grow during the scan; run the job again");
    } else {
        while (scan->cursor.counts != get_lowest_count(scan->cursor.counts))
            packhash__cursor_ascend(&scan->cursor);
        scan->totals.current = scan->totals.at_bucket = scan->totals.at_root;
    }
}

/* ---- Replies ---- */

static void accept_chunk(struct scan_request *scan) {
    struct scan_cursor *cursor = &scan->cursor;
    const struct bucket_chunk *chunk = &scan->chunk;
    size_t previous_count = scan->page.count;
    if (scan->strict && scan->strict->visitor) {
        scan->page.size += chunk->total_size;
        scan->strict->visitor(scan->base.request.parameters.arg, chunk);
    } else {
        packhash__page_add_chunk(&scan->page, chunk);
    }
    scan->totals.current += (int64_t)(scan->page.count - previous_count);
    scan->seen_count += chunk->field_count;
    scan->has_advanced = true;
    scan->is_full |= !chunk->is_last || scan->seen_count > 2 * get_page_entry_count(scan) ||
                     scan->page.size > (size_t)2 * PAGE_BYTES;
    if (!chunk->is_last) {
        if (chunk->is_first)
            cursor->fingerprint = scan->fingerprint;
        cursor->hscan_cursor = scan->next_hscan_cursor;
        return;
    }
    int64_t done_count = packhash__cursor_get_done(cursor, &scan->base.layout);
    packhash__cursor_advance(cursor, &scan->base.layout);
    scan->finished_count++;
    scan->totals.at_bucket = scan->totals.current;
    if (packhash__cursor_get_done(cursor, &scan->base.layout) != done_count)
        scan->totals.at_root = scan->totals.current;
}

static void begin_chunk(struct scan_request *scan, uint64_t next_hscan_cursor, int64_t time_ms) {
    scan->next_hscan_cursor = next_hscan_cursor;
    scan->chunk = (struct bucket_chunk){.bucket = packhash__cursor_get_bucket(&scan->cursor),
                                        .server_time_ms = time_ms,
                                        .is_first = scan->cursor.hscan_cursor == 0,
                                        .is_last = next_hscan_cursor == 0};
}

static void handle_foreign_key(struct scan_request *scan) {
    const struct command_result wrong_type = make_wrong_type_result();
    if (!scan->strict) {
        packhash__whole_store_request_set_error(&scan->base, &wrong_type);
        return;
    }
    begin_chunk(scan, 0, 0);
    scan->chunk.is_foreign = true;
    accept_chunk(scan);
}

static void descend(struct scan_request *scan, uint32_t count) {
    scan->child_count = count / bucket_get_count(packhash__cursor_get_bucket(&scan->cursor));
    scan->has_advanced = true;
    discard_partial_bucket(scan);
    packhash__cursor_descend(&scan->cursor, count);
}

/* A user who may not read a marker learns of the grow from the metadata. If the marker has just
 * been evicted and the metadata has no next count, the next attempt finds an empty bucket. */
static void on_marker(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct scan_request *scan = get_group_scan(commands);
    uint32_t next_count = layout_get_next_count(&scan->base.layout, bucket_get_count(bucket));
    bool is_evicted = result->reply && result->reply->type == REDIS_REPLY_NIL;
    if (parse_marker_result(bucket, result) != 0)
        descend(scan, parse_marker_result(bucket, result));
    else if ((is_evicted || result_is_denied(result)) && next_count != 0)
        descend(scan, next_count);
    else if (is_evicted)
        return;
    else if (result->reply || result_is_wrong_type(result))
        handle_foreign_key(scan);
    else if (result_is_denied(result) && !scan->has_refreshed_metadata)
        scan->needs_metadata = true;
    else
        packhash__whole_store_request_set_error(&scan->base, result);
}

static void handle_wrong_type(struct scan_request *scan) {
    if (!get_bucket_format(&scan->base.layout)->has_markers) {
        handle_foreign_key(scan);
        return;
    }
    scan->is_full = true;
    packhash__read_marker(&scan->base.commands, get_namespace(scan),
                          packhash__cursor_get_bucket(&scan->cursor), on_marker);
}

/* Whether a failover during this attempt may have undone a split that the cursor relies on. */
static bool may_have_lost_markers(const struct scan_request *scan) {
    return scan->base.request.store->layout.bucket_count < scan->base.layout.bucket_count ||
           (scan->disconnect_count != namespace_get_router(get_namespace(scan))->disconnect_count &&
            packhash__cursor_is_below_uncommitted_marker(&scan->cursor, &scan->base.layout));
}

/* Returns false if the chunk must be read again. */
static bool validate_chunk(struct scan_request *scan) {
    if (!packhash__page_needs_time(&scan->page, &scan->chunk))
        return !may_have_lost_markers(scan);
    get_namespace(scan)->has_expiry = true;
    return false;
}

/* After WRONGTYPE, the next attempt meets the marker. */
static void on_entries_read(void *arg, const struct bucket_entry *entries, size_t count,
                            const struct command_result *error) {
    struct scan_request *scan = arg;
    scan->chunk.entries = entries;
    scan->chunk.entry_count = count;
    if (error && !result_is_wrong_type(error))
        packhash__whole_store_request_set_error(&scan->base, error);
    if (!error && validate_chunk(scan))
        accept_chunk(scan);
    packhash__entry_reader_free(scan->reader);
    scan->reader = nullptr;
    if (!command_group_is_busy(&scan->base.commands))
        packhash__task_post(scan->base.commands.sink->scheduler, &scan->base.commands.on_complete);
}

/* Returns false if the page ends here. */
static bool handle_pairs(struct scan_request *scan, const redisReply *pairs,
                         const struct command_result *result) {
    struct bucket_chunk *chunk = &scan->chunk;
    enum storage_format format = scan->base.layout.format;
    if (!chunk->is_first && scan->cursor.connection_id != result->connection_id) {
        const struct scan_cursor start = {.index = scan->cursor.index,
                                          .counts = scan->cursor.counts};
        send_hscan(scan, &start, on_fingerprint, 0);
        return false;
    }
    packhash_status status = packhash__chunk_parse(&scan->parser, format, pairs, chunk);
    if (status == PACKHASH_NO_MEMORY) {
        packhash__set_status(&scan->base.error, status);
        return false;
    }
    if (!validate_chunk(scan)) {
        if (result->server_time_ms < 0)
            packhash__set_error(&scan->base.error, (packhash_status)result->server_time_ms, "%s",
                                result->time_error);
        return false;
    }
    scan->cursor.connection_id = result->connection_id;
    if (!chunk->is_last)
        scan->fingerprint = packhash__compute_fingerprint(pairs);
    if (status == PACKHASH_OK || (chunk->is_first && chunk->is_last)) {
        accept_chunk(scan);
        return true;
    }
    /* The missing fragments are in other replies. */
    scan->reader = packhash__entry_reader_start(
        &(struct entry_reader_args){get_namespace(scan), format, chunk->bucket, 0, chunk->entries,
                                    chunk->entry_count, on_entries_read, scan});
    scan->base.commands.out_of_memory |= !scan->reader;
    return false;
}

static void handle_result(struct scan_request *scan, const struct command_result *result) {
    struct namespace *ns = get_namespace(scan);
    uint64_t hscan_cursor = 0;
    const redisReply *pairs =
        result->reply ? packhash__reply_parse_scan(result->reply, &hscan_cursor) : nullptr;
    if (pairs) {
        begin_chunk(scan, hscan_cursor, result->server_time_ms);
        if (!handle_pairs(scan, pairs, result))
            scan->is_full = true;
    } else if (result_is_wrong_type(result)) {
        handle_wrong_type(scan);
    } else if (result->status == PACKHASH_DISCONNECTED && get_hscan_count(ns, &scan->cursor) > 1) {
        /* The server closes the connection on this reply, perhaps for its size. */
        ns->max_hscan_count = MAX(get_hscan_count(ns, &scan->cursor) / INITIAL_HSCAN_COUNT, 1U);
        scan->is_full = true;
    } else {
        packhash__whole_store_request_set_error(&scan->base, result);
    }
    scan->is_full |= scan->base.error.status != PACKHASH_OK;
}

/* A cursor is one position, so a page is a contiguous range. What follows a gap is read again. */
static void on_bucket(struct command_group *commands, uint64_t position,
                      const struct command_result *result) {
    struct scan_request *scan = get_group_scan(commands);
    if (scan->is_full)
        return;
    if (position != scan->finished_count) {
        if (result->reply || result_is_wrong_type(result))
            packhash__reorder_buffer_add(&scan->early_results, position, scan->requested_count,
                                         result);
        return;
    }
    do
        handle_result(scan, result);
    while (!scan->is_full &&
           (result = reorder_buffer_find(&scan->early_results, scan->finished_count)));
}

/* ---- Pages ---- */

static void choose_next_page_size(struct scan_request *scan) {
    packhash__cursor_resize_page(&scan->cursor,
                                 &(struct page_outcome){scan->finished_count, scan->child_count,
                                                        scan->seen_count, scan->page.size,
                                                        get_page_entry_count(scan)});
}

static void continue_from_cursor(struct scan_request *scan) {
    scan->start = packhash__cursor_encode(&scan->cursor);
    scan->start_totals = scan->totals;
    packhash__namespace_enqueue(&scan->base.request);
}

static void finish_scan(struct scan_request *scan) {
    scan->base.request.results->number = scan->totals.current;
    packhash__whole_store_request_succeed(&scan->base);
}

static void on_commands_done(struct task *task) {
    struct scan_request *scan = CONTAINER_OF(task, struct scan_request, base.commands.on_complete);
    struct request *request = &scan->base.request;
    if (scan->reader)
        return;
    packhash__reorder_buffer_clear(&scan->early_results);
    if (!scan->has_advanced && ++scan->attempt_count > MAX_ATTEMPTS_PER_BUCKET)
        packhash__set_error(&scan->base.error, PACKHASH_DISCONNECTED,
                            "the connection changed during %d attempts to read one bucket",
                            MAX_ATTEMPTS_PER_BUCKET);
    if (packhash__whole_store_request_fail_on_error(&scan->base))
        return;
    /* Only the first attempt waits for earlier writes. */
    request->parameters.scope = SCOPE_NONE;
    if ((scan->needs_metadata || scan->page.lacks_codebook) && !scan->has_refreshed_metadata) {
        scan->has_refreshed_metadata = true;
        get_namespace(scan)->server.is_policy_query_due |= scan->page.lacks_codebook;
        packhash__namespace_enqueue_after_refresh(request);
    } else if (!scan->has_advanced) {
        continue_from_cursor(scan);
    } else if (scan->page.counts_only && !is_at_end(&scan->cursor, &scan->base.layout)) {
        choose_next_page_size(scan);
        if (scan->finished_count > 0)
            scan->attempt_count = 0;
        scan->has_refreshed_metadata = scan->is_marker_verified = false;
        packhash__request_renew(request, clock_now_ms());
        continue_from_cursor(scan);
    } else {
        choose_next_page_size(scan);
        packhash__page_remove_missing(&scan->page);
        finish_scan(scan);
    }
}

static void request_page(struct scan_request *scan) {
    struct scan_cursor cursor = scan->cursor;
    for (;
         scan->requested_count < cursor.buckets_per_page && !is_at_end(&cursor, &scan->base.layout);
         packhash__cursor_advance(&cursor, &scan->base.layout))
        send_hscan(scan, &cursor, on_bucket, scan->requested_count++);
}

static void reset_page(struct scan_request *scan) {
    scan->totals = scan->start_totals;
    scan->page.count = scan->page.size = scan->seen_count = 0;
    scan->requested_count = scan->finished_count = scan->child_count = 0;
    scan->has_advanced = scan->is_full = scan->needs_metadata = scan->page.lacks_codebook = false;
    uint64_t disconnect_count = namespace_get_router(get_namespace(scan))->disconnect_count;
    scan->is_marker_verified &= scan->disconnect_count == disconnect_count;
    scan->disconnect_count = disconnect_count;
}

/* The cursor may be of a handle that has seen the store grow, before this one has. */
static void revalidate_cursor(struct scan_request *scan) {
    bool is_of_target_count =
        scan->cursor.store_id == get_namespace(scan)->name_hash &&
        get_lowest_count(scan->cursor.counts) & scan->base.layout.target_bucket_count;
    if (scan->has_refreshed_metadata && is_of_target_count)
        packhash__request_fail(&scan->base.request, PACKHASH_CHANGED,
                               "a failover undid the end of a grow; start the scan again");
    else if (scan->has_refreshed_metadata)
        packhash__request_fail(&scan->base.request, PACKHASH_INVALID,
                               "the cursor is not of this store");
    else
        packhash__namespace_enqueue_after_refresh(&scan->base.request);
    scan->has_refreshed_metadata = true;
}

static void dispatch(struct request *request) {
    struct scan_request *scan = get_scan(request);
    struct scan_cursor *cursor = &scan->cursor;
    const struct layout *layout = &scan->base.layout;
    scan->base.layout = request->store->layout;
    if (!packhash__cursor_decode(cursor, &scan->start, request->store)) {
        revalidate_cursor(scan);
        return;
    }
    reset_page(scan);
    if (request->parameters.is_background && cursor->index == 0)
        cursor->buckets_per_page = 1;
    struct scan_cursor moved = *cursor;
    if (packhash__cursor_skip_markers(&moved, layout)) {
        discard_partial_bucket(scan);
        *cursor = moved;
    }
    if (!request->store->ns->exists) {
        cursor->counts = get_lowest_count(cursor->counts);
        cursor->index = (uint64_t)packhash__cursor_get_total(cursor, layout);
    }
    if (is_at_end(cursor, layout)) {
        finish_scan(scan);
    } else if (!scan->is_marker_verified &&
               packhash__cursor_is_below_uncommitted_marker(cursor, layout)) {
        packhash__cursor_ascend(&moved);
        resp_write_text(packhash__begin_bucket_command(&scan->base.commands, request->store->ns,
                                                       "HGET", packhash__cursor_get_bucket(&moved)),
                        "");
        packhash__command_group_send(&scan->base.commands, 0, on_parent_marker, 0);
    } else {
        request_page(scan);
    }
}

static void stop(struct request *request) {
    packhash__whole_store_request_stop(request);
    struct scan_request *scan = get_scan(request);
    packhash__reorder_buffer_clear(&scan->early_results);
    packhash__entry_reader_free(scan->reader);
    scan->reader = nullptr;
}

static void report(struct request *request) {
    struct scan_request *scan = get_scan(request);
    packhash_page page = {.status = request->results->status,
                          .message = request->results->message,
                          .entries = scan->page.entries,
                          .next = scan->initial_cursor};
    if (page.status == PACKHASH_OK) {
        page.count = scan->page.count;
        page.next = packhash__cursor_encode(&scan->cursor);
        page.buckets_done = packhash__cursor_get_done(&scan->cursor, &scan->base.layout);
        page.buckets = packhash__cursor_get_total(&scan->cursor, &scan->base.layout);
        page.done = page.buckets_done == page.buckets;
    }
    if (scan->callback)
        scan->callback(&page, request->parameters.arg);
    else
        packhash__request_run_callback(request);
    free(scan->page.entries);
    packhash__chunk_parser_free(&scan->parser);
}

/* ---- Submission ---- */

static packhash_request submit_scan(packhash_store *store, struct request_parameters parameters,
                                    const packhash_cursor *cursor, struct scan_page page,
                                    struct strict_scan *strict, packhash_page_cb callback) {
    static const struct request_ops ops = {.dispatch = dispatch,
                                           .stop = stop,
                                           .get_progress_ms =
                                               packhash__whole_store_request_get_progress_ms,
                                           .report = report};
    parameters.scope = strict ? SCOPE_NONE : SCOPE_STORE;
    struct request_args args = {
        .parameters = parameters, .ops = &ops, .size = sizeof(struct scan_request)};
    packhash_request id =
        packhash__whole_store_request_submit(&page.request, store, &args, on_commands_done);
    if (id < 0)
        return id;
    struct scan_request *scan = get_scan(&page.request->request);
    scan->callback = callback;
    scan->strict = strict;
    scan->page = page;
    if (cursor)
        scan->start = scan->initial_cursor = *cursor;
    return id;
}

packhash_request packhash_scan(packhash_store *store, const packhash_cursor *cursor, unsigned flags,
                               packhash_page_cb callback, void *arg) {
    if (flags & ~(unsigned)(PACKHASH_SCAN_TTL | PACKHASH_SCAN_EXPIRY_TIME))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "flags is %#x, which holds an unknown flag", flags);
    const struct scan_page page = {.has_ttls = flags != 0,
                                   .ttls_are_times = flags & PACKHASH_SCAN_EXPIRY_TIME};
    return submit_scan(store, (struct request_parameters){.arg = arg}, cursor, page, nullptr,
                       callback);
}

packhash_request packhash__scan_strict(struct strict_scan *scan, struct request *parent,
                                       packhash_page_cb callback, void *arg) {
    const struct scan_page page = {
        .is_strict = true, .has_ttls = !scan->omits_ttls, .ttls_are_times = true};
    return submit_scan(scan->store, (struct request_parameters){.parent = parent, .arg = arg},
                       &scan->cursor, page, scan, callback);
}

packhash_request packhash_count(packhash_store *store, packhash_cb callback, void *arg) {
    return submit_scan(store, (struct request_parameters){.callback = callback, .arg = arg},
                       nullptr, (struct scan_page){.counts_only = true}, nullptr, nullptr);
}
