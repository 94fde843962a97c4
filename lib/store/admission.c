/* When a request may start, and when a write may be acknowledged, given what is known of the
 * metadata. */
#include "store/store.h"

enum {
    /* Each write is confirmed until they come faster than this. A namespace that is written at a
     * higher rate has its metadata read at this interval. */
    CONFIRMATION_INTERVAL_MS = 10,
    CONFIRMATION_BURST = 32,
    /* A request with more keys takes long enough to be confirmed at its end. */
    MAX_KEYS_CONFIRMED_AT_START = 1024,
};

static bool lacks_stored_metadata(const struct request *request) {
    const struct namespace *ns = request->store->ns;
    bool may_use_provisional_cache = ns->metadata.is_provisional && ns->layout.max_ttl_ms > 0 &&
                                     request->parameters.operation != OPERATION_NONE;
    return request->parameters.needs_metadata_write && !ns->metadata.is_stored &&
           !may_use_provisional_cache;
}

void packhash__finish_confirmed_requests(struct metadata *metadata, uint64_t generation) {
    const packhash_error *error = &metadata->write_error;
    LIST_EACH (node, &metadata->unconfirmed_requests) {
        struct request *request = CONTAINER_OF(node, struct request, wait_node);
        if (request->metadata_generation > generation)
            continue;
        if (lacks_stored_metadata(request) && error->status != PACKHASH_OK)
            packhash__request_fail(request, error->status, error->message);
        else
            packhash__request_finish(request);
    }
}

/* Whether a probe finds any one entry, and everything that the metadata says about it. */
static bool is_readable_without_metadata(const struct namespace *ns) {
    return ns->layout.bucket_count == DEFAULT_BUCKETS && ns->layout.max_ttl_ms == 0 &&
           ns->codec.count == 0 && !namespace_get_router(ns)->cluster;
}

/* The program may exit after its callback, and then no handle is left to restore the metadata. */
static bool is_last_write(const struct request *request) {
    return request->store->pending_writer_count == 1 &&
           !is_readable_without_metadata(request->store->ns);
}

/* After a flush, such a client writes to former buckets, whose markers are gone. So a request first
 * waits for a refresh, which moves those entries. A write waits for one afterwards, which restores
 * the markers that lead that client to it. */
static bool may_have_stale_clients(const struct namespace *ns) {
    return ns->metadata.stale_clients_until_ms != 0 && !packhash__metadata_is_shard_down(ns);
}

static bool must_confirm(const struct request *request) {
    const struct namespace *ns = request->store->ns;
    return is_last_write(request) || may_have_stale_clients(ns) ||
           ns->metadata.last_write_generation > ns->metadata.finished_generation;
}

/* A token bucket: next_confirmation_ms may lag by a burst of intervals. */
static void start_confirmation(struct request *request, int64_t now_ms) {
    struct namespace *ns = request->store->ns;
    struct metadata *metadata = &ns->metadata;
    if (!task_is_pending(&metadata->start_task) && !must_confirm(request)) {
        if (metadata->next_confirmation_ms > now_ms)
            return;
        metadata->next_confirmation_ms =
            MAX(metadata->next_confirmation_ms,
                now_ms - (int64_t)CONFIRMATION_BURST * CONFIRMATION_INTERVAL_MS) +
            CONFIRMATION_INTERVAL_MS;
    }
    request->needs_confirmation = true;
    request->metadata_generation = metadata_get_next_generation(metadata);
    packhash__metadata_request_refresh(ns, request->metadata_generation);
}

static bool is_confirmed_at_start(const struct request *request) {
    return (request->count == 1 || (request->parameters.scope == SCOPE_BATCH &&
                                    request->count <= MAX_KEYS_CONFIRMED_AT_START)) &&
           !may_have_stale_clients(request->store->ns);
}

static void wait_for_confirmation(struct request *request) {
    request->state = REQUEST_CONFIRMING;
    list_move_before(&request->store->ns->metadata.unconfirmed_requests, &request->wait_node);
}

bool packhash__metadata_await_confirmation(struct request *request) {
    struct namespace *ns = request->store->ns;
    if (request->state == REQUEST_CONFIRMING || request->parameters.operation == OPERATION_NONE)
        return false;
    if (request->count == 1 && request->first_failure_index == 0)
        return false;
    if (!is_confirmed_at_start(request))
        start_confirmation(request, request->progress_ms);
    if (!request->needs_confirmation) {
        ns->metadata.unconfirmed_generation = metadata_get_next_generation(&ns->metadata);
        return false;
    }
    if (request->metadata_generation <= ns->metadata.finished_generation ||
        packhash__metadata_is_shard_down(ns))
        return false;
    wait_for_confirmation(request);
    return true;
}

bool packhash__metadata_await_last_confirmation(struct request *request) {
    struct namespace *ns = request->store->ns;
    struct metadata *metadata = &ns->metadata;
    uint64_t generation = metadata->unconfirmed_generation;
    if (generation <= metadata->finished_generation || !is_last_write(request) ||
        (request->needs_confirmation && request->metadata_generation >= generation) ||
        request->status != PACKHASH_OK || request->parameters.operation == OPERATION_NONE ||
        packhash__metadata_is_shard_down(ns))
        return false;
    request->needs_confirmation = true;
    request->metadata_generation = metadata->last_write_generation = generation;
    packhash__metadata_request_refresh(ns, generation);
    packhash__request_renew(request, clock_now_ms());
    wait_for_confirmation(request);
    return true;
}

/* The drop may have ended since the last refresh, and a new store have another layout. That holds
 * even if the metadata's shard has since gone down. */
static bool may_follow_drop(const struct request *request) {
    const struct namespace *ns = request->store->ns;
    bool uses_buckets =
        request->parameters.operation != OPERATION_NONE || request->parameters.scope >= SCOPE_STORE;
    return ns->metadata.is_being_dropped && uses_buckets;
}

static bool waits_for_refresh(const struct request *request) {
    const struct request_parameters *parameters = &request->parameters;
    bool is_blind_write = parameters->operation == OPERATION_SET && !parameters->if_absent;
    return !request->store->ns->exists || request->needs_refresh || may_follow_drop(request) ||
           (may_have_stale_clients(request->store->ns) && request->state == REQUEST_QUEUED &&
            !is_blind_write);
}

enum admission packhash__metadata_admit(struct request *request, int64_t now_ms) {
    struct namespace *ns = request->store->ns;
    const struct metadata *metadata = &ns->metadata;
    packhash_store *store = request->store;
    if (!store->is_validated && packhash__metadata_is_shard_down(ns)) {
        store->is_validated = true;
        packhash__metadata_validate_store(store);
    }
    if (store->error.status != PACKHASH_OK && packhash__metadata_is_shard_down(ns)) {
        packhash__request_fail(request, store->error.status, store->error.message);
        return ADMISSION_FAILED;
    }
    bool is_refreshed = metadata->finished_generation >= request->metadata_generation;
    bool is_usable = store_is_usable(request->store);
    bool needs_write = lacks_stored_metadata(request);
    if (needs_write && is_refreshed && is_usable && metadata->write_error.status != PACKHASH_OK) {
        packhash__request_fail(request, metadata->write_error.status,
                               metadata->write_error.message);
        return ADMISSION_FAILED;
    }
    bool is_stale = !metadata->is_current || now_ms - metadata->finished_ms > METADATA_MAX_AGE_MS;
    if ((is_stale && !packhash__metadata_is_shard_down(ns)) || !is_usable || needs_write ||
        (!is_refreshed && waits_for_refresh(request))) {
        packhash__metadata_request_refresh(ns, metadata->finished_generation + 1);
        bool may_be_overtaken = request->parameters.is_background ||
                                (request->needs_refresh && packhash__metadata_is_shard_down(ns));
        return may_be_overtaken ? ADMISSION_DEFERRED : ADMISSION_WAIT;
    }
    packhash__metadata_refresh_if_due(ns, now_ms);
    /* So that the write need not wait for one after its reply. */
    if (request->parameters.writes && ns->layout.format != FORMAT_1 &&
        now_ms - metadata->read_ms > WRITE_METADATA_MAX_AGE_MS / 2)
        packhash__metadata_request_refresh(ns, metadata->finished_generation + 1);
    if (request->parameters.needs_metadata_write && !is_refreshed &&
        request->state == REQUEST_QUEUED && request->parameters.operation != OPERATION_NONE &&
        is_confirmed_at_start(request))
        start_confirmation(request, now_ms);
    return ADMISSION_GRANTED;
}

int64_t packhash__metadata_get_progress_ms(const struct namespace *ns) {
    int64_t progress_ms =
        MAX(ns->metadata.recovery.progress_ms, ns->metadata.codebook_search.progress_ms);
    return MAX(progress_ms,
               ns->metadata.probe.state != PROBE_IDLE ? ns->client->probe_progress_ms : 0);
}
