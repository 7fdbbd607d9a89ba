"""Kernel.run: its arguments and its checks."""

import inspect
import threading

import ml_dtypes
import numpy as np
import pytest

import rlxbuf as rb

AXPY = rb.Program(
    "axpy",
    [rb.In("x", rb.f32, "n"), rb.InOut("y", rb.f32, "n"), rb.Scalar("a", rb.f32), rb.Scalar("b", rb.i32)],
    body="y[i] += a * x[i] + b;",
)


def axpy(device):
    return AXPY.compile(device).run, rb.array([1, 2, 3], rb.f32, device), rb.full(3, 10, rb.f32, device)


def test_run_works_in_place_and_allocates_nothing(device):
    run, x, y = axpy(device)
    before = rb.stats()
    assert run(x, y, 1.5, 1) is None
    after = rb.stats()
    assert (after.allocations, after.bytes_to_device) == (before.allocations, before.bytes_to_device)
    assert y.to_host().tolist() == [12.5, 14, 15.5]


def test_arguments_go_in_order_or_by_name(device):
    run, x, y = axpy(device)
    run(b=1, a=2, y=y, x=x)
    run(x, y, b=1, a=2, stream=None)
    run(x, y, 2, 1, stream=None)
    run(x, y, 2, 1, **{"".join(["str", "eam"]): None})
    assert y.to_host().tolist() == [22, 30, 38]
    assert str(inspect.signature(run)) == "(*args, stream=None, **kwargs)"


@pytest.mark.parametrize(
    ("count", "keywords", "message"),
    [
        (0, {}, "takes 4 arguments, got 0 without 'x', 'y', 'a', 'b'"),
        (2, {"b": 1}, "takes 4 arguments, got 3 without 'a'"),
        (3, {"stream": None}, "takes 4 arguments, got 3 without 'b'"),
        (1000, {}, "takes 4 arguments, got 1000"),
        (3, {"n": 3}, "has no parameter 'n'"),
        (3, {"a": 1}, "got 'a' both in order and by name"),
    ],
)
def test_a_wrong_argument_list_is_refused_with_the_signature(device, count, keywords, message):
    run, x, y = axpy(device)
    with pytest.raises(rb.ProgramError) as caught:
        run(*[x, y, *[1] * 998][:count], **keywords)
    assert str(caught.value) == (
        f"axpy.run {message}. Fix: call it as axpy(x: In f32[n], y: InOut f32[n], a: Scalar f32, b: Scalar i32)."
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        (3, rb.f64, rb.DTypeError, "must be f32[n], got f64[3]. Fix: it is written"),
        (3, rb.i32, rb.DTypeError, "must be f32[n], got i32[3]. Fix: it is written"),
        (3, rb.c64, rb.DTypeError, "must be f32[n], got c64[3]. Fix: pass f32 values;"),
        (2, rb.f32, rb.ShapeError, "must be f32[n] with n=3, got f32[2]. Fix: "),
        (4, rb.f32, rb.ShapeError, "must be f32[n] with n=3, got f32[4]. Fix: "),
        ((3, 1), rb.f32, rb.ShapeError, "must be f32[n] with n=3, got f32[3, 1]. Fix: "),
    ],
)
def test_a_buffer_of_another_dtype_or_shape_is_refused(device, shape, dtype, error, message):
    run, x, _ = axpy(device)
    y = rb.zeros(shape, dtype, device)
    with pytest.raises(error) as caught:
        run(x, y, 1, 1)
    assert str(caught.value).startswith(f"axpy.run: argument 2 'y' {message}")
    assert not y.to_host().numpy().any()


def test_fixed_and_repeated_dimensions_are_checked(device):
    params = [rb.In("m", rb.i32, ("n", "n", 2)), rb.Out("size", rb.i64, ())]
    run = rb.Program("square", params, body="*size = n;", over=1).compile(device).run
    size = rb.zeros((), rb.i64, device)
    run(rb.empty((3, 3, 2), rb.i32, device), size)
    for shape in (4, 3, 2), (4, 4, 1):
        with pytest.raises(rb.ShapeError, match=r"argument 1 'm' must be i32\[n, n, 2\] with n=4"):
            run(rb.empty(shape, rb.i32, device), size)
    assert size.to_host().tolist() == 3


@pytest.mark.parametrize("value", [None, 1.0, [1.0, 2.0, 3.0], "abc"])
def test_what_is_no_buffer_is_refused_by_name(device, value):
    run, x, _ = axpy(device)
    with pytest.raises(TypeError, match=f"axpy.run: argument 2 'y'.*{type(value).__name__}.*Fix: "):
        run(x, value, 1, 1)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (1, 2**31, rb.CastError, "argument 4 'b': 2147483648 is out of range for i32"),
        (1, 2**32 + 5, rb.CastError, "argument 4 'b': 4294967301 is out of range for i32"),
        (1, 0.5, rb.CastError, "argument 4 'b': 0.5 is not a whole number"),
        (1e39, 1, rb.CastError, "argument 3 'a': 1e.39 is out of range for f32"),
        (None, 1, rb.DTypeError, "argument 3 'a'.* got NoneType"),
        (np.ones(1), 1, rb.DTypeError, "argument 3 'a'.* got ndarray"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused(device, a, b, error, message):
    run, x, y = axpy(device)
    with pytest.raises(error, match=message):
        run(x, y, a, b)
    assert y.to_host().tolist() == [10, 10, 10]


SCALARS = {
    rb.bool: True, rb.i64: -(2**63), rb.i8: -128, rb.u64: 2**64 - 1, rb.i16: -32768, rb.f64: 0.1, rb.u8: 255,
    rb.i32: np.int64(-(2**31)), rb.u16: 65535, rb.c128: 0.1 - 2j, rb.f8e4m3: 448, rb.u32: 2**32 - 1, rb.f16: 65504,
    rb.f32: np.float32(0.1), rb.f8e5m2: -0.5, rb.bf16: ml_dtypes.bfloat16(3), rb.c64: 1 + 2j, rb.i4: -8, rb.u4: 15,
    rb.f4e2m1: -6,
}  # fmt: skip


def test_scalars_of_every_type_arrive_exactly(device):
    params = [rb.Scalar(f"a_{kind}", kind) for kind in SCALARS] + [rb.Out(f"y_{kind}", kind, 1) for kind in SCALARS]
    program = rb.Program("scalars", params, body="".join(f"y_{kind}[0] = a_{kind};" for kind in SCALARS))
    outputs = [rb.zeros(1, kind, device) for kind in SCALARS]
    program.compile(device).run(*SCALARS.values(), *outputs)
    assert [output.to_host()[0] for output in outputs] == list(SCALARS.values())


def test_a_written_buffer_may_touch_but_not_overlap_another_argument(device):
    run = AXPY.compile(device).run
    memory = rb.full(6, 1, rb.f32, device)
    for x, y in (memory, memory), (memory[:3], memory[2:5]), (memory[2:5], memory[:3]):
        with pytest.raises(rb.LayoutError, match="argument 2 'y' overlaps argument 1 'x', and one of them is written"):
            run(x, y, 1, 0)
    run(memory[:3], memory[3:], 1, 0)
    run(memory[2:2], memory[2:2], 1, 0)
    assert memory.to_host().tolist() == [1, 1, 1, 2, 2, 2]


def test_inputs_may_overlap_each_other_but_not_an_earlier_output(device):
    params = [rb.Out("c", rb.i32, "n"), rb.In("a", rb.i32, "n"), rb.In("b", rb.i32, "n")]
    run = rb.Program("add", params, body="c[i] = a[i] + b[i];").compile(device).run
    a, c = rb.array([1, 2], rb.i32, device), rb.zeros(2, rb.i32, device)
    run(c, a, a)
    with pytest.raises(rb.LayoutError, match="argument 3 'b' overlaps argument 1 'c'"):
        run(c, a, c)
    assert c.to_host().tolist() == [2, 4]


def test_numpy_arrays_are_used_in_place():
    x, y = np.arange(3, dtype=np.float32), np.ones(3, np.float32)
    x.flags.writeable = False
    AXPY.compile().run(x, y, 2, 0)
    assert y.tolist() == [1, 3, 5]


def test_read_only_strided_misaligned_and_overlapping_arrays_are_refused():
    x = np.ones(3, np.float32)
    refused = {
        "read-only": np.frombuffer(bytes(12), np.float32),
        "(strided|contiguous)": np.zeros(6, np.float32)[::2],
        "align": np.frombuffer(bytearray(14), np.float32, offset=2),
        "overlaps": x[:],
    }
    for cause, y in refused.items():
        before = y.tolist()
        with pytest.raises(rb.LayoutError, match=f"axpy.run: argument 2 'y'.*{cause}.*Fix: "):
            AXPY.compile().run(x, y, 1, 1)
        assert y.tolist() == before


def test_data_on_another_device_is_refused(cuda):
    here, there = rb.zeros(3, rb.f32), rb.zeros(3, rb.f32, cuda)
    with pytest.raises(rb.DeviceError, match=r"argument 2 'y' is on cuda:0, but the kernel is on cpu. Fix: it is"):
        AXPY.compile().run(here, there, 1, 1)
    for host in here, here.numpy(), rb.zeros(3, rb.f32, pinned=True):
        with pytest.raises(rb.DeviceError, match="argument 1 'x' is on cpu, but the kernel is on cuda:0"):
            AXPY.compile(cuda).run(host, there, 1, 1)


def test_a_kernel_runs_on_the_given_stream(cuda):
    stream, x, y = rb.Stream(cuda), rb.full(3, 1, rb.f32, cuda), rb.zeros(3, rb.f32, cuda)
    AXPY.compile(cuda).run(x, y, 2, 1, stream=stream)
    assert y.to_host().tolist() == [3, 3, 3]
    with pytest.raises(rb.DeviceError, match="stream"):
        AXPY.compile().run(x.to_host(), y.to_host(), 2, 1, stream=stream)


def test_a_recorded_call_freezes_its_scalars_and_outlives_its_program(device):
    x, y = rb.full(2, 1, rb.f32, device), rb.zeros(2, rb.f32, device)
    with rb.capture(device) as step:
        for a in 1, 10:
            rb.Program(AXPY.name, AXPY.params, body=AXPY.body).compile(device).run(x, y, a, 100)
    step.replay(2)
    assert y.to_host().tolist() == [422, 422]


def test_eight_threads_compile_and_share_one_kernel(device, threads):
    threads(3)
    count = 300_000 if device == "cpu" else 100
    program, x = rb.Program(AXPY.name, AXPY.params, body=AXPY.body), rb.full(count, 1, rb.f32, device)
    outputs, kernels, start = [rb.zeros(count, rb.f32, device) for _ in range(8)], set(), threading.Barrier(8)

    def work(k):
        start.wait()
        kernels.add(program.compile(device))
        for _ in range(20):
            program.compile(device).run(x, outputs[k], k, 1)

    workers = [threading.Thread(target=work, args=[k]) for k in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(kernels) == 1
    assert [np.unique(y.to_host().numpy()).tolist() for y in outputs] == [[20 * (k + 1)] for k in range(8)]
