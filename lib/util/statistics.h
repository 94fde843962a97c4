/* Order statistics of small samples. Each function sorts values, of which there is at least one. */
#ifndef PACKHASH_UTIL_STATISTICS_H
#define PACKHASH_UTIL_STATISTICS_H

#include <stddef.h>
#include <stdint.h>

uint32_t packhash__find_median(uint32_t *values, size_t count);
size_t packhash__count_distinct(uint32_t *values, size_t count);

#endif
