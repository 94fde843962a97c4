/* What import, migrate, export and verify share on the command line. */
#ifndef PACKHASH_TOOLS_TRANSFER_OPTIONS_H
#define PACKHASH_TOOLS_TRANSFER_OPTIONS_H

#include "session.h"

/* Job options from the command line. Their on_difference names keys on stderr. */
packhash_job_options make_transfer_options(const struct session *session);

/* Returns --match, and exits if it is missing or empty. */
packhash_bytes require_pattern(const struct arguments *arguments);

/* Logs "3 keys <description>", unless count is 0. */
void log_key_count(int64_t count, const char *description);

#endif
