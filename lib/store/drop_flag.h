/* The metadata's field "dropping", which tells other clients that the store is being dropped. It
 * holds a Unix time in milliseconds, which the drop renews, so the flag of a killed drop expires.
 */
#ifndef PACKHASH_STORE_DROP_FLAG_H
#define PACKHASH_STORE_DROP_FLAG_H

#include "net/command.h"

#define METADATA_DROP_FIELD "dropping"

enum { DROP_FLAG_LIFETIME_MS = 10000 };

struct namespace;

/* Builds a command whose last argument so far is the flag's field. */
struct resp_writer *packhash__begin_drop_flag_command(struct command_group *commands,
                                                      const struct namespace *ns, const char *name);

/* For a command with COMMAND_TIME_FOR_REPLY: the server's time, or ours where TIME is refused. */
int64_t packhash__get_drop_flag_time_ms(const struct command_result *result);

/* These add to the metadata's fetch, and set its has_drop_flag. The first is for a fetch that does
 * not list the fields, and the second for a flag that is known to exist. */
void packhash__drop_flag_check_presence(struct namespace *ns);
void packhash__drop_flag_check_expiry(struct namespace *ns);

/* Nothing waits for the command. */
void packhash__drop_flag_remove(struct namespace *ns);

#endif
