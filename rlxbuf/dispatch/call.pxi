# One dispatch: checking its inputs, finding its dimensions and planning its results. Nothing is written here.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_CLEAR, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport llround, pow
from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint64_t

from rlxbuf._csrc cimport (
    RLX_MAX_DIMS,
    RLX_MAX_PARAM_BYTES,
    RLX_MAX_PARAMS,
    RLX_MAX_RANK,
    RLX_U8,
    rlx_output_layout,
    rlx_packed_bytes,
    rlx_shape_count,
)
from rlxbuf._pytypes cimport seal
from rlxbuf.buffer._buffer cimport (
    Buffer,
    HostBuffer,
    describe,
    is_buffer,
    raw_bytes,
    refuse_leftover,
    use_of,
    wrap_argument,
)
from rlxbuf.dtypes._dtype cimport DType, number_type
from rlxbuf.dtypes._scalars cimport store_scalar
from rlxbuf.kernel._kernel cimport Kernel
from rlxbuf.kernel._signature cimport (
    OUT,
    SCALAR,
    Declared,
    Signature,
    bind_buffer,
    bind_sizes,
    declared_text,
    forget_dims,
    plan_output,
    refuse_argument,
)
from rlxbuf.runtime._device cimport CPU, Device
from rlxbuf.runtime._native cimport process_number

from rlxbuf.errors import DeviceError, DTypeError, Error, LayoutError, ProgramError, ShapeError
from rlxbuf.kernel._program import Program

cdef DType U8 = number_type(RLX_U8)


cdef enum Form:
    AS_DECLARED, POD, BYTES


ctypedef struct Argument:
    PyObject *given  # owned, as the caller's list may change: a scalar or a HostBuffer. NULL for an Out
    bint by_length  # only its length counts, not its shape
    int64_t span  # the bytes that the kernel sees
    int64_t offset  # in the scratch, or -1
    uint64_t serial  # of the buffer, while the call `is_bound`


ctypedef struct Result:
    int binding
    bint half_byte  # the last visible byte holds one packed value
    rlx_output_layout layout
    uint64_t serial  # of the slot, while the call `is_bound`


# The working state of one running dispatch. A backend keeps idle ones, with their scratch, for later calls.
@cython.final
@cython.internal
cdef class Call:
    cdef Call next_idle
    cdef Device home
    cdef object program  # the last one, whose signature and kernel follow
    cdef Signature signature
    cdef Kernel kernel  # None until it is needed
    cdef Buffer scratch, staging  # on `home`; pinned
    cdef Form form
    cdef int input_count, result_count
    cdef bint can_repeat  # on the CPU, with whole, unpacked outputs that the inputs' shapes settle
    cdef bint is_bound  # `dims` and the next two are as `bind_repeat` left them
    cdef int64_t input_bytes, slot_bytes
    cdef PyObject *flat_key  # of the one dtype of all buffers, if every output has rank 1
    cdef int64_t dims[RLX_MAX_DIMS]
    cdef Argument arguments[RLX_MAX_PARAMS]
    cdef Result results[RLX_MAX_PARAMS]
    cdef void *args[RLX_MAX_PARAMS]
    cdef uint64_t values[RLX_MAX_PARAM_BYTES >> 3]


seal(Call)


cdef void survey(Call call) noexcept:
    # Notes what holds for every call of the program.
    cdef const Declared *declared
    cdef PyObject *key = NULL
    cdef uint64_t settled = 0, needed = 0  # dimensions, as bits
    cdef bint whole_outputs = True, flat = True
    cdef int k, axis
    call.input_count = call.result_count = 0
    for k in range(call.signature.count):
        declared = &call.signature.declared[k]
        call.input_count += declared.role != OUT
        if declared.role == SCALAR:
            continue
        flat &= (key == NULL or key == declared.key) and (declared.role < OUT or declared.rank == 1)
        key = declared.key
        for axis in range(declared.rank):
            if declared.shape[axis] < 0:
                needed |= <uint64_t>1 << ~declared.shape[axis]
                settled |= <uint64_t>(declared.role != OUT) << ~declared.shape[axis]
        if declared.role >= OUT:
            whole_outputs &= not declared.has_range and (<DType>declared.dtype).size != 0
            call.results[call.result_count].binding = k
            call.result_count += 1
    call.can_repeat = call.home is CPU and whole_outputs and settled == needed
    call.flat_key = key if flat else NULL


cdef int switch_program(Call call, program) except -1:
    if not isinstance(program, Program):
        raise TypeError(
            f"program must be a Program, got {type(program).__name__}. Fix: pass the rb.Program; a backend compiles it."
        )
    cdef Signature signature = program._signature
    cdef Kernel kernel = program._kernels.get(call.home)
    call.program, call.signature, call.kernel = program, signature, kernel
    call.is_bound = False
    survey(call)
    return 0


cdef inline void drop_inputs(Call call) noexcept:
    cdef int k
    if call.signature is not None:
        for k in range(call.signature.count):
            Py_CLEAR(call.arguments[k].given)


cdef str input_label(Call call, int binding):
    cdef int k, position = 0
    for k in range(binding):
        position += call.signature.declared[k].role != OUT
    return f"input {position} {call.signature.params[binding].name!r} of program {call.signature.name!r}"


cdef str output_label(Call call, Py_ssize_t index):
    if not call.signature.count:
        return f"output {index}"
    return f"output {index} {call.signature.params[call.results[index].binding].name!r}"


cdef int relabel(error, Call call, int binding) except -1:
    # Formatting a label costs more than a dispatch, so lower floors are told just "input" and it is completed here.
    if error.args and isinstance(error.args[0], str) and error.args[0].startswith("input"):
        error.args = (input_label(call, binding) + error.args[0].removeprefix("input"),)
    return 0


cdef object listed_inputs(inputs):
    if type(inputs) is Outputs:
        if (<Outputs>inputs).running_in == process_number:
            refuse_second_user()
        return list(inputs)
    if not isinstance(inputs, (list, tuple)):
        raise TypeError(f"inputs must be a list, got {type(inputs).__name__}. Fix: list them, even a single one.")
    return inputs


cdef int refuse_count(Call call, Py_ssize_t count) except -1:
    cdef Signature signature = call.signature
    names = [signature.params[k].name for k in range(signature.count) if signature.declared[k].role != OUT]
    raise ProgramError(
        f"program {signature.name!r} takes {len(names)} inputs, got {count}",
        fix=f"pass [{', '.join(names)}]: every In, InOut and Scalar in order, and no Out",
    )


cdef inline int hold_inputs(Call call, inputs) except -1:
    cdef int k
    if PySequence_Fast_GET_SIZE(inputs) != call.input_count:
        refuse_count(call, PySequence_Fast_GET_SIZE(inputs))
    cdef PyObject **item = PySequence_Fast_ITEMS(inputs)
    for k in range(call.signature.count):
        if call.signature.declared[k].role != OUT:
            Py_XINCREF(item[0])
            call.arguments[k].given = item[0]
            item += 1
    return 0


cdef int refuse_device(Buffer buffer, str what) except -1:
    raise DeviceError(
        f"{what} is on {buffer.home}, but a dispatch takes host data",
        fix="bring it over with rb.array, or leave it there and use kernel.run",
    )


cdef int refuse_pod(Call call, int binding, DType dtype) except -1:
    param = call.signature.params[binding]
    raise DTypeError(
        f"program {call.signature.name!r} declares {param.name!r} as {param.dtype}, but every buffer of this call "
        f"must be {dtype}",
        fix="use dispatch, which takes each type as declared",
    )


cdef int take_scalar(Call call, int binding) except -1:
    cdef char *value = <char *>call.values + call.signature.value_offset[binding]
    call.args[binding] = value
    try:
        return store_scalar(
            <DType>call.signature.declared[binding].dtype, <object>call.arguments[binding].given, value, "input", -1
        )
    except (Error, TypeError) as error:
        relabel(error, call, binding)
        raise


cdef int take_foreign(Call call, int binding) except -1:
    cdef Argument *argument = &call.arguments[binding]
    cdef Buffer buffer
    given = <object>argument.given
    try:
        if is_buffer(given):
            buffer = given
        else:
            buffer = raw_bytes(given, "input") if call.form == BYTES else wrap_argument(given, "input", None)
    except (Error, TypeError, BufferError) as error:
        relabel(error, call, binding)
        raise
    if type(buffer) is not HostBuffer:
        refuse_device(buffer, input_label(call, binding))
    Py_CLEAR(argument.given)
    argument.given = <PyObject *>buffer
    Py_XINCREF(argument.given)
    return 0


cdef int64_t declared_count(Call call, int binding) noexcept:
    # The values of a parameter whose dimensions are all known, or -1 if that overflows.
    cdef int64_t shape[RLX_MAX_RANK]
    return rlx_shape_count(shape, declared_shape(call, binding, shape))


cdef inline int declared_shape(Call call, int binding, int64_t *shape) noexcept:
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef int axis
    for axis in range(declared.rank):
        shape[axis] = declared.shape[axis] if declared.shape[axis] >= 0 else call.dims[~declared.shape[axis]]
    return declared.rank


cdef bint solve_dimension(Call call, int binding, bint guess) noexcept:
    # Sizes an input's one unknown dimension from its length. Packed bytes leave a choice, made only under `guess`.
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef Buffer buffer = <Buffer>call.arguments[binding].given
    cdef int64_t shape[RLX_MAX_RANK]
    cdef int64_t count = buffer.count, size = (<DType>declared.dtype).size, unknown = -1
    cdef int axis, power = 0
    for axis in range(declared_shape(call, binding, shape)):
        if shape[axis] < 0:
            if power and unknown != ~declared.shape[axis]:
                return False
            unknown, shape[axis] = ~declared.shape[axis], 1
            power += 1
    cdef int64_t known = rlx_shape_count(shape, declared.rank)
    if not power or not known or (call.form == BYTES and not size and not guess):
        return False
    if call.form == BYTES:
        count = buffer.span // size if size else 2 * buffer.span
    count = count // known if known > 0 else 0
    call.dims[unknown] = count if power == 1 else llround(pow(<double>count, 1.0 / power))
    return True


cdef int check_length(Call call, int binding) except -1:
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef Buffer buffer = <Buffer>call.arguments[binding].given
    cdef DType dtype = <DType>declared.dtype
    cdef int axis
    if dtype.size and buffer.span % dtype.size:
        refuse_leftover(f"{input_label(call, binding)} has {buffer.span} bytes, which is", dtype)
    for axis in range(declared.rank):
        if declared.shape[axis] < 0 and call.dims[~declared.shape[axis]] < 0:
            name = call.signature.dim_names[~declared.shape[axis]]
            raise ProgramError(
                f"the length of {input_label(call, binding)} does not settle its dimension {name!r}",
                fix=f"give it, as in DispatchConfig(dims={{{name!r}: ...}})",
            )
    cdef int64_t count = declared_count(call, binding)
    if (rlx_packed_bytes(count, dtype.width) != buffer.span) if call.form == BYTES else (count != buffer.count):
        raise ShapeError(
            f"{input_label(call, binding)} must be {declared_text(call.signature, binding, call.dims)}, got "
            + (f"{buffer.span} bytes" if call.form == BYTES else describe(buffer)),
            fix="pass exactly that many values",
        )
    return 0


cdef int bind_lengths(Call call) except -1:
    cdef bint progress, guess = False
    cdef int k
    while True:
        progress = False
        for k in range(call.signature.count):
            if call.arguments[k].by_length and solve_dimension(call, k, guess):
                progress, guess = True, False
        if guess:
            break
        guess = not progress
    for k in range(call.signature.count):
        if call.arguments[k].by_length:
            check_length(call, k)
    return 0


cdef int bind_config(Call call, dict sizes) except -1:
    cdef int k, agreed = 0
    for k in range(call.signature.dim_count):
        size = sizes.get(call.signature.dim_names[k])
        if size is not None and (call.dims[k] < 0 or call.dims[k] == <int64_t>size):
            call.dims[k] = size
            agreed += 1
    if agreed < len(sizes):  # the slow form finds out why
        bind_sizes(call.signature, sizes, call.dims, f"config.dims for program {call.signature.name!r}")
    return 0


cdef int refuse_input(Call call, int binding) except -1:
    cdef Buffer buffer = <Buffer>call.arguments[binding].given
    param = call.signature.params[binding]
    use = use_of(param.name, buffer, param.dtype, CPU, False)  # a dispatch only reads its inputs
    return refuse_argument(call.signature, binding, buffer, call.dims, input_label(call, binding), use)


cdef int bind_inputs(Call call, DType pod, DispatchConfig config) except -1:
    cdef const Declared *declared
    cdef Argument *argument
    cdef bint any_by_length = False
    cdef int k
    forget_dims(call.signature, call.dims)
    for k in range(call.signature.count):
        declared, argument = &call.signature.declared[k], &call.arguments[k]
        argument.by_length = False
        if declared.role == SCALAR:
            take_scalar(call, k)
            continue
        if call.form == POD and declared.key != <PyObject *>pod.key:
            refuse_pod(call, k, pod)
        if declared.role == OUT:
            continue
        if type(<object>argument.given) is not HostBuffer:
            take_foreign(call, k)
        argument.span = (<Buffer>argument.given).span
        if call.form != BYTES and bind_buffer(declared, <Buffer>argument.given, call.dims):
            continue
        if call.form != BYTES and not (call.form == POD and stands_flat(declared, <Buffer>argument.given)):
            refuse_input(call, k)
        argument.by_length = any_by_length = True
    if config.sizes is not None:
        bind_config(call, config.sizes)
    return bind_lengths(call) if any_by_length else 0


cdef inline bint stands_flat(const Declared *declared, Buffer buffer) noexcept:
    # POD results are flat, and must be able to come back as inputs.
    return buffer.rank == 1 and declared.rank != 1 and <PyObject *>buffer.element.key == declared.key


cdef int check_range(Call call, int index) except -1:
    cdef const Declared *declared = &call.signature.declared[call.results[index].binding]
    cdef DType dtype = <DType>declared.dtype
    cdef uint64_t size = dtype.size
    if size and declared.start != declared.stop and (declared.start % size or declared.stop % size):
        raise (ShapeError if (declared.stop - declared.start) % size else LayoutError)(
            f"the byte_range ({declared.start}, {declared.stop}) of {output_label(call, index)} of program "
            f"{call.signature.name!r} splits a value: each end must be a whole number of {size}-byte values of {dtype}",
            fix=f"use multiples of {size}, or dispatch_bytes",
        )
    return 0


cdef int refuse_plan(Call call, DispatchConfig config, uint64_t visible) except -1:
    cdef int index
    labels = [output_label(call, index) for index in range(call.result_count)]
    if visible > config.budget:
        sizes = [call.results[index].layout.read_size for index in range(call.result_count)]
        refuse_budget(config, call.signature.name, labels, sizes)
    sizes = [call.results[index].layout.full_size for index in range(call.result_count)]
    raise ShapeError(
        f"{labels[sizes.index(max(sizes))]} of program {call.signature.name!r} has {max(sizes)} bytes, over 2**63 - 1",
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
        plan_output(call.signature, k, call.dims, shape, &result.layout)
        if declared.has_range and call.form != BYTES:
            check_range(call, index)
        result.half_byte = (
            not (<DType>declared.dtype).size
            and result.layout.read_size != 0
            and (not declared.has_range or declared.stop == result.layout.full_size)
            and rlx_shape_count(shape, declared.rank) % 2 == 1
        )
        call.arguments[k].span = result.layout.full_size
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
