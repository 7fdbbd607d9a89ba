# Shapes, and making buffer objects over new or existing memory.

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Malloc
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject, PyTypeObject, destructor
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport (
    RLX_MAX_RANK,
    RLX_OP_FILL,
    RLX_WRITES,
    rlx_op,
    rlx_operand,
    rlx_pattern_init,
    rlx_shape_bytes,
)
from rlxbuf._pytypes cimport read_small_int
from rlxbuf.runtime._core cimport host_alloc, host_free
from rlxbuf.runtime._memory cimport allocate_device, allocate_pinned
from rlxbuf.runtime._queue cimport queue_op
from rlxbuf.runtime._schedule cimport begin_op
from rlxbuf.runtime._stream cimport as_stream

from rlxbuf.errors import ShapeError


cdef extern from *:
    """
    #ifdef RLX_NO_POOL
    #define RLX_SPARE_OBJECTS 0
    #else
    #define RLX_SPARE_OBJECTS 32
    #endif
    """
    enum: RLX_SPARE_OBJECTS
    Py_ssize_t Py_REFCNT(PyObject *obj)
    Buffer revive "(void *)PyObject_Init"(PyObject *obj, PyTypeObject *cls)


cdef object as_integer(value, str what, str fix):
    # An array has __index__ too, which fails unless it holds one integer.
    if PyIndex_Check(value) and type(value) is not bool:
        try:
            return PyNumber_Index(value)
        except TypeError:
            pass
    raise TypeError(f"{what}, got {type(value).__name__}. Fix: {fix}.")


cdef int64_t parse_size(size, bint infer) except -2:
    cdef int overflow = 0
    if type(size) is not int:
        size = as_integer(size, "a shape's sizes must be integers", "pass an int or a tuple of ints")
    cdef int64_t value = PyLong_AsLongLongAndOverflow(size, &overflow)
    if overflow:
        raise ShapeError("a size in the shape does not fit 64 bits", fix="use a smaller shape")
    if value < -infer:
        raise ShapeError(f"the shape has the negative size {value}", fix="use sizes of 0 or more")
    return value


cdef int parse_shape(object shape, int64_t *dims, bint infer) except -1:
    cdef Py_ssize_t axis
    if read_small_int(<PyObject *>shape, dims) and dims[0] >= -infer:
        return 1
    if type(shape) is not tuple or PyTuple_GET_SIZE(shape) > RLX_MAX_RANK:
        return parse_any_shape(shape, dims, infer)
    for axis in range(PyTuple_GET_SIZE(shape)):
        if not read_small_int(PyTuple_GET_ITEM(shape, axis), &dims[axis]) or dims[axis] < -infer:
            return parse_any_shape(shape, dims, infer)
    return PyTuple_GET_SIZE(shape)


cdef int parse_any_shape(object shape, int64_t *dims, bint infer) except -1:
    cdef Py_ssize_t axis, rank
    if not isinstance(shape, (tuple, list)):
        dims[0] = parse_size(shape, infer)
        return 1
    cdef tuple sizes = tuple(shape)
    rank = len(sizes)
    if rank > RLX_MAX_RANK:
        raise ShapeError(f"the shape has rank {rank}", fix=f"merge axes until there are at most {<int>RLX_MAX_RANK}")
    for axis in range(rank):
        dims[axis] = parse_size(sizes[axis], infer)
    return rank


cdef tuple shape_tuple(const int64_t *dims, int rank):
    return tuple([dims[axis] for axis in range(rank)])


cdef int refuse_overflow(const int64_t *dims, int rank, DType dtype) except -1:
    raise ShapeError(f"the shape {shape_tuple(dims, rank)} of {dtype} overflows 64 bits", fix="use a smaller shape")


cdef inline int64_t shape_bytes(const int64_t *dims, int rank, DType dtype) except -1:
    cdef int64_t nbytes = rlx_shape_bytes(dims, rank, dtype.width)
    return nbytes if nbytes >= 0 else refuse_overflow(dims, rank, dtype)


cdef str describe(Buffer buffer):
    return f"{buffer._dtype}{list(shape_tuple(buffer.dims, buffer.rank))}"


# A free list of host buffer objects: reusing one costs a third of building one. They own nothing, and have inline dims.
cdef PyObject *spare_objects[RLX_SPARE_OBJECTS + 1]
cdef int spare_count = 0
cdef uint64_t last_serial = 0
cdef void (*destroy_host_buffer)(PyObject *) noexcept


cdef void retire_host_buffer(PyObject *obj) noexcept:
    global spare_count
    cdef bint has_inline_dims = (<Buffer>obj).dims == &(<Buffer>obj).inline_dims[0]
    if spare_count == RLX_SPARE_OBJECTS or not has_inline_dims or (<Buffer>obj).allocation is not None:
        destroy_host_buffer(obj)
        return
    if (<Buffer>obj).owns:
        (<Buffer>obj).owns = False
        forget_export(<Buffer>obj)
        host_free((<Buffer>obj).data, (<Buffer>obj)._nbytes)
    elif Py_REFCNT(<PyObject *>(<Buffer>obj).base) > 1:
        (<Buffer>obj).base = None
    else:  # the owner's destructor may run any code
        destroy_host_buffer(obj)
        return
    spare_objects[spare_count] = obj
    spare_count += 1


cdef void keep_spare_objects(PyTypeObject *cls) noexcept:
    global destroy_host_buffer
    destroy_host_buffer = <void (*)(PyObject *) noexcept>cls.tp_dealloc
    cls.tp_dealloc = <destructor>retire_host_buffer


cdef Buffer build_object(Device device, int rank):
    cdef Buffer buffer = HostBuffer.__new__(HostBuffer) if device is CPU else DeviceBuffer.__new__(DeviceBuffer)
    buffer._device = device
    buffer.dims = &buffer.inline_dims[0] if rank <= INLINE_RANK else <int64_t *>PyMem_Malloc(rank * sizeof(int64_t))
    if buffer.dims == NULL:
        raise MemoryError("cannot allocate a shape. Fix: free some memory.")
    return buffer


cdef inline Buffer new_object(Device device, const int64_t *dims, int rank, DType dtype):
    # The shape is known not to overflow.
    global spare_count, last_serial
    cdef Buffer buffer
    cdef int64_t count = 1
    cdef int axis
    if spare_count and device is CPU and rank <= INLINE_RANK:
        spare_count -= 1
        buffer = revive(spare_objects[spare_count], <PyTypeObject *>HostBuffer)
        buffer._readonly = False
    else:
        buffer = build_object(device, rank)
    if buffer._dtype is not dtype:
        buffer._dtype = dtype
    for axis in range(rank):
        buffer.dims[axis] = dims[axis]
        count *= dims[axis]
    last_serial += 1
    buffer.rank, buffer.count, buffer.serial = rank, count, last_serial
    buffer._nbytes = count * dtype.size if dtype.size else (count >> 1) + (count & 1)
    return buffer


cdef inline void clear_spare_nibble(Buffer buffer) noexcept:
    if not buffer._dtype.size and buffer.count % 2:
        buffer.data[buffer._nbytes - 1] &= 0x0F


cdef int clear_last_byte(Buffer buffer, stream) except -1:
    # Part of allocating, so it is queued now even inside a capture: a replay must not erase the last value.
    cdef rlx_op op
    cdef rlx_operand last
    set_operand(&last, buffer, RLX_WRITES, 8, 0)
    last.data, last.nbytes = buffer.data + buffer._nbytes - 1, 1
    begin_op(&op, RLX_OP_FILL, 1, &last, 1)
    rlx_pattern_init(&op.fill, b"\0", 1)
    return queue_op(&op, buffer._device, stream, None)


cdef Buffer new_host(const int64_t *dims, int rank, DType dtype, bint zeroed):
    cdef int64_t nbytes = shape_bytes(dims, rank, dtype)
    cdef Buffer buffer = new_object(CPU, dims, rank, dtype)
    buffer.data = host_alloc(nbytes, zeroed)
    buffer.owns = True
    clear_spare_nibble(buffer)
    return buffer


cdef Buffer new_pinned(const int64_t *dims, int rank, DType dtype):
    cdef int64_t nbytes = shape_bytes(dims, rank, dtype)
    cdef Buffer buffer = new_object(CPU, dims, rank, dtype)
    buffer.allocation = allocate_pinned(nbytes)
    buffer.data = buffer.allocation.data
    clear_spare_nibble(buffer)
    return buffer


cdef Buffer new_buffer(const int64_t *dims, int rank, DType dtype, Device device, object stream):
    if device is CPU:
        if stream is not None:
            as_stream(stream, CPU)
        return new_host(dims, rank, dtype, False)
    cdef int64_t nbytes = shape_bytes(dims, rank, dtype)
    cdef Buffer buffer = new_object(device, dims, rank, dtype)
    buffer.allocation = allocate_device(device, nbytes, as_stream(stream, device))
    buffer.data = buffer.allocation.data
    if not dtype.size and buffer.count % 2:
        clear_last_byte(buffer, stream)
    return buffer


cdef inline Buffer new_view(Buffer source, char *data, const int64_t *dims, int rank, DType dtype):
    cdef Buffer view = new_object(source._device, dims, rank, dtype)
    view.data = data
    view._readonly = source._readonly
    if source.allocation is not None:
        view.allocation = source.allocation
    view.base = source if source.owns else source.base
    return view
