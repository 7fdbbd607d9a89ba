/* Converts one value. RLX_FROM, RLX_TO and RLX_MODE are the values of rlx_type and rlx_mode. A group has it once for
 * each of its casts, so it has no guard. It comes after narrow.h and scalar.h. */
#define FROM ((rlx_type)(RLX_FROM))
#define TO ((rlx_type)(RLX_TO))
#define MODE ((rlx_mode)(RLX_MODE))

/* rlx_type_bits, as a constant expression. */
#define BITS_OF(type)                                                                 \
    (type == RLX_I4 || type == RLX_U4 || type == RLX_F4E2M1                      ? 4  \
     : type == RLX_I16 || type == RLX_U16 || type == RLX_F16 || type == RLX_BF16 ? 16 \
     : type == RLX_I32 || type == RLX_U32 || type == RLX_F32                     ? 32 \
     : type == RLX_I64 || type == RLX_U64 || type == RLX_F64                     ? 64 \
                                                                                 : 8)

enum : int { FROM_BITS = BITS_OF(FROM), TO_BITS = BITS_OF(TO) };

template <int BITS> struct unsigned_of {
    typedef uint32_t type;
};
template <> struct unsigned_of<8> {
    typedef uint8_t type;
};
template <> struct unsigned_of<16> {
    typedef uint16_t type;
};
template <> struct unsigned_of<64> {
    typedef uint64_t type;
};

RLX_INLINE float f16_to_f32(uint32_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)bits));
    return value;
}

RLX_INLINE uint32_t f32_to_f16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

/* Of an integer or bool source. A u64 keeps its bits. */
RLX_INLINE int64_t integer_value(uint64_t bits) {
    if (FROM == RLX_BOOL) return bits != 0;
    if (FROM_BITS == 64 || !rlx_type_is_signed(FROM)) return (int64_t)bits;
    return (int32_t)((uint32_t)bits << (32 - FROM_BITS & 31)) >> (32 - FROM_BITS & 31);
}

/* For the types that f32 holds. The smallest floats are laid over f16 and scaled for the bias. */
RLX_INLINE float as_f32(rlx_type type, uint32_t bits) {
    switch (type) {
    case RLX_F32:
        return rlx_bits_as_float(bits);
    case RLX_BF16:
        return rlx_bits_as_float(bits << 16);
    case RLX_F16:
        return f16_to_f32(bits);
    case RLX_F8E5M2:
        return f16_to_f32(bits << 8);
    case RLX_F8E4M3:
        return f16_to_f32((bits & 0x7F) == 0x7F ? 0x7E00 : (bits + (bits & 0x80)) << 7) * 256.0f;
    case RLX_F4E2M1:
        return f16_to_f32((bits & 7) << 9 | (bits & 8) << 12) * 16384.0f;
    default:
        return (float)(int32_t)integer_value(bits);
    }
}

/* Each of these returns whether the mode refuses the value. */
RLX_INLINE bool integer_to_integer(uint64_t source, uint64_t *bits) {
    int64_t value = integer_value(source);
    bool negative = rlx_type_is_signed(FROM) && value < 0;
    bool below = negative && value < (int64_t)(0 - rlx_min_bits(TO));
    bool above = !negative && (uint64_t)value > rlx_max_bits(TO);
    *bits = (uint64_t)value & rlx_type_mask(TO);
    if (MODE == RLX_SATURATE) *bits = below ? rlx_min_bits(TO) : above ? rlx_max_bits(TO) : *bits;
    return below || above;
}

template <typename real> RLX_INLINE bool float_to_integer(real x, uint64_t *bits) {
    real low = -(real)rlx_min_bits(TO), end = (real)(rlx_max_bits(TO) / 2 + 1) * 2;
    real inside = x >= low && x < end ? x : 0;
    uint64_t whole = TO == RLX_U64   ? (uint64_t)inside
                     : TO == RLX_I64 ? (uint64_t)(int64_t)inside
                     : TO == RLX_U32 ? (uint32_t)inside
                                     : (uint32_t)(int32_t)inside;
    real back = TO == RLX_U64   ? (real)whole
                : TO == RLX_I64 ? (real)(int64_t)whole
                : TO == RLX_U32 ? (real)(uint32_t)whole
                                : (real)(int32_t)whole;
    *bits = x < low ? rlx_min_bits(TO) : x >= end ? rlx_max_bits(TO) : whole & rlx_type_mask(TO);
    return back != x;
}

RLX_INLINE bool f32_to_float(float x, uint64_t *bits) {
    uint32_t source = rlx_float_as_bits(x), size = source & 0x7FFFFFFF, top = (uint32_t)rlx_max_bits(TO);
    if (TO == RLX_F64) {
        *bits = (uint64_t)__double_as_longlong((double)x) - (MODE == RLX_SATURATE && size == 0x7F800000);
        return false;
    }
    if (TO == RLX_F32) {
        *bits = source - (MODE == RLX_SATURATE && size == 0x7F800000);
        return false;
    }
    uint32_t code;
    if (TO == RLX_F16 || TO == RLX_BF16) {
        code = TO == RLX_F16 ? f32_to_f16(x) : rlx_f32_bits_to_bf16_bits(source);
        code -= MODE == RLX_SATURATE && (code & 0x7FFF) == top + 1;
    } else {
        code = rlx_narrow_bits(TO, source, top + (MODE != RLX_SATURATE && rlx_type_has_nan(TO)));
    }
    *bits = code;
    if (size > 0x7F800000) return !rlx_type_has_nan(TO);
    if (MODE == RLX_EXACT) return as_f32(TO, code) != x;
    if (size == 0x7F800000) return !rlx_type_has_infinity(TO);
    /* Half a step past the largest value is a tie, which goes up when that value's code is odd. */
    return size > rlx_code_as_f32_bits(TO, top) + (1u << (22 - rlx_fraction_bits(TO) & 31)) - (top & 1);
}

RLX_INLINE bool f64_to_f32(double x, uint64_t *bits) {
    float rounded = (float)x;
    bool infinite = (rlx_float_as_bits(rounded) & 0x7FFFFFFF) == 0x7F800000;
    *bits = rlx_float_as_bits(rounded) - (MODE == RLX_SATURATE && infinite);
    return (MODE == RLX_EXACT ? x == x : infinite) && (double)rounded != x;
}

/* The reference is right for every case; the others are shorter where the hardware has the conversion. */
RLX_INLINE bool convert_any(uint64_t source, uint64_t *bits) {
    bool from_float = rlx_type_is_float(FROM), to_float = rlx_type_is_float(TO);
    if (FROM == TO && FROM != RLX_BOOL && !(MODE == RLX_SATURATE && rlx_type_has_infinity(FROM))) {
        *bits = source;
        return false;
    }
    if (FROM == RLX_F8E8M0 || TO == RLX_F8E8M0) return rlx_convert(TO, FROM, source, MODE, bits) != RLX_FITS;
    if (TO == RLX_BOOL) {
        if (MODE == RLX_EXACT) return rlx_convert(TO, FROM, source, MODE, bits) != RLX_FITS;
        *bits = (from_float ? source & ~rlx_sign_bit(FROM) : source) != 0;
        return false;
    }
    if (!from_float && !to_float) return integer_to_integer(source, bits);
    if (FROM_BITS <= 16 || FROM == RLX_F32) {
        float x = as_f32(FROM, (uint32_t)source);
        return to_float ? f32_to_float(x, bits) : float_to_integer(x, bits);
    }
    if (FROM == RLX_F64 && (!to_float || TO == RLX_F32)) {
        double x = __longlong_as_double((long long)source);
        return to_float ? f64_to_f32(x, bits) : float_to_integer(x, bits);
    }
    if (!from_float && TO_BITS >= 32 && MODE != RLX_EXACT) {
        int64_t value = integer_value(source);
        *bits = TO == RLX_F32 ? rlx_float_as_bits(FROM == RLX_U64 ? (float)source : (float)value)
                              : (uint64_t)__double_as_longlong(FROM == RLX_U64 ? (double)source : (double)value);
        return false;
    }
    return rlx_convert(TO, FROM, source, MODE, bits) != RLX_FITS;
}

RLX_INLINE bool convert(uint64_t source, uint64_t *bits) {
    return convert_any(source, bits) && rlx_cast_can_fail(FROM, TO, MODE);
}

/* One thread makes both values of a byte. */
constexpr int SHARING = TO_BITS == 4 ? 2 : 1;

/* Converts the values of the element that begins at `i`. Returns the index of a refused one, or -1. */
RLX_INLINE int64_t convert_element(void *dst, const void *src, int64_t i, int64_t end) {
    typedef unsigned_of<TO_BITS * SHARING>::type element;
    uint64_t out = 0, bits;
    for (int k = 0; k < SHARING && i + k < end; k++) {
        if (convert(rlx_load_bits(src, FROM, i + k), &bits)) return i + k;
        out |= bits << 4 * k;
    }
    ((element *)dst)[i / SHARING] = (element)out;
    return -1;
}
