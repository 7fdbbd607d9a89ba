/* Runs a body over its indices on the CPU, in the default floating-point state. */
#ifndef RLX_BODY_H
#define RLX_BODY_H

#include "op.h"

/* Whether the call cannot take long, whatever the data. */
static inline int rlx_body_is_bounded(const rlx_call_op *call) {
    return !call->code->is_unbounded && call->over <= RLX_UNWATCHED_WORK;
}

/* A body's time grows with its index range or, where it loops under over=1, with its buffers. */
static inline int64_t rlx_body_units(const rlx_call_op *call) { return call->over / 2 + call->bytes / 32 + 1; }

/* `watch` is NULL for a call on its own, which gets one if it needs it. Returns 0 or RLX_OP_STOPPED. */
int64_t rlx_body_run_slowly(const rlx_call_op *call, int is_trusted, rlx_watch *watch);

static inline int64_t rlx_body_run(const rlx_call_op *call, rlx_watch *watch) {
    rlx_pace *pace = &call->code->pace;
    int is_trusted = rlx_pace_trusted(pace, rlx_pace_predict(pace, rlx_body_units(call)), call->over);
    if (!is_trusted || !rlx_body_is_bounded(call)) return rlx_body_run_slowly(call, is_trusted, watch);
    return call->code->fn(call->args, call->dims, 0, call->over);
}

#endif
