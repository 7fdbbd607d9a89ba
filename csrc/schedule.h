/* A list of ops, and its replay on the CPU. */
#ifndef RLX_SCHEDULE_H
#define RLX_SCHEDULE_H

#include "op.h"

/* All zeros is an empty schedule. */
typedef struct {
    rlx_op **ops;
    int64_t count, capacity;
    int64_t most_work; /* of one step, as rlx_op_most_work counts it, and at least 1 for each op */
    rlx_pace pace;
} rlx_schedule;

typedef struct {
    int64_t steps;  /* completed */
    int64_t status; /* nonzero if an op failed or was stopped in the step after those */
    int64_t op;     /* which one; -1 if the replay was stopped between steps */
} rlx_replayed;

/* Appends a clone of the op. Returns -1, changing nothing, when memory has run out. */
int rlx_schedule_append(rlx_schedule *schedule, const rlx_op *op);

/* Drops the ops from position `count` on; 0 frees everything. */
void rlx_schedule_truncate(rlx_schedule *schedule, int64_t count);

/* Runs `times` steps, unless an op fails or the watch stops it. The caller holds the lock, as for rlx_op_run. */
rlx_replayed rlx_schedule_replay(rlx_schedule *schedule, int64_t times);

#endif
