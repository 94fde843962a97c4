/* Creating and destroying a transfer. */
#include "admin/transfer/transfer.h"

enum { DEFAULT_MAX_LAG_MS = 1000 };

void packhash__transfer_destroy(struct transfer *transfer) {
    transfer->source->ops->destroy(transfer->source);
    transfer->target->ops->destroy(transfer->target);
    packhash__pass_destroy(&transfer->pass);
    packhash__reconciler_destroy(&transfer->reconciler);
    packhash__fingerprint_set_free(&transfer->written_entries);
    packhash__fingerprint_set_free(&transfer->reported_keys);
    buffer_free(&transfer->scope.name);
    free(transfer->digests);
    free(transfer->codebook);
}

packhash_status packhash__validate_store_pair(packhash_store *source, packhash_store *destination) {
    if (!source)
        return packhash__refuse(destination, PACKHASH_INVALID, "source is NULL");
    if (!destination)
        return packhash__refuse(source, PACKHASH_INVALID, "destination is NULL");
    if (source->client != destination->client)
        return packhash__refuse(source, PACKHASH_INVALID,
                                "source and destination belong to different clients");
    if (source->ns == destination->ns)
        return packhash__refuse(source, PACKHASH_INVALID,
                                "source and destination have the same namespace");
    if (destination->refusal_count > 0)
        return packhash__refuse(source, PACKHASH_CLOSED, "destination is closed");
    return PACKHASH_OK;
}

static void init_sides(struct transfer *transfer, const struct transfer_args *args) {
    struct admin_job *job = &transfer->base;
    packhash__store_side_init(&transfer->stores[0], job, &transfer->scope, args->store);
    struct side *own = &transfer->stores[0].base;
    struct side *other = args->second_store ? &transfer->stores[1].base : &transfer->top_level.base;
    if (args->second_store)
        packhash__store_side_init(&transfer->stores[1], job, &transfer->scope, args->second_store);
    else
        packhash__top_level_side_init(&transfer->top_level, job, &transfer->scope,
                                      get_job_name(args->kind));
    bool is_own_source = args->second_store || args->kind == TRANSFER_EXPORT;
    transfer->source = is_own_source ? own : other;
    transfer->target = is_own_source ? other : own;
    transfer->stores[0].has_optional_reads = args->kind == TRANSFER_IMPORT;
}

/* The pattern of every name that starts with prefix. Returns false when out of memory. */
static bool make_prefix_pattern(struct arena *arena, packhash_bytes *pattern,
                                packhash_bytes prefix) {
    char *text = arena_allocate(arena, 2 * prefix.size + 1);
    if (!text)
        return false;
    size_t size = 0;
    for (size_t i = 0; i < prefix.size; i++) {
        char byte = ((const char *)prefix.data)[i];
        if (byte == '*' || byte == '?' || byte == '[' || byte == '\\')
            text[size++] = '\\';
        text[size++] = byte;
    }
    text[size++] = '*';
    *pattern = (packhash_bytes){text, size};
    return true;
}

/* Returns false when out of memory. */
static bool copy_scope(struct transfer *transfer, const struct transfer_args *args) {
    struct arena *arena = &transfer->base.base.request.arena;
    const packhash_job_options *options = &transfer->base.options;
    struct key_scope *scope = &transfer->scope;
    if (args->second_store)
        return true;
    if (args->kind != TRANSFER_EXPORT)
        return arena_copy(arena, &scope->prefix, options->strip_prefix) &&
               arena_copy(arena, &scope->pattern, args->pattern);
    bool is_copied =
        arena_copy(arena, &scope->prefix, args->export_prefix) &&
        (options->match.size > 0 ? arena_copy(arena, &scope->pattern, options->match)
                                 : make_prefix_pattern(arena, &scope->pattern, scope->prefix));
    transfer->ignores_extras = bytes_equal(scope->pattern, packhash_str("*"));
    return is_copied;
}

/* Returns false when out of memory. */
static bool allocate_members(struct transfer *transfer) {
    const packhash_codebook *codebook = transfer->base.options.codebook;
    if (codebook) {
        transfer->codebook = malloc(sizeof *codebook + codebook->size);
        if (!transfer->codebook)
            return false;
        memcpy(transfer->codebook, codebook, sizeof *codebook + codebook->size);
    }
    transfer->digests = calloc(DIGEST_COUNT, sizeof *transfer->digests);
    return transfer->digests != nullptr;
}

packhash_request packhash__transfer_submit(const struct transfer_args *args) {
    if (!args->second_store && args->kind != TRANSFER_EXPORT &&
        (!args->pattern.data || args->pattern.size == 0))
        return packhash__refuse(args->store, PACKHASH_INVALID, "pattern is empty or has NULL data");
    struct admin_job *job;
    packhash_request id =
        packhash__admin_job_submit(&job, args->store, args->ops, args->options, args->arg);
    if (id < 0)
        return id;
    struct transfer *transfer = get_transfer(job);
    transfer->kind = args->kind;
    transfer->callback = args->callback;
    job->base.request.second_store = args->second_store;
    if (job->options.max_lag_ms == 0)
        job->options.max_lag_ms = DEFAULT_MAX_LAG_MS;
    init_sides(transfer, args);
    if (!copy_scope(transfer, args) || !allocate_members(transfer))
        packhash__admin_job_fail(job, PACKHASH_NO_MEMORY, nullptr);
    return id;
}
