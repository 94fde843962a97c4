#include "core/properties.h"

#include "core/fragments.h"
#include "core/key_codec.h"
#include "core/metadata_codec.h"
#include "net/url.h"

#include <stdlib.h>

enum { MAX_FIELD_SIZE = 64 };

packhash_bytes concatenate_bytes(packhash_bytes first, packhash_bytes second) {
    size_t size = first.size + second.size;
    char *joined = malloc(size > 0 ? size : 1);
    if (!joined)
        abort();
    bytes_put(bytes_put(joined, first), second);
    return (packhash_bytes){joined, size};
}

packhash_bytes copy_encoded(const struct encoded_bytes *encoded) {
    return concatenate_bytes(encoded_get_prefix(encoded), encoded->payload);
}

packhash_bytes copy_bytes(packhash_bytes bytes) {
    return concatenate_bytes(bytes, (packhash_bytes){});
}

void free_bytes(packhash_bytes bytes) {
    free((void *)bytes.data);
}

static bool key_round_trips_in(enum storage_format format, packhash_bytes key) {
    struct encoded_bytes encoded;
    enum field_kind kind = packhash__key_encode(format, &encoded, key);
    packhash_bytes field = copy_encoded(&encoded);
    char text[MAX_HEX_DIGITS];
    packhash_bytes decoded;
    uint32_t field_hash;
    bool is_long = packhash__key_is_long(format, key);
    bool holds = kind == (is_long ? FIELD_DIGEST : FIELD_KEY) &&
                 packhash__key_decode(format, &decoded, field, text) == kind &&
                 bytes_equal(decoded, is_long ? field : key) && field.size <= key.size + 1 &&
                 (format == FORMAT_1 ? !is_long : field.size <= MAX_FIELD_SIZE) &&
                 packhash__field_hash(format, field, &field_hash) == kind &&
                 field_hash == packhash__key_hash(format, key);
    free_bytes(field);
    return holds;
}

bool key_round_trips(packhash_bytes key) {
    bool holds = true;
    FOR_EACH_FORMAT(format) {
        holds &= key_round_trips_in(format, key);
    }
    return holds;
}

bool check_field_decoding(packhash_bytes field) {
    bool holds = true;
    FOR_EACH_FORMAT(format) {
        char text[MAX_HEX_DIGITS];
        packhash_bytes key;
        struct encoded_bytes again;
        enum field_kind kind = packhash__key_decode(format, &key, field, text);
        if (kind == FIELD_KEY)
            holds &= packhash__key_encode(format, &again, key) == FIELD_KEY &&
                     encoded_equals(&again, field);
        else
            holds &= bytes_equal(key, field) && (format != FORMAT_1 || kind == FIELD_DAMAGED);
    }
    return holds;
}

bool value_round_trips(struct value_codec *codec, packhash_bytes value, int64_t expires_at_ms) {
    bool holds = true;
    FOR_EACH_FORMAT(format) {
        struct encoded_bytes encoded;
        packhash__value_encode(codec, format, &encoded, value, expires_at_ms);
        packhash_bytes stored = copy_encoded(&encoded);
        packhash_bytes body = stored;
        packhash_bytes decoded;
        int64_t integer;
        holds &= packhash__expiry_decode(&body) == expires_at_ms && body.size <= value.size + 1 &&
                 packhash__get_fragment_count(format, stored) == 0 &&
                 is_decoded(packhash__value_decode(codec, format, SCRATCH_VALUE, &decoded, body)) &&
                 bytes_equal(decoded, value) &&
                 (!packhash__parse_integer(value, &integer) || bytes_equal(body, value));
        free_bytes(stored);
    }
    return holds;
}

static bool check_body_decoding(struct value_codec *codec, enum storage_format format,
                                packhash_bytes body) {
    packhash_bytes value;
    enum decoding decoding = packhash__value_decode(codec, format, SCRATCH_VALUE, &value, body);
    if (!is_decoded(decoding))
        return true;
    if (decoding == DECODED_IN_PLACE)
        return value.size <= body.size &&
               bytes_equal(value, bytes_after(body, body.size - value.size));
    if (codec->count > 0)
        return value.size <= MAX_COMPRESSED_VALUE;
    struct encoded_bytes again;
    packhash__value_encode(codec, format, &again, value, 0);
    return encoded_equals(&again, body);
}

bool check_value_decoding(struct value_codec *codec, packhash_bytes stored) {
    if (packhash__expiry_decode(&stored) < 0)
        return true;
    bool holds = true;
    FOR_EACH_FORMAT(format) {
        holds &= check_body_decoding(codec, format, stored);
    }
    return holds;
}

bool check_codebook_loading(packhash_bytes stored, packhash_bytes value) {
    struct value_codec codec = {};
    packhash_status status = packhash__codec_add(&codec, stored);
    bool holds =
        status == PACKHASH_OK ? value_round_trips(&codec, value, 0) : status == PACKHASH_CORRUPT;
    for (size_t i = 0; holds && codec.active && i < codec.active->count; i++)
        holds = value_round_trips(&codec, codec.active->values[i], 0);
    packhash__codec_free(&codec);
    return holds;
}

bool check_metadata_parsing(packhash_bytes text) {
    struct layout layout;
    packhash_status status = packhash__metadata_parse(&layout, text, nullptr);
    if (status != PACKHASH_OK)
        return status == PACKHASH_CORRUPT || status == PACKHASH_UNSUPPORTED;
    char again[METADATA_TEXT_SIZE];
    packhash__metadata_format(&layout, again);
    return layout.bucket_count > 0 && bytes_equal(packhash_str(again), text);
}

bool check_marker_parsing(packhash_bytes text) {
    enum storage_format format = FORMAT_1;
    uint32_t count = packhash__marker_parse(make_compact_bucket(4096, 0), text, &format);
    char again[MARKER_SIZE];
    packhash__marker_format(count, format, again);
    return count == 0 || (count > 4096 && bytes_equal(packhash_str(again), text));
}

bool check_url_parsing(packhash_bytes text) {
    packhash_bytes copy = concatenate_bytes(text, (packhash_bytes){"", 1});
    struct url url;
    packhash_status status = packhash__url_parse(&url, (char *)copy.data, nullptr);
    bool holds = status == PACKHASH_INVALID;
    if (status == PACKHASH_OK)
        holds = url.count > 0 && url.count <= MAX_URL_HOSTS && url.credentials.database >= 0 &&
                url.credentials.user.size + url.credentials.password.size < text.size &&
                (!url.service || *url.service);
    for (size_t i = 0; status == PACKHASH_OK && i < url.count; i++) {
        const struct address *address = &url.addresses[i];
        holds &= *address->host && (*address->host == '/') == (address->port == 0) &&
                 address->port >= 0 && address->port <= UINT16_MAX;
    }
    free_bytes(copy);
    return holds;
}
