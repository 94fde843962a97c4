/* Keys, each with the state in which one side of a transfer holds it. */
#ifndef PACKHASH_ADMIN_TRANSFER_RECORD_LIST_H
#define PACKHASH_ADMIN_TRANSFER_RECORD_LIST_H

#include "util/buffer.h"

#include <packhash/result.h>

enum record_state : uint8_t {
    RECORD_ABSENT,
    RECORD_PRESENT,
    RECORD_UNREADABLE, /* a store's entry that is corrupt or in the wrong bucket */
    /* These are only for top-level keys. */
    RECORD_OTHER_TYPE,
    RECORD_RESERVED,  /* a store's bucket, marker or metadata */
    RECORD_NO_PREFIX, /* a string whose name lacks the prefix */
};

/* An expiry time that the user may not read. It is equal to any other. */
enum { EXPIRY_UNKNOWN = -1 };

struct record {
    size_t key_offset, value_offset;
    uint32_t key_size, value_size;
    int64_t expires_at_ms; /* 0 for never */
    enum record_state state;
    bool lacks_prefix; /* its key is the whole top-level name */
};

/* Starts all zero. After a failed allocation bytes.failed is set, and the list is incomplete. */
struct record_list {
    struct record *records;
    size_t count, capacity;
    struct buffer bytes;
};

/* Appends an absent record. Returns null when out of memory. */
struct record *packhash__record_list_add(struct record_list *list, packhash_bytes key);
/* Makes the record present. value must not point into the list. */
void packhash__record_set_value(struct record_list *list, struct record *record,
                                packhash_bytes value);
void packhash__record_list_add_copy(struct record_list *list, const struct record_list *from,
                                    const struct record *record);
/* Replaces the list with an absent record for each key of from. */
void packhash__record_list_copy_keys(struct record_list *list, const struct record_list *from);
void packhash__record_list_free(struct record_list *list);

static inline packhash_bytes record_get_key(const struct record_list *list,
                                            const struct record *record) {
    return (packhash_bytes){list->bytes.data + record->key_offset, record->key_size};
}

static inline packhash_bytes record_get_value(const struct record_list *list,
                                              const struct record *record) {
    return (packhash_bytes){list->bytes.data + record->value_offset, record->value_size};
}

static inline size_t record_list_get_size(const struct record_list *list) {
    return list->count * sizeof *list->records + list->bytes.size;
}

static inline void record_list_clear(struct record_list *list) {
    list->count = list->bytes.size = 0;
}

static inline void record_list_swap(struct record_list *a, struct record_list *b) {
    struct record_list former_a = *a;
    *a = *b;
    *b = former_a;
}

#endif
