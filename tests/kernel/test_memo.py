"""A call that is repeated reuses its checks. Nothing that differs from the remembered call may slip through."""

import array

import numpy as np
import pytest

import rlxbuf as rb

ENOUGH = 4  # calls, after which one has been remembered
PARAMS = [rb.In("a", rb.i64, "n"), rb.Scalar("k", rb.u8), rb.Out("y", rb.i64, "n"), rb.Scalar("half", rb.f64)]


@pytest.fixture
def run():
    return rb.Program("shift", PARAMS, body="y[i] = a[i] + k + (i64)(2 * half) + 100 * n;").compile().run


@pytest.fixture
def a():
    return rb.array([1, 2])


@pytest.fixture
def y(run, a):
    y = rb.zeros(2, rb.i64)
    for _ in range(ENOUGH):
        run(a, 0, y, 0.0)
    y.fill(0)
    return y


@pytest.mark.parametrize(("k", "half"), [(3, 2.0), (True, 3), (np.uint8(3), np.float32(2)), (7.0, False)])
def test_a_repeat_reads_the_scalars_and_values_of_now(run, a, y, k, half):
    a[0] = 10
    run(a, k, y, half)
    assert y.tolist() == [217, 209]
    run(half=0, y=y, k=1, a=a)
    assert y.tolist() == [211, 203]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda a, y: (a, 256, y, 0.0), rb.CastError),
        (lambda a, y: (a, 0.5, y, 0.0), rb.CastError),
        (lambda a, y: (a, a, y, 0.0), rb.DTypeError),
        (lambda a, y: (0, 0, y, 0.0), TypeError),
        (lambda a, y: (y, 0, y, 0.0), rb.LayoutError),
        (lambda a, y: (a[:1], 0, y, 0.0), rb.ShapeError),
        (lambda a, y: (a, 0, y.view(rb.f64), 0.0), rb.DTypeError),
        (lambda a, y: (a, 0, y), rb.ProgramError),
    ],
)
def test_what_differs_is_checked(run, a, y, change, error):
    with pytest.raises(error):
        run(*change(a, y))
    assert y.tolist() == [0, 0]
    run(a, 1, y, 0.5)
    assert y.tolist() == [203, 204]


@pytest.mark.parametrize("sets", [1, 2, 3, 11])
def test_sets_of_buffers_in_turn_keep_their_own_addresses_and_sizes(run, sets):
    pairs = [(rb.full(n, n, rb.i64), rb.zeros(n, rb.i64)) for n in range(1, sets + 1)]
    for step in range(3 * ENOUGH):
        for a, y in pairs:
            run(a, step, y, 0)
            assert y.tolist() == [101 * y.size + step] * y.size


def test_a_new_buffer_in_a_dead_ones_place_is_checked_again(run, a):
    memory = rb.zeros(4, rb.i64)
    y = memory[:2]
    for _ in range(ENOUGH):
        run(a, 0, y, 0)
    del y
    memory.fill(0)
    run(a, 0, memory[2:], 0)
    assert memory.tolist() == [0, 0, 201, 202]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda y: y.setflags(write=False), rb.LayoutError),
        (lambda y: setattr(y, "shape", (2, 1)), rb.ShapeError),
        (lambda y: setattr(y, "dtype", np.float64), rb.DTypeError),
        (lambda y: y[:1], rb.ShapeError),
        (lambda y: y.base[::2], rb.LayoutError),
        (lambda y: y.view(">i8"), rb.DTypeError),
        (np.ma.masked_array, rb.DTypeError),
    ],
)
def test_an_array_at_the_same_address_is_looked_at_again(run, a, change, error):
    y = np.zeros(4, np.int64)[:2]
    rb.wrap(np.zeros(1))  # float64 is now as well known as int64
    for _ in range(ENOUGH):
        run(a, 0, y, 0)
    changed = change(y)
    with pytest.raises(error):
        run(a, 0, y if changed is None else changed, 0)


def test_an_array_at_another_address_is_the_one_written(run, a):
    ys = np.zeros((2, 2), np.int64)
    for _ in range(ENOUGH):
        run(a, 0, ys[0], 0)
    run(a, 1, ys[1], 0)
    assert ys.tolist() == [[201, 202], [202, 203]]


def test_an_array_that_a_scalars_conversion_changes_is_checked_afterwards(run):
    a, y = np.ones(2, np.int64), rb.zeros(2, rb.i64)

    class Meddles(np.uint8):
        def __index__(self):
            a.resize((2, 1))
            return 0

    for _ in range(ENOUGH):
        run(a, 0, y, 0)
    with pytest.raises(rb.ShapeError):
        run(a, Meddles(0), y, 0)


def test_other_foreign_memory_is_never_taken_for_a_buffer(run, a):
    y = array.array("q", [0, 0])
    for step in range(ENOUGH):
        run(a, step, y, 0)
        assert y.tolist() == [201 + step, 202 + step]


def test_a_capture_records_a_repeat(run, a, y):
    with rb.capture() as schedule:
        run(a, 0, y, 0.0)
    assert (schedule.ops, y.tolist()) == (["kernel"], [0, 0])


def test_pinned_memory_is_still_waited_for(cuda, run):
    a, y = rb.zeros(2, rb.i64, pinned=True), rb.zeros(2, rb.i64)
    for _ in range(ENOUGH):
        run(a, 0, y, 0)
    a.copy_from(rb.array([5, 6], device=cuda), stream=rb.Stream(cuda))
    run(a, 0, y, 0)
    assert y.tolist() == [205, 206]


@pytest.mark.parametrize("scalars", [62, 63, 64, 255])
def test_many_parameters_around_the_most_that_are_remembered(scalars):
    params = [rb.Out("y", rb.i64, 1), *(rb.Scalar(f"s{k}", rb.i64) for k in range(scalars))]
    run = rb.Program("sum", params, body=f"y[0] = {' + '.join(param.name for param in params[1:])};").compile().run
    y = rb.zeros(1, rb.i64)
    for step in range(ENOUGH):
        run(y, *[step] * scalars)
        assert y[0] == step * scalars


def test_large_scalars_are_replaced_whole():
    params = [rb.Out("y", rb.f64, 1), *(rb.Scalar(f"s{k}", rb.c128) for k in range(20))]
    run, y = rb.Program("last", params, body="y[0] = s19.re + s0.re;").compile().run, rb.zeros(1, rb.f64)
    for step in range(ENOUGH):
        run(y, *[step] * 20)
        assert y[0] == 2 * step
