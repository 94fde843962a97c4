#include "store/client.h"

#include "store/store.h"
#include "util/error.h"

#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 5000,
    DEFAULT_CONNECT_TIMEOUT_MS = 2000,
    DEFAULT_MIN_BACKOFF_MS = 50,
    DEFAULT_MAX_BACKOFF_MS = 1000,
    DEFAULT_MAX_REQUESTS = 1000000,
    DEFAULT_MAX_BYTES = 256 << 20,
    MAINTENANCE_INTERVAL_MS = 250,
};

/* ---- Options ---- */

static bool resolve_time(int64_t *time_ms, int64_t fallback, const char *name,
                         packhash_error *error) {
    if (*time_ms < 0 || *time_ms > MAX_WAIT_MS) {
        packhash__set_error(error, PACKHASH_INVALID, "%s must be from 0 to 2^40", name);
        return false;
    }
    if (*time_ms == 0)
        *time_ms = fallback;
    return true;
}

static bool resolve_options(packhash_client_options *options, const packhash_client_options *given,
                            packhash_error *error) {
    if (packhash__copy_options(options, sizeof *options, given, error) != PACKHASH_OK ||
        !resolve_time(&options->timeout_ms, DEFAULT_TIMEOUT_MS, "timeout_ms", error) ||
        !resolve_time(&options->connect_timeout_ms, DEFAULT_CONNECT_TIMEOUT_MS,
                      "connect_timeout_ms", error) ||
        !resolve_time(&options->min_backoff_ms, DEFAULT_MIN_BACKOFF_MS, "min_backoff_ms", error) ||
        !resolve_time(&options->max_backoff_ms,
                      options->min_backoff_ms > DEFAULT_MAX_BACKOFF_MS ? options->min_backoff_ms
                                                                       : DEFAULT_MAX_BACKOFF_MS,
                      "max_backoff_ms", error))
        return false;
    if (options->flags & ~(uint64_t)PACKHASH_TLS_NO_VERIFY) {
        packhash__set_error(error, PACKHASH_INVALID, "flags holds an unknown flag");
        return false;
    }
    if (options->min_backoff_ms > options->max_backoff_ms)
        options->min_backoff_ms = options->max_backoff_ms;
    if (options->max_queued_requests == 0)
        options->max_queued_requests = DEFAULT_MAX_REQUESTS;
    if (options->max_queued_bytes == 0)
        options->max_queued_bytes = DEFAULT_MAX_BYTES;
    return true;
}

static bool is_complete(const packhash_loop_ops *ops) {
    return ops && ops->struct_size >= offsetof(packhash_loop_ops, after_fork) && ops->timer_new &&
           ops->timer_start && ops->timer_stop && ops->timer_free && ops->watch_new &&
           ops->watch_set && ops->watch_free;
}

/* ---- Maintenance ---- */

static struct namespace *get_namespace(struct list *node) {
    return CONTAINER_OF(node, struct namespace, node);
}

static void for_each_store(packhash_client *client, void (*visit)(packhash_store *store)) {
    LIST_EACH (node, &client->namespaces) {
        EACH_STORE (store, get_namespace(node))
            visit(store);
    }
}

void packhash__client_update_maintenance(packhash_client *client) {
    if (list_is_empty(&client->namespaces) || !client->is_connected || client->is_stopped)
        task_cancel(&client->maintenance_timer.task);
    else if (!task_is_pending(&client->maintenance_timer.task))
        packhash__timer_start(&client->scheduler, &client->maintenance_timer,
                              clock_now_ms() + MAINTENANCE_INTERVAL_MS);
}

static void run_maintenance(struct task *task) {
    packhash_client *client = CONTAINER_OF(task, packhash_client, maintenance_timer.task);
    int64_t now_ms = clock_now_ms();
    LIST_EACH (node, &client->namespaces)
        packhash__namespace_maintain(get_namespace(node), now_ms);
    for_each_store(client, packhash__metrics_publish);
    /* One namespace for each tick, in turn. */
    packhash__sweeper_sample(get_namespace(client->namespaces.next));
    list_move_before(&client->namespaces, client->namespaces.next);
    packhash__client_update_maintenance(client);
}

/* ---- Connection state ---- */

static void notify_connected(struct task *task) {
    const packhash_client *client = CONTAINER_OF(task, packhash_client, notify_connected);
    const packhash_error no_reason = {PACKHASH_OK, ""};
    client->options.on_state(PACKHASH_STATE_CONNECTED, &no_reason, client->options.arg);
}

static void notify_disconnected(struct task *task) {
    const packhash_client *client = CONTAINER_OF(task, packhash_client, notify_disconnected);
    const packhash_error reason = client->disconnect_reason;
    client->options.on_state(client->disconnected_state, &reason, client->options.arg);
}

static void record_state_metrics(struct client_metrics *metrics, bool is_up) {
    bool was_up = metric_get(&metrics->is_connected);
    metric_set(&metrics->is_connected, is_up);
    metric_add(&metrics->reconnects, is_up && !was_up && metric_get(&metrics->disconnects) > 0);
    metric_add(&metrics->disconnects, was_up && !is_up);
}

/* A lost connection is usually replaced at once, so only a failed attempt counts. */
static void update_reachability(packhash_client *client, packhash_state state,
                                const packhash_error *reason) {
    bool was_unreachable = client->reachability == UNREACHABLE;
    if (state != PACKHASH_STATE_DISCONNECTED)
        client->reachability = state == PACKHASH_STATE_DEGRADED ? REACHABLE_IN_PART : REACHABLE;
    else if (!client->is_connected)
        client->reachability = is_outage_status(reason->status) ? UNREACHABLE : REACHABLE;
    if (client->reachability == UNREACHABLE && !was_unreachable)
        packhash__request_table_fail_unreachable(&client->requests, reason);
}

static void on_state(struct router *router, packhash_state state, const packhash_error *reason) {
    packhash_client *client = CONTAINER_OF(router, packhash_client, router);
    bool is_up = state == PACKHASH_STATE_CONNECTED;
    if (!is_up) {
        client->disconnected_state = state;
        client->disconnect_reason = *reason;
    }
    record_state_metrics(&client->metrics, is_up);
    update_reachability(client, state, reason);
    client->is_connected = state != PACKHASH_STATE_DISCONNECTED;
    packhash__client_update_maintenance(client);
    if (client->options.on_state) {
        /* To the back, so that the last notification gives the current state. */
        struct task *notification =
            is_up ? &client->notify_connected : &client->notify_disconnected;
        task_cancel(notification);
        packhash__task_post(&client->scheduler, notification);
    }
}

static void on_rejection(struct router *router, const packhash_error *error) {
    packhash_client *client = CONTAINER_OF(router, packhash_client, router);
    packhash__request_table_fail(&client->requests, nullptr, error->status, error->message);
}

static void on_connection_change(struct router *router, bool is_lost) {
    packhash_client *client = CONTAINER_OF(router, packhash_client, router);
    LIST_EACH (node, &client->namespaces)
        packhash__namespace_on_connection_change(get_namespace(node), is_lost);
}

/* ---- Forks and threads ---- */

/* The parent still runs every pending request, so the child runs none. While is_handling_fork is
 * set, an aborted write has maybe_applied even if it is unsent. */
static void on_fork(struct task *task) {
    packhash_client *client = CONTAINER_OF(task, packhash_client, fork_handler);
    for_each_store(client, packhash__loader_stop);
    LIST_EACH (node, &client->namespaces)
        packhash__read_groups_discard_results(get_namespace(node));
    packhash__request_table_fail(
        &client->requests, nullptr, PACKHASH_DISCONNECTED,
        "the request was submitted before a fork, and belongs to the parent");
}

packhash_status packhash__client_check_caller(packhash_client *client) {
    scheduler_check_fork(&client->scheduler);
    return packhash__scheduler_check_thread(&client->scheduler) ? PACKHASH_OK
                                                                : PACKHASH_WRONG_THREAD;
}

/* ---- Shutdown ---- */

static void stop(packhash_client *client) {
    if (client->is_stopped)
        return;
    client->is_stopped = true;
    for_each_store(client, packhash__loader_stop);
    metric_set(&client->metrics.is_connected, false);
    while (!list_is_empty(&client->namespaces))
        packhash__namespace_stop(get_namespace(client->namespaces.next));
    packhash__router_stop(&client->router);
    packhash__scheduler_stop(&client->scheduler);
}

static void report_shutdown(packhash_client *client, packhash_status status) {
    packhash_cb callback = client->shutdown.callback;
    client->shutdown.callback = nullptr;
    const packhash_result result = {.status = status,
                                    .key = {"", 0},
                                    .value = {"", 0},
                                    .message = status ? packhash_strerror(status) : "",
                                    .number = (int64_t)client->shutdown.cancelled_count};
    if (callback)
        callback(&result, client->shutdown.arg);
}

static void finish_shutdown(struct task *task) {
    packhash_client *client = CONTAINER_OF(task, packhash_client, shutdown.finish);
    stop(client);
    report_shutdown(client, client->shutdown.cancelled_count > 0 ? PACKHASH_TIMEOUT : PACKHASH_OK);
}

static void cancel_remaining_requests(struct task *task) {
    packhash_client *client = CONTAINER_OF(task, packhash_client, shutdown.deadline.task);
    client->shutdown.cancelled_count = packhash__request_table_fail(
        &client->requests, nullptr, PACKHASH_CANCELLED, "the shutdown's deadline passed");
}

packhash_status packhash_shutdown(packhash_client *client, int64_t deadline_ms,
                                  packhash_cb callback, void *arg) {
    packhash_status status = client ? packhash__client_check_caller(client) : PACKHASH_INVALID;
    if (status != PACKHASH_OK)
        return status;
    if (deadline_ms < 0)
        return packhash__set_error(&client->last_refusal, PACKHASH_INVALID,
                                   "deadline_ms is negative");
    if (client->is_closing)
        return packhash__set_status(&client->last_refusal, PACKHASH_CLOSED);
    client->is_closing = true;
    client->options.on_drain = nullptr;
    LIST_EACH (node, &client->namespaces) {
        packhash__maintenance_stop(get_namespace(node));
        packhash__read_group_finish(get_namespace(node));
    }
    client->shutdown.callback = callback;
    client->shutdown.arg = arg;
    client->requests.on_empty = &client->shutdown.finish;
    packhash__timer_start(&client->scheduler, &client->shutdown.deadline,
                          clock_now_ms() + (deadline_ms < MAX_WAIT_MS ? deadline_ms : MAX_WAIT_MS));
    if (client->requests.total_count == 0)
        packhash__task_post(&client->scheduler, &client->shutdown.finish);
    return PACKHASH_OK;
}

void packhash_client_free(packhash_client *client) {
    if (!client)
        return;
    /* A callback that this call runs may free the client again. */
    if (client->is_freed)
        scheduler_retain(&client->scheduler);
    scheduler_check_fork(&client->scheduler);
    client->is_freed = client->is_closing = true;
    for_each_store(client, packhash__loader_stop);
    packhash__request_table_cancel_all(&client->requests, nullptr);
    stop(client);
    report_shutdown(client, PACKHASH_CANCELLED);
    packhash__scheduler_release(&client->scheduler);
}

const packhash_error *packhash_client_get_last_error(const packhash_client *client) {
    static const packhash_error null_client = {PACKHASH_INVALID, "client is NULL"};
    return client ? &client->last_refusal : &null_client;
}

static void destroy(struct scheduler *scheduler) {
    packhash_client *client = CONTAINER_OF(scheduler, packhash_client, scheduler);
    packhash__router_destroy(&client->router);
    packhash__request_table_destroy(&client->requests);
    free(client);
}

/* ---- Creation ---- */

/* The strings of client->options still point to the caller's. */
static packhash_client *create_client(packhash_loop loop, const packhash_client_options *options,
                                      packhash_error *error) {
    static const struct router_ops router_ops = {on_state, on_connection_change, on_rejection};
    packhash_client_options resolved;
    if (!is_complete(loop.ops)) {
        packhash__set_error(error, PACKHASH_INVALID,
                            "the loop is NULL, or its table is incomplete");
        return nullptr;
    }
    if (!resolve_options(&resolved, options, error))
        return nullptr;
    packhash_client *client = calloc(1, sizeof *client);
    if (!client) {
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        return nullptr;
    }
    client->options = resolved;
    list_init(&client->namespaces);
    list_init(&client->waiting_probes);
    task_init(&client->maintenance_timer.task, run_maintenance);
    task_init(&client->notify_connected, notify_connected);
    task_init(&client->notify_disconnected, notify_disconnected);
    task_init(&client->shutdown.deadline.task, cancel_remaining_requests);
    task_init(&client->shutdown.finish, finish_shutdown);
    /* Twice the timeout: one late reply must not cost the requests behind it their connection. */
    packhash__router_init(&client->router, &client->scheduler, &router_ops,
                          2 * resolved.timeout_ms);
    if (!packhash__scheduler_init(&client->scheduler, loop, destroy) ||
        !packhash__request_table_init(&client->requests, &client->scheduler, &client->options,
                                      &client->router.last_error)) {
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        packhash__scheduler_stop(&client->scheduler);
        destroy(&client->scheduler);
        /* cppcheck-suppress memleak ; destroy has freed it */
        return nullptr;
    }
    task_init(&client->fork_handler, on_fork);
    list_move_before(&client->scheduler.fork_handlers, &client->fork_handler.node);
    packhash__set_status(error, PACKHASH_OK);
    return client;
}

packhash_client *packhash_connect(packhash_loop loop, const char *url,
                                  const packhash_client_options *options, packhash_error *error) {
    if (!url) {
        packhash__set_error(error, PACKHASH_INVALID, "the URL is NULL");
        return nullptr;
    }
    packhash_client *client = create_client(loop, options, error);
    if (client &&
        packhash__router_connect(&client->router, url, &client->options, error) != PACKHASH_OK) {
        packhash_client_free(client);
        return nullptr;
    }
    return client;
}

packhash_status packhash_attach(packhash_client *client, redisAsyncContext *context) {
    packhash_status status = client ? packhash__client_check_caller(client) : PACKHASH_INVALID;
    if (status != PACKHASH_OK)
        return status;
    return client->is_freed
               ? packhash__set_status(&client->last_refusal, PACKHASH_CLOSED)
               : packhash__router_attach(&client->router, context, &client->last_refusal);
}

void packhash_detach(packhash_client *client) {
    if (client)
        packhash__router_detach(&client->router);
}

packhash_client *packhash_borrow(packhash_loop loop, redisAsyncContext *context,
                                 const packhash_client_options *options, packhash_error *error) {
    packhash_client *client = create_client(loop, options, error);
    if (client && packhash__router_attach(&client->router, context, error) != PACKHASH_OK) {
        packhash_client_free(client);
        return nullptr;
    }
    return client;
}
