/* All 2^32 f32 inputs to each narrow float: every SIMD level, and narrow.h, against the reference. Takes minutes. */
#include <inttypes.h>

#include "../../csrc/cast/cast.h"
#include "../../csrc/cpu.h"
#include "../../csrc/portable/numeric/narrow.h"
#include "check.h"

enum { BLOCK = 1 << 12 };

static int supported[RLX_SIMD_COUNT];
static uint32_t inputs[BLOCK];
static uint16_t expected[BLOCK], output[BLOCK];

RLX_INLINE int is_nan(rlx_type type, uint64_t bits) {
    return (bits & ~rlx_sign_bit(type)) > rlx_max_bits(type) + (uint64_t)rlx_type_has_infinity(type);
}

RLX_INLINE int differs(rlx_type type, uint64_t a, uint64_t b) {
    return (a != b) & !(is_nan(type, a) & is_nan(type, b));
}

/* Returns the first refused index, or -1. */
RLX_INLINE int64_t fill_expected(rlx_type to, rlx_mode mode) {
    int64_t first_bad = -1;
    for (int i = BLOCK - 1; i >= 0; i--) {
        uint64_t bits;
        if (rlx_convert(to, RLX_F32, inputs[i], mode, &bits)) first_bad = i;
        expected[i] = (uint16_t)bits;
    }
    return first_bad;
}

RLX_INLINE void check_levels(rlx_type to, const char *name, rlx_mode mode, int64_t first_bad) {
    for (rlx_simd level = RLX_SIMD_SCALAR; level < RLX_SIMD_COUNT; level++) {
        if (!supported[level]) continue;
        atomic_store_explicit(&rlx_simd_selected, level, memory_order_relaxed);
        int wrong = rlx_cast(output, to, inputs, RLX_F32, BLOCK, mode) != first_bad;
        if (first_bad < 0)
            for (int i = 0; i < BLOCK; i++) wrong |= differs(to, rlx_load_bits(output, to, i), expected[i]);
        CHECK(!wrong, "%s, mode %d, %s: the block from %08" PRIx32, name, (int)mode, rlx_simd_name(level), inputs[0]);
    }
}

/* Inlined, so that the reference is compiled for one type at a time. */
RLX_INLINE void check_type(rlx_type to, const char *name, uint32_t (*narrow)(uint32_t)) {
    for (uint64_t base = 0; base >> 32 == 0; base += BLOCK) {
        for (uint32_t i = 0; i < BLOCK; i++) inputs[i] = (uint32_t)base + i;
        check_levels(to, name, RLX_SATURATE, fill_expected(to, RLX_SATURATE));
        /* "checked" gives the bits of "unchecked", so one pass of the reference serves both. */
        check_levels(to, name, RLX_CHECKED, fill_expected(to, RLX_CHECKED));
        check_levels(to, name, RLX_UNCHECKED, -1);
        int wrong = 0;
        for (int i = 0; i < BLOCK; i++) wrong |= differs(to, narrow(inputs[i]), expected[i]);
        CHECK(!wrong, "%s, narrow.h: the block from %08" PRIx32, name, inputs[0]);
    }
    printf("every f32 to %s matches the reference\n", name);
    fflush(stdout);
}

int main(void) {
    printf("levels:");
    for (rlx_simd level = RLX_SIMD_SCALAR; level < RLX_SIMD_COUNT; level++) {
        supported[level] = rlx_simd_supported(level);
        if (supported[level]) printf(" %s", rlx_simd_name(level));
    }
    printf("\n");
    check_type(RLX_F16, "f16", rlx_f32_bits_to_f16_bits);
    check_type(RLX_BF16, "bf16", rlx_f32_bits_to_bf16_bits);
    check_type(RLX_F8E4M3, "f8e4m3", rlx_f32_bits_to_f8e4m3_bits);
    check_type(RLX_F8E5M2, "f8e5m2", rlx_f32_bits_to_f8e5m2_bits);
    check_type(RLX_F4E2M1, "f4e2m1", rlx_f32_bits_to_f4e2m1_bits);
    return 0;
}
