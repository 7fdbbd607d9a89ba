from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from rlxbuf._csrc cimport RLX_OP_KERNEL, RLX_OP_STOPPED, rlx_op, rlx_op_kind, rlx_operand
from rlxbuf.runtime._core cimport core
from rlxbuf.runtime._device cimport CPU, Device
from rlxbuf.runtime._memory cimport Allocation, wait_for_host


cdef int open_captures  # counted over all threads, so that calls can skip the lookup while it is 0

cdef bint this_task_captures() except -1
cdef int refuse_now(str what) except -1
cdef int64_t submit_anywhere(rlx_op *op, Device device, stream, code) except -1
cdef int op_failed(const rlx_op *op, object code, int64_t status, step=*, int64_t position=*) except -1


cdef inline bint capturing() except -1:
    return open_captures != 0 and this_task_captures()


cdef inline int refuse_in_capture(str what) except -1:
    # For calls that read or write values at once, and so cannot be recorded.
    return refuse_now(what) if capturing() else 0


cdef inline void begin_op(rlx_op *op, rlx_op_kind kind, int64_t lanes, rlx_operand *operands, int count) noexcept:
    op.kind, op.lanes, op.operands, op.operand_count = kind, lanes, operands, count
    op.record, op.reporter = NULL, 0


cdef inline int64_t run_on_cpu(rlx_op *op, code) except -1:
    cdef int64_t outcome
    cdef int k
    for k in range(op.operand_count):
        if op.operands[k].allocation != <PyObject *>None:  # tested here, where it costs no reference
            wait_for_host(<Allocation>op.operands[k].allocation)
    outcome = core.op_run(op)
    if outcome and (op.kind == RLX_OP_KERNEL or outcome == RLX_OP_STOPPED):
        return op_failed(op, code, outcome)
    return outcome


cdef inline int64_t submit(rlx_op *op, Device device, stream, code) except -1:
    # Runs a checked op on the CPU, queues it on a CUDA stream, or appends it to this task's open capture.
    # `code` is the Kernel of a kernel op. Returns 0, or one more than the first bad index of a cast.
    if device is CPU and stream is None and open_captures == 0:
        return run_on_cpu(op, code)
    return submit_anywhere(op, device, stream, code)
