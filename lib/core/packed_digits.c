#include "core/packed_digits.h"

enum { MIN_HEX_DIGITS = 8 };

/* A character's entry is its value, and the cases that it belongs to. */
enum { LOWER = 0x10, UPPER = 0x20, BOTH = LOWER | UPPER };

static const uint8_t hex_digits[256] = {
    ['0'] = BOTH | 0,   ['1'] = BOTH | 1,   ['2'] = BOTH | 2,   ['3'] = BOTH | 3,
    ['4'] = BOTH | 4,   ['5'] = BOTH | 5,   ['6'] = BOTH | 6,   ['7'] = BOTH | 7,
    ['8'] = BOTH | 8,   ['9'] = BOTH | 9,   ['a'] = LOWER | 10, ['b'] = LOWER | 11,
    ['c'] = LOWER | 12, ['d'] = LOWER | 13, ['e'] = LOWER | 14, ['f'] = LOWER | 15,
    ['A'] = UPPER | 10, ['B'] = UPPER | 11, ['C'] = UPPER | 12, ['D'] = UPPER | 13,
    ['E'] = UPPER | 14, ['F'] = UPPER | 15,
};

/* The groups of digits in a UUID's text. A dash precedes each but the first. */
static const struct uuid_group {
    uint8_t offset, size;
} uuid_groups[] = {{0, 8}, {9, 4}, {14, 4}, {19, 4}, {24, 12}};

enum { UUID_GROUP_COUNT = sizeof uuid_groups / sizeof *uuid_groups };

/* Returns the cases that both digits belong to. */
static unsigned pack_pair(uint8_t *out, const uint8_t *digits) {
    unsigned high = hex_digits[digits[0]];
    unsigned low = hex_digits[digits[1]];
    *out = (uint8_t)(high << 4 | (low & 0x0F));
    return high & low;
}

typedef uint8_t byte_vector [[gnu::vector_size(16)]];
typedef uint64_t word_vector [[gnu::vector_size(16)]];
typedef uint32_t quad_vector [[gnu::vector_size(16)]];

static uint32_t load_quad(const uint8_t *bytes) {
    uint32_t quad;
    memcpy(&quad, bytes, sizeof quad);
    return quad;
}

static bool is_all_set(byte_vector mask) {
    word_vector halves = (word_vector)mask;
    return (halves[0] & halves[1]) == UINT64_MAX;
}

/* Replaces a vector of characters with their values. Returns the cases that all belong to. */
static inline uint8_t convert_digits(uint8_t *digits) {
    byte_vector text;
    memcpy(&text, digits, sizeof text);
    byte_vector is_decimal = (byte_vector)((byte_vector)(text - '0') < 10);
    byte_vector values = (text & 0x0F) + (~is_decimal & 9);
    memcpy(digits, &values, sizeof values);
    return (is_all_set(is_decimal | (byte_vector)((byte_vector)(text - 'a') < 6)) ? LOWER : 0) |
           (is_all_set(is_decimal | (byte_vector)((byte_vector)(text - 'A') < 6)) ? UPPER : 0);
}

/* UUIDs are the commonest keys, so they are converted with vector instructions. */
static size_t pack_uuid(uint8_t *out, const uint8_t *text) {
#pragma GCC unroll 4
    for (size_t i = 1; i < UUID_GROUP_COUNT; i++)
        if (text[uuid_groups[i].offset - 1] != '-')
            return 0;
    /* Gathered in registers: a vector load of several narrow stores would stall. */
    const quad_vector quads[] = {
        {load_quad(text), load_quad(text + 4), load_quad(text + 9), load_quad(text + 14)},
        {load_quad(text + 19), load_quad(text + 24), load_quad(text + 28), load_quad(text + 32)}};
    uint8_t digits[2 * UUID_SIZE];
    memcpy(digits, quads, sizeof digits);
    uint8_t cases = convert_digits(digits) & convert_digits(digits + sizeof(byte_vector));
    uint8_t packed[UUID_SIZE];
    for (size_t i = 0; i < UUID_SIZE; i++)
        packed[i] = (uint8_t)(digits[2 * i] << 4 | digits[2 * i + 1]);
    memcpy(out + 1, packed, sizeof packed);
    out[0] = cases & LOWER ? TAG_UUID_LOWER : TAG_UUID_UPPER;
    return cases != 0 ? 1 + UUID_SIZE : 0;
}

static size_t pack_hex(uint8_t *out, packhash_bytes text) {
    int64_t integer;
    /* The listpack itself stores an integer in fewer bytes. */
    if (text.size < MIN_HEX_DIGITS || text.size > MAX_HEX_DIGITS || text.size % 2 != 0 ||
        packhash__parse_integer(text, &integer))
        return 0;
    unsigned cases = BOTH;
    for (size_t i = 0; i < text.size / 2 && cases != 0; i++)
        cases &= pack_pair(&out[1 + i], (const uint8_t *)text.data + 2 * i);
    out[0] = cases & LOWER ? TAG_HEX_LOWER : TAG_HEX_UPPER;
    return cases != 0 ? 1 + text.size / 2 : 0;
}

size_t packhash__digits_pack(uint8_t out[MAX_PACKED_SIZE], packhash_bytes text) {
    size_t size = text.size == UUID_TEXT_SIZE ? pack_uuid(out, text.data) : 0;
    return size > 0 ? size : pack_hex(out, text);
}

size_t packhash__digits_measure_run(packhash_bytes text) {
    const uint8_t *digits = text.data;
    size_t max_count = text.size < MAX_HEX_DIGITS ? text.size : MAX_HEX_DIGITS;
    size_t count = 0;
    for (unsigned cases = BOTH; count < max_count && (cases &= hex_digits[digits[count]]) != 0;)
        count++;
    return count;
}

/* Tests the last byte of each window first, and skips past the first that is no digit. */
bool packhash__digits_contain_run(packhash_bytes text, size_t digit_count) {
    const uint8_t *bytes = text.data;
    for (size_t start = 0; start + digit_count <= text.size;) {
        size_t end = start + digit_count;
        while (end > start && hex_digits[bytes[end - 1]] != 0)
            end--;
        if (end == start)
            return true;
        start = end;
    }
    return false;
}

static void unpack_pair(char *out, uint8_t byte, bool upper) {
    const char *alphabet = upper ? "0123456789ABCDEF" : "0123456789abcdef";
    out[0] = alphabet[byte >> 4];
    out[1] = alphabet[byte & 0x0F];
}

size_t packhash__uuid_unpack(char *out, const uint8_t *bytes, bool upper) {
    uint8_t digits[2 * UUID_SIZE] = {};
    for (size_t i = 0; i < UUID_SIZE; i++) {
        digits[2 * i] = bytes[i] >> 4;
        digits[2 * i + 1] = bytes[i] & 0x0F;
    }
    uint8_t letter_offset = upper ? 'A' - 10 : 'a' - 10;
    for (size_t i = 0; i < sizeof digits; i++)
        digits[i] = (uint8_t)(digits[i] + (digits[i] < 10 ? '0' : letter_offset));
#pragma GCC unroll 5
    for (size_t i = 0; i < UUID_GROUP_COUNT; i++) {
        const struct uuid_group group = uuid_groups[i];
        if (i > 0)
            out[group.offset - 1] = '-';
        memcpy(out + group.offset, digits + group.offset - i, group.size);
    }
    return UUID_TEXT_SIZE;
}

static size_t unpack_hex(char *out, const uint8_t *bytes, size_t size, bool upper) {
    for (size_t i = 0; i < size; i++)
        unpack_pair(out + 2 * i, bytes[i], upper);
    int64_t integer;
    return packhash__parse_integer((packhash_bytes){out, 2 * size}, &integer) ? 0 : 2 * size;
}

static bool has_letter(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] >> 4 > 9 || (bytes[i] & 0x0F) > 9)
            return true;
    return false;
}

size_t packhash__digits_unpack(char out[MAX_HEX_DIGITS], packhash_bytes packed) {
    if (packed.size <= MIN_HEX_DIGITS / 2 || packed.size > MAX_PACKED_SIZE)
        return 0;
    const uint8_t *bytes = packed.data;
    uint8_t tag = *bytes++;
    size_t size = packed.size - 1;
    bool upper = tag == TAG_UUID_UPPER || tag == TAG_HEX_UPPER;
    if (tag < TAG_UUID_LOWER || (upper && !has_letter(bytes, size)))
        return 0;
    if (tag >= TAG_HEX_LOWER)
        return unpack_hex(out, bytes, size, upper);
    return size == UUID_SIZE ? packhash__uuid_unpack(out, bytes, upper) : 0;
}
