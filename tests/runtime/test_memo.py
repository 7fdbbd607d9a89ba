"""The memo serves a call that comes back, and no call in which anything has changed."""

import ctypes
import pickle
import sys
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import rlxbuf as rb
from rlxbuf.runtime._memo import hits

PARAMS = [rb.In("a", rb.i32, "n"), rb.Scalar("k", rb.i32), rb.InOut("y", rb.i32, "n")]
ADD = rb.Program("add", PARAMS, body="y[i] += a[i] + k;")
TWIN = rb.Program("add", PARAMS, body="y[i] -= a[i] + k;")


def is_hit(call, *args, **options):
    before = hits()
    call(*args, **options)
    return hits() > before


def warm(call, *args, **options):
    assert any(is_hit(call, *args, **options) for _ in range(5)), "the call is never remembered"


def ints(device="cpu", n=4):
    return rb.full(n, 1, rb.i32, device)


def test_a_kernel_call_hits_with_other_scalars_and_by_name(device):
    run, a, y = ADD.compile(device).run, ints(device), ints(device)
    warm(run, a, 0, y)
    y.fill(0)
    assert is_hit(run, a, 5, y)
    assert is_hit(run, y=y, a=a, k=np.int8(10))
    assert y.to_host().tolist() == [17] * 4


def test_a_kernel_call_misses_with_another_kernel_buffer_or_order(device):
    run, a, y = ADD.compile(device).run, ints(device), ints(device)
    warm(run, a, 0, y)
    assert not is_hit(TWIN.compile(device).run, a, 0, y)
    assert not is_hit(run, a[:], 0, y)
    assert not is_hit(run, y, 0, a)
    assert is_hit(run, a, 0, y)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.setflags(write=False),
        lambda x: setattr(x, "shape", (4, 2)),
        lambda x: setattr(x, "dtype", np.uint32),
        lambda x: x.resize((2, 1 << 16), refcheck=False),
    ],
    ids=["flags", "shape", "dtype", "memory"],
)
def test_an_array_that_has_changed_in_place_misses(change):
    state, mask = np.ones((2, 4), np.int32), np.zeros(2, bool)
    rb.wrap(np.ones(1, np.uint32))
    warm(rb.reset_lanes, state, 0, mask)
    change(state)
    before = hits()
    with pytest.raises(rb.Error) if not state.flags.writeable or len(state) == 4 else nullcontext():
        rb.reset_lanes(state, 0, mask)
    assert hits() == before


def test_equal_dtype_objects_all_hit_whichever_came_first():
    for dtype in (pickle.loads(pickle.dumps(np.dtype(np.int16))), np.dtype(np.int16)):
        warm(rb.reset_lanes, np.ones(4, dtype), 0, ints())


def test_a_reset_hits_with_any_mask_that_fits(device):
    states, fresh, saves = ([ints(device), ints(device)] for _ in range(3))
    fresh[1].fill(7)
    warm(rb.reset_lanes, states, fresh, rb.zeros(4, rb.bool, device), save=saves)
    assert is_hit(rb.reset_lanes, states, fresh, rb.array([0, 0.5, -0.0, 0], rb.f16, device), save=saves)
    assert states[1].to_host().tolist() == [1, 7, 1, 1]


def test_a_mask_that_is_a_state_hits_only_as_that_state():
    x, done = ints(), ints()
    warm(rb.reset_lanes, [x, done], 0, done)
    x.fill(5), done.fill(0)
    assert not is_hit(rb.reset_lanes, [x, done], 0, rb.array([1, 0, 0, 0]))
    assert x.tolist() == [0, 5, 5, 5]
    with pytest.raises(rb.LayoutError, match="overlaps"):
        rb.reset_lanes([x, done], 0, done.view(rb.u8)[:4])


@pytest.mark.parametrize("changed", ["state", "reset_to", "axis", "save"])
def test_a_reset_misses_when_any_other_argument_differs(changed):
    def square():
        return rb.zeros((4, 4), rb.i32)

    given = {"state": [square()], "reset_to": [0], "mask": ints(), "axis": [0], "save": [square()]}
    warm(rb.reset_lanes, **given)
    given[changed][0] = 1 if changed in ("reset_to", "axis") else square()
    assert not is_hit(rb.reset_lanes, **given)


@pytest.mark.parametrize("sets", [2, 7, 14, 60])
@pytest.mark.parametrize("make", [ints, lambda: np.ones(4, np.int32)], ids=["buffers", "arrays"])
def test_resets_in_turn_all_hit(sets, make):
    state, mask = make(), ints()
    calls = [(state, make()) if k % 2 else (make(), 0) for k in range(sets)]
    for _ in range(6):
        outcomes = [is_hit(rb.reset_lanes, *call, mask) for call in calls]
    assert all(outcomes)


def test_more_calls_than_fit_are_still_right():
    run, a, ys = ADD.compile().run, ints(), [ints() for _ in range(1000)]
    for k, y in enumerate(ys):
        for _ in range(4):
            run(a, k, y)
    assert [y[0] for y in ys] == [5 + 4 * k for k in range(1000)]


def test_a_dispatch_hits_until_an_input_a_slot_or_an_option_differs():
    into, outputs, a, y = rb.backend().dispatch_into, rb.Outputs(), ints(), np.ones(4, np.int32)
    warm(into, ADD, [a, 0, y], outputs)
    y[0] = 10
    assert is_hit(into, ADD, [a, 2, y], outputs)
    assert outputs[0].tolist() == [13, 4, 4, 4]
    assert not is_hit(into, TWIN, [a, 0, y], outputs)
    assert not is_hit(into, ADD, [a[:], 0, y], outputs)
    assert not is_hit(into, ADD, [a, 0, y], rb.Outputs())
    assert not is_hit(into, ADD, [a, 0, y], outputs, rb.DispatchConfig(max_output_bytes=99))
    assert not is_hit(rb.backend().dispatch_pod_into, ADD, [a, 0, y], rb.i32, outputs)
    assert is_hit(into, ADD, [a, 0, y], outputs)


def test_a_capture_records_a_hit_with_its_own_scalars_and_refuses_arrays(device):
    run, a, y = ADD.compile(device).run, ints(device), ints(device)
    warm(run, a, 0, y)
    y.fill(0)
    with rb.capture(device) as schedule:
        assert is_hit(run, a, 1, y) and is_hit(run, a, 10, y)
    del a
    schedule.replay()
    assert y.to_host().tolist() == [13] * 4
    arrays = np.ones(4, np.int32), 0, np.ones(4, np.int32)
    warm(ADD.compile().run, *arrays)
    with pytest.raises(rb.CaptureError), rb.capture():
        ADD.compile().run(*arrays)


def test_each_thread_has_its_own():
    run, a, y, seen = ADD.compile().run, ints(), ints(), []
    warm(run, a, 0, y)
    thread = threading.Thread(target=lambda: seen.extend(is_hit(run, a, 0, y) for _ in range(4)))
    thread.start()
    thread.join()
    assert (seen[0], seen[-1]) == (False, True)


def test_a_call_from_inside_a_remembered_one_leaves_its_scalars_alone():
    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.POINTER(ctypes.c_int32)), *[ctypes.c_int64] * 3)
    def nest(args, *_):
        if args[0][0] == 1:
            run(2)
        seen.append(args[0][0])
        return 0

    run = rb.Program("nest", [rb.Scalar("k", rb.i32)], native=nest).compile().run
    warm(run, 0)
    assert is_hit(run, 1)
    assert seen[-2:] == [2, 1]


def test_a_long_reset_holds_the_states_that_another_thread_drops_from_its_list(threads):
    threads(1)
    states, mask, go = [rb.empty((1 << 14, 1 << 12), rb.i32)], rb.zeros(1 << 14, rb.bool), threading.Event()
    warm(rb.reset_lanes, states, 0, mask)
    mask.fill(True)
    blocks = [rb.stats().live_blocks]
    thread = threading.Thread(target=lambda: go.wait() and (states.clear(), blocks.append(rb.stats().live_blocks)))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(10)  # the thread then runs only once the reset has released the GIL
    try:
        go.set()
        assert is_hit(rb.reset_lanes, states, 0, mask)
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert blocks == [blocks[0]] * 2
    assert rb.stats().live_blocks == blocks[0] - 1
