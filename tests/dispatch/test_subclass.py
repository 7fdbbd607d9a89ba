import numpy as np
import pytest

import rlxbuf as rb

ECHO = rb.Program("echo", [])
SCALE = rb.Program(
    "scale", [rb.In("x", rb.u32, "n"), rb.Scalar("k", rb.u32), rb.Out("y", rb.u32, "n")], body="y[i] = x[i] * k;"
)


class Scripted(rb.Backend):
    """Answers with ``reply(inputs)``, and never calls Backend.__init__."""

    def __init__(self, reply=list):
        self.reply, self.calls = reply, []

    def dispatch_bytes(self, program, inputs, config=None):
        self.calls.append((program, inputs, config))
        return self.reply(inputs)


class Counting(rb.Backend):
    calls = 0

    def dispatch_bytes(self, program, inputs, config=None, **options):
        self.calls, self.options = self.calls + 1, options
        return super().dispatch_bytes(program, inputs, config, **options)


def u32(*values):
    return rb.array(values, rb.u32)


def lists(buffers):
    return [buffer.tolist() for buffer in buffers]


def test_an_echo_backend_returns_the_same_values_at_the_same_addresses():
    backend, outputs, addresses = Scripted(), rb.Outputs(), set()
    assert lists(backend.dispatch_u32(ECHO, [u32(1, 2, 0x01020304)])) == [[1, 2, 0x01020304]]
    for first in range(3):
        backend.dispatch_u32_into(ECHO, [u32(first, 2, 0x01020304)], outputs)
        assert lists(outputs) == [[first, 2, 0x01020304]]
        addresses.add(outputs[0].ptr)
    assert len(addresses) == 1


def test_a_program_without_parameters_constrains_nothing():
    backend = Scripted(lambda inputs: [b"ab"] * 300)
    assert (
        lists(backend.dispatch(ECHO, [b"x", 1.5, np.ones(2)], rb.DispatchConfig(dims={"any": 3}))) == [[97, 98]] * 300
    )
    _, inputs, config = backend.calls[0]
    assert (bytes(inputs[0]), inputs[1], len(inputs[2]), config.dims) == (b"x", 1.5, 16, {"any": 3})
    assert lists(Scripted().dispatch_pod(ECHO, [rb.array([1, -2], rb.i4)], rb.i4)) == [[1, -2]]


def test_an_override_receives_read_only_bytes_given_scalars_and_every_size():
    backend, x, k = Scripted(lambda inputs: inputs[:1]), u32(1, 2), np.int8(3)
    (result,) = backend.dispatch(SCALE, [x, k], rb.DispatchConfig(8))
    ((program, (view, scalar), config),) = backend.calls
    assert (program, config) == (SCALE, rb.DispatchConfig(8, {"n": 2}))
    assert scalar is k
    assert (type(view), view.readonly, view.format, bytes(view)) == (memoryview, True, "B", bytes(x))
    assert (x.readonly, result.readonly, result.tolist()) == (False, False, [1, 2])
    assert result.ptr != x.ptr


def test_results_take_their_declared_shapes_from_any_bytes_like_object():
    params = [rb.Out("m", rb.u16, (2, 1)), rb.Out("r", rb.u16, 9, (2, 4)), rb.Out("p", rb.i4, 3)]
    backend = Scripted(lambda _: (memoryview(b"-\1\0\2\0")[1:], np.array([7], "u2"), bytearray(b"\x21\xfd")))
    results = backend.dispatch(rb.Program("shapes", params), [])
    assert (lists(results), bytes(results[2].host_bytes())) == ([[[1], [2]], [7], [1, 2, -3]], b"\x21\x0d")


def test_an_override_may_call_super(device):
    backend, outputs, stream = Counting(device), rb.Outputs(), rb.Stream(device)
    assert lists(backend.dispatch(SCALE, [u32(1, 2), 3])) == [[3, 6]]
    assert (backend.calls, backend.options) == (1, {})
    backend.dispatch_u32_into(SCALE, [u32(1, 2), 4], outputs, stream=stream)
    assert (lists(outputs), backend.calls, backend.options) == ([[4, 8]], 2, {"stream": stream})


def test_super_receives_the_sizes_that_lengths_could_not_give():
    program = rb.Program("odd", [rb.InOut("p", rb.u4, ("r", "c"))], over=1, body="")
    assert lists(Counting().dispatch(program, [rb.array([[1, 2, 3]], rb.u4)])) == [[[1, 2, 3]]]


def test_a_subclass_that_overrides_nothing_runs_on_the_cpu_without_init():
    class Bare(rb.Backend):
        def __init__(self):
            pass

    assert (repr(Bare()), lists(Bare().dispatch(SCALE, [u32(2), 2]))) == ("<Bare on cpu>", [[4]])


def test_returned_views_of_the_slots_are_read_before_those_are_overwritten():
    backend, outputs = Scripted(lambda inputs: inputs[::-1]), rb.Outputs()
    backend.dispatch_u32_into(ECHO, [u32(1), u32(2)], outputs)
    backend.dispatch_u32_into(ECHO, outputs, outputs)
    assert lists(outputs) == [[1], [2]]


@pytest.mark.parametrize(
    ("program", "reply", "error", "message"),
    [
        (ECHO, [b"abc"], rb.ShapeError, "output 0 of Scripted.dispatch_bytes has 3 bytes.*whole number of 4-byte"),
        (ECHO, [b"good", b"bad"], rb.ShapeError, "output 1 .* whole number of 4-byte"),
        (ECHO, [bytes(8), bytes(4)], rb.BudgetError, "take 12 bytes, over max_output_bytes=8"),
        (SCALE, [b"abc"], rb.ShapeError, "output 0 .* whole number of 4-byte"),
        (SCALE, [bytes(8)], rb.ShapeError, "output 0 .* has 8 bytes, but program 'scale' declares 4"),
        (SCALE, [bytes(12)], rb.BudgetError, "output 0 has 12"),
        (SCALE, [], rb.ProgramError, "returned 0 outputs, but program 'scale' has 1"),
        (SCALE, bytes(4), TypeError, "Scripted.dispatch_bytes returned bytes"),
        (SCALE, [None], TypeError, "output 0 of Scripted.dispatch_bytes"),
    ],
)
def test_a_bad_reply_is_named_and_leaves_the_outputs_as_it_was(program, reply, error, message):
    outputs = rb.Outputs()
    Scripted().dispatch_u32_into(ECHO, [u32(9)], outputs)
    before = list(outputs)
    with pytest.raises(error, match=message):
        Scripted(lambda _: reply).dispatch_u32_into(program, [u32(1), 2], outputs, rb.DispatchConfig(8))
    assert (list(outputs), lists(outputs)) == (before, [[9]])


@pytest.mark.parametrize(
    ("program", "inputs", "error", "message"),
    [
        (SCALE, lambda: [u32(1, 2), 1], rb.BudgetError, "take 8 bytes"),
        (SCALE, lambda: [u32(1), -1], rb.CastError, "argument 2 'k'"),
        (SCALE, lambda: [u32(1)], rb.ProgramError, "takes 2 inputs"),
        (ECHO, lambda: [np.ones(1)], rb.DTypeError, r"'echo': argument 1 must hold u32, got f64\[1\]"),
        (ECHO, lambda: [None], TypeError, "'echo': argument 1"),
    ],
)
def test_a_refused_call_never_reaches_the_override(program, inputs, error, message):
    backend = Scripted()
    with pytest.raises(error, match=message):
        backend.dispatch_u32(program, inputs(), rb.DispatchConfig(4))
    assert backend.calls == []


def test_an_override_is_given_no_device_memory(cuda):
    with pytest.raises(rb.DeviceError, match="'echo': argument 1 is on cuda:0"):
        Scripted().dispatch(ECHO, [rb.zeros(1, rb.u8, cuda)])


def test_an_override_that_raises_frees_the_outputs():
    outputs = rb.Outputs()
    with pytest.raises(ZeroDivisionError):
        Scripted(lambda _: 1 / 0).dispatch_into(ECHO, [], outputs)
    Scripted().dispatch_into(ECHO, [b"a"], outputs)
    assert lists(outputs) == [[97]]


def test_an_override_that_calls_a_typed_call_ends_in_a_recursion_error():
    class Endless(rb.Backend):
        def dispatch_bytes(self, program, inputs, config=None):
            return self.dispatch(program, inputs, config)

    with pytest.raises(RecursionError):
        Endless().dispatch(ECHO, [])
