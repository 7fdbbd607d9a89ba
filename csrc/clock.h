/* Monotonic time. Needs POSIX's names. */
#ifndef RLX_CLOCK_H
#define RLX_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t rlx_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t rlx_now_ns(void) { return rlx_read_clock(CLOCK_MONOTONIC); }

/* A quarter of the cost, but it moves in ticks of a few milliseconds. */
static inline int64_t rlx_coarse_ns(void) {
#if defined(CLOCK_MONOTONIC_COARSE)
    return rlx_read_clock(CLOCK_MONOTONIC_COARSE);
#else
    return rlx_now_ns() >> 22 << 22;
#endif
}

#endif
