#include "store/scan_cursor.h"

#include "core/options.h"

#include <xxhash.h>

enum {
    INITIAL_BUCKETS_PER_PAGE = 4,
    MIN_FINGERPRINT_FIELDS = 4,
    MAX_FINGERPRINT_FIELDS = 6,
    FINGERPRINT_LOW_BITS = 20,
    FINGERPRINT_HIGH_BITS = 22,
};

/* Users may store a cursor, so these positions do not change. */
struct packed_cursor {
    uint64_t index : 33;
    uint64_t connection_id : 31;
    uint64_t hscan_cursor;
    uint32_t counts, store_id;
    uint32_t buckets_per_page : 32 - FINGERPRINT_LOW_BITS;
    uint32_t fingerprint_low : FINGERPRINT_LOW_BITS;
    uint32_t hscan_count : 32 - FINGERPRINT_HIGH_BITS;
    uint32_t fingerprint_high : FINGERPRINT_HIGH_BITS;
};

static_assert(sizeof(struct packed_cursor) == sizeof(packhash_cursor));

#define LOW_BITS(value, bit_count) ((value) & ((UINT64_C(1) << (bit_count)) - 1))

static bool has_descended(const struct scan_cursor *cursor) {
    return cursor->counts != get_lowest_count(cursor->counts);
}

static bool is_in_layout(const struct scan_cursor *cursor, const struct layout *layout) {
    if (!layout_is_compact(layout))
        return cursor->counts == 0 &&
               cursor->index <= (uint64_t)layout_get_addressable_count(layout);
    if (!(get_lowest_count(cursor->counts) &
          (layout->previous_counts_mask | (uint32_t)layout->bucket_count)))
        return false;
    uint32_t count = get_highest_count(cursor->counts);
    return packhash__is_compact_count(count) && cursor->index < count + !has_descended(cursor);
}

bool packhash__cursor_decode(struct scan_cursor *cursor, const packhash_cursor *encoded,
                             const packhash_store *store) {
    const struct layout *layout = &store->layout;
    bool is_compact = layout_is_compact(layout);
    uint32_t store_id = store->ns->name_hash + (is_compact ? 0 : (uint32_t)layout->bucket_count);
    if (memcmp(encoded, &(packhash_cursor){}, sizeof *encoded) == 0) {
        *cursor = (struct scan_cursor){.counts = is_compact ? (uint32_t)layout->bucket_count : 0,
                                       .store_id = store_id,
                                       .buckets_per_page = INITIAL_BUCKETS_PER_PAGE,
                                       .hscan_count = INITIAL_HSCAN_COUNT};
        return true;
    }
    struct packed_cursor packed;
    memcpy(&packed, encoded, sizeof packed);
    *cursor = (struct scan_cursor){.index = packed.index,
                                   .counts = packed.counts,
                                   .store_id = packed.store_id,
                                   .buckets_per_page = packed.buckets_per_page,
                                   .hscan_count = packed.hscan_count,
                                   .hscan_cursor = packed.hscan_cursor,
                                   .connection_id = packed.connection_id,
                                   .fingerprint = (uint64_t)packed.fingerprint_high
                                                      << FINGERPRINT_LOW_BITS |
                                                  packed.fingerprint_low};
    return cursor->store_id == store_id && cursor->buckets_per_page - 1 < MAX_BUCKETS_PER_PAGE &&
           cursor->hscan_count - 1 < MAX_HSCAN_COUNT && is_in_layout(cursor, layout);
}

packhash_cursor packhash__cursor_encode(const struct scan_cursor *cursor) {
    const struct packed_cursor packed = {
        .index = LOW_BITS(cursor->index, 33),
        .connection_id = cursor->connection_id & INT32_MAX,
        .hscan_cursor = cursor->hscan_cursor,
        .counts = cursor->counts,
        .store_id = cursor->store_id,
        .buckets_per_page = LOW_BITS(cursor->buckets_per_page, 32 - FINGERPRINT_LOW_BITS),
        .fingerprint_low = LOW_BITS(cursor->fingerprint, FINGERPRINT_LOW_BITS),
        .hscan_count = LOW_BITS(cursor->hscan_count, 32 - FINGERPRINT_HIGH_BITS),
        .fingerprint_high =
            LOW_BITS(cursor->fingerprint >> FINGERPRINT_LOW_BITS, FINGERPRINT_HIGH_BITS)};
    packhash_cursor encoded;
    memcpy(&encoded, &packed, sizeof encoded);
    return encoded;
}

uint64_t packhash__compute_fingerprint(const redisReply *pairs) {
    size_t field_count = MIN(pairs->elements / 2, (size_t)MAX_FINGERPRINT_FIELDS);
    uint64_t hash = 0;
    for (size_t i = 0; field_count >= MIN_FINGERPRINT_FIELDS && i < field_count; i++)
        hash = XXH3_64bits_withSeed(pairs->element[2 * i]->str, pairs->element[2 * i]->len, hash);
    return LOW_BITS(hash, FINGERPRINT_LOW_BITS + FINGERPRINT_HIGH_BITS);
}

bucket_id packhash__cursor_get_bucket(const struct scan_cursor *cursor) {
    return cursor->counts
               ? make_compact_bucket(get_highest_count(cursor->counts), (uint32_t)cursor->index)
               : cursor->index;
}

int64_t packhash__cursor_get_total(const struct scan_cursor *cursor, const struct layout *layout) {
    return cursor->counts ? get_lowest_count(cursor->counts) : layout_get_addressable_count(layout);
}

int64_t packhash__cursor_get_done(const struct scan_cursor *cursor, const struct layout *layout) {
    return has_descended(cursor)
               ? (int64_t)cursor->index % packhash__cursor_get_total(cursor, layout)
               : (int64_t)cursor->index;
}

void packhash__cursor_descend(struct scan_cursor *cursor, uint32_t count) {
    cursor->counts |= count;
    cursor->hscan_cursor = 0;
}

void packhash__cursor_ascend(struct scan_cursor *cursor) {
    cursor->counts -= get_highest_count(cursor->counts);
    cursor->index %= get_highest_count(cursor->counts);
    cursor->hscan_cursor = 0;
}

bool packhash__cursor_skip_markers(struct scan_cursor *cursor, const struct layout *layout) {
    uint32_t initial_counts = cursor->counts;
    while (cursor->counts && cursor->index < get_highest_count(cursor->counts) &&
           get_highest_count(cursor->counts) & layout->previous_counts_mask)
        packhash__cursor_descend(cursor,
                                 layout_get_next_count(layout, get_highest_count(cursor->counts)));
    return cursor->counts != initial_counts;
}

bool packhash__cursor_is_below_uncommitted_marker(const struct scan_cursor *cursor,
                                                  const struct layout *layout) {
    return has_descended(cursor) && get_highest_count(cursor->counts) > layout->bucket_count;
}

/* The indexes of siblings differ by their parent's count. After the last, it goes to the parent. */
static bool move_to_sibling(struct scan_cursor *cursor) {
    uint32_t count = get_highest_count(cursor->counts);
    cursor->index += get_highest_count(cursor->counts - count);
    if (cursor->index < count)
        return true;
    packhash__cursor_ascend(cursor);
    return false;
}

void packhash__cursor_advance(struct scan_cursor *cursor, const struct layout *layout) {
    bool has_sibling = false;
    while (!has_sibling && has_descended(cursor))
        has_sibling = move_to_sibling(cursor);
    cursor->index += !has_sibling;
    cursor->hscan_cursor = cursor->fingerprint = cursor->connection_id = 0;
    packhash__cursor_skip_markers(cursor, layout);
}

static uint32_t clamp_count(uint64_t count, uint32_t max_count) {
    return (uint32_t)MAX(UINT64_C(1), MIN(count, (uint64_t)max_count));
}

void packhash__cursor_resize_page(struct scan_cursor *cursor, const struct page_outcome *page) {
    uint64_t bucket_count = cursor->buckets_per_page;
    /* The children, and the bucket after them, which is likely a marker too. */
    if (page->child_count > 0)
        bucket_count = page->child_count + 1;
    else if (page->bucket_count < bucket_count)
        bucket_count = page->bucket_count;
    else if (page->field_count < page->target_field_count * 2 / 3 &&
             page->size < PAGE_BYTES * 2 / 3)
        bucket_count *= 2;
    cursor->buckets_per_page = clamp_count(bucket_count, MAX_BUCKETS_PER_PAGE);
    if (page->field_count > 0)
        cursor->hscan_count =
            clamp_count(PAGE_BYTES / (1 + page->size / page->field_count), MAX_HSCAN_COUNT);
}
