/* The selected lanes are listed on the stack, so a reset needs no memory of its own. Rows are then copied by a loop
 * made for their width, in the order that keeps the most cache misses in flight. */
#include "lanes/chunk.h"

#include <string.h>

#include "cpu.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    LIST_SLACK = 4,           /* listing writes a few entries ahead */
    CACHED_BYTES = 512 << 10, /* states this small stay in the second-level cache, with their sources */
    UNLISTED_LANES = 256,
    LINE_BYTES = 64,
    LANES_AHEAD = 3,
    ROWS_AHEAD = 24,
};

typedef uint16_t lane_index;
typedef char half_line __attribute__((vector_size(32), aligned(1), may_alias));

typedef struct {
    const lane_index *lanes;
    int count, out_of;
    int is_cached; /* the states are small enough to stay in the cache */
} selection;

INLINE int is_whole(selection chosen) { return chosen.count == chosen.out_of; }

/* Lists the set bits. Three are written whether or not they exist, since a branch on a sparse mask mispredicts. */
INLINE int list_lanes(lane_index *list, const uint64_t *bitmap, int words) {
    const uint64_t top = (uint64_t)1 << 63;
    int count = 0;
    for (int word = 0; word < words; word++) {
        uint64_t bits = bitmap[word];
        lane_index *out = list + count;
        count += __builtin_popcountll(bits);
        if (bits == UINT64_MAX) {
            for (int k = 0; k < 64; k++) out[k] = (lane_index)(64 * word + k);
            continue;
        }
        do {
            for (int k = 0; k < 3; k++, bits &= bits - 1)
                *out++ = (lane_index)(64 * word + __builtin_ctzll(bits | top));
        } while (bits);
    }
    return count;
}

/* One row, as `piece`-sized moves of which the last may overlap. `advance` is 0 where `src` is a repeated value:
 * a row is a whole number of values, so the last move is in phase too. */
INLINE void move_row(char *dst, const char *src, int64_t run, int piece, int advance) {
    if (piece == 32) {
        for (int64_t at = 0; at < run - 32; at += 32)
            *(half_line *)(dst + at) = *(const half_line *)(src + at * advance);
        *(half_line *)(dst + run - 32) = *(const half_line *)(src + (run - 32) * advance);
    } else {
        memcpy(dst, src, (size_t)piece);
        if (run != piece) memcpy(dst + run - piece, src + (run - piece) * advance, (size_t)piece);
    }
}

/* Rows of `run` bytes to copy. `follow` is -1 where the source has a row for each lane, and 0 where it has one. */
typedef struct {
    char *dst;
    const char *src;
    int64_t run, follow;
} row_copy;

typedef enum { ONE_COPY, TWO_COPIES, ONE_FILL } move_kind;

/* Into the second-level cache, which can have more misses in flight than the first. */
INLINE void prefetch_row(const char *row, int64_t run) {
    for (int64_t at = 0; at < run; at += LINE_BYTES) __builtin_prefetch(row + at, 0, 2);
}

INLINE void prefetch_copy(row_copy copy, int64_t at, int64_t run) {
    prefetch_row(copy.dst + at, run);
    prefetch_row(copy.src + (at & copy.follow), run);
}

INLINE void move_lane(row_copy a, row_copy b, move_kind kind, int64_t at, int64_t run, int piece) {
    move_row(a.dst + at, a.src + (at & a.follow), run, piece, kind != ONE_FILL);
    if (kind == TWO_COPIES) move_row(b.dst + at, b.src + (at & b.follow), run, piece, 1);
}

INLINE void move_rows_of(row_copy a, row_copy b, move_kind kind, selection chosen, int64_t run, int piece) {
    int ahead = run <= LINE_BYTES ? ROWS_AHEAD : (int)(ROWS_AHEAD * 2 * LINE_BYTES / run) + 1;
    int is_dense = chosen.out_of * run < 2 * LINE_BYTES * chosen.count; /* then hardware prefetching is enough */
    int k = 0;
    for (; !chosen.is_cached && !is_dense && k < chosen.count - ahead; k++) {
        prefetch_copy(a, chosen.lanes[k + ahead] * run, run);
        if (kind == TWO_COPIES) prefetch_copy(b, chosen.lanes[k + ahead] * run, run);
        move_lane(a, b, kind, chosen.lanes[k] * run, run, piece);
    }
    for (; k < chosen.count; k++) move_lane(a, b, kind, chosen.lanes[k] * run, run, piece);
}

INLINE void move_rows(row_copy a, row_copy b, move_kind kind, selection chosen) {
    if (a.run > 32) move_rows_of(a, b, kind, chosen, a.run, 32);
    else if (a.run == 32) move_rows_of(a, b, kind, chosen, 32, 32);
    else if (a.run == 16) move_rows_of(a, b, kind, chosen, 16, 16);
    else if (a.run == 4) move_rows_of(a, b, kind, chosen, 4, 4);
    else if (a.run == 1) move_rows_of(a, b, kind, chosen, 1, 1);
    else if (a.run > 16) move_rows_of(a, b, kind, chosen, a.run, 16);
    else if (a.run >= 8) move_rows_of(a, b, kind, chosen, a.run, 8);
    else if (a.run > 4) move_rows_of(a, b, kind, chosen, a.run, 4);
    else move_rows_of(a, b, kind, chosen, a.run, 2);
}

INLINE void copy_rows(row_copy copy, selection chosen) {
    if (is_whole(chosen) && copy.follow) {
        rlx_copy(copy.dst, copy.src, chosen.count * copy.run);
    } else if (copy.run <= RLX_INLINE_ROW) {
        move_rows(copy, copy, ONE_COPY, chosen);
    } else {
        for (int k = 0; k < chosen.count; k++) {
            int64_t at = chosen.lanes[k] * copy.run;
            rlx_copy(copy.dst + at, copy.src + (at & copy.follow), copy.run);
        }
    }
}

INLINE void fill_rows(char *dst, const rlx_pattern *value, int64_t run, selection chosen) {
    if (is_whole(chosen)) {
        rlx_fill(dst, chosen.count * run, value);
    } else if (run <= RLX_INLINE_ROW && !value->record) {
        char twice[2 * RLX_PATTERN_BYTES];
        memcpy(twice, value->repeated, RLX_PATTERN_BYTES);
        memcpy(twice + RLX_PATTERN_BYTES, value->repeated, RLX_PATTERN_BYTES);
        row_copy fill = {dst, twice, run, 0};
        move_rows(fill, fill, ONE_FILL, chosen);
    } else {
        for (int k = 0; k < chosen.count; k++) rlx_fill(dst + chosen.lanes[k] * run, run, value);
    }
}

INLINE void finish_copies(row_copy *held, selection chosen) {
    if (held->run) copy_rows(*held, chosen);
    held->run = 0;
}

/* Holds each copy back until the next is known: narrow rows of one width go a quarter faster two at a time. */
INLINE void queue_copy(row_copy *held, row_copy next, selection chosen) {
    if (held->run == next.run && next.run <= LINE_BYTES && !is_whole(chosen)) {
        move_rows(*held, next, TWO_COPIES, chosen);
        held->run = 0;
    } else {
        finish_copies(held, chosen);
        *held = next;
    }
}

INLINE void reset_by_state(const rlx_lanes *reset, const rlx_chunk *c, selection chosen) {
    row_copy held = {0};
    for (const rlx_lane_state *state = reset->states; state < reset->states + reset->count; state++) {
        int64_t outer = state->outer * c->first_part / RLX_OUTER_PARTS;
        int64_t end = state->outer * c->end_part / RLX_OUTER_PARTS;
        int64_t run = state->run, at = (outer * reset->lanes + c->first) * run;
        int is_value = state->from == RLX_FROM_VALUE, is_row = state->from != RLX_FROM_STATE;
        int is_one_record = is_value && state->value.record_bytes == run; /* then it is a row to copy */
        for (; outer < end; outer++, at += reset->lanes * run) {
            char *data = state->data + at;
            if (state->save) queue_copy(&held, (row_copy){state->save + at, data, run, -1}, chosen);
            if (is_value && !is_one_record) {
                finish_copies(&held, chosen); /* it may be this state's save */
                fill_rows(data, &state->value, run, chosen);
            } else {
                const char *source =
                    is_value ? (const char *)state->value.record : state->source + (is_row ? outer * run : at);
                queue_copy(&held, (row_copy){data, source, run, is_row ? 0 : -1}, chosen);
            }
        }
    }
    finish_copies(&held, chosen);
}

INLINE void move_plain_row(const rlx_lane_state *state, int64_t lane) {
    int64_t run = state->run, at = lane * run;
    if (run >= 32) move_row(state->data + at, state->source + at, run, 32, 1);
    else move_row(state->data + at, state->source + at, run, 16, 1);
}

/* With no list: for a few lanes that mispredicts less than a loop over the list for each state. */
INLINE void reset_few_by_lane(const rlx_lanes *reset, const rlx_chunk *c) {
    const rlx_lane_state *first = reset->states, *end = first + reset->count;
    for (int word = 0; word < (c->lanes + 63) / 64; word++) {
        for (uint64_t bits = c->bitmap[word]; bits; bits &= bits - 1) {
            int64_t lane = c->first + 64 * word + __builtin_ctzll(bits);
            for (const rlx_lane_state *state = first; state < end; state++) move_plain_row(state, lane);
        }
    }
}

/* Copies a line's worth, and asks for the lines `onward` bytes further on. */
INLINE void move_line(char *dst, const char *src, int64_t onward) {
    prefetch_row(src + onward, 1);
    prefetch_row(dst + onward, 1);
    ((half_line *)dst)[0] = ((const half_line *)src)[0];
    ((half_line *)dst)[1] = ((const half_line *)src)[1];
}

/* Wide rows go faster lane by lane, since the prefetching then runs on from one state to the next. */
INLINE void reset_wide_by_lane(const rlx_lanes *reset, const rlx_chunk *c, selection chosen) {
    const rlx_lane_state *first = reset->states, *end = first + reset->count;
    for (int k = 0; k < chosen.count; k++) {
        int64_t lane = c->first + chosen.lanes[k];
        int64_t gap = k + LANES_AHEAD < chosen.count ? chosen.lanes[k + LANES_AHEAD] - chosen.lanes[k] : 0;
        for (const rlx_lane_state *state = first; state < end; state++) {
            int64_t run = state->run, last = run - LINE_BYTES, onward = gap * run;
            char *dst = state->data + lane * run;
            const char *src = state->source + lane * run;
            if (last < 0) {
                prefetch_copy((row_copy){dst, src, run, -1}, onward, 1);
                move_plain_row(state, lane);
                continue;
            }
            for (int64_t at = 0; at < last; at += LINE_BYTES) move_line(dst + at, src + at, onward);
            move_line(dst + last, src + last, onward);
        }
    }
}

INLINE int can_go_by_lane(const rlx_lanes *reset, const rlx_chunk *c) {
    return reset->is_plain && c->end_part - c->first_part == RLX_OUTER_PARTS;
}

INLINE void reset_listed(const rlx_lanes *reset, const rlx_chunk *c) {
    lane_index list[RLX_CHUNK_LANES + LIST_SLACK];
    int count = list_lanes(list, c->bitmap, (c->lanes + 63) / 64);
    selection chosen = {list, count, c->lanes, reset->lanes * reset->lane_bytes <= CACHED_BYTES};
    if (!count) return;
    int is_wide = reset->lane_bytes > LINE_BYTES * (int64_t)reset->count;
    if (can_go_by_lane(reset, c) && is_wide && !chosen.is_cached && !is_whole(chosen))
        reset_wide_by_lane(reset, c, chosen);
    else reset_by_state(reset, c, chosen);
}

/* Returns 0, having done nothing, for a chunk that needs a list. */
INLINE int reset_unlisted(const rlx_lanes *reset, const rlx_chunk *c) {
    if (c->lanes > UNLISTED_LANES) return 0;
    int count = 0;
    for (int word = 0; word < (c->lanes + 63) / 64; word++) count += __builtin_popcountll(c->bitmap[word]);
    if (!count) return 1;
    if (!can_go_by_lane(reset, c) || count > c->lanes / 4) return 0;
    reset_few_by_lane(reset, c);
    return 1;
}

/* Two functions a level, so that the list's large frame and many registers are set up only when they are needed.
 * AVX-512 has none of its own: moves of 64 bytes were no faster. */
#define OUTLINE static __attribute__((noinline))

OUTLINE void listed_baseline(const rlx_lanes *reset, const rlx_chunk *c) { reset_listed(reset, c); }

OUTLINE void reset_baseline(const rlx_lanes *reset, const rlx_chunk *c) {
    if (!reset_unlisted(reset, c)) listed_baseline(reset, c);
}

#if defined(__x86_64__)
RLX_TARGET_AVX2 OUTLINE void listed_avx2(const rlx_lanes *reset, const rlx_chunk *c) { reset_listed(reset, c); }

RLX_TARGET_AVX2 OUTLINE void reset_avx2(const rlx_lanes *reset, const rlx_chunk *c) {
    if (!reset_unlisted(reset, c)) listed_avx2(reset, c);
}
#endif

void rlx_reset_chunk(const rlx_lanes *reset, const rlx_chunk *chunk) {
#if defined(__x86_64__)
    if (rlx_simd_level() != RLX_SIMD_SCALAR) {
        reset_avx2(reset, chunk);
        return;
    }
#endif
    reset_baseline(reset, chunk);
}
