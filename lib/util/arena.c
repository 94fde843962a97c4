#include "util/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_BLOCK_SIZE = 32 << 20, HUGE_PAGE_SIZE = 2 << 20 };

/* A batch is visited in bucket order, which is random order in memory. Huge pages save it most of
 * its page faults and TLB misses. */
static void request_huge_pages(char *start, size_t size) {
    size_t padding = (HUGE_PAGE_SIZE - (uintptr_t)start % HUGE_PAGE_SIZE) % HUGE_PAGE_SIZE;
    if (size >= (size_t)4 * HUGE_PAGE_SIZE)
        madvise(start + padding, (size - padding) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE, MADV_HUGEPAGE);
}

struct arena *packhash__arena_new(size_t size) {
    struct arena *arena = malloc(size);
    if (!arena)
        return nullptr;
    request_huge_pages((char *)arena, size);
    *arena = (struct arena){.first.size = size, .total_size = size};
    return arena;
}

char *packhash__arena_grow(struct arena *arena, size_t size) {
    /* Each block doubles what was added before, so a single value costs only its own size. */
    size_t extra_size = arena->total_size - arena->first.size;
    if (extra_size > MAX_BLOCK_SIZE)
        extra_size = MAX_BLOCK_SIZE;
    if (size > MAX_BLOCK_SIZE / 8)
        extra_size = 0;
    struct arena_block *block = malloc(sizeof *block + size + extra_size);
    if (!block)
        return nullptr;
    request_huge_pages((char *)block, size + extra_size);
    *block = (struct arena_block){arena->first.next, sizeof *block + size + extra_size};
    arena->first.next = block;
    arena->total_size += block->size;
    if (extra_size > arena->free_size) {
        arena->free_space = (char *)(block + 1) + size;
        arena->free_size = extra_size;
    }
    return (char *)(block + 1);
}

static struct arena_block *free_first_block(struct arena_block *block) {
    struct arena_block *next = block->next;
    free(block);
    return next;
}

struct arena_block *packhash__arena_free_blocks(struct arena_block *blocks, size_t max_size) {
    while (blocks && blocks->size <= max_size) {
        max_size -= blocks->size;
        blocks = free_first_block(blocks);
    }
    if (!blocks || blocks->size <= ARENA_FREE_SLICE_SIZE)
        return blocks;
    struct arena_block *shrunk = realloc(blocks, blocks->size - max_size + sizeof *blocks);
    if (!shrunk)
        return free_first_block(blocks);
    shrunk->size += sizeof *blocks - max_size;
    return shrunk;
}
