/* Values as a compact bucket stores them, and the codebooks that compress them. docs/format.md
 * specifies it. */
#ifndef PACKHASH_CORE_VALUE_CODEC_H
#define PACKHASH_CORE_VALUE_CODEC_H

#include "core/encoded_bytes.h"
#include "core/storage_format.h"
#include "util/buffer.h"

#include <zstd.h>

enum {
    CODEBOOK_GENERATION_SIZE = 4,
    CODEBOOK_NUMBER_SIZE = 2, /* of the table's count, and of each length in it */
    CODEBOOK_MAX_VALUES = 4096,
    CODEBOOK_MAX_SIZE = 1 << 20,
};

/* What training gives: the stored form, but for the generation in front. */
struct packhash_codebook {
    size_t size;
    char content[];
};

/* What the codec's owner knows of a codebook: see store/metadata_codebooks.c. Starts all zero. */
struct codebook_usage {
    bool is_listed;          /* in the metadata, as last read */
    bool is_retired;         /* it was removed from there on purpose */
    bool is_pinned;          /* a late write may name it, so it must be stored */
    int64_t active_ms;       /* it was still the newest at this time */
    int64_t unconfirmed_ms;  /* not 0 if a write that names it may have been executed until then */
    int64_t last_request_id; /* once retired: no later request can refer to it */
};

struct codebook {
    uint16_t id;
    uint32_t generation; /* writers use the highest */
    packhash_bytes stored;
    packhash_bytes dictionary; /* empty for none */
    ZSTD_DDict *ddict;
    ZSTD_CDict *cdict; /* made on first use */

    size_t count, max_value_size;
    packhash_bytes *values; /* each followed by a NUL */
    uint16_t *hash_slots;   /* a hash table of index + 1 */
    size_t hash_slot_mask;

    struct codebook_usage usage;
};

uint16_t packhash__codebook_compute_id(packhash_bytes stored);

/* Returns the index of value in the table, or -1. */
int packhash__codebook_find(const struct codebook *book, packhash_bytes value);

enum {
    MAX_CODEBOOKS = 256,
    /* Longer values are stored as they are. This bounds the time that one value holds the loop, and
     * the memory that damaged bytes can ask for. */
    MAX_COMPRESSED_VALUE = 64 * 1024,
    COMPRESSION_LEVEL = 3,
};

/* A long key and its value are decoded side by side. */
enum scratch_index { SCRATCH_VALUE, SCRATCH_KEY, SCRATCH_COUNT };

/* A store's codebooks, and the working memory to use them. Starts all zero. */
struct value_codec {
    struct codebook *codebooks[MAX_CODEBOOKS];
    size_t count;
    struct codebook *active;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    char *frame;
    char *plain[SCRATCH_COUNT];
    char digits[SCRATCH_COUNT][MAX_HEX_DIGITS];
    struct buffer keyed_body; /* see entry_codec.h */
};

/* Does nothing if a codebook with that id is loaded. PACKHASH_UNSUPPORTED beyond MAX_CODEBOOKS. */
packhash_status packhash__codec_add(struct value_codec *codec, packhash_bytes stored);
struct codebook *packhash__codec_find(const struct value_codec *codec, uint16_t id);
/* The codebook at that index is not the active one. */
void packhash__codec_remove(struct value_codec *codec, size_t index);
void packhash__codec_free(struct value_codec *codec);

/* The header that makes a value expire then; nothing for 0. */
void packhash__expiry_encode(struct encoded_bytes *stored, int64_t expires_at_ms);

/* The shortest form. It may point into the codec, until that is next used. */
void packhash__value_encode(struct value_codec *codec, enum storage_format format,
                            struct encoded_bytes *stored, packhash_bytes value,
                            int64_t expires_at_ms);

/* Appends to stored's expiry header the value as a zstd block. Returns false, and appends nothing,
 * unless that takes less than size_limit. */
bool packhash__value_compress(struct value_codec *codec, struct encoded_bytes *stored,
                              packhash_bytes value, size_t size_limit);

/* Whether zstd could shorten the value. Integers and packed digits have their own forms. */
bool packhash__value_is_text(packhash_bytes value);

/* Takes the expiry header off. Returns its time, 0 for none, or PACKHASH_CORRUPT. */
int64_t packhash__expiry_decode(packhash_bytes *stored);

enum decoding {
    DECODED_IN_PLACE,    /* the value is the end of body */
    DECODED_IN_CODEBOOK, /* it lasts as long as the codec */
    DECODED_IN_SCRATCH,  /* it lasts until the codec is next used */
    DECODING_NEEDS_CODEBOOK,
    DECODING_FAILED,
};

static inline bool is_decoded(enum decoding decoding) {
    return decoding < DECODING_NEEDS_CODEBOOK;
}

/* body is a stored value without its expiry header. */
enum decoding packhash__value_decode(struct value_codec *codec, enum storage_format format,
                                     enum scratch_index scratch, packhash_bytes *value,
                                     packhash_bytes body);

/* The id of the codebook that a value without its expiry header names, or -1. */
int32_t packhash__value_get_codebook_id(enum storage_format format, packhash_bytes body);

/* Whether that body is a zstd block. */
bool packhash__value_is_compressed(packhash_bytes body);

#endif
