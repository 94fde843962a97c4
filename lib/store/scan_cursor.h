/* What a packhash_cursor holds. A scan visits the buckets of the count that it began with in order,
 * and in place of one that a grow has split, its children. */
#ifndef PACKHASH_STORE_SCAN_CURSOR_H
#define PACKHASH_STORE_SCAN_CURSOR_H

#include "store/store.h"

#include <packhash/scan.h>

enum {
    /* A page stops after the bucket that takes it past twice one of these, and buckets_per_page
     * adapts so that pages come near them. */
    PAGE_ENTRIES = 8192,
    PAGE_BYTES = 1 << 20,
    /* In place of the first, for maintenance, whose pages must not delay the user's requests. */
    BACKGROUND_PAGE_ENTRIES = 256,
    MAX_BUCKETS_PER_PAGE = 2048,
    /* A promoted bucket may hold values of any size, so HSCAN's COUNT starts low, and then follows
     * the sizes seen. */
    INITIAL_HSCAN_COUNT = 8,
    MAX_HSCAN_COUNT = 512,
};

struct scan_cursor {
    uint64_t index; /* of the bucket */
    /* Compact: a mask of the counts from the scan's first down to the bucket's own. Classic: 0. */
    uint32_t counts;
    uint32_t store_id;
    uint32_t buckets_per_page;
    uint32_t hscan_count;

    /* An HSCAN cursor is valid only for the hash seed of the server process that gave it. The
     * connection proves that the process is the same. On another connection the fingerprint does:
     * it is a hash of the order of the bucket's first fields, or 0. */
    uint64_t hscan_cursor;
    uint32_t connection_id;
    uint64_t fingerprint;
};

/* An all-zero cursor becomes the start. Returns false if it is no position in this store. */
bool packhash__cursor_decode(struct scan_cursor *cursor, const packhash_cursor *encoded,
                             const packhash_store *store);
packhash_cursor packhash__cursor_encode(const struct scan_cursor *cursor);

/* pairs is the reply to an HSCAN at cursor 0. */
uint64_t packhash__compute_fingerprint(const redisReply *pairs);

bucket_id packhash__cursor_get_bucket(const struct scan_cursor *cursor);

/* How many buckets the scan began with, and how many of those it has finished. */
int64_t packhash__cursor_get_total(const struct scan_cursor *cursor, const struct layout *layout);
int64_t packhash__cursor_get_done(const struct scan_cursor *cursor, const struct layout *layout);

/* To the first child, among count buckets. */
void packhash__cursor_descend(struct scan_cursor *cursor, uint32_t count);
/* To the start of the parent. */
void packhash__cursor_ascend(struct scan_cursor *cursor);
/* Descends past the markers that the layout guarantees. Returns whether there were any. */
bool packhash__cursor_skip_markers(struct scan_cursor *cursor, const struct layout *layout);
/* Whether the parent's marker is of a grow that has not finished, so that a failover may lose it.
 */
bool packhash__cursor_is_below_uncommitted_marker(const struct scan_cursor *cursor,
                                                  const struct layout *layout);
/* To the next bucket. */
void packhash__cursor_advance(struct scan_cursor *cursor, const struct layout *layout);

/* What the last page came to. */
struct page_outcome {
    uint32_t bucket_count;
    uint32_t child_count; /* of the marker that ended it */
    size_t field_count, size;
    size_t target_field_count;
};

/* Sets buckets_per_page and hscan_count for the next page. */
void packhash__cursor_resize_page(struct scan_cursor *cursor, const struct page_outcome *page);

#endif
