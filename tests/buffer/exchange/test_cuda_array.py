import weakref

import numpy as np
import pytest
from buffer.foreign import FORMATTED, TYPES, CudaArray, OtherLibrary, sample

import rlxbuf as rb

VALUES = np.arange(12, dtype=np.float32)


@pytest.fixture
def other(cuda):
    from cudasim.harness import open_gpu

    with open_gpu() as gpu:
        yield OtherLibrary(gpu)


def relayed(buffer):
    array = CudaArray(0, ())
    array.__cuda_array_interface__, array.owner = buffer.__cuda_array_interface__, buffer
    return array


@pytest.mark.parametrize("name", FORMATTED)
def test_export_is_version_3_and_reads_back(cuda, name):
    buffer, typestr = sample(name, (2, 3), cuda), np.dtype(name).str
    assert buffer.__cuda_array_interface__ == {
        "version": 3,
        "shape": (2, 3),
        "typestr": typestr,
        "descr": [("", typestr)],
        "data": (buffer.ptr, False),
        "strides": None,
        "stream": 1,
    }
    back = rb.wrap(relayed(buffer))
    assert (back.ptr, back.dtype, back.to_host().tolist()) == (buffer.ptr, buffer.dtype, buffer.to_host().tolist())


def test_padded_nested_record_reads_back(cuda):
    kind = rb.struct("Outer", flag=rb.u8, inner=rb.struct("Inner", x=rb.f64, n=rb.i16), v=(rb.f32, 3))
    assert rb.wrap(relayed(rb.zeros(2, kind, cuda))).dtype == kind


@pytest.mark.parametrize("name", sorted(TYPES.keys() - FORMATTED))
def test_type_without_a_name_hides_the_interface(cuda, name):
    buffer = rb.zeros(2, name, cuda)
    assert not hasattr(buffer, "__cuda_array_interface__")
    with pytest.raises(AttributeError, match="has no name for.*DLPack"):
        buffer.__cuda_array_interface__


def test_host_buffer_has_no_interface():
    assert not hasattr(rb.zeros(2, rb.f32), "__cuda_array_interface__")


def test_empty_array_has_address_zero_and_keeps_its_shape(cuda):
    view = rb.zeros((2, 3), rb.f32, cuda)[1:1]
    assert view.__cuda_array_interface__["data"] == (0, False)
    assert rb.wrap(relayed(view)).to_host().shape == (0, 3)


def test_stream_that_an_export_names_follows_our_work(other):
    buffer = rb.full(4, 7, rb.i32, "cuda", stream=rb.Stream("cuda"))
    interface = buffer.__cuda_array_interface__
    copy = other.read_later(interface["data"][0], 16, interface["stream"])
    assert other.gpu.download(copy, 4, np.int32).tolist() == [7] * 4


@pytest.mark.parametrize("ours", [False, True])
def test_import_waits_for_the_producers_stream(other, ours):
    stream = rb.Stream("cuda") if ours else None
    buffer = rb.wrap(CudaArray(other.write_later(VALUES), (12,), stream=other.handle), stream=stream)
    assert buffer.to_host().tolist() == VALUES.tolist()


def test_streams_pass_both_ways_through_cuda_stream(other):
    stream = rb.Stream("cuda")
    buffer = rb.full(4, 7, rb.i32, "cuda", stream=stream)
    version, handle = stream.__cuda_stream__()
    first = other.read_later(buffer.ptr, 16, handle)
    buffer.fill(8, stream=other)
    second = other.read_later(buffer.ptr, 16)
    assert [version, *(other.gpu.download(copy, 1, np.int32)[0] for copy in (first, second))] == [0, 7, 8]


def test_owner_outlives_views_and_queued_work(simulator, other):
    array = CudaArray(other.gpu.upload(VALUES), (3, 4))
    alive, row = weakref.ref(array), rb.wrap(array)[1]
    del array
    copy = row.copy(stream=rb.Stream("cuda"))
    del row
    assert alive() is not None
    rb.synchronize("cuda")
    assert (alive(), copy.to_host().tolist()) == (None, [4, 5, 6, 7])


def test_device_follows_from_the_address(simulator):
    assert str(rb.wrap(relayed(rb.zeros(2, rb.f32, "cuda:1"))).device) == "cuda:1"


def test_read_only_import_is_not_written(other):
    buffer = rb.wrap(CudaArray(0, (12,), data=(other.gpu.upload(VALUES), True)))
    assert buffer.__cuda_array_interface__["data"][1] is True
    with pytest.raises(rb.LayoutError, match="read-only"):
        buffer.fill(0)


def test_strides_count_bytes(other):
    address = other.write_later(VALUES)
    reversed_columns = CudaArray(address + 12, (3, 4), strides=(16, -4), stream=other.handle)
    assert rb.array(reversed_columns).tolist() == VALUES.reshape(3, 4)[:, ::-1].tolist()
    with pytest.raises(rb.LayoutError, match="not C-contiguous.*rb.array"):
        rb.wrap(reversed_columns)
    assert rb.wrap(CudaArray(address, (3, 1, 4), strides=(16, 5, 4))).ptr == address


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"stream": 0}, rb.LayoutError, "malformed"),
        ({"stream": "1"}, rb.LayoutError, "malformed"),
        ({"data": None}, rb.LayoutError, "malformed"),
        ({"data": (-8, False)}, rb.LayoutError, "malformed"),
        ({"data": (8.0, False)}, rb.LayoutError, "malformed"),
        ({"strides": (4, 4)}, rb.LayoutError, "malformed"),
        ({"strides": (1 << 63,)}, rb.LayoutError, "malformed"),
        ({"typestr": "i16"}, rb.LayoutError, "malformed"),
        ({"typestr": 4}, rb.LayoutError, "malformed"),
        ({"mask": object()}, rb.LayoutError, "lose the array's mask"),
        ({"data": (0, False)}, rb.LayoutError, "values but no memory"),
        ({"typestr": ">f4"}, rb.DTypeError, "big-endian"),
        ({"typestr": "<V2"}, rb.DTypeError, "does not say what its bytes hold"),
        ({"typestr": "|V8", "descr": [("x", "<f4")]}, rb.DTypeError, "does not say what its bytes hold"),
        ({"shape": (-1,)}, rb.ShapeError, "negative"),
        ({"shape": (1,) * 65}, rb.ShapeError, "rank 65"),
    ],
)
def test_bad_interface_is_refused(other, entries, error, message):
    array = CudaArray(other.gpu.alloc(16), (2,))
    array.__cuda_array_interface__.update(entries)
    with pytest.raises(error, match=message):
        rb.wrap(array)


def test_host_address_is_refused(cuda):
    with pytest.raises(rb.DeviceError, match="finding the device"):
        rb.wrap(CudaArray(VALUES.ctypes.data, (12,)))


def test_raw_bytes_must_be_on_the_host(cuda):
    with pytest.raises(rb.DeviceError, match="data is on cuda:0.*rb.array"):
        rb.decode(relayed(rb.zeros(2, rb.f32, cuda)), rb.u8)
