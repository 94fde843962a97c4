#include "store/field_index.h"

#include <xxhash.h>

/* The slot that holds the field, or else the empty one where it belongs. */
static uint32_t *find_slot(const struct field_index *index, packhash_bytes field) {
    /* The keys of a compact bucket share the low bits of this hash. */
    size_t position = (size_t)(XXH3_64bits(field.data, field.size) >> 32) & index->mask;
    while (index->slots[position] != 0 &&
           !bytes_equal(reply_get_bytes(index->pairs->element[index->slots[position] - 1]), field))
        position = (position + 1) & index->mask;
    return &index->slots[position];
}

bool packhash__field_index_build(struct field_index *index, const redisReply *pairs) {
    size_t slot_count = 4;
    while (slot_count < 2 * pairs->elements)
        slot_count *= 2;
    uint32_t *slots = array_reserve(index->slots, &index->capacity, slot_count, sizeof *slots);
    if (!slots)
        return false;
    index->slots = memset(slots, 0, slot_count * sizeof *slots);
    index->mask = slot_count - 1;
    index->pairs = pairs;
    for (uint32_t i = 0; i < pairs->elements; i += 2)
        *find_slot(index, reply_get_bytes(pairs->element[i])) = i + 1;
    return true;
}

void packhash__field_index_free(struct field_index *index) {
    free(index->slots);
    *index = (struct field_index){};
}

static const redisReply *find_value(const struct field_index *index, packhash_bytes field) {
    uint32_t position = *find_slot(index, field);
    return position != 0 ? index->pairs->element[position] : nullptr;
}

const redisReply *packhash__field_index_find(const struct field_index *index,
                                             const struct encoded_bytes *field) {
    char bytes[sizeof field->prefix];
    if (field->prefix_size == 0 || encoded_get_size(field) <= sizeof bytes)
        return find_value(index, encoded_flatten(field, bytes));
    /* A long binary key of format 1, which is too rare to be worth a copy. */
    for (size_t i = 0; i < index->pairs->elements; i += 2)
        if (encoded_equals(field, reply_get_bytes(index->pairs->element[i])))
            return index->pairs->element[i + 1];
    return nullptr;
}

void packhash__field_index_find_fragments(const struct field_index *index,
                                          struct fragment_field field, unsigned count,
                                          packhash_bytes fragments[MAX_FRAGMENTS]) {
    for (unsigned i = 0; i < count; i++) {
        const redisReply *value = find_value(index, fragment_field_select(&field, i + 1));
        fragments[i] = value ? reply_get_bytes(value) : (packhash_bytes){nullptr, 0};
    }
}
