/* Lists the indices that a program's `where` mask selects, on the CPU. A loop over the list has no branch to
 * mispredict, and can be vectorised with gathers and scatters. It comes after prelude.h. */
#ifndef RLX_WHERE_H
#define RLX_WHERE_H

/* Comes before the loop over a list, which gcc vectorises only if told that the indices are distinct. That also makes
 * it ignore dependences within one index and through local arrays, so the toolchain checks what gcc made of it. */
#if !defined(RLX_DISTINCT_INDICES) && !defined(__clang__)
#define RLX_DISTINCT_INDICES _Pragma("GCC ivdep")
#elif !defined(RLX_DISTINCT_INDICES)
#define RLX_DISTINCT_INDICES
#endif

enum {
    RLX_LIST_FULL = 1024,                /* the most that `full` may be */
    RLX_LIST_AHEAD = 6,                  /* entries written at a time */
    RLX_LIST_ROOM = RLX_LIST_FULL + 128, /* one more group, and what is written ahead */
};

/* Bit k of the result says whether flags[k], which is 0 or 255, is set. */
RLX_FN u64 rlx_flag_bits(const u8 *flags) {
    u64 bits = 0;
#if defined(__SSE2__)
    typedef char sixteen __attribute__((vector_size(16), aligned(1)));
    for (int k = 0; k < 4; k++) bits |= (u64)(u32)__builtin_ia32_pmovmskb128(((const sixteen *)flags)[k]) << 16 * k;
#else
    for (int k = 0; k < 8; k++) {
        u64 eight;
        __builtin_memcpy(&eight, flags + 8 * k, 8);
        bits |= (eight & 0x8040201008040201u) * 0x0101010101010101u >> 56 << 8 * k;
    }
#endif
    return bits;
}

/* Writes first + k for each set bit k, and returns how many there are. It writes past them rather than test each.
 * The entries are signed because gcc gathers by no other kind of index. */
RLX_FN int rlx_list_bits(i64 *list, u64 bits, i64 first) {
    int count = __builtin_popcountll(bits);
    while (bits)
        for (int k = 0; k < RLX_LIST_AHEAD; k++, bits &= bits - 1) *list++ = first + __builtin_ctzll(bits | 1ull << 63);
    return count;
}

/* Defines rlx_select for masks of type T. It lists the selected indices from *next on, until it has `full` or
 * `end` is reached, moves *next past those that it has read, and returns the list's length. */
#define RLX_DEFINE_SELECT(T)                                                                       \
    RLX_FN int rlx_select(i64 *list, const T *mask, i64 *next, i64 end, int full) {                \
        int count = 0;                                                                             \
        for (; *next < end && count < full; *next += 64) {                                         \
            u8 flags[64] = {0};                                                                    \
            const T *group = mask + *next;                                                         \
            if (end - *next >= 64) for (int k = 0; k < 64; k++) flags[k] = -(group[k] != 0);       \
            else for (int k = 0; k < end - *next; k++) flags[k] = -(group[k] != 0);                \
            count += rlx_list_bits(list + count, rlx_flag_bits(flags), *next);                     \
        }                                                                                          \
        return count;                                                                              \
    }

#endif
