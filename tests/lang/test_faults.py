"""A fault is a LaneError for the lowest lane, wherever the kernel runs."""

import pickle
import threading

import numpy as np
import pytest
from lang.support import fault, kernel, load, run

import rlxbuf as rb

FAULTS = {
    "y[i] = board[i, x[i], 4]": "board[2, 10, 4] is outside u8[4, 10, 10]",
    "y[i] = board[i, 0, 5 - x[i]]": "board[2, 0, -5] is outside u8[4, 10, 10]",
    "y[i] = board[i][x[i]][0]": "board[2, 10] is outside u8[4, 10, 10]",
    "y[i] = x[i + 2]": "x[4] is outside i32[4]",
    "y[i] = (1, 2)[x[i]]": "(1, 2)[10] is outside a tuple of 2",
    "y[i] = rl.zeros(3, i32)[x[i]]": "rl.zeros(3, i32)[10] is outside its shape [3]",
    "y[i] = rl.sum(board[i, 0, 5 - x[i] :])": "a slice has the computed bound -5",
    "y[i] = rl.sum(board[i, 0, x[i] // 2 :] * board[i, 1])": "rows of the shapes [5] and [10] do not agree",
    "y[i] = rl.max(board[i, 0, x[i] :])": "rl.max got an empty row",
    "y[i] = 7 // (x[i] - 10) % 2": "the integer 7 is divided by zero",
    "y[i] = 1 << 5 - x[i]": "a shift by -5, which is negative",
    "y[i] = x[i] * 30": "300 does not fit y, which holds u8",
    "y[i] = u8(f32(x[i]) / 4) if x[i] > 1 else 0": "2.5 does not fit u8",
    "y[i] = int(f32(1) / (10 - x[i]))": "inf cannot be made an integer of 64 bits",
    "y[i] = rl.Random(0, i, 0).integers(x[i], 5)": "integers(10, 5) has no number to draw",
    "for k in range(0, 1, 10 - x[i]): pass": "the step of range is 0",
    "assert x[i] < 5": "assert x[i] < 5 failed",
    "assert x[i] < 5, f'got {x[i] * f32(0.01)} and {x[i] / 3:.2f}'": "assert x[i] < 5 failed: got 0.099999994 and 3.33",
}
ARGUMENTS = {"x": np.array([0, 1, 10, 10], "i4"), "y": np.zeros(4, "u1"), "board": np.zeros((4, 10, 10), "u1")}


@pytest.mark.parametrize("body", FAULTS)
def test_a_fault_names_its_line_its_lane_and_its_values(body, ways):
    program = kernel("x: In[i32, n], y: Out[u8, n], board: In[u8, n, 10, 10]", body)
    error = fault(program, ways, **ARGUMENTS)
    assert str(error).startswith(f"kernel.py:3: lane 2: {FAULTS[body]}. Fix: ")
    assert (error.lane, error.lineno, error.step, isinstance(error, rb.KernelError)) == (2, 3, None, True)
    run(program, ways, **{name: x[:0] for name, x in ARGUMENTS.items()})


def test_a_fault_in_a_helper_names_the_calls_and_each_index_of_the_lane(ways):
    source = """
        def get(x, k):
            return x[k]
        @rl.program(over=(n, m))
        def k(i, j, x: In[f32, q], y: Out[f32, n, m]):
            y[i, j] = get(x, i * j)
    """
    error = fault(load(source)["k"], ways, x=np.zeros(4, "f4"), y=np.zeros((3, 4), "f4"))
    assert str(error).startswith("kernel.py:2: lane (2, 2): x[4] is outside f32[4], called from kernel.py:5. Fix")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.lane, copy.lineno) == (rb.LaneError, str(error), (2, 2), 2)


def test_a_fault_whose_value_is_never_used_is_still_a_fault(ways):
    assert fault(kernel("x: In[f32, n]", "unused = x[i + 1]"), ways, x=np.zeros(3, "f4")).lane == 2


GATHER = "x: In[i64, n], y: Out[i64, n]", "y[i] = x[x[i]]"


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_lowest_lane_is_reported_at_any_thread_count(threads, count):
    threads(count)
    program, x = kernel(*GATHER), np.zeros(1 << 21, "i8")
    for lowest in 2_000_000, 1_000_001, 77:
        program(np.zeros_like(x), np.zeros_like(x))
        x[lowest::4099] = -1
        assert fault(program, ["cpu"], x=x, y=x).lane == lowest


def test_a_lane_that_never_ends_does_not_hide_a_lower_fault(threads):
    threads(2)
    body = "k = 0\nwhile k < 3000 or i > 5100:\n    k += 1\n    x[i] += 1\nassert i != 5000"
    assert fault(kernel("x: InOut[f32, n]", body), ["cpu"], x=np.zeros(20_000, "f4")).lane == 5000


def test_ctrl_c_stops_a_lane_that_never_ends(run_python):
    source = """
        import signal, numpy as np, pytest
        from lang.support import kernel
        program = kernel("x: InOut[f32, n]", "while x[i] >= 0:\\n    x[i] += 1").compile()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for lanes in 1, 1000:
            for _ in range(5):
                program.run(np.full(lanes, -1, "f4"))
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                program.run(np.zeros(lanes, "f4"))
    """
    run_python(source)


def counting(device):
    program = kernel("x: InOut[i64, n], table: In[f32, 5]", "x[i] += i\nunused = table[x[i]]")
    return program, program.zeros(device, n=3)


def test_a_replay_stops_and_says_at_which_step(device):
    (program, buffers), steps = counting(device), rb.zeros(1, "i64", device)
    with rb.capture(device) as step:
        kernel("steps: InOut[i64, n]", "steps[i] += 1")(steps)
        program(**buffers)
    for _ in range(2):
        with pytest.raises(
            rb.LaneError, match=r"lane 2: table\[6\] is outside f32\[5\], in step 2 of the replay \(op 1\)"
        ):
            step.replay(50)
            rb.synchronize()
        assert rb.array(steps).tolist() == [3]
        buffers["x"].fill(0), steps.fill(0)
    step.replay(2)
    with pytest.raises(rb.LaneError) as caught:
        step.replay()
        rb.synchronize()
    assert caught.value.step == 0


def test_a_cast_that_can_fail_is_recorded(device):
    x, small = rb.array([0, 100, 200], "i64", device), rb.zeros(3, rb.u8, device)
    with rb.capture(device) as step:
        kernel("x: InOut[i64, n]", "x[i] += 25")(x)
        small.cast_from(x)
    step.replay(2)
    assert rb.array(small).tolist() == [50, 150, 250]
    x.copy_from(rb.array([0, 190, 200], "i64"))
    with pytest.raises(rb.CastError, match=r"step 2 of the replay \(op 1\).*265") as caught:
        step.replay(9)
        rb.synchronize()
    assert (caught.value.index, caught.value.value, caught.value.step) == (1, 265, 2)


def test_a_dispatch_and_a_graph_raise_it_too(device):
    program = kernel(*GATHER)
    with pytest.raises(rb.LaneError, match="lane 1"):
        rb.backend(device).dispatch(program, [rb.array([0, 9], "i64")])
    assert rb.backend(device).dispatch(program, [rb.array([1, 0], "i64")])[0].tolist() == [0, 1]
    graph = rb.Graph("g")
    graph.set_outputs(graph.call(program, graph.input("x", "n", "i64")))
    schedule = graph.compile({"x": rb.array([0, 0, 3], "i64", device)})
    with pytest.raises(rb.LaneError, match="lane 2"):
        schedule.replay()
        rb.array(schedule.outputs[0])


WAITS = {
    "synchronize": lambda x, stream: rb.synchronize(),
    "stream": lambda x, stream: stream.synchronize(),
    "event": lambda x, stream: stream.record().synchronize(),
    "query": lambda x, stream: [event.done() for event in [stream.record()] for _ in range(10**6)],
    "download": lambda x, stream: rb.array(x),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_on_cuda_the_next_wait_raises_once_and_later_kernels_are_skipped(simulator, wait):
    program, stream = kernel(*GATHER), rb.Stream()
    bad, good, y = (rb.array(values, "i64", "cuda") for values in ([0, 5], [1, 0], [7, 7]))
    kernels = program.compile("cuda")
    waits = [simulator.calls(name) for name in ("cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize")]
    kernels.run(bad, rb.empty(2, "i64", "cuda"), stream=stream)
    kernels.run(good, y, stream=stream)
    assert waits == [
        simulator.calls(name) for name in ("cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize")
    ]
    with pytest.raises(rb.LaneError, match="lane 1"):
        wait(y, stream)
    assert rb.array(y).tolist() == [7, 7]
    program(good, y)
    assert rb.array(y).tolist() == [0, 1]


def test_a_thread_whose_kernel_was_skipped_hears_of_the_fault_too(simulator):
    program, errors = kernel(*GATHER), []
    bad, good, y = (rb.array(values, "i64", "cuda") for values in ([5, 5], [1, 0], [7, 7]))
    launched, found = threading.Event(), threading.Event()

    def wait(call):
        with pytest.raises(rb.LaneError) as caught:
            call()
        errors.append(str(caught.value))

    def other():
        program(good, y)
        launched.set()
        found.wait()
        wait(lambda: rb.array(y))

    program(bad, rb.empty(2, "i64", "cuda"))
    thread = threading.Thread(target=other)
    thread.start()
    launched.wait()
    wait(rb.synchronize)
    found.set()
    thread.join()
    assert errors == [errors[0]] * 2


def test_a_fault_that_another_library_waited_for_is_raised_by_the_next_launch_or_at_exit(simulator, run_python):
    source = """
        import sys, cudasim, pytest
        cudasim.activate()
        import rlxbuf as rb
        from lang.support import kernel
        program, x = kernel("x: In[i64, n]", "assert x[i]"), rb.zeros(2, "i64", "cuda")
        program(x)
        cudasim.take_violations()
        pytest.raises(rb.LaneError, program, x)
        program(x)
        cudasim.take_violations()
        sys.stderr = sys.stdout
    """
    assert "LaneError: kernel.py:3: lane 0: assert" in run_python(source)


def test_an_assert_may_bring_its_own_fix(ways):
    program = kernel("x: In[i32, n]", 'assert x[i] > 0, f"the count is {x[i]}. Fix: start from 1."')
    error = fault(program, ways, x=np.int32([1, 0]))
    assert str(error).endswith("lane 1: the count is 0. Fix: start from 1.")
