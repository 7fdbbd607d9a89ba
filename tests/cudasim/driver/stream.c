/* Streams and events. */
#include "sim.h"

typedef struct {
    Context *context;
    bool timed;
    Op *mark;       /* the last record outside a capture */
    u64 capture_id; /* nonzero when the last record was inside one */
    NodeSet nodes;
} Event;

static __thread Stream *per_thread[MAX_DEVICES];
static _Atomic u64 lag;

EXPORT void cudasim_set_lag(u64 launches) { lag = launches; }

/* Never freed: clocks and access records go on naming a stream after its handle is destroyed. */
Stream *stream_new(Context *context, bool blocking, const char *role) {
    static unsigned serial;
    Stream *stream = allocate(sizeof *stream);
    stream->context = context;
    stream->blocking = blocking;
    snprintf(stream->name, sizeof stream->name, "%s #%u", role, ++serial);
    return stream;
}

CUresult stream_resolve(CUstream handle, Stream **stream) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *stream = handle_object(handle, STREAM);
        return *stream ? context_usable((*stream)->context) : CUDA_ERROR_INVALID_HANDLE;
    }
    CURRENT(context);
    Stream **own = &per_thread[context->device];
    if (handle == CU_STREAM_PER_THREAD && !*own) *own = stream_new(context, true, "per-thread stream");
    *stream = handle == CU_STREAM_PER_THREAD ? *own : context->legacy;
    return CUDA_SUCCESS;
}

CUresult stream_use(CUstream handle, Stream **stream) {
    TRY(stream_resolve(handle, stream));
    return capture_check_stream(*stream);
}

void stream_issue(Stream *stream, Work work) {
    if (stream->capture)
        capture_add(stream, work);
    else
        stream_submit(stream, work);
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER();
    CURRENT(context);
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING);
    *handle = handle_open(STREAM, stream_new(context, flags == CU_STREAM_DEFAULT, "stream"));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
    ENTER();
    RESOLVE(Stream, stream, handle, STREAM);
    TRY(context_usable(stream->context));
    if (stream->capture) {
        violation("cuStreamDestroy: %s is capturing", stream->name);
        return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    handle_close(handle);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER();
    REQUIRE(context);
    Stream *stream;
    TRY(stream_resolve(handle, &stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

/* Says "not ready" once before it finishes the work, so that both a single check and a polling loop are exercised. */
static bool first_poll(bool *polled) {
    bool first = !*polled;
    *polled = first;
    return first;
}

static CUresult stream_finish(CUstream handle, bool poll) {
    Stream *stream;
    TRY(stream_use(handle, &stream));
    if (stream->capture) return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(capture_check_unsafe_call());
    if (poll && stream_is_busy(stream) && (lag || first_poll(&stream->polled))) return CUDA_ERROR_NOT_READY;
    host_wait_stream(stream);
    if (!poll) pools_release_excess();
    return stream->context->fault;
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER();
    require_no_gil();
    return stream_finish(handle, false);
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER();
    return stream_finish(handle, true);
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
    ENTER();
    REQUIRE(flags == 0);
    RESOLVE(Event, event, event_handle, EVENT);
    Stream *stream;
    TRY(stream_use(stream_handle, &stream));
    if (event->capture_id) {
        Capture *capture = capture_find(event->capture_id);
        return capture ? capture_join(stream, capture, &event->nodes) : CUDA_ERROR_INVALID_VALUE;
    }
    if (!event->mark) return CUDA_SUCCESS;
    if (stream->capture) return capture_invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    stream_follow(stream, event->mark);
    stream_submit(stream, (Work){0});
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER();
    CURRENT(context);
    REQUIRE(handle && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    Event *event = allocate(sizeof *event);
    event->context = context;
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *handle = handle_open(EVENT, event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
    ENTER();
    RESOLVE(Event, event, handle, EVENT);
    TRY(context_usable(event->context));
    op_release(event->mark);
    free(event->nodes.at);
    free(event);
    handle_close(handle);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
    ENTER();
    RESOLVE(Event, event, event_handle, EVENT);
    Stream *stream;
    TRY(stream_use(stream_handle, &stream));
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    op_release(event->mark);
    event->mark = stream->capture ? NULL : op_retain(stream_submit(stream, (Work){0}));
    event->capture_id = stream->capture ? stream->capture->id : 0;
    event->nodes.count = 0;
    for (size_t i = 0; i < stream->frontier.count; i++) PUSH(event->nodes, stream->frontier.at[i]);
    return CUDA_SUCCESS;
}

static CUresult event_check_readable(const Event *event) {
    TRY(context_usable(event->context));
    if (!event->capture_id) return CUDA_SUCCESS;
    Capture *capture = capture_find(event->capture_id);
    return capture ? capture_invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult event_finish(const Event *event, bool poll) {
    Op *mark = event->mark;
    if (!mark || mark->known_at) return CUDA_SUCCESS;
    if (poll && (lag ? mark->stream->work_count - mark->work_before < lag : first_poll(&mark->polled)))
        return CUDA_ERROR_NOT_READY;
    host_wait_op(mark);
    return event->context->fault;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER();
    RESOLVE(Event, event, handle, EVENT);
    TRY(event_check_readable(event));
    TRY(capture_check_unsafe_call());
    return event_finish(event, true);
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER();
    require_no_gil();
    RESOLVE(Event, event, handle, EVENT);
    TRY(event_check_readable(event));
    TRY(capture_check_unsafe_call());
    TRY(event_finish(event, false));
    pools_release_excess();
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    ENTER();
    REQUIRE(milliseconds);
    RESOLVE(Event, start, start_handle, EVENT);
    RESOLVE(Event, end, end_handle, EVENT);
    TRY(event_check_readable(start));
    TRY(event_check_readable(end));
    if (!start->mark || !end->mark || !start->timed || !end->timed || start->context != end->context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(event_finish(start, true));
    TRY(event_finish(end, true));
    *milliseconds = (float)(s64)(end->mark->finished_ns - start->mark->finished_ns) * 1e-6f;
    return CUDA_SUCCESS;
}
