#include "store/bucket_op.h"

#include "store/bucket_format.h"
#include "store/entry_reader.h"
#include "store/scripts.h"
#include "store/set_if_absent.h"

/* After this many buckets in a row were worth reading whole, the next is not measured first. */
enum { WHOLE_READ_STREAK = 8 };

static const struct operation_format *get_operation_format(const struct bucket_op *op) {
    return &op->format->operations[op->request->parameters.operation];
}

void packhash__op_send(struct bucket_op *op, enum op_state state) {
    const struct namespace *ns = op_get_namespace(op);
    op->state = state;
    op->command.slot = packhash__get_bucket_slot(ns, op->bucket);
    op->command.writes = state == OP_EXECUTING && op_writes(op);
    op->command.time_use = state == OP_EXECUTING ? op->time_use : TIME_UNUSED;
    op->command.reply_size = 0;
    if (state != OP_EXECUTING || op->batch_kind == BATCH_NONE || !packhash__op_batch_add(op))
        packhash__router_push(namespace_get_router(ns), &op->command);
}

void packhash__op_send_without_whole_bucket(struct bucket_op *op) {
    if (op->command_kind == COMMAND_KIND_WHOLE_BUCKET)
        op->command_kind = COMMAND_KIND_NATIVE;
    packhash__op_send(op, OP_EXECUTING);
}

/* ---- Completion ---- */

void packhash__op_fail(const struct bucket_op *op, const struct command_result *error) {
    for (uint32_t i = 0; i < op->key_count; i++) {
        packhash_result *result = op_get_result(op, i);
        if (result_is_pending(result)) {
            result->maybe_applied = error->maybe_applied;
            packhash__result_fail(op->request, result, error->status, error->message);
        }
    }
}

void packhash__op_complete(struct bucket_op *op) {
    struct bucket_op *parent = op->parent;
    if (parent) {
        packhash__op_free_child(op);
        if (!list_is_empty(&parent->children))
            return;
        op = parent;
    }
    op->state = OP_IDLE;
    packhash__release_keys(op, true);
    op->request->ops->on_op_complete(op->request, op);
}

static void fail_and_complete(struct bucket_op *op, const struct command_result *error) {
    packhash__op_fail(op, error);
    packhash__op_complete(op);
}

static void follow_marker(struct bucket_op *op, uint32_t bucket_count) {
    if (!packhash__op_redirect(op, bucket_count))
        fail_and_complete(op, &(struct command_result){.status = PACKHASH_NO_MEMORY});
}

/* ---- Replies ---- */

/* A batch is stored in input order and visited in bucket order, so each key misses the cache.
 * Prefetching all of an operation's lines together makes those misses overlap. This must be
 * inlined, since GCC drops a call to a function that only prefetches. */
[[gnu::always_inline]] static inline void prefetch_keys(const struct bucket_op *op,
                                                        bool with_bytes) {
    const struct request *request = op->request;
    if (request->count == 1)
        return;
    for (uint32_t i = 0; i < op->key_count; i++) {
        __builtin_prefetch(op_get_result(op, i), 1);
        if (request->value_sizes)
            __builtin_prefetch(&request->value_sizes[op->keys[i].index]);
    }
    for (uint32_t i = 0; i < op->key_count && with_bytes; i++) {
        packhash_bytes value = request_get_value(request, op->keys[i].index);
        __builtin_prefetch(op_get_key(op, i).data);
        __builtin_prefetch((const char *)value.data + value.size - 1);
    }
}

static int64_t parse_length(const struct command_result *result) {
    const redisReply *reply = result->reply;
    bool is_valid = reply && reply_is_integer(reply) && reply->integer <= UINT32_MAX;
    return is_valid ? reply->integer : -1;
}

/* An error is left for the operation's own command to meet. */
static void on_length(struct bucket_op *op, const struct command_result *result) {
    int64_t length = parse_length(result);
    if (op_writes(op) && length == 0) {
        packhash__op_send(op, OP_EXECUTING);
    } else if (!op_writes(op) && packhash__record_bucket_length(op, length)) {
        packhash__op_send(op, OP_READING_ENCODING);
    } else {
        op_get_namespace(op)->server.refuses_whole_bucket_reads |= result_is_denied(result);
        op->reads_in_steps |= length > packhash__store_get_max_entries(op->request->store);
        packhash__op_send_without_whole_bucket(op);
    }
}

/* A promoted bucket may hold values of any size that nobody asked for. */
static void on_encoding(struct bucket_op *op, const struct command_result *result) {
    op_get_namespace(op)->server.refuses_whole_bucket_reads |= result_is_denied(result);
    const char *encoding =
        result->reply && reply_is_string(result->reply) ? result->reply->str : nullptr;
    bool is_promoted = encoding && (strstr(encoding, "hashtable") || strstr(encoding, "array"));
    op->reads_in_steps |= is_promoted;
    if (encoding && !is_promoted)
        packhash__op_send(op, OP_EXECUTING);
    else
        packhash__op_send_without_whole_bucket(op);
}

void packhash__op_await_metadata(struct bucket_op *op, uint64_t generation) {
    struct namespace *ns = op_get_namespace(op);
    op->state = OP_AWAITING_METADATA;
    op->awaited_generation = generation;
    list_move_before(&ns->metadata.waiting_ops, &op->command.node);
    packhash__metadata_request_refresh(ns, generation);
}

static void resend_after_refresh(struct bucket_op *op) {
    op->has_refreshed_metadata = true;
    packhash__op_await_metadata(op, metadata_get_next_generation(&op_get_namespace(op)->metadata));
}

/* A user who may not read a marker learns of the grow from the metadata. */
static void on_marker(struct bucket_op *op, const struct command_result *result) {
    uint32_t bucket_count = parse_marker_result(op->bucket, result);
    const struct command_result wrong_type = make_wrong_type_result();
    if (bucket_count != 0)
        follow_marker(op, bucket_count);
    else if (result_is_denied(result) && !op->has_refreshed_metadata)
        resend_after_refresh(op);
    else
        fail_and_complete(op, result->reply ? &wrong_type : result);
}

static void on_wrong_type(struct bucket_op *op) {
    uint32_t bucket_count =
        layout_get_next_count(&op->request->store->layout, bucket_get_count(op->bucket));
    if (bucket_count != 0)
        follow_marker(op, bucket_count);
    else
        packhash__op_send(op, OP_READING_MARKER);
}

/* RESTORE fails so when another client has created the bucket first. */
static bool falls_back_from_whole_bucket(const struct bucket_op *op,
                                         const struct command_result *result) {
    if (op->command_kind != COMMAND_KIND_WHOLE_BUCKET ||
        (result->status != PACKHASH_SERVER_ERROR && !result_is_denied(result)))
        return false;
    struct server_info *server = &op_get_namespace(op)->server;
    if (op_writes(op))
        server->supports_restore &= packhash__error_is(result->message, "BUSYKEY");
    else
        server->refuses_whole_bucket_reads = true;
    return true;
}

static void on_error(struct bucket_op *op, const struct command_result *result) {
    struct command_result error = *result;
    /* A cache's scripts renew the bucket last, and do not roll back if they may not. */
    error.maybe_applied |= error.status == PACKHASH_NO_PERMISSION && op_writes(op) &&
                           op->request->store->layout.max_ttl_ms > 0;
    if (error.maybe_applied)
        codebook_add_unconfirmed_write(op->codebook);
    fail_and_complete(op, &error);
}

static void on_executed(struct bucket_op *op, const struct command_result *result);

/* Continues as if the operation's HGET had returned the whole value. */
static void on_entry_read(void *arg, const struct bucket_entry *entries, size_t count,
                          const struct command_result *error) {
    struct bucket_op *op = arg;
    packhash_bytes stored = {nullptr, 0};
    redisReply reply = {.type = count > 0 ? REDIS_REPLY_STRING : REDIS_REPLY_NIL};
    struct command_result result = {
        .reply = &reply, .message = "", .server_time_ms = op->command.server_time_ms};
    if (error)
        result = *error;
    else if (count > 0 && !arena_copy(&op->request->arena, &stored, entries->stored))
        result = (struct command_result){.status = PACKHASH_NO_MEMORY, .message = ""};
    reply.str = (char *)stored.data;
    reply.len = stored.size;
    packhash__entry_reader_free(op->reader);
    op->reader = nullptr;
    op->has_used_reader = true;
    on_executed(op, &result);
}

static void start_entry_reader(struct bucket_op *op, const struct command_result *result) {
    char bytes[MAX_PACKED_SIZE];
    struct encoded_bytes field;
    op->format->encode_key(op_get_format(op), &field, op_get_key(op, 0));
    const struct bucket_entry head = {.field = encoded_flatten(&field, bytes),
                                      .stored = reply_get_bytes(result->reply)};
    op->state = OP_READING_FRAGMENTS;
    op->command.server_time_ms = MAX(result->server_time_ms, 0);
    op->reader = packhash__entry_reader_start(&(struct entry_reader_args){
        op_get_namespace(op), op_get_format(op), op->bucket,
        op->command.connection_bound ? COMMAND_CONNECTION_BOUND : 0U, &head, 1, on_entry_read, op});
    if (!op->reader)
        fail_and_complete(op, &(struct command_result){.status = PACKHASH_NO_MEMORY});
}

void packhash__op_finish_write(struct bucket_op *op) {
    op->is_guarded = false;
    if (op->request->parameters.needs_metadata_write)
        packhash__maintenance_add_writes(op->request->store, op->key_count);
    if (op->has_left_fragments)
        packhash__op_send(op, OP_REMOVING_FRAGMENTS);
    else if (op->request->parameters.needs_metadata_write &&
             packhash__load_factor_is_sample_due(op->request->store, op->key_count))
        packhash__op_send(op, OP_SAMPLING);
    else
        packhash__op_complete(op);
}

static void on_results(struct bucket_op *op) {
    op->has_written = op_writes(op);
    if (!op->has_written)
        packhash__op_complete(op);
    else if (op_get_format(op) == FORMAT_1)
        packhash__op_finish_write(op);
    else
        packhash__guard_start(op);
}

static void on_reply(struct bucket_op *op, const struct command_result *result) {
    struct namespace *ns = op_get_namespace(op);
    ns->server.refuses_time |= result->server_time_ms < 0;
    switch (get_operation_format(op)->parse(op, result)) {
    case PARSE_MALFORMED:
        fail_and_complete(op, &(struct command_result){.status = PACKHASH_PROTOCOL_ERROR,
                                                       .maybe_applied = op_writes(op)});
        break;
    case PARSE_INCOMPLETE:
        packhash__op_send(op, OP_EXECUTING);
        break;
    case PARSE_NEEDS_READER:
        start_entry_reader(op, result);
        break;
    case PARSE_NEEDS_TIME:
        ns->has_expiry = true;
        op->time_use = TIME_FOR_REPLY;
        packhash__op_send(op, OP_EXECUTING);
        break;
    case PARSE_NEEDS_CODEBOOK:
        ns->server.is_policy_query_due = true;
        resend_after_refresh(op);
        break;
    case PARSE_DONE:
        on_results(op);
        break;
    }
}

static void on_executed(struct bucket_op *op, const struct command_result *result) {
    if (op->format->has_markers && result_is_wrong_type(result)) {
        on_wrong_type(op);
        return;
    }
    if (falls_back_from_whole_bucket(op, result) && !result_is_wrong_type(result)) {
        packhash__op_send_without_whole_bucket(op);
        return;
    }
    if (is_native_set_if_absent(op) && packhash__falls_back_to_script(op, result)) {
        packhash__op_send(op, OP_EXECUTING);
        return;
    }
    if (op->key_count == 1 && op->keys->fragment_count > 0 && result_is_denied(result)) {
        op_get_namespace(op)->server.refuses_hmget = true;
        packhash__op_send(op, OP_EXECUTING);
        return;
    }
    if (op->command_kind != COMMAND_KIND_WHOLE_BUCKET || op_writes(op))
        prefetch_keys(op, false);
    if (op->has_rejections || op->oversize_size > 0)
        packhash__apply_entry_checks(op);
    if (result->reply)
        on_reply(op, result);
    else
        on_error(op, result);
}

/* The store has grown since the bucket was chosen. Otherwise its marker will say so. */
static bool has_former_bucket(const struct bucket_op *op) {
    return op->format->has_markers &&
           (op->request->store->layout.previous_counts_mask & bucket_get_count(op->bucket));
}

static void on_withdrawn(struct bucket_op *op) {
    op->is_withdrawn = false;
    if (has_former_bucket(op))
        follow_marker(op, (uint32_t)op->request->store->layout.bucket_count);
    else
        packhash__write_hold_add(op);
}

static void on_command_done(struct command *command, const struct command_result *result) {
    struct bucket_op *op = CONTAINER_OF(command, struct bucket_op, command);
    if (op->is_withdrawn) {
        on_withdrawn(op);
        return;
    }
    switch (op->state) {
    case OP_READING_LENGTH:
        on_length(op, result);
        break;
    case OP_READING_ENCODING:
        on_encoding(op, result);
        break;
    case OP_READING_MARKER:
        on_marker(op, result);
        break;
    case OP_SAMPLING:
        if (result->reply || result_is_denied(result))
            packhash__load_factor_add_sample(op->request->store, parse_length(result));
        packhash__op_complete(op);
        break;
    case OP_CHECKING_MARKER:
    case OP_INVALIDATING:
        packhash__guard_on_reply(op, result);
        break;
    case OP_REMOVING_FRAGMENTS:
        /* After an error, a sweep removes them. */
        packhash__op_complete(op);
        break;
    default:
        on_executed(op, result);
    }
}

void packhash__resume_waiting_ops(struct namespace *ns) {
    /* Completing one operation may cancel others. */
    struct list ready;
    list_init(&ready);
    LIST_EACH (node, &ns->metadata.waiting_ops) {
        const struct bucket_op *op = CONTAINER_OF(node, struct bucket_op, command.node);
        if (op->awaited_generation <= ns->metadata.finished_generation ||
            (op->is_guarded && packhash__metadata_is_shard_down(ns)))
            list_move_before(&ready, node);
    }
    while (!list_is_empty(&ready)) {
        struct bucket_op *op = CONTAINER_OF(ready.next, struct bucket_op, command.node);
        list_remove(&op->command.node);
        if (op->is_guarded)
            packhash__guard_resume(op);
        else
            packhash__op_send(op, OP_EXECUTING);
    }
}

/* ---- Commands ---- */

/* For when a failover has taken back the end of a grow since the bucket was chosen. */
static void revert_bucket(struct bucket_op *op) {
    const struct layout *layout = &op->request->store->layout;
    if (op->format->has_markers && bucket_get_count(op->bucket) > layout->bucket_count &&
        !op->command.connection_bound && layout_is_compact(layout))
        op->bucket = layout_get_bucket(layout, op->keys->hash);
}

bool packhash__op_check_bucket(struct bucket_op *op) {
    revert_bucket(op);
    return !has_former_bucket(op) &&
           !(op->request->parameters.needs_metadata_write &&
             write_hold_covers(&op_get_namespace(op)->write_hold, op->bucket));
}

static packhash_status serialize(struct command *command, struct resp_writer *resp) {
    struct bucket_op *op = CONTAINER_OF(command, struct bucket_op, command);
    if (op->state == OP_EXECUTING) {
        op->is_withdrawn = !packhash__op_check_bucket(op);
        if (op->is_withdrawn)
            return PACKHASH_CHANGED;
        if (op_writes(op) || op->command_kind != COMMAND_KIND_WHOLE_BUCKET)
            prefetch_keys(op, true);
        return get_operation_format(op)->serialize(op, resp);
    }
    revert_bucket(op);
    if (op->is_guarded) {
        packhash__guard_serialize(op, resp);
        return PACKHASH_OK;
    }
    if (op->state == OP_REMOVING_FRAGMENTS) {
        packhash__op_begin_script(op, resp, &packhash__script_remove_fragments);
        for (uint32_t i = 0; i < op->key_count; i++)
            if (op->keys[i].fragment_count > 0)
                packhash__op_write_field(op, i, resp);
        return PACKHASH_OK;
    }
    if (op->state == OP_READING_ENCODING)
        resp_write_text(resp, "OBJECT");
    resp_write_text(resp, op->state == OP_READING_ENCODING ? "ENCODING"
                          : op->state == OP_READING_MARKER ? "GET"
                                                           : "HLEN");
    packhash__write_bucket_name(resp, op_get_namespace(op), op->bucket);
    return PACKHASH_OK;
}

static const struct command_ops op_command_ops = {
    .serialize = serialize, .done = on_command_done, .split = packhash__op_split_in_half};

void packhash__op_init(struct bucket_op *op, struct request *request, const struct layout *layout,
                       struct op_key *keys, uint32_t key_count) {
    *op = (struct bucket_op){.request = request,
                             .format = get_bucket_format(layout),
                             .keys = keys,
                             .key_count = key_count,
                             .bucket = layout_get_bucket(layout, keys->hash)};
    command_init(&op->command, &op_command_ops, PRIORITY_NORMAL);
    list_init(&op->children);
}

void packhash__op_execute(struct bucket_op *op) {
    if (op_get_namespace(op)->local_cache.cache && packhash__local_cache_read(op))
        return;
    get_operation_format(op)->prepare(op);
    if (has_former_bucket(op) &&
        packhash__op_redirect(op, (uint32_t)op->request->store->layout.bucket_count))
        return;
    if (op->command_kind != COMMAND_KIND_WHOLE_BUCKET)
        packhash__op_send(op, OP_EXECUTING);
    else if (!op_writes(op) && op_get_namespace(op)->whole_read_streak >= WHOLE_READ_STREAK)
        packhash__op_send(op, OP_READING_ENCODING);
    else
        packhash__op_send(op, OP_READING_LENGTH);
}

void packhash__op_start(struct bucket_op *op) {
    if (packhash__acquire_keys(op))
        packhash__op_execute(op);
}

static void cancel_command(struct bucket_op *op) {
    if (op->is_guarded)
        packhash__guard_revoke_results(op);
    packhash__entry_reader_free(op->reader);
    op->reader = nullptr;
    bool maybe_applied = op->state == OP_COMBINED ? packhash__uncombine_op(op) && op_writes(op)
                         : op->batch              ? packhash__op_batch_remove(op)
                                                  : packhash__command_cancel(&op->command);
    if (maybe_applied)
        codebook_add_unconfirmed_write(op->codebook);
    for (uint32_t i = 0; maybe_applied && i < op->key_count; i++) {
        packhash_result *result = op_get_result(op, i);
        if (result_is_pending(result) && op->keys[i].rejection == PACKHASH_OK)
            result->maybe_applied = true;
    }
}

void packhash__op_cancel(struct bucket_op *op) {
    if (op->state == OP_IDLE)
        return;
    if (op->state == OP_SPLIT) {
        LIST_EACH (node, &op->children) {
            cancel_command(op_get_child(node));
            packhash__op_free_child(op_get_child(node));
        }
    } else {
        cancel_command(op);
    }
    op->state = OP_IDLE;
    packhash__release_keys(op, false);
}

int64_t packhash__op_get_progress_ms(const struct bucket_op *op, bool includes_queue) {
    int64_t progress_ms = 0;
    if (op->state == OP_BLOCKED) {
        op = packhash__find_blocking_op(op);
        progress_ms = op->request->progress_ms;
        includes_queue |= op->request->parameters.scope == SCOPE_BATCH;
    }
    if (op->state == OP_COMBINED)
        op = op->parent;
    if (op->state != OP_SPLIT)
        return MAX(progress_ms,
                   packhash__command_get_progress_ms(packhash__op_get_command(op), includes_queue));
    LIST_EACH (node, &op->children) {
        int64_t child_ms = packhash__command_get_progress_ms(&op_get_child(node)->command, true);
        progress_ms = MAX(progress_ms, child_ms);
    }
    return progress_ms;
}
