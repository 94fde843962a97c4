#include "support/metadata_age.h"

#include "store/store.h"

enum { HOUR_MS = 3600000 };

static packhash_store *set_metadata_age(packhash_store *store, int64_t age_ms) {
    struct metadata *metadata = &store->ns->metadata;
    metadata->finished_ms = metadata->read_ms = metadata->next_confirmation_ms =
        clock_now_ms() - age_ms;
    return store;
}

bool is_refreshing(const packhash_store *store) {
    const struct metadata *metadata = &store->ns->metadata;
    return metadata->requested_generation > metadata->finished_generation ||
           metadata_is_refreshing(metadata);
}

packhash_store *suspend_refresh(packhash_store *store) {
    store->ns->metadata.stale_clients_until_ms = 0;
    return set_metadata_age(store, -HOUR_MS);
}

void make_refresh_due(packhash_store *store) {
    set_metadata_age(store, METADATA_REFRESH_INTERVAL_MS);
}

packhash_store *expire_metadata(packhash_store *store) {
    return set_metadata_age(store, HOUR_MS);
}

void expire_metadata_for_replies(packhash_store *store) {
    store->ns->metadata.read_ms = clock_now_ms() - HOUR_MS;
}

void expire_codebook_grace(packhash_store *store) {
    struct namespace *ns = store->ns;
    ns->metadata.codebook_added_ms = clock_now_ms() - HOUR_MS;
    for (size_t i = 0; i < ns->codec.count; i++)
        ns->codec.codebooks[i]->usage.active_ms = clock_now_ms() - HOUR_MS;
}

void skip_maintenance_delay(packhash_store *store) {
    for (enum maintenance_kind kind = 0; kind < MAINTENANCE_KIND_COUNT; kind++)
        store->ns->maintenance.schedules[kind].next_start_ms = 0;
}
