"""Buffer, HostBuffer and DeviceBuffer. Their methods need the included parts, and those need the classes."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t, uintptr_t

from rlxbuf._csrc cimport RLX_U8, rlx_mode
from rlxbuf._pytypes cimport FastCall, add_shortcut, adopt_methods, seal
from rlxbuf.dtypes._dtype cimport DType, as_dtype, number_type
from rlxbuf.dtypes._scalars cimport is_scalar, load_scalar
from rlxbuf.runtime._device cimport CPU, Device, as_device
from rlxbuf.runtime._memory cimport Allocation, wait_for_host
from rlxbuf.runtime._core cimport host_free
from rlxbuf.runtime._schedule cimport refuse_in_capture
from rlxbuf.runtime._stream cimport legacy_stream

from rlxbuf.errors import DeviceError, ShapeError, _DeviceAttributeError, _DeviceExportError

cdef DType U8 = number_type(RLX_U8)
cdef str TO_HOST = "bring the values over with .to_host()"

include "storage.pxi"
include "views.pxi"
include "actions.pxi"
include "values.pxi"
include "exchange/borrow.pxi"
include "exchange/owners.pxi"
include "exchange/ndarray.pxi"
include "exchange/pep3118.pxi"
include "exchange/dlpack.pxi"
include "exchange/torch.pxi"
include "exchange/capi.pxi"


@cython.no_gc
cdef class Buffer:
    """Typed, C-contiguous memory on one device. ``rb.empty``, ``rb.array`` and ``rb.wrap`` make one."""

    def __dealloc__(self):
        if self.owns:
            forget_export(self)
            host_free(self.data, self._nbytes)
        else:
            release_base(self)
        if self.rank > INLINE_RANK:
            PyMem_Free(self.dims)

    @property
    def shape(self):
        """The size of each axis."""
        return shape_tuple(self.dims, self.rank)

    @property
    def dtype(self):
        """The element type."""
        return self._dtype

    @property
    def device(self):
        """Where the memory is."""
        return self._device

    @property
    def ndim(self):
        """The number of axes."""
        return self.rank

    @property
    def size(self):
        """The number of values."""
        return self.count

    @property
    def nbytes(self):
        """The number of bytes."""
        return self._nbytes

    @property
    def readonly(self):
        """Whether writing is refused."""
        return self._readonly

    @property
    def ptr(self):
        """The address, which never changes."""
        if self._device is CPU:
            wait_for_host(self.allocation)
        else:
            self.allocation.shared = True
        return <uintptr_t>self.data

    def typed_ptr(self, dtype):
        """The address, or DTypeError unless the buffer holds ``dtype``."""
        require_dtype(self, as_dtype(dtype), "typed_ptr")
        return self.ptr

    def __len__(self):
        if not self.rank:
            raise TypeError("a rank-0 buffer has no length. Fix: use .size, or .to_host().item() for its value.")
        return self.dims[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        raise TypeError("a buffer has no truth value. Fix: test `is None`, .size, or its values.")

    def __contains__(self, value):
        # Python's fallback would compare the value with views, and always answer no.
        raise TypeError("`in` does not search a buffer. Fix: search buffer.to_host().numpy().")

    def __eq__(self, other):
        # `done[0] == 1` compares a number on the host but a view on a device, where it must not just answer no.
        if is_scalar(other) and not isinstance(other, tuple):
            raise TypeError("a buffer cannot be compared with a number. Fix: compare buffer.to_host().numpy().")
        return True if self is other else NotImplemented

    def __hash__(self):
        return object.__hash__(self)

    def __repr__(self):
        notes = ", read-only" * self._readonly + ", pinned" * (self._device is CPU and self.allocation is not None)
        if self._device is CPU and self.allocation is not None and self.allocation.last is not None:
            notes += ", in a transfer"
        elif self._device is CPU:
            from rlxbuf.buffer._shown import shown

            values = shown(self, value_at)
            notes += f":\n{values}" if "\n" in values else f": {values}"
        return f"<{type(self).__name__} {describe(self)} on {self._device}{notes}>"

    def __getitem__(self, key):
        cdef Selection chosen
        select_index(self, key, &chosen)
        if chosen.axis < self.rank or self._device is not CPU:
            return selected_view(self, &chosen)
        begin_access(self, "indexing a value")
        return load_scalar(self._dtype, self.data, chosen.first)

    def __setitem__(self, key, value):
        assign(self, key, value)

    def reshape(self, shape):
        """A view of the same values in another shape, of which one size may be -1."""
        return reshaped(self, shape)

    def view(self, dtype, shape=None):
        """A view of the same bytes as ``dtype``. It rescales the last axis, or with ``shape`` takes a prefix."""
        return reinterpreted(self, as_dtype(dtype), shape)

    def fill(self, value, *, stream=None):
        """Sets every value to the scalar ``value``, converted as a checked cast."""
        fill_value(self, value, stream, "fill")

    def copy(self, *, stream=None):
        """A new, writable buffer with the same values, on the same device."""
        refuse_in_capture("copy")
        return copied(self, self._device, stream)

    def copy_from(self, src, *, stream=None):
        """Copies a buffer of equal dtype and shape, from any device. Overlap is handled as by memmove."""
        copy_into(self, src, stream, "copy_from")

    def astype(self, dtype, mode="checked", *, stream=None):
        """A new buffer of the values converted to ``dtype``; see ``cast_from`` for ``mode``."""
        refuse_in_capture("astype")
        return converted(self, as_dtype(dtype), <rlx_mode>parse_mode(mode), stream, "astype")

    def cast_from(self, src, mode="checked", *, stream=None):
        """Converts the values of ``src``, which has the same shape and device, into this buffer.

        "checked" raises CastError for a value that does not fit, and "exact" for any that would change.
        "saturate" clamps, and "unchecked" lets integers wrap and floats overflow.
        """
        cast_into(self, src, <rlx_mode>parse_mode(mode), stream)

    def to_device(self, device, *, copy=False, stream=None):
        """The values on ``device``: this very buffer if it is there already, unless ``copy`` asks for a snapshot."""
        return moved(self, as_device(device), copy, stream)

    def to_host(self, *, copy=False, stream=None):
        """The values on the CPU: this very buffer if it is there already, unless ``copy`` asks for a snapshot."""
        return moved(self, CPU, copy, stream)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A DLPack capsule over this memory, ready for work on the consumer's ``stream``."""
        return export_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        """DLPack's (device type, index)."""
        return dlpack_device(self._device)


@cython.final
@cython.no_gc
cdef class HostBuffer(Buffer):
    """A buffer in host memory. ``rb.empty``, ``rb.array`` and ``rb.wrap`` make one."""

    @property
    def pinned(self):
        """Whether it was allocated with ``pinned=True``, so that CUDA transfers can be asynchronous."""
        return self.allocation is not None

    def wait(self):
        """Waits for any asynchronous transfer, so that views taken earlier can be used again."""
        wait_for_host(self.allocation)

    def numpy(self):
        """A NumPy array over the same memory. bf16 and fp8 need ml_dtypes; packed types raise DTypeError."""
        return as_ndarray(self)

    def __array__(self, dtype=None, copy=None):
        """The NumPy array, for the types that the buffer protocol cannot describe."""
        array = as_ndarray(self)
        if dtype is None or array.dtype == dtype:
            return array.copy() if copy else array
        if copy is False:
            raise ValueError(f"{self._dtype} cannot become another dtype without a copy. Fix: allow the copy.")
        return array.astype(dtype)

    def tolist(self):
        """The values as nested lists of Python numbers, or of tuples for records."""
        cdef int64_t turn_began = 0
        begin_access(self, "tolist")
        return nested_values(self, 0, 0, &turn_began)

    def item(self):
        """The one value of a buffer of size 1."""
        if self.count != 1:
            raise ShapeError(f"item needs exactly one value, got {describe(self)}", fix="index it, or use tolist()")
        begin_access(self, "item")
        return load_scalar(self._dtype, self.data, 0)

    # Without these, Python would parse the buffer's bytes as text.
    def __int__(self):
        return int(only_number(self, "int()"))

    def __float__(self):
        return float(only_number(self, "float()"))

    def __complex__(self):
        return complex(only_number(self, "complex()"))

    def host_bytes(self):
        """A flat memoryview of the bytes, for any dtype."""
        return memoryview(flat_view(self, U8))

    def decode_from(self, data):
        """Overwrites the buffer with exactly ``nbytes`` raw bytes, from any alignment."""
        cdef Buffer source
        refuse_in_capture("decode_from")
        if self._readonly:
            refuse_readonly("decode_from: the buffer")
        if type(data) is bytes and PyBytes_GET_SIZE(data) == self._nbytes:
            decode_bytes(self, PyBytes_AS_STRING(data))
            return
        source = raw_bytes(data, "decode_from: data")
        if source._nbytes != self._nbytes:
            raise ShapeError(
                f"decode_from: data has {source._nbytes} bytes, but {describe(self)} takes {self._nbytes}",
                fix="pass exactly that many",
            )
        decode_bytes(self, source.data)

    def __getbuffer__(self, Py_buffer *view, int flags):
        export_buffer(self, view, flags)

    def __releasebuffer__(self, Py_buffer *view):
        PyMem_Free(view.internal)

    def __reduce_ex__(self, protocol):
        from rlxbuf.buffer._stored import reduce_buffer

        refuse_in_capture("pickling")
        return reduce_buffer(self, protocol)

    def as_bool(self):
        """A flat memoryview of the values, which must be bool."""
        return typed_values(self, "bool")

    def as_i8(self):
        """A flat memoryview of the values, which must be i8."""
        return typed_values(self, "i8")

    def as_i16(self):
        """A flat memoryview of the values, which must be i16."""
        return typed_values(self, "i16")

    def as_i32(self):
        """A flat memoryview of the values, which must be i32."""
        return typed_values(self, "i32")

    def as_i64(self):
        """A flat memoryview of the values, which must be i64."""
        return typed_values(self, "i64")

    def as_u8(self):
        """A flat memoryview of the values, which must be u8."""
        return typed_values(self, "u8")

    def as_u16(self):
        """A flat memoryview of the values, which must be u16."""
        return typed_values(self, "u16")

    def as_u32(self):
        """A flat memoryview of the values, which must be u32."""
        return typed_values(self, "u32")

    def as_u64(self):
        """A flat memoryview of the values, which must be u64."""
        return typed_values(self, "u64")

    def as_f16(self):
        """A flat memoryview of the values, which must be f16."""
        return typed_values(self, "f16")

    def as_f32(self):
        """A flat memoryview of the values, which must be f32."""
        return typed_values(self, "f32")

    def as_f64(self):
        """A flat memoryview of the values, which must be f64."""
        return typed_values(self, "f64")


@cython.final
@cython.no_gc
cdef class DeviceBuffer(Buffer):
    """A buffer in CUDA memory, whose values the host reads through ``to_host()``. ``rb.empty`` makes one."""

    @property
    def __cuda_array_interface__(self):
        """Version 3 of the CUDA array interface, for the types that it can name."""
        from rlxbuf.buffer.exchange._cuda_array import export

        interface = export(self, <uintptr_t>self.data)
        hand_over(self, legacy_stream(self._device))
        return interface

    def __getattr__(self, name):
        if not name.startswith("__") and hasattr(HostBuffer, name):
            fix = "use .copy_from(rb.decode(data, buffer.dtype, buffer.shape))" if name == "decode_from" else TO_HOST
            raise _DeviceAttributeError(f"{name} needs host memory, and this is on {self._device}", fix=fix)
        return object.__getattribute__(self, name)  # raises again, with a property's own reason

    def __getbuffer__(self, Py_buffer *view, int flags):
        raise _DeviceExportError(f"the host cannot read memory on {self._device}", fix=TO_HOST)

    def __array__(self, dtype=None, copy=None):
        """Refuses, so that NumPy makes no object array of it."""
        raise _DeviceExportError(f"NumPy cannot read memory on {self._device}", fix=TO_HOST)

    def __reduce_ex__(self, protocol):
        raise DeviceError(f"a buffer on {self._device} cannot be pickled", fix=TO_HOST)


seal(Buffer)
seal(HostBuffer)
seal(DeviceBuffer)
adopt_methods(HostBuffer)
adopt_methods(DeviceBuffer)
keep_spare_objects(<PyTypeObject *>HostBuffer)


cdef object view_shortcut(PyObject *buffer, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 1 or names != NULL:
        return any_view(buffer, args, positional, names)
    return reinterpreted(<Buffer>buffer, as_dtype(<object>args[0]), None)


cdef object copy_shortcut(PyObject *buffer, PyObject **args, Py_ssize_t positional, PyObject *names):
    if positional != 1 or names != NULL:
        return any_copy(buffer, args, positional, names)
    copy_into(<Buffer>buffer, <object>args[0], None, "copy_from")


cdef FastCall any_view = add_shortcut(Buffer.view, view_shortcut)
cdef FastCall any_copy = add_shortcut(Buffer.copy_from, copy_shortcut)
