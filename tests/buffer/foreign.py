"""Hand-made producers and consumers of the exchange protocols, written against their C definitions with ctypes."""

import ctypes as c
import math

import rlxbuf as rb

# DLPack's (code, bits) for each built-in type, by NumPy's or ml_dtypes' name.
TYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
    "float4_e2m1fn": (17, 4),
}
PACKED = [name for name, (_, bits) in TYPES.items() if bits == 4]
WHOLE = [name for name in TYPES if name not in PACKED]
FORMATTED = [name for name in WHOLE if not name.startswith(("bfloat", "float8"))]
CPU, CUDA, CUDA_HOST = 1, 2, 3
READ_ONLY, IS_COPIED, PADDED = 1, 2, 4


def sample(name, shape=(2, 4), device="cpu"):
    """A buffer of small values that every type holds exactly."""
    values = [(1, 0, 3, 2, 6, 4, 1)[k % 7] for k in range(math.prod(shape))]
    return rb.array(values, name, device).reshape(shape)


def c_function(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


new_capsule = c_function("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
capsule_name = c_function("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = c_function("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
rename_capsule = c_function("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
Deleter = c.CFUNCTYPE(None, c.c_void_p)  # called without the GIL
USED = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", Tensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


class Consumer:
    """Takes a capsule's tensor over, and must then be told to delete it."""

    def __init__(self, capsule):
        self.name = capsule_name(capsule)
        self.managed = (Legacy if self.name == b"dltensor" else Versioned).from_address(
            capsule_pointer(capsule, self.name)
        )
        rename_capsule(capsule, USED[self.name])
        self.tensor = self.managed.tensor
        self.shape, self.strides = (tuple(row[: self.tensor.ndim]) for row in (self.tensor.shape, self.tensor.strides))

    def delete(self):
        self.managed.deleter(c.addressof(self.managed))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()


_exports = {}  # by address, each tensor that has been handed out and its producer


@Deleter
def _delete(address):
    _exports[address][1].deleted += 1


class Producer:
    """Describes any memory in any way, and counts the calls of its deleter."""

    def __init__(self, address, shape, kind=(2, 32, 1), *, device=(CPU, 0), version=(1, 1), flags=0, **fields):
        self.device, self.version, self.flags = device, version, flags
        self.exported, self.deleted, self.requests = 0, 0, []
        self.tensor = Tensor(address, device, len(shape), *kind, (c.c_int64 * len(shape))(*shape))
        for name, value in fields.items():
            setattr(self.tensor, name, (c.c_int64 * len(value))(*value) if isinstance(value, tuple) else value)

    def export(self):
        if self.version is None:
            managed = Legacy(self.tensor, None, _delete)
        else:
            managed = Versioned(self.version, None, _delete, self.flags, self.tensor)
        _exports[c.addressof(managed)] = managed, self
        self.exported += 1
        return managed

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **request):
        if self.version is None and request.keys() - {"stream"}:
            raise TypeError("unexpected keyword")
        self.requests.append(request)
        name = b"dltensor" if self.version is None else b"dltensor_versioned"
        self.capsule = new_capsule(c.addressof(self.export()), name, None)
        return self.capsule


Export = c.PYFUNCTYPE(c.c_int, c.py_object, c.POINTER(c.c_void_p))
WorkStream = c.PYFUNCTYPE(c.c_int, c.c_int32, c.c_int32, c.POINTER(c.c_void_p))


class Table(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("previous", c.c_void_p),
        ("allocator", c.c_void_p),
        ("managed_from_object", Export),
        ("managed_to_object", c.c_void_p),
        ("tensor_from_object", c.c_void_p),
        ("current_work_stream", WorkStream),
    )


def table_producer(majors=(1,), stream=0):
    """A Producer class with a chain of C exchange tables, of these major versions, that works on `stream`."""

    def export(producer, out):
        out[0] = c.addressof(producer.export())
        return 0

    def work_stream(device_type, device_id, out):
        out[0] = stream
        return 0

    tables, previous = [], None
    for major in reversed(majors):
        functions = (Export(export), None, None, WorkStream(work_stream)) if major == 1 else ()
        tables.append(Table((major, 2), previous, None, *functions))
        previous = c.addressof(tables[-1])
    capsule = new_capsule(previous, b"dlpack_exchange_api", None)
    return type("TableProducer", (Producer,), {"__dlpack_c_exchange_api__": capsule, "tables": tables})


class Flags:
    """What makes a producer a torch tensor."""

    requires_grad = negated = conjugated = False

    def detach(self):
        return self

    resolve_neg = resolve_conj = detach

    def is_neg(self):
        return self.negated

    def is_conj(self):
        return self.conjugated


class PyBuffer(c.Structure):
    _fields_ = (
        ("buf", c.c_void_p),
        ("obj", c.c_void_p),
        ("len", c.c_ssize_t),
        ("itemsize", c.c_ssize_t),
        ("readonly", c.c_int),
        ("ndim", c.c_int),
        ("format", c.c_char_p),
        ("shape", c.POINTER(c.c_ssize_t)),
        ("strides", c.POINTER(c.c_ssize_t)),
        ("suboffsets", c.c_void_p),
        ("internal", c.c_void_p),
    )


get_buffer = c_function("PyObject_GetBuffer", c.c_int, c.py_object, c.POINTER(PyBuffer), c.c_int)
release_buffer = c_function("PyBuffer_Release", None, c.POINTER(PyBuffer))
_view_of = c_function("PyMemoryView_FromBuffer", c.py_object, c.POINTER(PyBuffer))


def exporter(address, letters, itemsize, count):
    """A memoryview with any format. The caller keeps the memory and `letters` alive."""
    shape = (c.c_ssize_t * 1)(count)
    return _view_of(PyBuffer(address, None, itemsize * count, itemsize, 0, 1, letters, shape))


class CudaArray:
    """An object with nothing but the CUDA array interface."""

    def __init__(self, address, shape, typestr="<f4", **entries):
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": typestr,
            **entries,
        }


class OtherLibrary:
    """Device memory and a side stream, driven straight through the CUDA driver."""

    def __init__(self, gpu):
        from cudasim.harness import cu, ok

        self.gpu, self.cu, self.ok = gpu, cu, ok
        self.stream = gpu.stream()
        self.handle = int(self.stream)

    def __cuda_stream__(self):
        return 0, self.handle

    def write_later(self, values):
        """The address of device memory that gets `values` only when the side stream has run."""
        source, target = self.gpu.upload(values), self.gpu.alloc(values.nbytes)
        self.ok(self.cu.cuMemcpyAsync(target, source, values.nbytes, self.stream))
        return target

    def read_later(self, address, nbytes, stream=None):
        """The address of device memory that gets a copy of these bytes when the stream has run."""
        target = self.gpu.alloc(nbytes)
        self.ok(self.cu.cuMemcpyAsync(target, address, nbytes, self.stream if stream is None else stream))
        return target
