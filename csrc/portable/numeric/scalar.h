/* The element types, and the definition of every cast: decode to an exact number, then encode it, rounding once.
 * Integer arithmetic only, so no floating-point state can change an answer. */
#ifndef RLX_SCALAR_H
#define RLX_SCALAR_H

#include "base.h"

typedef enum {
    RLX_BOOL,
    RLX_I8,
    RLX_I16,
    RLX_I32,
    RLX_I64,
    RLX_U8,
    RLX_U16,
    RLX_U32,
    RLX_U64,
    RLX_F16,
    RLX_BF16,
    RLX_F32,
    RLX_F64,
    RLX_F8E4M3,
    RLX_F8E5M2,
    RLX_I4,
    RLX_U4,
    RLX_F4E2M1,
    RLX_F8E8M0, /* code e is 2^(e - 127), and 255 is NaN: it has no sign, zero or infinity */
    RLX_TYPE_COUNT
} rlx_type;

typedef enum { RLX_CHECKED, RLX_EXACT, RLX_SATURATE, RLX_UNCHECKED } rlx_mode;

typedef enum { RLX_FITS = 0, RLX_FRACTION, RLX_OVERFLOW, RLX_NO_INFINITY, RLX_NO_NAN, RLX_INEXACT } rlx_verdict;

typedef enum { RLX_FINITE, RLX_INFINITE, RLX_NAN } rlx_class;

/* A finite number is mantissa * 2^exponent. The mantissa need not be normalised; the exponent lies within +-2^30. */
typedef struct {
    rlx_class kind;
    int negative;
    uint64_t mantissa;
    int exponent;
} rlx_number;

/* Bits in storage. */
RLX_INLINE int rlx_type_bits(rlx_type type) {
    switch (type) {
    case RLX_I4:
    case RLX_U4:
    case RLX_F4E2M1:
        return 4;
    case RLX_I16:
    case RLX_U16:
    case RLX_F16:
    case RLX_BF16:
        return 16;
    case RLX_I32:
    case RLX_U32:
    case RLX_F32:
        return 32;
    case RLX_I64:
    case RLX_U64:
    case RLX_F64:
        return 64;
    default:
        return 8;
    }
}

RLX_INLINE int rlx_type_is_float(rlx_type type) {
    return (type >= RLX_F16 && type <= RLX_F8E5M2) || type == RLX_F4E2M1 || type == RLX_F8E8M0;
}

RLX_INLINE int rlx_type_is_signed(rlx_type type) {
    return !(type == RLX_BOOL || type == RLX_U4 || type == RLX_F8E8M0 || (type >= RLX_U8 && type <= RLX_U64));
}

RLX_INLINE int rlx_type_has_nan(rlx_type type) { return rlx_type_is_float(type) && type != RLX_F4E2M1; }
RLX_INLINE int rlx_type_has_infinity(rlx_type type) {
    return rlx_type_has_nan(type) && type != RLX_F8E4M3 && type != RLX_F8E8M0;
}
RLX_INLINE uint64_t rlx_type_mask(rlx_type type) { return ~(uint64_t)0 >> (64 - rlx_type_bits(type)); }
RLX_INLINE uint64_t rlx_sign_bit(rlx_type type) { return (uint64_t)1 << (rlx_type_bits(type) - 1); }
RLX_INLINE int rlx_mode_checks(rlx_mode mode) { return mode == RLX_CHECKED || mode == RLX_EXACT; }

/* Stored significand bits of a float. This and the next are not for f8e8m0. */
RLX_INLINE int rlx_fraction_bits(rlx_type type) {
    switch (type) {
    case RLX_F64:
        return 52;
    case RLX_F32:
        return 23;
    case RLX_F16:
        return 10;
    case RLX_BF16:
        return 7;
    case RLX_F8E4M3:
        return 3;
    case RLX_F8E5M2:
        return 2;
    default:
        return 1;
    }
}

/* A float's smallest normal value is 2 to this power. */
RLX_INLINE int rlx_min_exponent(rlx_type type) {
    int exponent_bits = rlx_type_bits(type) - 1 - rlx_fraction_bits(type);
    return 2 - (1 << ((exponent_bits - 1) & 15));
}

/* The bits of the largest finite value. In a float the next code, if there is one, is where overflow goes. */
RLX_INLINE uint64_t rlx_max_bits(rlx_type type) {
    if (type == RLX_BOOL) return 1;
    uint64_t all = rlx_type_mask(type) >> rlx_type_is_signed(type);
    if (rlx_type_has_infinity(type)) return all - ((uint64_t)1 << rlx_fraction_bits(type));
    return all - (uint64_t)rlx_type_has_nan(type);
}

/* The bits of the lowest finite value. */
RLX_INLINE uint64_t rlx_min_bits(rlx_type type) {
    if (!rlx_type_is_signed(type)) return 0;
    return rlx_sign_bit(type) | (rlx_type_is_float(type) ? rlx_max_bits(type) : 0);
}

/* The bits of a float's positive quiet NaN, or 0 where it has none. */
RLX_INLINE uint64_t rlx_nan_bits(rlx_type type) {
    if (!rlx_type_has_nan(type)) return 0;
    return (rlx_max_bits(type) + 1) | (uint64_t)1 << (rlx_fraction_bits(type) - 1);
}

/* For nonzero values. */
RLX_INLINE int rlx_leading_zeros(uint64_t value) {
#if defined(__CUDACC_RTC__)
    return __clzll((long long)value);
#else
    return __builtin_clzll(value);
#endif
}

/* Element `index` of an array, zero-extended. */
RLX_INLINE uint64_t rlx_load_bits(const void *base, rlx_type type, int64_t index) {
#if defined(__CUDACC_RTC__)
    typedef uint16_t rlx_any16;
    typedef uint32_t rlx_any32;
    typedef uint64_t rlx_any64;
#else
    typedef uint16_t __attribute__((may_alias, aligned(1))) rlx_any16;
    typedef uint32_t __attribute__((may_alias, aligned(1))) rlx_any32;
    typedef uint64_t __attribute__((may_alias, aligned(1))) rlx_any64;
#endif
    switch (rlx_type_bits(type)) {
    case 4:
        return (uint64_t)(((const uint8_t *)base)[index >> 1] >> (index & 1) * 4 & 15);
    case 8:
        return ((const uint8_t *)base)[index];
    case 16:
        return ((const rlx_any16 *)base)[index];
    case 32:
        return ((const rlx_any32 *)base)[index];
    default:
        return ((const rlx_any64 *)base)[index];
    }
}

RLX_INLINE rlx_number rlx_decode(rlx_type type, uint64_t bits) {
    bits &= rlx_type_mask(type);
    rlx_number number = {RLX_FINITE, rlx_type_is_signed(type) && (bits & rlx_sign_bit(type)), bits, 0};
    if (type == RLX_BOOL) {
        number.mantissa = bits != 0;
    } else if (!rlx_type_is_float(type)) {
        if (number.negative) number.mantissa = (0 - bits) & rlx_type_mask(type);
    } else if (type == RLX_F8E8M0) {
        number.kind = bits == 255 ? RLX_NAN : RLX_FINITE;
        number.mantissa = bits != 255, number.exponent = (int)bits - 127;
    } else {
        int fraction_bits = rlx_fraction_bits(type);
        uint64_t code = bits & ~rlx_sign_bit(type);
        if (code > rlx_max_bits(type)) {
            number.kind = rlx_type_has_infinity(type) && code == rlx_max_bits(type) + 1 ? RLX_INFINITE : RLX_NAN;
            number.mantissa = 0;
        } else {
            uint64_t field = code >> fraction_bits, binade = field ? field - 1 : 0;
            number.mantissa = code - (binade << fraction_bits);
            number.exponent = rlx_min_exponent(type) + (int)binade - fraction_bits;
        }
    }
    return number;
}

RLX_INLINE rlx_verdict rlx_encode_bool(rlx_number number, rlx_mode mode, uint64_t *bits) {
    *bits = number.kind != RLX_FINITE || number.mantissa != 0;
    if (mode != RLX_EXACT || !*bits) return RLX_FITS;
    if (number.kind != RLX_FINITE) return number.kind == RLX_NAN ? RLX_NO_NAN : RLX_NO_INFINITY;
    int is_one = !number.negative && number.exponent <= 0 && number.exponent > -64 &&
                 number.mantissa == (uint64_t)1 << -number.exponent;
    return is_one ? RLX_FITS : RLX_INEXACT;
}

RLX_INLINE rlx_verdict rlx_encode_integer(rlx_type type, rlx_number number, rlx_mode mode, uint64_t *bits) {
    uint64_t end = number.negative ? rlx_min_bits(type) : rlx_max_bits(type); /* its own magnitude, too */
    uint64_t whole = 0;
    rlx_verdict verdict = RLX_FITS;
    if (number.kind == RLX_NAN) {
        verdict = RLX_NO_NAN;
    } else if (number.kind == RLX_INFINITE) {
        verdict = RLX_NO_INFINITY;
        whole = end;
    } else if (number.mantissa) {
        if (number.exponent <= -64) {
            verdict = RLX_FRACTION;
        } else if (number.exponent <= 0) {
            whole = number.mantissa >> -number.exponent;
            if (whole << -number.exponent != number.mantissa) verdict = RLX_FRACTION;
        } else if (number.exponent <= rlx_leading_zeros(number.mantissa)) {
            whole = number.mantissa << number.exponent;
        } else {
            verdict = RLX_OVERFLOW;
        }
        if (verdict == RLX_OVERFLOW || whole > end) {
            verdict = RLX_OVERFLOW;
            whole = end;
        }
    }
    *bits = (number.negative ? 0 - whole : whole) & rlx_type_mask(type);
    return rlx_mode_checks(mode) ? verdict : RLX_FITS;
}

/* The code of the nearest magnitude, ties to even, as if the exponent had no upper limit. For nonzero numbers. */
RLX_INLINE uint64_t rlx_round_magnitude(rlx_type type, rlx_number number, int *inexact) {
    const uint64_t half = (uint64_t)1 << 63;
    int fraction_bits = rlx_fraction_bits(type);
    int zeros = rlx_leading_zeros(number.mantissa);
    uint64_t mantissa = number.mantissa << zeros;
    int binade = number.exponent + 63 - zeros - rlx_min_exponent(type);
    int dropped = 63 - fraction_bits + (binade < 0 ? -binade : 0);
    uint64_t kept = dropped < 64 ? mantissa >> dropped : 0;
    uint64_t rest = dropped <= 64 ? mantissa << (64 - dropped) : 1;
    *inexact = rest != 0;
    kept += rest > half || (rest == half && (kept & 1));
    /* 2047 is beyond every type's range, and still cannot carry out of 64 bits. */
    return kept + ((uint64_t)(binade < 0 ? 0 : binade > 2047 ? 2047 : binade) << fraction_bits);
}

RLX_INLINE rlx_verdict rlx_encode_float(rlx_type type, rlx_number number, rlx_mode mode, uint64_t *bits) {
    uint64_t sign = number.negative ? rlx_sign_bit(type) : 0, code = 0;
    uint64_t beyond = rlx_max_bits(type) + (mode != RLX_SATURATE && rlx_type_has_nan(type));
    rlx_verdict verdict = RLX_FITS;
    if (number.kind == RLX_NAN) {
        code = rlx_nan_bits(type);
        if (!rlx_type_has_nan(type)) {
            verdict = RLX_NO_NAN;
            sign = 0;
        }
    } else if (number.kind == RLX_INFINITE) {
        code = beyond;
        if (!rlx_type_has_infinity(type)) verdict = RLX_NO_INFINITY;
    } else if (number.mantissa) {
        int inexact;
        code = rlx_round_magnitude(type, number, &inexact);
        if (code > rlx_max_bits(type)) {
            verdict = RLX_OVERFLOW;
            code = beyond;
        } else if (inexact && mode == RLX_EXACT) {
            verdict = RLX_INEXACT;
        }
    }
    *bits = sign | code;
    return rlx_mode_checks(mode) ? verdict : RLX_FITS;
}

/* The nearest power of two. A tie goes up, since the one significant bit is odd. */
RLX_INLINE rlx_verdict rlx_encode_power(rlx_number number, rlx_mode mode, uint64_t *bits) {
    rlx_verdict verdict = number.kind == RLX_INFINITE ? RLX_NO_INFINITY : RLX_OVERFLOW;
    *bits = mode != RLX_SATURATE || number.kind == RLX_NAN ? 255 : 0;
    if (number.kind == RLX_NAN) return RLX_FITS;
    if (!number.negative && (number.kind == RLX_INFINITE || number.mantissa)) {
        int zeros = rlx_leading_zeros(number.mantissa | 1);
        uint64_t fraction = number.mantissa << zeros << 1;
        int code = number.exponent + 63 - zeros + 127 + (int)(fraction >> 63);
        if (number.kind == RLX_INFINITE || code > 254) {
            *bits |= 254;
        } else {
            *bits = code < 0 ? 0 : (uint64_t)code;
            verdict = mode == RLX_EXACT && (fraction || code < 0) ? RLX_INEXACT : RLX_FITS;
        }
    }
    return rlx_mode_checks(mode) ? verdict : RLX_FITS;
}

/* Writes the zero-extended bits whatever the verdict. A number does not say whether it came from an integer type, so
 * here RLX_UNCHECKED saturates an integer target, as it does for a float source; rlx_convert adds the wrapping. */
RLX_INLINE rlx_verdict rlx_encode(rlx_type type, rlx_number number, rlx_mode mode, uint64_t *bits) {
    if (type == RLX_BOOL) return rlx_encode_bool(number, mode, bits);
    if (type == RLX_F8E8M0) return rlx_encode_power(number, mode, bits);
    if (rlx_type_is_float(type)) return rlx_encode_float(type, number, mode, bits);
    return rlx_encode_integer(type, number, mode, bits);
}

/* One whole cast: the reference that every faster path is held against. */
RLX_INLINE rlx_verdict rlx_convert(rlx_type to, rlx_type from, uint64_t source, rlx_mode mode, uint64_t *bits) {
    rlx_number number = rlx_decode(from, source);
    if (mode == RLX_UNCHECKED && to != RLX_BOOL && !rlx_type_is_float(to) && !rlx_type_is_float(from)) {
        *bits = (number.negative ? 0 - number.mantissa : number.mantissa) & rlx_type_mask(to);
        return RLX_FITS;
    }
    return rlx_encode(to, number, mode, bits);
}

/* Whether some value of `from` is refused. The largest finite value has the most significant bits as well as the
 * greatest size, so the ends of the range, the smallest positive value and the special values decide. */
RLX_INLINE int rlx_cast_can_fail(rlx_type from, rlx_type to, rlx_mode mode) {
    if (!rlx_mode_checks(mode) || from == to) return 0;
    if (to == RLX_BOOL) return mode == RLX_EXACT;
    if (to == RLX_F8E8M0) return 1; /* it has no zero */
    if (rlx_type_has_nan(from) > rlx_type_has_nan(to) || rlx_type_has_infinity(from) > rlx_type_has_infinity(to))
        return 1;
    /* f8e4m3 spends its last code on NaN, so there the value below the largest is the one with every bit set. */
    uint64_t bits, densest = rlx_max_bits(from) - (from == RLX_F8E4M3);
    return rlx_convert(to, from, rlx_max_bits(from), mode, &bits) || rlx_convert(to, from, densest, mode, &bits) ||
           rlx_convert(to, from, rlx_min_bits(from), mode, &bits) || rlx_convert(to, from, 1, mode, &bits);
}

/* Whether every value of `from` is a value of `to`. */
RLX_INLINE int rlx_is_lossless(rlx_type from, rlx_type to) { return !rlx_cast_can_fail(from, to, RLX_EXACT); }

#endif
