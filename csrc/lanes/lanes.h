/* Masked reset of lanes on the CPU. */
#ifndef RLX_LANES_H
#define RLX_LANES_H

#include <stdint.h>

#include "bytes.h"
#include "lanes/mask.h"
#include "threads.h"

#define RLX_INLINE_ROW 1024 /* wider rows go through memcpy */

typedef enum {
    RLX_FROM_VALUE, /* one value everywhere */
    RLX_FROM_ROW,   /* source is [outer][run] */
    RLX_FROM_STATE, /* source is laid out as the state */
} rlx_lane_source;

/* A state seen as [outer][lanes][run bytes], neither of them zero. `save`, if not NULL, has the same layout. */
typedef struct {
    char *data, *save;
    const char *source;
    int64_t outer, run;
    rlx_lane_source from;
    rlx_pattern value;
} rlx_lane_state;

/* Nothing written overlaps anything else, except that the mask may be a state with one value a lane. */
typedef struct {
    rlx_mask mask;
    int64_t lanes;
    int64_t lane_bytes; /* written for one selected lane, over all states and saves */
    int is_plain;       /* the usual reset: lanes on the first axis, from buffers of the same shape, in moderate rows */
    int mask_is_state;
    int count;
    const rlx_lane_state *states;
} rlx_lanes;

/* Sets `lane_bytes` and `is_plain` from the states. */
static inline void rlx_lanes_plan(rlx_lanes *reset) {
    int64_t lane_bytes = 0;
    int is_plain = 1;
    for (int k = 0; k < reset->count; k++) {
        const rlx_lane_state *state = &reset->states[k];
        lane_bytes += state->outer * state->run * (state->save ? 2 : 1);
        is_plain &= state->outer == 1 && !state->save && state->from == RLX_FROM_STATE && state->run >= 16 &&
                    state->run <= RLX_INLINE_ROW;
    }
    reset->lane_bytes = lane_bytes, reset->is_plain = is_plain;
}

void rlx_reset_lanes(const rlx_lanes *reset);

/* Only the lanes from `first`, which begins a byte of the mask, to `end`. */
void rlx_reset_range(const rlx_lanes *reset, int64_t first, int64_t end);

int64_t rlx_lanes_sampled_work(const rlx_lanes *reset);

/* About how many bytes the reset will touch: an upper bound when that is small, else from a sample of the mask. */
static inline int64_t rlx_lanes_work(const rlx_lanes *reset) {
    int64_t most = reset->lanes * reset->lane_bytes;
    return most < RLX_PARALLEL_BYTES / 2 ? 2 * most : rlx_lanes_sampled_work(reset);
}

#endif
