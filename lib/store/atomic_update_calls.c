/* The public calls that are atomic updates. */
#include "store/atomic_update.h"
#include "util/error.h"

#include <packhash/expiry.h>

#include <inttypes.h>

packhash_request packhash__submit_update(packhash_store *store,
                                         struct request_parameters parameters, struct update update,
                                         packhash_entry entry, packhash_bytes expected) {
    if (!bytes_valid(expected))
        return packhash__refuse(store, PACKHASH_INVALID, "expected has NULL data and a size of %zu",
                                expected.size);
    if (expected.size > PACKHASH_MAX_ENTRY_SIZE)
        return packhash__refuse(store, PACKHASH_OVERSIZE,
                                "expected has %zu bytes, more than PACKHASH_MAX_ENTRY_SIZE",
                                expected.size);
    update.expected_size = expected.size;
    parameters.needs_metadata_write =
        !update.deletes && parameters.operation != OPERATION_GET_AND_EXPIRE;
    const packhash_bytes scratch_parts[] = {{&update, sizeof update}, expected};
    return packhash__submit_key_request(
        store, &(struct request_args){.parameters = parameters,
                                      .scratch_size = sizeof update + expected.size,
                                      .scratch_parts = scratch_parts,
                                      .entries = &entry,
                                      .count = 1});
}

packhash_request packhash_compare_and_set(packhash_store *store, packhash_bytes key,
                                          packhash_bytes expected, packhash_bytes value,
                                          const packhash_set_options *options, packhash_cb callback,
                                          void *arg) {
    packhash_set_options copy;
    packhash_error error;
    if (packhash__copy_options(&copy, sizeof copy, options, &error) != PACKHASH_OK)
        return packhash__refuse(store, PACKHASH_INVALID, "options: %s", error.message);
    if (copy.flags & ~(uint64_t)PACKHASH_SET_EXPIRY_TIME)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "options.flags is %#" PRIx64
                                ", and only PACKHASH_SET_EXPIRY_TIME applies to a compare-and-set",
                                copy.flags);
    const struct request_parameters parameters = {
        .operation = OPERATION_COMPARE_AND_SWAP,
        .ttls_are_times = copy.flags & PACKHASH_SET_EXPIRY_TIME,
        .ttl_ms = copy.entry_ttls_ms ? copy.entry_ttls_ms[0] : copy.ttl_ms,
        .callback = callback,
        .arg = arg};
    return packhash__submit_update(store, parameters, (struct update){},
                                   (packhash_entry){key, value}, expected);
}

packhash_request packhash_compare_and_del(packhash_store *store, packhash_bytes key,
                                          packhash_bytes expected, packhash_cb callback,
                                          void *arg) {
    const struct request_parameters parameters = {
        .operation = OPERATION_COMPARE_AND_SWAP, .callback = callback, .arg = arg};
    return packhash__submit_update(store, parameters, (struct update){.deletes = true},
                                   (packhash_entry){.key = key}, expected);
}

packhash_request packhash_get_and_expire(packhash_store *store, packhash_bytes key, int64_t ttl_ms,
                                         packhash_cb callback, void *arg) {
    if (ttl_ms <= 0)
        return packhash__refuse(store, PACKHASH_INVALID,
                                "ttl_ms is %" PRId64 ", and must be positive", ttl_ms);
    const struct request_parameters parameters = {
        .operation = OPERATION_GET_AND_EXPIRE, .ttl_ms = ttl_ms, .callback = callback, .arg = arg};
    return packhash__submit_update(store, parameters, (struct update){},
                                   (packhash_entry){.key = key}, (packhash_bytes){});
}
