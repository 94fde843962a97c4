#include "cache/bucket_table.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    BYTES_PER_SLOT = 512,
    MAX_SLOT_COUNT = 1 << 22,
    /* No bucket takes more than this fraction of the cache. */
    MAX_ENTRY_DIVISOR = 2,
    MISSES_PER_FILL = 2,
    MISSES_AFTER_REJECTION = 100,
    /* A fill costs about as much as reading this many keys singly. */
    READS_PER_FILL = 7,
    /* Such a fill gains only the hits that the evicted bucket would not have had: none, if reads
     * are uniform. */
    EVICTING_FILL_COST = 8 * FILL_COST,
};

/* The recent misses of the last bucket that missed in a slot. */
struct miss_record {
    uint16_t tag;
    int8_t miss_count;
    bool was_fetched : 1;
    uint8_t read_count : 7; /* a moving mean, of the distinct keys read between two changes */
};

bool packhash__table_init(struct bucket_table *table, size_t max_size, size_t owner_size,
                          uint64_t *eviction_count) {
    size_t slot_count = 1;
    while (slot_count < MAX_SLOT_COUNT && 2 * slot_count * BYTES_PER_SLOT <= max_size)
        slot_count *= 2;
    size_t slots_size = slot_count * (sizeof(struct table_entry *) + sizeof(struct miss_record));
    *table = (struct bucket_table){.slots = calloc(1, slots_size),
                                   .mask = (uint32_t)slot_count - 1,
                                   .fixed_size = owner_size + get_heap_size(slots_size),
                                   .max_size = max_size,
                                   .hand = &table->buckets,
                                   .credit = MAX_CREDIT};
    if (!table->slots)
        return false;
    table->eviction_count = eviction_count;
    table->miss_records = (struct miss_record *)(void *)(table->slots + slot_count);
    table->size = table->fixed_size;
    list_init(&table->buckets);
    list_init(&table->fills);
    return true;
}

void packhash__table_destroy(struct bucket_table *table) {
    free((void *)table->slots);
}

/* ---- Entries ---- */

void packhash__table_unlink(struct bucket_table *table, const struct table_entry *entry) {
    struct table_entry **link = &table->slots[entry->index & table->mask];
    while (*link && *link != entry)
        link = &(*link)->next;
    if (*link)
        *link = entry->next;
}

void packhash__table_free_entry(struct bucket_table *table, struct table_entry *entry) {
    packhash__table_unlink(table, entry);
    if (table->hand == &entry->node)
        table->hand = entry->node.next;
    list_remove(&entry->node);
    table->size -= entry->size;
    free(entry);
}

static void evict_bucket(struct bucket_table *table) {
    for (;; table->hand = table->hand->next) {
        if (table->hand == &table->buckets)
            continue;
        struct table_entry *entry = CONTAINER_OF(table->hand, struct table_entry, node);
        if (!entry->is_visited) {
            packhash__table_free_entry(table, entry);
            ++*table->eviction_count;
            return;
        }
        entry->is_visited = false;
    }
}

static bool evict_until_available(struct bucket_table *table, size_t size) {
    while (size > table->max_size - table->size) {
        if (list_is_empty(&table->buckets))
            return false;
        evict_bucket(table);
    }
    return true;
}

bool packhash__table_resize_reservation(struct bucket_table *table, size_t old_size,
                                        size_t new_size) {
    if (new_size > old_size && !evict_until_available(table, new_size - old_size))
        return false;
    table->size = table->size - old_size + new_size;
    table->fixed_size = table->fixed_size - old_size + new_size;
    return true;
}

bool packhash__table_insert(struct bucket_table *table, struct table_entry *entry) {
    if (entry->size > (table->max_size - table->fixed_size) / MAX_ENTRY_DIVISOR ||
        !evict_until_available(table, entry->size))
        return false;
    struct table_entry **slot = &table->slots[entry->index & table->mask];
    entry->next = *slot;
    *slot = entry;
    list_init(&entry->node);
    list_move_before(entry->is_fill ? &table->fills : &table->buckets, &entry->node);
    table->size += entry->size;
    if (!entry->is_fill)
        table->last_bucket_size = entry->size;
    return true;
}

/* ---- Admission ---- */

static struct miss_record *get_miss_record(const struct bucket_table *table, uint32_t index) {
    struct miss_record *record = &table->miss_records[index & table->mask];
    uint16_t tag = (uint16_t)(index >> __builtin_popcount(table->mask));
    if (record->tag != tag)
        *record = (struct miss_record){.tag = tag};
    return record;
}

/* Only a bucket's first fill, into free space, costs no credit. So where buckets are evicted or
 * invalidated before they are read again, few fills are wasted. */
bool packhash__table_record_misses(struct bucket_table *table, uint32_t index,
                                   uint32_t miss_count) {
    struct miss_record *record = get_miss_record(table, index);
    table_add_credit(table, (int64_t)miss_count * MISS_CREDIT);
    record->miss_count = (int8_t)MIN(record->miss_count + (int64_t)miss_count, MISSES_PER_FILL);
    if (record->miss_count < MISSES_PER_FILL)
        return false;
    bool is_full = table->max_size - table->size < 4 * table->last_bucket_size;
    int cost = is_full ? EVICTING_FILL_COST : record->was_fetched ? FILL_COST : 0;
    if (table->credit < cost)
        return false;
    table->credit -= cost;
    record->miss_count = 0;
    record->was_fetched = true;
    return true;
}

/* A write by this client is reported twice, and the second report has no reads to count. */
void packhash__table_record_change(struct bucket_table *table, uint32_t index,
                                   unsigned read_count) {
    struct miss_record *record = get_miss_record(table, index);
    unsigned sample = MIN(read_count, 4U * READS_PER_FILL);
    unsigned mean = record->read_count > 0 ? record->read_count : sample;
    if (sample > 0)
        record->read_count = (sample + 3 * mean + 2) / 4 & 0x7F;
    record->miss_count =
        (int8_t)(MISSES_PER_FILL - (record->read_count >= READS_PER_FILL ? 1 : 2 * READS_PER_FILL));
    record->was_fetched = true;
}

void packhash__table_record_invalidation(struct bucket_table *table, uint32_t index) {
    struct miss_record *record = get_miss_record(table, index);
    record->miss_count = MISSES_PER_FILL - 1;
    record->was_fetched = true;
}

void packhash__table_record_rejection(struct bucket_table *table, uint32_t index) {
    get_miss_record(table, index)->miss_count = MISSES_PER_FILL - MISSES_AFTER_REJECTION;
}
