/* Codebooks: what lets a compact store keep its values in a few bytes each. */
#ifndef PACKHASH_CODEBOOK_H
#define PACKHASH_CODEBOOK_H

#include <packhash/result.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct packhash_store packhash_store;

/* Opaque. packhash_train_codebook makes one, and packhash_codebook_free frees it. */
typedef struct packhash_codebook packhash_codebook;

/* Trains a codebook on sample values; some thousands are enough. It blocks, for up to a few
 * seconds, and touches no loop or client, so any thread may call it. The codebook holds parts
 * of the samples. Returns NULL if no codebook would shorten them: they are too few, have nothing in
 * common, or are integers, UUIDs or hex digests, which are packed without one. error may be NULL.
 */
packhash_codebook *packhash_train_codebook(const packhash_bytes *samples, size_t count,
                                           packhash_error *error);

/* The same, on whole entries. A long key is compressed together with its value, so for keys such as
 * URLs and paths this gives a much better codebook. */
packhash_codebook *packhash_train_codebook_on_entries(const packhash_entry *samples, size_t count,
                                                      packhash_error *error);

/* Frees a codebook. Stores that it was added to have their own copies. Does nothing with NULL. */
void packhash_codebook_free(packhash_codebook *codebook);

/* Copies the codebook into the store's metadata. Later writes through this client use it, and
 * other handles follow within two seconds. Stored values stay as they are, and readers need no
 * set-up. Fails with PACKHASH_UNSUPPORTED on a classic store, or one that has 256 codebooks. A
 * store that was created with PACKHASH_OPEN_COMPRESS needs no such call, and may later replace the
 * codebook. */
packhash_request packhash_add_codebook(packhash_store *store, const packhash_codebook *codebook,
                                       packhash_cb callback, void *arg);

#ifdef __cplusplus
}
#endif
#endif
