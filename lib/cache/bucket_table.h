/* The local cache's memory: entries by bucket index, eviction by SIEVE, and the policy that decides
 * which miss fetches its bucket. It does no I/O. */
#ifndef PACKHASH_CACHE_BUCKET_TABLE_H
#define PACKHASH_CACHE_BUCKET_TABLE_H

#include "util/list.h"

#include <stdint.h>

/* The start of a cached_bucket or of a bucket_fill. */
struct table_entry {
    struct table_entry *next; /* in its slot */
    struct list node;         /* in the table's buckets or fills */
    uint32_t index;
    uint32_t size; /* with malloc's overhead */
    uint16_t shard;
    bool is_fill;
    bool is_visited;
};

struct bucket_table {
    struct table_entry **slots;
    struct miss_record *miss_records; /* one for each slot */
    uint32_t mask;
    size_t size, fixed_size, max_size;
    size_t last_bucket_size;
    struct list buckets; /* oldest first */
    struct list *hand;   /* the next candidate for eviction, or the list's head */
    struct list fills;
    int64_t credit;
    uint64_t *eviction_count;
};

/* What a fill costs, and what reads earn towards one. A fill pays off after about ten hits. */
enum { FILL_COST = 1024, HIT_CREDIT = 96, MISS_CREDIT = 1, MAX_CREDIT = 1024 * FILL_COST };

/* owner_size counts towards max_size. Returns false when out of memory. */
bool packhash__table_init(struct bucket_table *table, size_t max_size, size_t owner_size,
                          uint64_t *eviction_count);
/* It must have no entries. */
void packhash__table_destroy(struct bucket_table *table);

static inline struct table_entry *table_find(const struct bucket_table *table, uint32_t index) {
    struct table_entry *entry = table->slots[index & table->mask];
    while (entry && entry->index != index)
        entry = entry->next;
    return entry;
}

/* These must be inlined, since GCC drops a call to a function that only prefetches. */
[[gnu::always_inline]] static inline void table_prefetch_slot(const struct bucket_table *table,
                                                              uint32_t index) {
    __builtin_prefetch((const void *)&table->slots[index & table->mask]);
}

/* Enough for a typical bucket's index. Reading its size would be the miss that this avoids. */
[[gnu::always_inline]] static inline void table_prefetch_entry(const struct bucket_table *table,
                                                               uint32_t index) {
    enum { LINE_SIZE = 64, PREFETCH_SIZE = 448 };
    uintptr_t address = (uintptr_t)table->slots[index & table->mask];
    for (size_t offset = 0; address != 0 && offset < PREFETCH_SIZE; offset += LINE_SIZE)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may be beyond the entry */
        __builtin_prefetch((const void *)(address + offset));
}

static inline void table_add_credit(struct bucket_table *table, int64_t credit) {
    table->credit = table->credit + credit < MAX_CREDIT ? table->credit + credit : MAX_CREDIT;
}

/* What an allocation of that size takes from the heap. */
static inline size_t get_heap_size(size_t size) {
    return (size + sizeof(size_t) + 15) & ~(size_t)15;
}

/* Evicts buckets to make space for entry, whose index it must not have yet. Returns false if the
 * entry is too large. */
bool packhash__table_insert(struct bucket_table *table, struct table_entry *entry);
/* For other memory that counts towards max_size. Returns false if evicting buckets does not free
 * enough. */
bool packhash__table_resize_reservation(struct bucket_table *table, size_t old_size,
                                        size_t new_size);
/* Unlinks an entry from its slot alone, so that it is no longer found. */
void packhash__table_unlink(struct bucket_table *table, const struct table_entry *entry);
/* Frees an entry, which may have been unlinked. */
void packhash__table_free_entry(struct bucket_table *table, struct table_entry *entry);

/* Returns true if the bucket should be fetched now. */
bool packhash__table_record_misses(struct bucket_table *table, uint32_t index, uint32_t miss_count);
/* The bucket has changed, after read_count of its keys were read. Its copy stays, as a partial one.
 */
void packhash__table_record_change(struct bucket_table *table, uint32_t index, unsigned read_count);
/* The bucket was cached until now, so its next miss may fetch it. */
void packhash__table_record_invalidation(struct bucket_table *table, uint32_t index);
/* The bucket cannot be cached, so it is tried again only after many misses. */
void packhash__table_record_rejection(struct bucket_table *table, uint32_t index);

#endif
