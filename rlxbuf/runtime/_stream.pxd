cimport cython

from rlxbuf.runtime._device cimport Device


@cython.final
@cython.no_gc
cdef class Stream:
    cdef Device _device
    cdef void *handle
    cdef bint is_ours
    cdef object owner  # the foreign object that keeps the handle valid


cdef Stream legacy_stream(Device device)

# What a `stream=` argument means for work on `device`. None is the legacy stream.
cdef Stream as_stream(object stream, Device device)

# A stream known only by the integer that an exchange protocol gives.
cdef Stream raw_stream(object handle, Device device)

# Makes later work on `stream` wait for what `earlier` has queued so far.
cdef int order_after(Stream stream, Stream earlier) except -1

# Whether another library is capturing on this stream, or in a way that forbids its use.
cdef bint is_captured(Stream stream) except -1

cdef int wait_for_stream(Stream stream) except -1
cdef int wait_for_event(Device device, void *event) except -1


cdef inline bint same_stream(Stream a, Stream b) noexcept:
    return a is b or (a.handle == b.handle and a._device is b._device)
