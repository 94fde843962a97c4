/* The payload is a listpack in the RDB format of Redis 7.0, which every later Redis and Valkey
 * loads as it is. They count its entries against their limit, but do not measure them. */
#include "core/listpack_dump.h"

#include <endian.h>
#include <stdlib.h>

/* CRC-64/Jones, reflected, which no common library has. */
static constexpr uint64_t CHECKSUM_POLYNOMIAL = 0x95AC9329AC4BC9B5;

enum {
    RDB_TYPE_HASH_LISTPACK = 16,
    RDB_VERSION = 10,
    RDB_FOUR_BYTE_LENGTH = 0x80,
    /* The type and the listpack's length; then its own header, of its length and its count. */
    LISTPACK_START = 6,
    HEADER_SIZE = LISTPACK_START + 6,
    LISTPACK_END = 0xFF,
    /* That byte, the version and the checksum. */
    FOOTER_SIZE = 11,
};

/* An element is a tag, its content, and the length of those two for walking backwards. */
enum {
    TAG_SHORT_STRING = 0x80,
    TAG_13_BIT_INTEGER = 0xC000,
    TAG_LONG_STRING = 0xE000,
    TAG_16_BIT_INTEGER = 0xF1, /* the next three are for 24, 32 and 64 bits */
    SHORT_STRINGS = 1 << 6,
    LONG_STRINGS = 1 << 12,
    MAX_ELEMENT_OVERHEAD = 4,
};

struct listpack_dump *packhash__listpack_dump_new() {
    struct listpack_dump *dump = calloc(1, sizeof *dump);
    for (unsigned byte = 0; dump && byte < 256; byte++) {
        uint64_t sum = byte;
        for (int bit = 0; bit < 64; bit++) {
            sum = sum >> 1 ^ (sum & 1 ? CHECKSUM_POLYNOMIAL : 0);
            dump->checksum_table[bit / 8][byte] = sum;
        }
    }
    return dump;
}

void packhash__listpack_dump_free(struct listpack_dump *dump) {
    if (dump)
        buffer_free(&dump->payload);
    free(dump);
}

static uint64_t compute_checksum(const struct listpack_dump *dump, const char *data, size_t size) {
    uint64_t sum = 0;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, data, sizeof word);
        word = le64toh(word) ^ sum;
        sum = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++)
            sum ^= dump->checksum_table[7 - i][word >> 8 * i & 0xFF];
    }
    for (; size > 0; data++, size--)
        sum = sum >> 8 ^ dump->checksum_table[0][(sum ^ (uint8_t)*data) & 0xFF];
    return sum;
}

void packhash__listpack_dump_begin(struct listpack_dump *dump) {
    buffer_trim(&dump->payload);
    dump->payload.size = HEADER_SIZE;
    dump->payload.failed = false;
    dump->entries = 0;
}

static char *put_little_endian(char *out, size_t size, uint64_t number) {
    number = htole64(number);
    return mempcpy(out, &number, size);
}

static char *put_big_endian(char *out, size_t size, uint64_t number) {
    bytes_write_number(out, size, number);
    return out + size;
}

/* In its shortest form, as the server would. */
static char *put_integer(char *out, int64_t number) {
    uint64_t bits = (uint64_t)number;
    uint64_t magnitude = number < 0 ? ~bits : bits;
    if (bits < 1 << 7)
        return put_big_endian(out, 1, bits);
    if (magnitude < 1 << 12)
        return put_big_endian(out, 2, TAG_13_BIT_INTEGER | (bits & 0x1FFF));
    size_t wider = (size_t)(magnitude >> 15 != 0) + (magnitude >> 23 != 0) + (magnitude >> 31 != 0);
    out = put_big_endian(out, 1, TAG_16_BIT_INTEGER + wider);
    return put_little_endian(out, wider < 3 ? 2 + wider : sizeof bits, bits);
}

static char *put_string(char *out, const struct encoded_bytes *string) {
    size_t size = encoded_get_size(string);
    out = size < SHORT_STRINGS ? put_big_endian(out, 1, TAG_SHORT_STRING | size)
                               : put_big_endian(out, 2, TAG_LONG_STRING | size);
    return encoded_put(out, string);
}

/* A head always holds a byte that is no digit. */
static bool is_integer(const struct encoded_bytes *element, int64_t *number) {
    return element->prefix_size == 0 && element->payload.size <= DECIMAL_MAX_SIZE &&
           packhash__parse_integer(element->payload, number);
}

static void add_element(struct buffer *payload, const struct encoded_bytes *element) {
    if (!buffer_reserve(payload, MAX_ELEMENT_OVERHEAD + encoded_get_size(element) + FOOTER_SIZE))
        return;
    char *start = payload->data + payload->size;
    int64_t number;
    char *end =
        is_integer(element, &number) ? put_integer(start, number) : put_string(start, element);
    size_t size = (size_t)(end - start);
    end = size < 1 << 7 ? put_big_endian(end, 1, size)
                        : put_big_endian(end, 2, size >> 7 << 8 | 0x80 | (size & 0x7F));
    payload->size = (size_t)(end - payload->data);
}

bool packhash__listpack_dump_add(struct listpack_dump *dump, const struct encoded_bytes *field,
                                 const struct encoded_bytes *value) {
    if (encoded_get_size(field) >= LONG_STRINGS || encoded_get_size(value) >= LONG_STRINGS)
        return false;
    add_element(&dump->payload, field);
    add_element(&dump->payload, value);
    dump->entries++;
    return true;
}

packhash_bytes packhash__listpack_dump_finish(struct listpack_dump *dump) {
    struct buffer *payload = &dump->payload;
    if (payload->failed)
        return (packhash_bytes){nullptr, 0};
    size_t listpack_size = payload->size + 1 - LISTPACK_START;
    char *out = put_big_endian(payload->data, 1, RDB_TYPE_HASH_LISTPACK);
    out = put_big_endian(put_big_endian(out, 1, RDB_FOUR_BYTE_LENGTH), 4, listpack_size);
    put_little_endian(put_little_endian(out, 4, listpack_size), 2, (uint64_t)2 * dump->entries);
    out = put_big_endian(payload->data + payload->size, 1, LISTPACK_END);
    out = put_little_endian(out, 2, RDB_VERSION);
    put_little_endian(out, 8, compute_checksum(dump, payload->data, (size_t)(out - payload->data)));
    return (packhash_bytes){payload->data, payload->size + FOOTER_SIZE};
}
