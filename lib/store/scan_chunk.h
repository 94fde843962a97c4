/* The reply to one HSCAN, as whole entries. */
#ifndef PACKHASH_STORE_SCAN_CHUNK_H
#define PACKHASH_STORE_SCAN_CHUNK_H

#include "store/entry_reader.h"

struct bucket_chunk {
    bucket_id bucket;
    bool is_foreign; /* the key is not a hash */
    const struct bucket_entry *entries;
    size_t entry_count;

    /* Of the fields and values as they are stored, fragments included. */
    size_t field_count, total_size, max_field_size, max_value_size;
    size_t max_head_size;

    /* Positive if any value has an expiry header: the server's time before it read them. */
    int64_t server_time_ms;
    /* A bucket starts again if its server process has changed, or a grow has split it: a first
     * chunk then follows one that was not the last. */
    bool is_first, is_last;
};

/* Holds the entries of the latest chunk. Starts all zero. */
struct chunk_parser {
    struct bucket_entry *entries;
    size_t capacity;
    struct buffer joined_values;
    struct field_index index;
};

/* Sets the chunk's entries and sizes. They point into pairs and the parser. Returns
 * PACKHASH_CORRUPT if some entry is only a head, since pairs lacks its fragments; or
 * PACKHASH_NO_MEMORY. */
packhash_status packhash__chunk_parse(struct chunk_parser *parser, enum storage_format format,
                                      const redisReply *pairs, struct bucket_chunk *chunk);
void packhash__chunk_parser_free(struct chunk_parser *parser);

#endif
