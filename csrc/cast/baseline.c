/* The cast primitives without intrinsics, for the "scalar" level. The compiler maps them to what every processor of
 * the architecture has. */
#define VECTOR_BYTES 16
#define TARGET
#define TABLE rlx_cast_baseline
#define FUSED 0
#include "vector.h"

#define WIDENING_LOAD(name, element, result)                                                                  \
    INLINE result name(const void *p) {                                                                       \
        element narrow __attribute__((vector_size(VECTOR_BYTES / sizeof((result){0}[0]) * sizeof(element)))); \
        memcpy(&narrow, p, sizeof narrow);                                                                    \
        return __builtin_convertvector(narrow, result);                                                       \
    }

WIDENING_LOAD(load_i8_as_i16, int8_t, i16v)
WIDENING_LOAD(load_i8_as_i32, int8_t, i32v)
WIDENING_LOAD(load_u8_as_i32, uint8_t, i32v)
WIDENING_LOAD(load_i16_as_i32, int16_t, i32v)
WIDENING_LOAD(load_u16_as_i32, uint16_t, i32v)
WIDENING_LOAD(load_i32_as_i64, int32_t, i64v)
WIDENING_LOAD(load_i32_as_f64, int32_t, f64v)
WIDENING_LOAD(load_f32_as_f64, float, f64v)

/* The two f16 conversions are too long to repeat in every kernel. */
__attribute__((noinline)) static u32v widen_f16(u32v v) {
    uint32_t elements[WORDS];
    memcpy(elements, &v, sizeof v);
    for (int k = 0; k < WORDS; k++) elements[k] = rlx_f16_bits_to_f32_bits(elements[k]);
    return (u32v)load(elements);
}

__attribute__((noinline)) static i32v narrow_f16(f32v v) {
    uint32_t elements[WORDS];
    memcpy(elements, &v, sizeof v);
    for (int k = 0; k < WORDS; k++) elements[k] = rlx_f32_bits_to_f16_bits(elements[k]);
    return load(elements);
}

INLINE f32v load_f16_as_f32(const void *p) { return (f32v)widen_f16((u32v)load_u16_as_i32(p)); }
INLINE u16v pack_f16(f32v a, f32v b) { return low_halves(narrow_f16(a), narrow_f16(b)); }

#if defined(__clang__)
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

INLINE u8v low_bytes(u16v a, u16v b) {
    return SHUFFLE(u8v, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

INLINE u16v low_halves(i32v a, i32v b) { return SHUFFLE(u16v, a, b, 0, 2, 4, 6, 8, 10, 12, 14); }
INLINE u16v high_halves(i32v a, i32v b) { return SHUFFLE(u16v, a, b, 1, 3, 5, 7, 9, 11, 13, 15); }
INLINE i32v low_words(i64v a, i64v b) { return SHUFFLE(i32v, a, b, 0, 2, 4, 6); }

INLINE u8v load_nibbles(const void *p) {
    u16v pairs = (u16v)load_i8_as_i16(p);
    return (u8v)((pairs & 0x0F) | (pairs << 4 & 0x0F00));
}

INLINE void store_nibbles(void *p, u8v v) {
    u16v pairs = (u16v)v | (u16v)v >> 4;
    u8v packed = low_bytes(pairs, pairs);
    memcpy(p, &packed, VECTOR_BYTES / 2);
}

INLINE void store_streaming(void *aligned, i32v v) { memcpy(aligned, &v, sizeof v); }

INLINE u8v lookup(const uint8_t table[16], u8v index) {
    uint8_t elements[VECTOR_BYTES];
    u8v inside = index & 15;
    memcpy(elements, &inside, sizeof elements);
    for (int k = 0; k < VECTOR_BYTES; k++) elements[k] = table[elements[k]];
    return (u8v)load(elements) & (u8v)(index == inside);
}

INLINE u8v deal_bytes(u8v v) { return v; }

INLINE void join_bytes(u8v high, u8v low, f32v x[4]) {
    u8v halves[2] = {SHUFFLE(u8v, low, high, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
                     SHUFFLE(u8v, low, high, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)};
    EACH(k, 2) {
        x[2 * k] = (f32v)SHUFFLE(u16v, (u16v){0}, halves[k], 0, 8, 1, 9, 2, 10, 3, 11);
        x[2 * k + 1] = (f32v)SHUFFLE(u16v, (u16v){0}, halves[k], 4, 12, 5, 13, 6, 14, 7, 15);
    }
}

INLINE u16v pack_within(i32v a, i32v b, int32_t low, int32_t high) {
    i32v least = SPLAT(i32v, low), most = SPLAT(i32v, high);
    return low_halves(min_i32(max_i32(a, least), most), min_i32(max_i32(b, least), most));
}

INLINE u8v pack_i8(const i32v v[4]) {
    return low_bytes(pack_within(v[0], v[1], INT8_MIN, INT8_MAX), pack_within(v[2], v[3], INT8_MIN, INT8_MAX));
}

INLINE u8v pack_u8(const i32v v[4]) {
    return low_bytes(pack_within(v[0], v[1], 0, UINT8_MAX), pack_within(v[2], v[3], 0, UINT8_MAX));
}

INLINE u16v pack_i16(i32v a, i32v b) { return pack_within(a, b, INT16_MIN, INT16_MAX); }
INLINE u16v pack_u16(i32v a, i32v b) { return pack_within(a, b, 0, UINT16_MAX); }
INLINE f32v pack_f32(f64v a, f64v b) { return (f32v){(float)a[0], (float)a[1], (float)b[0], (float)b[1]}; }

/* C leaves the conversion of NaN undefined. */
INLINE i32v truncate_f32(f32v v) { return __builtin_convertvector((f32v)((i32v)v & (v == v)), i32v); }

INLINE i32v truncate_f64(f64v a, f64v b) {
    a = (f64v)((i64v)a & (i64v)(a == a));
    b = (f64v)((i64v)b & (i64v)(b == b));
    return (i32v){(int32_t)a[0], (int32_t)a[1], (int32_t)b[0], (int32_t)b[1]};
}

INLINE f32v clamp_f32(f32v v, float low, float high) {
    return (f32v)SELECT(i32v, v < low, SPLAT(f32v, low), SELECT(i32v, v > high, SPLAT(f32v, high), v));
}

INLINE f64v clamp_f64(f64v v, double low, double high) {
    return (f64v)SELECT(i64v, v < low, SPLAT(f64v, low), SELECT(i64v, v > high, SPLAT(f64v, high), v));
}

INLINE i32v min_i32(i32v a, i32v b) { return SELECT(i32v, a < b, a, b); }
INLINE i32v max_i32(i32v a, i32v b) { return SELECT(i32v, a > b, a, b); }
INLINE i16v max_i16(i16v a, i16v b) { return SELECT(i16v, a > b, a, b); }
INLINE u16v excess_u16(u16v a, u16v b) { return (a - b) & (u16v)(a > b); }
INLINE int any_set(i32v v) { return (((i64v)v)[0] | ((i64v)v)[1]) != 0; }
INLINE int any_above_i16(i16v v, int16_t limit) { return any_set((i32v)(v > limit)); }
INLINE int any_above_i32(i32v v, int32_t limit) { return any_set(v > limit); }

#include "table.h"
