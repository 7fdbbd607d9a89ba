/* Each thread has a seat with its own run of tiles, the same at each replay, and then helps its neighbours. Between the
 * start and the end of a batch of steps, threads write nothing that another one reads. */
#define _POSIX_C_SOURCE 200809L
#include "replay/tiles.h"

#include <sched.h>

#include "body.h"
#include "clock.h"
#include "threads.h"

enum {
    CACHE_BYTES = 512 << 10, /* a group that is no larger stays in the second-level cache without tiles */
    MANY_PASSES = 4,         /* with fewer, the last-level cache does as well */
    TILE_BYTES = 256 << 10,
    GOOD_CALL_NS = 500, /* for one op on one tile, so that starting it costs little */
    LEAST_CALL_NS = 100,
    LEAST_STEP_NS = 600, /* for a thread, whose first and last cache lines may be its neighbours' too */
    ROW_NS = 1200,
    TILES_PER_THREAD = 4,
    NEIGHBOURS = 8,
    BATCH_NS = 100000000,
    MOST_STEPS = 4096,
    MOST_SCRATCH_BYTES = 1 << 20, /* unless one step needs more */
    COPY_BYTES_PER_NS = 2,
    OPS_BETWEEN_CHECKS = 16,
};

typedef struct {
    _Alignas(RLX_APART_BYTES) _Atomic int64_t next_tile;
    int64_t end_tile;
    _Atomic int64_t steps_begun; /* by any tile that its thread has run */
    int64_t busy_ns;
    int has_copies;
} seat;

enum { OPEN = 0, DECIDING = -1 };

typedef struct {
    rlx_op *const *ops; /* these three begin with the group's first */
    const rlx_member *members;
    int64_t *op_ns;
    const rlx_group *group;
    rlx_tiling tiling;
    rlx_watch *watch;
    seat *seats;
    char *scratch, *copies;
    _Atomic int64_t cut;    /* the steps of the batch, once a thread has found that all would take too long */
    _Atomic int64_t failed; /* the earliest step * ops + op so far, or INT64_MAX */
    atomic_flag is_reporting;
    int64_t failed_lane, status;
} batch;

typedef struct {
    rlx_run run; /* first, so that `must_stop` finds the rest */
    batch *batch;
    seat *seat;
    char *copies;
    int64_t position; /* step * ops + op */
    int64_t began_ns;
} runner;

static int64_t apart(int64_t bytes) { return (bytes + RLX_APART_BYTES - 1) & -RLX_APART_BYTES; }

int rlx_may_tile(const rlx_group *group) {
    return group->lanes > 1 && (group->is_unbounded || group->live_bytes > RLX_UNWATCHED_WORK);
}

static int reserve(rlx_schedule *schedule, const rlx_group *group, rlx_tiling t) {
    int64_t for_thread = (int64_t)sizeof(seat) + apart(group->copy_bytes);
    int64_t bytes = t.threads * for_thread + apart(t.steps * group->scratch_bytes);
    if (bytes <= schedule->workspace_bytes) return 1;
    free(schedule->workspace);
    schedule->workspace = aligned_alloc(RLX_APART_BYTES, (size_t)bytes);
    schedule->workspace_bytes = schedule->workspace ? bytes : 0;
    return schedule->workspace != NULL;
}

static int64_t clamped(float wanted, int64_t least, int64_t most) {
    return wanted >= (float)most ? most : wanted > (float)least ? (int64_t)wanted : least;
}

static rlx_tiling best_tiling(const rlx_group *group, int is_whole_step, int64_t steps, int64_t now) {
    const rlx_tiling none = {0};
    float step_ns = rlx_pace_predict(&group->pace, 1), all_ns = step_ns * (float)steps, calls = (float)group->calls;
    float passes = group->passes * (float)steps;
    int is_in_memory = group->live_bytes >= RLX_PARALLEL_BYTES;
    int wants_cache = is_in_memory || (group->live_bytes > CACHE_BYTES && passes >= MANY_PASSES);
    if (!step_ns || (is_in_memory && passes < 1.25f)) return none; /* ops on their own can store past the cache */
    /* Lines move between caches where the threads' pieces meet, and all of them do if the step has other ops. */
    int is_worth_sharing = all_ns >= (float)group->rows * ROW_NS && (is_whole_step || all_ns >= RLX_LONG_NS);
    int64_t wanted = is_worth_sharing ? rlx_threads_for(all_ns, now) : 1, granule = group->best_granule;
    int64_t threads = clamped(step_ns / (calls * LEAST_CALL_NS + LEAST_STEP_NS), 1, wanted);
    while ((float)(group->copy_bytes / COPY_BYTES_PER_NS * threads * (threads - 1)) > all_ns) threads--;
    while (granule > group->granule && granule * threads > group->lanes) granule /= 2;
    int64_t granules = rlx_divide_up(group->lanes, granule);
    threads = rlx_smaller(threads, granules);
    if (2 * threads <= wanted && step_ns >= RLX_LONG_NS * (float)group->count) return none; /* each op can use more */
    if (threads == 1 && !wants_cache) return none;
    float call_ns = step_ns / (calls * (float)threads);
    int64_t each = clamped(call_ns / GOOD_CALL_NS, 1, rlx_divide_up(group->live_bytes + 1, TILE_BYTES * threads));
    /* Cores differ in speed, and a quick one can only help with whole tiles. */
    if (threads > 1 && each < TILES_PER_THREAD) each = clamped(call_ns / (2 * LEAST_CALL_NS), each, TILES_PER_THREAD);
    return (rlx_tiling){steps, threads * rlx_smaller(each, granules / threads), granule, (int)threads};
}

rlx_tiling rlx_choose_tiling(rlx_schedule *schedule, const rlx_group *group, int64_t steps, int64_t now) {
    steps = rlx_smaller(steps, rlx_smaller(MOST_STEPS, 1 + MOST_SCRATCH_BYTES / (group->scratch_bytes + 1)));
    int64_t forced = rlx_smaller(schedule->forced_tiles, rlx_divide_up(group->lanes, group->granule));
    rlx_tiling t = forced ? (rlx_tiling){steps, forced, group->granule, (int)rlx_smaller(forced, rlx_num_threads())}
                          : best_tiling(group, schedule->plan.count == 1, steps, now);
    if (t.tiles && !reserve(schedule, group, t)) t.tiles = 0;
    return t;
}

static int is_overtaken(const runner *self) {
    return atomic_load_explicit(&self->batch->failed, memory_order_relaxed) < self->position;
}

static int must_stop(rlx_run *run) {
    const runner *self = (const runner *)run;
    rlx_watch *watch = self->batch->watch;
    if (pthread_equal(watch->owner, pthread_self())) rlx_watch_unlock(watch);
    return is_overtaken(self) || rlx_watch_stops(watch);
}

static void report(const runner *self, const rlx_op *op, int64_t status) {
    batch *b = self->batch;
    int64_t lane = op->kind == RLX_OP_KERNEL ? self->run.fault.lane : status;
    while (atomic_flag_test_and_set(&b->is_reporting))
        if (b->watch->stopped) return;
    if (self->position < b->failed || (self->position == b->failed && lane < b->failed_lane)) {
        if (op->kind == RLX_OP_KERNEL) op->call.run->fault = self->run.fault;
        b->failed = self->position;
        b->failed_lane = lane, b->status = status;
    }
    atomic_flag_clear(&b->is_reporting);
}

static void run_hooks(const batch *b, rlx_hook hook, char *scratch, char *copies) {
    for (int64_t k = 0; k < b->group->count; k++) {
        const rlx_call_op *call = &b->ops[k]->call;
        if (b->ops[k]->kind != RLX_OP_KERNEL || !b->ops[k]->lanes || !call->code->hooks[hook]) continue;
        rlx_run run;
        run.scratch = scratch + b->members[k].scratch_at, run.copies = copies + b->members[k].copies_at;
        call->code->hooks[hook](call->args, call->dims, 0, 0, &run);
    }
}

/* Returns whether the tile can go on. */
static inline int run_op(runner *self, const rlx_op *op, const rlx_member *member, int64_t first, int64_t end) {
    int64_t begin = first * member->per_lane, count = (end - first) * member->per_lane;
    for (int64_t sweep = 0; sweep < member->sweeps; sweep++, begin += self->batch->group->lanes * member->per_lane) {
        int64_t status = 0;
        if (op->kind == RLX_OP_KERNEL) {
            int64_t last = begin + count, reached = rlx_body_advance(op, begin, last, &self->run);
            while (0 <= reached && reached < last)
                reached = must_stop(&self->run) ? RLX_GAVE_UP : rlx_body_advance(op, reached, last, &self->run);
            status = reached < 0 ? reached : 0;
        } else {
            status = rlx_op_run_lanes(op, begin, begin + count);
        }
        if (status && status != RLX_GAVE_UP) report(self, op, status);
        if (status) return 0;
    }
    return 1;
}

static int run_step(runner *self, int64_t step, int64_t first, int64_t end) {
    const batch *b = self->batch;
    int64_t *op_ns = b->op_ns, before = op_ns ? rlx_now_ns() : 0;
    char *scratch = b->scratch + step * b->group->scratch_bytes;
    for (int64_t k = 0; k < b->group->count; k++) {
        self->position = step * b->group->count + k;
        if (is_overtaken(self) || (k % OPS_BETWEEN_CHECKS == 0 && rlx_watch_stops(b->watch))) return 0;
        self->run.scratch = scratch + b->members[k].scratch_at;
        self->run.copies = self->copies ? self->copies + b->members[k].copies_at : NULL;
        if (!run_op(self, b->ops[k], &b->members[k], first, end)) return 0;
        if (op_ns) { /* by every thread, since any of them may run all the tiles, or all the slow ones */
            __atomic_fetch_add(&op_ns[k], rlx_divide_up(rlx_now_ns() - before, b->tiling.threads), __ATOMIC_RELAXED);
            before = rlx_now_ns();
        }
    }
    return 1;
}

/* Before a step that this thread has not run for any tile. It says so before it looks for a cut, and a cut is announced
 * before the seats are read, so no tile passes a cut. */
static int may_begin(runner *self, int64_t step) {
    batch *b = self->batch;
    int64_t tiles = b->tiling.tiles / b->tiling.threads, cut = OPEN;
    int is_late = step && (rlx_now_ns() - self->began_ns) * tiles > BATCH_NS;
    if (is_late && atomic_compare_exchange_strong(&b->cut, &cut, DECIDING)) {
        for (int k = 0; k < b->tiling.threads; k++) cut = b->seats[k].steps_begun > cut ? b->seats[k].steps_begun : cut;
        b->cut = cut;
    }
    self->seat->steps_begun = step + 1;
    while ((cut = b->cut) == DECIDING && !b->watch->stopped) sched_yield();
    if (cut == OPEN || step < cut) return 1;
    self->seat->steps_begun = step;
    return 0;
}

static int64_t tile_start(const batch *b, int64_t tile) {
    int64_t granules = rlx_divide_up(b->group->lanes, b->tiling.granule), tiles = b->tiling.tiles;
    int64_t before = tile * (granules / tiles) + rlx_smaller(tile, granules % tiles);
    return rlx_smaller(before * b->tiling.granule, b->group->lanes);
}

static void run_tile(runner *self, int64_t tile) {
    const batch *b = self->batch;
    int64_t first = tile_start(b, tile), end = tile_start(b, tile + 1);
    if (self->copies && !self->seat->has_copies++) run_hooks(b, RLX_START_COPIES, b->scratch, self->copies);
    for (int64_t step = 0; step < b->tiling.steps; step++) {
        int is_new = step >= atomic_load_explicit(&self->seat->steps_begun, memory_order_relaxed);
        if ((is_new && !may_begin(self, step)) || !run_step(self, step, first, end)) return;
    }
}

static char *copies_of(const batch *b, int64_t number) { return b->copies + number * apart(b->group->copy_bytes); }

/* The first seat updates the buffers themselves. */
static void take_seat(void *context, int64_t number) {
    batch *b = context;
    runner self;
    self.run.must_stop = must_stop, self.run.may_stream = 0;
    self.batch = b, self.seat = &b->seats[number], self.began_ns = rlx_now_ns();
    self.copies = number && b->group->copy_bytes ? copies_of(b, number) : NULL;
    for (int k = 0; k < b->tiling.threads && k <= NEIGHBOURS; k++) {
        seat *from = &b->seats[(number + k) % b->tiling.threads];
        for (int64_t tile; from->next_tile < from->end_tile && (tile = from->next_tile++) < from->end_tile;) {
            run_tile(&self, tile);
            if (b->watch->stopped) return;
        }
    }
    self.seat->busy_ns = rlx_now_ns() - self.began_ns;
}

rlx_replayed rlx_run_tiles(rlx_schedule *schedule, rlx_group *group, rlx_tiling tiling, rlx_watch *watch) {
    seat *seats = schedule->workspace;
    char *copies = (char *)(seats + tiling.threads);
    batch b = {
        schedule->ops + group->first, schedule->plan.members + group->first,
        schedule->op_ns ? schedule->op_ns + group->first : NULL, group, tiling, watch, seats,
        copies + tiling.threads * apart(group->copy_bytes), copies,
        .failed = INT64_MAX, .is_reporting = ATOMIC_FLAG_INIT,
    };
    for (int k = 0; k < tiling.threads; k++)
        seats[k] = (seat){k * tiling.tiles / tiling.threads, .end_tile = (k + 1) * tiling.tiles / tiling.threads};
    if (rlx_pace_predict(&group->pace, tiling.steps) >= RLX_LONG_NS * (float)tiling.threads) rlx_watch_unlock(watch);
    rlx_share(tiling.threads, tiling.threads, take_seat, &b);
    if (watch->stopped) return (rlx_replayed){0, RLX_OP_STOPPED, RLX_IN_TILES};
    if (b.status) return (rlx_replayed){b.failed / group->count, b.status, group->first + b.failed % group->count};
    int64_t steps = b.cut ? b.cut : tiling.steps, busy_ns = 0;
    for (int k = 0; k < tiling.threads; k++) {
        busy_ns += seats[k].busy_ns;
        if (seats[k].has_copies) run_hooks(&b, RLX_MERGE_COPIES, b.scratch, copies_of(&b, k));
    }
    for (int64_t step = 0; group->scratch_bytes && step < steps; step++)
        run_hooks(&b, RLX_AFTER, b.scratch + step * group->scratch_bytes, copies);
    rlx_pace_record(&group->pace, busy_ns, (float)steps);
    return (rlx_replayed){.steps = steps};
}
