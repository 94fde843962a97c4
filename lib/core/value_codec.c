#include "core/value_codec.h"

#include "core/packed_digits.h"

#include <stdlib.h>
#include <xxhash.h>

/* No UTF-8 text starts with one of these. The higher bytes are tags too: see entry_codec.c,
 * fragments.c and packed_digits.h. */
enum { TAG_ESCAPE = 0xF5, TAG_EXPIRY, TAG_TABLE, TAG_ZSTD };

/* In format 2 the tag itself gives one of the first indexes, and the codebook's id follows. */
enum { TAG_SHORT_TABLE = 0x80, SHORT_TABLE_COUNT = 64 };

enum {
    ID_SIZE = 2,
    CODED_HEADER_SIZE = 1 + ID_SIZE,
    /* zstd emits no compressed block for less. */
    MIN_COMPRESSED_VALUE = 8,
    FRAME_HEADER_SIZE = 6,
    BLOCK_HEADER_SIZE = 3,
    ZSTD_HEADERS_SIZE = FRAME_HEADER_SIZE + BLOCK_HEADER_SIZE,
    FRAME_CAPACITY = ZSTD_COMPRESSBOUND(MAX_COMPRESSED_VALUE),
};

/* Only the block's content is stored: the rest of the frame follows from its length. This is the
 * magic number, no flags, and a window of 128 KiB. */
static const uint8_t frame_header[FRAME_HEADER_SIZE] = {0x28, 0xB5, 0x2F, 0xFD, 0x00, 0x38};

/* For a frame's last block, compressed. */
static void write_block_header(uint8_t out[BLOCK_HEADER_SIZE], size_t size) {
    size_t bits = size << 3 | 2 << 1 | 1;
    for (size_t i = 0; i < BLOCK_HEADER_SIZE; i++)
        out[i] = (uint8_t)(bits >> 8 * i);
}

/* ---- One codebook ---- */

enum { CODEBOOK_HEADER_SIZE = CODEBOOK_GENERATION_SIZE + CODEBOOK_NUMBER_SIZE };

uint16_t packhash__codebook_compute_id(packhash_bytes stored) {
    return (uint16_t)XXH3_64bits(stored.data, stored.size);
}

static uint16_t *find_hash_slot(const struct codebook *book, packhash_bytes value) {
    size_t index = (size_t)XXH3_64bits(value.data, value.size) & book->hash_slot_mask;
    while (book->hash_slots[index] != 0 &&
           !bytes_equal(book->values[book->hash_slots[index] - 1], value))
        index = (index + 1) & book->hash_slot_mask;
    return &book->hash_slots[index];
}

int packhash__codebook_find(const struct codebook *book, packhash_bytes value) {
    return value.size > book->max_value_size ? -1 : *find_hash_slot(book, value) - 1;
}

static bool read_table(struct codebook *book, char *copies) {
    packhash_bytes rest = bytes_after(book->stored, CODEBOOK_HEADER_SIZE);
    for (size_t i = 0; i < book->count; i++) {
        if (rest.size < CODEBOOK_NUMBER_SIZE)
            return false;
        size_t size = (size_t)bytes_read_number(rest.data, CODEBOOK_NUMBER_SIZE);
        rest = bytes_after(rest, CODEBOOK_NUMBER_SIZE);
        if (rest.size < size)
            return false;
        book->values[i] = bytes_copy(&copies, (packhash_bytes){rest.data, size});
        *find_hash_slot(book, book->values[i]) = (uint16_t)(i + 1);
        if (size > book->max_value_size)
            book->max_value_size = size;
        rest = bytes_after(rest, size);
    }
    book->dictionary = rest;
    return true;
}

/* Copies stored. Fails with PACKHASH_CORRUPT or PACKHASH_NO_MEMORY. */
static packhash_status load_codebook(struct codebook **book, packhash_bytes stored) {
    if (stored.size < CODEBOOK_HEADER_SIZE || stored.size > CODEBOOK_MAX_SIZE)
        return PACKHASH_CORRUPT;
    size_t count = (size_t)bytes_read_number(bytes_after(stored, CODEBOOK_GENERATION_SIZE).data,
                                             CODEBOOK_NUMBER_SIZE);
    if (count > CODEBOOK_MAX_VALUES)
        return PACKHASH_CORRUPT;
    size_t hash_slots = 1;
    while (hash_slots <= 2 * count)
        hash_slots *= 2;

    struct codebook *loaded = calloc(1, sizeof *loaded + count * sizeof(packhash_bytes) +
                                            hash_slots * sizeof(uint16_t) + 2 * (stored.size + 1));
    if (!loaded)
        return PACKHASH_NO_MEMORY;
    loaded->id = packhash__codebook_compute_id(stored);
    loaded->generation = (uint32_t)bytes_read_number(stored.data, CODEBOOK_GENERATION_SIZE);
    loaded->count = count;
    loaded->values = (packhash_bytes *)(loaded + 1);
    loaded->hash_slots = (uint16_t *)(loaded->values + count);
    loaded->hash_slot_mask = hash_slots - 1;
    char *cursor = (char *)(loaded->hash_slots + hash_slots);
    loaded->stored = bytes_copy(&cursor, stored);

    if (!read_table(loaded, cursor) ||
        (loaded->dictionary.size > 0 &&
         !(loaded->ddict = ZSTD_createDDict(loaded->dictionary.data, loaded->dictionary.size)))) {
        free(loaded);
        return PACKHASH_CORRUPT;
    }
    *book = loaded;
    return PACKHASH_OK;
}

static void free_codebook(struct codebook *book) {
    ZSTD_freeDDict(book->ddict);
    ZSTD_freeCDict(book->cdict);
    free(book);
}

/* ---- The codebooks ---- */

struct codebook *packhash__codec_find(const struct value_codec *codec, uint16_t id) {
    for (size_t i = codec->count; i-- > 0;)
        if (codec->codebooks[i]->id == id)
            return codec->codebooks[i];
    return nullptr;
}

static bool make_working_memory(struct value_codec *codec) {
    if (!codec->frame)
        codec->frame = malloc(FRAME_CAPACITY);
    if (!codec->plain[0] &&
        (codec->plain[0] = malloc((size_t)SCRATCH_COUNT * MAX_COMPRESSED_VALUE)))
        codec->plain[1] = codec->plain[0] + MAX_COMPRESSED_VALUE;
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    if (!codec->compressor && (codec->compressor = ZSTD_createCCtx())) {
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_contentSizeFlag, 0);
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_dictIDFlag, 0);
    }
    return codec->frame && codec->plain[0] && codec->decompressor && codec->compressor;
}

packhash_status packhash__codec_add(struct value_codec *codec, packhash_bytes stored) {
    if (packhash__codec_find(codec, packhash__codebook_compute_id(stored)))
        return PACKHASH_OK;
    if (codec->count == MAX_CODEBOOKS)
        return PACKHASH_UNSUPPORTED;
    struct codebook *book;
    packhash_status status =
        make_working_memory(codec) ? load_codebook(&book, stored) : PACKHASH_NO_MEMORY;
    if (status != PACKHASH_OK)
        return status;
    codec->codebooks[codec->count++] = book;
    const struct codebook *active = codec->active;
    if (!active || book->generation > active->generation ||
        (book->generation == active->generation && book->id > active->id))
        codec->active = book;
    return PACKHASH_OK;
}

void packhash__codec_remove(struct value_codec *codec, size_t index) {
    free_codebook(codec->codebooks[index]);
    for (codec->count--; index < codec->count; index++)
        codec->codebooks[index] = codec->codebooks[index + 1];
}

void packhash__codec_free(struct value_codec *codec) {
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    free(codec->frame);
    free(codec->plain[0]);
    buffer_free(&codec->keyed_body);
    for (size_t i = 0; i < codec->count; i++)
        free_codebook(codec->codebooks[i]);
}

/* ---- Encoding ---- */

static void append_prefix(struct encoded_bytes *stored, size_t size, uint64_t number) {
    bytes_write_number(stored->prefix + stored->prefix_size, size, number);
    stored->prefix_size += size;
}

void packhash__expiry_encode(struct encoded_bytes *stored, int64_t expires_at_ms) {
    encoded_set_verbatim(stored, (packhash_bytes){nullptr, 0});
    if (expires_at_ms != 0) {
        append_prefix(stored, 1, TAG_EXPIRY);
        append_prefix(stored, EXPIRY_HEADER_SIZE - 1, (uint64_t)expires_at_ms);
    }
}

/* Empty if the value does not compress, or memory is short: then it is stored as it is. */
static packhash_bytes compress_value(struct value_codec *codec, packhash_bytes value) {
    const packhash_bytes none = {nullptr, 0};
    struct codebook *book = codec->active;
    if (!book || book->dictionary.size == 0 || value.size < MIN_COMPRESSED_VALUE ||
        value.size > MAX_COMPRESSED_VALUE)
        return none;
    if (!book->cdict) {
        book->cdict =
            ZSTD_createCDict(book->dictionary.data, book->dictionary.size, COMPRESSION_LEVEL);
        if (!book->cdict)
            return none;
        ZSTD_CCtx_reset(codec->compressor, ZSTD_reset_session_only);
        ZSTD_CCtx_refCDict(codec->compressor, book->cdict);
    }
    size_t size =
        ZSTD_compress2(codec->compressor, codec->frame, FRAME_CAPACITY, value.data, value.size);
    if (ZSTD_isError(size) || size <= ZSTD_HEADERS_SIZE)
        return none;
    packhash_bytes block = {codec->frame + ZSTD_HEADERS_SIZE, size - ZSTD_HEADERS_SIZE};
    uint8_t expected[BLOCK_HEADER_SIZE];
    write_block_header(expected, block.size);
    return memcmp(codec->frame + FRAME_HEADER_SIZE, expected, sizeof expected) == 0 ? block : none;
}

bool packhash__value_compress(struct value_codec *codec, struct encoded_bytes *stored,
                              packhash_bytes value, size_t size_limit) {
    packhash_bytes block = compress_value(codec, value);
    if (block.size == 0 || CODED_HEADER_SIZE + block.size >= size_limit)
        return false;
    append_prefix(stored, 1, TAG_ZSTD);
    append_prefix(stored, ID_SIZE, codec->active->id);
    stored->payload = block;
    return true;
}

/* Appends a form that is shorter than size_limit, if there is one. */
static bool encode_with_codebook(struct value_codec *codec, enum storage_format format,
                                 struct encoded_bytes *stored, packhash_bytes value,
                                 size_t size_limit) {
    int64_t integer;
    /* An integer must stay one, for the listpack to pack it and the server to add to it. */
    if (!codec->active || packhash__parse_integer(value, &integer))
        return false;
    int index = packhash__codebook_find(codec->active, value);
    if (index < 0)
        return packhash__value_compress(codec, stored, value, size_limit);
    size_t index_size = index > UINT8_MAX ? 2 : format == FORMAT_1 || index >= SHORT_TABLE_COUNT;
    if (CODED_HEADER_SIZE + index_size >= size_limit)
        return false;
    append_prefix(stored, 1, index_size > 0 ? TAG_TABLE : TAG_SHORT_TABLE + (uint64_t)index);
    append_prefix(stored, ID_SIZE, codec->active->id);
    append_prefix(stored, index_size, (uint64_t)index);
    return true;
}

static bool is_short_table_reference(enum storage_format format, packhash_bytes body) {
    return body.size == CODED_HEADER_SIZE && format != FORMAT_1 &&
           (*(const uint8_t *)body.data & -SHORT_TABLE_COUNT) == TAG_SHORT_TABLE;
}

static bool starts_with_tag(enum storage_format format, packhash_bytes body) {
    return (body.size > 0 && *(const uint8_t *)body.data >= TAG_ESCAPE) ||
           is_short_table_reference(format, body);
}

void packhash__value_encode(struct value_codec *codec, enum storage_format format,
                            struct encoded_bytes *stored, packhash_bytes value,
                            int64_t expires_at_ms) {
    packhash__expiry_encode(stored, expires_at_ms);
    /* Packed in place, where a shorter form overwrites it. */
    size_t packed_size = packhash__digits_pack(stored->prefix + stored->prefix_size, value);
    if (encode_with_codebook(codec, format, stored, value,
                             packed_size > 0 ? packed_size : value.size))
        return;
    stored->prefix_size += packed_size;
    if (packed_size > 0)
        return;
    if (starts_with_tag(format, value))
        append_prefix(stored, 1, TAG_ESCAPE);
    stored->payload = value;
}

bool packhash__value_is_text(packhash_bytes value) {
    int64_t integer;
    uint8_t packed[MAX_PACKED_SIZE];
    return !packhash__parse_integer(value, &integer) && packhash__digits_pack(packed, value) == 0;
}

/* ---- Decoding ---- */

int64_t packhash__expiry_decode(packhash_bytes *stored) {
    const uint8_t *bytes = stored->data;
    if (stored->size == 0 || bytes[0] != TAG_EXPIRY)
        return 0;
    if (stored->size < EXPIRY_HEADER_SIZE)
        return PACKHASH_CORRUPT;
    *stored = bytes_after(*stored, EXPIRY_HEADER_SIZE);
    int64_t expires_at_ms = (int64_t)bytes_read_number(bytes + 1, EXPIRY_HEADER_SIZE - 1);
    return expires_at_ms != 0 ? expires_at_ms : PACKHASH_CORRUPT;
}

static enum decoding decode_table_index(const struct codebook *book, packhash_bytes *value,
                                        packhash_bytes body) {
    packhash_bytes index_bytes = bytes_after(body, CODED_HEADER_SIZE);
    if (index_bytes.size > 2)
        return DECODING_FAILED;
    uint64_t index = index_bytes.size > 0 ? bytes_read_number(index_bytes.data, index_bytes.size)
                                          : bytes_read_number(body.data, 1) - TAG_SHORT_TABLE;
    if (index >= book->count || (index > UINT8_MAX) != (index_bytes.size == 2))
        return DECODING_FAILED;
    *value = book->values[index];
    return DECODED_IN_CODEBOOK;
}

static enum decoding decompress_block(struct value_codec *codec, const struct codebook *book,
                                      char *plain, packhash_bytes *value, packhash_bytes block) {
    if (!book->ddict || block.size > MAX_COMPRESSED_VALUE)
        return DECODING_FAILED;
    memcpy(codec->frame, frame_header, FRAME_HEADER_SIZE);
    write_block_header((uint8_t *)codec->frame + FRAME_HEADER_SIZE, block.size);
    bytes_put(codec->frame + ZSTD_HEADERS_SIZE, block);
    size_t size =
        ZSTD_decompress_usingDDict(codec->decompressor, plain, MAX_COMPRESSED_VALUE, codec->frame,
                                   ZSTD_HEADERS_SIZE + block.size, book->ddict);
    /* We store a block only where it is the shorter form. */
    if (ZSTD_isError(size) || size <= CODED_HEADER_SIZE + block.size)
        return DECODING_FAILED;
    *value = (packhash_bytes){plain, size};
    return DECODED_IN_SCRATCH;
}

bool packhash__value_is_compressed(packhash_bytes body) {
    return body.size > CODED_HEADER_SIZE && *(const uint8_t *)body.data == TAG_ZSTD;
}

int32_t packhash__value_get_codebook_id(enum storage_format format, packhash_bytes body) {
    const uint8_t *bytes = body.data;
    bool names_codebook =
        (body.size > CODED_HEADER_SIZE && (bytes[0] == TAG_TABLE || bytes[0] == TAG_ZSTD)) ||
        is_short_table_reference(format, body);
    return names_codebook ? (int32_t)bytes_read_number(bytes + 1, ID_SIZE) : -1;
}

enum decoding packhash__value_decode(struct value_codec *codec, enum storage_format format,
                                     enum scratch_index scratch, packhash_bytes *value,
                                     packhash_bytes body) {
    if (!starts_with_tag(format, body)) {
        *value = body;
        return DECODED_IN_PLACE;
    }
    if (*(const uint8_t *)body.data == TAG_ESCAPE) {
        *value = bytes_after(body, 1);
        return starts_with_tag(format, *value) ? DECODED_IN_PLACE : DECODING_FAILED;
    }
    int32_t id = packhash__value_get_codebook_id(format, body);
    if (id < 0) {
        char *digits = codec->digits[scratch];
        *value = (packhash_bytes){digits, packhash__digits_unpack(digits, body)};
        return value->size > 0 ? DECODED_IN_SCRATCH : DECODING_FAILED;
    }
    const struct codebook *book = packhash__codec_find(codec, (uint16_t)id);
    if (!book)
        return DECODING_NEEDS_CODEBOOK;
    return packhash__value_is_compressed(body)
               ? decompress_block(codec, book, codec->plain[scratch], value,
                                  bytes_after(body, CODED_HEADER_SIZE))
               : decode_table_index(book, value, body);
}
