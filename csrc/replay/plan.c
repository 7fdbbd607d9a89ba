/* An op may go through its lanes in several sweeps, each of which the group's lanes divide alike. So a copy of all of
 * f32[4, n] can join a kernel that owns columns: it makes four sweeps. What two ops must agree on is the period of the
 * memory that they share, which does not change when neighbouring lanes are taken as one. So a group's lanes are the
 * greatest common divisor of what its ops can tell apart. */
#include "replay/plan.h"

#include "cpu.h"
#include "portable/cuda/group_launch.h"
#include "replay/spans.h"

enum {
    LINE_LANES = 64,           /* fill whole cache lines, even of bools */
    FEW_LANES = 512,           /* of a kernel, to take as one */
    FEW_BYTES = 32 << 10,      /* of a built-in op, likewise. On CUDA no lane may have more */
    WIDEST_BYTES = 1 << 20,    /* and on the CPU */
    LEAST_LANES = 16,          /* that are left to share out */
    LEAST_HEAVY_LANES = 256,   /* if each may take any time */
    SMALL_SHARE = 64 << 10,    /* of memory that all lanes read or accumulate into */
    MOST_SHARED = 512 << 10,
    MOST_COPY_BYTES = 1 << 20, /* of one op */
    MOST_WORKSPACE = 16 << 20,
    RESET_ONE_IN = 16, /* a guess at the lanes that a reset selects */
    LIVE_OPS = 4,      /* in a rollout, only the memory of a few ops in a row is worth keeping */
};

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

#define EACH_OPERAND(operand, op) \
    for (const rlx_operand *operand = (op)->operands; operand < (op)->operands + (op)->operand_count; operand++) \
        if (operand->bytes)

/* In whole bytes. */
static rlx_part part_of(const rlx_op *op, const rlx_operand *operand) {
    rlx_part part = {operand->lane_bits, 1, operand->lane_bits ? op->lanes : 0, 0};
    if (op->kind == RLX_OP_KERNEL) part = op->call.parts[operand->argument];
    if (part.bits % 8) part = (rlx_part){2 * part.bits, 2 * part.unit, part.count % 2 ? 0 : part.count / 2, 0};
    return part;
}

static int fits(rlx_part part, int64_t sweep) {
    return part.count && sweep % part.unit == 0 && part.count % (sweep / part.unit) == 0;
}

static int is_written(const rlx_operand *operand) { return (operand->access & RLX_WRITES) != 0; }
static int64_t scratch_of(const rlx_op *op) { return op->kind == RLX_OP_KERNEL ? op->call.scratch_bytes : 0; }
static int64_t copies_of(const rlx_op *op) { return op->kind == RLX_OP_KERNEL ? op->call.copy_bytes : 0; }

int64_t rlx_lane_multiple(const rlx_op *op) {
    if (op->kind == RLX_OP_RESET_LANES) return op->reset.mask.bits == 4 ? 2 : 1;
    if (op->kind == RLX_OP_CAST) return op->operands[1].lane_bits == 4 ? 2 : 1;
    return scratch_of(op) ? op->call.code->lane_multiple : 1;
}

/* The first operand that the op writes and that sweeps of this length do not divide, or -1. */
static int misfit(const rlx_op *op, int64_t sweep) {
    EACH_OPERAND(operand, op) {
        rlx_part part = part_of(op, operand);
        if (is_written(operand) && !part.accumulation && !fits(part, sweep)) return (int)(operand - op->operands);
    }
    return -1;
}

static int can_sweep(const rlx_op *op, int64_t sweep) {
    int ends_well = sweep == op->lanes || (op->lanes % sweep == 0 && sweep % rlx_lane_multiple(op) == 0);
    return ends_well && misfit(op, sweep) < 0;
}

static int64_t longest_sweep(const rlx_op *op) {
    int64_t sweep = op->lanes;
    EACH_OPERAND(operand, op) {
        rlx_part part = part_of(op, operand);
        if (is_written(operand) && part.count) sweep = gcd(sweep, part.unit * part.count);
    }
    return sweep;
}

static rlx_span span_of(const rlx_op *op, const rlx_operand *operand, int64_t sweep) {
    rlx_part part = part_of(op, operand);
    int64_t period = (part.accumulation ? 1 : fits(part, sweep) ? sweep / part.unit : 0) * (part.bits / 8);
    uintptr_t begin = (uintptr_t)operand->data;
    rlx_division division = {period, period ? (int64_t)(begin % (uint64_t)period) : 0, part.accumulation};
    return (rlx_span){begin, begin + (uintptr_t)operand->bytes, division, is_written(operand),
                      .operand = (int)(operand - op->operands)};
}

static int may_divide(const rlx_op *op) { return op->kind != RLX_OP_KERNEL || op->call.parts; }

static void shorten(const rlx_op *op, int64_t *sweep, int64_t parts, int64_t unit) {
    if (parts && parts <= (*sweep - 1) / unit && can_sweep(op, parts * unit)) *sweep = parts * unit;
}

typedef struct {
    rlx_spans written, divided;
    rlx_spans swept; /* by ops that make several sweeps of it */
} uses;

/* The parts of this operand that a period of another use of its memory has, or 0. */
static int64_t parts_in(const rlx_spans *spans, const rlx_span *span, rlx_part part) {
    const rlx_span *other = rlx_spans_find(spans, span);
    return other && other->division.period % (part.bits / 8) == 0 ? other->division.period / (part.bits / 8) : 0;
}

/* Makes the op's sweep as short as other ops' sweeps of the same memory, and leaves its own for them. A built-in op
 * also follows ops on single rows, unless those are so short that they are more likely slices. */
static void match_sweep(uses *known, const rlx_op *op, int64_t *sweep) {
    if (op->kind != RLX_OP_RESET_LANES) EACH_OPERAND(operand, op) {
        rlx_part part = part_of(op, operand);
        rlx_span span = span_of(op, operand, *sweep);
        if (!part.count) continue;
        if (!span.division.period && rlx_spans_find(&known->written, &span)) shorten(op, sweep, part.count, part.unit);
        shorten(op, sweep, parts_in(&known->swept, &span, part), part.unit);
        int64_t row = op->kind == RLX_OP_KERNEL ? 0 : parts_in(&known->divided, &span, part);
        if (row >= LINE_LANES && op->lanes / row <= row) shorten(op, sweep, row, part.unit);
    }
    EACH_OPERAND(operand, op) {
        rlx_span span = span_of(op, operand, *sweep);
        int64_t period = span.division.accumulation ? 0 : span.division.period;
        if (period && period < operand->bytes && operand->bytes % period == 0) rlx_spans_note(&known->swept, span);
    }
}

/* Leaves each in its member's `per_lane`. This only chooses among sweeps that are right for each op alone, and the
 * groups check whether they agree. */
static int choose_sweeps(rlx_member *members, rlx_op *const *ops, int64_t count) {
    uses known = {0};
    for (int64_t k = 0; k < count; k++) {
        if (!ops[k]->lanes || !may_divide(ops[k])) continue;
        members[k].per_lane = longest_sweep(ops[k]);
        EACH_OPERAND(operand, ops[k]) {
            rlx_span span = span_of(ops[k], operand, members[k].per_lane);
            if (span.is_written) rlx_spans_note(&known.written, span);
            if (span.division.period && !span.division.accumulation) rlx_spans_note(&known.divided, span);
        }
    }
    for (int64_t turn = 0; turn < 2 * count; turn++) { /* forward and back */
        int64_t k = turn < count ? turn : 2 * count - 1 - turn;
        if (members[k].per_lane) match_sweep(&known, ops[k], &members[k].per_lane);
    }
    rlx_spans_clear(&known.written), rlx_spans_clear(&known.divided), rlx_spans_clear(&known.swept);
    return -(known.written.is_out_of_memory || known.divided.is_out_of_memory || known.swept.is_out_of_memory);
}

typedef struct {
    int64_t sweep;
    int64_t lanes, least_lanes; /* that it can tell apart, and that it needs to be shared out well */
} candidate;

static rlx_ending ending(rlx_reason reason, int operand) { return (rlx_ending){reason, operand, -1, -1}; }

/* RLX_LAST if the op can be in a group. */
static rlx_ending consider(const rlx_op *op, int is_cuda, candidate *c) {
    if (!may_divide(op)) return ending(RLX_UNDIVIDED, -1);
    if (!op->lanes) return ending(RLX_LAST, -1);
    if (!can_sweep(op, c->sweep)) return ending(RLX_UNDIVIDED, misfit(op, c->sweep));
    if (is_cuda ? op->lanes >> RLX_GROUP_LANE_BITS : copies_of(op) > MOST_COPY_BYTES) return ending(RLX_TOO_LARGE, -1);
    int64_t written = 0;
    c->lanes = c->sweep;
    EACH_OPERAND(operand, op) if (is_written(operand) && part_of(op, operand).count) {
        c->lanes = gcd(c->lanes, c->sweep / part_of(op, operand).unit);
        written += operand->bytes;
    }
    if (op->kind != RLX_OP_KERNEL && written / c->lanes > (is_cuda ? FEW_BYTES : WIDEST_BYTES))
        return ending(RLX_TOO_WIDE, -1);
    int64_t least = op->kind == RLX_OP_KERNEL ? op->lanes / FEW_LANES : written / FEW_BYTES;
    if (op->kind == RLX_OP_KERNEL) least = larger(least, rlx_smaller(op->lanes / 32, LEAST_LANES));
    if (op->kind == RLX_OP_KERNEL && op->call.code->is_unbounded) least = larger(least, LEAST_HEAVY_LANES);
    if (op->kind == RLX_OP_KERNEL && c->lanes < rlx_smaller(rlx_smaller(least, c->sweep), LEAST_HEAVY_LANES))
        return ending(RLX_TOO_WIDE, -1);
    c->least_lanes = rlx_smaller(least, (c->lanes + 1) / 2); /* packed values come in pairs */
    EACH_OPERAND(operand, op) { /* an input with few parts counts as shared */
        rlx_part part = part_of(op, operand);
        int64_t lanes = fits(part, c->sweep) ? gcd(c->lanes, c->sweep / part.unit) : 0;
        if (lanes && lanes >= c->least_lanes) c->lanes = lanes;
    }
    return ending(RLX_LAST, -1);
}

typedef struct {
    rlx_group group;
    int64_t least_lanes;
    int64_t own_bytes, shared_bytes, largest_op_bytes;
    int64_t bytes_once, bytes_again;
} growing;

/* RLX_LAST if the op has joined. Otherwise `spans` is spoilt. */
static rlx_ending join(growing *so_far, rlx_spans *spans, const rlx_op *op, candidate c) {
    growing g = *so_far;
    int64_t shared = 0, bytes = 0;
    if (op->lanes) EACH_OPERAND(operand, op) {
        rlx_span span = span_of(op, operand, c.sweep), rival;
        rlx_part part = part_of(op, operand);
        if (fits(part, c.sweep) && c.sweep / part.unit % c.lanes) span.division = (rlx_division){0};
        span.op = g.group.first + g.group.count;
        int64_t added = rlx_spans_add(spans, span, &rival);
        if (added < 0) return (rlx_ending){RLX_CLASH, span.operand, rival.operand, rival.op};
        if (!span.division.period || span.division.accumulation) {
            shared += added;
        } else if (op->kind == RLX_OP_RESET_LANES && operand->data != op->reset.mask.data) {
            g.own_bytes += added, bytes += operand->bytes / RESET_ONE_IN;
        } else {
            g.own_bytes += added, bytes += operand->bytes;
            g.bytes_once += added, g.bytes_again += operand->bytes - added;
            g.group.rows += added / span.division.period;
            /* Alone, the op would not have read those lines before it wrote them. */
            if (operand->access == RLX_WRITES && added >= RLX_STREAM_BYTES) g.bytes_again -= added;
        }
    }
    g.group.lanes = gcd(g.group.lanes, c.lanes), g.least_lanes = larger(g.least_lanes, c.least_lanes);
    if (g.group.lanes < g.least_lanes) return ending(RLX_OTHER_LANES, -1);
    g.group.scratch_bytes += scratch_of(op), g.group.copy_bytes += copies_of(op);
    int is_crowded = rlx_smaller(shared, g.shared_bytes) > SMALL_SHARE && shared + g.shared_bytes > MOST_SHARED;
    if (g.group.count && (is_crowded || g.group.scratch_bytes + g.group.copy_bytes > MOST_WORKSPACE))
        return ending(RLX_TOO_LARGE, -1);
    g.shared_bytes += shared, g.largest_op_bytes = larger(g.largest_op_bytes, bytes);
    g.group.count++;
    *so_far = g;
    return ending(RLX_LAST, -1);
}

/* Until here a member's `per_lane` holds its whole sweep. */
static int add_group(rlx_plan *plan, rlx_op *const *ops, const growing *g, rlx_ending why) {
    if ((plan->count & (plan->count - 1)) == 0) {
        rlx_group *more = realloc(plan->groups, (size_t)(2 * plan->count + 1) * sizeof *more);
        if (!more) return -1;
        plan->groups = more;
    }
    rlx_group *group = &plan->groups[plan->count++];
    *group = g->group;
    group->ending = why, group->granule = 1, group->best_granule = 1;
    group->live_bytes = rlx_smaller(g->own_bytes, LIVE_OPS * g->largest_op_bytes);
    group->passes = 1 + (float)larger(g->bytes_again, 0) / (float)(rlx_smaller(g->bytes_once, group->live_bytes) + 1);
    for (int64_t k = group->first, scratch = 0, copies = 0; group->lanes && k < group->first + group->count; k++) {
        const rlx_op *op = ops[k];
        int64_t sweep = plan->members[k].per_lane, per_lane = sweep / group->lanes;
        plan->members[k] = (rlx_member){sweep ? op->lanes / sweep : 0, per_lane, scratch, copies};
        group->calls += plan->members[k].sweeps;
        scratch += scratch_of(op), copies += copies_of(op);
        int64_t best = larger(LINE_LANES, op->kind == RLX_OP_KERNEL ? op->call.code->lane_multiple : 0);
        group->granule = larger(group->granule, rlx_lane_multiple(op) / gcd(rlx_lane_multiple(op), per_lane));
        group->best_granule = larger(group->best_granule, best / gcd(best, per_lane));
        group->is_unbounded |= op->kind == RLX_OP_KERNEL && op->call.code->is_unbounded;
    }
    return 0;
}

static int form_groups(rlx_plan *plan, rlx_spans *spans, rlx_op *const *ops, int64_t count, int is_cuda) {
    growing g = {0};
    for (int64_t k = 0; k < count; k++) {
        candidate c = {.sweep = plan->members[k].per_lane};
        rlx_ending alone = consider(ops[k], is_cuda, &c);
        if (g.group.count) {
            rlx_ending why = alone.reason ? ending(RLX_LAST, -1) : join(&g, spans, ops[k], c);
            if (!alone.reason && !why.reason) continue;
            if (add_group(plan, ops, &g, why)) return -1;
        }
        rlx_spans_clear(spans);
        g = (growing){.group.first = k};
        if (!alone.reason) alone = join(&g, spans, ops[k], c); /* a copy may clash with itself */
        if (alone.reason && add_group(plan, ops, &(growing){.group = {.first = k, .count = 1}}, alone)) return -1;
    }
    return g.group.count ? add_group(plan, ops, &g, ending(RLX_LAST, -1)) : 0;
}

int rlx_plan_groups(rlx_plan *plan, rlx_op **ops, int64_t count, int is_cuda) {
    rlx_spans spans = {0};
    *plan = (rlx_plan){.members = calloc((size_t)count + 1, sizeof *plan->members)};
    int has_failed = !plan->members || choose_sweeps(plan->members, ops, count) ||
                     form_groups(plan, &spans, ops, count, is_cuda) || spans.is_out_of_memory;
    rlx_spans_clear(&spans);
    if (has_failed) rlx_plan_free(plan);
    return -has_failed;
}

void rlx_plan_free(rlx_plan *plan) {
    free(plan->groups), free(plan->members);
    *plan = (rlx_plan){0};
}
