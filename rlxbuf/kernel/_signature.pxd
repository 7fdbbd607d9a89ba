cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t

from rlxbuf._csrc cimport rlx_output_layout
from rlxbuf.buffer._buffer cimport Buffer, Glance, glance_at_buffer
from rlxbuf.dtypes._dtype cimport DType


cdef enum Role:
    IN, SCALAR, OUT, INOUT  # the last two are written


ctypedef struct Declared:
    Role role
    int rank
    const int64_t *shape  # a size, or ~k for named dimension k
    PyObject *dtype
    PyObject *key  # the dtype's
    bint has_range
    uint64_t start, stop


# A program's declarations as C data. In a `dims` array, -1 stands for a dimension whose size is not yet known.
@cython.final
@cython.no_gc
cdef class Signature:
    cdef str name
    cdef tuple params, dim_names
    cdef tuple labels  # as in "argument 2 'v'"
    cdef dict bindings  # by parameter name
    cdef int count, dim_count, value_bytes
    cdef int64_t over  # coded like a size in a shape
    cdef Declared *declared
    cdef int32_t *value_offset
    cdef int64_t *sizes


cdef str declared_text(Signature signature, int binding, const int64_t *dims)  # as in "f32[n] with n=4"
cdef int refuse_argument(Signature signature, int binding, Buffer buffer, const int64_t *dims, str what, use) except -1

# Sets the dimensions that a mapping from names to sizes gives. They must agree with those already known.
cdef int bind_sizes(Signature signature, object sizes, int64_t *dims, str what) except -1

# Writes a parameter's shape, refusing an unknown dimension, and plans its read-back.
cdef int plan_output(
    Signature signature, int binding, const int64_t *dims, int64_t *shape, rlx_output_layout *layout
) except -1


cdef inline void forget_dims(Signature signature, int64_t *dims) noexcept:
    cdef int k
    dims[0] = -1
    for k in range(1, signature.dim_count):
        dims[k] = -1


cdef inline bint bind_argument(const Declared *declared, const Glance *seen, int64_t *dims) noexcept:
    # Whether the argument has the declared dtype and shape. It sets the dimensions that are not yet known.
    cdef int axis
    cdef int64_t size
    if <PyObject *>(<DType>seen.dtype).key != declared.key or seen.rank != declared.rank:
        return False
    for axis in range(declared.rank):
        size = declared.shape[axis]
        if size < 0:
            if dims[~size] < 0:
                dims[~size] = seen.dims[axis]
            size = dims[~size]
        if size != seen.dims[axis]:
            return False
    return True


cdef inline bint bind_buffer(const Declared *declared, Buffer buffer, int64_t *dims) noexcept:
    cdef Glance seen
    glance_at_buffer(buffer, &seen)
    return bind_argument(declared, &seen, dims)
