/* Elementary functions on f32 without branches or tables, so that a loop over them vectorises. Part of prelude.h.
 *
 * Every step is one IEEE operation, the fused multiply-adds included, which is why all devices give the same bits.
 * The polynomials are minimax fits of the relative error, refitted after rounding each coefficient in turn. */
#ifndef RLX_PRELUDE_MATH_H
#define RLX_PRELUDE_MATH_H

#ifdef __CUDACC_RTC__
#define RLX_FMA __fmaf_rn
#else
#define RLX_FMA __builtin_fmaf
#endif

/* Adding this to a value under 2^22 rounds it to an integer, which is left in the low bits of the sum. */
#define RLX_ROUNDER 0x1.8p23f

/* sin(|x| + quarter_turns * pi/2), with `sign` xored in. Sine and cosine of one angle share all but the last step. */
RLX_FN f32 rlx_turned_sine(f32 x, u32 quarter_turns, u32 sign) {
    f32 angle = fabs(x);
    angle = angle <= 0x1p20f ? angle : NAN; /* further out, three floats no longer hold enough of pi */
    f32 rounded = RLX_FMA(angle, 0.63661975f, RLX_ROUNDER);
    f32 k = rounded - RLX_ROUNDER;
    f32 r = RLX_FMA(k, -1.5707964f, angle);
    r = RLX_FMA(k, 4.371139e-08f, r);
    r = RLX_FMA(k, 1.7151245e-15f, r);

    /* Fitted up to pi/4 + 0.045, since k can be off by one at the edge of a quadrant. */
    f32 r2 = r * r;
    f32 sine = RLX_FMA(r2, -0.00019473334f, 0.008331838f);
    sine = RLX_FMA(r2, sine, -0.1666665f);
    sine = RLX_FMA(r2 * r, sine, r);
    f32 cosine = RLX_FMA(r2, 2.4392219e-05f, -0.0013886951f);
    cosine = RLX_FMA(r2, cosine, 0.041666638f);
    cosine = RLX_FMA(r2, cosine, -0.5f);
    cosine = RLX_FMA(r2, cosine, 1.0f);

    u32 quadrant = rlx_float_as_bits(rounded) + quarter_turns;
    u32 odd = (u32)((i32)(quadrant << 31) >> 31);
    u32 chosen = (rlx_float_as_bits(cosine) & odd) | (rlx_float_as_bits(sine) & ~odd);
    return rlx_bits_as_float(chosen ^ ((quadrant << 30 ^ sign) & 0x80000000u));
}

RLX_FN f32 rlx_sin(f32 x) { return rlx_turned_sine(x, 0, rlx_float_as_bits(x)); }
RLX_FN f32 rlx_cos(f32 x) { return rlx_turned_sine(x, 1, 0); }

/* e^(x - k ln 2) - 1, where k is the integer nearest to x / ln 2. */
RLX_FN f32 rlx_reduced_expm1(f32 x, f32 k) {
    f32 r = RLX_FMA(k, -0.6931472f, x);
    r = RLX_FMA(k, 1.9046542e-09f, r);
    f32 p = RLX_FMA(r, 0.0013870646f, 0.008366259f);
    p = RLX_FMA(r, p, 0.041667435f);
    p = RLX_FMA(r, p, 0.16666546f);
    p = RLX_FMA(r, p, 0.49999997f);
    return RLX_FMA(r * r, p, r);
}

RLX_FN f32 rlx_exp(f32 x) {
    x = min(max(x, -104.0f), 89.0f); /* these give 0 and infinity */
    f32 rounded = RLX_FMA(x, 1.442695f, RLX_ROUNDER);
    f32 p = rlx_reduced_expm1(x, rounded - RLX_ROUNDER);
    /* 2^k in two factors, because k runs past both ends of the exponent's range. */
    u32 k = rlx_float_as_bits(rounded), half = k >> 1;
    f32 first = rlx_bits_as_float((half + 127u) << 23), second = rlx_bits_as_float((k - half + 127u) << 23);
    return RLX_FMA(p, first, first) * second;
}

RLX_FN f32 rlx_log(f32 x) {
    const u32 sqrt_half = 0x3f3504f3u;
    bool subnormal = x < 0x1p-126f;
    /* x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    u32 offset = rlx_float_as_bits(x * (subnormal ? 0x1p23f : 1.0f)) - sqrt_half;
    f32 k = (f32)((i32)offset >> 23) - (subnormal ? 23.0f : 0.0f);
    f32 f = rlx_bits_as_float((offset & 0x007fffffu) + sqrt_half) - 1.0f;

    f32 p = RLX_FMA(f, 0.087394305f, -0.1430936f);
    p = RLX_FMA(f, p, 0.14916925f);
    p = RLX_FMA(f, p, -0.16570109f);
    p = RLX_FMA(f, p, 0.19962151f);
    p = RLX_FMA(f, p, -0.25001782f);
    p = RLX_FMA(f, p, 0.33333948f);
    p = RLX_FMA(f, p, -0.4999999f);
    f32 y = RLX_FMA(k, 0.6931472f, RLX_FMA(f * f, p, f));

    f32 special = x == 0.0f ? -INFINITY : x > 0.0f ? x : NAN;
    return rlx_float_as_bits(x) - 1u < 0x7f7fffffu ? y : special;
}

RLX_FN f32 rlx_tanh(f32 x) {
    f32 twice = 2.0f * min(fabs(x), 10.0f); /* from here on the result is 1 */
    f32 rounded = RLX_FMA(twice, 1.442695f, RLX_ROUNDER);
    f32 scale = rlx_bits_as_float((rlx_float_as_bits(rounded) + 127u) << 23);
    /* Through e^2x - 1, which unlike e^2x keeps its precision near 0. */
    f32 t = RLX_FMA(rlx_reduced_expm1(twice, rounded - RLX_ROUNDER), scale, scale - 1.0f);
    return rlx_bits_as_float(rlx_float_as_bits(t / (t + 2.0f)) | (rlx_float_as_bits(x) & 0x80000000u));
}

#undef RLX_FMA
#undef RLX_ROUNDER

#endif
