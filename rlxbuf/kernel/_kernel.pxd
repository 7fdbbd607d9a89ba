cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from rlxbuf._csrc cimport RLX_OP_KERNEL, rlx_fault_record, rlx_kernel, rlx_op, rlx_operand, rlx_run
from rlxbuf.kernel._signature cimport Signature, size_of
from rlxbuf.runtime._device cimport CPU, Device
from rlxbuf.runtime._memo cimport Memo, submit_recalled
from rlxbuf.runtime._schedule cimport begin_op


@cython.final
cdef class Kernel:
    cdef Signature signature
    cdef Device _device
    cdef uint64_t serial  # unique for the life of the process; 0 if its calls are never remembered
    cdef rlx_kernel code
    cdef void *function  # on CUDA
    cdef int block_lanes, warp_block_lanes  # of a Python kernel: see `finish_for_cuda`
    cdef int64_t row_size, least_long_row  # the first is coded like a size in a shape
    cdef rlx_fault_record *record  # these two are for a Python kernel's op
    cdef int reporter_number
    cdef readonly object _reporter  # of a Python kernel that can fail
    cdef readonly object _member  # of a Python kernel that can be in a group of a replay
    cdef readonly str _undivided  # or else why it cannot
    cdef object cuda_source  # the CudaSource, or None for a body
    cdef object keep  # what keeps the code loaded
    cdef object __weakref__


cdef int choose_grid(Kernel kernel, rlx_op *op) except -1


cdef inline int make_call(
    rlx_op *op, Kernel kernel, rlx_operand *operands, int count, void **args, int64_t *dims, char *values, rlx_run *run
) except -1:
    # Builds the op from checked parts. `args` already holds the buffers' addresses.
    cdef int k
    begin_op(op, RLX_OP_KERNEL, size_of(kernel.signature.over, dims), operands, count)
    op.call.code, op.call.args, op.call.dims, op.call.values, op.call.nbytes = &kernel.code, args, dims, values, 0
    op.call.run, run.copies, run.may_stream = run if kernel.code.is_generated else NULL, NULL, False
    op.call.scratch_bytes = size_of(kernel.signature.scratch_bytes, dims)
    op.call.copy_bytes = size_of(kernel.signature.copy_bytes, dims)
    for k in range(count):
        op.call.nbytes += operands[k].nbytes
    for k in range(kernel.code.param_count if kernel.code.value_bytes else 0):
        if kernel.code.value_offset[k] >= 0:
            args[k] = values + kernel.code.value_offset[k]
    return 0 if kernel._device is CPU else choose_grid(kernel, op)


cdef inline int call_again(Kernel kernel, Memo *memo, rlx_op *op, const char *values, stream) except -1:
    # Submits an op from the memo, with this call's scalars.
    if kernel.code.value_bytes:
        memcpy(op.call.values, values, kernel.code.value_bytes)
    return submit_recalled(memo, op, <PyObject *>kernel._device, stream, kernel)
