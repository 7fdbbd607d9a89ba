/* Resetting the selected lanes of one chunk of a mask, on the calling thread. */
#ifndef RLX_LANES_CHUNK_H
#define RLX_LANES_CHUNK_H

#include "lanes/lanes.h"

enum {
    RLX_CHUNK_LANES = 16384, /* long lists keep more cache misses in flight */
    RLX_OUTER_PARTS = 32,
};

/* The lanes from `first` on that the bitmap selects, in some of the RLX_OUTER_PARTS into which each state's outer
 * range is divided. */
typedef struct {
    const uint64_t *bitmap;
    int64_t first;
    int lanes, first_part, end_part;
} rlx_chunk;

void rlx_reset_chunk(const rlx_lanes *reset, const rlx_chunk *chunk);

#endif
