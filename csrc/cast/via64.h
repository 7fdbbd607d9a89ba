/* Casts among the 32- and 64-bit types, through 64-bit elements. A block is two vectors. Conversions between f64 and
 * 64-bit integers are spelt out in bits because AVX2 has no instructions for them. */
#ifndef RLX_CAST_VIA64_H
#define RLX_CAST_VIA64_H

#include "vector.h"

#define F64_INFINITY INT64_C(0x7FF0000000000000)
#define LOW_WORD INT64_C(0xFFFFFFFF)

INLINE i64v load_wide_integers(const cursor *at, rlx_type from, int k) {
    if (from == RLX_I64 || from == RLX_U64) return (i64v)load(at->src + k * VECTOR_BYTES);
    i64v v = load_i32_as_i64(at->src + k * VECTOR_BYTES / 2);
    return from == RLX_U32 ? v & LOW_WORD : v;
}

INLINE f64v load_wide_floats(const cursor *at, rlx_type from, int k) {
    return from == RLX_F64 ? (f64v)load(at->src + k * VECTOR_BYTES) : load_f32_as_f64(at->src + k * VECTOR_BYTES / 2);
}

INLINE void store_wide_integers(const cursor *at, rlx_type to, const i64v v[2]) {
    if (to == RLX_I32 || to == RLX_U32)
        store(at, 0, low_words(v[0], v[1]));
    else
        EACH(k, 2) store(at, k, (i32v)v[k]);
}

INLINE void wide_integers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    uint64_t depth = from == RLX_U64 ? 0 : rlx_min_bits(to), high = rlx_max_bits(to);
    if (to == RLX_U64) high = INT64_MAX; /* the most that a signed source holds */
    i64v v[2];
    EACH(k, 2) {
        v[k] = load_wide_integers(at, from, k);
        if (rlx_mode_checks(mode)) at->refused |= (i32v)(((u64v)v[k] + depth) & ~(high + depth));
        if (mode == RLX_SATURATE && from == RLX_U64) {
            v[k] = SELECT(i64v, (u64v)v[k] > high, SPLAT(u64v, high), v[k]);
        } else if (mode == RLX_SATURATE) {
            v[k] = SELECT(i64v, v[k] > (int64_t)high, SPLAT(u64v, high), v[k]);
            v[k] = SELECT(i64v, v[k] < (int64_t)(0 - depth), SPLAT(u64v, 0 - depth), v[k]);
        }
    }
    store_wide_integers(at, to, v);
}

INLINE u64v magnitude_of(rlx_type from, i64v v) {
    u64v sign = from == RLX_U64 || from == RLX_U32 ? (u64v){0} : (u64v)(v < 0);
    return ((u64v)v ^ sign) - sign;
}

/* For a target narrower than f64, the bits that f64 would round away are first folded into one that it keeps. */
INLINE f64v load_integers_as_f64(const cursor *at, rlx_type from, rlx_type to, int k) {
    if (from == RLX_I32) return load_i32_as_f64(at->src + k * VECTOR_BYTES / 2);
    u64v v = (u64v)load_wide_integers(at, from, k);
    if (from != RLX_U32 && to != RLX_F64) {
        u64v folded = (v | ((v & 0x7FF) + 0x7FF)) & ~UINT64_C(0x7FF);
        v = SELECT(u64v, magnitude_of(from, (i64v)v) >> 53 == 0, v, folded);
    }
    /* Each word becomes the low significand bits of a power of two. Only the last addition rounds. */
    f64v low = (f64v)((v & LOW_WORD) | UINT64_C(0x433) << 52);
    if (from == RLX_U32) return low - 0x1p52;
    f64v high = (f64v)(v >> 32 ^ (UINT64_C(0x453) << 52 | (from == RLX_I64 ? 0x80000000 : 0)));
    return high - (0x1p84 + 0x1p52 + (from == RLX_I64 ? 0x1p63 : 0)) + low;
}

INLINE void integers_to_wide_floats_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    f64v x[2];
    EACH(k, 2) {
        x[k] = load_integers_as_f64(at, from, to, k);
        if (mode == RLX_EXACT) { /* the set bits must span no more than the significand */
            u64v size = magnitude_of(from, load_wide_integers(at, from, k));
            at->refused |= (i32v)(size >> (to == RLX_F64 ? 53 : 24) > (size & -size) - 1);
        }
    }
    if (to == RLX_F32)
        store(at, 0, (i32v)pack_f32(x[0], x[1]));
    else
        EACH(k, 2) store(at, k, (i32v)x[k]);
}

INLINE void wide_floats_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    double high = to == RLX_F32 ? FLT_MAX : DBL_MAX;
    f64v x[2];
    EACH(k, 2) {
        x[k] = load_wide_floats(at, from, k);
        if (mode == RLX_SATURATE) x[k] = clamp_f64(x[k], -high, high);
        if (to == RLX_F64) store(at, k, (i32v)x[k]);
    }
    if (to == RLX_F64) return;
    f32v rounded = pack_f32(x[0], x[1]);
    store(at, 0, (i32v)rounded);
    if (mode == RLX_EXACT || (mode == RLX_CHECKED && RARELY(any_above_i32((i32v)rounded & INT32_MAX, 0x7F7FFFFF)))) {
        EACH(k, 2) {
            i64v size = (i64v)x[k] & INT64_MAX;
            i64v back = (i64v)load_f32_as_f64((const char *)&rounded + k * VECTOR_BYTES / 2) & INT64_MAX;
            i64v wrong = mode == RLX_EXACT ? back ^ size : (i64v)(back == F64_INFINITY);
            at->refused |= (i32v)(wrong & (i64v)(size < F64_INFINITY));
        }
    }
}

INLINE void to_odd_f32_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)mode;
    f64v x[2];
    i64v rose[2], changed[2];
    EACH(k, 2) x[k] = from == RLX_F64 ? load_wide_floats(at, from, k) : load_integers_as_f64(at, from, to, k);
    f32v rounded = pack_f32(x[0], x[1]);
    EACH(k, 2) {
        f64v back = load_f32_as_f64((const char *)&rounded + k * VECTOR_BYTES / 2);
        rose[k] = (i64v)((f64v)((i64v)back & INT64_MAX) > (f64v)((i64v)x[k] & INT64_MAX));
        changed[k] = (i64v)(back != x[k]);
    }
    store(at, 0, (i32v)((u32v)rounded + (u32v)low_words(rose[0], rose[1])) | (low_words(changed[0], changed[1]) & 1));
}

INLINE void f64_to_i32_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)to;
    f64v x[2], clamped[2];
    EACH(k, 2) {
        x[k] = load_wide_floats(at, from, k);
        f64v number = rlx_mode_checks(mode) ? x[k] : (f64v)((i64v)x[k] & (i64v)(x[k] == x[k]));
        clamped[k] = clamp_f64(number, INT32_MIN, INT32_MAX);
    }
    i32v v = truncate_f64(clamped[0], clamped[1]);
    store(at, 0, v);
    if (rlx_mode_checks(mode))
        EACH(k, 2) at->refused |= (i32v)(load_i32_as_f64((const char *)&v + k * VECTOR_BYTES / 2) - x[k]);
}

INLINE void floats_to_wide_integers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    i64v v[2];
    EACH(k, 2) {
        i64v bits = (i64v)load_wide_floats(at, from, k), size = bits & INT64_MAX;
        i64v shift = 1023 + 63 - (i64v)((u64v)size >> 52);
        u64v negative = (u64v)(bits < 0), significand = (u64v)bits << 11 | UINT64_C(1) << 63;
        u64v whole = significand >> (u64v)(shift & 63) & (u64v)(shift < 64);
        u64v end = SELECT(u64v, negative, SPLAT(u64v, rlx_min_bits(to)), SPLAT(u64v, rlx_max_bits(to)));
        u64v beyond = (u64v)(shift < 0) | (u64v)(whole > end);
        if (rlx_mode_checks(mode))
            at->refused |= (i32v)(beyond | ((whole << (u64v)(shift & 63) ^ significand) & (u64v)(size > 0)));
        else
            whole = SELECT(u64v, beyond, end, whole) & ~(u64v)(size > F64_INFINITY);
        v[k] = (i64v)((whole ^ negative) - negative);
    }
    store_wide_integers(at, to, v);
}

#endif
