/* Vectors to and from memory. No value outside the mask is read or written. */

#define RLX_MEMORY(T, I)                                                                                               \
    RLX_INLINE v##T v##T##_load_some(const void *at, vmask m) { return v##I##_as_##T(v##I##_read_some(at, m)); }       \
    RLX_INLINE void v##T##_store_some(void *at, v##T a, vmask m) { v##I##_write_some(at, v##T##_as_##I(a), m); }       \
    RLX_INLINE v##T v##T##_reverse(v##T a) {                                                                           \
        v##I bits = v##T##_as_##I(a);                                                                                  \
        RLX_UNROLLED for (int half = W / 2; half; half /= 2) bits = v##I##_swap(bits, half);                           \
        return v##I##_as_##T(bits);                                                                                    \
    }
RLX_MEMORY(f32, i32) RLX_MEMORY(i32, i32) RLX_MEMORY(u32, i32)
RLX_MEMORY(f64, i64) RLX_MEMORY(i64, i64) RLX_MEMORY(u64, i64)

RLX_INLINE vi32 m_as_words(vmask m) { return vi32_select(m, vi32_splat(-1), vi32_splat(0)); }
RLX_INLINE vmask m_of_words(vi32 words) { return vi32_lt(words, vi32_splat(0)); }
RLX_INLINE vmask m_reverse(vmask m) { return m_of_words(vi32_reverse(m_as_words(m))); }

/* Integers of 8 and 16 bits, which are worked on as vi32. */
#if W < 16
#define RLX_SMALL(T)                                                                                                   \
    RLX_INLINE vi32 v##T##_load_some(const void *at, vmask m) {                                                        \
        if (__builtin_expect(m_all(m), 1)) return v##T##_load(at);                                                     \
        T values[W] = {0};                                                                                             \
        int k;                                                                                                         \
        RLX_EACH(k, m_bits(m)) RLX_COPY(values + k, (const T *)at + k, sizeof(T));                                     \
        return v##T##_load(values);                                                                                    \
    }                                                                                                                  \
    RLX_INLINE void v##T##_store_some(void *at, vi32 a, vmask m) {                                                     \
        if (__builtin_expect(m_all(m), 1)) return v##T##_store(at, a);                                                 \
        T values[W];                                                                                                   \
        int k;                                                                                                         \
        v##T##_store(values, a);                                                                                       \
        RLX_EACH(k, m_bits(m)) RLX_COPY((T *)at + k, values + k, sizeof(T));                                           \
    }
RLX_SMALL(i8) RLX_SMALL(u8) RLX_SMALL(i16) RLX_SMALL(u16)
#endif

/* Packed values from number `first` on. A vector that begins in the middle of a byte goes value by value. */
RLX_INLINE vi32 vu4_load_some(const char *bytes, i64 first, vmask m) {
    u32 words[2] = {0};
    if (__builtin_expect(m_all(m) && !(first & 1), 1)) {
        RLX_COPY(words, bytes + (first >> 1), W / 2);
    } else {
        int k;
        RLX_EACH(k, m_bits(m)) words[k / 8] |= (u32)rlx_load_u4(bytes, first + k) << k % 8 * 4;
    }
    vu32 both = vu32_splat(words[0]);
    if (W > 8) both = vu32_select(m_first(W / 2), both, vu32_splat(words[1]));
    return (vi32)(both >> (vu32)(vi32_iota() * 4 & 31) & 15);
}
RLX_INLINE vi32 vi4_load_some(const char *bytes, i64 first, vmask m) {
    return (vu4_load_some(bytes, first, m) ^ 8) - 8;
}

RLX_INLINE void rlx_store_nibbles(char *bytes, i64 first, vi32 a, vmask m) {
    if (__builtin_expect(m_all(m) && !(first & 1), 1)) return rlx_put_nibbles(bytes + (first >> 1), a & 15);
    i32 values[W];
    int k;
    vi32_store(values, a);
    RLX_EACH(k, m_bits(m)) rlx_store_nibble(bytes, first + k, values[k]);
}

/* Past the cache, if `streams` and the address allow. The runtime ends such stores with a fence. */
RLX_INLINE void vi32_stream(void *at, vi32 a, bool streams) {
#ifdef RLX_STREAM
    if (streams && (u64)at % sizeof a == 0) return RLX_STREAM(at, a);
#endif
    vi32_store(at, a);
}

/* A processor fetches ahead only within a page, and only while loads keep coming. A hint cannot fault. */
RLX_INLINE void rlx_read_ahead(const void *at) { __builtin_prefetch((const void *)((u64)at + 4096)); }

/* Values that lie apart are loaded one by one, which on many processors is quicker than their own gather. A place
 * outside the mask takes the offset of one inside it, so the mask must not be empty. An offset counts `unit`s. */
#define RLX_FOUR(item, k) item(k), item(k + 1), item(k + 2), item(k + 3)
#if W == 16
#define RLX_HALF(item, k) RLX_FOUR(item, k), RLX_FOUR(item, k + 4)
#elif W == 8
#define RLX_HALF(item, k) RLX_FOUR(item, k)
#else
#define RLX_HALF(item, k) item(k), item(k + 1)
#endif
#define RLX_ONE(k) *(const loose *)((const char *)base + (i64)each[k] * unit)
#define RLX_GATHER(T, V, Offset, ...)                                                                                  \
    RLX_INLINE V v##T##_gather_##Offset(const void *base, v##Offset offsets, int unit, vmask m) {                      \
        typedef T loose __attribute__((aligned(1), may_alias));                                                        \
        Offset each[W];                                                                                                \
        v##Offset##_store(each, offsets);                                                                              \
        RLX_IN_MEMORY(each);                                                                                           \
        if (!m_all(m)) {                                                                                               \
            const v##Offset inside = v##Offset##_splat(each[__builtin_ctz(m_bits(m))]); \
            v##Offset##_store(each, v##Offset##_select(m, offsets, inside)); \
            RLX_IN_MEMORY(each);                                                                                       \
        }                                                                                                              \
        return (V){__VA_ARGS__};                                                                                       \
    }
#define RLX_IN_MEMORY(array) __asm__("" : "+m"(array)) /* loads are quicker than taking a register apart */
#define RLX_GATHERS(T, V, ...) RLX_GATHER(T, V, i32, __VA_ARGS__) RLX_GATHER(T, V, i64, __VA_ARGS__)
#define RLX_NARROW_GATHERS(T, V) RLX_GATHERS(T, V, RLX_HALF(RLX_ONE, 0), RLX_HALF(RLX_ONE, W / 2))
#define RLX_WIDE_GATHERS(T) RLX_GATHERS(T, v##T, {RLX_HALF(RLX_ONE, 0)}, {RLX_HALF(RLX_ONE, W / 2)})
RLX_NARROW_GATHERS(i8, vi32) RLX_NARROW_GATHERS(u8, vi32) RLX_NARROW_GATHERS(i16, vi32) RLX_NARROW_GATHERS(u16, vi32)
RLX_NARROW_GATHERS(i32, vi32) RLX_NARROW_GATHERS(u32, vu32) RLX_NARROW_GATHERS(f32, vf32)
RLX_WIDE_GATHERS(i64) RLX_WIDE_GATHERS(u64) RLX_WIDE_GATHERS(f64)

/* Whether the offsets follow one another, as those of a neighbour do away from the ends where they are wrapped. */
RLX_INLINE bool rlx_follow(vi64 offsets, vmask m) {
    return m_all(m & vi64_eq(offsets, vi64_add(vi64_iota(), vi64_splat(offsets.low[0]))));
}

/* A table of at most W values is a register. */
RLX_INLINE vi32 vi32_look_up(const void *table, int count, vi32 places, vmask m) {
    if (count > W) return vi32_gather_i32(table, places, 4, m);
    i32 values[W] = {0};
    RLX_COPY(values, table, 4 * count);
    return vi32_permute(vi32_load(values), places);
}

/* Rows of `width` words, one for each lane, as a vector for each column. `columns` has a bit for each one that is used.
 * With constants for both, all that remains is the loads or stores and some permutations. */

RLX_INLINE vmask rlx_row_mask(int part, int width, int columns, vmask m) {
    const vi32 words = vi32_iota() + part * W;
    const vmask is_used = vi32_ne(vi32_splat(columns) >> words % width & 1, vi32_splat(0));
    return is_used & m_of_words(vi32_permute(m_as_words(m), words / width));
}

RLX_INLINE void rlx_load_rows(const void *at, int width, int columns, vi32 *out, vmask m) {
    vi32 parts[16];
    if (m_all(m) && columns + 1 == 1 << width) {
        RLX_UNROLLED for (int part = 0; part < width; part++) parts[part] = vi32_load((const i32 *)at + part * W);
    } else {
        RLX_UNROLLED for (int part = 0; part < width; part++)
            parts[part] = vi32_load_some((const i32 *)at + part * W, rlx_row_mask(part, width, columns, m));
    }
    RLX_UNROLLED for (int column = 0; column < width; column++) {
        const vi32 words = vi32_iota() * width + column;
        out[column] = vi32_permute_two(parts[0], parts[1], words);
        RLX_UNROLLED for (int part = 2; part < width; part += 2) {
            const vi32 more = part + 1 < width ? vi32_permute_two(parts[part], parts[part + 1], words)
                                               : vi32_permute(parts[part], words);
            out[column] = vi32_select(vi32_ge(words, vi32_splat(part * W)), more, out[column]);
        }
    }
}

RLX_INLINE void rlx_store_rows(void *at, int width, int columns, const vi32 *in, vmask m) {
    vi32 parts[16];
    RLX_UNROLLED for (int part = 0; part < width; part++) {
        const vi32 words = vi32_iota() + part * W, lanes = words / width, column_of = words % width;
        parts[part] = vi32_permute_two(in[0], in[1], lanes + (column_of & 1) * W);
        RLX_UNROLLED for (int column = 2; column < width; column += 2) {
            const vi32 more = column + 1 < width
                                  ? vi32_permute_two(in[column], in[column + 1], lanes + (column_of & 1) * W)
                                  : vi32_permute(in[column], lanes);
            if (columns >> column & 3)
                parts[part] = vi32_select(vi32_ge(column_of, vi32_splat(column)), more, parts[part]);
        }
    }
    if (m_all(m) && columns + 1 == 1 << width) {
        RLX_UNROLLED for (int part = 0; part < width; part++) vi32_store((i32 *)at + part * W, parts[part]);
    } else {
        RLX_UNROLLED for (int part = 0; part < width; part++)
            vi32_store_some((i32 *)at + part * W, parts[part], rlx_row_mask(part, width, columns, m));
    }
}

/* rlx_sum of terms that lie side by side. */
#define RLX_SUM(T, I)                                                                                                  \
    RLX_INLINE T v##T##_sum(const T *terms, i64 count) {                                                               \
        v##T slots[64 / W];                                                                                            \
        RLX_UNROLLED for (int k = 0; k < 64 / W; k++) slots[k] = v##T##_splat(-0.0);                                   \
        for (i64 first = 0; first < count; first += 64)                                                                \
            RLX_UNROLLED for (int k = 0; k < 64 / W; k++) {                                                            \
                const vmask m = m_up_to(count - first - k * W);                                                        \
                slots[k] = v##T##_select(m, v##T##_add(slots[k], v##T##_load(terms + first + k * W)), slots[k]);       \
            }                                                                                                          \
        RLX_REDUCE(T, I, add, slots, 64 / W);                                                                          \
        return v##T##_at(slots[0], 0);                                                                                 \
    }
RLX_INLINE vmask m_up_to(i64 count) { return m_first(count < 0 ? 0 : count < W ? (int)count : W); }
RLX_SUM(f32, i32) RLX_SUM(f64, i64)

/* The end of rl.argmax along a row. Each place has its first greatest value, and which 64 of the row that came from. */
#define RLX_ARGMAX(T, I)                                                                                               \
    RLX_INLINE i64 v##T##_argmax(const v##T *parts, const vi32 *turns) {                                               \
        v##T top[64 / W];                                                                                              \
        vi64 first[1] = {vi64_splat((i64)1 << 62)};                                                                    \
        RLX_UNROLLED for (int k = 0; k < 64 / W; k++) top[k] = parts[k];                                               \
        RLX_REDUCE(T, I, greatest, top, 64 / W);                                                                       \
        RLX_UNROLLED for (int k = 0; k < 64 / W; k++) {                                                                \
            const vmask is_top = \
                v##T##_eq(parts[k], v##T##_splat(v##T##_at(top[0], 0))) | v##T##_ne(parts[k], parts[k]); \
            const vi64 turn = vi64_shl(vi64_from_u32((vu32)turns[k], is_top), vi64_splat(6));                          \
            const vi64 position = vi64_add(turn, vi64_add(vi64_iota(), vi64_splat(k * W)));                            \
            first[0] = vi64_select(is_top, vi64_min(first[0], position), first[0]);                                    \
        }                                                                                                              \
        RLX_REDUCE(i64, i64, least, first, 1);                                                                         \
        return vi64_at(first[0], 0);                                                                                   \
    }
RLX_ARGMAX(f32, i32) RLX_ARGMAX(i32, i32) RLX_ARGMAX(u32, i32)
RLX_ARGMAX(f64, i64) RLX_ARGMAX(i64, i64) RLX_ARGMAX(u64, i64)

/* Lists the places of the masks of `lanes` lanes, and returns how many they are. It may write 16 entries more. A branch
 * for each place would mispredict, so some are written whether or not they exist. */
RLX_INLINE int rlx_list(i32 *list, vmask *masks, int lanes) {
    int count = 0;
#if W == 16
    for (int first = 0; first < lanes; first += W) {
        const vmask m = masks[first / W];
        vi32_store(list + count, (vi32)_mm512_maskz_compress_epi32(m, (__m512i)(vi32_iota() + first)));
        count += __builtin_popcount(m);
    }
#else
    for (int k = (lanes + W - 1) / W; k % (64 / W); k++) masks[k] = m_first(0);
    for (int first = 0; first < lanes; first += 64) {
        u64 bits = 0;
        RLX_UNROLLED for (int k = 0; k < 64 / W; k++) bits |= (u64)m_bits(masks[first / W + k]) << k * W;
        i32 *out = list + count;
        count += __builtin_popcountll(bits);
        do {
            RLX_UNROLLED for (int k = 0; k < 6; k++, bits &= bits - 1)
                *out++ = first + __builtin_ctzll(bits | 1ull << 63);
        } while (bits);
    }
#endif
    return count;
}

/* The truth values of some listed lanes, from a mask for each vector of a tile. */
RLX_INLINE vmask m_gather(const vmask *masks, const i32 *list, vmask m) {
    i32 words[W] = {0};
    int k;
    RLX_EACH(k, m_bits(m)) words[k] = -m_at(masks[list[k] / W], list[k] % W);
    return m_of_words(vi32_load(words));
}

RLX_INLINE void m_put(vmask *m, int k, bool x) { *m = m_select(m_first(k + 1) ^ m_first(k), m_splat(x), *m); }
