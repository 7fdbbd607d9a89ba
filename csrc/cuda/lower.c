/* What each op becomes on CUDA. Empty copies and grids are driver errors, so they become nothing. */
#include <string.h>

#include "cuda/lower.h"
#include "sizes.h"

enum {
    CAST_THREADS = 256,
    CAST_VALUES_PER_BLOCK = 2048,
    CAST_MAX_BLOCKS = 1 << 20,
    PHASE_BYTES_PER_BLOCK = 4096,
    BLOCK_BYTES = 64 << 10, /* what one block of the lane kernel moves when all its lanes are selected */
    MIN_GROUPS = 256,       /* blocks that it takes to fill a large card */
    MAX_SLICES = 1024,      /* blocks that share one lane: each costs a launch slot even if it is not selected */
};

_Static_assert(sizeof(rlx_lane_slot) == 64 && sizeof(rlx_lane_launch) <= RLX_MAX_PARAM_BYTES, "parameter limit");

static int launch(rlx_cuda_sink *sink, void *function, int64_t x, int64_t y, unsigned threads, void **params) {
    rlx_cu_kernel_node node = {function, (unsigned)x, (unsigned)y, 1, threads, 1, 1, .kernelParams = params};
    return sink->launch(sink, &node);
}

static int64_t slices_for(int64_t lane_bytes) {
    return rlx_smaller(rlx_divide_up(lane_bytes, BLOCK_BYTES), MAX_SLICES);
}

int rlx_cuda_slots(const rlx_lane_state *state) {
    int64_t bytes = state->from == RLX_FROM_VALUE ? state->value.record_bytes : 0;
    return bytes <= RLX_PATTERN_BYTES ? 1 : 1 + (int)rlx_divide_up(bytes - RLX_PATTERN_BYTES, sizeof(rlx_lane_slot));
}

/* Whether the value is the same at each access of `width` bytes. */
static int repeats_every(const rlx_pattern *value, int width) {
    if (value->record) return 0;
    return memcmp(value->repeated, value->repeated + width, (size_t)(RLX_PATTERN_BYTES - width)) == 0;
}

static int route_for(const rlx_lane_launch *params, const rlx_lane_slot *slot, const rlx_lane_state *state) {
    int64_t outer_bytes = params->lanes * state->run;
    if (state->outer * outer_bytes / slot->width > INT32_MAX) return RLX_ROUTE_ANY;
    if (!slot->source && !repeats_every(&state->value, slot->width)) return RLX_ROUTE_ANY;
    uintptr_t starts = (uintptr_t)slot->data | (uintptr_t)slot->save | (uintptr_t)slot->source |
                       (uintptr_t)params->group | (uintptr_t)(state->outer > 1 ? outer_bytes : 0);
    int is_narrow = state->run == slot->width && state->run < 16 && !slot->is_row && starts % 16 == 0;
    return is_narrow ? RLX_ROUTE_NARROW : RLX_ROUTE_SMALL;
}

void rlx_cuda_write_slot(rlx_lane_slot *slot, const rlx_lane_state *state) {
    *slot = (rlx_lane_slot){.data = state->data, .save = state->save, .outer = state->outer, .run = state->run};
    slot->slots = (uint8_t)rlx_cuda_slots(state);
    if (state->from == RLX_FROM_VALUE) {
        const rlx_pattern *value = &state->value;
        slot->period = value->record ? (uint32_t)value->record_bytes : RLX_PATTERN_BYTES;
        memcpy((char *)slot + offsetof(rlx_lane_slot, value), value->record ? value->record : value->repeated,
               slot->period);
    } else {
        slot->source = state->source;
        slot->is_row = state->from == RLX_FROM_ROW;
    }
    uintptr_t bits = (uintptr_t)slot->data | (uintptr_t)slot->save | (uintptr_t)slot->source | (uintptr_t)slot->run |
                     slot->period | 16;
    slot->width = (uint8_t)(bits & -bits);
}

static void add_state(rlx_lane_launch *params, const rlx_lane_state *state) {
    rlx_lane_slot *slot = &params->slots[params->slot_count];
    rlx_cuda_write_slot(slot, state);
    params->slot_count += slot->slots;
    slot->route = (uint8_t)route_for(params, slot, state);
    params->is_all_narrow &= slot->route == RLX_ROUTE_NARROW;
}

/* A mask that is also a state can be read in place only if the block that reads a lane is the one that writes it. */
static int needs_mask_copy(const rlx_lanes *reset) {
    if (!reset->mask_is_state) return 0;
    int64_t slots = 0;
    for (int k = 0; k < reset->count; k++) slots += rlx_cuda_slots(&reset->states[k]);
    return slots > RLX_LANE_SLOTS || slices_for(reset->lane_bytes) > 1;
}

static int lower_lanes(const rlx_op *op, const rlx_lanes *reset, rlx_cuda_sink *sink) {
    if (!reset->lanes || !reset->count) return 0;
    rlx_lane_launch params = {(const unsigned char *)reset->mask.data, reset->mask.significant, reset->lanes,
                              .mask_bits = reset->mask.bits};
    if (needs_mask_copy(reset)) {
        rlx_cuda_copy copy = {op->scratch, reset->mask.data, .bytes = rlx_cuda_scratch_bytes(op)};
        int result = sink->copy(sink, &copy);
        if (result) return result;
        params.mask = op->scratch;
    }
    int64_t group = rlx_smaller(BLOCK_BYTES / reset->lane_bytes, rlx_divide_up(reset->lanes, MIN_GROUPS));
    if (group > 16) group = rlx_smaller(16 * rlx_divide_up(group, 16), RLX_LANE_GROUP); /* whole words of the mask */
    params.group = (int32_t)(group < 1 ? 1 : group);
    for (int k = 0; k < reset->count; params.slot_count = 0) {
        params.is_all_narrow = 1;
        while (k < reset->count && params.slot_count + rlx_cuda_slots(&reset->states[k]) <= RLX_LANE_SLOTS)
            add_state(&params, &reset->states[k++]);
        int result = launch(sink, op->function, rlx_divide_up(reset->lanes, params.group),
                            slices_for(reset->lane_bytes), RLX_LANE_THREADS, (void *[]){&params});
        if (result) return result;
    }
    return 0;
}

/* A fill is one lane in parts, so that the middle one takes 16-byte stores wherever the buffer starts. */
static int fill_by_kernel(const rlx_op *op, const rlx_pattern *value, rlx_cuda_sink *sink) {
    char *dst = op->operands->data;
    int64_t bytes = op->lanes * op->operands->lane_bits / 8; /* less a last half byte */
    int64_t head = value->record ? bytes : rlx_smaller((int64_t)(-(uintptr_t)dst % 16), bytes);
    int64_t ends[] = {head, bytes - (bytes - head) % 16, bytes, op->operands->bytes};
    int64_t at = 0;
    rlx_lane_state parts[4];
    rlx_lanes reset = {.lanes = 1, .lane_bytes = ends[3], .states = parts};
    for (int k = 0; k < 4; at = ends[k++]) {
        if (ends[k] == at) continue;
        rlx_lane_state *part = &parts[reset.count++];
        *part = (rlx_lane_state){.data = dst + at, .outer = 1, .run = ends[k] - at, .value = *value};
        for (int b = 0; b < RLX_PATTERN_BYTES; b++)
            part->value.repeated[b] = value->repeated[(at + b) % RLX_PATTERN_BYTES] & (k == 3 ? 0x0F : 0xFF);
    }
    return lower_lanes(op, &reset, sink);
}

static int lower_fill(const rlx_op *op, rlx_cuda_sink *sink) {
    if (!rlx_pattern_is_uniform(&op->fill)) return fill_by_kernel(op, &op->fill, sink);
    unsigned char byte = op->fill.record ? op->fill.record[0] : op->fill.repeated[0];
    if (!sink->set) {
        rlx_pattern bytes;
        rlx_pattern_init(&bytes, &byte, 1);
        return fill_by_kernel(op, &bytes, sink);
    }
    const rlx_operand *dst = op->operands;
    int64_t bytes = op->lanes * dst->lane_bits / 8;
    int result = bytes ? sink->set(sink, dst->data, byte, bytes) : 0;
    return result || bytes == dst->bytes ? result : sink->set(sink, dst->data + bytes, byte & 0x0F, 1);
}

static int lower_copy(const rlx_op *op, rlx_cuda_sink *sink) {
    rlx_cuda_copy copy = {op->operands[0].data, op->operands[1].data, op->operands->bytes, op->copy};
    if (!copy.bytes || copy.dst == copy.src) return 0;
    if (!rlx_cuda_scratch_bytes(op)) return sink->copy(sink, &copy);
    int result = sink->copy(sink, &(rlx_cuda_copy){op->scratch, copy.src, .bytes = copy.bytes});
    return result ? result : sink->copy(sink, &(rlx_cuda_copy){copy.dst, op->scratch, .bytes = copy.bytes});
}

static rlx_launch last_parameter(const rlx_op *op, const rlx_cuda_sink *sink, int launches_before, int phase) {
    uint64_t ticket = (uint64_t)op->reporter << RLX_TICKET_REPORTER | (uint64_t)launches_before << RLX_TICKET_PHASE;
    return (rlx_launch){op->record, ticket | sink->serial, op->scratch, phase};
}

static int lower_cast(const rlx_op *op, rlx_cuda_sink *sink) {
    int64_t count = op->lanes;
    if (!count) return 0;
    int result = rlx_cuda_scratch_bytes(op) ? sink->set(sink, op->scratch, 0xFF, sizeof(int64_t)) : 0;
    if (result) return result;
    int64_t blocks = rlx_smaller(rlx_divide_up(count, CAST_VALUES_PER_BLOCK), CAST_MAX_BLOCKS);
    rlx_launch last = last_parameter(op, sink, 0, 0);
    void *params[] = {&op->operands[0].data, &op->operands[1].data, &count, &last};
    return launch(sink, op->function, blocks, 1, CAST_THREADS, params);
}

static int lower_call(const rlx_op *op, rlx_cuda_sink *sink) {
    const rlx_call_op *call = &op->call;
    const rlx_kernel *code = call->code;
    if (!call->grid[0] || !call->grid[1] || !call->grid[2]) return 0;
    void *params[RLX_MAX_PARAMS + RLX_MAX_DIMS + 1];
    for (int k = 0; k < code->param_count; k++) params[k] = code->value_offset[k] < 0 ? &call->args[k] : call->args[k];
    for (int k = 0; k < code->dim_count; k++) params[code->param_count + k] = &call->dims[k];
    rlx_launch last;
    params[code->param_count + code->dim_count] = &last; /* the driver reads as many as the kernel has */
    const unsigned *grid = call->grid, *block = code->block;
    rlx_cu_kernel_node lanes = {
        op->function, grid[0], grid[1], grid[2], block[0], block[1], block[2], code->shared_bytes,
        .kernelParams = params,
    };
    int64_t bytes = code->is_generated ? 16 * call->scratch_bytes : call->bytes;
    int64_t phase_blocks = rlx_smaller(1 + bytes / PHASE_BYTES_PER_BLOCK, MAX_SLICES);
    int result = 0;
    for (int k = 0; k <= code->phases_before + code->phases_after && !result; k++) {
        last = last_parameter(op, sink, k, k - (k > code->phases_before));
        if (k == code->phases_before) result = sink->launch(sink, &lanes);
        else result = launch(sink, code->phases, phase_blocks, 1, block[0], params);
    }
    return result;
}

int rlx_cuda_lower(const rlx_op *op, rlx_cuda_sink *sink) {
    switch (op->kind) {
    case RLX_OP_FILL: return lower_fill(op, sink);
    case RLX_OP_COPY: return lower_copy(op, sink);
    case RLX_OP_CAST: return lower_cast(op, sink);
    case RLX_OP_RESET_LANES: return lower_lanes(op, &op->reset, sink);
    case RLX_OP_KERNEL: return lower_call(op, sink);
    }
    return 0;
}

int rlx_cuda_uses_lane_kernel(const rlx_op *op) {
    return op->kind == RLX_OP_RESET_LANES || (op->kind == RLX_OP_FILL && !rlx_pattern_is_uniform(&op->fill));
}

int64_t rlx_cuda_scratch_bytes(const rlx_op *op) {
    switch (op->kind) {
    case RLX_OP_COPY: {
        const rlx_operand *dst = op->operands, *src = dst + 1; /* the driver leaves overlapping copies undefined */
        return dst->data != src->data && rlx_clash_with(dst, src, 1) ? dst->bytes : 0;
    }
    case RLX_OP_CAST:
        if (!op->lanes || op->record) return 0;
        return rlx_cast_can_fail(op->cast.src_type, op->cast.dst_type, op->cast.mode) ? 8 : 0;
    case RLX_OP_KERNEL:
        return op->lanes ? op->call.scratch_bytes : 0;
    case RLX_OP_RESET_LANES:
        return needs_mask_copy(&op->reset) ? rlx_packed_bytes(op->reset.lanes, op->reset.mask.bits) : 0;
    default:
        return 0;
    }
}
