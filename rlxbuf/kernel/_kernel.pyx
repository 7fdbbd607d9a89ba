"""Kernel: compiled code, and the checks that stand between it and its arguments."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT32_MAX, int64_t, uint64_t, uintptr_t
from libc.string cimport memset

from rlxbuf._csrc cimport (
    RLX_AFTER,
    RLX_BEFORE,
    RLX_HOOKS,
    RLX_MAX_PARAM_BYTES,
    RLX_MAX_PARAMS,
    RLX_MAX_SIZES,
    RLX_U8,
    rlx_access,
    rlx_divide_up,
    rlx_find_clash,
    rlx_kernel_fn,
    rlx_native_fn,
    rlx_op,
    rlx_operand,
    rlx_run,
)
from rlxbuf._pytypes cimport METH_FASTCALL, METH_KEYWORDS, PyMethodDef, add_method, new_method, seal
from rlxbuf.buffer._buffer cimport (
    ArgInfo,
    Buffer,
    as_buffer,
    encode_key,
    expect_key,
    inspect_buffer,
    inspect_foreign,
    is_buffer,
    is_ndarray,
    new_view,
    shape_tuple,
    use_of,
    wrap_argument,
)
from rlxbuf.dtypes._dtype cimport number_type
from rlxbuf.kernel._signature cimport (
    IN,
    SCALAR,
    Declared,
    Signature,
    bind_argument,
    forget_dims,
    refuse_argument,
    settle,
    size_of,
    store_scalars,
)
from rlxbuf.runtime._device cimport CPU, Device, check, enter, leave
from rlxbuf.runtime._driver cimport (
    RLX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    RLX_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    cu,
)
from rlxbuf.runtime._faults cimport record_of, reporter_number
from rlxbuf.runtime._memo cimport KERNEL_RUN, KEY_ITEMS, Entry, Key, expected, has_missed_before, recall, remember, take
from rlxbuf.runtime._memory cimport Allocation, wait_for_host
from rlxbuf.runtime._module cimport Module, find_function
from rlxbuf.runtime._schedule cimport refuse_in_capture, submit
from rlxbuf.runtime._stream cimport Stream, as_stream

from rlxbuf.errors import DeviceError, Error, LayoutError, ProgramError, ShapeError
from rlxbuf.kernel._params import check_grid

cdef enum:
    BODY_THREADS = 256
    CUDA_ERROR_INVALID_VALUE = 1

cdef uint64_t last_serial = 0


@cython.final
cdef class Kernel:
    """A Program compiled for one device, from ``Program.compile``."""

    @property
    def name(self):
        """The program's name."""
        return self.signature.name

    @property
    def device(self):
        """Where it runs, and where its arguments must be."""
        return self._device

    def __repr__(self):
        return f"<Kernel {self.signature} on {self._device}>"

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        raise TypeError(f"kernel {self.name!r} cannot be pickled. Fix: pickle its Program, and compile that.")


cdef Kernel new_kernel(Signature signature, Device device):
    global last_serial
    cdef Kernel kernel = Kernel.__new__(Kernel)
    last_serial += 1
    kernel.serial = last_serial if signature.count <= KEY_ITEMS else 0
    kernel.signature, kernel._device = signature, device
    kernel._undivided = "it is not written in Python, so any lane may touch any byte"
    kernel.code.param_count, kernel.code.dim_count = signature.count, signature.dim_count
    kernel.code.value_bytes, kernel.code.value_offset = signature.value_bytes, signature.value_offset
    return kernel


def native_kernel(Signature signature, uintptr_t address, keep):
    """A Kernel that calls the user's function at ``address``, which ``keep`` keeps loaded."""
    cdef Kernel kernel = new_kernel(signature, CPU)
    kernel.code.native, kernel.keep = <rlx_native_fn>address, keep
    return kernel


def cpu_kernel(Signature signature, library, addresses, bint may_take_long):
    """A Kernel that calls code in ``library``. ``addresses`` has its entry point, and then its hooks or 0."""
    cdef Kernel kernel = new_kernel(signature, CPU)
    cdef int k
    kernel.code.fn, kernel.keep = <rlx_kernel_fn><uintptr_t>addresses[0], library
    for k, address in enumerate(addresses[1:1 + RLX_HOOKS]):
        kernel.code.hooks[k] = <rlx_kernel_fn><uintptr_t>address
    kernel.code.is_unbounded = may_take_long or kernel.code.hooks[RLX_BEFORE] or kernel.code.hooks[RLX_AFTER]
    return kernel


def finish(Kernel kernel, reporter, int lane_multiple, member):
    """Makes a new Kernel that of a Python program. In place of a member, a string says why it has none."""
    kernel.code.is_generated, kernel._reporter, kernel.code.lane_multiple = True, reporter, lane_multiple
    kernel._member, kernel._undivided = (None, member) if isinstance(member, str) else (member, None)
    return kernel


def finish_for_cuda(Kernel kernel, int with_threads, int with_warps, long_row, bint may_take_long):
    """After ``finish``. A block runs ``with_warps`` lanes if the size in ``long_row`` reaches the number there."""
    kernel.record, kernel.code.is_unbounded = record_of(kernel._device), may_take_long
    kernel.reporter_number = 0 if kernel._reporter is None else reporter_number(kernel._reporter)
    kernel.block_lanes, kernel.warp_block_lanes = with_threads, with_warps
    size, kernel.least_long_row = long_row or (0, 1)
    kernel.row_size = size if isinstance(size, int) else ~kernel.signature.sizes_in_order().index(size)
    return kernel


def cuda_kernel(Signature signature, Module module, str symbol, tuple phases, cuda_source):
    """A Kernel that launches ``symbol``, as the CudaSource says or, for None, as a body.

    ``phases`` names a second kernel, and how often it runs before and after. A grid function gets every dimension.
    """
    cdef Kernel kernel = new_kernel(signature, module.device)
    what = f"program {signature.name!r}"
    kernel.function, kernel.keep, kernel.cuda_source = find_function(module, symbol, what), module, cuda_source
    name, kernel.code.phases_before, kernel.code.phases_after = phases
    if kernel.code.phases_before or kernel.code.phases_after:
        kernel.code.phases = find_function(module, name, what)
    kernel.code.block = [BODY_THREADS, 1, 1]
    if cuda_source is not None:
        kernel.code.block = cuda_source.block
        kernel.code.shared_bytes = cuda_source.shared_bytes
        if callable(cuda_source.grid):  # the manual promises that it is called at each run
            kernel.serial = 0
        check_resources(kernel)
    return kernel


cdef int check_resources(Kernel kernel) except -1:
    cdef int most = 0, result = 0, shared = kernel.code.shared_bytes, pushed = enter(kernel._device)
    try:
        check(cu().cuFuncGetAttribute(&most, RLX_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.function),
              "cuFuncGetAttribute")
        if kernel.code.block[0] * kernel.code.block[1] * kernel.code.block[2] > <unsigned>most:
            raise ProgramError(f"the block of program {kernel.name!r} is too large", fix=f"use at most {most} threads")
        # Programs with the same source share the function, so its limit only ever rises.
        check(cu().cuFuncGetAttribute(&most, RLX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.function),
              "cuFuncGetAttribute")
        if shared > most:
            result = cu().cuFuncSetAttribute(
                kernel.function, RLX_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
            )
        if result == CUDA_ERROR_INVALID_VALUE:
            raise ProgramError(
                f"{kernel._device} cannot give a block of program {kernel.name!r} {shared} shared bytes",
                fix="lower shared_bytes",
            )
        return check(result, "cuFuncSetAttribute")
    finally:
        leave(pushed)


cdef bint has_long_rows(Kernel kernel, const int64_t *dims) noexcept:
    return size_of(kernel.row_size, dims) >= kernel.least_long_row


cdef int choose_grid(Kernel kernel, rlx_op *op) except -1:
    cdef unsigned *block = kernel.code.block
    cdef int64_t rows, blocks, lanes = block[0] * block[1] * block[2]
    if kernel.code.is_generated:
        lanes = kernel.warp_block_lanes if has_long_rows(kernel, op.call.dims) else kernel.block_lanes
    blocks, op.call.block_lanes = rlx_divide_up(op.lanes, lanes), lanes
    op.function, op.record, op.reporter = kernel.function, kernel.record, kernel.reporter_number
    op.call.grid[0], op.call.grid[1], op.call.grid[2] = min(blocks, INT32_MAX), 1, 1
    if kernel.code.is_generated and op.lanes > INT32_MAX * min(lanes, <int64_t>BODY_THREADS):
        most = INT32_MAX * min(lanes, <int64_t>BODY_THREADS)
        raise ShapeError(f"program {kernel.name!r} got {op.lanes} lanes", fix=f"on CUDA, run at most {most} at once")
    if kernel.cuda_source is None:
        if blocks > INT32_MAX:  # a body's blocks go on along y
            rows = rlx_divide_up(blocks, INT32_MAX)
            op.call.grid = check_grid((rlx_divide_up(blocks, rows), rows), grid_label(kernel))
        return 0
    grid = kernel.cuda_source.grid
    if callable(grid):
        op.call.grid = check_grid(grid(*shape_tuple(op.call.dims, kernel.code.dim_count)), grid_label(kernel))
    elif grid is not None:
        op.call.grid = grid
    elif blocks > INT32_MAX:
        check_grid(blocks, grid_label(kernel))
    return 0


cdef str grid_label(Kernel kernel):
    return f"the grid of program {kernel.signature.name!r}"


cdef object arrange(Signature signature, PyObject **given, Py_ssize_t positional, tuple names, PyObject **values):
    # Puts the arguments in the parameters' order, and returns the stream.
    cdef Py_ssize_t k, binding, count = positional
    stream = None
    memset(values, 0, signature.count * sizeof(PyObject *))
    for k in range(min(positional, signature.count)):
        values[k] = given[k]
    for k, name in enumerate(names):
        if name == "stream":
            stream = <object>given[positional + k]
            continue
        binding = signature.bindings.get(name, -1)
        if binding < 0 or values[binding] != NULL:
            cause = f"has no parameter {name!r}" if binding < 0 else f"got {name!r} both in order and by name"
            raise ProgramError(f"{signature.name}.run {cause}", fix=f"call it as {signature}")
        values[binding] = given[positional + k]
        count += 1
    if count != signature.count:
        missing = [repr(signature.params[k].name) for k in range(signature.count) if values[k] == NULL]
        raise ProgramError(
            f"{signature.name}.run takes {signature.count} argument{'' if signature.count == 1 else 's'}, got {count}"
            f"{' without ' if missing else ''}{', '.join(missing)}",
            fix=f"call it as {signature}",
        )
    return stream


cdef object use_in_call(Kernel kernel, int binding, given):
    param = kernel.signature.params[binding]
    return use_of(param.name, given, param.dtype, kernel._device, kernel.signature.declared[binding].role != IN)


cdef Buffer wrap_for(Kernel kernel, int binding, given, stream):
    try:
        return wrap_argument(given, kernel.signature.run_labels[binding], stream)
    except (Error, TypeError, BufferError) as error:
        raise use_in_call(kernel, binding, given).refusal(error) from error.__cause__


cdef int refuse_buffer(Kernel kernel, int binding, given, stream, const int64_t *dims) except -1:
    cdef str what = kernel.signature.run_labels[binding]
    cdef Buffer buffer = as_buffer(given, what, stream)
    use = use_in_call(kernel, binding, given)
    if buffer._device is not kernel._device:
        raise DeviceError(
            f"{what} is on {buffer._device}, but the kernel is on {kernel._device}",
            fix=f"{use.remedy(buffer._dtype)}; or compile the program for {buffer._device}",
        )
    if buffer._readonly and kernel.signature.declared[binding].role != IN:
        raise LayoutError(f"{what} is read-only", fix=use.remedy(buffer._dtype))
    return refuse_argument(kernel.signature, binding, buffer, dims, what, use)


cdef int refuse_overlap(Signature signature, int first, int second) except -1:
    raise LayoutError(
        f"{signature.run_labels[second]} overlaps {signature.argument_name(first)}, and one of them is written",
        fix="pass separate memory, or declare a single InOut parameter",
    )


cdef int interpret(Kernel kernel, const rlx_op *op) except -1:
    cdef const rlx_operand *operand
    cdef int64_t nbytes
    cdef int k
    data = [None] * kernel.code.param_count
    for k in range(kernel.code.param_count):
        if kernel.code.value_offset[k] >= 0:
            data[k] = memoryview((<char *>op.call.args[k])[:kernel.signature.params[k].dtype.nbytes(1)])
    for k in range(op.operand_count):
        operand = &op.operands[k]
        wait_for_host(<Allocation>operand.allocation)
        nbytes = operand.nbytes
        view = new_view(<Buffer>operand.owner, operand.data, &nbytes, 1, number_type(RLX_U8))
        data[operand.argument] = memoryview(view)
    kernel.keep(data, dict(zip(kernel.signature.dim_names, shape_tuple(op.call.dims, kernel.code.dim_count))))
    return 0


def check_and_interpret(Signature signature, tuple args, dict kwargs, interpreter):
    """Checks a call as ``run`` would. ``interpreter`` then gets the bytes of each parameter, and the dimensions."""
    cdef uint64_t values[RLX_MAX_PARAM_BYTES >> 3]
    cdef PyObject *given[RLX_MAX_PARAMS]
    cdef Kernel kernel = new_kernel(signature, CPU)
    cdef tuple listed = (*args, *kwargs.values())
    cdef int k
    refuse_in_capture("interpret")
    kernel.keep = interpreter
    as_stream(arrange(signature, PySequence_Fast_ITEMS(listed), len(args), tuple(kwargs), given), CPU)
    store_scalars(signature, given, <char *>values, signature.run_labels)
    held = [None] * signature.count  # Buffers, so that nothing that the user's code does can free their memory
    for k in range(signature.count):
        if signature.declared[k].role != SCALAR and not is_buffer(<object>given[k]):
            held[k] = wrap_for(kernel, k, <object>given[k], None)
            given[k] = <PyObject *>held[k]
    check_and_submit(kernel, given, <char *>values, None, NULL)


cdef int check_and_submit(Kernel kernel, PyObject **given, char *values, stream, const Key *key) except -1:
    # Without a key, the call goes to the interpreter.
    # Arguments are held as plain pointers: counting references to them would cost as much as the checks.
    cdef rlx_run run
    cdef void *args[RLX_MAX_PARAMS]
    cdef int64_t dims[RLX_MAX_SIZES]
    cdef rlx_operand operands[RLX_MAX_PARAMS]
    cdef const Declared *declared = kernel.signature.declared
    cdef PyObject *item
    cdef PyObject *allocation
    cdef ArgInfo info
    cdef rlx_op op
    cdef list wrapped = None
    cdef int pair[2]
    cdef int k, count = 0
    cdef bint is_here
    forget_dims(kernel.signature, dims)
    for k in range(kernel.code.param_count):
        item = given[k]
        if declared[k].role == SCALAR:
            continue
        if not is_buffer(<object>item) and kernel._device is CPU and inspect_foreign(<object>item, &info):
            allocation, is_here = <PyObject *>None, True
        else:
            if not is_buffer(<object>item):
                wrapped = [wrap_for(kernel, k, <object>item, stream), wrapped]
                item = <PyObject *>wrapped[0]
            inspect_buffer(<Buffer>item, &info)
            allocation, is_here = <PyObject *>(<Buffer>item).allocation, (<Buffer>item)._device is kernel._device
        if not is_here or not bind_argument(&declared[k], &info, dims) or (declared[k].role != IN and info.readonly):
            refuse_buffer(kernel, k, <object>given[k], stream, dims)
        operands[count] = rlx_operand(info.data, info.nbytes, 0, <rlx_access>declared[k].role, k, item, allocation)
        args[k] = info.data
        count += 1
    settle(kernel.signature, dims, kernel.signature.run_labels, True)
    if rlx_find_clash(operands, count, pair):
        refuse_overlap(kernel.signature, pair[0], pair[1])
    make_call(&op, kernel, operands, count, args, dims, values, &run)
    if key == NULL:
        return interpret(kernel, &op)
    if key.memo != NULL and wrapped is None and has_missed_before(key):
        remember(key, &op)
    return submit(&op, kernel._device, stream, kernel)


cdef int recall_or_check(Kernel kernel, PyObject **given, char *values, stream, Key *key) except -1:
    cdef uint64_t *word = key.words + 1 if kernel.serial else NULL
    cdef int k
    for k in range(kernel.code.param_count):
        if word != NULL and kernel.code.value_offset[k] < 0:
            word = encode_key(word, given[k])
    cdef rlx_op *op = recall(key, word)
    if op == NULL:
        return check_and_submit(kernel, given, values, stream, key)
    return call_again(kernel, key.memo, op, values, stream)


cdef inline int call(Kernel kernel, PyObject **given, stream) except -1:
    cdef uint64_t values[RLX_MAX_PARAM_BYTES >> 3]
    cdef Key key
    cdef int k
    if kernel.code.value_bytes:
        store_scalars(kernel.signature, given, <char *>values, kernel.signature.run_labels)
    cdef Entry *entry = expected(&key, kernel.serial << 2 | KERNEL_RUN)
    cdef const uint64_t *word = NULL if entry == NULL else entry.words + 1
    for k in range(kernel.code.param_count):
        if word != NULL and kernel.code.value_offset[k] < 0:
            word = expect_key(word, given[k])
    if word == NULL:
        return recall_or_check(kernel, given, <char *>values, stream, &key)
    return call_again(kernel, key.memo, take(key.memo, entry), <char *>values, stream)


cdef int call_by_name(Kernel kernel, PyObject **given, Py_ssize_t positional, tuple names) except -1:
    cdef PyObject *arranged[RLX_MAX_PARAMS]
    if positional == kernel.signature.count and len(names) == 1 and names[0] is "stream":
        return call(kernel, given, <object>given[positional])
    stream = arrange(kernel.signature, given, positional, names, arranged)
    return call(kernel, arranged, stream)


cdef object run(Kernel kernel, PyObject **given, Py_ssize_t positional, PyObject *names):
    if names == NULL and positional == kernel.code.param_count:
        call(kernel, given, None)
    else:
        call_by_name(kernel, given, positional, () if names == NULL else <tuple>names)


cdef object call_program(program, PyObject **given, Py_ssize_t positional, PyObject *names):
    device = device_among(given, positional, () if names == NULL else <tuple>names)
    kernel = (<dict?>program._kernels).get(device)
    return run(<Kernel?>(program.compile(device) if kernel is None else kernel), given, positional, names)


cdef Device device_among(PyObject **given, Py_ssize_t positional, tuple names):
    # The device of the first argument that has one, and else the CPU.
    cdef Py_ssize_t k
    for k in range(positional + len(names)):
        each = <object>given[k]
        if is_buffer(each):
            return (<Buffer>each)._device
        if type(each) is Stream:
            return (<Stream>each)._device
        if type(each) is not float and type(each) is not int and not is_ndarray(each) and is_on_a_device(each):
            stream = <object>given[positional + <Py_ssize_t>names.index("stream")] if "stream" in names else None
            return wrap_argument(each, "the first argument on a device", stream)._device
    return CPU


cdef bint is_on_a_device(given) except -1:
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] in (2, 13)  # CUDA's own memory, and managed memory
    return hasattr(given, "__cuda_array_interface__")


# Cython would build a tuple and a dict for *args and **kwargs, which costs more than all the checks.
cdef PyMethodDef run_method = PyMethodDef(
    "run",
    <void *>run,
    METH_FASTCALL | METH_KEYWORDS,
    "run($self, /, *args, stream=None, **kwargs)\n--\n\n"
    "Runs the kernel in place on every parameter, given in order or by name. Outputs are not cleared first.\n\n"
    "Each call checks count, device, dtype, shape, alignment, writability, scalar range and overlap.",
)
add_method(Kernel, &run_method)
seal(Kernel)

cdef PyMethodDef call_method = PyMethodDef(
    "__call__",
    <void *>call_program,
    METH_FASTCALL | METH_KEYWORDS,
    "__call__($self, /, *args, stream=None, **kwargs)\n--\n\n"
    "Runs the program on its arguments' device, as ``compile(device).run`` does.",
)
program_call = new_method(<PyTypeObject *>object, &call_method)
