/* Expiry and counters. Each call is atomic, and treats an expired entry as absent.
 *
 * A compact store keeps expiry times itself, on any server. A classic store uses the server's field
 * expiry (Redis 7.4, Valkey 9.0); without it, a call that needs it fails with PACKHASH_UNSUPPORTED
 * and writes nothing. A TTL above PACKHASH_MAX_TTL_MS or a cache's max_ttl_ms is PACKHASH_INVALID.
 */
#ifndef PACKHASH_EXPIRY_H
#define PACKHASH_EXPIRY_H

#include <packhash/store.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PACKHASH_NO_EXPIRY (-1)

/* Reads a key's time to live. number is the milliseconds left, or PACKHASH_NO_EXPIRY. found says
 * whether the key exists. */
packhash_request packhash_ttl(packhash_store *store, packhash_bytes key, packhash_cb callback,
                              void *arg);

/* Makes the key expire in ttl_ms, which is positive. found says whether it exists. */
packhash_request packhash_expire(packhash_store *store, packhash_bytes key, int64_t ttl_ms,
                                 packhash_cb callback, void *arg);

/* Reads a value and sets its TTL atomically, as GETEX does. ttl_ms is positive. */
packhash_request packhash_get_and_expire(packhash_store *store, packhash_bytes key, int64_t ttl_ms,
                                         packhash_cb callback, void *arg);

/* Removes the key's TTL; in a cache, sets it to max_ttl_ms. found says whether the key exists. */
packhash_request packhash_persist(packhash_store *store, packhash_bytes key, packhash_cb callback,
                                  void *arg);

/* Adds delta to a counter, stored as decimal text. number is the sum, and found says whether the
 * counter existed. A new one starts from 0 and gets ttl_ms (0 for none); an old one keeps its TTL.
 * Any other value, or an overflow, gives PACKHASH_NOT_A_COUNTER and changes nothing. */
packhash_request packhash_increment(packhash_store *store, packhash_bytes key, int64_t delta,
                                    int64_t ttl_ms, packhash_cb callback, void *arg);

#ifdef __cplusplus
}
#endif
#endif
