# Taking in other libraries' memory. Each protocol describes it, and `borrow` checks that description.

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uintptr_t

from rlxbuf._csrc cimport RLX_MAX_RANK
from rlxbuf.runtime._device cimport check, cuda_device, device_with_context, enter, leave
from rlxbuf.runtime._driver cimport RLX_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, cu
from rlxbuf.runtime._memory cimport borrow_device
from rlxbuf.runtime._schedule cimport capturing, open_captures
from rlxbuf.runtime._stream cimport Stream, as_stream, order_after, raw_stream, same_stream

from rlxbuf.errors import CaptureError, DeviceError, Error, LayoutError, ShapeError, _about

ctypedef struct Foreign:
    char *data
    int rank
    const int64_t *dims
    const int64_t *strides  # NULL if contiguous
    int64_t unit  # the stride, in the protocol's own unit, between neighbouring values
    bint readonly

cdef char[128] no_values  # an aligned address in it stands in for an empty array's null or misaligned one


cdef inline bint is_contiguous(const Foreign *memory) noexcept:
    cdef int64_t expected = memory.unit
    cdef int axis
    if memory.strides != NULL:
        for axis in range(memory.rank - 1, -1, -1):
            if memory.dims[axis] != 1 and memory.strides[axis] != expected:
                return False
            expected *= memory.dims[axis]
    return True


cdef inline Buffer borrowed(const Foreign *memory, DType dtype, owner, Stream ready_on):
    cdef Buffer buffer = new_object(CPU if ready_on is None else ready_on._device, memory.dims, memory.rank, dtype)
    buffer.data, buffer._readonly, buffer.base = memory.data, memory.readonly, owner
    if ready_on is not None:
        buffer.allocation = borrow_device(ready_on._device, buffer._nbytes, owner, ready_on)
    elif not buffer._nbytes and (memory.data == NULL or <uintptr_t>memory.data & (dtype.align - 1)):
        buffer.data = <char *>(<uintptr_t>&no_values[64] & ~<uintptr_t>63)
    return buffer


cdef Buffer gathered(const Foreign *memory, DType dtype, owner, Stream ready_on):
    # Borrows every byte between the lowest and the highest value, and lets NumPy walk the strides.
    from rlxbuf.buffer.exchange._gather import gather

    shape, strides, low, high = shape_tuple(memory.dims, memory.rank), None, 0, dtype.size
    if memory.strides == NULL:
        high = shape_bytes(memory.dims, memory.rank, dtype)
    else:
        steps = shape_tuple(memory.strides, memory.rank)
        strides = [step * dtype.size // memory.unit if size > 1 else 0 for size, step in zip(shape, steps)]
        for size, stride in zip(shape, strides):
            low, high = low + min((size - 1) * stride, 0), high + max((size - 1) * stride, 0)
    if high - low > INT64_MAX:
        raise ShapeError("the strides overflow 64 bits", fix="repair the object that describes this memory")
    cdef int64_t nbytes = high - low
    cdef Foreign extent = Foreign(memory.data + <int64_t>low, 1, &nbytes, NULL, 1, True)
    cdef Buffer result = new_host(memory.dims, memory.rank, dtype, False)
    source = borrowed(&extent, U8, owner, ready_on)
    gather(result, source.to_host(stream=ready_on), -low, strides)
    return result


cdef inline Buffer borrow(const Foreign *memory, DType dtype, owner, Stream ready_on, bint gather):
    # `ready_on` is None for host memory; otherwise the data is ready for work queued on that stream.
    cdef int axis
    if not 0 <= memory.rank <= RLX_MAX_RANK or (memory.rank and memory.dims == NULL):
        raise ShapeError(f"the array has rank {memory.rank}", fix=f"reshape it to at most {<int>RLX_MAX_RANK} axes")
    for axis in range(memory.rank):
        if memory.dims[axis] < 0:
            raise ShapeError("the array has a negative size", fix="repair the object that describes this memory")
    if shape_bytes(memory.dims, memory.rank, dtype):
        if memory.data == NULL:
            raise LayoutError("the array has values but no memory", fix="pass an array that holds real data")
        if not is_contiguous(memory) or <uintptr_t>memory.data & (dtype.align - 1):
            if gather and dtype.size:
                return gathered(memory, dtype, owner, ready_on)
            check_alignment(memory.data, dtype)
            raise LayoutError(
                f"the array is not C-contiguous: its shape is {shape_tuple(memory.dims, memory.rank)} and its strides "
                f"are {shape_tuple(memory.strides, memory.rank)}",
                fix="copy it with rb.array" if dtype.size else "make it contiguous in the library that it came from",
            )
    return borrowed(memory, dtype, owner, ready_on)


cdef Buffer from_cuda_array(obj, interface, stream, bint gather):
    from rlxbuf.buffer.exchange._cuda_array import parse

    cdef int64_t dims[RLX_MAX_RANK]
    cdef int64_t strides[RLX_MAX_RANK]
    cdef int axis, ordinal = 0, pushed, result
    address, readonly, shape, byte_strides, element, handle = parse(interface)
    cdef int rank = parse_shape(shape, dims, False)
    cdef Foreign memory = Foreign(<char *><uintptr_t>address, rank, &dims[0], NULL, (<DType>element).size, readonly)
    if byte_strides is not None:
        for axis in range(memory.rank):
            strides[axis] = byte_strides[axis]
        memory.strides = strides
    cdef Device device = (<Stream>stream)._device if type(stream) is Stream and not address else device_with_context()
    if address:
        pushed = enter(device)
        result = cu().cuPointerGetAttribute(&ordinal, RLX_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory.data)
        leave(pushed)
        check(result, "finding the device of the array's address")
        device = cuda_device(ordinal)
    return borrow(&memory, element, obj, ready_after(stream, device, handle), gather)


cdef Stream ready_after(stream, Device device, handle):
    # The stream for our work, made to wait for the producer's stream `handle`, which we must not keep.
    cdef Stream ours = as_stream(stream, device), theirs
    if handle is not None:
        theirs = raw_stream(handle, device)
        if not same_stream(ours, theirs):
            order_after(ours, theirs)
    return ours


cdef Buffer import_shared(obj, stream, bint gather):
    if PyObject_CheckBuffer(obj):
        try:
            return from_buffer_protocol(obj, gather)
        except BufferError:  # JAX offers the protocol, then declines it for bf16 and on a GPU
            if not hasattr(obj, "__dlpack__"):
                raise
    if class_attribute((<PyObject *>obj).ob_type, "__dlpack__") != NULL or hasattr(obj, "__dlpack__"):
        return from_dlpack_protocol(obj, stream, gather)
    interface = getattr(obj, "__cuda_array_interface__", None)
    if interface is not None:
        return from_cuda_array(obj, interface, stream, gather)
    if isinstance(obj, str):
        raise TypeError("a str holds no numbers. Fix: parse it into a list of them, or .encode() it for its bytes.")
    if gather:
        raise TypeError(
            f"data must be a number, nested lists or an array, got {type(obj).__name__}. Fix: put its values in a list."
        )
    raise TypeError(
        f"a buffer was expected, got {type(obj).__name__}, which has no memory to share. "
        "Fix: pass an rlxbuf buffer or a contiguous array; rb.array copies lists and other data into one."
    )


cdef Buffer import_any(obj, stream, bint gather, bint lasting):
    # `lasting` is true if the result outlives this call, so that the caller's code may change `obj` meanwhile.
    cdef Buffer found
    if is_ndarray(obj):
        return from_ndarray(obj, gather)
    if is_torch_tensor(obj):
        return from_torch(obj, stream, gather, lasting)
    found = from_exchange_table(obj, stream, gather, False)
    if found is not None:
        return found
    if is_numpy_scalar(obj):
        return from_numpy_scalar(obj, gather)
    try:
        return import_shared(obj, stream, gather)
    except (BufferError, DeviceError, TypeError):
        if not gather or not (hasattr(obj, "__array__") or hasattr(obj, "__array_interface__")):
            raise
        from rlxbuf.buffer.exchange._gather import through_numpy

        array = through_numpy(obj)
        if array is None:
            raise
    return import_any(array, None, True, False)


cdef inline Buffer import_named(obj, str what, stream, bint gather, bint lasting):
    try:
        return import_any(obj, stream, gather, lasting)
    except (Error, TypeError, BufferError) as error:
        raise _about(what, error) from error.__cause__


cdef Buffer import_foreign(object obj, str what, object stream, bint gather):
    cdef Buffer buffer = import_named(obj, what, stream, gather, not gather)
    if not gather and buffer.allocation is None:
        shorten_chain(buffer)
    return buffer


cdef object declined(obj, error, bint gather):
    advice = "convert it to a plain array in its own library" if gather else "remove that cause, or copy with rb.array"
    return BufferError(f"{type(obj).__name__} will not share its memory ({error}). Fix: {advice}.")


cdef inline bint inspect_foreign(object obj, ArgInfo *info) except -1:
    return not open_captures and (inspect_array(<PyObject *>obj, info) or inspect_tensor(obj, info))


cdef inline Buffer from_info(const ArgInfo *info, owner):
    cdef Buffer buffer = new_object(CPU, info.dims, info.rank, <DType>info.dtype)
    buffer.data, buffer._readonly, buffer.base = info.data, info.readonly, owner
    return buffer


cdef Buffer wrap_argument(object obj, str what, object stream):
    cdef ArgInfo info
    if not open_captures and inspect_array(<PyObject *>obj, &info):
        return from_info(&info, obj)
    return import_argument(obj, what, stream)


cdef Buffer import_argument(obj, str what, stream):
    if capturing():
        raise CaptureError(
            f"{what} must be an rlxbuf buffer inside a capture, got {type(obj).__name__}",
            fix="its address would be frozen, so wrap it on purpose with rb.wrap",
        )
    return import_named(obj, what, stream, False, False)


cdef object use_of(str name, object given, DType dtype, Device device, bint written):
    from rlxbuf.buffer._remedies import Use

    return Use(name, given, dtype, device, written=written, recorded=capturing())


cdef Buffer raw_bytes(object data, str what):
    cdef Buffer source = None
    if not is_buffer(data) and PyObject_CheckBuffer(data):
        source = bytes_of_exporter(data, what)
        if source is not None:
            return source
    source = as_buffer(data, what, None)
    if source._device is not CPU:
        raise DeviceError(f"{what} is on {source._device}", fix="bring it over first with rb.array")
    wait_for_host(source.allocation)
    return flat_view(source, U8)


def wrap(obj, *, stream=None):
    """A buffer over ``obj``'s own memory, through the buffer protocol, DLPack or the CUDA array interface.

    It never copies, keeps ``obj`` alive and keeps read-only data read-only. ``obj`` must not be resized afterwards.
    """
    return obj if is_buffer(obj) else import_foreign(obj, "wrap", stream, False)
