#include "admin/transfer/key_names.h"

#include "core/metadata_codec.h"

#include <packhash/admin.h>

#include <ctype.h>

/* ---- Patterns ---- */

/* *cursor follows a '[', and is moved past the ']'. The server compares ranges as plain char. */
static bool match_class(const char **cursor, const char *end, char byte) {
    const char *next = *cursor;
    bool is_negated = next < end && *next == '^';
    bool is_member = false;
    for (next += is_negated; next < end && *next != ']'; next++) {
        if (*next == '\\' && end - next >= 2) {
            is_member |= *++next == byte;
        } else if (end - next >= 3 && next[1] == '-') {
            is_member |= byte >= MIN(next[0], next[2]) && byte <= MAX(next[0], next[2]);
            next += 2;
        } else {
            is_member |= *next == byte;
        }
    }
    *cursor = next + (next < end);
    return is_member != is_negated;
}

/* Moves *cursor past one element of a pattern, which is not a '*'. */
static bool match_element(const char **cursor, const char *end, char byte) {
    char first = *(*cursor)++;
    if (first == '[')
        return match_class(cursor, end, byte);
    if (first == '\\' && *cursor < end)
        return *(*cursor)++ == byte;
    return first == '?' || first == byte;
}

bool packhash__pattern_matches(packhash_bytes pattern, packhash_bytes name) {
    const char *cursor = pattern.data;
    const char *end = cursor + pattern.size;
    const char *after_star = nullptr;
    size_t star_offset = 0;
    for (size_t offset = 0;;) {
        if (cursor < end && *cursor == '*') {
            if (++cursor == end)
                return true;
            after_star = cursor;
            star_offset = offset;
        } else if (offset == name.size) {
            return cursor == end;
        } else if (cursor < end && match_element(&cursor, end, ((const char *)name.data)[offset])) {
            offset++;
        } else if (after_star) {
            cursor = after_star;
            offset = ++star_offset;
        } else {
            return false;
        }
    }
}

/* The bucket numbers of each count that are tried. */
enum { TRIED_CLASSIC_COUNT = 100000, TRIED_COMPACT_COUNT = 1 << COMPACT_MIN_EXPONENT };

static bool matches_bucket(packhash_bytes pattern, char *name, size_t ns_size, bucket_id bucket) {
    const char *end = packhash__bucket_format_suffix(bucket, name + ns_size);
    return packhash__pattern_matches(pattern, (packhash_bytes){name, (size_t)(end - name)});
}

bool packhash_pattern_matches_namespace(packhash_bytes pattern, const char *ns) {
    char name[PACKHASH_MAX_NAMESPACE_SIZE + BUCKET_SUFFIX_SIZE + sizeof METADATA_SUFFIX];
    if (!pattern.data || !ns || strlen(ns) > PACKHASH_MAX_NAMESPACE_SIZE)
        return false;
    stpcpy(stpcpy(name, ns), METADATA_SUFFIX);
    size_t ns_size = strlen(ns);
    bool matches = packhash__pattern_matches(pattern, packhash_str(name));
    for (uint32_t i = 0; !matches && i < TRIED_CLASSIC_COUNT; i++)
        matches = matches_bucket(pattern, name, ns_size, i);
    for (uint32_t count = TRIED_COMPACT_COUNT; packhash__is_compact_count(count); count *= 2)
        for (uint32_t i = 0; !matches && i < TRIED_COMPACT_COUNT; i++)
            matches = matches_bucket(pattern, name, ns_size, make_compact_bucket(count, i));
    return matches;
}

/* ---- The names of stores ---- */

static bool ends_with(packhash_bytes bytes, packhash_bytes suffix) {
    return bytes.size >= suffix.size &&
           bytes_equal(bytes_after(bytes, bytes.size - suffix.size), suffix);
}

/* Parses the digits at the end of *name, and removes them and the byte before them. */
static bool take_last_number(packhash_bytes *name, uint64_t *number) {
    size_t offset = name->size;
    while (offset > 0 && isdigit(((const unsigned char *)name->data)[offset - 1]))
        offset--;
    if (offset == 0 || !packhash__parse_unsigned(bytes_after(*name, offset), number))
        return false;
    name->size = offset - 1;
    return *number <= UINT32_MAX;
}

/* Returns the size of the suffix that makes it a bucket's name in that layout, or 0. */
static size_t parse_bucket_name(packhash_bytes name, bool is_compact, bucket_id *bucket) {
    packhash_bytes rest = name;
    uint64_t exponent;
    if (!take_last_number(&rest, bucket))
        return 0;
    if (is_compact) {
        if (!take_last_number(&rest, &exponent) || exponent < COMPACT_MIN_EXPONENT ||
            exponent > COMPACT_MAX_EXPONENT || *bucket >> exponent != 0)
            return 0;
        *bucket = make_compact_bucket(UINT32_C(1) << exponent, (uint32_t)*bucket);
    }
    char suffix[BUCKET_SUFFIX_SIZE];
    size_t size = (size_t)(packhash__bucket_format_suffix(*bucket, suffix) - suffix);
    return ends_with(name, (packhash_bytes){suffix, size}) ? size : 0;
}

bool packhash__is_name_of_store(const packhash_store *store, packhash_bytes name) {
    if (!bytes_start_with(name, store->ns->name))
        return false;
    packhash_bytes rest = bytes_after(name, store->ns->name.size);
    bool is_compact = layout_is_compact(&store->layout);
    bucket_id bucket = 0;
    return bytes_equal(rest, packhash_str(METADATA_SUFFIX)) ||
           (rest.size > 0 && parse_bucket_name(rest, is_compact, &bucket) == rest.size &&
            (is_compact || bucket < (uint64_t)layout_get_addressable_count(&store->layout)));
}

bool packhash__is_marker(packhash_bytes name, packhash_bytes value) {
    bucket_id bucket;
    return value.size < MARKER_SIZE && parse_bucket_name(name, true, &bucket) != 0 &&
           packhash__marker_parse(bucket, value, nullptr) != 0;
}

bool packhash__is_hash_of_store(const packhash_store *store, packhash_bytes name) {
    bucket_id bucket;
    return packhash__is_name_of_store(store, name) || parse_bucket_name(name, true, &bucket) != 0 ||
           ends_with(name, packhash_str(METADATA_SUFFIX));
}
