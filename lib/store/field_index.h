/* Finds fields in a reply that holds a bucket's fields and values. */
#ifndef PACKHASH_STORE_FIELD_INDEX_H
#define PACKHASH_STORE_FIELD_INDEX_H

#include "core/fragments.h"
#include "net/reply.h"

/* Starts all zero, and is reused for reply after reply. */
struct field_index {
    const redisReply *pairs;
    uint32_t *slots; /* the position of a field's value in pairs, or 0 */
    size_t capacity, mask;
};

/* Returns false when out of memory. */
bool packhash__field_index_build(struct field_index *index, const redisReply *pairs);
void packhash__field_index_free(struct field_index *index);

/* Returns the field's value, or null. */
const redisReply *packhash__field_index_find(const struct field_index *index,
                                             const struct encoded_bytes *field);

/* Gives the first count fragments with that field's id, as packhash__join_fragments takes them. */
void packhash__field_index_find_fragments(const struct field_index *index,
                                          struct fragment_field field, unsigned count,
                                          packhash_bytes fragments[MAX_FRAGMENTS]);

#endif
