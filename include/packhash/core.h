/* The bucket math. Pure: no I/O, no allocation, no hiredis. It is also a library of its own, which
 * pkg-config calls packhash-core. */
#ifndef PACKHASH_CORE_H
#define PACKHASH_CORE_H

#include <packhash/options.h>
#include <packhash/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The classic layout's hash: 32-bit FNV-1a over the key's UTF-16 code units if it is valid UTF-8,
 * as JavaScript sees it, and over its bytes if it is not. */
uint32_t packhash_fnv1a(packhash_bytes key);

/* Computes a classic store's bucket count:
 *
 *     max(1, ceil(expected_keys / max(1, floor(max_listpack_entries * 0.75))))
 *
 * Returns PACKHASH_INVALID if expected_keys is negative or not finite, the limit is not positive,
 * or the count overflows. */
int64_t packhash_compute_buckets(double expected_keys, int64_t max_listpack_entries);

/* Names the classic bucket that holds key: writes "<ns>:<n>", its Redis key. Returns the length
 * needed, as snprintf does (out may be NULL when size is 0), or PACKHASH_INVALID. */
int64_t packhash_bucket_key(const char *ns, int64_t buckets, packhash_bytes key, char *out,
                            size_t size);

#ifdef __cplusplus
}
#endif
#endif
