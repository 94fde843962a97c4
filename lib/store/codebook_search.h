/* Searches a store's buckets for a value that names a codebook which the metadata lacks.
 *
 * A client that did not read the metadata for a while cannot tell its loss from a drop. Codebooks
 * hold users' values, so such a client restores them only if an entry needs one. */
#ifndef PACKHASH_STORE_CODEBOOK_SEARCH_H
#define PACKHASH_STORE_CODEBOOK_SEARCH_H

#include "net/command.h"

struct namespace;

struct codebook_search {
    struct command_group commands;
    struct task on_complete;
    bool may_be_needed;        /* the result; true also if a bucket cannot be read */
    uint32_t remaining_counts; /* a mask; the lowest is being searched */
    uint32_t next_index;
    int64_t progress_ms;
};

void packhash__codebook_search_init(struct namespace *ns, void (*on_complete)(struct task *));
/* For the codebooks that the last fetch did not list. No value is encoded with a codebook
 * until on_complete follows. */
void packhash__codebook_search_start(struct namespace *ns);
void packhash__codebook_search_stop(struct namespace *ns);

#endif
