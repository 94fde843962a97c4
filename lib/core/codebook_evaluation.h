/* Decides from a sample whether a store should get a new codebook, and trains it. */
#ifndef PACKHASH_CORE_CODEBOOK_EVALUATION_H
#define PACKHASH_CORE_CODEBOOK_EVALUATION_H

#include <packhash/codebook.h>

/* Summarizes a store's data, so that a change is noticed without training. */
struct data_profile {
    int64_t entry_count; /* in the store, approximately */
    /* Bytes for 1,000 entries: with the newest codebook, and compressed together without one. */
    int64_t encoded_size, joint_size;
};

struct codebook_evaluation {
    packhash_entry *samples; /* they are reordered */
    size_t sample_count;
    int64_t entry_count;    /* in the store */
    packhash_bytes current; /* the newest codebook as it is stored; empty for none */

    /* That of the last training, or all zero. A training replaces it. */
    struct data_profile profile;
    packhash_codebook *codebook; /* the result, which the caller frees; null if none would pay */
};

/* Blocks for up to a few seconds. Returns false when out of memory. */
bool packhash__evaluate_codebook(struct codebook_evaluation *evaluation);

#endif
