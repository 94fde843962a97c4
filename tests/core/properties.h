/* What must hold for any bytes. The seeded tests and the fuzzer share these. Needs no Check. */
#ifndef PACKHASH_TESTS_CORE_PROPERTIES_H
#define PACKHASH_TESTS_CORE_PROPERTIES_H

#include "core/value_codec.h"

/* Each property of keys and values is checked in every format. */
#define FOR_EACH_FORMAT(format)                                                                    \
    for (enum storage_format format = FORMAT_1; (format) < FORMAT_COUNT; (format)++)

/* Each returns an allocation of the exact size, so that the sanitizer sees a read past its end. */
packhash_bytes concatenate_bytes(packhash_bytes first, packhash_bytes second);
packhash_bytes copy_encoded(const struct encoded_bytes *encoded);
packhash_bytes copy_bytes(packhash_bytes bytes);
void free_bytes(packhash_bytes bytes);

/* Its field decodes to it, so no other key has that field, or is a digest if the key is long. The
 * field gives the same hash as the key. */
bool key_round_trips(packhash_bytes key);

/* It is refused, or it is the field of the key that it decodes to. */
bool check_field_decoding(packhash_bytes field);

/* It comes back with its time, and grows by no more than an escape. An integer stays as it is. */
bool value_round_trips(struct value_codec *codec, packhash_bytes value, int64_t expires_at_ms);

/* It is refused, or gives a value of bounded size. Without a codebook that is its only form. */
bool check_value_decoding(struct value_codec *codec, packhash_bytes stored);

/* It is refused as corrupt, or it carries its own table's values and this one. */
bool check_codebook_loading(packhash_bytes stored, packhash_bytes value);

/* It is refused, or it is the text of the layout that it gives. */
bool check_metadata_parsing(packhash_bytes text);

/* It is refused, or it is the marker of the count and the format that it gives. */
bool check_marker_parsing(packhash_bytes text);

/* It is refused, or it gives one address, and numbers in range. */
bool check_url_parsing(packhash_bytes text);

#endif
