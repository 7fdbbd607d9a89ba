/* min, max, abs and the names of <math.h>, meaning the same in C and in C++. Part of prelude.h.
 *
 * Each name is a family of functions, one per type, and a macro that picks one by the type of its arguments' sum.
 * A macro spells each argument once, or nested calls would double the text at each level. */
#ifndef RLX_PRELUDE_LIBM_H
#define RLX_PRELUDE_LIBM_H

#undef INFINITY
#undef NAN
#ifdef __CUDACC_RTC__
#define INFINITY (__builtin_bit_cast(float, 0x7f800000u))
#define NAN (__builtin_bit_cast(float, 0x7fc00000u))
#else
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#endif
#define M_PI 3.14159265358979323846

#ifdef __CUDACC_RTC__
template <class T> struct rlx_real {
    typedef f64 type;
};
template <> struct rlx_real<f32> {
    typedef f32 type;
};
/* Templates, so that NVRTC spends no time on the families that a kernel does not use. */
#define RLX_PICK_REAL(family, sum) family<typename rlx_real<decltype(sum)>::type>
#define RLX_PICK_NUMBER(family, sum) family<decltype(sum)>
#define RLX_DEDUCING(pick, family)                                                                                     \
    template <class... A> RLX_FN auto family##_of(A... a) { return pick(family, (+a + ...))(a...); }
#define RLX_LIBM(name, params, args)                                                                                   \
    template <class T> RLX_FN T rlx_libm_##name params(T) {                                                            \
        if constexpr (sizeof(T) == sizeof(f32))                                                                        \
            return ::name##f args;                                                                                     \
        else                                                                                                           \
            return ::name args;                                                                                        \
    }                                                                                                                  \
    RLX_DEDUCING(RLX_PICK_REAL, rlx_libm_##name)
#define RLX_REAL_FAMILY(define, family) template <class T> define(family, T) RLX_DEDUCING(RLX_PICK_REAL, family)
#define RLX_NUMBER_FAMILY(define, family) template <class T> define(family, T) RLX_DEDUCING(RLX_PICK_NUMBER, family)
template <class T> RLX_FN typename rlx_real<T>::type rlx_as_real(T a) { return a; }
#define RLX_CALL1(pick, family, a) family##_of(a)
#define RLX_CALL2(pick, family, a, b) family##_of(a, b)
#define RLX_CALL3(pick, family, a, b, c) family##_of(a, b, c)
#define RLX_CALL_SCALED(family, a, b) family(rlx_as_real(a), b)
#else
#define RLX_PICK_REAL(family, sum) _Generic((sum), f32: family##_f32, default: family##_f64)
#define RLX_PICK_NUMBER(family, sum)                                                                                   \
    _Generic((sum), f32: family##_f32, f64: family##_f64, int: family##_i32, unsigned: family##_u32,                   \
             long: family##_i64, unsigned long: family##_u64, long long: family##_i64,                                 \
             unsigned long long: family##_u64)
#define RLX_LIBM(name, params, args)                                                                                   \
    f32 name##f params(f32);                                                                                           \
    RLX_FN f32 rlx_libm_##name##_f32 params(f32) { return __builtin_##name##f args; }                                  \
    RLX_FN f64 rlx_libm_##name##_f64 params(f64) { return __builtin_##name args; }
#define RLX_REAL_FAMILY(define, family) define(family##_f32, f32) define(family##_f64, f64)
#define RLX_NUMBER_FAMILY(define, family)                                                                              \
    RLX_REAL_FAMILY(define, family)                                                                                    \
    define(family##_i32, i32) define(family##_u32, u32) define(family##_i64, i64) define(family##_u64, u64)
#ifdef RLX_NO_BLOCKS /* for a source that has one of these names outside a function, where C allows no block */
#define RLX_CALL1(pick, family, a) pick(family, +(a))(a)
#define RLX_CALL2(pick, family, a, b) pick(family, (a) + (b))(a, b)
#define RLX_CALL3(pick, family, a, b, c) pick(family, (a) + (b) + (c))(a, b, c)
#define RLX_CALL_SCALED(family, a, b) RLX_PICK_REAL(family, +(a))(a, b)
#else
#define RLX_LET(name, value) __auto_type rlx_##name = +(value)
#define RLX_CALL1(pick, family, a) __extension__({ RLX_LET(1, a); pick(family, rlx_1)(rlx_1); })
#define RLX_CALL2(pick, family, a, b)                                                                                  \
    __extension__({ RLX_LET(1, a); RLX_LET(2, b); pick(family, rlx_1 + rlx_2)(rlx_1, rlx_2); })
#define RLX_CALL3(pick, family, a, b, c)                                                                               \
    __extension__({                                                                                                    \
        RLX_LET(1, a); RLX_LET(2, b); RLX_LET(3, c);                                                                   \
        pick(family, rlx_1 + rlx_2 + rlx_3)(rlx_1, rlx_2, rlx_3);                                                      \
    })
#define RLX_CALL_SCALED(family, a, b) __extension__({ RLX_LET(1, a); RLX_PICK_REAL(family, rlx_1)(rlx_1, b); })
#endif
#endif

#define RLX_ONE(T) (T a)
#define RLX_TWO(T) (T a, T b)
#define RLX_THREE(T) (T a, T b, T c)
#define RLX_SCALED(T) (T a, int b)

RLX_LIBM(sqrt, RLX_ONE, (a))
RLX_LIBM(cbrt, RLX_ONE, (a))
RLX_LIBM(fabs, RLX_ONE, (a))
RLX_LIBM(floor, RLX_ONE, (a))
RLX_LIBM(ceil, RLX_ONE, (a))
RLX_LIBM(trunc, RLX_ONE, (a))
RLX_LIBM(round, RLX_ONE, (a))
RLX_LIBM(rint, RLX_ONE, (a))
RLX_LIBM(nearbyint, RLX_ONE, (a))
RLX_LIBM(exp, RLX_ONE, (a))
RLX_LIBM(exp2, RLX_ONE, (a))
RLX_LIBM(expm1, RLX_ONE, (a))
RLX_LIBM(log, RLX_ONE, (a))
RLX_LIBM(log2, RLX_ONE, (a))
RLX_LIBM(log10, RLX_ONE, (a))
RLX_LIBM(log1p, RLX_ONE, (a))
RLX_LIBM(sin, RLX_ONE, (a))
RLX_LIBM(cos, RLX_ONE, (a))
RLX_LIBM(tan, RLX_ONE, (a))
RLX_LIBM(asin, RLX_ONE, (a))
RLX_LIBM(acos, RLX_ONE, (a))
RLX_LIBM(atan, RLX_ONE, (a))
RLX_LIBM(sinh, RLX_ONE, (a))
RLX_LIBM(cosh, RLX_ONE, (a))
RLX_LIBM(tanh, RLX_ONE, (a))
RLX_LIBM(asinh, RLX_ONE, (a))
RLX_LIBM(acosh, RLX_ONE, (a))
RLX_LIBM(atanh, RLX_ONE, (a))
RLX_LIBM(erf, RLX_ONE, (a))
RLX_LIBM(erfc, RLX_ONE, (a))
RLX_LIBM(tgamma, RLX_ONE, (a))
RLX_LIBM(lgamma, RLX_ONE, (a))
RLX_LIBM(pow, RLX_TWO, (a, b))
RLX_LIBM(atan2, RLX_TWO, (a, b))
RLX_LIBM(hypot, RLX_TWO, (a, b))
RLX_LIBM(fmod, RLX_TWO, (a, b))
RLX_LIBM(remainder, RLX_TWO, (a, b))
RLX_LIBM(copysign, RLX_TWO, (a, b))
RLX_LIBM(fdim, RLX_TWO, (a, b))
RLX_LIBM(nextafter, RLX_TWO, (a, b))
RLX_LIBM(fma, RLX_THREE, (a, b, c))
RLX_LIBM(ldexp, RLX_SCALED, (a, b))

/* Comparisons and not the devices' own instructions, which disagree on NaN and on zeros of unlike sign. Of two equal
 * values the first is returned. min and max return a NaN they are given; fmin and fmax skip it. */
#define RLX_MIN(name, T) RLX_FN T name(T a, T b) { return ((b < a) | (b != b)) ? b : a; }
#define RLX_MAX(name, T) RLX_FN T name(T a, T b) { return ((b > a) | (b != b)) ? b : a; }
#define RLX_FMIN(name, T) RLX_FN T name(T a, T b) { return ((b < a) | (a != a)) ? b : a; }
#define RLX_FMAX(name, T) RLX_FN T name(T a, T b) { return ((b > a) | (a != a)) ? b : a; }
#define RLX_ISNAN(name, T) RLX_FN bool name(T a) { return a != a; }
#define RLX_ISINF(name, T) RLX_FN bool name(T a) { return RLX_PICK_REAL(rlx_libm_fabs, a)(a) == INFINITY; }
#define RLX_ISFINITE(name, T) RLX_FN bool name(T a) { return RLX_PICK_REAL(rlx_libm_fabs, a)(a) < INFINITY; }
#define RLX_SIGNBIT(name, T) RLX_FN bool name(T a) { return RLX_PICK_REAL(rlx_libm_copysign, a)(1, a) < 0; }

RLX_NUMBER_FAMILY(RLX_MIN, rlx_min)
RLX_NUMBER_FAMILY(RLX_MAX, rlx_max)
RLX_REAL_FAMILY(RLX_FMIN, rlx_fmin)
RLX_REAL_FAMILY(RLX_FMAX, rlx_fmax)
RLX_REAL_FAMILY(RLX_ISNAN, rlx_isnan)
RLX_REAL_FAMILY(RLX_ISINF, rlx_isinf)
RLX_REAL_FAMILY(RLX_ISFINITE, rlx_isfinite)
RLX_REAL_FAMILY(RLX_SIGNBIT, rlx_signbit)

/* Integers are negated as unsigned, so the most negative one wraps under NVRTC too. */
RLX_FN i32 rlx_abs_i32(i32 a) { return (i32)(a < 0 ? 0u - (u32)a : (u32)a); }
RLX_FN i64 rlx_abs_i64(i64 a) { return (i64)(a < 0 ? 0u - (u64)a : (u64)a); }
#ifdef __CUDACC_RTC__
template <class T> RLX_FN T rlx_abs(T a) {
    if constexpr ((T)0.5 != 0)
        return rlx_libm_fabs<T>(a);
    else if constexpr ((T)-1 > 0)
        return a;
    else if constexpr (sizeof(T) == sizeof(i32))
        return rlx_abs_i32(a);
    else
        return rlx_abs_i64(a);
}
RLX_DEDUCING(RLX_PICK_NUMBER, rlx_abs)
#else
RLX_FN u32 rlx_abs_u32(u32 a) { return a; }
RLX_FN u64 rlx_abs_u64(u64 a) { return a; }
RLX_FN f32 rlx_abs_f32(f32 a) { return __builtin_fabsf(a); }
RLX_FN f64 rlx_abs_f64(f64 a) { return __builtin_fabs(a); }
#endif

#define min(a, b) RLX_CALL2(RLX_PICK_NUMBER, rlx_min, a, b)
#define max(a, b) RLX_CALL2(RLX_PICK_NUMBER, rlx_max, a, b)
#define abs(a) RLX_CALL1(RLX_PICK_NUMBER, rlx_abs, a)
#define fmin(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_fmin, a, b)
#define fmax(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_fmax, a, b)
#define fminf(a, b) RLX_PICK_REAL(rlx_fmin, 0.0f)(a, b)
#define fmaxf(a, b) RLX_PICK_REAL(rlx_fmax, 0.0f)(a, b)
#define isnan(a) RLX_CALL1(RLX_PICK_REAL, rlx_isnan, a)
#define isinf(a) RLX_CALL1(RLX_PICK_REAL, rlx_isinf, a)
#define isfinite(a) RLX_CALL1(RLX_PICK_REAL, rlx_isfinite, a)
#define signbit(a) RLX_CALL1(RLX_PICK_REAL, rlx_signbit, a)

#define sqrt(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_sqrt, a)
#define cbrt(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_cbrt, a)
#define fabs(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_fabs, a)
#define floor(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_floor, a)
#define ceil(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_ceil, a)
#define trunc(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_trunc, a)
#define round(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_round, a)
#define rint(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_rint, a)
#define nearbyint(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_nearbyint, a)
#define exp(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_exp, a)
#define exp2(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_exp2, a)
#define expm1(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_expm1, a)
#define log(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_log, a)
#define log2(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_log2, a)
#define log10(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_log10, a)
#define log1p(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_log1p, a)
#define sin(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_sin, a)
#define cos(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_cos, a)
#define tan(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_tan, a)
#define asin(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_asin, a)
#define acos(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_acos, a)
#define atan(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_atan, a)
#define sinh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_sinh, a)
#define cosh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_cosh, a)
#define tanh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_tanh, a)
#define asinh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_asinh, a)
#define acosh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_acosh, a)
#define atanh(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_atanh, a)
#define erf(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_erf, a)
#define erfc(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_erfc, a)
#define tgamma(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_tgamma, a)
#define lgamma(a) RLX_CALL1(RLX_PICK_REAL, rlx_libm_lgamma, a)
#define pow(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_pow, a, b)
#define atan2(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_atan2, a, b)
#define hypot(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_hypot, a, b)
#define fmod(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_fmod, a, b)
#define remainder(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_remainder, a, b)
#define copysign(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_copysign, a, b)
#define fdim(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_fdim, a, b)
#define nextafter(a, b) RLX_CALL2(RLX_PICK_REAL, rlx_libm_nextafter, a, b)
#define fma(a, b, c) RLX_CALL3(RLX_PICK_REAL, rlx_libm_fma, a, b, c)
#define ldexp(a, b) RLX_CALL_SCALED(rlx_libm_ldexp, a, b)

#endif
