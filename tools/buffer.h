/* A growable byte buffer. Zero-initialize it, and free data afterwards. */
#ifndef PACKHASH_TOOLS_BUFFER_H
#define PACKHASH_TOOLS_BUFFER_H

#include "log.h"

#include <stdlib.h>
#include <string.h>

struct buffer {
    char *data;
    size_t size, capacity;
};

/* Reserves extra_size bytes after size, and returns a pointer to them. May reallocate data. */
static inline char *buffer_reserve(struct buffer *buffer, size_t extra_size) {
    if (buffer->size + extra_size >= buffer->capacity) {
        buffer->capacity = 2 * (buffer->size + extra_size) + 1;
        buffer->data = check_allocation(realloc(buffer->data, buffer->capacity));
    }
    return buffer->data + buffer->size;
}

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size) {
    char *end = buffer_reserve(buffer, size);
    if (size > 0)
        memcpy(end, data, size);
    buffer->size += size;
}

#endif
