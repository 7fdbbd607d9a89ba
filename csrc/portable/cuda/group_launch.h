/* What the launch of a group reads, shared by the host code that writes it and the generated kernel. */
#ifndef RLX_GROUP_LAUNCH_H
#define RLX_GROUP_LAUNCH_H

#include "lane_launch.h"

#define RLX_GROUP_THREADS 256

/* So that the earliest fault has the lowest number, a fault's lane has step * tasks + task above it, and its site has
 * the task's kind. */
enum { RLX_GROUP_LANE_BITS = 30, RLX_GROUP_SITE_BITS = 18, RLX_MOST_TASKS = 1024, RLX_MOST_KINDS = 32 };

enum { RLX_TASK_MOVES = 0 }; /* the kind of fills, copies and resets. Each program and each cast has its own */

/* One op, whose lanes are [sweeps][the group's lanes][per_lane]. After it come an rlx_moves, a cast's two pointers, or
 * a kernel's pointers, dimensions and scalars. */
typedef struct __attribute__((aligned(16))) {
    int32_t kind, bytes; /* to the next task */
    int32_t sweeps, per_lane;
    int32_t block_lanes, scratch_at;
} rlx_task;

/* The slots follow. No mask selects every lane. */
typedef struct __attribute__((aligned(16))) {
    const unsigned char *mask;
    uint64_t significant;
    int64_t lanes;
    int32_t mask_bits, slot_count;
} rlx_moves;

/* Each block takes `tile` lanes through all the tasks, `steps` times. */
typedef struct {
    const char *tasks;
    int64_t lanes, tile, step_scratch_bytes;
    int32_t count, steps;
} rlx_group_launch;

#endif
