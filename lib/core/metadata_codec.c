#include "core/metadata_codec.h"

#include "core/options.h"
#include "util/error.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_VERSION = 2 };

#define COMPRESS_WORD " compress"
#define EVICTABLE_WORD " evictable"
#define SEALED_WORD " sealed"

static char *add_count(char *end, const char *label, uint32_t count) {
    if (count != 0)
        end = decimal_put(bytes_put(end, packhash_str(label)), count);
    return end;
}

void packhash__metadata_format(const struct layout *layout, char out[METADATA_TEXT_SIZE]) {
    bool compact = layout_is_compact(layout);
    int size = snprintf(out, METADATA_TEXT_SIZE, "v%u %s buckets=%" PRId64 " %s=%" PRId64 "%s",
                        get_format_version(layout->format), compact ? "compact" : "classic",
                        layout->bucket_count, compact ? "max_ttl_ms" : "max_entries",
                        compact ? layout->max_ttl_ms : layout->max_entries,
                        layout->format == FORMAT_2_COMPRESS ? COMPRESS_WORD : "");
    char *end = bytes_put(out + size, packhash_str(layout->is_evictable ? EVICTABLE_WORD : ""));
    end = add_count(end, " outgrown=", layout->previous_counts_mask);
    end = add_count(end, " growing_to=", layout->target_bucket_count);
    *bytes_put(end, packhash_str(layout->is_sealed ? SEALED_WORD : "")) = '\0';
}

static bool consume_word(packhash_bytes *text, const char *word) {
    size_t size = strlen(word);
    if (text->size < size || memcmp(text->data, word, size) != 0)
        return false;
    *text = bytes_after(*text, size);
    return true;
}

static bool consume_number(packhash_bytes *text, const char *label, int64_t *number) {
    if (!consume_word(text, label))
        return false;
    packhash_bytes digits = bytes_before(*text, ' ');
    *text = bytes_after(*text, digits.size);
    return packhash__parse_integer(digits, number) && *number >= 0;
}

/* Leaves the text alone unless it starts with the label and a number that could be counts. */
static uint32_t consume_counts(packhash_bytes *text, const char *label) {
    packhash_bytes rest = *text;
    int64_t counts;
    if (!consume_number(&rest, label, &counts) || counts == 0 || counts > INT32_MAX)
        return 0;
    *text = rest;
    return (uint32_t)counts;
}

static bool consume_grow_fields(packhash_bytes *text, struct layout *layout) {
    layout->is_evictable = layout->format != FORMAT_1 && consume_word(text, EVICTABLE_WORD);
    layout->previous_counts_mask = consume_counts(text, " outgrown=");
    layout->target_bucket_count = consume_counts(text, " growing_to=");
    layout->is_sealed =
        layout->is_evictable && layout->target_bucket_count != 0 && consume_word(text, SEALED_WORD);
    return layout->previous_counts_mask < layout->bucket_count &&
           layout->previous_counts_mask % (1 << COMPACT_MIN_EXPONENT) == 0 &&
           (layout->target_bucket_count == 0 ||
            packhash__is_next_count(layout->bucket_count, layout->target_bucket_count));
}

static bool consume_layout(packhash_bytes *text, struct layout *layout) {
    if (layout->format == FORMAT_1 && consume_word(text, " classic")) {
        layout->kind = PACKHASH_LAYOUT_CLASSIC;
        return consume_number(text, " buckets=", &layout->bucket_count) &&
               consume_number(text, " max_entries=", &layout->max_entries) &&
               layout->bucket_count > 0 && layout->max_entries > 0;
    }
    layout->kind = PACKHASH_LAYOUT_COMPACT;
    if (!consume_number(text, " compact buckets=", &layout->bucket_count) ||
        !consume_number(text, " max_ttl_ms=", &layout->max_ttl_ms))
        return false;
    if (layout->format == FORMAT_2 && consume_word(text, COMPRESS_WORD))
        layout->format = FORMAT_2_COMPRESS;
    return packhash__is_compact_count(layout->bucket_count) &&
           layout->max_ttl_ms <= PACKHASH_MAX_TTL_MS && consume_grow_fields(text, layout);
}

packhash_status packhash__metadata_parse(struct layout *layout, packhash_bytes text,
                                         packhash_error *error) {
    int64_t version = 0;
    if (consume_number(&text, "v", &version) && version > MAX_VERSION)
        return packhash__set_error(error, PACKHASH_UNSUPPORTED,
                                   "the layout metadata has format version %" PRId64
                                   ", and this libpackhash reads up to version %d: upgrade it",
                                   version, MAX_VERSION);
    struct layout parsed = {.format = version == 1 ? FORMAT_1 : FORMAT_2};
    if (version < 1 || !consume_layout(&text, &parsed) || text.size > 0)
        return packhash__set_error(error, PACKHASH_CORRUPT, "the layout metadata is damaged");
    *layout = parsed;
    return PACKHASH_OK;
}

void packhash__metadata_format_codebook_field(uint16_t id, char out[METADATA_FIELD_SIZE]) {
    (void)snprintf(out, METADATA_FIELD_SIZE, METADATA_CODEBOOK_PREFIX "%04x", id);
}

static bool parse_id_field(packhash_bytes field, const char *prefix, uint16_t *id) {
    if (!consume_word(&field, prefix) || field.size != 4)
        return false;
    *id = 0;
    for (size_t i = 0; i < field.size; i++) {
        int digit = packhash__hex_value(((const char *)field.data)[i]);
        if (digit < 0)
            return false;
        *id = (uint16_t)(*id << 4 | digit);
    }
    return true;
}

bool packhash__metadata_parse_codebook_field(packhash_bytes field, uint16_t *id) {
    return parse_id_field(field, METADATA_CODEBOOK_PREFIX, id);
}

bool packhash__metadata_parse_retired_field(packhash_bytes field, uint16_t *id) {
    return parse_id_field(field, METADATA_RETIRED_PREFIX, id);
}

void packhash__compression_record_format(const struct compression_record *record,
                                         char out[METADATA_TEXT_SIZE]) {
    (void)snprintf(out, METADATA_TEXT_SIZE,
                   "checked=%" PRId64 " recoded=%" PRId64 " entries=%" PRId64 " encoded=%" PRId64
                   " joint=%" PRId64,
                   record->checked_ms, record->recoded_generation, record->profile.entry_count,
                   record->profile.encoded_size, record->profile.joint_size);
}

struct compression_record packhash__compression_record_parse(packhash_bytes text) {
    struct compression_record record;
    bool is_valid = consume_number(&text, "checked=", &record.checked_ms) &&
                    consume_number(&text, " recoded=", &record.recoded_generation) &&
                    consume_number(&text, " entries=", &record.profile.entry_count) &&
                    consume_number(&text, " encoded=", &record.profile.encoded_size) &&
                    consume_number(&text, " joint=", &record.profile.joint_size);
    return is_valid ? record : (struct compression_record){};
}
