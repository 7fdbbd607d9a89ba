/* How long user code takes. Its source does not tell, so some calls are timed and the rest are predicted.
 * A prediction chooses threads and whether to release the interpreter's lock; it never changes a result. */
#ifndef RLX_PACE_H
#define RLX_PACE_H

#include <stdatomic.h>
#include <stdint.h>

/* Work this long repays letting other Python threads run, and twice this repays waking a worker. */
#define RLX_LONG_NS 100000.0f

/* Up to here, reading the clock at every call would show. */
#define RLX_SHORT_NS 5000.0f

typedef struct {
    _Atomic float ns_per_unit; /* 0 until measured */
    _Atomic unsigned calls;
} rlx_pace;

int64_t rlx_now_ns(void);

static inline float rlx_pace_predict(const rlx_pace *pace, int64_t units) {
    return atomic_load_explicit(&pace->ns_per_unit, memory_order_relaxed) * (float)units;
}

/* Whether to time this call: always if the clock's cost is lost in it, else now and then. */
static inline int rlx_pace_due(rlx_pace *pace, float predicted_ns) {
    unsigned calls = atomic_load_explicit(&pace->calls, memory_order_relaxed);
    atomic_store_explicit(&pace->calls, calls + 1, memory_order_relaxed);
    return calls % 64 == 0 || predicted_ns > RLX_SHORT_NS;
}

static inline void rlx_pace_record(rlx_pace *pace, int64_t ns, float units) {
    atomic_store_explicit(&pace->ns_per_unit, (float)(ns + 1) / units, memory_order_relaxed);
}

#endif
