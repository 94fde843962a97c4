/* A copy of one bucket, as it is stored, in one allocation; and the reads that it answers. */
#ifndef PACKHASH_CACHE_CACHED_BUCKET_H
#define PACKHASH_CACHE_CACHED_BUCKET_H

#include "cache/decoded_log.h"
#include "store/bucket_op.h"

enum { MAX_MARKED_FIELDS = 256 };

/* After its bucket has changed, a copy is partial: it answers only for the fields that have been
 * read from the server since.
 *
 * It is followed by a hash byte for each field, and by the offsets of the records. A record is its
 * field's size, the field, the expiry time if has_field_ttls, and the value. */
struct cached_bucket {
    struct table_entry entry;
    int64_t requested_us; /* the server read it, and its own clock, after this time */
    /* The server's time then; 0 if it is not known. With has_field_ttls, the origin of the records'
     * expiry times. */
    int64_t server_time_ms;
    uint64_t version; /* unique to the fill, or to the last change */
    uint32_t field_count;
    bool is_partial, has_field_ttls;
    /* A bit for each field that has been read since the fill, or since the last change. */
    uint64_t marks[MAX_MARKED_FIELDS / 64];
    uint8_t tags[];
};

/* A key's field, as a copy is searched for it. It may point into itself. */
struct cached_field {
    packhash_bytes bytes; /* data is null for a long binary key of format 1, which is not cached */
    uint8_t tag;
    struct encoded_bytes encoded;
    char joined_bytes[EXPIRY_HEADER_SIZE + MAX_PACKED_SIZE];
};

/* Sets the key's is_long too. decoded is the key's record, or null. */
void packhash__cached_field_init(struct cached_field *field, const struct bucket_op *op,
                                 uint32_t position, const struct decoded_record *decoded);

/* pairs is a well-formed reply to HGETALL. Returns null if it is too large, or when out of memory.
 */
struct cached_bucket *packhash__cached_bucket_create(const redisReply *pairs, bool has_field_ttls);

/* For the HPTTL that follows: writes the fields, and takes its well-formed reply. */
void packhash__cached_bucket_write_fields(const struct cached_bucket *bucket,
                                          struct resp_writer *resp);
void packhash__cached_bucket_set_ttls(struct cached_bucket *bucket, const redisReply *ttls);

static inline bool cached_bucket_is_too_old(const struct cached_bucket *bucket,
                                            const struct bucket_op *op, int64_t now_us) {
    return (now_us - bucket->requested_us) / 1000 >= op->request->store->options.local_cache_ttl_ms;
}

/* Makes it partial, with no field marked. Returns how many were. */
unsigned packhash__cached_bucket_forget(struct cached_bucket *bucket, uint64_t version);

/* Marks that field, which has that value now. Returns null; or, if the value's size has changed, a
 * new copy to replace this one. */
struct cached_bucket *packhash__cached_bucket_update(struct cached_bucket *bucket,
                                                     packhash_bytes field, packhash_bytes value);

void packhash__cached_bucket_prefetch(const struct cached_bucket *bucket,
                                      const struct cached_field *field);

/* Answers the operation's keys, and returns how many. It leaves to the server any entry that may
 * have expired, or that is not readable as it is. */
uint32_t packhash__cached_bucket_answer(struct cached_bucket *bucket, struct decoded_log *log,
                                        const struct bucket_op *op, int64_t now_us);
/* The same for the key at position, which has that digest. field may be null, and is its field. */
bool packhash__cached_bucket_answer_key(struct cached_bucket *bucket, struct decoded_log *log,
                                        const struct bucket_op *op, uint32_t position,
                                        uint64_t digest, const struct cached_field *field,
                                        int64_t now_us);

#endif
