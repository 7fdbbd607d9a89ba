/* Writes the ops of a group as the table that its kernel reads. */
#include <string.h>

#include "cuda/replay.h"

enum {
    LAUNCH_BYTES = 1 << 30, /* that the steps of one launch may touch */
    UNBOUNDED_STEPS = 16,
    MOST_SCRATCH_BYTES = 1 << 20, /* unless one step needs more */
    MANY_BLOCKS = 1024,           /* fill a large card */
    THREAD_BYTES = 16,
};

typedef struct {
    char *to;
    int64_t used;
} table;

static int64_t put(table *t, const void *data, int64_t bytes) {
    if (t->to && bytes) memcpy(t->to + t->used, data, (size_t)bytes);
    return t->used += bytes;
}

static void align(table *t) { t->used = (t->used + 15) & -16; }

static void put_moves(table *t, const rlx_lanes *reset) {
    rlx_moves moves = {(const unsigned char *)reset->mask.data, reset->mask.significant, reset->lanes,
                       .mask_bits = reset->mask.bits};
    for (int k = 0; k < reset->count; k++) moves.slot_count += rlx_cuda_slots(&reset->states[k]);
    put(t, &moves, sizeof moves);
    for (int k = 0; k < reset->count; t->used += rlx_cuda_slots(&reset->states[k++]) * (int64_t)sizeof(rlx_lane_slot))
        if (t->to) rlx_cuda_write_slot((rlx_lane_slot *)(t->to + t->used), &reset->states[k]);
}

/* As a reset of all the group's lanes. */
static void put_fill_or_copy(table *t, const rlx_op *op, const rlx_member *member, int64_t lanes) {
    rlx_lane_state state = {op->operands->data, .outer = member->sweeps};
    state.run = member->per_lane * op->operands->lane_bits / 8;
    if (op->kind == RLX_OP_COPY) state.from = RLX_FROM_STATE, state.source = op->operands[1].data;
    else if (op->fill.record && rlx_pattern_is_uniform(&op->fill)) rlx_pattern_init(&state.value, op->fill.record, 1);
    else state.value = op->fill;
    put_moves(t, &(rlx_lanes){.lanes = lanes, .count = 1, .states = &state});
}

static void put_call(table *t, const rlx_call_op *call, const char *on_device) {
    const rlx_kernel *code = call->code;
    int64_t values_at = (t->used + 8 * (code->param_count + code->dim_count) + 15) & -16;
    for (int k = 0; k < code->param_count; k++) {
        uintptr_t scalar = (uintptr_t)on_device + (uintptr_t)(values_at + code->value_offset[k]);
        put(t, code->value_offset[k] < 0 ? (const void *)&call->args[k] : &scalar, 8);
    }
    put(t, call->dims, 8 * code->dim_count);
    align(t);
    put(t, call->values, code->value_bytes);
}

/* Returns how many threads it could keep busy for each of the group's lanes. */
static int64_t put_task(table *t, const rlx_op *op, const rlx_member *member, int kind, const rlx_group_launch *group) {
    rlx_task task = {kind, 0, (int32_t)member->sweeps, (int32_t)member->per_lane, RLX_GROUP_THREADS,
                     (int32_t)group->step_scratch_bytes};
    int64_t start = t->used, threads = member->per_lane;
    t->used += sizeof task;
    if (op->kind == RLX_OP_KERNEL) {
        task.block_lanes = (int32_t)op->call.block_lanes, threads *= RLX_GROUP_THREADS / task.block_lanes;
        put_call(t, &op->call, group->tasks);
    } else if (op->kind == RLX_OP_CAST) {
        task.block_lanes *= op->operands->lane_bits == 4 ? 2 : 1;
        put(t, &op->operands[0].data, 8), put(t, &op->operands[1].data, 8);
    } else if (op->kind == RLX_OP_RESET_LANES) {
        put_moves(t, &op->reset);
    } else {
        task.sweeps = op->lanes != 0, task.per_lane = 1, threads = op->operands->bytes / group->lanes / THREAD_BYTES;
        put_fill_or_copy(t, op, member, group->lanes);
    }
    align(t);
    task.bytes = (int32_t)(t->used - start);
    if (t->to) memcpy(t->to + start, &task, sizeof task);
    return threads;
}

int64_t rlx_cuda_write_tasks(rlx_cuda_fused *fused, const rlx_schedule *schedule, const char *kinds, char *to) {
    rlx_group_launch *group = &fused->params;
    table t = {to, 0};
    int64_t steps = RLX_MOST_TASKS / group->count, bytes = 1, least_tile = 1;
    group->tile = RLX_GROUP_THREADS, group->step_scratch_bytes = 0, group->steps = 1;
    for (int64_t k = fused->first; k < fused->first + group->count; k++) {
        const rlx_op *op = schedule->ops[k];
        const rlx_member *member = &schedule->plan.members[k];
        int64_t threads = put_task(&t, op, member, kinds[k - fused->first], group);
        while (group->tile > 1 && group->tile * threads > RLX_GROUP_THREADS && group->lanes / group->tile < MANY_BLOCKS)
            group->tile /= 2;
        while (least_tile * member->per_lane % rlx_lane_multiple(op)) least_tile *= 2;
        for (int j = 0; j < op->operand_count; j++) bytes += op->operands[j].bytes;
        if (op->kind != RLX_OP_KERNEL) continue;
        group->step_scratch_bytes += op->call.scratch_bytes;
        if (op->call.code->is_unbounded) steps = rlx_smaller(steps, UNBOUNDED_STEPS);
    }
    if (group->tile < least_tile) group->tile = least_tile;
    steps = rlx_smaller(steps, 1 + MOST_SCRATCH_BYTES / (group->step_scratch_bytes + 1));
    fused->most_steps = (int)rlx_smaller(steps, 1 + LAUNCH_BYTES / bytes);
    return t.used;
}
