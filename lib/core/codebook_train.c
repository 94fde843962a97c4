/* Trains a codebook: a table of the frequent whole values, and a zstd dictionary for the rest. */
#include "core/entry_codec.h"
#include "util/error.h"

#include <packhash/codebook.h>

#include <stdlib.h>
#include <zdict.h>
#include <zstd_errors.h>

/* More samples improve the result little, and cost time. */
static constexpr int MAX_SAMPLES = 100000;
static constexpr int MAX_SAMPLE_BYTES = 8 << 20;
static constexpr int MAX_CORPUS_BYTES = 2 << 20;

/* A table reference takes three bytes to five. */
static constexpr int MIN_TABLE_VALUE = 5;
static constexpr int MAX_TABLE_BYTES = 256 * 1024;

static constexpr int MIN_DICTIONARY_SIZE = 512;
static constexpr int MAX_DICTIONARY_SIZE = 128 * 1024;
/* For the codebook's header and the server's, so that together they fill a size class. */
static constexpr int HEADER_ALLOWANCE = 16;
/* One sample in this many is held out of the training, to evaluate candidates. */
static constexpr int HOLDOUT_INTERVAL = 8;
static constexpr int MAX_EVALUATED_SAMPLES = 4096;

struct value_frequency {
    packhash_bytes value;
    size_t count;
};

/* The values or the entries that the caller gives. */
struct training_input {
    const packhash_bytes *values;
    const packhash_entry *entries;
    size_t count;
};

struct training {
    packhash_entry *samples; /* a key is empty unless it is long, and so stored with its value */
    size_t count, bytes;
    struct buffer keyed_texts;
    struct value_frequency *frequencies;
    size_t distinct_count;
    size_t used_count; /* the leading frequencies: those in the corpus, and those held out of it */
    char *corpus;
    size_t *sizes;
    unsigned corpus_count;
    char *candidate; /* a codebook in its stored form */
    size_t table_end;
};

static bool can_shrink(packhash_bytes value) {
    int64_t integer;
    return value.size >= MIN_TABLE_VALUE && value.size <= MAX_COMPRESSED_VALUE &&
           !packhash__parse_integer(value, &integer);
}

/* Empty where a codebook could not shorten the entry. */
static packhash_entry get_sample(const struct training_input *input, size_t index) {
    packhash_entry entry =
        input->entries ? input->entries[index] : (packhash_entry){.value = input->values[index]};
    if (entry.key.size > MAX_COMPRESSED_VALUE ||
        !packhash__key_is_long(FORMAT_2_COMPRESS, entry.key))
        entry.key.size = 0;
    if (entry.key.size > 0 ? entry.value.size > MAX_COMPRESSED_VALUE : !can_shrink(entry.value))
        return (packhash_entry){};
    return entry;
}

static size_t get_sample_size(packhash_entry sample) {
    return sample.key.size + sample.value.size;
}

/* Takes an even share from all over the input, which may be sorted. */
static void choose_samples(struct training *training, const struct training_input *input) {
    double usable = 0;
    double bytes = 0;
    for (size_t i = 0; i < input->count; i++) {
        size_t size = get_sample_size(get_sample(input, i));
        usable += size > 0;
        bytes += (double)size;
    }
    double sample_rate = bytes > MAX_SAMPLE_BYTES ? MAX_SAMPLE_BYTES / bytes : 1;
    if (usable * sample_rate > MAX_SAMPLES)
        sample_rate = MAX_SAMPLES / usable;

    /* At random, since a fixed stride would miss part of an input that cycles. */
    unsigned seed = 1;
    for (size_t i = 0; i < input->count && training->count < MAX_SAMPLES; i++) {
        packhash_entry sample = get_sample(input, i);
        size_t size = get_sample_size(sample);
        if (size > 0 && rand_r(&seed) <= sample_rate * RAND_MAX &&
            training->bytes + size <= MAX_SAMPLE_BYTES) {
            training->samples[training->count++] = sample;
            training->bytes += size;
        }
    }
}

/* Replaces the value of each sample that has a long key with the text that zstd would be given. */
static bool join_long_keys(struct training *training) {
    struct buffer *texts = &training->keyed_texts;
    /* All at once, so that the texts do not move. */
    if (!buffer_reserve(texts, training->bytes + training->count))
        return false;
    for (packhash_entry *sample = training->samples; sample < training->samples + training->count;
         sample++) {
        size_t start = texts->size;
        if (sample->key.size > 0 && packhash__append_keyed_text(texts, *sample))
            sample->value = (packhash_bytes){texts->data + start, texts->size - start};
    }
    return true;
}

static int compare_values(const void *left, const void *right) {
    const packhash_bytes *a = &((const struct value_frequency *)left)->value;
    const packhash_bytes *b = &((const struct value_frequency *)right)->value;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : memcmp(a->data, b->data, a->size);
}

static int compare_counts_descending(const void *left, const void *right) {
    size_t a = ((const struct value_frequency *)left)->count;
    size_t b = ((const struct value_frequency *)right)->count;
    return a != b ? (a > b ? -1 : 1) : compare_values(left, right);
}

static size_t count_frequencies(const struct training *training) {
    struct value_frequency *frequencies = training->frequencies;
    size_t count = 0;
    for (size_t i = 0; i < training->count; i++)
        if (can_shrink(training->samples[i].value))
            frequencies[count++] = (struct value_frequency){training->samples[i].value, 1};
    qsort(frequencies, count, sizeof *frequencies, compare_values);
    size_t distinct_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (distinct_count > 0 &&
            compare_values(&frequencies[distinct_count - 1], &frequencies[i]) == 0)
            frequencies[distinct_count - 1].count++;
        else
            frequencies[distinct_count++] = frequencies[i];
    }
    qsort(frequencies, distinct_count, sizeof *frequencies, compare_counts_descending);
    return distinct_count;
}

/* The most frequent come first, where the index takes one byte. Returns the table's count. */
static size_t build_table(struct training *training) {
    char *start = training->candidate + CODEBOOK_GENERATION_SIZE;
    char *end = start + CODEBOOK_NUMBER_SIZE;
    size_t count = 0;
    for (size_t i = 0; i < training->distinct_count && training->frequencies[i].count > 1; i++) {
        packhash_bytes value = training->frequencies[i].value;
        if (count == CODEBOOK_MAX_VALUES || value.size > UINT16_MAX ||
            (size_t)(end - start) + CODEBOOK_NUMBER_SIZE + value.size > MAX_TABLE_BYTES)
            continue;
        bytes_write_number(end, CODEBOOK_NUMBER_SIZE, value.size);
        end = bytes_put(end + CODEBOOK_NUMBER_SIZE, value);
        count++;
    }
    bytes_write_number(start, CODEBOOK_NUMBER_SIZE, count);
    training->table_end = (size_t)(end - training->candidate);
    return count;
}

/* Each distinct value counts once, or those in the table would crowd the dictionary and skew its
 * entropy tables. They are shuffled because both zstd and we hold samples out by position. */
static void build_corpus(struct training *training) {
    char *end = training->corpus;
    unsigned seed = 1;
    for (size_t i = 0; i < training->distinct_count; i++) {
        struct value_frequency *drawn =
            &training->frequencies[i + (size_t)rand_r(&seed) % (training->distinct_count - i)];
        struct value_frequency frequency = *drawn;
        *drawn = training->frequencies[i];
        training->frequencies[i] = frequency;
        if ((size_t)(end - training->corpus) + frequency.value.size > MAX_CORPUS_BYTES)
            break;
        training->used_count++;
        if (i % HOLDOUT_INTERVAL != 0) {
            end = bytes_put(end, frequency.value);
            training->sizes[training->corpus_count++] = frequency.value.size;
        }
    }
}

/* Returns the encoded size of the held-out samples under the candidate; 0 if memory ran out. */
static size_t evaluate_candidate(const struct training *training, size_t candidate_size) {
    struct value_codec codec = {};
    size_t total = 0;
    if (packhash__codec_add(&codec, (packhash_bytes){training->candidate, candidate_size}) ==
        PACKHASH_OK) {
        size_t stride = HOLDOUT_INTERVAL *
                        (1 + training->used_count / HOLDOUT_INTERVAL / MAX_EVALUATED_SAMPLES);
        for (size_t i = 0; i < training->used_count; i += stride) {
            struct encoded_bytes stored;
            packhash__value_encode(&codec, FORMAT_2, &stored, training->frequencies[i].value, 0);
            total += encoded_get_size(&stored);
        }
    }
    packhash__codec_free(&codec);
    return total;
}

/* Returns its size, 0 if the samples give none, or SIZE_MAX without memory. */
static size_t train_dictionary(const struct training *training, size_t capacity) {
    size_t size = ZDICT_trainFromBuffer(training->candidate + training->table_end,
                                        capacity - HEADER_ALLOWANCE, training->corpus,
                                        training->sizes, training->corpus_count);
    if (!ZDICT_isError(size))
        return size;
    return ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation ? SIZE_MAX : 0;
}

/* A larger dictionary holds more, but each reference into it is longer, so sizes are tried until
 * one stops paying. Returns the winner's capacity, 0 for no dictionary, or SIZE_MAX without memory.
 */
static size_t choose_dictionary(const struct training *training) {
    size_t best = 0;
    size_t best_total = evaluate_candidate(training, training->table_end);
    for (size_t capacity = MIN_DICTIONARY_SIZE; capacity <= MAX_DICTIONARY_SIZE && best_total > 0;
         capacity *= 4) {
        size_t size = train_dictionary(training, capacity);
        if (size == SIZE_MAX)
            return SIZE_MAX;
        size_t total =
            size > 0 ? evaluate_candidate(training, training->table_end + size) : best_total;
        if (total < best_total - best_total / 100) {
            best = capacity;
            best_total = total;
        } else if (capacity > 4 * (best > 0 ? best : (size_t)MIN_DICTIONARY_SIZE)) {
            break;
        }
    }
    return best_total > 0 ? best : SIZE_MAX;
}

static packhash_status train_codebook(struct training *training, packhash_codebook **codebook) {
    if (training->count == 0)
        return PACKHASH_INVALID;
    training->distinct_count = count_frequencies(training);
    size_t values = build_table(training);
    if (!join_long_keys(training))
        return PACKHASH_NO_MEMORY;
    training->distinct_count = count_frequencies(training);
    build_corpus(training);
    size_t capacity = choose_dictionary(training);
    if (capacity == SIZE_MAX)
        return PACKHASH_NO_MEMORY;
    if (values == 0 && capacity == 0)
        return PACKHASH_INVALID;
    size_t dictionary_size = capacity > 0 ? train_dictionary(training, capacity) : 0;
    /* The same training has succeeded once, so any error is a failed allocation. */
    if (capacity > 0 && (dictionary_size == 0 || dictionary_size == SIZE_MAX))
        return PACKHASH_NO_MEMORY;
    size_t size = training->table_end - CODEBOOK_GENERATION_SIZE + dictionary_size;
    *codebook = malloc(sizeof **codebook + size);
    if (!*codebook)
        return PACKHASH_NO_MEMORY;
    (*codebook)->size = size;
    memcpy((*codebook)->content, training->candidate + CODEBOOK_GENERATION_SIZE, size);
    return PACKHASH_OK;
}

static bool is_valid_sample(const struct training_input *input, size_t index) {
    return input->entries
               ? bytes_valid(input->entries[index].key) && bytes_valid(input->entries[index].value)
               : input->values && bytes_valid(input->values[index]);
}

static packhash_codebook *train_on_input(const struct training_input *input,
                                         packhash_error *error) {
    size_t count = input->count;
    for (size_t i = 0; i < count; i++) {
        if (!is_valid_sample(input, i)) {
            packhash__set_error(error, PACKHASH_INVALID, "sample %zu is NULL", i);
            return nullptr;
        }
    }
    size_t capacity = (count < MAX_SAMPLES ? count : MAX_SAMPLES) + 1;
    struct training training = {
        .samples = calloc(capacity, sizeof(packhash_entry)),
        .frequencies = calloc(capacity, sizeof(struct value_frequency)),
        .sizes = calloc(capacity, sizeof(size_t)),
        .corpus = malloc(MAX_CORPUS_BYTES),
        .candidate = calloc(1, CODEBOOK_GENERATION_SIZE + MAX_TABLE_BYTES + MAX_DICTIONARY_SIZE)};
    packhash_codebook *codebook = nullptr;
    packhash_status status = PACKHASH_NO_MEMORY;
    if (training.samples && training.frequencies && training.sizes && training.corpus &&
        training.candidate) {
        choose_samples(&training, input);
        status = train_codebook(&training, &codebook);
    }
    free(training.samples);
    buffer_free(&training.keyed_texts);
    free(training.frequencies);
    free(training.sizes);
    free(training.corpus);
    free(training.candidate);
    if (packhash__set_status(error, status) == PACKHASH_INVALID)
        packhash__set_error(
            error, status,
            "no codebook would shorten these %zu samples: they are too few, too short, "
            "have nothing in common, or are integers, UUIDs or hex digests, which need none",
            count);
    return codebook;
}

packhash_codebook *packhash_train_codebook(const packhash_bytes *samples, size_t count,
                                           packhash_error *error) {
    return train_on_input(&(struct training_input){.values = samples, .count = count}, error);
}

packhash_codebook *packhash_train_codebook_on_entries(const packhash_entry *samples, size_t count,
                                                      packhash_error *error) {
    return train_on_input(&(struct training_input){.entries = samples, .count = count}, error);
}

void packhash_codebook_free(packhash_codebook *codebook) {
    free(codebook);
}
