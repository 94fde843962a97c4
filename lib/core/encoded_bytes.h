/* A key or value as it is stored: a few bytes of our own, and then borrowed ones. */
#ifndef PACKHASH_CORE_ENCODED_BYTES_H
#define PACKHASH_CORE_ENCODED_BYTES_H

#include "util/bytes.h"

/* The longest digest that is stored as binary: SHA-512. */
enum { MAX_HEX_DIGITS = 128 };

enum { EXPIRY_HEADER_SIZE = 7, MAX_PACKED_SIZE = 1 + MAX_HEX_DIGITS / 2 };

struct encoded_bytes {
    packhash_bytes payload;
    size_t prefix_size;
    uint8_t prefix[EXPIRY_HEADER_SIZE + MAX_PACKED_SIZE];
};

static inline void encoded_set_verbatim(struct encoded_bytes *encoded, packhash_bytes bytes) {
    encoded->payload = bytes;
    encoded->prefix_size = 0;
}

static inline packhash_bytes encoded_get_prefix(const struct encoded_bytes *encoded) {
    return (packhash_bytes){encoded->prefix, encoded->prefix_size};
}

static inline size_t encoded_get_size(const struct encoded_bytes *encoded) {
    return encoded->prefix_size + encoded->payload.size;
}

static inline bool encoded_equals(const struct encoded_bytes *encoded, packhash_bytes bytes) {
    return encoded_get_size(encoded) == bytes.size &&
           (bytes.size == 0 ||
            (memcmp(encoded->prefix, bytes.data, encoded->prefix_size) == 0 &&
             bytes_equal(encoded->payload, bytes_after(bytes, encoded->prefix_size))));
}

/* Returns the end of the copy. */
static inline char *encoded_put(char *out, const struct encoded_bytes *encoded) {
    return bytes_put(bytes_put(out, encoded_get_prefix(encoded)), encoded->payload);
}

/* In one piece, which may be in encoded or in out. out has room for all of it. */
static inline packhash_bytes encoded_flatten(const struct encoded_bytes *encoded, char *out) {
    if (encoded->prefix_size == 0)
        return encoded->payload;
    if (encoded->payload.size == 0)
        return encoded_get_prefix(encoded);
    return (packhash_bytes){out, (size_t)(encoded_put(out, encoded) - out)};
}

/* A quick test for the commonest stored value of a short key, which has no header and no tag. */
static inline bool is_plain_value(packhash_bytes stored) {
    return stored.size == 0 || *(const uint8_t *)stored.data < 0x80;
}

#endif
