"""A reset that is repeated reuses its checked op. Nothing that differs from the remembered call may slip through."""

import threading

import numpy as np
import pytest

import rlxbuf as rb

ENOUGH = 4  # calls, after which one has been remembered


def warm(*args, **options):
    for _ in range(ENOUGH):
        rb.reset_lanes(*args, **options)


def ones(shape=3, dtype=rb.f32):
    return rb.full(shape, 1, dtype)


def flags(*values):
    return rb.array(values, rb.bool)


def test_a_repeat_reads_the_values_of_now():
    state, fresh, save, mask = ones(), rb.zeros(3, rb.f32), ones(), flags(0, 0, 0)
    warm([state], [fresh], mask, save=[save])
    state[1], fresh[1], mask[1] = 5, 7, True
    rb.reset_lanes([state], [fresh], mask, save=[save])
    assert (state.tolist(), save.tolist()) == ([1, 7, 1], [1, 5, 1])


@pytest.mark.parametrize(
    ("before", "now"),
    [(0.0, -0.0), (0.0, 2.5), (0, 0.5), (1, -1), (True, False), (1, 1 << 61), (0, 1 << 29), (2, np.float32(3))],
)
def test_another_scalar_is_written(before, now):
    state, mask = ones(1, rb.f64), flags(1)
    warm(state, before, mask)
    rb.reset_lanes(state, now, mask)
    assert bytes(state.host_bytes()) == np.float64(now).tobytes()


def test_another_scalar_is_checked():
    state, mask = ones(1, rb.u8), flags(1)
    warm(state, 2, mask)
    with pytest.raises(rb.CastError):
        rb.reset_lanes(state, 256, mask)
    with pytest.raises(TypeError, match="axis"):
        rb.reset_lanes(state, 2, mask, axis=False)


def test_another_axis_or_save_counts():
    state, save, mask = ones((2, 2)), ones((2, 2)), flags(1, 0)
    warm(state, 0, mask)
    rb.reset_lanes(state, 0, mask, axis=1)
    assert state.tolist() == [[0, 0], [0, 1]]
    warm(state, 0, mask)
    rb.reset_lanes(state, 0, mask, save=save)
    assert save.tolist() == [[0, 0], [1, 1]]


def test_a_list_that_has_changed_counts():
    a, b, c, mask = ones(), ones(), ones(), flags(1, 0, 0)
    states = [a, b]
    warm(states, 0, mask)
    b.fill(1)
    states[1] = c
    rb.reset_lanes(states, 0, mask)
    assert (b[0], c[0]) == (1, 0)
    states.append(a)
    with pytest.raises(rb.LayoutError, match="overlaps"):
        rb.reset_lanes(states, 0, mask)


def test_a_list_is_not_taken_for_its_item_or_for_a_record():
    state, fresh, mask = ones(), ones(), flags(1, 0, 0)
    warm(state, fresh, mask)
    with pytest.raises(TypeError, match="with a list of states"):
        rb.reset_lanes([state], fresh, mask)
    pairs = [rb.zeros(3, rb.struct("Pair", a=rb.i32, b=rb.i32)) for _ in range(2)]
    warm(pairs, (1, 2), mask)
    with pytest.raises(rb.Error):
        rb.reset_lanes(pairs, [1, 2], mask)


def test_a_record_value_that_was_freed_is_not_reused():
    state, mask = rb.zeros(1, rb.struct("Three", a=rb.i64, b=rb.i64, c=rb.i64)), flags(1)
    for _ in range(3 * ENOUGH):
        state.fill((0, 0, 0))
        litter = bytearray(b"\xff" * 24)
        rb.reset_lanes(state, (1, 2, 3), mask)
        assert state[0] == (1, 2, 3), litter


def test_a_new_buffer_in_a_dead_ones_place_is_checked_again():
    memory, mask = ones(6), flags(1, 1, 1)
    state = memory[:3]
    warm(state, 0, mask)
    place = id(state)
    del state
    memory.fill(1)
    state = memory[3:]
    rb.reset_lanes(state, 0, mask)
    assert memory.tolist() == [1, 1, 1, 0, 0, 0], f"the object was {'' if id(state) == place else 'not '}reused"


@pytest.mark.parametrize("mask", [np.array([0, 1, 0], "i8"), np.array([-0.0, 0.5, 0], "f2"), np.array([0, 1, 0], bool)])
def test_another_mask_counts(mask):
    state = ones()
    warm(state, 0, flags(0, 0, 0))
    rb.reset_lanes(state, 0, mask)
    assert state.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda state, save: flags(1, 1), rb.ShapeError),
        (lambda state, save: ones((3, 1), rb.u8), rb.ShapeError),
        (lambda state, save: ones(3, rb.c64), rb.DTypeError),
        (lambda state, save: state.view(rb.u8)[1:4], rb.LayoutError),
        (lambda state, save: save, rb.LayoutError),
    ],
)
def test_another_mask_is_checked(make, error):
    state, save = ones(), ones()
    warm(state, 0, flags(0, 0, 0), save=save)
    with pytest.raises(error):
        rb.reset_lanes(state, 0, make(state, save), save=save)
    assert state.tolist() == [1, 1, 1]


def test_a_mask_on_a_device_is_refused(cuda):
    state = ones()
    warm(state, 0, flags(0, 0, 0))
    with pytest.raises(rb.DeviceError):
        rb.reset_lanes(state, 0, rb.zeros(3, rb.bool, cuda))


@pytest.mark.parametrize("pinned", ["state", "mask"])
def test_pinned_memory_is_still_waited_for(cuda, pinned):
    state, mask = (rb.zeros(3, rb.u8, pinned=pinned == name) for name in ("state", "mask"))
    if pinned == "state":
        mask.fill(1)
    warm(state, 7, mask)
    (state if pinned == "state" else mask).copy_from(rb.full(3, 1, rb.u8, cuda), stream=rb.Stream(cuda))
    rb.reset_lanes(state, 7, mask)
    assert state.tolist() == [7, 7, 7]


def test_a_capture_records_a_repeat_and_a_stream_is_checked():
    state, mask = ones(), flags(1, 0, 0)
    warm(state, 0, mask)
    state.fill(1)
    with rb.capture() as schedule:
        rb.reset_lanes(state, 0, mask)
    with pytest.raises(TypeError):
        rb.reset_lanes(state, 0, mask, stream="fast")
    assert (schedule.ops, state[0]) == (["reset_lanes"], 1)


def test_threads_with_long_and_short_resets_keep_to_their_own_states():
    wrong = []

    def work(value, lanes):
        state, mask = rb.zeros((lanes, 256), rb.i32), rb.full(lanes, True, rb.bool)
        for _ in range(60):
            state[lanes - 1, 255] = -1
            rb.reset_lanes(state, value, mask)
            wrong.extend({state[lanes - 1, 255]} - {value})

    workers = [threading.Thread(target=work, args=(k, 8192 if k % 3 else 2)) for k in range(9)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert wrong == []
