/* The event loop, the client, and blocking waits for requests. */
#ifndef PACKHASH_TOOLS_SESSION_H
#define PACKHASH_TOOLS_SESSION_H

#include "log.h"
#include "options.h"

#include <packhash/admin.h>
#include <packhash/libevent.h>

enum { MAX_STORES = 2 };

/* An open handle, and the state of its notices. */
struct store_slot {
    packhash_store *handle;
    const struct arguments *arguments;
    unsigned muted_notices; /* one bit for each packhash_notice_kind */
    bool logs_entry_limit;
    char deferred_notice[512];
};

struct session {
    const struct arguments *arguments;
    struct event_base *base;
    struct event *tick;
    packhash_client *client;
    struct store_slot stores[MAX_STORES]; /* session_destroy closes them */
    bool was_connected;
    unsigned connect_failure_count;
    packhash_error connection_error; /* why there is no connection; OK while there is one */
};

/* The result of a request. It is the first member of a subcommand's callback argument. */
struct request_result {
    bool done, found;
    packhash_status status;
    int64_t number;
    char message[1024];
};

void session_init(struct session *session, const struct arguments *arguments);
void session_destroy(struct session *session);

/* Makes the first connection. Sets failure's message if it returns false. */
bool session_connect(struct session *session, struct request_result *failure);
/* Connects on first use, and exits if the server is unreachable. */
packhash_client *session_get_client(struct session *session);

/* Returns true after SIGINT or SIGTERM. The same signal again terminates the process. */
bool is_interrupted();

/* Runs one loop iteration without blocking. */
void session_poll(struct session *session);
/* Runs one loop iteration, which blocks for up to 100 ms. */
void session_wait(struct session *session);
/* Like session_wait, but also returns when fd is readable. */
void session_wait_for_input(struct session *session, int fd);

void set_result(struct request_result *request_result, packhash_status status, const char *message);
/* A packhash_cb whose arg is a struct request_result. */
void on_result(const packhash_result *result, void *arg);

/* Runs the loop until result is set, and cancels request on an interrupt. Returns true on success.
 */
bool wait_for_request(struct session *session, packhash_store *store, packhash_request request,
                      struct request_result *request_result);
/* Like wait_for_request, but exits on failure. */
void wait_or_exit(struct session *session, packhash_store *store, packhash_request request,
                  struct request_result *request_result);

/* Exits unless the handle's writes are on the remaining primaries and their replicas. Call it
 * before the first write too, so that a later reconnect is not mistaken for a restart. */
void confirm_writes(struct session *session, packhash_store *store);

/* Returns job options with progress reporting and --overwrite applied. */
packhash_job_options make_job_options(const struct session *session);

#endif
