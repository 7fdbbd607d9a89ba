/* Deferred work. An op runs only when something waits for it, so a missing wait reads stale data, and its clock says
 * what it was promised to follow, so a race is seen whichever side happened to run first. */
#include <stdarg.h>

#include "sim.h"

/* Past this many queued ops the oldest runs, which bounds the memory of a loop that never waits. */
enum { MAX_BACKLOG = 4096 };

static u64 last_ticket;
static VECTOR(Stream *) busy; /* streams with ops that the host has not waited for */

Op *op_retain(Op *op) {
    op->refs++;
    return op;
}

void op_release(Op *op) {
    if (!op || --op->refs) return;
    free(op->after.at);
    free(op);
}

static u64 clock_read(const Clock *clock, const Stream *stream) {
    for (size_t i = 0; i < clock->count; i++)
        if (clock->at[i].stream == stream) return clock->at[i].ticket;
    return 0;
}

static void stream_advance(Stream *stream, Tick tick) {
    if (tick.stream == stream || tick.ticket <= tick.stream->known) return;
    for (size_t i = 0; i < stream->clock.count; i++) {
        Tick *entry = &stream->clock.at[i];
        if (entry->stream != tick.stream) continue;
        if (entry->ticket < tick.ticket) entry->ticket = tick.ticket;
        return;
    }
    PUSH(stream->clock, tick);
}

void stream_follow(Stream *stream, const Op *op) {
    stream_advance(stream, (Tick){op->stream, op->ticket});
    for (size_t i = 0; i < op->after.count; i++) stream_advance(stream, op->after.at[i]);
}

bool stream_is_after(const Stream *stream, const Op *op) {
    return op->stream == stream || op->known_at || clock_read(&stream->clock, op->stream) >= op->ticket;
}

bool op_is_after(const Op *later, const Op *earlier) {
    return earlier->stream == later->stream || (earlier->known_at && earlier->known_at < later->ticket) ||
           clock_read(&later->after, earlier->stream) >= earlier->ticket;
}

/* Whether every op that is yet to run comes after this one. */
bool op_is_history(const Op *op) {
    if (!op->known_at) return false;
    for (size_t i = 0; i < busy.count; i++)
        if (busy.at[i]->next_to_run && busy.at[i]->next_to_run->ticket < op->known_at) return false;
    return true;
}

/* The legacy stream and the blocking streams of its context wait for one another. */
static bool implicitly_ordered(const Stream *a, const Stream *b) {
    const Stream *legacy = a->context->legacy;
    return a->context == b->context && a->blocking && b->blocking && (a == legacy || b == legacy);
}

bool stream_is_busy(const Stream *stream) {
    if (stream != stream->context->legacy) return stream->newest != NULL;
    for (size_t i = 0; i < busy.count; i++)
        if (implicitly_ordered(stream, busy.at[i])) return true;
    return false;
}

void device_fault(const Actor *actor, CUresult code, const char *format, ...) {
    char why[512];
    va_list args;
    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    violation("fault %d: %s on %s: %s", code, actor->what, actor->op->stream->name, why);
    actor->op->stream->context->fault = code;
}

void work_run(const Work *work, Actor *actor) {
    static const char *const names[] = {
        [WORK_COPY] = "copy", [WORK_FILL] = "memset", [WORK_ALLOCATE] = "allocation", [WORK_FREE] = "free",
    };
    if (work->kind == WORK_LAUNCH)
        snprintf(actor->what, sizeof actor->what, "kernel %s", work->launch.image->name);
    else if (work->kind != WORK_NONE && work->kind != WORK_GRAPH)
        strcpy(actor->what, names[work->kind]);

    if (work->kind == WORK_ALLOCATE || work->kind == WORK_FREE) lifetime_run(work, actor);
    if (actor->op->stream->context->fault) return;
    if (work->kind == WORK_LAUNCH) launch_run(&work->launch, actor);
    if (work->kind == WORK_COPY) copy_run(&work->copy, actor);
    if (work->kind == WORK_FILL) fill_run(&work->fill, actor);
    if (work->kind == WORK_GRAPH) {
        actor->graph = work->graph;
        for (actor->node = 0; actor->node < work->graph->nodes.count; actor->node++)
            work_run(&work->graph->nodes.at[actor->node].work, actor);
    }
}

/* Only graph nodes are cloned, and they hold neither staged bytes nor graphs. */
Work work_clone(const Work *work) {
    Work clone = *work;
    if (work->kind == WORK_LAUNCH) {
        clone.launch.params = duplicate(work->launch.params, work->launch.image->param_bytes);
        clone.launch.module->refs++;
    }
    return clone;
}

void work_drop(Work *work) {
    if (work->kind == WORK_LAUNCH) {
        free(work->launch.params);
        module_release(work->launch.module);
    }
    if (work->kind == WORK_COPY) free(work->copy.staged);
    if (work->kind == WORK_GRAPH) graph_release(work->graph);
    work->kind = WORK_NONE;
}

static void run_until(Stream *stream, u64 ticket) {
    for (Op *op; (op = stream->next_to_run) && op->ticket <= ticket;) {
        for (size_t i = 0; i < op->after.count; i++) run_until(op->after.at[i].stream, op->after.at[i].ticket);
        work_run(&op->work, &(Actor){.op = op});
        work_drop(&op->work);
        op->finished_ns = sim_clock();
        stream->next_to_run = op->next;
        stream->backlog--;
    }
}

void run_everything(void) {
    for (size_t i = 0; i < busy.count; i++) run_until(busy.at[i], last_ticket);
}

Op *stream_submit(Stream *stream, Work work) {
    for (size_t i = 0; i < busy.count; i++)
        if (implicitly_ordered(stream, busy.at[i])) stream_follow(stream, busy.at[i]->newest);
    Clock *clock = &stream->clock;
    for (size_t i = clock->count; i--;)
        if (clock->at[i].ticket <= clock->at[i].stream->known) ERASE(*clock, i);

    Op *op = allocate(sizeof *op);
    *op = (Op){.refs = 1, .stream = stream, .ticket = ++last_ticket, .work = work};
    op->work_before = stream->work_count;
    stream->work_count += work.kind != WORK_NONE;
    op->after = (Clock){duplicate(clock->at, clock->count * sizeof *clock->at), clock->count, clock->count};
    if (stream->newest) {
        stream->newest->next = op;
    } else {
        stream->oldest = op;
        PUSH(busy, stream);
    }
    stream->newest = op;
    if (!stream->next_to_run) stream->next_to_run = op;
    if (++stream->backlog > MAX_BACKLOG) run_until(stream, stream->next_to_run->ticket);
    return op;
}

static void learn_finished(Stream *stream, u64 ticket) {
    for (Op *op; (op = stream->oldest) && op->ticket <= ticket;) {
        op->known_at = ++last_ticket;
        stream->known = op->ticket;
        stream->oldest = op->next;
        op_release(op);
    }
    if (stream->oldest) return;
    stream->newest = NULL;
    stream->polled = false;
    for (size_t i = busy.count; i--;)
        if (busy.at[i] == stream) ERASE(busy, i);
}

void host_wait_op(Op *op) {
    if (op->known_at) return;
    run_until(op->stream, op->ticket);
    for (size_t i = 0; i < op->after.count; i++) learn_finished(op->after.at[i].stream, op->after.at[i].ticket);
    learn_finished(op->stream, op->ticket);
}

void host_wait_stream(Stream *stream) {
    if (!stream_is_busy(stream)) return;
    host_wait_op(stream == stream->context->legacy ? stream_submit(stream, (Work){0}) : stream->newest);
}

void host_wait_context(const Context *context) {
    for (size_t i = 0; i < busy.count;) {
        if (busy.at[i]->context == context) {
            host_wait_op(busy.at[i]->newest);
            i = 0;
        } else {
            i++;
        }
    }
}
