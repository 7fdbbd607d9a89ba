#define _POSIX_C_SOURCE 200809L
#include "schedule.h"

#include <stdlib.h>

#include "clock.h"
#include "cpu.h"
#include "replay/tiles.h"
#include "sizes.h"

enum { CLOCK_INTERVAL_NS = 20000, OPS_BETWEEN_CHECKS = 16, BATCH_GROWTH = 8 };

int rlx_schedule_append(rlx_schedule *schedule, const rlx_op *op) {
    if (schedule->count == schedule->capacity) {
        int64_t capacity = 2 * schedule->capacity + 8;
        rlx_op **ops = realloc(schedule->ops, (size_t)capacity * sizeof *ops);
        if (!ops) return -1;
        schedule->ops = ops;
        schedule->capacity = capacity;
    }
    rlx_op *clone = malloc(rlx_op_clone(NULL, op));
    if (!clone) return -1;
    rlx_op_clone(clone, op);
    schedule->ops[schedule->count++] = clone;
    schedule->most_work += 1 + rlx_smaller(rlx_op_most_work(op), RLX_UNWATCHED_WORK);
    return 0;
}

void rlx_schedule_truncate(rlx_schedule *schedule, int64_t count) {
    while (schedule->count > count) free(schedule->ops[--schedule->count]);
    rlx_plan_free(&schedule->plan);
    if (count) return;
    free(schedule->workspace);
    free(schedule->ops);
    *schedule = (rlx_schedule){0};
}

/* No kernel in a short, bounded step is worth timing or sharing out. */
static inline int64_t run_unwatched(const rlx_op *op) {
    if (op->kind != RLX_OP_KERNEL) return rlx_op_run_lanes(op, 0, op->lanes);
    return op->call.code->fn(op->call.args, op->call.dims, 0, op->lanes, op->call.run);
}

/* The steps must be short and bounded. */
static inline __attribute__((always_inline)) void run_short_steps(const rlx_schedule *schedule, int64_t until,
                                                                  rlx_replayed *done) {
    rlx_op *const *first = schedule->ops, *const *end = first + schedule->count;
    for (; done->steps < until; done->steps++) {
        for (rlx_op *const *op = first; op < end; op++) {
            int64_t status = run_unwatched(*op);
            if (status) {
                done->status = status, done->op = op - first;
                return;
            }
        }
    }
}

static void run_ops(const rlx_schedule *schedule, int64_t first, int64_t end, rlx_watch *watch, rlx_replayed *done) {
    int64_t *op_ns = schedule->op_ns, before = op_ns ? rlx_now_ns() : 0;
    for (int64_t k = first; k < end && !done->status; k++) {
        int stops = (k + 1) % OPS_BETWEEN_CHECKS == 0 && rlx_watch_stops(watch);
        done->status = stops ? RLX_OP_STOPPED : rlx_op_run_watched(schedule->ops[k], watch), done->op = k;
        if (op_ns) op_ns[k] -= before, op_ns[k] += before = rlx_now_ns();
    }
}

static void run_group(rlx_schedule *schedule, rlx_group *group, rlx_watch *watch, rlx_replayed *done) {
    int is_timed = !rlx_pace_trusted(&group->pace, rlx_pace_predict(&group->pace, 1), 0) || schedule->forced_tiles;
    int64_t now = is_timed ? rlx_now_ns() : 0;
    rlx_tiling tiling = is_timed ? rlx_choose_tiling(schedule, group, 1, now) : (rlx_tiling){0};
    if (tiling.tiles) {
        rlx_replayed tiled = rlx_run_tiles(schedule, group, tiling, watch);
        done->status = tiled.status, done->op = tiled.op;
    } else {
        run_ops(schedule, group->first, group->first + group->count, watch, done);
        if (is_timed && !done->status) rlx_pace_record(&group->pace, rlx_now_ns() - now, 1);
    }
}

/* A step that is one group gets here only if tiles would not pay. */
static void run_step(rlx_schedule *schedule, rlx_watch *watch, rlx_replayed *done) {
    int is_long = rlx_pace_predict(&schedule->pace, 1) >= RLX_LONG_NS / 2 || schedule->forced_tiles;
    int64_t reached = 0, groups = is_long && schedule->plan.count > 1 ? schedule->plan.count : 0;
    for (int64_t k = 0; k < groups && !done->status; k++) {
        rlx_group *group = &schedule->plan.groups[k];
        if (schedule->forced_tiles ? !group->lanes : !rlx_may_tile(group)) continue;
        run_ops(schedule, reached, group->first, watch, done);
        if (!done->status) run_group(schedule, group, watch, done);
        reached = group->first + group->count;
    }
    run_ops(schedule, reached, schedule->count, watch, done);
    done->steps += !done->status;
}

/* Then no op may go untimed or untiled. */
static int is_examined(const rlx_schedule *schedule) { return schedule->op_ns || schedule->forced_tiles; }

/* Runs steps up to `until`, but no further once the coarse clock has ticked. Returns whether it has. */
static int run_until_tick(rlx_schedule *schedule, int64_t until, float step_ns, rlx_watch *watch, rlx_replayed *done) {
    int is_short = schedule->most_work <= RLX_UNWATCHED_WORK && step_ns != 0 && step_ns <= RLX_SHORT_NS;
    is_short &= !is_examined(schedule);
    int64_t tick = rlx_coarse_ns(), between_readings = is_short ? RLX_UNWATCHED_WORK / schedule->most_work : 1;
    while (done->steps < until && !done->status) {
        if (is_short) run_short_steps(schedule, done->steps + rlx_smaller(between_readings, until - done->steps), done);
        else run_step(schedule, watch, done);
        if (rlx_coarse_ns() != tick) return 1;
    }
    return 0;
}

static int stops_between_steps(rlx_watch *watch) {
    watch->in_step = 0;
    int stops = rlx_watch_stops(watch);
    watch->in_step = 1;
    return stops;
}

static void run_timed(rlx_schedule *schedule, int64_t times, rlx_watch *watch, rlx_replayed *done) {
    float predicted = rlx_pace_predict(&schedule->pace, times - done->steps);
    if (predicted == 0 || predicted >= RLX_LONG_NS) rlx_watch_unlock(watch);
    rlx_group *whole = schedule->plan.count == 1 && schedule->plan.groups->lanes ? schedule->plan.groups : NULL;
    /* A tile that runs ahead commits all the others, whose lanes may have turned slow. So batches start small. */
    int64_t most_steps = whole && whole->is_unbounded ? 1 : INT64_MAX;
    for (int64_t start = rlx_now_ns(), now = start;;) {
        int64_t first = done->steps, before = now, left = times - first;
        rlx_tiling tiling = {0};
        if (whole) tiling = rlx_choose_tiling(schedule, whole, rlx_smaller(left, most_steps), now);
        if (tiling.tiles) {
            *done = rlx_run_tiles(schedule, whole, tiling, watch);
            done->steps += first;
        } else {
            float step_ns = rlx_pace_predict(&schedule->pace, 1);
            int64_t steps = step_ns ? 1 + (int64_t)(CLOCK_INTERVAL_NS / (step_ns + 1)) : 1;
            run_until_tick(schedule, first + rlx_smaller(steps, left), step_ns, watch, done);
        }
        if (done->status) return;
        now = rlx_now_ns();
        rlx_pace_record(&schedule->pace, now - before, (float)(done->steps - first));
        if (whole && !tiling.tiles) rlx_pace_record(&whole->pace, now - before, (float)(done->steps - first));
        if (most_steps < INT32_MAX) most_steps *= BATCH_GROWTH;
        if (done->steps == times) return;
        if (now - start >= RLX_LONG_NS) rlx_watch_unlock(watch);
        if (stops_between_steps(watch)) {
            done->status = RLX_OP_STOPPED, done->op = RLX_BETWEEN_STEPS;
            return;
        }
    }
}

static __attribute__((noinline)) rlx_replayed run_watched(rlx_schedule *schedule, int64_t times, int is_trusted) {
    rlx_replayed done = {0, 0, 0};
    rlx_watch watch;
    rlx_watch_begin(&watch);
    watch.in_step = 1;
    if (is_trusted && run_until_tick(schedule, times, rlx_pace_predict(&schedule->pace, 1), &watch, &done))
        rlx_pace_forget(&schedule->pace);
    if (done.steps < times && !done.status) run_timed(schedule, times, &watch, &done);
    rlx_watch_end(&watch);
    return done;
}

rlx_replayed rlx_schedule_replay(rlx_schedule *schedule, int64_t times) {
    if (!schedule->count) return (rlx_replayed){.steps = times};
    rlx_replayed done = {0, 0, 0};
    rlx_fp_state saved = rlx_fp_enter();
    int64_t work = rlx_smaller(times, RLX_UNWATCHED_WORK + 1) * schedule->most_work;
    int is_bounded = work <= RLX_UNWATCHED_WORK;
    int is_trusted = rlx_pace_trusted(&schedule->pace, rlx_pace_predict(&schedule->pace, times), is_bounded ? work : 0);
    is_trusted &= !is_examined(schedule);
    if (is_trusted && is_bounded) run_short_steps(schedule, times, &done);
    else if (times) done = run_watched(schedule, times, is_trusted);
    rlx_fp_leave(saved);
    return done;
}
