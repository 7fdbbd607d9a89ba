# The hot loop's case on the CPU: whole outputs whose slots fit as they are, so that there is nothing to plan.

from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint64_t

from rlxbuf.buffer._buffer cimport Buffer, HostBuffer
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.kernel._signature cimport IN, OUT, SCALAR, Declared, bind_buffer, forget_dims


cdef inline bint is_bound_already(Call call, PyObject **slots) noexcept:
    # Whether the inputs and slots are those that `bind_repeat` last accepted. A buffer never changes.
    cdef PyObject *given
    cdef int k
    if not call.is_bound:
        return False
    for k in range(call.signature.count):
        given = call.arguments[k].given
        if given != NULL and call.signature.declared[k].role != SCALAR:
            if type(<object>given) is not HostBuffer or (<Buffer>given).serial != call.arguments[k].serial:
                return False
            call.args[k] = (<Buffer>given).data
    for k in range(call.result_count):
        if (<Buffer>slots[k]).serial != call.results[k].serial:
            return False
    return True


cdef inline bint bind_repeat(Call call, PyObject **slots) except -1:
    cdef const Declared *declared = call.signature.declared
    cdef PyObject *buffer
    cdef Argument *argument
    cdef int k
    call.is_bound, call.input_bytes, call.slot_bytes = False, 0, 0
    forget_dims(call.signature, call.dims)
    for k in range(call.signature.count):
        argument = &call.arguments[k]
        if declared[k].role == SCALAR:
            take_scalar(call, k)
        elif argument.given != NULL:
            if type(<object>argument.given) is not HostBuffer:
                take_foreign(call, k)
            buffer = argument.given
            if (<Buffer>buffer).allocation is not None:
                return False
            argument.span, argument.serial = (<Buffer>buffer).span, (<Buffer>buffer).serial
            call.args[k] = (<Buffer>buffer).data
            if not bind_buffer(&declared[k], <Buffer>buffer, call.dims) or reads_a_slot(call, k, slots):
                return False
            call.input_bytes += argument.span if declared[k].role == IN else 0
    for k in range(call.result_count):
        buffer = slots[k]
        if not bind_buffer(&declared[call.results[k].binding], <Buffer>buffer, call.dims):
            return False
        call.results[k].serial = (<Buffer>buffer).serial
        call.slot_bytes += (<Buffer>buffer).span
    call.is_bound = True
    return True


cdef inline bint run_repeat(Call call, DType pod, Outputs outputs, uint64_t budget) except -1:
    # Returns False, having written nothing, for whatever needs more than that, and for all that it would refuse.
    cdef const Declared *declared = call.signature.declared
    cdef PyObject **slots = PySequence_Fast_ITEMS(outputs.slots)
    cdef PyObject *buffer
    cdef int k, index
    if len(outputs.slots) < call.result_count or (pod is not None and <PyObject *>pod.key != call.flat_key):
        return False
    if is_bound_already(call, slots):
        for k in range(call.signature.count if call.signature.value_bytes else 0):
            if declared[k].role == SCALAR:
                take_scalar(call, k)
    elif not bind_repeat(call, slots):
        return False
    if <uint64_t>call.slot_bytes > budget:
        return False
    for index in range(call.result_count):
        k, buffer = call.results[index].binding, slots[index]
        if declared[k].role == OUT:
            zero_on_host((<Buffer>buffer).data, (<Buffer>buffer).span)
        elif call.args[k] != (<Buffer>buffer).data:
            copy_on_host((<Buffer>buffer).data, <char *>call.args[k], (<Buffer>buffer).span)
        call.args[k] = (<Buffer>buffer).data
    launch_call(call, call.input_bytes + call.slot_bytes, None, NULL, 0)
    outputs.shown = call.result_count
    return True
