/* Each thread takes pieces of the range, sized by the time that its last piece took. */
#define _POSIX_C_SOURCE 200809L
#include "body.h"

#include "clock.h"
#include "sizes.h"
#include "threads.h"

enum { PIECE_NS = 25000, MOST_GROWTH = 16, FIRST_BOUNDED_PIECE = 256 };

typedef struct {
    const rlx_op *op;
    rlx_watch *watch;
    int64_t piece; /* the size to start with */
    _Atomic uint64_t next;
    _Atomic int64_t busy_ns;
} body_job;

/* Runs lanes from `begin` on, and returns how far it got: to `end`, or to where the coarse clock left `tick`. */
static inline int64_t run_until_tick(const rlx_op *op, int64_t begin, int64_t end, int64_t tick) {
    do begin = rlx_body_advance(op, begin, end);
    while (begin < end && rlx_coarse_ns() == tick);
    return begin;
}

static int64_t piece_for(int64_t lanes, float ns, int64_t most) {
    float fitting = PIECE_NS / (ns + 1) * (float)lanes;
    int64_t piece = fitting < (float)most ? (int64_t)fitting + 1 : most;
    return piece >= 256 ? piece - piece % 64 : piece; /* whole vectors and cache lines, unless lanes are heavy */
}

/* Works until no lane is left or, if `is_alone`, until the call has proved long. Returns the next piece's size. */
static int64_t take_pieces(body_job *job, int is_alone) {
    int64_t lanes = job->op->lanes, piece = job->piece, begin = 0, end = 0, start = rlx_now_ns(), now = start;
    do {
        if (begin == end) {
            uint64_t taken = atomic_fetch_add_explicit(&job->next, (uint64_t)piece, memory_order_relaxed);
            if (taken >= (uint64_t)lanes) break;
            begin = (int64_t)taken, end = begin + rlx_smaller(piece, lanes - begin);
        }
        int64_t first = begin, before = now;
        begin = run_until_tick(job->op, begin, begin + rlx_smaller(piece, end - begin), rlx_coarse_ns());
        now = rlx_now_ns();
        piece = piece_for(begin - first, (float)(now - before), MOST_GROWTH * rlx_smaller(piece, 1 << 24));
    } while (begin < lanes && (is_alone ? now - start < RLX_LONG_NS : !rlx_watch_stops(job->watch)));
    if (is_alone && begin < end) job->next = (uint64_t)begin;
    atomic_fetch_add_explicit(&job->busy_ns, now - start, memory_order_relaxed);
    return piece;
}

static void thread_task(void *job, int64_t unused) {
    (void)unused;
    take_pieces(job, 0);
}

static int64_t lanes_left(const body_job *job) {
    return job->next < (uint64_t)job->op->lanes ? job->op->lanes - (int64_t)job->next : 0;
}

static void run_timed(body_job *job) {
    const rlx_op *op = job->op;
    float units = (float)rlx_body_units(op) * (float)lanes_left(job) / (float)op->lanes;
    float predicted = rlx_pace_predict(&op->call.code->pace, rlx_body_units(op));
    if (predicted) job->piece = piece_for(op->lanes, predicted, 1 << 28);
    else job->piece = op->call.code->is_unbounded ? 1 : FIRST_BOUNDED_PIECE;
    if (predicted == 0 || predicted >= RLX_LONG_NS) rlx_watch_unlock(job->watch);
    if (predicted < 2 * RLX_LONG_NS) job->piece = take_pieces(job, 1);
    if (lanes_left(job)) {
        int64_t pieces = rlx_smaller(rlx_divide_up(lanes_left(job), job->piece), RLX_MAX_THREADS);
        int is_worth_sharing = job->piece == 1 || pieces * PIECE_NS >= RLX_LONG_NS;
        rlx_watch_unlock(job->watch);
        rlx_parallel_for(is_worth_sharing ? pieces : 1, thread_task, job);
    }
    if (job->watch->stopped) rlx_pace_forget(&op->call.code->pace);
    else rlx_pace_record(&op->call.code->pace, job->busy_ns, units);
}

static __attribute__((noinline)) int64_t run_rest(const rlx_op *op, int64_t begin, rlx_watch *watch) {
    rlx_watch own;
    body_job job = {op, watch ? watch : &own, .next = (uint64_t)begin};
    if (!watch) rlx_watch_begin(&own);
    run_timed(&job);
    return (watch ? watch->stopped : rlx_watch_end(&own)) ? RLX_OP_STOPPED : 0;
}

int64_t rlx_body_run_watched(const rlx_op *op, int is_trusted, rlx_watch *watch) {
    if (op->lanes == 0) return 0;
    if (op->call.code->mend_bools) op->call.code->mend_bools(op->call.args, op->call.dims, 0, 0);
    if (!is_trusted) return run_rest(op, 0, watch);
    int64_t tick = rlx_coarse_ns(), reached = run_until_tick(op, 0, op->lanes, tick);
    if (rlx_coarse_ns() != tick) rlx_pace_forget(&op->call.code->pace);
    return reached < op->lanes ? run_rest(op, reached, watch) : 0;
}
