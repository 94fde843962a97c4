/* The public calls on keys: each names an operation, and whether it runs as a batch. */
#include "store/batch.h"
#include "util/error.h"

#include <packhash/expiry.h>

#include <inttypes.h>

packhash_request packhash__submit_key_request(packhash_store *store, struct request_args *args) {
    struct request_parameters *parameters = &args->parameters;
    if (args->count > 0 && !args->keys && !args->entries)
        return packhash__refuse(store, PACKHASH_INVALID, "%s is NULL, and count is %zu",
                                parameters->operation == OPERATION_SET ? "entries" : "keys",
                                args->count);
    parameters->writes = parameters->operation >= OPERATION_SET;
    parameters->needs_metadata_write |=
        parameters->operation == OPERATION_SET || parameters->operation == OPERATION_INCREMENT;
    return parameters->scope == SCOPE_BATCH ? packhash__submit_batch(store, args)
                                            : packhash__submit_sequential(store, args);
}

static packhash_request submit_single(packhash_store *store, packhash_bytes key,
                                      struct request_parameters parameters, packhash_cb callback,
                                      void *arg) {
    packhash_request id =
        store && store->options.local_cache_bytes > 0 && parameters.operation < OPERATION_SET
            ? packhash__read_group_add(store, parameters.operation, key, callback, arg)
            : 0;
    if (id != 0)
        return id;
    parameters.callback = callback;
    parameters.arg = arg;
    return packhash__submit_key_request(
        store, &(struct request_args){.parameters = parameters, .keys = &key, .count = 1});
}

static packhash_request submit_keys(packhash_store *store, enum operation operation,
                                    enum request_scope scope, const packhash_bytes *keys,
                                    size_t count, packhash_batch_cb callback, void *arg) {
    return packhash__submit_key_request(
        store, &(struct request_args){
                   .parameters = {operation, scope, .batch_callback = callback, .arg = arg},
                   .keys = keys,
                   .count = count});
}

static packhash_request submit_set(packhash_store *store, const packhash_set_options *given,
                                   struct request_args *args) {
    args->parameters.operation = OPERATION_SET;
    if (given) {
        packhash_set_options options;
        packhash_error error;
        if (packhash__copy_options(&options, sizeof options, given, &error) != PACKHASH_OK)
            return packhash__refuse(store, PACKHASH_INVALID, "options: %s", error.message);
        if (options.flags & ~(uint64_t)(PACKHASH_SET_IF_ABSENT | PACKHASH_SET_EXPIRY_TIME))
            return packhash__refuse(store, PACKHASH_INVALID,
                                    "options.flags is %#" PRIx64 ", which holds an unknown flag",
                                    options.flags);
        args->parameters.ttl_ms = options.ttl_ms;
        args->parameters.if_absent = options.flags & PACKHASH_SET_IF_ABSENT;
        args->parameters.ttls_are_times = options.flags & PACKHASH_SET_EXPIRY_TIME;
        args->entry_ttls_ms = options.entry_ttls_ms;
    }
    return packhash__submit_key_request(store, args);
}

static packhash_request submit_entries(packhash_store *store, enum request_scope scope,
                                       const packhash_entry *entries, size_t count,
                                       const packhash_set_options *options,
                                       packhash_batch_cb callback, void *arg) {
    return submit_set(store, options,
                      &(struct request_args){
                          .parameters = {.scope = scope, .batch_callback = callback, .arg = arg},
                          .entries = entries,
                          .count = count});
}

/* ---- Single calls ---- */

packhash_request packhash_set_with(packhash_store *store, packhash_bytes key, packhash_bytes value,
                                   const packhash_set_options *options, packhash_cb callback,
                                   void *arg) {
    const packhash_entry entry = {key, value};
    return submit_set(store, options,
                      &(struct request_args){.parameters = {.callback = callback, .arg = arg},
                                             .entries = &entry,
                                             .count = 1});
}

packhash_request packhash_set(packhash_store *store, packhash_bytes key, packhash_bytes value,
                              packhash_cb callback, void *arg) {
    return packhash_set_with(store, key, value, nullptr, callback, arg);
}

packhash_request packhash_get(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg) {
    return submit_single(store, key, (struct request_parameters){.operation = OPERATION_GET},
                         callback, arg);
}

packhash_request packhash_has(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg) {
    return submit_single(store, key, (struct request_parameters){.operation = OPERATION_HAS},
                         callback, arg);
}

packhash_request packhash_del(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg) {
    return submit_single(store, key, (struct request_parameters){.operation = OPERATION_DEL},
                         callback, arg);
}

packhash_request packhash_ttl(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg) {
    return submit_single(store, key, (struct request_parameters){.operation = OPERATION_TTL},
                         callback, arg);
}

packhash_request packhash_expire(packhash_store *store, packhash_bytes key, int64_t ttl_ms,
                                 packhash_cb callback, void *arg) {
    if (ttl_ms <= 0)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "ttl_ms is %" PRId64 ", and must be positive", ttl_ms);
    return submit_single(
        store, key, (struct request_parameters){.operation = OPERATION_EXPIRE, .ttl_ms = ttl_ms},
        callback, arg);
}

packhash_request packhash_persist(packhash_store *store, packhash_bytes key, packhash_cb callback,
                                  void *arg) {
    return submit_single(store, key, (struct request_parameters){.operation = OPERATION_EXPIRE},
                         callback, arg);
}

packhash_request packhash_increment(packhash_store *store, packhash_bytes key, int64_t delta,
                                    int64_t ttl_ms, packhash_cb callback, void *arg) {
    return submit_single(store, key,
                         (struct request_parameters){
                             .operation = OPERATION_INCREMENT, .ttl_ms = ttl_ms, .delta = delta},
                         callback, arg);
}

/* ---- Chains ---- */

packhash_request packhash_mset(packhash_store *store, const packhash_entry *entries, size_t count,
                               packhash_batch_cb callback, void *arg) {
    return submit_entries(store, SCOPE_KEY, entries, count, nullptr, callback, arg);
}

packhash_request packhash_mget(packhash_store *store, const packhash_bytes *keys, size_t count,
                               packhash_batch_cb callback, void *arg) {
    return submit_keys(store, OPERATION_GET, SCOPE_KEY, keys, count, callback, arg);
}

/* ---- Batches ---- */

packhash_request packhash_set_many_with(packhash_store *store, const packhash_entry *entries,
                                        size_t count, const packhash_set_options *options,
                                        packhash_batch_cb callback, void *arg) {
    return submit_entries(store, SCOPE_BATCH, entries, count, options, callback, arg);
}

packhash_request packhash_set_many(packhash_store *store, const packhash_entry *entries,
                                   size_t count, packhash_batch_cb callback, void *arg) {
    return submit_entries(store, SCOPE_BATCH, entries, count, nullptr, callback, arg);
}

packhash_request packhash_get_many(packhash_store *store, const packhash_bytes *keys, size_t count,
                                   packhash_batch_cb callback, void *arg) {
    return submit_keys(store, OPERATION_GET, SCOPE_BATCH, keys, count, callback, arg);
}

packhash_request packhash_del_many(packhash_store *store, const packhash_bytes *keys, size_t count,
                                   packhash_batch_cb callback, void *arg) {
    return submit_keys(store, OPERATION_DEL, SCOPE_BATCH, keys, count, callback, arg);
}
