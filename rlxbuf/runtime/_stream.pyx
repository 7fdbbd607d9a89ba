"""Streams and events. On the CPU, where work has ended when its call returns, they only keep time."""

cimport cython
from libc.stdint cimport uintptr_t

from rlxbuf._pytypes cimport seal
from rlxbuf.runtime._cleanup cimport EVENT, STREAM, collect, is_capturing, release
from rlxbuf.runtime._device cimport CPU, Device, as_device, check, enter, leave, relax, restore
from rlxbuf.runtime._driver cimport (
    RLX_CU_EVENT_DISABLE_TIMING,
    RLX_CU_STREAM_LEGACY,
    RLX_CU_STREAM_NON_BLOCKING,
    RLX_CU_STREAM_PER_THREAD,
    RLX_CUDA_ERROR_NOT_READY,
    cu,
)
from rlxbuf.runtime._faults cimport after_wait

from time import perf_counter

from rlxbuf.errors import CaptureError, DeviceError

cdef enum:
    LOWEST_HANDLE = 4096  # a smaller number is no address, and the driver would crash on it


@cython.final
@cython.no_gc
cdef class Event:
    """A point in a stream's work, from ``Stream.record()``."""

    cdef Device _device
    cdef void *handle
    cdef double seconds

    def __dealloc__(self):
        if self.handle != NULL:
            release(self._device, EVENT, self.handle, 0, NULL, None)

    def synchronize(self):
        """Waits until the stream has reached this point."""
        if self._device is not CPU:
            wait_for_event(self._device, self.handle)

    def done(self):
        """Whether the stream has reached this point."""
        if self._device is CPU:
            return True
        cdef int result = ask(self._device, cu().cuEventQuery, self.handle)
        if result != RLX_CUDA_ERROR_NOT_READY:
            check(result, "cuEventQuery")
            after_wait(self._device, NULL, False)
        return result == 0

    def elapsed(self, start):
        """The seconds from ``start`` to this event. Waits for both."""
        cdef Event first = as_event(start)
        cdef float milliseconds = 0
        cdef int pushed, mode, result
        if first._device is not self._device:
            raise DeviceError(f"the events are on {first._device} and {self._device}", fix="record both on one device")
        if self._device is CPU:
            return self.seconds - first.seconds
        first.synchronize()
        self.synchronize()
        pushed = enter(self._device)
        try:
            mode = relax()
            result = cu().cuEventElapsedTime(&milliseconds, first.handle, self.handle)
            restore(mode)
        finally:
            leave(pushed)
        check(result, "cuEventElapsedTime")
        return milliseconds / 1000.0

    def __repr__(self):
        return f"<Event on {self._device}>"


seal(Event)


cdef Event as_event(event):
    if type(event) is not Event:
        raise TypeError(f"an Event was expected, got {type(event).__name__}. Fix: pass what Stream.record() returns.")
    return <Event>event


@cython.final
@cython.no_gc
cdef class Stream:
    """Stream(device="cuda")\n--\n\nA queue of device work that runs beside the default stream."""

    def __cinit__(self, device="cuda"):
        cdef void *handle = NULL
        cdef int pushed, result
        self._device = as_device(device)
        if self._device is CPU:
            return
        pushed = enter(self._device)
        result = cu().cuStreamCreate(&handle, RLX_CU_STREAM_NON_BLOCKING)
        if result == 0:
            self.handle, self.is_ours = handle, True
        leave(pushed)
        check(result, "cuStreamCreate")

    def __dealloc__(self):
        if self.is_ours:
            release(self._device, STREAM, self.handle, 0, NULL, None)

    @property
    def device(self):
        """The device that the stream feeds."""
        return self._device

    def synchronize(self):
        """Waits for all the work queued so far."""
        if self._device is not CPU:
            collect(True)  # marks the end of the loans, which the wait then passes
            wait_for_stream(self)
            collect(True)

    def record(self):
        """An Event at the end of the work queued so far."""
        cdef Event event = Event.__new__(Event)
        cdef void *handle = NULL
        event._device = self._device
        if self._device is CPU:
            event.seconds = perf_counter()
            return event
        cdef int pushed = enter(self._device)
        try:
            check(cu().cuEventCreate(&handle, 0), "cuEventCreate")
            event.handle = handle
            check(cu().cuEventRecord(handle, self.handle), "cuEventRecord")
        finally:
            leave(pushed)
        return event

    def wait(self, event):
        """Makes work queued from now on wait for ``event``. On CUDA the host does not wait."""
        cdef Event point = as_event(event)
        if self._device is CPU:
            point.synchronize()
        elif point._device is not CPU:
            wait_in_stream(self, point.handle)

    def __cuda_stream__(self):
        """``(0, handle)``, by which other libraries can use the stream."""
        if self._device is CPU:
            raise DeviceError("a CPU stream has no CUDA handle", fix='make one with Stream("cuda")')
        return 0, <uintptr_t>self.handle

    def __repr__(self):
        return f"<Stream on {self._device}>"


cdef Stream borrowed_stream(Device device, void *handle, owner):
    cdef Stream stream = Stream(CPU)
    stream._device, stream.handle, stream.owner = device, handle, owner
    return stream


cdef Stream legacy_stream(Device device):
    if device.legacy_stream is None:
        device.legacy_stream = borrowed_stream(device, RLX_CU_STREAM_LEGACY, None)
    return <Stream>device.legacy_stream


cdef Stream raw_stream(object handle, Device device):
    is_number = isinstance(handle, int) and not isinstance(handle, bool)
    if not (is_number and (0 <= handle <= 2 or LOWEST_HANDLE <= handle < 2**64)):
        raise ValueError("the stream is no CUDA stream handle. Fix: pass 1, 2 or a live stream's handle, as an int.")
    if handle <= 1:
        return legacy_stream(device)
    return borrowed_stream(device, <void *><uintptr_t>handle, None)


cdef object describe_stream(stream):
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return protocol() if callable(protocol) else protocol
    if hasattr(stream, "cuda_stream"):  # torch before 2.10
        return 0, stream.cuda_stream
    # Older CuPy. Its events and memory have a `ptr` too, as our buffers do.
    is_stream = any([cls.__name__.endswith("Stream") for cls in type(stream).__mro__])
    return (0, stream.ptr) if is_stream and hasattr(stream, "ptr") else None


cdef Stream foreign_stream(stream, Device device):
    cdef void *context = NULL
    cdef int pushed, result
    described = describe_stream(stream)
    if not isinstance(described, tuple) or len(described) != 2 or described[0] != 0:
        raise TypeError(
            f"stream must be a Stream or have __cuda_stream__, got {type(stream).__name__}. "
            "Fix: pass an rb.Stream, or a stream of torch, CuPy or cuda.core."
        )
    if device is CPU:
        raise DeviceError("a CUDA stream was given for work on the cpu", fix="leave stream= out")
    cdef Stream found = raw_stream(described[1], device)
    if found.handle == RLX_CU_STREAM_LEGACY or found.handle == RLX_CU_STREAM_PER_THREAD:
        return found
    found.owner = stream
    pushed = enter(device)
    result = cu().cuStreamGetCtx(found.handle, &context)
    leave(pushed)
    check(result, "cuStreamGetCtx")
    if context != device.context:
        raise DeviceError(f"the stream does not belong to the primary context of {device}", fix="use one that does")
    return found


cdef Stream as_stream(object stream, Device device):
    if stream is None:
        return legacy_stream(device)
    if type(stream) is not Stream:
        return foreign_stream(stream, device)
    if (<Stream>stream)._device is not device:
        raise DeviceError(
            f"the stream is on {(<Stream>stream)._device}, but the work is on {device}", fix=f"use a stream of {device}"
        )
    return <Stream>stream


cdef int wait_in_stream(Stream stream, void *event) except -1:
    cdef int pushed = enter(stream._device), result = cu().cuStreamWaitEvent(stream.handle, event, 0)
    leave(pushed)
    return check(result, "cuStreamWaitEvent")


cdef bint is_captured(Stream stream) except -1:
    cdef int pushed = enter(stream._device)
    try:
        return is_capturing(stream.handle)
    finally:
        leave(pushed)


cdef int order_after(Stream stream, Stream earlier) except -1:
    cdef Device device = earlier._device
    cdef void *event = NULL
    if stream.handle == RLX_CU_STREAM_LEGACY:
        # During a capture on a blocking stream, any use of the legacy stream would invalidate it.
        if is_captured(stream) and not is_captured(earlier):
            return wait_for_stream(earlier)
    elif is_captured(stream):
        # A capture cannot depend on work outside it, so the host waits instead. If it blocks `earlier` too, that is
        # the legacy stream, which the capturing one follows already, or a part of the capture, which its owner orders.
        return 0 if is_captured(earlier) else wait_for_stream(earlier)
    cdef int pushed = enter(device)
    try:
        if is_capturing(earlier.handle):
            raise CaptureError(
                "the buffer was last used on a stream that another library's capture now blocks",
                fix="pass the capturing stream as stream=, or make this call outside that capture",
            )
        if device.fence == NULL:
            check(cu().cuEventCreate(&event, RLX_CU_EVENT_DISABLE_TIMING), "cuEventCreate")
            device.fence = event
        # One event serves every pair of streams: a wait refers to the record that came just before it.
        check(cu().cuEventRecord(device.fence, earlier.handle), "cuEventRecord")
    finally:
        leave(pushed)
    return wait_in_stream(stream, device.fence)


cdef int ask(Device device, int (*call)(void *) noexcept nogil, void *handle) except -1:
    # The result of a wait or a query. Outside relaxed mode either would invalidate another library's capture.
    cdef int result, mode, pushed = enter(device)
    try:
        mode = relax()
        with nogil:
            result = call(handle)
        restore(mode)
    finally:
        leave(pushed)
    return result


cdef int wait_for_stream(Stream stream) except -1:
    if is_captured(stream):
        raise CaptureError(
            "the host cannot wait for a stream that another library's capture blocks", fix="wait after that capture"
        )
    check(ask(stream._device, cu().cuStreamSynchronize, stream.handle), "cuStreamSynchronize")
    return after_wait(stream._device, stream.handle, False)


cdef int wait_for_event(Device device, void *event) except -1:
    check(ask(device, cu().cuEventSynchronize, event), "cuEventSynchronize")
    return after_wait(device, NULL, False)
