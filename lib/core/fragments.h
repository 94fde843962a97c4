/* A stored value that is too long for a listpack, as a head and fragments in one bucket.
 * docs/format.md specifies it, and store/scripts/fragments.lua does the same on the server. */
#ifndef PACKHASH_CORE_FRAGMENTS_H
#define PACKHASH_CORE_FRAGMENTS_H

#include "core/encoded_bytes.h"
#include "core/storage_format.h"
#include "util/buffer.h"

enum {
    MAX_FRAGMENTS = 63,
    FRAGMENT_TAG = 0x80, /* plus the fragment's index, from 1 */
    FRAGMENT_ID_SIZE = 8,
    FRAGMENT_FIELD_SIZE = 1 + FRAGMENT_ID_SIZE,
    HEAD_HEADER_SIZE = 6, /* what splitting adds to a stored value */
    /* With a lower hash-max-listpack-value, fragments would cost more than they save. */
    MIN_FRAGMENT_SIZE = 32,
};

static inline bool is_fragment_field(enum storage_format format, packhash_bytes field) {
    return field.size == FRAGMENT_FIELD_SIZE && format != FORMAT_1 &&
           (*(const uint8_t *)field.data & 0xC0) == FRAGMENT_TAG;
}

/* The fields of one entry's fragments, which differ only in their first byte. */
struct fragment_field {
    uint8_t tag;
    uint8_t id[FRAGMENT_ID_SIZE];
};

/* head_field is the entry's own field. */
struct fragment_field packhash__fragment_field_derive(packhash_bytes head_field);
struct fragment_field
packhash__fragment_field_derive_encoded(const struct encoded_bytes *head_field);

/* The result points into field. */
static inline packhash_bytes fragment_field_select(struct fragment_field *field, unsigned index) {
    field->tag = (uint8_t)(FRAGMENT_TAG + index);
    return (packhash_bytes){field, FRAGMENT_FIELD_SIZE};
}

/* ---- Writing ---- */

/* The number of fragments of fragment_size that a stored value needs beside its head. 0 if it fits
 * one field, or if it cannot be split. */
unsigned packhash__count_fragments(size_t stored_size, size_t fragment_size);

/* The fields and values to write for one entry, one pair at a time. */
struct encoded_entry {
    struct encoded_bytes field, value;
    packhash_bytes remainder; /* what later fragments hold */
    size_t fragment_size;
    struct fragment_field fragment_field;
};

/* Turns entry's value into a head, which leaves reserved_size for an expiry header that a script
 * adds. Its fragment count must not be 0. scratch holds the remainder. Returns false when out of
 * memory. */
bool packhash__split_entry(struct encoded_entry *entry, size_t fragment_size, size_t reserved_size,
                           struct buffer *scratch);

/* Replaces entry's field and value with the next fragment's. Returns false after the last. */
static inline bool entry_next_fragment(struct encoded_entry *entry) {
    if (entry->remainder.size == 0)
        return false;
    size_t size =
        entry->remainder.size < entry->fragment_size ? entry->remainder.size : entry->fragment_size;
    entry->fragment_field.tag++;
    encoded_set_verbatim(&entry->field,
                         (packhash_bytes){&entry->fragment_field, FRAGMENT_FIELD_SIZE});
    encoded_set_verbatim(&entry->value, (packhash_bytes){entry->remainder.data, size});
    entry->remainder = bytes_after(entry->remainder, size);
    return true;
}

/* ---- Reading ---- */

/* The number of fragments that follow a stored value; 0 unless it is a well-formed head. */
unsigned packhash__get_fragment_count(enum storage_format format, packhash_bytes stored);

/* Appends to out the stored value that was split into head and fragments, and a NUL that out's size
 * does not count. The data of a missing fragment is null. Returns PACKHASH_CORRUPT, and appends
 * nothing, if they are not of one write; or PACKHASH_NO_MEMORY. */
packhash_status packhash__join_fragments(struct buffer *out, packhash_bytes head,
                                         const packhash_bytes *fragments);

#endif
