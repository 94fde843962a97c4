/* Adds a codebook to the metadata. Later requests wait for it, so that their writes use it. */
#include "core/metadata_codec.h"
#include "store/whole_store_request.h"

#include <packhash/codebook.h>

struct add_codebook_request {
    struct whole_store_request base;
    packhash_bytes stored; /* in the request's scratch */
    uint32_t generation;   /* the last one tried */
};

static packhash_bytes get_content(packhash_bytes stored) {
    return bytes_after(stored, CODEBOOK_GENERATION_SIZE);
}

/* The refresh shows whether the id was free. */
static void on_commands_done(struct task *task) {
    struct whole_store_request *base =
        CONTAINER_OF(task, struct whole_store_request, commands.on_complete);
    if (!packhash__whole_store_request_fail_on_error(base))
        packhash__namespace_enqueue_after_refresh(&base->request);
}

/* A new generation gives a new id, which resolves a collision of ids. */
static void write_next_generation(struct add_codebook_request *add) {
    struct request *request = &add->base.request;
    struct namespace *ns = request->store->ns;
    if (ns->codec.active)
        add->generation = MAX(add->generation, ns->codec.active->generation);
    uint16_t id;
    do {
        bytes_write_number(request_get_scratch(request), CODEBOOK_GENERATION_SIZE,
                           ++add->generation);
        id = packhash__codebook_compute_id(add->stored);
    } while (packhash__codec_find(&ns->codec, id) || packhash__metadata_is_retired_id(ns, id));

    char field[METADATA_FIELD_SIZE];
    packhash__metadata_format_codebook_field(id, field);
    struct resp_writer *resp = packhash__begin_metadata_command(&add->base.commands, ns, "HSETNX");
    resp_write_text(resp, field);
    resp_write_bytes(resp, add->stored);
    request->results->maybe_applied = true;
    ns->exclusive_request = request;
    packhash__command_group_send(&add->base.commands, 0, packhash__whole_store_request_on_reply, 0);
}

static bool has_codebook(const struct value_codec *codec, packhash_bytes stored) {
    if (codec->active && bytes_equal(get_content(codec->active->stored), get_content(stored)))
        return true;
    const struct codebook *codebook =
        packhash__codec_find(codec, packhash__codebook_compute_id(stored));
    return codebook && bytes_equal(codebook->stored, stored);
}

static void finish_addition(struct add_codebook_request *add) {
    struct request *request = &add->base.request;
    if (!request->parameters.is_background)
        packhash__maintenance_on_codebook_added(request->store->ns);
    packhash__whole_store_request_succeed(&add->base);
}

static void dispatch(struct request *request) {
    struct add_codebook_request *add =
        CONTAINER_OF(request, struct add_codebook_request, base.request);
    const struct value_codec *codec = &request->store->ns->codec;
    if (!layout_is_compact(&request->store->layout))
        packhash__request_fail(request, PACKHASH_UNSUPPORTED,
                               "codebooks need the compact layout, and this store is classic");
    else if (request->store->ns->metadata.is_being_dropped)
        packhash__request_fail(request, PACKHASH_CHANGED, "the store is being dropped");
    else if (has_codebook(codec, add->stored))
        finish_addition(add);
    else if (codec->count == MAX_CODEBOOKS)
        packhash__request_fail(request, PACKHASH_UNSUPPORTED,
                               "the store has 256 codebooks, which is the most");
    else
        write_next_generation(add);
}

packhash_request packhash__add_codebook(packhash_store *store, const packhash_codebook *codebook,
                                        struct request *parent, packhash_cb callback, void *arg) {
    static const struct request_ops ops = {.dispatch = dispatch,
                                           .stop = packhash__whole_store_request_stop,
                                           .get_progress_ms =
                                               packhash__whole_store_request_get_progress_ms};
    if (!store || !codebook)
        return packhash__refuse(store, PACKHASH_INVALID, "codebook is NULL");
    struct request_args args = {
        .parameters = {.scope = SCOPE_NONE,
                       .writes = true,
                       /* A failure must not leave classic metadata behind. */
                       .needs_metadata_write = layout_is_compact(&store->layout),
                       .parent = parent,
                       .callback = callback,
                       .arg = arg},
        .ops = &ops,
        .size = sizeof(struct add_codebook_request),
        .scratch_size = CODEBOOK_GENERATION_SIZE + codebook->size};
    struct whole_store_request *base;
    packhash_request id =
        packhash__whole_store_request_submit(&base, store, &args, on_commands_done);
    if (id < 0)
        return id;
    char *stored = request_get_scratch(&base->request);
    memset(stored, 0, CODEBOOK_GENERATION_SIZE);
    memcpy(stored + CODEBOOK_GENERATION_SIZE, codebook->content, codebook->size);
    CONTAINER_OF(base, struct add_codebook_request, base)->stored =
        (packhash_bytes){stored, args.scratch_size};
    return id;
}

packhash_request packhash_add_codebook(packhash_store *store, const packhash_codebook *codebook,
                                       packhash_cb callback, void *arg) {
    return packhash__add_codebook(store, codebook, nullptr, callback, arg);
}
