/* The steps of vector.h on AVX-512, where a mask is a number. */
#include <avx512fintrin.h>

typedef __mmask16 vmask;

RLX_INLINE vi32 vi32_iota(void) { return (vi32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
RLX_INLINE unsigned m_bits(vmask m) { return m; }
RLX_INLINE vmask m_first(int count) { return (vmask)((1u << count) - 1); }
RLX_INLINE __mmask8 m_high(vmask m) { return (__mmask8)(m >> 8); }

#define RLX_COMPARE(T, Wide, As, narrow, wide, name, how)                                                              \
    RLX_INLINE vmask v##T##_##name(v##T a, v##T b) { return _mm512_cmp_##narrow##_mask((As)a, (As)b, how); }           \
    RLX_INLINE vmask v##Wide##_##name(v##Wide a, v##Wide b) {                                                          \
        return _mm512_kunpackb(_mm512_cmp_##wide##_mask(RLX_##wide(a.high), RLX_##wide(b.high), how),                  \
                               _mm512_cmp_##wide##_mask(RLX_##wide(a.low), RLX_##wide(b.low), how));                   \
    }
#define RLX_pd (__m512d)
#define RLX_epi64 (__m512i)
#define RLX_epu64 (__m512i)
#define RLX_COMPARISONS(T, Wide, As, narrow, wide, less, at_most)                                                      \
    RLX_COMPARE(T, Wide, As, narrow, wide, eq, 0) RLX_COMPARE(T, Wide, As, narrow, wide, ne, 4)                        \
    RLX_COMPARE(T, Wide, As, narrow, wide, lt, less) RLX_COMPARE(T, Wide, As, narrow, wide, le, at_most)
RLX_COMPARISONS(f32, f64, __m512, ps, pd, _CMP_LT_OQ, _CMP_LE_OQ)
RLX_COMPARISONS(i32, i64, __m512i, epi32, epi64, 1, 2)
RLX_COMPARISONS(u32, u64, __m512i, epu32, epu64, 1, 2)

RLX_INLINE vi32 vi32_blend(vmask m, vi32 a, vi32 b) { return (vi32)_mm512_mask_mov_epi32((__m512i)b, m, (__m512i)a); }
RLX_INLINE vi64 vi64_blend(vmask m, vi64 a, vi64 b) {
    return (vi64){(hi64)_mm512_mask_mov_epi64((__m512i)b.low, (__mmask8)m, (__m512i)a.low),
                  (hi64)_mm512_mask_mov_epi64((__m512i)b.high, m_high(m), (__m512i)a.high)};
}

RLX_INLINE vi32 vi32_permute(vi32 a, vi32 from) { return (vi32)_mm512_permutexvar_epi32((__m512i)from, (__m512i)a); }
RLX_INLINE vi32 vi32_permute_two(vi32 a, vi32 b, vi32 from) {
    return (vi32)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
}
#define RLX_X86(V, name, a, b) ((V)_mm512_##name((__m512i)(a), (__m512i)(b)))
#define RLX_STREAM(at, a) _mm512_stream_si512((void *)(at), (__m512i)(a))

/* Each value is below 16. */
RLX_INLINE void rlx_put_nibbles(void *at, vi32 a) {
    _mm_storel_epi64(at, _mm512_cvtepi64_epi8((__m512i)((hu64)a | (hu64)a >> 28)));
}

#define vu32_rotate(a, by) ((vu32)_mm512_rol_epi32((__m512i)(a), by))

#define RLX_FLOATS(V, As, kind)                                                                                        \
    RLX_INLINE V V##_sqrt(V a) { return (V)_mm512_sqrt_##kind((As)a); }                                                \
    RLX_INLINE V V##_fma(V a, V b, V c) { return (V)_mm512_fmadd_##kind((As)a, (As)b, (As)c); }                        \
    RLX_INLINE V V##_rint(V a) { return (V)_mm512_roundscale_##kind((As)a, 8); }                                       \
    RLX_INLINE V V##_floor(V a) { return (V)_mm512_roundscale_##kind((As)a, 9); }                                      \
    RLX_INLINE V V##_ceil(V a) { return (V)_mm512_roundscale_##kind((As)a, 10); }
RLX_FLOATS(vf32, __m512, ps)
RLX_FLOATS(hf64, __m512d, pd)

#define RLX_LOW(a) _mm512_castsi512_si256((__m512i)(a))
#define RLX_HIGH(a) _mm512_extracti64x4_epi64((__m512i)(a), 1)
#define RLX_JOIN(low, high) _mm512_inserti64x4(_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1)
RLX_WIDEN(i64, i32, __m256i, _mm512_cvtepi32_epi64)
RLX_WIDEN(i64, u32, __m256i, _mm512_cvtepu32_epi64)
RLX_WIDEN(f64, i32, __m256i, _mm512_cvtepi32_pd)
RLX_WIDEN(f64, f32, __m256, _mm512_cvtps_pd)
RLX_SHORTEN(f32, f64, _mm512_cvtpd_ps)
RLX_SHORTEN(i32, f64, _mm512_cvttpd_epi32)
RLX_INLINE vi32 vi32_from_f32(vf32 a, vmask m) { return (vi32)_mm512_cvttps_epi32((__m512)a); }
RLX_INLINE vi32 vi32_from_i64(vi64 a, vmask m) { return vi32_permute_two((vi32)a.low, (vi32)a.high, vi32_iota() * 2); }

RLX_INLINE vi32 vi32_read_some(const void *at, vmask m) { return (vi32)_mm512_maskz_loadu_epi32(m, at); }
RLX_INLINE void vi32_write_some(void *at, vi32 a, vmask m) { _mm512_mask_storeu_epi32(at, m, (__m512i)a); }
RLX_INLINE vi64 vi64_read_some(const void *at, vmask m) {
    return (vi64){(hi64)_mm512_maskz_loadu_epi64((__mmask8)m, at),
                  (hi64)_mm512_maskz_loadu_epi64(m_high(m), (const i64 *)at + 8)};
}
RLX_INLINE void vi64_write_some(void *at, vi64 a, vmask m) {
    _mm512_mask_storeu_epi64(at, (__mmask8)m, (__m512i)a.low);
    _mm512_mask_storeu_epi64((i64 *)at + 8, m_high(m), (__m512i)a.high);
}

/* The masked load is spelled out, because its intrinsic lies in a part of immintrin.h that is left out. */
#define RLX_SMALL(T, Packed, bits, extend, instruction)                                                                \
    RLX_INLINE vi32 v##T##_load(const void *at) {                                                                      \
        Packed packed;                                                                                                 \
        RLX_COPY(&packed, at, sizeof packed);                                                                          \
        return (vi32)_mm512_cvt##extend##_epi32(packed);                                                               \
    }                                                                                                                  \
    RLX_INLINE void v##T##_store(void *at, vi32 a) {                                                                   \
        const Packed packed = _mm512_cvtepi32_epi##bits((__m512i)a);                                                   \
        RLX_COPY(at, &packed, sizeof packed);                                                                          \
    }                                                                                                                  \
    RLX_INLINE vi32 v##T##_load_some(const void *at, vmask m) {                                                        \
        vi32 a;                                                                                                        \
        __asm__ volatile(instruction " %1, %0%{%2%}%{z%}" : "=v"(a) \
                         : "m"(*(const char(*)[sizeof(Packed)])at), "Yk"(m)); \
        return a;                                                                                                      \
    }                                                                                                                  \
    RLX_INLINE void v##T##_store_some(void *at, vi32 a, vmask m) {                                                     \
        if (m == 0xFFFF) v##T##_store(at, a);                                                                          \
        else _mm512_mask_cvtepi32_storeu_epi##bits(at, m, (__m512i)a);                                                 \
    }
RLX_SMALL(i8, __m128i, 8, epi8, "vpmovsxbd")
RLX_SMALL(u8, __m128i, 8, epu8, "vpmovzxbd")
RLX_SMALL(i16, __m256i, 16, epi16, "vpmovsxwd")
RLX_SMALL(u16, __m256i, 16, epu16, "vpmovzxwd")
