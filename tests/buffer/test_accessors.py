import importlib.util
import operator
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

TYPED = [rb.bool, rb.i8, rb.i16, rb.i32, rb.i64, rb.u8, rb.u16, rb.u32, rb.u64, rb.f16, rb.f32, rb.f64]
HOST_ONLY = [f"as_{kind}" for kind in TYPED] + [
    "host_bytes",
    "decode_from",
    "numpy",
    "tolist",
    "item",
    "pinned",
    "wait",
]


@pytest.mark.parametrize("shape", [(), (6,), (2, 3), (0, 3)])
@pytest.mark.parametrize("kind", TYPED, ids=str)
def test_a_typed_accessor_is_a_flat_view_of_the_same_memory(kind, shape):
    buffer = rb.zeros(shape, kind)
    values = getattr(buffer, f"as_{kind}")()
    assert (type(values), values.shape, np.asarray(values).dtype) == (memoryview, (buffer.size,), kind.name)
    np.asarray(values)[:] = 1
    assert buffer.reshape(buffer.size).tolist() == [1] * buffer.size


@pytest.mark.parametrize("kind", TYPED, ids=str)
def test_a_typed_accessor_refuses_any_other_type(kind):
    for other in {*TYPED, rb.bf16, rb.u4} - {kind}:
        with pytest.raises(rb.DTypeError, match=rf"as_{kind} asks for {kind}, but the buffer is {other}\[2\]"):
            getattr(rb.empty(2, other), f"as_{kind}")()


def test_typed_ptr_checks_the_type(device):
    buffer = rb.empty(2, rb.f32, device)
    assert buffer.typed_ptr("float32") == buffer.ptr != 0
    with pytest.raises(rb.DTypeError, match=r"typed_ptr asks for i32, but the buffer is f32\[2\]"):
        buffer.typed_ptr(rb.i32)


def test_host_views_keep_the_memory_alive_and_read_only_data_read_only():
    views = [view(rb.full((1, 2), 7, rb.u8)) for view in (rb.HostBuffer.as_u8, rb.HostBuffer.host_bytes)]
    views.append(rb.full(2, 7, rb.u8).numpy())
    rb.zeros(2, rb.u8)
    assert [list(view) for view in views] == [[7, 7]] * 3
    frozen = rb.wrap(b"ab")
    assert (frozen.as_u8().readonly, frozen.host_bytes().readonly, frozen.numpy().flags.writeable) == (1, 1, 0)


@pytest.mark.parametrize("kind", [*TYPED, rb.bf16, rb.f8e4m3, rb.f8e5m2, rb.c64, rb.c128], ids=str)
def test_numpy_shares_the_memory_and_tolist_agrees_with_it(kind):
    buffer = rb.array([[0, 1, 2], [3, 4, 6]], kind)
    array = buffer.numpy()
    assert (array.ctypes.data, array.dtype) == (buffer.ptr, np.dtype(getattr(ml_dtypes, kind.name, kind.name)))
    assert repr(buffer.tolist()) == repr(array.tolist())
    assert buffer.host_bytes() == array.tobytes()


@pytest.mark.parametrize(("kind", "wider"), [(rb.i4, "i8"), (rb.f4e2m1, "f32")])
def test_numpy_refuses_packed_types(kind, wider):
    with pytest.raises(rb.DTypeError, match=rf"packs two {kind} values in a byte.*astype\(rb.{wider}\)"):
        rb.zeros(2, kind).numpy()


def test_numpy_says_when_it_needs_ml_dtypes(run_python):
    source = """
        import sys, rlxbuf as rb
        sys.modules["ml_dtypes"] = None
        try:
            rb.zeros(1, rb.bf16).numpy()
        except rb.DTypeError as error:
            print(error)
    """
    assert "no bfloat16 without the ml_dtypes package. Fix: pip install ml_dtypes" in run_python(source)


def test_item_takes_the_only_value():
    assert rb.full((1, 1), 2.5, rb.bf16).item() == 2.5
    for size in (0, 2):
        with pytest.raises(rb.ShapeError, match=rf"item needs exactly one value, got f32\[{size}\]"):
            rb.zeros(size, rb.f32).item()


@pytest.mark.parametrize("kind", [rb.i4, rb.i64, rb.f8e4m3, rb.c64], ids=str)
def test_assigning_a_value_leaves_its_neighbours_alone(kind):
    buffer, model = rb.full((3, 3), -1, kind), np.full((3, 3), -1)
    for position, index in enumerate(np.ndindex(3, 3)):
        buffer[index] = model[index] = position - 4
        assert (buffer[index], buffer.tolist()) == (position - 4, model.tolist())
    assert buffer.host_bytes() == rb.array(model.tolist(), kind).host_bytes()


def test_assigning_to_a_view_fills_it_or_copies_into_it():
    buffer = rb.zeros((3, 2), rb.i32)
    buffer[0] = 7
    buffer[1] = np.array([1, 2], np.int32)
    buffer[1:] = buffer[:2]
    assert buffer.tolist() == [[7, 7], [7, 7], [1, 2]]


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        ((0, 0), 2**31, rb.CastError, "assignment: 2147483648 is out of range"),
        (0, 0.5, rb.CastError, "assignment: 0.5 is not a whole number"),
        (0, np.ones(2), rb.DTypeError, r"assignment: src is f64\[2\]"),
        (0, np.ones(1, np.int32), rb.ShapeError, r"assignment: src is i32\[1\]"),
        (0, [1, 2], TypeError, "assignment: the value: .*rb.array"),
        (1, 1, IndexError, "index 1 is out of range"),
    ],
)
def test_a_refused_assignment_changes_nothing(key, value, error, message):
    buffer = rb.zeros((1, 2), rb.i32)
    with pytest.raises(error, match=message):
        buffer[key] = value
    assert buffer.tolist() == [[0, 0]]


def test_assignment_never_transfers(cuda):
    host, remote = rb.zeros(2, rb.u8), rb.zeros(2, rb.u8, cuda)
    with pytest.raises(rb.DeviceError, match="a buffer on cuda:0 cannot be assigned to"):
        remote[0] = 1
    with pytest.raises(rb.DeviceError, match="the value is on cuda:0"):
        host[:] = remote


def test_decode_from_takes_exactly_the_buffers_bytes():
    buffer = rb.zeros(2, rb.u16)
    for data in (b"\1\0\2\0", memoryview(b"-\1\0\2\0")[1:], np.array([0x00020001], np.uint32)):
        buffer.fill(0)
        buffer.decode_from(data)
        assert buffer.tolist() == [1, 2]
    for size in (3, 5):
        with pytest.raises(rb.ShapeError, match=rf"data has {size} bytes, but u16\[2\] takes 4"):
            buffer.decode_from(bytes(size))
    assert buffer.tolist() == [1, 2]
    packed = rb.zeros(3, rb.u4)
    packed.decode_from(b"\xff\xff")
    assert packed.host_bytes() == b"\xff\x0f"


def test_a_buffer_has_a_length_but_no_truth_value(device):
    assert len(rb.empty((5, 0), rb.u8, device)) == 5
    for use in (len, iter):
        with pytest.raises(TypeError, match="a rank-0 buffer has no length"):
            use(rb.empty((), rb.u8, device))
    with pytest.raises(TypeError, match="a buffer has no truth value"):
        bool(rb.empty(1, rb.u8, device))


def test_int_and_float_give_the_value_and_never_parse_the_bytes():
    digit = rb.array(ord("1"), rb.u8)
    assert (int(digit), float(digit), complex(digit)) == (49, 49.0, 49 + 0j)
    assert np.array([digit, digit], np.float32).tolist() == [49, 49]
    assert (int(rb.array([[2**62 + 1]])), float(rb.array(2.5, rb.bf16))) == (2**62 + 1, 2.5)
    assert complex(rb.array(1j)) == 1j
    record = rb.full(1, (49,), rb.struct("Digit", code=rb.u8))
    for convert in (int, float, complex):
        for buffer in (rb.array(b"12"), rb.empty(0, rb.u8), record):
            with pytest.raises(TypeError, match=rf"{convert.__name__}\(\) needs exactly one number, got .*Fix"):
                convert(buffer)


def test_a_buffer_is_not_compared_with_a_number(device):
    done = rb.zeros((2, 1), rb.u8, device)
    for number in (0, 0.0, False):
        for compare in (operator.eq, operator.ne):
            for pair in ((done[0], number), (number, done[0])):
                with pytest.raises(TypeError, match="cannot be compared with a number. Fix"):
                    compare(*pair)


def test_buffers_compare_and_hash_by_identity(device):
    first, second = rb.zeros(1, rb.u8, device), rb.zeros(1, rb.u8, device)
    others = (first, second, None, ())
    assert [first == other for other in others] == [True, False, False, False]
    assert [first != other for other in others] == [False, True, True, True]
    assert {first: 1, second: 2}[first] == 1


def test_a_buffer_cannot_be_searched(device):
    with pytest.raises(TypeError, match="`in` does not search a buffer"):
        assert 0 in rb.zeros((1, 1), rb.u8, device)


def test_repr_never_touches_a_device(simulator):
    buffers = [rb.empty((2, 3), rb.f32, "cuda"), rb.zeros((), rb.i4, pinned=True), rb.wrap(b"a")]
    buffers.append(rb.zeros((2, 3), rb.f32, pinned=True))
    buffers[0].copy_from(buffers[-1], stream=rb.Stream("cuda"))
    before = simulator.calls()
    assert [repr(buffer) for buffer in buffers] == [
        "<DeviceBuffer f32[2, 3] on cuda:0>",
        "<HostBuffer i4[] on cpu, pinned: 0>",
        "<HostBuffer u8[1] on cpu, read-only: [97]>",
        "<HostBuffer f32[2, 3] on cpu, pinned, in a transfer>",
    ]
    assert simulator.calls() == before


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1000,), (1001,), (7, 2, 100), (6, 500)])
@pytest.mark.parametrize("dtype", ["bool", "u1", "i8", "u8", "f4", "f8", "c8"])
def test_repr_shows_the_values_as_numpy_does(shape, dtype):
    array = np.asarray(np.random.default_rng(0).random(shape) * 200).astype(dtype)
    buffer = rb.array(array)
    with rb.capture():
        assert repr(buffer).partition(":")[2][1:-1] == np.array2string(array, separator=", ")


def test_repr_shows_what_numpy_cannot_and_stays_short():
    assert repr(rb.array([1, -8, 7], rb.i4)) == "<HostBuffer i4[3] on cpu: [ 1, -8,  7]>"
    assert repr(rb.array([0.5, 6], rb.f4e2m1)).endswith(": [0.5, 6. ]>")
    assert repr(rb.array([(1, 2.5)], rb.struct("P", a=rb.u8, b=rb.bf16))).endswith(": [(1, 2.5)]>")
    assert repr(rb.zeros((2**40, 0), rb.f32)).endswith(": []>")
    assert repr(rb.zeros((6,) * 8, rb.u8)).endswith(": ...>")


def test_host_accessors_on_a_device_buffer_say_to_host(cuda):
    remote = rb.empty(1, rb.f32, cuda)
    assert {name for name in set(dir(rb.HostBuffer)) - set(dir(remote)) if name[0] != "_"} == set(HOST_ONLY)
    for name in HOST_ONLY:
        assert not hasattr(remote, name)
        fix = "copy_from" if name == "decode_from" else "to_host"
        with pytest.raises(rb.DeviceError, match=rf"{name} needs host memory.*\.{fix}\("):
            getattr(remote, name)
    with pytest.raises(AttributeError, match="has no attribute 'nonsense'"):
        remote.nonsense


@pytest.mark.skipif(importlib.util.find_spec("mypy") is None, reason="needs mypy")
def test_a_type_checker_rejects_host_accessors_unless_the_buffer_is_known_to_be_on_the_host(tmp_path):
    accepted = [
        "from typing import assert_type",
        "import rlxbuf as rb",
        'host, remote = rb.zeros(4, rb.f32), rb.array([1], device="cuda")',
        'either = rb.empty(4, "float32", input())',
        'assert_type(rb.full(4, 0.5, rb.f32, "cpu")[1:].reshape((1, 3))[0, :2].view(rb.u8).copy(), rb.HostBuffer)',
        "assert_type(remote[0].astype(rb.f16), rb.DeviceBuffer)",
        'assert_type(host.to_device("cuda:1"), rb.DeviceBuffer)',
        "assert_type(either.to_host().as_f32()[0], float)",
        "host[0] = 1",
        *(f"host.{name}" for name in HOST_ONLY),
    ]
    rejected = [*(f"remote.{name}" for name in HOST_ONLY), "remote[0] = 1", "memoryview(remote)", "either.numpy()"]
    (tmp_path / "user.py").write_text("\n".join(accepted + rejected))
    (tmp_path / "rlxbuf").symlink_to(rb.__path__[0])
    # Without site-packages mypy skips NumPy's stubs, which would take most of the time.
    options = ["--no-site-packages", "--follow-imports=silent", "--ignore-missing-imports", f"--cache-dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", *options, "user.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    flagged = {int(line) for line in re.findall(r"^user.py:(\d+): error", done.stdout, re.MULTILINE)}
    assert flagged == set(range(len(accepted) + 1, len(accepted + rejected) + 1)), done.stdout + done.stderr
