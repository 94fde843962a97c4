/* The two ways to run a request on keys: a pipelined batch, or one key after another. */
#ifndef PACKHASH_STORE_BATCH_H
#define PACKHASH_STORE_BATCH_H

#include "store/store.h"

/* args needs no ops or sizes. */
packhash_request packhash__submit_batch(packhash_store *store, struct request_args *args);
packhash_request packhash__submit_sequential(packhash_store *store, struct request_args *args);

/* Starts the next operations of the namespace's batches, as far as their windows allow. */
void packhash__dispatch_batches(struct namespace *ns);

/* If a batch that was admitted before the request has that key and is not wholly dispatched, blocks
 * the request until it is, and returns true. The request is then dispatched again. */
bool packhash__wait_for_batch(struct request *request, packhash_bytes key, uint32_t hash);

#endif
