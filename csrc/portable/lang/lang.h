/* What the code generated from a Python kernel calls, as C11 and under NVRTC. */
#ifndef RLX_LANG_H
#define RLX_LANG_H

#include "run.h"

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#ifdef __CUDACC_RTC__
#define RLX_MATH(name) name
#define RLX_TABLE static __device__ const
#define RLX_COPY memcpy
#define RLX_RARELY(test) (test)
#define RLX_SELDOM RLX_INLINE
#else
#include <stdbool.h>
#define RLX_MATH(name) __builtin_##name
#define RLX_TABLE static const
#define RLX_COPY __builtin_memcpy
#define RLX_RARELY(test) __builtin_expect(test, 0)
#define RLX_SELDOM static __attribute__((cold, noinline, unused))
#endif

#define RLX_BITCAST(From, To)                                                                                          \
    RLX_INLINE To rlx_##From##_as_##To(From x) {                                                                       \
        To same;                                                                                                       \
        RLX_COPY(&same, &x, sizeof x);                                                                                 \
        return same;                                                                                                   \
    }

/* For the fields of packed records. */
#define RLX_UNALIGNED(T)                                                                                               \
    RLX_INLINE T rlx_load_##T(const char *at) {                                                                        \
        T x;                                                                                                           \
        RLX_COPY(&x, at, sizeof x);                                                                                    \
        return x;                                                                                                      \
    }                                                                                                                  \
    RLX_INLINE void rlx_store_##T(char *at, T x) { RLX_COPY(at, &x, sizeof x); }

/* A divisor of -1 is kept from the processor, which traps on the least value. */
#define RLX_SIGNED(T, U)                                                                                               \
    RLX_INLINE T rlx_floordiv_##T(T a, T b) { return b == -1 ? (T)(0 - (U)a) : a / b - (a % b && (a ^ b) < 0); }       \
    RLX_INLINE T rlx_mod_##T(T a, T b) { return b == -1 ? 0 : a % b + (a % b && (a ^ b) < 0 ? b : 0); }                \
    RLX_INLINE bool rlx_is_greater_##T(T a, T b) { return a > b; }                                                     \
    RLX_INLINE bool rlx_is_less_##T(T a, T b) { return a < b; }                                                        \
    RLX_INLINE bool rlx_is_greater_##U(U a, U b) { return a > b; }                                                     \
    RLX_INLINE bool rlx_is_less_##U(U a, U b) { return a < b; }

/* In the order of a maximum over many values NaN wins, and 0.0 is above -0.0, so the order of the values is no matter.
 *
 * A sum puts term k in slot k mod 64, then adds the upper half of the slots to the lower until one is left. Slots
 * that no term reaches change nothing, so only `rlx_slots` of them are needed. */
#define RLX_FLOAT(T, I, U)                                                                                             \
    RLX_BITCAST(T, I) RLX_BITCAST(T, U) RLX_BITCAST(I, T) RLX_BITCAST(U, T)                                            \
    RLX_INLINE bool rlx_is_greater_##T(T a, T b) {                                                                     \
        return a > b || (a != a && b == b) || (a == b && rlx_##T##_as_##I(a) > rlx_##T##_as_##I(b));                   \
    }                                                                                                                  \
    RLX_INLINE bool rlx_is_less_##T(T a, T b) { return rlx_is_greater_##T(-a, -b); }                                   \
    RLX_INLINE T rlx_halve_##T(T *slots, int count) {                                                                  \
        while (count /= 2)                                                                                             \
            for (int k = 0; k < count; k++) slots[k] += slots[k + count];                                              \
        return slots[0];                                                                                               \
    }                                                                                                                  \
    RLX_INLINE T rlx_sum_##T(const T *terms, i64 count, i64 stride) {                                                  \
        T slots[64];                                                                                                   \
        for (int k = 0; k < rlx_slots(count); k++) slots[k] = k < count ? terms[k * stride] : (T)-0.0;                 \
        for (i64 k = 64; k < count; k++) slots[k & 63] += terms[k * stride];                                           \
        return rlx_halve_##T(slots, rlx_slots(count));                                                                 \
    }

RLX_INLINE int rlx_slots(i64 terms) {
    return terms > 32 ? 64 : terms > 16 ? 32 : terms > 8 ? 16 : terms > 4 ? 8 : terms > 2 ? 4 : terms > 1 ? 2 : 1;
}

RLX_SIGNED(i32, u32)
RLX_SIGNED(i64, u64)
RLX_FLOAT(f32, i32, u32)
RLX_FLOAT(f64, i64, u64)
RLX_UNALIGNED(i16) RLX_UNALIGNED(u16) RLX_UNALIGNED(i32) RLX_UNALIGNED(u32)
RLX_UNALIGNED(i64) RLX_UNALIGNED(u64) RLX_UNALIGNED(f32) RLX_UNALIGNED(f64)

RLX_INLINE i32 rlx_load_u4(const char *bytes, i64 k) { return (u8)bytes[k >> 1] >> (k & 1) * 4 & 15; }
RLX_INLINE i32 rlx_load_i4(const char *bytes, i64 k) { return (rlx_load_u4(bytes, k) ^ 8) - 8; }

RLX_INLINE void rlx_store_nibble(char *bytes, i64 k, i32 x) {
    bytes[k >> 1] = (char)((bytes[k >> 1] & 0xF0 >> (k & 1) * 4) | (x & 15) << (k & 1) * 4);
}

/* len(range(start, stop, step)) */
RLX_INLINE i64 rlx_count(i64 start, i64 stop, i64 step) {
    if (step > 0 ? start >= stop : start <= stop) return 0;
    const u64 gap = step > 0 ? (u64)stop - (u64)start : (u64)start - (u64)stop;
    const u64 count = (gap - 1) / (step > 0 ? (u64)step : 0 - (u64)step) + 1;
    return count >> 63 ? (i64)(~(u64)0 >> 1) : (i64)count;
}

/* Where to look first for an entry of a Distinct parameter, in a table with two places for each. */
RLX_INLINE u64 rlx_place(u64 entry, i64 entries) { return (entry * 0x9E3779B97F4A7C15u >> 11) % (u64)(2 * entries); }

#endif
