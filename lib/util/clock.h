/* The monotonic clock. */
#ifndef PACKHASH_UTIL_CLOCK_H
#define PACKHASH_UTIL_CLOCK_H

#include <stdint.h>

/* Alone in its object file, so that a test can replace it at link time. */
int64_t packhash__clock_now_us();

static inline int64_t clock_now_ms() {
    return packhash__clock_now_us() / 1000;
}

#endif
