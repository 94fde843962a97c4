/* Calls that visit a whole store. Each touches only the store's own buckets. */
#ifndef PACKHASH_SCAN_H
#define PACKHASH_SCAN_H

#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A position in a scan. All zero is the start. It is plain data: save it, and resume from any
 * handle on the same store. */
typedef struct {
    uint64_t opaque[4];
} packhash_cursor;

/* Borrowed until the callback returns. Fields may be appended. */
typedef struct {
    packhash_status status; /* if not OK, there are no entries and next is the cursor passed in */
    bool done;              /* this is the last page */
    const char *message;    /* never NULL */
    /* Each has its key and its value; or the status PACKHASH_CORRUPT, if it cannot be decoded. */
    const packhash_result *entries;
    size_t count; /* may be 0 on any page */
    packhash_cursor next;
    int64_t buckets_done, buckets; /* the scan's progress; 0 if status is not OK */
} packhash_page;

typedef void (*packhash_page_cb)(const packhash_page *page, void *arg);

/* Gives each entry, as its number, the milliseconds left or PACKHASH_NO_EXPIRY. In a classic store
 * on a server with field expiry, that costs one more command for each bucket. */
enum { PACKHASH_SCAN_TTL = 1 };
/* The same, with the Unix time of expiry in milliseconds in place of the time left. */
enum { PACKHASH_SCAN_EXPIRY_TIME = 2 };

/* Reads one page of up to some thousands of live entries, from cursor or, if that is NULL, from the
 * start. A scan returns every entry that was there throughout, in no order. It can return one twice
 * only if a promoted bucket shrinks, is split by a grow or moves to another server process
 * meanwhile, or if a failover undoes part of a grow. */
packhash_request packhash_scan(packhash_store *store, const packhash_cursor *cursor, unsigned flags,
                               packhash_page_cb callback, void *arg);

/* Counts the live entries into number, by scanning the store. */
packhash_request packhash_count(packhash_store *store, packhash_cb callback, void *arg);

/* Removes every entry, bucket by bucket, and keeps the metadata and its codebooks. It starts after
 * the client's earlier requests on the namespace, and later ones wait for it. */
packhash_request packhash_clear(packhash_store *store, packhash_cb callback, void *arg);

#ifdef __cplusplus
}
#endif
#endif
