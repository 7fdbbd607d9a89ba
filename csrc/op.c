#include "op.h"

#include <stdlib.h>
#include <string.h>

#include "body.h"
#include "cast/cast.h"
#include "cpu.h"
#include "threads.h"

enum { LONG_CAST_VALUES = 1 << 19, LINE_BYTES = 64 };

int64_t rlx_op_run_built_in(const rlx_op *op) {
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
    default:
        rlx_reset_lanes(&op->reset);
        return 0;
    }
}

static inline int is_long_built_in(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_FILL: return op->fill.bytes >= RLX_PARALLEL_BYTES;
    case RLX_OP_COPY: return op->copy.bytes >= RLX_PARALLEL_BYTES / 2;
    case RLX_OP_CAST: return op->cast.count >= LONG_CAST_VALUES;
    default: return rlx_lanes_work(&op->reset) >= RLX_PARALLEL_BYTES;
    }
}

int64_t rlx_op_run_if_short(const rlx_op *op) {
    return is_long_built_in(op) ? RLX_OP_IS_LONG : rlx_op_run_built_in(op);
}

int64_t rlx_op_most_work(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_FILL: return op->fill.bytes / LINE_BYTES;
    case RLX_OP_COPY: return op->copy.bytes / LINE_BYTES;
    case RLX_OP_CAST: return op->cast.count / 8;
    case RLX_OP_RESET_LANES: return op->reset.lanes * op->reset.lane_bytes / LINE_BYTES;
    default: return !op->call.code->native && rlx_body_is_bounded(&op->call) ? op->call.over : RLX_UNWATCHED_WORK + 1;
    }
}

static int run_native(const rlx_call_op *call, rlx_watch *watch) {
    rlx_watch_unlock(watch);
    rlx_watch_set_current(NULL); /* it may take the lock and call us */
    int status = call->code->fn(call->args, call->dims, 0, call->over);
    rlx_watch_set_current(watch);
    return status;
}

int64_t rlx_op_run_watched(const rlx_op *op, rlx_watch *watch) {
    if (op->kind == RLX_OP_KERNEL)
        return op->call.code->native ? run_native(&op->call, watch) : rlx_body_run(&op->call, watch);
    if (is_long_built_in(op)) rlx_watch_unlock(watch);
    int64_t outcome = rlx_op_run_built_in(op);
    return watch->stopped ? RLX_OP_STOPPED : outcome;
}

static __attribute__((noinline)) int64_t run_long(const rlx_op *op) {
    rlx_watch watch;
    rlx_fp_state saved = rlx_fp_enter();
    rlx_watch_begin(&watch);
    int64_t outcome = rlx_op_run_watched(op, &watch);
    rlx_watch_end(&watch);
    rlx_fp_leave(saved);
    return outcome;
}

int64_t rlx_op_run(const rlx_op *op) {
    if (op->kind != RLX_OP_KERNEL) return is_long_built_in(op) ? run_long(op) : rlx_op_run_built_in(op);
    if (op->call.code->native) return run_long(op);
    rlx_fp_state saved = rlx_fp_enter();
    int64_t outcome = rlx_body_run(&op->call, NULL);
    rlx_fp_leave(saved);
    return outcome;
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
