/* Keys as the fields of a compact bucket. docs/format.md specifies it. */
#ifndef PACKHASH_CORE_KEY_CODEC_H
#define PACKHASH_CORE_KEY_CODEC_H

#include "core/packed_digits.h"
#include "core/storage_format.h"

/* With more unpacked bytes, compressing a key saves more than its digest costs. */
enum { MAX_UNCOMPRESSED_KEY_SIZE = 36 };

enum field_kind : uint8_t {
    FIELD_KEY,      /* the field gives the key */
    FIELD_DIGEST,   /* of a long key, which is stored with the value */
    FIELD_FRAGMENT, /* it holds a part of another field's value */
    FIELD_DAMAGED,
};

/* Returns FIELD_KEY or FIELD_DIGEST. No two keys give the same field, but for a collision of
 * digests. */
enum field_kind packhash__key_encode(enum storage_format format, struct encoded_bytes *field,
                                     packhash_bytes key);

/* Whether its field is a digest. */
bool packhash__key_is_long(enum storage_format format, packhash_bytes key);

bool packhash__field_is_digest(enum storage_format format, packhash_bytes field);

/* key points into field or text. Unless the kind is FIELD_KEY, it is the field itself. */
enum field_kind packhash__key_decode(enum storage_format format, packhash_bytes *key,
                                     packhash_bytes field, char text[MAX_HEX_DIGITS]);

/* The hash that gives a key's bucket. */
uint32_t packhash__key_hash(enum storage_format format, packhash_bytes key);

/* The same from the key's field. hash is set for FIELD_KEY and FIELD_DIGEST. */
enum field_kind packhash__field_hash(enum storage_format format, packhash_bytes field,
                                     uint32_t *hash);

#endif
