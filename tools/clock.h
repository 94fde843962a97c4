/* Clock readings in milliseconds. */
#ifndef PACKHASH_TOOLS_CLOCK_H
#define PACKHASH_TOOLS_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t read_clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline int64_t get_monotonic_ms() {
    return read_clock_ms(CLOCK_MONOTONIC);
}

static inline int64_t get_unix_time_ms() {
    return read_clock_ms(CLOCK_REALTIME);
}

#endif
