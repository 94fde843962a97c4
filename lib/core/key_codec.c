#include "core/key_codec.h"

#include "core/crypto_hash.h"
#include "core/fragments.h"

#include <xxhash.h>

/* No UTF-8 text starts with one of these. Format 1 has only the last. */
enum { TAG_RUNS = 0xF9, TAG_DIGEST, TAG_ESCAPE };

enum {
    DIGEST_SIZE = 10,
    /* The default of hash-max-listpack-value. A key's field cannot follow the server's own. */
    MAX_FIELD_SIZE = 64,
    MIN_RUN_DIGITS = 12,
};

/* The commonest key needs no tag: 16 bytes with RFC 4122's variant bits, which ASCII never has. */
static bool is_bare_uuid(const uint8_t *field, size_t size) {
    return size == UUID_SIZE && field[0] < TAG_ESCAPE && (field[8] & 0xC0) == 0x80;
}

/* ---- UUIDs and hex digits inside a key ---- */

/* Packs the UUID or the run of digits that text starts with, and sets text_size to its length.
 * Returns the size written, or 0 if those text_size bytes are to be copied. */
static size_t pack_run(uint8_t out[1 + MAX_PACKED_SIZE], packhash_bytes text, size_t *text_size) {
    size_t digit_count = packhash__digits_measure_run(text);
    if (digit_count == 8 && text.size >= UUID_TEXT_SIZE &&
        packhash__digits_pack(out, (packhash_bytes){text.data, UUID_TEXT_SIZE}) > 0) {
        *text_size = UUID_TEXT_SIZE;
        return 1 + UUID_SIZE;
    }
    *text_size = digit_count > 0 ? digit_count : 1;
    size_t size =
        digit_count < MIN_RUN_DIGITS
            ? 0
            : packhash__digits_pack(out + 1, (packhash_bytes){text.data, digit_count & ~1U});
    if (size == 0)
        return 0;
    *text_size = digit_count & ~1U;
    out[0] = out[1];
    out[1] = (uint8_t)(size - 1);
    return size + 1;
}

/* Returns the field's size, or 0 if the key has no run or no field in this form. */
[[gnu::noinline]] static size_t pack_runs(uint8_t field[MAX_FIELD_SIZE], packhash_bytes key,
                                          size_t *copied_size) {
    size_t size = 0;
    field[size++] = TAG_RUNS;
    *copied_size = 0;
    for (packhash_bytes rest = key; rest.size > 0;) {
        uint8_t run[1 + MAX_PACKED_SIZE];
        size_t text_size;
        size_t run_size = pack_run(run, rest, &text_size);
        packhash_bytes part =
            run_size > 0 ? (packhash_bytes){run, run_size} : (packhash_bytes){rest.data, text_size};
        if (size + part.size > MAX_FIELD_SIZE || *(const uint8_t *)rest.data >= TAG_UUID_LOWER)
            return 0;
        memcpy(field + size, part.data, part.size);
        size += part.size;
        *copied_size += run_size > 0 ? 0 : text_size;
        rest = bytes_after(rest, text_size);
    }
    return *copied_size < key.size && !is_bare_uuid(field, size) ? size : 0;
}

/* Returns the key's size, or 0 if the field is damaged. */
static size_t unpack_runs(char key[MAX_HEX_DIGITS], packhash_bytes field) {
    size_t size = 0;
    for (packhash_bytes rest = bytes_after(field, 1); rest.size > 0;) {
        const uint8_t *bytes = rest.data;
        char text[MAX_HEX_DIGITS] = {(char)bytes[0]};
        size_t text_size = 1;
        size_t run_size = 1;
        if (bytes[0] >= TAG_UUID_LOWER) {
            size_t header_size = bytes[0] >= TAG_HEX_LOWER ? 2 : 1;
            size_t packed_size = header_size == 2 && rest.size > 1 ? bytes[1] : UUID_SIZE;
            run_size = header_size + packed_size;
            if (run_size > rest.size)
                return 0;
            uint8_t packed[MAX_FIELD_SIZE] = {bytes[0]};
            memcpy(packed + 1, bytes + header_size, packed_size);
            text_size = packhash__digits_unpack(text, (packhash_bytes){packed, 1 + packed_size});
        }
        if (text_size == 0 || size + text_size > MAX_HEX_DIGITS)
            return 0;
        memcpy(key + size, text, text_size);
        size += text_size;
        rest = bytes_after(rest, run_size);
    }
    return size;
}

/* A UUID ends with that many digits too. */
static bool may_have_run(packhash_bytes key) {
    return key.size <= MAX_HEX_DIGITS && packhash__digits_contain_run(key, MIN_RUN_DIGITS);
}

/* ---- Encoding ---- */

static bool needs_escape(enum storage_format format, packhash_bytes key) {
    const uint8_t *bytes = key.data;
    return key.size > 0 && (bytes[0] >= (format == FORMAT_1 ? TAG_ESCAPE : TAG_RUNS) ||
                            is_fragment_field(format, key) || is_bare_uuid(bytes, key.size));
}

/* Returns false if the key is long. */
static bool encode_short_key(enum storage_format format, struct encoded_bytes *field,
                             packhash_bytes key) {
    size_t copied_size = 0;
    field->payload = (packhash_bytes){nullptr, 0};
    field->prefix_size = packhash__digits_pack(field->prefix, key);
    if (field->prefix_size == 1 + UUID_SIZE && field->prefix[0] == TAG_UUID_LOWER &&
        is_bare_uuid(field->prefix + 1, UUID_SIZE)) {
        memmove(field->prefix, field->prefix + 1, UUID_SIZE);
        field->prefix_size = UUID_SIZE;
        return true;
    }
    if (field->prefix_size == 0 && format != FORMAT_1 && may_have_run(key))
        field->prefix_size = pack_runs(field->prefix, key, &copied_size);
    if (field->prefix_size == 0) {
        if (needs_escape(format, key))
            field->prefix[field->prefix_size++] = TAG_ESCAPE;
        field->payload = key;
        copied_size = key.size;
    }
    return format == FORMAT_1 ||
           (encoded_get_size(field) <= MAX_FIELD_SIZE &&
            (format != FORMAT_2_COMPRESS || copied_size <= MAX_UNCOMPRESSED_KEY_SIZE));
}

bool packhash__key_is_long(enum storage_format format, packhash_bytes key) {
    struct encoded_bytes field;
    return format != FORMAT_1 &&
           key.size > (format == FORMAT_2 ? MAX_FIELD_SIZE - 1 : MAX_UNCOMPRESSED_KEY_SIZE) &&
           !encode_short_key(format, &field, key);
}

static void encode_long_key(struct encoded_bytes *field, packhash_bytes key) {
    field->payload = (packhash_bytes){nullptr, 0};
    field->prefix_size = 1 + DIGEST_SIZE;
    field->prefix[0] = TAG_DIGEST;
    packhash__compute_sha256(field->prefix + 1, DIGEST_SIZE, key);
}

enum field_kind packhash__key_encode(enum storage_format format, struct encoded_bytes *field,
                                     packhash_bytes key) {
    if (encode_short_key(format, field, key))
        return FIELD_KEY;
    encode_long_key(field, key);
    return FIELD_DIGEST;
}

/* ---- Decoding ---- */

bool packhash__field_is_digest(enum storage_format format, packhash_bytes field) {
    return field.size == 1 + DIGEST_SIZE && format != FORMAT_1 &&
           *(const uint8_t *)field.data == TAG_DIGEST;
}

/* Returns false if the field has a tag and does not fit it. */
static bool unpack_field(enum storage_format format, packhash_bytes *key, packhash_bytes field,
                         char text[MAX_HEX_DIGITS]) {
    uint8_t tag = field.size > 0 ? *(const uint8_t *)field.data : 0;
    if (tag > TAG_ESCAPE)
        *key = (packhash_bytes){text, packhash__digits_unpack(text, field)};
    else if (tag == TAG_RUNS && format != FORMAT_1)
        *key = (packhash_bytes){text, field.size <= MAX_FIELD_SIZE ? unpack_runs(text, field) : 0};
    else
        *key = tag == TAG_ESCAPE ? bytes_after(field, 1) : field;
    return key->size > 0 || field.size == 0;
}

/* A field that no key encodes to is damaged, or a scan would list keys that a get cannot find. */
enum field_kind packhash__key_decode(enum storage_format format, packhash_bytes *key,
                                     packhash_bytes field, char text[MAX_HEX_DIGITS]) {
    const uint8_t *bytes = field.data;
    if (is_bare_uuid(bytes, field.size)) {
        *key = (packhash_bytes){text, packhash__uuid_unpack(text, bytes, false)};
        return FIELD_KEY;
    }
    *key = field;
    if (is_fragment_field(format, field))
        return FIELD_FRAGMENT;
    if (packhash__field_is_digest(format, field))
        return FIELD_DIGEST;
    packhash_bytes unpacked;
    struct encoded_bytes again;
    if (!unpack_field(format, &unpacked, field, text) ||
        !encode_short_key(format, &again, unpacked) || !encoded_equals(&again, field))
        return FIELD_DAMAGED;
    *key = unpacked;
    return FIELD_KEY;
}

/* ---- Hashing ---- */

/* The formats put a key in different buckets, so that one entry identifies the format of a store
 * that has lost its metadata. */
static uint32_t hash_bytes(enum storage_format format, packhash_bytes bytes) {
    return (uint32_t)XXH3_64bits(bytes.data, bytes.size) + format;
}

/* A long key is hashed by its field, so that a grow needs neither values nor codebooks. */
uint32_t packhash__key_hash(enum storage_format format, packhash_bytes key) {
    if (!packhash__key_is_long(format, key))
        return hash_bytes(format, key);
    struct encoded_bytes field;
    encode_long_key(&field, key);
    return hash_bytes(format, encoded_get_prefix(&field));
}

enum field_kind packhash__field_hash(enum storage_format format, packhash_bytes field,
                                     uint32_t *hash) {
    char text[MAX_HEX_DIGITS];
    packhash_bytes key;
    enum field_kind kind = packhash__key_decode(format, &key, field, text);
    *hash = hash_bytes(format, key);
    return kind;
}
