#include "store/scan_chunk.h"

/* Leaves the data of a joined value null. */
static packhash_status join_entry(struct chunk_parser *parser, struct bucket_entry *entry) {
    packhash_bytes fragments[MAX_FRAGMENTS];
    struct buffer *joined = &parser->joined_values;
    size_t start = joined->size;
    packhash__field_index_find_fragments(&parser->index,
                                         packhash__fragment_field_derive(entry->field),
                                         entry->fragment_count, fragments);
    packhash_status status = packhash__join_fragments(joined, entry->stored, fragments);
    if (status == PACKHASH_OK)
        entry->stored = (packhash_bytes){nullptr, joined->size - start};
    return status;
}

static packhash_status join_entries(struct chunk_parser *parser, const redisReply *pairs,
                                    const struct bucket_chunk *chunk) {
    parser->joined_values.size = 0;
    if (!packhash__field_index_build(&parser->index, pairs))
        return PACKHASH_NO_MEMORY;
    packhash_status status = PACKHASH_OK;
    struct bucket_entry *end = parser->entries + chunk->entry_count;
    for (struct bucket_entry *entry = parser->entries; entry < end; entry++) {
        packhash_status entry_status =
            entry->fragment_count > 0 ? join_entry(parser, entry) : PACKHASH_OK;
        if (entry_status == PACKHASH_NO_MEMORY)
            return entry_status;
        if (entry_status != PACKHASH_OK)
            status = entry_status;
    }
    /* Only now has the buffer stopped moving. */
    size_t offset = 0;
    for (struct bucket_entry *entry = parser->entries; entry < end; entry++) {
        if (!entry->stored.data) {
            entry->stored.data = parser->joined_values.data + offset;
            offset += entry->stored.size;
        }
    }
    return status;
}

packhash_status packhash__chunk_parse(struct chunk_parser *parser, enum storage_format format,
                                      const redisReply *pairs, struct bucket_chunk *chunk) {
    chunk->field_count = pairs->elements / 2;
    struct bucket_entry *entries =
        array_reserve(parser->entries, &parser->capacity, chunk->field_count, sizeof *entries);
    if (!entries)
        return PACKHASH_NO_MEMORY;
    chunk->entries = parser->entries = entries;
    for (size_t i = 0; i < pairs->elements; i += 2) {
        packhash_bytes field = reply_get_bytes(pairs->element[i]);
        packhash_bytes stored = reply_get_bytes(pairs->element[i + 1]);
        chunk->total_size += field.size + stored.size;
        chunk->max_field_size = MAX(chunk->max_field_size, field.size);
        chunk->max_value_size = MAX(chunk->max_value_size, stored.size);
        if (is_fragment_field(format, field))
            continue;
        unsigned fragment_count = packhash__get_fragment_count(format, stored);
        if (fragment_count > 0)
            chunk->max_head_size = MAX(chunk->max_head_size, stored.size);
        entries[chunk->entry_count++] = (struct bucket_entry){field, stored, fragment_count};
    }
    return chunk->max_head_size > 0 ? join_entries(parser, pairs, chunk) : PACKHASH_OK;
}

void packhash__chunk_parser_free(struct chunk_parser *parser) {
    free(parser->entries);
    buffer_free(&parser->joined_values);
    packhash__field_index_free(&parser->index);
}
