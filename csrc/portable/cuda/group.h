/* The kernels of a group, less its programs and casts. A block owns a tile of lanes, so a barrier between two tasks is
 * all the waiting that there is. No pointer is `restrict`: a load that skipped the cache could miss an earlier task's
 * store. It comes after updates.h. */
#ifndef RLX_GROUP_H
#define RLX_GROUP_H

#include "../numeric/narrow.h"
#include "../numeric/scalar.h"
#include "group_launch.h"

/* A task in one step. `order` and `first_site` go with its faults. */
struct rlx_turn {
    const rlx_task *task;
    char *scratch;
    i64 order;
    int first_site;

    __device__ __forceinline__ char *pointer(int k) const {
        char *found = ((char *const *)(task + 1))[k];
        __builtin_assume(__isGlobal(found));
        return found;
    }
    __device__ __forceinline__ i64 word(int k) const { return ((const i64 *)(task + 1))[k]; }
};

/* These two are generated. The first returns whether this thread has failed. */
RLX_INLINE bool rlx_run_task(const rlx_turn &turn, i64 first, i64 end, const rlx_launch &launch);
RLX_INLINE void rlx_add_totals(const rlx_turn &turn);

RLX_INLINE bool rlx_is_selected(const rlx_moves &moves, i64 lane) {
    const int bits = moves.mask_bits;
    rlx_type type = bits == 4 ? RLX_U4 : bits == 8 ? RLX_U8 : bits == 16 ? RLX_U16 : bits == 32 ? RLX_U32 : RLX_U64;
    return rlx_load_bits(moves.mask, type, lane) & moves.significant;
}

/* Of `count` lanes: those from `first` on, or those of them that are listed. */
template <int WIDTH>
RLX_INLINE void rlx_move_rows(const rlx_lane_slot &slot, i64 lanes, i64 first, unsigned count, const int *listed) {
    typedef rlx_bytes<WIDTH, WIDTH> piece;
    const unsigned pieces = slot.run / WIDTH, total = slot.outer * count * pieces;
    for (unsigned k = threadIdx.x; k < total; k += RLX_GROUP_THREADS) {
        const unsigned row = k / pieces, place = k % pieces, outer = row / count, which = row % count;
        const i64 at = (outer * lanes + first + (listed ? listed[which] : which)) * pieces + place;
        const piece *from = !slot.source  ? (const piece *)slot.value + place % (slot.period / WIDTH)
                            : slot.is_row ? (const piece *)slot.source + outer * pieces + place
                                          : (const piece *)slot.source + at;
        if (slot.save) ((piece *)slot.save)[at] = ((const piece *)slot.data)[at];
        ((piece *)slot.data)[at] = *from;
    }
}

/* The mask is read before a barrier, since it may be one of the states. */
RLX_INLINE bool rlx_move_lanes(const rlx_turn &turn, i64 first, i64 end) {
    __shared__ int chosen[RLX_GROUP_THREADS], filled;
    const rlx_moves &moves = *(const rlx_moves *)(turn.task + 1);
    const int *listed = moves.mask ? chosen : nullptr;
    unsigned count = end - first < RLX_GROUP_THREADS ? end - first : RLX_GROUP_THREADS;
    if (listed) {
        const bool is_selected = threadIdx.x < count && rlx_is_selected(moves, first + threadIdx.x);
        if (!threadIdx.x) filled = 0;
        if (!(count = __syncthreads_count(is_selected))) return false;
        if (is_selected) chosen[atomicAdd(&filled, 1)] = threadIdx.x;
        __syncthreads();
    }
    const rlx_lane_slot *slot = (const rlx_lane_slot *)(&moves + 1);
    for (const rlx_lane_slot *last = slot + moves.slot_count; slot < last; slot += slot->slots) {
        if (slot->width == 16) rlx_move_rows<16>(*slot, moves.lanes, first, count, listed);
        else if (slot->width >= 4) rlx_move_rows<4>(*slot, moves.lanes, first, count, listed);
        else rlx_move_rows<1>(*slot, moves.lanes, first, count, listed);
    }
    return false;
}

extern "C" __global__ void __launch_bounds__(RLX_GROUP_THREADS)
    rlx_group_kernel(const rlx_group_launch group, const rlx_launch launch) {
    const i64 first = blockIdx.x * group.tile;
    const i64 end = first + group.tile < group.lanes ? first + group.tile : group.lanes;
    rlx_turn turn = {};
    bool has_failed = false;
    for (int step = 0; step < group.steps; step++) {
        turn.task = (const rlx_task *)group.tasks;
        for (int k = 0; k < group.count; k++, turn.order += (i64)1 << RLX_GROUP_LANE_BITS) {
            if (__syncthreads_or(has_failed || rlx_is_cancelled(launch, turn.order))) return;
            const rlx_task task = *turn.task;
            turn.scratch = launch.scratch + step * group.step_scratch_bytes + task.scratch_at;
            turn.first_site = task.kind << RLX_GROUP_SITE_BITS;
            for (i64 sweep = 0; sweep < task.sweeps; sweep++) {
                const i64 last = (sweep * group.lanes + end) * task.per_lane;
                for (i64 lane = (sweep * group.lanes + first) * task.per_lane; lane < last; lane += task.block_lanes)
                    has_failed |= task.kind == RLX_TASK_MOVES ? rlx_move_lanes(turn, lane, last)
                                                              : rlx_run_task(turn, lane, last, launch);
            }
            turn.task = (const rlx_task *)((const char *)turn.task + task.bytes);
        }
    }
}

/* One warp adds the sums to their buffers, in the order of the steps and the tasks. */
extern "C" __global__ void rlx_totals_kernel(const rlx_group_launch group, const rlx_launch launch) {
    if (rlx_is_cancelled(launch, 0)) return;
    rlx_turn turn = {};
    for (int step = 0; step < group.steps; step++) {
        turn.task = (const rlx_task *)group.tasks;
        for (int k = 0; k < group.count; k++) {
            turn.scratch = launch.scratch + step * group.step_scratch_bytes + turn.task->scratch_at;
            if (turn.task->sweeps) rlx_add_totals(turn);
            turn.task = (const rlx_task *)((const char *)turn.task + turn.task->bytes);
        }
    }
}

#endif
