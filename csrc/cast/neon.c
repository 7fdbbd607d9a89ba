/* The cast primitives in AArch64 NEON. */
#include "kernels.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TARGET
#define TABLE rlx_cast_neon
#define FUSED 1
#include "vector.h"

INLINE uint8x8_t load_half(const void *p) { return vld1_u8(p); }

INLINE uint8x8_t load_quarter(const void *p) {
    uint32_t word;
    memcpy(&word, p, sizeof word);
    return (uint8x8_t)vdup_n_u32(word);
}

INLINE i16v load_i8_as_i16(const void *p) { return (i16v)vmovl_s8((int8x8_t)load_half(p)); }
INLINE i32v load_i8_as_i32(const void *p) { return (i32v)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_quarter(p)))); }
INLINE i32v load_u8_as_i32(const void *p) { return (i32v)vmovl_u16(vget_low_u16(vmovl_u8(load_quarter(p)))); }
INLINE i32v load_i16_as_i32(const void *p) { return (i32v)vmovl_s16((int16x4_t)load_half(p)); }
INLINE i32v load_u16_as_i32(const void *p) { return (i32v)vmovl_u16((uint16x4_t)load_half(p)); }
INLINE f32v load_f16_as_f32(const void *p) { return (f32v)vcvt_f32_f16(vreinterpret_f16_u8(load_half(p))); }
INLINE i64v load_i32_as_i64(const void *p) { return (i64v)vmovl_s32((int32x2_t)load_half(p)); }
INLINE f64v load_i32_as_f64(const void *p) { return (f64v)vcvtq_f64_s64((int64x2_t)load_i32_as_i64(p)); }
INLINE f64v load_f32_as_f64(const void *p) { return (f64v)vcvt_f64_f32((float32x2_t)load_half(p)); }

INLINE u8v load_nibbles(const void *p) {
    u16v pairs = (u16v)vmovl_u8(load_half(p));
    return (u8v)((pairs | pairs << 4) & 0x0F0F);
}

INLINE void store_nibbles(void *p, u8v v) { vst1_u8(p, vmovn_u16(vsraq_n_u16((uint16x8_t)v, (uint16x8_t)v, 4))); }

/* These cores bypass the cache by themselves for a run of full-line writes. */
INLINE void store_streaming(void *aligned, i32v v) { memcpy(aligned, &v, sizeof v); }

INLINE u8v lookup(const uint8_t table[16], u8v index) { return (u8v)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)index); }
INLINE u8v deal_bytes(u8v v) { return v; }

INLINE void join_bytes(u8v high, u8v low, f32v x[4]) {
    uint8x16x2_t halves = vzipq_u8((uint8x16_t)low, (uint8x16_t)high);
    EACH(k, 2) {
        x[2 * k] = (f32v)vshll_n_u16(vget_low_u16((uint16x8_t)halves.val[k]), 16);
        x[2 * k + 1] = (f32v)vshll_high_n_u16((uint16x8_t)halves.val[k], 16);
    }
}

INLINE int16x8_t halve(i32v a, i32v b) { return vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b); }

INLINE u8v pack_i8(const i32v v[4]) { return (u8v)vqmovn_high_s16(vqmovn_s16(halve(v[0], v[1])), halve(v[2], v[3])); }
INLINE u8v pack_u8(const i32v v[4]) { return (u8v)vqmovun_high_s16(vqmovun_s16(halve(v[0], v[1])), halve(v[2], v[3])); }
INLINE u16v pack_i16(i32v a, i32v b) { return (u16v)halve(a, b); }
INLINE u16v pack_u16(i32v a, i32v b) { return (u16v)vqmovun_high_s32(vqmovun_s32((int32x4_t)a), (int32x4_t)b); }
INLINE u16v low_halves(i32v a, i32v b) { return (u16v)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); }
INLINE u16v high_halves(i32v a, i32v b) { return (u16v)vuzp2q_u16((uint16x8_t)a, (uint16x8_t)b); }
INLINE i32v low_words(i64v a, i64v b) { return (i32v)vuzp1q_u32((uint32x4_t)a, (uint32x4_t)b); }

INLINE u16v pack_f16(f32v a, f32v b) {
    return (u16v)vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)a), (float32x4_t)b));
}

INLINE f32v pack_f32(f64v a, f64v b) { return (f32v)vcvt_high_f32_f64(vcvt_f32_f64((float64x2_t)a), (float64x2_t)b); }
INLINE i32v truncate_f32(f32v v) { return (i32v)vcvtq_s32_f32((float32x4_t)v); }

INLINE i32v truncate_f64(f64v a, f64v b) {
    return low_words((i64v)vcvtq_s64_f64((float64x2_t)a), (i64v)vcvtq_s64_f64((float64x2_t)b));
}

INLINE f32v clamp_f32(f32v v, float low, float high) {
    return (f32v)vminq_f32(vmaxq_f32((float32x4_t)v, vdupq_n_f32(low)), vdupq_n_f32(high));
}

INLINE f64v clamp_f64(f64v v, double low, double high) {
    return (f64v)vminq_f64(vmaxq_f64((float64x2_t)v, vdupq_n_f64(low)), vdupq_n_f64(high));
}

INLINE i32v min_i32(i32v a, i32v b) { return (i32v)vminq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE i32v max_i32(i32v a, i32v b) { return (i32v)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE i16v max_i16(i16v a, i16v b) { return (i16v)vmaxq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE u16v excess_u16(u16v a, u16v b) { return (u16v)vqsubq_u16((uint16x8_t)a, (uint16x8_t)b); }
INLINE int any_set(i32v v) { return vmaxvq_u32((uint32x4_t)v) != 0; }
INLINE int any_above_i16(i16v v, int16_t limit) { return vmaxvq_s16((int16x8_t)v) > limit; }
INLINE int any_above_i32(i32v v, int32_t limit) { return vmaxvq_s32((int32x4_t)v) > limit; }

#include "table.h"
#endif
