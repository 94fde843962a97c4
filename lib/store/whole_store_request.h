/* A request on a store as a whole, and not on given keys. It has one result, and a command group.
 */
#ifndef PACKHASH_STORE_WHOLE_STORE_REQUEST_H
#define PACKHASH_STORE_WHOLE_STORE_REQUEST_H

#include "store/store.h"

struct whole_store_request {
    struct request request;
    struct command_group commands;
    packhash_error error; /* the first, among the commands */
    struct layout layout; /* the store's, as of the last dispatch */
};

/* args has the ops, the size and the parameters. on_commands_done runs whenever the last pending
 * command is done. The request is enqueued, and is not dispatched before this frame ends. */
packhash_request packhash__whole_store_request_submit(struct whole_store_request **created,
                                                      packhash_store *store,
                                                      struct request_args *args,
                                                      void (*on_commands_done)(struct task *));

/* For request_ops. */
void packhash__whole_store_request_stop(struct request *request);
int64_t packhash__whole_store_request_get_progress_ms(const struct request *request);

static inline struct whole_store_request *get_group_request(struct command_group *commands) {
    return CONTAINER_OF(commands, struct whole_store_request, commands);
}

/* Records an error, or a reply that has the wrong shape. */
void packhash__whole_store_request_set_error(struct whole_store_request *request,
                                             const struct command_result *result);
/* A command_cb for a command whose reply matters only if it is an error. */
void packhash__whole_store_request_on_reply(struct command_group *commands, uint64_t user_data,
                                            const struct command_result *result);

/* Fails the request, and returns true, if it has an error. */
bool packhash__whole_store_request_fail_on_error(struct whole_store_request *request);
void packhash__whole_store_request_succeed(struct whole_store_request *request);

#endif
