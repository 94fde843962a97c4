/* The call, what follows its read, and the lifetime of a handle's loader. */
#include "cache/loader.h"

#include "util/error.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Timers ---- */

static void post_due_timers(struct task *task) {
    struct loader *loader = CONTAINER_OF(task, struct loader, earliest_timer.task);
    struct scheduler *scheduler = &loader->store->client->scheduler;
    int64_t now_ms = clock_now_ms();
    int64_t earliest_ms = INT64_MAX;
    LIST_EACH (node, &loader->timers) {
        struct timer *timer = CONTAINER_OF(node, struct timer, task.node);
        if (timer->due_ms <= now_ms)
            packhash__loader_start_timer(loader, timer, 0);
        else
            earliest_ms = MIN(earliest_ms, timer->due_ms);
    }
    if (earliest_ms != INT64_MAX)
        packhash__timer_start(scheduler, &loader->earliest_timer, earliest_ms);
}

void packhash__loader_start_timer(struct loader *loader, struct timer *timer, int64_t due_ms) {
    struct scheduler *scheduler = &loader->store->client->scheduler;
    timer->due_ms = due_ms;
    task_cancel(&timer->task);
    if (due_ms == 0) {
        packhash__task_post(scheduler, &timer->task);
        return;
    }
    list_move_before(&loader->timers, &timer->task.node);
    if (!task_is_pending(&loader->earliest_timer.task) || due_ms < loader->earliest_timer.due_ms)
        packhash__timer_start(scheduler, &loader->earliest_timer, due_ms);
}

/* ---- Lifetime ---- */

/* Null when out of memory or descriptors. */
static struct loader *get_or_create_loader(packhash_store *store) {
    if (store->loader)
        return store->loader;
    struct loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return nullptr;
    loader->store = store;
    list_init(&loader->flights);
    list_init(&loader->loads);
    list_init(&loader->timers);
    task_init(&loader->earliest_timer.task, post_due_timers);
    if (!packhash__loads_init(loader)) {
        free(loader);
        return nullptr;
    }
    return store->loader = loader;
}

void packhash__loader_stop(packhash_store *store) {
    struct loader *loader = store->loader;
    if (!loader)
        return;
    LIST_EACH (node, &loader->flights)
        packhash__flight_free(CONTAINER_OF(node, struct flight, node));
    packhash__loads_destroy(loader);
    task_cancel(&loader->earliest_timer.task);
    free(loader);
    store->loader = nullptr;
}

/* ---- The server ---- */

bool packhash__loader_is_server_down(const packhash_store *store, packhash_bytes key) {
    if (store->client->reachability != REACHABLE_IN_PART)
        return store->client->reachability == UNREACHABLE;
    const struct layout *layout = &store->layout;
    return !bucket_is_available(store->ns,
                                layout_get_bucket(layout, packhash__layout_hash_key(layout, key)));
}

struct request *packhash__loader_submit(struct loader *loader, struct request_parameters parameters,
                                        struct update update, packhash_entry entry,
                                        packhash_bytes expected, packhash_status *refusal) {
    packhash_store *store = loader->store;
    parameters.is_internal = parameters.fails_when_unreachable = true;
    packhash_request id = packhash__loader_is_server_down(store, entry.key)
                              ? PACKHASH_DISCONNECTED
                              : packhash__submit_update(store, parameters, update, entry, expected);
    *refusal = id < 0 ? (packhash_status)id : PACKHASH_OK;
    return id < 0 ? nullptr : packhash__request_table_find(&store->client->requests, id);
}

/* ---- Options ---- */

static bool check_time(const char *name, int64_t time_ms, int64_t max_ms, packhash_error *error) {
    if (time_ms >= 0 && time_ms <= max_ms)
        return true;
    packhash__set_error(error, PACKHASH_INVALID,
                        "options.%s is %" PRId64 ", outside the range from 0 to %" PRId64, name,
                        time_ms, max_ms);
    return false;
}

/* What depends on the store's layout, which may be unknown at submission. */
static bool check_against_layout(const packhash_store *store, const packhash_load_options *options,
                                 packhash_error *error) {
    if (store_is_usable(store) && !layout_is_compact(&store->layout)) {
        packhash__set_error(error, PACKHASH_UNSUPPORTED,
                            "packhash_get_or_load needs a compact store, and this one is classic");
        return false;
    }
    int64_t max_ms = store->layout.max_ttl_ms > 0 ? store->layout.max_ttl_ms : PACKHASH_MAX_TTL_MS;
    return check_time("ttl_ms", options->ttl_ms, max_ms, error) &&
           check_time("missing_ttl_ms", options->missing_ttl_ms, max_ms, error);
}

static bool check_options(const packhash_store *store, const packhash_load_options *options,
                          packhash_error *error) {
    if (!options->loader)
        packhash__set_error(error, PACKHASH_INVALID, "options or options.loader is NULL");
    else if (!(options->ttl_jitter >= 0 && options->ttl_jitter <= 1))
        packhash__set_error(error, PACKHASH_INVALID,
                            "options.ttl_jitter is %g, outside the range from 0 to 1",
                            options->ttl_jitter);
    else if (store->options.flags & PACKHASH_OPEN_READ_ONLY)
        packhash__set_error(error, PACKHASH_READ_ONLY,
                            "the store was opened with PACKHASH_OPEN_READ_ONLY");
    else
        return check_time("refresh_ahead_ms", options->refresh_ahead_ms, PACKHASH_MAX_TTL_MS,
                          error) &&
               check_time("lease_ms", options->lease_ms, PACKHASH_MAX_TTL_MS, error) &&
               check_against_layout(store, options, error);
    return false;
}

/* ---- The request ---- */

packhash_request packhash_get_or_load(packhash_store *store, packhash_bytes key,
                                      const packhash_load_options *options, packhash_cb callback,
                                      void *arg) {
    packhash_status status =
        store ? packhash__client_check_caller(store->client) : PACKHASH_INVALID;
    if (status != PACKHASH_OK)
        return status;
    struct waiter waiter;
    packhash_error error;
    waiter.read = (struct load_read){};
    if (packhash__copy_options(&waiter.options, sizeof waiter.options, options, &error) !=
        PACKHASH_OK)
        return packhash__refuse(store, PACKHASH_INVALID, "options: %s", error.message);
    if (!check_options(store, &waiter.options, &error))
        return packhash__refuse(store, error.status, "%s", error.message);
    if (waiter.options.lease_ms == 0)
        waiter.options.lease_ms = (store->client->options.timeout_ms + 1) / 2;

    const packhash_bytes scratch_parts[] = {{&waiter, offsetof(struct waiter, request)}, {}};
    packhash_request id = packhash__submit_key_request(
        store, &(struct request_args){.parameters = {.operation = OPERATION_GET,
                                                     .loads_on_miss = true,
                                                     .fails_when_unreachable = true,
                                                     .callback = callback,
                                                     .arg = arg},
                                      .scratch_size = sizeof waiter,
                                      .scratch_parts = scratch_parts,
                                      .keys = &key,
                                      .count = 1});
    if (id > 0 && packhash__loader_is_server_down(store, key))
        packhash__request_fail(packhash__request_table_find(&store->client->requests, id),
                               PACKHASH_DISCONNECTED, nullptr);
    return id;
}

static void refresh_if_due(const struct request *request, const struct waiter *waiter) {
    if (waiter->read.ttl_ms == 0 || waiter->read.ttl_ms > waiter->options.refresh_ahead_ms ||
        request->store->client->is_closing)
        return;
    struct loader *loader = get_or_create_loader(request->store);
    if (loader)
        packhash__flight_start_refresh(loader, request);
}

/* The read's failure is not the caller's, so it is taken out of the counter. */
static bool start_waiting(struct request *request, bool has_failed) {
    packhash_client *client = request->store->client;
    request->counters->failures -= has_failed;
    /* A shutdown's deadline has skipped the request, since its read was finished. */
    if (client->is_closing && !task_is_pending(&client->shutdown.deadline.task)) {
        client->shutdown.cancelled_count++;
        packhash__result_fail(request, request->results, PACKHASH_CANCELLED, nullptr);
        return false;
    }
    struct loader *loader = get_or_create_loader(request->store);
    if (loader && packhash__flight_add_waiter(loader, request, has_failed))
        return true;
    packhash__result_fail(request, request->results, PACKHASH_NO_MEMORY, nullptr);
    return false;
}

bool packhash__loader_resume(struct request *request) {
    const struct waiter *waiter = request_get_scratch(request);
    packhash_result *result = request->results;
    request->parameters.loads_on_miss = request->parameters.fails_when_unreachable = false;
    bool has_failed = result->status != PACKHASH_OK;
    if (has_failed && !is_outage_status(result->status))
        return false;
    packhash_error error;
    if (!check_against_layout(request->store, &waiter->options, &error)) {
        request->counters->failures -= has_failed;
        packhash__result_fail(request, result, error.status, error.message);
    } else if (result->found) {
        refresh_if_due(request, waiter);
    } else if (!has_failed && waiter->read.is_known_absent) {
        metric_add(&request->store->metrics.absence_hits, 1);
    } else {
        return start_waiting(request, has_failed);
    }
    return false;
}
