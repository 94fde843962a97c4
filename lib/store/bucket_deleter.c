#include "store/bucket_deleter.h"

#include "core/metadata_codec.h"
#include "store/bucket_format.h"
#include "store/scripts.h"

#include <packhash/scan.h>

enum { BUCKETS_PER_ROUND = 1024, HSCAN_COUNT = 64, MAX_SAMPLED_FIELDS = 65536 };

static struct bucket_deleter *get_deleter(const struct command_group *commands) {
    return commands->context;
}

static struct namespace *get_namespace(struct command_group *commands) {
    return get_group_request(commands)->request.store->ns;
}

static void set_error(struct command_group *commands, const struct command_result *result) {
    packhash__whole_store_request_set_error(get_group_request(commands), result);
}

/* Returns -1 after an error. */
static int64_t parse_count(struct command_group *commands, const struct command_result *result) {
    if (result->reply && reply_is_integer(result->reply))
        return result->reply->integer;
    set_error(commands, result);
    return -1;
}

static void send_write(struct command_group *commands, command_cb callback, uint64_t user_data) {
    get_group_request(commands)->request.results->maybe_applied = true;
    packhash__command_group_send(commands, COMMAND_WRITES, callback, user_data);
}

static void count_removed_bucket(const struct command_group *commands, int64_t length) {
    get_deleter(commands)->bucket_count += length > 0;
    get_deleter(commands)->entry_count += length;
}

static void on_unlinked(struct command_group *commands, uint64_t length,
                        const struct command_result *result) {
    if (parse_count(commands, result) > 0)
        count_removed_bucket(commands, (int64_t)length);
}

static void unlink_key(struct command_group *commands, bucket_id bucket, uint64_t length) {
    packhash__begin_bucket_command(commands, get_namespace(commands), "UNLINK", bucket);
    send_write(commands, on_unlinked, length);
}

/* ---- A name that an application's own hash may have ----
 *
 * The hash is unlinked if every field belongs in that bucket. Otherwise only those that do are
 * deleted. user_data is the bucket's index, its length in the next 30 bits, and these flags. */

static constexpr uint64_t HAS_FOREIGN_FIELD = UINT64_C(1) << 63;
static constexpr uint64_t IS_CONTINUATION = UINT64_C(1) << 62;
static constexpr uint64_t LENGTH_MASK = (UINT64_C(1) << 30) - 1;

static uint64_t get_length(uint64_t user_data) {
    return user_data >> 32 & LENGTH_MASK;
}

static void on_fields_deleted(struct command_group *commands, uint64_t,
                              const struct command_result *result) {
    int64_t deleted_count = parse_count(commands, result);
    get_deleter(commands)->entry_count += MAX(deleted_count, INT64_C(0));
}

static bool is_own_field(struct command_group *commands, uint32_t index, const redisReply *field) {
    return packhash__layout_bucket_contains_key(&get_group_request(commands)->layout, index,
                                                reply_get_bytes(field));
}

static bool has_foreign_field(struct command_group *commands, uint32_t index,
                              const redisReply *list, size_t stride) {
    for (size_t i = 0; i < list->elements; i += stride)
        if (!is_own_field(commands, index, list->element[i]))
            return true;
    return false;
}

static void delete_own_fields(struct command_group *commands, uint32_t index,
                              const redisReply *list, size_t stride) {
    struct resp_writer *resp = nullptr;
    for (size_t i = 0; i < list->elements; i += stride) {
        if (!is_own_field(commands, index, list->element[i]))
            continue;
        if (!resp)
            resp = packhash__begin_bucket_command(commands, get_namespace(commands), "HDEL", index);
        resp_write_bytes(resp, reply_get_bytes(list->element[i]));
    }
    if (resp)
        send_write(commands, on_fields_deleted, 0);
}

static void on_sampled_fields(struct command_group *commands, uint64_t user_data,
                              const struct command_result *result) {
    uint32_t index = (uint32_t)user_data;
    /* The permissions that clear has always needed include no command that lists fields. */
    bool is_unchecked = result_is_denied(result) && !get_deleter(commands)->removes_markers;
    if (!is_unchecked && (!result->reply || !packhash__reply_is_strings(result->reply, 1))) {
        set_error(commands, result);
    } else if (!is_unchecked && has_foreign_field(commands, index, result->reply, 1)) {
        get_deleter(commands)->foreign_key_count++;
        delete_own_fields(commands, index, result->reply, 1);
    } else {
        unlink_key(commands, index, get_length(user_data));
    }
}

static void on_scanned_fields(struct command_group *commands, uint64_t user_data,
                              const struct command_result *result);

static void scan_fields(struct command_group *commands, uint64_t user_data, uint64_t hscan_cursor) {
    const struct namespace *ns = get_namespace(commands);
    packhash__begin_hscan(commands, ns, (uint32_t)user_data, hscan_cursor, HSCAN_COUNT);
    commands->reply_size = (uint32_t)MIN(MIN(get_length(user_data), (uint64_t)HSCAN_COUNT) *
                                             packhash__get_expected_value_size(ns),
                                         UINT32_MAX);
    packhash__command_group_send(
        commands, hscan_cursor != 0 ? COMMAND_CONNECTION_BOUND : 0, on_scanned_fields,
        hscan_cursor != 0 ? user_data | IS_CONTINUATION : user_data & ~IS_CONTINUATION);
}

static void handle_scanned_fields(struct command_group *commands, uint64_t user_data,
                                  const redisReply *pairs, uint64_t hscan_cursor) {
    uint32_t index = (uint32_t)user_data;
    if (!(user_data & HAS_FOREIGN_FIELD) && has_foreign_field(commands, index, pairs, 2)) {
        get_deleter(commands)->foreign_key_count++;
        user_data |= HAS_FOREIGN_FIELD;
        /* The earlier replies had fields to delete too. */
        if (user_data & IS_CONTINUATION) {
            scan_fields(commands, user_data, 0);
            return;
        }
    }
    if (user_data & HAS_FOREIGN_FIELD)
        delete_own_fields(commands, index, pairs, 2);
    if (hscan_cursor != 0)
        scan_fields(commands, user_data, hscan_cursor);
    else if (!(user_data & HAS_FOREIGN_FIELD))
        unlink_key(commands, index, get_length(user_data));
}

static void on_scanned_fields(struct command_group *commands, uint64_t user_data,
                              const struct command_result *result) {
    struct namespace *ns = get_namespace(commands);
    uint64_t hscan_cursor = 0;
    const redisReply *pairs =
        result->reply ? packhash__reply_parse_scan(result->reply, &hscan_cursor) : nullptr;
    if (pairs) {
        size_t total_size = 0;
        for (size_t i = 0; i < pairs->elements; i++)
            total_size += pairs->element[i]->len;
        packhash__record_value_sizes(ns, total_size, pairs->elements / 2);
        handle_scanned_fields(commands, user_data, pairs, hscan_cursor);
    } else if (result_is_denied(result)) {
        packhash__resp_write_unsigned(
            packhash__begin_bucket_command(commands, ns, "HRANDFIELD", (uint32_t)user_data),
            MAX_SAMPLED_FIELDS);
        packhash__command_group_send(commands, 0, on_sampled_fields, user_data);
    } else {
        set_error(commands, result);
    }
}

/* ---- A name that may hold a marker. user_data is the bucket. ---- */

/* For a user who may not read a marker. */
static void on_layout(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct layout layout;
    uint32_t count = 0;
    if (result->reply &&
        packhash__metadata_parse(&layout, reply_get_bytes(result->reply), nullptr) == PACKHASH_OK)
        count = layout_get_next_count(&layout, bucket_get_count(bucket));
    get_deleter(commands)->remaining_counts |= count;
    if (count == 0)
        set_error(commands,
                  &(struct command_result){.status = PACKHASH_NO_PERMISSION,
                                           .message = "a bucket's name holds no hash, and "
                                                      "GET is refused"});
}

/* All of the children's count is deleted. Those whose parent was not split are empty, or hold what
 * was written since the parent was deleted. */
static void on_marker(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    struct bucket_deleter *deleter = get_deleter(commands);
    uint32_t count = parse_marker_result(bucket, result);
    deleter->remaining_counts |= count;
    if (result_is_denied(result) && !deleter->removes_markers) {
        resp_write_text(packhash__begin_metadata_command(commands, get_namespace(commands), "HGET"),
                        METADATA_LAYOUT_FIELD);
        packhash__command_group_send(commands, 0, on_layout, bucket);
    } else if (!result->reply && !result_is_wrong_type(result)) {
        set_error(commands, result);
    } else if (count == 0) {
        deleter->foreign_key_count++;
    } else if (deleter->removes_markers) {
        unlink_key(commands, bucket, 0);
    }
}

static void handle_wrong_type(struct command_group *commands, bucket_id bucket) {
    if (get_bucket_format(&get_group_request(commands)->layout)->has_markers)
        packhash__read_marker(commands, get_namespace(commands), bucket, on_marker);
    else
        get_deleter(commands)->foreign_key_count++;
}

static void on_emptied(struct command_group *commands, uint64_t bucket,
                       const struct command_result *result) {
    if (result_is_wrong_type(result))
        handle_wrong_type(commands, bucket);
    else if (parse_count(commands, result) > 0)
        count_removed_bucket(commands, result->reply->integer);
}

/* ---- Rounds ---- */

static void on_length(struct command_group *commands, uint64_t bucket,
                      const struct command_result *result) {
    if (result_is_wrong_type(result)) {
        handle_wrong_type(commands, bucket);
        return;
    }
    int64_t length = parse_count(commands, result);
    if (length <= 0)
        return;
    if (get_bucket_format(&get_group_request(commands)->layout)->shares_key_names) {
        scan_fields(commands, MIN((uint64_t)length, LENGTH_MASK) << 32 | bucket, 0);
    } else {
        struct resp_writer *resp = packhash__begin_bucket_script(
            commands, get_namespace(commands), &packhash__script_empty_bucket, bucket);
        packhash__resp_write_unsigned(resp, get_group_request(commands)->layout.format != FORMAT_1);
        send_write(commands, on_emptied, bucket);
    }
}

void packhash__deleter_init(struct bucket_deleter *deleter, struct whole_store_request *request,
                            bool removes_markers) {
    const struct layout *layout = &request->layout;
    *deleter = (struct bucket_deleter){.removes_markers = removes_markers};
    /* The names of a layout that is only proposed may be another application's keys. */
    if (!request->request.store->ns->exists)
        return;
    if (get_bucket_format(layout)->has_markers)
        deleter->remaining_counts =
            removes_markers ? layout_get_counts_mask(layout) : (uint32_t)layout->bucket_count;
    deleter->end_index = deleter->remaining_counts ? get_lowest_count(deleter->remaining_counts)
                                                   : layout_get_addressable_count(layout);
}

bool packhash__deleter_send_round(struct bucket_deleter *deleter,
                                  struct whole_store_request *request) {
    request->commands.context = deleter;
    if (deleter->next_index == deleter->end_index) {
        deleter->remaining_counts -= get_lowest_count(deleter->remaining_counts);
        if (deleter->remaining_counts == 0)
            return false;
        deleter->next_index = 0;
        deleter->end_index = get_lowest_count(deleter->remaining_counts);
    }
    int64_t round_end = MIN(deleter->next_index + BUCKETS_PER_ROUND, deleter->end_index);
    while (deleter->next_index < round_end) {
        uint32_t index = (uint32_t)deleter->next_index++;
        bucket_id bucket = deleter->remaining_counts
                               ? make_compact_bucket((uint32_t)deleter->end_index, index)
                               : index;
        packhash__begin_bucket_command(&request->commands, request->request.store->ns, "HLEN",
                                       bucket);
        packhash__command_group_send(&request->commands, 0, on_length, bucket);
    }
    return true;
}

/* ---- packhash_clear. Later requests wait for it, so that it removes none of their writes. ---- */

struct clear_request {
    struct whole_store_request base;
    struct bucket_deleter deleter;
};

static void continue_clear(struct clear_request *clear) {
    if (!packhash__deleter_send_round(&clear->deleter, &clear->base))
        packhash__whole_store_request_succeed(&clear->base);
}

static void on_clear_round_done(struct task *task) {
    struct clear_request *clear =
        CONTAINER_OF(task, struct clear_request, base.commands.on_complete);
    struct request *request = &clear->base.request;
    if (packhash__whole_store_request_fail_on_error(&clear->base))
        return;
    packhash__request_renew(request, request->store->ns->bulk_progress_ms = clock_now_ms());
    continue_clear(clear);
}

static void dispatch_clear(struct request *request) {
    struct clear_request *clear = CONTAINER_OF(request, struct clear_request, base.request);
    clear->base.layout = request->store->layout;
    packhash__deleter_init(&clear->deleter, &clear->base, false);
    continue_clear(clear);
}

packhash_request packhash_clear(packhash_store *store, packhash_cb callback, void *arg) {
    static const struct request_ops ops = {.dispatch = dispatch_clear,
                                           .stop = packhash__whole_store_request_stop,
                                           .get_progress_ms =
                                               packhash__whole_store_request_get_progress_ms};
    struct request_args args = {
        .parameters = {.scope = SCOPE_EXCLUSIVE, .writes = true, .callback = callback, .arg = arg},
        .ops = &ops,
        .size = sizeof(struct clear_request)};
    struct whole_store_request *request;
    return packhash__whole_store_request_submit(&request, store, &args, on_clear_round_done);
}
