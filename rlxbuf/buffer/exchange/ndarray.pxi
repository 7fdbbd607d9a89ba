# NumPy arrays, read straight from their C structure: a sixth of the cost of the buffer protocol.

from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from rlxbuf.runtime._schedule cimport open_captures

import sys

from rlxbuf.errors import DTypeError


class ObjectArrayError(DTypeError):
    """An array of Python objects. ``rb.array`` goes on to convert its ``array`` as it would lists."""


cdef extern from *:
    """
    /* The leading fields of PyArrayObject, which are part of NumPy's ABI in versions 1 and 2. */
    typedef struct {
        PyObject_HEAD
        char *data;
        int nd;
        int64_t *dimensions, *strides;
        PyObject *base, *descr;
        int flags;
    } rlx_ndarray;
    _Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "rlxbuf needs a 64-bit platform");
    """
    ctypedef struct rlx_ndarray:
        char *data
        int nd
        int64_t *dimensions
        int64_t *strides
        PyObject *base
        PyObject *descr
        int flags

cdef enum:
    NPY_ARRAY_C_CONTIGUOUS = 0x1
    NPY_ARRAY_WRITEABLE = 0x400
    KNOWN_SLOTS = 61
    MAX_RECENT_RECORDS = 32

cdef object modules = sys.modules
cdef PyTypeObject *ndarray_type = NULL
cdef PyTypeObject *scalar_type = NULL
cdef dict types_by_descr = {}
cdef dict recent_records = {}  # the same for record types, of which a program may make and drop any number
# Plain dtype objects by address. The table holds each one, and `types_by_descr` holds its DType for good.
cdef PyObject *known_descrs[KNOWN_SLOTS]
cdef PyObject *known_types[KNOWN_SLOTS]


cdef bint find_numpy() except -1:
    global ndarray_type, scalar_type
    numpy = modules.get("numpy")
    if numpy is None or not hasattr(numpy, "generic") or not hasattr(numpy, "ndarray"):
        return False
    if not getattr(numpy, "__version__", "").startswith(("1.", "2.")):
        return False
    array, scalar = numpy.ndarray, numpy.generic
    Py_INCREF(array)
    Py_INCREF(scalar)
    ndarray_type, scalar_type = <PyTypeObject *>array, <PyTypeObject *>scalar
    return True


cdef bint is_ndarray(obj) except -1:
    return (ndarray_type != NULL or find_numpy()) and PyObject_TypeCheck(obj, ndarray_type)


cdef inline bint is_numpy_scalar(obj) noexcept:
    return scalar_type != NULL and PyObject_TypeCheck(obj, scalar_type)


cdef inline DType known_type(obj):
    # The type of an array whose dtype object has been seen before, or None.
    cdef PyObject *descr = (<rlx_ndarray *><PyObject *>obj).descr
    cdef size_t slot = <uintptr_t>descr % KNOWN_SLOTS
    return <DType>known_types[slot] if known_descrs[slot] == descr else None


cdef inline object unshared(descr):
    # A record's field names can be changed in place, so whoever keeps its dtype needs a deep copy.
    return descr if descr.names is None else descr.newbyteorder("|")


cdef DType look_up_descr(descr):
    cdef size_t slot = <uintptr_t><PyObject *>descr % KNOWN_SLOTS
    cdef dict known = types_by_descr if descr.names is None else recent_records
    found = known.get(descr)
    if found is None:
        found = unshared(descr), as_dtype(descr)
        if len(recent_records) >= MAX_RECENT_RECORDS and known is recent_records:
            recent_records.clear()
        found = known.setdefault(found[0], found)
    cdef PyObject *evicted = known_descrs[slot]
    if known is types_by_descr:
        Py_INCREF(descr)
        known_descrs[slot], known_types[slot] = <PyObject *>descr, <PyObject *>found[1]
        Py_XDECREF(evicted)
    return found[1]


cdef inline int refuse_mask(obj) except -1:
    if (<PyObject *>obj).ob_type != ndarray_type:
        if isinstance(obj, getattr(modules.get("numpy.ma"), "MaskedArray", ())):
            fix = "pass array.data, which shares its memory, or for an input array.filled(value)"
            raise DTypeError("a buffer would lose a masked array's mask", fix=fix)
    return 0


cdef inline Buffer from_ndarray(obj, bint gather):
    cdef rlx_ndarray *array = <rlx_ndarray *><PyObject *>obj
    refuse_mask(obj)
    cdef DType dtype = known_type(obj)
    if dtype is None:
        descr = <object>array.descr
        if descr.kind == "O":
            error = ObjectArrayError("the array holds Python objects", fix="convert them with rb.array")
            error.array = obj
            raise error
        if gather and not descr.hasobject and (in_order := descr.newbyteorder("=")) != descr:
            from rlxbuf.buffer.exchange._gather import swapped

            return from_ndarray(swapped(obj, in_order), True)
        dtype = look_up_descr(descr)
    if not dtype.size:
        if not gather:
            raise DTypeError(f"NumPy holds {dtype.name} one to a byte, and rlxbuf two", fix="pack it with rb.array")
        from rlxbuf.buffer.exchange._gather import pack_nibbles

        return reinterpreted(from_ndarray(pack_nibbles(obj), False), dtype, obj.shape)
    cdef Foreign memory = Foreign(
        array.data, array.nd, array.dimensions, array.strides, dtype.size, not array.flags & NPY_ARRAY_WRITEABLE
    )
    return borrow(&memory, dtype, obj, None, gather)


cdef inline PyObject *plain_array_type(PyObject *obj) noexcept:
    # The DType of a contiguous, exact ndarray of low rank whose dtype object is known, else NULL.
    cdef rlx_ndarray *array = <rlx_ndarray *>obj
    if obj.ob_type != ndarray_type or not array.flags & NPY_ARRAY_C_CONTIGUOUS or array.nd > INLINE_RANK:
        return NULL
    cdef size_t slot = <uintptr_t>array.descr % KNOWN_SLOTS
    return known_types[slot] if known_descrs[slot] == array.descr else NULL


cdef inline bint inspect_array(PyObject *obj, ArgInfo *info) noexcept:
    cdef rlx_ndarray *array = <rlx_ndarray *>obj
    cdef PyObject *dtype = plain_array_type(obj)
    cdef int axis
    if dtype == NULL or not (<DType>dtype).size or <uintptr_t>array.data & ((<DType>dtype).align - 1):
        return False
    cdef int64_t nbytes = (<DType>dtype).size
    for axis in range(array.nd):  # NumPy has checked that the size fits
        nbytes *= array.dimensions[axis]
    info.data, info.nbytes, info.dims, info.rank, info.dtype = array.data, nbytes, array.dimensions, array.nd, dtype
    info.readonly = not array.flags & NPY_ARRAY_WRITEABLE
    return True


cdef uint64_t *encode_array(uint64_t *word, PyObject *obj) noexcept:
    cdef rlx_ndarray *array = <rlx_ndarray *>obj
    cdef int axis
    cdef PyObject *dtype = plain_array_type(obj)
    if open_captures or dtype == NULL:  # a capture refuses arrays
        return NULL
    word[0], word[1], word[2] = <uintptr_t>obj << 3 | ARRAY_TAG, <uintptr_t>array.data, <uintptr_t>dtype
    word[3] = <uint64_t>array.flags << 8 | array.nd
    for axis in range(array.nd):
        word[4 + axis] = array.dimensions[axis]
    return word + 4 + array.nd


cdef Buffer from_numpy_scalar(obj, bint gather):
    # Its own buffer would show a date, or any of ml_dtypes' numbers, as plain bytes.
    cdef Buffer buffer = from_ndarray(modules["numpy"].asarray(obj), gather)
    buffer._readonly = buffer._readonly or not gather
    return buffer


cdef int refuse_unpacked(obj, str what) except -1:
    # Refuses the arrays whose bytes are not their values.
    cdef DType dtype = known_type(obj)
    refuse_mask(obj)
    if dtype is not None and dtype.size:
        return 0
    descr = obj.dtype
    if descr.hasobject or descr.type.__name__ in ("int4", "uint4", "float4_e2m1fn"):
        raise DTypeError(f"{what} is an array of {descr.name}, not of packed bytes", fix="convert it with rb.array")
    return 0


cdef object ndarray_class = None


cdef object as_ndarray(Buffer buffer):
    global ndarray_class
    descr = buffer._dtype._numpy
    if descr is None or ndarray_class is None:
        from numpy import ndarray

        from rlxbuf.dtypes._numpy import to_numpy

        descr, ndarray_class = to_numpy(buffer._dtype), ndarray
    if buffer._dtype.kind == RECORD:
        descr = unshared(descr)
    return ndarray_class(shape_tuple(buffer.dims, buffer.rank), descr, buffer)
