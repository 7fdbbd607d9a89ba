"""The code in a `Fix:` is run as it stands, and the call must then do what the caller wanted."""

import array
import re

import numpy as np
import pytest

import rlxbuf as rb

VALUES = [1, 2, 3, 4]
ADD = rb.Program("add", [rb.In("x", rb.i32, "n"), rb.InOut("y", rb.i32, "n")], body="y[i] += x[i];")


def read_only(values):
    values.flags.writeable = False
    return values


def misaligned():
    values = np.zeros(17, "u1")[1:].view("i4")
    values[:] = VALUES
    return values


UNFIT = {
    "NumPy int64": lambda: np.array(VALUES),
    "NumPy strided": lambda: np.repeat(np.array(VALUES, "i4"), 2)[::2],
    "NumPy strided f64": lambda: np.repeat(np.array(VALUES, "f8"), 2)[::2],
    "NumPy big-endian": lambda: np.array(VALUES, ">i4"),
    "NumPy misaligned": misaligned,
    "NumPy objects": lambda: np.array(VALUES, object),
    "NumPy read-only i64": lambda: read_only(np.array(VALUES)),
    "buffer f32": lambda: rb.array(VALUES, rb.f32),
    "buffer u8": lambda: rb.array(VALUES, rb.u8),
    "array.array": lambda: array.array("h", VALUES),
    "strided memoryview": lambda: memoryview(array.array("i", [1, 0, 2, 0, 3, 0, 4, 0]))[::2],
    "list": lambda: list(VALUES),
}


def follow(call, name, **names):
    """Evaluates ``call``, which must be refused for the argument ``name``, and does what the error says."""
    names |= {"rb": rb}
    with pytest.raises((rb.Error, TypeError, BufferError)) as caught:
        eval(call, names)
    fix = str(caught.value).rpartition("Fix: ")[2]
    code = re.findall("`(.*?)`", fix)
    in_place_of_name = rf"(?<![\w.]){re.escape(name)}(?![\w=])"
    if fix.startswith("pass `"):
        return eval(re.sub(in_place_of_name, code[0], call), names), names
    exec(code[0], names)
    result = eval(re.sub(in_place_of_name, "result", call) if "pass that" in fix else call, names)
    for statement in code[1:]:
        exec(statement, names)
    return result, names


def values(data):
    return rb.array(data, rb.i32).tolist()


@pytest.mark.parametrize("kind", UNFIT)
def test_an_input_of_a_kernel(device, kind):
    y = rb.zeros(4, rb.i32, device)
    follow("run(x, y)", "x", run=ADD.compile(device).run, x=UNFIT[kind](), y=y)
    assert values(y) == VALUES


@pytest.mark.parametrize("kind", UNFIT)
def test_an_output_of_a_kernel(device, kind):
    y = UNFIT[kind]()
    _, names = follow("run(x, y)", "y", run=ADD.compile(device).run, x=rb.full(4, 10, rb.i32, device), y=y)
    assert values(names["y"]) == [11, 12, 13, 14]
    assert (names["y"] is y) == (kind.startswith(("NumPy", "buffer", "array")) and "read-only" not in kind)


@pytest.mark.parametrize("make", [bytes, bytearray, memoryview, lambda data: memoryview(bytearray(data))])
@pytest.mark.parametrize("name", ["x", "y"])
def test_raw_bytes_are_read_as_the_values_that_they_hold(device, make, name):
    names = {key: rb.array(VALUES, rb.i32, device) for key in "xy"} | {name: make(np.array(VALUES, "i4").tobytes())}
    _, names = follow("run(x, y)", name, run=ADD.compile(device).run, **names)
    assert values(rb.wrap(names["y"]).view(rb.i32)) == [2, 4, 6, 8]


def test_an_iterator_as_an_input():
    y = rb.zeros(4, rb.i32)
    follow("run(x, y)", "x", run=ADD.compile().run, x=iter(VALUES), y=y)
    assert values(y) == VALUES


@pytest.mark.parametrize("y", [np.zeros(4, "u1"), np.zeros(8, "u1")[::2], np.zeros(4, ">i2"), array.array("B", VALUES)])
def test_results_that_an_output_cannot_hold_raise(y):
    with pytest.raises(rb.CastError):
        follow("run(x, y)", "y", run=ADD.compile().run, x=rb.full(4, 70_000, rb.i32), y=y)


@pytest.mark.parametrize("make", [lambda: read_only(np.array(VALUES, "i4")), lambda: rb.wrap(bytes(16)).view(rb.i32)])
def test_a_read_only_output(make):
    _, names = follow("run(x, y)", "y", run=ADD.compile().run, x=rb.full(4, 10, rb.i32), y=make())
    assert values(names["y"]) == [value + 10 for value in values(make())]


@pytest.mark.parametrize("dtype", [rb.i32, rb.f32])
@pytest.mark.parametrize(("here", "there"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_output_on_another_device(cuda, here, there, dtype):
    y = rb.array(VALUES, dtype, there)
    follow("run(x, y)", "y", run=ADD.compile(here).run, x=rb.full(4, 10, rb.i32, here), y=y)
    assert values(y) == [11, 12, 13, 14]


@pytest.mark.parametrize("name", ["x", "y"])
def test_an_argument_inside_a_capture(device, name):
    def record(x, y):
        with rb.capture(device) as step:
            ADD.compile(device).run(x, y)
        return step

    buffers = {key: rb.array(VALUES, rb.f32 if key == name else rb.i32, device) for key in "xy"}
    step, names = follow("record(x, y)", name, record=record, **buffers)
    names["x"].fill(5)
    step.replay()
    assert values(names["y"]) == [6, 7, 8, 9]


@pytest.mark.parametrize("kind", [kind for kind in UNFIT if kind not in ("list", "NumPy objects", "NumPy strided f64")])
def test_an_input_of_a_dispatch_or_a_copy(device, kind):
    y = rb.zeros(4, rb.i32, device)
    if "strided" in kind or "endian" in kind or "misaligned" in kind:  # their fix is the plain "copy it with rb.array"
        assert values(rb.backend(device).dispatch(ADD, [rb.array(UNFIT[kind]()), y.to_host()])[0]) == VALUES
        return
    results, _ = follow(
        "dispatch(ADD, [x, y])", "x", dispatch=rb.backend(device).dispatch, ADD=ADD, x=UNFIT[kind](), y=y.to_host()
    )
    follow("y.copy_from(src)", "src", y=y, src=UNFIT[kind]())
    assert values(results[0]) == values(y) == VALUES


def test_the_source_of_a_cast_on_another_device(cuda):
    y = rb.zeros(4, rb.i32, cuda)
    follow("y.cast_from(src)", "src", y=y, src=np.array(VALUES))
    assert values(y) == VALUES


@pytest.mark.parametrize("kind", UNFIT)
@pytest.mark.parametrize("name", ["reset_to", "save"])
def test_a_companion_of_a_reset(device, kind, name):
    names = {key: rb.array(VALUES, rb.i32, device) for key in ("reset_to", "save")} | {name: UNFIT[kind]()}
    state, mask = rb.full(4, 9, rb.i32, device), rb.array([1, 0, 0, 1], device=device)
    _, names = follow("rb.reset_lanes(state, reset_to, mask, save=save)", name, state=state, mask=mask, **names)
    assert (values(state), values(names["save"])) == ([1, 9, 9, 4], [9, 2, 3, 9])


@pytest.mark.parametrize("kind", ["NumPy strided", "NumPy big-endian", "NumPy read-only i64", "strided memoryview"])
def test_the_state_of_a_reset(kind):
    _, names = follow("rb.reset_lanes(state, 0, mask)", "state", state=UNFIT[kind](), mask=rb.array([1, 0, 0, 1]))
    assert values(names["state"]) == [0, 2, 3, 0]


@pytest.mark.parametrize("mask", [np.array([1, 0, 0, 1]), np.array([1, 9, 0, 9, 0, 9, 1])[::2].copy().data])
def test_the_mask_of_a_reset_on_another_device(cuda, mask):
    state = rb.array(VALUES, device=cuda)
    follow("rb.reset_lanes(state, 0, mask)", "mask", state=state, mask=mask)
    assert values(state) == [0, 2, 3, 0]


def test_a_mask_of_rank_2():
    state = rb.array(VALUES)
    follow("rb.reset_lanes(state, 0, mask)", "mask", state=state, mask=np.array([[1], [0], [0], [1]]).data)
    assert values(state) == [0, 2, 3, 0]


@pytest.mark.parametrize("kind", UNFIT)
@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_buffer_of_a_graph(side, kind):
    graph = rb.Graph("double")
    x = graph.input("the x", 4, rb.i32)
    graph.set_outputs(graph.call(ADD, x, x))
    inputs = {"the x": UNFIT[kind]() if side == "inputs" else rb.array(VALUES, rb.i32)}
    outputs = [UNFIT[kind]() if side == "outputs" else rb.zeros(4, rb.i32)]
    schedule, _ = follow("graph.compile(inputs, outputs)", side, graph=graph, inputs=inputs, outputs=outputs)
    inputs["the x"][0] = 50
    schedule.replay()
    assert values(outputs[0]) == [100, 4, 6, 8]


def test_a_value_that_array_cannot_cast():
    with pytest.raises(rb.CastError) as caught:
        rb.array(data := np.array([1.5, 300, np.nan]), rb.u8)
    assert eval(re.search("`(.*)`", str(caught.value))[1], {"rb": rb, "data": data}).tolist() == [1, 255, 0]


def test_bytes_for_a_device_buffer(cuda):
    buffer = rb.zeros(2, rb.u8, cuda)
    with pytest.raises(rb.DeviceError) as caught:
        buffer.decode_from(b"ab")
    exec(f"buffer{str(caught.value).partition('Fix: use ')[2][:-1]}", {"rb": rb, "buffer": buffer, "data": b"ab"})
    assert values(buffer) == [97, 98]
