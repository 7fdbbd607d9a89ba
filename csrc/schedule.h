/* A list of ops, and its replay on the CPU. */
#ifndef RLX_SCHEDULE_H
#define RLX_SCHEDULE_H

#include "op.h"
#include "replay/plan.h"

/* All zeros is an empty schedule. */
typedef struct {
    rlx_op **ops;
    int64_t count, capacity;
    int64_t most_work; /* of one step, as rlx_op_most_work counts it, and at least 1 for each op */
    rlx_pace pace;
    rlx_plan plan; /* empty if the ops run as recorded */
    void *workspace; /* for tiles. It only grows */
    int64_t workspace_bytes;
    int64_t *op_ns;       /* while profiling: the time of each op so far */
    int64_t forced_tiles; /* for tests: every group runs in this many, whatever its size */
} rlx_schedule;

enum { RLX_BETWEEN_STEPS = -1, RLX_IN_TILES = -2 };

typedef struct {
    int64_t steps;  /* completed */
    int64_t status; /* nonzero if an op failed or was stopped in the step after those */
    int64_t op;     /* which one, or else where the replay was stopped */
} rlx_replayed;

/* Appends a clone of the op. Returns -1, changing nothing, when memory has run out. */
int rlx_schedule_append(rlx_schedule *schedule, const rlx_op *op);

/* Drops the plan, and the ops from position `count` on; 0 frees everything. */
void rlx_schedule_truncate(rlx_schedule *schedule, int64_t count);

/* Runs `times` steps, unless an op fails or the watch stops it. The caller holds the lock, as for rlx_op_run. */
rlx_replayed rlx_schedule_replay(rlx_schedule *schedule, int64_t times);

#endif
