/* A file or a stream, read in chunks while the event loop keeps running. */
#ifndef PACKHASH_TOOLS_INPUT_H
#define PACKHASH_TOOLS_INPUT_H

#include "session.h"

#include <sys/stat.h>

enum { CHUNK_SIZE = 128 * 1024 };

struct input {
    struct session *session;
    const char *path;
    struct short_string name; /* for messages */
    int fd;
    int spool_fd;   /* the temporary copy of a stream, or -1 */
    bool is_stream; /* not a regular file */
    bool is_rewound;
    off_t start_offset;
    struct stat initial_stat;
    int64_t position, size; /* size is 0 for a stream */
};

enum read_status { READ_DATA, READ_END, READ_IDLE, READ_FAILED };

/* "-" is stdin. */
struct input input_open(struct session *session, const char *path);
void input_close(struct input *input);

/* Returns an unlinked temporary file, or exits. format_temporary_file_error describes errno after
 * I/O on one. */
int open_temporary_file();
struct short_string format_temporary_file_error();

/* Copies the stream to a temporary file as it is read, so that input_rewind works. */
void input_enable_spool(struct input *input);
/* Seeks to the start of a file or a spooled stream. Exits if the file has changed. */
void input_rewind(struct input *input);

/* Reads up to CHUNK_SIZE bytes. Returns READ_IDLE if a stream has no data within the idle timeout,
 * and sets error on READ_FAILED. */
enum read_status input_read(struct input *input, char *chunk, size_t *size,
                            struct short_string *error);

#endif
