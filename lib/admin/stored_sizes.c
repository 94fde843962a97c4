#include "admin/stored_sizes.h"

#include "core/entry_codec.h"
#include "core/fragment_policy.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    /* Beyond this length, each further byte of a key or a value adds one to the stored value. */
    MAX_SYNTHETIC_SIZE = 512,
    /* A writer's policy has settled after this many entries. */
    POLICY_ENTRY_COUNT = 20000,
};

/* A prime. As a stride it shuffles samples that are sorted, as the hash of the keys would. */
static constexpr uint64_t SHUFFLE_STRIDE = 2654435761;

static struct string_size measure_string(packhash_bytes bytes) {
    struct string_size string = {.size = bytes.size};
    string.is_integer = packhash__parse_integer(bytes, &string.integer);
    return string;
}

static struct string_size measure_encoded(const struct encoded_bytes *encoded) {
    return encoded->prefix_size == 0 ? measure_string(encoded->payload)
                                     : (struct string_size){.size = encoded_get_size(encoded)};
}

/* Sizes alone count as one sample. */
static size_t get_sample_count(const packhash_plan_options *options) {
    return MAX(options->sample_count, 1);
}

static packhash_status allocate_sizes(struct stored_sizes *sizes,
                                      const packhash_plan_options *options) {
    size_t variant_count = options->expiring > 0 && options->expiring < 1 ? 2 : 1;
    *sizes = (struct stored_sizes){
        .entries = calloc(get_sample_count(options), variant_count * sizeof *sizes->entries)};
    return sizes->entries ? PACKHASH_OK : PACKHASH_NO_MEMORY;
}

/* Adds the entry without an expiry time, with one, or both. */
static void add_entry(struct stored_sizes *sizes, const packhash_plan_options *options,
                      struct entry_size entry, size_t expiry_header_size) {
    double weight = 1 / (double)get_sample_count(options);
    entry.weight = weight * (1 - options->expiring);
    if (options->expiring < 1)
        sizes->entries[sizes->count++] = entry;
    entry.weight = weight * options->expiring;
    entry.expires = true;
    if (expiry_header_size > 0)
        entry.value = (struct string_size){.size = entry.value.size + expiry_header_size};
    if (options->expiring > 0)
        sizes->entries[sizes->count++] = entry;
}

packhash_status packhash__stored_sizes_measure_unencoded(struct stored_sizes *sizes,
                                                         const packhash_plan_options *options) {
    if (allocate_sizes(sizes, options) != PACKHASH_OK)
        return PACKHASH_NO_MEMORY;
    for (size_t i = 0; i < get_sample_count(options); i++) {
        struct entry_size entry = {.field.size = options->key_size,
                                   .value.size = options->value_size};
        if (options->sample_count > 0)
            entry = (struct entry_size){.field = measure_string(options->samples[i].key),
                                        .value = measure_string(options->samples[i].value)};
        add_entry(sizes, options, entry, 0);
    }
    return PACKHASH_OK;
}

/* ---- Compact stores ---- */

static packhash_status load_codebook(struct value_codec *codec, const packhash_codebook *codebook) {
    size_t size = CODEBOOK_GENERATION_SIZE + codebook->size;
    char *stored = calloc(1, size);
    if (!stored)
        return PACKHASH_NO_MEMORY;
    memcpy(stored + CODEBOOK_GENERATION_SIZE, codebook->content, codebook->size);
    packhash_status status = packhash__codec_add(codec, (packhash_bytes){stored, size});
    free(stored);
    return status;
}

static bool measure_entry(struct entry_size *entry, struct value_codec *codec,
                          enum storage_format format, packhash_entry input) {
    struct encoded_entry encoded;
    if (!packhash__entry_encode(codec, format, &encoded, input, 0))
        return false;
    *entry = (struct entry_size){.field = measure_encoded(&encoded.field),
                                 .value = measure_encoded(&encoded.value)};
    return true;
}

/* An entry of key_size and value_size, in text that has no shorter form. */
static bool measure_synthetic_entry(struct entry_size *entry, struct value_codec *codec,
                                    enum storage_format format,
                                    const packhash_plan_options *options) {
    char text[MAX_SYNTHETIC_SIZE];
    memset(text, 'x', sizeof text);
    packhash_entry input = {{text, MIN(options->key_size, sizeof text)},
                            {text, MIN(options->value_size, sizeof text)}};
    if (!measure_entry(entry, codec, format, input))
        return false;
    entry->value.size +=
        options->key_size - input.key.size + options->value_size - input.value.size;
    return true;
}

/* Near the break-even point, a writer's choice depends on the entries that come first. The sign of
 * the total saving is the likelier outcome there. */
static bool predict_whole_values(const struct stored_sizes *sizes,
                                 const packhash_plan_options *options) {
    struct fragment_policy policy = {};
    size_t entry_count = (size_t)fmin(options->keys, POLICY_ENTRY_COUNT);
    for (size_t i = 0; sizes->count > 0 && i < entry_count; i++) {
        const struct entry_size *entry = &sizes->entries[i * SHUFFLE_STRIDE % sizes->count];
        fragment_policy_add(&policy, entry->field.size, entry->value.size,
                            (size_t)options->max_listpack_value);
    }
    return policy.prefers_whole_values && policy.total_saving < 0;
}

packhash_status packhash__stored_sizes_measure_compact(struct stored_sizes *sizes,
                                                       const packhash_plan_options *options,
                                                       enum storage_format format,
                                                       const packhash_codebook *codebook) {
    struct value_codec codec = {};
    packhash_status status = allocate_sizes(sizes, options);
    if (status == PACKHASH_OK && codebook && options->sample_count > 0)
        status = load_codebook(&codec, codebook);
    for (size_t i = 0; i < get_sample_count(options) && status == PACKHASH_OK; i++) {
        struct entry_size entry;
        if (options->sample_count > 0 ? measure_entry(&entry, &codec, format, options->samples[i])
                                      : measure_synthetic_entry(&entry, &codec, format, options))
            add_entry(sizes, options, entry, EXPIRY_HEADER_SIZE);
        else
            status = PACKHASH_NO_MEMORY;
    }
    packhash__codec_free(&codec);
    if (status == PACKHASH_OK && options->max_listpack_value >= MIN_FRAGMENT_SIZE) {
        sizes->prefers_whole_values = predict_whole_values(sizes, options);
        sizes->fragment_size =
            sizes->prefers_whole_values ? 0 : (size_t)options->max_listpack_value;
    }
    return status;
}

double packhash__stored_sizes_get_mean_fields(const struct stored_sizes *sizes) {
    double fragment_count = 0;
    for (const struct entry_size *entry = sizes->entries; entry < sizes->entries + sizes->count;
         entry++)
        fragment_count +=
            entry->weight * packhash__count_fragments(entry->value.size, sizes->fragment_size);
    return 1 + fragment_count;
}
