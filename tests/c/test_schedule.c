/* Ops and schedules: a clone owns its arguments, a replay stops where it should, and a body's indices run once. */
#define _DEFAULT_SOURCE
#include "schedule.h"
#include "support.h"
#include "threads.h"

enum { LANES = 4, CALLERS = 4 };

/* A stand-in for the interpreter, whose signal handlers raise at every check while `raises` is set. */
static _Thread_local int is_unlocked, unlocks;
static int raises;

static void *unlock(void) {
    CHECK(!is_unlocked++, "the lock was released twice");
    unlocks++;
    return &unlocks;
}

static void lock(void *unlocked) { CHECK(unlocked == &unlocks && is_unlocked--, "the lock was taken twice"); }

static int run_signal_handlers(void) {
    CHECK(!is_unlocked, "handlers ran without the lock");
    return raises;
}

static int take_ctrl_c(void) { return 0; }

static const int32_t value_offset[] = {-1, 0};

/* args: int64_t y[over], int64_t amount. dims: one, which is added too. */
static int add(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    (void)run;
    for (int64_t i = begin; i < end; i++) ((int64_t *)args[0])[i] += *(int64_t *)args[1] + dims[0];
    return 0;
}

static int add_until_three(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
    CHECK(is_unlocked, "a native function ran under the interpreter's lock");
    add(args, dims, begin, end, NULL);
    return *(int64_t *)args[0] == 3 ? -7 : 0;
}

static int add_slowly(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    usleep(2000);
    return add(args, dims, begin, end, run);
}

enum { BOUNDED, UNBOUNDED };
#define DECLARED .param_count = 2, .dim_count = 1, .value_bytes = 8, .value_offset = value_offset
#define KERNEL(function, kind) {function, .is_unbounded = kind, DECLARED}

typedef struct {
    int64_t amount, dim;
    void *args[2];
    rlx_operand y;
    rlx_op op;
} call;

static rlx_op *make_call(call *c, rlx_kernel *code, int64_t *y, int64_t over, int64_t amount, int64_t dim) {
    *c = (call){amount, dim, {y, &c->amount}, .y = {(char *)y, 8 * over, .access = RLX_UPDATES}};
    rlx_call_op parts = {code, NULL, c->args, &c->dim, (char *)&c->amount, .bytes = 8 * over};
    c->op = (rlx_op){RLX_OP_KERNEL, 1, &c->y, over, .call = parts};
    return &c->op;
}

/* An op of `count` values. `src` may be NULL. */
static rlx_op by_value(rlx_op_kind kind, int64_t count, void *dst, int dst_bits, void *src, int src_bits) {
    static rlx_operand operands[2];
    operands[0] = (rlx_operand){dst, rlx_packed_bytes(count, dst_bits), dst_bits, .access = RLX_WRITES};
    operands[1] = (rlx_operand){src, rlx_packed_bytes(count, src_bits), src_bits, .access = RLX_READS};
    return (rlx_op){kind, src ? 2 : 1, operands, .lanes = count};
}

static void append(rlx_schedule *schedule, const rlx_op *op) { CHECK(!rlx_schedule_append(schedule, op), "append"); }

static void replay_all(rlx_schedule *schedule, int64_t times) {
    rlx_replayed done = rlx_schedule_replay(schedule, times);
    CHECK(!done.status && done.steps == times, "%ld steps of %ld", (long)done.steps, (long)times);
}

static void test_a_schedule_owns_all_that_its_ops_point_to(void) {
    static rlx_kernel code = KERNEL(add, BOUNDED);
    char record[] = "abc", filled[3 * LANES], copied[3 * LANES], nibbles[3] = {0, 0, 9}, mask[LANES] = {0, 1, 0, 1};
    int64_t sums[2] = {0};
    float widened[2];
    rlx_schedule schedule = {0};
    rlx_op op = by_value(RLX_OP_FILL, LANES, filled, 24, NULL, 0);
    rlx_pattern_init(&op.fill, record, 3);
    append(&schedule, &op);
    op = by_value(RLX_OP_FILL, 3, nibbles, 4, NULL, 0);
    rlx_pattern_init(&op.fill, "\x55", 1);
    append(&schedule, &op);
    op = by_value(RLX_OP_COPY, sizeof filled, copied, 8, filled, 8);
    append(&schedule, &op);
    rlx_lane_state state = {copied, .outer = 1, .run = 3};
    rlx_pattern_init(&state.value, strcpy(record, "xyz"), 3);
    rlx_lanes reset = {{mask, 8, 0xFF}, LANES, 3, 0, 0, 1, &state};
    append(&schedule, &(rlx_op){RLX_OP_RESET_LANES, .lanes = LANES, .reset = reset});
    call c;
    for (int k = 1; k <= 20; k++) append(&schedule, make_call(&c, &code, sums, 2, k, 100));
    op = by_value(RLX_OP_CAST, 2, widened, 32, sums, 64);
    op.cast = (rlx_cast_op){RLX_F32, RLX_I64, RLX_SATURATE};
    append(&schedule, &op);
    memset(record, 0, sizeof record), memset(&state, 0, sizeof state), memset(&c, 0, sizeof c);

    replay_all(&schedule, 1000);
    CHECK(memcmp(copied, "abcxyzabcxyz", sizeof copied) == 0, "%.12s", copied);
    CHECK(memcmp(nibbles, "\x55\x05\x09", 3) == 0, "the spare nibble");
    CHECK(sums[0] == 1000 * 2210 && widened[1] == 1000 * 2210, "%ld", (long)sums[0]);
    rlx_schedule_truncate(&schedule, 5);
    replay_all(&schedule, 1);
    CHECK(sums[1] == 1000 * 2210 + 101, "%ld after truncating", (long)sums[1]);
    rlx_schedule_truncate(&schedule, 0);
    CHECK(rlx_schedule_replay(&schedule, INT64_MAX).steps == INT64_MAX, "an empty schedule took steps one by one");
}

static void test_a_failure_stops_the_replay_at_its_op(void) {
    static rlx_kernel body = KERNEL(add, BOUNDED), native = {.native = add_until_three, DECLARED};
    int64_t counts[3] = {0};
    rlx_schedule schedule = {0};
    call c;
    for (int k = 0; k < 3; k++) append(&schedule, make_call(&c, k == 1 ? &native : &body, counts + k, 1, 1, 0));
    replay_all(&schedule, 2);
    float pace = rlx_pace_predict(&schedule.pace, 1);
    rlx_replayed done = rlx_schedule_replay(&schedule, INT64_MAX);
    float after = rlx_pace_predict(&schedule.pace, 1);
    CHECK(after == pace || after == 0, "steps that never ran were timed");
    CHECK(done.status == -7 && done.steps == 0 && done.op == 1, "status %ld", (long)done.status);
    CHECK(counts[0] == 3 && counts[1] == 3 && counts[2] == 2, "ops ran after the failure");
    rlx_schedule_truncate(&schedule, 0);
}

static void test_an_endless_replay_stops_between_steps(void) {
    static rlx_kernel codes[] = {KERNEL(add, BOUNDED), KERNEL(add_slowly, UNBOUNDED)};
    for (size_t k = 0; k < LENGTH(codes); k++) {
        int64_t count = 0;
        rlx_schedule schedule = {0};
        call c;
        append(&schedule, make_call(&c, &codes[k], &count, 1, 1, 0));
        raises = 1;
        rlx_replayed done = rlx_schedule_replay(&schedule, INT64_MAX);
        raises = 0;
        CHECK(done.status == RLX_OP_STOPPED && done.op == -1, "status %ld at op %ld", (long)done.status, (long)done.op);
        CHECK(done.steps && done.steps == count, "%ld steps were reported, %ld ran", (long)done.steps, (long)count);
        rlx_schedule_truncate(&schedule, 0);
    }
}

static _Atomic int calls_of_part;

/* Quick while y[0] is 0. */
static int wait_if_told(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    (void)run;
    if (*(const int64_t *)args[0]) usleep(300);
    calls_of_part += end - begin < dims[0];
    return 0;
}

static void test_a_short_step_that_grows_is_shared_out_again(void) {
    static rlx_kernel code = KERNEL(wait_if_told, UNBOUNDED);
    int64_t is_slow = 0;
    rlx_schedule schedule = {0};
    call c;
    append(&schedule, make_call(&c, &code, &is_slow, 8, 0, 8));
    for (int step = 0; step < 200; step++) replay_all(&schedule, 1);
    is_slow = 1, calls_of_part = 0;
    for (int step = 0; step < 40; step++) replay_all(&schedule, 1);
    unlocks = 0;
    replay_all(&schedule, 1);
    CHECK(calls_of_part > 0 && unlocks, "it still counts as short");
    rlx_schedule_truncate(&schedule, 0);
}

static void test_a_failed_cast_gives_one_more_than_its_index(void) {
    int32_t source[100] = {[70] = 300};
    char target[100];
    rlx_op op = by_value(RLX_OP_CAST, 100, target, 8, source, 32);
    op.cast = (rlx_cast_op){RLX_I8, RLX_I32, RLX_CHECKED};
    CHECK(rlx_op_run(&op) == 71 && rlx_op_run_lanes(&op, 64, 100) == 71, "the verdict");
    CHECK(rlx_op_run_lanes(&op, 0, 64) == 0, "a range before the bad value");
}

enum { RANGED_LANES = 64 * 5 + 7, RANGED_BYTES = 2 * 8 * RANGED_LANES };

/* Runs the op whole, and then in ranges from the last to the first. Each may write only its own lanes of `dst`. */
static void check_ranges(const rlx_op *op, char *dst, int64_t outer) {
    char whole[RANGED_BYTES], before[RANGED_BYTES];
    int64_t bits = op->operands->lane_bits, part = op->operands->bytes / outer;
    memset(dst, 0x11, RANGED_BYTES);
    CHECK(!rlx_op_run(op), "the whole op");
    memcpy(whole, dst, RANGED_BYTES);
    memset(dst, 0x11, RANGED_BYTES);
    for (int64_t begin = RANGED_LANES / 128 * 128; begin >= 0; begin -= 128) {
        int64_t end = rlx_smaller(begin + 128, RANGED_LANES);
        memcpy(before, dst, RANGED_BYTES);
        CHECK(!rlx_op_run_lanes(op, begin, end), "a range");
        for (int64_t at = 0; at < RANGED_BYTES; at++) {
            int64_t lane = at % part * 8 / bits;
            int is_own = at < op->operands->bytes && begin <= lane && lane < end;
            CHECK(dst[at] == (is_own ? whole : before)[at], "op %d, byte %ld", op->kind, (long)at);
        }
    }
    CHECK(memcmp(dst, before, RANGED_BYTES), "op %d wrote nothing", op->kind);
}

static int add_two_at_most(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    add(args, dims, begin, rlx_smaller(begin + 2, end), run);
    return (int)(end - rlx_smaller(begin + 2, end));
}

static void test_ranges_of_lanes_add_up_to_the_op(void) {
    static int64_t memory[RANGED_BYTES / 8], source[RANGED_BYTES / 8];
    static rlx_kernel code = KERNEL(add_two_at_most, UNBOUNDED);
    char *dst = (char *)memory;
    for (size_t k = 0; k < sizeof source; k++) ((char *)source)[k] = (char)(k % 7 * (k % 5));
    for (int bits = 4; bits <= 24; bits += 20) {
        rlx_op fill = by_value(RLX_OP_FILL, RANGED_LANES, dst, bits, NULL, 0);
        rlx_pattern_init(&fill.fill, "UVW", (bits + 7) / 8);
        check_ranges(&fill, dst, 1);
    }
    rlx_op op = by_value(RLX_OP_COPY, RANGED_LANES, dst, 8, source, 8);
    check_ranges(&op, dst, 1);
    op = by_value(RLX_OP_CAST, RANGED_LANES, dst, 4, source, 16);
    op.cast = (rlx_cast_op){RLX_U4, RLX_U16, RLX_UNCHECKED};
    check_ranges(&op, dst, 1);
    rlx_lane_state state = {dst, NULL, (char *)source, 2, 5, .from = RLX_FROM_STATE};
    rlx_operand reset = {dst, 2 * 5 * RANGED_LANES, 40, .access = RLX_UPDATES};
    op = (rlx_op){RLX_OP_RESET_LANES, 1, &reset, .lanes = RANGED_LANES};
    op.reset = (rlx_lanes){{(char *)source, 8, 0xFF}, RANGED_LANES, 10, 0, 0, 1, &state};
    check_ranges(&op, dst, 2);
    call c;
    make_call(&c, &code, memory, RANGED_LANES, 1, 0)->operands->lane_bits = 64;
    check_ranges(&c.op, dst, 1);
}

static void test_the_overlap_check_agrees_with_a_map_of_the_bytes(void) {
    static char memory[1 << 15];
    int clashes = 0;
    uint64_t seed = 1;
    for (int trial = 0; trial < 400; trial++) {
        rlx_operand operands[2 * RLX_FEW_OPERANDS], as_given[LENGTH(operands)];
        unsigned char users[sizeof memory] = {0}, writers[sizeof memory] = {0};
        int count = 1 + (int)(next_random(&seed) % LENGTH(operands)), expected = 0, pair[2];
        for (int k = 0; k < count; k++) {
            int64_t bytes = (int64_t)(next_random(&seed) % 12);
            int64_t at = (int64_t)(next_random(&seed) % (sizeof memory - 12));
            rlx_access access = next_random(&seed) % 4 ? RLX_READS : next_random(&seed) % 2 ? RLX_WRITES : RLX_UPDATES;
            as_given[k] = operands[k] = (rlx_operand){memory + at, bytes, 0, access, .argument = k};
            for (int64_t b = at; b < at + bytes; b++) {
                users[b]++, writers[b] += access != RLX_READS;
                expected |= writers[b] && users[b] > 1;
            }
        }
        CHECK(rlx_find_clash(operands, count, pair) == expected, "trial %d of %d operands", trial, count);
        CHECK(!expected || (pair[0] < pair[1] && rlx_clash_with(as_given + pair[0], as_given + pair[1], 1)), "pair");
        clashes += expected;
    }
    CHECK(40 < clashes && clashes < 360, "%d trials clashed", clashes);
}

/* Takes one index at a time, as a body with loops takes a few. */
static int add_one_slowly(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    add_slowly(args, dims, begin, begin + 1, run);
    return (int)(end - begin - 1);
}

static void test_a_long_body_stops_and_no_index_runs_twice(void) {
    static rlx_kernel code = KERNEL(add_one_slowly, UNBOUNDED);
    static int64_t y[100000];
    int64_t done = 0;
    call c;
    raises = 1;
    CHECK(rlx_op_run(make_call(&c, &code, y, LENGTH(y), 1, 0)) == RLX_OP_STOPPED && !is_unlocked, "it was not stopped");
    raises = 0;
    for (size_t i = 0; i < LENGTH(y); done += y[i++]) CHECK(y[i] <= 1, "index %zu ran twice", i);
    CHECK(0 < done && done < 10000, "%ld indices ran", (long)done);
}

static int rounds;

/* Callers share the kernel, and so its pace, which decides how each range is split. */
static void *run_ranges(void *id) {
    static rlx_kernel codes[] = {KERNEL(add, BOUNDED), KERNEL(add_slowly, UNBOUNDED)};
    const int64_t overs[] = {0, 1, 2, 3, 7, 19, 255, 4097, 400003};
    for (size_t k = 0; k < LENGTH(overs); k++) {
        int64_t over = overs[k], *y = calloc((size_t)over + !over, sizeof *y);
        call c;
        for (int round = 0; round < rounds; round++)
            CHECK(!rlx_op_run(make_call(&c, &codes[over < 20 && round % 2], y, over, 1, 0)), "a body failed");
        for (int64_t i = 0; i < over; i++) CHECK(y[i] == rounds, "index %ld of %ld", (long)i, (long)over);
        free(y);
    }
    return id;
}

enum { FAULT_LANES = 1 << 20, COPY_BYTES = 64 };
static int64_t bad_lanes[2];

/* As a Python kernel: it counts its lanes in y[0], and fails at the bad ones. */
static int count_lanes(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    volatile int64_t *count = run->copies ? (void *)run->copies : args[0];
    for (int64_t i = begin; i < end; i++) {
        if (i == bad_lanes[0] || i == bad_lanes[1]) return run->fault.lane = i, RLX_FAULTED;
        *count += dims[0];
    }
    return begin % 32 ? RLX_GAVE_UP : 0;
}

static int start_count(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    (void)args, (void)dims, (void)begin, (void)end;
    return (int)(*(int64_t *)run->copies = 0);
}

static int merge_count(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    (void)dims, (void)begin, (void)end;
    *(int64_t *)args[0] += *(int64_t *)run->copies;
    return 0;
}

static void test_threads_update_their_own_copies_and_find_the_lowest_fault(void) {
    static rlx_kernel code = {count_lanes, .is_generated = 1, .lane_multiple = 32, DECLARED,
                              .hooks = {[RLX_START_COPIES] = start_count, [RLX_MERGE_COPIES] = merge_count}};
    rlx_set_num_threads(4);
    for (int64_t trial = 0; trial < 12; trial++) {
        int64_t y = 0, lowest = trial % 3 ? FAULT_LANES - 70001 * trial : -1;
        rlx_run run = {0};
        call c;
        make_call(&c, &code, &y, FAULT_LANES, 0, 1);
        c.op.call.run = &run, c.op.call.copy_bytes = COPY_BYTES;
        bad_lanes[0] = lowest, bad_lanes[1] = lowest < 0 ? -1 : lowest + 30000;
        int64_t outcome = rlx_op_run(&c.op);
        if (lowest < 0) CHECK(outcome == 0 && y == FAULT_LANES, "%lld lanes were counted", (long long)y);
        else CHECK(outcome == RLX_FAULTED && run.fault.lane == lowest, "lane %lld", (long long)run.fault.lane);
    }
}

int main(int argc, char **argv) {
    rounds = is_quick(argc, argv) ? 4 : 20;
    rlx_simd_select(NULL);
    rlx_set_interpreter((rlx_interpreter){unlock, lock, run_signal_handlers, take_ctrl_c, NULL});
    rlx_set_main_thread();
    test_a_schedule_owns_all_that_its_ops_point_to();
    test_a_failure_stops_the_replay_at_its_op();
    test_an_endless_replay_stops_between_steps();
    test_a_failed_cast_gives_one_more_than_its_index();
    test_ranges_of_lanes_add_up_to_the_op();
    test_the_overlap_check_agrees_with_a_map_of_the_bytes();
    rlx_set_num_threads(3);
    test_a_short_step_that_grows_is_shared_out_again();
    test_a_long_body_stops_and_no_index_runs_twice();
    run_ranges(NULL);
    on_threads(CALLERS, run_ranges, NULL);
    test_threads_update_their_own_copies_and_find_the_lowest_fault();
    printf("ops and schedules pass\n");
    return 0;
}
