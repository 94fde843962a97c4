/* A whole entry of a compact store, before it is split into fragments. The field of a long key is
 * only a digest, so its stored value holds the key too. docs/format.md specifies it. */
#ifndef PACKHASH_CORE_ENTRY_CODEC_H
#define PACKHASH_CORE_ENTRY_CODEC_H

#include "core/fragments.h"
#include "core/key_codec.h"
#include "core/value_codec.h"

#include <packhash/result.h>

/* Sets entry's field and value, which may point into the codec until that is next used. Returns
 * false when out of memory. */
bool packhash__entry_encode(struct value_codec *codec, enum storage_format format,
                            struct encoded_entry *entry, packhash_entry input,
                            int64_t expires_at_ms);

/* body is the stored value of a FIELD_DIGEST, without its expiry header. The result says where the
 * value is; the key lasts as long as body, or until the codec is next used. */
enum decoding packhash__keyed_body_decode(struct value_codec *codec, enum storage_format format,
                                          packhash_entry *decoded, packhash_bytes body);

/* Decodes the key, from the field or from the body, and the value. After a failure the key is still
 * set: to the field itself if it is not known. text may hold it. */
enum decoding packhash__entry_decode(struct value_codec *codec, enum storage_format format,
                                     packhash_entry *decoded, packhash_bytes field,
                                     packhash_bytes body, char text[MAX_HEX_DIGITS]);

/* The codebooks that a body of any form names; -1 for none. */
struct codebook_ids {
    int32_t key, value;
};

struct codebook_ids packhash__body_get_codebook_ids(enum storage_format format, bool has_long_key,
                                                    packhash_bytes body);

/* Whether a body of any form names a codebook that the codec lacks. */
bool packhash__body_needs_codebook(const struct value_codec *codec, enum storage_format format,
                                   bool has_long_key, packhash_bytes body);

/* Appends to out the text that is compressed for an entry with a long key: the key, and unless the
 * value has a better form, a NUL and the value. Returns false when out of memory. */
bool packhash__append_keyed_text(struct buffer *out, packhash_entry entry);

#endif
