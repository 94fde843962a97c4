#include "admin/bucket_stats.h"

#include "core/load_record.h"
#include "store/bucket_format.h"

bool packhash__bucket_stats_add_chunk(struct bucket_stats *stats, const struct admin_job *job,
                                      const struct bucket_chunk *chunk) {
    const struct bucket_format *format = get_bucket_format(&job->base.layout);
    struct value_codec *codec = &job_get_namespace(job)->codec;
    const struct layout *layout = &job->base.layout;
    if (chunk->is_first)
        *stats = (struct bucket_stats){.bucket = chunk->bucket};
    stats->is_complete = chunk->is_last;
    stats->is_foreign = chunk->is_foreign;
    stats->entry_count += (int64_t)chunk->entry_count;
    stats->field_count += (int64_t)chunk->field_count;
    stats->max_field_size = MAX(stats->max_field_size, (int64_t)chunk->max_field_size);
    stats->max_value_size = MAX(stats->max_value_size, (int64_t)chunk->max_value_size);
    bool has_codebooks = true;
    for (size_t i = 0; i < chunk->entry_count; i++) {
        const struct bucket_entry *stored = &chunk->entries[i];
        struct stored_entry entry;
        enum entry_state state =
            inspect_scanned_entry(job_get_namespace(job), layout, stored->field, stored->stored,
                                  chunk->server_time_ms, &entry);
        has_codebooks &= state != ENTRY_NEEDS_CODEBOOK;
        stats->used_fragment_count += stored->fragment_count;
        stats->expiring_count += state != ENTRY_EXPIRED && entry.expires_at_ms > 0;
        stats->record_count +=
            state == ENTRY_EXPIRED &&
            get_current_record_kind(stored->stored, chunk->server_time_ms) != RECORD_NONE;
        char text[MAX_HEX_DIGITS];
        packhash_entry decoded;
        if (state == ENTRY_EXPIRED)
            stats->expired_count++;
        else if (state != ENTRY_LIVE ||
                 !is_decoded(format->decode_entry(codec, layout->format, &decoded, stored->field,
                                                  entry.body, text)))
            stats->corrupt_count++;
        else if (!packhash__layout_bucket_contains_key(layout, chunk->bucket, decoded.key))
            stats->misplaced_count++;
    }
    return has_codebooks;
}

bool packhash__bucket_stats_have_whole_values(const struct bucket_stats *stats,
                                              const packhash_store *store) {
    return store_get_possible_fragment_size(store) > 0 &&
           stats->max_value_size > store_get_max_value(store);
}

bool packhash__bucket_stats_exceed_limits(const struct bucket_stats *stats,
                                          const packhash_store *store) {
    return stats->field_count > packhash__store_get_max_entries(store) ||
           MAX(stats->max_field_size, stats->max_value_size) > store_get_max_value(store);
}

static void explain_promotion(const struct bucket_stats *stats, bool field_ttls_promote,
                              struct findings *findings) {
    const packhash_store *store = job_get_store(findings->job);
    const struct layout *layout = &findings->job->base.layout;
    bucket_id bucket = stats->bucket;
    int64_t max_entries = packhash__store_get_max_entries(store);
    int64_t max_value = store_get_max_value(store);
    int64_t design_length = get_design_length(layout);
    if (stats->max_field_size > max_value)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_LONG_KEY, bucket,
                                          stats->max_field_size, max_value);
    if (stats->max_value_size > max_value &&
        !packhash__bucket_stats_have_whole_values(stats, store))
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_LONG_VALUE, bucket,
                                          stats->max_value_size, max_value);
    if (stats->field_count > max_entries)
        packhash__findings_add_for_bucket(findings,
                                          stats->field_count > design_length
                                              ? PACKHASH_FINDING_TOO_MANY_ENTRIES
                                              : PACKHASH_FINDING_SERVER_LIMIT,
                                          bucket, stats->field_count, max_entries);
    if (stats->is_template)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_TEMPLATE, bucket,
                                          stats->entry_count, 0);
    else if (stats->expiring_count > 0 && field_ttls_promote)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_FIELD_EXPIRY, bucket,
                                          stats->expiring_count, 0);
    else if (!packhash__bucket_stats_exceed_limits(stats, store))
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_REPACKABLE, bucket,
                                          stats->entry_count, max_entries);
}

void packhash__bucket_stats_add_findings(const struct bucket_stats *stats, bool field_ttls_promote,
                                         struct findings *findings) {
    if (stats->is_promoted)
        explain_promotion(stats, field_ttls_promote, findings);
    if (stats->misplaced_count > 0)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_MISPLACED, stats->bucket,
                                          stats->misplaced_count, 0);
    if (stats->corrupt_count > 0)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_CORRUPT, stats->bucket,
                                          stats->corrupt_count, 0);
    if (stats->is_foreign)
        packhash__findings_add_for_bucket(findings, PACKHASH_FINDING_FOREIGN_KEY, stats->bucket, 0,
                                          0);
}

/* ---- The histogram of bucket lengths ---- */

void packhash__histogram_add(struct histogram *histogram, int64_t length) {
    if (length < EXACT_LENGTH_COUNT)
        histogram->exact_counts[length]++;
    else
        histogram
            ->exponential_counts[63 - __builtin_clzll((uint64_t)length / EXACT_LENGTH_COUNT)]++;
}

/* The smallest round width that needs at most LINEAR_RANGE_COUNT ranges. */
static int64_t choose_range_width(int64_t min_length, int64_t max_length) {
    static const int64_t widths[] = {1, 2, 5, 10, 20, 50};
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++)
        if (max_length / widths[i] - min_length / widths[i] < LINEAR_RANGE_COUNT)
            return widths[i];
    return 100;
}

static size_t add_linear_ranges(struct histogram *histogram) {
    int64_t min_length = 0;
    int64_t max_length = EXACT_LENGTH_COUNT - 1;
    while (min_length <= max_length && histogram->exact_counts[min_length] == 0)
        min_length++;
    while (min_length <= max_length && histogram->exact_counts[max_length] == 0)
        max_length--;
    int64_t width = choose_range_width(min_length, max_length);
    size_t count = 0;
    for (int64_t length = min_length; length <= max_length; length++) {
        int64_t start = length - length % width;
        if (length == min_length || length == start)
            histogram->ranges[count++] = (packhash_fill_range){start, start + width - 1, 0};
        histogram->ranges[count - 1].buckets += histogram->exact_counts[length];
    }
    return count;
}

void packhash__histogram_publish(struct histogram *histogram, packhash_check_report *report) {
    size_t count = add_linear_ranges(histogram);
    for (int i = 0; i < EXPONENTIAL_RANGE_COUNT; i++) {
        int64_t start = (int64_t)EXACT_LENGTH_COUNT << i;
        if (histogram->exponential_counts[i] > 0)
            histogram->ranges[count++] =
                (packhash_fill_range){start, 2 * start - 1, histogram->exponential_counts[i]};
    }
    report->fill = histogram->ranges;
    report->fill_count = count;
}
