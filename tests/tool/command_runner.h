/* Runs the built command, PACKHASH_COMMAND, against a server that the test starts. */
#ifndef PACKHASH_TOOL_COMMAND_RUNNER_H
#define PACKHASH_TOOL_COMMAND_RUNNER_H

#include "support/main.h"
#include "support/server.h"

#include <string.h>

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, nullptr})
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

extern struct test_server server;

/* The result of the last command. out and err are NUL-terminated; out_size excludes the NUL. */
extern struct command_result {
    int status;
    char *out, *err;
    size_t out_size;
} last_result;

struct child {
    pid_t pid;
    int input; /* a pipe to its stdin */
};

/* A case whose tests start with an empty server, in the server's directory. */
TCase *add_case(Suite *suite, const char *name);

/* PACKHASH_URL names the test's server. stdout goes to the path output. */
struct child start_command(const char *output, const char *const *arguments);
void write_stdin(struct child child, const char *text);
/* Closes its stdin, and returns its exit status. */
int finish_command(struct child child);
int run_command(const char *input, const char *const *arguments);

void write_file(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);
/* A .tsv file of UUIDs, each with 36 bytes of JSON. */
void write_orders(const char *path, int count);

/* An empty compact store of 1,024 buckets, as the previous release created it. */
void create_format_1_store(const char *ns);

/* Returns the sorted lines of a dump, without its header. The last two results stay valid. */
const char *get_sorted_dump(const char *ns);
/* The number after the first "name": that follows the text after, in the last output. */
double get_json_number(const char *after, const char *name);

#define assert_exit(expected, input, ...)                                                          \
    do {                                                                                           \
        run_command(input, ARGUMENTS(__VA_ARGS__));                                                \
        ck_assert_msg(last_result.status == (expected), "status %d: %s", last_result.status,       \
                      last_result.err);                                                            \
    } while (0)
#define assert_success(...) assert_exit(0, "", __VA_ARGS__)
#define assert_problem(...) assert_exit(1, "", __VA_ARGS__)
#define assert_error(...) assert_exit(2, "", __VA_ARGS__)
#define assert_contains(text, substring)                                                           \
    ck_assert_msg(strstr(text, substring), "no \"%s\" in: %.1500s", substring, text)
#define assert_stderr_contains(substring) assert_contains(last_result.err, substring)
#define assert_stderr_lacks(text)                                                                  \
    ck_assert_msg(!strstr(last_result.err, text), "%s", last_result.err)
#define assert_stdout_contains(substring) assert_contains(last_result.out, substring)
#define assert_server_empty() ck_assert_int_eq(server_integer(&server, "DBSIZE"), 0)

#endif
