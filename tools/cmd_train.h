/* Codebook training, shared by load, import, migrate and train. */
#ifndef PACKHASH_TOOLS_CMD_TRAIN_H
#define PACKHASH_TOOLS_CMD_TRAIN_H

#include "store_open.h"

/* Logs the reason and returns null if no codebook would save memory. */
packhash_codebook *train_on_entries(const packhash_entry *entries, size_t count);

/* For --compress on a job that may be repeated: whether the store has no codebook yet. */
static inline bool needs_codebook(const struct session *session, const struct store *store) {
    return session->arguments->compress && store->stats.codebooks == 0;
}

/* Adds the codebook to the store, and frees it. */
void install_codebook(struct session *session, const struct store *store,
                      packhash_codebook *codebook);

#endif
