/* Counter-based random numbers: Threefry-4x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel Random
 * Numbers: As Easy as 1, 2, 3" (SC11). It needs only 32-bit adds, rotations and xors, which every SIMD unit has at
 * full width; Philox needs wide products, and under gcc takes about twice as long. Part of prelude.h. */
#ifndef RLX_PRELUDE_RANDOM_H
#define RLX_PRELUDE_RANDOM_H

typedef struct {
    u32 v[4];
} rlx_u32x4;

typedef struct {
    f32 v[4];
} rlx_f32x4;

/* Written out by macros: a loop here would keep the kernel's own loop from vectorising. */
#define RLX_MIX(x, y, by) (x += y, y = (y << by | y >> (32 - by)) ^ x)
#define RLX_TWO_ROUNDS(r0, r1, r2, r3) (RLX_MIX(a, b, r0), RLX_MIX(c, d, r1), RLX_MIX(a, d, r2), RLX_MIX(c, b, r3))
#define RLX_ODD_GROUP (RLX_TWO_ROUNDS(10, 26, 11, 21), RLX_TWO_ROUNDS(13, 27, 23, 5))
#define RLX_EVEN_GROUP (RLX_TWO_ROUNDS(6, 20, 17, 11), RLX_TWO_ROUNDS(25, 10, 18, 20))
#define RLX_ADD_KEY(ka, kb, kc, kd, group) (a += ka, b += kb, c += kc, d += kd + group)

/* Each 64-bit argument gives two words of the key or the counter, its low word first. */
RLX_FN rlx_u32x4 rlx_threefry(u64 key_low, u64 key_high, u64 counter_low, u64 counter_high) {
    u32 k0 = (u32)key_low, k1 = (u32)(key_low >> 32), k2 = (u32)key_high, k3 = (u32)(key_high >> 32);
    u32 k4 = 0x1bd11bdau ^ k0 ^ k1 ^ k2 ^ k3;
    u32 a = (u32)counter_low, b = (u32)(counter_low >> 32), c = (u32)counter_high, d = (u32)(counter_high >> 32);
    RLX_ADD_KEY(k0, k1, k2, k3, 0u);
    RLX_ODD_GROUP, RLX_ADD_KEY(k1, k2, k3, k4, 1u);
    RLX_EVEN_GROUP, RLX_ADD_KEY(k2, k3, k4, k0, 2u);
    RLX_ODD_GROUP, RLX_ADD_KEY(k3, k4, k0, k1, 3u);
    RLX_EVEN_GROUP, RLX_ADD_KEY(k4, k0, k1, k2, 4u);
    RLX_ODD_GROUP, RLX_ADD_KEY(k0, k1, k2, k3, 5u);
    rlx_u32x4 words = {{a, b, c, d}};
    return words;
}

#undef RLX_MIX
#undef RLX_TWO_ROUNDS
#undef RLX_ODD_GROUP
#undef RLX_EVEN_GROUP
#undef RLX_ADD_KEY

/* 128 random bits. */
RLX_FN rlx_u32x4 rlx_random4(u64 seed, u64 lane, u64 block) { return rlx_threefry(seed, 0, lane, block); }

/* The top 24 bits, which an f32 holds exactly, so the result never rounds up to 1. */
RLX_FN f32 rlx_unit_interval(u32 word) { return (f32)(i32)(word >> 8) * 0x1p-24f; }

/* v[k] is rlx_uniform(seed, lane, 4 * block + k), and the four cost what one does. */
RLX_FN rlx_f32x4 rlx_uniform4(u64 seed, u64 lane, u64 block) {
    rlx_u32x4 words = rlx_random4(seed, lane, block);
    rlx_f32x4 values = {{rlx_unit_interval(words.v[0]), rlx_unit_interval(words.v[1]), rlx_unit_interval(words.v[2]),
                         rlx_unit_interval(words.v[3])}};
    return values;
}

RLX_FN f32 rlx_uniform(u64 seed, u64 lane, u64 counter) {
    rlx_u32x4 words = rlx_random4(seed, lane, counter >> 2);
    /* Masks, since gcc vectorises neither a variable index nor a choice that is the same for every lane. */
    u32 odd = 0u - ((u32)counter & 1u), upper = 0u - ((u32)counter >> 1 & 1u);
    u32 low = (words.v[0] & ~odd) | (words.v[1] & odd), high = (words.v[2] & ~odd) | (words.v[3] & odd);
    return rlx_unit_interval((low & ~upper) | (high & upper));
}

#endif
