#include "util/statistics.h"

#include <stdlib.h>

static int compare_values(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

uint32_t packhash__find_median(uint32_t *values, size_t count) {
    qsort(values, count, sizeof *values, compare_values);
    return values[count / 2];
}

size_t packhash__count_distinct(uint32_t *values, size_t count) {
    qsort(values, count, sizeof *values, compare_values);
    size_t distinct_count = 1;
    for (size_t i = 1; i < count; i++)
        distinct_count += values[i] != values[i - 1];
    return distinct_count;
}
