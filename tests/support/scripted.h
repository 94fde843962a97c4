/* A server that injects faults: a proxy to the fixture's real server, with rules. It runs on the
 * fixture's loop, so a test sees its state change only while the loop runs. */
#ifndef PACKHASH_SUPPORT_SCRIPTED_H
#define PACKHASH_SUPPORT_SCRIPTED_H

#include "support/fixture.h"

/* Where the connection ends. Commands after that point are logged, and not run. */
enum cut { CUT_NEVER, CUT_BEFORE_RUNNING, CUT_BEFORE_REPLY, CUT_IN_REPLY, CUT_AFTER_REPLY };

enum { ALWAYS = -1 };

/* As a rule's command, it matches whatever the server sends to a connection that has subscribed. */
#define SUBSCRIBER_INPUT "(subscriber input)"

/* A command follows the first rule that it matches. */
struct rule {
    const char *command; /* how its log line starts; null for any data command */
    int skip;            /* matches to let by first */
    int times;           /* 0 for once, or ALWAYS */

    const char *answer; /* bytes to send instead of running the command */
    int delay_ms;       /* counted from the reply before */
    bool hold;          /* this reply, and so all later ones, waits for scripted_release */
    bool split;         /* one byte for each loop iteration */
    enum cut cut;
    bool reset; /* the cut is a TCP reset */
};

/* A data command is one on a bucket. */
extern struct scripted {
    int port;
    char url[64];
    int connections;   /* accepted so far */
    int data_commands; /* received so far */
    int max_in_flight; /* data commands, except scripts, received and not yet answered */
    char log[1 << 16]; /* the start of each command, a line each, until it is full */
} scripted;

/* A case with the fixture's loop, server and direct client, and the proxy. */
TCase *add_scripted_case(Suite *suite, const char *name);

/* RULE(.command = "HGET", .cut = CUT_IN_REPLY) */
#define RULE(...) scripted_add_rule((struct rule){__VA_ARGS__})
void scripted_add_rule(struct rule rule);

/* Limits each connection to about that many bytes per millisecond in each direction; 0 is no limit.
 */
void scripted_throttle(size_t command_bytes_per_ms, size_t reply_bytes_per_ms);

/* Drops the rules, the log and the counts of commands. */
void scripted_reset();
void scripted_release();
/* Sends bytes that are the reply to no command. */
void scripted_send_unsolicited(const char *bytes);

/* Answers that mean that the command did not run. */
#define LOADING_REPLY "-LOADING the dataset is being loaded\r\n"
#define BUSY_REPLY "-BUSY running a script\r\n"
#define NOSCRIPT_REPLY "-NOSCRIPT No matching script\r\n"
#define READONLY_REPLY "-READONLY You can't write against a read only replica.\r\n"

/* ---- The client's side ---- */

/* For lower bounds alone: a busy machine breaks any upper one. */
int64_t get_monotonic_ms();

/* What the callbacks of a client made by CONNECT_MONITORED have received. */
extern struct notices {
    int ups, downs;
    packhash_error reason; /* of the last down */
    int contexts, fd;      /* of the last context */
} notices;

void record_state(packhash_state state, const packhash_error *reason, void *arg);
packhash_status record_context(redisAsyncContext *context, void *arg);

/* CONNECT, with notices and a short backoff. */
#define CONNECT_MONITORED(...)                                                                     \
    CONNECT_MONITORED_WITH(__VA_ARGS__, .min_backoff_ms = 1, .max_backoff_ms = 8)
#define CONNECT_MONITORED_WITH(url, ...)                                                           \
    CONNECT(url, .on_state = record_state, .on_context = record_context, __VA_ARGS__)

/* Opens a store that holds a=1 and b=2, waits out its layout check, and calls suspend_maintenance
 * and scripted_reset. */
packhash_store *open_populated_store(packhash_client *on, packhash_layout layout);

/* Runs the store's pending requests with that timeout_ms, and returns whether all succeeded. A
 * failure fails the test, unless a loop iteration took a quarter of timeout_ms: then the machine
 * has stalled, and the caller repeats the requests. */
bool await_requests_with_timeout(packhash_store *store, int64_t timeout_ms);

/* Submits a write to a socket that the server's death has broken, before the loop can notice. That
 * raises SIGPIPE unless the library prevents it. The store's client comes from CONNECT_MONITORED.
 */
void write_to_dead_server(packhash_store *store);

#endif
