/* A fill uses the data connection, so that it follows this client's earlier writes. After any error
 * its waiters go to the server, which reports that error or follows the redirect. */
#include "cache/local_cache.h"
#include "store/bucket_format.h"

/* Fills of fields take at most this fraction of the cache, since they evict buckets. */
enum { FIELD_FILLS_DIVISOR = 16 };

enum fill_state : uint8_t {
    FILL_READING_ENCODING, /* since a promoted bucket may be of any size */
    FILL_READING_BUCKET,
    FILL_READING_TTLS,  /* of a classic bucket: the server reports an expired field only later */
    FILL_READING_FIELD, /* the only state of a fill for one field of a partial copy */
};

struct bucket_fill {
    struct table_entry entry;
    struct local_cache *cache;
    struct command command;
    struct list waiters;
    struct cached_bucket *copy;
    bucket_id bucket;
    int64_t requested_us;
    uint32_t connection_id; /* whose server is tracked */
    enum fill_state state;
    bool has_field_expiry; /* its layout keeps TTLs in the server, which supports that */
    bool encoding_shows_field_ttls, may_have_field_ttls;
    uint64_t version; /* of that partial copy, before the command was sent */
    size_t field_size;
    char field[];
};

static struct bucket_fill *get_fill(struct table_entry *entry) {
    return CONTAINER_OF(entry, struct bucket_fill, entry);
}

static packhash_bytes get_field(const struct bucket_fill *fill) {
    return (packhash_bytes){fill->field, fill->field_size};
}

static void send_command(struct bucket_fill *fill, enum fill_state state) {
    const struct namespace *ns = fill->cache->ns;
    bool is_read = state == FILL_READING_BUCKET || state == FILL_READING_FIELD;
    fill->state = state;
    if (is_read)
        fill->requested_us = packhash__clock_now_us();
    fill->command.time_use =
        is_read && ns->has_expiry && get_bucket_format(&fill->cache->layout)->has_expiry_headers
            ? TIME_FOR_REPLY
            : TIME_UNUSED;
    size_t reply_size = state == FILL_READING_FIELD ? packhash__get_expected_value_size(ns)
                                                    : fill->cache->table.last_bucket_size;
    fill->command.reply_size = is_read ? (uint32_t)MIN(reply_size, UINT32_MAX) : 0;
    packhash__router_push(namespace_get_router(ns), &fill->command);
}

static packhash_status serialize(struct command *command, struct resp_writer *resp) {
    const struct bucket_fill *fill = CONTAINER_OF(command, struct bucket_fill, command);
    if (fill->state == FILL_READING_ENCODING)
        resp_write_text(resp, "OBJECT");
    resp_write_text(resp, fill->state == FILL_READING_ENCODING ? "ENCODING"
                          : fill->state == FILL_READING_BUCKET ? "HGETALL"
                          : fill->state == FILL_READING_FIELD  ? "HGET"
                                                               : "HPTTL");
    packhash__write_bucket_name(resp, fill->cache->ns, fill->bucket);
    if (fill->state == FILL_READING_FIELD)
        resp_write_bytes(resp, get_field(fill));
    if (fill->state == FILL_READING_TTLS) {
        resp_write_text(resp, "FIELDS");
        packhash__resp_write_integer(resp, fill->copy->field_count);
        packhash__cached_bucket_write_fields(fill->copy, resp);
    }
    return PACKHASH_OK;
}

void packhash__fill_cancel(struct table_entry *entry, struct list *ops) {
    struct bucket_fill *fill = get_fill(entry);
    packhash__command_cancel(&fill->command);
    LIST_EACH (node, &fill->waiters)
        CONTAINER_OF(node, struct bucket_op, command.node)->fill_command = nullptr;
    list_splice_before(ops, &fill->waiters);
    if (fill->state == FILL_READING_FIELD)
        fill->cache->field_fills_size -= entry->size;
    free(fill->copy);
    packhash__table_free_entry(&fill->cache->table, entry);
}

/* The waiters that it has not answered go to the server. */
static void end_fill(struct bucket_fill *fill) {
    struct list waiters;
    list_init(&waiters);
    packhash__fill_cancel(&fill->entry, &waiters);
    packhash__local_cache_resume_ops(&waiters);
}

static void reject_bucket(struct bucket_fill *fill) {
    packhash__table_record_rejection(&fill->cache->table, fill->entry.index);
    end_fill(fill);
}

/* A slot moves by the removal of its keys, so nothing reports the move of an absent one. */
static bool may_cache_absent_bucket(const struct bucket_fill *fill) {
    return !namespace_get_router(fill->cache->ns)->cluster;
}

/* Each waiter came before any invalidation of the copy, so even an outdated copy answers it. */
static void answer_waiters(const struct bucket_fill *fill) {
    int64_t now_us = packhash__clock_now_us();
    fill->copy->requested_us = fill->requested_us;
    LIST_EACH (node, &fill->waiters) {
        struct bucket_op *op = CONTAINER_OF(node, struct bucket_op, command.node);
        table_add_credit(&fill->cache->table,
                         node == fill->waiters.next ? 0 : (int64_t)op->key_count * HIT_CREDIT);
        if (!cached_bucket_is_too_old(fill->copy, op, now_us))
            packhash__cached_bucket_answer(fill->copy, &fill->cache->decoded_log, op, now_us);
    }
}

static void finish_fill(struct bucket_fill *fill) {
    struct bucket_table *table = &fill->cache->table;
    answer_waiters(fill);
    struct cached_bucket *copy = fill->copy;
    fill->copy = nullptr;
    copy->entry.index = fill->entry.index;
    copy->entry.shard = fill->entry.shard;
    bool is_current = table_find(table, fill->entry.index) == &fill->entry &&
                      (copy->field_count > 0 || may_cache_absent_bucket(fill));
    struct list waiters;
    list_init(&waiters);
    packhash__fill_cancel(&fill->entry, &waiters);
    if (!is_current || !packhash__table_insert(table, &copy->entry)) {
        if (is_current)
            packhash__table_record_rejection(table, copy->entry.index);
        free(copy);
    }
    packhash__local_cache_resume_ops(&waiters);
}

/* With the same version, no change has been reported since before the read was sent. A head is
 * never marked, since its fragments may have changed. */
static void update_partial_copy(const struct bucket_fill *fill, packhash_bytes value) {
    struct bucket_table *table = &fill->cache->table;
    struct table_entry *entry = table_find(table, bucket_get_index(fill->bucket));
    if (!entry || entry->is_fill ||
        packhash__get_fragment_count(fill->cache->layout.format, value) > 0)
        return;
    struct cached_bucket *partial = get_cached_bucket(entry);
    struct cached_bucket *copy =
        partial->version == fill->version
            ? packhash__cached_bucket_update(partial, get_field(fill), value)
            : nullptr;
    if (!copy)
        return;
    packhash__table_free_entry(table, entry);
    if (!packhash__table_insert(table, &copy->entry))
        free(copy);
}

/* Returns false when out of memory, or if the copy would be too large. */
static bool create_copy(struct bucket_fill *fill, const struct command_result *result,
                        const redisReply *pairs, bool has_field_ttls) {
    fill->cache->ns->server.refuses_time |= result->server_time_ms < 0;
    fill->copy = packhash__cached_bucket_create(pairs, has_field_ttls);
    if (!fill->copy)
        return false;
    fill->copy->server_time_ms = MAX(result->server_time_ms, 0);
    fill->copy->version = ++fill->cache->last_version;
    return true;
}

/* The waiters all have that field, so a bucket of it alone answers them. */
static void on_field(struct bucket_fill *fill, const struct command_result *result) {
    redisReply field = {.str = fill->field, .len = fill->field_size};
    redisReply value = *result->reply;
    redisReply *elements[] = {&field, &value};
    const redisReply pairs = {.elements = reply_is_string(&value) ? 2 : 0, .element = elements};
    if (reply_is_value(&value) && create_copy(fill, result, &pairs, false))
        answer_waiters(fill);
    if (reply_is_string(&value))
        update_partial_copy(fill, reply_get_bytes(&value));
    packhash__record_value_sizes(fill->cache->ns, value.len, 1);
    end_fill(fill);
}

static void on_encoding(struct bucket_fill *fill, const redisReply *reply) {
    const char *encoding = reply_is_string(reply) ? reply->str : "";
    if (strcmp(encoding, "listpackex") == 0)
        fill->has_field_expiry = fill->may_have_field_ttls = true;
    fill->may_have_field_ttls |= !fill->encoding_shows_field_ttls;
    if (reply->type == REDIS_REPLY_NIL && !may_cache_absent_bucket(fill))
        end_fill(fill);
    else if (reply->type == REDIS_REPLY_NIL || strstr(encoding, "listpack") ||
             strcmp(encoding, "ziplist") == 0)
        send_command(fill, FILL_READING_BUCKET);
    else
        reject_bucket(fill);
}

static void on_bucket(struct bucket_fill *fill, const struct command_result *result) {
    bool needs_ttls =
        fill->has_field_expiry && fill->may_have_field_ttls && result->reply->elements > 0;
    if (!packhash__reply_is_strings(result->reply, 2) ||
        !create_copy(fill, result, result->reply, needs_ttls)) {
        reject_bucket(fill);
        return;
    }
    if (needs_ttls)
        send_command(fill, FILL_READING_TTLS);
    else
        finish_fill(fill);
}

static void on_command_done(struct command *command, const struct command_result *result) {
    struct bucket_fill *fill = CONTAINER_OF(command, struct bucket_fill, command);
    struct server_info *server = &fill->cache->ns->server;
    if (result->status == PACKHASH_UNSUPPORTED && fill->state == FILL_READING_TTLS) {
        server->lacks_field_expiry = true;
        packhash__table_record_invalidation(&fill->cache->table, fill->entry.index);
        end_fill(fill);
    } else if (result_is_denied(result) && fill->state != FILL_READING_FIELD) {
        server->refuses_whole_bucket_reads |= fill->state != FILL_READING_TTLS;
        server->refuses_hpttl |=
            fill->state == FILL_READING_TTLS && !fill->encoding_shows_field_ttls;
        reject_bucket(fill);
    } else if (!result->reply || result->connection_id != fill->connection_id) {
        end_fill(fill);
    } else if (fill->state == FILL_READING_FIELD) {
        on_field(fill, result);
    } else if (fill->state == FILL_READING_ENCODING) {
        on_encoding(fill, result->reply);
    } else if (fill->state == FILL_READING_BUCKET) {
        on_bucket(fill, result);
    } else if (packhash__reply_is_integers(result->reply, fill->copy->field_count)) {
        packhash__cached_bucket_set_ttls(fill->copy, result->reply);
        finish_fill(fill);
    } else {
        reject_bucket(fill);
    }
}

/* Returns null when out of memory. */
static struct bucket_fill *create_fill(struct local_cache *cache, bucket_id bucket, uint32_t index,
                                       packhash_bytes field, const struct tracker *tracker) {
    static const struct command_ops ops = {.serialize = serialize, .done = on_command_done};
    struct bucket_fill *fill = malloc(sizeof *fill + field.size);
    if (!fill)
        return nullptr;
    *fill = (struct bucket_fill){
        .entry = {.index = index,
                  .size = (uint32_t)get_heap_size(sizeof *fill + field.size),
                  .shard = tracker->shard,
                  .is_fill = true},
        .cache = cache,
        .bucket = bucket,
        .connection_id = tracker->data_connection_id,
        .has_field_expiry = !get_bucket_format(&cache->layout)->has_expiry_headers &&
                            !cache->ns->server.lacks_field_expiry,
        .encoding_shows_field_ttls = tracker->connection.handshake.encoding_shows_field_ttls,
        .field_size = field.size};
    if (!packhash__table_insert(&cache->table, &fill->entry)) {
        free(fill);
        return nullptr;
    }
    bytes_put(fill->field, field);
    list_init(&fill->waiters);
    command_init(&fill->command, &ops, PRIORITY_NORMAL);
    fill->command.no_retry = true;
    fill->command.slot = packhash__get_bucket_slot(cache->ns, bucket);
    return fill;
}

struct table_entry *packhash__fill_start(struct local_cache *cache, bucket_id bucket,
                                         const struct tracker *tracker) {
    struct bucket_fill *fill =
        create_fill(cache, bucket, bucket_get_index(bucket), packhash_str(""), tracker);
    if (!fill)
        return nullptr;
    send_command(fill, FILL_READING_ENCODING);
    return &fill->entry;
}

/* Above the index of every compact bucket. */
static uint32_t get_field_index(const struct bucket_op *op) {
    return op->keys->hash >> 1 | UINT32_C(1) << 31;
}

struct table_entry *packhash__fill_start_field(struct local_cache *cache,
                                               const struct bucket_op *op, packhash_bytes field,
                                               uint64_t version, const struct tracker *tracker) {
    if (cache->field_fills_size > cache->table.max_size / FIELD_FILLS_DIVISOR)
        return nullptr;
    struct bucket_fill *fill = create_fill(cache, op->bucket, get_field_index(op), field, tracker);
    if (!fill)
        return nullptr;
    cache->field_fills_size += fill->entry.size;
    fill->version = version;
    send_command(fill, FILL_READING_FIELD);
    return &fill->entry;
}

struct table_entry *packhash__fill_find_field(struct local_cache *cache, const struct bucket_op *op,
                                              packhash_bytes field, uint64_t version) {
    struct table_entry *entry = table_find(&cache->table, get_field_index(op));
    if (!entry)
        return nullptr;
    struct bucket_fill *fill = get_fill(entry);
    if (fill->bucket != op->bucket || !bytes_equal(get_field(fill), field) ||
        (fill->command.sent && fill->version != version)) {
        packhash__table_unlink(&cache->table, entry);
        return nullptr;
    }
    fill->version = version;
    return entry;
}

void packhash__fill_add_waiter(struct table_entry *entry, struct bucket_op *op) {
    op->fill_command = &get_fill(entry)->command;
    list_move_before(&get_fill(entry)->waiters, &op->command.node);
}

/* An HGETALL that is not sent yet will see the change, though the encoding is then outdated. */
void packhash__fill_invalidate(struct table_entry *entry) {
    struct bucket_fill *fill = get_fill(entry);
    fill->may_have_field_ttls |= fill->state != FILL_READING_ENCODING || fill->command.sent;
    if (fill->state == FILL_READING_TTLS ||
        (fill->state == FILL_READING_BUCKET && fill->command.sent)) {
        packhash__table_unlink(&fill->cache->table, entry);
        packhash__table_record_invalidation(&fill->cache->table, entry->index);
    }
}
