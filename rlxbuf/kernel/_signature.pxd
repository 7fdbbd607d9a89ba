cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int32_t, int64_t, uint64_t

from rlxbuf._csrc cimport RLX_READS, RLX_UPDATES, RLX_WRITES, rlx_output_layout
from rlxbuf.buffer._buffer cimport ArgInfo, Buffer, inspect_buffer
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.dtypes._scalars cimport store_scalar


cdef enum Role:  # a buffer's is its rlx_access
    SCALAR = 0
    IN = RLX_READS
    OUT = RLX_WRITES
    INOUT = RLX_UPDATES


ctypedef struct Declared:
    Role role
    int rank
    const int64_t *shape  # a size, or ~k for entry k of a `dims` array
    PyObject *dtype
    PyObject *key  # the dtype's
    bint has_range
    uint64_t start, stop


# A program's declarations as C data. A `dims` array has the named dimensions, and then the expressions of them; -1
# stands for a size that is not yet known.
@cython.final
@cython.no_gc
cdef class Signature:
    cdef str name
    cdef tuple params, dim_names
    cdef tuple derived  # each expression, with the words that say where it stands
    cdef tuple run_labels, dispatch_labels  # from `labels_in`
    cdef tuple last_settled  # the arguments and the result of `settle_slowly`
    cdef dict bindings  # by parameter name
    cdef int count, dim_count, size_count, value_bytes
    cdef int64_t over, scratch_bytes, copy_bytes  # each coded like a size in a shape
    cdef int64_t largest  # that a dimension may be
    cdef Declared *declared
    cdef int32_t *value_offset
    cdef int64_t *sizes

    cpdef str argument_name(self, int binding)


cdef str declared_text(Signature signature, int binding, const int64_t *dims)  # as in "f32[n] with n=4"
cdef int refuse_argument(Signature signature, int binding, Buffer buffer, const int64_t *dims, str what, use) except -1

# Sets the dimensions that a mapping from names to sizes gives. They must agree with those already known.
cdef int bind_sizes(Signature signature, object sizes, int64_t *dims, str what) except -1

# Works out what follows from the known sizes, and checks them against each other. `is_final` refuses an unknown one.
cdef int settle_slowly(Signature signature, int64_t *dims, tuple labels, bint is_final) except -1

# A dimension that is not known, on which the size with this code depends.
cdef str unknown_name(Signature signature, int64_t code, const int64_t *dims)

# Writes a parameter's shape, refusing an unknown dimension, and plans its read-back.
cdef int plan_output(
    Signature signature, int binding, const int64_t *dims, int64_t *shape, rlx_output_layout *layout, tuple labels
) except -1


cdef inline void forget_dims(Signature signature, int64_t *dims) noexcept:
    cdef int k
    dims[0] = -1
    for k in range(1, signature.size_count):
        dims[k] = -1


cdef inline int settle(Signature signature, int64_t *dims, tuple labels, bint is_final) except -1:
    cdef int k
    for k in range(signature.size_count):
        if k >= signature.dim_count or dims[k] > signature.largest:
            return settle_slowly(signature, dims, labels, is_final)
    return 0


cdef inline int64_t size_of(int64_t code, const int64_t *dims) noexcept:
    return code if code >= 0 else dims[~code]


cdef inline int store_scalars(Signature signature, PyObject **given, char *values, tuple labels) except -1:
    # A conversion may run the caller's code, which may change an array, so this comes before any buffer is examined.
    cdef int k
    for k in range(signature.count):
        if signature.declared[k].role == SCALAR:
            store_scalar(
                <DType>signature.declared[k].dtype, <object>given[k], values + signature.value_offset[k],
                <str>PyTuple_GET_ITEM(labels, k), -1,
            )
    return 0


cdef inline bint bind_argument(const Declared *declared, const ArgInfo *info, int64_t *dims) noexcept:
    # Whether the argument has the declared dtype and shape. It sets the dimensions that are not yet known.
    cdef int axis
    cdef int64_t size
    if <PyObject *>(<DType>info.dtype).key != declared.key or info.rank != declared.rank:
        return False
    for axis in range(declared.rank):
        size = declared.shape[axis]
        if size < 0:
            if dims[~size] < 0:
                dims[~size] = info.dims[axis]
            size = dims[~size]
        if size != info.dims[axis]:
            return False
    return True


cdef inline bint bind_buffer(const Declared *declared, Buffer buffer, int64_t *dims) noexcept:
    cdef ArgInfo info
    inspect_buffer(buffer, &info)
    return bind_argument(declared, &info, dims)
