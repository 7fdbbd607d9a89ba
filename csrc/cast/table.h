/* Makes one instruction set's kernels, and their table, named TABLE. With FUSED it adds single passes for popular pairs
 * that would otherwise take two. */
#include "via32.h"
#include "via64.h"
#include "via8.h"

/* Which modes differ for a pair. Each rule gives the kernels to make, then the one that serves each of the four
 * modes, in rlx_mode's order. */
#define ROUNDS_KERNELS(X, ...) X(CHECKED, __VA_ARGS__) X(EXACT, __VA_ARGS__) CLAMPS_KERNELS(X, __VA_ARGS__)
#define ROUNDS_MODES(name) name##CHECKED, name##EXACT, name##SATURATE, name##UNCHECKED
/* Between integers, "exact" adds nothing to "checked". */
#define WRAPS_KERNELS(X, ...) X(CHECKED, __VA_ARGS__) CLAMPS_KERNELS(X, __VA_ARGS__)
#define WRAPS_MODES(name) name##CHECKED, name##CHECKED, name##SATURATE, name##UNCHECKED
/* From a float to an integer, "unchecked" saturates. */
#define TRUNCATES_KERNELS(X, ...) X(CHECKED, __VA_ARGS__) X(SATURATE, __VA_ARGS__)
#define TRUNCATES_MODES(name) name##CHECKED, name##CHECKED, name##SATURATE, name##SATURATE
/* Nothing overflows, but a value may change. */
#define BLURS_KERNELS(X, ...) X(EXACT, __VA_ARGS__) KEEPS_KERNELS(X, __VA_ARGS__)
#define BLURS_MODES(name) name##UNCHECKED, name##EXACT, name##UNCHECKED, name##UNCHECKED
/* Lossless, but "saturate" still clamps infinity. */
#define CLAMPS_KERNELS(X, ...) X(SATURATE, __VA_ARGS__) KEEPS_KERNELS(X, __VA_ARGS__)
#define CLAMPS_MODES(name) name##UNCHECKED, name##UNCHECKED, name##SATURATE, name##UNCHECKED
#define KEEPS_KERNELS(X, ...) X(UNCHECKED, __VA_ARGS__)
#define KEEPS_MODES(name) name##UNCHECKED, name##UNCHECKED, name##UNCHECKED, name##UNCHECKED

/* X(from, to, rule, block, vectors of 32-bit words in a block). Every other pair is two of these, by way of i32 or f32.
 */
#define BASIC_PAIRS(X)                                 \
    X(BOOL, I32, KEEPS, integers, 4)                   \
    X(I4, I32, KEEPS, integers, 4)                     \
    X(U4, I32, KEEPS, integers, 4)                     \
    X(I8, I32, KEEPS, integers, 4)                     \
    X(U8, I32, KEEPS, integers, 4)                     \
    X(I16, I32, KEEPS, integers, 4)                    \
    X(U16, I32, KEEPS, integers, 4)                    \
    X(U32, I32, WRAPS, integers, 4)                    \
    X(I32, BOOL, BLURS, integers, 4)                   \
    X(I32, I4, WRAPS, integers, 4)                     \
    X(I32, U4, WRAPS, integers, 4)                     \
    X(I32, I8, WRAPS, integers, 4)                     \
    X(I32, U8, WRAPS, integers, 4)                     \
    X(I32, I16, WRAPS, integers, 4)                    \
    X(I32, U16, WRAPS, integers, 4)                    \
    X(I32, U32, WRAPS, integers, 4)                    \
    X(BOOL, F32, KEEPS, integers_to_f32, 4)            \
    X(I4, F32, KEEPS, integers_to_f32, 4)              \
    X(U4, F32, KEEPS, integers_to_f32, 4)              \
    X(I8, F32, KEEPS, integers_to_f32, 4)              \
    X(U8, F32, KEEPS, integers_to_f32, 4)              \
    X(I16, F32, KEEPS, integers_to_f32, 4)             \
    X(U16, F32, KEEPS, integers_to_f32, 4)             \
    X(I32, F32, BLURS, integers_to_f32, 4)             \
    X(F32, BOOL, BLURS, f32_to_integers, 4)            \
    X(F32, I4, TRUNCATES, f32_to_integers, 4)          \
    X(F32, U4, TRUNCATES, f32_to_integers, 4)          \
    X(F32, I8, TRUNCATES, f32_to_integers, 4)          \
    X(F32, U8, TRUNCATES, f32_to_integers, 4)          \
    X(F32, I16, TRUNCATES, f32_to_integers, 4)         \
    X(F32, U16, TRUNCATES, f32_to_integers, 4)         \
    X(F32, I32, TRUNCATES, f32_to_integers, 4)         \
    X(F4E2M1, F32, KEEPS, to_f32, 4)                   \
    X(F8E4M3, F32, KEEPS, to_f32, 4)                   \
    X(F8E5M2, F32, CLAMPS, to_f32, 4)                  \
    X(F8E8M0, F32, KEEPS, from_powers, 4)              \
    X(F32, F8E8M0, ROUNDS, to_powers, 4)               \
    X(F16, F32, CLAMPS, to_f32, 4)                     \
    X(BF16, F32, CLAMPS, to_f32, 4)                    \
    X(F32, F32, CLAMPS, to_f32, 4)                     \
    X(F32, F16, ROUNDS, to_half, 4)                    \
    X(F32, BF16, ROUNDS, to_half, 4)                   \
    X(F32, F8E4M3, ROUNDS, to_small_float, 4)          \
    X(F32, F8E5M2, ROUNDS, to_small_float, 4)          \
    X(F32, F4E2M1, ROUNDS, to_small_float, 4)          \
    X(I32, I64, KEEPS, wide_integers, 1)               \
    X(I32, U64, WRAPS, wide_integers, 1)               \
    X(U32, I64, KEEPS, wide_integers, 1)               \
    X(U32, U64, KEEPS, wide_integers, 1)               \
    X(I64, I32, WRAPS, wide_integers, 1)               \
    X(I64, U32, WRAPS, wide_integers, 1)               \
    X(I64, U64, WRAPS, wide_integers, 1)               \
    X(U64, I32, WRAPS, wide_integers, 1)               \
    X(U64, U32, WRAPS, wide_integers, 1)               \
    X(U64, I64, WRAPS, wide_integers, 1)               \
    X(I32, F64, KEEPS, integers_to_wide_floats, 1)     \
    X(U32, F64, KEEPS, integers_to_wide_floats, 1)     \
    X(I64, F64, BLURS, integers_to_wide_floats, 1)     \
    X(U64, F64, BLURS, integers_to_wide_floats, 1)     \
    X(U32, F32, BLURS, integers_to_wide_floats, 1)     \
    X(I64, F32, BLURS, integers_to_wide_floats, 1)     \
    X(U64, F32, BLURS, integers_to_wide_floats, 1)     \
    X(F32, F64, CLAMPS, wide_floats, 1)                \
    X(F64, F64, CLAMPS, wide_floats, 1)                \
    X(F64, F32, ROUNDS, wide_floats, 1)                \
    X(F64, I32, TRUNCATES, f64_to_i32, 1)              \
    X(F32, U32, TRUNCATES, floats_to_wide_integers, 1) \
    X(F32, I64, TRUNCATES, floats_to_wide_integers, 1) \
    X(F32, U64, TRUNCATES, floats_to_wide_integers, 1) \
    X(F64, U32, TRUNCATES, floats_to_wide_integers, 1) \
    X(F64, I64, TRUNCATES, floats_to_wide_integers, 1) \
    X(F64, U64, TRUNCATES, floats_to_wide_integers, 1)

#if FUSED
#define FUSED_PAIRS(X)                         \
    X(F16, F8E4M3, ROUNDS, to_small_float, 4)  \
    X(F16, F8E5M2, ROUNDS, to_small_float, 4)  \
    X(BF16, F8E4M3, ROUNDS, to_small_float, 4) \
    X(BF16, F8E5M2, ROUNDS, to_small_float, 4) \
    X(F8E4M3, F16, KEEPS, to_half, 4)          \
    X(F8E4M3, BF16, KEEPS, to_half, 4)         \
    X(F8E5M2, F16, CLAMPS, to_half, 4)         \
    X(F8E5M2, BF16, CLAMPS, to_half, 4)        \
    X(BF16, F16, ROUNDS, to_half, 4)           \
    X(F16, BF16, ROUNDS, to_half, 4)           \
    X(I4, I8, KEEPS, bytes, 4)                 \
    X(I4, U8, WRAPS, bytes, 4)                 \
    X(U4, I8, KEEPS, bytes, 4)                 \
    X(U4, U8, KEEPS, bytes, 4)                 \
    X(I8, I4, WRAPS, bytes, 4)                 \
    X(I8, U4, WRAPS, bytes, 4)                 \
    X(I8, U8, WRAPS, bytes, 4)                 \
    X(U8, I4, WRAPS, bytes, 4)                 \
    X(U8, U4, WRAPS, bytes, 4)                 \
    X(U8, I8, WRAPS, bytes, 4)                 \
    X(U8, BOOL, BLURS, bytes, 4)               \
    X(BOOL, U8, KEEPS, bytes, 4)               \
    X(BOOL, BOOL, KEEPS, bytes, 4)
#else
#define FUSED_PAIRS(X)
#endif

#define ODD_SOURCES(X) X(I32) X(U32) X(I64) X(U64) X(F64)

enum { PREFETCH_DISTANCE = 2048, CACHE_LINE = 64 };

/* The address is an integer because it may lie past the array, where a prefetch is harmless. */
INLINE void prefetch(const char *src, int bytes) {
    int lines = (bytes + CACHE_LINE - 1) / CACHE_LINE;
    EACH(line, lines) {
        __builtin_prefetch((const void *)((uintptr_t)src + PREFETCH_DISTANCE + (unsigned)line * CACHE_LINE));
    }
}

/* The empty asm hides that `flags` never changes, or the compiler would make a copy of the loop for each value. */
#define KERNEL(name, from, to, mode, block, vectors)                                    \
    TARGET static int name(void *dst, const void *src, int64_t count, int flags) {     \
        const int values = (vectors) * WORDS, read = values * rlx_type_bits(from) / 8; \
        cursor at = {dst, src, 0, {0}};                                                \
        for (; count > 0; count -= values) {                                           \
            __asm__ volatile("" : "+r"(flags));                                        \
            if (RARELY(flags & RLX_CAST_PREFETCH)) prefetch(at.src, read);             \
            at.stream = flags & RLX_CAST_STREAM;                                       \
            block(&at, from, to, mode);                                                 \
            at.src += read;                                                            \
            at.dst += values * rlx_type_bits(to) / 8;                                  \
        }                                                                              \
        return rlx_mode_checks(mode) && any_set(at.refused);                           \
    }

#define MODE_KERNEL(mode, from, to, block, vectors) \
    KERNEL(from##_to_##to##_##mode, RLX_##from, RLX_##to, RLX_##mode, block##_block, vectors)
#define PAIR_KERNELS(from, to, rule, block, vectors) rule##_KERNELS(MODE_KERNEL, from, to, block, vectors)
#define PAIR_ENTRY(from, to, rule, block, vectors) [RLX_##from][RLX_##to] = {rule##_MODES(from##_to_##to##_)},
#define ODD_KERNEL(from) KERNEL(from##_to_odd_F32, RLX_##from, RLX_F32, RLX_UNCHECKED, to_odd_f32_block, 1)
#define ODD_ENTRY(from) [RLX_##from] = from##_to_odd_F32,

BASIC_PAIRS(PAIR_KERNELS)
FUSED_PAIRS(PAIR_KERNELS)
ODD_SOURCES(ODD_KERNEL)

const rlx_cast_table TABLE = {{BASIC_PAIRS(PAIR_ENTRY) FUSED_PAIRS(PAIR_ENTRY)}, {ODD_SOURCES(ODD_ENTRY)}};
