/* Messages about a store: the library's notices, its creation, and the server's limits. */
#ifndef PACKHASH_TOOLS_STORE_LOG_H
#define PACKHASH_TOOLS_STORE_LOG_H

#include "store_open.h"

/* Resets slot for a new handle, and makes options log that handle's notices. */
void attach_notice_log(struct store_slot *slot, const struct arguments *arguments,
                       packhash_options *options);
/* PACKHASH_NOTICE_ENTRY_LIMIT is deferred until this call. It does not apply to a handle that only
 * probes an empty namespace. */
void enable_entry_limit_notice(struct store_slot *slot);

/* Logs once which limits are neither reported by the server nor stated by options, if any. */
void log_assumed_limits(const struct store_slot *slot);

/* Call it after a write. Logs nothing if the store existed before this command. */
void log_store_creation(const struct store *store);

/* Before many writes. Mutes the library's notice where log_oversize_warning will explain more. */
void defer_oversize_notice(const struct store *store);
void log_oversize_warning(const struct store *store, int64_t entry_count);

#endif
