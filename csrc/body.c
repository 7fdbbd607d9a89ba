/* Each thread takes pieces of the range, sized by the time that its last piece took. Pieces are handed out in rising
 * order, so after a fault the threads only have to finish those below it, and the lowest fault is found. */
#define _POSIX_C_SOURCE 200809L
#include "body.h"

#include "alloc.h"
#include "clock.h"
#include "cpu.h"
#include "sizes.h"
#include "threads.h"

enum {
    PIECE_NS = 25000,
    MOST_GROWTH = 16,
    FIRST_BOUNDED_PIECE = 256,
    STACK_SCRATCH_BYTES = 4096,
    COPY_BYTES_PER_NS = 2, /* about what it takes to start a thread's copies and merge them */
};

typedef struct {
    const rlx_op *op;
    rlx_watch *watch; /* NULL while a C body's call is trusted to be short */
    char *scratch;
    char *copies;  /* of each task but the first, which updates the buffers themselves */
    int64_t piece; /* the size to start with */
    _Atomic uint64_t next;
    _Atomic int64_t busy_ns;
    _Atomic int64_t faulted; /* the lowest lane so far, or INT64_MAX */
    atomic_flag is_reporting;
    _Atomic int64_t copies_taken;
} body_job;

typedef struct {
    rlx_run run; /* first, so that `must_stop` finds the rest */
    body_job *job;
    int64_t begin; /* of the lanes that it is running */
} runner;

static int must_stop(rlx_run *run) {
    const runner *self = (const runner *)run;
    rlx_watch *watch = self->job->watch;
    if (pthread_equal(watch->owner, pthread_self())) rlx_watch_unlock(watch);
    return self->job->faulted < self->begin || rlx_watch_stops(watch);
}

/* The fault is left as it is, since clearing it would take as long as a short call. */
static void start_runner(runner *self, body_job *job, char *copies) {
    self->run.scratch = job->scratch, self->run.copies = copies, self->run.must_stop = must_stop;
    self->run.may_stream = job->op->call.bytes >= RLX_STREAM_BYTES;
    self->job = job, self->begin = 0;
}

static void report(const runner *self) {
    body_job *job = self->job;
    while (atomic_flag_test_and_set(&job->is_reporting))
        if (job->watch->stopped) return;
    if (self->run.fault.lane < job->faulted) {
        job->op->call.run->fault = self->run.fault;
        job->faulted = self->run.fault.lane;
    }
    atomic_flag_clear(&job->is_reporting);
}

static int has_ended(const body_job *job) { return job->faulted < INT64_MAX || (job->watch && job->watch->stopped); }

static void run_hook(runner *self, rlx_hook hook) {
    const rlx_call_op *call = &self->job->op->call;
    rlx_kernel_fn fn = call->code->hooks[hook];
    if (fn && fn(call->args, call->dims, 0, 0, &self->run) == RLX_FAULTED) report(self);
}

/* Runs lanes from `begin` on, and returns how far it got: to `end`, or to where the coarse clock left `tick`. If it
 * cannot go on, that is past every lane. */
static inline int64_t run_until_tick(runner *self, int64_t begin, int64_t end, int64_t tick) {
    do begin = rlx_body_advance(self->job->op, self->begin = begin, end, &self->run);
    while (0 <= begin && begin < end && rlx_coarse_ns() == tick);
    if (self->run.may_stream) rlx_end_streaming();
    if (begin == RLX_FAULTED) report(self);
    return begin < 0 ? INT64_MAX : begin;
}

/* Whole vectors and cache lines, unless lanes are heavy. */
static int64_t rounded(const rlx_op *op, int64_t piece) {
    int64_t multiple = op->call.code->lane_multiple;
    if (piece >= 256) piece -= piece % 64;
    return multiple ? (piece + multiple - 1) & -multiple : piece;
}

static int64_t piece_for(const rlx_op *op, int64_t lanes, float ns, int64_t most) {
    float fitting = PIECE_NS / (ns + 1) * (float)lanes;
    return rounded(op, fitting < (float)most ? (int64_t)fitting + 1 : most);
}

/* Works until no lane is left or, if `is_alone`, until the call has proved long. Returns the next piece's size. */
static int64_t take_pieces(runner *self, int is_alone) {
    body_job *job = self->job;
    int64_t lanes = job->op->lanes, piece = job->piece, begin = 0, end = 0, start = rlx_now_ns(), now = start;
    do {
        if (begin == end) {
            uint64_t taken = atomic_fetch_add_explicit(&job->next, (uint64_t)piece, memory_order_relaxed);
            if (taken >= (uint64_t)lanes) break;
            begin = (int64_t)taken, end = begin + rlx_smaller(piece, lanes - begin);
        }
        if (begin > job->faulted) break;
        int64_t first = begin, before = now;
        begin = run_until_tick(self, begin, begin + rlx_smaller(piece, end - begin), rlx_coarse_ns());
        now = rlx_now_ns();
        piece = piece_for(job->op, begin - first, (float)(now - before), MOST_GROWTH * rlx_smaller(piece, 1 << 24));
    } while (begin < lanes && (is_alone ? now - start < RLX_LONG_NS : !rlx_watch_stops(job->watch)));
    if (is_alone && begin < end) job->next = (uint64_t)begin;
    atomic_fetch_add_explicit(&job->busy_ns, now - start, memory_order_relaxed);
    return piece;
}

static int64_t lanes_left(const body_job *job) {
    return job->next < (uint64_t)job->op->lanes && !has_ended(job) ? job->op->lanes - (int64_t)job->next : 0;
}

static void thread_task(void *context, int64_t task) {
    body_job *job = context;
    runner self;
    if (!lanes_left(job)) return;
    start_runner(&self, job, task && job->copies ? job->copies + job->copies_taken++ * job->op->call.copy_bytes : NULL);
    if (self.run.copies) run_hook(&self, RLX_START_COPIES);
    take_pieces(&self, 0);
}

static void share(runner *self) {
    body_job *job = self->job;
    const rlx_call_op *call = &job->op->call;
    int64_t pieces = rlx_divide_up(lanes_left(job), job->piece), tasks = 1;
    if (job->piece == rounded(job->op, 1) || (float)pieces * PIECE_NS >= RLX_LONG_NS)
        tasks = rlx_smaller(pieces, rlx_num_threads());
    float copy_ns = (float)call->copy_bytes / COPY_BYTES_PER_NS;
    while (tasks > 1 && copy_ns * (float)(tasks * (tasks - 1)) > (float)pieces * PIECE_NS) tasks--;
    size_t bytes = (size_t)((tasks - 1) * call->copy_bytes);
    if (bytes && !(job->copies = rlx_alloc_scratch(bytes))) tasks = 1;
    rlx_watch_unlock(job->watch);
    rlx_share(tasks, (int)tasks, thread_task, job);
    for (int64_t k = 0; k < job->copies_taken && !has_ended(job); k++) {
        self->run.copies = job->copies + k * call->copy_bytes;
        run_hook(self, RLX_MERGE_COPIES);
    }
    if (job->copies) rlx_free(job->copies, bytes);
}

static __attribute__((noinline)) void run_timed(runner *self) {
    body_job *job = self->job;
    const rlx_op *op = job->op;
    float units = (float)rlx_body_units(op) * (float)lanes_left(job) / (float)op->lanes;
    float predicted = rlx_pace_predict(&op->call.code->pace, rlx_body_units(op));
    if (predicted) job->piece = piece_for(op, op->lanes, predicted, 1 << 28);
    else job->piece = rounded(op, op->call.code->is_unbounded ? 1 : FIRST_BOUNDED_PIECE);
    if (predicted == 0 || predicted >= RLX_LONG_NS) rlx_watch_unlock(job->watch);
    if (predicted < 2 * RLX_LONG_NS) job->piece = take_pieces(self, 1);
    if (lanes_left(job)) share(self);
    if (has_ended(job)) rlx_pace_forget(&op->call.code->pace);
    else rlx_pace_record(&op->call.code->pace, job->busy_ns, units);
}

static inline void run_job(body_job *job, int is_trusted, rlx_watch *own) {
    const rlx_op *op = job->op;
    runner self;
    start_runner(&self, job, NULL);
    if (!job->watch && op->call.code->is_generated) rlx_watch_begin(job->watch = own);
    run_hook(&self, RLX_BEFORE);
    if (is_trusted && !has_ended(job)) {
        int64_t tick = rlx_coarse_ns();
        atomic_init(&job->next, (uint64_t)run_until_tick(&self, 0, op->lanes, tick));
        if (rlx_coarse_ns() != tick) rlx_pace_forget(&op->call.code->pace);
    }
    if (lanes_left(job)) {
        if (!job->watch) rlx_watch_begin(job->watch = own);
        run_timed(&self);
    }
    if (!has_ended(job)) run_hook(&self, RLX_AFTER);
}

int64_t rlx_body_run_watched(const rlx_op *op, int is_trusted, rlx_watch *watch) {
    _Alignas(RLX_ALIGNMENT) char small[STACK_SCRATCH_BYTES];
    size_t bytes = (size_t)op->call.scratch_bytes;
    rlx_watch own;
    if (op->lanes == 0) return 0;
    body_job job = {op, watch, bytes > sizeof small ? rlx_alloc_scratch(bytes) : small, .faulted = INT64_MAX,
                    .is_reporting = ATOMIC_FLAG_INIT};
    if (!job.scratch) return RLX_OP_NO_MEMORY;
    run_job(&job, is_trusted, &own);
    if (job.scratch != small) rlx_free(job.scratch, bytes);
    if (job.watch == &own ? rlx_watch_end(&own) : watch && watch->stopped) return RLX_OP_STOPPED;
    return job.faulted < INT64_MAX ? RLX_FAULTED : 0;
}
