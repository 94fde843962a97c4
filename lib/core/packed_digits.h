/* UUIDs and hex digests in binary, behind a tag. Keys and values share these forms. */
#ifndef PACKHASH_CORE_PACKED_DIGITS_H
#define PACKHASH_CORE_PACKED_DIGITS_H

#include "core/encoded_bytes.h"

/* No UTF-8 text starts with one of these. */
enum { TAG_UUID_LOWER = 0xFC, TAG_UUID_UPPER, TAG_HEX_LOWER, TAG_HEX_UPPER };

enum { UUID_SIZE = 16, UUID_TEXT_SIZE = 36 };

/* Returns the size written to out, or 0 if text is neither a UUID nor a digest. */
size_t packhash__digits_pack(uint8_t out[MAX_PACKED_SIZE], packhash_bytes text);

/* Returns the size written to out, or 0 if packed is not what packhash__digits_pack writes. */
size_t packhash__digits_unpack(char out[MAX_HEX_DIGITS], packhash_bytes packed);

/* bytes has no tag. Returns UUID_TEXT_SIZE. */
size_t packhash__uuid_unpack(char *out, const uint8_t *bytes, bool upper);

/* The number of hex digits of one case that text starts with, up to MAX_HEX_DIGITS. */
size_t packhash__digits_measure_run(packhash_bytes text);

/* Whether text has that many hex digits in a row, of any case. */
bool packhash__digits_contain_run(packhash_bytes text, size_t digit_count);

#endif
