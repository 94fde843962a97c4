/* packhash_scan, as the admin jobs need it. */
#ifndef PACKHASH_STORE_SCAN_H
#define PACKHASH_STORE_SCAN_H

#include "store/scan_chunk.h"

#include <packhash/scan.h>

/* It runs while a reply is being handled, so it must not call the user. */
typedef void (*bucket_visitor)(void *arg, const struct bucket_chunk *chunk);

struct strict_scan {
    packhash_store *store;
    packhash_cursor cursor;
    bucket_visitor visitor; /* may be null; with one, pages have no entries */
    bool omits_ttls;
};

/* packhash_scan with PACKHASH_SCAN_EXPIRY_TIME, as a child request. An entry in the wrong bucket is
 * PACKHASH_CORRUPT, a key of another type is an empty bucket, and a failover that undoes the split
 * of a bucket already visited is PACKHASH_CHANGED. scan must outlive the request. */
packhash_request packhash__scan_strict(struct strict_scan *scan, struct request *parent,
                                       packhash_page_cb callback, void *arg);

#endif
