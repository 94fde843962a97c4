#include "core/codebook_evaluation.h"

#include "core/entry_codec.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

/* Each is a share of an entry's stored size. Their sum bounds what a stale codebook can waste. */
static constexpr double MAX_PROFILE_CHANGE = 0.08;
static constexpr double MIN_GAIN = 0.03;
static constexpr double PROFILE_ENTRY_COUNT = 1000;

enum {
    HOLDOUT_INTERVAL = 8,
    MIN_HELD_OUT_COUNT = 32,
    LISTPACK_OVERHEAD = 4, /* of a field and its value */
};

/* Returns the mean stored size of the entries with that codebook, or NAN when out of memory. */
static double measure_encoded_size(const packhash_entry *entries, size_t count,
                                   packhash_bytes codebook) {
    struct value_codec codec = {};
    bool has_memory = codebook.size == 0 || packhash__codec_add(&codec, codebook) == PACKHASH_OK;
    size_t total_size = 0;
    for (size_t i = 0; has_memory && i < count; i++) {
        struct encoded_entry entry;
        has_memory = packhash__entry_encode(&codec, FORMAT_2_COMPRESS, &entry, entries[i], 0);
        if (has_memory)
            total_size +=
                encoded_get_size(&entry.field) + encoded_get_size(&entry.value) + LISTPACK_OVERHEAD;
    }
    packhash__codec_free(&codec);
    return has_memory ? (double)total_size / (double)count : (double)NAN;
}

/* The same for the values compressed together, which shows a change that no codebook hides. */
static double measure_joint_size(const packhash_entry *entries, size_t count) {
    struct buffer text = {};
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < count; i++)
        has_memory = buffer_append(&text, entries[i].value);
    size_t capacity = ZSTD_compressBound(text.size);
    char *frame = has_memory ? malloc(capacity) : nullptr;
    size_t size = frame ? ZSTD_compress(frame, capacity, text.data, text.size, 1) : 0;
    free(frame);
    buffer_free(&text);
    return size == 0 || ZSTD_isError(size) ? (double)NAN : (double)size / (double)count;
}

static bool has_changed(const struct data_profile *profile, int64_t entry_count,
                        double encoded_size, double joint_size) {
    double change = fmax(fabs(encoded_size - (double)profile->encoded_size / PROFILE_ENTRY_COUNT),
                         fabs(joint_size - (double)profile->joint_size / PROFILE_ENTRY_COUNT));
    return entry_count / 2 >= profile->entry_count || change > MAX_PROFILE_CHANGE * encoded_size;
}

/* Moves the held-out samples to the front, and returns their count. The key decides, so that the
 * current codebook was not trained on them either. The hash's low half decides the bucket. */
static size_t hold_out_samples(packhash_entry *samples, size_t count) {
    size_t held_out_count = 0;
    for (size_t i = 0; i < count; i++) {
        packhash_entry sample = samples[i];
        if ((XXH3_64bits(sample.key.data, sample.key.size) >> 32) % HOLDOUT_INTERVAL == 0) {
            samples[i] = samples[held_out_count];
            samples[held_out_count++] = sample;
        }
    }
    return held_out_count;
}

/* Keeps the candidate if it pays, and then updates encoded_size. */
static bool evaluate_candidate(struct codebook_evaluation *evaluation, packhash_codebook *candidate,
                               size_t held_out_count, double *encoded_size) {
    size_t size = CODEBOOK_GENERATION_SIZE + candidate->size;
    char *bytes = calloc(1, size);
    double gain = (double)NAN;
    if (bytes) {
        memcpy(bytes + CODEBOOK_GENERATION_SIZE, candidate->content, candidate->size);
        const packhash_bytes stored = {bytes, size};
        gain = measure_encoded_size(evaluation->samples, held_out_count, evaluation->current) -
               measure_encoded_size(evaluation->samples, held_out_count, stored);
        if (gain >= MIN_GAIN * *encoded_size &&
            gain * (double)evaluation->entry_count > (double)size) {
            evaluation->codebook = candidate;
            *encoded_size =
                measure_encoded_size(evaluation->samples, evaluation->sample_count, stored);
        }
    }
    free(bytes);
    if (!evaluation->codebook)
        packhash_codebook_free(candidate);
    return !isnan(gain + *encoded_size);
}

bool packhash__evaluate_codebook(struct codebook_evaluation *evaluation) {
    packhash_entry *samples = evaluation->samples;
    size_t count = evaluation->sample_count;
    size_t held_out_count = hold_out_samples(samples, count);
    if (held_out_count < MIN_HELD_OUT_COUNT)
        return true;
    double encoded_size = measure_encoded_size(samples, count, evaluation->current);
    double joint_size = measure_joint_size(samples, count);
    if (isnan(encoded_size + joint_size))
        return false;
    if (!has_changed(&evaluation->profile, evaluation->entry_count, encoded_size, joint_size))
        return true;
    packhash_error error;
    packhash_codebook *candidate = packhash_train_codebook_on_entries(
        samples + held_out_count, count - held_out_count, &error);
    if (candidate ? !evaluate_candidate(evaluation, candidate, held_out_count, &encoded_size)
                  : error.status == PACKHASH_NO_MEMORY)
        return false;
    evaluation->profile = (struct data_profile){evaluation->entry_count,
                                                (int64_t)(encoded_size * PROFILE_ENTRY_COUNT),
                                                (int64_t)(joint_size * PROFILE_ENTRY_COUNT)};
    return true;
}
