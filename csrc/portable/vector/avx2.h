/* The steps of vector.h on AVX2. */

typedef vi32 vmask;

RLX_INLINE vi32 vi32_iota(void) { return (vi32){0, 1, 2, 3, 4, 5, 6, 7}; }
RLX_INLINE unsigned m_bits(vmask m) { return (unsigned)_mm256_movemask_ps((__m256)m); }
RLX_INLINE vi32 vi32_blend(vmask m, vi32 a, vi32 b) { return (vi32)_mm256_blendv_ps((__m256)b, (__m256)a, (__m256)m); }
RLX_INLINE vi32 vi32_permute(vi32 a, vi32 from) { return (vi32)_mm256_permutevar8x32_epi32((__m256i)a, (__m256i)from); }

#define RLX_FLOATS(V, As, kind)                                                                                        \
    RLX_INLINE V V##_sqrt(V a) { return (V)_mm256_sqrt_##kind((As)a); }                                                \
    RLX_INLINE V V##_fma(V a, V b, V c) { return (V)_mm256_fmadd_##kind((As)a, (As)b, (As)c); }                        \
    RLX_INLINE V V##_rint(V a) { return (V)_mm256_round_##kind((As)a, 8); }                                            \
    RLX_INLINE V V##_floor(V a) { return (V)_mm256_round_##kind((As)a, 9); }                                           \
    RLX_INLINE V V##_ceil(V a) { return (V)_mm256_round_##kind((As)a, 10); }
RLX_FLOATS(vf32, __m256, ps)
RLX_FLOATS(hf64, __m256d, pd)

#define RLX_LOW(a) _mm256_castsi256_si128((__m256i)(a))
#define RLX_HIGH(a) _mm256_extracti128_si256((__m256i)(a), 1)
#define RLX_JOIN(low, high) _mm256_inserti128_si256(_mm256_castsi128_si256((__m128i)(low)), (__m128i)(high), 1)
RLX_WIDEN(i64, i32, __m128i, _mm256_cvtepi32_epi64)
RLX_WIDEN(i64, u32, __m128i, _mm256_cvtepu32_epi64)
RLX_WIDEN(f64, i32, __m128i, _mm256_cvtepi32_pd)
RLX_WIDEN(f64, f32, __m128, _mm256_cvtps_pd)
RLX_SHORTEN(f32, f64, _mm256_cvtpd_ps)
RLX_SHORTEN(i32, f64, _mm256_cvttpd_epi32)
RLX_INLINE vi32 vi32_from_f32(vf32 a, vmask m) { return (vi32)_mm256_cvttps_epi32((__m256)a); }
RLX_INLINE vi32 vi32_from_i64(vi64 a, vmask m) {
    return (vi32)_mm256_permute4x64_epi64((__m256i)_mm256_shuffle_ps((__m256)a.low, (__m256)a.high, 0x88), 0xD8);
}

#define RLX_X86(V, name, a, b) ((V)_mm256_##name((__m256i)(a), (__m256i)(b)))
#define RLX_STREAM(at, a) _mm256_stream_si256((__m256i *)(at), (__m256i)(a))

/* Each value is below 16. */
RLX_INLINE void rlx_put_nibbles(void *at, vi32 a) {
    const __m128i halves = _mm_packus_epi32(RLX_LOW(a), RLX_HIGH(a));
    const __m128i pairs = _mm_or_si128(halves, _mm_srli_epi32(halves, 12));
    rlx_store_i32(at, _mm_cvtsi128_si32(_mm_shuffle_epi8(pairs, _mm_cvtsi32_si128(0x0C080400))));
}

#include "word_masks.h"

/* AMD's masked stores take many times as long as plain ones. */
RLX_INLINE vi32 vi32_read_some(const void *at, vmask m) { return (vi32)_mm256_maskload_epi32(at, (__m256i)m); }
RLX_INLINE void vi32_write_some(void *at, vi32 a, vmask m) {
    if (__builtin_expect(m_bits(m) == 0xFF, 1)) _mm256_storeu_si256(at, (__m256i)a);
    else if (m_bits(m)) _mm256_maskstore_epi32(at, (__m256i)m, (__m256i)a);
}
RLX_INLINE vi64 vi64_read_some(const void *at, vmask m) {
    const vi64 wide = vi64_from_i32(m, m);
    return (vi64){(hi64)vi32_read_some(at, (vi32)wide.low), (hi64)vi32_read_some((i64 *)at + 4, (vi32)wide.high)};
}
RLX_INLINE void vi64_write_some(void *at, vi64 a, vmask m) {
    const vi64 wide = vi64_from_i32(m, m);
    vi32_write_some(at, (vi32)a.low, (vi32)wide.low), vi32_write_some((i64 *)at + 4, (vi32)a.high, (vi32)wide.high);
}

#define RLX_WHOLE_SMALL(T, extend)                                                                                     \
    RLX_INLINE vi32 v##T##_load(const void *at) {                                                                      \
        return (vi32)_mm256_cvt##extend##_epi32(sizeof(T) == 1 ? _mm_loadl_epi64(at) : _mm_loadu_si128(at));           \
    }                                                                                                                  \
    RLX_INLINE void v##T##_store(void *at, vi32 a) {                                                                   \
        a &= (1 << 8 * sizeof(T)) - 1;                                                                                 \
        const __m128i halves = _mm_packus_epi32(RLX_LOW(a), RLX_HIGH(a));                                              \
        if (sizeof(T) == 1) _mm_storel_epi64(at, _mm_packus_epi16(halves, halves));                                    \
        else _mm_storeu_si128(at, halves);                                                                             \
    }
RLX_WHOLE_SMALL(i8, epi8) RLX_WHOLE_SMALL(u8, epu8) RLX_WHOLE_SMALL(i16, epi16) RLX_WHOLE_SMALL(u16, epu16)
