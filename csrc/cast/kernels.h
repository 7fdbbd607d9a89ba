/* What each instruction set offers the driver in cast.c.
 *
 * The conversions are written once, with the compiler's vector types. An instruction set's file includes vector.h,
 * defines the primitives declared there, and includes table.h, which makes the kernels from via*.h. */
#ifndef RLX_CAST_KERNELS_H
#define RLX_CAST_KERNELS_H

#include "../cpu.h"
#include "../portable/numeric/scalar.h"

enum {
    RLX_CAST_BLOCK = 64,   /* a kernel's count is a multiple of this */
    RLX_CAST_PREFETCH = 1, /* the source is probably not in cache */
    RLX_CAST_STREAM = 2,   /* write past the cache; the destination is 64-byte aligned */
};

/* Returns nonzero if and only if the mode refuses one of the values. */
typedef int (*rlx_cast_fn)(void *dst, const void *src, int64_t count, int flags);

typedef struct {
    rlx_cast_fn direct[RLX_TYPE_COUNT][RLX_TYPE_COUNT][4]; /* [from][to][mode]; null where two passes are needed */
    /* From the types that f32 cannot hold. An inexact result has its last bit set, so that a second rounding or
     * truncation, to at most 22 bits, gives what a single one would have, and still shows as inexact. */
    rlx_cast_fn to_odd_f32[RLX_TYPE_COUNT];
} rlx_cast_table;

extern const rlx_cast_table rlx_cast_baseline;
#if defined(__x86_64__)
extern const rlx_cast_table rlx_cast_avx2, rlx_cast_avx512;
#elif defined(__aarch64__)
extern const rlx_cast_table rlx_cast_neon;
#endif

#endif
