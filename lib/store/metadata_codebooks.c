/* Which of a namespace's codebooks may be used, and when their memory may be freed. */
#include "core/metadata_codec.h"
#include "store/store.h"

#include <stdlib.h>

/* Results may point into its codebooks, so it is freed once the namespace has no requests. */
struct retired_codec {
    struct retired_codec *next;
    struct value_codec codec;
};

void packhash__metadata_suspend_codebooks(struct namespace *ns) {
    if (ns->codec.active)
        ns->metadata.suspended_codebook = ns->codec.active;
    ns->codec.active = nullptr;
}

void packhash__metadata_resume_codebooks(struct namespace *ns) {
    if (ns->metadata.is_being_dropped || !ns->metadata.suspended_codebook)
        return;
    ns->codec.active = ns->metadata.suspended_codebook;
    ns->metadata.suspended_codebook = nullptr;
}

packhash_status packhash__metadata_add_codebook(struct namespace *ns, packhash_bytes stored) {
    /* The codec compares it with the active one. */
    if (ns->metadata.suspended_codebook)
        ns->codec.active = ns->metadata.suspended_codebook;
    size_t count = ns->codec.count;
    packhash_status status = packhash__codec_add(&ns->codec, stored);
    if (ns->codec.count > count)
        ns->metadata.codebook_added_ms = clock_now_ms();
    if (ns->metadata.is_being_dropped)
        packhash__metadata_suspend_codebooks(ns);
    return status;
}

void packhash__metadata_forget_codebooks(struct namespace *ns) {
    packhash__local_cache_clear(ns);
    ns->metadata.has_obsolete_codebooks = ns->codec.count > 0;
    ns->codec.active = ns->metadata.suspended_codebook = nullptr;
}

bool packhash__metadata_retire_codec(struct namespace *ns) {
    struct retired_codec *retired = malloc(sizeof *retired);
    if (!retired)
        return false;
    *retired = (struct retired_codec){ns->metadata.retired_codecs, ns->codec};
    ns->metadata.retired_codecs = retired;
    memset(&ns->codec, 0, sizeof ns->codec);
    ns->metadata.suspended_codebook = nullptr;
    ns->metadata.has_obsolete_codebooks = false;
    return true;
}

void packhash__metadata_free_retired_codecs(struct namespace *ns) {
    while (ns->metadata.retired_codecs) {
        struct retired_codec *retired = ns->metadata.retired_codecs;
        ns->metadata.retired_codecs = retired->next;
        packhash__codec_free(&retired->codec);
        free(retired);
    }
}

int64_t packhash__metadata_count_codebooks(const struct namespace *ns) {
    int64_t count = 0;
    for (size_t i = 0; i < ns->codec.count && !ns->metadata.has_obsolete_codebooks; i++)
        count += !ns->codec.codebooks[i]->usage.is_retired;
    return count;
}

/* ---- Codebooks that maintenance removes. docs/format.md gives the protocol. ---- */

bool packhash__metadata_is_retired_id(const struct namespace *ns, uint16_t id) {
    for (size_t i = 0; i < ns->metadata.fetch.retired_id_count; i++)
        if (ns->metadata.fetch.retired_ids[i] == id)
            return true;
    return false;
}

static void on_lease_broken(struct command_group *commands, uint64_t sent_ms,
                            const struct command_result *result) {
    const struct namespace *ns = CONTAINER_OF(commands, struct namespace, metadata.fetch.commands);
    for (size_t i = 0; result->reply && i < ns->codec.count; i++) {
        struct codebook_usage *usage = &ns->codec.codebooks[i]->usage;
        if (usage->is_pinned && usage->unconfirmed_ms <= (int64_t)sent_ms)
            usage->unconfirmed_ms = 0;
    }
}

/* A removal needs the lease that was held when its search for entries began. */
static void break_lease(struct namespace *ns, int64_t now_ms) {
    struct command_group *commands = &ns->metadata.fetch.commands;
    struct resp_writer *resp = packhash__begin_metadata_command(commands, ns, "HSET");
    resp_write_text(resp, METADATA_COMPRESSION_LEASE_FIELD);
    resp_write_text(resp, "0");
    packhash__command_group_send(commands, 0, on_lease_broken, (uint64_t)now_ms);
}

/* Returns whether a write that names the codebook may have been executed after its grace period. */
static bool update_usage(const struct namespace *ns, struct codebook *codebook, int64_t now_ms) {
    const struct metadata *metadata = &ns->metadata;
    struct codebook_usage *usage = &codebook->usage;
    bool is_newest = codebook == ns->codec.active || codebook == metadata->suspended_codebook;
    if (is_newest)
        usage->active_ms = metadata->fetch.started_ms;
    bool has_late_write =
        !is_newest && usage->unconfirmed_ms != 0 && now_ms - usage->active_ms > CODEBOOK_GRACE_MS;
    if (!has_late_write && usage->unconfirmed_ms < metadata->fetch.started_ms)
        usage->unconfirmed_ms = 0;
    usage->is_pinned = has_late_write || (usage->is_pinned && !usage->is_listed);
    if (!usage->is_retired)
        usage->last_request_id = ns->client->requests.last_id;
    usage->is_retired = !is_newest && !usage->is_listed && !usage->is_pinned &&
                        (usage->is_retired || packhash__metadata_is_retired_id(ns, codebook->id));
    return has_late_write;
}

bool packhash__metadata_update_codebook_usage(struct namespace *ns) {
    struct metadata *metadata = &ns->metadata;
    if (ns->layout.format != FORMAT_2_COMPRESS)
        return false;
    int64_t now_ms = clock_now_ms();
    bool has_late_write = false;
    for (size_t i = 0; i < ns->codec.count; i++)
        has_late_write |= update_usage(ns, ns->codec.codebooks[i], now_ms);
    if (!has_late_write || metadata->has_pinned || !metadata->fetch.found ||
        metadata->is_being_dropped)
        return false;
    metadata->has_pinned = true;
    break_lease(ns, now_ms);
    return true;
}

void packhash__metadata_free_retired_codebooks(struct namespace *ns) {
    for (size_t i = ns->codec.count; i-- > 0;) {
        const struct codebook_usage *usage = &ns->codec.codebooks[i]->usage;
        if (usage->is_retired && !usage->is_listed && usage->unconfirmed_ms == 0 &&
            !packhash__request_table_has_request_up_to(&ns->client->requests,
                                                       usage->last_request_id))
            packhash__codec_remove(&ns->codec, i);
    }
}
