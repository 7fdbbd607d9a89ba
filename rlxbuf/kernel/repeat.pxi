# The hot loop's case on the CPU: the arguments of a recent call again, so that the checks they passed still hold. A
# buffer never changes, and is known by its serial number. A NumPy array can change, and is known by its description.
# Neither is kept alive.

from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX

from rlxbuf._csrc cimport rlx_op
from rlxbuf.buffer._buffer cimport Buffer, Glance, HostBuffer, glance_at_array
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.dtypes._scalars cimport store_scalar
from rlxbuf.kernel._signature cimport Signature
from rlxbuf.runtime._schedule cimport run_on_cpu


cdef inline bint is_plain_number(PyObject *item) noexcept:
    # Converting one runs no code of the caller's.
    return type(<object>item) is float or type(<object>item) is int or type(<object>item) is bool


cdef inline bint is_same_array(PyObject *item, const KnownArray *before) noexcept:
    cdef Glance now
    cdef int axis
    if not glance_at_array(item, &now) or now.data != before.seen.data or now.dtype != before.seen.dtype:
        return False
    if now.rank != before.seen.rank or now.frozen != before.seen.frozen:
        return False
    for axis in range(now.rank):
        if now.dims[axis] != before.dims[axis]:
            return False
    return True


cdef inline bint is_repeat(const Recent *recent, int count, PyObject **given) noexcept:
    cdef int k
    for k in range(count):
        if type(<object>given[k]) is HostBuffer:
            if (<Buffer>given[k]).serial != recent.serials[k]:
                return False
        elif recent.serials[k] == UINT64_MAX:
            if not is_same_array(given[k], &recent.arrays[k]):
                return False
        elif recent.serials[k] != 0 or not is_plain_number(given[k]):
            return False
    return True


cdef inline bint run_repeat(Kernel kernel, Signature signature, PyObject **given) except -1:
    # Returns False, having run nothing, for any other call. Another thread may replace the op once the GIL is
    # released, and the runtime copies it before that.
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
    run_on_cpu(&recent.op, NULL, 0, None)
    return True


cdef inline bint fits_recent(Signature signature) noexcept:
    return max(signature.count, signature.dim_count) <= RECENT_PARAMS and signature.value_bytes <= 8 * RECENT_PARAMS


cdef bint is_plain_call(Signature signature, PyObject **given) noexcept:
    # Then no Python code has run since the checks began, so each array is still as it was checked.
    cdef Glance seen
    cdef int k
    for k in range(signature.count):
        if signature.value_offset[k] >= 0:
            if not is_plain_number(given[k]):
                return False
        elif type(<object>given[k]) is HostBuffer:
            if (<Buffer>given[k]).allocation is not None:  # pinned memory may have to be waited for
                return False
        elif not glance_at_array(given[k], &seen):
            return False
    return True


cdef inline void note_miss(Kernel kernel, Signature signature, const rlx_op *op, PyObject **given) noexcept:
    # For a call that has just passed its checks.
    if kernel.misses % MISSES_PER_ENTRY == 0 and is_plain_call(signature, given):
        remember(kernel, &kernel.recent[kernel.misses // MISSES_PER_ENTRY % RECENT_CALLS], op, given)
    kernel.misses += 1


cdef void remember(Kernel kernel, Recent *recent, const rlx_op *op, PyObject **given) noexcept:
    cdef KnownArray *array
    cdef int k, axis
    for k in range(kernel.code.param_count):
        recent.args[k], array = op.call.args[k], &recent.arrays[k]
        if kernel.code.value_offset[k] >= 0:
            recent.serials[k], recent.args[k] = 0, <char *>recent.values + kernel.code.value_offset[k]
        elif glance_at_array(given[k], &array.seen):
            recent.serials[k] = UINT64_MAX
            for axis in range(array.seen.rank):
                array.dims[axis] = array.seen.dims[axis]
        else:
            recent.serials[k] = (<Buffer>given[k]).serial
    for k in range(kernel.code.dim_count):
        recent.dims[k] = op.call.dims[k]
    recent.op = op[0]
    recent.op.call.args, recent.op.call.dims, recent.op.call.values = recent.args, recent.dims, <char *>recent.values
    complete_op(kernel, &recent.op)
