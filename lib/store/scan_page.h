/* The entries of one page of a scan, and the replies that wait for their turn in it. */
#ifndef PACKHASH_STORE_SCAN_PAGE_H
#define PACKHASH_STORE_SCAN_PAGE_H

#include "store/scan.h"
#include "store/whole_store_request.h"

/* Its owner sets the flags, and frees entries. */
struct scan_page {
    struct whole_store_request *request;
    bool counts_only, is_strict;
    bool has_ttls, ttls_are_times;

    bool lacks_codebook;
    packhash_result *entries;
    size_t count, capacity; /* with counts_only, count is of the live entries, and none is kept */
    size_t size;            /* of all keys and values that were seen */
};

/* Whether the chunk has an entry that cannot be judged without its server_time_ms. */
bool packhash__page_needs_time(const struct scan_page *page, const struct bucket_chunk *chunk);

/* Adds the chunk's live entries. If the server keeps their TTLs, it sends a command for those. A
 * failure goes to the request's error. */
void packhash__page_add_chunk(struct scan_page *page, const struct bucket_chunk *chunk);

/* Removes the entries that had expired or been deleted when their TTLs were read. */
void packhash__page_remove_missing(struct scan_page *page);

/* A cluster's nodes reply in any order, and a page is a contiguous range of buckets. This keeps the
 * replies that come early, up to a limit on their size. Starts all zero. */
struct reorder_buffer {
    struct command_result *results; /* by position in the page; message is null for none */
    size_t count, size;
};

/* result is a reply to HSCAN, or WRONGTYPE. */
void packhash__reorder_buffer_add(struct reorder_buffer *buffer, size_t position, size_t count,
                                  const struct command_result *result);
void packhash__reorder_buffer_clear(struct reorder_buffer *buffer);

static inline const struct command_result *reorder_buffer_find(const struct reorder_buffer *buffer,
                                                               size_t position) {
    return position < buffer->count && buffer->results[position].message
               ? &buffer->results[position]
               : nullptr;
}

#endif
