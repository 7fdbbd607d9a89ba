# The buffer protocol, both ways.

cimport cython
from cpython.buffer cimport (
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_RECORDS_RO,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Malloc
from libc.stdint cimport int64_t
from libc.string cimport strcmp

from rlxbuf._csrc cimport RLX_BOOL, RLX_F16, RLX_F32, RLX_F64, RLX_I8, RLX_U8, rlx_type
from rlxbuf.dtypes._dtype cimport number_type

from rlxbuf.errors import DTypeError, LayoutError


@cython.internal
@cython.final
@cython.no_gc
cdef class Export:
    # Holding it stops the exporter from moving or freeing its memory.
    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef inline Export request(obj, int flags, bint gather):
    cdef Export export = Export.__new__(Export)
    try:
        PyObject_GetBuffer(obj, &export.view, flags)
    except (BufferError, ValueError) as error:
        raise declined(obj, error, gather) from None
    return export


cdef DType plain_format(const char *letters, Py_ssize_t size):
    # The type for one little-endian number, or None. The item size settles what `l` and `n` mean.
    cdef int log = 0 if size == 1 else 1 if size == 2 else 2 if size == 4 else 3 if size == 8 else -1
    if letters == NULL:
        return U8 if size == 1 else None
    if letters[0] in b"@=<^" or (size == 1 and letters[0] in b">!"):
        letters += 1
    if size == 8 and (strcmp(letters, "Zf") == 0 or strcmp(letters, "F") == 0):
        return as_dtype("complex64")
    if size == 16 and (strcmp(letters, "Zd") == 0 or strcmp(letters, "D") == 0):
        return as_dtype("complex128")
    cdef char letter = letters[0]
    if letter == 0 or letters[1] != 0 or log < 0:
        return None
    if letter == (<const char *>"bhiq")[log] or (log >= 2 and letter in b"ln"):
        return number_type(<rlx_type>(RLX_I8 + log))
    if letter == (<const char *>"BHIQ")[log] or (log >= 2 and letter in b"LN") or (log == 0 and letter == b"c"):
        return number_type(<rlx_type>(RLX_U8 + log))
    if letter == (<const char *>"?efd")[log]:
        return number_type(RLX_BOOL if log == 0 else RLX_F16 if log == 1 else RLX_F32 if log == 2 else RLX_F64)
    return None


cdef Buffer from_buffer_protocol(obj, bint gather):
    cdef Export export = request(obj, PyBUF_RECORDS_RO, gather)
    cdef Py_buffer *view = &export.view
    cdef DType dtype = plain_format(view.format, view.itemsize)
    if dtype is None:
        from rlxbuf.dtypes._numpy import from_exporter

        try:
            dtype = from_exporter(obj)
        except LayoutError:  # big-endian
            if not gather:
                raise
            from rlxbuf.buffer.exchange._gather import exported_array

            return import_any(exported_array(obj), None, True, False)
        except UnicodeDecodeError:
            raise DTypeError("the buffer format is not text", fix="read the bytes with rb.decode") from None
        if dtype.size != view.itemsize:
            raise DTypeError(f"the items have {view.itemsize} bytes, unlike {dtype}", fix="read them with rb.decode")
    cdef Foreign memory = Foreign(
        <char *>view.buf, view.ndim, <int64_t *>view.shape, <int64_t *>view.strides, view.itemsize, view.readonly
    )
    return borrow(&memory, dtype, export, None, gather)


cdef Buffer bytes_of_exporter(obj, str what):
    # None if the object declines the protocol but has DLPack. Asking for no format lets ml_dtypes arrays through.
    cdef Export export
    if is_ndarray(obj):
        refuse_unpacked(obj, what)
    try:
        export = request(obj, PyBUF_STRIDES, False)
    except BufferError as error:
        if hasattr(obj, "__dlpack__"):
            return None
        raise BufferError(f"{what}: {error}") from None
    cdef Py_buffer *view = &export.view
    if not PyBuffer_IsContiguous(view, b"C"):
        raise LayoutError(f"{what} is not C-contiguous", fix="copy it first, with rb.array or .tobytes()")
    cdef Foreign memory = Foreign(<char *>view.buf, 1, <int64_t *>&view.len, NULL, 1, view.readonly)
    return borrowed(&memory, U8, export, None)


cdef int export_buffer(Buffer buffer, Py_buffer *view, int flags) except -1:
    cdef DType dtype = buffer._dtype
    cdef bint shaped = flags & PyBUF_ND == PyBUF_ND
    cdef int axis, long_axes = 0
    cdef int64_t stride = dtype.size
    if flags & PyBUF_WRITABLE and buffer._readonly:
        raise BufferError("the buffer is read-only. Fix: ask for read-only access, or use a .copy().")
    if flags & PyBUF_FORMAT and dtype._format is None:
        raise BufferError(f"the buffer protocol has no format for {dtype}. Fix: use .numpy(), DLPack or .host_bytes().")
    if flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS and buffer.count:
        for axis in range(buffer.rank):
            long_axes += buffer.dims[axis] > 1
        if long_axes > 1:
            raise BufferError("the buffer is in C order, not Fortran order. Fix: ask for C order, or copy with NumPy.")
    wait_for_host(buffer.allocation)
    view.buf, view.len, view.readonly = buffer.data, buffer._nbytes, buffer._readonly
    view.format = <char *>dtype._format if flags & PyBUF_FORMAT else NULL
    view.shape = view.strides = view.suboffsets = view.internal = NULL
    if dtype.size:
        view.itemsize = dtype.size
        view.ndim = buffer.rank if shaped else 1
        view.shape = <Py_ssize_t *>buffer.dims if shaped and buffer.rank else NULL
    else:  # packed values are shown as their bytes
        view.itemsize = view.ndim = 1
        view.shape = <Py_ssize_t *>&buffer._nbytes if shaped else NULL
    if flags & PyBUF_STRIDES == PyBUF_STRIDES and view.ndim == 1:
        view.strides = <Py_ssize_t *>&dtype.size if dtype.size else <Py_ssize_t *>&U8.size
    elif flags & PyBUF_STRIDES == PyBUF_STRIDES and view.ndim:
        view.internal = PyMem_Malloc(view.ndim * sizeof(Py_ssize_t))
        if view.internal == NULL:
            raise MemoryError
        view.strides = <Py_ssize_t *>view.internal
        for axis in range(view.ndim - 1, -1, -1):
            view.strides[axis] = stride
            stride *= max(buffer.dims[axis], 1)
    view.obj = buffer
    return 0
