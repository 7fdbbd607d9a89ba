/* Resetting six f32 fields under a new mask each call, beside a memcpy for each selected row. */
#include "lanes/lanes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum { FIELDS = 6, MASKS = 128, GAP = 320 /* between fields, so that they fall on different cache sets */ };

typedef struct {
    rlx_lanes reset;
    const char *masks;
    int64_t turn;
} lane_work;

static const char *next_mask(lane_work *work) { return work->masks + work->turn++ % MASKS * work->reset.lanes; }

static void run_reset(void *context, int64_t calls) {
    lane_work *work = context;
    while (calls--) {
        work->reset.mask.data = next_mask(work);
        rlx_reset_lanes(&work->reset);
    }
}

static void run_row_copies(void *context, int64_t calls) {
    lane_work *work = context;
    const rlx_lane_state *states = work->reset.states;
    const int64_t lanes = work->reset.lanes, run = states->run;
    while (calls--) {
        const char *mask = next_mask(work);
        for (int64_t lane = 0; lane < lanes; lane++)
            for (int k = 0; mask[lane] && k < FIELDS; k++)
                memcpy(states[k].data + lane * run, states[k].source + lane * run, (size_t)run);
    }
}

static void race_reset(int64_t lanes, int64_t width, int percent) {
    int64_t run = 4 * width, stride = lanes * run + GAP, bytes = FIELDS * stride, selected = 0;
    char *data = present_memory(bytes), *expected = present_memory(bytes), *masks = present_memory(MASKS * lanes);
    char *fresh = (char *)random_floats(bytes / 4), name[64];
    for (int64_t k = 0; k < MASKS * lanes; k++) selected += masks[k] = k == 0 || 100.0 * random_unit() < percent;
    rlx_lane_state states[FIELDS];
    for (int k = 0; k < FIELDS; k++)
        states[k] = (rlx_lane_state){
            .data = data + k * stride, .source = fresh + k * stride, .outer = 1, .run = run, .from = RLX_FROM_STATE};
    rlx_lanes reset = {.mask = {masks, 8, 0xFF}, .lanes = lanes, .count = FIELDS, .states = states};
    rlx_lanes_plan(&reset);
    lane_work plain = {reset, masks, 0}, ours = plain;

    run_row_copies(&plain, 1);
    memcpy(expected, data, (size_t)bytes);
    memset(data, 0, (size_t)bytes);
    run_reset(&ours, 1);
    require(memcmp(data, expected, (size_t)bytes) == 0, "the reset lanes");

    int64_t moved = lanes + 2 * FIELDS * run * selected / MASKS;
    copy_work whole = {data, fresh, bytes};
    contender all[] = {{"memcpy of each row", run_row_copies, &plain, moved},
                       {"rlx_reset_lanes", run_reset, &ours, moved},
                       memcpy_contender(&whole)};
    snprintf(name, sizeof name, "reset %lld x %lld, %d%%", (long long)lanes, (long long)width, percent);
    race(name, all, percent == 100 ? 3 : 2);
    free(data);
    free(expected);
    free(masks);
    free(fresh);
}

void bench_lanes(void) {
    const int64_t shapes[][2] = {{64, 8}, {4096, 64}, {65536, 4}};
    const int percents[] = {1, 50, 100};
    for (int shape = 0; shape < COUNT_OF(shapes); shape++)
        for (int k = 0; k < COUNT_OF(percents); k++) race_reset(shapes[shape][0], shapes[shape][1], percents[k]);
}
