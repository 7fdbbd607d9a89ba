/* Random schedules give the same bytes in tiles on several threads as op by op. ThreadSanitizer sees any byte that the
 * plan wrongly leaves to two tiles, even where the bytes come out right. */
#define _DEFAULT_SOURCE
#include "schedule.h"
#include "support.h"
#include "threads.h"

enum { MOST_LANES = 512, ROWS = 3, REGIONS = 6, REGION_WORDS = ROWS * MOST_LANES + 8, BINS = 16, SUM_BLOCK = 32 };

static uint32_t arena[REGIONS * REGION_WORDS];
static uint64_t seed = 1;

static int64_t below(int64_t limit) { return (int64_t)(next_random(&seed) % (uint64_t)limit); }

/* Each stands for a Python kernel of a[n] and b. */
#define KERNEL(name) \
    static int name(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run)
#define EACH_LANE \
    const uint32_t *a = args[0]; \
    uint32_t *b = args[1]; \
    (void)a, (void)b, (void)dims, (void)run; \
    for (int64_t i = begin; i < end; i++)

KERNEL(mix) {
    EACH_LANE {
        if (a[i] % 20011 == 1) return run->fault.lane = i, RLX_FAULTED;
        b[i] = 3 * b[i] + a[i];
    }
    return 0;
}

KERNEL(columns) {
    EACH_LANE for (int k = 0; k < ROWS; k++) b[k * dims[0] + i] = 5 * b[k * dims[0] + i] + a[i];
    return 0;
}

KERNEL(gather) {
    EACH_LANE b[i] += a[b[i] % (uint32_t)dims[0]];
    return 0;
}

KERNEL(count) {
    EACH_LANE(run->copies ? (uint32_t *)run->copies : b)[a[i] % BINS]++;
    return 0;
}

KERNEL(start_bins) {
    begin = 0, end = BINS;
    EACH_LANE((uint32_t *)run->copies)[i] = 0;
    return 0;
}

KERNEL(merge_bins) {
    begin = 0, end = BINS;
    EACH_LANE b[i] += ((uint32_t *)run->copies)[i];
    return 0;
}

KERNEL(sum_blocks) {
    uint32_t *sums = (uint32_t *)run->scratch;
    CHECK(begin % SUM_BLOCK == 0, "a range begins at lane %ld", (long)begin);
    EACH_LANE sums[i / SUM_BLOCK] = (i % SUM_BLOCK ? sums[i / SUM_BLOCK] : 0) + a[i];
    return 0;
}

/* As with floats, the order matters. */
KERNEL(add_sums) {
    begin = 0, end = rlx_divide_up(dims[0], SUM_BLOCK);
    EACH_LANE b[0] = 7 * b[0] + ((uint32_t *)run->scratch)[i];
    return 0;
}

KERNEL(count_slowly) {
    usleep(500);
    EACH_LANE b[i]++;
    return 0;
}

static const int32_t no_values[] = {-1, -1};
#define GENERATED .is_generated = 1, .param_count = 2, .dim_count = 1, .value_offset = no_values
enum { MIX, COLUMNS, GATHER, COUNT, SUM, SLOW, COPY = SLOW, FILL, CAST, RESET, KINDS };
static rlx_kernel codes[] = {
    {mix, GENERATED},
    {columns, GENERATED},
    {gather, GENERATED},
    {count, GENERATED, .hooks = {[RLX_START_COPIES] = start_bins, [RLX_MERGE_COPIES] = merge_bins}},
    {sum_blocks, GENERATED, .is_unbounded = 1, .lane_multiple = SUM_BLOCK, .hooks = {[RLX_AFTER] = add_sums}},
    {count_slowly, GENERATED},
};

static void append(rlx_schedule *schedule, rlx_op op) { CHECK(!rlx_schedule_append(schedule, &op), "append"); }

static void add_call(rlx_schedule *schedule, int kind, int64_t n, uint32_t *a, uint32_t *b, rlx_part *parts) {
    int64_t words = kind == COLUMNS ? ROWS * n : kind == COUNT ? BINS : kind == SUM ? 1 : n;
    rlx_operand operands[] = {{(char *)a, 4 * n, .access = RLX_READS},
                              {(char *)b, 4 * words, .access = RLX_UPDATES, .argument = 1}};
    if (rlx_clash_with(operands, operands + 1, 1)) return;
    parts[0] = kind == GATHER ? (rlx_part){0} : (rlx_part){32, 1, n, 0};
    parts[1] = kind == COUNT || kind == SUM ? (rlx_part){32, .accumulation = kind} : (rlx_part){32, 1, n, 0};
    rlx_call_op call = {&codes[kind], parts, (void *[]){a, b}, &n, .run = &(rlx_run){.scratch = NULL},
                        .scratch_bytes = kind == SUM ? 64 : 0, .copy_bytes = kind == COUNT ? 4 * BINS : 0};
    append(schedule, (rlx_op){RLX_OP_KERNEL, 2, operands, n, .call = call});
}

/* Mostly a whole row of a region. */
static uint32_t *somewhere(int64_t n, int rows) {
    return arena + below(REGIONS - 1) * REGION_WORDS + below(ROWS + 1 - rows) * n + (below(30) ? 0 : below(8));
}

static void add_op(rlx_schedule *schedule, int64_t n, rlx_part *parts) {
    int kind = (int)below(KINDS), rows = kind == COLUMNS || (kind >= COPY && below(2)) ? ROWS : 1;
    uint32_t *a = somewhere(n, kind < COPY ? 1 : rows), *b = somewhere(n, rows);
    if ((kind == COUNT || kind == SUM) && below(8)) b = arena + (REGIONS - 1) * REGION_WORDS + BINS * (kind == SUM);
    rlx_operand operands[] = {{(char *)b, 4 * n * rows, 32, .access = RLX_UPDATES},
                              {(char *)a, 4 * n * rows, 32, .access = RLX_READS}};
    rlx_op op = {RLX_OP_FILL, 2, operands, .lanes = n * rows};
    rlx_lane_state state = {(char *)b, .outer = rows, .run = 4};
    rlx_pattern_init(&state.value, &seed, 4);
    if (kind < COPY) {
        add_call(schedule, kind, n, a, b, parts);
        return;
    }
    if (kind == COPY) op.kind = RLX_OP_COPY, op.lanes *= 4, operands[0].lane_bits = operands[1].lane_bits = 8;
    else if (rlx_clash_with(operands, operands + 1, 1)) return;
    if (kind == FILL) op.operand_count = 1, op.fill = state.value;
    if (kind == CAST) op.kind = RLX_OP_CAST, op.cast = (rlx_cast_op){RLX_F32, RLX_U32, RLX_UNCHECKED};
    if (kind == RESET) {
        op.kind = RLX_OP_RESET_LANES, op.lanes = n, operands[1].bytes = 4 * n;
        op.reset = (rlx_lanes){{(char *)a, 32, 4}, n, .count = 1, .states = &state};
        rlx_lanes_plan(&op.reset);
    }
    append(schedule, op);
}

static rlx_replayed replay_from(const uint32_t *start, rlx_schedule *schedule, int64_t times, int64_t *lane) {
    memcpy(arena, start, sizeof arena);
    rlx_replayed done = rlx_schedule_replay(schedule, times);
    *lane = done.status ? schedule->ops[done.op]->call.run->fault.lane : -1;
    return done;
}

static void test_tiles_change_no_byte_and_no_fault(int trials) {
    static uint32_t start[LENGTH(arena)], expected[LENGTH(arena)];
    int faults = 0, whole = 0;
    for (size_t k = 0; k < LENGTH(start); k++) start[k] = (uint32_t)next_random(&seed);
    for (int trial = 0; trial < trials; trial++) {
        rlx_schedule schedule = {0};
        rlx_part parts[8][2];
        int64_t n = 1 + below(MOST_LANES), times = 1 + below(12), lane, tiled_lane;
        if (below(2)) n = SUM_BLOCK * rlx_divide_up(n, SUM_BLOCK);
        for (int64_t k = below(LENGTH(parts)); k >= 0; k--) add_op(&schedule, n, parts[k]);
        rlx_set_num_threads(1);
        rlx_replayed plain = replay_from(start, &schedule, times, &lane);
        memcpy(expected, arena, sizeof arena);
        CHECK(!rlx_plan_groups(&schedule.plan, schedule.ops, schedule.count, 0), "plan");
        rlx_set_num_threads(1 + (int)below(trial % 16 ? 4 : 64));
        schedule.forced_tiles = 2 + below(100);
        rlx_replayed tiled = replay_from(start, &schedule, times, &tiled_lane);
        CHECK(tiled.status == plain.status && tiled.steps == plain.steps && tiled_lane == lane, "trial %d", trial);
        CHECK(plain.status ? tiled.op == plain.op : !memcmp(arena, expected, sizeof arena), "trial %d", trial);
        faults += plain.status != 0, whole += schedule.plan.count == 1 && schedule.count > 2;
        rlx_schedule_truncate(&schedule, 0);
    }
    CHECK(faults > trials / 100 && whole > trials / 10, "%d faults, %d whole steps", faults, whole);
}

/* A tile's steps soon show that the batch would take too long, so it is cut while other threads are in theirs. */
static void test_batches_that_are_cut_leave_no_lane_behind(void) {
    rlx_schedule schedule = {.forced_tiles = 96};
    rlx_part parts[2];
    memset(arena, 0, sizeof arena);
    add_call(&schedule, SLOW, MOST_LANES, arena, arena + MOST_LANES, parts);
    CHECK(!rlx_plan_groups(&schedule.plan, schedule.ops, schedule.count, 0), "plan");
    rlx_set_num_threads(6);
    CHECK(rlx_schedule_replay(&schedule, 30).steps == 30, "the steps");
    for (int i = 0; i < MOST_LANES; i++) CHECK(arena[MOST_LANES + i] == 30, "lane %d: %u", i, arena[MOST_LANES + i]);
    rlx_schedule_truncate(&schedule, 0);
}

int main(int argc, char **argv) {
    rlx_simd_select(NULL);
    test_tiles_change_no_byte_and_no_fault(is_quick(argc, argv) ? 500 : 5000);
    test_batches_that_are_cut_leave_no_lane_behind();
    printf("groups and tiles pass\n");
    return 0;
}
