/* Figures that stand for several measurements, and their printed form. */
#ifndef PACKHASH_BENCH_STATISTICS_H
#define PACKHASH_BENCH_STATISTICS_H

#include "bench/trial.h"

enum { MAX_ROUNDS = 15, MOST_IN_TURNS = 3 };

/* Sorts the values, of which there is at least one. percent is below 100. */
double percentile(double *values, size_t count, unsigned percent);

/* The median of each figure by itself. */
struct speed median_speed(const struct speed *speeds, int rounds);

/* Trials of one workload take turns at slices of it. Gives each one's medians. */
void time_interleaved(struct trial *trials, int count, driver drive, int rounds,
                      struct speed *medians);

#define SPEED_LEGEND "Thousands of keys a second (the client's µs + the server's µs for each)."

/* As a cell of a Markdown table, which is empty if there is no rate. */
void print_speed(struct speed speed, bool bold);

#endif
