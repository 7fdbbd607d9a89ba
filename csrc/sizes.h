/* Size arithmetic that reports overflow instead of wrapping. */
#ifndef RLX_SIZES_H
#define RLX_SIZES_H

#include <stdint.h>

#define RLX_MAX_RANK 64

/* The product of non-negative sizes, or -1 if it overflows. An empty shape must still have strides that fit. */
static inline int64_t rlx_shape_count(const int64_t *shape, int rank) {
    int64_t count = 1;
    int empty = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 0) empty = 1;
        else if (__builtin_mul_overflow(count, shape[axis], &count)) return -1;
    }
    return empty ? 0 : count;
}

/* The bytes that hold `count` values of `bits` bits (4 or a multiple of 8), or -1 if that overflows. */
static inline int64_t rlx_packed_bytes(int64_t count, int64_t bits) {
    int64_t bytes;
    if (count < 0) return -1;
    if (bits == 4) return count / 2 + count % 2;
    return __builtin_mul_overflow(count, bits >> 3, &bytes) ? -1 : bytes;
}

/* The bytes of a whole array, or -1 if they, or the strides of an empty one, overflow. */
static inline int64_t rlx_shape_bytes(const int64_t *shape, int rank, int64_t bits) {
    int64_t count = rlx_shape_count(shape, rank);
    if (count != 0) return rlx_packed_bytes(count, bits);
    int64_t span = bits == 4 ? 1 : bits >> 3;
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] && __builtin_mul_overflow(span, shape[axis], &span)) return -1;
    return 0;
}

static inline int rlx_overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    uintptr_t x = (uintptr_t)a, y = (uintptr_t)b;
    return x - y + (uint64_t)a_bytes - 1 < (uint64_t)a_bytes + (uint64_t)b_bytes - 1 && a_bytes && b_bytes;
}

static inline int64_t rlx_divide_up(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t rlx_smaller(int64_t a, int64_t b) { return a < b ? a : b; }

#endif
