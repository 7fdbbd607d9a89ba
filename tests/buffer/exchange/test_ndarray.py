import weakref

import ml_dtypes
import numpy as np
import pytest
from buffer.foreign import PACKED, WHOLE, sample
from hypothesis import given, settings
from hypothesis import strategies as st

import rlxbuf as rb

GRID = np.arange(24).reshape(2, 3, 4) % 5


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    moved[...] = array
    return moved


LAYOUTS = {
    "reversed": lambda a: a[::-1],
    "stepped": lambda a: a[:, ::2, 1::2],
    "fortran": np.asfortranarray,
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], (2, 3, 5)),
}


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 4)])
@pytest.mark.parametrize("name", WHOLE)
def test_every_whole_type_is_shared_both_ways(name, shape):
    buffer = sample(name, shape)
    for array in (buffer.numpy(), np.asarray(buffer), buffer.__array__(copy=False)):
        assert (array.dtype.name, array.shape, array.flags.writeable) == (name, shape, True)
        back = rb.wrap(array)
        assert (back.dtype, back.shape, back.tolist()) == (buffer.dtype, shape, buffer.tolist())
        assert back.ptr == array.ctypes.data == buffer.ptr


def test_bfloat16_is_wrapped_in_place():
    array = np.array([1, -2], ml_dtypes.bfloat16)
    assert (rb.wrap(array).ptr, rb.wrap(array).host_bytes().hex()) == (array.ctypes.data, "803f00c0")


@pytest.mark.parametrize("name", PACKED)
def test_unpacked_four_bit_arrays_are_packed_by_array_alone(name):
    array = GRID.astype(name)
    for source in (array, array[::-1, :, 1:][:1], array[0, 0, 1, ...], array[:0]):
        assert (rb.array(source).dtype.name, rb.array(source).tolist()) == (name, source.astype(float).tolist())
    with pytest.raises(rb.DTypeError, match="one to a byte.*rb.array"):
        rb.wrap(array)
    with pytest.raises(rb.DTypeError, match="not of packed bytes"):
        rb.decode(array, name)
    with pytest.raises(rb.DTypeError, match="packs two"):
        np.asarray(rb.array(array))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_array_is_copied_but_not_shared(layout, device):
    for name in WHOLE:
        array = LAYOUTS[layout](GRID.astype(name))
        assert rb.array(array, device=device).to_host().host_bytes() == array.tobytes()
        with pytest.raises(rb.LayoutError, match="^wrap: .*not C-contiguous.*rb.array"):
            rb.wrap(array)


@pytest.mark.parametrize("name", [name for name in WHOLE if np.dtype(name).itemsize > 1])
def test_misaligned_or_big_endian_array_is_copied_but_not_shared(name):
    array = GRID.astype(name)
    swapped = array.view(f"u{min(array.real.itemsize, 8)}").byteswap().view(array.dtype.newbyteorder())
    for source, message in [(misaligned(array), "not aligned"), (swapped, "big-endian")]:
        assert rb.array(source).host_bytes() == array.tobytes()
        with pytest.raises(rb.LayoutError, match=f"{message}.*rb.array"):
            rb.wrap(source)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.tuples(*map(st.slices, GRID.shape)),
    st.permutations(range(3)),
    st.sampled_from(["u1", "<i2", ">i4", ">f8"]),
    st.booleans(),
)
def test_array_copies_and_casts_any_view(index, axes, code, skewed):
    whole = GRID.astype(code)
    view = (misaligned(whole) if skewed else whole)[index].transpose(axes)
    for copy in (rb.array(view), rb.array(view, rb.f32)):
        assert (copy.shape, copy.tolist(), copy.ptr % 64) == (view.shape, view.tolist(), 0)
        assert not np.shares_memory(copy.numpy(), view)


def test_axis_of_size_one_may_have_any_stride():
    array = np.lib.stride_tricks.as_strided(np.arange(3, dtype=np.float32), (1, 3, 1), (7, 4, -99))
    assert rb.wrap(array).ptr == array.ctypes.data


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("align", [False, True])
def test_records_keep_their_layout(order, align):
    array = np.array([(1, 2.5, -3), (4, 5.5, 6), (7, 8, 9)], np.dtype(f"u1,{order}f8,{order}i2", align=align))
    for source in (array, array[::-2], misaligned(array), array[["f0", "f2"]]):
        copy = rb.array(source)
        assert (copy.tolist(), copy.numpy().dtype) == (source.tolist(), source.dtype.newbyteorder("="))


def test_renaming_numpy_fields_in_place_confuses_no_later_call():
    kind = rb.struct("Pair", left=rb.f32, right=rb.f32)
    array = rb.zeros(1, kind).numpy()
    assert rb.wrap(array).dtype == kind
    array.dtype.names = ("x", "y")
    assert list(rb.wrap(array).dtype.fields) == ["x", "y"]
    assert rb.zeros(1, kind).numpy().dtype.names == ("left", "right")


def test_read_only_stays_read_only():
    array = np.zeros(2, ml_dtypes.bfloat16)
    array.flags.writeable = False
    assert (rb.wrap(array).readonly, rb.array(array).readonly) == (True, False)
    with pytest.raises(ValueError, match="WRITEABLE"):
        rb.wrap(array).numpy().flags.writeable = True


def test_wrapped_array_lives_as_long_as_a_view_and_cannot_be_resized():
    array = np.arange(4)
    alive, view = weakref.ref(array), rb.wrap(array)[1:]
    with pytest.raises(ValueError, match="resize"):
        array.resize(1000)
    del array
    assert view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_array_method_copies_only_when_it_must():
    buffer = rb.array([1, 2], rb.bf16)
    assert np.array(buffer).ctypes.data != buffer.ptr
    assert np.asarray(buffer, np.float64).tolist() == [1, 2]
    with pytest.raises(ValueError, match="without a copy"):
        buffer.__array__(np.float64, copy=False)


def test_device_buffer_is_no_object_array(cuda):
    with pytest.raises(rb.DeviceError, match=r"\.to_host\(\)"):
        np.asarray(rb.zeros(2, rb.f32, cuda))


def test_object_array_is_converted_like_lists():
    mixed = np.array([[2**60 + 1, 1.0], [True, np.int8(4)]], object)
    assert rb.array(mixed.T, rb.i64).tolist() == [[2**60 + 1, 1], [1, 4]]
    assert rb.array(mixed).dtype == rb.f64
    assert rb.array(mixed[:0]).shape == (0, 2)
    with pytest.raises(TypeError, match="NoneType"):
        rb.array(np.array([1, None]))
    with pytest.raises(rb.DTypeError, match="Python objects.*rb.array"):
        rb.wrap(mixed)
    with pytest.raises(rb.DTypeError, match="not of packed bytes"):
        rb.decode(mixed, rb.u8)


@pytest.mark.parametrize(
    "data",
    [
        np.array(["a"]),
        np.array(["a"], "T"),
        np.array([b"a"]),
        np.zeros(1, "M8[s]"),
        np.zeros(1, "f4,O"),
        np.zeros(1, ml_dtypes.float8_e4m3),
        np.datetime64("2020-01-01"),
    ],
    ids=repr,
)
def test_unsupported_type_is_refused_by_name(data):
    for call in (rb.wrap, rb.array):
        with pytest.raises(rb.DTypeError, match="Fix: use"):
            call(data)


def test_numpy_scalar_keeps_its_type():
    for scalar in (np.float32(1.5), ml_dtypes.bfloat16(1.5)):
        buffer = rb.wrap(scalar)
        assert (buffer.dtype.name, buffer.shape, buffer.item(), buffer.readonly) == (scalar.dtype.name, (), 1.5, True)


def test_masked_array_is_refused():
    for call in (rb.wrap, rb.array, lambda data: rb.decode(data, rb.u8)):
        with pytest.raises(rb.DTypeError, match="lose a masked array's mask"):
            call(np.ma.masked_equal([1, 2], 2))


def test_array_takes_an_object_that_only_converts_itself():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return GRID[::-1]

    class Image:
        __array_interface__ = GRID.__array_interface__

    assert rb.array(Column()).tolist() == GRID[::-1].tolist()
    assert rb.array(Image()).tolist() == GRID.tolist()
    with pytest.raises(TypeError, match="got Column, which has no memory to share.*rb.array"):
        rb.wrap(Column())


def test_what_holds_no_ordered_numbers_is_refused():
    for data in ("123", {1}, None, {1: 2}.values()):
        with pytest.raises(TypeError, match=f"got {type(data).__name__}. Fix: .*list"):
            rb.array(data)
    with pytest.raises(TypeError, match="a str holds no numbers.*encode"):
        rb.decode("123", rb.u8)


def test_foreign_argument_is_refused_inside_a_capture():
    buffer = rb.zeros(2, rb.f64)
    with pytest.raises(rb.CaptureError, match="got ndarray.*rb.wrap"), rb.capture():
        buffer.copy_from(np.ones(2))
