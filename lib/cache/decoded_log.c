#include "cache/decoded_log.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    INITIAL_CAPACITY = 16 * 1024,
    MAX_CAPACITY = 64 << 20,
    /* It may keep this fraction of the cache even if buckets are evicted. */
    RESERVED_DIVISOR = 32,
    /* A record takes at most this fraction of the ring. */
    RING_DIVISOR = 16,
    MAX_KEY_SIZE = (1 << 24) - 1,
    BYTES_PER_SLOT = 64,
    POSITION_BITS = 52,
    LINE_SIZE = 64,
    PREFETCH_SIZE = 3 * LINE_SIZE,
};

static_assert(MAX_CAPACITY / RING_DIVISOR <= MAX_KEY_SIZE);

static constexpr uint64_t POSITION_MASK = (UINT64_C(1) << POSITION_BITS) - 1;

static uint64_t *get_slots(const struct decoded_log *log, uint64_t digest) {
    return &log->slots[digest & (log->capacity / BYTES_PER_SLOT - 2)];
}

/* Returns null unless the slot names a record that is still there, and that may have that digest.
 */
static struct decoded_record *get_record(const struct decoded_log *log, uint64_t slot,
                                         uint64_t digest) {
    uint64_t position = slot & POSITION_MASK;
    return (slot ^ digest) <= POSITION_MASK && position >= log->start &&
                   log->end - position <= log->capacity
               ? (void *)(log->ring + (position & (log->capacity - 1)))
               : nullptr;
}

void packhash__decoded_log_prefetch_slots(const struct decoded_log *log, uint64_t digest) {
    __builtin_prefetch(get_slots(log, digest));
}

void packhash__decoded_log_prefetch_record(const struct decoded_log *log, uint64_t digest) {
    const uint64_t *slots = get_slots(log, digest);
    uint64_t slot = slots[(slots[0] ^ digest) > POSITION_MASK];
    for (size_t offset = 0; (slot ^ digest) <= POSITION_MASK && offset < PREFETCH_SIZE;
         offset += LINE_SIZE)
        __builtin_prefetch(log->ring + ((slot + offset) & (log->capacity - 1)));
}

struct decoded_record *packhash__decoded_log_find(const struct decoded_log *log, uint64_t digest,
                                                  packhash_bytes key) {
    for (int i = 0; log->capacity > 0 && i < 2; i++) {
        struct decoded_record *record = get_record(log, get_slots(log, digest)[i], digest);
        if (record && bytes_equal((packhash_bytes){record->bytes, record->key_size}, key))
            return record;
    }
    return nullptr;
}

static size_t get_allocation_size(size_t capacity) {
    return capacity + capacity / BYTES_PER_SLOT * sizeof(uint64_t);
}

static void resize_ring(struct decoded_log *log, struct bucket_table *table, size_t capacity) {
    char *ring = capacity > 0 ? calloc(1, get_allocation_size(capacity)) : nullptr;
    if ((!ring && capacity > 0) ||
        !packhash__table_resize_reservation(table, get_allocation_size(log->capacity),
                                            get_allocation_size(capacity))) {
        free(ring);
        return;
    }
    free(log->ring);
    /* Above 0, which is the position in an unused slot. */
    *log = (struct decoded_log){.slots = ring ? (void *)(ring + capacity) : nullptr,
                                .ring = ring,
                                .capacity = capacity,
                                .start = capacity,
                                .end = capacity};
}

void packhash__decoded_log_adjust(struct decoded_log *log, struct bucket_table *table) {
    size_t reserved_capacity = table->max_size / RESERVED_DIVISOR;
    size_t larger_capacity = MAX(2 * log->capacity, (size_t)INITIAL_CAPACITY);
    if (log->eviction_count != *table->eviction_count && log->capacity > reserved_capacity)
        resize_ring(log, table, log->capacity > INITIAL_CAPACITY ? log->capacity / 2 : 0);
    else if (log->is_full && larger_capacity <= MAX_CAPACITY &&
             larger_capacity <= MAX(reserved_capacity, (table->max_size - table->size) / 2))
        resize_ring(log, table, larger_capacity);
    log->is_full = false;
    log->eviction_count = *table->eviction_count;
}

struct decoded_record *packhash__decoded_log_add(struct decoded_log *log, uint64_t digest,
                                                 packhash_entry entry, packhash_entry stored) {
    size_t size = sizeof(struct decoded_record) + entry.key.size + entry.value.size +
                  stored.key.size + stored.value.size;
    size += -size % alignof(struct decoded_record);
    log->is_full |=
        log->end - log->start + size > log->capacity || size > log->capacity / RING_DIVISOR;
    if (size > log->capacity / RING_DIVISOR || log->end > POSITION_MASK - log->capacity)
        return nullptr;
    size_t remaining_size = log->capacity - (log->end & (log->capacity - 1));
    uint64_t position = log->end + (size > remaining_size ? remaining_size : 0);
    log->end = position + size;

    /* That of the key's former record, or else of the older one. */
    uint64_t *slots = get_slots(log, digest);
    bool is_second = (slots[0] ^ digest) > POSITION_MASK &&
                     ((slots[1] ^ digest) <= POSITION_MASK ||
                      (slots[1] & POSITION_MASK) < (slots[0] & POSITION_MASK));
    slots[is_second] = (digest & ~POSITION_MASK) | position;

    struct decoded_record *record = (void *)(log->ring + (position & (log->capacity - 1)));
    *record = (struct decoded_record){.key_size = entry.key.size & MAX_KEY_SIZE,
                                      .field_size = (uint8_t)stored.key.size,
                                      .value_size = (uint32_t)entry.value.size,
                                      .stored_size = (uint32_t)stored.value.size};
    char *cursor = bytes_put(bytes_put(record->bytes, entry.key), entry.value);
    bytes_put(bytes_put(cursor, stored.value), stored.key);
    return record;
}

void packhash__decoded_log_clear(struct decoded_log *log) {
    log->start = log->end;
}

void packhash__decoded_log_destroy(struct decoded_log *log) {
    free(log->ring);
}
