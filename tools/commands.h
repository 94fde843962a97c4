/* The subcommands. Each returns its exit status, or exits with an error. */
#ifndef PACKHASH_TOOLS_COMMANDS_H
#define PACKHASH_TOOLS_COMMANDS_H

#include "log.h"
#include "options.h"

struct session;

struct command {
    const char *name, *syntax, *summary;
    int min_operands, max_operands;
    unsigned option_groups; /* a mask of enum option_group */
    enum exit_status (*run)(struct session *session, const struct arguments *arguments);
};

/* Terminated by an entry whose name is null. */
extern const struct command commands[];

enum exit_status run_plan(struct session *session, const struct arguments *arguments);
enum exit_status run_get(struct session *session, const struct arguments *arguments);
enum exit_status run_set(struct session *session, const struct arguments *arguments);
enum exit_status run_del(struct session *session, const struct arguments *arguments);
enum exit_status run_bucket(struct session *session, const struct arguments *arguments);
enum exit_status run_load(struct session *session, const struct arguments *arguments);
enum exit_status run_dump(struct session *session, const struct arguments *arguments);
enum exit_status run_import(struct session *session, const struct arguments *arguments);
enum exit_status run_export(struct session *session, const struct arguments *arguments);
enum exit_status run_verify(struct session *session, const struct arguments *arguments);
enum exit_status run_check(struct session *session, const struct arguments *arguments);
enum exit_status run_repack(struct session *session, const struct arguments *arguments);
enum exit_status run_train(struct session *session, const struct arguments *arguments);
enum exit_status run_migrate(struct session *session, const struct arguments *arguments);
enum exit_status run_grow(struct session *session, const struct arguments *arguments);
enum exit_status run_maintain(struct session *session, const struct arguments *arguments);
enum exit_status run_drop(struct session *session, const struct arguments *arguments);

#endif
