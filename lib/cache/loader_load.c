/* One call of a loader: its return from any thread to the loop, and the write of its outcome. */
#include "cache/loader.h"

#include "util/error.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    /* Waiters are answered after the write, so that a program may exit in its callback. A server
     * that is slower than this does not delay them further. */
    MAX_WRITE_WAIT_MS = 250,
    /* Many polling intervals. */
    OUTCOME_TTL_MS = 5000,
};

/* A stack without a lock, so that a fork cannot leave it locked. It outlives its loader for as long
 * as a load is running. */
struct completion_queue {
    _Atomic(packhash_load *) top;
    atomic_size_t reference_count; /* the loader's, and one for each running load */
    int wakeup_fd;
};

/* The top of a queue whose loader has stopped. */
static packhash_load *get_closed_marker(struct completion_queue *queue) {
    return (void *)queue;
}

static void release_queue(struct completion_queue *queue) {
    if (atomic_fetch_sub(&queue->reference_count, 1) > 1)
        return;
    close(queue->wakeup_fd);
    free(queue);
}

static void free_memory(packhash_load *load) {
    free((void *)load->value.data);
    free(load);
}

/* ---- On any thread ---- */

static void push_completed(packhash_load *load) {
    struct completion_queue *queue = load->queue;
    packhash_load *top = atomic_load(&queue->top);
    do
        load->next_completed = top;
    while (top != get_closed_marker(queue) &&
           !atomic_compare_exchange_weak(&queue->top, &top, load));
    if (top == get_closed_marker(queue))
        free_memory(load);
    else if (!top)
        eventfd_write(queue->wakeup_fd, 1);
    release_queue(queue);
}

void packhash_complete_load(packhash_load *load, const packhash_bytes *value) {
    if (!load)
        return;
    char *copy = nullptr;
    if (value && !bytes_valid(*value))
        packhash__set_error(&load->error, PACKHASH_INVALID,
                            "the loaded value has NULL data and a size of %zu", value->size);
    else if (value && value->size > PACKHASH_MAX_ENTRY_SIZE)
        packhash__set_error(&load->error, PACKHASH_OVERSIZE,
                            "the loaded value has %zu bytes, more than PACKHASH_MAX_ENTRY_SIZE",
                            value->size);
    else if (value && !(copy = malloc(value->size + 1)))
        packhash__set_status(&load->error, PACKHASH_NO_MEMORY);
    else if (value)
        load->value = bytes_copy(&copy, *value);
    push_completed(load);
}

void packhash_fail_load(packhash_load *load, const char *message) {
    if (!load)
        return;
    packhash__set_error(&load->error, PACKHASH_LOAD_FAILED, "%s", message ? message : "");
    push_completed(load);
}

/* ---- Writing the outcome ---- */

static int64_t apply_jitter(const packhash_load *load, int64_t ttl_ms) {
    if (ttl_ms == 0 || load->options.ttl_jitter == 0)
        return ttl_ms;
    double fraction = load->options.ttl_jitter * arc4random() / ((double)UINT32_MAX + 1);
    return MAX(ttl_ms - (int64_t)((double)ttl_ms * fraction), 1);
}

void packhash__release_lease(struct loader *loader, packhash_bytes key, uint64_t token) {
    packhash_status refusal;
    if (token != 0)
        packhash__loader_submit(
            loader, (struct request_parameters){.operation = OPERATION_COMPARE_AND_SWAP},
            (struct update){.token = token, .deletes = true}, (packhash_entry){.key = key},
            (packhash_bytes){}, &refusal);
}

static void finish_load(packhash_load *load, packhash_status write_status, bool maybe_applied) {
    if (write_status != PACKHASH_OK && load->value.data)
        metric_add(&load->loader->store->metrics.loads_not_stored, 1);
    /* So that other processes need not wait for a value that was refused. */
    if (write_status != PACKHASH_OK && write_status != PACKHASH_COMPARE_FAILED &&
        write_status != PACKHASH_CANCELLED && !maybe_applied)
        packhash__release_lease(load->loader, load->key, load->token);
    packhash__flight_finish_load(load);
    packhash__load_free(load);
}

static void on_written(const packhash_result *result, void *arg) {
    packhash_load *load = arg;
    load->write = nullptr;
    finish_load(load, result->status, result->maybe_applied);
}

static void on_write_delayed(struct task *task) {
    packhash__flight_finish_load(CONTAINER_OF(task, packhash_load, timer.task));
}

/* A token, and as much of the message as keeps the bucket packed. */
static packhash_bytes build_outcome_payload(const packhash_load *load, char *out) {
    bytes_write_number(out, RECORD_TOKEN_SIZE, load->token);
    int64_t capacity =
        store_get_max_value(load->loader->store) - RECORD_HEADER_SIZE - RECORD_TOKEN_SIZE;
    packhash_bytes message = {load->error.message,
                              strnlen(load->error.message, (size_t)MAX(capacity, 0))};
    return (packhash_bytes){out, (size_t)(bytes_put(out + RECORD_TOKEN_SIZE, message) - out)};
}

static packhash_status submit_write(packhash_load *load) {
    int64_t max_ttl_ms = load->loader->store->layout.max_ttl_ms;
    struct request_parameters parameters = {
        .operation = OPERATION_COMPARE_AND_SWAP, .callback = on_written, .arg = load};
    struct update update = {.token = load->token, .expected_expiry_ms = load->refreshed_expiry_ms};
    packhash_entry entry = {load->key, load->value};
    char payload[RECORD_TOKEN_SIZE + sizeof load->error.message];
    bool has_failed = load->error.status != PACKHASH_OK;
    if (load->value.data) {
        parameters.ttl_ms =
            apply_jitter(load, load->options.ttl_ms > 0 ? load->options.ttl_ms : max_ttl_ms);
    } else if (!has_failed && load->options.missing_ttl_ms > 0) {
        update.record_kind = RECORD_ABSENCE;
        parameters.ttl_ms = apply_jitter(load, load->options.missing_ttl_ms);
    } else if (load->token == 0) {
        update.deletes = true;
    } else {
        update.record_kind = has_failed ? RECORD_FAILURE : RECORD_NOT_FOUND;
        parameters.ttl_ms = max_ttl_ms > 0 ? MIN(max_ttl_ms, OUTCOME_TTL_MS) : OUTCOME_TTL_MS;
        entry.value = build_outcome_payload(load, payload);
    }
    packhash_status refusal;
    load->write = packhash__loader_submit(load->loader, parameters, update, entry,
                                          load->refreshed_value, &refusal);
    return refusal;
}

static void store_outcome(packhash_load *load) {
    bool has_failed = load->error.status != PACKHASH_OK;
    load->state = LOAD_STORING;
    metric_add(&load->loader->store->metrics.load_failures, has_failed);
    /* Without a lease, nothing shows that no set or del came during the load. A refresh that fails
     * leaves the entry alone. */
    bool writes = load->token != 0 || (load->refreshed_expiry_ms != 0 && !has_failed);
    packhash_status refusal = writes ? submit_write(load) : PACKHASH_COMPARE_FAILED;
    if (refusal != PACKHASH_OK)
        finish_load(load, refusal, false);
    else if (load->flight)
        packhash__loader_start_timer(
            load->loader, &load->timer,
            clock_now_ms() +
                MIN(MAX_WRITE_WAIT_MS, load->loader->store->client->options.timeout_ms / 4));
}

static void on_wakeup(unsigned, void *arg) {
    const packhash_store *store = arg;
    struct scheduler *scheduler = &store->client->scheduler;
    packhash__scheduler_enter(scheduler);
    /* In a forked child, that has stopped the loader. */
    if (store->loader) {
        struct completion_queue *queue = store->loader->queue;
        eventfd_t count;
        eventfd_read(queue->wakeup_fd, &count);
        for (packhash_load *load = atomic_exchange(&queue->top, nullptr), *next; load;
             load = next) {
            next = load->next_completed;
            store_outcome(load);
        }
    }
    packhash__scheduler_leave(scheduler);
}

/* ---- Lifetime ---- */

/* The watch keeps the loop running, so it is on only while there are loads. */
static bool set_watch(const struct loader *loader, unsigned events) {
    return loader->store->client->scheduler.loop.ops->watch_set(loader->watch, events);
}

packhash_load *packhash__load_new(struct loader *loader, const packhash_load_options *options,
                                  packhash_bytes key, packhash_bytes refreshed_value) {
    packhash_load *load = calloc(1, sizeof *load + key.size + refreshed_value.size + 2);
    if (!load || (list_is_empty(&loader->loads) && !set_watch(loader, PACKHASH_READABLE))) {
        free(load);
        return nullptr;
    }
    char *cursor = load->storage;
    load->key = bytes_copy(&cursor, key);
    load->refreshed_value = bytes_copy(&cursor, refreshed_value);
    load->loader = loader;
    load->queue = loader->queue;
    load->options = *options;
    list_init(&load->node);
    list_init(&load->flight_node);
    task_init(&load->timer.task, on_write_delayed);
    list_move_before(&loader->loads, &load->node);
    return load;
}

void packhash__load_start(packhash_load *load) {
    struct store_metrics *metrics = &load->loader->store->metrics;
    bool is_refresh = load->refreshed_expiry_ms != 0;
    metric_add(&metrics->loads, 1);
    metric_add(&metrics->refreshes, is_refresh);
    metric_add(&metrics->loads_without_lease, !is_refresh && load->token == 0);
    load->state = LOAD_RUNNING;
    atomic_fetch_add(&load->queue->reference_count, 1);
    load->options.loader(load, load->key, load->options.loader_arg);
}

void packhash__load_free(packhash_load *load) {
    if (!load)
        return;
    if (load->write)
        load->write->parameters.callback = nullptr;
    task_cancel(&load->timer.task);
    list_remove(&load->node);
    if (list_is_empty(&load->loader->loads))
        set_watch(load->loader, 0);
    free_memory(load);
}

bool packhash__loads_init(struct loader *loader) {
    packhash_loop loop = loader->store->client->scheduler.loop;
    struct completion_queue *queue = malloc(sizeof *queue);
    int fd = queue ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (fd < 0) {
        free(queue);
        return false;
    }
    *queue = (struct completion_queue){.reference_count = 1, .wakeup_fd = fd};
    loader->queue = queue;
    loader->watch = loop.ops->watch_new(loop.native, fd, on_wakeup, loader->store);
    if (!loader->watch)
        release_queue(queue);
    return loader->watch != nullptr;
}

void packhash__loads_destroy(struct loader *loader) {
    LIST_EACH (node, &loader->loads) {
        packhash_load *load = CONTAINER_OF(node, packhash_load, node);
        if (load->state != LOAD_RUNNING)
            packhash__load_free(load);
    }
    loader->store->client->scheduler.loop.ops->watch_free(loader->watch);
    struct completion_queue *queue = loader->queue;
    for (packhash_load *load = atomic_exchange(&queue->top, get_closed_marker(queue)), *next; load;
         load = next) {
        next = load->next_completed;
        free_memory(load);
    }
    release_queue(queue);
}
