/* The steps of vector.h on NEON, which has no masked loads or stores. Any other processor gets them value by value. */

typedef vi32 vmask;

RLX_INLINE vi32 vi32_iota(void) { return (vi32){0, 1, 2, 3}; }
RLX_INLINE vi32 vi32_blend(vmask m, vi32 a, vi32 b) { return (m & a) | (~m & b); }

/* Each value is below 16. */
RLX_INLINE void rlx_put_nibbles(void *at, vi32 a) {
    const hu64 pairs = (hu64)a | (hu64)a >> 28;
    rlx_store_u16(at, (u16)((pairs[0] & 255) | pairs[1] << 8));
}

#define RLX_CONVERSION(To, From) RLX_INLINE v##To v##To##_from_##From(v##From a, vmask m)
#if defined(__aarch64__)
#include <arm_neon.h>

RLX_INLINE unsigned m_bits(vmask m) { return vaddvq_u32((uint32x4_t)(m & (vi32){1, 2, 4, 8})); }
RLX_INLINE vi32 vi32_permute(vi32 a, vi32 from) {
    return (vi32)vqtbl1q_u8((uint8x16_t)a, (uint8x16_t)((from & 3) * 0x04040404 + 0x03020100));
}

#define RLX_FLOATS(V, As, kind)                                                                                        \
    RLX_INLINE V V##_sqrt(V a) { return (V)vsqrtq_##kind((As)a); }                                                     \
    RLX_INLINE V V##_fma(V a, V b, V c) { return (V)vfmaq_##kind((As)c, (As)a, (As)b); }                               \
    RLX_INLINE V V##_rint(V a) { return (V)vrndnq_##kind((As)a); }                                                     \
    RLX_INLINE V V##_floor(V a) { return (V)vrndmq_##kind((As)a); }                                                    \
    RLX_INLINE V V##_ceil(V a) { return (V)vrndpq_##kind((As)a); }
RLX_FLOATS(vf32, float32x4_t, f32)
RLX_FLOATS(hf64, float64x2_t, f64)

RLX_CONVERSION(i64, i32) {
    return (vi64){(hi64)vmovl_s32(vget_low_s32((int32x4_t)a)), (hi64)vmovl_high_s32((int32x4_t)a)};
}
RLX_CONVERSION(i64, u32) {
    return (vi64){(hi64)vmovl_u32(vget_low_u32((uint32x4_t)a)), (hi64)vmovl_high_u32((uint32x4_t)a)};
}
RLX_CONVERSION(f64, f32) {
    return (vf64){(hf64)vcvt_f64_f32(vget_low_f32((float32x4_t)a)), (hf64)vcvt_high_f64_f32((float32x4_t)a)};
}
RLX_CONVERSION(i32, i64) { return (vi32)vuzp1q_s32((int32x4_t)a.low, (int32x4_t)a.high); }
RLX_CONVERSION(f32, f64) { return (vf32)vcvt_high_f32_f64(vcvt_f32_f64((float64x2_t)a.low), (float64x2_t)a.high); }
RLX_CONVERSION(i32, f32) { return (vi32)vcvtq_s32_f32((float32x4_t)a); }
RLX_CONVERSION(i32, f64) {
    return vi32_from_i64((vi64){(hi64)vcvtq_s64_f64((float64x2_t)a.low), (hi64)vcvtq_s64_f64((float64x2_t)a.high)}, m);
}
#else
RLX_INLINE unsigned m_bits(vmask m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }
RLX_INLINE vi32 vi32_permute(vi32 a, vi32 from) {
    return (vi32){a[from[0] & 3], a[from[1] & 3], a[from[2] & 3], a[from[3] & 3]};
}

#define RLX_BY_VALUE(V, name, result, ...)                                                                             \
    RLX_INLINE V V##_##name(__VA_ARGS__) {                                                                             \
        for (unsigned k = 0; k < sizeof a / sizeof a[0]; k++) a[k] = result;                                           \
        return a;                                                                                                      \
    }
#define RLX_FLOATS(V, f)                                                                                               \
    RLX_BY_VALUE(V, sqrt, __builtin_sqrt##f(a[k]), V a) RLX_BY_VALUE(V, rint, __builtin_rint##f(a[k]), V a)            \
    RLX_BY_VALUE(V, floor, __builtin_floor##f(a[k]), V a) RLX_BY_VALUE(V, ceil, __builtin_ceil##f(a[k]), V a)          \
    RLX_BY_VALUE(V, fma, __builtin_fma##f(a[k], b[k], c[k]), V a, V b, V c)
RLX_FLOATS(vf32, f)
RLX_FLOATS(hf64, )

RLX_CONVERSION(i64, i32) {
    return (vi64){{a[0], a[1]}, {a[2], a[3]}};
}
RLX_CONVERSION(i64, u32) {
    return (vi64){{a[0], a[1]}, {a[2], a[3]}};
}
RLX_CONVERSION(f64, f32) { return (vf64){{a[0], a[1]}, {a[2], a[3]}}; }
RLX_CONVERSION(i32, i64) { return (vi32){(i32)a.low[0], (i32)a.low[1], (i32)a.high[0], (i32)a.high[1]}; }
RLX_CONVERSION(f32, f64) { return (vf32){(f32)a.low[0], (f32)a.low[1], (f32)a.high[0], (f32)a.high[1]}; }
RLX_CONVERSION(i32, f32) { return __builtin_convertvector(a, vi32); }
RLX_CONVERSION(i32, f64) { return (vi32){(i32)a.low[0], (i32)a.low[1], (i32)a.high[0], (i32)a.high[1]}; }
#endif
RLX_CONVERSION(f64, i32) {
    const vi64 wide = vi64_from_i32(a, m);
    return (vf64){__builtin_convertvector(wide.low, hf64), __builtin_convertvector(wide.high, hf64)};
}

#include "word_masks.h"

#define RLX_SOME(T)                                                                                                    \
    RLX_INLINE v##T v##T##_read_some(const void *at, vmask m) {                                                        \
        v##T a = {0};                                                                                                  \
        int k;                                                                                                         \
        if (m_bits(m) == 15) RLX_COPY(&a, at, sizeof a);                                                               \
        else RLX_EACH(k, m_bits(m)) RLX_COPY((T *)&a + k, (const T *)at + k, sizeof(T));                               \
        return a;                                                                                                      \
    }                                                                                                                  \
    RLX_INLINE void v##T##_write_some(void *at, v##T a, vmask m) {                                                     \
        int k;                                                                                                         \
        if (m_bits(m) == 15) RLX_COPY(at, &a, sizeof a);                                                               \
        else RLX_EACH(k, m_bits(m)) RLX_COPY((T *)at + k, (T *)&a + k, sizeof(T));                                     \
    }
RLX_SOME(i32) RLX_SOME(i64)

#define RLX_WHOLE_SMALL(T)                                                                                             \
    typedef T rlx_four_##T __attribute__((vector_size(4 * sizeof(T)), aligned(1), may_alias));                         \
    RLX_INLINE vi32 v##T##_load(const void *at) { return __builtin_convertvector(*(const rlx_four_##T *)at, vi32); }   \
    RLX_INLINE void v##T##_store(void *at, vi32 a) { *(rlx_four_##T *)at = __builtin_convertvector(a, rlx_four_##T); }
RLX_WHOLE_SMALL(i8) RLX_WHOLE_SMALL(u8) RLX_WHOLE_SMALL(i16) RLX_WHOLE_SMALL(u16)
