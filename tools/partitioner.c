#include "partitioner.h"

#include <ctype.h>

enum {
    /* Batching needs more keys than buckets. MAX_PARTITION_ROWS leaves capacity for uneven
       partitions. */
    ROWS_PER_BUCKET = 2,
    MIN_PARTITION_ROWS = 100000,
    MAX_PARTITION_ROWS = 900000,
    MAX_PARTITION_BYTES = 64 << 20,
    ROWS_PER_POLL = 512,
    PARTITION_BUFFER_SIZE = 64 * 1024,
};

struct row_header {
    uint32_t key_size, value_size;
    int64_t expires_at_ms;
};

static void set_file_error(struct input_error *error) {
    set_error(error, 0, "%s", format_temporary_file_error().text);
}

static size_t compute_partition_count(const struct batch_writer *writer, int64_t bucket_count) {
    int64_t row_count = bucket_count * ROWS_PER_BUCKET;
    row_count = row_count < MIN_PARTITION_ROWS   ? MIN_PARTITION_ROWS
                : row_count > MAX_PARTITION_ROWS ? MAX_PARTITION_ROWS
                                                 : row_count;
    int64_t by_rows = writer->expected_row_count / row_count + 1;
    int64_t by_bytes = writer->input->size / MAX_PARTITION_BYTES + 1;
    int64_t count = by_rows > by_bytes ? by_rows : by_bytes;
    return count > MAX_PARTITION_COUNT ? MAX_PARTITION_COUNT : (size_t)count;
}

void partitioner_init(struct partitioner *partitioner, struct batch_writer *writer,
                      int64_t bucket_count) {
    *partitioner = (struct partitioner){.writer = writer, .bucket_count = (uint64_t)bucket_count};
    if (writer->expected_row_count > (int64_t)writer->max_entries)
        partitioner->count = compute_partition_count(writer, bucket_count);
    partitioner->buffers = check_allocation(malloc(partitioner->count * PARTITION_BUFFER_SIZE + 1));
    for (size_t i = 0; i < partitioner->count; i++) {
        partitioner->partitions[i] = check_allocation(fdopen(open_temporary_file(), "w+"));
        (void)setvbuf(partitioner->partitions[i], partitioner->buffers + i * PARTITION_BUFFER_SIZE,
                      _IOFBF, PARTITION_BUFFER_SIZE);
    }
}

/* A bucket's name ends in its index. If the store grows during the load, the index modulo the
 * initial bucket_count is unchanged, so a key's rows share a partition and the last one wins. */
static uint64_t parse_bucket_index(const char *name, size_t size) {
    while (isdigit((unsigned char)name[size - 1]))
        size--;
    return strtoull(name + size, nullptr, 10);
}

void partitioner_add(struct partitioner *partitioner, const struct row *row,
                     struct input_error *error) {
    if (partitioner->count == 0) {
        batch_writer_add(partitioner->writer, row);
        return;
    }
    char name[PACKHASH_MAX_NAMESPACE_SIZE + 64];
    const packhash_entry *entry = &row->entry;
    int64_t size =
        packhash_bucket_key_for(partitioner->writer->store, entry->key, name, sizeof name);
    if (size < 0) {
        set_error(error, 0, "%s", packhash_strerror(size));
        return;
    }
    FILE *partition = partitioner->partitions[parse_bucket_index(name, (size_t)size) %
                                              partitioner->bucket_count % partitioner->count];
    struct row_header row_header = {(uint32_t)entry->key.size, (uint32_t)entry->value.size,
                                    row->expires_at_ms};
    (void)fwrite_unlocked(&row_header, sizeof row_header, 1, partition);
    (void)fwrite_unlocked(entry->key.data, 1, entry->key.size, partition);
    (void)fwrite_unlocked(entry->value.data, 1, entry->value.size, partition);
    if (ferror_unlocked(partition))
        set_file_error(error);
    partitioner->row_count++;
}

/* These rows have no line number, since they are no longer in input order. */
static void write_partition(struct batch_writer *writer, FILE *partition,
                            struct input_error *error) {
    struct buffer text = {};
    struct row_header row_header;
    for (int64_t row_count = 1;
         !writer->failure.done && fread_unlocked(&row_header, sizeof row_header, 1, partition);
         row_count++) {
        size_t size = (size_t)row_header.key_size + row_header.value_size;
        char *key = buffer_reserve(&text, size);
        /* In parentheses, since glibc's macro of that name fails -Wconversion. */
        /* NOLINTNEXTLINE(readability-redundant-parentheses) */
        if ((fread_unlocked)(key, 1, size, partition) != size)
            break;
        batch_writer_add(
            writer, &(struct row){.entry = {{key, row_header.key_size},
                                            {key + row_header.key_size, row_header.value_size}},
                                  .expires_at_ms = row_header.expires_at_ms});
        if (row_count % ROWS_PER_POLL == 0)
            session_poll(writer->input->session);
    }
    if (ferror(partition))
        set_file_error(error);
    free(text.data);
    batch_writer_flush(writer);
}

void partitioner_finish(struct partitioner *partitioner, struct input_error *error) {
    for (size_t i = 0; i < partitioner->count; i++)
        if (fseek(partitioner->partitions[i], 0, SEEK_SET) != 0)
            set_file_error(error);
    for (size_t i = 0; i < partitioner->count; i++) {
        if (!*error->cause)
            write_partition(partitioner->writer, partitioner->partitions[i], error);
        (void)fclose(partitioner->partitions[i]);
    }
    free(partitioner->buffers);
}
