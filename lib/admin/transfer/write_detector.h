/* Tells from two replies to INFO that no client has written a source in between, so that a copy
 * needs no verification. Whatever it does not recognize counts as a write. */
#ifndef PACKHASH_ADMIN_TRANSFER_WRITE_DETECTOR_H
#define PACKHASH_ADMIN_TRANSFER_WRITE_DETECTOR_H

#include <stdint.h>

/* All zero if INFO gave none. */
struct server_activity {
    uint64_t digest;    /* of the counters that a change to the source would move */
    int64_t scan_count; /* calls of SCAN and HSCAN */
    int64_t connection_count;
    uint64_t disconnect_count; /* the router's, for the caller to set */
};

/* info is the reply to INFO all. */
struct server_activity packhash__parse_server_activity(const char *info, bool is_source_store);

/* The job's own scan shows that the counters are live. CONFIG RESETSTAT zeroes connection_count. */
static inline bool is_source_unchanged(struct server_activity before,
                                       struct server_activity after) {
    return before.digest == after.digest && before.scan_count < after.scan_count &&
           before.connection_count > 0 && before.connection_count == after.connection_count &&
           before.disconnect_count == after.disconnect_count;
}

#endif
