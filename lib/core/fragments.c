#include "core/fragments.h"

#include "core/crypto_hash.h"
#include "core/value_codec.h"

/* After the expiry header, a head has its tag, the number of fragments and a checksum. */
enum { TAG_HEAD = 0xFB, CHECKSUM_SIZE = HEAD_HEADER_SIZE - 2 };

static_assert(sizeof(struct fragment_field) == FRAGMENT_FIELD_SIZE);

struct fragment_field packhash__fragment_field_derive(packhash_bytes head_field) {
    struct fragment_field field = {.tag = FRAGMENT_TAG};
    packhash__compute_sha1(field.id, sizeof field.id, head_field);
    return field;
}

/* No field of format 2 is longer than an encoded prefix can be. */
struct fragment_field
packhash__fragment_field_derive_encoded(const struct encoded_bytes *head_field) {
    char bytes[sizeof head_field->prefix];
    return packhash__fragment_field_derive(encoded_flatten(head_field, bytes));
}

static size_t get_expiry_header_size(packhash_bytes stored) {
    packhash_bytes body = stored;
    packhash__expiry_decode(&body);
    return stored.size - body.size;
}

/* ---- Writing ---- */

unsigned packhash__count_fragments(size_t stored_size, size_t fragment_size) {
    if (stored_size <= fragment_size || fragment_size < MIN_FRAGMENT_SIZE)
        return 0;
    size_t count = (stored_size + HEAD_HEADER_SIZE - 1) / fragment_size;
    return count <= MAX_FRAGMENTS ? (unsigned)count : 0;
}

bool packhash__split_entry(struct encoded_entry *entry, size_t fragment_size, size_t reserved_size,
                           struct buffer *scratch) {
    struct encoded_bytes *head = &entry->value;
    packhash_bytes stored = {nullptr, encoded_get_size(head)};
    scratch->size = 0;
    if (!buffer_reserve(scratch, stored.size))
        return false;
    encoded_put(scratch->data, head);
    stored.data = scratch->data;
    size_t expiry_size = get_expiry_header_size(stored);
    packhash_bytes body = bytes_after(stored, expiry_size);

    /* The expiry header is at the start of the prefix already. */
    head->prefix[expiry_size] = TAG_HEAD;
    head->prefix[expiry_size + 1] =
        (uint8_t)packhash__count_fragments(reserved_size + stored.size, fragment_size);
    packhash__compute_sha1(&head->prefix[expiry_size + 2], CHECKSUM_SIZE, body);
    head->prefix_size = expiry_size + HEAD_HEADER_SIZE;
    head->payload = (packhash_bytes){body.data, fragment_size - reserved_size - head->prefix_size};
    entry->remainder = bytes_after(body, head->payload.size);
    entry->fragment_size = fragment_size;
    entry->fragment_field = packhash__fragment_field_derive_encoded(&entry->field);
    return true;
}

/* ---- Reading ---- */

unsigned packhash__get_fragment_count(enum storage_format format, packhash_bytes stored) {
    if (stored.size < HEAD_HEADER_SIZE || format == FORMAT_1 ||
        packhash__expiry_decode(&stored) < 0)
        return 0;
    const uint8_t *body = stored.data;
    return stored.size >= HEAD_HEADER_SIZE && body[0] == TAG_HEAD && body[1] <= MAX_FRAGMENTS
               ? body[1]
               : 0;
}

packhash_status packhash__join_fragments(struct buffer *out, packhash_bytes head,
                                         const packhash_bytes *fragments) {
    size_t expiry_size = get_expiry_header_size(head);
    const uint8_t *header = bytes_after(head, expiry_size).data;
    size_t size = head.size - HEAD_HEADER_SIZE;
    for (unsigned i = 0; i < header[1]; i++) {
        if (!fragments[i].data)
            return PACKHASH_CORRUPT;
        size += fragments[i].size;
    }
    if (!buffer_reserve(out, size + 1))
        return PACKHASH_NO_MEMORY;
    char *body = bytes_put(out->data + out->size, (packhash_bytes){head.data, expiry_size});
    char *end = bytes_put(body, bytes_after(head, expiry_size + HEAD_HEADER_SIZE));
    for (unsigned i = 0; i < header[1]; i++)
        end = bytes_put(end, fragments[i]);
    *end = '\0';
    uint8_t checksum[CHECKSUM_SIZE];
    packhash__compute_sha1(checksum, sizeof checksum, (packhash_bytes){body, size - expiry_size});
    if (memcmp(checksum, header + 2, sizeof checksum) != 0)
        return PACKHASH_CORRUPT;
    out->size += size;
    return PACKHASH_OK;
}
