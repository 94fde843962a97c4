#ifndef PACKHASH_TOOLS_CMD_MAINTAIN_H
#define PACKHASH_TOOLS_CMD_MAINTAIN_H

#include "store_open.h"

/* For a command that has written many entries, and would exit before the background work ends. A
 * failure is only a warning, since the entries are stored. */
void finish_maintenance(struct session *session, const struct store *store);

#endif
