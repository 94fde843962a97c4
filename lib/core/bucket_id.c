#include "core/bucket_id.h"

#define MARKER_PREFIX "grown to "

static const char *const marker_suffixes[FORMAT_COUNT] = {"", " v2", " v2 compress"};

char *packhash__bucket_format_suffix(bucket_id bucket, char out[BUCKET_SUFFIX_SIZE]) {
    uint32_t number = bucket_get_index(bucket);
    if (!bucket_is_compact(bucket))
        return classic_suffix(out, number);
    char *end = decimal_put(bytes_put(out, (packhash_bytes){":{", 2}), bucket_get_tag(bucket));
    *end++ = '}';
    end = decimal_put(end, bucket >> 32);
    *end++ = '.';
    return decimal_put(end, number);
}

bool packhash__is_compact_count(int64_t count) {
    return count >= 1 << COMPACT_MIN_EXPONENT && count <= 1 << COMPACT_MAX_EXPONENT &&
           (count & (count - 1)) == 0;
}

bool packhash__is_next_count(int64_t count, int64_t next) {
    return packhash__is_compact_count(next) && next > count && next / count <= MAX_CHILDREN;
}

void packhash__marker_format(uint32_t count, enum storage_format format, char out[MARKER_SIZE]) {
    char *end = decimal_put(bytes_put(out, packhash_str(MARKER_PREFIX)), count);
    *bytes_put(end, packhash_str(marker_suffixes[format])) = '\0';
}

uint32_t packhash__marker_parse(bucket_id bucket, packhash_bytes text,
                                enum storage_format *format) {
    size_t prefix_size = strlen(MARKER_PREFIX);
    if (!bucket_is_compact(bucket) || text.size <= prefix_size ||
        memcmp(text.data, MARKER_PREFIX, prefix_size) != 0)
        return 0;
    packhash_bytes rest = bytes_after(text, prefix_size);
    packhash_bytes digits = bytes_before(rest, ' ');
    int64_t count;
    if (!packhash__parse_integer(digits, &count) ||
        !packhash__is_next_count(bucket_get_count(bucket), count))
        return 0;
    for (enum storage_format i = FORMAT_1; i < FORMAT_COUNT; i++) {
        if (bytes_equal(bytes_after(rest, digits.size), packhash_str(marker_suffixes[i]))) {
            if (format)
                *format = i;
            return (uint32_t)count;
        }
    }
    return 0;
}
