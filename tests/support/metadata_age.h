/* A client learns of a grow at its next refresh of the metadata, which depends on the metadata's
 * age. These set that age, so that a test controls what each client knows on a machine of any
 * speed. All handles on one name in one client share it. */
#ifndef PACKHASH_SUPPORT_METADATA_AGE_H
#define PACKHASH_SUPPORT_METADATA_AGE_H

#include <packhash/store.h>

bool is_refreshing(const packhash_store *store);

/* Neither time nor a write causes a refresh. Returns store. */
packhash_store *suspend_refresh(packhash_store *store);

/* The next request starts a refresh, and does not wait for it. */
void make_refresh_due(packhash_store *store);

/* The next request waits for a refresh. Returns store. */
packhash_store *expire_metadata(packhash_store *store);

/* Requests are admitted as before, but a write's reply finds the last reading too old. */
void expire_metadata_for_replies(packhash_store *store);

/* Makes the client's codebooks as old as their removal requires, and its knowledge of them too. */
void expire_codebook_grace(packhash_store *store);

/* The client's next maintenance job need not wait for its interval. */
void skip_maintenance_delay(packhash_store *store);

#endif
