/* What the server allocates, with jemalloc on 64 bits. */
#ifndef PACKHASH_CORE_ALLOCATION_SIZE_H
#define PACKHASH_CORE_ALLOCATION_SIZE_H

#include <stddef.h>

/* jemalloc's size classes: 8, steps of 16, and from 128 four to each doubling. */
static inline size_t round_to_size_class(size_t size) {
    if (size <= 8)
        return 8;
    size_t step = size <= 128 ? 16 : (size_t)1 << (61 - __builtin_clzll(size - 1));
    return (size + step - 1) & ~(step - 1);
}

/* A string of the server's, with its header and its NUL. */
static inline size_t get_server_string_size(size_t size) {
    size_t header_size = size > 0 && size < 32 ? 1 : size < 256 ? 3 : size < 65536 ? 5 : 9;
    return header_size + size + 1;
}

static inline size_t get_string_allocation_size(size_t size) {
    return round_to_size_class(get_server_string_size(size));
}

#endif
