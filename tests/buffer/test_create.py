import array
import mmap
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

MAKERS = [rb.empty, rb.zeros, lambda shape, *rest: rb.full(shape, 1, *rest)]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("shape", [(), (0,), (5,), (0, 3), (2, 3, 4, 5, 6), (1,) * 64])
def test_a_new_buffer_describes_itself(device, make, shape):
    made = make(shape, rb.f32, device)
    size = int(np.prod(shape))
    assert type(made) is (rb.HostBuffer if device == "cpu" else rb.DeviceBuffer)
    assert (made.shape, made.ndim, made.size, made.nbytes) == (shape, len(shape), size, 4 * size)
    assert (made.dtype, made.device, made.readonly) == (rb.f32, rb.Device(device), False)


def test_a_shape_is_any_integer_or_a_sequence_of_them():
    assert rb.empty(np.uint8(3), rb.u8).shape == (3,)
    assert rb.empty([2, np.int64(3)], rb.u8).shape == (2, 3)


@pytest.mark.parametrize("nbytes", [0, 1, 3, 65, 5000, (1 << 20) + 1])
def test_allocated_memory_is_64_byte_aligned(device, nbytes):
    source = rb.zeros(nbytes + 1, rb.u8, device)[1:]
    made = [make(nbytes, rb.u8, device) for make in MAKERS]
    made += [source.copy(), source.to_host(copy=True), source[:65].astype(rb.i16), rb.array(source, device=device)]
    made.append(rb.decode(bytes(nbytes), rb.u8))
    assert [buffer.ptr % 64 for buffer in made] == [0] * len(made)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((2**32, 2**32), rb.ShapeError, r"\(4294967296, 4294967296\) of f32 overflows 64 bits"),
        (2**61, rb.ShapeError, "overflows 64 bits"),
        ((0, 2**62), rb.ShapeError, "overflows 64 bits"),
        (2**64, rb.ShapeError, "does not fit 64 bits"),
        ((-1,), rb.ShapeError, "negative size -1"),
        ((1,) * 65, rb.ShapeError, "rank 65"),
        ((2.5,), TypeError, "sizes must be integers, got float"),
        (None, TypeError, "sizes must be integers, got NoneType"),
        (True, TypeError, "sizes must be integers, got bool"),
        (np.array([2, 3]), TypeError, "sizes must be integers, got ndarray"),
        (2**48, MemoryError, "cannot allocate 1125899906842624 bytes"),
    ],
)
def test_a_bad_shape_is_refused(device, make, shape, error, message):
    with pytest.raises(error, match=f"{message}.*Fix: "):
        make(shape, rb.f32, device)


@pytest.mark.parametrize("make", MAKERS)
def test_an_unknown_device_is_refused(make):
    with pytest.raises(rb.DeviceError, match="tpu"):
        make(1, rb.f32, "tpu")


@pytest.mark.parametrize("nbytes", [1, 1000, 1 << 20, 5 << 20])
def test_zeros_clears_memory_that_was_used_before(device, nbytes):
    rb.full(nbytes, 255, rb.u8, device)
    assert not rb.zeros(nbytes, rb.u8, device).to_host().numpy().any()


def test_pinned_memory_is_host_memory(cuda):
    made = rb.zeros(70, rb.i16, pinned=True)
    assert (made.pinned, made[1:].pinned, made.copy().pinned, made.ptr % 64) == (True, True, False, 0)
    assert made.tolist() == [0] * 70
    assert rb.empty(3, rb.u4, pinned=True).host_bytes()[1] < 16
    with pytest.raises(rb.DeviceError, match="pinned memory is host memory, but device is cuda:0"):
        rb.empty(1, rb.u8, cuda, pinned=True)


@pytest.mark.parametrize("pinned", [False, True])
def test_host_memory_refuses_a_cuda_stream(cuda, pinned):
    with pytest.raises(rb.DeviceError, match="stream"):
        rb.zeros(1, rb.u8, pinned=pinned, stream=rb.Stream(cuda))


GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
MISALIGNED = np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1)


@pytest.mark.parametrize("kind", [None, rb.f32, rb.i16])
@pytest.mark.parametrize("source", [GRID, GRID[::-1, :, ::2], GRID.T, GRID.astype(">f4"), MISALIGNED, GRID[:0]])
def test_array_copies_any_layout_into_writable_memory(device, source, kind):
    made = rb.array(source, kind, device)
    assert (made.dtype, made.shape, made.readonly) == (kind or rb.f32, source.shape, False)
    assert made.to_host().tolist() == source.tolist()
    assert not np.shares_memory(made.to_host().numpy(), source)


def test_array_copies_our_own_buffers_and_views(device):
    source = rb.array([1, 2, 3], rb.i32, device)
    made = [rb.array(source, device=device), rb.array(source[:], rb.i32, device), rb.array(source, rb.f64)]
    source.fill(0)
    assert [buffer.to_host().tolist() for buffer in made] == [[1, 2, 3]] * 3
    assert str(made[2].device) == "cpu"


def test_array_takes_other_exporters():
    assert rb.array(b"ab").tolist() == [97, 98]
    assert rb.array(array.array("h", [1, -2])).dtype is rb.i16
    assert rb.array(np.array([1, 2, -3], ml_dtypes.int4)).host_bytes().hex() == "210d"


def test_array_casts_as_checked_and_refuses_what_is_no_array():
    with pytest.raises(rb.CastError, match="array: 1.5 at index 1 is not a whole number"):
        rb.array(np.array([1, 1.5]), rb.i32)
    with pytest.raises(TypeError, match="array: .*got NoneType"):
        rb.array(None)
    for data in (iter([1]), {1}, "1"):
        with pytest.raises(TypeError, match=f"data must be lists or an array, got {type(data).__name__}"):
            rb.array(data)


@pytest.mark.parametrize("offset", range(8))
def test_decode_copies_bytes_at_any_alignment(offset):
    raw = bytearray(offset) + GRID.tobytes()
    flat, shaped = (rb.decode(memoryview(raw)[offset:], rb.f32, shape) for shape in (None, (2, -1, 4)))
    raw.clear()
    assert (flat.tolist(), shaped.tolist()) == (GRID.ravel().tolist(), GRID.tolist())


def test_decode_counts_packed_values_and_clears_the_spare_nibble():
    assert rb.decode(b"\x21\xfd", rb.i4).tolist() == [1, 2, -3, -1]
    assert rb.decode(b"\x21\xfd", rb.i4, 3).host_bytes().hex() == "210d"
    assert rb.decode(b"", rb.f32, (0, 3)).shape == (0, 3)


def test_decode_refuses_leftover_bytes():
    with pytest.raises(rb.ShapeError, match="7 bytes are not a whole number of 4-byte values"):
        rb.decode(bytes(7), rb.u32)


@pytest.mark.parametrize("shape", [5, 7, (), (4, -1), (-1, -1), (0, -1), (2**62, 2**62, -1)])
def test_decode_refuses_a_shape_of_another_size(shape):
    with pytest.raises(rb.ShapeError, match="24 bytes of f32 do not have the shape.*Fix: pass a shape of 6 values"):
        rb.decode(bytes(24), rb.f32, shape)


@pytest.mark.parametrize("cls", [rb.Buffer, rb.HostBuffer, rb.DeviceBuffer])
def test_no_buffer_can_be_half_built(cls):
    for build in (cls, lambda: cls.__new__(cls)):
        with pytest.raises(TypeError, match="cannot be created directly"):
            build()


def test_stats_follow_a_block_until_its_last_view_goes(device):
    def since():
        now = rb.stats()
        return [getattr(now, name) - getattr(before, name) for name in ("allocations", "live_blocks", "live_bytes")]

    before = rb.stats()
    view = rb.empty((10, 25), rb.f32, device)[3:5].view(rb.u8)
    assert since() == [1, 1, 1000]
    del view
    assert since() == [1, 0, 0]


def test_stats_count_transferred_bytes(cuda):
    before = rb.stats()
    rb.zeros(10, rb.f32).to_device(cuda).copy()[:3].to_host()
    after = rb.stats()
    assert (after.bytes_to_device - before.bytes_to_device, after.bytes_to_host - before.bytes_to_host) == (40, 12)


def test_host_memory_shows_in_tracemalloc():
    tracemalloc.start()
    try:
        made = rb.empty(3_000_000, rb.u8)
        assert 3_000_000 <= tracemalloc.get_traced_memory()[0] < 3_100_000
        del made
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_the_pool_reuses_a_freed_block_until_it_is_released(pool):
    address = rb.empty(100_000, rb.u8).ptr
    assert 100_000 <= rb.stats().pooled_bytes <= 112_500
    assert rb.empty(25_000, rb.f32).ptr == address
    rb.release_pool()
    assert rb.stats().pooled_bytes == 0


@pytest.mark.parametrize(("setting", "bound"), [("", 256 << 20), ("50000000", 50_000_000), ("0", 0)])
def test_the_pool_is_bounded(pool, run_python, setting, bound):
    source = """
        import rlxbuf as rb
        blocks, most = [rb.empty(size, rb.u8) for size in [8 << 20] * 40 + [300 << 20, 64]], 0
        while blocks:
            blocks.pop()
            most = max(most, rb.stats().pooled_bytes)
        print(most)
    """
    assert bound - (8 << 20) <= int(run_python(source, RLXBUF_POOL_BYTES=setting)) <= bound


def test_a_bad_pool_bound_is_refused_at_import(run_python):
    source = """
        try:
            import rlxbuf
        except ValueError as error:
            print(error)
    """
    assert run_python(source, RLXBUF_POOL_BYTES="1G").startswith("RLXBUF_POOL_BYTES is '1G'. Fix: set a whole number")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_zeros_take_pages_only_when_touched(pool):
    def resident():
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1]) * mmap.PAGESIZE

    before = resident()
    made = rb.zeros((5, 1 << 30), rb.u8)
    made[4, -1] = 7
    assert (made.nbytes, made[4, -2:].tolist(), made.reshape(-1)[(5 << 30) - 1]) == (5 << 30, [0, 7], 7)
    assert resident() - before < 64 << 20


def test_eight_threads_never_share_a_block(device):
    def churn(mark):
        held = []
        for step in range(60):
            held.append(rb.full([1, 64, 700, 9000, 1 << 21 if device == "cpu" else 3][step % 5], mark, rb.u8, device))
            if len(held) > 3:
                assert (held.pop(0).to_host().numpy() == mark).all()

    before, interval = rb.stats(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as workers:
            list(workers.map(churn, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert (rb.stats().live_blocks, rb.stats().live_bytes) == (before.live_blocks, before.live_bytes)


def test_a_long_chain_of_owners_is_freed_without_recursion(run_python):
    source = """
        import threading, rlxbuf as rb

        def chain():
            x = rb.zeros(4, rb.f32)
            for _ in range(50_000):
                x = rb.wrap(x.numpy())

        threading.stack_size(1 << 20)
        thread = threading.Thread(target=chain)
        thread.start()
        thread.join()
        print(rb.stats().live_blocks)
    """
    assert run_python(source) == "0"
