/* The values that the local cache has recently decoded, by key. Decompressing a value, or hashing a
 * long key, costs more than the rest of a hit.
 *
 * Records are appended to a ring, which overwrites the oldest. It starts small, and grows into the
 * memory that buckets do not need. A record does not say whether it is current: its bucket's copy
 * does. */
#ifndef PACKHASH_CACHE_DECODED_LOG_H
#define PACKHASH_CACHE_DECODED_LOG_H

#include "cache/bucket_table.h"
#include "core/entry_codec.h"

#include <xxhash.h>

struct decoded_record {
    uint64_t version;      /* of the last copy that was seen to hold the stored value */
    int64_t expires_at_ms; /* 0 for never */
    uint32_t hash;         /* that gives the key's bucket */
    uint32_t key_size : 24, field_size : 8; /* only a long key's field is kept */
    uint32_t value_size, stored_size;
    char bytes[]; /* the key, the value, the stored value and the field */
};

/* Starts all zero. */
struct decoded_log {
    /* In pairs. Each has a record's position, and above it some bits of its key's digest. */
    uint64_t *slots;
    char *ring;
    size_t capacity; /* 0, or a power of two */
    uint64_t start;  /* the position at which it was last emptied */
    uint64_t end;    /* of the last record */
    bool is_full;
    uint64_t eviction_count; /* the table's, at the last adjustment */
};

static inline uint64_t compute_key_digest(packhash_bytes key) {
    return XXH3_64bits(key.data, key.size);
}

static inline packhash_bytes decoded_record_get_value(const struct decoded_record *record) {
    return (packhash_bytes){record->bytes + record->key_size, record->value_size};
}

static inline packhash_bytes decoded_record_get_stored(const struct decoded_record *record) {
    return (packhash_bytes){record->bytes + record->key_size + record->value_size,
                            record->stored_size};
}

static inline packhash_bytes decoded_record_get_field(const struct decoded_record *record) {
    return (packhash_bytes){record->bytes + record->key_size + record->value_size +
                                record->stored_size,
                            record->field_size};
}

/* Each starts a memory read that the next needs, and then packhash__decoded_log_find. */
void packhash__decoded_log_prefetch_slots(const struct decoded_log *log, uint64_t digest);
void packhash__decoded_log_prefetch_record(const struct decoded_log *log, uint64_t digest);

/* Returns null if there is none. The record is valid until the next one is added. */
struct decoded_record *packhash__decoded_log_find(const struct decoded_log *log, uint64_t digest,
                                                  packhash_bytes key);

/* Replaces the key's record. stored has the field and its value. Returns the new record, for the
 * caller to set its first three members; or null if it does not fit. */
struct decoded_record *packhash__decoded_log_add(struct decoded_log *log, uint64_t digest,
                                                 packhash_entry entry, packhash_entry stored);

/* Doubles the ring if it is full, or halves it if table has had to evict. Either empties it, and
 * the first may evict buckets. */
void packhash__decoded_log_adjust(struct decoded_log *log, struct bucket_table *table);

void packhash__decoded_log_clear(struct decoded_log *log);
void packhash__decoded_log_destroy(struct decoded_log *log);

#endif
