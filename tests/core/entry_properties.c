#include "core/entry_properties.h"

#include "core/properties.h"

static void replace_bytes(packhash_bytes *bytes, packhash_bytes replacement) {
    free_bytes(*bytes);
    *bytes = replacement;
}

unsigned write_entry(struct stored_entry *stored, const struct entry_case *entry_case) {
    struct encoded_entry encoded;
    struct buffer scratch = {};
    if (!packhash__entry_encode(entry_case->codec, entry_case->format, &encoded, entry_case->entry,
                                entry_case->expires_at_ms))
        abort();
    if (entry_case->format != FORMAT_1 &&
        packhash__count_fragments(encoded_get_size(&encoded.value), entry_case->fragment_size) >
            0 &&
        !packhash__split_entry(&encoded, entry_case->fragment_size, 0, &scratch))
        abort();
    replace_bytes(&stored->field, copy_encoded(&encoded.field));
    replace_bytes(&stored->parts[0], copy_encoded(&encoded.value));
    struct fragment_field reader_field = packhash__fragment_field_derive(stored->field);
    unsigned count = 0;
    while (entry_next_fragment(&encoded)) {
        count++;
        if (count > MAX_FRAGMENTS ||
            !encoded_equals(&encoded.field, fragment_field_select(&reader_field, count)))
            abort();
        replace_bytes(&stored->parts[count], copy_encoded(&encoded.value));
    }
    buffer_free(&scratch);
    return count;
}

void free_stored_entry(struct stored_entry *stored) {
    free_bytes(stored->field);
    for (unsigned i = 0; i <= MAX_FRAGMENTS; i++)
        free_bytes(stored->parts[i]);
    *stored = (struct stored_entry){};
}

static enum read_result decode_entry(packhash_bytes field, packhash_bytes whole,
                                     const struct entry_case *entry_case) {
    int64_t expires_at_ms = packhash__expiry_decode(&whole);
    char text[MAX_HEX_DIGITS];
    packhash_entry decoded;
    if (expires_at_ms < 0 ||
        !is_decoded(packhash__entry_decode(entry_case->codec, entry_case->format, &decoded, field,
                                           whole, text)))
        return READ_ERROR;
    return expires_at_ms == entry_case->expires_at_ms &&
                   bytes_equal(decoded.key, entry_case->entry.key) &&
                   bytes_equal(decoded.value, entry_case->entry.value)
               ? READ_EXPECTED_ENTRY
               : READ_OTHER_DATA;
}

enum read_result read_entry(const struct stored_entry *stored,
                            const struct entry_case *entry_case) {
    if (packhash__get_fragment_count(entry_case->format, stored->parts[0]) == 0)
        return decode_entry(stored->field, stored->parts[0], entry_case);
    struct buffer whole = {};
    enum read_result result = READ_ERROR;
    if (packhash__join_fragments(&whole, stored->parts[0], stored->parts + 1) == PACKHASH_OK)
        result = decode_entry(stored->field, (packhash_bytes){whole.data, whole.size}, entry_case);
    buffer_free(&whole);
    return result;
}

bool entry_round_trips(const struct entry_case *entry_case) {
    struct stored_entry stored = {};
    unsigned count = write_entry(&stored, entry_case);
    bool holds = packhash__get_fragment_count(entry_case->format, stored.parts[0]) == count &&
                 read_entry(&stored, entry_case) == READ_EXPECTED_ENTRY;
    for (unsigned i = 0; i < count; i++)
        holds &= stored.parts[i].size == entry_case->fragment_size;
    if (count > 0)
        holds &=
            stored.parts[count].size > 0 && stored.parts[count].size <= entry_case->fragment_size;
    free_stored_entry(&stored);
    return holds;
}

/* unchecked_size is that of the head's expiry header and tag, which no checksum covers. Returns
 * false if the damage changes nothing. */
static bool apply_damage(packhash_bytes *parts, unsigned fragment_count, size_t unchecked_size,
                         enum damage_kind kind, uint32_t position) {
    packhash_bytes *part = &parts[position % (fragment_count + 1)];
    packhash_bytes *fragment = &parts[1 + position % fragment_count];
    size_t start = part == parts ? unchecked_size : 0;
    size_t offset = start + position / (fragment_count + 1) % (part->size - start);
    switch (kind) {
    case DAMAGE_CHANGED_BYTE:
        ((uint8_t *)part->data)[offset] ^= (uint8_t)(1 + position % UINT8_MAX);
        return true;
    case DAMAGE_TRUNCATED_PART:
        replace_bytes(part, copy_bytes((packhash_bytes){part->data, offset}));
        return true;
    case DAMAGE_EXTENDED_PART:
        replace_bytes(part, concatenate_bytes(*part, packhash_str("x")));
        return true;
    case DAMAGE_MISSING_FRAGMENT:
        replace_bytes(fragment, (packhash_bytes){});
        return true;
    default:
        /* Two full fragments: a shorter one can swap with a repeating text and change nothing. */
        if (fragment == &parts[fragment_count] || bytes_equal(*fragment, parts[1]))
            return false;
        packhash_bytes first = parts[1];
        parts[1] = *fragment;
        *fragment = first;
        return true;
    }
}

bool check_damage_is_detected(const struct entry_case *entry_case, enum damage_kind kind,
                              uint32_t position) {
    struct stored_entry stored = {};
    unsigned count = write_entry(&stored, entry_case);
    size_t unchecked_size = (entry_case->expires_at_ms != 0 ? EXPIRY_HEADER_SIZE : 0) + 1;
    bool holds = count == 0 || !apply_damage(stored.parts, count, unchecked_size, kind, position) ||
                 read_entry(&stored, entry_case) == READ_ERROR;
    free_stored_entry(&stored);
    return holds;
}

bool check_keyed_body_decoding(struct value_codec *codec, packhash_bytes body) {
    packhash_entry decoded;
    bool needs_codebook = packhash__body_needs_codebook(codec, FORMAT_2, true, body);
    enum decoding decoding = packhash__keyed_body_decode(codec, FORMAT_2, &decoded, body);
    if (!is_decoded(decoding))
        return decoding == DECODING_FAILED || needs_codebook;
    const struct entry_case again = {
        codec, FORMAT_2_COMPRESS, {copy_bytes(decoded.key), copy_bytes(decoded.value)}, 0, 64};
    bool holds =
        !needs_codebook &&
        decoded.key.size + decoded.value.size <= body.size + 2 * (size_t)MAX_COMPRESSED_VALUE &&
        entry_round_trips(&again);
    free_bytes(again.entry.key);
    free_bytes(again.entry.value);
    return holds;
}

bool check_head_joining(packhash_bytes input) {
    struct stored_entry stored = {};
    for (unsigned i = 0; i <= MAX_FRAGMENTS && input.size > 0; i++) {
        stored.parts[i] = copy_bytes(bytes_before(input, '|'));
        input = bytes_after(input, stored.parts[i].size + (stored.parts[i].size < input.size));
    }
    unsigned count = packhash__get_fragment_count(FORMAT_2, stored.parts[0]);
    bool holds =
        count <= MAX_FRAGMENTS && packhash__get_fragment_count(FORMAT_1, stored.parts[0]) == 0;
    if (holds && count > 0) {
        size_t total_size = 0;
        for (unsigned i = 0; i <= count; i++)
            total_size += stored.parts[i].size;
        struct buffer whole = {};
        packhash_status status =
            packhash__join_fragments(&whole, stored.parts[0], stored.parts + 1);
        holds = status == PACKHASH_OK ? whole.size == total_size - HEAD_HEADER_SIZE
                                      : status == PACKHASH_CORRUPT && whole.size == 0;
        buffer_free(&whole);
    }
    free_stored_entry(&stored);
    return holds;
}
