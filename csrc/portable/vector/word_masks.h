/* For instruction sets whose mask is a vector, with every bit set or none in each word. Those come first. */

RLX_INLINE vmask m_first(int count) { return vi32_iota() < count; }

#define RLX_COMPARE(T, Wide, name, op)                                                                                 \
    RLX_INLINE vmask v##T##_##name(v##T a, v##T b) { return a op b; }                                                  \
    RLX_INLINE vmask v##Wide##_##name(v##Wide a, v##Wide b) {                                                          \
        return vi32_from_i64((vi64){(hi64)(a.low op b.low), (hi64)(a.high op b.high)}, (vmask){0});                    \
    }
#define RLX_COMPARISONS(T, Wide)                                                                                       \
    RLX_COMPARE(T, Wide, eq, ==) RLX_COMPARE(T, Wide, ne, !=) RLX_COMPARE(T, Wide, lt, <) RLX_COMPARE(T, Wide, le, <=)
RLX_COMPARISONS(f32, f64)
RLX_COMPARISONS(i32, i64)
RLX_COMPARISONS(u32, u64)

RLX_INLINE vi64 vi64_blend(vmask m, vi64 a, vi64 b) {
    const vi64 wide = vi64_from_i32(m, m);
    return (vi64){(hi64)vi32_blend((vi32)wide.low, (vi32)a.low, (vi32)b.low),
                  (hi64)vi32_blend((vi32)wide.high, (vi32)a.high, (vi32)b.high)};
}

RLX_INLINE vi32 vi32_permute_two(vi32 a, vi32 b, vi32 from) {
    return vi32_blend((from & W) != 0, vi32_permute(b, from), vi32_permute(a, from));
}
RLX_INLINE vu32 vu32_rotate(vu32 a, int by) { return a << by | a >> (32 - by); }
