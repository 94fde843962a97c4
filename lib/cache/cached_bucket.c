#include "cache/cached_bucket.h"

#include "store/bucket_format.h"

#include <packhash/expiry.h>

#include <xxhash.h>

enum { MAX_BUCKET_SIZE = 1 << 30, FIELD_TTL_ORIGIN_MS = 1 };

struct record {
    packhash_bytes field, value;
    int64_t expires_at_ms; /* the field's own; 0 for never */
    size_t index;
};

static uint8_t compute_tag(packhash_bytes field) {
    /* The keys of a compact bucket share the low bits of this hash. */
    return (uint8_t)(XXH3_64bits(field.data, field.size) >> 56);
}

static size_t get_offsets_start(size_t field_count) {
    return (offsetof(struct cached_bucket, tags) + field_count + 3) & ~(size_t)3;
}

static size_t get_expiry_size(bool has_field_ttls) {
    return has_field_ttls ? sizeof(int64_t) : 0;
}

static const uint32_t *get_offsets(const struct cached_bucket *bucket) {
    return (const void *)((const char *)bucket + get_offsets_start(bucket->field_count));
}

static inline struct record get_record(const struct cached_bucket *bucket, size_t index) {
    const char *base = (const char *)bucket;
    const uint32_t *offsets = get_offsets(bucket);
    uint16_t field_size;
    memcpy(&field_size, base + offsets[index], sizeof field_size);
    const char *field = base + offsets[index] + sizeof field_size;
    const char *value = field + field_size + get_expiry_size(bucket->has_field_ttls);
    struct record record = {
        {field, field_size}, {value, (size_t)(base + offsets[index + 1] - value)}, 0, index};
    if (bucket->has_field_ttls)
        memcpy(&record.expires_at_ms, field + field_size, sizeof record.expires_at_ms);
    return record;
}

/* ---- Building ---- */

struct cached_bucket *packhash__cached_bucket_create(const redisReply *pairs, bool has_field_ttls) {
    size_t field_count = pairs->elements / 2;
    size_t expiry_size = get_expiry_size(has_field_ttls);
    size_t records_start = get_offsets_start(field_count) + (field_count + 1) * sizeof(uint32_t);
    size_t size = records_start + field_count * (sizeof(uint16_t) + expiry_size);
    for (size_t i = 0; i < pairs->elements; i += 2) {
        if (pairs->element[i]->len > UINT16_MAX)
            return nullptr;
        size += pairs->element[i]->len + pairs->element[i + 1]->len;
    }
    struct cached_bucket *bucket =
        size <= MAX_BUCKET_SIZE ? malloc(MAX(size, sizeof *bucket)) : nullptr;
    if (!bucket)
        return nullptr;
    *bucket = (struct cached_bucket){.entry.size = (uint32_t)get_heap_size(size),
                                     .field_count = (uint32_t)field_count,
                                     .has_field_ttls = has_field_ttls};
    char *base = (char *)bucket;
    uint32_t *offsets = (void *)(base + get_offsets_start(field_count));
    char *cursor = base + records_start;
    for (size_t i = 0; i < field_count; i++) {
        packhash_bytes field = reply_get_bytes(pairs->element[2 * i]);
        bucket->tags[i] = compute_tag(field);
        offsets[i] = (uint32_t)(cursor - base);
        cursor = mempcpy(cursor, &(uint16_t){(uint16_t)field.size}, sizeof(uint16_t));
        cursor = bytes_put(bytes_put(cursor, field) + expiry_size,
                           reply_get_bytes(pairs->element[2 * i + 1]));
    }
    offsets[field_count] = (uint32_t)size;
    return bucket;
}

void packhash__cached_bucket_write_fields(const struct cached_bucket *bucket,
                                          struct resp_writer *resp) {
    for (uint32_t i = 0; i < bucket->field_count; i++)
        resp_write_bytes(resp, get_record(bucket, i).field);
}

void packhash__cached_bucket_set_ttls(struct cached_bucket *bucket, const redisReply *ttls) {
    bucket->server_time_ms = FIELD_TTL_ORIGIN_MS;
    for (uint32_t i = 0; i < bucket->field_count; i++) {
        /* A field that has expired since HGETALL has a negative TTL too. */
        int64_t ttl_ms = ttls->element[i]->integer;
        int64_t expires_at_ms = ttl_ms == PACKHASH_NO_EXPIRY
                                    ? 0
                                    : FIELD_TTL_ORIGIN_MS + MIN(MAX(ttl_ms, 0), INT64_MAX / 2);
        packhash_bytes field = get_record(bucket, i).field;
        memcpy((char *)field.data + field.size, &expires_at_ms, sizeof expires_at_ms);
    }
}

/* ---- Reading ---- */

void packhash__cached_field_init(struct cached_field *field, const struct bucket_op *op,
                                 uint32_t position, const struct decoded_record *decoded) {
    struct encoded_bytes *encoded = &field->encoded;
    if (decoded && decoded->field_size > 0) {
        /* A copy, since adding another record may overwrite this one. */
        bytes_put((char *)encoded->prefix, decoded_record_get_field(decoded));
        encoded->prefix_size = decoded->field_size;
        encoded->payload = (packhash_bytes){};
        op->keys[position].is_long = true;
    } else {
        op->keys[position].is_long =
            op->format->encode_key(op_get_format(op), encoded, op_get_key(op, position)) ==
            FIELD_DIGEST;
    }
    bool fits =
        encoded->prefix_size == 0 || encoded_get_size(encoded) <= sizeof field->joined_bytes;
    field->bytes = fits ? encoded_flatten(encoded, field->joined_bytes) : (packhash_bytes){};
    field->tag = compute_tag(field->bytes);
}

void packhash__cached_bucket_prefetch(const struct cached_bucket *bucket,
                                      const struct cached_field *field) {
    const uint8_t *match = memchr(bucket->tags, field->tag, bucket->field_count);
    if (!match)
        return;
    const uint32_t *offset = get_offsets(bucket) + (match - bucket->tags);
    __builtin_prefetch((const char *)bucket + offset[0]);
    __builtin_prefetch((const char *)bucket + offset[1] - 1);
}

/* The value's data is null if the bucket lacks the field. */
static inline struct record find_tagged_record(const struct cached_bucket *bucket,
                                               packhash_bytes field, uint8_t tag) {
    const uint8_t *end = bucket->tags + bucket->field_count;
    for (const uint8_t *match = bucket->tags; (match = memchr(match, tag, (size_t)(end - match)));
         match++) {
        struct record record = get_record(bucket, (size_t)(match - bucket->tags));
        if (bytes_equal(record.field, field))
            return record;
    }
    return (struct record){};
}

static struct record find_record(const struct cached_bucket *bucket, packhash_bytes field) {
    return find_tagged_record(bucket, field, compute_tag(field));
}

static bool is_marked(const struct cached_bucket *bucket, const struct record *record) {
    return record->value.data && record->index < MAX_MARKED_FIELDS &&
           bucket->marks[record->index / 64] >> record->index % 64 & 1;
}

static void mark_record(struct cached_bucket *bucket, const struct record *record) {
    if (record->index < MAX_MARKED_FIELDS)
        bucket->marks[record->index / 64] |= UINT64_C(1) << record->index % 64;
}

/* Replaces a head with the whole value. Returns false if a fragment is missing. */
static bool join_fragments(const struct cached_bucket *bucket, const struct bucket_op *op,
                           struct record *record) {
    unsigned fragment_count = packhash__get_fragment_count(op_get_format(op), record->value);
    if (fragment_count == 0)
        return true;
    packhash_bytes fragments[MAX_FRAGMENTS];
    struct fragment_field field = packhash__fragment_field_derive(record->field);
    for (unsigned i = 0; i < fragment_count; i++)
        fragments[i] = find_record(bucket, fragment_field_select(&field, i + 1)).value;
    struct buffer *whole = get_fragment_buffer(op_get_namespace(op));
    if (packhash__join_fragments(whole, record->value, fragments) != PACKHASH_OK)
        return false;
    record->value = (packhash_bytes){whole->data, whole->size};
    return true;
}

/* No earlier than the server's clock, whose reading was rounded down. */
static int64_t estimate_server_time_ms(const struct cached_bucket *bucket, int64_t now_us) {
    return bucket->server_time_ms > 0
               ? bucket->server_time_ms + 1 + (now_us - bucket->requested_us) / 1000
               : 0;
}

/* One key that is being read. */
struct key_read {
    const struct bucket_op *op;
    uint32_t position;
    uint64_t digest;
    int64_t time_ms;
    struct decoded_log *log;
    struct decoded_record *decoded; /* may be null, or outdated */
};

static void answer_from_log(const struct key_read *read) {
    packhash__answer_decoded_entry(read->op, read->position,
                                   decoded_record_get_value(read->decoded),
                                   read->decoded->expires_at_ms, read->time_ms);
}

/* record has the entry's whole stored value. */
static void answer_live_entry(const struct cached_bucket *bucket, struct key_read *read,
                              const struct record *record, const struct stored_entry *entry,
                              bool is_costly) {
    const struct op_key *key = &read->op->keys[read->position];
    const packhash_result *result = op_get_result(read->op, read->position);
    if (read->decoded && bytes_equal(decoded_record_get_stored(read->decoded), record->value)) {
        read->decoded->version = bucket->version;
        answer_from_log(read);
        return;
    }
    packhash__answer_live_entry(read->op, read->position, entry, read->time_ms);
    if (!is_costly || result->status != PACKHASH_OK ||
        read->op->request->parameters.operation != OPERATION_GET)
        return;
    struct decoded_record *added = packhash__decoded_log_add(
        read->log, read->digest, (packhash_entry){result->key, result->value},
        (packhash_entry){{record->field.data, key->is_long ? record->field.size : 0},
                         record->value});
    if (added) {
        added->version = bucket->version;
        added->expires_at_ms = entry->expires_at_ms;
        added->hash = key->hash;
    }
}

static bool answer_from_copy(struct cached_bucket *bucket, struct key_read *read,
                             const struct cached_field *field) {
    const struct bucket_op *op = read->op;
    packhash_result *result = op_get_result(op, read->position);
    struct record record = find_tagged_record(bucket, field->bytes, field->tag);
    if (bucket->is_partial && !is_marked(bucket, &record))
        return false;
    if (!record.value.data) {
        result_set_read(op->request, result, false);
        return true;
    }
    mark_record(bucket, &record);
    const void *first_part = record.value.data;
    if (!join_fragments(bucket, op, &record))
        return false;
    bool is_long = op->keys[read->position].is_long;
    struct stored_entry entry;
    enum entry_state state =
        op->format->inspect_value(&op_get_namespace(op)->codec, op_get_format(op), is_long,
                                  record.value, read->time_ms, &entry);
    if (state == ENTRY_EXPIRED)
        return packhash__answer_load_record(op->request, result, record.value, read->time_ms);
    if (state != ENTRY_LIVE || (record.expires_at_ms != 0 && record.expires_at_ms <= read->time_ms))
        return false;
    if (bucket->has_field_ttls)
        entry.expires_at_ms = record.expires_at_ms;
    answer_live_entry(
        bucket, read, &record, &entry,
        is_long || record.value.data != first_part ||
            (op->format->has_expiry_headers && packhash__value_is_compressed(entry.body)));
    return true;
}

bool packhash__cached_bucket_answer_key(struct cached_bucket *bucket, struct decoded_log *log,
                                        const struct bucket_op *op, uint32_t position,
                                        uint64_t digest, const struct cached_field *field,
                                        int64_t now_us) {
    struct key_read read = {op,
                            position,
                            digest,
                            estimate_server_time_ms(bucket, now_us),
                            log,
                            log->capacity > 0
                                ? packhash__decoded_log_find(log, digest, op_get_key(op, position))
                                : nullptr};
    if (read.decoded && read.decoded->version == bucket->version &&
        (read.decoded->expires_at_ms == 0 || read.decoded->expires_at_ms > read.time_ms)) {
        answer_from_log(&read);
        return true;
    }
    struct cached_field own_field;
    if (!field) {
        packhash__cached_field_init(&own_field, op, position, read.decoded);
        field = &own_field;
    }
    return field->bytes.data && answer_from_copy(bucket, &read, field);
}

uint32_t packhash__cached_bucket_answer(struct cached_bucket *bucket, struct decoded_log *log,
                                        const struct bucket_op *op, int64_t now_us) {
    uint32_t answered_count = 0;
    for (uint32_t i = 0; i < op->key_count; i++)
        answered_count += result_is_pending(op_get_result(op, i)) &&
                          packhash__cached_bucket_answer_key(bucket, log, op, i,
                                                             compute_key_digest(op_get_key(op, i)),
                                                             nullptr, now_us);
    return answered_count;
}

/* ---- Partial copies ---- */

unsigned packhash__cached_bucket_forget(struct cached_bucket *bucket, uint64_t version) {
    unsigned marked_count = 0;
    for (size_t i = 0; i < MAX_MARKED_FIELDS / 64; i++) {
        marked_count += (unsigned)__builtin_popcountll(bucket->marks[i]);
        bucket->marks[i] = 0;
    }
    bucket->version = version;
    bucket->is_partial = true;
    return marked_count;
}

static struct cached_bucket *copy_with_value(const struct cached_bucket *bucket,
                                             const struct record *record, packhash_bytes value) {
    const char *base = (const char *)bucket;
    size_t offsets_start = get_offsets_start(bucket->field_count);
    const char *end = base + get_offsets(bucket)[bucket->field_count];
    const char *old_value = record->value.data;
    size_t size = (size_t)(end - base) - record->value.size + value.size;
    struct cached_bucket *copy = size <= MAX_BUCKET_SIZE ? malloc(size) : nullptr;
    if (!copy)
        return nullptr;
    const char *rest = old_value + record->value.size;
    memcpy(bytes_put(mempcpy(copy, base, (size_t)(old_value - base)), value), rest,
           (size_t)(end - rest));
    copy->entry.size = (uint32_t)get_heap_size(size);
    uint32_t *offsets = (void *)((char *)copy + offsets_start);
    for (size_t i = record->index + 1; i <= copy->field_count; i++)
        offsets[i] += (uint32_t)(value.size - record->value.size);
    mark_record(copy, record);
    return copy;
}

struct cached_bucket *packhash__cached_bucket_update(struct cached_bucket *bucket,
                                                     packhash_bytes field, packhash_bytes value) {
    struct record record = find_record(bucket, field);
    if (!record.value.data)
        return nullptr;
    if (value.size != record.value.size)
        return copy_with_value(bucket, &record, value);
    bytes_put((char *)record.value.data, value);
    mark_record(bucket, &record);
    return nullptr;
}
