#include "input_stats.h"

#include "clock.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SAMPLE_BYTES = 32 << 20 };

static size_t get_random_index(struct input_stats *input_stats, size_t limit) {
    return (size_t)(erand48(input_stats->random_state) * (double)limit);
}

static void drop_sample(struct input_stats *input_stats, size_t index) {
    packhash_entry *sample = &input_stats->samples[index];
    input_stats->sample_bytes -= sample->key.size + sample->value.size;
    free((void *)sample->key.data);
    *sample = input_stats->samples[--input_stats->sample_count];
}

static void add_sample(struct input_stats *input_stats, packhash_entry entry) {
    char *copy = check_allocation(malloc(entry.key.size + entry.value.size + 1));
    char *value = mempcpy(copy, entry.key.data, entry.key.size);
    memcpy(value, entry.value.data, entry.value.size);
    input_stats->samples[input_stats->sample_count++] =
        (packhash_entry){{copy, entry.key.size}, {value, entry.value.size}};
    input_stats->sample_bytes += entry.key.size + entry.value.size;
}

/* Reservoir sampling. The reservoir shrinks when it exceeds MAX_SAMPLE_BYTES. */
static void update_reservoir(struct input_stats *input_stats, packhash_entry entry) {
    if (input_stats->sample_count == input_stats->max_sample_count) {
        size_t index = get_random_index(input_stats, (size_t)input_stats->row_count);
        if (index >= input_stats->sample_count)
            return;
        drop_sample(input_stats, index);
    }
    add_sample(input_stats, entry);
    while (input_stats->sample_bytes > MAX_SAMPLE_BYTES && input_stats->sample_count > 1) {
        drop_sample(input_stats, get_random_index(input_stats, input_stats->sample_count));
        input_stats->max_sample_count = input_stats->sample_count;
    }
}

static void on_row(const struct row *row, struct input_error *, void *arg) {
    struct input_stats *input_stats = arg;
    if (row->expires_at_ms > 0 && row->expires_at_ms <= input_stats->start_time_ms)
        return;
    input_stats->row_count++;
    input_stats->expiring_count += row->expires_at_ms > 0;
    if (row->expires_at_ms > input_stats->latest_expiry_ms) {
        input_stats->latest_expiry_ms = row->expires_at_ms;
        input_stats->latest_expiry_line = row->line;
    }
    if (input_stats->samples)
        update_reservoir(input_stats, row->entry);
}

static void on_chunk_end(bool, struct input_error *, void *arg) {
    const struct input_stats *input_stats = arg;
    show_progress("reading", input_stats->row_count, input_stats->input->position,
                  input_stats->input->size);
}

bool collect_input_stats(struct input_stats *input_stats, struct input *input,
                         size_t max_sample_count) {
    *input_stats = (struct input_stats){.input = input,
                                        .start_time_ms = get_unix_time_ms(),
                                        .max_sample_count = max_sample_count,
                                        .random_state = {1, 2, 3}};
    if (max_sample_count > 0)
        input_stats->samples =
            check_allocation(calloc(max_sample_count, sizeof *input_stats->samples));
    struct input_error error;
    if (read_rows(input, &(struct row_handlers){on_row, on_chunk_end, input_stats, false}, &error))
        return true;
    log_input_error(input, &error);
    return false;
}

void input_stats_free(struct input_stats *input_stats) {
    while (input_stats->sample_count > 0)
        drop_sample(input_stats, input_stats->sample_count - 1);
    free(input_stats->samples);
}
