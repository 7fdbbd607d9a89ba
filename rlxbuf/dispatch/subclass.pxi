# The typed calls of a subclass that supplies `dispatch_bytes`: bytes go out, and what comes back is checked.

from libc.stdint cimport int64_t

from rlxbuf._csrc cimport RLX_READS, RLX_WRITES, rlx_clash_with, rlx_operand
from rlxbuf.buffer._buffer cimport (
    Buffer,
    HostBuffer,
    as_buffer,
    copied,
    copy_on_host,
    describe,
    raw_bytes,
    set_operand,
    use_of,
)
from rlxbuf.dtypes._dtype cimport DType, same_dtype
from rlxbuf.dtypes._scalars cimport is_scalar
from rlxbuf.kernel._signature cimport OUT, SCALAR
from rlxbuf.runtime._device cimport CPU

from rlxbuf.errors import DTypeError, ProgramError, ShapeError


cdef object byte_view(Buffer buffer):
    cdef Buffer view = raw_bytes(buffer, "input")  # always a new object
    view._readonly = True
    return memoryview(view)


cdef list declared_views(Call call):
    cdef list views = []
    cdef int k
    for k in range(call.signature.count):
        if call.signature.declared[k].role == SCALAR:
            views.append(<object>call.given[k])
        elif call.signature.declared[k].role != OUT:
            views.append(byte_view(<Buffer>call.given[k]))
    return views


cdef list undeclared_views(Call call, inputs, DType pod):
    # The inputs of a program without parameters.
    cdef list views = list(inputs)
    cdef Buffer buffer
    for position, given in enumerate(views):
        if is_scalar(given):
            continue
        what = f"dispatch of {call.signature.name!r}: argument {position + 1}"
        buffer = as_buffer(given, what, None)
        if type(buffer) is not HostBuffer:
            refuse_device(buffer, what)
        if pod is not None and not same_dtype(buffer._dtype, pod):
            fix = use_of(f"inputs[{position}]", given, pod, CPU, False).remedy(buffer._dtype)
            raise DTypeError(f"{what} must hold {pod}, got {describe(buffer)}", fix=f"{fix}; or use dispatch")
        views[position] = byte_view(buffer)
    return views


cdef list returned_bytes(Call call, returned, DispatchConfig config, str backend):
    if not isinstance(returned, (list, tuple, Outputs)):
        raise TypeError(
            f"{backend}.dispatch_bytes returned {type(returned).__name__}. Fix: return a list of bytes-like objects."
        )
    cdef list pieces = list(returned)
    if call.signature.count and len(pieces) != call.result_count:
        raise ProgramError(
            f"{backend}.dispatch_bytes returned {len(pieces)} outputs, but program {call.signature.name!r} has "
            f"{call.result_count}",
            fix="return one for each Out and InOut, in order",
        )
    names = [f"output {index}" for index in range(len(pieces))]
    pieces = [raw_bytes(piece, f"{name} of {backend}.dispatch_bytes") for piece, name in zip(pieces, names)]
    sizes = [(<Buffer>piece)._nbytes for piece in pieces]
    if sum(sizes) > config.budget:
        refuse_budget(config, call.signature.name, names, sizes)
    return pieces


cdef int check_piece(Call call, Py_ssize_t index, Buffer piece, DType dtype, str backend) except -1:
    if dtype.size and piece._nbytes % dtype.size:
        refuse_leftover(
            f"output {index} of {backend}.dispatch_bytes has {piece._nbytes} bytes, which is", dtype
        )
    if call.signature.count and piece._nbytes != <int64_t>call.results[index].layout.read_size:
        raise ShapeError(
            f"output {index} of {backend}.dispatch_bytes has {piece._nbytes} bytes, but program "
            f"{call.signature.name!r} declares {call.results[index].layout.read_size}",
            fix="return the whole output, or just its byte_range if it has one",
        )
    return 0


cdef list undeclared_slots(Call call, list pieces, DType dtype, Outputs outputs, str backend):
    cdef list slots = [] if outputs is None else list(outputs.slots)
    cdef Buffer piece
    cdef int64_t count
    for index, piece in enumerate(pieces):
        check_piece(call, index, piece, dtype, backend)
        count = piece._nbytes // dtype.size if dtype.size else 2 * piece._nbytes
        fit_slot(slots, index, &count, 1, dtype)
    return slots


cdef int fill_slots(list slots, list pieces) except -1:
    # A piece may be a view of an input, and so of a slot that is filled before its own.
    cdef Buffer piece, slot
    cdef rlx_operand read, written
    cdef Py_ssize_t index, earlier
    for index, piece in enumerate(pieces):
        set_operand(&read, piece, RLX_READS, 0, 0)
        for earlier in range(index):
            set_operand(&written, slots[earlier], RLX_WRITES, 0, 0)
            if rlx_clash_with(&read, &written, 1) != NULL:
                pieces[index] = copied(piece, CPU, None)
                break
    for slot, piece in zip(slots, pieces):
        copy_on_host(slot.data, piece.data, piece._nbytes)
    return 0


cdef list run_in_subclass(
    Call call, method, str backend, inputs, DType pod, Outputs outputs, DispatchConfig config, stream
):
    cdef list views, pieces, slots
    cdef int index
    if call.signature.count:
        hold_inputs(call, inputs)
        bind_inputs(call, pod, config)
        plan_results(call, config)
        views = declared_views(call)
        sizes = {call.signature.dim_names[index]: call.dims[index] for index in range(call.signature.dim_count)}
    else:
        views, sizes = undeclared_views(call, inputs, pod), config.sizes or {}
    # An override that knows no streams need not take the keyword.
    options = {} if stream is None else {"stream": stream}
    returned = method(call.program, views, DispatchConfig(config.limit, sizes), **options)
    pieces = returned_bytes(call, returned, config, backend)
    if call.signature.count:
        for index in range(call.result_count):
            check_piece(call, index, pieces[index], <DType>result_dtype(call, index), backend)
        slots = result_slots(call, outputs)
    else:
        slots = undeclared_slots(call, pieces, U8 if pod is None else pod, outputs, backend)
    fill_slots(slots, pieces)
    for index in range(call.result_count):
        clear_spare_nibble(&call.results[index], slots[index])
    return deliver(outputs, slots, len(pieces))
