/* Narrow floats and packed types. They are structs so that arithmetic on their bits cannot compile.
 * Part of prelude.h. */
#ifndef RLX_PRELUDE_NARROW_H
#define RLX_PRELUDE_NARROW_H

#define RLX_NARROW_FLOAT(T, Bits)                                                                                      \
    typedef struct {                                                                                                   \
        Bits bits;                                                                                                     \
    } T;                                                                                                               \
    RLX_FN f32 T##_to_f32(T x) { return rlx_bits_as_float(rlx_##T##_bits_to_f32_bits(x.bits)); }                       \
    RLX_FN T f32_to_##T(f32 x) {                                                                                       \
        T narrow = {(Bits)rlx_f32_bits_to_##T##_bits(rlx_float_as_bits(x))};                                           \
        return narrow;                                                                                                 \
    }

RLX_NARROW_FLOAT(f16, u16)
RLX_NARROW_FLOAT(bf16, u16)
RLX_NARROW_FLOAT(f8e4m3, u8)
RLX_NARROW_FLOAT(f8e5m2, u8)

/* With the prefix, since programs are free to define an `f8e8m0` of their own. */
typedef struct {
    u8 bits;
} rlx_f8e8m0;
RLX_FN f32 rlx_f8e8m0_to_f32(rlx_f8e8m0 x) { return rlx_bits_as_float(rlx_f8e8m0_bits_to_f32_bits(x.bits)); }
RLX_FN rlx_f8e8m0 rlx_f32_to_f8e8m0(f32 x) {
    rlx_f8e8m0 narrow = {(u8)rlx_f32_bits_to_f8e8m0_bits(rlx_float_as_bits(x))};
    return narrow;
}

/* One struct is a byte: two values, the first in the low nibble. T_load(p, k) reads value k, and T_pack(first,
 * second) makes a whole byte. T_store(p, k, value) rewrites the byte that value k shares with its neighbour, so it is
 * safe only where one index of the kernel owns both. */
#define RLX_PACKED(T, Value, decode, encode)                                                                           \
    typedef struct {                                                                                                   \
        u8 bits;                                                                                                       \
    } T;                                                                                                               \
    RLX_FN Value T##_load(const T *values, i64 k) { return decode((u32)values[k >> 1].bits >> (k & 1) * 4 & 15u); }    \
    RLX_FN T T##_pack(Value first, Value second) {                                                                     \
        T pair = {(u8)((encode(first) & 15u) | (encode(second) & 15u) << 4)};                                          \
        return pair;                                                                                                   \
    }                                                                                                                  \
    RLX_FN void T##_store(T *values, i64 k, Value value) {                                                             \
        u32 shift = (u32)(k & 1) * 4;                                                                                  \
        values[k >> 1].bits = (u8)((values[k >> 1].bits & (0xf0u >> shift)) | (encode(value) & 15u) << shift);         \
    }

RLX_FN i32 rlx_decode_i4(u32 nibble) { return (i32)(nibble ^ 8u) - 8; }
RLX_FN f32 rlx_decode_f4e2m1(u32 nibble) { return rlx_bits_as_float(rlx_f4e2m1_bits_to_f32_bits(nibble)); }
RLX_FN u32 rlx_encode_f4e2m1(f32 x) { return rlx_f32_bits_to_f4e2m1_bits(rlx_float_as_bits(x)); }

RLX_PACKED(i4, i32, rlx_decode_i4, (u32))
RLX_PACKED(u4, i32, (i32), (u32))
RLX_PACKED(f4e2m1, f32, rlx_decode_f4e2m1, rlx_encode_f4e2m1)

#undef RLX_NARROW_FLOAT
#undef RLX_PACKED

#endif
