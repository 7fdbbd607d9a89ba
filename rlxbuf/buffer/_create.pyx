"""The calls that make new buffers."""

from cpython.iterator cimport PyIter_Check
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from rlxbuf._csrc cimport RLX_CHECKED, RLX_MAX_RANK, rlx_pattern, rlx_shape_count
from rlxbuf._pytypes cimport FastCall, add_shortcut
from rlxbuf.buffer._buffer cimport (
    Buffer,
    converted,
    copied,
    decode_bytes,
    fill_with,
    fill_zero,
    import_foreign,
    is_buffer,
    make_pattern,
    new_buffer,
    new_host,
    new_pinned,
    parse_shape,
    raw_bytes,
    refuse_leftover,
    shape_bytes,
    shape_tuple,
)
from rlxbuf.dtypes._dtype cimport DType, as_dtype, same_dtype
from rlxbuf.dtypes._scalars cimport is_scalar
from rlxbuf.runtime._device cimport CPU, Device, as_device
from rlxbuf.runtime._schedule cimport open_captures, refuse_in_capture
from rlxbuf.runtime._stream cimport as_stream

from rlxbuf.buffer._buffer import ObjectArrayError
from rlxbuf.errors import DeviceError, ShapeError

include "lists.pxi"


cdef inline Buffer allocate(shape, dtype, device, bint pinned, bint zeroed, stream):
    cdef int64_t dims[RLX_MAX_RANK]
    cdef int rank = parse_shape(shape, dims, False)
    cdef DType element = as_dtype(dtype)
    cdef Device target = CPU if device is "cpu" else as_device(device)
    cdef Buffer buffer
    if target is CPU and not pinned and stream is None:
        return new_host(dims, rank, element, zeroed)
    if pinned:
        if target is not CPU:
            raise DeviceError(f"pinned memory is host memory, but device is {target}", fix='leave device as "cpu"')
        if stream is not None:
            as_stream(stream, CPU)
        buffer = new_pinned(dims, rank, element)
        if zeroed:
            fill_zero(buffer, None)
        return buffer
    buffer = new_buffer(dims, rank, element, target, stream)
    if zeroed:
        fill_zero(buffer, stream)
    return buffer


def empty(shape, dtype, device="cpu", *, pinned=False, stream=None):
    """A new buffer whose values are unspecified. ``pinned`` host memory lets CUDA transfers be asynchronous."""
    return allocate(shape, dtype, device, pinned, False, stream)


def zeros(shape, dtype, device="cpu", *, pinned=False, stream=None):
    """A new buffer of zeros. A large one in host memory takes pages only as they are touched."""
    refuse_in_capture("zeros")
    return allocate(shape, dtype, device, pinned, True, stream)


cdef object empty_shortcut(PyObject *module, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 2 or names != NULL:
        return any_empty(module, args, positional, names)
    return allocate(<object>args[0], <object>args[1], "cpu", False, False, None)


cdef object zeros_shortcut(PyObject *module, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 2 or names != NULL or open_captures:
        return any_zeros(module, args, positional, names)
    return allocate(<object>args[0], <object>args[1], "cpu", False, True, None)


cdef FastCall any_empty = add_shortcut(empty, empty_shortcut), any_zeros = add_shortcut(zeros, zeros_shortcut)


def full(shape, value, dtype, device="cpu", *, stream=None):
    """A new buffer with the scalar ``value`` everywhere."""
    cdef rlx_pattern pattern
    refuse_in_capture("full")
    _storage = make_pattern(&pattern, as_dtype(dtype), value, "full")
    cdef Buffer buffer = allocate(shape, dtype, device, False, False, stream)
    fill_with(buffer, &pattern, stream)
    return buffer


cdef int decoded_shape(shape, int64_t nbytes, DType dtype, int64_t *dims) except -1:
    # Reads a shape that must take exactly `nbytes`, and returns its rank.
    cdef int64_t known, count = nbytes // dtype.size if dtype.size else 2 * nbytes
    cdef int axis, rank = parse_shape(shape, dims, True)
    given = shape_tuple(dims, rank)
    if given.count(-1) == 1:
        axis = given.index(-1)
        dims[axis] = 1
        known = rlx_shape_count(dims, rank)
        dims[axis] = count // known if known > 0 else -1
    if -1 in shape_tuple(dims, rank) or shape_bytes(dims, rank, dtype) != nbytes:
        raise ShapeError(
            f"decode: {nbytes} bytes of {dtype} do not have the shape {given}",
            fix=f"pass a shape of {count} values, with at most one -1",
        )
    return rank


def decode(data, dtype, shape=None):
    """A new host buffer copied from raw little-endian bytes at any alignment; flat unless ``shape`` is given."""
    cdef int64_t dims[RLX_MAX_RANK]
    cdef int rank = 1
    refuse_in_capture("decode")
    cdef DType element = as_dtype(dtype)
    cdef Buffer source = raw_bytes(data, "decode: data")
    if element.size and source._nbytes % element.size:
        refuse_leftover(f"decode: {source._nbytes} bytes are", element)
    if shape is None:
        dims[0] = source._nbytes // element.size if element.size else 2 * source._nbytes
    else:
        rank = decoded_shape(shape, source._nbytes, element, dims)
    cdef Buffer buffer = new_host(dims, rank, element, False)
    decode_bytes(buffer, source.data)
    return buffer


cdef Buffer read_data(data, DType dtype, stream):
    # The values of `data`, borrowed where they can be. Only lists and scalars take on `dtype`.
    if is_buffer(data):
        return data
    if isinstance(data, (list, tuple, range)):
        return from_lists(data, dtype)
    if PyIter_Check(data) or isinstance(data, (set, dict, str)):
        raise TypeError(f"array: data must be lists or an array, got {type(data).__name__}. Fix: list its numbers.")
    if not is_scalar(data):
        try:
            return import_foreign(data, "array", stream, True)
        except ObjectArrayError as refusal:
            objects = refusal.array
        return from_lists(objects.tolist(), dtype) if objects.size else from_lists([], dtype).reshape(objects.shape)
    if dtype is None and hasattr(data, "dtype"):  # a NumPy scalar keeps its type
        return import_foreign(data.__array__(), "array", stream, True)
    return from_lists(data, dtype)


def array(data, dtype=None, device="cpu", *, stream=None):
    """A new buffer copied from nested lists or any array, however strided, misaligned or byte-swapped.

    Another ``dtype`` means a checked cast. Lists default to bool, i64, f64 or c128.
    """
    refuse_in_capture("array")
    cdef DType element = None if dtype is None else as_dtype(dtype)
    cdef Device target = as_device(device)
    cdef Buffer source = read_data(data, element, stream)
    cdef bint is_new = source.owns and source is not data
    if element is not None and not same_dtype(element, source._dtype):
        source = converted(source, element, RLX_CHECKED, None if source._device is CPU else stream, "array")
        is_new = True
    return source if is_new and source._device is target else copied(source, target, stream)
