/* The cryptographic hashes from which fields are derived. */
#ifndef PACKHASH_CORE_CRYPTO_HASH_H
#define PACKHASH_CORE_CRYPTO_HASH_H

#include "util/bytes.h"

/* Each writes the first size bytes of the hash. SHA-1 is for what scripts compute too, since they
 * have no other hash. */
void packhash__compute_sha1(uint8_t *out, size_t size, packhash_bytes input);
void packhash__compute_sha256(uint8_t *out, size_t size, packhash_bytes input);

#endif
