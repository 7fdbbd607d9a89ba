cimport cython
from libc.stdint cimport int64_t

from rlxbuf.runtime._device cimport Device
from rlxbuf.runtime._stream cimport Stream


cdef enum Origin:
    POOLED, PINNED, BORROWED


# Memory that CUDA work can reach, shared by all its views. Plain host memory has none.
@cython.final
@cython.no_gc
cdef class Allocation:
    cdef Origin origin
    cdef Device device
    cdef char *data
    cdef int64_t nbytes
    cdef Stream last  # all our work on it is ordered before the end of this stream; None if none is queued
    cdef bint used  # by our queued work
    cdef bint shared  # others have its address
    cdef object owner  # of borrowed memory
    cdef Stream owners_stream  # for a torch tensor that is an argument, its current stream; else None
    cdef void *event  # of pinned memory: recorded after its last transfer
    cdef Device event_device
    cdef bint event_is_current
    cdef int64_t uses


cdef Allocation allocate_device(Device device, int64_t nbytes, Stream stream)
cdef Allocation allocate_pinned(int64_t nbytes)
cdef Allocation borrow_device(Device device, int64_t nbytes, object owner, Stream ready_on)

# Orders `stream` after the allocation's earlier work, and notes that it comes next.
cdef int acquire(Allocation allocation, Stream stream) except -1

# The same for a stream that another library is capturing, where no outside work can be waited for.
cdef int acquire_in_capture(Allocation allocation, Stream stream) except -1

# Call after queueing a transfer of pinned memory, so that the host can later wait for just that.
cdef int mark_transfer(Allocation allocation) except -1
cdef int finish_transfer(Allocation allocation) except -1


cdef inline int wait_for_host(Allocation allocation) except -1:
    # Waits until the host may touch a host buffer's memory.
    return finish_transfer(allocation) if allocation is not None and allocation.last is not None else 0
