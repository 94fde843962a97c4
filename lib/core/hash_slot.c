#include "core/hash_slot.h"

#include <string.h>

/* What lies between the first { and the next }, unless that is nothing; else the whole key. */
static packhash_bytes get_hashed_part(packhash_bytes key) {
    const char *start = key.data;
    const char *open = key.size > 0 ? memchr(start, '{', key.size) : nullptr;
    const char *close = open ? memchr(open, '}', key.size - (size_t)(open - start)) : nullptr;
    return close && close > open + 1 ? (packhash_bytes){open + 1, (size_t)(close - open - 1)} : key;
}

bool packhash__key_has_tag(packhash_bytes key) {
    return get_hashed_part(key).size != key.size;
}

/* CRC-16/XMODEM, which no common library has. Its polynomial is sparse enough to need no table. */
uint16_t packhash__update_crc16(uint16_t start, packhash_bytes more) {
    unsigned sum = start;
    for (size_t i = 0; i < more.size; i++) {
        unsigned top = (sum >> 8 ^ ((const uint8_t *)more.data)[i]) & 0xFF;
        top ^= top >> 4;
        sum = sum << 8 ^ top << 12 ^ top << 5 ^ top;
    }
    return (uint16_t)sum;
}

uint16_t packhash__get_hash_slot(packhash_bytes key) {
    return packhash__update_crc16(0, get_hashed_part(key)) % SLOT_COUNT;
}
