from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from rlxbuf._csrc cimport rlx_op
from rlxbuf.runtime._device cimport Device
from rlxbuf.runtime._memory cimport PINNED, Allocation
from rlxbuf.runtime._stream cimport Stream


cdef enum Destination:
    A_STREAM, THEIR_GRAPH, OUR_GRAPH


cdef void *built_in_kernel(Device device, str name, int source=*, int target=*, int mode=*) except NULL

# Gives the op its built-in kernel, and returns the scratch that it needs, if any. A graph gets scratch of its own.
cdef Allocation prepare(rlx_op *op, Device device, Stream stream, Destination destination)

# Queues the op now. Returns 0, or one more than the first bad index of a cast. `code` is its Kernel, or None.
cdef int64_t queue_op(rlx_op *op, Device device, object stream, code) except -1

# Whether another library is capturing this stream, so that work queued on it runs when their graph does.
cdef bint in_foreign_capture(Stream stream) except -1


cdef inline bint is_on_host(PyObject *allocation) noexcept:
    return <object>allocation is None or (<Allocation>allocation).origin == PINNED
