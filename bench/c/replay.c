/* Replaying ten kernels that each add 16 floats, beside calling them directly. */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "schedule.h"

enum { KERNELS = 10, VALUES = 16 };

typedef struct {
    rlx_op ops[KERNELS];
    rlx_schedule schedule;
} chain;

static int add(void *const *args, const int64_t *dims, int64_t begin, int64_t end, rlx_run *run) {
    const float *restrict a = args[0], *restrict b = args[1];
    float *restrict out = args[2];
    (void)dims, (void)run;
    for (int64_t i = begin; i < end; i++) out[i] = a[i] + b[i];
    return 0;
}

static void run_directly(void *context, int64_t calls) {
    const chain *work = context;
    while (calls--)
        for (const rlx_op *op = work->ops; op < work->ops + KERNELS; op++)
            op->call.code->fn(op->call.args, op->call.dims, 0, op->lanes, NULL);
}

static void run_ops(void *context, int64_t calls) {
    const chain *work = context;
    while (calls--)
        for (int k = 0; k < KERNELS; k++) rlx_op_run(&work->ops[k]);
}

static void run_replays(void *context, int64_t calls) {
    chain *work = context;
    while (calls--) rlx_schedule_replay(&work->schedule, 1);
}

static void run_one_replay(void *context, int64_t steps) {
    chain *work = context;
    rlx_schedule_replay(&work->schedule, steps);
}

void bench_replay(void) {
    static const int32_t all_buffers[] = {-1, -1, -1};
    static rlx_kernel code = {.fn = add, .param_count = 3, .dim_count = 1, .value_offset = all_buffers};
    static chain work;
    float *sums = random_floats((KERNELS + 1) * VALUES), *b = random_floats(VALUES), expected[VALUES];
    void *args[KERNELS][3];
    int64_t n = VALUES;
    memcpy(expected, sums, sizeof expected);
    for (int k = 0; k < KERNELS; k++) {
        args[k][0] = sums + k * VALUES, args[k][1] = b, args[k][2] = sums + (k + 1) * VALUES;
        work.ops[k].kind = RLX_OP_KERNEL, work.ops[k].lanes = n;
        work.ops[k].call = (rlx_call_op){.code = &code, .args = args[k], .dims = &n, .bytes = 3 * 4 * n};
        require(rlx_schedule_append(&work.schedule, &work.ops[k]) == 0, "memory for the schedule");
        for (int i = 0; i < VALUES; i++) expected[i] += b[i];
    }
    contender all[] = {{"direct calls", run_directly, &work, 0},
                       {"rlx_op_run", run_ops, &work, 0},
                       {"a replay a step", run_replays, &work, 0},
                       {"one long replay", run_one_replay, &work, 0}};
    for (int k = 0; k < COUNT_OF(all); k++) {
        memset(sums + VALUES, 0, KERNELS * sizeof expected);
        all[k].run(&work, 1);
        require(memcmp(sums + KERNELS * VALUES, expected, sizeof expected) == 0, "the sum of the kernels");
    }
    race("ten kernels of 16 floats", all, COUNT_OF(all));
    rlx_schedule_truncate(&work.schedule, 0);
    free(sums);
    free(b);
}
