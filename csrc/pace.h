/* How long user code takes. Its source does not tell, so some calls are timed and the rest are predicted.
 *
 * A prediction only chooses how a call starts. The data may have made it a million times too low, so work whose time
 * has no bound also reads the coarse clock as it goes. No timing changes a result. */
#ifndef RLX_PACE_H
#define RLX_PACE_H

#include <stdatomic.h>
#include <stdint.h>

/* Work this long is worth releasing the GIL for, and work twice as long is worth waking a worker for. */
#define RLX_LONG_NS 100000.0f

/* Up to here, reading the precise clock at every call would cost a noticeable share. */
#define RLX_SHORT_NS 5000.0f

/* How many indices of a body without loops, or cache lines of other work, may run between two readings of the clock. */
#define RLX_UNWATCHED_WORK 16384

typedef struct {
    _Atomic float ns_per_unit; /* 0 while unknown */
    _Atomic int64_t untimed;   /* the work that may pass before the next timing */
} rlx_pace;

static inline float rlx_pace_predict(const rlx_pace *pace, int64_t units) {
    return atomic_load_explicit(&pace->ns_per_unit, memory_order_relaxed) * (float)units;
}

/* Whether this call may go untimed: it is short, and one of the last 64 was timed; of fewer if they are large. */
static inline int rlx_pace_trusted(rlx_pace *pace, float predicted_ns, int64_t work) {
    int64_t left = atomic_load_explicit(&pace->untimed, memory_order_relaxed) - 1024 - work;
    if (predicted_ns == 0 || predicted_ns > RLX_SHORT_NS || left < 0) return 0;
    atomic_store_explicit(&pace->untimed, left, memory_order_relaxed);
    return 1;
}

static inline void rlx_pace_record(rlx_pace *pace, int64_t ns, float units) {
    atomic_store_explicit(&pace->ns_per_unit, (float)(ns + 1) / units, memory_order_relaxed);
    atomic_store_explicit(&pace->untimed, 4 * RLX_UNWATCHED_WORK, memory_order_relaxed);
}

static inline void rlx_pace_forget(rlx_pace *pace) {
    atomic_store_explicit(&pace->ns_per_unit, 0, memory_order_relaxed);
}

#endif
