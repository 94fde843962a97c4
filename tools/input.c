#include "input.h"

#include "clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IDLE_TIMEOUT_MS = 200, PIPE_SIZE = 1 << 20 };

struct input input_open(struct session *session, const char *path) {
    static const struct short_string standard_input = {"stdin"};
    bool is_stdin = strcmp(path, "-") == 0;
    struct input input = {.session = session,
                          .path = path,
                          .name = is_stdin ? standard_input : format_quoted(path),
                          .fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
                          .spool_fd = -1};
    if (input.fd < 0 || fstat(input.fd, &input.initial_stat) != 0)
        exit_with_error("cannot read %s: %s", input.name.text, strerror(errno));
    input.is_stream = !S_ISREG(input.initial_stat.st_mode);
    if (input.is_stream) {
        /* An optimization: with a larger pipe, the producer does not block after each chunk. */
        (void)fcntl(input.fd, F_SETPIPE_SZ, PIPE_SIZE);
    } else {
        input.start_offset = lseek(input.fd, 0, SEEK_CUR);
        input.size = input.initial_stat.st_size - input.start_offset;
    }
    return input;
}

void input_close(struct input *input) {
    close(input->fd);
    if (input->spool_fd >= 0)
        close(input->spool_fd);
}

/* The default is not /tmp, which is often a tmpfs. */
static const char *get_temporary_directory() {
    const char *directory = getenv("TMPDIR");
    return directory && *directory ? directory : "/var/tmp";
}

struct short_string format_temporary_file_error() {
    struct short_string error;
    (void)snprintf(
        error.text, sizeof error.text,
        "cannot spool the input to %.150s: %s; set TMPDIR to a directory with enough free space",
        get_temporary_directory(), strerror(errno));
    return error;
}

int open_temporary_file() {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/packhash-XXXXXX", get_temporary_directory());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0 || unlink(path) != 0)
        exit_with_error("%s", format_temporary_file_error().text);
    return fd;
}

void input_enable_spool(struct input *input) {
    input->spool_fd = open_temporary_file();
}

static bool has_changed(const struct input *input) {
    struct stat now;
    return fstat(input->fd, &now) != 0 || now.st_size != input->initial_stat.st_size ||
           now.st_mtim.tv_sec != input->initial_stat.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != input->initial_stat.st_mtim.tv_nsec;
}

void input_rewind(struct input *input) {
    if (input->is_stream) {
        close(input->fd);
        input->fd = input->spool_fd;
        input->spool_fd = -1;
        input->size = input->position;
    } else if (has_changed(input)) {
        exit_with_error("%s changed while it was being read; nothing was written",
                        input->name.text);
    }
    input->position = 0;
    input->is_rewound = true;
    if (lseek(input->fd, input->start_offset, SEEK_SET) < 0)
        exit_with_error("cannot read %s again: %s", input->name.text, strerror(errno));
}

static bool write_all(int fd, const char *data, size_t size) {
    while (size > 0) {
        ssize_t written = write(fd, data, size);
        if (written < 0)
            return false;
        data += written;
        size -= (size_t)written;
    }
    return true;
}

static bool wait_until_readable(const struct input *input) {
    session_poll(input->session);
    int64_t deadline_ms = get_monotonic_ms() + IDLE_TIMEOUT_MS;
    while (poll(&(struct pollfd){input->fd, POLLIN, 0}, 1, 0) <= 0) {
        if (get_monotonic_ms() >= deadline_ms)
            return false;
        session_wait_for_input(input->session, input->fd);
    }
    return true;
}

enum read_status input_read(struct input *input, char *chunk, size_t *size,
                            struct short_string *error) {
    bool readable = wait_until_readable(input);
    ssize_t read_size = readable ? read(input->fd, chunk, CHUNK_SIZE) : -1;
    /* Checked after the read: SIGINT also ends a pipe's producer, which must not look like EOF. */
    if (is_interrupted()) {
        *error = (struct short_string){"interrupted"};
        return READ_FAILED;
    }
    if (!readable || (read_size < 0 && errno == EAGAIN))
        return READ_IDLE;
    if (read_size < 0) {
        (void)snprintf(error->text, sizeof error->text, "%s", strerror(errno));
        return READ_FAILED;
    }
    *size = (size_t)read_size;
    input->position += read_size;
    if (input->spool_fd >= 0 && !write_all(input->spool_fd, chunk, *size)) {
        *error = format_temporary_file_error();
        return READ_FAILED;
    }
    return read_size > 0 ? READ_DATA : READ_END;
}
