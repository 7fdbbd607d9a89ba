#include "op.h"

#include <string.h>

#include "body.h"
#include "cast/cast.h"
#include "cpu.h"
#include "threads.h"

enum { LONG_CAST_VALUES = 1 << 19, LINE_BYTES = 64 };

static inline char *lane_of(const rlx_operand *operand, int64_t lane) {
    return operand->data + (uint64_t)(lane * operand->lane_bits) / 8;
}

static inline int64_t run_built_in(const rlx_op *op, int64_t begin, int64_t end) {
    if (op->kind == RLX_OP_RESET_LANES) {
        if (end - begin == op->lanes) rlx_reset_lanes(&op->reset);
        else rlx_reset_range(&op->reset, begin, end);
        return 0;
    }
    const rlx_operand *dst = op->operands, *src = dst + 1;
    char *first = lane_of(dst, begin), *last = lane_of(dst, end);
    if (op->kind == RLX_OP_CAST) {
        const rlx_cast_op *cast = &op->cast;
        int64_t bad = rlx_cast(first, cast->dst_type, lane_of(src, begin), cast->src_type, end - begin, cast->mode);
        return bad < 0 ? 0 : 1 + begin + bad;
    }
    if (op->kind == RLX_OP_COPY) {
        rlx_copy(first, lane_of(src, begin), end - begin);
    } else {
        rlx_fill(first, last - first, &op->fill);
        if (end * dst->lane_bits & 7) *last = (char)(op->fill.repeated[0] & 0x0F); /* the spare nibble is zero */
    }
    return 0;
}

int64_t rlx_op_run_lanes(const rlx_op *op, int64_t begin, int64_t end) {
    if (op->kind != RLX_OP_KERNEL) return run_built_in(op, begin, end);
    while (0 <= begin && begin < end) begin = rlx_body_advance(op, begin, end, op->call.run);
    return begin < 0 ? begin : 0;
}

static inline int is_long_built_in(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_FILL: return op->operands->bytes >= RLX_PARALLEL_BYTES;
    case RLX_OP_COPY: return op->operands->bytes >= RLX_PARALLEL_BYTES / 2;
    case RLX_OP_CAST: return op->lanes >= LONG_CAST_VALUES;
    default: return rlx_lanes_work(&op->reset) >= RLX_PARALLEL_BYTES;
    }
}

int64_t rlx_op_most_work(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_CAST: return op->lanes / 8;
    case RLX_OP_RESET_LANES: return op->lanes * op->reset.lane_bytes / LINE_BYTES;
    case RLX_OP_KERNEL: return !op->call.code->native && rlx_body_is_bounded(op) ? op->lanes : RLX_UNWATCHED_WORK + 1;
    default: return op->operands->bytes / LINE_BYTES;
    }
}

static int run_native(const rlx_op *op, rlx_watch *watch) {
    rlx_watch_unlock(watch);
    rlx_watch_set_current(NULL); /* it may take the lock and call us */
    int status = op->call.code->native(op->call.args, op->call.dims, 0, op->lanes);
    rlx_watch_set_current(watch);
    return status;
}

int64_t rlx_op_run_watched(const rlx_op *op, rlx_watch *watch) {
    if (op->kind == RLX_OP_KERNEL) return op->call.code->native ? run_native(op, watch) : rlx_body_run(op, watch);
    if (is_long_built_in(op)) rlx_watch_unlock(watch);
    int64_t outcome = rlx_op_run_lanes(op, 0, op->lanes);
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
    if (op->kind != RLX_OP_KERNEL) return is_long_built_in(op) ? run_long(op) : run_built_in(op, 0, op->lanes);
    if (op->call.code->native) return run_long(op);
    rlx_fp_state saved = rlx_fp_enter();
    int64_t outcome = rlx_body_run(op, NULL);
    rlx_fp_leave(saved);
    return outcome;
}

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

size_t rlx_op_clone(void *memory, const rlx_op *op) {
    arena *a = &(arena){memory, 0};
    rlx_op *kept = keep(a, op, sizeof *op), copy = *op;
    copy.operands = keep(a, op->operands, (size_t)op->operand_count * sizeof *op->operands);
    if (op->kind == RLX_OP_FILL) {
        copy.fill.record = keep_record(a, &op->fill);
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
        if (op->call.run) copy.call.run = keep(a, op->call.run, sizeof(rlx_run));
        for (int k = 0; kept && k < code->param_count; k++)
            if (code->value_offset[k] >= 0) copy.call.args[k] = copy.call.values + code->value_offset[k];
    }
    if (kept) *kept = copy;
    return a->used;
}
