/* A store's layout: which bucket a key lives in, and what that bucket is called. */
#ifndef PACKHASH_CORE_LAYOUT_H
#define PACKHASH_CORE_LAYOUT_H

#include "core/bucket_id.h"

#include <packhash/options.h>

struct layout {
    packhash_layout kind; /* never DEFAULT */
    enum storage_format format;
    int64_t bucket_count;
    int64_t max_entries;           /* classic: the entry limit that the count was sized for */
    int64_t max_ttl_ms;            /* compact: not 0 in a cache */
    uint32_t previous_counts_mask; /* compact: the sum of its former counts, whose names all hold
                                      markers */
    uint32_t target_bucket_count;  /* compact: not 0 while a grow is under way */
    bool is_evictable; /* format 2: it has grown under a policy that can evict its markers */
    bool is_sealed; /* every bucket has moved, so one of this count that is no marker has lost it */
};

static inline bool layout_is_compact(const struct layout *layout) {
    return layout->kind == PACKHASH_LAYOUT_COMPACT;
}

/* Whether a key is in the same bucket in both. */
static inline bool layouts_have_same_buckets(const struct layout *a, const struct layout *b) {
    return a->kind == b->kind && a->format == b->format && a->bucket_count == b->bucket_count;
}

/* One past the last bucket that a 32-bit hash can land in. */
static inline int64_t layout_get_addressable_count(const struct layout *layout) {
    return layout->bucket_count > UINT32_MAX ? (int64_t)UINT32_MAX + 1 : layout->bucket_count;
}

/* The most entries in a bucket that the bucket count was chosen for. */
static inline int64_t layout_get_planned_length(const struct layout *layout) {
    return layout_is_compact(layout) ? 96 : layout->max_entries;
}

/* The mean length above which a store has too few buckets, whatever the server's limit. */
static inline int64_t layout_get_outgrown_length(const struct layout *layout) {
    return layout_is_compact(layout) ? 128 : layout->max_entries;
}

/* A key's bucket is get_bucket_index(hash, layout->buckets). */
uint32_t packhash__layout_hash_key(const struct layout *layout, packhash_bytes key);

static inline bucket_id layout_get_bucket(const struct layout *layout, uint32_t hash) {
    uint32_t number = get_bucket_index(hash, layout->bucket_count);
    return layout_is_compact(layout) ? make_compact_bucket((uint32_t)layout->bucket_count, number)
                                     : number;
}

/* Whether the key belongs in that bucket, which may be of another count than the layout's. */
bool packhash__layout_bucket_contains_key(const struct layout *layout, bucket_id bucket,
                                          packhash_bytes key);

/* Compact counts are powers of two, so their sum is a set. */
static inline uint32_t get_lowest_count(uint32_t counts) {
    return counts & (0 - counts);
}

static inline uint32_t get_highest_count(uint32_t counts) {
    return UINT32_C(1) << (31 - __builtin_clz(counts));
}

/* Every count that a compact store has had, or is growing to. */
static inline uint32_t layout_get_counts_mask(const struct layout *layout) {
    return layout->previous_counts_mask | (uint32_t)layout->bucket_count |
           layout->target_bucket_count;
}

/* The count that it was created with. */
static inline int64_t layout_get_initial_count(const struct layout *layout) {
    return layout->previous_counts_mask != 0 ? get_lowest_count(layout->previous_counts_mask)
                                             : layout->bucket_count;
}

/* The count that the markers of this one lead to, or 0 if the layout does not say. */
static inline uint32_t layout_get_next_count(const struct layout *layout, uint32_t count) {
    uint32_t counts = layout_get_counts_mask(layout);
    return counts & count ? get_lowest_count(counts & (0 - 2 * count)) : 0;
}

/* Whether a write that found no marker at a bucket of that count may have missed an evicted one. */
static inline bool layout_may_lose_markers(const struct layout *layout, uint32_t count) {
    return layout->is_evictable && ((layout->previous_counts_mask & count) ||
                                    (layout->is_sealed && count == layout->bucket_count));
}

/* The counts after that one, to which its markers lead in turn. */
static inline uint32_t layout_get_later_counts(const struct layout *layout, uint32_t count) {
    return layout_get_counts_mask(layout) & (0 - 2 * count);
}

/* Whether two versions of the metadata describe one store, which may have grown in between. */
bool packhash__layout_is_same_store(const struct layout *earlier, const struct layout *later);

/* The layout that resolved options give a new store. */
struct layout packhash__layout_from_options(const packhash_options *options);

/* PACKHASH_LAYOUT_MISMATCH, naming both sides, if the options contradict what is stored. */
packhash_status packhash__layout_validate_options(const struct layout *stored,
                                                  const packhash_options *options,
                                                  packhash_error *error);

/* The layout of classic data that has no metadata, or PACKHASH_LAYOUT_MISMATCH. */
packhash_status packhash__layout_from_estimator(struct layout *layout,
                                                const struct bucket_count_estimator *estimator,
                                                const packhash_options *options,
                                                packhash_error *error);

#endif
