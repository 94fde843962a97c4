#include "store/metadata.h"

#include "store/bucket_op.h"
#include "util/error.h"

enum {
    SHARD_CHECK_INTERVAL_MS = 50,
};

static const packhash_error no_error = {PACKHASH_OK, ""};

/* While the shard that holds the metadata is down nobody can change it, and that shard must not
 * take the keys of the others with it. So the known layout stays in use. */
bool packhash__metadata_is_shard_down(const struct namespace *ns) {
    return ns->exists &&
           !packhash__router_is_available(namespace_get_router(ns), ns->metadata_slot);
}

static void resume_router(struct namespace *ns) {
    if (ns->metadata.pauses_router)
        packhash__router_resume(namespace_get_router(ns));
    ns->metadata.pauses_router = false;
}

/* ---- The end of a refresh ---- */

static void fail_requests(packhash_store *store, const packhash_error *error) {
    packhash__request_table_fail(&store->client->requests, store, error->status, error->message);
}

/* Checks the handle's options against what the namespace holds, and gives it that layout. */
void packhash__metadata_validate_store(packhash_store *store) {
    const struct namespace *ns = store->ns;
    struct layout layout = ns->layout;
    store->error = no_error;
    packhash_status status =
        ns->exists ? packhash__layout_validate_options(&layout, &store->options, &store->error)
                   : packhash__probe_get_layout(ns, &store->options, &layout, &store->error);
    if (status == PACKHASH_OK)
        store->layout = layout;
}

static void finish_refresh(struct namespace *ns, const packhash_error *error) {
    struct metadata *metadata = &ns->metadata;
    metadata->finished_generation = metadata->started_generation;
    metadata->finished_ms = clock_now_ms();
    if (metadata->fetch.error.status == PACKHASH_OK)
        metadata->read_ms = metadata->fetch.started_ms;
    metadata->is_current = true;
    if (metadata->finished_ms > metadata->stale_clients_until_ms)
        metadata->stale_clients_until_ms = 0;
    EACH_STORE (store, ns) {
        if (store->first_generation > metadata->finished_generation)
            continue;
        store->is_validated = true;
        if (error->status == PACKHASH_OK)
            packhash__metadata_validate_store(store);
        else
            store->error = *error;
        if (store->error.status == PACKHASH_OK)
            packhash__check_entry_limit(store);
        else
            fail_requests(store, &store->error);
    }
    packhash__command_group_cancel(&metadata->fetch.commands);
    task_cancel(&metadata->shard_check_timer.task);
    resume_router(ns);
    packhash__local_cache_prepare(ns);
    packhash__finish_confirmed_requests(metadata, metadata->finished_generation);
    packhash__resume_waiting_ops(ns);
    packhash__namespace_wake(ns);
    packhash__metadata_request_refresh(ns, metadata->requested_generation);
}

/* ---- What a fetch means ---- */

static void forget_store(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    ns->exists = metadata->is_stored = metadata->was_stored = false;
    metadata->is_provisional = metadata->is_being_dropped = false;
    metadata->stale_clients_until_ms = 0;
    packhash__metadata_forget_codebooks(ns);
    packhash__probe_reset(ns);
    packhash__sweeper_stop(ns);
}

static void handle_replaced_store(struct namespace *ns) {
    packhash_error error;
    packhash__set_error(&error, PACKHASH_LAYOUT_MISMATCH,
                        "namespace \"%.64s\" was created anew with another layout, which later "
                        "requests will use",
                        ns->name_storage);
    EACH_STORE (store, ns) {
        if (store_is_usable(store))
            fail_requests(store, &error);
    }
    forget_store(ns);
}

/* Whether the stored layout is this store's from before a grow that the namespace knows to have
 * finished: a handle that had missed the grow restored it, or a replica that had was promoted. */
static bool is_stored_layout_outdated(const struct namespace *ns) {
    const struct layout *stored = &ns->metadata.fetch.layout;
    uint32_t unknown_counts = layout_get_counts_mask(stored) & ~layout_get_counts_mask(&ns->layout);
    if (!layout_is_compact(stored) || stored->format != ns->layout.format ||
        stored->max_ttl_ms != ns->layout.max_ttl_ms ||
        !(stored->bucket_count & ns->layout.previous_counts_mask) || unknown_counts != 0)
        return false;
    /* If a failover took back only the end of the grow, the markers still lead to every entry. */
    return ns->metadata.is_current || !packhash__layout_is_same_store(&ns->layout, stored);
}

/* Until now, other clients may have read or restored a former bucket count. */
static void expect_stale_clients(struct namespace *ns) {
    bool has_grown = ns->exists && ns->layout.previous_counts_mask != 0;
    ns->metadata.stale_clients_until_ms = has_grown ? clock_now_ms() + METADATA_MAX_AGE_MS : 0;
    ns->metadata.recovery.is_check_due = true;
}

static void set_layout(struct namespace *ns, const struct layout *layout) {
    bool has_new_count =
        !ns->exists || layout->previous_counts_mask != ns->layout.previous_counts_mask;
    ns->layout = *layout;
    ns->exists = true;
    ns->has_expiry |= layout->max_ttl_ms > 0;
    if (has_new_count)
        expect_stale_clients(ns);
}

/* Returns false if the refresh continues elsewhere. */
static bool adopt_stored_layout(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    const struct layout *stored = &metadata->fetch.layout;
    bool is_outdated = ns->exists && is_stored_layout_outdated(ns);
    /* Where markers can be evicted, a merge could bring back a value that was since replaced. */
    bool follows_stored_count = is_outdated && ns->layout.is_evictable;
    if (is_outdated && !follows_stored_count && !metadata->has_recovered &&
        packhash__find_writable_store(ns)) {
        metadata->has_recovered = true;
        metadata->is_current = false;
        packhash__recovery_redo_grow(ns, stored);
        return false;
    }
    if (metadata->is_provisional)
        ns->layout.max_ttl_ms = stored->max_ttl_ms;
    if (ns->exists && !follows_stored_count && !packhash__layout_is_same_store(&ns->layout, stored))
        handle_replaced_store(ns);
    set_layout(ns, stored);
    metadata->was_stored = true;
    metadata->is_provisional = false;
    return true;
}

/* The first handle whose options fit the buckets that the probe found decides the layout. */
static void adopt_probed_layout(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    EACH_STORE (store, ns) {
        struct layout layout;
        packhash_error error;
        bool decides = !ns->exists || (metadata->is_provisional && store->options.max_ttl_ms > 0);
        if (decides &&
            packhash__probe_get_layout(ns, &store->options, &layout, &error) == PACKHASH_OK) {
            set_layout(ns, &layout);
            metadata->is_provisional =
                store->options.max_ttl_ms == 0 && probe_may_have_found_cache(&metadata->probe);
        }
    }
}

/* A new handle with other options may create the store anew, as one on another client could, if
 * nothing is left of it. Not where that would discard codebooks, in case the probe misses a bucket.
 */
static bool may_be_replaced(const struct namespace *ns) {
    EACH_STORE (store, ns) {
        if (!store->is_validated && ns->exists && ns->codec.count == 0 &&
            packhash__layout_validate_options(&ns->layout, &store->options, nullptr) != PACKHASH_OK)
            return true;
    }
    return false;
}

/* Returns false if the refresh continues elsewhere. */
static bool update_layout(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    if (metadata->is_being_dropped && !metadata->fetch.has_drop_flag)
        forget_store(ns);
    metadata->is_being_dropped = metadata->fetch.has_drop_flag;
    /* A value that is written now may outlast the codebooks. */
    if (metadata->is_being_dropped)
        packhash__metadata_suspend_codebooks(ns);
    if (metadata->fetch.found)
        return adopt_stored_layout(ns);
    if ((!ns->exists || may_be_replaced(ns)) && !metadata->has_probed) {
        metadata->has_probed = true;
        if (packhash__probe_start(ns))
            return false;
    }
    if (may_be_replaced(ns) && metadata->probe.has_findings &&
        !probe_has_found_buckets(&metadata->probe))
        forget_store(ns);
    if ((!ns->exists || metadata->is_provisional) && probe_has_found_buckets(&metadata->probe))
        adopt_probed_layout(ns);
    if (!ns->exists)
        ns->fragments.sample = (struct bucket_sample){};
    /* The markers may have been lost with the metadata. */
    if (metadata->is_stored)
        expect_stale_clients(ns);
    return true;
}

/* A valid handle with a request that needs the metadata stored. */
static packhash_store *find_waiting_writer(const struct namespace *ns) {
    EACH_STORE (store, ns) {
        if (store->pending_writer_count == 0 ||
            store->first_generation > ns->metadata.started_generation)
            continue;
        packhash__metadata_validate_store(store);
        if (store->error.status == PACKHASH_OK)
            return store;
    }
    return nullptr;
}

static bool needs_fields(const struct namespace *ns) {
    if (ns->exists)
        return layout_is_compact(&ns->layout);
    EACH_STORE (store, ns) {
        if (store->options.layout == PACKHASH_LAYOUT_COMPACT)
            return true;
    }
    return false;
}

static void fetch(struct namespace *ns) {
    packhash__metadata_fetch(ns, needs_fields(ns));
}

static void set_write_error(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    metadata->write_error = metadata->fetch.write_error;
    if (metadata->is_provisional)
        packhash__set_error(&metadata->write_error, PACKHASH_LAYOUT_MISMATCH,
                            "namespace \"%.64s\" has lost its metadata, and %s; open it with its "
                            "max_ttl_ms",
                            ns->name_storage,
                            ns->layout.max_ttl_ms > 0
                                ? "holds a cache"
                                : "without PTTL it cannot be told from a cache; allow PTTL, or");
    else if (!metadata->is_stored && metadata->has_written &&
             metadata->write_error.status == PACKHASH_OK)
        packhash__set_error(&metadata->write_error, PACKHASH_SERVER_FULL,
                            "the metadata vanished as soon as it was written");
}

/* Returns false if the refresh continues with another fetch. */
static bool store_missing_fields(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    metadata->is_stored = metadata->fetch.found && !packhash__metadata_lacks_codebooks(ns);
    if (metadata->is_stored || metadata->has_written || metadata->is_provisional)
        return true;
    const packhash_store *writer = find_waiting_writer(ns);
    if (writer) {
        /* Reading it back shows whether this write won, or whose layout to adopt. */
        metadata->has_written = true;
        packhash__metadata_write_missing_fields(ns, &writer->layout, &metadata->fetch.commands);
        fetch(ns);
        return false;
    }
    if (metadata->was_stored && !metadata->is_being_dropped && packhash__find_writable_store(ns) &&
        !command_group_is_busy(&metadata->restore_commands))
        packhash__metadata_write_missing_fields(ns, &ns->layout, &metadata->restore_commands);
    return true;
}

/* A drop keeps its flag for longer than METADATA_MAX_AGE_MS, so only a longer interval between two
 * fetches can hide one. Returns false if the refresh continues with a search. */
static bool verify_codebooks(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    if (!packhash__metadata_lacks_codebooks(ns) || metadata->has_searched ||
        clock_now_ms() - metadata->codebooks_verified_ms <= METADATA_MAX_AGE_MS) {
        metadata->codebooks_verified_ms = metadata->fetch.started_ms;
        return true;
    }
    if (!namespace_has_writable_store(ns))
        return true;
    metadata->has_searched = true;
    metadata->is_current = false;
    packhash__codebook_search_start(ns);
    return false;
}

static void on_fetched(struct task *task) {
    struct namespace *ns =
        CONTAINER_OF(task, struct namespace, metadata.fetch.commands.on_complete);
    struct metadata *metadata = &ns->metadata;
    packhash_error *error = &metadata->fetch.error;
    if (metadata->fetch.commands.out_of_memory)
        packhash__set_status(error, PACKHASH_NO_MEMORY);
    if (error->status != PACKHASH_OK) {
        finish_refresh(ns, error);
        return;
    }
    if (!update_layout(ns))
        return;
    bool needs_another_fetch =
        metadata->has_obsolete_codebooks || (needs_fields(ns) && !metadata->fetch.has_fields);
    if (metadata->has_obsolete_codebooks && !packhash__metadata_retire_codec(ns)) {
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        finish_refresh(ns, error);
    } else if (needs_another_fetch || packhash__metadata_update_codebook_usage(ns)) {
        fetch(ns);
    } else if (verify_codebooks(ns) && store_missing_fields(ns)) {
        set_write_error(ns);
        if (ns->exists && !metadata->is_being_dropped && metadata->own_drop_count == 0 &&
            packhash__recovery_check_markers(ns))
            metadata->is_current = false;
        else
            finish_refresh(ns, &no_error);
    }
}

/* What a probe finds may be the first data of a writer whose metadata came just after the fetch. */
static void on_probed(struct task *task) {
    fetch(CONTAINER_OF(task, struct namespace, metadata.probe.on_complete));
}

static void on_searched(struct task *task) {
    struct namespace *ns =
        CONTAINER_OF(task, struct namespace, metadata.codebook_search.on_complete);
    if (!ns->metadata.codebook_search.may_be_needed)
        packhash__metadata_forget_codebooks(ns);
    fetch(ns);
}

static void on_recovered(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, metadata.recovery.on_complete);
    const struct grow_recovery *recovery = &ns->metadata.recovery;
    if (recovery->redoes_grow) {
        expect_stale_clients(ns);
        fetch(ns);
    } else {
        finish_refresh(ns, &recovery->error);
    }
}

/* ---- Starting a refresh ---- */

static void start_shard_check_timer(struct namespace *ns) {
    if (namespace_get_router(ns)->cluster)
        packhash__timer_start(&ns->client->scheduler, &ns->metadata.shard_check_timer,
                              clock_now_ms() + SHARD_CHECK_INTERVAL_MS);
}

static void check_shard(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, metadata.shard_check_timer.task);
    /* A namespace with no layout has no commands to hold back, and other namespaces may. */
    if (packhash__metadata_is_shard_down(ns) || !ns->exists)
        resume_router(ns);
    if (packhash__metadata_is_shard_down(ns)) {
        packhash__finish_confirmed_requests(&ns->metadata, UINT64_MAX);
        packhash__resume_waiting_ops(ns);
        packhash__namespace_wake(ns);
    }
    start_shard_check_timer(ns);
}

static void start_refresh(struct task *task) {
    struct namespace *ns = CONTAINER_OF(task, struct namespace, metadata.start_task);
    struct metadata *metadata = &ns->metadata;
    metadata->started_generation++;
    metadata->has_probed = metadata->has_searched = false;
    metadata->has_written = metadata->has_recovered = metadata->has_pinned = false;
    metadata->fetch.write_error.status = PACKHASH_OK;
    start_shard_check_timer(ns);
    fetch(ns);
    if (metadata->stale_clients_until_ms != 0)
        packhash__recovery_read_final_marker(ns);
}

void packhash__metadata_request_refresh(struct namespace *ns, uint64_t generation) {
    struct metadata *metadata = &ns->metadata;
    metadata->requested_generation = MAX(metadata->requested_generation, generation);
    if (generation > metadata->finished_generation && !metadata_is_refreshing(metadata))
        packhash__task_post(&ns->client->scheduler, &metadata->start_task);
}

void packhash__metadata_refresh_if_due(struct namespace *ns, int64_t now_ms) {
    if (now_ms - ns->metadata.finished_ms >= METADATA_REFRESH_INTERVAL_MS)
        packhash__metadata_request_refresh(ns, ns->metadata.finished_generation + 1);
}

static void abort_refresh(struct namespace *ns) {
    packhash__command_group_cancel(&ns->metadata.fetch.commands);
    packhash__command_group_cancel(&ns->metadata.restore_commands);
    packhash__probe_stop(ns);
    packhash__recovery_stop(ns);
    packhash__codebook_search_stop(ns);
    task_cancel(&ns->metadata.start_task);
}

static void restart_refresh(struct namespace *ns) {
    abort_refresh(ns);
    ns->metadata.is_current = false;
    packhash__task_post(&ns->client->scheduler, &ns->metadata.start_task);
}

void packhash__metadata_invalidate(struct namespace *ns) {
    restart_refresh(ns);
    packhash__probe_reset(ns);
    ns->metadata.recovery.is_check_due = true;
    if (!ns->metadata.pauses_router)
        packhash__router_pause(namespace_get_router(ns));
    ns->metadata.pauses_router = true;
}

void packhash__metadata_restart_pending_refresh(struct namespace *ns) {
    if (metadata_is_refreshing(&ns->metadata))
        restart_refresh(ns);
}

void packhash__metadata_forget(struct namespace *ns) {
    packhash__metadata_restart_pending_refresh(ns);
    ns->metadata.is_current = false;
    forget_store(ns);
    EACH_STORE (store, ns)
        store->layout = packhash__layout_from_options(&store->options);
}

/* ---- Lifetime ---- */

static void on_restored(struct task *task) {
    packhash__command_group_cancel(CONTAINER_OF(task, struct command_group, on_complete));
}

void packhash__metadata_init(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    struct command_sink *sink = &namespace_get_router(ns)->sink;
    packhash__command_group_init(&metadata->fetch.commands, sink, PRIORITY_CONTROL, on_fetched);
    packhash__command_group_init(&metadata->restore_commands, sink, PRIORITY_CONTROL, on_restored);
    packhash__probe_init(ns, on_probed);
    packhash__recovery_init(ns, on_recovered);
    packhash__codebook_search_init(ns, on_searched);
    task_init(&metadata->start_task, start_refresh);
    task_init(&metadata->shard_check_timer.task, check_shard);
    list_init(&metadata->unconfirmed_requests);
    list_init(&metadata->waiting_ops);
}

void packhash__metadata_stop(struct namespace *ns) {
    abort_refresh(ns);
    task_cancel(&ns->metadata.shard_check_timer.task);
    resume_router(ns);
}
