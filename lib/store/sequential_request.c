/* Requests with one operation at a time: chains, and single calls, which are chains of one. */
#include "store/batch.h"
#include "store/bucket_op.h"

/* A value from the local cache is copied, and up to this size that takes no allocation. */
enum { INLINE_VALUE_SIZE = 128 };

struct sequential_request {
    struct request request;
    struct bucket_op op;
    struct op_key key;
};

static struct sequential_request *get_sequential(const struct request *request) {
    return CONTAINER_OF(request, struct sequential_request, request);
}

static void dispatch(struct request *request) {
    struct sequential_request *sequential = get_sequential(request);
    if (request->count == 0) {
        packhash__request_finish(request);
        return;
    }
    const struct layout *layout = &request->store->layout;
    uint32_t index = sequential->key.index;
    packhash_bytes key = request_get_key(request, index);
    const struct local_cache *cache = request->store->ns->local_cache.cache;
    sequential->key =
        (struct op_key){.index = index,
                        .hash = cache && !request->parameters.writes
                                    ? packhash__local_cache_hash_key(cache, layout, key)
                                    : packhash__layout_hash_key(layout, key)};
    if (!list_is_empty(&request->store->ns->batches) &&
        packhash__wait_for_batch(request, key, sequential->key.hash))
        return;
    packhash__op_init(&sequential->op, request, layout, &sequential->key, 1);
    packhash__op_start(&sequential->op);
}

static void on_op_complete(struct request *request, struct bucket_op *) {
    struct op_key *key = &get_sequential(request)->key;
    if (request->results[key->index].status != PACKHASH_OK)
        while (++key->index < request->count)
            packhash__result_fail(request, &request->results[key->index], PACKHASH_SKIPPED,
                                  nullptr);
    if (++key->index >= request->count) {
        packhash__request_finish(request);
        return;
    }
    packhash__request_renew(request, clock_now_ms());
    packhash__namespace_dispatch_or_enqueue(request);
}

static void stop(struct request *request) {
    packhash__op_cancel(&get_sequential(request)->op);
}

static int64_t get_progress_ms(const struct request *request) {
    return packhash__op_get_progress_ms(&get_sequential(request)->op, request->count > 1);
}

packhash_request packhash__submit_sequential(packhash_store *store, struct request_args *args) {
    static const struct request_ops ops = {.dispatch = dispatch,
                                           .stop = stop,
                                           .get_progress_ms = get_progress_ms,
                                           .on_op_complete = on_op_complete};
    args->ops = &ops;
    size_t inline_size = store && store->options.local_cache_bytes > 0 && !args->parameters.writes
                             ? INLINE_VALUE_SIZE
                             : 0;
    args->size = sizeof(struct sequential_request) + inline_size;
    struct request *request;
    packhash_request id = packhash__request_create(&request, store, args);
    if (id < 0)
        return id;
    request->arena.free_space = (char *)(get_sequential(request) + 1);
    request->arena.free_size = inline_size;
    packhash__namespace_dispatch_or_enqueue(request);
    return id;
}
