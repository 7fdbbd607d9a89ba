/* Vector types, and the primitives that an instruction set must define. The includer sets VECTOR_BYTES and TARGET. */
#ifndef RLX_CAST_VECTOR_H
#define RLX_CAST_VECTOR_H

#include <float.h>
#include <string.h>

#include "../portable/numeric/narrow.h"
#include "kernels.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The casts need a little-endian processor."
#endif

#define INLINE RLX_INLINE TARGET
#define EACH(k, count) _Pragma("GCC unroll 4") for (int k = 0; k < (count); k++)
#define RARELY(condition) (__builtin_expect(condition, 0) != 0)

enum { WORDS = VECTOR_BYTES / 4 };

typedef int8_t i8v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t u8v __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t i16v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t u16v __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32v __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t i64v __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64v __attribute__((vector_size(VECTOR_BYTES)));
typedef float f32v __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64v __attribute__((vector_size(VECTOR_BYTES)));

/* Widening loads read just enough, at any alignment, to fill one vector. */
INLINE i16v load_i8_as_i16(const void *p);
INLINE i32v load_i8_as_i32(const void *p);
INLINE i32v load_u8_as_i32(const void *p);
INLINE i32v load_i16_as_i32(const void *p);
INLINE i32v load_u16_as_i32(const void *p);
INLINE f32v load_f16_as_f32(const void *p);
INLINE i64v load_i32_as_i64(const void *p);
INLINE f64v load_i32_as_f64(const void *p);
INLINE f64v load_f32_as_f64(const void *p);

/* Between half a vector of packed values and bytes that hold 0 to 15. */
INLINE u8v load_nibbles(const void *p);
INLINE void store_nibbles(void *p, u8v v);
INLINE void store_streaming(void *aligned, i32v v);

/* table[index], or 0 for an index from 16 to 127. */
INLINE u8v lookup(const uint8_t table[16], u8v index);
/* join_bytes makes floats from their top two bytes. They come out in order if the bytes went through deal_bytes. */
INLINE u8v deal_bytes(u8v v);
INLINE void join_bytes(u8v high, u8v low, f32v x[4]);

/* Narrowing keeps the order of the elements. These saturate. */
INLINE u8v pack_i8(const i32v v[4]);
INLINE u8v pack_u8(const i32v v[4]);
INLINE u16v pack_i16(i32v a, i32v b);
INLINE u16v pack_u16(i32v a, i32v b);
/* These take one half of each element. */
INLINE u16v low_halves(i32v a, i32v b);
INLINE u16v high_halves(i32v a, i32v b);
INLINE i32v low_words(i64v a, i64v b);
/* These round to nearest. */
INLINE u16v pack_f16(f32v a, f32v b);
INLINE f32v pack_f32(f64v a, f64v b);

/* For values within i32's range. NaN gives any integer. */
INLINE i32v truncate_f32(f32v v);
INLINE i32v truncate_f64(f64v a, f64v b);

/* NaN stays NaN. */
INLINE f32v clamp_f32(f32v v, float low, float high);
INLINE f64v clamp_f64(f64v v, double low, double high);

INLINE i32v min_i32(i32v a, i32v b);
INLINE i32v max_i32(i32v a, i32v b);
INLINE i16v max_i16(i16v a, i16v b);
/* a - b, or 0 where b is greater. */
INLINE u16v excess_u16(u16v a, u16v b);
INLINE int any_set(i32v v);
INLINE int any_above_i16(i16v v, int16_t limit);
INLINE int any_above_i32(i32v v, int32_t limit);

/* The rest is the same everywhere. */
#define SPLAT(type, value) ((type){0} + (value))
#define SELECT(type, mask, yes, no) (((type)(mask) & (type)(yes)) | (~(type)(mask) & (type)(no)))

/* Where a kernel's next block reads and writes. */
typedef struct {
    char *dst;
    const char *src;
    int stream;
    i32v refused; /* any bit set means that a value was refused */
} cursor;

INLINE i32v load(const void *p) {
    i32v v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(const cursor *at, int index, i32v v) {
    if (RARELY(at->stream))
        store_streaming(at->dst + index * VECTOR_BYTES, v);
    else
        memcpy(at->dst + index * VECTOR_BYTES, &v, sizeof v);
}

/* A vector of 8-bit or packed values, one to a byte, with i4's sign extended. */
INLINE u8v load_bytes(const cursor *at, rlx_type from) {
    if (from == RLX_I4) return (load_nibbles(at->src) ^ 8) - 8;
    if (from == RLX_U4) return load_nibbles(at->src);
    u8v v = (u8v)load(at->src);
    return from == RLX_BOOL ? (u8v)(v != 0) & 1 : v;
}

INLINE void store_bytes(const cursor *at, rlx_type to, u8v v) {
    if (to == RLX_I4 || to == RLX_U4 || to == RLX_F4E2M1)
        store_nibbles(at->dst, v & 15);
    else
        store(at, 0, (i32v)v);
}

#endif
