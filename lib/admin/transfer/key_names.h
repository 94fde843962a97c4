/* Which top-level names a SCAN pattern matches, and which belong to a store. */
#ifndef PACKHASH_ADMIN_TRANSFER_KEY_NAMES_H
#define PACKHASH_ADMIN_TRANSFER_KEY_NAMES_H

#include "store/store.h"

/* As the server's SCAN ... MATCH. */
bool packhash__pattern_matches(packhash_bytes pattern, packhash_bytes name);

/* Whether it is the name of the store's metadata, or of a bucket that the store has or can grow to.
 */
bool packhash__is_name_of_store(const packhash_store *store, packhash_bytes name);

/* Whether a string is a redirect marker, of any namespace. */
bool packhash__is_marker(packhash_bytes name, packhash_bytes value);

/* Whether a hash is the store's own, or has the name of any store's metadata or compact bucket. */
bool packhash__is_hash_of_store(const packhash_store *store, packhash_bytes name);

#endif
