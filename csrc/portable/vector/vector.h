/* Vectors of W values, for the code generated from a Python kernel. It comes after lang.h.
 *
 * vf32, vi32 and vu32 fill one register. vf64, vi64 and vu64 take two, because gcc takes wider vectors apart value by
 * value. A vmask has a truth value for each of the W. The file of each instruction set gives the few steps that the
 * operators on gcc's and clang's vector types do not. */
#ifndef RLX_VECTOR_H
#define RLX_VECTOR_H

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define W 16
#elif defined(__AVX2__) && defined(__FMA__)
#define W 8
#else
#define W 4
#endif

#define RLX_TYPES(T, Wide)                                                                                             \
    typedef T v##T __attribute__((vector_size(4 * W)));                                                                \
    typedef Wide h##Wide __attribute__((vector_size(4 * W)));                                                          \
    typedef struct {                                                                                                   \
        h##Wide low, high;                                                                                             \
    } v##Wide;
RLX_TYPES(f32, f64)
RLX_TYPES(i32, i64)
RLX_TYPES(u32, u64)

#define RLX_TILE 512 /* lanes that go through a shared loop together */
#define RLX_UNROLLED _Pragma("GCC unroll 16")
#define RLX_EACH(k, bits) for (unsigned rest_ = (bits); rest_ && (k = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

#if W > 4
/* These are the first parts of immintrin.h. All of it would take longer to compile than most kernels do. */
#define _IMMINTRIN_H_INCLUDED
#define __IMMINTRIN_H
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>

/* Conversions between one register and two, by way of the RLX_LOW, RLX_HIGH and RLX_JOIN of each set. */
#define RLX_WIDEN(To, From, As, how)                                                                                   \
    RLX_INLINE v##To v##To##_from_##From(v##From a, vmask m) {                                                         \
        return (v##To){(h##To)how((As)RLX_LOW(a)), (h##To)how((As)RLX_HIGH(a))};                                       \
    }
#define RLX_SHORTEN(To, From, how)                                                                                     \
    RLX_INLINE v##To v##To##_from_##From(v##From a, vmask m) {                                                         \
        return (v##To)RLX_JOIN(how(a.low), how(a.high));                                                               \
    }
#endif

#if W == 16
#include "avx512.h"
#elif W == 8
#include "avx2.h"
#else
#include "neon.h"
#endif

/* Masks */

#define RLX_ALL m_first(W)
RLX_INLINE bool m_any(vmask m) { return m_bits(m) != 0; }
RLX_INLINE bool m_all(vmask m) { return m_bits(m) == (1u << W) - 1; }
RLX_INLINE vmask m_splat(bool x) { return m_first(x ? W : 0); }
RLX_INLINE vmask m_not(vmask m) { return m ^ RLX_ALL; }
RLX_INLINE vmask m_select(vmask m, vmask a, vmask b) { return (m & a) | (m_not(m) & b); }
RLX_INLINE bool m_at(vmask m, int k) { return m_bits(m) >> k & 1; }

/* Arithmetic */

#define RLX_OF_ONE(T, name, result) RLX_INLINE v##T v##T##_##name(v##T a) { return result; }
#define RLX_OF_TWO(T, name, result) RLX_INLINE v##T v##T##_##name(v##T a, v##T b) { return result; }
#define RLX_NARROW(T, As, name, op) RLX_OF_TWO(T, name, (v##T)((v##As)a op (v##As)b))
#define RLX_WIDE(T, As, name, op)                                                                                      \
    RLX_OF_TWO(T, name, ((v##T){(h##T)((h##As)a.low op (h##As)b.low), (h##T)((h##As)a.high op (h##As)b.high)}))
#define RLX_RING(Size, T, As) Size(T, As, add, +) Size(T, As, sub, -) Size(T, As, mul, *)
#define RLX_BITWISE(Size, T, U)                                                                                        \
    RLX_RING(Size, T, U) Size(T, U, and, &) Size(T, U, or, |) Size(T, U, xor, ^) Size(T, U, shl, <<) Size(T, T, shr, >>)
RLX_RING(RLX_NARROW, f32, f32) RLX_NARROW(f32, f32, div, /)
RLX_RING(RLX_WIDE, f64, f64) RLX_WIDE(f64, f64, div, /)
RLX_BITWISE(RLX_NARROW, i32, u32) RLX_BITWISE(RLX_NARROW, u32, u32)
RLX_BITWISE(RLX_WIDE, i64, u64) RLX_BITWISE(RLX_WIDE, u64, u64)

#define RLX_SAME_BITS(From, To)                                                                                        \
    RLX_INLINE v##To v##From##_as_##To(v##From a) {                                                                    \
        union { v##From from; v##To to; } same = {a};                                                                  \
        return same.to;                                                                                                \
    }
#define RLX_SAME_WIDE_BITS(From, To)                                                                                   \
    RLX_INLINE v##To v##From##_as_##To(v##From a) { return (v##To){(h##To)a.low, (h##To)a.high}; }
#define RLX_ALL_SAME_BITS(Same, F, I, U) Same(F, I) Same(F, U) Same(I, F) Same(I, U) Same(U, F) Same(U, I) Same(I, I)
RLX_ALL_SAME_BITS(RLX_SAME_BITS, f32, i32, u32)
RLX_ALL_SAME_BITS(RLX_SAME_WIDE_BITS, f64, i64, u64)

RLX_INLINE vi32 vi32_splat(i32 x) { return (vi32){0} + x; }
RLX_INLINE vi64 vi64_splat(i64 x) { return (vi64){(hi64){0} + x, (hi64){0} + x}; }
RLX_INLINE vu32 vu32_splat(u32 x) { return (vu32)vi32_splat((i32)x); }
RLX_INLINE vu64 vu64_splat(u64 x) { return vi64_as_u64(vi64_splat((i64)x)); }
RLX_INLINE vf32 vf32_splat(f32 x) { return (vf32)vi32_splat(rlx_f32_as_i32(x)); }
RLX_INLINE vf64 vf64_splat(f64 x) { return vi64_as_f64(vi64_splat(rlx_f64_as_i64(x))); }
RLX_INLINE vi64 vi64_iota(void) { return vi64_from_i32(vi32_iota(), RLX_ALL); }

/* For any T, which is moved as the integers I. */
#define RLX_COMMON(T, I)                                                                                               \
    RLX_INLINE vmask v##T##_gt(v##T a, v##T b) { return v##T##_lt(b, a); }                                             \
    RLX_INLINE vmask v##T##_ge(v##T a, v##T b) { return v##T##_le(b, a); }                                             \
    RLX_INLINE v##T v##T##_select(vmask m, v##T a, v##T b) {                                                           \
        return v##I##_as_##T(v##I##_blend(m, v##T##_as_##I(a), v##T##_as_##I(b)));                                     \
    }                                                                                                                  \
    RLX_INLINE v##T v##T##_from_mask(vmask m) { return v##T##_select(m, v##T##_splat(1), v##T##_splat(0)); }           \
    RLX_INLINE T v##T##_at(v##T a, int k) { return rlx_load_##T((const char *)&a + k * sizeof(T)); }                   \
    RLX_INLINE v##T v##T##_load(const void *at) { return v##I##_as_##T(v##I##_read(at)); }                             \
    RLX_INLINE void v##T##_store(void *at, v##T a) { v##I##_write(at, v##T##_as_##I(a)); }

typedef i32 rlx_loose __attribute__((vector_size(4 * W), aligned(1), may_alias));
RLX_INLINE vi32 vi32_read(const void *at) { return *(const rlx_loose *)at; }
RLX_INLINE void vi32_write(void *at, vi32 a) { *(rlx_loose *)at = a; }
RLX_INLINE vi64 vi64_read(const void *at) { return (vi64){(hi64)vi32_read(at), (hi64)vi32_read((vi32 *)at + 1)}; }
RLX_INLINE void vi64_write(void *at, vi64 a) { vi32_write(at, (vi32)a.low), vi32_write((vi32 *)at + 1, (vi32)a.high); }
RLX_COMMON(f32, i32) RLX_COMMON(i32, i32) RLX_COMMON(u32, i32)
RLX_COMMON(f64, i64) RLX_COMMON(i64, i64) RLX_COMMON(u64, i64)

#define RLX_BY_COMPARING(T)                                                                                            \
    RLX_OF_TWO(T, min, v##T##_select(v##T##_lt(b, a), b, a))                                                           \
    RLX_OF_TWO(T, max, v##T##_select(v##T##_lt(a, b), b, a))
RLX_BY_COMPARING(i64) RLX_BY_COMPARING(u64)
#ifdef RLX_X86
RLX_OF_TWO(i32, min, RLX_X86(vi32, min_epi32, a, b)) RLX_OF_TWO(i32, max, RLX_X86(vi32, max_epi32, a, b))
RLX_OF_TWO(u32, min, RLX_X86(vu32, min_epu32, a, b)) RLX_OF_TWO(u32, max, RLX_X86(vu32, max_epu32, a, b))
#else
RLX_BY_COMPARING(i32) RLX_BY_COMPARING(u32)
#endif

#define RLX_INTEGER(T)                                                                                                 \
    RLX_OF_ONE(T, neg, v##T##_sub(v##T##_splat(0), a))                                                                 \
    RLX_OF_ONE(T, invert, v##T##_xor(v##T##_splat((T)-1), a))                                                          \
    RLX_OF_ONE(T, abs, v##T##_select(v##T##_lt(a, v##T##_splat(0)), v##T##_neg(a), a))                                 \
    RLX_OF_TWO(T, least, v##T##_min(a, b))                                                                             \
    RLX_OF_TWO(T, greatest, v##T##_max(a, b))
RLX_INTEGER(i32) RLX_INTEGER(u32) RLX_INTEGER(i64) RLX_INTEGER(u64)

/* `least` and `greatest` have the order of rlx_is_greater. Of two equal values only zeros can differ, in the sign. */
#define RLX_REAL(T, I, SIGN)                                                                                           \
    RLX_OF_TWO(T, and, v##I##_as_##T(v##I##_and(v##T##_as_##I(a), v##T##_as_##I(b))))                                  \
    RLX_OF_TWO(T, or, v##I##_as_##T(v##I##_or(v##T##_as_##I(a), v##T##_as_##I(b))))                                    \
    RLX_OF_ONE(T, neg, v##I##_as_##T(v##I##_xor(v##T##_as_##I(a), v##I##_splat(SIGN))))                                \
    RLX_OF_ONE(T, abs, v##T##_and(a, v##I##_as_##T(v##I##_splat(~SIGN))))                                              \
    RLX_OF_TWO(T, copysign, v##T##_or(v##T##_abs(a), v##T##_and(b, v##T##_splat(-0.0))))                               \
    RLX_OF_TWO(T, min, v##T##_select(v##T##_lt(b, a) | v##T##_ne(b, b), b, a))                                         \
    RLX_OF_TWO(T, max, v##T##_select(v##T##_lt(a, b) | v##T##_ne(b, b), b, a))                                         \
    RLX_OF_TWO(T, least, v##T##_select(v##T##_eq(a, b), v##T##_or(a, b), v##T##_min(a, b)))                            \
    RLX_OF_TWO(T, greatest, v##T##_select(v##T##_eq(a, b), v##T##_and(a, b), v##T##_max(a, b)))
RLX_REAL(f32, i32, (-0x7FFFFFFF - 1)) RLX_REAL(f64, i64, (-0x7FFFFFFFFFFFFFFF - 1))

RLX_OF_ONE(f64, sqrt, ((vf64){hf64_sqrt(a.low), hf64_sqrt(a.high)}))
RLX_OF_ONE(f64, floor, ((vf64){hf64_floor(a.low), hf64_floor(a.high)}))
RLX_OF_ONE(f64, ceil, ((vf64){hf64_ceil(a.low), hf64_ceil(a.high)}))
RLX_OF_ONE(f64, rint, ((vf64){hf64_rint(a.low), hf64_rint(a.high)}))
RLX_INLINE vf64 vf64_fma(vf64 a, vf64 b, vf64 c) {
    return (vf64){hf64_fma(a.low, b.low, c.low), hf64_fma(a.high, b.high, c.high)};
}

/* Conversions. Only the values under the mask matter, so the others cannot keep one from its short way. */

RLX_INLINE vmask rlx_fit_i32(vi64 a) {
    return vu64_lt(vi64_as_u64(vi64_add(a, vi64_splat((i64)1 << 31))), vu64_splat((u64)1 << 32));
}
RLX_INLINE bool m_covers(vmask holds, vmask m) { return !m_any(m & m_not(holds)); }

#define RLX_FROM(To, From, result) RLX_INLINE v##To v##To##_from_##From(v##From a, vmask m) { return result; }
#define RLX_ONE_BY_ONE(To, From)                                                                                       \
    static __attribute__((noinline, unused)) v##To v##To##_slowly_from_##From(v##From a, unsigned bits) {              \
        To results[W] = {0};                                                                                           \
        int k;                                                                                                         \
        RLX_EACH(k, bits) results[k] = (To)v##From##_at(a, k);                                                         \
        return v##To##_load(results);                                                                                  \
    }
#define RLX_IF_SMALL(To, From, is_small, result)                                                                       \
    RLX_ONE_BY_ONE(To, From)                                                                                           \
    RLX_FROM(To, From, __builtin_expect(m_covers(is_small, m), 1) ? result : v##To##_slowly_from_##From(a, m_bits(m)))
#define RLX_BY_HALVES(To, From)                                                                                        \
    RLX_FROM(To, From, ((v##To){__builtin_convertvector(a.low, h##To), __builtin_convertvector(a.high, h##To)}))

RLX_FROM(f32, i32, __builtin_convertvector(a, vf32))
RLX_FROM(f32, u32, __builtin_convertvector(a, vf32))
RLX_FROM(u32, i32, (vu32)a)
RLX_FROM(i32, u32, (vi32)a)
RLX_FROM(u64, i64, vi64_as_u64(a))
RLX_FROM(i64, u64, vu64_as_i64(a))
RLX_FROM(u32, i64, (vu32)vi32_from_i64(a, m))
RLX_FROM(i32, u64, vi32_from_i64(vu64_as_i64(a), m))
RLX_FROM(u32, u64, (vu32)vi32_from_u64(a, m))
RLX_FROM(u64, i32, vi64_as_u64(vi64_from_i32(a, m)))
RLX_FROM(u64, u32, vi64_as_u64(vi64_from_u32(a, m)))
RLX_FROM(f64, u32, vf64_add(vf64_from_i32((vi32)(a ^ 0x80000000u), m), vf64_splat(0x1p31)))
RLX_IF_SMALL(f32, i64, rlx_fit_i32(a), vf32_from_i32(vi32_from_i64(a, m), m))
RLX_IF_SMALL(f32, u64, vu64_lt(a, vu64_splat((u64)1 << 32)), vf32_from_u32(vu32_from_u64(a, m), m))
#if W == 8
RLX_IF_SMALL(f64, i64, rlx_fit_i32(a), vf64_from_i32(vi32_from_i64(a, m), m))
RLX_IF_SMALL(f64, u64, vu64_lt(a, vu64_splat((u64)1 << 32)), vf64_from_u32(vu32_from_u64(a, m), m))
RLX_IF_SMALL(i64, f64, vf64_lt(vf64_abs(a), vf64_splat(0x1p31)), vi64_from_i32(vi32_from_f64(a, m), m))
RLX_IF_SMALL(u64, f64, vf64_lt(a, vf64_splat(0x1p31)), vu64_from_i32(vi32_from_f64(a, m), m))
#else
RLX_BY_HALVES(f64, i64) RLX_BY_HALVES(f64, u64) RLX_BY_HALVES(i64, f64) RLX_BY_HALVES(u64, f64)
#endif
RLX_IF_SMALL(i64, f32, vf32_lt(vf32_abs(a), vf32_splat(0x1p31f)), vi64_from_i32(vi32_from_f32(a, m), m))
RLX_FROM(u64, f32, vu64_from_f64(vf64_from_f32(a, m), m))
RLX_FROM(u32, f32, vu32_from_i64(vi64_from_f32(a, m), m))
RLX_FROM(u32, f64, vu32_from_i64(vi64_from_f64(a, m), m))

/* Integer division. A quotient of 32-bit numbers in f64 never rounds up to the next whole number. */

#define RLX_DIVISION(T, from_f64)                                                                                      \
    RLX_INLINE v##T v##T##_floordiv(v##T a, v##T b, vmask m) {                                                         \
        const vf64 whole = vf64_floor(vf64_div(vf64_from_##T(a, m), vf64_from_##T(b, m)));                             \
        return from_f64;                                                                                               \
    }                                                                                                                  \
    RLX_INLINE v##T v##T##_mod(v##T a, v##T b, vmask m) { \
        return v##T##_sub(a, v##T##_mul(v##T##_floordiv(a, b, m), b)); \
    }
RLX_DIVISION(i32, vi32_select(vi32_eq(b, vi32_splat(-1)), vi32_neg(a), vi32_from_f64(whole, m)))
RLX_DIVISION(u32, (vu32)vi32_from_f64(vf64_sub(whole, vf64_splat(0x1p31)), m) ^ 0x80000000u)

RLX_INLINE u64 rlx_floordiv_u64(u64 a, u64 b) { return a / b; }
RLX_INLINE u64 rlx_mod_u64(u64 a, u64 b) { return a % b; }
#define RLX_WIDE_DIVISION(T, name)                                                                                     \
    static __attribute__((noinline, unused)) v##T v##T##_far_##name(v##T a, v##T b, vmask m) {                         \
        const vi64 x = v##T##_as_i64(a), y = v##T##_as_i64(b);                                                         \
        const vmask is_small = rlx_fit_i32(x) & rlx_fit_i32(y) & vi64_gt(y, vi64_splat(0)) &                           \
                               ((T)-1 < 0 ? RLX_ALL : vi64_ge(x, vi64_splat(0)));                                      \
        T results[W] = {0};                                                                                            \
        int k;                                                                                                         \
        if (m_covers(is_small, m)) \
            return v##T##_from_i32(vi32_##name(vi32_from_i64(x, m), vi32_from_i64(y, m), m), m); \
        RLX_EACH(k, m_bits(m)) results[k] = rlx_##name##_##T(v##T##_at(a, k), v##T##_at(b, k));                        \
        return v##T##_load(results);                                                                                   \
    }                                                                                                                  \
    RLX_INLINE v##T v##T##_##name(v##T a, v##T b, vmask m)
RLX_WIDE_DIVISION(i64, floordiv) { return vi64_far_floordiv(a, b, m); }
RLX_WIDE_DIVISION(u64, floordiv) { return vu64_far_floordiv(a, b, m); }
RLX_WIDE_DIVISION(u64, mod) { return vu64_far_mod(a, b, m); }

/* An index that wraps round, as in (i + 1) % n, is seldom more than one turn away. */
RLX_WIDE_DIVISION(i64, mod) {
    const vi64 zero = vi64_splat(0);
    const vi64 near = vi64_select(vi64_lt(a, zero), vi64_add(a, b), vi64_select(vi64_lt(a, b), a, vi64_sub(a, b)));
    return m_covers(vi64_ge(near, zero) & vi64_lt(near, b) & vi64_gt(b, zero), m) ? near : vi64_far_mod(a, b, m);
}

/* By a constant above 0. The complement of a negative number has the complement of its floored quotient. */
RLX_INLINE vu32 vu32_floordiv_by(vu32 a, u32 b) { return a / b; }
RLX_INLINE vi32 vi32_floordiv_by(vi32 a, i32 b) { return (vi32)((vu32)(a ^ a >> 31) / (u32)b) ^ a >> 31; }

/* Reductions, by halves as rlx_halve goes. */

RLX_INLINE vi32 vi32_lows(vi64 a) { return vi32_from_i64(a, RLX_ALL); }
RLX_INLINE vi32 vi32_highs(vi64 a) { return vi32_from_u64(vu64_shr(vi64_as_u64(a), vu64_splat(32)), RLX_ALL); }
RLX_INLINE vi64 vi64_of_words(vi32 lows, vi32 highs) {
    return vi64_or(vi64_from_u32((vu32)lows, RLX_ALL), vi64_shl(vi64_from_u32((vu32)highs, RLX_ALL), vi64_splat(32)));
}
RLX_INLINE vi32 vi32_swap(vi32 a, int half) { return vi32_permute(a, vi32_iota() ^ half); }
RLX_INLINE vi64 vi64_swap(vi64 a, int half) {
    if (half == W / 2) return (vi64){a.high, a.low};
    return (vi64){(hi64)vi32_swap((vi32)a.low, 2 * half), (hi64)vi32_swap((vi32)a.high, 2 * half)};
}

/* `parts` holds `count` vectors, a power of two, and is used up. The result is then the first value of the first. */
#define RLX_REDUCE(T, I, name, parts, count)                                                                           \
    do {                                                                                                               \
        RLX_UNROLLED for (int half_ = (count) / 2; half_; half_ /= 2)                                                  \
            RLX_UNROLLED for (int k_ = 0; k_ < half_; k_++) parts[k_] = v##T##_##name(parts[k_], parts[k_ + half_]);   \
        RLX_UNROLLED for (int half_ = W / 2; half_; half_ /= 2)                                                        \
            parts[0] = v##T##_##name(parts[0], v##I##_as_##T(v##I##_swap(v##T##_as_##I(parts[0]), half_)));            \
    } while (0)

#include "vector_memory.h"

#endif
