/* Derives a layout from what a probe has found. */
#include "core/options.h"
#include "store/namespace.h"
#include "util/error.h"

#include <inttypes.h>

static packhash_status get_classic_layout(const struct probe_findings *findings,
                                          const packhash_options *options, struct layout *layout,
                                          packhash_error *error) {
    packhash_error cause;
    if (packhash__layout_from_estimator(layout, &findings->estimator, options, &cause) ==
        PACKHASH_OK)
        return PACKHASH_OK;
    return packhash__set_error(error, cause.status, "found the key %.32s:%" PRId64 "; %s",
                               options->ns, findings->first_hash_index, cause.message);
}

/* With no evidence there is no entry to lose, and the format is that of a new store. */
static enum storage_format choose_format(const struct probe_findings *findings,
                                         const packhash_options *options) {
    enum storage_format best = get_new_store_format(options);
    for (enum storage_format format = FORMAT_1; format < FORMAT_COUNT; format++)
        if (findings->format_votes[format] > findings->format_votes[best])
            best = format;
    return best;
}

/* In format 1 no marker is ever lost, and those of the smallest count lead to all the others.
 * Otherwise the store has the smallest count that still has buckets. If one of an outgrown count
 * was not sampled, grow_recovery.c merges it. */
static void set_bucket_counts(struct layout *layout, const struct probe_findings *findings) {
    uint32_t counts = findings->counts_mask;
    layout->bucket_count = get_lowest_count(counts);
    if (layout->format == FORMAT_1)
        return;
    uint32_t count = get_lowest_count(findings->bucket_counts_mask | get_highest_count(counts));
    uint32_t next_count = get_lowest_count(counts & (0 - 2 * count));
    layout->bucket_count = count;
    layout->previous_counts_mask = counts & (count - 1);
    layout->target_bucket_count = packhash__is_next_count(count, next_count) ? next_count : 0;
    /* Markers are written in ascending order. */
    layout->is_evictable =
        findings->first_absent != 0 && findings->first_absent < findings->last_marker;
}

packhash_status packhash__probe_get_layout(const struct namespace *ns,
                                           const packhash_options *options, struct layout *layout,
                                           packhash_error *error) {
    const struct layout_probe *probe = &ns->metadata.probe;
    const struct probe_findings *findings = &probe->findings;
    if (findings->error.status != PACKHASH_OK) {
        *error = findings->error;
        return error->status;
    }
    if (findings->counts_mask != 0) {
        *layout = (struct layout){.kind = PACKHASH_LAYOUT_COMPACT,
                                  .format = choose_format(findings, options),
                                  .max_ttl_ms = options->max_ttl_ms};
        set_bucket_counts(layout, findings);
        if (layout->max_ttl_ms == 0 && probe_may_have_found_cache(probe))
            layout->max_ttl_ms = findings->max_bucket_ttl_ms;
        return packhash__layout_validate_options(layout, options, error);
    }
    if (findings->estimator.field_count > 0)
        return get_classic_layout(findings, options, layout, error);
    *layout = packhash__layout_from_options(options);
    int64_t index = findings->first_other_type_index;
    if ((options->flags & PACKHASH_OPEN_REFUSE_FOREIGN_KEYS) && !layout_is_compact(layout) &&
        index >= 0 && index < layout->bucket_count)
        return packhash__set_error(error, PACKHASH_LAYOUT_MISMATCH,
                                   "the key %.64s:%" PRId64
                                   " holds other data, and a classic store "
                                   "in this namespace needs its name for a bucket; use another "
                                   "namespace, or the compact layout",
                                   options->ns, index);
    return PACKHASH_OK;
}
