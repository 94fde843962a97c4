/* A long key is stored in one of two forms. Joined: one zstd block of the key, a NUL and the value.
 * Separate: the value, behind a header that gives its size, and then the key's body. */
#include "core/entry_codec.h"

/* The first byte of the separate form. */
enum {
    MAX_SHORT_SIZE = 0xDF, /* up to this, it is the size of the value's body */
    TAG_INTEGER = 0xE0,    /* plus the number of characters, which follow at four bits each */
    TAG_LONG_SIZE = 0xF9,  /* the size follows */
};

enum { LONG_SIZE_BYTES = 4, MINUS_NIBBLE = 0xA };

/* ---- Encoding ---- */

static bool can_join(packhash_entry entry) {
    return entry.key.size + entry.value.size < MAX_COMPRESSED_VALUE &&
           packhash__value_is_text(entry.value) && !memchr(entry.key.data, '\0', entry.key.size);
}

static bool append_joined_text(struct buffer *out, packhash_entry entry) {
    return buffer_append(out, entry.key) && buffer_append(out, (packhash_bytes){"", 1}) &&
           buffer_append(out, entry.value);
}

bool packhash__append_keyed_text(struct buffer *out, packhash_entry entry) {
    return can_join(entry) ? append_joined_text(out, entry) : buffer_append(out, entry.key);
}

static bool append_encoded(struct buffer *out, const struct encoded_bytes *encoded) {
    return buffer_append(out, encoded_get_prefix(encoded)) && buffer_append(out, encoded->payload);
}

/* Scripts can add to this form, as they could not to a compressed one. */
static void encode_integer(struct encoded_bytes *body, packhash_bytes text) {
    const char *characters = text.data;
    *body = (struct encoded_bytes){.prefix_size = 1 + (text.size + 1) / 2,
                                   .prefix = {(uint8_t)(TAG_INTEGER + text.size)}};
    for (size_t i = 0; i < text.size; i++) {
        int nibble = characters[i] == '-' ? MINUS_NIBBLE : characters[i] - '0';
        body->prefix[1 + i / 2] |= (uint8_t)(i % 2 == 0 ? nibble << 4 : nibble);
    }
}

static bool append_size(struct buffer *out, size_t size) {
    uint8_t header[1 + LONG_SIZE_BYTES] = {size > MAX_SHORT_SIZE ? TAG_LONG_SIZE : (uint8_t)size};
    bytes_write_number(header + 1, LONG_SIZE_BYTES, size);
    return buffer_append(out, (packhash_bytes){header, size > MAX_SHORT_SIZE ? sizeof header : 1});
}

static bool encode_separately(struct value_codec *codec, enum storage_format format,
                              packhash_entry entry) {
    struct buffer *out = &codec->keyed_body;
    struct encoded_bytes body;
    int64_t integer;
    bool is_integer = packhash__parse_integer(entry.value, &integer);
    if (is_integer)
        encode_integer(&body, entry.value);
    else
        packhash__value_encode(codec, format, &body, entry.value, 0);
    out->size = 0;
    if ((!is_integer && !append_size(out, encoded_get_size(&body))) || !append_encoded(out, &body))
        return false;
    packhash__value_encode(codec, format, &body, entry.key, 0);
    return append_encoded(out, &body);
}

static bool encode_keyed_body(struct value_codec *codec, enum storage_format format,
                              struct encoded_bytes *stored, packhash_entry entry) {
    struct buffer *body = &codec->keyed_body;
    buffer_trim(body);
    body->size = 0;
    if (codec->active && can_join(entry) &&
        packhash__codebook_find(codec->active, entry.value) < 0 &&
        append_joined_text(body, entry) &&
        packhash__value_compress(codec, stored, (packhash_bytes){body->data, body->size},
                                 body->size))
        return true;
    if (!encode_separately(codec, format, entry))
        return false;
    stored->payload = (packhash_bytes){body->data, body->size};
    return true;
}

bool packhash__entry_encode(struct value_codec *codec, enum storage_format format,
                            struct encoded_entry *entry, packhash_entry input,
                            int64_t expires_at_ms) {
    entry->remainder.size = 0;
    if (packhash__key_encode(format, &entry->field, input.key) == FIELD_KEY) {
        packhash__value_encode(codec, format, &entry->value, input.value, expires_at_ms);
        return true;
    }
    packhash__expiry_encode(&entry->value, expires_at_ms);
    return encode_keyed_body(codec, format, &entry->value, input);
}

/* ---- Decoding ---- */

struct separate_form {
    packhash_bytes key_body, value_body;
    size_t integer_size; /* in characters; not 0 if value_body is a packed integer */
};

static bool parse_separate_form(packhash_bytes body, struct separate_form *form) {
    const uint8_t *bytes = body.data;
    size_t header_size = body.size > 0 && bytes[0] == TAG_LONG_SIZE ? 1 + LONG_SIZE_BYTES : 1;
    if (body.size < header_size)
        return false;
    size_t value_size = bytes[0];
    form->integer_size = 0;
    if (bytes[0] == TAG_LONG_SIZE) {
        value_size = (size_t)bytes_read_number(bytes + 1, LONG_SIZE_BYTES);
    } else if (bytes[0] > TAG_INTEGER && bytes[0] <= TAG_INTEGER + DECIMAL_MAX_SIZE) {
        form->integer_size = bytes[0] - (size_t)TAG_INTEGER;
        value_size = (form->integer_size + 1) / 2;
    } else if (bytes[0] > MAX_SHORT_SIZE) {
        return false;
    }
    if (value_size > body.size - header_size)
        return false;
    form->value_body = (packhash_bytes){bytes + header_size, value_size};
    form->key_body = bytes_after(body, header_size + value_size);
    return true;
}

static enum decoding decode_integer(char *text, packhash_bytes *value,
                                    const struct separate_form *form) {
    const uint8_t *bytes = form->value_body.data;
    for (size_t i = 0; i < form->integer_size; i++)
        text[i] = "0123456789-?????"[bytes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 0x0F];
    *value = (packhash_bytes){text, form->integer_size};
    int64_t integer;
    return packhash__parse_integer(*value, &integer) ? DECODED_IN_SCRATCH : DECODING_FAILED;
}

static enum decoding decode_joined_form(struct value_codec *codec, enum storage_format format,
                                        packhash_entry *decoded, packhash_bytes body) {
    packhash_bytes text;
    enum decoding decoding = packhash__value_decode(codec, format, SCRATCH_VALUE, &text, body);
    if (decoding != DECODED_IN_SCRATCH)
        return decoding;
    size_t key_size = bytes_before(text, '\0').size;
    if (key_size == text.size)
        return DECODING_FAILED;
    *decoded = (packhash_entry){{text.data, key_size}, bytes_after(text, key_size + 1)};
    return decoding;
}

enum decoding packhash__keyed_body_decode(struct value_codec *codec, enum storage_format format,
                                          packhash_entry *decoded, packhash_bytes body) {
    if (packhash__value_is_compressed(body))
        return decode_joined_form(codec, format, decoded, body);
    struct separate_form form;
    if (!parse_separate_form(body, &form))
        return DECODING_FAILED;
    enum decoding decoding =
        packhash__value_decode(codec, format, SCRATCH_KEY, &decoded->key, form.key_body);
    if (!is_decoded(decoding))
        return decoding;
    if (form.integer_size > 0)
        return decode_integer(codec->digits[SCRATCH_VALUE], &decoded->value, &form);
    decoding =
        packhash__value_decode(codec, format, SCRATCH_VALUE, &decoded->value, form.value_body);
    /* The key follows the value, which therefore has no NUL behind it. */
    return decoding == DECODED_IN_PLACE ? DECODED_IN_SCRATCH : decoding;
}

enum decoding packhash__entry_decode(struct value_codec *codec, enum storage_format format,
                                     packhash_entry *decoded, packhash_bytes field,
                                     packhash_bytes body, char text[MAX_HEX_DIGITS]) {
    enum field_kind kind = packhash__key_decode(format, &decoded->key, field, text);
    if (kind == FIELD_KEY)
        return packhash__value_decode(codec, format, SCRATCH_VALUE, &decoded->value, body);
    if (kind != FIELD_DIGEST)
        return DECODING_FAILED;
    packhash_entry keyed = {};
    enum decoding decoding = packhash__keyed_body_decode(codec, format, &keyed, body);
    if (!is_decoded(decoding))
        return decoding;
    struct encoded_bytes expected_field;
    packhash__key_encode(format, &expected_field, keyed.key);
    if (!encoded_equals(&expected_field, field))
        return DECODING_FAILED;
    *decoded = keyed;
    return decoding;
}

struct codebook_ids packhash__body_get_codebook_ids(enum storage_format format, bool has_long_key,
                                                    packhash_bytes body) {
    struct separate_form form;
    if (!has_long_key || !parse_separate_form(body, &form))
        return (struct codebook_ids){-1, packhash__value_get_codebook_id(format, body)};
    return (struct codebook_ids){
        packhash__value_get_codebook_id(format, form.key_body),
        form.integer_size > 0 ? -1 : packhash__value_get_codebook_id(format, form.value_body)};
}

static bool lacks_codebook(const struct value_codec *codec, int32_t id) {
    return id >= 0 && !packhash__codec_find(codec, (uint16_t)id);
}

bool packhash__body_needs_codebook(const struct value_codec *codec, enum storage_format format,
                                   bool has_long_key, packhash_bytes body) {
    struct codebook_ids ids = packhash__body_get_codebook_ids(format, has_long_key, body);
    return lacks_codebook(codec, ids.key) || lacks_codebook(codec, ids.value);
}
