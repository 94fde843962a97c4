/* The first pass over an input: validates, counts and samples its rows. */
#ifndef PACKHASH_TOOLS_INPUT_STATS_H
#define PACKHASH_TOOLS_INPUT_STATS_H

#include "csv_reader.h"

enum { TRAINING_SAMPLE_COUNT = 20000 };

struct input_stats {
    const struct input *input;
    int64_t start_time_ms;
    int64_t row_count;      /* excludes expired rows */
    int64_t expiring_count; /* rows with an expiry time */
    int64_t latest_expiry_ms, latest_expiry_line;

    packhash_entry *samples; /* a uniform random sample of the rows */
    size_t sample_count, max_sample_count, sample_bytes;
    unsigned short random_state[3];
};

/* Logs the error if it returns false. Call input_stats_free in either case. */
bool collect_input_stats(struct input_stats *input_stats, struct input *input,
                         size_t max_sample_count);
void input_stats_free(struct input_stats *input_stats);

#endif
