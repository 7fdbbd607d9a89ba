/* Between f32 and the narrow floats, on bits, as mode "unchecked" does it. There are no branches, so that loops over
 * these vectorise. They need rounding to nearest, the default. */
#ifndef RLX_NARROW_H
#define RLX_NARROW_H

#include "scalar.h"

#if defined(__CUDACC_RTC__)
RLX_INLINE float rlx_bits_as_float(uint32_t bits) { return __uint_as_float(bits); }
RLX_INLINE uint32_t rlx_float_as_bits(float value) { return __float_as_uint(value); }
#else
RLX_INLINE float rlx_bits_as_float(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

RLX_INLINE uint32_t rlx_float_as_bits(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}
#endif

/* With `?:` gcc moves a floating-point operand into a branch, and then will not vectorise it. */
RLX_INLINE uint32_t rlx_pick_bits(int condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & (0 - (uint32_t)condition));
}

/* The helpers up to rlx_widen_bits serve the types whose exponent is narrower than f32's. */
RLX_INLINE uint32_t rlx_min_normal_as_f32_bits(rlx_type type) { return (uint32_t)(127 + rlx_min_exponent(type)) << 23; }

/* The f32 bits of a normal magnitude's code. */
RLX_INLINE uint32_t rlx_code_as_f32_bits(rlx_type type, uint32_t code) {
    return (code << (23 - rlx_fraction_bits(type))) + rlx_min_normal_as_f32_bits(type) - (1u << 23);
}

/* `top` is the code for whatever is too large: the largest finite one, or the one after it. */
RLX_INLINE uint32_t rlx_narrow_bits(rlx_type type, uint32_t bits, uint32_t top) {
    int dropped = 23 - rlx_fraction_bits(type);
    uint32_t magnitude = bits & 0x7FFFFFFF, cap = rlx_code_as_f32_bits(type, top);
    uint32_t capped = rlx_pick_bits((int32_t)magnitude < (int32_t)cap, magnitude, cap);
    uint32_t lowest = rlx_min_normal_as_f32_bits(type), power = capped & 0x7F800000;
    power = rlx_pick_bits((int32_t)power > (int32_t)lowest, power, lowest);
    /* The last place of `pivot` is the target's, so the addition rounds, subnormals included, and counts the units. */
    uint32_t pivot = power + ((uint32_t)dropped << 23);
    uint32_t units = rlx_float_as_bits(rlx_bits_as_float(capped) + rlx_bits_as_float(pivot)) - pivot;
    uint32_t sign = bits >> 31 << (rlx_type_bits(type) - 1);
    uint32_t nan = rlx_type_has_nan(type) ? sign | (uint32_t)rlx_nan_bits(type) : 0;
    return rlx_pick_bits((int32_t)magnitude > 0x7F800000, nan, sign | (units + ((power - lowest) >> dropped)));
}

RLX_INLINE uint32_t rlx_widen_bits(rlx_type type, uint32_t bits) {
    uint32_t sign_bit = (uint32_t)rlx_sign_bit(type), code = bits & (sign_bit - 1);
    uint32_t normal = rlx_code_as_f32_bits(type, code);
    float lowest = rlx_bits_as_float(rlx_min_normal_as_f32_bits(type));
    uint32_t subnormal = rlx_float_as_bits(rlx_bits_as_float(normal + (1u << 23)) - lowest);
    uint32_t magnitude = rlx_pick_bits((int32_t)code < 1 << rlx_fraction_bits(type), subnormal, normal);
    magnitude |= rlx_pick_bits((int32_t)code > (int32_t)rlx_max_bits(type), 0x7F800000, 0);
    return magnitude | (bits & sign_bit) << (32 - rlx_type_bits(type));
}

RLX_INLINE uint32_t rlx_f32_bits_to_bf16_bits(uint32_t bits) {
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return rlx_pick_bits((int32_t)(bits & 0x7FFFFFFF) > 0x7F800000, bits | 0x400000, rounded) >> 16;
}

RLX_INLINE uint32_t rlx_f32_bits_to_f16_bits(uint32_t bits) { return rlx_narrow_bits(RLX_F16, bits, 0x7C00); }
RLX_INLINE uint32_t rlx_f32_bits_to_f8e4m3_bits(uint32_t bits) { return rlx_narrow_bits(RLX_F8E4M3, bits, 0x7F); }
RLX_INLINE uint32_t rlx_f32_bits_to_f8e5m2_bits(uint32_t bits) { return rlx_narrow_bits(RLX_F8E5M2, bits, 0x7C); }
RLX_INLINE uint32_t rlx_f32_bits_to_f4e2m1_bits(uint32_t bits) { return rlx_narrow_bits(RLX_F4E2M1, bits, 7); }

/* Below 2^-126 a unit of the code is a whole subnormal bit, so the midpoint lies elsewhere. */
RLX_INLINE uint32_t rlx_f32_bits_to_f8e8m0_bits(uint32_t bits) {
    uint32_t code = rlx_pick_bits((int32_t)bits < 0x600000, 0, (bits + 0x400000) >> 23);
    return rlx_pick_bits(bits - 1 < 0x7F3FFFFF, code, 255);
}

RLX_INLINE uint32_t rlx_f8e8m0_bits_to_f32_bits(uint32_t bits) {
    return bits << 23 | rlx_pick_bits(((bits + 1) & 254) == 0, 0x400000, 0);
}

RLX_INLINE uint32_t rlx_bf16_bits_to_f32_bits(uint32_t bits) { return bits << 16; }
RLX_INLINE uint32_t rlx_f16_bits_to_f32_bits(uint32_t bits) { return rlx_widen_bits(RLX_F16, bits); }
RLX_INLINE uint32_t rlx_f8e4m3_bits_to_f32_bits(uint32_t bits) { return rlx_widen_bits(RLX_F8E4M3, bits); }
RLX_INLINE uint32_t rlx_f8e5m2_bits_to_f32_bits(uint32_t bits) { return rlx_widen_bits(RLX_F8E5M2, bits); }
RLX_INLINE uint32_t rlx_f4e2m1_bits_to_f32_bits(uint32_t bits) { return rlx_widen_bits(RLX_F4E2M1, bits); }

#endif
