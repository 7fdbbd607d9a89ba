# The state of one dispatch, and binding it: checking its inputs and finding its dimensions. Nothing is written here.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_CLEAR, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport llround, pow
from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport (
    RLX_MAX_PARAM_BYTES,
    RLX_MAX_PARAMS,
    RLX_MAX_RANK,
    RLX_MAX_SIZES,
    RLX_U8,
    rlx_output_layout,
    rlx_packed_bytes,
    rlx_run,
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
    refuse_argument,
    settle,
    size_of,
    store_scalars,
    unknown_name,
)
from rlxbuf.runtime._core cimport process_number
from rlxbuf.runtime._device cimport CPU, Device

from rlxbuf.errors import DeviceError, DTypeError, ProgramError, ShapeError
from rlxbuf.kernel._program import Program

cdef DType U8 = number_type(RLX_U8)


cdef enum Form:
    AS_DECLARED, POD, BYTES


ctypedef struct Argument:
    bint by_length  # only its length counts, not its shape
    int64_t nbytes  # the bytes that the kernel sees
    int64_t offset  # in the scratch, or -1
    char *data  # of an input: its values before the call


ctypedef struct Result:
    int binding
    bint half_byte  # the last visible byte holds one packed value
    rlx_output_layout layout


# The working state of one running dispatch. A backend keeps idle ones, with their scratch, for later calls.
@cython.final
@cython.internal
cdef class Call:
    cdef Call next_idle
    cdef Device _device
    cdef object program  # the last one, whose signature and kernel follow
    cdef Signature signature
    cdef Kernel kernel  # None until it is needed
    cdef Buffer scratch, staging  # on `_device`; pinned
    cdef Form form
    cdef int input_count, result_count
    cdef int64_t dims[RLX_MAX_SIZES]
    cdef PyObject *given[RLX_MAX_PARAMS]  # owned, as the caller's list may change. NULL for an Out
    cdef Argument arguments[RLX_MAX_PARAMS]
    cdef Result results[RLX_MAX_PARAMS]
    cdef void *args[RLX_MAX_PARAMS]
    cdef rlx_run run
    cdef uint64_t values[RLX_MAX_PARAM_BYTES >> 3]


seal(Call)


cdef void analyse_program(Call call) noexcept:
    # Notes what holds for every call of the program.
    cdef int k
    call.input_count = call.result_count = 0
    for k in range(call.signature.count):
        call.input_count += call.signature.declared[k].role != OUT
        if call.signature.declared[k].role >= OUT:
            call.results[call.result_count].binding = k
            call.result_count += 1


cdef int switch_program(Call call, program) except -1:
    if not isinstance(program, Program):
        raise TypeError(
            f"program must be a Program, got {type(program).__name__}. Fix: pass the rb.Program; a backend compiles it."
        )
    cdef Signature signature = program._signature
    cdef Kernel kernel = program._kernels.get(call._device)
    call.program, call.signature, call.kernel = program, signature, kernel
    analyse_program(call)
    return 0


cdef inline void drop_inputs(Call call) noexcept:
    cdef int k
    if call.signature is not None:
        for k in range(call.signature.count):
            Py_CLEAR(call.given[k])


cdef inline str label(Call call, int binding):
    return <str>call.signature.dispatch_labels[binding]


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
            call.given[k] = item[0]
            item += 1
    if call.signature.value_bytes:
        store_scalars(call.signature, call.given, <char *>call.values, call.signature.dispatch_labels)
    return 0


cdef int refuse_device(Buffer buffer, str what) except -1:
    raise DeviceError(
        f"{what} is on {buffer._device}, but a dispatch takes host data",
        fix="bring it over with rb.array, or leave it there and use kernel.run",
    )


cdef int refuse_pod(Call call, int binding, DType dtype) except -1:
    param = call.signature.params[binding]
    raise DTypeError(
        f"program {call.signature.name!r} declares {param.name!r} as {param.dtype}, but every buffer of this call "
        f"must be {dtype}",
        fix="use dispatch, which takes each type as declared",
    )


cdef int take_foreign(Call call, int binding) except -1:
    cdef str what = label(call, binding)
    cdef Buffer buffer
    given = <object>call.given[binding]
    if is_buffer(given):
        buffer = given
    else:
        buffer = raw_bytes(given, what) if call.form == BYTES else wrap_argument(given, what, None)
    if type(buffer) is not HostBuffer:
        refuse_device(buffer, what)
    Py_CLEAR(call.given[binding])
    call.given[binding] = <PyObject *>buffer
    Py_XINCREF(call.given[binding])
    return 0


cdef int64_t declared_count(Call call, int binding) noexcept:
    # The values of a parameter whose dimensions are all known, or -1 if that overflows.
    cdef int64_t shape[RLX_MAX_RANK]
    return rlx_shape_count(shape, declared_shape(call, binding, shape))


cdef inline int declared_shape(Call call, int binding, int64_t *shape) noexcept:
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef int axis
    for axis in range(declared.rank):
        shape[axis] = size_of(declared.shape[axis], call.dims)
    return declared.rank


cdef bint solve_dimension(Call call, int binding, bint guess) noexcept:
    # Sizes an input's one unknown dimension from its length. Packed bytes leave a choice, made only under `guess`.
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef Buffer buffer = <Buffer>call.given[binding]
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
        count = buffer._nbytes // size if size else 2 * buffer._nbytes
    count = count // known if known > 0 else 0
    call.dims[unknown] = count if power == 1 else llround(pow(<double>count, 1.0 / power))
    return True


cdef int check_length(Call call, int binding) except -1:
    cdef const Declared *declared = &call.signature.declared[binding]
    cdef Buffer buffer = <Buffer>call.given[binding]
    cdef DType dtype = <DType>declared.dtype
    cdef int axis
    if dtype.size and buffer._nbytes % dtype.size:
        refuse_leftover(f"{label(call, binding)} has {buffer._nbytes} bytes, which is", dtype)
    for axis in range(declared.rank):
        if declared.shape[axis] < 0 and call.dims[~declared.shape[axis]] < 0:
            name = unknown_name(call.signature, declared.shape[axis], call.dims)
            raise ProgramError(
                f"{label(call, binding)} has a length that does not settle its dimension {name!r}",
                fix=f"give it, as in DispatchConfig(dims={{{name!r}: ...}})",
            )
    cdef int64_t count = declared_count(call, binding)
    if (rlx_packed_bytes(count, dtype.width) != buffer._nbytes) if call.form == BYTES else (count != buffer.count):
        raise ShapeError(
            f"{label(call, binding)} must be {declared_text(call.signature, binding, call.dims)}, got "
            + (f"{buffer._nbytes} bytes" if call.form == BYTES else describe(buffer)),
            fix="pass exactly that many values",
        )
    return 0


cdef int bind_lengths(Call call) except -1:
    cdef bint progress, guess = False
    cdef int k
    while True:
        progress = False
        for k in range(call.signature.count):
            settle(call.signature, call.dims, call.signature.dispatch_labels, False)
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
    cdef Buffer buffer = <Buffer>call.given[binding]
    param = call.signature.params[binding]
    use = use_of(param.name, buffer, param.dtype, CPU, False)  # a dispatch only reads its inputs
    return refuse_argument(call.signature, binding, buffer, call.dims, label(call, binding), use)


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
            continue
        if call.form == POD and declared.key != <PyObject *>pod.key:
            refuse_pod(call, k, pod)
        if declared.role == OUT:
            continue
        if type(<object>call.given[k]) is not HostBuffer:
            take_foreign(call, k)
        argument.nbytes = (<Buffer>call.given[k])._nbytes
        if call.form != BYTES and bind_buffer(declared, <Buffer>call.given[k], call.dims):
            continue
        if call.form != BYTES and not (call.form == POD and stands_flat(declared, <Buffer>call.given[k])):
            refuse_input(call, k)
        argument.by_length = any_by_length = True
    if config.sizes is not None:
        bind_config(call, config.sizes)
    if any_by_length:
        bind_lengths(call)
    return settle(call.signature, call.dims, call.signature.dispatch_labels, True)


cdef inline bint stands_flat(const Declared *declared, Buffer buffer) noexcept:
    # POD results are flat, and must be able to come back as inputs.
    return buffer.rank == 1 and declared.rank != 1 and <PyObject *>buffer._dtype.key == declared.key
