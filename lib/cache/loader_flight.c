/* The waiters on one key, and the lease that decides who loads it.
 *
 * A waiter may take the result of a running load only once an acquisition that was submitted after
 * its miss has found that load's lease. Otherwise a del might have come between the two. */
#include "cache/loader.h"

#include <search.h>
#include <stdlib.h>
#include <xxhash.h>

enum {
    /* Polling adds at most an eighth to the time that a load takes, within these limits. */
    POLL_DIVISOR = 8,
    MIN_POLL_MS = 2,
    MAX_POLL_MS = 50,
};

static const packhash_bytes no_bytes = {"", 0};

static struct waiter *get_waiter(struct list *node) {
    return CONTAINER_OF(node, struct waiter, node);
}

static packhash_load *get_load(struct list *node) {
    return CONTAINER_OF(node, packhash_load, flight_node);
}

/* ---- The index ---- */

static int compare_keys(const void *a, const void *b) {
    const packhash_bytes *left = a;
    const packhash_bytes *right = b;
    if (left->size != right->size)
        return left->size < right->size ? -1 : 1;
    return memcmp(left->data, right->data, left->size);
}

static struct flight *find_flight(const struct loader *loader, packhash_bytes key,
                                  bool is_refresh) {
    struct flight **found = tfind(&key, &loader->flight_indexes[is_refresh], compare_keys);
    return found ? *found : nullptr;
}

static void on_timer(struct task *task);

static struct flight *create_flight(struct loader *loader, packhash_bytes key, bool is_refresh) {
    struct flight *flight = calloc(1, sizeof *flight + key.size + 1);
    if (!flight)
        return nullptr;
    char *cursor = flight->key_storage;
    flight->key = bytes_copy(&cursor, key);
    if (!tsearch(flight, &loader->flight_indexes[is_refresh], compare_keys)) {
        free(flight);
        return nullptr;
    }
    flight->loader = loader;
    flight->is_refresh = is_refresh;
    list_init(&flight->node);
    list_init(&flight->waiters);
    list_init(&flight->loads);
    task_init(&flight->timer.task, on_timer);
    list_move_before(&loader->flights, &flight->node);
    return flight;
}

static void detach_waiter(struct waiter *waiter) {
    list_remove(&waiter->node);
    waiter->flight = nullptr;
}

void packhash__flight_free(struct flight *flight) {
    LIST_EACH (node, &flight->waiters)
        detach_waiter(get_waiter(node));
    LIST_EACH (node, &flight->loads)
        list_remove(node);
    if (flight->acquisition)
        flight->acquisition->parameters.callback = nullptr;
    packhash__load_free(flight->unstarted_refresh);
    task_cancel(&flight->timer.task);
    list_remove(&flight->node);
    tdelete(flight, &flight->loader->flight_indexes[flight->is_refresh], compare_keys);
    free(flight);
}

/* ---- Waiters ---- */

/* Follows every change. It frees a flight that has nothing left to do. */
static void schedule_next_step(struct flight *flight) {
    if (list_is_empty(&flight->waiters)) {
        if (!flight->acquisition && list_is_empty(&flight->loads))
            packhash__flight_free(flight);
        return;
    }
    bool has_unchecked_waiter =
        get_waiter(flight->waiters.previous)->sequence > flight->checked_sequence;
    bool is_due = flight->skips_lease ||
                  (has_unchecked_waiter && !flight->acquisition && flight->polling_since_ms == 0);
    packhash__loader_start_timer(flight->loader, &flight->timer,
                                 is_due ? 0 : flight->next_check_ms);
}

/* value.data is null for no such key. */
static void answer_waiters(struct flight *flight, uint64_t last_sequence, packhash_status status,
                           const char *message, packhash_bytes value) {
    LIST_EACH (node, &flight->waiters) {
        struct waiter *waiter = get_waiter(node);
        if (waiter->sequence > last_sequence)
            return;
        detach_waiter(waiter);
        struct request *request = waiter->request;
        if (status != PACKHASH_OK) {
            packhash__request_fail(request, status, message);
        } else if (value.data && !arena_copy(&request->arena, &request->results->value, value)) {
            packhash__request_fail(request, PACKHASH_NO_MEMORY, nullptr);
        } else {
            request->results->found = value.data != nullptr;
            request->results->message = "";
            packhash__request_finish(request);
        }
    }
}

static void stop_waiting(struct request *request) {
    struct waiter *waiter = request_get_scratch(request);
    struct flight *flight = waiter->flight;
    if (!flight)
        return;
    detach_waiter(waiter);
    schedule_next_step(flight);
}

/* Neither polling nor another caller's arrival extends a waiter's deadline. */
static int64_t get_progress_ms(const struct request *) {
    return 0;
}

bool packhash__flight_add_waiter(struct loader *loader, struct request *request, bool skips_lease) {
    static const struct request_ops ops = {.stop = stop_waiting,
                                           .get_progress_ms = get_progress_ms};
    packhash_bytes key = request_get_key(request, 0);
    struct flight *flight = find_flight(loader, key, false);
    if (!flight && !(flight = create_flight(loader, key, false)))
        return false;
    packhash__request_reopen(request, &ops);
    struct waiter *waiter = request_get_scratch(request);
    waiter->request = request;
    waiter->flight = flight;
    waiter->has_started_load = false;
    waiter->sequence = ++flight->last_sequence;
    list_init(&waiter->node);
    list_move_before(&flight->waiters, &waiter->node);
    flight->skips_lease |= skips_lease;
    schedule_next_step(flight);
    return true;
}

/* ---- Loads ---- */

/* The waiter whose options the next load uses, and whose loader_arg is therefore still valid. */
static struct waiter *choose_initiator(const struct flight *flight) {
    LIST_EACH (node, &flight->waiters) {
        if (!get_waiter(node)->has_started_load)
            return get_waiter(node);
    }
    return get_waiter(flight->waiters.next);
}

/* It must be the caller's last action, since the user may close the store. */
static void start_load(struct flight *flight, uint64_t token) {
    struct waiter *waiter = choose_initiator(flight);
    packhash_load *load =
        packhash__load_new(flight->loader, &waiter->options, flight->key, no_bytes);
    if (load) {
        load->flight = flight;
        load->token = token;
        waiter->has_started_load = true;
        load->covered_sequence = flight->checked_sequence = flight->last_sequence;
        load->lease_end_ms = flight->next_check_ms = clock_now_ms() + load->options.lease_ms + 1;
        list_move_before(&flight->loads, &load->flight_node);
    } else {
        packhash__release_lease(flight->loader, flight->key, token);
        answer_waiters(flight, flight->last_sequence, PACKHASH_NO_MEMORY, nullptr, no_bytes);
    }
    schedule_next_step(flight);
    if (load)
        packhash__load_start(load);
}

/* Without the server, only this handle's callers can share a load. */
static void load_without_lease(struct flight *flight) {
    flight->skips_lease = false;
    flight->polling_since_ms = 0;
    if (list_is_empty(&flight->loads) ||
        get_load(flight->loads.previous)->lease_end_ms <= clock_now_ms()) {
        start_load(flight, 0);
        return;
    }
    packhash_load *load = get_load(flight->loads.previous);
    load->covered_sequence = flight->checked_sequence = flight->last_sequence;
    flight->next_check_ms = load->lease_end_ms;
    schedule_next_step(flight);
}

void packhash__flight_finish_load(packhash_load *load) {
    struct flight *flight = load->flight;
    if (!flight)
        return;
    load->flight = nullptr;
    list_remove(&load->flight_node);
    answer_waiters(flight, load->covered_sequence, load->error.status, load->error.message,
                   load->value);
    schedule_next_step(flight);
}

/* Lets the loads under that lease answer the waiters up to sequence. Returns whether there is one.
 */
static bool extend_loads(const struct flight *flight, uint64_t token, uint64_t sequence) {
    bool has_load = false;
    LIST_EACH (node, &flight->loads) {
        packhash_load *load = get_load(node);
        if (token != 0 && load->token == token) {
            load->covered_sequence = MAX(load->covered_sequence, sequence);
            has_load = true;
        }
    }
    return has_load;
}

/* ---- The lease ---- */

/* The loader can still serve the callers of a server that cannot store the lease. */
static bool allows_load_without_lease(packhash_status status) {
    return is_outage_status(status) || status == PACKHASH_SERVER_FULL ||
           status == PACKHASH_READ_ONLY || status == PACKHASH_OVERSIZE;
}

static void handle_acquisition_error(struct flight *flight, packhash_status status,
                                     const char *message) {
    if (allows_load_without_lease(status))
        flight->skips_lease = !list_is_empty(&flight->waiters);
    else
        answer_waiters(flight, flight->checked_sequence, status, message, no_bytes);
    schedule_next_step(flight);
}

static void await_lease(struct flight *flight, uint64_t token, int64_t ttl_ms,
                        int64_t polling_since_ms) {
    int64_t now_ms = clock_now_ms();
    int64_t delay_ms = MIN(MAX(ttl_ms, 0), PACKHASH_MAX_TTL_MS) + 1;
    if (!extend_loads(flight, token, flight->awaited_sequence)) {
        flight->polling_since_ms = polling_since_ms != 0 ? polling_since_ms : now_ms;
        int64_t poll_ms = (now_ms - flight->polling_since_ms) / POLL_DIVISOR;
        delay_ms = MIN(delay_ms, MIN(MAX(poll_ms, MIN_POLL_MS), MAX_POLL_MS));
    }
    flight->next_check_ms = now_ms + delay_ms;
}

static void on_acquisition(const packhash_result *result, void *arg) {
    struct flight *flight = arg;
    const struct update *update = request_get_update(flight->acquisition);
    uint64_t sequence = flight->acquisition_sequence;
    int64_t polling_since_ms = flight->polling_since_ms;
    flight->acquisition = nullptr;
    flight->polling_since_ms = 0;
    enum record_kind kind = update->record_kind;
    if (result->status != PACKHASH_OK) {
        handle_acquisition_error(flight, result->status, result->message);
        return;
    }
    if (kind == RECORD_LEASE || kind == RECORD_AWAITED_LEASE) {
        flight->awaited_token = update->token;
        flight->awaited_sequence = sequence;
    }
    if (kind == RECORD_LEASE) {
        bool has_load = extend_loads(flight, update->token, sequence);
        if (!list_is_empty(&flight->waiters)) {
            start_load(flight, update->token);
            return;
        }
        if (!has_load)
            packhash__release_lease(flight->loader, flight->key, update->token);
    } else if (kind == RECORD_AWAITED_LEASE) {
        await_lease(flight, update->token, result->number, polling_since_ms);
    } else if (kind == RECORD_NONE || kind == RECORD_ABSENCE) {
        answer_waiters(flight, sequence, PACKHASH_OK, nullptr,
                       result->found ? result->value : (packhash_bytes){});
    } else {
        answer_waiters(flight, flight->awaited_sequence,
                       kind == RECORD_FAILURE ? PACKHASH_LOAD_FAILED : PACKHASH_OK,
                       result->value.data, (packhash_bytes){});
        flight->awaited_token = flight->checked_sequence = 0;
    }
    schedule_next_step(flight);
}

static packhash_status acquire_lease(struct flight *flight, int64_t lease_ms,
                                     packhash_cb callback) {
    struct update update = {.awaited_token = flight->awaited_token,
                            .owns_awaited_token = extend_loads(flight, flight->awaited_token, 0)};
    while (update.token == 0)
        arc4random_buf(&update.token, sizeof update.token);
    flight->checked_sequence = flight->acquisition_sequence = flight->last_sequence;
    /* A cache's bucket may expire after max_ttl_ms, with the lease in it. */
    int64_t max_ttl_ms = flight->loader->store->layout.max_ttl_ms;
    const struct request_parameters parameters = {
        .operation = OPERATION_ACQUIRE_LEASE,
        .ttl_ms = max_ttl_ms > 0 ? MIN(lease_ms, max_ttl_ms) : lease_ms,
        .callback = callback,
        .arg = flight};
    packhash_status refusal;
    flight->acquisition =
        packhash__loader_submit(flight->loader, parameters, update,
                                (packhash_entry){.key = flight->key}, no_bytes, &refusal);
    return refusal;
}

/* A caller does not take over the load that it started itself. */
static bool waits_for_own_loads(const struct flight *flight) {
    return !list_is_empty(&flight->loads) && flight->polling_since_ms == 0 &&
           choose_initiator(flight)->has_started_load;
}

static void on_timer(struct task *task) {
    struct flight *flight = CONTAINER_OF(task, struct flight, timer.task);
    if (flight->is_refresh) {
        packhash__flight_free(flight);
    } else if (list_is_empty(&flight->waiters) || waits_for_own_loads(flight)) {
        flight->skips_lease = false;
    } else if (flight->skips_lease || flight->acquisition) {
        load_without_lease(flight);
    } else {
        /* If the server does not answer, the waiters have the rest of their time for the loader. */
        flight->next_check_ms =
            clock_now_ms() + flight->loader->store->client->options.timeout_ms / 2 + 1;
        packhash_status refusal =
            acquire_lease(flight, choose_initiator(flight)->options.lease_ms, on_acquisition);
        if (refusal != PACKHASH_OK)
            handle_acquisition_error(flight, refusal, nullptr);
        else
            schedule_next_step(flight);
    }
}

/* ---- Refreshes ---- */

static void on_refresh_acquisition(const packhash_result *result, void *arg) {
    struct flight *flight = arg;
    packhash_load *load = flight->unstarted_refresh;
    enum record_kind kind = request_get_update(flight->acquisition)->record_kind;
    bool has_record = result->status == PACKHASH_OK && kind != RECORD_NONE;
    int64_t ttl_ms = flight->acquisition->parameters.ttl_ms;
    flight->acquisition = nullptr;
    flight->unstarted_refresh = nullptr;
    packhash__loader_start_timer(flight->loader, &flight->timer,
                                 clock_now_ms() + 1 +
                                     (has_record ? MIN(MAX(result->number, 0), ttl_ms) : ttl_ms));
    if (has_record && kind == RECORD_LEASE && !flight->loader->store->client->is_closing)
        packhash__load_start(load);
    else
        packhash__load_free(load);
}

/* The entry's own field is occupied, so the lease is on a key derived from the entry's key and
 * expiry time. It only saves work: the write compares the entry itself. */
void packhash__flight_start_refresh(struct loader *loader, const struct request *request) {
    const struct waiter *waiter = request_get_scratch(request);
    packhash_bytes key = request_get_key(request, 0);
    struct {
        char prefix[4];
        XXH128_canonical_t hash;
    } name = {.prefix = {'\0', 'p', 'h', '\0'}};
    XXH128_canonicalFromHash(
        &name.hash,
        XXH3_128bits_withSeed(key.data, key.size, (uint64_t)waiter->read.expires_at_ms));
    const packhash_bytes lease_key = {&name, sizeof name};
    struct flight *flight =
        find_flight(loader, lease_key, true) ? nullptr : create_flight(loader, lease_key, true);
    if (!flight)
        return;
    flight->unstarted_refresh =
        packhash__load_new(loader, &waiter->options, key, request->results->value);
    if (flight->unstarted_refresh) {
        flight->unstarted_refresh->refreshed_expiry_ms = waiter->read.expires_at_ms;
        acquire_lease(flight, MIN(waiter->options.lease_ms, waiter->read.ttl_ms),
                      on_refresh_acquisition);
    }
    if (!flight->acquisition)
        packhash__flight_free(flight);
}
