#include "tool/command_runner.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_ARGUMENT_COUNT = 24, TIMEOUT_SECONDS = 120 };

struct test_server server;
struct command_result last_result;
static char program[PATH_MAX];

static void start_server() {
    if (!realpath(PACKHASH_COMMAND, program))
        die("%s has not been built", PACKHASH_COMMAND);
    server_start(&server, nullptr);
}

static void stop_server() {
    server_stop(&server);
}

static void set_up_test() {
    server_run(&server, "FLUSHALL SYNC");
    server_run(&server, "CONFIG SET hash-max-ziplist-entries 512");
    server_run(&server, "CONFIG SET hash-max-ziplist-value 64");
    server_run(&server, "CONFIG SET maxmemory 0");
    ck_assert_int_eq(chdir(server.directory), 0);
    setenv("PACKHASH_URL", server.url, 1);
    setenv("TMPDIR", server.directory, 1);
    unsetenv("PACKHASH_PASSWORD");
    (void)signal(SIGPIPE, SIG_IGN);
}

TCase *add_case(Suite *suite, const char *name) {
    TCase *tests = tcase_create(name);
    tcase_add_unchecked_fixture(tests, start_server, stop_server);
    tcase_add_checked_fixture(tests, set_up_test, nullptr);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    suite_add_tcase(suite, tests);
    return tests;
}

static void redirect_to_file(int fd, const char *path) {
    int opened = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (opened < 0 || dup2(opened, fd) < 0)
        die("cannot write %s", path);
}

struct child start_command(const char *output, const char *const *arguments) {
    const char *argv[MAX_ARGUMENT_COUNT + 2] = {program};
    for (int i = 0; i < MAX_ARGUMENT_COUNT && arguments[i]; i++)
        argv[i + 1] = arguments[i];
    write_text("out", "");
    int pipe_fds[2];
    ck_assert_int_eq(pipe2(pipe_fds, O_CLOEXEC), 0);
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)signal(SIGINT, SIG_DFL);
        dup2(pipe_fds[0], STDIN_FILENO);
        redirect_to_file(STDOUT_FILENO, output);
        redirect_to_file(STDERR_FILENO, "err");
        execv(program, (char *const *)argv);
        _exit(127);
    }
    close(pipe_fds[0]);
    return (struct child){pid, pipe_fds[1]};
}

/* A write error is ignored: the exit status shows that the command stopped reading. */
void write_stdin(struct child child, const char *text) {
    (void)dprintf(child.input, "%s", text);
}

static char *read_file(const char *path, size_t *size) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        die("cannot read %s", path);
    char *text = calloc((size_t)status.st_size + 1, 1);
    *size = fread(text, 1, (size_t)status.st_size, file);
    (void)fclose(file);
    return text;
}

int finish_command(struct child child) {
    int status;
    size_t size;
    close(child.input);
    ck_assert_int_eq(waitpid(child.pid, &status, 0), child.pid);
    free(last_result.out);
    free(last_result.err);
    last_result.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    last_result.out = read_file("out", &last_result.out_size);
    last_result.err = read_file("err", &size);
    /* A sanitizer's exit status could be mistaken for the command's. */
    ck_assert_msg(!strstr(last_result.err, "Sanitizer") &&
                      !strstr(last_result.err, "runtime error"),
                  "%.3000s", last_result.err);
    return last_result.status;
}

int run_command(const char *input, const char *const *arguments) {
    struct child child = start_command("out", arguments);
    write_stdin(child, input);
    return finish_command(child);
}

void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        die("cannot write %s", path);
}

void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

void write_orders(const char *path, int count) {
    static const char *const statuses[] = {"created", "pending", "shipped", "arrived"};
    static const char *const carriers[] = {"ups", "dhl", "dpd"};
    unsigned short seed[3] = {4, 5, 6};
    FILE *file = fopen(path, "w");
    for (int i = 0; file && i < count; i++) {
        long a = nrand48(seed);
        long b = nrand48(seed);
        (void)fprintf(file,
                      "%08lx-%04lx-4%03lx-8000-%012x\t{\"status\":\"%s\",\"carrier\":\"%s\"}\n", a,
                      b >> 15, b & 0xFFF, i, statuses[i % COUNT_OF(statuses)],
                      carriers[i % COUNT_OF(carriers)]);
    }
    if (!file || fclose(file) != 0)
        die("cannot write %s", path);
}

void create_format_1_store(const char *ns) {
    server_run(&server, "HSET %s:layout layout %s", ns, "v1 compact buckets=1024 max_ttl_ms=0");
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* NOLINTBEGIN(clang-analyzer-optin.taint.TaintedAlloc): the size is that of our own output */
const char *get_sorted_dump(const char *ns) {
    static char *results[2];
    static int result_index;
    assert_success("dump", ns);
    char **lines = calloc(last_result.out_size, sizeof *lines);
    size_t count = 0;
    ck_assert_str_eq(strtok(last_result.out, "\n"), "key,value,expires_at_ms");
    while ((lines[count] = strtok(nullptr, "\n")))
        count++;
    qsort(lines, count, sizeof *lines, compare_lines);
    result_index = !result_index;
    free(results[result_index]);
    char *end = results[result_index] = calloc(last_result.out_size, 1);
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, lines[i]), "\n");
    free(lines);
    return results[result_index];
}
/* NOLINTEND(clang-analyzer-optin.taint.TaintedAlloc) */

double get_json_number(const char *after, const char *name) {
    char label[64];
    (void)snprintf(label, sizeof label, "\"%s\": ", name);
    const char *position = strstr(last_result.out, after);
    if (!position || !(position = strstr(position, label)))
        die("no %s in %s", name, last_result.out);
    return strtod(position + strlen(label), nullptr);
}
