/* Casts through 32-bit elements. A block is four vectors, so that even byte results fill one. */
#ifndef RLX_CAST_VIA32_H
#define RLX_CAST_VIA32_H

#include "vector.h"

enum { F32_MAGNITUDE = 0x7FFFFFFF, F32_INFINITY = 0x7F800000, F32_ONE = 0x3F800000 };

INLINE void load_integers(const cursor *at, rlx_type from, i32v v[4]) {
    u8v bytes;
    const char *p = at->src;
    if (from == RLX_BOOL || from == RLX_I4 || from == RLX_U4) {
        bytes = load_bytes(at, from);
        p = (const char *)&bytes;
    }
    EACH(k, 4) {
        v[k] = from == RLX_I32 || from == RLX_U32 ? load(p + k * WORDS * 4)
               : from == RLX_I16                  ? load_i16_as_i32(p + k * WORDS * 2)
               : from == RLX_U16                  ? load_u16_as_i32(p + k * WORDS * 2)
               : from == RLX_I8 || from == RLX_I4 ? load_i8_as_i32(p + k * WORDS)
                                                  : load_u8_as_i32(p + k * WORDS);
    }
}

/* Every value of these two types is a bf16, whose bytes are quickest to look up. */
INLINE void load_f4e2m1(const cursor *at, f32v x[4]) {
    static const uint8_t high[16] = {0x00, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40,
                                     0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0};
    static const uint8_t low[16] = {0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0, 0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0};
    u8v code = deal_bytes(load_nibbles(at->src));
    join_bytes(lookup(high, code), lookup(low, code), x);
}

INLINE void load_f8e4m3(const cursor *at, f32v x[4]) {
    static const uint8_t high[16] = {0x3C, 0x3D, 0x3E, 0x3F, 0x40, 0x41, 0x42, 0x43,
                                     0xBC, 0xBD, 0xBE, 0xBF, 0xC0, 0xC1, 0xC2, 0xC3};
    /* The bits to flip in NaN, zero and the seven subnormals, after reading them as normal values. */
    static const uint8_t high_flips[16] = {0x3C, 0x3C, 0x07, 0x07, 0x07, 0x00, 0x00, 0x00, 0x00};
    static const uint8_t low_flips[16] = {0x00, 0x00, 0x10, 0xA0, 0xF0, 0x40, 0x70, 0x20, 0x10};
    u8v code = deal_bytes((u8v)load(at->src)), special = (code + 1) & 0x7F;
    join_bytes(lookup(high, (u8v)((u16v)code >> 4) & 15) ^ lookup(high_flips, special),
               ((u8v)((u16v)code << 4) & 0xF0) ^ lookup(low_flips, special), x);
}

/* It is the top byte of an f16. */
INLINE void load_f8e5m2(const cursor *at, f32v x[4]) {
    EACH(half, 2) {
        u16v h = (u16v)load_i8_as_i16(at->src + half * WORDS * 2) << 8;
        EACH(k, 2) x[half * 2 + k] = load_f16_as_f32((const char *)&h + k * WORDS * 2);
    }
}

INLINE void load_floats(const cursor *at, rlx_type from, f32v x[4]) {
    if (from == RLX_F32) {
        EACH(k, 4) x[k] = (f32v)load(at->src + k * WORDS * 4);
    } else if (from == RLX_F16) {
        EACH(k, 4) x[k] = load_f16_as_f32(at->src + k * WORDS * 2);
    } else if (from == RLX_BF16) {
        EACH(k, 4) x[k] = (f32v)((u32v)load_u16_as_i32(at->src + k * WORDS * 2) << 16);
    } else if (from == RLX_F8E5M2) {
        load_f8e5m2(at, x);
    } else if (from == RLX_F8E4M3) {
        load_f8e4m3(at, x);
    } else {
        load_f4e2m1(at, x);
    }
}

/* For f8e5m2 one test of the bytes costs less than clamping the four vectors that they widen to. */
INLINE int may_hold_infinity(const cursor *at, rlx_type from) {
    return from != RLX_F8E5M2 || RARELY(any_set((i32v)((((u8v)load(at->src) & 0x7F) + 4) & 0x80)));
}

/* Values beyond a narrow target's range saturate, except in i4 and u4. */
INLINE void store_integers(const cursor *at, rlx_type to, const i32v v[4]) {
    if (to == RLX_I32 || to == RLX_U32) {
        EACH(k, 4) store(at, k, v[k]);
    } else if (to == RLX_I16) {
        EACH(k, 2) store(at, k, (i32v)pack_i16(v[2 * k], v[2 * k + 1]));
    } else if (to == RLX_U16) {
        EACH(k, 2) store(at, k, (i32v)pack_u16(v[2 * k], v[2 * k + 1]));
    } else if (to == RLX_BOOL) {
        store(at, 0, (i32v)((pack_i8(v) != 0) & 1));
    } else {
        store_bytes(at, to, to == RLX_U8 ? pack_u8(v) : pack_i8(v));
    }
}

INLINE void integers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    i32v v[4];
    load_integers(at, from, v);
    int bits = rlx_type_bits(to);
    uint32_t high = (uint32_t)rlx_max_bits(to), depth = (uint32_t)rlx_min_bits(to);
    EACH(k, 4) {
        if (bits == 32) { /* only a change of sign can go wrong */
            if (rlx_mode_checks(mode)) at->refused |= v[k] & INT32_MIN;
            if (mode == RLX_SATURATE) v[k] = to == RLX_U32 ? v[k] & ~(v[k] >> 31) : (v[k] | v[k] >> 31) & INT32_MAX;
        } else if (rlx_mode_checks(mode)) {
            at->refused |= (i32v)(((u32v)v[k] + depth) & ~(high + depth));
        } else if (mode == RLX_SATURATE) {
            if (bits == 4) v[k] = min_i32(max_i32(v[k], SPLAT(i32v, -(int32_t)depth)), SPLAT(i32v, (int32_t)high));
        } else if (to != RLX_BOOL) {
            v[k] &= (int32_t)(high + depth);
        }
    }
    if (mode == RLX_UNCHECKED) to = to == RLX_I8 ? RLX_U8 : to == RLX_I16 ? RLX_U16 : to;
    store_integers(at, to, v);
}

INLINE void integers_to_f32_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)to;
    i32v v[4];
    load_integers(at, from, v);
    EACH(k, 4) {
        /* Exact if the highest set bit is less than 24 places above the lowest. */
        u32v sign = (u32v)(v[k] >> 31), size = ((u32v)v[k] ^ sign) - sign;
        if (mode == RLX_EXACT) at->refused |= size >> 24 > (size & -size) - 1;
        store(at, k, (i32v) __builtin_convertvector(v[k], f32v));
    }
}

INLINE void f32_to_integers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)from;
    float low = -(float)rlx_min_bits(to), high = to == RLX_I32 ? 0x1p31f - 128 : (float)rlx_max_bits(to);
    i32v v[4];
    EACH(k, 4) {
        f32v x = (f32v)load(at->src + k * VECTOR_BYTES);
        if (to == RLX_BOOL) {
            v[k] = (i32v)x & F32_MAGNITUDE;
            if (mode == RLX_EXACT) at->refused |= v[k] & ((i32v)x != F32_ONE);
        } else if (rlx_mode_checks(mode)) {
            v[k] = truncate_f32(clamp_f32(x, low, high));
            at->refused |= (i32v)(__builtin_convertvector(v[k], f32v) - x);
        } else {
            v[k] = truncate_f32(clamp_f32((f32v)((i32v)x & (x == x)), low, high));
            if (to == RLX_I32) v[k] |= (x > high) & 127;
        }
    }
    store_integers(at, to, v);
}

/* Of a narrow float. */
INLINE int32_t max_as_f32_bits(rlx_type type) {
    return (int32_t)rlx_code_as_f32_bits(type, (uint32_t)rlx_max_bits(type));
}

/* The largest f32 that does not overflow a narrow float. A tie goes up when the largest code is odd. */
INLINE int32_t limit_as_f32_bits(rlx_type type) {
    return max_as_f32_bits(type) + (1 << (22 - rlx_fraction_bits(type))) - (int32_t)(rlx_max_bits(type) & 1);
}

/* How far each exponent lies above the target's lowest, still in place in the f32 bits. */
INLINE i32v binade_of(rlx_type to, i32v size) {
    return (i32v)excess_u16((u16v)(size & F32_INFINITY), (u16v)SPLAT(u32v, rlx_min_normal_as_f32_bits(to)));
}

/* A power of two whose last place is the target's in that binade: adding it rounds, subnormals included. */
INLINE f32v pivot_of(rlx_type to, i32v binade) {
    return (f32v)(binade + (int32_t)(rlx_min_normal_as_f32_bits(to) + ((uint32_t)(23 - rlx_fraction_bits(to)) << 23)));
}

/* The full check for a narrow float target. Mode "checked" needs it only in blocks that hold something large. */
INLINE void check_narrowing(cursor *at, rlx_type to, rlx_mode mode, const f32v x[4]) {
    int32_t kept_from = rlx_type_has_infinity(to) ? F32_INFINITY : F32_INFINITY + 1;
    EACH(k, 4) {
        i32v size = (i32v)x[k] & F32_MAGNITUDE, wrong;
        if (mode == RLX_CHECKED) {
            wrong = size > limit_as_f32_bits(to);
        } else if (to == RLX_BF16) {
            wrong = size & 0xFFFF;
        } else {
            i32v capped = min_i32(size, SPLAT(i32v, max_as_f32_bits(to)));
            f32v pivot = pivot_of(to, binade_of(to, capped));
            wrong = (i32v)((f32v)capped + pivot - pivot) ^ size;
        }
        at->refused |= rlx_type_has_nan(to) ? wrong & (size < kept_from) : wrong;
    }
}

INLINE void store_f16(cursor *at, rlx_mode mode, const f32v x[4]) {
    i16v h[2];
    EACH(k, 2) {
        f32v a = x[2 * k], b = x[2 * k + 1];
        h[k] = (i16v)(mode == RLX_SATURATE ? pack_f16(clamp_f32(a, -65504, 65504), clamp_f32(b, -65504, 65504))
                                           : pack_f16(a, b));
        store(at, k, (i32v)h[k]);
    }
    if (mode == RLX_CHECKED && RARELY(any_above_i16(max_i16(h[0] & 0x7FFF, h[1] & 0x7FFF), 0x7BFF)))
        check_narrowing(at, RLX_F16, mode, x);
}

/* Rounds in 16-bit elements, which do twice the work per instruction. NaN, infinity and the last binade's top take the
 * slower branch, so no mode pays for them on ordinary data. */
INLINE void store_bf16(cursor *at, rlx_mode mode, f32v x[4]) {
    u16v high[2];
    EACH(k, 2) high[k] = high_halves((i32v)x[2 * k], (i32v)x[2 * k + 1]);
    if (RARELY(any_above_i16(max_i16((i16v)high[0] & 0x7FFF, (i16v)high[1] & 0x7FFF), 0x7F7E))) {
        if (mode == RLX_CHECKED) check_narrowing(at, RLX_BF16, mode, x);
        EACH(k, 4) {
            if (mode == RLX_SATURATE) x[k] = clamp_f32(x[k], -0x1.FEp127f, 0x1.FEp127f);
            x[k] = (f32v)SELECT(i32v, x[k] != x[k], ((i32v)x[k] | 0x400000) & ~0xFFFF, x[k]);
        }
        EACH(k, 2) high[k] = high_halves((i32v)x[2 * k], (i32v)x[2 * k + 1]);
    }
    EACH(k, 2) {
        u16v rest = low_halves((i32v)x[2 * k], (i32v)x[2 * k + 1]) | (high[k] & 1); /* a tie rises only from odd */
        store(at, k, (i32v)(high[k] + ((rest & (rest - 1)) >> 15)));
    }
}

INLINE void store_small_floats(cursor *at, rlx_type to, rlx_mode mode, const f32v x[4]) {
    int dropped = 23 - rlx_fraction_bits(to);
    int32_t cap = max_as_f32_bits(to) + (mode != RLX_SATURATE && rlx_type_has_nan(to) ? 1 << dropped : 0);
    i32v bits[4], size[4], code[4];
    EACH(k, 4) {
        bits[k] = (i32v)x[k];
        size[k] = bits[k] & F32_MAGNITUDE;
        i32v capped = min_i32(size[k], SPLAT(i32v, cap)), binade = binade_of(to, capped);
        f32v pivot = pivot_of(to, binade);
        code[k] = (i32v)((f32v)capped + pivot) - (i32v)pivot + (binade >> dropped);
    }
    u8v sign = pack_i8(bits) & 0x80;
    u8v out = pack_i8(code) | (to == RLX_F4E2M1 ? (u8v)((u16v)sign >> 4) : sign);
    i32v peak = max_i32(max_i32(size[0], size[1]), max_i32(size[2], size[3]));
    if (RARELY(any_above_i32(peak, mode == RLX_CHECKED ? limit_as_f32_bits(to) : F32_INFINITY))) {
        if (mode == RLX_CHECKED) check_narrowing(at, to, mode, x);
        i32v nan[4];
        EACH(k, 4) nan[k] = size[k] > F32_INFINITY;
        out = SELECT(u8v, pack_i8(nan), to == RLX_F4E2M1 ? (u8v){0} : sign | (uint8_t)rlx_nan_bits(to), out);
    }
    store_bytes(at, to, out);
}

INLINE void to_f32_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)to;
    f32v x[4];
    load_floats(at, from, x);
    if (mode == RLX_SATURATE && may_hold_infinity(at, from))
        EACH(k, 4) x[k] = clamp_f32(x[k], -FLT_MAX, FLT_MAX);
    EACH(k, 4) store(at, k, (i32v)x[k]);
}

/* The least f8e8m0 is a subnormal f32, with the same bit set that makes the last code a NaN. */
INLINE void from_powers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)from, (void)to, (void)mode;
    i32v v[4];
    load_integers(at, RLX_U8, v);
    EACH(k, 4) store(at, k, v[k] << 23 | ((((v[k] + 1) & 254) == 0) & 0x400000));
}

INLINE void to_powers_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    (void)from, (void)to;
    i32v code[4];
    EACH(k, 4) {
        i32v bits = load(at->src + k * VECTOR_BYTES), is_number = (bits & F32_MAGNITUDE) <= F32_INFINITY;
        i32v fits = mode == RLX_SATURATE ? is_number : (bits > 0) & (bits < 0x7F400000);
        i32v nearest = ((min_i32(bits, SPLAT(i32v, 0x7F000000)) + 0x400000) >> 23) & (bits >= 0x600000);
        code[k] = nearest | (~fits & 255);
        if (mode == RLX_EXACT) fits &= ((bits & 0x7FFFFF) == 0) | (bits == 0x400000);
        if (rlx_mode_checks(mode)) at->refused |= is_number & ~fits;
    }
    store_integers(at, RLX_U8, code);
}

INLINE void to_half_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    f32v x[4];
    load_floats(at, from, x);
    if (mode == RLX_EXACT) check_narrowing(at, to, mode, x);
    if (to == RLX_F16)
        store_f16(at, mode, x);
    else if (from == RLX_F32 || from == RLX_F16 || mode == RLX_SATURATE)
        store_bf16(at, mode, x);
    else
        EACH(k, 2) store(at, k, (i32v)high_halves((i32v)x[2 * k], (i32v)x[2 * k + 1]));
}

INLINE void to_small_float_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    f32v x[4];
    load_floats(at, from, x);
    if (mode == RLX_EXACT) check_narrowing(at, to, mode, x);
    store_small_floats(at, to, mode, x);
}

#endif
