/* What packhash_get_or_load stores in place of an entry. A record starts with an expiry header that
 * has long passed, so it is absent to every reader and writer of either format; its own deadline
 * follows. docs/format.md specifies it, and store/scripts/load_record.lua is the server's side. */
#ifndef PACKHASH_CORE_LOAD_RECORD_H
#define PACKHASH_CORE_LOAD_RECORD_H

#include "util/bytes.h"

/* The values are stored. */
enum record_kind : uint8_t {
    RECORD_NONE,
    RECORD_LEASE,
    RECORD_AWAITED_LEASE, /* another caller has seen it, and polls */
    RECORD_ABSENCE,
    /* The outcomes of an awaited lease that are not cached. Only its waiters use them. */
    RECORD_NOT_FOUND,
    RECORD_FAILURE,
};

#define RECORD_PREFIX "\xF6\0\0\0\0\0\x01\xF5"

enum {
    RECORD_PREFIX_SIZE = sizeof RECORD_PREFIX - 1,
    RECORD_DEADLINE_SIZE = 6,
    RECORD_HEADER_SIZE = RECORD_PREFIX_SIZE + 1 + RECORD_DEADLINE_SIZE,
    RECORD_TOKEN_SIZE = 8,
};

/* RECORD_NONE unless stored is a record whose deadline is later than time_ms. */
static inline enum record_kind get_current_record_kind(packhash_bytes stored, int64_t time_ms) {
    if (stored.size < RECORD_HEADER_SIZE ||
        memcmp(stored.data, RECORD_PREFIX, RECORD_PREFIX_SIZE) != 0)
        return RECORD_NONE;
    const uint8_t *kind = (const uint8_t *)stored.data + RECORD_PREFIX_SIZE;
    int64_t deadline_ms = (int64_t)bytes_read_number(kind + 1, RECORD_DEADLINE_SIZE);
    return *kind < 0x80 && deadline_ms > time_ms ? *kind : RECORD_NONE;
}

#endif
