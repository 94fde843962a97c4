/* Growable arrays and byte buffers. */
#ifndef PACKHASH_UTIL_BUFFER_H
#define PACKHASH_UTIL_BUFFER_H

#include "util/bytes.h"

#include <stdlib.h>

/* Returns the array, which may have moved, with capacity for count items. When out of memory it
 * returns null, and changes nothing. An empty array is null with a capacity of 0. */
static inline void *array_reserve(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count < *capacity)
        return items;
    size_t grown = 2 * count + 16;
    items = realloc(items, grown * item_size);
    if (items)
        *capacity = grown;
    return items;
}

/* Starts all zero. */
struct buffer {
    char *data;
    size_t size, capacity;
    bool failed; /* an allocation failed; stays set until the owner clears it or frees the buffer */
};

[[gnu::cold]] static inline bool buffer_grow(struct buffer *buffer, size_t extra) {
    size_t capacity = buffer->capacity ? buffer->capacity * 2 : 256;
    if (capacity < buffer->size + extra)
        capacity = buffer->size + extra;
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

/* Ensures capacity for extra bytes after size. Returns false, and sets failed, if out of memory. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra) {
    return buffer->size + extra <= buffer->capacity || buffer_grow(buffer, extra);
}

static inline bool buffer_append(struct buffer *buffer, packhash_bytes bytes) {
    if (!buffer_reserve(buffer, bytes.size))
        return false;
    if (bytes.size > 0)
        memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
    buffer->size += bytes.size;
    return true;
}

/* Leaves the buffer empty and reusable. */
static inline void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){};
}

/* Frees a reused buffer that one very large content has grown. */
static inline void buffer_trim(struct buffer *buffer) {
    if (buffer->capacity > 2 << 20)
        buffer_free(buffer);
}

#endif
