# DLPack, both ways.

cimport cython
from cpython.mem cimport PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport strcmp

from rlxbuf._pytypes cimport class_attribute
from rlxbuf.buffer.exchange cimport _dlpack_abi as dl
from rlxbuf.dtypes._dtype cimport COMPLEX, NUMBER
from rlxbuf.runtime._device cimport cuda_device, enter, leave
from rlxbuf.runtime._memory cimport acquire_in_capture
from rlxbuf.runtime._queue cimport in_foreign_capture
from rlxbuf.runtime._stream cimport Stream, as_stream, is_captured, order_after, raw_stream, same_stream

from rlxbuf.errors import CaptureError, DeviceError, DTypeError


cdef extern from "Python.h" nogil:
    ctypedef int PyGILState_STATE
    bint is_initialized "Py_IsInitialized"()
    PyGILState_STATE ensure_gil "PyGILState_Ensure"()
    void release_gil "PyGILState_Release"(PyGILState_STATE state)
    void release_reference "Py_DecRef"(PyObject *obj)
    void release_block "PyMem_Free"(void *block)
    const char *capsule_name "PyCapsule_GetName"(PyObject *capsule)
    bint capsule_is_valid "PyCapsule_IsValid"(PyObject *capsule, const char *name)
    void *capsule_pointer "PyCapsule_GetPointer"(PyObject *capsule, const char *name)

cdef extern from "Python.h":
    PyObject *make_capsule "PyCapsule_New"(void *pointer, const char *name, void (*end)(PyObject *) noexcept nogil)
    object call_method "PyObject_VectorcallMethod"(object name, PyObject **args, size_t count, PyObject *keywords)
    bint is_built_in "PyCFunction_Check"(PyObject *obj)

# In the order of rlx_type.
cdef unsigned char[19] DLPACK_CODES = [
    dl.kDLBool, dl.kDLInt, dl.kDLInt, dl.kDLInt, dl.kDLInt, dl.kDLUInt, dl.kDLUInt, dl.kDLUInt, dl.kDLUInt,
    dl.kDLFloat, dl.kDLBfloat, dl.kDLFloat, dl.kDLFloat, dl.kDLFloat8_e4m3fn, dl.kDLFloat8_e5m2,
    dl.kDLInt, dl.kDLUInt, dl.kDLFloat4_e2m1fn, dl.kDLFloat8_e8m0fnu,
]
cdef tuple DLPACK_VERSION = (<int>dl.DLPACK_MAJOR, <int>dl.DLPACK_MINOR)
cdef tuple HOST_DEVICE = (<int>dl.kDLCPU, 0)
cdef tuple HOST_KEYWORDS = ("max_version", "copy"), CUDA_KEYWORDS = ("max_version", "copy", "stream")


cdef inline int dlpack_code(DType dtype) noexcept:
    return DLPACK_CODES[<int>dtype.code] if dtype.kind == NUMBER else dl.kDLComplex if dtype.kind == COMPLEX else -1


cdef enum:
    TYPE_CODES = 32
    TYPE_WIDTHS = 129

cdef PyObject *dlpack_types[TYPE_CODES][TYPE_WIDTHS]  # built-in types are never freed


cdef int list_dlpack_types() except -1:
    cdef DType dtype
    for dtype in BUILT_IN.values():
        dlpack_types[dlpack_code(dtype)][dtype.width] = <PyObject *>dtype
    return 0


list_dlpack_types()


cdef inline PyObject *dlpack_type(const dl.DLTensor *tensor) noexcept:
    # The type of one of DLPack's vector elements, or NULL.
    return dlpack_types[tensor.code][tensor.bits] if tensor.code < TYPE_CODES and tensor.bits < TYPE_WIDTHS else NULL


cdef void drop_export(void *managed, void *buffer) noexcept nogil:
    # A consumer may call this on any thread, and after the interpreter has gone.
    cdef PyGILState_STATE state
    if is_initialized():
        state = ensure_gil()
        release_block(managed)
        release_reference(<PyObject *>buffer)
        release_gil(state)


cdef void delete_legacy(dl.DLManagedTensor *managed) noexcept nogil:
    drop_export(managed, managed.context)


cdef void delete_versioned(dl.DLManagedTensorVersioned *managed) noexcept nogil:
    drop_export(managed, managed.context)


cdef void destroy_capsule(PyObject *capsule) noexcept nogil:
    # A consumer renames the capsule when it takes the tensor over.
    cdef const char *name = capsule_name(capsule)
    cdef bint versioned = name != NULL and strcmp(name, "dltensor_versioned") == 0
    if not versioned and (name == NULL or strcmp(name, "dltensor")):
        return
    cdef void *managed = capsule_pointer(capsule, name)
    if versioned:
        release_reference(<PyObject *>(<dl.DLManagedTensorVersioned *>managed).context)
    else:
        release_reference(<PyObject *>(<dl.DLManagedTensor *>managed).context)
    release_block(managed)


cdef inline void describe_tensor(dl.DLTensor *tensor, int64_t *sizes, Buffer buffer) noexcept:
    cdef int axis, rank = buffer.rank
    cdef int64_t stride = 1
    tensor.data, tensor.byte_offset = buffer.data if buffer.count else NULL, 0
    tensor.device_type = dl.kDLCPU if buffer._device is CPU else dl.kDLCUDA  # torch refuses kDLCUDAHost
    tensor.device_id = max(buffer._device.ordinal, 0)
    tensor.code, tensor.bits, tensor.lanes = dlpack_code(buffer._dtype), buffer._dtype.width, 1
    tensor.ndim, tensor.shape, tensor.strides = rank, sizes, sizes + rank
    for axis in range(rank):
        sizes[axis] = buffer.dims[axis]
    if tensor.code == dl.kDLFloat4_e2m1fn and rank and sizes[rank - 1] % 2 == 0:  # the one form that torch takes
        tensor.lanes = 2
        sizes[rank - 1] //= 2
    for axis in range(rank - 1, -1, -1):
        tensor.strides[axis] = stride
        stride *= max(sizes[axis], 1)


cdef inline object new_capsule(Buffer buffer, bint versioned, uint64_t flags):
    cdef size_t head = sizeof(dl.DLManagedTensorVersioned) if versioned else sizeof(dl.DLManagedTensor)
    cdef char *block = <char *>PyMem_Malloc(head + 2 * buffer.rank * sizeof(int64_t))
    cdef dl.DLManagedTensorVersioned *modern = <dl.DLManagedTensorVersioned *>block
    cdef dl.DLManagedTensor *legacy = <dl.DLManagedTensor *>block
    cdef const char *name = "dltensor"
    if block == NULL:
        raise MemoryError
    if versioned:
        name = "dltensor_versioned"
        modern.major, modern.minor, modern.flags = dl.DLPACK_MAJOR, dl.DLPACK_MINOR, flags
        modern.context, modern.deleter = <void *>buffer, delete_versioned
    else:
        legacy.context, legacy.deleter = <void *>buffer, delete_legacy
    describe_tensor(&modern.tensor if versioned else &legacy.tensor, <int64_t *>(block + head), buffer)
    cdef PyObject *made = make_capsule(block, name, destroy_capsule)
    if made == NULL:
        release_block(block)
        raise MemoryError
    Py_INCREF(buffer)
    capsule = <object>made
    Py_DECREF(capsule)
    return capsule


cdef int hand_over(Buffer buffer, Stream consumer) except -1:
    # Orders the consumer's stream, if any, after our work. From now on the memory has users that we cannot see.
    cdef Allocation allocation = buffer.allocation
    cdef int pushed
    allocation.shared = True
    if consumer is None or allocation.last is None or same_stream(allocation.last, consumer):
        return 0
    pushed = enter(buffer._device)
    try:
        if in_foreign_capture(consumer):
            return acquire_in_capture(allocation, consumer)
        return order_after(consumer, allocation.last)
    finally:
        leave(pushed)


cdef inline tuple dlpack_device(Device device):
    return HOST_DEVICE if device is CPU else (<int>dl.kDLCUDA, device.ordinal)


cdef inline bint is_integer_pair(pair) noexcept:
    if type(pair) is not tuple or len(<tuple>pair) != 2:
        return False
    return isinstance((<tuple>pair)[0], int) and isinstance((<tuple>pair)[1], int)


cdef Device requested_device(Device current, dl_device, bint may_copy):
    if not is_integer_pair(dl_device):
        raise TypeError("dl_device must be a pair of ints. Fix: pass (device type, index), or None.")
    if dl_device == dlpack_device(current):
        return current
    if may_copy and dl_device == dlpack_device(CPU):
        return CPU
    if may_copy and dl_device[0] == dl.kDLCUDA and 0 <= dl_device[1] < 1 << 31:
        return cuda_device(dl_device[1])
    raise BufferError(
        f"the buffer is on {current}, and cannot be shared with DLPack device {dl_device!r:.40}. "
        "Fix: move it first with .to_host() or .to_device()."
    )


cdef inline object export_dlpack(Buffer buffer, stream, max_version, dl_device, copy):
    cdef bint versioned = False, copies = copy is not None and copy
    cdef Device worker, target = buffer._device
    cdef Stream consumer = None
    if max_version is not None:
        if not is_integer_pair(max_version):
            raise TypeError("max_version must be a pair of ints. Fix: pass (major, minor), or None.")
        versioned = (<tuple>max_version)[0] > 0
    if dlpack_code(buffer._dtype) < 0:
        raise BufferError(f"DLPack cannot describe the record {buffer._dtype}. Fix: export .view(rb.u8) instead.")
    if dl_device is not None:
        target = requested_device(target, dl_device, copy is None or copies)
        copies = copies or target is not buffer._device
    if stream is None:
        consumer = None if target is CPU else legacy_stream(target)
    elif not (isinstance(stream, int) and stream == -1):
        if target is CPU or (isinstance(stream, int) and stream == 0):
            raise ValueError(
                "DLPack allows no such stream. Fix: pass None for the CPU; for CUDA, None, -1, 1, 2 or a handle."
            )
        consumer = raw_stream(stream, target)
    if copies:
        refuse_in_capture("a DLPack copy")
        worker = buffer._device if target is CPU else target
        if worker is not CPU and is_captured(legacy_stream(worker)):
            raise CaptureError("another library's capture blocks the stream that would copy", fix="export it later")
        buffer = copied(buffer, target, None)
        if consumer is None and target is not CPU:  # it cannot know of the copy, so it cannot wait for it
            legacy_stream(target).synchronize()
    if buffer._readonly and not versioned:
        raise BufferError(
            "DLPack before 1.0 cannot mark data read-only. Fix: pass max_version=(1, 0), or export a .copy()."
        )
    if target is CPU:
        wait_for_host(buffer.allocation)
        note_export(buffer)
    else:
        hand_over(buffer, consumer)
    return new_capsule(buffer, versioned, dl.FLAG_READ_ONLY * buffer._readonly | dl.FLAG_IS_COPIED * copies)


@cython.internal
@cython.final
@cython.no_gc
cdef class Imported:
    # A producer's tensor, whose deleter runs when this goes.
    cdef dl.DLManagedTensor *legacy
    cdef dl.DLManagedTensorVersioned *modern

    def __dealloc__(self):
        if self.modern != NULL and self.modern.deleter != NULL:
            self.modern.deleter(self.modern)
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)


cdef inline Device device_of(int64_t device_type, int64_t device_id):
    if device_type == dl.kDLCPU or device_type == dl.kDLCUDAHost:
        return CPU
    if device_type != dl.kDLCUDA:
        raise DeviceError(
            f"DLPack device type {device_type} is neither host nor plain CUDA memory",
            fix="move the array to one of those",
        )
    return cuda_device(device_id)


cdef Buffer from_tensor(const dl.DLTensor *tensor, uint64_t flags, owner, Stream ready_on, bint gather):
    cdef DType dtype = None if dlpack_type(tensor) == NULL else <DType>dlpack_type(tensor)
    cdef bint paired = tensor.bits == 4 and tensor.lanes == 2
    cdef bint padded = tensor.bits < 8 and flags & dl.FLAG_SUBBYTE_PADDED
    if dtype is None or padded or not (paired or tensor.lanes == 1):
        raise DTypeError(
            f"the DLPack type with code {tensor.code}, {tensor.bits} bits and {tensor.lanes} lanes is not supported"
            f"{' when padded to bytes' if padded else ''}",
            fix="convert the array in the library that it came from",
        )
    if device_of(tensor.device_type, tensor.device_id) is not (CPU if ready_on is None else ready_on._device):
        raise DeviceError("the tensor is not on the device that its producer named", fix="repair __dlpack_device__")
    cdef char *data = <char *>tensor.data + tensor.byte_offset if tensor.data != NULL else NULL
    cdef Foreign memory = Foreign(data, tensor.ndim, tensor.shape, tensor.strides, 1, flags & dl.FLAG_READ_ONLY)
    cdef Buffer buffer = borrow(&memory, U8 if paired else dtype, owner, ready_on, gather)
    if paired:
        return reinterpreted(buffer, dtype, None if buffer.rank else 2)
    if gather and not dtype.size and buffer.count % 2:  # JAX leaves stray bits in the spare nibble
        buffer = copied(buffer, CPU, ready_on)
        clear_spare_nibble(buffer)
    return buffer


cdef Buffer from_versioned(obj, Imported owner, Stream ready_on, bint gather):
    if owner.modern.flags & dl.FLAG_IS_COPIED and not gather:
        raise declined(obj, "it exported a copy", False)
    return from_tensor(&owner.modern.tensor, owner.modern.flags, owner, ready_on, gather)


cdef int refuse_version(dl.DLManagedTensorVersioned *managed) except -1:
    if managed.major != dl.DLPACK_MAJOR:
        raise BufferError(f"the tensor is in DLPack {managed.major}, not 1. Fix: upgrade rlxbuf, or go through NumPy.")
    return 0


cdef Imported take_capsule(capsule):
    cdef Imported owner = Imported.__new__(Imported)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        owner.modern = <dl.DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        refuse_version(owner.modern)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        owner.legacy = <dl.DLManagedTensor *>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
    else:
        raise BufferError("__dlpack__ returned no unused DLPack capsule. Fix: make it return a new one each time.")
    return owner


cdef Device producer_device(obj, bint gather):
    cdef int64_t device_type, device_id
    cdef PyObject *receiver = <PyObject *>obj
    try:
        device_type, device_id = call_method("__dlpack_device__", &receiver, 1, NULL)
    except (AttributeError, BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise declined(obj, f"__dlpack_device__ failed: {error}", gather) from error
    return device_of(device_type, device_id)


cdef object request_capsule(obj, Stream ready_on, bint gather):
    # Some producers wait for nothing unless they are given a stream, so the legacy one is named too.
    handle = None if ready_on is None else <uintptr_t>ready_on.handle
    copy = None if gather else False
    keywords = HOST_KEYWORDS if ready_on is None else CUDA_KEYWORDS
    cdef PyObject *args[4]
    args[0], args[1] = <PyObject *>obj, <PyObject *>DLPACK_VERSION
    args[2], args[3] = <PyObject *>copy, <PyObject *>handle
    try:
        try:
            return call_method("__dlpack__", args, 1, <PyObject *>keywords)
        except TypeError:  # a producer from before version 1.0
            return obj.__dlpack__() if ready_on is None else obj.__dlpack__(stream=handle)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise declined(obj, error, gather) from error


cdef Buffer from_dlpack_protocol(obj, stream, bint gather):
    cdef Device device = producer_device(obj, gather)
    cdef Stream ready_on = None if device is CPU else as_stream(stream, device)
    cdef Imported owner = take_capsule(request_capsule(obj, ready_on, gather))
    if owner.modern != NULL:
        return from_versioned(obj, owner, ready_on, gather)
    # These libraries' arrays are immutable, which an unversioned capsule cannot say.
    cdef bint readonly = str(type(obj).__module__).partition(".")[0] in ("jax", "jaxlib", "pyarrow", "tensorflow")
    return from_tensor(&owner.legacy.tensor, dl.FLAG_READ_ONLY * readonly, owner, ready_on, gather)


cdef object last_table_capsule = None
cdef dl.DLPackExchangeAPI *last_table = NULL


cdef inline dl.DLPackExchangeAPI *exchange_table(obj) noexcept:
    # The C functions by which a producer's type lets us skip its Python code, or NULL.
    global last_table_capsule, last_table
    cdef PyObject *capsule = class_attribute((<PyObject *>obj).ob_type, "__dlpack_c_exchange_api__")
    if capsule == <PyObject *>last_table_capsule:
        return last_table
    if capsule == NULL or not capsule_is_valid(capsule, "dlpack_exchange_api"):
        return NULL
    cdef dl.DLPackExchangeAPI *table = <dl.DLPackExchangeAPI *>capsule_pointer(capsule, "dlpack_exchange_api")
    while table != NULL and table.major != dl.DLPACK_MAJOR:
        table = table.previous
    last_table = table
    last_table_capsule = <object>capsule
    return table


cdef Buffer from_exchange_table(obj, stream, bint gather, bint is_torch_argument):
    # None if the producer has no table, or declines: its __dlpack__ then says why.
    cdef dl.DLPackExchangeAPI *table = exchange_table(obj)
    cdef dl.DLManagedTensorVersioned *managed = NULL
    cdef Stream ready_on = None
    cdef void *handle = NULL
    if table == NULL:
        return None
    cdef Imported owner = Imported.__new__(Imported)
    try:
        table.managed_from_object(<PyObject *>obj, &managed)
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None
    if managed == NULL:
        return None
    owner.modern = managed
    refuse_version(managed)
    cdef Device device = device_of(managed.tensor.device_type, managed.tensor.device_id)
    if device is not CPU:
        table.current_work_stream(managed.tensor.device_type, managed.tensor.device_id, &handle)
        ready_on = ready_after(stream, device, <uintptr_t>handle)
    cdef Buffer buffer = from_versioned(obj, owner, ready_on, gather)
    if is_torch_argument and buffer.allocation is not None:
        buffer.allocation.owners_stream = raw_stream(<uintptr_t>handle, device)
    return buffer


def from_dlpack(obj, *, stream=None):
    """A buffer over the memory of a DLPack producer, without a copy. CUDA data is made ready for ``stream``."""
    if is_buffer(obj):
        return obj
    if class_attribute((<PyObject *>obj).ob_type, "__dlpack__") == NULL:
        if exchange_table(obj) == NULL and not hasattr(obj, "__dlpack__"):
            raise TypeError(f"from_dlpack: {type(obj).__name__} has no __dlpack__. Fix: use rb.wrap or rb.array.")
    return import_foreign(obj, "from_dlpack", stream, False)
