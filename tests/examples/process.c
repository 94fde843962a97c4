#include "examples/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEST_SECONDS = 60 };

void start_process(struct process *process, const char *const *words) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        die("cannot make a pipe");
    *process = (struct process){.pid = fork(), .pipe = ends[0]};
    if (process->pid < 0)
        die("cannot fork");
    if (process->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        execvp(words[0], (char *const *)words);
        die("cannot run %s", words[0]);
    }
    close(ends[1]);
}

bool read_more(struct process *process) {
    ssize_t size = read(process->pipe, process->output + process->size,
                        sizeof process->output - 1 - process->size);
    if (size > 0)
        process->size += (size_t)size;
    return size > 0;
}

const char *await_line(struct process *process, const char *text) {
    for (;;) {
        const char *place = strstr(process->output + process->seen, text);
        const char *end = place ? strchr(place, '\n') : nullptr;
        if (end) {
            process->seen = (size_t)(end - process->output);
            return place;
        }
        if (!read_more(process))
            ck_abort_msg("no \"%s\" in: %.2000s", text, process->output);
    }
}

int finish_process(struct process *process) {
    while (read_more(process))
        continue;
    close(process->pipe);
    int status = 0;
    waitpid(process->pid, &status, 0);
    process->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void expect_exit(struct process *process, int expected) {
    int code = finish_process(process);
    ck_assert_msg(code == expected && !strstr(process->output, "Sanitizer") &&
                      !strstr(process->output, "runtime error"),
                  "exit code %d, after: %.2000s", code, process->output);
}

void expect_text(const char *output, const char *text) {
    ck_assert_msg(strstr(output, text), "no \"%s\" in: %.2000s", text, output);
}

struct test_server server;
struct process program;

static void start_server() {
    server_start(&server, nullptr);
}

static void stop_server() {
    server_stop(&server);
}

void expect_run(const char *const *words, int code, const char *text) {
    start_process(&program, words);
    expect_exit(&program, code);
    expect_text(program.output, text);
}

TCase *add_example_case(Suite *suite, const char *name) {
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, TEST_SECONDS);
    tcase_add_checked_fixture(tests, start_server, stop_server);
    suite_add_tcase(suite, tests);
    return tests;
}
