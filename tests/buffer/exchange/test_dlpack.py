import ctypes
import gc
import sys
import threading

import numpy as np
import pytest
from buffer.foreign import (
    CPU,
    CUDA,
    CUDA_HOST,
    FORMATTED,
    IS_COPIED,
    PADDED,
    READ_ONLY,
    TYPES,
    Consumer,
    Deleter,
    OtherLibrary,
    Producer,
    capsule_name,
    sample,
    table_producer,
)

import rlxbuf as rb

VALUES = np.arange(12, dtype=np.float32)
ADDRESS = VALUES.ctypes.data
VERSIONS = [None, (1, 0)]


@pytest.fixture
def other(cuda):
    from cudasim.harness import open_gpu

    with open_gpu() as gpu:
        yield OtherLibrary(gpu)


class Relay:
    """Shows nothing of an array but its two DLPack methods."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", TYPES)
def test_export_describes_every_type(name, version):
    buffer = sample(name, (2, 4))
    with Consumer(buffer.__dlpack__(max_version=version)) as got:
        assert got.name == (b"dltensor_versioned" if version else b"dltensor")
        assert (got.tensor.data, got.tensor.byte_offset, tuple(got.tensor.device)) == (buffer.ptr, 0, (CPU, 0))
        assert (got.tensor.code, got.tensor.bits) == TYPES[name]
        layout = (2, (2, 2), (2, 1)) if name == "float4_e2m1fn" else (1, (2, 4), (4, 1))
        assert (got.tensor.lanes, got.shape, got.strides) == layout


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3,), (2, 3), (2, 4), (1,) * 63 + (2,)])
def test_round_trip_keeps_type_shape_and_address(device, shape):
    for name in TYPES:
        buffer = sample(name, shape, device)
        back = rb.from_dlpack(Relay(buffer))
        assert (back.dtype, back.shape, back.device, back.readonly) == (buffer.dtype, shape, buffer.device, False)
        assert back.to_host().tolist() == buffer.to_host().tolist()
        assert back.ptr == buffer.ptr or not buffer.size


@pytest.mark.parametrize("name", FORMATTED)
def test_numpy_shares_an_export(name):
    buffer = sample(name)
    array = np.from_dlpack(buffer)
    assert (array.ctypes.data, array.dtype.name, array.tolist()) == (buffer.ptr, name, buffer.tolist())


def test_empty_export_has_a_null_address(device):
    with Consumer(rb.empty((0, 3), rb.f32, device).__dlpack__()) as got:
        assert (got.tensor.data, got.shape) == (None, (0, 3))


@pytest.mark.parametrize("address", [None, ADDRESS + 1], ids=["null", "odd"])
def test_empty_import_gets_a_usable_address(address):
    buffer = rb.from_dlpack(Producer(address, (0, 3)))
    assert buffer.ptr and buffer.ptr % 64 == 0
    assert buffer.numpy().shape == (0, 3)


def test_read_only_survives_a_round_trip_and_needs_a_versioned_capsule():
    frozen = rb.wrap(bytes(4))
    with Consumer(frozen.__dlpack__(max_version=(7, 0))) as got:
        assert (got.managed.version[0], got.managed.flags) == (1, READ_ONLY)
    assert rb.from_dlpack(Relay(frozen)).readonly
    for version in (None, (0, 8)):
        with pytest.raises(BufferError, match="cannot mark data read-only"):
            frozen.__dlpack__(max_version=version)


def test_copy_exports_new_writable_memory():
    frozen = rb.wrap(b"abcd")
    with Consumer(frozen.__dlpack__(max_version=(1, 0), copy=True)) as got:
        assert got.tensor.data != frozen.ptr
        assert (got.managed.flags, ctypes.string_at(got.tensor.data, 4)) == (IS_COPIED, b"abcd")
    assert capsule_name(frozen.__dlpack__(copy=True)) == b"dltensor"
    with pytest.raises(rb.CaptureError, match="DLPack copy"), rb.capture():
        frozen.__dlpack__(copy=True)


@pytest.mark.parametrize(
    ("request_", "error", "message"),
    [
        ({"max_version": 1}, TypeError, "max_version must be a pair"),
        ({"max_version": (None, 0)}, TypeError, "max_version must be a pair"),
        ({"dl_device": "cpu"}, TypeError, "dl_device must be a pair"),
        ({"dl_device": (8, 0)}, BufferError, "cannot be shared with DLPack device"),
        ({"dl_device": (CUDA, 1 << 70)}, BufferError, "cannot be shared with DLPack device"),
        ({"dl_device": (CUDA, 7), "copy": False}, BufferError, "cannot be shared with DLPack device"),
        ({"stream": 0}, ValueError, "no such stream"),
        ({"stream": "default"}, ValueError, "Fix: pass"),
        ({"stream": -2}, ValueError, "Fix: pass"),
    ],
)
def test_bad_export_request_is_refused(device, request_, error, message):
    with pytest.raises(error, match=message):
        rb.zeros(2, rb.f32, device).__dlpack__(**request_)


def test_records_are_not_exported():
    with pytest.raises(BufferError, match="cannot describe the record P"):
        rb.zeros(2, rb.struct("P", x=rb.f32)).__dlpack__()


@pytest.mark.parametrize("version", VERSIONS)
def test_export_holds_the_buffer_until_its_one_release(version):
    buffer = rb.zeros(4, rb.f32)
    before = sys.getrefcount(buffer)
    capsule = buffer.__dlpack__(max_version=version)
    assert sys.getrefcount(buffer) == before + 1
    del capsule  # never consumed
    assert sys.getrefcount(buffer) == before
    got = Consumer(buffer.__dlpack__(max_version=version))
    assert sys.getrefcount(buffer) == before + 1
    thread = threading.Thread(target=got.delete)
    thread.start()
    thread.join()
    assert sys.getrefcount(buffer) == before


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("kind", [Producer, table_producer()])
def test_deleter_runs_once_after_the_last_view(kind, version):
    producer = kind(ADDRESS, (3, 4), version=version if kind is Producer else (1, 2))
    array = rb.from_dlpack(producer)[1].numpy()
    gc.collect()
    assert (array.tolist(), producer.deleted) == ([4, 5, 6, 7], 0)
    del array
    assert (producer.exported, producer.deleted) == (1, 1)


@pytest.mark.parametrize(("version", "name"), [(None, b"used_dltensor"), ((1, 9), b"used_dltensor_versioned")])
def test_import_marks_the_capsule_used_and_will_not_take_it_twice(version, name):
    producer = Producer(ADDRESS, (12,), version=version)
    assert not rb.from_dlpack(producer).readonly
    assert capsule_name(producer.capsule) == name
    producer.__dlpack__ = lambda **_: producer.capsule
    with pytest.raises(BufferError, match="no unused DLPack capsule"):
        rb.from_dlpack(producer)
    assert producer.deleted == 1


def test_a_null_deleter_is_allowed():
    class Static(Producer):
        def export(self):
            managed = super().export()
            managed.deleter = Deleter()
            return managed

    assert rb.from_dlpack(Static(ADDRESS, (2,))).tolist() == [0, 1]


@pytest.mark.parametrize("kind", [Producer, table_producer()])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"version": (2, 0)}, BufferError, "in DLPack 2, not 1"),
        ({"flags": IS_COPIED}, BufferError, "exported a copy"),
        ({"code": 8, "bits": 8}, rb.DTypeError, "code 8, 8 bits"),
        ({"lanes": 4}, rb.DTypeError, "4 lanes"),
        ({"code": 17, "bits": 4, "flags": PADDED}, rb.DTypeError, "when padded"),
        ({"code": 17, "bits": 4, "strides": (1, 2)}, rb.LayoutError, "make it contiguous in the library"),
        ({"strides": (1, 2)}, rb.LayoutError, "not C-contiguous.*rb.array"),
        ({"byte_offset": 2}, rb.LayoutError, "not aligned"),
        ({"data": None, "byte_offset": 64}, rb.LayoutError, "values but no memory"),
        ({"ndim": 65}, rb.ShapeError, "rank 65"),
        ({"ndim": -1}, rb.ShapeError, "rank -1"),
    ],
)
def test_refused_tensor_is_still_deleted_once(kind, options, error, message):
    producer = kind(ADDRESS, (2, 3), **options)
    with pytest.raises(error, match=f"^from_dlpack: .*{message}"):
        rb.from_dlpack(producer)
    assert (producer.exported, producer.deleted) == (1, 1)


@pytest.mark.parametrize(("shape", "message"), [((2, -1), "negative size"), ((1 << 32, 1 << 32), "overflows")])
def test_impossible_shape_is_refused(shape, message):
    with pytest.raises(rb.ShapeError, match=message):
        rb.from_dlpack(Producer(ADDRESS, shape))


def test_overflowing_strides_are_refused():
    with pytest.raises(rb.ShapeError, match="strides overflow"):
        rb.array(Producer(ADDRESS, (4,), strides=(1 << 62,)))


def test_byte_offset_and_the_strides_of_single_rows_are_honoured():
    buffer = rb.from_dlpack(Producer(ADDRESS, (1, 3), byte_offset=8, strides=(999, 1), device=(CUDA_HOST, 0)))
    assert (buffer.ptr, buffer.tolist()) == (ADDRESS + 8, [[2, 3, 4]])


@pytest.mark.parametrize(("shape", "lanes", "expected"), [((4,), 1, (4,)), ((2,), 2, (4,)), ((2, 1), 2, (2, 2))])
def test_fp4_is_taken_with_one_lane_or_two(shape, lanes, expected):
    packed = rb.array([0.5, 1, -6, 3], rb.f4e2m1)
    buffer = rb.from_dlpack(Producer(packed.ptr, shape, (17, 4, lanes)))
    assert (buffer.shape, buffer.reshape(4).tolist()) == (expected, [0.5, 1, -6, 3])
    assert rb.from_dlpack(Producer(packed.ptr, (), (17, 4, 2))).tolist() == [0.5, 1]


def test_array_copies_what_from_dlpack_refuses():
    producer = Producer(ADDRESS + 44, (2, 1, 3), strides=(-1, 1 << 62, -4), flags=IS_COPIED | READ_ONLY)
    copy = rb.array(producer)
    assert (copy.tolist(), copy.readonly, producer.deleted) == ([[[11, 7, 3]], [[10, 6, 2]]], False, 1)
    rb.from_dlpack(sharer := Producer(ADDRESS, (1,)))
    assert [each.requests[0]["copy"] for each in (producer, sharer)] == [None, False]


def test_producer_that_misnames_or_withholds_its_memory_is_refused(cuda):
    producer = Producer(ADDRESS, (2,), device=(CUDA, 0))
    producer.device = (CPU, 0)
    with pytest.raises(rb.DeviceError, match="not on the device that its producer named"):
        rb.from_dlpack(producer)
    producer.device = (10, 0)
    with pytest.raises(rb.DeviceError, match="device type 10"):
        rb.from_dlpack(producer)
    for producer.device in (None, ("cpu", 0), (1 << 70, 0)):
        with pytest.raises(BufferError, match="__dlpack_device__ failed"):
            rb.from_dlpack(producer)
    with pytest.raises(BufferError, match="Relay will not share.*rb.array"):
        rb.from_dlpack(Relay(np.zeros(2, ">f4")))
    with pytest.raises(TypeError, match="bytes has no __dlpack__"):
        rb.from_dlpack(b"")


@pytest.mark.parametrize(("majors", "python_calls"), [((1,), 0), ((3, 2, 1), 0), ((2,), 1)])
def test_exchange_table_of_our_major_version_replaces_the_python_call(majors, python_calls):
    producer = table_producer(majors)(ADDRESS, (2,), flags=READ_ONLY)
    buffer = rb.wrap(producer)
    assert (buffer.ptr, buffer.readonly, len(producer.requests)) == (ADDRESS, True, python_calls)


def test_long_chain_of_owners_is_released_without_recursion(run_python):
    source = """
        import numpy as np, rlxbuf as rb
        for hop in (np.from_dlpack, memoryview):
            buffer = rb.zeros(1, rb.f32)
            for _ in range(200_000):
                buffer = rb.wrap(hop(buffer))
            del buffer
            print(rb.stats().live_blocks)
    """
    assert run_python(source).split() == ["0", "0"]


def test_interpreter_exits_with_live_exports_and_imports(run_python, device):
    source = f"""
        import builtins, ctypes, numpy as np, rlxbuf as rb
        from buffer.foreign import Consumer
        buffer = rb.zeros(4, rb.f32, "{device}")
        class Relay:
            __dlpack__, __dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__
        builtins.kept = [buffer.__dlpack__(), rb.from_dlpack(Relay()), np.from_dlpack(buffer.to_host())]
        builtins.kept.append(builtins.kept)
        late = Consumer(buffer.__dlpack__(max_version=(1, 0))).managed  # deleted after the interpreter has gone
        ctypes.CDLL(None)["__cxa_atexit"](late.deleter, ctypes.byref(late), None)
        print("done")
    """
    assert run_python(source) == "done"


def test_consumer_stream_is_ordered_after_our_work(other):
    buffer = rb.full(4, 7, rb.i32, "cuda", stream=rb.Stream("cuda"))
    with Consumer(buffer.__dlpack__(stream=other.handle)) as got:
        assert tuple(got.tensor.device) == buffer.__dlpack_device__() == (CUDA, 0)
        copy = other.read_later(got.tensor.data, 16)
        assert other.gpu.download(copy, 4, np.int32).tolist() == [7] * 4


@pytest.mark.parametrize(("stream", "handle"), [(None, 1), (1, 1), (2, 2)])
def test_default_streams_are_ordered_after_our_work(other, stream, handle):
    buffer = rb.full(4, 7, rb.i32, "cuda", stream=rb.Stream("cuda"))
    with Consumer(buffer.__dlpack__(stream=stream)) as got:
        copy = other.read_later(got.tensor.data, 16, handle)
        assert other.gpu.download(copy, 4, np.int32).tolist() == [7] * 4


def test_export_to_a_capturing_stream_keeps_that_capture_valid(other):
    buffer, copy = rb.full(4, 7, rb.i32, "cuda", stream=rb.Stream("cuda")), other.gpu.alloc(16)
    with other.gpu.capture(other.stream) as graphs, Consumer(buffer.__dlpack__(stream=other.handle)) as got:
        other.ok(other.cu.cuMemcpyAsync(copy, got.tensor.data, 16, other.stream))
    other.ok(other.cu.cuGraphLaunch(other.gpu.instantiate(graphs[0]), other.stream))
    assert other.gpu.download(copy, 4, np.int32).tolist() == [7] * 4


def test_stream_minus_one_waits_for_nothing(simulator):
    buffer = rb.full(4, 7, rb.i32, "cuda", stream=rb.Stream("cuda"))
    before = simulator.calls("cuStreamWaitEvent")
    buffer.__dlpack__(stream=-1)
    assert simulator.calls("cuStreamWaitEvent") == before


def test_copy_is_complete_for_a_consumer_that_waits_for_nothing(other):
    with Consumer(rb.full(4, 7, rb.i32, "cuda").__dlpack__(stream=-1, copy=True)) as got:
        assert other.gpu.download(other.read_later(got.tensor.data, 16), 4, np.int32).tolist() == [7] * 4


def test_deleted_export_is_not_reused_under_the_consumers_queued_work(other):
    with Consumer(rb.full(4, 7, rb.i32, "cuda").__dlpack__(stream=other.handle)) as got:
        copy = other.read_later(got.tensor.data, 16)
    assert rb.full(4, 9, rb.i32, "cuda").to_host().tolist() == [9] * 4
    assert other.gpu.download(copy, 4, np.int32).tolist() == [7] * 4


def test_dl_device_copies_across_devices(other):
    assert np.from_dlpack(rb.array([1, 2], rb.i32, "cuda"), device="cpu").tolist() == [1, 2]
    capsule = rb.array([3, 4], rb.i32).__dlpack__(max_version=(1, 0), dl_device=(CUDA, 0), stream=other.handle)
    with Consumer(capsule) as got:
        assert (tuple(got.tensor.device), got.managed.flags) == ((CUDA, 0), IS_COPIED)
        assert other.gpu.download(other.read_later(got.tensor.data, 8), 2, np.int32).tolist() == [3, 4]


def test_pinned_memory_is_exported_as_cpu_after_its_transfer(cuda):
    pinned = rb.zeros(2, rb.i32, pinned=True)
    pinned.copy_from(rb.array([5, 6], rb.i32, cuda), stream=rb.Stream(cuda))
    assert pinned.__dlpack_device__() == (CPU, 0)
    assert np.from_dlpack(pinned).tolist() == [5, 6]


@pytest.mark.parametrize("version", VERSIONS)
def test_import_always_names_its_stream(other, version):
    producer = Producer(other.gpu.upload(VALUES), (12,), device=(CUDA, 0), version=version)
    rb.from_dlpack(producer)
    assert rb.from_dlpack(producer, stream=other).to_host().tolist() == VALUES.tolist()
    assert [request["stream"] for request in producer.requests] == [1, other.handle]


def test_import_through_a_table_waits_for_the_producers_stream(other):
    producer = table_producer(stream=other.handle)(other.write_later(VALUES), (12,), device=(CUDA, 0))
    assert rb.from_dlpack(producer).to_host().tolist() == VALUES.tolist()


def test_device_tensor_is_deleted_only_after_our_queued_work(simulator, other):
    producer = Producer(other.gpu.upload(VALUES), (12,), device=(CUDA, 0))
    target, stream = rb.empty(12, rb.f32, "cuda"), rb.Stream("cuda")
    target.copy_from(producer, stream=stream)
    assert producer.deleted == 0
    rb.synchronize("cuda")
    assert (producer.deleted, target.to_host().tolist()) == (1, VALUES.tolist())


def test_array_gathers_a_strided_device_tensor(other):
    producer = Producer(other.gpu.upload(VALUES), (4, 3), device=(CUDA, 0), strides=(1, 4))
    assert rb.array(producer, device="cuda").to_host().tolist() == VALUES.reshape(3, 4).T.tolist()
