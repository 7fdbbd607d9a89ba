/* Runs a body over its lanes on the CPU, in the default floating-point state. */
#ifndef RLX_BODY_H
#define RLX_BODY_H

#include "op.h"

/* Whether the call cannot take long, whatever the data. */
static inline int rlx_body_is_bounded(const rlx_op *op) {
    return !op->call.code->is_unbounded && op->lanes <= RLX_UNWATCHED_WORK;
}

/* A body's time grows with its lanes or, where it loops under over=1, with its buffers. */
static inline int64_t rlx_body_units(const rlx_op *op) { return op->lanes / 2 + op->call.bytes / 32 + 1; }

/* Runs some lanes from `begin` toward `end`. Returns the first that it has not run, RLX_FAULTED or RLX_GAVE_UP. */
static inline int64_t rlx_body_advance(const rlx_op *op, int64_t begin, int64_t end, rlx_run *run) {
    int64_t stop = begin + rlx_smaller(end - begin, RLX_UNWATCHED_WORK);
    int left = op->call.code->fn(op->call.args, op->call.dims, begin, stop, run);
    return left < 0 ? left : stop - left;
}

/* `watch` is NULL for a call on its own, which gets one if it needs it. Returns what rlx_op_run does. */
int64_t rlx_body_run_watched(const rlx_op *op, int is_trusted, rlx_watch *watch);

static inline int64_t rlx_body_run(const rlx_op *op, rlx_watch *watch) {
    rlx_pace *pace = &op->call.code->pace;
    int is_trusted = rlx_pace_trusted(pace, rlx_pace_predict(pace, rlx_body_units(op)), op->lanes);
    if (!is_trusted || !rlx_body_is_bounded(op)) return rlx_body_run_watched(op, is_trusted, watch);
    return op->call.code->fn(op->call.args, op->call.dims, 0, op->lanes, op->call.run);
}

#endif
