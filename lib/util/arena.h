/* Memory that is allocated piecewise and freed all together. */
#ifndef PACKHASH_UTIL_ARENA_H
#define PACKHASH_UTIL_ARENA_H

#include "util/bytes.h"

/* The header of each allocation that belongs to an arena. */
struct arena_block {
    struct arena_block *next;
    size_t size;
};

/* Stored at the start of its own first block. */
struct arena {
    struct arena_block first;
    char *free_space;
    size_t free_size;
    size_t total_size;
};

/* Returning 100 MB to the system takes many milliseconds, so large arenas are freed in slices. */
enum { ARENA_FREE_SLICE_SIZE = 4 << 20 };

/* size includes the struct arena. The rest of the block is not initialized. */
struct arena *packhash__arena_new(size_t size);
char *packhash__arena_grow(struct arena *arena, size_t size);

/* Frees about max_size bytes of a block list. Returns the remaining blocks. */
struct arena_block *packhash__arena_free_blocks(struct arena_block *blocks, size_t max_size);

/* The memory is not aligned. */
static inline char *arena_allocate(struct arena *arena, size_t size) {
    if (size > arena->free_size)
        return packhash__arena_grow(arena, size);
    arena->free_size -= size;
    arena->free_space += size;
    return arena->free_space - size;
}

/* Copies bytes and a NUL into the arena. Returns false when out of memory. */
static inline bool arena_copy(struct arena *arena, packhash_bytes *copy, packhash_bytes bytes) {
    char *cursor = arena_allocate(arena, bytes.size + 1);
    if (cursor)
        *copy = bytes_copy(&cursor, bytes);
    return cursor != nullptr;
}

#endif
