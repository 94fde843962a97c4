/* The server that plan models: the one that --server names, or the one at -u. */
#ifndef PACKHASH_TOOLS_PLAN_SERVER_H
#define PACKHASH_TOOLS_PLAN_SERVER_H

#include "session.h"

/* What is not known is empty or 0, which selects the library's default. */
struct plan_server {
    struct short_string name;
    int64_t allocator_quantum;
    int64_t max_entries, max_value;
};

/* Asks a server only if the command line has its URL, or --match. The other options override its
 * answers. */
struct plan_server find_plan_server(struct session *session);

#endif
