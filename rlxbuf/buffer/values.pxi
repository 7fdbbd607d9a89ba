# Reading and writing a host buffer's values from Python.

from libc.stdint cimport int64_t
from libc.string cimport memmove

from rlxbuf.dtypes._dtype cimport RECORD, DType, same_dtype
from rlxbuf.dtypes._scalars cimport is_scalar, load_scalar, store_scalar
from rlxbuf.runtime._core cimport VALUES_PER_TURN, take_turn

from rlxbuf.dtypes import _dtype
from rlxbuf.errors import DeviceError, DTypeError

cdef dict BUILT_IN = _dtype.BUILT_IN


cdef inline int begin_access(Buffer buffer, str what) except -1:
    refuse_in_capture(what)
    return wait_for_host(buffer.allocation)


cdef object value_at(Buffer buffer, tuple key):
    # Unlike indexing, it works inside a capture, where a debugger may ask for a repr.
    cdef Selection chosen
    select_index(buffer, key, &chosen)
    return load_scalar(buffer._dtype, buffer.data, chosen.first)


cdef int require_dtype(Buffer buffer, DType dtype, str what) except -1:
    if not same_dtype(buffer._dtype, dtype):
        raise DTypeError(
            f"{what} asks for {dtype}, but the buffer is {describe(buffer)}",
            fix="reinterpret the bytes with view, or use a converted copy from astype, whose changes stay in the copy",
        )
    return 0


cdef object typed_values(Buffer buffer, str short):
    cdef DType dtype = BUILT_IN[short]
    if buffer._dtype is not dtype:
        require_dtype(buffer, dtype, f"as_{short}")
    return memoryview(buffer if buffer.rank == 1 else flat_view(buffer, buffer._dtype))


cdef int store_value(Buffer buffer, int64_t position, value) except -1:
    cdef DType dtype = buffer._dtype
    cdef char nibble
    cdef int shift = position % 2 * 4
    if dtype.kind == RECORD:  # a refused field must leave the others as they were
        record = bytearray(dtype.size)
        store_scalar(dtype, value, record, "assignment", -1)
        memmove(buffer.data + position * dtype.size, <char *>record, dtype.size)
    elif dtype.size:
        store_scalar(dtype, value, buffer.data + position * dtype.size, "assignment", -1)
    else:
        store_scalar(dtype, value, &nibble, "assignment", -1)
        buffer.data[position // 2] = buffer.data[position // 2] & (0xF0 >> shift) | nibble << shift
    return 0


cdef object only_number(Buffer buffer, str what):
    if buffer.count != 1 or buffer._dtype.kind == RECORD:
        raise TypeError(f"{what} needs exactly one number, got {describe(buffer)}. Fix: index it, or use tolist().")
    begin_access(buffer, what)
    return load_scalar(buffer._dtype, buffer.data, 0)


cdef object nested_values(Buffer buffer, int axis, int64_t row, int64_t *turn_began):
    if axis == buffer.rank:
        return load_scalar(buffer._dtype, buffer.data, row)
    cdef int64_t k, length = buffer.dims[axis]
    cdef list values = [None] * length
    for k in range(length):
        if (row * length + k) % VALUES_PER_TURN == 0:
            take_turn(turn_began)
        values[k] = nested_values(buffer, axis + 1, row * length + k, turn_began)
    return values


cdef inline int assign(Buffer buffer, key, value) except -1:
    cdef Selection chosen
    cdef Buffer source
    if buffer._device is not CPU:
        raise DeviceError(
            f"a buffer on {buffer._device} cannot be assigned to",
            fix="use buffer[index].fill(value), or buffer[index].copy_from(src)",
        )
    select_index(buffer, key, &chosen)
    begin_access(buffer, "assigning to an index")
    if buffer._readonly:
        refuse_readonly("assignment: the buffer")
    if chosen.axis == buffer.rank:
        return store_value(buffer, chosen.first, value)
    if is_scalar(value):
        return fill_value(selected_view(buffer, &chosen), value, None, "assignment")
    source = as_buffer(value, "assignment: the value", None)
    if source._device is not CPU:
        raise DeviceError(f"assignment: the value is on {source._device}", fix="assign rb.array(value)")
    return copy_into(selected_view(buffer, &chosen), source, None, "assignment")
