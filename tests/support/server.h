/* Real servers, on a free loopback port and a Unix socket, for tests and benchmarks.
 * PACKHASH_SERVER names the program; the default is redis-server. Any failure ends the process. */
#ifndef PACKHASH_SUPPORT_SERVER_H
#define PACKHASH_SUPPORT_SERVER_H

#include <hiredis/hiredis.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

enum { SERVER_MAX_ARGUMENTS = 32 };

struct test_server {
    pid_t pid; /* 0 while it is down */
    int port;
    char directory[64], socket_path[80], url[64], unix_url[96];
    char config_path[80]; /* a file to start from, if not empty */
    const char *arguments[SERVER_MAX_ARGUMENTS + 1];
    redisContext *admin; /* blocking, on the Unix socket */
};

[[noreturn, gnu::format(printf, 1, 2)]] void die(const char *format, ...);

/* Redis 6.2 cannot be told a cluster node's second port. */
enum { BUS_OFFSET = 10000 };

/* The port, and the one BUS_OFFSET above it, stay free while their server is down: no outgoing
 * connection takes them, nor any test while this process lives. */
int reserve_free_port();

const char *get_server_program();

/* Starts a program that dies with this one. output, if not null, is a file for its stdout. */
pid_t spawn(const char *const *argv, const char *output);

/* Blocks, without running a loop, and dies after a minute. */
#define WAIT_UNTIL(condition)                                                                      \
    for (int poll_count = 0; !(condition);)                                                        \
    sleep_or_time_out(&poll_count, #condition)
void sleep_or_time_out(int *poll_count, const char *condition);

/* Chooses a port and a directory. arguments, such as "--maxmemory", "1mb", nullptr, may be null. */
void server_prepare(struct test_server *server, const char *const *arguments);
/* Sets config_path to a new file in a prepared server's directory. The caller closes the file. */
FILE *server_create_config(struct test_server *server, const char *file_name);
/* Starts a prepared or killed server, and returns once it accepts connections. */
void server_launch(struct test_server *server);
/* Prepares and launches it. */
void server_start(struct test_server *server, const char *const *arguments);
/* kill -9. Its port and directory stay. */
void server_kill(struct test_server *server);
/* SIGSTOP and SIGCONT. A command sent to a paused server never returns. */
void server_pause(const struct test_server *server);
void server_resume(const struct test_server *server);
/* Kills it, and removes its directory. */
void server_stop(struct test_server *server);

/* Commands in hiredis's format. The caller frees the first one's reply; the others die on an error.
 */
redisReply *server_command(struct test_server *server, const char *format, ...);
void server_run(struct test_server *server, const char *format, ...);
long long server_integer(struct test_server *server, const char *format, ...);
/* Valid until the next call; null for nil. */
const char *server_text(struct test_server *server, const char *format, ...);

/* Whether the text that answers command holds part. */
bool server_reply_contains(struct test_server *server, const char *command, const char *part);
bool server_has_field_expiry(struct test_server *server);

/* The first number on a line of INFO, such as "used_memory", "cmdstat_hget" (its calls) or
 * "errorstat_MOVED"; 0 if there is no such line. */
long long server_info(struct test_server *server, const char *name);

#endif
