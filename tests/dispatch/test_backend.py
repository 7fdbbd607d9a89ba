import ctypes
import gc
import inspect
import weakref

import numpy as np
import pytest

import rlxbuf as rb

Native = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64
)
ADD = rb.Program(
    "add", [rb.In("a", rb.f32, "n"), rb.In("b", rb.f32, "n"), rb.Out("c", rb.f32, "n")], body="c[i] += a[i] + b[i];"
)
MIXED = rb.Program(
    "mixed",
    [rb.Out("sums", rb.i64, "r"), rb.InOut("x", rb.i16, ("r", "c")), rb.Scalar("k", rb.i16), rb.Out("last", rb.u8, ())],
    over="r",
    body="for (i64 j = 0; j < c; j++) sums[i] += x[i * c + j] *= k; if (i == r - 1) *last = r;",
)
SQUARE = rb.Program("square", [rb.InOut("m", rb.u32, ("n", "n"))], over="n", body="m[i * n + i] = n;")
IOTA = rb.Program("iota", [rb.Out("y", rb.u32, "n")], body="y[i] = i;")
NIBBLES = rb.Program("nibbles", [rb.InOut("p", rb.i4, "n"), rb.Out("size", rb.i64, ())], over=1, body="*size = n;")


def f32(*values):
    return rb.array(values, rb.f32)


def lists(buffers):
    return [buffer.tolist() for buffer in buffers]


def ranged(dtype, count, byte_range):
    """Byte k of the output holds k + 1."""
    return rb.Program(
        "ranged",
        [rb.Out("y", dtype, count, byte_range)],
        over=dtype.nbytes(count),
        body="((u8 *)y)[i] = i + 1;",
    )


def test_dispatch_returns_each_written_parameter_as_declared(device):
    x = rb.array([[1, 2, 3], [4, 5, 6]], rb.i16)
    results = rb.backend(device).dispatch(MIXED, (x, 2))
    assert [(type(r), r.dtype, r.shape) for r in results] == [
        (rb.HostBuffer, rb.i64, (2,)),
        (rb.HostBuffer, rb.i16, (2, 3)),
        (rb.HostBuffer, rb.u8, ()),
    ]
    assert lists(results) == [[12, 30], [[2, 4, 6], [8, 10, 12]], 2]
    assert x.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_every_typed_call_and_its_twin_agree(device):
    backend, outputs = rb.backend(device), rb.Outputs()
    floats, words = [f32(1, 2), np.array([10, 20], "f4")], [rb.zeros((2, 2), rb.u32)]
    for name, program, arguments, expected in [
        ("dispatch", ADD, [floats], [[11, 22]]),
        ("dispatch_u32", SQUARE, [words], [[2, 0, 0, 2]]),
        ("dispatch_pod", ADD, [floats, "float32"], [[11, 22]]),
        ("dispatch", SQUARE, [words], [[[2, 0], [0, 2]]]),
        ("dispatch_pod", SQUARE, [words, rb.u32], [[2, 0, 0, 2]]),
        ("dispatch_f32", ADD, [floats], [[11, 22]]),
    ]:
        assert lists(getattr(backend, name)(program, *arguments)) == expected
        assert getattr(backend, f"{name}_into")(program, *arguments, outputs) is None
        assert lists(outputs) == expected


def test_each_call_returns_new_buffers_that_start_from_zero(device):
    backend = rb.backend(device)
    first, second = (backend.dispatch(ADD, [f32(k), f32(k)])[0] for k in (1, 2))
    assert (first.tolist(), second.tolist(), first.ptr % 64) == ([2], [4], 0)


def test_large_buffers_are_copied_and_zeroed_whole(device):
    backend, outputs, a = rb.backend(device), rb.Outputs(), np.arange(20_001, dtype="f4")
    backend.dispatch_into(ADD, [a, a], outputs)
    backend.dispatch_into(ADD, [outputs[0], a], outputs)
    assert np.array_equal(outputs[0].numpy(), 3 * a)


def test_empty_buffers_keep_their_shape(device):
    results = rb.backend(device).dispatch(MIXED, [rb.empty((0, 3), rb.i16), 1])
    assert [result.shape for result in results] == [(0,), (0, 3), ()]
    assert results[2].item() == 0


def test_a_program_may_have_no_outputs_or_no_parameters(device):
    backend = rb.backend(device)
    assert backend.dispatch(rb.Program("look", [rb.In("a", rb.f32, "n")], body=""), [f32(1)]) == []
    assert backend.dispatch(rb.Program("idle", [], body=""), []) == []


def test_config_sizes_the_dimensions_that_no_input_has(device):
    assert lists(rb.backend(device).dispatch_u32(IOTA, [], rb.DispatchConfig(dims={"n": 3}))) == [[0, 1, 2]]


def test_pod_inputs_may_be_flat(device):
    assert lists(rb.backend(device).dispatch_u32(SQUARE, [rb.zeros(4, rb.u32)])) == [[2, 0, 0, 2]]


@pytest.mark.parametrize("offset", range(4))
def test_bytes_are_taken_at_any_alignment(device, offset):
    frame = rb.zeros(16, rb.u8)
    frame.numpy()[offset : offset + 8] = np.array([1.5, 2.5], "f4").view("u1")
    piece = memoryview(frame)[offset : offset + 8]
    (result,) = rb.backend(device).dispatch_bytes(ADD, [piece, frame[offset : offset + 8]])
    assert (result.dtype, result.shape, result.view(rb.f32).tolist()) == (rb.u8, (8,), [3, 5])


def test_the_cpu_borrows_aligned_inputs_and_writes_straight_into_the_slot():
    seen = []
    spy = Native(lambda args, *_: seen.append((args[0], args[1])) or 0)
    program = rb.Program("spy", [rb.In("a", rb.f64, "n"), rb.Out("b", rb.f64, "n")], native=spy)
    backend, frame = rb.backend(), rb.zeros(24, rb.u8)
    (result,) = backend.dispatch_bytes(program, [frame[8:24]])
    backend.dispatch_bytes(program, [frame[4:20]])
    assert seen[0] == (frame.ptr + 8, result.ptr)
    assert seen[1][0] % 8 == 0


def test_lengths_settle_dimensions_in_any_order():
    params = [rb.In("m", rb.u16, ("r", "c")), rb.In("p", rb.u4, "c"), rb.In("v", rb.u8, "c"), rb.Out("y", rb.u8, "r")]
    program = rb.Program("shapes", params, body="y[i] = c;")
    assert lists(rb.backend().dispatch_bytes(program, [bytes(12), bytes(2), bytes(3)])) == [[3, 3]]


def test_config_settles_what_lengths_cannot():
    backend, inputs = rb.backend(), [np.arange(6, dtype="i2").tobytes(), 1]
    with pytest.raises(rb.ProgramError, match=r"argument 2 'x' has a length .* dimension 'r'.*DispatchConfig"):
        backend.dispatch_bytes(MIXED, inputs)
    assert backend.dispatch_bytes(MIXED, inputs, rb.DispatchConfig(dims={"c": 2}))[0].view(rb.i64).tolist() == [1, 5, 9]


def test_packed_values_keep_their_count_and_a_zero_spare_nibble(device):
    backend = rb.backend(device)
    assert lists(backend.dispatch(NIBBLES, [rb.array([1, 2, -3], rb.i4)])) == [[1, 2, -3], 3]
    assert backend.dispatch_bytes(NIBBLES, [b"\x21\xfd"])[1].view(rb.i64).tolist() == [4]
    assert bytes(backend.dispatch_bytes(NIBBLES, [b"\x21\xfd"], rb.DispatchConfig(dims={"n": 3}))[0]) == b"\x21\x0d"


@pytest.mark.parametrize(("byte_range", "values"), [((0, 1), [1, 0]), ((15, 17), [0, 1, 1]), ((17, 17), [])])
def test_a_packed_range_holds_two_values_a_byte_except_at_an_odd_end(device, byte_range, values):
    (result,) = rb.backend(device).dispatch(ranged(rb.u4, 33, byte_range), [])
    assert result.tolist() == values
    assert bytes(result.host_bytes()) == bytes(rb.array(values, rb.u4).host_bytes())


@pytest.mark.parametrize("size", [1, 6, 64])
def test_every_range_reads_back_exactly_its_bytes(device, size):
    backend = rb.backend(device)
    ends = sorted({*range(min(size, 6)), *range(max(size - 5, 0), size + 1)})
    for start, stop in [(start, stop) for start in ends for stop in ends if start <= stop]:
        (result,) = backend.dispatch(ranged(rb.u8, size, (start, stop)), [])
        assert result.tolist() == list(range(start + 1, stop + 1))


def test_ranged_parameters_are_whole_for_the_kernel_and_flat_for_the_caller(device):
    params = [rb.InOut("x", rb.u32, (2, 2), (4, 12)), rb.Out("y", rb.u32, 4, (12, 16))]
    program = rb.Program("both", params, over=4, body="y[i] += x[i]++;")
    backend, x = rb.backend(device), rb.array([[1, 2], [3, 4]], rb.u32)
    assert [lists(backend.dispatch(program, [x])) for _ in range(2)] == [[[3, 4], [4]]] * 2


@pytest.mark.parametrize(("byte_range", "error"), [((5, 10), rb.ShapeError), ((2, 6), rb.LayoutError)])
def test_only_dispatch_bytes_takes_a_range_that_splits_a_value(device, byte_range, error):
    backend, program = rb.backend(device), ranged(rb.u32, 4, byte_range)
    with pytest.raises(error, match=r"argument 1 'y'.*splits a value.*whole number of 4-byte"):
        backend.dispatch_u32(program, [])
    assert lists(backend.dispatch_bytes(program, [])) == [[k + 1 for k in range(*byte_range)]]


def test_records_are_buffers_and_scalars(device):
    particle = rb.struct("Particle", alive=rb.u8, x=rb.f64, v=rb.f32)
    program = rb.Program(
        "push", [rb.InOut("p", particle, "n"), rb.Scalar("by", particle)], body="p[i].x += by.x; p[i].v = sizeof(by);"
    )
    inputs = [rb.array([(1, 1.0, 0.0), (0, 2.0, 0.0)], particle), (0, 0.5, 0.0)]
    assert lists(rb.backend(device).dispatch_pod(program, inputs, particle)) == [[(1, 1.5, 24.0), (0, 2.5, 24.0)]]


def test_the_budget_counts_visible_bytes_and_equality_passes(device):
    backend, program = rb.backend(device), ranged(rb.u8, 64, (5, 10))
    assert backend.dispatch(program, [], rb.DispatchConfig(5))[0].nbytes == 5
    with pytest.raises(rb.BudgetError, match="take 5 bytes, over max_output_bytes=4: argument 1 'y' has 5"):
        backend.dispatch(program, [], rb.DispatchConfig(4))


def test_the_budget_is_checked_before_anything_is_allocated_or_compiled(device):
    program = rb.Program("huge", [rb.Out("y", rb.u32, "n"), rb.Out("z", rb.u32, "n")], body="not C")
    before = rb.stats().allocations
    with pytest.raises(rb.BudgetError, match=f"take {2**64} bytes"):
        rb.backend(device).dispatch(program, [], rb.DispatchConfig(2**64 - 2, {"n": 2**61}))
    assert rb.stats().allocations == before


@pytest.mark.parametrize(("size", "message"), [(2**50, str(2**51)), (2**62 - 1, r"over 2\*\*63 bytes")])
def test_scratch_that_cannot_exist_is_refused(device, size, message):
    program = rb.Program("wide", [rb.Out("y", rb.u16, "n", (0, 2))], body="")
    with pytest.raises(MemoryError, match=message):
        rb.backend(device).dispatch(program, [], rb.DispatchConfig(dims={"n": size}))


def sized(**dims):
    return rb.DispatchConfig(dims=dims)


REFUSALS = [
    (lambda b: b.dispatch(ADD, [f32(1)]), rb.ProgramError, r"'add' takes 2 inputs, got 1. Fix: pass \[a, b\]"),
    (lambda b: b.dispatch(ADD, f32(1, 2)), TypeError, "inputs must be a list, got HostBuffer"),
    (lambda b: b.dispatch(None, []), TypeError, "program must be a Program, got NoneType"),
    (lambda b: b.dispatch(ADD.compile(), []), TypeError, "program must be a Program, got Kernel"),
    (lambda b: b.dispatch(ADD, [], {}), TypeError, "config must be a DispatchConfig, got dict"),
    (lambda b: b.dispatch_into(ADD, [], None), TypeError, "outputs must be an Outputs, got NoneType"),
    (lambda b: b.dispatch(ADD, [f32(1), None]), TypeError, "'add': argument 2 'b': .*NoneType"),
    (lambda b: b.dispatch_bytes(ADD, ["text", b""]), TypeError, "'add': argument 1 'a'"),
    (lambda b: b.dispatch(ADD, [f32(1), np.ones(1)]), rb.DTypeError, r"argument 2 'b'.*must be f32\[n\], got f64\[1\]"),
    (lambda b: b.dispatch(ADD, [f32(1), f32(1, 2)]), rb.ShapeError, r"argument 2 'b'.*with n=1, got f32\[2\]"),
    (lambda b: b.dispatch(ADD, [np.ones(4, "f4")[::2]] * 2), rb.LayoutError, "argument 1 'a'.*contiguous"),
    (lambda b: b.dispatch(MIXED, [rb.zeros((1, 1), rb.i16), 2**15]), rb.CastError, "'mixed': argument 3 'k'"),
    (lambda b: b.dispatch(SQUARE, [rb.zeros(4, rb.u32)]), rb.ShapeError, r"argument 1 'm'.*must be u32\[n, n\]"),
    (lambda b: b.dispatch_u32(SQUARE, [rb.zeros(5, rb.u32)]), rb.ShapeError, r"argument 1 'm'.*got u32\[5\]"),
    (lambda b: b.dispatch_u32(SQUARE, [rb.zeros(4, rb.i32)]), rb.DTypeError, r"argument 1 'm'.*got i32\[4\]"),
    (lambda b: b.dispatch_u32(ADD, [f32(1)] * 2), rb.DTypeError, "declares 'a' as f32, but .* must be u32"),
    (lambda b: b.dispatch_f32(IOTA, [], sized(n=1)), rb.DTypeError, "declares 'y' as u32"),
    (lambda b: b.dispatch_bytes(ADD, [bytes(3)] * 2), rb.ShapeError, "argument 1 'a'.*whole number of 4-byte"),
    (lambda b: b.dispatch_bytes(ADD, [bytes(4), bytes(8)]), rb.ShapeError, "argument 2 'b'.*with n=1, got 8 bytes"),
    (lambda b: b.dispatch_bytes(SQUARE, [bytes(4)], sized(n=2**62)), rb.ShapeError, "argument 1 'm'.*got 4 bytes"),
    (lambda b: b.dispatch(IOTA, []), rb.ProgramError, "'y' has the dimension 'n', whose size is unknown"),
    (lambda b: b.dispatch(IOTA, [], sized(n=1, m=1)), rb.ProgramError, "no dimension 'm'"),
    (lambda b: b.dispatch(ADD, [f32(1)] * 2, sized(n=2)), rb.ShapeError, "n=2 was given, but the inputs have n=1"),
    (lambda b: b.dispatch(IOTA, [], sized(n=2**61)), rb.ShapeError, f"argument 1 'y'.*has {2**63} bytes"),
    (lambda b: b.dispatch(IOTA, [], sized(n=2**62)), rb.ShapeError, "'y' overflows 64 bits"),
    (lambda b: b.dispatch(IOTA, [], sized(n=2**50)), MemoryError, "Fix"),
    (lambda b: b.dispatch(ranged(rb.u8, 4, (0, 5)), []), rb.LayoutError, "'y' has 4 bytes, but its byte_range"),
    (lambda b: b.dispatch(ADD, [f32(1)] * 2, stream=3), TypeError, "stream must be a Stream"),
    (lambda b: b.dispatch(rb.Program("bare", []), []), rb.ProgramError, "'bare' has no code"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS)
def test_bad_arguments_are_named_and_the_backend_still_works(device, call, error, message):
    backend = rb.backend(device)
    with pytest.raises(error, match=message) as refusal:
        call(backend)
    assert "Fix: " in str(refusal.value)
    assert lists(backend.dispatch(ADD, [f32(1), f32(2)])) == [[3]]


def test_a_dispatch_cannot_be_captured(device):
    backend, inputs, outputs = rb.backend(device), [f32(1), f32(2)], rb.Outputs()
    backend.dispatch_into(ADD, inputs, outputs)
    with rb.capture(device) as schedule, pytest.raises(rb.CaptureError, match="a dispatch .* cannot be recorded"):
        backend.dispatch_into(ADD, inputs, outputs)
    assert list(schedule.ops) == []


def test_a_failing_native_kernel_reports_its_status():
    program = rb.Program("fail", [rb.Out("y", rb.u8, 1)], native=Native(lambda *_: 7))
    with pytest.raises(rb.KernelError) as failure:
        rb.backend().dispatch(program, [])
    assert failure.value.status == 7


def test_inputs_outlive_a_list_that_is_cleared_during_the_call():
    def clear_then_copy(args, *_):
        inputs.clear()
        rb.full(1, 9, rb.u8)  # would take the input's block, had that been freed
        ctypes.memmove(args[1], args[0], 1)
        return 0

    program = rb.Program("copy", [rb.In("x", rb.u8, 1), rb.Out("y", rb.u8, 1)], native=Native(clear_then_copy))
    inputs = [rb.full(1, 5, rb.u8)]
    assert lists(rb.backend().dispatch(program, inputs)) == [[5]]


def test_a_backend_keeps_no_input_alive(device):
    backend, array = rb.backend(device), np.ones(2, "f4")
    alive = weakref.ref(array)
    backend.dispatch(ADD, [array, array])
    del array
    assert alive() is None


def test_a_backend_in_a_cycle_with_its_last_program_is_collected():
    backend = rb.backend()
    backend.dispatch(rb.Program("loop", [], native=Native(lambda *_, owner=backend: 0)), [])
    alive = weakref.ref(backend)
    del backend
    gc.collect()
    assert alive() is None


def test_a_backend_shows_its_device():
    assert (repr(rb.backend()), rb.Backend().device) == ("<Backend on cpu>", "cpu")
    assert (
        str(inspect.signature(rb.backend().dispatch_into)) == "(program, inputs, outputs, config=None, *, stream=None)"
    )
    with pytest.raises(rb.DeviceError, match="'tpu' is no device"):
        rb.backend("tpu")
