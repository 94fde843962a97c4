#include "core/layout.h"

#include "core/key_codec.h"
#include "core/options.h"
#include "util/error.h"

#include <inttypes.h>

uint32_t packhash__layout_hash_key(const struct layout *layout, packhash_bytes key) {
    return layout_is_compact(layout) ? packhash__key_hash(layout->format, key)
                                     : packhash_fnv1a(key);
}

bool packhash__layout_bucket_contains_key(const struct layout *layout, bucket_id bucket,
                                          packhash_bytes key) {
    int64_t count = bucket_is_compact(bucket) ? bucket_get_count(bucket) : layout->bucket_count;
    return get_bucket_index(packhash__layout_hash_key(layout, key), count) ==
           bucket_get_index(bucket);
}

/* A failover can take back the end of a grow, though not its markers. */
bool packhash__layout_is_same_store(const struct layout *earlier, const struct layout *later) {
    return earlier->kind == later->kind && earlier->format == later->format &&
           earlier->max_ttl_ms == later->max_ttl_ms &&
           (earlier->bucket_count == later->bucket_count ||
            (layout_is_compact(later) && earlier->bucket_count & layout_get_counts_mask(later)));
}

struct layout packhash__layout_from_options(const packhash_options *options) {
    if (options->layout == PACKHASH_LAYOUT_COMPACT)
        return (struct layout){.kind = PACKHASH_LAYOUT_COMPACT,
                               .format = get_new_store_format(options),
                               .bucket_count = packhash__compute_compact_bucket_count(
                                   get_new_store_format(options), options->expected_keys),
                               .max_ttl_ms = options->max_ttl_ms};
    struct layout layout = {.kind = PACKHASH_LAYOUT_CLASSIC,
                            .bucket_count = DEFAULT_BUCKETS,
                            .max_entries = DEFAULT_MAX_ENTRIES};
    if (options->max_listpack_entries > 0)
        layout.max_entries = options->max_listpack_entries;
    if (options->expected_keys > 0)
        layout.bucket_count = packhash_compute_buckets(options->expected_keys, layout.max_entries);
    return layout;
}

static const char *get_kind_name(packhash_layout kind) {
    return kind == PACKHASH_LAYOUT_COMPACT ? "compact" : "classic";
}

static packhash_status set_count_mismatch(int64_t stored, int64_t requested,
                                          const packhash_options *options, packhash_error *error) {
    return packhash__set_error(
        error, PACKHASH_LAYOUT_MISMATCH,
        "namespace \"%.64s\" holds %" PRId64 " classic buckets, but expected_keys "
        "%.15g gives %" PRId64 "; omit expected_keys, or use a new namespace",
        options->ns, stored, options->expected_keys, requested);
}

packhash_status packhash__layout_validate_options(const struct layout *stored,
                                                  const packhash_options *options,
                                                  packhash_error *error) {
    if (options->layout != PACKHASH_LAYOUT_DEFAULT && options->layout != stored->kind)
        return packhash__set_error(
            error, PACKHASH_LAYOUT_MISMATCH,
            "namespace \"%.64s\" holds a %s store, but the options ask for %s", options->ns,
            get_kind_name(stored->kind), get_kind_name(options->layout));
    if (options->max_ttl_ms != 0 && options->max_ttl_ms != stored->max_ttl_ms)
        return packhash__set_error(error, PACKHASH_LAYOUT_MISMATCH,
                                   "namespace \"%.64s\" holds a store with max_ttl_ms %" PRId64
                                   ", but the options ask for %" PRId64,
                                   options->ns, stored->max_ttl_ms, options->max_ttl_ms);
    if (layout_is_compact(stored) || options->expected_keys <= 0)
        return PACKHASH_OK;
    int64_t limit = options->max_listpack_entries;
    int64_t requested =
        packhash_compute_buckets(options->expected_keys, limit ? limit : stored->max_entries);
    return requested == stored->bucket_count
               ? PACKHASH_OK
               : set_count_mismatch(stored->bucket_count, requested, options, error);
}

packhash_status packhash__layout_from_estimator(struct layout *layout,
                                                const struct bucket_count_estimator *estimator,
                                                const packhash_options *options,
                                                packhash_error *error) {
    *layout = packhash__layout_from_options(options);
    if (layout_is_compact(layout))
        return packhash__set_error(
            error, PACKHASH_LAYOUT_MISMATCH,
            "namespace \"%.64s\" holds hashes named like classic buckets, but the "
            "options ask for compact",
            options->ns);
    int64_t count = packhash__estimator_get_count(estimator);
    if (count != 0 && options->expected_keys <= 0)
        layout->bucket_count = count;
    if (packhash__estimator_fits(estimator, layout->bucket_count))
        return PACKHASH_OK;
    if (count != 0)
        return set_count_mismatch(count, layout->bucket_count, options, error);
    return packhash__set_error(
        error, PACKHASH_LAYOUT_MISMATCH,
        "namespace \"%.64s\" holds data that does not fit %" PRId64
        " classic buckets; give the expected_keys that it was written with, or "
        "use a new namespace",
        options->ns, layout->bucket_count);
}
