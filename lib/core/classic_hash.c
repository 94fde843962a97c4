#include "core/classic_hash.h"

#include <math.h>
#include <stdio.h>

static constexpr uint32_t FNV_OFFSET = 2166136261;
static constexpr uint32_t FNV_PRIME = 16777619;

/* Each further field halves the chance that the gcd is a multiple of the true count. */
enum { CONCLUSIVE_FIELDS = 32 };

static uint32_t fnv_step(uint32_t hash, uint32_t unit) {
    return (hash ^ unit) * FNV_PRIME;
}

size_t packhash__decode_utf8(const uint8_t *text, size_t size, uint32_t *point) {
    static const uint32_t min_code_point[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = text[0];
    if (text[0] < 0x80)
        return 1;
    size_t length = text[0] >= 0xF0 ? 4 : text[0] >= 0xE0 ? 3 : 2;
    if (text[0] < 0xC0 || text[0] > 0xF4 || length > size)
        return 0;
    *point &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        *point = *point << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = *point >= 0xD800 && *point <= 0xDFFF;
    return *point < min_code_point[length] || *point > 0x10FFFF || surrogate ? 0 : length;
}

static uint32_t hash_utf16(const uint8_t *text, size_t size, uint32_t if_invalid) {
    uint32_t hash = FNV_OFFSET;
    for (size_t at = 0; at < size;) {
        uint32_t point;
        size_t length = packhash__decode_utf8(text + at, size - at, &point);
        if (length == 0)
            return if_invalid;
        if (point >= 0x10000) {
            hash = fnv_step(hash, 0xD800 + ((point - 0x10000) >> 10));
            point = 0xDC00 + (point & 0x3FF);
        }
        hash = fnv_step(hash, point);
        at += length;
    }
    return hash;
}

uint32_t packhash_fnv1a(packhash_bytes key) {
    const uint8_t *text = key.data;
    uint32_t hash = FNV_OFFSET;
    if (!text)
        return hash;
    unsigned seen = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < key.size; i++) {
        hash = fnv_step(hash, text[i]);
        seen |= text[i];
    }
    return seen < 0x80 ? hash : hash_utf16(text, key.size, hash);
}

int64_t packhash_compute_buckets(double expected_keys, int64_t max_listpack_entries) {
    if (!isfinite(expected_keys) || expected_keys < 0 || max_listpack_entries < 1)
        return PACKHASH_INVALID;
    double per_bucket = fmax(1, floor((double)max_listpack_entries * 0.75));
    double buckets = fmax(1, ceil(expected_keys / per_bucket));
    return buckets < 0x1p63 ? (int64_t)buckets : PACKHASH_INVALID;
}

int64_t packhash__print_bucket_name(const char *ns, const char *suffix, const char *suffix_end,
                                    char *out, size_t size) {
    if (!out && size > 0)
        return PACKHASH_INVALID;
    return snprintf(out, size, "%s%.*s", ns, (int)(suffix_end - suffix), suffix);
}

int64_t packhash_bucket_key(const char *ns, int64_t buckets, packhash_bytes key, char *out,
                            size_t size) {
    if (!ns || !*ns || buckets < 1 || !bytes_valid(key))
        return PACKHASH_INVALID;
    char suffix[BUCKET_SUFFIX_SIZE];
    const char *end = classic_suffix(suffix, get_bucket_index(packhash_fnv1a(key), buckets));
    return packhash__print_bucket_name(ns, suffix, end, out, size);
}

void packhash__estimator_add(struct bucket_count_estimator *estimator, uint32_t bucket,
                             packhash_bytes field) {
    uint32_t hash = packhash_fnv1a(field);
    estimator->field_count++;
    estimator->inconsistent |= hash < bucket;
    if (bucket > estimator->max_index)
        estimator->max_index = bucket;
    for (uint32_t rest = hash - bucket; rest != 0;) {
        uint32_t remainder = estimator->gcd % rest;
        estimator->gcd = rest;
        rest = remainder;
    }
}

int64_t packhash__estimator_get_count(const struct bucket_count_estimator *estimator) {
    bool conclusive = estimator->field_count >= CONCLUSIVE_FIELDS && !estimator->inconsistent &&
                      estimator->gcd > estimator->max_index;
    return conclusive ? estimator->gcd : 0;
}

bool packhash__estimator_fits(const struct bucket_count_estimator *estimator, int64_t buckets) {
    int64_t count = packhash__estimator_get_count(estimator);
    if (count != 0)
        return count == buckets;
    return !estimator->inconsistent && estimator->max_index < buckets &&
           estimator->gcd % buckets == 0;
}
