#include "bench/statistics.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double percentile(double *values, size_t count, unsigned percent) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count * percent / 100];
}

struct speed median_speed(const struct speed *speeds, int rounds) {
    double rates[MAX_ROUNDS];
    double client_us[MAX_ROUNDS];
    double server_us[MAX_ROUNDS];
    size_t count = (size_t)rounds;
    for (size_t i = 0; i < count; i++) {
        rates[i] = speeds[i].rate;
        client_us[i] = speeds[i].client_us;
        server_us[i] = speeds[i].server_us;
    }
    return (struct speed){percentile(rates, count, 50), percentile(client_us, count, 50),
                          percentile(server_us, count, 50)};
}

void time_interleaved(struct trial *trials, int count, driver drive, int rounds,
                      struct speed *medians) {
    enum { SLICE_KEYS = 20000, SLICES_IN_A_ROUND = 5 };
    int slices = (int)min_size((size_t)rounds * SLICES_IN_A_ROUND, MAX_ROUNDS);
    struct speed speeds[MOST_IN_TURNS][MAX_ROUNDS];
    for (int slice = 0; slice < slices; slice++) {
        struct data data =
            data_cached_slice(&trials->workload->shuffled, SLICE_KEYS, (size_t)slice);
        for (int i = 0; i < count; i++)
            speeds[i][slice] = trial_time(&trials[i], drive, &data);
    }
    for (int i = 0; i < count; i++)
        medians[i] = median_speed(speeds[i], slices);
}

void print_speed(struct speed speed, bool bold) {
    const char *stars = bold ? "**" : "";
    int decimals = speed.server_us < 10 ? 2 : speed.server_us < 100;
    if (speed.rate > 0)
        printf(" %s%.*f%s (%.*f + %.*f)", stars, speed.rate < 1000 ? 2 : speed.rate < 100000,
               speed.rate / 1000, stars, decimals, speed.client_us, decimals, speed.server_us);
    printf(" |");
}
