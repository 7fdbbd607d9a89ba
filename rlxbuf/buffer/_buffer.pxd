cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from rlxbuf._csrc cimport rlx_access, rlx_mode, rlx_operand, rlx_pattern
from rlxbuf.dtypes._dtype cimport DType
from rlxbuf.runtime._device cimport Device
from rlxbuf.runtime._memo cimport expect
from rlxbuf.runtime._memory cimport Allocation


cdef enum:
    INLINE_RANK = 4

cdef enum KeyTag:  # the low three bits of an argument's first word in a key of the memo
    BUFFER_TAG, ARRAY_TAG, INT_TAG, FLOAT_TAG, BOOL_TAG, NONE_TAG, LIST_TAG, TUPLE_TAG


@cython.no_gc
cdef class Buffer:
    cdef char *data
    cdef int64_t count, _nbytes
    cdef int64_t *dims
    cdef uint64_t serial  # unique for the life of the process
    cdef int rank
    cdef bint _readonly
    cdef bint owns  # `data` is a block of the host allocator, freed with this object
    cdef DType _dtype
    cdef Device _device
    cdef Allocation allocation  # None for plain host memory
    cdef object base  # what else keeps the memory alive
    cdef int64_t inline_dims[INLINE_RANK]


@cython.final
@cython.no_gc
cdef class HostBuffer(Buffer):
    pass


@cython.final
@cython.no_gc
cdef class DeviceBuffer(Buffer):
    pass


# What a check needs to know of an argument, without a Buffer made for it. `dims` is good until Python code runs.
ctypedef struct ArgInfo:
    char *data
    int64_t nbytes
    const int64_t *dims
    PyObject *dtype
    int rank
    bint readonly


# Reads a shape into `dims` (RLX_MAX_RANK entries) and returns its rank. With `infer`, one size may be -1.
cdef int parse_shape(object shape, int64_t *dims, bint infer) except -1
cdef int64_t shape_bytes(const int64_t *dims, int rank, DType dtype) except -1
cdef tuple shape_tuple(const int64_t *dims, int rank)
cdef str describe(Buffer buffer)  # as in "f32[4, 3]"

cdef Buffer new_host(const int64_t *dims, int rank, DType dtype, bint zeroed)
cdef Buffer new_pinned(const int64_t *dims, int rank, DType dtype)
cdef Buffer new_buffer(const int64_t *dims, int rank, DType dtype, Device device, object stream)

# An unchecked view of `source`'s memory from `data` on. The shape must fit inside it.
cdef Buffer new_view(Buffer source, char *data, const int64_t *dims, int rank, DType dtype)

# What `rb.wrap` does, with errors that begin with `what`. With `gather`, data that cannot be shared is copied.
cdef Buffer import_foreign(object obj, str what, object stream, bint gather)
cdef Buffer wrap_argument(object obj, str what, object stream)

# Describes a plain NumPy array or PyTorch tensor in host memory that `wrap_argument` would take. False for any other.
cdef bint inspect_foreign(object obj, ArgInfo *info) except -1
cdef bint is_ndarray(obj) except -1
cdef uint64_t *encode_array(uint64_t *word, PyObject *obj) noexcept

# The contiguous host bytes of `data`, of any type and alignment, as a flat u8 buffer that borrows them.
cdef Buffer raw_bytes(object data, str what)

# The `Use` of an argument, which words the remedy for a refusal.
cdef object use_of(str name, object given, DType dtype, Device device, bint written)

cdef int refuse_readonly(str what) except -1
cdef int refuse_leftover(str subject, DType dtype) except -1  # `subject` ends in its verb, as in "7 bytes are"

# Converts a scalar for a fill or a reset. The result must be kept for as long as the pattern is in use.
cdef object make_pattern(rlx_pattern *pattern, DType dtype, object value, str what)

# These submit an op without checking their arguments against each other.
cdef int fill_with(Buffer dst, const rlx_pattern *pattern, object stream) except -1
cdef int fill_zero(Buffer dst, object stream) except -1
cdef int copy_bytes(Buffer dst, char *dst_data, Buffer src, const char *src_data, int64_t nbytes, stream) except -1
cdef Buffer converted(Buffer src, DType dtype, rlx_mode mode, object stream, str what)
cdef Buffer copied(Buffer src, Device device, object stream)

# For plain host memory outside a capture. Up to 64 KiB they call libc, since an op would cost more than the work.
cdef int copy_on_host(char *dst, const char *src, int64_t nbytes) except -1
cdef int zero_on_host(char *dst, int64_t nbytes) except -1

# Writes exactly `dst._nbytes` raw bytes into a host buffer, now.
cdef int decode_bytes(Buffer dst, const char *data) except -1


cdef inline bint is_buffer(object obj) noexcept:
    return type(obj) is HostBuffer or type(obj) is DeviceBuffer


cdef inline Buffer as_buffer(object obj, str what, object stream):
    # An argument that takes a buffer: ours, or outside a capture whatever `rb.wrap` takes.
    return <Buffer>obj if is_buffer(obj) else wrap_argument(obj, what, stream)


cdef inline void inspect_buffer(Buffer buffer, ArgInfo *info) noexcept:
    info.data, info.nbytes, info.dims, info.rank = buffer.data, buffer._nbytes, buffer.dims, buffer.rank
    info.dtype, info.readonly = <PyObject *>buffer._dtype, buffer._readonly


cdef inline void set_operand(
    rlx_operand *operand, Buffer buffer, rlx_access access, int64_t lane_bits, int argument
) noexcept:
    operand.data, operand.nbytes, operand.lane_bits = buffer.data, buffer._nbytes, lane_bits
    operand.access, operand.argument = access, argument
    operand.owner, operand.allocation = <PyObject *>buffer, <PyObject *>buffer.allocation


cdef inline uint64_t *encode_key(uint64_t *word, PyObject *item) noexcept:
    # Appends a buffer argument to a key of the memo, and returns its end; NULL if the argument cannot be a key.
    # A Buffer never changes, so its serial number is enough. A NumPy array can change, and is described in full.
    if not is_buffer(<object>item):
        return encode_array(word, item)
    word[0] = (<Buffer>item).serial << 3 | BUFFER_TAG
    return word + 1


cdef inline const uint64_t *expect_key(const uint64_t *word, PyObject *item) noexcept:
    # What follows `word` in an entry of the memo, if `encode_key` would have written that; else NULL.
    cdef uint64_t words[8]
    if not is_buffer(<object>item):
        return expect(word, words, encode_array(words, item))
    return word + 1 if word[0] == (<Buffer>item).serial << 3 | BUFFER_TAG else NULL


cdef inline bint has_shape(Buffer buffer, const int64_t *dims, int rank) noexcept:
    cdef int axis
    if buffer.rank != rank:
        return False
    for axis in range(rank):
        if buffer.dims[axis] != dims[axis]:
            return False
    return True
