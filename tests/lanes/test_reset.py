"""reset_lanes: its forms and its refusals."""

import itertools
import math
import re

import numpy as np
import pytest

import rlxbuf as rb

PAIR = rb.struct("Pair", a=rb.i32, b=rb.f32)


def values(*buffers):
    return [buffer.to_host().tolist() for buffer in buffers]


def test_a_mask_selects_rows_and_is_not_broadcast(device):
    state = rb.full((3, 3), 1, rb.f32, device)
    assert rb.reset_lanes(state, 0, rb.array([1, 0, 0], rb.u8, device)) is None
    assert values(state) == [[[0, 0, 0], [1, 1, 1], [1, 1, 1]]]


def test_nan_and_subnormals_select_and_negative_zero_does_not(device):
    state = rb.zeros(7, rb.u8, device)
    rb.reset_lanes(state, 1, rb.array([0.5, -1, 0, 2, math.nan, -0.0, 1e-45], rb.f32, device))
    assert values(state) == [[1, 1, 0, 1, 1, 0, 1]]


def test_one_scalar_is_converted_straight_to_each_states_type(device):
    mask = rb.array([True], device=device)
    whole, wide, narrow = (rb.zeros(1, dtype, device) for dtype in (rb.i32, rb.f64, rb.f32))
    rb.reset_lanes([whole, narrow], 16777217, mask)
    rb.reset_lanes(wide, 0.1, mask)
    assert values(whole, narrow, wide) == [[16777217], [16777216], [0.1]]


@pytest.mark.parametrize(("value", "dtype"), [(0.5, rb.i32), (300, rb.i8), (-1, rb.u8)])
def test_a_scalar_that_does_not_fit_is_refused_even_if_no_lane_is_selected(device, value, dtype):
    with pytest.raises(rb.CastError, match=f"^reset_lanes: reset_to: {value} is .* Fix: ") as caught:
        rb.reset_lanes(rb.zeros(1, dtype, device), value, rb.zeros(1, rb.bool, device))
    assert (caught.value.value, caught.value.index) == (value, None)


def test_lanes_may_lie_along_any_axis(device):
    state = rb.full((1, 2, 3, 1), 1, rb.f8e4m3, device)
    rb.reset_lanes(state, 0, rb.array([0, 1, 0], device=device), axis=np.int64(2))
    assert bytes(state.view(rb.u8).to_host()).hex(" ") == "38 00 38 38 00 38"


def test_save_receives_the_selected_lanes_and_keeps_the_others(device):
    obs, fresh, final = (rb.array(data, rb.f32, device) for data in ([5, 6], [1, 2], [-1, -1]))
    rb.reset_lanes(obs, fresh, rb.array([0, 1], device=device), save=final)
    assert values(obs, final, fresh) == [[5, 2], [-1, 6], [1, 2]]


def test_a_lane_reset_by_hand_leaves_no_reset_pending(device):
    params = [rb.InOut("t", rb.i32, "n"), rb.Out("done", rb.bool, "n")]
    step = rb.Program("step", params, body="done[i] = ++t[i] >= 3;").compile(device)
    t, done = rb.array([2, 0], rb.i32, device), rb.zeros(2, rb.bool, device)
    step.run(t, done)
    rb.reset_lanes([t, done], 0, done)
    with rb.capture(device) as tick:
        step.run(t, done)
        rb.reset_lanes(t, 0, done)
    tick.replay()
    assert values(t, done) == [[1, 2], [False, False]]


def test_one_schedule_serves_every_mask(device):
    state, pairs, mask = (
        rb.empty((4, 2), rb.i32, device),
        rb.empty(4, rb.struct("Three", v=(rb.u8, 3)), device),
        rb.empty(4, rb.u8, device),
    )
    built = rb.stats().cuda_graphs_built
    with rb.capture(device) as step:
        state.fill(1)
        pairs.fill(((0, 0, 0),))
        rb.reset_lanes([state, pairs], [0, ((1, 2, 3),)], mask)
    for bits in [*itertools.product([0, 1], repeat=4)] * 2:
        mask.copy_from(rb.array(bits, rb.u8))
        step.replay()
        assert values(state, pairs) == [[[1 - bit] * 2 for bit in bits], [((bit, 2 * bit, 3 * bit),) for bit in bits]]
    assert step.ops == ["fill", "fill", "reset_lanes"]
    assert rb.stats().cuda_graphs_built - built == (device == "cuda")


def test_a_recorded_reset_reads_a_wide_lanes_mask_before_clearing_it(device):
    wide, done = rb.empty((2, 40_000), rb.f32, device), rb.empty(2, rb.bool, device)
    with rb.capture(device) as step:
        rb.reset_lanes([done, wide], 0, done)
    for bits in [True, False], [False, True]:
        wide.fill(1)
        done.copy_from(rb.array(bits))
        step.replay(2)
        assert wide.to_host().numpy().sum(axis=1).tolist() == [0 if bit else 40_000 for bit in bits]
        assert values(done) == [[False, False]]


def test_a_tuple_is_one_record_for_states_of_records_and_otherwise_a_list(device):
    mask, fresh = rb.array([0, 1], device=device), rb.full(2, (8, 9), PAIR, device)
    a, b, x, y = (rb.zeros(2, dtype, device) for dtype in (PAIR, PAIR, rb.i32, rb.f32))
    rb.reset_lanes((a, b), (1, 2), mask)
    rb.reset_lanes((x, y), (1, 2), mask)
    assert values(a, b, x, y) == [[(0, 0), (1, 2)], [(0, 0), (1, 2)], [0, 1], [0, 2]]
    rb.reset_lanes((a, b), (fresh, (3, 4)), mask)
    assert values(a, b) == [[(0, 0), (8, 9)], [(0, 0), (3, 4)]]


def test_numpy_arrays_are_reset_in_place():
    obs, final, done = np.ones((2, 2), np.float32), np.zeros((2, 2), np.float32), np.array([False, True])
    records = np.zeros(2, [("a", "<i4"), ("b", "<f4")])
    rb.reset_lanes([records], (1, 2), np.frombuffer(b"\1\0", np.uint8))
    rb.reset_lanes([obs, done], [np.array([7, 8], np.float32), np.False_], done, save=[final, None])
    assert (obs.tolist(), final.tolist(), done.tolist()) == ([[1, 1], [7, 8]], [[0, 0], [1, 1]], [False, False])
    assert records.tolist() == [(1, 2), (0, 0)]


def test_empty_states_and_lists_are_allowed(device):
    mask, state = rb.full(3, 1, rb.u8, device), rb.zeros(3, rb.u8, device)
    rb.reset_lanes([], [], mask)
    rb.reset_lanes(rb.empty((0, 3), rb.f32, device), 1, mask[:0])
    rb.reset_lanes([rb.empty((0, 3), rb.f32, device), state, rb.empty((3, 0), rb.i4, device)], 1, mask, axis=[1, 0, 0])
    assert values(state) == [[1, 1, 1]]


def test_a_reset_allocates_and_transfers_nothing(device):
    wide, done = rb.zeros((2, 40_000), rb.f32, device), rb.zeros(2, rb.bool, device)
    rb.reset_lanes([done, wide], 0, done)
    before = rb.stats()
    rb.reset_lanes([done, wide], 0, done)
    for name in "allocations", "bytes_to_host", "bytes_to_device":
        assert getattr(rb.stats(), name) == getattr(before, name)


def test_unselected_lanes_are_never_touched(run_python):
    source = """
        import ctypes, mmap
        import rlxbuf as rb

        page = mmap.PAGESIZE
        state, fresh, saved = buffers = [rb.wrap(mmap.mmap(-1, 3 * page)).reshape((3, page)) for _ in range(3)]
        state.fill(1)
        fresh.fill(2)
        for buffer in buffers:
            for lane in 0, 2:
                assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(buffer[lane].ptr), ctypes.c_size_t(page), 0) == 0
        rb.reset_lanes(state, fresh, rb.array([0, 1, 0]), save=saved)
        print(state[1, page - 1], saved[1, 0])
    """
    assert run_python(source) == "2 1"


@pytest.mark.parametrize(("states", "launches"), [(1, 1), (62, 1), (63, 2)])
def test_a_list_is_one_cuda_launch_up_to_62_states(simulator, states, launches):
    buffers = [rb.empty((4, 1 + k), [rb.u8, rb.f32, rb.c128][k % 3], "cuda") for k in range(states)]
    mask, before = rb.zeros(4, rb.bool, "cuda"), simulator.calls("cuLaunchKernel")
    rb.reset_lanes(buffers, 1, mask)
    assert simulator.calls("cuLaunchKernel") - before == launches


def test_a_reset_runs_on_the_given_stream(cuda):
    state = rb.zeros(2, rb.f32, cuda)
    rb.reset_lanes(state, 1, rb.array([0, 1], device=cuda), stream=rb.Stream(cuda))
    assert values(state) == [[0, 1]]


@pytest.mark.parametrize(
    ("shape", "dtype", "error", "message"),
    [
        (1, rb.u8, rb.ShapeError, r"mask has 1 entries, but state is f32\[4, 5\], with 4 lanes on axis 0"),
        (5, rb.u8, rb.ShapeError, "mask has 5 entries"),
        ((4, 1), rb.u8, rb.ShapeError, r"mask must have rank 1, got u8\[4, 1\]"),
        ((), rb.u8, rb.ShapeError, "mask must have rank 1"),
        (4, rb.c64, rb.DTypeError, r"mask is c64\[4\]. Fix: use a bool, integer or float mask"),
        (4, PAIR, rb.DTypeError, r"mask is Pair\[4\]"),
    ],
)
def test_a_mask_has_one_number_for_each_lane(device, shape, dtype, error, message):
    with pytest.raises(error, match=message):
        rb.reset_lanes(rb.zeros((4, 5), rb.f32, device), 0, rb.zeros(shape, dtype, device))


# What is changed in the second of two entries. A pair stands for a new buffer of that shape and dtype.
REFUSALS = [
    ({"state": ((3, 2), rb.f32)}, rb.ShapeError, r"mask has 4 entries, but state\[1\] is f32\[3, 2\]"),
    ({"state": ((), rb.f32)}, rb.ShapeError, r"state\[1\] is f32\[\], which has no axis 0"),
    ({"state": ((4, 3), rb.i4)}, rb.LayoutError, r"lanes of state\[1\], i4\[4, 3\], share bytes"),
    ({"state": None}, TypeError, r"state\[1\].*NoneType"),
    ({"axis": 2}, rb.ShapeError, r"state\[1\] is f32\[4, 2\], which has no axis 2"),
    ({"axis": -3}, rb.ShapeError, "has no axis -3"),
    ({"axis": 2**70}, rb.ShapeError, "has no such axis"),
    ({"axis": 0.0}, TypeError, "axis needs an integer, got float"),
    ({"axis": np.arange(2)}, TypeError, "axis needs an integer, got ndarray. Fix"),
    ({"axis": False}, TypeError, "axis needs an integer, got bool"),
    ({"reset_to": 1e39}, rb.CastError, r"reset_to\[1\]: 1e\+39 is out of range for f32"),
    ({"reset_to": 1j}, rb.DTypeError, r"reset_to\[1\].*got complex"),
    ({"reset_to": None}, TypeError, r"reset_to\[1\].*NoneType"),
    ({"reset_to": (2, rb.f64)}, rb.DTypeError, r"reset_to\[1\] is f64\[2\], but its state is f32\[4, 2\]"),
    ({"reset_to": (4, rb.f32)}, rb.ShapeError, r"reset_to\[1\] is f32\[4\].*one lane of shape \(2,\)"),
    ({"reset_to": ((1, 2), rb.f32)}, rb.ShapeError, r"reset_to\[1\] is f32\[1, 2\]"),
    ({"save": ((4, 2), rb.i32)}, rb.DTypeError, r"save\[1\] is i32\[4, 2\]"),
    ({"save": (8, rb.f32)}, rb.ShapeError, r"save\[1\] is f32\[8\].*give it the state's shape"),
]


@pytest.mark.parametrize(("change", "error", "message"), REFUSALS)
def test_refused_reset_leaves_every_state_unchanged(device, change, error, message):
    first, saved = rb.full(4, 1, rb.f32, device), rb.full(4, 2, rb.f32, device)
    second = {"state": ((4, 2), rb.f32), "reset_to": 0, "axis": 0, "save": None} | change
    state, reset_to, axis, save = (rb.zeros(*v, device) if isinstance(v, tuple) else v for v in second.values())
    with pytest.raises(error, match=f"^reset_lanes: .*{message}.*"):
        rb.reset_lanes([first, state], [0, reset_to], rb.full(4, 1, rb.u8, device), axis=[0, axis], save=[saved, save])
    assert values(first, saved) == [[1] * 4, [2] * 4]


def test_lists_have_an_entry_for_each_state():
    a, b, other, mask = rb.zeros((4, 2), rb.u8)
    for name, short in ("reset_to", [0]), ("axis", [0]), ("save", [None]):
        with pytest.raises(rb.ShapeError, match=f"{name} lists 1 entries for 2 states"):
            rb.reset_lanes([a, b], mask=mask, **{"reset_to": 0, name: short})
    for name in "reset_to", "save":
        with pytest.raises(TypeError, match="reset_to must be a list or one scalar, and save a list or None"):
            rb.reset_lanes([a, b], mask=mask, **{"reset_to": 0, name: other})
    with pytest.raises(rb.ShapeError, match="65537 states were given. Fix: pass at most 65536"):
        rb.reset_lanes([a] * 65_537, 0, mask)


def test_a_list_that_changes_during_the_call_counts_as_it_was_given():
    kept = rb.zeros(1, rb.u8)
    states = [rb.zeros(1, rb.u8), kept]

    class Axis:
        def __index__(self):
            states.clear()
            return 0

    rb.reset_lanes(states, 1, rb.array([True]), axis=Axis())
    assert kept.tolist() == [1]


def test_read_only_memory_is_not_written():
    frozen, state, mask = rb.wrap(b"\0"), rb.zeros(1, rb.u8), rb.array([True])
    with pytest.raises(rb.LayoutError, match="state is read-only"):
        rb.reset_lanes(frozen, 1, mask)
    with pytest.raises(rb.LayoutError, match="save is read-only"):
        rb.reset_lanes(state, 1, mask, save=frozen)


@pytest.mark.parametrize("name", ["state", "reset_to", "save"])
def test_everything_is_on_the_masks_device(cuda, name):
    arguments = {role: rb.zeros(2, rb.u8, cuda) for role in ("state", "reset_to", "mask", "save")}
    with pytest.raises(rb.DeviceError, match=f"{name} is on cpu, but mask is on cuda:0"):
        rb.reset_lanes(**arguments | {name: rb.zeros(2, rb.u8)})


@pytest.mark.parametrize("extra", [0, 30])
def test_written_memory_overlaps_nothing_and_read_memory_may(device, extra):
    roles = ["state[0]", "state[1]", "save[0]", "save[1]", "reset_to[0]", "reset_to[1]", "mask"]
    others = list(rb.zeros((extra, 4), rb.u8, device))
    for first, second in itertools.permutations(roles, 2):
        memory = rb.full(64, 1, rb.u8, device)
        starts = {role: 8 * k for k, role in enumerate(roles)}
        starts[second] = starts[first] + 3
        *views, mask = (memory[start : start + 4] for start in starts.values())
        arguments = views[:2] + others, views[4:] + [0] * extra, mask
        if {first, second} <= set(roles[4:]):
            rb.reset_lanes(*arguments, save=views[2:4] + [None] * extra)
            continue
        with pytest.raises(rb.LayoutError) as caught:
            rb.reset_lanes(*arguments, save=views[2:4] + [None] * extra)
        later, earlier = re.match(r"reset_lanes: (\S+) overlaps (\S+)\. Fix: ", str(caught.value)).groups()
        assert {later, earlier} == {first, second}


def test_the_mask_may_be_a_whole_state_but_no_other_written_memory(device):
    mask, state = rb.full(4, 1, rb.u8, device), rb.full((2, 4), 1, rb.u8, device)
    refused = [
        lambda: rb.reset_lanes(state, 0, state[0], axis=1),
        lambda: rb.reset_lanes(state.reshape((4, 2)), 0, state[0]),
        lambda: rb.reset_lanes(state[0], 0, mask, save=mask),
        lambda: rb.reset_lanes([mask, mask], 0, mask),
        lambda: rb.reset_lanes([mask, state[0]], [0, mask], mask),
        lambda: rb.reset_lanes(state[0], state[0], mask),
    ]
    for call in refused:
        with pytest.raises(rb.LayoutError, match="overlaps"):
            call()
    assert values(mask, state) == [[1] * 4, [[1] * 4] * 2]


def test_a_type_with_no_zero_is_no_mask():
    with pytest.raises(rb.DTypeError, match="mask is f8e8m0"):
        rb.reset_lanes(rb.zeros(2, rb.f32), 0, rb.zeros(2, rb.f8e8m0))
