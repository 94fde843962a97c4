/* Partitions a large input by bucket into temporary files, so that all rows of a bucket share a
 * batch. The server then receives each bucket in one command. */
#ifndef PACKHASH_TOOLS_PARTITIONER_H
#define PACKHASH_TOOLS_PARTITIONER_H

#include "batch_writer.h"

#include <stdio.h>

enum { MAX_PARTITION_COUNT = 200 };

struct partitioner {
    struct batch_writer *writer;
    uint64_t bucket_count; /* at the start of the load */
    FILE *partitions[MAX_PARTITION_COUNT];
    char *buffers;
    size_t count; /* of partitions; 0 if rows go directly to the writer */
    int64_t row_count;
};

/* Creates partitions only if the writer expects more rows than fit in one batch. */
void partitioner_init(struct partitioner *partitioner, struct batch_writer *writer,
                      int64_t bucket_count);
/* Rows with the same key keep their order. */
void partitioner_add(struct partitioner *partitioner, const struct row *row,
                     struct input_error *error);
/* Passes the rows to the writer unless error is set, and closes the files. */
void partitioner_finish(struct partitioner *partitioner, struct input_error *error);

#endif
