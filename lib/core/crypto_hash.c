#include "core/crypto_hash.h"

/* The interface of OpenSSL 1.1.1 neither allocates nor fails. SHA256() does both, and takes four
 * times as long for a key. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

void packhash__compute_sha1(uint8_t *out, size_t size, packhash_bytes input) {
    uint8_t hash[SHA_DIGEST_LENGTH];
    SHA_CTX context;
    SHA1_Init(&context);
    SHA1_Update(&context, input.data, input.size);
    SHA1_Final(hash, &context);
    memcpy(out, hash, size);
}

void packhash__compute_sha256(uint8_t *out, size_t size, packhash_bytes input) {
    uint8_t hash[SHA256_DIGEST_LENGTH];
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, input.data, input.size);
    SHA256_Final(hash, &context);
    memcpy(out, hash, size);
}
