#include "admin/findings.h"

#include "core/metadata_codec.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { TEXT_SIZE = PACKHASH_MAX_NAMESPACE_SIZE + 256 };

#define SIZE_REMEDY                                                                                \
    "grow a compact store, or migrate --compress (PACKHASH_OPEN_COMPRESS) to one that grows by "   \
    "itself"

/* A cause is prefix, the observed number and suffix; or, without a prefix, just suffix. */
static const struct message_template {
    const char *name, *prefix, *suffix, *remedy;
} templates[FINDING_KIND_COUNT] = {
    [PACKHASH_FINDING_LONG_KEY] =
        {"long_key", "a key is stored in ", " bytes, more than hash-max-listpack-value",
         "migrate --compress (PACKHASH_OPEN_COMPRESS), which packs keys of any length; "
         "or raise hash-max-listpack-value, then repack"},
    [PACKHASH_FINDING_LONG_VALUE] =
        {"long_value", "a value is stored in ", " bytes, more than hash-max-listpack-value",
         "migrate --compress (PACKHASH_OPEN_COMPRESS), which splits long values; or "
         "raise hash-max-listpack-value, then repack"},
    [PACKHASH_FINDING_TOO_MANY_ENTRIES] = {"too_many_entries", "it holds ",
                                           " fields, more than hash-max-listpack-entries",
                                           SIZE_REMEDY},
    [PACKHASH_FINDING_SERVER_LIMIT] = {"server_limit", "it holds ",
                                       " entries, as the store was sized to, but the server's "
                                       "hash-max-listpack-entries is lower",
                                       "raise hash-max-listpack-entries and repack, or migrate to "
                                       "a store with more buckets"},
    [PACKHASH_FINDING_FIELD_EXPIRY] = {"field_expiry", "",
                                       " of its entries have a TTL, and this server does not pack "
                                       "such a hash",
                                       "migrate --compress (PACKHASH_OPEN_COMPRESS), to a compact "
                                       "store, which keeps TTLs itself"},
    [PACKHASH_FINDING_REPACKABLE] = {"repackable", "its ",
                                     " entries would fit a listpack, but the server never turns a "
                                     "hash back into one",
                                     "repack"},
    [PACKHASH_FINDING_MISPLACED] = {"misplaced", "",
                                    " of its entries belong in other buckets, so reads miss them",
                                    "find the writer that uses another bucket count or shares the "
                                    "namespace, and correct it; then set those keys again and HDEL "
                                    "the misplaced fields"},
    [PACKHASH_FINDING_CORRUPT] =
        {"corrupt", "",
         " of its entries are damaged, or name a codebook that the metadata "
         "has lost",
         "set or delete those keys, or restore the metadata from a backup"},
    [PACKHASH_FINDING_FOREIGN_KEY] = {"foreign_key", nullptr,
                                      "the key is not a hash, so every operation on this bucket "
                                      "fails",
                                      "rename or delete that key, or migrate to a namespace that "
                                      "nothing else uses"},
    [PACKHASH_FINDING_BUCKET_TTL] = {"bucket_ttl", "the whole bucket expires in ", " ms",
                                     "PERSIST the bucket, and give TTLs to entries instead"},
    [PACKHASH_FINDING_EVICTION] = {"eviction", nullptr, nullptr, nullptr},
    [PACKHASH_FINDING_PINNED] = {"pinned", nullptr,
                                 "the {tag} in the namespace puts every bucket in one hash slot, "
                                 "so the whole store lies on one node",
                                 "migrate to a namespace without braces"},
    [PACKHASH_FINDING_GROWING] =
        {"growing", "a grow has moved ",
         " of the old buckets, and operations on those take an extra round trip until it ends",
         "let it finish, or grow again if none is running"},
    [PACKHASH_FINDING_EXPIRED] = {"expired", "", " expired entries still take memory",
                                  "repack, or leave them to later writes with a TTL"},
    [PACKHASH_FINDING_UNCHECKED] = {"unchecked", nullptr, nullptr,
                                    "check as a user who may run that command"},
    [PACKHASH_FINDING_OUTGROWN] =
        {"outgrown", "the store has outgrown its bucket count: it holds ",
         " entries, so lookups are slower and buckets reach hash-max-listpack-entries",
         SIZE_REMEDY},
    [PACKHASH_FINDING_TEMPLATE] =
        {"template", "its ",
         " entries have a template encoding, which takes more memory than a listpack because no "
         "two buckets share their fields",
         "set hash-min-template-entries and hash-rdb-load-min-template-entries to 0, then repack"},
    [PACKHASH_FINDING_UNUSED_FRAGMENTS] = {"unused_fragments", "",
                                           " fragments of overwritten values still take memory",
                                           "repack, or leave them to the sweeps of an open store"},
    [PACKHASH_FINDING_WHOLE_VALUES] =
        {"whole_values", "",
         " buckets are hashtables, since they hold a value that is not split into fragments",
         "none if the values take kilobytes, or some hundred bytes on average, since fragments "
         "would then take more memory; otherwise repack. A codebook shortens them"},
};

const char *packhash__findings_format(struct findings *findings, const char *format, ...) {
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    packhash_bytes copy = {"", 0};
    findings->out_of_memory |=
        !arena_copy(&findings->job->base.request.arena, &copy, packhash_str(text));
    return copy.data;
}

/* Returns null if PACKHASH_MAX_LISTED_FINDINGS of that kind are listed already. */
static packhash_finding *add_finding(struct findings *findings, packhash_finding_kind kind,
                                     bool problem) {
    findings->problems += problem;
    int64_t index = findings->counts[kind]++;
    if (index >= PACKHASH_MAX_LISTED_FINDINGS)
        return nullptr;
    packhash_finding *finding =
        &findings->listed[(int64_t)kind * PACKHASH_MAX_LISTED_FINDINGS + index];
    const struct message_template *template = &templates[kind];
    *finding = (packhash_finding){.kind = kind,
                                  .problem = problem,
                                  .name = template->name,
                                  .cause = template->suffix,
                                  .remedy = template->remedy};
    return finding;
}

static void set_observed(struct findings *findings, packhash_finding *finding, int64_t observed) {
    const struct message_template *template = &templates[finding->kind];
    finding->observed = observed;
    if (template->prefix)
        finding->cause = packhash__findings_format(findings, "%s%" PRId64 "%s", template->prefix,
                                                   observed, template->suffix);
}

/* Removing the key would make the bucket empty and unmoved, and so discard its children. */
static void explain_false_marker(struct findings *findings, packhash_finding *finding,
                                 uint32_t count) {
    char marker[MARKER_SIZE];
    packhash__marker_format(count, findings->job->base.layout.format, marker);
    finding->cause = "the key is neither a bucket nor a marker, but clients take it for a marker "
                     "and write to its children";
    finding->remedy = packhash__findings_format(
        findings, "save what it holds, SET it to \"%s\", and grow again", marker);
}

/* Appends to the cause that a limit is assumed, unless CONFIG or stated_limit gave it. */
static void note_assumed_limit(struct findings *findings, packhash_finding *finding,
                               const char *limit_name, int64_t stated_limit, int64_t limit) {
    if (!job_get_namespace(findings->job)->server.has_limits && stated_limit <= 0)
        finding->cause = packhash__findings_format(
            findings, "%s; hash-max-listpack-%s is assumed to be %" PRId64, finding->cause,
            limit_name, limit);
}

void packhash__findings_add_for_bucket(struct findings *findings, packhash_finding_kind kind,
                                       bucket_id bucket, int64_t observed, int64_t limit) {
    packhash_finding *finding = add_finding(findings, kind, true);
    if (!finding)
        return;
    char name[PACKHASH_MAX_NAMESPACE_SIZE + BUCKET_SUFFIX_SIZE + 1];
    const packhash_store *store = job_get_store(findings->job);
    *packhash__bucket_format_suffix(bucket, bytes_put(name, store->ns->name)) = '\0';
    finding->bucket = packhash__findings_format(findings, "%s", name);
    finding->limit = limit;
    set_observed(findings, finding, observed);
    uint32_t next_count =
        bucket_is_compact(bucket)
            ? layout_get_next_count(&findings->job->base.layout, bucket_get_count(bucket))
            : 0;
    if (kind == PACKHASH_FINDING_FOREIGN_KEY && next_count != 0)
        explain_false_marker(findings, finding, next_count);
    bool is_repackable = kind == PACKHASH_FINDING_REPACKABLE;
    if (is_repackable || kind == PACKHASH_FINDING_TOO_MANY_ENTRIES)
        note_assumed_limit(findings, finding, "entries", store->options.max_listpack_entries,
                           limit);
    if (is_repackable || kind == PACKHASH_FINDING_LONG_KEY || kind == PACKHASH_FINDING_LONG_VALUE)
        note_assumed_limit(findings, finding, "value", store->options.max_listpack_value,
                           store_get_max_value(store));
}

void packhash__findings_add_count(struct findings *findings, packhash_finding_kind kind,
                                  int64_t count) {
    if (count > 0)
        set_observed(findings, add_finding(findings, kind, false), count);
}

void packhash__findings_add_growing(struct findings *findings, int64_t moved_count,
                                    int64_t bucket_count) {
    packhash_finding *finding = add_finding(findings, PACKHASH_FINDING_GROWING, false);
    finding->limit = bucket_count;
    set_observed(findings, finding, moved_count);
}

void packhash__findings_add_outgrown(struct findings *findings,
                                     const packhash_check_report *report) {
    const struct layout *layout = &findings->job->base.layout;
    bool is_compact = layout_is_compact(layout);
    int64_t bucket_count = report->growing_to != 0 ? report->growing_to : report->buckets;
    int64_t bucket_limit = get_design_length(layout);
    bool is_outgrown = is_compact ? report->entries > bucket_count * bucket_limit
                                  : report->fullest_bucket > bucket_limit &&
                                        packhash_compute_buckets((double)report->entries,
                                                                 bucket_limit) > bucket_count;
    /* With one bucket, its own finding has the same count and remedy. */
    if (!is_outgrown ||
        (bucket_count == 1 && findings->counts[PACKHASH_FINDING_TOO_MANY_ENTRIES] > 0))
        return;
    packhash_finding *finding = add_finding(findings, PACKHASH_FINDING_OUTGROWN, true);
    finding->limit = bucket_count * bucket_limit;
    set_observed(findings, finding, report->entries);
}

void packhash__findings_add_unevictable(struct findings *findings, int64_t entry_count) {
    packhash_finding *finding = add_finding(findings, PACKHASH_FINDING_EVICTION, false);
    finding->observed = entry_count;
    finding->cause = packhash__findings_format(
        findings,
        "maxmemory-policy is volatile-*, which cannot evict the %" PRId64
        " entries with a TTL because their buckets have none, so a full server refuses "
        "writes",
        entry_count);
    finding->remedy = "if the entries may be evicted, migrate to a compact store with max_ttl_ms; "
                      "otherwise set maxmemory high enough for all of them";
}

void packhash__findings_add_pinned(struct findings *findings) {
    add_finding(findings, PACKHASH_FINDING_PINNED, false);
}

void packhash__findings_add_unchecked(struct findings *findings, const char *command,
                                      const char *consequence) {
    add_finding(findings, PACKHASH_FINDING_UNCHECKED, false)->cause =
        packhash__findings_format(findings, "the server refused %s, so %s", command, consequence);
}

static void add_eviction_finding(struct findings *findings, bool problem, const char *cause,
                                 const char *remedy) {
    packhash_finding *finding = add_finding(findings, PACKHASH_FINDING_EVICTION, problem);
    finding->cause = cause;
    finding->remedy = remedy;
}

void packhash__findings_add_eviction_risk(struct findings *findings, const char *info) {
    const struct layout *layout = &findings->job->base.layout;
    bool is_cache = layout->max_ttl_ms > 0;
    bool evicts_any_key = info_evicts_any_key(info);
    bool needs_markers = !layout->is_evictable &&
                         (layout->previous_counts_mask |
                          (layout->format == FORMAT_1 ? layout->target_bucket_count : 0)) != 0;
    if (findings->counts[PACKHASH_FINDING_EVICTION] > 0 ||
        (!info_has_memory_limit(info) && !(evicts_any_key && needs_markers)))
        return;
    if (evicts_any_key && needs_markers)
        add_eviction_finding(
            findings, true,
            "maxmemory-policy is allkeys-*, so a full server may evict the markers "
            "of this store's grows, and a client that needs one would lose writes",
            "set maxmemory-policy to noeviction or volatile-*");
    else if (evicts_any_key && !is_cache)
        add_eviction_finding(
            findings, true,
            "maxmemory-policy is allkeys-*, so a full server evicts whole buckets, "
            "and perhaps the metadata",
            "set maxmemory-policy to noeviction or volatile-*; if the data is only a "
            "cache, migrate to a store with max_ttl_ms");
    else if (evicts_any_key)
        add_eviction_finding(findings, job_get_namespace(findings->job)->codec.count > 0,
                             "maxmemory-policy is allkeys-*, so a full server may evict the "
                             "metadata, with any codebooks that the values need",
                             "set maxmemory-policy to volatile-lru, which evicts only the buckets");
    else if (is_cache && strstr(info, INFO_POLICY "noeviction"))
        add_eviction_finding(
            findings, false,
            "maxmemory-policy is noeviction, so a full server refuses this cache's "
            "writes",
            "set maxmemory-policy to volatile-lru");
}

void packhash__findings_publish(struct findings *findings, packhash_check_report *report) {
    report->findings = findings->listed;
    report->totals = findings->totals;
    report->problems = findings->problems;
    for (size_t kind = 0; kind < FINDING_KIND_COUNT; kind++) {
        int64_t count = findings->counts[kind];
        size_t listed =
            count < PACKHASH_MAX_LISTED_FINDINGS ? (size_t)count : PACKHASH_MAX_LISTED_FINDINGS;
        memmove(findings->listed + report->finding_count,
                findings->listed + kind * PACKHASH_MAX_LISTED_FINDINGS,
                listed * sizeof(packhash_finding));
        report->finding_count += listed;
        if (count > 0)
            findings->totals[report->total_count++] =
                (packhash_finding_total){(packhash_finding_kind)kind, templates[kind].name, count};
    }
}
