#include "store/request.h"

#include "store/store.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

/* malloc's header and the request's share of the id index, so that the byte limit bounds the heap.
 */
enum { ALLOCATION_OVERHEAD = 64 };

static const packhash_bytes empty_bytes = {"", 0};

/* ---- Results ---- */

/* A million results that fail together share one copy. */
static const char *copy_message(struct request *request, packhash_status status,
                                const char *message) {
    if (!message || !*message || message == packhash_strerror(status))
        return packhash_strerror(status);
    if (request->last_message &&
        (message == request->last_message || strcmp(message, request->last_message) == 0))
        return request->last_message;
    packhash_bytes copy;
    if (!arena_copy(&request->arena, &copy, packhash_str(message)))
        return packhash_strerror(status);
    request->last_message = copy.data;
    return copy.data;
}

void packhash__result_fail(struct request *request, packhash_result *result, packhash_status status,
                           const char *message) {
    *result = (packhash_result){.status = status,
                                .maybe_applied = result->maybe_applied,
                                .key = result->key,
                                .value = empty_bytes,
                                .message = copy_message(request, status, message)};
    request->counters->failures += status != PACKHASH_SKIPPED;
    size_t index = (size_t)(result - request->results);
    if (index < request->first_failure_index)
        request->first_failure_index = index;
}

/* Returns how many results were pending. A chain fails at its first, and skips the others. */
static size_t fail_pending_results(struct request *request, packhash_status status,
                                   const char *message) {
    size_t failed_count = 0;
    for (size_t i = 0; i < request->count; i++) {
        if (!result_is_pending(&request->results[i]))
            continue;
        if (failed_count++ > 0 && request->parameters.scope == SCOPE_KEY)
            packhash__result_fail(request, &request->results[i], PACKHASH_SKIPPED, nullptr);
        else
            packhash__result_fail(request, &request->results[i], status, message);
    }
    return failed_count;
}

static void replace_results(struct request *request, packhash_status status, const char *message) {
    for (size_t i = 0; i < request->count; i++) {
        packhash_result *result = &request->results[i];
        if (result->status == PACKHASH_OK)
            result->maybe_applied = request->parameters.writes;
        if (result->status != PACKHASH_SKIPPED)
            packhash__result_fail(request, result, status, message);
    }
}

/* ---- Completion ---- */

static void abort_request(struct request *request, packhash_status status, const char *message) {
    packhash__namespace_remove(request);
    request->ops->stop(request);
    request->parameters.loads_on_miss &= !request->store->client->scheduler.is_handling_fork;
    /* The parent process goes on to send the writes that are unsent at a fork. */
    for (size_t i = 0; request->store->client->scheduler.is_handling_fork && i < request->count;
         i++)
        if (result_is_pending(&request->results[i]))
            request->results[i].maybe_applied = request->parameters.writes;
    message = copy_message(request, status, message);
    bool had_all_results = fail_pending_results(request, status, message) == 0;
    /* Acknowledged writes do not time out because a length sample or a confirmation is late. */
    if (had_all_results && request->count > 0 && status == PACKHASH_TIMEOUT)
        return;
    if (had_all_results)
        replace_results(request, status, message);
    request->status = status;
}

static void schedule_delivery(struct request *request) {
    packhash_client *client = request->store->client;
    request->state = REQUEST_FINISHED;
    client->requests.clock_reuse_count = 0;
    list_move_before(&client->requests.finished, &request->table_node);
    packhash__task_post(&client->scheduler, &request->delivery);
}

void packhash__request_finish(struct request *request) {
    packhash__namespace_remove(request);
    if (!request->parameters.needs_metadata_write ||
        !packhash__metadata_await_confirmation(request))
        schedule_delivery(request);
}

void packhash__request_fail(struct request *request, packhash_status status, const char *message) {
    if (request_is_finished(request))
        return;
    abort_request(request, status, message);
    schedule_delivery(request);
}

void packhash__request_reopen(struct request *request, const struct request_ops *ops) {
    request->ops = ops;
    request->state = REQUEST_RUNNING;
    request->status = PACKHASH_OK;
    request->first_failure_index = request->count;
    *request->results = (packhash_result){.key = request->results->key, .value = empty_bytes};
    packhash__request_renew(request, clock_now_ms());
}

void packhash__request_mark_cancelled(struct request *request) {
    if (request->state != REQUEST_CANCELLED)
        abort_request(request, PACKHASH_CANCELLED, nullptr);
    request->state = REQUEST_CANCELLED;
}

/* NOLINTNEXTLINE(misc-no-recursion): to the depth of the child requests, at most 3 */
void packhash__request_cancel(struct request *request) {
    packhash__request_mark_cancelled(request);
    packhash__request_deliver(request);
}

static void detach_from_parent(struct request *request) {
    struct request *parent = request->parameters.parent;
    struct request **link = &parent->first_child;
    while (*link != request)
        link = &(*link)->next_sibling;
    *link = request->next_sibling;
    if (!request_is_finished(parent))
        packhash__request_renew(parent, clock_now_ms());
}

void packhash__request_run_callback(struct request *request) {
    const struct request_parameters *parameters = &request->parameters;
    if (parameters->callback) {
        parameters->callback(request->results, parameters->arg);
    } else if (parameters->batch_callback) {
        packhash_status status = request->status;
        if (request->first_failure_index < request->count && status != PACKHASH_CANCELLED)
            status = request->results[request->first_failure_index].status;
        parameters->batch_callback(status, request->results, request->count, parameters->arg);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
void packhash__request_deliver(struct request *request) {
    packhash_store *store = request->store;
    task_cancel(&request->delivery);
    if (request->ops->report_calls && !request->ops->report_calls(request))
        return;
    packhash__request_table_remove(&store->client->requests, request);
    while (request->first_child)
        packhash__request_cancel(request->first_child);
    if (request->parameters.parent)
        detach_from_parent(request);
    if (is_user_call(&request->parameters))
        packhash__metrics_record_request(request);
    store->pending_writer_count -= request->parameters.needs_metadata_write;
    if (request->ops->report)
        request->ops->report(request);
    else
        packhash__request_run_callback(request);
    store->ns->request_count--;
    packhash__request_free(request);
    packhash__store_release(store);
}

static void on_delivery(struct task *task) {
    struct request *request = CONTAINER_OF(task, struct request, delivery);
    if (request->parameters.loads_on_miss && packhash__loader_resume(request))
        return;
    if (!request->parameters.needs_metadata_write ||
        !packhash__metadata_await_last_confirmation(request))
        packhash__request_deliver(request);
}

void packhash__request_free(struct request *request) {
    if (request->arena.total_size <= ARENA_FREE_SLICE_SIZE)
        packhash__arena_free_blocks(&request->arena.first, SIZE_MAX);
    else
        packhash__store_free_later(request->store, &request->arena);
}

/* ---- Creation ---- */

packhash_status packhash__refuse(packhash_store *store, packhash_status status, const char *format,
                                 ...) {
    if (!store)
        return status;
    if (packhash__client_check_caller(store->client) != PACKHASH_OK)
        return PACKHASH_WRONG_THREAD;
    packhash__metrics_record_status(store, status);
    packhash_error *error = &store->client->last_refusal;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return error->status = status;
}

static packhash_entry get_entry(const struct request_args *args, size_t index) {
    if (args->entries)
        return args->entries[index];
    return (packhash_entry){args->keys ? args->keys[index] : empty_bytes, empty_bytes};
}

static int64_t get_max_ttl_ms(const packhash_store *store, const struct request_args *args) {
    if (args->parameters.ttls_are_times)
        return PACKHASH_MAX_EXPIRY_TIME_MS;
    return store->layout.max_ttl_ms > 0 ? store->layout.max_ttl_ms : PACKHASH_MAX_TTL_MS;
}

[[gnu::cold]] static packhash_status refuse_bytes(packhash_store *store, const char *name,
                                                  size_t index, packhash_bytes bytes) {
    if (!bytes_valid(bytes))
        return packhash__refuse(store, PACKHASH_INVALID,
                                "the %s at index %zu has NULL data and a size of %zu", name, index,
                                bytes.size);
    return packhash__refuse(store, PACKHASH_OVERSIZE,
                            "the %s at index %zu has %zu bytes, more than PACKHASH_MAX_ENTRY_SIZE",
                            name, index, bytes.size);
}

/* Returns the size of the copies of all keys and values, or the status of a refusal. */
static int64_t measure_inputs(packhash_store *store, const struct request_args *args) {
    int64_t max_ttl_ms = get_max_ttl_ms(store, args);
    int64_t size = 0;
    for (size_t i = 0; i < args->count; i++) {
        packhash_entry entry = get_entry(args, i);
        int64_t ttl_ms = args->entry_ttls_ms ? args->entry_ttls_ms[i] : args->parameters.ttl_ms;
        if (ttl_ms < 0 || ttl_ms > max_ttl_ms)
            return packhash__refuse(store, PACKHASH_INVALID,
                                    "ttl_ms at index %zu is %" PRId64
                                    ", outside the range from 0 to %" PRId64,
                                    i, ttl_ms, max_ttl_ms);
        if (!bytes_valid(entry.key) || entry.key.size > PACKHASH_MAX_ENTRY_SIZE)
            return refuse_bytes(store, "key", i, entry.key);
        if (!bytes_valid(entry.value) || entry.value.size > PACKHASH_MAX_ENTRY_SIZE)
            return refuse_bytes(store, "value", i, entry.value);
        size += (int64_t)(entry.key.size + 1 + (args->entries ? entry.value.size + 1 : 0));
    }
    return size;
}

static size_t get_aligned_scratch_size(const struct request_args *args) {
    return (args->scratch_size + alignof(int64_t) - 1) & ~(alignof(int64_t) - 1);
}

/* A large batch visits its results in random order, so each is given one cache line and not two. */
static size_t get_results_alignment(const struct request_args *args) {
    enum { CACHE_LINE_SIZE = 64, MIN_ALIGNED_COUNT = 4096 };
    return args->count >= MIN_ALIGNED_COUNT ? CACHE_LINE_SIZE : 1;
}

/* One allocation holds the struct, the results, the scratch, the TTLs, the sizes and the bytes. */
static uint64_t get_allocation_size(const struct request_args *args, int64_t inputs_size) {
    size_t entry_size = sizeof(packhash_result) + (args->entries ? sizeof(uint32_t) : 0) +
                        (args->entry_ttls_ms ? sizeof(int64_t) : 0);
    return args->size + get_results_alignment(args) - 1 + (uint64_t)args->count * entry_size +
           get_aligned_scratch_size(args) + (uint64_t)inputs_size;
}

static void copy_inputs(struct request *request, const struct request_args *args) {
    char *cursor = (char *)request_get_scratch(request) + get_aligned_scratch_size(args);
    if (args->entry_ttls_ms) {
        request->entry_ttls_ms = (void *)cursor;
        cursor = mempcpy(cursor, args->entry_ttls_ms, args->count * sizeof(int64_t));
    }
    uint32_t *value_sizes = args->entries ? (void *)cursor : nullptr;
    request->value_sizes = value_sizes;
    cursor += value_sizes ? args->count * sizeof *value_sizes : 0;
    for (size_t i = 0; i < args->count; i++) {
        packhash_entry entry = get_entry(args, i);
        packhash_bytes key = bytes_copy(&cursor, entry.key);
        if (value_sizes)
            value_sizes[i] = (uint32_t)bytes_copy(&cursor, entry.value).size;
        request->results[i] = (packhash_result){.key = key, .value = empty_bytes};
    }
}

static struct request *allocate_request(packhash_store *store, const struct request_args *args,
                                        uint64_t size) {
    struct arena *arena = size <= PTRDIFF_MAX ? packhash__arena_new((size_t)size) : nullptr;
    if (!arena)
        return nullptr;
    struct request *request = CONTAINER_OF(arena, struct request, arena);
    memset(&request->ops, 0, args->size - offsetof(struct request, ops));
    request->ops = args->ops;
    request->store = store;
    request->counters = &store->client->unreported_counters;
    request->parameters = args->parameters;
    request->accounted_size = (size_t)size + ALLOCATION_OVERHEAD;
    request->parameters.needs_metadata_write &= args->count > 0;
    char *end = (char *)request + args->size;
    request->results = (void *)(end + (-(uintptr_t)end & (get_results_alignment(args) - 1)));
    request->count = request->first_failure_index = args->count;
    list_init(&request->wait_node);
    list_init(&request->admitted_node);
    if (args->scratch_parts)
        bytes_put(bytes_put(request_get_scratch(request), args->scratch_parts[0]),
                  args->scratch_parts[1]);
    copy_inputs(request, args);
    return request;
}

struct request *packhash__request_allocate(packhash_store *store, const struct request_args *args) {
    int64_t inputs_size = measure_inputs(store, args);
    return inputs_size < 0 ? nullptr
                           : allocate_request(store, args, get_allocation_size(args, inputs_size));
}

static packhash_status check_store(packhash_store *store, const struct request_args *args) {
    if (!store)
        return PACKHASH_INVALID;
    packhash_status status = packhash__client_check_caller(store->client);
    if (status != PACKHASH_OK)
        return status;
    if (args->count > PACKHASH_MAX_BATCH_COUNT)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "count is %zu, more than PACKHASH_MAX_BATCH_COUNT", args->count);
    bool continues_request = args->parameters.parent || args->parameters.is_internal;
    if (store->refusal_count > 0 || (store->client->is_closing && !continues_request))
        return packhash__refuse(store, PACKHASH_CLOSED, "%s", packhash_strerror(PACKHASH_CLOSED));
    if (args->parameters.writes && (store->options.flags & PACKHASH_OPEN_READ_ONLY))
        return packhash__refuse(store, PACKHASH_READ_ONLY,
                                "the store was opened with PACKHASH_OPEN_READ_ONLY");
    return PACKHASH_OK;
}

void packhash__request_accept(struct request *request) {
    packhash_store *store = request->store;
    struct request *parent = request->parameters.parent;
    if (parent) {
        request->next_sibling = parent->first_child;
        parent->first_child = request;
        request->parameters.is_background = parent->parameters.is_background;
    }
    if (is_user_call(&request->parameters))
        request->counters = &store->counters;
    if (request->parameters.is_background)
        request->parameters.scope = SCOPE_NONE;
    request->metadata_generation = metadata_get_next_generation(&store->ns->metadata);
    task_init(&request->delivery, on_delivery);
    store->reference_count++;
    store->pending_writer_count += request->parameters.needs_metadata_write;
    store->ns->request_count++;
    packhash__request_table_add(&store->client->requests, request);
}

static packhash_request create_for_accepted_call(struct request **created, packhash_store *store,
                                                 const struct request_args *args) {
    struct request *request = *created = packhash__request_allocate(store, args);
    if (!request)
        return PACKHASH_NO_MEMORY;
    request->id = args->id;
    request->submitted_us = args->shared_request->submitted_us;
    request->progress_ms = args->shared_request->progress_ms;
    packhash__request_accept(request);
    return request->id;
}

packhash_request packhash__request_create(struct request **created, packhash_store *store,
                                          const struct request_args *args) {
    if (args->shared_request)
        return create_for_accepted_call(created, store, args);
    packhash_status status = check_store(store, args);
    int64_t inputs_size = status == PACKHASH_OK ? measure_inputs(store, args) : status;
    if (inputs_size < 0)
        return inputs_size;
    uint64_t size = get_allocation_size(args, inputs_size);
    if (is_user_call(&args->parameters))
        packhash__read_group_look_up(store->ns);
    if (is_user_call(&args->parameters) &&
        !packhash__request_table_has_capacity(&store->client->requests,
                                              (size_t)size + ALLOCATION_OVERHEAD,
                                              args->parameters.scope == SCOPE_BATCH))
        return packhash__refuse(store, PACKHASH_QUEUE_FULL,
                                "the client has reached max_queued_requests or max_queued_bytes");
    struct request *request = *created = allocate_request(store, args, size);
    if (!request)
        return packhash__refuse(store, PACKHASH_NO_MEMORY, "cannot allocate %" PRIu64 " bytes",
                                size);
    packhash__request_accept(request);
    return request->id;
}
