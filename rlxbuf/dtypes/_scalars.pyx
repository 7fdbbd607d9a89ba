"""Python numbers to and from the bytes of a dtype. Each is rounded once, in integer arithmetic."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.complex cimport PyComplex_Check
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_Check
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from rlxbuf._csrc cimport (
    RLX_BOOL,
    RLX_CHECKED,
    RLX_F32,
    RLX_F64,
    RLX_FINITE,
    RLX_FITS,
    RLX_FRACTION,
    RLX_I32,
    RLX_I64,
    RLX_INEXACT,
    RLX_OVERFLOW,
    RLX_U32,
    RLX_U64,
    RLX_UNCHECKED,
    rlx_decode,
    rlx_encode,
    rlx_load_bits,
    rlx_mode,
    rlx_number,
    rlx_type,
    rlx_type_is_float,
    rlx_verdict,
)
from rlxbuf._pytypes cimport class_attribute, read_small_int
from rlxbuf.dtypes._dtype cimport COMPLEX, NUMBER, DType, as_dtype

import sys

from rlxbuf.errors import CastError, DTypeError, ShapeError

cdef object modules = sys.modules
cdef dict numpy_types = {}  # the DType of each of NumPy's own real scalar classes that has been seen

cdef enum:
    FAR_EXPONENT = 1 << 20  # beyond every type's range


cdef inline DType numpy_type(value):
    # Any other metaclass could run code when the class is hashed.
    return <DType>numpy_types.get(type(value)) if type(type(value)) is type else None


cdef bint is_instance_from(value, str module, str name) except -1:
    # A value of a module's class proves that the module is imported, so this never imports one.
    cls = getattr(modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


cdef bint is_scalar(object value) except -1:
    if isinstance(value, (float, int, tuple, complex)) or numpy_type(value) is not None:
        return True
    if is_instance_from(value, "numpy", "generic"):
        return True
    is_array = class_attribute((<PyObject *>value).ob_type, "__dlpack__") != NULL  # asking an abstract class is slow
    return not is_array and is_instance_from(value, "numbers", "Number")


cdef inline rlx_number from_double(double value) noexcept:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    return rlx_decode(RLX_F64, bits)


cdef int from_ratio(numerator, denominator, rlx_number *number) except -1:
    # 63 or 64 leading bits, the last of them sticky: enough to round any target correctly.
    magnitude = abs(numerator)
    exponent = magnitude.bit_length() - denominator.bit_length() - 63
    if denominator == 1:
        exponent = max(exponent, 0)
    quotient, rest = divmod(magnitude << max(-exponent, 0), denominator << max(exponent, 0))
    number.kind = RLX_FINITE
    number.negative = numerator < 0
    number.mantissa = quotient | (rest != 0)
    number.exponent = max(min(exponent, FAR_EXPONENT), -FAR_EXPONENT)
    return 0


cdef inline int from_int(value, rlx_number *number) except -1:
    cdef int overflow = 0
    cdef long long small = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow:
        return from_ratio(int.__index__(value), 1, number)
    number.kind = RLX_FINITE
    number.negative = small < 0
    number.mantissa = -<uint64_t>small if small < 0 else <uint64_t>small
    number.exponent = 0
    return 0


cdef bint is_numpys_own(cls) except -1:
    # A subclass could claim any dtype, and ml_dtypes' classes export no buffer.
    return getattr(modules["numpy"], cls.__name__, None) is cls


cdef bint from_numpy(value, rlx_number *number) except -1:
    cdef double wide
    cdef bytes raw
    numpy_dtype = value.dtype
    if numpy_dtype.kind in "biuf" and numpy_dtype.itemsize <= 8 and is_numpys_own(type(value)):
        numpy_types[type(value)] = as_dtype(numpy_dtype)
    if numpy_dtype.kind in "iu":
        from_int(PyNumber_Index(value), number)
    elif numpy_dtype.kind in "cmMOSU" or is_instance_from(value, "numpy", "void"):
        return False
    else:
        wide = float(value)
        number[0] = from_double(wide)
        if numpy_dtype.itemsize > 8:
            if value != wide and value == value:  # a long double that a double cannot hold
                numerator, denominator = value.as_integer_ratio()
                from_ratio(numerator, denominator, number)
        elif wide == 0 and numpy_dtype.type.__name__ in ("float32", "bfloat16"):
            # Flush-to-zero may have eaten a subnormal.
            raw, code = value.tobytes(), as_dtype(numpy_dtype).code
            number[0] = rlx_decode(code, rlx_load_bits(<char *>raw, code, 0))
    return True


cdef bint from_other(value, rlx_number *number) except -1:
    cdef Py_buffer view
    cdef DType dtype = numpy_type(value)
    if dtype is not None:
        PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)
        number[0] = rlx_decode(dtype.code, rlx_load_bits(<char *>view.buf, dtype.code, 0))
        PyBuffer_Release(&view)
        return True
    if is_instance_from(value, "numpy", "generic"):
        return from_numpy(value, number)
    if is_instance_from(value, "fractions", "Fraction"):
        from_ratio(PyNumber_Index(value.numerator), PyNumber_Index(value.denominator), number)
        return True
    return False


cdef str show(value):
    if PyLong_Check(value) and int.bit_length(value) > 256:
        return f"an integer of {int.bit_length(value)} bits"
    if is_instance_from(value, "fractions", "Fraction") and max(abs(value.numerator), value.denominator) >> 256:
        return "the fraction"
    return repr(value)


cdef int refuse_value(value, DType target, rlx_verdict verdict, str what, int64_t index, bint is_cast) except -1:
    if verdict == RLX_FRACTION:
        why, fix = f"is not a whole number, as {target} needs", 'use mode="saturate" to round toward zero'
    elif verdict == RLX_INEXACT:
        why, fix = f"would change in {target}", 'use mode="checked" to allow rounding'
    else:
        why = f"is out of range for {target}" if verdict == RLX_OVERFLOW else f"has no counterpart in {target}"
        fix = 'use a wider type, or mode="saturate" to clamp'
    if not is_cast:
        fix = f"pass a value that {target} can hold, or use another type"
    elif what == "array":  # which takes no mode
        fix = f'use a type that holds it, or round and clamp with `rb.array(data).astype(rb.{target}, "saturate")`'
    raise CastError(
        f"{what}: {show(value)}{f' at index {index}' if index >= 0 else ''} {why}",
        fix=fix,
        index=index if index >= 0 else None,
        value=value,
    )


cdef int refuse_cast(
    DType source, DType target, rlx_mode mode, const char *data, int64_t position, int64_t index, str what
) except -1:
    cdef uint64_t bits = rlx_load_bits(data, source.code, position)
    cdef rlx_verdict verdict = rlx_encode(target.code, rlx_decode(source.code, bits), mode, &bits)
    return refuse_value(load_scalar(source, data, position), target, verdict, what, index, True)


cdef int refuse_kind(DType dtype, value, str what, int64_t index) except -1:
    raise DTypeError(
        f"{what}: {f'item {index}' if index >= 0 else 'the value'} must be a "
        f"{'number' if dtype.kind == COMPLEX else 'real number'} for {dtype}, got {type(value).__name__}",
        fix="pass a Python or NumPy number; take one out of an array with .item()",
    )


cdef bint is_fraction(value) except -1:
    return numpy_type(value) is None and is_instance_from(value, "fractions", "Fraction") and value.denominator != 1


cdef inline bint takes_small_int(rlx_type code, int64_t small) noexcept:
    return code == RLX_I32 or code == RLX_I64 or (small >= 0 and (code == RLX_U32 or code == RLX_U64))


cdef inline int store_bits(char *dst, uint64_t bits, int64_t size) noexcept:
    if size == 4:  # constant sizes need no call
        memcpy(dst, &bits, 4)
    elif size == 8:
        memcpy(dst, &bits, 8)
    else:
        memcpy(dst, &bits, size)
    return 0


cdef inline int store_number(DType dtype, value, char *dst, str what, int64_t index) except -1:
    cdef rlx_number number
    cdef rlx_verdict verdict
    cdef uint64_t bits = 0
    cdef int64_t size = dtype.align, small
    if read_small_int(<PyObject *>value, &small) and takes_small_int(dtype.code, small):
        return store_bits(dst, small, size)
    if PyFloat_Check(value):
        number = from_double(PyFloat_AS_DOUBLE(value))
    elif PyLong_Check(value):
        from_int(value, &number)
    elif not from_other(value, &number):
        return refuse_kind(dtype, value, what, index)
    elif dtype.code != RLX_BOOL and not rlx_type_is_float(dtype.code) and is_fraction(value):
        # Near 2**63 the sticky bit would pass for a whole unit.
        return refuse_value(value, dtype, RLX_FRACTION, what, index, False)
    if dtype.code == RLX_F32:  # the usual case, with its constants folded
        verdict = rlx_encode(RLX_F32, number, RLX_CHECKED, &bits)
    else:
        verdict = rlx_encode(dtype.code, number, RLX_CHECKED, &bits)
    if verdict != RLX_FITS:
        return refuse_value(value, dtype, verdict, what, index, False)
    return store_bits(dst, bits, size)


cdef int store_array(DType dtype, tuple shape, value, char *dst, int64_t size, str what, int64_t index) except -1:
    cdef int64_t k, length, step
    if not shape:
        return store_scalar(dtype, value, dst, what, index)
    length = shape[0]
    step = size // length
    if not isinstance(value, (tuple, list)) and not (is_instance_from(value, "numpy", "ndarray") and value.ndim):
        raise DTypeError(f"{what} holds {length} values, got {type(value).__name__}", fix="pass them as a tuple")
    if len(value) != length:
        raise ShapeError(f"{what} holds {length} values, got {len(value)}", fix=f"pass exactly {length}")
    for k in range(length):
        PyErr_CheckSignals()
        store_array(dtype, shape[1:], value[k], dst + k * step, step, what, index)
    return 0


cdef tuple split_field(kind):
    # The element type, the shape and the bytes of a record's field.
    element, shape = kind if type(kind) is tuple else (kind, ())
    shape = shape if type(shape) is tuple else (shape,)
    size = (<DType>element).size
    for length in shape:
        size *= length
    return element, shape, size


cdef int store_record(DType dtype, value, char *dst, str what, int64_t index) except -1:
    if is_instance_from(value, "numpy", "void") and value.dtype.names == tuple(dtype.members):
        value = tuple(value)
    if not isinstance(value, tuple) or len(value) != len(dtype.members):
        raise DTypeError(
            f"{what}: a {dtype} value is a tuple of its {len(dtype.members)} fields, got "
            f"{f'a tuple of {len(value)}' if isinstance(value, tuple) else type(value).__name__}",
            fix=f"pass ({', '.join(dtype.members)})",
        )
    memset(dst, 0, dtype.size)
    for item, (name, (kind, offset)) in zip(value, dtype.members.items()):
        element, shape, size = split_field(kind)
        store_array(element, shape, item, dst + <int64_t>offset, size, f"{what}, field {name!r}", index)
    return 0


cdef int store_scalar(DType dtype, object value, char *dst, str what, int64_t index) except -1:
    cdef char parts[16]
    if dtype.kind == NUMBER:
        return store_number(dtype, value, dst, what, index)
    if dtype.kind != COMPLEX:
        return store_record(dtype, value, dst, what, index)
    imaginary = 0
    if PyComplex_Check(value) or is_instance_from(value, "numpy", "complexfloating"):
        value, imaginary = value.real, value.imag
    store_number(dtype, value, parts, what, index)
    store_number(dtype, imaginary, parts + dtype.align, what, index)
    memcpy(dst, parts, dtype.size)
    return 0


cdef object load_number(rlx_type code, uint64_t bits):
    cdef double wide
    cdef rlx_number number
    if code == RLX_BOOL:
        return bits != 0
    number = rlx_decode(code, bits)
    if not rlx_type_is_float(code):
        return <int64_t>(-number.mantissa) if number.negative else <object>number.mantissa
    rlx_encode(RLX_F64, number, RLX_UNCHECKED, &bits)
    memcpy(&wide, &bits, 8)
    return wide


cdef object load_array(DType dtype, tuple shape, const char *data, int64_t size):
    cdef int64_t k, step
    if not shape:
        return load_scalar(dtype, data, 0)
    step = size // <int64_t>shape[0]
    values = []
    for k in range(<int64_t>shape[0]):
        PyErr_CheckSignals()
        values.append(load_array(dtype, shape[1:], data + k * step, step))
    return tuple(values)


cdef object load_scalar(DType dtype, const char *data, int64_t index):
    cdef uint64_t bits = 0, imaginary = 0
    if not dtype.size:
        return load_number(dtype.code, rlx_load_bits(data, dtype.code, index))
    data += index * dtype.size
    if dtype.kind <= COMPLEX:
        memcpy(&bits, data, dtype.align)  # a packed record's fields are misaligned
        if dtype.kind == NUMBER:
            return load_number(dtype.code, bits)
        memcpy(&imaginary, data + dtype.align, dtype.align)
        return complex(load_number(dtype.code, bits), load_number(dtype.code, imaginary))
    values = []
    for kind, offset in dtype.members.values():
        element, shape, size = split_field(kind)
        values.append(load_array(element, shape, data + <int64_t>offset, size))
    return tuple(values)


def scalar_bytes(dtype, value, str what):
    """The bytes of ``value`` converted to ``dtype`` as a checked cast; errors begin with ``what``."""
    cdef DType target = as_dtype(dtype)
    cdef bytearray raw = bytearray(max(target.size, 1))
    store_scalar(target, value, raw, what, -1)
    return bytes(raw)


def scalar_value(dtype, bytes data):
    """The number that `scalar_bytes` gave these bytes for."""
    return load_scalar(as_dtype(dtype), data, 0)
