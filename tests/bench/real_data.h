/* Data sets from the files of a Debian system. */
#ifndef PACKHASH_BENCH_REAL_DATA_H
#define PACKHASH_BENCH_REAL_DATA_H

#include <stdio.h>

/* Prints each entry as its key, a NUL, its value and a NUL. Returns how many there are. Dies if no
 * data set has that name. */
size_t print_real_data(FILE *out, const char *name);

#endif
