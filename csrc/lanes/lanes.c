/* Reads the mask a chunk at a time, and shares a large reset out between threads. */
#include "lanes/lanes.h"

#include "lanes/chunk.h"
#include "sizes.h"
#include "threads.h"

enum {
    SAMPLES = 4,
    SAMPLE_LANES = 128,
    TASK_BYTES = 256 << 10,
    UNBROKEN_BYTES = 64 << 20, /* the most that one thread does without tasks, or that lies between two samples */
    FEW_LANES = 512, /* too few to share out 64 at a time */
    WIDE_ROW = 4096, /* threads that write narrower rows side by side fight over cache lines */
};

static inline void reset_range(const rlx_lanes *reset, int64_t first, int64_t end) {
    uint64_t bitmap[RLX_CHUNK_LANES / 64];
    for (; first < end; first += RLX_CHUNK_LANES) {
        int lanes = (int)rlx_smaller(RLX_CHUNK_LANES, end - first);
        rlx_mask_bitmap(bitmap, &reset->mask, first, lanes);
        rlx_reset_chunk(reset, &(rlx_chunk){bitmap, first, lanes, 0, RLX_OUTER_PARTS});
    }
}

void rlx_reset_range(const rlx_lanes *reset, int64_t first, int64_t end) { reset_range(reset, first, end); }

typedef struct {
    const rlx_lanes *reset;
    int64_t task_lanes;
    uint64_t bitmap[FEW_LANES / 64];
} lane_job;

static void range_task(void *context, int64_t task) {
    const lane_job *job = context;
    int64_t first = task * job->task_lanes;
    reset_range(job->reset, first, rlx_smaller(first + job->task_lanes, job->reset->lanes));
}

static void lane_task(void *context, int64_t lane) {
    const lane_job *job = context;
    const uint64_t selected = 1;
    if (job->bitmap[lane / 64] >> lane % 64 & 1)
        rlx_reset_chunk(job->reset, &(rlx_chunk){&selected, lane, 1, 0, RLX_OUTER_PARTS});
}

static void outer_task(void *context, int64_t part) {
    const lane_job *job = context;
    rlx_reset_chunk(job->reset, &(rlx_chunk){job->bitmap, 0, (int)job->reset->lanes, (int)part, (int)part + 1});
}

static int has_mostly_narrow_rows(const rlx_lanes *reset) {
    int64_t balance = 0;
    for (const rlx_lane_state *state = reset->states; state < reset->states + reset->count; state++)
        balance += (state->run < WIDE_ROW ? 1 : -1) * state->outer * state->run;
    return balance > 0;
}

/* Few lanes and much work: either the rows are many, as in a time-major rollout, and threads share out the outer
 * range; or they are wide, and threads take a lane each. A lone wide lane is split by the copy or fill itself. */
static void reset_few_lanes(const rlx_lanes *reset) {
    lane_job job = {.reset = reset};
    int lanes = (int)reset->lanes, selected = 0;
    rlx_mask_bitmap(job.bitmap, &reset->mask, 0, lanes);
    for (int word = 0; word < FEW_LANES / 64; word++) selected += __builtin_popcountll(job.bitmap[word]);
    if (has_mostly_narrow_rows(reset)) rlx_parallel_for(RLX_OUTER_PARTS, outer_task, &job);
    else if (selected > 1) rlx_parallel_for(lanes, lane_task, &job);
    else rlx_reset_chunk(reset, &(rlx_chunk){job.bitmap, 0, lanes, 0, RLX_OUTER_PARTS});
}

int64_t rlx_lanes_sampled_work(const rlx_lanes *reset) {
    int64_t lanes = reset->lanes, most = lanes * reset->lane_bytes;
    int64_t samples = SAMPLES + most / UNBROKEN_BYTES;
    int64_t step = rlx_divide_up(lanes, samples * SAMPLE_LANES) * SAMPLE_LANES, seen = 0, selected = 0;
    for (int64_t first = 0; first < lanes; first += step) {
        uint64_t bitmap[SAMPLE_LANES / 64] = {0};
        int count = (int)rlx_smaller(SAMPLE_LANES, lanes - first);
        rlx_mask_bitmap(bitmap, &reset->mask, first, count);
        for (int word = 0; word < SAMPLE_LANES / 64; word++) selected += __builtin_popcountll(bitmap[word]);
        seen += count;
    }
    return lanes / 8 * reset->mask.bits + most / seen * selected * 2;
}

static __attribute__((noinline)) void reset_on_threads(const rlx_lanes *reset, int64_t work) {
    if (reset->lanes < FEW_LANES) {
        reset_few_lanes(reset);
    } else {
        lane_job job = {.reset = reset, .task_lanes = 64 * rlx_divide_up(reset->lanes / 64, work / TASK_BYTES)};
        rlx_parallel_for(rlx_divide_up(reset->lanes, job.task_lanes), range_task, &job);
    }
}

void rlx_reset_lanes(const rlx_lanes *reset) {
    int64_t work = rlx_lanes_work(reset);
    int is_one_task = work < RLX_PARALLEL_BYTES || (work < UNBROKEN_BYTES && rlx_num_threads() == 1);
    if (is_one_task) reset_range(reset, 0, reset->lanes);
    else reset_on_threads(reset, work);
}
