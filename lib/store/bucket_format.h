/* Where the layouts differ: how a key and a value are stored in a bucket, and the commands for each
 * operation. bucket_format_classic.c and bucket_format_compact.c fill in the table;
 * bucket_format_read.c and bucket_format_write.c have the parts that both use. */
#ifndef PACKHASH_STORE_BUCKET_FORMAT_H
#define PACKHASH_STORE_BUCKET_FORMAT_H

#include "store/bucket_op.h"

enum parse_status {
    PARSE_DONE,
    PARSE_MALFORMED,
    PARSE_NEEDS_READER, /* the reply is a head, and HMGET is refused */
    /* Some results are still pending, and the command is to be sent again. The highest applies. */
    PARSE_INCOMPLETE,
    PARSE_NEEDS_TIME,
    PARSE_NEEDS_CODEBOOK,
};

struct operation_format {
    /* Chooses command_kind, time_use, batch_kind and transaction_kind. Runs once. */
    void (*prepare)(struct bucket_op *op);
    /* Runs for each transmission, and changes nothing outside the operation. Anything but
     * PACKHASH_OK fails the operation. */
    packhash_status (*serialize)(struct bucket_op *op, struct resp_writer *resp);
    enum parse_status (*parse)(struct bucket_op *op, const struct command_result *result);
};

enum entry_state {
    ENTRY_LIVE,
    ENTRY_EXPIRED,
    ENTRY_CORRUPT,
    ENTRY_NEEDS_TIME,     /* it has an expiry time, and the server's time is not known */
    ENTRY_NEEDS_CODEBOOK, /* it is live, and names a codebook that the namespace lacks */
};

struct stored_entry {
    packhash_bytes body;   /* the stored value without its expiry header */
    int64_t expires_at_ms; /* 0 for never */
};

struct bucket_format {
    struct operation_format operations[OPERATION_COUNT];
    /* For the operations that set a batch_kind: writes the arguments of a member of an op_batch.
     * Returns false, having written none, if the operation needs its own script. */
    bool (*serialize_member[OPERATION_COUNT])(struct bucket_op *op, struct resp_writer *resp);

    /* The first three are as in key_codec.h, value_codec.h and entry_codec.h. */
    enum field_kind (*encode_key)(enum storage_format format, struct encoded_bytes *field,
                                  packhash_bytes key);
    enum decoding (*decode_value)(struct value_codec *codec, enum storage_format format,
                                  enum scratch_index scratch, packhash_bytes *value,
                                  packhash_bytes body);
    enum decoding (*decode_entry)(struct value_codec *codec, enum storage_format format,
                                  packhash_entry *decoded, packhash_bytes field,
                                  packhash_bytes body, char text[MAX_HEX_DIGITS]);
    /* time_ms is the server's, from before it read the value; 0 or less if it is not known. */
    enum entry_state (*inspect_value)(const struct value_codec *codec, enum storage_format format,
                                      bool has_long_key, packhash_bytes stored, int64_t time_ms,
                                      struct stored_entry *entry);

    /* Whether a batch should delete each key with its own command. */
    bool (*deletes_singly)(const struct namespace *ns);

    bool has_markers;        /* a key that is not a hash may redirect to the bucket's children */
    bool has_expiry_headers; /* otherwise the server keeps the TTLs, as field expiry */
    bool shares_key_names;   /* an application's own hash may have a bucket's name */
};

extern const struct bucket_format packhash__classic_format, packhash__compact_format;

static inline const struct bucket_format *get_bucket_format(const struct layout *layout) {
    return layout_is_compact(layout) ? &packhash__compact_format : &packhash__classic_format;
}

/* The table's inspect_value, for an entry that a scan has found. */
static inline enum entry_state inspect_scanned_entry(const struct namespace *ns,
                                                     const struct layout *layout,
                                                     packhash_bytes field, packhash_bytes stored,
                                                     int64_t time_ms, struct stored_entry *entry) {
    return get_bucket_format(layout)->inspect_value(
        &ns->codec, layout->format, packhash__field_is_digest(layout->format, field), stored,
        time_ms, entry);
}

static inline bool may_evict_codebooks(const struct layout *layout) {
    return layout->max_ttl_ms > 0 || layout->format == FORMAT_2_COMPRESS;
}

/* Whether an entry whose codebook is lost counts as evicted with it. */
static inline bool evicts_codebooks(const struct namespace *ns, const struct layout *layout) {
    return layout->max_ttl_ms > 0 || (may_evict_codebooks(layout) && ns->server.evicts_any_key);
}

#define DAMAGED_FRAGMENTS_MESSAGE "a fragment of the stored value is missing or damaged"
#define LOST_CODEBOOK_MESSAGE "the value names a codebook that the metadata does not hold"

/* Makes a decoded value last as long as the request. With borrows_reply it may stay in the reply.
 * Sets kept only if it returns PACKHASH_OK. */
packhash_status packhash__keep_decoded_value(struct request *request, enum decoding decoding,
                                             packhash_bytes value, bool borrows_reply,
                                             packhash_bytes *kept);

/* Answers the key at position, whose is_long is set, with a copy of the entry's value. */
void packhash__answer_live_entry(const struct bucket_op *op, uint32_t position,
                                 const struct stored_entry *entry, int64_t time_ms);

/* The same, from a value that was decoded earlier. */
void packhash__answer_decoded_entry(const struct bucket_op *op, uint32_t position,
                                    packhash_bytes value, int64_t expires_at_ms, int64_t time_ms);

/* For an expired entry. If it is a load's record before its deadline, answers the read as a miss
 * and returns true. */
bool packhash__answer_load_record(const struct request *request, packhash_result *result,
                                  packhash_bytes stored, int64_t time_ms);

/* Decodes the whole body of that key's entry. is_long says whether its field is a digest. */
enum decoding packhash__decode_body(const struct bucket_op *op, packhash_bytes key, bool is_long,
                                    packhash_bytes body, packhash_bytes *value);

/* ---- Results ---- */

static inline void result_set_read(const struct request *request, packhash_result *result,
                                   bool found) {
    result->found = found;
    result->message = "";
    request->counters->hits += found;
    request->counters->misses += !found;
}

static inline void result_set_written(const struct request *request, packhash_result *result,
                                      bool found, bool changed) {
    result->found = found;
    result->oversize &= changed;
    result->message = "";
    request->counters->writes += changed;
}

/* ---- For the formats: building commands ---- */

static inline void resp_write_encoded(struct resp_writer *resp,
                                      const struct encoded_bytes *encoded) {
    resp_write_joined(resp, encoded_get_prefix(encoded), encoded->payload);
}

/* These write the command up to and including the bucket's name. */
void packhash__op_begin_command(const struct bucket_op *op, struct resp_writer *resp,
                                const char *name);
void packhash__op_begin_script(const struct bucket_op *op, struct resp_writer *resp,
                               const struct script *script);
void packhash__op_write_field(const struct bucket_op *op, uint32_t position,
                              struct resp_writer *resp);
void packhash__op_write_fields(const struct bucket_op *op, struct resp_writer *resp);

/* Records in the key that an entry of that stored size is oversize. Returns whether it may be sent.
 */
bool packhash__check_entry_size(struct bucket_op *op, struct op_key *key, size_t size);
/* Turns what serializing recorded in the keys into results, counters and notices. */
void packhash__apply_entry_checks(struct bucket_op *op);
/* Whether serializing could reject that entry of the request. */
bool packhash__may_be_rejected(const struct request *request, size_t index);

/* Encodes the field and the value of a set. Returns whether the entry may be sent. */
typedef bool (*entry_encoder)(struct bucket_op *op, struct op_key *key,
                              struct encoded_entry *entry);

/* Each returns a status other than PACKHASH_OK if no entry is left to send. */
packhash_status packhash__write_entries(struct bucket_op *op, struct resp_writer *resp,
                                        entry_encoder encode_entry, bool with_ttls);
/* HSET; or RESTORE, for COMMAND_KIND_WHOLE_BUCKET. */
packhash_status packhash__serialize_native_set(struct bucket_op *op, struct resp_writer *resp,
                                               entry_encoder encode_entry);

/* COMMAND_KIND_WHOLE_BUCKET if creating the bucket with RESTORE may pay, and otherwise NATIVE. */
enum command_kind packhash__choose_native_set(const struct bucket_op *op);

/* Returns whether a read should fetch a bucket of that length whole. */
bool packhash__record_bucket_length(const struct bucket_op *op, int64_t length);

/* A read asks for this many with each head, to save a second command. */
unsigned packhash__get_expected_fragment_count(const struct namespace *ns);

/* The expected size of a value in a reply. */
size_t packhash__get_expected_value_size(const struct namespace *ns);
void packhash__record_value_sizes(struct namespace *ns, size_t total_size, size_t count);

/* ---- For the formats: functions of the table that are the same in both ---- */

void packhash__prepare_get(struct bucket_op *op);
packhash_status packhash__serialize_get(struct bucket_op *op, struct resp_writer *resp);
/* Also for has and ttl, where those read the stored value. */
enum parse_status packhash__parse_get(struct bucket_op *op, const struct command_result *result);

enum parse_status packhash__parse_set(struct bucket_op *op, const struct command_result *result);
enum parse_status packhash__parse_increment(struct bucket_op *op,
                                            const struct command_result *result);

/* Whether a del may use commands that return whole values. Otherwise it needs its script. */
bool packhash__may_return_removed_values(const struct namespace *ns);
packhash_status packhash__serialize_del(struct bucket_op *op, struct resp_writer *resp);
bool packhash__serialize_del_member(struct bucket_op *op, struct resp_writer *resp);
enum parse_status packhash__parse_del(struct bucket_op *op, const struct command_result *result);

/* Whether the reply is an array of that many integers. */
bool packhash__reply_is_integers(const redisReply *reply, size_t count);

#endif
