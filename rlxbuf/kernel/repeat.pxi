# The hot loop's case on the CPU: the buffers of a recent call again. A buffer's address, shape and type never change,
# so the checks that they passed then still hold. Buffers are known by serial numbers, and are not kept alive.

from cpython.object cimport PyObject

from rlxbuf._csrc cimport RLX_OP_IS_LONG, rlx_op
from rlxbuf.buffer._buffer cimport Buffer, HostBuffer
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.dtypes._scalars cimport store_scalar
from rlxbuf.kernel._signature cimport Signature
from rlxbuf.runtime._native cimport native


cdef inline bint is_plain_number(PyObject *item) noexcept:
    # Converting one runs no code of the caller's.
    return type(<object>item) is float or type(<object>item) is int or type(<object>item) is bool


cdef inline bint is_repeat(const Recent *recent, int count, PyObject **given) noexcept:
    cdef int k
    for k in range(count):
        if type(<object>given[k]) is HostBuffer:
            if (<Buffer>given[k]).serial != recent.serials[k]:
                return False
        elif recent.serials[k] != 0 or not is_plain_number(given[k]):
            return False
    return True


cdef inline bint run_repeat(Kernel kernel, Signature signature, PyObject **given) except -1:
    # Returns False, having run nothing, for any other call. It holds the GIL throughout, so no other thread can
    # replace the op.
    cdef Recent *recent = kernel.recent
    cdef int k
    while recent.op.call.code == NULL or not is_repeat(recent, signature.count, given):
        recent += 1
        if recent == kernel.recent + RECENT_CALLS:
            return False
    for k in range(signature.count if signature.value_bytes else 0):
        if recent.serials[k] == 0:
            store_scalar(
                <DType>signature.declared[k].dtype, <object>given[k], <char *>recent.args[k], label(signature, k), -1
            )
    return native.op_run_if_short(&recent.op) != RLX_OP_IS_LONG


cdef inline bint fits_recent(Signature signature) noexcept:
    return max(signature.count, signature.dim_count) <= RECENT_PARAMS and signature.value_bytes <= 8 * RECENT_PARAMS


cdef inline void note_miss(Kernel kernel, Signature signature, const rlx_op *op, PyObject **given) noexcept:
    # For a call that has passed its checks, and whose buffers were all HostBuffers in plain memory.
    if kernel.misses % MISSES_PER_ENTRY == 0:
        remember(&kernel.recent[kernel.misses // MISSES_PER_ENTRY % RECENT_CALLS], signature, op, given)
    kernel.misses += 1


cdef void remember(Recent *recent, Signature signature, const rlx_op *op, PyObject **given) noexcept:
    cdef int k
    for k in range(signature.count):
        if signature.value_offset[k] < 0:
            recent.serials[k], recent.args[k] = (<Buffer>given[k]).serial, op.call.args[k]
        else:
            recent.serials[k], recent.args[k] = 0, <char *>recent.values + signature.value_offset[k]
    for k in range(signature.dim_count):
        recent.dims[k] = op.call.dims[k]
    recent.op = op[0]
    recent.op.call.args, recent.op.call.dims, recent.op.call.values = recent.args, recent.dims, <char *>recent.values
