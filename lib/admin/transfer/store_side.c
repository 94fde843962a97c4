/* A store as one side of a transfer. Its requests are children of the job, and so are never served
 * by a local cache. */
#include "admin/transfer/key_names.h"
#include "admin/transfer/side.h"
#include "store/bucket_format.h"

#include <packhash/expiry.h>

static struct store_side *get_store_side(struct side *side) {
    return CONTAINER_OF(side, struct store_side, base);
}

static bool has_field_expiry(const struct side *side) {
    return !layout_is_compact(&side->store->layout) && !side->store->ns->server.lacks_field_expiry;
}

/* ---- Scanning ---- */

static void start_scan(struct side *base) {
    struct store_side *side = get_store_side(base);
    side->scan = (struct strict_scan){.store = base->store, .omits_ttls = side->scan.omits_ttls};
    side->is_scan_done = false;
}

static bool accepts_key(struct side *side, packhash_bytes key) {
    struct key_scope *scope = side->scope;
    return (!side->scan_options.accepts_key || side->scan_options.accepts_key(side->job, key)) &&
           (scope->pattern.size == 0 ||
            packhash__pattern_matches(scope->pattern, scope_get_name(scope, key)));
}

static void on_page(const packhash_page *page, void *arg) {
    struct store_side *side = arg;
    struct admin_job *job = side->base.job;
    bool retries = page->status == PACKHASH_NO_PERMISSION && side->has_optional_reads;
    if (retries && !side->scan.omits_ttls && has_field_expiry(&side->base))
        side->scan.omits_ttls = true;
    else if (retries)
        side->refuses_scan = true;
    if (!packhash__admin_job_end_child(job, CHILD_AWAITED, retries ? PACKHASH_OK : page->status,
                                       page->message) ||
        retries)
        return;
    side->scan.cursor = page->next;
    side->is_scan_done = page->done;
    job->progress.done = page->buckets_done;
    job->progress.total = page->buckets;
    for (const packhash_result *entry = page->entries; entry < page->entries + page->count;
         entry++) {
        if (entry->status == PACKHASH_OK && !accepts_key(&side->base, entry->key))
            continue;
        struct record *record = packhash__record_list_add(side->base.list, entry->key);
        if (!record)
            return;
        packhash__record_set_value(side->base.list, record, entry->value);
        record->expires_at_ms =
            side->scan.omits_ttls ? EXPIRY_UNKNOWN : MAX(entry->number, INT64_C(0));
        if (entry->status != PACKHASH_OK)
            record->state = RECORD_UNREADABLE;
    }
}

static bool scan_page(struct side *base, struct record_list *page) {
    struct store_side *side = get_store_side(base);
    record_list_clear(page);
    if (side->is_scan_done || side->refuses_scan)
        return false;
    base->list = page;
    packhash__admin_job_add_child(
        base->job, CHILD_AWAITED,
        packhash__scan_strict(&side->scan, &base->job->base.request, on_page, side));
    return true;
}

/* ---- Requests on keys ---- */

/* Any error but ignored_status fails the job. Returns whether the job continues. */
static bool end_request(const struct store_side *side, const packhash_result *results, size_t count,
                        packhash_status ignored_status) {
    for (size_t i = 0; i < count; i++)
        if (results[i].status != PACKHASH_OK && results[i].status != ignored_status)
            return packhash__admin_job_end_child(side->base.job, CHILD_AWAITED, results[i].status,
                                                 results[i].message);
    return packhash__admin_job_end_child(side->base.job, CHILD_AWAITED, PACKHASH_OK, nullptr);
}

static void submit_request(struct store_side *side, struct request_args *args) {
    args->parameters.parent = &side->base.job->base.request;
    args->parameters.arg = side;
    packhash__admin_job_add_child(side->base.job, CHILD_AWAITED,
                                  packhash__submit_key_request(side->base.store, args));
}

/* Returns null, and fails the job, when out of memory. */
static void *allocate_array(const struct store_side *side, size_t count, size_t item_size) {
    void *items = malloc(count * item_size + 1);
    if (!items)
        packhash__admin_job_fail(side->base.job, PACKHASH_NO_MEMORY, nullptr);
    return items;
}

/* The keys are those of list or, if that is null, of results. */
static void submit_keys(struct store_side *side, enum operation operation,
                        const struct record_list *list, const packhash_result *results,
                        size_t count, packhash_batch_cb callback) {
    packhash_bytes *keys = allocate_array(side, count, sizeof *keys);
    if (!keys)
        return;
    for (size_t i = 0; i < count; i++)
        keys[i] = list ? record_get_key(list, &list->records[i]) : results[i].key;
    submit_request(side,
                   &(struct request_args){
                       .parameters = {.operation = operation,
                                      .scope = side->refuses_batches ? SCOPE_KEY : SCOPE_BATCH,
                                      .ttls_are_times = operation == OPERATION_GET,
                                      .batch_callback = callback},
                       .keys = keys,
                       .count = count});
    free(keys);
}

/* A batch needs HMGET, and a chain does not. Returns whether it has repeated the request as one. */
static bool retry_as_chain(struct store_side *side, packhash_status status,
                           enum operation operation, const packhash_result *results, size_t count,
                           packhash_batch_cb callback) {
    if (status != PACKHASH_NO_PERMISSION || side->refuses_batches)
        return false;
    side->refuses_batches = true;
    if (packhash__admin_job_end_child(side->base.job, CHILD_AWAITED, PACKHASH_OK, nullptr))
        submit_keys(side, operation, nullptr, results, count, callback);
    return true;
}

/* ---- Reading ---- */

static void on_field_expiry(struct command_group *commands, uint64_t address,
                            const struct command_result *result) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): user_data is the only per-command argument */
    struct record *record = (struct record *)(uintptr_t)address;
    if (result->status == PACKHASH_NO_PERMISSION) {
        record->expires_at_ms = EXPIRY_UNKNOWN;
    } else if (result->reply && packhash__reply_is_integers(result->reply, 1)) {
        int64_t time_ms = result->reply->element[0]->integer;
        record->expires_at_ms = MAX(time_ms, INT64_C(0));
        if (time_ms < PACKHASH_NO_EXPIRY)
            record->state = RECORD_ABSENT;
    } else if (result->status != PACKHASH_UNSUPPORTED) {
        packhash__whole_store_request_set_error(get_group_request(commands), result);
    }
}

static void read_field_expiry(const struct side *side, packhash_bytes key, struct record *record) {
    struct command_group *commands = &side->job->base.commands;
    const struct layout *layout = &side->store->layout;
    struct resp_writer *resp = packhash__begin_bucket_command(
        commands, side->store->ns, "HPEXPIRETIME",
        layout_get_bucket(layout, packhash__layout_hash_key(layout, key)));
    resp_write_text(resp, "FIELDS");
    resp_write_text(resp, "1");
    resp_write_bytes(resp, key);
    packhash__command_group_send(commands, 0, on_field_expiry, (uintptr_t)record);
}

static void on_values(packhash_status status, const packhash_result *results, size_t count,
                      void *arg) {
    struct store_side *side = arg;
    if (retry_as_chain(side, status, OPERATION_GET, results, count, on_values) ||
        !end_request(side, results, count, PACKHASH_CORRUPT))
        return;
    struct record_list *list = side->base.list;
    for (size_t i = 0; i < count; i++) {
        struct record *record = &list->records[i];
        if (results[i].status != PACKHASH_OK)
            record->state = RECORD_UNREADABLE;
        if (!results[i].found)
            continue;
        packhash__record_set_value(list, record, results[i].value);
        record->expires_at_ms = side->scan.omits_ttls ? EXPIRY_UNKNOWN : results[i].number;
        if (!side->scan.omits_ttls && has_field_expiry(&side->base))
            read_field_expiry(&side->base, results[i].key, record);
    }
}

static void read_records(struct side *side, struct record_list *list) {
    side->list = list;
    submit_keys(get_store_side(side), OPERATION_GET, list, nullptr, list->count, on_values);
}

/* ---- Writing ---- */

static void on_written(packhash_status, const packhash_result *results, size_t count, void *arg) {
    struct store_side *side = arg;
    for (size_t i = 0; i < count; i++) {
        bool is_written = results[i].status == PACKHASH_OK && !results[i].found;
        side->base.written_count += is_written;
        side->base.oversize_count += is_written && results[i].oversize;
        side->base.shortened_count += is_written && side->is_shortened[i];
        if (results[i].status == PACKHASH_OVERSIZE)
            packhash__record_list_add(&side->base.refused, results[i].key);
    }
    end_request(side, results, count, PACKHASH_OVERSIZE);
}

/* For a cache, the job has read the server's time since it read the records. */
static void write_records(struct side *base, const struct record_list *list, bool if_absent) {
    struct store_side *side = get_store_side(base);
    packhash_store *store = base->store;
    size_t count = list->count;
    free(side->is_shortened);
    side->is_shortened = allocate_array(side, count, sizeof *side->is_shortened);
    packhash_entry *entries = allocate_array(side, count, sizeof *entries);
    int64_t *times_ms = allocate_array(side, count, sizeof *times_ms);
    if (side->is_shortened && entries && times_ms) {
        if (store->layout.max_ttl_ms > 0)
            store->ns->job_time_ms = job_get_namespace(base->job)->job_time_ms;
        int64_t max_time_ms = get_max_expiry_time_ms(store, store->ns->job_time_ms);
        for (size_t i = 0; i < count; i++) {
            const struct record *record = &list->records[i];
            entries[i] =
                (packhash_entry){record_get_key(list, record), record_get_value(list, record)};
            times_ms[i] = limit_expiry_time(store, record->expires_at_ms, max_time_ms);
            side->is_shortened[i] = times_ms[i] != record->expires_at_ms;
        }
        submit_request(side, &(struct request_args){.parameters = {.operation = OPERATION_SET,
                                                                   .scope = SCOPE_BATCH,
                                                                   .if_absent = if_absent,
                                                                   .ttls_are_times = true,
                                                                   .batch_callback = on_written},
                                                    .entries = entries,
                                                    .entry_ttls_ms = times_ms,
                                                    .count = count});
    }
    free(entries);
    free(times_ms);
}

static void on_removed(packhash_status status, const packhash_result *results, size_t count,
                       void *side) {
    if (!retry_as_chain(side, status, OPERATION_DEL, results, count, on_removed))
        end_request(side, results, count, PACKHASH_OK);
}

static void remove_records(struct side *side, const struct record_list *list) {
    submit_keys(get_store_side(side), OPERATION_DEL, list, nullptr, list->count, on_removed);
}

static void destroy_side(struct side *side) {
    free(get_store_side(side)->is_shortened);
    packhash__record_list_free(&side->refused);
}

void packhash__store_side_init(struct store_side *side, struct admin_job *job,
                               struct key_scope *scope, packhash_store *store) {
    static const struct side_ops ops = {start_scan,    scan_page,      read_records,
                                        write_records, remove_records, destroy_side};
    *side = (struct store_side){.base = {.ops = &ops, .job = job, .scope = scope, .store = store}};
}
