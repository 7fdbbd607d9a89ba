/* A schedule on CUDA: its groups as launches, and all of it as a graph. */
#ifndef RLX_CUDA_REPLAY_H
#define RLX_CUDA_REPLAY_H

#include "cuda/lower.h"
#include "portable/cuda/group_launch.h"
#include "schedule.h"

/* One launch of portable/cuda/group.h, which stands for `params.count` ops of a group. */
typedef struct {
    int64_t first; /* of those ops */
    rlx_group_launch params;
    int most_steps; /* that keep the launch short */
    void *function, *totals, *scratch;
    rlx_fault_record *record;
    int reporter;
} rlx_cuda_fused;

/* Given `first`, and the count and the lanes in `params`, works out the rest of those, and `most_steps`. Returns the
 * bytes of the tasks, and writes them if there is a place `to`, which is to be copied to `params.tasks`. */
int64_t rlx_cuda_write_tasks(rlx_cuda_fused *fused, const rlx_schedule *schedule, const char *kinds, char *to);

typedef struct {
    const rlx_schedule *schedule;
    const rlx_cuda_fused *fused; /* in order */
    int64_t fused_count;
    void *seal, *record, *steps; /* if an op can fail: the kernel of portable/cuda/seal.cu, and two arguments */
} rlx_cuda_replay;

/* One executable graph that runs a step. On failure nothing is left to destroy. */
int rlx_cuda_build_graph(const rlx_cuda_replay *replay, void *context, void **executable);

/* Queues up to `most_steps` steps, where one launch stands for all the ops. */
int rlx_cuda_queue_steps(const rlx_cuda_replay *replay, int steps, void *stream);

#endif
