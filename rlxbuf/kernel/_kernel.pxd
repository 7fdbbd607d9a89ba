cimport cython
from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport RLX_OP_KERNEL, rlx_kernel, rlx_op
from rlxbuf.buffer._buffer cimport INLINE_RANK, Glance
from rlxbuf.kernel._signature cimport Signature
from rlxbuf.runtime._device cimport CPU, Device
from rlxbuf.runtime._queue cimport Operand
from rlxbuf.runtime._schedule cimport submit


cdef enum:
    RECENT_CALLS = 2  # for buffers that swap roles at each step
    RECENT_PARAMS = 32
    MISSES_PER_ENTRY = 11  # remembering each call would slow a loop over many sets of buffers by a quarter


ctypedef struct KnownArray:
    Glance seen
    int64_t dims[INLINE_RANK]


# A call that has passed its checks. `op.call.code` is NULL while there is none.
ctypedef struct Recent:
    rlx_op op
    uint64_t serials[RECENT_PARAMS]  # 0 for a scalar, UINT64_MAX for an array
    void *args[RECENT_PARAMS]
    int64_t dims[RECENT_PARAMS]
    uint64_t values[RECENT_PARAMS]
    KnownArray arrays[RECENT_PARAMS]


@cython.final
cdef class Kernel:
    cdef Signature signature
    cdef Device home
    cdef rlx_kernel code
    cdef void *function  # on CUDA
    cdef object cuda_source  # the CudaSource, or None for a body
    cdef object keep  # what keeps the code loaded
    cdef bint repeats  # whether calls are remembered
    cdef unsigned misses
    cdef Recent recent[RECENT_CALLS]
    cdef object __weakref__


cdef int choose_grid(Kernel kernel, rlx_op *op) except -1


cdef inline void complete_op(Kernel kernel, rlx_op *op) noexcept:
    cdef int64_t over = kernel.signature.over
    op.kind = RLX_OP_KERNEL
    op.call.code = &kernel.code
    op.call.over = over if over >= 0 else op.call.dims[~over]


cdef inline int launch(Kernel kernel, rlx_op *op, object stream, Operand *operands, int count) except -1:
    # Submits a call whose `args`, `dims`, `values` and `nbytes` have been checked and filled in.
    complete_op(kernel, op)
    if kernel.home is not CPU:
        choose_grid(kernel, op)
    return submit(op, kernel.home, stream, operands, count, kernel)
