# The implementation of the public header, rlxbuf.h.

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t

from rlxbuf.errors import DeviceError, ShapeError


cdef extern from "include/rlxbuf.h":
    ctypedef struct rlxbuf_view:
        void *data
        const int64_t *shape
        int64_t size, nbytes
        int ndim, device
    ctypedef struct rlxbuf_api:
        int version
        int (*get_view)(object, object, int, int, rlxbuf_view *) except -1
    enum: RLXBUF_ANY_RANK, RLXBUF_WRITABLE, RLXBUF_CUDA


cdef int get_view(object obj, object dtype, int ndim, int flags, rlxbuf_view *view) except -1:
    if flags & ~(RLXBUF_WRITABLE | RLXBUF_CUDA):
        raise ValueError(f"the extension passed the unknown flags {flags}. Fix: upgrade rlxbuf, or correct the call.")
    if not is_buffer(obj):
        raise TypeError(f"an rlxbuf buffer was expected, got {type(obj).__name__}. Fix: wrap it with rb.wrap.")
    cdef Buffer buffer = <Buffer>obj
    refuse_in_capture("an extension's access to a buffer")
    require_dtype(buffer, as_dtype(dtype), "the extension")
    if ndim != RLXBUF_ANY_RANK and ndim != buffer.rank:
        raise ShapeError(f"the extension asks for rank {ndim}, but the buffer is {describe(buffer)}", fix="reshape it")
    if (buffer._device is not CPU) != (flags & RLXBUF_CUDA != 0):
        raise DeviceError(
            f"the extension cannot use a buffer on {buffer._device}",
            fix="pass a copy from .to_host() or .to_device(); if it is written, store it back with .copy_from",
        )
    if flags & RLXBUF_WRITABLE and buffer._readonly:
        refuse_readonly("the buffer")
    if buffer._device is CPU:
        wait_for_host(buffer.allocation)
    else:
        hand_over(buffer, legacy_stream(buffer._device))
    view[0] = rlxbuf_view(buffer.data, buffer.dims, buffer.count, buffer._nbytes, buffer.rank, buffer._device.ordinal)
    return 0


cdef rlxbuf_api api
api.version = 1
api.get_view = get_view
C_API = PyCapsule_New(&api, "rlxbuf._C_API", NULL)
