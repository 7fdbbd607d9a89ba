# Indexing, reshaping and reinterpreting: other ways to see the same bytes.

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uintptr_t

from rlxbuf._csrc cimport RLX_MAX_RANK, rlx_shape_count
from rlxbuf._pytypes cimport read_small_int

from rlxbuf.errors import LayoutError, ShapeError


cdef extern from "Python.h":
    ctypedef struct PySliceObject:
        PyObject *start
        PyObject *stop
        PyObject *step
    int PySlice_Unpack(object slice, Py_ssize_t *start, Py_ssize_t *stop, Py_ssize_t *step) except -1
    Py_ssize_t PySlice_AdjustIndices(Py_ssize_t length, Py_ssize_t *start, Py_ssize_t *stop, Py_ssize_t step)

cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(unsigned long long value)


ctypedef struct Selection:
    int64_t first  # the position of the first value
    int axis  # the first axis that is left
    int64_t length  # its size after slicing, or -1 if it was not sliced


cdef inline bint read_bound(PyObject *given, int64_t *bound) noexcept:
    return <object>given is None or read_small_int(given, bound)


cdef inline bint select_plainly(Buffer buffer, PyObject *item, bint is_last, Selection *chosen) noexcept:
    # The usual items, small ints that lie within the axis, need no conversion and no clamping.
    cdef PySliceObject *bounds = <PySliceObject *>item
    if chosen.axis >= buffer.rank:
        return False
    cdef int64_t size = buffer.dims[chosen.axis], start = 0, stop = size
    if type(<object>item) is slice:
        if not (is_last and <object>bounds.step is None and read_bound(bounds.start, &start)):
            return False
        if not (read_bound(bounds.stop, &stop) and 0 <= start <= stop <= size):
            return False
        chosen.length = stop - start
    elif read_small_int(item, &start) and 0 <= start < size:
        chosen.axis += 1
    else:
        return False
    chosen.first = chosen.first * size + start
    return True


cdef int select_along(Buffer buffer, item, bint is_last, Selection *chosen) except -1:
    cdef Py_ssize_t start, stop, step
    cdef int64_t size
    cdef int overflow = 0
    if chosen.axis >= buffer.rank:
        raise IndexError(f"too many indices for {describe(buffer)}. Fix: give at most {buffer.rank}.")
    size = buffer.dims[chosen.axis]
    if type(item) is slice:
        PySlice_Unpack(item, &start, &stop, &step)
        if step != 1 or not is_last:
            raise LayoutError(
                "a buffer has no strides, so an index is leading integers and then at most one slice of step 1",
                fix="index buffer.to_host().numpy() instead, which for a host buffer shares its memory",
            )
        chosen.length = PySlice_AdjustIndices(size, &start, &stop, 1)
        chosen.first = chosen.first * size + start
        return 0
    if type(item) is not int:
        item = as_integer(item, "an index must be an int or a slice", "index buffer.to_host().numpy() instead")
    start = PyLong_AsLongLongAndOverflow(item, &overflow)
    if overflow or not -size <= start < size:
        raise IndexError(
            f"{'the index' if overflow else f'index {start}'} is out of range for axis {chosen.axis} of "
            f"{describe(buffer)}. Fix: stay within its {size} positions."
        )
    chosen.first = chosen.first * size + (start + size if start < 0 else start)
    chosen.axis += 1
    return 0


cdef inline int select_index(Buffer buffer, key, Selection *chosen) except -1:
    cdef Py_ssize_t k, given
    cdef int axis
    chosen.first, chosen.axis, chosen.length = 0, 0, -1
    if type(key) is tuple:
        given = len(<tuple>key)
        for k in range(given):
            if not select_plainly(buffer, PyTuple_GET_ITEM(key, k), k == given - 1, chosen):
                select_along(buffer, (<tuple>key)[k], k == given - 1, chosen)
    elif not select_plainly(buffer, <PyObject *>key, True, chosen):
        select_along(buffer, key, True, chosen)
    for axis in range(chosen.axis + (chosen.length >= 0), buffer.rank):
        chosen.first *= buffer.dims[axis]
    return 0


cdef int refuse_half_byte(Buffer source) except -1:
    raise LayoutError(
        f"this view of {describe(source)} would start or end in the middle of a byte",
        fix="take an even number of values from an even position, or unpack them with astype",
    )


cdef inline Buffer selected_view(Buffer buffer, Selection *chosen):
    cdef int64_t dims[RLX_MAX_RANK]
    cdef int axis, rank = buffer.rank - chosen.axis
    cdef int64_t count, size = buffer._dtype.size
    for axis in range(rank):
        dims[axis] = buffer.dims[chosen.axis + axis]
    if chosen.length >= 0:
        dims[0] = chosen.length
    if size:
        return new_view(buffer, buffer.data + chosen.first * size, dims, rank, buffer._dtype)
    count = rlx_shape_count(dims, rank)
    if count and (chosen.first % 2 or (count % 2 and chosen.first + count != buffer.count)):
        refuse_half_byte(buffer)
    return new_view(buffer, buffer.data + chosen.first // 2, dims, rank, buffer._dtype)


cdef int resolve_shape(int64_t *dims, int rank, int64_t count, Buffer source, DType dtype) except -1:
    # Replaces a size of -1 so that the shape holds `count` values. Returns whether there was one.
    cdef int axis, unknown = -1
    for axis in range(rank):
        if dims[axis] < 0:
            if unknown >= 0:
                raise ShapeError("the shape has more than one -1", fix="give every size but one")
            unknown, dims[axis] = axis, 1
    shape_bytes(dims, rank, dtype)
    if unknown < 0:
        return False
    cdef int64_t known = rlx_shape_count(dims, rank)
    if known == 0 or count % known:
        dims[unknown] = -1
        refuse_shape(source, dims, rank, dtype)
    dims[unknown] = count // known
    return True


cdef int refuse_shape(Buffer source, const int64_t *dims, int rank, DType dtype) except -1:
    raise ShapeError(
        f"{describe(source)}, of {source._nbytes} bytes, cannot be seen as {dtype}{list(shape_tuple(dims, rank))}",
        fix="use a shape that matches its size",
    )


cdef inline bint fills_exactly(const int64_t *dims, int rank, int64_t count) noexcept:
    # True only for a shape without -1 or 0, which needs no further check.
    cdef int axis
    for axis in range(rank):
        if dims[axis] < 1:
            return False
    return rlx_shape_count(dims, rank) == count


cdef inline Buffer reshaped(Buffer source, shape):
    cdef int64_t dims[RLX_MAX_RANK]
    cdef int rank = parse_shape(shape, dims, True)
    if not fills_exactly(dims, rank, source.count):
        resolve_shape(dims, rank, source.count, source, source._dtype)
        if rlx_shape_count(dims, rank) != source.count:
            refuse_shape(source, dims, rank, source._dtype)
    return new_view(source, source.data, dims, rank, source._dtype)


cdef inline int64_t rescaled(int64_t count, DType source, DType target) except -2:
    # How many target values `count` source values make, or -1 if no whole number.
    if source.width == target.width:
        return count
    if not source.size and count % 2:
        return -1
    cdef int64_t nbytes = count * source.size if source.size else count // 2
    if not target.size:
        if nbytes >> 62:  # only an empty buffer has such an axis
            raise ShapeError(f"the last axis, as {target}, overflows 64 bits", fix="use a smaller shape")
        return 2 * nbytes
    if target.size == target.align:  # a power of two, and a division would be a third of the call
        return -1 if nbytes & (target.size - 1) else nbytes >> trailing_zeros(target.size)
    return -1 if nbytes % target.size else nbytes // target.size


cdef int refuse_leftover(str subject, DType dtype) except -1:
    raise ShapeError(
        f"{subject} not a whole number of {f'{dtype.size}-byte' if dtype.size else '4-bit'} values of {dtype}",
        fix="check the dtype and the length, or cut the data to whole values",
    )


cdef int refuse_alignment(const char *data, DType dtype) except -1:
    raise LayoutError(
        f"the address is {<uintptr_t>data & (dtype.align - 1)} past a multiple of {dtype.align}, "
        f"so it is not aligned for {dtype}",
        fix="copy the values with rb.array, or the raw bytes with rb.decode",
    )


cdef inline int check_alignment(const char *data, DType dtype) except -1:
    return refuse_alignment(data, dtype) if <uintptr_t>data & (dtype.align - 1) else 0


cdef inline int rescaled_shape(Buffer source, DType dtype, int64_t *dims) except -1:
    cdef int axis, rank = source.rank
    if not rank:
        if source._dtype.width != dtype.width:
            raise ShapeError(f"a rank-0 {source._dtype} has no axis to rescale to {dtype}", fix="pass a shape too")
        return 0
    for axis in range(rank):
        dims[axis] = source.dims[axis]
    dims[rank - 1] = rescaled(dims[rank - 1], source._dtype, dtype)
    if dims[rank - 1] < 0:
        refuse_leftover(f"the last axis of {describe(source)} is", dtype)
    if not source._nbytes:  # otherwise the bytes bound the shape
        shape_bytes(dims, rank, dtype)
    return rank


cdef int prefix_shape(Buffer source, DType dtype, shape, int64_t *dims) except -1:
    cdef int rank = parse_shape(shape, dims, True)
    cdef int64_t room = source.count  # how many values of `dtype` the source has space for
    if dtype.size:
        room = source._nbytes // dtype.size
    elif source._dtype.size:
        room = 2 * source._nbytes
    if resolve_shape(dims, rank, room, source, dtype) and dtype.size and source._nbytes % dtype.size:
        refuse_leftover(f"{describe(source)}, of {source._nbytes} bytes, is", dtype)
    cdef int64_t count = rlx_shape_count(dims, rank)
    if count > room:
        refuse_shape(source, dims, rank, dtype)
    # An odd count may leave only the spare nibble of the source's last byte unused.
    if not dtype.size and count % 2 and count != (room - 1 if source._dtype.size else room):
        refuse_half_byte(source)
    return rank


cdef Buffer reinterpreted(Buffer source, DType dtype, shape):
    cdef int64_t dims[RLX_MAX_RANK]
    cdef int rank = rescaled_shape(source, dtype, dims) if shape is None else prefix_shape(source, dtype, shape, dims)
    if source._nbytes:
        check_alignment(source.data, dtype)
    return new_view(source, source.data, dims, rank, dtype)


cdef inline Buffer flat_view(Buffer source, DType dtype):
    cdef int64_t count = source._nbytes // dtype.size
    return new_view(source, source.data, &count, 1, dtype)
