/* Runs the built examples, from EXAMPLES_DIR, as their users would. */
#ifndef PACKHASH_TESTS_EXAMPLES_PROCESS_H
#define PACKHASH_TESTS_EXAMPLES_PROCESS_H

#include "support/main.h"
#include "support/server.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, nullptr})
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
/* Longer than a test may take, so that only what the test does can end a request. */
#define LONG_TIMEOUT_MS_TEXT "600000"

enum { MAX_BODY_SIZE = 64 * 1024, POLL_US = 2000 };

struct process {
    pid_t pid;
    int pipe; /* its stdout and stderr */
    size_t size, seen;
    char output[2 * MAX_BODY_SIZE];
};

extern struct test_server server;
extern struct process program;

/* Its tests each have a new server. */
TCase *add_example_case(Suite *suite, const char *name);

void start_process(struct process *process, const char *const *words);
bool read_more(struct process *process);
/* Waits for a whole line that holds text, later than the last one waited for. */
const char *await_line(struct process *process, const char *text);
/* Returns the exit code, or minus the signal. */
int finish_process(struct process *process);
void expect_exit(struct process *process, int expected);
void expect_text(const char *output, const char *text);
void expect_run(const char *const *words, int code, const char *text);

#endif
