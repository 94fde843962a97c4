/* Small operations on byte strings, and numbers as decimal text. */
#ifndef PACKHASH_UTIL_BYTES_H
#define PACKHASH_UTIL_BYTES_H

#include <packhash/status.h>

#include <string.h>

enum { DECIMAL_MAX_SIZE = 20 };

static inline bool bytes_valid(packhash_bytes bytes) {
    return bytes.data || bytes.size == 0;
}

static inline bool bytes_equal(packhash_bytes a, packhash_bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool bytes_start_with(packhash_bytes bytes, packhash_bytes prefix) {
    return bytes.size >= prefix.size &&
           bytes_equal((packhash_bytes){bytes.data, prefix.size}, prefix);
}

static inline packhash_bytes bytes_after(packhash_bytes bytes, size_t skipped) {
    return (packhash_bytes){(const char *)bytes.data + skipped, bytes.size - skipped};
}

/* Up to the first separator, or all of bytes if they have none. */
static inline packhash_bytes bytes_before(packhash_bytes bytes, char separator) {
    const char *end =
        bytes.size > 0 ? (const char *)memchr(bytes.data, separator, bytes.size) : nullptr;
    return end ? (packhash_bytes){bytes.data, (size_t)(end - (const char *)bytes.data)} : bytes;
}

/* Returns the end of the copy. */
static inline char *bytes_put(char *out, packhash_bytes bytes) {
    if (bytes.size > 0)
        memcpy(out, bytes.data, bytes.size);
    return out + bytes.size;
}

/* Copies bytes and a NUL to *cursor, and moves it past them. */
static inline packhash_bytes bytes_copy(char **cursor, packhash_bytes bytes) {
    char *start = *cursor;
    char *end = bytes_put(start, bytes);
    *end = '\0';
    *cursor = end + 1;
    return (packhash_bytes){start, bytes.size};
}

/* Big-endian numbers of up to eight bytes. */
static inline uint64_t bytes_read_number(const void *data, size_t size) {
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | ((const uint8_t *)data)[i];
    return number;
}

static inline void bytes_write_number(void *data, size_t size, uint64_t number) {
    for (size_t i = size; i-- > 0; number >>= 8)
        ((uint8_t *)data)[i] = (uint8_t)number;
}

static inline size_t decimal_size(uint64_t number) {
    size_t size = 1;
    for (; number >= 10; number /= 10)
        size++;
    return size;
}

/* Every command holds several numbers, and snprintf would cost more than all the rest of it. */
static inline char *decimal_put(char *out, uint64_t number) {
    size_t size = decimal_size(number);
    for (size_t i = size; i-- > 0; number /= 10)
        out[i] = (char)('0' + number % 10);
    return out + size;
}

/* Accept only what the server would write for that number: no spaces, '+' or leading zeros. */
bool packhash__parse_unsigned(packhash_bytes text, uint64_t *number);
bool packhash__parse_integer(packhash_bytes text, int64_t *number);

/* A hex digit's value in either case, or -1. */
int packhash__hex_value(char digit);

#endif
