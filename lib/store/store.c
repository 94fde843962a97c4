/* Opening and closing a store, and the calls that need no request. */
#include "store/store.h"

#include "core/options.h"
#include "util/error.h"

#include <stdlib.h>

static void free_next_slice(struct task *task) {
    packhash_store *store = CONTAINER_OF(task, packhash_store, free_timer.task);
    store->blocks_to_free =
        packhash__arena_free_blocks(store->blocks_to_free, ARENA_FREE_SLICE_SIZE);
    if (store->blocks_to_free)
        packhash__timer_start(&store->client->scheduler, &store->free_timer, 0);
}

void packhash__store_free_later(packhash_store *store, struct arena *arena) {
    struct arena_block *last = &arena->first;
    while (last->next)
        last = last->next;
    last->next = store->blocks_to_free;
    store->blocks_to_free = &arena->first;
    packhash__timer_start(&store->client->scheduler, &store->free_timer, 0);
}

static packhash_status check_client(packhash_client *client, packhash_error *error) {
    if (!client)
        return packhash__set_error(error, PACKHASH_INVALID, "client is NULL");
    packhash_status status = packhash__client_check_caller(client);
    if (status != PACKHASH_OK)
        return packhash__set_status(error, status);
    if (client->is_closing)
        return packhash__set_error(error, PACKHASH_CLOSED, "the client is closing");
    return PACKHASH_OK;
}

/* Returns null when out of memory. */
static packhash_store *create_store(packhash_client *client, packhash_options resolved) {
    packhash_store *store = calloc(1, sizeof *store);
    if (!store || !(store->ns = packhash__namespace_acquire(client, packhash_str(resolved.ns)))) {
        free(store);
        return nullptr;
    }
    store->client = client;
    scheduler_retain(&client->scheduler);
    store->reference_count = 1;
    store->options = resolved;
    store->options.ns = store->ns->name.data;
    task_init(&store->free_timer.task, free_next_slice);
    packhash__notices_init(store);
    list_init(&store->node);
    list_move_before(&store->ns->stores, &store->node);
    return store;
}

packhash_store *packhash__open_internal_store(const packhash_store *original) {
    packhash_store *store = create_store(original->client, original->options);
    if (store) {
        store->is_internal = store->is_validated = true;
        store->options.on_notice = nullptr;
        store->options.local_cache_bytes = 0;
        store->layout = original->layout;
    }
    return store;
}

packhash_store *packhash_open(packhash_client *client, const packhash_options *options,
                              packhash_error *error) {
    packhash_options resolved;
    if (packhash__resolve_options(&resolved, options, error) != PACKHASH_OK ||
        check_client(client, error) != PACKHASH_OK)
        return nullptr;
    packhash_store *store = create_store(client, resolved);
    if (!store || !packhash__local_cache_configure(store->ns)) {
        packhash_close(store);
        packhash__set_status(error, PACKHASH_NO_MEMORY);
        return nullptr;
    }
    store->layout = packhash__layout_from_options(&store->options);
    store->first_generation = metadata_get_next_generation(&store->ns->metadata);
    store->ns->server.has_queried_limits = false;
    packhash__metadata_request_refresh(store->ns, store->first_generation);
    return store;
}

packhash_store *packhash__find_writable_store(const struct namespace *ns) {
    EACH_STORE (store, ns) {
        if (store_is_writable(store))
            return store;
    }
    return nullptr;
}

void packhash__store_release(packhash_store *store) {
    if (--store->reference_count > 0)
        return;
    struct scheduler *scheduler = &store->client->scheduler;
    task_cancel(&store->free_timer.task);
    packhash__arena_free_blocks(store->blocks_to_free, SIZE_MAX);
    packhash__namespace_release(store->ns);
    free(store);
    packhash__scheduler_rearm(scheduler);
    packhash__scheduler_release(scheduler);
}

void packhash_close(packhash_store *store) {
    if (!store)
        return;
    /* A callback that this call runs may close the store again. */
    bool is_nested = store->is_closed;
    store->is_closed = true;
    store->refusal_count++;
    store->reference_count += is_nested;
    packhash__client_check_caller(store->client);
    list_remove(&store->node);
    packhash__notices_stop(store);
    packhash__loader_stop(store);
    packhash__request_table_cancel_all(&store->client->requests, store);
    if (!store->is_internal)
        packhash__maintenance_on_store_closed(store->ns);
    /* After a failure, the next refresh of the metadata tries again. */
    packhash__local_cache_configure(store->ns);
    if (list_is_empty(&store->ns->stores))
        packhash__namespace_stop(store->ns);
    packhash__store_release(store);
}

packhash_status packhash_cancel(packhash_store *store, packhash_request request) {
    packhash_status status =
        store ? packhash__client_check_caller(store->client) : PACKHASH_INVALID;
    if (status != PACKHASH_OK)
        return status;
    store->reference_count++;
    store->refusal_count++;
    bool was_pending = packhash__request_table_cancel(&store->client->requests, store, request) ||
                       packhash__read_group_cancel(store, request);
    store->refusal_count--;
    packhash__store_release(store);
    return was_pending ? PACKHASH_OK : PACKHASH_NOT_PENDING;
}

const packhash_error *packhash_get_last_error(const packhash_store *store) {
    static const packhash_error null_store = {PACKHASH_INVALID, "store is NULL"};
    return store ? packhash_client_get_last_error(store->client) : &null_store;
}

int64_t packhash_bucket_key_for(const packhash_store *store, packhash_bytes key, char *out,
                                size_t size) {
    if (!store)
        return PACKHASH_INVALID;
    if (!bytes_valid(key) || (!out && size > 0))
        return packhash__set_error(&store->client->last_refusal, PACKHASH_INVALID,
                                   "%s is NULL, and its size is not 0",
                                   bytes_valid(key) ? "out" : "key.data");
    if (store->error.status != PACKHASH_OK)
        return store->error.status;
    const struct layout *layout = &store->layout;
    char suffix[BUCKET_SUFFIX_SIZE];
    const char *end = packhash__bucket_format_suffix(
        layout_get_bucket(layout, packhash__layout_hash_key(layout, key)), suffix);
    return packhash__print_bucket_name(store->options.ns, suffix, end, out, size);
}

/* Where neither CONFIG nor the options give the limit, the store's creator knew best. */
int64_t packhash__store_get_max_entries(const packhash_store *store) {
    if (store->ns->server.has_limits)
        return store->ns->server.max_entries;
    if (store->options.max_listpack_entries > 0)
        return store->options.max_listpack_entries;
    return store->layout.max_entries > 0 ? store->layout.max_entries : DEFAULT_MAX_ENTRIES;
}

packhash_status packhash_stats(const packhash_store *store, packhash_counters *counters) {
    if (!store)
        return PACKHASH_INVALID;
    if (!counters || counters->struct_size < sizeof(size_t))
        return packhash__set_error(&store->client->last_refusal, PACKHASH_INVALID,
                                   "counters must come from packhash_default_counters()");
    packhash_counters current = store->counters;
    current.struct_size = counters->struct_size;
    if (store_is_usable(store)) {
        current.layout = store->layout.kind;
        current.buckets = store->layout.bucket_count;
        current.max_ttl_ms = store->layout.max_ttl_ms;
        current.format_version = get_format_version(store->layout.format);
        current.created_for_compression = store->layout.format == FORMAT_2_COMPRESS;
    }
    current.codebooks = packhash__metadata_count_codebooks(store->ns);
    packhash__maintenance_get_counters(store->ns, &current);
    packhash__local_cache_get_counters(store->ns, &current);
    current.server_max_entries = packhash__store_get_max_entries(store);
    current.server_max_value = store_get_max_value(store);
    current.limits_assumed = !store->ns->server.has_limits;
    memcpy(counters, &current,
           current.struct_size < sizeof current ? current.struct_size : sizeof current);
    return PACKHASH_OK;
}
