import copy
import pickle

import numpy as np
import pytest

import rlxbuf as rb

GUARD = 0xEE
VALUES = [  # a value of each width that the fill paths tell apart
    (rb.u8, 7),
    (rb.i16, -2),
    (rb.f32, 1.5),
    (rb.f32, 0),
    (rb.f64, 0.1),
    (rb.c128, 1 + 2j),
    (rb.struct("Three", b=(rb.u8, 3)), ((1, 2, 3),)),
    (rb.struct("Eight", b=(rb.u8, 8)), (tuple(range(8)),)),
    (rb.struct("Padded", a=rb.u8, b=rb.f64, c=rb.f32), (1, 2.5, 3.5)),
    (rb.struct("Wide", b=(rb.u16, 64)), (tuple(range(64)),)),
]
LENGTHS = [*range(20), 31, 32, 33, 63, 64, 65, 129]


def raw(buffer):
    return buffer.to_host().host_bytes().tobytes()


def noise(nbytes):
    return np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)


def check_fill(device, kind, value, start, count):
    one, stop = raw(rb.array([value], kind)), start + kind.nbytes(count)
    arena = rb.full(stop + 80, GUARD, rb.u8, device)
    arena[start:stop].view(kind).fill(value)
    matches = raw(arena) == bytes([GUARD]) * start + one * count + bytes([GUARD]) * 80
    assert matches, (start, count)


@pytest.mark.parametrize(("kind", "value"), VALUES, ids=lambda part: str(part)[:8])
def test_fill_writes_exactly_its_bytes_at_every_alignment_and_length(device, kind, value):
    starts, lengths = (range(0, 64, kind.alignment), LENGTHS)
    if device != "cpu":
        starts, lengths = starts[:4], (0, 1, 2, 5, 33)
    for start in starts:
        for count in lengths:
            check_fill(device, kind, value, start, count)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("kind", "value"), VALUES[2::2], ids=lambda part: str(part)[:8])
def test_a_large_fill_is_the_same_on_any_number_of_threads(threads, kind, value, count):
    threads(count)
    for start, nbytes in [(kind.alignment, 17 << 20), (0, 37 << 20)]:
        check_fill("cpu", kind, value, start, nbytes // kind.itemsize + 1)


def test_cuda_limits_the_size_of_a_record_given_as_a_scalar(cuda):
    check_fill(cuda, rb.struct("Largest", b=(rb.u16, 1920)), (tuple(range(1920)),), 0, 2)
    with pytest.raises(rb.DTypeError, match="may take 3840 bytes, and this takes 3842"):
        rb.full(2, (tuple(range(1921)),), rb.struct("Larger", b=(rb.u16, 1921)), cuda)


def test_copy_writes_exactly_its_bytes_at_every_alignment_and_length(device):
    data = noise(200)
    source = rb.array(data, device=device)
    starts, lengths = (range(17), LENGTHS) if device == "cpu" else ((0, 1, 4), (0, 1, 7, 65))
    for read in starts:
        for write in starts:
            for count in lengths:
                arena = rb.zeros(200, rb.u8, device)
                arena[write : write + count].copy_from(source[read : read + count])
                assert raw(arena) == (bytes(write) + data[read : read + count].tobytes()).ljust(200, b"\0")


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("start", "nbytes"), [(3, (5 << 20) + 5), (0, (13 << 20) + 77), (1, 13 << 20)])
def test_a_large_copy_is_the_same_on_any_number_of_threads(threads, count, start, nbytes):
    threads(count)
    data, arena = noise(nbytes), rb.zeros(start + nbytes + 64, rb.u8)
    arena[start:-64].copy_from(data)
    assert np.array_equal(arena.numpy(), np.pad(data, (start, 64)))
    assert np.array_equal(rb.decode(data, rb.u8).numpy(), data)


@pytest.mark.parametrize("nbytes", [100, 3 << 20])
@pytest.mark.parametrize(("read", "write"), [(0, 0), (0, 1), (1, 0), (5, 70), (70, 5)])
def test_an_overlapping_copy_behaves_as_memmove(device, threads, nbytes, read, write):
    threads(3)
    model = noise(nbytes + 70)
    arena = rb.array(model, device=device)
    arena[write : write + nbytes].copy_from(arena[read : read + nbytes])
    model[write : write + nbytes] = model[read : read + nbytes].copy()
    assert np.array_equal(arena.to_host().numpy(), model)


def test_copy_from_crosses_devices_and_takes_foreign_arrays(cuda):
    first, second, back = rb.empty(3, rb.i32, cuda), rb.empty(3, rb.i32, rb.devices()[-1]), rb.empty(3, rb.i32)
    first.copy_from(np.array([1, 2, 3], np.int32))
    second.copy_from(first)
    back.copy_from(second)
    assert back.tolist() == [1, 2, 3]


@pytest.mark.parametrize("duplicate", [rb.Buffer.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_independent(device, duplicate):
    kind, value = VALUES[-2]
    source = rb.full((2, 1), value, kind, device)
    made = duplicate(source)
    source.fill((0, 0, 0))
    assert (made.device, made.dtype, made.to_host().tolist()) == (source.device, kind, [[value]] * 2)


def test_a_transfer_to_where_the_data_is_copies_only_on_request(device):
    source = rb.array([1, 2], rb.u8, device)
    assert source.to_device(device) is source
    assert (source.to_host() is source) == (device == "cpu")
    snapshots = [source.to_device(device, copy=True), source.to_host(copy=True), source.astype(rb.u8)]
    source.fill(0)
    assert [raw(snapshot) for snapshot in snapshots] == [b"\1\2"] * 3


def test_an_empty_buffer_keeps_its_shape_through_every_action(device):
    empty = rb.empty((0, 3), rb.f32, device)
    empty.fill(1)
    empty.copy_from(rb.empty((0, 3), rb.f32))
    assert {made.shape for made in (empty.copy(), empty.astype(rb.i4), empty.to_host())} == {(0, 3)}


@pytest.mark.parametrize("count", [1, 3, 129])
def test_the_spare_nibble_stays_zero(device, count):
    def dirty():
        rb.full(rb.i4.nbytes(count), 255, rb.u8, device)

    minus_ones = rb.full(count, -1, rb.i8, device)
    for make in (
        lambda: rb.full(count, -1, rb.i4, device),
        lambda: rb.full(count, -1, rb.i4, device).copy(),
        lambda: rb.array([-1] * count, rb.i4, device),
        lambda: minus_ones.astype(rb.i4),
    ):
        dirty()
        assert raw(make()) == b"\xff" * (count // 2) + b"\x0f"
    dirty()
    assert raw(rb.empty(count, rb.i4, device))[-1] < 16


def test_the_spare_nibble_is_zero_after_a_kernel_sets_each_value_of_an_empty_buffer(device):
    body = """
        unsigned char *bytes = (unsigned char *)q;
        for (i64 k = 0; k < n; k++) bytes[k / 2] |= 15 << k % 2 * 4;
    """
    kernel = rb.Program("set_all", [rb.InOut("q", rb.u4, "n")], body=body, over=1).compile(device)
    rb.full(3, 255, rb.u8, device)
    packed = rb.empty(5, rb.u4, device)
    kernel.run(packed)
    assert raw(packed) == b"\xff\xff\x0f"


def test_a_packed_empty_inside_a_capture_records_nothing(device):
    with rb.capture(device) as schedule:
        packed = rb.empty(3, rb.u4, device)
    assert list(schedule.ops) == []
    assert raw(packed)[-1] < 16


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda x, make: x.fill(1.5), rb.CastError, "fill: 1.5 is not a whole number"),
        (lambda x, make: x.fill(make(4, rb.i32)), rb.DTypeError, "fill: the value must be a real number"),
        (
            lambda x, make: x.copy_from(make(4, rb.u32)),
            rb.DTypeError,
            r"src is u32\[4\], but .* i32\[4\].*rb.array.src, rb.i32",
        ),
        (lambda x, make: x.copy_from(make(3, rb.i32)), rb.ShapeError, r"copy_from: src is i32\[3\]"),
        (lambda x, make: x.copy_from(make((4, 1), rb.i32)), rb.ShapeError, r"src is i32\[4, 1\]"),
        (lambda x, make: x.copy_from([0] * 4), TypeError, "copy_from: src: .*got list"),
        (lambda x, make: x.cast_from(make(5, rb.u8)), rb.ShapeError, r"cast_from: src is u8\[5\]"),
        (lambda x, make: x.cast_from(make(4, rb.c64)), rb.DTypeError, "cast_from: c64 cannot be cast to i32"),
        (lambda x, make: x.astype(VALUES[-1][0]), rb.DTypeError, "astype: i32 cannot be cast to Wide"),
        (lambda x, make: x.cast_from(x.view(rb.u8, 4)), rb.LayoutError, "src overlaps the destination"),
        (lambda x, make: x.cast_from(make(4, rb.u8), "round"), ValueError, "'round' is no cast mode"),
        (lambda x, make: x.astype(rb.u8, None), ValueError, "None is no cast mode"),
    ],
)
def test_a_refused_action_changes_nothing(device, act, error, message):
    target = rb.array([1, 2, 3, 4], rb.i32, device)
    with pytest.raises(error, match=message):
        act(target, lambda shape, kind: rb.zeros(shape, kind, device))
    assert target.to_host().tolist() == [1, 2, 3, 4]


def test_a_cast_stays_on_one_device(cuda):
    with pytest.raises(rb.DeviceError, match="src is on cpu, but the destination is on cuda:0.*device='cuda:0'"):
        rb.empty(2, rb.f32, cuda).cast_from(rb.zeros(2, rb.u8))


def test_a_mode_need_not_be_a_literal():
    source = rb.array([300], rb.i32)
    assert [source.astype(rb.u8, mode.lower()).item() for mode in ("SATURATE", "UNCHECKED")] == [255, 44]


def test_a_failed_cast_of_packed_values_reports_the_right_nibble(device):
    with pytest.raises(rb.CastError, match="astype: -3 at index 3 is out of range for u8") as caught:
        rb.array([1, 2, 3, -3, -4], rb.i4, device).astype(rb.u8)
    assert (caught.value.index, caught.value.value) == (3, -3)


def test_read_only_memory_is_never_written():
    data, ones = bytes(2), rb.full(2, 1, rb.u8)
    frozen = rb.wrap(data)
    for write in (
        lambda: frozen.fill(1),
        lambda: frozen.copy_from(ones),
        lambda: frozen.cast_from(ones),
        lambda: frozen.decode_from(b"ab"),
        lambda: frozen.__setitem__(0, 1),
    ):
        with pytest.raises(rb.LayoutError, match="is read-only. Fix: write to a copy"):
            write()
    assert (data, frozen.copy().readonly) == (b"\0\0", False)


AT_ONCE = {
    "zeros": lambda x, host: rb.zeros(2, rb.u8, x.device),
    "full": lambda x, host: rb.full(2, 1, rb.u8, x.device),
    "array": lambda x, host: rb.array([1]),
    "decode": lambda x, host: rb.decode(b"a", rb.u8),
    "copy": lambda x, host: x.copy(),
    "astype": lambda x, host: x.astype(rb.f32),
    "a transfer to a new buffer": lambda x, host: x.to_host(copy=True),
    "tolist": lambda x, host: host.tolist(),
    "item": lambda x, host: host.item(),
    r"float\(\)": lambda x, host: float(host),
    "indexing a value": lambda x, host: host[0],
    "assigning to an index": lambda x, host: host.__setitem__(slice(None), 1),
    "decode_from": lambda x, host: host.decode_from(b"a"),
    "pickling": lambda x, host: pickle.dumps(host),
}


@pytest.mark.parametrize("name", AT_ONCE)
def test_a_capture_refuses_what_reads_or_writes_values_at_once(device, name):
    x, host = rb.zeros(2, rb.u8, device), rb.zeros(1, rb.u8)
    with rb.capture(device) as schedule, pytest.raises(rb.CaptureError, match=f"^{name} .*cannot be recorded"):
        AT_ONCE[name](x, host)
    assert (list(schedule.ops), host.item()) == ([], 0)


def test_a_capture_refuses_foreign_arguments(device):
    x = rb.zeros(2, rb.u8, device)
    with rb.capture(device) as schedule:
        for action in (x.copy_from, x.cast_from):
            with pytest.raises(rb.CaptureError, match="src must be an rlxbuf buffer inside a capture"):
                action(np.zeros(2, np.uint8))
    assert list(schedule.ops) == []


def test_a_capture_records_actions_and_allows_views(device):
    source, target, host = rb.zeros(4, rb.u8, device), rb.zeros(4, rb.f32, device), rb.zeros(1, rb.f32)
    with rb.capture(device) as schedule:
        staged = rb.empty((2, 2), rb.u8, device).reshape(-1)
        source[1:3].view(rb.i8).fill(5)
        staged.copy_from(source)
        target.cast_from(staged.to_device(device))
        views = host.numpy(), host.as_f32(), host.host_bytes()
    assert [len(view) for view in views] == [1, 1, 4]
    assert (list(schedule.ops), raw(source)) == (["fill", "copy", "cast"], bytes(4))
    schedule.replay()
    assert target.to_host().tolist() == [0, 5, 5, 0]
