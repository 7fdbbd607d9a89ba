cimport cython
from libc.stdint cimport int64_t

from rlxbuf._csrc cimport rlx_type


cdef enum Kind:
    NUMBER, COMPLEX, RECORD, SPARSE


@cython.final
@cython.no_gc
cdef class DType:
    cdef Kind kind
    cdef rlx_type code  # of a number, or of a complex number's parts
    cdef int64_t width  # in bits
    cdef int64_t size  # in bytes; 0 for a packed type
    cdef int64_t align
    cdef object key  # one object for all equal types
    cdef str long_name
    cdef object members
    cdef readonly str _short
    cdef readonly bytes _format  # for the buffer protocol, or None
    cdef readonly object _stored  # what a pickle holds
    cdef readonly tuple _extent  # a record's depth and its number of fields, nested ones too
    cdef public object _numpy  # filled on first use


cdef DType parse_dtype(object spelling)
cdef DType number_type(rlx_type code)


cdef inline DType as_dtype(object spelling):
    # Any spelling of a type that a buffer can hold.
    if type(spelling) is DType and (<DType>spelling).kind != SPARSE:
        return <DType>spelling
    return parse_dtype(spelling)


cdef inline bint same_dtype(DType a, DType b) noexcept:
    return a.key is b.key
