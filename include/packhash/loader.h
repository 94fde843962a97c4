/* A read-through cache on a compact store. docs/loading.md has the whole contract. */
#ifndef PACKHASH_LOADER_H
#define PACKHASH_LOADER_H

#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opaque. One call of a loader; packhash_complete_load or packhash_fail_load frees it. */
typedef struct packhash_load packhash_load;

/* Starts fetching key from the backend. It runs on the loop's thread. It must lead to exactly one
 * packhash_complete_load or packhash_fail_load, at once or later, on any thread, even after the
 * store has been closed. key is followed by a NUL, and is valid until that call. */
typedef void (*packhash_loader_cb)(packhash_load *load, packhash_bytes key, void *arg);

/* Start from packhash_default_load_options(). Zero means "omitted". */
typedef struct {
    size_t struct_size;
    packhash_loader_cb loader;
    /* Must be valid until the request's callback; with refresh_ahead_ms, until the store is closed.
     */
    void *loader_arg;
    int64_t ttl_ms;           /* for a loaded value; none, or in a cache max_ttl_ms */
    int64_t missing_ttl_ms;   /* how long "no such key" is remembered; 0: not at all */
    int64_t refresh_ahead_ms; /* a hit this close to expiry starts one background load */
    int64_t lease_ms;  /* after this, another caller may take over the load; half of timeout_ms */
    double ttl_jitter; /* up to this fraction, from 0 to 1, is taken off each TTL at random */
} packhash_load_options;

static inline packhash_load_options packhash_default_load_options(void) {
    packhash_load_options options = {sizeof(packhash_load_options), NULL, NULL, 0, 0, 0, 0, 0};
    return options;
}

/* Reads a key, and on a miss has it loaded and stored. One loader runs for all the callers in all
 * processes, and each gets its value, found == false, or PACKHASH_LOAD_FAILED. A set or a del
 * during the load wins over it. While the server is down or full, values are loaded and not stored.
 * A classic store gives PACKHASH_UNSUPPORTED, and a read-only one PACKHASH_READ_ONLY. */
packhash_request packhash_get_or_load(packhash_store *store, packhash_bytes key,
                                      const packhash_load_options *options, packhash_cb callback,
                                      void *arg);

/* Ends a load with the backend's value, or with NULL if it has no such key. The value is copied.
 * It may be called on any thread, and runs no callback before it returns. */
void packhash_complete_load(packhash_load *load, const packhash_bytes *value);

/* Ends a load with an error, which its waiters get as PACKHASH_LOAD_FAILED. Nothing is cached. The
 * first 255 bytes of message are copied, and it may be NULL. It may be called on any thread. */
void packhash_fail_load(packhash_load *load, const char *message);

#ifdef __cplusplus
}
#endif
#endif
