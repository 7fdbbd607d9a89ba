/* Casts among bool and the 4- and 8-bit integers, which never leave byte elements. */
#ifndef RLX_CAST_VIA8_H
#define RLX_CAST_VIA8_H

#include "vector.h"

INLINE void bytes_block(cursor *at, rlx_type from, rlx_type to, rlx_mode mode) {
    u8v v = load_bytes(at, from);
    uint8_t high = (uint8_t)rlx_max_bits(to);
    int8_t low = (int8_t)-(int)rlx_min_bits(to);
    u8v negative = rlx_type_is_signed(from) ? (u8v)((i8v)v < 0) : (u8v){0};
    u8v below = rlx_type_is_signed(from) ? (u8v)((i8v)v < low) : (u8v){0};
    u8v above = (u8v)(v > high) & ~negative;
    if (rlx_mode_checks(mode)) at->refused |= (i32v)(below | above);
    if (to == RLX_BOOL)
        v = (u8v)(v != 0) & 1;
    else if (mode == RLX_SATURATE)
        v = SELECT(u8v, below, SPLAT(i8v, low), SELECT(u8v, above, SPLAT(u8v, high), v));
    store_bytes(at, to, v);
}

#endif
