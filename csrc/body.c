/* Each thread takes pieces of the range, sized by the time that its last piece took. */
#define _POSIX_C_SOURCE 200809L
#include "body.h"

#include <string.h>

#include "clock.h"
#include "sizes.h"
#include "threads.h"

enum { PIECE_NS = 25000, MOST_GROWTH = 16, FIRST_BOUNDED_PIECE = 256 };

typedef struct {
    rlx_call_op call;
    rlx_watch *watch;
    int64_t piece; /* the size to start with */
    _Atomic uint64_t next;
    _Atomic int64_t busy_ns;
} body_job;

/* Runs indices from `begin` on, and returns how far it got: to `end`, or to where the coarse clock left `tick`. */
static inline int64_t run_until_tick(const rlx_call_op *call, int64_t begin, int64_t end, int64_t tick) {
    do {
        int64_t stop = begin + rlx_smaller(end - begin, RLX_UNWATCHED_WORK);
        begin = stop - call->code->fn(call->args, call->dims, begin, stop);
    } while (begin < end && rlx_coarse_ns() == tick);
    return begin;
}

static int64_t piece_for(int64_t indices, float ns, int64_t most) {
    float fitting = PIECE_NS / (ns + 1) * (float)indices;
    int64_t piece = fitting < (float)most ? (int64_t)fitting + 1 : most;
    return piece >= 256 ? piece - piece % 64 : piece; /* whole vectors and cache lines, unless indices are heavy */
}

/* Works until no index is left or, if `is_alone`, until the call has proved long. Returns the next piece's size. */
static int64_t take_pieces(body_job *job, int is_alone) {
    int64_t over = job->call.over, piece = job->piece, begin = 0, end = 0, start = rlx_now_ns(), now = start;
    do {
        if (begin == end) {
            uint64_t taken = atomic_fetch_add_explicit(&job->next, (uint64_t)piece, memory_order_relaxed);
            if (taken >= (uint64_t)over) break;
            begin = (int64_t)taken, end = begin + rlx_smaller(piece, over - begin);
        }
        int64_t first = begin, before = now;
        begin = run_until_tick(&job->call, begin, begin + rlx_smaller(piece, end - begin), rlx_coarse_ns());
        now = rlx_now_ns();
        piece = piece_for(begin - first, (float)(now - before), MOST_GROWTH * rlx_smaller(piece, 1 << 24));
    } while (begin < over && (is_alone ? now - start < RLX_LONG_NS : !rlx_watch_stops(job->watch)));
    if (is_alone && begin < end) job->next = (uint64_t)begin;
    atomic_fetch_add_explicit(&job->busy_ns, now - start, memory_order_relaxed);
    return piece;
}

static void thread_task(void *job, int64_t unused) {
    (void)unused;
    take_pieces(job, 0);
}

static int64_t indices_left(const body_job *job) {
    return job->next < (uint64_t)job->call.over ? job->call.over - (int64_t)job->next : 0;
}

static void run_timed(body_job *job) {
    const rlx_call_op *call = &job->call;
    float units = (float)rlx_body_units(call) * (float)indices_left(job) / (float)call->over;
    float predicted = rlx_pace_predict(&call->code->pace, rlx_body_units(call));
    if (predicted) job->piece = piece_for(call->over, predicted, 1 << 28);
    else job->piece = call->code->is_unbounded ? 1 : FIRST_BOUNDED_PIECE;
    if (predicted == 0 || predicted >= RLX_LONG_NS) rlx_watch_unlock(job->watch);
    if (predicted < 2 * RLX_LONG_NS) job->piece = take_pieces(job, 1);
    if (indices_left(job)) {
        int64_t pieces = rlx_smaller(rlx_divide_up(indices_left(job), job->piece), RLX_MAX_THREADS);
        int is_worth_sharing = job->piece == 1 || pieces * PIECE_NS >= RLX_LONG_NS;
        rlx_watch_unlock(job->watch);
        rlx_parallel_for(is_worth_sharing ? pieces : 1, thread_task, job);
    }
    if (job->watch->stopped) rlx_pace_forget(&call->code->pace);
    else rlx_pace_record(&call->code->pace, job->busy_ns, units);
}

/* The arguments are copied, because a remembered call may be replaced once another thread has the lock. */
static __attribute__((noinline)) int64_t run_rest(const rlx_call_op *call, int64_t begin, rlx_watch *watch) {
    const rlx_kernel *code = call->code;
    void *args[RLX_MAX_PARAMS];
    int64_t dims[RLX_MAX_DIMS];
    _Alignas(16) char values[RLX_MAX_PARAM_BYTES];
    for (int k = 0; k < code->param_count; k++)
        args[k] = code->value_offset[k] < 0 ? call->args[k] : values + code->value_offset[k];
    for (int k = 0; k < code->dim_count; k++) dims[k] = call->dims[k];
    if (code->value_bytes) memcpy(values, call->values, (size_t)code->value_bytes);
    rlx_watch own;
    body_job job = {*call, watch ? watch : &own, .next = (uint64_t)begin};
    job.call.args = args, job.call.dims = dims;
    if (!watch) rlx_watch_begin(&own);
    run_timed(&job);
    return (watch ? watch->stopped : rlx_watch_end(&own)) ? RLX_OP_STOPPED : 0;
}

int64_t rlx_body_run_slowly(const rlx_call_op *call, int is_trusted, rlx_watch *watch) {
    if (call->over == 0) return 0;
    if (call->code->mend_bools) call->code->mend_bools(call->args, call->dims, 0, 0);
    if (!is_trusted) return run_rest(call, 0, watch);
    int64_t tick = rlx_coarse_ns(), reached = run_until_tick(call, 0, call->over, tick);
    if (rlx_coarse_ns() != tick) rlx_pace_forget(&call->code->pace);
    return reached < call->over ? run_rest(call, reached, watch) : 0;
}
