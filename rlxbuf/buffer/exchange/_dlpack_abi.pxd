# The structures and constants of DLPack 1.x.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef enum:
    DLPACK_MAJOR = 1
    DLPACK_MINOR = 1  # the first with the narrow floats
    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLInt = 0
    kDLUInt = 1
    kDLFloat = 2
    kDLBfloat = 4
    kDLComplex = 5
    kDLBool = 6
    kDLFloat8_e4m3fn = 10
    kDLFloat8_e5m2 = 12
    kDLFloat8_e8m0fnu = 14
    kDLFloat4_e2m1fn = 17
    FLAG_READ_ONLY = 1
    FLAG_IS_COPIED = 2
    FLAG_SUBBYTE_PADDED = 4


cdef struct DLTensor:
    void *data
    int32_t device_type, device_id
    int32_t ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset


cdef struct DLManagedTensor:
    DLTensor tensor
    void *context
    void (*deleter)(DLManagedTensor *) noexcept nogil


cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void *context
    void (*deleter)(DLManagedTensorVersioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor


cdef struct DLPackExchangeAPI:
    uint32_t major, minor
    DLPackExchangeAPI *previous
    void *allocator
    int (*managed_from_object)(PyObject *obj, DLManagedTensorVersioned **out) except -1
    void *managed_to_object
    int (*tensor_from_object)(PyObject *obj, DLTensor *out) except -1  # may be NULL
    int (*current_work_stream)(int32_t device_type, int32_t device_id, void **stream) except -1
