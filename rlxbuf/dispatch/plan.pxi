# Planning a dispatch's results: their sizes, the budget, and the buffers that they go to. Nothing is written here.

from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint64_t

from rlxbuf._csrc cimport RLX_MAX_RANK, rlx_shape_count
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.kernel._signature cimport Declared, plan_output

from rlxbuf.errors import LayoutError, ShapeError


cdef int check_range(Call call, int index) except -1:
    cdef const Declared *declared = &call.signature.declared[call.results[index].binding]
    cdef DType dtype = <DType>declared.dtype
    cdef uint64_t size = dtype.size
    if size and declared.start != declared.stop and (declared.start % size or declared.stop % size):
        raise (ShapeError if (declared.stop - declared.start) % size else LayoutError)(
            f"{label(call, call.results[index].binding)} has the byte_range ({declared.start}, {declared.stop}), which "
            f"splits a value: each end must be a whole number of {size}-byte values of {dtype}",
            fix=f"use multiples of {size}, or dispatch_bytes",
        )
    return 0


cdef int refuse_plan(Call call, DispatchConfig config, uint64_t visible) except -1:
    cdef int index
    names = [call.signature.argument_name(call.results[index].binding) for index in range(call.result_count)]
    if visible > config.budget:
        sizes = [call.results[index].layout.read_size for index in range(call.result_count)]
        refuse_budget(config, call.signature.name, names, sizes)
    sizes = [call.results[index].layout.full_size for index in range(call.result_count)]
    raise ShapeError(
        f"{label(call, call.results[sizes.index(max(sizes))].binding)} has {max(sizes)} bytes, over 2**63 - 1",
        fix="use smaller dimensions",
    )


cdef int plan_results(Call call, DispatchConfig config) except -1:
    cdef int64_t shape[RLX_MAX_RANK]
    cdef const Declared *declared
    cdef Result *result
    cdef uint64_t visible = 0, largest = 0
    cdef int k, index
    for index in range(call.result_count):
        result = &call.results[index]
        k = result.binding
        declared = &call.signature.declared[k]
        plan_output(call.signature, k, call.dims, shape, &result.layout, call.signature.dispatch_labels)
        if declared.has_range and call.form != BYTES:
            check_range(call, index)
        result.half_byte = (
            not (<DType>declared.dtype).size
            and result.layout.read_size != 0
            and (not declared.has_range or declared.stop == result.layout.full_size)
            and rlx_shape_count(shape, declared.rank) % 2 == 1
        )
        call.arguments[k].nbytes = result.layout.full_size
        largest = max(largest, result.layout.full_size)
        visible += min(result.layout.read_size, UINT64_MAX - visible)
    return refuse_plan(call, config, visible) if visible > config.budget or largest > <uint64_t>INT64_MAX else 0


cdef inline PyObject *result_dtype(Call call, int index) noexcept:
    return <PyObject *>U8 if call.form == BYTES else call.signature.declared[call.results[index].binding].dtype


cdef inline int result_shape(Call call, int index, int64_t *shape) noexcept:
    cdef const Result *result = &call.results[index]
    cdef const Declared *declared = &call.signature.declared[result.binding]
    cdef int64_t size = (<DType>declared.dtype).size, nbytes = result.layout.read_size
    if call.form == BYTES:
        shape[0] = nbytes
    elif declared.has_range:
        shape[0] = nbytes // size if size else nbytes + (nbytes - result.half_byte)
    elif call.form == POD and declared.rank != 1:
        shape[0] = declared_count(call, result.binding)
    else:
        return declared_shape(call, result.binding, shape)
    return 1


cdef inline list result_slots(Call call, Outputs outputs):
    # The buffers that the results go to: the Outputs' own list while nothing about them changes.
    cdef int64_t shape[RLX_MAX_RANK]
    cdef list slots = [] if outputs is None else outputs.slots
    cdef int index, rank
    for index in range(call.result_count):
        rank = result_shape(call, index, shape)
        if not slot_repeats(slots, index, shape, rank, <DType>result_dtype(call, index)):
            if outputs is not None and slots is outputs.slots:
                slots = list(slots)
            fit_slot(slots, index, shape, rank, <DType>result_dtype(call, index))
    return slots
