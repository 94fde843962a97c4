/* Completes entries of which only the head was read, with one HGET for each field. That serves a
 * scan of a promoted bucket, which returns fields in any order, and a user who may not run HMGET.
 * The checksum shows whether the fields are of one write; if not, they are read again. */
#ifndef PACKHASH_STORE_ENTRY_READER_H
#define PACKHASH_STORE_ENTRY_READER_H

#include "store/namespace.h"

struct bucket_entry {
    packhash_bytes field;
    packhash_bytes stored;   /* whole, or only its head if its fragments are damaged */
    unsigned fragment_count; /* that it was stored in */
};

struct entry_reader;

/* error is null unless a command failed. An entry that has been deleted is left out. The entries
 * last until the reader is freed, which the callback may do. */
typedef void (*entry_reader_cb)(void *arg, const struct bucket_entry *entries, size_t count,
                                const struct command_result *error);

struct entry_reader_args {
    struct namespace *ns;
    enum storage_format format;
    bucket_id bucket;
    unsigned command_flags;
    const struct bucket_entry *entries; /* copied; those that are only a head are read again */
    size_t count;
    entry_reader_cb callback;
    void *arg;
};

/* Returns null when out of memory. */
struct entry_reader *packhash__entry_reader_start(const struct entry_reader_args *args);
/* Cancels its commands. Does nothing with null. */
void packhash__entry_reader_free(struct entry_reader *reader);

#endif
