/* A client's accepted requests: lookup by id, the queue's limits, and deadlines. */
#include "store/store.h"
#include "util/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    INITIAL_ID_SLOT_COUNT = 256,
    /* Each keeps a copy of the message until its callback has run, outside the byte limit. */
    MAX_TIMEOUTS_PER_ITERATION = 1024,
    /* Single calls may use this fraction of max_queued_bytes, whatever the batches take. */
    SINGLE_CALL_RESERVE_DIVISOR = 8,
    EXTENSION_CHECKS_PER_TIMEOUT = 16,
};

static struct request *get_request(struct list *node) {
    return CONTAINER_OF(node, struct request, table_node);
}

/* ---- Ids ---- */

static struct request **get_id_slot(const struct request_table *table, packhash_request id) {
    return &table->by_id[(uint64_t)id & table->id_mask];
}

static struct request **find_link(const struct request_table *table, packhash_request id) {
    struct request **link = get_id_slot(table, id);
    while (*link && (*link)->id != id)
        link = &(*link)->next_by_id;
    return link;
}

struct request *packhash__request_table_find(const struct request_table *table,
                                             packhash_request id) {
    return *find_link(table, id);
}

static void index_request(const struct request_table *table, struct request *request) {
    struct request **slot = get_id_slot(table, request->id);
    request->next_by_id = *slot;
    *slot = request;
}

/* When out of memory, the chains get longer instead. */
static void grow_index(struct request_table *table) {
    size_t slot_count = table->id_mask + 1;
    struct request **old_slots = table->by_id;
    struct request **slots = calloc(slot_count * 4, sizeof(struct request *));
    if (!slots)
        return;
    table->by_id = slots;
    table->id_mask = slot_count * 4 - 1;
    for (size_t i = 0; i < slot_count; i++) {
        for (struct request *request = old_slots[i], *next; request; request = next) {
            next = request->next_by_id;
            index_request(table, request);
        }
    }
    free(old_slots);
}

bool packhash__request_table_has_request_up_to(const struct request_table *table,
                                               packhash_request id) {
    const struct list *const lists[] = {&table->running, &table->extended, &table->finished,
                                        &table->cancelled};
    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++)
        for (struct list *node = lists[i]->next; node != lists[i]; node = node->next)
            if (get_request(node)->id <= id)
                return true;
    return false;
}

/* ---- Limits ---- */

bool packhash__request_table_is_within_limits(const struct request_table *table, size_t size,
                                              bool is_batch) {
    size_t max_size = table->options->max_queued_bytes;
    if (table->count == 0)
        return true;
    if (table->count >= table->options->max_queued_requests)
        return false;
    if (table->size <= max_size && size <= max_size - table->size)
        return true;
    /* One batch of any size and the reserve for single calls do not exclude each other. */
    size_t single_calls_size = table->size - table->batches_size + (is_batch ? 0 : size);
    return is_batch == (table->batches_size == 0) &&
           single_calls_size <= max_size / SINGLE_CALL_RESERVE_DIVISOR;
}

bool packhash__request_table_has_capacity(struct request_table *table, size_t size, bool is_batch) {
    if (packhash__request_table_is_within_limits(table, size, is_batch))
        return true;
    if (table->refused_size == 0)
        table->drain_countdown = table->count;
    if (table->refused_size == 0 || size < table->refused_size) {
        table->refused_size = size;
        table->refused_batch = is_batch;
    }
    return false;
}

static bool is_half_empty(const struct request_table *table) {
    return table->count <= table->options->max_queued_requests / 2 &&
           table->size <= table->options->max_queued_bytes / 2;
}

/* At half, so that a producer is woken once for many requests and not once for each. Other traffic
 * can keep the queue above that indefinitely, so a full queue's worth of deliveries also counts. */
static bool is_drained(const struct request_table *table) {
    return table->refused_size > 0 && (table->drain_countdown == 0 || is_half_empty(table)) &&
           packhash__request_table_is_within_limits(table, table->refused_size,
                                                    table->refused_batch);
}

static void notify_drain(struct task *task) {
    struct request_table *table = CONTAINER_OF(task, struct request_table, drain);
    if (!packhash__request_table_is_within_limits(table, table->refused_size, table->refused_batch))
        return;
    table->refused_size = 0;
    if (table->options->on_drain)
        table->options->on_drain(table->options->arg);
}

static void publish_queue_depth(packhash_store *store) {
    packhash_client *client = store->client;
    metric_set(&client->metrics.queued_requests, client->requests.count);
    metric_set(&client->metrics.queued_bytes, client->requests.size);
    metric_set(&store->metrics.pending, store->counters.pending);
}

void packhash__request_table_add_call(packhash_store *store, size_t size) {
    store->counters.pending++;
    store->client->requests.count++;
    store->client->requests.size += size;
    publish_queue_depth(store);
}

void packhash__request_table_remove_call(packhash_store *store, size_t size) {
    struct request_table *table = &store->client->requests;
    store->counters.pending--;
    table->count--;
    table->size -= size;
    publish_queue_depth(store);
    if (table->drain_countdown > 0)
        table->drain_countdown--;
    if (is_drained(table))
        packhash__task_post(table->scheduler, &table->drain);
}

void packhash__request_table_add(struct request_table *table, struct request *request) {
    if (++table->total_count > table->id_mask)
        grow_index(table);
    if (request->id == 0) {
        request->id = ++table->last_id;
        request->submitted_us = packhash__clock_now_us();
        request->progress_ms = request->submitted_us / 1000;
    }
    index_request(table, request);
    list_init(&request->table_node);
    packhash__request_renew(request, request->progress_ms);
    if (!is_user_call(&request->parameters))
        return;
    packhash__request_table_add_call(request->store, request->accounted_size);
    if (request->parameters.scope == SCOPE_BATCH)
        table->batches_size += request->accounted_size;
    if (request->parameters.scope == SCOPE_KEY) {
        table->last_single_call_id = request->id;
        table->last_single_call_ms = request->progress_ms;
    }
}

void packhash__request_table_remove(struct request_table *table, struct request *request) {
    list_remove(&request->table_node);
    *find_link(table, request->id) = request->next_by_id;
    if (list_is_empty(&table->running))
        task_cancel(&table->deadline_timer.task);
    if (--table->total_count == 0) {
        task_cancel(&table->extension_timer.task);
        if (table->on_empty)
            packhash__task_post(table->scheduler, table->on_empty);
    }
    if (!is_user_call(&request->parameters))
        return;
    if (request->parameters.scope == SCOPE_BATCH)
        table->batches_size -= request->accounted_size;
    packhash__request_table_remove_call(request->store, request->accounted_size);
}

/* ---- Failing and cancelling ---- */

static void collect_requests(struct list *matches, struct list *requests,
                             const packhash_store *store) {
    LIST_EACH (node, requests) {
        const struct request *request = get_request(node);
        if (!store || request->store == store || request->second_store == store)
            list_move_before(matches, node);
    }
}

/* Stopping a batch renews the requests that waited for it, which returns them to the table. So the
 * table is searched again whenever matches is empty. */
static struct request *find_unfinished(struct list *matches, struct request_table *table,
                                       const packhash_store *store) {
    if (list_is_empty(matches)) {
        collect_requests(matches, &table->extended, store);
        collect_requests(matches, &table->running, store);
    }
    return list_is_empty(matches) ? nullptr : get_request(matches->next);
}

size_t packhash__request_table_fail(struct request_table *table, const packhash_store *store,
                                    packhash_status status, const char *message) {
    struct list matches;
    list_init(&matches);
    size_t failed_count = 0;
    for (struct request *request; (request = find_unfinished(&matches, table, store));) {
        failed_count += is_user_call(&request->parameters);
        packhash__request_fail(request, status, message);
    }
    return failed_count;
}

void packhash__request_table_fail_unreachable(struct request_table *table,
                                              const packhash_error *reason) {
    struct list matches;
    list_init(&matches);
    struct list *const lists[] = {&table->extended, &table->running};
    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++) {
        LIST_EACH (node, lists[i]) {
            if (get_request(node)->parameters.fails_when_unreachable)
                list_move_before(&matches, node);
        }
    }
    while (!list_is_empty(&matches))
        packhash__request_fail(get_request(matches.next), PACKHASH_DISCONNECTED, reason->message);
}

bool packhash__request_table_cancel(struct request_table *table, const packhash_store *store,
                                    packhash_request id) {
    struct request *request = *find_link(table, id);
    if (!request || request->store != store || !is_user_call(&request->parameters))
        return false;
    packhash__request_cancel(request);
    return true;
}

/* A callback may close another store, or free the client. That nested call adds to the same list
 * and empties it, so every call returns only after the callbacks that it affects have run. */
void packhash__request_table_cancel_all(struct request_table *table, const packhash_store *store) {
    struct list matches;
    list_init(&matches);
    collect_requests(&matches, &table->finished, store);
    for (struct request *request; (request = find_unfinished(&matches, table, store));) {
        list_move_before(&table->cancelled, &request->table_node);
        packhash__request_mark_cancelled(request);
    }
    while (!list_is_empty(&table->cancelled))
        packhash__request_deliver(get_request(table->cancelled.next));
}

/* ---- Deadlines ---- */

/* One more, since the clock is rounded down and no request may fail early. */
static int64_t get_deadline_ms(const struct request_table *table, const struct request *request) {
    return request->progress_ms + table->options->timeout_ms + 1;
}

void packhash__request_renew(struct request *request, int64_t now_ms) {
    struct request_table *table = &request->store->client->requests;
    request->progress_ms = now_ms;
    list_move_before(&table->running, &request->table_node);
    if (!task_is_pending(&table->deadline_timer.task))
        packhash__timer_start(table->scheduler, &table->deadline_timer,
                              get_deadline_ms(table, request));
}

/* A cause that the caller can act on is more useful than the timeout that it led to. */
static void explain_timeout(const struct request_table *table, packhash_error *error) {
    packhash_status cause = (*table->last_error)->status;
    if (cause == PACKHASH_AUTH_FAILED || cause == PACKHASH_NO_PERMISSION ||
        cause == PACKHASH_TLS_FAILED)
        *error = **table->last_error;
    else
        packhash__set_error(error, PACKHASH_TIMEOUT,
                            "request timed out (timeout_ms=%" PRId64 ")%s%s",
                            table->options->timeout_ms, cause ? ": " : "",
                            cause ? (*table->last_error)->message : "");
}

static int64_t get_progress_ms(const struct request *request, int64_t now_ms) {
    /* A child request has its own deadline, and renews its parent when it finishes. */
    if (request->first_child)
        return now_ms;
    if (request->state == REQUEST_RUNNING)
        return request->ops->get_progress_ms(request);
    return packhash__namespace_get_wait_progress_ms(request);
}

static void start_extension_timer(struct request_table *table, int64_t now_ms) {
    if (!list_is_empty(&table->extended) && !task_is_pending(&table->extension_timer.task))
        packhash__timer_start(table->scheduler, &table->extension_timer,
                              now_ms + 1 +
                                  table->options->timeout_ms / EXTENSION_CHECKS_PER_TIMEOUT);
}

static void extend_or_fail(struct request_table *table, struct request *request, int64_t now_ms,
                           const packhash_error *error) {
    int64_t progress_ms = get_progress_ms(request, now_ms);
    if (progress_ms > request->progress_ms)
        request->progress_ms = progress_ms;
    if (get_deadline_ms(table, request) <= now_ms) {
        packhash__request_fail(request, error->status, error->message);
        return;
    }
    request->is_extended = true;
    list_move_before(&table->extended, &request->table_node);
}

static void check_deadlines(struct task *task) {
    struct request_table *table = CONTAINER_OF(task, struct request_table, deadline_timer.task);
    packhash_error error;
    explain_timeout(table, &error);
    int64_t now_ms = clock_now_ms();
    for (int checked_count = 0; !list_is_empty(&table->running); checked_count++) {
        struct request *request = get_request(table->running.next);
        int64_t deadline_ms = get_deadline_ms(table, request);
        if (deadline_ms > now_ms || checked_count == MAX_TIMEOUTS_PER_ITERATION) {
            packhash__timer_start(table->scheduler, &table->deadline_timer, deadline_ms);
            break;
        }
        extend_or_fail(table, request, now_ms, &error);
    }
    start_extension_timer(table, now_ms);
}

static void check_extended_deadlines(struct task *task) {
    struct request_table *table = CONTAINER_OF(task, struct request_table, extension_timer.task);
    packhash_error error;
    explain_timeout(table, &error);
    int64_t now_ms = clock_now_ms();
    struct list overdue;
    list_init(&overdue);
    LIST_EACH (node, &table->extended) {
        if (get_deadline_ms(table, get_request(node)) <= now_ms)
            list_move_before(&overdue, node);
    }
    while (!list_is_empty(&overdue))
        extend_or_fail(table, get_request(overdue.next), now_ms, &error);
    start_extension_timer(table, now_ms);
}

bool packhash__request_table_init(struct request_table *table, struct scheduler *scheduler,
                                  const packhash_client_options *options,
                                  const packhash_error *const *last_error) {
    *table = (struct request_table){
        .scheduler = scheduler, .options = options, .last_error = last_error};
    list_init(&table->running);
    list_init(&table->extended);
    list_init(&table->finished);
    list_init(&table->cancelled);
    task_init(&table->deadline_timer.task, check_deadlines);
    task_init(&table->extension_timer.task, check_extended_deadlines);
    task_init(&table->drain, notify_drain);
    table->id_mask = INITIAL_ID_SLOT_COUNT - 1;
    table->by_id = calloc(INITIAL_ID_SLOT_COUNT, sizeof(struct request *));
    return table->by_id != nullptr;
}

void packhash__request_table_destroy(struct request_table *table) {
    free(table->by_id);
}
