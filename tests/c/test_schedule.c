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
static int add(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) ((int64_t *)args[0])[i] += *(int64_t *)args[1] + dims[0];
    return 0;
}

static int add_until_three(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
    CHECK(is_unlocked, "a native function ran under the interpreter's lock");
    add(args, dims, begin, end);
    return *(int64_t *)args[0] == 3 ? -7 : 0;
}

static int add_slowly(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
    usleep(2000);
    return add(args, dims, begin, end);
}

enum { BOUNDED, UNBOUNDED, NATIVE };
#define KERNEL(function, kind)                                                                         \
    {function, kind == NATIVE, kind == UNBOUNDED, .param_count = 2, .dim_count = 1, .value_bytes = 8, \
     .value_offset = value_offset}

typedef struct {
    int64_t amount, dim;
    void *args[2];
    rlx_op op;
} call;

static rlx_op *make_call(call *c, rlx_kernel *code, int64_t *y, int64_t over, int64_t amount, int64_t dim) {
    *c = (call){amount, dim, .args = {y, &c->amount}};
    c->op = (rlx_op){RLX_OP_KERNEL, .call = {code, c->args, &c->dim, (char *)&c->amount, over, .bytes = 8 * over}};
    return &c->op;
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
    rlx_op op = {RLX_OP_FILL, .fill = {filled, .bytes = sizeof filled}};
    rlx_pattern_init(&op.fill.value, record, 3);
    append(&schedule, &op);
    op.fill = (rlx_fill_op){nibbles, 1, .half_byte = 1};
    rlx_pattern_init(&op.fill.value, "\x55", 1);
    append(&schedule, &op);
    append(&schedule, &(rlx_op){RLX_OP_COPY, .copy = {copied, filled, .bytes = sizeof filled}});
    rlx_lane_state state = {copied, .outer = 1, .run = 3};
    rlx_pattern_init(&state.value, strcpy(record, "xyz"), 3);
    append(&schedule, &(rlx_op){RLX_OP_RESET_LANES, .reset = {{mask, 8, 0xFF}, LANES, 3, 0, 0, 1, &state}});
    call c;
    for (int k = 1; k <= 20; k++) append(&schedule, make_call(&c, &code, sums, 2, k, 100));
    op = (rlx_op){RLX_OP_CAST, .cast = {(char *)widened, (char *)sums, 2, RLX_F32, RLX_I64, RLX_SATURATE}};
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
    static rlx_kernel body = KERNEL(add, BOUNDED), native = KERNEL(add_until_three, NATIVE);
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
static int wait_if_told(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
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
    int32_t source[] = {1, 2, 300};
    char target[3];
    rlx_op op = {RLX_OP_CAST, .cast = {target, (char *)source, 3, RLX_I8, RLX_I32, RLX_CHECKED}};
    CHECK(rlx_op_run(&op) == 3, "the verdict");
}

/* Takes one index at a time, as a body with loops takes a few. */
static int add_one_slowly(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
    add_slowly(args, dims, begin, begin + 1);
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

int main(int argc, char **argv) {
    rounds = is_quick(argc, argv) ? 4 : 20;
    rlx_simd_select(NULL);
    rlx_set_interpreter((rlx_interpreter){unlock, lock, run_signal_handlers, take_ctrl_c, NULL});
    rlx_set_main_thread();
    test_a_schedule_owns_all_that_its_ops_point_to();
    test_a_failure_stops_the_replay_at_its_op();
    test_an_endless_replay_stops_between_steps();
    test_a_failed_cast_gives_one_more_than_its_index();
    rlx_set_num_threads(3);
    test_a_short_step_that_grows_is_shared_out_again();
    test_a_long_body_stops_and_no_index_runs_twice();
    run_ranges(NULL);
    on_threads(CALLERS, run_ranges, NULL);
    printf("ops and schedules pass\n");
    return 0;
}
