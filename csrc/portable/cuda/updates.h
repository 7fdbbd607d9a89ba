/* How the threads of a Python kernel accumulate. It comes after lang.h. */
#ifndef RLX_UPDATES_H
#define RLX_UPDATES_H

#include "faults.h"

template <int BYTES, int ALIGNMENT> struct alignas(ALIGNMENT) rlx_bytes {
    char bytes[BYTES];
};

template <int BYTES> struct rlx_word {
    typedef unsigned type;
};
template <> struct rlx_word<8> {
    typedef unsigned long long type;
};

template <class T> RLX_INLINE void rlx_add(T *at, T term) {
    typedef typename rlx_word<sizeof(T)>::type word;
    atomicAdd((word *)at, (word)term);
}

/* For the bytes at a buffer's ends, whose word reaches outside it. Most updates change nothing, and skip the lock. */
template <class T, class Change> RLX_INLINE void rlx_update_locked(volatile T *at, Change change, unsigned *is_free) {
    for (bool is_done = false; !is_done && change(*at) != *at;) {
        if (!atomicExch(is_free, 0u)) continue;
        __threadfence();
        *at = change(*at);
        __threadfence();
        atomicExch(is_free, 1u);
        is_done = true;
    }
}

/* Replaces *at by change(*at). A narrow value is swapped with the aligned word around it, whose other bytes stay. */
template <class T, class Change>
RLX_INLINE void rlx_update(T *at, Change change, const char *buffer, i64 bytes, const rlx_launch &launch) {
    typedef typename rlx_word<sizeof(T)>::type word;
    const int shift = (int)((u64)at % sizeof(word)) * 8;
    const word own = ~(word)0 >> 8 * (sizeof(word) - sizeof(T)) << shift;
    word *around = (word *)((char *)at - shift / 8);
    if (sizeof(T) < 4 && ((char *)around < buffer || (char *)(around + 1) > buffer + bytes))
        return rlx_update_locked(at, change, &launch.record->is_free);
    word seen = *(volatile word *)around, old;
    do {
        old = seen;
        word bits = old >> shift;
        T value;
        memcpy(&value, &bits, sizeof value);
        value = change(value);
        memcpy(&bits, &value, sizeof value);
        const word changed = (old & ~own) | (bits << shift & own);
        if (changed != old) seen = atomicCAS(around, old, changed);
    } while (seen != old);
}

/* Room for a term from each thread of a block. All sums use the same. */
template <class T> RLX_INLINE T *rlx_block_terms() {
    __shared__ T terms[256];
    return terms;
}

/* As rlx_sum, by the 32 threads of a warp. The first has the result. */
template <class T> RLX_INLINE T rlx_warp_sum(const T *terms, i64 count, i64 stride) {
    T low = (T)-0.0, high = (T)-0.0;
    for (i64 k = threadIdx.x % 32; k < count; k += 64) {
        low += terms[k * stride];
        if (k + 32 < count) high += terms[(k + 32) * stride];
    }
    low += high;
    for (int half = 16; half; half /= 2) low += __shfl_down_sync(0xFFFFFFFFu, low, half);
    return low;
}

#endif
