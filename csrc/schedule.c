#include "schedule.h"

#include <stdlib.h>

#include "cpu.h"
#include "sizes.h"

enum { SLICE_NS = 20000000, CLOCK_INTERVAL_NS = 20000 };

int rlx_schedule_append(rlx_schedule *schedule, const rlx_op *op) {
    if (schedule->count == schedule->capacity) {
        int64_t capacity = 2 * schedule->capacity + 8;
        rlx_op **ops = realloc(schedule->ops, (size_t)capacity * sizeof *ops);
        if (!ops) return -1;
        schedule->ops = ops;
        schedule->capacity = capacity;
    }
    rlx_op *clone = rlx_op_clone(op);
    if (!clone) return -1;
    schedule->ops[schedule->count++] = clone;
    schedule->has_native |= op->kind == RLX_OP_KERNEL && op->call.code->native;
    return 0;
}

void rlx_schedule_truncate(rlx_schedule *schedule, int64_t count) {
    while (schedule->count > count) free(schedule->ops[--schedule->count]);
    if (count) return;
    free(schedule->ops);
    *schedule = (rlx_schedule){0};
}

int rlx_schedule_is_long(const rlx_schedule *schedule, int64_t times) {
    float predicted = rlx_pace_predict(&schedule->pace, times);
    return schedule->has_native || predicted == 0 || predicted >= RLX_LONG_NS;
}

/* No kernel in a short step is worth timing or sharing out. The step itself is timed, and so cannot grow unseen. */
static inline int64_t run_in_short_step(const rlx_op *op) {
    if (op->kind != RLX_OP_KERNEL) return rlx_op_run_in_default_fp(op);
    const rlx_call_op *call = &op->call;
    return call->code->fn(call->args, call->dims, 0, call->over);
}

static inline __attribute__((always_inline)) void run_steps(const rlx_schedule *schedule, int64_t until, int is_short,
                                                            rlx_replayed *done) {
    rlx_op *const *first = schedule->ops, *const *end = first + schedule->count;
    for (; done->steps < until; done->steps++) {
        for (rlx_op *const *op = first; op < end; op++) {
            int64_t status = is_short ? run_in_short_step(*op) : rlx_op_run_in_default_fp(*op);
            if (status) {
                done->status = status, done->op = op - first;
                return;
            }
        }
    }
}

static __attribute__((noinline)) rlx_replayed run_steps_timed(rlx_schedule *schedule, int64_t times) {
    rlx_replayed done = {0, 0, 0};
    int64_t start = rlx_now_ns(), now = start;
    while (done.steps < times && !done.status && now - start < SLICE_NS) {
        float step_ns = rlx_pace_predict(&schedule->pace, 1);
        int64_t between_clocks = step_ns ? 1 + (int64_t)(CLOCK_INTERVAL_NS / (step_ns + 1)) : 1;
        int64_t steps = rlx_smaller(between_clocks, times - done.steps), before = now;
        run_steps(schedule, done.steps + steps, step_ns != 0 && step_ns <= RLX_SHORT_NS, &done);
        now = rlx_now_ns();
        /* A failure cut the steps short. Counting them would put many slow ones between two looks at the clock. */
        if (!done.status) rlx_pace_record(&schedule->pace, now - before, (float)steps);
    }
    return done;
}

rlx_replayed rlx_schedule_replay(rlx_schedule *schedule, int64_t times) {
    if (!schedule->count) return (rlx_replayed){.steps = times};
    rlx_replayed done = {0, 0, 0};
    rlx_fp_state saved = rlx_fp_enter();
    float predicted = rlx_pace_predict(&schedule->pace, times);
    if (rlx_pace_due(&schedule->pace, predicted) || predicted == 0) done = run_steps_timed(schedule, times);
    else run_steps(schedule, times, 1, &done);
    rlx_fp_leave(saved);
    return done;
}
