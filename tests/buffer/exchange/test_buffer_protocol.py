import array
import ctypes as c
import hashlib
import io
import itertools
import struct
import sys
from multiprocessing import shared_memory

import cffi
import numpy as np
import pytest
from buffer.foreign import FORMATTED, PACKED, TYPES, PyBuffer, exporter, get_buffer, release_buffer, sample
from hypothesis import given, settings
from hypothesis import strategies as st

import rlxbuf as rb

WRITABLE, FORMAT, ND, STRIDES, C_ORDER, F_ORDER, ANY_ORDER, INDIRECT = 1, 4, 8, 0x18, 0x38, 0x58, 0x98, 0x118
REQUESTS = [
    sum(parts)
    for parts in itertools.product((0, WRITABLE), (0, FORMAT), (0, ND, STRIDES, C_ORDER, F_ORDER, ANY_ORDER, INDIRECT))
]
PARTICLE = rb.struct("Particle", alive=rb.u8, x=rb.f64, v=(rb.f32, 3))
MEMORY = np.zeros(1 << 10, np.complex128)


class Particle(c.Structure):
    _fields_ = (("alive", c.c_uint8), ("x", c.c_double), ("v", c.c_float * 3))


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1, 3), (0, 3), (2, 1, 1, 3, 2)])
def test_every_request_gets_exactly_what_it_asks_for(shape, readonly):
    model = np.ones(shape, np.float32)
    model.flags.writeable = not readonly
    buffer = rb.wrap(model)
    references = sys.getrefcount(buffer)
    for flags in REQUESTS:
        view = PyBuffer()
        if flags & WRITABLE and readonly:
            with pytest.raises(BufferError, match="read-only"):
                get_buffer(buffer, view, flags)
        elif flags & F_ORDER == F_ORDER and not model.flags.f_contiguous:
            with pytest.raises(BufferError, match="not Fortran order"):
                get_buffer(buffer, view, flags)
        else:
            get_buffer(buffer, view, flags)
            assert (view.buf, view.obj, view.len, view.itemsize) == (buffer.ptr, id(buffer), model.nbytes, 4)
            assert (view.readonly, view.format, view.suboffsets) == (readonly, b"f" if flags & FORMAT else None, None)
            assert view.ndim == (len(shape) if flags & ND else 1)
            assert bool(view.shape) == bool(flags & ND and shape)
            assert bool(view.strides) == bool(flags & STRIDES == STRIDES and shape)
            assert not view.shape or tuple(view.shape[: view.ndim]) == shape
            assert not (view.strides and model.size) or tuple(view.strides[: view.ndim]) == model.strides
            release_buffer(view)
        assert (view.obj, sys.getrefcount(buffer)) == (None, references)


@pytest.mark.parametrize("name", FORMATTED)
def test_format_names_the_type(name):
    buffer = sample(name)
    view = memoryview(buffer)
    assert (np.asarray(view).dtype.name, np.asarray(view).tolist()) == (name, buffer.tolist())
    assert (rb.wrap(view).dtype, rb.wrap(view).ptr) == (buffer.dtype, buffer.ptr)


@pytest.mark.parametrize("name", sorted(TYPES.keys() - FORMATTED))
def test_type_without_a_format_is_exported_only_as_bytes(name):
    buffer, file = sample(name), io.BytesIO()
    with pytest.raises(BufferError, match="no format for.*host_bytes"):
        memoryview(buffer)
    file.write(buffer)
    assert file.getvalue() == buffer.host_bytes()
    assert hashlib.sha256(buffer).digest() == hashlib.sha256(file.getvalue()).digest()
    get_buffer(buffer, view := PyBuffer(), STRIDES)
    assert (view.shape[: view.ndim], view.len) == ([4] if name in PACKED else [2, 4], buffer.nbytes)
    release_buffer(view)


def test_device_buffer_refuses_every_request(cuda):
    for flags in REQUESTS:
        with pytest.raises(BufferError, match=r"\.to_host\(\)"):
            get_buffer(rb.zeros(2, rb.f32, cuda), PyBuffer(), flags)


def test_export_waits_for_a_transfer(cuda):
    pinned = rb.zeros(2, rb.i32, pinned=True)
    pinned.copy_from(rb.array([5, 6], rb.i32, cuda), stream=rb.Stream(cuda))
    assert memoryview(pinned).tolist() == [5, 6]


def test_record_format_spells_out_its_padding():
    nested = rb.struct("Nested", tag=rb.i16, p=(PARTICLE, 2), grid=(rb.u8, (2, 3)))
    for kind in (PARTICLE, nested):
        view = memoryview(rb.zeros(2, kind))
        assert rb.dtype(np.asarray(view).dtype) == rb.wrap(view).dtype == kind


@pytest.mark.parametrize(
    ("letters", "name"),
    [
        *[(order + "f", "float32") for order in ("", "<", "=", "@", "^")],
        *[(letter, np.dtype(letter).name) for letter in "?bBhHiI"],
        ("c", "uint8"),
        *[(letter, "int64") for letter in "qln"],
        *[(letter, "uint64") for letter in "QLN"],
        *[("<l", "int32"), ("=L", "uint32"), (">B", "uint8"), ("e", "float16"), ("d", "float64")],
        *[("Zf", "complex64"), ("<Zd", "complex128"), ("F", "complex64"), ("D", "complex128")],
    ],
)
def test_plain_format_is_understood(letters, name):
    letters = letters.encode()
    assert rb.wrap(exporter(MEMORY.ctypes.data, letters, np.dtype(name).itemsize, 2)).dtype.name == name


@pytest.mark.parametrize(
    ("letters", "size"), [(b"f", 8), (b"H", 1), (b"b", 8), (b"2f", 8), (b"P", 8), (b"g", 16), (b"4s", 4), (b"T{", 1)]
)
def test_foreign_or_inconsistent_format_is_refused(letters, size):
    with pytest.raises(rb.DTypeError, match="Fix: "):
        rb.wrap(exporter(MEMORY.ctypes.data, letters, size, 2))


TOKENS = [*"@=<>!^?bBhHiIlLqQefdgxscwPZ&t:(){},T 0123", "T{", ":a:", ":b:", "(2,3)", "9" * 20, "Zf", "\xff"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(TOKENS), max_size=8), st.sampled_from([1, 2, 4, 8, 16]), st.booleans())
def test_any_format_is_refused_or_read_at_its_item_size(tokens, size, as_record):
    letters = ("T{%s}" if as_record else "%s").encode() % "".join(tokens).encode("latin-1")
    for call in (rb.wrap, rb.array):
        try:
            buffer = call(exporter(MEMORY.ctypes.data, letters, size, 3))
        except rb.Error as error:
            assert "Fix: " in str(error)
        else:
            assert (buffer.shape, buffer.nbytes) == ((3,), 3 * size)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("bBhHiIqQfd"), min_size=1, max_size=5), st.sampled_from("@<>"))
def test_record_format_is_read_as_the_struct_module_reads_it(codes, order):
    layout = order + "".join(codes) + (f"0{max(codes, key=struct.calcsize)}" if order == "@" else "")
    values = tuple(range(1, len(codes) + 1))
    memory = np.frombuffer(struct.pack(layout, *values), np.uint8).copy()
    letters = ("T{" + order + "".join(f"{code}:f{k}:" for k, code in enumerate(codes)) + "}").encode()
    assert rb.array(exporter(memory.ctypes.data, letters, memory.size, 1)).tolist() == [values]


def test_ctypes_records_keep_the_padding_that_their_format_omits():
    particles = (Particle * 2)((1, 2.5, (1, 2, 3)), (0, -1, (4, 5, 6)))
    for source in (particles, memoryview(particles)):
        buffer = rb.wrap(source)
        assert (buffer.dtype, buffer.ptr, buffer[1][:2]) == (PARTICLE, c.addressof(particles), (0, -1))
    assert rb.wrap(particles[0]).shape == ()
    with pytest.raises(rb.DTypeError, match="items have 8 bytes, unlike Particle"):
        rb.wrap(memoryview(particles).cast("B").cast("P"))
    assert rb.array(memoryview(particles)[::-1]).numpy()["x"].tolist() == [-1, 2.5]


def test_ctypes_numbers_and_arrays_are_shared():
    grid = (c.c_int16 * 3 * 2)((1, 2, 3), (4, 5, 6))
    rb.wrap(grid)[1, 2] = 9
    assert rb.array(grid).tolist() == [[1, 2, 3], [4, 5, 9]]
    assert rb.array(c.c_double(1.5)).item() == 1.5


@pytest.mark.filterwarnings("error")
def test_big_endian_exporter_is_copied_but_not_shared():
    class Header(c.BigEndianStructure):
        _fields_ = (("kind", c.c_uint8), ("length", c.c_uint32))

    for source, values in [
        ((Header * 2)((1, 258), (2, 7)), [(1, 258), (2, 7)]),
        ((c.c_int32.__ctype_be__ * 2)(1, -2), [1, -2]),
        (memoryview(np.array([1, 2, 3], ">f8"))[::2], [1, 3]),
    ]:
        assert rb.array(source).tolist() == values
        with pytest.raises(rb.LayoutError, match="big-endian.*rb.array"):
            rb.wrap(source)


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_array_module_is_shared(code):
    source = array.array(code, [1, 2, 3])
    buffer = rb.wrap(source)
    assert (buffer.ptr, buffer.dtype, buffer.tolist()) == (source.buffer_info()[0], rb.dtype(np.dtype(code)), [1, 2, 3])
    assert rb.array(array.array(code)).shape == (0,)


def test_strided_or_misaligned_memoryview_is_copied_but_not_shared():
    skewed = memoryview(bytearray(struct.pack("<x3f", 1, 2, 3)))[1:].cast("f")
    for source, values, message in [(skewed, [1, 2, 3], "not aligned"), (memoryview(b"abc")[::-2], [99, 97], "not C-")]:
        assert rb.array(source).tolist() == values
        with pytest.raises(rb.LayoutError, match=f"{message}.*rb.array"):
            rb.wrap(source)
    with pytest.raises(rb.LayoutError, match="decode: data is not C-contiguous"):
        rb.decode(memoryview(b"abc")[::2], rb.u8)


def test_wrapped_bytearray_cannot_be_resized_until_the_last_view_goes():
    data = bytearray(b"abcd")
    view = rb.wrap(data)[1:]
    with pytest.raises(BufferError):
        data.clear()
    assert view.tolist() == [98, 99, 100]
    del view
    data.clear()


def test_released_memoryview_is_refused():
    view = memoryview(b"ab")
    view.release()
    with pytest.raises(BufferError, match="^wrap: memoryview will not share.*released"):
        rb.wrap(view)
    with pytest.raises(BufferError, match="^decode: data: memoryview will not share"):
        rb.decode(view, rb.u8)


def test_shared_memory_carries_writes_between_processes(run_python):
    block = shared_memory.SharedMemory(create=True, size=16)
    try:
        buffer = rb.wrap(block.buf).view(rb.f32, 4)
        run_python(f"""
            import rlxbuf as rb
            from multiprocessing import resource_tracker, shared_memory
            block = shared_memory.SharedMemory("{block.name}")
            resource_tracker.unregister(block._name, "shared_memory")
            rb.wrap(block.buf).view(rb.f32, 4).fill(2.5)
        """)
        with pytest.raises(BufferError):
            block.close()
        assert buffer.tolist() == [2.5] * 4
        del buffer
        block.close()
    finally:
        block.unlink()


def test_cffi_shares_memory_both_ways():
    ffi = cffi.FFI()
    values = ffi.new("float[]", [1, 2, 3])
    rb.wrap(ffi.buffer(values)).view(rb.f32)[1] = 5
    assert list(values) == [1, 5, 3]
    buffer = rb.zeros(2, rb.bf16)
    ffi.from_buffer("uint16_t[]", buffer, require_writable=True)[1] = 0xC000
    assert buffer.tolist() == [0, -2]
    with pytest.raises(BufferError, match="read-only"):
        ffi.from_buffer(rb.wrap(b"ab"), require_writable=True)
