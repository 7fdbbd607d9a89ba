#define _POSIX_C_SOURCE 200809L
#include "op.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cast/cast.h"
#include "cpu.h"
#include "sizes.h"
#include "threads.h"

enum { TASK_NS = 25000, MAX_TASKS = 1024, UNTIMED_PARALLEL_UNITS = 1 << 18, LONG_CAST_VALUES = 1 << 19 };

int64_t rlx_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A body's time grows with its index range or, where it loops under over=1, with its buffers. */
static inline int64_t units_of(const rlx_call_op *call) { return call->over / 2 + call->bytes / 32 + 1; }

typedef struct {
    const rlx_call_op *call;
    int64_t task_indices, timed_task;
} body_job;

static void body_task(void *context, int64_t task) {
    const body_job *job = context;
    const rlx_call_op *call = job->call;
    int64_t begin = task * job->task_indices, count = rlx_smaller(job->task_indices, call->over - begin);
    int64_t start = task == job->timed_task ? rlx_now_ns() : 0;
    call->code->fn(call->args, call->dims, begin, begin + count);
    if (task != job->timed_task) return;
    float share = (float)count / (float)call->over;
    rlx_pace_record(&call->code->pace, rlx_now_ns() - start, share * (float)units_of(call));
}

static __attribute__((noinline)) void run_body_timed(const rlx_call_op *call, float predicted) {
    if (predicted == 0 && units_of(call) >= UNTIMED_PARALLEL_UNITS) predicted = (float)units_of(call);
    body_job job = {call, call->over, 0};
    if (predicted >= 2 * RLX_LONG_NS && rlx_num_threads() > 1) {
        int64_t tasks = predicted > (float)TASK_NS * MAX_TASKS ? MAX_TASKS : (int64_t)(predicted / TASK_NS);
        job.task_indices = rlx_divide_up(call->over, tasks);
        /* Whole vectors and cache lines, unless the indices are few and heavy. */
        if (job.task_indices >= 256) job.task_indices -= job.task_indices % 64;
        job.timed_task = call->over / job.task_indices / 2;
    }
    rlx_parallel_for(rlx_divide_up(call->over, job.task_indices), body_task, &job);
}

static inline void run_body(const rlx_call_op *call, float predicted) {
    if (call->over == 0) return;
    if (rlx_pace_due(&call->code->pace, predicted)) run_body_timed(call, predicted);
    else call->code->fn(call->args, call->dims, 0, call->over);
}

static inline int run_call(const rlx_call_op *call) {
    if (call->code->native) return call->code->fn(call->args, call->dims, 0, call->over);
    run_body(call, rlx_pace_predict(&call->code->pace, units_of(call)));
    return 0;
}

int64_t rlx_op_run_in_default_fp(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_FILL:
        rlx_fill(op->fill.dst, op->fill.bytes, &op->fill.value);
        if (op->fill.half_byte) op->fill.dst[op->fill.bytes] = (char)(op->fill.value.repeated[0] & 0x0F);
        return 0;
    case RLX_OP_COPY:
        rlx_copy(op->copy.dst, op->copy.src, op->copy.bytes);
        return 0;
    case RLX_OP_CAST: {
        const rlx_cast_op *cast = &op->cast;
        return 1 + rlx_cast(cast->dst, cast->dst_type, cast->src, cast->src_type, cast->count, cast->mode);
    }
    case RLX_OP_RESET_LANES:
        rlx_reset_lanes(&op->reset);
        return 0;
    case RLX_OP_KERNEL:
        return run_call(&op->call);
    }
    return 0;
}

int64_t rlx_op_run(const rlx_op *op) {
    if (op->kind != RLX_OP_KERNEL) return rlx_op_run_in_default_fp(op); /* a cast sets the state itself */
    rlx_fp_state saved = rlx_fp_enter();
    int status = run_call(&op->call);
    rlx_fp_leave(saved);
    return status;
}

static inline int64_t run_call_if_short(const rlx_call_op *call) {
    float predicted = rlx_pace_predict(&call->code->pace, units_of(call));
    if (predicted == 0 || predicted >= RLX_LONG_NS) return RLX_OP_IS_LONG; /* a native kernel is never timed */
    rlx_fp_state saved = rlx_fp_enter();
    run_body(call, predicted);
    rlx_fp_leave(saved);
    return 0;
}

int64_t rlx_op_run_if_short(const rlx_op *op) {
    int is_long = 0;
    switch (op->kind) {
    case RLX_OP_KERNEL: return run_call_if_short(&op->call);
    case RLX_OP_FILL: is_long = op->fill.bytes >= RLX_PARALLEL_BYTES; break;
    case RLX_OP_COPY: is_long = op->copy.bytes >= RLX_PARALLEL_BYTES / 2; break;
    case RLX_OP_CAST: is_long = op->cast.count >= LONG_CAST_VALUES; break;
    case RLX_OP_RESET_LANES: is_long = rlx_lanes_work(&op->reset) >= RLX_PARALLEL_BYTES; break;
    }
    return is_long ? RLX_OP_IS_LONG : rlx_op_run_in_default_fp(op);
}

/* Cloning runs twice over the op: without `memory` to measure it, then to copy it. */
typedef struct {
    char *memory;
    size_t used;
} arena;

static void *keep(arena *a, const void *data, size_t bytes) {
    char *copy = a->memory ? a->memory + a->used : NULL;
    if (copy && bytes) memcpy(copy, data, bytes);
    a->used += (bytes + 15) & ~(size_t)15;
    return copy;
}

static const unsigned char *keep_record(arena *a, const rlx_pattern *value) {
    return value->record ? keep(a, value->record, (size_t)value->record_bytes) : NULL;
}

static void keep_op(arena *a, const rlx_op *op) {
    rlx_op *kept = keep(a, op, sizeof *op), copy = *op;
    if (op->kind == RLX_OP_FILL) {
        copy.fill.value.record = keep_record(a, &op->fill.value);
    } else if (op->kind == RLX_OP_RESET_LANES) {
        rlx_lane_state *states = keep(a, op->reset.states, (size_t)op->reset.count * sizeof *states);
        for (int k = 0; k < op->reset.count; k++) {
            const unsigned char *record = keep_record(a, &op->reset.states[k].value);
            if (kept) states[k].value.record = record;
        }
        copy.reset.states = states;
    } else if (op->kind == RLX_OP_KERNEL) {
        const rlx_kernel *code = op->call.code;
        copy.call.args = keep(a, op->call.args, (size_t)code->param_count * sizeof(void *));
        copy.call.dims = keep(a, op->call.dims, (size_t)code->dim_count * sizeof(int64_t));
        copy.call.values = keep(a, op->call.values, (size_t)code->value_bytes);
        for (int k = 0; kept && k < code->param_count; k++)
            if (code->value_offset[k] >= 0) copy.call.args[k] = copy.call.values + code->value_offset[k];
    }
    if (kept) *kept = copy;
}

rlx_op *rlx_op_clone(const rlx_op *op) {
    arena measure = {NULL, 0};
    keep_op(&measure, op);
    arena copy = {malloc(measure.used), 0};
    if (copy.memory) keep_op(&copy, op);
    return (rlx_op *)copy.memory;
}
